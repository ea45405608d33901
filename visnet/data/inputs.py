"""Reads one user-supplied input: typed values, a .npy file or an image file."""

import math
import os
import re
import tokenize
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from visnet.arrays import Array
from visnet.data.categories import find_categories
from visnet.data.names import MISSING_TOKENS, find_name_index, format_names
from visnet.data.readers.arrays import format_label
from visnet.data.readers.delimiters import detect_delimiter, split_fields
from visnet.errors import VisnetError, require
from visnet.model.encoding import MISSING, FeatureColumn
from visnet.model.model import Model
from visnet.ops.tensor_spec import SymbolicSize
from visnet.progress import ignore_progress

_FILE_NAME = re.compile(r"[^,;]*\.[a-zA-Z]{3,4}")


def read_input(source: str | Path, model: Model, on_note: Callable[[str], None] = lambda text: None) -> Array:
    """Return a batch in the network's layout, uint8 for an image. `on_note` receives each conversion."""
    path = Path(source).expanduser()
    if isinstance(source, str) and not os.path.isfile(path):  # noqa: PTH113 Text can exceed the path limit.
        require(not _FILE_NAME.fullmatch(source), f"There is no file {source}.")
        return _require_finite(parse_input_text(source, model, on_note))
    if path.suffix.lower() == ".npy":
        return _require_finite(model.to_batch(_load_array(path)))
    from visnet.data.images.decode import open_image
    from visnet.data.images.preprocess import preprocess_image, to_input_shape

    preprocessed = preprocess_image(open_image(path, model), model)
    for text in preprocessed.notes:
        on_note(text)
    return to_input_shape(preprocessed.pixels, model)[None]


def read_named_inputs(path: Path, names: Sequence[str]) -> dict[str, Array]:
    """The arrays `names` of an .npz file."""
    from visnet.data.readers.npz import load_npz_arrays

    require(path.expanduser().is_file(), f"There is no file {path}.")
    arrays = load_npz_arrays(path.expanduser(), ignore_progress)
    require(
        arrays.keys() >= set(names),
        f"{path.name} needs arrays named {', '.join(names)}, but has {format_names(list(arrays))}.",
    )
    require(all(arrays[name].dtype.kind in "buif" for name in names), f"{path.name} contains text.")
    return {name: _require_finite(arrays[name]) for name in names}


def split_named_values(text: str, names: Sequence[str], kind: str) -> dict[str, str]:
    """Split `a=1,2; b=3` into the text for each of `names`, which are the network's inputs or outputs."""
    pattern = "|".join(map(re.escape, names))
    prefix, *parts = re.split(rf"(?:^|[\s;,])({pattern})\s*=", text.strip())
    example = "; ".join(f"{name}=…" for name in names)
    require(
        not prefix and sorted(parts[::2]) == sorted(names),
        f"The network has several {kind}. Give each one once, as in: {example}",
    )
    values = dict(zip(parts[::2], parts[1::2], strict=True))
    return {name: values[name].strip(" \t\r\n;,") for name in names}


def parse_input_text(text: str, model: Model, on_note: Callable[[str], None]) -> Array:
    """Split at commas or spaces. With semicolons or tabs as the delimiter, a comma is a decimal mark."""
    columns = model.encoding.columns
    cells = _split_cells(
        text.strip(" \r\n").strip("[]()"), has_categories=any(column.categories for column in columns)
    )
    if columns and len(cells) == len(columns):
        parts = [_encode_cell(cell, column, on_note) for cell, column in zip(cells, columns, strict=True)]
        return model.to_batch(np.concatenate(parts))
    dims = model.network.graph.input_spec.dims
    if isinstance(length := dims[0], SymbolicSize) and "[" not in text[1:]:
        step_count, remainder = divmod(len(cells) * length.value, math.prod(model.network.graph.input_shape))
        is_sequence = step_count and not remainder and len(model.network.graph.sizes) == 1
        model = model.bind(**{length.name: step_count}) if is_sequence else model
    count = math.prod(model.network.graph.input_shape)
    names = [column.name for column in columns] or model.feature_names
    require(
        len(cells) > 0 and len(cells) % count == 0 if "[" in text[1:] else len(cells) == count,
        f"This network takes {len(columns) or count:,} values{f' ({format_names(names)})' if names else ''}, "
        f"but {len(cells):,} were given. Separate them with commas.",
    )
    numbers = [parse_number(cell, f"Value {ordinal}") for ordinal, cell in enumerate(cells, 1)]
    shape = model.axes.to_input_order(model.network.graph.input_shape)
    return model.to_batch(np.array(numbers).reshape(-1, *shape))


def _split_cells(text: str, has_categories: bool) -> list[str]:
    text = text if has_categories else re.sub(r"[][]", "", text)
    line = " ".join(text.splitlines())
    return split_fields([line], detect_delimiter([line]))[0]


def parse_number(text: str, label: str) -> float:
    """Parse a number within the float32 range, with either decimal mark and either minus sign."""
    try:
        number = float(text.replace("−", "-").replace(",", "."))
    except ValueError:
        number = math.nan
    require(abs(number) <= float(np.finfo(np.float32).max), f"{label} must be a number, not '{text[:40]}'.")
    return number


def _encode_cell(cell: str, column: FeatureColumn, on_note: Callable[[str], None]) -> Array:
    is_missing = cell.casefold() in MISSING_TOKENS
    if not column.categories:
        if is_missing:
            on_note(f"{column.name} is missing, so the training median, {column.fill:g}, is used.")
        return np.array([column.fill if is_missing else _parse_cell_number(cell, column.name)])
    (index,) = find_categories([cell], column.categories)
    if index is None and is_missing:
        index = find_name_index(MISSING, column.categories)
    require(
        index is not None, f"{column.name} must be one of {format_names(column.categories)}, not '{cell}'."
    )
    return np.array(np.arange(column.width) == index, np.float32)


def _parse_cell_number(cell: str, column: str) -> float:
    """Parse `cell` with the table reader's rules, since it may be pasted from a table."""
    if re.fullmatch(r"[-+.\deE]*", cell):
        return parse_number(cell, column)
    from visnet.data.tables.numerals import list_interpretations  # Loads polars.

    numbers = sorted(list_interpretations(cell))
    require(
        len(numbers) < 2,
        f"{column}: '{cell}' could be {' or '.join(map(format_label, numbers))}. Use a plain number.",
    )
    return parse_number(repr(numbers[0]) if numbers else cell, column)


def _load_array(path: Path) -> Array:
    try:
        # Memory mapping validates the file size against the declared shape before any allocation.
        array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise VisnetError(f"Could not read {path}: {error.strerror}.") from None
    except ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError:
        raise VisnetError(f"{path.name} is not an array of numbers. Save it with numpy.save.") from None
    require(array.dtype.kind in "buif" and array.size > 0, f"{path.name} contains no real numbers.")
    return np.array(array)


def _require_finite(batch: Array) -> Array:
    require(bool(np.isfinite(batch).all()), "The input contains a value that is not finite. Replace it.")
    return batch
