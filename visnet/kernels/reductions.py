"""The steps of each reduction, as formulas for `reduce_axes`, and its ∂L/∂x given g = ∂L/∂y."""

from visnet.kernels.functions import INF, exp, log, minimum
from visnet.kernels.jit.dsl import Vector, native
from visnet.kernels.jit.vector import absolute, where


@native
def add_scaled(total: Vector, x: Vector, factor: float) -> Vector:
    return total + factor * x


@native
def add_square(total: Vector, x: Vector) -> Vector:
    return total + x * x


@native
def norm_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return where(y == 0.0, 0.0, g * x / y)


@native
def add_exponential(total: Vector, x: Vector, largest: Vector) -> Vector:
    return total + exp(x - largest)


@native
def finish_logsumexp(total: Vector, largest: Vector) -> Vector:
    return where(absolute(largest) == INF, largest, largest + log(total))


@native
def logsumexp_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g * exp(x - y)


@native
def count_equal(total: Vector, x: Vector, value: Vector) -> Vector:
    return total + where(x == value, 1.0, 0.0)


@native
def extreme_backward(g: Vector, x: Vector, y: Vector, tie_count: Vector) -> Vector:
    return where(x == y, g / tie_count, 0.0)


@native
def find_first_equal(first: Vector, x: Vector, value: Vector, index: Vector) -> Vector:
    """A NaN in x counts as equal, since it makes the extreme NaN."""
    candidate = minimum(first, index)
    return where(x == value, candidate, where(x <= INF, first, candidate))


@native
def multiply_nonzero(total: Vector, x: Vector) -> Vector:
    return where(x == 0.0, total, total * x)


@native
def product_backward(g: Vector, x: Vector, y: Vector, nonzero_product: Vector, zero_count: Vector) -> Vector:
    return g * where(x == 0.0, where(zero_count == 1.0, nonzero_product, 0.0), y / x)
