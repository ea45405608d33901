"""A list of test samples: images as a grid, and other samples as rows."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PySide6.QtCore import QAbstractListModel, QModelIndex, QPersistentModelIndex, QRectF, QSize, Qt
from PySide6.QtGui import QImage, QPainter
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from visnet.arrays import Indices
from visnet.data.images.preprocess import get_image_shape, to_pixels
from visnet.gui.analysis.plotting import LEFT, RIGHT, draw_text, measure_text
from visnet.gui.inputs.drawing_pad import paint_image, to_qimage
from visnet.gui.inputs.image_editor import to_pil_image
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.colors import apply_opacity
from visnet.gui.widgets import format_tooltip

Index = QModelIndex | QPersistentModelIndex
CaptionFormatter = Callable[[int], tuple[str, str, str]]
"""Maps a test set row to its caption, its value text and its tooltip."""

MAX_LISTED_SAMPLES = 500
IMAGE_SIZE, MARGIN, ROW_HEIGHT = 52, 2, 24
CAPTION_SIZE, CAPTION_HEIGHT = 14, 20


class _SampleListModel(QAbstractListModel):
    def __init__(self, parent: QListView) -> None:
        super().__init__(parent)
        self.rows: Indices = np.zeros(0, np.intp)
        self.captions: CaptionFormatter = lambda row: ("", "", "")

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.rows)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> object:
        if role not in (Qt.ItemDataRole.ToolTipRole, Qt.ItemDataRole.AccessibleTextRole):
            return None
        row = int(self.rows[index.row()])
        text = f"Sample {row + 1:,}: {self.captions(row)[2]}"
        return format_tooltip(text) if role == Qt.ItemDataRole.ToolTipRole else text


class _SampleDelegate(QStyledItemDelegate):
    def __init__(self, window: MainWindow, rows: _SampleListModel) -> None:
        super().__init__(rows)
        self._window, self._list_model = window, rows
        self.shows_images = False
        self._get_image = lru_cache(MAX_LISTED_SAMPLES)(self._render_image)
        window.workspace.dataset.changed.connect(self._clear_image_cache)

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return QSize(
            IMAGE_SIZE + 3 * MARGIN, IMAGE_SIZE + CAPTION_HEIGHT + MARGIN if self.shows_images else ROW_HEIGHT
        )

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        theme, row, box = (
            self._window.theme.value,
            int(self._list_model.rows[index.row()]),
            QRectF(option.rect),
        )
        caption, value_text, _ = self._list_model.captions(row)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(box, apply_opacity(theme.accent, 0.3))
        if self.shows_images:
            if image := self._get_image(row):
                paint_image(
                    painter,
                    image,
                    QRectF(box.left() + 1.5 * MARGIN, box.top() + MARGIN, IMAGE_SIZE, IMAGE_SIZE),
                )
            draw_text(
                painter, box.adjusted(0, IMAGE_SIZE + MARGIN, 0, 0), caption, theme.text, size=CAPTION_SIZE
            )
        else:
            draw_text(
                painter,
                box.adjusted(4, 0, -measure_text(value_text, CAPTION_SIZE) - 10, 0),
                caption,
                theme.text,
                LEFT,
                size=CAPTION_SIZE,
            )
            draw_text(painter, box.adjusted(0, 0, -4, 0), value_text, theme.muted, RIGHT, size=CAPTION_SIZE)

    def _render_image(self, row: int) -> QImage | None:
        model, dataset = self._window.workspace.model.value, self._window.workspace.dataset.value
        # The list is updated one frame after the dataset changes.
        if dataset and row < len(dataset.test) and get_image_shape(model):
            return to_qimage(to_pil_image(to_pixels(dataset.test.inputs[row].astype(np.float32), model)))
        return None

    def _clear_image_cache(self) -> None:
        self._get_image.cache_clear()


class SampleList(QListView):
    """Its selection follows the current sample."""

    def __init__(self, window: MainWindow) -> None:
        super().__init__(uniformItemSizes=True)
        self.setAccessibleName("Test samples")
        self._workspace, self._list_model = window.workspace, _SampleListModel(self)
        self._delegate = _SampleDelegate(window, self._list_model)
        self.setModel(self._list_model)
        self.setItemDelegate(self._delegate)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._is_syncing, self._displayed_row = False, -1
        self.selectionModel().selectionChanged.connect(self._open_selected)

    def show_rows(self, rows: Indices, captions: CaptionFormatter) -> None:
        rows, shows_images = (
            rows[:MAX_LISTED_SAMPLES],
            get_image_shape(self._workspace.model.value) is not None,
        )
        self._is_syncing, self._list_model.captions = True, captions
        if len(rows) != len(self._list_model.rows) or shows_images != self._delegate.shows_images:
            self._list_model.beginResetModel()
            self._list_model.rows, self._delegate.shows_images = rows, shows_images
            self._list_model.endResetModel()
            self.setFlow(QListView.Flow.LeftToRight if shows_images else QListView.Flow.TopToBottom)
            self.setWrapping(shows_images)
        self._list_model.rows = rows
        split, displayed_row = self._workspace.sample.value.row or (None, -1)
        is_new, self._displayed_row = displayed_row != self._displayed_row, displayed_row
        if split == "test" and displayed_row in rows:
            self.setAutoScroll(is_new)  # Do not scroll when training only reorders the list.
            self.setCurrentIndex(self._list_model.index(rows.tolist().index(displayed_row)))
            self.setAutoScroll(True)
        else:
            self.clearSelection()
        self._is_syncing = False
        self.viewport().update()

    def clear(self) -> None:
        self.show_rows(self._list_model.rows[:0], self._list_model.captions)

    def _open_selected(self) -> None:
        if not self._is_syncing and (selected := self.selectedIndexes()):
            self._workspace.show_row("test", int(self._list_model.rows[selected[0].row()]))
