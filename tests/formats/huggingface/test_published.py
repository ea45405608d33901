"""Two small published checkpoints, of 47 and 91 MB. They are skipped where they cannot be downloaded."""

import json

import pytest
import timm
import torch
import transformers
from PIL import Image

import visnet
from visnet.errors import VisnetError
from visnet.files import get_resource_path
from visnet.formats.huggingface.download import download_model
from visnet.progress import ignore_progress


def download_or_skip(name):
    try:
        return download_model(name, ignore_progress)
    except VisnetError as error:
        if not str(error).startswith("Could not download"):
            raise
        pytest.skip(str(error))


def test_resnet_gives_the_top_five_of_timm(cli):
    directory, photo = download_or_skip("hf:timm/resnet18.a1_in1k"), get_resource_path("data/coffee.jpg")
    module = timm.create_model(f"local-dir:{directory}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    expected = module(transform(Image.open(photo))[None])[0].softmax(0).topk(5)
    (top,) = json.loads(cli("predict", directory, "--input", photo, "--json")[1])["top"]
    assert top[0]["class"] == "espresso"
    assert [each["index"] for each in top] == expected.indices.tolist()
    assert [each["probability"] for each in top] == pytest.approx(expected.values.tolist(), rel=1e-3)


def test_a_sentence_model_gives_the_normalized_mean_of_the_hidden_state():
    directory, text = download_or_skip("hf:sentence-transformers/all-MiniLM-L6-v2"), "Café au lait, 中文 😀"
    model, module = visnet.load(directory), transformers.AutoModel.from_pretrained(directory)
    assert (
        model.tokenize(text).tolist() == transformers.AutoTokenizer.from_pretrained(directory)(text).input_ids
    )
    ids = model.tokenize(text)[None]
    hidden = module.requires_grad_(False)(torch.as_tensor(ids)).last_hidden_state
    expected = torch.nn.functional.normalize(hidden.mean(1))
    assert model.predict(ids) == pytest.approx(expected.numpy(), abs=1e-5)
