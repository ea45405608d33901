"""Scores candidate models on labeled data and ranks them, with a significance test for ties."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from visnet.data.dataset import Dataset, Samples
from visnet.data.names import format_names
from visnet.data.normalization import normalize
from visnet.formats.inference.proposal import ArchitectureProposal
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION
from visnet.progress import Progress, scale_progress
from visnet.training.evaluation import Evaluation, evaluate

BATCH_SIZE = 16
"""Compiling a plan for a larger batch would take longer than a short evaluation."""
MAX_SAMPLE_COUNT, MIN_SAMPLE_COUNT = 2_000, 32
MULTIPLICATION_BUDGET = 10e9
"""The maximum multiplication count of a full evaluation of one candidate."""

PRIOR_PENALTY_WEIGHT = 0.12
"""The reduction in log loss that offsets one uncommon choice."""
MIN_SCORE_GAP, MIN_Z_SCORE = 0.01, 3


class EvaluationSet:
    """Shuffled test samples, supplemented with training samples if there are few."""

    def __init__(self, dataset: Dataset, graph: Graph) -> None:
        """`dataset` is matched to a model of `graph`."""
        rng = np.random.default_rng(0)
        test = dataset.test.take(rng.permutation(len(dataset.test))[:MAX_SAMPLE_COUNT])
        missing_count = max(0, MAX_SAMPLE_COUNT // 4 - len(test))
        train = dataset.train.take(rng.permutation(len(dataset.train))[:missing_count])
        parts = [part for part in (test, train) if len(part)]
        inputs, targets = [part.inputs for part in parts], [part.targets for part in parts]
        samples = Samples(np.concatenate(inputs), np.concatenate(targets))
        self._dataset, self._samples = dataset, samples.take(slice(_compute_sample_budget(graph)))

    def reorder_classes(self, order: Sequence[int]) -> EvaluationSet:
        """The same samples for a model whose output i is the class `order[i]`."""
        reordered, output_indices = copy(self), np.argsort(order).astype(self._samples.targets.dtype)
        reordered._samples = replace(self._samples, targets=output_indices[self._samples.targets])
        return reordered

    def evaluate_model(
        self,
        model: Model,
        progress: Progress,
        max_count: int = MAX_SAMPLE_COUNT,
        previous: Evaluation | None = None,
    ) -> Evaluation:
        """Evaluate the first `max_count` samples, resuming from a `previous` evaluation of the model."""
        samples, parts = self._samples.take(slice(max_count)), [previous] if previous else []
        # Normalize here, so that one compiled plan serves all normalizations of an architecture.
        normalization = model.network.normalization
        unnormalized = replace(model, network=replace(model.network, normalization=NO_NORMALIZATION))
        for start in range(len(previous.samples) if previous else 0, len(samples), BATCH_SIZE):
            batch = samples.take(slice(start, start + BATCH_SIZE))
            normalized = replace(
                self._dataset, test=Samples(normalize(batch.inputs, normalization), batch.targets)
            )
            parts.append(
                evaluate(
                    unnormalized,
                    normalized,
                    progress=scale_progress(progress, "Testing", start / len(samples), 0),
                )
            )
        outputs = np.concatenate([part.answers for part in parts])
        loss = sum(part.loss * len(part.samples) for part in parts) / len(outputs)
        return Evaluation(self._samples.take(slice(len(outputs))), outputs, loss)


def fit_class_order(evaluation: Evaluation, class_count: int) -> tuple[int, ...]:
    """For each output, the class that maximizes the accuracy. The data's own order wins a tie."""
    from scipy.optimize import linear_sum_assignment

    counts = np.eye(class_count) / (class_count + 1)
    np.add.at(counts, (evaluation.predicted, evaluation.samples.targets), 1)
    return tuple(linear_sum_assignment(counts, maximize=True)[1].tolist())


def _compute_sample_budget(graph: Graph) -> int:
    multiplications = sum(
        math.prod(graph.shapes[layer]) * math.prod(shapes.get("weight", (1,))[:-1])
        for layer, shapes in graph.weight_shapes.items()
    )
    return max(
        MIN_SAMPLE_COUNT,
        min(MAX_SAMPLE_COUNT, int(MULTIPLICATION_BUDGET / multiplications) // BATCH_SIZE * BATCH_SIZE),
    )


@dataclass(frozen=True, eq=False)
class ScoredCandidate:
    """A candidate model with its evaluation."""

    model: Model
    evaluation: Evaluation
    normalization_name: str
    prior_penalty: float
    """Approximately the number of uncommon choices."""
    proposal: ArchitectureProposal | None = None
    """The proposal that the model was built from, if the architecture was inferred."""

    @property
    def arch(self) -> str | None:
        return self.proposal.to_text() if self.proposal else None

    @property
    def score(self) -> float:
        """Accuracy, or for regression R²."""
        score = self.evaluation.accuracy if self.evaluation.classifies else self.evaluation.r_squared
        return score if score is not None and math.isfinite(score) else -math.inf

    @property
    def score_title(self) -> str:
        return "accuracy" if self.evaluation.classifies else "R²"

    @property
    def score_text(self) -> str:
        return f"{self.score:.1%}" if self.evaluation.classifies else f"{self.score:.3f}"

    @property
    def penalized_log_loss(self) -> float:
        loss = self.evaluation.loss
        # A small cross-entropy is dominated by a few hard samples, so its ratios are noise.
        floor = 0.05 if self.evaluation.classifies else 1e-30
        return (
            math.log(loss + floor) + PRIOR_PENALTY_WEIGHT * self.prior_penalty
            if math.isfinite(loss)
            else math.inf
        )

    @property
    def beats_chance(self) -> bool:
        targets = self.evaluation.samples.targets
        if not self.evaluation.classifies:
            return self.score > 0
        chance = np.bincount(targets).max() / len(targets)
        return bool(self.score > chance + MIN_Z_SCORE * math.sqrt(chance * (1 - chance) / len(targets)))

    def is_significantly_worse(self, best: ScoredCandidate) -> bool:
        """McNemar's test against `best`, on the samples that exactly one of the two classifies correctly."""
        if not self.evaluation.classifies:
            return self.score < best.score - MIN_SCORE_GAP
        own_correct, best_correct = (
            each.predicted == each.samples.targets for each in (self.evaluation, best.evaluation)
        )
        margin = int(best_correct.sum()) - int(own_correct.sum())
        return margin > max(
            MIN_SCORE_GAP * len(own_correct),
            MIN_Z_SCORE * math.sqrt(np.count_nonzero(own_correct != best_correct)),
        )


@dataclass(frozen=True)
class Ranking:
    candidates: tuple[ScoredCandidate, ...]
    """The best first."""
    tied_count: int
    """The number of leading candidates whose scores do not differ significantly."""
    tried_count: int
    data_order_score: float | None = None
    """If the candidates' class order is a guess, the best accuracy with the classes in the data's order."""

    @property
    def best(self) -> ScoredCandidate:
        return self.candidates[0]

    def describe_difference(self, candidate: ScoredCandidate) -> str:
        """How the candidate's architecture differs from the best one's: `tanh for relu`."""
        if candidate.proposal is None or self.best.proposal is None:
            return ""
        if candidate.arch == self.best.arch:
            return "the best" if candidate is self.best else "as the best"
        return candidate.proposal.describe_differences(self.best.proposal)

    @property
    def summary(self) -> str:
        prefix = f"Tried {self.tried_count:,}; these were compared on {self.best.evaluation.measured_on}."
        if self.data_order_score is not None:
            prefix += (
                f" With the classes in the data's order, the best accuracy is {self.data_order_score:.1%}. "
                f"These scores assume that the outputs are {format_names(self.best.model.class_names)}. "
                "That order is a guess, fitted to the same samples: check it against the training code."
            )
        if not self.best.beats_chance:
            return f"{prefix} None is better than chance. Are the weights trained, and on data like this?"
        if self.tied_count == 1:
            return f"{prefix} The first is clearly the best."
        return (
            f"{prefix} The first {self.tied_count} do not differ significantly in {self.best.score_title}, "
            "so they are ordered by loss and by how common their choices are."
        )


def rank_candidates(candidates: Sequence[ScoredCandidate], tried_count: int = 0) -> Ranking:
    """Sort by score, and the candidates that are tied with the best by penalized log loss.

    Accuracy cannot separate those: a ReLU network predicts nearly the same classes for pixels 255 times too
    large, but is overconfident, which raises its loss.
    """
    by_score = sorted(candidates, key=lambda candidate: (-candidate.score, candidate.penalized_log_loss))
    tied = [candidate for candidate in by_score if not candidate.is_significantly_worse(by_score[0])]
    worse = [candidate for candidate in by_score if candidate not in tied]
    tied.sort(key=lambda candidate: candidate.penalized_log_loss)
    return Ranking((*tied, *worse), len(tied), tried_count or len(candidates))
