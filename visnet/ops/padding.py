"""Padding in sequences. An op with a `padding` setting takes one more input, [time], as its last.

A position is padding where that input equals the setting. The input may therefore be the token ids, with
the padding token's id, or an attention mask, with 0.
"""

import math
from collections.abc import Sequence

from visnet.arrays import Floats, Shape, format_shape
from visnet.errors import require
from visnet.ops.context import OpContext


def validate_sequence(shape: Shape, role: str = "input") -> None:
    require(len(shape) == 2, f"its {role} must be time x features, not {format_shape(shape)}.")


def validate_padding_input(padding: int | None, optional_inputs: Sequence[Shape], length: int) -> None:
    require(
        padding is not None or not optional_inputs,
        "its last input is a mask, which needs a setting such as: padding 0",
    )
    require(
        padding is None or list(optional_inputs) == [(length,)],
        f"with 'padding', its last input must be the token ids or a mask, of length {length}.",
    )


def get_padding_mask(padding: int | None, context: OpContext) -> tuple[Floats, float]:
    """A buffer [sample, time] and the value that marks padding in it. Without padding, it equals nothing."""
    if padding is None:
        return context.plan.allocate_buffer(context.input_shapes[0][:1], fill=0), math.nan
    return context.inputs[-1], padding
