"""The sine of a vector and its gradient. The absolute error is about 2e-7 for angles up to 1e4."""

import math

from visnet.kernels.jit.dsl import Vector, native
from visnet.kernels.jit.vector import absolute, where
from visnet.kernels.vector_math import ROUNDING_BIAS, clip

TAU_HIGH = 6.28125
"""Has so few significant bits that its product with a number of turns is exact."""
TAU_LOW = math.tau - TAU_HIGH
PI, HALF_PI, TURNS_PER_RADIAN = math.pi, math.pi / 2, 1 / math.tau


@native
def _reduce_angle(angle: Vector) -> Vector:
    """The equivalent angle in [-π, π]."""
    turns = (angle * TURNS_PER_RADIAN + ROUNDING_BIAS) - ROUNDING_BIAS
    return clip(angle - turns * TAU_HIGH - turns * TAU_LOW, -PI, PI)


@native
def _sum_sine_series(r: Vector) -> Vector:
    """sin r for |r| ≤ π/2, by its Taylor series."""
    q = r * r
    return r - r * q * (1 / 6 - q * (1 / 120 - q * (1 / 5040 - q * (1 / 362880 - q * (1 / 39916800)))))


@native
def sine(x: Vector, frequency: Vector) -> Vector:
    """sin(frequency x)"""
    r = _reduce_angle(x * frequency)
    return _sum_sine_series(where(r > HALF_PI, PI - r, where(r < -HALF_PI, -PI - r, r)))


@native
def add_sine_gradient(total: Vector, gradient: Vector, x: Vector, frequency: Vector) -> Vector:
    """total + gradient frequency cos(frequency x)"""
    cosine = _sum_sine_series(HALF_PI - absolute(_reduce_angle(x * frequency)))
    return total + gradient * frequency * cosine
