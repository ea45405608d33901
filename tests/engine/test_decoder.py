"""The key-value cache gives the values of a prediction of the whole sequence."""

from unittest.mock import patch

import numpy as np
import pytest

import visnet
from tests.engine.cases import assert_close, build_network
from tests.engine.oracle import Oracle
from visnet.errors import VisnetError
from visnet.model.architecture_text import parse_architecture
from visnet.model.encoding import Encoding
from visnet.model.engine.decoder import Decoder, supports_decoding
from visnet.model.model import Model
from visnet.model.tokenizer import build_tokenizer

EMBEDDING = "input T=60 int | e = embedding 11 12"


@pytest.mark.parametrize(
    "layers",
    [
        "positions 60 | transformer 12 heads 3 causal dropout 0.1 repeat 2 | unembedding 11 tied to e",
        "sinusoidal | transformer 12 heads 2 keyheads 1 causal rotary gated rms | dense 11 softmax muted 3",
    ],
)
def test_growing_edited_and_shortened_sequences(layers):
    network = build_network(f"{EMBEDDING} | {layers}")
    decoder, ids = Decoder(network, 60, thread_count=2), np.random.default_rng(0).integers(0, 11, 60)
    edited = np.where(np.arange(60) == 20, (ids + 1) % 11, ids)
    for sequence in (
        ids[:1],
        ids[:2],
        ids[:30],
        ids[:31],
        ids[:31],
        ids,
        edited,
        edited[:9],
        ids[5:],
        ids[4:],
    ):
        assert_close(decoder.predict_last(sequence), Oracle(network)(sequence[None])[0, -1])
    for sequence, message in (([], "1 to 60 tokens"), ([0] * 61, "1 to 60 tokens"), ([11], "from 0 to 10")):
        with pytest.raises(VisnetError, match=message):
            decoder.predict_last(sequence)


@pytest.mark.parametrize(
    "layers",
    ["transformer 12 heads 2", "transformer 12 heads 2 causal padding 0", "timemean", "lstm 3", "classtoken"],
)
def test_other_uses_of_earlier_or_later_positions_have_no_cache(layers):
    assert not supports_decoding(parse_architecture(f"{EMBEDDING} | {layers}"))


def test_generation_is_the_same_with_the_cache(monkeypatch):
    network = build_network(
        "input T=8 int | embedding 3 4 | positions 8 | transformer 4 heads 1 causal | dense 3"
    )
    model = Model(network, encoding=Encoding(tokenizer=build_tokenizer("characters", "abc")))
    expected = visnet.generate(model, "ab", tokens=12)
    monkeypatch.setattr("visnet.analysis.generation.MIN_DECODER_PARAMETER_COUNT", 0)
    with patch.object(Decoder, "predict_last", autospec=True, side_effect=Decoder.predict_last) as spy:
        assert visnet.generate(model, "ab", tokens=12) == expected
    assert spy.call_count == 12
