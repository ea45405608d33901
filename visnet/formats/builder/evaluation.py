"""Evaluates small regions of pending layers with NumPy, in float64.

Authors and exporters order and group the operations of one formula in many ways, so fusion matches no
pattern of layers. It evaluates a region on probes, and compares the result with that of a single layer.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from visnet.arrays import Array, Shape
from visnet.formats.builder.graph import PendingLayer
from visnet.model.probabilities import softmax
from visnet.ops import LINEAR, Add, Affine, Dropout, GlobalAvgPool, Identity, Multiply
from visnet.ops.functions import FormulaOp
from visnet.ops.movement import MovementOp

MAX_REGION_SIZE = 64


_ACTIVATIONS: dict[str, Callable[[Array, float], Array]] = {
    "linear": lambda z, _: z,
    "relu": lambda z, _: np.maximum(z, 0),
    "relu6": lambda z, alpha: np.clip(z, 0, alpha),
    "leakyrelu": lambda z, alpha: np.where(z > 0, z, alpha * z),
    "tanh": lambda z, _: np.tanh(z),
    "sigmoid": lambda z, _: (1 + np.tanh(z / 2)) / 2,
    "hardsigmoid": lambda z, alpha: np.clip(alpha * z + 0.5, 0, 1),
    "softplus": lambda z, _: np.logaddexp(z, 0),
    "softmax": lambda z, _: softmax(z),
}


class Region(NamedTuple):
    layers: list[PendingLayer]
    """In topological order."""
    sources: list[PendingLayer]
    """The layers outside the region that it reads."""


def can_evaluate(layer: PendingLayer) -> bool:
    op_types = Identity | Dropout | Affine | Add | Multiply | MovementOp | FormulaOp | GlobalAvgPool
    return isinstance(layer.op, op_types) and layer.activation.name in _ACTIVATIONS and not layer.untrainable


def is_copy(layer: PendingLayer) -> bool:
    return isinstance(layer.op, MovementOp) and layer.activation == LINEAR and not layer.untrainable


def is_scalar(constant: Array) -> bool:
    """Whether a tensor of an Affine was one number in the source, as opposed to a vector of equal ones."""
    return not any(constant.strides)


def has_no_shift(layer: PendingLayer) -> bool:
    """Whether `layer` is an Affine that only multiplies."""
    return isinstance(layer.op, Affine) and is_scalar(bias := layer.weights["bias"]) and not bias.flat[0]


def get_constant_factor(layer: PendingLayer) -> float | None:
    """The finite number that `layer` multiplies by, if that is all it does and the number is not trained."""
    if not (has_no_shift(layer) and is_scalar(layer.weights["weight"])) or layer.has_learned_constants:
        return None
    return factor if np.isfinite(factor := float(layer.weights["weight"].flat[0])) else None


def collect_region(end: PendingLayer, includes: Callable[[PendingLayer], bool]) -> Region:
    """`end` and its ancestors as far as `includes` accepts them, up to MAX_REGION_SIZE layers."""
    region, visited = Region([], []), set()

    def visit(layer: PendingLayer) -> None:
        if layer in visited:
            return
        visited.add(layer)
        if len(visited) > MAX_REGION_SIZE or not includes(layer):
            region.sources.append(layer)
            return
        for source in layer.inputs:
            visit(source)
        region.layers.append(layer)

    visit(end)
    return region


def evaluate_region(region: Region, source_values: Mapping[PendingLayer, Array]) -> Array:
    """The value of the region's end, for one sample."""
    values = dict(source_values)
    for layer in region.layers:
        values[layer] = evaluate_layer(layer, values)
    return values[(region.layers or region.sources)[-1]]


def evaluate_layer(layer: PendingLayer, values: Mapping[PendingLayer, Array]) -> Array:
    inputs = [values[source] for source in layer.inputs]
    with np.errstate(all="ignore"):
        match layer.op:
            case Affine():
                weight, bias = layer.weights["weight"], layer.weights["bias"]
                z = inputs[0] * _compact(weight) + _compact(bias)
            case Add():
                z = reduce(np.add, inputs)
            case Multiply():
                z = reduce(np.multiply, inputs)
            case FormulaOp() as op:
                z = op.evaluate(inputs)
            case GlobalAvgPool():
                z = inputs[0].mean((0, 1))
            case MovementOp() as op:
                # The index of padding, -1, reads the appended zero.
                elements = np.concatenate([*(each.ravel() for each in inputs), [0]])
                z = elements[op.build_index_map([each.shape for each in inputs])]
            case _:
                z = inputs[0]
        return _ACTIVATIONS[layer.activation.name](z, layer.activation.alpha)


def _compact(constant: Array) -> Array:
    """A scalar broadcasts against a probe of any shape."""
    return np.asarray(constant.flat[0]) if is_scalar(constant) else constant


def create_probe(shape: Shape) -> Array:
    return np.random.default_rng(0).standard_normal(shape)


def is_close(actual: Array, expected: Array, tolerance: float) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, tolerance, tolerance)
