"""Rules that exclude a column from the default features, each with its reason."""

import re

import numpy as np

from visnet.arrays import Array
from visnet.data.names import normalize_words
from visnet.data.tables.fields import TableField
from visnet.data.tables.personal_data import PERSONAL_HEADING, identifies_people
from visnet.data.tables.table import DataTable
from visnet.model.encoding import parse_column_name

MAX_DEFAULT_CATEGORY_COUNT = 100
IDENTIFIER, PERSONAL_DATA = "it identifies rows", "it identifies people"
MIXED_VALUES = "it mixes numbers with codes or units"
_MIN_ROW_COUNT = 8
_MIN_LEAKAGE_ROW_COUNT = 20
"""In a smaller table, such as a truth table, a real feature can match the target by chance."""
_ID_NAME = re.compile(r" (id|uuid|guid) $|^ (id|(row ?)(names?|number|num|no)|unnamed 0|index level \d) ")
_SERIAL_NAME = re.compile(
    r" (index|idx|no|nr|num|number|row|obs|observation|key|code|serial|sample|case|record|entry|item|instance"
    r"|sn|sno|rowid|userid) $|^ +$"
)
_DATE_NAME = re.compile(r"^ (date|datetime) $")


def find_exclusion_reason(table: DataTable, field: TableField) -> str:
    """Return why `field` should not be a feature, or an empty string if it should."""
    name = normalize_words(field.name)
    if field.value_count == 0:
        return "it is empty"
    if field in table.declared_metadata:
        return "the file marks it as metadata"
    if is_named_id(field):
        return IDENTIFIER
    if field.is_temporal or _DATE_NAME.search(name):
        return "it contains dates or times"
    if _is_personal_data(field):
        return PERSONAL_DATA
    if field.is_numeric:
        return IDENTIFIER if _has_serial_numbers(table, field) else ""
    return _find_text_exclusion_reason(field)


def _find_text_exclusion_reason(field: TableField) -> str:
    has_high_cardinality = field.distinct_count > 10 * MAX_DEFAULT_CATEGORY_COUNT
    category_count = field.distinct_count if has_high_cardinality else len(field.factorized[1])
    is_mostly_unique = 2 * category_count > field.value_count
    if category_count == 1 and not field.missing_count:
        return "it is the same in every row"
    if field.is_nominal:
        return IDENTIFIER if has_high_cardinality or (is_mostly_unique and category_count > 20) else ""
    if field.is_mostly_numeric and (is_mostly_unique or category_count > MAX_DEFAULT_CATEGORY_COUNT):
        is_unique = category_count >= max(_MIN_ROW_COUNT, 0.9 * field.value_count)
        return IDENTIFIER if is_unique and has_only_integers(field) and not field.unit else MIXED_VALUES
    if category_count > MAX_DEFAULT_CATEGORY_COUNT or (is_mostly_unique and field.value_count >= 10):
        return "it contains names, codes or free text"
    return ""


def identifies_rows(table: DataTable, field: TableField) -> bool:
    """Return whether `field` has ids, serial numbers, or text that differs in every row."""
    if is_named_id(field):
        return True
    if field.is_numeric:
        return bool(_SERIAL_NAME.search(normalize_words(field.name))) or _has_serial_numbers(table, field)
    return field.distinct_count == field.value_count > 0


def is_named_id(field: TableField) -> bool:
    return _ID_NAME.search(normalize_words(field.name)) is not None


def _is_personal_data(field: TableField) -> bool:
    name = normalize_words(field.name)
    if field.is_numeric:
        return bool(PERSONAL_HEADING.search(name)) and field.distinct_count > 2 and has_only_integers(field)
    return identifies_people(name, field.sample.unique())


def has_only_integers(field: TableField) -> bool:
    return not (sample_numbers(field) % 1 > 0).any()


def sample_numbers(field: TableField) -> Array:
    return _sample_rows(field.valid_numbers)


def _sample_rows(values: Array) -> Array:
    """Return about a thousand values, from the same rows for every column of a table."""
    return values[:: max(1, len(values) // 1000)]


def _has_serial_numbers(table: DataTable, field: TableField) -> bool:
    """Integers that never repeat may be ages or years, so the column's name, or lack of one, must agree."""
    is_unnamed_first = field is table.fields[0] and parse_column_name(field.name) == 1
    is_named_serial = _SERIAL_NAME.search(normalize_words(field.name)) is not None
    if (
        not (is_unnamed_first or is_named_serial)
        or len(table) < _MIN_ROW_COUNT
        or not has_only_integers(field)
    ):
        return False
    if field.distinct_count < 0.9 * len(table):
        return False
    numbers = field.valid_numbers
    is_row_number = (
        np.nanmin(numbers) in (0, 1) and np.nanmax(numbers) - np.nanmin(numbers) < len(table) / 0.9
    )
    # A blank heading above a first column is how pandas and R write their row index.
    return is_named_serial or table.has_header or is_row_number or _has_arbitrary_codes(table, field)


def _has_arbitrary_codes(table: DataTable, field: TableField) -> bool:
    """Return whether its numbers are long and, unlike a price or a time, unrelated to every other column."""
    if np.nanmedian(field.valid_numbers) < 100_000:
        return False
    rows = np.column_stack([sample_numbers(other) for other in table.fields if other.is_numeric])
    deviations = np.nan_to_num(rows - np.nansum(rows, axis=0) / np.isfinite(rows).sum(axis=0).clip(1))
    norms = np.linalg.norm(deviations, axis=0)
    return not (np.abs(deviations[:, 0] @ deviations[:, 1:]) > 0.5 * norms[0] * norms[1:]).any()


def duplicates_target(field: TableField, target: TableField) -> bool:
    """Return whether `field` is a copy of the target, or a relabeling of its classes."""
    if len(field.source.row_numbers) < _MIN_LEAKAGE_ROW_COUNT:
        return False
    is_numeric = field.is_numeric and target.is_numeric
    if is_numeric and np.array_equal(sample_numbers(field), sample_numbers(target), equal_nan=True):
        return np.array_equal(field.valid_numbers, target.valid_numbers, equal_nan=True)
    if not _could_relabel_classes(field, target):
        return False
    is_labeled = target.factorized[0] >= 0
    codes, classes = field.factorized[0][is_labeled].astype(np.int64) + 1, target.factorized[0][is_labeled]
    class_count = np.count_nonzero(np.bincount(classes))
    if len(classes) < 5 * class_count or np.count_nonzero(np.bincount(codes)) != class_count:
        return False
    return len(np.unique(codes * len(target.factorized[1]) + classes)) == class_count


def _could_relabel_classes(field: TableField, target: TableField) -> bool:
    """A cheap precheck, which avoids a full scan of most columns."""
    if (
        target.is_numeric and not has_only_integers(target)
    ) or target.distinct_count > 10 * MAX_DEFAULT_CATEGORY_COUNT:
        return False
    if not field.is_numeric:
        return field.distinct_count <= 3 * target.distinct_count
    classes = _sample_rows(target.factorized[0])
    values, classes = np.nan_to_num(sample_numbers(field)[classes >= 0]), classes[classes >= 0]
    return len({*values.tolist()}) == len({*classes.tolist()})
