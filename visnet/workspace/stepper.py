"""Stepping and playback along the timeline of the forward pass, backward pass and update."""

from psygnal import Signal

from visnet.explanation.steps import Granularity, Phase, Stage, Step
from visnet.explanation.timeline import PlaybackPosition, Timeline
from visnet.model.element import ElementRef
from visnet.model.engine import reserve_core
from visnet.model.network import NO_NORMALIZATION
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.workspace import Workspace

SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
MANUAL_STEP_SECONDS = 0.45
"""The duration of a manual step's animation."""
PLAY_HOLD_FRACTION = 0.3
"""The fraction of each played step's duration for which its result is held."""


class Stepper:
    """`position` is None when everything is evaluated. The GUI's animation timer calls `advance`."""

    position_changed = Signal()
    """Emitted on every change of `position`, such as each animation frame."""
    stepped = Signal()
    """`position` moved to another step, or became None."""
    changed = Signal()
    """The timeline, `playing`, `speed` or `granularity` changed."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._view_controller = workspace.get_controller(ViewStateController)
        self.timeline = Timeline(workspace.network.graph)
        self.position: PlaybackPosition | None = None
        self.playing = False
        self.speed = 1.0
        self.granularity: Granularity | None = None
        """The step size that the user selected. None uses each layer's default."""
        self.in_transition = False
        """Whether a manual step is still being animated."""
        self._held_seconds = 0.0
        workspace.opened.connect(self.go_to_end)
        workspace.structure_changed.connect(self._update_timeline)
        workspace.recording.changed.connect(self._update_timeline, priority=1)
        self.position_changed.connect(reserve_core)
        self.stepped.connect(self._emit_workspace_changed)
        self.stepped.connect(self._request_weight_gradients)
        self._view_controller.changed.connect(self._request_weight_gradients)
        self.changed.connect(self._emit_workspace_changed)
        self._update_timeline()

    @property
    def step(self) -> Step | None:
        return self.position.step if self.position else None

    @property
    def time(self) -> float:
        return self.position.time if self.position else self.timeline.duration

    @property
    def is_backward(self) -> bool:
        """From the loss step on, and without a step if the view's direction is backward."""
        return self.step.phase is not Phase.FORWARD if self.step else self._view_controller.state.is_backward

    @property
    def animating(self) -> bool:
        return self.playing or self.in_transition

    def step_forward(self) -> None:
        self.pause()
        self._animate_to(self._find_next_step())

    def step_back(self) -> None:
        step = (
            self.timeline.get_previous_step(self.step, self.granularity)
            if self.step
            else self.timeline.get_last_step(self.granularity)
        )
        self.go_to(step or self.timeline.first_step)

    def step_into(self, element: ElementRef | None = None) -> None:
        """Enter the current step, at `element` if that lies inside its stage."""
        first = self.timeline.first_step
        if (step := self.timeline.get_next_step(first) if self.step in (None, first) else self.step) is None:
            return
        inside = element is not None and step.stage.find_order_index(element) is not None
        self.pause()
        self._animate_to(
            self.timeline.get_finer_step(
                step, element if inside and step.granularity > Granularity.NODE else None
            )
            or step
        )

    def step_over(self) -> None:
        """Complete the current stage or, if it is already complete, the next one."""
        self.pause()
        step = self.step
        if step is None or step.order_index + step.element_count == step.stage.size:
            step = self._find_next_step()
        self._animate_to(step and self.timeline.get_step(step.stage, 0, Granularity.LAYER))

    def step_out(self) -> None:
        if self.step:
            self.go_to(self.timeline.get_coarser_step(self.step) or self.step)

    def run_to(self, element: ElementRef) -> None:
        """Go to the next step that computes `element`: its value, then its gradient, then its update."""
        phases = Phase.FORWARD, Phase.BACKWARD, Phase.UPDATE
        steps = [step for phase in phases if (step := self.timeline.find_step(element, phase))]
        later = [step for step in steps if PlaybackPosition(self.timeline, step).time > self.time]
        if steps:
            self.go_to((later or steps)[0])

    def go_to_start(self) -> None:
        self.go_to(self.timeline.first_step)

    def go_to_end(self) -> None:
        self.go_to(None)

    def go_to(self, step: Step | None) -> None:
        self.pause()
        self._set_position(step)

    def seek(self, time: float) -> None:
        self.pause()
        position = self.timeline.find_position(time, self.granularity)
        self._set_position(position.step if time < self.timeline.duration else None, position.progress)

    def play(self) -> None:
        if self.position is None:
            self._set_position(self._find_next_step(), 0)
        self.playing, self._held_seconds = True, 0.0
        self.changed.emit()

    def toggle_playback(self) -> None:
        if self.playing:
            self.pause()
        else:
            self.play()

    def pause(self) -> None:
        self.in_transition = False
        if self.playing:
            self.playing = False
            self.changed.emit()

    def set_speed(self, speed: float) -> None:
        self.speed = speed
        self.changed.emit()

    def change_speed(self, offset: int) -> None:
        self.set_speed(SPEEDS[min(max(SPEEDS.index(self.speed) + offset, 0), len(SPEEDS) - 1)])

    def set_granularity(self, granularity: Granularity | None) -> None:
        self.granularity = granularity
        if self.step:
            self._set_position(self.timeline.get_step(self.step.stage, self.step.order_index, granularity))
        self.changed.emit()

    def advance(self, seconds: float) -> None:
        if self.position is None or not self.animating:
            return
        step, progress = self.position.step, self.position.progress
        duration = (
            self.timeline.get_step_duration(step) if self.playing else MANUAL_STEP_SECONDS
        ) / self.speed
        if progress < 1:
            progress = min(progress + seconds / (duration * (1 - PLAY_HOLD_FRACTION * self.playing)), 1)
            self.in_transition = self.in_transition and progress < 1
            self._set_position(step, progress)
        elif self._held_seconds < duration * PLAY_HOLD_FRACTION:
            self._held_seconds += seconds
        elif next_step := self._find_next_step():
            self._held_seconds = 0.0
            self._set_position(next_step, 0)
        else:
            self.go_to_end()

    def _find_next_step(self) -> Step | None:
        if self.step is None and self._view_controller.state.is_backward and self.timeline.with_gradients:
            return self.timeline.get_step(Stage(Phase.LOSS, self.timeline.graph.output.name), 0)
        if self.step is None and self._workspace.network.normalization != NO_NORMALIZATION:
            return self.timeline.first_step
        return self.timeline.get_next_step(self.step or self.timeline.first_step, self.granularity)

    def _request_weight_gradients(self) -> None:
        """The backward pass and the update display every layer's. The loss step precedes both."""
        is_required = self.is_backward
        self._workspace.request_weight_gradients(self, self.timeline.graph.shapes if is_required else ())

    def _update_timeline(self) -> None:
        """Rebuild the timeline after a change of network or sample, keeping the step if it still exists."""
        graph, recording = self._workspace.network.graph, self._workspace.recording.value
        with_gradients = recording is not None and recording.gradients is not None
        if with_gradients == self.timeline.with_gradients and graph == self.timeline.graph:
            return
        self.timeline = Timeline(graph, with_gradients)
        step = self.timeline.convert_step(self.position.step) if self.position else None
        self.playing, self.in_transition = self.playing and step is not None, False
        self._set_position(step, emit_stepped=True)
        self.changed.emit()

    def _emit_workspace_changed(self) -> None:
        self._workspace.changed.emit()

    def _animate_to(self, step: Step | None) -> None:
        self.in_transition = step is not None
        self._set_position(step, 0, emit_stepped=True)

    def _set_position(self, step: Step | None, progress: float = 1.0, emit_stepped: bool = False) -> None:
        emit_stepped = emit_stepped or step != self.step
        self.position = PlaybackPosition(self.timeline, step, progress) if step else None
        if emit_stepped:
            self.stepped.emit()
        self.position_changed.emit()
