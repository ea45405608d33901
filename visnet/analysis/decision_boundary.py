"""The decision boundary: a network's predictions on a grid over two input features."""

from dataclasses import dataclass

import numpy as np

from visnet.analysis.view_input import Quality, ViewInput
from visnet.analysis.view_state import ViewOptions
from visnet.arrays import Array, Floats
from visnet.data.dataset import Dataset, Samples
from visnet.errors import require
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.ops import Features
from visnet.progress import Progress, ignore_progress
from visnet.training.evaluation import compute_predictions, compute_stride, predict_in_chunks

GRID_SIZE, MAX_GRID_SIZE, MAX_MULTIPLICATIONS = 72, 216, 100_000_000
"""The grid's side length during training, and when idle if that costs at most MAX_MULTIPLICATIONS."""
MAX_FEATURE_COUNT, MAX_PLOTTED_POINTS, MAX_SAMPLED_ROWS = 500, 1000, 5000
MAX_PLOTTED_LAYERS, MAX_PLOTTED_UNITS = 4, 32
MAX_PLANAR_LAYERS = 7
"""Replaces MAX_PLOTTED_LAYERS for two inputs, so that each neuron of a toy network can be enlarged."""
MARGIN = 0.07
AUTOMATIC_AXIS = "automatic"


@dataclass(frozen=True, eq=False)
class PlotDomain:
    """The plotted region of the input space. It depends only on the dataset."""

    feature_pair: tuple[int, int]
    """The feature indices of the x and y axes."""
    names: tuple[str, str]
    low: Array
    high: Array
    mean_sample: Floats
    """The mean training sample, at which the other inputs are held."""

    def to_inputs(self, positions: Array) -> Floats:
        """Convert [point, 2] `positions`, with x and y from 0 to 1, to raw inputs."""
        inputs = np.tile(self.mean_sample, (len(positions), 1))
        inputs[:, self.feature_pair] = self.low + positions * (self.high - self.low)
        return inputs

    def build_grid(self, size: int) -> Floats:
        """The raw inputs at the centers of `size`² cells, row by row from the top."""
        centers = (np.arange(size) + 0.5) / size
        return self.to_inputs(np.stack(np.meshgrid(centers, centers[::-1]), axis=-1).reshape(-1, 2))

    def to_positions(self, inputs: Array) -> Array:
        return np.asarray((inputs[:, self.feature_pair] - self.low) / (self.high - self.low))


@dataclass(frozen=True, eq=False)
class DecisionSurface:
    domain: PlotDomain
    dataset: Dataset
    predictions: Floats
    """[row, column, class or output], with the top row first."""
    hidden: dict[str, Floats]
    """[row, column, unit] activations by hidden layer, up to MAX_PLOTTED_UNITS and GRID_SIZE a side."""
    widths: dict[str, int]
    """The unit count of every hidden layer, plotted or not."""


def has_decision_surface(dataset: Dataset) -> bool:
    return (
        not dataset.encoding.tokenizer
        and len(dataset.shape) == 1
        and 2 <= dataset.shape[0] <= MAX_FEATURE_COUNT
    )


def get_feature_names(dataset: Dataset) -> tuple[str, ...]:
    return dataset.feature_names or tuple(f"input[{i}]" for i in range(dataset.shape[0]))


def list_axis_choices(view_input: ViewInput) -> tuple[str, ...]:
    return AUTOMATIC_AXIS, *(get_feature_names(view_input.dataset) if view_input.dataset else ())


def select_plotted_rows(samples: Samples) -> Array:
    return np.linspace(0, len(samples) - 1, min(len(samples), MAX_PLOTTED_POINTS)).astype(np.intp)


def compute_plot_domain(dataset: Dataset, feature_pair: tuple[int, int] | None = None) -> PlotDomain:
    """The default `feature_pair` is the two features that are most informative about the target."""
    subset = dataset.train.take(slice(None, None, compute_stride(len(dataset.train), MAX_SAMPLED_ROWS)))
    inputs = subset.inputs.astype(np.float64)
    x_index, y_index = feature_pair or _select_feature_pair(inputs, subset.targets)
    points = np.concatenate([inputs, dataset.test.inputs[:MAX_SAMPLED_ROWS]])[:, (x_index, y_index)]
    low, high = points.min(axis=0), points.max(axis=0)
    margin = MARGIN * np.where(high > low, high - low, np.maximum(1, np.abs(high)))
    names = get_feature_names(dataset)
    mean_sample = inputs.mean(axis=0).astype(np.promote_types(subset.inputs.dtype, np.float32))
    return PlotDomain(
        (x_index, y_index), (names[x_index], names[y_index]), low - margin, high + margin, mean_sample
    )


def compute_decision_surface(view_input: ViewInput, progress: Progress) -> DecisionSurface:
    """The options "x" and "y" are feature names. Adding training points does not move the axes."""
    model, dataset, previous = view_input.model, view_input.dataset, view_input.previous_value
    assert dataset is not None
    feature_pair = _resolve_feature_pair(view_input.options, dataset)
    keeps_domain = (
        previous is not None
        and feature_pair in (None, previous.domain.feature_pair)
        and (previous.dataset is dataset or np.array_equal(previous.dataset.test.inputs, dataset.test.inputs))
    )
    domain = previous.domain if keeps_domain else compute_plot_domain(dataset, feature_pair)
    return evaluate_grid(model, dataset, domain, _choose_grid_size(model.network.graph, view_input.quality))


def _resolve_feature_pair(options: ViewOptions, dataset: Dataset) -> tuple[int, int] | None:
    """None if both axes are automatic. One automatic axis gets a default feature that the other leaves."""
    names = get_feature_names(dataset)
    x, y = (names.index(name) if (name := str(options.get(key))) in names else None for key in "xy")
    if x is None and y is None:
        return None
    require(x != y, f"The options x and y both name {options.get('x')}. Choose two different features.")
    if x is not None and y is not None:
        return x, y
    default_x, default_y = compute_plot_domain(dataset).feature_pair
    if x is not None:
        return x, default_x if x == default_y else default_y
    assert y is not None
    return default_y if y == default_x else default_x, y


def _choose_grid_size(graph: Graph, quality: Quality) -> int:
    if quality != "screen":
        return GRID_SIZE if quality == "draft" else MAX_GRID_SIZE
    fits = (
        graph.count_parameters() * MAX_GRID_SIZE**2 <= MAX_MULTIPLICATIONS
        and graph.input_shape[0] <= MAX_PLOTTED_UNITS
    )
    return MAX_GRID_SIZE if fits else GRID_SIZE


def evaluate_grid(
    model: Model, dataset: Dataset, domain: PlotDomain | None = None, grid_size: int = GRID_SIZE
) -> DecisionSurface:
    domain = domain or compute_plot_domain(dataset)
    grid = domain.build_grid(grid_size)
    widths, hidden, stride = _get_hidden_widths(model.network.graph), {}, compute_stride(grid_size, GRID_SIZE)
    coarse = grid.reshape(grid_size, grid_size, -1)[stride // 2 :: stride, stride // 2 :: stride]
    for layer in list(widths)[: MAX_PLANAR_LAYERS if dataset.shape == (2,) else MAX_PLOTTED_LAYERS]:
        chunks = predict_in_chunks(model.network, coarse.reshape(-1, grid.shape[1]), layer, ignore_progress)
        hidden[layer] = np.concatenate([each[:, :MAX_PLOTTED_UNITS] for each in chunks]).reshape(
            *coarse.shape[:2], -1
        )
    return DecisionSurface(
        domain,
        dataset,
        compute_predictions(model, dataset, grid).reshape(grid_size, grid_size, -1),
        hidden,
        widths,
    )


def _get_hidden_widths(graph: Graph) -> dict[str, int]:
    return {
        layer.name: graph.shapes[layer.name][0]
        for layer in graph.layers[1:-1]
        if len(graph.shapes[layer.name]) == 1
        and (
            layer.op.is_fully_connected or isinstance(layer.op, Features) or layer.activation.name != "linear"
        )
    }


def _select_feature_pair(inputs: Array, targets: Array) -> tuple[int, int]:
    """Rank features by the fraction of their variance that the target explains. Binary ones come last."""
    if targets.ndim > 1:
        first = targets.reshape(len(targets), -1)[:, 0]
        targets = np.searchsorted(np.quantile(first, [0.2, 0.4, 0.6, 0.8]), first)
    centered = inputs - inputs.mean(axis=0)
    sums = np.zeros((targets.max() + 1, inputs.shape[1]))
    np.add.at(sums, targets, centered)
    between = (sums**2 / np.maximum(1, np.bincount(targets))[:, None]).sum(axis=0)
    explained_fractions = between / np.maximum(np.square(centered).sum(axis=0), 1e-30)
    x_index, y_index = sorted(
        np.argsort(np.isin(inputs, (0, 1)).all(axis=0) - explained_fractions)[:2].tolist()
    )
    return x_index, y_index
