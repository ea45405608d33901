"""Loads a TensorFlow.js model: model.json, with a Keras architecture or a GraphDef, and its weight shards."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from google.protobuf import json_format

from visnet.arrays import Array
from visnet.errors import require
from visnet.formats.builder.errors import convert_read_errors
from visnet.formats.checkpoints.checkpoint import (
    TENSORFLOW,
    Checkpoint,
    SizeBudget,
    decode_array,
    get_item_size,
)
from visnet.formats.checkpoints.nested import read_json_file
from visnet.formats.checkpoints.shards import locate_files
from visnet.formats.tensorflow.schema import create_message
from visnet.model.model import Model
from visnet.progress import Progress

_ROLE_ORDER = (
    *("kernel", "depthwise_kernel", "pointwise_kernel", "recurrent_kernel", "bias"),
    *("gamma", "beta", "moving_mean", "moving_variance", "mean", "variance", "count"),
)
_STORED_TYPES = ("float32", "float16", "int32", "bool", "uint8", "uint16")


class _WeightQuantization(msgspec.Struct):
    """An integer q stands for `min + scale * q`."""

    dtype: str
    min: float = 0
    scale: float = 1


class _WeightEntry(msgspec.Struct):
    name: str
    shape: list[int]
    dtype: str
    quantization: _WeightQuantization | None = None


class _WeightGroup(msgspec.Struct):
    """The weights lie one after another in the concatenation of the files."""

    paths: list[str]
    weights: list[_WeightEntry]


class _Manifest(msgspec.Struct, rename="camel"):
    weights_manifest: list[_WeightGroup]
    model_topology: dict[str, Any] | None = None
    signature: dict[str, Any] | None = None
    user_defined_metadata: dict[str, Any] | None = None


def read_tensorflow_js(path: Path, progress: Progress) -> Model | Checkpoint:
    manifest = read_json_file(path, _Manifest)
    weights = _read_weights(path, manifest.weights_manifest)
    title = path.resolve().parent.name if path.stem == "model" else path.stem
    if not (topology := manifest.model_topology):
        return Checkpoint(path, "TensorFlow.js weights", weights, TENSORFLOW)
    with convert_read_errors(path, "a TensorFlow.js model", json_format.ParseError):
        if "node" in topology:
            signature = manifest.signature or (manifest.user_defined_metadata or {}).get("signature", {})
            return _translate_graph_model(topology, signature, weights, title, progress)
        return _translate_layers_model(topology, weights, title, progress)


def _read_weights(path: Path, groups: Sequence[_WeightGroup]) -> dict[str, Array]:
    weights, budget = {}, SizeBudget()
    names = [name for group in groups for name in group.paths]
    files = dict(zip(names, locate_files(path, names), strict=True))
    for group in groups:
        data, offset = memoryview(b"".join(files[name].read_bytes() for name in group.paths)), 0
        for entry in group.weights:
            dtype = entry.quantization.dtype if entry.quantization else entry.dtype
            require(dtype in _STORED_TYPES, f"{entry.name} has the type {dtype}, which visnet cannot read.")
            start, offset = offset, offset + budget.reserve(entry.shape) * get_item_size(dtype)
            if offset > len(data):
                raise EOFError(f"its weight files end before {entry.name} does")
            array = decode_array(data[start:offset], dtype).reshape(entry.shape)
            if entry.quantization:
                array = entry.quantization.min + entry.quantization.scale * array.astype(np.float64)
                array = (
                    np.asarray(array, np.float32)
                    if entry.dtype == "float32"
                    else np.rint(array).astype(np.int32)
                )
            weights[entry.name] = array
    return weights


def _get_creation_order(name: str) -> tuple[bool, int]:
    """A sort key for a layer's tensors. TensorFlow.js matches them by name, so a manifest has any order."""
    role = name.rpartition("/")[2]
    return "/backward_" in name, _ROLE_ORDER.index(role) if role in _ROLE_ORDER else 0


def _translate_layers_model(
    topology: dict[str, Any], weights: dict[str, Array], title: str, progress: Progress
) -> Model:
    from visnet.formats.keras.config import LayerSpec
    from visnet.formats.keras.layer_call import KerasVersion
    from visnet.formats.keras.translate import translate_model
    from visnet.formats.keras.weights import ListedWeightStore

    # TensorFlow.js writes its own version, such as `tfjs-layers 4.22.0`, and follows Keras 2.
    recorded = str(topology.get("keras_version"))
    version = KerasVersion.parse(recorded if recorded[:1].isdigit() else "2.2", "tensorflow")
    spec = LayerSpec(topology.get("model_config", topology))
    ordered = {name: weights[name] for name in sorted(weights, key=_get_creation_order)}
    return translate_model(spec, ListedWeightStore(np.asarray, ordered), version, title, progress)


def _translate_graph_model(
    topology: dict[str, Any],
    signature: dict[str, Any],
    weights: dict[str, Array],
    title: str,
    progress: Progress,
) -> Model:
    from visnet.formats.tensorflow.graph_def import InlinedGraph, translate_graph
    from visnet.formats.tensorflow.saved_model import get_tensor_names

    graph = InlinedGraph(
        json_format.ParseDict(topology, create_message("GraphDef"), ignore_unknown_fields=True)
    )
    ports = json_format.ParseDict(signature, create_message("SignatureDef"), ignore_unknown_fields=True)
    outputs = get_tensor_names(ports.outputs) or {name: name for name in graph.list_sinks()}
    for name, node in graph.nodes.items():
        require(
            node.op != "Const" or name in weights or "|" in name, f"its manifest lacks the constant {name}"
        )
    return translate_graph(graph, get_tensor_names(ports.inputs), outputs, weights, title, progress)
