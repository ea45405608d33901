"""Reading a table from a file in any supported format."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from visnet.data.options import DataOptions
from visnet.data.readers.text_file import describe_encoding, read_as_utf8
from visnet.data.tables import version1
from visnet.data.tables.arff import is_arff, read_arff
from visnet.data.tables.delimited import read_delimited_grid
from visnet.data.tables.fields import TableField, TableSource, sample_cells
from visnet.data.tables.frames import read_parquet
from visnet.data.tables.grid import CellGrid
from visnet.data.tables.numerals import detect_decimal_marks, normalize_numerals
from visnet.data.tables.orange import OrangeHeader, parse_orange_header
from visnet.data.tables.region import DataRegion, find_data_region, select_data_region
from visnet.data.tables.summary_rows import find_rows_between_sums, find_summary_rows
from visnet.data.tables.table import DataTable, build_fields
from visnet.data.tables.workbook import read_sheet_grid
from visnet.progress import Progress

_WORKBOOK_SIGNATURES, _PARQUET_SIGNATURE = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), b"PAR1\x15"


def read_table(path: Path, options: DataOptions, progress: Progress, *, keep_sums: bool = False) -> DataTable:
    """With `keep_sums`, a row that equals the sum of others is a sample, unless it is labeled as a total."""
    progress(f"Reading {path.name}", 0)
    with path.open("rb") as file:
        signature = file.read(len(_PARQUET_SIGNATURE))
    if signature == _PARQUET_SIGNATURE or path.suffix.lower() == ".parquet":
        return read_parquet(path)
    if signature.startswith(_WORKBOOK_SIGNATURES):
        table = _build_table(path.name, read_sheet_grid(path, options), options, progress, keep_sums)
    else:
        table = _read_text_table(path, options, progress, keep_sums)
    return replace(table, path=path)


def _read_text_table(path: Path, options: DataOptions, progress: Progress, keep_sums: bool) -> DataTable:
    content, encoding = read_as_utf8(path, options.text_encoding)
    if options.reader_version > 1 and is_arff(content):
        table = read_arff(path.name, content.decode())
    else:
        table = _build_table(
            path.name, read_delimited_grid(path.name, content, options), options, progress, keep_sums
        )
    if options.text_encoding or not (notes := describe_encoding(encoding)):
        return table
    return replace(table, notes=(*notes, *table.notes), is_encoding_detected=True)


def _build_table(
    title: str, grid: CellGrid, options: DataOptions, progress: Progress, keep_sums: bool
) -> DataTable:
    progress(f"Reading {title}", 0.3)
    is_version_1 = options.reader_version == 1
    orange = None if is_version_1 or options.header is False else parse_orange_header(grid.cells)
    if orange:
        region = select_data_region(title, grid.cells, orange.headings, orange.sample_indices)
    else:
        region = find_data_region(title, grid, options.header, is_version_1=is_version_1)
    roles = orange or OrangeHeader()
    decimal = options.decimal or _find_decimal_mark(region.cells)

    def build_region_fields(region: DataRegion) -> tuple[TableField, ...]:
        source = TableSource(title, region.row_numbers, decimal, grid.separator, options.decimal is not None)
        field_type = version1.Version1Field if is_version_1 else TableField
        return build_fields(region.cells, source, roles.nominal_names, progress, field_type)

    fields = build_region_fields(region)
    if not is_version_1 and (is_summary := find_summary_rows(region.cells, fields)).any():
        fields = build_region_fields(region := region.without_rows(is_summary))
    is_sum = np.ones(len(region.row_numbers), bool)
    is_sum[find_rows_between_sums(fields)] = False
    if is_sum.any() and not keep_sums:
        fields = build_region_fields(region := region.without_rows(is_sum))
    return DataTable(
        fields,
        region.has_header,
        grid.format_description,
        grid.notes + region.notes,
        grid.sheets,
        declared_targets=tuple(field for field in fields if field.name in roles.target_names),
        declared_metadata=tuple(field for field in fields if field.name in roles.metadata_names),
    )


def _find_decimal_mark(cells: pl.DataFrame) -> str | None:
    """Return the mark, if the table's numbers agree on one."""
    sample = pl.concat([sample_cells(column, 50_000 // cells.width).alias("") for column in cells])
    marks = detect_decimal_marks(normalize_numerals(sample.unique()))
    return marks.pop() if len(marks) == 1 else None
