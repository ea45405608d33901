"""Each elementwise function y(x), followed by ∂L/∂x given g = ∂L/∂y. Outside its domain a function is NaN."""

import math
from typing import Any

from llvmlite import ir

from visnet.kernels import vector_math
from visnet.kernels.jit.dsl import Vector, intrinsic, native
from visnet.kernels.jit.vector import INT32, absolute, exp2, sqrt, where
from visnet.kernels.trigonometry import HALF_PI, add_sine_gradient, sine
from visnet.kernels.vector_math import LN2_HIGH, LN2_LOW

INF, NAN, LN2, SQRT2 = math.inf, math.nan, math.log(2), math.sqrt(2)
ERF_SLOPE = 2 / math.sqrt(math.pi)
SQRT_HALF_BITS = 0x3F3504F3
MIN_INTEGRAL = 2.0**23
"""Every float32 of at least this magnitude is an integer."""


@intrinsic("vector")
def _extract_exponent(builder: Any, x: Vector) -> Vector:
    """The integer n for which x / 2ⁿ lies in [√½, √2)."""
    lanes = x.type.count
    integers = ir.VectorType(INT32, lanes)
    bits = builder.sub(builder.bitcast(x, integers), integers([SQRT_HALF_BITS] * lanes))
    return builder.sitofp(builder.ashr(bits, integers([23] * lanes)), x.type)


@native
def zero_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return where(x > 0.0, 0.0, 0.0)


@native
def exp(x: Vector) -> Vector:
    """The square overflows and underflows where `vector_math.exp` saturates."""
    root = vector_math.exp(0.5 * x)
    return root * root


@native
def exp_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g * y


@native
def expm1(x: Vector) -> Vector:
    return where(x < 1.0, vector_math.expm1(x), exp(x) - 1.0)


@native
def expm1_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g * exp(x)


@native
def _sum_artanh_series(s: Vector, q: Vector) -> Vector:
    """artanh s for q = s², and arctan s for q = -s². |s| ≤ 0.2."""
    return s + s * q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9))))


@native
def log(x: Vector) -> Vector:
    """n ln 2 + ln m for x = 2ⁿ m, by ln m = 2 artanh((m - 1) / (m + 1))."""
    n = vector_math.clip(_extract_exponent(x), -126.0, 128.0)
    m = where(n > 0.0, 0.25 * x * exp2(2.0 - n), x * exp2(-n))
    s = (m - 1.0) / (m + 1.0)
    y = n * LN2_HIGH + (n * LN2_LOW + 2.0 * _sum_artanh_series(s, s * s))
    return where(x > 0.0, where(x < INF, y, INF), where(x == 0.0, -INF, NAN))


@native
def log_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g / x


@native
def log1p(x: Vector) -> Vector:
    s = x / (2.0 + x)
    return where(absolute(x) < 0.3, 2.0 * _sum_artanh_series(s, s * s), log(1.0 + x))


@native
def log1p_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g / (1.0 + x)


@native
def square_root(x: Vector) -> Vector:
    return sqrt(x)


@native
def square_root_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return 0.5 * g / y


@native
def rsqrt(x: Vector) -> Vector:
    return 1.0 / sqrt(x)


@native
def rsqrt_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return -0.5 * g * y * y * y


@native
def reciprocal(x: Vector) -> Vector:
    return 1.0 / x


@native
def reciprocal_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return -g * y * y


@native
def square(x: Vector) -> Vector:
    return x * x


@native
def square_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return 2.0 * g * x


@native
def sign(x: Vector) -> Vector:
    return where(x > 0.0, 1.0, where(x < 0.0, -1.0, x))


@native
def magnitude(x: Vector) -> Vector:
    return absolute(x)


@native
def magnitude_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g * sign(x)


@native
def round_to_even(x: Vector) -> Vector:
    return where(absolute(x) < MIN_INTEGRAL, sign(x) * ((absolute(x) + MIN_INTEGRAL) - MIN_INTEGRAL), x)


@native
def floor(x: Vector) -> Vector:
    nearest = round_to_even(x)
    return where(nearest > x, nearest - 1.0, nearest)


@native
def ceil(x: Vector) -> Vector:
    return -floor(-x)


@native
def clip(x: Vector, low: float, high: float) -> Vector:
    return vector_math.clip(x, low, high)


@native
def clip_backward(g: Vector, x: Vector, y: Vector, low: float, high: float) -> Vector:
    return where(x == y, g, 0.0)


@native
def power(x: Vector, exponent: Vector) -> Vector:
    """A negative x needs an integer `exponent`, which may be a scalar."""
    p = where(x > 0.0, exponent, exponent)
    negative_sign = where(
        floor(p) == p, where(floor(0.5 * p) == 0.5 * p, 1.0, -1.0), where(x > -INF, NAN, 1.0)
    )
    return where(p == 0.0, 1.0, exp(p * log(absolute(x))) * where(x < 0.0, negative_sign, 1.0))


@native
def power_backward(g: Vector, x: Vector, y: Vector, exponent: Vector) -> Vector:
    p = where(x > 0.0, exponent, exponent)
    return where(p == 0.0, 0.0, g * p * power(x, p - 1.0))


@native
def times_backward(g: Vector, x: Vector, y: Vector, factor: Vector) -> Vector:
    return g * factor


@native
def erf(x: Vector) -> Vector:
    q = x * x
    series = 1 - q * (1 / 3 - q * (1 / 10 - q * (1 / 42 - q * (1 / 216 - q * (1 / 1320)))))
    return where(q < 0.25, ERF_SLOPE * x * series, 2.0 * vector_math.normal_cdf(SQRT2 * x) - 1.0)


@native
def erf_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g * ERF_SLOPE * exp(-x * x)


@native
def sin(x: Vector) -> Vector:
    return sine(x, 1.0)


@native
def sin_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g * cos(x)


@native
def cos(x: Vector) -> Vector:
    return add_sine_gradient(0.0, 1.0, x, 1.0)


@native
def cos_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return -g * sin(x)


@native
def tan(x: Vector) -> Vector:
    return sin(x) / cos(x)


@native
def tan_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g * (1.0 + y * y)


@native
def atan(x: Vector) -> Vector:
    """The angle of min(|x|, 1 / |x|) is halved twice, which brings it within the range of the series."""
    is_steep = absolute(x) > 1.0
    s = where(is_steep, 1.0 / absolute(x), absolute(x))
    for _ in range(2):
        s = s / (1.0 + sqrt(1.0 + s * s))
    angle = 4.0 * _sum_artanh_series(s, -s * s)
    return sign(x) * where(is_steep, HALF_PI - angle, angle)


@native
def atan_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g / (1.0 + x * x)


@native
def asin(x: Vector) -> Vector:
    return atan(x / sqrt((1.0 - x) * (1.0 + x)))


@native
def asin_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g / sqrt((1.0 - x) * (1.0 + x))


@native
def acos(x: Vector) -> Vector:
    return 2.0 * atan(sqrt((1.0 - x) / (1.0 + x)))


@native
def acos_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return -asin_backward(g, x, y)


@native
def sinh(x: Vector) -> Vector:
    return 0.5 * (expm1(x) - expm1(-x))


@native
def sinh_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g * cosh(x)


@native
def cosh(x: Vector) -> Vector:
    return 0.5 * (exp(x) + exp(-x))


@native
def cosh_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g * sinh(x)


@native
def asinh(x: Vector) -> Vector:
    a = absolute(x)
    return sign(x) * where(a > 1e4, log(a) + LN2, log1p(a + a * a / (1.0 + sqrt(1.0 + a * a))))


@native
def asinh_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g / sqrt(x * x + 1.0)


@native
def acosh(x: Vector) -> Vector:
    return asinh(sqrt(x - 1.0) * sqrt(x + 1.0))


@native
def acosh_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g / sqrt((x - 1.0) * (x + 1.0))


@native
def atanh(x: Vector) -> Vector:
    return 0.5 * (log1p(x) - log1p(-x))


@native
def atanh_backward(g: Vector, x: Vector, y: Vector) -> Vector:
    return g / ((1.0 - x) * (1.0 + x))


@native
def divide(a: Vector, b: Vector) -> Vector:
    return a / b


@native
def dividend_backward(g: Vector, a: Vector, b: Vector, y: Vector) -> Vector:
    return g / b


@native
def divisor_backward(g: Vector, b: Vector, a: Vector, y: Vector) -> Vector:
    return -g * y / b


@native
def base_backward(g: Vector, a: Vector, b: Vector, y: Vector) -> Vector:
    return power_backward(g, a, y, b)


@native
def exponent_backward(g: Vector, b: Vector, a: Vector, y: Vector) -> Vector:
    return where(a == 0.0, 0.0, g * y * log(a))


@native
def maximum(a: Vector, b: Vector) -> Vector:
    """NaN if either is."""
    return where(a >= b, a, where(a < b, b, NAN))


@native
def minimum(a: Vector, b: Vector) -> Vector:
    return -maximum(-a, -b)


@native
def extreme_backward(g: Vector, x: Vector, other: Vector, y: Vector) -> Vector:
    return where(x == other, 0.5 * g, where(x == y, g, 0.0))
