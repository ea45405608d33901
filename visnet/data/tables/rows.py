"""Selects the usable rows of a table, and encodes their targets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Array, Indices
from visnet.data.names import find_name_indices, format_names
from visnet.data.options import DataOptions
from visnet.data.tables.fields import TableField
from visnet.data.tables.selection import (
    ColumnSelection,
)
from visnet.errors import require
from visnet.model.model import Model
from visnet.model.network import Normalization
from visnet.model.precision import FloatType, exceeds_float32_precision, get_raw_dtype


@dataclass(frozen=True, eq=False)
class TableSplit:
    """The training rows or the test rows."""

    selection: ColumnSelection
    rows: Indices


def choose_dtype(columns: Iterable[Array], normalization: Normalization | None) -> FloatType:
    """Use the dtype of a trained model's `normalization`, or else infer it from the values."""
    if normalization:
        return get_raw_dtype(normalization)
    return np.float64 if any(map(exceeds_float32_precision, columns)) else np.float32


def format_row_numbers(field: TableField, indices: Array) -> str:
    numbers = ", ".join(map(str, field.source.row_numbers[indices[:5]]))
    more = f" and {len(indices) - 5:,} more" * (len(indices) > 5)
    return f"row{'s' * (len(indices) > 1)} {numbers}{more} of {field.source.title}"


def select_usable_rows(selection: ColumnSelection, options: DataOptions, notes: list[str]) -> Indices:
    is_unusable = selection.target.find_missing(as_numbers=selection.task == "regression")
    if is_unusable.any():
        notes.append(
            f"Dropped for having no {selection.target.name}: "
            f"{format_row_numbers(selection.target, np.flatnonzero(is_unusable))}."
        )
    numeric_fields = [field for field in selection.features if field.name not in selection.categorical]
    for field in [selection.target] * (selection.task == "regression") + numeric_fields:
        if count := len(field.invalid_indices):
            others = f", like {count - 1:,} more of its cells" * (count > 1)
            notes.append(f"{field.number_error}, so it counts as missing{others}.")
    if options.missing == "drop":
        is_missing = np.any(
            [field.find_missing(field.name not in selection.categorical) for field in selection.features],
            axis=0,
        )
        if (dropped := np.flatnonzero(is_missing & ~is_unusable)).size:
            notes.append(f"Dropped for a missing value: {format_row_numbers(selection.target, dropped)}.")
        is_unusable = is_unusable | is_missing
    require(
        not is_unusable.all(), f"{selection.target.source.title} has no usable rows. {' '.join(notes[-1:])}"
    )
    return np.flatnonzero(~is_unusable)


def encode_targets(
    splits: Sequence[TableSplit], model: Model | None, notes: list[str]
) -> tuple[list[Array], tuple[str, ...]]:
    if splits[0].selection.task == "regression":
        dtype = choose_dtype(
            [splits[0].selection.target.numbers], model.encoding.target_scaling if model else None
        )
        return [split.selection.target.numbers[split.rows, None].astype(dtype) for split in splits], ()
    classes: list[str] = []
    targets = []
    for split in splits:
        codes, names = split.selection.target.factorized
        present, codes = np.unique(codes[split.rows], return_inverse=True)
        labels = [names[code] for code in present]
        indices = find_name_indices(labels, classes)
        new = [label for label, class_index in zip(labels, indices, strict=True) if class_index is None]
        require(
            not classes
            or any(
                index is not None
                for index in find_name_indices(labels, splits[0].selection.target.factorized[1])
            ),
            f"{split.selection.target.source.title} has the classes {format_names(labels)}, "
            f"but the training data has {format_names(classes)}. Use the same spelling.",
        )
        if classes and new:
            notes.append(
                f"Only the test data has {format_names(new)}, which the network therefore cannot learn."
            )
        classes += new
        known = {label: class_index for class_index, label in enumerate(classes)}
        numbers = [
            known[label] if match_index is None else match_index
            for label, match_index in zip(labels, indices, strict=True)
        ]
        targets.append(np.array(numbers, np.int32)[codes])
    if singletons := [classes[number] for number in np.flatnonzero(np.bincount(targets[0]) == 1)]:
        notes.append(f"These classes have a single row, so check their spelling: {format_names(singletons)}.")
    return targets, tuple(classes)
