"""The manifest in an export whose layers take many nodes each, so that it loads as the same layers.

It applies only while the nodes and their constants are unchanged. The weights are read from the initializers.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
import onnx

from visnet.arrays import Array
from visnet.formats.onnx.file import ConstantStore
from visnet.formats.visnet.manifest import build_model_from_manifest, read_manifest, serialize_manifest
from visnet.model.graph import Graph, ParameterName
from visnet.model.model import Model
from visnet.model.network import Weights

_METADATA_KEY = "visnet_manifest"


@dataclass(frozen=True)
class _EmbeddedManifest:
    manifest: str
    initializers: dict[str, tuple[str, tuple[int, ...]]]
    """Parameter → its initializer, and the transposition that restores visnet's axis order."""
    digest: str


def _compute_digest(graph: onnx.GraphProto, initializers: Mapping[str, tuple[str, tuple[int, ...]]]) -> str:
    """Of everything that determines the outputs, except the values of the weights."""
    digest, weight_names = hashlib.sha256(), {name for name, _ in initializers.values()}
    constants = (tensor for tensor in graph.initializer if tensor.name not in weight_names)
    for message in (*graph.input, *graph.node, *constants, *graph.output):
        digest.update(message.SerializeToString(deterministic=True))
    digest.update(repr([list(tensor.dims) for tensor in graph.initializer]).encode())
    return digest.hexdigest()


def embed_manifest(
    model: Model, proto: onnx.ModelProto, written: Mapping[ParameterName, tuple[str, Array]]
) -> None:
    """`written` has each parameter's initializer and values. Unless all are transpositions, do nothing."""
    initializers = {}
    for parameter, array in model.network.parameters.items():
        name, values = written.get(parameter, ("", np.zeros(0)))
        axes = tuple(sorted(range(values.ndim), key=lambda axis: -values.strides[axis]))
        if not np.array_equal(values.transpose(axes).ravel(), array.ravel(), equal_nan=True):
            return
        initializers[str(parameter)] = name, axes
    entry = _EmbeddedManifest(
        serialize_manifest(model), initializers, _compute_digest(proto.graph, initializers)
    )
    proto.metadata_props.add(key=_METADATA_KEY, value=msgspec.json.encode(entry).decode())


def restore_from_manifest(proto: onnx.ModelProto, store: ConstantStore) -> Model | None:
    """None if the file has no manifest, or if another program has changed its graph."""
    text = next((each.value for each in proto.metadata_props if each.key == _METADATA_KEY), None)
    if text is None:
        return None
    entry = msgspec.json.decode(text, type=_EmbeddedManifest)
    if entry.digest != _compute_digest(proto.graph, entry.initializers):
        return None
    tensors = {tensor.name: tensor for tensor in proto.graph.initializer}

    def read_parameter(graph: Graph, parameter: ParameterName) -> Array:
        name, axes = entry.initializers[str(parameter)]
        return (
            store.read_array(tensors[name])
            .transpose(axes)
            .reshape(graph.weight_shapes[parameter.layer][parameter.tensor])
        )

    def load_weights(graph: Graph) -> Weights:
        return {
            layer: {
                tensor: read_parameter(graph, name) for tensor, name in names.items() if name.layer == layer
            }
            for layer, names in graph.parameter_names.items()
        }

    return build_model_from_manifest(read_manifest(entry.manifest), load_weights)
