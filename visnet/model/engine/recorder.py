"""Runs one sample without fusion, and records every intermediate value."""

import math
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array, Floats
from visnet.errors import VisnetError
from visnet.kernels.memory import allocate
from visnet.kernels.random import SEED, create_rng_state
from visnet.model.engine.loss import are_class_indices, are_token_targets, emit_losses, split_targets
from visnet.model.engine.plan_builder import PlanBuilder, allocate_buffers, create_plan
from visnet.model.engine.session import CompiledPlan, ExecutionSession, acquire_session
from visnet.model.engine.weight_gradients import (
    GradientOutputs,
    RecordedPass,
    create_weight_gradients,
    sum_tied_gradients,
)
from visnet.model.graph import Graph
from visnet.model.network import Network
from visnet.model.precision import center_samples, requires_float64
from visnet.model.recipe import Loss
from visnet.model.recording import Gradients, Intermediates, OutputScore, Recording, Target, Values
from visnet.model.samples import bind_samples
from visnet.ops.attention import WEIGHTS, Attention
from visnet.progress import Progress, ignore_progress

MAX_EAGER_GRADIENT_PARAMETERS = 5_000_000
"""Up to this many parameters, a recording with a target computes every weight gradient at once."""
MAX_ATTENTION_WEIGHTS = 40_000_000
"""Summed over all heads. With their scores, they take about 1 GB in a recording, and 2 GB with gradients."""


def require_recordable(graph: Graph) -> None:
    """Unlike a graph's other values, those inside attention grow with the square of the sequence length."""
    shapes = [
        layer.op.declare_intermediates(graph.get_input_shapes(layer))[WEIGHTS]
        for layer in graph.runnable_layers
        if isinstance(layer.op, Attention)
    ]
    if (count := sum(map(math.prod, shapes))) > MAX_ATTENTION_WEIGHTS:
        length = max(shape[-1] for shape in shapes)
        max_length = math.isqrt(length**2 * MAX_ATTENTION_WEIGHTS // count)
        raise VisnetError(
            f"At most {max_length:,} tokens can be recorded. These {length:,} have {count:,} attention "
            f"weights, over the limit of {MAX_ATTENTION_WEIGHTS:,}. "
            "Prediction and generation take longer inputs."
        )


def record(
    network: Network,
    sample: ArrayLike,
    *,
    target: Target | None = None,
    loss: Loss | None = None,
    dropout_seed: int | None = None,
    output_gradient: tuple[str, ArrayLike] | None = None,
    capture: Container[str] | None = None,
    weight_gradient_layers: Container[str] | None = None,
    thread_count: int | None = None,
    progress: Progress = ignore_progress,
) -> Recording:
    """Record the values of every runnable layer for one raw sample, with `network` bound to its size.

    A `target` adds the loss and every gradient. Alternatively, `output_gradient` = (layer, array)
    backpropagates that array as the gradient of the layer's z, without weight gradients. `dropout_seed`
    enables dropout. With `capture`, the recording has the values and gradients of those layers only.

    A large network's weight gradients are computed when they are first read, by the thread that reads them.
    With `weight_gradient_layers`, those layers' are computed now, and the other layers have none.
    """
    network, raw = bind_samples(network, np.asarray(sample)[None])
    graph, start, outputs, backward_inputs = network.graph, None, {}, {}
    require_recordable(graph)
    if output_gradient is not None:
        start, loss, target = output_gradient[0], None, None
        graph.require_runnable(start)
        backward_inputs[start] = np.reshape(output_gradient[1], graph.shapes[start])
    elif target is not None:
        graph.require_runnable()
        outputs = split_targets(graph, np.asarray(target)[None], loss)
        for name, output in outputs.items():
            backward_inputs[name] = _to_target_output(output.targets, graph.shapes[name][-1])
        loss = loss if len(outputs) > 1 else outputs[graph.output.name].loss
    else:
        loss = None
    losses = tuple((name, output.loss) for name, output in outputs.items())
    names = [layer.name for layer in graph.runnable_layers if capture is None or layer.name in capture]
    if weight_gradient_layers is None and graph.count_parameters() <= MAX_EAGER_GRADIENT_PARAMETERS:
        weight_gradient_layers = graph.shapes
    # For every layer at once, the recording's own plan is faster than one plan for each layer.
    with_weight_gradients = (
        bool(losses)
        and capture is None
        and weight_gradient_layers is not None
        and all(name in weight_gradient_layers for name in names)
    )
    per_token = bool(losses) and are_token_targets(graph, np.asarray(target)[None])
    request = losses, per_token, start, dropout_seed is not None, with_weight_gradients, thread_count
    with acquire_session(network) as session:
        build = partial(_compile_recording, session, *request, progress)
        plan = session.get_plan(("record", *request), build)
        buffers = plan.buffers
        for name, values in graph.input_packing.unpack(center_samples(raw, network.normalization)).items():
            buffers.raw[name][...] = values
        buffers.rng_state[SEED] = (dropout_seed or 0) % 2**32
        for name, values in backward_inputs.items():
            buffers.backward_inputs[name][...] = values
        weights = sum_tied_gradients(graph, buffers.weight_gradients.run_plan(plan))
        builder = buffers.builder
        copies: dict[int, Floats] = {}
        pre_activations, activations, dropout_masks = (
            _copy_buffers(each, names, copies)
            for each in (builder.pre_activations, builder.activations, builder.dropout)
        )
        if requires_float64(network.normalization) and graph.input.name in pre_activations:
            pre_activations[graph.input.name] = raw[0].astype(np.float64)
        scores = {
            name: OutputScore(_get_first_target(targets), function, float(buffers.scores[name][..., 0].sum()))
            for name, (function, targets) in outputs.items()
        }
        value_gradients = _collect_gradients(builder, names) if backward_inputs else None
        intermediates = _copy_intermediates(builder.intermediates, builder, names)
        intermediate_gradients = (
            _copy_intermediates(builder.intermediate_gradients, builder, names) if value_gradients else {}
        )
        recorded = None
        if losses and value_gradients and not with_weight_gradients:
            recorded = _record_pass(network, builder, names, activations, value_gradients[0], thread_count)
    # This acquires the session again, so it follows the release.
    if recorded:
        weights = create_weight_gradients(recorded, names, weight_gradient_layers, progress)
    gradients = Gradients(*value_gradients, weights, intermediate_gradients) if value_gradients else None
    total = sum(score.loss for score in scores.values()) if scores else None
    arrays = pre_activations, activations, dropout_masks
    return Recording(network, *arrays, target, loss, total, gradients, intermediates, scores)


def _get_first_target(targets: Array) -> Target:
    return int(targets[0]) if targets.ndim == 1 else targets[0]


def _record_pass(
    network: Network,
    builder: PlanBuilder,
    names: Sequence[str],
    activations: Values,
    pre_activation_gradients: Values,
    thread_count: int | None,
) -> RecordedPass:
    """The captured values, and the uncaptured ones that the weight gradients of layers `names` depend on."""
    graph = network.graph
    users = {
        user
        for name in names
        for tensor in graph.weight_shapes[name]
        for user in graph.get_users(name, tensor)
    }
    users.intersection_update(builder.activations)
    sources = {source for user in users for source in graph[user].inputs}
    return RecordedPass(
        network,
        {**activations, **_copy_buffers(builder.activations, sources.difference(activations))},
        {**pre_activation_gradients, **_collect_gradients(builder, users.difference(names))[0]},
        thread_count,
    )


def _to_target_output(targets: Array, output_count: int) -> Array:
    """One-hot encode class indices. A single output is 1 for class 1."""
    if not are_class_indices(targets):
        return targets
    return np.asarray(targets == (np.arange(output_count) if output_count > 1 else 1))


@dataclass(frozen=True)
class _RecordingBuffers:
    raw: Values
    rng_state: Array
    backward_inputs: Values
    """Each output's target, or the gradient to backpropagate."""
    builder: PlanBuilder
    scores: Values
    weight_gradients: GradientOutputs


def _compile_recording(
    session: ExecutionSession,
    losses: tuple[tuple[str, Loss], ...],
    per_token: bool,
    start: str | None,
    dropout: bool,
    with_weight_gradients: bool,
    thread_count: int | None,
    progress: Progress,
) -> CompiledPlan[_RecordingBuffers]:
    graph, weights, rng_state = session.graph, session.weights, create_rng_state()
    # A batch of one is never split into micro-batches, so every buffer can be read afterwards.
    plan = create_plan(graph, graph.runnable_layers, 1, thread_count)
    outputs = GradientOutputs(plan, graph, graph.runnable_layers if with_weight_gradients else ())
    builder = PlanBuilder(
        plan,
        graph,
        session.normalization,
        weights,
        outputs.sinks,
        recording=True,
        rng_state=rng_state if dropout else None,
        keep_masks=session.keep_masks,
    )
    raw = allocate_buffers(plan, graph, graph.inputs)
    backward_inputs = allocate_buffers(plan, graph, [graph[start]] if start else graph.outputs)
    if per_token:
        backward_inputs[graph.output.name] = allocate((1, *graph.output_shape[:-1]))
    builder.forward(graph.runnable_layers, raw)
    if start:
        builder.backward(backward_inputs, pre_activation_layers=[start])
    scores = emit_losses(builder, dict(losses), backward_inputs)[1] if losses else {}
    buffers = _RecordingBuffers(raw, rng_state, backward_inputs, builder, scores, outputs)
    return CompiledPlan(
        plan,
        buffers,
        session.list_bindings(graph.runnable_layers),
        progress,
        outputs.relocated_operands.values(),
    )


def _copy_buffers(
    buffers: Mapping[str, Floats], names: Collection[str], copies: dict[int, Floats] | None = None
) -> dict[str, Floats]:
    """`copies` holds each buffer's copy by its id. Without an activation, z and a are one buffer."""
    copies = {} if copies is None else copies
    selected = {name: buffers[name] for name in names if name in buffers}
    for buffer in selected.values():
        if id(buffer) not in copies:
            copies[id(buffer)] = buffer[0].copy()
    return {name: copies[id(buffer)] for name, buffer in selected.items()}


def _copy_intermediates(
    buffers: Intermediates, builder: PlanBuilder, names: Collection[str]
) -> Intermediates:
    """The intermediates of layers `names`, or their gradients. Those that `buffers` lacks are zeros."""
    return {
        layer: {
            name: buffers[layer][name][0].copy() if name in buffers[layer] else np.zeros_like(values[0])
            for name, values in builder.intermediates[layer].items()
        }
        for layer in names
        if layer in builder.intermediates
    }


def _collect_gradients(builder: PlanBuilder, names: Collection[str]) -> tuple[Values, Values]:
    """∂L/∂z and ∂L/∂a of layers `names`. Those that the gradient does not reach have zeros."""
    copies: dict[int, Floats] = {}
    pre_activations = _copy_buffers(builder.pre_activation_gradients, names, copies)
    activations = _copy_buffers(builder.activation_gradients, names, copies)
    for name in names:
        if name not in pre_activations:
            pre_activations[name] = activations[name] = np.zeros_like(builder.pre_activations[name][0])
    return pre_activations, activations
