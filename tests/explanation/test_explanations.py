"""Every explanation evaluates to the kernel's result, and that result matches PyTorch."""

import math

import numpy as np
import pytest
import torch

from tests.engine.cases import (
    ACTIVATIONS,
    ARCHITECTURES,
    SEQUENCE_ARCHITECTURES,
    assert_close,
    build_network,
    draw_normal,
    draw_samples,
    generate_architecture,
)
from tests.engine.oracle import Oracle
from tests.explanation.arithmetic import approximate, check_explanation, list_blocks
from visnet.analysis.array_statistics import ArrayStatistics
from visnet.analysis.attribution import compute_attribution, find_top_activating_samples
from visnet.explanation.dependencies import list_trainable_tensors
from visnet.explanation.document import Equation, ExplanationOptions, Grids, Sum, Table, to_table
from visnet.explanation.explainer import Explainer
from visnet.explanation.steps import Granularity, Phase
from visnet.explanation.text_format import format_explanation
from visnet.explanation.timeline import Timeline
from visnet.explanation.update import compute_weight_update
from visnet.model.architecture_text import parse_architecture
from visnet.model.element import ElementRef
from visnet.model.engine import record
from visnet.model.model import Model
from visnet.model.network import Normalization
from visnet.model.recipe import Recipe, TrainingState
from visnet.ops import OPS

CASES = [*ARCHITECTURES, *SEQUENCE_ARCHITECTURES, *map(generate_architecture, range(4))]


def build_explainer(text, target=None, loss=None, spread=1, **network_options):
    network = build_network(text, **network_options)
    graph = network.graph
    sample = spread * draw_samples(graph, 1)[0]
    target = draw_normal(*graph.output_shape, seed=1) if target is None else target
    recording = record(network, sample, target=target, loss=loss, dropout_seed=3)
    oracle = Oracle(network)
    oracle(sample[None], dropout=recording.dropout)
    oracle.compute_loss(recording.loss_function, np.asarray(target)[None]).backward()
    return Explainer(Model(network), recording), oracle


def sample_elements(graph, layer, tensor, count):
    """The first and last elements, where padding and stride errors show, and `count` random ones."""
    size = math.prod(ElementRef(layer, (), tensor).get_array_shape(graph))
    flat_indices = {0, size - 1, *np.random.default_rng(size).permutation(size)[:count]}
    return [ElementRef.from_flat_index(graph, layer, flat_index, tensor) for flat_index in flat_indices]


def assert_result_matches(explainer, element, phase, expected):
    """`expected` is PyTorch's array for the element's layer or tensor."""
    explanation = explainer.explain_element(element, phase)
    results = check_explanation(explanation, explainer.recording)
    copies = [
        table.rows[0].numbers[0].value for table in list_blocks(explanation, Table) if len(table.rows) == 1
    ]
    assert explanation.result.value in results + copies, format_explanation(explanation)
    scale = float(expected.detach().abs().max())
    assert explanation.result.value == approximate(expected[element.index].item(), 2 * scale), (
        format_explanation(explanation)
    )


def assert_all_explained(explainer, oracle, count=4):
    graph = explainer.recording.network.graph
    for layer in graph:
        for element in sample_elements(graph, layer.name, None, count):
            assert_result_matches(explainer, element, Phase.FORWARD, oracle.activations[layer.name][0])
            if layer.inputs:
                assert_result_matches(
                    explainer, element, Phase.BACKWARD, oracle.pre_activations[layer.name].grad[0]
                )
        for tensor in list_trainable_tensors(graph, layer):
            for element in sample_elements(graph, layer.name, tensor, count):
                assert_result_matches(
                    explainer, element, Phase.BACKWARD, oracle.weights[layer.name][tensor].grad
                )


def test_the_cases_cover_every_op():
    used = {layer.op.keyword for text in CASES for layer in parse_architecture(text)}
    assert used == set(OPS) - {"unsupported"}


@pytest.mark.parametrize("text", CASES)
def test_every_op_explanation_matches_pytorch_forward_and_backward(text):
    assert_all_explained(*build_explainer(text))


@pytest.mark.parametrize("text", ACTIVATIONS)
def test_every_activation_explanation_matches_pytorch_on_each_branch(text):
    assert_all_explained(*build_explainer(text, spread=5), count=21)


def test_normalized_input_explanations_match_pytorch():
    normalization = Normalization((1.0, -2.0, 0.0), (2.0, 0.5, 255.0))
    assert_all_explained(*build_explainer("input 3 | dense 2", normalization=normalization))


@pytest.mark.parametrize(
    ("output", "target", "loss"),
    [
        ("14 softmax", 2, "cross-entropy"),
        ("3", 1, "cross-entropy"),
        ("3 logsoftmax", np.float32([0.2, 0.5, 0.3]), "cross-entropy"),
        ("1 sigmoid", 1, "binary-cross-entropy"),
        ("12 sigmoid", 0, "binary-cross-entropy"),
        ("3 softmax", 1, "squared-error"),
        ("12 tanh", None, "squared-error"),
    ],
)
@pytest.mark.parametrize("spread", [1, 12])
def test_every_loss_explanation_matches_pytorch(output, target, loss, spread):
    explainer, oracle = build_explainer(f"input 4 | dense {output}", target, loss, spread)
    assert check_explanation(explainer.explain_output(), explainer.recording) == [explainer.recording.loss]
    assert_all_explained(explainer, oracle)


def test_the_gradient_of_a_tied_weight_has_the_terms_of_every_user():
    explainer, oracle = build_explainer("input 3 | dense 3 tanh | dense 3 tied to hidden")
    for tensor, index in (("weight", (2, 1)), ("bias", (1,))):
        expected = oracle.weights["hidden"][tensor].grad
        for layer in ("hidden", "output"):
            assert_result_matches(explainer, ElementRef(layer, index, tensor), Phase.BACKWARD, expected)


@pytest.mark.parametrize(
    "text", ["input 3 | dense 4 tanh | dense 2", "input 3 | dense 3 tanh | dense 3 tied to hidden"]
)
@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "rmsprop", "adam", "adamw"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "schedule": "cosine",
            "warmup": 1,
            "steps": 4,
            "final_rate": 0.001,
            "clip": 0.01,
            "weight_decay": 0.5,
        },
        {"schedule": "one-cycle", "steps": 8, "clip": 100, "betas": (0.5, 0.8)},
        {"schedule": "step", "steps": 3},
    ],
    ids=["plain", "cosine", "one-cycle", "step"],
)
def test_the_optimizers_arithmetic_gives_the_new_weight(optimizer, text, settings):
    explainer, _ = build_explainer(text)
    recording, state = explainer.recording, TrainingState()
    for penalty in (0, 0.01, 0.01):
        update = compute_weight_update(
            recording, Recipe(optimizer, 0.02, l1=penalty, l2=2 * penalty, **settings), state, 3
        )
        for element in (ElementRef("hidden", (2, 1), "weight"), ElementRef("output", (1,), "bias")):
            explanation = Explainer(explainer.model, recording, update).explain_element(element, Phase.UPDATE)
            new = update.after.network.weights[element.layer][element.tensor][element.index]
            assert list_blocks(explanation, Equation)[-1].parts
            assert check_explanation(explanation, recording)[-1] == new == explanation.result.value
        recording, state = update.after, update.new_state


def test_a_long_sum_shows_its_largest_terms_and_counts_the_rest():
    explainer, _ = build_explainer("input 700 | dense 3")
    recording = explainer.recording
    (block,) = list_blocks(explainer.explain_element(ElementRef("output", (1,)), Phase.FORWARD), Sum)
    products = recording.after["input"] * recording.network.weights["output"]["weight"][:, 1]
    assert {term.cell.index[0] for term in block.terms} == set(np.argsort(-abs(products))[:8])
    assert "remaining 692 terms" in [row.label for row in to_table(block).rows]


def test_each_channel_of_a_convolution_is_the_sum_of_its_products():
    explainer, _ = build_explainer("input 5x5x12 | conv 4 3x3 same dilation 2 groups 2")
    for channel in range(6):
        channel_explainer = Explainer(
            explainer.model, explainer.recording, options=ExplanationOptions(channel=channel)
        )
        explanation = channel_explainer.explain_element(ElementRef("output", (0, 2, 3)), Phase.FORWARD)
        ((patch, _, products),) = (block.grids for block in list_blocks(explanation, Grids))
        (term,) = (term for term in list_blocks(explanation, Sum)[0].terms if term.marked)
        assert (term.label, term.value) == (f"channel {6 + channel}", approximate(products.values.sum()))
        assert patch.get_element(0, 0) is None and patch.get_element(2, 2) == ElementRef(
            "input", (2, 4, 6 + channel)
        )


def test_every_step_is_consistent_at_every_granularity():
    explainer, _ = build_explainer(
        "input 3x3x2 | conv 2 2x2 same relu | maxpool 2 same | flatten | dropout 0.3 | dense 2 softmax", 1
    )
    update = compute_weight_update(explainer.recording, Recipe(), TrainingState(), 3)
    explainer = Explainer(explainer.model, explainer.recording, update)
    timeline = Timeline(explainer.recording.network.graph, with_gradients=True)
    for granularity in Granularity:
        step = timeline.first_step
        while step:
            explanation = explainer.explain_step(step)
            check_explanation(explanation, explainer.recording)
            if step.granularity is Granularity.TERM and step.term == timeline.count_terms(step):
                assert explanation.result is not None
            step = timeline.get_next_step(step, granularity)


def test_saliency_and_grad_cam_match_pytorch():
    network = build_network("input 8x8x3 | conv 4 3x3 relu | conv 5 3x3 relu | maxpool 2 | flatten | dense 3")
    sample, oracle = draw_normal(8, 8, 3), Oracle(network)
    oracle(sample[None])[0, 1].backward()
    result = compute_attribution(record(network, sample), ElementRef("output", (1,)))
    feature_maps = oracle.activations["conv2"]
    assert_close(result.saliency, oracle.activations["input"].grad[0])
    assert result.heat_layer == "conv2" and result.heat.any()
    assert_close(result.heat, torch.relu((feature_maps[0] * feature_maps.grad[0].mean((0, 1))).sum(-1)))


def test_top_activating_samples_have_a_filters_largest_pre_activations():
    network = build_network("input 6x6x1 | conv 4 3x3 relu | flatten | dense 3")
    samples, oracle = draw_normal(1100, 6, 6, 1), Oracle(network)
    oracle(samples)
    result = find_top_activating_samples(
        record(network, samples[0]), ElementRef("conv", (0, 0, 2)), samples, 5
    )
    assert (
        result.rows.tolist() == oracle.pre_activations["conv"][..., 2].amax((1, 2)).topk(5).indices.tolist()
    )


def test_statistics_exclude_non_finite_values():
    result = ArrayStatistics.from_array(np.float32([[-2, 0, 0], [4, np.nan, np.inf]]))
    assert (result.count, result.zero_count, result.non_finite_count) == (6, 2, 2)
    assert (result.minimum, result.mean, result.maximum) == (-2, 0.5, 4)
    assert result.bin_counts.sum() == 4 and result.bin_counts[len(result.bin_counts) // 2] == 2


def test_logits_come_one_step_before_the_probabilities():
    explainer, _ = build_explainer("input 3 | dense 4 softmax", target=1)
    timeline = Timeline(explainer.recording.network.graph)
    explanation = explainer.explain_step(timeline.get_step(timeline.stages[1], 0, Granularity.LAYER))
    (listing,) = list_blocks(explanation, Table)
    assert [row.numbers[0].value for row in listing.rows] == explainer.recording.before["output"].tolist()


def test_the_loss_of_a_probability_near_one_keeps_its_significant_digits():
    network = build_network("input 1 | dense 3 softmax")
    network = network.with_tensor("output", "bias", np.array([16, 0, -1], np.float32))
    explainer = Explainer(Model(network), record(network, [0], target=0))
    rest = f"{(math.exp(-16) + math.exp(-17)) * 1e7:.1f}e−7"
    assert f"L = −ln(1 − {rest}) = {rest}" in format_explanation(explainer.explain_output())
    unlikely = Explainer(Model(network), record(network, [0], target=1))
    assert "L = −ln(1.125e−7) = 16.0000" in format_explanation(unlikely.explain_output())
