"""Sessions read large weights in place, share plans between ablations, and stay within a memory budget."""

import gc
import mmap
import pickle
import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.engine.cases import ARCHITECTURES, assert_close, build_network, draw_normal
from tests.engine.oracle import Oracle
from tests.engine.test_against_pytorch import assert_recording_agrees
from tests.engine.test_tied_weights import TIED
from visnet.kernels.memory import TAIL_PADDING_BYTES, copy_aligned
from visnet.kernels.relocation import is_readable_in_place
from visnet.model.engine import predict, record, recorder, session, weight_gradients
from visnet.model.engine.session import acquire_session
from visnet.ops import conv
from visnet.ops.conv.tiled import iter_tilings

DENSE = "input 512 | first = dense 512 relu | second = dense 70 tanh | output = dense 3 softmax"
CONVOLUTIONAL = (
    "input 5x5x110 | first = conv 120 3x3 same relu | maxpool 2 | second = conv 130 3x3 same tanh "
    "| flatten | output = dense 3 softmax"
)


@pytest.fixture(autouse=True)
def idle_sessions(monkeypatch):
    monkeypatch.setattr(session, "_idle_sessions", sessions := [])
    return sessions


@pytest.fixture(autouse=True)
def treat_networks_as_large(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_EAGER_GRADIENT_PARAMETERS", 0)


def edit_layer(network, name, **changes):
    return replace(network, graph=network.graph.with_layer(name, **changes))


def replace_weight(network, array):
    """Unlike `with_tensor`, this keeps an `array` that is aligned and padded."""
    return replace(
        network, weights={**network.weights, "first": {**network.weights["first"], "weight": array}}
    )


def copy_to_page_end(array, spare_bytes=0):
    """A copy of `array` that ends `spare_bytes` before the end of a memory mapping."""
    pages = mmap.mmap(-1, (array.nbytes // mmap.PAGESIZE + 2) * mmap.PAGESIZE)
    copy = np.frombuffer(pages, np.float32, array.size, len(pages) - array.nbytes - spare_bytes)
    copy[...] = array.ravel()
    return copy.reshape(array.shape)


def assert_network_agrees(network):
    batch = draw_normal(3, *network.graph.input_shape)
    oracle = Oracle(network)
    oracle(batch)
    assert_close(predict(network, batch), oracle.activations["output"])
    assert_recording_agrees(network, batch[0], 1, "cross-entropy")


def test_an_array_without_readable_tail_padding_is_not_read_in_place():
    values = draw_normal(100)
    assert is_readable_in_place(copy_aligned(values))
    assert is_readable_in_place(copy_to_page_end(values, TAIL_PADDING_BYTES))
    assert not is_readable_in_place(copy_to_page_end(values, TAIL_PADDING_BYTES - 4))
    assert not is_readable_in_place(copy_aligned(values)[::2])


@pytest.mark.parametrize("text", [DENSE, CONVOLUTIONAL])
def test_cached_plans_follow_replaced_weights(text):
    network = build_network(text)
    weight = network.weights["first"]["weight"]
    for array in (copy_aligned(weight), copy_to_page_end(-weight), copy_to_page_end(weight / 2, 2052)):
        assert_network_agrees(replace_weight(network, array))


def test_a_network_copies_a_large_tensor_unless_it_is_aligned_and_padded():
    network, values = build_network(DENSE), draw_normal(512, 512)
    aligned = copy_aligned(values)
    assert replace_weight(network, aligned).weights["first"]["weight"] is aligned
    for array in (copy_to_page_end(values), copy_to_page_end(values, 2052), values.astype(">f4"), aligned.T):
        stored = replace_weight(network, array).weights["first"]["weight"]
        assert is_readable_in_place(stored)
        assert stored.ctypes.data % 64 == 0
        assert not stored.flags.writeable
        np.testing.assert_array_equal(stored, array.astype(np.float32), strict=True)


def test_a_session_copies_a_tensor_that_is_not_readable_in_place(idle_sessions):
    network = build_network(DENSE)
    weight = network.weights["first"]["weight"] = copy_to_page_end(-network.weights["first"]["weight"])
    assert_network_agrees(network)
    assert idle_sessions[0].byte_count > weight.nbytes


def test_a_session_holds_no_copy_of_a_large_weight(idle_sessions):
    network = build_network(DENSE)
    weight = copy_aligned(network.weights["first"]["weight"])
    network = replace_weight(network, weight)
    assert record(network, draw_normal(512), target=1).gradients.weights["first"]["weight"].any()
    assert idle_sessions[0].byte_count < weight.nbytes / 2
    weight_reference = weakref.ref(weight)
    del network, weight
    gc.collect()
    assert weight_reference() is None


@pytest.mark.parametrize("text", [DENSE, CONVOLUTIONAL])
def test_ablating_and_freezing_reuse_the_session(text, idle_sessions):
    network = build_network(text)
    for name, changes in [
        ("first", {"frozen": True}),
        ("first", {"ablated_units": frozenset({0, 5})}),
        ("first", {"ablated_units": frozenset()}),
        ("second", {"ablated_units": frozenset({1})}),
        ("first", {"ablated_units": frozenset(range(50))}),
    ]:
        network = edit_layer(network, name, **changes)
        assert_network_agrees(network)
    assert len(idle_sessions) == 1


def test_another_ablation_of_a_layer_builds_no_plan(monkeypatch):
    network, sample = build_network(DENSE), draw_normal(512)
    record(edit_layer(network, "second", ablated_units=frozenset({1})), sample)
    monkeypatch.delattr(session.CompiledPlan, "__init__")
    recording = record(edit_layer(network, "second", ablated_units=frozenset({2})), sample)
    assert np.flatnonzero(recording.after["second"] == 0).tolist() == [2]


def test_weight_gradients_are_computed_once_for_each_layer_that_is_read(monkeypatch):
    computed_layers, compute_gradients = [], weight_gradients._compute_contributions

    def log_computation(recorded, layer, progress):
        computed_layers.append(layer.name)
        return compute_gradients(recorded, layer, progress)

    monkeypatch.setattr(weight_gradients, "_compute_contributions", log_computation)
    network = build_network(DENSE)
    gradients = record(network, draw_normal(512), target=1).gradients.weights
    assert list(gradients["second"]) == ["weight", "bias"]
    assert "weight" in gradients["first"]
    assert gradients["first"].get("mean") is None
    assert computed_layers == []
    assert gradients["second"]["weight"] is gradients["second"]["weight"]
    assert gradients["second"]["bias"].shape == (70,)
    assert computed_layers == ["second"]
    eager = record(network, draw_normal(512), target=1, weight_gradient_layers={"first"})
    assert computed_layers == ["second", "first"]
    assert list(eager.gradients.weights) == ["first"]


def test_lazy_weight_gradients_are_unaffected_by_later_runs_and_pickling():
    network, sample = build_network(DENSE), draw_normal(512)
    expected = record(network, sample, target=1, weight_gradient_layers={"first"}).gradients.weights
    recording = record(network, sample, target=1)
    unpickled = pickle.loads(pickle.dumps(recording))
    record(
        replace_weight(network, draw_normal(512, 512)), -sample, target=2, weight_gradient_layers={"first"}
    )
    for actual in (recording, unpickled):
        np.testing.assert_array_equal(
            actual.gradients.weights["first"]["weight"], expected["first"]["weight"]
        )


def test_the_memory_budget_evicts_the_oldest_sessions_and_plans(monkeypatch, idle_sessions):
    first, second = build_network(CONVOLUTIONAL), build_network(DENSE)
    predict(first, draw_normal(1, 5, 5, 110))
    for batch_size in (1, 2):
        predict(second, draw_normal(batch_size, 512))
    assert [each.plan_count for each in idle_sessions] == [2, 1]
    for budget, expected_plan_counts in [(idle_sessions[0].byte_count, [2]), (0, [1])]:
        monkeypatch.setattr(session, "MEMORY_BUDGET_BYTES", budget)
        with acquire_session(second):
            pass
        assert [each.plan_count for each in idle_sessions] == expected_plan_counts


def test_prediction_plans_share_their_packed_kernels(monkeypatch, idle_sessions):
    monkeypatch.setattr(conv, "choose_tiling", lambda context, window: next(iter_tilings(window)))
    network, batch = build_network(CONVOLUTIONAL), draw_normal(3, 5, 5, 110)
    predict(network, batch[:1])
    packed_weights, initial_bytes = dict(idle_sessions[0].packed_weights), idle_sessions[0].byte_count
    predict(network, batch[:2])
    assert len(idle_sessions[0].packed_weights) == 2
    assert idle_sessions[0].byte_count - initial_bytes < sum(each.nbytes for each in packed_weights.values())
    changed = replace_weight(network, -network.weights["first"]["weight"])
    for each, batch_size in [(changed, 1), (network, 2), (changed, 2), (changed, 3), (network, 1)]:
        oracle = Oracle(each)
        oracle(batch[:batch_size])
        assert_close(predict(each, batch[:batch_size]), oracle.activations["output"])
    while idle_sessions[0].plan_count:
        idle_sessions[0].evict_oldest_plan()
    assert not idle_sessions[0].packed_weights


def test_a_capture_filter_records_only_its_layers():
    network, sample = build_network(DENSE), draw_normal(512)
    expected, actual = (record(network, sample, target=1, capture=each) for each in (None, {"second"}))
    gradients = actual.gradients
    for values in (actual.before, actual.after, gradients.before, gradients.after, gradients.weights):
        assert list(values) == ["second"]
    assert actual.loss == expected.loss
    np.testing.assert_array_equal(actual.after["second"], expected.after["second"])
    np.testing.assert_equal(dict(gradients.weights["second"]), dict(expected.gradients.weights["second"]))


@pytest.mark.parametrize("text", [DENSE, CONVOLUTIONAL, TIED, *ARCHITECTURES])
def test_eager_weight_gradients_equal_the_lazy_ones(text):
    network = build_network(text)
    sample, target = draw_normal(*network.graph.input_shape), draw_normal(*network.graph.output_shape, seed=1)
    run_recording = partial(record, network, target=target, dropout_seed=3, thread_count=1)
    lazy, eager = (run_recording(sample, weight_gradient_layers=each) for each in (None, network.graph))
    run_recording(-sample, weight_gradient_layers=network.graph)
    expected = {layer: dict(tensors) for layer, tensors in lazy.gradients.weights.items()}
    np.testing.assert_equal(eager.gradients.weights, expected)
    layer = network.graph.layers[1].name
    np.testing.assert_equal(
        dict(run_recording(sample, capture={layer}).gradients.weights[layer]), expected[layer]
    )
