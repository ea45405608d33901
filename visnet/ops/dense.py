"""The fully connected layer, with passes for row-major and for packed weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Floats, Shape
from visnet.kernels.blocked_matmul import blocked_matmul
from visnet.kernels.elementwise import identity, map_elementwise
from visnet.kernels.matmul import batched_matmul, matmul_transposed
from visnet.kernels.memory import CACHE_LINE_FLOATS, allocate, copy_aligned, round_up
from visnet.kernels.optimizers import SparseGradient
from visnet.kernels.plan import split_by_size
from visnet.kernels.sparse_matmul import CompressedRows, compress_columns, compress_rows, sparse_matmul
from visnet.kernels.transpose import transpose
from visnet.ops.base import Dependencies, DependencyRole, Op
from visnet.ops.context import ForwardResult, OpContext, WeightLayout, to_rows
from visnet.ops.parameters import ParameterSpec, declare_projection
from visnet.ops.settings import COUNT, declare_flag, declare_setting


@dataclass(frozen=True)
class Dense(Op):
    """z[..., j] = Σᵢ x[..., i] weight[i, j] + bias[j]"""

    keyword = "dense"
    default_name_prefix = "hidden"
    is_projection = True
    is_fully_connected = True

    units: int = declare_setting(COUNT)
    bias: bool = declare_flag("nobias", default=True)

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return (*inputs[0][:-1], self.units)

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        return declare_projection((inputs[0][-1], self.units), bias=self.bias)

    def get_training_layout(self, inputs: Sequence[Shape], shape: Shape) -> WeightLayout:
        is_large = len(shape) == 2 and math.prod(shape) > LARGE_MATRIX_SIZE
        return PackedPanels() if is_large and math.prod(inputs[0][:-1]) <= MAX_PACKED_ROWS else WeightLayout()

    def forward(self, context: OpContext) -> ForwardResult:
        algorithm = RowMajorDense(context) if context.weights["weight"].ndim == 2 else PackedDense(context)
        return algorithm.forward(), algorithm.backward

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        *leading, width = inputs[0]
        row: int | np.ndarray
        i: int | np.ndarray
        j: int | np.ndarray
        match role:
            case DependencyRole.TARGET:
                (row, j), i = divmod(index, self.units), np.arange(width)
            case DependencyRole.SOURCE:
                (row, i), j = divmod(index, width), np.arange(self.units)
            case DependencyRole.WEIGHT:
                (i, j), row = divmod(index, self.units), np.arange(math.prod(leading))
        return Dependencies.from_indices(row * width + i, row * self.units + j, i * self.units + j)


LARGE_MATRIX_SIZE = 30_000
"""A matrix with more weights than this is too large to reread for each micro-batch."""
MAX_PACKED_ROWS = 16
"""With more rows in each sample, as a sequence has, a step is limited by its products, not by its update."""
MIN_MICRO_BATCH_ROWS = 4
"""A micro-batch with fewer rows would leave most of each register tile unused."""


class RowMajorDense:
    """The passes of a dense layer whose weight has its stored layout: [input, unit]."""

    def __init__(self, context: OpContext) -> None:
        self.context, self.plan = context, context.plan
        self.x, self.weight = context.inputs[0], context.weights["weight"]
        self.is_large = self.weight.size > LARGE_MATRIX_SIZE
        self.full_batch = (
            self.is_large or self.plan.micro_batch_size * len(to_rows(self.x[0])) < MIN_MICRO_BATCH_ROWS
        )

    def forward(self) -> Floats:
        plan = self.plan
        out = self.plan.allocate_buffer(self.context.output_shape)
        bias = self.context.weights.get("bias")
        if self.is_large and len(to_rows(self.x)) == 1:
            # This is memory-bound, so skipping the weight rows of zero inputs saves time.
            sparse_matmul(plan, to_rows(out), bias, compress_rows(plan, self.x), self.weight)
            return out
        for samples in plan.iter_micro_batches(self.full_batch):
            if self.is_large:
                blocked_matmul(plan, to_rows(out[samples]), bias, to_rows(self.x[samples]), self.weight)
            else:
                batched_matmul(plan, out[None, samples], bias, self.x[None, samples], self.weight[None])
        return out

    def backward(self, gradient: Floats) -> list[Floats]:
        """∂L/∂weight = xᵀ g and ∂L/∂x = g weightᵀ"""
        plan, context = self.plan, self.context
        for samples in plan.iter_micro_batches(self.full_batch) if context.gradient_sinks else ():
            if context.trains_weight:
                total, start = context.gradient_sinks["weight"].get_partial_sums(plan).get_accumulator()
                x, g = to_rows(self.x[samples]), to_rows(gradient[samples])
                batched_matmul(plan, total[None], start, x.T[None], g[None])
            context.emit_bias_gradient(gradient[samples])
        return [self._emit_input_gradient(gradient)] if context.needs_input_gradient else []

    def _emit_input_gradient(self, gradient: Floats) -> Floats:
        plan, out = self.plan, self.plan.allocate_buffer(self.x.shape[1:])
        if self.is_large:
            for samples in plan.iter_micro_batches(self.full_batch):
                blocked_matmul(plan, to_rows(out[samples]), None, to_rows(gradient[samples]), self.weight.T)
            return out
        transposed = allocate(self.weight.T.shape)
        transpose(plan.setup, transposed, self.weight)
        for samples in plan.iter_micro_batches(self.full_batch):
            batched_matmul(plan, out[None, samples], None, gradient[None, samples], transposed[None])
        return out


MAX_PANEL_WIDTH = 128
UPDATE_UNITS = 48
"""A panel's gradient is computed and consumed for this many units at a time, in the L1 cache."""
MAX_SPARSE_ROWS = 128
"""With more rows, a panel of the inputs exceeds the cache, and the sparse product is slower."""


def _split_inputs(input_count: int) -> list[slice]:
    return [
        slice(start, min(input_count, start + MAX_PANEL_WIDTH))
        for start in range(0, input_count, MAX_PANEL_WIDTH)
    ]


class PackedPanels(WeightLayout):
    """The training layout of a large weight, whose update is memory-bound: [panel, unit, input of the panel].

    Each pass reads the panels sequentially, a unit with zero gradient is a contiguous row to skip, and the
    full gradient is never materialized.
    """

    def pack(self, tensor: Floats) -> Floats:
        (inputs, units), spans = tensor.shape, _split_inputs(len(tensor))
        panels = allocate((len(spans), units, min(MAX_PANEL_WIDTH, round_up(inputs, CACHE_LINE_FLOATS))))
        for panel, span in zip(panels, spans, strict=True):
            panel[:, : span.stop - span.start] = tensor[span].T
        return panels

    def unpack(self, array: Floats, shape: Shape) -> Floats:
        return copy_aligned(array.mT).reshape(-1, shape[1])[: shape[0]]


class PackedDense:
    def __init__(self, context: OpContext) -> None:
        self.context, self.plan, self.x = context, context.plan, to_rows(context.inputs[0])
        self.spans = _split_inputs(self.x.shape[1])
        padded = zip(context.weights["weight"], self.spans, strict=True)
        self.panels = [panel[:, : span.stop - span.start] for panel, span in padded]

    def forward(self) -> Floats:
        out = self.plan.allocate_buffer(self.context.output_shape)
        matmul_transposed(self.plan, to_rows(out), self.context.weights.get("bias"), self.x, self.panels)
        return out

    def backward(self, gradient: Floats) -> list[Floats]:
        """Each task uses one panel for the input gradient, and then updates it while it is cached."""
        plan, context, g = self.plan, self.context, to_rows(gradient)
        out = plan.allocate_buffer(context.input_shapes[0])
        sparse = context.followed_by_relu and len(g) <= MAX_SPARSE_ROWS and self.x.shape[1] >= MAX_PANEL_WIDTH
        by_sample = compress_rows(plan, gradient) if sparse and context.needs_input_gradient else None
        for samples in plan.iter_micro_batches():
            context.emit_bias_gradient(gradient[samples])
        by_unit = compress_columns(plan, g) if sparse else None
        for index, span in plan.iter_parallel(enumerate(self.spans)):
            if by_sample:
                sparse_matmul(plan, to_rows(out)[:, span], None, by_sample, self.panels[index])
            elif context.needs_input_gradient:
                batched_matmul(plan, to_rows(out)[None, :, span], None, g[None], self.panels[index][None])
            self._emit_weight_update(index, g, by_unit)
        return [out]

    def _emit_weight_update(self, index: int, g: Floats, by_unit: CompressedRows | None) -> None:
        plan, sink, width = self.plan, self.context.gradient_sinks["weight"], self.panels[index].shape[1]
        x = plan.get_scratch("input panel", (len(g), MAX_PANEL_WIDTH))[:, :width]
        map_elementwise(plan, identity, x, self.x[:, self.spans[index]])
        if by_unit:
            sink.consume_gradient(plan, (index, slice(None), slice(width)), SparseGradient(by_unit, x))
            return
        for units in split_by_size(slice(0, g.shape[1]), UPDATE_UNITS, 24):
            total = plan.get_scratch("gradient", (1, units.stop - units.start, MAX_PANEL_WIDTH))[..., :width]
            batched_matmul(plan, total, None, g.T[None, units], x[None])
            sink.consume_gradient(plan, (index, units, slice(width)), total)
