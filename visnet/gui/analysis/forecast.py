"""A series over time, with the network's forecast of each test value and the value before it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from visnet.analysis.view_input import ViewResult
from visnet.arrays import Array
from visnet.data.dataset import Dataset
from visnet.gui.analysis.plotting import (
    AXIS_MARGINS,
    LEFT,
    LINE_HEIGHT,
    RIGHT,
    compute_ticks,
    draw_text,
    format_short,
    format_tick,
    measure_text,
    to_points,
    to_polygon,
)
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity
from visnet.training.evaluation import Evaluation, compute_stride
from visnet.workspace.sample import Split

MAX_POINT_COUNT, MIN_HISTORY_COUNT = 1000, 30


@dataclass(frozen=True)
class ForecastFigure:
    evaluation: Evaluation
    dataset: Dataset

    def get_export_size(self) -> QSizeF:
        return QSizeF(680, 320)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        plot, encoding, evaluation = _get_plot_rect(area), self.dataset.encoding, self.evaluation
        split_color = theme.splits[evaluation.split_name]
        split_x = self._to_points(plot, np.array([[len(self.dataset.train) - 0.5, 0]]))[0, 0]
        test_box = QRectF(QPointF(split_x, plot.top()), plot.bottomRight())
        painter.fillRect(test_box, apply_opacity(split_color, 0.05))
        self._paint_axes(painter, plot, theme)
        caption = QRectF(plot.left(), plot.top() + 2, split_x - plot.left() - 6, LINE_HEIGHT)
        draw_text(painter, caption, "training", theme.muted, RIGHT)
        caption = QRectF(split_x + 6, caption.top(), test_box.width() - 6, LINE_HEIGHT)
        draw_text(painter, caption, evaluation.split_name, theme.muted, LEFT)
        errors = evaluation.typical_error(encoding), evaluation.compute_last_value_error(encoding)
        lines = {
            encoding.target_name: (self._actual, QPen(theme.text, 1.1)),
            f"Forecast: RMS error {format_short(errors[0])}": (
                self._tested[:, [0, 2]],
                QPen(theme.activations.to_color(0.7), 2),
            ),
            f"Same as the last value: {format_short(errors[1])}": (
                self._tested[:, [0, 3]],
                QPen(theme.muted, 1.1, Qt.PenStyle.DashLine),
            ),
        }
        _paint_legend(painter, area, {name: pen for name, (_, pen) in lines.items()}, theme.text)
        painter.save()
        painter.setClipRect(plot)
        for points, pen in lines.values():
            painter.setPen(pen)
            displayed = points[:: compute_stride(len(points), MAX_POINT_COUNT)]
            painter.drawPolyline(to_polygon(self._to_points(plot, displayed)))
        painter.restore()

    def find_row(self, area: QRectF, point: QPointF) -> tuple[Split, int] | None:
        if (time := self._find_time(area, point)) is None:
            return None
        train_count = len(self.dataset.train)
        return ("train", time) if time < train_count else ("test", time - train_count)

    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str:
        if (time := self._find_time(area, point)) is None:
            return ""
        lines = [f"{self.dataset.time_labels[time]}: {format_short(self._actual[time - self._start, 1], 5)}"]
        for _, _, forecast, last_value in self._tested[self._tested[:, 0] == time]:
            lines += f"Forecast {format_short(forecast, 5)}", f"Last value {format_short(last_value, 5)}"
        return "\n".join(lines)

    @property
    def _start(self) -> int:
        """The first displayed sample. The training samples take about as much width as the test samples."""
        return max(0, len(self.dataset.train) - max(MIN_HISTORY_COUNT, len(self.dataset.test)))

    @cached_property
    def _actual(self) -> Array:
        """[point, 2] The sample's index, counted through both splits, and its target."""
        targets = np.concatenate([self.dataset.train.targets[self._start :], self.dataset.test.targets])
        values = self.dataset.encoding.decode_outputs(targets).ravel()
        return np.column_stack([self._start + np.arange(len(values)), values])

    @cached_property
    def _tested(self) -> Array:
        """[point, 4] The index, target, forecast and previous value of each scored sample."""
        samples = self.evaluation.samples
        times = len(self.dataset.train) + np.arange(len(samples)) * self.evaluation.stride
        targets, forecasts = self.evaluation.decode_regression(self.dataset.encoding)
        return np.column_stack(
            [times, targets, forecasts, self.evaluation.get_last_values(self.dataset.encoding)]
        )

    @cached_property
    def _limits(self) -> tuple[Array, Array]:
        """Those of the actual values, so that the axes stay still during training."""
        low, high = self._actual.min(axis=0), self._actual.max(axis=0)
        margin = np.array([0, 0.15 * (high[1] - low[1] or abs(high[1]) or 1)])
        return low - margin, high + margin

    def _to_points(self, plot: QRectF, points: Array) -> Array:
        low, high = self._limits
        return to_points(plot, np.nan_to_num((points - low) / (high - low)).clip(-10, 10))

    def _find_time(self, area: QRectF, point: QPointF) -> int | None:
        plot, (low, high) = _get_plot_rect(area), self._limits
        fraction = (point.x() - plot.left()) / plot.width()
        return round(low[0] + fraction * (high[0] - low[0])) if plot.contains(point) else None

    def _paint_axes(self, painter: QPainter, plot: QRectF, theme: Theme) -> None:
        (low, high), labels = self._limits, self.dataset.time_labels
        for value in compute_ticks(low[1], high[1], plot.height() / 40):
            y = self._to_points(plot, np.array([[0, value]]))[0, 1]
            painter.setPen(QPen(theme.line, 0.7))
            painter.drawLine(QPointF(plot.left(), y), QPointF(plot.right(), y))
            box = QRectF(plot.left() - 64, y - LINE_HEIGHT / 2, 60, LINE_HEIGHT)
            draw_text(painter, box, format_tick(value), theme.muted, RIGHT)
        width = measure_text(labels[-1]) + 30
        stride = compute_stride(len(self._actual), max(1, int(plot.width() // width)))
        times = np.arange(self._start, len(labels), stride)
        for time, (x, _) in zip(times, self._to_points(plot, np.column_stack([times, times])), strict=True):
            if x + width / 2 < plot.right() + 20:
                painter.setPen(theme.muted)
                painter.drawLine(QPointF(x, plot.bottom()), QPointF(x, plot.bottom() + 3))
                draw_text(
                    painter,
                    QRectF(x - width / 2, plot.bottom() + 3, width, LINE_HEIGHT),
                    labels[time],
                    theme.muted,
                )


def build_forecast_figure(result: ViewResult[None]) -> ForecastFigure:
    assert result.input.evaluation is not None and result.input.dataset is not None
    return ForecastFigure(result.input.evaluation, result.input.dataset)


def _get_plot_rect(area: QRectF) -> QRectF:
    return area.adjusted(AXIS_MARGINS[0], 2 * LINE_HEIGHT + 4, -6, -LINE_HEIGHT - 4)


def _paint_legend(painter: QPainter, area: QRectF, pens: dict[str, QPen], color: QColor) -> None:
    left = x = area.left() + AXIS_MARGINS[0]
    y = area.top()
    for name, pen in pens.items():
        width = min(measure_text(name), 220) + 40
        if x + width - 14 > area.right() and y == area.top():
            x, y = left, y + LINE_HEIGHT
        painter.setPen(pen)
        painter.drawLine(QPointF(x, y + LINE_HEIGHT / 2), QPointF(x + 18, y + LINE_HEIGHT / 2))
        draw_text(painter, QRectF(x + 24, y, width - 38, LINE_HEIGHT), name, color, LEFT)
        x += width
