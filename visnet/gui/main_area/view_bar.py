"""The tabs that choose the view of one pane of the main area."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction, QResizeEvent
from PySide6.QtWidgets import QFrame, QHBoxLayout, QMenu, QToolButton

from visnet.gui.widgets import create_icon_button, describe_widget, set_role

HEIGHT, MARGIN, MAX_TAB_COUNT = 30, 6, 4


def fill_view_menu(
    menu: QMenu, titles: dict[str, str], current_id: str | None, choose_view: Callable[[str], object]
) -> None:
    menu.clear()
    for view_id, title in titles.items():
        action = QAction(title, menu, checkable=True, checked=view_id == current_id)
        action.triggered.connect(lambda *_, view_id=view_id: choose_view(view_id))
        menu.addAction(action)


class ViewBar(QFrame):
    """Has tabs for the first views that fit and for the current one. The More menu has the others."""

    def __init__(self, choose_view: Callable[[str], object], toggle_split: Callable[[], object]) -> None:
        super().__init__()
        self.setObjectName("ViewBar")
        self.setFixedHeight(HEIGHT)
        self._choose_view = choose_view
        self._titles: dict[str, str] = {}
        self._current_id = ""
        self.tabs: dict[str, QToolButton] = {}
        self.more_button = _create_tab("More ▾", "The other views")
        self.more_button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        self.more_button.setMenu(QMenu(self.more_button))
        self.split_button = create_icon_button("columns", "Side by side", toggle_split)
        self.split_button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._row = QHBoxLayout(self)
        self._row.setContentsMargins(MARGIN, 0, MARGIN, 0)
        self._row.setSpacing(0)
        self._row.addWidget(self.more_button)
        self._row.addStretch()
        self._row.addWidget(self.split_button)

    def show_views(self, titles: dict[str, str], current_id: str) -> None:
        """`titles` has the title of each available view by its id."""
        if (titles, current_id) != (self._titles, self._current_id):
            self._titles, self._current_id = titles, current_id
            self._update_tabs()

    def minimumSizeHint(self) -> QSize:
        return QSize(0, HEIGHT)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._update_tabs()

    def _update_tabs(self) -> None:
        for index, (view_id, title) in enumerate(self._titles.items()):
            if view_id not in self.tabs:
                self.tabs[view_id] = _create_tab(title)
                self.tabs[view_id].setCheckable(True)
                self.tabs[view_id].clicked.connect(partial(self._on_tab_clicked, view_id))
            self._row.removeWidget(self.tabs[view_id])
            self._row.insertWidget(index, self.tabs[view_id])
            self.tabs[view_id].setText(title)
        visible_ids = self._select_visible_ids()
        for view_id, tab in self.tabs.items():
            tab.setVisible(view_id in visible_ids)
            tab.setChecked(view_id == self._current_id)
        overflow = {view_id: title for view_id, title in self._titles.items() if view_id not in visible_ids}
        fill_view_menu(self.more_button.menu(), overflow, None, self._choose_view)
        self.more_button.setVisible(bool(overflow))

    def _select_visible_ids(self) -> list[str]:
        visible_ids = list(dict.fromkeys([self._current_id, *list(self._titles)[:MAX_TAB_COUNT]]))
        while len(visible_ids) > 1:
            buttons = [self.split_button, *(self.tabs[view_id] for view_id in visible_ids)]
            buttons += [self.more_button] * (len(visible_ids) < len(self._titles))
            if sum(button.sizeHint().width() for button in buttons) <= self.width() - 2 * MARGIN:
                break
            visible_ids.pop()
        return visible_ids

    def _on_tab_clicked(self, view_id: str, *_: object) -> None:
        self.tabs[view_id].setChecked(True)  # A click on the current tab would uncheck it.
        self._choose_view(view_id)


def _create_tab(title: str, tooltip: str = "") -> QToolButton:
    tab = describe_widget(QToolButton(), title, tooltip or f"Show the {title.lower()} view")
    tab.setText(title)
    tab.setFixedHeight(HEIGHT - 1)
    tab.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    set_role(tab, "tab")
    return tab
