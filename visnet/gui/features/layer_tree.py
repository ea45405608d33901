"""The Layers panel: a tree of scopes, layers and tensors, and a field that selects any element by name."""

from dataclasses import replace

from PySide6.QtCore import QSignalBlocker, QSize, QStringListModel, Qt
from PySide6.QtGui import QIcon, QResizeEvent
from PySide6.QtWidgets import (
    QCompleter,
    QHeaderView,
    QLineEdit,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from visnet.arrays import format_shape
from visnet.formatting import format_count
from visnet.gui.actions import Action
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.icons import render_glyph, set_icon
from visnet.gui.widgets import ALIGN_RIGHT, describe_widget, format_tooltip
from visnet.layout.collapse import get_scopes
from visnet.layout.label_text import list_path_suffixes
from visnet.model.architecture_text import format_layer
from visnet.model.element import ElementRef
from visnet.model.scopes import list_scope_path
from visnet.model.textbook_names import parse_element
from visnet.workspace.changes import ModelChanged
from visnet.workspace.inspection import InspectionController
from visnet.workspace.scopes import ScopeController
from visnet.workspace.stepper import Stepper
from visnet.workspace.view_state import ViewStateController

MIN_TREE_HEIGHT = 74
"""Three rows plus the margins, in pixels."""
ELEMENT_ROLE, SCOPE_ROLE = Qt.ItemDataRole.UserRole, Qt.ItemDataRole.UserRole + 1


class LayerTree(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, self._workspace = window, window.workspace
        self.items: dict[ElementRef, QTreeWidgetItem] = {}
        self.scope_items: dict[str, QTreeWidgetItem] = {}
        self._scope_controller = window.workspace.get_controller(ScopeController)
        self._names = QStringListModel(self)
        self.search_field = describe_widget(
            QLineEdit(), "Go to", "Go to a layer, neuron or weight by name (Ctrl+F)"
        )
        self.search_field.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.completer = QCompleter(self._names, self, caseSensitivity=Qt.CaseSensitivity.CaseInsensitive)
        self.search_field.setCompleter(self.completer)
        self.search_field.returnPressed.connect(self._submit_search)
        # Queued, so that the field has inserted the completion first.
        self.completer.activated.connect(self._submit_search, Qt.ConnectionType.QueuedConnection)
        self.tree = QTreeWidget(columnCount=2)
        self.tree.setAccessibleName("Layers")
        self.tree.setHeaderHidden(True)
        self.tree.setIconSize(QSize(12, 12))
        self.tree.setIndentation(14)
        self.tree.setTextElideMode(Qt.TextElideMode.ElideMiddle)  # Siblings often share a prefix.
        self.tree.setUniformRowHeights(True)
        self.tree.setMinimumHeight(1)  # In a short window, the drawing pad has priority.
        self._dropdown_action = self.search_field.addAction(
            QIcon(), QLineEdit.ActionPosition.TrailingPosition
        )
        self._dropdown_action.setToolTip("List the layers and their tensors")
        self._dropdown_action.triggered.connect(self._show_dropdown)
        set_icon(self._dropdown_action, "list")
        self.tree.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.tree.header().setStretchLastSection(False)
        self.tree.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.tree.header().setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        self.tree.itemClicked.connect(self._on_item_clicked)
        self.tree.itemExpanded.connect(self._on_item_toggled)
        self.tree.itemCollapsed.connect(self._on_item_toggled)
        layout = QVBoxLayout(self)
        layout.setSpacing(4)
        layout.setContentsMargins(12, 4, 12, 6)
        layout.addWidget(self.search_field)
        layout.addWidget(self.tree, 1)
        layout.addStretch()
        self._workspace.structure_changed.connect(self._populate_tree)
        self._workspace.model_changed.connect(self._on_model_changed)
        self._workspace.selection.changed.connect(self._sync_selection)
        self._workspace.get_controller(Stepper).stepped.connect(self._sync_selection)
        self._workspace.get_controller(ViewStateController).changed.connect(self._sync_scopes)
        window.theme.changed.connect(self._populate_tree)
        self._populate_tree()

    def sizeHint(self) -> QSize:
        return QSize(220, 170)

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Below MIN_TREE_HEIGHT, replace the tree with a drop-down list on the search field."""
        has_space = self.height() - self.search_field.height() >= MIN_TREE_HEIGHT
        self.tree.setVisible(has_space)
        self._dropdown_action.setVisible(not has_space)

    def _show_dropdown(self) -> None:
        self.search_field.setFocus()
        self.completer.setCompletionPrefix("")
        self.completer.complete()

    def _populate_tree(self) -> None:
        graph, root = self._workspace.network.graph, self.tree.invisibleRootItem()
        self.tree.clear()
        self.items, self.scope_items = {}, {}
        for layer, layer_scope in zip(graph, get_scopes(graph), strict=True):
            parent = root
            for scope in list_scope_path(layer_scope):
                parent = self._ensure_scope_item(parent, scope, layer.name)
            label = layer.name.removeprefix(f"{layer_scope}.") if layer_scope else layer.name
            item = self._add_item(parent, ElementRef(layer.name), label)
            for tensor in graph.weight_shapes[layer.name]:
                self._add_item(item, ElementRef(layer.name, (), tensor), tensor)
        self._describe_layers()
        if popup := self.completer.popup():
            popup.setStyleSheet(self._window.styleSheet())  # It has no parent to inherit from.
        self._names.setStringList([*map(str, self.items), *self.scope_items])
        self.search_field.setPlaceholderText(
            f"Go to, as in {ElementRef.from_flat_index(graph, graph.layers[1].name, 0)}"
        )
        self._sync_scopes()

    def _on_model_changed(self, change: ModelChanged) -> None:
        """Freezing changes the graph but not its structure, so the items stay."""
        if self._workspace.network.graph is not change.previous_model.network.graph:
            self._describe_layers()

    def _describe_layers(self) -> None:
        """Set the tooltips, and mark what is frozen with a padlock."""
        network = self._workspace.network
        graph, padlock = (
            network.graph,
            QIcon(render_glyph("lock-simple-fill", self._window.theme.value.muted)),
        )
        for element, item in self.items.items():
            if element.layer not in graph:
                continue
            layer = graph[element.layer]
            tensors = [element.tensor] if element.tensor else graph.weight_shapes[layer.name]
            item.setIcon(
                0, padlock if any(graph.is_frozen(layer.name, each) for each in tensors) else QIcon()
            )
            if not element.tensor:
                details = format_count(network.count_parameters(layer.name), "parameter"), layer.frozen_label
                item.setToolTip(
                    0, format_tooltip(f"{format_layer(layer)}\n{', '.join(filter(None, details))}")
                )

    def _add_item(self, parent: QTreeWidgetItem, element: ElementRef, label: str) -> QTreeWidgetItem:
        item = self.items[element] = QTreeWidgetItem(parent, [label])
        self._show_element(item, element)
        return item

    def _ensure_scope_item(self, parent: QTreeWidgetItem, scope: str, last_layer: str) -> QTreeWidgetItem:
        """A scope's item has the shape of its output."""
        if scope not in self.scope_items:
            item = self.scope_items[scope] = QTreeWidgetItem(parent, [list_path_suffixes(scope)[-1]])
            item.setData(0, SCOPE_ROLE, scope)
        self._show_element(self.scope_items[scope], ElementRef(last_layer))
        return self.scope_items[scope]

    def _show_element(self, item: QTreeWidgetItem, element: ElementRef) -> None:
        item.setData(0, ELEMENT_ROLE, element)
        item.setText(1, format_shape(element.get_array_shape(self._workspace.network.graph)))
        item.setTextAlignment(1, ALIGN_RIGHT)
        item.setForeground(1, self._window.theme.value.muted)

    def _on_item_clicked(self, item: QTreeWidgetItem) -> None:
        """Clicking a scope selects its output, and does not expand it."""
        select = self._workspace.selection.set if item.data(0, SCOPE_ROLE) else self._workspace.reveal_element
        select(item.data(0, ELEMENT_ROLE))

    def _on_item_toggled(self, item: QTreeWidgetItem) -> None:
        if scope := item.data(0, SCOPE_ROLE):
            controller = self._scope_controller
            (controller.expand_scope if item.isExpanded() else controller.collapse_scope)(scope)

    def _sync_scopes(self) -> None:
        expanded_scopes = set(self._scope_controller.expanded_scopes)
        for scope, item in self.scope_items.items():
            if item.isExpanded() != (scope in expanded_scopes):
                with QSignalBlocker(self.tree):
                    item.setExpanded(scope in expanded_scopes)
        self._sync_selection()

    def _submit_search(self) -> None:
        if self.search_field.text().strip():
            self._window.run_action(self._go_to_element)

    def _go_to_element(self) -> None:
        text, graph = self.search_field.text().strip(), self._workspace.network.graph
        if text in self.scope_items and text not in graph:
            self._scope_controller.expand_scope(text)
            self._on_item_clicked(self.scope_items[text])
        else:
            self._workspace.reveal_element(parse_element(text, graph))
        self._workspace.notification.set(None)
        self.search_field.clear()
        self._window.setFocus()

    def _sync_selection(self) -> None:
        subject = self._workspace.get_controller(InspectionController).current_element
        item = self.items.get(ElementRef(subject.layer)) if subject else None
        if subject and item:
            item = self.items.get(replace(subject, index=()), item) if item.isExpanded() else item
            self.tree.setCurrentItem(_find_visible_item(item))
        else:
            self.tree.clearSelection()


def _find_visible_item(item: QTreeWidgetItem) -> QTreeWidgetItem:
    """`item`, or its outermost collapsed ancestor."""
    visible_item = item
    while (parent := item.parent()) is not None:
        item, visible_item = parent, visible_item if parent.isExpanded() else parent
    return visible_item


def install(window: MainWindow) -> None:
    layer_tree = LayerTree(window)
    dock = window.add_panel("Layers", layer_tree, "left")

    def focus_search() -> None:
        dock.show()
        layer_tree.search_field.setFocus()
        layer_tree.search_field.selectAll()

    window.add_actions(
        "View", 30, Action("Go To…", focus_search, "Go to a layer, neuron or weight by name", ("Ctrl+F",))
    )
