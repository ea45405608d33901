"""MAT-files of version 7.3: HDF5 with the axes reversed, and cells as references into the group #refs#."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from visnet.arrays import Array
from visnet.data.readers.hdf5 import (
    MAX_ENTRY_COUNT,
    count_decoded_bytes,
    list_entry_paths,
    require_internal_storage,
)
from visnet.data.readers.hdf5_validation import validate_in_subprocess
from visnet.data.readers.idx import MAX_ARRAY_BYTES
from visnet.progress import Progress

_NUMERIC_CLASSES = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def iterate_v73_names(path: Path) -> Iterator[str]:
    with path.open("rb") as stream:
        validate_in_subprocess(stream)
        with h5py.File(stream, "r") as file:
            yield from file


def load_v73_variables(path: Path, progress: Progress) -> dict[str, Array]:
    """Raises MemoryError before the variables exceed MAX_ARRAY_BYTES. Unsupported ones are empty arrays."""
    with path.open("rb") as stream:
        validate_in_subprocess(stream)
        with h5py.File(stream, "r") as file:
            reader, variables = _VariableReader(file), {}
            for name in list_entry_paths(file):
                if not name.startswith("#") and _get_matlab_class(item := file[name]) not in ("struct", ""):
                    progress(f"Reading {path.name}", None)
                    variables[name.replace("/", ".")] = reader.read_variable(item)
            return variables


class _VariableReader:
    def __init__(self, file: h5py.File) -> None:
        self._file = file
        self._byte_count = 0

    def read_variable(self, item: Any) -> Array:
        if not isinstance(item, h5py.Dataset) or item.attrs.get("MATLAB_empty") or not item.size:
            return np.empty(0)
        matlab_class = _get_matlab_class(item)
        if matlab_class in _NUMERIC_CLASSES and item.dtype.kind in "buif":
            return self._read_array(item)
        if matlab_class == "char" and item.dtype == np.uint16 and item.ndim == 2:
            self._reserve_bytes(8 * item.size)
            codes = np.ascontiguousarray(self._read_array(item), np.uint32)
            return np.strings.rstrip(codes.view(f"U{codes.shape[1]}"))
        if matlab_class == "cell" and item.dtype == h5py.ref_dtype and item.size <= MAX_ENTRY_COUNT:
            return self._read_cell_of_strings(item)
        return np.empty(0)

    def _read_cell_of_strings(self, dataset: h5py.Dataset) -> Array:
        references, strings = self._read_array(dataset), []
        for reference in references.flat:
            if _get_matlab_class(cell := self._file[reference]) != "char":
                return np.empty(0)
            rows = self.read_variable(cell)
            strings.append(str(rows.flat[0]) if rows.size else "")
        self._reserve_bytes(4 * len(strings) * max(map(len, strings)))
        return np.array(strings, str).reshape(references.shape)

    def _read_array(self, dataset: h5py.Dataset) -> Array:
        require_internal_storage(dataset)
        self._reserve_bytes(count_decoded_bytes(dataset))
        return np.asarray(dataset).T

    def _reserve_bytes(self, count: int) -> None:
        self._byte_count += count
        if self._byte_count > MAX_ARRAY_BYTES:
            raise MemoryError


def _get_matlab_class(item: Any) -> str:
    name = item.attrs.get("MATLAB_class", "")
    return name.decode() if isinstance(name, bytes) else str(name)
