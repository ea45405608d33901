"""The File menu: opening, saving and converting models."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QDropEvent

from visnet.data.open import TABLE_SUFFIXES, is_data_file
from visnet.formats.huggingface.directory import HUB_PREFIX, find_model_directory
from visnet.formats.open import load_weights_from_file
from visnet.formats.save import FORMATS
from visnet.formats.visnet.archive import is_lesson
from visnet.gui.actions import Action
from visnet.gui.dialogs import prompt_directory, prompt_open_file, prompt_save_file, prompt_text
from visnet.gui.main_window import MainWindow
from visnet.gui.save_prompts import (
    confirm_closing,
    confirm_opening_model,
    save_document,
    save_document_as,
    write_file,
)
from visnet.gui.widgets import escape_mnemonics
from visnet.progress import Progress
from visnet.workspace.documents import SUFFIX, DocumentController
from visnet.workspace.input_normalization import NormalizationController

MAX_RECENT_COUNT = 10
MODEL_FILE_FILTER = (
    "Models (*.visnet *.onnx *.keras *.h5 *.hdf5 *.json *.pt *.pth *.th *.ckpt *.bin *.tar "
    "*.safetensors *.npz *.npy *.index *.txt *.pt2 *.tflite *.pb *.pkl *.pickle *.joblib *.sav *.mat)"
)
OPEN_FILE_FILTER = MODEL_FILE_FILTER.replace("Models (", f"Models and tables (*{' *'.join(TABLE_SUFFIXES)} ")
HUB_PROMPT = "The model's name, such as openai-community/gpt2 or microsoft/resnet-50:"
EXPORT_TYPES = {suffix[1:]: each.title for suffix, each in FORMATS.items() if suffix != ".visnet"}


class FileMenu(QObject):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self._window = window
        self._workspace = window.workspace
        self._documents = window.workspace.get_controller(DocumentController)
        self._may_close = False
        self._add_actions()
        self._documents.file_accessed.connect(self._add_recent)
        self._workspace.changed.connect(self._update_title)
        window.close_guards.append(self._can_close)
        window.setAcceptDrops(True)
        window.installEventFilter(self)

    def open(self, path: Path) -> None:
        """A lesson replaces the document, whereas a plain model may join the open lesson."""

        def confirm(replaces_document: bool) -> None:
            guard = confirm_closing if replaces_document else confirm_opening_model
            guard(self._window, partial(self._documents.open, path))

        self._workspace.jobs.submit("open", lambda _: is_lesson(path), confirm)

    def suggest_last_file(self) -> None:
        for path in map(Path, self._load_recent()[:1]):
            if path.suffix == SUFFIX and path.is_file():
                self._workspace.show_info(
                    f"Last time you worked on {path.name}.", ("Reopen", partial(self.open, path))
                )

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not isinstance(event, QDropEvent):  # Qt's drag events subclass QDropEvent.
            return False
        files = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        if files:
            event.acceptProposedAction()
            if event.type() is QEvent.Type.Drop:
                self._window.run_action(partial(self._dispatch_file, files[0]))
        return bool(files)

    def _dispatch_file(self, path: Path) -> None:
        model, handlers = self._workspace.model.value, self._window.drop_handlers

        def classify_file(_: Progress) -> bool | None:
            """Whether `path` is data. None for a model directory, which no handler may take."""
            return None if find_model_directory(path) else is_data_file(path, model)

        def run_handlers(is_data: bool | None) -> None:
            if is_data is None or not any(handler(path, is_data) for handler in handlers):
                self.open(path)

        self._workspace.jobs.submit(
            "classify file",
            classify_file,
            lambda is_data: self._window.run_action(partial(run_handlers, is_data)),
        )

    def _open_from_hub(self, name: str) -> None:
        source = HUB_PREFIX + name.strip().removeprefix(HUB_PREFIX)
        confirm_opening_model(self._window, partial(self._documents.open, source))

    def _add_actions(self) -> None:
        window = self._window
        open_action, *_ = window.add_actions(
            "File",
            10,
            Action(
                "Open…",
                partial(prompt_open_file, window, "Open", [OPEN_FILE_FILTER], self._dispatch_file),
                "Open a visnet, ONNX, Keras, PyTorch or other model file, or a spreadsheet",
                ("Ctrl+O",),
                "folder-open",
            ),
            Action(
                "Open Directory…",
                partial(prompt_directory, window, "Open a Model Directory", self.open),
                "Open a Hugging Face or checkpoint directory, or a directory of text matrices",
            ),
            Action(
                "Open from Hugging Face…",
                partial(prompt_text, window, "Open from Hugging Face", HUB_PROMPT, self._open_from_hub),
                "Download a pretrained model by its name",
            ),
        )
        open_action.setIconText("Open")
        window.add_tools(10, open_action, show_text=True)
        self._recent_menu = window.ensure_submenu("File/Open Recent", 10)
        self._update_recent_menu()
        window.add_actions(
            "File",
            30,
            Action(
                "Save",
                partial(save_document, window),
                "Save the network and its training so far",
                ("Ctrl+S",),
            ),
            Action("Save As…", partial(save_document_as, window), shortcuts=("Ctrl+Shift+S",)),
            Action(
                "Load Weights…",
                partial(prompt_open_file, window, "Load Weights", [MODEL_FILE_FILTER], self._load_weights),
                "Load a file's weights into the open network",
            ),
            Action("Export Model…", self._prompt_export, "Write ONNX, safetensors, npz or text"),
        )
        window.add_actions("File", 90, Action("Quit", window.close, shortcuts=("Ctrl+Q",)))

    def _load_weights(self, path: Path) -> None:
        model = self._workspace.document_model
        on_done = self._workspace.get_controller(NormalizationController).load_weights
        self._workspace.jobs.submit(
            "open", lambda _: load_weights_from_file(model, path), on_done, activity="Opening"
        )

    def _prompt_export(self) -> None:
        export = partial(write_file, self._window, self._documents.export, lambda: None)
        title = self._workspace.model.value.title
        prompt_save_file(self._window, "Export Model", title, EXPORT_TYPES, export, confirm_overwrite=False)

    def _load_recent(self) -> list[str]:
        stored = self._window.settings.value("recent", [], list)
        return list(map(str, stored)) if isinstance(stored, list) else []

    def _add_recent(self, path: Path) -> None:
        names = dict.fromkeys([str(path), *self._load_recent()])
        self._window.settings.setValue("recent", list(names)[:MAX_RECENT_COUNT])
        self._update_recent_menu()

    def _update_recent_menu(self) -> None:
        self._recent_menu.clear()
        for name in self._load_recent():
            self._recent_menu.addAction(escape_mnemonics(name), partial(self.open, Path(name)))
        self._recent_menu.setEnabled(not self._recent_menu.isEmpty())

    def _update_title(self) -> None:
        source = self._workspace.source.value
        # A snapshot in huggingface_hub's cache is named by its commit.
        name = (
            source.name if source and source.parent.name != "snapshots" else self._workspace.model.value.title
        )
        self._window.setWindowTitle(f"{name.replace('[*]', '[*][*]')}[*] – visnet")
        self._window.setWindowModified(self._documents.modified)

    def _can_close(self) -> bool:
        if self._may_close or not self._documents.modified:
            return True
        confirm_closing(self._window, self._force_close)
        return False

    def _force_close(self) -> None:
        self._may_close = True
        self._window.close()


def install(window: MainWindow) -> None:
    FileMenu(window)
