"""The main window: menus, toolbar and dock areas, which the features populate."""

from bisect import insort
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from PySide6.QtCore import QSettings, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QAction, QCloseEvent, QKeyEvent
from PySide6.QtWidgets import (
    QApplication,
    QDockWidget,
    QMainWindow,
    QMenu,
    QToolBar,
    QToolButton,
    QVBoxLayout,
    QWidget,
    QWidgetAction,
)

from visnet.errors import VisnetError
from visnet.files import get_state_directory
from visnet.gui.actions import MENUS, Action, BoundAction
from visnet.gui.status import JobProgress, NotificationBar
from visnet.gui.theme import THEMES
from visnet.gui.theme.style import apply_theme, detect_desktop_theme
from visnet.gui.widgets import create_label, set_role
from visnet.model.model import Model
from visnet.workspace.workspace import Workspace

DockSide = Literal["left", "right", "bottom"]
_DOCK_AREAS = {
    "left": Qt.DockWidgetArea.LeftDockWidgetArea,
    "right": Qt.DockWidgetArea.RightDockWidgetArea,
    "bottom": Qt.DockWidgetArea.BottomDockWidgetArea,
}


class MainWindow(QMainWindow):
    _results_ready = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.settings = QSettings(str(get_state_directory() / "window.ini"), QSettings.Format.IniFormat, self)
        self.theme = workspace.create_observable(
            THEMES.get(str(self.settings.value("theme")), detect_desktop_theme())
        )
        self.close_guards: list[Callable[[], bool]] = []
        """A guard that returns False keeps the window open."""
        self.drop_handlers: list[Callable[[Path, bool], bool]] = []
        """Each takes (path, is_data), and returns True if it accepts the file. Others open as a model."""
        self.bound_actions: dict[str, BoundAction] = {}
        self.panels: dict[str, QDockWidget] = {}
        self.menus = {title: self.menuBar().addMenu(f"&{title}") for title in MENUS}
        self.toolbar = QToolBar("Toolbar", self, movable=False, iconSize=QSize(18, 18))
        self.notification_bar = NotificationBar(workspace)
        self.job_progress = JobProgress(workspace.jobs)
        self._groups: dict[QWidget, list[tuple[int, QAction]]] = {}
        self._central_layout = QVBoxLayout()
        self._refresh_timer = QTimer(self, singleShot=True, interval=0)
        self._build_frame()
        self._connect_signals()

    @property
    def model(self) -> Model:
        """The latest trained or edited model, whichever checkpoint is displayed. Its training can resume."""
        return self.workspace.document_model

    def add_actions(self, menu: str, order: int, *actions: Action) -> list[BoundAction]:
        """Add one group to a menu, such as "File" or "File/Export". Groups are sorted by `order`."""
        bound = [BoundAction(action, self.run_action, self) for action in actions]
        self.bound_actions.update((each.text(), each) for each in bound)
        # On the window too, so that shortcuts work while the menu bar is hidden.
        self.addActions(bound)
        self._add_group(
            self.ensure_submenu(menu, order) if "/" in menu else self.menus[menu], order, [*bound]
        )
        return bound

    def ensure_submenu(self, path: str, order: int) -> QMenu:
        if path not in self.menus:
            parent, title = path.split("/")
            self.menus[path] = QMenu(title, self)
            self._add_group(self.menus[parent], order, [self.menus[path].menuAction()])
        return self.menus[path]

    def add_tools(self, order: int, *tools: QAction | QWidget, show_text: bool = False) -> None:
        """Add one group to the toolbar. `show_text` displays the actions' titles beside their icons."""
        actions = [tool if isinstance(tool, QAction) else self._create_widget_action(tool) for tool in tools]
        self._add_group(self.toolbar, order, actions)
        for tool in tools:
            button = self.toolbar.widgetForAction(tool) if isinstance(tool, QAction) else None
            if show_text and isinstance(button, QToolButton):
                button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
                button.setIconSize(self.toolbar.iconSize() + QSize(6, 0))  # Pads the icon from the title.
                set_role(button, "titled")

    def add_panel(self, title: str, widget: QWidget, side: DockSide, *, heading: bool = True) -> QDockWidget:
        """Dock a panel after those already on `side`, with a toggle in View > Panels."""
        dock = QDockWidget(title, self)
        dock.setObjectName(title)
        dock.setFeatures(QDockWidget.DockWidgetFeature.DockWidgetClosable)
        bar = create_label(title.upper(), "heading") if heading else QWidget()
        bar.setContentsMargins(12, 10, 12, 2)
        dock.setTitleBarWidget(bar)
        dock.setWidget(widget)
        self.addDockWidget(_DOCK_AREAS[side], dock)
        self.ensure_submenu("View/Panels", 80).addAction(dock.toggleViewAction())
        self.panels[title] = dock
        return dock

    def add_central_widget(self, widget: QWidget, stretch: int = 1) -> None:
        self._central_layout.addWidget(widget, stretch)

    def add_banner(self, widget: QWidget) -> None:
        """Insert `widget` above the canvas and the notification bar."""
        self._central_layout.insertWidget(0, widget)

    def run_action(self, callback: Callable[[], object]) -> None:
        """Call `callback`, show any VisnetError as a notification, and update the actions' states."""
        try:
            callback()
        except VisnetError as error:
            self.workspace.show_error(error)
        self._refresh_actions()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Esc in a field or a table returns the focus to the canvas, where the arrow keys step."""
        if event.key() == Qt.Key.Key_Escape and (canvas := self.focusProxy()) and canvas.isEnabled():
            self.setFocus()
        else:
            super().keyPressEvent(event)

    def closeEvent(self, event: QCloseEvent) -> None:
        if not all(guard() for guard in self.close_guards):
            event.ignore()
            return
        for timer in self.findChildren(QTimer):
            timer.stop()
        self.workspace.close()
        event.accept()

    def _build_frame(self) -> None:
        self.toolbar.setObjectName("Toolbar")
        self.addToolBar(self.toolbar)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.statusBar().addPermanentWidget(self.job_progress)
        self.statusBar().setSizeGripEnabled(False)
        self.job_progress.hide()
        self._central_layout.setContentsMargins(0, 0, 0, 0)
        self._central_layout.setSpacing(0)
        self._central_layout.addWidget(self.notification_bar)
        central_widget = QWidget(self)
        central_widget.setLayout(self._central_layout)
        self.setCentralWidget(central_widget)
        self._apply_theme()

    def _connect_signals(self) -> None:
        self.theme.changed.connect(self._apply_theme)
        self._refresh_timer.timeout.connect(self._refresh_actions)
        self.workspace.changed.connect(self._schedule_refresh)
        self._results_ready.connect(self._deliver_job_results, Qt.ConnectionType.QueuedConnection)
        self.workspace.jobs.wake = self._results_ready.emit
        self._results_ready.emit()

    def _apply_theme(self) -> None:
        apply_theme(self, self.theme.value)
        for window in QApplication.topLevelWidgets():  # The palette is application-wide.
            if isinstance(window, MainWindow) and window.isVisible():
                window.theme.set(self.theme.value)

    def _deliver_job_results(self) -> None:
        self.job_progress.start_polling()
        self.run_action(self.workspace.jobs.dispatch_callbacks)

    def _schedule_refresh(self) -> None:
        self._refresh_timer.start()

    def _refresh_actions(self) -> None:
        for action in self.bound_actions.values():
            action.update_state()

    def _create_widget_action(self, widget: QWidget) -> QAction:
        action = QWidgetAction(self)
        action.setDefaultWidget(widget)
        return action

    def _add_group(self, container: QMenu | QToolBar, order: int, actions: list[QAction]) -> None:
        """Groups with equal `order` are merged. Separators divide the others."""
        groups = self._groups.setdefault(container, [])
        next_separator = next((start for other, start in groups if other > order), None)
        if all(other != order for other, _ in groups):
            separator = QAction(self)
            separator.setSeparator(True)
            insort(groups, (order, separator), key=lambda group: group[0])
            actions = [separator, *actions]
        container.insertActions(next_separator, actions)  # type: ignore[arg-type]  # None appends.
        for index, (_, separator) in enumerate(groups):
            separator.setVisible(index > 0)
