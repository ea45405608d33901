"""The sliding window of convolution and pooling: its geometry, and strided views for the kernels."""

import math
import operator
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from visnet.arrays import Floats, Indices, Shape, format_shape
from visnet.errors import require
from visnet.kernels.elementwise import identity, map_elementwise
from visnet.kernels.plan import Plan
from visnet.ops.base import NO_INDEX, Dependencies, DependencyRole, Op

Pair = tuple[int, int]
Padding = Literal["same", "valid"] | tuple[int, int, int, int]
"""Explicit padding is in pixels: top, bottom, left, right."""

MAX_PADDED_VALUES = 250_000_000
MAX_WINDOW_READS = 500_000_000
"""A 7x7 window at every pixel of a 4K image takes 400 million."""


@dataclass(frozen=True)
class WindowAxis:
    """A window's geometry along one axis of an image."""

    size: int
    kernel: int
    stride: int
    dilation: int
    pad_before: int
    pad_after: int

    @classmethod
    def with_same_padding(cls, size: int, kernel: int, stride: int, dilation: int) -> Self:
        """Pad for ceil(size / stride) outputs. As in TensorFlow, odd padding is larger at the end."""
        padding = max(0, (size - 1) // stride * stride + (kernel - 1) * dilation + 1 - size)
        return cls(size, kernel, stride, dilation, padding // 2, padding - padding // 2)

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def padded_size(self) -> int:
        return self.pad_before + self.size + self.pad_after

    @property
    def output_size(self) -> int:
        return (self.padded_size - self.span) // self.stride + 1

    def compute_input_positions(self) -> Indices:
        """[output position, kernel position] → the input position. Padding lies outside 0..size-1."""
        starts = np.arange(self.output_size) * self.stride - self.pad_before
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    def find_connections(self, role: DependencyRole, position: int) -> tuple[Indices, Indices, Indices]:
        """The output, kernel and input positions of the connections in which `position` has `role`."""
        input_positions = self.compute_input_positions()
        output_grid, kernel_grid = np.indices(input_positions.shape)
        grids = {
            DependencyRole.TARGET: output_grid,
            DependencyRole.WEIGHT: kernel_grid,
            DependencyRole.SOURCE: input_positions,
        }
        output_positions, kernel_positions = np.nonzero(grids[role] == position)
        return output_positions, kernel_positions, input_positions[output_positions, kernel_positions]


@dataclass(frozen=True)
class SlidingWindow:
    """A window's geometry over an image of known shape."""

    rows: WindowAxis
    columns: WindowAxis
    channels: int

    @classmethod
    def from_settings(
        cls, image_shape: Shape, kernel: Pair, stride: Pair, padding: Padding, dilation: Pair = (1, 1)
    ) -> Self:
        require(
            len(image_shape) == 3,
            "it needs an image, written height x width x channels, "
            f"but its input is {format_shape(image_shape)}.",
        )
        require(min(*kernel, *stride, *dilation) >= 1, "its window, stride and dilation must be 1 or more.")
        rows, columns = ((image_shape[axis], kernel[axis], stride[axis], dilation[axis]) for axis in (0, 1))
        if padding == "same":
            window = cls(
                WindowAxis.with_same_padding(*rows), WindowAxis.with_same_padding(*columns), image_shape[2]
            )
        else:
            top, bottom, left, right = (0, 0, 0, 0) if padding == "valid" else padding
            require(min(top, bottom, left, right) >= 0, "its padding cannot be negative.")
            window = cls(WindowAxis(*rows, top, bottom), WindowAxis(*columns, left, right), image_shape[2])
        window.validate()
        return window

    def validate(self) -> None:
        rows, columns = self.rows, self.columns
        require(
            min(rows.output_size, columns.output_size) >= 1,
            f"its {rows.span}x{columns.span} window does not fit its {rows.size}x{columns.size} input. "
            "Use a smaller window or same padding.",
        )
        require(
            rows.padded_size * columns.padded_size * self.channels <= MAX_PADDED_VALUES,
            f"with padding its input would be {rows.padded_size:,} by {columns.padded_size:,}, "
            f"which exceeds the limit of {MAX_PADDED_VALUES:,} values. "
            "Use less padding, or a smaller window or dilation.",
        )
        require(
            rows.output_size * columns.output_size * rows.kernel * columns.kernel <= MAX_WINDOW_READS,
            f"its windows would cover more than {MAX_WINDOW_READS:,} pixels in all. Use a smaller window.",
        )

    def find_dependencies(
        self,
        role: DependencyRole,
        y: int,
        x: int,
        channel: Indices,
        output: Indices,
        output_channels: int,
        depth: int = 0,
    ) -> Dependencies:
        """The dependencies in which position (y, x) has `role`, from each `channel` to its `output` channel.

        `depth` is the channel count of one kernel, or 0 if the op has no weight.
        """
        out_y, kernel_y, in_y = (part[:, None, None] for part in self.rows.find_connections(role, y))
        out_x, kernel_x, in_x = (part[None, :, None] for part in self.columns.find_connections(role, x))
        inside = (in_y >= 0) & (in_y < self.rows.size) & (in_x >= 0) & (in_x < self.columns.size)
        source = np.where(inside, (in_y * self.columns.size + in_x) * self.channels + channel, NO_INDEX)
        target = (out_y * self.columns.output_size + out_x) * output_channels + output
        if not depth:
            return Dependencies.from_indices(source, target)
        kernel_index = kernel_y * self.columns.kernel + kernel_x
        return Dependencies.from_indices(
            source, target, (kernel_index * depth + channel % depth) * output_channels + output
        )


def unravel_index(flat_index: int, shape: Shape) -> tuple[int, ...]:
    return tuple(int(index) for index in np.unravel_index(flat_index, shape))


@dataclass(frozen=True)
class WindowOp(Op):
    """An op that slides a window over an image."""

    @abstractmethod
    def build_window(self, image_shape: Shape) -> SlidingWindow: ...

    @abstractmethod
    def find_input_channels(self, depth: int, channels: range) -> range:
        """The range of the `depth` input channels that the output `channels` depend on."""


class StridedAxis(NamedTuple):
    """Kernel index k of output i reads position start + i stride + k dilation, which may be padding."""

    start: int
    output_size: int
    stride: int
    kernel_size: int
    dilation: int

    @classmethod
    def from_window_axis(cls, axis: WindowAxis) -> Self:
        return cls(-axis.pad_before, axis.output_size, axis.stride, axis.kernel, axis.dilation)

    def compute_margins(self, size: int) -> tuple[int, int]:
        """The padding required before and after an axis of `size`."""
        extent = (self.kernel_size - 1) * self.dilation
        last = self.start + (self.output_size - 1) * self.stride + max(extent, 0)
        return max(0, -self.start - min(extent, 0)), max(0, last + 1 - size)


def to_strided_axes(window: SlidingWindow) -> tuple[StridedAxis, StridedAxis]:
    return StridedAxis.from_window_axis(window.rows), StridedAxis.from_window_axis(window.columns)


def iter_backward_phases(axis: WindowAxis) -> Iterator[tuple[slice, slice, StridedAxis]]:
    """For each phase, yield its input positions, its kernel indices, and its axis over the outputs.

    With stride s there are up to s phases, and in each the input gradient is a convolution of stride 1.
    """
    step = axis.stride // math.gcd(axis.stride, axis.dilation)
    for kernel_index in range(min(step, axis.kernel)):
        shift, phase = divmod(kernel_index * axis.dilation - axis.pad_before, axis.stride)
        if phase < axis.size:
            output_size = len(range(phase, axis.size, axis.stride))
            kernel_size = len(range(kernel_index, axis.kernel, step))
            strided_axis = StridedAxis(
                -shift, output_size, 1, kernel_size, -step * axis.dilation // axis.stride
            )
            yield slice(phase, None, axis.stride), slice(kernel_index, None, step), strided_axis


class PaddedImages:
    """Images with enough padding for `axis_pairs`. If none is required, `buffer` is `images` itself."""

    def __init__(
        self,
        plan: Plan,
        images: Floats,
        *axis_pairs: tuple[StridedAxis, StridedAxis],
        fill: float | None = 0.0,
    ) -> None:
        self._plan, self.images = plan, images
        _, height, width, channels = images.shape
        top, bottom = map(max, zip(*(rows.compute_margins(height) for rows, _ in axis_pairs), strict=True))
        left, right = map(
            max, zip(*(columns.compute_margins(width) for _, columns in axis_pairs), strict=True)
        )
        self._margins = top, bottom, left, right
        self.buffer = self._interior = images
        if top or bottom or left or right:
            self.buffer = plan.allocate_buffer((top + height + bottom, left + width + right, channels), fill)
            self._interior = self.buffer[:, top : top + height, left : left + width]

    def copy_in(self, samples: slice) -> None:
        if self.buffer is not self.images:
            map_elementwise(self._plan, identity, self._interior[samples], self.images[samples])

    def copy_out(self, samples: slice) -> None:
        if self.buffer is not self.images:
            map_elementwise(self._plan, identity, self.images[samples], self._interior[samples])

    def get_windows(self, rows: StridedAxis, columns: StridedAxis) -> Floats:
        """[sample, output row, output column, kernel row, kernel column, channel]"""
        (top, _, left, _), (_, height, width, _) = self._margins, self.images.shape
        if any(
            map(
                operator.gt,
                rows.compute_margins(height) + columns.compute_margins(width),
                self._margins,
                strict=True,
            )
        ):
            raise ValueError(f"{rows} and {columns} exceed the padding of {self._margins}")
        first = self.buffer[:, top + rows.start :, left + columns.start :]
        sample_stride, row_stride, column_stride, channel_stride = self.buffer.strides
        shape = (
            len(first),
            rows.output_size,
            columns.output_size,
            rows.kernel_size,
            columns.kernel_size,
            first.shape[-1],
        )
        strides = (
            rows.stride * row_stride,
            columns.stride * column_stride,
            rows.dilation * row_stride,
            columns.dilation * column_stride,
        )
        return as_strided(first, shape, (sample_stride, *strides, channel_stride))
