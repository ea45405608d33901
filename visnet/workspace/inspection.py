"""The inspector's target: the hovered convolution window, else the selection or step, else the output."""

from psygnal import Signal

from visnet.explanation.document import Explanation, ExplanationOptions
from visnet.explanation.explainer import Explainer
from visnet.explanation.renaming import apply_textbook_names
from visnet.explanation.steps import Granularity, Phase
from visnet.model.element import ElementRef
from visnet.workspace.observable import Observable
from visnet.workspace.stepper import Stepper
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.what_if import WhatIfController
from visnet.workspace.workspace import Workspace

MAX_HISTORY_LENGTH = 200
EXPANSION_FACTOR, MAX_TERM_COUNT = 4, 512


class InspectionController:
    changed = Signal()
    """The result of `build_explanation` may have changed."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._stepper = workspace.get_controller(Stepper)
        self._what_if = workspace.get_controller(WhatIfController)
        self._view_controller = workspace.get_controller(ViewStateController)
        self._view_controller.changed.connect(self._emit_changed)
        self.channel: Observable[int | None] = workspace.create_observable(None)
        """The selected input channel of a convolution."""
        self._max_terms = ExplanationOptions.max_terms
        self.back_stack: list[ElementRef | None] = []
        self.forward_stack: list[ElementRef | None] = []
        self._visited: ElementRef | None = None
        self._previewed: ElementRef | None = None
        self._highlighted: ElementRef | None = None
        self._animated_element: ElementRef | None = None
        workspace.selection.changed.connect(self._on_selection_changed)
        workspace.hover.changed.connect(self._on_hover_changed)
        workspace.structure_changed.connect(self._clear_history)
        self._stepper.stepped.connect(self._on_stepped)
        self._stepper.position_changed.connect(self._on_position_changed)
        for observable in (workspace.recording, self.channel, self._what_if.update):
            observable.changed.connect(self._emit_changed)

    @property
    def current_element(self) -> ElementRef | None:
        """The selected element, layer or tensor, or else the one that the current step computes."""
        step = self._stepper.step
        return self._workspace.selection.value or (
            step.element if step and step.phase is not Phase.LOSS else None
        )

    def build_explanation(self) -> Explanation | None:
        """None until there is a recording."""
        explanation = self._explain_subject()
        if explanation and self._view_controller.state.textbook_names:
            return apply_textbook_names(explanation, self._workspace.network.graph)
        return explanation

    def _explain_subject(self) -> Explanation | None:
        workspace, step = self._workspace, self._stepper.step
        if (recording := workspace.recording.value) is None:
            return None
        if update := self._what_if.update.value:
            recording = update.before  # The update may lag `recording`. An explanation must use only one.
        options = ExplanationOptions(self._max_terms, channel=self.channel.value)
        explainer = Explainer(workspace.model.value, recording, update, options)
        element = self._previewed or workspace.selection.value
        if step and (element is None or step.computes(element)):
            return explainer.explain_step(
                step,
                self._previewed or self._animated_element or (element if element and element.index else None),
            )
        return explainer.explain_selection(element, step, is_backward=self._stepper.is_backward)

    def expand_terms(self) -> None:
        """Show more terms of each long sum, until the selection changes."""
        self._max_terms = min(self._max_terms * EXPANSION_FACTOR, MAX_TERM_COUNT)
        self._emit_changed()

    def highlight_element(self, element: ElementRef | None) -> None:
        """Highlight `element` in all views, without changing the current explanation."""
        self._highlighted = element
        self._workspace.hover.set(element)

    def select_element(self, element: ElementRef | None) -> None:
        self.highlight_element(None)
        if element:
            self._workspace.reveal_element(element)
        else:
            self._workspace.selection.set(None)

    def go_back(self) -> None:
        self._navigate(self.back_stack, self.forward_stack)

    def go_forward(self) -> None:
        self._navigate(self.forward_stack, self.back_stack)

    def _navigate(self, source: list[ElementRef | None], destination: list[ElementRef | None]) -> None:
        destination.append(self._visited)
        self._visited = source.pop()
        self.select_element(self._visited)

    def _on_selection_changed(self, element: ElementRef | None) -> None:
        if element != self._visited:
            self.back_stack = [*self.back_stack[-MAX_HISTORY_LENGTH:], self._visited]
            self.forward_stack, self._visited = [], element
        self._max_terms = ExplanationOptions.max_terms
        self.channel.set(None)
        self._emit_changed()

    def _on_hover_changed(self, element: ElementRef | None) -> None:
        """Hovering over the output of a convolution or pooling layer previews that element's window."""
        graph = self._workspace.network.graph
        is_windowed = (
            element
            and len(element.index) == 3
            and not element.tensor
            and hasattr(graph[element.layer].op, "build_window")
        )
        previewed = element if is_windowed and element != self._highlighted else None
        if previewed != self._previewed:
            self._previewed = previewed
            self._emit_changed()

    def _on_stepped(self) -> None:
        step, selected = self._stepper.step, self._workspace.selection.value
        if step and selected and not step.computes(selected):
            self._workspace.selection.set(None)
        self._animated_element, self._max_terms = None, ExplanationOptions.max_terms
        self._emit_changed()

    def _on_position_changed(self) -> None:
        """Track the animated element during playback and seeking. A manual step is too fast to read."""
        position = self._stepper.position
        is_scanning = (
            position and position.step.granularity > Granularity.NODE and not self._stepper.in_transition
        )
        animated = position.element if position and is_scanning else None
        if animated != self._animated_element:
            self._animated_element = animated
            self._emit_changed()

    def _clear_history(self) -> None:
        self.back_stack, self.forward_stack = [], []
        self._visited = self._previewed = self._animated_element = None

    def _emit_changed(self) -> None:
        self.changed.emit()
