"""Clipping of the gradient by its global L2 norm, as PyTorch's `clip_grad_norm_`."""

import math

from visnet.arrays import Floats
from visnet.kernels.jit.dsl import Lanes, Pointer, native
from visnet.kernels.jit.vector import fill, keep_first_lanes, load, store, sum_lanes
from visnet.kernels.optimizers import GRADIENT_SCALE, MAX_NORM
from visnet.kernels.plan import Plan

NORM_EPSILON = 1e-6


@native
def _merge_partials(
    lanes: int, partials: Pointer, partial_count: int, size: int, stride: int, squared_norm: Pointer
) -> None:
    squares = fill(0.0, lanes)
    for i in range(0, size, lanes):
        g = load(partials + i, lanes)
        for index in range(1, partial_count):
            g += load(partials + index * stride + i, lanes)
        store(partials + i, g, size - i)
        squares += keep_first_lanes(g * g, size - i)
    squared_norm[0] = sum_lanes(squares)


def merge_partials(plan: Plan, partials: Floats, squared_norm: Floats) -> None:
    """Sum `partials` [term, element] into its first term, and write that term's squared norm."""
    stride = partials.strides[0] // 4
    plan.emit_call(_merge_partials, Lanes.from_registers(), partials, *partials.shape, stride, squared_norm)


@native
def _set_gradient_scale(settings: Pointer, squared_norms: Pointer, count: int) -> None:
    total = 0.0
    for i in range(count):
        total += squared_norms[i]
    settings[GRADIENT_SCALE] = min(1.0, settings[MAX_NORM] / (math.sqrt(total) + NORM_EPSILON))


def set_gradient_scale(plan: Plan, settings: Floats, squared_norms: Floats) -> None:
    """Set the factor that limits the norm of all gradients together to `settings[MAX_NORM]`."""
    plan.emit_call(_set_gradient_scale, settings, squared_norms, len(squared_norms))
