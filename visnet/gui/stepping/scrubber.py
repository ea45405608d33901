"""The toolbar's timeline: a caption of the current step over a track that can be dragged."""

import re
from functools import lru_cache

from PySide6.QtCore import QPointF, QSize, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from visnet.explanation.steps import Phase
from visnet.explanation.timeline import Timeline, format_step_caption
from visnet.gui.main_window import MainWindow
from visnet.gui.theme import Theme
from visnet.gui.theme.fonts import create_font
from visnet.gui.widgets import describe_widget
from visnet.workspace.stepper import Stepper
from visnet.workspace.view_state import ViewStateController

IDLE_CAPTION = "Press → to step, or Space to play"
INSET, TRACK_Y, HANDLE_RADIUS = 9, 25, 6
MAX_STAGE_GAPS = 60


class Scrubber(QWidget):
    """The track has one segment per stage, colored by phase."""

    def __init__(self, window: MainWindow) -> None:
        super().__init__(minimumWidth=180)
        describe_widget(self, "Timeline", "Drag to move through the steps")
        self._painted_state: object = None
        self._window, self._stepper = window, window.workspace.get_controller(Stepper)
        self._view_controller = window.workspace.get_controller(ViewStateController)
        self._view_controller.changed.connect(self._update_if_changed)
        self._font = create_font(tabular=False)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self._stepper.position_changed.connect(self._update_if_changed)
        window.theme.changed.connect(self._update_if_changed)

    @property
    def caption(self) -> str:
        step = self._stepper.step
        textbook_names = self._view_controller.state.textbook_names
        return format_step_caption(self._stepper.timeline, step, textbook_names) if step else IDLE_CAPTION

    def sizeHint(self) -> QSize:
        return QSize(200, 33)

    def paintEvent(self, event: QPaintEvent) -> None:
        theme, handle_x = self._window.theme.value, self._map_time_to_x(self._stepper.time)
        with QPainter(self) as painter:
            for left, right, color in _compute_track_segments(self._stepper.timeline, self.width(), theme):
                painter.fillRect(left, TRACK_Y - 2, right - left, 4, theme.line)
                if handle_x > left:
                    painter.fillRect(left, TRACK_Y - 2, min(handle_x, right) - left, 4, color)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(theme.panel)
            painter.setBrush(theme.accent)
            painter.drawEllipse(QPointF(handle_x, TRACK_Y), HANDLE_RADIUS, HANDLE_RADIUS)
            painter.setFont(self._font)
            painter.setPen(theme.text if self._stepper.step else theme.accent)
            metrics, text = QFontMetricsF(self._font), self.caption
            if metrics.horizontalAdvance(text) > self.width() - INSET:
                text = text.split(" · ", 1)[-1]  # The switch beside the scrubber also shows the phase.
            if metrics.horizontalAdvance(text) > self.width() - INSET:
                text = re.sub(r"(?:\w+\.){2,}", "…", text)  # The inspector shows the scopes.
            text = metrics.elidedText(text, Qt.TextElideMode.ElideRight, self.width() - INSET)
            painter.drawText(QPointF(INSET, 13), text)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        fraction = (event.position().x() - INSET) / (self.width() - 2 * INSET)
        self._stepper.seek(fraction * self._stepper.timeline.duration)

    def _map_time_to_x(self, time: float) -> int:
        return INSET + round(time / self._stepper.timeline.duration * (self.width() - 2 * INSET))

    def _update_if_changed(self) -> None:
        """In most animation frames the handle stays on the same pixel, so nothing needs repainting."""
        stepper = self._stepper
        state = stepper.timeline, self.caption, self._map_time_to_x(stepper.time), self._window.theme.value
        if state != self._painted_state:
            self._painted_state = state
            self.update()


@lru_cache(1)
def _compute_track_segments(timeline: Timeline, width: int, theme: Theme) -> list[tuple[int, int, QColor]]:
    """The (left, right, color) of each segment."""
    colors = {
        Phase.FORWARD: theme.activations.to_color(0.8),
        Phase.LOSS: theme.muted,
        Phase.BACKWARD: theme.gradients.to_color(0.8),
        Phase.UPDATE: theme.weights.to_color(0.8),
    }
    spans = [(stage.phase, timeline.get_span(stage)) for stage in timeline.stages]
    if len(spans) > MAX_STAGE_GAPS:
        spans = list(timeline.compute_phase_spans().items())
    scale = (width - 2 * INSET) / timeline.duration
    return [
        (round(INSET + start * scale), round(INSET + end * scale) - 1, colors[phase])
        for phase, (start, end) in spans
    ]
