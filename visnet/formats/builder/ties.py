"""Finds tied weights among pending layers.

An importer passes the same array, or a view of it, each time that the source reads one of its tensors. Two
layers are therefore tied if their tensors are the same view of the same memory.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from visnet.arrays import Array
from visnet.formats.builder.graph import PendingLayer
from visnet.model.graph import Tie
from visnet.ops import Affine, Dense, Embedding, MatMul, Unembedding

_MAX_OVERLAP_WORK = 1000
"""Bounds NumPy's exact test for overlapping views. Beyond it, they are assumed to overlap."""


class _TensorUse(NamedTuple):
    layer: PendingLayer
    tensor: str | None
    """None if the layer holds only values that were computed from `array`."""
    array: Array

    @property
    def is_constant(self) -> bool:
        """Whether training never changes the values that the layer holds."""
        tensors = {self.tensor} if self.tensor else self.layer.weights.keys()
        return isinstance(self.layer.op, Affine) or tensors <= self.layer.frozen_tensors


def record_copied_constants(layers: Sequence[PendingLayer], constants: Iterable[Array]) -> None:
    """`layers` were added for one operation. Record its `constants` that none of them holds a view of."""
    arrays = [array for layer in layers for array in layer.weights.values()]
    copied = [each for each in constants if not any(np.may_share_memory(each, array) for array in arrays)]
    # The directions and levels of a recurrent operation hold separate parts of them, and so share nothing.
    holders = [layer for layer in layers if layer.weights]
    if any(isinstance(layer.op, MatMul) for layer in layers):  # Attention copies only its masks.
        holders = [layer for layer in holders if isinstance(layer.op, Affine)]
    for layer in holders[:1] if holders and holders[0].op.is_recurrent else holders:
        layer.copied_constants += copied


def convert_tied_projections(layers: Sequence[PendingLayer], *, merges_equal_tensors: bool) -> None:
    """Turn each dense layer whose weight is the transpose of an earlier layer's into an unembedding.

    That layer is an embedding, or a dense layer as in a tied autoencoder. With `merges_equal_tensors`, the
    exporter may have stored an embedding's transposed table as a copy.
    """
    tables: list[Array] = []
    view_keys = set()
    for layer in (each for each in layers if isinstance(each.op, Embedding | Dense)):
        weight = layer.weights["weight"]
        table: Array | None = None
        if isinstance(layer.op, Embedding):
            tables.append(weight)
        elif _get_view_key(weight.T) in view_keys and _get_view_key(weight) not in view_keys:
            table = weight.T
        elif merges_equal_tensors:
            table = next((each for each in tables if np.array_equal(weight.T, each) and np.ptp(each)), None)
        if table is None:
            view_keys.add(_get_view_key(weight))
        else:
            layer.op, layer.weights["weight"] = Unembedding(len(table), "bias" in layer.weights), table


def find_ties(
    names: Mapping[PendingLayer, str], *, merges_equal_tensors: bool
) -> dict[PendingLayer, tuple[Tie, ...]]:
    """The ties of each layer in `names`. A layer whose sharing is not a tie is marked as untrainable.

    With `merges_equal_tensors`, a tensor with one repeated value, such as a bias of zeros, is tied only
    between layers that also share another tensor.
    """
    tied: defaultdict[PendingLayer, defaultdict[PendingLayer, set[str]]] = defaultdict(
        lambda: defaultdict(set)
    )
    uniform_uses = []
    for first, use in _pair_overlapping_uses(list(names)):
        if merges_equal_tensors and use.array.min() == use.array.max():
            uniform_uses.append(use)
        elif use.tensor and _can_tie(first, use):
            tied[use.layer][first.layer].add(use.tensor)
        elif not (first.is_constant and use.is_constant):
            reason = f"a {use.tensor or 'tensor'} shared with {names[first.layer]} in a different form"
            use.layer.untrainable = use.layer.untrainable or reason
    for use in uniform_uses:
        for owner, tensors in tied[use.layer].items():
            is_same_op = type(owner.op) is type(use.layer.op)  # A tied decoder has its own bias.
            if (
                is_same_op
                and use.tensor in owner.weights
                and _can_tie(_TensorUse(owner, use.tensor, owner.weights[use.tensor]), use)
            ):
                tensors.add(use.tensor)
                break
    return {
        layer: tuple(
            Tie(names[owner], frozenset(() if tensors == layer.weights.keys() else tensors))
            for owner, tensors in owners.items()
        )
        for layer, owners in tied.items()
    }


def _can_tie(first: _TensorUse, second: _TensorUse) -> bool:
    return (
        first.tensor == second.tensor
        and second.layer.op.can_tie_to(first.layer.op)
        and first.is_constant == second.is_constant
        and _get_view_key(first.array) == _get_view_key(second.array)
    )


def _get_view_key(array: Array) -> tuple[object, ...]:
    strides = [stride for stride, length in zip(array.strides, array.shape, strict=True) if length > 1]
    return byte_bounds(array), array.shape, tuple(strides)


def _pair_overlapping_uses(layers: Sequence[PendingLayer]) -> Iterator[tuple[_TensorUse, _TensorUse]]:
    """Pair each use with the first use in another layer that shares memory with it."""
    uses = [
        _TensorUse(layer, tensor, array)
        for layer in layers
        if layer.op.is_supported
        for tensor, array in (*layer.weights.items(), *((None, each) for each in layer.copied_constants))
    ]
    bounds = [byte_bounds(use.array) for use in uses]
    clusters: list[list[int]] = []
    cluster_end = 0
    for index in sorted(range(len(uses)), key=bounds.__getitem__):
        if bounds[index][0] >= cluster_end:
            clusters.append([])
        clusters[-1].append(index)
        cluster_end = max(cluster_end, bounds[index][1])
    for cluster in sorted(map(sorted, clusters)):
        # The tensors of an Affine are never trained, so they need no tie among themselves.
        if all(isinstance(uses[index].layer.op, Affine) for index in cluster):
            continue
        for position, index in enumerate(cluster):
            use = uses[index]
            for first in map(uses.__getitem__, cluster[:position]):
                if first.layer is not use.layer and np.may_share_memory(
                    first.array, use.array, _MAX_OVERLAP_WORK
                ):
                    yield first, use
                    break
