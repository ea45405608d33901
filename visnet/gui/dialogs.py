"""Non-blocking dialogs. Each passes its result to a callback."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QFileDialog, QInputDialog, QLineEdit, QMessageBox, QWidget

from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import set_role


def prompt_open_file(
    window: MainWindow,
    title: str,
    filters: Sequence[str],
    on_selected: Callable[[Path], object],
    parent: QWidget | None = None,
) -> None:
    dialog = _create_file_dialog(window, title, [*filters, "All files (*)"], on_selected, parent)
    dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
    dialog.open()


def prompt_directory(
    window: MainWindow, title: str, on_selected: Callable[[Path], object], parent: QWidget | None = None
) -> None:
    dialog = _create_file_dialog(window, title, [], on_selected, parent)
    dialog.setFileMode(QFileDialog.FileMode.Directory)
    dialog.open()


def prompt_save_file(
    window: MainWindow,
    title: str,
    stem: str,
    file_types: Mapping[str, str],
    on_selected: Callable[[Path], object],
    *,
    confirm_overwrite: bool = True,
) -> None:
    """`file_types` maps each suffix to its description: {"svg": "SVG drawing"}.

    Pass `confirm_overwrite=False` only if `on_selected` confirms overwriting itself.
    """
    suffixes = {f"{description} (*.{suffix})": suffix for suffix, description in file_types.items()}
    dialog = _create_file_dialog(window, title, list(suffixes), on_selected)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setOption(QFileDialog.Option.DontConfirmOverwrite, not confirm_overwrite)
    dialog.setDefaultSuffix(next(iter(file_types)))
    dialog.filterSelected.connect(lambda selected: dialog.setDefaultSuffix(suffixes[selected]))
    dialog.selectFile(
        "".join(character if character.isalnum() or character in " -_" else "-" for character in stem)
    )
    dialog.open()


def prompt_text(window: MainWindow, title: str, label: str, on_entered: Callable[[str], object]) -> None:
    dialog = QInputDialog(window)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setWindowTitle(title)
    dialog.setLabelText(label)
    dialog.setInputMode(QInputDialog.InputMode.TextInput)  # Creates the field.
    for field in dialog.findChildren(QLineEdit):
        field.setAccessibleName(title)
        field.setToolTip(label)
    dialog.textValueSelected.connect(lambda text: window.run_action(partial(on_entered, text)))
    dialog.open()


def prompt_choice(
    window: MainWindow, question: str, detail: str, choices: Mapping[str, Callable[[], object]]
) -> None:
    """The first of `choices` is the default button. A Cancel button is always added."""
    box = QMessageBox(QMessageBox.Icon.NoIcon, "visnet", f"{question}\n\n{detail}", parent=window)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    for index, (text, callback) in enumerate(choices.items()):
        role = QMessageBox.ButtonRole.DestructiveRole if index else QMessageBox.ButtonRole.AcceptRole
        button = box.addButton(text, role)
        # Deferred with the window as context, because the box may be deleted once it closes.
        button.clicked.connect(
            lambda _=False, callback=callback: QTimer.singleShot(
                0, window, partial(window.run_action, callback)
            )
        )
        if not index:
            set_role(button, "primary")
            box.setDefaultButton(button)
    box.addButton(QMessageBox.StandardButton.Cancel)
    box.open()


def _create_file_dialog(
    window: MainWindow,
    title: str,
    filters: Sequence[str],
    on_selected: Callable[[Path], object],
    parent: QWidget | None = None,
) -> QFileDialog:
    dialog = QFileDialog(parent or window, title, str(window.settings.value("folder", "")))
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setNameFilters(filters)

    def on_file_selected(name: str) -> None:
        window.settings.setValue("folder", str(Path(name).parent))
        window.run_action(lambda: on_selected(Path(name)))

    dialog.fileSelected.connect(on_file_selected)
    return dialog
