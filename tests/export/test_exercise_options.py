import re

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

import visnet
from visnet.analysis.exercise_variants import draw_variant
from visnet.gui.export.dialog import ExportDialog


@pytest.fixture
def render_exercise(tmp_path):
    def render_exercise(**options):
        path = tmp_path / "a.md"
        visnet.render("backprop", path, view="exercise", label="1,0", options={"diagram": False} | options)
        return path.read_text("utf-8")

    return render_exercise


def test_a_separate_key_solves_the_numbers_that_its_variant_prints(render_exercise):
    questions, key = (render_exercise(variant=7, part=part) for part in ("questions", "answers"))
    x, first, first_bias, second, second_bias = (
        np.array([row.split("&") for row in body.split(r"\\")], float)
        for body in re.findall(r"\\begin\{array\}\{r+\}(.*?)\\end", questions)[:5]
    )
    hidden = 1 / (1 + np.exp(-(x @ first + first_bias)))
    output = 1 / (1 + np.exp(-(hidden @ second + second_bias)))
    for number in (*hidden.flat, *output.flat, ((output - [1, 0]) ** 2).sum() / 2):
        assert f"{number:.4f}" in key and f"{number:.4f}" not in questions
    assert r"\underline" not in key and "answers" not in questions


def test_a_variant_depends_only_on_its_seed(render_exercise):
    first, second = (render_exercise(variant=seed, part="questions") for seed in (1, 2))
    assert render_exercise(variant=1, count=2, part="questions") == f"{first}\n{second}"
    assert first.replace("variant 1", "variant 2") != second


def test_an_exercise_gives_the_results_of_the_steps_that_it_omits(render_exercise):
    hidden = 1 / (1 + np.exp(-(np.array([0.5, 1]) @ [[0.2, -0.4], [0.7, 0.3]] + [0.1, -0.2])))
    text = render_exercise(forward=False, update=False, layer="output", part="questions")
    assert re.findall(r"^## (.*)", text, re.MULTILINE) == ["Backward pass"] and "### hidden[" not in text
    assert all(f"{value:.4f}" in text for value in hidden)
    with pytest.raises(visnet.VisnetError, match="No step is left"):
        render_exercise(forward=False, backward=False, update=False)


def test_the_diagrams_are_written_beside_the_document(render_exercise, tmp_path):
    names = re.findall(r"!\[.*?\]\((.*?)\)", render_exercise(diagram=True))
    assert len(set(names)) == 2 and all(Image.open(tmp_path / name).width > 1000 for name in names)


def test_variants_keep_whole_numbers_token_ids_and_running_statistics():
    tiny = visnet.load("tiny-conv")
    model, values = draw_variant(tiny, tiny.example, 1)
    assert all((each == each.round()).all() for each in (values, *model.weights.values()))
    assert not np.array_equal(model.weights["conv.weight"], tiny.weights["conv.weight"])
    tokens = visnet.build("input 3 int | embedding 5 2 | flatten | norm = batchnorm")
    model, values = draw_variant(tokens, np.float32([4, 0, 2]), 1)
    assert values.tolist() == [4, 0, 2] and (model.weights["norm.variance"] == 1).all()


def test_the_export_dialog_keeps_an_exercise_s_options(open_window, wait_until_idle):
    def open_dialog():
        window.bound_actions["Export Worked Example…"].trigger()
        dialog = next(each for each in window.findChildren(ExportDialog) if each.isVisible())
        dialog.select_view("exercise")
        wait_until_idle(window)
        return dialog

    window = open_window("backprop")
    dialog = open_dialog()
    QTest.keyClick(dialog.fields["exercise"]["variant"].widgets[-1], Qt.Key.Key_Right)
    dialog.reject()
    assert "variant 1: exercise" in open_dialog().text.toPlainText()


def test_the_command_line_draws_the_change_of_kernels_since_another_model(cli, tmp_path):
    tiny = visnet.load("tiny-conv")
    visnet.save(tiny.with_weights({"conv.weight": tiny.weights["conv.weight"] + 37}), tmp_path / "a.visnet")
    command = "render", tmp_path / "a.visnet", "--view", "kernels", "--option", "change=true"
    assert "--start" in cli(*command, "--out", tmp_path / "a.svg", "--start", "iris")[2]
    assert cli(*command, "--out", tmp_path / "a.svg", "--start", "tiny-conv")[0] == 0
    assert (tmp_path / "a.svg").read_text("utf-8").count(">37<") >= tiny.weights["conv.weight"].size
