"""The View menu's entries and the shortcuts that choose the main area's views."""

from functools import partial

from visnet.gui.actions import Action, BoundAction
from visnet.gui.main_area.area import MainArea
from visnet.gui.main_area.view_bar import fill_view_menu
from visnet.gui.main_window import MainWindow

MENU_PATHS = ("View/Main View", "View/Second View")


def install(window: MainWindow) -> None:
    area = window.findChild(MainArea)
    assert area is not None

    def is_split() -> bool:
        return len(area.view_ids) == 2

    def fill_menu(pane_index: int, actions: list[BoundAction]) -> None:
        menu, current_id = window.menus[MENU_PATHS[pane_index]], next(iter(area.view_ids[pane_index:]), None)
        fill_view_menu(menu, area.get_titles(), current_id, partial(area.choose_view, pane_index))
        menu.addSeparator()
        menu.addActions(actions)

    def add_menu(pane_index: int, *actions: Action) -> None:
        path = MENU_PATHS[pane_index]
        bound_actions = window.add_actions(path, 5, *actions)
        window.menus[path].aboutToShow.connect(partial(fill_menu, pane_index, bound_actions))

    cycle = area.cycle_view
    add_menu(
        0,
        Action("Next View", partial(cycle, 0, 1), shortcuts=("F6", "Ctrl+Tab")),
        Action("Previous View", partial(cycle, 0, -1), shortcuts=("Shift+F6", "Ctrl+Shift+Tab")),
    )
    add_menu(
        1,
        Action("Next Second View", partial(cycle, 1, 1), shortcuts=("F8",), is_enabled=is_split),
        Action("Previous Second View", partial(cycle, 1, -1), shortcuts=("Shift+F8",), is_enabled=is_split),
    )
    window.add_actions(
        "View",
        5,
        Action("Side by Side", area.toggle_split, "Show two views at once", ("F7",), is_checked=is_split),
    )
