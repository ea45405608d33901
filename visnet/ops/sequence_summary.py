"""The ways to summarize a sequence in one vector: a mean over time, its last token, and a class token."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Array, Floats, Shape
from visnet.kernels.elementwise import add, identity, map_elementwise, reduce_axes
from visnet.kernels.last_token import mark_last_tokens
from visnet.kernels.lookup import compute_mean_coefficients
from visnet.kernels.matmul import batched_matmul
from visnet.kernels.plan import Plan
from visnet.ops.base import NO_INDEX, Dependencies, DependencyRole, Op, OpInputs
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.contraction import Contraction, ContractionOp, LabeledArray
from visnet.ops.padding import get_padding_mask, validate_padding_input, validate_sequence
from visnet.ops.parameters import ParameterSpec
from visnet.ops.settings import INTEGER, declare_setting


@dataclass(frozen=True)
class TimePooling(ContractionOp):
    """z = Σ c[t] x[t], where the coefficients c depend only on which positions are padding."""

    optional_input_count = 1
    reads_sequence = True

    padding: int | None = declare_setting(INTEGER, None, keyword="padding")
    """See ops/padding.py."""

    @abstractmethod
    def emit_coefficients(self, plan: Plan, out: Floats, mask: Floats, padding_value: float) -> None:
        """Write c to `out`, [sample, time]."""

    @abstractmethod
    def compute_coefficients(self, is_token: Array) -> Array:
        """c for one sample."""

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        validate_sequence(inputs[0])
        validate_padding_input(self.padding, inputs[1:], inputs[0][0])
        return inputs[0][1:]

    def forward(self, context: OpContext) -> ForwardResult:
        plan, x, (mask, padding_value) = (
            context.plan,
            context.inputs[0],
            get_padding_mask(self.padding, context),
        )
        out, coefficients = plan.allocate_buffer(context.output_shape), plan.allocate_buffer(x.shape[1:2])
        for samples in plan.iter_micro_batches():
            self.emit_coefficients(plan, coefficients[samples], mask[samples], padding_value)
            batched_matmul(plan, out[samples, None], None, coefficients[samples, None], x[samples])

        def backward(gradient: Floats) -> list[Floats]:
            result = plan.allocate_buffer(x.shape[1:])
            for samples in plan.iter_micro_batches():
                batched_matmul(
                    plan, result[samples], None, coefficients[samples, :, None], gradient[samples, None]
                )
            return [result]

        return out, backward

    def list_contractions(self, inputs: Sequence[Shape]) -> list[Contraction]:
        return [
            Contraction(
                dict(zip("tc", inputs[0], strict=True)), LabeledArray(None, "c"), LabeledArray(0, "tc")
            )
        ]

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        length, width = op_inputs.inputs[0].shape
        is_token = np.ones(length) if self.padding is None else op_inputs.inputs[-1] != self.padding
        return np.asarray(self.compute_coefficients(is_token)[dependencies.source // width], np.float32)


@dataclass(frozen=True)
class TimeMean(TimePooling):
    """z = the mean of x[t] over the positions that are not padding, or zeros if there are none."""

    keyword = "timemean"
    default_name_prefix = "mean"

    def emit_coefficients(self, plan: Plan, out: Floats, mask: Floats, padding_value: float) -> None:
        compute_mean_coefficients(plan, out, mask, padding_value)

    def compute_coefficients(self, is_token: Array) -> Array:
        return np.asarray(is_token / max(is_token.sum(), 1))


@dataclass(frozen=True)
class LastToken(TimePooling):
    """z = x[t] at the last position that is not padding or, as in transformers, x[0] if there is none."""

    keyword = "lasttoken"
    default_name_prefix = "last"

    def emit_coefficients(self, plan: Plan, out: Floats, mask: Floats, padding_value: float) -> None:
        mark_last_tokens(plan, out, mask, padding_value)

    def compute_coefficients(self, is_token: Array) -> Array:
        positions = np.arange(len(is_token))
        return np.asarray(positions == np.argmax(positions * is_token))


@dataclass(frozen=True)
class ClassToken(Op):
    """Prepends a learned vector to the sequence: z[0] = weight, and z[t + 1] = x[t]."""

    keyword = "classtoken"
    default_name_prefix = "classtoken"
    reads_sequence = True

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        validate_sequence(inputs[0])
        return inputs[0][0] + 1, inputs[0][1]

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        return {"weight": ParameterSpec(inputs[0][-1:])}

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (x,), out = context.plan, context.inputs, context.plan.allocate_buffer(context.output_shape)
        for samples in plan.iter_micro_batches():
            map_elementwise(plan, identity, out[samples, 0], context.weights["weight"])
            map_elementwise(plan, identity, out[samples, 1:], x[samples])

        def backward(gradient: Floats) -> list[Floats]:
            result = plan.allocate_buffer(x.shape[1:])
            for samples in plan.iter_micro_batches():
                map_elementwise(plan, identity, result[samples], gradient[samples, 1:])
                if context.trains_weight:
                    sums = context.gradient_sinks["weight"].get_partial_sums(plan)
                    reduce_axes(plan, add, *sums.get_accumulator(), gradient[samples, 0])
            return [result]

        return out, backward

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        width = inputs[0][-1]
        target = index + width * (role is DependencyRole.SOURCE)
        if target < width:
            return Dependencies.from_indices(NO_INDEX, target, target)
        return Dependencies.from_indices(target - width, target)

    def compute_weight_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Array:
        return np.ones(len(dependencies))
