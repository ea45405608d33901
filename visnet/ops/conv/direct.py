"""Direct convolution: windows times kernels, for any stride, dilation and groups."""

import itertools

import numpy as np

from visnet.arrays import Floats, Shape
from visnet.kernels.elementwise import add, add_product, identity, map_elementwise, reduce_axes
from visnet.kernels.jit.dsl import Lanes
from visnet.kernels.matmul import batched_matmul, estimate_matmul_cycles
from visnet.kernels.memory import allocate
from visnet.kernels.plan import PartialSums, Plan
from visnet.kernels.transpose import transpose
from visnet.ops.context import OpContext
from visnet.ops.window import PaddedImages, SlidingWindow, StridedAxis, iter_backward_phases, to_strided_axes


class OutputFolding:
    """Treats `factor` adjacent outputs along `axis` as one output with more filters, to fill the SIMD lanes.

    The folded window covers all of their windows, and each filter is zero outside its own. With a `factor` of
    1, every method is the identity.
    """

    def __init__(self, axis: StridedAxis, factor: int = 1) -> None:
        self.factor, extra = factor, (factor - 1) * axis.stride
        start = axis.start if axis.dilation > 0 else axis.start + extra
        self.axis = StridedAxis(
            start, axis.output_size // factor, axis.stride * factor, axis.kernel_size + extra, axis.dilation
        )
        starts = range(0, extra + 1, axis.stride)[:: 1 if axis.dilation > 0 else -1]
        self._kernel_slices = [slice(first, first + axis.kernel_size) for first in starts]

    @classmethod
    def choose(cls, axis: StridedAxis, filters: int) -> OutputFolding:
        max_factor = Lanes.from_registers() // filters if abs(axis.dilation) == 1 else 1
        options = [
            cls(axis, factor) for factor in range(1, max(1, max_factor) + 1) if axis.output_size % factor == 0
        ]
        return min(options, key=lambda option: option.axis.output_size * option.axis.kernel_size)

    def estimate_cycles(self, rows: StridedAxis, depth: int, filters: int) -> float:
        """For one sample."""
        output_size = rows.output_size * self.axis.output_size
        kernel_size = rows.kernel_size * self.axis.kernel_size
        return estimate_matmul_cycles(output_size, kernel_size * depth, self.factor * filters)

    def fold_outputs(self, images: Floats) -> Floats:
        return images.reshape(*images.shape[:2], self.axis.output_size, -1)

    def get_kernel_shape(self, kernels: Floats) -> Shape:
        height, _, depth, filters = kernels.shape
        return height, self.axis.kernel_size, depth, self.factor * filters

    def fold_kernels(self, plan: Plan, kernels: Floats) -> Floats:
        if self.factor == 1:
            return kernels
        folded = allocate(self.get_kernel_shape(kernels))
        for view in self._list_kernel_views(folded):
            map_elementwise(plan, identity, view, kernels)
        return folded

    def fold_bias(self, plan: Plan, bias: Floats | None) -> Floats | None:
        if self.factor == 1 or bias is None:
            return bias
        folded = allocate((self.factor, len(bias)))
        map_elementwise(plan, identity, folded, bias)
        return folded.reshape(-1)

    def unfold_gradient(self, plan: Plan, out: Floats, folded: Floats) -> None:
        """The kernels' gradient is the sum of their copies' gradients."""
        total, *others = self._list_kernel_views(folded)
        for view in others:
            map_elementwise(plan, add, out, total, view)
            total = out

    def _list_kernel_views(self, folded: Floats) -> list[Floats]:
        by_output = folded.reshape(*folded.shape[:3], self.factor, -1)
        return [by_output[:, columns, :, output] for output, columns in enumerate(self._kernel_slices)]


LARGE_KERNEL_SIZE = 300_000
"""A kernel with more weights than this is too large to reread for each micro-batch."""
MAX_RETAINED_KERNEL_SIZE = 100_000
"""A recording's plan keeps the transposes of kernels with at most this many weights."""


class DirectConvolution:
    def __init__(self, context: OpContext, window: SlidingWindow, groups: int) -> None:
        self.context, self.plan, self.window, self.groups = context, context.plan, window, groups
        self.weight = context.weights["weight"]
        self.depthwise = 1 < groups == window.channels == self.weight.shape[-1]
        self.full_batch = self.weight.size > LARGE_KERNEL_SIZE
        self.folding = self._choose_folding(to_strided_axes(window)[1], self.weight.shape[-1])

    def _emit_windows(self) -> Floats:
        """Each pass pads the input again, since a cache-resident copy is faster than a retained one."""
        vertical, horizontal = to_strided_axes(self.window)
        source = PaddedImages(self.plan, self.context.inputs[0], (vertical, horizontal))
        for samples in self.plan.iter_micro_batches(self.full_batch):
            source.copy_in(samples)
        return source.get_windows(vertical, self.folding.axis)

    def _choose_folding(self, axis: StridedAxis, filters: int) -> OutputFolding:
        return (
            OutputFolding(axis)
            if self.context.use_direct_algorithm or self.groups > 1
            else OutputFolding.choose(axis, filters)
        )

    def _split_groups(self, array: Floats) -> Floats:
        """[..., channels] as [group, ..., channels of the group]"""
        return np.moveaxis(array.reshape(*array.shape[:-1], self.groups, -1), -2, 0)

    def _contract(self, out: Floats, start: Floats | None, windows: Floats, factors: Floats) -> None:
        if self.depthwise:
            reduce_axes(self.plan, add_product, out, start, windows, factors)
        else:
            start = None if start is None else self._split_groups(np.broadcast_to(start, out.shape))
            batched_matmul(
                self.plan,
                self._split_groups(out),
                start,
                self._split_groups(windows),
                self._split_groups(factors),
            )

    def forward(self) -> Floats:
        out, setup = self.plan.allocate_buffer(self.context.output_shape), self.plan.setup
        kernels = self.weight[:, :, 0] if self.depthwise else self.folding.fold_kernels(setup, self.weight)
        bias = self.folding.fold_bias(setup, self.context.weights.get("bias"))
        windows = self._emit_windows()
        for samples in self.plan.iter_micro_batches(self.full_batch):
            self._contract(self.folding.fold_outputs(out[samples]), bias, windows[samples], kernels)
        return out

    def backward(self, gradient: Floats) -> list[Floats]:
        if self.context.trains_weight:
            self._emit_parameter_gradients(gradient)
        elif self.context.gradient_sinks:
            for samples in self.plan.iter_micro_batches(self.full_batch):
                self.context.emit_bias_gradient(gradient[samples])
        return [self._emit_input_gradient(gradient)] if self.context.needs_input_gradient else []

    def _emit_parameter_gradients(self, gradient: Floats) -> None:
        plan = self.plan
        folding = self.folding
        sums = self.context.gradient_sinks["weight"].get_partial_sums(self.plan)
        folded = PartialSums(plan, folding.get_kernel_shape(self.weight)) if folding.factor > 1 else sums
        windows = self._emit_windows()
        for samples in plan.iter_micro_batches(self.full_batch):
            self._emit_weight_gradient(
                *folded.get_accumulator(), windows[samples], folding.fold_outputs(gradient[samples])
            )
            self.context.emit_bias_gradient(gradient[samples])
            if plan.micro_batch.is_last:
                folding.unfold_gradient(plan, sums.get_accumulator()[0], folded.get_accumulator()[0])

    def _emit_weight_gradient(
        self, out: Floats, start: Floats | None, windows: Floats, gradient: Floats
    ) -> None:
        """∂L/∂weight[i, j, c, f] = Σ over samples and output positions of window[i, j, c] gradient[f]"""
        if self.depthwise:
            out, by_kernel_index = out[:, :, 0], np.moveaxis(windows, (3, 4), (0, 1))
            reduce_axes(
                self.plan, add_product, out, None if start is None else out, by_kernel_index, gradient
            )
        else:
            out = self._split_groups(out)
            by_kernel_index = np.moveaxis(self._split_groups(windows), (4, 5, 6), (1, 2, 3))
            batched_matmul(
                self.plan, out, None if start is None else out, by_kernel_index, self._split_groups(gradient)
            )

    def _emit_input_gradient(self, gradient: Floats) -> Floats:
        """∂L/∂x[c] = Σ over the outputs that read x of gradient[f] weight[i, j, c, f]"""
        out = self.plan.allocate_buffer(self.context.input_shapes[0])
        phases = list(
            itertools.product(
                iter_backward_phases(self.window.rows), iter_backward_phases(self.window.columns)
            )
        )
        if not phases:
            return out
        source = PaddedImages(
            self.plan, gradient, *((vertical[2], horizontal[2]) for vertical, horizontal in phases)
        )
        kernels = self.weight[:, :, 0] if self.depthwise else self._transpose_kernels()
        products = []
        for (rows, kernel_rows, vertical), (columns, kernel_columns, horizontal) in phases:
            # With a stride, a phase's pixels are not adjacent.
            folding = (
                self._choose_folding(horizontal, out.shape[-1])
                if columns.step == 1
                else OutputFolding(horizontal)
            )
            phase_kernels = folding.fold_kernels(self.plan.setup, kernels[kernel_rows, kernel_columns])
            pixels = folding.fold_outputs(out[:, rows, columns])
            products.append((pixels, source.get_windows(vertical, folding.axis), phase_kernels))
        for samples in self.plan.iter_micro_batches(self.full_batch):
            source.copy_in(samples)
            for pixels, windows, phase_kernels in products:
                self._contract(pixels[samples], None, windows[samples], phase_kernels)
        return out

    def _transpose_kernels(self) -> Floats:
        """[height, width, filter of the group, channel]"""
        height, width, _, filters = self.weight.shape
        shape = height, width, filters // self.groups, self.window.channels
        # A recording transposes in each run, so that its plan holds no second copy of the large kernels.
        if self.context.use_direct_algorithm and self.weight.size > MAX_RETAINED_KERNEL_SIZE:
            plan, out = self.plan, self.plan.get_scratch("transposed kernels", shape)
        else:
            plan, out = self.plan.setup, allocate(shape)
        transpose(plan, self._split_groups(out), self._split_groups(self.weight))
        return out
