"""Activation functions and derivatives in NumPy, so that explanations need no kernel compilation."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array
from visnet.model.probabilities import sigmoid
from visnet.ops import Activation

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
GELU_LINEAR, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715

_erf = np.vectorize(math.erf, otypes=[float])


def _elu(z: Array, alpha: float) -> Array:
    return np.where(z > 0, z, alpha * np.expm1(np.minimum(z, 0)))


_CURVES: dict[str, Callable[[Array, float], Array]] = {
    "linear": lambda z, _: z,
    "tanh": lambda z, _: np.tanh(z),
    "sigmoid": lambda z, _: sigmoid(z),
    "relu": lambda z, _: np.maximum(z, 0),
    "leakyrelu": lambda z, alpha: np.where(z > 0, z, alpha * z),
    "relu6": lambda z, alpha: np.clip(z, 0, alpha),
    "elu": _elu,
    "selu": lambda z, _: SELU_SCALE * _elu(z, SELU_ALPHA),
    "gelu": lambda z, _: z * (1 + _erf(z / math.sqrt(2))) / 2,
    "gelutanh": lambda z, _: z * (1 + np.tanh(GELU_LINEAR * (z + GELU_CUBIC * z**3))) / 2,
    "silu": lambda z, _: z * sigmoid(z),
    "mish": lambda z, _: z * np.tanh(np.logaddexp(0, z)),
    "hardswish": lambda z, _: z * np.clip(z / 6 + 0.5, 0, 1),
    "hardsigmoid": lambda z, alpha: np.clip(alpha * z + 0.5, 0, 1),
    "softplus": lambda z, _: np.logaddexp(0, z),
    "softsign": lambda z, _: z / (1 + np.abs(z)),
}


def evaluate_activation(activation: Activation, z: ArrayLike) -> Array:
    """a for each z, for an elementwise activation."""
    with np.errstate(all="ignore"):
        return _CURVES[activation.name](np.asarray(z, np.float64), activation.alpha)


@dataclass(frozen=True)
class ActivationBranch:
    """The formulas of the branch of a piecewise activation that contains one point."""

    formula: str
    derivative_formula: str
    derivative: float
    """The value of `derivative_formula` at that point."""
    gate: tuple[str, float] | None = None
    """The formula and value of the intermediate t, if the other formulas use it."""


def select_branch(activation: Activation, z: float, a: float) -> ActivationBranch:
    """Breakpoints belong to the same branch as in the kernels."""
    formula, derivative_formula, alpha = activation.spec.formula, activation.spec.derivative, activation.alpha
    logistic = float(sigmoid(z))
    match activation.name:
        case "tanh":
            return ActivationBranch(formula, derivative_formula, 1 - a * a)
        case "sigmoid":
            return ActivationBranch(formula, derivative_formula, a * (1 - a))
        case "relu":
            return ActivationBranch(formula, "", float(z > 0))
        case "relu6":
            return ActivationBranch(formula, "", float(0 < z < alpha))
        case "hardsigmoid":
            return ActivationBranch(formula, "", alpha * (0 < a < 1))
        case "leakyrelu" if z <= 0:
            return ActivationBranch("α z", "", alpha)
        case "elu" if z <= 0:
            return ActivationBranch("α (exp(z) − 1)", "a + α", alpha * math.exp(z))
        case "selu" if z <= 0:
            return ActivationBranch(
                "1.7581 (exp(z) − 1)", "a + 1.7581", SELU_SCALE * SELU_ALPHA * math.exp(z)
            )
        case "selu":
            return ActivationBranch("1.0507 z", "", SELU_SCALE)
        case "linear" | "leakyrelu" | "elu":
            return ActivationBranch("", "", 1)
        case "hardswish" if abs(z) < 3:
            return ActivationBranch(formula, "z/3 + ½", z / 3 + 0.5)
        case "hardswish":
            return ActivationBranch(formula, "", float(z > 0))
        case "gelu":
            density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
            return ActivationBranch(
                formula, derivative_formula, math.erfc(-z / math.sqrt(2)) / 2 + z * density
            )
        case "gelutanh":
            t = math.tanh(GELU_LINEAR * (z + GELU_CUBIC * z**3))
            inner = GELU_LINEAR * (1 + 3 * GELU_CUBIC * z * z)
            return ActivationBranch(
                "½ z (1 + t)",
                "½ (1 + t) + ½ z (1 − t²) (0.7979 + 0.10703 z²)",
                (1 + t + z * (1 - t * t) * inner) / 2,
                ("tanh(0.7979 (z + 0.044715 z³))", t),
            )
        case "silu":
            return ActivationBranch(formula, derivative_formula, logistic + a * (1 - logistic))
        case "mish":
            t = math.tanh(np.logaddexp(0, z))
            derivative = t + z * (1 - t * t) * logistic
            return ActivationBranch("z t", "t + z (1 − t²) σ(z)", derivative, ("tanh(ln(1 + exp(z)))", t))
        case "softplus":
            return ActivationBranch(formula, derivative_formula, logistic)
        case "softsign":
            return ActivationBranch(formula, derivative_formula, 1 / (1 + abs(z)) ** 2)
    raise KeyError(activation.name)
