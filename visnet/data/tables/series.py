"""A table as a forecast: the rows before each time are the input, and the value at that time the target."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from visnet.arrays import Array, Indices
from visnet.data.dataset import Dataset, SlidingWindows
from visnet.data.names import format_names
from visnet.data.options import DataOptions
from visnet.data.tables.fields import TableField
from visnet.data.tables.rows import choose_dtype, format_row_numbers
from visnet.data.tables.table import DataTable
from visnet.data.tables.time_order import find_time_field, sort_by_time
from visnet.errors import require
from visnet.model.encoding import Encoding
from visnet.model.language import get_context_length
from visnet.model.model import Model

MAX_DEFAULT_LENGTH, ROWS_PER_INPUT = 32, 6
MIN_ROW_COUNT = 8
MAX_REGULAR_STEP_RATIO = 1.5


def read_series(
    table: DataTable, test: DataTable | None, options: DataOptions, target: TableField
) -> Dataset:
    """Channel 0 of the inputs is the target's own past. `options.features` adds other columns."""
    require(test is None, "A forecast is tested on the end of its series, so it takes no other test data.")
    time = find_time_field(table, target)
    features = map(table.get_field, options.features or ())
    fields = [field for field in dict.fromkeys([target, *features]) if field is not time]
    for field in fields:
        require(field.is_numeric, f"A forecast needs numbers, but {field.name} is not numeric.")
    notes = [*table.notes]
    rows = _order_rows(table, time, notes)
    values = np.column_stack([field.numbers[rows] for field in fields])
    for field, is_missing in zip(fields, np.isnan(values).T, strict=True):
        if is_missing.any():
            notes.append(
                f"{field.name} is missing in {format_row_numbers(field, np.sort(rows[is_missing]))}: "
                "the last earlier value is the input there."
            )
    require(
        len(rows) >= MIN_ROW_COUNT,
        f"A forecast needs {MIN_ROW_COUNT} rows, and {table.title} has {len(rows)}.",
    )
    test_start = len(rows) - max(1, round(len(rows) * options.get_test_fraction()))
    cells = time.list_cells() if time else [f"row {number}" for number in table.source.row_numbers]
    names = tuple(field.name for field in fields)

    def build_for(length: int, model: Model | None) -> Dataset:
        inputs = _fill_forward(values).astype(
            choose_dtype(values.T, model.network.normalization if model else None)
        )
        first = int(np.isnan(inputs).any(axis=1).sum()) + length
        times = first + np.flatnonzero(~np.isnan(values[first:, 0]))
        train_count = int(np.searchsorted(times, test_start))
        require(
            2 <= train_count < len(times),
            f"{table.title} has too few values of {target.name} to forecast from {length:,} earlier ones. "
            "Use more rows, or a shorter context (--context).",
        )
        windows = sliding_window_view(inputs, length, axis=0).transpose(0, 2, 1)
        samples = SlidingWindows(windows[times - length], inputs[times, :1])
        summary = (
            f"A forecast of {target.name} from the previous {length:,} rows of {format_names(names)}. "
            f"The test samples are the last {len(times) - train_count:,}, "
            f"from {cells[rows[times[train_count]]]}."
        )

        def reload_for_model(model: Model) -> Dataset:
            graph = model.network.graph
            if graph.sizes:
                return build_for(options.context or get_context_length(model), model)
            return build_for(max(1, int(np.prod(graph.input_shape)) // len(names)), model)

        encoding = Encoding(target_name=target.name, context_length=length, sequence_columns=names)
        return Dataset(
            table.title,
            samples.take(slice(train_count)),
            samples.take(slice(train_count, None)),
            encoding=encoding,
            notes=(summary, *notes),
            reload_for_model=reload_for_model,
            is_split_in_order=True,
            time_labels=tuple(cells[row] for row in rows[times].tolist()),
        )

    return build_for(
        options.context or int(np.clip(len(rows) // ROWS_PER_INPUT, 1, MAX_DEFAULT_LENGTH)), None
    )


def _order_rows(table: DataTable, time: TableField | None, notes: list[str]) -> Indices:
    if time is None:
        notes.append("There is no column of dates, so the first row is taken to be the oldest.")
        if (gaps := 1 + np.flatnonzero(np.diff(table.source.row_numbers) > 1)).size:
            location = format_row_numbers(table.fields[0], gaps)
            notes.append(f"There is an empty row before {location}, which does not count as a step.")
        return np.arange(len(table))
    rows, times = sort_by_time(time)
    if (dropped := np.setdiff1d(np.arange(len(table)), rows)).size:
        notes.append(f"Dropped for having no {time.name}: {format_row_numbers(time, dropped)}.")
    if (np.diff(rows) < 0).any():
        notes.append(f"The rows were sorted by {time.name}.")
    steps = np.diff(times)
    if len(steps) and (gaps := rows[1:][steps > MAX_REGULAR_STEP_RATIO * np.median(steps)]).size:
        notes.append(
            f"{time.name} has a gap before {format_row_numbers(time, np.sort(gaps))}. "
            "Each row counts as one step."
        )
    return rows


def _fill_forward(values: Array) -> Array:
    """Replace each NaN by the last earlier value of its column. Interpolation would leak the future."""
    sources = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(sources), axis=0)
