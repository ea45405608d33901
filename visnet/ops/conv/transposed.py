"""Transposed convolution: each input pixel adds a scaled copy of the kernel to the output."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Floats, Shape, format_shape
from visnet.errors import require
from visnet.kernels.elementwise import fill_zeros, identity, map_elementwise
from visnet.ops.base import Dependencies, DependencyRole
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.conv import KernelOp
from visnet.ops.conv.direct import DirectConvolution
from visnet.ops.window import (
    PaddedImages,
    SlidingWindow,
    WindowAxis,
    iter_backward_phases,
    to_strided_axes,
)

_ADJOINT_ROLES = {DependencyRole.SOURCE: DependencyRole.TARGET, DependencyRole.TARGET: DependencyRole.SOURCE}


@dataclass(frozen=True)
class ConvTranspose(KernelOp):
    """z[y stride + i - top, x stride + j - left, f] = Σ input[y, x, c] weight[i, j, c, f] + bias[f]

    Its padding is removed from the output. `same` makes the output `stride` times as large as the input.
    """

    keyword = "convtranspose"
    default_name_prefix = "upconv"

    def compute_crops(self) -> tuple[int, ...]:
        """Top, bottom, left and right. At the bottom and the right, a negative crop adds pixels."""
        if self.padding != "same":
            return (0, 0, 0, 0) if self.padding == "valid" else self.padding
        axes = zip(self.kernel, self.stride, self.dilation, strict=True)
        totals = [(kernel - 1) * dilation + 1 - stride for kernel, stride, dilation in axes]
        return tuple(crop for total in totals for crop in (max(total, 0) // 2, total - max(total, 0) // 2))

    def build_adjoint_window(self, image_shape: Shape) -> SlidingWindow:
        """The window of a convolution from the output to the input, with the input's channel count."""
        crops, axes = self.compute_crops(), []
        for axis, (before, after) in enumerate((crops[:2], crops[2:])):
            kernel, stride, dilation = self.kernel[axis], self.stride[axis], self.dilation[axis]
            require(
                before >= 0 and -after < max(stride, dilation),
                "its padding may be negative only at the bottom and the right, by less than its stride.",
            )
            size = (image_shape[axis] - 1) * stride + (kernel - 1) * dilation + 1 - before - after
            require(size >= 1, "its padding removes its whole output.")
            axes.append(WindowAxis(size, kernel, stride, dilation, before, after))
        window = SlidingWindow(axes[0], axes[1], image_shape[2])
        window.validate()
        return window

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        require(len(inputs[0]) == 3, f"it needs an image, but its input is {format_shape(inputs[0])}.")
        self.validate_groups(inputs[0][2])
        window = self.build_adjoint_window(inputs[0])
        return window.rows.size, window.columns.size, self.filters

    def forward(self, context: OpContext) -> ForwardResult:
        algorithm = _TransposedConvolution(
            context, self.build_adjoint_window(context.input_shapes[0]), self.groups
        )
        return algorithm.forward(), algorithm.backward

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        window, (y, x, channels, filters) = (
            self.build_adjoint_window(inputs[0]),
            self.locate_element(inputs, role, index),
        )
        connections = []
        for axis, position in ((window.rows, y), (window.columns, x)):
            positions = np.array(axis.find_connections(_ADJOINT_ROLES.get(role, role), position))
            connections.append(positions[:, (positions[2] >= 0) & (positions[2] < axis.size)])
        (in_y, i, out_y), (in_x, j, out_x) = (
            connections[0][:, :, None, None],
            connections[1][:, None, :, None],
        )
        weight_shape = self.declare_parameters(inputs)["weight"].shape
        return Dependencies.from_indices(
            np.ravel_multi_index((in_y, in_x, channels), inputs[0]),
            np.ravel_multi_index((out_y, out_x, filters), self.infer_output_shape(inputs)),
            np.ravel_multi_index((i, j, channels % weight_shape[2], filters), weight_shape),
        )


class _TransposedConvolution(DirectConvolution):
    """With stride s, the output has up to s × s phases, and each is a convolution with part of the kernel."""

    def _emit_phases(self) -> list[tuple[tuple[slice, slice, slice], tuple[slice, slice], Floats]]:
        """For each phase: its index into a batch of outputs, its index into the kernel, and its windows."""
        phases = list(itertools.product(*map(iter_backward_phases, (self.window.rows, self.window.columns))))
        if not phases:
            return []
        source = PaddedImages(self.plan, self.context.inputs[0], *((a[2], b[2]) for a, b in phases))
        for samples in self.plan.iter_micro_batches(self.full_batch):
            source.copy_in(samples)
        return [
            (
                (slice(None), rows, columns),
                (kernel_rows, kernel_columns),
                source.get_windows(vertical, horizontal),
            )
            for (rows, kernel_rows, vertical), (columns, kernel_columns, horizontal) in phases
        ]

    def forward(self) -> Floats:
        bias, phases = self.context.weights.get("bias"), self._emit_phases()
        has_gaps = len(phases) < math.prod(
            min(a.stride, a.size) for a in (self.window.rows, self.window.columns)
        )
        out = self.plan.allocate_buffer(self.context.output_shape, fill=0.0 if has_gaps else None)
        kernels = self.weight[:, :, 0] if self.depthwise else self.weight
        for samples in self.plan.iter_micro_batches(self.full_batch):
            if has_gaps and bias is not None:
                map_elementwise(self.plan, identity, out[samples], bias)
            for pixels, kernel_index, windows in phases:
                self._contract(out[pixels][samples], bias, windows[samples], kernels[kernel_index])
        return out

    def _emit_parameter_gradients(self, gradient: Floats) -> None:
        sums, phases = self.context.gradient_sinks["weight"].get_partial_sums(self.plan), self._emit_phases()
        for samples in self.plan.iter_micro_batches(self.full_batch):
            total, previous = sums.get_accumulator()
            if previous is None:
                fill_zeros(self.plan, total)
            for pixels, kernel_index, windows in phases:
                self._emit_weight_gradient(
                    total[kernel_index], total[kernel_index], windows[samples], gradient[pixels][samples]
                )
            self.context.emit_bias_gradient(gradient[samples])

    def _emit_input_gradient(self, gradient: Floats) -> Floats:
        """∂L/∂x is an ordinary convolution of the gradient."""
        out, axes = self.plan.allocate_buffer(self.context.input_shapes[0]), to_strided_axes(self.window)
        source = PaddedImages(self.plan, gradient, axes)
        kernels = self.weight[:, :, 0] if self.depthwise else self._transpose_kernels()
        for samples in self.plan.iter_micro_batches(self.full_batch):
            source.copy_in(samples)
            self._contract(out[samples], None, source.get_windows(*axes)[samples], kernels)
        return out
