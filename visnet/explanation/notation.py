"""Parses formulas into items for typesetting: variables, scripts, numbers, fractions and roots."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Literal

from visnet.explanation.document import Number

GlyphStyle = Literal["upright", "letter", "below", "above", "sum"]

_TOKEN = re.compile(
    r"(?P<derivative>[∂d]\w[ᵢⱼₖₜ]?/[∂d]\w[ᵢⱼₖₜ₊₋₁]*)|(?P<below>[ᵢⱼₖₜ₊₋₀-₉]+)|(?P<above>[²³ᵗᵀ])|(?P<sum>[ΣΠ])"
    r"|(?P<letter>x̂|(?<![a-zA-Z])[a-zA-Z](?![a-zA-Z])|[α-ω])|(?P<upright> [=/+−×] |[a-zA-Z]+|.)"
)


@dataclass(frozen=True)
class Glyphs:
    text: str
    style: GlyphStyle = "upright"


@dataclass(frozen=True)
class Fraction:
    numerator: tuple[MathItem, ...]
    denominator: tuple[MathItem, ...]


@dataclass(frozen=True)
class SquareRoot:
    radicand: tuple[MathItem, ...]


MathItem = Glyphs | Number | Fraction | SquareRoot
EQUALS = Glyphs(" = ")
_BRACKETS = {"(": 1, ")": -1}


def parse_sides(parts: Sequence[str | Number], *, stacked: bool = True) -> list[tuple[MathItem, ...]]:
    """Split a formula at its equals signs. If `stacked`, build fractions and roots."""
    sides: list[list[MathItem]] = [[]]
    for part in parts:
        for item in [part] if isinstance(part, Number) else _tokenize(part, stacked):
            if item == EQUALS:
                sides.append([])
            else:
                sides[-1].append(item)
    return [_group_fractions(_group_roots(side)) if stacked else tuple(side) for side in sides]


@lru_cache(1024)
def _tokenize(text: str, stacked: bool) -> tuple[MathItem, ...]:
    items: list[MathItem] = []
    for match in _TOKEN.finditer(text):
        token = match.group()
        match match.lastgroup:
            case "derivative":
                numerator, denominator = (
                    (Glyphs(half[0]), *_tokenize(half[1:], False)) for half in token.split("/")
                )
                items += (
                    [Fraction(numerator, denominator)] if stacked else [*numerator, Glyphs("/"), *denominator]
                )
            case "below" | "above" | "sum" | "letter" | "upright" as style:
                plain = unicodedata.normalize("NFKC", token) if style in ("below", "above") else token
                items.append(Glyphs(plain, style))
    return tuple(items)


def split_clauses(side: Sequence[MathItem]) -> list[tuple[MathItem, ...]]:
    """Split an expression before each top-level +, − and ×, where a line may break."""
    split_indices = _find_top_level_operators(side, (" + ", " − ", " × "))
    return [tuple(side[start:end]) for start, end in pairwise([0, *split_indices, len(side)])]


def _group_fractions(side: Sequence[MathItem]) -> tuple[MathItem, ...]:
    """Convert each summand that is a quotient to a Fraction."""
    for operators in ((" + ", " − "), (" / ",)):
        if indices := _find_top_level_operators(side, operators):
            before, operator, after = side[: indices[0]], side[indices[0]], side[indices[0] + 1 :]
            if _get_text(operator) == " / ":
                return (Fraction(_strip_brackets(before), _strip_brackets(after)),)
            return (*_group_fractions(before), operator, *_group_fractions(after))
    return tuple(side)


def _group_roots(side: Sequence[MathItem]) -> Sequence[MathItem]:
    """Convert each √(…) to a SquareRoot."""
    for start, item in enumerate(side):
        if _get_text(item) == "√":
            end = start + 1 + _compute_depths(side[start + 1 :]).index(0)
            return (
                *side[:start],
                SquareRoot(_strip_brackets(side[start + 1 : end + 1])),
                *_group_roots(side[end + 1 :]),
            )
    return side


def _strip_brackets(items: Sequence[MathItem]) -> tuple[MathItem, ...]:
    """Remove one pair of parentheses that encloses all of `items`."""
    enclosed = len(items) > 2 and all(_compute_depths(items)[:-1])
    return tuple(items[1:-1] if enclosed else items)


def _compute_depths(items: Sequence[MathItem]) -> list[int]:
    """The parenthesis nesting depth after each item."""
    return list(accumulate(_BRACKETS.get(_get_text(item), 0) for item in items))


def _find_top_level_operators(items: Sequence[MathItem], operators: tuple[str, ...]) -> list[int]:
    return [
        i for i, depth in enumerate(_compute_depths(items)) if not depth and _get_text(items[i]) in operators
    ]


def _get_text(item: MathItem) -> str:
    return item.text if isinstance(item, Glyphs) else ""
