"""Translators for the functions behind nn.RNN, nn.LSTM, nn.GRU, their cells and nn.Embedding."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from visnet.arrays import Array
from visnet.formats.builder.arithmetic import apply_dropout, mark_untrainable
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.movement import concatenate, get_item
from visnet.formats.builder.recurrent import (
    RecurrentOutputs,
    apply_embedding,
    apply_recurrent,
    stack_states,
)
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.builder.unrolling import State, apply_cell, unroll_recurrent
from visnet.ops import GRU, LSTM, RNN
from visnet.ops.recurrent import Recurrent

type _States = State | list[State] | tuple[State, ...]
MAX_ONE_HOT_CLASS_COUNT = 4096
_TENSOR_NAMES = "weight", "recurrent_weight", "bias", "recurrent_bias"


def _translate_recurrent(
    create_op: Callable[[int], Recurrent],
    input: SymbolicTensor,
    hx: _States,
    params: Sequence[Array],
    has_biases: bool,
    num_layers: int,
    p: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[SymbolicTensor]:
    """The output, each layer's and direction's final hidden state and, for an LSTM, their cell states."""
    if not isinstance(has_biases, bool):  # The overload that takes batch_sizes after the input.
        raise UnsupportedOpError("of a packed sequence")
    tensor_count, directions = 2 + 2 * has_biases, (False, True)[: 1 + bidirectional]
    if len(params) != tensor_count * num_layers * len(directions):
        raise UnsupportedOpError("with proj_size")
    x = input if batch_first else input.transpose([1, 0, 2])
    builder, label, tensor_groups = x.builder, x.builder.label, batched(params, tensor_count, strict=True)
    results: list[RecurrentOutputs] = []
    for index in range(num_layers):
        builder.label = ""
        x = apply_dropout(x, p if training and index else 0)
        for reverse in directions:
            weights = _name_tensors(next(tensor_groups))
            op = create_op(len(weights["recurrent_weight"]))
            op = replace(op, reverse=reverse, bias=has_biases, recurrent_bias=has_biases)
            builder.label = (label or op.keyword) + f"_l{index}" * (num_layers > 1) + "_reverse" * reverse
            states = [_select_state(each, len(results)) for each in _list_states(hx)]
            if any(isinstance(state, SymbolicTensor) or state.any() for state in states):
                results.append(unroll_recurrent(x, op, weights, states))
            else:
                results.append(apply_recurrent(x, op, weights))
        builder.label = ""
        x = concatenate([each.sequence for each in results[-len(directions) :]], -1)
    return [x if batch_first else x.restore_order([1, 0, 2]), *stack_states(results)]


def _translate_cell(
    create_op: Callable[[int], Recurrent],
    input: SymbolicTensor,
    hx: _States,
    w_ih: Array,
    w_hh: Array,
    b_ih: Array | None = None,
    b_hh: Array | None = None,
) -> list[SymbolicTensor]:
    if not isinstance(input, SymbolicTensor):
        raise UnsupportedOpError("of a constant")
    weights = _name_tensors([w_ih, w_hh, b_ih, b_hh])
    return apply_cell(input, create_op(w_hh.shape[1]), weights, _list_states(hx))


def _name_tensors(tensors: Sequence[Array | None]) -> dict[str, Array]:
    if any(isinstance(each, SymbolicTensor) for each in tensors):
        raise UnsupportedOpError("with computed weights")
    return {name: each.T for name, each in zip(_TENSOR_NAMES, tensors, strict=False) if each is not None}


def _list_states(hx: _States) -> list[State]:
    return [*hx] if isinstance(hx, list | tuple) else [hx]


def _select_state(states: State, index: int) -> State:
    """`states` is [layer and direction, batch, units]."""
    return get_item(states, index) if isinstance(states, SymbolicTensor) else states[index]


def translate_embedding(
    input: SymbolicTensor,
    weight: Array,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> SymbolicTensor:
    if max_norm is not None:
        raise UnsupportedOpError("with max_norm")
    z = apply_embedding(input, weight, None if padding_idx is None else padding_idx % len(weight))
    return mark_untrainable(z, "scale_grad_by_freq") if scale_grad_by_freq else z


def translate_one_hot(tensor: SymbolicTensor, num_classes: int = -1) -> SymbolicTensor:
    """A lookup in an identity matrix, which is frozen because it is no parameter of the module."""
    if not 0 < num_classes <= MAX_ONE_HOT_CLASS_COUNT:
        raise UnsupportedOpError(f"without a num_classes of at most {MAX_ONE_HOT_CLASS_COUNT:,}")
    return apply_embedding(tensor, np.eye(num_classes, dtype=np.float32))


_OP_FACTORIES: dict[str, Callable[[int], Recurrent]] = {
    "lstm": LSTM,
    "gru": GRU,
    "rnn_tanh": RNN,
    "rnn_relu": partial(RNN, activation="relu"),
}
RECURRENT_TRANSLATORS: dict[str, Callable[..., Any]] = {
    name: partial(_translate_recurrent, create_op) for name, create_op in _OP_FACTORIES.items()
}
CELL_TRANSLATORS: dict[str, Callable[..., Any]] = {
    f"{name}_cell": partial(_translate_cell, create_op) for name, create_op in _OP_FACTORIES.items()
}
