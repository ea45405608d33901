"""Status widgets: the notification bar above the canvas, and the progress of background jobs."""

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QFrame, QHBoxLayout, QProgressBar, QWidget

from visnet.gui.widgets import (
    connect_weakly,
    create_button,
    create_icon_button,
    create_label,
    escape_mnemonics,
    format_tooltip,
    set_role,
)
from visnet.workspace.jobs import JobQueue
from visnet.workspace.workspace import Workspace

PROGRESS_INTERVAL_MS = 150


class NotificationBar(QFrame):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._notification = workspace.notification
        self.text = create_label(wrap=True)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.action_button = create_button("", self._trigger_action)
        row = QHBoxLayout(self)
        row.setContentsMargins(14, 3, 6, 3)
        row.addWidget(self.text, 1)
        row.addWidget(self.action_button)
        row.addWidget(create_icon_button("x", "Dismiss", lambda: self._notification.set(None)))
        connect_weakly(self, self._show_notification, self._notification)
        self.hide()

    def _show_notification(self) -> None:
        notification = self._notification.value
        if notification:
            set_role(self, "error_notification" if notification.is_error else "notification")
            self.text.setText(notification.text)
            self.action_button.setText(
                escape_mnemonics(notification.action[0]) if notification.action else ""
            )
            self.action_button.setToolTip(
                format_tooltip(notification.action[0]) if notification.action else ""
            )
            self.action_button.setVisible(notification.action is not None)
        self.setVisible(notification is not None)

    def _trigger_action(self) -> None:
        notification = self._notification.value
        self._notification.set(None)
        if notification and notification.action:
            notification.action[1]()


class JobProgress(QWidget):
    """Polls the jobs every PROGRESS_INTERVAL_MS, so that short jobs do not make it flicker."""

    def __init__(self, jobs: JobQueue) -> None:
        super().__init__()
        self._jobs = jobs
        self._displayed_key = ""
        self.activity = create_label()
        self._bar = QProgressBar(textVisible=False)
        self._bar.setFixedWidth(140)
        self.cancel_button = create_icon_button("x", "Cancel", self._cancel_job)
        self.cancel_button.setFixedSize(18, 18)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 4, 0)
        row.addStretch()
        for widget in (self.activity, self._bar, self.cancel_button):
            row.addWidget(widget)
        self._timer = QTimer(self, interval=PROGRESS_INTERVAL_MS)
        self._timer.timeout.connect(self._refresh)
        self.hide()

    def start_polling(self) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def _refresh(self) -> None:
        visible_jobs = self._jobs.list_visible()
        self.setVisible(bool(visible_jobs))
        if visible_jobs:
            job = visible_jobs[-1]
            self._displayed_key = job.key
            self.activity.setText(job.activity)
            self._bar.setRange(0, 0 if job.fraction is None else 1000)
            self._bar.setValue(round(1000 * (job.fraction or 0)))
        elif not self._jobs.is_busy():
            self._timer.stop()

    def _cancel_job(self) -> None:
        self._jobs.cancel(self._displayed_key)
