"""Dense layers, activations and elementwise arithmetic on symbolic tensors."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array, Shape, format_shape
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.movement import expand
from visnet.formats.builder.strides import compute_storage_order, get_contiguous_dims
from visnet.formats.builder.tensor import ACROSS_SAMPLES, SymbolicTensor
from visnet.ops import (
    ACTIVATION_SPECS,
    Activation,
    Add,
    Affine,
    BatchNorm,
    Dense,
    Divide,
    Dropout,
    Function,
    Identity,
    Multiply,
    Op,
    PReLU,
    Slice,
)

Operand = SymbolicTensor | ArrayLike
"""A tensor that depends on the input, or a constant."""


def round_to_float32(number: ArrayLike) -> float:
    """The shortest decimal with the same float32 value: 0.2 for a file's 0.20000000298."""
    return float(str(np.asarray(number, np.float32).reshape(())))


def apply_activation(x: SymbolicTensor, name: str, parameter: ArrayLike | None = None) -> SymbolicTensor:
    if ACTIVATION_SPECS[name].across_channels:
        return apply_softmax(x, -1, name)
    alpha, default = (
        None if parameter is None else round_to_float32(parameter),
        ACTIVATION_SPECS[name].default_parameter,
    )
    if alpha is not None and not math.isfinite(alpha):
        raise UnsupportedOpError(f"with the parameter {alpha}")
    if default is not None and alpha == round_to_float32(default):
        alpha = None
    if isinstance(x.layer.op, Slice) and x.is_batched and x.rank == 2:
        x = (
            x.materialize()
        )  # If it selects a recurrent layer's last step, `build_model` then recognizes that.
    return x if name == "linear" else x.apply_elementwise(Identity(), activation=Activation(name, alpha))


def apply_softmax(x: SymbolicTensor, axis: int, name: str = "softmax") -> SymbolicTensor:
    axis = x.normalize_sample_axis(axis)
    if x.shape[axis] == math.prod(x.layer.shape) and len(x.layer.shape) > 1:
        x = x.reshape((x.builder.batch_size, -1)).materialize().reshape(x.shape)
    return materialize_channel_axis(x, axis).apply_elementwise(Identity(), activation=Activation(name))


def materialize_channel_axis(x: SymbolicTensor, axis: int) -> SymbolicTensor:
    return x if x.is_last_axis(axis) else x.move_axis(axis, -1).materialize().move_axis(-1, axis)


def apply_function(x: SymbolicTensor, name: str, *arguments: float) -> SymbolicTensor:
    """`name` is a key of FUNCTION_SPECS."""
    return x.apply_elementwise(Function(name, tuple(map(round_to_float32, arguments)) or None))


def clip(x: SymbolicTensor, low: float, high: float) -> SymbolicTensor:
    """min(max(x, low), high). Either bound may be infinite. From 0, it is ReLU or ReLU6."""
    if not low < high:
        return apply_function(x, "clip", high, high)
    if (low, high) == (-math.inf, math.inf):
        return x
    if low != 0:
        return apply_function(x, "clip", low, high)
    return apply_activation(x, "relu") if high == math.inf else apply_activation(x, "relu6", high)


def apply_prelu(x: SymbolicTensor, slopes: Array) -> SymbolicTensor:
    """`slopes` broadcasts against x, and keeps its number of independent values."""
    if np.broadcast_shapes(x.shape, slopes.shape) != x.shape:
        raise UnsupportedOpError("with slopes that are larger than its input")
    slopes = slopes.reshape((1,) * (x.rank - slopes.ndim) + slopes.shape)
    varying_axes = [x.normalize_sample_axis(axis) for axis in x.infer_axis_order() if slopes.shape[axis] > 1]
    if not varying_axes:
        return x.apply_elementwise(PReLU((1,) if x.layer.shape[-1] > 1 else None), {"weight": slopes.ravel()})
    if len(varying_axes) == 1:
        return materialize_channel_axis(x, varying_axes[0]).apply_elementwise(
            PReLU(), {"weight": slopes.ravel()}
        )
    order = [*(axis for axis in range(x.rank) if axis not in varying_axes), *varying_axes]
    weight = slopes.transpose(order).squeeze()
    return x.transpose(order).apply_op(PReLU(weight.shape), {"weight": weight}).invert_transpose(order)


def apply_dense(x: SymbolicTensor, weight: Array, bias: Array | None = None) -> SymbolicTensor:
    """`weight` is [inputs, units]."""
    if x.batch_axis and x.batch_axis < x.rank - 1:
        order = x.get_batch_first_order()
        return apply_dense(x.transpose(order), weight, bias).restore_order(order)
    x.normalize_sample_axis(-1)
    weights = {"weight": weight} | ({} if bias is None else {"bias": bias})
    units = weight.shape[-1]
    if not x.is_batched and len(x.layer.shape) == 2 and x.is_last_axis(-1):  # [time * batch, features]
        return x.apply_to_rows(Dense(units, bias is not None), weights)
    # An image of height or width 1 needs that axis only as the input of a convolution.
    rows = x if math.prod(x.layer.shape) > x.shape[-1] else x.reshape((x.builder.batch_size, -1))
    return rows.apply_op(Dense(units, bias is not None), weights).reshape((*x.shape[:-1], units))


def mark_untrainable(x: SymbolicTensor, reason: str) -> SymbolicTensor:
    """x itself, for an operation that is the identity in prediction and is not implemented for training."""
    x.layer.untrainable = x.layer.untrainable or reason
    return x


def apply_dropout(x: SymbolicTensor, rate: float, mask_shape: Shape | None = None) -> SymbolicTensor:
    """`mask_shape` is the shape of one sample's mask: 1 along the axes that share a random value."""
    if rate <= 0:
        return x
    if rate >= 1:
        return mark_untrainable(x, "dropout with rate 1")
    if mask_shape is not None and mask_shape != x.shape[1:]:
        varying_axes = [axis for axis, length in enumerate(mask_shape, 1) if length > 1]
        if not varying_axes:
            return x.apply_elementwise(Dropout(round_to_float32(rate), whole_samples=True))
        if len(varying_axes) > 1:
            return mark_untrainable(x, f"dropout with a mask of shape {format_shape(mask_shape)}")
        return materialize_channel_axis(x, varying_axes[0]).apply_elementwise(
            Dropout(round_to_float32(rate), whole_channels=True)
        )
    return (x.materialize() if x.is_batched and x.rank == 2 else x).apply_elementwise(
        Dropout(round_to_float32(rate))
    )


def apply_batch_norm(
    x: SymbolicTensor,
    axis: int,
    tensors: Sequence[Array],
    epsilon: float,
    momentum: float,
    *,
    biased_variance: bool = False,
) -> SymbolicTensor:
    """`tensors` are weight, bias, mean and variance. `momentum` is the weight of the new batch."""
    weights = dict(zip(("weight", "bias", "mean", "variance"), tensors, strict=True))
    op = BatchNorm(round_to_float32(epsilon), round(momentum, 6), biased_variance)
    return materialize_channel_axis(x, x.normalize_sample_axis(axis)).apply_elementwise(op, weights)


def rescale(x: SymbolicTensor, weight: ArrayLike, bias: ArrayLike) -> SymbolicTensor:
    """weight x + bias, for constants that broadcast against x."""
    # A floating-point constant is not copied, so that it can be identified as one of the source's tensors.
    arrays = np.asarray(weight), np.asarray(bias)
    constants = [each if each.dtype.kind == "f" else each.astype(np.float64) for each in arrays]
    # Scalars only: a bias of zeros is still a trainable bias.
    if all(constant.ndim == 0 for constant in constants) and constants == [1, 0]:
        return x
    shape = np.broadcast_shapes(x.shape, *(constant.shape for constant in constants))
    x = x.reshape(shape) if math.prod(shape) == math.prod(x.shape) else expand(x, shape)
    arranged = [_to_storage_layout(x, constant) for constant in constants]
    if arranged[0].shape != arranged[1].shape:
        arranged = [np.broadcast_to(constant, x.layer.shape) for constant in arranged]
    return x.apply_elementwise(
        Affine(per_element=arranged[0].ndim > 1), {"weight": arranged[0], "bias": arranged[1]}
    )


def _to_storage_layout(x: SymbolicTensor, constant: Array) -> Array:
    """`constant` in the layout of `x.layer`: one value per channel if possible, else one per element."""
    channels = x.layer.shape[-1]
    long_axes = [axis - constant.ndim for axis, length in enumerate(constant.shape) if length > 1]
    if not long_axes or (len(long_axes) == 1 and x.is_last_axis(long_axes[0])):
        return np.broadcast_to(constant.ravel(), channels)
    shape, dims = x.get_sample_layout()
    if -x.rank in long_axes:
        constant, *others = np.split(constant, x.builder.batch_size)
        if not all(np.array_equal(constant, other) for other in others):
            raise UnsupportedOpError(ACROSS_SAMPLES)
    elements = np.broadcast_to(constant.astype(np.float32), (1, *shape)).reshape([dim.size for dim in dims])
    rows = elements.transpose(np.argsort(compute_storage_order(dims)[1])).reshape(-1, channels)
    arranged: Array = rows[0] if (rows == rows[0]).all() else rows.reshape(x.layer.shape)
    return arranged


def standardize(x: SymbolicTensor, mean: ArrayLike, factor: ArrayLike) -> SymbolicTensor:
    """(x - mean) factor, as two layers. `build_model` fuses them, and subtracts a large mean first."""
    return rescale(rescale(x, 1, -np.asarray(mean, np.float64)), factor, 0)


def add(operands: Sequence[Operand]) -> SymbolicTensor:
    total = merge_tensors(Add(), operands)
    for constant in (each for each in operands if not isinstance(each, SymbolicTensor)):
        total = rescale(total, 1, constant)
    return total


def multiply(operands: Sequence[Operand]) -> SymbolicTensor:
    product = merge_tensors(Multiply(), operands)
    for constant in (each for each in operands if not isinstance(each, SymbolicTensor)):
        product = rescale(product, constant, 0)
    return product


def subtract(x: Operand, y: Operand) -> SymbolicTensor:
    return add([x, rescale(y, -1, 0) if isinstance(y, SymbolicTensor) else -np.asarray(y, np.float64)])


def divide(x: Operand, y: Operand) -> SymbolicTensor:
    if isinstance(y, SymbolicTensor):
        is_computed = isinstance(x, SymbolicTensor)
        return (
            merge_tensors(Divide(), [x, y]) if is_computed else multiply([x, apply_function(y, "reciprocal")])
        )
    if not np.all(y):
        raise UnsupportedOpError("by zero")
    return multiply([x, 1 / np.asarray(y, np.float64)])


def merge_tensors(op: Op, operands: Sequence[Operand]) -> SymbolicTensor:
    """Apply `op` to the symbolic operands, in the storage order of the largest."""
    tensors = [each for each in operands if isinstance(each, SymbolicTensor)]
    largest = max(tensors, key=lambda tensor: math.prod(tensor.shape))
    builder, shape = largest.builder, np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    if len({(tensor.shape, tensor.dims, tensor.layer.shape) for tensor in tensors}) == 1:
        layers = [tensor.layer for tensor in tensors]
        return largest if len(layers) == 1 else replace(largest, layer=builder.add_layer(op, layers))
    tensors = [tensor.reshape((1,) * (len(shape) - tensor.rank) + tensor.shape) for tensor in tensors]
    if builder.batch_size > 1 and {tensor.shape[0] for tensor in tensors} != {shape[0]}:
        raise UnsupportedOpError(ACROSS_SAMPLES)
    order = largest.infer_axis_order() if largest.shape == shape else list(range(len(shape)))
    layers = [_make_broadcastable(tensor.transpose(order)).layer for tensor in tensors]
    merged = SymbolicTensor.from_layer(builder, builder.add_layer(op, layers))
    return merged.reshape(shape[axis] for axis in order).invert_transpose(order)


def _make_broadcastable(x: SymbolicTensor) -> SymbolicTensor:
    """Materialize `x`, unless its layer lacks only leading axes of length 1, which broadcasting supplies."""
    padded_shape = (x.builder.batch_size, *(1,) * (x.rank - 1 - len(x.layer.shape)), *x.layer.shape)
    return x if x.shape == padded_shape and x.dims == get_contiguous_dims(padded_shape) else x.materialize()
