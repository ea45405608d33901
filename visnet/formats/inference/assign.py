"""Assigns a checkpoint's tensors to an architecture, under the conventions of the source framework."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from pathlib import Path

import msgspec
import numpy as np

from visnet.arrays import Array, Shape, format_shape
from visnet.errors import VisnetError, require
from visnet.formats.builder.graph import PendingLayer
from visnet.formats.builder.ties import find_ties
from visnet.formats.checkpoints.checkpoint import PYTORCH, Checkpoint, Convention
from visnet.formats.inference.directives import (
    drop_tensors,
    format_unused_directive,
    iterate_unused_candidates,
    parse_directives,
)
from visnet.formats.inference.grouping import ParameterGroup, describe_weight_shape, group_tensors
from visnet.formats.raw_pixels import takes_raw_pixels
from visnet.formats.visnet.manifest import build_model_from_manifest, read_manifest
from visnet.model.architecture_text import format_layer, generate_default_names, parse_architecture
from visnet.model.graph import Graph, Layer, LayerError
from visnet.model.model import AxisOrder, Model
from visnet.model.network import Network, Weights
from visnet.model.scopes import infer_scopes, list_scope_path
from visnet.ops import Affine, AvgPool, BatchNorm, Conv, Dense, Embedding, Flatten, Op, PReLU
from visnet.ops.recurrent import GRU, Recurrent


@dataclass(frozen=True, eq=False)
class WeightAssignment:
    """An architecture with all of its tensors assigned. The arrays are still views of the checkpoint's."""

    graph: Graph
    weights: Weights
    sources: dict[str, list[str]]
    """For each layer, the checkpoint's names of its tensors."""
    axes: AxisOrder
    arch: str | None = None

    def build_model(self, title: str) -> Model:
        with np.errstate(over="ignore", invalid="ignore"):
            network = Network(self.graph, self.weights)
        is_known = takes_raw_pixels(network)
        return Model(network, title, axes=self.axes, scaling_known=is_known, given_architecture=self.arch)


def assign_weights(checkpoint: Checkpoint, arch: str) -> WeightAssignment:
    """Raises a LayerError for the first layer that the file has no tensors for."""
    directives = parse_directives(arch)
    parsed, keeps_defaults = parse_architecture(directives.layers), "epsilon" in directives.layers.lower()
    checkpoint = drop_tensors(checkpoint, directives.unused)
    if checkpoint.flat_vector is not None:
        file_convention = checkpoint.convention
        graph = _apply_convention(parsed, file_convention, keeps_defaults) if file_convention else parsed
        return replace(assign_flat_vector(checkpoint, graph), arch=arch)
    assignments, errors = {}, []
    for unused in iterate_unused_candidates(checkpoint):
        groups, convention = group_tensors(drop_tensors(checkpoint, unused))
        graph = _apply_convention(parsed, convention, keeps_defaults)
        try:
            assignments[format_unused_directive(unused)] = _assign_groups(
                graph, groups, convention, directives.transposed
            )
        except VisnetError as error:
            errors.append(error)
    if not assignments:
        raise errors[0]
    choices = ", or: ".join(assignments)
    require(
        len(assignments) == 1,
        f"Several networks in {checkpoint.title} have this architecture. End it with: {choices}",
    )
    return replace(next(iter(assignments.values())), arch=arch)


def _apply_convention(graph: Graph, convention: Convention, keeps_defaults: bool) -> Graph:
    """Replace the settings that the text leaves at their default by the framework's defaults."""
    return Graph(
        tuple(
            replace(each, op=_apply_convention_to_op(each.op, convention, keeps_defaults)) for each in graph
        )
    )


@singledispatch
def _apply_convention_to_op(op: Op, convention: Convention, keeps_defaults: bool) -> Op:
    """Give `op` the settings that its architecture text implies in the checkpoint's framework."""
    return op


@_apply_convention_to_op.register
def _adapt_batch_norm(op: BatchNorm, convention: Convention, keeps_defaults: bool) -> Op:
    return op if keeps_defaults or op != BatchNorm() else BatchNorm(convention.epsilon, convention.momentum)


@_apply_convention_to_op.register
def _adapt_flatten(op: Flatten, convention: Convention, keeps_defaults: bool) -> Op:
    return Flatten(channels_first=True) if convention.flattens_by_channel else op


@_apply_convention_to_op.register
def _adapt_average_pool(op: AvgPool, convention: Convention, keeps_defaults: bool) -> Op:
    counts_padding = convention.channels_first and op.padding not in ("same", "valid")
    return replace(op, count_padding=True) if counts_padding else op


@_apply_convention_to_op.register
def _adapt_conv(op: Conv, convention: Convention, keeps_defaults: bool) -> Op:
    # PyTorch has no `same` with a stride, so an odd kernel is conventionally padded symmetrically.
    if (
        convention.channels_first
        and op.padding == "same"
        and op.stride != (1, 1)
        and math.prod(op.kernel) % 2
    ):
        rows, columns = (size // 2 * rate for size, rate in zip(op.kernel, op.dilation, strict=True))
        return replace(op, padding=(rows, rows, columns, columns))
    return op


def assign_flat_vector(checkpoint: Checkpoint, graph: Graph) -> WeightAssignment:
    """Split a flat vector layer by layer, each weight before its bias, in visnet's axis order."""
    ((source, vector),) = checkpoint.tensors.items()
    require(
        len(vector) == graph.count_parameters(),
        f"{checkpoint.title} holds {len(vector):,} numbers, "
        f"but this network needs {graph.count_parameters():,}. "
        "Give the architecture that they were saved from.",
    )
    weights: dict[str, dict[str, Array]] = {}
    start = 0
    for layer, name in graph.parameter_users:
        shape = graph.weight_shapes[layer][name]
        weights.setdefault(layer, {})[name] = vector[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return WeightAssignment(graph, weights, {layer: [source] for layer in weights}, AxisOrder())


def _assign_groups(
    graph: Graph, groups: Sequence[ParameterGroup], convention: Convention, transposed: bool
) -> WeightAssignment:
    """Assign each layer the group with its name, or else the first unassigned group of its shape."""
    for group in groups:
        group.broadcast_statistics(graph.input_shape[-1])
    custom_names = {
        each.name
        for each, default_name in zip(graph, generate_default_names(graph.layers), strict=True)
        if each.name != default_name
    }
    named = {group.name: group for group in groups if group.name in custom_names}
    unassigned = [group for group in groups if named.get(group.name) is not group]
    layers = []
    sources: dict[str, list[str]] = {}
    weights: dict[str, dict[str, Array]] = {}
    for index, layer in enumerate(graph):
        if required := graph.weight_shapes[layer.name]:
            candidates = [named[layer.name]] if layer.name in named else unassigned
            tied = {
                tensor: weights[name.layer][tensor]
                for tensor, name in graph.get_tied_tensors(layer.name).items()
                if tensor in weights[name.layer]
            }
            # A state dict repeats a tied tensor under each of its names. Other formats store it once.
            is_repeated = layer.name in named or any(_has_tensors(each, tied) for each in unassigned)
            if not is_repeated and len(graph.get_tied_tensors(layer.name)) == len(required):
                weights[layer.name], sources[layer.name] = tied, sources[layer.ties[0].layer]
                layers.append(replace(layer, op=_match_bias(layer.op, tied)))
                continue
            try:
                group, weights[layer.name] = _pop_matching_group(layer, required, candidates, transposed)
                for tensor, array in tied.items():
                    require(
                        np.array_equal(weights[layer.name].get(tensor, array), array, equal_nan=True),
                        f"its {tensor} is tied, but {group.name} in the file has other values.",
                    )
            except VisnetError as error:
                raise LayerError(index, format_layer(layer), str(error)) from None
            sources[layer.name] = group.sources
            layer = replace(layer, op=_match_bias(layer.op, tied | group.tensors))
            if isinstance(layer.op, GRU) and group.has_keras_names and layer.op.bias:
                layer = replace(layer, op=replace(layer.op, reset_before=not layer.op.recurrent_bias))
            if isinstance(layer.op, Affine):
                layer = replace(layer, op=replace(layer.op, centered="mean" in group.tensors))
            elif group.frozen:
                layer = layer.freeze_tensors(group.frozen, group.tensors)
        layers.append(layer)
    if unused := [*unassigned, *(group for name, group in named.items() if name not in weights)]:
        raise VisnetError(_describe_unassigned(unused))
    if convention.title == PYTORCH.title:
        layers = _apply_state_dict_structure(layers, weights, sources)
    inputs, outputs = (
        [convention.channels_first and len(shape) == 3 for shape in packing.shapes.values()]
        for packing in (graph.input_packing, graph.output_packing)
    )
    axes = AxisOrder.combine(
        [AxisOrder(input_channels_first=each) for each in inputs],
        [AxisOrder(output_channels_first=each) for each in outputs],
    )
    return WeightAssignment(Graph(tuple(layers)), weights, sources, axes)


def _apply_state_dict_structure(
    layers: Sequence[Layer], weights: Weights, sources: dict[str, list[str]]
) -> list[Layer]:
    """Take scopes from the tensors' names, and ties from the storages that `torch.save` kept shared."""
    pending = []
    for layer in layers:
        # The ties that the architecture text declares take precedence.
        tensors = {} if layer.ties else dict(weights.get(layer.name, {}))
        frozen = set(filter(layer.is_frozen, tensors))
        pending.append(PendingLayer(layer.op, [], (), tensors, layer.name, frozen_tensors=frozen))
    ties = find_ties({each: each.label for each in pending}, merges_equal_tensors=False)
    paths = {name: tensor_names[0].rpartition(".")[0] for name, tensor_names in sources.items()}
    # The sum of a residual block has no tensors, and is named after its block.
    containers = {scope: scope for path in paths.values() for scope in list_scope_path(path)[:-1]}
    scopes = infer_scopes([paths.get(layer.name, containers.get(layer.name)) for layer in layers])
    return [
        replace(
            layer,
            ties=layer.ties or ties.get(each, ()),
            untrainable=layer.untrainable or each.untrainable,
            scope=scope,
        )
        for layer, each, scope in zip(layers, pending, scopes, strict=True)
    ]


def _has_tensors(group: ParameterGroup, tensors: dict[str, Array]) -> bool:
    """Whether `group` holds the values of `tensors`, each in either orientation."""
    return all(
        name in group.tensors and any(np.array_equal(group.tensors[name], each) for each in (array, array.T))
        for name, array in tensors.items()
    )


def _match_bias(op: Op, tensors: dict[str, Array]) -> Op:
    if isinstance(op, Recurrent):
        return replace(op, bias="bias" in tensors, recurrent_bias="recurrent_bias" in tensors)
    return replace(op, bias=False) if isinstance(op, Dense | Conv) and "bias" not in tensors else op


def _describe_unassigned(groups: Sequence[ParameterGroup]) -> str:
    first, more = groups[0], f" or {len(groups) - 1} more" * (len(groups) > 1)
    advice = "Put rescale after the input" if first.is_statistics else "Add what is missing"
    return (
        f"No layer uses {first.summary}{more}. {advice} or, "
        f"if the network does not use it, end with: {format_unused_directive(first.sources)}"
    )


def _pop_matching_group(
    layer: Layer, required: dict[str, Shape], candidates: list[ParameterGroup], transposed: bool
) -> tuple[ParameterGroup, dict[str, Array]]:
    """Remove and return the first of `candidates` that matches `layer`, with its tensors."""
    if isinstance(layer.op, Embedding):
        tables = (each for each in candidates if set(each.tensors) == {"weight"})
        if table := next((each for each in tables if each.stored_weight.shape == required["weight"]), None):
            candidates.remove(table)
            return table, {"weight": table.stored_weight}
    if isinstance(layer.op, Recurrent):  # The file decides whether it has a second bias.
        required = required | {"recurrent_bias": required["weight"][1:]}
    if isinstance(layer.op, PReLU):
        same_kind = [
            group for group in candidates if set(group.tensors) == {"weight"} and group.kind == "rescale"
        ]
    else:
        same_kind = [group for group in candidates if group.kind == layer.op.keyword]
    if isinstance(layer.op, Affine):  # The size of the stored mean decides whether it is centered.
        required = required | {"mean": required["weight"]}
    group = next((each for each in same_kind if each.shape == required["weight"]), None)
    is_transposed = group is not None and transposed and group.is_square
    if group is None and layer.op.is_fully_connected:
        # Without a bias, only the architecture determines the orientation of a matrix.
        without_bias = (each for each in same_kind if "bias" not in each.tensors)
        group, is_transposed = (
            next((each for each in without_bias if each.shape[::-1] == required["weight"]), None),
            True,
        )
    if group is None:
        expected = describe_weight_shape(required["weight"])
        actual = (
            f"the next in the file is {same_kind[0].summary}"
            if same_kind
            else "the file has none left of its kind"
        )
        raise VisnetError(f"it needs {expected}, but {actual}. Change this layer or those before it.")
    candidates.remove(group)
    tensors = group.tensors | ({"weight": group.tensors["weight"].T} if is_transposed else {})
    for name, array in tensors.items():
        require(name in required, f"it has no {name}, but {group.name} in the file has one.")
        require(
            array.shape == required[name],
            f"its {name} is {format_shape(required[name])}, but the file's is {format_shape(array.shape)}.",
        )
    return group, tensors


def restore_model(checkpoint: Checkpoint, arch: str | None = None) -> Model:
    """Build a model, with the manifest's metadata if visnet wrote the checkpoint.

    `arch` overrides the checkpoint's architecture, and is required if it has none.
    """
    if checkpoint.manifest is None:
        return assign_weights(checkpoint, arch or checkpoint.architecture or "").build_model(checkpoint.title)
    try:
        exported = build_model_from_manifest(
            read_manifest(checkpoint.manifest), lambda graph: _read_exported_weights(checkpoint, graph)
        )
    except (VisnetError, msgspec.MsgspecError, UnicodeError) as error:
        if arch is not None:
            return assign_weights(checkpoint, arch).build_model(checkpoint.title)
        raise VisnetError(
            f"{checkpoint.title} no longer matches its visnet metadata: {error} Give --arch."
        ) from None
    if arch is None:
        return exported
    source = create_checkpoint(exported, checkpoint.path)
    model = assign_weights(
        source if checkpoint.flat_vector is None else replace(checkpoint, convention=source.convention), arch
    ).build_model(exported.title)
    old_graph, new_graph = exported.network.graph, model.network.graph
    if (old_graph.input_shape, old_graph.output_shape) != (new_graph.input_shape, new_graph.output_shape):
        if not exported.network.normalization.matches_channels(new_graph.input_shape[-1]):
            return model
        network = replace(model.network, normalization=exported.network.normalization)
        return replace(model, network=network, scaling_known=exported.scaling_known)
    return replace(exported, network=replace(model.network, normalization=exported.network.normalization))


def create_checkpoint(model: Model, path: Path) -> Checkpoint:
    """A checkpoint of the model's weights, whose convention is taken from the model's layers."""
    ops = [layer.op for layer in model.network.graph]
    norm = next((op for op in ops if isinstance(op, BatchNorm)), BatchNorm())
    by_channel = any(isinstance(op, Flatten) and op.channels_first for op in ops)
    convention = Convention(
        "visnet", flattens_by_channel=by_channel, epsilon=norm.epsilon, momentum=norm.momentum
    )
    return Checkpoint(path, "model", dict(model.weights), convention)


def _read_exported_weights(checkpoint: Checkpoint, graph: Graph) -> Weights:
    if checkpoint.flat_vector is not None:
        return assign_flat_vector(checkpoint, graph).weights
    weights: dict[str, dict[str, Array]] = {}
    for key, array in checkpoint.tensors.items():
        layer, _, name = key.rpartition(".")
        weights.setdefault(layer, {})[name] = array
    return weights
