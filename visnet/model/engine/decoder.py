"""Incremental prediction for a causal language model, with a key-value cache."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array, Floats
from visnet.errors import VisnetError, require
from visnet.kernels.memory import copy_aligned
from visnet.kernels.relocation import is_readable_in_place
from visnet.model.engine.plan_builder import PlanBuilder, allocate_buffers, create_plan
from visnet.model.engine.session import CompiledPlan
from visnet.model.graph import Graph
from visnet.model.network import Network
from visnet.model.samples import validate_integers
from visnet.ops.context import SequenceCache
from visnet.progress import Progress, ignore_progress

CHUNK_LENGTH = 24
"""A prompt runs this many tokens at a time, so that one plan serves prompts of every length."""


def supports_decoding(graph: Graph) -> bool:
    """Whether it takes token ids of any length, and reads earlier positions only through causal attention."""
    if len(graph.inputs) > 1 or len(graph.outputs) > 1 or not graph.is_runnable or len(graph.sizes) != 1:
        return False
    try:
        single_token = graph.bind(**dict.fromkeys(graph.sizes, 1))
    except VisnetError:
        return False
    return (
        graph.input_spec.is_integer
        and single_token.input_shape == (1,)
        and all(layer.op.is_incremental and len(graph.shapes[layer.name]) == 2 for layer in graph.layers[1:])
    )


class _DecoderBuffers(NamedTuple):
    ids: Floats
    logits: Floats
    outputs: Floats


class Decoder:
    """Predicts the last position of a sequence, and computes only the tokens that the previous one lacked."""

    def __init__(
        self,
        network: Network,
        max_length: int,
        *,
        thread_count: int | None = None,
        progress: Progress = ignore_progress,
    ) -> None:
        require(supports_decoding(network.graph), "Only a causal transformer has a key-value cache.")
        self._network, self._thread_count, self._progress = network, thread_count, progress
        (self._size_name,) = network.graph.sizes
        network.graph.bind(**{self._size_name: max_length})  # Raises if it has too few positions.
        self._max_length, self._chunk_length = max_length, min(CHUNK_LENGTH, max_length)
        self._cache = SequenceCache(max_length + self._chunk_length)
        self._cached_ids: Array = np.zeros(0, np.int64)
        self._weights = {
            layer: {
                name: each if is_readable_in_place(each) else copy_aligned(each)
                for name, each in tensors.items()
            }
            for layer, tensors in network.weights.items()
        }
        self._packed_weights: dict[Hashable, Floats] = {}
        self._plans: dict[int, CompiledPlan[_DecoderBuffers]] = {}

    def predict_last(self, ids: ArrayLike, *, pre_activation: bool = False) -> Floats:
        """The output at the last of `ids`: the last row of `predict`."""
        tokens = np.asarray(ids)
        require(
            tokens.ndim == 1 and 0 < len(tokens) <= self._max_length,
            f"The sequence must have 1 to {self._max_length:,} tokens, not {tokens.size:,}.",
        )
        validate_integers(self._network.graph, self._network.graph.input.name, tokens)
        common_length = min(len(tokens) - 1, len(self._cached_ids))
        is_reusable = np.logical_and.accumulate(tokens[:common_length] == self._cached_ids[:common_length])
        self._cached_ids = self._cached_ids[: is_reusable.sum()]
        for start in range(len(self._cached_ids), len(tokens), self._chunk_length):
            chunk = tokens[start : start + self._chunk_length]
            plan = self._get_plan(1 if len(chunk) == 1 else self._chunk_length)
            # The ids after a short chunk are stale, but no earlier position reads them.
            plan.buffers.ids[: len(chunk)], self._cache.length[0] = chunk, start
            plan.program.run()
        self._cached_ids = tokens.copy()
        return np.array((plan.buffers.logits if pre_activation else plan.buffers.outputs)[len(chunk) - 1])

    def _get_plan(self, length: int) -> CompiledPlan[_DecoderBuffers]:
        if length not in self._plans:
            self._plans[length] = self._compile_plan(self._network.bind(**{self._size_name: length}))
        return self._plans[length]

    def _compile_plan(self, network: Network) -> CompiledPlan[_DecoderBuffers]:
        """A decoder has one network, so its plans read the weights directly, without a session."""
        graph, weights = network.graph, self._weights
        plan = create_plan(graph, graph.layers, 1, self._thread_count)
        builder = PlanBuilder(
            plan, graph, {}, weights, packed_weights=self._packed_weights, sequence_cache=self._cache
        )
        raw = allocate_buffers(plan, graph, graph.inputs)
        builder.forward(graph.layers, raw)
        arrays = (
            raw[graph.input.name],
            builder.pre_activations[graph.output.name],
            builder.activations[graph.output.name],
        )
        plan.share_temporaries()
        compiled = CompiledPlan(
            plan, _DecoderBuffers(*(plan.pin_buffer(each)[0] for each in arrays)), [], self._progress
        )
        compiled.sync_weights(0)
        return compiled
