"""Decides whether a table is read as a series to forecast or as a column of text, instead of by rows."""

import re
from dataclasses import replace

from visnet.data.dataset import Dataset
from visnet.data.options import DataOptions
from visnet.data.tables.exclusions import IDENTIFIER, find_exclusion_reason
from visnet.data.tables.selection import select_features
from visnet.data.tables.series import MIN_ROW_COUNT, read_series
from visnet.data.tables.table import DataTable
from visnet.data.tables.targets import select_target
from visnet.data.tables.text_column import is_free_text, read_text_column
from visnet.data.tables.time_order import has_dates, has_distinct_years
from visnet.errors import require
from visnet.model.model import Model


def read_sequence_table(
    table: DataTable, test: DataTable | None, options: DataOptions, model: Model | None
) -> Dataset | None:
    """None for any other table. By default, it is a sequence only if it has no ordinary feature."""
    if model and not model.untrained:
        options = apply_sequence_columns(options, model)
    texts = [field for field in table.fields if is_free_text(field)]
    dates = [field for field in table.fields if field.value_count and has_dates(field)]
    if _may_be_series(table, test, options, model):
        _reject_split_decimals(table, options)
        dates = dates or [field for field in table.fields if has_distinct_years(field)]
    is_single_column = len(table.fields) == 1 and table.fields[0].is_numeric and options.task is None
    if not (texts or dates or options.tokenize or options.task == "forecast" or is_single_column):
        return None
    target = select_target(table, options)
    if options.task == "forecast" or is_single_column:
        return read_series(table, test, options, target)
    features, _ = select_features(table, options, target)
    ordinary = [field for field in features if find_exclusion_reason(table, field) != IDENTIFIER]
    has_only_dates = bool(dates) and not texts and set(ordinary) <= set(dates)
    if has_only_dates and target.is_numeric and options.features is None and options.task is None:
        return read_series(table, test, options, target)
    candidates = features or [field for field in table.fields if field is not target]
    if options.tokenize:
        texts = [each for each in texts if each is not target] if options.features is None else []
        texts = texts or [field for field in candidates if not field.is_numeric]
        require(len(texts) == 1, f"Name the one column of {table.title} to tokenize (--features).")
    elif len(features) > 1 or len(texts := [field for field in texts if field in candidates]) != 1:
        return None
    require(texts[0] is not target, f"{target.name} is the target, so it cannot be a feature too.")
    return read_text_column(table, test, options, model, texts[0], target)


def apply_sequence_columns(options: DataOptions, model: Model) -> DataOptions:
    """`options` with the columns and task of `model`, if it was trained on a series or a text column."""
    encoding = model.encoding
    if not encoding.sequence_columns:
        return options
    return replace(
        options,
        target=options.target or encoding.target_name,
        features=options.features or encoding.sequence_columns[encoding.is_forecast :],
        task="forecast" if encoding.is_forecast else "classification" if model.class_names else "regression",
        tokenize=encoding.tokenizer.unit if encoding.tokenizer else None,
    )


def _may_be_series(
    table: DataTable, test: DataTable | None, options: DataOptions, model: Model | None
) -> bool:
    """Whether the table has two columns, and no option or trained model determines its task."""
    is_task_open = options.task is None and test is None and (model is None or model.untrained)
    return (
        is_task_open and options.reader_version > 1 and len(table.fields) == 2 and len(table) >= MIN_ROW_COUNT
    )


def _reject_split_decimals(table: DataTable, options: DataOptions) -> None:
    """Without a header, the rows 1,5 and 2,25 are one column or two. Only 0, 1 and 2 are taken as classes."""
    if table.has_header or table.source.separator != "," or options.decimal or options.target is not None:
        return
    integers, fractions = (field.list_cells() for field in table.fields)
    rows = [f"{integer},{fraction}" for integer, fraction in zip(integers, fractions, strict=True)]
    require(
        set(fractions) <= {"", "0", "1", "2"} or not all(re.fullmatch(r"-?\d+,\d*", row) for row in rows),
        f"{table.title}: '{rows[0]}' could be one number or two. Name the decimal mark (--decimal).",
    )
