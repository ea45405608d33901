"""Layer normalization and RMS normalization along the last axis. The latter has a mean of zero."""

import math
from typing import NamedTuple

from visnet.arrays import Floats
from visnet.kernels.jit.dsl import Lanes, Pointer, Vector, native
from visnet.kernels.jit.vector import fill, keep_first_lanes, load, store, sum_lanes
from visnet.kernels.plan import Plan


class RowStatistics(NamedTuple):
    """One value for each row: the statistics, or their gradients."""

    mean: Pointer
    variance: Pointer


@native
def _mask_tail(vector: Vector, count: int, lanes: int) -> Vector:
    return vector if count >= lanes else keep_first_lanes(vector, count)


@native
def _normalize_rows(
    lanes: int,
    size: tuple[int, int],
    out: Pointer,
    statistics: RowStatistics,
    x: Pointer,
    weight: Pointer,
    bias: Pointer,
    epsilon: float,
    is_centered: bool,
) -> None:
    row_count, width = size
    for row in range(row_count):
        source, total, squares = x + row * width, fill(0.0, lanes), fill(0.0, lanes)
        for i in range(0, width if is_centered else 0, lanes):
            total += _mask_tail(load(source + i, lanes), width - i, lanes)
        statistics.mean[row] = sum_lanes(total) / width
        mean = fill(statistics.mean[row], lanes)
        for i in range(0, width, lanes):
            deviation = _mask_tail(load(source + i, lanes) - mean, width - i, lanes)
            squares += deviation * deviation
        statistics.variance[row] = sum_lanes(squares) / width
        scale = fill(1 / math.sqrt(statistics.variance[row] + epsilon), lanes)
        for i in range(0, width, lanes):
            normalized = (load(source + i, lanes) - mean) * scale
            store(
                out + row * width + i, normalized * load(weight + i, lanes) + load(bias + i, lanes), width - i
            )


def normalize_rows(
    plan: Plan,
    out: Floats,
    statistics: RowStatistics,
    x: Floats,
    affine: tuple[Floats, Floats],
    epsilon: float,
    is_centered: bool,
) -> None:
    """out = weight (x - mean) / √(variance + ε) + bias, for `x` [row, width] and `affine` (weight, bias)."""
    for rows in plan.split_range(len(x), x.size / 2):
        part = RowStatistics(*(each[rows] for each in statistics))
        operands = out[rows], part, x[rows], *affine, float(epsilon), is_centered
        plan.emit_call(_normalize_rows, Lanes.from_registers(2), x[rows].shape, *operands)


@native
def _normalize_rows_backward(
    lanes: int,
    size: tuple[int, int],
    out: Pointer,
    statistic_gradients: RowStatistics,
    weight_gradient: Pointer,
    gradient: Pointer,
    x: Pointer,
    statistics: RowStatistics,
    weight: Pointer,
    epsilon: float,
    is_centered: bool,
) -> None:
    """With n the normalized x and h = g weight: ∂L/∂x = (h - mean(h) - n mean(h n)) / √(variance + ε)."""
    row_count, width = size
    for row in range(row_count):
        source, g, mean = x + row * width, gradient + row * width, fill(statistics.mean[row], lanes)
        scale = 1 / math.sqrt(statistics.variance[row] + epsilon)
        sum_h, sum_hn = fill(0.0, lanes), fill(0.0, lanes)
        for i in range(0, width, lanes):
            gn = load(g + i, lanes) * ((load(source + i, lanes) - mean) * scale)
            store(weight_gradient + i, load(weight_gradient + i, lanes) + gn, width - i)
            sum_h += _mask_tail(load(g + i, lanes) * load(weight + i, lanes), width - i, lanes)
            sum_hn += _mask_tail(gn * load(weight + i, lanes), width - i, lanes)
        total_h, total_hn = sum_lanes(sum_h) if is_centered else 0.0, sum_lanes(sum_hn)
        statistic_gradients.mean[row] = -scale * total_h
        statistic_gradients.variance[row] = -0.5 * scale * scale * total_hn
        offset, slope = fill(total_h / width, lanes), fill(scale * total_hn / width, lanes)
        for i in range(0, width, lanes):
            h = load(g + i, lanes) * load(weight + i, lanes)
            store(
                out + row * width + i,
                (h - offset - (load(source + i, lanes) - mean) * slope) * scale,
                width - i,
            )


def normalize_rows_backward(
    plan: Plan,
    out: Floats,
    statistic_gradients: RowStatistics,
    weight_gradient: Floats,
    gradient: Floats,
    x: Floats,
    statistics: RowStatistics,
    weight: Floats,
    epsilon: float,
    is_centered: bool,
) -> None:
    """Write ∂L/∂x to `out`, and add these rows' ∂L/∂weight to `weight_gradient`."""
    outputs = out, statistic_gradients, weight_gradient
    inputs = gradient, x, statistics, weight, float(epsilon), is_centered
    plan.emit_call(_normalize_rows_backward, Lanes.from_registers(), x.shape, *outputs, *inputs)
