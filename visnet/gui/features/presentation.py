"""Presentation mode: full screen, a larger font, and only the views and the panels that a page uses."""

from PySide6.QtCore import QObject, Qt, QTimer
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QSizePolicy, QWidget

from visnet.analysis.view_state import ViewState
from visnet.data.builtin.synthetic import get_synthetic_options
from visnet.explanation.timeline import format_step_caption
from visnet.gui.actions import Action
from visnet.gui.main_area.view_bar import ViewBar
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.fonts import create_font
from visnet.gui.widgets import create_label
from visnet.workspace.lessons import LessonController
from visnet.workspace.stepper import Stepper
from visnet.workspace.view_definition import ViewKind
from visnet.workspace.view_results import ViewResultController
from visnet.workspace.view_state import ViewStateController

FONT_SCALE, CAPTION_SIZE = 1.3, 20
INSPECTOR_FRACTION, INSPECTOR_FRACTION_BESIDE_INPUT = 0.3, 0.23
"""Fractions of the screen's width. The inspector's font scales with them."""
PAGE_PANELS = ("Input", "Training")
"""They stay visible if the lesson's page lists them. For a toy set, they replace the inspector."""
CLICKER_KEYS = {"Step Forward": "PgDown", "Step Back": "PgUp"}
HINT = "→ steps · ↓ goes into a step · Space plays · Esc ends"


class Presenter(QObject):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        workspace = window.workspace
        self._window, self._lessons = window, workspace.get_controller(LessonController)
        self._stepper, self._view_controller = (
            workspace.get_controller(Stepper),
            workspace.get_controller(ViewStateController),
        )
        self._displayed_views = workspace.get_controller(ViewResultController).displayed_views
        self._hidden_widgets: set[QWidget] = set()
        self._window_state, self._inspector_width = window.windowState(), 0
        self.is_presenting = workspace.create_observable(False)
        self.caption_label = create_label()
        self.caption_label.setFont(create_font(CAPTION_SIZE, tabular=False))
        self.caption_label.setContentsMargins(16, 6, 16, 8)
        self.caption_label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.caption_label.hide()
        window.add_central_widget(self.caption_label, 0)
        self._resize_timer = QTimer(self, singleShot=True, interval=100)
        """Delays resizing the inspector until the window has its new size."""
        self._resize_timer.timeout.connect(self._resize_inspector)
        self._add_actions()
        self._stepper.stepped.connect(self._show_caption)
        self._displayed_views.changed.connect(self._show_caption)
        self._lessons.page_opened.connect(self._on_page_changed)

    def start_presentation(self) -> None:
        window = self._window
        self.is_presenting.set(True)
        self._window_state, self._inspector_width = window.windowState(), window.panels["Inspector"].width()
        self._hide_widgets(
            window.menuBar(), window.toolbar, window.statusBar(), *window.findChildren(ViewBar)
        )
        self._hide_panels(self._lessons.page.state.view_state if self._lessons.page else ViewState())
        window.setFocus()
        self._apply_mode(FONT_SCALE, self._window_state | Qt.WindowState.WindowFullScreen)

    def end_presentation(self) -> None:
        if self.is_presenting.value:
            self.is_presenting.set(False)
            while self._hidden_widgets:
                self._hidden_widgets.pop().show()
            self._apply_mode(1.0, self._window_state)

    def _add_actions(self) -> None:
        def is_presenting() -> bool:
            return self.is_presenting.value

        self._window.add_actions(
            "Lesson",
            30,
            Action(
                "Present",
                lambda: self.end_presentation() if is_presenting() else self.start_presentation(),
                "Fill the screen with the views and the arithmetic, in a large font",
                ("F5", "Shift+F5"),
                is_checked=is_presenting,
            ),
            Action("Next Step or Page", self._lessons.go_forward, "", ("PgDown",), is_enabled=is_presenting),
            Action("Previous Step or Page", self._lessons.go_back, "", ("PgUp",), is_enabled=is_presenting),
            Action("End Presentation", self.end_presentation, "", ("Esc",), is_enabled=is_presenting),
        )

    def _apply_mode(self, font_scale: float, state: Qt.WindowState) -> None:
        is_presenting = self.is_presenting.value
        for title, key in CLICKER_KEYS.items():
            action = self._window.bound_actions[title]
            keys = [each for each in action.action.shortcuts if not (is_presenting and each == key)]
            action.setShortcuts([QKeySequence(each) for each in keys])
        self._view_controller.update(font_scale=font_scale)
        self._show_caption()
        self._window.setWindowState(state)
        self._resize_timer.start()

    def _resize_inspector(self) -> None:
        window = self._window
        fraction = (
            INSPECTOR_FRACTION if window.panels["Input"].isHidden() else INSPECTOR_FRACTION_BESIDE_INPUT
        )
        width = round(window.width() * fraction) if self.is_presenting.value else self._inspector_width
        window.resizeDocks([window.panels["Inspector"]], [width], Qt.Orientation.Horizontal)

    def _on_page_changed(self, view_state: ViewState) -> None:
        if self.is_presenting.value:
            if view_state.panels is not None:
                self._hidden_widgets -= set(self._window.panels.values())
            self._hide_panels(view_state)
            self._resize_timer.start()

    def _hide_panels(self, view_state: ViewState) -> None:
        retained = {"Inspector", *set(view_state.panels or ()).intersection(PAGE_PANELS)}
        if self._window.workspace.jobs.is_busy("train"):
            retained.add("Training")
        if self._is_toy_demonstration:
            retained = set(PAGE_PANELS)
        self._hide_widgets(*(dock for title, dock in self._window.panels.items() if title not in retained))

    @property
    def _is_toy_demonstration(self) -> bool:
        """Whether a toy set's boundary is displayed outside a lesson, so that its controls must stay."""
        return (
            self._lessons.page is None
            and get_synthetic_options(self._window.workspace.dataset.value) is not None
            and any(view.id == "boundary" for view in self._displayed_views.value)
        )

    def _hide_widgets(self, *widgets: QWidget) -> None:
        for widget in widgets:
            if not widget.isHidden():
                self._hidden_widgets.add(widget)
                widget.hide()

    def _show_caption(self) -> None:
        step = self._stepper.step
        has_diagram = any(view.kind is ViewKind.DIAGRAM for view in self._displayed_views.value)
        self.caption_label.setVisible(self.is_presenting.value and (has_diagram or step is not None))
        textbook_names = self._window.workspace.get_controller(ViewStateController).state.textbook_names
        self.caption_label.setText(
            format_step_caption(self._stepper.timeline, step, textbook_names) if step else HINT
        )


def install(window: MainWindow) -> None:
    Presenter(window)
