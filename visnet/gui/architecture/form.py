"""One layer as a form, built from its op's settings."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QLineEdit, QWidget

from visnet.gui.widgets import describe_widget, set_role
from visnet.model.graph import Layer
from visnet.ops import ACTIVATION_SPECS, Activation
from visnet.ops.settings import PADDING, OpSetting, SettingCodec, list_settings

NAMES_CODEC = SettingCodec("a b", lambda text: tuple(shlex.split(text)), shlex.join)
PADDINGS = ("valid", "same", "pad=1", "pad=2")
TOOLTIPS = {
    "name": "The name that the canvas, the inspector and other layers use",
    "shape": "A number of features, or height x width x channels",
    "units": "The number of neurons",
    "filters": "The number of kernels. Each produces one feature map.",
    "kernel": "The window's height x width",
    "padding": "valid adds no zeros around the input; same adds enough to keep its size at stride 1",
    "stride": "How far the window moves at a time",
    "dilation": "The spacing between the kernel's elements",
    "groups": "The channels are split into this many groups, and each filter reads one",
    "bias": "Add a learned offset to each pre-activation",
    "rate": "The probability of dropping a unit in training",
    "activation": "The function that is applied to each pre-activation",
    "inputs": "The names of its input layers, separated by spaces",
    "whole channels": "Drop entire feature maps instead of single elements",
    "whole samples": "Drop all of a sample's values together, as stochastic depth does",
    "weight shape": "1 for one shared slope, or the input's last axes. The default is one slope a channel.",
    "biased variance": "Store the batch variance divided by n, as Keras does, instead of by n − 1",
    "last": "Output only the state after the final time step",
    "reverse": "Read the sequence from its end",
    "recurrent bias": "Add a second bias to the recurrent product, as PyTorch does",
    "padding value": "Skip the time steps whose features all have this value",
    "zero padded": "Output zeros at skipped time steps, instead of the unchanged state",
    "outputs cell": "Output the final cell state instead of the hidden state",
    "gate slope": "Make the gates hard sigmoids of this slope",
    "reset before": "Apply the reset gate before the recurrent product, as the original GRU does",
    "centered": "Subtract a stored mean before multiplying",
    "frozen": "Training leaves its weights as they are",
    "untrainable": "Its framework uses this in training, and visnet cannot. Clear it to train without it.",
}


class LayerForm(QWidget):
    changed = Signal(object)
    """Emits the edited layer."""
    parse_failed = Signal(str)

    def __init__(self, layer: Layer, has_weights: bool) -> None:
        super().__init__()
        self.layer = layer
        self.fields: dict[str, QWidget] = {}
        self._rows = QFormLayout(self)
        self._rows.setContentsMargins(0, 8, 0, 0)
        self._rows.setVerticalSpacing(4)
        self._add_row(
            "name",
            self._create_line_edit(
                layer.name, lambda name: self._update_layer(name=name.strip() or layer.name)
            ),
        )
        for setting in list_settings(type(layer.op)):
            self._add_row(setting.title, self._create_setting_field(setting))
        if not layer.op.is_input:
            if not layer.op.is_recurrent:
                self._add_row("activation", self._create_activation_field())
            inputs = self._create_parsed_field(
                "inputs", NAMES_CODEC, layer.inputs, lambda names: self._update_layer(inputs=names)
            )
            inputs.setPlaceholderText("previous layer")
            self._add_row("inputs", inputs)
        if has_weights:
            self._add_row("frozen", self._create_frozen_box())
        if layer.untrainable:
            line = self._create_line_edit(
                layer.untrainable, lambda text: self._update_layer(untrainable=text.strip())
            )
            self._add_row("untrainable", line)

    def _create_frozen_box(self) -> QCheckBox:
        """Its label names the frozen tensors of a partly frozen layer. A click applies to the whole layer."""

        def set_frozen(frozen: bool) -> None:
            box.setText("")
            self._update_layer(frozen=frozen, frozen_tensors=frozenset())

        box = self._create_check_box(self.layer.frozen or bool(self.layer.frozen_tensors), set_frozen)
        if self.layer.frozen_tensors and not self.layer.frozen:
            box.setText(f"only {', '.join(sorted(self.layer.frozen_tensors))}")
        return box

    def _add_row(self, title: str, field: QWidget) -> None:
        self.fields[title] = describe_widget(field, title, TOOLTIPS.get(title, f"The layer's {title}"))
        self._rows.addRow(title.capitalize(), field)

    def _update_layer(self, **changes: Any) -> None:
        self.layer = replace(self.layer, **changes)
        self.changed.emit(self.layer)

    def _create_setting_field(self, setting: OpSetting) -> QWidget:
        value = getattr(self.layer.op, setting.name)

        def set_value(value: Any) -> None:
            self._update_layer(op=replace(self.layer.op, **{setting.name: value}))

        if setting.codec is None:
            return self._create_check_box(value, set_value)
        line = self._create_parsed_field(
            setting.title, setting.codec, value, set_value, setting.default is None
        )
        if setting.codec is not PADDING:
            return line
        choices = QComboBox(insertPolicy=QComboBox.InsertPolicy.NoInsert)
        choices.addItems(PADDINGS)
        choices.setLineEdit(line)
        choices.setEditText(PADDING.serialize(value))
        choices.textActivated.connect(line.textEdited)
        return choices

    def _create_parsed_field(
        self,
        title: str,
        codec: SettingCodec,
        value: Any,
        on_change: Callable[[Any], None],
        optional: bool = False,
    ) -> QLineEdit:
        def parse_text(text: str) -> None:
            try:
                parsed = None if optional and not text.strip() else codec.parse(text.strip())
            except ValueError:
                set_role(line, "error")
                self.parse_failed.emit(f"Write the {title} like this: {codec.example}")
            else:
                set_role(line, "")
                on_change(parsed)

        line = self._create_line_edit("" if value is None else codec.serialize(value), parse_text)
        line.setPlaceholderText("automatic" if optional else codec.example)
        return line

    def _create_activation_field(self) -> QComboBox:
        choices = QComboBox()
        for name, function in ACTIVATION_SPECS.items():
            choices.addItem(function.title, name)
        choices.setCurrentIndex(choices.findData(self.layer.activation.name))
        choices.activated.connect(lambda: self._update_layer(activation=Activation(choices.currentData())))
        return choices

    @staticmethod
    def _create_line_edit(text: str, on_edited: Callable[[str], None]) -> QLineEdit:
        line = QLineEdit(text)
        line.textEdited.connect(on_edited)
        return line

    @staticmethod
    def _create_check_box(checked: bool, on_toggled: Callable[[bool], None]) -> QCheckBox:
        box = QCheckBox()
        box.setChecked(checked)
        box.toggled.connect(on_toggled)
        return box
