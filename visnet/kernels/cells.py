"""One step of each recurrent cell for `scan`, forward and then backward.

Forward, a gate's slot holds x W + b, and `products` holds h U for each gate. Backward, a state's
slot holds the gradient from the layer's output, and `products[0]` the part through the next step's gates.
The gradient stored for a gate is δ: that of its pre-activation.
"""

from visnet.kernels.activations import ELEMENTWISE_ACTIVATIONS, ActivationFormulas
from visnet.kernels.jit.dsl import Pointer, Vector, native
from visnet.kernels.scan import (
    Cursor,
    Nonlinearity,
    load_gradient,
    load_value,
    store_gate,
    store_gate_gradient,
    store_state,
    store_state_gradient,
)

RNN_SUM, RNN_HIDDEN = range(2)
LSTM_INPUT, LSTM_FORGET, LSTM_CANDIDATE, LSTM_OUTPUT, LSTM_CELL, LSTM_HIDDEN = range(6)
GRU_RESET, GRU_UPDATE, GRU_CANDIDATE, GRU_RECURRENT, GRU_HIDDEN = range(5)


@native
def _linear(z: Vector, alpha: float) -> Vector:
    return z


@native
def _linear_backward(g: Vector, a: Vector, alpha: float) -> Vector:
    return g


CELL_ACTIVATIONS = ELEMENTWISE_ACTIVATIONS | {"linear": ActivationFormulas(_linear, _linear_backward, True)}


@native
def _activate(function: Nonlinearity, z: Vector) -> Vector:
    forward = function.forward
    return forward(z, function.alpha)


@native
def _backpropagate(function: Nonlinearity, gradient: Vector, a: Vector) -> Vector:
    backward = function.backward
    return backward(gradient, a, function.alpha)


@native
def _compute_gate(cursor: Cursor, slot: int, function: Nonlinearity, recurrent_term: Vector) -> Vector:
    value = _activate(function, load_value(cursor, slot, 0) + recurrent_term)
    store_gate(cursor, slot, value)
    return value


@native
def _compute_delta(cursor: Cursor, slot: int, function: Nonlinearity, gradient: Vector) -> Vector:
    delta = _backpropagate(function, gradient, load_value(cursor, slot, 0))
    store_gate_gradient(cursor, slot, delta)
    return delta


@native
def _sum_state_gradient(cursor: Cursor, slot: int, from_later_values: Vector) -> Vector:
    """A padding step copies the state, so it passes the state's gradient back unchanged."""
    total = (
        load_gradient(cursor, slot, 0)
        + from_later_values
        + cursor.next_padded * load_gradient(cursor, slot, 1)
    )
    store_state_gradient(cursor, slot, total)
    return total


@native
def compute_rnn(cursor: Cursor, products: Pointer, gate: Nonlinearity, state: Nonlinearity) -> None:
    z = load_value(cursor, RNN_SUM, 0) + products[0]
    store_gate(cursor, RNN_SUM, z)
    store_state(cursor, RNN_HIDDEN, _activate(state, z))


@native
def backpropagate_rnn(cursor: Cursor, products: Pointer, gate: Nonlinearity, state: Nonlinearity) -> None:
    grad_h = _sum_state_gradient(cursor, RNN_HIDDEN, products[0])
    store_gate_gradient(cursor, RNN_SUM, _backpropagate(state, grad_h, load_value(cursor, RNN_HIDDEN, 0)))


@native
def compute_lstm(cursor: Cursor, products: Pointer, gate: Nonlinearity, state: Nonlinearity) -> None:
    i = _compute_gate(cursor, LSTM_INPUT, gate, products[0])
    f = _compute_gate(cursor, LSTM_FORGET, gate, products[1])
    g = _compute_gate(cursor, LSTM_CANDIDATE, state, products[2])
    o = _compute_gate(cursor, LSTM_OUTPUT, gate, products[3])
    c = f * load_value(cursor, LSTM_CELL, -1) + i * g
    store_state(cursor, LSTM_CELL, c)
    store_state(cursor, LSTM_HIDDEN, o * _activate(state, c))


@native
def backpropagate_lstm(cursor: Cursor, products: Pointer, gate: Nonlinearity, state: Nonlinearity) -> None:
    grad_h = _sum_state_gradient(cursor, LSTM_HIDDEN, products[0])
    activated_cell = _activate(state, load_value(cursor, LSTM_CELL, 0))
    grad_c = _backpropagate(state, grad_h * load_value(cursor, LSTM_OUTPUT, 0), activated_cell)
    kept = load_gradient(cursor, LSTM_CELL, 1) * load_value(cursor, LSTM_FORGET, 1)
    grad_c = _sum_state_gradient(cursor, LSTM_CELL, grad_c + kept)
    _compute_delta(cursor, LSTM_INPUT, gate, grad_c * load_value(cursor, LSTM_CANDIDATE, 0))
    _compute_delta(cursor, LSTM_FORGET, gate, grad_c * load_value(cursor, LSTM_CELL, -1))
    _compute_delta(cursor, LSTM_CANDIDATE, state, grad_c * load_value(cursor, LSTM_INPUT, 0))
    _compute_delta(cursor, LSTM_OUTPUT, gate, grad_h * activated_cell)


@native
def _update_gru_state(cursor: Cursor, state: Nonlinearity, recurrent_term: Vector) -> None:
    n, u = _compute_gate(cursor, GRU_CANDIDATE, state, recurrent_term), load_value(cursor, GRU_UPDATE, 0)
    store_state(cursor, GRU_HIDDEN, (1.0 - u) * n + u * load_value(cursor, GRU_HIDDEN, -1))


@native
def _backpropagate_gru_state(
    cursor: Cursor, gate: Nonlinearity, state: Nonlinearity, through_gates: Vector
) -> Vector:
    """Return the candidate's δ."""
    kept = load_gradient(cursor, GRU_HIDDEN, 1) * load_value(cursor, GRU_UPDATE, 1)
    grad_h = _sum_state_gradient(cursor, GRU_HIDDEN, through_gates + kept)
    difference = load_value(cursor, GRU_HIDDEN, -1) - load_value(cursor, GRU_CANDIDATE, 0)
    _compute_delta(cursor, GRU_UPDATE, gate, grad_h * difference)
    return _compute_delta(cursor, GRU_CANDIDATE, state, grad_h * (1.0 - load_value(cursor, GRU_UPDATE, 0)))


@native
def compute_gru(cursor: Cursor, products: Pointer, gate: Nonlinearity, state: Nonlinearity) -> None:
    """The reset gate scales the candidate's recurrent product, which GRU_RECURRENT holds."""
    r = _compute_gate(cursor, GRU_RESET, gate, products[0])
    _compute_gate(cursor, GRU_UPDATE, gate, products[1])
    store_gate(cursor, GRU_RECURRENT, products[2])
    _update_gru_state(cursor, state, r * products[2])


@native
def backpropagate_gru(cursor: Cursor, products: Pointer, gate: Nonlinearity, state: Nonlinearity) -> None:
    delta = _backpropagate_gru_state(cursor, gate, state, products[0])
    store_gate_gradient(cursor, GRU_RECURRENT, delta * load_value(cursor, GRU_RESET, 0))
    _compute_delta(cursor, GRU_RESET, gate, delta * load_value(cursor, GRU_RECURRENT, 0))


@native
def compute_gru_gates(cursor: Cursor, products: Pointer, gate: Nonlinearity, state: Nonlinearity) -> None:
    """The first half of a step that resets before the product. GRU_RECURRENT holds the reset state."""
    r = _compute_gate(cursor, GRU_RESET, gate, products[0])
    _compute_gate(cursor, GRU_UPDATE, gate, products[1])
    store_gate(cursor, GRU_RECURRENT, r * load_value(cursor, GRU_HIDDEN, -1))


@native
def compute_gru_state(cursor: Cursor, products: Pointer, gate: Nonlinearity, state: Nonlinearity) -> None:
    _update_gru_state(cursor, state, products[0])


@native
def backpropagate_gru_state(
    cursor: Cursor, products: Pointer, gate: Nonlinearity, state: Nonlinearity
) -> None:
    through_reset = load_gradient(cursor, GRU_RECURRENT, 1) * load_value(cursor, GRU_RESET, 1)
    _backpropagate_gru_state(cursor, gate, state, products[0] + through_reset)


@native
def backpropagate_gru_reset(
    cursor: Cursor, products: Pointer, gate: Nonlinearity, state: Nonlinearity
) -> None:
    store_gate_gradient(cursor, GRU_RECURRENT, products[0])
    _compute_delta(cursor, GRU_RESET, gate, products[0] * load_value(cursor, GRU_HIDDEN, -1))
