"""The open dataset's title, and navigation through its samples."""

import random

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QSpinBox, QVBoxLayout, QWidget

from visnet.data.dataset import Samples
from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import ElidedLabel, create_icon_button, create_link, describe_widget, format_tooltip
from visnet.workspace.evaluation import EvaluationController
from visnet.workspace.sample import Split

SPLITS: tuple[Split, ...] = ("test", "train")
FULL_MNIST = "Use Full MNIST"


class SampleBrowser(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, self._workspace = window, window.workspace
        self._row_index = -1
        """The last displayed row. Next and Previous continue from it after an input was typed or drawn."""
        self.title = ElidedLabel(role="muted")
        self.full_set_link = create_link(
            "Get the full set",
            "Use all 70,000 digits, which are downloaded once (12 MB)",
            lambda: window.bound_actions[FULL_MNIST].trigger(),
        )
        self.split = describe_widget(QComboBox(), "Test or training samples")
        self.split.addItems([split.capitalize() for split in SPLITS])
        self._split_name = window.workspace.get_controller(EvaluationController).split_name
        self._split_name.changed.connect(self._show_split_name)
        self.split.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.split.activated.connect(lambda: self._show_sample(0))
        self.number = describe_widget(QSpinBox(), "Sample number")
        self.number.setSpecialValueText("–")
        self.number.setKeyboardTracking(False)
        self.number.setButtonSymbols(QSpinBox.ButtonSymbols.NoButtons)
        self.number.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.number.setMinimumWidth(40)
        self.number.valueChanged.connect(lambda number: self._show_sample(number - 1))
        self.previous = create_icon_button("caret-left", "Previous sample (Alt+Left)", self.show_previous)
        self.next = create_icon_button("caret-right", "Next sample (Alt+Right)", self.show_next)
        self.random = create_icon_button("shuffle", "Random sample (Alt+R)", self.show_random)

        controls = QWidget()
        heading, row, column = QHBoxLayout(), QHBoxLayout(controls), QVBoxLayout(self)
        heading.addWidget(self.title, 1)
        heading.addWidget(self.full_set_link)
        for widget in (self.split, self.previous, self.number, self.next, self.random):
            widget.setFixedHeight(25)
            row.addWidget(widget, widget is self.number)
        row.setSpacing(1)
        row.setContentsMargins(0, 0, 0, 0)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(4)
        column.addLayout(heading)
        column.addWidget(controls)

    def show_previous(self) -> None:
        self._show_sample(max(0, self._row_index) - 1)

    def show_next(self) -> None:
        self._show_sample(self._row_index + 1)

    def show_random(self) -> None:
        self._show_sample(self._row_index + random.randrange(1, max(2, len(self._get_samples()))))

    def refresh(self) -> None:
        dataset, row = self._workspace.dataset.value, self._workspace.sample.value.row
        self.setVisible(dataset is not None)
        if dataset is None:
            self._row_index = -1
            return
        if row:
            self.split.setCurrentIndex(SPLITS.index(row[0]))
            self._row_index = row[1]
        counts = f"{len(dataset.train):,} samples to train on and {len(dataset.test):,} to test on."
        self.title.setText(dataset.title)
        self.title.setToolTip(format_tooltip("\n".join([f"{dataset.title}: {counts}", *dataset.notes])))
        self.full_set_link.setVisible(dataset.name == "mnist-sample")
        with QSignalBlocker(self.number):
            self.number.setRange(0, len(self._get_samples()))
            self.number.setValue(row[1] + 1 if row else 0)
        self.number.setToolTip(f"Sample number, from 1 to {len(self._get_samples()):,}")

    def _show_split_name(self) -> None:
        self.split.setItemText(SPLITS.index("test"), self._split_name.value.capitalize())

    def _get_samples(self) -> Samples:
        dataset = self._workspace.dataset.value
        assert dataset is not None
        return dataset.train if SPLITS[self.split.currentIndex()] == "train" else dataset.test

    def _show_sample(self, index: int) -> None:
        if count := len(self._get_samples()):
            self._workspace.show_row(SPLITS[self.split.currentIndex()], index % count)
