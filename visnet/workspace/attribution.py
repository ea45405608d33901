"""Background attribution and top-activating samples for the selected neuron or the predicted class."""

from dataclasses import dataclass

from visnet.analysis.attribution import (
    Attribution,
    TopActivatingSamples,
    compute_attribution,
    find_attributed_input,
    find_top_activating_samples,
)
from visnet.arrays import Array
from visnet.data.dataset import Dataset
from visnet.model.element import ElementRef
from visnet.model.network import Network
from visnet.model.recording import Recording
from visnet.progress import Progress
from visnet.workspace.observable import Observable
from visnet.workspace.training import TrainingController
from visnet.workspace.workspace import Workspace

TOP_SAMPLE_COUNT = 8
MAX_SEARCHED_SAMPLES = 10_000


@dataclass(frozen=True, eq=False)
class AttributionResult:
    element: ElementRef
    sample: Array
    attribution: Attribution


@dataclass(frozen=True, eq=False)
class TopSampleSearch:
    element: ElementRef
    dataset: Dataset
    searched_count: int
    top_samples: TopActivatingSamples

    def matches(self, element: ElementRef, dataset: Dataset) -> bool:
        """All elements of one feature map share a search."""
        same_unit = (self.element.layer, self.element.index[-1]) == (element.layer, element.index[-1])
        return same_unit and self.dataset is dataset


class AttributionController:
    """Nothing is computed until `refresh` is called."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.result: Observable[AttributionResult | None] = workspace.create_observable(None)
        self.search: Observable[TopSampleSearch | None] = workspace.create_observable(None)
        self._search_key: tuple[Network, Dataset, str, int] | None = None
        workspace.structure_changed.connect(self._clear)

    def refresh(self) -> None:
        workspace = self._workspace
        recording, dataset = workspace.recording.value, workspace.dataset.value
        if (
            recording is None
            or (element := _find_target_neuron(recording, workspace.selection.value)) is None
        ):
            self._clear()
            return
        sample = recording.before[find_attributed_input(recording.network.graph, element.layer)]
        workspace.jobs.submit(
            "attribution",
            lambda _: AttributionResult(element, sample, compute_attribution(recording, element)),
            self.result.set,
            cancel_running=False,
        )
        if dataset is not None:
            self._start_search(recording, element, dataset)

    def _start_search(self, recording: Recording, element: ElementRef, dataset: Dataset) -> None:
        """During training, search only when the unit changes: a search per report would slow the run."""
        workspace, key = self._workspace, (recording.network, dataset, element.layer, element.index[-1])
        is_new_unit = self._search_key is None or self._search_key[1:] != key[1:]
        is_training = workspace.get_controller(TrainingController).status.value == "running"
        if key == self._search_key or (is_training and not is_new_unit):
            return
        self._search_key, samples = key, dataset.train.inputs[:MAX_SEARCHED_SAMPLES]

        def run_search(progress: Progress) -> TopSampleSearch:
            top_samples = find_top_activating_samples(recording, element, samples, TOP_SAMPLE_COUNT, progress)
            return TopSampleSearch(element, dataset, len(samples), top_samples)

        workspace.jobs.submit("top samples", run_search, self.search.set, cancel_running=is_new_unit)

    def _clear(self) -> None:
        self._search_key = None
        for key in ("attribution", "top samples"):
            self._workspace.jobs.cancel(key)
        self.result.set(None)
        self.search.set(None)


def _find_target_neuron(recording: Recording, selected: ElementRef | None) -> ElementRef | None:
    """The selected neuron; else the largest pre-activation of the selected weight's unit, layer or output."""
    graph = recording.network.graph
    if selected is None or selected.layer in graph.input_packing.shapes:
        selected = ElementRef(graph.outputs[0].name)
    if selected.layer not in recording.after:
        return None
    if selected.index and not selected.tensor:
        return selected
    pre_activations = recording.before[selected.layer]
    if not selected.index or selected.is_intermediate(graph):
        return ElementRef.from_flat_index(graph, selected.layer, int(pre_activations.argmax()))
    unit = selected.index[-1] % pre_activations.shape[-1]  # A recurrent layer has a column for each gate.
    return ElementRef.from_flat_index(
        graph, selected.layer, int(pre_activations[..., unit].argmax()) * pre_activations.shape[-1] + unit
    )
