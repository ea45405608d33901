"""The widgets for the controls that a view declares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QAbstractButton, QHBoxLayout, QLabel, QLineEdit, QWidget

from visnet.analysis.view_input import ViewInput
from visnet.analysis.view_state import ViewOptions
from visnet.gui.controls import JumpSlider, NarrowComboBox, set_items, set_text_unless_modified
from visnet.gui.widgets import create_check_box, create_label, describe_widget
from visnet.workspace.view_controls import Choice, Control, Slider, Text, Toggle

MAX_CONTROL_WIDTH, MAX_LONG_TEXT_WIDTH = 220, 900

OptionSetter = Callable[[ViewOptions], object]


@dataclass(frozen=True)
class OptionField:
    widgets: tuple[QWidget, ...]
    """The label, if there is one, and then the editor."""
    refresh: Callable[[ViewInput], None]
    """Displays the control's value. The input's options must be resolved."""


def create_control_layout(controls: Sequence[QWidget], max_width: int = MAX_CONTROL_WIDTH) -> QHBoxLayout:
    row = QHBoxLayout()
    row.setContentsMargins(10, 0, 10, 5 if controls else 0)
    row.setSpacing(8)
    for control in controls:
        is_flexible = not isinstance(control, QLabel | QAbstractButton)
        if is_flexible:
            control.setMaximumWidth(max_width)
        row.addWidget(control, 100 * is_flexible)
    row.addStretch(1)
    return row


def create_option_field(control: Control, set_options: OptionSetter) -> OptionField:
    match control:
        case Choice():
            return _create_choice_field(control, set_options)
        case Toggle():
            return _create_toggle_field(control, set_options)
        case Slider():
            return _create_slider_field(control, set_options)
        case Text():
            return _create_text_field(control, set_options)


def _create_choice_field(control: Choice, set_options: OptionSetter) -> OptionField:
    label, box = create_label(control.title, "muted"), NarrowComboBox(control.title, control.tooltip)
    box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    box.textActivated.connect(lambda text: set_options({control.key: text}))

    def refresh(view_input: ViewInput) -> None:
        choices = control.list_choices(view_input)
        set_items(box, choices, choices.index(str(view_input.options[control.key])) if choices else None)
        for widget in (label, box):
            widget.setVisible(len(choices) > 1)

    return OptionField((label, box), refresh)


def _create_text_field(control: Text, set_options: OptionSetter) -> OptionField:
    editor = describe_widget(QLineEdit(placeholderText=control.placeholder), control.title, control.tooltip)

    def commit_text() -> None:
        if editor.isModified():
            editor.setModified(False)
            set_options({control.key: editor.text()})

    def refresh(view_input: ViewInput) -> None:
        set_text_unless_modified(editor, str(view_input.options[control.key]))

    editor.editingFinished.connect(commit_text)
    return OptionField((create_label(control.title, "muted"), editor), refresh)


def _create_toggle_field(control: Toggle, set_options: OptionSetter) -> OptionField:
    box = create_check_box(control.title, control.tooltip or control.title)
    box.clicked.connect(lambda: set_options({control.key: box.isChecked()}))

    def refresh(view_input: ViewInput) -> None:
        box.setChecked(bool(view_input.options[control.key]))
        box.setVisible(control.is_visible(view_input))

    return OptionField((box,), refresh)


def _create_slider_field(control: Slider, set_options: OptionSetter) -> OptionField:
    label, slider = create_label(role="muted"), describe_widget(JumpSlider(), control.title, control.tooltip)
    slider.valueChanged.connect(lambda value: set_options({control.key: value}))

    def refresh(view_input: ViewInput) -> None:
        with QSignalBlocker(slider):
            slider.setRange(control.minimum, control.get_maximum(view_input))
            slider.setValue(int(view_input.options[control.key]))
        label.setText(f"{control.title} {slider.value():,}")
        for widget in (label, slider):
            widget.setVisible(slider.maximum() > slider.minimum() and control.is_visible(view_input))

    return OptionField((label, slider), refresh)
