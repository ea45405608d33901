"""The product of many rows and a weight matrix that exceeds the cache, or its transpose.

The weights are read once, in place: one block at a time is copied to panels in the L2 cache, while the next
block is prefetched.
"""

import math

from visnet.arrays import Floats
from visnet.kernels.jit.dsl import Lanes, Pointer, StaticInt, native
from visnet.kernels.jit.vector import (
    allocate_registers,
    fill,
    keep_first_lanes,
    load,
    prefetch,
    store,
    sum_lanes,
    transpose_square,
)
from visnet.kernels.matmul import MATMUL_PREFETCH_DISTANCE, choose_tile, estimate_matmul_cycles
from visnet.kernels.matrices import StridedMatrix
from visnet.kernels.memory import CACHE_LINE_FLOATS, allocate, round_up
from visnet.kernels.plan import Plan
from visnet.kernels.small_matmul import RegisterTile

BLOCK_SIZE = 32_768
"""In floats. A block and the next one fit in the L2 cache, with room for the rows of a and of the result."""
MAX_DEPTH, MAX_TRANSPOSED_DEPTH = 256, 768
"""The depth of a transposed block is contiguous in memory, so a deeper one is read more sequentially."""
PREFETCH_INTERVAL = 32
"""Iterations of a tile's inner loop between prefetches, which would stall if they came all at once."""
MIN_VECTORIZED_ROWS = 3


@native
def _pack_block(
    tile: RegisterTile, is_transposed: int, panels: Pointer, b: StridedMatrix, depth: int, columns: int
) -> None:
    """Copy to [panel, depth, column of the panel]. If `is_transposed`, `b` is [column, depth]."""
    (_, width, lanes), square = tile, allocate_registers(tile[2])
    span = width * lanes
    if is_transposed:
        for left in range(0, columns, lanes):
            target = panels + left // span * span * depth + left % span
            for k in range(0, depth, lanes):
                for i in range(lanes):
                    square[i] = load(b.data + min(left + i, columns - 1) * b.stride + k, lanes)
                transpose_square(square, lanes)
                for i in range(lanes):
                    if k + i < depth:
                        store(target + (k + i) * span, square[i], lanes)
        return
    for k in range(depth):
        for left in range(0, columns, span):
            for j in range(width):
                vector = load(b.data + k * b.stride + left + j * lanes, lanes)
                store(panels + left * depth + k * span + j * lanes, vector, lanes)


@native
def _multiply_block(
    tile: RegisterTile,
    size: tuple[int, int, int],
    out: StridedMatrix,
    start: StridedMatrix,
    a: StridedMatrix,
    panels: Pointer,
    upcoming: StridedMatrix,
    upcoming_size: tuple[int, int],
) -> None:
    """out = start + a panels. Meanwhile it prefetches `upcoming`, which has `upcoming_size`."""
    (height, width, lanes), (rows, depth, columns) = tile, size
    sums, b_row, span = allocate_registers(lanes), allocate_registers(lanes), width * lanes
    tile_count = -(-rows // height) * -(-columns // span)
    line_count = upcoming_size[0] * -(-upcoming_size[1] // CACHE_LINE_FLOATS)
    lines_per_interval = -(-line_count // (tile_count * -(-depth // PREFETCH_INTERVAL)))
    upcoming_row, upcoming_column = upcoming.data, 0
    for top in range(0, rows, height):
        for left in range(0, columns, span):
            # A tile that overhangs the last row repeats it.
            for i in range(height):
                for j in range(width):
                    sums[i * width + j] = load(
                        start.data + min(top + i, rows - 1) * start.stride + left + j * lanes, lanes
                    )
            source = panels + left * depth
            for first in range(0, depth, PREFETCH_INTERVAL):
                for _ in range(min(lines_per_interval, line_count)):
                    prefetch(upcoming_row + upcoming_column, lanes)
                    upcoming_column += CACHE_LINE_FLOATS
                    if upcoming_column >= upcoming_size[1]:
                        upcoming_row, upcoming_column = upcoming_row + upcoming.stride, 0
                line_count -= lines_per_interval
                for k in range(first, min(depth, first + PREFETCH_INTERVAL)):
                    for j in range(width):
                        b_row[j] = load(source + k * span + j * lanes, lanes)
                    for i in range(height):
                        factor = (a.data + min(top + i, rows - 1) * a.stride)[k]
                        for j in range(width):
                            sums[i * width + j] += factor * b_row[j]
            for i in range(height):
                target = out.data + min(top + i, rows - 1) * out.stride + left
                for j in range(width):
                    store(target + j * lanes, sums[i * width + j], columns - left - j * lanes)


@native
def _get_block(b: StridedMatrix, is_transposed: int, k: int, left: int) -> StridedMatrix:
    return StridedMatrix(b.data + (left * b.stride + k if is_transposed else k * b.stride + left), b.stride)


@native
def _blocked_matmul(
    tile: RegisterTile,
    is_transposed: int,
    size: tuple[int, int, int],
    block_size: tuple[int, int],
    out: StridedMatrix,
    bias: Pointer,
    a: StridedMatrix,
    b: StridedMatrix,
    panels: Pointer,
) -> None:
    (rows, depth, columns), (max_depth, block_width) = size, block_size
    for left in range(0, columns, block_width):
        target, width = StridedMatrix(out.data + left, out.stride), min(block_width, columns - left)
        for k in range(0, depth, max_depth):
            block_depth = min(max_depth, depth - k)
            _pack_block(
                tile, is_transposed, panels, _get_block(b, is_transposed, k, left), block_depth, width
            )
            next_k, next_left = (k + max_depth, left) if k + max_depth < depth else (0, left + block_width)
            next_depth, next_width = min(max_depth, depth - next_k), min(block_width, columns - next_left)
            _multiply_block(
                tile,
                (rows, block_depth, width),
                target,
                StridedMatrix(target.data if k else bias + left, target.stride if k else 0),
                StridedMatrix(a.data + k, a.stride),
                panels,
                _get_block(b, is_transposed, next_k, next_left),
                (next_width, next_depth) if is_transposed else (next_depth, next_width),
            )


@native
def _multiply_rows(
    lanes: int,
    size: tuple[int, int, int],
    out: StridedMatrix,
    bias: Pointer,
    a: StridedMatrix,
    b: StridedMatrix,
) -> None:
    """out = bias + a bᵀ by dot products, which is limited by reading b."""
    rows, depth, columns = size
    for column in range(columns):
        for row in range(rows):
            total = fill(0.0, lanes)
            for k in range(0, depth, lanes):
                prefetch(b.data + column * b.stride + k + MATMUL_PREFETCH_DISTANCE, lanes)
                terms = load(a.data + row * a.stride + k, lanes) * load(b.data + column * b.stride + k, lanes)
                total += terms if k + lanes <= depth else keep_first_lanes(terms, depth - k)
            out.data[row * out.stride + column] = bias[column] + sum_lanes(total)


def blocked_matmul(plan: Plan, out: Floats, bias: Floats | None, a: Floats, b: Floats) -> None:
    """out = bias + a b. Each has contiguous rows, except that `b` may have contiguous columns."""
    (rows, depth), columns, is_transposed = a.shape, b.shape[1], b.strides[1] != b.itemsize
    if (len(b), *out.shape) != (depth, rows, columns):
        raise ValueError(f"Cannot multiply {a.shape} by {b.shape} into {out.shape}")
    bias = allocate((columns,)) if bias is None else bias
    height, width = choose_tile(rows, columns)
    tile, span = (StaticInt(height), StaticInt(width), Lanes.from_registers()), Lanes.from_registers(width)
    block_depth = min(depth, MAX_TRANSPOSED_DEPTH if is_transposed else MAX_DEPTH)
    block_width = round_up(BLOCK_SIZE // block_depth, span)
    by_rows = rows > columns
    for part in plan.split_range(
        max(rows, columns),
        estimate_matmul_cycles(rows, depth, columns),
        height if by_rows else math.lcm(span, CACHE_LINE_FLOATS),
    ):
        band, units = (part, slice(None)) if by_rows else (slice(None), part)
        target, right = out[band, units], b[:, units].T if is_transposed else b[:, units]
        size = len(target), depth, target.shape[1]
        operands = (
            StridedMatrix.from_view(target),
            bias[units],
            *map(StridedMatrix.from_view, (a[band], right)),
        )
        if is_transposed and rows < MIN_VECTORIZED_ROWS:
            plan.emit_call(_multiply_rows, Lanes.from_registers(4), size, *operands)
        else:
            panels = plan.get_scratch("block", (block_width, block_depth))
            plan.emit_call(
                _blocked_matmul,
                tile,
                StaticInt(is_transposed),
                size,
                (block_depth, block_width),
                *operands,
                panels,
            )
