"""One two-dimensional slice of an array as a spreadsheet: read, type, copy and paste."""

from dataclasses import replace
from typing import Any

import numpy as np
from PySide6.QtCore import QAbstractTableModel, QEvent, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QGuiApplication, QKeyEvent, QKeySequence, QResizeEvent
from PySide6.QtWidgets import QHeaderView, QTableView

from visnet.arrays import Array
from visnet.data.inputs import parse_number
from visnet.formatting import format_number
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.colors import ColorMap, get_contrast_color
from visnet.gui.theme.fonts import create_font
from visnet.gui.typesetting.figures import COLOR_MAP_FRACTION
from visnet.gui.typesetting.page import FontStyle
from visnet.gui.widgets import ALIGN_RIGHT
from visnet.model.element import ElementRef
from visnet.workspace.clipboard import TensorSlice, format_matrix, paste_matrix
from visnet.workspace.inspection import InspectionController

Index = QModelIndex | QPersistentModelIndex
Role = Qt.ItemDataRole
FONT_SIZE = 12


class TensorSliceModel(QAbstractTableModel):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self._window = window
        self.tensor_slice = TensorSlice(ElementRef(""))
        self.values: Array = np.zeros((0, 0))
        self.editable = False
        self._color_map, self.limit = window.theme.value.weights, 1.0

    def set_slice(
        self, tensor_slice: TensorSlice, array: Array, color_map: ColorMap, limit: float, editable: bool
    ) -> None:
        values = tensor_slice.get_view(array)
        needs_reset = (tensor_slice, values.shape) != (self.tensor_slice, self.values.shape)
        if needs_reset:
            self.beginResetModel()
        self.tensor_slice, self.values, self.editable = tensor_slice, values, editable
        self._color_map, self.limit = color_map, limit
        if needs_reset:
            self.endResetModel()

    def get_element(self, index: Index) -> ElementRef:
        shape = self.tensor_slice.tensor_ref.get_array_shape(self._window.workspace.network.graph)
        return replace(
            self.tensor_slice.tensor_ref,
            index=self.tensor_slice.get_index(index.row(), index.column())[: len(shape)],
        )

    def rowCount(self, parent: Index | None = None) -> int:
        return int(self.values.shape[0])

    def columnCount(self, parent: Index | None = None) -> int:
        return int(self.values.shape[1])

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> Any:
        return {Role.DisplayRole: str(section), Role.TextAlignmentRole: ALIGN_RIGHT}.get(Role(role))

    def flags(self, index: Index) -> Qt.ItemFlag:
        flags = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable
        return flags | Qt.ItemFlag.ItemIsEditable if self.editable else flags

    def data(self, index: Index, role: int = Role.DisplayRole) -> Any:
        match role:
            case Role.DisplayRole:
                return format_number(float(self._get_value(index)), self._window.workspace.decimals.value)
            case Role.EditRole:
                return str(self._get_value(index))
            case Role.BackgroundRole | Role.ForegroundRole:
                color = self._color_map.to_color(
                    float(self._get_value(index)) / self.limit * COLOR_MAP_FRACTION
                )
                return color if role == Role.BackgroundRole else get_contrast_color(color)
            case Role.TextAlignmentRole:
                return ALIGN_RIGHT
        return None

    def setData(self, index: Index, value: Any, role: int = Role.EditRole) -> bool:
        workspace, element = self._window.workspace, self.get_element(index)

        def apply_edit() -> None:
            number = parse_number(value, str(element))
            if element.tensor:
                workspace.set_weight(element, number)
            else:
                workspace.set_input(element.index, number, element.layer)

        if value != self.data(index, Role.EditRole):
            self._window.run_action(apply_edit)
        return True

    def _get_value(self, index: Index) -> Any:
        return self.values[index.row(), index.column()]


class ValueTable(QTableView):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(wordWrap=False)
        self.setMouseTracking(True)
        self.setAccessibleName("Values")
        self._window, self.slice_model = window, TensorSliceModel(window)
        self.setModel(self.slice_model)
        self.setFont(create_font(FONT_SIZE))
        self.setSelectionMode(QTableView.SelectionMode.ContiguousSelection)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerItem)
        self.verticalHeader().setDefaultSectionSize(22)
        for header in (self.horizontalHeader(), self.verticalHeader()):
            header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        self.entered.connect(
            lambda index: window.workspace.get_controller(InspectionController).highlight_element(
                self.slice_model.get_element(index)
            )
        )
        self.selectionModel().selectionChanged.connect(self._on_selection_changed)

    def fit_columns(self) -> None:
        """Fit an integer number of columns, because a clipped value would read as a different number."""
        decimals, available_width = self._window.workspace.decimals.value, self.viewport().width()
        longest = max((format_number(-size, decimals) for size in (self.slice_model.limit, 1e-10)), key=len)
        required_width = round(FontStyle(FONT_SIZE).measure_text(longest)) + 10
        header = self.horizontalHeader()
        width = max(available_width // max(available_width // required_width, 1), required_width)
        if width != header.defaultSectionSize():
            header.setDefaultSectionSize(width)
            self.updateGeometries()
            header.setOffsetToSectionPosition(self.horizontalScrollBar().value())
            self.scrollTo(self.currentIndex())

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.fit_columns()

    def copy(self) -> None:
        """Copy the selected range, or the whole slice if at most one cell is selected."""
        rows, columns = self._get_selected_ranges()
        block = self.slice_model.values[rows, columns]
        copied = block if block.size > 1 else self.slice_model.values
        self._window.workspace.jobs.submit(
            "copy", lambda _: format_matrix(copied), QGuiApplication.clipboard().setText
        )

    def paste(self) -> None:
        if self.slice_model.editable:
            rows, columns = self._get_selected_ranges()
            text = QGuiApplication.clipboard().text()
            paste_matrix(
                self._window.workspace, self.slice_model.tensor_slice, text, (rows.start, columns.start)
            )

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Copy):
            self.copy()
        elif event.matches(QKeySequence.StandardKey.Paste):
            self.paste()
        else:
            super().keyPressEvent(event)

    def event(self, event: QEvent) -> bool:
        """While the table has focus, Copy and Paste override the window's shortcuts."""
        keys = (QKeySequence.StandardKey.Copy, QKeySequence.StandardKey.Paste)
        if (
            event.type() == QEvent.Type.ShortcutOverride
            and isinstance(event, QKeyEvent)
            and any(map(event.matches, keys))
        ):
            event.accept()
            return True
        if event.type() == QEvent.Type.Leave:
            self._window.workspace.hover.set(None)
        return super().event(event)

    def _on_selection_changed(self) -> None:
        rows, columns = self._get_selected_ranges()
        if self.hasFocus() and self.slice_model.values[rows, columns].size == 1:
            self._window.workspace.selection.set(
                self.slice_model.get_element(self.slice_model.index(rows.start, columns.start))
            )

    def _get_selected_ranges(self) -> tuple[slice, slice]:
        selection = self.selectionModel().selection()
        if selection.isEmpty():
            return slice(0, 0), slice(0, 0)
        block = selection.first()
        return slice(block.top(), block.bottom() + 1), slice(block.left(), block.right() + 1)
