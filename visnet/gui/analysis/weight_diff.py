"""The difference between two sets of weights, layer by layer."""

import math
from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QPainter, QPen

from visnet.analysis.view_input import ViewResult
from visnet.analysis.weight_diff import WeightDiff
from visnet.formatting import format_number
from visnet.gui.analysis.plotting import (
    FONT_SIZE,
    LEFT,
    LINE_HEIGHT,
    RIGHT,
    draw_text,
    format_short,
    measure_text,
)
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import get_contrast_color
from visnet.model.element import ElementRef

GAP, MAX_ELEMENT_SIZE, COLOR_BAR_WIDTH = 12, (84, 64), 70


@dataclass(frozen=True)
class WeightDiffFigure:
    differences: list[WeightDiff]
    selection: ElementRef | None = None

    def get_export_size(self) -> QSizeF:
        return QSizeF(720, 260)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, False)
        changes = [each.after - each.before for each in self.differences]
        limit = max(float(np.abs(change).max()) for change in changes)
        for difference, change, box in zip(self.differences, changes, self._layout_boxes(area), strict=True):
            painter.drawImage(box, theme.weights.to_image(change, limit))
            painter.setPen(theme.line)
            painter.setBrush(Qt.BrushStyle.NoBrush)
            painter.drawRect(box)
            title = QRectF(box.left(), area.top(), self._compute_pitch(area) - 3, LINE_HEIGHT)
            draw_text(painter, title, difference.layer, theme.text, LEFT)
            draw_text(
                painter,
                title.translated(0, LINE_HEIGHT - 2),
                f"±{format_short(difference.rms, 2)}",
                theme.muted,
                LEFT,
            )
            self._paint_numbers(painter, box, change, limit, theme)
            self._paint_selection(painter, box, difference, theme)
        self._paint_color_bar(painter, area, limit, theme)

    def find_element(self, area: QRectF, point: QPointF) -> ElementRef | None:
        hit = self.find_weight(area, point)
        return hit[0].get_element(*hit[1:]) if hit else None

    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str:
        if not (hit := self.find_weight(area, point)):
            return "Under each name is the root mean square of the layer's changes."
        difference, row, column = hit
        before, after = (format_number(each[row, column]) for each in (difference.before, difference.after))
        return f"{difference.get_element(row, column)}: {before} → {after}"

    def find_weight(self, area: QRectF, point: QPointF) -> tuple[WeightDiff, int, int] | None:
        for difference, box in zip(self.differences, self._layout_boxes(area), strict=True):
            rows, columns = difference.flat_indices.shape
            row = (point.y() - box.top()) * rows // box.height()
            column = (point.x() - box.left()) * columns // box.width()
            if 0 <= row < rows and 0 <= column < columns:
                return difference, int(row), int(column)
        return None

    def _compute_pitch(self, area: QRectF) -> float:
        return min(area.width() / len(self.differences), 4 * MAX_ELEMENT_SIZE[0] + GAP)

    def _layout_boxes(self, area: QRectF) -> list[QRectF]:
        pitch, height = self._compute_pitch(area), area.height() - 3 * LINE_HEIGHT - 4
        return [
            QRectF(
                area.left() + 1 + index * pitch,
                area.top() + 2 * LINE_HEIGHT,
                max(1, min(pitch - GAP, difference.flat_indices.shape[1] * MAX_ELEMENT_SIZE[0])),
                max(1, min(height, difference.flat_indices.shape[0] * MAX_ELEMENT_SIZE[1])),
            )
            for index, difference in enumerate(self.differences)
        ]

    def _paint_numbers(
        self, painter: QPainter, box: QRectF, change: np.ndarray, limit: float, theme: Theme
    ) -> None:
        width, height = box.width() / change.shape[1], box.height() / change.shape[0]
        if height < FONT_SIZE + 1 or width < measure_text("+0.00") + 2:
            return
        for (row, column), value in np.ndenumerate(change):
            text = format_number(value, 2, signed=True) if value else "0"
            if measure_text(text) <= width:
                element_rect = QRectF(box.left() + column * width, box.top() + row * height, width, height)
                draw_text(
                    painter, element_rect, text, get_contrast_color(theme.weights.to_color(value, limit))
                )

    def _paint_selection(self, painter: QPainter, box: QRectF, difference: WeightDiff, theme: Theme) -> None:
        element, indices = self.selection, difference.flat_indices
        if element and element.index and (element.layer, element.tensor) == (difference.layer, "weight"):
            size = QSizeF(box.width() / indices.shape[1], box.height() / indices.shape[0])
            painter.setPen(QPen(theme.accent, 2))
            for row, column in np.argwhere(indices == np.ravel_multi_index(element.index, difference.shape)):
                offset = QPointF(column * size.width(), row * size.height())
                painter.drawRect(QRectF(box.topLeft() + offset, size))

    def _paint_color_bar(self, painter: QPainter, area: QRectF, limit: float, theme: Theme) -> None:
        line = QRectF(area.left(), area.bottom() - LINE_HEIGHT, area.width() - 2, LINE_HEIGHT)
        ends = format_short(-limit, 2), "+" + format_short(limit, 2)
        bar = QRectF(line.left() + measure_text(ends[0]) + 5, line.top() + 4, COLOR_BAR_WIDTH, 7)
        painter.drawImage(bar, theme.weights.to_image(np.linspace(-1, 1, COLOR_BAR_WIDTH)[None], 1))
        draw_text(painter, line, ends[0], theme.muted, LEFT)
        line.setLeft(bar.right() + 5)
        draw_text(painter, line, ends[1], theme.muted, LEFT)
        line.setLeft(line.left() + measure_text(ends[1]) + GAP)
        is_subsampled = any(each.flat_indices.size < math.prod(each.shape) for each in self.differences)
        note = "rows: inputs, columns: units" + ("; large layers sampled" if is_subsampled else "")
        draw_text(painter, line, note, theme.muted, RIGHT)


def build_weight_diff_figure(result: ViewResult[list[WeightDiff]]) -> WeightDiffFigure:
    return WeightDiffFigure(result.value, result.selection)
