"""scikit-learn MLPs in pickle and joblib files, and weights in pickles, JSON and MAT-files."""

import json
import os
import pickle
import zlib

import joblib
import numpy as np
import pandas
import pytest
import scipy.io
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import visnet
from tests.formats.graphs.checks import assert_close, sample_normal
from visnet.data.open import is_data_file
from visnet.formats.checkpoints import archive
from visnet.workspace.loading import load_document

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

INPUTS = pandas.DataFrame(5 + 3 * sample_normal(30, 3).astype(float), columns=["a", "b", "c"])
LABELS = np.array(["oak", "elm", "fir"] * 10, object)
W1, B1, W2, B2 = sample_normal(3, 5), sample_normal(5), sample_normal(5, 2), sample_normal(2)


@pytest.fixture(scope="module")
def pipeline():
    mlp = MLPClassifier((6, 4), "tanh", max_iter=5, random_state=0)
    return make_pipeline(StandardScaler(), MinMaxScaler(), mlp).fit(INPUTS, LABELS)


@pytest.mark.parametrize("method", [*range(6), "", "zlib", "gzip", "bz2", "xz", "lzma"])
def test_a_pipeline_opens_from_each_pickle_protocol_and_joblib_compressor(tmp_path, pipeline, method):
    path = tmp_path / ("trees.sav" if isinstance(method, int) else "trees.joblib")
    if isinstance(method, int):
        path.write_bytes(pickle.dumps(pipeline, method))
    else:
        joblib.dump(pipeline, path, compress=(method, 3) if method else 0)
    model = visnet.load(path)
    assert_close(model.predict(INPUTS.to_numpy()), pipeline.predict_proba(INPUTS))
    assert (model.feature_names, model.class_names) == (("a", "b", "c"), ("elm", "fir", "oak"))

    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(visnet.VisnetError, match="damaged or incomplete"):
        visnet.load(path)


def test_a_search_opens_as_its_best_estimator(tmp_path):
    search = GridSearchCV(
        MLPRegressor(hidden_layer_sizes=(4,), max_iter=3), {"activation": ["relu", "logistic"]}, cv=2
    )
    joblib.dump({"search": search.fit(INPUTS, INPUTS["a"]), "version": 2}, path := tmp_path / "search.joblib")
    assert_close(visnet.load(path).predict(INPUTS.to_numpy())[:, 0], search.predict(INPUTS))


def test_steps_that_cannot_be_reproduced_are_named(tmp_path, pipeline):
    for saved, expected in [
        (make_pipeline(PCA().fit(INPUTS), pipeline[-1]), "the pipeline's PCA"),
        ((pipeline[0], pipeline[-1]), "separate objects.*StandardScaler.*MLPClassifier"),
        (MLPClassifier(), "a fitted MLPClassifier"),
    ]:
        joblib.dump(saved, path := tmp_path / "model.joblib")
        with pytest.raises(visnet.VisnetError, match=expected):
            visnet.load(path)


def test_a_call_in_a_pickle_is_not_executed(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    joblib.dump(np.array([DirectoryCreator()]), path := tmp_path / "model.joblib")
    with pytest.raises(visnet.VisnetError, match="mkdir"):
        visnet.load(path)
    assert not (tmp_path / "created").exists()


def test_decompression_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "ALWAYS_ALLOWED_BYTES", 1_000)
    (path := tmp_path / "zeros.pkl").write_bytes(zlib.compress(pickle.dumps(np.zeros((500, 500)))))
    with pytest.raises(visnet.VisnetError, match="unpacks to more than"):
        visnet.load(path)


def create_cells(*arrays):
    return np.array([*arrays, None], object)[:-1]


def write_json(content):
    return lambda path: path.write_text(json.dumps(content, default=np.ndarray.tolist))


def write_matlab(compresses=False, **variables):
    return lambda path: scipy.io.savemat(path, variables, do_compression=compresses)


NAMED = {"W1": W1, "b1": B1, "W2": W2, "b2": B2}
WEIGHT_FILES = {
    "named.json": write_json(NAMED | {"rate": 0.1, "note": "trained"}),
    "list.json": write_json([W1, B1, W2, B2]),
    "columns.json": write_json(
        {"sizes": [3, 5, 2], "weights": [W1.T, W2.T], "biases": [B1[:, None], B2[:, None]]}
    ),
    "layers.json": write_json([{"weights": W1, "bias": B1}, {"weights": W2, "bias": B2}]),
    "named.mat": write_matlab(**NAMED, rate=0.1),
    "struct.mat": write_matlab(True, params=NAMED),
    "cells.mat": write_matlab(weights=create_cells(W1, W2), biases=create_cells(B1, B2)),
    "theta.mat": write_matlab(True, Theta1=np.c_[B1, W1.T], Theta2=np.c_[B2, W2.T]),
    "named.pkl": lambda path: path.write_bytes(pickle.dumps(NAMED | {"W1": np.asfortranarray(W1)})),
    "list.joblib": lambda path: joblib.dump([np.asfortranarray(W1), B1, W2.astype(">f8"), B2], path),
}


@pytest.mark.parametrize("name", WEIGHT_FILES)
def test_weights_open_from_a_container(tmp_path, name):
    WEIGHT_FILES[name](path := tmp_path / name)
    model, x = visnet.load(path, arch="input 3 | dense 5 tanh | dense 2"), sample_normal(4, 3)
    assert_close(model.predict(x), np.tanh(x @ W1 + B1) @ W2 + B2)
    assert not is_data_file(path)


@pytest.mark.parametrize("data", [None, "iris"])
def test_a_document_notes_what_the_automatic_architecture_guessed(tmp_path, data):
    np.savez(path := tmp_path / "weights.npz", W1=sample_normal(4, 5), W2=sample_normal(5, 3))
    loaded = load_document(path, data, arch="auto")
    assert loaded.notes[0].startswith("Guessed: ")
    assert loaded.notes[1].endswith(loaded.model.given_architecture)


def test_a_matlab_file_with_samples_is_data(tmp_path):
    write_matlab(X=W1, y=B1, weights=B1)(path := tmp_path / "samples.mat")
    assert is_data_file(path)


def test_truncated_json_is_reported_as_incomplete(tmp_path):
    (path := tmp_path / "weights.json").write_text('{"W1": [[0.5, 1.')
    with pytest.raises(visnet.VisnetError, match="damaged or incomplete"):
        visnet.load(path)
