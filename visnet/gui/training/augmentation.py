"""The recipe's augmentations as check boxes with amounts, beside a preview of their effect."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from PySide6.QtCore import QRectF, QSizeF
from PySide6.QtGui import QPainter, QShowEvent
from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QLineEdit, QWidget

from visnet.analysis.augmentation_preview import compute_augmentation_preview
from visnet.arrays import Array
from visnet.data.images.decode import IMAGE_MODES
from visnet.gui.analysis.figure_view import FigureView
from visnet.gui.analysis.plotting import LEFT, LINE_HEIGHT, draw_text
from visnet.gui.inputs.drawing_pad import paint_image, to_qimage
from visnet.gui.inputs.image_editor import to_pil_image
from visnet.gui.main_window import MainWindow
from visnet.gui.theme import Theme
from visnet.gui.widgets import create_check_box, describe_widget
from visnet.model.augmentation import AUGMENTATIONS, parse_augmentations
from visnet.workspace.training import TrainingController

TITLES = {
    "shift": "Shift",
    "flip": "Flip left-right",
    "vflip": "Flip top-bottom",
    "rotate": "Rotate, degrees",
    "zoom": "Zoom",
    "noise": "Noise",
}
AMOUNT_WIDTH, PREVIEW_SIZE = 56, (400, 215)
TILE_GAP, ORIGINAL_GAP = 3, 12


@dataclass(frozen=True, eq=False)
class AugmentationFigure:
    images: Array
    """[sample, variant, height, width, channel] uint8. Variant 0 is the original."""

    def get_export_size(self) -> QSizeF:
        return QSizeF(*PREVIEW_SIZE)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        row_count, column_count = self.images.shape[:2]
        top = area.top() + LINE_HEIGHT + TILE_GAP
        pitch = min((area.width() - ORIGINAL_GAP) / column_count, (area.bottom() - top) / row_count)
        for text, left in (("Original", 0), ("Augmented, differently in each step", pitch + ORIGINAL_GAP)):
            box = QRectF(area.left() + left, area.top(), area.width() - left, LINE_HEIGHT)
            draw_text(painter, box, text, theme.muted, LEFT, tabular=False)
        for row, column in np.ndindex(row_count, column_count):
            left = area.left() + column * pitch + ORIGINAL_GAP * bool(column)
            tile = QRectF(left, top + row * pitch, pitch - TILE_GAP, pitch - TILE_GAP)
            paint_image(painter, to_qimage(to_pil_image(self.images[row, column])), tile)


class AugmentationPage(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, self._workspace = window, window.workspace
        self._displayed: tuple[object, ...] = ()
        self.boxes = {
            name: create_check_box(TITLES[name], kind.description) for name, kind in AUGMENTATIONS.items()
        }
        self.amounts = {name: QLineEdit(f"{kind.default:g}") for name, kind in AUGMENTATIONS.items()}
        self.preview = FigureView[AugmentationFigure](window, "Augmentation preview")
        self.preview.setFixedSize(*PREVIEW_SIZE)
        grid, row = QGridLayout(), QHBoxLayout(self)
        for index, (name, line) in enumerate(self.amounts.items()):
            describe_widget(line, f"Amount of {name}", AUGMENTATIONS[name].description).setFixedWidth(
                AMOUNT_WIDTH
            )
            line.editingFinished.connect(partial(self._on_amount_edited, name))
            self.boxes[name].clicked.connect(self._commit_fields)
            grid.addWidget(self.boxes[name], index, 0)
            grid.addWidget(line, index, 1)
        row.addLayout(grid)
        row.addWidget(self.preview, 1)

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()

    def refresh(self) -> None:
        model, dataset = self._workspace.model.value, self._workspace.dataset.value
        recipe, spec = model.recipe, model.network.graph.input_spec
        state = recipe.augment, recipe.seed, dataset, spec
        if not self.isVisible() or state == self._displayed:
            return
        self._displayed, amounts = state, parse_augmentations(recipe.augment)
        for name, kind in AUGMENTATIONS.items():
            is_possible = not spec.is_integer and (spec.is_image or not kind.needs_image)
            self.boxes[name].setChecked(name in amounts)
            self.boxes[name].setEnabled(is_possible or name in amounts)
            self.amounts[name].setEnabled(is_possible)
            self.amounts[name].setText(f"{amounts.get(name, kind.default):g}")
        if not (dataset and len(dataset.train) and spec.is_image and spec.shape[-1] in IMAGE_MODES):
            self._workspace.jobs.cancel("augmentation preview")
            self.preview.show_figure(None, "With a data set of images, a preview appears here.")
            return
        self._workspace.jobs.submit(
            "augmentation preview",
            lambda _: compute_augmentation_preview(recipe, dataset.train.inputs),
            lambda images: self.preview.show_figure(AugmentationFigure(images)),
        )

    def _on_amount_edited(self, name: str) -> None:
        if self.amounts[name].isModified():
            self.boxes[name].setChecked(True)
            self._commit_fields()

    def _commit_fields(self) -> None:
        items = tuple(
            f"{name}={self.amounts[name].text().replace(',', '.')}"
            for name, box in self.boxes.items()
            if box.isChecked()
        )
        trainer = self._workspace.get_controller(TrainingController)
        self._window.run_action(lambda: trainer.change_settings(augment=items))
        self._displayed = ()
        self.refresh()
