"""Encodes a table's selected columns as input and target arrays."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from visnet.arrays import Array, Floats, Indices, Shape, format_shape
from visnet.data.dataset import Dataset, Samples
from visnet.data.names import find_name_indices
from visnet.data.options import DataOptions
from visnet.data.readers.arrays import is_pixel_data, round_to_float32
from visnet.data.splits.assignment import assign_split, hash_columns
from visnet.data.tables.fields import TableField
from visnet.data.tables.pixel_columns import find_image_shape, order_channels_last
from visnet.data.tables.read import read_table
from visnet.data.tables.rows import (
    TableSplit,
    choose_dtype,
    encode_targets,
    format_row_numbers,
    select_usable_rows,
)
from visnet.data.tables.selection import (
    ColumnSelection,
    select_columns,
    select_model_columns,
    select_test_columns,
)
from visnet.data.tables.sequences import read_sequence_table
from visnet.data.tables.table import DataTable
from visnet.errors import VisnetError, require
from visnet.model.encoding import MISSING, Encoding, FeatureColumn
from visnet.model.model import Model
from visnet.model.precision import FloatType, get_raw_dtype
from visnet.progress import ignore_progress

MAX_INPUT_VALUE_COUNT = 500_000_000
"""The limit on rows x inputs, after one-hot encoding."""


def build_table_dataset(
    table: DataTable, test: DataTable | None, options: DataOptions, model: Model | None
) -> Dataset:
    """Read the columns that `model` was trained on, if there are any, and otherwise those of `options`."""
    require(options.task != "next-token", f"{table.title} is a table. Save its text as a plain text file.")
    if model and options.task != "forecast" and (dataset := _read_for_model(table, test, options, model)):
        return dataset
    if dataset := read_sequence_table(table, test, options, model):
        return dataset
    selection = select_columns(table, options)
    if selection.categorical or not (shape := find_image_shape(selection.features)):
        return _encode_dataset(table, test, options, selection)
    return _read_images(table, test, options, selection, shape)


def _read_images(
    table: DataTable, test: DataTable | None, options: DataOptions, selection: ColumnSelection, shape: Shape
) -> Dataset:
    image_selection = replace(selection, features=order_channels_last(selection.features, shape))

    def reload_for_model(model: Model) -> Dataset | None:
        dataset = _read_for_model(table, test, options, model)
        # A dense network from another framework takes the pixels in the file's order.
        if (
            dataset is None
            and image_selection.features != selection.features
            and len(model.network.graph.input_shape) == 1
        ):
            return _encode_dataset(table, test, options, selection)
        return dataset

    dataset = _encode_dataset(table, test, options, image_selection).with_inputs(
        lambda rows: rows.reshape(-1, *shape)
    )
    note = f"The {len(selection.features):,} pixel columns are read as {format_shape(shape)} images."
    return replace(dataset.with_note(note), reload_for_model=reload_for_model)


def _read_for_model(
    table: DataTable, test: DataTable | None, options: DataOptions, model: Model
) -> Dataset | None:
    """Read the columns that `model` was trained on, with its categories and medians."""
    if model.untrained or not model.encoding.columns:
        return None
    if model.encoding.reader_version == 1:
        with suppress(VisnetError):  # On failure, the model was not trained on this file.
            old_options = replace(options, reader_version=1)
            old_table = _read_as_version_1(table, old_options)
            old_test = None if test is None else _read_as_version_1(test, old_options)
            selection = select_model_columns(model, old_table, old_options)
            return replace(
                _encode_dataset(old_table, old_test, old_options, selection, model),
                reload_for_model=partial(_read_for_model, table, test, options),
            )
    return _encode_dataset(table, test, options, select_model_columns(model, table, options), model)


def _read_as_version_1(table: DataTable, options: DataOptions) -> DataTable:
    return read_table(table.path, options, ignore_progress) if table.path else table


def encode_samples(fields: tuple[TableField, ...], model: Model, notes: list[str]) -> Array:
    """Return all rows of `fields`, which are the model's columns in order, as raw samples [row, input]."""
    dtype = get_raw_dtype(model.network.normalization)
    return _encode_inputs(
        [(fields, np.arange(len(fields[0].source.row_numbers)))], model.encoding, dtype, notes
    )[0]


def _encode_dataset(
    table: DataTable,
    test: DataTable | None,
    options: DataOptions,
    selection: ColumnSelection,
    model: Model | None = None,
) -> Dataset:
    notes = [*table.notes, *(f"{test.title}: {note}" for note in test.notes)] if test else [*table.notes]
    notes += selection.notes
    selections = [selection] if test is None else [selection, select_test_columns(selection, table, test)]
    splits = [TableSplit(each, select_usable_rows(each, options, notes)) for each in selections]
    targets, class_names = encode_targets(splits, model, notes)
    hashes = hash_columns(
        (_compute_hash_inputs(field, splits[0]) for field in selection.features), len(selection.features)
    )
    assignment = assign_split(
        hashes, round_to_float32(targets[0]), options, has_separate_test=test is not None
    )
    if test is None:
        masks = ~assignment.is_test, assignment.is_test
        splits, targets = (
            [TableSplit(selection, splits[0].rows[mask]) for mask in masks],
            [targets[0][mask] for mask in masks],
        )
    columns = (
        model.encoding.columns
        if model
        else tuple(_fit_column(field, splits[0]) for field in selection.features)
    )
    encoding = Encoding(
        columns=columns, target_name=selection.target.name, reader_version=options.reader_version
    )
    numeric_columns = (
        field.numbers for field in selection.features if field.name not in selection.categorical
    )
    dtype = choose_dtype(numeric_columns, model.network.normalization if model else None)
    inputs = _encode_inputs(
        [(split.selection.features, split.rows) for split in splits], encoding, dtype, notes
    )
    if not selection.categorical and all(is_pixel_data(each) for each in inputs):
        inputs = [each.astype(np.uint8) for each in inputs]
    return Dataset(
        table.title,
        Samples(inputs[0], targets[0]),
        Samples(inputs[1], targets[1]),
        tuple(name for column in columns for name in column.input_names),
        class_names,
        encoding,
        tuple(notes),
        assignment,
        reload_for_model=partial(_read_for_model, table, test, options),
    )


def _compute_hash_inputs(field: TableField, split: TableSplit) -> Floats:
    """Values for hashing that, unlike imputed medians and category indices, depend on no other row."""
    if field.name in split.selection.categorical:
        codes, names = field.factorized
        checksums = np.array([zlib.crc32(name.casefold().encode()) for name in (*names, MISSING)], np.float32)
        return checksums.take(codes[split.rows])
    values = field.numbers.astype(np.float32).take(split.rows)
    values[np.isnan(values)] = np.inf  # The bits of a NaN differ between processors.
    return values


def _fit_column(field: TableField, train: TableSplit) -> FeatureColumn:
    """Fit a column's categories or median on the training rows only."""
    if field.name in train.selection.categorical:
        codes, names = field.factorized
        present = np.flatnonzero(np.bincount(codes[train.rows] + 1)) - 1
        return FeatureColumn(
            field.name, (*(names[code] for code in present if code >= 0), *[MISSING] * int(present[0] < 0))
        )
    values = field.numbers[train.rows]
    values = values[~np.isnan(values)]
    require(len(values) > 0, f"{field.name} is empty in every training row. Exclude it.")
    return FeatureColumn(field.name, fill=float(np.median(values)))


def _encode_inputs(
    splits: Sequence[tuple[tuple[TableField, ...], Indices]],
    encoding: Encoding,
    dtype: FloatType,
    notes: list[str],
) -> list[Array]:
    """Each of `splits` is the fields of the encoding's columns, and the row indices to encode."""
    width = sum(column.width for column in encoding.columns)
    require(
        width * sum(len(rows) for _, rows in splits) <= MAX_INPUT_VALUE_COUNT,
        f"The columns encode to {width:,} inputs per row, over {MAX_INPUT_VALUE_COUNT:,} in total. "
        "Exclude some.",
    )
    # Allocated transposed, since writing a column is several times faster when it is contiguous.
    inputs = [np.zeros((width, len(rows)), dtype) for _, rows in splits]
    for column_index, (column, span) in enumerate(encoding.list_column_slices()):
        rows_by_note: dict[tuple[TableField, str], list[Array]] = {}
        for (fields, rows), split_inputs in zip(splits, inputs, strict=True):
            field = fields[column_index]
            fill = _fill_categories if column.categories else _fill_numbers
            for note, mask in fill(split_inputs[span], column, field, rows).items():
                rows_by_note.setdefault((field, note), []).append(rows[mask])
        for (field, note), row_groups in rows_by_note.items():
            if (indices := np.sort(np.concatenate(row_groups))).size:
                notes.append(f"{column.name} {note.replace('{rows}', format_row_numbers(field, indices))}.")
    return [np.ascontiguousarray(each.T) for each in inputs]


def _fill_numbers(inputs: Array, column: FeatureColumn, field: TableField, rows: Indices) -> dict[str, Array]:
    inputs[0] = field.numbers[rows]
    is_missing = np.isnan(inputs[0])
    inputs[0, is_missing] = column.fill
    return {f"is missing in {{rows}}: the training median, {column.fill:g}, is used": is_missing}


def _fill_categories(
    inputs: Array, column: FeatureColumn, field: TableField, rows: Indices
) -> dict[str, Array]:
    codes, names = field.factorized
    # The last entry is for missing cells, whose code is -1.
    category_indices = [
        -1 if match_index is None else match_index
        for match_index in find_name_indices([*names, MISSING], column.categories)
    ]
    hot_indices = np.array(category_indices)[codes[rows]]
    inputs[hot_indices[hot_indices >= 0], np.flatnonzero(hot_indices >= 0)] = 1
    return {
        "is missing in {rows}: that is a separate category": (codes[rows] < 0) & (hot_indices >= 0),
        "has a value that no training row has in {rows}: all its inputs are 0 there": hot_indices < 0,
    }
