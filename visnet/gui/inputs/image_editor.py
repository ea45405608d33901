"""The editor for image inputs: the drawing pad, beside thumbnails of the preprocessed image."""

import numpy as np
from PIL import Image
from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QImage, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QToolButton, QVBoxLayout, QWidget

from visnet.arrays import Array
from visnet.data.images.decode import ImageShape
from visnet.data.images.preprocess import expects_light_on_dark, to_pixels
from visnet.gui.inputs.drawing_pad import PAD_SIZE, DrawingPad, paint_image, to_qimage
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.fonts import create_font
from visnet.gui.widgets import create_icon_button, describe_widget, format_tooltip
from visnet.workspace.images import ImageInputController

CAPTION_HEIGHT, TOOLBAR_HEIGHT, MIN_PAD_SIZE = 16, 31, 78


def to_pil_image(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


class Thumbnail(QWidget):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.caption = ""
        self._image, self._fill_fraction = QImage(), 1.0
        self.setAccessibleName(name)
        self.setToolTip(name)

    def show_pixels(self, pixels: Array, caption: str, fill_fraction: float = 1) -> None:
        """`fill_fraction` is the fraction of the frame to fill, so that two thumbnails can share a scale."""
        self._image, self.caption, self._fill_fraction = (
            to_qimage(to_pil_image(pixels)),
            caption,
            fill_fraction,
        )
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        side = self.height() - CAPTION_HEIGHT
        margin = side * (1 - self._fill_fraction) / 2
        frame = QRectF((self.width() - side) / 2, 0, side, side)
        with QPainter(self) as painter:
            painter.fillRect(frame, self.palette().mid())
            paint_image(painter, self._image, frame.adjusted(margin, margin, -margin, -margin))
            painter.setFont(create_font(11, tabular=False))
            painter.setPen(self.palette().placeholderText().color())
            painter.drawText(
                QRectF(0, side, self.width(), CAPTION_HEIGHT), Qt.AlignmentFlag.AlignCenter, self.caption
            )


class ImageEditor(QWidget):
    def __init__(self, window: MainWindow, name: str, shape: ImageShape) -> None:
        super().__init__()
        self._name, is_light_on_dark = (
            name,
            expects_light_on_dark(window.workspace.model.value.select_input(name)),
        )
        self._workspace, self._images = (
            window.workspace,
            window.workspace.get_controller(ImageInputController),
        )
        self.pad = DrawingPad(shape, is_light_on_dark)
        self.pad.drawn.connect(self._activate_input)
        self.pad.drawn.connect(self._images.set_drawing)
        self.scaled = Thumbnail("The drawing, cropped and scaled")
        self.preprocessed = Thumbnail("What the network receives")
        self.center = describe_widget(
            QCheckBox("Center"), "Center", "Crop, scale and center it as MNIST's digits were"
        )
        self.center.clicked.connect(self._images.set_centering)
        self.invert = describe_widget(QCheckBox("Invert"), "Invert", "Swap light and dark")
        self.invert.clicked.connect(self._images.set_inversion)
        self.clear_button = create_icon_button("eraser", "Clear the pad", self.pad.clear)

        stages, image_row, tools, column = QVBoxLayout(), QHBoxLayout(), QHBoxLayout(), QVBoxLayout(self)
        stages.addWidget(self.scaled)
        stages.addStretch()
        stages.addWidget(self.preprocessed)
        stages.setSpacing(0)
        image_row.addWidget(self.pad)
        image_row.addStretch()
        image_row.addLayout(stages)
        image_row.setSpacing(0)
        tools.setSpacing(0)
        tools.addWidget(self.clear_button)
        for title in ("Open Image…", "Paste Input"):
            tool = describe_widget(QToolButton(), title)
            tool.setDefaultAction(window.bound_actions[title])
            tool.pressed.connect(self._activate_input)
            tools.addWidget(tool)
        tools.addStretch()
        tools.addWidget(self.invert)
        tools.addSpacing(4)
        tools.addWidget(self.center)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(2)
        column.addLayout(image_row)
        column.addLayout(tools)
        self.center.setVisible(shape[2] == 1 and is_light_on_dark)
        self.setMinimumHeight(MIN_PAD_SIZE + TOOLBAR_HEIGHT)
        self.refresh()

    def sizeHint(self) -> QSize:
        return QSize(0, PAD_SIZE + TOOLBAR_HEIGHT)

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Shrink the pad in a short window, since a scrolling pad cannot be drawn on."""
        side = min(PAD_SIZE, self.height() - TOOLBAR_HEIGHT)
        self.pad.setFixedSize(side, side)
        for thumbnail in (self.scaled, self.preprocessed):
            thumbnail.setFixedSize(64, side // 2 - 1)

    def _activate_input(self) -> None:
        self._images.activate_input(self._name)

    def refresh(self) -> None:
        source = self._images.input_image.value if self._images.input_name == self._name else None
        pixels = to_pixels(
            self._workspace.get_input(self._name), self._workspace.model.value.select_input(self._name)
        )
        stages = source.preprocessed.stages if source else None
        self.pad.show_image(source, to_pil_image(pixels))
        self.preprocessed.show_pixels(pixels, "centered" if stages else "input")
        size = f"The network receives {pixels.shape[0]}x{pixels.shape[1]} pixels."
        self.preprocessed.setToolTip(
            format_tooltip(" ".join([size, *(source.preprocessed.notes if source else ())]))
        )
        self.scaled.setVisible(stages is not None)
        if stages:
            self.scaled.show_pixels(stages.scaled, "scaled", max(stages.scaled.shape) / np.max(pixels.shape))
        is_opened = source is not None and not source.is_drawn
        self.center.setChecked(stages is not None if is_opened else self._images.is_centering.value)
        self.invert.setVisible(is_opened)
        self.invert.setChecked(source is not None and source.preprocessed.inverted)
