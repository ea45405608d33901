"""The Unrolled, Cell and Over time views show recorded numbers, follow the step, and select on a click."""

import numpy as np
import pytest
from PySide6.QtCore import QPointF, Qt

import visnet
from visnet.explanation.explainer import Explainer
from visnet.explanation.steps import Granularity, RecurrentStage
from visnet.formatting import format_number
from visnet.gui.analysis.figure_view import get_scale
from visnet.model.element import ElementRef
from visnet.workspace.stepper import Stepper
from visnet.workspace.what_if import WhatIfController

VIEW_IDS = ("unrolled", "cell", "states")


def click_element(qtbot, widget, element):
    view = widget.view
    points = (
        QPointF(x, y)
        for y in range(2, int(view.area.bottom()), 7)
        for x in range(2, int(view.area.right()), 11)
    )
    point = next(each for each in points if view.figure.find_element(view.area, each) == element)
    qtbot.mouseClick(view, Qt.MouseButton.LeftButton, pos=(point * get_scale(view)).toPoint())


@pytest.mark.parametrize("view_id", VIEW_IDS)
def test_a_click_selects_a_state_in_every_inspector_tab(
    view_id, open_window, show_view, qtbot, wait_until_idle
):
    window, element = open_window("tiny-rnn"), ElementRef("rnn", (1, 0), "hidden")
    click_element(qtbot, show_view(window, view_id), element)
    assert window.workspace.selection.value == element
    inspector = window.panels["Inspector"].widget()
    assert not inspector.tabs["Arithmetic"].controls.weight.isVisible()
    for index in range(inspector.tab_bar.count()):
        qtbot.mouseClick(
            inspector.tab_bar, Qt.MouseButton.LeftButton, pos=inspector.tab_bar.tabRect(index).center()
        )
        wait_until_idle(window)
        window.grab()


def test_a_weight_of_the_unrolled_view_can_be_typed_in(open_window, show_view, qtbot, wait_until_idle):
    window = open_window("tiny-rnn")
    widget = show_view(window, "unrolled")
    click_element(qtbot, widget, ElementRef("rnn", (0, 0), "weight"))
    field = window.panels["Inspector"].widget().tabs["Arithmetic"].controls.weight
    qtbot.waitUntil(field.isVisible)
    field.selectAll()
    qtbot.keyClicks(field, "2")
    qtbot.keyClick(field, Qt.Key.Key_Return)
    wait_until_idle(window)
    state = ElementRef("rnn", (), "hidden")
    qtbot.waitUntil(
        lambda: widget.view.figure.frame.get_array(state).values[0, 0] == pytest.approx(np.tanh(2))
    )


def test_the_unrolled_view_fills_in_as_the_steps_go(open_window, show_view, qtbot):
    window = open_window("tiny-rnn")
    widget, stepper = show_view(window, "unrolled"), window.workspace.get_controller(Stepper)
    stepper.run_to(ElementRef("rnn", (1, 0), "hidden"))
    qtbot.waitUntil(lambda: widget.view.figure.frame.step is not None)
    has_value = widget.view.figure.frame.get_array(ElementRef("rnn", (), "hidden")).has_value
    assert has_value.tolist() == [[True, True], [True, False], [False, False], [False, False]]


def test_the_export_has_the_numbers_of_a_hand_calculation(tmp_path):
    state, states = np.zeros(2), []
    for x in (1, 0.5, 0, -0.5):
        states.append(
            state := np.tanh(x * np.array([1, -0.5]) + state @ [[0.5, 0.3], [-0.2, 0.6]] + [0, 0.1])
        )
    visnet.render("tiny-rnn", tmp_path / "unrolled.svg", view="unrolled")
    svg = (tmp_path / "unrolled.svg").read_text(encoding="utf-8")
    assert all(format_number(value, 3) in svg for value in np.ravel(states))


@pytest.mark.parametrize(
    "architecture",
    [
        "input 1x1 | lstm 1",
        "input 40x9 | gru 20 resetbefore reverse last padding 0 | dense 5 softmax",
        "input 3 int | embedding 4 2 | gru 2 bidirectional | dense 4",
    ],
)
def test_every_view_paints_in_each_phase(architecture, open_window, show_view, wait_until_idle):
    window = open_window(architecture)
    workspace, stepper = window.workspace, window.workspace.get_controller(Stepper)
    workspace.get_controller(WhatIfController).set_target(
        np.ones(workspace.network.graph.output_shape, np.float32)
    )
    wait_until_idle(window)
    show_view(window, "graph")
    for view_id in VIEW_IDS:
        widget = show_view(window, view_id, 1)
        for stage in stepper.timeline.stages[1::2]:
            stepper.go_to(stepper.timeline.get_step(stage, stage.size // 2, Granularity.TERM))
            widget.refresh()
            window.grab()
            assert widget.view.figure.frame.step == stepper.step


def test_every_time_step_of_tiny_rnn_is_visible(open_canvas, show_view):
    view = show_view(open_canvas("tiny-rnn")[0], "unrolled").view
    elements = [ElementRef("output", (0,)), *(ElementRef("rnn", (time, 0), "hidden") for time in range(4))]
    assert all(view.figure.contains_element(view.area, element) for element in elements)


def test_the_cell_view_shows_the_unit_that_the_step_explains(open_window, show_view):
    window = open_window("tiny-rnn")
    workspace, widget = window.workspace, show_view(window, "cell")
    stepper, units = workspace.get_controller(Stepper), set()
    explainer = Explainer(workspace.model.value, workspace.recording.value)
    stage = next(each for each in stepper.timeline.stages if isinstance(each, RecurrentStage))
    steps = [
        stepper.timeline.get_step(stage, index, Granularity.CHANNEL) for index in range(0, stage.size, 2)
    ]
    for step in (*steps, stepper.timeline.get_step(stage, 0, Granularity.LAYER)):
        stepper.go_to(step)
        widget.refresh()
        time, unit = widget.view.figure.frame.focus
        example = ElementRef("rnn", (time, unit), step.element.tensor)
        assert any(str(example) in each.heading for each in explainer.explain_step(step).sections)
        units.add(unit)
    assert units == {0, 1}
