"""Builds the preview of a table."""

from visnet.data.dataset import Dataset
from visnet.data.options import DataOptions
from visnet.data.tables.fields import TableField
from visnet.data.tables.preview import AmbiguousTargetError, ColumnPreview, ColumnRole, TablePreview
from visnet.data.tables.selection import select_features
from visnet.data.tables.table import DataTable
from visnet.data.tables.targets import select_target
from visnet.data.tables.time_order import find_time_field
from visnet.model.encoding import MISSING, FeatureColumn


def build_table_preview(table: DataTable, options: DataOptions, dataset: Dataset | None) -> TablePreview:
    """`dataset` is the result of encoding `table` with `options`, or None if that failed."""
    try:
        target, candidates = select_target(table, options), tuple[str, ...]()
    except AmbiguousTargetError as error:
        target, candidates = None, error.candidates
    feature_list, exclusions = select_features(table, options, target)
    features, sequence_roles = set(feature_list), dict[TableField, tuple[ColumnRole, str]]()
    if dataset and target and dataset.encoding.sequence_columns:
        features, sequence_roles = set(), _assign_sequence_roles(table, target, dataset)
    encoded = {column.name: column for column in dataset.encoding.columns} if dataset else {}

    def build_column_preview(field: TableField) -> ColumnPreview:
        role: ColumnRole
        if field is target:
            role, detail, missing_text = "target", _describe_target(dataset), "row dropped"
        elif field in sequence_roles:
            (role, detail), missing_text = sequence_roles[field], ""
        elif field in features:
            role = "number" if field.is_numeric and field.name not in options.categorical else "categories"
            detail, missing_text = _describe_feature(field, encoded.get(field.name))
            missing_text = "row dropped" if options.missing == "drop" else missing_text
        else:
            role, detail, missing_text = "excluded", exclusions.get(field, "").removeprefix("it "), ""
        if field.name in candidates:
            detail = "possible target"
        return ColumnPreview(
            field.name, role, detail, field.is_numeric, field.missing_count, missing_text, field.preview
        )

    rows = table.source.row_numbers[: len(table.fields[0].preview)].tolist()
    return TablePreview(
        tuple(map(build_column_preview, table.fields)),
        rows,
        table.format_description,
        table.has_header,
        table.sheets,
        table.is_encoding_detected,
        candidates,
        any(field.is_numeric and len(field.invalid_indices) for field in table.fields),
    )


def _assign_sequence_roles(
    table: DataTable, target: TableField, dataset: Dataset
) -> dict[TableField, tuple[ColumnRole, str]]:
    """The role and the detail of each column of a forecast or of a text."""
    fields, length = map(table.get_field, dataset.encoding.sequence_columns), dataset.shape[0]
    if tokenizer := dataset.encoding.tokenizer:
        return dict.fromkeys(fields, ("text", f"up to {length:,} {tokenizer.unit}"))
    roles: dict[TableField, tuple[ColumnRole, str]] = dict.fromkeys(fields, ("number", f"{length:,} earlier"))
    if time := find_time_field(table, target):
        roles[time] = "time", "orders the rows"
    return roles


def _describe_target(dataset: Dataset | None) -> str:
    if dataset is None:
        return ""
    if dataset.encoding.is_forecast:
        return "forecast"
    return f"{len(dataset.class_names):,} classes" if dataset.class_names else "regression"


def _describe_feature(field: TableField, column: FeatureColumn | None) -> tuple[str, str]:
    if column is None:
        return "", ""
    if column.categories:
        return f"{column.width:,} inputs", "own category" if MISSING in column.categories else "no category"
    return (
        "% as fractions" if field.unit == "%" else field.unit and f"in {field.unit}",
        f"median {column.fill:g}",
    )
