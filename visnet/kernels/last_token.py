"""Finds the last token of each padded sequence."""

from visnet.arrays import Floats
from visnet.kernels.jit.dsl import Pointer, native
from visnet.kernels.plan import Plan


@native
def _mark_last_tokens(size: tuple[int, int], out: Pointer, mask: Pointer, padding_value: float) -> None:
    sample_count, length = size
    for start in range(0, sample_count * length, length):
        last = start
        for i in range(start, start + length):
            out[i] = 0.0
            if mask[i] != padding_value:
                last = i
        out[last] = 1.0


def mark_last_tokens(plan: Plan, out: Floats, mask: Floats, padding_value: float) -> None:
    """One-hot rows: 1 at the last index where `mask` differs from `padding_value`, or else at index 0."""
    plan.emit_call(_mark_last_tokens, out.shape, out, mask, float(padding_value))
