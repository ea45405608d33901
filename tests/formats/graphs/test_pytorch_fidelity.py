"""An imported PyTorch module predicts and trains as the module does, or the error names the cause."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune

import visnet
from tests.formats.graphs.checks import (
    LEARNING_RATE,
    STEP_COUNT,
    assert_close,
    format_layers,
    list_unsupported_kinds,
    run_onnx_runtime,
    sample_normal,
    train_steps,
)
from tests.formats.graphs.torch_models import Lambda, export_onnx, randomize_batch_norms, run_module
from visnet.errors import VisnetError
from visnet.formats.readers import read_model_file
from visnet.formats.torch import functions
from visnet.model.engine import record
from visnet.model.initializers import reinitialize_network

IMAGES = sample_normal(6, 2, 4, 4)


def clamp_data(x):
    h = x * 2
    h.data.clamp_(-0.5, 0.5)
    return h


def assign_data(x):
    h = x * 2
    h.data = h.data.clamp(min=0.1)
    return h


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.softmax(x, axis=-1),
        lambda x: x.log_softmax(axis=2),
        lambda x: torch.cat([x, x.mean(axis=2, keepdims=True)], axis=2),
        lambda x: x * torch.complex(torch.ones(4), torch.arange(4.0)).conj().imag,
        clamp_data,
        assign_data,
    ],
)
def test_keyword_aliases_aliased_writes_and_the_negative_bit(function):
    model = visnet.load(Lambda(function), torch.zeros(1, 2, 4, 4))
    assert_close(model.predict(IMAGES), run_module(Lambda(function), IMAGES))


def clamp_data_slice(x):
    h = x * 2
    h.data[:, :1].clamp_(0, 1)
    return h


def accumulate_in_constant_data(x):
    total = torch.ones(1, 3)
    total.data.add_(x)
    return x * total


@pytest.mark.parametrize(
    ("function", "expected_kind"),
    [
        (clamp_data_slice, "change in place through a view"),
        (accumulate_in_constant_data, "change in place through a view"),
        (lambda x: torch.div(x, 2, rounding_mode="floor"), "div with the argument rounding_mode"),
        (lambda x: F.dropout(x, 0.3), "dropout in training mode"),
        (nn.Softplus(threshold=1), "softplus with threshold 1"),
    ],
)
def test_unsupported_calls_are_reported(function, expected_kind):
    assert list_unsupported_kinds(visnet.load(Lambda(function), sample_normal(2, 3))) == [expected_kind]


class MergingLinear(nn.Linear):
    """As in LoRA, eval() adds an update to the weight."""

    is_merged = False

    def train(self, mode=True):
        if self.is_merged == mode:
            self.weight.data += -1 if mode else 1
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) if self.is_merged else super().forward(x) + x.sum(1, keepdim=True)


def test_an_overridden_train_method_runs_on_a_copy():
    module, x = MergingLinear(3, 2), sample_normal(4, 3)
    weight = module.weight.detach().clone()
    assert_close(visnet.load(module, x).predict(x), run_module(copy.deepcopy(module).eval(), x))
    assert torch.equal(module.weight, weight)
    assert (module.training, module.is_merged) == (True, False)


def test_state_and_random_generators_are_left_unchanged():
    class Stateful(nn.Sequential):
        def forward(self, x):
            self.calls.append((random.random(), np.random.rand(), torch.rand(1)))
            self[0].bias.data.zero_()
            return super().forward(x)

    def read_state():
        tensors = [each.tolist() for each in (*module.state_dict().values(), torch.get_rng_state())]
        modes = [(part.training, [(id(p), p.grad) for p in part.parameters()]) for part in module.modules()]
        return tensors, modes, list(module.calls), random.getstate(), np.random.get_state()[2]

    module = Stateful(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.3).eval())
    module.calls = []
    before = read_state()
    visnet.load(module, sample_normal(2, 3))
    assert read_state() == before


@pytest.mark.parametrize("tail", [nn.Linear(3, 2), Lambda(torch.sin)])
def test_a_difference_on_nonzero_probes_names_the_first_layer(monkeypatch, tail):
    monkeypatch.setitem(functions.TRANSLATORS, "tanh", functions.TRANSLATORS["softsign"])
    module = nn.Sequential()
    for name in ("first", "second"):
        module.add_module(name, nn.Linear(3, 3, bias=False))
    module.extend([nn.Tanh(), tail])
    with pytest.raises(VisnetError, match=r"first layer that differs is second \(dense 3 nobias softsign\)"):
        visnet.load(module, torch.zeros(1, 3))


def test_a_module_whose_output_changes_between_calls_is_rejected():
    factors = iter(range(2, 100))
    with pytest.raises(VisnetError, match="differs from PyTorch's own output"):
        visnet.load(Lambda(lambda x: x * next(factors)), sample_normal(1, 3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_rounding_in_an_ill_conditioned_network_passes_verification(dtype):
    torch.manual_seed(0)
    module = nn.Sequential(*(part for _ in range(12) for part in (nn.Linear(32, 32), nn.Tanh())))
    for linear in module[::2]:
        linear.weight.data *= 8
    assert list_unsupported_kinds(visnet.load(module.to(dtype), sample_normal(2, 32))) == []


class Standardize(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([3e6, -7e5, 0.5]))
        self.register_buffer("std", torch.tensor([0.7, 3.0, 2.0]))

    def forward(self, x):
        return (x - self.mean) / self.std


def test_a_large_mean_is_subtracted_first(tmp_path):
    module = nn.Sequential(Standardize(), nn.Linear(3, 2)).eval()
    x = sample_normal(8, 3) + module[0].mean.numpy()
    torch.save(module.state_dict(), tmp_path / "state.pt")
    from_weights = visnet.load(tmp_path / "state.pt", arch="input 3 | rescale | dense 2")
    visnet.save(from_weights, tmp_path / "again.onnx")
    for model in (
        visnet.load(module, x),
        visnet.load(export_onnx(module, x, tmp_path / "m.onnx")),
        from_weights,
    ):
        assert_close(model.predict(x), run_module(module, x), 1e-6)
    assert_close(run_onnx_runtime(tmp_path / "again.onnx", x), run_module(module, x), 1e-6)


def create_cnn(*frozen_names, middle=nn.Tanh, module_type=nn.Sequential):
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), middle(), nn.Flatten(), nn.Linear(27, 2)]
    module = randomize_batch_norms(module_type(*layers))
    for name in frozen_names:
        module.get_parameter(name).requires_grad_(False)
    return module


class FixedStatistics(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[1].eval()
        return self


class NoGradBackbone(nn.Sequential):
    def forward(self, x):
        with torch.no_grad():
            x = self[1](self[0](x))
        return self[4](self[3](self[2](x)))


class DetachedBackbone(nn.Sequential):
    def forward(self, x):
        return self[4](self[3](self[2](self[1](self[0](x)))).detach())


class MatrixProduct(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix, self.shift = nn.Parameter(torch.randn(3, 3)), nn.Parameter(torch.randn(3))

    def forward(self, x):
        return x @ self.matrix.t() + self.shift


def assert_same_training(model, module):
    targets = sample_normal(len(IMAGES), 2, seed=1)
    optimizer = torch.optim.SGD(module.train().parameters(), LEARNING_RATE)
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        ((module(torch.tensor(IMAGES)) - torch.tensor(targets)).square().sum() / 2 / len(IMAGES)).backward()
        optimizer.step()
    assert_close(train_steps(model, IMAGES, targets).predict(IMAGES), run_module(module.eval(), IMAGES), 2e-5)


SEQUENTIALS = {
    "frozen convolution": lambda: create_cnn("0.weight", "0.bias"),
    "frozen weights": lambda: create_cnn("0.weight", "1.weight", "4.weight"),
    "frozen biases": lambda: create_cnn("1.bias", "4.bias"),
    "frozen affine batch norm": lambda: create_cnn("1.weight", "1.bias"),
    "batch norm without affine": lambda: create_cnn(middle=lambda: nn.BatchNorm2d(3, affine=False)),
    "momentum 0": lambda: create_cnn(middle=lambda: nn.BatchNorm2d(3, momentum=0)),
    "shared PReLU": lambda: create_cnn(middle=nn.PReLU),
    "PReLU by channel": lambda: create_cnn(middle=lambda: nn.PReLU(3)),
    "frozen PReLU": lambda: create_cnn("2.weight", middle=nn.PReLU),
}
CUSTOM_MODULES = {
    "fixed statistics": lambda: create_cnn(module_type=FixedStatistics),
    "no_grad": lambda: create_cnn(module_type=NoGradBackbone),
    "detach": lambda: create_cnn(module_type=DetachedBackbone),
    "matrix product": lambda: create_cnn(middle=MatrixProduct),
    "frozen shift": lambda: create_cnn("2.shift", middle=MatrixProduct),
    "inactive dropout": lambda: create_cnn(middle=lambda: Lambda(lambda x: F.dropout(x, 0.3, False))),
}


@pytest.mark.parametrize("name", [*SEQUENTIALS, *CUSTOM_MODULES])
def test_a_live_module_trains_as_in_pytorch(name):
    module = (SEQUENTIALS | CUSTOM_MODULES)[name]()
    assert_same_training(visnet.load(module, IMAGES), module)


@pytest.mark.parametrize("name", SEQUENTIALS)
def test_a_pickled_module_trains_as_in_pytorch(name, tmp_path):
    torch.save(module := SEQUENTIALS[name](), tmp_path / "module.pt")
    assert_same_training(visnet.load(tmp_path / "module.pt"), module)


@pytest.mark.parametrize("suffix", [".visnet", ".onnx", ".safetensors"])
def test_training_settings_survive_export(suffix, tmp_path):
    module = create_cnn("0.bias", "4.weight", middle=lambda: nn.Sequential(nn.PReLU(3), nn.Dropout2d(0.3)))
    model = visnet.load(module.append(nn.AlphaDropout(0.1)), IMAGES)
    assert model.architecture == (
        "input 4x4x2 | conv 3 2x2 frozen bias | batchnorm | prelu in 2 | dropout 0.3 channels in 2"
        " | flatten chw | dense 2 frozen weight untrainable AlphaDropout"
    )
    visnet.save(model, tmp_path / f"model{suffix}")
    assert visnet.load(tmp_path / f"model{suffix}").architecture == model.architecture


def test_reinitialization_keeps_only_the_frozen_tensor():
    network = visnet.load(create_cnn("4.bias"), IMAGES).network
    before, after = network.weights["output"], reinitialize_network(network).weights["output"]
    assert np.array_equal(after["bias"], before["bias"])
    assert not np.array_equal(after["weight"], before["weight"])


@pytest.mark.parametrize(("dropout", "shape"), [(nn.Dropout2d, (400, 2, 3)), (nn.Dropout1d, (400, 5))])
def test_channel_dropout_masks_match_pytorch(dropout, shape):
    torch.manual_seed(0)
    x = np.ones((1, *shape), np.float32)
    model = visnet.load(dropout(0.3), x)
    output = record(model.network, model.to_batch(x)[0], dropout_seed=1).after["output"]
    channels_last = np.moveaxis(run_module(dropout(0.3), x)[0].numpy(), 0, -1)
    for values in (output, channels_last):
        rows = values.reshape(-1, 400)
        assert (rows == rows[0]).all()
        np.testing.assert_allclose(np.unique(rows), [0, 1 / 0.7], rtol=1e-6)
        assert (rows[0] == 0).mean() == pytest.approx(0.3, abs=0.07)


class TrainingNoise(nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x) if self.training else x


class TrainingScale(nn.Module):
    def forward(self, x):
        return x * 2 if self.training else x


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -gradient


class LearnedScale(MatrixProduct):
    def forward(self, x):
        return x * self.shift


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        (lambda: nn.AlphaDropout(0.2), "AlphaDropout"),
        (nn.RReLU, "RReLU"),
        (lambda: nn.BatchNorm2d(3, momentum=None), "momentum=None"),
        (lambda: nn.Dropout(1), "rate 1"),
        (TrainingNoise, "rand_like in training mode"),
        (TrainingScale, "other operations in training mode"),
        (lambda: Lambda(ReverseGradient.apply), "custom gradient ReverseGradient"),
        (LearnedScale, "a learned factor"),
        (lambda: Lambda(lambda x: x * x.detach()), "a detached input"),
        (lambda: Lambda(clamp_data), "a detached input"),
        (lambda: prune.l1_unstructured(nn.Linear(3, 3), "weight", 0.5), "pruned"),
    ],
)
def test_unimplemented_training_predicts_but_is_not_trained(middle, reason):
    module = create_cnn(middle=middle)
    model = visnet.load(module, IMAGES)
    assert_close(model.predict(IMAGES), run_module(module, IMAGES))
    with pytest.raises(VisnetError, match=f"cannot train .*{reason}"):
        train_steps(model, IMAGES, sample_normal(6, 2))


def test_a_softmax_for_inference_only_does_not_prevent_training():
    class Classifier(nn.Linear):
        def forward(self, x):
            return super().forward(x) if self.training else super().forward(x).softmax(1)

    assert visnet.load(Classifier(3, 2)).architecture == "input 3 | dense 2 softmax"


class ReLU(nn.ReLU):
    def forward(self, x):
        return x.abs()


def test_a_custom_relu_subclass_is_traced():
    assert format_layers(visnet.load(nn.Sequential(nn.Linear(3, 2), ReLU()))).endswith("function abs")


@pytest.mark.parametrize(
    ("part", "reason"),
    [(ReLU(), "fidelity.ReLU"), (nn.Softplus(threshold=1), "threshold=1"), (nn.RReLU(), "RReLU")],
)
def test_an_unsupported_module_in_a_pickled_sequential_is_reported(part, reason, tmp_path):
    torch.save(nn.Sequential(nn.Linear(3, 2), part), tmp_path / "module.pt")
    with pytest.raises(VisnetError, match=reason):
        visnet.load(tmp_path / "module.pt")


@pytest.mark.parametrize("is_zip", [True, False])
def test_the_negative_bit_of_a_saved_tensor(is_zip, tmp_path):
    weight = torch.tensor(sample_normal(2, 3))
    state = {"weight": weight._neg_view(), "bias": torch.ones(2).conj()}
    torch.save(state, tmp_path / "state.pt", _use_new_zipfile_serialization=is_zip)
    tensors = read_model_file(tmp_path / "state.pt").tensors
    assert np.array_equal(tensors["weight"], -weight)
    assert np.array_equal(tensors["bias"], [1, 1])


@pytest.mark.parametrize("select", [lambda result: result[0], lambda result: result[1][0][0]])
def test_the_parameters_of_an_unsupported_layer_are_counted_once(select, tmp_path):
    module, x = (
        Lambda(lambda x, lstm: select(lstm(x)), nn.LSTM(2, 3, batch_first=True)),
        sample_normal(1, 5, 2),
    )
    expected_count = sum(parameter.numel() for parameter in module.parameters())
    for model in (visnet.load(module, x), visnet.load(export_onnx(module, x, tmp_path / "lstm.onnx"))):
        assert model.network.count_parameters() == expected_count
