"""A run that can stop early validates on training rows, and keeps its best weights."""

import json
from dataclasses import replace

import numpy as np
import pytest

import visnet
from visnet.data.splits.assignment import split_validation
from visnet.errors import VisnetError
from visnet.training.run import Run, train

NETWORK = "input 2 | dense 32 relu | dense 32 relu | dense 2 softmax"
DATA = "--data", "circle", "--noise", 0.9, "--test-fraction", 0.7


@pytest.fixture
def prepare_run():
    """A network that overfits within a few hundred steps, and its data."""

    def prepare_run(**settings):
        data = visnet.load_data("circle", noise=0.9, test_fraction=0.7)
        return visnet.train(NETWORK, data, steps=0, batch=32, **settings), data

    return prepare_run


def compute_loss(model, samples):
    return float(-np.log(model.predict(samples.inputs)[np.arange(len(samples)), samples.targets]).mean())


def test_the_weights_with_the_lowest_validation_loss_are_kept(prepare_run, have_same_weights):
    model, data = prepare_run(patience=300)
    stopped = train(model, data)
    steps, losses = stopped.curves["validation loss"].T
    best_step = int(steps[losses.argmin()])
    assert 0 < best_step == stopped.state.step - 300 and losses[-1] > 1.2 * losses.min()
    assert compute_loss(stopped, split_validation(data.train, 30)[1]) == pytest.approx(losses.min(), rel=1e-4)
    unstopped = replace(model, recipe=replace(model.recipe, patience=None, validation_fraction=0.2))
    assert have_same_weights(stopped, train(unstopped, data, steps=best_step))


@pytest.mark.parametrize("settings", [{"patience": 100}, {"stop_accuracy": 0.8}])
def test_the_test_samples_have_no_influence(prepare_run, have_same_weights, settings):
    model, data = prepare_run(**settings)
    flipped = replace(data, test=replace(data.test, targets=1 - data.test.targets))
    assert have_same_weights(train(model, data, steps=400), train(model, flipped, steps=400))


def test_validation_samples_are_stratified_and_not_trained_on(prepare_run):
    model, data = prepare_run(validation_fraction=0.4)
    run = Run(model, data)
    assert np.bincount(run.validation.samples.targets).tolist() == [30, 30] and len(run.train_samples) == 90
    assert not np.isin(run.validation.samples.inputs[:, 0], run.train_samples.inputs[:, 0]).any()
    reversed_run = Run(model, replace(data, train=data.train.take(slice(None, None, -1))))
    assert np.array_equal(reversed_run.validation.samples.inputs[::-1], run.validation.samples.inputs)


@pytest.mark.parametrize("first_steps", [10, 60, 210, 300])
@pytest.mark.parametrize("is_finished", [True, False])
def test_resuming_is_exact(prepare_run, have_same_weights, tmp_path, first_steps, is_finished):
    model, data = prepare_run(patience=1000)
    run = Run(model, data, steps=first_steps)
    while not run.finished:
        run.advance()
    visnet.save(run.finish() if is_finished else run.snapshot(), tmp_path / "run.visnet")
    resumed = visnet.train(tmp_path / "run.visnet", data, steps=400 - first_steps)
    expected = train(model, data, steps=400)
    assert have_same_weights(resumed, expected) and resumed.state.best.step == expected.state.best.step < 300
    assert resumed.curves["validation loss"][-1].tolist() == expected.curves["validation loss"][-1].tolist()


def test_other_data_or_settings_resume_from_the_best_weights(prepare_run, have_same_weights):
    model, data = prepare_run(patience=300)
    stopped = train(model, data)
    assert have_same_weights(visnet.train(stopped, data, steps=0, patience=None), stopped)
    assert have_same_weights(Run(stopped, visnet.load_data("circle", seed=1)).snapshot(), stopped)
    frozen = replace(stopped.network, graph=stopped.network.graph.with_layer("hidden1", frozen=True))
    trained = train(replace(stopped, network=frozen), data, steps=50)
    assert np.array_equal(trained.weights["hidden1.weight"], stopped.weights["hidden1.weight"])


def test_the_command_reports_the_weights_that_it_saves(cli, tmp_path):
    saved = tmp_path / "model.visnet"
    arguments = "train", NETWORK, *DATA, "--patience", 200, "--validation-fraction", 0.3, "--out", saved
    result = json.loads(cli(*arguments, "--json")[1])
    assert [result[f"{part}_samples"] for part in ("train", "validation", "test")] == [105, 45, 350]
    assert result["weights_step"] == result["total_steps"] - 200 and result["held_out"]
    assert json.loads(cli("evaluate", saved, *DATA, "--json")[1])["test_loss"] == pytest.approx(
        result["test_loss"]
    )
    assert f"Kept the best weights, from step {result['weights_step']}." in cli(*arguments)[1]


@pytest.mark.parametrize("source", ["circle", "file", "arrays"])
def test_rows_that_were_trained_on_are_never_validated_on(source, prices, tmp_path):
    rows = np.random.default_rng(0).normal(size=(200, 2))
    data = {"circle": "circle", "file": prices, "arrays": (rows, (rows[:, 0] > 0).astype(int))}[source]
    visnet.save(visnet.train(None, data, steps=5, validation_fraction=0.2), path := tmp_path / "run.visnet")
    smaller = visnet.train(path, data, steps=5, validation_fraction=0.1)
    assert smaller.curves["validation loss"][-1, 0] == 10
    without = visnet.train(path, data, steps=1, validation_fraction=None)
    edited = without.with_weights({})
    for model, settings in (
        (smaller, {"validation_fraction": 0.2}),
        (without, {"patience": 9}),
        (edited, {"patience": 9}),
    ):
        with pytest.raises(VisnetError, match="already trained on the rows"):
            visnet.train(model, data, steps=1, **settings)
        assert "validation loss" in visnet.train(model, data, steps=1, fresh=True, **settings).curves


def test_validation_of_weights_from_elsewhere_is_unverified(cli, tmp_path):
    foreign = visnet.train(NETWORK, "circle", steps=0).with_weights({})
    first = visnet.train(foreign, "circle", steps=5, patience=50)
    assert {name for name in first.curves if "validation loss" in name} == {"unverified validation loss"}
    visnet.save(first, path := tmp_path / "first.visnet")
    assert not json.loads(cli("train", path, "--data", "circle", "--steps", 1, "--json")[1])[
        "validation_held_out"
    ]
    assert (
        cli("train", path, "--data", "circle", "--steps", 1, "--validation-fraction", 0, "--out", path)[0]
        == 0
    )
    assert "already trained" in cli("train", path, "--data", "circle", "--validation-fraction", 0.2)[2]
    assert "already trained" in cli("train", "iris", "--data", "iris", "--patience", 5)[2]


def test_patience_needs_validation_samples(prepare_run):
    with pytest.raises(VisnetError, match="validation fraction above 0"):
        prepare_run(patience=50, validation_fraction=0)
