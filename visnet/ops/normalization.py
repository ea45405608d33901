"""Batch normalization."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Array, Floats, Shape
from visnet.errors import require
from visnet.kernels import normalization
from visnet.kernels.elementwise import (
    add,
    map_elementwise,
    reduce_axes,
)
from visnet.kernels.memory import allocate
from visnet.kernels.plan import PartialSums
from visnet.ops.base import Dependencies, OpInputs
from visnet.ops.context import ForwardResult, OpContext, apply_elementwise
from visnet.ops.elementwise import ElementwiseOp
from visnet.ops.parameters import ParameterSpec
from visnet.ops.settings import NUMBER, declare_flag, declare_setting


@dataclass(frozen=True)
class BatchNorm(ElementwiseOp):
    """z = weight (x - mean) / √(variance + ε) + bias, for each channel.

    Training uses the batch's own mean and variance, and moves the running statistics toward them by
    `momentum`. Predictions and recordings use the running statistics. The running variance is
    the unbiased estimate, as in PyTorch, unless `biased_variance`, as in Keras.
    """

    keyword = "batchnorm"
    is_normalization = True
    default_name_prefix = "norm"

    epsilon: float = declare_setting(NUMBER, 1e-5, keyword="epsilon")
    momentum: float = declare_setting(NUMBER, 0.1, keyword="momentum")
    biased_variance: bool = declare_flag("biased")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        require(self.epsilon >= 0, "its epsilon cannot be negative.")
        require(0 <= self.momentum <= 1, "its momentum must lie between 0 and 1.")
        return inputs[0]

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        shape = inputs[0][-1:]
        return {
            "weight": ParameterSpec(shape, 1.0, decayed=True),
            "bias": ParameterSpec(shape),
            "mean": ParameterSpec(shape, trainable=False, running_statistic=True),
            "variance": ParameterSpec(shape, 1.0, trainable=False, running_statistic=True),
        }

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (x,), weights = context.plan, context.inputs, context.weights
        mean, variance, inverse_std = weights["mean"], weights["variance"], allocate(x.shape[-1:])
        if context.training:
            settings = self.momentum, 0 if self.biased_variance else 1
            mean, variance = normalization.compute_batch_statistics(plan, x, (mean, variance), *settings)
        statistics_plan = plan if context.training else plan.setup
        map_elementwise(
            statistics_plan, normalization.compute_inverse_std, inverse_std, variance, self.epsilon
        )
        out = apply_elementwise(
            plan, normalization.normalize, [x], mean, inverse_std, weights["weight"], weights["bias"]
        )
        return out, lambda gradient: self._emit_backward(context, gradient, mean, inverse_std)

    def _emit_backward(
        self, context: OpContext, gradient: Floats, mean: Floats, inverse_std: Floats
    ) -> list[Floats]:
        plan, (x,), weight = context.plan, context.inputs, context.weights["weight"]
        # With batch statistics the input gradient needs both sums, even those of frozen tensors.
        needs_sums = context.gradient_sinks or (context.training and context.needs_input_gradient)
        sums = {
            name: sink.get_partial_sums(plan)
            if (sink := context.gradient_sinks.get(name))
            else PartialSums(plan, weight.shape)
            for name in (("weight", "bias") if needs_sums else ())
        }
        for samples in plan.iter_micro_batches() if sums else ():
            operands = gradient[samples], x[samples], mean, inverse_std
            reduce_axes(plan, normalization.add_weight_gradient, *sums["weight"].get_accumulator(), *operands)
            reduce_axes(plan, add, *sums["bias"].get_accumulator(), gradient[samples])
        if not context.needs_input_gradient:
            return []
        if not context.training:
            return [
                apply_elementwise(
                    plan, normalization.backward_with_running_statistics, [gradient], inverse_std, weight
                )
            ]
        totals = allocate(weight.shape), allocate(weight.shape)
        for total, name in zip(totals, ("bias", "weight"), strict=True):
            reduce_axes(plan, add, total, None, sums[name].partials)
        shared = mean, inverse_std, weight, *totals, weight.size / x.size
        return [apply_elementwise(plan, normalization.backward_with_batch_statistics, [gradient, x], *shared)]

    def compute_scales(self, op_inputs: OpInputs) -> Floats:
        """weight / √(variance + ε)"""
        return np.asarray(
            op_inputs.weights["weight"] / np.sqrt(op_inputs.weights["variance"] + self.epsilon), np.float32
        )

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        return self.compute_scales(op_inputs)[dependencies.weight]

    def compute_weight_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Array:
        mean, variance = (op_inputs.weights[name][dependencies.weight] for name in ("mean", "variance"))
        inputs = super().compute_weight_partials(op_inputs, dependencies)
        return np.asarray((inputs - mean) / np.sqrt(variance + self.epsilon))

    def compute_offset(self, op_inputs: OpInputs, target: int) -> float:
        offsets = op_inputs.weights["bias"] - self.compute_scales(op_inputs) * op_inputs.weights["mean"]
        return float(offsets[target % offsets.size])
