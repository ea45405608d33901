"""An imported model follows its input's size only where that gives the source's numbers."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import visnet


class Wrapper(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.body = function, nn.Sequential(*modules)

    def forward(self, x):
        return self.function(self.body(x))


OPEN_CASES = {
    "strided": (
        lambda: nn.Sequential(nn.Conv2d(2, 3, 3, 2, 1), nn.MaxPool2d(3, 2, 1)),
        (2, 9, 9),
        (2, 12, 7),
    ),
    "global pool": (
        lambda: nn.Sequential(nn.Conv2d(2, 3, 3), nn.AdaptiveAvgPool2d(1)),
        (2, 8, 8),
        (2, 5, 11),
    ),
    "one axis": (lambda: nn.Conv1d(2, 3, 3), (2, 10), (2, 17)),
    "last step": (lambda: Wrapper(lambda y: y[:, -1], nn.Linear(2, 3)), (6, 2), (9, 2)),
    "crop": (lambda: Wrapper(lambda y: y[:, :, 1:-1, 2:], nn.Conv2d(2, 3, 1)), (2, 8, 8), (2, 5, 11)),
}
FIXED_CASES = {
    "dense": lambda: nn.Sequential(nn.Conv2d(2, 3, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(27, 2)),
    "adaptive pool": lambda: nn.Sequential(nn.Conv2d(2, 3, 1), nn.AdaptiveAvgPool2d(2)),
    "ceil mode": lambda: nn.Sequential(nn.Conv2d(2, 3, 1), nn.MaxPool2d(3, 2, ceil_mode=True)),
    "size as a factor": lambda: Wrapper(lambda y: y / y.shape[-1], nn.Conv2d(2, 3, 1)),
    "half": lambda: Wrapper(lambda y: y[..., : y.shape[-1] // 2], nn.Conv2d(2, 3, 1)),
}


@pytest.mark.parametrize("name", OPEN_CASES)
def test_open_size_follows_the_input(name, tmp_path):
    create_module, example_shape, other_shape = OPEN_CASES[name]
    module, x, path = create_module(), torch.randn(2, *other_shape), tmp_path / "open.onnx"
    model, expected = visnet.load(module, torch.randn(1, *example_shape)), module(x).detach()
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-5)
    explained = visnet.explain(model, x[0]).recording
    np.testing.assert_allclose(model.predict_batch(explained.sample[None]), expected[:1], atol=1e-5)
    assert visnet.attribute(model, x[0]).saliency.shape == explained.sample.shape
    visnet.save(model, path)
    declared = onnx.load(path).graph.input[0].type.tensor_type.shape.dim
    assert {dim.dim_param for dim in declared} - {"", "batch"} == set(model.network.graph.sizes)
    (exported,) = onnxruntime.InferenceSession(path).run(None, {"input": x.numpy()})
    np.testing.assert_allclose(exported, expected, atol=1e-5)
    np.testing.assert_allclose(visnet.load(path).predict(x), expected, atol=1e-5)


@pytest.mark.parametrize("name", FIXED_CASES)
def test_size_dependent_module_keeps_its_size(name):
    model = visnet.load(FIXED_CASES[name](), torch.randn(1, 2, 8, 8))
    assert model.architecture.startswith("input 8x8x2 |")
