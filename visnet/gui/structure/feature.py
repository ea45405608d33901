"""The structure page for weights-only files, the input normalization dialog, and reloading on change."""

from pathlib import Path

from PySide6.QtCore import QObject, QTimer

from visnet.gui.actions import Action
from visnet.gui.main_window import MainWindow
from visnet.gui.structure.normalization import NormalizationDialog
from visnet.gui.structure.overlay import ModalOverlay
from visnet.gui.structure.page import StructurePage
from visnet.workspace.architecture_inference import InferenceController
from visnet.workspace.documents import DocumentController
from visnet.workspace.file_watcher import FileWatcher
from visnet.workspace.input_normalization import NormalizationController

POLL_INTERVAL_MS = 300


class StructureFeature(QObject):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self._window, self._workspace = window, window.workspace
        self._inference = window.workspace.get_controller(InferenceController)
        self._file_watcher = window.workspace.get_controller(FileWatcher)
        self._overlay: ModalOverlay | None = None
        self._timer = QTimer(self, interval=POLL_INTERVAL_MS)
        self._timer.timeout.connect(self._file_watcher.poll)
        self._add_actions()
        window.drop_handlers.insert(0, self._handle_data_drop)
        window.workspace.get_controller(DocumentController).structure_needed.connect(
            self._inference.open_request
        )
        window.workspace.get_controller(NormalizationController).reported.connect(self._report_normalization)
        self._inference.request.changed.connect(self._show_page)
        self._file_watcher.enabled.changed.connect(self._set_polling)
        self._file_watcher.reload_count.changed.connect(self._show_reload_count)

    def _add_actions(self) -> None:
        workspace, is_watching = self._workspace, self._file_watcher.enabled
        reload = Action(
            "Reload When the File Changes",
            lambda: is_watching.set(not is_watching.value),
            "Watch a checkpoint that a training script keeps writing",
            is_enabled=lambda: workspace.source.value is not None,
            is_checked=lambda: is_watching.value,
        )
        self._window.add_actions("File", 10, reload)
        self._window.add_actions(
            "Network",
            10,
            Action(
                "Input Normalization…",
                self._edit_normalization,
                "Change it, or check it against the data",
                is_enabled=lambda: (
                    len(workspace.network.graph.inputs) == 1
                    and not workspace.network.graph.input_spec.is_integer
                ),
            ),
            Action(
                "Tensors and Architecture…",
                self._review_structure,
                "Browse the file's tensors, and give them another architecture",
                is_enabled=lambda: bool(
                    workspace.model.value.given_architecture
                    and workspace.source.value
                    and not workspace.get_controller(DocumentController).path
                ),
            ),
        )

    def _show_page(self) -> None:
        if self._overlay:
            self._overlay.dismiss()
        has_request = self._inference.request.value is not None
        self._overlay = ModalOverlay(self._window, StructurePage(self._window)) if has_request else None

    def _handle_data_drop(self, path: Path, is_data: bool) -> bool:
        is_handled = self._overlay is not None and is_data
        if is_handled:
            self._inference.attach_dataset(path)
        return is_handled

    def _review_structure(self) -> None:
        if source := self._workspace.source.value:
            self._inference.review_file(source)

    def _edit_normalization(self) -> None:
        dialog = self._window.findChild(NormalizationDialog) or NormalizationDialog(self._window)
        dialog.show()
        dialog.raise_()

    def _report_normalization(self, message: str) -> None:
        self._workspace.show_info(message, ("Input Normalization…", self._edit_normalization))

    def _set_polling(self, is_enabled: bool) -> None:
        if is_enabled:
            self._timer.start()
        else:
            self._timer.stop()

    def _show_reload_count(self, count: int) -> None:
        if count and (source := self._workspace.source.value):
            self._window.statusBar().showMessage(f"Reloaded {source.name} ({count:,})")


def install(window: MainWindow) -> None:
    StructureFeature(window)
