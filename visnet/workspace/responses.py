"""The neuron responses of the recorded network, which a job computes while the diagram displays them."""

from functools import partial

from visnet.analysis.neuron_responses import (
    GRID_SIZE,
    NeuronResponses,
    compute_responses,
    has_responses,
    shows_responses,
)
from visnet.analysis.view_state import NETWORK_VIEW
from visnet.data.dataset import Dataset
from visnet.model.network import Network
from visnet.workspace.observable import Observable
from visnet.workspace.view_results import ViewResultController
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.workspace import Workspace

JOB = "responses"


class ResponseController:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._view_controller = workspace, workspace.get_controller(ViewStateController)
        self._displayed_views = workspace.get_controller(ViewResultController).displayed_views
        self.responses: Observable[NeuronResponses | None] = Observable(None)
        """They stay until the next ones are ready, unless the structure changes."""
        self._source: tuple[Network, Dataset] | None = None
        for source in (workspace.recording, workspace.dataset, self._view_controller, self._displayed_views):
            source.changed.connect(self._refresh)
        workspace.structure_changed.connect(self._clear)

    @property
    def is_active(self) -> bool:
        """Whether the network view is displayed with responses, even if they are not yet computed."""
        return (
            has_responses(self._workspace.network.graph, self._workspace.dataset.value)
            and shows_responses(self._view_controller.state)
            and any(view.id == NETWORK_VIEW for view in self._displayed_views.value)
        )

    @property
    def is_pending(self) -> bool:
        return self._source is not None and self._workspace.jobs.is_busy(JOB)

    def _refresh(self) -> None:
        recording, dataset = self._workspace.recording.value, self._workspace.dataset.value
        if not (recording and dataset and self.is_active):
            self._clear()
        elif (source := (recording.network, dataset)) != self._source:
            self._source = source
            compute = partial(compute_responses, *source, GRID_SIZE)
            self._workspace.jobs.submit(JOB, compute, self.responses.set, cancel_running=False)

    def _clear(self) -> None:
        self._workspace.jobs.cancel(JOB)
        self._source = None
        self.responses.set(None)
