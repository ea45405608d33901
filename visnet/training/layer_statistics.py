"""Per-layer training statistics: the RMS of weights and gradients, and the fraction of dead units."""

import math
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from visnet.arrays import Array, Floats
from visnet.model.graph import Graph
from visnet.model.network import Network
from visnet.progress import Progress
from visnet.training.evaluation import compute_stride, predict_in_chunks
from visnet.training.metrics import DEAD_UNITS, GRADIENTS, WEIGHTS, format_curve_name

MAX_MONITORED_LAYERS = 8
"""A deeper network is monitored at this many layers, evenly spaced from the first to the last."""
PROBE_SAMPLES = 256
DEAD_UNIT_TOLERANCES = {"relu": 0.0, "relu6": 0.0, "tanh": 1e-3, "sigmoid": 1e-3}
"""A unit is dead if the range of its activation over the probe samples is at most this."""


def list_trainable_layers(graph: Graph) -> list[str]:
    return [
        layer
        for layer, tensors in graph.weight_shapes.items()
        if any(graph.is_trainable(layer, tensor) for tensor in tensors)
    ]


def select_monitored_layers(layers: list[str]) -> list[str]:
    indices = np.linspace(0, len(layers) - 1, min(len(layers), MAX_MONITORED_LAYERS)).round()
    return [layers[int(index)] for index in indices]


def find_nonlinearity(graph: Graph, name: str) -> str | None:
    """The layer whose activation function applies to the units of layer `name`.

    It is that layer, or one that follows it with no matrix or kernel of its own, such as a batch norm.
    """
    while graph[name].activation.name == "linear":
        consumers = [layer.name for layer in graph.find_consumers(name)]
        if len(consumers) != 1 or len(graph.weight_shapes[consumers[0]].get("weight", ())) > 1:
            return None
        name = consumers[0]
    return name


def find_activation_layer(graph: Graph, name: str) -> str | None:
    """The hidden layer whose activation can leave the units of layer `name` dead."""
    found = find_nonlinearity(graph, name)
    can_die = found and graph[found].activation.name in DEAD_UNIT_TOLERANCES
    return found if found and can_die and graph[found] not in graph.outputs else None


def compute_rms(array: Floats) -> float:
    flat = array.ravel()
    return math.sqrt(np.einsum("i,i", flat, flat) / flat.size)


def compute_layer_statistics(
    network: Network,
    gradient_norms: Mapping[str, float],
    inputs: Array,
    threads: int | None,
    progress: Progress,
) -> dict[str, float]:
    """Return the statistics by curve name."""
    graph, statistics = network.graph, {}
    probe = inputs[:: compute_stride(len(inputs), PROBE_SAMPLES)]

    @cache
    def measure_dead_fraction(layer: str) -> float:
        chunks = predict_in_chunks(network, probe, layer, progress, threads=threads)
        return compute_dead_fraction(chunks, DEAD_UNIT_TOLERANCES[graph[layer].activation.name])

    for name in select_monitored_layers(list_trainable_layers(graph)):
        statistics[format_curve_name(WEIGHTS, name)] = compute_rms(network.weights[name]["weight"])
        if name in gradient_norms:
            statistics[format_curve_name(GRADIENTS, name)] = gradient_norms[name] / math.sqrt(
                graph.count_parameters(name)
            )
        if activation_layer := find_activation_layer(graph, name):
            statistics[format_curve_name(DEAD_UNITS, name)] = measure_dead_fraction(activation_layer)
    return statistics


def compute_dead_fraction(chunks: Iterable[Floats], tolerance: float) -> float:
    """The fraction of units, or channels, whose activations have a range of at most `tolerance`."""
    low, high, fraction = np.full(1, np.inf), np.full(1, -np.inf), 0.0
    for values in chunks:
        rows = values.reshape(-1, values.shape[-1])
        low, high = np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))
        if not (fraction := float(np.mean(high <= low + tolerance))):
            break
    return fraction
