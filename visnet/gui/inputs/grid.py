"""An editable table for an input that suits neither the feature fields nor the image editor."""

from functools import partial

import numpy as np
from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, QSize, Qt
from PySide6.QtWidgets import QHeaderView, QTableView

from visnet.arrays import Array
from visnet.data.inputs import parse_number
from visnet.gui.inputs.fields import format_input_value
from visnet.gui.main_window import MainWindow

Index = QModelIndex | QPersistentModelIndex
Role = Qt.ItemDataRole
ROW_HEIGHT, MAX_VISIBLE_ROWS = 24, 8


class _InputTableModel(QAbstractTableModel):
    """An image's channels are stacked vertically, and a flat input is one column."""

    def __init__(self, window: MainWindow, name: str, parent: QTableView) -> None:
        super().__init__(parent)
        self._window, self._name = window, name
        values = window.workspace.get_input(name)
        flat_indices: Array = np.arange(values.size).reshape(values.shape)
        flat_indices = np.moveaxis(flat_indices, -1, 0) if values.ndim == 3 else flat_indices
        self._flat_indices = flat_indices.reshape(-1, flat_indices.shape[-1] if values.ndim > 1 else 1)
        self._names = (
            window.workspace.model.value.select_input(name).feature_names if values.ndim == 1 else ()
        )
        if values.shape[2:] == (3,):
            self._names = tuple(f"{color} {row}" for color in "RGB" for row in range(len(values)))
        self._height = len(values) if values.ndim == 3 else len(self._flat_indices)
        self.values = values

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self._flat_indices)

    def columnCount(self, parent: Index | None = None) -> int:
        return int(self._flat_indices.shape[1])

    def flags(self, index: Index) -> Qt.ItemFlag:
        return super().flags(index) | Qt.ItemFlag.ItemIsEditable

    def data(self, index: Index, role: int = Role.DisplayRole) -> object:
        if role in (Role.DisplayRole, Role.EditRole, Role.ToolTipRole):
            return format_input_value(self.values.flat[self._flat_indices[index.row(), index.column()]])
        return Qt.AlignmentFlag.AlignCenter if role == Role.TextAlignmentRole else None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> object:
        if role != Role.DisplayRole:
            return None
        return self._names[section][:18] if section < len(self._names) else str(section % self._height)

    def setData(self, index: Index, value: str, role: int = Role.EditRole) -> bool:
        self._window.run_action(
            partial(self._set_value, int(self._flat_indices[index.row(), index.column()]), value)
        )
        return True

    def _set_value(self, flat_index: int, text: str) -> None:
        index = tuple(map(int, np.unravel_index(flat_index, self.values.shape)))
        self._window.workspace.set_input(index, parse_number(text, "An input"), self._name)


class InputGrid(QTableView):
    def __init__(self, window: MainWindow, name: str) -> None:
        super().__init__()
        self._workspace, self._name = window.workspace, name
        self._table_model = _InputTableModel(window, name, self)
        self.setModel(self._table_model)
        self.setAccessibleName("Input values")
        self.setToolTip("Click a cell and type its value")
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setTabKeyNavigation(False)
        columns, rows = self.horizontalHeader(), self.verticalHeader()
        columns.hide()
        columns.setMinimumSectionSize(30)
        columns.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        rows.setDefaultSectionSize(ROW_HEIGHT)
        rows.setVisible(self._table_model.rowCount() > MAX_VISIBLE_ROWS)

    def sizeHint(self) -> QSize:
        return QSize(0, ROW_HEIGHT * min(self._table_model.rowCount(), MAX_VISIBLE_ROWS) + 2)

    def refresh(self) -> None:
        self._table_model.values = self._workspace.get_input(self._name)
        self.viewport().update()
