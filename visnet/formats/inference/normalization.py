"""Infers from evidence how a model's inputs were normalized in training, which few model files record."""

import math
from dataclasses import replace

import numpy as np

from visnet.arrays import Array
from visnet.data.builtin.bundled import load_mnist_sample
from visnet.data.compatibility import is_preprocessed, match_model_and_data
from visnet.data.dataset import Dataset
from visnet.data.images.preprocess import expects_digits, get_image_shape
from visnet.data.normalization import (
    IMAGENET,
    PUBLISHED_NORMALIZATIONS,
    RANGE_NORMALIZATIONS,
    NamedNormalization,
    describe_normalization,
    format_normalization,
    get_pixel_normalization,
    has_unknown_normalization,
    list_named_normalizations,
    normalize,
    uses_imagenet_convention,
    with_inferred_normalization,
    with_normalization,
)
from visnet.data.training_statistics import fit_standardization
from visnet.errors import require
from visnet.formats.inference.rank import (
    MAX_SAMPLE_COUNT,
    EvaluationSet,
    Ranking,
    ScoredCandidate,
    rank_candidates,
)
from visnet.model import engine
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION, PIXEL_NORMALIZATION, Normalization
from visnet.progress import Progress, ignore_progress, scale_progress

MAX_MEASURED_IMAGE_COUNT = 5_000
INFERENCE_SAMPLE_COUNT = 256
MIN_DIGIT_ACCURACY = 0.5
"""Below it on the bundled digits, a model of their shape was trained on something else."""
UNRECORDED_MESSAGE = "The model does not record its input normalization"


def list_candidate_normalizations(dataset: Dataset) -> list[NamedNormalization]:
    """For a `dataset` that is matched to a model: the most common first, then standardization."""
    inputs, is_image = dataset.train.inputs, len(dataset.shape) == 3
    if inputs.dtype == np.uint8:
        channels = dataset.shape[-1] if is_image else 1
        subset = inputs[np.random.default_rng(0).permutation(len(inputs))[:MAX_MEASURED_IMAGE_COUNT]]
        default, *others = RANGE_NORMALIZATIONS.values()
        standard = _match_published_statistics(fit_standardization(subset.reshape(-1, channels)))
        imagenet = [PUBLISHED_NORMALIZATIONS["imagenet"]] * (channels == 3)
        centered = NamedNormalization(
            "centered, range 1",
            Normalization(standard.normalization.mean, PIXEL_NORMALIZATION.deviation),
            1.5,
        )
        return [default, standard, *others, *imagenet, centered]
    rows = inputs.reshape(-1, inputs.shape[-1])
    low, span = rows.min(axis=0).astype(float), np.ptp(rows, axis=0).astype(float)
    span[span == 0] = 1
    candidates = [
        NamedNormalization("unscaled", NO_NORMALIZATION),
        NamedNormalization("standardized", fit_standardization(rows), 0.5),
        NamedNormalization("0 to 1", Normalization(tuple(low.tolist()), tuple(span.tolist())), 1),
        NamedNormalization(
            "−1 to 1", Normalization(tuple((low + span / 2).tolist()), tuple((span / 2).tolist())), 1.5
        ),
    ]
    return candidates + [NamedNormalization("times 255", Normalization(deviation=(1 / 255,)), 1)] * is_image


def _match_published_statistics(measured: Normalization) -> NamedNormalization:
    """Prefer a well-known data set's published statistics, which training code usually copies."""
    for published in PUBLISHED_NORMALIZATIONS.values():
        known = published.normalization
        if len(known.mean) == len(measured.mean) and np.allclose(
            [known.mean, known.deviation], [measured.mean, measured.deviation], rtol=0.03
        ):
            return published
    return NamedNormalization("standardized", measured, 0.5)


def can_rank_normalizations(graph: Graph) -> bool:
    return len(graph.inputs) == len(graph.outputs) == 1 and not graph.input_spec.is_integer


def rank_normalizations(
    model: Model, dataset: Dataset, progress: Progress = ignore_progress, max_count: int = MAX_SAMPLE_COUNT
) -> Ranking:
    """`dataset` must be matched to `model`. The model's current normalization is also a candidate."""
    require(
        can_rank_normalizations(model.network.graph),
        "Ranking normalizations needs a network with one input of floats, and one output.",
    )
    options = list(
        {option.normalization: option for option in list_candidate_normalizations(dataset)}.values()
    )
    if all(option.normalization != model.network.normalization for option in options):
        options.append(NamedNormalization("current", model.network.normalization))
    evaluation_set, scores = EvaluationSet(dataset, model.network.graph), []
    for index, option in enumerate(options):
        normalized = with_normalization(model, option.normalization)
        report = scale_progress(
            progress, "Ranking input normalizations", index / len(options), 1 / len(options)
        )
        scores.append(
            ScoredCandidate(
                normalized,
                evaluation_set.evaluate_model(normalized, report, max_count),
                option.name,
                option.prior_penalty,
            )
        )
    return rank_candidates(scores)


def infer_normalization(
    model: Model, dataset: Dataset | None, progress: Progress = ignore_progress
) -> tuple[Model, str]:
    """`model` with the normalization that the evidence supports, and a message on it, which may be empty.

    The evidence is the bundled digits or ImageNet's convention, and then the matched `dataset`. A data set
    that is used as given changes nothing, and a better normalization for it is only reported.
    """
    graph = model.network.graph
    if model.scaling_known or model.untrained or not (graph.is_runnable and can_rank_normalizations(graph)):
        return model, ""
    model, message = _infer_without_data(model, progress) if has_unknown_normalization(model) else (model, "")
    if dataset is None:
        return model, message
    current, chosen = _choose_normalization(model, dataset, progress)
    normalization, gain = chosen.model.network.normalization, _describe_gain(current, chosen)
    if is_preprocessed(dataset):
        better = f"{format_normalization(normalization)} ({chosen.normalization_name})"
        return model, gain and f"The arrays are used as given. Normalizing them as {better} {gain}."
    if dataset.train.inputs.dtype == np.uint8:
        model = with_inferred_normalization(model, normalization)
    elif gain:
        model = replace(model, network=replace(model.network, normalization=normalization))
    else:
        return model, ""
    return model, message if message and not gain else _describe_choice(current, chosen, "this data")


def _infer_without_data(model: Model, progress: Progress) -> tuple[Model, str]:
    if uses_imagenet_convention(model):
        return with_inferred_normalization(model, IMAGENET), (
            f"{UNRECORDED_MESSAGE}. It has ImageNet's 1,000 classes and PyTorch's axis order, "
            f"so pixels are assumed to become {describe_normalization(IMAGENET)}."
        )
    if expects_digits(model):
        network = replace(model.network, normalization=get_pixel_normalization(model))
        current, chosen = _choose_normalization(
            *match_model_and_data(Model(network, axes=model.axes), load_mnist_sample()), progress
        )
        if chosen.score >= MIN_DIGIT_ACCURACY:
            message = _describe_choice(current, chosen, "the bundled MNIST digits")
            return with_inferred_normalization(model, chosen.model.network.normalization), message
    return model, ""


def _choose_normalization(
    model: Model, dataset: Dataset, progress: Progress
) -> tuple[ScoredCandidate, ScoredCandidate]:
    """The current normalization's score, and the chosen one's: the same, unless another is clearly better.

    It uses only training samples, so that the choice does not bias the test accuracy.
    """
    training_rows = replace(dataset, test=dataset.test.take(slice(0)))
    ranking = rank_normalizations(model, training_rows, progress, INFERENCE_SAMPLE_COUNT)
    best = ranking.best
    current = next(
        each for each in ranking.candidates if each.model.network.normalization == model.network.normalization
    )
    is_better = best.beats_chance and (
        current.is_significantly_worse(best) or _has_much_lower_loss(best, current)
    )
    return current, best if is_better else current


def _has_much_lower_loss(candidate: ScoredCandidate, other: ScoredCandidate) -> bool:
    """With a wrong normalization a ReLU network predicts nearly the right classes, but is miscalibrated.

    Halving the loss is not sufficient: larger inputs lower the loss of any underconfident network.
    """
    is_more_accurate = candidate.evaluation.classifies and candidate.score > other.score
    is_normalized = candidate.model.network.normalization != NO_NORMALIZATION
    return (
        is_more_accurate
        and is_normalized
        and other.penalized_log_loss - candidate.penalized_log_loss > math.log(2)
    )


def _describe_gain(current: ScoredCandidate, chosen: ScoredCandidate) -> str:
    if chosen is current:
        return ""
    if current.is_significantly_worse(chosen):
        return f"raises its {chosen.score_title} from {current.score_text} to {chosen.score_text}"
    return f"lowers its loss from {current.evaluation.loss:.3f} to {chosen.evaluation.loss:.3f}"


def _describe_choice(current: ScoredCandidate, chosen: ScoredCandidate, evidence: str) -> str:
    gain = _describe_gain(current, chosen)
    reason = f"On {evidence} that {gain}" if gain else f"On {evidence} no common one is clearly better"
    formula = format_normalization(chosen.model.network.normalization)
    return f"{UNRECORDED_MESSAGE}, so it receives {formula} ({chosen.normalization_name}). {reason}."


def find_disagreement(model: Model, pixels: Array) -> dict[str, str]:
    """Each common normalization's prediction for a batch of raw `pixels`, by name. Empty if all agree.

    A prediction is the class with the largest output, or the value of a single output.
    """
    graph, shape = model.network.graph, get_image_shape(model)
    if shape is None or not (graph.is_runnable and can_rank_normalizations(graph)):
        return {}
    network = replace(model.network, normalization=NO_NORMALIZATION)
    predictions = {
        key: _format_predictions(model, engine.predict(network, normalize(pixels, each.normalization)))
        for key, each in list_named_normalizations(shape[2]).items()
        if each.prior_penalty < 1 and each.normalization.matches_channels(graph.input_shape[-1])
    }
    rows = list(zip(*predictions.values(), strict=True))
    return next((dict(zip(predictions, row, strict=True)) for row in rows if len(set(row)) > 1), {})


def _format_predictions(model: Model, outputs: Array) -> list[str]:
    """Format one prediction for each sample of `outputs`."""
    rows, names = outputs.reshape(len(outputs), -1), model.class_names
    if rows.shape[1] > 1 and rows.shape[1] == outputs.shape[-1]:
        return [names[index] if names else f"class {index}" for index in rows.argmax(axis=1)]
    if rows.shape[1] == 1 and model.network.graph.output.activation.name == "sigmoid":
        return [names[index] if names else f"class {index}" for index in (rows[:, 0] > 0.5).astype(int)]
    return [f"{'mean ' * (row.size > 1)}output {row.mean():.4g}" for row in rows]
