"""The equations of each recurrent cell, from which its passes, dependencies and explanations follow."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from visnet.kernels import cells
from visnet.kernels.scan import CellFunction

HIDDEN = "hidden"


class CellOperand(NamedTuple):
    """An intermediate, as it enters the equation of another."""

    name: str
    previous: bool = False
    """Whether it is read at the step before. Before the first step, a state is zero."""
    function: Literal["identity", "complement", "activation"] = "identity"
    """x, 1 - x, or the layer's activation of x."""


PREVIOUS_HIDDEN = CellOperand(HIDDEN, previous=True)


class RecurrentTerm(NamedTuple):
    """source × recurrent_weight + recurrent_bias, in the columns of one gate."""

    gate: int
    source: CellOperand = PREVIOUS_HIDDEN


@dataclass(frozen=True)
class Slot:
    """One intermediate: function(x × weight + bias + recurrent term + Σ products), at each time step."""

    name: str
    symbol: str
    function: Literal["gate", "activation"] | None = None
    """The gradient that is recorded for a slot with a function is δ: that of the function's argument."""
    gate: int | None = None
    """The block of columns of `weight` and `bias` that it uses."""
    recurrent: RecurrentTerm | None = None
    products: tuple[tuple[CellOperand, ...], ...] = ()
    """Each is the elementwise product of one or two operands."""
    is_state: bool = False
    """Whether a padding step copies it from the step before."""

    @property
    def title(self) -> str:
        return self.name.replace("pre_", "pre-").replace("_", " ") + " state" * self.is_state


class GateGroup(NamedTuple):
    """The gates whose recurrent terms are one matrix product, and the cell functions that consume it."""

    gates: range
    forward: CellFunction
    backward: CellFunction


@dataclass(frozen=True)
class Cell:
    slots: tuple[Slot, ...]
    """In the order of `kernels.cells`: the gates, in the order of the tensors' columns, come first."""
    order: tuple[str, ...]
    """The slots' symbols in order of computation."""
    phases: tuple[GateGroup, ...]

    @cached_property
    def gate_count(self) -> int:
        return sum(slot.gate is not None for slot in self.slots)

    @cached_property
    def ordered_slots(self) -> tuple[Slot, ...]:
        return tuple(sorted(self.slots, key=lambda slot: self.order.index(slot.symbol)))

    def get_index(self, name: str) -> int:
        return [slot.name for slot in self.slots].index(name)

    def __getitem__(self, name: str) -> Slot:
        return self.slots[self.get_index(name)]

    def find_recurrent_term(self, gate: int) -> tuple[Slot, CellOperand]:
        """The slot whose sum contains the recurrent term of `gate`, and that term's source."""
        return next(
            (slot, slot.recurrent.source)
            for slot in self.slots
            if slot.recurrent and slot.recurrent.gate == gate
        )


def _declare_gate(name: str, symbol: str, gate: int) -> Slot:
    return Slot(name, symbol, "gate", gate, RecurrentTerm(gate))


RNN_CELL = Cell(
    (
        Slot("pre_activation", "z", None, 0, RecurrentTerm(0)),
        Slot(HIDDEN, "h", products=((CellOperand("pre_activation", function="activation"),),), is_state=True),
    ),
    tuple("zh"),
    (GateGroup(range(1), cells.compute_rnn, cells.backpropagate_rnn),),
)

LSTM_CELL = Cell(
    (
        _declare_gate("input_gate", "i", 0),
        _declare_gate("forget_gate", "f", 1),
        Slot("candidate", "g", "activation", 2, RecurrentTerm(2)),
        _declare_gate("output_gate", "o", 3),
        Slot(
            "cell",
            "c",
            products=(
                (CellOperand("forget_gate"), CellOperand("cell", previous=True)),
                (CellOperand("input_gate"), CellOperand("candidate")),
            ),
            is_state=True,
        ),
        Slot(
            HIDDEN,
            "h",
            products=((CellOperand("output_gate"), CellOperand("cell", function="activation")),),
            is_state=True,
        ),
    ),
    tuple("figcoh"),
    (GateGroup(range(4), cells.compute_lstm, cells.backpropagate_lstm),),
)

_GRU_GATES = _declare_gate("reset_gate", "r", 0), _declare_gate("update_gate", "u", 1)
_GRU_HIDDEN = Slot(
    HIDDEN,
    "h",
    products=(
        (CellOperand("update_gate", function="complement"), CellOperand("candidate")),
        (CellOperand("update_gate"), PREVIOUS_HIDDEN),
    ),
    is_state=True,
)

GRU_RESET_AFTER_CELL = Cell(
    (
        *_GRU_GATES,
        Slot(
            "candidate",
            "n",
            "activation",
            2,
            products=((CellOperand("reset_gate"), CellOperand("recurrent_sum")),),
        ),
        Slot("recurrent_sum", "q", recurrent=RecurrentTerm(2)),
        _GRU_HIDDEN,
    ),
    tuple("ruqnh"),
    (GateGroup(range(3), cells.compute_gru, cells.backpropagate_gru),),
)

GRU_RESET_BEFORE_CELL = Cell(
    (
        *_GRU_GATES,
        Slot("candidate", "n", "activation", 2, RecurrentTerm(2, CellOperand("reset_state"))),
        Slot("reset_state", "q", products=((CellOperand("reset_gate"), PREVIOUS_HIDDEN),)),
        _GRU_HIDDEN,
    ),
    tuple("ruqnh"),
    (
        GateGroup(range(2), cells.compute_gru_gates, cells.backpropagate_gru_state),
        GateGroup(range(2, 3), cells.compute_gru_state, cells.backpropagate_gru_reset),
    ),
)
