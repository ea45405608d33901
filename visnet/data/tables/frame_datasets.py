"""Data frames as datasets, and as samples to predict."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from visnet.arrays import Array
from visnet.data.dataset import Dataset
from visnet.data.names import format_names
from visnet.data.options import DataOptions
from visnet.data.readers.arrays import build_array_dataset
from visnet.data.tables.encode import build_table_dataset, encode_samples
from visnet.data.tables.frames import build_frame_table, convert_frame, convert_series
from visnet.data.tables.selection import find_model_fields
from visnet.data.tables.table import DataTable
from visnet.data.text.vocabulary import encode_texts, pad_sequences
from visnet.errors import VisnetError, require
from visnet.model.encoding import FeatureColumn
from visnet.model.language import get_context_length
from visnet.model.model import Model, is_data_frame

_TITLE = "the given table"
_warn = logging.getLogger(__name__).warning


def read_frame_dataset(
    title: str, frames: Sequence[pl.DataFrame], options: DataOptions, model: Model | None = None
) -> Dataset:
    """`frames` is one table to be split, or a training table and a test table."""
    table, *tests = (build_frame_table(title, frame) for frame in frames)
    return build_table_dataset(table, tests[0] if tests else None, options, model)


def load_frames(parts: Sequence[Any], options: DataOptions, model: Model | None = None) -> Dataset:
    """Each of `parts` is a pandas or polars table, or (table of features, targets)."""
    is_pair = isinstance(parts[0], tuple)
    require(
        all(
            isinstance(part, tuple) and len(part) == 2 and is_data_frame(part[0])
            if is_pair
            else is_data_frame(part)
            for part in parts
        ),
        "Give the test data in the same form as the training data: a table, or (table, targets).",
    )
    options = _resolve_integer_labels(options, parts[0][0] if is_pair else parts[0])
    if not is_pair:
        return read_frame_dataset(_TITLE, [convert_frame(part) for part in parts], options, model)
    require(options.target is None, "With (table, targets), the targets are given, so omit target=.")
    pairs = [(convert_frame(features), targets) for features, targets in parts]
    if np.prod(np.shape(pairs[0][1])[1:]) > 1:
        return _load_multiple_targets(pairs, options, model)
    name = _choose_target_name(*pairs[0])
    frames = [_append_targets(features, targets, name) for features, targets in pairs]
    table, *tests = (build_frame_table(_TITLE, frame) for frame in frames)
    return build_table_dataset(
        table, tests[0] if tests else None, replace(options, target=table.names[-1]), model
    )


def _resolve_integer_labels(options: DataOptions, frame: Any) -> DataOptions:
    """In a pandas table with integer column labels, target=0 is the label 0, and not a number from 1."""
    labels = [] if isinstance(frame, pl.LazyFrame) else frame.columns
    numbers = {label: f"column {label + 1}" for index, label in enumerate(labels) if label == index}
    return replace(
        options,
        target=numbers.get(options.target, options.target),
        features=options.features and tuple(numbers.get(name, name) for name in options.features),
        categorical=tuple(numbers.get(name, name) for name in options.categorical),
    )


def _choose_target_name(features: pl.DataFrame, targets: Any) -> str:
    if features.columns[:1] == ["column_0"]:
        return f"column_{features.width}"
    label = next(iter(targets.columns)) if is_data_frame(targets) else getattr(targets, "name", None)
    name = label if isinstance(label, str) and label.strip() else "target"
    while name in features.columns:
        name += " (y)"
    return name


def _append_targets(features: pl.DataFrame, targets: Any, name: str) -> pl.DataFrame:
    if is_data_frame(targets):
        column = convert_frame(targets).to_series()
    else:
        column = convert_series(targets if np.ndim(targets) == 1 else np.ravel(targets))
    require(
        len(column) == features.height,
        f"The table has {features.height:,} rows but there are {len(column):,} targets. Give one for each.",
    )
    return features.with_columns(column.alias(name))


def _load_multiple_targets(
    pairs: Sequence[tuple[pl.DataFrame, Any]], options: DataOptions, model: Model | None
) -> Dataset:
    """A table has a single target column, so one-hot or multi-output targets are read as arrays."""
    tables = [build_frame_table(_TITLE, features) for features, _ in pairs]
    if model and model.feature_names:
        names, inputs = model.feature_names, [encode_table(table, model, _warn) for table in tables]
    else:
        names = tuple(tables[0].names)
        inputs = [_stack_numbers(table, names) for table in tables]
    parts = [(samples, np.asarray(targets)) for samples, (_, targets) in zip(inputs, pairs, strict=True)]
    return replace(
        build_array_dataset(_TITLE, parts, options), feature_names=names if tables[0].has_header else ()
    )


def encode_frame(model: Model, frame: Any) -> Array:
    """Return the raw samples [row, input] of a pandas or polars table, matched to `model` by column name."""
    return encode_table(build_frame_table(_TITLE, convert_frame(frame)), model, _warn)


def encode_table(table: DataTable, model: Model, warn: Callable[[str], None]) -> Array:
    """Return every row of `table` as a raw sample, with the categories and medians that `model` records."""
    if model.tokenizer and model.encoding.sequence_columns:
        texts = table.get_field(model.encoding.sequence_columns[0]).list_cells()
        length = get_context_length(model)
        sequences = [model.tokenizer.truncate(ids, length) for ids in encode_texts(model.tokenizer, texts)]
        return pad_sequences(sequences, length, model.tokenizer.padding_id or 0)
    columns, input_names = model.encoding.columns, model.feature_names
    # A table that is one-hot encoded already has a column for each input.
    is_encoded = len(input_names) > len(columns) and (
        {*input_names} <= {*table.names} or (not table.has_header and len(table.fields) == len(input_names))
    )
    if not columns or is_encoded:
        return _stack_numbers(table, input_names or table.names)
    fields = find_model_fields(columns, table, None, _describe_columns(table))
    for field, column in zip(fields, columns, strict=True):
        if not column.categories:
            require(not field.number_error, f"{field.number_error}.")
    notes: list[str] = []
    samples = encode_samples(fields, model, notes)
    for note in notes:
        warn(note)
    return samples


def _stack_numbers(table: DataTable, names: Sequence[str]) -> Array:
    """For a model that records no categories or medians, so that every cell must be a number."""
    fields = find_model_fields([*map(FeatureColumn, names)], table, None, _describe_columns(table))
    for field in fields:
        require(not field.number_error, f"{field.number_error}.")
        for index in np.flatnonzero(np.isnan(field.numbers))[:1]:
            raise VisnetError(
                f"{field.format_location(index)}: the value is missing, and the model has no median for it."
            )
    return np.column_stack([field.numbers for field in fields])


def _describe_columns(table: DataTable) -> str:
    advice = "use its to_numpy()" if table.format_description == "data frame" else "delete its header"
    return f"Its columns are: {format_names(table.names)}. To pass values by position, {advice}."
