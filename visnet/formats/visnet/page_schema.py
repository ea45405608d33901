"""The JSON schema of a lesson's PageState. The field names are the keys in saved files."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Literal, Self

from visnet.analysis.view_state import Direction, OptionValue, Region, ViewState
from visnet.formats.visnet.lesson import GranularityName, PageState, Question, StepRef
from visnet.formats.visnet.note_images import select_referenced_images
from visnet.model.element import ElementRef


@dataclass(frozen=True)
class ViewSchema:
    view: str = "graph"
    all_channels: bool = False
    region: Region | None = None
    panels: tuple[str, ...] | None = None
    side_view: str | None = None
    """Empty if `view` is alone. Absent in version 1, where the training panel displayed the curves."""
    options: dict[str, dict[str, OptionValue]] = field(default_factory=dict)
    direction: Direction = "forward"
    textbook_names: bool = False
    expanded_scopes: tuple[str, ...] = ()

    @classmethod
    def from_state(cls, state: ViewState) -> Self:
        schema = cls(**{each.name: getattr(state, each.name) for each in fields(cls)})
        return replace(schema, side_view=state.side_view or "")

    def to_state(self, selection: ElementRef | None, decimals: int) -> ViewState:
        state = ViewState(**vars(self), selection=selection, decimals=decimals)
        has_curves = self.side_view is None and "Training" in (self.panels or ())
        return replace(state, side_view="curves" if has_curves else self.side_view or None)


@dataclass(frozen=True)
class PageSchema:
    title: str = ""
    notes: str = ""
    row: tuple[Literal["train", "test"], int] | None = None
    selection: ElementRef | None = None
    place: StepRef | None = None
    grain: GranularityName | None = None
    dropout_seed: int | None = None
    decimals: int = 4
    look: ViewSchema = field(default_factory=ViewSchema)
    images: tuple[str, ...] = ()
    math: bool = False
    """Absent in version 1."""
    question: Question | None = None

    @classmethod
    def from_state(cls, state: PageState) -> Self:
        view_state = state.view_state
        return cls(
            title=state.title,
            notes=state.notes,
            row=state.row,
            selection=view_state.selection,
            place=state.step_ref,
            grain=state.granularity_name,
            dropout_seed=state.dropout_seed,
            decimals=view_state.decimals,
            look=ViewSchema.from_state(view_state),
            images=tuple(select_referenced_images(state.notes, state.images)),
            math=state.has_math,
            question=state.question,
        )

    def to_state(self, read_image: Callable[[str], bytes]) -> PageState:
        return PageState(
            title=self.title,
            notes=self.notes,
            row=self.row,
            step_ref=self.place,
            granularity_name=self.grain,
            dropout_seed=self.dropout_seed,
            view_state=self.look.to_state(self.selection, self.decimals),
            images={name: read_image(name) for name in self.images},
            has_math=self.math or "$" not in self.notes,
            question=self.question,
        )
