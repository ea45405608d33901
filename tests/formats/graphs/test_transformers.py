"""Transformers from PyTorch and ONNX become attention, norm and position layers, or run unfused."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import visnet
from tests.formats.graphs import transformer_models as models
from tests.formats.graphs.checks import (
    LEARNING_RATE,
    STEP_COUNT,
    assert_close,
    format_layers,
    list_unsupported_kinds,
    make_node,
    make_onnx_model,
    run_onnx_runtime,
    sample_normal,
    save_proto,
    train_steps,
)
from tests.formats.graphs.torch_models import export_onnx, run_module
from tests.formats.graphs.transformer_models import IDS, IMAGES, SEQUENCES, WIDTH, Net
from visnet.errors import VisnetError

CASES = {
    "gpt": (
        models.create_gpt,
        IDS,
        "embedding 11 8 | positions | layernorm | attention 2 causal | add | layernorm | add | layernorm"
        " | unembedding 11",
    ),
    "separate heads": (
        models.create_separate_heads,
        SEQUENCES,
        "positions | attention 1 causal scale 0.35355338 | attention 1 causal scale 0.35355338 | concat",
    ),
    "einsum": (models.create_einsum, IDS, "embedding 11 8 | attention 2 padding 0"),
    "encoder": (
        models.create_encoder,
        IDS,
        "embedding 11 8 | function times 2.828427 | sinusoidal | attention 2 padding 0"
        " | add | layernorm | add | layernorm | timemean",
    ),
    "time major": (
        models.create_time_major,
        SEQUENCES,
        "layernorm | attention 2 causal | add | layernorm | add",
    ),
    "rotate half": (
        models.create_rotary,
        SEQUENCES,
        "rmsnorm | rotary 4 theta 500.0 | rotary 4 theta 500.0 | attention 2 causal | multiply",
    ),
    "interleaved": (
        lambda: models.create_rotary(is_interleaved=True),
        SEQUENCES,
        "rmsnorm" + " | rotary 4 theta 500.0 interleaved" * 2 + " | attention 2 causal | multiply",
    ),
    "vision": (
        models.create_vision_transformer,
        IMAGES,
        "conv 8 2x2 stride 2 | reshape 4x8 | classtoken | positions | attention 2 | add",
    ),
    "cross": (models.create_cross_attention, SEQUENCES, "attention 4"),
    "spelled out": (models.create_spelled_out_layers, SEQUENCES, "layernorm epsilon 1e-06 | rmsnorm"),
}


def create_case(name):
    torch.manual_seed(0)
    create_module, x, summary = CASES[name]
    return models.randomize_vectors(create_module()), x, summary


def summarize_layers(model):
    """Without the input, dense layers, slices, and what an exporter's constant folding changes."""
    layers = re.sub(r"(?<=positions) \d+| nobias", "", format_layers(model)).split(" | ")
    return " | ".join(each for each in layers if not each.startswith(("input", "dense", "slice", "flatten")))


def assert_trains_alike(module, model, x):
    targets = sample_normal(*run_module(module, x).shape)
    optimizer = torch.optim.SGD(module.parameters(), LEARNING_RATE)
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        ((module(torch.as_tensor(x)) - torch.as_tensor(targets)).square().sum() / 2 / len(x)).backward()
        optimizer.step()
    assert_close(train_steps(model, x, targets).predict(x), run_module(module, x), 1e-3)


@pytest.mark.parametrize("name", CASES)
def test_a_module_is_fused_predicts_at_any_length_and_trains_as_in_pytorch(name):
    module, x, summary = create_case(name)
    model = visnet.load(module, torch.as_tensor(x))
    assert summarize_layers(model) == summary
    assert model.network.count_parameters() == sum(each.numel() for each in module.parameters())
    other = x if x is IMAGES else np.concatenate([x[:, :2], x], 1)
    assert_close(model.predict(other), run_module(module, other))
    assert_trains_alike(module, model, x)


@pytest.mark.parametrize(
    ("name", "batch_size", "options"),
    [
        *((name, 3, {}) for name in CASES if name not in ("rotate half", "interleaved")),
        ("encoder", 1, {"opset_version": 14}),
        ("encoder", 1, {"dynamo": True}),
        ("rotate half", 1, {"dynamo": True, "opset_version": 23}),
    ],
)
def test_both_pytorch_exporters(name, batch_size, options, tmp_path):
    module, x, summary = create_case(name)
    model = visnet.load(export_onnx(module.eval(), x[:batch_size], tmp_path / "net.onnx", **options))
    assert summarize_layers(model) == summary
    assert_close(model.predict(x), run_module(module.train(), x))


def test_an_onnx_file_with_a_dynamic_length_keeps_its_whole_table(tmp_path):
    module, x, _ = create_case("gpt")
    axes = {"input_names": ["ids"], "dynamic_axes": {"ids": {0: "batch", 1: "time"}}}
    model = visnet.load(export_onnx(module.eval(), x, tmp_path / "net.onnx", **axes))
    assert model.network.weights["wpe"]["weight"].shape == (models.MAX_LENGTH, WIDTH)
    assert_close(model.predict(x[:, :3]), run_module(module, x[:, :3]))


def test_names_scopes_dropout_and_frozen_tensors(tmp_path):
    module = models.create_gpt(dropout=0.2)
    module.wpe.requires_grad_(False)
    graph = (model := visnet.load(module, torch.as_tensor(IDS))).network.graph
    attention = graph["h.0.attn.heads"]
    assert (attention.op.dropout, attention.scope, attention.inputs[0]) == (0.2, "h.0.attn", "h.0.attn.query")
    assert [layer.name for layer in graph if layer.frozen] == ["wpe"]
    assert graph.get_users("head", "weight") == ["wte", "head"]
    visnet.save(model, tmp_path / "copy.onnx")
    assert visnet.load(tmp_path / "copy.onnx").network.graph == graph


def test_a_spelled_out_norm_keeps_its_name_its_frozen_weight_and_the_dropout_after_it():
    module = models.create_spelled_out_layers()
    module.layer_norm.gamma.requires_grad_(False)
    module.up = nn.Sequential(nn.Dropout(0.3), module.up)
    graph = visnet.load(module, torch.as_tensor(SEQUENCES)).network.graph
    assert graph["layer_norm"].frozen_tensors == {"weight"}
    assert [layer.op.keyword for layer in graph][1:3] == ["layernorm", "dropout"]


def test_a_time_major_encoder_and_decoder_with_a_padding_mask():
    def run_net(self, source, target, is_padding):
        mask = nn.Transformer.generate_square_subsequent_mask(len(target))
        masks = {"src_key_padding_mask": is_padding, "memory_key_padding_mask": is_padding}
        return self.transformer(source, target, tgt_mask=mask, **masks)

    with pytest.warns(UserWarning, match="nested_tensor"):
        module = Net(run_net, transformer=nn.Transformer(WIDTH, 2, 1, 1, 16, 0.1)).eval()
    inputs = SEQUENCES.swapaxes(0, 1), sample_normal(5, 3, WIDTH), IDS == 0
    model = visnet.load(module, tuple(map(torch.as_tensor, inputs)))
    assert re.findall(r"attention [^|]+(?= \|)", format_layers(model)) == [
        "attention 2 dropout 0.1 padding 1",
        "attention 2 causal dropout 0.1",
        "attention 2 dropout 0.1 padding 1",
    ]
    inputs = inputs[0], inputs[1][:2], inputs[2]
    assert_close(model.predict(inputs), module(*map(torch.as_tensor, inputs)).detach())


DISTANCES = torch.arange(7)[:, None] - torch.arange(7)


@pytest.mark.parametrize(
    "attend",
    [
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, DISTANCES.abs() < 2),
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, DISTANCES > 0),
        lambda q, k, v: F.scaled_dot_product_attention(
            q, k, v, torch.where(DISTANCES < 0, -torch.inf, -DISTANCES)
        ),
        lambda q, k, v: F.scaled_dot_product_attention(q[:, :, :3], k, v, is_causal=True),
        lambda q, k, v: (q @ k.mT).softmax(-2) @ v,
        lambda q, k, v: (q @ k.mT).clamp(-50, 50).softmax(-1) @ v,
        lambda q, k, v: ((q @ k.mT).softmax(-1) * (DISTANCES >= 0)) @ v,
        lambda q, k, v: q.relu() @ (k.relu().mT @ v) / 7,
    ],
    ids=["window", "masked row", "bias", "top left", "other axis", "clamp", "mask after", "linear"],
)
def test_other_attention_runs_and_trains_unfused(attend):
    def run_net(self, x):
        return models.merge_heads(attend(*(models.split_heads(each(x)) for each in (self.q, self.k, self.v))))

    torch.manual_seed(0)
    module = Net(run_net, **models.create_projections())
    model = visnet.load(module, torch.as_tensor(SEQUENCES))
    assert "matmul" in format_layers(model)
    assert_trains_alike(module, model, SEQUENCES)


def create_padded_decoder(fill):
    def run_net(self, ids):
        q, k, v = (models.split_heads(each(self.embed(ids))) for each in (self.q, self.k, self.v))
        is_masked = (ids == 0)[:, None, None] | (DISTANCES < 0)
        return models.merge_heads((q @ k.mT).masked_fill(is_masked, fill).softmax(-1) @ v).mean(1)

    torch.manual_seed(0)
    return Net(run_net, embed=nn.Embedding(models.VOCABULARY_SIZE, WIDTH), **models.create_projections())


@pytest.mark.parametrize("fill", [-1e4, -1e9, torch.finfo(torch.float32).min])
def test_a_finite_fill_matches_pytorch_under_left_padding(fill):
    module, left_padded = create_padded_decoder(fill), IDS[:, ::-1].copy()
    model = visnet.load(module, torch.as_tensor(IDS))
    assert_close(model.predict(left_padded), run_module(module, left_padded))


def test_an_infinite_fill_with_causal_and_padding_masks_is_fused():
    model = visnet.load(create_padded_decoder(-torch.inf), torch.as_tensor(IDS))
    assert "attention 2 causal scale 1.0 padding 0" in format_layers(model)


def test_detached_scores_refuse_training():
    module = Net(lambda self, x: (self.q(x) @ x.mT).detach().softmax(-1) @ self.q(x), q=nn.Linear(8, 8))
    with pytest.raises(VisnetError, match="cannot train a detached input"):
        visnet.load(module, torch.as_tensor(SEQUENCES)).network.graph.require_trainable()


def test_attention_weights_can_be_an_output():
    module = Net(lambda self, x: self.layer(x, x, x), layer=nn.MultiheadAttention(WIDTH, 2, batch_first=True))
    outputs = visnet.load(module, torch.as_tensor(SEQUENCES)).predict(SEQUENCES)
    for actual, expected in zip(outputs.values(), run_module(module, SEQUENCES), strict=True):
        assert_close(actual, expected)


def test_a_learned_score_bias_of_zeros_is_not_dropped():
    module = Net(lambda self, x: (x @ x.mT + self.bias).softmax(-1) @ x, bias=nn.Parameter(torch.zeros(7, 7)))
    assert_trains_alike(module, visnet.load(module, torch.as_tensor(SEQUENCES)), SEQUENCES)
    module = Net(
        lambda self, x: F.scaled_dot_product_attention(x, x, x, self.bias),
        bias=nn.Parameter(torch.zeros(7, 7)),
    )
    with pytest.raises(VisnetError, match="cannot train a learned attn_mask"):
        visnet.load(module, torch.as_tensor(SEQUENCES)).network.graph.require_trainable()


@pytest.mark.parametrize("setting", ["add_bias_kv", "add_zero_attn"])
def test_a_setting_that_is_not_implemented_is_named(setting):
    layer = nn.MultiheadAttention(WIDTH, 2, batch_first=True, **{setting: True})
    model = visnet.load(Net(lambda self, x: self.layer(x, x, x)[0], layer=layer), torch.as_tensor(SEQUENCES))
    assert list_unsupported_kinds(model) == [f"multi_head_attention_forward with {setting}"]


def test_the_attention_and_rotary_ops_of_onnx(tmp_path):
    angles = models.create_angles(4, 1e4).numpy()
    nodes = [
        make_node("RotaryEmbedding", "x cos sin positions", "q", num_heads=2, interleaved=1),
        make_node("MatMul", "x w", "v"),
        make_node("Attention", "q v v", "y", q_num_heads=2, kv_num_heads=1, is_causal=1, scale=0.25),
    ]
    constants = {"cos": np.cos(angles), "sin": np.sin(angles), "positions": np.arange(7)[None]}
    path = save_proto(make_onnx_model(nodes, [1, 7, 8], 23, w=sample_normal(8, 4), **constants), tmp_path)
    model = visnet.load(path)
    assert summarize_layers(model) == "rotary 4 interleaved | attention 2 causal scale 0.25"
    assert_close(model.predict(SEQUENCES[:1]), run_onnx_runtime(path, SEQUENCES[:1]))


@pytest.mark.parametrize("name", ["attention.h5", "attention.onnx", "masked_attention.h5"])
def test_files_from_tensorflow_predict_as_tensorflow_did(name):
    """Saved by tf_keras 2.22.0, and converted by tf2onnx 1.18.0."""
    path = Path(__file__).with_name("tensorflow_2_22") / name
    model = visnet.load(path)
    if name.startswith("attention"):
        assert model.network.count_parameters() == 164
        assert summarize_layers(model) == (
            "attention 2 causal | add | layernorm epsilon 1e-06 | add | layernorm epsilon 0.001 | timemean"
        )
    with np.load(path.with_name("expected.npz")) as expected:
        assert_close(model.predict(expected[f"{path.stem}/x"]), expected[f"{path.stem}/y"])
