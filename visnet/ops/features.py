"""Fixed, derived features of a vector: its elements, their products and their sines."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from visnet.arrays import Floats, Shape, format_shape
from visnet.errors import require
from visnet.kernels.elementwise import add, add_product, fill_zeros, identity, map_elementwise, multiply
from visnet.kernels.plan import Plan
from visnet.kernels.trigonometry import add_sine_gradient, sine
from visnet.ops.base import Dependencies, DependencyRole, Op, OpInputs
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.settings import SettingCodec, declare_setting

MAX_TERM_COUNT = 256
_VARIABLE = r"x([1-9]\d{0,8})"
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def format_variable(index: int, input_size: int) -> str:
    """The two coordinates of a plane are x and y. Other inputs are x₁, x₂ and so on."""
    return "xy"[index] if input_size == 2 else f"x{index + 1}".translate(_SUBSCRIPTS)


@dataclass(frozen=True)
class FeatureTerm:
    factors: tuple[int, ...]
    """The one or two input indices whose values it multiplies."""
    frequency: int = 0
    """If it is not 0, the term is sin(frequency x) of its only factor."""

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse `x1`, `x1^2`, `x1*x2`, `sin(x1)` or `sin(6*x1)`. Raises ValueError for other text."""
        if match := re.fullmatch(rf"sin\((?:([1-9]\d?)\*)?{_VARIABLE}\)", text):
            return cls((int(match[2]) - 1,), int(match[1] or 1))
        if match := re.fullmatch(rf"{_VARIABLE}(\^2|\*{_VARIABLE})?", text):
            numbers = (match[1], match[3] or match[1]) if match[2] else (match[1],)
            return cls(tuple(sorted(int(number) - 1 for number in numbers)))
        raise ValueError(text)

    @property
    def is_square(self) -> bool:
        return len(self.factors) > len(set(self.factors))

    def to_text(self) -> str:
        names = [f"x{index + 1}" for index in self.factors]
        if self.frequency:
            return f"sin({self.frequency}*{names[0]})" if self.frequency > 1 else f"sin({names[0]})"
        return f"{names[0]}^2" if self.is_square else "*".join(names)

    def format_label(self, input_size: int) -> str:
        names = [format_variable(index, input_size) for index in self.factors]
        if self.frequency:
            return f"sin {self.frequency}{names[0]}" if self.frequency > 1 else f"sin {names[0]}"
        return f"{names[0]}²" if self.is_square else "".join(names)

    def compute_partial(self, x: Floats, source: int) -> float:
        """∂term/∂x[source], for a `source` among its factors."""
        if self.frequency:
            angle = self.frequency * float(x[source])
            return self.frequency * math.cos(angle) if math.isfinite(angle) else math.nan
        others = list(self.factors)
        others.remove(source)
        return self.factors.count(source) * math.prod(float(x[index]) for index in others)

    def emit_forward(self, plan: Plan, out: Floats, x: Floats) -> None:
        """`out` is [sample, 1], and `x` is [sample, input]."""
        columns = [x[:, index : index + 1] for index in self.factors]
        if self.frequency:
            map_elementwise(plan, sine, out, *columns, self.frequency)
        else:
            map_elementwise(plan, multiply if len(columns) == 2 else identity, out, *columns)

    def emit_backward(self, plan: Plan, grad_input: Floats, gradient: Floats, x: Floats) -> None:
        """Add the term's contribution to `grad_input`. `gradient` is [sample, 1]."""
        for index, other_index in zip(self.factors, reversed(self.factors), strict=True):
            total, other = grad_input[:, index : index + 1], x[:, other_index : other_index + 1]
            if self.frequency:
                map_elementwise(plan, add_sine_gradient, total, total, gradient, other, self.frequency)
            elif len(self.factors) == 2:
                map_elementwise(plan, add_product, total, total, gradient, other)
            else:
                map_elementwise(plan, add, total, total, gradient)


TERMS = SettingCodec(
    "x1,x2,x1^2,x1*x2,sin(x1)",
    lambda token: tuple(map(FeatureTerm.from_text, token.lower().split(","))),
    lambda terms: ",".join(term.to_text() for term in terms),
)


@dataclass(frozen=True)
class Features(Op):
    """z[j] = terms[j](x), for a vector x. It has no weights."""

    keyword = "features"
    default_name_prefix = "features"

    terms: tuple[FeatureTerm, ...] = declare_setting(TERMS)

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        shape, count = inputs[0], len(self.terms)
        require(len(shape) == 1, f"its input must be a vector, not {format_shape(shape)}. Flatten it first.")
        require(1 <= count <= MAX_TERM_COUNT, f"it takes 1 to {MAX_TERM_COUNT} terms, not {count:,}.")
        last = max(max(term.factors) for term in self.terms)
        require(last < shape[0], f"it reads x{last + 1}, but its input ends at x{shape[0]}.")
        return (count,)

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (x,) = context.plan, context.inputs
        out = plan.allocate_buffer(context.output_shape)
        for samples in plan.iter_micro_batches():
            for index, term in enumerate(self.terms):
                term.emit_forward(plan, out[samples][:, index : index + 1], x[samples])

        def backward(gradient: Floats) -> list[Floats]:
            grad_input = plan.allocate_buffer(x.shape[1:])
            for samples in plan.iter_micro_batches():
                fill_zeros(plan, grad_input[samples])
                for index, term in enumerate(self.terms):
                    column = gradient[samples][:, index : index + 1]
                    term.emit_backward(plan, grad_input[samples], column, x[samples])
            return [grad_input]

        return out, backward

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        if role is DependencyRole.TARGET:
            return Dependencies.from_indices(sorted(set(self.terms[index].factors)), index)
        targets = [target for target, term in enumerate(self.terms) if index in term.factors]
        return Dependencies.from_indices(index, targets)

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        pairs = zip(dependencies.source.tolist(), dependencies.target.tolist(), strict=True)
        partials = [
            self.terms[target].compute_partial(op_inputs.inputs[0], source) for source, target in pairs
        ]
        return np.array(partials, np.float32)
