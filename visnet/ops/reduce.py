"""Reductions along any axes of a sample."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from visnet.arrays import Array, Floats, Indices, Shape
from visnet.errors import require
from visnet.kernels import functions, reductions
from visnet.kernels.elementwise import VectorFunction, add, identity, map_elementwise, multiply, reduce_axes
from visnet.kernels.memory import copy_aligned
from visnet.kernels.plan import Plan
from visnet.ops.base import Dependencies, DependencyRole, OpInputs
from visnet.ops.context import ForwardResult, OpContext, apply_elementwise
from visnet.ops.functions import FormulaOp
from visnet.ops.settings import INTEGERS, create_choice_codec, declare_flag, declare_setting

REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": np.sum,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "product": np.prod,
    "norm": np.linalg.vector_norm,
    "logsumexp": np.logaddexp.reduce,
    "argmax": np.argmax,
    "argmin": np.argmin,
}
"""Each takes an array and one `axis`."""


class AxisReducer:
    """Emits reductions of buffers of one sample `shape` along `axes`. A result keeps them, with length 1."""

    def __init__(self, plan: Plan, shape: Shape, axes: Sequence[int]) -> None:
        self._plan, self._shape, self._axes = plan, shape, axes
        self.reduced_shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))

    def reduce(
        self, formula: VectorFunction, operands: Sequence[Floats], *scalars: float, start: float = 0
    ) -> Floats:
        """`operands` broadcast against a batch of `shape`."""
        plan = self._plan
        out = plan.allocate_buffer(self.reduced_shape)
        views = [self._arrange(np.broadcast_to(each, (len(out), *self._shape))) for each in operands]
        totals = self._arrange(out).squeeze(tuple(range(-len(self._axes) - 1, -1)))
        initial = copy_aligned(np.full(totals.shape[-1], start))
        for samples in plan.iter_micro_batches():
            reduce_axes(plan, formula, totals[samples], initial, *(each[samples] for each in views), *scalars)
        return out

    def broadcast(self, formula: VectorFunction, operands: Sequence[Floats], *scalars: float) -> Floats:
        """A buffer of `shape`, from `operands` that may all be reduced."""
        out = self._plan.allocate_buffer(self._shape)
        for samples in self._plan.iter_micro_batches():
            map_elementwise(
                self._plan, formula, out[samples], *(each[samples] for each in operands), *scalars
            )
        return out

    def _arrange(self, buffer: Floats) -> Floats:
        """[sample, *kept axes, *reduced axes, lanes], where the lanes are the last axis if it is kept."""
        buffer = buffer[..., None] if len(self._shape) - 1 in self._axes else buffer
        return np.moveaxis(buffer, [axis + 1 for axis in self._axes], range(-len(self._axes) - 1, -1))


@dataclass(frozen=True)
class Reduce(FormulaOp):
    """z = one of REDUCTIONS of the elements along `axes`. Equal extremes share the gradient equally."""

    keyword = "reduce"
    default_name_prefix = "reduce"

    kind: str = declare_setting(create_choice_codec(*REDUCTIONS))
    axes: tuple[int, ...] = declare_setting(INTEGERS, (-1,), keyword="axes")
    keep_axes: bool = declare_flag("keep")

    def get_axes(self, rank: int) -> list[int]:
        return sorted(axis % rank for axis in self.axes)

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        rank = len(inputs[0])
        require(
            all(-rank <= axis < rank for axis in self.axes) and len({*self.get_axes(rank)}) == len(self.axes),
            f"its axes must be distinct, and from {-rank} to {rank - 1}.",
        )
        require(len(self.axes) == 1 or not self.kind.startswith("arg"), f"{self.kind} takes one axis.")
        axes = self.get_axes(rank)
        sizes = [(1 if axis in axes else size, axis) for axis, size in enumerate(inputs[0])]
        return tuple(size for size, axis in sizes if self.keep_axes or axis not in axes) or (1,)

    def forward(self, context: OpContext) -> ForwardResult:
        (x,), (shape,) = context.inputs, context.input_shapes
        reducer = AxisReducer(context.plan, shape, self.get_axes(len(shape)))
        y = self._emit_values(context.plan, reducer, x)
        return y.reshape(-1, *context.output_shape), lambda gradient: [
            self._emit_gradient(context.plan, reducer, gradient.reshape(y.shape), x, y)
        ]

    def _emit_values(self, plan: Plan, reducer: AxisReducer, x: Floats) -> Floats:
        match self.kind:
            case "sum":
                return reducer.reduce(add, [x])
            case "mean":
                count = x[0].size / math.prod(reducer.reduced_shape)
                return apply_elementwise(plan, functions.divide, [reducer.reduce(add, [x])], count)
            case "product":
                return reducer.reduce(multiply, [x], start=1)
            case "norm":
                return apply_elementwise(
                    plan, functions.square_root, [reducer.reduce(reductions.add_square, [x])]
                )
            case "min" | "argmin":
                extreme = reducer.reduce(functions.minimum, [x], start=math.inf)
            case _:
                extreme = reducer.reduce(functions.maximum, [x], start=-math.inf)
        if self.kind == "logsumexp":
            total = reducer.reduce(reductions.add_exponential, [x, extreme])
            return apply_elementwise(plan, reductions.finish_logsumexp, [total, extreme])
        if self.kind.startswith("arg"):
            indices: Indices = np.indices(x.shape[1:], sparse=True)[self.axes[0]]
            table = copy_aligned(np.broadcast_to(indices, (*indices.shape[:-1], x.shape[-1])))
            return reducer.reduce(reductions.find_first_equal, [x, extreme, table], start=math.inf)
        return extreme

    def _emit_gradient(self, plan: Plan, reducer: AxisReducer, g: Floats, x: Floats, y: Floats) -> Floats:
        match self.kind:
            case "sum":
                return reducer.broadcast(identity, [g])
            case "mean":
                return reducer.broadcast(functions.divide, [g], x.size / y.size)
            case "product":
                zero_count = reducer.reduce(reductions.count_equal, [x], 0.0)
                others = reducer.reduce(reductions.multiply_nonzero, [x], start=1)
                return reducer.broadcast(reductions.product_backward, [g, x, y, others, zero_count])
            case "norm":
                return reducer.broadcast(reductions.norm_backward, [g, x, y])
            case "logsumexp":
                return reducer.broadcast(reductions.logsumexp_backward, [g, x, y])
            case "max" | "min":
                tie_count = reducer.reduce(reductions.count_equal, [x, y])
                return reducer.broadcast(reductions.extreme_backward, [g, x, y, tie_count])
        return plan.allocate_buffer(x.shape[1:], fill=0.0)

    def group_elements(self, x: Array) -> Array:
        """One sample as [flat output index, term]."""
        axes = self.get_axes(x.ndim)
        moved = np.moveaxis(x, axes, range(-len(axes), 0))
        return moved.reshape(-1, math.prod(moved.shape[-len(axes) :]))

    @np.errstate(all="ignore")
    def evaluate(self, inputs: Sequence[Array]) -> Array:
        z = REDUCTIONS[self.kind](self.group_elements(inputs[0]), axis=1)
        return np.reshape(z, self.infer_output_shape([inputs[0].shape]))

    def _group_indices(self, shape: Shape) -> Indices:
        return self.group_elements(np.arange(math.prod(shape)).reshape(shape))

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        groups = self._group_indices(inputs[0])
        if role is DependencyRole.SOURCE:
            return Dependencies.from_indices(index, np.nonzero(groups == index)[0])
        return Dependencies.from_indices(groups[index], index)

    @np.errstate(all="ignore")
    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        x = op_inputs.gather_sources(dependencies).astype(np.float64)
        targets, rows = np.unique(dependencies.target, return_inverse=True)
        terms = self.group_elements(op_inputs.inputs[0])[targets].astype(np.float64)
        z = REDUCTIONS[self.kind](terms, axis=1, keepdims=True)
        y = z[rows, 0]
        match self.kind:
            case "sum" | "mean":
                partials = np.full_like(x, 1 if self.kind == "sum" else 1 / terms.shape[1])
            case "max" | "min":
                partials = (x == y) / (terms == z).sum(1)[rows]
            case "product":
                at_zero = terms.prod(1, where=terms != 0) * ((terms == 0).sum(1) == 1)
                partials = np.where(x == 0, at_zero[rows], y / x)
            case "norm":
                partials = np.where(y == 0, 0, x / y)
            case "logsumexp":
                partials = np.exp(x - y)
            case _:
                partials = np.zeros_like(x)
        return partials.astype(np.float32)
