"""Recognizing a model directory, and reading files only from inside it."""

import json
import re
from pathlib import Path
from typing import Any

from visnet.errors import VisnetError, require
from visnet.formats.checkpoints.links import find_cache_entry, is_inside_directory

HUB_PREFIX = "hf:"
CONFIG_NAME = "config.json"
MAX_TEXT_BYTES = 64 * 2**20
"""The largest tokenizer.json files have about 35 MB."""
WEIGHT_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
"""In order of preference."""
_WEIGHT_FILE = re.compile(r"(pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?")
_METADATA_FILE = re.compile(
    r"(\w+_)?config\.json|(modules|tokenizer|vocab|special_tokens_map|added_tokens)\.json|(vocab|merges)\.txt"
)


def is_hub_name(source: object) -> bool:
    return isinstance(source, str) and source.startswith(HUB_PREFIX)


def is_weight_file(path: Path) -> bool:
    return bool(_WEIGHT_FILE.fullmatch(path.name))


def find_model_directory(path: Path) -> Path | None:
    """The model directory that `path` is, or is one of the standard files of."""
    is_part = is_weight_file(path) or _METADATA_FILE.fullmatch(path.name)
    directory = path.parent if is_part and path.is_file() else path
    if not (directory / CONFIG_NAME).is_file():
        return None
    # A pattern, so that a config with a syntax error is still recognized, and reported as such.
    with (directory / CONFIG_NAME).open("rb") as stream:
        content = stream.read(MAX_TEXT_BYTES)
    has_type = re.search(rb'"(model_type|pretrained_cfg)"\s*:', content)
    return directory if has_type and b'"class_name"' not in content else None


def find_file(directory: Path, name: str) -> Path | None:
    path = directory / name
    if not path.is_file():
        return None
    require(is_inside_directory(path, directory), f"{name} is a link that points outside its directory.")
    return path


def read_text(directory: Path, name: str) -> str | None:
    if not (path := find_file(directory, name)):
        return None
    require(path.stat().st_size <= MAX_TEXT_BYTES, f"{name} exceeds the limit of {MAX_TEXT_BYTES >> 20} MB.")
    return path.read_text(encoding="utf-8-sig")


def read_json(directory: Path, name: str) -> dict[str, Any]:
    """Empty if there is no such file. The frameworks write Infinity and NaN, which msgspec rejects."""
    text = read_text(directory, name)
    try:
        values: dict[str, Any] = {} if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise VisnetError(f"{name} is not a JSON object: {error}.") from None
    require(isinstance(values, dict), f"{name} is not a JSON object.")
    return values


def get_title(directory: Path) -> str:
    entry = find_cache_entry(directory)
    return entry.name.rpartition("--")[2] if entry else directory.resolve().name
