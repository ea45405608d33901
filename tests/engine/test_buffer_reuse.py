"""A prediction's buffers share memory, so no op may rely on a buffer's earlier contents."""

import numpy as np
import pytest

from tests.engine.cases import (
    ARCHITECTURES,
    SEQUENCE_ARCHITECTURES,
    assert_close,
    build_network,
    draw_normal,
    draw_samples,
)
from visnet.kernels.plan import Plan
from visnet.model.engine import predict, record, session
from visnet.model.engine.session import acquire_session


@pytest.fixture(autouse=True)
def isolate_sessions(monkeypatch):
    monkeypatch.setattr(session, "_idle_sessions", [])


@pytest.mark.parametrize("text", ARCHITECTURES + SEQUENCE_ARCHITECTURES)
def test_prediction_writes_each_temporary_before_reading_it(text, monkeypatch):
    network = build_network(text)
    inputs = draw_samples(network.graph, 5)
    expected = [record(network, sample).after[network.graph.output.name] for sample in inputs]
    allocate_temporary = Plan.allocate_temporary

    def allocate_poisoned(plan, shape):
        array = allocate_temporary(plan, shape)
        array[...] = np.nan
        return array

    monkeypatch.setattr(Plan, "allocate_temporary", allocate_poisoned)
    for thread_count in (1, 3):
        assert_close(predict(network, inputs, thread_count=thread_count), np.array(expected))


def test_memory_of_a_prediction_does_not_grow_with_depth():
    def count_buffer_bytes(depth):
        network = build_network("input 64x64x16" + " | conv 16 1x1 relu" * depth + " | globalavgpool")
        predict(network, draw_normal(1, 64, 64, 16))
        with acquire_session(network) as acquired:
            return acquired.byte_count

    assert count_buffer_bytes(40) < 1.2 * count_buffer_bytes(4)
