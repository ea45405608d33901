"""Expanding and collapsing the scopes of a large network."""

from psygnal import Signal

from visnet.layout.collapse import CollapsedGraph, collapse, get_layer_scope, get_scopes, is_collapsible
from visnet.model.element import ElementRef
from visnet.model.scopes import list_scope_path
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.workspace import Workspace


class ScopeController:
    """Revealing a hidden layer, or selecting one of its elements, expands its scope."""

    expanded = Signal(str)
    """`expand_scope` expanded this scope."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._view_controller = workspace, workspace.get_controller(ViewStateController)
        workspace.revealed.connect(self._expand_around, max_args=1)
        workspace.selection.changed.connect(self._on_selection_changed, max_args=1)

    @property
    def expanded_scopes(self) -> tuple[str, ...]:
        return self._view_controller.state.expanded_scopes

    @property
    def is_collapsible(self) -> bool:
        return is_collapsible(self._workspace.network.graph)

    def expand_scope(self, scope: str) -> None:
        scopes = {*self.expanded_scopes, *list_scope_path(scope)}
        self._view_controller.update(expanded_scopes=tuple(sorted(scopes)))
        self.expanded.emit(scope)

    def collapse_scope(self, scope: str) -> None:
        """Also collapses the scopes inside it. A selection inside it moves to its output."""
        selection, graph = self._workspace.selection, self._workspace.network.graph
        layers = zip(graph, get_scopes(graph), strict=True)
        names = [layer.name for layer, each in layers if scope in list_scope_path(each)]
        if selection.value and selection.value.layer in names:
            selection.set(ElementRef(names[-1]))
        scopes = tuple(each for each in self.expanded_scopes if scope not in list_scope_path(each))
        self._view_controller.update(expanded_scopes=scopes)

    def expand_selection(self) -> None:
        """Expand the group that contains the selection or, without a selection, the first group."""
        collapsed, element = self._collapse_graph(), self._workspace.selection.value
        group = (
            collapsed.find_group(element.layer) if element else next(iter(collapsed.groups.values()), None)
        )
        if group:
            scopes = (
                block.scope for block in group.blocks if element and block.layers[-1].name == element.layer
            )
            self.expand_scope(next(scopes, group.scope))

    def collapse_selection(self) -> None:
        """Collapse the innermost open scope around the selection or, if there is none, every scope."""
        collapsed, element = self._collapse_graph(), self._workspace.selection.value
        scope = collapsed.open_scopes.get(collapsed.node_names[element.layer]) if element else None
        for each in (scope,) if scope else self.expanded_scopes:
            self.collapse_scope(each)

    def _collapse_graph(self) -> CollapsedGraph:
        return collapse(self._workspace.network.graph, self.expanded_scopes)

    def _on_selection_changed(self, element: ElementRef | None) -> None:
        if element and (element.index or element.tensor):
            self._expand_around(element)

    def _expand_around(self, element: ElementRef) -> None:
        if self.is_collapsible and self._collapse_graph().find_group(element.layer):
            self.expand_scope(get_layer_scope(self._workspace.network.graph, element.layer))
