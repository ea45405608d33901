"""Gaussian noise, with which a variational autoencoder samples its latent vector."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Floats, Shape
from visnet.errors import require
from visnet.kernels.augmentation import add_noise
from visnet.kernels.elementwise import fill_zeros
from visnet.kernels.memory import copy_aligned
from visnet.ops.base import Dependencies, OpInputs
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.elementwise import ElementwiseOp
from visnet.ops.settings import NUMBER, declare_setting


@dataclass(frozen=True)
class Noise(ElementwiseOp):
    """In training, z is drawn from N(0, deviation²). In prediction, z = 0. Its input gives only its shape."""

    keyword = "noise"
    default_name_prefix = "noise"
    is_stochastic = True

    deviation: float = declare_setting(NUMBER, 1.0)

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        require(self.deviation >= 0, "its standard deviation cannot be negative.")
        return inputs[0]

    def forward(self, context: OpContext) -> ForwardResult:
        plan, shape = context.plan, context.output_shape
        out = plan.allocate_buffer(shape, fill=0.0)
        if context.rng_state is not None:
            deviations, context.dropout = copy_aligned(np.full(shape, self.deviation)), out
            for samples in plan.iter_micro_batches():
                fill_zeros(plan, out[samples])
                add_noise(
                    plan, out[samples], samples.start, deviations, context.rng_state, context.layer_index + 1
                )
        return out, lambda gradient: [plan.allocate_buffer(shape, fill=0.0)]

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        return np.zeros(len(dependencies), np.float32)
