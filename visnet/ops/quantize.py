"""Simulates an integer tensor in float32."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Array, Floats, Shape
from visnet.errors import require
from visnet.kernels import quantization as kernels
from visnet.ops.base import Dependencies, OpInputs
from visnet.ops.context import ForwardResult, OpContext, apply_elementwise
from visnet.ops.elementwise import ElementwiseOp
from visnet.ops.settings import INTEGER, INTEGERS, NUMBER, declare_setting

INT8_RANGE = (-128, 127)
MAX_INTEGER = 2**23
"""The difference of two integers of up to this magnitude is exact in float32."""


@dataclass(frozen=True)
class Quantize(ElementwiseOp):
    """z = scale × (q − zero_point), where q is round(x / scale) + zero_point, clipped to `integer_range`.

    A tie rounds to even. The gradient is the straight-through estimate: 1, or 0 where q is clipped.
    """

    keyword = "quantize"
    default_name_prefix = "quantize"

    scale: float = declare_setting(NUMBER)
    zero_point: int = declare_setting(INTEGER, 0, keyword="zeropoint")
    integer_range: tuple[int, ...] = declare_setting(INTEGERS, INT8_RANGE, keyword="range")

    @property
    def step_range(self) -> tuple[float, float]:
        """The bounds of z / scale."""
        low, high = self.integer_range
        return float(low - self.zero_point), float(high - self.zero_point)

    @property
    def bit_count(self) -> int:
        low, high = self.integer_range
        return (high - low).bit_length()

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        bounds, limits = self.integer_range, np.finfo(np.float32)
        require(
            float(limits.tiny) <= self.scale <= float(limits.max), "its scale must be a positive float32."
        )
        require(
            len(bounds) == 2 and -MAX_INTEGER <= bounds[0] < bounds[1] <= MAX_INTEGER,
            f"its range must be two ascending integers within ±{MAX_INTEGER:,}, as in: range 0,255.",
        )
        require(bounds[0] <= self.zero_point <= bounds[1], "its zero point must lie in its range.")
        return inputs[0]

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (x,), arguments = context.plan, context.inputs, (float(self.scale), *self.step_range)
        y = apply_elementwise(plan, kernels.quantize, [x], *arguments)
        return y, lambda gradient: [
            apply_elementwise(plan, kernels.quantize_backward, [gradient, x], *arguments)
        ]

    @np.errstate(over="ignore")
    def count_steps(self, x: Array) -> Array:
        """round(x / scale), before clipping."""
        return np.round(x.astype(np.float32) / np.float32(self.scale))

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        step_counts, (low, high) = self.count_steps(op_inputs.gather_sources(dependencies)), self.step_range
        return np.asarray((low <= step_counts) & (step_counts <= high), np.float32)
