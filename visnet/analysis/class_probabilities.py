"""The probabilities of a classifier's classes or of a language model's next token."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Array, Floats
from visnet.model.language import is_language_model, is_masked_word_model
from visnet.model.model import Model


@dataclass(frozen=True)
class RankedClass:
    index: int
    name: str
    probability: float


def is_classifier(model: Model) -> bool:
    """Whether its class names or its softmax show that the output scores classes."""
    graph = model.network.graph
    count = graph.output_shape[-1]
    has_softmax = graph.output.activation.spec.across_channels and count > 1
    return (
        len(graph.outputs) == 1
        and np.prod(graph.output_shape) == count
        and (len(model.class_names) == max(2, count) or has_softmax)
    )


def compute_class_probabilities(model: Model, outputs: Floats) -> Array | None:
    """[class] from one sample's `outputs`. None unless they are probabilities, their logarithms or logits."""
    if is_language_model(model):
        outputs = outputs.reshape(-1, model.network.graph.output_shape[-1])[-1]
    return convert_to_probabilities(model, outputs)


def convert_to_probabilities(model: Model, outputs: Floats) -> Array | None:
    """Like `compute_class_probabilities`, for the `outputs` at any one position."""
    probabilities = convert_rows_to_probabilities(model, outputs.reshape(1, -1))
    return None if probabilities is None else probabilities[0]


def convert_rows_to_probabilities(model: Model, outputs: Floats) -> Array | None:
    """[sample, class] from [sample, output]. A single output gives two classes."""
    scores, is_binary = outputs.astype(np.float64), outputs.shape[1] == 1
    match model.network.graph.output.activation.name:
        case "softmax":
            return scores
        case "logsoftmax":
            return np.exp(scores)
        case "sigmoid":
            return np.hstack([1 - scores, scores]) if is_binary else scores
        case "linear" if model.recipe.loss == "binary-cross-entropy" and not is_binary:
            return np.asarray(np.exp(-np.logaddexp(0, -scores)))  # Each class has its own sigmoid.
        case "linear" if model.recipe.loss != "squared-error":
            # A single logit is the log-odds of the second class.
            logits = np.hstack([np.zeros_like(scores), scores]) if is_binary else scores
            return np.asarray(np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)))
    return None


def rank_classes(probabilities: Array, count: int, get_name: Callable[[int], str]) -> list[RankedClass]:
    """The `count` most probable classes, in descending order."""
    # Sorting a whole vocabulary would take several milliseconds for each keystroke.
    threshold = np.partition(-probabilities, min(count, len(probabilities)) - 1)[:count].max(initial=-np.inf)
    candidates = np.flatnonzero(~(-probabilities > threshold))
    indices = candidates[np.argsort(-probabilities[candidates], kind="stable")][:count].tolist()
    return [RankedClass(index, get_name(index), float(probabilities[index])) for index in indices]


def get_class_label(model: Model, index: int) -> str:
    if model.tokenizer and (is_language_model(model) or is_masked_word_model(model)):
        return model.tokenizer.get_label(index)
    names = model.class_names or model.encoding.token_classes
    return names[index] if index < len(names) else str(index)
