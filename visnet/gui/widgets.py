"""Small widgets in the window's style."""

import html
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Literal

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QLabel,
    QPushButton,
    QScrollArea,
    QToolButton,
    QVBoxLayout,
    QWidget,
)
from shiboken6 import isValid

from visnet.gui.theme.icons import set_icon
from visnet.workspace.observable import Observable

StyleRole = Literal[
    "", "title", "heading", "muted", "error", "primary", "notification", "error_notification", "link",
    "footer", "titled", "tab", "chip", "tile",
]  # fmt: skip
"""The `role` property that the style sheet selects on."""
ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


def set_role(widget: QWidget, role: StyleRole) -> None:
    if (widget.property("role") or "") != role:
        widget.setProperty("role", role)
        widget.style().unpolish(widget)
        widget.style().polish(widget)


def connect_weakly(widget: QWidget, method: Callable[[], object], *observables: Observable[Any]) -> None:
    """Call `method` whenever one of `observables` changes, for the lifetime of `widget`."""
    # Not Qt's `destroyed` signal: for a widget alive at exit, it fires after Python has finalized.
    weak_widget, weak_method = weakref.ref(widget), weakref.WeakMethod(method)

    def on_changed() -> None:
        if (call := weak_method()) and isValid(weak_widget()):
            call()
        else:
            for observable in observables:
                observable.changed.disconnect(on_changed)

    for observable in observables:
        observable.changed.connect(on_changed)


def replace_content(area: QScrollArea, content: QWidget) -> None:
    """`setWidget` alone deletes the old content at once, and crashes if one of its fields is the caller."""
    if old := area.takeWidget():
        old.setParent(area)  # Without a parent, Python would delete it with its last reference.
        old.hide()
        old.deleteLater()
    area.setWidget(content)


def create_label(text: str = "", role: StyleRole = "", *, wrap: bool = False) -> QLabel:
    """Create a plain-text label, which never interprets `text` as markup."""
    result = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    result.setProperty("role", role)
    return result


def format_tooltip(text: str) -> str:
    """Qt auto-detects markup in tooltips, so `text` is always passed as escaped markup."""
    return f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>"


def escape_mnemonics(text: str) -> str:
    """In menus and on buttons, a single & would mark the next character as a mnemonic."""
    return text.replace("&", "&&")


def create_button(
    text: str, on_click: Callable[[], object], role: StyleRole = "", *, tip: str = ""
) -> QPushButton:
    result = QPushButton(escape_mnemonics(text), autoDefault=False)
    result.setToolTip(tip)
    result.setProperty("role", role)
    result.clicked.connect(lambda: on_click())
    return result


def describe_widget[W: QWidget](widget: W, name: str, tip: str = "") -> W:
    widget.setAccessibleName(name)
    widget.setToolTip(tip or name)
    return widget


def create_link(text: str, tip: str, on_click: Callable[[], object]) -> QToolButton:
    result = describe_widget(QToolButton(), text, tip)
    result.setText(escape_mnemonics(text))
    result.setProperty("role", "link")
    result.clicked.connect(lambda: on_click())
    return result


def create_icon_button(icon: str, name: str, on_click: Callable[[], object]) -> QToolButton:
    result = describe_widget(QToolButton(), name)
    set_icon(result, icon)
    result.clicked.connect(lambda: on_click())
    return result


def create_column_layout(parent: QWidget) -> QVBoxLayout:
    layout = QVBoxLayout(parent)
    layout.setSpacing(0)
    layout.setContentsMargins(0, 0, 0, 0)
    return layout


def create_combo_box(name: str, titles: Iterable[str] = (), character_count: int = 7) -> QComboBox:
    """Its size hint is `character_count` characters. A click leaves the focus on the canvas."""
    box = QComboBox(minimumContentsLength=character_count)
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    box.addItems(list(titles))
    return describe_widget(box, name)


def create_check_box(title: str, tip: str) -> QCheckBox:
    """A click leaves the focus on the canvas."""
    box = QCheckBox(title)
    box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    box.setToolTip(tip)
    return box


class ElidedLabel(QLabel):
    """A one-line label for user text of any length. Its tooltip has the full text."""

    def __init__(self, text: str = "", role: StyleRole = "") -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setText(text)

    def setText(self, text: str) -> None:
        super().setText(" ".join(text.split()))
        self.setToolTip(format_tooltip(text))

    def minimumSizeHint(self) -> QSize:
        return QSize(24, super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideMiddle, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), self.alignment(), text)
