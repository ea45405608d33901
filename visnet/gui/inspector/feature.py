"""The inspector panel, with its history and precision actions."""

from functools import partial

from visnet.explanation.matrix_form import has_matrix_form
from visnet.gui.actions import Action
from visnet.gui.inspector.panel import Inspector
from visnet.gui.main_window import MainWindow
from visnet.model.element import ElementRef
from visnet.workspace.inspection import InspectionController

MAX_DECIMALS = 8
MENU_PATH = "View/Inspector"


def install(window: MainWindow) -> None:
    workspace = window.workspace
    inspection, decimals = workspace.get_controller(InspectionController), workspace.decimals
    back, forward = window.add_actions(
        MENU_PATH,
        30,
        Action(
            "Previous Element",
            inspection.go_back,
            "Back to the previously inspected element",
            ("Backspace",),
            "arrow-left",
            lambda: bool(inspection.back_stack),
        ),
        Action(
            "Next Element",
            inspection.go_forward,
            "Forward again",
            ("Shift+Backspace",),
            "arrow-right",
            lambda: bool(inspection.forward_stack),
        ),
    )
    fewer, more = window.add_actions(
        MENU_PATH,
        40,
        Action(
            "Fewer Decimals",
            lambda: decimals.set(decimals.value - 1),
            shortcuts=("Ctrl+[",),
            is_enabled=lambda: decimals.value > 0,
        ),
        Action(
            "More Decimals",
            lambda: decimals.set(decimals.value + 1),
            shortcuts=("Ctrl+]",),
            is_enabled=lambda: decimals.value < MAX_DECIMALS,
        ),
    )
    fewer.setIconText(".0")
    more.setIconText(".00")
    inspector = Inspector(window, back, forward, fewer, more)
    dock = window.add_panel("Inspector", inspector, "right", heading=False)

    def open_tab(title: str) -> None:
        dock.show()
        inspector.open_tab(title)

    def find_dense_layer() -> str | None:
        """The inspected layer or, if none is inspected, the first that has a matrix form."""
        graph, element = workspace.network.graph, inspection.current_element
        names = [element.layer] if element else graph.shapes
        return next((name for name in names if has_matrix_form(graph, name)), None)

    def show_matrix_form() -> None:
        if layer := find_dense_layer():
            workspace.selection.set(ElementRef(layer))
            open_tab("Arithmetic")

    window.add_actions(
        MENU_PATH,
        35,
        Action(
            "Show Arithmetic",
            partial(open_tab, "Arithmetic"),
            "How the number is computed",
            ("Ctrl+1",),
            applies_to_selection=True,
        ),
        Action(
            "Show Matrix Form",
            show_matrix_form,
            "A dense layer as W x + b, or its backward products",
            ("M",),
            is_enabled=lambda: find_dense_layer() is not None,
            applies_to_selection=True,
        ),
        Action(
            "Show Values",
            partial(open_tab, "Values"),
            "Statistics and an editable table",
            ("Ctrl+2",),
            applies_to_selection=True,
        ),
        Action(
            "Show Attribution",
            partial(open_tab, "Attribution"),
            "Saliency, Grad-CAM and the top activating samples",
            ("Ctrl+3",),
            applies_to_selection=True,
        ),
    )
