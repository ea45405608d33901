"""The training loss over a plane of weight space, with the runs' paths projected onto that plane."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from visnet.analysis.loss_curve import is_trained_element
from visnet.analysis.run_paths import NO_PATH, compute_paths
from visnet.analysis.view_input import RunPath, ViewInput
from visnet.arrays import Array, Floats
from visnet.data.dataset import Dataset
from visnet.errors import require
from visnet.model.element import ElementRef
from visnet.model.graph import Graph, ParameterName
from visnet.model.network import Network
from visnet.progress import Progress
from visnet.training.evaluation import compute_stride, score_samples
from visnet.training.single_sample import build_sample_dataset

PRINCIPAL, TWO_WEIGHTS = "principal directions", "two weights"
MAX_LISTED_WEIGHTS = 200
GRID_SIDES = (31, 21, 15, 11)
MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 16, 512
MULTIPLICATION_BUDGET = 6e10
"""For the whole grid. The side and then the sample count are reduced to meet it."""
DRAFT_SIDE, DRAFT_BUDGET_FRACTION = 15, 0.03
VALUE_COST = 30
"""The multiplications that take as long as storing and activating one value."""
MARGIN_FRACTION, MIN_ASPECT_RATIO = 0.25, 0.5
MAX_PATH_VALUES = 16_000_000
"""Bounds the matrix of which the principal directions are computed. Longer paths are subsampled."""
IMAGE_SIDE, MAX_DECADES = 512, 4


@dataclass(frozen=True, eq=False)
class WeightPlane:
    """The weights at (u, v) are origin + u directions[0] + v directions[1]."""

    network: Network
    """It supplies the tensors that are not in `names`."""
    names: tuple[ParameterName, ...]
    origin: Floats
    """[weight]: the tensors in `names`, flattened and concatenated."""
    directions: Floats
    """[2, weight], orthonormal."""

    def project_network(self, network: Network) -> Array:
        return np.asarray(self.directions @ (flatten_weights(network, self.names) - self.origin), np.float64)

    def build_network(self, point: Array) -> Network:
        vector, start = self.origin + point.astype(np.float32) @ self.directions, 0
        weights = {layer: dict(tensors) for layer, tensors in self.network.weights.items()}
        for name in self.names:
            array = self.network.parameters[name]
            weights[name.layer][name.tensor] = vector[start : start + array.size].reshape(array.shape)
            start += array.size
        return replace(self.network, weights=weights)


@dataclass(frozen=True, eq=False)
class LossSurface:
    plane: WeightPlane
    axes: tuple[ElementRef, ...] | tuple[float, ...]
    """The two weights, or each principal direction's fraction of the paths' squared displacement."""
    low: Array
    high: Array
    """The (u, v) of the grid's corners."""
    losses: Array
    """[v, u]"""
    heights: Array
    """[IMAGE_SIDE, IMAGE_SIDE]: the interpolated logarithm of the loss, from 0 to 1 over `loss_range`."""
    loss_range: tuple[float, float]
    sample_count: int
    """Of the evenly spaced training samples that each loss is the mean of."""
    paths: tuple[tuple[RunPath, Array], ...]
    """Each run, with its [point, 2] coordinates."""
    current: Array
    """The coordinates of the displayed weights."""
    grid_key: tuple[object, ...]
    """What `losses` depends on. While it is equal, as during a rewind, the grid is reused."""


def flatten_weights(network: Network, names: Sequence[ParameterName]) -> Floats:
    return np.concatenate([network.parameters[name].ravel() for name in names])


def list_trainable_parameters(graph: Graph) -> tuple[ParameterName, ...]:
    return tuple(name for name in graph.parameter_users if graph.is_trainable(*name))


def list_planes(view_input: ViewInput) -> list[str]:
    graph = view_input.model.network.graph
    weight_count = sum(
        math.prod(graph.weight_shapes[layer][name]) for layer, name in list_trainable_parameters(graph)
    )
    return [*[PRINCIPAL] * (view_input.options["paths"] != NO_PATH and weight_count > 2), TWO_WEIGHTS]


def list_first_weights(view_input: ViewInput) -> list[str]:
    """The selection, and then the weights from the output backward, each layer's smaller tensor first."""
    graph, selection = view_input.model.network.graph, view_input.selection
    if view_input.options["plane"] != TWO_WEIGHTS:
        return []
    parameters = view_input.model.network.parameters
    names = sorted(
        list_trainable_parameters(graph),
        key=lambda name: (-graph.get_index(name.layer), parameters[name].size),
    )
    elements = (
        ElementRef(layer, index, tensor)
        for layer, tensor in names
        for index in np.ndindex(graph.weight_shapes[layer][tensor])
    )
    selected = []
    if selection and selection.tensor and is_trained_element(graph, selection):
        selected = [replace(selection, layer=graph.parameter_names[selection.layer][selection.tensor].layer)]
    return list(dict.fromkeys(map(str, [*selected, *islice(elements, MAX_LISTED_WEIGHTS)])))


def list_second_weights(view_input: ViewInput) -> list[str]:
    return [name for name in list_first_weights(view_input) if name != view_input.options["x"]]


def compute_loss_surface(view_input: ViewInput, progress: Progress) -> LossSurface:
    """The loss is that of a prediction: without dropout or weight penalties."""
    model, dataset, options = view_input.model, _get_dataset(view_input), view_input.options
    activity = "" if view_input.quality == "draft" else "Computing the loss surface"
    paths = compute_paths(view_input, dataset, lambda *_: progress(activity, None))
    axes: tuple[ElementRef, ...] | tuple[float, ...]
    if options["plane"] == PRINCIPAL:
        plane, axes = _find_principal_plane(paths)
    else:
        require(bool(options["y"]), "A loss surface needs at least two weights that are not frozen.")
        axes = tuple(ElementRef.parse(str(options[key]), model.network.graph) for key in "xy")
        plane = _build_weight_plane(model.network, axes)
    current = plane.project_network(model.network)
    points = [np.array([plane.project_network(each) for each in path.networks]) for path in paths]
    low, high = _choose_extent(np.vstack([current, *points]))
    side, sample_count = _choose_resolution(model.network.graph, len(dataset.train), is_draft=not activity)
    grid_key = dataset, model.recipe.loss, plane.network, axes, *low, *high, side, sample_count
    previous: LossSurface | None = view_input.previous_value
    if previous and previous.grid_key == grid_key:
        return replace(previous, paths=tuple(zip(paths, points, strict=True)), current=current)
    samples = dataset.train.take(slice(None, None, compute_stride(len(dataset.train), sample_count)))
    losses, fraction = np.empty((side, side)), 0.0

    def report_progress(*_: object) -> None:
        progress(activity, fraction)

    for row, column in np.ndindex(side, side):
        fraction = (row + column / side) / side
        edited = replace(model, network=plane.build_network(low + (high - low) * (column, row) / (side - 1)))
        losses[row, column] = score_samples(edited, dataset, samples, None, None, report_progress).loss
    heights, loss_range = _interpolate_heights(losses)
    projected_paths = tuple(zip(paths, points, strict=True))
    return LossSurface(
        plane, axes, low, high, losses, heights, loss_range, len(samples), projected_paths, current, grid_key
    )


def _get_dataset(view_input: ViewInput) -> Dataset:
    if view_input.dataset is not None:
        return view_input.dataset
    assert view_input.values is not None and view_input.target is not None
    return build_sample_dataset(view_input.model, view_input.values, view_input.target)


def _build_weight_plane(network: Network, elements: Sequence[ElementRef]) -> WeightPlane:
    """The origin has both weights at 0, so that the coordinates are their values."""
    keys = [ParameterName(element.layer, element.tensor or "") for element in elements]
    names = tuple(dict.fromkeys(keys))
    origin = flatten_weights(network, names)
    directions = np.zeros((2, len(origin)), np.float32)
    for direction, element, key in zip(directions, elements, keys, strict=True):
        start = sum(network.parameters[name].size for name in names[: names.index(key)])
        index = start + element.to_flat_index(network.graph)
        direction[index], origin[index] = 1, 0
    return WeightPlane(network, names, origin, directions)


def _find_principal_plane(paths: Sequence[RunPath]) -> tuple[WeightPlane, tuple[float, ...]]:
    """The least-squares plane of all paths, through the end of the first."""
    network = paths[0].networks[-1]
    names = list_trainable_parameters(network.graph)
    origin = flatten_weights(network, names)
    networks = [each for path in paths for each in path.networks]
    stride = compute_stride(len(networks), max(MAX_PATH_VALUES // len(origin), 4))
    offsets = np.stack([flatten_weights(each, names) - origin for each in networks[::stride]])
    scale = float(np.abs(offsets).max())
    require(0 < scale < math.inf and len(offsets) > 1, "The run has not moved the weights yet.")
    _, singular_values, directions = np.linalg.svd(offsets / scale, full_matrices=False)
    # A singular vector's sign is arbitrary. This always puts the start at the upper left.
    signs = np.where(directions[:2] @ offsets[0] * (-1, 1) < 0, -1, 1)
    fractions = singular_values[:2] ** 2 / (singular_values**2).sum()
    axes = np.asarray(directions[:2] * signs[:, None], np.float32)
    return WeightPlane(network, names, origin, axes), tuple(fractions.tolist())


def _choose_extent(points: Array) -> tuple[Array, Array]:
    low, high = points.min(axis=0), points.max(axis=0)
    size = float((high - low).max()) or 4 * max(float(np.abs(points).max()), 1)
    radius = np.maximum(high - low, MIN_ASPECT_RATIO * size) / 2 + MARGIN_FRACTION * size
    return (low + high) / 2 - radius, (low + high) / 2 + radius


def _choose_resolution(graph: Graph, sample_count: int, *, is_draft: bool) -> tuple[int, int]:
    """The side of the grid, and the most samples to evaluate at each of its points."""
    cost = sum(graph.count_parameters(name) * math.prod(shape[:-1]) for name, shape in graph.shapes.items())
    cost += VALUE_COST * sum(map(math.prod, graph.shapes.values()))
    evaluation_count = MULTIPLICATION_BUDGET * (DRAFT_BUDGET_FRACTION if is_draft else 1) / cost
    sides = [side for side in GRID_SIDES if side <= DRAFT_SIDE or not is_draft]
    preferred_count = min(sample_count, MAX_SAMPLE_COUNT // 4)
    side = next((each for each in sides if each**2 * preferred_count <= evaluation_count), sides[-1])
    return side, min(max(int(evaluation_count / side**2), MIN_SAMPLE_COUNT), MAX_SAMPLE_COUNT)


def _interpolate_heights(losses: Array) -> tuple[Array, tuple[float, float]]:
    from PIL import Image  # Slow to import.

    finite = losses[np.isfinite(losses)]
    require(finite.max(initial=0) > 0, "The loss is 0, or not a finite number, on the whole plane.")
    highest = float(finite.max())
    lowest = min(max(float(finite.min()), highest / 10**MAX_DECADES), highest * 0.999)
    side, grid = len(losses), np.nan_to_num(losses / highest, nan=1, posinf=1).astype(np.float32)
    # Interpolating the loss itself keeps a quadratic minimum round. The box spans the cells' centers.
    padded = Image.fromarray(np.pad(grid, 2, "reflect", reflect_type="odd"))
    image = padded.resize(
        (IMAGE_SIDE, IMAGE_SIDE), Image.Resampling.BICUBIC, (2.5, 2.5, side + 1.5, side + 1.5)
    )
    ratios = np.asarray(image).clip(lowest / highest, 1)
    return 1 - np.log(ratios) / np.float32(math.log(lowest / highest)), (lowest, highest)
