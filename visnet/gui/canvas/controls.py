"""The row of a diagram view's own controls, under the canvas's legend."""

from functools import partial

from PySide6.QtWidgets import QWidget

from visnet.gui.analysis.option_fields import create_control_layout, create_option_field
from visnet.workspace.view_definition import View
from visnet.workspace.view_results import ViewResultController
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.workspace import Workspace

HEIGHT = 30


class ControlRow(QWidget):
    def __init__(self, workspace: Workspace, view: View) -> None:
        super().__init__()
        self.setFixedHeight(HEIGHT)
        self._view, self._results = view, workspace.get_controller(ViewResultController)
        view_controller = workspace.get_controller(ViewStateController)
        set_options = partial(view_controller.set_options, view.id)
        self.fields = {control.key: create_option_field(control, set_options) for control in view.controls}
        self.setLayout(
            create_control_layout([each for field in self.fields.values() for each in field.widgets])
        )
        view_controller.changed.connect(self._refresh_fields)
        workspace.structure_changed.connect(self._refresh_fields)
        self._refresh_fields()

    def _refresh_fields(self) -> None:
        if self._view.applies_to(view_input := self._results.build_input(self._view)):
            for field in self.fields.values():
                field.refresh(self._view.resolve_options(view_input))
