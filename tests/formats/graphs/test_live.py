"""Imported live models match their frameworks' outputs."""

import numpy as np
import pytest
import torch
from sklearn import preprocessing
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.nn import functional as F

from tests.formats.graphs.checks import (
    assert_close,
    format_model,
    get_seeds,
    list_unsupported_kinds,
    sample_normal,
)
from tests.formats.graphs.torch_models import (
    Lambda,
    ResidualBlock,
    create_random_module,
    randomize_batch_norms,
    run_module,
)
from visnet.errors import VisnetError
from visnet.formats.live import import_live_model

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SAMPLES = sample_normal(30, 3) * [1, 20, 300] + 50


@pytest.mark.parametrize("seed", get_seeds(24))
def test_random_modules(seed):
    module, x = create_random_module(seed)
    assert_close(import_live_model(module, x).predict(x), run_module(module, x))


def test_branches_and_names_are_imported_and_the_module_is_unchanged():
    module, x = randomize_batch_norms(ResidualBlock(2, 2, 1)).train(), sample_normal(1, 2, 4, 4)
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    assert format_model(import_live_model(module, x)) == (
        "input H=4xW=4x2 | conv 2 3x3 same nobias | bn1 = batchnorm relu | conv 2 3x3 same nobias"
        " | bn2 = batchnorm | add relu from bn2 input"
    )
    assert all(part.training for part in module.modules())
    assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.adaptive_avg_pool2d(x, (8, 18)),
        lambda x: F.pixel_shuffle(x, 2).abs(),
        lambda x: torch.stack(x.chunk(2, 1), -1).sum(2),
        lambda x: torch.cat(x.split([1, 3], 1)[::-1], dim=1)[..., 1, None, -3:],
        lambda x: 1 - x[:, :1].expand(-1, 4, -1, -1) * x,
        lambda x: x - torch.arange(6.0).type_as(x).expand_as(x),
        lambda x: F.pad(x, (-1, 2, 1, 0)).clamp(max=0.3) @ torch.ones(7, 2),
        lambda x: F.adaptive_max_pool2d(F.softplus(x, beta=2), (2, 3)).flatten(1).softmax(-1),
    ],
)
def test_functions_that_modules_call(function):
    x = sample_normal(3, 4, 4, 6)
    assert_close(import_live_model(Lambda(function), x).predict(x), run_module(Lambda(function), x))


def modify_through_view(x):
    y = x * 2
    y[:, :1].relu_()
    return y


def accumulate_in_constant(x):
    total = torch.zeros(1, 3)
    total[:, :2].add_(x[:, 1:])
    return x + total


@pytest.mark.parametrize(
    ("function", "expected_kind"),
    [
        (torch.lgamma, "lgamma"),
        (lambda x: x + torch.randn(3), "randn with the shape of no earlier tensor"),
        (lambda x: torch.add(x, x, alpha=2), "add with the argument alpha"),
        (lambda x: x - x.mean(0), "mean across the samples of a batch"),
        (modify_through_view, "change in place through a view"),
        (accumulate_in_constant, "change in place through a view"),
    ],
)
def test_unsupported_calls_become_placeholders(function, expected_kind):
    assert list_unsupported_kinds(import_live_model(Lambda(function), sample_normal(2, 3))) == [expected_kind]


@pytest.mark.parametrize(
    ("live", "example", "cause"),
    [
        (nn.Conv2d(1, 1, 1), None, "Give an example"),
        (nn.Linear(3, 1), sample_normal(1, 4), r"failed on an input of shape \(1, 4\)"),
        (Lambda(lambda x: x if x.sum() > 0 else -x), sample_normal(1, 3), "reads its input's values"),
        (nn.LazyLinear(1), sample_normal(1, 4), "lazy parameters"),
        (nn.Linear(3, 1, device="meta"), None, "meta device"),
        (MLPClassifier(), None, "fitted"),
        (object(), None, "cannot show"),
    ],
)
def test_invalid_models_and_examples_raise_errors(live, example, cause):
    with pytest.raises(VisnetError, match=cause):
        import_live_model(live, example)


@pytest.mark.parametrize(
    ("activation", "scalers"),
    [
        ("tanh", []),
        ("relu", [preprocessing.StandardScaler()]),
        ("logistic", [preprocessing.RobustScaler(), preprocessing.MinMaxScaler((-1, 2))]),
        ("identity", [preprocessing.StandardScaler(with_mean=False), preprocessing.MaxAbsScaler()]),
    ],
)
def test_scikit_learn(activation, scalers):
    def fit_mlp(kind, targets):
        mlp = kind(hidden_layer_sizes=(5, 4), activation=activation, max_iter=3, random_state=0)
        return (make_pipeline(*scalers, mlp) if scalers else mlp).fit(SAMPLES, targets)

    multiclass, binary = (fit_mlp(MLPClassifier, list(names) * (30 // len(names))) for names in ("abc", "ny"))
    regressor = fit_mlp(MLPRegressor, SAMPLES[:, :2])
    assert_close(import_live_model(multiclass).predict(SAMPLES), multiclass.predict_proba(SAMPLES))
    assert_close(import_live_model(binary).predict(SAMPLES), binary.predict_proba(SAMPLES)[:, 1:])
    assert_close(import_live_model(regressor).predict(SAMPLES), regressor.predict(SAMPLES))
    assert (import_live_model(multiclass).class_names, import_live_model(binary).class_names) == (
        tuple("abc"),
        tuple("ny"),
    )


def test_a_pipeline_keeps_the_precision_of_timestamps():
    times = 1.7e9 + 20 * sample_normal(30, 2).astype(np.float64)
    pipeline = make_pipeline(preprocessing.StandardScaler(), MLPRegressor(max_iter=1)).fit(
        times, np.arange(30)
    )
    model = import_live_model(pipeline, times)
    assert_close(model.predict(times)[:, 0], pipeline.predict(times))
    assert np.array_equal(model.example, times[0])


def test_an_unsupported_pipeline_step_is_reported():
    pipeline = make_pipeline(PCA(2), MLPRegressor(max_iter=1)).fit(SAMPLES, np.arange(30))
    with pytest.raises(VisnetError, match="PCA"):
        import_live_model(pipeline)
