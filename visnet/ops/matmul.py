"""The matrix product of two layers' values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from visnet.arrays import Floats, Shape, format_shape
from visnet.errors import require
from visnet.kernels.matmul import batched_matmul
from visnet.kernels.plan import Plan
from visnet.kernels.transpose import transpose
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.contraction import Contraction, ContractionOp, LabeledArray
from visnet.ops.settings import declare_flag


@dataclass(frozen=True)
class MatMul(ContractionOp):
    """z = a b, or a bᵀ if `transposed`, over the last two axes. The other axes of a and b are equal."""

    keyword = "matmul"
    default_name_prefix = "matmul"
    arity = 2
    reads_sequence = True

    transposed: bool = declare_flag("transposed")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        a, b = inputs
        right = (*b[:-2], *b[:-3:-1]) if self.transposed else b
        require(
            len(a) == len(b) >= 2 and (*a[:-2], a[-1]) == right[:-1],
            f"it cannot multiply {format_shape(a)} by {format_shape(right)}: the first's columns must equal "
            "the second's rows, and their other axes must be equal.",
        )
        return (*a[:-1], right[-1])

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (a, b) = context.plan, context.inputs

        def backward(gradient: Floats) -> list[Floats]:
            if self.transposed:
                return [_emit_product(plan, gradient, b), _emit_product(plan, gradient.mT, a)]
            return [
                _emit_product(plan, gradient, _emit_transpose(plan, b)),
                _emit_product(plan, a.mT, gradient),
            ]

        return _emit_product(plan, a, _emit_transpose(plan, b) if self.transposed else b), backward

    def list_contractions(self, inputs: Sequence[Shape]) -> list[Contraction]:
        *stack, rows, columns = self.infer_output_shape(inputs)
        sizes = {"s": math.prod(stack), "i": rows, "k": inputs[0][-1], "j": columns}
        right = LabeledArray(1, "sjk" if self.transposed else "skj")
        return [Contraction(sizes, LabeledArray(None, "sij"), LabeledArray(0, "sik"), right)]


def _emit_product(plan: Plan, a: Floats, b: Floats) -> Floats:
    out = plan.allocate_buffer((*a.shape[1:-1], b.shape[-1]))
    for samples in plan.iter_micro_batches():
        stacks = [each[samples].reshape(-1, *each.shape[-2:], copy=False) for each in (out, a, b)]
        batched_matmul(plan, stacks[0], None, stacks[1], stacks[2])
    return out


def _emit_transpose(plan: Plan, x: Floats) -> Floats:
    out = plan.allocate_buffer(x.mT.shape[1:])
    for samples in plan.iter_micro_batches():
        transpose(plan, out[samples], x[samples])
    return out
