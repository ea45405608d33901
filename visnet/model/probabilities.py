"""Logits to probabilities in NumPy, for code that displays or scores them outside a plan."""

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array


def sigmoid(z: ArrayLike) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, np.negative(z))))


@np.errstate(invalid="ignore")
def softmax(z: Array) -> Array:
    """Along the last axis, in double precision. A row with an infinite maximum gives NaN."""
    exponentials = np.exp(z.astype(np.float64) - z.max(-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))


def log_softmax(z: Array) -> Array:
    """Along the last axis, in the precision of `z`."""
    shifted = z - z.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
