"""Loading a model or lesson with its dataset. Any thread may call these functions."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeGuard

from visnet.data.compatibility import match_model_and_data
from visnet.data.dataset import Dataset
from visnet.data.open import TABLE_SUFFIXES, TEXT_SUFFIXES, find_offline_dataset, is_data_file, open_data
from visnet.data.options import DEFAULT_OPTIONS, DataOptions
from visnet.errors import VisnetError
from visnet.formats.checkpoints.links import find_cache_entry
from visnet.formats.gallery import GALLERY
from visnet.formats.huggingface.directory import find_model_directory, is_hub_name
from visnet.formats.open import open_model_with_notes
from visnet.formats.visnet.archive import is_visnet
from visnet.formats.visnet.lesson import Lesson, ModelWithData
from visnet.formats.visnet.lesson_archive import read_lesson
from visnet.model.architecture_text import is_architecture_text
from visnet.model.model import Model
from visnet.progress import Progress, ignore_progress
from visnet.workspace.overwrite_check import Fingerprint, read_fingerprint
from visnet.workspace.preparation import apply_normalization, prepare_model_and_data
from visnet.workspace.recent_datasets import DatasetOrigin, load_dataset_origin

ModelSource = Model | str | os.PathLike[str]
DataSource = Dataset | str | os.PathLike[str]
DEFAULT_MODEL = "iris"


@dataclass(frozen=True)
class LoadedDocument:
    model: Model
    dataset: Dataset | None = None
    path: Path | None = None
    notes: tuple[str, ...] = ()
    lesson: Lesson = ()
    """If it has pages, `model` and `dataset` are those of the first page."""
    fingerprint: Fingerprint | None = None
    """Of the file at `path`, taken before it was read."""


def load_document(
    source: ModelSource | None,
    data: DataSource | None = None,
    *,
    arch: str | None = None,
    options: DataOptions = DEFAULT_OPTIONS,
    normalization: str | None = None,
    infer: bool = False,
    progress: Progress = ignore_progress,
) -> LoadedDocument:
    """With no `data`, load the dataset last used with the model. With only data, suggest a model for it.

    `normalization` and `infer` are passed to `prepare_model_and_data`. The window infers after it opens.
    """

    def attach_dataset(loaded: LoadedDocument, dataset: Dataset) -> LoadedDocument:
        model, dataset = prepare_model_and_data(
            loaded.model, dataset, normalization=normalization, infer=infer
        )
        return replace(loaded, model=model, dataset=dataset, notes=(*loaded.notes, *dataset.notes))

    if data is None and _is_data_path(source):
        source, data = None, source
    if source is None and data is not None:
        model, dataset = prepare_model_and_data(
            None, open_data_source(data, options, progress), normalization=normalization
        )
        return LoadedDocument(model, dataset, notes=dataset.notes)
    source = source or DEFAULT_MODEL
    path = _get_source_path(source)
    fingerprint = read_fingerprint(path) if path else None
    model, notes = (
        (source, ()) if isinstance(source, Model) else open_model_with_notes(source, arch, progress)
    )
    model = apply_normalization(model, normalization)
    loaded = LoadedDocument(model, path=path, notes=notes, fingerprint=fingerprint)
    if loaded.path and is_visnet(loaded.path) and (lesson := read_lesson(loaded.path, model)):
        first = lesson[0].setup
        setup = (
            first
            if data is None
            else ModelWithData(*match_model_and_data(model, open_data_source(data, options, progress, model)))
        )
        lesson = tuple(page.with_setup(setup) if page.setup is first else page for page in lesson)
        return replace(loaded, model=setup.model, dataset=setup.dataset, lesson=lesson)
    if data is not None:
        return attach_dataset(loaded, open_data_source(data, options, progress, model))
    try:
        if not (origin := _find_default_dataset(loaded)):
            return loaded
        loaded = attach_dataset(loaded, dataset := open_data_source(*origin, progress, model))
        # The dataset's own notes were shown when it was first opened.
        return replace(loaded, notes=tuple(note for note in loaded.notes if note not in dataset.notes))
    except VisnetError as error:
        return replace(loaded, notes=(*notes, f"Its data was not opened. {error}"))


def _is_data_path(source: ModelSource | None) -> TypeGuard[str | os.PathLike[str]]:
    if not isinstance(source, str | os.PathLike) or find_model_directory(Path(source)):
        return False
    suffix = Path(source).suffix.lower()
    return suffix in TABLE_SUFFIXES or (suffix in TEXT_SUFFIXES and is_data_file(Path(source)))


def _get_source_path(source: ModelSource) -> Path | None:
    if isinstance(source, Model):
        return None
    is_file = not isinstance(source, str) or not (source in GALLERY or is_architecture_text(source))
    if not is_file or is_hub_name(source):
        return None
    # In huggingface_hub's cache a file is a link to a blob, which has no config beside it.
    path = Path(source)
    return path.parent.resolve() / path.name if find_cache_entry(path.parent) else path.resolve()


def _find_default_dataset(loaded: LoadedDocument) -> DatasetOrigin | None:
    if loaded.path and (stored_origin := load_dataset_origin(loaded.path)):
        return stored_origin
    name = loaded.model.data_name and find_offline_dataset(loaded.model.data_name)
    return (name, DEFAULT_OPTIONS) if name else None


def open_data_source(
    data: DataSource, options: DataOptions, progress: Progress, model: Model | None = None
) -> Dataset:
    if isinstance(data, Dataset):
        return data
    return open_data(data if isinstance(data, str) else Path(data), options, progress, model=model)
