"""Reading CSV, TSV and whitespace-separated text into a grid."""

import codecs
import re

import numpy as np
import polars as pl

from visnet.data.options import DataOptions
from visnet.data.readers.delimiters import DELIMITER_NAMES, SAMPLE_LINE_COUNT, detect_delimiter
from visnet.data.tables.grid import PADDING, CellGrid, check_size, trim_cells
from visnet.data.tables.numerals import is_number
from visnet.errors import VisnetError, require

_SAMPLE_BYTES = 2_000_000
_COMMA_NUMBER = re.compile(r"-?\d+(,\d+)?")
_ZLIB_SIGNATURES = (b"x^", b"x\x01", b"x\xda")
_LITERAL_QUOTE = "\0"
"""Stands for a quotation mark that is part of a field while polars parses. No accepted file contains it."""


def read_delimited_grid(title: str, content: bytes, options: DataOptions) -> CellGrid:
    """`content` is UTF-8."""
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (position := content.find(b"\0")) >= 0:
        row = content.count(b"\n", 0, position) + 1
        raise VisnetError(
            f"{title}, row {row}: it contains a NUL byte, which is invalid in text. Save the file again."
        )
    lines = content[:_SAMPLE_BYTES].decode(errors="ignore").split("\n", SAMPLE_LINE_COUNT)[:SAMPLE_LINE_COUNT]
    delimiter = detect_delimiter([line for line in lines if not line.startswith(("#", "sep="))])
    if delimiter is None or _is_column_with_decimal_commas(title, lines, options):
        return _read_single_column(title, content)
    if delimiter == " ":
        content = re.sub(rb"[ \t]+", b" ", content).replace(b"\n ", b"\n").lstrip(b" ")
        lines = [" ".join(line.split()) for line in lines]
    delimiter_count = max(line.count(delimiter) for line in lines)
    check_size(title, content.count(b"\n"), delimiter_count + 1)
    has_literal_quotes = b'"' in content and not _has_regular_quoting(content, delimiter)
    if has_literal_quotes:
        content = _mask_literal_quotes(content, delimiter.encode(), delimiter_count)
    # One column more than any of the first rows has, to catch a later row with too many cells.
    cells = _parse_fields(title, content, delimiter, delimiter_count + 2)
    if has_literal_quotes:
        cells = trim_cells(cells.select(pl.all().str.replace_all(_LITERAL_QUOTE, '"', literal=True)))
    else:
        # Trimming copies every cell, and often only the header needs it.
        last = max(content.rfind(letter.encode()[:1]) for letter in PADDING.replace(delimiter, ""))
        padded_count = content.count(b"\n", 0, max(0, last)) + 1
        cells = pl.concat([trim_cells(cells[:padded_count]), cells[padded_count:]])
    field_counts = tuple(re.sub(r'"[^"]*"', "", line).count(delimiter) + 1 for line in lines)
    return CellGrid(cells, f"separated by {DELIMITER_NAMES[delimiter]}", delimiter, field_counts=field_counts)


def _is_column_with_decimal_commas(title: str, lines: list[str], options: DataOptions) -> bool:
    """100,25 is one number or two. Without two headings, only `options` can tell."""
    first, *rest = [*filter(None, map(str.strip, lines))] or [""]
    if not (rest and any("," in line for line in rest) and all(map(_COMMA_NUMBER.fullmatch, rest))):
        return False
    if "," in first and not _COMMA_NUMBER.fullmatch(first):
        return False
    has_one_heading = not _COMMA_NUMBER.fullmatch(first) and options.reader_version > 1
    require(
        options.decimal is not None or not (has_one_heading or options.task == "forecast"),
        f"{title}: '{rest[0]}' could be one number or two. Name the decimal mark (--decimal).",
    )
    return options.decimal == ","


def _read_single_column(title: str, content: bytes) -> CellGrid:
    """Only numbers are accepted, which are a series."""
    cells = trim_cells(_parse_fields(title, content, "\t", 1)) if content.strip() else pl.DataFrame()
    if cells.is_empty() or 2 * is_number(cells.to_series()).sum() <= cells.to_series().count():
        raise VisnetError(
            f"{title} has no columns. A table needs features and a target, separated by commas, semicolons "
            "or tabs. A list of lines needs a name that ends in .txt."
        )
    return CellGrid(cells, "one column")


def _parse_fields(title: str, content: bytes, delimiter: str, column_count: int) -> pl.DataFrame:
    try:
        return pl.read_csv(
            # polars misdetects text that starts with x^ as a zlib stream, but skips a byte-order mark.
            codecs.BOM_UTF8 + content if content.startswith(_ZLIB_SIGNATURES) else content,
            has_header=False,
            separator=delimiter,
            schema={str(index): pl.String for index in range(column_count)},
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
    except pl.exceptions.PolarsError as error:
        raise VisnetError(f"{title} could not be parsed: {str(error).splitlines()[0]}") from None


def _has_regular_quoting(content: bytes, delimiter: str) -> bool:
    """Return whether every quotation mark opens a field, closes one or is doubled, as RFC 4180 requires."""
    data = np.frombuffer(b"\n" + content + b"\n", np.uint8)
    quotes = np.flatnonzero(data == ord('"'))
    neighbors = np.concatenate([data[quotes[::2] - 1], data[quotes[1::2] + 1]])
    return len(quotes) % 2 == 0 and bool(np.isin(neighbors, [*f'\n"{delimiter}'.encode()]).all())


def _mask_literal_quotes(content: bytes, delimiter: bytes, delimiter_count: int) -> bytes:
    """Replace each quotation mark that is not part of a well-formed quoted field by _LITERAL_QUOTE."""
    boundary, padding = re.escape(delimiter) + rb"\n", b"" if delimiter == b" " else b" *+"
    # Text that continues on other lines is one field only if those lines are too short to be rows.
    continuation = rb'(?:\n(?!(?:[^%b]*+%b){%d})(?:[^"\n]|"")*+)*+' % (
        boundary,
        re.escape(delimiter),
        max(1, delimiter_count),
    )
    quoted_field = rb'(?<![^%b])%b("(?:[^"\n]|"")*+%b")%b(?![^%b])' % (
        boundary,
        padding,
        continuation,
        padding,
        boundary,
    )
    return re.sub(quoted_field + b'|"', lambda match: match[1] or _LITERAL_QUOTE.encode(), content)
