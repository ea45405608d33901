"""The widgets that display an ANALYSIS view in the main area."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QHideEvent, QKeyEvent
from PySide6.QtWidgets import QFrame, QWidget

from visnet.analysis.view_input import ViewInput, ViewResult
from visnet.analysis.view_state import ViewOptions
from visnet.gui.analysis.figure_view import FigureView
from visnet.gui.analysis.option_fields import MAX_LONG_TEXT_WIDTH, create_control_layout, create_option_field
from visnet.gui.analysis.plotting import Figure, HasElements, HasOptions, HasRows, HasTooltips
from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import create_column_layout
from visnet.model.element import ElementRef
from visnet.workspace.stepper import Stepper
from visnet.workspace.view_controls import Text
from visnet.workspace.view_definition import Dependency, View
from visnet.workspace.view_results import ViewResultController
from visnet.workspace.view_state import ViewStateController


class ViewWidget(QFrame):
    """The main area calls `refresh` while it is displayed, when its dependencies, data or theme change."""

    def __init__(self, window: MainWindow, registered_view: View) -> None:
        super().__init__()
        self.setObjectName("View")
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.main_window, self.workspace, self.registered_view = window, window.workspace, registered_view
        self.results = window.workspace.get_controller(ViewResultController)
        self._painted_dependencies: tuple[object, ...] = ()

    @property
    def result(self) -> ViewResult[Any] | None:
        return self.results.get_result(self.registered_view)

    @property
    def placeholder(self) -> str:
        """The text to display while there is no result."""
        view = self.registered_view
        if error := self.results.get_error(view):
            return str(error)
        is_canceled = view.is_slow and not self.result and not self.results.is_computing(view)
        return "Canceled. Change the input or a control to start again." if is_canceled else "Computing…"

    def set_options(self, changes: ViewOptions) -> None:
        self.workspace.get_controller(ViewStateController).set_options(self.registered_view.id, changes)

    def get_dependencies(self) -> tuple[object, ...]:
        raise NotImplementedError

    def refresh(self) -> None:
        raise NotImplementedError

    def refresh_if_changed(self) -> None:
        """Every hover and every step changes the workspace, but few of them affect a figure."""
        shared = self.workspace.dataset.value, self.main_window.theme.value, self.placeholder
        if (dependencies := (*shared, *self.get_dependencies())) != self._painted_dependencies:
            self._painted_dependencies = dependencies
            self.refresh()

    def build_layout(self, main: QWidget, *controls: QWidget, long_text: Sequence[QWidget] = ()) -> None:
        """Place `controls` in a row under `main`, and under the row of `long_text` if there is one."""
        column = create_column_layout(self)
        column.addWidget(main, 1)
        if long_text:
            column.addLayout(create_control_layout(long_text, MAX_LONG_TEXT_WIDTH))
        column.addLayout(create_control_layout(controls))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape and self.hasFocus():
            self.workspace.selection.set(None)
        else:
            super().keyPressEvent(event)


class FigureWidget(ViewWidget):
    """The painter's figure and the view's controls. The figure's `find_` methods make it interactive."""

    def __init__(self, window: MainWindow, registered_view: View) -> None:
        super().__init__(window, registered_view)
        self.view = FigureView[Figure](window, registered_view.title)
        self.view.on_press, self.view.on_hover = self._on_press, self._on_hover
        self.view.get_tooltip = self._get_tooltip
        self.fields = {
            control.key: create_option_field(control, self.set_options)
            for control in registered_view.controls
        }
        rows: dict[bool, list[QWidget]] = {False: [], True: []}
        for control in registered_view.controls:
            rows[isinstance(control, Text) and control.is_long] += self.fields[control.key].widgets
        self.build_layout(self.view, *rows[False], long_text=rows[True])

    def get_dependencies(self) -> tuple[object, ...]:
        return self.result, self._get_highlights()

    def _get_highlights(self) -> dict[str, Any]:
        """The fields of ViewResult that change without a recomputation."""
        workspace, uses = self.workspace, self.registered_view.uses
        highlights: dict[str, Any] = {"selection": workspace.selection.value}
        if Dependency.HOVER in uses:
            highlights["hover"] = workspace.hover.value
        if Dependency.STEP in uses:
            stepper = workspace.get_controller(Stepper)
            highlights["position"] = stepper.position and replace(stepper.position, progress=1.0)
            highlights["is_backward"] = stepper.is_backward
        return highlights

    def refresh(self) -> None:
        view, figure = self.registered_view, None
        if result := self.result:
            figure = self.build_figure(replace(result, **self._get_highlights()))
        self.view.show_figure(figure, self.placeholder)
        if (
            result
            or self.results.get_error(view)
            or (view.is_slow and view.id in self.results.available_views)
        ):
            view_input = view.resolve_options(self.build_control_input())
            for field in self.fields.values():
                field.refresh(view_input)

    def hideEvent(self, event: QHideEvent) -> None:
        """Release the figure, which may hold a large recording, unless the window is only minimized."""
        if not event.spontaneous():
            self.view.show_figure(None, self.placeholder)
            self._painted_dependencies = ()

    def build_figure(self, result: ViewResult[Any]) -> Figure:
        figure: Figure = self.registered_view.load_painter()(result)
        return figure

    def build_control_input(self) -> ViewInput:
        """The input whose options the controls display."""
        return self.results.build_input(self.registered_view)

    def _on_press(self, figure: Figure, point: QPointF) -> None:
        area, workspace = self.view.area, self.workspace
        is_current = self.result is not None and self.result.input.dataset is workspace.dataset.value
        if isinstance(figure, HasOptions) and (options := figure.find_options(area, point)):
            self.set_options(options)
        if isinstance(figure, HasRows) and is_current and (row := figure.find_row(area, point)):
            workspace.show_row(*row)
        elif isinstance(figure, HasElements):
            workspace.selection.set(self._find_element(figure, point))

    def _on_hover(self, figure: Figure, point: QPointF) -> None:
        area, element = self.view.area, self._find_element(figure, point)
        self.workspace.hover.set(element)
        is_clickable = (
            element
            or (isinstance(figure, HasRows) and figure.find_row(area, point))
            or (isinstance(figure, HasOptions) and figure.find_options(area, point))
        )
        self.view.setCursor(Qt.CursorShape.PointingHandCursor if is_clickable else Qt.CursorShape.ArrowCursor)

    def _find_element(self, figure: Figure, point: QPointF) -> ElementRef | None:
        """The figure is replaced one frame after an edit, which may have removed the element."""
        element = figure.find_element(self.view.area, point) if isinstance(figure, HasElements) else None
        return element if element and element.exists_in(self.workspace.network.graph) else None

    def _get_tooltip(self, figure: Figure, point: QPointF) -> str:
        return figure.format_tooltip_at(self.view.area, point) if isinstance(figure, HasTooltips) else ""
