"""The loss surface as filled contours, with each run's path on it."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPen

from visnet.analysis.loss_surface import LossSurface
from visnet.analysis.view_input import ViewResult
from visnet.arrays import Array
from visnet.formatting import format_count
from visnet.gui.analysis.plotting import (
    AXIS_MARGINS,
    LEFT,
    LINE_HEIGHT,
    draw_text,
    format_short,
    measure_text,
    paint_axes,
    paint_dots,
    paint_ring,
    to_points,
    to_polygon,
)
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import blend_colors, create_image
from visnet.model.element import ElementRef

LEVEL_COUNT = 12
MAX_SHADE, CONTOUR_SHADE = 0.62, 0.16
"""Fractions of the way from the canvas color to the muted color."""
COLOR_BAR_WIDTH, SWATCH_WIDTH = 58, 20


@dataclass(frozen=True)
class LossSurfaceFigure:
    surface: LossSurface
    axis_titles: tuple[str, str]
    caption: str

    def get_export_size(self) -> QSizeF:
        return QSizeF(620, 480)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        surface, plot = self.surface, self._get_plot(area)
        title = QRectF(area.topLeft(), QSizeF(area.width(), LINE_HEIGHT))
        draw_text(painter, title, self.caption, theme.muted, LEFT, tabular=False)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawImage(plot, _render_contours(surface, theme))
        painter.restore()
        paint_axes(painter, plot, surface.low, surface.high, self.axis_titles, theme)
        self._paint_color_bar(painter, plot, theme)
        for (path, points), entry in reversed(
            list(zip(surface.paths, self._layout_legend(area), strict=True))
        ):
            color, pixels = theme.get_series_color(path.series), self._to_pixels(plot, points)
            for pen_color, width in ((theme.canvas, 3.6), (color, 1.8)):
                painter.setPen(QPen(pen_color, width, j=Qt.PenJoinStyle.RoundJoin))
                painter.drawPolyline(to_polygon(pixels))
            painter.drawLine(
                QLineF(entry.left(), entry.center().y(), entry.left() + SWATCH_WIDTH - 5, entry.center().y())
            )
            paint_dots(painter, to_polygon(pixels), color, 3.4)
            paint_dots(painter, to_polygon(pixels[-1:]), color, 8)
            painter.fillRect(QRectF(pixels[0, 0] - 3.5, pixels[0, 1] - 3.5, 7, 7), theme.text)
            draw_text(painter, entry.adjusted(SWATCH_WIDTH, 0, 0, 0), path.title, theme.text, LEFT)
        if surface.paths:
            x, y = self._to_pixels(plot, surface.paths[0][1][:1])[0].tolist()
            draw_text(
                painter, QRectF(x - 30, y - LINE_HEIGHT - 7, 60, LINE_HEIGHT), "start", theme.text, bold=True
            )
        paint_ring(painter, QPointF(*self._to_pixels(plot, surface.current[None])[0].tolist()), 6.5, theme)

    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str:
        """The nearest grid point, where the loss is computed and not interpolated."""
        surface, plot = self.surface, self._get_plot(area)
        if not plot.contains(point):
            return ""
        last = len(surface.losses) - 1
        column = round((point.x() - plot.left()) / plot.width() * last)
        row = round((plot.bottom() - point.y()) / plot.height() * last)
        u, v = map(format_short, surface.low + (surface.high - surface.low) * (column, row) / last)
        return f"loss {format_short(surface.losses[row, column], 4)} at ({u}, {v})"

    def _to_pixels(self, plot: QRectF, points: Array) -> Array:
        return to_points(plot, (points - self.surface.low) / (self.surface.high - self.surface.low))

    def _layout_legend(self, area: QRectF) -> list[QRectF]:
        """One box for each path, in lines under the caption."""
        boxes, x, y = [], area.left(), area.top() + LINE_HEIGHT
        for path, _ in self.surface.paths:
            width = min(SWATCH_WIDTH + measure_text(path.title) + 12, area.width())
            if x + width > area.right():
                x, y = area.left(), y + LINE_HEIGHT
            boxes.append(QRectF(x, y, width, LINE_HEIGHT))
            x += width
        return boxes

    def _get_plot(self, area: QRectF) -> QRectF:
        """Both axes have one scale, so that a gradient is perpendicular to its contour line."""
        top = max((box.bottom() for box in self._layout_legend(area)), default=area.top() + LINE_HEIGHT) + 7
        available = area.adjusted(AXIS_MARGINS[0], top - area.top(), -COLOR_BAR_WIDTH, -AXIS_MARGINS[1])
        extent = QSizeF(*(self.surface.high - self.surface.low).tolist())
        plot = QRectF(QPointF(), extent.scaled(available.size(), Qt.AspectRatioMode.KeepAspectRatio))
        plot.moveCenter(available.center())
        return plot

    def _paint_color_bar(self, painter: QPainter, plot: QRectF, theme: Theme) -> None:
        bar = QRectF(plot.right() + 8, plot.top() + LINE_HEIGHT + 6, 9, plot.height() - LINE_HEIGHT - 6)
        draw_text(painter, QRectF(bar.left(), plot.top(), 40, LINE_HEIGHT), "loss", theme.text, LEFT)
        height, (lowest, highest) = bar.height() / LEVEL_COUNT, self.surface.loss_range
        for level, rgb in enumerate(_compute_palette(theme)[:LEVEL_COUNT]):
            band = QRectF(bar.left(), bar.bottom() - (level + 1) * height, bar.width(), height)
            painter.fillRect(band, QColor.fromRgb(rgb))
        painter.setPen(theme.line)
        painter.drawRect(bar)
        digits = max(2, 1 - math.floor(math.log10(1 - lowest / highest)))
        for level in range(0, LEVEL_COUNT + 1, 3):
            label = QRectF(bar.right() + 3, bar.bottom() - level * height - LINE_HEIGHT / 2, 48, LINE_HEIGHT)
            loss = lowest * (highest / lowest) ** (level / LEVEL_COUNT)
            draw_text(painter, label, format_short(loss, digits), theme.muted, LEFT)


def _compute_palette(theme: Theme) -> list[int]:
    """The color of each level, and then of its contour line. Neutral colors let the paths stand out."""
    shades = np.linspace(0, MAX_SHADE, LEVEL_COUNT)
    return [
        blend_colors(theme.canvas, theme.muted, each).rgb() for each in (*shades, *shades + CONTOUR_SHADE)
    ]


@lru_cache(maxsize=1)
def _render_contours(surface: LossSurface, theme: Theme) -> QImage:
    levels = (surface.heights[::-1] * LEVEL_COUNT).astype(np.uint8).clip(0, LEVEL_COUNT - 1)
    is_contour = (np.diff(levels, axis=0, append=levels[-1:]) | np.diff(levels, append=levels[:, -1:])) > 0
    pixels = np.array(_compute_palette(theme), np.uint32)[levels + LEVEL_COUNT * is_contour]
    return create_image(pixels, QImage.Format.Format_RGB32)


def build_loss_surface_figure(result: ViewResult[LossSurface]) -> LossSurfaceFigure:
    surface = result.value
    first, second = (
        result.input.format_element(axis)
        if isinstance(axis, ElementRef)
        else f"direction {number} ({axis:.0%})"
        for number, axis in enumerate(surface.axes, 1)
    )
    caption = "Loss on this sample."
    if dataset := result.input.dataset:
        subset = f"{surface.sample_count:,} of " * (surface.sample_count < len(dataset.train))
        caption = f"Loss on {subset}{format_count(len(dataset.train), 'training sample')}."
    if surface.paths and result.input.model.network.graph.count_parameters() > 2:
        caption += " Paths are projected onto this plane."
    return LossSurfaceFigure(surface, (first, second), caption)
