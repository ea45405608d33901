"""Previews non-tabular data as a scatter plot, an image grid, tokens, or its first values."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from visnet.arrays import Array
from visnet.data.dataset import Dataset
from visnet.data.images.decode import IMAGE_MODES, infer_square_shape
from visnet.data.readers.arrays import MIN_PIXEL_COUNT
from visnet.gui.analysis.plotting import draw_text, measure_text
from visnet.gui.inputs.drawing_pad import paint_image, to_qimage
from visnet.gui.inputs.fields import format_input_value
from visnet.gui.inputs.image_editor import to_pil_image
from visnet.gui.text.tokens import fill_rounded
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity
from visnet.gui.theme.fonts import create_font
from visnet.model.engine.loss import IGNORED_TARGET
from visnet.model.tokenizer import Tokenizer

MARGIN, LABEL_WIDTH, ROW_HEIGHT, COLUMN_WIDTH = 12, 110, 23, 104
MAX_POINT_COUNT, MAX_SEARCHED_ROW_COUNT = 1500, 200_000
MIN_TILE_SIZE, MAX_TILE_SIZE = 30, 76


class SamplePreview(QWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._theme = theme
        self._dataset: Dataset | None = None
        self.setAccessibleName("Some training samples")

    def show_dataset(self, dataset: Dataset | None) -> None:
        self._dataset = dataset
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        dataset, frame = self._dataset, QRectF(self.rect()).adjusted(MARGIN, MARGIN, -MARGIN, -MARGIN)
        with QPainter(self) as painter:
            painter.setPen(self._theme.line)
            painter.setBrush(self._theme.canvas)
            painter.drawRect(self.rect().adjusted(0, 0, -1, -1))
            painter.setFont(create_font(12))
            if dataset is None:
                return
            if dataset.encoding.tokenizer:
                self._paint_tokens(painter, dataset, dataset.encoding.tokenizer, frame)
            elif dataset.shape == (2,) and dataset.class_names:
                self._paint_points(painter, dataset, frame)
            elif dataset.class_names and (shape := _infer_image_shape(dataset)):
                self._paint_images(painter, dataset, shape, frame)
            else:
                self._paint_numbers(painter, dataset, frame)

    def _paint_points(self, painter: QPainter, dataset: Dataset, frame: QRectF) -> None:
        """Training points are filled, and test points are rings."""
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        splits = [
            split.take(slice(None, None, 1 + len(split) // MAX_POINT_COUNT))
            for split in (dataset.train, dataset.test)
        ]
        points = np.vstack([split.inputs for split in splits])
        center, extent = (points.max(axis=0) + points.min(axis=0)) / 2, np.ptp(points, axis=0) + 1e-9
        side = min(frame.width(), frame.height()) - MARGIN
        for split, is_filled in zip(splits, (True, False), strict=True):
            for (x, y), target in zip((split.inputs - center) / extent * side, split.targets, strict=True):
                color = self._theme.get_class_color(target)
                painter.setPen(QPen(color, 1.3))
                painter.setBrush(color if is_filled else self._theme.canvas)
                painter.drawEllipse(frame.center() + QPointF(x, -y), 2.6, 2.6)
        painter.setPen(self._theme.muted)
        painter.drawText(frame, Qt.AlignmentFlag.AlignBottom, "● training\n○ test")

    def _paint_images(
        self, painter: QPainter, dataset: Dataset, shape: tuple[int, ...], frame: QRectF
    ) -> None:
        """One row of images per class, for as many classes as fit."""
        tile = int(np.clip(frame.height() // len(dataset.class_names), MIN_TILE_SIZE, MAX_TILE_SIZE))
        label_width = max(map(painter.fontMetrics().horizontalAdvance, dataset.class_names[:100]))
        indent = min(LABEL_WIDTH, label_width + MARGIN)
        column_count = int(frame.width() - indent) // tile
        for target, name in enumerate(dataset.class_names[: int(frame.height()) // tile]):
            top = frame.y() + target * tile
            self._draw_text(painter, QRectF(frame.x(), top, indent, tile), name, muted=False)
            rows = np.flatnonzero(dataset.train.targets[:MAX_SEARCHED_ROW_COUNT] == target)[:column_count]
            for index, values in enumerate(dataset.train.inputs[rows]):
                box = QRectF(frame.x() + indent + index * tile, top, tile - 2, tile - 2)
                paint_image(painter, to_qimage(to_pil_image(_rescale_to_uint8(values).reshape(shape))), box)

    def _paint_tokens(self, painter: QPainter, dataset: Dataset, tokenizer: Tokenizer, frame: QRectF) -> None:
        """Each sample's tokens and, under each, its target."""
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        count = max(1, int(frame.height() // (2.4 * ROW_HEIGHT)))
        samples = dataset.train.take(slice(None, None, max(1, len(dataset.train) // count))).take(
            slice(count)
        )
        for row, (inputs, targets) in enumerate(zip(samples.inputs, samples.targets, strict=True)):
            box = QRectF(frame.x(), frame.y() + row * 2.4 * ROW_HEIGHT, 52, ROW_HEIGHT - 3)
            for line, title in enumerate(("input", "target")):
                self._draw_text(painter, box.translated(0, line * box.height()), title, muted=True)
            for position in range(np.flatnonzero(targets != IGNORED_TARGET)[-1] + 1):
                label, target = tokenizer.get_label(inputs[position]), targets[position]
                target_label = "" if target == IGNORED_TARGET else tokenizer.get_label(target)
                width = max(10, measure_text(label, 12), measure_text(target_label, 12)) + 6
                box = QRectF(box.right() + 2, box.y(), width, box.height())
                if box.right() > frame.right():
                    break
                fill_rounded(painter, box, apply_opacity(self._theme.line, 0.7))
                draw_text(painter, box, label, self._theme.text, size=12)
                draw_text(painter, box.translated(0, box.height()), target_label, self._theme.muted, size=12)

    def _paint_numbers(self, painter: QPainter, dataset: Dataset, frame: QRectF) -> None:
        count, column_count = int(frame.height()) // ROW_HEIGHT - 1, int(frame.width()) // COLUMN_WIDTH - 1
        samples = dataset.train.take(slice(None, None, max(1, len(dataset.train) // count))).take(
            slice(count)
        )
        inputs = samples.inputs.reshape(len(samples), -1)[:, :column_count]
        names = dataset.feature_names[:column_count] or [
            f"input[{index}]" for index in range(inputs.shape[1])
        ]
        lines = [["target", *names]]
        for values, target in zip(inputs, samples.targets, strict=True):
            target_text = (
                ", ".join(map(format_input_value, target[:4])) if target.ndim else dataset.class_names[target]
            )
            lines.append([target_text, *map(format_input_value, values)])
        for row, line in enumerate(lines):
            for column, text in enumerate(line):
                corner = frame.x() + column * COLUMN_WIDTH, frame.y() + row * ROW_HEIGHT
                self._draw_text(painter, QRectF(*corner, COLUMN_WIDTH, ROW_HEIGHT), text, muted=row == 0)

    def _draw_text(self, painter: QPainter, box: QRectF, text: str, muted: bool) -> None:
        painter.setPen(self._theme.muted if muted else self._theme.text)
        elided = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, int(box.width()) - 8)
        painter.drawText(box, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine, elided)


def _infer_image_shape(dataset: Dataset) -> tuple[int, ...] | None:
    shape = dataset.shape
    if len(shape) == 1 and shape[0] >= MIN_PIXEL_COUNT and dataset.train.inputs.dtype == np.uint8:
        return infer_square_shape(shape[0])
    return shape if len(shape) == 3 and shape[-1] in IMAGE_MODES else None


def _rescale_to_uint8(values: Array) -> Array:
    if values.dtype == np.uint8:
        return values
    return np.asarray((values - values.min()) / (np.ptp(values) or 1) * 255, np.uint8)
