"""Blocks are found from edges alone, and the logit lens agrees with PyTorch."""

from dataclasses import replace

import numpy as np
import pytest

import visnet
from visnet.analysis.logit_lens import compute_logit_lens, find_output_layers
from visnet.analysis.transformer_structure import find_blocks, list_stream_layers
from visnet.model import engine
from visnet.model.architecture_text import parse_architecture
from visnet.model.graph import Graph

EMBEDDING = "input 5 int | embedding 7 8"


@pytest.mark.parametrize(
    ("settings", "last"),
    [("", "add2"), ("postnorm", "norm2"), ("rotary gated rms keyheads 1", "add2"), ("dropout 0.1", "add2")],
)
def test_blocks_are_found_without_names(settings, last):
    graph = parse_architecture(
        f"{EMBEDDING} | transformer 8 heads 2 repeat 3 {settings} | layernorm | dense 7"
    )
    names = {layer.name: f"n{index}" for index, layer in enumerate(graph)}
    renamed = Graph(
        tuple(
            replace(layer, name=names[layer.name], inputs=tuple(map(names.get, layer.inputs)), scope="")
            for layer in graph
        )
    )
    blocks = find_blocks(renamed)
    expected = ["embedding", *(f"block.{index}.{last}" for index in range(3))]
    assert list_stream_layers(blocks) == [names[name] for name in expected]
    for index, block in enumerate(blocks):
        assert block.layers == tuple(new for old, new in names.items() if old.startswith(f"block.{index}."))
    assert find_blocks(graph)[1].get_title(graph) == "block.1"


def test_attention_without_a_skip_connection_is_a_block():
    graph = parse_architecture(
        "x = input 5x8 | memory = input 9x6 | q = dense 8 from x | k = dense 8 from memory"
        " | v = dense 8 from memory | a = attention 2 from q k v | timemean | dense 2"
    )
    (block,) = find_blocks(graph)
    assert (block.source, block.layers, block.output) == ("q", ("a",), "a")
    assert find_output_layers(graph) == []


def test_logit_lens_matches_pytorch():
    torch = pytest.importorskip("torch")
    network = visnet.load(
        f"{EMBEDDING} | transformer 8 heads 2 causal repeat 2 | norm = layernorm"
        " | unembedding 7 softmax tied to embedding"
    ).network
    network = network.with_tensor("norm", "bias", np.linspace(-1, 1, 8))
    recording = engine.record(network, [1, 5, 2, 0, 6])
    lens = compute_logit_lens(recording, range(1, 5))
    names = "embedding", "block.0.add2", "block.1.add2"
    stream = torch.tensor(np.stack([recording.after[name][1:] for name in names]))
    normalized = torch.nn.functional.layer_norm(stream, (8,), bias=torch.linspace(-1, 1, 8))
    expected = (normalized @ torch.tensor(network.weights["embedding"]["weight"]).T).softmax(-1).numpy()
    answers = expected[-1].argmax(-1)
    np.testing.assert_array_equal(lens.top_ids, expected.argmax(-1))
    np.testing.assert_allclose(lens.top_probabilities, expected.max(-1), rtol=1e-4)
    np.testing.assert_allclose(lens.answer_probabilities, expected[:, range(4), answers], rtol=1e-4)
    np.testing.assert_array_equal(
        lens.answer_ranks, 1 + (-expected).argsort().argsort()[:, range(4), answers]
    )
