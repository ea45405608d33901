"""One channel of a batch on three number lines: x, the normalized x̂, and the output z."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QPainter, QPen

from visnet.analysis.batch_statistics import BatchStatistics
from visnet.analysis.view_input import ViewResult
from visnet.arrays import Array, Indices
from visnet.formatting import format_count, format_number
from visnet.gui.analysis.plotting import (
    LEFT,
    LINE_HEIGHT,
    RIGHT,
    compute_ticks,
    draw_text,
    find_nearest,
    format_tick,
    paint_dots,
    to_polygon,
)
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity

SYMBOLS = ("x", "x̂", "z")
MAX_DOT_COUNT, MAX_TABLE_ROWS = 200, 12
TABLE_COLUMN_WIDTH, MIN_PLOT_WIDTH, MAX_ROW_HEIGHT = 54, 330, 22
TABLE_WIDTH = 3.8 * TABLE_COLUMN_WIDTH


@dataclass(frozen=True)
class BatchStatisticsFigure:
    statistics: BatchStatistics

    @cached_property
    def _stages(self) -> Array:
        """[stage, value]"""
        statistics = self.statistics
        return np.stack([statistics.inputs, statistics.normalized, statistics.outputs]).reshape(3, -1)

    @cached_property
    def _dot_indices(self) -> Indices:
        """Evenly spaced among the sorted values, so that they keep the distribution's shape and range."""
        order = np.argsort(self._stages[0])
        return order.take(np.unique(np.linspace(0, len(order) - 1, MAX_DOT_COUNT).astype(int)))

    @cached_property
    def _extent(self) -> tuple[float, float]:
        low, high = min(float(self._stages.min()), -1.5), max(float(self._stages.max()), 1.5)
        return low - 0.04 * (high - low), high + 0.04 * (high - low)

    def get_export_size(self) -> QSizeF:
        return QSizeF(700, 360)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        statistics, plot = self.statistics, self._get_plot(area)
        count = format_count(len(statistics.rows), "sample")
        if (position_count := statistics.inputs.shape[1]) > 1:
            count += f" × {position_count:,} positions"
        line = QRectF(area.topLeft(), QSizeF(area.width(), LINE_HEIGHT))
        title = f"{statistics.layer}, channel {statistics.channel}: a batch of {count}"
        draw_text(painter, line, title, theme.text, LEFT, bold=True, tabular=False)
        mean, variance = (format_number(statistics.parameters[name]) for name in ("mean", "variance"))
        user = "This frozen layer always uses" if statistics.is_frozen else "A prediction uses"
        note = f"{user} the running μ = {mean} and σ² = {variance}"
        draw_text(painter, line.translated(0, LINE_HEIGHT), note, theme.muted, LEFT, tabular=False)
        self._paint_axis(painter, plot, theme)
        for stage, formula in enumerate(self._format_formulas()):
            self._paint_stage(painter, plot, stage, formula, theme)
        if plot.right() < area.right():
            self._paint_table(painter, QRectF(plot.topRight(), area.bottomRight()), theme)

    def find_row(self, area: QRectF, point: QPointF) -> tuple[Literal["train"], int] | None:
        dots = np.vstack([self._locate_dots(self._get_plot(area), stage) for stage in range(3)])
        if (dot := find_nearest(dots, point)) is None:
            return None
        sample = self._dot_indices[dot % len(self._dot_indices)] // self.statistics.inputs.shape[1]
        return "train", int(self.statistics.rows[sample])

    def _format_formulas(self) -> tuple[str, ...]:
        scale, shift = (format_number(self.statistics.parameters[name]) for name in ("weight", "bias"))
        return (
            "x, the layer's input",
            "x̂ = (x − μ) / √(σ² + ε)",
            f"z = γ x̂ + β, with γ = {scale} and β = {shift}",
        )

    def _get_plot(self, area: QRectF) -> QRectF:
        has_table = self._stages.shape[1] <= MAX_TABLE_ROWS and area.width() >= MIN_PLOT_WIDTH + TABLE_WIDTH
        return area.adjusted(0, 2 * LINE_HEIGHT + 10, -TABLE_WIDTH * has_table, -LINE_HEIGHT - 2)

    def _to_x(self, plot: QRectF, values: Array) -> Array:
        low, high = self._extent
        return plot.left() + (values - low) / (high - low) * plot.width()

    def _get_strip(self, plot: QRectF, stage: int) -> QRectF:
        """The area of a stage's dots, under its two lines of text."""
        strip = QRectF(plot.left(), plot.top() + stage * plot.height() / 3, plot.width(), plot.height() / 3)
        return strip.adjusted(0, 2 * LINE_HEIGHT + 2, 0, -6)

    def _locate_dots(self, plot: QRectF, stage: int) -> Array:
        """A dot has the same height in every strip. Neighbors differ in height, so that none is hidden."""
        strip, count = self._get_strip(plot, stage), len(self._dot_indices)
        heights = 0.2 + 0.6 * (np.arange(count) * 0.618 % 1)
        x = self._to_x(plot, self._stages[stage, self._dot_indices])
        return np.column_stack([x, strip.top() + heights * strip.height()])

    def _paint_axis(self, painter: QPainter, plot: QRectF, theme: Theme) -> None:
        ticks = compute_ticks(*self._extent, plot.width() / 55)
        for value, x in zip(ticks, self._to_x(plot, np.array(ticks)).tolist(), strict=True):
            painter.setPen(theme.line if value else theme.muted)
            for strip in (self._get_strip(plot, stage) for stage in range(3)):
                painter.drawLine(QLineF(x, strip.top(), x, strip.bottom()))
            draw_text(
                painter, QRectF(x - 30, plot.bottom() - 3, 60, LINE_HEIGHT), format_tick(value), theme.muted
            )

    def _paint_stage(self, painter: QPainter, plot: QRectF, stage: int, formula: str, theme: Theme) -> None:
        strip, values, color = (
            self._get_strip(plot, stage),
            self._stages[stage],
            theme.activations.to_color(0.85),
        )
        left, middle, right = self._to_x(plot, values.mean() + np.array([-1, 0, 1]) * values.std()).tolist()
        painter.fillRect(QRectF(left, strip.top(), right - left, strip.height()), apply_opacity(color, 0.16))
        painter.setPen(theme.line)
        painter.setBrush(Qt.BrushStyle.NoBrush)
        painter.drawRect(strip)
        painter.setPen(QPen(theme.text, 1.6))
        painter.drawLine(QLineF(middle, strip.top(), middle, strip.bottom()))
        dots = to_polygon(self._locate_dots(plot, stage))
        paint_dots(painter, dots, color, 8 if dots.size() <= 32 else 4)
        mean, variance = (format_number(round(float(each), 4)) for each in (values.mean(), values.var()))
        summary = (
            f"batch mean μ = {mean}, variance σ² = {variance}"
            if stage == 0
            else f"mean {mean}, variance {variance}"
        )
        line = QRectF(strip.left(), strip.top() - 2 * LINE_HEIGHT - 1, strip.width(), LINE_HEIGHT)
        draw_text(painter, line, formula, theme.text, LEFT, bold=True, tabular=False)
        draw_text(painter, line.translated(0, LINE_HEIGHT), summary, theme.muted, LEFT, tabular=False)

    def _paint_table(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        labels = self.statistics.rows.repeat(self.statistics.inputs.shape[1]) + 1
        rows: list[tuple[str, ...]] = [("row", *SYMBOLS)]
        rows += [
            (str(label), *map(format_number, values))
            for label, values in zip(labels, self._stages.T.tolist(), strict=True)
        ]
        height = min(area.height() / len(rows), MAX_ROW_HEIGHT)
        for row, texts in enumerate(rows):
            for column, text in enumerate(texts):
                left = area.right() - (len(texts) - column) * TABLE_COLUMN_WIDTH
                cell = QRectF(left, area.top() + row * height, TABLE_COLUMN_WIDTH, height)
                draw_text(
                    painter,
                    cell,
                    text,
                    theme.text if column else theme.muted,
                    RIGHT,
                    bold=not row,
                    tabular=row > 0,
                )


def build_batch_statistics_figure(result: ViewResult[BatchStatistics]) -> BatchStatisticsFigure:
    return BatchStatisticsFigure(result.value)
