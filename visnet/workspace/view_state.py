"""The window's current ViewState."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict, Unpack

from psygnal import Signal

from visnet.analysis.output_image import OUTPUT_IMAGE_VIEW, is_image_generator
from visnet.analysis.transformer_location import TRANSFORMER_VIEW, get_default_view
from visnet.analysis.view_state import NETWORK_VIEW, Direction, Region, ViewOptions, ViewState
from visnet.model.element import ElementRef
from visnet.workspace.workspace import Workspace


class ViewStateChanges(TypedDict, total=False):
    view: str
    side_view: str | None
    options: Mapping[str, ViewOptions]
    all_channels: bool
    region: Region | None
    font_scale: float
    direction: Direction
    textbook_names: bool
    expanded_scopes: tuple[str, ...]
    asked_element: ElementRef | None


class ViewStateController:
    """The selection and the decimals are set and observed on the workspace, as every panel shares them."""

    changed = Signal(ViewState, ViewState)
    """`update` changed the state. The arguments are the previous and the current state."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._state = workspace, ViewState()
        self.auto_pan = workspace.create_observable(True)
        """Whether the camera follows the current step."""
        self._is_layout_chosen = False
        workspace.opened.connect(self._reset)

    @property
    def state(self) -> ViewState:
        workspace = self._workspace
        return replace(self._state, selection=workspace.selection.value, decimals=workspace.decimals.value)

    def update(self, **changes: Unpack[ViewStateChanges]) -> None:
        previous = self.state
        self._state = replace(previous, **changes)
        if self._state != previous:
            self.changed.emit(previous, self._state)
            self._workspace.changed.emit()

    def choose_views(self, view_ids: Sequence[str]) -> None:
        """Display the one or two views that the user asked for."""
        self._is_layout_chosen = True
        self.update(view=view_ids[0], side_view=next(iter(view_ids[1:]), None))

    def suggest_side_view(self, view_id: str) -> None:
        """Open `view_id` beside the default view, unless the user or a lesson has chosen the layout."""
        if not self._is_layout_chosen and self._state.view_ids in ((NETWORK_VIEW,), (TRANSFORMER_VIEW,)):
            self.update(side_view=view_id)

    def restore_views(self, state: ViewState) -> None:
        self._is_layout_chosen = False
        self.update(
            view=state.view,
            side_view=state.side_view,
            options=state.options,
            expanded_scopes=state.expanded_scopes,
        )

    def set_options(self, view_id: str, changes: ViewOptions) -> None:
        options = self._state.options
        self.update(options={**options, view_id: {**options.get(view_id, {}), **changes}})

    def record_region(self, region: Region | None) -> None:
        """Store the `region` that the camera has moved to, without emitting `changed`."""
        self._state = replace(self._state, region=region)

    def _reset(self) -> None:
        graph = self._workspace.network.graph
        side_view = OUTPUT_IMAGE_VIEW if is_image_generator(graph) else None
        self.restore_views(ViewState(get_default_view(graph), side_view=side_view))
        self.update(region=None, direction="forward")
