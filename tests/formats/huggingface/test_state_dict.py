"""Trained weights, written back for `load_state_dict`."""

import numpy as np
import pytest
import safetensors.torch
import torch
from PySide6.QtWidgets import QFileDialog
from torch import nn

import visnet
from tests.formats.huggingface.directories import save_model


def train_briefly(model, inputs, **settings):
    arrays = inputs.numpy(), np.arange(len(inputs)) % 3
    return visnet.train(model, visnet.load_data(arrays, test=arrays), steps=5, **settings)


def test_a_module_computes_what_the_trained_model_does():
    blocks = [nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU()) for _ in range(2)]
    module = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(80, 80), nn.Tanh(), nn.Linear(80, 3)).eval()
    inputs = torch.randn(9, 4, 8, 9)
    before = module(inputs).detach()
    trained = train_briefly(visnet.load(module, inputs), inputs)
    state_dict = visnet.to_state_dict(trained, module, inputs)
    assert torch.equal(module(inputs), before)
    module.load_state_dict(state_dict)
    np.testing.assert_allclose(module(inputs).detach(), trained.predict(inputs.numpy()), atol=1e-5)
    assert not torch.allclose(module(inputs), before, atol=1e-3)


def test_a_fused_tensor_is_refused():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(2, 3, batch_first=True)

        def forward(self, x):
            return self.lstm(x)[0]

    module, inputs = Recurrent(), torch.randn(1, 5, 2)
    with pytest.raises(visnet.VisnetError, match=r"lstm.*cannot be written back"):
        visnet.to_state_dict(visnet.load(module, inputs), module, inputs)


@pytest.fixture
def resnet(tmp_path):
    settings = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "num_labels": 5}
    return save_model(tmp_path / "source", "ResNetForImageClassification", **settings)


def test_a_fine_tuned_directory_loads_into_transformers(cli, resnet, tmp_path):
    source, inputs = tmp_path / "source", torch.randn(7, 3, 32, 32)
    tuned = train_briefly(visnet.load(source, inputs), inputs, fine_tune=True)
    visnet.save(tuned, path := tmp_path / "tuned.visnet")
    assert cli("convert", path, "--like", source, "--out", tmp_path / "tuned.safetensors")[0] == 0
    resnet.classifier[1] = nn.Linear(16, 3)
    resnet.load_state_dict(safetensors.torch.load_file(tmp_path / "tuned.safetensors"))
    np.testing.assert_allclose(resnet(inputs).logits.detach(), tuned.predict(inputs.numpy()), atol=1e-5)
    assert "would be lost" in cli("convert", path, "--like", source, "--out", source / "model.safetensors")[2]


def test_the_window_exports_it(open_window, wait_until_idle, resnet, tmp_path):
    (tmp_path / "source" / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 32}}'
    )
    window = open_window(tmp_path / "source")
    window.bound_actions["Export State Dict…"].trigger()
    for path in (tmp_path / "source", tmp_path / "out.safetensors"):
        dialog = next(each for each in window.findChildren(QFileDialog) if each.isVisible())
        dialog.fileSelected.emit(str(path))
        dialog.close()
    wait_until_idle(window)
    assert safetensors.torch.load_file(tmp_path / "out.safetensors").keys() == resnet.state_dict().keys()
