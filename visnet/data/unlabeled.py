"""Reads samples to predict: a table or a directory of images, with no labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import batched, groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from visnet.arrays import Array, format_shape
from visnet.data.images.decode import UnreadableImageError, open_image
from visnet.data.images.directory_layout import format_path, list_paths, scan_directory
from visnet.data.images.preprocess import get_image_shape, preprocess_image, to_input_shape
from visnet.data.names import find_name_indices
from visnet.data.open import TABLE_SUFFIXES
from visnet.data.options import DataOptions
from visnet.data.readers.arrays import is_pixel_data
from visnet.errors import require
from visnet.formatting import format_count
from visnet.model.language import is_language_model
from visnet.model.model import Model
from visnet.progress import Progress

if TYPE_CHECKING:
    from visnet.data.tables.table import DataTable

IMAGES_PER_BATCH = 16


@dataclass(frozen=True, eq=False)
class UnlabeledSamples:
    identifiers: dict[str, Array]
    """Column name → [sample] the row numbers, ids or file names."""
    batches: Iterator[Array]
    """The readable samples in order, in the network's layout. Images are uint8, and decoded on demand."""
    errors: dict[int, str] = field(default_factory=dict)
    """The index of each unreadable sample → the reason. Complete once `batches` is exhausted."""

    def __len__(self) -> int:
        return len(next(iter(self.identifiers.values())))


def is_sample_collection(source: str | Path) -> bool:
    """Whether `source` names a table or a directory, as opposed to one input."""
    path = Path(source).expanduser()
    try:
        return bool(str(source)) and (
            path.is_dir() or (path.is_file() and path.suffix.lower() in (*TABLE_SUFFIXES, ".txt"))
        )
    except OSError, ValueError:  # Typed values can exceed the path limit.
        return False


def reads_table_rows(model: Model) -> bool:
    """Whether each row of a table can be one sample of `model`."""
    graph = model.network.graph
    if model.tokenizer:
        return bool(model.encoding.sequence_columns) and not is_language_model(model)
    return not (graph.input_packing.is_packed or model.encoding.is_forecast)


def read_unlabeled_table(
    path: Path, model: Model, options: DataOptions, warn: Callable[[str], None], progress: Progress
) -> UnlabeledSamples:
    from visnet.data.tables.read import read_table  # Loads polars.
    from visnet.data.tables.single_column import read_text_cells

    names = _list_column_names(model)
    is_text = model.tokenizer is not None or any(each.categories for each in model.encoding.columns)
    column = read_text_cells(path, names[0], options) if is_text and len(names) == 1 else None
    table = column or read_table(path, options, progress, keep_sums=True)
    if options.header is None and names and not table.has_header:
        # A few rows of categories do not show that the first is a header, but the model's names do.
        first_row = [each.preview[0] or "" for each in table.fields]
        if any(index is not None for index in find_name_indices(names, first_row)):
            table = read_table(path, replace(options, header=True), progress, keep_sums=True)
    for note in table.notes:
        warn(note)
    return encode_unlabeled_table(table, model, warn)


def encode_unlabeled_table(table: DataTable, model: Model, warn: Callable[[str], None]) -> UnlabeledSamples:
    """The identifiers are the row numbers, and the columns of ids or names that `model` does not read."""
    from visnet.data.tables.exclusions import identifies_rows  # Loads polars.
    from visnet.data.tables.frame_datasets import encode_table
    from visnet.data.tables.table import make_column_names

    require(reads_table_rows(model), f"{model.title} does not take a row of a table as its input.")
    used = set(find_name_indices(_list_column_names(model), table.names))
    id_fields = [
        each
        for index, each in enumerate(table.fields)
        if table.has_header and index not in used and identifies_rows(table, each)
    ]
    features = tuple(each for each in table.fields if each not in id_fields)
    rows = encode_table(replace(table, fields=features or table.fields), model, warn)
    if get_image_shape(model) and is_pixel_data(rows):
        rows = rows.astype(np.uint8)
    names = make_column_names(["row", *(each.name for each in id_fields)])
    columns = [table.source.row_numbers, *(np.array(each.list_raw_cells()) for each in id_fields)]
    return UnlabeledSamples(dict(zip(names, columns, strict=True)), iter([model.bind_inputs(rows)[1]]))


def _list_column_names(model: Model) -> list[str]:
    encoding = model.encoding
    return [*(encoding.sequence_columns or [each.name for each in encoding.columns] or model.feature_names)]


def read_unlabeled_images(
    directory: Path, model: Model, warn: Callable[[str], None], progress: Progress
) -> UnlabeledSamples:
    """Every image at any depth, sorted by path. Each is preprocessed as it would be by itself."""
    expected = format_shape(model.network.graph.input_shape)
    require(get_image_shape(model) is not None, f"This network takes {expected} values, not images.")
    tree, other_files = scan_directory(directory, progress)
    require(bool(tree.images), f"{directory} has no images.")
    if other_files:
        count = format_count(len(other_files), "file")
        warn(f"Not used: {count} in no readable image format: {list_paths(other_files, directory)}.")
    errors: dict[int, str] = {}

    def iter_images() -> Iterator[Array]:
        for index, path in enumerate(tree.images):
            try:
                preprocessed = preprocess_image(open_image(path, model), model)
            except UnreadableImageError as error:
                errors[index] = error.reason
                continue
            for note in preprocessed.notes:
                warn(note.replace("The image", "At least one image", 1))
            yield to_input_shape(preprocessed.pixels, model)

    batches = (
        np.stack(images)
        for _, group in groupby(iter_images(), np.shape)
        for images in batched(group, IMAGES_PER_BATCH, strict=False)
    )
    # A file name need not be valid Unicode, but the output must be.
    names = [format_path(path, directory).encode(errors="backslashreplace").decode() for path in tree.images]
    return UnlabeledSamples({"file": np.array(names)}, batches, errors)
