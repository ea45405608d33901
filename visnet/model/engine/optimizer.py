"""Optimizer state, and emission of its updates into a plan."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from visnet.arrays import Array, Floats, Shape
from visnet.kernels import optimizers
from visnet.kernels.clipping import merge_partials, set_gradient_scale
from visnet.kernels.elementwise import add, reduce_axes
from visnet.kernels.memory import allocate
from visnet.kernels.optimizers import RateQueue, SparseGradient
from visnet.kernels.plan import MIN_TASK_CYCLES, PartialSums, Plan, split_evenly
from visnet.model.graph import ParameterName
from visnet.model.network import Network, Weights
from visnet.model.recipe import Recipe, TrainingState
from visnet.model.schedules import compute_learning_rates
from visnet.ops.context import ArrayIndex, GradientSink, WeightLayout

MAX_QUEUED_STEPS = 20_000


class _TrainableTensor(NamedTuple):
    """A tensor that the optimizer updates."""

    name: ParameterName
    users: list[str]
    """The layers that use it and that the output depends on."""
    decayed: bool
    array: Floats
    moments: dict[str, Floats]
    """Keyed as in `TrainingState.arrays`."""
    unpack: Callable[[Floats], Floats]
    """Copies the tensor, or one of its moments, out of its training layout."""


def get_moment_key(optimizer: str, moment: str, name: ParameterName) -> str:
    """The key in `TrainingState.arrays` of one of a parameter's moments."""
    return f"{optimizer}/{moment}/{name.layer}/{name.tensor}"


def _get_saved_array(state: TrainingState, key: str, shape: Shape) -> Array:
    """The saved array for `key`, or zeros if it is missing (another optimizer) or has another shape."""
    array = state.arrays.get(key)
    return array if array is not None and array.shape == shape else np.broadcast_to(np.float32(0), shape)


class Optimizer:
    """Holds a working copy of a network's weights, which its plans change in place."""

    def __init__(self, network: Network, recipe: Recipe, state: TrainingState, *, packed: bool) -> None:
        """With `packed`, trainable tensors use the `WeightLayout` that their op chooses.

        Clipping disables that, since a packed tensor is updated before the other gradients are known.
        """
        self._initial_network, self.kind = network, recipe.optimizer
        self.settings = allocate((optimizers.SETTING_COUNT,))
        self.clips, self._run_start = recipe.clip is not None, state.run_start
        self._betas = allocate((2,), np.float64)
        self._rate_queue = RateQueue(allocate((MAX_QUEUED_STEPS,)), allocate((1,), np.int64))
        self.set_hyperparameters(recipe)
        self._update_count = allocate((1,), np.int64)
        self._update_count[...] = _get_saved_array(state, f"{self.kind}/updates", (1,))
        self.weights: defaultdict[str, dict[str, Floats]] = defaultdict(dict)
        self.trainable: list[_TrainableTensor] = []
        self._running_statistics: dict[ParameterName, Floats] = {}
        graph = network.graph
        required = {layer.name for layer in graph.find_required_layers()}
        for name, all_users in graph.parameter_users.items():
            if users := [user for user in all_users if user in required]:
                self._add_parameter(name, users, state, packed=packed and not self.clips)

    def _add_parameter(
        self, name: ParameterName, users: list[str], state: TrainingState, *, packed: bool
    ) -> None:
        graph, tensor = self._initial_network.graph, self._initial_network.parameters[name]
        op, is_trainable = graph[name.layer].op, graph.is_trainable(*name)
        spec = graph.parameter_specs[name.layer][name.tensor]
        # A packed tensor is updated during its layer's backward pass, before another user's gradient exists.
        is_packed = packed and is_trainable and len(users) == 1
        layout = (
            op.get_training_layout(graph.get_input_shapes(graph[name.layer]), tensor.shape)
            if is_packed
            else WeightLayout()
        )
        array = layout.pack(tensor)
        for user in users:
            self.weights[user][name.tensor] = array
        if is_trainable:
            moment_names = optimizers.UPDATE_RULES[self.kind].moment_names
            keys = (get_moment_key(self.kind, each, name) for each in moment_names)
            moments = {key: layout.pack(_get_saved_array(state, key, tensor.shape)) for key in keys}
            unpack = partial(layout.unpack, shape=tensor.shape)
            self.trainable.append(_TrainableTensor(name, users, spec.decayed, array, moments, unpack))
        elif spec.running_statistic and not graph.is_frozen(*name):
            self._running_statistics[name] = array

    def set_hyperparameters(self, recipe: Recipe) -> None:
        is_adam = self.kind in ("adam", "adamw")
        mean_decay, square_decay = recipe.betas if is_adam else (recipe.momentum, recipe.rms_decay)
        values = {
            optimizers.MEAN_DECAY: mean_decay,
            optimizers.MEAN_GAIN: 1 - mean_decay,
            optimizers.SQUARE_DECAY: square_decay,
            optimizers.SQUARE_GAIN: 1 - square_decay,
            optimizers.L1: recipe.l1,
            optimizers.L2: recipe.total_l2,
            optimizers.DECOUPLED_DECAY: recipe.decoupled_decay,
            optimizers.MAX_NORM: recipe.clip or math.inf,
            optimizers.GRADIENT_SCALE: 1,
        }
        self.settings[list(values)] = list(values.values())
        self._recipe, self._betas[...] = recipe, recipe.betas

    def queue_rates(self, step: int, step_count: int) -> None:
        """Queue the learning rates after `step`. At most `step_count` steps may run before the next call."""
        rates, position = self._rate_queue
        position[0] = 0
        if self._recipe.has_schedule:
            elapsed = step - self._run_start + np.arange(step_count)
            rates[:step_count] = compute_learning_rates(self._recipe, elapsed)
        else:
            rates[:step_count] = self._recipe.learning_rate

    def snapshot_network(self) -> Network:
        """A copy that shares its non-trainable tensors with the initial network."""
        weights = {layer: dict(tensors) for layer, tensors in self._initial_network.weights.items()}
        for each in self.trainable:
            weights[each.name.layer][each.name.tensor] = each.unpack(each.array)
        for (layer, tensor), array in self._running_statistics.items():
            weights[layer][tensor] = array.copy()
        return replace(self._initial_network, weights=weights)

    def snapshot_state(self, step: int) -> TrainingState:
        moments = {key: each.unpack(array) for each in self.trainable for key, array in each.moments.items()}
        arrays = {f"{self.kind}/updates": self._update_count.copy(), **moments}
        return TrainingState(step, arrays, run_start=self._run_start)

    def begin_step(self, plan: Plan) -> StepUpdates:
        optimizers.begin_update(plan, self.settings, self._betas, self._update_count, self._rate_queue)
        return StepUpdates(self)


class _LayerGradient:
    """Receives one layer's contribution to the gradient of a tensor."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self.pending: PartialSums | None = None

    def get_partial_sums(self, plan: Plan) -> PartialSums:
        self.pending = self.pending or PartialSums(plan, self._shape)
        return self.pending

    def consume_gradient(self, plan: Plan, index: ArrayIndex, gradient: Floats | SparseGradient) -> None:
        raise TypeError("consume_gradient requires a packed tensor, and a tied tensor is never packed.")


class TensorUpdate(_LayerGradient):
    """The update of one tensor in one plan. It is also the gradient sink of the tensor's first user."""

    def __init__(self, optimizer: Optimizer, tensor: _TrainableTensor) -> None:
        super().__init__(tensor.array.shape)
        self._optimizer, self._penalized = optimizer, tensor.decayed
        self._arrays = tensor.array, *tensor.moments.values()
        self.tied_gradients = [_LayerGradient(tensor.array.shape) for _ in tensor.users[1:]]
        self.squared_norms: list[Floats] = []

    def collect_partials(self, plan: Plan) -> Floats | None:
        """The deferred gradient as [term, element]: a term for each shard or, if tied, for each user."""
        sums = [each.pending.partials for each in (self, *self.tied_gradients) if each.pending]
        terms = [partials.reshape(len(partials), -1) for partials in sums]
        if len(terms) < 2:
            return terms[0] if terms else None
        by_user = allocate((len(terms), self._arrays[0].size))
        for total, partials in zip(by_user, terms, strict=True):
            reduce_axes(plan, add, total, None, partials)
        return by_user

    def consume_gradient(self, plan: Plan, index: ArrayIndex, gradient: Floats | SparseGradient) -> None:
        self._emit_update(plan, [array[index] for array in self._arrays], gradient)

    def consume_partials(self, plan: Plan, elements: slice, partials: Floats) -> None:
        self._emit_update(
            plan, [array.reshape(1, -1)[:, elements] for array in self._arrays], partials[:, None]
        )

    def _emit_update(self, plan: Plan, arrays: list[Floats], gradient: Floats | SparseGradient) -> None:
        self.squared_norms.append(allocate((1,)))
        settings = self._optimizer.settings, self._penalized, self.squared_norms[-1]
        optimizers.update_weights(plan, self._optimizer.kind, arrays[0], arrays[1:], gradient, *settings)


class StepUpdates:
    """The updates of every trainable tensor, in one plan."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self.parameters = {tensor.name: TensorUpdate(optimizer, tensor) for tensor in optimizer.trainable}
        self.tensors: defaultdict[str, dict[str, GradientSink]] = defaultdict(dict)
        """Layer name → tensor name → the sink of that layer's gradient."""
        self._users = {tensor.name: tensor.users for tensor in optimizer.trainable}
        for name, update in self.parameters.items():
            for user, sink in zip(self._users[name], (update, *update.tied_gradients), strict=True):
                self.tensors[user][name.tensor] = sink

    def emit_pending(self, plan: Plan) -> None:
        """Emit the updates that were deferred to the end of the backward pass."""
        jobs = []
        for tensor in self.parameters.values():
            if (gradients := tensor.collect_partials(plan)) is not None:
                count = min(plan.thread_count, gradients.shape[1] // MIN_TASK_CYCLES)
                jobs += [
                    (tensor, elements, gradients[:, elements])
                    for elements in split_evenly(gradients.shape[1], count, 16)
                ]
        jobs.sort(key=lambda job: -job[2].size)
        if self._optimizer.clips and jobs:
            squared_norms = allocate((len(jobs),))
            for index, (_, _, gradients) in plan.iter_parallel(enumerate(jobs)):
                merge_partials(plan, gradients, squared_norms[index:])
            set_gradient_scale(plan, self._optimizer.settings, squared_norms)
            jobs = [(tensor, elements, gradients[:1]) for tensor, elements, gradients in jobs]
        for tensor, elements, gradients in plan.iter_parallel(jobs):
            tensor.consume_partials(plan, elements, gradients)

    def compute_gradient_norms(self) -> dict[str, float]:
        squared_norms: defaultdict[str, float] = defaultdict(float)
        for name, update in self.parameters.items():
            for user in self._users[name]:
                squared_norms[user] += sum(float(part[0]) for part in update.squared_norms)
        return {layer: math.sqrt(total) for layer, total in squared_norms.items()}


def apply_gradients(
    network: Network, gradients: Weights, recipe: Recipe, state: TrainingState | None = None
) -> tuple[Network, TrainingState]:
    """Apply one optimizer step with `gradients`, such as a recording's, using the training kernel."""
    state = state or TrainingState()
    optimizer, plan = Optimizer(network, recipe, state, packed=False), Plan()
    updates = optimizer.begin_step(plan)
    for tensor in optimizer.trainable:
        # Every user of a tied tensor has the total gradient.
        gradient = gradients.get(tensor.users[0], {}).get(tensor.name.tensor)
        if gradient is not None:
            updates.parameters[tensor.name].get_partial_sums(plan).partials[0] = gradient
    updates.emit_pending(plan)
    optimizer.queue_rates(state.step, 1)
    plan.compile().run()
    return optimizer.snapshot_network(), optimizer.snapshot_state(state.step + 1)
