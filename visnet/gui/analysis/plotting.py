"""Text, axis and point primitives for figures. They need only a QPainter, so screen and exports agree."""

import math
from functools import cache, lru_cache
from typing import Literal, Protocol, runtime_checkable

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPen, QPolygonF

from visnet.analysis.view_state import ViewOptions
from visnet.arrays import Array
from visnet.formatting import MINUS, format_number
from visnet.gui.theme import Theme
from visnet.gui.theme.fonts import create_font
from visnet.model.element import ElementRef

FONT_SIZE, LINE_HEIGHT = 11, 15
"""In pixels."""
LEFT, CENTER, RIGHT = Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignHCenter, Qt.AlignmentFlag.AlignRight
_ONE_LINE = Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine | Qt.TextFlag.TextDontClip
AXIS_MARGINS = 46, 2 * LINE_HEIGHT + 1
"""The left and bottom margins for tick labels and axis titles."""
REFERENCE_AREA, MIN_LOGICAL_SIZE = 600 * 400, (320, 200)
"""A figure is scaled to about this area in its own units, but to no less than this width and height."""
MIN_SCALE, MAX_SCALE = 1.25, 3.0


class Figure(Protocol):
    def get_export_size(self) -> QSizeF:
        """The size of the exported figure. `paint` accepts any size."""

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None: ...


@runtime_checkable
class HasElements(Protocol):
    def find_element(self, area: QRectF, point: QPointF) -> ElementRef | None:
        """Return the element that a click at `point` selects."""


@runtime_checkable
class HasRows(Protocol):
    def find_row(self, area: QRectF, point: QPointF) -> tuple[Literal["train", "test"], int] | None:
        """Return the dataset's row that a click at `point` makes the current sample."""


@runtime_checkable
class HasOptions(Protocol):
    def find_options(self, area: QRectF, point: QPointF) -> ViewOptions | None:
        """Return the options of the view that a click at `point` sets."""


@runtime_checkable
class HasTooltips(Protocol):
    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str: ...


def compute_figure_scale(size: QSizeF) -> float:
    """Return the factor by which a figure's text and marks are enlarged when it is given `size`."""
    scale = min(max(math.sqrt(size.width() * size.height() / REFERENCE_AREA), MIN_SCALE), MAX_SCALE)
    return max(1, min(scale, size.width() / MIN_LOGICAL_SIZE[0], size.height() / MIN_LOGICAL_SIZE[1]))


def paint_scaled(painter: QPainter, figure: Figure, area: QRectF, theme: Theme) -> None:
    scale = compute_figure_scale(area.size())
    painter.save()
    painter.scale(scale, scale)
    figure.paint(painter, QRectF(area.topLeft() / scale, area.size() / scale), theme)
    painter.restore()


def format_short(value: float, digits: int = 3) -> str:
    if not math.isfinite(value):
        return format_number(value)
    text = f"{value:,.0f}" if 10**digits <= abs(value) < 1e7 else f"{value + 0.0:.{digits}g}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("-", MINUS)


def format_compact(value: float, digits: int = 4) -> str:
    """Format with an SI prefix, such as 1.142M."""
    size, prefix = _find_si_prefix(value) if abs(value) >= 10**digits else (1, "")
    return format_short(value / size, digits) + prefix


def _find_si_prefix(value: float) -> tuple[float, str]:
    prefixes = ((1e9, "G"), (1e6, "M"), (1e3, "k"))
    return next(((size, prefix) for size, prefix in prefixes if size <= abs(value) < 1000 * size), (1, ""))


def format_tick(value: float) -> str:
    size, prefix = _find_si_prefix(value)
    if prefix and value % (size / 10) == 0:
        return format_short(value / size, 4) + prefix
    is_round_and_tiny = 0 < abs(value) < 0.001 and float(f"{value:.0e}") == float(f"{value:.9g}")
    return (
        f"{value:.0e}".replace("e-0", "e-").replace("-", MINUS)
        if is_round_and_tiny
        else format_short(value, 5)
    )


@lru_cache(maxsize=4096)
def measure_text(text: str, size: int = FONT_SIZE) -> float:
    return QFontMetricsF(create_font(size)).horizontalAdvance(text)


def draw_text(
    painter: QPainter,
    box: QRectF,
    text: str,
    color: QColor,
    align: Qt.AlignmentFlag = CENTER,
    *,
    size: int = FONT_SIZE,
    bold: bool = False,
    tabular: bool = True,
) -> None:
    """Draw one line of text, elided to fit `box`."""
    painter.setFont(typeface := _get_cached_font(size, bold, tabular))
    painter.setPen(color)
    if bold or not tabular or measure_text(text, size) > box.width():
        text = QFontMetricsF(typeface).elidedText(text, Qt.TextElideMode.ElideRight, box.width() + 1)
    painter.drawText(box, align.value | _ONE_LINE, text)


@cache
def _get_cached_font(size: int, bold: bool, tabular: bool) -> QFont:
    return create_font(size, bold=bold, tabular=tabular)


def draw_vertical_text(
    painter: QPainter,
    box: QRectF,
    text: str,
    color: QColor,
    align: Qt.AlignmentFlag = CENTER,
    *,
    size: int = FONT_SIZE,
    tabular: bool = True,
) -> None:
    """Like `draw_text`, reading upward. `align` LEFT is the bottom of `box`."""
    painter.save()
    painter.translate(box.bottomLeft())
    painter.rotate(-90)
    draw_text(
        painter, QRectF(0, 0, box.height(), box.width()), text, color, align, size=size, tabular=tabular
    )
    painter.restore()


def fit_square_plot(area: QRectF, max_width: float) -> QRectF:
    """Return the largest square at the left of `area` that leaves AXIS_MARGINS."""
    left, bottom = AXIS_MARGINS
    side = max(1, min(area.height() - bottom - 4, max_width - left))
    return QRectF(area.left() + left, area.top() + 4, side, side)


def to_points(plot: QRectF, positions: Array) -> Array:
    """Map [n, 2] `positions` from 0 to 1, with y up, to pixel coordinates in `plot`."""
    return np.asarray(positions * (plot.width(), -plot.height()) + (plot.left(), plot.bottom()))


def find_nearest(points: Array, point: QPointF, max_distance: float = 6) -> int | None:
    distances = np.nan_to_num(np.hypot(*(points - (point.x(), point.y())).T), nan=np.inf)
    return int(distances.argmin()) if len(points) and distances.min() <= max_distance else None


def to_polygon(points: Array) -> QPolygonF:
    return QPolygonF([QPointF(x, y) for x, y in points.tolist()])


def paint_dots(painter: QPainter, points: QPolygonF, color: QColor, diameter: float) -> None:
    painter.setPen(QPen(color, diameter, c=Qt.PenCapStyle.RoundCap))
    painter.drawPoints(points)


def paint_ring(painter: QPainter, center: QPointF, radius: float, theme: Theme) -> None:
    """Mark the current input."""
    painter.setBrush(Qt.BrushStyle.NoBrush)
    for color, width in ((theme.canvas, 4), (theme.accent, 2)):
        painter.setPen(QPen(color, width))
        painter.drawEllipse(center, radius, radius)


def paint_axes(
    painter: QPainter, plot: QRectF, low: Array, high: Array, names: tuple[str, str], theme: Theme
) -> None:
    painter.setPen(theme.line)
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.drawRect(plot)
    for value in compute_ticks(low[0], high[0], plot.width() / 45):
        x = plot.left() + (value - low[0]) / (high[0] - low[0]) * plot.width()
        draw_text(
            painter, QRectF(x - 30, plot.bottom() + 1, 60, LINE_HEIGHT), format_tick(value), theme.muted
        )
    labels = {value: format_tick(value) for value in compute_ticks(low[1], high[1], plot.height() / 40)}
    for value, text in labels.items():
        y = plot.bottom() - (value - low[1]) / (high[1] - low[1]) * plot.height()
        draw_text(
            painter, QRectF(plot.left() - 64, y - LINE_HEIGHT / 2, 60, LINE_HEIGHT), text, theme.muted, RIGHT
        )
    draw_text(
        painter,
        QRectF(plot.left() - 8, plot.bottom() + LINE_HEIGHT, plot.width() + 16, LINE_HEIGHT),
        names[0],
        theme.text,
    )
    label_offset = min(AXIS_MARGINS[0], max(map(measure_text, labels.values()), default=0) + LINE_HEIGHT + 7)
    draw_vertical_text(
        painter,
        QRectF(plot.left() - label_offset, plot.top(), LINE_HEIGHT, plot.height()),
        names[1],
        theme.text,
    )


def compute_ticks(low: float, high: float, approximate_count: float) -> list[float]:
    """Return about `approximate_count` ticks, at multiples of 1, 2 or 5 times a power of ten."""
    min_step = (high - low) / (max(2, approximate_count) + 1)
    power = 10 ** math.floor(math.log10(min_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= min_step)
    return [float(f"{i * step:.10g}") for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
