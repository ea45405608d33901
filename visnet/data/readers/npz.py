"""NumPy archives of inputs and targets."""

import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from visnet.arrays import Array
from visnet.data.dataset import Dataset
from visnet.data.names import format_names
from visnet.data.options import DataOptions
from visnet.data.readers.idx import MAX_ARRAY_BYTES
from visnet.data.readers.named_arrays import build_dataset, find_array_groups, find_splits, has_sample_names
from visnet.data.readers.packed_arrays import build_packed_dataset
from visnet.errors import VisnetError, require
from visnet.model.model import Model
from visnet.progress import Progress

_CORRUPTION_ERRORS = (EOFError, zipfile.BadZipFile, zlib.error)
_PARSE_ERRORS = (ValueError, SyntaxError, RuntimeError, OverflowError, Warning, tokenize.TokenError)
"""Warning is raised only if the caller has turned warnings into errors."""


def read_npz(
    paths: Sequence[Path], options: DataOptions, progress: Progress, model: Model | None = None
) -> Dataset:
    """`paths` is one file, which may contain its own test arrays, or a training file and a test file."""
    files = [load_npz_arrays(path, progress) for path in paths]
    if groups := find_array_groups(files, options, model):
        return build_packed_dataset(paths[0].name, groups, options)
    if splits := find_splits(files, options):
        return build_dataset(paths[0].name, splits, files[0], options)
    index = -1 if find_splits(files[:1], options) else 0
    raise VisnetError(
        f"{paths[index].name} contains {format_names(list(files[index])) or 'nothing'}. "
        "Name its arrays x and y, or x_train, y_train, x_test and y_test, or specify their names "
        "(--features and --target). For several inputs or outputs, give each array its layer's name. "
        "If they are weights, give the file as the model."
    )


def has_sample_arrays(path: Path, model: Model | None = None) -> bool:
    """Whether its arrays are named as inputs and targets are, or as those of `model`, and not as weights."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist() if not name.startswith("arr_")]
    except (*_CORRUPTION_ERRORS, *_PARSE_ERRORS):
        return False
    graph = model.network.graph if model else None
    layers = [layer.name for layer in (*graph.inputs, *graph.outputs)] if graph else []
    return has_sample_names(names) or any(name.removesuffix("_train") in layers for name in names)


def load_npz_arrays(path: Path, progress: Progress) -> dict[str, Array]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            size = sum(member.file_size for member in members)
            require(size <= MAX_ARRAY_BYTES, f"{path.name} unpacks to more than the limit of 4 GB.")
            for index, member in enumerate(members):
                progress(f"Reading {path.name}", index / len(members))
                with archive.open(member) as file:
                    array = np.lib.format.read_array(file)
                arrays[member.filename.removesuffix(".npy")] = _validate_strings(array)
    except _CORRUPTION_ERRORS as error:
        raise VisnetError(f"{path.name} is damaged or incomplete ({error}). Copy or save it again.") from None
    except MemoryError:
        raise VisnetError(f"There is not enough memory for the arrays that {path.name} declares.") from None
    except _PARSE_ERRORS as error:
        is_pickled = "allow_pickle=False" in str(error)
        cause = "it contains pickled objects, which visnet never loads" if is_pickled else str(error)[:200]
        raise VisnetError(
            f"Could not read {path.name}: {cause.rstrip('.')}. Save plain arrays with numpy.savez."
        ) from None
    return arrays


def _validate_strings(array: Array) -> Array:
    """NumPy accepts any four bytes as a character, and Python then fails on invalid code points."""
    if array.dtype.kind == "U":
        array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
    return array
