"""The recurrent layers: RNN, LSTM and GRU. They read [time, features], and their initial states are zero."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from visnet.arrays import Array, Floats, Shape, format_shape
from visnet.errors import require
from visnet.ops.activation import ACTIVATION_SPECS, Activation
from visnet.ops.base import NO_INDEX, ArrayKey, CompositeOp, Dependencies, DependencyRole, OpInputs
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.parameters import ParameterSpec, declare_projection
from visnet.ops.recurrent.cell import (
    GRU_RESET_AFTER_CELL,
    GRU_RESET_BEFORE_CELL,
    HIDDEN,
    LSTM_CELL,
    RNN_CELL,
    Cell,
    CellOperand,
)
from visnet.ops.recurrent.links import Unrolling
from visnet.ops.recurrent.passes import RecurrentPasses
from visnet.ops.settings import COUNT, NUMBER, SettingCodec, declare_flag, declare_setting

STATE_ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "tanh": (np.tanh, lambda a: 1 - a * a),
    "relu": (lambda z: np.maximum(z, 0), lambda a: (a > 0) * 1.0),
    "sigmoid": (lambda z: (1 + np.tanh(z / 2)) / 2, lambda a: a * (1 - a)),
    "linear": (lambda z: z, np.ones_like),
}
"""Name → a(z), and da/dz as a function of a."""


def _parse_activation(token: str) -> str:
    if token.lower() not in ACTIVATION_SPECS:
        raise ValueError(token)
    return token.lower()


@dataclass(frozen=True)
class Recurrent(CompositeOp):
    """Each gate is a function of x weight + bias + h recurrent_weight + recurrent_bias.

    The gates are blocks of `units` columns of those tensors, in PyTorch's order. The output is the hidden
    state h at every time index or, with `last`, after the final step. A step leaves the states
    unchanged if all its features equal `padding_value`: in the second input if any, else in the first.
    """

    is_recurrent = True
    reads_sequence = True
    optional_input_count = 1

    units: int = declare_setting(COUNT)
    activation: str = declare_setting(SettingCodec("tanh", _parse_activation, str), "tanh")
    last: bool = declare_flag("last")
    reverse: bool = declare_flag("reverse")
    bias: bool = declare_flag("nobias", default=True)
    recurrent_bias: bool = declare_flag("twobias")
    padding_value: float | None = declare_setting(NUMBER, None, keyword="padding")
    zero_padded: bool = declare_flag("zeropadded")
    """Whether the output at a padding step is zero, instead of the unchanged state."""

    @property
    @abstractmethod
    def cell(self) -> Cell: ...

    @property
    def output_state(self) -> str:
        """The intermediate that the output copies."""
        return HIDDEN

    @property
    def direction(self) -> int:
        return -1 if self.reverse else 1

    @property
    def state_activation(self) -> Activation:
        return Activation(self.activation)

    @property
    def gate_activation(self) -> Activation:
        return Activation("sigmoid")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        shape = inputs[0]
        require(
            len(shape) == 2, f"it needs a sequence, time x features, but its input is {format_shape(shape)}."
        )
        require(
            self.activation in STATE_ACTIVATIONS,
            f"its activation must be one of {', '.join(STATE_ACTIVATIONS)}. "
            f"Give {self.activation} its own layer.",
        )
        require(
            self.padding_value is not None or (len(inputs) == 1 and not self.zero_padded),
            "a second input and zeropadded need the value that marks padding, as in: padding 0",
        )
        require(not (self.last and self.zero_padded), "zeropadded does not apply to the last state.")
        require(self.bias or not self.recurrent_bias, "nobias and twobias exclude each other.")
        require(
            inputs[-1][0] == shape[0],
            f"its inputs have {shape[0]:,} and {inputs[-1][0]:,} time steps, which must be equal.",
        )
        return (self.units,) if self.last else (shape[0], self.units)

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        columns = self.cell.gate_count * self.units
        specs = declare_projection((inputs[0][-1], columns), bias=self.bias)
        recurrent = declare_projection((self.units, columns), bias=self.recurrent_bias)
        return specs | {f"recurrent_{name}": spec for name, spec in recurrent.items()}

    def declare_intermediates(self, inputs: Sequence[Shape]) -> dict[str, Shape]:
        return {slot.name: (inputs[0][0], self.units) for slot in self.cell.ordered_slots}

    def forward(self, context: OpContext) -> ForwardResult:
        passes = RecurrentPasses(self, context)
        return passes.forward(), passes.backward

    def find_padding(self, op_inputs: OpInputs) -> NDArray[np.bool_]:
        """For each time index, whether the step is padding."""
        source = op_inputs.inputs[-1].reshape(len(op_inputs.inputs[-1]), -1)
        if self.padding_value is None:
            return np.zeros(len(source), bool)
        return np.asarray((source == np.float32(self.padding_value)).all(axis=1))

    def find_dependency_groups(
        self, inputs: Sequence[Shape], role: DependencyRole, key: ArrayKey, index: int
    ) -> list[Dependencies]:
        length, feature_count = inputs[0]
        has_padding = self.padding_value is not None
        unrolling = Unrolling(
            self.cell,
            length,
            feature_count,
            self.units,
            self.direction,
            self.output_state,
            self.last,
            has_padding,
        )
        return unrolling.find_dependency_groups(role, key, index)

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        """For a gate, the target is its pre-activation."""
        source, target = dependencies.source_name, dependencies.target_name
        if target is not None and dependencies.weight_key in op_inputs.weights:
            return super().compute_partials(op_inputs, dependencies)
        is_padding = self.find_padding(op_inputs)[dependencies.target // self.units]
        if target is None:
            return (1 - is_padding * self.zero_padded).astype(np.float32)
        for operands in self.cell[target].products:
            for first, *others in (operands, operands[::-1]):
                if (first.name, (others or [first])[0].name) == (source, dependencies.weight_key):
                    _, partials = self.evaluate_operand(first, op_inputs, dependencies.source)
                    for other in others:
                        partials *= self.evaluate_operand(other, op_inputs, dependencies.weight)[0]
                    return partials.astype(np.float32)
        return is_padding.astype(np.float32)  # The copy of a state across a padding step.

    def compute_weight_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Array:
        if dependencies.weight_key in ("bias", "recurrent_bias"):
            return np.ones(len(dependencies))
        return super().compute_weight_partials(op_inputs, dependencies)

    def evaluate_operand(
        self, operand: CellOperand, op_inputs: OpInputs, indices: Array
    ) -> tuple[Array, Array]:
        """The values of `operand` at flat `indices`, and its derivatives with respect to the intermediate."""
        stored = op_inputs.intermediates[operand.name].ravel()[indices].astype(np.float64)
        x = np.where(indices == NO_INDEX, 0, stored)
        if operand.function == "activation":
            function, derivative = STATE_ACTIVATIONS[self.activation]
            return function(x), derivative(function(x))
        return (1 - x, -np.ones_like(x)) if operand.function == "complement" else (x, np.ones_like(x))


@dataclass(frozen=True)
class RNN(Recurrent):
    """h = activation(x weight + h recurrent_weight + bias)"""

    keyword = "rnn"
    default_name_prefix = "rnn"

    @property
    def cell(self) -> Cell:
        return RNN_CELL


@dataclass(frozen=True)
class GatedRecurrent(Recurrent):
    gate_slope: float | None = declare_setting(NUMBER, None, keyword="hardgates")
    """If set, the gates are hard sigmoids of this slope."""

    @property
    def gate_activation(self) -> Activation:
        return (
            super().gate_activation if self.gate_slope is None else Activation("hardsigmoid", self.gate_slope)
        )


@dataclass(frozen=True)
class LSTM(GatedRecurrent):
    """c = f c + i g, then h = o activation(c). The columns are those of i, f, g and o."""

    keyword = "lstm"
    default_name_prefix = "lstm"

    outputs_cell: bool = declare_flag("cell")

    @property
    def cell(self) -> Cell:
        return LSTM_CELL

    @property
    def output_state(self) -> str:
        return "cell" if self.outputs_cell else HIDDEN

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        require(self.last or not self.outputs_cell, "it outputs the cell state only with: last cell")
        return super().infer_output_shape(inputs)


@dataclass(frozen=True)
class GRU(GatedRecurrent):
    """h = (1 - u) n + u h. The columns are those of r, u and n.

    The reset gate r scales the recurrent term of n or, with `reset_before`, the state in that term.
    """

    keyword = "gru"
    default_name_prefix = "gru"

    reset_before: bool = declare_flag("resetbefore")

    @property
    def cell(self) -> Cell:
        return GRU_RESET_BEFORE_CELL if self.reset_before else GRU_RESET_AFTER_CELL
