"""Sorts a table's rows by its column of dates or times."""

import re
from itertools import product

import numpy as np
import polars as pl

from visnet.arrays import Array, Indices
from visnet.data.names import normalize_words
from visnet.data.tables.fields import TableField
from visnet.data.tables.table import DataTable
from visnet.errors import VisnetError, require

_TIME_NAME = re.compile(r"^ (date|datetime|time|timestamp|year|quarter|month|week|day|period|t|ds) $")
_QUARTER = r"(?i)^\d{4}[- ]?[QMW]\d\d?$"
"""Also a numbered month or week."""
_COMPACT_DATE = r"^((?:1[6-9]|2\d)\d\d)(0[1-9]|1[0-2])([0-3]\d)?$"
_MONTH_AND_YEAR = (
    r"^(\d\d?|(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*)[-/., ]+\d{4}$|^\d{4}/\d\d?$"
)
_DATE_FORMATS = (
    *("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%d-%B-%Y", "%B-%d-%Y", "%d-%B-%y"),
    *("%Y-%B-%d", "%A-%d-%B-%Y", "%A-%B-%d-%Y", "%Y-%m", "%m-%Y", "%Y-%B", "%B-%Y", "%B-%y", "%y-%B"),
)
"""After each run of separators is replaced by a hyphen."""
_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S%.f%#z")
_PLAUSIBLE_YEARS = 1000, 2999
_MIN_UNIX_TIME = 1e8


def has_dates(field: TableField) -> bool:
    if field.is_temporal or normalize_words(field.name) in (" date ", " datetime "):
        return True
    if field.is_numeric and normalize_words(field.name) == " timestamp ":
        return bool(np.nanmin(field.numbers) >= _MIN_UNIX_TIME)
    return not field.is_numeric and bool(field.sample.str.contains(f"{_QUARTER}|{_MONTH_AND_YEAR}").all())


def has_distinct_years(field: TableField) -> bool:
    if not field.is_numeric or normalize_words(field.name) != " year ":
        return False
    years = field.numbers[~np.isnan(field.numbers)]
    is_plausible = np.array_equal(years, years.clip(*_PLAUSIBLE_YEARS))
    return is_plausible and 0 < field.value_count == field.distinct_count


def find_time_field(table: DataTable, target: TableField) -> TableField | None:
    """The first column of dates, or else the first that is named like one and has no repeats."""
    fields = [field for field in table.fields if field is not target and field.value_count]
    named = (
        field
        for field in fields
        if _TIME_NAME.search(normalize_words(field.name)) and field.distinct_count == field.value_count
    )
    return next(filter(has_dates, fields), None) or next(named, None)


def sort_by_time(field: TableField) -> tuple[Indices, Array]:
    """The rows that have a time, oldest first, and those times as numbers."""
    cells = pl.Series(field.list_cells()).replace("", None)
    rows = np.flatnonzero(cells.is_not_null().to_numpy())
    if cells.str.contains(_COMPACT_DATE).all() and has_dates(field):
        candidates = _parse_times(field, cells.drop_nulls().str.replace(_COMPACT_DATE, "${1}-${2}-${3}"))
    else:
        candidates = [field.numbers[rows]] if field.is_numeric else _parse_times(field, cells.drop_nulls())
    if len({np.argsort(times, kind="stable").tobytes() for times in candidates}) > 1:
        candidates = [times for times in candidates if len({*np.sign(np.diff(times)).tolist()} - {0}) == 1]
        require(
            len(candidates) == 1,
            f"{field.format_location(rows[0])}: '{cells[int(rows[0])]}' could start with the day or with "
            "the month, and the rows are in neither order. Write the dates as YYYY-MM-DD.",
        )
    # Candidates that agree on the order differ in their spacing, and the true one is the most regular.
    times = min(candidates, key=lambda each: np.ptp(steps := np.diff(np.sort(each))) / (steps.mean() or 1))
    order = np.argsort(times, kind="stable")
    for repeat in rows[order[1:][np.diff(times[order]) == 0]][:1].tolist():
        raise VisnetError(
            f"{field.format_location(repeat)}: '{cells[repeat]}' occurs twice. "
            "A forecast needs one series, with one row for each time."
        )
    return rows[order], times[order]


def _parse_times(field: TableField, cells: pl.Series) -> list[Array]:
    """Each way to read all of `cells`, as numbers."""
    if cells.str.contains(_QUARTER).all():
        year, part = (cells.str.extract(pattern).cast(pl.Float64) for pattern in (r"^(\d{4})", r"(\d\d?)$"))
        return [(year + part / part.max()).to_numpy()]
    text = cells.str.replace(r"(\d)T(\d)", "${1} ${2}")
    date = text.str.replace(r"\s*\d\d?:\d\d.*", "").str.replace_all(r"[-/., ]+", "-").str.strip_chars("-")
    clock = text.str.extract(r"(\d\d?:\d\d.*)")
    if clock.count():  # A spreadsheet omits the time at midnight.
        date += " " + clock.fill_null("00:00:00" if clock.str.contains(r":\d\d:").any() else "00:00")
    candidates, fewest_failures = [], np.arange(len(cells))
    for date_format, clock_format in product(_DATE_FORMATS, _CLOCK_FORMATS):
        # A format without a day gets the first of the month.
        prefix, suffix = ("", "") if "%d" in date_format else ("1-", "%d-")
        time_format = suffix + date_format + clock_format
        if not _parse_format(prefix + date.head(1), time_format).count():
            continue
        times = _parse_format(prefix + date, time_format)
        if not times.null_count():
            candidates.append(times.dt.epoch("us").to_numpy().astype(np.float64))
        fewest_failures = min(fewest_failures, np.flatnonzero(times.is_null().to_numpy()), key=len)
    if not candidates:
        row = [index for index, cell in enumerate(field.list_cells()) if cell][fewest_failures[0]]
        raise VisnetError(
            f"{field.format_location(row)}: '{field.list_cells()[row][:40]}' is not a date like the "
            "others. Write the dates as YYYY-MM-DD."
        )
    return candidates


def _parse_format(text: pl.Series, time_format: str) -> pl.Series:
    times = text.str.to_datetime(time_format, strict=False)
    return times.set(~times.dt.year().is_between(*_PLAUSIBLE_YEARS).fill_null(False), None)
