"""BERT's token type embedding, which tells the two texts of a pair apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Array, Floats, Shape
from visnet.errors import require
from visnet.kernels.token_types import mark_second_text
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.embedding import LookupOp, declare_table, emit_lookup
from visnet.ops.padding import validate_sequence
from visnet.ops.parameters import ParameterSpec
from visnet.ops.settings import INTEGER, declare_setting


def find_second_text(ids: Array, separator: int) -> Array:
    """[time]: true for `B [SEP]` in `[CLS] A [SEP] B [SEP]`."""
    indices, positions = np.flatnonzero(ids == separator), np.arange(len(ids))
    return np.asarray((positions > indices.min(initial=len(ids))) & (positions <= indices.max(initial=0)))


@dataclass(frozen=True)
class TokenTypes(LookupOp):
    """z[t] = x[t] + weight[1] in the second text, and x[t] + weight[0] elsewhere. It reads x and the ids."""

    keyword = "tokentypes"
    default_name_prefix = "types"
    arity = 2
    reads_sequence = True

    separator: int = declare_setting(INTEGER)

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        validate_sequence(inputs[0])
        length = inputs[0][0]
        require(inputs[1] == (length,), f"its second input must be the token ids, of length {length}.")
        return inputs[0]

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        return declare_table(2, inputs[0][-1])

    def find_table_rows(self, inputs: Sequence[Floats]) -> Array:
        return find_second_text(inputs[1], self.separator).astype(int)

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (x, ids) = context.plan, context.inputs
        types = plan.allocate_buffer(context.output_shape[:1])
        for samples in plan.iter_micro_batches():
            mark_second_text(plan, types[samples], ids[samples], self.separator)
        return emit_lookup(context, context.weights["weight"], types, x)
