"""Builds heatmaps for feature maps, kernels, matrices and long vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from visnet.arrays import Shape
from visnet.layout.geometry import Box
from visnet.layout.panels import ActivationStage, GridAxis, Heatmap
from visnet.ops.window import SlidingWindow

MAX_CELL_SIZE = 44.0
MIN_TILE_SIZE = 27.0
"""An overview omits feature maps instead of making them smaller than this."""
OVERVIEW_TILE_SIZE = 40.0
SINGLE_COLUMN_SPACING = 1.3
"""The pitch of a single column of tiles, relative to the tile height, if the height allows."""
TILE_FRACTION = 0.92
"""The tile size as a fraction of the grid's pitch. The rest is the gap between tiles."""
TILE_LABEL_HEIGHT = 14.0
COMPACT_ROW_COUNT, MIN_COMPACT_ROW_HEIGHT = 6, 62.0
MIN_SEQUENCE_ROW_HEIGHT, MAX_CELL_ASPECT = 10.0, 12


class TileAxis(NamedTuple):
    """A GridAxis without its pitch."""

    size: int
    stride: int
    columns: int


@dataclass(frozen=True)
class TileGrid:
    """The tile positions for a layer's channels. Panels that share a grid are aligned by channel."""

    count: int
    displayed_count: int
    columns: int
    dx: float
    dy: float

    @classmethod
    def from_bounds(cls, count: int, aspect: float, width: float, height: float, all_channels: bool) -> Self:
        """The largest tiles of `aspect` (width / height) that fit. Only `all_channels` forbids omissions."""
        columns = _choose_column_count(count, aspect, width, height)
        dx = min(width / columns, height / -(-count // columns) * aspect)
        if all_channels or max(dx, dx / aspect) >= min(
            MIN_TILE_SIZE if columns == 1 else OVERVIEW_TILE_SIZE, width
        ):
            dy = dx * (max(SINGLE_COLUMN_SPACING / aspect, 0.5) if columns == 1 else 1 / aspect)
            return cls(count, count, columns, dx, min(dy, height / -(-count // columns)))
        columns = max(1, int(width / (OVERVIEW_TILE_SIZE * min(aspect, 1))))
        dx = min(width / columns, height * aspect)
        max_rows = height * aspect / dx
        rows = max(1, min(int(max_rows), round(max_rows / SINGLE_COLUMN_SPACING) if columns == 1 else count))
        return cls(
            count,
            min(count, columns * rows),
            columns,
            dx,
            min(dx / aspect * SINGLE_COLUMN_SPACING, height / rows),
        )

    @classmethod
    def from_tile_width(cls, count: int, aspect: float, width: float, height: float) -> Self:
        """One column of tiles of up to `width`, each with room for a label above it.

        The tiles are narrower if that is necessary to display several.
        """
        height -= TILE_LABEL_HEIGHT
        min_rows = min(max(int(height / MIN_COMPACT_ROW_HEIGHT), 2), COMPACT_ROW_COUNT, count)
        tile_height = min(width / aspect * TILE_FRACTION, height / min_rows - TILE_LABEL_HEIGHT)
        rows = min(max(int(height / (tile_height + TILE_LABEL_HEIGHT)), min_rows), count)
        pitch = min(height / rows, tile_height * 1.2 + TILE_LABEL_HEIGHT)
        return cls(count, rows, 1, tile_height * aspect / TILE_FRACTION, pitch)

    @classmethod
    def from_pitch(cls, count: int, width: float, pitch: float) -> Self:
        return cls(count, count, 1, width, pitch)


def _choose_column_count(count: int, aspect: float, width: float, height: float) -> int:
    ideal = math.sqrt(count * width / height / aspect)

    def score_columns(columns: int) -> float:
        size = min(width / columns, height / -(-count // columns) * aspect)
        # A full last row is worth slightly smaller tiles.
        return size * (1.18 if count % columns == 0 else 1)

    min_columns = min(max(1, int(ideal * 0.8)), count)
    return max(range(min_columns, min(count, int(ideal * 1.25) + 1) + 1), key=score_columns)


def _pack_axes(axes: Sequence[TileAxis]) -> tuple[list[GridAxis], float, float]:
    """Nest `axes` into grids of unit cells. Returns the grid axes and the total width and height."""
    grid_axes: list[GridAxis] = []
    width = height = 1.0
    for axis in reversed(axes):
        gap = 0.12 * min(width, height) if width * height > 1 else 0
        grid_axis = GridAxis(*axis, width + gap, height + gap, axis.size)
        width, height = grid_axis.columns * grid_axis.dx - gap, grid_axis.rows * grid_axis.dy - gap
        grid_axes.insert(0, grid_axis)
    return grid_axes, width, height


def _scale_axes(grid_axes: Sequence[GridAxis], cell_size: float) -> list[GridAxis]:
    return [
        grid_axis._replace(dx=grid_axis.dx * cell_size, dy=grid_axis.dy * cell_size)
        for grid_axis in grid_axes
    ]


def compute_aspect(axes: Sequence[TileAxis]) -> float:
    _, width, height = _pack_axes(axes)
    return width / height


def build_tiles(
    layer: str,
    content: ActivationStage | str,
    axes: Sequence[TileAxis],
    grid: TileGrid,
    fraction: float = 1,
    margin_fraction: float = 0,
) -> Heatmap:
    """One tile per index of the last axis, taking `fraction` of its width in `grid`.

    `axes` are those inside a tile. `margin_fraction` of a tile's width is reserved beside it.
    """
    grid_axes, width, height = _pack_axes(axes)
    width *= 1 + margin_fraction
    cell_size = min(
        TILE_FRACTION * fraction * grid.dx / width, TILE_FRACTION * grid.dy / height, MAX_CELL_SIZE
    )
    outer = GridAxis(
        grid.count,
        1,
        grid.columns,
        width * cell_size + (1 - TILE_FRACTION) * grid.dx,
        grid.dy,
        grid.displayed_count,
    )
    return Heatmap(layer=layer, content=content, axes=(outer, *_scale_axes(grid_axes, cell_size)))


def get_image_axes(shape: Shape) -> list[TileAxis]:
    """The axes of one feature map of a channels-last array."""
    return [TileAxis(math.prod(shape[:-1]), shape[-1], shape[-2])]


def get_kernel_axes(shape: Shape) -> list[TileAxis]:
    """The axes of one filter of a [height, width, depth, filters] array: one slice per input channel."""
    height, width, depth, filters = shape
    return [
        TileAxis(depth, filters, count_square_columns(depth)),
        TileAxis(height * width, depth * filters, width),
    ]


def get_unit_axes(source: Shape, units: int, channels_first: bool) -> list[TileAxis]:
    """The axes of one unit's column of a dense weight, in the shape of its input image or vector."""
    if len(source) == 2:
        return [TileAxis(math.prod(source), units, source[1])]
    if len(source) != 3:
        return [TileAxis(math.prod(source), units, count_square_columns(math.prod(source)))]
    if not channels_first:
        return get_kernel_axes((*source, units))
    height, width, depth = source
    return [
        TileAxis(depth, height * width * units, count_square_columns(depth)),
        TileAxis(height * width, units, width),
    ]


def count_square_columns(count: int) -> int:
    return math.ceil(math.sqrt(count))


def build_heatmap(
    layer: str, content: ActivationStage | str, axes: Sequence[TileAxis], width: float, height: float
) -> Heatmap:
    """The largest heatmap of a whole array that fits `width` and `height`."""
    grid_axes, column_span, row_span = _pack_axes(axes)
    cell_size = min(width / column_span, height / row_span, MAX_CELL_SIZE)
    return Heatmap(layer=layer, content=content, axes=tuple(_scale_axes(grid_axes, cell_size)))


def build_padded_image(
    layer: str, axes: Sequence[TileAxis], window: SlidingWindow, width: float, height: float
) -> Heatmap:
    rows, columns = window.rows, window.columns
    heatmap = build_heatmap(
        layer,
        ActivationStage.ACTIVATION,
        axes,
        width * columns.size / columns.padded_size,
        height * rows.size / rows.padded_size,
    )
    return replace(heatmap, padding=(rows.pad_before, rows.pad_after, columns.pad_before, columns.pad_after))


def build_matrix(
    layer: str, content: ActivationStage | str, shape: Shape, width: float, height: float
) -> Heatmap:
    return build_heatmap(layer, content, [TileAxis(math.prod(shape), 1, shape[-1])], width, height)


def build_sequence(layer: str, shape: Shape, width: float, height: float) -> Heatmap:
    """[time, features] values. The cells are tall if square ones would make a thin strip."""
    heatmap = build_matrix(layer, ActivationStage.ACTIVATION, shape, width, height)
    row_height = min(height / shape[0], MIN_SEQUENCE_ROW_HEIGHT, heatmap.cell_size * MAX_CELL_ASPECT)
    return replace(heatmap, axes=(heatmap.axes[0]._replace(dy=max(row_height, heatmap.cell_size)),))


def build_wrapped_vector(
    layer: str, content: ActivationStage | str, size: int, width: float, height: float
) -> Heatmap:
    """A vector wrapped into rows."""
    columns = 1 if size * MAX_CELL_SIZE / 3 <= height else _choose_column_count(size, 1, width, height)
    return build_heatmap(layer, content, [TileAxis(size, 1, columns)], width, height)


def build_rgb_tiles(slices: Heatmap) -> Heatmap:
    """For tiles of three slices in a 2x2 grid: their RGB composite, in the free corner."""
    outer, depth, inner = slices.axes
    return replace(slices, axes=(outer, inner), color_stride=depth.stride).translate(depth.dx, depth.dy)


def build_side_cells(kernels: Heatmap, tensor: str, margin_fraction: float) -> Heatmap:
    """One cell of `tensor` per tile, in the margin that `build_tiles` reserved."""
    outer = kernels.axes[0]
    tile = Box(0, 0, *kernels.tile_size)
    cell_size = min(tile.width * margin_fraction * 0.75, tile.height)
    heatmap = replace(
        kernels, content=tensor, summary=None, axes=(outer, GridAxis(1, 1, 1, cell_size, cell_size, 1))
    )
    return heatmap.translate(tile.width * (1 + margin_fraction) - cell_size, (tile.height - cell_size) / 2)
