"""Turns a GraphBuilder into a Model: prunes unused layers, fuses adjacent ones and assigns names."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from visnet.arrays import Array
from visnet.formats.builder.fusion import fuse_expressions
from visnet.formats.builder.graph import GraphBuilder, PendingLayer, UnsupportedOpError
from visnet.formats.builder.recurrent import simplify_state_selections
from visnet.formats.builder.spatial import WindowSpec
from visnet.formats.builder.strides import get_contiguous_dims
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.builder.ties import convert_tied_projections, find_ties
from visnet.formats.raw_pixels import takes_raw_pixels
from visnet.model.architecture_text import format_architecture, generate_default_names, parse_architecture
from visnet.model.graph import Graph, Layer
from visnet.model.model import AxisOrder, Model
from visnet.model.network import Network
from visnet.model.scopes import infer_scopes
from visnet.ops import LINEAR, Affine, Conv, ConvTranspose, Dense, Identity, Input, Pad
from visnet.ops.elementwise import MAX_FOLDED_SHIFT
from visnet.ops.window import WindowAxis

MAX_NAME_LENGTH = 80


def build_model(outputs: Sequence[tuple[str, SymbolicTensor]], title: str) -> Model:
    """`outputs` have the names that the source returns them by, or empty ones.

    Those of `select_outputs` become the model's. The layers that lead to the others are kept as branches.
    """
    builder, tensors = outputs[0][1].builder, [tensor for _, tensor in outputs]
    indices = select_outputs(tensors)
    materialized = [_materialize_output(tensors[index]) for index in indices]
    last, output_axes = [layer for layer, _ in materialized], tuple(axes for _, axes in materialized)
    others = [tensor.layer for index, tensor in enumerate(tensors) if index not in indices]
    if len(last) > 1:
        last = _separate_outputs(builder, last, others)
        for layer, index in zip(last, indices, strict=True):
            layer.public_name = outputs[index][0]
    fuse_expressions(builder, lambda: prune_layers(builder, last, others))
    simplify_state_selections(prune_layers(builder, last, others), [*last, *others])
    layers = fuse_layers(prune_layers(builder, last, others), keeps_padding=builder.has_open_sizes)
    convert_tied_projections(layers, merges_equal_tensors=builder.merges_equal_tensors)
    network = _build_network(layers, builder, last if len(last) > 1 else ())
    axes = AxisOrder.combine(list(map(AxisOrder, builder.channels_first_inputs)), output_axes)
    return Model(network, title, axes=axes, scaling_known=not axes.inputs and takes_raw_pixels(network))


def select_outputs(outputs: Sequence[SymbolicTensor]) -> list[int]:
    """The indices of the outputs that can be computed for each sample, or only the first if it cannot."""
    indices = [index for index, tensor in enumerate(outputs) if _is_computable(tensor)]
    return indices if 0 in indices else [0]


def _is_computable(x: SymbolicTensor) -> bool:
    with suppress(UnsupportedOpError):
        return x.layer.runnable and bool(x.get_sample_layout())
    return False


def _separate_outputs(
    builder: GraphBuilder, outputs: Sequence[PendingLayer], others: Sequence[PendingLayer]
) -> list[PendingLayer]:
    """Replace each output that has a consumer, or is repeated, by a copy."""
    consumed = {source for layer in _find_ancestors(builder, [*outputs, *others]) for source in layer.inputs}
    result = []
    for layer in outputs:
        if layer in consumed or outputs.count(layer) > 1:
            # Repeating an activation lets a cross-entropy loss take its logits.
            is_activation = isinstance(layer.op, Identity)
            inputs, activation = (layer.inputs, layer.activation) if is_activation else ([layer], LINEAR)
            layer = builder.add_layer(Identity(), inputs, activation=activation)
        result.append(layer)
    return result


def _materialize_output(x: SymbolicTensor) -> tuple[PendingLayer, AxisOrder]:
    """Return the output layer, and the axis order and shape in which the framework returns it."""
    builder, channels_first = x.builder, False
    builder.label, builder.module_path = "", None
    if not x.layer.runnable:
        return x.layer, AxisOrder()
    shape = x.shape[1:] if x.shape[:1] == (builder.batch_size,) else x.materialize().layer.shape
    if max(shape, default=1) == math.prod(shape):
        layer = x.reshape((builder.batch_size, -1)).materialize().layer
    elif (
        x.is_batched
        and (image := x.move_axis(1, -1)).dims == get_contiguous_dims(x.shape)
        and _matches_layer_shape(image)
    ):
        layer, channels_first = image.layer, True
    else:
        layer = x.materialize().layer
    if layer.op.is_input:
        layer = builder.add_layer(Identity(), [layer])
    layer_shape = (layer.shape[-1], *layer.shape[:-1]) if channels_first else layer.shape
    return layer, AxisOrder(
        output_channels_first=channels_first, output_shape=None if layer_shape == shape else shape
    )


def _matches_layer_shape(x: SymbolicTensor) -> bool:
    return x.layer.shape in (x.shape[1:], (1, *x.shape[1:]))


def _find_ancestors(builder: GraphBuilder, layers: Iterable[PendingLayer]) -> set[PendingLayer]:
    """Including `layers`."""
    required = set(layers)
    for layer in reversed(builder.layers):
        if layer in required:
            required.update(layer.inputs)
    return required


def prune_layers(
    builder: GraphBuilder, last: Sequence[PendingLayer], others: Sequence[PendingLayer]
) -> list[PendingLayer]:
    """The input layers and the outputs' ancestors, ending with `last`, whose descendants are dropped."""
    descendants = set(last)
    for layer in builder.layers:
        if descendants.intersection(layer.inputs):
            descendants.add(layer)
    required = _find_ancestors(builder, [*last, *others]) - descendants
    return [*(layer for layer in builder.layers if layer in required or layer.op.is_input), *last]


def fuse_layers(layers: Sequence[PendingLayer], *, keeps_padding: bool) -> list[PendingLayer]:
    """Fuse each layer with its input layer where possible, if it is that layer's only consumer."""
    consumer_counts = Counter(source for layer in layers for source in layer.inputs)
    fused_sources = set()
    for layer in layers:
        source = layer.inputs[0] if len(layer.inputs) == 1 else None
        if (
            source
            and consumer_counts[source] == 1
            and source.activation == LINEAR
            and _fuse_with_source(layer, source, keeps_padding)
        ):
            layer.inputs, layer.untrainable = source.inputs, source.untrainable or layer.untrainable
            fused_sources.add(source)
    return [layer for layer in layers if layer not in fused_sources]


def _fuse_with_source(layer: PendingLayer, source: PendingLayer, keeps_padding: bool) -> bool:
    """Fuse `source` into `layer` in place. Return False if no single layer computes both."""
    op, weights, frozen = source.op, source.weights, source.frozen_tensors
    match layer.op, op:
        case Identity(), _ if op.is_recurrent and layer.activation != LINEAR:
            return False
        case Identity(), _ if op.is_supported and not (op.is_input or op.is_stochastic):
            pass
        case Affine(per_element=False), Dense(bias=False) | Conv(bias=False) | ConvTranspose(bias=False) if (
            _is_pure_shift(layer)
        ):
            op, weights = replace(source.op, bias=True), weights | {"bias": layer.weights["bias"]}  # type: ignore[call-arg]
            frozen = (frozen - {"bias"}) | (layer.frozen_tensors & {"bias"})
        case Affine(), Affine() if composed := _compose_rescales(layer, source):
            op, weights = Affine(composed["weight"].ndim > 1, centered="mean" in composed), composed
            frozen = frozen & layer.frozen_tensors
        case Conv(padding="valid") as conv, Pad((top, left, 0), (bottom, right, 0), "zeros"):
            height, width, _ = source.inputs[0].shape
            rows = WindowAxis(height, conv.kernel[0], conv.stride[0], conv.dilation[0], top, bottom)
            columns = WindowAxis(width, conv.kernel[1], conv.stride[1], conv.dilation[1], left, right)
            layer.op = replace(
                conv, padding=WindowSpec(rows, columns, False if keeps_padding else None).padding
            )
            return True
        case _:
            return False
    layer.op, layer.weights, layer.label = op, weights, source.label
    layer.frozen_tensors, layer.module_path = frozen, source.module_path
    layer.copied_constants += source.copied_constants
    layer.has_learned_constants |= source.has_learned_constants
    return True


def _compose_rescales(layer: PendingLayer, source: PendingLayer) -> dict[str, Array] | None:
    """The tensors of the one affine layer that equals `layer` after `source`, unless that loses precision."""
    if layer.label and source.label and layer.label != source.label:
        return None
    scale, shift = (layer.weights[name].astype(np.float64) for name in ("weight", "bias"))
    first = {name: array.astype(np.float64) for name, array in source.weights.items()}
    if np.all(np.abs(scale * first["bias"]) <= MAX_FOLDED_SHIFT):
        tensors = first | {"weight": scale * first["weight"], "bias": scale * first["bias"] + shift}
    elif _is_pure_shift(source) and "mean" not in first:
        tensors = {"weight": scale, "bias": shift, "mean": -first["bias"]}
    else:
        return None
    return dict(zip(tensors, np.broadcast_arrays(*tensors.values()), strict=True))


def _is_pure_shift(layer: PendingLayer) -> bool:
    return bool(np.all(layer.weights["weight"] == 1))


def _build_network(
    layers: Sequence[PendingLayer], builder: GraphBuilder, marked_outputs: Container[PendingLayer]
) -> Network:
    names = dict(zip(layers, _assign_names(layers, marked_outputs), strict=True))
    for layer, name in names.items():
        layer.name = name
        if isinstance(layer.op, Input) and builder.has_size_dependent_padding:
            layer.op = replace(layer.op, shape=layer.shape)
    ties = find_ties(names, merges_equal_tensors=builder.merges_equal_tensors)
    scopes = infer_scopes([layer.module_path for layer in layers])
    graph = Graph(
        tuple(
            replace(
                _build_layer(layer, names),
                ties=ties.get(layer, ()),
                scope=scope,
                is_output=layer in marked_outputs,
            )
            for layer, scope in zip(layers, scopes, strict=True)
        )
    )
    # Saving uses architecture text, so reject a setting that it cannot represent before any work is done.
    parse_architecture(format_architecture(graph))
    _drop_repeated_tensors([layer for layer in layers if not layer.op.is_supported])
    return Network(graph, {name: layer.weights for layer, name in names.items()})


def _build_layer(pending: PendingLayer, names: Mapping[PendingLayer, str]) -> Layer:
    op, inputs = pending.op, tuple(names[source] for source in pending.inputs)
    layer = Layer(names[pending], op, inputs, pending.activation, untrainable=pending.untrainable)
    if isinstance(op, Affine) and pending.has_learned_constants:
        return replace(layer, untrainable=layer.untrainable or "a learned factor or offset")
    if isinstance(op, Affine) or not op.is_supported:
        return layer
    return layer.freeze_tensors(pending.frozen_tensors, pending.weights)


def _drop_repeated_tensors(layers: Sequence[PendingLayer]) -> None:
    """An unsupported op is one layer for each output and each call. Its tensors are counted once."""
    owners: dict[int, tuple[PendingLayer, Array]] = {}
    for layer in layers:
        layer.weights = {
            name: array
            for name, array in layer.weights.items()
            if owners.setdefault(id(array), (layer, array))[0] is layer
        }


def _assign_names(layers: Sequence[PendingLayer], marked_outputs: Container[PendingLayer]) -> list[str]:
    """Each layer's public name, label or default name, with a numeric suffix for duplicates."""
    default_names = generate_default_names(
        [Layer("", layer.op, is_output=layer in marked_outputs) for layer in layers]
    )
    labels = [" ".join(layer.label[-MAX_NAME_LENGTH:].split()) for layer in layers]
    # An index in a Sequential, such as 0 or 2.1, is not used as a name.
    labels = [label if label.strip("0123456789.") else "" for label in labels]
    public_names = {layer.public_name for layer in layers}
    reserved, duplicate_counts = {*labels, *public_names}, Counter[str]()
    names: dict[str, None] = {}
    for layer, label, fallback in zip(layers, labels, default_names, strict=True):
        name = prefix = layer.public_name or label or fallback
        own_name = layer.public_name or ("" if label in public_names else label)
        while name in names or (name != own_name and name in reserved):
            duplicate_counts[prefix] += 1
            name = f"{prefix}_{duplicate_counts[prefix] + 1}"
        names[name] = None
    return list(names)
