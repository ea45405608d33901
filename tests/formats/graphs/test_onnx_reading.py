"""Imported ONNX files match ONNX Runtime's outputs, and recover the source model's layers."""

from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import visnet
from tests.formats.graphs.checks import (
    assert_close,
    format_layers,
    format_model,
    get_seeds,
    list_unsupported_kinds,
    make_node,
    make_onnx_model,
    run_onnx_runtime,
    sample_normal,
    save_proto,
)
from tests.formats.graphs.onnx_graphs import RandomGraph
from tests.formats.graphs.torch_models import (
    Lambda,
    create_random_module,
    create_resnet18,
    create_squeeze_excite,
    export_onnx,
    randomize_batch_norms,
    run_module,
)
from visnet.errors import VisnetError
from visnet.formats.onnx import read_onnx
from visnet.model import engine
from visnet.model.recipe import Recipe


@pytest.mark.parametrize("seed", get_seeds(60))
def test_random_graphs(seed, tmp_path):
    graph = RandomGraph(seed)
    path, x = save_proto(graph.build_proto(), tmp_path), sample_normal(*graph.input_shape)
    assert_close(read_onnx(path).predict(x), run_onnx_runtime(path, x))


@pytest.mark.parametrize("seed", get_seeds(16))
def test_random_pytorch_exports(seed, tmp_path):
    module, x = create_random_module(seed)
    options = {"opset_version": [11, 13, 14, 17, 20][seed % 5], "do_constant_folding": seed % 3 > 0}
    if seed % 2:
        options |= {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    path = export_onnx(module, x, tmp_path / "net.onnx", **options)
    assert_close(read_onnx(path).predict(x), run_onnx_runtime(path, x))


@pytest.mark.parametrize("seed", get_seeds(1))
def test_random_dynamo_exports(seed, tmp_path):
    module, x = create_random_module(1000 + seed)
    path = export_onnx(module, x, tmp_path / "net.onnx", dynamo=True, optimize=seed % 3 > 0)
    assert_close(read_onnx(path).predict(x), run_onnx_runtime(path, x))


def create_lenet():
    flatten = Lambda(lambda x: x.view(x.size(0), -1))
    convolutions = [nn.Conv2d(1, 4, 3, padding=1), nn.GELU(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 3), nn.SiLU()]
    head = [flatten, nn.Linear(16, 6), nn.Hardswish(), nn.Linear(6, 3), nn.LogSoftmax(1)]
    return nn.Sequential(*convolutions, *head).eval()


LENET = (
    "input 8x8x1 | conv 4 3x3 same gelu | maxpool 2 | conv 4 3x3 silu | flatten chw"
    " | dense 6 hardswish | dense 3 logsoftmax"
)


@pytest.mark.parametrize("opset", [9, 10, 12, 13, 14, 17, 20])
def test_shape_ops_and_decomposed_activations_are_folded(opset, tmp_path):
    module, x = create_lenet(), sample_normal(2, 1, 8, 8)
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "do_constant_folding": False}
    model = read_onnx(export_onnx(module, x, tmp_path / "net.onnx", opset_version=opset, **options))
    assert format_layers(model) == LENET
    assert_close(model.predict(x), run_module(module, x))


def test_a_fixed_batch_size_and_external_data(tmp_path):
    module, path = create_lenet(), tmp_path / "net.onnx"
    proto = onnx.load(export_onnx(module, sample_normal(4, 1, 8, 8), path))
    onnx.save(proto, path, save_as_external_data=True, location="net.data", size_threshold=100)
    assert (tmp_path / "net.data").stat().st_size
    assert_close(
        read_onnx(path).predict(sample_normal(7, 1, 8, 8)), run_module(module, sample_normal(7, 1, 8, 8))
    )


def test_decomposed_activations_with_float16_constants(tmp_path):
    module, x = create_lenet().half(), sample_normal(2, 1, 8, 8).astype(np.float16)
    model = read_onnx(export_onnx(module, x, tmp_path / "net.onnx", opset_version=13))
    assert format_layers(model) == LENET
    assert_close(model.predict(x), run_module(module.float(), x.astype(np.float32)))


def test_tensorflow_style_transposes_are_eliminated(tmp_path):
    nodes = [
        make_node("Transpose", "x", "a", perm=[0, 3, 1, 2]),
        make_node("Pad", "a pads", "b"),
        make_node("Conv", "b kernel", "c"),
        make_node("Sigmoid", "c", "gate"),
        make_node("Transpose", "c", "d", perm=[0, 2, 3, 1]),
        make_node("Transpose", "gate", "e", perm=[0, 2, 3, 1]),
        make_node("Mul", "d e", "f"),
        make_node("Reshape", "f flat", "g"),
        make_node("MatMul", "g weight", "h"),
        make_node("Add", "h bias", "y"),
    ]
    tensors = {"kernel": sample_normal(4, 2, 3, 3), "bias": sample_normal(4), "weight": sample_normal(120, 4)}
    proto = make_onnx_model(nodes, ["n", 5, 6, 2], pads=[0, 0, 1, 1] * 2, flat=[-1, 120], **tensors)
    path, x = save_proto(proto, tmp_path), sample_normal(3, 5, 6, 2)
    assert format_layers(read_onnx(path)) == "input 5x6x2 | conv 4 3x3 same nobias silu | flatten | dense 4"
    assert_close(read_onnx(path).predict(x), run_onnx_runtime(path, x))


def test_scikit_learn_style_scores_and_class_names(tmp_path):
    ml = {"domain": "ai.onnx.ml"}
    nodes = [
        make_node("Scaler", "x", "scaled", offset=[1.0, 2.0], scale=[0.5, 3.0], **ml),
        make_node("MatMul", "scaled weight", "z"),
        make_node("Softmax", "z", "y"),
        make_node("ZipMap", "y", "scores", classlabels_strings=["a", "b", "c"], **ml),
    ]
    proto = make_onnx_model(nodes, [None, 2], weight=sample_normal(2, 3))
    proto.opset_import.add(version=1, **ml)
    path, x = save_proto(proto, tmp_path), sample_normal(5, 2)
    assert read_onnx(path).class_names == ("a", "b", "c")
    assert_close(read_onnx(path).predict(x), run_onnx_runtime(path, x))


def test_resnet_keeps_its_names_and_skips(tmp_path):
    module, x = create_resnet18(width=4, classes=5), sample_normal(2, 3, 32, 32)
    model = read_onnx(export_onnx(module, x, tmp_path / "net.onnx"))
    kinds = Counter(layer.op.keyword for layer in model.network.graph)
    assert kinds == {"input": 1, "conv": 20, "maxpool": 1, "add": 8, "globalavgpool": 1, "dense": 1}
    assert "add relu in 6 from 6.conv2 6.downsample.0" in format_model(model)
    assert_close(model.predict(x), run_module(module, x))


def test_an_unsupported_op_is_reported_and_earlier_layers_run(tmp_path):
    module = nn.Sequential(
        nn.Conv2d(2, 3, 3), nn.ReLU(), nn.InstanceNorm2d(3, eps=0, affine=True), nn.Conv2d(3, 4, 1)
    )
    x = sample_normal(1, 2, 6, 5)
    model = read_onnx(export_onnx(module.eval(), x, tmp_path / "net.onnx"))
    _, first, unsupported, last = model.network.graph
    assert list_unsupported_kinds(model) == ["InstanceNormalization with epsilon 0"]
    assert len(model.network.weights[unsupported.name]) == 2
    assert model.network.graph.shapes[last.name] == (4, 3, 4)
    recording = engine.record(model.network, model.to_batch(x)[0])
    assert_close(recording.after[first.name], run_module(module[:2], x)[0].permute(1, 2, 0))
    with pytest.raises(VisnetError, match=f"InstanceNormalization with epsilon 0 .layer {unsupported.name}"):
        model.predict(x)


@pytest.mark.parametrize(
    ("nodes", "expected_kind"),
    [
        ([make_node("Relu", "x", "y", domain="com.example")], "com.example.Relu"),
        ([make_node("Relu", "x", "y", novelty=1)], "Relu with the attribute novelty"),
        ([make_node("Cast", "x", "y", to=onnx.TensorProto.INT32)], "Cast to int32"),
        ([make_node("Softmax", "x", "y", axis=0)], "Softmax across the samples of a batch"),
    ],
)
def test_unsupported_nodes_become_placeholders(nodes, expected_kind, tmp_path):
    assert list_unsupported_kinds(read_onnx(save_proto(make_onnx_model(nodes, ["n", 3, 3]), tmp_path))) == [
        expected_kind
    ]


def test_an_imported_model_trains_as_in_pytorch_and_is_explained_and_saved(tmp_path, cli):
    stem = [nn.Conv2d(2, 4, 3), nn.ReLU(), create_squeeze_excite(4)]
    module, x = (
        randomize_batch_norms(nn.Sequential(*stem, nn.Flatten(), nn.Linear(48, 3))),
        sample_normal(6, 2, 6, 5),
    )
    labels, path = np.arange(6) % 3, export_onnx(module, x, tmp_path / "net.onnx")
    model = visnet.load(path)
    trainer = engine.Trainer(model.network, model.to_batch(x), labels, Recipe("sgd", 0.1, batch=6))
    trainer.run(1)
    nn.functional.cross_entropy(module(torch.tensor(x)), torch.tensor(labels)).backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    assert_close(engine.predict(trainer.snapshot_network(), model.to_batch(x)), run_module(module, x))

    np.save(tmp_path / "x.npy", x[0])
    assert cli("explain", path, "--input", tmp_path / "x.npy", "--label", 1)[0] == 0
    assert cli("convert", path, "--out", tmp_path / "net.visnet")[0] == 0
    assert np.array_equal(visnet.load(tmp_path / "net.visnet").predict(x), model.predict(x))
