"""Runs a network's frozen first layers once per sample, so that a training step computes only the rest."""

import math
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from visnet.arrays import Floats
from visnet.data.dataset import Dataset, Samples
from visnet.model import engine
from visnet.model.graph import Graph, Layer
from visnet.model.model import Model
from visnet.model.network import Network
from visnet.ops import Input
from visnet.progress import Progress

MIN_BACKBONE_PARAMETERS = 10_000
"""A smaller backbone is cheap enough to run in every step."""
MAX_FEATURE_VALUES = 250_000_000
CHUNK_VALUES = 50_000_000
"""Summed over all layers. Chunks have a fixed size, so that a resumed run gets the same features."""

_FEATURES: WeakKeyDictionary[Samples, tuple[Network, Floats]] = WeakKeyDictionary()
"""The latest backbone and features of each set of samples. They outlive a run, which each pause ends."""


def find_feature_layer(graph: Graph) -> str | None:
    """The vector that training cannot change, if the rest of `graph` reads nothing else before it."""
    constant: set[str] = set()
    for layer in graph:
        is_deterministic = not layer.op.is_stochastic and layer.op.without_dropout() == layer.op
        is_frozen = all(graph.is_frozen(layer.name, tensor) for tensor in graph.weight_shapes[layer.name])
        if is_deterministic and is_frozen and constant.issuperset(layer.inputs):
            constant.add(layer.name)
    head = [layer for layer in graph if layer.name not in constant]
    sources = {source for layer in head for source in layer.inputs} & constant
    if len(sources) != 1 or any(layer.ties for layer in head):
        return None
    (name,) = sources
    has_whole_backbone = len(graph.find_required_layers(name)) == len(constant)
    return name if has_whole_backbone and len(graph.shapes[name]) == 1 else None


class FeatureCache:
    """Splits a model into a frozen backbone and a head. Without a backbone, the head is the whole model."""

    def __init__(self, model: Model, dataset: Dataset, threads: int | None, progress: Progress) -> None:
        self._network, self._threads, self._progress = model.network, threads, progress
        self._backbone: Network | None = None
        graph = self._head_graph = model.network.graph
        name = find_feature_layer(graph)
        if name is None or model.recipe.augment or len(graph.inputs) + len(graph.outputs) > 2:
            return
        layers = graph.find_required_layers(name)
        if (
            sum(graph.count_owned_parameters(layer.name) for layer in layers) >= MIN_BACKBONE_PARAMETERS
            and graph.shapes[name][0] * (len(dataset.train) + len(dataset.test)) <= MAX_FEATURE_VALUES
        ):
            graph.require_trainable()
            self._backbone = replace(model.network, graph=Graph(tuple(layers)))
            head = (layer for layer in graph if layer.name not in self._backbone.graph)
            self._head_graph = Graph((Layer(name, Input(graph.shapes[name])), *head))

    def select_head(self, model: Model) -> Model:
        """`model` with the features as its input."""
        if self._backbone is None:
            return model
        graph = self._head_graph
        weights = {layer.name: model.network.weights[layer.name] for layer in graph.layers[1:]}
        return replace(model, network=Network(graph, weights))

    def attach_backbone(self, head: Network) -> Network:
        """The whole network, with the weights of `head`."""
        if self._backbone is None:
            return head
        return replace(self._network, weights={**head.weights, **self._backbone.weights})

    def encode_samples(self, samples: Samples) -> Samples:
        """`samples` as the head's inputs."""
        if self._backbone is None:
            return samples
        cached = _FEATURES.get(samples)
        if cached is None or not _is_same_network(cached[0], self._backbone):
            cached = _FEATURES[samples] = self._backbone, self._compute_features(self._backbone, samples)
        return Samples(cached[1], samples.targets)

    def _compute_features(self, backbone: Network, samples: Samples) -> Floats:
        chunk_size = max(1, CHUNK_VALUES // sum(map(math.prod, backbone.graph.shapes.values())))
        features = np.empty((len(samples), *backbone.graph.output_shape), np.float32)
        for start in range(0, len(samples), chunk_size):
            self._progress("Computing the frozen layers' features", start / len(samples))
            rows = slice(start, start + chunk_size)
            features[rows] = engine.predict(backbone, samples.inputs[rows], thread_count=self._threads)
        return features


def _is_same_network(first: Network, second: Network) -> bool:
    """Weights are read-only, so their identity is enough."""
    return (first.graph, first.normalization) == (second.graph, second.normalization) and all(
        array is second.parameters[name] for name, array in first.parameters.items()
    )
