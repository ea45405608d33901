"""A network's scores on labeled samples."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from visnet.arrays import Array, Floats, Indices
from visnet.data.dataset import Dataset, Samples
from visnet.data.packed_matching import select_output_data
from visnet.data.splits.holdout import is_held_out
from visnet.errors import require
from visnet.formatting import format_count
from visnet.model import engine
from visnet.model.encoding import Encoding
from visnet.model.engine import infer_loss
from visnet.model.engine.loss import IGNORED_TARGET
from visnet.model.model import Model
from visnet.model.network import Network
from visnet.model.probabilities import log_softmax, sigmoid
from visnet.model.recipe import Loss
from visnet.progress import Progress, ignore_progress
from visnet.training.metrics import TEST, UNVERIFIED

CHUNK_SECONDS = 0.02
"""The target duration of one chunk of work, between which a job can be cancelled."""
INITIAL_CHUNK_SIZE, MAX_CHUNK_ELEMENTS = 64, 1_500_000
TOKENS_PER_SAMPLE = 8
"""Where the number of scored samples is limited, this many tokens count as one."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    samples: Samples
    answers: Floats
    """[sample, class] probabilities, or for regression [sample, output] values in the network's units."""
    loss: float
    stride: int = 1
    """Sample i is row i × stride of the set that they were taken from."""
    step: int = 0
    """The training step that produced the weights."""
    held_out: bool = False
    """True only if the weights are known not to have been trained on these samples."""
    data_title: str = ""

    @property
    def split_name(self) -> str:
        """ "test" or "unverified": the label of these scores, and the prefix of their curves."""
        return TEST if self.held_out else UNVERIFIED

    @property
    def measured_on(self) -> str:
        """Such as "30 test samples of Iris"."""
        count, source = len(self.samples), f" of {self.data_title}" if self.data_title else ""
        if self.held_out:
            return format_count(count, "test sample") + source
        return f"{format_count(count, 'sample')}{source} that may have been used in training"

    @property
    def classifies(self) -> bool:
        return self.samples.targets.ndim == 1

    @cached_property
    def predicted(self) -> Indices:
        return np.asarray(self.answers.argmax(axis=1))

    @property
    def right(self) -> int:
        return int(np.count_nonzero(self.predicted == self.samples.targets))

    @property
    def target_count(self) -> int:
        """The number of predictions that `loss` and `accuracy` average."""
        return len(self.samples)

    @property
    def accuracy(self) -> float | None:
        return self.right / self.target_count if self.classifies else None

    @cached_property
    def class_counts(self) -> Indices:
        """[class] The number of samples of each class."""
        return np.bincount(self.samples.targets, minlength=self.answers.shape[1])

    @cached_property
    def correct_counts(self) -> Indices:
        """[class] The number of samples of each class that are classified correctly."""
        return np.bincount(
            self.predicted[self.predicted == self.samples.targets], minlength=self.answers.shape[1]
        )

    @property
    def majority_baseline(self) -> float | None:
        """The accuracy of always predicting the class that is most frequent in these samples."""
        return int(self.class_counts.max()) / self.target_count if self.classifies else None

    @property
    @np.errstate(invalid="ignore")
    def recall(self) -> Array | None:
        """[class] The fraction of each class that is classified correctly. NaN for one with no samples."""
        return self.correct_counts / self.class_counts if self.classifies else None

    @property
    @np.errstate(all="ignore")
    def r_squared(self) -> float | None:
        """1 - Σ (prediction - target)² / Σ (target - mean)²: the explained fraction of the variance."""
        if self.classifies:
            return None
        targets = self.samples.targets.reshape(self.answers.shape).astype(np.float64)
        total_variance = np.square(targets - targets.mean(axis=0)).sum()
        return float(1 - np.square(self.answers - targets).sum() / total_variance) if total_variance else None

    @np.errstate(all="ignore")
    def decode_regression(self, encoding: Encoding) -> tuple[Floats, Floats]:
        """A regression's targets and predictions, in the target's own units."""
        targets = self.samples.targets.reshape(self.answers.shape)
        return encoding.decode_outputs(targets), encoding.decode_outputs(self.answers)

    @np.errstate(all="ignore")
    def typical_error(self, encoding: Encoding) -> float:
        """The root mean square error, in the target's own units."""
        targets, predictions = self.decode_regression(encoding)
        return float(np.sqrt(np.square(predictions - targets, dtype=np.float64).mean()))

    def get_last_values(self, encoding: Encoding) -> Array:
        """[sample] For a forecast, the target's value one step earlier. The inputs may be flattened."""
        return self.samples.inputs.reshape(len(self.samples), -1)[:, -len(encoding.sequence_columns)]

    def compute_last_value_error(self, encoding: Encoding) -> float:
        """For a forecast, the root mean square error of predicting "same as the last value"."""
        errors = self.get_last_values(encoding) - self.decode_regression(encoding)[0][:, 0]
        return float(np.sqrt(np.square(errors, dtype=np.float64).mean()))

    def format_recall(self, class_index: int) -> str:
        count = self.class_counts[class_index]
        return f"{self.correct_counts[class_index] / count:.1%}" if count else "-"

    def confusion(self, classes: Indices) -> Indices:
        """[true, predicted] counts among `classes`, which are in ascending order."""
        pairs = np.stack([self.samples.targets, self.predicted])
        true, predicted = np.searchsorted(classes, pairs[:, np.isin(pairs, classes).all(axis=0)])
        count = len(classes)
        return np.bincount(true * count + predicted, minlength=count**2).reshape(count, count)

    def find_confusion_rows(self, true: int, predicted: int) -> Indices:
        """The rows in one cell of the confusion matrix, the most confident first."""
        return self._sort_by_confidence((self.samples.targets == true) & (self.predicted == predicted))

    def mistakes(self) -> Indices:
        """The misclassified rows, the most confident first. For regression, all rows by descending error."""
        if self.classifies:
            return self._sort_by_confidence(self.samples.targets != self.predicted)
        errors = np.abs(self.answers - self.samples.targets.reshape(self.answers.shape)).max(axis=1)
        return np.argsort(-errors, kind="stable") * self.stride

    def describe_prediction(self, row: int, class_names: tuple[str, ...]) -> str:
        """Such as "7 predicted as 2, at 99.1%"."""
        sample = row // self.stride
        true, predicted = self.samples.targets[sample], self.predicted[sample]
        outcome = "predicted correctly" if true == predicted else f"predicted as {class_names[predicted]}"
        return f"{class_names[true]} {outcome}, at {self.answers[sample].max():.1%}"

    def _sort_by_confidence(self, mask: Array) -> Indices:
        indices = np.flatnonzero(mask)
        # Many float32 probabilities round to 1, so the true class's probability breaks ties.
        true_probabilities = self.answers[indices, self.samples.targets[indices]]
        return indices[np.lexsort((true_probabilities, -self.answers[indices].max(axis=1)))] * self.stride


@dataclass(frozen=True, eq=False, kw_only=True)
class TokenEvaluation(Evaluation):
    """Scores averaged over tokens. `answers` is only [sample, time], the probability of each target token."""

    predicted_tokens: Indices
    """[sample, time] The most probable token."""
    vocabulary_size: int

    @property
    def classifies(self) -> bool:
        return True

    @cached_property
    def predicted(self) -> Indices:
        return self.predicted_tokens

    @cached_property
    def target_count(self) -> int:
        return int(self.class_counts.sum())

    @cached_property
    def class_counts(self) -> Indices:
        targets = self.samples.targets
        return np.bincount(targets[targets != IGNORED_TARGET], minlength=self.vocabulary_size)

    @cached_property
    def correct_counts(self) -> Indices:
        targets = self.samples.targets
        return np.bincount(targets[targets == self.predicted], minlength=self.vocabulary_size)

    @property
    def perplexity(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.loss))

    @property
    def correct_sequence_count(self) -> int:
        """The samples with every scored token right, which greedy generation therefore reproduces."""
        return len(self.samples) - len(self.mistakes())

    def mistakes(self) -> Indices:
        """The rows with a wrong token, the least probable target first."""
        is_wrong = (self.samples.targets != IGNORED_TARGET) & (self.samples.targets != self.predicted)
        rows = np.flatnonzero(is_wrong.any(axis=1))
        return rows[np.argsort(self.answers[rows].min(axis=1), kind="stable")] * self.stride


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiOutputEvaluation(Evaluation):
    """`loss` is the sum over `outputs`, and `answers` has their columns side by side."""

    outputs: Mapping[str, Evaluation]

    @property
    def r_squared(self) -> None:
        return None

    def mistakes(self) -> Indices:
        """The rows that any classifying output gets wrong."""
        rows = [each.mistakes() for each in self.outputs.values() if each.classifies]
        return np.unique(np.concatenate([np.empty(0, np.intp), *rows]))


def evaluate(
    model: Model,
    dataset: Dataset,
    *,
    max_count: int | None = None,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> Evaluation:
    """Score the test rows of `dataset`, matched to `model`, or `max_count` evenly spaced ones."""
    require(len(dataset.test) > 0, f"{dataset.title} has no test rows. Give it some with --test-data.")
    evaluation = score_samples(model, dataset, dataset.test, max_count, threads, progress)
    return replace(evaluation, held_out=is_held_out(model, dataset), data_title=dataset.test_title)


def score_samples(
    model: Model,
    dataset: Dataset,
    samples: Samples,
    max_count: int | None,
    threads: int | None,
    progress: Progress,
) -> Evaluation:
    """Score any `samples` of `dataset`, or `max_count` of them, without marking them as held out."""
    if samples.is_per_token:
        return _score_tokens(model, samples, max_count, threads, progress)
    if model.network.graph.output_packing.is_packed:
        return _score_outputs(model, replace(dataset, test=samples), max_count, threads, progress)
    stride, loss = compute_stride(len(samples), max_count), resolve_loss(model, dataset)
    samples = samples.take(slice(None, None, stride))
    values = _compute_loss_inputs(model.network, samples.inputs, loss, threads, progress)
    predictions = _to_predictions(values, loss, bool(dataset.class_names))
    step = model.state.get_weights_step(model.network)
    return Evaluation(samples, predictions, _compute_mean_loss(values, samples.targets, loss), stride, step)


@np.errstate(all="ignore")
def _score_tokens(
    model: Model, samples: Samples, max_count: int | None, threads: int | None, progress: Progress
) -> TokenEvaluation:
    """Each chunk's logits are reduced at once, since [sample, time, vocabulary] would not fit in memory."""
    if max_count:
        max_count = min(max_count, math.ceil(max_count * TOKENS_PER_SAMPLE / samples.targets.shape[1]))
    stride, graph = compute_stride(len(samples), max_count), model.network.graph
    samples = samples.take(slice(None, None, stride))
    targets, start = samples.targets, 0
    log_probabilities, predicted = np.empty(targets.shape, np.float32), np.empty(targets.shape, np.intp)
    for logits in predict_in_chunks(
        model.network, samples.inputs, graph.output.name, progress, pre_activation=True, threads=threads
    ):
        rows = slice(start, start := start + len(logits))
        predicted[rows] = logits.argmax(axis=-1)
        log_probabilities[rows] = np.take_along_axis(log_softmax(logits), targets[rows, :, None], -1)[..., 0]
    log_probabilities[targets == IGNORED_TARGET] = 0
    return TokenEvaluation(
        samples,
        np.exp(log_probabilities),
        float(-log_probabilities.sum(dtype=np.float64) / np.count_nonzero(targets != IGNORED_TARGET)),
        stride,
        model.state.get_weights_step(model.network),
        predicted_tokens=predicted,
        vocabulary_size=graph.output_shape[-1],
    )


def _score_outputs(
    model: Model, dataset: Dataset, max_count: int | None, threads: int | None, progress: Progress
) -> MultiOutputEvaluation:
    stride, outputs = compute_stride(len(dataset.test), max_count), {}
    # The training split only tells the kind of targets here.
    dataset = replace(dataset, train=dataset.train.take(slice(1)))
    for name in model.network.graph.output_packing.shapes:
        part = select_output_data(model, dataset, name)
        outputs[name] = score_samples(
            model.select_output(name), part, part.test, max_count, threads, progress
        )
    return MultiOutputEvaluation(
        dataset.test.take(slice(None, None, stride)),
        np.hstack([each.answers for each in outputs.values()]),
        sum(each.loss for each in outputs.values()),
        stride,
        model.state.get_weights_step(model.network),
        outputs=outputs,
    )


def compute_predictions(model: Model, dataset: Dataset, inputs: Array) -> Floats:
    """Compute predictions in the form of `Evaluation.answers`, for any raw `inputs`."""
    loss = resolve_loss(model, dataset)
    return _to_predictions(
        _compute_loss_inputs(model.network, inputs, loss, None, ignore_progress),
        loss,
        bool(dataset.class_names),
    )


def resolve_loss(model: Model, dataset: Dataset) -> Loss:
    return model.recipe.loss or infer_loss(model.network.graph, dataset.train.targets)


def compute_stride(count: int, max_count: int | None) -> int:
    return -(-count // max_count) if max_count and count else 1


def predict_in_chunks(
    network: Network,
    inputs: Array,
    layer: str,
    progress: Progress,
    *,
    pre_activation: bool = False,
    threads: int | None = None,
) -> Iterator[Floats]:
    """Yield the values of `layer` for `inputs` in chunks, to bound memory and let `progress` cancel."""
    graph = network.graph.bind(**network.graph.infer_sizes(inputs.shape[1:]))
    # A hidden layer's plan is only for probing, so all layers' sizes count, which keeps it small.
    shapes = [graph.output_shape] if layer == graph.output.name else graph.shapes.values()
    capacity = max(1, MAX_CHUNK_ELEMENTS // sum(map(math.prod, shapes)))
    max_size = 1 << capacity.bit_length() - 1  # A power of two, so that chunks share a few plans.
    done, initial_size = 0, min(INITIAL_CHUNK_SIZE, max_size)
    size = initial_size
    while done < len(inputs):
        progress("Testing", done / len(inputs))
        started = time.perf_counter()
        # The last chunk overlaps the previous one, since each distinct size needs a plan and its memory.
        size = min(size, math.ceil((len(inputs) - done) / initial_size) * initial_size)
        start = max(0, min(done, len(inputs) - size))
        batch = inputs[start : start + size]
        yield engine.predict(
            network,
            batch,
            layer=layer,
            pre_activation=pre_activation,
            thread_count=threads,
            progress=progress,
        )[done - start :]
        done += size
        if time.perf_counter() - started < CHUNK_SECONDS / 4:
            size = min(4 * size, max_size)


def _compute_loss_inputs(
    network: Network, inputs: Array, loss: Loss, threads: int | None, progress: Progress
) -> Floats:
    """The output's logits for a cross-entropy loss, and otherwise its activations."""
    output, pre_activation = network.graph.output.name, loss != "squared-error"
    chunks = predict_in_chunks(
        network, inputs, output, progress, pre_activation=pre_activation, threads=threads
    )
    return np.concatenate(list(chunks))


@np.errstate(all="ignore")
def _to_predictions(values: Floats, loss: Loss, classifies: bool) -> Floats:
    if loss == "cross-entropy":
        values = np.exp(log_softmax(values))
    elif loss == "binary-cross-entropy":
        values = sigmoid(values)
    rows = values.reshape(len(values), -1)
    return np.hstack([1 - rows, rows]) if classifies and rows.shape[1] == 1 else rows


@np.errstate(all="ignore")
def _compute_mean_loss(values: Floats, targets: Array, loss: Loss) -> float:
    if targets.ndim == 1:
        width = values.shape[-1]
        targets = targets[:, None] == (np.arange(width) if width > 1 else 1)
    dense_targets = targets.reshape(values.shape).astype(np.float32)
    if loss == "cross-entropy":
        terms: Array = -dense_targets * log_softmax(values)
    elif loss == "binary-cross-entropy":
        terms = dense_targets * np.logaddexp(0, -values) + (1 - dense_targets) * np.logaddexp(0, values)
    else:
        terms = np.square(values - dense_targets) / 2
    return float(terms.sum(dtype=np.float64) / len(values))
