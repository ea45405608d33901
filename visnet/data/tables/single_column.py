"""A text file with one known column, whose cells may contain what looks like a delimiter."""

import csv
import io
from pathlib import Path

import numpy as np
import polars as pl

from visnet.data.names import find_name_index
from visnet.data.options import DataOptions
from visnet.data.readers.text_file import read_as_utf8
from visnet.data.tables.fields import TableSource
from visnet.data.tables.table import DataTable, build_fields
from visnet.errors import VisnetError, require


def read_text_cells(path: Path, name: str, options: DataOptions) -> DataTable | None:
    """Return None unless the file is text whose first row is the heading `name` alone."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return None
    text = read_as_utf8(path, options.text_encoding)[0].decode()
    rows = (",".join(row).strip() for row in csv.reader(io.StringIO(text, newline=""), strict=True))
    if find_name_index(text.lstrip().partition("\n")[0].strip('\r "'), [name]) is None:
        return None
    try:
        cells = [(number, cell) for number, cell in enumerate(rows, 1) if cell][1:]
    except csv.Error as error:
        raise VisnetError(f"{path.name} is not valid CSV: {error}. Check its quotes.") from None
    require(bool(cells), f"{path.name} has no rows of data below its header.")
    numbers, values = zip(*cells, strict=True)
    source = TableSource(path.name, np.array(numbers), options.decimal, None, options.decimal is not None)
    fields = build_fields(pl.DataFrame({name: values}), source)
    return DataTable(fields, has_header=True, format_description="one column")
