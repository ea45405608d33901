"""Converts a MAT-file of version 4 to 7 into an .npz archive: `python matlab_v5.py SOURCE DESTINATION LIMIT`.

SciPy's reader trusts the sizes in the file: one wrong byte can crash it or make it allocate gigabytes.
It therefore runs in a child process, as this script, which imports nothing from visnet.
"""

import math
import sys
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

LIMIT_EXIT_CODE = 3
_MAX_CELL_COUNT = 64
_ITEM_BYTES = {"logical": 1, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2}
_ITEM_BYTES |= {"int32": 4, "uint32": 4, "single": 4, "char": 4, "sparse": 0}


def _flatten_variable(name: str, value: Any, max_bytes: int) -> Iterator[tuple[str, Any]]:
    """Members are named `struct.field` and `cell.1`. A value that is not an array becomes an empty one."""
    import scipy.sparse

    if scipy.sparse.issparse(value):
        if math.prod(value.shape) * value.dtype.itemsize > max_bytes:
            raise MemoryError
        if value.format == "csc":  # Its indices are not validated when it is constructed.
            value.check_format()
        yield name, value.toarray()
    elif type(value) is not np.ndarray:  # An object, such as a table or a categorical array.
        yield name, np.empty(0)
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _flatten_variable(f"{name}.{field}", value[field].item(), max_bytes)
    elif value.dtype == object and all(_is_string(cell) for cell in value.flat):
        yield name, np.array(["".join(cell.flat) for cell in value.flat], str).reshape(value.shape)
    elif value.dtype == object and value.size <= _MAX_CELL_COUNT:
        for ordinal, cell in enumerate(value.ravel("F"), 1):
            yield from _flatten_variable(f"{name}.{ordinal}", cell, max_bytes)
    elif value.dtype.kind == "U":  # The rows of a char matrix are padded with spaces.
        yield name, np.strings.rstrip(value).reshape(-1, 1)
    else:
        yield name, np.empty(0) if value.dtype.hasobject else value


def _is_string(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.size <= 1


def _limit_memory(byte_count: int) -> None:
    """Linux enforces this for the sizes inside structs and cells, which no header declares."""
    if sys.platform == "linux":
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        if hard_limit == resource.RLIM_INFINITY or hard_limit > byte_count:
            resource.setrlimit(resource.RLIMIT_DATA, (byte_count, hard_limit))


def _convert_file(source: str, destination: str, max_bytes: int) -> None:
    import scipy.io

    _limit_memory(max_bytes + 1_000_000_000)  # The margin is for the interpreter and its libraries.
    try:
        declared = scipy.io.whosmat(source, appendmat=False, chars_as_strings=False)
    except TypeError:  # It fails on an object such as a string or a table, whose header has no shape.
        declared = []
    if sum(math.prod(shape) * _ITEM_BYTES.get(kind, 8) for _, shape, kind in declared) > max_bytes:
        raise MemoryError
    variables = scipy.io.loadmat(source, appendmat=False, spmatrix=False)
    byte_count = 0
    with zipfile.ZipFile(destination, "w") as archive:
        for variable in (name for name in variables if not name.startswith("__")):
            for name, array in _flatten_variable(variable, variables[variable], max_bytes):
                if (byte_count := byte_count + array.nbytes) > max_bytes:
                    raise MemoryError
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


if __name__ == "__main__":
    try:
        _convert_file(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    except MemoryError:
        sys.exit(LIMIT_EXIT_CODE)
    except Exception as error:  # SciPy raises many classes for a file that it cannot parse.
        print(ascii(str(error))[1:-1])
        sys.exit(1)
