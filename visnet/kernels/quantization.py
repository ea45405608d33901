"""Rounding to multiples of `scale`, with saturation at `low` and `high` multiples."""

from visnet.kernels.functions import round_to_even
from visnet.kernels.jit.dsl import Vector, native
from visnet.kernels.jit.vector import where
from visnet.kernels.vector_math import clip


@native
def quantize(x: Vector, scale: float, low: float, high: float) -> Vector:
    return clip(round_to_even(x / scale), low, high) * scale


@native
def quantize_backward(g: Vector, x: Vector, scale: float, low: float, high: float) -> Vector:
    step_count = round_to_even(x / scale)
    return where(clip(step_count, low, high) == step_count, g, 0.0)
