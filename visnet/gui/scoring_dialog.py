"""Asks which layer's activations to write beside the predictions."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QDialog, QFormLayout, QHBoxLayout, QVBoxLayout

from visnet.arrays import format_shape
from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import create_button, create_label, describe_widget
from visnet.model.model import Model


class ScoringDialog(QDialog):
    def __init__(
        self, window: MainWindow, model: Model, source: Path, on_accepted: Callable[[list[str]], object]
    ) -> None:
        super().__init__(window)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Predict")
        self.setMinimumWidth(440)
        self.layer = describe_widget(QComboBox(), "Activations", "Also write this layer's values")
        self.layer.addItem("None")
        for name, shape in model.network.graph.shapes.items():
            self.layer.addItem(f"{name} ({format_shape(shape)})", name)
        self.save_button = create_button("Save As…", self.accept, "primary", tip="Choose a CSV or npz file")
        self.save_button.setDefault(True)
        self.accepted.connect(lambda: on_accepted([name] if (name := self.layer.currentData()) else []))

        results = "class and probabilities" if model.class_names else "prediction"
        form, buttons, column = QFormLayout(), QHBoxLayout(), QVBoxLayout(self)
        form.addRow("Activations", self.layer)
        buttons.addStretch()
        buttons.addWidget(create_button("Cancel", self.reject, tip="Write nothing"))
        buttons.addWidget(self.save_button)
        column.setContentsMargins(18, 16, 18, 16)
        column.setSpacing(12)
        column.addWidget(create_label(f"Write the {results} of each sample in {source.name}.", wrap=True))
        column.addLayout(form)
        column.addLayout(buttons)
