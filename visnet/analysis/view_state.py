"""How a network is displayed. The window, a lesson's pages and every export use this one description."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from visnet.model.element import ElementRef

NETWORK_VIEW = "graph"
OptionValue = str | bool | int | float
ViewOptions = Mapping[str, OptionValue]
Direction = Literal["forward", "backward"]
Region = tuple[float, float, float, float]


@dataclass(frozen=True)
class ViewState:
    view: str = NETWORK_VIEW
    """The id of the view in the main area."""
    side_view: str | None = None
    """The id of a second view beside it."""
    options: Mapping[str, ViewOptions] = field(default_factory=dict, hash=False)
    """The values of the views' own controls, by view id."""
    all_channels: bool = False
    """If False, a layer with too many feature maps to be legible shows the strongest few until zoomed."""
    region: Region | None = None
    """The visible left, top, width and height, as fractions of the diagram. None fits the whole diagram."""
    panels: tuple[str, ...] | None = None
    """The titles of the panels that a lesson's page opens. None leaves them as they are."""
    selection: ElementRef | None = None
    decimals: int = 4
    font_scale: float = 1.0
    """The layout targets the available size divided by this factor, and is then scaled up by it."""
    direction: Direction = "forward"
    """Which pass is displayed, complete, while no step is."""
    textbook_names: bool = False
    """Whether neurons and weights are named x1, h1 and w5."""
    expanded_scopes: tuple[str, ...] = ()
    """The scopes of a large network whose layers are displayed. The others are collapsed."""
    asked_element: ElementRef | None = None
    """The subject of a lesson's unanswered question. It is not saved."""

    @property
    def view_ids(self) -> tuple[str, ...]:
        return (self.view, self.side_view) if self.side_view else (self.view,)

    @property
    def is_backward(self) -> bool:
        return self.direction == "backward"
