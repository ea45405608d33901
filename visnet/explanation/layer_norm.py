"""Explains layer, RMS and group normalization, and the statistics that they compute."""

import math
from dataclasses import replace

import numpy as np

from visnet.explanation.backward import explain_intermediate_gradient, explain_upstream_gradient
from visnet.explanation.dependencies import find_incoming
from visnet.explanation.document import (
    Equation,
    ExplanationOptions,
    Formula,
    Note,
    Number,
    Section,
    Sum,
    Term,
)
from visnet.explanation.forward import explain_intermediate, explain_pre_activation
from visnet.explanation.terms import (
    build_sum,
    get_gradient,
    get_pre_activation,
    get_value,
    make_constant,
    substitute,
)
from visnet.formatting import format_count
from visnet.model.element import ElementRef
from visnet.model.recording import Recording
from visnet.ops import GroupNorm
from visnet.ops.layer_norm import MEAN, SampleNorm
from visnet.ops.window import unravel_index


@explain_pre_activation.register
def _explain_output(
    op: SampleNorm, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    graph, shape = recording.network.graph, recording.before[element.layer].shape
    layer, layout = graph[element.layer], op.get_layout(shape)
    row = unravel_index(
        int(layout.find_statistics(element.to_flat_index(graph))), op.get_statistic_shape(shape)
    )
    members = f"the {shape[-1]:,} features at this position"
    heading = "Layer normalization" if op.is_centered else "RMS normalization"
    if isinstance(op, GroupNorm):
        heading = "Group normalization" if layout.channels > 1 else "Instance normalization"
        members = (
            f"this sample's {layout.member_count:,} values in {format_count(layout.channels, 'channel')}"
        )
    x = get_value(recording, ElementRef(layer.inputs[0], element.index))
    variance = get_value(recording, ElementRef(layer.name, row, op.variance_name))
    mean = get_value(recording, ElementRef(layer.name, row, MEAN)) if op.is_centered else Number(0)
    normalized = Number((x.value - mean.value) / math.sqrt(variance.value + op.epsilon))
    tensors = {
        symbol: get_value(recording, ElementRef(layer.name, element.index[-1:], name))
        for name, symbol in zip(recording.network.weights[layer.name], "γβ", strict=False)
    }
    formula, scaling = (
        f"{'(x − μ)' if op.is_centered else 'x'} / √(σ² + ε)",
        "γ x̂" + " + β" * ("β" in tensors),
    )
    numbers = {"x": x, "μ": mean, "σ²": variance, "ε": make_constant(op.epsilon)}
    statistics = "μ and σ² are the mean and variance" if op.is_centered else "σ² is the mean square"
    blocks = (
        Formula(f"x̂ = {formula}"),
        Equation("x̂", substitute(formula, **numbers), normalized),
        Formula(f"z = {scaling}"),
        Equation("z", substitute(scaling, x̂=normalized, **tensors), get_pre_activation(recording, element)),
        Note(f"{statistics} of {members}."),
    )
    return Section(heading, blocks)


@explain_intermediate.register
def _explain_statistic(
    op: SampleNorm, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    graph = recording.network.graph
    source, members = graph[element.layer].inputs[0], find_incoming(graph, element).dependencies.source
    x = recording.after[source].ravel()[members].astype(np.float64)
    if element.tensor == MEAN:
        heading, symbol, term, numerators = "Mean", "μ", "xᵢ", x
    elif op.is_centered:
        heading, symbol, term, numerators = "Variance", "σ²", "(xᵢ − μ)²", (x - x.mean()) ** 2
    else:
        heading, symbol, term, numerators = "Mean square", "σ²", "xᵢ²", x**2

    def build_term(i: int) -> Term:
        member = ElementRef.from_flat_index(graph, source, int(members[i]))
        return Term(str(member), member, (get_value(recording, member),), float(numerators[i] / len(x)))

    columns = "x", f"{term.replace('ᵢ', '')}/{len(x)}"
    total = build_sum(
        symbol,
        columns,
        numerators / len(x),
        build_term,
        get_value(recording, element),
        options,
        multiplies=False,
    )
    return Section(heading, (Formula(f"{symbol} = Σ {term} / {len(x)}"), total))


@explain_intermediate_gradient.register
def _explain_statistic_gradient(
    op: SampleNorm, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    symbol, derivative = ("μ", "−γ / √(σ² + ε)") if element.tensor == MEAN else ("σ²", "−γ x̂ / (2 (σ² + ε))")
    chain = explain_upstream_gradient(recording, element, get_gradient(recording, element), options)
    terms = next(block for block in chain.blocks if isinstance(block, Sum))
    blocks = (
        Formula("g = Σ δₖ × dₖ"),
        Formula(f"d = {derivative}"),
        replace(terms, symbol="g", columns=("δ", "d", "δ d")),
        Note(
            f"g is the gradient of {symbol}, and d is the derivative of one z that it normalizes by {symbol}."
        ),
    )
    return Section("Gradient of the statistic", blocks)
