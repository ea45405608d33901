"""Asking a lesson page's question, and checking the reader's answer against the network's value."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from visnet.data.inputs import parse_number
from visnet.errors import require
from visnet.explanation.explainer import Explainer
from visnet.explanation.steps import Granularity, Phase, Stage, Step
from visnet.explanation.timeline import PlaybackPosition
from visnet.explanation.update import compute_weight_update
from visnet.formats.visnet.lesson import Question, StepRef
from visnet.formatting import format_number
from visnet.progress import Progress
from visnet.workspace.lessons import LessonController
from visnet.workspace.stepper import Stepper
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.what_if import WhatIfController
from visnet.workspace.workspace import Workspace

FLOAT32_RELATIVE_ERROR = 1e-6


@dataclass(frozen=True)
class AnswerFeedback:
    is_correct: bool
    message: str


def _list_typed_numbers(text: str) -> set[float]:
    """`1,414` has two values, since its comma may group thousands. A percentage is a fraction."""
    from visnet.data.tables.numerals import list_interpretations  # Loads polars.

    numbers = (
        set() if re.fullmatch(r"[-+.\deE]*", text) else set(filter(math.isfinite, list_interpretations(text)))
    )
    return numbers or {parse_number(text, "The answer")}


def check_answer(text: str, expected: float, tolerance: float) -> AnswerFeedback:
    """Raises VisnetError if `text` is not a number. The message repeats the number as it was parsed."""
    typed = min(_list_typed_numbers(text.strip()), key=lambda number: abs(abs(number) - abs(expected)))
    require(math.isfinite(expected), f"The network's value is {format_number(expected)}.")
    max_error = tolerance + FLOAT32_RELATIVE_ERROR * abs(expected)
    if abs(typed - expected) <= max_error:
        return AnswerFeedback(True, "Correct.")
    number = f"{typed:.8g}".replace("-", "−")
    if abs(typed + expected) <= max_error:
        return AnswerFeedback(False, f"{number} has the wrong sign.")
    return AnswerFeedback(False, f"{number} is too {'high' if typed > expected else 'low'}.")


def _get_result(explainer: Explainer, step: Step) -> float:
    result = explainer.explain_step(step).result
    return result.value if result else math.nan


class QuestionController:
    """The answer is hidden for as long as the stepper is before the step that computes it."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._lessons = workspace, workspace.get_controller(LessonController)
        self._stepper = workspace.get_controller(Stepper)
        self._update = workspace.get_controller(WhatIfController).update
        for signal in (self._stepper.changed, self._stepper.stepped, self._lessons.pages.changed):
            signal.connect(self._mark_element)

    @property
    def question(self) -> Question | None:
        page = self._lessons.page
        return page.state.question if page and not self._lessons.is_detached.value else None

    @property
    def step(self) -> Step | None:
        """The step that computes the answer. None if an edit has removed it."""
        return self.question.step_ref.find_step(self._stepper.timeline) if self.question else None

    @property
    def is_revealed(self) -> bool:
        step, timeline = self.step, self._stepper.timeline
        if step is None or self._stepper.step is None:
            return True
        return PlaybackPosition(timeline, self._stepper.step).time >= PlaybackPosition(timeline, step).time

    def get_revealed_answer(self) -> float | None:
        """For the current weights and input. None while it is hidden, or a job is computing it."""
        step, recording, update = self.step, self._workspace.recording.value, self._update.value
        if step is None or recording is None or not self.is_revealed:
            return None
        if step.phase is Phase.UPDATE and not (update and update.before is recording):
            return None
        return _get_result(Explainer(self._workspace.model.value, recording, update), step)

    def submit_answer(self, text: str, on_feedback: Callable[[AnswerFeedback], object]) -> None:
        """Check `text` in a job. A correct answer takes the step."""
        workspace, question, step = self._workspace, self.question, self.step
        model, recording, seed = (
            workspace.model.value,
            workspace.recording.value,
            workspace.dropout_seed.value,
        )
        if not (question and step and recording):
            return

        def compute_feedback(_: Progress) -> AnswerFeedback:
            is_update = step.phase is Phase.UPDATE
            update = compute_weight_update(recording, model.recipe, model.state, seed) if is_update else None
            return check_answer(
                text, _get_result(Explainer(model, recording, update), step), question.tolerance
            )

        def apply_feedback(feedback: AnswerFeedback) -> None:
            if self.question is question:
                if feedback.is_correct:
                    self.reveal_answer()
                on_feedback(feedback)

        workspace.jobs.submit(
            "answer",
            compute_feedback,
            apply_feedback,
            on_error=lambda error: apply_feedback(AnswerFeedback(False, str(error))),
        )

    def reveal_answer(self) -> None:
        self._stepper.go_to(self.step)

    def add_question(self) -> None:
        """Ask for the result of the selection in the displayed phase, or else of the current step."""
        step = self._find_selected_step() or self._stepper.step
        require(
            step is not None
            and not self._workspace.network.graph[step.layer].op.is_input
            and (step.granularity <= Granularity.NODE or step.phase is Phase.LOSS),
            "Select a neuron or, in the backward pass, a weight. Or step to one, or to the loss.",
        )
        assert step
        if step.granularity is Granularity.TERM:
            step = replace(step, granularity=Granularity.NODE, term=0)
        decimals = self._workspace.decimals.value
        tolerance = 10.0 ** -min(decimals, 3) if decimals else 0.0
        self._lessons.recapture_page()
        self._lessons.update_page(question=Question(StepRef.from_step(step), tolerance))
        self._lessons.turn_page(0)

    def _find_selected_step(self) -> Step | None:
        element, stepper = self._workspace.selection.value, self._stepper
        if element is None or not element.index:
            return None
        phase = (
            stepper.step.phase if stepper.step else Phase.BACKWARD if stepper.is_backward else Phase.FORWARD
        )
        step = stepper.timeline.find_step(element, phase)
        # A softmax neuron displays its probability, which a second stage computes from the logits.
        softmax = Stage(phase, element.layer, element.tensor, normalizes=True)
        if (
            step
            and softmax in stepper.timeline.stages
            and (not stepper.step or stepper.step.stage == softmax)
        ):
            return replace(StepRef.from_step(step), normalises=True).find_step(stepper.timeline)
        return step

    def _mark_element(self) -> None:
        step = None if self.is_revealed else self.step
        element = step.first_element if step else None
        self._workspace.get_controller(ViewStateController).update(asked_element=element)
