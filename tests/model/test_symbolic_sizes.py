"""Integer inputs, axis roles and symbolic sizes."""

import numpy as np
import pytest

import visnet
from visnet.errors import VisnetError
from visnet.model import engine
from visnet.model.architecture_text import format_architecture, parse_architecture
from visnet.ops.tensor_spec import format_dims

OPEN_CONV = "input H=8xW=8x1 | conv 2 3x3 same relu | maxpool 2x2 | reshape -1x2"


@pytest.mark.parametrize(
    ("text", "dtype", "roles"),
    [
        ("input 4", "float32", ("features",)),
        ("input T=5 int", "int32", ("time",)),
        ("input 28x28", "float32", ("height", "width")),
        ("input 28x28 axes time,features", "float32", ("time", "features")),
        ("input T=28x28", "float32", ("time", "features")),
        ("input H=8xW=8x3", "float32", ("height", "width", "channels")),
    ],
)
def test_input_spec_round_trips(text, dtype, roles):
    graph = parse_architecture(f"{text} | dense 2")
    assert (graph.input_spec.dtype, graph.input_spec.axis_roles) == (dtype, roles)
    assert format_architecture(graph) == f"{text} | dense 2"


def test_symbolic_sizes_propagate():
    graph = parse_architecture(OPEN_CONV)
    assert [format_dims(graph.get_spec(layer.name).dims) for layer in graph][1::2] == ["HxWx2", "output_0x2"]
    assert graph.bind(H=4).output_shape == (8, 2)
    assert graph.bind(H=4) is graph.bind(H=4)
    assert graph.bind(H=8) is graph


def test_prediction_and_recording_follow_the_sample():
    model = visnet.load(OPEN_CONV)
    fixed = visnet.load(OPEN_CONV.replace("H=8xW=8", "6x10")).with_weights(model.weights)
    batch = np.random.default_rng(0).normal(size=(3, 6, 10, 1))
    expected = fixed.predict(batch)
    np.testing.assert_array_equal(model.predict(batch), expected)
    np.testing.assert_array_equal(model.predict(batch[..., 0]), expected)
    recording = engine.record(model.network, batch[0])
    np.testing.assert_allclose(recording.after["output"], expected[0], atol=1e-6)
    assert recording.network.weights["conv"]["weight"] is model.weights["conv.weight"]


def test_flat_rows_keep_the_current_size():
    model, batch = visnet.load(OPEN_CONV), np.random.default_rng(0).normal(size=(4, 8, 8, 1))
    np.testing.assert_array_equal(model.predict(batch.reshape(4, 64)), model.predict(batch))


def test_a_size_that_changes_the_weights_is_refused():
    with pytest.raises(VisnetError, match=r"T=3\. Layer output would need other weights"):
        visnet.load("input T=4x2 | flatten | dense 1").predict(np.zeros((1, 3, 2)))


@pytest.mark.parametrize("value", [0.5, np.nan, 2**24 + 1])
def test_integer_inputs_are_validated(value):
    model = visnet.load("input 2 int | dense 1")
    assert model.predict([[3, -4]]).shape == (1, 1)
    with pytest.raises(VisnetError, match="takes integers from"):
        model.predict([[1, value]])
