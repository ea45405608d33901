"""The logit, or difference of logits, that an analysis of a transformer explains."""

import re
from dataclasses import dataclass

import numpy as np

from visnet.analysis.token_labels import get_output_label
from visnet.arrays import Array, Floats
from visnet.errors import VisnetError, require
from visnet.formatting import MINUS
from visnet.model import engine
from visnet.model.graph import Graph
from visnet.model.language import is_language_model
from visnet.model.model import Model
from visnet.model.network import Network
from visnet.model.probabilities import softmax
from visnet.model.recording import Recording
from visnet.ops import LINEAR
from visnet.progress import Progress, ignore_progress


@dataclass(frozen=True)
class LogitTarget:
    """logits[answer], minus logits[versus] or, without that and if `is_centered`, minus the mean logit."""

    answer: int
    versus: int | None = None
    is_centered: bool = False

    def build_coefficients(self, class_count: int) -> Array:
        """The target is the dot product of these with the logits."""
        subtracts_mean = self.is_centered and self.versus is None
        coefficients = np.full(class_count, -subtracts_mean / class_count)
        coefficients[self.answer] += 1
        if self.versus is not None:
            coefficients[self.versus] -= 1
        return coefficients

    def evaluate(self, logits: Floats) -> Array:
        """`logits` is [..., class]."""
        return np.asarray(logits @ self.build_coefficients(logits.shape[-1]))

    def format_name(self, model: Model) -> str:
        name = f"logit of {get_output_label(model, self.answer)}"
        if self.versus is not None:
            return f"{name} {MINUS} {get_output_label(model, self.versus)}"
        return name + f" {MINUS} mean" * self.is_centered


def has_logits(graph: Graph) -> bool:
    """Whether its one output is [class] or [position, class]."""
    return graph.is_runnable and len(graph.outputs) == 1 and len(graph.output_shape) <= 2


def get_last_position(graph: Graph) -> int:
    return graph.output_shape[0] - 1 if len(graph.output_shape) == 2 else 0


def get_logits(recording: Recording, position: int) -> Floats:
    """[class] at `position`, which is 0 if the output has no time axis."""
    logits: Floats = np.atleast_2d(recording.before[recording.network.graph.output.name])[position]
    return logits


def predict_logits(
    network: Network, sample: Floats, position: int, progress: Progress = ignore_progress
) -> Floats:
    logits = engine.predict(network, sample[None], pre_activation=True, progress=progress)[0]
    return np.array(np.atleast_2d(logits)[position])


def compute_probability(model: Model, logits: Floats, index: int) -> float | None:
    """None unless the network is known to score classes or tokens with a softmax."""
    graph, count = model.network.graph, len(logits)
    has_labels = is_language_model(model) or count in (
        len(model.class_names),
        graph.get_index_count(graph.input.name),
    )
    is_implied = (
        graph.output.activation == LINEAR and has_labels and model.recipe.loss in (None, "cross-entropy")
    )
    if count == 1 or not (is_implied or graph.output.activation.spec.across_channels):
        return None
    return float(softmax(logits)[index])


def resolve_target(
    model: Model, logits: Floats, answer: str | int = "", versus: str | int = "", *, is_centered: bool = True
) -> LogitTarget:
    """Without `answer`, it is the largest of `logits` other than `versus`."""
    versus_index = None if versus == "" else _parse_output(model, logits, versus)
    candidates = np.where(np.arange(len(logits)) == versus_index, -np.inf, logits)
    index = int(candidates.argmax()) if answer == "" else _parse_output(model, logits, answer)
    require(index != versus_index, f"Both logits are those of {get_output_label(model, index)}. Change one.")
    return LogitTarget(index, versus_index, is_centered and len(logits) > 1)


def _parse_output(model: Model, logits: Floats, name: str | int) -> int:
    """An index, as in #12, a class name or a token. Of "John" and " John", the larger logit is chosen."""
    count, text = len(logits), f"#{name}" if isinstance(name, int) else name
    if len(model.class_names) == count and text in model.class_names:
        return model.class_names.index(text)
    if re.fullmatch(r"#-?\d{1,18}", text):
        require(0 <= int(text[1:]) < count, f"There is no output {text}: they go from #0 to #{count - 1}.")
        return int(text[1:])
    tokenizer = model.tokenizer
    if tokenizer is None or tokenizer.vocabulary_size > count or len(model.class_names) == count:
        raise VisnetError(f"No class is named '{text}'. Give its name, or an index from #0 to #{count - 1}.")
    text = text.replace("␣", " ").replace("↵", "\n")
    encodings = [tokenizer.encode(each, add_special_tokens=False) for each in (text, f" {text}")]
    require(not tokenizer.find_unknown(text), f"'{name}' is not in the vocabulary.")
    if not (ids := [int(each[0]) for each in encodings if len(each) == 1]):
        labels = " ".join(tokenizer.list_labels(encodings[0][:8]))
        raise VisnetError(f"'{name}' is {len(encodings[0])} tokens: {labels}. Give one.")
    return max(ids, key=lambda index: float(logits[index]))


def format_prediction_change(model: Model, before: Floats, after: Floats, index: int | None = None) -> str:
    """How output `index`, by default the largest of the logits `before`, changes, and any new largest."""
    index, top = int(before.argmax()) if index is None else index, int(after.argmax())
    old, new = (compute_probability(model, logits, index) for logits in (before, after))
    change = f"{before[index]:.4g} → {after[index]:.4g}" if old is None else f"{old:.1%} → {new:.1%}"
    text = f"{get_output_label(model, index)} {change}."
    return text + f" It now predicts {get_output_label(model, top)}." * (top != int(before.argmax()))
