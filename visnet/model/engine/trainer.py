"""Training: complete steps, from sampling the batch to updating the weights, executed in native code."""

import math
import threading
import time
from typing import NamedTuple

import numpy as np

from visnet.arrays import Array, Floats
from visnet.errors import require
from visnet.kernels.class_weights import gather_loss_factors
from visnet.kernels.executor import Program, concatenate_programs
from visnet.kernels.gather import gather_one_hot, gather_rows, make_gatherable
from visnet.kernels.losses import append_metrics
from visnet.kernels.memory import allocate
from visnet.kernels.random import SEED, STEP, advance_step, create_rng_state, sample_rows
from visnet.model.engine.augmenter import Augmenter, validate_augmentation
from visnet.model.engine.loss import (
    are_class_indices,
    are_token_targets,
    emit_losses,
    list_logit_outputs,
    resolve_class_weights,
    split_targets,
)
from visnet.model.engine.optimizer import MAX_QUEUED_STEPS, Optimizer, StepUpdates
from visnet.model.engine.plan_builder import (
    PlanBuilder,
    allocate_buffers,
    build_normalization_rows,
    create_plan,
    move_relu_after_pooling,
)
from visnet.model.network import Network
from visnet.model.precision import center_samples
from visnet.model.recipe import Recipe, TrainingState
from visnet.model.samples import bind_samples
from visnet.progress import Progress, ignore_progress

CHUNK_SECONDS = 0.05
"""How long native code runs before Python checks for an interruption."""
MAX_CHUNK_STEPS = MAX_QUEUED_STEPS


class StepMetrics(NamedTuple):
    """For each step, its batch's mean loss and accuracy before the update, with dropout on."""

    loss: Floats
    accuracy: Floats
    """NaN where the targets are not classes."""


class _CompiledStep(NamedTuple):
    program: Program
    rows: Array
    updates: StepUpdates


def _get_compiled_settings(recipe: Recipe) -> tuple[object, ...]:
    """The settings that determine a step's kernel calls. Kernels read the others at run time."""
    return (
        recipe.optimizer,
        recipe.batch,
        recipe.loss,
        recipe.clip is None,
        recipe.class_weights,
        recipe.augment,
    )


class Trainer:
    """Trains a copy of a network. Only `interrupt` may be called while another thread is in `run`.

    `inputs` are raw samples, and `targets` are class indices or target outputs. Neither may be mutated later.
    Several inputs or targets are packed, and the loss is the sum over the outputs.
    """

    _recipe: Recipe
    _optimizer: Optimizer
    _last_step: _CompiledStep

    def __init__(
        self,
        network: Network,
        inputs: Array,
        targets: Array,
        recipe: Recipe,
        *,
        state: TrainingState | None = None,
        thread_count: int | None = None,
        progress: Progress = ignore_progress,
    ) -> None:
        network.graph.require_trainable()
        (network, inputs), state = bind_samples(network, inputs), state or TrainingState()
        require(len(inputs) > 0, "There are no samples to train on.")
        require(
            len(inputs) == len(targets), f"There are {len(inputs):,} samples but {len(targets):,} targets."
        )
        inputs = center_samples(inputs, network.normalization)
        self._inputs = {
            name: make_gatherable(values, np.uint8 if values.dtype == np.uint8 else np.float32)
            for name, values in network.graph.input_packing.unpack(inputs).items()
        }
        self._targets, self._thread_count, self._progress = np.asarray(targets), thread_count, progress
        self._has_classes = are_class_indices(self._targets) or are_token_targets(
            network.graph, self._targets
        )
        self._rng_state = create_rng_state(recipe.seed, state.step)
        self._history, self._history_length = allocate((MAX_CHUNK_STEPS, 2)), allocate((1,), np.int64)
        self._interrupted = threading.Event()
        self._compile_steps(network, recipe, state)

    @property
    def step(self) -> int:
        """The number of completed steps."""
        return int(self._rng_state[STEP])

    @property
    def thread_count(self) -> int:
        """The number of threads in use. A very small network uses one."""
        return self._steps[0].program.thread_count

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self._targets) / self._recipe.batch)

    @property
    def recipe(self) -> Recipe:
        """May be replaced between runs. A new optimizer starts without moments."""
        return self._recipe

    @recipe.setter
    def recipe(self, new: Recipe) -> None:
        old = self._recipe
        if _get_compiled_settings(new) != _get_compiled_settings(old):
            self._compile_steps(self.snapshot_network(), new, self.snapshot_state())
        self._optimizer.set_hyperparameters(new)
        self._recipe, self._rng_state[SEED] = new, new.seed

    def snapshot_network(self) -> Network:
        return self._optimizer.snapshot_network()

    def snapshot_state(self) -> TrainingState:
        return self._optimizer.snapshot_state(self.step)

    def compute_gradient_norms(self) -> dict[str, float]:
        """The L2 norm of each trainable layer's gradient in the last step, without regularization terms."""
        return self._last_step.updates.compute_gradient_norms()

    def get_last_rows(self) -> Array:
        """The sample indices of the last step's batch."""
        return self._last_step.rows.copy()

    def interrupt(self) -> None:
        """Make the current `run` return early, at a step boundary."""
        self._interrupted.set()

    def run(self, step_count: int) -> StepMetrics:
        """Run `step_count` steps. The result does not depend on how steps are divided among calls."""
        self._interrupted.clear()
        chunks, end = [self._history[:0].copy()], self.step + step_count
        while self.step < end and not self._interrupted.is_set():
            chunks.append(self._run_chunk(min(end - self.step, self._chunk_size)))
        loss, accuracy = np.concatenate(chunks).T.copy()
        return StepMetrics(loss, accuracy if self._has_classes else np.full_like(accuracy, np.nan))

    def _run_chunk(self, step_count: int) -> Floats:
        started = time.perf_counter()
        ends_epoch = (self.step + 1 + np.arange(step_count)) % self.steps_per_epoch == 0
        order = ends_epoch * (len(self._steps) - 1)
        self._history_length[0], self._last_step = 0, self._steps[order[-1]]
        self._optimizer.queue_rates(self.step, step_count)
        concatenate_programs([step.program for step in self._steps], order).run()
        step_rate = step_count / (time.perf_counter() - started)
        self._chunk_size = min(MAX_CHUNK_STEPS, max(1, int(CHUNK_SECONDS * step_rate)))
        return self._history[:step_count].copy()

    def _compile_steps(self, network: Network, recipe: Recipe, state: TrainingState) -> None:
        """Compile a step for a full batch and, if its size differs, one for the last batch of an epoch."""
        optimizer, count = Optimizer(network, recipe, state, packed=True), len(self._targets)
        sizes = dict.fromkeys([min(count, recipe.batch), (count - 1) % recipe.batch + 1])
        self._steps = [self._compile_step(network, recipe, optimizer, size) for size in sizes]
        self._recipe = recipe
        self._optimizer = optimizer
        self._last_step = self._steps[0]
        self._chunk_size = 1

    def _compile_step(
        self, network: Network, recipe: Recipe, optimizer: Optimizer, batch_size: int
    ) -> _CompiledStep:
        graph, rng_state = network.graph, self._rng_state
        outputs = split_targets(graph, self._targets, recipe.loss)
        losses = {name: output.loss for name, output in outputs.items()}
        layers = move_relu_after_pooling(graph.find_required_layers())
        plan = create_plan(graph, layers, batch_size, self._thread_count)
        rows = allocate((batch_size,), np.int64)
        updates = optimizer.begin_step(plan.setup)
        raw, batch_targets = (allocate_buffers(plan, graph, each) for each in (graph.inputs, graph.outputs))
        targets = self._targets if len(outputs) > 1 else outputs[graph.output.name].targets
        sample_rows(plan.setup, rows, len(targets), recipe.batch, rng_state)
        if per_token := are_token_targets(graph, targets):
            batch_targets[graph.output.name] = allocate((batch_size, *targets.shape[1:]))
            gather_rows(plan.setup, batch_targets[graph.output.name], targets, rows)
        factors = None
        if (class_weights := resolve_class_weights(graph, targets, recipe)) is not None:
            factors = allocate((batch_size,))
            gather_loss_factors(plan.setup, factors, class_weights, targets, rows)
        validate_augmentation(recipe, graph, targets)
        augmenters = {name: Augmenter(recipe, inputs, batch_size) for name, inputs in self._inputs.items()}
        for samples in plan.iter_micro_batches():
            for name, augmenter in augmenters.items():
                augmenter.emit_gather(plan, raw[name], rows, samples, rng_state)
            for name, output in () if per_token else outputs.items():
                gather_targets = gather_one_hot if are_class_indices(output.targets) else gather_rows
                gather_targets(plan, batch_targets[name][samples], output.targets, rows[samples])
        normalization = build_normalization_rows(network)
        builder = PlanBuilder(
            plan, graph, normalization, optimizer.weights, updates.tensors, training=True, rng_state=rng_state
        )
        builder.forward(layers, raw, unactivated=list_logit_outputs(losses))
        scores, _ = emit_losses(builder, losses, batch_targets, factors)
        updates.emit_pending(plan)
        append_metrics(plan, self._history, self._history_length, scores)
        advance_step(plan, rng_state)
        program = plan.compile(self._progress)
        return _CompiledStep(plan.setup.compile(self._progress).concatenate(program), rows, updates)
