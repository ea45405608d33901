"""In-place editing of a weight or an input value on the canvas."""

from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QFocusEvent, QKeyEvent
from PySide6.QtWidgets import QLineEdit, QWidget

from visnet.data.inputs import parse_number
from visnet.errors import VisnetError
from visnet.layout.geometry import Box, Point
from visnet.model.element import ElementRef
from visnet.workspace.tab_order import get_next_editable_element
from visnet.workspace.workspace import Workspace

WIDTH, HEIGHT = 92, 26
ENTER_KEYS = (Qt.Key.Key_Return, Qt.Key.Key_Enter)


def is_editable(workspace: Workspace, element: ElementRef | None) -> bool:
    """Weights and inputs are editable. Every other value is computed from them."""
    graph = workspace.network.graph
    return bool(
        element and element.index and (element.is_parameter(graph) or graph[element.layer].op.is_input)
    )


class ElementEditor(QLineEdit):
    """Enter or loss of focus commits the value, and Escape cancels the edit."""

    advanced = Signal(object)
    """Emitted when Tab commits the value, with the next element to edit."""

    def __init__(self, workspace: Workspace, parent: QWidget) -> None:
        super().__init__(parent, alignment=Qt.AlignmentFlag.AlignCenter)
        self._workspace = workspace
        self._element: ElementRef | None = None
        self.hide()
        workspace.structure_changed.connect(self._dismiss)

    def open(self, element: ElementRef, center: Point, screen: Box) -> None:
        workspace = self._workspace
        array = (
            workspace.network.weights[element.layer][element.tensor]
            if element.tensor
            else workspace.get_input(element.layer)
        )
        x = min(max(center[0] - WIDTH / 2, 0), screen.right - WIDTH)
        y = min(max(center[1] - HEIGHT / 2, 0), screen.bottom - HEIGHT)
        self._element = element
        self.setGeometry(QRectF(x, y, WIDTH, HEIGHT).toRect())
        self.setAccessibleName(str(element))
        self.setText(str(array[element.index]).removesuffix(".0"))
        self.selectAll()
        self.show()
        self.setFocus()

    def commit(self) -> bool:
        """Apply the typed value. If it does not parse, report the error, change nothing and return False."""
        element, changed = self._element, self.isModified()
        self._dismiss()
        if element is None or not changed:
            return True
        try:
            value = parse_number(self.text(), str(element))
        except VisnetError as error:
            self._workspace.show_error(error)
            return False
        if element.tensor:
            self._workspace.set_weight(element, value)
        else:
            self._workspace.set_input(element.index, value, element.layer)
        return True

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in ENTER_KEYS:
            self.commit()
        elif event.key() == Qt.Key.Key_Escape:
            self._dismiss()
        else:
            super().keyPressEvent(event)

    def focusNextPrevChild(self, next: bool) -> bool:
        element = self._element
        accepted = self.commit()
        if element:
            element = (
                get_next_editable_element(self._workspace.network.graph, element, 1 if next else -1)
                if accepted
                else element
            )
            self._workspace.selection.set(element)
            self.advanced.emit(element)
        return True

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        if event.reason() != Qt.FocusReason.PopupFocusReason:
            self.commit()

    def _dismiss(self) -> None:
        self._element = None
        if self.hasFocus() and (parent := self.parentWidget()):
            parent.setFocus()
        self.hide()
