"""The text of a pair that each token belongs to."""

from visnet.arrays import Floats
from visnet.kernels.jit.dsl import Pointer, native
from visnet.kernels.plan import Plan


@native
def _mark_second_text(size: tuple[int, int], out: Pointer, ids: Pointer, separator: float) -> None:
    sample_count, length = size
    for start in range(0, sample_count * length, length):
        first, last = start + length, start
        for i in range(start, start + length):
            if ids[i] == separator:
                first, last = min(first, i), i
        for i in range(start, start + length):
            out[i] = 1.0 if first < i <= last else 0.0


def mark_second_text(plan: Plan, out: Floats, ids: Floats, separator: int) -> None:
    """In each row, 1 after the first `separator` up to and including the last, and 0 elsewhere."""
    plan.emit_call(_mark_second_text, out.shape, out, ids, float(separator))
