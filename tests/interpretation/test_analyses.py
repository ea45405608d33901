"""The analyses on other architectures, their errors, and the limits on a recording."""

from dataclasses import replace

import numpy as np
import pytest

import visnet
from visnet import VisnetError
from visnet.analysis import logit_lens
from visnet.analysis.contributions import decompose_logit
from visnet.analysis.head_scores import create_repeated_tokens, shrink_thumbnail
from visnet.analysis.logit_target import LogitTarget
from visnet.errors import Cancelled
from visnet.kernels.memory import get_base_array
from visnet.kernels.plan import Plan
from visnet.model import engine
from visnet.model.engine import session

IDS = np.array([1, 4, 2, 4, 0])
PREFIX = "input T=5 int | embedding 6 8 | "
GPT = PREFIX + "positions 64 | transformer 8 heads 2 causal repeat 2 | layernorm | dense 6"


def build_random_model(architecture):
    model, rng = visnet.build(architecture), np.random.default_rng(0)
    return model.with_weights({name: rng.normal(0, 0.5, each.shape) for name, each in model.weights.items()})


@pytest.mark.parametrize(
    "layers",
    [
        "transformer 8 heads 2 postnorm padding 0 repeat 2 | dense 5 | dense 6 softmax",
        "transformer 8 heads 4 keyheads 2 rotary gated rms dropout 0.3 repeat 2 | rmsnorm | dense 6",
    ],
)
def test_terms_add_up_through_norms_on_the_stream_and_dropout(layers):
    recording = visnet.record(build_random_model(PREFIX + layers), IDS, dropout_seed=1)
    result, logits = decompose_logit(recording, LogitTarget(1, 3), 2), list(recording.before.values())[-1]
    assert result.total == pytest.approx(logits[2, 1] - logits[2, 3], abs=1e-5)


def test_a_head_is_the_sum_of_its_weights_times_its_key_values():
    model = build_random_model(PREFIX + "transformer 8 heads 4 keyheads 2 | dense 6")
    result = visnet.decompose_logit(model, IDS)
    weights = visnet.record(model, IDS).intermediates["block.0.attention.heads"]["weights"][:, -1]
    sums = [weights[head.number] @ values for head, values in result.key_values.items()]
    np.testing.assert_allclose(sums, result.heads[0], atol=1e-5)


@pytest.mark.parametrize("layers", ["dense 4 tanh | dense 6", "timemean | dense 2", "flatten | dense 2"])
def test_an_output_that_is_not_linear_in_one_token_is_refused(layers):
    with pytest.raises(VisnetError, match="linear map of one token"):
        visnet.decompose_logit(visnet.build(f"{PREFIX}transformer 8 heads 2 | {layers}"), IDS)


def test_patching_a_padded_classifier_recovers_all_at_the_changed_token():
    model = build_random_model(
        PREFIX + "transformer 8 heads 2 padding 0 repeat 2 | timemean | dense 3 softmax"
    )
    result = visnet.patch_activations(model, IDS, [1, 5, 2, 4, 0])
    np.testing.assert_allclose(result.recovery[0], [0, 1, 0, 0, 0], atol=1e-4)
    assert result.recovery[-1].sum() == pytest.approx(1, abs=1e-4)


def test_patching_reports_progress_and_can_be_canceled():
    def cancel_halfway(activity, fraction):
        if activity == "Patching activations" and fraction > 0.5:
            raise Cancelled

    with pytest.raises(Cancelled):
        visnet.patch_activations(build_random_model(GPT), IDS, IDS[::-1], progress=cancel_halfway)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (visnet.patch_activations, ("To be", "To be or"), "5 tokens and the corrupted prompt has 8"),
        (visnet.patch_activations, ("To be", "To be"), "Change a word"),
        (visnet.decompose_logit, ("To be", "or"), "'or' is 2 tokens: o r"),
        (visnet.decompose_logit, ("To be", "é"), "not in the vocabulary"),
        (visnet.decompose_logit, ("To be", 65), "from #0 to #64"),
        (visnet.decompose_logit, ("To be", "a", "a"), "Both logits"),
        (visnet.ablate_heads, ("4.0",), r"from 0\.0 to 3\.3"),
        (visnet.map_attention, ("To be",), "patches of an image"),
    ],
)
def test_a_mistake_names_its_cause(function, arguments, message):
    with pytest.raises(VisnetError, match=message):
        function("char-gpt", *arguments)


def test_repeated_tokens_are_distinct_within_each_half():
    ids = create_repeated_tokens(visnet.load("char-gpt")).tolist()
    assert ids[1:18] == ids[18:]
    assert len(set(ids)) == 18


def test_a_score_needs_a_repeated_token_and_ignores_padding():
    model = build_random_model(PREFIX + "transformer 8 heads 2 padding 0 | dense 6")
    padded, plain = (visnet.score_heads(model, ids) for ids in ([0, 0, 1, 2, 3], [1, 2, 3]))
    assert np.isnan(padded["induction"]).all()
    for pattern in ("first", "previous"):
        np.testing.assert_allclose(padded[pattern], plain[pattern], atol=1e-6)


def test_a_small_thumbnail_keeps_a_thin_line():
    np.testing.assert_array_equal(shrink_thumbnail(np.eye(50), 7), np.eye(7))


def test_a_recording_of_too_many_attention_weights_is_refused():
    model = visnet.build("input T=8 int | embedding 2 8 | transformer 8 heads 8 repeat 5")
    with pytest.raises(VisnetError, match=r"At most 1,000 tokens .* These 1,001"):
        visnet.record(model, np.zeros(1001, int))


def test_only_the_latest_length_keeps_a_large_session(monkeypatch):
    monkeypatch.setattr(session, "_idle_sessions", [])
    monkeypatch.setattr(session, "MAX_OTHER_BINDING_BYTES", 0)
    network = visnet.build(GPT).network
    for length in (3, 4, 5):
        engine.record(network, IDS[:length])
    assert [each.graph.sizes for each in session._idle_sessions] == [{"T": 5}]


def test_the_logit_lens_recomputes_only_changed_tokens_or_weights(monkeypatch):
    model, compute_logits, counts = build_random_model(GPT), logit_lens.compute_lens_logits, []

    def count_tokens(network, residuals, progress):
        counts.append(len(residuals))
        return compute_logits(network, residuals, progress)

    monkeypatch.setattr(logit_lens, "compute_lens_logits", count_tokens)
    previous = logit_lens.compute_logit_lens(visnet.record(model, IDS), range(5))
    output = model.network.graph.output.name
    edited = replace(model, network=model.network.with_tensor(output, "bias", np.arange(6.0)))
    for each in (model, edited):
        recording = visnet.record(each, [*IDS[:4], 3])
        reused = logit_lens.compute_logit_lens(recording, range(5), previous=previous)
        expected = logit_lens.compute_logit_lens(recording, range(5))
        np.testing.assert_allclose(reused.answer_probabilities, expected.answer_probabilities, rtol=1e-5)
    assert counts == [5, 1, 5, 5, 5]


def test_the_buffers_of_one_sample_do_not_grow_with_the_thread_count():
    buffer = Plan(batch_size=1, thread_count=16).allocate_buffer((10_000,))
    assert get_base_array(buffer).nbytes < 2 * buffer.nbytes
