"""Directories of sentence-transformers, against the same steps in PyTorch."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import visnet
from tests.formats.huggingface.directories import randomize, save_model, update_json, write_word_pieces
from visnet.errors import VisnetError

IDS = torch.tensor([[2, 7, 8, 9, 3], [2, 7, 3, 0, 0]])


def write_modules(directory, **settings_by_kind):
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, settings) in enumerate(settings_by_kind.items(), 1):
        modules.append({"path": f"{index}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        if settings:
            (directory / f"{index}_{kind}").mkdir()
            update_json(directory / f"{index}_{kind}/config.json", **settings)
    (directory / "modules.json").write_text(json.dumps(modules))


@pytest.mark.parametrize("mode", ["mean_tokens", "cls_token"])
def test_output_is_the_sentence_embedding(tmp_path, mode):
    module, linear = save_model(tmp_path, "BertForMaskedLM"), randomize(torch.nn.Linear(16, 6))
    pooling = {"word_embedding_dimension": 16, f"pooling_mode_{mode}": True, "pooling_mode_max_tokens": False}
    write_modules(tmp_path, Pooling=pooling, Dense={"out_features": 6}, Normalize=None)
    save_file(linear.state_dict(prefix="linear."), tmp_path / "2_Dense/model.safetensors")
    mask = (IDS > 0)[..., None]
    states = module.bert(IDS, attention_mask=IDS > 0)[0]
    pooled = states[:, 0] if mode == "cls_token" else (states * mask).sum(1) / mask.sum(1)
    expected = torch.nn.functional.normalize(linear(pooled).tanh())
    visnet.save(visnet.load(tmp_path), tmp_path / "copy.visnet")
    np.testing.assert_allclose(
        visnet.load(tmp_path / "copy.visnet").predict(IDS.numpy()), expected, atol=1e-5
    )


def test_text_settings_apply(tmp_path):
    save_model(tmp_path, "BertModel")
    write_word_pieces(tmp_path)
    write_modules(tmp_path, Pooling={"pooling_mode": "mean"})
    update_json(tmp_path / "tokenizer_config.json", do_lower_case=False, model_max_length=10**30)
    update_json(tmp_path / "sentence_bert_config.json", do_lower_case=True, max_seq_length=12)
    model = visnet.load(tmp_path)
    assert model.tokenize("The Capital").tolist() == [2, 5, 6, 3]
    assert model.encoding.context_length == 12


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ({"Pooling": {"pooling_mode_max_tokens": True}}, "1_Pooling/config.json has pooling_mode_max_tokens"),
        ({"Pooling": {"pooling_mode": "lasttoken"}}, 'pooling_mode="lasttoken"'),
        ({"Pooling": None}, "needs 1_Pooling/config.json"),
        ({"LSTM": None}, "has the module sentence_transformers.models.LSTM"),
    ],
)
def test_unimplemented_module_is_refused_by_name(tmp_path, modules, message):
    save_model(tmp_path, "BertModel")
    write_modules(tmp_path, **modules)
    with pytest.raises(VisnetError, match=message):
        visnet.load(tmp_path)
