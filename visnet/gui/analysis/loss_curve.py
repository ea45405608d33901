"""The loss against one weight: an overview, and a close-up of the tangent and the optimizer's step."""

from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QPainter, QPen

from visnet.analysis.loss_curve import LossCurve
from visnet.analysis.view_input import ViewResult
from visnet.arrays import Array
from visnet.formatting import format_number
from visnet.gui.analysis.plotting import (
    AXIS_MARGINS,
    CENTER,
    LEFT,
    LINE_HEIGHT,
    draw_text,
    paint_axes,
    paint_dots,
    paint_ring,
    to_points,
    to_polygon,
)
from visnet.gui.canvas.painter import CanvasPainter
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity
from visnet.layout.geometry import Box, Camera

CAPTION_LINES, PLOT_GAP = 3, 22
MIN_SIDE_BY_SIDE_ASPECT_RATIO = 1.15


@dataclass(frozen=True)
class LossCurveFigure:
    curve: LossCurve
    name: str
    """Of the weight."""

    def get_export_size(self) -> QSizeF:
        return QSizeF(720, 360)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        self._paint_captions(painter, area, theme)
        body = area.adjusted(0, CAPTION_LINES * LINE_HEIGHT + 10, 0, 0)
        if body.width() >= MIN_SIDE_BY_SIDE_ASPECT_RATIO * body.height():
            first = QRectF(body.topLeft(), QSizeF(body.width() / 2, body.height()))
            second = first.translated(first.width(), 0)
        else:
            first = QRectF(body.topLeft(), QSizeF(body.width(), body.height() / 2))
            second = first.translated(0, first.height())
        self._paint_plot(painter, first, theme, is_close_up=False)
        self._paint_plot(painter, second, theme, is_close_up=True)

    def _paint_captions(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        curve, symbol = self.curve, self.curve.symbol
        weight, new_weight, loss, new_loss, updated_loss, gradient = map(
            format_number,
            (curve.weight, curve.new_weight, curve.loss, curve.new_loss, curve.updated_loss, curve.gradient),
        )
        step = f"Step: {symbol} {weight} → {new_weight}, and the loss {loss} → {new_loss}"
        lines = (
            (f"Slope of the tangent: ∂L/∂{symbol} = {gradient}", theme.gradients.to_color(0.9)),
            (step if curve.new_weight != curve.weight else "The update leaves it unchanged", theme.accent),
            (f"With every weight updated, the loss is {updated_loss}", theme.muted),
        )
        for index, (text, color) in enumerate(lines if updated_loss != new_loss else lines[:2]):
            line = QRectF(area.left(), area.top() + index * LINE_HEIGHT, area.width(), LINE_HEIGHT)
            draw_text(painter, line, text, color, LEFT, bold=index < 2, tabular=False)

    def _paint_plot(self, painter: QPainter, area: QRectF, theme: Theme, *, is_close_up: bool) -> None:
        curve = self.curve
        points = curve.close_up if is_close_up else curve.overview
        points = points[np.isfinite(points[:, 1])]
        step = np.array([(curve.weight, curve.loss), (curve.new_weight, curve.new_loss)])
        low, high = _compute_extent(np.vstack([points, step]))
        plot = area.adjusted(AXIS_MARGINS[0] + 10, LINE_HEIGHT + 2, -PLOT_GAP / 2, -AXIS_MARGINS[1] - 4)
        title = QRectF(plot.left(), area.top(), plot.width(), LINE_HEIGHT)
        draw_text(
            painter,
            title,
            "Close-up of the step" if is_close_up else "Loss on this sample",
            theme.text,
            CENTER,
        )
        paint_axes(painter, plot, low, high, (self.name, ""), theme)

        def to_pixels(values: Array) -> Array:
            return to_points(plot, (values - low) / (high - low))

        painter.save()
        painter.setClipRect(plot, Qt.ClipOperation.IntersectClip)
        if not is_close_up:
            left, right = to_pixels(curve.close_up[[0, -1]])[:, 0].tolist()
            band = QRectF(left - 1, plot.top(), right - left + 2, plot.height())
            painter.fillRect(band, apply_opacity(theme.accent, 0.12))
        painter.setPen(QPen(theme.text, 2, j=Qt.PenJoinStyle.RoundJoin))
        painter.drawPolyline(to_polygon(to_pixels(points)))
        offsets = np.array([-1, 1])[:, None] * (high[0] - low[0]) * (1 if is_close_up else 0.22)
        painter.setPen(
            QPen(
                theme.gradients.to_color(0.9),
                2,
                Qt.PenStyle.DashLine if is_close_up else Qt.PenStyle.SolidLine,
            )
        )
        painter.drawLine(QLineF(*to_pixels(step[0] + offsets * (1, curve.gradient)).ravel().tolist()))
        painter.restore()
        self._paint_step(painter, plot, to_pixels(step), theme, is_labeled=is_close_up)

    def _paint_step(
        self, painter: QPainter, plot: QRectF, ends: Array, theme: Theme, *, is_labeled: bool
    ) -> None:
        """An arrow along the weight's axis, and then a dotted line to the loss at the new weight."""
        (x, y), (new_x, new_y) = ends.tolist()
        if abs(new_x - x) > 14:
            painter.setPen(QPen(theme.accent, 1.2, Qt.PenStyle.DotLine))
            painter.drawLine(QLineF(new_x, y, new_x, new_y))
            arrows = CanvasPainter(painter, Camera(), Box(plot.x(), plot.y(), plot.width(), plot.height()))
            arrows.draw_arrows(np.array([x, y, new_x, y]), theme.accent, 2, 8)
            paint_dots(painter, to_polygon(ends[1:]), theme.accent, 8)
            if is_labeled:
                symbol = self.curve.symbol
                label = QRectF(min(x, new_x) - 40, y - LINE_HEIGHT - 3, abs(new_x - x) + 80, LINE_HEIGHT)
                change = format_number(self.curve.new_weight - self.curve.weight, signed=True)
                draw_text(painter, label, f"Δ{symbol} = {change}", theme.accent, tabular=False)
        paint_ring(painter, QPointF(x, y), 4.5, theme)


def _compute_extent(points: Array) -> tuple[Array, Array]:
    """A flat curve still gets a range that is wider than float32's rounding error."""
    finite = points[np.isfinite(points[:, 1])]
    low, high = finite.min(axis=0), finite.max(axis=0)
    margin = np.array([0, max((high[1] - low[1]) * 0.12, high[1] * 1e-4, 1e-12)])
    return low - margin, high + margin


def build_loss_curve_figure(result: ViewResult[LossCurve]) -> LossCurveFigure:
    return LossCurveFigure(result.value, result.input.format_element(result.value.element))
