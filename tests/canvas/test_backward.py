"""The Forward and Backward switch, the loss and target nodes, and textbook names."""

import re

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QMenu, QToolButton

import visnet
from visnet.explanation.steps import Phase
from visnet.gui.canvas.scene import TensorKind
from visnet.gui.canvas.widget import Canvas
from visnet.gui.stepping.direction_switch import DirectionSwitch
from visnet.model import engine
from visnet.model.element import ElementRef
from visnet.model.textbook_names import TextbookNames, parse_element
from visnet.workspace.direction import choose_target
from visnet.workspace.inspection import InspectionController
from visnet.workspace.stepper import Stepper
from visnet.workspace.targets import format_target, parse_target


@pytest.fixture
def open_backward(open_window, wait_until_idle):
    def open_backward(model):
        window = open_window(model)
        QTest.mouseClick(window.findChild(DirectionSwitch).findChildren(QToolButton)[1], Qt.LeftButton)
        wait_until_idle(window)
        return window, window.findChild(Canvas)

    return open_backward


def click_target(canvas):
    x, y = canvas.camera.map_box(canvas.controller.diagram.loss_nodes.target).center
    QTest.mouseClick(canvas, Qt.LeftButton, pos=QPoint(round(x), round(y)))


def test_backward_chooses_a_target_and_shows_every_gradient(open_backward, wait_until_idle):
    window, canvas = open_backward("iris")
    workspace, scene = window.workspace, canvas.controller.scene
    assert workspace.sample.value.target == 1 and "versicolor" in workspace.notification.value.text
    displayed = scene.get_displayed_array("hidden", "weight").new
    assert displayed.kind is TensorKind.GRADIENTS and scene.has_reversed_edges
    np.testing.assert_allclose(
        displayed.array, visnet.record("iris", label=1).gradients.weights["hidden"]["weight"]
    )
    assert scene.diagram.loss_nodes.box.x > scene.diagram.layer_boxes["output"].box.right

    click_target(canvas)
    menu = canvas.findChild(QMenu)
    QTest.mouseClick(menu, Qt.LeftButton, pos=menu.actionGeometry(menu.actions()[2]).center())
    wait_until_idle(window)
    assert workspace.recording.value.loss == pytest.approx(-np.log(0.0552), abs=1e-3)

    window.bound_actions["Step Forward"].trigger()
    assert workspace.get_controller(Stepper).step.phase is Phase.LOSS
    window.bound_actions["Forward"].trigger()
    scene = canvas.controller.scene
    assert scene.diagram.loss_nodes is None and not scene.has_reversed_edges
    assert scene.get_displayed_array("hidden", "weight").new.kind is TensorKind.WEIGHTS


def test_target_values_are_typed_into_the_node(open_backward, wait_until_idle):
    window, canvas = open_backward("backprop")
    for text in ("0.01, 0.99", "1, 2, 3"):
        click_target(canvas)
        QTest.keyClicks(canvas.target_editor, text)
        QTest.keyClick(canvas.target_editor, Qt.Key_Return)
        wait_until_idle(window)
        assert window.workspace.recording.value.target.tolist() == pytest.approx([0.01, 0.99])
    assert window.workspace.notification.value.is_error


def test_the_inspector_uses_textbook_names(open_backward):
    window, _ = open_backward("backprop")
    window.bound_actions["Textbook Names"].trigger()
    window.workspace.selection.set(ElementRef("output", (0, 1), "weight"))
    explanation = window.workspace.get_controller(InspectionController).build_explanation()
    assert explanation.title == "w7" and explanation.subtitle.startswith("output.weight[0, 1]")
    assert re.search("multiplies h1 in the pre-activation of o2", str(explanation.sections))


@pytest.mark.parametrize(
    ("model", "sample", "expected"),
    [("backprop", [0.5, 1], [1, 0]), ("xor", [1, 0], [0]), ("xor", [0, 0], [1])],
)
def test_the_chosen_target_differs_from_the_output(model, sample, expected):
    assert choose_target(visnet.load(model), visnet.record(model, sample)).tolist() == expected


def test_textbook_names_are_unique_and_parse_back():
    graph = visnet.load("input 3 | dense 2 | dense 4 | dense 2").network.graph
    names = TextbookNames(graph)
    arrays = [
        ElementRef(layer, (), name) for layer in graph.shapes for name in (None, *graph.weight_shapes[layer])
    ]
    for array in arrays:
        for index in np.ndindex(array.get_array_shape(graph)):
            element = ElementRef(array.layer, index, array.tensor)
            assert parse_element(names.get_name(element), graph) == element
    expected = {
        "w2": "hidden1.weight[1, 0]",
        "w7": "hidden2.weight[0, 0]",
        "h3": "hidden2[0]",
        "b7": "output.bias[0]",
    }
    assert {name: str(names.find_element(name)) for name in expected} == expected
    assert names.find_element("w23") is None and names.find_element("x0") is None


@pytest.mark.parametrize(
    "architecture",
    [
        "input 2 | dense 3 softmax output | dense 1 from input",
        "input T=4 int | embedding 7 3 | dense 7 softmax",
    ],
)
def test_a_target_is_chosen_for_several_outputs_and_for_each_position(architecture):
    model = visnet.load(architecture)
    sample = np.ones(model.network.graph.input_shape, np.float32)
    target = choose_target(model, engine.record(model.network, sample))
    assert engine.record(model.network, sample, target=target).loss > 0
    assert np.array_equal(parse_target(format_target(target, model), model), target)
