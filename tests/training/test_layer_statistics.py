import numpy as np
import pytest

import visnet
from tests.engine.oracle import Oracle
from visnet.analysis.layer_distributions import compute_layer_distributions
from visnet.analysis.view_input import ViewInput
from visnet.progress import ignore_progress
from visnet.training import metrics
from visnet.workspace.preparation import prepare_model_and_data


def get_plotted_layers(architecture):
    trained = visnet.train(f"input 4 | {architecture} | dense 3 softmax", "iris", steps=2)
    quantities = metrics.WEIGHTS, metrics.GRADIENTS, metrics.DEAD_UNITS
    return [list(metrics.get_layer_curves(trained.curves, quantity)) for quantity in quantities]


@pytest.mark.parametrize("hidden_count", [2, 7, 8, 9, 12, 20])
def test_every_chart_has_the_same_layers_from_the_first_to_the_output(hidden_count):
    weights, gradients, dead_units = get_plotted_layers(" | ".join(["dense 4 relu"] * hidden_count))
    assert weights == gradients == [*dead_units, "output"]
    assert weights[0] == "hidden1" and len(weights) == min(8, hidden_count + 1)


def test_dead_units_are_measured_after_a_batch_norm():
    weights, _, dead_units = get_plotted_layers(" | ".join(["dense 4 | batchnorm relu"] * 6))
    assert weights == [*dead_units, "output"]


def compute_distributions(layer, **settings):
    text = f"input 4 | {' | '.join([layer] * 5)} | dense 3 softmax"
    model, dataset = prepare_model_and_data(visnet.build(text, **settings), visnet.load_data("iris"))
    return compute_layer_distributions(ViewInput(model, dataset), ignore_progress), model, dataset


@pytest.mark.parametrize(
    ("layer", "problem"),
    [
        ("dense 30 tanh", ""),
        ("dense 30 relu", ""),
        ("dense 30 sigmoid init zero", "constant"),
        ("dense 30 tanh init 0.1", "vanishing"),
        ("dense 30 tanh init 10", "saturated"),
        ("dense 30 relu init 10", "exploding"),
        ("dense 30 relu init 1e12", "overflow"),
        ("dense 30 init 10 | batchnorm tanh", ""),
    ],
)
def test_a_bad_initialization_is_named_before_training(layer, problem, tmp_path):
    distributions, model, dataset = compute_distributions(layer)
    assert distributions.layers[4].problem == problem
    visnet.render(model, tmp_path / "layers.svg", view="layers", data=dataset)
    assert (problem or "hidden5") in (tmp_path / "layers.svg").read_text(encoding="utf-8")


def test_the_statistics_equal_those_of_pytorch():
    distributions, model, dataset = compute_distributions("dense 9 relu frozen bias", batch=500)
    oracle = Oracle(model.network)
    oracle(dataset.train.inputs)
    oracle.compute_loss("cross-entropy", dataset.train.targets).backward()
    for layer in distributions.layers[:-1]:
        values, gradient = oracle.activations[layer.name].detach(), oracle.weights[layer.name]["weight"].grad
        counts = values[values > 0].histc(len(layer.density), distributions.low, distributions.high)
        np.testing.assert_allclose(layer.density * values.numel(), counts, atol=1)
        assert layer.deviation == pytest.approx(values.std(correction=0).item(), rel=1e-4)
        assert layer.zero_fraction == pytest.approx((values == 0).double().mean().item())
        assert layer.gradient_size == pytest.approx(
            gradient.norm().item() / (gradient.numel() + 9) ** 0.5, rel=1e-4
        )
        assert layer.frozen_label == "bias frozen"
