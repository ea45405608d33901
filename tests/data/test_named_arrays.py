"""Training and scoring a network with several inputs and outputs, in Python and on the command line."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import visnet
from visnet.model.model import AxisOrder

TEXT = (
    "image = input 8x8x1 | flatten | dense 4 tanh | age = input 1 | joined = concat from hidden age | "
    "side = dense 2 output | price = dense 1 from joined"
)
SETTINGS = {"steps": 400, "learning_rate": 0.02}


@pytest.fixture(scope="module")
def arrays():
    rng = np.random.default_rng(0)
    is_left, age = rng.random(120) < 0.5, rng.uniform(20, 80, 120)
    image = rng.integers(0, 60, (120, 8, 8), np.uint8)
    image[is_left, :, :4] += 190
    image[~is_left, :, 4:] += 190
    return {"image": image, "age": age}, {
        "side": np.where(is_left, "left", "right"),
        "price": 1000 + 50 * age,
    }


@pytest.fixture(scope="module")
def trained(arrays):
    return visnet.train(TEXT, arrays, **SETTINGS)


def test_each_output_learns_its_own_target(arrays, trained):
    inputs, targets = arrays
    outputs, scores = trained.predict(inputs), visnet.evaluate(trained, arrays)
    assert (np.array(["left", "right"])[outputs["side"].argmax(1)] == targets["side"]).all()
    np.testing.assert_allclose(outputs["price"][:, 0], targets["price"], rtol=0.03)
    assert scores.outputs["side"].accuracy == 1
    assert scores.loss == pytest.approx(scores.outputs["side"].loss + scores.outputs["price"].loss)
    assert trained.network.get_normalization("image").deviation == (255,)


def test_tuples_follow_the_order_of_the_network(arrays, trained):
    by_position = tuple(tuple(group.values()) for group in arrays)
    assert visnet.evaluate(trained, by_position).loss == pytest.approx(visnet.evaluate(trained, arrays).loss)


def test_a_network_is_suggested_with_the_names_of_the_arrays(arrays):
    scores = visnet.evaluate(visnet.train(None, arrays, steps=300), arrays).outputs
    assert scores["side"].accuracy == 1 and scores["price"].r_squared > 0.9


def test_one_classifier_of_several_inputs_has_an_accuracy(arrays):
    model = visnet.train(TEXT.partition(" output")[0], (arrays[0], arrays[1]["side"]), **SETTINGS)
    assert model.class_names == ("left", "right")
    assert visnet.evaluate(model, (arrays[0], arrays[1]["side"])).accuracy == 1


@pytest.mark.parametrize("suffix", ["visnet", "onnx", "safetensors"])
def test_normalizations_and_classes_are_saved(arrays, trained, tmp_path, suffix):
    path, expected = tmp_path / f"model.{suffix}", trained.predict(arrays[0])
    visnet.save(trained, path)
    reopened = visnet.load(path)
    assert reopened.select_output("side").class_names == ("left", "right")
    assert reopened.network.graph["side"].loss == "cross-entropy"
    np.testing.assert_allclose(reopened.predict(arrays[0])["price"], expected["price"], rtol=1e-5)
    if suffix == "onnx":
        feeds = {name: np.float32(values[..., None]) for name, values in arrays[0].items()}
        (price,) = onnxruntime.InferenceSession(path).run(["price"], feeds)
        np.testing.assert_allclose(price, expected["price"], rtol=1e-5)


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (lambda x, y: (x, y["side"]), "does not have a target for each"),
        (lambda x, y: (x["image"], y), "inputs are image, age"),
        (
            lambda x, y: (x, {"side": y["side"], "cost": y["price"]}),
            "outputs are side, price, but cost, side",
        ),
        (lambda x, y: (x | {"age": x["age"][:7]}, y), "7 samples but 120 targets"),
    ],
)
def test_mismatched_arrays_are_refused(arrays, select, message):
    with pytest.raises(visnet.VisnetError, match=message):
        visnet.train(TEXT, select(*arrays), steps=1)


def test_sequences_of_another_length_train_in_the_order_of_the_framework():
    model = visnet.build("input T=4x2 | reshape 1x-1x2 | globalavgpool | dense 1")
    model = replace(model, axes=AxisOrder(input_channels_first=True))
    inputs = np.random.default_rng(0).normal(size=(60, 2, 7))
    trained = visnet.train(model, (inputs, inputs[:, 1].mean(axis=1)), **SETTINGS)
    np.testing.assert_allclose(trained.predict(inputs)[:, 0], inputs[:, 1].mean(axis=1), atol=0.01)


def test_command_line(arrays, cli, tmp_path):
    (inputs, targets), data, model = arrays, tmp_path / "data.npz", tmp_path / "model.visnet"
    np.savez(data, **inputs, **targets)
    code, output, _ = cli(
        "train", TEXT, "--data", data, "--steps", 400, "--lr", 0.02, "--out", model, "--json"
    )
    assert code == 0 and json.loads(output)["outputs"]["side"]["test_accuracy"] == 1
    assert "side: Test accuracy 100.00%" in cli("evaluate", model, "--data", data)[1]
    assert "Classes of side: left, right" in cli("info", model)[1]
    Image.fromarray(inputs["image"][0]).save(tmp_path / "first.png")
    pairs = f"age={inputs['age'][0]}; image={tmp_path / 'first.png'}"
    expected = visnet.load(model).predict(inputs)["price"]
    for source, count in ((pairs, 1), (data, 120)):
        result = json.loads(cli("predict", model, "--input", source, "--json")[1])["outputs"]
        np.testing.assert_allclose(result["price"]["output"], expected[:count], rtol=1e-5)
        assert result["side"]["class"] == list(targets["side"][:count])
    output = cli("explain", model, "--input", pairs, "--label", "side=left; price=3000", "--lr", 0.1)[1]
    assert "the sum over the outputs" in output
    assert cli("render", model, "--input", pairs, "--out", tmp_path / "model.svg")[0] == 0
    assert "as in: image=…; age=…" in cli("predict", model, "--input", "1,2")[2]
