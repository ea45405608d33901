"""The current sample's loss as a function of one weight, with its gradient and the optimizer's step."""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np

from visnet.analysis.view_input import ViewInput
from visnet.arrays import Array
from visnet.errors import require
from visnet.explanation.terms import get_array, get_gradient, get_symbol, get_value
from visnet.explanation.update import compute_weight_update
from visnet.model import engine
from visnet.model.element import ElementRef
from visnet.model.graph import Graph
from visnet.model.recording import Recording
from visnet.progress import Progress

MAX_PARAMETER_COUNT = 5_000_000
"""The loss views evaluate hundreds of edited copies of the weights, so larger models are refused."""
POINT_COUNT = 41
OVERVIEW_RADIUS_FACTOR = 6.0
"""The overview's half width, as a multiple of the tensor's largest magnitude."""
MIN_OVERVIEW_RADIUS, MIN_CLOSE_UP_FRACTION = 0.5, 0.002


@dataclass(frozen=True, eq=False)
class LossCurve:
    element: ElementRef
    symbol: str
    weight: float
    loss: float
    gradient: float
    new_weight: float
    """After one optimizer step. It equals `weight` if the tensor is frozen."""
    new_loss: float
    """With only this weight updated."""
    updated_loss: float
    """With every weight updated."""
    overview: Array
    """[point, 2]: (weight, loss), with all other weights unchanged."""
    close_up: Array
    """The same, around the step."""


def is_trained_element(graph: Graph, element: ElementRef | None) -> bool:
    """Whether `element` is one number of a tensor that has a gradient."""
    if not (element and element.index and element.exists_in(graph)):
        return False
    spec = graph.parameter_specs[element.layer].get(element.tensor or "")
    return spec is not None and spec.trainable


def compute_loss_curve(view_input: ViewInput, progress: Progress) -> LossCurve:
    """Dropout is off, so that the loss is a deterministic function of the weight."""
    model, values, target = view_input.model, view_input.values, view_input.target
    assert values is not None
    recording = engine.record(model.network, values, target=target, loss=model.recipe.loss)
    assert recording.loss is not None
    element = _choose_element(view_input, recording)
    assert element.tensor
    updated = compute_weight_update(recording, model.recipe, model.state).after
    weight, new_weight = (get_value(each, element).value for each in (recording, updated))
    require(
        math.isfinite(recording.loss + new_weight), "The loss or the updated weight is not a finite number."
    )
    tensor, tensor_name, counter = get_array(recording, element), element.tensor, count()

    def compute_loss(value: float) -> float:
        fraction = next(counter) / (2 * POINT_COUNT + 1)
        progress("" if view_input.quality == "draft" else "Computing the loss curve", fraction)
        array = tensor.copy()
        array[element.index] = value
        network = recording.network.with_tensor(element.layer, tensor_name, array)
        return engine.record(network, values, target=target, loss=model.recipe.loss, capture=()).loss or 0.0

    def sample_curve(center: float, radius: float) -> Array:
        weights = np.linspace(center - radius, center + radius, POINT_COUNT)
        return np.column_stack([weights, [compute_loss(each) for each in weights.tolist()]])

    step = abs(new_weight - weight)
    radius = max(OVERVIEW_RADIUS_FACTOR * float(np.abs(tensor).max()), MIN_OVERVIEW_RADIUS, 2 * step)
    center, previous = weight, view_input.previous_value
    if previous and previous.element == element:
        low, high = previous.overview[[0, -1], 0].tolist()
        if low < weight - step and weight + step < high:  # Repeated updates move the point, not the axis.
            center, radius = (low + high) / 2, (high - low) / 2
    return LossCurve(
        element,
        get_symbol(recording.network.graph, element),
        weight,
        recording.loss,
        get_gradient(recording, element).value,
        new_weight,
        compute_loss(new_weight),
        updated.loss or 0.0,
        sample_curve(center, radius),
        sample_curve((weight + new_weight) / 2, max(1.3 * step, MIN_CLOSE_UP_FRACTION * radius)),
    )


def _choose_element(view_input: ViewInput, recording: Recording) -> ElementRef:
    """The selection, else the weight that was plotted last, else the last tensor's steepest weight."""
    graph, previous = recording.network.graph, view_input.previous_value
    for element in (view_input.selection, previous and previous.element):
        if element and is_trained_element(graph, element):
            return element
    tensors = [
        ElementRef(layer.name, (), name)
        for layer in graph.find_required_layers()
        for name, spec in reversed(graph.parameter_specs[layer.name].items())
        if spec.trainable
    ]
    require(bool(tensors), "This network has no weights to train.")
    flat_index = int(np.abs(get_array(recording, tensors[-1], gradient=True)).argmax())
    return ElementRef.from_flat_index(graph, tensors[-1].layer, flat_index, tensors[-1].tensor)
