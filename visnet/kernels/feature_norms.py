"""The elementwise formulas of group normalization and local response normalization."""

from visnet.kernels.functions import power
from visnet.kernels.jit.dsl import Vector, native
from visnet.kernels.jit.vector import sqrt


@native
def add_squared_deviation(total: Vector, x: Vector, mean: Vector) -> Vector:
    return total + (x - mean) * (x - mean)


@native
def add_normalized_product(total: Vector, g: Vector, x: Vector, mean: Vector, scale: Vector) -> Vector:
    return total + g * (x - mean) * scale


@native
def invert_deviation(variance: Vector, epsilon: float) -> Vector:
    return 1.0 / sqrt(variance + epsilon)


@native
def compute_mean_gradient(gradient_sum: Vector, scale: Vector, weight: Vector) -> Vector:
    """One channel's part of ∂L/∂mean, where `scale` is 1 / √(variance + ε)."""
    return -gradient_sum * weight * scale


@native
def compute_variance_gradient(product_sum: Vector, scale: Vector, weight: Vector) -> Vector:
    return -0.5 * product_sum * weight * scale * scale


@native
def group_norm_backward(
    g: Vector,
    x: Vector,
    mean: Vector,
    scale: Vector,
    mean_gradient: Vector,
    variance_gradient: Vector,
    weight: Vector,
    inverse_count: float,
) -> Vector:
    return g * weight * scale + (mean_gradient + 2.0 * variance_gradient * (x - mean)) * inverse_count


@native
def divide_by_response(x: Vector, response: Vector, offset: float, beta: float) -> Vector:
    return x * power(offset + response, -beta)


@native
def compute_response_gradient(g: Vector, z: Vector, response: Vector, offset: float, beta: float) -> Vector:
    return -beta * g * z / (offset + response)


@native
def response_norm_backward(
    g: Vector, x: Vector, response: Vector, square_gradient: Vector, offset: float, beta: float
) -> Vector:
    return divide_by_response(g, response, offset, beta) + 2.0 * x * square_gradient
