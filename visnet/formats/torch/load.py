"""Loads torch.save files: a pickle of views into flat storages, in the zip or the legacy format."""

import io
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from visnet.arrays import Array
from visnet.data.readers.file_types import PYTORCH_LEGACY_MAGIC
from visnet.errors import VisnetError, require
from visnet.formats.checkpoints.archive import open_archive, read_member
from visnet.formats.checkpoints.checkpoint import (
    PYTORCH,
    WRAPPER_PREFIX,
    Checkpoint,
    SizeBudget,
    decode_array,
    get_item_size,
    read_file_bytes,
)
from visnet.formats.torch.pickle import PersistentId, PickledObject, get_entries, parse_pickle
from visnet.formats.torch.sequential import UnsupportedModuleError, infer_sequential_architecture

MAX_NESTING_DEPTH = 64
MAX_NAME_LENGTH = 1_000
MAX_OBJECT_COUNT = 1_000_000
MAX_NETWORK_COUNT = 16

_DTYPES = {"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16", "Bool": "bool"}
_DTYPES |= {
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
}
_MODULE_FIELDS = ("_parameters", "_buffers", "_modules")
_TRAINING_STATE = re.compile(r"optim|(^|[_./])opt([_./]|$)|sched|scaler|rng|callbacks|loops", re.IGNORECASE)
_MAIN_NETWORK = re.compile(r"((model|net|network)_?)?(state(_?dict)?|weights)?", re.IGNORECASE)

StorageReader = Callable[[str], bytes | memoryview]


def read_pytorch_zip(path: Path) -> Checkpoint:
    with open_archive(path) as archive:
        names, read = archive.namelist(), partial(read_member, archive)
        directory = min((name for name in names if name.endswith("/data.pkl")), key=len).removesuffix(
            "data.pkl"
        )
        big_endian = f"{directory}byteorder" in names and read(f"{directory}byteorder") == b"big"
        root = parse_pickle(io.BytesIO(read(f"{directory}data.pkl")))
        rebuilder = TensorRebuilder(lambda key: read(f"{directory}data/{key}"), ">" if big_endian else "<")
        return _build_checkpoint(path, root, rebuilder)


def read_pytorch_legacy(path: Path) -> Checkpoint:
    """Five pickles (magic, version, system, object, storage keys), then each storage's length and data."""
    data = read_file_bytes(path)
    stream = io.BytesIO(data)
    require(
        parse_pickle(stream) == PYTORCH_LEGACY_MAGIC,
        f"{path.name} is a Python pickle that torch.save did not write. Save its arrays with numpy.savez.",
    )
    references: list[PersistentId] = []
    _, _, root, keys = (parse_pickle(stream, references) for _ in range(4))
    dtypes = {
        _validate_storage_key(each.key[2]): _get_storage_dtype(each)
        for each in references
        if each.key[0] == "storage"
    }
    storages, offset = {}, stream.tell()
    for key in map(_validate_storage_key, keys):
        (count,) = struct.unpack_from("<Q", data, offset)
        start, offset = offset + 8, offset + 8 + count * get_item_size(dtypes[key])
        if offset > len(data):
            raise EOFError("it ends in the middle of a tensor")
        storages[key] = memoryview(data)[start:offset]
    return _build_checkpoint(path, root, TensorRebuilder(storages.__getitem__, "<"))


def _validate_storage_key(key: Any) -> str:
    if not isinstance(key, str):
        raise ValueError("a storage has no name")
    return key


def _get_storage_dtype(storage: PersistentId) -> str:
    kind = storage.key[1].name.rpartition(".")[2].removesuffix("Storage")
    require(kind in _DTYPES, f"The file holds {kind} tensors. Save the model with float weights.")
    return _DTYPES[kind]


class TensorRebuilder:
    """Turns the pickle's calls of torch._utils._rebuild_* into arrays."""

    def __init__(self, read_storage: StorageReader, byte_order: str) -> None:
        self._read_storage, self._byte_order = read_storage, byte_order
        self._decoded: dict[str, Array] = {}
        self._budget = SizeBudget()

    def rebuild_tensor(self, call: PickledObject) -> Array:
        match call.name.rpartition(".")[2], call.arguments:
            case "_rebuild_parameter" | "_rebuild_parameter_with_state", (PickledObject() as tensor, *_):
                return self.rebuild_tensor(tensor)
            case "_rebuild_from_type_v2" | "_rebuild_from_type", (constructor, _, tuple(arguments), _):
                return self.rebuild_tensor(PickledObject(constructor.name, arguments))
            case "_rebuild_device_tensor_from_cpu_tensor", (PickledObject() as tensor, *_):
                return self.rebuild_tensor(tensor)
            case "_rebuild_tensor" | "_rebuild_tensor_v2", (storage, offset, shape, strides, *rest):
                return _resolve_sign(
                    self._rebuild_view(storage, _get_storage_dtype(storage), offset, shape, strides),
                    *rest[2:3],
                )
            case "_rebuild_tensor_v3", (storage, offset, shape, strides, _, _, dtype, *rest):
                name = dtype.name.removeprefix("torch.")
                require(name.startswith("uint"), f"The file holds {name} tensors. Save them as float32.")
                return _resolve_sign(self._rebuild_view(storage, name, offset, shape, strides), *rest[:1])
        raise VisnetError("The file holds sparse, quantized or empty tensors. Save plain float weights.")

    def _rebuild_view(
        self, storage: PersistentId, dtype: str, offset: int, shape: Any, strides: Any
    ) -> Array:
        _, _, key, _device, _, *view_metadata = storage.key
        # Before PyTorch 0.4.1 a storage could itself be a view: (its key, its offset, its length).
        base_offset = view_metadata[0][1] if view_metadata and view_metadata[0] else 0
        return self.create_view(key, dtype, base_offset + offset, shape, strides)

    def create_view(self, key: str, dtype: str, offset: int, shape: Any, strides: Any) -> Array:
        """A validated view of the storage `key`. `offset` and `strides` count elements."""
        if not all(isinstance(number, int) and number >= 0 for number in (offset, *shape, *strides)):
            raise ValueError("a tensor's offset, shape and strides must be non-negative integers")
        count = self._budget.reserve(shape)
        if _validate_storage_key(key) not in self._decoded:
            self._decoded[key] = decode_array(self._read_storage(key), dtype, self._byte_order)
        elements = self._decoded[key]
        if count == 0:
            return np.zeros(shape, elements.dtype)
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if last >= len(elements):
            raise EOFError("a tensor extends past the end of its storage")
        require(
            count <= max(len(elements), MAX_OBJECT_COUNT),
            f"A tensor expands {len(elements):,} stored elements to {count:,}, above visnet's limit of "
            f"{MAX_OBJECT_COUNT:,} for such views. Call .contiguous() on it before saving.",
        )
        byte_strides = [stride * elements.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(elements[offset:], shape, byte_strides, writeable=False)


def _resolve_sign(array: Array, metadata: Any = None) -> Array:
    """Apply a lazy negation. The other lazy flag, `conj`, changes no real number."""
    return -array if get_entries(metadata).get("neg") else array


def _is_frozen_parameter(call: PickledObject) -> bool:
    """Only a Parameter records this: state_dict() clears requires_grad on plain tensors."""
    return "._rebuild_parameter" in call.name and call.arguments[1:2] == (False,)


def _build_checkpoint(path: Path, root: Any, rebuilder: TensorRebuilder) -> Checkpoint:
    tensors_by_network: dict[str, dict[str, Array]] = {}
    modules, frozen_arrays = {}, set()
    for count, (network, name, value) in enumerate(_walk_objects(root, None, ())):
        if count > MAX_OBJECT_COUNT:
            raise VisnetError(
                f"The file exceeds visnet's limit of {MAX_OBJECT_COUNT:,} objects. Save the state_dict alone."
            )
        if _is_tensor(value):
            array = tensors_by_network.setdefault(network, {})[name or "tensor"] = rebuilder.rebuild_tensor(
                value
            )
            frozen_arrays |= {id(array)} if _is_frozen_parameter(value) else set()
        elif not name:
            modules[network] = value
    chosen = _select_networks(tensors_by_network)
    tensors, extras = {}, {}
    for network, members in tensors_by_network.items():
        for name, array in members.items():
            if network in chosen:
                base_name = WRAPPER_PREFIX.sub("", name)
                tensors[f"{network}/{base_name}" if len(chosen) > 1 else base_name] = array
            else:
                extras[f"{network}/{name}".lstrip("/")] = array
    frozen = frozenset(name for name, array in tensors.items() if id(array) in frozen_arrays)
    checkpoint = Checkpoint(path, "PyTorch file", tensors, PYTORCH, extras=extras, frozen=frozen)
    if len(chosen) > 1:
        return replace(checkpoint, networks=tuple(chosen[:MAX_NETWORK_COUNT]))
    try:
        return replace(checkpoint, architecture=infer_sequential_architecture(modules.get(chosen[0])))
    except UnsupportedModuleError as error:
        return replace(checkpoint, unsupported_module=str(error))


def _select_networks(tensors_by_network: dict[str, dict[str, Array]]) -> list[str]:
    """The network with a conventional name, such as `model_state_dict`, or else all that have a matrix."""
    candidates = [
        name
        for name, members in tensors_by_network.items()
        if any(each.ndim > 1 for each in members.values())
    ]
    candidates = [name for name in candidates if not _TRAINING_STATE.search(name)] or list(tensors_by_network)
    named = [name for name in candidates if name] or candidates
    return [name for name in named if _MAIN_NETWORK.fullmatch(name)][:1] or named


def _is_tensor(value: Any) -> bool:
    return isinstance(value, PickledObject) and value.name.startswith(
        ("torch._utils._rebuild", "torch._tensor._rebuild")
    )


def _is_module(value: Any) -> bool:
    return isinstance(value, PickledObject) and isinstance(value.state, dict) and "training" in value.state


def _walk_objects(
    value: Any, network: str | None, keys: tuple[str, ...], ancestor_ids: tuple[int, ...] = ()
) -> Iterator[tuple[str, str, Any]]:
    """Yield (path of the enclosing module or state dict, path within it, object) for each object."""
    name = ".".join(keys)
    if len(ancestor_ids) > MAX_NESTING_DEPTH or len(name) > MAX_NAME_LENGTH:
        raise VisnetError(
            f"The file exceeds visnet's limit of {MAX_NESTING_DEPTH} levels of nesting, "
            f"or of {MAX_NAME_LENGTH:,} characters in a name. Save the state_dict alone."
        )
    children = {} if _is_tensor(value) or id(value) in ancestor_ids else _get_children(value)
    is_state_dict = any("." in key and _is_tensor(child) for key, child in children.items())
    if network is None and (is_state_dict or _is_module(value) or (keys and _is_section_name(name))):
        network, keys, name = name, (), ""
    yield network or "", name, value
    for key, child in children.items():
        yield from _walk_objects(child, network, (*keys, key), (*ancestor_ids, id(value)))


def _is_section_name(name: str) -> bool:
    return bool(_TRAINING_STATE.search(name) or _MAIN_NETWORK.fullmatch(name))


def _get_children(value: Any) -> dict[str, Any]:
    if isinstance(value, list | tuple):
        return {str(index): element for index, element in enumerate(value)}
    if _is_module(value):
        fields = [get_entries(value.state[name]) for name in _MODULE_FIELDS if name in value.state]
        return {name: child for field in fields or [value.state] for name, child in field.items()}
    return get_entries(value)
