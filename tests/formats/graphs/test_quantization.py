"""QuantizeLinear and DequantizeLinear, against ONNX Runtime."""

import numpy as np
import pytest

import visnet
from tests.formats.graphs.checks import (
    assert_close,
    format_layers,
    list_unsupported_kinds,
    make_node,
    make_onnx_model,
    run_onnx_runtime,
    sample_normal,
    save_proto,
)

TIES_AND_EXTREMES = np.float32([[0.25, 0.75, -0.25, -0.75], [1e6, -1e6, 63.3, -64.4]])


def make_pair(source, output, parameters="scale zero", **attributes):
    return [
        make_node("QuantizeLinear", f"{source} {parameters}", f"{source}_q", **attributes),
        make_node("DequantizeLinear", f"{source}_q {parameters}", output, **attributes),
    ]


def save_nodes(directory, nodes, **constants):
    return save_proto(make_onnx_model(nodes, [None, 4], 21, scale=np.float32(0.5), **constants), directory)


@pytest.mark.parametrize("zero_point", [np.int8(-3), np.uint8(200), np.int16(0), np.uint16(7), None])
def test_a_pair_rounds_and_saturates_as_one_layer(tmp_path, zero_point):
    if zero_point is None:
        path = save_nodes(tmp_path, make_pair("x", "y", "scale"))
    else:
        path = save_nodes(tmp_path, make_pair("x", "y"), zero=zero_point)
    model = visnet.load(path)
    assert format_layers(model).startswith("input 4 | quantize 0.5")
    assert np.array_equal(model.predict(TIES_AND_EXTREMES), run_onnx_runtime(path, TIES_AND_EXTREMES))


def test_a_pair_after_a_weight_is_folded_per_channel(tmp_path):
    nodes = [*make_pair("w", "rounded", "scales zeros", axis=1), make_node("MatMul", "x rounded", "y")]
    constants = {"scales": np.float32([0.001, 0.1, 0.5]), "zeros": np.int8([0, 120, -3])}
    path, x = save_nodes(tmp_path, nodes, w=sample_normal(4, 3), **constants), sample_normal(5, 4)
    assert_close(visnet.load(path).predict(x), run_onnx_runtime(path, x))


@pytest.mark.parametrize(("scale", "is_skipped"), [(1 / 256, True), (1 / 1024, False), (0.1, False)])
def test_probabilities_are_not_rounded_if_that_changes_them_by_one_step_at_most(tmp_path, scale, is_skipped):
    nodes = [make_node("Softmax", "x", "p"), *make_pair("p", "y", "step")]
    model = visnet.load(path := save_nodes(tmp_path, nodes, step=np.float32(scale)))
    assert (model.network.graph.output.activation.name == "softmax") == is_skipped
    difference = model.predict(TIES_AND_EXTREMES) - run_onnx_runtime(path, TIES_AND_EXTREMES)
    assert np.abs(difference).max() <= scale * is_skipped


@pytest.mark.parametrize(
    "nodes",
    [
        [make_node("QuantizeLinear", "x scale", "q"), make_node("DequantizeLinear", "q other", "y")],
        [make_node("QuantizeLinear", "x scale", "q"), make_node("Cast", "q", "y", to=1)],
        make_pair("x", "y", "scales"),
    ],
)
def test_other_uses_of_integers_are_unsupported(tmp_path, nodes):
    path = save_nodes(tmp_path, nodes, other=np.float32(2), scales=np.float32([1, 2, 3, 4]))
    assert any("uantizeLinear" in kind for kind in list_unsupported_kinds(visnet.load(path)))


@pytest.mark.parametrize("settings", ["0", "1e-60", "1 range 3", "1 range 5,2", "1 zeropoint 128"])
def test_invalid_settings_are_refused(settings):
    with pytest.raises(visnet.VisnetError, match=r"its (scale|range|zero point) must"):
        visnet.load(f"input 2 | quantize {settings}")
