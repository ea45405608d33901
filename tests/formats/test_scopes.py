"""Each importer gives layers the path of their enclosing module, which edits and files keep."""

import re

import pytest
import torch
from torch import nn

import visnet
from visnet.formats.open import load_weights_from_file
from visnet.model.architecture_text import parse_architecture, parse_layers
from visnet.model.editable import EditableArchitecture

SCOPES = ("", *["encoder.0.body"] * 2, "encoder.0", *["encoder.1.body"] * 2, "encoder.1", "")


class ResidualBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))

    def forward(self, x):
        return x + self.body(x)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = nn.Sequential(ResidualBlock(), ResidualBlock()), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.encoder(x))


@pytest.fixture(scope="module")
def model():
    return visnet.load(Classifier())


def test_live_module(model):
    assert model.network.graph.scopes == SCOPES


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_pytorch_onnx_export(dynamo, tmp_path):
    torch.onnx.export(Classifier().eval(), (torch.zeros(1, 4),), tmp_path / "model.onnx", dynamo=dynamo)
    assert visnet.load(tmp_path / "model.onnx").network.graph.scopes == SCOPES


def test_state_dict_puts_layers_without_tensors_in_their_neighbors_common_scope(model, tmp_path):
    torch.save(Classifier().state_dict(), tmp_path / "model.pt")
    scopes = visnet.load(
        tmp_path / "model.pt", arch=re.sub(r" in \S+", "", model.architecture)
    ).network.graph.scopes
    assert scopes == (*SCOPES[:3], "encoder", *SCOPES[4:6], "", "")


@pytest.mark.parametrize("suffix", ["visnet", "safetensors", "npz", "onnx"])
def test_files_keep_scopes(model, suffix, tmp_path):
    path = tmp_path / f"model.{suffix}"
    visnet.save(model, path)
    assert visnet.load(path).network.graph.scopes == SCOPES
    assert load_weights_from_file(model, path).network.graph.scopes == SCOPES


def test_architecture_text_keeps_scopes(model):
    assert parse_architecture(model.architecture).scopes == SCOPES


def test_edits_keep_scopes(model):
    draft = EditableArchitecture.from_graph(model.network.graph)
    inserted = draft.insert_layer(2, *parse_layers("dropout 0.5"))
    for edited in (inserted, draft.with_text(inserted.to_text())):
        assert edited.apply_to(model).network.graph.scopes == (*SCOPES[:2], "encoder.0.body", *SCOPES[2:])


def test_a_sum_that_is_named_after_its_block_is_in_that_scope(model, tmp_path):
    torch.save(Classifier().state_dict(), tmp_path / "model.pt")
    blocks = [
        f"dense 4 relu | body{index} = dense 4 | encoder.{index} = add from {source} body{index}"
        for index, source in enumerate(("input", "encoder.0"))
    ]
    text = " | ".join(["input 4", *blocks, "dense 2"])
    assert visnet.load(tmp_path / "model.pt", arch=text).network.graph.scopes == SCOPES
