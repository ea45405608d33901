"""The main area, which displays the views of the view state in one or two panes."""

import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Protocol, runtime_checkable

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QSizePolicy, QSplitter, QWidget

from visnet.analysis.view_state import NETWORK_VIEW
from visnet.gui.canvas.widget import Canvas
from visnet.gui.frame_timer import ensure_frame_timer
from visnet.gui.main_area.view_bar import ViewBar
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.icons import set_icon
from visnet.gui.widgets import create_column_layout, describe_widget
from visnet.workspace.view_definition import View, ViewKind
from visnet.workspace.view_results import ViewResultController
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.views import needs_stacking

MIN_PANE_SIZE = QSize(160, 130)


@runtime_checkable
class Refreshable(Protocol):
    def refresh_if_changed(self) -> None: ...


class Pane(QWidget):
    def __init__(self, bar: ViewBar) -> None:
        super().__init__()
        self.bar = bar
        self.setMinimumSize(MIN_PANE_SIZE)
        self.column = create_column_layout(self)
        self.column.addWidget(bar)


class MainArea(QSplitter):
    """A view's widget is built when it is first displayed, and keeps its state while it is hidden."""

    def __init__(self, window: MainWindow, create_canvas: Callable[[str], Canvas]) -> None:
        super().__init__(childrenCollapsible=False)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self._window, self._create_canvas = window, create_canvas
        self._results = window.workspace.get_controller(ViewResultController)
        self._view_controller = window.workspace.get_controller(ViewStateController)
        self.view_widgets: dict[str, QWidget] = {}
        self.panes = [
            Pane(ViewBar(partial(self.choose_view, index), partial(self.toggle_split, index)))
            for index in range(2)
        ]
        self._last_closed_id: str | None = None
        for pane in self.panes:
            self.addWidget(pane)

    def start(self) -> None:
        """Display the views. A canvas needs the zoom actions, which in turn need this area."""
        self._ensure_widget(self._results.available_views[NETWORK_VIEW])
        self._results.displayed_views.changed.connect(self._show_views)
        ensure_frame_timer(self._window).frame_due.connect(self.refresh)
        self._show_views()
        self.setFocus()

    @property
    def view_ids(self) -> list[str]:
        return [view.id for view in self._results.displayed_views.value]

    @property
    def has_canvas(self) -> bool:
        return bool(self._list_canvases())

    @property
    def canvas(self) -> Canvas:
        """The displayed canvas that has the focus, or else the first one. It requires `has_canvas`."""
        return max(self._list_canvases(), key=Canvas.hasFocus)

    def get_titles(self) -> dict[str, str]:
        view_input, views = self._results.build_input(), self._results.available_views
        return {view_id: view.get_short_title(view_input) for view_id, view in views.items()}

    def choose_view(self, pane_index: int, view_id: str) -> None:
        """If the other pane has the view, the two panes swap their views."""
        view_ids = self.view_ids
        if view_id not in view_ids:
            view_ids[pane_index : pane_index + 1] = [view_id]
        elif view_ids.index(view_id) != pane_index:
            view_ids.reverse()
        self._view_controller.choose_views(view_ids)

    def cycle_view(self, pane_index: int, offset: int) -> None:
        """Display the next or the previous view, skipping that of the other pane."""
        others = self.view_ids
        current_id = others.pop(pane_index)
        candidates = [view_id for view_id in self._results.available_views if view_id not in others]
        self.choose_view(pane_index, candidates[(candidates.index(current_id) + offset) % len(candidates)])

    def toggle_split(self, pane_index: int = 1) -> None:
        """Close the pane at `pane_index` if there are two, and otherwise open a second one."""
        view_ids = self.view_ids
        if len(view_ids) == 2:
            self._last_closed_id = view_ids.pop(pane_index)
        else:
            candidates = [view_id for view_id in self._results.available_views if view_id not in view_ids]
            view_ids += sorted(candidates, key=lambda view_id: view_id != self._last_closed_id)[:1]
        self._view_controller.choose_views(view_ids)

    def refresh(self) -> None:
        titles = self.get_titles()
        for pane, view_id in zip(self.panes, self.view_ids, strict=False):
            pane.bar.show_views(titles, view_id)
            pane.bar.split_button.setEnabled(len(titles) > 1)
            if isinstance(widget := self.view_widgets[view_id], Refreshable):
                widget.refresh_if_changed()

    def sizeHint(self) -> QSize:
        return QSize(800, 600)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._update_orientation()
        super().resizeEvent(event)

    def _list_canvases(self) -> list[Canvas]:
        widgets = (self.view_widgets.get(view_id) for view_id in self.view_ids)
        return [widget for widget in widgets if isinstance(widget, Canvas)]

    def _ensure_widget(self, view: View) -> QWidget:
        if view.id not in self.view_widgets:
            widget = self.view_widgets[view.id] = (
                self._create_canvas(view.id)
                if view.kind is ViewKind.DIAGRAM
                else pkgutil.resolve_name(view.widget)(self._window, view)
            )
            widget.setAccessibleName(view.title)
            widget.setParent(self.panes[0])
            widget.hide()
        return self.view_widgets[view.id]

    def _show_views(self) -> None:
        widgets = [self._ensure_widget(view) for view in self._results.displayed_views.value]
        focused, is_split = self._window.focusWidget(), len(widgets) == 2
        for widget in self.view_widgets.values():
            if widget not in widgets:
                widget.hide()
        for pane, widget in zip(self.panes, widgets, strict=False):
            if pane.column.indexOf(widget) < 0:
                pane.column.addWidget(widget, 1)
            widget.show()
            set_icon(pane.bar.split_button, "x" if is_split else "columns")
            describe_widget(pane.bar.split_button, "Close this view" if is_split else "Side by side")
        if self.panes[1].isHidden() == is_split:
            self.panes[1].setVisible(is_split)
            self._equalize_panes()
        self._update_orientation()
        self.setFocusProxy(widgets[0])
        if focused and self.isAncestorOf(focused) and not (focused.isVisible() and focused.hasFocus()):
            self.setFocus()
        self.refresh()

    def _update_orientation(self) -> None:
        is_stacked = needs_stacking(self._results.displayed_views.value, self.width(), self.height())
        orientation = Qt.Orientation.Vertical if is_stacked else Qt.Orientation.Horizontal
        if orientation is not self.orientation():
            self.setOrientation(orientation)
            self._equalize_panes()

    def _equalize_panes(self) -> None:
        self.setSizes([10_000, 10_000])  # The splitter scales the sizes to its own.
