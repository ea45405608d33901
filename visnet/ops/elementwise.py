"""Elementwise ops: unary ones, and those that combine several inputs with NumPy broadcasting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from visnet.arrays import Floats, Indices, Shape, format_shape
from visnet.errors import VisnetError, require
from visnet.kernels import normalization
from visnet.kernels.elementwise import (
    VectorFunction,
    add,
    fill_zeros,
    map_elementwise,
    multiply,
    multiply_add,
)
from visnet.kernels.memory import copy_aligned
from visnet.kernels.plan import Plan
from visnet.kernels.random import draw_dropout_mask
from visnet.ops.base import NO_INDEX, Dependencies, DependencyRole, Op, OpInputs
from visnet.ops.context import ForwardResult, OpContext, apply_elementwise, expand_rank
from visnet.ops.parameters import ParameterSpec
from visnet.ops.settings import NUMBER, declare_flag, declare_setting

MAX_FOLDED_SHIFT = 8
"""Adding a larger number to a float32 near 1, and subtracting it again, rounds away significant digits."""


@dataclass(frozen=True)
class ElementwiseOp(Op):
    is_elementwise = True

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return inputs[0]

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        weight = self.declare_parameters(inputs).get("weight")
        if weight is None:
            return Dependencies.from_indices(index, index, NO_INDEX)
        period = math.prod(weight.shape)
        indices = (
            np.arange(index, math.prod(inputs[0]), period)
            if role is DependencyRole.WEIGHT
            else np.array(index)
        )
        return Dependencies.from_indices(indices, indices, indices % period)


@dataclass(frozen=True)
class Identity(ElementwiseOp):
    """z = x: a layer that is only its activation."""

    keyword = "activation"
    default_name_prefix = "activation"
    is_passthrough = True

    def forward(self, context: OpContext) -> ForwardResult:
        return context.inputs[0], lambda gradient: [gradient]


@dataclass(frozen=True)
class Dropout(ElementwiseOp):
    """In training, z = 0 with probability `rate` and x / (1 - rate) otherwise. In prediction, z = x.

    With `whole_channels`, one random draw serves all positions of a sample's channel. With
    `whole_samples`, one serves the entire sample, which is stochastic depth on a residual branch.
    """

    keyword = "dropout"
    default_name_prefix = "dropout"
    is_stochastic = True
    is_passthrough = True

    rate: float = declare_setting(NUMBER)
    whole_channels: bool = declare_flag("channels")
    whole_samples: bool = declare_flag("samples")

    @property
    def unit(self) -> str:
        """What one random draw drops."""
        return "sample" if self.whole_samples else "channel" if self.whole_channels else "unit"

    def get_mask_shape(self, shape: Shape) -> Shape:
        """The shape of the dropout mask for one sample of `shape`."""
        return (1,) if self.whole_samples else shape[-1:] if self.whole_channels else shape

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        require(0 <= self.rate < 1, "its rate is a probability, so it must be at least 0 and below 1.")
        require(not (self.whole_channels and self.whole_samples), "it drops channels or samples, not both.")
        return inputs[0]

    def without_dropout(self) -> Op:
        return Identity()

    def forward(self, context: OpContext) -> ForwardResult:
        if context.rng_state is None:
            return Identity().forward(context)
        plan = context.plan
        factors = plan.allocate_buffer(self.get_mask_shape(context.output_shape))
        context.dropout = np.broadcast_to(
            expand_rank(factors, len(context.output_shape) + 1), context.inputs[0].shape
        )
        for samples in plan.iter_micro_batches():
            first_index = samples.start * factors[0].size
            draw_dropout_mask(
                plan, factors[samples], first_index, self.rate, context.layer_index, context.rng_state
            )
        if self.whole_samples:  # A broadcast along the last axis would use one SIMD lane.
            factors = apply_elementwise(
                plan,
                multiply,
                [factors, plan.pin_buffer(plan.allocate_buffer(context.output_shape[-1:], fill=1))],
            )
        out = apply_elementwise(plan, multiply, [context.inputs[0], factors])
        return out, lambda gradient: [apply_elementwise(plan, multiply, [gradient, factors])]

    def count_dropped(self, factors: Floats) -> tuple[int, int]:
        """How many of its `unit` one sample's `factors` drop, and how many there are."""
        draws = factors.ravel()[: math.prod(self.get_mask_shape(factors.shape))]
        return int((draws == 0).sum()), draws.size

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        return (
            super().compute_partials(op_inputs, dependencies)
            if op_inputs.dropout is None
            else op_inputs.dropout.ravel()[dependencies.target]
        )


@dataclass(frozen=True)
class Affine(ElementwiseOp):
    """z = weight x + bias, with constants for each channel or for each element.

    If `centered`, z = weight (x - mean) + bias: folding a large mean into the bias would cancel in float32.
    """

    keyword = "rescale"
    default_name_prefix = "rescale"

    per_element: bool = declare_flag("percell")
    centered: bool = declare_flag("centered")

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        shape = inputs[0] if self.per_element else inputs[0][-1:]
        values = {"weight": 1.0, "bias": 0.0} | ({"mean": 0.0} if self.centered else {})
        return {name: ParameterSpec(shape, value, trainable=False) for name, value in values.items()}

    def forward(self, context: OpContext) -> ForwardResult:
        plan, weight, bias = context.plan, context.weights["weight"], context.weights["bias"]
        if self.centered:
            operands = context.weights["mean"], copy_aligned(np.ones(weight.shape)), weight, bias
            out = apply_elementwise(plan, normalization.normalize, context.inputs, *operands)
        else:
            out = apply_elementwise(plan, multiply_add, context.inputs, weight, bias)
        return out, lambda gradient: [apply_elementwise(plan, multiply, [gradient], weight)]

    def compute_offset(self, op_inputs: OpInputs, target: int) -> float:
        weight, bias, mean = (
            float(op_inputs.weights[name].flat[target % op_inputs.weights[name].size])
            if name in op_inputs.weights
            else 0.0
            for name in ("weight", "bias", "mean")
        )
        return bias - weight * mean


def reduce_buffers(plan: Plan, formula: VectorFunction, buffers: Sequence[Floats]) -> Floats:
    return reduce(lambda left, right: apply_elementwise(plan, formula, [left, right]), buffers)


def sum_to_shape(plan: Plan, gradient: Floats, shape: Shape) -> Floats:
    """Sum `gradient` over the axes along which an input of `shape` was broadcast."""
    if gradient[0].size == math.prod(shape):
        return gradient.reshape(-1, *shape)
    out = plan.allocate_buffer(shape)
    copies = np.broadcast_to(expand_rank(out, gradient.ndim), gradient.shape)
    for samples in plan.iter_micro_batches():
        fill_zeros(plan, out[samples])
        map_elementwise(plan, add, copies[samples], copies[samples], gradient[samples], sequential=True)
    return out


@dataclass(frozen=True)
class BinaryOp(Op):
    arity: ClassVar[int | None] = None
    is_elementwise = True

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        try:
            return np.broadcast_shapes(*inputs)
        except ValueError:
            raise VisnetError(
                f"its inputs differ in shape: {' and '.join(map(format_shape, inputs))}."
            ) from None

    def build_index_map(self, inputs: Sequence[Shape], input_index: int) -> Indices:
        """For each output element, the flat index that it reads from input `input_index`."""
        indices = np.arange(math.prod(inputs[input_index])).reshape(inputs[input_index])
        return np.broadcast_to(indices, self.infer_output_shape(inputs))

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        if role is DependencyRole.SOURCE:
            return Dependencies.from_indices(
                index,
                np.flatnonzero(self.build_index_map(inputs, input_index) == index),
                input_index=input_index,
            )
        input_indices = range(len(inputs))
        return Dependencies.from_indices(
            [self.build_index_map(inputs, each).flat[index] for each in input_indices],
            index,
            input_index=input_indices,
        )


@dataclass(frozen=True)
class Add(BinaryOp):
    """z = a + b + ..."""

    keyword = "add"
    default_name_prefix = "add"

    def forward(self, context: OpContext) -> ForwardResult:
        def backward(gradient: Floats) -> list[Floats]:
            return [sum_to_shape(context.plan, gradient, shape) for shape in context.input_shapes]

        return reduce_buffers(context.plan, add, context.inputs), backward


@dataclass(frozen=True)
class Multiply(BinaryOp):
    """z = a b ..., so the partial derivative for one input is the product of the others."""

    keyword = "multiply"
    default_name_prefix = "multiply"

    def forward(self, context: OpContext) -> ForwardResult:
        plan, factors = context.plan, context.inputs

        def backward(gradient: Floats) -> list[Floats]:
            return [
                sum_to_shape(
                    plan,
                    reduce_buffers(
                        plan, multiply, [gradient, *factors[:input_index], *factors[input_index + 1 :]]
                    ),
                    shape,
                )
                for input_index, shape in enumerate(context.input_shapes)
            ]

        return reduce_buffers(plan, multiply, factors), backward

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        product = np.ones(len(dependencies), np.float32)
        for input_index, factor in enumerate(np.broadcast_arrays(*op_inputs.inputs)):
            product *= np.where(dependencies.input_index == input_index, 1, factor.flat[dependencies.target])
        return product
