"""Recurrence as ordinary layers for each time step, with tied weights.

A recurrent layer starts from zeros and runs over a whole sequence. This form serves everything else.
"""

from collections.abc import Mapping, Sequence

from visnet.arrays import Array
from visnet.formats.builder.arithmetic import add, apply_activation, apply_dense, apply_function, multiply
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.movement import expand, get_item, split, stack
from visnet.formats.builder.recurrent import RecurrentOutputs
from visnet.formats.builder.tensor import ACROSS_SAMPLES, SymbolicTensor
from visnet.ops import GRU, LSTM
from visnet.ops.recurrent import Recurrent

type State = SymbolicTensor | Array


def convert_state(state: State, x: SymbolicTensor) -> SymbolicTensor:
    """[batch, units] `state` as a layer. Every layer has an input, so a constant is added to 0 times `x`."""
    if isinstance(state, SymbolicTensor):
        return state
    if not x.is_batched or len(state) != x.shape[0] or (state != state[0]).any():
        raise UnsupportedOpError(ACROSS_SAMPLES)
    first = get_item(x.reshape((len(state), -1)), (slice(None), slice(1)))
    zeros = expand(apply_function(first.materialize(), "times", 0), state.shape).materialize()
    return add([zeros, state[0]]) if state.any() else zeros


def apply_cell(
    x: SymbolicTensor, op: Recurrent, weights: Mapping[str, Array], states: Sequence[State]
) -> list[SymbolicTensor]:
    """The states after one step of `op`, by PyTorch's equations. `x` is [batch, features]."""
    builder, label = x.builder, x.builder.label or op.keyword
    builder.label = ""
    hidden, *cell = (convert_state(state, x) for state in states)
    builder.label = f"{label}_input"
    from_input = apply_dense(x, weights["weight"], weights.get("bias"))
    builder.label = f"{label}_recurrent"
    from_state = apply_dense(hidden, weights["recurrent_weight"], weights.get("recurrent_bias"))
    builder.label = ""
    if isinstance(op, GRU):
        results = [_apply_gru_gates(from_input, from_state, hidden)]
    elif isinstance(op, LSTM):
        results = _apply_lstm_gates(add([from_input, from_state]), cell[0])
    else:
        results = [apply_activation(add([from_input, from_state]), op.activation)]
    builder.label = label
    return results


def _apply_lstm_gates(sums: SymbolicTensor, cell: SymbolicTensor) -> list[SymbolicTensor]:
    blocks = split(sums, 1, [cell.shape[1]] * 4)
    i, f, g, o = map(apply_activation, blocks, ("sigmoid", "sigmoid", "tanh", "sigmoid"), strict=True)
    cell = add([multiply([f, cell]), multiply([i, g])])
    return [multiply([o, apply_activation(cell, "tanh")]), cell]


def _apply_gru_gates(
    from_input: SymbolicTensor, from_state: SymbolicTensor, hidden: SymbolicTensor
) -> SymbolicTensor:
    inputs, states = (split(each, 1, [hidden.shape[1]] * 3) for each in (from_input, from_state))
    r, u = (apply_activation(add([inputs[gate], states[gate]]), "sigmoid") for gate in (0, 1))
    n = apply_activation(add([inputs[2], multiply([r, states[2]])]), "tanh")
    return add([n, multiply([u, add([hidden, apply_function(n, "times", -1)])])])


def unroll_recurrent(
    x: SymbolicTensor, op: Recurrent, weights: Mapping[str, Array], initial_states: Sequence[State]
) -> RecurrentOutputs:
    """As `apply_recurrent`, from `initial_states` of [batch, units]."""
    order, outputs = slice(None, None, -1 if op.reverse else 1), []
    for time in range(x.shape[1])[order]:
        label, x.builder.label = x.builder.label, ""
        step = get_item(x, (slice(None), time)).materialize()
        x.builder.label = label
        initial_states = states = apply_cell(step, op, weights, initial_states)
        outputs.append(states[0])
    return RecurrentOutputs(stack(outputs[order], 1), states)
