"""Head scores, logit terms, ablation, patching and image maps equal those of transformers with hooks."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch

import visnet
from tests.formats.huggingface.directories import save_model

CLEAN, CORRUPTED = np.array([3, 9, 20, 9, 20, 7, 9]), np.array([3, 9, 41, 9, 20, 8, 9])
HEAD_COUNT, HEAD_WIDTH = 4, 4
FAMILIES = {
    "GPT2LMHeadModel": ({}, "transformer.h", "attn.c_proj", "transformer.ln_f"),
    "LlamaForCausalLM": ({"num_key_value_heads": 2}, "model.layers", "self_attn.o_proj", "model.norm"),
}


class Pair:
    def __init__(self, directory, class_name):
        settings, blocks, projection, norm = FAMILIES[class_name]
        self.module = save_model(directory, class_name, **settings)
        self.module.set_attn_implementation("eager")
        self.model, self.norm = visnet.load(directory), self.module.get_submodule(norm)
        self.blocks = list(self.module.get_submodule(blocks))
        self.projections = [block.get_submodule(projection) for block in self.blocks]

    def compute_logits(self, ids):
        return self.module(torch.tensor(ids)[None]).logits[0].numpy()

    def capture(self, ids, part, *, is_input):
        captured = []
        with hook(part, lambda values: captured.append(values[0].clone()), is_input=is_input):
            self.compute_logits(ids)
        return captured[0]


@pytest.fixture(scope="module", params=FAMILIES)
def pair(request, tmp_path_factory):
    return Pair(tmp_path_factory.mktemp("model"), request.param)


@contextmanager
def hook(part, edit, *, is_input):
    """`edit` receives the part's first input or its output, and may change it in place."""

    def call_edit(module, inputs, output=None):
        edit(inputs[0] if is_input else output)

    with part.register_forward_pre_hook(call_edit) if is_input else part.register_forward_hook(call_edit):
        yield


def get_head_features(head):
    return slice(head * HEAD_WIDTH, (head + 1) * HEAD_WIDTH)


def test_head_scores(pair):
    attentions = pair.module(torch.tensor(CLEAN)[None], output_attentions=True).attentions
    w = torch.cat(attentions).permute(2, 3, 0, 1).numpy()
    expected = {
        "previous": sum(w[query, query - 1] for query in range(1, 7)) / 6,
        "first": w[1:, 0].mean(0),
        "duplicate": (w[3, 1] + w[4, 2] + w[6, 1] + w[6, 3]) / 3,
        "induction": (w[3, 2] + w[4, 3] + w[6, 2] + w[6, 4]) / 3,
    }
    scores = visnet.score_heads(pair.model, CLEAN)
    for pattern, values in expected.items():
        np.testing.assert_allclose(scores[pattern], values, atol=1e-5)


@pytest.mark.parametrize(("versus", "centered"), [(11, True), ("", True), ("", False)])
def test_logit_terms(pair, versus, centered):
    result = visnet.decompose_logit(pair.model, CLEAN, 5, versus, position=4, centered=centered)
    is_gpt2, table = isinstance(pair.norm, torch.nn.LayerNorm), pair.module.lm_head.weight
    readout = table[5] - (table[versus] if versus else table.mean(0) * centered)
    final = pair.capture(CLEAN, pair.norm, is_input=True)[4]
    scale = (final.var(correction=0) + 1e-5 if is_gpt2 else final.square().mean() + 1e-6).rsqrt()

    def read(vector):
        return float((vector - vector.mean() * is_gpt2) * scale * pair.norm.weight @ readout)

    for index, (block, projection) in enumerate(zip(pair.blocks, pair.projections, strict=True)):
        z, weight = pair.capture(CLEAN, projection, is_input=True)[4], projection.weight
        parts = map(get_head_features, range(HEAD_COUNT))
        expected = [read(z[part] @ (weight if is_gpt2 else weight.T)[part]) for part in parts]
        np.testing.assert_allclose(result.heads[index], expected, atol=1e-5)
        mlp_output = pair.capture(CLEAN, block.mlp, is_input=False)[4]
        assert result.mlps[index] == pytest.approx(read(mlp_output), abs=1e-5)
    embedding = pair.capture(CLEAN, pair.blocks[0], is_input=True)[4]
    assert result.embedding == pytest.approx(read(embedding), abs=1e-5)
    logits = pair.compute_logits(CLEAN)[4]
    expected = logits[5] - (logits[versus] if versus else logits.mean() * centered)
    assert (result.total, result.logit) == pytest.approx((expected, expected), abs=2e-5)


def test_head_ablation(pair):
    ablated = visnet.ablate_heads(pair.model, "0.2")
    with hook(pair.projections[0], lambda z: z[..., get_head_features(2)].zero_(), is_input=True):
        expected = pair.compute_logits(CLEAN)
    assert np.abs(expected - pair.compute_logits(CLEAN)).max() > 0.01
    np.testing.assert_allclose(ablated.predict(CLEAN[None])[0], expected, atol=1e-4)
    result = visnet.decompose_logit(ablated, CLEAN, 5, 11)
    assert (result.heads[0, 2], result.total) == (
        0,
        pytest.approx(expected[-1, 5] - expected[-1, 11], abs=2e-5),
    )


@pytest.mark.parametrize("site", ["stream", "attention", "mlp", "heads"])
def test_patching(pair, site):
    def compute_difference(ids):
        logits = pair.compute_logits(ids)[-1]
        return logits[5] - logits[11]

    parts = {"stream": [*pair.blocks, pair.norm], "mlp": [block.mlp for block in pair.blocks]}
    regions = (
        [np.s_[:, get_head_features(head)] for head in range(HEAD_COUNT)] if site == "heads" else range(7)
    )
    is_input, high, low = site in ("stream", "heads"), *map(compute_difference, (CLEAN, CORRUPTED))

    def compute_recovery(part, region):
        source = pair.capture(CLEAN, part, is_input=is_input)
        with hook(part, lambda values: values[0][region].copy_(source[region]), is_input=is_input):
            return (compute_difference(CORRUPTED) - low) / (high - low)

    expected = [
        [compute_recovery(part, each) for each in regions] for part in parts.get(site, pair.projections)
    ]
    result = visnet.patch_activations(pair.model, CLEAN, CORRUPTED, 5, 11, site=site)
    np.testing.assert_allclose(result.recovery, expected, atol=1e-3)


def test_a_vision_transformer(tmp_path):
    module = save_model(tmp_path, "ViTForImageClassification", patch_size=4, num_labels=3)
    module.set_attn_implementation("eager")
    image = np.random.default_rng(0).normal(size=(1, 3, 16, 16)).astype(np.float32)
    norm = [part for name, part in module.named_modules() if name.endswith("layernorm_before")][-1]
    captured = []
    with hook(norm, captured.append, is_input=False):
        output = module(torch.tensor(image, requires_grad=True), output_attentions=True)
    (gradients,) = torch.autograd.grad(output.logits[0, 1], captured)
    grad_cam = (captured[0][0, 1:] * gradients[0, 1:].mean(0)).sum(-1).relu().detach().reshape(4, 4)
    first, second = ((each[0].detach().mean(0) + torch.eye(17)) / 2 for each in output.attentions)
    model = visnet.load(tmp_path)
    maps = visnet.map_attention(model, image, 1)
    assert grad_cam.any()
    np.testing.assert_allclose(maps.grad_cam, grad_cam, atol=1e-5)
    np.testing.assert_allclose(maps.rollout, (second @ first)[0, 1:].reshape(4, 4), atol=1e-5)
    result = visnet.decompose_logit(model, image, 1, centered=False)
    assert (result.position, result.total) == (0, pytest.approx(output.logits[0, 1].item(), abs=1e-5))
