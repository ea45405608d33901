"""Navigation between the levels, blocks, heads and tokens of the Transformer view."""

from visnet.analysis.transformer_location import (
    BLOCK,
    HEAD,
    MODEL,
    STEP_OPTION,
    TRANSFORMER_VIEW,
    Location,
    format_step_key,
    locate_element,
    resolve_location,
)
from visnet.analysis.transformer_structure import list_attention_layers
from visnet.analysis.view_state import ViewOptions
from visnet.model.element import ElementRef
from visnet.workspace.stepper import Stepper
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.workspace import Workspace


class TransformerNavigator:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._stepper = workspace, workspace.get_controller(Stepper)
        self._view_controller = workspace.get_controller(ViewStateController)

    @property
    def is_available(self) -> bool:
        return bool(list_attention_layers(self._workspace.network.graph))

    @property
    def _stored_options(self) -> ViewOptions:
        return self._view_controller.state.options.get(TRANSFORMER_VIEW, {})

    @property
    def location(self) -> Location:
        """Requires `is_available`."""
        step = self._stepper.step if self._view_controller.auto_pan.value else None
        workspace = self._workspace
        return resolve_location(
            workspace.network.graph,
            self._stored_options,
            step,
            workspace.recording.value,
            workspace.selection.value,
        )

    def resolve_options(self) -> ViewOptions:
        """The view's options that give `location` at the current step."""
        step = self._stepper.step
        key = format_step_key(step) if step else ""
        return {**self._stored_options, **self.location.to_options(), STEP_OPTION: key}

    def navigate(self, changes: ViewOptions) -> None:
        """Display the view with `changes` to its options, which hold until the next step."""
        if self._stepper.step:
            changes = {**self.resolve_options(), **changes}
        self._view_controller.set_options(TRANSFORMER_VIEW, changes)
        if TRANSFORMER_VIEW not in (view_ids := self._view_controller.state.view_ids):
            self._view_controller.choose_views([TRANSFORMER_VIEW, *view_ids[1:]])

    def reveal_element(self, element: ElementRef) -> None:
        self.navigate(locate_element(self._workspace.network.graph, self.location, element).to_options())

    def go_down(self) -> None:
        self.navigate({"level": {MODEL: BLOCK, BLOCK: HEAD}.get(level := self.location.level, level)})

    def go_up(self) -> None:
        self.navigate({"level": BLOCK if self.location.level == HEAD else MODEL})

    def move_index(self, key: str, offset: int) -> None:
        """Move the "block", "head" or "token" index, as far as it goes."""
        options = self.location.to_options()
        moved = resolve_location(self._workspace.network.graph, options | {key: int(options[key]) + offset})
        self.navigate({key: moved.to_options()[key]})
