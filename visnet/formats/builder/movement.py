"""Concatenation, slicing and padding of symbolic tensors, in the storage order of their layers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from visnet.arrays import Array
from visnet.errors import require
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.ops import ClassToken, Concatenate, Gather, Pad, Slice

MAX_GATHERED_COUNT = 10_000
MAX_REPEAT_COUNT = 16_384
_COPIES_PER_BLOCK = 128
"""More copies are joined in two steps, so that no layer has thousands of inputs."""


def concatenate_operands(operands: Sequence[SymbolicTensor | Array], axis: int) -> SymbolicTensor:
    """The constants that can be joined to tensors are a class token, and a vector of zeros at either end."""
    tensors = [each for each in operands if isinstance(each, SymbolicTensor)]
    if len(tensors) == len(operands):
        return concatenate(tensors, axis)
    if len(tensors) == len(operands) - 1 and tensors[0].rank == 2:
        for zeros, is_first in ((operands[0], True), (operands[-1], False)):
            if isinstance(zeros, np.ndarray) and zeros.ndim == 2 and not zeros.any():
                counts = (zeros.shape[axis], 0) if is_first else (0, zeros.shape[axis])
                return pad(concatenate(tensors, axis), {axis: counts})
    if isinstance(token := operands[0], np.ndarray) and len(tensors) == len(operands) - 1:
        x = concatenate(tensors, axis)
        order = x.get_batch_first_order() if x.batch_axis else list(range(x.rank))
        x, token = x.transpose(order), token.transpose(order)
        is_sequence = x.rank == 3 and x.is_batched and order[1] == x.normalize_axis(axis)
        if is_sequence and token.shape[1] == 1 and (token == token[0]).all():
            return x.apply_op(ClassToken(), {"weight": token[0, 0]}).invert_transpose(order)
    raise UnsupportedOpError("with a constant part")


def concatenate(tensors: Sequence[SymbolicTensor], axis: int) -> SymbolicTensor:
    first = tensors[0]
    if len(tensors) == 1:
        return first
    if first.batch_axis:
        order = first.get_batch_first_order()
        moved = [tensor.transpose(order) for tensor in tensors]
        return concatenate(moved, order.index(first.normalize_axis(axis))).restore_order(order)
    order = first.infer_axis_order()
    from_end = order.index(first.normalize_sample_axis(axis)) - first.rank
    first, *others = (tensor.transpose(order) for tensor in tensors)
    return first.apply_op(Concatenate(from_end), None, *others).invert_transpose(order)


def stack(tensors: Sequence[SymbolicTensor], axis: int) -> SymbolicTensor:
    shape = list(tensors[0].shape)
    shape.insert(axis % (len(shape) + 1), 1)
    return concatenate([tensor.reshape(shape) for tensor in tensors], axis)


def tile(x: SymbolicTensor, repeats: Sequence[int]) -> SymbolicTensor:
    """Repeat `x` along each axis, `repeats[axis]` times."""
    if max(repeats) > MAX_REPEAT_COUNT:
        raise UnsupportedOpError(f"with more than {MAX_REPEAT_COUNT:,} copies")
    for axis, count in enumerate(repeats):
        block_count, remainder = divmod(count, _COPIES_PER_BLOCK)
        block = concatenate([x] * _COPIES_PER_BLOCK, axis) if block_count else x
        x = concatenate([block] * block_count + [x] * remainder, axis)
    return x


def repeat(x: SymbolicTensor, count: int, axis: int) -> SymbolicTensor:
    """Repeat each element `count` times along `axis`."""
    axis = x.normalize_sample_axis(axis)
    head, tail = x.shape[: axis + 1], x.shape[axis + 1 :]
    copies = expand(x.reshape((*head, 1, *tail)), (*head, count, *tail))
    return copies.reshape((*head[:-1], -1, *tail))


def expand(x: SymbolicTensor, shape: Sequence[int]) -> SymbolicTensor:
    """Broadcast against `shape`."""
    full_shape = np.broadcast_shapes(x.shape, tuple(shape))
    x = x.reshape((1,) * (len(full_shape) - x.rank) + x.shape)
    return tile(x, [length // part for length, part in zip(full_shape, x.shape, strict=True)])


def rearrange_depth_to_space(x: SymbolicTensor, block_size: int, *, channel_major: bool) -> SymbolicTensor:
    """Each position of a channels-first image becomes a square of `block_size` x `block_size` positions."""
    n, _, height, width = x.shape
    if channel_major:
        blocks = x.reshape((n, -1, block_size, block_size, height, width)).transpose([0, 1, 4, 2, 5, 3])
    else:
        blocks = x.reshape((n, block_size, block_size, -1, height, width)).transpose([0, 3, 4, 1, 5, 2])
    return blocks.reshape((n, -1, height * block_size, width * block_size))


def rearrange_space_to_depth(x: SymbolicTensor, block_size: int, *, channel_major: bool) -> SymbolicTensor:
    """The inverse of `rearrange_depth_to_space`."""
    n, channels, height, width = x.shape
    blocks = x.reshape((n, channels, height // block_size, block_size, width // block_size, block_size))
    moved = blocks.transpose([0, 1, 3, 5, 2, 4] if channel_major else [0, 3, 5, 1, 2, 4])
    return moved.reshape((n, -1, *moved.shape[-2:]))


def slice_axes(x: SymbolicTensor, slices: Mapping[int, slice]) -> SymbolicTensor:
    """Apply `slices`, a Python slice for each axis."""
    if x.batch_axis:
        order = x.get_batch_first_order()
        moved = {order.index(x.normalize_axis(axis)): part for axis, part in slices.items()}
        return slice_axes(x.transpose(order), moved).restore_order(order)
    ranges = {
        x.normalize_axis(axis): range(x.shape[x.normalize_axis(axis)])[part] for axis, part in slices.items()
    }
    ranges = {
        x.normalize_sample_axis(axis): selected
        for axis, selected in ranges.items()
        if selected != range(x.shape[axis])
    }
    if not ranges:
        return x
    order = x.infer_axis_order()
    selected = [ranges.get(axis, range(x.shape[axis])) for axis in order[x.is_batched :]]
    # A descending range stops at -1 to include index 0, but in a slice -1 means the last index.
    stops = tuple(each.stop if each.stop >= 0 else -max(x.shape) - 1 for each in selected)
    steps = tuple(each.step for each in selected)
    op = Slice(tuple(each.start for each in selected), stops, None if set(steps) == {1} else steps)
    return x.transpose(order).apply_op(op).invert_transpose(order)


def get_item(x: SymbolicTensor, key: Any) -> SymbolicTensor:
    """x[key], with NumPy's basic indexing."""
    parts = list(key) if isinstance(key, tuple) else [key]
    lists = [index for index, part in enumerate(parts) if isinstance(part, list)]
    if len(lists) == 1 and [*map(type, parts[lists[0]])] == [int] and int not in map(type, parts):
        (position,) = parts[lists[0]]  # As in x[:, [-1]], which keeps the axis.
        parts[lists[0]] = slice(position, position + 1 or None)
    if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
        raise UnsupportedOpError("by a list or a mask")
    if ... in parts:
        start, indexed_count = parts.index(...), sum(isinstance(part, int | slice) for part in parts)
        parts[start : start + 1] = [slice(None)] * (x.rank - indexed_count)
    slices = [slice(part, part + 1 or None) if isinstance(part, int) else part for part in parts]
    shape = np.broadcast_to(0, x.shape)[tuple(parts)].shape
    return slice_axes(x, dict(enumerate(part for part in slices if part is not None))).reshape(shape)


def split(x: SymbolicTensor, axis: int, lengths: Sequence[int]) -> list[SymbolicTensor]:
    parts, start = [], 0
    for length in lengths:
        parts.append(slice_axes(x, {axis: slice(start, start + length)}))
        start += length
    return parts


def gather(x: SymbolicTensor, axis: int, indices: Array) -> SymbolicTensor:
    """NumPy's `take`. Evenly spaced indices become a slice."""
    axis, size = x.normalize_axis(axis), x.shape[axis]
    if not 0 < indices.size <= MAX_GATHERED_COUNT:
        raise UnsupportedOpError(f"with {indices.size:,} indices")
    require(-size <= indices.min() and indices.max() < size, "an index is out of range")
    flat, shape = (
        (indices.ravel().astype(int) % size).tolist(),
        (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]),
    )
    step, *other_steps = np.unique(np.diff(flat)).tolist() or [1]
    if step and not other_steps:
        stop = flat[-1] + step
        return slice_axes(x, {axis: slice(flat[0], stop if stop >= 0 else None, step)}).reshape(shape)
    order = x.get_batch_first_order() if x.batch_axis else x.infer_axis_order()
    moved = x.transpose(order)
    op = Gather(tuple(flat), moved.normalize_sample_axis(order.index(axis)) - x.rank)
    result = moved.apply_op(op)
    return (result.restore_order(order) if x.batch_axis else result.invert_transpose(order)).reshape(shape)


def pad(x: SymbolicTensor, pads: Mapping[int, Sequence[int]], mode: str = "zeros") -> SymbolicTensor:
    """`pads` maps an axis to its (before, after) counts, and a negative count crops."""
    if mode != "zeros" and min(map(min, pads.values()), default=0) < 0:
        raise UnsupportedOpError(f"in {mode} mode with negative padding")
    x = slice_axes(
        x, {axis: slice(max(0, -before), min(0, after) or None) for axis, (before, after) in pads.items()}
    )
    positive_pads = {
        x.normalize_sample_axis(axis): amounts for axis, amounts in pads.items() if max(amounts) > 0
    }
    if not positive_pads:
        return x
    order = x.infer_axis_order()
    before, after = (
        tuple(max(0, int(positive_pads.get(axis, (0, 0))[end])) for axis in order[x.is_batched :])
        for end in (0, 1)
    )
    return x.transpose(order).apply_op(Pad(before, after, mode)).invert_transpose(order)
