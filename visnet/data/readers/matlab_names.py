"""Distinguishes a MAT-file of weights from one of data by its variable names, without decoding any array."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from visnet.errors import VisnetError

_HEADER_BYTES, _PREFIX_BYTES, _MAX_VARIABLE_COUNT = 128, 1_024, 256
_COMPRESSED_TYPE, _MATRIX_TYPE = 15, 14
_VERSION_73_SIGNATURES = (b"\0\2IM", b"\2\0MI")
"""The header's version field, 0x0200, in either byte order. Its text may name another version."""
_V4_ITEM_SIZES = (8, 4, 4, 2, 2, 1)
"""By the tens digit of a matrix's type."""
_CORRUPT_FILE_ERRORS = (
    struct.error,
    zlib.error,
    VisnetError,
    OSError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)
_WEIGHT_NAME = re.compile(
    r"(?i:w|theta|[il]w)(_?\d+|_\w+)|(?i:(\w+_)?(weights|kernel)\w*|\w+_w(eight)?)|W|net|params"
)
_DATA_NAME = re.compile(
    r"(\w+_)?(x|y|data|inputs?|targets?|labels?|features)(_?(train|test))?", re.IGNORECASE
)


def is_version_73(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(_HEADER_BYTES)[124:] in _VERSION_73_SIGNATURES


def has_weight_variables(path: Path) -> bool:
    names: list[str] = []
    with suppress(*_CORRUPT_FILE_ERRORS):  # The reader reports these.
        names.extend(islice(_iterate_variable_names(path), _MAX_VARIABLE_COUNT))
    return any(map(_WEIGHT_NAME.fullmatch, names)) and not any(map(_DATA_NAME.fullmatch, names))


def _iterate_variable_names(path: Path) -> Iterator[str]:
    with path.open("rb") as stream:
        is_version_4 = 0 in stream.read(4)  # Later versions start with text.
    if is_version_4:
        return _iterate_v4_names(path)
    if is_version_73(path):
        from visnet.data.readers.matlab_v73 import iterate_v73_names

        return iterate_v73_names(path)
    return _iterate_v5_names(path)


def _iterate_v4_names(path: Path) -> Iterator[str]:
    """A matrix is its type, row count, column count, complex flag and name length, its name and its data."""
    with path.open("rb") as stream:
        while header := stream.read(20):
            # A type is below 5000, so its two high bytes are 0. In big-endian order it is at least 1000.
            order = ">" if any(header[2:4]) else "<"
            kind, row_count, column_count, is_complex, name_length = struct.unpack(f"{order}5I", header)
            if name_length > _PREFIX_BYTES:
                return
            yield stream.read(name_length).rstrip(b"\0").decode("latin-1")
            item_size = _V4_ITEM_SIZES[kind // 10 % 10] * (2 if is_complex else 1)
            stream.seek(row_count * column_count * item_size, 1)


def _iterate_v5_names(path: Path) -> Iterator[str]:
    """An element is a type, a byte count and data. A matrix holds its flags, its shape and then its name."""
    with path.open("rb") as stream:
        order = ">" if stream.read(_HEADER_BYTES).endswith(b"MI") else "<"
        while tag := stream.read(8):
            kind, byte_count = struct.unpack(f"{order}II", tag)
            if kind not in (_COMPRESSED_TYPE, _MATRIX_TYPE):
                return
            content = stream.read(min(byte_count, _PREFIX_BYTES))
            stream.seek(byte_count - len(content), 1)
            if kind == _COMPRESSED_TYPE:
                content = zlib.decompressobj().decompress(content, _PREFIX_BYTES)[8:]
            (shape_bytes,) = struct.unpack_from(f"{order}I", content, 20)
            offset = 24 + shape_bytes + -shape_bytes % 8
            first, second = struct.unpack_from(f"{order}II", content, offset)
            # An element of up to four bytes has its count in the upper half of its type.
            start, length = (offset + 4, first >> 16) if first >> 16 else (offset + 8, second)
            yield content[start : start + length].decode("latin-1")
