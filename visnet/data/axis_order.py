"""Converts arrays from the axis order of a model's framework to the network's.

A reader infers the channel axis from an array's shape alone. The model's axis order overrides that.
"""

import math
from dataclasses import replace

import numpy as np

from visnet.arrays import Array, Shape, format_shape
from visnet.data.dataset import Dataset
from visnet.data.readers.arrays import CHANNELS_FIRST_NOTE, flatten_targets, to_channels_last
from visnet.errors import require
from visnet.model.model import Model
from visnet.ops.tensor_spec import match_dims


def arrange_inputs(model: Model, dataset: Dataset) -> Dataset:
    """Read images as `predict` does, if the source's have the shape that it takes."""
    shape, dataset = dataset.source_input_shape, replace(dataset, source_input_shape=())
    if (
        len(shape) != 3
        or match_dims(model.axes.to_input_order(model.network.graph.input_spec.dims), shape) is None
    ):
        return dataset
    was_moved = to_channels_last(np.empty((0, *shape))).shape[1:] != shape
    if was_moved == model.axes.input_channels_first:
        return dataset
    source, destination = (-1, 1) if was_moved else (1, -1)
    dataset = dataset.with_inputs(lambda x: np.ascontiguousarray(np.moveaxis(x, source, destination)))
    return replace(dataset, notes=tuple(note for note in dataset.notes if note != CHANNELS_FIRST_NOTE))


def arrange_targets(model: Model, dataset: Dataset) -> Dataset:
    """Reorder each row of regression targets to the order of the output of `model`."""
    shape, dataset = dataset.source_target_shape, replace(dataset, source_target_shape=())
    if len(_squeeze_shape(shape)) < 2:
        return dataset
    indices = np.arange(math.prod(shape)).reshape(shape)
    order = np.argsort(flatten_targets(indices[None])[0])[to_output_order(model, indices).ravel()]
    return dataset.with_targets(lambda rows: rows.take(order, axis=1))


def to_output_order(model: Model, target: Array) -> Array:
    """One `target` with its channels last. If both orders fit the output, it has the order of `predict`."""
    shape = model.network.graph.output_shape
    last, first, actual = map(_squeeze_shape, (shape, (shape[-1], *shape[:-1]), target.shape))
    if min(len(actual), len(last)) < 2 or target.size != math.prod(shape):
        return target
    expected = first if model.axes.output_channels_first else last
    require(
        actual in (first, last) or model.axes.output_shape == target.shape,
        f"The network's output is {format_shape(expected)}, but each target is {format_shape(actual)}.",
    )
    is_channels_first = actual == first and (first != last or model.axes.output_channels_first)
    return np.moveaxis(target.reshape(shape[-1], *shape[:-1]), 0, -1) if is_channels_first else target


def _squeeze_shape(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
