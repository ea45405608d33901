"""Finds all files of a sharded checkpoint from its index, one of its shards, or their directory.

Hugging Face writes `model-00001-of-00003.safetensors` (or `.bin`) and `model.safetensors.index.json`.
Keras writes `model_00000.weights.h5` and `model.weights.json`. Both indexes hold a `weight_map`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from visnet.arrays import Array
from visnet.errors import VisnetError, require
from visnet.formats.checkpoints.checkpoint import MAX_FILE_BYTES, WRAPPER_PREFIX, Checkpoint, SizeBudget
from visnet.formats.checkpoints.links import is_inside_directory

MAX_INDEX_BYTES = 16_000_000
MAX_LISTED_NAMES = 5
KERAS_INDEX_SUFFIX = ".weights.json"
KERAS_SHARD = re.compile(r"(?P<stem>.*)_(?P<number>\d{5})\.weights\.h5")
_COUNTED_SHARD = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})(?P<suffix>\.(safetensors|bin|pt|pth))")


@dataclass(frozen=True)
class _ShardIndex:
    weight_map: dict[str, str | list[str]]


@dataclass(frozen=True)
class ShardSet:
    path: Path
    """Its index or, if it has none, its first shard."""
    files: tuple[Path, ...]
    names: tuple[str, ...] = ()
    """The tensors, or for Keras the groups, that the index lists."""

    @property
    def is_keras(self) -> bool:
        return all(file.suffix == ".h5" for file in self.files)

    def require_complete(self, found: Sequence[str]) -> None:
        known = {WRAPPER_PREFIX.sub("", name) for name in found}
        missing = sorted(name for name in self.names if WRAPPER_PREFIX.sub("", name) not in known)
        require(not missing, f"{self.path.name} lists {_join_names(missing)}, which no shard holds.")


def find_shards(path: Path) -> ShardSet | None:
    """None if `path` is not part of a sharded checkpoint. Raises VisnetError if a part is missing."""
    if path.is_dir():
        # Where a model is stored in both formats, safetensors is preferred.
        patterns = ("*.safetensors.index.json", "*.index.json", f"*{KERAS_INDEX_SUFFIX}", "*-00001-of-*")
        candidates = next(filter(None, (sorted(path.glob(pattern)) for pattern in patterns)), [])
        return find_shards(candidates[0]) if len(candidates) == 1 and candidates[0].is_file() else None
    if path.suffix.lower() == ".json":
        return _read_index(path)
    if match := KERAS_SHARD.fullmatch(path.name):
        shards = _read_index(path.with_name(match["stem"] + KERAS_INDEX_SUFFIX))
        return shards if shards and path in shards.files else None
    if not (match := _COUNTED_SHARD.fullmatch(path.name)) or not int(match["count"]):
        return None
    stem, count, suffix = match["stem"], match["count"], match["suffix"]
    shards = _read_index(path.with_name(f"{stem}{suffix}.index.json"))
    if shards and path in shards.files:
        return shards
    names = [f"{stem}-{number:05}-of-{count}{suffix}" for number in range(1, int(count) + 1)]
    files = locate_files(path, names)
    return ShardSet(files[0], files)


def _read_index(path: Path) -> ShardSet | None:
    if not path.is_file() or path.stat().st_size > MAX_INDEX_BYTES:
        return None
    try:
        weight_map = msgspec.json.decode(path.read_bytes(), type=_ShardIndex).weight_map
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None
    names = {name for each in weight_map.values() for name in ([each] if isinstance(each, str) else each)}
    require(bool(names), f"{path.name} is the index of a sharded checkpoint, but lists no shards.")
    return ShardSet(path, locate_files(path, sorted(names)), tuple(weight_map))


def locate_files(origin: Path, names: Sequence[str]) -> tuple[Path, ...]:
    files = tuple(origin.parent / name for name in names)
    for name, file in zip(names, files, strict=True):
        is_inside = is_inside_directory(file, origin.parent)
        require(is_inside, f"The shard {name} lies outside the directory of {origin.name}. Copy it there.")
    if missing := [file.name for file in files if not file.is_file()]:
        raise VisnetError(
            f"{origin.name} is part of a checkpoint of {len(files):,} shards, and these are missing: "
            f"{_join_names(missing)}. Put them in the same directory."
        )
    total_size = sum(file.stat().st_size for file in files)
    require(total_size <= MAX_FILE_BYTES, f"The shards of {origin.name} exceed visnet's limit of 4 GB.")
    return files


def _join_names(names: Sequence[str]) -> str:
    extra_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (f" and {extra_count:,} more" if extra_count > 0 else "")


def merge_shards(shards: ShardSet, parts: Sequence[Checkpoint]) -> Checkpoint:
    """`parts` are the contents of `shards.files`."""
    tensors: dict[str, Array] = {}
    budget = SizeBudget()
    for part in parts:
        for name, array in part.tensors.items():
            require(name not in tensors, f"{part.title} repeats the tensor {name} of an earlier shard.")
            budget.reserve(array.shape)
            tensors[name] = array
    shards.require_complete([*tensors, *(name for part in parts for name in part.extras)])
    frozen = frozenset(name for part in parts for name in part.frozen)
    merged = replace(parts[0], path=shards.path, tensors=tensors, frozen=frozen)
    return replace(merged, manifest=None, architecture=None)
