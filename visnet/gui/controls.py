"""A slider and a combo box for rows of controls that have little space."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QComboBox, QLineEdit, QSlider, QStyle, QStyleOptionComboBox

from visnet.gui.widgets import describe_widget

HANDLE_WIDTH, COMBO_BOX_MARGINS = 14, 30


class JumpSlider(QSlider):
    """A slider whose handle jumps to the pressed position."""

    def __init__(self) -> None:
        super().__init__(Qt.Orientation.Horizontal)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        position, length = round(event.position().x()) - HANDLE_WIDTH // 2, self.width() - HANDLE_WIDTH
        self.setValue(QStyle.sliderValueFromPosition(self.minimum(), self.maximum(), position, length))
        super().mousePressEvent(event)


class NarrowComboBox(QComboBox):
    """A combo box that elides its text to any width, while its popup fits the entries."""

    def __init__(self, name: str, tip: str = "") -> None:
        super().__init__(minimumContentsLength=3)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        describe_widget(self, name, tip)

    def initStyleOption(self, option: QStyleOptionComboBox) -> None:
        super().initStyleOption(option)
        available_width = self.width() - COMBO_BOX_MARGINS
        option.currentText = self.fontMetrics().elidedText(
            option.currentText, Qt.TextElideMode.ElideRight, available_width
        )


def set_items(combo_box: QComboBox, entries: list[str], current: int | None = None) -> None:
    if entries != [combo_box.itemText(i) for i in range(combo_box.count())]:
        combo_box.clear()
        combo_box.addItems(entries)
        combo_box.view().setMinimumWidth(combo_box.view().sizeHintForColumn(0) + 24)
    if current is not None and not combo_box.view().isVisible():
        combo_box.setCurrentIndex(current)


def set_text_unless_modified(field: QLineEdit, text: str) -> None:
    """Set the text, unless the user has uncommitted edits in `field`."""
    if not field.isModified() and field.text() != text:
        field.setText(text)
        field.setCursorPosition(0)
