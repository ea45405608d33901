"""torch.export archives, against the modules that they were exported from."""

import pytest
import torch
from torch import nn

import visnet
from tests.formats.graphs.checks import assert_close, list_unsupported_kinds


class ResidualNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU6(inplace=True))
        self.depthwise = nn.Conv2d(4, 4, (3, 1), padding="same", groups=4)
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.3), nn.Linear(72, 3))
        self.stem[1].running_mean.normal_()
        self.depthwise.weight.requires_grad_(False)

    def forward(self, x):
        x = self.stem(x)
        y = nn.functional.gelu(self.depthwise(x))
        y += x
        return self.head(torch.cat([y, 1 - y[:, 1:3]], 1)).softmax(-1)


class SequenceNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(9, 8), nn.LSTM(8, 4, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

    def forward(self, ids):
        return self.lstm(self.encoder(self.embedding(ids)))[0][:, -1]


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def save_program(module, example, path, *, decomposes=False):
    program = torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(program.run_decompositions() if decomposes else program, path / "network.pt2")
    return path / "network.pt2"


@pytest.mark.parametrize("decomposes", [False, True])
def test_a_residual_network_keeps_its_outputs_names_and_frozen_weights(tmp_path, decomposes):
    module, x = ResidualNetwork().eval(), torch.randn(5, 3, 8, 6)
    model = visnet.load(save_program(module, x[:2], tmp_path, decomposes=decomposes))
    assert_close(model.predict(x.numpy()), module(x).detach())
    layers = {layer.name: layer for layer in model.network.graph}
    assert {"stem.0", "stem.1", "depthwise", "head.3"} <= set(layers)
    assert set(layers["depthwise"].frozen_tensors) == {"weight"}


def test_a_sequence_network_keeps_its_outputs(tmp_path):
    module, ids = SequenceNetwork().eval(), torch.randint(9, (3, 5))
    model = visnet.load(save_program(module, ids[:2], tmp_path))
    assert list_unsupported_kinds(model) == []
    assert_close(model.predict(ids.numpy()), module(ids).detach())


def double_first_column(x):
    y = x + 1
    y[:, 0].mul_(2)
    return y


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        (FunctionModule(lambda x: x.lgamma()), "lgamma"),
        (FunctionModule(double_first_column), "change in place through a view"),
        (FunctionModule(lambda x: x.long().float()), "to with a result of the type int64"),
        (nn.Dropout(0.3), "dropout in training mode"),
    ],
)
def test_an_operator_that_is_not_reproduced_is_named(tmp_path, module, expected):
    assert list_unsupported_kinds(visnet.load(save_program(module, torch.randn(2, 3), tmp_path))) == [
        expected
    ]


def test_a_truncated_archive_is_reported_as_incomplete(tmp_path):
    path = save_program(nn.Linear(3, 2), torch.randn(2, 3), tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(visnet.VisnetError, match="damaged or incomplete"):
        visnet.load(path)
