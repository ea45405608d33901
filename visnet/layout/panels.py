"""Panels, each of which displays one array: as a heatmap, a column of neurons or probability bars."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array, Indices
from visnet.layout.geometry import Box, Coordinates
from visnet.ops import NO_INDEX


class ActivationStage(Enum):
    """A layer's values before its activation function (z) or after it (a)."""

    PRE_ACTIVATION = "before"
    ACTIVATION = "after"


class SummaryKind(Enum):
    """What a heatmap of a tensor displays while its cells are too small to see."""

    HISTOGRAM = auto()
    LARGEST_SLICE = auto()
    """For each filter, the slice of its kernel that has the largest norm."""
    RGB = auto()
    """For each filter, the color composite of its three slices."""


MIN_VISIBLE_CELL_SIZES = {SummaryKind.HISTOGRAM: 3, SummaryKind.LARGEST_SLICE: 4, SummaryKind.RGB: 6}
"""In pixels."""


@dataclass(frozen=True, kw_only=True)
class ArrayPanel(ABC):
    """Elements are addressed by their flat index in the array."""

    layer: str
    content: ActivationStage | str
    """The layer's values, or the name of one of its tensors."""
    x: float = 0
    y: float = 0

    @property
    def tensor(self) -> str | None:
        return self.content if isinstance(self.content, str) else None

    @property
    @abstractmethod
    def box(self) -> Box: ...

    @abstractmethod
    def compute_boxes(self, indices: ArrayLike) -> Coordinates:
        """[element, (x, y, width, height)], with x = NaN for an element that is not displayed."""

    @abstractmethod
    def hit_test(self, x: float, y: float) -> int | None: ...

    @property
    def outer_box(self) -> Box:
        return self.box

    def find_box(self, flat_index: int) -> Box | None:
        box = Box(*self.compute_boxes([flat_index])[0].tolist())
        return None if math.isnan(box.x) else box

    def translate(self, dx: float, dy: float) -> Self:
        return replace(self, x=self.x + dx, y=self.y + dy)


class GridAxis(NamedTuple):
    """One array axis, laid out in a grid in row-major order."""

    size: int
    stride: int
    """The flat-index increment for one step along the axis."""
    columns: int
    dx: float
    dy: float
    displayed_count: int
    order: tuple[int, ...] = ()
    """The `displayed_count` indices that are drawn, by grid position. If empty, they are the leading ones."""

    @property
    def displayed_indices(self) -> Sequence[int]:
        return self.order or range(self.displayed_count)

    def find_positions(self, indices: Indices) -> Indices:
        """The grid position of each index. It is at least `displayed_count` for an omitted index."""
        if not self.order:
            return indices
        positions = np.full(self.size, self.displayed_count)
        positions[list(self.order)] = np.arange(self.displayed_count)
        return positions[indices]

    @property
    def rows(self) -> int:
        return -(-self.displayed_count // self.columns)


@dataclass(frozen=True, kw_only=True)
class Heatmap(ArrayPanel):
    """Cells in nested grids: for kernels, a grid of filters, each a grid of slices of cells."""

    axes: tuple[GridAxis, ...]
    """Outermost first."""
    color_stride: int = 0
    """If nonzero, each cell is an RGB color, read from three elements this far apart."""
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    """The padding cells drawn around a single feature map: top, bottom, left, right."""
    summary: SummaryKind | None = None
    is_labeled: bool = False
    """Whether each tile has its channel's number or color above it."""

    def shows_summary(self, zoom: float) -> bool:
        return self.summary is not None and self.cell_size * zoom < MIN_VISIBLE_CELL_SIZES[self.summary]

    @property
    def is_truncated(self) -> bool:
        """Whether it omits tiles of the outermost grid."""
        return self.axes[0].displayed_count < self.axes[0].size

    def with_order(self, order: tuple[int, ...]) -> Self:
        """Display the indices in `order` on the outermost grid."""
        return replace(self, axes=(self.axes[0]._replace(order=order), *self.axes[1:]))

    @cached_property
    def tile_boxes(self) -> Coordinates:
        """The box of each displayed tile of the outermost grid."""
        outer = self.axes[0]
        rows, columns = np.divmod(np.arange(outer.displayed_count), outer.columns)
        xs, ys = self.x + columns * outer.dx, self.y + rows * outer.dy
        return np.stack(np.broadcast_arrays(xs, ys, *self.tile_size), axis=1)

    @property
    def cell_size(self) -> float:
        """The width of a cell."""
        return self.axes[-1].dx

    @property
    def cell_height(self) -> float:
        """Equal to `cell_size`, except in a sequence with many more features than time steps."""
        return self.axes[-1].dy

    @property
    def count(self) -> int:
        """The number of displayed cells."""
        return math.prod(axis.displayed_count for axis in self.axes)

    @cached_property
    def box(self) -> Box:
        width = self.cell_size + sum((axis.columns - 1) * axis.dx for axis in self.axes)
        height = self.cell_height + sum((axis.rows - 1) * axis.dy for axis in self.axes)
        return Box(self.x, self.y, width, height)

    @cached_property
    def tile_size(self) -> tuple[float, float]:
        """The width and height of one tile of the outermost grid."""
        return replace(self, axes=self.axes[1:]).box[2:]

    @cached_property
    def outer_box(self) -> Box:
        top, bottom, left, right = (count * self.cell_size for count in self.padding)
        return Box(self.x - left, self.y - top, self.box.width + left + right, self.box.height + top + bottom)

    def compute_boxes(self, indices: ArrayLike) -> Coordinates:
        indices = np.asarray(indices, np.intp)
        boxes = np.tile(
            np.array([self.x, self.y, self.cell_size, self.cell_height], float), (len(indices), 1)
        )
        for axis in self.axes:
            index = axis.find_positions(indices // axis.stride % axis.size)
            boxes[:, 0] += np.where(index < axis.displayed_count, index % axis.columns * axis.dx, np.nan)
            boxes[:, 1] += index // axis.columns * axis.dy
        return boxes

    def hit_test(self, x: float, y: float) -> int | None:
        if self.color_stride or not self.box.contains_point(x, y):
            return None
        flat_index = int(self.sample_indices(np.array([x]), np.array([y]))[0][0, 0])
        return None if flat_index == NO_INDEX else flat_index

    def sample_indices(self, xs: Coordinates, ys: Coordinates) -> tuple[Indices, Indices, Indices]:
        """Sample the heatmap on the grid `xs` × `ys`: `indices[rows[j], columns[i]]` is at (xᵢ, yⱼ).

        Returns flat indices (NO_INDEX in the gaps), rows and columns. Adjacent samples that hit the same
        cells share a row or column, so the work is bounded by both the sample count and the visible cell
        count.
        """
        grid_columns, columns = _find_runs(xs - self.x, [(axis.dx, axis.columns) for axis in self.axes])
        grid_rows, rows = _find_runs(ys - self.y, [(axis.dy, axis.rows) for axis in self.axes])
        strides = np.array([axis.stride for axis in self.axes])
        widths = np.array([axis.columns for axis in self.axes])
        indices = ((strides * widths) @ grid_rows)[:, None] + strides @ grid_columns
        for axis, row, column in zip(self.axes, grid_rows, grid_columns, strict=True):
            if axis.order:
                shifts = (np.array(axis.order) - np.arange(axis.displayed_count)) * axis.stride
                indices += shifts.take(row[:, None] * axis.columns + column, mode="clip")
            if last_row_count := axis.displayed_count % axis.columns:
                indices[np.ix_(row == axis.rows - 1, column >= last_row_count)] = NO_INDEX
        indices[grid_rows[0] < 0] = indices[:, grid_columns[0] < 0] = NO_INDEX
        return indices, rows, columns

    def find_indices(self, box: Box) -> Indices:
        """The flat index of every cell that intersects `box`."""
        overlap = self.box.clip_to(box.expand(self.cell_size))
        step = self.cell_size * 0.9
        xs = np.arange(overlap.x + step / 9, overlap.right, step)
        ys = np.arange(overlap.y + step / 9, overlap.bottom, step)
        indices = self.sample_indices(xs, ys)[0]
        return np.extract(indices != NO_INDEX, indices)


class TermKind(Enum):
    CHANNELS = auto()
    OTHERS = auto()
    SUM = auto()


@dataclass(frozen=True, kw_only=True)
class TermPanel(Heatmap):
    """Tiles of a filter's [row, column, depth + 2] array: its terms, the omitted ones' sum, the total."""

    kind: TermKind
    color_bar_box: Box | None = None
    """Set if the terms have a color range of their own, because each is a small part of the sum."""


def _find_runs(offsets: Coordinates, grids: list[tuple[float, int]]) -> tuple[Indices, Indices]:
    """Run-length encode `offsets`: [grid, run] → position in that grid (-1 in a gap), and each one's run."""
    positions: Array = np.empty((len(grids), len(offsets)), np.intp)
    outside = np.zeros(len(offsets), bool)
    for axis, (pitch, count) in enumerate(grids):
        positions[axis], offsets = np.divmod(offsets, pitch)
        outside |= (positions[axis] < 0) | (positions[axis] >= count)
    positions[:, outside] = -1
    starts = np.ones(len(offsets), bool)
    starts[1:] = (positions[:, 1:] != positions[:, :-1]).any(axis=0)
    return positions[:, starts], np.cumsum(starts) - 1


@dataclass(frozen=True, kw_only=True)
class RowPanel(ArrayPanel):
    """A vector from top to bottom, each element centered in its row."""

    count: int
    pitch: float
    width: float
    height: float
    """`width` and `height` are those of one element."""

    @cached_property
    def box(self) -> Box:
        return Box(self.x, self.y, self.width, self.count * self.pitch)

    def compute_boxes(self, indices: ArrayLike) -> Coordinates:
        first = self.x, self.y + (self.pitch - self.height) / 2, self.width, self.height
        boxes: Coordinates = np.multiply.outer(indices, (0.0, self.pitch, 0.0, 0.0)) + first
        return boxes

    def compute_centers(self, indices: ArrayLike) -> Coordinates:
        return self.compute_boxes(indices)[:, :2] + (self.width / 2, self.height / 2)

    def hit_test(self, x: float, y: float) -> int | None:
        row, offset = divmod(y - self.y, self.pitch)
        inside = 0 <= x - self.x <= self.width and abs(offset - self.pitch / 2) <= self.height / 2
        return int(row) if inside and 0 <= row < self.count else None


@dataclass(frozen=True, kw_only=True)
class NeuronPanel(RowPanel):
    """One circle per neuron."""

    @property
    def radius(self) -> float:
        return self.width / 2


@dataclass(frozen=True, kw_only=True)
class BiasPanel(RowPanel):
    """A label above each neuron, with a short arrow that points down to it."""

    arrow_length: float


@dataclass(frozen=True, kw_only=True)
class NamePanel(RowPanel):
    """The feature or class name of the neuron in each row."""

    names: tuple[str, ...]
    leading: bool
    """Whether the names are to the left of their neurons."""
    is_above: bool = False


@dataclass(frozen=True, kw_only=True)
class ProbabilityPanel(RowPanel):
    """Class probabilities. With fewer rows than `names`, the rows show the most probable classes."""

    names: tuple[str, ...]

    @property
    def is_top_k(self) -> bool:
        return self.count < len(self.names)


@dataclass(frozen=True, kw_only=True)
class ThumbnailPanel(ArrayPanel):
    """A square summary of a layer's values, as the output of a collapsed scope. It has no cells."""

    side: float
    label_height: float
    scope: str

    @property
    def box(self) -> Box:
        return Box(self.x, self.y, self.side, self.side)

    @property
    def outer_box(self) -> Box:
        return Box(self.x, self.y - self.label_height, self.side, self.side + self.label_height)

    def compute_boxes(self, indices: ArrayLike) -> Coordinates:
        return np.tile(np.array(self.box, float), (np.size(indices), 1))

    def hit_test(self, x: float, y: float) -> int | None:
        return 0 if self.outer_box.contains_point(x, y) else None
