"""A regression's predictions against the actual values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QPainter, QPen

from visnet.arrays import Array
from visnet.formatting import format_number
from visnet.gui.analysis.plotting import (
    AXIS_MARGINS,
    LEFT,
    LINE_HEIGHT,
    draw_text,
    find_nearest,
    fit_square_plot,
    format_short,
    paint_axes,
    paint_dots,
    paint_ring,
    to_points,
    to_polygon,
)
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity
from visnet.model.encoding import Encoding
from visnet.training.evaluation import Evaluation, compute_stride

SPARSE_POINT_COUNT, MAX_POINT_COUNT = 100, 2000
STATISTIC_WIDTH, STATISTIC_HEIGHT = 105, 2 * LINE_HEIGHT + 8


def _has_statistics_below(area: QRectF) -> bool:
    """Whether that leaves the larger plot."""
    return area.height() - 2 * STATISTIC_HEIGHT > area.width() - STATISTIC_WIDTH


@dataclass(frozen=True)
class RegressionFigure:
    evaluation: Evaluation
    encoding: Encoding
    highlighted_row: int | None = None
    """A row of the test set to mark with a ring."""

    @cached_property
    def pairs(self) -> Array:
        """[point, 2] actual and predicted values. Each output of a sample is one point."""
        targets, predictions = self.evaluation.decode_regression(self.encoding)
        return np.column_stack([targets.ravel(), predictions.ravel()])[:: self._stride].astype(np.float64)

    @cached_property
    def rows(self) -> Array:
        """The test set row of each point."""
        predictions = self.evaluation.answers
        indices = np.arange(0, predictions.size, self._stride)
        return indices // int(predictions.shape[1]) * self.evaluation.stride

    def get_export_size(self) -> QSizeF:
        return QSizeF(480, 340)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        plot, (low, high) = self._get_plot_rect(area), self._range
        painter.setPen(QPen(theme.muted, 1, Qt.PenStyle.DashLine))
        painter.drawLine(plot.bottomLeft(), plot.topRight())
        diameter = (5 if len(self.pairs) <= SPARSE_POINT_COUNT else 3) + plot.width() / 150
        paint_dots(
            painter,
            to_polygon(self._compute_points(area)),
            apply_opacity(theme.splits["test"], 0.55),
            diameter,
        )
        for center in self._compute_points(area)[self.rows == self.highlighted_row]:
            paint_ring(painter, QPointF(*center), 5, theme)
        paint_axes(painter, plot, np.full(2, low), np.full(2, high), ("actual", "predicted"), theme)
        for index, (caption, value) in enumerate(self._format_statistics().items()):
            box = self._get_statistic_rect(area, index)
            draw_text(painter, box, caption, theme.muted, LEFT)
            draw_text(
                painter, box.translated(0, LINE_HEIGHT + 1), value, theme.text, LEFT, size=14, bold=True
            )

    def find_row(self, area: QRectF, point: QPointF) -> tuple[Literal["test"], int] | None:
        index = self.find_point(area, point)
        return None if index is None else ("test", int(self.rows[index]))

    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str:
        if (index := self.find_point(area, point)) is None:
            return ""
        actual, predicted = (format_short(value, 4) for value in self.pairs[index])
        name = self.evaluation.split_name.capitalize()
        return f"{name} sample {self.rows[index] + 1:,}: {predicted} predicted for {actual}"

    def find_point(self, area: QRectF, point: QPointF) -> int | None:
        return find_nearest(self._compute_points(area), point)

    @property
    def _stride(self) -> int:
        return compute_stride(self.evaluation.answers.size, MAX_POINT_COUNT)

    @property
    def _range(self) -> tuple[float, float]:
        """The range of the actual values, so that the axes are stable. Predictions are clipped to it."""
        actual = self.pairs[np.isfinite(self.pairs[:, 0]), 0]
        low, high = (actual.min(), actual.max()) if len(actual) else (0, 0)
        margin = 0.1 * (high - low or abs(high) or 1)
        return low - margin, high + margin

    def _get_plot_rect(self, area: QRectF) -> QRectF:
        if _has_statistics_below(area):
            return fit_square_plot(area.adjusted(0, 0, 0, -2 * STATISTIC_HEIGHT), area.width() - 12)
        return fit_square_plot(area, area.width() - STATISTIC_WIDTH)

    def _get_statistic_rect(self, area: QRectF, index: int) -> QRectF:
        """The box of a statistic's caption: in a column beside the plot, or in two columns under it."""
        plot = self._get_plot_rect(area)
        if _has_statistics_below(area):
            (row, column), width = divmod(index, 2), plot.width() / 2
            top = plot.bottom() + AXIS_MARGINS[1] + 6 + row * STATISTIC_HEIGHT
            return QRectF(plot.left() + column * width, top, width - 6, LINE_HEIGHT)
        left = plot.right() + 14
        return QRectF(left, plot.top() + index * STATISTIC_HEIGHT, area.right() - left, LINE_HEIGHT)

    def _compute_points(self, area: QRectF) -> Array:
        low, high = self._range
        return to_points(
            self._get_plot_rect(area), np.nan_to_num((self.pairs - low) / (high - low)).clip(0, 1)
        )

    def _format_statistics(self) -> dict[str, str]:
        statistics = {"Target": self.encoding.target_name} if self.encoding.target_name else {}
        statistics["RMS error"] = format_short(self.evaluation.typical_error(self.encoding), 4)
        if (r_squared := self.evaluation.r_squared) is not None:
            statistics["Explained, R²"] = format_number(r_squared)
        return statistics | {
            f"{self.evaluation.split_name.capitalize()} samples": f"{len(self.evaluation.samples):,}"
        }
