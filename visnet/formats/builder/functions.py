"""Fixed functions and reductions of symbolic tensors."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from visnet.formats.builder import arithmetic, movement, spatial
from visnet.formats.builder.arithmetic import Operand, apply_function, merge_tensors, rescale
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.ops import Maximum, Minimum, Power, Reduce

_NAMED_POWERS = {2: "square", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


def _get_scalar(constant: Operand) -> float | None:
    values = np.unique(np.asarray(constant, np.float64))
    return float(values[0]) if len(values) == 1 else None


def _broadcast(x: SymbolicTensor, constant: Operand) -> SymbolicTensor:
    return movement.expand(x, shape) if (shape := np.shape(constant)) else x


def power(base: Operand, exponent: Operand) -> SymbolicTensor:
    if not isinstance(base, SymbolicTensor):
        if np.asarray(base).min() <= 0:
            raise UnsupportedOpError("with a constant base that is not positive")
        return apply_function(arithmetic.multiply([exponent, np.log(np.asarray(base, np.float64))]), "exp")
    if isinstance(exponent, SymbolicTensor):
        return merge_tensors(Power(), [base, exponent])
    if (value := _get_scalar(exponent)) is None:
        raise UnsupportedOpError("with several constant exponents")
    x = _broadcast(base, exponent)
    if value in _NAMED_POWERS:
        return apply_function(x, _NAMED_POWERS[value])
    return x if value == 1 else apply_function(x, "pow", value)


def select_extreme(operands: Sequence[Operand], *, is_max: bool) -> SymbolicTensor:
    """The elementwise maximum or minimum."""
    op, tensors = Maximum() if is_max else Minimum(), [x for x in operands if isinstance(x, SymbolicTensor)]
    result = functools.reduce(lambda a, b: merge_tensors(op, [a, b]), tensors)
    for constant in (each for each in operands if not isinstance(each, SymbolicTensor)):
        if (bound := _get_scalar(constant)) is None:
            raise UnsupportedOpError("with several constant bounds")
        bounds = (bound, math.inf) if is_max else (-math.inf, bound)
        result = arithmetic.clip(_broadcast(result, constant), *bounds)
    return result


def reduce(x: SymbolicTensor, kind: str, axes: Sequence[int], *, keepdims: bool) -> SymbolicTensor:
    """`kind` is a key of REDUCTIONS. A mean or a maximum over an image or a sequence is a pooling layer."""
    axes = sorted({x.normalize_axis(axis) for axis in axes})
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes]
    if x.batch_axis:
        order = x.get_batch_first_order()
        moved = reduce(x.transpose(order), kind, list(map(order.index, axes)), keepdims=True)
        return moved.restore_order(order).reshape(shape)
    axes = list(map(x.normalize_sample_axis, axes))
    order = x.infer_axis_order()
    stored_axes = tuple(sorted(order.index(axis) - x.rank for axis in axes))
    if kind in ("mean", "max") and x.is_batched and x.rank > 2 and stored_axes == (*range(1 - x.rank, -1),):
        return spatial.reduce_axes(x, axes, is_max=kind == "max", keepdims=keepdims)
    moved = x.transpose(order)
    # The layer keeps the axes if the result is broadcast against x, which then needs no reshaping layer.
    z = moved.apply_op(Reduce(kind, stored_axes, keepdims or not x.is_batched))
    reduced = z.reshape(1 if axis in axes else x.shape[axis] for axis in order)
    return reduced.invert_transpose(order).reshape(shape)


def compute_variance(
    x: SymbolicTensor, axes: Sequence[int], *, keepdims: bool, correction: float = 0
) -> SymbolicTensor:
    """Σ (x - mean)² / (n - `correction`)"""
    count = math.prod(x.shape[axis] for axis in axes)
    squares = apply_function(arithmetic.subtract(x, reduce(x, "mean", axes, keepdims=True)), "square")
    return rescale(reduce(squares, "mean", axes, keepdims=keepdims), count / (count - correction), 0)


def compute_norm(x: SymbolicTensor, order: float, axes: Sequence[int], *, keepdims: bool) -> SymbolicTensor:
    """The vector norm of `order`."""
    if order == 2:
        return reduce(x, "norm", axes, keepdims=keepdims)
    if order <= 0:
        raise UnsupportedOpError(f"of order {order:g}")
    if order == math.inf:
        return reduce(apply_function(x, "abs"), "max", axes, keepdims=keepdims)
    return power(reduce(power(apply_function(x, "abs"), order), "sum", axes, keepdims=keepdims), 1 / order)


def normalize(x: SymbolicTensor, order: float, axes: Sequence[int], epsilon: float) -> SymbolicTensor:
    """x / max(‖x‖, epsilon)"""
    return arithmetic.divide(
        x, arithmetic.clip(compute_norm(x, order, axes, keepdims=True), epsilon, math.inf)
    )


def pad_with_value(x: SymbolicTensor, pads: Mapping[int, Sequence[int]], value: float) -> SymbolicTensor:
    """As `movement.pad`, with `value` added to the new elements."""
    padded = movement.pad(x, pads)
    if not value:
        return padded
    interior = {
        x.normalize_axis(axis): slice(max(0, before), -max(0, after) or None)
        for axis, (before, after) in pads.items()
    }
    offsets = np.full(padded.shape, value, np.float32)
    offsets[tuple(interior.get(axis, slice(None)) for axis in range(x.rank))] = 0
    return rescale(padded, 1, offsets)


def apply_log_sigmoid(x: SymbolicTensor) -> SymbolicTensor:
    return rescale(arithmetic.apply_activation(rescale(x, -1, 0), "softplus"), -1, 0)


def apply_celu(x: SymbolicTensor, alpha: float) -> SymbolicTensor:
    return rescale(arithmetic.apply_activation(rescale(x, 1 / alpha, 0), "elu"), alpha, 0)
