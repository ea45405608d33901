"""The embedding table, and the output projection that can share it."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Array, Floats, Shape
from visnet.errors import require
from visnet.kernels.blocked_matmul import blocked_matmul
from visnet.kernels.elementwise import fill_zeros
from visnet.kernels.lookup import look_up_rows, scatter_rows
from visnet.kernels.matmul import batched_matmul
from visnet.kernels.memory import allocate
from visnet.kernels.transpose import transpose
from visnet.ops.base import NO_INDEX, Dependencies, DependencyRole, Op, OpInputs
from visnet.ops.context import ForwardResult, OpContext, to_rows
from visnet.ops.contraction import Contraction, ContractionOp, LabeledArray
from visnet.ops.dense import LARGE_MATRIX_SIZE, Dense
from visnet.ops.parameters import ParameterSpec, RecipeInitializer
from visnet.ops.settings import COUNT, INTEGER, declare_flag, declare_setting
from visnet.ops.tensor_spec import AxisRoles


def declare_table(row_count: int, width: int) -> dict[str, ParameterSpec]:
    return {"weight": ParameterSpec((row_count, width), RecipeInitializer.WEIGHT, decayed=True)}


@dataclass(frozen=True)
class LookupOp(Op):
    """Each row of z contains the row of `weight` that the sample selects for it.

    Dependencies cannot depend on the sample, so a weight has one for every row of z. Its partial is 1 in the
    rows that select it, and 0 in the others.
    """

    @abstractmethod
    def find_table_rows(self, inputs: Sequence[Floats]) -> Array:
        """For each row of z, the index of its row of `weight`, given one sample's `inputs`."""

    def get_axis_names(self, tensor: str) -> tuple[str, ...] | None:
        return "position" if self.reads_sequence else "token", "feature"

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        shape = self.infer_output_shape(inputs)
        if role is DependencyRole.WEIGHT:
            return Dependencies.from_indices(
                NO_INDEX, np.arange(index % shape[-1], math.prod(shape), shape[-1]), index
            )
        targets_per_source = math.prod(shape) // math.prod(inputs[0])
        if role is DependencyRole.TARGET:
            return Dependencies.from_indices(index // targets_per_source, index)
        targets = index * targets_per_source + np.arange(0 if input_index else targets_per_source)
        return Dependencies.from_indices(index, targets)

    def compute_weight_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Array:
        width, rows = op_inputs.weights["weight"].shape[1], self.find_table_rows(op_inputs.inputs).ravel()
        return np.asarray(rows[dependencies.target // width] == dependencies.weight // width, np.float64)


def emit_lookup(
    context: OpContext, table: Floats, indices: Floats, start: Floats | None, constant_row: int | None = None
) -> ForwardResult:
    """z = start + table[indices]. The backward pass returns the gradient of `start`, if there is one."""
    plan, out = context.plan, context.plan.allocate_buffer(context.output_shape)
    for samples in plan.iter_micro_batches():
        look_up_rows(plan, out[samples], None if start is None else start[samples], table, indices[samples])

    def backward(gradient: Floats) -> list[Floats]:
        for samples in plan.iter_micro_batches() if context.trains_weight else ():
            total, previous = context.gradient_sinks["weight"].get_partial_sums(plan).get_accumulator()
            scatter_rows(plan, total, previous is not None, gradient[samples], indices[samples])
            if constant_row is not None:
                fill_zeros(plan, total[constant_row])
        return [] if start is None else [gradient]

    return out, backward


@dataclass(frozen=True)
class Embedding(LookupOp):
    """z[..., :] = weight[x[...], :], where x holds token ids."""

    keyword = "embedding"
    default_name_prefix = "embedding"
    is_incremental = True

    vocabulary_size: int = declare_setting(COUNT)
    width: int = declare_setting(COUNT)
    padding_index: int | None = declare_setting(INTEGER, None, keyword="padding")
    """This row of `weight` gets no gradient from the layer."""

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        require(
            0 <= (self.padding_index or 0) < self.vocabulary_size,
            f"its padding, {self.padding_index}, must be an id below {self.vocabulary_size:,}.",
        )
        return (*inputs[0], self.width)

    def infer_axis_roles(self, inputs: Sequence[AxisRoles], rank: int) -> AxisRoles:
        return (*("other" if role in ("features", "channels") else role for role in inputs[0]), "features")

    def get_index_count(self) -> int:
        return self.vocabulary_size

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        return declare_table(self.vocabulary_size, self.width)

    def forward(self, context: OpContext) -> ForwardResult:
        return emit_lookup(context, context.weights["weight"], context.inputs[0], None, self.padding_index)

    def compute_weight_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Array:
        is_trained = dependencies.weight // self.width != self.padding_index
        return np.asarray(super().compute_weight_partials(op_inputs, dependencies) * is_trained)

    def find_table_rows(self, inputs: Sequence[Floats]) -> Array:
        return np.where(inputs[0] >= 0, np.trunc(inputs[0]), NO_INDEX)

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        return np.zeros(len(dependencies), np.float32)


@dataclass(frozen=True)
class Unembedding(ContractionOp):
    """z[..., j] = Σᵢ x[..., i] weight[j, i] + bias[j]: a dense layer that stores its weight transposed."""

    keyword = "unembedding"
    default_name_prefix = "unembedding"
    is_incremental = True

    vocabulary_size: int = declare_setting(COUNT)
    bias: bool = declare_flag("bias")

    def can_tie_to(self, other: Op) -> bool:
        return isinstance(other, Embedding | Unembedding | Dense)

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return (*inputs[0][:-1], self.vocabulary_size)

    def get_axis_names(self, tensor: str) -> tuple[str, ...] | None:
        return ("token", "feature") if tensor == "weight" else None

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        bias = {"bias": ParameterSpec((self.vocabulary_size,), RecipeInitializer.BIAS)} if self.bias else {}
        return declare_table(self.vocabulary_size, inputs[0][-1]) | bias

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (x,), weight, bias = (
            context.plan,
            context.inputs,
            context.weights["weight"],
            context.weights.get("bias"),
        )
        out, is_large = plan.allocate_buffer(context.output_shape), weight.size > LARGE_MATRIX_SIZE
        if is_large:
            blocked_matmul(plan, to_rows(out), bias, to_rows(x), weight.T)
        else:
            transposed = allocate(weight.T.shape)
            transpose(plan.setup, transposed, weight)
            for samples in plan.iter_micro_batches():
                batched_matmul(plan, out[None, samples], bias, x[None, samples], transposed[None])

        def backward(gradient: Floats) -> list[Floats]:
            """∂L/∂weight = gᵀ x and ∂L/∂x = g weight"""
            input_gradient = plan.allocate_buffer(x.shape[1:])
            for samples in plan.iter_micro_batches(is_large):
                if context.trains_weight:
                    total, start = context.gradient_sinks["weight"].get_partial_sums(plan).get_accumulator()
                    batched_matmul(
                        plan,
                        total[None],
                        start,
                        to_rows(gradient[samples]).T[None],
                        to_rows(x[samples])[None],
                    )
                context.emit_bias_gradient(gradient[samples])
                if context.needs_input_gradient:
                    batched_matmul(
                        plan, input_gradient[None, samples], None, gradient[None, samples], weight[None]
                    )
            return [input_gradient]

        return out, backward

    def list_contractions(self, inputs: Sequence[Shape]) -> list[Contraction]:
        sizes = {"r": math.prod(inputs[0][:-1]), "i": inputs[0][-1], "j": self.vocabulary_size}
        return [
            Contraction(sizes, LabeledArray(None, "rj"), LabeledArray(0, "ri"), LabeledArray("weight", "ji"))
        ]
