"""Explains attention: s = q · k, its scaled and masked value u, the weight p = softmax(u), and z = Σ p v."""

from dataclasses import replace

import numpy as np

from visnet.explanation.backward import explain_intermediate_gradient, explain_upstream_gradient
from visnet.explanation.document import (
    Equation,
    ExplanationBlock,
    ExplanationOptions,
    Formula,
    Note,
    Number,
    Section,
    Sum,
    Term,
)
from visnet.explanation.forward import build_weighted_sum, explain_intermediate, explain_pre_activation
from visnet.explanation.terms import (
    build_sum,
    get_array,
    get_gradient,
    get_value,
    make_constant,
    replace_channel,
    substitute,
)
from visnet.model.element import ElementRef
from visnet.model.recording import Recording
from visnet.ops.attention import SCALED, SCORES, WEIGHTS, Attention


@explain_pre_activation.register
def _explain_output(
    op: Attention, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    query, feature = element.index
    head = feature * op.heads // recording.before[element.layer].shape[-1]
    note = f"p is query {query}'s attention to each position in head {head}, and v is that position's value."
    if element.layer in recording.dropout:
        note += f" Dropout has set some p to 0, and divided the others by {1 - op.dropout:g}."
    total = build_weighted_sum(recording, element, options, ("v", "p", "v p"))
    return Section("Attention: weighted sum of values", (Formula("z = Σ vⱼ pⱼ"), total, Note(note)))


@explain_intermediate.register
def _explain_intermediate(
    op: Attention, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    head, query, key = element.index
    if element.tensor == SCORES:
        total = replace(build_weighted_sum(recording, element, options, ("q", "k", "q k")), symbol="s")
        note = Note(f"The dot product of query {query} and key {key}, over the features of head {head}.")
        return Section("Attention score", (Formula("s = Σ qᵢ kᵢ"), total, note))
    if element.tensor == SCALED:
        return _explain_scaled_score(op, recording, element)
    return _explain_softmax(recording, element, options)


def _find_mask_reason(op: Attention, recording: Recording, element: ElementRef) -> str | None:
    """Why the key of `element` is masked, or None if it is not."""
    (_, query, key), inputs = element.index, recording.get_op_inputs(element.layer).inputs
    if not op.build_mask(inputs)[query, key]:
        return None
    is_padding = op.padding is not None and inputs[-1][key] == op.padding
    return f"Key {key} is padding" if is_padding else f"Key {key} comes after query {query}"


def _explain_scaled_score(op: Attention, recording: Recording, element: ElementRef) -> Section:
    graph, scaled = recording.network.graph, get_value(recording, element)
    if reason := _find_mask_reason(op, recording, element):
        note = Note(f"{reason}, so it is masked: the softmax turns −∞ into a weight of 0.")
        return Section("Masked score", (Equation("u", (), scaled), note))
    score = get_value(recording, replace(element, tensor=SCORES))
    if op.scale is not None:
        equation = Equation("u", substitute("c s", c=make_constant(op.scale), s=score), scaled)
        return Section("Scaled score", (Formula("u = c s"), equation))
    width = make_constant(op.get_head_width(graph.get_input_shapes(graph[element.layer])))
    equation = Equation("u", substitute("s / √(d)", s=score, d=width), scaled)
    note = Note("d is a head's width. Without the division, wider heads would saturate the softmax.")
    return Section("Scaled score", (Formula("u = s / √(d)"), equation, note))


def _explain_softmax(recording: Recording, element: ElementRef, options: ExplanationOptions) -> Section:
    scaled_element, weight, heading = (
        replace(element, tensor=SCALED),
        get_value(recording, element),
        "Attention weight",
    )
    scaled = get_array(recording, scaled_element)[element.index[:-1]].astype(np.float64)
    if np.isneginf(scaled).all():
        note = Note(f"Every key is masked for query {element.index[1]}, so all its weights are 0.")
        return Section(heading, (Equation("p", (), weight), note))
    exponentials, key = np.exp(scaled - scaled.max()), element.index[-1]

    def build_term(i: int) -> Term:
        source = replace_channel(scaled_element, i)
        return Term(
            str(source), source, (get_value(recording, source),), float(exponentials[i]), marked=i == key
        )

    total = Number(float(exponentials.sum()))
    blocks: list[ExplanationBlock] = [
        Formula("p = exp(u − m) / Σ exp(uⱼ − m)"),
        denominator := build_sum(
            "Σ",
            ("u", "exp(u − m)"),
            exponentials,
            build_term,
            total,
            options,
            required_index=key,
            multiplies=False,
        ),
    ]
    if not denominator.unfinished:
        blocks.append(Equation("p", substitute("e / t", e=Number(float(exponentials[key])), t=total), weight))
        blocks.append(
            Note("m is the query's largest score. Subtracting it changes no weight, and avoids overflow.")
        )
    return Section(f"{heading}: softmax over the keys", tuple(blocks))


@explain_intermediate_gradient.register
def _explain_gradient(
    op: Attention, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    total = get_gradient(recording, element)
    if element.tensor == SCALED:
        return _explain_softmax_gradient(recording, element, options)
    if element.tensor == SCORES:
        if reason := _find_mask_reason(op, recording, element):
            note = Note(f"{reason}, so this score affects nothing.")
            return Section("Gradient of a masked score", (Equation("∂L/∂s", (), total), note))
        graph = recording.network.graph
        scale = make_constant(op.get_scale(graph.get_input_shapes(graph[element.layer])))
        parts = substitute("c g", c=scale, g=get_gradient(recording, replace(element, tensor=SCALED)))
        blocks = Formula("∂L/∂s = c × ∂L/∂u"), Equation("∂L/∂s", parts, total), Note("c is the scale.")
        return Section("Gradient through the scale", blocks)
    chain = explain_upstream_gradient(recording, element, total, options)
    terms = next(block for block in chain.blocks if isinstance(block, Sum))
    text = "δ is the gradient of each of the query's outputs in this head. v is the value that p multiplies."
    if element.layer in recording.dropout:
        text += " v includes the weight's dropout factor."
    return Section(
        "Gradient through the weighted sum",
        (Formula("∂L/∂p = Σ δₖ × vₖ"), replace(terms, symbol="∂L/∂p", columns=("δ", "v", "δ v")), Note(text)),
    )


def _explain_softmax_gradient(
    recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    weight, row = replace(element, tensor=WEIGHTS), element.index[:-1]
    products = (
        get_array(recording, weight, gradient=True)[row].astype(np.float64)
        * get_array(recording, weight)[row]
    )

    def build_term(i: int) -> Term:
        other = replace_channel(weight, i)
        factors = get_gradient(recording, other), get_value(recording, other)
        return Term(str(other), other, factors, float(products[i]), marked=other == weight)

    mean = Number(float(products.sum()))
    blocks: list[ExplanationBlock] = [
        Formula("∂L/∂u = p (g − Σ gⱼ pⱼ)"),
        terms := build_sum("Σ", ("g", "p", "g p"), products, build_term, mean, options),
    ]
    if not terms.unfinished:
        parts = substitute(
            "p (g − t)", p=get_value(recording, weight), g=get_gradient(recording, weight), t=mean
        )
        blocks.append(Equation("∂L/∂u", parts, get_gradient(recording, element)))
        blocks.append(Note("g is ∂L/∂p. Raising one score lowers the query's other weights, hence the sum."))
    return Section("Gradient through the softmax", tuple(blocks))
