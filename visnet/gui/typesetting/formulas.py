"""Formulas and equations, with italic variables, subscripts and stacked fractions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor

from visnet.explanation.document import Equation, Formula, Number
from visnet.explanation.notation import (
    EQUALS,
    Fraction,
    Glyphs,
    GlyphStyle,
    MathItem,
    SquareRoot,
    parse_sides,
    split_clauses,
)
from visnet.gui.typesetting.page import MIDLINE_OFFSET, FontStyle, HitRegion, TypesetPage, find_font_size

FONT_SIZE, MIN_UNWRAPPED_FONT_SIZE = 15, 13
SCRIPT_SCALE, FRACTION_SCALE, LARGE_OPERATOR_SCALE, RADICAL_WIDTH = 0.7, 0.9, 1.25, 0.7
_RADICAL_POINTS = ((0.02, 0.12), (0.16, 0.04), (0.34, 0.44))
"""The first points of the radical sign, in ems."""
_BASELINE_SHIFTS = {"below": -0.22, "above": 0.38, "sum": -0.09}


@dataclass(frozen=True)
class MathLayout:
    """Lays out a row of math items at one font size."""

    page: TypesetPage
    size: int
    color: QColor
    bold: bool = False

    def measure_width(self, items: Sequence[MathItem]) -> float:
        return sum(map(self._measure_item, items))

    def measure_height(self, items: Sequence[MathItem]) -> float:
        return self.size * (2.9 if any(isinstance(item, Fraction) for item in items) else 1.65)

    def place_items(self, items: Sequence[MathItem], x: float, middle: float) -> float:
        """Place `items` starting at `x`, and return the x at which they end."""
        for item in items:
            width = self._measure_item(item)
            if isinstance(item, Fraction):
                self._place_fraction(item, x, width, middle)
            elif isinstance(item, SquareRoot):
                self._place_root(item, x, width, middle)
            else:
                text, font_style = self._format_item(item)
                baseline_shift = _BASELINE_SHIFTS.get(item.style, 0) if isinstance(item, Glyphs) else 0
                self.page.add_text(
                    x, middle + self.size * (MIDLINE_OFFSET - baseline_shift), text, font_style, self.color
                )
            if isinstance(item, Number) and item.cell:
                area = QRectF(x - 2, middle - self.size * 0.66, width + 4, self.size * 1.32)
                self.page.regions.append(HitRegion(area, item.cell))
            x += width
        return x

    def _place_fraction(self, fraction: Fraction, x: float, width: float, middle: float) -> None:
        inner, bar = self._create_fraction_layout(), round(middle)
        has_root = any(isinstance(item, SquareRoot) for item in fraction.denominator)
        for half, shift in ((fraction.numerator, -0.66), (fraction.denominator, 0.86 if has_root else 0.7)):
            inner.place_items(half, x + (width - inner.measure_width(half)) / 2, bar + shift * self.size)
        self.page.add_rule(x + 1, x + width - 1, bar, self.color)

    def _place_root(self, root: SquareRoot, x: float, width: float, middle: float) -> None:
        size, top = self.size, round(middle - 0.62 * self.size) + 0.5
        radical = [QPointF(x + size * right, middle + size * down) for right, down in _RADICAL_POINTS]
        self.page.add_line(
            [*radical, QPointF(x + size * (RADICAL_WIDTH - 0.1), top), QPointF(x + width, top)], self.color
        )
        self.place_items(root.radicand, x + size * RADICAL_WIDTH, middle)

    def _create_fraction_layout(self) -> MathLayout:
        return MathLayout(self.page, round(self.size * FRACTION_SCALE), self.color)

    def _measure_item(self, item: MathItem) -> float:
        if isinstance(item, Fraction):
            return (
                max(map(self._create_fraction_layout().measure_width, (item.numerator, item.denominator)))
                + self.size * 0.4
            )
        if isinstance(item, SquareRoot):
            return self.measure_width(item.radicand) + self.size * (RADICAL_WIDTH + 0.1)
        text, font_style = self._format_item(item)
        return font_style.measure_text(text)

    def _format_item(self, item: Glyphs | Number) -> tuple[str, FontStyle]:
        if isinstance(item, Number):
            return item.format(self.page.decimals), FontStyle(self.size, self.bold)
        return item.text, _get_font_style(self.size, item.style, item.text[:1].isalpha())


@cache
def _get_font_style(size: int, style: GlyphStyle, is_word: bool) -> FontStyle:
    scale = {"below": SCRIPT_SCALE, "above": SCRIPT_SCALE, "sum": LARGE_OPERATOR_SCALE}.get(style, 1)
    return FontStyle(round(size * scale), italic=is_word and style not in ("upright", "sum"), tabular=False)


Expression = tuple[MathItem, ...]


def add_formula(page: TypesetPage, formula: Formula) -> None:
    first, *others = parse_sides([formula.text])
    _add_chain(page, first, others, [])


def add_equation(page: TypesetPage, equation: Equation, formula: Formula | None = None) -> None:
    """The equation continues `formula`, which has the same left-hand side."""
    middle = [*equation.parts, " = "] if equation.parts else []
    first, *numeric = parse_sides([equation.symbol, " = ", *middle, equation.result])
    _add_chain(page, first, parse_sides([formula.text])[1:] if formula else [], numeric)


def _add_chain(
    page: TypesetPage, first: Expression, symbolic: list[Expression], numeric: list[Expression]
) -> None:
    """Use one line if it fits at nearly full size. Else break before `numeric`, and align equals signs."""
    chain = [split_clauses((EQUALS, *side)) for side in (*symbolic, *numeric)]
    create_layout = partial(MathLayout, page, color=page.theme.text)

    @cache
    def measure_chain(size: int) -> _ChainWidths:
        width = create_layout(size, bold=bool(numeric)).measure_width
        widths = [list(map(width, side)) for side in chain]
        return _ChainWidths(page.width - width(first), width([EQUALS]), widths)

    one_line = next((size for size in (FONT_SIZE, FONT_SIZE - 1) if measure_chain(size).chain_fits), None)
    size = one_line or find_font_size(FONT_SIZE, lambda size: measure_chain(size).sides_fit)
    if size < MIN_UNWRAPPED_FONT_SIZE:
        size = find_font_size(MIN_UNWRAPPED_FONT_SIZE, lambda size: measure_chain(size).clauses_fit)
    lines = _break_lines(chain, measure_chain(size), None if one_line else len(symbolic))
    layout = create_layout(size)
    for line in lines:
        height = max(map(layout.measure_height, [first, *line] if line is lines[0] else line))
        middle, x = page.height + height / 2, layout.measure_width(first)
        if line is lines[0]:
            layout.place_items(first, 0, middle)
        elif line[0][0] != EQUALS:
            x += measure_chain(size).indent
        for clause in line:
            x = create_layout(size, bold=bool(numeric) and clause is lines[-1][-1]).place_items(
                clause, x, middle
            )
        page.height += height
    page.height += 2


@dataclass(frozen=True)
class _ChainWidths:
    """The widths of a chain of equalities at one font size."""

    available: float
    """The width to the right of the first expression."""
    indent: float
    """The indent of a continuation line."""
    sides: list[list[float]]
    """The clause widths of each expression."""

    @property
    def chain_fits(self) -> bool:
        return sum(map(sum, self.sides)) <= self.available

    @property
    def sides_fit(self) -> bool:
        return all(sum(side) <= self.available for side in self.sides)

    @property
    def clauses_fit(self) -> bool:
        return all(self.indent + max(side) <= self.available for side in self.sides)


def _break_lines(
    chain: list[list[Expression]], widths: _ChainWidths, break_before: int | None
) -> list[list[Expression]]:
    """Group the clauses into lines. An expression is split only if it exceeds a full line."""
    lines: list[list[Expression]] = []
    used_width = math.inf
    for index, (side, sizes) in enumerate(zip(chain, widths.sides, strict=True)):
        if index == break_before or used_width + sum(sizes) > widths.available:
            lines.append([])
            used_width = 0
        for clause, width in zip(side, sizes, strict=True):
            if lines[-1] and used_width + width > widths.available:
                lines.append([])
                used_width = widths.indent
            lines[-1].append(clause)
            used_width += width
    return lines
