"""Bounded decompression of the stream formats that joblib writes and the standard library reads."""

import bz2
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    rb"\x1f\x8b|\x78[\x01\x5e\x9c\xda]": lambda: zlib.decompressobj(wbits=32 + zlib.MAX_WBITS),
    rb"BZh\d1AY&SY": bz2.BZ2Decompressor,
    rb"\xfd7zXZ\0|\x5d\0\0": lzma.LZMADecompressor,
}
DECOMPRESSION_ERRORS = (zlib.error, lzma.LZMAError, OSError)
MAX_BLOCK_BYTES = 1_000_000
"""bzip2 yields nothing before the end of its first block, which has at most this size."""


def create_decompressor(header: bytes) -> Any:
    """An object with `decompress(data, max_length)` and `eof`, or None if `header` has no known signature."""
    return next((create() for pattern, create in _DECOMPRESSORS.items() if re.match(pattern, header)), None)
