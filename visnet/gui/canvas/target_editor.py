"""In-place editing of the target node: a menu of the classes, or a field for the values."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QLineEdit, QMenu, QWidget

from visnet.errors import VisnetError
from visnet.gui.widgets import describe_widget, escape_mnemonics
from visnet.layout.geometry import Box
from visnet.model.recording import Target
from visnet.workspace.targets import format_target, parse_target
from visnet.workspace.what_if import WhatIfController
from visnet.workspace.workspace import Workspace

MIN_WIDTH, HEIGHT = 140, 28
MAX_MENU_CLASSES = 20
"""With more classes, the target is typed as a name or an index."""


class TargetEditor(QLineEdit):
    """Enter or loss of focus commits the text, and Escape cancels the edit."""

    def __init__(self, workspace: Workspace, canvas: QWidget) -> None:
        super().__init__(canvas, alignment=Qt.AlignmentFlag.AlignCenter)
        describe_widget(self, "Target", "A class, or the target outputs with commas between them")
        self._workspace, self._canvas = workspace, canvas
        self.hide()
        self.editingFinished.connect(self._commit)
        workspace.structure_changed.connect(self._dismiss)

    def open(self, node: Box) -> None:
        """`node` is the target node in the canvas's coordinates."""
        model, target = self._workspace.model.value, self._workspace.sample.value.target
        if isinstance(target, int) and 0 < len(model.class_names) <= MAX_MENU_CLASSES:
            menu = QMenu(self._canvas)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            for index, name in enumerate(model.class_names):
                action = menu.addAction(escape_mnemonics(name))
                action.setCheckable(True)
                action.setChecked(index == target)
                action.triggered.connect(partial(self._select_class, index))
            menu.popup(self._canvas.mapToGlobal(QRectF(*node).bottomLeft().toPoint()))
            return
        width = max(node.width, MIN_WIDTH)
        x = max(min(node.center[0] - width / 2, self._canvas.width() - width), 0)
        self.setGeometry(QRectF(x, node.center[1] - HEIGHT / 2, width, HEIGHT).toRect())
        self.setText(format_target(target, model))
        self.selectAll()
        self.show()
        self.setFocus()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self._dismiss()
        else:
            super().keyPressEvent(event)
            event.accept()  # Or the canvas would take Enter as a request to edit the selection.

    def _select_class(self, index: int, *_: object) -> None:
        self._set_target(lambda: index)

    def _commit(self) -> None:
        is_modified = self.isModified()
        self._dismiss()
        if is_modified:
            self._set_target(partial(parse_target, self.text(), self._workspace.model.value))

    def _set_target(self, get_target: Callable[[], Target]) -> None:
        try:
            self._workspace.get_controller(WhatIfController).set_target(get_target())
            self._workspace.notification.set(None)
        except VisnetError as error:
            self._workspace.show_error(error)

    def _dismiss(self) -> None:
        self.setModified(False)
        if self.hasFocus():
            self._canvas.setFocus()
        self.hide()
