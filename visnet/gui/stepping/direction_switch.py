"""The toolbar's Forward and Backward switch."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QHBoxLayout, QToolButton

from visnet.gui.actions import Action
from visnet.gui.main_window import MainWindow
from visnet.workspace.direction import DirectionController
from visnet.workspace.stepper import Stepper


class DirectionSwitch(QFrame):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self.setObjectName("Switch")
        controller = window.workspace.get_controller(DirectionController)
        stepper = window.workspace.get_controller(Stepper)
        actions = window.add_actions(
            "Step",
            5,
            Action(
                "Forward",
                controller.show_forward,
                "Show the values of the forward pass",
                ("F",),
                is_checked=lambda: not stepper.is_backward,
            ),
            Action(
                "Backward",
                controller.show_backward,
                "Show the loss and its gradients",
                ("B",),
                is_enabled=lambda: controller.can_show_backward,
                is_checked=lambda: stepper.is_backward,
            ),
        )
        layout = QHBoxLayout(self)
        layout.setContentsMargins(1, 1, 1, 1)
        layout.setSpacing(0)
        for action in actions:
            button = QToolButton()
            button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            button.setDefaultAction(action)
            layout.addWidget(button)
