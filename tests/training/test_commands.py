import json
import shlex
import signal

import pytest
from sklearn.linear_model import LinearRegression

import visnet
from visnet.data.open import open_data
from visnet.formats.open import open_model
from visnet.formats.visnet.archive import read_visnet
from visnet.training.run import Run


@pytest.fixture
def run_json(cli):
    def run_command(*arguments):
        code, out, stderr = cli(*arguments, "--json")
        assert code == 0, stderr
        return json.loads(out)

    return run_command


@pytest.mark.parametrize("seed", range(10))
def test_iris_is_learned_from_any_seed(run_json, seed):
    result = run_json("train", "iris", "--data", "iris", "--fresh", "--seed", seed)
    assert result["steps"] == 5000 and result["seconds"] > 0 and result["loss"] < 0.3
    assert result["test_accuracy"] >= 28 / 30


def test_the_published_iris_weights_get_28_of_30(cli, run_json):
    assert run_json("evaluate", "iris", "--data", "iris")["test_accuracy"] == pytest.approx(28 / 30)
    assert "28 of 30" in cli("evaluate", "iris", "--data", "iris")[1]


@pytest.mark.parametrize("model", ["auto", "spiral", "input 2 | dense 16 relu | dense 16 relu | dense 2"])
def test_the_spiral_is_solved_with_no_settings(run_json, model):
    assert run_json("train", model, "--data", "spiral")["test_accuracy"] >= 0.98


def test_a_regression_beats_a_linear_fit_in_the_targets_own_units(run_json, prices):
    data, result = open_data(prices), run_json("train", "auto", "--data", prices)
    linear = LinearRegression().fit(data.train.inputs, data.train.targets)
    assert result["test_accuracy"] is None
    assert result["test_r2"] > linear.score(data.test.inputs, data.test.targets)
    assert result["test_rmse"] == pytest.approx(
        (1 - result["test_r2"]) ** 0.5 * data.test.targets.std(), rel=1e-3
    )


def test_a_resumed_run_equals_an_uninterrupted_one(run_json, have_same_weights, tmp_path):
    start = ("train", "input 4 | dense 6 relu | dropout 0.3 | dense 3", "--data", "iris", "--batch", 7)
    run_json(*start, "--steps", 200, "--out", tmp_path / "whole.visnet")
    run_json(*start, "--steps", 100, "--out", half := tmp_path / "half.visnet")
    result = run_json("train", half, "--data", "iris", "--steps", 100, "--out", half)
    assert (result["steps"], result["total_steps"]) == (100, 200)
    assert have_same_weights(read_visnet(half), read_visnet(tmp_path / "whole.visnet"))


@pytest.mark.parametrize("out", ["", "new.visnet", "earlier.visnet", "new.onnx"])
def test_ctrl_c_replaces_no_file_and_prints_a_command_that_finishes_the_run(
    cli, run_json, have_same_weights, tmp_path, monkeypatch, out
):
    monkeypatch.chdir(tmp_path)
    start, advance = ("train", "iris", "--data", "iris", "--fresh", "--steps", 900), Run.advance
    run_json(*start, "--out", earlier := tmp_path / "earlier.visnet")
    uninterrupted, contents = open_model(earlier), earlier.read_bytes()

    def advance_and_interrupt(run):
        advance(run, 10)
        if run.step > 200:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(Run, "advance", advance_and_interrupt)
        code, stdout, stderr = cli(*start, *(["--out", out] if out else []))
    assert (code, stdout) == (130, "") and earlier.read_bytes() == contents
    _, *command = shlex.split(stderr.splitlines()[-1])
    assert 200 < open_model(command[1]).state.step < 900
    run_json(*command)
    assert have_same_weights(open_model(out or command[1]), uninterrupted)


def test_a_run_that_diverges_replaces_no_file(cli, tmp_path):
    (out := tmp_path / "good.visnet").write_text("earlier")
    settings = "--data iris --optimizer sgd --lr 3 --loss squared-error"
    code, _, stderr = cli("train", "input 4 | dense 6 | dense 3", *settings.split(), "--out", out)
    assert code == 1 and "stopped being finite" in stderr and out.read_text() == "earlier"
    assert read_visnet(*tmp_path.glob("good-step-*.visnet")).state.step > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--lr 0", "learning rate"),
        ("--steps -1", "negative"),
        ("--threads 0", "at least 1"),
        ("--stop-accuracy 95", "from 0 to 1"),
        ("--freeze hiden", "hidden"),
        ("--out model.doc", ".visnet"),
        ("--out nowhere/model.visnet", "directory does not exist"),
    ],
)
def test_an_invalid_option_prints_an_error(cli, options, message):
    code, out, stderr = cli("train", "iris", "--data", "iris", *options.split())
    assert (code, out) == (1, "") and message in stderr


def test_one_sample_is_trained_as_explain_updates_it(cli, run_json, tmp_path):
    sample, out = ("--input", "0.5,1", "--label", "0.01,0.99"), tmp_path / "one.visnet"
    expected = run_json("explain", "backprop", *sample, "--lr", 0.5)
    result = run_json("train", "backprop", *sample, "--steps", 1, "--out", out)
    assert result["loss"] == pytest.approx(expected["loss"])
    assert run_json("explain", out, *sample)["loss"] == pytest.approx(expected["loss_after"])
    for arguments in (sample[:2], (*sample, "--data", "xor"), ()):
        assert "either --data, or one sample" in cli("train", "backprop", *arguments)[2]


def test_one_sample_binds_an_open_size_and_a_schedule_spans_its_steps():
    text, sample = "input T=4x2 | dense 1", [[1, 0], [0, 1], [1, 1]]
    settings = {"optimizer": "sgd", "learning_rate": 0.1, "schedule": "cosine"}
    trained = visnet.train_on_sample(text, sample, [1, 2, 3], steps=2, **settings)
    expected = visnet.load(text)
    for rate in (0.1, 0.05):
        expected = visnet.train_on_sample(
            expected, sample, [1, 2, 3], steps=1, optimizer="sgd", learning_rate=rate
        )
    assert trained.predict([sample]) == pytest.approx(expected.predict([sample]), abs=1e-6)
