import numpy as np
import pytest
import torch
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from visnet.errors import VisnetError
from visnet.explanation.steps import Phase
from visnet.gui.inputs.prediction import UNANSWERED, PredictionCard
from visnet.gui.lessons.question_row import QuestionRow
from visnet.gui.main_area.area import MainArea
from visnet.layout.panels import ActivationStage
from visnet.model.element import ElementRef
from visnet.workspace.documents import DocumentController
from visnet.workspace.lessons import LessonController
from visnet.workspace.questions import check_answer
from visnet.workspace.stepper import Stepper
from visnet.workspace.what_if import WhatIfController

NEURON, WEIGHT = ElementRef("hidden", (1,)), ElementRef("output", (1, 0), "weight")


@pytest.mark.parametrize("text", ["-0.25", "−0,25", " -.2509 ", "-2.5E-1", "-25%", "-0.249", "\xa0-０.２５"])
def test_an_answer_is_correct_in_any_notation(text):
    assert check_answer(text, -0.25, 0.001).is_correct


@pytest.mark.parametrize(
    ("text", "message"), [("0.25", "wrong sign"), ("-0.2511", "low"), ("-0,2", "−0.2 is too high")]
)
def test_a_wrong_answer_gets_a_hint(text, message):
    feedback = check_answer(text, -0.25, 0.001)
    assert not feedback.is_correct and message in feedback.message


@pytest.mark.parametrize("text", ["", "nan", "inf", "a quarter", "1/4"])
def test_an_answer_must_be_a_number(text):
    with pytest.raises(VisnetError, match="must be a number"):
        check_answer(text, 0.25, 1e9)


@pytest.mark.parametrize(("text", "expected"), [("1,414", 1.414), ("1,414", 1414), ("-1,234.5", -1234.5)])
def test_a_comma_is_a_decimal_mark_or_groups_thousands(text, expected):
    assert check_answer(text, expected, 0).is_correct


def compute_expected_answers(model):
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in model.weights.items()}
    hidden = torch.sigmoid(torch.tensor(model.example) @ weights["hidden.weight"] + weights["hidden.bias"])
    output = torch.sigmoid(hidden @ weights["output.weight"] + weights["output.bias"])
    (((output - torch.tensor([1, 0])) ** 2).sum() / 2).backward()
    gradient = weights["output.weight"].grad[1, 0].item()
    updated = weights["output.weight"][1, 0].item() - model.recipe.learning_rate * gradient
    return {Phase.FORWARD: hidden[1].item(), Phase.BACKWARD: gradient, Phase.UPDATE: updated}


@pytest.mark.parametrize(
    ("phase", "element"), [(Phase.FORWARD, NEURON), (Phase.BACKWARD, WEIGHT), (Phase.UPDATE, WEIGHT)]
)
def test_an_authored_question_is_hidden_until_it_is_answered(
    open_window, wait_until_idle, tmp_path, phase, element
):
    author = open_window("backprop")
    workspace, stepper = author.workspace, author.workspace.get_controller(Stepper)
    workspace.get_controller(WhatIfController).set_target(np.float32([1, 0]))
    wait_until_idle(author)
    stepper.go_to(stepper.timeline.find_step(element, phase))
    author.bound_actions["Add Page"].trigger()
    author.bound_actions["Ask for This Number"].trigger()
    wait_until_idle(author)
    tolerance_field = author.findChild(QuestionRow).tolerance_field
    tolerance_field.selectAll()
    QTest.keyClicks(tolerance_field, "0,0002\r")
    workspace.get_controller(DocumentController).save(tmp_path / "a.visnet")
    wait_until_idle(author)

    window = open_window(tmp_path / "a.visnet")
    row, expected = window.findChild(QuestionRow), compute_expected_answers(window.model)[phase]

    def get_displayed_value():
        scene = window.findChild(MainArea).canvas.controller.scene
        displayed = scene.get_displayed_array(element.layer, element.tensor or ActivationStage.ACTIVATION)
        array = displayed.get_array(element.to_flat_index(scene.graph))
        return array and array.array[element.index]

    def submit_answer(value):
        row.answer_field.clear()
        QTest.keyClicks(row.answer_field, f"{value:.4f}")
        QTest.mouseClick(row.check_button, Qt.MouseButton.LeftButton)
        wait_until_idle(window)

    submit_answer(expected + 0.0005)
    assert "too high" in row.feedback.text() and row.prompt.text().endswith("=")
    assert get_displayed_value() != pytest.approx(expected, abs=1e-5)
    submit_answer(expected)
    assert row.feedback.text() == "Correct." and row.prompt.text().endswith(
        f"{expected:.4f}".replace("-", "−")
    )
    assert get_displayed_value() == pytest.approx(expected, abs=1e-5)


def test_a_selected_softmax_neuron_asks_for_its_probability(open_window, wait_until_idle):
    window = open_window()
    window.workspace.selection.set(ElementRef("output", (1,)))
    window.bound_actions["Add Page"].trigger()
    window.bound_actions["Ask for This Number"].trigger()
    window.bound_actions["Write Notes"].trigger()
    wait_until_idle(window)
    card = window.findChild(PredictionCard)
    assert card.summary is UNANSWERED and "%" not in card.toolTip()
    window.workspace.get_controller(LessonController).go_forward()
    probability = window.model.predict(window.workspace.sample.value.values)[0, 1]
    assert window.findChild(QuestionRow).prompt.text() == f"output[1] = {probability:.4f}"
    assert card.summary.probabilities[1] == pytest.approx(probability)
