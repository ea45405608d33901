"""One training run, executed in short chunks so that the caller can stop it promptly."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

import numpy as np

from visnet.data.compatibility import has_frozen_tensors
from visnet.data.dataset import Dataset, Samples
from visnet.data.normalization import finalize_normalization
from visnet.data.splits.assignment import split_validation
from visnet.data.splits.holdout import is_held_out, record_training
from visnet.data.splits.validation import record_validation, verify_validation
from visnet.errors import require
from visnet.model.engine import Trainer
from visnet.model.initializers import reinitialize_network
from visnet.model.language import is_language_model, reads_later_tokens
from visnet.model.model import Model
from visnet.model.provenance import UNTRAINED
from visnet.model.recipe import BestWeights, TrainingState
from visnet.progress import Progress, ignore_progress
from visnet.training import metrics
from visnet.training.divergence import find_non_finite_layer, locate_divergence
from visnet.training.evaluation import CHUNK_SECONDS, Evaluation, compute_stride, score_samples
from visnet.training.feature_cache import FeatureCache
from visnet.training.layer_statistics import compute_layer_statistics, list_trainable_layers
from visnet.training.run_length import compute_last_step, resolve_epochs
from visnet.training.stopping import (
    compute_check_interval,
    count_validation_samples,
    find_stop_reason,
    is_better,
)
from visnet.training.time_budget import TimeBudget

MAX_INTERIM_SAMPLES = 1000
MEASUREMENT_TIME_FRACTION = 0.04
MAX_MEASUREMENTS, MIN_FAST_MEASUREMENTS, MIN_FORCED_GAP = 200, 20, 8
FAST_SECONDS, FAST_FRACTION = 0.005, 0.003
"""A measurement is fast if it takes less than FAST_SECONDS, or than FAST_FRACTION of the whole run."""
INTERACTIVE_FAST_SECONDS = 0.025
"""FAST_SECONDS for an interactive run, where detailed curves are worth half a second in total."""
MAX_FORCED_FRACTION = 0.02
"""A measurement below this fraction of the run is taken at a few early steps, even over the budget."""


class Run:
    """Trains `model` by its recipe on a matched dataset, for `steps` or to the recipe's end.

    `advance` and `snapshot` raise `DivergenceError` on a non-finite loss or weight.
    """

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        *,
        steps: int | None = None,
        threads: int | None = None,
        interactive: bool = False,
        progress: Progress = ignore_progress,
    ) -> None:
        require_trainable(model)
        require(
            not (
                dataset.train.is_per_token
                and is_language_model(model)
                and reads_later_tokens(model, progress)
            ),
            "The network's output at a position depends on later tokens, so it would read its target. "
            "Make each attention layer causal, and use no layer that reads the sequence backward.",
        )
        model = resolve_epochs(model, dataset)
        self.step = self.first_step = model.state.step
        self.last_step = compute_last_step(model) if steps is None else self.step + steps
        self.curves = metrics.truncate_curves(metrics.filter_valid_curves(model.curves), self.step)
        self.evaluation: Evaluation | None = None
        """The latest test scores. Until `finish`, they use at most MAX_INTERIM_SAMPLES samples."""
        self.validation: Evaluation | None = None
        """The latest validation scores, if there is such a split. After `finish`, of the kept weights."""
        self.stop_reason: str | None = None
        self.seconds = 0.0
        """The time spent on training steps, excluding compilation and evaluation."""
        self._dataset, self._threads, self._progress = dataset, threads, progress
        validation_count = count_validation_samples(model.recipe, len(dataset.train))
        test_count = len(dataset.test.targets[:: compute_stride(len(dataset.test), MAX_INTERIM_SAMPLES)])
        self.train_samples, self._validation_samples = split_validation(dataset.train, validation_count)
        scored_count = max(test_count, len(self._validation_samples))
        self._check_interval = compute_check_interval(model.recipe, dataset, scored_count)
        self._is_validation_unseen = verify_validation(model, dataset, self._validation_samples)
        self._best_validation: Evaluation | None = None
        model = finalize_normalization(model, dataset.train.inputs)
        self._features = FeatureCache(model, dataset, threads, progress)
        self._head_samples = self._features.encode_samples(self.train_samples)
        model = self._resume_best(model)
        provenance = record_validation(
            record_training(model, dataset), self._validation_samples, is_unseen=self._is_validation_unseen
        )
        state = replace(model.state, provenance=provenance) if self.last_step > self.step else model.state
        self._initial_model = self._last_finite = replace(model, state=state, curves=self.curves)
        self._held_out = is_held_out(self._initial_model, dataset)
        self._loss_since_check = np.zeros(2)
        self._fast_seconds = INTERACTIVE_FAST_SECONDS if interactive else FAST_SECONDS
        self._chunk_steps = 1
        self._trainer = self._create_trainer(self._features.select_head(model))
        self.measured_step = self.step
        self._measure_metrics(MAX_INTERIM_SAMPLES)
        self._measurement_budget = TimeBudget(MEASUREMENT_TIME_FRACTION)
        if self._best_validation is None:
            self._update_best()

    @property
    def finished(self) -> bool:
        return self.step >= self.last_step or self.stop_reason is not None

    @property
    def validation_name(self) -> str:
        """The label of the validation scores, and the prefix of their curves."""
        return metrics.VALIDATION if self._is_validation_unseen else metrics.UNVERIFIED_VALIDATION

    def latest(self, metric: str) -> float | None:
        """Return the latest value of `metric`, such as "training loss" or "test accuracy"."""
        return metrics.get_latest_value(self.curves, metric)

    def stop(self) -> None:
        self.stop_reason = "it was interrupted"

    def advance(self, max_steps: int | None = None) -> None:
        """Run as many steps as fit in CHUNK_SECONDS, and at most `max_steps`."""
        interval = self._check_interval
        measurement_step = (
            (self.step // interval + 1) * interval if interval else self._schedule_measurement()
        )
        self._run_steps(
            min(
                self._chunk_steps,
                max_steps or self._chunk_steps,
                min(measurement_step, self.last_step) - self.step,
            )
        )
        if self.step == measurement_step:
            with self._measurement_budget:
                self._measure_metrics(MAX_INTERIM_SAMPLES)
            if interval:
                (total, count), self._loss_since_check = self._loss_since_check, np.zeros(2)
                self._update_best()
                self.stop_reason = find_stop_reason(
                    self._last_finite.recipe, total / count, self.validation, self._best_validation
                )

    def snapshot(self) -> Model:
        """Return the current model, with the optimizer state needed to resume exactly."""
        if self._last_finite.state.step != self.step:
            network = self._trainer.snapshot_network()
            if find_non_finite_layer(network):
                self._raise_divergence()
            network = self._features.attach_backbone(network)
            state = replace(
                self._last_finite.state, step=self.step, arrays=self._trainer.snapshot_state().arrays
            )
            self._last_finite = replace(self._last_finite, network=network, state=state)
        return replace(self._last_finite, curves=self.curves)

    def finish(self, *, restore_best: bool = True) -> Model:
        """Evaluate on all samples, and return the model: with its best weights, if the recipe keeps them."""
        model, best = self.snapshot(), self._best_validation
        if restore_best and best and model.state.best and best.step != self.step:
            if self.measured_step != self.step:
                self._measure_metrics(MAX_INTERIM_SAMPLES)
            if self.validation and not is_better(model.recipe, self.validation, best):
                return self._restore_best(model, model.state.best)
        scores = filter(None, (self.evaluation, self.validation))
        if self.measured_step != self.step or any(each.stride > 1 for each in scores):
            self._measure_metrics(None)
        return self.snapshot()

    def _resume_best(self, model: Model) -> Model:
        """Undo `_restore_best`. After a change of data or frozen layers, resume from the given weights."""
        best, network = model.state.best, model.network
        if best is None:
            return model
        last_weights = (
            best.last_weights if best.last_weights and best.is_restored_in(network) else network.weights
        )
        keeps_frozen = all(
            np.array_equal(array, last_weights[layer][name])
            and np.array_equal(array, best.weights[layer][name])
            for layer, name, array in network.iter_tensors()
            if network.graph.is_frozen(layer, name)
        )
        if model.recipe.keeps_best and keeps_frozen:
            validation = self._validate(replace(model, network=replace(network, weights=best.weights)), None)
            if math.isclose(validation.loss, best.loss, rel_tol=1e-3):
                self._best_validation = replace(validation, step=best.step)
                state = replace(model.state, best=replace(best, last_weights=None))
                return replace(model, network=replace(network, weights=last_weights), state=state)
        return replace(model, state=replace(model.state, best=None))

    def _update_best(self) -> None:
        """Call it right after `_measure_metrics`."""
        model, latest, best = self._last_finite, self.validation, self._best_validation
        if model.recipe.keeps_best and latest and (best is None or is_better(model.recipe, latest, best)):
            self._best_validation = latest
            weights = BestWeights(self.step, latest.loss, model.network.weights)
            self._last_finite = replace(model, state=replace(model.state, best=weights))

    def _restore_best(self, model: Model, best: BestWeights) -> Model:
        state = replace(model.state, best=replace(best, last_weights=model.network.weights))
        model = replace(model, network=replace(model.network, weights=best.weights), state=state)
        self.curves = metrics.replace_points(self.curves, best.step, self._compute_scores(model, None))
        return replace(model, curves=self.curves)

    def _run_steps(self, steps: int) -> None:
        started = time.perf_counter()
        scores = self._trainer.run(steps)
        seconds = time.perf_counter() - started
        self.seconds += seconds
        self._chunk_steps = max(1, min(8 * self._chunk_steps, int(steps * CHUNK_SECONDS / (seconds + 1e-6))))
        values = {metrics.TRAINING_LOSS: scores.loss}
        if self._dataset.classifies:
            values[metrics.TRAINING_ACCURACY] = scores.accuracy
        self.curves = metrics.append_points(self.curves, np.arange(steps) + self.step + 1, values)
        self.step += steps
        if not math.isfinite(total := scores.loss.sum(dtype=np.float64)):
            self._raise_divergence()
        self._loss_since_check += (total, steps)

    def _schedule_measurement(self) -> int:
        """The step of the next measurement: within the time budget, and denser at the start of the run."""
        last, cost, total_seconds = (
            self.measured_step,
            self._measurement_budget.min_seconds,
            self._estimate_total_seconds(),
        )
        if self._measurement_budget.is_due():
            gap = min(last // 4, self.last_step // MAX_MEASUREMENTS)
        elif cost < max(self._fast_seconds, FAST_FRACTION * total_seconds):
            gap = min(max(last, MIN_FORCED_GAP), self.last_step // MIN_FAST_MEASUREMENTS)
        elif cost < MAX_FORCED_FRACTION * total_seconds:
            gap = 3 * max(last, MIN_FORCED_GAP)
        else:
            return self.last_step + 1
        return max(self.step, last + gap) + 1

    def _estimate_total_seconds(self) -> float:
        return self.seconds * (self.last_step - self.first_step) / max(1, self.step - self.first_step)

    def _measure_metrics(self, max_count: int | None) -> None:
        model, threads, progress = self.snapshot(), self._threads, self._progress
        norms = self._trainer.compute_gradient_norms() if self.step > self.first_step else {}
        head = self._features.select_head(model).network
        values = compute_layer_statistics(head, norms, self._head_samples.inputs, threads, progress)
        self.curves = metrics.append_points(
            self.curves, [self.step], values | self._compute_scores(model, max_count)
        )
        self.measured_step = self.step

    def _compute_scores(self, model: Model, max_count: int | None) -> dict[str, float]:
        """Set `validation` and `evaluation`, and return their values by curve name."""
        dataset, values = self._dataset, dict[str, float]()
        if len(self._validation_samples):
            self.validation = self._validate(model, None if model.recipe.keeps_best else max_count)
            values |= _name_scores(self.validation_name, self.validation)
        if len(dataset.test):
            scores = self._score_samples(model, dataset.test, max_count)
            self.evaluation = replace(scores, held_out=self._held_out, data_title=dataset.test_title)
            values |= _name_scores(self.evaluation.split_name, self.evaluation)
        return values

    def _validate(self, model: Model, max_count: int | None) -> Evaluation:
        return self._score_samples(model, self._validation_samples, max_count)

    def _score_samples(self, model: Model, samples: Samples, max_count: int | None) -> Evaluation:
        head, features = self._features.select_head(model), self._features.encode_samples(samples)
        scores = score_samples(head, self._dataset, features, max_count, self._threads, self._progress)
        step = model.state.get_weights_step(model.network)
        return replace(scores, samples=samples.take(slice(None, None, scores.stride)), step=step)

    def _create_trainer(self, model: Model) -> Trainer:
        """`model` is the head."""
        self._progress("Preparing the kernels", None)
        samples = self._head_samples
        return Trainer(
            model.network,
            samples.inputs,
            samples.targets,
            model.recipe,
            state=model.state,
            thread_count=self._threads,
            progress=self._progress,
        )

    def _raise_divergence(self) -> NoReturn:
        start, last_finite = map(self._features.select_head, (self._initial_model, self._last_finite))
        error = locate_divergence(
            start, last_finite, self.step, self._create_trainer, self._head_samples.inputs, self._progress
        )
        error.model = replace(
            error.model,
            network=self._features.attach_backbone(error.model.network),
            curves=metrics.truncate_curves(self.curves, error.step - 1),
        )
        raise error


def _name_scores(prefix: str, evaluation: Evaluation) -> dict[str, float]:
    scores = {"loss": evaluation.loss, "accuracy": evaluation.accuracy, "samples": len(evaluation.samples)}
    return {f"{prefix} {metric}": value for metric, value in scores.items() if value is not None}


def require_trainable(model: Model) -> None:
    graph = model.network.graph
    graph.require_runnable()
    require(bool(list_trainable_layers(graph)), "No layer has weights to train. Add one, or unfreeze one.")
    layer = find_non_finite_layer(model.network)
    require(layer is None, f"Layer {layer} has weights that are not finite. Start from new weights.")


def reinitialize_model(model: Model) -> Model:
    """Return `model` reinitialized by its recipe's initializer and seed. Frozen layers keep their weights."""
    recipe = model.recipe
    network = reinitialize_network(model.network, recipe.initialiser, recipe.seed, recipe.init_scale)
    state = TrainingState(provenance=model.state.provenance if has_frozen_tensors(model) else UNTRAINED)
    return replace(model, network=network, state=state, curves={})


def train(
    model: Model,
    dataset: Dataset,
    *,
    steps: int | None = None,
    callback: Callable[[Run], object] | None = None,
    every: int | None = None,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> Model:
    """Return the trained model. `callback` receives the run after each `every` steps, or else each chunk."""
    require(every is None or every >= 1, "every must be at least 1.")
    run = Run(model, dataset, steps=steps, threads=threads, progress=progress)
    while not run.finished:
        run.advance(every and every - run.step % every)
        if callback and run.step % (every or 1) == 0:
            callback(run)
    return run.finish()
