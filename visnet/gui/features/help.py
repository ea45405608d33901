"""The Help menu: every shortcut, and the credits."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QDialog, QGridLayout, QHBoxLayout, QMenu, QTextBrowser, QVBoxLayout

from visnet import __version__
from visnet.files import get_resource_path
from visnet.gui.actions import MENUS, Action, BoundAction
from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import create_label

COLUMN_COUNT = 4
CANVAS_GESTURES = {
    "Explain a Number": "Click",
    "Replace It": "Type",
    "Next Weight": "Tab",
    "Clear Selection": "Esc",
    "Pan": "Drag or Ctrl+arrows",
    "Zoom": "Wheel or double-click",
}


def install(window: MainWindow) -> None:
    window.add_actions(
        "Help",
        10,
        Action("Keyboard Shortcuts", lambda: _show_shortcuts(window), shortcuts=("F1",)),
        Action("About visnet", lambda: _show_credits(window)),
    )


def _create_dialog(window: MainWindow, title: str) -> QDialog:
    dialog = QDialog(window)
    dialog.setWindowTitle(title)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    return dialog


def _collect_shortcuts(menu: QMenu) -> dict[str, str]:
    """Map each action's title to its shortcuts, without those of submenus."""
    return {
        action.action.title.rstrip("…"): " or ".join(
            keys.toString(QKeySequence.SequenceFormat.NativeText) for keys in action.shortcuts()
        )
        for action in menu.actions()
        if isinstance(action, BoundAction) and action.shortcuts()
    }


def _show_shortcuts(window: MainWindow) -> None:
    dialog = _create_dialog(window, "Keyboard Shortcuts")
    row = QHBoxLayout(dialog)
    row.setContentsMargins(22, 10, 22, 20)
    row.setSpacing(30)
    grids = [QGridLayout() for _ in range(COLUMN_COUNT)]
    paths = sorted(window.menus, key=lambda path: MENUS.index(path.split("/")[0]))
    groups = {
        path.split("/")[-1]: shortcuts
        for path in paths
        if (shortcuts := _collect_shortcuts(window.menus[path]))
    } | {"On the canvas": CANVAS_GESTURES}
    for title, shortcuts in groups.items():
        grid = min(grids, key=QGridLayout.rowCount)
        heading = create_label(title.upper(), "heading")
        heading.setContentsMargins(0, 10, 0, 2)
        grid.addWidget(heading, grid.rowCount(), 0)
        for line, (name, keys) in enumerate(shortcuts.items(), grid.rowCount()):
            grid.addWidget(create_label(name), line, 0)
            grid.addWidget(create_label(keys, "muted"), line, 1, Qt.AlignmentFlag.AlignRight)
    for grid in grids:
        grid.setHorizontalSpacing(16)
        grid.setVerticalSpacing(5)
        grid.setRowStretch(grid.rowCount(), 1)
        row.addLayout(grid)
    dialog.show()


def _show_credits(window: MainWindow) -> None:
    dialog = _create_dialog(window, "About visnet")
    credits = QTextBrowser(openExternalLinks=True)
    credits.setAccessibleName("Credits")
    credits.setMarkdown(get_resource_path("CREDITS.md").read_text("utf-8"))
    column = QVBoxLayout(dialog)
    column.addWidget(create_label(f"visnet {__version__}", "title"))
    column.addWidget(
        create_label("Any number in your network, explained down to one multiplication.", "muted")
    )
    column.addWidget(credits)
    dialog.resize(620, 460)
    dialog.show()
