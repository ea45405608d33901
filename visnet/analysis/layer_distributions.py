"""The distribution of each layer's activations and the size of its gradient, for the displayed weights."""

import math
from dataclasses import dataclass, replace

import numpy as np

from visnet.analysis.batch_statistics import apply_batch_statistics, list_batch_norm_layers
from visnet.analysis.view_input import ViewInput
from visnet.arrays import Array, Floats
from visnet.data.dataset import Samples
from visnet.errors import VisnetError
from visnet.model.engine import Trainer
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.progress import Progress
from visnet.training import metrics
from visnet.training.evaluation import compute_stride, predict_in_chunks
from visnet.training.layer_statistics import (
    DEAD_UNIT_TOLERANCES,
    PROBE_SAMPLES,
    compute_dead_fraction,
    find_nonlinearity,
    select_monitored_layers,
)

BIN_COUNT, MAX_HISTOGRAM_VALUES, TAIL_PERCENT = 41, 50_000, 0.5
MAX_PROBE_VALUES, MAX_DRAFT_PROBE_VALUES, MIN_PROBE_SAMPLES = 8_000_000, 1_000_000, 4
MAX_GRADIENT_PARAMETERS = 5_000_000
"""The gradient of a larger network is shown only where a run recorded it."""
OUTPUT_RANGES = {"tanh": (-1, 1), "sigmoid": (0, 1), "softsign": (-1, 1)}
SATURATION_MARGIN, MAX_SATURATED_FRACTION = 0.01, 0.5
"""A value is saturated within this fraction of its activation's range from either end."""
MIN_DEVIATION, MAX_DEVIATION = 0.02, 50


@dataclass(frozen=True, eq=False)
class LayerDistribution:
    name: str
    density: Array
    """[bin] the fraction of the activations in each bin of the shared range. ReLU's zeros are not binned."""
    zero_fraction: float
    """The fraction of the activations that ReLU set to 0."""
    deviation: float
    dead_fraction: float | None
    gradient_size: float | None
    """The root mean square of the gradient of the layer's tensors, on one batch."""
    frozen_label: str
    problem: str
    """One word for what is wrong with the activations, or empty."""


@dataclass(frozen=True, eq=False)
class LayerDistributions:
    layers: list[LayerDistribution]
    low: float
    high: float
    sample_count: int


def list_weighted_layers(graph: Graph) -> list[str]:
    """The runnable layers with a matrix or kernel, frozen or not."""
    return [
        layer.name
        for layer in graph.runnable_layers
        if any(spec.trainable and len(spec.shape) > 1 for spec in graph.parameter_specs[layer.name].values())
    ]


def compute_layer_distributions(view_input: ViewInput, progress: Progress) -> LayerDistributions | None:
    """On evenly spread training samples. None without data."""
    model, dataset = view_input.model, view_input.dataset
    graph = model.network.graph
    names = select_monitored_layers(list_weighted_layers(graph))
    if dataset is None or not names:
        return None
    samples = dataset.train if len(dataset.train) else dataset.test
    max_value_count = MAX_DRAFT_PROBE_VALUES if view_input.quality == "draft" else MAX_PROBE_VALUES
    capacity = max_value_count // sum(map(math.prod, graph.shapes.values()))
    count = min(PROBE_SAMPLES, max(MIN_PROBE_SAMPLES, capacity))
    probe = samples.take(slice(None, None, compute_stride(len(samples), count)))
    weights = model.network.weights
    untrained_norms = [
        name for name in list_batch_norm_layers(graph) if (weights[name]["variance"] == 1).all()
    ]
    network = apply_batch_statistics(model.network, untrained_norms, probe.inputs, progress)
    sources = {name: find_nonlinearity(graph, name) or name for name in names}
    values = {
        name: np.concatenate(list(predict_in_chunks(network, probe.inputs, source, progress)))
        for name, source in sources.items()
    }
    subsets = {name: _subsample_finite(array) for name, array in values.items()}
    activations = {name: graph[source].activation.name for name, source in sources.items()}
    limits = [0, 1]
    for name, subset in subsets.items():
        limits += (
            OUTPUT_RANGES.get(activations[name])
            or np.percentile(subset, [TAIL_PERCENT, 100 - TAIL_PERCENT]).tolist()
        )
    low, high = min(limits), max(limits)
    gradient_sizes = _find_gradient_sizes(view_input, names, probe, progress)
    layers = []
    for name, subset in subsets.items():
        activation, is_hidden = activations[name], graph[sources[name]] not in graph.outputs
        is_zero = (subset == 0) & activation.startswith("relu")
        tolerance = DEAD_UNIT_TOLERANCES.get(activation) if is_hidden else None
        layers.append(
            LayerDistribution(
                name,
                np.histogram(subset[~is_zero], BIN_COUNT, (low, high))[0] / len(subset),
                float(is_zero.mean()),
                float(subset.std()),
                None if tolerance is None else compute_dead_fraction([values[name]], tolerance),
                gradient_sizes.get(name),
                graph[name].frozen_label,
                _find_problem(values[name], subset, activation, is_hidden=is_hidden),
            )
        )
    return LayerDistributions(layers, low, high, len(probe))


def _subsample_finite(values: Floats) -> Array:
    """At random, since a stride could coincide with the number of channels."""
    flat = values.ravel()
    if flat.size > MAX_HISTOGRAM_VALUES:
        flat = flat[np.random.default_rng(0).integers(flat.size, size=MAX_HISTOGRAM_VALUES)]
    finite = flat[np.isfinite(flat)].astype(np.float64)
    return finite if finite.size else np.zeros(1)


def _find_problem(values: Floats, subset: Array, activation: str, *, is_hidden: bool) -> str:
    if not np.isfinite(values).all():
        return "overflow"
    if len(values) > 1 and (values == values[0]).all():
        return "constant"
    if not is_hidden:
        return ""
    if activation in OUTPUT_RANGES:
        low, high = OUTPUT_RANGES[activation]
        margin = SATURATION_MARGIN * (high - low)
        if np.mean((subset < low + margin) | (subset > high - margin)) > MAX_SATURATED_FRACTION:
            return "saturated"
    deviation = subset.std()
    return "vanishing" if deviation < MIN_DEVIATION else "exploding" if deviation > MAX_DEVIATION else ""


def _find_gradient_sizes(
    view_input: ViewInput, names: list[str], probe: Samples, progress: Progress
) -> dict[str, float]:
    """During a run, its latest measurement is used, so that no second trainer competes with it."""
    model = view_input.model
    if view_input.quality != "draft" and model.network.graph.count_parameters() <= MAX_GRADIENT_PARAMETERS:
        return _measure_gradient_sizes(model, probe, progress)
    curves = metrics.get_layer_curves(metrics.filter_valid_curves(model.curves), metrics.GRADIENTS)
    recorded = {
        name: curves[name][curves[name][:, 0] <= model.state.step] for name in names if name in curves
    }
    return {name: float(curve[-1, 1]) for name, curve in recorded.items() if len(curve)}


def _measure_gradient_sizes(model: Model, probe: Samples, progress: Progress) -> dict[str, float]:
    recipe, graph = replace(model.recipe, optimizer="sgd"), model.network.graph
    try:
        trainer = Trainer(model.network, probe.inputs, probe.targets, recipe, progress=progress)
    except VisnetError:  # It cannot be trained, so it has no gradient.
        return {}
    trainer.run(1)
    norms = trainer.compute_gradient_norms()
    return {name: norm / math.sqrt(graph.count_parameters(name)) for name, norm in norms.items()}
