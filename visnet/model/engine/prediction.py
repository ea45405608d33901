"""A network's output, or any layer's values, for a batch of any size."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Floats
from visnet.kernels.memory import round_up
from visnet.model.engine.plan_builder import (
    PlanBuilder,
    allocate_buffers,
    count_layer_values,
    create_plan,
    move_relu_after_pooling,
)
from visnet.model.engine.session import CompiledPlan, ExecutionSession, acquire_session
from visnet.model.graph import Graph
from visnet.model.network import Network
from visnet.model.packing import Packing
from visnet.model.precision import center_samples
from visnet.model.samples import bind_samples
from visnet.progress import Progress, ignore_progress

CHUNK_VALUES = 1_000_000
"""Summed over all layers. A larger chunk takes longer to plan, which only large weights amortize."""
MIN_CHUNK_SIZE, MAX_CHUNK_SIZE = 64, 4096
MAX_CHUNK_VALUES = 8_000_000
"""Bounds a plan's memory, even if a chunk then has fewer than MIN_CHUNK_SIZE samples."""


def predict(
    network: Network,
    batch: ArrayLike,
    *,
    layer: str | None = None,
    pre_activation: bool = False,
    thread_count: int | None = None,
    progress: Progress = ignore_progress,
) -> Floats:
    """The values of `layer`, by default the packed outputs, for raw samples [sample, *input shape]."""
    network, samples = bind_samples(network, batch)
    graph = network.graph
    packing = graph.output_packing if layer is None else Packing({layer: graph.shapes[graph[layer].name]})
    result = np.empty((len(samples), *packing.shape), np.float32)
    results = packing.unpack(result)
    with acquire_session(network) as session:
        for start in range(0, len(samples), chunk_size := _choose_chunk_size(graph, len(samples))):
            chunk = samples[start : start + chunk_size]
            request = tuple(results), pre_activation, _round_up_batch_size(len(chunk)), thread_count
            build = partial(_compile_prediction, session, *request, progress)
            plan = session.get_plan(request, build)
            raw, values = plan.buffers
            inputs = graph.input_packing.unpack(center_samples(chunk, network.normalization))
            for name, buffer in raw.items():
                buffer[: len(chunk)] = inputs[name]
            plan.program.run()
            for name, buffer in values.items():
                results[name][start : start + chunk_size] = buffer[: len(chunk)]
    return result


def _choose_chunk_size(graph: Graph, count: int) -> int:
    if count <= 1:
        return 1
    value_count = sum(count_layer_values(graph, layer) for layer in graph)
    preferred = max(MIN_CHUNK_SIZE, (CHUNK_VALUES + graph.count_parameters()) // value_count)
    bounded = min(preferred, MAX_CHUNK_VALUES // value_count)
    return min(MAX_CHUNK_SIZE, 1 << max(0, bounded.bit_length() - 1))


def _round_up_batch_size(count: int) -> int:
    """Round up to three significant bits, so that a few plans serve every batch size."""
    step = 1 << max(0, count.bit_length() - 3)
    return round_up(count, step)


def _compile_prediction(
    session: ExecutionSession,
    names: tuple[str, ...],
    pre_activation: bool,
    batch_size: int,
    thread_count: int | None,
    progress: Progress,
) -> CompiledPlan[tuple[dict[str, Floats], dict[str, Floats]]]:
    """`names` is one layer, or all outputs."""
    graph, layer = session.graph, names[0] if len(names) == 1 else None
    graph.require_runnable(layer)
    layers = move_relu_after_pooling(graph.find_required_layers(layer), session.keep_masks)
    plan = create_plan(graph, layers, batch_size, thread_count)
    builder = PlanBuilder(
        plan,
        graph,
        session.normalization,
        session.weights,
        keep_masks=session.keep_masks,
        packed_weights=session.packed_weights,
    )
    inputs = allocate_buffers(plan, graph, (each for each in layers if each.op.is_input))
    raw = {name: plan.pin_buffer(buffer) for name, buffer in inputs.items()}
    builder.forward(layers, raw, unactivated=names if pre_activation else ())
    buffers = builder.pre_activations if pre_activation else builder.activations
    values = {name: plan.pin_buffer(buffers[name]) for name in names}
    plan.share_temporaries()
    return CompiledPlan(plan, (raw, values), session.list_bindings(layers), progress)
