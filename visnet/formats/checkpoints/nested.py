"""Weights in nested dicts and lists, as JSON files and plain pickles hold them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from visnet.arrays import Array
from visnet.errors import require
from visnet.formats.checkpoints.checkpoint import MAX_TENSOR_COUNT, Checkpoint, SizeBudget

MAX_JSON_BYTES = 2**28
MAX_NESTING_DEPTH = 32
_SETTING_NAME = re.compile(
    r"(sizes?|shapes?|dims|layers|units|neurons|architecture|topology)$", re.IGNORECASE
)


def read_json_weights(path: Path) -> Checkpoint:
    tensors = collect_tensors(read_json_file(path), converts_lists=True)
    require(
        any(array.ndim > 1 for array in tensors.values()),
        f"{path.name} is a JSON file with neither a Keras architecture nor a matrix of weights.",
    )
    return Checkpoint(path, "JSON file", tensors)


def read_json_file(path: Path, schema: Any = Any) -> Any:
    require(path.stat().st_size <= MAX_JSON_BYTES, f"{path.name} exceeds visnet's limit of 256 MB for JSON.")
    return decode_json(path.read_bytes(), schema)


def decode_json(content: bytes, schema: Any = Any) -> Any:
    """Raises EOFError for a truncated document, and ValueError for any other invalid one."""
    try:
        return msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"), type=schema)
    except msgspec.DecodeError as error:
        if "truncated" in str(error) or not content.rstrip().endswith((b"}", b"]")):
            raise EOFError("its JSON is not terminated") from None
        raise ValueError(error) from None


def collect_tensors(root: Any, *, converts_lists: bool = False) -> dict[str, Array]:
    """The numeric arrays in `root`, by dotted path. With `converts_lists`, a rectangular list is an array."""
    tensors, budget = {}, SizeBudget()
    for count, (name, array) in enumerate(_walk_containers(root, (), converts_lists)):
        require(count < 10 * MAX_TENSOR_COUNT, f"The file exceeds visnet's limit of {count:,} objects.")
        if array is None or array.dtype.kind not in "fiu":
            continue
        if not (array.dtype.kind != "f" and _SETTING_NAME.search(name)):
            budget.reserve(array.shape)
            require(name not in tensors, f"The file holds two arrays with the path {name}. Rename one.")
            tensors[name] = array
    return tensors


def _walk_containers(
    value: Any, keys: tuple[str, ...], converts_lists: bool
) -> Iterator[tuple[str, Array | None]]:
    """Yield each object's path, with its array if it is one."""
    require(
        len(keys) <= MAX_NESTING_DEPTH,
        f"The file exceeds visnet's limit of {MAX_NESTING_DEPTH} levels of nesting.",
    )
    name = ".".join(keys) or "weights"
    if isinstance(value, float) or (converts_lists and type(value) is int):
        value = np.array(value)
    elif converts_lists and isinstance(value, list) and value:
        value = _convert_list(name, value)
    yield name, value if isinstance(value, np.ndarray) else None
    if isinstance(value, dict | list | tuple):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk_containers(child, (*keys, str(key)), converts_lists)


def _convert_list(name: str, values: list[Any]) -> Array | list[Any]:
    """An array, or `values` itself if it is a list of separate tensors or of other objects."""
    with suppress(ValueError):  # Its elements differ in shape.
        array = np.array(values)
        # The bias vectors of several layers of equal width are rectangular too.
        is_bias_list = (
            array.ndim > 1 and len(array) > 1 < array[0].size and name.endswith(("biases", "intercepts"))
        )
        if array.dtype.kind in "fiu" and not is_bias_list:
            return array
    require(
        not any(type(each) is float for each in values) or None not in values,
        f"{name} holds null where a number is expected.",
    )
    return values
