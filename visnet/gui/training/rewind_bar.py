"""The bar above the main area that is visible while an earlier checkpoint is displayed."""

from PySide6.QtWidgets import QFrame, QHBoxLayout

from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import ElidedLabel, connect_weakly, create_button, set_role
from visnet.workspace.changes import ChangeReason, ModelChanged

BACK_TO_LATEST, RESTORE_STEP = "Back to Latest", "Restore This Step"


class RewindBar(QFrame):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._workspace = window.workspace
        self.message_label = ElidedLabel()
        self.restore_button, self.back_button = (
            create_button(
                title, window.bound_actions[title].trigger, tip=window.bound_actions[title].toolTip()
            )
            for title in (RESTORE_STEP, BACK_TO_LATEST)
        )
        set_role(self, "notification")
        set_role(self.back_button, "primary")
        row = QHBoxLayout(self)
        row.setContentsMargins(14, 3, 6, 3)
        row.addWidget(self.message_label, 1)
        row.addWidget(self.restore_button)
        row.addWidget(self.back_button)
        connect_weakly(self, self._refresh, window.workspace.model, window.workspace.notification)
        window.workspace.model_changed.connect(self._dismiss_notification)
        self.hide()

    def _dismiss_notification(self, change: ModelChanged) -> None:
        """The bar and a notification share one row, which goes to the newer of them."""
        if change.reason is ChangeReason.REWIND and self._workspace.is_rewound:
            self._workspace.notification.set(None)

    def _refresh(self) -> None:
        workspace = self._workspace
        if workspace.is_rewound:
            displayed, latest = workspace.model.value.state.step, workspace.document_model.state.step
            self.message_label.setText(
                f"Viewing step {displayed:,}. Saving keeps the latest, step {latest:,}."
            )
        self.setVisible(workspace.is_rewound and workspace.notification.value is None)
