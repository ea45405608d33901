import threading

import numpy as np
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QFileDialog, QLineEdit, QMessageBox

import visnet
from visnet.data.open import is_data_file
from visnet.formats.visnet.archive import write_visnet
from visnet.gui.features.recovery import Recovery
from visnet.model.element import ElementRef

LEFT = Qt.MouseButton.LeftButton
WEIGHT = ElementRef("hidden", (0, 0), "weight")


def find_visible_dialog(window, kind):
    return next(dialog for dialog in window.findChildren(kind) if dialog.isVisible())


def get_first_weight(model):
    return model.network.weights["hidden"]["weight"][0, 0]


@pytest.fixture
def select_file(qtbot, wait_until_idle):
    """Trigger an action, and type a path into the file dialog that it opens."""

    def select_file(window, title, path):
        if title:
            window.bound_actions[title].trigger()
        field = find_visible_dialog(window, QFileDialog).findChild(QLineEdit, "fileNameEdit")
        field.setText(str(path))
        qtbot.keyClick(field, Qt.Key.Key_Return)
        wait_until_idle(window)

    return select_file


@pytest.fixture
def click_answer(qtbot):
    def click_answer(window, text):
        buttons = find_visible_dialog(window, QMessageBox).buttons()
        qtbot.mouseClick(next(each for each in buttons if each.text().replace("&", "") == text), LEFT)
        qtbot.wait(20)

    return click_answer


def test_save_and_reopen(open_window, select_file, tmp_path):
    window = open_window()
    window.workspace.set_weight(WEIGHT, 2.5)
    assert window.isWindowModified()
    select_file(window, "Save", tmp_path / "mine")
    assert not window.isWindowModified()
    other = open_window("xor")
    select_file(other, "Open…", tmp_path / "mine.visnet")
    assert get_first_weight(other.workspace.model.value) == 2.5
    assert [action.text() for action in other.menus["File/Open Recent"].actions()] == [
        str(tmp_path / "mine.visnet")
    ]


def test_a_corrupt_file_leaves_the_open_model_unchanged(open_window, select_file, tmp_path):
    (tmp_path / "bad.visnet").write_bytes(b"PK\x03\x04 cut short")
    window = open_window()
    before = window.workspace.model.value
    select_file(window, "Open…", tmp_path / "bad.visnet")
    assert "bad.visnet" in window.notification_bar.text.text()
    assert window.workspace.model.value is before


def test_closing_asks_about_unsaved_work(open_window, click_answer, select_file, tmp_path):
    window = open_window()
    window.workspace.set_weight(WEIGHT, 2.5)
    window.close()
    click_answer(window, "Cancel")
    assert window.isVisible()
    window.close()
    click_answer(window, "Save")
    select_file(window, None, tmp_path / "kept.visnet")
    assert not window.isVisible()
    assert get_first_weight(visnet.load(tmp_path / "kept.visnet")) == 2.5


def test_undoing_every_edit_leaves_nothing_to_save(open_window):
    window = open_window()
    window.workspace.set_weight(WEIGHT, 2.5)
    window.workspace.undo()
    assert window.close()


def test_weights_round_trip_through_a_text_file(open_window, select_file, tmp_path):
    window = open_window()
    select_file(window, "Export Model…", tmp_path / "weights.txt")
    assert len((tmp_path / "weights.txt").read_text().split()) == 19
    window.workspace.set_weight(WEIGHT, 2.5)
    select_file(window, "Load Weights…", tmp_path / "weights.txt")
    assert get_first_weight(window.workspace.model.value) == np.float32(0.61)


def test_a_dropped_model_is_classified_on_a_worker_thread_and_opens(
    open_window, wait_until_idle, tmp_path, monkeypatch
):
    threads = []

    def record_thread(*arguments):
        threads.append(threading.current_thread())
        return is_data_file(*arguments)

    monkeypatch.setattr("visnet.gui.features.files.is_data_file", record_thread)
    write_visnet(visnet.load("xor"), tmp_path / "xor.visnet")
    window, files = open_window(), QMimeData()
    files.setUrls([QUrl.fromLocalFile(tmp_path / "xor.visnet")])
    event_arguments = Qt.DropAction.CopyAction, files, LEFT, Qt.KeyboardModifier.NoModifier
    QApplication.sendEvent(window, QDragEnterEvent(QPointF(600, 300), *event_arguments))
    QApplication.sendEvent(window, QDropEvent(QPointF(600, 300), *event_arguments))
    wait_until_idle(window)
    assert window.workspace.model.value.title == "XOR"
    assert threads and threading.main_thread() not in threads


def test_recovery_is_offered_after_a_crash_but_not_while_the_window_is_open(
    open_window, wait_until_idle, qtbot
):
    crashed = open_window()
    crashed.workspace.set_weight(WEIGHT, 2.5)
    recovery = crashed.findChild(Recovery)
    recovery.update_copy()
    wait_until_idle(crashed)
    assert open_window().notification_bar.isHidden()
    recovery._lock.unlock()  # Simulates the process's death.
    window = open_window()
    qtbot.mouseClick(window.notification_bar.action_button, LEFT)
    wait_until_idle(window)
    assert get_first_weight(window.workspace.model.value) == 2.5
    assert window.isWindowModified()


def test_a_saved_model_reopens_its_data_without_storing_the_path(open_window, select_file, tmp_path):
    rows = [f"{i % 7},{i % 5},{'ab'[i % 2]}" for i in range(40)]
    (tmp_path / "private.csv").write_text("\n".join(["x,y,kind", *rows]))
    select_file(open_window(None, tmp_path / "private.csv"), "Save", tmp_path / "model.visnet")
    assert bytes(tmp_path) not in (tmp_path / "model.visnet").read_bytes()
    assert len(open_window(tmp_path / "model.visnet").workspace.dataset.value.train) == 32


def test_the_theme_is_persisted(open_window):
    window = open_window()
    window.bound_actions["Dark Theme"].trigger()
    window.close()
    assert open_window().theme.value.name == "dark"
