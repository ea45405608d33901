"""The canvas, with its zoom and view actions and its context menu."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QPoint, QSize, Qt
from PySide6.QtWidgets import QHBoxLayout, QMenu, QToolButton

from visnet.analysis.neuron_responses import RESPONSES_OPTION, has_responses, shows_responses
from visnet.analysis.view_state import NETWORK_VIEW
from visnet.gui.actions import Action
from visnet.gui.canvas import legend
from visnet.gui.canvas.controller import SceneController
from visnet.gui.canvas.controls import ControlRow
from visnet.gui.canvas.editor import is_editable
from visnet.gui.canvas.widget import Canvas
from visnet.gui.main_area.area import MainArea
from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import create_column_layout
from visnet.workspace.filters import FilterController
from visnet.workspace.scopes import ScopeController
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.views import get_exportable_view

ZOOM_STEP = 1.6
BUTTON_SIZE = 24
ZOOM_BUTTONS = ("Zoom Out", "Zoom In", "Fit")


def install(window: MainWindow) -> None:
    area = MainArea(window, partial(_create_canvas, window))
    window.add_central_widget(area)
    window.setFocusProxy(area)
    _add_zoom_actions(window, area)
    _add_view_actions(window)
    _add_scope_actions(window)
    filters = window.workspace.get_controller(FilterController)
    open_filter = Action(
        "Open Filter",
        filters.open_selected_filter,
        "Show how the selected filter sums its input channels",
        ("O",),
        is_enabled=lambda: filters.selected_filter is not None,
        applies_to_selection=True,
    )
    window.add_actions("View", 26, open_filter)
    selection = window.workspace.selection
    edit = Action(
        "Edit Value",
        lambda: area.canvas.edit_element(selection.value),
        "Type a new number into the selected weight, bias or input",
        ("F2",),
        is_enabled=lambda: area.has_canvas and is_editable(window.workspace, selection.value),
        applies_to_selection=True,
    )
    window.add_actions("Edit", 20, edit)
    area.start()


def _add_zoom_actions(window: MainWindow, area: MainArea) -> None:
    def bind_to_canvas(method: Callable[[SceneController], None]) -> Callable[[], None]:
        return lambda: method(area.canvas.controller)

    def has_canvas() -> bool:
        return area.has_canvas

    def zoom(factor: float) -> None:
        """Zoom about the selection or the current step if it is visible, else about the center."""
        canvas, controller = area.canvas, area.canvas.controller
        point = canvas.locate_element(controller.focused_element) if controller.focused_element else None
        is_visible = point is not None and canvas.viewport.contains_point(point.x(), point.y())
        controller.zoom_by(factor, (point.x(), point.y()) if point and is_visible else canvas.viewport.center)

    window.add_actions(
        "View",
        10,
        Action("Zoom Out", partial(zoom, 1 / ZOOM_STEP), "", ("Ctrl+-",), "minus", has_canvas),
        Action("Zoom In", partial(zoom, ZOOM_STEP), "", ("Ctrl++", "Ctrl+="), "plus", has_canvas),
        Action(
            "Fit",
            bind_to_canvas(SceneController.fit),
            "Show the whole network",
            ("Ctrl+0",),
            "corners-out",
            has_canvas,
        ),
        Action(
            "Zoom to Selection",
            bind_to_canvas(SceneController.zoom_to_selection),
            shortcuts=("Ctrl+9",),
            is_enabled=lambda: area.has_canvas and area.canvas.controller.focused_element is not None,
            applies_to_selection=True,
        ),
    )


def _create_canvas(window: MainWindow, view_id: str) -> Canvas:
    canvas = Canvas(window.workspace, window.theme, view_id)
    canvas.menu_requested.connect(partial(_show_context_menu, window, canvas))
    column, corner = create_column_layout(canvas), QHBoxLayout()
    column.addStretch()
    column.addLayout(corner)
    # The network's control is in the Network menu, since few models have responses.
    if view_id != NETWORK_VIEW and (view := get_exportable_view(view_id)).controls:
        column.addWidget(row := ControlRow(window.workspace, view))
        canvas.footer_height = row.height()
    corner.setAlignment(Qt.AlignmentFlag.AlignLeft)
    corner.setContentsMargins(4, 0, 0, int(legend.HEIGHT - BUTTON_SIZE) // 2)
    corner.setSpacing(0)
    for title in ZOOM_BUTTONS:
        button = QToolButton()
        button.setIconSize(QSize(14, 14))
        button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        button.pressed.connect(canvas.setFocus)  # The actions apply to the canvas that has the focus.
        button.setDefaultAction(window.bound_actions[title])
        button.setFixedSize(BUTTON_SIZE, BUTTON_SIZE)
        corner.addWidget(button)
    canvas.note_indent = len(ZOOM_BUTTONS) * BUTTON_SIZE
    return canvas


def _add_view_actions(window: MainWindow) -> None:
    controller = window.workspace.get_controller(ViewStateController)

    window.add_actions(
        "Network",
        7,
        Action(
            "Neuron Responses",
            lambda: controller.set_options(
                NETWORK_VIEW, {RESPONSES_OPTION: not shows_responses(controller.state)}
            ),
            "Draw each neuron's activation over the input plane inside its circle",
            is_enabled=lambda: has_responses(window.workspace.network.graph, window.workspace.dataset.value),
            is_checked=lambda: shows_responses(controller.state),
        ),
    )
    window.add_actions(
        "View",
        25,
        Action(
            "All Channels",
            lambda: controller.update(all_channels=not controller.state.all_channels),
            "Show every feature map and kernel, however small",
            is_checked=lambda: controller.state.all_channels,
        ),
        Action(
            "Textbook Names",
            lambda: controller.update(textbook_names=not controller.state.textbook_names),
            "Name neurons and weights x1, h1, o1 and w5",
            ("N",),
            is_checked=lambda: controller.state.textbook_names,
        ),
        Action(
            "Follow the Steps",
            lambda: controller.auto_pan.set(not controller.auto_pan.value),
            "Keep the current step in view when zoomed in",
            is_checked=lambda: controller.auto_pan.value,
        ),
    )


def _add_scope_actions(window: MainWindow) -> None:
    scopes = window.workspace.get_controller(ScopeController)
    window.add_actions(
        "View",
        26,
        Action(
            "Expand Scope",
            scopes.expand_selection,
            "Show the layers of the selected stack, or of the first one",
            ("E",),
            is_enabled=lambda: scopes.is_collapsible,
            applies_to_selection=True,
        ),
        Action(
            "Collapse Scope",
            scopes.collapse_selection,
            "Collapse the scope around the selection, or every scope",
            ("Shift+E",),
            is_enabled=lambda: bool(scopes.expanded_scopes),
            applies_to_selection=True,
        ),
    )


def _show_context_menu(window: MainWindow, canvas: Canvas, position: QPoint) -> None:
    menu = QMenu(canvas)
    menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    for action in window.bound_actions.values():
        action.update_state()
        if action.action.applies_to_selection and action.isEnabled():
            menu.addAction(action)
    menu.addSeparator()
    menu.addActions([window.bound_actions[title] for title in ("Fit", "All Channels", "Textbook Names")])
    menu.popup(position)
