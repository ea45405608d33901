"""Importing data: a preview of how it was parsed, and the models suggested for it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from visnet.data.builtin.download import is_downloaded
from visnet.data.compatibility import POSITIONAL_MATCH_PREFIX, match_model_and_data
from visnet.data.dataset import Dataset
from visnet.data.names import find_name_indices, format_names
from visnet.data.open import DataFormat, detect_data_format, open_data, read_table
from visnet.data.options import DEFAULT_OPTIONS, DataOptions
from visnet.data.tables.preview import ColumnRole, TablePreview
from visnet.errors import VisnetError, require
from visnet.model.model import Model
from visnet.progress import Progress
from visnet.workspace.changes import ChangeReason
from visnet.workspace.documents import DocumentController
from visnet.workspace.lessons import LessonController
from visnet.workspace.loading import LoadedDocument
from visnet.workspace.observable import Observable
from visnet.workspace.preparation import prepare_model_and_data, select_reference_model
from visnet.workspace.training import TrainingController
from visnet.workspace.workspace import Workspace

if TYPE_CHECKING:
    from visnet.data.tables.table import DataTable

JOB = "data"
DatasetLocation = str | Path
"""A built-in dataset's name, or a file or directory."""


@dataclass(frozen=True, eq=False)
class SuggestedModel:
    """A model for the data, and the dataset matched to it."""

    kind: Literal["open", "fine-tuned", "reinitialized", "new"]
    model: Model
    dataset: Dataset
    notes: tuple[str, ...] = ()
    """The adjustments that matching made."""


@dataclass(frozen=True, eq=False)
class DataPreview:
    source: DatasetLocation
    options: DataOptions
    kind: DataFormat | None = None
    """None for a built-in dataset, and for a file that cannot be read."""
    table_preview: TablePreview | None = None
    """Set for every table, even one with invalid cells."""
    dataset: Dataset | None = None
    class_counts: tuple[int, ...] = ()
    suggestions: tuple[SuggestedModel, ...] = ()
    """The recommended suggestion comes first."""
    mismatch_reason: str = ""
    """Why the open model is incompatible with the data, if it is."""
    error: str = ""

    @property
    def target_candidates(self) -> tuple[str, ...]:
        """The columns that the user must choose between before the table can be used."""
        return self.table_preview.target_candidates if self.table_preview and not self.dataset else ()

    @property
    def has_file_error(self) -> bool:
        """Whether the user may want to correct the file and read it again."""
        has_invalid_cells = self.table_preview is not None and self.table_preview.has_invalid_cells
        return isinstance(self.source, Path) and (
            has_invalid_cells or bool(self.error and not self.target_candidates)
        )


class _TableCache:
    """Caches parsed tables, so that a change of column roles does not read the file again."""

    def __init__(self) -> None:
        self._entries: dict[Path, tuple[object, DataTable]] = {}

    def __call__(self, path: Path, options: DataOptions, progress: Progress) -> DataTable:
        status = path.stat()
        read_options = options.sheet, options.header, options.decimal, options.text_encoding
        version = status.st_mtime_ns, status.st_size, read_options
        if path not in self._entries or self._entries[path][0] != version:
            self._entries.pop(path, None)
            self._entries[path] = version, read_table(path, options, progress)
        return self._entries[path][1]

    def get_cached(self, source: DatasetLocation) -> DataTable | None:
        return self._entries[source][1] if isinstance(source, Path) and source in self._entries else None


class DataImportController:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.preview: Observable[DataPreview | None] = workspace.create_observable(None)
        self.is_reading = workspace.create_observable(False)
        self.source: DatasetLocation = ""
        self.options = DEFAULT_OPTIONS
        """The latest options. Those of `preview` are stale while a read is in progress."""
        self._tables = _TableCache()
        workspace.model.changed.connect(self._on_model_changed)

    def set_source(self, source: DatasetLocation, options: DataOptions | None = None) -> None:
        """With no `options`, a table is read with the open model's columns if it has them."""
        self.source, self.options, self._tables = source, options or DEFAULT_OPTIONS, _TableCache()
        self.preview.set(None)
        if isinstance(source, str) and not is_downloaded(source):
            self._workspace.jobs.cancel(JOB)
            self._set_preview(DataPreview(source, self.options))
        else:
            self._start_preview(use_model_columns=options is None)

    def set_options(self, options: DataOptions) -> None:
        self.options = options
        self._start_preview(use_model_columns=False)

    def set_column_role(self, name: str, role: ColumnRole) -> None:
        if (preview := self.preview.value) and preview.table_preview:
            self.set_options(preview.table_preview.assign_role(self.options, name, role))

    def replaces_document(self, suggestion: SuggestedModel) -> bool:
        """False for a new model on the open dataset, such as for another target: that is an undoable edit.

        While a lesson is being authored it is a separate model, so that the current page keeps its own.
        """
        sources = {
            each.origin[0] if each and each.origin else None
            for each in (suggestion.dataset, self._workspace.dataset.value)
        }
        return suggestion.kind != "open" and (
            len(sources) > 1 or self._workspace.get_controller(LessonController).is_authoring
        )

    def accept_suggestion(self, suggestion: SuggestedModel) -> None:
        workspace = self._workspace
        workspace.notification.set(None)
        if suggestion.kind == "open":
            workspace.attach_dataset(suggestion.model, suggestion.dataset)
            if suggestion.notes:
                workspace.show_info(" ".join(suggestion.notes))
        elif self.replaces_document(suggestion):
            workspace.get_controller(DocumentController).replace_document(
                LoadedDocument(suggestion.model, suggestion.dataset)
            )
            workspace.show_row("test" if len(suggestion.dataset.test) else "train", 0)
        else:
            workspace.get_controller(TrainingController).stop()
            is_retargeted = (
                suggestion.model.encoding.target_name != workspace.model.value.encoding.target_name
            )
            title = "Change of Target" if is_retargeted else "New Network"
            workspace.edit(title, suggestion.model, suggestion.dataset, reason=ChangeReason.DATASET)

    def close(self) -> None:
        self._workspace.jobs.cancel(JOB)
        self.source, self._tables = "", _TableCache()
        self.is_reading.set(False)
        self.preview.set(None)

    def load_full_dataset(self, name: str) -> None:
        """Download the dataset `name` if necessary, and attach it to the model that is current by then."""
        workspace, original_dataset = self._workspace, self._workspace.dataset.value

        def attach(dataset: Dataset) -> None:
            if workspace.dataset.value is original_dataset:
                workspace.attach_dataset(*match_model_and_data(workspace.model.value, dataset))

        workspace.jobs.submit(
            "download",
            lambda progress: open_data(name, DEFAULT_OPTIONS, progress),
            attach,
            activity="Opening",
        )

    def _start_preview(self, use_model_columns: bool) -> None:
        source, options, tables, model = self.source, self.options, self._tables, self._workspace.model.value
        self.is_reading.set(True)
        self._workspace.jobs.submit(
            JOB,
            lambda progress: _build_preview(source, options, tables, model, use_model_columns, progress),
            self._set_preview,
            activity="Reading the data",
            on_error=lambda error: self._set_preview(DataPreview(source, options, error=str(error))),
        )

    def _set_preview(self, preview: DataPreview) -> None:
        self.options = preview.options
        self.preview.set(preview)
        self.is_reading.set(False)

    def _on_model_changed(self) -> None:
        """Rebuild the preview, so that accepting a suggestion cannot restore a stale model."""
        preview = self.preview.value
        if self.is_reading.value or (preview and preview.suggestions):
            self._start_preview(use_model_columns=False)


def _build_preview(
    source: DatasetLocation,
    options: DataOptions,
    tables: _TableCache,
    model: Model,
    use_model_columns: bool,
    progress: Progress,
) -> DataPreview:
    preview = DataPreview(source, options)
    try:
        with suppress(OSError):  # Opening the data reports the error.
            preview = replace(
                preview, kind=detect_data_format(source, options) if isinstance(source, Path) else None
            )
            if use_model_columns and preview.kind == "table":
                from visnet.data.tables.selection import apply_model_columns
                from visnet.data.tables.sequences import apply_sequence_columns

                parsed = tables(Path(source), options, progress)
                options = apply_model_columns(parsed, options, model)
                if {model.encoding.target_name, *model.encoding.sequence_columns} <= {*parsed.names}:
                    options = apply_sequence_columns(options, model)
        preview = replace(preview, options=options)
        preview = _add_suggestions(
            preview,
            open_data(source, options, progress, tables, model=select_reference_model(model, fresh=True)),
            model,
            progress,
        )
    except VisnetError as error:
        preview = replace(preview, error=str(error))
    if preview.kind != "text" and (table := tables.get_cached(source)):
        from visnet.data.tables.preview_builder import build_table_preview

        with suppress(VisnetError):  # A selected column is missing, which the preview's error reports.
            return replace(preview, table_preview=build_table_preview(table, options, preview.dataset))
    return preview


def _add_suggestions(preview: DataPreview, dataset: Dataset, model: Model, progress: Progress) -> DataPreview:
    progress("Finding a compatible network", None)
    suggestions, mismatch_reason = [SuggestedModel("new", *prepare_model_and_data(None, dataset))], ""
    try:
        open_suggestion = _suggest_open_model(model, dataset, progress)
        # Columns that match only by position probably belong to another dataset of the same width.
        is_guess = (
            any(note.startswith(POSITIONAL_MATCH_PREFIX) for note in open_suggestion.notes)
            and model.feature_names
        )
        suggestions.insert(1 if is_guess else 0, open_suggestion)
    except VisnetError as error:
        mismatch_reason = str(error)
    if not model.untrained:
        with suppress(VisnetError):
            fine_tuned = _suggest_fine_tuning(model, dataset, progress)
            # Pretrained features beat a new network on images and text, but rarely transfer between tables.
            is_recommended = mismatch_reason and (len(dataset.shape) == 3 or model.tokenizer)
            suggestions.insert(0 if is_recommended else len(suggestions), fine_tuned)
        with suppress(VisnetError):
            suggestions.append(
                SuggestedModel("reinitialized", *prepare_model_and_data(model, dataset, fresh=True))
            )
    counts = []
    if dataset.class_names:
        targets = np.concatenate([dataset.train.targets, dataset.test.targets])
        counts = np.bincount(targets, minlength=dataset.outputs).tolist()
    return replace(
        preview,
        dataset=dataset,
        class_counts=tuple(counts),
        suggestions=tuple(suggestions),
        mismatch_reason=mismatch_reason,
    )


def _suggest_open_model(model: Model, dataset: Dataset, progress: Progress) -> SuggestedModel:
    model_columns, dataset_columns = (
        [each.name for each in side.encoding.columns] for side in (model, dataset)
    )
    # Matching would select the model's own columns from the table, regardless of the preview.
    if model_columns and dataset_columns and not model.untrained:
        has_names = not all(name.startswith("column ") for name in dataset_columns)
        require(
            len(model_columns) == len(dataset_columns)
            and not (has_names and None in find_name_indices(model_columns, dataset_columns)),
            f"It reads {format_names(model_columns)}.",
        )
    model, matched = prepare_model_and_data(model, dataset, progress=progress)
    require(bool(matched.class_names) == bool(dataset.class_names), "It was trained for the other task.")
    return SuggestedModel("open", model, matched, _list_new_notes(matched, dataset))


def _suggest_fine_tuning(model: Model, dataset: Dataset, progress: Progress) -> SuggestedModel:
    """Only for classes that the model does not have already."""
    require(None in find_name_indices(dataset.class_names, model.class_names), "The classes are not new.")
    model, matched = prepare_model_and_data(model, dataset, fine_tune=True, progress=progress)
    notes = _list_new_notes(matched, dataset)
    require(not any(note.startswith(POSITIONAL_MATCH_PREFIX) for note in notes), "It reads other columns.")
    head = model.network.graph.output.name
    summary = f"Only {head}, the new last layer, is trained. The other layers are frozen with their weights."
    return SuggestedModel("fine-tuned", model, matched, (summary, *notes))


def _list_new_notes(matched: Dataset, dataset: Dataset) -> tuple[str, ...]:
    return tuple(note for note in matched.notes if note not in dataset.notes)
