"""What an entry of the view registry declares, and how it computes its result."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, Flag, auto
from typing import Any

from visnet.analysis.view_input import ViewInput, ViewResult
from visnet.analysis.view_state import ViewOptions
from visnet.errors import require
from visnet.progress import Progress, ignore_progress
from visnet.training.evaluation import evaluate
from visnet.workspace.view_controls import Control


class ViewKind(Enum):
    """Determines the signature of a view's painter, and the view's file types."""

    ANALYSIS = auto()
    """(ViewResult) -> Figure"""
    DIAGRAM = auto()
    """(ExportSnapshot) -> Renderable. The main area displays it on a zoomable canvas."""
    SNAPSHOT = auto()
    """(ExportSnapshot) -> Renderable"""
    SLIDES = auto()
    """(ExportSnapshot, Lesson) -> list[ExportSlide]"""
    DOCUMENT = auto()
    """(ExportSnapshot, ViewOptions, DocumentWriter, Progress) -> str"""


SUFFIXES = {
    ViewKind.ANALYSIS: ("svg", "pdf", "png"),
    ViewKind.DIAGRAM: ("svg", "pdf", "png"),
    ViewKind.SNAPSHOT: ("svg", "pdf", "png"),
    ViewKind.SLIDES: ("pdf", "gif"),
    ViewKind.DOCUMENT: ("md", "tex"),
}


@dataclass(frozen=True)
class Requirement:
    is_met: Callable[[ViewInput], object]
    message: str
    """The error if it is not met. "{view}" is replaced by the view's id."""


class Dependency(Flag):
    """What a view reads besides the model, the dataset and its options. A change recomputes the view."""

    NONE = 0
    SAMPLE = auto()
    RECORDING = auto()
    SELECTION = auto()
    EVALUATION = auto()
    """`ViewInput.evaluation`, which the window shares among all its scores."""
    HOVER = auto()
    """`ViewResult.hover`. A change only repaints the view."""
    STEP = auto()
    """`ViewResult.position` and `is_backward`. A change only repaints the view."""


@dataclass(frozen=True)
class View:
    id: str
    """The value of `--view`."""
    title: str
    painter: str
    """A callable with the signature that `kind` specifies."""
    kind: ViewKind = ViewKind.ANALYSIS
    requirements: tuple[Requirement, ...] = ()
    compute: Callable[[ViewInput, Progress], object] | None = None
    """Returns `ViewResult.value`. It must not use Qt, and the window calls it on a worker thread."""
    uses: Dependency = Dependency.NONE
    controls: tuple[Control, ...] = ()
    short_title: str | Callable[[ViewInput], str] = ""
    """The title in the view bar, if it is not `title`."""
    is_wide: bool = False
    """Whether it needs width more than height. Two such views are stacked in a narrow main area."""
    needs_width: bool = False
    """Whether it is stacked in a narrow main area even with a view that is not wide."""
    widget: str = "visnet.gui.analysis.view_widget:FigureWidget"
    """The ViewWidget subclass for an ANALYSIS view. The default has the painter's figure and `controls`."""
    is_exportable: bool = True
    is_slow: bool = False
    """Whether a change discards the result and cancels its computation, instead of waiting for it."""

    @property
    def suffixes(self) -> tuple[str, ...]:
        return SUFFIXES[self.kind]

    @property
    def shows_steps(self) -> bool:
        return self.kind is ViewKind.DIAGRAM or Dependency.STEP in self.uses

    def applies_to(self, view_input: ViewInput) -> bool:
        return all(requirement.is_met(view_input) for requirement in self.requirements)

    def check_requirements(self, view_input: ViewInput) -> None:
        for requirement in self.requirements:
            require(bool(requirement.is_met(view_input)), requirement.message.format(view=self.id))

    def get_short_title(self, view_input: ViewInput) -> str:
        return self.short_title(view_input) if callable(self.short_title) else self.short_title or self.title

    def resolve_options(self, view_input: ViewInput) -> ViewInput:
        """Replace each missing or invalid value of a control with its default."""
        for control in self.controls:
            options = {**view_input.options, control.key: control.resolve_value(view_input)}
            view_input = replace(view_input, options=options)
        return view_input

    def apply_options(self, view_input: ViewInput, options: ViewOptions) -> ViewInput:
        """Set the controls that `options` names. Raises VisnetError for an invalid value."""
        for control in self.controls:
            view_input = self.resolve_options(view_input)
            if control.key in options:
                value = control.parse_value(str(options[control.key]), view_input)
                view_input = replace(view_input, options={**view_input.options, control.key: value})
        return view_input

    def compute_result(self, view_input: ViewInput, progress: Progress = ignore_progress) -> ViewResult[Any]:
        self.check_requirements(view_input)
        view_input = self.resolve_options(view_input)
        if Dependency.EVALUATION in self.uses and view_input.evaluation is None and view_input.dataset:
            evaluation = evaluate(view_input.model, view_input.dataset, progress=progress)
            view_input = replace(view_input, evaluation=evaluation)
        value = self.compute(view_input, progress) if self.compute else None
        return ViewResult(replace(view_input, previous_value=None), value)

    def load_painter(self) -> Callable[..., Any]:
        painter: Callable[..., Any] = pkgutil.resolve_name(self.painter)
        return painter
