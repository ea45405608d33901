"""Tables of numbers, right-aligned so that their decimal points line up."""

from dataclasses import dataclass, replace
from functools import cache, reduce

from PySide6.QtCore import QRectF

from visnet.explanation.document import Table, TableRow
from visnet.explanation.notation import parse_sides
from visnet.gui.theme.colors import apply_opacity
from visnet.gui.typesetting.formulas import MathLayout
from visnet.gui.typesetting.page import MIDLINE_OFFSET, FontStyle, HitRegion, TypesetPage, find_font_size
from visnet.model.scopes import find_common_scope

FONT_SIZE = 14
LABEL_WIDTH_FRACTION = 0.36
"""Labels wider than this fraction of the page are elided."""
BLEED = 5
"""How far a row's background extends into the margins."""


@dataclass(frozen=True)
class _ColumnLayout:
    size: int
    rights: list[float]
    lefts: list[float]
    label: FontStyle
    bar_left: float


def _drop_common_scope(table: Table, max_width: float) -> Table:
    """If the elements' names are too wide, replace the dotted path that they share by an ellipsis."""
    names = [row.label for row in table.rows if row.cell and row.label == str(row.cell)]
    if all(FontStyle(FONT_SIZE - 2, tabular=False).measure_text(name) <= max_width for name in names):
        return table
    scope = reduce(find_common_scope, (name.rpartition(".")[0] for name in names))
    rows = (
        replace(row, label="…" + row.label[len(scope) + 1 :]) if scope and row.label in names else row
        for row in table.rows
    )
    return replace(table, rows=tuple(rows))


def add_table(page: TypesetPage, table: Table) -> None:
    table = _drop_common_scope(table, page.width * LABEL_WIDTH_FRACTION)
    texts = [[number.format(page.decimals) if number else "" for number in row.numbers] for row in table.rows]
    headings = [parse_sides([column], stacked=False)[0] for column in table.columns]
    longest = [max(column, key=len) for column in zip(*texts, strict=True)]

    @cache
    def compute_columns(size: int) -> _ColumnLayout:
        heading, gap = MathLayout(page, size - 1, page.theme.muted), size * (1.2 if table.signs else 1)
        rights, lefts, x = [], [], page.width
        for text, items in zip(longest[::-1], headings[::-1], strict=True):
            rights.append(x)
            x -= max(FontStyle(size, bold=True).measure_text(text), heading.measure_width(items))
            lefts.append(x)
            x -= gap
        max_label_width = (
            max(FontStyle(size, bold=True).measure_text(row.label) for row in table.rows) if table.bars else 0
        )
        bar_left = min(max_label_width + 8, page.width * LABEL_WIDTH_FRACTION) + 4
        return _ColumnLayout(
            size, rights[::-1], lefts[::-1], FontStyle(max(size - 2, 8), tabular=False), bar_left
        )

    def can_fit_labels(size: int) -> bool:
        layout = compute_columns(size)
        widths = (
            min(layout.label.measure_text(row.label), page.width * LABEL_WIDTH_FRACTION) for row in table.rows
        )
        return all(
            width <= _compute_label_width(row, layout) for row, width in zip(table.rows, widths, strict=True)
        )

    layout = compute_columns(find_font_size(FONT_SIZE, can_fit_labels))
    if any(table.columns):
        heading = MathLayout(page, layout.size - 1, page.theme.muted)
        for items, right in zip(headings, layout.rights, strict=True):
            heading.place_items(items, right - heading.measure_width(items), page.height + layout.size * 0.75)
        page.height += layout.size * 1.45
    for row, row_texts in zip(table.rows, texts, strict=True):
        _add_row(page, table, row, row_texts, layout)


def _compute_label_width(row: TableRow, layout: _ColumnLayout) -> float:
    return next(left for left, number in zip(layout.lefts, row.numbers, strict=True) if number) - 6


def _add_row(page: TypesetPage, table: Table, row: TableRow, texts: list[str], layout: _ColumnLayout) -> None:
    theme, size, is_total = page.theme, layout.size, row.style == "total"
    if is_total:
        page.add_rule(0, page.width, page.height + 2, apply_opacity(theme.text, 0.55))
        page.height += 5
    area = QRectF(-BLEED, page.height, page.width + 2 * BLEED, round(size * 1.55))
    middle = area.center().y()
    baseline, is_emphasized = middle + size * MIDLINE_OFFSET, row.style in ("total", "marked")
    if row.style == "marked" and not table.bars:
        page.add_box(area, apply_opacity(theme.accent, 0.12), 4)
    if is_total and (len(row.label) == 1 or "∂" in row.label):
        MathLayout(page, size + 1, theme.text).place_items(
            parse_sides([row.label], stacked=False)[0], 0, middle
        )
    else:
        font_style = FontStyle(
            layout.label.size + table.bars, bold=is_emphasized and not is_total, tabular=False
        )
        available_width = layout.bar_left - 4 if table.bars else _compute_label_width(row, layout) + 3
        page.add_text(
            0,
            baseline,
            font_style.elide_text(row.label, available_width),
            font_style,
            theme.text if is_emphasized else theme.muted,
        )
    if row.cell or row.channel is not None:
        related_elements = tuple(number.cell for number in row.numbers if number and number.cell)
        page.regions.append(HitRegion(area, row.cell, row.channel, related_elements))
    if row.style == "aside":
        page.regions.append(HitRegion(area, None, expands=True))
    if table.bars and (probability := row.numbers[-1]):
        left = layout.bar_left
        track = QRectF(left, middle - 4, max(layout.lefts[0] - 10 - left, 0), 8)
        page.add_box(track, apply_opacity(theme.line, 0.6), 3)
        if probability.value > 0.002:
            bar = QRectF(left, track.top(), track.width() * min(probability.value, 1), 8)
            page.add_box(bar, theme.activations.to_color(0.95 if is_emphasized else 0.55), 3)
    plain, bold = FontStyle(size), FontStyle(size, bold=True)
    for column, (number, text) in enumerate(zip(row.numbers, texts, strict=True)):
        if number is None:
            continue
        left, right = layout.lefts[column], layout.rights[column]
        font_style = bold if is_emphasized and (is_total or column == len(texts) - 1) else plain
        page.add_text(
            right, baseline, text, font_style, theme.muted if row.style == "aside" else None, align=1
        )
        if column and table.signs and texts[column - 1]:
            between = (left + layout.rights[column - 1]) / 2
            page.add_text(between, baseline, table.signs[column - 1], layout.label, theme.muted, align=0.5)
        if number.cell and number.cell != row.cell:
            page.regions.append(
                HitRegion(QRectF(left - 2, area.top(), right - left + 4, area.height()), number.cell)
            )
    page.height += area.height()
