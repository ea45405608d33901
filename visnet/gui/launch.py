"""Creation of the window with all its features, and the event loop that runs until it closes."""

import gc
import importlib
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from PySide6.QtCore import QEventLoop, QSocketNotifier, QTimer

from visnet.data.options import DEFAULT_OPTIONS, DataOptions
from visnet.data.tables.preview import AmbiguousTargetError
from visnet.formats.open import MissingArchitectureError
from visnet.gui.application import get_application
from visnet.gui.data_import.feature import show_data_dialog
from visnet.gui.features.files import FileMenu
from visnet.gui.features.recovery import Recovery
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.fonts import create_font
from visnet.progress import Progress, ignore_progress
from visnet.termination import handle_termination
from visnet.workspace.architecture_inference import InferenceController
from visnet.workspace.documents import DocumentController
from visnet.workspace.loading import DataSource, LoadedDocument, ModelSource, load_document
from visnet.workspace.workspace import Workspace

FEATURE_MODULES = (
    "visnet.gui.canvas.feature",
    "visnet.gui.main_area.feature",
    "visnet.gui.transformer.feature",
    "visnet.gui.features.files",
    "visnet.gui.features.undo",
    "visnet.gui.inputs.feature",
    "visnet.gui.data_import.feature",
    "visnet.gui.features.scoring",
    "visnet.gui.features.layer_tree",
    "visnet.gui.stepping.feature",
    "visnet.gui.inspector.feature",
    "visnet.gui.features.what_if",
    "visnet.gui.training.feature",
    "visnet.gui.structure.feature",
    "visnet.gui.architecture.feature",
    "visnet.gui.export.feature",
    "visnet.gui.features.state_dict",
    "visnet.gui.lessons.feature",
    "visnet.gui.features.presentation",
    "visnet.gui.features.recovery",
    "visnet.gui.features.appearance",
    "visnet.gui.features.help",
)
"""Each has an `install` function. Their order determines the order of the panels."""
GC_INTERVAL_MS = 500
_open_windows: list[MainWindow] = []
"""Keeps each window alive even if the caller drops its reference."""
_restore_on_last_close = ExitStack()


def create_window(workspace: Workspace) -> MainWindow:
    get_application().setStyle("Fusion")
    get_application().setFont(create_font(tabular=False))
    window = MainWindow(workspace)
    for name in FEATURE_MODULES:
        importlib.import_module(name).install(window)
    return window


def launch_window(
    source: ModelSource | None,
    data: DataSource | None = None,
    *,
    arch: str | None = None,
    options: DataOptions = DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
) -> MainWindow:
    """A weights-only file opens the structure page, and a table with an ambiguous target the data dialog."""
    try:
        window = open_window(load_document(source, data, arch=arch, options=options, progress=progress))
    except MissingArchitectureError as error:
        window = open_window(load_document(None))
        inference = window.workspace.get_controller(InferenceController)
        inference.open_request(error)
        if data is not None:
            inference.attach_dataset(data, options)
    except AmbiguousTargetError:
        table = source if data is None else data
        assert isinstance(table, str | os.PathLike)
        window = open_window(load_document(None if data is None else source, arch=arch))
        show_data_dialog(window, Path(table), options)
    if source is None and data is None and (files := window.findChild(FileMenu)):
        files.suggest_last_file()
    return window


def open_window(loaded: LoadedDocument) -> MainWindow:
    get_application()
    workspace = Workspace(loaded.model, loaded.dataset)
    window = create_window(workspace)
    workspace.get_controller(DocumentController).replace_document(loaded)
    _start_gc_timer(window)
    _open_windows.append(window)
    workspace.closing.connect(lambda: _unregister_window(window))
    window.show()
    return window


def run_until_closed(window: MainWindow) -> None:
    """Run the event loop until `window` closes. SIGINT prompts about unsaved work, as any close does.

    On any other termination signal the user may be absent, so every window writes its recovery copy and
    closes. The process then exits, unless the caller has installed a handler, which receives the signal.
    """
    loop = QEventLoop()
    window.workspace.closed.connect(lambda: loop.quit())
    received_signals: list[int] = []

    def handle_signal(signal_number: int) -> None:
        """Python may call this during a workspace update, so the work is deferred to the event loop."""
        if signal_number == signal.SIGINT:
            QTimer.singleShot(0, window.close)
        else:
            received_signals.append(signal_number)
            QTimer.singleShot(0, _close_with_recovery_copies)

    with handle_termination(handle_signal), _wake_on_signals():
        loop.exec()
    for signal_number in received_signals[:1]:
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            raise SystemExit(128 + signal_number)  # The default action would skip the interpreter's cleanup.
        signal.raise_signal(signal_number)


def _close_with_recovery_copies() -> None:
    """All copies are written first, because closing a window waits for its jobs."""
    recoveries = [recovery for window in _open_windows for recovery in window.findChildren(Recovery)]
    for recovery in recoveries:
        recovery.write_copy_now()
    for recovery in recoveries:
        recovery.close_keeping_copy()


@contextmanager
def _wake_on_signals() -> Iterator[None]:
    """Python runs a signal's handler only while it executes bytecode, which an idle Qt loop never does."""
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        notifier = QSocketNotifier(reader.fileno(), QSocketNotifier.Type.Read)
        notifier.activated.connect(lambda: reader.recv(1))
        previous_descriptor = signal.set_wakeup_fd(writer.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous_descriptor)
            notifier.setEnabled(False)


def _start_gc_timer(window: MainWindow) -> None:
    """Collect garbage on the GUI thread only: a collection on a worker would destroy Qt objects there."""
    if gc.isenabled():
        gc.disable()
        _restore_on_last_close.callback(gc.enable)
    timer = QTimer(window, interval=GC_INTERVAL_MS)
    timer.timeout.connect(_collect_due_generations)
    timer.start()


def _collect_due_generations() -> None:
    due = [count > threshold for count, threshold in zip(gc.get_count(), gc.get_threshold(), strict=True)]
    if due[0]:
        gc.collect(max(generation for generation, is_due in enumerate(due) if is_due))


def _unregister_window(window: MainWindow) -> None:
    if window in _open_windows:
        _open_windows.remove(window)
    if not _open_windows:
        _restore_on_last_close.close()
