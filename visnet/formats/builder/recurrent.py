"""Recurrent layers for the importers, and the simplification of what frameworks do to their outputs.

A framework returns every direction's and layer's states stacked in its own axis order, and the model then
slices them. `simplify_state_selections` reduces those copies to `last` and a concatenation.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from visnet.arrays import Array, Indices
from visnet.formats.builder.graph import PendingLayer, UnsupportedOpError
from visnet.formats.builder.movement import concatenate, get_item
from visnet.formats.builder.strides import StridedDim, coalesce_dims
from visnet.formats.builder.tensor import ACROSS_SAMPLES, SymbolicTensor
from visnet.ops import LINEAR, LSTM, Concatenate, Embedding, Identity, Input
from visnet.ops.movement import MovementOp
from visnet.ops.recurrent import Recurrent


class RecurrentOutputs(NamedTuple):
    sequence: SymbolicTensor
    """[batch, time, units]"""
    final_states: list[SymbolicTensor]
    """[batch, units]: the hidden state and, for an LSTM, the cell state."""


def apply_recurrent(
    x: SymbolicTensor, op: Recurrent, weights: Mapping[str, Array], *padding_source: SymbolicTensor
) -> RecurrentOutputs:
    """`x` is [batch, time, features]."""
    if not x.is_batched:
        raise UnsupportedOpError(ACROSS_SAMPLES)
    builder, label = x.builder, x.builder.label
    sequence = x.apply_op(op, weights, *padding_source)
    builder.label = ""
    states = [get_item(sequence, (slice(None), 0 if op.reverse else -1))]
    if isinstance(op, LSTM):
        # A layer has one output, so this takes a second, tied layer. It is pruned unless it is used.
        builder.label = label and f"{label}_cell"
        cell_op = replace(op, last=True, outputs_cell=True, zero_padded=False)
        states.append(x.apply_op(cell_op, weights, *padding_source))
    builder.label = label
    return RecurrentOutputs(sequence, states)


def stack_states(results: Sequence[RecurrentOutputs]) -> list[SymbolicTensor]:
    """Each kind of final state as [result, batch, units]."""
    kinds = zip(*(each.final_states for each in results), strict=True)
    stacked = (concatenate(states, -1).reshape((states[0].shape[0], len(states), -1)) for states in kinds)
    return [each.restore_order([1, 0, 2]) for each in stacked]


def apply_embedding(ids: SymbolicTensor, table: Array, padding_index: int | None = None) -> SymbolicTensor:
    if isinstance(table, SymbolicTensor) or table.ndim != 2:
        raise UnsupportedOpError("of anything but a stored matrix")
    if isinstance(ids.layer.op, Input):  # Keras's inputs are float32 by default, even for token ids.
        ids.layer.op = replace(ids.layer.op, is_integer=True)
    vocabulary_size, width = table.shape
    # The lookup is the same in any order of axes, so a time-major view needs no copy.
    op = Embedding(vocabulary_size, width, padding_index)
    z = ids.builder.add_layer(op, [ids.layer], {"weight": table})
    dims = [*(StridedDim(dim.size, dim.stride * width) for dim in ids.dims), StridedDim(width, 1)]
    return SymbolicTensor(ids.builder, z, (*ids.shape, width), coalesce_dims(dims))


def convert_keras_gru_tensors(tensors: Mapping[str, Array]) -> dict[str, Array]:
    """Keras's gates are update, reset and candidate, and a second row of its bias is the recurrent bias."""
    converted = permute_gates(tensors, (1, 0, 2))
    if "bias" in converted and converted["bias"].ndim == 2:
        converted["bias"], converted["recurrent_bias"] = converted["bias"]
    return converted


def permute_gates(tensors: Mapping[str, Array], order: Iterable[int]) -> dict[str, Array]:
    """Block i of each result's last axis is block `order[i]` of the tensor's."""
    if (order := list(order)) == sorted(order):
        return dict(tensors)
    blocks = {name: np.split(tensor, len(order), axis=-1) for name, tensor in tensors.items()}
    return {name: np.concatenate([parts[gate] for gate in order], axis=-1) for name, parts in blocks.items()}


def require_zero_state(state: SymbolicTensor | Array | None) -> None:
    if isinstance(state, SymbolicTensor) or (state is not None and state.any()):
        raise UnsupportedOpError("with an initial state other than zero")


def simplify_state_selections(layers: Sequence[PendingLayer], outputs: Iterable[PendingLayer]) -> None:
    """Rewrite in place each chain of copies that only joins whole sequences, or final states, of layers.

    The layers that this bypasses become unused, for the caller to prune.
    """
    element_ids = _trace_elements(layers)
    sources = [layer for layer in layers if isinstance(layer.op, Recurrent)]
    used = {*outputs, *(source for layer in layers if layer not in element_ids for source in layer.inputs)}
    used.update(source for layer in sources for source in layer.inputs)
    ends = [layer for layer in element_ids if layer in used]
    selections = {end: _match_blocks(end, sources, element_ids) for end in ends}
    upstream = {source: {source} for source in sources}
    for layer in (each for each in element_ids if each not in upstream):
        upstream[layer] = set().union(*(upstream[source] for source in layer.inputs))
    needs_sequence = {source for end in ends if len(end.shape) > 1 for source in selections[end]}
    # A chain that is not rewritten still reads whole sequences, even those of which it keeps no element.
    while kept := [
        end
        for end, blocks in selections.items()
        if (not blocks or (len(end.shape) == 1 and needs_sequence.intersection(blocks)))
        and not upstream[end] <= needs_sequence
    ]:
        needs_sequence.update(*(upstream[end] for end in kept))
    for end, blocks in selections.items():
        is_final_state = len(end.shape) == 1
        if not blocks or end in sources or (is_final_state and needs_sequence.intersection(blocks)):
            continue
        end.op, end.inputs = Concatenate() if len(blocks) > 1 else Identity(), [*blocks]
        for layer in layers if len(blocks) == 1 else ():
            layer.inputs = [blocks[0] if source is end else source for source in layer.inputs]
        for source in blocks if is_final_state else ():
            assert isinstance(source.op, Recurrent)
            source.op, source.shape = replace(source.op, last=True), source.shape[-1:]


def _trace_elements(layers: Sequence[PendingLayer]) -> dict[PendingLayer, Indices]:
    """Unique numbers for the outputs of each recurrent layer, and their arrangement in each copy of them."""
    element_ids: dict[PendingLayer, Indices] = {}
    count = 0
    for layer in layers:
        if isinstance(layer.op, Recurrent):
            element_ids[layer] = count + np.arange(math.prod(layer.shape)).reshape(layer.shape)
            count += element_ids[layer].size
        elif (
            isinstance(layer.op, MovementOp)
            and layer.activation == LINEAR
            and all(source in element_ids for source in layer.inputs)
        ):
            copied = layer.op.rearrange([element_ids[source] for source in layer.inputs])
            element_ids[layer] = copied.reshape(layer.shape)
    return element_ids


def _match_blocks(
    end: PendingLayer, sources: Sequence[PendingLayer], element_ids: Mapping[PendingLayer, Indices]
) -> list[PendingLayer]:
    """The layers whose sequences, or final states, `end` joins along its last axis, if any."""
    candidates = {}
    for source in sources:
        assert isinstance(source.op, Recurrent)
        ids = element_ids[source]
        if len(end.shape) == 1 and not (source.op.last or source.op.zero_padded):
            ids = ids[0 if source.op.reverse else -1]
        candidates[int(ids.flat[0])] = source, ids
    blocks, rest = [], element_ids[end]
    while rest.size:
        if (candidate := candidates.get(int(rest.flat[0]))) is None:
            return []
        source, ids = candidate
        if not np.array_equal(rest[..., : ids.shape[-1]], ids):
            return []
        blocks.append(source)
        rest = rest[..., ids.shape[-1] :]
    return blocks
