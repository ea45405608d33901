"""Weight initializers."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from visnet.arrays import Array, Shape
from visnet.kernels.memory import copy_aligned
from visnet.model.graph import Graph, Layer
from visnet.model.network import NO_NORMALIZATION, Network, Normalization, Weights
from visnet.ops.parameters import Initializer, RecipeInitializer

NORMAL_STD = NORMAL_BIAS = 0.1


def initialize_network(
    graph: Graph,
    normalization: Normalization = NO_NORMALIZATION,
    *,
    initializer: Initializer = "auto",
    scale: float = 1.0,
    seed: int = 0,
    fixed_weights: Weights | None = None,
) -> Network:
    """Initialize the weights of every layer that has no entry in `fixed_weights`."""
    weights = dict(fixed_weights or {})
    for index, layer in enumerate(graph):
        if layer.name not in weights:
            rng = np.random.default_rng([seed, index])
            weights[layer.name] = initialize_weights(graph, layer, initializer, rng, scale)
    return Network(graph, weights, normalization)


def reinitialize_network(
    network: Network, initializer: Initializer = "auto", seed: int = 0, scale: float = 1.0
) -> Network:
    """Initialize the weights again. Frozen tensors and layers without trainable tensors are kept."""
    graph = network.graph
    fixed_weights = {
        layer.name: network.weights[layer.name]
        for layer in graph
        if layer.frozen or not any(spec.trainable for spec in graph.parameter_specs[layer.name].values())
    }
    initialized = initialize_network(
        graph,
        network.normalization,
        initializer=initializer,
        scale=scale,
        seed=seed,
        fixed_weights=fixed_weights,
    )
    weights = {
        layer.name: {
            name: network.weights[layer.name][name] if graph.is_frozen(layer.name, name) else array
            for name, array in initialized.weights[layer.name].items()
        }
        for layer in graph
    }
    return replace(initialized, weights=weights)


def initialize_weights(
    graph: Graph, layer: Layer, initializer: Initializer, rng: np.random.Generator, scale: float = 1.0
) -> Mapping[str, Array]:
    """The tensors of `layer`, except those that are tied to an earlier layer."""
    if own := layer.initializer:
        initializer, scale = (own.name, own.scale) if own.name else (initializer, scale * own.scale)
    if initializer == "auto":
        initializer = "he" if layer.activation.spec.is_rectifier else "glorot"
    weights, tied = {}, graph.get_tied_tensors(layer.name)
    for name, spec in graph.parameter_specs[layer.name].items():
        match spec.initializer:
            case _ if name in tied:
                continue
            case RecipeInitializer.WEIGHT:
                weights[name] = copy_aligned(_sample_weights(spec.shape, initializer, rng))
                weights[name] *= scale
            case RecipeInitializer.BIAS:
                weights[name] = np.full(spec.shape, NORMAL_BIAS if initializer == "normal" else 0, np.float32)
            case value:
                weights[name] = np.full(spec.shape, value, np.float32)
    return weights


def _sample_weights(shape: Shape, initializer: Initializer, rng: np.random.Generator) -> Array:
    if initializer == "zero":
        return np.zeros(shape, np.float32)
    if initializer == "gaussian":
        return rng.standard_normal(shape, np.float32)
    if initializer == "normal":
        values = rng.standard_normal(shape, np.float32)
        while (outliers := np.abs(values) > 2).any():
            values[outliers] = rng.standard_normal(int(outliers.sum()), np.float32)
        return values * NORMAL_STD
    fan_in, fan_out = math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1]
    limit = math.sqrt(6 / (fan_in if initializer == "he" else fan_in + fan_out))
    return (2 * rng.random(shape, np.float32) - 1) * limit
