"""Fits a new model's input and target normalization, and its typical row, on the training split.

Models get shared, so they store statistics and never a raw sample.
"""

from dataclasses import replace

import numpy as np

from visnet.arrays import Array, Floats
from visnet.data.dataset import Dataset
from visnet.data.readers.arrays import MIN_PIXEL_COUNT, is_pixel_data
from visnet.model.encoding import Encoding
from visnet.model.graph import Graph
from visnet.model.network import NO_NORMALIZATION, PIXEL_NORMALIZATION, Normalization, combine_normalizations

ACTIVATION_RANGES = {"sigmoid": (0, 1), "hardsigmoid": (0, 1), "tanh": (-1, 1), "softsign": (-1, 1)}
_CHUNK_ROW_COUNT = 16_384


def fit_input_normalization(graph: Graph, dataset: Dataset) -> Normalization:
    """Divide pixels by 255, leave one-hot inputs unchanged, and standardize all other inputs."""
    if graph.input_packing.is_packed:
        inputs = graph.input_packing.unpack(dataset.train.inputs)
        return combine_normalizations([_fit_one_input(graph, name, each) for name, each in inputs.items()])
    if dataset.train.inputs.dtype == np.uint8:
        return PIXEL_NORMALIZATION
    normalization = fit_standardization(dataset.train.inputs)
    mean, std = np.array(normalization.mean), np.array(normalization.deviation)
    for column, span in dataset.encoding.list_column_slices():
        if column.categories and len(dataset.shape) == 1:
            mean[span], std[span] = 0, 1
    return replace(normalization, mean=tuple(mean.tolist()), deviation=tuple(std.tolist()))


def _fit_one_input(graph: Graph, name: str, values: Array) -> Normalization:
    if graph.get_spec(name).is_integer:
        return NO_NORMALIZATION
    return PIXEL_NORMALIZATION if is_pixel_data(values) else fit_standardization(values)


def compute_typical_row(dataset: Dataset) -> Floats | None:
    """Each column's median or most frequent category. None for images and sequences."""
    if len(dataset.shape) > 1 or dataset.encoding.context_length or dataset.train.inputs.dtype == np.uint8:
        return None
    rows = _subsample(dataset.train.inputs)
    typical: Floats = np.median(rows, axis=0).astype(rows.dtype)
    for column, span in dataset.encoding.list_column_slices():
        if column.categories:
            typical[span] = np.arange(column.width) == rows[:, span].sum(axis=0).argmax()
    return typical


def fit_image_encoding(graph: Graph, dataset: Dataset) -> Encoding:
    """The dataset's encoding, plus the pixel range and polarity that input images are converted to."""
    if graph.input_packing.is_packed:
        inputs = graph.input_packing.unpack(_subsample(dataset.train.inputs, 256)).values()
        ranges = tuple(_fit_pixel_range(each, is_pixels=is_pixel_data(each)) for each in inputs)
        return replace(dataset.encoding, input_pixel_ranges=ranges)
    is_pixels = dataset.train.inputs.dtype == np.uint8
    if dataset.encoding.context_length or (
        len(dataset.shape) == 1
        and not is_pixels
        and (dataset.feature_names or dataset.shape[0] < MIN_PIXEL_COUNT)
    ):
        return dataset.encoding
    images = _subsample(dataset.train.inputs, 256)
    black, white = _fit_pixel_range(images, is_pixels=is_pixels)
    is_light_on_dark = bool(np.median(images.reshape(len(images), -1)[:, [0, -1]]) == black)
    return replace(dataset.encoding, pixel_range=(black, white), light_on_dark=is_light_on_dark)


def _fit_pixel_range(images: Array, *, is_pixels: bool) -> tuple[float, float]:
    return (0.0, 255.0) if is_pixels else (float(images.min()), float(images.max()))


def _subsample(samples: Array, count: int = _CHUNK_ROW_COUNT) -> Array:
    return samples[:: max(1, len(samples) // count)]


def fit_standardization(values: Array) -> Normalization:
    """Give each index of the last axis a mean of 0 and, unless it is constant, a std of 1."""
    rows = values.reshape(-1, values.shape[-1])
    mean = rows.mean(axis=0, dtype=np.float64)
    chunks = (
        rows[start : start + _CHUNK_ROW_COUNT] - mean for start in range(0, len(rows), _CHUNK_ROW_COUNT)
    )
    std = np.sqrt(sum(np.square(chunk).sum(axis=0) for chunk in chunks) / len(rows))
    is_float64 = values.dtype == np.float64
    varies = np.ptp(rows, axis=0) > 0 if is_float64 else std > np.maximum(1e-9 * np.abs(mean), 1e-30)
    return Normalization(tuple(mean.tolist()), tuple(np.where(varies, std, 1).tolist()), float64=is_float64)


def fit_target_normalization(graph: Graph, dataset: Dataset) -> Normalization:
    """A linear output gets standardized targets, channel by channel.

    A bounded output, such as a sigmoid's, gets them unchanged or, if they exceed its range, mapped onto it.
    """
    if dataset.classifies:
        return NO_NORMALIZATION
    targets, packing = dataset.encoding.decode_outputs(dataset.train.targets), graph.output_packing
    if not packing.is_packed:
        return _fit_one_output(graph, targets)
    means, deviations = [], []
    for (name, values), classes in zip(
        packing.unpack(targets).items(), dataset.encoding.output_classes, strict=True
    ):
        part = NO_NORMALIZATION if classes else _fit_one_output(graph.select_output(name), values)
        means.append(np.broadcast_to(part.mean, values.shape[1:]))
        deviations.append(np.broadcast_to(part.deviation, values.shape[1:]))
    return Normalization(tuple(packing.pack(means).tolist()), tuple(packing.pack(deviations).tolist()))


def _fit_one_output(graph: Graph, targets: Array) -> Normalization:
    activation = _find_output_activation(graph)
    if activation == "linear":
        return fit_standardization(targets.reshape(-1, graph.output_shape[-1]))
    low, high = ACTIVATION_RANGES.get(activation, (-np.inf, np.inf))
    minimum, maximum = float(targets.min()), float(targets.max())
    if low <= minimum <= maximum <= high or minimum == maximum:
        return NO_NORMALIZATION
    std = (maximum - minimum) / (high - low)
    return Normalization((minimum - low * std,), (std,))


def _find_output_activation(graph: Graph) -> str:
    """The last activation, behind any layers that only move, pool or drop its values."""
    layer = graph.output
    while (
        layer.activation.name == "linear" and len(layer.inputs) == 1 and not graph.weight_shapes[layer.name]
    ):
        layer = graph[layer.inputs[0]]
    return layer.activation.name
