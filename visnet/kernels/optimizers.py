"""SGD, momentum, RMSProp, Adam and AdamW as PyTorch defines them, with L1 and L2 penalties."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from visnet.arrays import Array, Floats
from visnet.kernels.elementwise import VectorFunction
from visnet.kernels.jit.dsl import Lanes, Pointer, Vector, map_unrolled, native
from visnet.kernels.jit.vector import fill, keep_first_lanes, load, prefetch, sqrt, store, sum_lanes, where
from visnet.kernels.matrices import StridedMatrix
from visnet.kernels.memory import count_contiguous_axes
from visnet.kernels.plan import Plan
from visnet.kernels.sparse_matmul import CompressedRows, add_row_product, get_sparse_lanes

EPSILON = 1e-8
PREFETCH_DISTANCE = 512

# Indices into an optimizer's `settings` array, whose values may change between steps.
LEARNING_RATE, CORRECTED_RATE, CORRECTED_EPSILON, MEAN_DECAY, MEAN_GAIN, SQUARE_DECAY, SQUARE_GAIN = range(7)
L1, L2, DECOUPLED_DECAY, MAX_NORM, GRADIENT_SCALE, SETTING_COUNT = range(7, 13)

Moments = tuple[Pointer, Pointer]
RuleSettings = tuple[float, ...]
"""The settings up to SQUARE_GAIN, in registers. A gain is 1 - decay, computed before rounding to float32."""


@native
def _step_sgd(g: Vector, moments: Moments, count: int, settings: RuleSettings, lanes: int) -> Vector:
    return settings[LEARNING_RATE] * g


@native
def _step_momentum(g: Vector, moments: Moments, count: int, settings: RuleSettings, lanes: int) -> Vector:
    velocity = settings[MEAN_DECAY] * load(moments[0], lanes) + g
    store(moments[0], velocity, count)
    return settings[LEARNING_RATE] * velocity


@native
def _step_rmsprop(g: Vector, moments: Moments, count: int, settings: RuleSettings, lanes: int) -> Vector:
    square = settings[SQUARE_DECAY] * load(moments[0], lanes) + settings[SQUARE_GAIN] * g * g
    store(moments[0], square, count)
    return settings[LEARNING_RATE] * g / (sqrt(square) + EPSILON)


@native
def _step_adam(g: Vector, moments: Moments, count: int, settings: RuleSettings, lanes: int) -> Vector:
    mean = settings[MEAN_DECAY] * load(moments[0], lanes) + settings[MEAN_GAIN] * g
    square = settings[SQUARE_DECAY] * load(moments[1], lanes) + settings[SQUARE_GAIN] * g * g
    store(moments[0], mean, count)
    store(moments[1], square, count)
    return settings[CORRECTED_RATE] * mean / (sqrt(square) + settings[CORRECTED_EPSILON])


class UpdateRule(NamedTuple):
    step: VectorFunction
    """Updates the moments, and returns what to subtract from the weights."""
    moment_names: tuple[str, ...]


UPDATE_RULES = {
    "sgd": UpdateRule(_step_sgd, ()),
    "momentum": UpdateRule(_step_momentum, ("velocity",)),
    "rmsprop": UpdateRule(_step_rmsprop, ("square",)),
    "adam": UpdateRule(_step_adam, ("mean", "square")),
    "adamw": UpdateRule(_step_adam, ("mean", "square")),
}


class RateQueue(NamedTuple):
    """The learning rates of the next steps, and the index of the first that is unused."""

    rates: Pointer
    position: Pointer


@native
def _begin_update(settings: Pointer, betas: Pointer, update_count: Pointer, queue: RateQueue) -> None:
    settings[LEARNING_RATE] = queue.rates[queue.position[0]]
    queue.position[0] += 1
    update_count[0] += 1
    correction = math.sqrt(1 - betas[1] ** float(update_count[0]))
    settings[CORRECTED_RATE] = settings[LEARNING_RATE] * correction / (1 - betas[0] ** float(update_count[0]))
    settings[CORRECTED_EPSILON] = EPSILON * correction


def begin_update(plan: Plan, settings: Floats, betas: Array, update_count: Array, queue: RateQueue) -> None:
    """Take the next learning rate, and fold Adam's bias corrections for this update into it and into ε."""
    plan.emit_call(_begin_update, settings, betas, update_count, queue)


class SparseGradient(NamedTuple):
    """The product of a sparse and a dense matrix. Each row is computed only when it is used."""

    rows: CompressedRows
    factors: Floats


@native
def _sum_partials(source: tuple[StridedMatrix, int, int], row: int, column: int, lanes: int) -> Vector:
    first, partial_count, partial_stride = source
    elements = first.data + row * first.stride + column
    total = load(elements, lanes)
    for index in range(1, partial_count):
        total += load(elements + index * partial_stride, lanes)
    return total


@native
def _multiply_sparse_row(
    source: tuple[CompressedRows, int, StridedMatrix], row: int, column: int, lanes: int
) -> Vector:
    compressed, span, factors = source
    return add_row_product(
        fill(0.0, lanes), compressed, row, span, StridedMatrix(factors.data + column, factors.stride), lanes
    )


@native
def _update_weights(
    lanes: int,
    rule: VectorFunction,
    load_gradient: VectorFunction,
    size: tuple[int, int],
    weights: StridedMatrix,
    moments: Moments,
    source: Any,
    settings: Pointer,
    penalized: bool,
    squared_norm: Pointer,
) -> None:
    (rows, columns), squares = size, fill(0.0, lanes)
    rule_settings = settings[0], settings[1], settings[2], settings[3], settings[4], settings[5], settings[6]
    l1, l2, shrinkage = settings[L1], settings[L2], settings[LEARNING_RATE] * settings[DECOUPLED_DECAY]
    penalized, scale = penalized and l1 + l2 + shrinkage > 0, settings[GRADIENT_SCALE]
    for row in range(rows):
        for column in range(0, columns, lanes):
            i, count = row * weights.stride + column, columns - column
            map_unrolled(_prefetch, moments, i + PREFETCH_DISTANCE, lanes)
            g = load_gradient(source, row, column, lanes)
            squares += g * g if count >= lanes else keep_first_lanes(g * g, count)
            w = load(weights.data + i, lanes)
            g *= scale
            if penalized:
                g += l2 * w + where(w > 0.0, l1, where(w < 0.0, -l1, 0.0))
                w -= shrinkage * w
            delta = rule(g, (moments[0] + i, moments[1] + i), count, rule_settings, lanes)
            store(weights.data + i, w - delta, count)
    squared_norm[0] = sum_lanes(squares)


@native
def _prefetch(array: Pointer, index: int, lanes: int) -> None:
    prefetch(array + index, lanes)


def update_weights(
    plan: Plan,
    optimizer: str,
    weights: Floats,
    moments: Sequence[Floats],
    gradient: Floats | SparseGradient,
    settings: Floats,
    penalized: bool,
    squared_norm: Floats,
) -> None:
    """Update a matrix and its moments, of equal layout. A dense `gradient` is [partial, row, column]."""
    load_gradient: VectorFunction
    source: tuple[object, ...]
    if isinstance(gradient, SparseGradient):
        (_, rows, span), columns = gradient.rows.values.shape, gradient.factors.shape[1]
        lanes, load_gradient = get_sparse_lanes(), _multiply_sparse_row
        source = gradient.rows, span, StridedMatrix.from_view(gradient.factors)
    else:
        partial_count, rows, columns = gradient.shape
        lanes, load_gradient = Lanes.from_registers(), _sum_partials
        source = StridedMatrix.from_view(gradient), partial_count, gradient.strides[0] // 4
    if weights.shape != (rows, columns) or not count_contiguous_axes(weights):
        raise ValueError(f"Cannot update {weights.shape} by a gradient of {(rows, columns)}")
    # The weights are a placeholder pointer for moments that the rule does not have.
    arrays = StridedMatrix.from_view(weights), (*moments, weights, weights)[:2], source
    plan.emit_call(
        _update_weights,
        lanes,
        UPDATE_RULES[optimizer].step,
        load_gradient,
        weights.shape,
        *arrays,
        settings,
        penalized,
        squared_norm,
    )
