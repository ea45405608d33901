"""Group normalization. With one channel in each group, it is instance normalization."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from visnet.arrays import Floats, Shape
from visnet.errors import require
from visnet.kernels import feature_norms
from visnet.kernels.elementwise import add, identity, map_elementwise, reduce_axes
from visnet.kernels.memory import allocate
from visnet.kernels.normalization import normalize
from visnet.kernels.plan import Plan
from visnet.kernels.reductions import add_scaled
from visnet.ops.context import ForwardResult, OpContext, apply_elementwise, to_rows
from visnet.ops.layer_norm import MEAN, SampleNorm, StatisticLayout
from visnet.ops.reduce import AxisReducer
from visnet.ops.settings import COUNT, declare_flag, declare_setting


@dataclass(frozen=True)
class GroupNorm(SampleNorm):
    """The statistics are those of a group of adjacent channels, at all positions of one sample."""

    keyword = "groupnorm"
    is_centered = True
    variance_name = "variance"

    groups: int | None = declare_setting(COUNT, None)
    """None means one group for each channel."""
    bias: bool = declare_flag("nobias", default=True)

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        channels = inputs[0][-1]
        require(
            channels % (self.groups or 1) == 0, f"{self.groups} groups must divide its {channels} channels."
        )
        return super().infer_output_shape(inputs)

    def get_layout(self, shape: Shape) -> StatisticLayout:
        groups = self.groups or shape[-1]
        return StatisticLayout(1, math.prod(shape[:-1]), groups, shape[-1] // groups)

    def get_statistic_shape(self, shape: Shape) -> Shape:
        return (self.groups or shape[-1],)

    def forward(self, context: OpContext) -> ForwardResult:
        plan, weight, layout = context.plan, context.weights["weight"], self.get_layout(context.output_shape)
        x = context.inputs[0].reshape(-1, layout.positions, len(weight))
        positions, inverse_count = AxisReducer(plan, x.shape[1:], [0]), 1 / layout.member_count
        group_means, mean = _sum_groups(plan, positions.reduce(add, [x]), layout, inverse_count)
        squares = positions.reduce(feature_norms.add_squared_deviation, [x, mean])
        group_variances, variance = _sum_groups(plan, squares, layout, inverse_count)
        scale = apply_elementwise(plan, feature_norms.invert_deviation, [variance], self.epsilon)
        bias = context.weights.get("bias", allocate(weight.shape))
        out = apply_elementwise(plan, normalize, [x, mean, scale], weight, bias)
        if context.use_direct_algorithm:
            context.intermediates.update({MEAN: group_means, self.variance_name: group_variances})

        def backward(gradient: Floats) -> list[Floats]:
            g = gradient.reshape(x.shape)
            sums = positions.reduce(add, [g])
            products = positions.reduce(feature_norms.add_normalized_product, [g, x, mean, scale])
            for samples in plan.iter_micro_batches():
                context.emit_bias_gradient(sums[samples])
                if context.trains_weight:
                    accumulator = context.gradient_sinks["weight"].get_partial_sums(plan).get_accumulator()
                    reduce_axes(plan, add, *accumulator, to_rows(products[samples]))
            by_channel = []
            for name, formula, operand in (
                (MEAN, feature_norms.compute_mean_gradient, sums),
                (self.variance_name, feature_norms.compute_variance_gradient, products),
            ):
                parts = apply_elementwise(plan, formula, [operand, scale], weight)
                by_group, expanded = _sum_groups(plan, parts, layout, 1)
                by_channel.append(expanded)
                if context.use_direct_algorithm:
                    context.intermediate_gradients[name] = by_group
            operands = [g, x, mean, scale, *by_channel]
            result = apply_elementwise(
                plan, feature_norms.group_norm_backward, operands, weight, inverse_count
            )
            return [result.reshape(gradient.shape)]

        return out.reshape(context.inputs[0].shape), backward


def _sum_groups(
    plan: Plan, by_channel: Floats, layout: StatisticLayout, factor: float
) -> tuple[Floats, Floats]:
    """`factor` times each group's sum: as [sample, group], and repeated to the shape of `by_channel`."""
    shape = layout.groups, layout.channels
    sums = AxisReducer(plan, shape, [1]).reduce(add_scaled, [by_channel.reshape(-1, *shape)], factor)
    expanded = plan.allocate_buffer(by_channel.shape[1:])
    for samples in plan.iter_micro_batches():
        map_elementwise(plan, identity, expanded[samples].reshape(-1, *shape), sums[samples])
    return sums.reshape(-1, layout.groups), expanded
