"""The explanations of gates and states add up, and stepping follows the order of computation."""

import numpy as np
import pytest

from tests.engine.cases import build_network, draw_normal
from tests.explanation.arithmetic import approximate, check_explanation, list_blocks
from visnet.explanation.document import Formula
from visnet.explanation.explainer import Explainer
from visnet.explanation.steps import Granularity, Phase
from visnet.explanation.timeline import Timeline, format_step_caption
from visnet.model.element import ElementRef
from visnet.model.engine import record
from visnet.model.model import Model

LAYERS = [
    "rnn 2 relu",
    "rnn 2 sigmoid reverse padding 0 zeropadded",
    "lstm 2 twobias padding 0",
    "lstm 2 linear hardgates 0.2 last cell reverse nobias",
    "gru 2 twobias padding 0 last",
    "gru 2 resetbefore reverse padding 0",
]


def build_explainer(layer):
    network = build_network(f"input 4x2 | first = dense 2 nobias | cell = {layer} | dense 1")
    sample, target = draw_normal(4, 2) * [[1], [1], [0], [1]], draw_normal(*network.graph.output_shape)
    return Explainer(Model(network), record(network, sample, target=target, loss="squared-error"))


@pytest.mark.parametrize("granularity", Granularity)
@pytest.mark.parametrize("layer", LAYERS)
def test_every_step_adds_up_to_the_recorded_number(layer, granularity):
    explainer = build_explainer(layer)
    timeline = Timeline(explainer.recording.network.graph, with_gradients=True)
    for step in timeline.iterate_steps(timeline.first_step, granularity):
        if step.phase is Phase.UPDATE:
            break
        explanation = explainer.explain_step(step)
        results = check_explanation(explanation, explainer.recording)
        if step.layer == "cell" and step.element.tensor and step.granularity is Granularity.NODE:
            assert results[-1] == approximate(explanation.result.value)


def list_time_steps(layer, phase):
    timeline = Timeline(build_explainer(layer).recording.network.graph, with_gradients=True)
    steps = timeline.iterate_steps(timeline.first_step)
    return [
        format_step_caption(timeline, step).partition(" · ")[2]
        for step in steps
        if (step.phase, step.layer) == (phase, "cell") and step.time_index is not None
    ]


def test_stepping_goes_gate_by_gate_and_then_back_through_time():
    names = ["forget_gate", "input_gate", "candidate", "cell", "output_gate", "hidden"]
    forward = [f"cell.{name} · t = {time}" for time in range(4) for name in names]
    assert list_time_steps("lstm 2", Phase.FORWARD) == forward
    assert list_time_steps("lstm 2", Phase.BACKWARD) == [f"gradient of {each}" for each in reversed(forward)]
    assert list_time_steps("lstm 2 reverse", Phase.FORWARD)[0] == "cell.forget_gate · t = 3"


def test_running_to_a_gate_finds_the_step_that_computes_it():
    timeline = Timeline(build_explainer("gru 2 reverse").recording.network.graph, with_gradients=True)
    for index in np.ndindex(4, 2):
        element = ElementRef("cell", index, "update_gate")
        assert {timeline.find_step(element, phase).element for phase in (Phase.FORWARD, Phase.BACKWARD)} == {
            element
        }


@pytest.mark.parametrize(
    ("name", "phase", "formula"),
    [
        ("cell", Phase.FORWARD, "cₜ = fₜ × cₜ₋₁ + iₜ × gₜ"),
        ("cell", Phase.BACKWARD, "∂L/∂cₜ = ∂L/∂cₜ₊₁ × fₜ₊₁ + ∂L/∂hₜ × oₜ × tanh′(cₜ)"),
        ("hidden", Phase.BACKWARD, "∂L/∂hₜ = ∂L/∂yₜ + Σ δₜ₊₁ U"),
    ],
)
def test_the_formulas_are_the_textbooks(name, phase, formula):
    explanation = build_explainer("lstm 2").explain_element(ElementRef("cell", (1, 0), name), phase)
    assert list_blocks(explanation, Formula)[0].text == formula
