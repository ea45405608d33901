"""Which numbers an exercise gives, and which it leaves blank."""

from dataclasses import dataclass

from visnet.explanation.document import Number
from visnet.explanation.steps import Phase, Step
from visnet.explanation.terms import get_value
from visnet.explanation.timeline import MAX_WINDOW_STEPS
from visnet.model.element import ElementRef
from visnet.model.recording import Recording


@dataclass(frozen=True)
class ExerciseMask:
    """Gives inputs, weights, constants, and the step's operands from layers too large to compute by hand."""

    recording: Recording
    step: Step
    asked_layers: frozenset[tuple[Phase, str]]
    """The phase and layer of each step in the exercise. The results of the other steps are given."""

    def is_given(self, number: Number) -> bool:
        element, step = number.cell, self.step
        if element is None or number.role == "constant":
            return number.role in ("constant", "weight")
        if element.is_parameter(self.recording.network.graph) and number.role != "gradient":
            return number.value == get_value(self.recording, element).value
        if (
            Phase.BACKWARD if number.role == "gradient" else Phase.FORWARD,
            element.layer,
        ) not in self.asked_layers:
            return True
        is_asked = (element.layer, element.tensor) == (step.layer, step.element.tensor) and (
            (number.role == "gradient") == (step.phase is Phase.BACKWARD)
        )
        return self._is_input(element, number) or (self._is_large(element) and not is_asked)

    def _is_input(self, element: ElementRef, number: Number) -> bool:
        return self.recording.network.graph[element.layer].op.is_input and number.role != "gradient"

    def _is_large(self, element: ElementRef) -> bool:
        return self.recording.after[element.layer].size > MAX_WINDOW_STEPS
