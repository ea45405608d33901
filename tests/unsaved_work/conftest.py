import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QLineEdit, QMessageBox

from visnet.gui.data_import.dialog import DataDialog
from visnet.gui.lessons.gallery import GalleryDialog
from visnet.training.interactive import FULL_SPEED
from visnet.workspace.data_import import DataImportController
from visnet.workspace.documents import DocumentController
from visnet.workspace.lessons import LessonController
from visnet.workspace.runs import RunHistory
from visnet.workspace.training import TrainingController

LEFT = Qt.MouseButton.LeftButton


class WindowDriver:
    """Operates a real window, and waits for its jobs after each input."""

    def __init__(self, window, qtbot, wait_for_jobs):
        self.window, self.workspace, self._qtbot, self._wait_for_jobs = (
            window,
            window.workspace,
            qtbot,
            wait_for_jobs,
        )
        self.trainer, self.runs, self.documents, self.lessons = map(
            self.workspace.get_controller,
            (TrainingController, RunHistory, DocumentController, LessonController),
        )

    @property
    def displayed_model(self):
        return self.workspace.model.value

    @property
    def prompt(self):
        return self.find_dialog(QMessageBox)

    def find_dialog(self, dialog_type):
        return next((dialog for dialog in self.window.findChildren(dialog_type) if dialog.isVisible()), None)

    def wait_until_idle(self):
        self._qtbot.wait(5)
        self._wait_for_jobs(self.window)

    def trigger(self, title):
        action = self.window.bound_actions[title]
        action.update_state()
        assert action.isEnabled(), title
        action.trigger()
        self.wait_until_idle()

    def click(self, widget):
        assert widget.isVisible()
        self._qtbot.mouseClick(widget, LEFT)
        self.wait_until_idle()

    def answer_prompt(self, text):
        self.click(next(button for button in self.prompt.buttons() if button.text().replace("&", "") == text))

    def press_enter(self):
        self._qtbot.keyClick(self.prompt, Qt.Key.Key_Return)
        self.wait_until_idle()

    def enter_path(self, path):
        field = self.find_dialog(QFileDialog).findChild(QLineEdit, "fileNameEdit")
        field.setText(str(path))
        self._qtbot.keyClick(field, Qt.Key.Key_Return)
        self.wait_until_idle()

    def choose_file(self, title, path):
        self.trigger(title)
        self.enter_path(path)

    def choose_from_gallery(self, title):
        self.trigger("Gallery…")
        self.click(
            next(
                card
                for card in self.find_dialog(GalleryDialog).cards
                if card.entry.title.split(". ")[-1] == title
            )
        )

    def accept_new_network(self):
        """Accept the data dialog's suggested model for the open dataset."""
        self.trigger("Open Data…")
        dialog, suggestions = (
            self.find_dialog(DataDialog),
            self.workspace.get_controller(DataImportController).preview.value.suggestions,
        )
        dialog.network.setCurrentIndex([offer.kind for offer in suggestions].index("new"))
        self.click(dialog.open_button)

    def train(self, step_count=400):
        self.trainer.change_settings(steps=step_count)
        self.trainer.step_rate.set(FULL_SPEED)
        self.trigger("Train One Batch")  # So that the timeline has a checkpoint between its ends.
        self.trigger("Train")
        return self.window.model

    def rewind(self, index=1):
        self.trainer.rewind(index)
        self.wait_until_idle()
        assert self.displayed_model.state.step < self.window.model.state.step
        return self.displayed_model


@pytest.fixture
def open_driver(open_window, qtbot, wait_until_idle):
    return lambda model="spiral", data=None: WindowDriver(open_window(model, data), qtbot, wait_until_idle)
