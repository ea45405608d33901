"""`transformer` in architecture text: its layers, its short form, and its agreement with PyTorch's block."""

import numpy as np
import pytest
import torch

from tests.engine.cases import assert_close, build_network, draw_normal
from visnet.errors import VisnetError
from visnet.model.architecture_text import format_architecture, parse_architecture
from visnet.model.editable import EditableArchitecture
from visnet.model.engine import predict
from visnet.model.initializers import initialize_network

GPT = (
    "input T=64 int | embedding 65 128 | positions 64 | transformer 128 heads 4 causal nobias repeat 4"
    " | layernorm nobias | unembedding 65 tied to embedding"
)


@pytest.mark.parametrize(
    "text",
    [
        GPT,
        "input 5 int | embedding 9 8 | transformer 8 heads 4 keyheads 2 causal rotary theta 500.0 interleaved"
        " mlp 12 gated rms epsilon 1e-06 nobias repeat 2 | rmsnorm",
        "input 5 int | embedding 9 8 | encoder = transformer 8 heads 2 padding 0 postnorm dropout 0.1 relu"
        " | timemean padding 0 from encoder input",
        "x = input 5x4 | mask = input 5 int | transformer 4 heads 1 padding 0 from x mask"
        " | transformer 4 heads 2 | add from block1 block2",
    ],
)
def test_the_short_form_round_trips(text):
    graph = parse_architecture(text)
    assert format_architecture(graph) == text
    draft = EditableArchitecture.from_graph(graph)
    assert draft.to_text() == text.replace(" | ", "\n")
    assert draft.with_text(draft.to_text()).to_graph().scopes == graph.scopes


@pytest.mark.parametrize("change", [{"frozen": True}, {"ablated_units": frozenset([1])}, {"scope": "other"}])
def test_a_changed_block_is_written_in_full(change):
    graph = parse_architecture(GPT).with_layer("block.2.mlp.hidden", **change)
    assert "transformer" not in (text := format_architecture(graph))
    assert (parse_architecture(text), parse_architecture(text).scopes) == (graph, graph.scopes)


def test_gpt_scopes_parameter_count_and_initialization():
    graph = parse_architecture(GPT)
    assert graph["block.3.attention.heads"].scope == "block.3.attention"
    assert graph.count_parameters() == (65 + 64 + 1) * 128 + 4 * (12 * 128 + 2) * 128
    weights = initialize_network(graph, initializer="gaussian", scale=0.02).weights
    names = (
        "embedding",
        "positions",
        "block.0.attention.key",
        "block.0.attention.output",
        "block.3.mlp.output",
    )
    expected = [0.02] * 3 + [0.02 / 8**0.5] * 2
    np.testing.assert_allclose([weights[name]["weight"].std() for name in names], expected, rtol=0.03)


@pytest.mark.parametrize("post_norm", [False, True])
def test_a_block_equals_pytorchs_encoder_layer(post_norm):
    network = build_network(f"input 7x12 | b = transformer 12 heads 3 mlp 20 causal {'postnorm' * post_norm}")
    module = torch.nn.TransformerEncoderLayer(
        12, 3, 20, 0, "gelu", batch_first=True, norm_first=not post_norm
    )
    sources = {
        "self_attn.in_proj_": ["attention.query", "attention.key", "attention.value"],
        "self_attn.out_proj.": ["attention.output"],
        "linear1.": ["mlp.hidden"],
        "linear2.": ["mlp.output"],
        "norm1.": ["norm1"],
        "norm2.": ["norm2"],
    }
    module.load_state_dict(
        {
            prefix + tensor: torch.cat(
                [torch.tensor(network.weights[f"b.0.{name}"][tensor].T) for name in names]
            )
            for prefix, names in sources.items()
            for tensor in ("weight", "bias")
        }
    )
    inputs, mask = draw_normal(3, 7, 12), torch.nn.Transformer.generate_square_subsequent_mask(7)
    assert_close(predict(network, inputs), module(torch.tensor(inputs), mask))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("8", "transformer 8 heads 8"),
        ("8 heads 3", "3 heads must divide its width"),
        ("8 heads 4 keyheads 3", "3 key heads"),
        ("8 heads 2 theta 5", "need 'rotary'"),
        ("8 heads 2 frozen", "one by one"),
        ("8 heads 2 repeat 2000000000", "limit of 5,000 layers"),
        ("6 heads 2", "differ in shape: 5x8 and 5x6"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(VisnetError, match=message):
        parse_architecture(f"input 5x8 | transformer {settings}")
