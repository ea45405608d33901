"""The metadata that visnet adds to its ONNX exports, so that they load as the same model."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import onnx
from onnx import numpy_helper

from visnet.errors import VisnetError, require
from visnet.formats.visnet.manifest import (
    build_model_from_manifest,
    compute_checksum,
    read_manifest,
    serialize_manifest,
    verify_provenance,
)
from visnet.model.encoding import Encoding
from visnet.model.graph import Graph, Layer, OutputLoss
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION, Normalization, combine_normalizations
from visnet.model.provenance import Provenance
from visnet.model.recipe import TrainingState
from visnet.ops import BatchNorm, Dropout, Op
from visnet.ops.parameters import LayerInitializer
from visnet.ops.tensor_spec import match_dims

PRODUCER = "visnet"
INPUT, OUTPUT = "input", "output"
INPUT_NORMALIZATION, TARGET_NORMALIZATION = "input scaling", "target scaling"
"""The doc_string of the normalization nodes. Existing exports contain these exact values."""

_OP_TRAINING_FLAGS: dict[type[Op], tuple[str, ...]] = {
    Dropout: ("whole_channels", "whole_samples"),
    BatchNorm: ("biased_variance",),
}
"""The op fields that ONNX has no attribute for. Each is also a field of `_TrainingSettings`."""

_MODEL_FIELDS = {
    "title": str,
    "feature_names": tuple[str, ...],
    "class_names": tuple[str, ...],
    "scaling_known": bool,
    "data_name": str | None,
    "encoding": Encoding,
}
"""The fields of a Model that are kept in the file's metadata, as JSON."""
_CHANNELS_FIRST_KEY, _PROVENANCE_KEY = "input_channels_first", "provenance"

_CHANNELS_FIRST_INPUTS_KEY, _SIZES_KEY = "channels_first_inputs", "sizes"
_TRAINING_SETTINGS_KEY = "visnet_training_settings"


def is_visnet_export(proto: onnx.ModelProto) -> bool:
    return proto.producer_name == PRODUCER


def encode_metadata(model: Model) -> dict[str, str]:
    fields = {name: getattr(model, name) for name in _MODEL_FIELDS} | {
        _CHANNELS_FIRST_KEY: model.axes.input_channels_first
    }
    graph = model.network.graph
    if graph.input_packing.is_packed:
        names = graph.input_packing.shapes
        fields[_CHANNELS_FIRST_INPUTS_KEY] = [
            name for name in names if model.select_input(name).axes.input_channels_first
        ]
    if graph.sizes:
        fields[_SIZES_KEY] = [graph.shapes[layer.name] for layer in graph.inputs]
    fields[_PROVENANCE_KEY] = model.state.provenance, compute_checksum(model.network)
    return {
        name: msgspec.json.encode(value, enc_hook=np.generic.item).decode() for name, value in fields.items()
    }


def read_channels_first(proto: onnx.ModelProto, name: str) -> bool | None:
    """The recorded channel order of input `name`, or None if the file has none."""
    if not is_visnet_export(proto):
        return None
    if names := _get_entry(proto, _CHANNELS_FIRST_INPUTS_KEY):
        return name in msgspec.json.decode(names, type=list[str])
    recorded = _get_entry(proto, _CHANNELS_FIRST_KEY)
    return None if recorded is None else recorded == "true"


class ExportedNormalizations(NamedTuple):
    inputs: dict[str, Normalization]
    """By the name of the graph's input."""
    targets: list[Normalization]


def extract_normalizations(proto: onnx.ModelProto) -> ExportedNormalizations:
    """The input and target normalizations. Their nodes are changed to Identity, so they add no layers."""
    graph, result = proto.graph, ExportedNormalizations({}, [])
    if not is_visnet_export(proto):
        return result
    tensors = {tensor.name: tensor for tensor in graph.initializer}

    def extract_pair(pair: list[onnx.NodeProto], op_types: list[str], tag: str) -> Normalization | None:
        first, second = pair
        if [node.op_type for node in pair] != op_types or not all(
            node.doc_string == tag and node.input[1] in tensors for node in pair
        ):
            return None
        if [
            node for node in graph.node if first.output[0] in node.input or first.input[0] in node.input
        ] != pair:
            return None
        numbers = [numpy_helper.to_array(tensors[node.input.pop()]).ravel() for node in pair]
        first.op_type = second.op_type = "Identity"
        constants = [tuple(float(str(number)) for number in each) for each in numbers]
        mean, std = constants if tag == INPUT_NORMALIZATION else reversed(constants)
        return Normalization(mean, std, float64=numbers[0].dtype == np.float64)

    inputs, outputs = ({value.name for value in values} for values in (graph.input, graph.output))
    # A Reshape to the framework's output shape may follow the target normalization.
    outputs |= {
        node.input[0] for node in graph.node if node.op_type == "Reshape" and node.output[0] in outputs
    }
    for first, second in pairwise(graph.node):
        if inputs.intersection(first.input[:1]):
            if normalization := extract_pair([first, second], ["Sub", "Div"], INPUT_NORMALIZATION):
                result.inputs[first.input[0]] = normalization
        elif outputs.intersection(second.output) and (
            normalization := extract_pair([first, second], ["Mul", "Add"], TARGET_NORMALIZATION)
        ):
            result.targets.append(normalization)
    return result


def restore_metadata(model: Model, proto: onnx.ModelProto, normalizations: ExportedNormalizations) -> Model:
    if not is_visnet_export(proto):
        return model
    fields: dict[str, Any] = {
        entry.key: msgspec.json.decode(entry.value, type=_MODEL_FIELDS[entry.key])
        for entry in proto.metadata_props
        if entry.key in _MODEL_FIELDS
    }
    model = _restore_sizes(model, proto)
    names = [value.name for value in proto.graph.input][: len(model.network.graph.inputs)]
    parts = [normalizations.inputs.get(name, NO_NORMALIZATION) for name in names]
    network = replace(model.network, normalization=combine_normalizations(parts))
    for entry in proto.metadata_props:
        if entry.key == _PROVENANCE_KEY:
            provenance, checksum = msgspec.json.decode(entry.value, type=tuple[Provenance, int])
            fields["state"] = TrainingState(provenance=verify_provenance(provenance, checksum, network))
    restored = replace(model, network=network, **fields)
    try:
        build_model_from_manifest(read_manifest(serialize_manifest(restored)), lambda _: network.weights)
    except VisnetError:
        # Another tool has edited the graph, and the names no longer match it.
        restored = replace(model, network=network)
    target_scaling, graph = next(iter(normalizations.targets), NO_NORMALIZATION), network.graph
    if normalizations.targets and (
        graph.output_packing.is_packed or not target_scaling.matches_channels(graph.output_shape[-1])
    ):
        # The nodes hold one number for each element in the file's axis order, and the metadata in visnet's.
        target_scaling = restored.encoding.target_scaling
        require(target_scaling != NO_NORMALIZATION, "its target normalization does not match its metadata")
    return replace(restored, encoding=replace(restored.encoding, target_scaling=target_scaling))


def _restore_sizes(model: Model, proto: onnx.ModelProto) -> Model:
    """Bind the symbolic sizes as they were, since ONNX has no field for their values."""
    graph, sizes = model.network.graph, dict[str, int]()
    shapes = msgspec.json.decode(_get_entry(proto, _SIZES_KEY) or "[]", type=list[tuple[int, ...]])
    for layer, shape in zip(graph.inputs, shapes, strict=False):
        sizes |= match_dims(graph.get_spec(layer.name).dims, shape) or {}
    with suppress(VisnetError):
        return model.bind(**sizes)
    return model


def _get_entry(proto: onnx.ModelProto, key: str) -> str | None:
    return next((entry.value for entry in proto.metadata_props if entry.key == key), None)


@dataclass(frozen=True)
class _TrainingSettings:
    """The settings of a layer that do not affect predictions. ONNX nodes cannot represent them."""

    frozen: bool = False
    frozen_tensors: tuple[str, ...] = ()
    untrainable: str = ""
    whole_channels: bool = False
    whole_samples: bool = False
    biased_variance: bool = False
    scope: str = ""
    loss: OutputLoss | None = None
    initializer: LayerInitializer | None = None


def write_training_settings(graph: Graph, proto: onnx.ModelProto) -> None:
    by_layer = {
        layer.name: each for layer in graph if (each := _extract_settings(layer)) != _TrainingSettings()
    }
    if by_layer:
        proto.metadata_props.add(key=_TRAINING_SETTINGS_KEY, value=msgspec.json.encode(by_layer).decode())


def restore_training_settings(model: Model, proto: onnx.ModelProto) -> Model:
    """Settings that no longer match the graph, because another tool has edited it, are dropped."""
    text = _get_entry(proto, _TRAINING_SETTINGS_KEY)
    if text is not None:
        by_layer = msgspec.json.decode(text, type=dict[str, _TrainingSettings])
        layers = tuple(_apply_settings(each, by_layer.get(each.name)) for each in model.network.graph)
        with suppress(VisnetError):
            return replace(model, network=replace(model.network, graph=Graph(layers)))
    return model


def _extract_settings(layer: Layer) -> _TrainingSettings:
    return _TrainingSettings(
        layer.frozen,
        tuple(sorted(layer.frozen_tensors)),
        layer.untrainable,
        scope=layer.scope,
        loss=layer.loss,
        initializer=layer.initializer,
        **{name: getattr(layer.op, name) for name in _OP_TRAINING_FLAGS.get(type(layer.op), ())},
    )


def _apply_settings(layer: Layer, settings: _TrainingSettings | None) -> Layer:
    if settings is None:
        return layer
    flags = {name: getattr(settings, name) for name in _OP_TRAINING_FLAGS.get(type(layer.op), ())}
    op, tensors = replace(layer.op, **flags), frozenset(settings.frozen_tensors)
    return replace(
        layer,
        op=op,
        frozen=settings.frozen,
        frozen_tensors=tensors,
        untrainable=settings.untrainable,
        scope=settings.scope,
        loss=settings.loss,
        initializer=settings.initializer,
    )
