"""The Architecture panel: the layers with their shapes, edited by form or as text."""

from dataclasses import replace
from functools import partial

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import (
    QHBoxLayout,
    QHeaderView,
    QMenu,
    QPlainTextEdit,
    QScrollArea,
    QTabWidget,
    QToolButton,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from visnet.arrays import format_shape
from visnet.errors import VisnetError
from visnet.formatting import format_count
from visnet.gui.architecture.form import LayerForm
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.fonts import create_font
from visnet.gui.widgets import ALIGN_RIGHT, create_icon_button, create_label, format_tooltip, replace_content
from visnet.model.architecture_text import format_layer, parse_layers
from visnet.model.editable import EditableArchitecture
from visnet.model.graph import Graph, Layer, LayerError
from visnet.workspace.architecture import ArchitectureController

LAYER_TEMPLATES = {
    "Dense": "dense 4 relu",
    "Convolution": "conv 8 3x3 same relu",
    "Max pool": "maxpool 2",
    "Average pool": "avgpool 2",
    "Global average pool": "globalavgpool",
    "Flatten": "flatten",
    "Dropout": "dropout 0.25",
    "Batch norm": "batchnorm",
    "Layer norm": "layernorm",
    "Activation": "relu",
    "PReLU": "prelu",
    "Add": "add",
    "Concatenate": "concat",
}


class ArchitectureEditor(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._theme, self._workspace = window.theme, window.workspace
        self._controller = window.workspace.get_controller(ArchitectureController)
        self.layers = QTreeWidget()
        self.add_button = create_icon_button("plus", "Add a layer after this one", lambda: None)
        self.remove_button = create_icon_button("trash", "Remove this layer", self._remove_layer)
        self.move_up_button = create_icon_button("arrow-up", "Move it earlier", partial(self._move_layer, -1))
        self.move_down_button = create_icon_button(
            "arrow-down", "Move it later", partial(self._move_layer, +1)
        )
        self.total_label = create_label(role="muted")
        self.error_label = create_label(role="error", wrap=True)
        self.text = QPlainTextEdit(tabChangesFocus=True)
        self.tabs = QTabWidget()
        self.form: LayerForm | None = None
        self._form_area = QScrollArea(widgetResizable=True)
        self._is_typing = False
        self._build_layout()
        self.layers.itemSelectionChanged.connect(self._show_form)
        self.text.textChanged.connect(self._on_text_changed)
        for state in (self._controller.draft, self._controller.error, self._theme):
            state.changed.connect(self._show_architecture)
        self._show_architecture()
        self.select_layer(1)

    @property
    def _architecture(self) -> EditableArchitecture:
        return self._controller.draft.value

    @property
    def _current_index(self) -> int:
        return min(max(0, self.layers.currentIndex().row()), len(self._architecture.rows) - 1)

    def select_layer(self, index: int) -> None:
        self.layers.setCurrentIndex(self.layers.model().index(index, 0))
        self._show_form()

    def _build_layout(self) -> None:
        self.text.setAccessibleName("Architecture text")
        self.layers.setAccessibleName("Layers")
        self.layers.setRootIsDecorated(False)
        self.layers.setFont(create_font(12, tabular=False))
        self.layers.setHeaderLabels(["Layer", "Output", "Weights"])
        self.layers.setTextElideMode(Qt.TextElideMode.ElideRight)
        for section in (1, 2):
            self.layers.headerItem().setTextAlignment(section, ALIGN_RIGHT)
        header = self.layers.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        menu = QMenu(self)
        for title, text in LAYER_TEMPLATES.items():
            menu.addAction(title, partial(self._insert_layer, text))
        self.add_button.setMenu(menu)
        self.add_button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        self.tabs.addTab(self._form_area, "Form")
        self.tabs.addTab(self.text, "Text")
        tools = QHBoxLayout()
        tools.setSpacing(0)
        for tool in (self.add_button, self.remove_button, self.move_up_button, self.move_down_button):
            tools.addWidget(tool)
        tools.addStretch()
        tools.addWidget(self.total_label)
        column = QVBoxLayout(self)
        column.setContentsMargins(12, 2, 12, 10)
        column.addWidget(self.layers, 2)
        column.addLayout(tools)
        column.addWidget(self.error_label)
        column.addWidget(self.tabs, 3)

    def _show_architecture(self) -> None:
        error, index = self._controller.error.value, self._current_index
        graph = self._build_valid_prefix()
        counts = self._architecture.count_parameters(graph, self._workspace.network) if graph else {}
        with QSignalBlocker(self.layers):
            self.layers.clear()
            self.layers.addTopLevelItems(
                [_create_layer_item(layer, graph, counts) for layer in self._architecture.layers]
            )
            self.layers.setCurrentIndex(self.layers.model().index(index, 0))
        if isinstance(error, LayerError) and (item := self.layers.topLevelItem(error.layer_index)):
            item.setForeground(0, self._theme.value.error)
        self.total_label.setText(
            format_count(sum(counts.values()), "parameter") if graph and not error else ""
        )
        self._show_error(str(error or ""))
        if not self._is_typing:
            self._show_form()
        if not (self._is_typing and self.tabs.currentWidget() is self.text):
            with QSignalBlocker(self.text):
                self.text.setPlainText(self._architecture.to_text())

    def _build_valid_prefix(self) -> Graph | None:
        """Build the graph of the rows before the first invalid one."""
        try:
            try:
                return self._architecture.to_graph()
            except LayerError as error:
                return self._architecture.to_graph(error.layer_index)
        except VisnetError:
            return None

    def _show_form(self) -> None:
        index, row_count = self._current_index, len(self._architecture.rows)
        layer, graph = self._architecture.layers[index], self._build_valid_prefix()
        self.remove_button.setEnabled(index > 0 and row_count > 2)
        self.move_up_button.setEnabled(index > 1)
        self.move_down_button.setEnabled(0 < index < row_count - 1)
        if self.form is None or self.form.layer != layer:
            self.form = LayerForm(layer, bool(graph and graph.weight_shapes.get(layer.name)))
            self.form.changed.connect(self._on_form_changed)
            self.form.parse_failed.connect(self._show_error)
            replace_content(self._form_area, self.form)

    def _show_error(self, text: str) -> None:
        self.error_label.setText(text)
        self.error_label.setVisible(bool(text))

    def _on_form_changed(self, layer: Layer) -> None:
        others = (
            each for index, each in enumerate(self._architecture.layers) if index != self._current_index
        )
        if any(other.name == layer.name for other in others):
            # If applied, the next keystroke would rewire that layer's consumers to this one.
            self._show_error(f"Another layer is called {layer.name} already.")
            return
        self._show_error(str(self._controller.error.value or ""))
        self._controller.set_draft(self._architecture.replace_layer(self._current_index, layer))

    def _on_text_changed(self) -> None:
        self._is_typing = True
        try:
            self._controller.set_text(self.text.toPlainText())
        finally:
            self._is_typing = False
        self._show_form()

    def _insert_layer(self, text: str) -> None:
        """Insert after the selected layer, but before the output layer, which usually must stay last."""
        index = max(1, min(self._current_index + 1, len(self._architecture.rows) - 1))
        (layer,) = parse_layers(text)
        if layer.op.arity is None:
            layer = replace(layer, inputs=tuple(each.name for each in self._architecture.layers[:index][-2:]))
        self._controller.set_draft(self._architecture.insert_layer(index, layer))
        self.select_layer(index)

    def _remove_layer(self) -> None:
        self._controller.set_draft(self._architecture.remove_layer(self._current_index))

    def _move_layer(self, offset: int) -> None:
        index = self._current_index
        self._controller.set_draft(self._architecture.move_layer(index, index + offset))
        self.select_layer(index + offset)


def _create_layer_item(
    layer: Layer, graph: Graph | None, parameter_counts: dict[str, int]
) -> QTreeWidgetItem:
    item = QTreeWidgetItem([format_layer(layer)])
    item.setToolTip(0, format_tooltip(f"{layer.name} = {format_layer(layer)}"))
    if graph and layer.name in graph:
        count = parameter_counts[layer.name]
        for column, text in ((1, format_shape(graph.shapes[layer.name])), (2, f"{count:,}" if count else "")):
            item.setText(column, text)
            item.setTextAlignment(column, ALIGN_RIGHT)
    return item
