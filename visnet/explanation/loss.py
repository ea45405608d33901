"""The prediction, its loss, and the first gradient of the backward pass."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from visnet.arrays import Array
from visnet.data.text.prompts import strip_padding
from visnet.explanation.document import (
    Equation,
    ExplanationBlock,
    ExplanationOptions,
    Formula,
    Note,
    Number,
    Section,
    Table,
    TableRow,
    Term,
)
from visnet.explanation.terms import (
    build_sum,
    get_gradient,
    get_value,
    make_constant,
    select_largest,
    substitute,
)
from visnet.model.answers import describe_pair_format, is_question_answerer, rank_answers
from visnet.model.element import ElementRef
from visnet.model.engine.loss import IGNORED_TARGET, are_token_targets
from visnet.model.language import is_language_model, is_masked_word_model, is_token_classifier
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION
from visnet.model.probabilities import log_softmax, sigmoid, softmax
from visnet.model.recipe import Loss
from visnet.model.recording import Recording

MAX_LISTED_OUTPUTS, MAX_LISTED_TOKENS = 10, 30
NEAR_ONE_TOLERANCE = 5e-5
"""A probability this close to 1 would print as 1.0000, so it is written as 1 − q."""
MIN_FIXED_POINT_PROBABILITY = 0.01
"""Below this, fixed-point notation has too few significant digits for the logarithm."""
LOSS_TITLES: dict[Loss, str] = {
    "cross-entropy": "cross-entropy",
    "binary-cross-entropy": "binary cross-entropy",
    "squared-error": "squared error",
}


def get_token_targets(recording: Recording) -> Array | None:
    """The class of each position, or -1 where it is ignored. None for any other kind of target."""
    targets = np.asarray(recording.target)
    return targets if are_token_targets(recording.network.graph, targets[None]) else None


def build_target_array(recording: Recording) -> Array:
    """The target in the output's shape. A class index becomes one-hot, or 0 or 1 for a single output."""
    shape, target = recording.network.graph.output_shape, recording.target
    assert target is not None
    if np.ndim(target):
        return np.asarray(target, np.float64).reshape(shape)
    size = int(np.prod(shape))
    return np.asarray(np.arange(size) == target if size > 1 else target, np.float64).reshape(shape)


def get_output_label(model: Model, element: ElementRef) -> str:
    names = model.class_names
    has_names = len(element.index) == 1 and len(names) == model.network.graph.output_shape[0]
    return names[element.index[0]] if has_names else str(element)


def _rank_probabilities(
    recording: Recording, position: tuple[int, ...], count: int, get_label: Callable[[int], str]
) -> list[TableRow]:
    """The largest values of the softmax of the first `count` logits at `position`, in descending order."""
    output = recording.network.graph.output.name
    probabilities = softmax(recording.before[output][position][:count])
    rows: list[TableRow] = []
    for index in np.argsort(-probabilities, kind="stable")[:MAX_LISTED_OUTPUTS].tolist():
        element = ElementRef(output, (*position, index))
        number = Number(float(probabilities[index]), "value", element)
        rows.append(TableRow(get_label(index), (number,), element, "plain" if rows else "marked"))
    return rows


def _explain_token(model: Model, recording: Recording, title: str, position: int, where: str) -> Section:
    tokenizer = model.require_tokenizer()
    rows = _rank_probabilities(recording, (position,), tokenizer.vocabulary_size, tokenizer.get_label)
    note = Note(f"The softmax of the logits at {where}, for the {len(rows)} most probable tokens.")
    return Section(title, (Table(("",), tuple(rows), bars=True), note))


def _explain_token_classes(model: Model, recording: Recording) -> Section:
    names, ids = model.encoding.token_classes, strip_padding(model, recording.sample)
    labels, rows = model.require_tokenizer().list_labels(ids[:MAX_LISTED_TOKENS]), []
    for position, label in enumerate(labels):
        top = _rank_probabilities(recording, (position,), len(names), names.__getitem__)[0]
        rows.append(replace(top, label=f"{label} · {top.label}", style="plain"))
    tokens = "each token" if len(rows) == len(ids) else f"each of the first {len(rows)} tokens"
    note = Note(f"The most probable class of {tokens}, by the softmax of its logits.")
    return Section("Token classes", (Table(("",), tuple(rows), bars=True), note))


def _explain_answers(model: Model, recording: Recording) -> Section:
    output = recording.network.graph.output.name
    answers = rank_answers(model, recording.sample, recording.before[output], MAX_LISTED_OUTPUTS)
    if not answers:
        return Section("Answers", (Note(describe_pair_format(model)),))
    rows: list[TableRow] = []
    for answer in answers:
        number, element = Number(answer.probability, "value"), ElementRef(output, (answer.start, 0))
        rows.append(TableRow(answer.text, (number,), element, "plain" if rows else "marked"))
    note = Note("P(start) times P(end). Each is the softmax of one column of the logits, over the passage.")
    return Section("Answers", (Table(("",), tuple(rows), bars=True), note))


def _has_ranked_classes(model: Model) -> bool:
    """Whether it gives the logits or the softmax of more named classes than can be listed."""
    graph, count = model.network.graph, len(model.class_names)
    activation = graph.output.activation
    are_logits = activation.name == "linear" and model.recipe.loss in (None, "cross-entropy")
    return (
        graph.output_shape == (count,)
        and count > MAX_LISTED_OUTPUTS
        and (are_logits or activation.spec.across_channels)
    )


def explain_prediction(model: Model, recording: Recording) -> Section:
    if is_language_model(model):
        position = len(strip_padding(model, recording.sample)) - 1
        return _explain_token(model, recording, "Next token", position, "the last token")
    if is_masked_word_model(model):
        for position in np.flatnonzero(recording.sample == model.require_tokenizer().mask_id)[:1].tolist():
            return _explain_token(model, recording, "Masked token", position, "the first mask")
    if is_token_classifier(model):
        return _explain_token_classes(model, recording)
    if is_question_answerer(model):
        return _explain_answers(model, recording)
    if _has_ranked_classes(model):
        names = model.class_names
        table = Table(
            ("",), tuple(_rank_probabilities(recording, (), len(names), names.__getitem__)), bars=True
        )
        note = Note(
            f"The softmax of the logits, for the {len(table.rows)} most probable of {len(names):,} classes."
        )
        return Section("Probabilities", (table, note))
    graph = recording.network.graph
    outputs = model.encoding.decode_outputs(recording.after[graph.output.name]).ravel()
    are_probabilities = graph.output.activation.name in ("softmax", "sigmoid")
    predicted_index = (
        int(outputs.argmax()) if len(outputs) > 1 and (are_probabilities or model.class_names) else None
    )
    rows = []
    for flat_index in map(int, select_largest(outputs, MAX_LISTED_OUTPUTS)):
        element = ElementRef.from_flat_index(graph, graph.output.name, flat_index)
        number = Number(float(outputs[flat_index]), "value", element)
        rows.append(
            TableRow(
                get_output_label(model, element),
                (number,),
                element,
                "marked" if flat_index == predicted_index else "plain",
            )
        )
    blocks: list[ExplanationBlock] = [Table(("",), tuple(rows), bars=are_probabilities)]
    if len(rows) < len(outputs):
        blocks.append(Note(f"The {len(rows)} largest of {len(outputs):,} outputs."))
    if model.encoding.target_scaling != NO_NORMALIZATION:
        blocks.append(
            Note("In the target's own units. The canvas shows it standardized, as the network learns it.")
        )
    return Section("Probabilities" if graph.output.activation.name == "softmax" else "Values", tuple(blocks))


def get_predicted_class(model: Model, recording: Recording) -> str | None:
    output = recording.network.graph.output.name
    outputs, names = recording.after[output].ravel(), model.class_names
    if not names or not np.isfinite(outputs).all():
        return None
    if len(outputs) == 1 and len(names) == 2:
        return names[int(recording.before[output].item() > 0)]
    return names[int(outputs.argmax())] if len(names) == len(outputs) else None


def explain_loss(model: Model, recording: Recording, options: ExplanationOptions) -> Section:
    assert recording.loss is not None and recording.loss_function
    if (token_targets := get_token_targets(recording)) is not None:
        return _explain_token_loss(model, recording, token_targets, options)
    graph = recording.network.graph
    targets = build_target_array(recording).ravel()
    total = Number(recording.loss)
    predictions = _compute_predictions(recording)
    z = recording.before[graph.output.name].astype(np.float64)
    match recording.loss_function:
        case "squared-error":
            formula, columns = "L = ½ Σ (aᵢ − tᵢ)²", ("a", "t", "½ (a − t)²")
            losses = (predictions - targets) ** 2 / 2
        case "binary-cross-entropy":
            formula, columns = "L = −Σ (t ln(p) + (1 − t) ln(1 − p))", ("p", "t", "loss")
            losses = np.logaddexp(0, z.ravel()) - targets * z.ravel()
        case _:
            formula, columns = "L = −Σ tᵢ ln(pᵢ)", ("p", "t", "−t ln(p)")
            losses = -targets * (z - np.logaddexp.reduce(z, axis=-1, keepdims=True)).ravel()

    def build_term(flat_index: int) -> Term:
        element = ElementRef.from_flat_index(graph, graph.output.name, flat_index)
        factors = (
            Number(float(predictions[flat_index]), "value", element),
            Number(float(targets[flat_index])),
        )
        return Term(get_output_label(model, element), element, factors, float(losses[flat_index]))

    heading = f"Loss: {LOSS_TITLES[recording.loss_function]}"
    if (
        recording.loss_function == "cross-entropy"
        and isinstance(recording.target, int)
        and predictions[recording.target] > 0
    ):
        term = build_term(recording.target)
        source = "" if graph.output.activation.name == "softmax" else ", by a softmax of the logits"
        note = Note(f"p is the probability that the network gives the target, {term.label}{source}.")
        others = Number(float(np.delete(predictions, recording.target).sum()))
        p = term.factors[0]
        if p.value < MIN_FIXED_POINT_PROBABILITY:
            p = replace(p, role="small")
        is_near_one = others.value < NEAR_ONE_TOLERANCE
        substituted = substitute("−ln(1 − q)", q=others) if is_near_one else substitute("−ln(p)", p=p)
        return Section(heading, (Formula("L = −ln(p)"), Equation("L", substituted, total), note))
    return Section(
        heading,
        (Formula(formula), build_sum("L", columns, losses, build_term, total, options, multiplies=False)),
    )


def _explain_token_loss(
    model: Model, recording: Recording, targets: Array, options: ExplanationOptions
) -> Section:
    assert recording.loss is not None
    output, heading = recording.network.graph.output.name, "Loss: mean cross-entropy of the tokens"
    positions, total = np.argwhere(targets != IGNORED_TARGET), Number(recording.loss)
    if not len(positions):
        return Section(heading, (Equation("L", (), total), Note("No position has a target.")))
    elements = [ElementRef(output, (*map(int, each), int(targets[*each]))) for each in positions]
    log_probabilities = np.array([_compute_log_probability(recording, each) for each in elements])
    losses = -log_probabilities / len(elements)
    has_tokens = model.tokenizer is not None and recording.sample.shape == targets.shape
    input_labels = model.require_tokenizer().list_labels(recording.sample) if has_tokens else []

    def build_term(i: int) -> Term:
        *position, token = elements[i].index
        label = model.tokenizer.get_label(token) if model.tokenizer else token
        p = Number(math.exp(log_probabilities[i]), "value", elements[i])
        p = replace(p, role="small") if p.value < MIN_FIXED_POINT_PROBABILITY else p
        source = ", ".join(map(str, position))
        if input_labels:
            source += f": {input_labels[position[0]]}"
        return Term(f"{source} → {label}", elements[i], (p,), float(losses[i]))

    note = f"p is the probability of a position's target. n counts the positions with one: {len(elements):,}."
    note = "Each row is a position, its token and its target. " * has_tokens + note
    terms = build_sum("L", ("p", "−ln(p)/n"), losses, build_term, total, options, multiplies=False)
    return Section(heading, (Formula("L = −Σ ln(pᵢ) / n"), terms, Note(note)))


def _compute_log_probability(recording: Recording, element: ElementRef) -> float:
    logits = recording.before[element.layer][element.index[:-1]].astype(np.float64)
    return float(log_softmax(logits)[element.index[-1]])


def _explain_token_gradient(recording: Recording, element: ElementRef, targets: Array) -> Section:
    gradient, target = get_gradient(recording, element), targets[element.index[:-1]]
    if target == IGNORED_TARGET:
        note = Note("This position has no target, so it does not affect the loss.")
        return Section("Gradient from the loss", (Equation("δ", (), gradient), note))
    numbers = {
        "p": Number(math.exp(_compute_log_probability(recording, element)), "value", element),
        "t": make_constant(float(target == element.index[-1])),
        "n": make_constant(int(np.count_nonzero(targets != IGNORED_TARGET))),
    }
    blocks = (
        Formula("δ = ∂L/∂z = (p − t) / n"),
        Equation("δ", substitute("(p − t) / n", **numbers), gradient),
        Note("p is the softmax of the logits, t is 1 for the target, and n positions have a target."),
    )
    return Section("Gradient from the loss", blocks)


def explain_total_loss(recording: Recording) -> Section:
    """The sum over several outputs."""
    assert recording.loss is not None
    rows = tuple(
        TableRow(f"{name}: {LOSS_TITLES[score.loss_function]}", (Number(score.loss),))
        for name, score in recording.output_scores.items()
    )
    blocks = Formula("L = Σ Lₖ"), Table(("Lₖ",), rows), Equation("L", (), Number(recording.loss))
    return Section("Loss: the sum over the outputs", blocks)


def explain_loss_gradient(recording: Recording, element: ElementRef) -> Section:
    """∂L/∂a for squared error. For the cross-entropies, ∂L/∂z directly."""
    recording = recording.select_output(element.layer)
    assert recording.gradients
    if (token_targets := get_token_targets(recording)) is not None:
        return _explain_token_gradient(recording, element, token_targets)
    targets = build_target_array(recording)
    p = Number(
        float(_compute_predictions(recording)[element.to_flat_index(recording.network.graph)]),
        "value",
        element,
    )
    t = make_constant(float(targets[element.index]))
    if recording.loss_function == "squared-error":
        grad_activation = Number(
            float(recording.gradients.after[element.layer][element.index]), "gradient", element
        )
        parts = substitute("a − t", a=get_value(recording, element), t=t)
        return Section(
            "Gradient from the loss", (Formula("∂L/∂a = a − t"), Equation("∂L/∂a", parts, grad_activation))
        )
    function = "softmax" if recording.loss_function == "cross-entropy" else "sigmoid"
    blocks = (
        Formula("δ = ∂L/∂z = p − t"),
        Equation("δ", substitute("p − t", p=p, t=t), get_gradient(recording, element)),
        Note(
            f"Through {function} and its cross-entropy together, the chain rule leaves just "
            "the probability p minus the target t."
        ),
    )
    return Section("Gradient from the loss", blocks)


def _compute_predictions(recording: Recording) -> Array:
    """The flat array that the loss compares with the target: probabilities, or outputs for squared error."""
    output = recording.network.graph.output.name
    z = recording.before[output].astype(np.float64)
    match recording.loss_function:
        case "cross-entropy":
            return softmax(z).ravel()
        case "binary-cross-entropy":
            return sigmoid(z).ravel()
        case _:
            return recording.after[output].astype(np.float64).ravel()
