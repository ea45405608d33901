"""Charts side by side, with their axes and legends."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QPainter, QPen

from visnet.analysis.view_input import ViewResult
from visnet.gui.analysis.charts import (
    Chart,
    ChartLine,
    build_metric_charts,
    get_header_scores,
)
from visnet.gui.analysis.plotting import (
    LEFT,
    LINE_HEIGHT,
    RIGHT,
    compute_ticks,
    draw_text,
    format_short,
    format_tick,
    measure_text,
    paint_dots,
    to_points,
    to_polygon,
)
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity
from visnet.training.metrics import TRAINING_ACCURACY

HEADER_HEIGHT, AXIS_WIDTH, GAP, SWATCH_WIDTH = LINE_HEIGHT + 7, 38, 10, 16
TITLE_WIDTH, STACKING_ASPECT_RATIO, MAX_MARKER_COUNT = 65, 0.7, 10
SHORT_NAMES = {
    "training": "train",
    "validation": "val",
    "unverified": "unverif.",
    "unverified validation": "unverif. val",
}
"""For a header that is too narrow for the full names."""


@dataclass(frozen=True)
class CurvesFigure:
    charts: Sequence[Chart]

    def get_export_size(self) -> QSizeF:
        return QSizeF(720, 260)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        self.paint_frame(painter, area, theme)
        for chart, plot in zip(self.charts, self.layout_plots(area), strict=True):
            paint_lines(painter, plot, chart, chart.lines, theme)

    def paint_frame(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        """Paint everything except the lines."""
        for chart, box, plot in zip(
            self.charts, self._layout_boxes(area), self.layout_plots(area), strict=True
        ):
            names = SHORT_NAMES if box.width() < self._legend_width else {}
            entries = {
                f"{names.get(line.name, line.name)} {chart.format_value(line.header_value)}": line
                for line in chart.lines
                if line.in_header
            }
            header = QRectF(box.left() + 2, box.top(), box.width() - GAP / 2, LINE_HEIGHT)
            draw_text(painter, header, chart.title, theme.text, LEFT, bold=True)
            legend_rect = header.adjusted(1.04 * measure_text(chart.title) + GAP, 0, 0, 0)
            paint_legend(
                painter,
                header.translated(0, LINE_HEIGHT) if self._needs_wrapping(box) else legend_rect,
                entries,
                theme,
            )
            _paint_axes(painter, plot, chart, theme)
            _paint_markers(painter, plot, chart, theme)
            if not any(len(line.points) for line in chart.lines):
                draw_text(painter, plot, "Train to draw it", theme.muted)
        paint_legend(
            painter,
            QRectF(area.left() + 2, area.bottom() - LINE_HEIGHT, area.width(), LINE_HEIGHT),
            self._legend_entries,
            theme,
        )

    def layout_plots(self, area: QRectF) -> list[QRectF]:
        plots = (
            box.adjusted(
                AXIS_WIDTH, HEADER_HEIGHT + LINE_HEIGHT * self._needs_wrapping(box), -GAP, -LINE_HEIGHT - 3
            )
            for box in self._layout_boxes(area)
        )
        return [QRectF(plot.topLeft(), plot.size().expandedTo(QSizeF(1, 1))) for plot in plots]

    def map_to_step(self, area: QRectF, point: QPointF) -> int:
        """Return the step at `point` in the nearest chart."""
        plot = min(self.layout_plots(area), key=lambda plot: (plot.center() - point).manhattanLength())
        return round(min(max((point.x() - plot.left()) / plot.width(), 0), 1) * self.charts[0].last_step)

    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str:
        for chart, plot in zip(self.charts, self.layout_plots(area), strict=True):
            if plot.contains(point):
                step = self.map_to_step(area, point)
                texts = {line.name: chart.format_value_at(line, step) for line in chart.lines}
                values = [f"{name}: {text}" for name, text in texts.items() if text]
                return "\n".join([f"{chart.title} at step {step:,}", *values])
        return ""

    def _layout_boxes(self, area: QRectF) -> list[QRectF]:
        """Place the charts side by side, or stack them if `area` is tall."""
        count, height = len(self.charts), area.height() - LINE_HEIGHT * bool(self._legend_entries)
        if height > STACKING_ASPECT_RATIO * area.width():
            first = QRectF(area.left(), area.top(), area.width(), (height + GAP) / count - GAP)
            return [first.translated(0, index * (first.height() + GAP)) for index in range(count)]
        first = QRectF(area.left(), area.top(), area.width() / count, height)
        return [first.translated(index * first.width(), 0) for index in range(count)]

    def _needs_wrapping(self, box: QRectF) -> bool:
        """Whether the values need a line of their own under the title."""
        return self._legend_width > 0 and box.width() < TITLE_WIDTH + self._legend_width

    @cached_property
    def _legend_width(self) -> float:
        """The width of a header's legend at its widest values, so that the layout is stable."""
        names = (line.name for line in self.charts[0].lines if line.in_header)
        return sum(SWATCH_WIDTH + measure_text(f"{name} 100.0%") + GAP for name in names)

    @property
    def _legend_entries(self) -> dict[str, ChartLine]:
        lines = (line for chart in self.charts for line in chart.lines)
        return {line.name: line for line in lines if not line.in_header}


def paint_lines(
    painter: QPainter, plot: QRectF, chart: Chart, lines: Sequence[ChartLine], theme: Theme
) -> None:
    """Draw `lines` on the axes of `chart`."""
    painter.save()
    painter.setClipRect(plot)
    for line in lines:
        positions = chart.normalize_points(line.points)
        painter.setPen(line.create_pen(theme))
        painter.drawPolyline(to_polygon(to_points(plot, positions[np.isfinite(positions[:, 1])])))
    painter.restore()


def _paint_axes(painter: QPainter, plot: QRectF, chart: Chart, theme: Theme) -> None:
    for value, text in _compute_grid_lines(chart, plot.height()).items():
        y = round(to_points(plot, chart.normalize_points(np.array([[0, value]])))[0, 1]) + 0.5
        painter.setPen(apply_opacity(theme.line, 0.7))
        painter.drawLine(QPointF(plot.left(), y), QPointF(plot.right(), y))
        draw_text(
            painter, QRectF(plot.left() - 54, y - LINE_HEIGHT / 2, 50, LINE_HEIGHT), text, theme.muted, RIGHT
        )
    for step in filter(float.is_integer, compute_ticks(0, chart.last_step, plot.width() / 60)):
        x = plot.left() + step / chart.last_step * plot.width()
        if x - measure_text(format_tick(step)) / 2 > plot.left() + measure_text("step") + 3:
            draw_text(
                painter, QRectF(x - 25, plot.bottom() + 2, 50, LINE_HEIGHT), format_tick(step), theme.muted
            )
    draw_text(painter, QRectF(plot.left(), plot.bottom() + 2, 50, LINE_HEIGHT), "step", theme.muted, LEFT)
    if chart.is_rewound:
        x = plot.left() + chart.step / chart.last_step * plot.width()
        painter.fillRect(QRectF(QPointF(x, plot.top()), plot.bottomRight()), apply_opacity(theme.line, 0.35))
        painter.setPen(QPen(theme.accent, 1.5, c=Qt.PenCapStyle.FlatCap))
        painter.drawLine(QPointF(x, plot.top()), QPointF(x, plot.bottom()))


def _paint_markers(painter: QPainter, plot: QRectF, chart: Chart, theme: Theme) -> None:
    """Mark the points of a line that has few, since the segments between them are interpolated."""
    for line in chart.lines:
        if len(line.points) <= MAX_MARKER_COUNT:
            positions = chart.normalize_points(line.points)
            inside = positions[(positions[:, 1] >= 0) & (positions[:, 1] <= 1)]
            paint_dots(painter, to_polygon(to_points(plot, inside)), line.get_color(theme), 4.5)


def _compute_grid_lines(chart: Chart, height: float) -> dict[float, str]:
    """Map each grid line's value to its label."""
    low, high = chart.extent
    if chart.scale == "percent":
        return {value: f"{100 * value:.4g}%" for value in compute_ticks(low, high, height / 26)}
    if chart.scale == "plain" or high < 4 * low:
        return {value: format_short(value, 4) for value in compute_ticks(low, high, height / 36)}
    decade = height / math.log10(high / low)
    factors, stride = (1, 2, 5) if decade > 70 else (1, 3) if decade > 45 else (1,), math.ceil(20 / decade)
    powers = [
        power
        for power in range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
        if power % stride == 0
    ]
    values = (factor * 10.0**power for power in powers for factor in factors)
    return {value: format_tick(value) for value in values if low <= value <= high}


def paint_legend(painter: QPainter, box: QRectF, entries: dict[str, ChartLine], theme: Theme) -> None:
    """If the names do not fit, halve the gaps, and then elide each name by the same factor."""
    widths = [measure_text(name) + 1 for name in entries]
    name_width = box.width() - len(widths) * SWATCH_WIDTH
    gap = GAP if sum(widths) + GAP * (len(widths) - 1) <= name_width else GAP / 2
    shrink_factor = min(1, (name_width - gap * (len(widths) - 1)) / max(1, sum(widths)))
    left = box.left()
    for (name, line), width in zip(entries.items(), widths, strict=True):
        painter.setPen(line.create_pen(theme))
        painter.drawLine(
            QPointF(left + 1, box.center().y()), QPointF(left + SWATCH_WIDTH - 4, box.center().y())
        )
        draw_text(
            painter,
            QRectF(left + SWATCH_WIDTH, box.top(), width * shrink_factor, LINE_HEIGHT),
            name,
            theme.text,
            LEFT,
        )
        left += SWATCH_WIDTH + width * shrink_factor + gap


def build_metrics_figure(result: ViewResult[None]) -> CurvesFigure:
    model = result.input.model
    classifies = TRAINING_ACCURACY in model.curves
    scores, log_loss = get_header_scores(model), bool(result.input.options["log"])
    return CurvesFigure(build_metric_charts(model, scores, classifies=classifies, log_loss=log_loss))
