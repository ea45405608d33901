"""Compares an imported model with the live model that it came from, and rejects it if they differ."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from visnet.arrays import Array, format_shape
from visnet.errors import VisnetError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.model import engine
from visnet.model.architecture_text import format_layer
from visnet.model.model import Model
from visnet.model.network import Network

MAX_EXAMPLE_COUNT = 4
RELATIVE_TOLERANCE = 1e-3
"""Of the largest magnitude among the compared values."""
ABSOLUTE_TOLERANCE = 1e-6
ROUNDING_MARGIN = 8
"""How many times the effect of one rounding of every weight is still attributed to rounding."""
FLOAT32_EPSILON = float(np.finfo(np.float32).eps)

type Probe = tuple[Array, ...]
"""For each input, a batch of one sample in the framework's axis order."""


@dataclass(frozen=True)
class LayerValues:
    """What the source computes for one layer of the imported network."""

    layer: str
    expected: Array
    arrange: Callable[[Array], Array] = np.asarray
    """Converts the layer's values to the shape and order of `expected`."""


@dataclass(frozen=True)
class ReferenceModel:
    """A live model."""

    framework: str
    compute_outputs: Callable[[Probe], Sequence[Array]]
    """In the order of the imported network's outputs."""
    compute_layers: Callable[[Probe], Iterable[LayerValues]]
    """In execution order."""
    epsilon: float = FLOAT32_EPSILON
    """The machine epsilon of the least precise type that it computes in."""


def pair_with_layers(pairs: Iterable[tuple[SymbolicTensor, Array]]) -> list[LayerValues]:
    """Pair the source's values with the base layers of their symbolic tensors, unless those were removed."""
    return [
        LayerValues(tensor.layer.name, values, tensor.arrange_values)
        for tensor, values in pairs
        if tensor.layer.name and tensor.layer.runnable and tensor.shape == values.shape
        if values.size == math.prod(tensor.layer.shape)  # A recurrent layer may have kept only its last step.
    ]


def create_probes(shape: Sequence[int], examples: Array | None = None, seed: int = 0) -> list[Array]:
    """The first `examples`, then seeded samples of `shape`, each as a batch of one.

    They span standardized inputs, pixels from 0 to 1, values that reach clipping bounds, raw pixels,
    and the neighborhood of the first example.
    """
    rng, size = np.random.default_rng(seed), (1, *shape)
    probes = [rng.normal(size=size), rng.random(size), rng.normal(0, 16, size)]
    probes.append(rng.integers(0, 256, size).astype(np.float64))
    example_probes = (
        [] if examples is None else [sample.reshape(size) for sample in examples[:MAX_EXAMPLE_COUNT]]
    )
    probes += [sample + rng.normal(size=size) for sample in example_probes[:1]]
    return [*example_probes, *(probe.astype(np.float32) for probe in probes)]


def convert_examples(model: Model, example_input: Any) -> Array | None:
    """`example_input` as a batch in the framework's axis order."""
    if example_input is None:
        return None
    batch = model.to_batch(example_input)
    return np.moveaxis(batch, -1, 1) if model.axes.input_channels_first else batch


def verify_import(model: Model, reference: ReferenceModel, probes: Sequence[Probe]) -> None:
    """Raise VisnetError, naming the first layer that differs, unless `model` agrees on every probe."""
    if difference := find_difference(model, reference, probes):
        raise VisnetError(
            f"visnet's copy of {model.title} differs from {reference.framework}'s own output, so it is "
            f"refused. {difference} Look there for state, randomness or code that visnet cannot trace."
        )


def find_difference(model: Model, reference: ReferenceModel, probes: Sequence[Probe]) -> str | None:
    """Describe the first difference. If the output cannot be computed, the runnable layers are compared."""
    graph = model.network.graph
    if len(graph.runnable_layers) == len(graph.inputs):
        return None
    for probe in probes:
        output_difference = _find_output_difference(model, reference, probe) if graph.is_runnable else None
        if (output_difference or not graph.is_runnable) and (
            first := _find_layer_difference(model, reference, probe) or output_difference
        ):
            name, difference = first
            return f"The first layer that differs is {name} ({format_layer(graph[name])}): {difference}."
    return None


def _find_output_difference(model: Model, reference: ReferenceModel, probe: Probe) -> tuple[str, str] | None:
    model, batch = model.bind_inputs(probe)
    predict = cache(lambda network: replace(model, network=network).predict_outputs(batch))
    for layer, expected in zip(model.network.graph.outputs, reference.compute_outputs(probe), strict=True):

        def compute(network: Network, name: str = layer.name) -> Array:
            return predict(network)[name]

        if difference := _compare(compute, model.network, expected, reference.epsilon):
            return layer.name, difference
    return None


def _find_layer_difference(model: Model, reference: ReferenceModel, probe: Probe) -> tuple[str, str] | None:
    model, (sample,) = model.bind_inputs(probe)
    recordings: dict[Network, dict[str, Array]] = {}
    perturbed = _perturb_weights(model.network, reference.epsilon)
    for values in reference.compute_layers(probe):

        def compute(network: Network, values: LayerValues = values) -> Array:
            if network not in recordings:
                recordings[network] = dict(engine.record(network, sample).after)
            return values.arrange(recordings[network][values.layer])

        if difference := _compare(compute, model.network, values.expected, reference.epsilon, perturbed):
            return values.layer, difference
    return None


def _compare(
    compute: Callable[[Network], Array],
    network: Network,
    expected: Array,
    epsilon: float,
    perturbed: Network | None = None,
) -> str | None:
    """Describe how `compute(network)` differs from `expected` by more than rounding explains."""
    actual = compute(network).astype(np.float64)
    if actual.size != expected.size:
        return (
            f"visnet gives shape {format_shape(actual.shape)} and the source {format_shape(expected.shape)}"
        )
    expected = expected.reshape(actual.shape).astype(np.float64)
    is_finite = np.isfinite(expected)  # A probe may overflow the source.
    actual, expected = actual[is_finite], expected[is_finite]
    errors = np.nan_to_num(np.abs(actual - expected), nan=np.inf)
    scale = np.abs(expected).max(initial=0)
    tolerance = ABSOLUTE_TOLERANCE + max(RELATIVE_TOLERANCE, ROUNDING_MARGIN * epsilon) * scale
    if errors.max(initial=0) > tolerance:
        # An ill-conditioned network amplifies rounding. Measure by how much.
        perturbed_output = compute(perturbed or _perturb_weights(network, epsilon))[is_finite]
        tolerance += ROUNDING_MARGIN * np.nan_to_num(np.abs(perturbed_output - actual), nan=0, posinf=0).max()
    if errors.max(initial=0) <= tolerance:
        return None
    index = errors.argmax()
    return f"visnet gives {actual[index]:.6g} where the source gives {expected[index]:.6g}"


def _perturb_weights(network: Network, epsilon: float) -> Network:
    """With each dense, convolution and recurrent weight changed by about one rounding error."""
    rng = np.random.default_rng(0)
    weights = {layer: dict(tensors) for layer, tensors in network.weights.items()}
    for layer in network.graph:
        if layer.op.is_projection or layer.op.is_recurrent:
            weight = weights[layer.name]["weight"]
            noise = rng.standard_normal(weight.shape, np.float32)
            weights[layer.name]["weight"] = weight + 2 * epsilon * noise * weight
    return replace(network, weights=weights)
