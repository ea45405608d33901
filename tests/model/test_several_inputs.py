"""Networks with several inputs and outputs, from architecture text."""

import numpy as np
import pytest

import visnet
from visnet.errors import VisnetError
from visnet.model import engine
from visnet.model.architecture_text import format_architecture, parse_architecture

TEXT = (
    "image = input H=4xW=4x1 | conv 2 3x3 relu | globalavgpool | age = input 1 | "
    "joined = concat from pool age | kind = dense 3 softmax output | size = dense 1 from joined"
)


def test_text_round_trips():
    graph = parse_architecture(TEXT.replace("softmax output", "output loss cross-entropy"))
    assert [layer.name for layer in graph.inputs] == ["image", "age"]
    assert [layer.name for layer in graph.outputs] == ["kind", "size"]
    assert parse_architecture(format_architecture(graph)) == graph


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input 2 | dense 2 output | dense 1", "its input, output1, is an output"),
        ("input 2 | dense 2 | input 3", "an input cannot be an output"),
        ("input 2 | dense 2 loss cross-entropy | dense 1", "only an output has a loss"),
        ("input T=2 | input T=3 | concat from input1 input2", "T is both 2 and 3"),
    ],
)
def test_invalid_text_is_refused(text, message):
    with pytest.raises(VisnetError, match=message):
        parse_architecture(text)


def test_inputs_are_given_by_name_or_position_at_any_size():
    model, rng = visnet.load(TEXT), np.random.default_rng(0)
    image, age = rng.normal(size=(5, 6, 3, 1)), rng.normal(size=(5, 1))
    by_name, by_position = model.predict({"age": age, "image": image}), model.predict((image, age))
    assert {name: values.shape for name, values in by_name.items()} == {"kind": (5, 3), "size": (5, 1)}
    np.testing.assert_array_equal(by_name["size"], by_position["size"])
    change = model.predict((image, age + 1))["size"] - by_name["size"]
    np.testing.assert_allclose(change, model.weights["size.weight"][2, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.zeros((1, 4, 4, 1)), "Give an array for each"),
        ({"image": np.zeros((1, 4, 4, 1))}, "inputs are image, age, but image were given"),
        ((np.zeros((2, 4, 4, 1)), np.zeros((3, 1))), "image has 2, age has 3"),
        ((np.zeros((2, 4, 4, 1)), np.zeros((2, 3))), "Input age: "),
    ],
)
def test_wrong_inputs_are_refused(inputs, message):
    with pytest.raises(VisnetError, match=message):
        visnet.load(TEXT).predict(inputs)


def test_the_loss_is_the_sum_over_the_outputs():
    network = visnet.load(TEXT).network
    recording = engine.record(network, np.linspace(0, 1, 17), target=np.array([0, 0, 1, 0.5]))
    expected = -np.log(recording.after["kind"][2]), (recording.after["size"][0] - 0.5) ** 2 / 2
    assert recording.loss == pytest.approx(sum(expected))
    kind = recording.select_output("kind")
    assert (kind.target, kind.loss_function, kind.loss) == (2, "cross-entropy", pytest.approx(expected[0]))
