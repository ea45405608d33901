"""The Output view: the input image beside the output, which is an image or a mask over the input."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QImage, QPainter

from visnet.analysis.output_image import OutputImage, choose_limits
from visnet.analysis.view_input import ViewResult
from visnet.gui.analysis.plotting import LEFT, LINE_HEIGHT, draw_text, format_short, measure_text, paint_ring
from visnet.gui.inspector.attribution import render_sample
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import create_image
from visnet.model.element import ElementRef

PANEL_GAP, CAPTION_HEIGHT, LEGEND_HEIGHT, SWATCH_SIZE = 10, 18, 22, 9
MAX_TOOLTIP_VALUES = 4


class OutputImageFigure:
    def __init__(self, result: ViewResult[OutputImage]) -> None:
        self._result, self._output = result, result.value
        output, source = self._output, self._output.input_image
        self._input = None if source is None else render_sample(source, choose_limits(source))
        self._image = render_sample(output.values, output.limits) if output.classes is None else None

    def get_export_size(self) -> QSizeF:
        height, width, _ = self._output.values.shape
        panel = QSizeF(width, height).scaled(320, 400, Qt.AspectRatioMode.KeepAspectRatio)
        total_width = 2 * panel.width() + PANEL_GAP if self._input else panel.width()
        return QSizeF(max(total_width, 320), panel.height() + CAPTION_HEIGHT + LEGEND_HEIGHT)

    def _layout_panels(self, area: QRectF) -> list[QRectF]:
        """The input's, if it is an image, then the output's. They are stacked if that makes them larger."""
        (height, width, _), count = self._output.values.shape, 2 if self._input else 1
        free = area.adjusted(0, CAPTION_HEIGHT, 0, -LEGEND_HEIGHT)
        gaps = QSizeF(PANEL_GAP, CAPTION_HEIGHT + PANEL_GAP)
        beside, stacked = (
            QSizeF(width, height).scaled(
                max(1, max_width), max(1, max_height), Qt.AspectRatioMode.KeepAspectRatio
            )
            for max_width, max_height in (
                ((free.width() + gaps.width()) / count - gaps.width(), free.height()),
                (free.width(), (free.height() + gaps.height()) / count - gaps.height()),
            )
        )
        size = max(beside, stacked, key=QSizeF.width)
        step = (
            QPointF(size.width() + gaps.width(), 0)
            if size is beside
            else QPointF(0, size.height() + gaps.height())
        )
        first = free.center() - (QPointF(size.width(), size.height()) + step * (count - 1)) / 2
        return [QRectF(first + step * index, size) for index in range(count)]

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        output, panels = self._output, self._layout_panels(area)
        box, (height, width, _) = panels[-1], output.values.shape
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, width > box.width())
        if self._input:
            size = self._input.size().toSizeF().scaled(box.size(), Qt.AspectRatioMode.KeepAspectRatio)
            painter.drawImage(QRectF(panels[0].topLeft(), size), self._input)
            _draw_caption(painter, panels[0], f"Input, {self._input.height()}×{self._input.width()}", theme)
        legend = QRectF(box.left(), box.bottom() + 5, area.right() - box.left(), LINE_HEIGHT)
        if self._image:
            painter.drawImage(box, self._image)
            low, high = map(format_short, output.limits)
            draw_text(painter, legend, f"Black is {low}, and white is {high}", theme.muted, LEFT)
        elif self._input:
            painter.drawImage(box, self._input.convertToFormat(QImage.Format.Format_Grayscale8))
            painter.drawImage(box, self._render_mask(theme))
            self._paint_legend(painter, legend, area.left(), theme)
        kind = "Output" if self._image else "Mask"
        _draw_caption(painter, box, f"{kind}, {height}×{width}", theme)
        if pixel := output.find_pixel(self._result.selection):
            offset = QPointF((pixel[1] + 0.5) * box.width() / width, (pixel[0] + 0.5) * box.height() / height)
            paint_ring(painter, box.topLeft() + offset, max(5, 0.7 * box.width() / width), theme)

    def _render_mask(self, theme: Theme) -> QImage:
        """Class 0 is the background, which stays clear."""
        assert self._output.classes is not None
        alpha = round(2.55 * int(self._result.input.options["opacity"])) << 24
        colors = [
            theme.get_class_color(i).rgb() & 0xFFFFFF | alpha
            for i in range(1, self._output.classes.max() + 1)
        ]
        return create_image(np.array([0, *colors], np.uint32)[self._output.classes])

    def _paint_legend(self, painter: QPainter, row: QRectF, min_left: float, theme: Theme) -> None:
        """The classes that fit, the largest first. They start left of `row` if they need the width."""
        texts = {
            index: f"{self._get_class_name(index)}: {f'{fraction:.0%}' if fraction > 0.005 else '<1%'}"
            for index, fraction in self._output.list_class_fractions()
        }
        widths = [SWATCH_SIZE + 4 + measure_text(text) + PANEL_GAP for text in texts.values()]
        left = max(min_left, min(row.left(), row.right() - sum(widths)))
        for (index, text), width in zip(texts.items(), widths, strict=True):
            if left + width - PANEL_GAP > row.right():
                return
            painter.setPen(theme.muted if index == 0 else Qt.PenStyle.NoPen)
            painter.setBrush(Qt.BrushStyle.NoBrush if index == 0 else theme.get_class_color(index))
            painter.drawRoundedRect(
                QRectF(left, row.center().y() - SWATCH_SIZE / 2, SWATCH_SIZE, SWATCH_SIZE), 2, 2
            )
            draw_text(
                painter, row.adjusted(left - row.left() + SWATCH_SIZE + 4, 0, 0, 0), text, theme.muted, LEFT
            )
            left += width

    def _get_class_name(self, index: int) -> str:
        names, channels = self._result.input.model.class_names, self._output.values.shape[2]
        if len(names) == max(channels, 2):
            return names[index]
        return f"class {index}" if channels > 1 else f"{'>' if index else '≤'} {self._output.threshold:g}"

    def _find_pixel(self, area: QRectF, point: QPointF) -> tuple[int, int] | None:
        box, (height, width, _) = self._layout_panels(area)[-1], self._output.values.shape
        row = int((point.y() - box.top()) * height // box.height())
        column = int((point.x() - box.left()) * width // box.width())
        return (row, column) if 0 <= row < height and 0 <= column < width else None

    def find_element(self, area: QRectF, point: QPointF) -> ElementRef | None:
        pixel = self._find_pixel(area, point)
        return self._output.get_element(*pixel) if pixel else None

    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str:
        if (pixel := self._find_pixel(area, point)) is None:
            return ""
        values, classes = self._output.values[pixel], self._output.classes
        numbers = ", ".join(
            map(format_short, values if len(values) <= MAX_TOOLTIP_VALUES else [values.max()])
        )
        name = "" if classes is None else f" ({self._get_class_name(int(classes[pixel]))})"
        return f"Row {pixel[0]}, column {pixel[1]}: {numbers}{name}"


def _draw_caption(painter: QPainter, panel: QRectF, text: str, theme: Theme) -> None:
    draw_text(
        painter,
        QRectF(panel.left(), panel.top() - CAPTION_HEIGHT, panel.width(), LINE_HEIGHT),
        text,
        theme.text,
        LEFT,
    )
