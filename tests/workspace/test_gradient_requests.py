"""For a large model, the window's recording has only the weight gradients that a view displays."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from visnet.explanation.steps import Phase
from visnet.gui.inspector.panel import Inspector
from visnet.model import engine
from visnet.model.element import ElementRef
from visnet.model.engine.weight_gradients import GradientOutputs
from visnet.workspace.stepper import Stepper
from visnet.workspace.what_if import WhatIfController


@pytest.fixture
def window(monkeypatch, open_window, wait_until_idle):
    """Its model counts as large. The test fails if the GUI thread computes a weight gradient."""
    threads, run_plan = set(), GradientOutputs.run_plan

    def log_thread(*arguments):
        threads.add(threading.current_thread())
        return run_plan(*arguments)

    monkeypatch.setattr(GradientOutputs, "run_plan", log_thread)
    monkeypatch.setattr(engine, "MAX_EAGER_GRADIENT_PARAMETERS", 0)
    window = open_window("iris")
    window.workspace.sample.set(replace(window.workspace.sample.value, target=1))
    wait_until_idle(window)
    yield window
    assert threads
    assert threading.main_thread() not in threads


def get_weight_gradients(window):
    return window.workspace.recording.value.gradients.weights


def test_selecting_a_weight_computes_the_gradients_of_its_layer(window, wait_until_idle):
    workspace = window.workspace
    output = workspace.network.graph.output.name
    assert get_weight_gradients(window) == {}
    workspace.selection.set(ElementRef(output, (0, 1), "weight"))
    window.grab()
    wait_until_idle(window)
    assert list(get_weight_gradients(window)) == [output]
    recording = workspace.recording.value
    expected = np.outer(*recording.get_op_inputs(output).inputs, recording.gradients.before[output])
    np.testing.assert_allclose(get_weight_gradients(window)[output]["weight"], expected, rtol=1e-6)
    assert workspace.get_controller(WhatIfController).update.value is None


@pytest.mark.parametrize("phase", [Phase.BACKWARD, Phase.UPDATE])
def test_stepping_past_the_loss_computes_every_gradient(window, wait_until_idle, phase):
    workspace, stepper = window.workspace, window.workspace.get_controller(Stepper)
    output = workspace.network.graph.output.name
    stepper.go_to(stepper.timeline.find_step(ElementRef(output, (), "weight"), phase))
    window.grab()
    wait_until_idle(window)
    window.grab()
    assert list(get_weight_gradients(window)) == list(workspace.network.graph.shapes)
    update = workspace.get_controller(WhatIfController).update.value
    assert (update is not None and update.before is workspace.recording.value) == (phase is Phase.UPDATE)


def test_the_values_tab_requests_the_gradients_of_its_tensor(window, wait_until_idle):
    tab = window.findChild(Inspector).open_tab("Values")
    wait_until_idle(window)
    assert list(get_weight_gradients(window)) == [window.workspace.network.graph.layers[1].name]
    assert tab.gradient.isEnabled()
