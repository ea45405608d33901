"""Tied weights are one array: in training, in edits and in files."""

import copy
import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import visnet
from visnet.cli import main
from visnet.errors import VisnetError
from visnet.model import engine
from visnet.model.architecture_text import parse_architecture
from visnet.model.editable import EditableArchitecture
from visnet.model.initializers import reinitialize_network
from visnet.model.recipe import Recipe

TIED = "input 3 | a = dense 3 tanh | b = dense 3 tanh tied to a | c = dense 3 tied weight to b | dense 2"


def create_repeated_linear(width=4):
    shared = nn.Linear(width, width)
    return nn.Sequential(shared, nn.Tanh(), shared, nn.Tanh(), nn.Linear(width, 3)), (width,)


def create_shared_parameter():
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), nn.Linear(4, 3)), (4,)


def create_repeated_block():
    block = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.PReLU(16))
    return nn.Sequential(block, block, nn.Flatten(), nn.Linear(16 * 64, 3)), (16, 8, 8)


MODULES = {
    "linear": create_repeated_linear,
    "large linear": lambda: create_repeated_linear(200),
    "parameter": create_shared_parameter,
    "convolution, batch norm and PReLU": create_repeated_block,
}


def count_parameters(module):
    return sum(each.numel() for each in (*module.parameters(), *module.buffers()) if each.ndim)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("kind", MODULES)
def test_training_matches_pytorch(kind, optimizer):
    torch.manual_seed(0)
    module, shape = MODULES[kind]()
    x, y = torch.randn(96, *shape), torch.randint(3, (96,))
    model = visnet.load(copy.deepcopy(module), x)
    assert model.network.count_parameters() == count_parameters(module)
    rate = 0.05 if optimizer == "sgd" else 0.002
    recipe = Recipe(optimizer, rate, batch=96, l2=0.1, loss="cross-entropy")
    trainer = engine.Trainer(model.network, model.to_batch(x.numpy()), y.numpy(), recipe, thread_count=2)
    groups = [
        {"params": [each], "weight_decay": 0.1 * name.endswith("weight")}
        for name, each in module.named_parameters()
    ]
    reference = (torch.optim.SGD if optimizer == "sgd" else torch.optim.Adam)(groups, rate)
    for actual in trainer.run(5).loss:
        reference.zero_grad()
        loss = functional.cross_entropy(module(x), y)
        loss.backward()
        reference.step()
        assert actual == pytest.approx(loss.item(), abs=2e-4)
    trained = replace(model, network=trainer.snapshot_network())
    np.testing.assert_allclose(trained.predict(x.numpy()), module.eval()(x).detach(), atol=2e-3)


def test_recorded_gradient_is_the_sum_over_all_users():
    module, _ = create_repeated_linear()
    x = torch.randn(1, 4)
    network = visnet.load(module, x).network
    gradients = engine.record(network, x[0], target=1, loss="cross-entropy").gradients.weights
    functional.cross_entropy(module(x), torch.tensor([1])).backward()
    updated, _ = engine.apply_gradients(network, gradients, Recipe("sgd", 1.0))
    for layer in ("hidden1", "hidden2"):
        np.testing.assert_allclose(gradients[layer]["weight"], module[0].weight.grad.T, atol=1e-6)
        expected = (module[0].weight - module[0].weight.grad).detach().T
        np.testing.assert_allclose(updated.weights[layer]["weight"], expected, atol=1e-6)


class TwoProjections(nn.Module):
    def __init__(self, transform):
        super().__init__()
        self.encoder, self.transform = nn.Linear(4, 4), transform

    def forward(self, x):
        return functional.linear(self.encoder(x).tanh(), self.transform(self.encoder.weight))


@pytest.mark.parametrize(
    "transform", [lambda weight: weight.t()[:2], lambda weight: weight[:2], torch.detach]
)
def test_sharing_that_is_not_a_tie_is_untrainable(transform):
    graph = visnet.load(TwoProjections(transform)).network.graph
    with pytest.raises(VisnetError, match="cannot train a weight shared with encoder"):
        graph.require_trainable()


@pytest.mark.parametrize(
    ("op_type", "ties"), [("Identity", "tied to"), ("Transpose", "tied weight to"), ("Mul", "untrainable")]
)
def test_onnx_initializer_with_two_readers(op_type, ties, tmp_path):
    architecture = load_onnx_pair(tmp_path, op_type, ["weight", "two"][: 1 + (op_type == "Mul")]).architecture
    assert ties in architecture


def test_onnx_biases_merged_by_the_exporter_are_independent(tmp_path):
    architecture = load_onnx_pair(tmp_path, "Identity", ["other"]).architecture
    assert "tied" not in architecture and "untrainable" not in architecture


def load_onnx_pair(directory, op_type, inputs):
    """Two Gemm nodes with one bias of zeros. The weight of the second is `op_type` of `inputs`."""
    weight, other = np.random.default_rng(0).normal(size=(2, 3, 3))
    arrays = {"weight": weight, "other": other, "zeros": np.zeros(3), "two": np.array(2)}
    nodes = [
        onnx.helper.make_node("Gemm", ["x", "weight", "zeros"], ["hidden"]),
        onnx.helper.make_node(op_type, inputs, ["second"]),
        onnx.helper.make_node("Gemm", ["hidden", "second", "zeros"], ["y"]),
    ]
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 3]) for name in "xy")
    tensors = [onnx.numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()]
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph(nodes, "", [x], [y], tensors)), directory / "a.onnx"
    )
    return visnet.load(directory / "a.onnx")


@pytest.mark.parametrize("suffix", ["visnet", "safetensors", "npz", "txt", "onnx"])
@pytest.mark.parametrize(
    "text",
    [
        TIED,
        "input 4x4x2 | conv 2 3 same | batchnorm | prelu | conv 2 3 same tied to conv1 | "
        "batchnorm tied to norm1 | prelu tied to prelu1 | flatten",
    ],
)
def test_ties_survive_export(text, suffix, tmp_path):
    model = visnet.load(text)
    visnet.save(model, tmp_path / f"model.{suffix}")
    loaded = visnet.load(tmp_path / f"model.{suffix}", arch=text if suffix == "txt" else None)
    assert loaded.network.parameters.keys() == model.network.parameters.keys()
    for name, array in model.weights.items():
        np.testing.assert_array_equal(loaded.weights[name], array)
    if suffix == "txt":
        assert len(np.loadtxt(tmp_path / "model.txt")) == model.network.count_parameters()


@pytest.mark.parametrize("create_module", [create_repeated_linear, create_shared_parameter])
def test_pickled_module_keeps_its_ties(create_module, tmp_path):
    module, _ = create_module()
    torch.save(module, tmp_path / "model.pt")
    assert visnet.load(tmp_path / "model.pt").architecture == visnet.load(module).architecture


@pytest.mark.parametrize("tie", ["", "tied to hidden1"])
def test_state_dict_that_repeats_a_tied_tensor(tie, tmp_path):
    module, _ = create_repeated_linear()
    torch.save(module.state_dict(), tmp_path / "model.pt")
    text = f"input 4 | dense 4 tanh | dense 4 tanh {tie} | dense 3"
    model, x = visnet.load(tmp_path / "model.pt", arch=text), torch.randn(2, 4)
    assert model.network.count_parameters() == count_parameters(module)
    np.testing.assert_allclose(model.predict(x.numpy()), module(x).detach(), atol=1e-6)


def test_info_counts_tied_tensors_once(capsys):
    main(["info", TIED, "--json"])
    report = json.loads(capsys.readouterr().out)
    assert [layer["parameters"] for layer in report["layers"]] == [0, 12, 0, 3, 8]
    assert report["parameters"] == 23


def test_edits_apply_to_every_user():
    model = visnet.load(TIED)
    assert model.architecture == TIED
    for name in ("a.weight", "c.weight"):
        edited = model.with_weights(model.weights | {name: np.eye(3)}).weights
        assert edited["a.weight"] is edited["b.weight"] is edited["c.weight"]
        np.testing.assert_array_equal(edited["b.weight"], np.eye(3))
    with pytest.raises(VisnetError, match="values differ"):
        model.with_weights({"a.weight": np.eye(3), "b.weight": np.ones((3, 3))})
    weights = reinitialize_network(model.network, seed=1).weights
    assert weights["a"]["weight"] is weights["c"]["weight"]
    assert not np.array_equal(weights["a"]["weight"], model.weights["a.weight"])


def test_freezing_one_user_freezes_the_tensor():
    network = visnet.load(TIED.replace("tied weight to b", "tied weight to b frozen")).network
    trainer = engine.Trainer(network, np.eye(3), np.array([0, 1, 0]), Recipe())
    trainer.run(2)
    for changed in (trainer.snapshot_network(), reinitialize_network(network, "normal", seed=1)):
        assert changed.weights["a"]["weight"] is network.weights["a"]["weight"]
        assert changed.weights["a"]["bias"].any()
    assert network.graph.with_frozen_layer("a", frozen=False).is_trainable("c", "weight")


def test_removing_the_first_user_keeps_the_others_tied():
    model = visnet.load("input 3 | dense 3 | dense 3 tied to hidden1 | dense 3 tied to hidden1 | dense 2")
    edited = EditableArchitecture.from_graph(model.network.graph).remove_layer(1).apply_to(model)
    assert edited.architecture == "input 3 | dense 3 | dense 3 tied to hidden1 | dense 2"
    assert edited.weights["hidden2.weight"] is model.weights["hidden1.weight"]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("dense 2 tied to a", "its weight is 3.2, but is tied"),
        ("dense 3 tied to output", "no earlier layer"),
        ("dense 3 tied a", "needs an earlier layer"),
        ("prelu tied to a", "another prelu layer"),
        ("dense 3 tied mean to a", "no mean to tie"),
    ],
)
def test_invalid_ties_are_rejected(layer, message):
    with pytest.raises(VisnetError, match=message):
        parse_architecture(f"input 3 | a = dense 3 | {layer}")
