"""Matrix multiplication for dense and convolution layers, forward and backward.

Operands are read in place through offset tables, so a matrix may be any view: a transpose, or the windows of
an image without an im2col copy.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cache

from visnet.arrays import Floats
from visnet.kernels.elementwise import add, map_elementwise
from visnet.kernels.jit.dsl import Lanes, Pointer, StaticInt, native
from visnet.kernels.jit.target import get_processor
from visnet.kernels.jit.vector import (
    allocate_registers,
    fill,
    keep_first_lanes,
    load,
    prefetch,
    store,
    sum_lanes,
)
from visnet.kernels.matrices import MatrixStack, StridedMatrix, get_row
from visnet.kernels.memory import (
    CACHE_LINE_FLOATS,
    allocate,
    broadcast_to,
    count_contiguous_axes,
    get_uniform_stride,
    round_up,
)
from visnet.kernels.plan import Plan, split_by_size
from visnet.kernels.transpose import transpose

PANEL_DEPTH = 512
"""A panel, the columns of b that one register tile reads, should stay in the core's cache."""
BAND_HEIGHT = 240
"""A band, the rows of a that are multiplied by each panel, should stay in the L2 cache."""
STACK_ROWS = 64
"""In a stack, a row is often adjacent to the same row of the next matrix. A short band finds it cached."""
MATMUL_PREFETCH_DISTANCE = 4096
"""In floats."""
REGISTER_TILES = {16: [(6, 2), (4, 3), (8, 1)], 32: [(6, 4), (4, 4), (7, 3), (8, 2), (8, 1)]}
"""Register count → the (rows, registers per row) of each candidate tile of accumulators."""


@native
def _batched_matmul(
    tile: tuple[int, int, int],
    size: tuple[int, int, int, int],
    out: MatrixStack,
    start: MatrixStack,
    accumulate: bool,
    a: MatrixStack,
    a_columns: Pointer,
    b: MatrixStack,
    b_stride: int,
    packed: Pointer,
    prefetch_source: Pointer,
    prefetch_step: int,
) -> None:
    """out = start + a b, in tiles of `height` by `width` registers.

    With a nonzero `b_stride`, panels are read in place. Otherwise each is first copied to `packed`. Memory at
    `prefetch_source` is prefetched, advancing `prefetch_step` floats in each iteration.
    """
    (height, width, lanes), (matrices, rows, depth, columns) = tile, size
    sums, b_row, span = allocate_registers(lanes), allocate_registers(lanes), width * lanes
    for m in range(matrices):
        for left in range(0, columns, span):
            panel = (
                StridedMatrix(get_row(b, m, 0) + left, b_stride) if b_stride else StridedMatrix(packed, span)
            )
            for k in range(0 if b_stride else depth):
                source = get_row(b, m, k) + left
                for j in range(width):
                    store(packed + k * span + j * lanes, load(source + j * lanes, lanes), lanes)
            for top in range(0, rows, height):
                # A tile that overhangs the last row repeats it.
                for i in range(height):
                    source = get_row(start, m, min(top + i, rows - 1)) + left
                    for j in range(width):
                        sums[i * width + j] = (
                            load(source + j * lanes, lanes) if accumulate else fill(0.0, lanes)
                        )
                source = panel.data
                # Counting up to zero leaves one more register for the rows' addresses.
                for k in range(-depth, 0):
                    for j in range(width):
                        b_row[j] = load(source + j * lanes, lanes)
                    for i in range(height):
                        factor = get_row(a, m, min(top + i, rows - 1))[a_columns[depth + k]]
                        for j in range(width):
                            sums[i * width + j] += factor * b_row[j]
                    source += panel.stride
                    if width >= 3:  # A narrower tile is limited by its loads.
                        prefetch(prefetch_source + MATMUL_PREFETCH_DISTANCE, lanes)
                        prefetch_source += prefetch_step
                for i in range(height):
                    target = get_row(out, m, min(top + i, rows - 1)) + left
                    for j in range(width):
                        store(target + j * lanes, sums[i * width + j], columns - left - j * lanes)


def _estimate_tile_cycles(rows: int, columns: int, tile: tuple[int, int]) -> float:
    """Cycles per unit of depth. A core issues two multiply-adds and two loads per cycle."""
    height, width = tile
    tiles = math.ceil(rows / height) * math.ceil(columns / Lanes.from_registers(width))
    return tiles * (max(height * width, height + width + 1) + 1) / 2


@cache
def choose_tile(rows: int, columns: int) -> tuple[int, int]:
    return min(
        REGISTER_TILES[get_processor().register_count],
        key=lambda tile: _estimate_tile_cycles(rows, columns, tile),
    )


def estimate_matmul_cycles(rows: int, depth: int, columns: int) -> float:
    """The approximate cycle count of one matrix product on one core."""
    return (depth + 4) * _estimate_tile_cycles(rows, columns, choose_tile(rows, columns))


def batched_matmul(
    plan: Plan, out: Floats, start: Floats | None, a: Floats, b: Floats, stream: Floats | None = None
) -> None:
    """out = start + a b for a stack of matrices, whose rows and depth may each span several axes.

    out is [stack, *rows, columns], a is [stack, *rows, *depth] and b is [stack, *depth, columns].
    `start` broadcasts to out, and may be out itself, or None for zero. `stream` is a contiguous
    operand too large for the cache, whose first axis is the stack's or, for one matrix, the rows'.
    """
    initial = out if start is None else broadcast_to(start, out.shape)
    b_matches = (len(b), b.shape[-1]) == (len(out), out.shape[-1])
    shapes_match = a.shape == out.shape[:-1] + b.shape[1:-1] and b_matches
    if not (shapes_match and all(map(count_contiguous_axes, (out, initial, b)))):
        raise ValueError(f"Cannot multiply {a.shape} by {b.shape} into {out.shape}")
    size, row_axes = (len(out), math.prod(out.shape[1:-1]), out.shape[-1]), out.ndim - 1
    a_columns, (height, width) = plan.get_offsets(a, row_axes, a.ndim), choose_tile(*size[1:])
    span, stride = Lanes.from_registers(width), get_uniform_stride(b, 1, -1)
    # Rows that straddle cache lines, or are so long that they evict each other, are worth a copy.
    in_place = size[1] <= 2 * height or (stride % Lanes.from_registers() == 0 and stride <= 2 * span)

    def build_stack(view: Floats, axes: int, matrices: slice, rows: slice) -> MatrixStack:
        return MatrixStack(
            view, plan.get_offsets(view, 0, 1)[matrices], plan.get_offsets(view, 1, axes)[rows]
        )

    def emit_call(matrices: slice, rows: slice, depth: slice, columns: slice) -> None:
        counts = [part.stop - part.start for part in (matrices, rows, depth, columns)]
        prefetch_source = b[:0] if stream is None else stream[matrices if len(stream) == len(out) else rows]
        plan.emit_call(
            _batched_matmul,
            (StaticInt(height), StaticInt(width), Lanes.from_registers()),
            tuple(counts),
            build_stack(out[..., columns], row_axes, matrices, rows),
            build_stack((out if depth.start else initial)[..., columns], row_axes, matrices, rows),
            start is not None or depth.start > 0,
            build_stack(a, row_axes, matrices, rows),
            a_columns[depth],
            build_stack(b[..., columns], -1, matrices, depth),
            stride * in_place,
            plan.get_scratch("panel", (PANEL_DEPTH, span)),
            prefetch_source,
            round(prefetch_source.size * height * span / math.prod(counts)),
        )

    axis = 0 if len(out) >= 2 * plan.thread_count else 2 if size[2] > max(size[1], span) else 1
    cycles = len(out) * estimate_matmul_cycles(size[1], len(a_columns), size[2])
    for partition in plan.split_range(size[axis], cycles, (1, height, span)[axis]):
        matrices, rows, columns = (partition if each == axis else slice(0, size[each]) for each in range(3))
        height_limit, depth_limit = (
            (STACK_ROWS, STACK_ROWS * 2) if len(out) > 1 else (BAND_HEIGHT, PANEL_DEPTH)
        )
        depths = split_by_size(slice(0, len(a_columns)), depth_limit)
        is_single_panel = len(out) == len(depths) == 1 and columns.stop - columns.start <= span
        for band, depth in itertools.product(
            [rows] if is_single_panel else split_by_size(rows, height_limit, height), depths
        ):
            emit_call(matrices, band, depth, columns)


@native
def _compute_dot_products(
    lanes: int, size: tuple[int, int], out: StridedMatrix, accumulate: bool, b: StridedMatrix, a_row: Pointer
) -> None:
    """One column of `out`: each row of b times `a_row`."""
    rows, depth = size
    for k in range(0, depth, lanes):
        factors = load(a_row + k, lanes)
        for row in range(rows):
            terms = factors * load(b.data + row * b.stride + k, lanes)
            total = sum_lanes(terms if k + lanes <= depth else keep_first_lanes(terms, depth - k))
            out.data[row * out.stride] = total + out.data[row * out.stride] if accumulate or k else total


def matmul_transposed(
    plan: Plan, out: Floats, bias: Floats | None, a: Floats, panels: Sequence[Floats]
) -> None:
    """out = bias + a bᵀ, where b is `panels` concatenated along the columns.

    It is computed as (b aᵀ)ᵀ, so that a large b is read sequentially and in place.
    """
    # The rows of a map to lanes. A small remainder would leave most lanes idle, so it uses dot products.
    remainder = len(a) % Lanes.from_registers()
    vectorized_rows = len(a) - remainder * (remainder <= Lanes.from_registers() // 4)
    transposed_a = allocate((a.shape[1], round_up(vectorized_rows, CACHE_LINE_FLOATS)))[:, :vectorized_rows]
    transposed_out = allocate((out.shape[1], round_up(len(a), CACHE_LINE_FLOATS)))[:, : len(a)]
    if vectorized_rows:
        transpose(plan, transposed_a, a[:vectorized_rows])
    cycles = estimate_matmul_cycles(out.shape[1], a.shape[1], len(a))
    for units in plan.split_range(out.shape[1], cycles, CACHE_LINE_FLOATS):
        total, depth_start = transposed_out[None, units, :vectorized_rows], 0
        for panel in panels:
            b, depth = panel[units], slice(depth_start, depth_start + panel.shape[1])
            if vectorized_rows:
                batched_matmul(
                    plan, total, total if depth_start else None, b[None], transposed_a[None, depth], stream=b
                )
            for row in range(vectorized_rows, len(a)):
                column = StridedMatrix.from_view(transposed_out[units, row:])
                plan.emit_call(
                    _compute_dot_products,
                    Lanes.from_registers(8),
                    b.shape,
                    column,
                    depth_start > 0,
                    StridedMatrix.from_view(b),
                    a[row, depth],
                )
            depth_start = depth.stop
        transpose(plan, out[:, units], transposed_out[units])
        if bias is not None:
            map_elementwise(plan, add, out[:, units], out[:, units], bias[units])
