"""Limits how often figures and scores are redrawn."""

from PySide6.QtCore import QObject, QTimer, Signal

from visnet.gui.main_window import MainWindow
from visnet.workspace.evaluation import EvaluationController
from visnet.workspace.view_results import ViewResultController

FRAME_MS = 55
"""Longer than the canvas takes to paint new weights, so that no frame has to paint both."""
MAX_DEFERRED_FRAMES = 4
"""The frames to wait for new scores before clearing the figures, so that quick edits do not flicker."""


class FrameTimer(QObject):
    """A window has one, so that all its scores change in the same frame."""

    frame_due = Signal()

    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        workspace = window.workspace
        self._evaluator, self._deferred_frames = workspace.get_controller(EvaluationController), 0
        self._timer = QTimer(self, singleShot=True, interval=FRAME_MS)
        self._timer.timeout.connect(self._emit_when_scored)
        for source in (workspace, self._evaluator.evaluation, workspace.get_controller(ViewResultController)):
            source.changed.connect(self._schedule_frame)

    def _schedule_frame(self) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def _emit_when_scored(self) -> None:
        if self._evaluator.is_evaluating and self._deferred_frames < MAX_DEFERRED_FRAMES:
            self._deferred_frames += 1
            self._timer.start()
        else:
            self._deferred_frames = 0
            self.frame_due.emit()


def ensure_frame_timer(window: MainWindow) -> FrameTimer:
    return window.findChild(FrameTimer) or FrameTimer(window)
