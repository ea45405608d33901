"""Opening a filter in the Filter view, and returning to the view that it was opened from."""

from visnet.analysis.filters import FILTER_VIEW, FilterRef
from visnet.analysis.view_state import NETWORK_VIEW
from visnet.workspace.stepper import Stepper
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.workspace import Workspace


class FilterController:
    """While stepping through a convolution, the Filter view follows the step's filter."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._view_controller = workspace, workspace.get_controller(ViewStateController)
        self._stepper = workspace.get_controller(Stepper)
        self._previous_view_id = NETWORK_VIEW
        self._stepper.stepped.connect(self._follow_step)

    @property
    def selected_filter(self) -> FilterRef | None:
        return FilterRef.from_element(self._workspace.network.graph, self._workspace.selection.value)

    def open_selected_filter(self, view_id: str | None = None) -> None:
        """The Filter view replaces the view `view_id`, by default the first, unless it is displayed."""
        if (filter_ref := self.selected_filter) is None:
            return
        self._view_controller.set_options(FILTER_VIEW, filter_ref.to_options())
        view_ids = self._view_controller.state.view_ids
        if FILTER_VIEW not in view_ids:
            self._previous_view_id = view_id if view_id in view_ids else view_ids[0]
            self._replace_view(self._previous_view_id, FILTER_VIEW)

    def close_filter(self) -> None:
        self._replace_view(FILTER_VIEW, self._previous_view_id)

    def _replace_view(self, old_id: str, new_id: str) -> None:
        view_ids = (new_id if each == old_id else each for each in self._view_controller.state.view_ids)
        self._view_controller.choose_views(list(dict.fromkeys(view_ids)))

    def _follow_step(self) -> None:
        step, graph = self._stepper.step, self._workspace.network.graph
        if step is None or step.layer not in graph or FILTER_VIEW not in self._view_controller.state.view_ids:
            return
        if filter_ref := FilterRef.from_element(graph, step.first_element):
            self._view_controller.set_options(FILTER_VIEW, filter_ref.to_options())
