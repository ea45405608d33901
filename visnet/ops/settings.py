"""Op settings: each dataclass field declares its codec, for architecture text, the editor form and files."""

import math
import re
from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from visnet.arrays import Shape, format_shape

MAX_SETTING_VALUE = 2**31 - 1


@dataclass(frozen=True)
class SettingCodec:
    """The text form of one value type. `parse` raises ValueError for an invalid token."""

    example: str
    parse: Callable[[str], Any]
    serialize: Callable[[Any], str]


@dataclass(frozen=True)
class OpSetting:
    """One field of an op. It is written as a bare value, after `keyword`, or (with no codec) as a flag."""

    name: str
    codec: SettingCodec | None
    keyword: str | None
    default: Any

    @property
    def required(self) -> bool:
        return self.default is MISSING

    @property
    def title(self) -> str:
        return self.name.replace("_", " ")


def _parse_integer(token: str, minimum: int = -MAX_SETTING_VALUE) -> int:
    if not minimum <= int(token) <= MAX_SETTING_VALUE:
        raise ValueError(token)
    return int(token)


def _parse_number(token: str) -> float:
    if not math.isfinite(float(token)):
        raise ValueError(token)
    return float(token)


def _parse_numbers(token: str) -> tuple[float, ...]:
    numbers = tuple(map(float, token.split(",")))
    if any(map(math.isnan, numbers)):
        raise ValueError(token)
    return numbers


def _parse_shape(token: str) -> Shape:
    return tuple(_parse_integer(size, minimum=1) for size in re.split("[x×*,]", token.lower()))


def _parse_open_shape(token: str) -> Shape:
    sizes = re.split("[x×*,]", token.lower())
    if sizes.count("-1") > 1:
        raise ValueError(token)
    return tuple(-1 if size == "-1" else _parse_integer(size, minimum=1) for size in sizes)


def _parse_pair(token: str) -> Shape:
    sizes = _parse_shape(token)
    height, width = sizes * 2 if len(sizes) == 1 else sizes
    return height, width


def _parse_integers(token: str) -> tuple[int, ...]:
    return tuple(_parse_integer(number) for number in token.split(","))


def _parse_padding(token: str) -> str | tuple[int, ...]:
    if token.lower() in ("same", "valid"):
        return token.lower()
    if not token.lower().startswith("pad="):
        raise ValueError(token)
    sizes = _parse_integers(token[len("pad=") :])
    top, bottom, left, right = sizes * 4 if len(sizes) == 1 else sizes
    return top, bottom, left, right


def _serialize_integers(numbers: tuple[int, ...]) -> str:
    return ",".join(map(str, numbers))


def _serialize_padding(padding: str | tuple[int, ...]) -> str:
    if isinstance(padding, str):
        return padding
    return "pad=" + _serialize_integers(padding[:1] if len(set(padding)) == 1 else padding)


COUNT = SettingCodec("8", lambda token: _parse_integer(token, minimum=1), str)
INTEGER = SettingCodec("-1", _parse_integer, str)
INTEGERS = SettingCodec("0,1,2", _parse_integers, _serialize_integers)
NUMBER = SettingCodec("0.5", _parse_number, lambda number: repr(float(number)))
NUMBERS = SettingCodec(
    "-1,1", _parse_numbers, lambda numbers: ",".join(repr(float(each)).removesuffix(".0") for each in numbers)
)
"""They may be infinite."""
SHAPE = SettingCodec("28x28x1", _parse_shape, format_shape)
OPEN_SHAPE = SettingCodec("28x28x1", _parse_open_shape, format_shape)
"""One size may be -1, which stands for the size that keeps the element count."""
SIZE = SettingCodec("3x3", _parse_pair, format_shape)
PAIR = SettingCodec("2", _parse_pair, lambda pair: format_shape(pair[:1] if pair[0] == pair[1] else pair))
PADDING = SettingCodec("same", _parse_padding, _serialize_padding)
TEXT = SettingCodec("name", str, str)


def create_choice_codec(*choices: str) -> SettingCodec:
    return SettingCodec(choices[0], lambda token: choices[choices.index(token.lower())], str)


def declare_setting(codec: SettingCodec, default: Any = MISSING, *, keyword: str | None = None) -> Any:
    """A field written as a bare value, or after `keyword`."""
    return field(default=default, metadata={"codec": codec, "keyword": keyword})


def declare_flag(keyword: str, default: bool = False) -> Any:
    """A boolean field whose default is inverted by `keyword`."""
    return field(default=default, metadata={"codec": None, "keyword": keyword})


def list_settings(op_type: type[Any]) -> list[OpSetting]:
    return [
        OpSetting(each.name, each.metadata["codec"], each.metadata["keyword"], each.default)
        for each in fields(op_type)
    ]
