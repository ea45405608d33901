"""Seeded variants of an exercise: the same network, with other round numbers."""

import math
from dataclasses import replace

import numpy as np

from visnet.arrays import Floats
from visnet.model.model import Model

MAX_INPUT_CHANGE = 0.4
"""A fraction of the input's value."""


def draw_variant(model: Model, values: Floats, seed: int) -> tuple[Model, Floats]:
    """Redraw the trainable tensors and the input. Token ids, categories and running statistics are kept."""
    rng, network = np.random.default_rng(seed), model.network
    graph = network.graph
    for (layer, tensor), array in model.network.parameters.items():
        if graph.parameter_specs[layer][tensor].trainable:
            network = network.with_tensor(layer, tensor, _draw_in_range(array, rng))
    if not any(column.categories for column in model.encoding.columns):
        values = graph.input_packing.pack(
            array if graph.get_spec(name).is_integer else _vary_input(array, rng)
            for name, array in graph.input_packing.unpack(values).items()
        )
    return replace(model, network=network), values


def _draw_in_range(array: Floats, rng: np.random.Generator) -> Floats:
    """Round numbers up to the largest magnitude of `array`, which are negative only if some of its are."""
    limit = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    if limit == 0:
        return array
    is_integer = bool((array == array.round()).all())
    decimals = 0 if is_integer else _count_decimals(limit)
    max_multiple = max(round(limit * 10**decimals), 2)
    multiples = rng.integers(1 if array.all() else 0, max_multiple, array.shape, endpoint=True)
    signs = rng.choice((-1, 1), array.shape) if (array < 0).any() else 1
    return np.asarray(signs * multiples / 10**decimals, array.dtype)


def _vary_input(array: Floats, rng: np.random.Generator) -> Floats:
    """Each feature stays near its own value, since features may have different units."""
    if array.ndim > 1:
        return _draw_in_range(array, rng) if (array == array.round()).all() else array
    varied = array * rng.uniform(1 - MAX_INPUT_CHANGE, 1 + MAX_INPUT_CHANGE, array.shape)
    return np.array(
        [round(new, _count_decimals(abs(old))) if old else 0 for old, new in zip(array, varied, strict=True)],
        array.dtype,
    )


def _count_decimals(magnitude: float) -> int:
    """The fewest decimals that leave at least 3 nonzero multiples up to `magnitude`."""
    return -math.floor(math.log10(magnitude / 3))
