"""TensorFlow's formats, against the outputs that scripts/build_tensorflow_fixtures.py recorded with them."""

import base64
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import visnet
from tests.formats.graphs.checks import assert_close, list_unsupported_kinds, sample_normal
from visnet.data.open import is_data_file
from visnet.formats.readers import read_model_file
from visnet.formats.tensorflow.schema import create_message


@pytest.fixture
def files(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("tensorflow_files.zip"), tmp_path)
    return tmp_path


def assert_expected_outputs(model, directory, key="outputs", tolerance=1e-5):
    expected = np.load(directory / "expected.npz")
    assert_close(model.predict(expected["inputs"]), expected[key], tolerance)


@pytest.mark.parametrize("name", ["saved_model", "saved_model/saved_model.pb", "frozen.pb", "float.tflite"])
@pytest.mark.parametrize(
    ("network", "layer_names"),
    [
        ("cnn", {"conv", "strided", "classes"}),
        ("residual", {"stem", "depthwise", "project", "up", "classes"}),
    ],
)
def test_a_graph_gives_the_outputs_and_names_of_tensorflow(files, network, layer_names, name):
    model = visnet.load(files / network / name)
    assert_expected_outputs(model, files / network)
    assert layer_names <= {layer.name for layer in model.network.graph}
    assert model.network.graph.input_shape == np.load(files / network / "expected.npz")["inputs"].shape[1:]
    assert not is_data_file(files / network / name)


def test_a_quantized_residual_network_gives_the_outputs_of_the_interpreter(files):
    model, expected = visnet.load(files / "residual/int8.tflite"), np.load(files / "residual/expected.npz")
    differences = model.predict(expected["inputs"]) - expected["quantized"]
    assert np.abs(differences).max() <= 1.01 * model.network.graph.output.op.scale
    assert np.mean(np.abs(differences) < 1e-6) >= 0.75


def test_a_quantized_classifier_keeps_its_softmax_and_labels(files):
    with zipfile.ZipFile(files / "cnn/int8.tflite", "a") as archive:
        archive.writestr("labels.txt", "oak\nelm\nfir\n")
    model = visnet.load(files / "cnn/int8.tflite")
    assert (model.title, model.class_names) == ("int8 (quantized)", ("oak", "elm", "fir"))
    assert_expected_outputs(model, files / "cnn", "quantized", 1 / 256)
    ops = [layer.op.keyword for layer in model.network.graph]
    assert " ".join(ops) == "input quantize conv quantize maxpool conv quantize flatten dense quantize"
    assert model.network.graph.output.activation.name == "softmax"


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.95])
@pytest.mark.parametrize(
    "name",
    [
        "float.tflite",
        "frozen.pb",
        "saved_model/saved_model.pb",
        "saved_model/variables/variables.data-00000-of-00001",
    ],
)
def test_a_truncated_file_is_reported_as_incomplete(files, name, fraction):
    content = (path := files / "cnn" / name).read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(visnet.VisnetError, match="complete"):
        visnet.load(files / "cnn" / name.partition("/")[0])


def test_a_trained_keras_3_checkpoint_gives_its_layers_in_order_without_the_optimizer(files):
    model = visnet.load(files / "trained", arch="input 3 | dense 3 tanh | dense 3 tanh")
    assert_expected_outputs(model, files / "trained")
    assert sum(array.ndim == 2 for array in read_model_file(files / "trained").tensors.values()) == 2


def test_a_saved_model_with_an_architecture_is_read_as_weights(files):
    arch = "input 12x10x1 | conv 4 3x3 relu | maxpool 2 | conv 6 3x2 same stride 2 relu"
    arch += " | flatten | dense 3 softmax"
    assert_expected_outputs(visnet.load(files / "cnn/saved_model", arch=arch), files / "cnn")


@pytest.mark.parametrize(
    ("op", "attribute", "expected"),
    [("Lgamma", None, "tf.Lgamma"), ("Relu", "threshold", "Relu with the attribute threshold")],
)
def test_an_unknown_op_or_attribute_is_named(tmp_path, op, attribute, expected):
    graph = create_message("GraphDef")
    placeholder = graph.node.add(name="x", op="Placeholder")
    placeholder.attr["dtype"].type = 1
    for size in (-1, 3):
        placeholder.attr["shape"].shape.dim.add(size=size)
    node = graph.node.add(name="y", op=op, input=["x"])
    if attribute:
        node.attr[attribute].f = 1
    (tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
    assert list_unsupported_kinds(visnet.load(tmp_path / "graph.pb")) == [expected]


def write_js_model(directory, topology, entries, data, paths=("first.bin", "second.bin")):
    directory.mkdir()
    (directory / "first.bin").write_bytes(data[:10])
    (directory / "second.bin").write_bytes(data[10:])
    manifest = {"modelTopology": topology, "weightsManifest": [{"paths": paths, "weights": entries}]}
    (directory / "model.json").write_text(json.dumps(manifest))
    return directory


BIAS, KERNEL_CODES = sample_normal(2), np.arange(6, dtype=np.uint8).reshape(3, 2) * 40
DENSE = {"name": "one", "units": 2, "activation": "tanh", "use_bias": True, "batch_input_shape": [None, 3]}
LAYERS_MODEL = (
    {
        "class_name": "Sequential",
        "config": [{"class_name": "Dense", "config": DENSE}],
        "keras_version": "tfjs-layers 1.7",
    },
    [
        {"name": "one/bias", "shape": [2], "dtype": "float32"},
        {
            "name": "one/kernel",
            "shape": [3, 2],
            "dtype": "float32",
            "quantization": {"dtype": "uint8", "min": -1, "scale": 0.01},
        },
    ],
    BIAS.tobytes() + KERNEL_CODES.tobytes(),
)


@pytest.mark.parametrize("name", ["", "model.json", "second.bin"])
def test_a_quantized_layers_model_opens_from_any_of_its_parts(tmp_path, name):
    path, x = write_js_model(tmp_path / "js", *LAYERS_MODEL) / name, sample_normal(4, 3)
    assert_close(visnet.load(path).predict(x), np.tanh(x @ (0.01 * KERNEL_CODES - 1) + BIAS))
    assert not is_data_file(path)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["first.bin"], "incomplete.*one/kernel"),
        (["first.bin", "third.bin"], "missing: third.bin"),
        (["first.bin", "../outside.bin"], "outside the directory"),
    ],
)
def test_a_shard_that_cannot_be_read_is_named(tmp_path, paths, expected):
    (tmp_path / "outside.bin").write_bytes(bytes(100))
    with pytest.raises(visnet.VisnetError, match=expected):
        visnet.load(write_js_model(tmp_path / "js", *LAYERS_MODEL, paths))


def test_a_graph_model_takes_its_constants_from_the_shards(files):
    topology, entries, data = json.loads((files / "cnn/frozen.json").read_text()), [], b""
    for node in (each for each in topology["node"] if each["op"] == "Const"):
        tensor = node["attr"]["value"]["tensor"]
        shape = [int(dim["size"]) for dim in tensor["tensorShape"].get("dim", ())]
        dtype = "float32" if tensor["dtype"] == "DT_FLOAT" else "int32"
        entries.append({"name": node["name"], "shape": shape, "dtype": dtype})
        listed = np.array(tensor.pop("intVal", None) or tensor.pop("floatVal", [0]), dtype)
        data += base64.b64decode(tensor.pop("tensorContent", "")) or np.resize(listed, shape).tobytes()
    assert_expected_outputs(visnet.load(write_js_model(files / "js", topology, entries, data)), files / "cnn")
