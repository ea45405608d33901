"""The classic 2-2-2 exercise with fixed biases, the matrix form, and typed numbers as they were typed."""

import json

import numpy as np
import pytest
import torch
from PySide6.QtCore import QPoint, Qt

import visnet
from tests.explanation.arithmetic import list_blocks
from visnet.explanation.document import Matrices
from visnet.explanation.explainer import Explainer
from visnet.explanation.steps import Phase
from visnet.explanation.terms import get_array
from visnet.formatting import format_number
from visnet.gui.inspector.controls import InspectorControls
from visnet.model.element import ElementRef
from visnet.workspace.sample import InputSample
from visnet.workspace.training import TrainingController

SAMPLE, TARGET = [0.05, 0.1], [0.01, 0.99]
WEIGHTS = {
    "hidden.weight": [[0.15, 0.25], [0.2, 0.3]],
    "hidden.bias": [0.35, 0.35],
    "output.weight": [[0.4, 0.5], [0.45, 0.55]],
    "output.bias": [0.6, 0.6],
}


def load_exercise(suffix=""):
    model = visnet.load(f"input 2 | dense 2 sigmoid {suffix} | dense 2 sigmoid {suffix}")
    return model.with_weights(WEIGHTS)


@pytest.mark.parametrize("uses_text", [False, True])
def test_one_update_with_frozen_biases_gives_the_textbook_loss(uses_text):
    model = (
        load_exercise("frozen bias")
        if uses_text
        else load_exercise().with_frozen("hidden.bias", "output.bias")
    )
    working = visnet.explain(model, SAMPLE, label=TARGET, learning_rate=0.5)
    assert (round(working.recording.loss, 4), round(working.updated.loss, 4)) == (0.2984, 0.2910)
    assert "frozen" not in model.with_frozen("hidden.bias", "output", frozen=False).architecture


def test_the_train_command_freezes_one_tensor(cli, tmp_path):
    cli(
        "train",
        "iris",
        "--data",
        "iris",
        "--steps",
        3,
        "--freeze",
        "hidden.bias",
        "--out",
        tmp_path / "a.visnet",
    )
    before, after = visnet.load("iris").weights, visnet.load(tmp_path / "a.visnet").weights
    assert [name for name in before if np.array_equal(before[name], after[name])] == ["hidden.bias"]


def test_only_whole_tensors_are_frozen():
    with pytest.raises(visnet.VisnetError, match="whole tensor"):
        load_exercise().with_frozen("hidden.bias[0]")
    model = visnet.load("input 2 | batchnorm | dense 1")
    assert "frozen mean,variance" in model.with_frozen("norm.variance").architecture
    with pytest.raises(visnet.VisnetError, match="single sample"):
        visnet.train_on_sample(model, SAMPLE, [1.5], steps=1)


def test_training_on_one_sample_matches_pytorch():
    trained = visnet.train_on_sample(
        load_exercise("frozen bias"), SAMPLE, TARGET, steps=50, optimizer="sgd", learning_rate=0.5
    )
    w1, b1, w2, b2 = (torch.tensor(value, requires_grad="weight" in name) for name, value in WEIGHTS.items())
    optimizer, losses = torch.optim.SGD([w1, w2], 0.5), []
    for _ in range(50):
        optimizer.zero_grad()
        loss = (
            ((torch.tensor(SAMPLE) @ w1 + b1).sigmoid() @ w2 + b2).sigmoid() - torch.tensor(TARGET)
        ).square().sum() / 2
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    np.testing.assert_allclose(trained.curves["training loss"][:, 1], losses, rtol=1e-4)
    np.testing.assert_allclose(trained.weights["output.weight"], w2.detach(), atol=1e-5)


def test_the_window_freezes_a_tensor_and_trains_on_the_typed_sample(open_window, qtbot, wait_until_idle):
    window = open_window(visnet.load("backprop").with_weights(WEIGHTS))
    workspace, controls = window.workspace, window.findChild(InspectorControls)
    workspace.sample.set(InputSample(np.float32(SAMPLE), np.float32(TARGET)))
    for layer in ("hidden", "output"):
        workspace.selection.set(ElementRef(layer, (0,), "bias"))
        wait_until_idle(window)
        qtbot.mouseClick(controls.frozen, Qt.MouseButton.LeftButton, pos=QPoint(8, 8))
    workspace.get_controller(TrainingController).change_settings(steps=1)
    window.bound_actions["Train"].trigger()
    wait_until_idle(window)
    assert round(workspace.recording.value.loss, 4) == 0.2910
    assert window.model.curves["training loss"].tolist() == [[1, pytest.approx(0.298371)]]


def test_the_matrix_products_equal_the_recorded_values_and_gradients():
    model = visnet.load("input 3 | dense 4 tanh | dense 2 softmax")
    recording = visnet.record(model, [1, -2, 0.5], label=1)
    explainer, gradients = Explainer(model, recording), recording.gradients
    (forward,) = list_blocks(explainer.explain_element(ElementRef("output")), Matrices)
    w, x, b, z = (grid.values for grid in forward.grids)
    np.testing.assert_allclose(w @ x + b, z, atol=1e-6)
    for grid in forward.grids[:3]:
        for position in np.ndindex(grid.values.shape):
            element = grid.get_element(*position)
            assert get_array(recording, element)[element.index] == grid.values[position]
    by_weight, by_input = list_blocks(
        explainer.explain_element(ElementRef("output"), Phase.BACKWARD), Matrices
    )
    np.testing.assert_allclose(by_weight.grids[-1].values.T, gradients.weights["output"]["weight"], atol=1e-6)
    np.testing.assert_allclose(by_input.grids[-1].values[:, 0], gradients.after["hidden"], atol=1e-6)


@pytest.mark.parametrize("text", ["0.4", "0.1", "0.99", "1234.56", "0.0035", "70000.1"])
def test_a_typed_number_shows_no_float32_rounding_error(text):
    for decimals in (4, 8):
        assert float(format_number(float(np.float32(text)), decimals)) == float(text)


def test_json_text_and_exports_show_a_weight_as_typed(cli, tmp_path):
    visnet.save(load_exercise("frozen bias"), path := tmp_path / "exercise.visnet")
    arguments = path, "--input", "0.05,0.1", "--label", "0.01,0.99", "--decimals", 8
    output = cli("explain", *arguments, "--lr", 0.5, "--json")[1]
    assert json.loads(output)["weights_after"]["output.bias"] == [0.6, 0.6]
    text = cli("explain", *arguments, "--node", "w5", "--textbook-names")[1]
    assert text.startswith("w5  (output.weight[0, 0]") and "w = 0.40000000" in text
    cli("render", *arguments, "--by", "layer", "--textbook-names", "--out", tmp_path / "worked.md")
    worked = (tmp_path / "worked.md").read_text()
    assert r"\underset{W^{T}}" in worked and "Row 1 is w5, w7." in worked
    assert "0.40000001" not in output + text + worked and "0.400000005" not in output
