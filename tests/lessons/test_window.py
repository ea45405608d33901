import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtTest import QTest

from visnet.formats.gallery import get_guided_lesson_path
from visnet.gui.inputs.panel import InputPanel
from visnet.gui.lessons.banner import LessonBanner
from visnet.gui.lessons.gallery import GalleryDialog
from visnet.model.element import ElementRef
from visnet.workspace.documents import DocumentController
from visnet.workspace.lessons import LessonController
from visnet.workspace.stepper import Stepper
from visnet.workspace.view_state import ViewStateController

WEIGHT = ElementRef("hidden", (0, 0), "weight")


@pytest.fixture
def press(qtbot, wait_until_idle):
    def press(window, *sequences):
        window.activateWindow()
        qtbot.waitUntil(window.isActiveWindow)
        for keys in sequences:
            QTest.qWait(1)
            QTest.keySequence(window.focusWidget() or window, QKeySequence(keys))
            wait_until_idle(window)

    return press


def save_document(window, path, wait_until_idle):
    window.workspace.get_controller(DocumentController).save(path)
    wait_until_idle(window)


def test_the_gallery_opens_a_lesson_and_then_a_network(open_window, press, wait_until_idle):
    window = open_window()
    workspace, banner = window.workspace, window.findChild(LessonBanner)

    def choose_card(title):
        press(window, "Ctrl+G")
        dialog = next(each for each in window.findChildren(GalleryDialog) if each.isVisible())
        QTest.mouseClick(
            next(card for card in dialog.cards if card.entry.title.endswith(title)), Qt.MouseButton.LeftButton
        )
        wait_until_idle(window)

    choose_card("Convolution")
    assert banner.isVisible() and banner.title.text() == "The kernel slides over the image"
    assert workspace.get_controller(Stepper).step.element == ElementRef("conv", (0, 0, 0))
    assert (
        workspace.get_controller(DocumentController).path is None and not window.panels["Layers"].isVisible()
    )
    choose_card("XOR")
    assert not banner.isVisible() and window.panels["Layers"].isVisible()
    assert (workspace.model.value.title, workspace.decimals.value) == ("XOR", 4)


def test_an_authored_lesson_opens_elsewhere_as_it_was_saved(
    open_window, press, wait_until_idle, tmp_path, monkeypatch
):
    table = tmp_path / "private-directory" / "points.csv"
    table.parent.mkdir()
    table.write_text("a,b,kind\n" + "".join(f"{i / 7},{i % 5 / 3},{'uv'[i % 2]}\n" for i in range(30)))
    window = open_window("input 2 | dense 3 tanh | dense 2 softmax", table)
    author, banner = window.workspace, window.findChild(LessonBanner)
    author.show_row("train", 4)
    press(window, "Right", "Right", "Down", "Ctrl+L")
    QTest.keyClicks(window.focusWidget(), "<b>First</b>")
    QTest.keyClicks(banner.notes_field, "Look *here*.")
    assert "will hold a copy" in author.notification.value.text
    step, values = author.get_controller(Stepper).step, author.sample.value.values
    author.set_weight(WEIGHT, 7)
    author.get_controller(ViewStateController).update(view="kernels")
    press(window, "Ctrl+L")
    assert author.get_controller(DocumentController).modified
    save_document(window, tmp_path / "lesson.visnet", wait_until_idle)
    assert not author.get_controller(DocumentController).modified
    assert b"private-directory" not in (tmp_path / "lesson.visnet").read_bytes()

    table.unlink()
    monkeypatch.setenv("VISNET_STATE", str(tmp_path / "student"))
    other = open_window(tmp_path / "lesson.visnet")
    student, banner = other.workspace, other.findChild(LessonBanner)
    assert (banner.title.text(), banner.notes.toPlainText()) == ("<b>First</b>", "Look here.")
    assert student.get_controller(Stepper).step == step and student.sample.value.row == ("train", 4)
    assert np.array_equal(student.sample.value.values, values)
    assert np.array_equal(student.dataset.value.train.inputs, author.dataset.value.train.inputs)
    assert student.network.weights["hidden"]["weight"][0, 0] != 7
    press(other, "Ctrl+PgDown")
    assert student.network.weights["hidden"]["weight"][0, 0] == 7
    assert student.get_controller(ViewStateController).state.view == "kernels"


def test_edits_persist_across_pages_until_the_page_is_restored(open_window, press, wait_until_idle):
    window = open_window(get_guided_lesson_path("convolution"))
    workspace, kernel = window.workspace, ElementRef("conv", (0, 0, 0, 0), "weight")
    workspace.set_weight(kernel, 5)
    press(window, "Ctrl+PgDown", "Ctrl+PgDown")
    assert workspace.get_controller(DocumentController).modified
    press(window, "Ctrl+PgUp")
    assert workspace.network.weights["conv"]["weight"][kernel.index] == 5
    window.bound_actions["Restore Page"].trigger()
    assert workspace.network.weights["conv"]["weight"][kernel.index] == -1


def test_a_removed_page_can_be_reinserted(open_window):
    window = open_window(get_guided_lesson_path("forward"))
    lessons = window.workspace.get_controller(LessonController)
    pages = lessons.pages.value
    window.bound_actions["Move Page Later"].trigger()
    window.bound_actions["Remove Page"].trigger()
    assert lessons.pages.value == pages[1:]
    QTest.mouseClick(window.notification_bar.action_button, Qt.MouseButton.LeftButton)
    assert lessons.pages.value == (pages[1], pages[0], *pages[2:])


def test_notes_render_no_html_and_load_no_image(open_window):
    window = open_window(get_guided_lesson_path("forward"))
    window.workspace.get_controller(LessonController).update_page(
        title="", notes='<img src="a.png"> ![b](b.png) <h1>c</h1>'
    )
    notes = window.findChild(LessonBanner).notes
    assert "<h1>c</h1>" in notes.toPlainText() and "<img" not in notes.toHtml()


def test_page_keys_navigate_a_presentation(open_window, press):
    window = open_window(get_guided_lesson_path("forward"))
    workspace = window.workspace
    lessons, stepper = workspace.get_controller(LessonController), workspace.get_controller(Stepper)
    press(window, "F5")
    assert window.isFullScreen() and not window.toolbar.isVisible()
    assert workspace.get_controller(ViewStateController).state.font_scale > 1
    assert workspace.get_controller(LessonController).capture_page().state.view_state.font_scale == 1
    press(window, "PgDown", "PgDown", "PgDown")
    assert (lessons.page_index.value, stepper.step.term) == (1, 2)
    press(window, "PgUp", "PgUp", "PgUp")
    assert (lessons.page_index.value, stepper.step) == (0, None)
    press(window, *["PgDown"] * 15)
    assert lessons.page_index.value == 6 and window.panels["Input"].isVisible()  # "Make the petal longer"
    assert not window.panels["Layers"].isVisible()
    press(window, "Esc")
    assert not window.isFullScreen() and window.toolbar.isVisible() and window.panels["Input"].isVisible()
    press(window, "PgDown")
    assert stepper.step.element == ElementRef("hidden", (0,))


def test_quitting_a_presentation_saves_nothing_of_its_layout(open_window, press):
    window = open_window()
    press(window, "F5")
    window.close()
    window = open_window()
    assert not window.settings.contains("widths/Inspector")
    assert window.panels["Input"].isVisible() and not window.isFullScreen()


def test_the_input_panel_follows_the_textbook_names(open_window):
    def list_field_names():
        return [field.accessibleName() for field in window.findChild(InputPanel).editor.fields]

    window = open_window("input 2 | dense 1")
    assert list_field_names() == ["input[0]", "input[1]"]
    window.workspace.get_controller(ViewStateController).update(textbook_names=True)
    assert list_field_names() == ["x1", "x2"]
