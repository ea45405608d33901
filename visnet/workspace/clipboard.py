"""Copying and pasting matrices as spreadsheet text."""

import io
import re
from dataclasses import dataclass
from functools import partial

import numpy as np

from visnet.arrays import Array, Floats
from visnet.data.readers.delimiters import detect_delimiter, split_fields
from visnet.errors import VisnetError, require
from visnet.model.element import ElementRef
from visnet.model.graph import Graph
from visnet.ops.attention import ATTENTION_AXES
from visnet.workspace.what_if import WhatIfController
from visnet.workspace.workspace import Workspace

MAX_PASTE_CHARACTERS, MAX_PASTE_CELLS = 100_000_000, 10_000_000
_ERROR_VALUE_PATTERN = r"(?i)^(#[A-Z/0]+[!?]|#N/A|[-+]?(nan|inf))$"
"""Spreadsheet errors and non-finite values. A row of these is data, not a header."""


@dataclass(frozen=True)
class TensorSlice:
    """Two adjacent axes of a layer or a tensor. A vector is one column."""

    tensor_ref: ElementRef
    other_index: tuple[int, ...] = ()
    """The index along each remaining axis."""
    row_axis: int = 0

    def get_index[T](self, row: T, column: T) -> tuple[T | int, ...]:
        return (*self.other_index[: self.row_axis], row, column, *self.other_index[self.row_axis :])

    def get_view(self, array: Array) -> Array:
        """Return the 2-D slice of `array`, without copying."""
        return array[:, None] if array.ndim == 1 else array[self.get_index(slice(None), slice(None))]


def get_row_axis(graph: Graph, tensor_ref: ElementRef) -> int:
    """The axis of a table's rows. Attention has a table of queries by keys for each head."""
    return int(get_axis_names(graph, tensor_ref) == ATTENTION_AXES)


def get_axis_names(graph: Graph, tensor_ref: ElementRef) -> tuple[str, ...]:
    rank = len(tensor_ref.get_array_shape(graph))
    op = graph[tensor_ref.layer].op
    if op.is_recurrent and rank == 2 and not tensor_ref.is_parameter(graph):
        return "time", "unit"
    if tensor_ref.tensor and (names := op.get_axis_names(tensor_ref.tensor)):
        return names
    known = (
        {2: ("from", "to"), 4: ("height", "width", "depth", "filter")}
        if tensor_ref.is_parameter(graph)
        else {}
    )
    known |= {1: ("unit",), 3: ("row", "column", "channel")}
    return known.get(rank, tuple(f"axis {axis}" for axis in range(rank)))


def format_matrix(matrix: Array) -> str:
    """Format `matrix` as tab-separated text, at full float32 precision."""
    text = io.StringIO()
    np.savetxt(text, matrix, "%s", "\t")
    return text.getvalue()


def paste_matrix(
    workspace: Workspace, tensor_slice: TensorSlice, text: str, offset: tuple[int, int] = (0, 0)
) -> None:
    """Parse `text` in a job, then write it into `tensor_slice` at `offset` as one undoable edit."""
    graph = workspace.network.graph
    one_column = len(tensor_slice.tensor_ref.get_array_shape(graph)) == 1

    def write_matrix(matrix: Floats) -> None:
        require(workspace.network.graph.shapes == graph.shapes, "The network changed meanwhile. Paste again.")
        tensor_ref = tensor_slice.tensor_ref
        array = (
            workspace.network.weights[tensor_ref.layer][tensor_ref.tensor]
            if tensor_ref.tensor
            else workspace.sample.value.values
        ).copy()
        view = tensor_slice.get_view(array)
        matrix = matrix.T if one_column and len(matrix) == 1 else matrix
        row, column = (0, 0) if matrix.shape == view.shape else offset
        block = view[row : row + matrix.shape[0], column : column + matrix.shape[1]]
        if block.shape != matrix.shape:
            sizes = f"The copied table is {_format_shape(matrix)}, but {tensor_ref} is {_format_shape(view)}"
            if matrix.T.shape == view.shape:
                workspace.show_info(
                    f"{sizes}: rows and columns are swapped.",
                    ("Paste Transposed", partial(write_matrix, matrix.T)),
                )
                return
            raise VisnetError(f"{sizes}. From row {row}, column {column} it does not fit.")
        block[...] = matrix
        workspace.get_controller(WhatIfController).set_values(tensor_ref, array, "Paste into")
        workspace.show_info(
            f"Pasted {_format_shape(matrix)} into {tensor_ref}, from row {row}, column {column}."
        )

    workspace.jobs.submit("paste", lambda _: parse_matrix(text), write_matrix)


def _format_shape(matrix: Array) -> str:
    return "{:,} by {:,}".format(*matrix.shape)


def parse_matrix(text: str) -> Floats:
    """Parse `text` as [row, column]. Blank lines, and labels around the numbers, are skipped."""
    import polars as pl

    from visnet.data.tables import numerals  # Imports polars, on the worker thread.

    require(
        len(text) <= MAX_PASTE_CHARACTERS,
        f"A pasted table may be up to {MAX_PASTE_CHARACTERS:,} characters long.",
    )
    rows = _split_rows(text)
    width = max(map(len, rows), default=0)
    require(len(rows) * width <= MAX_PASTE_CELLS, f"A pasted table may have up to {MAX_PASTE_CELLS:,} cells.")
    grid = np.array([[*row, *[""] * (width - len(row))] for row in rows], object).reshape(len(rows), width)
    cells = numerals.normalize_numerals(pl.Series(grid.ravel().tolist(), dtype=pl.String))
    decimal_marks = numerals.detect_decimal_marks(cells)
    require(
        len(decimal_marks) < 2, "The copied table has both decimal points and decimal commas. Use one kind."
    )
    require(
        bool(decimal_marks) or not cells.str.contains(r"^[-+]?\d+,\d{3}$").any(),
        "In the copied table a comma may mark decimals or thousands. Show one more decimal, and copy again.",
    )
    numbers = (
        numerals.parse_numerals(cells, "," if "," in decimal_marks else ".").to_numpy().reshape(grid.shape)
    )
    is_number = ~np.isnan(numbers)
    require(bool(is_number.any()), "The clipboard holds no numbers. Copy cells from a spreadsheet first.")
    is_error_value = cells.str.contains(_ERROR_VALUE_PATTERN).fill_null(False).to_numpy().reshape(grid.shape)
    row_indices, column_indices = np.nonzero(is_number | is_error_value)
    region = (
        slice(row_indices.min(), row_indices.max() + 1),
        slice(column_indices.min(), column_indices.max() + 1),
    )
    grid, numbers = grid[region], numbers[region]
    used = (grid != "").any(0)
    grid, numbers = grid[:, used], numbers[:, used]
    for row, column in np.argwhere(~(np.abs(numbers) <= np.finfo(np.float32).max))[:1]:
        found = f"holds '{grid[row, column][:40]}'" if grid[row, column] else "is empty"
        raise VisnetError(
            f"Row {row + 1}, column {column + 1} of the copied numbers {found}. Each cell needs a number."
        )
    return numbers.astype(np.float32)


def _split_rows(text: str) -> list[list[str]]:
    """Split on tabs, as spreadsheets copy, or on semicolons, commas, spaces or Python's brackets."""
    if printed := re.fullmatch(r"\s*[\w.]+\((\[.*\])[^]]*", text, re.DOTALL):
        text = printed.group(1)
    text = re.sub(r"[][\ufeff]", "", re.sub(r"\][\s,]*\[", "\n", text))
    lines = [line for line in text.splitlines() if line.strip()]
    separator = detect_delimiter(lines)
    if separator == "," and all(re.fullmatch(r"\s*[-−+]?\d+(,\d+)?\s*", line) for line in lines):
        require(
            len(lines) == 1 or any("," not in line for line in lines),
            "The copied commas may mark decimals or separate two columns. "
            "Use decimal points, or a space after each comma.",
        )
        separator = None
    return [row for row in split_fields(lines, separator) if any(row)]
