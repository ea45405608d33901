"""Masks, which hold 1 for true and 0 for false, composed from arithmetic. Most are fused into attention."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from visnet.formats.builder.arithmetic import (
    Operand,
    add,
    apply_activation,
    apply_function,
    multiply,
    rescale,
    subtract,
)
from visnet.formats.builder.graph import PendingLayer
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.ops import Affine, Function

MAX_FILL_MAGNITUDE = 1e30
"""Replaces infinity, whose product with a mask's 0 would be NaN. A softmax gives the same result."""
_MAX_FINITE_FILL, _MIN_FILL = MAX_FILL_MAGNITUDE / 10, 100


def compare_greater(x: Operand, y: Operand) -> SymbolicTensor:
    return apply_activation(_compute_sign(x, y), "relu")


def compare_unequal(x: Operand, y: Operand) -> SymbolicTensor:
    return apply_function(_compute_sign(x, y), "abs")


def compare_equal(x: Operand, y: Operand) -> SymbolicTensor:
    return negate(compare_unequal(x, y))


def convert_to_mask(x: SymbolicTensor) -> SymbolicTensor:
    return x if x.is_boolean else compare_unequal(x, 0)


def _compute_sign(x: Operand, y: Operand) -> SymbolicTensor:
    return apply_function(subtract(x, y), "sign")


def find_compared_values(layers: Iterable[PendingLayer]) -> set[float]:
    """The numbers that `layers` compare with, in both signs. One may be the id of the padding token."""
    differences = (layer.inputs[0] for layer in layers if layer.op == Function("sign"))
    shifts = (float(each.weights["bias"].flat[0]) for each in differences if isinstance(each.op, Affine))
    return {sign * shift for shift in shifts for sign in (1, -1)}


def has_finite_fill(layers: Sequence[PendingLayer]) -> bool:
    """Whether `layers` mask with a constant such as -1e9. Infinity gives NaN if all keys are masked."""
    constants = (each for layer in layers if isinstance(layer.op, Affine) for each in layer.weights.values())
    magnitudes = np.abs(np.concatenate([[], *map(np.unique, constants)]))
    is_infinite = np.isinf(magnitudes) | np.isclose(magnitudes, MAX_FILL_MAGNITUDE)
    is_token_id = np.isin(magnitudes, [*find_compared_values(layers)])
    return bool(np.any((magnitudes >= _MIN_FILL) & ~is_infinite & ~is_token_id))


def negate(mask: SymbolicTensor) -> SymbolicTensor:
    return rescale(mask, -1, 1)


def intersect(first: Operand, second: Operand) -> SymbolicTensor:
    return _combine_broadcast(first, second, 1, 0)


def unite(first: Operand, second: Operand) -> SymbolicTensor:
    return negate(_combine_broadcast(first, second, -1, 1))


def _combine_broadcast(first: Operand, second: Operand, weight: int, bias: int) -> SymbolicTensor:
    """(weight first + bias) (weight second + bias)"""
    return multiply(
        [
            rescale(each, weight, bias)
            if isinstance(each, SymbolicTensor)
            else weight * _to_floats(each) + bias
            for each in (first, second)
        ]
    )


def select(mask: Operand, if_true: Operand, if_false: Operand) -> SymbolicTensor:
    """NumPy's `where`, for finite tensors."""
    if_true, if_false = (
        each if isinstance(each, SymbolicTensor) else _to_floats(each) for each in (if_true, if_false)
    )
    if isinstance(mask, SymbolicTensor):
        return add([multiply([mask, if_true]), multiply([negate(mask), if_false])])
    is_true = np.asarray(mask, bool)
    if not isinstance(if_true, SymbolicTensor):
        is_true, if_true, if_false = ~is_true, if_false, if_true
    assert isinstance(if_true, SymbolicTensor)
    if isinstance(if_false, SymbolicTensor):
        return add([multiply([if_true, is_true]), multiply([if_false, ~is_true])])
    return rescale(if_true, is_true, np.where(is_true, 0, if_false))


def _to_floats(constant: ArrayLike) -> np.ndarray:
    values = np.asarray(constant, np.float64)
    bound = np.where(np.isinf(values), MAX_FILL_MAGNITUDE, _MAX_FINITE_FILL)
    return np.asarray(np.clip(values, -bound, bound))
