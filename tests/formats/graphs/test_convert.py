"""Exported files give the same outputs, in ONNX Runtime and when they are reloaded."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import visnet
from tests.engine.cases import ACTIVATIONS, ARCHITECTURES, SEQUENCE_ARCHITECTURES, build_network
from tests.formats.graphs.checks import (
    assert_close,
    format_model,
    get_seeds,
    make_node,
    make_onnx_model,
    run_onnx_runtime,
    sample_normal,
    save_proto,
)
from tests.formats.graphs.onnx_graphs import RandomGraph
from visnet.formats.gallery import GALLERY
from visnet.formats.save import FORMATS, save_model
from visnet.model.model import AxisOrder, Model
from visnet.model.network import Normalization
from visnet.ops import OPS


def check_onnx_round_trip(model, x, directory):
    """Export `model` to ONNX, compare the outputs on `x`, and return the reloaded model."""
    path = directory / "written.onnx"
    save_model(model, path)
    onnx.checker.check_model(path, full_check=True)
    expected, reloaded = run_onnx_runtime(path, x), visnet.load(path)
    assert_close(model.predict(x), expected)
    assert_close(reloaded.predict(x), expected)
    return reloaded


def test_the_test_architectures_cover_every_op():
    texts = ARCHITECTURES + SEQUENCE_ARCHITECTURES
    used = {layer.op.keyword for text in texts for layer in build_network(text).graph}
    assert set(OPS) - used == {"unsupported"}


@pytest.mark.parametrize("text", ARCHITECTURES + ACTIVATIONS)
def test_every_op_with_input_normalization(text, tmp_path):
    network = build_network(text)
    *sizes, channels = network.graph.input_shape
    network = replace(network, normalization=Normalization(tuple(sample_normal(channels).tolist()), (1.7,)))
    check_onnx_round_trip(Model(network), sample_normal(2, *sizes, channels), tmp_path)
    if sizes:
        check_onnx_round_trip(
            Model(network, axes=AxisOrder(input_channels_first=True)),
            sample_normal(2, channels, *sizes),
            tmp_path,
        )


@pytest.mark.parametrize("seed", get_seeds(15))
def test_imported_graphs_keep_their_axis_order(seed, tmp_path):
    graph = RandomGraph(5000 + seed)
    check_onnx_round_trip(
        visnet.load(save_proto(graph.build_proto(), tmp_path)), sample_normal(*graph.input_shape), tmp_path
    )


LANGUAGE_MODELS = ("tiny-attention", "char-lstm", "sort-gpt", "char-gpt")


@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_language_models_export_for_any_length(name, tmp_path, to_valid_input):
    model = visnet.load(name)
    save_model(model, tmp_path / "model.onnx")
    token_ids = to_valid_input(model, sample_normal(2, 7))
    assert_close(model.predict(token_ids), run_onnx_runtime(tmp_path / "model.onnx", token_ids))


@pytest.mark.parametrize("name", [name for name in GALLERY if name not in LANGUAGE_MODELS])
def test_gallery_models_round_trip(name, tmp_path):
    model = visnet.load(name)
    inputs = abs(sample_normal(2, *model.network.graph.input_shape)) * 50
    reloaded = check_onnx_round_trip(model, inputs, tmp_path)
    assert format_model(reloaded) == format_model(model)
    assert (reloaded.network.normalization, reloaded.class_names) == (
        model.network.normalization,
        model.class_names,
    )


def test_a_table_model_exports_with_raw_input_and_target_units(tmp_path, cli):
    rows = [f"{40 + size},{'ab'[size % 2]},{90_000 + 700 * size}" for size in range(60)]
    (tmp_path / "flats.csv").write_text("\n".join(["area,zone,price", *rows]))
    trained, options = (
        tmp_path / "flats.visnet",
        ("--data", tmp_path / "flats.csv", "--steps", 300, "--lr", 0.02),
    )
    assert cli("train", "input 3 | dense 4 tanh | dense 1", *options, "--out", trained)[0] == 0
    model, x = visnet.load(trained), np.float32([[50, 1, 0], [91, 0, 1]])
    reloaded = check_onnx_round_trip(model, x, tmp_path)
    np.testing.assert_allclose(reloaded.predict(x), [[97_000], [125_700]], rtol=0.05)
    assert reloaded.encoding.columns == model.encoding.columns
    assert reloaded.feature_names == model.feature_names


def test_class_names_that_do_not_match_the_output_are_dropped(tmp_path):
    save_model(replace(visnet.load("iris"), class_names=("a", "b")), tmp_path / "edited.onnx")
    assert visnet.load(tmp_path / "edited.onnx").class_names == ()


@pytest.mark.parametrize("suffix", FORMATS)
def test_convert_round_trips(suffix, tmp_path, cli):
    out, x = tmp_path / f"lenet{suffix.upper()}", abs(sample_normal(2, 28, 28, 1)) * 100
    code, printed, _ = cli("convert", "lenet", "--out", out)
    assert (code, printed) == (0, f"Wrote {out}\n")
    assert np.array_equal(visnet.load(out).predict(x), visnet.load("lenet").predict(x))


def test_failed_conversion_modifies_no_files(tmp_path, cli):
    source = save_proto(make_onnx_model([make_node("Det", "x", "y")], ["n", 3]), tmp_path)
    before = source.read_bytes()
    for out, cause in [(source, "named twice"), ("a.pt", "End it in one of"), ("a.onnx", "Det")]:
        code, _, error = cli("convert", source, "--out", tmp_path / out)
        assert code and cause in error
    assert list(tmp_path.iterdir()) == [source]
    assert source.read_bytes() == before
