from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import visnet
from visnet.data.open import open_data
from visnet.data.options import DataOptions
from visnet.errors import VisnetError
from visnet.model import mlp_edits
from visnet.ops.features import TERMS

POINTS = np.random.default_rng(0).uniform(-1, 1, (50, 2)).astype(np.float32)


@pytest.fixture(scope="module")
def trained():
    return visnet.train("spiral", "spiral", steps=20)


def test_features_match_numpy_over_many_periods():
    model = visnet.load("input 2 | features x1,x2^2,x1*x2,sin(x1),sin(6*x2)")
    x, y = (POINTS * 300).T
    expected = np.column_stack([x, y * y, x * y, np.sin(x), np.sin(6 * y.astype(np.float64))])
    np.testing.assert_allclose(model.predict(POINTS * 300), expected, rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("suffix", ["visnet", "onnx"])
def test_a_saved_model_takes_raw_points(trained, tmp_path, suffix):
    model = visnet.train(
        mlp_edits.set_feature_terms(trained, TERMS.parse("x2,x1*x2,sin(6*x1)")), "spiral", steps=9
    )
    visnet.save(model, path := tmp_path / f"model.{suffix}")
    assert visnet.load(path).architecture == model.architecture
    np.testing.assert_array_equal(visnet.load(path).predict(POINTS), model.predict(POINTS))
    if suffix == "onnx":
        (actual,) = onnxruntime.InferenceSession(path).run(None, {"input": POINTS})
        np.testing.assert_allclose(actual, model.predict(POINTS), atol=1e-5)


def test_a_new_feature_or_neuron_changes_no_prediction_of_a_trained_network(trained):
    model = mlp_edits.set_feature_terms(trained, TERMS.parse("x1^2,x1,x2"))
    model = mlp_edits.set_unit_count(mlp_edits.set_unit_count(model, "hidden1", 9), "hidden2", 10)
    np.testing.assert_allclose(model.predict(POINTS), trained.predict(POINTS), atol=1e-6)
    assert visnet.train(model, "spiral", steps=2).network.weights["hidden2"]["weight"][8].all()


def test_removing_a_feature_keeps_the_other_weights(trained):
    model = mlp_edits.set_feature_terms(trained, TERMS.parse("x2"))
    np.testing.assert_allclose(model.predict(POINTS), trained.predict(POINTS * (0, 1)), atol=1e-6)
    assert mlp_edits.set_feature_terms(model, TERMS.parse("x1,x2")).architecture == trained.architecture
    with pytest.raises(VisnetError, match="at least one feature"):
        mlp_edits.set_feature_terms(model, ())


def test_hidden_layers_are_removed_with_their_dropout_and_added():
    model = visnet.load("input 2 | dense 5 relu | dense 3 relu | dropout 0.2 | dense 1")
    smaller = mlp_edits.remove_hidden_layer(model)
    assert smaller.architecture == "input 2 | dense 5 relu | dense 1"
    assert np.array_equal(
        smaller.network.weights["hidden"]["weight"], model.network.weights["hidden1"]["weight"]
    )
    linear = mlp_edits.remove_hidden_layer(smaller)
    assert mlp_edits.add_hidden_layer(linear).architecture == "input 2 | dense 4 tanh | dense 1"


def test_regression_sets_follow_their_formulas():
    options = DataOptions(noise=0, sample_count=200, test_fraction=0.5)
    plane, gaussians = open_data("plane", options), open_data("gaussians", options)
    assert (plane.task, len(plane.train), len(plane.test)) == ("regression", 100, 100)
    np.testing.assert_allclose(plane.test.targets[:, 0], plane.test.inputs.mean(axis=1), atol=1e-6)
    x, y = gaussians.train.inputs.T
    assert (np.sign(gaussians.train.targets[abs(x) < 0.2, 0]) == -np.sign(y[abs(x) < 0.2])).all()


def test_another_sample_count_repeats_no_training_point():
    options = DataOptions(noise=0)
    trained_points = set(map(tuple, open_data("spiral", options).train.inputs))
    other = open_data("spiral", replace(options, sample_count=200))
    assert trained_points.isdisjoint(map(tuple, other.test.inputs))
