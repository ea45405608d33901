"""The weighted mean of the samples' losses, Σ wᵢ Lᵢ / Σ wᵢ, as in PyTorch's CrossEntropyLoss."""

from visnet.arrays import Array, Floats
from visnet.kernels.jit.dsl import Pointer, native
from visnet.kernels.plan import Plan


@native
def _gather_loss_factors(out: Pointer, weights: Pointer, classes: Pointer, rows: Pointer, count: int) -> None:
    total = 0.0
    for i in range(count):
        total += weights[classes[rows[i]]]
    for i in range(count):
        out[i] = weights[classes[rows[i]]] * count / total


def gather_loss_factors(plan: Plan, out: Floats, weights: Floats, classes: Array, rows: Array) -> None:
    """For each sample of the batch, the weight of its class over the batch's mean weight."""
    if classes.min() < 0 or classes.max() >= len(weights):
        raise ValueError(f"There are only {len(weights)} class weights for classes up to {classes.max()}")
    plan.emit_call(_gather_loss_factors, out, weights, classes, rows, len(rows))


@native
def _scale_losses(scores: Pointer, gradient: Pointer, factors: Pointer, count: int, width: int) -> None:
    for i in range(count):
        scores[2 * i] *= factors[i]
        for j in range(width):
            gradient[i * width + j] *= factors[i]


def scale_losses(plan: Plan, scores: Floats, gradient: Floats, factors: Floats) -> None:
    """Multiply the results of `compute_loss`, for one row of outputs per sample, by each sample's factor."""
    plan.emit_call(_scale_losses, scores, gradient, factors, len(factors), gradient[0].size)
