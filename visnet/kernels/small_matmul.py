"""Products of matrices that fit in the L1 cache, as helpers that other kernels inline."""

from visnet.kernels.jit.dsl import Lanes, Pointer, StaticInt, native
from visnet.kernels.jit.target import get_processor
from visnet.kernels.jit.vector import allocate_registers, fill, load, store, transpose_square
from visnet.kernels.matrices import StridedMatrix

type RegisterTile = tuple[int, int, int]
"""The rows, the registers per row and the lanes per register of a matrix product's accumulators."""


@native
def multiply_small(
    tile: RegisterTile,
    size: tuple[int, int, int],
    out: StridedMatrix,
    accumulate: bool,
    a: Pointer,
    a_strides: tuple[int, int],
    b: StridedMatrix,
) -> None:
    """out = a b, or out += a b. `a_strides` are those of its rows and its columns."""
    (height, width, lanes), (rows, depth, columns) = tile, size
    sums, b_row = allocate_registers(lanes), allocate_registers(lanes)
    for left in range(0, columns, width * lanes):
        for top in range(0, rows, height):
            for i in range(height * width):
                sums[i] = fill(0.0, lanes)
            a_column, b_source = a, b.data + left
            for _ in range(depth):
                for j in range(width):
                    b_row[j] = load(b_source + j * lanes, lanes)
                for i in range(height):  # A tile that overhangs the last row repeats it.
                    factor = a_column[min(top + i, rows - 1) * a_strides[0]]
                    for j in range(width):
                        sums[i * width + j] += factor * b_row[j]
                a_column += a_strides[1]
                b_source += b.stride
            for i in range(height):
                for j in range(width):
                    if top + i < rows:
                        target, total = (
                            out.data + (top + i) * out.stride + left + j * lanes,
                            sums[i * width + j],
                        )
                        store(
                            target,
                            total + load(target, lanes) if accumulate else total,
                            columns - left - j * lanes,
                        )


@native
def multiply_transposed(
    tile: RegisterTile,
    size: tuple[int, int, int],
    out: StridedMatrix,
    keys: StridedMatrix,
    queries: StridedMatrix,
    transposed: Pointer,
) -> None:
    """out[key, query] = keys[key] · queries[query]. The lanes after the last query repeat it."""
    (_, width, lanes), (key_count, depth, query_count) = tile, size
    square, span = allocate_registers(lanes), width * lanes
    for top in range(0, span, lanes):
        for left in range(0, depth, lanes):
            for i in range(lanes):
                square[i] = load(queries.data + min(top + i, query_count - 1) * queries.stride + left, lanes)
            transpose_square(square, lanes)
            for i in range(lanes):
                store(transposed + (left + i) * span + top, square[i], lanes)
    multiply_small(
        tile,
        (key_count, depth, span),
        out,
        False,
        keys.data,
        (keys.stride, 1),
        StridedMatrix(transposed, span),
    )


def choose_register_tile(columns: int) -> RegisterTile:
    """Eight or more accumulators hide the latency of a multiply-add. The height divides a tile of queries."""
    lanes = Lanes.from_registers()
    width = 1 if columns <= lanes else 2
    height = 4 if width == 2 and get_processor().register_count == 16 else 8
    return StaticInt(height), StaticInt(width), lanes
