"""Number formatting for display."""

import math
import struct

MINUS = "−"
MAX_FIXED_POINT = 1e6
FLOAT32_EXACT_DIGITS, FLOAT32_MAX_DIGITS = 6, 9
FLOAT32_MAX = 3.4e38


def shorten_float32(value: float) -> float:
    """If `value` is a float32, the shortest decimal that rounds to it: 0.4 for 0.4000000059604645."""
    if abs(value) < FLOAT32_MAX and not value.is_integer():
        for digit_count in range(FLOAT32_EXACT_DIGITS, FLOAT32_MAX_DIGITS + 1):
            decimal = float(f"{value:.{digit_count}g}")
            if struct.unpack("f", struct.pack("f", decimal))[0] == value:
                return decimal
    return value


def format_number(value: float, decimals: int = 4, *, signed: bool = False) -> str:
    """Fixed-point with U+2212 as minus, or scientific if `value` is very large or would round to 0."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else ("∞" if value > 0 else f"{MINUS}∞")
    sign = MINUS if value < 0 else "+" if signed else ""
    magnitude = abs(value)
    if magnitude * 10**decimals >= 10**FLOAT32_EXACT_DIGITS:
        magnitude = shorten_float32(magnitude)
    if magnitude >= MAX_FIXED_POINT or (magnitude > 0 and round(magnitude, decimals) == 0):
        digits, exponent = f"{magnitude:.{max(0, decimals - 3)}e}".split("e")
        return f"{sign}{digits}e{int(exponent)}".replace("-", MINUS)
    return f"{sign}{magnitude:.{decimals}f}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural: `1 filter`, `3,136 inputs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
