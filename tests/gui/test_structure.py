import time

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QAbstractButton

import visnet
from visnet.gui.structure.normalization import NormalizationDialog
from visnet.gui.structure.page import StructurePage
from visnet.model.element import ElementRef
from visnet.model.network import NO_NORMALIZATION, PIXEL_NORMALIZATION, Normalization
from visnet.workspace.documents import DocumentController

LEFT = Qt.MouseButton.LeftButton
IRIS = "input 4\ndense 2 tanh\ndense 3 softmax"


def write_weights(path, model="iris", factor=1):
    tensors = visnet.load(model).network.iter_tensors()
    np.savez(path, **{f"{layer}/{name}": factor * array for layer, name, array in tensors})
    return path


def find_page(window):
    return next((page for page in window.findChildren(StructurePage) if page.isVisible()), None)


def find_normalization_link(window):
    return window.panels["Input"].titleBarWidget().findChild(QAbstractButton)


def get_first_weight(window):
    return window.workspace.network.weights["hidden"]["weight"][0, 0]


@pytest.fixture
def click_widget(qtbot, wait_until_idle):
    """Click a button, or a row of a list."""

    def click_widget(window, widget, row=None):
        if row is None:
            qtbot.mouseClick(widget, LEFT)
        else:
            qtbot.mouseClick(
                widget.viewport(), LEFT, pos=widget.visualItemRect(widget.topLevelItem(row)).center()
            )
        wait_until_idle(window)

    return click_widget


@pytest.fixture
def replace_text(qtbot, wait_until_idle):
    def replace_text(window, old, new):
        editor = find_page(window).editor
        editor.moveCursor(QTextCursor.MoveOperation.Start)
        assert editor.find(old)
        qtbot.keyClicks(editor, new)
        wait_until_idle(window)

    return replace_text


@pytest.fixture
def prompting_window(open_window, wait_until_idle, tmp_path):
    """A window with the XOR network, prompting for the structure of a file of iris weights."""
    window = open_window("xor")
    window.workspace.get_controller(DocumentController).open(write_weights(tmp_path / "iris.npz"))
    wait_until_idle(window)
    return window


def test_nothing_opens_until_the_structure_is_confirmed(prompting_window, click_widget):
    page = find_page(prompting_window)
    text = page.editor.toPlainText()
    assert [text[span] for span, _ in page.editor.guess_spans] == ["relu", "softmax"]
    assert prompting_window.workspace.model.value.title == "XOR"
    assert not prompting_window.bound_actions["Train"].isEnabled()
    click_widget(prompting_window, page.cancel_button)
    assert find_page(prompting_window) is None
    assert prompting_window.workspace.model.value.title == "XOR"
    assert prompting_window.bound_actions["Train"].isEnabled()


def test_a_corrected_structure_opens_and_can_be_reviewed(
    prompting_window, click_widget, replace_text, wait_until_idle
):
    page = find_page(prompting_window)
    replace_text(prompting_window, "dense 2", "dense 5")
    assert not page.confirm_button.isEnabled()
    assert "4 inputs to 5 units" in page.status_label.text()
    replace_text(prompting_window, "5 relu", "2 tanh")
    click_widget(prompting_window, page.confirm_button)
    outputs = prompting_window.workspace.model.value.predict([6.9, 3.1, 4.6, 1.3])
    np.testing.assert_allclose(outputs, [[0.263, 0.682, 0.055]], atol=5e-4)
    prompting_window.bound_actions["Tensors and Architecture…"].trigger()
    wait_until_idle(prompting_window)
    assert find_page(prompting_window).editor.toPlainText() == IRIS


def test_one_click_ranks_structures_on_data(prompting_window, click_widget):
    page = find_page(prompting_window)
    assert page.ranking_panel.suggested_button.text() == "Test on Iris"
    click_widget(prompting_window, page.ranking_panel.suggested_button)
    assert page.editor.toPlainText() == IRIS
    rows = page.ranking_panel.ranking.rows
    click_widget(prompting_window, rows, 3)
    assert rows.topLevelItem(3).text(0) in page.status_label.text()
    click_widget(prompting_window, rows, 0)
    click_widget(prompting_window, page.confirm_button)
    assert (
        prompting_window.workspace.model.value.class_names
        == prompting_window.workspace.dataset.value.class_names
        != ()
    )


def test_a_guessed_class_order_is_kept_when_the_file_opens(open_window, click_widget, tmp_path):
    tensors = dict(np.load(write_weights(path := tmp_path / "iris.npz")))
    np.savez(path, **{name: each[..., ::-1] if "output" in name else each for name, each in tensors.items()})
    page = find_page(window := open_window(path))
    click_widget(window, page.ranking_panel.suggested_button)
    assert "That order is a guess" in page.ranking_panel.ranking.summary_label.text()
    click_widget(window, page.confirm_button)
    assert window.workspace.model.value.class_names == ("virginica", "versicolor", "setosa")


def test_a_ranking_can_be_stopped(prompting_window, qtbot, wait_until_idle, monkeypatch):
    def rank_until_cancelled(checkpoint, dataset, progress):
        """A real ranking of iris can finish before the click."""
        while True:
            progress("Ranking architectures", None)
            time.sleep(0.01)

    monkeypatch.setattr("visnet.workspace.architecture_inference.rank_architectures", rank_until_cancelled)
    qtbot.mouseClick(find_page(prompting_window).ranking_panel.suggested_button, LEFT)
    job_progress = prompting_window.job_progress
    qtbot.waitUntil(lambda: job_progress.activity.text() == "Ranking architectures", timeout=60_000)
    qtbot.mouseClick(job_progress.cancel_button, LEFT)
    wait_until_idle(prompting_window)
    assert "stopped" in find_page(prompting_window).ranking_panel.ranking.summary_label.text()


def test_a_ranking_preserves_user_edited_text(prompting_window, click_widget, replace_text):
    replace_text(prompting_window, "relu", "sigmoid")
    page = find_page(prompting_window)
    click_widget(prompting_window, page.ranking_panel.suggested_button)
    assert "sigmoid" in page.editor.toPlainText()
    assert "accuracy" in page.status_label.text()


def test_tensors_can_be_browsed_when_no_structure_fits(open_window, click_widget, tmp_path):
    tensor = np.arange(120.0).reshape(2, 3, 1, 4, 5)
    np.savez(tmp_path / "odd.npz", **{"<b>cube": tensor, "empty": np.zeros((0, 3)), "broken": [np.nan, 1.0]})
    window = open_window(tmp_path / "odd.npz")
    page = find_page(window)
    numbers = page.browser.view.table.model()
    assert numbers.index(7, 2).data() == "37.0000"
    assert numbers.headerData(7, Qt.Orientation.Vertical) == "0, 1, 0, 3"
    assert not page.confirm_button.isEnabled()
    for row in (1, 2):
        click_widget(window, page.browser.names, row)
    assert "1 not finite" in page.browser.view.statistics_label.text()


def test_matching_weights_can_be_loaded_into_the_open_network(open_window, click_widget, tmp_path):
    window = open_window(write_weights(tmp_path / "double.npz", factor=2))
    click_widget(window, find_page(window).load_button)
    assert get_first_weight(window) == np.float32(1.22)
    window.workspace.undo()
    assert get_first_weight(window) == np.float32(0.61)


def test_mnist_is_suggested_for_a_784_input_network(open_window, click_widget, tmp_path):
    window = open_window(write_weights(tmp_path / "digits.npz", "mnist-dense"))
    for control in (find_page(window).ranking_panel.suggested_button, find_page(window).confirm_button):
        click_widget(window, control)
    assert window.workspace.network.normalization == PIXEL_NORMALIZATION
    assert window.workspace.dataset.value.name.startswith("mnist")


def test_normalization_is_displayed_edited_and_validated(open_window, click_widget, qtbot):
    window = open_window()
    link = find_normalization_link(window)
    click_widget(window, link)
    dialog = window.findChild(NormalizationDialog)
    field = dialog.fields.fields["deviation"]
    for typed, normalization in [
        ("0", NO_NORMALIZATION),
        ("1, 2", NO_NORMALIZATION),
        ("x", NO_NORMALIZATION),
        ("10", Normalization((0,), (10,))),
    ]:
        field.selectAll()
        qtbot.keyClicks(field, typed)
        qtbot.keyClick(field, Qt.Key.Key_Return)
        assert window.workspace.network.normalization == normalization
        assert dialog.fields.error_label.isVisible() == (normalization == NO_NORMALIZATION)
    assert link.text() == "x / 10"
    click_widget(window, dialog.ranking.rows, 0)
    assert window.workspace.network.normalization == NO_NORMALIZATION
    window.workspace.undo()
    assert field.text() == "10"


def test_data_corrects_a_wrongly_assumed_normalization(open_window, corpus):
    window = open_window(corpus / "models/onnx/torch_burn_mnist.onnx", "mnist-sample")
    assert find_normalization_link(window).text() == "(x − 33.33) / 78.57"
    assert "standardized as MNIST" in window.notification_bar.text.text()
    assert not window.isWindowModified()


@pytest.fixture
def watching_window(prompting_window, click_widget, replace_text):
    replace_text(prompting_window, "relu", "tanh")
    click_widget(prompting_window, find_page(prompting_window).confirm_button)
    prompting_window.bound_actions["Reload When the File Changes"].trigger()
    return prompting_window


def test_a_watched_checkpoint_reloads_after_a_partial_write(watching_window, qtbot, tmp_path):
    content = write_weights(tmp_path / "next.npz", factor=2).read_bytes()
    (tmp_path / "iris.npz").write_bytes(content[:300])
    qtbot.waitUntil(watching_window.notification_bar.isVisible, timeout=60_000)
    assert get_first_weight(watching_window) == np.float32(0.61)
    (tmp_path / "iris.npz").write_bytes(content)
    qtbot.waitUntil(lambda: get_first_weight(watching_window) == np.float32(1.22), timeout=60_000)
    assert watching_window.workspace.network.graph["hidden"].activation.name == "tanh"
    assert not watching_window.notification_bar.isVisible()
    assert not watching_window.isWindowModified()


def test_reloading_asks_before_it_replaces_edited_weights(watching_window, click_widget, qtbot, tmp_path):
    watching_window.workspace.set_weight(ElementRef("hidden", (0, 0), "weight"), 9)
    write_weights(tmp_path / "iris.npz", factor=2)
    qtbot.waitUntil(watching_window.notification_bar.isVisible, timeout=60_000)
    assert get_first_weight(watching_window) == 9
    click_widget(watching_window, watching_window.notification_bar.action_button)
    assert get_first_weight(watching_window) == np.float32(1.22)
    watching_window.workspace.undo()
    assert get_first_weight(watching_window) == 9


def test_the_normalization_dialog_is_only_as_tall_as_its_content(open_window, qtbot, wait_until_idle):
    heights = []
    for model in ("tiny-conv", "mnist-dense"):  # Only the second has data to rank the presets on.
        window = open_window(model)
        window.bound_actions["Input Normalization…"].trigger()
        wait_until_idle(window)
        qtbot.wait(10)
        heights.append(window.findChild(NormalizationDialog).height())
    assert heights[0] < 200 < heights[1]
