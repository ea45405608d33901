"""Selects the terms to list from a long sum, and substitutes a recording's values into formulas."""

import re
from collections.abc import Callable

import numpy as np

from visnet.arrays import Array, Indices
from visnet.explanation.document import ExplanationOptions, Number, OmittedTerms, Sum, Term
from visnet.model.element import ElementRef
from visnet.model.graph import Graph
from visnet.model.recording import Recording


def select_largest(magnitudes: Array, max_count: int, required_index: int | None = None) -> Indices:
    """The indices of the `max_count` largest `magnitudes`, ascending. A single omission is included too."""
    if len(magnitudes) <= max_count + 1:
        return np.arange(len(magnitudes))
    magnitudes = np.nan_to_num(magnitudes.astype(np.float64), nan=np.inf)
    if required_index is not None:
        magnitudes[required_index] = np.inf
    return np.sort(np.argpartition(-magnitudes, max_count)[:max_count])


def build_sum(
    symbol: str,
    columns: tuple[str, ...],
    products: Array,
    build_term: Callable[[int], Term],
    total: Number,
    options: ExplanationOptions,
    bias: Number | None = None,
    required_index: int | None = None,
    multiplies: bool = True,
) -> Sum:
    """`build_term` builds the Term for one index of `products`, and is called only for those listed."""
    unfinished = options.last_term is not None and options.last_term < len(products)
    if options.last_term is not None and unfinished:
        products = products[: options.last_term + 1]
        shown = select_largest(np.arange(len(products)), options.max_terms)
        total, bias = Number(float(products.sum())), None
    else:
        shown = select_largest(np.abs(products), options.max_terms, required_index)
        if len(shown) < len(products) and products[shown].any():
            shown = shown[
                (products[shown] != 0) | (shown == required_index)
            ]  # Zero terms are arbitrary picks.
    omitted = np.delete(products, shown)
    rest = OmittedTerms(len(omitted), float(omitted.sum())) if len(omitted) else None
    terms = tuple(build_term(int(i)) for i in shown)
    return Sum(symbol, columns, terms, total, rest, bias, unfinished, multiplies)


def substitute(formula: str, **numbers: Number) -> tuple[str | Number, ...]:
    """Substitute `numbers` for the variables of `formula`: `a (1 − a)` becomes 0.6 × (1 − 0.6)."""
    formula = re.sub(r"(?<=[\w)²³₁₂′]) (?=[\w(√])", " × ", formula)
    tokens = re.split(rf"(?<![a-zA-Z])({'|'.join(numbers)})(?![a-zA-Z])", formula)
    parts: list[str | Number] = [tokens[0]]
    for before, symbol, after in zip(tokens[:-1:2], tokens[1::2], tokens[2::2], strict=True):
        number = numbers[symbol]
        starts_expression = not before or before.endswith(("(", ", ", "|"))
        needs_brackets = number.value < 0 and (not starts_expression or after.startswith(("²", "³")))
        parts += ["(", number, ")", after] if needs_brackets else [number, after]
    return tuple(part for part in parts if part != "")


def get_array(recording: Recording, element: ElementRef, *, gradient: bool = False) -> Array:
    """The values of the layer or tensor that contains `element`, or their gradients (∂L/∂z for a layer)."""
    if element.tensor and element.tensor in recording.intermediates.get(element.layer, {}):
        holder = recording.gradients if gradient else recording
        assert holder
        return holder.intermediates[element.layer][element.tensor]
    if gradient:
        assert recording.gradients
        gradients = recording.gradients
        return (
            gradients.weights[element.layer][element.tensor]
            if element.tensor
            else gradients.before[element.layer]
        )
    return (
        recording.network.weights[element.layer][element.tensor]
        if element.tensor
        else recording.after[element.layer]
    )


def get_value(recording: Recording, element: ElementRef) -> Number:
    """A neuron's activation, an intermediate or a weight."""
    is_parameter = element.is_parameter(recording.network.graph)
    return Number(
        float(get_array(recording, element)[element.index]), "weight" if is_parameter else "value", element
    )


def get_pre_activation(recording: Recording, element: ElementRef) -> Number:
    """A neuron's pre-activation z."""
    return Number(float(recording.before[element.layer][element.index]), "value", element)


def get_gradient(recording: Recording, element: ElementRef) -> Number:
    """∂L/∂z of a neuron, or ∂L/∂w of a weight."""
    return Number(float(get_array(recording, element, gradient=True)[element.index]), "gradient", element)


def has_gradient(recording: Recording, element: ElementRef) -> bool:
    if (gradients := recording.gradients) is None:
        return False
    if element.is_parameter(recording.network.graph):
        return element.tensor in gradients.weights.get(element.layer, {})
    return (
        element.layer in gradients.before and not recording.network.graph.get_spec(element.layer).is_integer
    )


def get_symbol(graph: Graph, element: ElementRef) -> str:
    """The symbol for the element's value in formulas."""
    symbols = {None: "a", "bias": "b", "mean": "μ", "variance": "σ²"}
    if graph[element.layer].op.is_normalization:
        symbols |= {"weight": "γ", "bias": "β"}
    return symbols.get(element.tensor, "w")


def replace_channel(element: ElementRef, channel: int) -> ElementRef:
    """The element at the same position in `channel`."""
    return ElementRef(element.layer, (*element.index[:-1], channel), element.tensor)


def make_constant(value: float) -> Number:
    return Number(value, "constant")
