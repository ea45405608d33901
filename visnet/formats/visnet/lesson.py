"""The data model of a lesson: pages, each with a model, an input and a saved window state."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, takewhile
from typing import Annotated, Any, Literal, Self, cast

import msgspec
import numpy as np

from visnet.analysis.view_state import ViewState
from visnet.arrays import Floats
from visnet.data.dataset import Dataset
from visnet.errors import VisnetError
from visnet.explanation.steps import Granularity, Phase, Stage, Step
from visnet.explanation.timeline import PlaybackPosition, Timeline
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.model.recording import Target
from visnet.model.textbook_names import TextbookNames

MAX_DECIMALS, MAX_PAGE_STEPS, DEFAULT_PAGE_STEPS = 8, 200, 9
PhaseName = Literal["forward", "loss", "backward", "update"]
GranularityName = Literal["term", "node", "channel", "layer"]


def get_granularity_name(granularity: Granularity) -> GranularityName:
    return cast(GranularityName, granularity.name.lower())


@dataclass(frozen=True)
class GalleryRef:
    name: str
    trained: bool = True


@dataclass(frozen=True, eq=False)
class ModelWithData:
    """A model with its dataset. Pages that share one also share the reader's changes to it."""

    model: Model
    dataset: Dataset | None = None
    gallery_ref: GalleryRef | None = None
    """Bundled lessons reference a gallery model instead of storing its weights."""


@dataclass(frozen=True)
class StepRef:
    """A reference to a timeline step, by names that are stable across versions."""

    phase: PhaseName
    layer: str
    tensor: str | None = None
    normalises: bool = False
    grain: GranularityName = "layer"
    rank: int = 0
    term: int = 0

    @classmethod
    def from_step(cls, step: Step) -> Self:
        stage = step.stage
        phase = cast(PhaseName, stage.phase.name.lower())
        return cls(
            phase,
            stage.layer,
            stage.tensor,
            stage.normalizes,
            get_granularity_name(step.granularity),
            step.order_index,
            step.term,
        )

    def find_step(self, timeline: Timeline) -> Step | None:
        """None if the timeline has no such step."""
        target_stage = Stage(Phase[self.phase.upper()], self.layer, self.tensor, self.normalises)
        stage = next((stage for stage in timeline.stages if stage == target_stage), None)
        if stage is None or not 0 <= self.rank < stage.size:
            return None
        step = timeline.get_step(stage, self.rank, Granularity[self.grain.upper()])
        if step.granularity is Granularity.TERM:
            return replace(step, term=min(max(self.term, 0), timeline.count_terms(step)))
        return step


@dataclass(frozen=True)
class Question:
    """Asks for the result of a step: a value, a gradient, an updated weight or the loss."""

    step_ref: StepRef
    tolerance: Annotated[float, msgspec.Meta(ge=0)] = 0.001
    """The largest absolute error of a correct answer."""


def format_question(graph: Graph, step: Step, textbook_names: bool) -> str:
    """Name the result of `step`, as in `∂L/∂w5`."""
    element = step.element
    name = (textbook_names and TextbookNames(graph).get_name(element)) or str(element)
    match step.phase:
        case Phase.LOSS:
            return "L"
        case Phase.UPDATE:
            return f"{name} after the update"
        case Phase.BACKWARD:
            return f"∂L/∂{name}" if element.tensor else f"δ of {name}"
    has_logits = graph[step.layer].activation.spec.across_channels and not element.tensor
    return f"z of {name}" if has_logits and not step.stage.normalizes else name


@dataclass(frozen=True)
class PageState:
    """A page's text, and the window's state on it."""

    title: str = ""
    notes: str = ""
    """Markdown."""
    row: tuple[Literal["train", "test"], int] | None = None
    step_ref: StepRef | None = None
    """None if everything is evaluated."""
    granularity_name: GranularityName | None = None
    """The granularity of the following steps. None uses each layer's default."""
    dropout_seed: int | None = None
    view_state: ViewState = field(default_factory=ViewState)
    images: Mapping[str, bytes] = field(default_factory=dict, hash=False)
    """PNG or JPEG files, by the names that the notes reference."""
    has_math: bool = True
    """False for version 1 notes that contain a $, which was plain text then."""
    question: Question | None = None

    def find_answer_step(self, timeline: Timeline) -> Step | None:
        return self.question.step_ref.find_step(timeline) if self.question else None

    def find_initial_step(self, timeline: Timeline) -> Step | None:
        """A question's page opens just before its answer is computed, so that no view displays it."""
        if answer_step := self.find_answer_step(timeline):
            return timeline.get_previous_step(answer_step, Granularity.NODE)
        return self.step_ref.find_step(timeline) if self.step_ref else None

    @property
    def granularity(self) -> Granularity | None:
        return Granularity[self.granularity_name.upper()] if self.granularity_name else None

    def with_view_state(self, **changes: Any) -> Self:
        return replace(self, view_state=replace(self.view_state, **changes))


@dataclass(frozen=True, eq=False)
class LessonPage:
    setup: ModelWithData
    values: Floats
    """The raw input."""
    target: Target | None = None
    state: PageState = field(default_factory=PageState)

    @cached_property
    def bound_model(self) -> Model:
        """The setup's model, with the symbolic sizes of `values`."""
        return self.setup.model.bind_sample(self.values)

    def with_setup(self, setup: ModelWithData) -> Self:
        """Return the page for `setup`, without an input, target or selection that its model rejects."""
        if setup is self.setup:
            return self
        graph, selection = setup.model.network.graph, self.state.view_state.selection
        with suppress(VisnetError):
            graph = graph.bind(**graph.infer_sizes(self.values.shape))
        same_input = graph.input_shape == self.values.shape
        same_output = graph.output_shape == self.bound_model.network.graph.output_shape
        selection = selection if selection and selection.exists_in(graph) else None
        return replace(
            self,
            setup=setup,
            values=self.values if same_input else np.zeros(graph.input_shape, np.float32),
            target=self.target if same_output else None,
            state=self.state.with_view_state(selection=selection),
        )


Lesson = tuple[LessonPage, ...]


def list_page_steps(page: LessonPage, next_page: LessonPage | None, timeline: Timeline) -> list[Step]:
    """The steps presented on `page`: up to the initial step of `next_page`, or else DEFAULT_PAGE_STEPS."""
    if not (start := page.state.find_initial_step(timeline)):
        return []
    if answer_step := page.state.find_answer_step(timeline):
        return [start, answer_step]
    end = None
    if next_page and next_page.setup is page.setup:
        end = next_page.state.find_answer_step(timeline) or next_page.state.find_initial_step(timeline)
    start_time, end_time = (PlaybackPosition(timeline, each).time for each in (start, end or start))
    later = timeline.iterate_steps(start, page.state.granularity)
    if end_time > start_time:
        return list(
            islice(
                takewhile(lambda step: PlaybackPosition(timeline, step).time < end_time, later),
                MAX_PAGE_STEPS,
            )
        )
    return list(islice(takewhile(lambda step: step.stage == start.stage, later), DEFAULT_PAGE_STEPS))
