"""A table's features as named fields, in the user's own units and categories."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QAbstractSpinBox, QComboBox, QGridLayout, QToolTip, QWidget

from visnet.arrays import Array, Floats
from visnet.data.inputs import parse_number
from visnet.errors import VisnetError
from visnet.formatting import MINUS
from visnet.gui.widgets import ElidedLabel, format_tooltip, set_role
from visnet.model.element import ElementRef
from visnet.model.encoding import Encoding, FeatureColumn
from visnet.model.model import Model
from visnet.model.precision import FloatType, get_raw_dtype
from visnet.model.textbook_names import TextbookNames
from visnet.workspace.sample import InputSample
from visnet.workspace.workspace import Workspace

FIELD_WIDTH, SIGNIFICANT_DIGITS = 104, 6


def get_input_columns(model: Model, name: str, textbook_names: bool) -> tuple[FeatureColumn, ...]:
    """Return the encoding's columns for the flat input `name`, or else one column per feature."""
    graph, model = model.network.graph, model.select_input(name)
    (count,) = model.network.graph.input_shape
    if sum(column.width for column in model.encoding.columns) == count:
        return model.encoding.columns
    if len(model.feature_names) == count:
        return tuple(map(FeatureColumn, model.feature_names))
    elements, names = (ElementRef(name, (index,)) for index in range(count)), TextbookNames(graph)
    return tuple(FeatureColumn((textbook_names and names.get_name(each)) or str(each)) for each in elements)


def format_input_value(value: float, dtype: FloatType = np.float32) -> str:
    """Format float32 with 6 significant digits, but keep 2 decimals of a large value. float64 gets 15."""
    if dtype is np.float64:
        return f"{value:.15g}".replace("-", MINUS)
    number = np.float32(value)
    if number == 0 or 1e-4 <= abs(number) < 1e9:
        digits = max(SIGNIFICANT_DIGITS, len(str(int(abs(number)))) + 2)
        text = np.format_float_positional(number, digits, fractional=False, trim="-")
    else:
        text = f"{number:.{SIGNIFICANT_DIGITS - 2}g}"
    return text.replace("-", MINUS)


class NumberField(QAbstractSpinBox):
    """Parses its text on every keystroke. The arrows, and the wheel when focused, add or subtract `step`."""

    def __init__(
        self, name: str, step: float, on_changed: Callable[[float], None], dtype: FloatType = np.float32
    ) -> None:
        super().__init__()
        self._dtype = dtype
        self._name, self._step, self._on_changed = name, step, on_changed
        self._value = 0.0
        self.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setToolTip("Type a number, or adjust it with the arrows or the wheel")
        self.lineEdit().textEdited.connect(self._parse_text)
        self.editingFinished.connect(self._reformat_text)

    def show_value(self, value: float) -> None:
        if value != self._value or not self.text():
            self._value = value
            self.lineEdit().setText(format_input_value(value, self._dtype))
            self.lineEdit().setCursorPosition(0)  # Keeps the leading digits of a long number visible.

    def stepEnabled(self) -> QAbstractSpinBox.StepEnabledFlag:
        return self.StepEnabledFlag.StepUpEnabled | self.StepEnabledFlag.StepDownEnabled

    def stepBy(self, steps: int) -> None:
        value = parse_number(format_input_value(self._value, self._dtype), self._name) + steps * self._step
        self._parse_text(f"{value:.{np.finfo(self._dtype).precision + 1}g}")
        self._reformat_text()

    def wheelEvent(self, event: QWheelEvent) -> None:
        if self.hasFocus():
            super().wheelEvent(event)
        else:
            event.ignore()

    def _parse_text(self, text: str) -> None:
        try:
            self._value = float(self._dtype(parse_number(text, self._name)))
        except VisnetError as error:
            if text.rstrip("eE+-.," + MINUS) == text != "":  # Otherwise the number is incomplete.
                set_role(self, "error")
                QToolTip.showText(
                    self.mapToGlobal(self.rect().bottomLeft()), format_tooltip(str(error)), self
                )
        else:
            set_role(self, "")
            self._on_changed(self._value)

    def _reformat_text(self) -> None:
        self.lineEdit().setText(format_input_value(self._value, self._dtype))
        set_role(self, "")


class FeatureFields(QWidget):
    def __init__(self, workspace: Workspace, name: str, columns: tuple[FeatureColumn, ...]) -> None:
        super().__init__()
        self._workspace, self._name = workspace, name
        self._dtype = get_raw_dtype(workspace.network.get_normalization(name))
        self._spans = Encoding(columns=columns).list_column_slices()
        self.fields: list[NumberField | QComboBox] = []
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(3)
        grid.setColumnStretch(0, 1)
        for row, (column, span) in enumerate(self._spans):
            field = (
                self._create_category_field(column, span)
                if column.categories
                else self._create_number_field(column, span)
            )
            field.setFixedSize(FIELD_WIDTH, 25)
            field.setAccessibleName(column.name)
            grid.addWidget(ElidedLabel(column.name), row, 0)
            grid.addWidget(field, row, 1)
            self.fields.append(field)
        self.refresh()

    def refresh(self) -> None:
        values = self._workspace.get_input(self._name)
        for field, (_, span) in zip(self.fields, self._spans, strict=True):
            if isinstance(field, NumberField):
                field.show_value(float(values[span.start]))
            else:
                field.setCurrentIndex(_decode_one_hot(values[span]))

    def _create_number_field(self, column: FeatureColumn, span: slice) -> NumberField:
        """The field's step is the power of ten nearest to a fifth of the feature's standard deviation."""
        network = self._workspace.network
        stds = network.get_normalization(self._name).deviation
        std = 5 if network.graph.get_spec(self._name).is_integer else abs(stds[span.start % len(stds)])
        return NumberField(
            column.name, 10 ** round(math.log10(std / 5)), partial(self._set_values, span), self._dtype
        )

    def _create_category_field(self, column: FeatureColumn, span: slice) -> QComboBox:
        combo_box = QComboBox(placeholderText="(none)")
        combo_box.addItems(column.categories)
        combo_box.setToolTip("The chosen category's input is 1, and the others are 0")
        combo_box.activated.connect(
            lambda index: self._set_values(span, np.eye(1, column.width, index, np.float32)[0])
        )
        return combo_box

    def _set_values(self, span: slice, value: float | Floats) -> None:
        workspace = self._workspace
        values: Array = workspace.get_input(self._name).astype(self._dtype)
        if (values[span] != value).any():
            values[span] = value
            workspace.sample.set(
                InputSample(workspace.replace_input(self._name, values), workspace.sample.value.target)
            )


def _decode_one_hot(inputs: Floats) -> int:
    """Return the index of the active category, or -1 if `inputs` is not one-hot."""
    return int(inputs.argmax()) if inputs.max() == 1 and np.count_nonzero(inputs) == 1 else -1
