"""The Input panel and the Open Data dialog, by mouse and keyboard."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QGuiApplication, QImage
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog, QMenu

from visnet.gui.data_import.dialog import DataDialog
from visnet.gui.inputs.fields import format_input_value
from visnet.gui.inputs.panel import InputPanel

LEFT, NO_MODIFIER = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


def click(widget):
    QTest.mouseClick(widget, LEFT, pos=QPoint(8, widget.height() // 2))


def type_text(field, text):
    field.selectAll()
    QTest.keyClicks(field, text)


def select_item(box, text):
    index = box.findText(text, Qt.MatchFlag.MatchStartsWith)
    assert index >= 0
    box.setCurrentIndex(index)
    box.activated.emit(index)


def drop_file(window, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path)])
    event_arguments = Qt.DropAction.CopyAction, data, LEFT, NO_MODIFIER
    QApplication.sendEvent(window, QDragEnterEvent(QPointF(600, 300), *event_arguments))
    QApplication.sendEvent(window, QDropEvent(QPointF(600, 300), *event_arguments))


def choose_file(window, path):
    dialog = next(each for each in window.findChildren(QFileDialog) if each.isVisible())
    dialog.fileSelected.emit(str(path))
    dialog.reject()


def find_data_dialog(window):
    return next(each for each in window.findChildren(DataDialog) if each.isVisible())


@pytest.fixture
def pets(tmp_path):
    """Row 4 has no weight."""
    lines = ["id,kind,home,weight,age"]
    for row in range(60):
        weight = "" if row == 2 else 4 + 20 * (row % 2) + row % 7
        lines.append(
            f"{row},{['cat', '<b>dog'][row % 2]},{['flat', 'farm', 'house'][row % 3]},{weight},{row / 4}"
        )
    (tmp_path / "pets.csv").write_text("\n".join(lines))
    return tmp_path / "pets.csv"


def test_typing_stepping_and_browsing_update_the_sample(open_window, wait_until_idle):
    window = open_window("iris")
    panel, workspace = window.findChild(InputPanel), window.workspace
    assert (panel.prediction.summary.prediction, round(panel.prediction.summary.probabilities[1], 3)) == (
        "versicolor",
        0.682,
    )
    length = panel.editor.fields[2]
    type_text(length, "1,2")
    QTest.keyClick(length, Qt.Key.Key_Up)
    wait_until_idle(window)
    np.testing.assert_allclose(workspace.sample.value.values, [6.9, 3.1, 1.3, 1.3])
    assert panel.prediction.summary.prediction == "setosa"
    type_text(length, "x")
    assert length.property("role") == "error" and workspace.sample.value.values[2] == np.float32(1.3)

    click(panel.browser.next)
    click(panel.browser.previous)
    wait_until_idle(window)
    assert workspace.sample.value.row == ("test", 29)
    assert (length.text(), panel.prediction.summary.target_text) == ("5.1", "target: virginica")
    select_item(panel.browser.split, "Train")
    type_text(panel.browser.number, "41\r")
    assert workspace.sample.value.row == ("train", 40)
    click(panel.browser.random)
    assert workspace.sample.value.row != ("train", 40)
    QGuiApplication.clipboard().setText("5\t3,5\t1\t0,25\n")
    window.bound_actions["Paste Input"].trigger()
    assert workspace.sample.value.values.tolist() == [5, 3.5, 1, 0.25]


def test_a_drawn_digit_is_centered_unless_centering_is_disabled(open_window, wait_until_idle):
    window = open_window("lenet")
    panel, sample = window.findChild(InputPanel), window.workspace.sample
    pad = panel.editor.pad
    QTest.mousePress(pad, LEFT, pos=QPoint(12, 10))
    for point in (QPoint(58, 10), QPoint(30, 75)):
        QTest.mouseMove(pad, point)
    QTest.mouseRelease(pad, LEFT, pos=QPoint(30, 75))
    wait_until_idle(window)
    assert panel.prediction.summary.prediction == "7" and panel.editor.scaled.isVisible()
    assert sample.value.values[16:].any()
    click(panel.editor.center)
    assert sample.value.values.any() and not sample.value.values[16:].any()
    click(panel.editor.clear_button)
    assert not sample.value.values.any()


def test_dropped_and_pasted_images_and_loaded_class_names(open_window, wait_until_idle, tmp_path):
    window = open_window("lenet")
    panel, workspace = window.findChild(InputPanel), window.workspace
    image = Image.new("RGBA", (900, 600))
    ImageDraw.Draw(image).ellipse((600, 100, 800, 420), outline="navy", width=34)
    image.save(tmp_path / "zero.png")
    drop_file(window, tmp_path / "zero.png")
    wait_until_idle(window)
    dropped = workspace.sample.value.values
    assert panel.prediction.summary.prediction == "0" and panel.editor.invert.isChecked()
    click(panel.browser.next)
    QGuiApplication.clipboard().setImage(QImage(tmp_path / "zero.png"))
    window.bound_actions["Paste Input"].trigger()
    wait_until_idle(window)
    np.testing.assert_array_equal(workspace.sample.value.values, dropped)

    (tmp_path / "names.txt").write_text("\n".join(["nought", *"abcdefghi"]))
    window.bound_actions["Load Class Names…"].trigger()
    choose_file(window, tmp_path / "names.txt")
    wait_until_idle(window)
    assert (panel.prediction.summary.prediction, workspace.dataset.value.class_names[0]) == (
        "nought",
        "nought",
    )
    workspace.undo()
    assert workspace.dataset.value.class_names[0] == "0"


def test_the_full_dataset_replaces_the_bundled_sample(open_window, wait_until_idle, mnist_server):
    window = open_window("lenet")
    browser, network = window.findChild(InputPanel).browser, window.workspace.network
    assert browser.title.text() == "MNIST sample"
    click(browser.full_set_link)
    wait_until_idle(window)
    assert browser.title.text() == "MNIST, full set" and not browser.full_set_link.isVisible()
    assert len(window.workspace.dataset.value.test) == 50 and window.workspace.network is network


def test_from_a_dropped_table_to_training(open_window, wait_until_idle, qtbot, pets):
    window = open_window("iris")
    workspace = window.workspace
    drop_file(window, pets)
    wait_until_idle(window)
    dialog = find_data_dialog(window)
    header, cells = dialog.table_view.horizontalHeader(), dialog.table_view.model()
    assert dialog.network.currentText().endswith("dense 1") and "does not match" in dialog.notes.toPlainText()
    assert "excluded" in cells.headerData(0, Qt.Orientation.Horizontal)
    assert cells.index(2, 3).data().startswith("median")
    for column, title in ((1, "Predict This Column"), (4, "Exclude This Column")):
        QTest.mouseClick(header.viewport(), LEFT, pos=QPoint(header.sectionViewportPosition(column) + 20, 30))
        menu = next(each for each in dialog.findChildren(QMenu) if each.isVisible())
        action = next(each for each in menu.actions() if each.text() == title)
        QTest.mouseClick(menu, LEFT, pos=menu.actionGeometry(action).center())
        wait_until_idle(window)
    QTest.keyClick(dialog, Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: workspace.model.value.state.step > 0, timeout=120_000)
    window.bound_actions["Stop"].trigger()
    assert workspace.model.value.class_names == ("<b>dog", "cat")
    home, weight = window.findChild(InputPanel).editor.fields
    select_item(home, "house")
    type_text(weight, "25")
    assert workspace.sample.value.values.tolist() == [0, 0, 1, 25]

    # The same table again is read by the columns that the network was trained on, and keeps its weights.
    network = workspace.network
    drop_file(window, pets)
    wait_until_idle(window)
    assert find_data_dialog(window).options_bar.target.currentText() == "kind"
    click(find_data_dialog(window).open_button)
    assert workspace.network is network and workspace.dataset.value.shape == (4,)


def test_an_invalid_cell_is_highlighted_and_can_be_corrected(open_window, wait_until_idle, pets, tmp_path):
    window = open_window("iris")
    (tmp_path / "test.csv").write_text("\n".join(pets.read_text().splitlines()[:8]))
    pets.write_text(pets.read_text().replace("farm,25,", "farm,2O5,", 1))
    drop_file(window, pets)
    wait_until_idle(window)
    dialog = find_data_dialog(window)
    assert (
        "row 3, column weight: '2O5' is not a number, so it counts as missing" in dialog.notes.toPlainText()
    )
    assert dialog.table_view.model().index(1, 3).data(Qt.ItemDataRole.BackgroundRole) is not None
    pets.write_text(pets.read_text().replace("2O5", "25"))
    click(dialog.reload_button)
    wait_until_idle(window)
    assert "2O5" not in dialog.notes.toPlainText()
    select_item(dialog.options_bar.test, "Other data")
    choose_file(window, tmp_path / "test.csv")
    wait_until_idle(window)
    assert dialog.summary.text().startswith("60 samples to train on, 7 to test on")
    QTest.keyClick(dialog, Qt.Key.Key_Escape)
    assert window.workspace.dataset.value.title == "Iris"


def test_the_dialog_asks_for_an_ambiguous_target(open_window, wait_until_idle, tmp_path):
    rows = (f"{row % 2},{row / 4},{'pqr'[row % 3]}" for row in range(30))
    (tmp_path / "two.csv").write_text("\n".join(["label,size,class", *rows]))
    window = open_window("iris")
    drop_file(window, tmp_path / "two.csv")
    wait_until_idle(window)
    dialog = find_data_dialog(window)
    choices = [choice for choice in dialog.target_prompt.buttons if choice.isVisible()]
    assert [choice.text() for choice in choices] == ["label", "class"]
    assert not dialog.train_button.isEnabled()
    click(choices[0])
    wait_until_idle(window)
    assert not dialog.target_prompt.isVisible()
    click(dialog.open_button)
    wait_until_idle(window)
    assert window.workspace.model.value.encoding.target_name == "label"


def test_built_in_datasets_have_a_noise_control_and_download_on_request(
    open_window, wait_until_idle, mnist_server
):
    window = open_window("input 2 | dense 3 relu | dense 2 softmax")
    window.bound_actions["Open Data…"].trigger()
    dialog = find_data_dialog(window)

    def select(title):
        (item,) = dialog.built_in.findItems(title, Qt.MatchFlag.MatchExactly)
        QTest.mouseClick(dialog.built_in.viewport(), LEFT, pos=dialog.built_in.visualItemRect(item).center())
        wait_until_idle(window)

    select("MNIST, full set")
    assert not mnist_server.requests
    click(dialog.download_button)
    wait_until_idle(window)
    assert dialog.summary.text().startswith("300 samples") and not dialog.grab().isNull()
    select("Circle")
    QTest.keyClick(dialog.options_bar.noise, Qt.Key.Key_End)
    wait_until_idle(window)
    assert not dialog.grab().isNull()
    click(dialog.open_button)
    assert window.workspace.dataset.value.origin[1].noise == 1
    assert window.workspace.network.graph.shapes["hidden"] == (3,)


def test_changing_the_target_is_one_undo_step(open_window, wait_until_idle, pets):
    window = open_window(str(pets))
    workspace = window.workspace
    before = workspace.model.value, workspace.dataset.value
    window.bound_actions["Open Data…"].trigger()
    wait_until_idle(window)
    select_item(find_data_dialog(window).options_bar.target, "kind")
    wait_until_idle(window)
    click(find_data_dialog(window).open_button)
    after = workspace.model.value, workspace.dataset.value
    assert after[1].class_names == ("<b>dog", "cat") and workspace.next_undo.title == "Change of Target"
    for step, expected in ((workspace.undo, before), (workspace.redo, after)):
        step()
        wait_until_idle(window)
        assert (workspace.model.value, workspace.dataset.value) == expected


def test_open_accepts_a_table_and_the_next_launch_offers_the_saved_model(open_window, wait_until_idle, pets):
    window = open_window("iris")
    window.bound_actions["Open…"].trigger()
    choose_file(window, pets)
    wait_until_idle(window)
    click(find_data_dialog(window).open_button)
    window.bound_actions["Save"].trigger()
    choose_file(window, pets.with_suffix(".visnet"))
    wait_until_idle(window)
    window.close()
    later = open_window(None)
    click(later.notification_bar.action_button)
    wait_until_idle(later)
    assert later.workspace.notification.value is None
    assert (
        later.workspace.source.value.name == "pets.visnet"
        and later.workspace.dataset.value.title == "pets.csv"
    )


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.116746746, "0.116747"), (-5.1, "−5.1"), (123456.5, "123456.5"), (1.23456e-7, "1.235e−07")],
)
def test_fields_show_no_rounding_noise(value, text):
    assert format_input_value(value) == text
