"""Image resizing by interpolation, and adaptive average pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from visnet.arrays import Array, Floats, Indices, Shape, format_shape
from visnet.errors import require
from visnet.kernels.resample import AxisMap, resample
from visnet.ops.base import Dependencies, DependencyRole, Op, OpInputs
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.settings import NUMBER, NUMBERS, SIZE, create_choice_codec, declare_flag, declare_setting
from visnet.ops.window import Pair, unravel_index

MAX_SCALE = 1024
_TIE_MARGIN = 1e-9
"""A coordinate that is this close to a rounding threshold is on it."""
_ROUNDINGS: dict[str, Any] = {
    "up": lambda x: np.floor(x + 0.5 + _TIE_MARGIN),
    "down": lambda x: np.ceil(x - 0.5 - _TIE_MARGIN),
    "floor": lambda x: np.floor(x + _TIE_MARGIN),
    "ceil": lambda x: np.ceil(x - _TIE_MARGIN),
}
_KERNEL_RADII = {"bilinear": 1, "bicubic": 2}


def compute_adaptive_windows(input_size: int, output_size: int) -> tuple[Indices, Array]:
    """[output, tap] → its source and its weight in the mean. A short window repeats its last source."""
    outputs = np.arange(output_size)[:, None]
    starts, stops = outputs * input_size // output_size, -(-(outputs + 1) * input_size // output_size)
    sources = starts + np.arange((stops - starts).max())
    return np.minimum(sources, stops - 1), (sources < stops) / (stops - starts)


@dataclass(frozen=True)
class Resize(Op):
    """z[y, x, c] = Σ rows[y, i] columns[x, j] input[i, j, c], with fixed weights that sum to 1.

    `area` averages the windows of PyTorch's adaptive pooling. The other methods interpolate.
    """

    keyword = "resize"
    default_name_prefix = "resize"
    is_passthrough = True

    size: Pair | None = declare_setting(SIZE, None)
    scale: tuple[float, ...] | None = declare_setting(NUMBERS, None, keyword="scale")
    """Replaces `size`: one factor, or those of height and width. The size is rounded down."""
    method: str = declare_setting(create_choice_codec("bilinear", "bicubic", "nearest", "area"), "bilinear")
    alignment: str = declare_setting(
        create_choice_codec("centers", "corners", "origin"), "centers", keyword="align"
    )
    """With s the scale, output i lies at (i + ½) / s - ½, at i (n - 1) / (m - 1), or at i / s."""
    rounding: str = declare_setting(create_choice_codec(*_ROUNDINGS), "up", keyword="round")
    """For `nearest`. `up` and `down` round to the nearest position, and differ in a tie."""
    cubic_coefficient: float = declare_setting(NUMBER, -0.75, keyword="cubic")
    antialias: bool = declare_flag("antialias")
    """When shrinking, widen the kernel by 1 / s."""
    exclude_outside: bool = declare_flag("inside")
    """Drop the taps outside the image, instead of repeating its border."""

    @property
    def is_channelwise(self) -> bool:
        return True

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        require(len(inputs[0]) == 3, f"it needs an image, but its input is {format_shape(inputs[0])}.")
        require(bool(self.size) != bool(self.scale), "it needs a size or a scale, as in: resize 14x14")
        require(-3 <= self.cubic_coefficient <= 0, "its cubic coefficient must be from -3 to 0.")
        if self.size:
            return *self.size, inputs[0][2]
        scale = self.scale or ()
        require(
            len(scale) <= 2 and 0 < min(scale) <= max(scale) <= MAX_SCALE,
            f"its scale must be one or two numbers above 0 and up to {MAX_SCALE:,}.",
        )
        return math.floor(inputs[0][0] * scale[0]), math.floor(inputs[0][1] * scale[-1]), inputs[0][2]

    def build_axis_maps(self, shape: Shape) -> tuple[AxisMap, AxisMap]:
        """Those of the rows and of the columns."""
        height, width, _ = self.infer_output_shape([shape])
        scale = self.scale or (height / shape[0], width / shape[1])
        return (
            AxisMap.from_taps(*self._compute_taps(shape[0], height, scale[0])),
            AxisMap.from_taps(*self._compute_taps(shape[1], width, scale[-1])),
        )

    def _compute_taps(self, input_size: int, output_size: int, scale: float) -> tuple[Indices, Array]:
        if self.method == "area":
            return compute_adaptive_windows(input_size, output_size)
        outputs = np.arange(output_size)[:, None]
        if self.alignment == "corners":
            positions = outputs * (input_size - 1) / max(output_size - 1, 1)
        else:
            positions = outputs / scale if self.alignment == "origin" else (outputs + 0.5) / scale - 0.5
        if self.method == "nearest":
            sources, weights = _ROUNDINGS[self.rounding](positions), np.ones(positions.shape)
        else:
            stretch = max(1, 1 / scale) if self.antialias else 1
            radius = math.ceil(_KERNEL_RADII[self.method] * stretch)
            sources = np.floor(positions) + np.arange(1 - radius, radius + 1)
            weights = self._evaluate_kernel(np.abs(sources - positions) / stretch)
            weights *= ((sources >= 0) & (sources < input_size)) | (not self.exclude_outside)
        return sources.clip(0, input_size - 1).astype(np.intp), weights / weights.sum(1, keepdims=True)

    def _evaluate_kernel(self, distance: Array) -> Array:
        if self.method == "bilinear":
            return np.asarray(np.maximum(1 - distance, 0))
        a, d = self.cubic_coefficient, np.minimum(distance, 2)
        return np.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (shape,), (height, width, _) = context.plan, context.input_shapes, context.output_shape
        rows, columns = self.build_axis_maps(shape)

        def backward(gradient: Floats) -> list[Floats]:
            partial = resample(plan, gradient, 0, rows.transpose(), shape[0])
            return [resample(plan, partial, 1, columns.transpose(), shape[1])]

        return resample(plan, resample(plan, context.inputs[0], 1, columns, width), 0, rows, height), backward

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        shapes, (rows, columns) = (
            (inputs[0], self.infer_output_shape(inputs)),
            self.build_axis_maps(inputs[0]),
        )
        is_target = role is DependencyRole.TARGET
        y, x, channel = unravel_index(index, shapes[is_target])
        if is_target:
            sources = np.ix_(
                rows.sources[rows.targets == y], columns.sources[columns.targets == x], [channel]
            )
            return Dependencies.from_indices(np.ravel_multi_index(sources, shapes[0]), index)
        targets = np.ix_(rows.targets[rows.sources == y], columns.targets[columns.sources == x], [channel])
        return Dependencies.from_indices(index, np.ravel_multi_index(targets, shapes[1]))

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        shape = op_inputs.inputs[0].shape
        rows, columns = self.build_axis_maps(shape)
        i, j, _ = np.unravel_index(dependencies.source, shape)
        y, x, _ = np.unravel_index(dependencies.target, self.infer_output_shape([shape]))
        return np.asarray(rows.get_weights(y, i) * columns.get_weights(x, j), np.float32)
