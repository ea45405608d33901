"""Text in the Input panel, the Generate and Forecast views, and the Open Data dialog."""

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

import visnet
from tests.data.test_window import drop_file, find_data_dialog, select_item
from tests.text.test_series import MONTHS, VALUES
from tests.text.test_text_data import make_prose
from visnet.gui.inputs.panel import InputPanel
from visnet.workspace.evaluation import EvaluationController
from visnet.workspace.training import TrainingController

LEFT = Qt.MouseButton.LeftButton


@pytest.fixture
def type_text(wait_until_idle):
    def replace_text(window, text):
        editor = window.findChild(InputPanel).editor
        editor.text.selectAll()
        QTest.keyClicks(editor.text, text)
        wait_until_idle(window)
        assert window.findChild(InputPanel).editor is editor
        return editor

    return replace_text


def test_typed_text_shows_its_tokens_and_the_next_token(open_window, type_text, wait_until_idle):
    window, model = open_window("char-lstm"), visnet.load("char-lstm")
    editor = type_text(window, "my <lor")
    assert [label for _, label, _ in editor.tokens.list_tokens()] == [*"my␣lor"]
    assert "omitted: '<'" in editor.status.text()
    expected = model.predict(model.tokenize("my lor")[None])[0, -1]
    assert editor.next_tokens.ranking[0].probability == pytest.approx(expected.max(), rel=1e-4)
    QTest.mouseClick(editor.next_tokens, LEFT, pos=QPoint(60, 5))
    wait_until_idle(window)
    assert editor.text.toPlainText() == "my lord"
    QTest.mouseClick(editor.tokens, LEFT, pos=editor.tokens.list_tokens()[1][2].center().toPoint())
    assert str(window.workspace.selection.value) == "input[1]"


def test_the_generate_view_agrees_with_the_api(open_window, type_text, show_view, wait_until_idle):
    window = open_window("char-lstm")
    type_text(window, "O, my")
    widget = show_view(window, "generation")
    box = widget.fields["temperature"].widgets[1]
    box.textActivated.emit("0.5")
    slider = widget.fields["token"].widgets[1]
    slider.setFocus()
    QTest.keyClick(slider, Qt.Key.Key_Home)
    QTest.keyClick(slider, Qt.Key.Key_Right)
    figure = show_view(window, "generation").view.figure
    expected = visnet.generate("char-lstm", "O, my", tokens=30, temperature=0.5)
    assert tuple(step.token_id for step in figure.sample.steps[:30]) == expected.token_ids
    assert figure.step_index == 1


def test_dropped_text_trains_beside_its_generated_text(
    open_window, wait_until_idle, show_view, type_text, tmp_path
):
    (tmp_path / "story.txt").write_text(make_prose())
    drop_file(window := open_window(), str(tmp_path / "story.txt"))
    wait_until_idle(window)
    dialog = find_data_dialog(window)
    for box, choice in ((dialog.options_bar.tokenize, "Words"), (dialog.options_bar.context, "8")):
        select_item(box, choice)
        wait_until_idle(window)
    QTest.mouseClick(dialog.open_button, LEFT)
    wait_until_idle(window)
    editor = type_text(window, "the cat")
    window.workspace.get_controller(TrainingController).train()
    wait_until_idle(window)
    model = window.workspace.document_model
    assert (model.state.step, model.encoding.context_length, editor.text.toPlainText()) == (300, 8, "the cat")
    assert window.workspace.get_controller(EvaluationController).evaluation.value.step == 300
    assert show_view(window, "generation", 1).view.figure.sample.model.state.step == 300


def test_a_dropped_series_is_drawn_against_its_last_value(open_window, wait_until_idle, show_view, tmp_path):
    rows = [f"{month},{value}" for month, value in zip(MONTHS, VALUES, strict=True)]
    (tmp_path / "sales.csv").write_text("\n".join(["Month,Sales", *rows]))
    drop_file(window := open_window(), str(tmp_path / "sales.csv"))
    wait_until_idle(window)
    dialog = find_data_dialog(window)
    assert dialog.options_bar.task.currentText() == "Forecast"
    QTest.mouseClick(dialog.open_button, LEFT)
    wait_until_idle(window)
    view = show_view(window, "forecast").view
    point = view.area.center()
    point.setX(view.area.right() - 7)
    assert view.figure.find_row(view.area, point) == ("test", 11)
    actual, forecast, last_value = view.figure.format_tooltip_at(view.area, point).splitlines()
    assert (actual, last_value) == (f"2005-12-01: {VALUES[-1]}", f"Last value {VALUES[-2]}")
    expected = window.model.predict(VALUES[-11:-1]).item()
    assert float(forecast.split()[1]) == pytest.approx(expected, rel=1e-4)
