"""The confusion matrix."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QPainter, QPen

from visnet.analysis.view_input import ViewResult
from visnet.arrays import Indices
from visnet.gui.analysis.plotting import (
    FONT_SIZE,
    LINE_HEIGHT,
    RIGHT,
    draw_text,
    draw_vertical_text,
    measure_text,
)
from visnet.gui.analysis.regression import RegressionFigure
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity
from visnet.training.evaluation import Evaluation

MAX_CLASS_COUNT = 30
MAX_CELL_SIZE, MIN_FONT_SIZE = (110, 80), 8
RECALL_WIDTH = 46
EXPORT_FRAME_SIZE, EXPORT_CELL_SIZE = QSizeF(276, 164), QSizeF(34, 24)


@dataclass(frozen=True)
class ConfusionFigure:
    evaluation: Evaluation
    class_names: tuple[str, ...]
    selected_cell: tuple[int, int] | None = None
    """The true and the predicted class of a cell to outline."""
    has_caption: bool = False
    """Whether to print the scores and the sample count, as a standalone figure must."""

    @cached_property
    def classes(self) -> Indices:
        """The displayed classes: all, or the MAX_CLASS_COUNT that are involved in the most errors."""
        pairs = np.stack([self.evaluation.samples.targets, self.evaluation.predicted])
        error_counts = np.bincount(pairs[:, pairs[0] != pairs[1]].ravel(), minlength=len(self.class_names))
        return np.sort(np.argsort(-error_counts, kind="stable")[:MAX_CLASS_COUNT])

    @cached_property
    def counts(self) -> Indices:
        return self.evaluation.confusion(self.classes)

    @cached_property
    def _max_name_width(self) -> float:
        return max(measure_text(self.class_names[i]) for i in self.classes)

    @cached_property
    def _caption(self) -> list[str]:
        if not self.has_caption:
            return []
        scores = replace(self.evaluation, data_title="")
        accuracy = f"{scores.split_name.capitalize()} accuracy {scores.accuracy:.1%}"
        return [f"{accuracy}, majority baseline {scores.majority_baseline:.1%}", f"on {scores.measured_on}"]

    def get_export_size(self) -> QSizeF:
        return EXPORT_FRAME_SIZE + EXPORT_CELL_SIZE * len(self.classes)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        grid, count = self._compute_grid_rect(area), len(self.classes)
        width, height = grid.width() / count, grid.height() / count
        size = int(min(FONT_SIZE + 1 + 2 * (height > 40), height - 3))
        errors = self.counts * (1 - np.eye(count))
        painter.fillRect(grid, apply_opacity(theme.line, 0.25))
        for row, column in np.argwhere(self.counts):
            box, number = self._get_cell_rect_in_grid(grid, row, column), self.counts[row, column]
            # Errors have their own color scale, or an accurate network's would all be invisible.
            fraction = number / (self.counts[row].sum() if row == column else max(errors.max(), 5))
            color = theme.splits["test"] if row == column else theme.error
            opacity = 0.06 + (0.16 if row == column else 0.44) * fraction
            painter.fillRect(box.adjusted(0.5, 0.5, -0.5, -0.5), apply_opacity(color, opacity))
            fitted_size = min(size, int(size * (width - 2) / measure_text(str(number), max(1, size))))
            if fitted_size >= MIN_FONT_SIZE:
                draw_text(painter, box, str(number), theme.text, size=fitted_size)
        for class_index, name in enumerate(self.class_names[i] for i in self.classes):
            if size >= MIN_FONT_SIZE:
                left = grid.left() - self._compute_names_width(area)
                row_label_rect = QRectF(
                    left, grid.top() + class_index * height, grid.left() - left - 5, height
                )
                draw_text(painter, row_label_rect, name, theme.muted, RIGHT, size=min(size, FONT_SIZE))
                column_label_rect = QRectF(
                    grid.left() + class_index * width, grid.top() - LINE_HEIGHT, width - 1, LINE_HEIGHT
                )
                draw_text(painter, column_label_rect, name, theme.muted, size=min(size, FONT_SIZE))
                recall_box = QRectF(grid.right(), row_label_rect.top(), RECALL_WIDTH, height)
                recall = self.evaluation.format_recall(self.classes[class_index])
                draw_text(painter, recall_box, recall, theme.text, RIGHT, size=min(size, FONT_SIZE))
        if size >= MIN_FONT_SIZE:
            draw_text(
                painter,
                QRectF(grid.right(), grid.top() - LINE_HEIGHT, RECALL_WIDTH, LINE_HEIGHT),
                "recall",
                theme.muted,
                RIGHT,
            )
        for index, line in enumerate(self._caption):
            top = area.bottom() - (len(self._caption) - index) * LINE_HEIGHT
            draw_text(painter, QRectF(area.left(), top, area.width(), LINE_HEIGHT), line, theme.muted)
        self._paint_titles(painter, area, theme)
        if self.selected_cell and np.isin(self.selected_cell, self.classes).all():
            painter.setPen(QPen(theme.accent, 2))
            painter.setBrush(Qt.BrushStyle.NoBrush)
            painter.drawRect(self.get_cell_rect(area, *np.searchsorted(self.classes, self.selected_cell)))

    def get_cell_rect(self, area: QRectF, row: int, column: int) -> QRectF:
        return self._get_cell_rect_in_grid(self._compute_grid_rect(area), row, column)

    def _get_cell_rect_in_grid(self, grid: QRectF, row: int, column: int) -> QRectF:
        width, height = grid.width() / len(self.classes), grid.height() / len(self.classes)
        return QRectF(grid.left() + column * width, grid.top() + row * height, width, height)

    def find_cell(self, area: QRectF, point: QPointF) -> tuple[int, int] | None:
        """Return the true and the predicted class of the cell at `point`."""
        grid, count = self._compute_grid_rect(area), len(self.classes)
        row = (point.y() - grid.top()) * count // grid.height()
        column = (point.x() - grid.left()) * count // grid.width()
        inside = 0 <= row < count and 0 <= column < count
        return (int(self.classes[int(row)]), int(self.classes[int(column)])) if inside else None

    def _compute_names_width(self, area: QRectF) -> float:
        return min(area.width() / 4, self._max_name_width + 7)

    def _compute_grid_rect(self, area: QRectF) -> QRectF:
        area = area.adjusted(0, 0, -RECALL_WIDTH, -LINE_HEIGHT * len(self._caption) - 4 * self.has_caption)
        left, count = area.left() + LINE_HEIGHT + self._compute_names_width(area), len(self.classes)
        width = min(area.right() - left - 2, count * MAX_CELL_SIZE[0])
        height = min(area.height() - 2 * LINE_HEIGHT - 2, count * MAX_CELL_SIZE[1])
        slack = QPointF(area.right() - left - 2 - width, area.height() - 2 * LINE_HEIGHT - 2 - height)
        return QRectF(left, area.top() + 2 * LINE_HEIGHT, max(1, width), max(1, height)).translated(slack / 2)

    def _paint_titles(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        grid, title = self._compute_grid_rect(area), "predicted"
        if len(self.classes) < len(self.class_names):
            title += f" (the {len(self.classes)} most confused of {len(self.class_names):,} classes)"
        draw_text(
            painter,
            QRectF(grid.left(), grid.top() - 2 * LINE_HEIGHT, grid.width(), LINE_HEIGHT),
            title,
            theme.text,
        )
        left = grid.left() - self._compute_names_width(area) - LINE_HEIGHT
        draw_vertical_text(painter, QRectF(left, grid.top(), LINE_HEIGHT, grid.height()), "true", theme.text)


def build_evaluation_figure(result: ViewResult[None]) -> ConfusionFigure | RegressionFigure:
    """The confusion matrix or, for regression, the predicted against the actual values."""
    evaluation, dataset = result.input.evaluation, result.input.dataset
    assert evaluation is not None and dataset is not None
    if dataset.class_names:
        return ConfusionFigure(evaluation, dataset.class_names, has_caption=True)
    return RegressionFigure(evaluation, result.input.model.encoding)
