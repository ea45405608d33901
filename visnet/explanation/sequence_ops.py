"""Explains embeddings, position encodings, the class token, the mean over time and matrix products."""

import numpy as np

from visnet.explanation.dependencies import find_incoming
from visnet.explanation.document import Equation, ExplanationOptions, Formula, Note, Number, Section
from visnet.explanation.forward import build_weighted_sum, explain_pre_activation
from visnet.explanation.terms import get_pre_activation, get_value, make_constant, substitute
from visnet.model.element import ElementRef
from visnet.model.recording import Recording
from visnet.ops import (
    ClassToken,
    Embedding,
    LastToken,
    LearnedPositions,
    MatMul,
    RotaryPositions,
    SinusoidalPositions,
    TimeMean,
    TokenTypes,
    Unembedding,
)
from visnet.ops.embedding import LookupOp
from visnet.ops.positions import AdditivePositions, compute_angles


def _get_source(recording: Recording, element: ElementRef, term: int = 0) -> Number:
    graph = recording.network.graph
    source = find_incoming(graph, element).get_connection(graph, term).source
    assert source
    return get_value(recording, source)


def _find_table_row(op: LookupOp, recording: Recording, element: ElementRef) -> float:
    return float(op.find_table_rows(recording.get_op_inputs(element.layer).inputs)[element.index[:-1]])


@explain_pre_activation.register
def _explain_embedding(
    op: Embedding, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    source, row = _get_source(recording, element), _find_table_row(op, recording, element)
    if not 0 <= row < op.vocabulary_size:
        note = Note(f"{source.cell} is {source.value:g}, which is not a token id, so the result is 0.")
        return Section("Embedding", (Equation("z", (), get_pre_activation(recording, element)), note))
    weight = get_value(recording, ElementRef(element.layer, (int(row), element.index[-1]), "weight"))
    note = Note(f"{source.cell} is token {int(row)}, so z is a copy of {weight.cell}.")
    return Section("Embedding: table lookup", (Formula("z = w"), Equation("z", (), weight), note))


@explain_pre_activation.register
def _explain_positions(
    op: AdditivePositions, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    x, z = _get_source(recording, element), get_pre_activation(recording, element)
    position, feature = int(_find_table_row(op, recording, element)), element.index[-1]
    if position < 0:
        return Section(
            "Position encoding", (Formula("z = x"), Equation("z", (), x), Note("Padding has no position."))
        )
    if isinstance(op, LearnedPositions):
        weight = get_value(recording, ElementRef(element.layer, (position, feature), "weight"))
        equation = Equation("z", substitute("x + w", x=x, w=weight), z)
        note = Note(f"w belongs to the learned vector of position {position}.")
        return Section("Position embedding", (Formula("z = x + w"), equation, note))
    assert isinstance(op, SinusoidalPositions)
    width = recording.before[element.layer].shape[-1]
    pair, is_cosine = (int(each[feature]) for each in op.map_features(width))
    angle, note = _explain_angle(position, pair, width, op.theta)
    formula = f"x + {'cos' if is_cosine else 'sin'}(θ)"
    equation = Equation("z", substitute(formula, x=x, θ=angle.result), z)
    return Section("Sinusoidal position encoding", (Formula(f"z = {formula}"), angle, equation, note))


@explain_pre_activation.register
def _explain_token_type(
    op: TokenTypes, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    x, row = _get_source(recording, element), int(_find_table_row(op, recording, element))
    weight = get_value(recording, ElementRef(element.layer, (row, element.index[-1]), "weight"))
    equation = Equation("z", substitute("x + w", x=x, w=weight), get_pre_activation(recording, element))
    note = Note(
        f"w belongs to the vector of type {row}. The second text of a pair has type 1, and all else 0."
    )
    return Section("Token type embedding", (Formula("z = x + w"), equation, note))


@explain_pre_activation.register
def _explain_rotation(
    op: RotaryPositions, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    position, feature = element.index
    pair, _, sign = map(int, op.map_features(np.asarray(feature)))
    angle, note = _explain_angle(position, pair, op.head_width, op.theta, op.compute_frequencies()[pair])
    x, y = (_get_source(recording, element, term) for term in range(2))
    formula = f"x cos(θ) {'+' if sign > 0 else '−'} y sin(θ)"
    equation = Equation(
        "z", substitute(formula, x=x, y=y, θ=angle.result), get_pre_activation(recording, element)
    )
    partner = Note(f"y is {y.cell}, the other feature of the pair.")
    return Section("Rotary position encoding", (Formula(f"z = {formula}"), angle, equation, note, partner))


def _explain_angle(
    position: int, pair: int, width: int, theta: float, scaled_frequency: float | None = None
) -> tuple[Equation, Note]:
    unscaled = float(compute_angles(np.asarray(1), width, theta)[pair])
    frequency = float(scaled_frequency or unscaled)
    parts = substitute("t f", t=make_constant(position), f=Number(frequency, "small"))
    note = f"θ is the position times pair {pair}'s frequency: {theta:g} to the power −{2 * pair}/{width}"
    note += "." if frequency == unscaled else f", divided by {unscaled / frequency:g} for a longer context."
    return Equation("θ", parts, Number(position * frequency)), Note(note)


@explain_pre_activation.register
def _explain_class_token(
    op: ClassToken, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    if element.index[0]:
        source = _get_source(recording, element)
        note = f"z is a copy of {source.cell}, which the class token has moved by one position."
    else:
        source = get_value(recording, ElementRef(element.layer, element.index[1:], "weight"))
        note = "The first position is a learned vector, the same for every sample."
    return Section("Class token", (Equation("z", (), source), Note(note)))


@explain_pre_activation.register
def _explain_time_mean(
    op: TimeMean, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    total = build_weighted_sum(recording, element, options, ("x", "1/n", "x/n"))
    notes = [] if op.padding is None else [Note("Padding is not counted in n, and is multiplied by 0.")]
    return Section("Mean over time", (Formula("z = Σ xᵢ / n"), total, *notes))


@explain_pre_activation.register
def _explain_last_token(
    op: LastToken, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    total = build_weighted_sum(recording, element, options, ("x", "c", "x c"))
    note = Note("c is 1 at the last position that is not padding, and 0 elsewhere.")
    return Section("Last token", (Formula("z = Σ xᵢ cᵢ"), total, note))


@explain_pre_activation.register
def _explain_matrix_product(
    op: MatMul, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    total = build_weighted_sum(recording, element, options, ("x", "y", "x y"))
    first, second = recording.network.graph[element.layer].inputs
    line = "row" if op.transposed else "column"
    note = Note(f"x is row {element.index[-2]} of {first}, and y is {line} {element.index[-1]} of {second}.")
    return Section("Matrix product", (Formula("z = Σ xᵢ yᵢ"), total, note))


@explain_pre_activation.register
def _explain_unembedding(
    op: Unembedding, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    total = build_weighted_sum(recording, element, options, ("x", "w", "x w"))
    formula, graph = Formula(f"z = Σ xᵢ wᵢ{' + b' * op.bias}"), recording.network.graph
    for tie in graph[element.layer].ties:
        if graph[tie.layer].op.is_fully_connected:
            note = Note(f"w is a row of the weights of {tie.layer}, which this layer reads transposed.")
            return Section("Pre-activation: weighted sum", (formula, total, note))
    note = Note(
        f"w is the vector of token {element.index[-1]}. The more x points its way, the higher the logit."
    )
    return Section("Logit: weighted sum", (formula, total, note))
