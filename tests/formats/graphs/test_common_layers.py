"""Functions, reductions, resizing, padding and norms have their frameworks' values and gradients."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models.convnext import CNBlockConfig, ConvNeXt

import visnet
from tests.formats.graphs.checks import (
    assert_close,
    format_layers,
    run_onnx_runtime,
    sample_normal,
    train_steps,
)
from tests.formats.graphs.keras_models import keras, layers, run_keras
from tests.formats.graphs.test_keras import create_functional
from tests.formats.graphs.test_pytorch_fidelity import IMAGES, assert_same_training
from tests.formats.graphs.torch_models import Lambda, export_onnx, run_module
from visnet.formats.save import save_model
from visnet.model.engine import record
from visnet.ops import Dropout, Noise, Scale

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

TORCH_FUNCTIONS = {
    "exp and log": lambda x: (x.exp() + 1).log() - torch.log1p(x.abs()) + torch.log2(x * x + 1),
    "roots": lambda x: (x**2 + 1).sqrt() * torch.rsqrt(x.square() + 2) + 3 / (x.cos() + 2),
    "powers": lambda x: x.sigmoid() ** x.sin() + torch.addcmul(2**x, x.pow(3), x, value=0.5),
    "extremes": lambda x: (
        torch.max(x, x.cos()) - torch.minimum(x, x.erf()) + x.clamp(-0.2, 0.3).clamp_min(0.1)
    ),
    "reductions": lambda x: x.sum(1, True) / (1 + x.norm(dim=1, keepdim=True)) + x.logsumexp((2, 3), True),
    "statistics": lambda x: (x - x.amin(-1, True)) / (x.std((1, 2), keepdim=True) + x.var(3, False, True)),
    "max values": lambda x: x.max(2).values * x.prod(3) + x.norm(1, 2),
    "normalize": lambda x: F.normalize(F.glu(x, 1)) + F.logsigmoid(F.celu(x[:, :2], 0.5)),
    "bilinear": partial(F.interpolate, scale_factor=1.7, mode="bilinear"),
    "corners": partial(F.interpolate, size=(7, 3), mode="bilinear", align_corners=True),
    "bicubic": partial(F.interpolate, size=(5, 9), mode="bicubic"),
    "antialias": partial(F.interpolate, size=(3, 2), mode="bicubic", antialias=True),
    "nearest": partial(F.interpolate, size=(7, 3)),
    "edge and wrap": lambda x: F.pad(F.pad(x, (1, 2, 0, 1), "replicate"), (1, 0, 2, 0), "circular"),
    "constant padding": partial(F.pad, pad=(1, -1), value=2),
}
TORCH_LAYERS = {
    **{name: partial(Lambda, function) for name, function in TORCH_FUNCTIONS.items()},
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
    "transposed 1-D": lambda: nn.Sequential(nn.Flatten(2), nn.ConvTranspose1d(4, 3, 2, 3, dilation=2)),
    "reflect": lambda: nn.Conv2d(4, 3, 3, padding=1, padding_mode="reflect"),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "instance norm": lambda: nn.Sequential(
        nn.InstanceNorm2d(4, affine=True), nn.Tanh(), nn.InstanceNorm2d(4)
    ),
    "response norm": lambda: nn.LocalResponseNorm(2, 0.5),
    "adaptive mean": lambda: nn.AdaptiveAvgPool2d((3, 5)),
    "adaptive maximum": lambda: nn.AdaptiveMaxPool2d((3, None)),
    "unshuffle": lambda: nn.PixelUnshuffle(2),
}


@pytest.mark.parametrize("name", TORCH_LAYERS)
def test_a_pytorch_layer_predicts_and_trains_as_in_pytorch(name, tmp_path):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv2d(2, 4, 1), TORCH_LAYERS[name](), nn.Tanh(), nn.Flatten())
    module = nn.Sequential(body, nn.Linear(body(torch.tensor(IMAGES)).shape[1], 2))
    model, expected = visnet.load(module, IMAGES), run_module(module.eval(), IMAGES)
    assert_close(model.predict(IMAGES), expected)
    save_model(model, tmp_path / "written.onnx")
    assert_close(run_onnx_runtime(tmp_path / "written.onnx", IMAGES), expected)
    assert_close(visnet.load(tmp_path / "written.onnx").predict(IMAGES), expected)
    assert_same_training(model, module)


KERAS_LAYERS = {
    "functions": lambda x: keras.ops.sqrt(keras.ops.exp(x) + keras.ops.abs(x)) / (keras.ops.square(x) + 1),
    "extremes": lambda x: layers.Maximum()([-x, keras.ops.minimum(keras.ops.clip(x, -1, 0.2), x**3)]),
    "reductions": lambda x: keras.ops.sum(x, -1) * keras.ops.std(x, -1) + keras.ops.logsumexp(x, 3),
    "unit norm": lambda x: layers.UnitNormalization()(x),
    "group norm": lambda x: layers.GroupNormalization(2)(layers.GroupNormalization(-1, scale=False)(x) ** 2),
    "bilinear": lambda x: layers.Resizing(5, 3)(layers.UpSampling2D((2, 3), interpolation="bilinear")(x)),
    "transposed": lambda x: layers.Conv2DTranspose(2, 2, 3)(layers.Conv2DTranspose(3, 3, 2, "same")(x)),
}


@pytest.mark.parametrize("name", KERAS_LAYERS)
def test_a_keras_layer_predicts_as_in_keras(name):
    source, x = create_functional(KERAS_LAYERS[name], 3, 5, 4), sample_normal(2, 3, 5, 4)
    assert_close(visnet.load(source).predict(x), run_keras(source, x))


def test_a_transposed_convolution_is_one_layer_with_its_name():
    model = visnet.load(create_functional(layers.Conv2DTranspose(2, 3, 2, "same", name="up"), 4, 4, 1))
    assert format_layers(model) == "input 4x4x1 | convtranspose 2 3x3 same stride 2"
    assert model.network.graph.count_parameters("up") == 20


def create_convnext(stochastic_depth):
    torch.manual_seed(0)
    stages = [CNBlockConfig(4, 8, 1), CNBlockConfig(8, None, 2)]
    body = ConvNeXt(stages, stochastic_depth, layer_scale=1.0, num_classes=2)
    for parameter in body.parameters():  # With its small initial weights, a few steps would change little.
        parameter.data += 0.2 * torch.randn_like(parameter)
    return nn.Sequential(nn.Conv2d(2, 3, 1), nn.Upsample(scale_factor=4), body)


def test_convnext_trains_as_in_pytorch():
    module = create_convnext(0.0)
    model = visnet.load(module, IMAGES)
    assert sum(isinstance(layer.op, Scale) for layer in model.network.graph) == 3
    assert_same_training(model, module)


def test_stochastic_depth_becomes_dropout_of_samples():
    module = create_convnext(0.2)
    model = visnet.load(module, IMAGES)
    ops = [layer.op for layer in model.network.graph if isinstance(layer.op, Dropout)]
    assert ops == [Dropout(0.1, whole_samples=True), Dropout(0.2, whole_samples=True)]
    assert_close(model.predict(IMAGES), run_module(module.eval(), IMAGES))
    assert not any(layer.untrainable for layer in model.network.graph)


class Quotient(nn.Module):
    def __init__(self):
        super().__init__()
        self.divisor = nn.Parameter(torch.ones(3))

    def forward(self, x):
        return x / self.divisor


def test_a_trained_divisor_is_not_taken_for_a_factor():
    assert visnet.load(Quotient(), sample_normal(2, 3)).network.graph.output.untrainable


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third, self.fourth, self.fifth = (
            nn.Sequential(
                nn.Conv2d(*channels, 3, padding=1, bias=False), nn.GroupNorm(2, channels[1]), nn.ReLU()
            )
            for channels in ((2, 4), (4, 6), (6, 6), (12, 6), (8, 4))
        )
        self.up, self.head = nn.ConvTranspose2d(6, 4, 2, 2), nn.Conv2d(4, 1, 1)

    def forward(self, x):
        first = self.first(x)
        second = self.second(F.max_pool2d(first, 2))
        third = F.interpolate(
            self.third(F.max_pool2d(second, 2)), scale_factor=2, mode="bilinear", align_corners=True
        )
        fourth = self.fourth(torch.cat([second, third], 1))
        return self.head(self.fifth(torch.cat([first, self.up(fourth)], 1))).sigmoid()


def test_a_unet_trains_as_in_pytorch():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Upsample(scale_factor=2), UNet(), nn.Flatten(), nn.Linear(64, 2))
    assert_same_training(visnet.load(module, IMAGES), module)


@pytest.mark.parametrize("create_module", [UNet, partial(create_convnext, 0.2)])
def test_pytorchs_onnx_export_matches(create_module, tmp_path):
    module = create_module().eval()
    model = visnet.load(export_onnx(module, IMAGES[:1], tmp_path / "exported.onnx"))
    assert_close(model.predict(IMAGES), run_module(module, IMAGES))


class Autoencoder(nn.Module):
    def __init__(self, sample):
        super().__init__()
        self.encoder, self.center, self.log_variance = nn.Linear(6, 4), nn.Linear(4, 2), nn.Linear(4, 2)
        self.decoder, self.sample = nn.Linear(2, 6), sample

    def forward(self, x):
        hidden = self.encoder(x).tanh()
        return self.decoder(self.sample(self.center(hidden), (0.5 * self.log_variance(hidden)).exp()))


@pytest.mark.parametrize(
    "sample",
    [
        lambda mean, deviation: mean + torch.randn_like(deviation) * deviation,
        lambda mean, deviation: torch.randn(mean.shape).mul(deviation).add_(mean),
        lambda mean, deviation: torch.distributions.Normal(mean, deviation).rsample(),
    ],
)
def test_a_vae_predicts_from_its_mean_and_has_pytorchs_gradients_for_the_same_noise(sample):
    module, x = Autoencoder(sample), sample_normal(3, 6)
    model, reference = visnet.load(module, x), copy.deepcopy(module)
    reference.sample = lambda mean, _: mean
    assert_close(model.predict(x), run_module(reference, x))
    # The variance has a gradient only if training draws noise.
    before, after = (
        each.network.weights["log_variance"]["weight"] for each in (model, train_steps(model, x, x))
    )
    assert (before != after).all()

    (name,) = (layer.name for layer in model.network.graph if isinstance(layer.op, Noise))
    recording = record(model.network, x[0], target=x[0], loss="squared-error", dropout_seed=1)
    reference.sample = lambda mean, deviation: mean + torch.tensor(recording.after[name]) * deviation
    ((reference(torch.tensor(x[0])) - torch.tensor(x[0])).square().sum() / 2).backward()
    for layer, linear in reference.named_children():
        assert_close(recording.gradients.weights[layer]["weight"], linear.weight.grad.T.numpy())


def test_noise_is_seeded_normal_and_independent_between_layers():
    network = visnet.load("input 20000 | a = noise 2 | b = noise 2").network
    first, again, other = (record(network, np.zeros(20000), dropout_seed=seed).after for seed in (1, 1, 2))
    np.testing.assert_array_equal(first["a"], again["a"])
    np.testing.assert_allclose(np.cov([first["a"], first["b"], other["a"]]), 4 * np.eye(3), atol=0.15)
    assert abs(first["a"].mean()) < 0.05
