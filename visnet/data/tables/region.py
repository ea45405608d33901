"""Finds the header and the data rows among a sheet's titles, units, comments and totals."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl

from visnet.arrays import Array
from visnet.data.names import MISSING_TOKENS, format_names, normalize_words
from visnet.data.tables.grid import CellGrid
from visnet.data.tables.numerals import is_number
from visnet.data.tables.table import make_column_names
from visnet.data.tables.version1 import find_labeled_summaries
from visnet.errors import VisnetError, require

_SAMPLE_ROW_COUNT = 200
_MAX_HEADER_ROW = 30


@dataclass(frozen=True, eq=False)
class DataRegion:
    cells: pl.DataFrame
    """A row for each sample, under the columns' names."""
    row_numbers: Array
    """The row numbers in the file, counted from 1."""
    has_header: bool
    skipped_row_numbers: tuple[int, ...]
    """The numbers of the rows that are neither blank, the header nor samples."""

    def without_rows(self, is_skipped: Array) -> DataRegion:
        skipped = tuple(sorted({*self.skipped_row_numbers, *self.row_numbers[is_skipped].tolist()}))
        return DataRegion(
            self.cells.filter(~is_skipped), self.row_numbers[~is_skipped], self.has_header, skipped
        )

    @property
    def notes(self) -> tuple[str, ...]:
        skipped = self.skipped_row_numbers
        rows = f"row{'s' * (len(skipped) > 1)} {format_names([*map(str, skipped)])}"
        return (f"Titles, units, comments or totals were skipped, in {rows}.",) * bool(skipped)


def find_data_region(title: str, grid: CellGrid, header: bool | None, *, is_version_1: bool) -> DataRegion:
    cells = grid.cells
    require(not cells.is_empty(), f"{title} is empty.")
    cell_counts = cells.select(pl.sum_horizontal(pl.all().is_not_null())).to_series().to_numpy()
    rows = np.flatnonzero(cell_counts)
    require(len(rows) > 1, f"{title} has no rows of data.")

    detector = _HeaderDetector(cells[rows[:_SAMPLE_ROW_COUNT]], is_version_1)
    header_index, start = detector.find_header_and_start(header)
    names = detector.cells[header_index].tolist() if header_index is not None else [None] * cells.width
    if (
        header_index is not None
        and not is_version_1
        and _omits_first_heading(grid, rows[header_index], detector, start)
    ):
        names = [None, *names[:-1]]
    skipped = [row for index, row in enumerate(rows[:start]) if index != header_index]
    rows = rows[start:]
    require(len(rows) > 0, f"{title} has no rows of data below its header.")
    is_comment = _find_comment_rows(cells, cell_counts, detector, names)[rows]
    if is_version_1 and not is_comment.all():
        is_comment[~is_comment] = find_labeled_summaries(
            cells, detector.is_used & ~detector.is_numeric, cell_counts, rows[~is_comment]
        )
    skipped += rows[is_comment].tolist()
    region = select_data_region(title, cells, names if header_index is not None else None, rows[~is_comment])
    return replace(region, skipped_row_numbers=tuple(row + 1 for row in skipped))


def _omits_first_heading(grid: CellGrid, header_index: int, detector: _HeaderDetector, start: int) -> bool:
    """Return whether the header is one field short above a column of row names, as R's write.table writes."""
    column_count = int(np.flatnonzero(detector.is_filled.any(axis=0))[-1]) + 1
    if grid.field_counts[header_index : header_index + 1] != (column_count - 1,):
        return False
    first_cells = detector.cells[start:, 0].tolist()
    is_index = len({*first_cells}) == len(first_cells) and all(
        (cell or "").isdecimal() for cell in first_cells
    )
    return bool(detector.is_used[column_count - 1] and (is_index or not detector.is_numeric[0]))


def select_data_region(
    title: str, cells: pl.DataFrame, headings: list[str | None] | None, indices: Array
) -> DataRegion:
    """Return the rows at `indices`, under `headings` if the table has a header."""
    require(len(indices) > 0, f"{title} has no rows of data.")
    is_contiguous = indices[-1] - indices[0] + 1 == len(indices)
    samples = cells.slice(int(indices[0]), len(indices)) if is_contiguous else cells[indices]
    return DataRegion(
        _name_columns(title, samples, headings or [None] * cells.width, indices),
        indices + 1,
        bool(headings),
        (),
    )


class _HeaderDetector:
    """Finds the header among the first non-blank rows."""

    def __init__(self, cells: pl.DataFrame, is_version_1: bool) -> None:
        self._is_version_1 = is_version_1
        flat = pl.concat([column.alias("") for column in cells])

        def to_matrix(values: pl.Series) -> Array:
            return values.to_numpy().reshape(cells.width, -1).T

        self.cells = to_matrix(flat)
        self.is_filled = to_matrix(flat.is_not_null())
        self.is_number = to_matrix(is_number(flat).fill_null(False))
        self.is_word = to_matrix(flat.str.contains(r"[\w%\p{Sc}]").fill_null(False)) & ~self.is_number
        self.is_word &= ~to_matrix(flat.str.to_lowercase().is_in(MISSING_TOKENS).fill_null(False))
        lower = slice(min(len(self.cells) // 2, _MAX_HEADER_ROW), None)
        self.is_used = self.is_filled[lower].mean(axis=0) > 0.25
        self.is_numeric = self.is_number[lower].sum(axis=0) > self.is_word[lower].sum(axis=0)

    def find_header_and_start(self, header: bool | None) -> tuple[int | None, int]:
        """Return the index of the header row, or None, and the index of the first data row."""
        count = min(len(self.cells), _MAX_HEADER_ROW)
        widths = self.is_filled[:count, self.is_used].sum(axis=1)
        wide_rows = np.flatnonzero((widths > self.is_used.sum() / 2) & (widths >= 2)).tolist() or [0]
        if header is False:
            return None, wide_rows[0]
        # A few rows such as "Exported, 2024" may precede the header of a narrow table.
        headings = [row for row in wide_rows[:6] if self._is_heading(row)]
        if not headings or (
            headings[0] != wide_rows[0]
            and self.is_number[wide_rows[0], self.is_numeric].all()
            and not self.is_word[wide_rows[0], 0]
        ):
            first = wide_rows[0]
            return (first, first + 1) if header or self._is_implicit_header(first) else (None, first)
        run = [
            row
            for index, row in enumerate(headings)
            if wide_rows.index(row) - wide_rows.index(headings[0]) == index
        ]
        header_index = max(run, key=lambda row: len(set(self.cells[row, self.is_filled[row]])))
        start = run[-1] + 1
        while start < count and self._is_heading(start):
            start += 1
        return header_index, start

    def _is_heading(self, row: int) -> bool:
        """Whether `row` has mostly words in the numeric columns."""
        words, numbers = self.is_word[row, self.is_numeric].sum(), self.is_number[row, self.is_numeric].sum()
        return bool(words > 0 and words >= 2 * numbers)

    def _is_implicit_header(self, row: int) -> bool:
        """Whether a data-like `row` is a header: pandas's 0, 1, 2, or words that do not recur below."""
        numbers = self.cells[row, self.is_number[row]].tolist()
        if len(numbers) >= 2 and numbers == [str(each) for each in range(len(numbers))]:
            return bool(len(numbers) > 3 or any("." in (cell or "") for cell in self.cells[row + 1 :].flat))
        if not self._is_version_1 and self._is_numbered_header(row):
            return True
        is_new = [
            self.cells[row, column] not in below
            for column in np.flatnonzero(self.is_word[row] & ~self.is_numeric)
            if 5 * len(below := set(self.cells[row + 1 :, column])) <= len(self.cells)
            or not self.is_numeric.any()
        ]
        if self.is_numeric.any():
            ordered = all(cell.isdigit() for cell in numbers) and numbers == sorted(set(numbers), key=int)
            return ordered and len(numbers) > 1 and bool(is_new) and all(is_new)
        return 2 * sum(is_new) > len(is_new)

    def _is_numbered_header(self, row: int) -> bool:
        """Return whether it counts in equal steps (1, 2, 3 or 400, 410, 420), unlike the rows below."""
        cells, below = self.cells[row, self.is_number[row]].tolist(), self.cells[row + 1 :]
        if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
            return False
        steps = {int(second) - int(first) for first, second in pairwise(cells)}
        has_category = any(
            self.cells[row, index] in below[:, index] for index in np.flatnonzero(self.is_word[row])
        )
        if len(steps) > 1 or min(steps) <= 0 or has_category:
            return False
        if (
            cells[0] == "1"
            and steps == {1}
            and self.is_word[row + 1 :, self.is_number[row]].mean(axis=0).max() > 0.5
        ):
            return True
        is_integer = np.array(
            [[(cell or "").isdecimal() for cell in each] for each in below[:, self.is_number[row]]]
        )
        # A column whose other cells are rarely integers would not start with one.
        fractional_count = int((is_integer.mean(axis=0) < 0.05).sum())
        return len(cells) >= 6 or (len(below) >= 10 and fractional_count >= 2)


def _find_comment_rows(
    cells: pl.DataFrame, cell_counts: Array, detector: _HeaderDetector, names: list[str | None]
) -> Array:
    """A mask of the rows that are comments, footnotes, separator lines or repeated headers."""
    used = [
        name for name, is_used in zip(cells.columns, detector.is_used, strict=True) if is_used
    ] or cells.columns
    first = pl.col(used[0])
    is_short = pl.lit(pl.Series(cell_counts <= len(used) / 2))
    is_alone = pl.lit(
        pl.Series((cell_counts == 1) & (len(used) > 2 or detector.is_numeric[detector.is_used][:1].all()))
    )
    is_comment = (is_short & first.str.starts_with("#")) | (is_alone & first.str.contains(r"\p{L}{2}|```"))
    if normalize_words(names[cells.columns.index(used[0])] or "").endswith(" id "):
        is_comment &= ~first.str.contains(r"^\w[\w-]*\d$")  # A sample that has only its id.
    is_separator = pl.all_horizontal(pl.col(used[:3]).str.contains("^[-=_*:]{3,}$").fill_null(True))
    conditions = [is_comment, is_separator & first.is_not_null()]
    if heading := [pl.col(column) == name for column, name in zip(cells.columns, names, strict=True) if name]:
        conditions.append(pl.all_horizontal(heading))
    return cells.select(pl.any_horizontal(conditions).fill_null(False)).to_series().to_numpy().copy()


def _name_columns(title: str, cells: pl.DataFrame, names: list[str | None], rows: Array) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for column_number, (column, heading, name) in enumerate(
        zip(cells, names, make_column_names(names), strict=True), 1
    ):
        if heading is None and column.count() == 0:
            continue
        if heading is None and columns and 20 * column.count() <= len(column):
            raise VisnetError(
                f"{title}, row {rows[column.is_not_null().arg_max()] + 1}: it has a cell "
                f"in column {column_number}, where other rows have none. Remove it, "
                "or put quotes around a value that contains a delimiter."
            )
        columns[name] = column
    return pl.DataFrame(columns)
