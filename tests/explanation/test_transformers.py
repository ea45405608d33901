"""Explanations and steps of attention, the norms' statistics and the per-token loss."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import visnet
from tests.engine.cases import SEQUENCE_ARCHITECTURES
from tests.explanation.arithmetic import approximate, check_explanation, list_blocks
from tests.explanation.test_explanations import assert_all_explained, build_explainer, sample_elements
from visnet.explanation.document import Sum, Table
from visnet.explanation.explainer import Explainer
from visnet.explanation.steps import Granularity, Phase, Stage
from visnet.explanation.text_format import format_explanation
from visnet.explanation.timeline import PlaybackPosition, Timeline, format_step_caption
from visnet.gui.canvas.scene import Scene
from visnet.model import engine
from visnet.model.element import ElementRef, get_intermediate_shapes
from visnet.model.encoding import Encoding
from visnet.model.tokenizer import build_tokenizer

TINY_GPT = (
    "input 3 int | e = embedding 4 2 | positions 3 | b = transformer 2 heads 1 causal mlp 2 dropout 0.3"
    " | unembedding 4 tied to e"
)
HEADS = "b.0.attention.heads"
TARGETS = np.array([2, -1, 0])


@pytest.mark.parametrize("text", SEQUENCE_ARCHITECTURES)
def test_the_explanation_of_every_intermediate_adds_up(text):
    explainer, _ = build_explainer(text)
    graph = explainer.recording.network.graph
    for layer in graph:
        for name in get_intermediate_shapes(graph, layer.name):
            for element in sample_elements(graph, layer.name, name, 6):
                assert ElementRef.parse(str(element), graph) == element
                for phase in (Phase.FORWARD, Phase.BACKWARD):
                    explanation = explainer.explain_element(element, phase)
                    assert explanation.result.value in check_explanation(explanation, explainer.recording)


def test_the_per_token_loss_and_its_gradients_match_pytorch():
    explainer, oracle = build_explainer(TINY_GPT, TARGETS)
    assert_all_explained(explainer, oracle, count=12)
    explanation = explainer.explain_output()
    expected = oracle.compute_loss("cross-entropy", TARGETS[None]).item()
    assert check_explanation(explanation, explainer.recording) == [approximate(expected)]
    assert [term.cell.index for term in list_blocks(explanation, Sum)[0].terms] == [(0, 2), (2, 0)]


def test_a_masked_score_is_minus_infinity():
    explanation = build_explainer(TINY_GPT, TARGETS)[0].explain_element(
        ElementRef(HEADS, (0, 0, 2), "scaled")
    )
    assert explanation.result.value == -math.inf
    assert "u = −∞" in format_explanation(explanation)


def test_attention_steps_token_by_token_in_both_directions():
    explainer, _ = build_explainer(TINY_GPT, TARGETS)
    timeline = Timeline(explainer.recording.network.graph, with_gradients=True)
    steps = [step for step in timeline.iterate_steps(timeline.first_step) if step.layer == HEADS]
    arrays = ["scores", "scaled", "weights", None]
    assert [(step.stage.tensor, step.time_index) for step in steps] == [
        (array, token) for array in arrays + arrays[::-1] for token in range(3)
    ]
    assert format_step_caption(timeline, steps[7]) == f"Forward pass · {HEADS}.weights · head 0, query 1"
    mask = timeline.compute_mask(Stage(Phase.FORWARD, HEADS, "weights"), PlaybackPosition(timeline, steps[7]))
    assert mask.to_array().tolist() == [[[True] * 3, [True] * 3, [False] * 3]]


@pytest.mark.parametrize("granularity", list(Granularity))
def test_every_step_adds_up(granularity):
    explainer, _ = build_explainer(TINY_GPT, TARGETS)
    timeline = Timeline(explainer.recording.network.graph, with_gradients=True)
    for step in timeline.iterate_steps(timeline.first_step, granularity):
        explanation = explainer.explain_step(step)
        check_explanation(explanation, explainer.recording)
        connection = timeline.get_connection(step)
        if connection and step.layer == HEADS and explanation.sections[-1].is_partial:
            expected = connection.source if step.phase is Phase.FORWARD else connection.target
            assert list_blocks(explanation, Sum)[-1].terms[-1].cell == expected


def test_a_language_model_lists_the_next_tokens_and_its_ids_have_no_gradient():
    explainer, oracle = build_explainer(TINY_GPT, TARGETS)
    model = replace(explainer.model, encoding=Encoding(tokenizer=build_tokenizer("characters", "abcd")))
    (table,) = list_blocks(replace(explainer, model=model).explain_output(), Table)
    expected = dict(zip("abcd", oracle.pre_activations["output"][0, -1].softmax(0).tolist(), strict=True))
    assert [(row.label, row.numbers[0].value) for row in table.rows] == [
        (label, approximate(expected[label])) for label in sorted(expected, key=expected.get, reverse=True)
    ]
    assert [section.heading for section in explainer.explain_element(ElementRef("input", (0,))).sections] == [
        "Input"
    ]


def test_the_window_explains_and_tabulates_an_attention_weight(open_driver):
    driver = open_driver("input 3x4 | b = transformer 4 heads 2 causal")
    driver.go_to(f"{HEADS}.weights[1, 2, 0]")
    driver.wait_for_text("Attention weight: softmax over the keys", "…scaled[1, 2, 1]")
    tab = driver.open_tab("Values")
    assert tab.slices[0].text() == "head 1"
    expected = driver.workspace.recording.value.intermediates[HEADS]["weights"][1]
    np.testing.assert_array_equal(tab.table.slice_model.values, expected)
    assert tab.table.slice_model.get_element(tab.table.currentIndex()) == ElementRef(
        HEADS, (1, 2, 0), "weights"
    )


def test_dropped_attention_weights_do_not_mark_the_layers_values():
    recording = build_explainer(TINY_GPT, TARGETS)[0].recording
    scene = SimpleNamespace(
        graph=recording.network.graph, recording=recording, is_pending=lambda layer: False
    )
    assert (recording.dropout[HEADS] == 0).any()
    assert Scene.compute_zeroed_mask(scene, HEADS) is None


@pytest.mark.parametrize("normalizes", [False, True])
def test_a_token_step_of_a_softmax_layer_explains_that_token(normalizes):
    model = visnet.load("tiny-attention")
    timeline = Timeline(model.network.graph)
    stage = next(each for each in timeline.stages if (each.layer, each.normalizes) == ("output", normalizes))
    step = timeline.get_step(stage, stage.size - 1, Granularity.CHANNEL)
    assert step.time_index == 2
    explanation = Explainer(model, engine.record(model.network, model.example)).explain_step(step)
    table = next(block for block in explanation.sections[0].blocks if isinstance(block, Table))
    assert [row.label for row in table.rows[:7]] == [f"output[2, {index}]" for index in range(7)]
