"""Fixed elementwise functions of one input, such as exp, and of two, such as a quotient."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from visnet.arrays import Array, Floats, Shape
from visnet.errors import require
from visnet.kernels import functions as kernels
from visnet.kernels.elementwise import VectorFunction, multiply
from visnet.ops.base import Dependencies, Op, OpInputs
from visnet.ops.context import ForwardResult, OpContext, apply_elementwise
from visnet.ops.elementwise import BinaryOp, ElementwiseOp, sum_to_shape
from visnet.ops.settings import NUMBERS, create_choice_codec, declare_setting


@dataclass(frozen=True)
class FormulaOp(Op):
    """An op without weights that NumPy can evaluate."""

    @abstractmethod
    def evaluate(self, inputs: Sequence[Array]) -> Array:
        """z for one sample, in the precision of `inputs`."""


class FunctionSpec(NamedTuple):
    formula: str
    derivative: str
    """Both formulas are of x and of `argument_names`."""
    evaluate: Callable[..., Any]
    differentiate: Callable[..., Any]
    forward: VectorFunction
    backward: VectorFunction
    argument_names: str = ""


def _describe_step_function(name: str, evaluate: Callable[..., Any], forward: VectorFunction) -> FunctionSpec:
    return FunctionSpec(f"{name}(x)", "0", evaluate, np.zeros_like, forward, kernels.zero_backward)


def _differentiate_power(x: Array, p: Array | float) -> Array:
    return np.where(p == 0, 0, p * np.power(x, p - 1))


_erf = np.vectorize(math.erf, otypes=[float])

FUNCTION_SPECS = {
    "exp": FunctionSpec("exp(x)", "exp(x)", np.exp, np.exp, kernels.exp, kernels.exp_backward),
    "expm1": FunctionSpec("exp(x) − 1", "exp(x)", np.expm1, np.exp, kernels.expm1, kernels.expm1_backward),
    "log": FunctionSpec("ln(x)", "1 / x", np.log, np.reciprocal, kernels.log, kernels.log_backward),
    "log1p": FunctionSpec(
        "ln(1 + x)", "1 / (1 + x)", np.log1p, lambda x: 1 / (1 + x), kernels.log1p, kernels.log1p_backward
    ),
    "sqrt": FunctionSpec(
        "√(x)",
        "1 / (2 √x)",
        np.sqrt,
        lambda x: 0.5 / np.sqrt(x),
        kernels.square_root,
        kernels.square_root_backward,
    ),
    "rsqrt": FunctionSpec(
        "1 / √(x)",
        "−1 / (2 x √x)",
        lambda x: x**-0.5,
        lambda x: -0.5 * x**-1.5,
        kernels.rsqrt,
        kernels.rsqrt_backward,
    ),
    "reciprocal": FunctionSpec(
        "1 / x",
        "−1 / x²",
        np.reciprocal,
        lambda x: -(x**-2.0),
        kernels.reciprocal,
        kernels.reciprocal_backward,
    ),
    "square": FunctionSpec("x²", "2 x", np.square, lambda x: 2 * x, kernels.square, kernels.square_backward),
    "pow": FunctionSpec(
        "pow(x, n)",
        "n pow(x, n − 1)",
        np.power,
        _differentiate_power,
        kernels.power,
        kernels.power_backward,
        argument_names="n",
    ),
    "times": FunctionSpec(
        "c x", "c", np.multiply, np.full_like, multiply, kernels.times_backward, argument_names="c"
    ),
    "abs": FunctionSpec("|x|", "sign(x)", np.abs, np.sign, kernels.magnitude, kernels.magnitude_backward),
    "clip": FunctionSpec(
        "min(max(x, α), β)",
        "1 if α ≤ x ≤ β, else 0",
        np.clip,
        lambda x, low, high: (low <= x) & (x <= high),
        kernels.clip,
        kernels.clip_backward,
        argument_names="αβ",
    ),
    "erf": FunctionSpec(
        "erf(x)",
        "2 exp(−x²) / √π",
        _erf,
        lambda x: kernels.ERF_SLOPE * np.exp(-x * x),
        kernels.erf,
        kernels.erf_backward,
    ),
    "sin": FunctionSpec("sin(x)", "cos(x)", np.sin, np.cos, kernels.sin, kernels.sin_backward),
    "cos": FunctionSpec("cos(x)", "−sin(x)", np.cos, lambda x: -np.sin(x), kernels.cos, kernels.cos_backward),
    "tan": FunctionSpec(
        "tan(x)", "1 + tan(x)²", np.tan, lambda x: 1 + np.tan(x) ** 2, kernels.tan, kernels.tan_backward
    ),
    "asin": FunctionSpec(
        "asin(x)",
        "1 / √(1 − x²)",
        np.asin,
        lambda x: (1 - x * x) ** -0.5,
        kernels.asin,
        kernels.asin_backward,
    ),
    "acos": FunctionSpec(
        "acos(x)",
        "−1 / √(1 − x²)",
        np.acos,
        lambda x: -((1 - x * x) ** -0.5),
        kernels.acos,
        kernels.acos_backward,
    ),
    "atan": FunctionSpec(
        "atan(x)", "1 / (1 + x²)", np.atan, lambda x: 1 / (1 + x * x), kernels.atan, kernels.atan_backward
    ),
    "sinh": FunctionSpec("sinh(x)", "cosh(x)", np.sinh, np.cosh, kernels.sinh, kernels.sinh_backward),
    "cosh": FunctionSpec("cosh(x)", "sinh(x)", np.cosh, np.sinh, kernels.cosh, kernels.cosh_backward),
    "asinh": FunctionSpec(
        "asinh(x)",
        "1 / √(x² + 1)",
        np.asinh,
        lambda x: (x * x + 1) ** -0.5,
        kernels.asinh,
        kernels.asinh_backward,
    ),
    "acosh": FunctionSpec(
        "acosh(x)",
        "1 / √(x² − 1)",
        np.acosh,
        lambda x: (x * x - 1) ** -0.5,
        kernels.acosh,
        kernels.acosh_backward,
    ),
    "atanh": FunctionSpec(
        "atanh(x)", "1 / (1 − x²)", np.atanh, lambda x: 1 / (1 - x * x), kernels.atanh, kernels.atanh_backward
    ),
    "sign": _describe_step_function("sign", np.sign, kernels.sign),
    "floor": _describe_step_function("floor", np.floor, kernels.floor),
    "ceil": _describe_step_function("ceil", np.ceil, kernels.ceil),
    "round": _describe_step_function("round", np.round, kernels.round_to_even),
}


@dataclass(frozen=True)
class Function(ElementwiseOp, FormulaOp):
    """z = f(x), for a function of FUNCTION_SPECS."""

    keyword = "function"
    default_name_prefix = "function"

    name: str = declare_setting(create_choice_codec(*FUNCTION_SPECS))
    arguments: tuple[float, ...] | None = declare_setting(NUMBERS, None)

    @property
    def spec(self) -> FunctionSpec:
        return FUNCTION_SPECS[self.name]

    @property
    def constants(self) -> dict[str, float]:
        """Its arguments, by their symbols in the formulas."""
        return dict(zip(self.spec.argument_names, self.arguments or (), strict=True))

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        expected = {"": "no number", "n": "an exponent, as in: pow 3", "αβ": "two bounds, as in: clip -1,1"}
        expected["c"] = "a factor, as in: times 8"
        require(
            len(self.arguments or ()) == len(self.spec.argument_names),
            f"{self.name} takes {expected[self.spec.argument_names]}.",
        )
        require(math.isfinite(self.constants.get("n", 0)), "its exponent must be finite.")
        require(math.isfinite(self.constants.get("c", 0)), "its factor must be finite.")
        require(self.name != "clip" or self.constants["α"] <= self.constants["β"], "its bounds must ascend.")
        return inputs[0]

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (x,), spec, arguments = context.plan, context.inputs, self.spec, self.constants.values()
        y = apply_elementwise(plan, spec.forward, [x], *arguments)
        return y, lambda gradient: [apply_elementwise(plan, spec.backward, [gradient, x, y], *arguments)]

    @np.errstate(all="ignore")
    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return np.asarray(self.spec.evaluate(inputs[0], *self.constants.values()))

    @np.errstate(all="ignore")
    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        x = op_inputs.gather_sources(dependencies)
        return np.asarray(self.spec.differentiate(x, *self.constants.values()), np.float32)


@dataclass(frozen=True)
class BinaryFunction(BinaryOp, FormulaOp):
    """z = f(a, b), for two inputs that broadcast."""

    arity = 2
    formula: ClassVar[str]
    ufunc: ClassVar[np.ufunc]
    formulas: ClassVar[tuple[VectorFunction, VectorFunction, VectorFunction]]
    """z, then for each input its gradient as a function of (∂L/∂z, that input, the other input, z)."""

    @abstractmethod
    def differentiate(self, a: Array, b: Array) -> tuple[Array, Array]:
        """∂z/∂a and ∂z/∂b."""

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (a, b), (function, *derivatives) = context.plan, context.inputs, self.formulas
        y = apply_elementwise(plan, function, [a, b])

        def backward(gradient: Floats) -> list[Floats]:
            return [
                sum_to_shape(plan, apply_elementwise(plan, derivative, [gradient, x, other, y]), x.shape[1:])
                for derivative, x, other in zip(derivatives, (a, b), (b, a), strict=True)
            ]

        return y, backward

    @np.errstate(all="ignore")
    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return np.asarray(self.ufunc(*inputs))

    @np.errstate(all="ignore")
    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        a, b = (each.flat[dependencies.target] for each in np.broadcast_arrays(*op_inputs.inputs))
        return np.asarray(np.choose(dependencies.input_index, self.differentiate(a, b)), np.float32)


@dataclass(frozen=True)
class Divide(BinaryFunction):
    keyword = "divide"
    default_name_prefix = "divide"
    formula = "a / b"
    ufunc = np.divide
    formulas = kernels.divide, kernels.dividend_backward, kernels.divisor_backward

    def differentiate(self, a: Array, b: Array) -> tuple[Array, Array]:
        return 1 / b, -a / b / b


@dataclass(frozen=True)
class Power(BinaryFunction):
    keyword = "power"
    default_name_prefix = "power"
    formula = "pow(a, b)"
    ufunc = np.power
    formulas = kernels.power, kernels.base_backward, kernels.exponent_backward

    def differentiate(self, a: Array, b: Array) -> tuple[Array, Array]:
        return _differentiate_power(a, b), np.where(a == 0, 0, a**b * np.log(a))


@dataclass(frozen=True)
class Extreme(BinaryFunction):
    """Equal inputs share the gradient equally."""

    def differentiate(self, a: Array, b: Array) -> tuple[Array, Array]:
        fraction = np.where(a == b, 0.5, self.ufunc(a, b) == a)
        return fraction, 1 - fraction


@dataclass(frozen=True)
class Maximum(Extreme):
    keyword = "maximum"
    default_name_prefix = "maximum"
    formula = "max(a, b)"
    ufunc = np.maximum
    formulas = kernels.maximum, kernels.extreme_backward, kernels.extreme_backward


@dataclass(frozen=True)
class Minimum(Extreme):
    keyword = "minimum"
    default_name_prefix = "minimum"
    formula = "min(a, b)"
    ufunc = np.minimum
    formulas = kernels.minimum, kernels.extreme_backward, kernels.extreme_backward
