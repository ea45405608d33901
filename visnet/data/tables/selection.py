"""Selects a table's target, task and features: by the options, or to match a model or a training table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from visnet.data.categories import fold_spelling
from visnet.data.names import find_name_indices, format_names
from visnet.data.options import DataOptions, Task
from visnet.data.readers.arrays import MAX_CLASS_COUNT
from visnet.data.tables.exclusions import (
    IDENTIFIER,
    MIXED_VALUES,
    duplicates_target,
    find_exclusion_reason,
    is_named_id,
)
from visnet.data.tables.fields import TableField
from visnet.data.tables.table import DataTable
from visnet.data.tables.targets import infer_task, select_target
from visnet.errors import VisnetError, require
from visnet.model.encoding import MISSING, FeatureColumn, parse_column_name
from visnet.model.model import Model

MAX_CATEGORY_COUNT = 1000


@dataclass(frozen=True, eq=False)
class ColumnSelection:
    target: TableField
    task: Task
    features: tuple[TableField, ...]
    categorical: frozenset[str]
    """The names of the features that are read as categories."""
    notes: tuple[str, ...] = ()


def select_columns(table: DataTable, options: DataOptions) -> ColumnSelection:
    target = select_target(table, options)
    features, exclusions = select_features(table, options, target)
    notes = [_describe_exclusion(field, reason) for field, reason in exclusions.items()]
    require(target not in features, f"{target.name} is the target, so it cannot be a feature too.")
    require(bool(features), " ".join([f"{table.title} has no feature column for {target.name}.", *notes]))

    declared_categorical = {table.get_field(name) for name in options.categorical}
    categorical = [field for field in features if field in declared_categorical or not field.is_numeric]
    for field in categorical:
        require(
            len(field.factorized[1]) <= MAX_CATEGORY_COUNT,
            f"{field.name} has {len(field.factorized[1]):,} different values, "
            f"and the limit for categories is {MAX_CATEGORY_COUNT:,}. Exclude it.",
        )
        notes += _describe_categories(field)
    task, task_notes = select_task(table, options, target)
    names = frozenset(field.name for field in categorical)
    return ColumnSelection(target, task, tuple(features), names, (*task_notes, *notes))


def select_task(table: DataTable, options: DataOptions, target: TableField) -> tuple[Task, list[str]]:
    """Return the task, and notes on the target."""
    is_declared_categorical = target in map(table.get_field, options.categorical)
    task, notes = options.task or ("classification" if is_declared_categorical else infer_task(target)), []
    if task == "classification":
        _check_classes(target)
        notes = [*_describe_categories(target)]
    if options.target is None:
        kind = f"{len(target.factorized[1])} classes" if task == "classification" else "regression"
        notes.insert(0, f"The target is {target.name} ({kind}), as no other was chosen.")
    return task, notes


def select_features(
    table: DataTable, options: DataOptions, target: TableField | None
) -> tuple[list[TableField], dict[TableField, str]]:
    """Return the features, and the reason for each column that is excluded by default."""
    if options.features is not None:
        return list(dict.fromkeys(map(table.get_field, options.features))), {}
    reasons = {field: find_exclusion_reason(table, field) for field in table.fields if field is not target}
    if all(reasons.values()):  # In a table of x and y, x may be 1, 2, 3.
        reasons |= {
            field: ""
            for field, reason in reasons.items()
            if reason == IDENTIFIER and field.is_numeric and not is_named_id(field)
        }
    features = [field for field, reason in reasons.items() if not reason]
    if target is not None:
        copies = [field for field in features if duplicates_target(field, target)]
        if len(copies) < len(features):
            reasons |= dict.fromkeys(copies, f"it duplicates {target.name}")
    exclusions = {field: reason for field, reason in reasons.items() if reason}
    return [field for field in features if field not in exclusions], exclusions


def _describe_exclusion(field: TableField, reason: str) -> str:
    has_example = reason == MIXED_VALUES
    return f"{field.name} is excluded: {reason}{f' ({field.number_error})' if has_example else ''}."


def _describe_categories(field: TableField) -> Iterator[str]:
    """Yield notes on spellings that were merged, or that a reader might expect to be."""
    if field.is_nominal or field.is_entirely_numeric:
        return
    if field.is_mostly_numeric and field.number_error:
        yield f"{field.name} is read as categories ({field.number_error})."
    merged = [f"'{each}' as '{name}'" for each, name in field.spelling_categories.items() if each != name]
    if merged:
        yield f"In {field.name}, these spellings were merged: {format_names(merged, 5)}."
    names = field.factorized[1]
    if len({*map(fold_spelling, names)}) < len(names):
        yield f"In {field.name}, letter case distinguishes the categories {format_names(names)}."


def _check_classes(target: TableField) -> None:
    codes, classes = target.factorized
    problem = ""
    if len(classes) > MAX_CLASS_COUNT or (len(classes) > 0.8 * len(codes) and len(codes) >= 10):
        problem = f"has {len(classes):,} different values in {len(codes):,} rows, too many to be classes"
        if target.is_mostly_numeric and target.number_error:
            problem += f", and is not numeric ({target.number_error})"
    elif len(classes) < 2:
        problem = f"is always {format_names(classes) or 'empty'}, which leaves nothing to learn"
    if problem:
        raise VisnetError(f"The target, {target.name}, {problem}. Choose another column (--target).")


def select_model_columns(model: Model, table: DataTable, options: DataOptions) -> ColumnSelection:
    """Select the columns that `model` was trained on."""
    columns = model.encoding.columns
    target = _find_model_target(model, table, options)
    advice = "To train on this table instead, start from new weights (--fresh)."
    features = find_model_fields(columns, table, target, advice)
    task: Task = options.task or ("classification" if model.class_names else "regression")
    if task == "classification":
        target = target.with_categories(model.class_names)
    return ColumnSelection(target, task, features, _get_categorical_names(features, columns))


def _find_model_target(model: Model, table: DataTable, options: DataOptions) -> TableField:
    """Return the column of the same name, or else the default among those that the model does not read."""
    if options.target:
        return table.get_field(options.target)
    names = [model.encoding.target_name, *(column.name for column in model.encoding.columns)]
    target_index, *feature_indices = find_name_indices(names, table.names)
    if target_index is not None:
        return table.fields[target_index]
    if options.reader_version == 1 and not table.has_header and len(table.fields) == len(names):
        return table.fields[-1]
    features = tuple(table.names[index] for index in feature_indices if index is not None)
    return select_target(table, replace(options, features=features))


def apply_model_columns(table: DataTable, options: DataOptions, model: Model) -> DataOptions:
    """Return `options` with the target and features of `model`, if `table` has all of them by name."""
    names = [model.encoding.target_name, *(column.name for column in model.encoding.columns)]
    if len(names) == 1 or not table.has_header or None in find_name_indices(names, table.names):
        return options
    selection = select_model_columns(model, table, options)
    features = tuple(field.name for field in selection.features)
    categorical = tuple(name for name in features if name in selection.categorical)
    return replace(
        options, target=selection.target.name, features=features, categorical=categorical, task=selection.task
    )


def select_test_columns(selection: ColumnSelection, table: DataTable, test: DataTable) -> ColumnSelection:
    advice = "The test data needs the columns of the training data."
    columns = [
        FeatureColumn(
            field.name, (*field.factorized[1], MISSING) if field.name in selection.categorical else ()
        )
        for field in selection.features
    ]
    if table.has_header and test.has_header:
        target = test.get_field(selection.target.name)
        features = find_model_fields(columns, test, target, advice)
    else:
        require(
            len(test.fields) == len(table.fields), f"{test.title} has {len(test.fields)} columns. {advice}"
        )
        by_name = dict(zip(table.names, test.fields, strict=True))
        target = by_name[selection.target.name]
        features = _apply_categories([by_name[column.name] for column in columns], columns)
    if selection.task == "classification":
        target = target.with_categories(selection.target.factorized[1])
    return ColumnSelection(target, selection.task, features, _get_categorical_names(features, columns))


def find_model_fields(
    columns: Sequence[FeatureColumn], table: DataTable, target: TableField | None, advice: str
) -> tuple[TableField, ...]:
    """Return the field of each column, by name. Where either side has no header, they are taken in order."""
    names, others = (
        [column.name for column in columns],
        [field for field in table.fields if field is not target],
    )
    indices = find_name_indices(names, [field.name for field in others])
    if None not in indices:
        return _apply_categories([others[index] for index in indices if index is not None], columns)
    is_unnamed = all(isinstance(parse_column_name(name), int) for name in names)
    if len(others) == len(names) and (is_unnamed or not table.has_header):
        return _apply_categories(others, columns)
    missing = [name for name, index in zip(names, indices, strict=True) if index is None]
    raise VisnetError(
        f"{table.title} has no column {format_names(missing)}, which the network reads. {advice}"
    )


def _apply_categories(
    fields: Sequence[TableField], columns: Sequence[FeatureColumn]
) -> tuple[TableField, ...]:
    return tuple(
        field.with_categories([name for name in column.categories if name != MISSING])
        if column.categories
        else field
        for field, column in zip(fields, columns, strict=True)
    )


def _get_categorical_names(fields: Sequence[TableField], columns: Sequence[FeatureColumn]) -> frozenset[str]:
    return frozenset(field.name for field, column in zip(fields, columns, strict=True) if column.categories)
