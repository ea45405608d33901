"""The input of a view's computation, and its result. The window and the exports build the same input."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from visnet.analysis.view_state import ViewOptions
from visnet.arrays import Floats
from visnet.data.dataset import Dataset
from visnet.explanation.timeline import PlaybackPosition
from visnet.model.element import ElementRef
from visnet.model.model import Model
from visnet.model.network import Network
from visnet.model.recording import Recording, Target
from visnet.model.textbook_names import TextbookNames
from visnet.training.evaluation import Evaluation
from visnet.training.metrics import MetricCurves

Quality = Literal["draft", "screen", "export"]


@dataclass(frozen=True, eq=False)
class RunPath:
    title: str
    series: int
    """The index of its color."""
    networks: tuple[Network, ...]
    """At two or more of the run's steps, in order."""


@dataclass(frozen=True, eq=False)
class RunSummary:
    number: int
    settings: Mapping[str, str]
    """By title."""
    curves: MetricCurves
    model: Model | None
    """At the run's last step. None if its weights were discarded to save memory."""
    dataset: Dataset | None
    is_current: bool

    @property
    def is_restorable(self) -> bool:
        return self.model is not None and not self.is_current


@dataclass(frozen=True, eq=False)
class ViewInput:
    model: Model
    dataset: Dataset | None = None
    """Matched to `model`."""
    is_lesson: bool = False
    quality: Quality = "export"
    """The value is "draft" during training, when the view is recomputed for every report."""
    evaluation: Evaluation | None = None
    """Of `model` on the test samples. Set for Dependency.EVALUATION."""
    values: Floats | None = None
    """The current sample, before normalization. Dependency.SAMPLE recomputes the view when it changes."""
    target: Target | None = None
    recording: Recording | None = None
    """Set for Dependency.RECORDING. During training, `recording.network` can be a report behind `model`."""
    selection: ElementRef | None = None
    """Set for Dependency.SELECTION."""
    checkpoints: tuple[Model, ...] = ()
    """The timeline of the current run. Only the window has it."""
    run_paths: tuple[RunPath, ...] = ()
    """The current run's, and then those of the retained runs. Only the window and its exports have them."""
    runs: tuple[RunSummary, ...] = ()
    """The retained runs and the current one, oldest first. Only the window and its exports have them."""
    references: Mapping[str, Network] = field(default_factory=dict)
    """The networks that `model` can be compared with, by title."""
    options: ViewOptions = field(default_factory=dict)
    """Has a valid value for the key of each of the view's controls. The view must validate other keys."""
    previous_value: Any = None
    """The view's last computed value for `dataset` or an earlier edit of it, possibly of another model."""
    textbook_names: bool = False

    def format_element(self, element: ElementRef) -> str:
        name = TextbookNames(self.model.network.graph).get_name(element) if self.textbook_names else None
        return name or str(element)


@dataclass(frozen=True, eq=False)
class ViewResult[T]:
    input: ViewInput
    value: T
    selection: ElementRef | None = None
    """The element to highlight. Unlike `input.selection`, it changes without a recomputation."""
    hover: ElementRef | None = None
    """Set for Dependency.HOVER."""
    position: PlaybackPosition | None = None
    """The end of the current step, if there is one. Set for Dependency.STEP."""
    is_backward: bool = False
    """Whether the complete backward pass is displayed while there is no step. Set for Dependency.STEP."""
