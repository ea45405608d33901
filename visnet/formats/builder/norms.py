"""A framework's own norms, and layer norm and RMS norm recognized in arithmetic that spells them out."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from visnet.arrays import Array
from visnet.formats.builder.arithmetic import materialize_channel_axis, round_to_float32
from visnet.formats.builder.evaluation import (
    MAX_REGION_SIZE,
    can_evaluate,
    collect_region,
    create_probe,
    evaluate_layer,
    is_scalar,
)
from visnet.formats.builder.graph import PendingLayer, UnsupportedOpError
from visnet.formats.builder.tensor import ACROSS_SAMPLES, SymbolicTensor
from visnet.ops import (
    LINEAR,
    Affine,
    Dropout,
    Function,
    GlobalAvgPool,
    GroupNorm,
    LayerNorm,
    LocalResponseNorm,
    Maximum,
    Minimum,
    Reduce,
    RMSNorm,
)
from visnet.ops.layer_norm import RowNorm
from visnet.ops.response_norm import MAX_WINDOW_SIZE

_PROBE_SCALES = 1e-6, 1e-3, 1.0, 1e3
"""The small ones show where epsilon is added."""
_TOLERANCE = 1e-5
_REDUCTIONS = Reduce, GlobalAvgPool
_POWERS = "pow", "square", "sqrt", "rsqrt", "reciprocal"


def apply_norm(
    x: SymbolicTensor,
    axes: Sequence[int],
    weight: Array | None,
    bias: Array | None,
    epsilon: float,
    *,
    is_centered: bool = True,
) -> SymbolicTensor:
    """Normalize over `axes` together. `weight` and `bias` have their lengths."""
    axes = sorted(map(x.normalize_sample_axis, axes))
    shape = tuple(x.shape[axis] for axis in axes)
    weights = _collect_weights(math.prod(shape), weight, bias, epsilon)
    op = _create_op(epsilon, is_centered=is_centered, has_bias=bias is not None)
    if len(axes) == 1 and x.is_last_axis(axes[0]):
        z = x.apply_elementwise(op, weights)
    else:
        order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
        moved = x.transpose(order)
        rows = moved.reshape((*moved.shape[: -len(axes)], -1))
        z = rows.apply_op(op, weights).reshape(moved.shape).invert_transpose(order)
    z.layer.frozen_tensors |= {"weight"} if weight is None else set()
    return z


def apply_group_norm(
    x: SymbolicTensor, axis: int, groups: int | None, weight: Array | None, bias: Array | None, epsilon: float
) -> SymbolicTensor:
    """`axis` holds the channels. With `groups` of None, each is a group."""
    if not x.is_batched:
        raise UnsupportedOpError(ACROSS_SAMPLES)
    channels = x.shape[x.normalize_sample_axis(axis)]
    weights = _collect_weights(channels, weight, bias, epsilon)
    op = GroupNorm(round_to_float32(epsilon), None if groups == channels else groups, bias is not None)
    z = materialize_channel_axis(x, x.normalize_axis(axis)).apply_elementwise(op, weights)
    z.layer.frozen_tensors |= {"weight"} if weight is None else set()
    return z


def apply_response_norm(x: SymbolicTensor, axis: int, size: int, *settings: float) -> SymbolicTensor:
    """`settings` are alpha, beta and the offset."""
    alpha, beta, offset = map(round_to_float32, settings)
    if min(alpha, offset) <= 0 or size > MAX_WINDOW_SIZE:
        raise UnsupportedOpError(f"with size {size}, alpha {alpha:g} and offset {offset:g}")
    op = LocalResponseNorm(size, alpha, beta, offset)
    return materialize_channel_axis(x, x.normalize_sample_axis(axis)).apply_elementwise(op)


def _collect_weights(size: int, weight: Array | None, bias: Array | None, epsilon: float) -> dict[str, Array]:
    """The flat tensors of a norm. A missing weight is ones."""
    if isinstance(weight, SymbolicTensor) or isinstance(bias, SymbolicTensor):
        raise UnsupportedOpError("with computed weights")
    if not round_to_float32(epsilon) > 0:
        raise UnsupportedOpError(f"with epsilon {epsilon:g}")
    tensors = {"weight": np.ones(size, np.float32) if weight is None else weight, "bias": bias}
    if any(each is not None and each.size != size for each in tensors.values()):
        raise UnsupportedOpError("with a weight or bias of another shape than the normalized axes")
    return {name: each.reshape(-1) for name, each in tensors.items() if each is not None}


def _create_op(epsilon: float, *, is_centered: bool, has_bias: bool) -> RowNorm:
    epsilon = round_to_float32(epsilon)
    return LayerNorm(epsilon, has_bias) if is_centered else RMSNorm(epsilon)


def fuse_norms(layers: Sequence[PendingLayer]) -> None:
    """Turn the last layer of each spelled-out norm into that norm, in place."""
    indices = {layer: index for index, layer in enumerate(layers)}
    for layer in filter(_adds_epsilon, layers):
        for source in reversed([*_iterate_norm_inputs(layer, indices)]):
            following = layers[indices[source] + 1 :][:MAX_REGION_SIZE]
            if _fuse_norm(source, following, float(layer.weights["bias"].flat[0])):
                break


def _is_statistic(layer: PendingLayer) -> bool:
    """Whether `layer` is arithmetic on one number for each row."""
    region = collect_region(layer, lambda each: can_evaluate(each) and not isinstance(each.op, _REDUCTIONS))
    return all(isinstance(source.op, _REDUCTIONS) for source in region.sources)


def _adds_epsilon(layer: PendingLayer) -> bool:
    if not (isinstance(layer.op, Affine) and _is_statistic(layer)):
        return False
    return is_scalar(bias := layer.weights["bias"]) and 0 < bias.flat[0] < 1


def _is_norm_arithmetic(layer: PendingLayer) -> bool:
    """Excludes what a probe might not reveal, such as dropout or clipping."""
    if isinstance(layer.op, Function) and layer.op.name not in _POWERS:
        return False
    # TensorFlow clips a variance at 0 against rounding errors.
    is_linear = layer.activation == LINEAR or (layer.activation.name == "relu" and _is_statistic(layer))
    is_excluded = isinstance(layer.op, Dropout | Maximum | Minimum) or not is_linear
    return can_evaluate(layer) and not is_excluded


def _iterate_norm_inputs(statistic: PendingLayer, indices: dict[PendingLayer, int]) -> Iterator[PendingLayer]:
    """The larger layers of which alone `statistic` is a function, nearest first: x², x - mean and x."""
    frontier = {statistic}
    for _ in range(MAX_REGION_SIZE // 4):
        layer = max(frontier, key=indices.__getitem__)
        if len(frontier) == 1 and math.prod(layer.shape) == math.prod(statistic.shape) * layer.shape[-1] > 1:
            yield layer
        if not _is_norm_arithmetic(layer):
            return
        frontier = frontier - {layer} | {*layer.inputs}


def _fuse_norm(source: PendingLayer, following: Sequence[PendingLayer], epsilon: float) -> bool:
    x = np.multiply.outer(_PROBE_SCALES, create_probe(source.shape) + 0.5)
    values = [{source: each} for each in x]
    for layer in following:
        if _is_norm_arithmetic(layer) and all(each in values[0] for each in layer.inputs):
            for by_layer in values:
                by_layer[layer] = evaluate_layer(layer, by_layer)
    for end, is_centered in product(reversed(values[0]), (True, False)):
        if end is source or end.shape != source.shape:
            continue
        region = collect_region(end, lambda layer: layer is not source)
        scales, shifts = (
            [layer for layer in region.layers if _holds_vector(layer, name)] for name in ("weight", "bias")
        )
        learned = {layer for layer in region.layers if layer.has_learned_constants}
        if any(layer.shape[-1] != source.shape[-1] for layer in (*scales, *shifts)):
            continue
        if len(scales) > 1 or len(shifts) > is_centered or learned - {*scales, *shifts}:
            continue
        holders = dict(zip(("weight",), scales, strict=False)) | dict(zip(("bias",), shifts, strict=False))
        weights = {"weight": np.ones(source.shape[-1], np.float32)}
        weights |= {name: _get_source_vector(layer, name) for name, layer in holders.items()}
        centered = x - x.mean(-1, keepdims=True) * is_centered
        normalized = centered / np.sqrt(np.square(centered).mean(-1, keepdims=True) + epsilon)
        expected = normalized * weights["weight"] + weights.get("bias", 0)
        if np.allclose([each[end] for each in values], expected, _TOLERANCE, _TOLERANCE):
            # An importer records a frozen Affine under the name of its bias.
            trained = {name for name, layer in holders.items() if "bias" not in layer.frozen_tensors}
            end.label = end.label or next((layer.label for layer in scales), "")
            op = _create_op(epsilon, is_centered=is_centered, has_bias=bool(shifts))
            end.replace_op(op, [source], weights)
            end.frozen_tensors = weights.keys() - trained
            return True
    return False


def _holds_vector(layer: PendingLayer, name: str) -> bool:
    return isinstance(layer.op, Affine) and not is_scalar(layer.weights[name])


def _get_source_vector(layer: PendingLayer, name: str) -> Array:
    """An Affine's tensor as the source's own array if possible, by which ties are found."""
    vector = layer.weights[name].reshape(-1, layer.shape[-1])[0]
    return next(
        (each.ravel() for each in layer.copied_constants if np.array_equal(each.ravel(), vector)), vector
    )
