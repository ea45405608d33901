"""Attribution for one unit: saliency, Grad-CAM and its top activating samples."""

import math
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Array, Indices
from visnet.model import engine
from visnet.model.element import ElementRef
from visnet.model.graph import Graph
from visnet.model.recording import Recording
from visnet.progress import Progress, ignore_progress

MAX_CHUNK_ELEMENTS = 2_000_000
"""The maximum number of a layer's elements held in memory during a sample search."""
MAX_CHUNK_SAMPLES = 500


@dataclass(frozen=True, eq=False)
class Attribution:
    """Both maps are for the pre-activation z, which has a gradient even where the activation saturates."""

    saliency: Array
    """∂z/∂x for each normalized input x. For a token id, ∂z/∂e · e of its embedding e."""
    heat: Array | None = None
    """Grad-CAM, [row, column]: max(0, Σ channel's mean gradient × channel's feature map)."""
    heat_layer: str | None = None


@dataclass(frozen=True, eq=False)
class TopActivatingSamples:
    rows: Indices
    """Indices into the searched samples, by decreasing pre-activation."""
    pre_activations: Array


def find_attributed_input(graph: Graph, layer: str) -> str:
    """The largest of the inputs that `layer` depends on."""
    names = [each.name for each in graph.find_required_layers(layer) if each.op.is_input]
    return max(names, key=lambda name: math.prod(graph.shapes[name]))


def find_attributed_embedding(graph: Graph, layer: str) -> str | None:
    """The layer that looks up the attributed input, whose ids have no gradient themselves."""
    sources = (find_attributed_input(graph, layer),)
    required = graph.find_required_layers(layer)
    return next(
        (each.name for each in required if each.op.get_index_count() and each.inputs == sources), None
    )


def compute_attribution(recording: Recording, element: ElementRef) -> Attribution:
    graph = recording.network.graph
    seed = np.zeros(graph.shapes[element.layer], np.float32)
    seed[element.index] = 1
    traced = engine.record(recording.network, recording.sample, output_gradient=(element.layer, seed))
    assert traced.gradients
    if embedding := find_attributed_embedding(graph, element.layer):
        return Attribution((traced.gradients.before[embedding] * traced.before[embedding]).sum(-1))
    saliency = traced.gradients.after[find_attributed_input(graph, element.layer)]
    layer_name = _find_grad_cam_layer(recording, element)
    if layer_name is None:
        return Attribution(saliency)
    channel_weights = traced.gradients.after[layer_name].mean((0, 1))
    return Attribution(
        saliency, np.maximum((traced.after[layer_name] * channel_weights).sum(-1), 0), layer_name
    )


def _find_grad_cam_layer(recording: Recording, element: ElementRef) -> str | None:
    """The last convolution before `element`, after any normalization, activation or addition that follows.

    None for a feature map element: Grad-CAM averages over positions, so it would highlight pixels outside the
    element's receptive field.
    """
    graph, found = recording.network.graph, None
    if math.prod(graph.shapes[element.layer][:-1]) > 1:
        return None
    for layer in graph.find_required_layers(element.layer)[:-1]:
        shape = graph.shapes[layer.name]
        preserves_shape = (
            found in layer.inputs and shape == graph.shapes[found or ""] and not layer.op.is_pooling
        )
        if preserves_shape or (layer.op.is_convolution and shape[0] * shape[1] > 1):
            found = layer.name
    return found


def find_top_activating_samples(
    recording: Recording,
    element: ElementRef,
    samples: Array,
    count: int,
    progress: Progress = ignore_progress,
) -> TopActivatingSamples:
    """The `count` samples with the largest pre-activation of a neuron, or of a filter at any position."""
    chunk_size = max(1, min(MAX_CHUNK_SAMPLES, MAX_CHUNK_ELEMENTS // recording.before[element.layer].size))
    pre_activations = np.zeros(len(samples), np.float32)
    for start in range(0, len(samples), chunk_size):
        progress("Searching the samples", start / len(samples))
        batch = samples[start : start + chunk_size]
        values = engine.predict(recording.network, batch, layer=element.layer, pre_activation=True)
        pre_activations[start : start + chunk_size] = (
            values[..., element.index[-1]].reshape(len(batch), -1).max(1)
        )
    rows = np.argsort(-pre_activations, kind="stable")[:count]
    return TopActivatingSamples(rows, pre_activations[rows])
