"""Table lookups by an index that comes from data, such as a token id. Every kernel checks each index."""

from visnet.arrays import Array, Floats
from visnet.kernels.elementwise import broadcast_zeros, fill_zeros
from visnet.kernels.jit.dsl import Lanes, Pointer, native
from visnet.kernels.jit.vector import load, store
from visnet.kernels.matrices import StridedMatrix
from visnet.kernels.plan import Plan


@native
def _is_valid_index(index: float, row_count: int) -> bool:
    """False for NaN too."""
    return 0 <= index < row_count


@native
def _add_row(lanes: int, out: Pointer, first: Pointer, second: Pointer, width: int) -> None:
    for i in range(0, width, lanes):
        store(out + i, load(first + i, lanes) + load(second + i, lanes), width - i)


@native
def _look_up_rows(
    lanes: int,
    size: tuple[int, int, int],
    out: Pointer,
    start: StridedMatrix,
    table: Pointer,
    zeros: Pointer,
    indices: Pointer,
) -> None:
    index_count, row_count, width = size
    for i in range(index_count):
        row = table + int(indices[i]) * width if _is_valid_index(indices[i], row_count) else zeros
        _add_row(lanes, out + i * width, start.data + i * start.stride, row, width)


def look_up_rows(plan: Plan, out: Floats, start: Floats | None, table: Floats, indices: Floats) -> None:
    """out = start + table[indices]. An index outside the table selects zeros."""
    if out.shape != (*indices.shape, table.shape[1]):
        raise ValueError(f"Cannot look up {indices.shape} rows of {table.shape} into {out.shape}")
    zeros = broadcast_zeros(out)
    initial = StridedMatrix(zeros, 0) if start is None else StridedMatrix(start, table.shape[1])
    size = indices.size, *table.shape
    plan.emit_call(_look_up_rows, Lanes.from_registers(), size, out, initial, table, zeros, indices)


@native
def _scatter_rows(
    lanes: int, size: tuple[int, int, int], table: Pointer, rows: Pointer, indices: Pointer
) -> None:
    index_count, row_count, width = size
    for i in range(index_count):
        if _is_valid_index(indices[i], row_count):
            total = table + int(indices[i]) * width
            _add_row(lanes, total, total, rows + i * width, width)


def scatter_rows(plan: Plan, table: Floats, accumulate: bool, rows: Floats, indices: Floats) -> None:
    """table[indices] += rows, from zero unless `accumulate`. An index outside the table is skipped."""
    if rows.shape != (*indices.shape, table.shape[1]):
        raise ValueError(f"Cannot scatter {rows.shape} to {indices.shape} rows of {table.shape}")
    if not accumulate:
        fill_zeros(plan, table)
    plan.emit_call(_scatter_rows, Lanes.from_registers(), (indices.size, *table.shape), table, rows, indices)


@native
def _number_positions(
    size: tuple[int, int], out: Pointer, first_position: Pointer, mask: Pointer, padding_value: float
) -> None:
    sample_count, length = size
    for sample in range(sample_count):
        position = first_position[0]
        for i in range(sample * length, (sample + 1) * length):
            is_padding = mask[i] == padding_value
            out[i] = -1 if is_padding else position
            position += not is_padding


def number_positions(
    plan: Plan, out: Floats, first_position: Array, mask: Floats, padding_value: float
) -> None:
    """Number each row of `out` from `first_position[0]`, with -1 where `mask` equals `padding_value`."""
    plan.emit_call(_number_positions, out.shape, out, first_position, mask, float(padding_value))


@native
def _compute_mean_coefficients(
    size: tuple[int, int], out: Pointer, mask: Pointer, padding_value: float
) -> None:
    sample_count, length = size
    for start in range(0, sample_count * length, length):
        token_count = 0
        for i in range(start, start + length):
            token_count += mask[i] != padding_value
        for i in range(start, start + length):
            out[i] = 1 / token_count if mask[i] != padding_value else 0.0


def compute_mean_coefficients(plan: Plan, out: Floats, mask: Floats, padding_value: float) -> None:
    """0 where `mask` equals `padding_value`, and 1/n at the other n elements of each row."""
    plan.emit_call(_compute_mean_coefficients, out.shape, out, mask, float(padding_value))
