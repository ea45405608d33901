"""Builds plans: chooses the thread count and micro-batch size, and has each layer emit its kernel calls."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from visnet.arrays import Array, Floats
from visnet.cpu_count import count_usable_cores
from visnet.errors import require
from visnet.kernels.elementwise import add, keep_where_positive
from visnet.kernels.memory import allocate, copy_aligned
from visnet.kernels.normalization import normalize_input
from visnet.kernels.plan import Plan
from visnet.model.graph import Graph, Layer
from visnet.model.network import NO_NORMALIZATION, Network, Weights
from visnet.model.precision import requires_float64
from visnet.ops import LINEAR, Input
from visnet.ops.context import (
    Backward,
    ForwardResult,
    GradientSink,
    OpContext,
    SequenceCache,
    apply_elementwise,
)
from visnet.ops.elementwise import reduce_buffers
from visnet.ops.pool import MaxReduction

MICRO_BATCH_VALUES = 40_000
"""The most values of one layer for one micro-batch that stay in the L2 cache."""
CYCLES_PER_THREAD = 40_000
"""A thread with less work than this costs more in synchronization than it saves."""
MAX_THREAD_COUNT = 256
MAX_MICRO_BATCH_COUNT = 128
"""Bounds planning time, since each micro-batch is planned separately."""
MAX_BATCH_VALUES = 2_000_000_000


def count_layer_values(graph: Graph, layer: Layer) -> int:
    """For one sample. A recurrent layer keeps its gates and states of every time step."""
    intermediates = (
        layer.op.declare_intermediates(graph.get_input_shapes(layer)) if layer.op.is_recurrent else {}
    )
    return sum(map(math.prod, (graph.shapes[layer.name], *intermediates.values())))


def _count_products(graph: Graph, layer: Layer) -> int:
    """Each weight is used once for each position, or for each time step."""
    shape = graph.shapes[layer.inputs[0] if layer.op.is_recurrent else layer.name]
    return math.prod(shape[:-1]) * graph.count_parameters(layer.name)


def create_plan(graph: Graph, layers: Sequence[Layer], batch_size: int, thread_count: int | None) -> Plan:
    sizes = [math.prod(graph.shapes[layer.name]) for layer in layers]
    products = sum(_count_products(graph, layer) for layer in layers)
    cycles = batch_size * (products // 12 + sum(sizes)) + graph.count_parameters() // 4
    require(
        batch_size * sum(sizes) <= MAX_BATCH_VALUES,
        f"Batch size {batch_size:,} needs {batch_size * sum(sizes):,} values, over the limit of "
        f"{MAX_BATCH_VALUES:,}. Use a batch size of at most {MAX_BATCH_VALUES // sum(sizes):,}.",
    )
    thread_count = max(
        1, min(thread_count or count_usable_cores(), MAX_THREAD_COUNT, cycles // CYCLES_PER_THREAD)
    )
    return Plan(
        batch_size,
        thread_count,
        max(MICRO_BATCH_VALUES // max(sizes), math.ceil(batch_size / MAX_MICRO_BATCH_COUNT)),
    )


def move_relu_after_pooling(layers: Sequence[Layer], masked_layers: Container[str] = ()) -> list[Layer]:
    """Rewrite max(relu(z)) as relu(max(z)), so that ReLU and its gradient process fewer elements.

    Layers with ablated units, and `masked_layers`, which may have some in a later run, are not rewritten.
    """
    rewritten = {layer.name: layer for layer in layers}
    consumer_counts = Counter(source for layer in layers for source in layer.inputs)
    for pool in layers[:-1]:
        if isinstance(pool.op, MaxReduction) and pool.activation == LINEAR and not pool.is_output:
            source = rewritten[pool.inputs[0]]
            if (
                source.activation.name == "relu"
                and consumer_counts[source.name] == 1
                and not source.ablated_units
                and source.name not in masked_layers
            ):
                rewritten[pool.name] = replace(pool, activation=source.activation)
                rewritten[source.name] = replace(source, activation=LINEAR)
    return list(rewritten.values())


def build_normalization_rows(network: Network) -> dict[str, Floats]:
    """Each normalized input's [mean, std], broadcast to a row, since a few channels fill no vector."""
    rows = {}
    for name, shape in network.graph.input_packing.shapes.items():
        if (normalization := network.get_normalization(name)) != NO_NORMALIZATION:
            # With float64 inputs, center_samples has already subtracted the mean.
            mean = (0.0,) if requires_float64(normalization) else normalization.mean
            statistics = mean, normalization.deviation
            rows[name] = copy_aligned([np.broadcast_to(each, shape[-2:]) for each in statistics])
    return rows


def allocate_buffers(plan: Plan, graph: Graph, layers: Iterable[Layer]) -> dict[str, Floats]:
    return {layer.name: plan.allocate_buffer(graph.shapes[layer.name]) for layer in layers}


def build_keep_mask(graph: Graph, layer: Layer) -> Floats:
    """For each unit of `layer`: 0 if it is ablated, else 1."""
    mask = copy_aligned(np.ones(graph.shapes[layer.name][-1]))
    mask[list(layer.ablated_units)] = 0
    return mask


@dataclass
class PlanBuilder:
    """Emits one batch's forward and backward passes. Each dictionary of buffers is keyed by layer name."""

    plan: Plan
    graph: Graph
    normalization: Mapping[str, Floats]
    """The result of `build_normalization_rows`."""
    weights: Weights
    gradient_sinks: Mapping[str, Mapping[str, GradientSink]] = field(default_factory=dict)
    """Layer name → tensor name → sink, for the tensors that require gradients."""
    training: bool = False
    recording: bool = False
    """Whether every value and gradient is recorded, including the input's."""
    rng_state: Array | None = None
    """None disables dropout."""
    keep_masks: Mapping[str, Floats] = field(default_factory=dict)
    """Results of `build_keep_mask` that the caller updates between runs. Other ablations are constant."""
    packed_weights: dict[Hashable, Floats] = field(default_factory=dict)
    """See `OpContext.get_packed_buffer`."""
    sequence_cache: SequenceCache | None = None

    def __post_init__(self) -> None:
        self.pre_activations: dict[str, Floats] = {}
        self.activations: dict[str, Floats] = {}
        self.dropout: dict[str, Floats] = {}
        self.pre_activation_gradients: dict[str, Floats] = {}
        self.activation_gradients: dict[str, Floats] = {}
        self.intermediates: dict[str, dict[str, Floats]] = {}
        self.intermediate_gradients: dict[str, dict[str, Floats]] = {}
        self._op_backwards: dict[str, Backward] = {}
        self._activation_backwards: dict[str, Callable[[Floats], Floats]] = {}
        self._needs_gradient: set[str] = set()

    def forward(
        self, layers: Sequence[Layer], raw: Mapping[str, Floats], unactivated: Container[str] = ()
    ) -> None:
        """`raw` has a buffer for each input. The layers in `unactivated` have no consumers, and stop at z."""
        for layer in layers:
            if (
                (self.recording and not (isinstance(layer.op, Input) and layer.op.is_integer))
                or self.gradient_sinks.get(layer.name)
                or self._needs_gradient.intersection(layer.inputs)
            ):
                self._needs_gradient.add(layer.name)
            self.pre_activations[layer.name] = self._emit_op(layer) if layer.inputs else raw[layer.name]
            if layer.name not in unactivated:
                self._emit_activation(layer)

    def _emit_op(self, layer: Layer) -> Floats:
        context = OpContext(
            self.plan,
            [self.activations[source] for source in layer.inputs],
            self.graph.shapes[layer.name],
            self.weights[layer.name],
            self.gradient_sinks.get(layer.name, {}),
            needs_input_gradient=not self._needs_gradient.isdisjoint(layer.inputs),
            training=self.training and not self.graph.is_frozen(layer.name, "mean"),
            use_direct_algorithm=self.recording,
            followed_by_relu=layer.activation.name == "relu",
            rng_state=self.rng_state,
            layer_index=self.graph.get_index(layer.name),
            packed_weights=self.packed_weights,
            sequence_cache=self.sequence_cache,
        )
        z, self._op_backwards[layer.name] = layer.op.forward(context)
        if context.dropout is not None:
            self.dropout[layer.name] = context.dropout
        if context.intermediates:
            self.intermediates[layer.name] = context.intermediates
            self.intermediate_gradients[layer.name] = context.intermediate_gradients
        return z

    def _emit_activation(self, layer: Layer) -> None:
        # The closures must not reference self: the cycle would delay freeing a discarded trainer's memory.
        plan, z = self.plan, self.pre_activations[layer.name]
        a, backward = (
            layer.activation.forward(plan, z) if layer.inputs else self._emit_normalization(layer.name, z)
        )
        keep_mask = self.keep_masks.get(layer.name)
        if keep_mask is None and layer.ablated_units:
            keep_mask = build_keep_mask(self.graph, layer)

        def ablate(values: Floats) -> Floats:
            return (
                values
                if keep_mask is None
                else apply_elementwise(plan, keep_where_positive, [values], keep_mask)
            )

        self.activations[layer.name] = ablate(a)
        self._activation_backwards[layer.name] = lambda gradient: backward(ablate(gradient))[0]

    def _emit_normalization(self, name: str, raw: Floats) -> ForwardResult:
        if (rows := self.normalization.get(name)) is None:
            return raw, lambda gradient: [gradient]
        plan, (mean, std), zero = self.plan, rows, allocate(rows.shape[1:])
        normalized = apply_elementwise(plan, normalize_input, [raw], mean, std)
        return normalized, lambda gradient: [apply_elementwise(plan, normalize_input, [gradient], zero, std)]

    def backward(self, gradients: Mapping[str, Floats], pre_activation_layers: Container[str]) -> None:
        """Backpropagate the layers' `gradients`: of z for `pre_activation_layers`, and otherwise of a."""
        incoming = defaultdict(list, {name: [gradient] for name, gradient in gradients.items()})
        for layer in reversed(self.graph.layers):
            name = layer.name
            if name not in incoming or name not in self._needs_gradient:
                continue
            gradient = reduce_buffers(self.plan, add, incoming[name])
            if name not in pre_activation_layers:
                self.activation_gradients[name] = gradient
                gradient = self._activation_backwards[name](gradient)
            self.pre_activation_gradients[name] = gradient
            if layer.inputs:
                for source, input_gradient in zip(
                    layer.inputs, self._op_backwards[name](gradient), strict=False
                ):
                    incoming[source].append(input_gradient)
