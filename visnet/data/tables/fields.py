"""One column of a table, parsed as numbers or as categories."""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from visnet.arrays import Array
from visnet.data.categories import (
    find_categories,
    find_literal_na,
    find_zero_padded_variants,
    fold_spelling,
    merge_spellings,
)
from visnet.data.names import MISSING_TOKENS
from visnet.data.readers.arrays import format_label
from visnet.data.tables.numerals import (
    MULTIPLIERS,
    detect_decimal_marks,
    extract_currencies,
    is_number,
    normalize_numerals,
    parse_numerals,
    split_unit,
)
from visnet.errors import require
from visnet.model.encoding import parse_column_name

MAX_SMALL_CATEGORY_COUNT = 10
MAX_INVALID_FRACTION = 0.05
"""A numeric column may have this fraction of cells that are not numbers. They count as missing."""
_MAX_VERSION_COUNT = 30
_SAMPLE_CELL_COUNT = 2000
_MISSING_PATTERN = f"(?i)^({'|'.join(map(pl.escape_regex, MISSING_TOKENS))})$"
_SHORT_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_MONTH = rf"{_SHORT_MONTH}[a-z]*\.?"
_DATE = (
    rf"(?i)^([a-z]{{3,9}}, )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{2,4}}|\d\d?:\d\d"
    rf"|(\d\d?[-/. ]+{_MONTH}|{_MONTH} \d\d?)[-/., ]+\d{{2,4}}"
    rf"|\d\d?-{_SHORT_MONTH}|{_SHORT_MONTH}[- ]\d{{2,4}}|(19|20)\d\d-(0[1-9]|1[0-2]))([ T:].*)?$"
)


@dataclass(frozen=True, eq=False)
class TableSource:
    """The metadata shared by the columns of one table."""

    title: str
    row_numbers: Array
    """The samples' row numbers in the file."""
    decimal: str | None
    """The decimal mark for a cell such as 1,234, if its column is ambiguous."""
    separator: str | None
    forces_decimal: bool


def sample_cells(cells: pl.Series, count: int = _SAMPLE_CELL_COUNT) -> pl.Series:
    return cells.gather_every(max(1, len(cells) // count))


def _parse_plain_numbers(cells: pl.Series, decimal: str | None) -> pl.Series | None:
    """The fast path, for a column of unformatted numbers only. None for any other column."""
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64)
    if cells.head(1).str.contains(r"^[^-+.,\diI]").any():
        return None
    if decimal != "." and cells.str.contains(".", literal=True).any():
        if decimal == "," or cells.str.contains(r"\.\d{3}$").any():
            return None  # Its points may group thousands.
    elif decimal == ",":
        cells = cells.str.replace(",", ".", literal=True)
    numbers = cells.cast(pl.Float64, strict=False)
    return numbers.rechunk() if numbers.count() == cells.count() and not numbers.is_nan().any() else None


def count_spellings(cells: pl.Series) -> dict[str, int]:
    return dict(cells.alias("cell").drop_nulls().cast(pl.String).value_counts().iter_rows())


@dataclass(frozen=True, eq=False)
class _ParsedNumbers:
    values: Array
    """[row] float64, NaN where a cell is missing or invalid."""
    invalid_indices: Array
    unit: str = ""
    unit_error: str = ""
    decimal_error: str = ""


class TableField:
    """`cells` contains text, or numbers from a typed source. `is_nominal` is for declared categories."""

    def __init__(self, cells: pl.Series, source: TableSource, *, is_nominal: bool = False) -> None:
        self.name = cells.name
        self.source = source
        self.is_nominal = is_nominal
        self._raw_cells = cells
        plain = _parse_plain_numbers(cells, source.decimal)
        if plain is None and not is_nominal:
            cells = cells.set(self._find_missing_cells(cells), None)
            plain = _parse_plain_numbers(cells, source.decimal)
        self._plain_numbers = plain
        self._cells = cells
        self.preview: list[str | None] = cells.head(100).cast(pl.String).to_list()

    def _find_missing_cells(self, cells: pl.Series) -> pl.Series:
        is_missing = match_missing_tokens(cells)
        if is_missing.any() and (
            literal := find_literal_na(count_spellings(sample_cells(cells.filter(~is_missing))))
        ):
            return is_missing & ~cells.is_in(literal).fill_null(False)
        return is_missing

    def list_cells(self) -> list[str]:
        """Every cell as text. A missing one is empty."""
        return self._cells.cast(pl.String).fill_null("").to_list()

    def list_raw_cells(self) -> list[str]:
        """Like `list_cells`, but a spelling of a missing value, such as NA, is kept."""
        return self._raw_cells.cast(pl.String).fill_null("").to_list()

    def format_location(self, index: int) -> str:
        row_number = self.source.row_numbers[index]
        return f"{self.source.title}, row {row_number}, column {parse_column_name(self.name)}"

    @cached_property
    def missing_count(self) -> int:
        return self._cells.null_count()

    @property
    def value_count(self) -> int:
        return len(self._cells) - self.missing_count

    @cached_property
    def distinct_count(self) -> int:
        """The number of different spellings, or of different numbers in a column of plain numbers."""
        return (self._cells if self._plain_numbers is None else self._plain_numbers).drop_nulls().n_unique()

    @cached_property
    def sample(self) -> pl.Series:
        """Up to a few thousand non-missing cells as text, spread evenly over the column."""
        return sample_cells(self._cells.drop_nulls()).cast(pl.String)

    @cached_property
    def is_temporal(self) -> bool:
        return self._plain_numbers is None and 2 * self.sample.str.contains(_DATE).sum() > len(self.sample)

    @cached_property
    def is_mostly_numeric(self) -> bool:
        """Whether most of it is numbers. A few values such as 1st, 2nd and 3rd are categories."""
        if self._plain_numbers is not None:
            return self._plain_numbers.count() > 0
        text = normalize_numerals(self.sample).drop_nulls()
        if text.n_unique() <= MAX_SMALL_CATEGORY_COUNT:
            stripped, unit = split_unit(text)
            count = parse_numerals(stripped, ".").fill_null(parse_numerals(stripped, ",")).count()
            return count == len(text) if unit else 2 * count > len(text)
        return 2 * is_number(text).sum() > len(text)

    @cached_property
    def is_entirely_numeric(self) -> bool:
        return self.is_mostly_numeric and not (self._parsed.decimal_error or self.number_error)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether it is read as numbers by default. A few values such as 0, 1, 2 and 3+ are categories."""
        if self.is_nominal or not self.is_mostly_numeric or self._has_version_labels():
            return False
        return not self.number_error or (
            self._has_few_invalid_cells() and self.distinct_count > MAX_SMALL_CATEGORY_COUNT
        )

    def _has_version_labels(self) -> bool:
        # Most numeric columns fail on their first rows, which avoids sampling them.
        first_cells = {*self.preview} - {None}
        if len(first_cells) > _MAX_VERSION_COUNT or not any("." in cell for cell in first_cells if cell):
            return False
        variants = find_zero_padded_variants(count_spellings(self.sample))
        return bool(variants) and all(re.search(r"\.[12]0$", variant) for variant in variants)

    def _has_few_invalid_cells(self) -> bool:
        allowed_count = max(int(self.value_count >= 10), MAX_INVALID_FRACTION * self.value_count)
        return not self._parsed.unit_error and len(self.invalid_indices) <= allowed_count

    @property
    def numbers(self) -> Array:
        """float64, NaN where a cell is missing or invalid. More than a few invalid cells are an error."""
        require(not self._parsed.decimal_error, self._parsed.decimal_error)
        require(
            self._has_few_invalid_cells(),
            f"{self.number_error}. Correct the column, or read it as categories (--categorical).",
        )
        return self._parsed.values

    @property
    def valid_numbers(self) -> Array:
        """As `numbers`, however many cells are invalid."""
        return self._parsed.values

    @property
    def invalid_indices(self) -> Array:
        """The cells that are neither missing nor a number within the float32 range."""
        return self._parsed.invalid_indices

    @property
    def unit(self) -> str:
        return self._parsed.unit

    @property
    def number_error(self) -> str:
        """A clause that names the first cell that is not a number like the others. Empty if there is none."""
        for index in self.invalid_indices[:1].tolist():
            cell = str(self._cells[index])
            is_too_large = pl.Series([cell]).cast(pl.Float64, strict=False).count()
            problem = "too large" if is_too_large else "not a number"
            return f"{self.format_location(index)}: '{cell[:40]}' is {problem}"
        return self._parsed.unit_error

    @cached_property
    def _parsed(self) -> _ParsedNumbers:
        if self._plain_numbers is None:
            return self._parse_formatted_numbers()
        return _collect_numbers(self._plain_numbers, np.zeros(len(self._plain_numbers), bool))

    def _parse_formatted_numbers(self) -> _ParsedNumbers:
        # Columns contain many duplicates, so each distinct spelling is parsed once.
        spellings = self._cells.drop_nulls().unique(maintain_order=True)
        text, unit = split_unit(normalized := normalize_numerals(spellings))
        marks = detect_decimal_marks(text)
        decimal, decimal_error = self.source.decimal, ""
        if len(marks) == 1 and not self.source.forces_decimal:
            (decimal,) = marks
        point, comma = parse_numerals(text, "."), parse_numerals(text, ",")
        if decimal is None or (len(marks) == 2 and not self.source.forces_decimal):
            for cell in spellings.filter(point != comma).head(1):
                if "," in cell or self.source.separator == ";" or marks:
                    decimal_error = (
                        f"{self._format_first_location(cell)}: "
                        f"'{cell}' could be in thousands or have decimals. "
                        "Specify the file's decimal mark (--decimal)."
                    )
        numbers = comma.fill_null(point) if decimal == "," else point.fill_null(comma)
        has_unit = (normalized != text).fill_null(False)
        unit_error = self._find_unit_error(spellings, numbers, unit, has_unit)
        if unit == "%":  # A workbook stores the same cell as a fraction.
            numbers = (numbers / 100).zip_with(has_unit, numbers)
        is_invalid = self._cells.is_in(spellings.filter(numbers.is_null() & text.is_not_null()).implode())
        by_row = self._cells.replace_strict(spellings, numbers, default=None, return_dtype=pl.Float64)
        result = _collect_numbers(by_row, is_invalid.fill_null(False).to_numpy())
        return replace(result, unit=unit, unit_error=unit_error, decimal_error=decimal_error)

    def _find_unit_error(
        self, spellings: pl.Series, numbers: pl.Series, unit: str, has_unit: pl.Series
    ) -> str:
        currencies_by_cell = extract_currencies(spellings)
        if unit in MULTIPLIERS:
            expected, is_mismatch = unit, ~has_unit & (numbers.abs() > int(unit == "%"))
        else:
            expected = next(iter(currencies_by_cell.drop_nulls()), "")
            is_mismatch = currencies_by_cell != expected
        for cell in spellings.filter(is_mismatch).head(1):
            return (
                f"{self._format_first_location(cell)}: '{cell[:40]}' is not in {expected}, as other cells are"
            )
        return ""

    def _format_first_location(self, cell: str) -> str:
        return self.format_location(self._cells.index_of(cell) or 0)

    @cached_property
    def factorized(self) -> tuple[Array, tuple[str, ...]]:
        """(codes, sorted categories): each row's category index, or -1 if it is missing."""
        if not self._has_numeric_labels():
            return self._encode_spellings()
        present = ~np.isnan(self.numbers)
        labels, indices = np.unique(self.numbers[present], return_inverse=True)
        codes = np.full(len(present), -1, np.int32)
        codes[present] = indices
        return codes, tuple(map(format_label, labels.tolist()))

    def _has_numeric_labels(self) -> bool:
        return self.is_entirely_numeric and not find_zero_padded_variants(count_spellings(self.sample))

    @cached_property
    def spelling_categories(self) -> dict[str, str]:
        """The category of each spelling."""
        counts = count_spellings(self._cells)
        return {spelling: spelling for spelling in counts} if self.is_nominal else merge_spellings(counts)

    def _encode_spellings(self) -> tuple[Array, tuple[str, ...]]:
        names = sorted({*self.spelling_categories.values()}, key=lambda name: (fold_spelling(name), name))
        indices = {name: index for index, name in enumerate(names)}
        codes = {spelling: indices[name] for spelling, name in self.spelling_categories.items()}
        return look_up_codes(self._cells, codes), tuple(names)

    def with_categories(self, categories: Sequence[str]) -> Self:
        """Return a copy whose categories start with `categories`, which a model or training table has fixed.

        A cell that matches one of them has that category, whatever the rest of this column suggests.
        """
        codes, names = self.factorized
        all_names = [*categories]
        new_codes = np.full(len(names) + 1, -1, np.int32)  # The last entry is for the code -1.
        for code, (name, index) in enumerate(zip(names, find_categories(names, categories), strict=True)):
            if index is not None:
                new_codes[code] = index
            elif name.lower() not in MISSING_TOKENS:
                new_codes[code] = len(all_names)
                all_names.append(name)
        exact = look_up_codes(self._raw_cells, {name: index for index, name in enumerate(categories)})
        field = copy(self)
        field.factorized = np.where(exact < 0, new_codes[codes], exact), tuple(all_names)
        return field

    def find_missing(self, as_numbers: bool) -> Array:
        return np.isnan(self.numbers) if as_numbers else np.less(self.factorized[0], 0)


def match_missing_tokens(cells: pl.Series) -> pl.Series:
    return cells.str.contains(_MISSING_PATTERN).fill_null(False)


def look_up_codes(cells: pl.Series, codes: dict[str, int]) -> Array:
    """Return each cell's code as int32, or -1 if `codes` lacks it."""
    if not codes:
        return np.full(len(cells), -1, np.int32)
    return (
        cells.cast(pl.String)
        .replace_strict(codes, default=-1, return_dtype=pl.Int32)
        .fill_null(-1)
        .to_numpy()
    )


def _collect_numbers(numbers: pl.Series, is_invalid: Array) -> _ParsedNumbers:
    values = numbers.to_numpy()
    is_too_large = np.abs(values) > np.finfo(np.float32).max
    if is_too_large.any():
        values = np.where(is_too_large, np.nan, values)
    return _ParsedNumbers(values, np.flatnonzero(is_invalid | is_too_large))
