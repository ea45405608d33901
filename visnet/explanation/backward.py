"""Explains the chain rule for a neuron and for a weight. δ denotes ∂L/∂z."""

from dataclasses import dataclass
from functools import singledispatch
from types import UnionType

import numpy as np

from visnet.arrays import Array
from visnet.explanation import recurrent
from visnet.explanation.activation_curves import select_branch
from visnet.explanation.activations import explain_activation_gradient
from visnet.explanation.dependencies import (
    LayerDependencies,
    find_connection,
    find_gradient_terms,
    find_outgoing,
)
from visnet.explanation.document import (
    Equation,
    ExplanationBlock,
    ExplanationOptions,
    Formula,
    Note,
    Number,
    Section,
    Term,
)
from visnet.explanation.loss import explain_loss_gradient
from visnet.explanation.terms import (
    build_sum,
    get_gradient,
    get_pre_activation,
    get_symbol,
    get_value,
    substitute,
)
from visnet.model.element import ElementRef
from visnet.model.graph import Graph, Layer
from visnet.model.recording import Recording
from visnet.ops import (
    LINEAR,
    Add,
    Attention,
    BatchNorm,
    ClassToken,
    Divide,
    Dropout,
    Features,
    Function,
    GroupNorm,
    Identity,
    LastToken,
    LocalResponseNorm,
    MatMul,
    Multiply,
    Noise,
    Op,
    Power,
    PReLU,
    Quantize,
    Reduce,
    Resize,
    RotaryPositions,
    TimeMean,
)
from visnet.ops.embedding import LookupOp
from visnet.ops.functions import Extreme
from visnet.ops.layer_norm import RowNorm
from visnet.ops.movement import MovementOp
from visnet.ops.pool import MaxReduction, MeanReduction
from visnet.ops.recurrent import Recurrent


@dataclass(frozen=True)
class _DerivativeText:
    """The text for an op whose derivatives differ from a weighted sum's: ∂z/∂a = w and ∂z/∂w = x."""

    note: str = ""
    """Describes ∂z/∂a."""
    weight_operand: str = "x"
    """The symbol for ∂z/∂w."""
    definitions: tuple[Formula, ...] = ()
    """Defines `weight_operand`, if the forward explanation does not."""


_DERIVATIVE_TEXTS: dict[type[Op] | UnionType, _DerivativeText] = {
    MaxReduction: _DerivativeText(
        "Max pooling routes a window's gradient to its maximum only: ∂z/∂a is 1 there, else 0."
    ),
    MeanReduction: _DerivativeText("Average pooling divides a window's gradient equally: ∂z/∂a is 1/n."),
    Dropout: _DerivativeText(
        "Through dropout ∂z/∂a is 1. In training it is 0 if dropped, and 1/(1 − p) if kept."
    ),
    BatchNorm: _DerivativeText(
        "Through batch normalization with the running statistics, ∂z/∂a is γ/√(σ² + ε).", "x̂"
    ),
    PReLU: _DerivativeText(
        "Through PReLU ∂z/∂a is 1 where a is positive, and the slope w elsewhere.",
        "m",
        (Formula("m = min(x, 0)"),),
    ),
    Features: _DerivativeText(
        "Through a feature, ∂z/∂a is 1 for a, 2a for a², the other factor for a product, "
        "and k cos(k a) for sin(k a)."
    ),
    RowNorm: _DerivativeText(
        "A normalized value depends on a directly, and through the statistics of its position.", "x̂"
    ),
    GroupNorm: _DerivativeText(
        "A normalized value depends on a directly, and through the statistics of its group.", "x̂"
    ),
    LocalResponseNorm: _DerivativeText("a is divided by a sum of squares, and is in those of its neighbors."),
    Resize: _DerivativeText("Through resizing, ∂z/∂a is the fixed coefficient of a."),
    Noise: _DerivativeText("Noise takes only its shape from a: ∂z/∂a is 0."),
    Attention: _DerivativeText(
        "In attention, a query's ∂z/∂a is a key, a key's is a query, and a value's is an attention weight."
    ),
    MatMul: _DerivativeText(
        "In a matrix product, ∂z/∂a is the element of the other matrix that multiplies a."
    ),
    RotaryPositions: _DerivativeText("Through a rotation, ∂z/∂a is the cosine or the sine of its angle."),
    LastToken: _DerivativeText("Only the last token gets the gradient: ∂z/∂a is 1 there, and 0 elsewhere."),
    TimeMean: _DerivativeText("A mean divides its gradient equally: ∂z/∂a is 1/n, or 0 for padding."),
    LookupOp: _DerivativeText(
        "Adding a position's vector passes the gradient back unchanged: ∂z/∂a is 1.",
        "m",
        (Formula("m = 1 if the row is looked up, else 0"),),
    ),
    Function: _DerivativeText("Through a fixed function, ∂z/∂a is its derivative at a."),
    Quantize: _DerivativeText(
        "Rounding has no useful derivative, so ∂z/∂a is the straight-through estimate: "
        "1, or 0 where a saturates."
    ),
    Divide: _DerivativeText("In a quotient a / b, ∂z/∂a is 1 / b, and ∂z/∂b is −z / b."),
    Power: _DerivativeText("In a power aᵇ, ∂z/∂a is b aᵇ⁻¹, and ∂z/∂b is z ln a."),
    Extreme: _DerivativeText("The selected input gets the gradient: ∂z/∂a is 1 or 0, and ½ in a tie."),
    Reduce: _DerivativeText(
        "Through a reduction, ∂z/∂a is 1 for a sum, 1/n for a mean, a / z for a norm, z / a for a product "
        "and exp(a − z) for log-sum-exp. Equal extremes share the gradient, and an index has none."
    ),
    Add: _DerivativeText("An addition passes its full gradient to every branch: ∂z/∂a is 1."),
    Multiply: _DerivativeText("In a product, ∂z/∂a is the product of the other factors."),
    MovementOp | Identity | ClassToken: _DerivativeText(
        "A copy passes its gradient back unchanged: ∂z/∂a is 1."
    ),
}


def _get_derivative_text(op: Op) -> _DerivativeText:
    return next((text for kind, text in _DERIVATIVE_TEXTS.items() if isinstance(op, kind)), _DerivativeText())


def explain_neuron_gradient(
    recording: Recording, element: ElementRef, options: ExplanationOptions
) -> list[Section]:
    assert recording.gradients
    grad_activations = recording.gradients.after.get(element.layer)
    if grad_activations is None:
        return [explain_loss_gradient(recording, element)]
    grad_activation = Number(float(grad_activations[element.index]), "gradient", element)
    if element.layer in recording.output_scores:
        first = explain_loss_gradient(recording, element)
    else:
        first = explain_upstream_gradient(recording, element, grad_activation, options)
    return (
        [first]
        if first.is_partial
        else [first, explain_activation_gradient(recording, element, grad_activation, options)]
    )


@singledispatch
def explain_intermediate_gradient(
    op: Op, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    """The default is the chain rule over the dependencies that have `element` as their source."""
    return explain_upstream_gradient(recording, element, get_gradient(recording, element), options)


explain_intermediate_gradient.register(Recurrent, recurrent.explain_gradient)


def explain_upstream_gradient(
    recording: Recording, element: ElementRef, total: Number, options: ExplanationOptions
) -> Section:
    """∂L/∂a, summed over every neuron that consumes `element`."""
    graph = recording.network.graph
    groups = find_outgoing(graph, element)
    partials = _concatenate(
        [
            each.layer.op.compute_partials(recording.get_op_inputs(each.layer.name), each.dependencies)
            for each in groups
        ]
    )
    deltas = _concatenate([_gather_deltas(recording, group) for group in groups])

    def build_term(i: int) -> Term:
        connection = find_connection(graph, groups, i)
        assert connection
        is_weight = _has_weights_as_partials(graph, graph[connection.target.layer])
        derivative = Number(float(partials[i]), "weight" if is_weight else "plain", connection.weight)
        factors = (Number(float(deltas[i]), "gradient", connection.target), derivative)
        return Term(str(connection.target), connection.target, factors, float(deltas[i] * partials[i]))

    texts = {_get_derivative_text(group.layer.op) for group in groups}
    derivative = "w" if all(_has_weights_as_partials(graph, each.layer) for each in groups) else "∂z/∂a"
    term_sum = build_sum(
        "∂L/∂a", ("δ", derivative, f"δ {derivative}"), deltas * partials, build_term, total, options
    )
    blocks: list[ExplanationBlock] = [
        Formula(f"∂L/∂a = Σ δₖ × {'wₖ' if derivative == 'w' else '∂zₖ/∂a'}"),
        term_sum,
    ]
    notes = [text.note for text in _DERIVATIVE_TEXTS.values() if text in texts]
    blocks += map(Note, notes if len(partials) else ["No later neuron depends on this one."])
    return Section("Gradient from later neurons", tuple(blocks))


def _has_weights_as_partials(graph: Graph, layer: Layer) -> bool:
    return "weight" in graph.weight_shapes[layer.name] and not _get_derivative_text(layer.op).note


def explain_weight_gradient(
    recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    graph, total = recording.network.graph, get_gradient(recording, element)
    groups = find_gradient_terms(graph, element)
    deltas = _concatenate([_gather_deltas(recording, group) for group in groups])
    op, is_bias = graph[element.layer].op, element.tensor in ("bias", "recurrent_bias")
    is_bias |= isinstance(op, ClassToken)
    inputs = np.ones(len(deltas)) if is_bias else _compute_weight_partials(recording, groups)
    parameter = get_symbol(graph, element)
    symbol = f"∂L/∂{parameter}"
    text = _get_derivative_text(op)
    x = "h" if element.tensor == "recurrent_weight" else text.weight_operand

    def build_term(i: int) -> Term:
        connection = find_connection(graph, groups, i)
        assert connection
        factors = (
            Number(float(deltas[i]), "gradient", connection.target),
            Number(float(inputs[i]), "value", connection.source),
        )
        is_time_step = op.is_recurrent and len(groups) == 1
        return Term(
            f"t = {connection.target.index[0]}" if is_time_step else str(connection.target),
            connection.target,
            () if is_bias else factors,
            float(deltas[i] * inputs[i]),
        )

    if not len(deltas):
        return Section("Gradient", (Equation(symbol, (), total), Note("No output depends on this weight.")))
    if len(deltas) > 1:
        columns = ("δ",) if is_bias else ("δ", x, f"δ {x}")
        terms = recurrent.format_weight_terms(op, element) if isinstance(op, Recurrent) else None
        formula = Formula(f"{symbol} = Σ " + (terms or ("δₖ" if is_bias else f"δₖ × {x}ₖ")))
        users = f" of {len(groups):,} tied layers" if len(groups) > 1 else ""
        noun = "time steps" if op.is_recurrent else "outputs"
        note = Note(f"It is shared by {len(deltas):,} {noun}{users}, and each contributes one term.")
        term_sum = build_sum(symbol, columns, deltas * inputs, build_term, total, options)
        if len({type(group.layer.op) for group in groups}) > 1:
            note = Note(
                f"{note.text} In the embedding, {x} is 1 if the row is looked up, else 0. "
                "In the output layer, it is the input."
            )
            return Section("Gradient", (formula, term_sum, note))
        return Section("Gradient", (*text.definitions, formula, term_sum, note))

    connection = groups[0].get_connection(graph, 0)
    operand = Number(1, "constant") if is_bias else Number(float(inputs[0]), "value", connection.source)
    local_derivative = f"∂z/∂{parameter}"
    operand_symbol = "1" if is_bias else x
    source_clause = "" if is_bias else f", and {x} to {connection.source or 'the padding'}"
    if chain := _compute_chain_factors(recording, connection.target):
        blocks = (
            Formula(f"{symbol} = ∂L/∂a × ∂a/∂z × {local_derivative}"),
            Equation(symbol, substitute("g s x", g=chain[0], s=chain[1], x=operand), total),
            Note(
                f"Here a and z belong to {connection.target}{source_clause}. "
                f"{local_derivative} is {operand_symbol}."
            ),
        )
    else:
        blocks = (
            Formula(f"{symbol} = ∂L/∂z × {local_derivative} = δ × {operand_symbol}"),
            Equation(
                symbol, substitute("d x", d=get_gradient(recording, connection.target), x=operand), total
            ),
            Note(f"δ belongs to {connection.target}{source_clause}."),
        )
    return Section("Chain rule", (*text.definitions, *blocks))


def _compute_chain_factors(recording: Recording, neuron: ElementRef) -> tuple[Number, Number] | None:
    """(∂L/∂a, ∂a/∂z) if δ is their product, otherwise None."""
    assert recording.gradients
    layer = recording.network.graph[neuron.layer]
    grad_activations = recording.gradients.after.get(neuron.layer)
    activation = layer.activation
    if grad_activations is None or activation == LINEAR or activation.spec.across_channels:
        return None
    z, a = get_pre_activation(recording, neuron).value, get_value(recording, neuron).value
    derivative = (
        0.0 if neuron.index[-1] in layer.ablated_units else select_branch(activation, z, a).derivative
    )
    return Number(float(grad_activations[neuron.index]), "gradient", neuron), Number(derivative)


def _compute_weight_partials(recording: Recording, groups: list[LayerDependencies]) -> Array:
    return _concatenate(
        [
            each.layer.op.compute_weight_partials(recording.get_op_inputs(each.layer.name), each.dependencies)
            for each in groups
        ]
    )


def _gather_deltas(recording: Recording, group: LayerDependencies) -> Array:
    assert recording.gradients
    gradients, layer, name = recording.gradients, group.layer.name, group.dependencies.target_name
    deltas = gradients.intermediates.get(layer, {}).get(name) if name else gradients.before.get(layer)
    if deltas is None:  # A branch that never reaches the output.
        return np.zeros(len(group.dependencies))
    return deltas.ravel()[group.dependencies.target].astype(np.float64)


def _concatenate(arrays: list[Array]) -> Array:
    return np.concatenate([np.zeros(0), *arrays])
