"""TensorFlow checkpoints: an .index file, a sorted table of each tensor's location in the .data files."""

import io
import re
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from visnet.arrays import Array
from visnet.errors import require
from visnet.formats.checkpoints.checkpoint import (
    MAX_TENSOR_COUNT,
    TENSORFLOW,
    Checkpoint,
    SizeBudget,
    decode_array,
    get_item_size,
    get_natural_sort_key,
    read_file_bytes,
)
from visnet.formats.tensorflow.schema import NUMPY_TYPES, parse_message

FOOTER_SIZE = 48
MAX_KEY_BYTES = 4_096
VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"

# The field numbers of BundleHeaderProto, BundleEntryProto and TensorShapeProto.
_SHARD_COUNT, _ENDIANNESS = 1, 2
_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _SLICES = 1, 2, 3, 4, 5, 7
_AXIS, _AXIS_SIZE = 2, 1

_NON_LAYER_ATTRIBUTE = re.compile(r"optimizer|metric|loss|seed|^_(non_)?(trainable_)?variables$")
_TRAINING_STATE = re.compile(r"\.OPTIMIZER_SLOT|^(optimizer|training|keras_api|Adam|RMSprop|SGD)(_\d+)?/")


def read_tensorflow_checkpoint(index_path: Path) -> Checkpoint:
    variables, object_graph = read_variables(index_path)
    if layer_names := _name_keras_3_variables(object_graph):
        tensors = {name: variables[key] for key, name in layer_names.items()}
        extras = {key: array for key, array in variables.items() if key not in layer_names}
    else:
        # An optimizer keeps its state under each variable's own name: `weights/Adam`.
        extras = {
            name: array
            for name, array in variables.items()
            if name.rpartition("/")[0] in variables or _TRAINING_STATE.search(name)
        }
        tensors = {name: array for name, array in variables.items() if name not in extras}
    return Checkpoint(
        index_path, "TensorFlow checkpoint", tensors, TENSORFLOW, ordered=bool(layer_names), extras=extras
    )


def read_variables(index_path: Path) -> tuple[dict[str, Array], bytes]:
    """The numeric variables by key, without VALUE_SUFFIX, and the TrackableObjectGraph message if any."""
    entries = dict(_iterate_table(read_file_bytes(index_path)))
    header = dict(_parse_fields(entries.pop(b"")))

    @cache
    def read_shard(number: int) -> memoryview:
        path = index_path.with_name(f"{index_path.stem}.data-{number:05}-of-{header[_SHARD_COUNT]:05}")
        require(path.is_file(), f"{index_path.name} needs {path.name} beside it. Copy both files.")
        require(
            path.resolve().parent == index_path.resolve().parent, f"{path.name} links outside its directory."
        )
        return memoryview(read_file_bytes(path))

    def read_data(name: str, entry: dict[int, Any]) -> memoryview:
        data = read_shard(entry.get(_SHARD, 0))[entry.get(_OFFSET, 0) :][: entry.get(_SIZE, 0)]
        if len(data) != entry.get(_SIZE, 0):
            raise EOFError(f"its data file lacks part of {name}")
        return data

    variables: dict[str, Array] = {}
    budget, object_graph = SizeBudget(), b""
    for key, value in entries.items():
        name, entry = (
            key.decode("utf-8").removesuffix(VALUE_SUFFIX),
            dict(_parse_fields(value)),
        )
        require(_SLICES not in entry, f"{name} is stored in partitions. Save it as one variable.")
        if name == _OBJECT_GRAPH_KEY:
            # A scalar string is stored as its length, a checksum of four bytes, and its bytes.
            stream = io.BytesIO(read_data(name, entry))
            length, _checksum = _read_varint(stream), stream.read(4)
            object_graph = stream.read(length)
        elif dtype := NUMPY_TYPES.get(entry.get(_DTYPE, 0)):
            axes = [axis for number, axis in _parse_fields(entry.get(_SHAPE, b"")) if number == _AXIS]
            shape = [dict(_parse_fields(axis)).get(_AXIS_SIZE, 0) for axis in axes]
            size = budget.reserve(shape) * get_item_size(dtype)
            if len(data := read_data(name, entry)) != size:
                raise ValueError(f"the size of {name} differs from its shape")
            variables[name] = decode_array(data, dtype, ">" if header.get(_ENDIANNESS) else "<").reshape(
                shape
            )
    return variables, object_graph


def _name_keras_3_variables(object_graph: bytes) -> dict[str, str]:
    """By key, the names of a Keras 3 model's weights, in layer order. Empty for any other checkpoint.

    A key is the shortest attribute path to a variable, which after training leads through the optimizer.
    So the weights are found by another search of the object graph, along the layers only.
    """
    nodes = parse_message("TrackableObjectGraph", object_graph).nodes
    if not any(child.local_name == "_operations" for node in nodes for child in node.children):
        return {}
    paths, queue = {0: ""}, [0]
    for index in queue:
        is_optimizer = any(child.local_name == "_iterations" for child in nodes[index].children)
        for child in () if is_optimizer else nodes[index].children:
            if child.node_id not in paths and not _NON_LAYER_ATTRIBUTE.search(child.local_name):
                paths[child.node_id] = f"{paths[index]}/{child.local_name}"[-MAX_KEY_BYTES:]
                queue.append(child.node_id)
    names = {
        attribute.checkpoint_key.removesuffix(VALUE_SUFFIX): (attribute.full_name, paths[index][1:])
        for index in sorted(paths, key=lambda index: get_natural_sort_key(paths[index].rpartition("/")[0]))
        for attribute in nodes[index].attributes
        if attribute.name == "VARIABLE_VALUE"
    }
    are_unique = len({full_name for full_name, _ in names.values()}) == len(names)
    return {key: full_name if are_unique else path for key, (full_name, path) in names.items()}


def _parse_fields(message: bytes) -> list[tuple[int, Any]]:
    try:
        return [(field.field_number, field.data) for field in UnknownFieldSet(Empty.FromString(message))]
    except DecodeError:
        raise ValueError("an entry of its index cannot be read") from None


def _iterate_table(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The footer locates the index block, whose values locate the data blocks (LevelDB's table format)."""
    footer = io.BytesIO(table[-FOOTER_SIZE:])
    _metaindex, index = _read_block_handle(footer), _read_block_handle(footer)
    end = count = 0
    for _, value in _iterate_block(table, index):
        handle = _read_block_handle(io.BytesIO(value))
        if handle.start < end:
            raise ValueError("the blocks of its index overlap")
        end = handle.stop
        for entry in _iterate_block(table, handle):
            count += 1
            require(
                count <= MAX_TENSOR_COUNT, f"The file exceeds visnet's limit of {MAX_TENSOR_COUNT:,} tensors."
            )
            yield entry


def _iterate_block(table: bytes, handle: slice) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored as the length of the prefix that it shares with the previous key, and a suffix."""
    if table[handle.stop] != 0:
        raise ValueError("its index is compressed, as only checkpoints from before TensorFlow 1.0 are")
    block = table[handle]
    (restarts,) = struct.unpack("<I", block[-4:])
    stream, key = io.BytesIO(block), b""
    while stream.tell() < len(block) - 4 * (restarts + 1):
        shared, unshared, length = (_read_varint(stream) for _ in range(3))
        key = key[:shared] + stream.read(unshared)
        if len(key) > MAX_KEY_BYTES:
            raise ValueError(f"a name in its index exceeds visnet's limit of {MAX_KEY_BYTES:,} bytes")
        yield key, stream.read(length)


def _read_block_handle(stream: io.BytesIO) -> slice:
    start = _read_varint(stream)
    return slice(start, start + _read_varint(stream))


def _read_varint(stream: io.BytesIO) -> int:
    """Seven bits per byte, least significant first. The top bit marks a continuation."""
    number = 0
    for shift in range(0, 63, 7):
        (byte,) = stream.read(1)
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise ValueError("a varint in its index is not terminated")
