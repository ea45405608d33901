"""A recording at one step: which of its values and gradients are computed, and what is highlighted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visnet.analysis.view_input import ViewResult
from visnet.arrays import Array
from visnet.explanation.steps import Granularity, Phase, RecurrentStage, Stage
from visnet.explanation.terms import get_array
from visnet.explanation.timeline import PlaybackPosition
from visnet.model.element import ElementRef
from visnet.model.network import Weights
from visnet.model.recording import Recording


@dataclass(frozen=True)
class VisibleArray:
    """An array at one step: each element shows its gradient if that is known, else its value if that is."""

    values: Array
    has_value: NDArray[np.bool_]
    gradients: Array
    has_gradient: NDArray[np.bool_]


class StepFrame:
    """`recording` at the step of `result`, or in its displayed direction."""

    def __init__(self, result: ViewResult[Any], recording: Recording, weight_gradients: Weights) -> None:
        """`weight_gradients` are those to display. Reading the recording's own may compute them."""
        self.recording, self.graph, self._weight_gradients = (
            recording,
            recording.network.graph,
            weight_gradients,
        )
        graph, position = self.graph, result.position
        # During an edit, the timeline and the recording briefly belong to different graphs.
        self.position: PlaybackPosition | None = (
            position if position and position.timeline.graph == graph else None
        )
        self.step = self.position.step if self.position else None
        is_backward = self.step.phase in (Phase.BACKWARD, Phase.UPDATE) if self.step else result.is_backward
        self.is_backward = is_backward and recording.gradients is not None
        self.selection, self.hover = (
            each if each and each.index and each.exists_in(graph) else None
            for each in (result.selection, result.hover)
        )
        self._arrays: dict[ElementRef, VisibleArray] = {}

    def is_current(self, element: ElementRef) -> bool:
        """Whether the step computes `element`, unless it computes the whole array."""
        step = self.step
        return step is not None and step.granularity < Granularity.LAYER and step.computes(element)

    def list_operands(self) -> list[ElementRef]:
        """The elements of the current term."""
        connection = self.position and self.position.timeline.get_connection(self.position.step)
        elements = (connection.source, connection.weight, connection.target) if connection else ()
        return [each for each in elements if each]

    def get_array(self, array_ref: ElementRef) -> VisibleArray:
        if array_ref not in self._arrays:
            graph = self.graph
            values, is_parameter = get_array(self.recording, array_ref), array_ref.is_parameter(graph)
            is_given = is_parameter or graph[array_ref.layer].op.is_input
            has_value = (
                np.broadcast_to(True, values.shape) if is_given else self._get_mask(array_ref, Phase.FORWARD)
            )
            if self.position and self._is_computing_logits(array_ref):
                values = self.recording.before[array_ref.layer]
                has_value = self.position.get_pre_activation_mask(array_ref.layer).to_array()
            gradients = self._find_gradients(array_ref)
            self._arrays[array_ref] = VisibleArray(
                values,
                has_value,
                values if gradients is None else gradients,
                np.broadcast_to(False, values.shape)
                if gradients is None
                else self._get_mask(array_ref, Phase.BACKWARD),
            )
        return self._arrays[array_ref]

    def _is_computing_logits(self, array_ref: ElementRef) -> bool:
        """Whether the step is in the layer's stage before its softmax."""
        is_current = self.step is not None and self.step.stage == Stage(Phase.FORWARD, array_ref.layer)
        return (
            is_current
            and not array_ref.tensor
            and self.graph[array_ref.layer].activation.spec.across_channels
        )

    def _find_gradients(self, array_ref: ElementRef) -> Array | None:
        if not self.is_backward or self.graph[array_ref.layer].op.is_input:
            return None
        if array_ref.is_parameter(self.graph):
            return self._weight_gradients.get(array_ref.layer, {}).get(str(array_ref.tensor))
        gradients = self.recording.gradients
        is_recorded = gradients and array_ref.layer in gradients.before
        return get_array(self.recording, array_ref, gradient=True) if is_recorded else None

    def _get_mask(self, array_ref: ElementRef, phase: Phase) -> NDArray[np.bool_]:
        shape, position = array_ref.get_array_shape(self.graph), self.position
        if position is None:
            return np.broadcast_to(True, shape)
        mask = (
            position.get_activation_mask(array_ref.layer)
            if phase is Phase.FORWARD and array_ref.tensor is None
            else position.timeline.compute_mask(Stage(phase, array_ref.layer, array_ref.tensor), position)
        )
        if mask is None or mask.is_empty or mask.is_complete:
            return np.broadcast_to(mask is not None and mask.is_complete, shape)
        if not isinstance(mask.stage, RecurrentStage):
            return mask.to_array()
        starts = [mask.stage.to_order_index((time, 0), array_ref.tensor) for time in range(shape[0])]
        return np.asarray(np.add.outer(starts, range(shape[1])) < mask.count)
