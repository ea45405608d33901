"""A summary of the prediction for the current sample, in the dataset's classes or units."""

from dataclasses import dataclass

import numpy as np

from visnet.analysis.class_probabilities import convert_to_probabilities
from visnet.arrays import Array, format_shape
from visnet.data.dataset import make_numbered_names
from visnet.formatting import format_number
from visnet.model.answers import is_question_answerer, rank_answers
from visnet.model.model import Model
from visnet.model.recording import Recording

MAX_LISTED_VALUES = 3


@dataclass(frozen=True, eq=False)
class PredictionSummary:
    caption: str
    prediction: str
    target_text: str = ""
    is_correct: bool | None = None
    probabilities: Array | None = None
    """Each class's probability, if the outputs represent probabilities or logits."""
    class_names: tuple[str, ...] = ()


def summarize_prediction(model: Model, recording: Recording, decimals: int) -> PredictionSummary:
    layer = recording.network.graph.output
    if layer.name not in recording.after:
        return PredictionSummary("Output", "cannot be computed")
    outputs = recording.after[layer.name]
    if not np.isfinite(outputs).all():
        return PredictionSummary("Output", "not a finite number")
    if is_question_answerer(model):
        answers = rank_answers(model, recording.sample, outputs, 1)
        return PredictionSummary("Answer", answers[0].text if answers else "needs a passage")
    is_row = outputs.size == outputs.shape[-1]
    has_names = len(model.class_names) == max(2, outputs.size)
    if is_row and (has_names or (layer.activation.spec.across_channels and outputs.size > 1)):
        names = model.class_names if has_names else make_numbered_names(outputs.size)
        return _summarize_classification(model, recording, names)
    if outputs.size > MAX_LISTED_VALUES and is_row:
        return PredictionSummary(
            "Largest output", f"[{outputs.argmax()}] = {format_number(outputs.max().item(), decimals)}"
        )
    if outputs.size > MAX_LISTED_VALUES:
        return PredictionSummary("Output", f"{format_shape(outputs.shape)} values")

    def format_values(values: Array) -> str:
        numbers = model.encoding.decode_outputs(values.ravel()).tolist()
        # Each further integer digit replaces one decimal.
        return ", ".join(
            format_number(each, max(0, decimals + 1 - len(f"{abs(each):.0f}"))) for each in numbers
        )

    target, name = recording.target, model.encoding.target_name
    target_text = f"target: {format_values(target)}" if isinstance(target, np.ndarray) else ""
    return PredictionSummary(name or "Output", format_values(outputs), target_text)


def _summarize_classification(
    model: Model, recording: Recording, names: tuple[str, ...]
) -> PredictionSummary:
    layer = recording.network.graph.output
    outputs = recording.after[layer.name].ravel()
    probabilities = convert_to_probabilities(model, outputs)
    scores = np.append(1 - outputs, outputs) if len(outputs) == 1 else outputs
    predicted, target = int((scores if probabilities is None else probabilities).argmax()), recording.target
    if not isinstance(target, int):
        return PredictionSummary(
            "Prediction", names[predicted], probabilities=probabilities, class_names=names
        )
    return PredictionSummary(
        "Prediction", names[predicted], f"target: {names[target]}", predicted == target, probabilities, names
    )
