"""An equation between bracketed matrices, which wraps before a sign where it is wider than the page."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF

from visnet.explanation.document import Matrices, NumberGrid
from visnet.explanation.notation import parse_sides
from visnet.formatting import format_number
from visnet.gui.theme.colors import apply_opacity
from visnet.gui.typesetting.formulas import MathLayout
from visnet.gui.typesetting.page import MIDLINE_OFFSET, FontStyle, HitRegion, TypesetPage, find_font_size

FONT_SIZE = 13
SIGN_WIDTH, COLUMN_GAP, ROW_HEIGHT, TITLE_HEIGHT, BRACKET_WIDTH = 16, 8, 19, 19, 4


def add_matrices(page: TypesetPage, block: Matrices) -> None:
    texts = {
        grid: [format_number(value, page.decimals) for value in grid.values.ravel().tolist()]
        for grid in block.grids
    }

    def measure_width(grid: NumberGrid, size: int) -> float:
        column_width = max(map(FontStyle(size).measure_text, texts[grid])) + COLUMN_GAP
        return float(column_width * grid.values.shape[1] + BRACKET_WIDTH)

    size = find_font_size(
        FONT_SIZE,
        lambda size: max(measure_width(grid, size) for grid in block.grids) + SIGN_WIDTH <= page.width,
    )
    lines: list[list[tuple[str, NumberGrid, float]]] = [[]]
    right = -SIGN_WIDTH
    for sign, grid in zip(("", *block.signs), block.grids, strict=True):
        if lines[-1] and right + SIGN_WIDTH + measure_width(grid, size) > page.width:
            lines.append([])
            right = 0
        lines[-1].append((sign, grid, right + SIGN_WIDTH))
        right += SIGN_WIDTH + round(measure_width(grid, size))
    for line in lines:
        height = ROW_HEIGHT * max(len(grid.values) for _, grid, _ in line)
        middle = page.height + TITLE_HEIGHT + height / 2
        for sign, grid, left in line:
            page.add_text(left - SIGN_WIDTH / 2, middle + 5, sign, FontStyle(15), align=0.5)
            area = QRectF(left, 0, measure_width(grid, size), ROW_HEIGHT * len(grid.values))
            area.moveTop(middle - area.height() / 2)
            _add_matrix(page, grid, area, texts[grid], FontStyle(size))
        page.height += TITLE_HEIGHT + height + 4


def _add_matrix(
    page: TypesetPage, grid: NumberGrid, area: QRectF, texts: list[str], font_style: FontStyle
) -> None:
    theme, (rows, columns) = page.theme, grid.values.shape
    color_map = {"weight": theme.weights, "gradient": theme.gradients}.get(grid.role, theme.activations)
    page.add_box(area, apply_opacity(color_map.to_color(0.8), 0.12))
    for x, tip in ((area.left(), BRACKET_WIDTH), (area.right(), -BRACKET_WIDTH)):
        corners = (x + tip, area.top()), (x, area.top()), (x, area.bottom()), (x + tip, area.bottom())
        page.add_line([QPointF(*corner) for corner in corners], theme.text)
    title, items = MathLayout(page, FONT_SIZE, theme.muted), parse_sides([grid.title], stacked=False)[0]
    title.place_items(
        items, area.center().x() - title.measure_width(items) / 2, area.top() - TITLE_HEIGHT / 2
    )
    width = (area.width() - BRACKET_WIDTH) / columns
    for (row, column), text in zip(np.ndindex(rows, columns), texts, strict=True):
        cell = QRectF(
            area.left() + BRACKET_WIDTH / 2 + column * width, area.top() + row * ROW_HEIGHT, width, ROW_HEIGHT
        )
        baseline = cell.center().y() + font_style.size * MIDLINE_OFFSET
        page.add_text(cell.right() - COLUMN_GAP / 2, baseline, text, font_style, align=1)
        if element := grid.get_element(row, column):
            page.regions.append(HitRegion(cell, element))
