"""The controls above the preview. Each is shown only for the kinds of data that it applies to."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QSlider, QVBoxLayout, QWidget

from visnet.data.builtin.synthetic import SYNTHETIC_DATASETS
from visnet.data.open import TABLE_SUFFIXES
from visnet.data.options import DEFAULT_TEST_FRACTION
from visnet.data.text.corpus import TEXT_TEST_FRACTION
from visnet.gui.widgets import create_label, describe_widget
from visnet.model.encoding import Encoding
from visnet.workspace.data_import import DataImportController, DataPreview

TASKS = {"Classification": "classification", "Regression": "regression"}
TOKEN_UNITS = {"Characters": "characters", "Words": "words"}
TEXT_LAYOUTS = {"Running text": False, "Separate lines": True}
CONTEXT_LENGTHS = (4, 8, 16, 32, 64, 128, 256)
MISSING_VALUES = {"Use the median": "fill", "Drop the row": "drop"}
HEADERS = {"Automatic": None, "Header": True, "Data": False}
DECIMALS = {"Automatic": None, "Point: 1.5": ".", "Comma: 1,5": ","}
ENCODINGS = {
    "Automatic": None,
    "UTF-8": "utf-8",
    "Western": "cp1252",
    "Central European": "cp1250",
    "Cyrillic": "cp1251",
    "Greek": "cp1253",
    "Turkish": "cp1254",
    "Hebrew": "cp1255",
    "Arabic": "cp1256",
    "Japanese": "cp932",
    "Chinese": "gb18030",
    "Korean": "cp949",
    "Mac Roman": "mac_roman",
}
TEST_FRACTIONS = (0.1, 0.2, 0.3, 0.5)
OTHER_FILE, SEPARATE_TEST = "other", "own"
NOISE_STEPS = 20


class DataOptionsBar(QWidget):
    def __init__(
        self, importer: DataImportController, prompt_for_test_data: Callable[[Callable[[Path], None]], None]
    ) -> None:
        super().__init__()
        self._importer, self._prompt_for_test_data = importer, prompt_for_test_data
        self._row = QHBoxLayout(self)
        self._row.setContentsMargins(0, 0, 0, 0)
        self._row.setSpacing(8)
        self._groups: dict[QWidget, QWidget] = {}
        self.target = self._add_combo_box("Predict", "The column to predict", self._on_target_selected)
        self.target.setPlaceholderText("Choose…")
        self.task = self._add_option_box("Task", "Predict a class, or a continuous value", "task")
        self.tokenize = self._add_option_box("Tokens", "What the text is split into", "tokenize")
        self.lines = self._add_option_box("Read as", "Whether each line is a sample of its own", "lines")
        self.context = self._add_option_box(
            "Context", "The tokens, or earlier rows, in one sample", "context"
        )
        self.missing = self._add_option_box(
            "Missing values", "The median is that of the training rows", "missing"
        )
        self.test = self._add_combo_box(
            "Test on", "Held-out samples, which are never used for training", self._on_test_selected
        )
        self.sheet = self._add_combo_box("Sheet", "The worksheet", self._make_format_setter("sheet"))
        self.header = self._add_combo_box(
            "First row", "Whether a row names the columns", self._make_format_setter("header")
        )
        self.decimal = self._add_option_box("Decimal mark", "How the file writes a fraction", "decimal")
        self.encoding = self._add_combo_box(
            "Encoding", "The file's text encoding", self._make_format_setter("text_encoding")
        )
        self.noise = describe_widget(
            QSlider(Qt.Orientation.Horizontal), "Noise", "The amount of Gaussian noise"
        )
        self.noise.setRange(0, NOISE_STEPS)
        self.noise.setFixedSize(180, 26)
        self.noise.valueChanged.connect(lambda step: self._update_options(noise=step / NOISE_STEPS))
        self._noise_title = create_label(role="muted")
        self._add_group(self._noise_title, self.noise)
        self._row.addStretch()

    def show_preview(self, preview: DataPreview | None) -> None:
        for group in self._groups.values():
            group.hide()
        if preview is None:
            return
        options, table_preview, dataset = preview.options, preview.table_preview, preview.dataset
        if preview.source in SYNTHETIC_DATASETS:
            self._groups[self.noise].show()
            self._noise_title.setText(f"Noise {self._importer.options.noise:.0%}")
            with QSignalBlocker(self.noise):
                self.noise.setValue(round(self._importer.options.noise * NOISE_STEPS))
        if not isinstance(preview.source, Path):
            return
        self._show_sequence_options(preview)
        if table_preview:
            target = next(iter(table_preview.list_names("target")), None)
            self._populate_box(self.target, {each.name: each.name for each in table_preview.columns}, target)
            if any(column.missing_count for column in table_preview.columns):
                self._populate_box(self.missing, MISSING_VALUES, options.missing)
            if len(table_preview.sheets) > 1:
                self._populate_box(
                    self.sheet,
                    {name: name for name in table_preview.sheets},
                    table_preview.format_description.removeprefix("sheet "),
                )
        if preview.kind in ("table", "text", "ctf", "npz", "mat"):
            tasks = dict(TASKS)
            if preview.kind in ("table", "text"):
                tasks["Forecast"] = "forecast"
                if preview.source.suffix.lower() not in TABLE_SUFFIXES:
                    tasks["Next token"] = "next-token"
            self._populate_box(self.task, tasks, options.task or (dataset and dataset.task))
        if preview.kind == "text":
            self._populate_box(self.encoding, ENCODINGS, options.text_encoding)
        if preview.kind == "table":
            self._populate_box(
                self.header, HEADERS, table_preview.has_header if table_preview else options.header
            )
            if not (table_preview and table_preview.sheets):
                self._populate_box(self.decimal, DECIMALS, options.decimal)
                if options.text_encoding or table_preview is None or table_preview.is_encoding_detected:
                    self._populate_box(self.encoding, ENCODINGS, options.text_encoding)
        self._show_test_options(preview)

    def _show_sequence_options(self, preview: DataPreview) -> None:
        options, encoding = preview.options, preview.dataset.encoding if preview.dataset else Encoding()
        tokenizer, length = encoding.tokenizer, options.context or encoding.context_length
        if tokenizer or preview.kind == "text":
            self._populate_box(self.tokenize, TOKEN_UNITS, tokenizer.unit if tokenizer else options.tokenize)
        if preview.kind == "text":
            self._populate_box(
                self.lines, TEXT_LAYOUTS, tokenizer.end_id is not None if tokenizer else options.lines
            )
        if length:
            self._populate_box(
                self.context, {str(each): each for each in sorted({*CONTEXT_LENGTHS, length})}, length
            )

    def _show_test_options(self, preview: DataPreview) -> None:
        options = preview.options
        current = options.get_test_fraction(
            TEXT_TEST_FRACTION if preview.kind == "text" else DEFAULT_TEST_FRACTION
        )
        fractions = sorted({*TEST_FRACTIONS, current})
        items: dict[str, object] = {f"{fraction:.0%} of it": fraction for fraction in fractions}
        selected: object = current
        if options.test_data:
            selected = items[options.test_data.name] = str(options.test_data)
        elif preview.dataset and preview.dataset.has_separate_test:
            items, selected = {"Its own test set": SEPARATE_TEST}, SEPARATE_TEST
        self._populate_box(self.test, items | {"Other data…": OTHER_FILE}, selected)

    def _on_test_selected(self, choice: float | str) -> None:
        if isinstance(choice, float):
            self._update_options(test_fraction=choice, test_data=None)
        elif choice == OTHER_FILE:
            self.show_preview(self._importer.preview.value)
            self._prompt_for_test_data(lambda path: self._update_options(test_data=path))

    def _on_target_selected(self, name: str) -> None:
        self._importer.set_column_role(name, "target")

    def _make_format_setter(self, option: str) -> Callable[[Any], None]:
        """A setter for an option that can rename the columns, so it resets the choices made by name."""
        return lambda value: self._update_options(
            target=None, features=None, categorical=(), task=None, **{option: value}
        )

    def _update_options(self, **changes: Any) -> None:
        self._importer.set_options(replace(self._importer.options, **changes))

    def _add_option_box(self, title: str, tooltip: str, option: str) -> QComboBox:
        return self._add_combo_box(title, tooltip, lambda value: self._update_options(**{option: value}))

    def _add_combo_box(self, title: str, tooltip: str, on_selected: Callable[[Any], None]) -> QComboBox:
        box = describe_widget(QComboBox(), title, tooltip)
        box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        box.setMinimumWidth(70)
        box.setPlaceholderText("Automatic")
        box.setMaximumWidth(170)
        box.activated.connect(lambda: on_selected(box.currentData()))
        self._add_group(create_label(title, "muted"), box)
        return box

    def _add_group(self, title: QWidget, control: QWidget) -> None:
        group = self._groups[control] = QWidget()
        column = QVBoxLayout(group)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(2)
        column.addWidget(title)
        column.addWidget(control)
        self._row.addWidget(group)

    def _populate_box(self, box: QComboBox, items: Mapping[str, object], selected: object) -> None:
        box.clear()
        for text, value in items.items():
            box.addItem(text, value)
        box.setCurrentIndex(
            next((index for index, value in enumerate(items.values()) if value == selected), -1)
        )
        self._groups[box].show()
