"""A model's predictions for many samples, and their CSV and npz files."""

import codecs
import csv
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from visnet.arrays import Array
from visnet.errors import require
from visnet.files import require_writable, write_atomically
from visnet.progress import Progress, ignore_progress

FILE_TYPES = {"csv": "CSV table", "npz": "NumPy arrays"}
MAX_CSV_COLUMNS = 16_384
"""The most that a spreadsheet opens."""
CELLS_PER_CHUNK = 200_000
_FORMULA_START = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[-=+@]|[\t\r])")
"""A plain negative number is not a formula."""


@dataclass(frozen=True, eq=False)
class Predictions:
    """Named arrays, each with one entry per input sample, in the input's order."""

    arrays: Mapping[str, Array]
    column_labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    """For an array of probabilities, the name of each class."""
    notes: tuple[str, ...] = ()
    source: Path | None = None
    """The file or directory that the samples came from."""

    def __getitem__(self, name: str) -> Array:
        require(name in self.arrays, f"There is no array {name}. There are: {', '.join(self.arrays)}.")
        return self.arrays[name]

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def save(self, path: str | Path, progress: Progress = ignore_progress) -> None:
        """Write a .csv or .npz file. A failure leaves an existing file intact."""
        path = Path(path).expanduser()
        validate_output_path(path, self.source)
        with write_atomically(path) as stream:
            if path.suffix.lower() == ".npz":
                self._write_npz(stream)
            else:
                self.write_csv(stream, progress)

    def write_csv(self, stream: BinaryIO, progress: Progress = ignore_progress) -> None:
        """A column for each element. NaN is an empty cell, and text never starts a formula."""
        widths = {name: math.prod(array.shape[1:]) for name, array in self.arrays.items()}
        require(
            (column_count := sum(widths.values())) <= MAX_CSV_COLUMNS,
            f"The table would have {column_count:,} columns, and the limit for CSV is {MAX_CSV_COLUMNS:,}. "
            "Write an .npz file.",
        )
        writer = csv.writer(codecs.getwriter("utf-8")(stream), lineterminator="\n")
        writer.writerow(map(_escape_formula, self._iter_headings()))
        for start in range(0, len(self), chunk_size := CELLS_PER_CHUNK // column_count):
            progress("Writing the predictions", start / len(self))
            cells = [_format_cells(array[start : start + chunk_size]) for array in self.arrays.values()]
            writer.writerows(np.hstack(cells).tolist())

    def _iter_headings(self) -> Iterator[str]:
        for name, array in self.arrays.items():
            if labels := self.column_labels.get(name):
                yield from (f"{name}[{label}]" for label in labels)
            elif math.prod(array.shape[1:]) == 1:
                yield name
            else:
                yield from (f"{name}{list(index)}" for index in np.ndindex(array.shape[1:]))

    def _write_npz(self, stream: BinaryIO) -> None:
        """`np.savez` would take an array named "file" for its own argument."""
        labels = {f"{name}_classes": np.array(names) for name, names in self.column_labels.items()}
        with zipfile.ZipFile(stream, "w") as archive:
            for name, array in (labels | dict(self.arrays)).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def validate_output_path(path: Path, *sources: Path | None) -> None:
    """Raise unless predictions can be written to `path` without replacing any of `sources`."""
    require(
        path.suffix.lower()[1:] in FILE_TYPES, f"Predictions are written as .csv or .npz, not as {path.name}."
    )
    for source in filter(None, sources):
        require(
            not (path.exists() and source.exists() and path.samefile(source)),
            f"{path.name} is an input, and would be lost. Give the output another name.",
        )
    require_writable(path)


def _format_cells(array: Array) -> Array:
    """[sample, column] strings. A float gets the shortest decimal that identifies it."""
    rows = array.reshape(len(array), -1)
    if rows.dtype.kind == "U":
        return np.asarray(np.frompyfunc(_escape_formula, 1, 1)(rows))
    return np.where(np.isnan(rows), "", rows.astype(str)).astype(object)


def _escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA_START.match(text) else text
