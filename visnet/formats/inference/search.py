"""Searches the architectures and normalizations that match a checkpoint, and ranks them on labeled data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from visnet.arrays import Array, Shape
from visnet.data.compatibility import match_model_and_data
from visnet.data.dataset import Dataset
from visnet.data.normalization import NamedNormalization, with_normalization
from visnet.errors import VisnetError
from visnet.formats.checkpoints.checkpoint import Checkpoint
from visnet.formats.inference.assign import assign_weights
from visnet.formats.inference.geometry import ConvGeometry
from visnet.formats.inference.normalization import list_candidate_normalizations
from visnet.formats.inference.proposal import ArchitectureOptions
from visnet.formats.inference.rank import (
    MAX_SAMPLE_COUNT,
    EvaluationSet,
    Ranking,
    ScoredCandidate,
    fit_class_order,
    rank_candidates,
)
from visnet.formats.inference.templates import infer_template
from visnet.model.model import Model
from visnet.progress import Progress, ignore_progress, scale_progress

ProgressSpan = tuple[float, float]
"""The start and end of a search round, as fractions of the total progress."""

FINALIST_COUNT = 10
SCREENING_SAMPLE_COUNT, REFINEMENT_SAMPLE_COUNT = 48, 256
"""The sample counts of the first rounds."""
SUFFICIENT_SCORE = 0.8
MAX_REORDERED_CLASS_COUNT, MIN_SAMPLES_PER_CLASS = 100, 10
"""With fewer samples for each class, some order would fit even an untrained network."""
RETAINED_LAYOUT_COUNT, MAX_LOCAL_SEARCH_STEPS = 2, 4

_ACTIVATION_PENALTIES = {
    "relu": 0,
    "tanh": 0.5,
    "sigmoid": 0.5,
    "leakyrelu": 1,
    "gelu": 1,
    "elu": 1,
    "silu": 1.25,
    "selu": 6,  # It is rare, and its larger outputs lower the loss of any undertrained network.
}
_LOCAL_SEARCH_MESSAGE = "Running a local search"
_MAIN_ACTIVATIONS = ("relu", "tanh", "sigmoid")


@dataclass(frozen=True)
class _SearchCandidate:
    options: ArchitectureOptions
    normalization_index: int = 0
    """An index into the candidate normalizations."""

    def with_options(self, **changes: Any) -> _SearchCandidate:
        return replace(self, options=replace(self.options, **changes))


def rank_architectures(
    checkpoint: Checkpoint, dataset: Dataset, progress: Progress = ignore_progress
) -> Ranking:
    """`dataset` is not yet matched to a model. A wrong layout scores at chance, so few samples reject it."""
    ranking = _ArchitectureSearch(checkpoint, dataset, progress).run()
    if not _may_have_other_class_order(ranking.best):
        return ranking
    reordered = _ArchitectureSearch(checkpoint, dataset, progress, fits_class_order=True).run()
    if reordered.best.score < SUFFICIENT_SCORE or not ranking.best.is_significantly_worse(reordered.best):
        return ranking
    class_names = reordered.best.model.class_names
    candidates = [each for each in reordered.candidates if each.model.class_names == class_names]
    ranked = rank_candidates(candidates, ranking.tried_count + reordered.tried_count)
    if class_names == ranking.best.model.class_names:
        return ranked
    return replace(ranked, data_order_score=max(each.score for each in ranking.candidates))


def _may_have_other_class_order(best: ScoredCandidate) -> bool:
    """A weights-only file does not record which class each output stands for."""
    evaluation, class_count = best.evaluation, len(best.model.class_names)
    max_count = min(MAX_REORDERED_CLASS_COUNT, len(evaluation.samples) // MIN_SAMPLES_PER_CLASS)
    if not evaluation.classifies or evaluation.samples.is_per_token or not 2 <= class_count <= max_count:
        return False
    return best.score < SUFFICIENT_SCORE or fit_class_order(evaluation, class_count) != tuple(
        range(class_count)
    )


class _ArchitectureSearch:
    def __init__(
        self, checkpoint: Checkpoint, dataset: Dataset, progress: Progress, *, fits_class_order: bool = False
    ) -> None:
        """With `fits_class_order`, each candidate is scored with the order of classes that suits it best."""
        self._fits_class_order = fits_class_order
        self._checkpoint, self._dataset, self._progress = checkpoint, dataset, progress
        try:
            self._template = infer_template(checkpoint, dataset.shape, dataset.outputs)
        except VisnetError:
            # An image directory can be reloaded at another size. For other data, an error is raised below.
            self._template = infer_template(checkpoint)
        self._arrays: dict[tuple[int, Shape, Shape], tuple[Array, Array]] = {}
        self._models: dict[str, Model] = {}
        self._scores: dict[tuple[str, int], dict[int, ScoredCandidate]] = {}
        """Keyed by architecture text and normalization index, then by sample count."""
        geometries = self._template.geometries
        self._initial = _SearchCandidate(
            ArchitectureOptions(next(iter(geometries), None), classifies=bool(dataset.class_names))
        )
        self._geometries: list[ConvGeometry | None] = [
            each for each in geometries if each.size == geometries[0].size
        ] or [None]
        model, matched = match_model_and_data(self._get_model(self._format_candidate(self._initial)), dataset)
        self._base_model, self._evaluation_set = model, EvaluationSet(matched, model.network.graph)
        self._normalizations: list[NamedNormalization] = list_candidate_normalizations(matched)

    def run(self) -> Ranking:
        layouts = self._find_best_layouts()
        grid = product(layouts, _MAIN_ACTIVATIONS, range(len(self._normalizations)), (False, True))
        varied = (
            replace(
                layout.with_options(activation=activation, norm_follows_activation=norm_is_last),
                normalization_index=normalization_index,
            )
            for layout, activation, normalization_index, norm_is_last in grid
        )
        shortlist = self._screen_candidates(varied, "Trying activations and normalizations", (0.2, 0.4))
        shortlist = self._sort_by_score(
            shortlist[:FINALIST_COUNT], REFINEMENT_SAMPLE_COUNT, "Evaluating on more samples", (0.4, 0.5)
        )
        for iteration in range(MAX_LOCAL_SEARCH_STEPS):
            best, start, end = shortlist[0], 0.7 - 0.2 / 2**iteration, 0.7 - 0.1 / 2**iteration
            neighbors = self._screen_candidates(
                [best, *self._iterate_neighbors(best)], _LOCAL_SEARCH_MESSAGE, (start, start)
            )
            shortlist = self._sort_by_score(
                [*shortlist, *neighbors], REFINEMENT_SAMPLE_COUNT, _LOCAL_SEARCH_MESSAGE, (start, end)
            )
            if shortlist[0] == best:
                break
        finalists = self._sort_by_score(
            shortlist[:FINALIST_COUNT], MAX_SAMPLE_COUNT, "Evaluating the best", (0.7, 1)
        )
        return rank_candidates(
            [self._score_candidate(each, MAX_SAMPLE_COUNT) for each in finalists],
            tried_count=len(self._scores),
        )

    def _find_best_layouts(self) -> list[_SearchCandidate]:
        """Search padding, pooling, flattening and orientation, varying the rest only if scores are low."""
        layouts = [
            self._initial.with_options(
                geometry=geometry, swaps_flatten_order=is_swapped, transposed=transposed
            )
            for geometry, is_swapped, transposed in product(self._geometries, (False, True), (False, True))
        ]
        shortlist: list[_SearchCandidate] = []
        for index, (normalization_index, activation) in enumerate(product((0, 1), _MAIN_ACTIVATIONS)):
            shortlist += [
                replace(each.with_options(activation=activation), normalization_index=normalization_index)
                for each in layouts
            ]
            shortlist = self._sort_by_score(
                shortlist,
                SCREENING_SAMPLE_COUNT,
                "Trying layouts",
                (0.2 - 0.2 / 2**index, 0.2 - 0.1 / 2**index),
            )
            if self._score_candidate(shortlist[0], SCREENING_SAMPLE_COUNT).score >= SUFFICIENT_SCORE:
                break
        shortlist.sort(key=lambda each: -self._score_candidate(each, SCREENING_SAMPLE_COUNT).score)
        best = dict.fromkeys(_SearchCandidate(replace(each.options, activation="relu")) for each in shortlist)
        return list(best)[:RETAINED_LAYOUT_COUNT]

    def _iterate_neighbors(self, candidate: _SearchCandidate) -> Iterator[_SearchCandidate]:
        """The candidates that differ from `candidate` in one option."""
        options = candidate.options
        yield from (
            replace(candidate, normalization_index=index) for index in range(len(self._normalizations))
        )
        yield from (
            candidate.with_options(activation=name, dense_activation=None) for name in _ACTIVATION_PENALTIES
        )
        if options.geometry is not None:
            yield from (
                candidate.with_options(dense_activation=name) for name in (*_MAIN_ACTIVATIONS, "linear")
            )
            dense = options.dense_activation or options.activation
            yield from (
                candidate.with_options(activation=name, dense_activation=dense) for name in _MAIN_ACTIVATIONS
            )
        yield from (
            candidate.with_options(geometry=geometry) for geometry in self._geometries[:FINALIST_COUNT]
        )
        yield from (candidate.with_options(pool=pool) for pool in ("maxpool", "avgpool"))
        for flag in ("swaps_flatten_order", "transposed", "norm_follows_activation"):
            yield candidate.with_options(**{flag: not getattr(options, flag)})

    def _screen_candidates(
        self, candidates: Iterable[_SearchCandidate], message: str, span: ProgressSpan
    ) -> list[_SearchCandidate]:
        """The candidates that are tied with the best after screening, and at least FINALIST_COUNT."""
        shortlist = self._sort_by_score(candidates, SCREENING_SAMPLE_COUNT, message, span)
        ranking = rank_candidates([self._score_candidate(each, SCREENING_SAMPLE_COUNT) for each in shortlist])
        return shortlist[: max(FINALIST_COUNT, ranking.tied_count)]

    def _sort_by_score(
        self, candidates: Iterable[_SearchCandidate], sample_count: int, message: str, span: ProgressSpan
    ) -> list[_SearchCandidate]:
        """Score and sort `candidates`, best first. Of those that give the same network, keep the first."""
        distinct: dict[tuple[str, int], _SearchCandidate] = {}
        for candidate in candidates:
            distinct.setdefault((self._format_candidate(candidate), candidate.normalization_index), candidate)
        step = (span[1] - span[0]) / len(distinct)
        # Evaluate an architecture's normalizations consecutively, while its compiled plan is cached.
        for index, key in enumerate(sorted(distinct)):
            self._score_candidate(
                distinct[key],
                sample_count,
                scale_progress(self._progress, message, span[0] + index * step, step),
            )
        scores = {self._score_candidate(each, sample_count): each for each in distinct.values()}
        return [scores[scored] for scored in rank_candidates(list(scores)).candidates]

    def _score_candidate(
        self, candidate: _SearchCandidate, sample_count: int, progress: Progress = ignore_progress
    ) -> ScoredCandidate:
        proposal = self._template.build_proposal(candidate.options)
        named = self._normalizations[candidate.normalization_index]
        text = proposal.to_text()
        scores = self._scores.setdefault((text, candidate.normalization_index), {})
        if sample_count not in scores:
            base_model = replace(
                self._base_model, network=self._get_model(text).network, given_architecture=text
            )
            model = with_normalization(base_model, named.normalization)
            previous_count = max((each for each in scores if each < sample_count), default=0)
            previous = (
                scores[previous_count].evaluation if previous_count and not self._fits_class_order else None
            )
            evaluation = self._evaluation_set.evaluate_model(model, progress, sample_count, previous)
            if self._fits_class_order:
                order = fit_class_order(evaluation, len(model.class_names))
                model = replace(model, class_names=tuple(model.class_names[index] for index in order))
                evaluation = self._evaluation_set.reorder_classes(order).evaluate_model(
                    model, progress, sample_count
                )
            penalty = named.prior_penalty + _compute_prior_penalty(candidate.options)
            scores[sample_count] = ScoredCandidate(model, evaluation, named.name, penalty, proposal)
        return scores[sample_count]

    def _format_candidate(self, candidate: _SearchCandidate) -> str:
        return self._template.build_proposal(candidate.options).to_text()

    def _get_model(self, text: str) -> Model:
        if text not in self._models:
            assignment = assign_weights(self._checkpoint, text)
            weights = {
                layer: {name: self._get_contiguous_copy(array) for name, array in tensors.items()}
                for layer, tensors in assignment.weights.items()
            }
            self._models[text] = replace(assignment, weights=weights).build_model(self._checkpoint.title)
        return self._models[text]

    def _get_contiguous_copy(self, view: Array) -> Array:
        """One contiguous copy is shared by all candidates. `view` is retained so its address is unique."""
        key = view.ctypes.data, view.shape, view.strides
        if key not in self._arrays:
            self._arrays[key] = view, np.ascontiguousarray(view, np.float32)
        return self._arrays[key][1]


def _compute_prior_penalty(options: ArchitectureOptions) -> float:
    return (
        (options.geometry.prior_penalty / 2 if options.geometry else 0)
        + _ACTIVATION_PENALTIES[options.activation]
        + 1.5 * (options.dense_activation not in (None, options.activation))
        + 0.5 * (options.pool != "maxpool")
        + 0.25 * options.norm_follows_activation
        + options.swaps_flatten_order
        + options.transposed
    )
