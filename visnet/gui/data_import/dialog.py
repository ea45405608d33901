"""The Open Data dialog: select a source, preview it, and choose the network to train on it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QHBoxLayout,
    QListWidget,
    QPlainTextEdit,
    QProgressBar,
    QStackedWidget,
    QVBoxLayout,
    QWidget,
)

from visnet.data.builtin.download import DOWNLOADS
from visnet.data.open import BUILT_IN_TITLES, TABLE_SUFFIXES, TEXT_SUFFIXES
from visnet.gui.data_import.messages import (
    format_notes,
    format_suggestion,
    format_summary,
    format_title,
    strip_cli_flags,
)
from visnet.gui.data_import.options_bar import DataOptionsBar
from visnet.gui.data_import.sample_preview import SamplePreview
from visnet.gui.data_import.table_view import TablePreviewView
from visnet.gui.data_import.target_prompt import TargetPrompt
from visnet.gui.dialogs import prompt_directory, prompt_open_file
from visnet.gui.main_window import MainWindow
from visnet.gui.save_prompts import confirm_opening_model, confirm_replacing_weights
from visnet.gui.widgets import (
    ElidedLabel,
    connect_weakly,
    create_button,
    create_label,
    describe_widget,
    set_role,
)
from visnet.workspace.data_import import JOB, DataImportController, SuggestedModel
from visnet.workspace.training import TrainingController

DATA_FILE_FILTER = (
    f"Data ({' '.join(f'*{suffix}' for suffix in TABLE_SUFFIXES + TEXT_SUFFIXES)} *.dat *.test *.ctf "
    "*.npz *.mat *ubyte *ubyte.gz *.tar.gz *.tgz *.tar *_batch*.bin)"
)
DIALOG_SIZE = (1100, 660)
PLACEHOLDER_TEXT = (
    "Drop a table or a text here, choose a file or a directory of images,\nor pick a set on the left."
)


class DataDialog(QDialog):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self._window, self._importer = window, window.workspace.get_controller(DataImportController)
        self.file_button = create_button(
            "Choose File…",
            self._prompt_for_file,
            tip="CSV, Excel, ARFF, Parquet, CTF, .mat, .npz, IDX or text",
        )
        self.directory_button = create_button(
            "Choose Directory…", self._prompt_for_directory, tip="An image directory per class, or IDX files"
        )
        self.built_in = describe_widget(QListWidget(), "Built-in data sets")
        self.built_in.addItems(list(BUILT_IN_TITLES.values()))
        self.title, self.summary = ElidedLabel(role="title"), ElidedLabel(role="muted")
        self.options_bar = DataOptionsBar(self._importer, self._prompt_for_test_data)
        self.table_view = TablePreviewView(window.theme.value)
        self.sample_preview = SamplePreview(window.theme.value)
        self.target_prompt = TargetPrompt()
        self.message = create_label(role="muted", wrap=True)
        self.download_button = create_button("", self._reload_data, "primary")
        self.reload_button = create_button(
            "Reload", self._reload_data, tip="Read the file again after correcting it"
        )
        self.notes = describe_widget(QPlainTextEdit(readOnly=True), "Preprocessing notes")
        self.network = describe_widget(QComboBox(), "Network", "The network that will read this data")
        self.open_button = create_button(
            "Open", partial(self._accept_suggestion, train=False), tip="Use this data"
        )
        self.train_button = create_button(
            "Open and Train", partial(self._accept_suggestion, train=True), tip="Use it, and start training"
        )
        self._progress = QProgressBar(textVisible=False)
        self._views, self._placeholder = QStackedWidget(), QWidget()
        self._timer = QTimer(self, interval=100)
        self._build_layout()
        self._connect_signals()
        self._show_preview()

    def done(self, result: int) -> None:
        super().done(result)
        self._importer.close()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        self._importer.set_source(
            next(Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile())
        )

    def _build_layout(self) -> None:
        self.setWindowTitle("Open Data")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setAcceptDrops(True)
        self.resize(*DIALOG_SIZE)
        self.built_in.setFixedWidth(180)
        self.notes.setFixedHeight(76)
        self.notes.setTabChangesFocus(True)
        self.message.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.network.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self._progress.setFixedWidth(140)
        placeholder = QVBoxLayout(self._placeholder)
        placeholder.addStretch()
        placeholder.addWidget(self.message)
        placeholder.addWidget(self.download_button, alignment=Qt.AlignmentFlag.AlignCenter)
        placeholder.addStretch()
        for view in (self._placeholder, self.table_view, self.sample_preview):
            self._views.addWidget(view)

        sources, heading, page, footer = QVBoxLayout(), QHBoxLayout(), QVBoxLayout(), QHBoxLayout()
        widget: QWidget
        for widget in (create_label("YOUR DATA", "heading"), self.file_button, self.directory_button):
            sources.addWidget(widget)
        sources.addSpacing(10)
        sources.addWidget(create_label("BUILT IN", "heading"))
        sources.addWidget(self.built_in)
        heading.addWidget(self.title, 1)
        heading.addWidget(self._progress)
        heading.addWidget(self.reload_button)
        page.setSpacing(8)
        page.addLayout(heading)
        for widget in (self.summary, self.options_bar, self.target_prompt, self._views, self.notes):
            page.addWidget(widget, widget is self._views)
        footer.addWidget(create_label("Network", "muted"))
        footer.addWidget(self.network, 1)
        footer.addSpacing(12)
        for widget in (create_button("Cancel", self.reject), self.open_button, self.train_button):
            footer.addWidget(widget)
        page.addLayout(footer)
        root = QHBoxLayout(self)
        root.setContentsMargins(16, 14, 16, 14)
        root.addLayout(sources)
        root.addSpacing(10)
        root.addLayout(page, 1)

    def _connect_signals(self) -> None:
        self.built_in.currentRowChanged.connect(self._on_built_in_selected)
        self.table_view.role_selected.connect(self._importer.set_column_role)
        self.target_prompt.target_chosen.connect(lambda name: self._importer.set_column_role(name, "target"))
        self.network.currentIndexChanged.connect(self._show_suggestion)
        self._timer.timeout.connect(self._show_progress)
        connect_weakly(self, self._show_preview, self._importer.preview)
        connect_weakly(self, self._on_reading_changed, self._importer.is_reading)

    def _on_built_in_selected(self, row: int) -> None:
        if row >= 0 and (name := list(BUILT_IN_TITLES)[row]) != self._importer.source:
            self._importer.set_source(name)

    def _reload_data(self) -> None:
        self._importer.set_options(self._importer.options)

    def _prompt_for_file(self) -> None:
        prompt_open_file(self._window, "Open Data", [DATA_FILE_FILTER], self._importer.set_source, self)

    def _prompt_for_directory(self) -> None:
        prompt_directory(self._window, "Open Data Directory", self._importer.set_source, self)

    def _prompt_for_test_data(self, on_selected: Callable[[Path], None]) -> None:
        if (preview := self._importer.preview.value) and preview.kind == "images":
            prompt_directory(self._window, "Open Test Images", on_selected, self)
        else:
            prompt_open_file(self._window, "Open Test Data", [DATA_FILE_FILTER], on_selected, self)

    def _show_preview(self) -> None:
        preview, source = self._importer.preview.value, self._importer.source
        self.built_in.setCurrentRow(list(BUILT_IN_TITLES).index(source) if source in BUILT_IN_TITLES else -1)
        self.title.setText(format_title(source))
        self.summary.setText(format_summary(preview) if preview else "")
        self.options_bar.show_preview(preview)
        self.message.setText("" if source else PLACEHOLDER_TEXT)
        set_role(self.message, "error" if preview and preview.error else "muted")
        self.download_button.hide()
        self.target_prompt.show_candidates(preview.target_candidates if preview else ())
        self.reload_button.setVisible(preview is not None and preview.has_file_error)
        self.sample_preview.show_dataset(preview.dataset if preview else None)
        if preview and preview.table_preview:
            self.table_view.show_preview(preview.table_preview, format_notes(preview, None))
            self._views.setCurrentWidget(self.table_view)
        else:
            self._views.setCurrentWidget(
                self.sample_preview if preview and preview.dataset else self._placeholder
            )
            if preview:
                self.message.setText(strip_cli_flags(preview.error) or "It is downloaded once, and cached.")
        if preview and source in DOWNLOADS and not preview.dataset:
            self.download_button.setText(f"Download ({DOWNLOADS[str(source)].megabytes} MB)")
            self.download_button.show()
        self.network.clear()
        self.network.addItems(
            [format_suggestion(suggestion) for suggestion in preview.suggestions] if preview else []
        )
        self._on_reading_changed()

    def _on_reading_changed(self) -> None:
        is_reading = self._importer.is_reading.value
        self.title.setText(format_title(self._importer.source))
        self.download_button.setEnabled(not is_reading)
        if is_reading:
            self._timer.start()
        else:
            self._timer.stop()
            self._progress.hide()
        self._show_suggestion()

    def _show_progress(self) -> None:
        for job in self._window.workspace.jobs.list_visible():
            if job.key == JOB:
                self.summary.setText(f"{job.activity}…")
                self._progress.setRange(0, 0 if job.fraction is None else 1000)
                self._progress.setValue(round(1000 * (job.fraction or 0)))
                self._progress.show()

    def _get_suggestion(self) -> SuggestedModel | None:
        preview, index = self._importer.preview.value, self.network.currentIndex()
        return preview.suggestions[index] if preview and 0 <= index < len(preview.suggestions) else None

    def _show_suggestion(self) -> None:
        preview, suggestion = self._importer.preview.value, self._get_suggestion()
        self.notes.setVisible(
            self._views.currentWidget() is not self._placeholder and self.target_prompt.isHidden()
        )
        self.notes.setPlainText(format_notes(preview, suggestion) if preview else "")
        set_role(self.notes, "error" if preview and preview.error else "muted")
        # A trained network is more often evaluated than trained again.
        is_trained = (
            suggestion is not None
            and suggestion.kind == "open"
            and not self._window.workspace.model.value.untrained
        )
        default_button = self.open_button if is_trained else self.train_button
        self.network.setEnabled(suggestion is not None)
        for each in (self.open_button, self.train_button):
            each.setEnabled(suggestion is not None and not self._importer.is_reading.value)
            each.setDefault(each is default_button)
            set_role(each, "primary" if each is default_button else "")

    def _accept_suggestion(self, train: bool) -> None:
        window, importer, suggestion = self._window, self._importer, self._get_suggestion()
        assert suggestion is not None

        def apply_suggestion() -> None:
            importer.accept_suggestion(suggestion)
            if train:
                window.workspace.get_controller(TrainingController).train()

        self.accept()
        confirm = (
            confirm_opening_model if importer.replaces_document(suggestion) else confirm_replacing_weights
        )
        window.run_action(
            apply_suggestion if suggestion.kind == "open" else partial(confirm, window, apply_suggestion)
        )
