"""Convolution and pooling of symbolic tensors with one or two spatial axes, channels last."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from visnet.arrays import Array
from visnet.errors import require
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.movement import gather, pad
from visnet.formats.builder.tensor import ACROSS_SAMPLES, SymbolicTensor
from visnet.ops import (
    AvgPool,
    Conv,
    ConvTranspose,
    GlobalAvgPool,
    GlobalMaxPool,
    MaxPool,
    Op,
    Resize,
    TimeMean,
    Upsample,
)
from visnet.ops.resize import compute_adaptive_windows
from visnet.ops.window import Padding, Pair, WindowAxis

MAX_RESIZED_LENGTH = 2**20
AxisPads = Sequence[Sequence[int]]
"""For each spatial axis, the padding before and after."""


@dataclass(frozen=True)
class WindowSpec:
    """A sliding window's geometry. A tensor with one spatial axis is treated as an image of height 1."""

    rows: WindowAxis
    columns: WindowAxis
    is_same: bool | None = None
    """Whether the padding is declared `same`. None if the input has one size, so that it does not matter."""

    @classmethod
    def from_input(
        cls,
        x: SymbolicTensor,
        kernel: Sequence[int],
        stride: Sequence[int],
        padding: str | AxisPads,
        dilation: Sequence[int] = (),
    ) -> Self:
        """`padding` is explicit, `valid`, `same`, or `same_lower`, which puts the odd element first."""
        _require_image(x)
        sizes = x.shape[1:-1]
        settings = list(zip(sizes, kernel, stride, dilation or (1,) * len(sizes), strict=True))
        require(min(map(min, settings)) >= 1, "its window, stride and dilation must be 1 or more.")
        axes = [WindowAxis.with_same_padding(*map(int, each)) for each in settings]
        is_same = padding == "same" if x.builder.has_open_sizes else None
        x.builder.has_size_dependent_padding |= padding == "same_lower" and max(stride) > 1
        if padding == "valid":
            padding = [(0, 0)] * len(sizes)
        elif padding == "same_lower":
            padding = [(axis.pad_after, axis.pad_before) for axis in axes]
        if not isinstance(padding, str):
            pairs = zip(axes, padding, strict=True)
            axes = [
                replace(axis, pad_before=int(before), pad_after=int(after)) for axis, (before, after) in pairs
            ]
        elif padding != "same":
            raise UnsupportedOpError(f"with {padding} padding")
        rows, columns = [WindowAxis(1, 1, 1, 1, 0, 0), *axes][-2:]
        return cls(rows, columns, is_same)

    @property
    def kernel(self) -> Pair:
        return self.rows.kernel, self.columns.kernel

    @property
    def stride(self) -> Pair:
        return self.rows.stride, self.columns.stride

    @property
    def dilation(self) -> Pair:
        return self.rows.dilation, self.columns.dilation

    @property
    def padding(self) -> Padding:
        """`valid` or `same` where one applies, else (top, bottom, left, right)."""
        axes = (self.rows, self.columns)
        if self.is_same and self.kernel != (1, 1):
            return "same"
        if not any(axis.pad_before or axis.pad_after for axis in axes):
            return "valid"
        if (self.is_same is None or self.stride == (1, 1)) and all(
            axis == WindowAxis.with_same_padding(axis.size, axis.kernel, axis.stride, axis.dilation)
            for axis in axes
        ):
            return "same"
        return self.rows.pad_before, self.rows.pad_after, self.columns.pad_before, self.columns.pad_after

    def with_ceil_padding(self) -> Self:
        """Extend the end padding for a last partial window, if that window starts inside the image."""
        axes = []
        for axis in (self.rows, self.columns):
            last_start = math.ceil((axis.padded_size - axis.span) / axis.stride) * axis.stride
            overhang = (
                last_start + axis.span - axis.padded_size if last_start < axis.pad_before + axis.size else 0
            )
            axes.append(replace(axis, pad_after=axis.pad_after + overhang))
        return replace(self, rows=axes[0], columns=axes[1])


def _require_image(x: SymbolicTensor) -> None:
    if x.rank not in (3, 4):
        raise UnsupportedOpError(f"over {x.rank - 2} axes")
    if not x.is_batched:
        raise UnsupportedOpError(ACROSS_SAMPLES)


def _apply_2d_op(x: SymbolicTensor, op: Op, weights: dict[str, Array] | None = None) -> SymbolicTensor:
    if x.rank == 4:
        return x.apply_op(op, weights)
    row = x.reshape((x.shape[0], 1, *x.shape[1:])).apply_op(op, weights)
    return row.reshape((x.shape[0], *row.shape[2:]))


def convolve(
    x: SymbolicTensor, window: WindowSpec, weight: Array, bias: Array | None, groups: int = 1
) -> SymbolicTensor:
    """`weight` is [*kernel, depth, filters]."""
    weights = {"weight": weight if weight.ndim == 4 else weight[None]}
    weights |= {} if bias is None else {"bias": bias}
    settings = (window.kernel, window.padding, window.stride, window.dilation)
    return _apply_2d_op(x, Conv(weight.shape[-1], *settings, groups, bias is not None), weights)


def convolve_transposed(
    x: SymbolicTensor,
    weight: Array,
    bias: Array | None,
    stride: Sequence[int],
    crop: AxisPads,
    dilation: Sequence[int],
    groups: int = 1,
) -> SymbolicTensor:
    """`weight` is [*kernel, depth, filters]. `crop` is removed from the result, and may be negative."""
    _require_image(x)
    weights = {"weight": weight if weight.ndim == 4 else weight[None]}
    weights |= {} if bias is None else {"bias": bias}
    (top, bottom), (left, right) = (map(int, pair) for pair in [(0, 0), *crop][-2:])
    kernel, steps, rates = (_to_pair(each) for each in (weight.shape[:-2], stride, dilation))
    require(min(*steps, *rates) >= 1, "its stride and dilation must be 1 or more.")
    if min(top, left, bottom + max(steps[0], rates[0]) - 1, right + max(steps[1], rates[1]) - 1) < 0:
        raise UnsupportedOpError("with an output that is larger than its kernels cover")
    explicit = ConvTranspose(
        weight.shape[-1], kernel, (top, bottom, left, right), steps, rates, groups, bias is not None
    )
    candidates = replace(explicit, padding="valid"), replace(explicit, padding="same"), explicit
    return _apply_2d_op(x, next(op for op in candidates if op.compute_crops() == explicit.padding), weights)


def arrange_transposed_kernel(weight: Array, groups: int) -> Array:
    """From [channels, filters of a group, *kernel], as in PyTorch and ONNX, to [*kernel, depth, filters]."""
    grouped = np.moveaxis(weight.reshape(groups, -1, *weight.shape[1:]), (1, 0, 2), (-3, -2, -1))
    return grouped.reshape(*grouped.shape[:-2], -1)


def _to_pair(sizes: Sequence[int]) -> Pair:
    rows, columns = [1, *map(int, sizes)][-2:]
    return rows, columns


def resize(
    x: SymbolicTensor, settings: Resize, size: Sequence[int], scale: Sequence[float] | None = None
) -> SymbolicTensor:
    """`settings` has no size. If the source gives a `scale`, that defines the coordinates."""
    _require_image(x)
    shape, pair = (*_to_pair(x.shape[1:-1]), x.shape[-1]), _to_pair(size)
    op = replace(settings, size=pair)
    if scale:
        scaled = replace(settings, scale=tuple(dict.fromkeys([1.0, *map(float, scale)][-2:])))
        if scaled.infer_output_shape([shape])[:2] == pair:
            op = scaled
        elif not np.allclose(np.multiply(x.shape[1:-1], scale), size, 1e-6, 0):
            raise UnsupportedOpError("with a size that is not its scaled size, rounded down")
    require(min(pair) >= 1, "its output would be empty.")
    if max(pair) > MAX_RESIZED_LENGTH:
        raise UnsupportedOpError(f"to {pair[0]:,} by {pair[1]:,} pixels")
    factors = [length // old_length for length, old_length in zip(pair, shape, strict=False)]
    maps = zip(op.build_axis_maps(shape), shape, factors, strict=False)
    repeats_pixels = all(
        np.array_equal(each.sources, np.arange(n).repeat(factor)) for each, n, factor in maps
    )
    if repeats_pixels and pair == (shape[0] * factors[0], shape[1] * factors[1]):
        return upsample(x, factors) if max(factors) > 1 else x
    return _apply_2d_op(x, op)


def pool_adaptively(x: SymbolicTensor, size: Sequence[int], *, is_max: bool) -> SymbolicTensor:
    """Output i of m covers the inputs from ⌊i n / m⌋ to ⌈(i + 1) n / m⌉."""
    kernel, remainders = np.divmod(x.shape[1:-1], size)
    if remainders.any():
        if not is_max or not np.mod(size, x.shape[1:-1]).any():
            return resize(x, Resize(method="area"), size)
        # Repeating a window's last element gives all windows one size, and leaves their maxima unchanged.
        for axis, length in enumerate(size, 1):
            windows = compute_adaptive_windows(x.shape[axis], length)[0]
            x, kernel[axis - 1] = gather(x, axis, windows.ravel()), windows.shape[1]
    window = WindowSpec.from_input(x, kernel.tolist(), kernel.tolist(), "valid")
    return x if max(kernel) == 1 else pool(x, window, is_max=is_max)


def upsample(x: SymbolicTensor, factors: Sequence[int]) -> SymbolicTensor:
    """Repeat each element `factors` times along the spatial axes."""
    _require_image(x)
    rows, columns = _to_pair(factors)
    require(min(rows, columns) >= 1, "its factor must be 1 or more.")
    return _apply_2d_op(x, Upsample((rows, columns)))


def pool(
    x: SymbolicTensor,
    window: WindowSpec,
    *,
    is_max: bool,
    count_padding: bool = False,
    ceil_mode: bool = False,
) -> SymbolicTensor:
    """`ceil_mode` keeps a last partial window. Its positions beyond the padding are never counted."""
    if window.dilation != (1, 1):
        raise UnsupportedOpError("with dilation")
    full = window.with_ceil_padding() if ceil_mode else window
    x.builder.has_size_dependent_padding |= ceil_mode and window.stride != (1, 1)
    if any(max(axis.pad_before, axis.pad_after) >= axis.kernel for axis in (full.rows, full.columns)):
        raise UnsupportedOpError("with padding as large as its window")
    count_padding &= window.padding != "valid" and not is_max
    if count_padding and full != window:
        axes = (window.rows, window.columns)[4 - x.rank :]
        x = pad(
            x,
            {index: (axis.pad_before, axis.pad_after) for index, axis in enumerate(axes, 1)},
        )
        pairs = zip((full.rows, full.columns), (window.rows, window.columns), strict=True)
        rows, columns = (
            replace(a, size=b.padded_size, pad_before=0, pad_after=a.pad_after - b.pad_after)
            for a, b in pairs
        )
        full = WindowSpec(rows, columns)
        count_padding = False
    settings = (full.kernel, full.padding, None if full.stride == full.kernel else full.stride)
    return _apply_2d_op(x, MaxPool(*settings) if is_max else AvgPool(*settings, count_padding))


def reduce_axes(x: SymbolicTensor, axes: Sequence[int], *, is_max: bool, keepdims: bool) -> SymbolicTensor:
    """The maximum or the mean over `axes`, as a global pool over an image made of those axes."""
    if x.batch_axis:
        order = x.get_batch_first_order()
        moved = [order.index(x.normalize_axis(axis)) for axis in axes]
        result = reduce_axes(x.transpose(order), moved, is_max=is_max, keepdims=True).restore_order(order)
        kept = (
            length for axis, length in enumerate(result.shape) if keepdims or order.index(axis) not in moved
        )
        return result.reshape(kept)
    axes = sorted({x.normalize_sample_axis(axis) for axis in axes})
    shape = [
        1 if axis in axes else length for axis, length in enumerate(x.shape) if keepdims or axis not in axes
    ]
    if not x.is_batched:
        raise UnsupportedOpError(ACROSS_SAMPLES)
    if axes == [1] and not is_max and x.rank == 3 and x.layer.shape == x.shape[1:]:
        return x.apply_op(TimeMean()).reshape(shape)
    other_axes = [axis for axis in range(1, x.rank) if axis not in axes]
    image = (x.shape[0], -1, x.shape[axes[-1]], math.prod(x.shape[axis] for axis in other_axes))
    pooled = x.transpose([0, *axes, *other_axes]).reshape(image)
    return pooled.apply_op(GlobalMaxPool() if is_max else GlobalAvgPool()).reshape(shape)
