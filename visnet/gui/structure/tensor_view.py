"""One stored tensor, as a heatmap and as a table of its values."""

from typing import Any

import numpy as np
from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, QRectF, Qt
from PySide6.QtGui import QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QTableView, QTabWidget, QVBoxLayout, QWidget
from shiboken6 import isValid

from visnet.arrays import Array
from visnet.formats.checkpoints.summary import TensorSummary, get_table_shape, summarize_tensor
from visnet.formatting import format_number
from visnet.gui.main_window import MainWindow
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import create_image, get_contrast_color
from visnet.gui.theme.fonts import create_font
from visnet.gui.widgets import connect_weakly, create_label

Index = QModelIndex | QPersistentModelIndex
Role = Qt.ItemDataRole
JOB_KEY = "summarize tensor"
MAX_SECTION_COUNT = 2_000_000
"""Qt allocates a header section for each row and column of a table."""
MAX_ELEMENT_SIZE, MIN_IMAGE_SIDE = 24, 24


class TensorView(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window = window
        self._displayed: tuple[Array, TensorSummary] | None = None
        self.heatmap = _HeatmapView()
        self.caption = create_label(role="muted", wrap=True)
        self.statistics_label = create_label(role="muted", wrap=True)
        self.table = QTableView(showGrid=False)
        self.table.setAccessibleName("The tensor's values")
        self._table_model = _TensorTableModel(self)
        self.table.setModel(self._table_model)
        self.table.setFont(create_font(12))
        self.table.horizontalHeader().setDefaultSectionSize(66)
        self.table.verticalHeader().setDefaultSectionSize(22)
        heatmap_tab = QWidget()
        stack = QVBoxLayout(heatmap_tab)
        stack.setContentsMargins(0, 8, 0, 0)
        stack.addWidget(self.heatmap, 1)
        stack.addWidget(self.caption)
        self.tabs = QTabWidget()
        self.tabs.addTab(heatmap_tab, "Heatmap")
        self.tabs.addTab(self.table, "Values")
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.tabs, 1)
        column.addWidget(self.statistics_label)
        connect_weakly(self, self._refresh, window.theme)

    def show_tensor(self, array: Array) -> None:
        self._window.workspace.jobs.submit(
            JOB_KEY, lambda _: (array, summarize_tensor(array)), self._on_summary_ready
        )

    def _on_summary_ready(self, result: tuple[Array, TensorSummary]) -> None:
        self._displayed = result
        if isValid(self):  # The page may have closed meanwhile.
            self._refresh()

    def _refresh(self) -> None:
        if self._displayed is None:
            return
        (array, summary), theme = self._displayed, self._window.theme.value
        self.heatmap.show_image(_render_heatmap(summary, theme))
        self._table_model.set_array(array, summary.color_limit, theme)
        self.caption.setText(summary.caption)
        low, high, mean, std = map(
            format_number, (summary.minimum, summary.maximum, summary.mean, summary.std)
        )
        non_finite_note = f"; {summary.non_finite_count:,} not finite" if summary.non_finite_count else ""
        self.statistics_label.setText(f"From {low} to {high}, mean {mean}, std {std}{non_finite_note}")


def _render_heatmap(summary: TensorSummary, theme: Theme) -> QImage:
    pixels = theme.weights.to_pixels(summary.image, summary.color_limit)
    return create_image(np.where(np.isnan(summary.image), 0, pixels)) if pixels.size else QImage()


class _HeatmapView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.image = QImage()
        self.setMinimumHeight(60)
        self.setAccessibleName("The tensor as a heatmap")

    def show_image(self, image: QImage) -> None:
        self.image = image
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.image.isNull():
            return
        columns, rows = self.image.width(), self.image.height()
        element_size = min(MAX_ELEMENT_SIZE, self.width() / columns, self.height() / rows)
        element_size = int(element_size) if element_size > 2 else element_size
        area = QRectF(
            0, 0, max(MIN_IMAGE_SIDE, element_size * columns), max(MIN_IMAGE_SIDE, element_size * rows)
        )
        area.moveCenter(QRectF(self.rect()).center())
        with QPainter(self) as painter:
            painter.drawImage(area.toRect(), self.image)


class _TensorTableModel(QAbstractTableModel):
    """Reads each value only when it is visible."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._size = (0, 0)

    def set_array(self, array: Array, limit: float, theme: Theme) -> None:
        self.beginResetModel()
        self._array, self._limit, self._theme, self._size = array, limit, theme, get_table_shape(array)
        self.endResetModel()

    def rowCount(self, parent: Index | None = None) -> int:
        return min(MAX_SECTION_COUNT, self._size[0])

    def columnCount(self, parent: Index | None = None) -> int:
        return min(MAX_SECTION_COUNT, self._size[1])

    def data(self, index: Index, role: int = Role.DisplayRole) -> Any:
        if role == Role.TextAlignmentRole:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        if role not in (Role.DisplayRole, Role.BackgroundRole, Role.ForegroundRole):
            return None
        value = self._array.flat[index.row() * self._size[1] + index.column()]
        if role == Role.DisplayRole:
            return format_number(float(value)) if self._array.dtype.kind == "f" else str(value)
        color = self._theme.weights.to_color(float(value), self._limit)
        return color if role == Role.BackgroundRole else get_contrast_color(color)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> Any:
        if role != Role.DisplayRole:
            return None
        if orientation is Qt.Orientation.Horizontal or self._array.ndim < 3:
            return str(section)
        return ", ".join(map(str, np.unravel_index(section, self._array.shape[:-1])))
