"""The tensors of a model directory, which are read one at a time."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ml_dtypes  # noqa: F401 - Registers bfloat16 with NumPy, where safetensors looks it up by name.
import safetensors

from visnet.arrays import Array
from visnet.errors import VisnetError, require
from visnet.formats.checkpoints.checkpoint import Checkpoint
from visnet.formats.checkpoints.shards import find_shards
from visnet.formats.detect import ModelFormat, detect_format
from visnet.formats.huggingface.directory import WEIGHT_NAMES, find_file
from visnet.formats.readers import read_model_file

TensorReader = Callable[[], Array]

_BASE_MODEL_PREFIX = re.compile(r"^(transformer(?!\.layer\.)|model|bert|distilbert|vit|resnet|timm_model)\.")
"""A model with a head holds its base model under this name. DistilBERT's blocks are `transformer.layer`."""
_FLOAT_DTYPES = ("BF16", "F16", "F32", "F64")
_LEGACY_SUFFIXES = {"gamma": "weight", "beta": "bias"}


def list_tensors(directory: Path) -> dict[str, TensorReader]:
    """A reader for each tensor, by its name in the base model."""
    readers: dict[str, TensorReader] = {}
    for name, reader in list_source_tensors(directory, _FLOAT_DTYPES):
        require(_normalize_name(name) not in readers, f"The checkpoint holds the tensor {name} twice.")
        readers[_normalize_name(name)] = reader
    return readers


def list_source_tensors(
    directory: Path, dtypes: tuple[str, ...] = (*_FLOAT_DTYPES, "I64", "I32", "U8", "BOOL")
) -> list[tuple[str, TensorReader]]:
    """Each tensor's name in the files, with a reader that refuses other safetensors `dtypes`."""
    path = next(filter(None, (find_file(directory, name) for name in WEIGHT_NAMES)), None)
    if path is None:
        raise VisnetError(f"{directory} has no weights. Put model.safetensors or pytorch_model.bin in it.")
    shards = find_shards(path)
    require(bool(shards) or path.suffix != ".json", f"{path.name} has no valid weight_map.")
    files = shards.files if shards else (path,)
    if all(detect_format(file)[0] is ModelFormat.SAFETENSORS for file in files):
        return [item for file in files for item in _list_safetensors(file, dtypes)]
    checkpoint = read_model_file(path)
    if not isinstance(checkpoint, Checkpoint):
        raise VisnetError(f"{path.name} is a whole model, not a checkpoint. Open it under another name.")
    return [(name, array.view) for name, array in checkpoint.tensors.items()]


def _list_safetensors(path: Path, dtypes: tuple[str, ...]) -> list[tuple[str, TensorReader]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
    except safetensors.SafetensorError as error:
        raise VisnetError(f"{path.name} is damaged or incomplete ({error}). Download it again.") from None
    return [(name, partial(_read_tensor, path, name, dtypes)) for name in names]


def _read_tensor(path: Path, name: str, dtypes: tuple[str, ...]) -> Array:
    """Maps the file anew, since one lasting memory map would keep all of it resident beside its copy."""
    with safetensors.safe_open(path, "numpy") as file:
        dtype = file.get_slice(name).get_dtype()
        require(dtype in dtypes, f"{name} holds {dtype} numbers. Save it as float32.")
        array: Array = file.get_tensor(name)
    return array


def _normalize_name(name: str) -> str:
    module, dot, tensor = _BASE_MODEL_PREFIX.sub("", name).rpartition(".")
    return module + dot + _LEGACY_SUFFIXES.get(tensor, tensor)
