"""Cross-entropy with one class for each position of a sample, such as the next token."""

import math

from visnet.arrays import Floats
from visnet.kernels.jit.dsl import Lanes, Pointer, native
from visnet.kernels.jit.vector import fill, load, store
from visnet.kernels.plan import Plan
from visnet.kernels.softmax import compute_softmax_terms
from visnet.kernels.vector_math import exp


@native
def _compute_token_loss(
    lanes: int,
    size: tuple[int, int, int, int],
    scores: Pointer,
    gradient: Pointer,
    logits: Pointer,
    targets: Pointer,
    batch_targets: Pointer,
) -> None:
    row_count, width, batch_size, batch_row_count = size
    token_count = 0
    for row in range(batch_row_count):
        token_count += batch_targets[row] >= 0
    for row in range(row_count):
        z, out = logits + row * width, gradient + row * width
        if not 0 <= targets[row] < width:
            scores[2 * row] = scores[2 * row + 1] = 0.0
            for i in range(0, width, lanes):
                store(out + i, fill(0.0, lanes), width - i)
            continue
        target = int(targets[row])
        maximum, remainder = compute_softmax_terms(lanes, z, width)
        scale = fill(1 / (1 + remainder) / token_count, lanes)
        for i in range(0, width, lanes):
            store(out + i, exp(load(z + i, lanes) - maximum) * scale, width - i)
        log_probability = z[target] - maximum - math.log1p(remainder)
        out[target] = math.expm1(log_probability) / token_count
        is_correct = z[target] == maximum
        for i in range(target if is_correct else 0):  # A tie selects the first class.
            is_correct &= z[i] != maximum
        scores[2 * row] = -log_probability * batch_size / token_count
        scores[2 * row + 1] = is_correct * batch_row_count / token_count


def compute_token_loss(
    plan: Plan, scores: Floats, gradient: Floats, logits: Floats, targets: Floats, samples: slice
) -> None:
    """As `compute_loss` for `samples` of the batch, whose `targets` are class indices, or -1 to be ignored.

    The mean is over the whole batch's other targets. `scores` are weighted so that `append_metrics` gives it.
    """
    if logits.shape[:-1] != targets.shape:
        raise ValueError(f"Cannot compare logits {logits.shape} with targets {targets.shape}")
    size = targets[samples].size, logits.shape[-1], len(targets), targets.size
    operands = (each[samples] for each in (scores, gradient, logits, targets))
    plan.emit_call(_compute_token_loss, Lanes.from_registers(), size, *operands, targets)
