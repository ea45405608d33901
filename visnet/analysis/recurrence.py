"""A recurrent layer's recorded values along time, and how much of them a step has computed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from visnet.analysis.step_frame import StepFrame
from visnet.analysis.token_labels import get_output_label, list_token_labels
from visnet.analysis.view_input import ViewInput, ViewResult
from visnet.arrays import Array, Floats
from visnet.errors import require
from visnet.explanation.explainer import find_step_example
from visnet.explanation.steps import Granularity, RecurrentStage
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.model.recording import Recording
from visnet.ops.recurrent import Recurrent
from visnet.ops.recurrent.cell import HIDDEN
from visnet.progress import Progress

MAX_DISPLAYED_OUTPUT_PARAMETERS = 40


def list_recurrent_layers(view_input: ViewInput) -> list[str]:
    return [layer.name for layer in view_input.model.network.graph.runnable_layers if layer.op.is_recurrent]


def list_slot_titles(view_input: ViewInput) -> list[str]:
    """The intermediates of the chosen layer, with the hidden state first."""
    graph, layer = view_input.model.network.graph, str(view_input.options.get("layer"))
    op = graph[layer].op if layer in graph else None
    return [slot.title for slot in reversed(op.cell.ordered_slots)] if isinstance(op, Recurrent) else []


@dataclass(frozen=True, eq=False)
class Recurrence:
    model: Model
    recording: Recording
    layer: str
    op: Recurrent
    weight_gradients: Mapping[str, Mapping[str, Floats]]
    """Of the layer and of a small output layer. Reading those of the recording may compute them."""

    @property
    def graph(self) -> Graph:
        return self.recording.network.graph

    @property
    def length(self) -> int:
        return len(self.recording.intermediates[self.layer][HIDDEN])

    @cached_property
    def padding(self) -> NDArray[np.bool_]:
        return self.op.find_padding(self.recording.get_op_inputs(self.layer))

    @cached_property
    def tokens(self) -> list[str]:
        """The label of each time step's token. Empty unless the layer reads one token id at each step."""
        return list_token_labels(self.model, self.recording, self.layer)

    def get_class_name(self, index: int) -> str:
        return get_output_label(self.model, index)

    def compute_gradient_norms(self, state: str = HIDDEN) -> Array | None:
        """The Euclidean norm of ∂L/∂state at each time index. None without gradients."""
        if (gradients := self.recording.gradients) is None:
            return None
        return np.asarray(
            np.linalg.norm(gradients.intermediates[self.layer][state].astype(np.float64), axis=1)
        )


def compute_recurrence(view_input: ViewInput, progress: Progress) -> Recurrence:
    recording, layer = view_input.recording, str(view_input.options["layer"])
    assert recording
    require(layer in recording.intermediates, f"Layer {layer} has no recorded values yet.")
    op = recording.network.graph[layer].op
    assert isinstance(op, Recurrent)
    graph, gradients = recording.network.graph, {}
    is_output_small = graph.count_parameters(graph.output.name) <= MAX_DISPLAYED_OUTPUT_PARAMETERS
    if recording.gradients:
        names = layer, *[graph.output.name] * is_output_small
        gradients = {name: dict(recording.gradients.weights.get(name, {})) for name in names}
    return Recurrence(view_input.model, recording, layer, op, gradients)


class RecurrenceFrame(StepFrame):
    """A recurrence at the current step, or in the displayed direction."""

    def __init__(self, result: ViewResult[Recurrence]) -> None:
        super().__init__(result, result.value.recording, result.value.weight_gradients)
        self.recurrence = result.value

    @cached_property
    def focus(self) -> tuple[int, int] | None:
        """The time index and unit of the current step or, outside the layer's stages, of the selection."""
        step, recurrence = self.step, self.recurrence
        if step and step.layer == recurrence.layer and isinstance(step.stage, RecurrentStage):
            example = find_step_example(self.recording, step, self.selection)
            time, unit = (example or step.stage.get_element(step.order_index)).index
            selected = self._find_selected_unit()
            return time, selected[1] if selected and step.granularity > Granularity.NODE else unit
        return self._find_selected_unit()

    def _find_selected_unit(self) -> tuple[int, int] | None:
        element, recurrence = self.selection, self.recurrence
        if element is None or len(element.index) != 2 or element.is_parameter(recurrence.graph):
            return None
        if element.get_array_shape(recurrence.graph)[0] != recurrence.length:
            return None
        return element.index[0], element.index[1] if element.layer == recurrence.layer else 0


def compute_magnitude_limit(array: Array) -> float:
    """The largest finite magnitude, or 1 if that is 0."""
    limit = float(np.abs(array).max(initial=0, where=np.isfinite(array)))
    return limit if 0 < limit < math.inf else 1.0
