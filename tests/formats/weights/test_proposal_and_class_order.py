"""Accepting a proposed architecture, and ranking weights whose outputs are in another order of classes."""

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier

import visnet
from tests.formats.graphs.checks import assert_close, sample_normal
from visnet.cli import main
from visnet.data.compatibility import match_model_and_data
from visnet.data.open import open_data
from visnet.formats.inference.search import rank_architectures
from visnet.formats.readers import read_model_file
from visnet.training.evaluation import evaluate


def test_auto_accepts_the_proposal_and_names_its_guesses(tmp_path, capsys):
    first, second, x = sample_normal(3, 5), sample_normal(5, 1), sample_normal(4, 3)
    np.savez(path := tmp_path / "weights.npz", W1=first, W2=second)
    assert_close(visnet.load(path, arch="auto").predict(x), np.maximum(x @ first, 0) @ second)
    assert main(["predict", str(path), "--arch", "auto", "--input", "1,0,0"]) == 0
    assert "Guessed: activations (relu)" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_ranking_finds_the_order_of_the_classes_and_calls_another_one_a_guess(tmp_path, order):
    dataset = open_data("iris")
    mlp = MLPClassifier(hidden_layer_sizes=(8,), solver="lbfgs", random_state=1)
    mlp.fit(dataset.train.inputs, dataset.train.targets)
    (first, second), (first_bias, second_bias) = mlp.coefs_, mlp.intercepts_
    np.savez(
        path := tmp_path / "iris.npz", W1=first, b1=first_bias, W2=second[:, order], b2=second_bias[[*order]]
    )
    ranking = rank_architectures(read_model_file(path), dataset)
    assert ranking.best.model.class_names == tuple(dataset.class_names[index] for index in order)
    assert evaluate(*match_model_and_data(ranking.best.model, dataset)).accuracy > 0.9
    assert ("That order is a guess" in ranking.summary) == (order != (0, 1, 2))
