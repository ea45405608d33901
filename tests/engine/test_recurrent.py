"""Recurrent layers of random shapes and settings agree with PyTorch and ONNX Runtime, padded or not."""

import numpy as np
import pytest
import torch

from tests.engine.cases import assert_close, build_network, draw_normal
from tests.engine.oracle import Oracle, run_recurrent
from tests.engine.test_against_pytorch import assert_recording_agrees, assert_training_agrees
from tests.formats.graphs.test_convert import check_onnx_round_trip
from visnet.errors import VisnetError
from visnet.model.architecture_text import format_architecture, parse_architecture
from visnet.model.engine import predict, record
from visnet.model.model import Model
from visnet.model.recipe import Recipe

CELLS = ["rnn", "lstm", "gru", "gru resetbefore"]


def generate_case(seed):
    """A network, and a batch in which some steps, and all of the last sample, are zero."""
    rng = np.random.default_rng(seed)
    length, features, units = rng.integers(1, 9), rng.choice([1, 3, 20]), rng.choice([1, 5, 16, 37])
    choices = (
        ["", "reverse"],
        ["", "nobias", "twobias"],
        ["", "last", "padding 0", "padding 0 last", "padding 0 zeropadded"],
    )
    settings = " ".join(str(rng.choice(each)) for each in choices)
    network = build_network(
        f"input {length}x{features} | cell = {CELLS[seed % 4]} {units} {settings} | dense 2"
    )
    batch = draw_normal(rng.integers(2, 20), length, features)
    batch[rng.random(batch.shape[:2]) < 0.3] = batch[-1] = 0
    return network, batch


@pytest.mark.parametrize("seed", range(16))
def test_values_gradients_training_and_onnx(seed, tmp_path):
    network, batch = generate_case(seed)
    targets, thread_count = draw_normal(len(batch), *network.graph.output_shape), 1 + seed % 3
    assert_close(predict(network, batch, thread_count=thread_count), Oracle(network)(batch))
    assert_recording_agrees(network, batch[0], targets[0], "squared-error")
    recipe = Recipe("sgd", 0.1, batch=len(batch) - 1, loss="squared-error")
    assert_training_agrees(network, recipe, batch, targets, thread_count, steps=2)
    reloaded = check_onnx_round_trip(Model(network), batch, tmp_path)
    assert reloaded.network.count_parameters() == network.count_parameters()
    assert reloaded.network.graph["cell"].op.padding_value == network.graph["cell"].op.padding_value


@pytest.mark.parametrize("cell", [*CELLS, "lstm hardgates 0.2 linear", "lstm last cell"])
def test_recorded_states_and_gate_gradients(cell):
    network, sample = build_network(f"input 4x3 | {cell} 5 reverse twobias"), draw_normal(4, 3)
    op, target = network.graph.output.op, draw_normal(*network.graph.output_shape)
    recording = record(network, sample, target=target, loss="squared-error")
    output, steps = run_recurrent(
        op, [torch.tensor(sample[None]).double()], Oracle(network).weights["output"]
    )
    loss = (output - torch.tensor(target)).square().sum() / 2
    for name in steps[0]:
        tensors = [step[name] for step in reversed(steps)]
        gradients = torch.autograd.grad(loss, tensors, retain_graph=True, materialize_grads=True)
        assert_close(recording.gradients.intermediates["output"][name], torch.cat(gradients), name)
        if op.cell[name].is_state:
            assert_close(recording.intermediates["output"][name], torch.cat(tensors), name)


@pytest.mark.parametrize("cell", CELLS)
def test_padded_token_ids_give_the_unpadded_result(cell):
    stack = (
        f"a = {cell} 4 bidirectional padding 0 from embedding input | {cell} 3 last padding 0 from a input"
    )
    network = build_network(f"input T=3 int | embedding 9 5 | {stack}")
    padded = predict(network, [[0, 0, 0, 4, 8, 2], [4, 8, 2, 0, 0, 0], [0, 4, 0, 8, 2, 0]])
    assert_close(padded, predict(network, [[4, 8, 2]] * 3))


def test_a_bidirectional_layer_is_two_layers_and_a_concat():
    graph = parse_architecture("input 5x2 | gru 3 last bidirectional | dense 2")
    assert format_architecture(graph) == (
        "input 5x2 | gru_forward = gru 3 last | gru_reverse = gru 3 last reverse from input"
        " | gru = concat from gru_forward gru_reverse | dense 2"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input 5 | lstm 3", "needs a sequence, time x features, but its input is 5"),
        ("input 5x2 | rnn 3 softmax", "Give softmax its own layer"),
        ("input 5x2 | a = dense 2 | gru 3 from a input", "as in: padding 0"),
        ("input 5x2 | a = reshape 2x5 | gru 3 padding 0 from a input", "2 and 5 time steps"),
        ("input 5x2 | lstm 3 cell", "only with: last cell"),
        ("input 5x2 | lstm 3 bidirectional reverse", "apply to one direction"),
    ],
)
def test_invalid_settings_are_explained(text, message):
    with pytest.raises(VisnetError, match=message):
        parse_architecture(text)
