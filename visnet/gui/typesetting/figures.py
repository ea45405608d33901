"""The figures of an explanation: number grids, and a point on an activation curve."""

import math

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor

from visnet.explanation.activation_curves import evaluate_activation
from visnet.explanation.document import Curve, Grids, NumberGrid
from visnet.formatting import format_number
from visnet.gui.theme.colors import apply_opacity, get_contrast_color
from visnet.gui.typesetting.page import MIDLINE_OFFSET, FontStyle, HitRegion, TypesetPage
from visnet.model.element import ElementRef

GRID_FONT_SIZE, MIN_GRID_FONT_SIZE = 13, 9
SIGN_WIDTH = 18
COLOR_MAP_FRACTION = 0.62
"""The fraction of a color map's range that grids use, so that numbers stay legible on them."""
CURVE_HEIGHT = 92
CAPTION = FontStyle(11, tabular=False)
DASHED = Qt.PenStyle.DashLine


def add_grids(page: TypesetPage, block: Grids) -> None:
    """Place as many grids per row as fit. Drop decimals before going below MIN_GRID_FONT_SIZE."""
    rows, columns = block.grids[0].values.shape
    for decimals in range(page.decimals, -1, -1):
        texts = [_format_values(grid, decimals) for grid in block.grids]
        longest = max((text for each in texts for text in each), key=len)
        max_cell_width = (page.width - SIGN_WIDTH * bool(block.signs)) / columns
        sizes = range(GRID_FONT_SIZE, MIN_GRID_FONT_SIZE - 1, -1)
        if size := next(
            (size for size in sizes if FontStyle(size).measure_text(longest) + 5 <= max_cell_width), 0
        ):
            break
    font_style = FontStyle(size or MIN_GRID_FONT_SIZE)
    required_width = font_style.measure_text(longest) + 5
    per_row = max(
        1, min(len(block.grids), int((page.width + SIGN_WIDTH) // (required_width * columns + SIGN_WIDTH)))
    )
    indent = SIGN_WIDTH * (per_row < len(block.grids))
    available_width = (page.width - indent - SIGN_WIDTH * (per_row - 1)) / per_row / columns
    if available_width < required_width:
        per_row, available_width = 1, max_cell_width
    width = math.floor(min(available_width, max(required_width + 12, 30)))
    height = min(width, 26 if per_row == len(block.grids) else 20 if rows <= 3 else 17)
    elements_by_position = [
        tuple(filter(None, (grid.get_element(*position) for grid in block.grids)))
        for position in np.ndindex(rows, columns)
    ]
    for index, grid in enumerate(block.grids):
        left = indent + index % per_row * (width * columns + SIGN_WIDTH)
        area = QRectF(left, round(page.height + 18), width * columns, height * rows)
        title = CAPTION.elide_text(grid.title, area.width() + SIGN_WIDTH - 3)
        page.add_text(left, area.top() - 5, title, CAPTION, page.theme.muted)
        if index:
            sign_position = (left - SIGN_WIDTH / 2, area.center().y() + 5)
            page.add_text(*sign_position, block.signs[index - 1], FontStyle(14), page.theme.muted, align=0.5)
        _add_grid(page, block, grid, area, texts[index] if size else [], font_style, elements_by_position)
        if (index + 1) % per_row == 0 or grid is block.grids[-1]:
            page.height = area.bottom() + 2
    page.height += 4


def _format_values(grid: NumberGrid, decimals: int) -> list[str]:
    """Zeros, and grids of integers, are formatted without decimals."""
    values = grid.values.ravel().tolist()
    decimals = 0 if all(value.is_integer() for value in values) else decimals
    return [format_number(value, decimals) if value else "0" for value in values]


def _add_grid(
    page: TypesetPage,
    block: Grids,
    grid: NumberGrid,
    area: QRectF,
    texts: list[str],
    font_style: FontStyle,
    elements_by_position: list[tuple[ElementRef, ...]],
) -> None:
    """`elements_by_position` lists, for each grid position, the elements at it in all grids of `block`."""
    theme = page.theme
    rows, columns = grid.values.shape
    width, height = area.width() / columns, area.height() / rows
    color_map = theme.weights if grid.role == "weight" else theme.activations
    values = np.nan_to_num(grid.values)
    colors = color_map.to_pixels(values / (np.abs(values).max() or 1) * COLOR_MAP_FRACTION, 1)
    page.add_box(area.adjusted(0, 0, 1, 1), theme.line)
    for (row, column), related_elements in zip(np.ndindex(rows, columns), elements_by_position, strict=True):
        box = QRectF(area.left() + column * width + 1, area.top() + row * height + 1, width - 1, height - 1)
        is_padding = grid.is_padding(row, column)
        color = theme.canvas if is_padding else QColor.fromRgb(int(colors[row, column]))
        page.add_box(box, color)
        if is_padding:
            page.add_frame(box.adjusted(1.5, 1.5, -1.5, -1.5), apply_opacity(theme.muted, 0.7), 1, DASHED)
        if texts:
            text = texts[row * columns + column]
            text_color = theme.muted if text == "0" else get_contrast_color(color)
            shown = "pad" if is_padding and not block.signs else text
            page.add_text(
                box.center().x(),
                box.center().y() + font_style.size * MIDLINE_OFFSET,
                shown,
                font_style,
                text_color,
                align=0.5,
            )
        page.regions.append(
            HitRegion(
                box,
                grid.get_element(row, column) or next(iter(related_elements), None),
                None,
                related_elements,
                framed=True,
            )
        )
    if grid.marked:
        row, column = grid.marked
        box = QRectF(area.left() + column * width, area.top() + row * height, width + 1, height + 1)
        page.add_frame(box, theme.accent, 2)


def add_curve(page: TypesetPage, block: Curve) -> None:
    if not (math.isfinite(block.z) and math.isfinite(block.a)):
        return
    theme = page.theme
    background = QRectF(0, page.height + 4, page.width, CURVE_HEIGHT)
    plot = background.adjusted(12, 12, -12, -14)
    z_limit = max(4.0, float(f"{abs(block.z) * 1.3:.1g}"), abs(block.z) * 1.1)
    zs = np.linspace(-z_limit, z_limit, 97)
    values = evaluate_activation(block.activation, zs)
    low, high = min(float(values.min()), 0), max(float(values.max()), 1e-6)

    def map_point(z: float, a: float) -> QPointF:
        return QPointF(
            plot.center().x() + z / z_limit * plot.width() / 2,
            plot.bottom() - (a - low) / (high - low) * plot.height(),
        )

    axis, point = apply_opacity(theme.muted, 0.5), map_point(block.z, block.a)
    page.add_box(background, theme.canvas, 6)
    page.add_line([map_point(-z_limit, 0), map_point(z_limit, 0)], axis)
    page.add_line(
        [
            QPointF(plot.center().x(), background.top() + 5),
            QPointF(plot.center().x(), background.bottom() - 5),
        ],
        axis,
    )
    label_style = FontStyle(11, italic=True)
    page.add_text(plot.right(), map_point(0, 0).y() + 11, "z", label_style, theme.muted, align=1)
    page.add_text(plot.center().x() - 5, background.top() + 13, "a", label_style, theme.muted, align=1)
    page.add_line(
        list(map(map_point, zs.tolist(), values.tolist(), strict=True)), theme.activations.to_color(0.8), 2
    )
    page.add_line([map_point(block.z, 0), point, map_point(0, block.a)], theme.accent, 1, DASHED)
    if block.slope is not None:
        tangent = map_point(block.z + z_limit, block.a + block.slope * z_limit) - point
        tangent *= min(44 / abs(tangent.x()), 12 / max(abs(tangent.y()), 1e-9))
        page.add_line([point - tangent, point + tangent], theme.gradients.to_color(0.9), 2)
    for radius, color in ((6, theme.canvas), (4.5, theme.accent)):
        page.add_box(QRectF(point.x() - radius, point.y() - radius, 2 * radius, 2 * radius), color, radius)
    page.height = background.bottom() + 4
