"""Each adapter against its framework, and what it refuses."""

import json
from types import SimpleNamespace

import numpy as np
import onnxruntime
import psutil
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import visnet
from tests.formats.huggingface.directories import (
    assert_same_output,
    randomize,
    save_model,
    update_json,
    write_byte_pairs,
    write_word_pieces,
)
from visnet.analysis.generation import Sampling, generate_steps
from visnet.errors import VisnetError

IDS = np.random.default_rng(0).integers(1, 64, (2, 9))
TEXT_CASES = [
    ("GPT2LMHeadModel", {}),
    ("GPT2LMHeadModel", {"tie_word_embeddings": False, "n_inner": 24, "activation_function": "relu"}),
    ("GPT2Model", {"scale_attn_by_inverse_layer_idx": True, "layer_norm_epsilon": 0.1}),
    ("GPT2ForTokenClassification", {"scale_attn_weights": False, "num_labels": 3}),
    ("LlamaForCausalLM", {"tie_word_embeddings": True, "num_key_value_heads": 2, "rope_theta": 50.0}),
    ("LlamaModel", {"head_dim": 8, "attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.1}),
    ("LlamaForCausalLM", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}),
    ("MistralForCausalLM", {"sliding_window": None}),
    ("Qwen2ForCausalLM", {}),
    ("BertModel", {"layer_norm_eps": 0.1, "hidden_act": "gelu_new"}),
    ("BertForMaskedLM", {}),
    ("BertForMaskedLM", {"tie_word_embeddings": False}),
    ("BertForPreTraining", {}),
    ("BertForSequenceClassification", {"num_labels": 3}),
    ("BertForSequenceClassification", {"num_labels": 1, "type_vocab_size": 1}),
    ("BertForTokenClassification", {"num_labels": 3}),
    ("DistilBertModel", {"sinusoidal_pos_embds": True}),
    ("DistilBertForMaskedLM", {"activation": "relu"}),
    ("DistilBertForSequenceClassification", {}),
    ("DistilBertForTokenClassification", {"num_labels": 3}),
]
IMAGE_CASES = [
    ("ViTForImageClassification", {"num_labels": 3}, (3, 16, 16)),
    ("ViTModel", {"qkv_bias": False, "image_size": [16, 26], "num_channels": 1}, (1, 16, 26)),
    ("ResNetForImageClassification", {"hidden_act": "silu", "downsample_in_bottleneck": True}, (3, 33, 30)),
    ("ResNetModel", {"layer_type": "basic", "downsample_in_first_stage": True}, (3, 33, 30)),
]
TINY_TIMM = {"layers": [2, 1, 1, 1], "channels": [16, 16, 16, 16]}


def create_images(shape):
    return np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)


@pytest.mark.parametrize(("class_name", "settings"), TEXT_CASES)
def test_text_model_matches_transformers(tmp_path, class_name, settings):
    module = save_model(tmp_path, class_name, **settings)
    assert_same_output(visnet.load(tmp_path), module, IDS)


@pytest.mark.parametrize(("class_name", "settings", "shape"), IMAGE_CASES)
def test_image_model_matches_transformers(tmp_path, class_name, settings, shape):
    module = save_model(tmp_path, class_name, **settings)
    assert_same_output(visnet.load(tmp_path), module, create_images(shape))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("resnet18", {"num_classes": 0}),
        ("resnet26t", {"num_classes": 5, "global_pool": "max"}),
        ("resnet34d", {"num_classes": 5, "in_chans": 1}),
        ("resnext50_32x4d", {"num_classes": 5}),
        ("wide_resnet50_2", {"num_classes": 5}),
    ],
)
def test_timm_model_matches_timm(tmp_path, name, arguments):
    module = randomize(timm.create_model(name, **TINY_TIMM, **arguments))
    timm.models._hub.save_for_hf(module, tmp_path, model_args=TINY_TIMM | arguments, safe_serialization=True)
    assert_same_output(visnet.load(tmp_path), module, create_images((arguments.get("in_chans", 3), 37, 40)))


@pytest.mark.parametrize(
    "class_name",
    [
        "BertForSequenceClassification",
        "BertForTokenClassification",
        "DistilBertForSequenceClassification",
        "DistilBertForTokenClassification",
        "GPT2ForTokenClassification",
        "ResNetForImageClassification",
        "ViTForImageClassification",
    ],
)
def test_head_is_inferred_without_architectures(tmp_path, class_name):
    module = save_model(tmp_path, class_name, num_labels=3)
    update_json(tmp_path / "config.json", architectures=None)
    inputs = create_images((3, 16, 16)) if "Image" in class_name else IDS
    assert_same_output(visnet.load(tmp_path), module, inputs)


def test_token_classifier_with_an_unused_pooler_is_inferred_from_its_labels(tmp_path):
    module = save_model(tmp_path, "BertForTokenClassification", id2label={0: "O", 1: "B-PER"})
    update_json(tmp_path / "config.json", architectures=None)
    path = tmp_path / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(tensors | {"bert.pooler.dense.weight": torch.eye(16)}, path)
    assert_same_output(visnet.load(tmp_path), module, IDS)


@pytest.mark.parametrize(("family", "padding_id"), [("GPT2", 0), ("GPT2", None), ("Llama", 0), ("Qwen2", 0)])
def test_decoder_classifies_its_last_token_that_is_not_padding(tmp_path, family, padding_id):
    module = save_model(tmp_path, f"{family}ForSequenceClassification", num_labels=3, pad_token_id=padding_id)
    update_json(tmp_path / "config.json", architectures=None)
    model, ids = visnet.load(tmp_path), np.array([[5, 0, 7, 0], [0, 5, 6, 7], [0, 0, 0, 0]])
    for row in ids:
        assert_same_output(model, module, row[None])
    visnet.save(model, tmp_path / "copy.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "copy.onnx").run(None, {"input": ids})
    np.testing.assert_allclose(logits, model.predict(ids), atol=1e-4)


def test_padding_is_masked(tmp_path):
    module, ids = save_model(tmp_path, "BertForSequenceClassification"), IDS * (np.arange(9) < 6)
    assert_same_output(visnet.load(tmp_path), module, ids, attention_mask=torch.as_tensor(ids > 0))


def test_padding_token_of_the_tokenizer_overrides_the_config(tmp_path):
    module, ids = save_model(tmp_path, "BertModel", pad_token_id=2), np.array([[2, 7, 8, 3, 0, 0]])
    write_word_pieces(tmp_path)
    assert_same_output(visnet.load(tmp_path), module, ids, attention_mask=torch.as_tensor(ids > 0))


@pytest.mark.parametrize("class_name", ["GPT2Model", "DistilBertModel"])
def test_key_alias_overrides_the_key(tmp_path, class_name):
    module = save_model(tmp_path, class_name)
    update_json(tmp_path / "config.json", num_attention_heads=2)
    assert_same_output(visnet.load(tmp_path), module.from_pretrained(tmp_path).requires_grad_(False), IDS)


def test_llama3_rotary_scaling_survives_export(tmp_path):
    """Of the 8 pairs, one lies below the band of wavelengths, two within it and five above."""
    rope = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope |= {"original_max_position_embeddings": 30, "rope_theta": 200.0}
    module = save_model(tmp_path, "LlamaForCausalLM", head_dim=16, rope_parameters=rope)
    model = visnet.load(tmp_path)
    assert_same_output(model, module, IDS)
    for name in ("copy.visnet", "copy.onnx"):
        visnet.save(model, tmp_path / name)
        assert_same_output(visnet.load(tmp_path / name), module, IDS)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "copy.onnx").run(None, {"input": IDS})
    np.testing.assert_allclose(logits, model.predict(IDS), atol=1e-4)


def test_sharded_bfloat16_weights_open_from_any_file(tmp_path):
    module = save_model(tmp_path / "full", "LlamaForCausalLM").bfloat16()
    module.save_pretrained(tmp_path, max_shard_size="4KB")
    module = type(module).from_pretrained(tmp_path, dtype=torch.float32).requires_grad_(False)
    shards = sorted(tmp_path.glob("model-*.safetensors"))
    for source in (tmp_path, tmp_path / "config.json", shards[1], tmp_path / "model.safetensors.index.json"):
        assert_same_output(visnet.load(source), module, IDS)


@pytest.mark.parametrize(
    "names", [["transformer.wte.weight"], ["lm_head.weight"], ["wte.weight", "lm_head.weight"]]
)
def test_tied_weight_is_stored_under_either_name(tmp_path, names):
    module, path = save_model(tmp_path, "GPT2LMHeadModel"), tmp_path / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    table = tensors.pop("transformer.wte.weight")
    save_file(tensors | {name: table.clone() for name in names}, path)
    model = visnet.load(tmp_path)
    assert model.weights["wte.weight"] is model.weights["lm_head.weight"]
    assert_same_output(model, module, IDS)


def test_pytorch_file_with_legacy_names(tmp_path):
    module = save_model(tmp_path, "BertForMaskedLM")
    (tmp_path / "model.safetensors").unlink()
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in module.state_dict().items()
    }
    torch.save(tensors | {"bert.embeddings.position_ids": torch.arange(32)}, tmp_path / "pytorch_model.bin")
    model = visnet.load(tmp_path)
    assert_same_output(model, module, IDS)
    assert model.network.graph["encoder.layer.1.attention.self.key"].scope == "encoder.layer.1.attention.self"


@pytest.mark.parametrize(
    ("class_name", "values", "message"),
    [
        ("GPT2Model", {"add_cross_attention": True}, "add_cross_attention=true"),
        ("GPT2Model", {"activation_function": "quick_gelu"}, 'activation_function="quick_gelu"'),
        ("GPT2Model", {"architectures": ["GPT2DoubleHeadsModel"]}, "architectures=.*GPT2DoubleHeadsModel"),
        ("GPT2Model", {"model_type": "t5"}, 'model_type="t5"'),
        ("GPT2Model", {"auto_map": {"AutoModel": "code.Model"}}, "auto_map=.*runs none"),
        ("GPT2Model", {"quantization_config": {"bits": 4}}, "quantization_config="),
        ("GPT2Model", {"n_head": "four"}, 'n_head="four", which is invalid'),
        ("GPT2Model", {"n_layer": 10**9}, "exceeds the limit of 5,000 layers"),
        ("GPT2Model", {"n_layer": 3}, "needs the tensor h.2.ln_1.weight"),
        ("GPT2Model", {"n_layer": 1}, "no layer for 12 tensors, such as h.1"),
        ("GPT2Model", {"n_inner": 8}, "h.0.mlp.c_fc.weight is 16x64"),
        ("LlamaModel", {"rope_scaling": {"rope_type": "llama3"}}, "lacks rope_scaling.factor"),
        ("LlamaModel", {"rope_scaling": {"type": "dynamic"}}, 'rope_scaling.type="dynamic"'),
        ("LlamaModel", {"rope_parameters": {"rope_type": "yarn"}}, 'rope_parameters.rope_type="yarn"'),
        ("LlamaModel", {"vocab_size": 10**9}, "exceeds the limit"),
        ("MistralModel", {"sliding_window": 4}, "sliding_window=4"),
        ("BertModel", {"position_embedding_type": "relative_key"}, 'position_embedding_type="relative_key"'),
        ("BertModel", {"is_decoder": True}, "is_decoder=true"),
        ("BertModel", {"pruned_heads": {"0": [1]}}, "pruned_heads="),
    ],
)
def test_unimplemented_config_value_is_refused_by_name(tmp_path, class_name, values, message):
    save_model(tmp_path, class_name)
    update_json(tmp_path / "config.json", **values)
    with pytest.raises(VisnetError, match=message):
        visnet.load(tmp_path)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"architecture": "resnet50_gn"}, 'architecture="resnet50_gn"'),
        ({"architecture": "resnet18", "model_args": {"output_stride": 8}}, "model_args.output_stride=8"),
    ],
)
def test_unimplemented_timm_value_is_refused_by_name(tmp_path, values, message):
    update_json(tmp_path / "config.json", pretrained_cfg={}, **values)
    with pytest.raises(VisnetError, match=message):
        visnet.load(tmp_path)


def test_free_memory_is_checked_before_the_weights_are_opened(tmp_path, monkeypatch):
    update_json(tmp_path / "config.json", model_type="gpt2")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**29))
    with pytest.raises(VisnetError, match=r"124,439,808 weights need 0\.7 GB of memory, and 0\.5 GB is free"):
        visnet.load(tmp_path)


def test_no_file_outside_the_directory_is_read(tmp_path):
    directory = tmp_path / "model"
    save_model(directory, "GPT2Model")
    outside = (directory / "model.safetensors").rename(tmp_path / "outside.safetensors")
    for name in ("../outside.safetensors", str(outside)):
        (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"wte": name}}))
        with pytest.raises(VisnetError, match="lies outside the directory"):
            visnet.load(directory)
    (directory / "model.safetensors").symlink_to(outside)
    with pytest.raises(VisnetError, match="points outside its directory"):
        visnet.load(directory)


def test_convert_does_not_replace_the_weights_of_its_source(tmp_path, cli):
    module = save_model(tmp_path, "GPT2Model")
    assert "would be lost" in cli("convert", tmp_path, "--out", tmp_path / "model.safetensors")[2]
    assert cli("convert", tmp_path, "--out", tmp_path / "other.safetensors")[0] == 0
    assert_same_output(visnet.load(tmp_path), module, IDS)


def test_truncated_weights_are_reported(tmp_path):
    save_model(tmp_path, "GPT2Model")
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(VisnetError, match=r"model\.safetensors is damaged or incomplete"):
        visnet.load(tmp_path)


def test_info_rows_stay_narrow(tmp_path, cli):
    save_model(tmp_path, "BertForSequenceClassification", num_labels=1000)
    table, _, classes = cli("info", tmp_path)[1].partition("Classes: ")
    assert max(map(len, table.splitlines())) <= 110
    assert ".query .key .value" in " ".join(table.split())
    assert classes.endswith("LABEL_29, … (1,000 in all)\n")


def test_generation_stops_at_each_end_token(tmp_path):
    module = save_model(tmp_path, "GPT2LMHeadModel", vocab_size=290)
    write_byte_pairs(tmp_path)
    update_json(tmp_path / "tokenizer_config.json", model_max_length=float("inf"))
    first_id = module(torch.tensor(visnet.load(tmp_path).tokenize("the")[None])).logits[0, -1].argmax().item()
    update_json(tmp_path / "generation_config.json", eos_token_id=[0, first_id])
    visnet.save(visnet.load(tmp_path), tmp_path / "copy.visnet")
    model = visnet.load(tmp_path / "copy.visnet")
    assert len([*generate_steps(model, model.tokenize("the"), 5, Sampling(temperature=0))]) == 1
