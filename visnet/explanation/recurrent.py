"""Explains the gates and states of a recurrent layer, forward in time and backward through it.

W is `weight`, U is `recurrent_weight`, and y is the layer's output.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from visnet.arrays import Array
from visnet.explanation.activation_curves import evaluate_activation, select_branch
from visnet.explanation.dependencies import (
    LayerDependencies,
    find_connection,
    find_incoming_groups,
    find_outgoing,
)
from visnet.explanation.document import (
    Curve,
    Equation,
    ExplanationBlock,
    ExplanationOptions,
    Formula,
    Note,
    Number,
    Section,
    Sum,
    Table,
    TableRow,
    Term,
)
from visnet.explanation.terms import (
    build_sum,
    get_gradient,
    get_pre_activation,
    get_value,
    make_constant,
    substitute,
)
from visnet.model.element import ElementRef
from visnet.model.recording import Recording
from visnet.ops import Activation, OpInputs
from visnet.ops.recurrent import Recurrent
from visnet.ops.recurrent.cell import HIDDEN, CellOperand, Slot

_PURPOSES = {
    "forget_gate": "f is the fraction of the previous cell state that is kept.",
    "input_gate": "i is the fraction of the candidate that is added to the cell state.",
    "output_gate": "o is the fraction of the activated cell state that becomes the hidden state.",
    "reset_gate": "r scales how much of the previous hidden state the candidate depends on.",
    "update_gate": "u is the fraction of the previous hidden state that is kept.",
}


def explain_output(
    op: Recurrent, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    graph, z = recording.network.graph, get_pre_activation(recording, element)
    state = find_incoming_groups(graph, element)[0].get_connection(graph, 0).source
    assert state
    if op.zero_padded and op.find_padding(recording.get_op_inputs(element.layer))[state.index[0]]:
        return Section("Padding", (Equation("y", (), z), Note("The output at a padding step is zero.")))
    table = Table(("y",), (TableRow(str(state), (get_value(recording, state),), state),))
    time = "after the last step" if op.last else "at the same time step"
    title = op.cell[op.output_state].title
    return Section(f"Output: the {title}", (table, Note(f"The output is the {title} {time}.")))


def explain_value(
    op: Recurrent, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    return _SlotExplainer(op, recording, element, options).explain_value()


def explain_gradient(
    op: Recurrent, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    return _SlotExplainer(op, recording, element, options).explain_gradient()


def format_equation(op: Recurrent, slot: Slot) -> str:
    """The slot's definition, as in `fₜ = σ(xₜ W + hₜ₋₁ U + b)`."""
    activation = _get_activation(op, slot)
    argument = _format_sum(op, slot)
    return f"{slot.symbol}ₜ = {_format_call(activation, argument) if activation else argument}"


def format_weight_terms(op: Recurrent, element: ElementRef) -> str:
    """One time step's term in the gradient of a weight or a bias."""
    if element.tensor == "recurrent_weight":
        return f"δₜ × {format_operand(op, op.cell.find_recurrent_term(element.index[1] // op.units)[1])}"
    return "δₜ × xₜ" if element.tensor == "weight" else "δₜ"


def _get_activation(op: Recurrent, slot: Slot) -> Activation | None:
    return {"gate": op.gate_activation, "activation": op.state_activation, None: None}[slot.function]


def format_function_name(activation: Activation) -> str:
    """Empty for the identity."""
    return {"sigmoid": "σ", "linear": ""}.get(activation.name, activation.name)


def _format_call(activation: Activation, argument: str, prime: str = "") -> str:
    if name := format_function_name(activation):
        return f"{name}{prime}({argument})"
    return "1" if prime else argument


def _format_subscript(op: Recurrent, step: int) -> str:
    """`step` counts steps of computation, which go back in time in a reverse layer."""
    return {-1: "ₜ₋₁", 0: "ₜ", 1: "ₜ₊₁"}[step * op.direction]


def format_operand(op: Recurrent, operand: CellOperand, step: int = 0) -> str:
    symbol = op.cell[operand.name].symbol + _format_subscript(op, step - operand.previous)
    if operand.function == "activation":
        return _format_call(op.state_activation, symbol)
    return f"(1 − {symbol})" if operand.function == "complement" else symbol


def _format_sum(op: Recurrent, slot: Slot) -> str:
    terms = ["xₜ W"] * (slot.gate is not None)
    if slot.recurrent:
        terms.append(f"{format_operand(op, slot.recurrent.source)} U")
    terms += (" × ".join(format_operand(op, operand) for operand in each) for each in slot.products)
    return " + ".join([*terms, *({"bias": "b"}.get(name, "b′") for name, _ in _list_biases(op, slot))])


def _list_biases(op: Recurrent, slot: Slot) -> list[tuple[str, int]]:
    """The tensor and the gate of each bias in the sum of `slot`."""
    biases = [("bias", slot.gate)] if op.bias and slot.gate is not None else []
    return biases + (
        [("recurrent_bias", slot.recurrent.gate)] if op.recurrent_bias and slot.recurrent else []
    )


def _format_gradient(op: Recurrent, slot: Slot, step: int = 0) -> str:
    return f"∂L/∂{slot.symbol}{_format_subscript(op, step)}"


def _format_chain_rule(op: Recurrent, slot: Slot, *, is_final: bool) -> str:
    """The slot's gradient, with one summand for each use. No step reads the states of the final one."""

    def is_read(operand: CellOperand) -> bool:
        return operand.name == slot.name and not (is_final and operand.previous)

    terms = ["∂L/∂yₜ"] * (slot.name == op.output_state and (is_final or not op.last))
    for target in op.cell.ordered_slots:
        if target.recurrent and is_read(source := target.recurrent.source):
            terms.append(f"Σ δ{_format_subscript(op, source.previous)} U")
        for operands in target.products:
            for source, *factors in dict.fromkeys((operands, operands[::-1])):
                if is_read(source):
                    step = int(source.previous)
                    parts = ["δₜ" if target.function else _format_gradient(op, target, step)]
                    parts += (format_operand(op, factor, step) for factor in factors)
                    if source.function == "activation":
                        parts.append(_format_call(op.state_activation, f"{slot.symbol}ₜ", prime="′"))
                    terms.append("−" * (source.function == "complement") + " × ".join(parts))
    return f"{_format_gradient(op, slot)} = {' + '.join(dict.fromkeys(terms)) or 0}"


@dataclass(frozen=True)
class _SlotExplainer:
    op: Recurrent
    recording: Recording
    element: ElementRef
    options: ExplanationOptions

    @cached_property
    def slot(self) -> Slot:
        return self.op.cell[self.element.tensor or HIDDEN]

    @cached_property
    def op_inputs(self) -> OpInputs:
        return self.recording.get_op_inputs(self.element.layer)

    @property
    def times(self) -> range:
        """The time indices in order of computation."""
        return range(len(self.op_inputs.inputs[0]))[:: self.op.direction]

    @property
    def is_padding(self) -> bool:
        return bool(self.op.find_padding(self.op_inputs)[self.element.index[0]])

    def explain_value(self) -> Section:
        slot, value = self.slot, get_value(self.recording, self.element)
        heading = f"{slot.title.capitalize()} at t = {self.element.index[0]}"
        if self.is_padding:
            return Section(heading, self._explain_padding(value))
        blocks: list[ExplanationBlock] = [Formula(format_equation(self.op, slot))]
        total, activation = self._build_forward_sum(), _get_activation(self.op, slot)
        if total.unfinished:
            return Section(heading, (*blocks, total))
        if slot.gate is None and not slot.recurrent:
            blocks.append(self._build_product_equation(value))
        elif activation is None:
            blocks.append(replace(total, symbol=slot.symbol, total=value))
        else:
            formula = {"sigmoid": "σ(z)"}.get(activation.name, activation.spec.formula)
            parts = substitute(formula, z=total.total, α=make_constant(activation.alpha))
            curve = Curve(activation, total.total.value, value.value)
            blocks += [total, Equation(slot.symbol, parts, value), curve]
        if self._reads_initial_state():
            blocks.append(Note("This is the first step, so the previous state is zero."))
        if purpose := _PURPOSES.get(slot.name):
            blocks.append(Note(purpose))
        return Section(heading, tuple(blocks))

    def explain_gradient(self) -> Section:
        slot, gradient = self.slot, get_gradient(self.recording, self.element)
        heading = f"Gradient of the {slot.title} at t = {self.element.index[0]}"
        if self.is_padding and not slot.is_state:
            note = Note("This step is padding, so no gradient flows through its gates.")
            return Section(heading, (Equation("δ", (), gradient), note))
        total, activation = self._build_backward_sum(), _get_activation(self.op, slot)
        is_final = self.element.index[0] == self.times[-1]
        blocks: list[ExplanationBlock] = [Formula(_format_chain_rule(self.op, slot, is_final=is_final))]
        if total.unfinished:
            return Section(heading, (*blocks, total))
        if activation is None:
            blocks.append(replace(total, total=gradient))
        else:
            blocks += [total, *self._explain_delta(activation, total.total, gradient)]
        if slot.name == HIDDEN:
            blocks.append(
                Note("y is the layer's output, and δ the gradient of a pre-activation that h enters.")
            )
        return Section(heading, tuple(blocks))

    def _explain_padding(self, value: Number) -> tuple[ExplanationBlock, ...]:
        effect = "it keeps the previous state" if self.slot.is_state else "it computes no gates"
        return Equation(self.slot.symbol, (), value), Note(f"This step is padding, so {effect}.")

    def _reads_initial_state(self) -> bool:
        operands = [operand for product in self.slot.products for operand in product]
        operands += [self.slot.recurrent.source] if self.slot.recurrent else []
        return self.element.index[0] == self.times[0] and any(operand.previous for operand in operands)

    def _build_forward_sum(self) -> Sum:
        """The sum before the slot's function. Its terms are in the order of the dependencies."""
        op, slot, graph = self.op, self.slot, self.recording.network.graph
        groups = find_incoming_groups(graph, self.element)
        matrix_groups = groups[: len(groups) - len(slot.products)]
        factors = [self._list_factors(operands) for operands in slot.products]
        terms = [
            self.op_inputs.gather_sources(each.dependencies).astype(np.float64)
            * op.compute_partials(self.op_inputs, each.dependencies)
            for each in matrix_groups
        ]
        products = np.concatenate([*terms, [np.prod([factor.value for factor in each]) for each in factors]])

        def build_term(i: int) -> Term:
            if connection := find_connection(graph, matrix_groups, i):
                assert connection.weight
                source = connection.source
                x = get_value(self.recording, source) if source else Number(0.0, "value")
                weight = get_value(self.recording, connection.weight)
                return Term(self._format_label(source), source, (x, weight), float(products[i]))
            label = " × ".join(format_operand(op, each) for each in slot.products[i - len(products)])
            first, *others = factors[i - len(products)]
            return Term(label, first.cell, (first, *(others or [make_constant(1)])), float(products[i]))

        biases = [
            get_value(
                self.recording,
                ElementRef(self.element.layer, (gate * op.units + self.element.index[1],), name),
            )
            for name, gate in _list_biases(op, slot)
        ]
        total = Number(float(products.sum()) + sum(bias.value for bias in biases))
        columns = ("value", "weight" if matrix_groups else "factor", "product")
        result = build_sum("z", columns, products, build_term, total, self.options, next(iter(biases), None))
        if len(biases) < 2 or result.unfinished:
            return result
        return replace(
            result, terms=(*result.terms, Term("recurrent bias", biases[1].cell, (), biases[1].value))
        )

    def _read_operand(self, operand: CellOperand) -> Number:
        """The intermediate that `operand` reads, before its function."""
        time, unit = self.element.index
        source = ElementRef(
            self.element.layer, (time - self.op.direction * operand.previous, unit), operand.name
        )
        exists = source.exists_in(self.recording.network.graph)
        return get_value(self.recording, source) if exists else Number(0.0, "value")

    def _list_factors(self, operands: Sequence[CellOperand]) -> list[Number]:
        functions: dict[str, Callable[[float], float]] = {
            "identity": float,
            "complement": lambda x: 1 - x,
            "activation": lambda x: float(evaluate_activation(self.op.state_activation, x)),
        }
        numbers = ((operand, self._read_operand(operand)) for operand in operands)
        return [
            replace(number, value=functions[operand.function](number.value)) for operand, number in numbers
        ]

    def _build_product_equation(self, value: Number) -> Equation:
        activated = self.op.state_activation.spec.formula
        templates = {"identity": "z", "complement": "(1 − z)", "activation": activated}
        if self.op.activation == "sigmoid":
            templates["activation"] = "σ(z)"
        letters, numbers, summands = iter("abcd"), {}, []
        for operands in self.slot.products:
            factors = []
            for operand, letter in zip(operands, letters, strict=False):
                numbers[letter] = self._read_operand(operand)
                factors.append(templates[operand.function].replace("z", letter))
            summands.append(" × ".join(factors))
        return Equation(self.slot.symbol, substitute(" + ".join(summands), **numbers), value)

    def _build_backward_sum(self) -> Sum:
        """∂L/∂value, from the gradient of everything that reads the value."""
        graph = self.recording.network.graph
        groups = find_outgoing(graph, self.element)
        partials = np.concatenate(
            [[], *(self.op.compute_partials(self.op_inputs, g.dependencies) for g in groups)]
        )
        gradients = np.concatenate([[], *map(self._gather_target_gradients, groups)])
        products = gradients * partials

        def build_term(i: int) -> Term:
            connection = find_connection(graph, groups, i)
            assert connection
            target, weight = connection.target, connection.weight
            is_weight = weight is not None and weight.is_parameter(graph)
            partial = Number(float(partials[i]), "weight" if is_weight else "plain", weight)
            factors = Number(float(gradients[i]), "gradient", target), partial
            return Term(self._format_label(target), target, factors, float(products[i]))

        total = Number(float(products.sum()), "gradient")
        columns = ("gradient", "derivative", "product")
        return build_sum(f"∂L/∂{self.slot.symbol}", columns, products, build_term, total, self.options)

    def _gather_target_gradients(self, group: LayerDependencies) -> Array:
        gradients, name = self.recording.gradients, group.dependencies.target_name
        assert gradients
        array = (
            gradients.intermediates[group.layer.name][name] if name else gradients.before[group.layer.name]
        )
        return array.ravel()[group.dependencies.target]

    def _explain_delta(
        self, activation: Activation, gradient: Number, delta: Number
    ) -> list[ExplanationBlock]:
        symbol, value = self.slot.symbol, get_value(self.recording, self.element)
        # The derivative of each of these activations is a function of its output.
        branch = select_branch(activation, value.value, value.value)
        derivative = Number(branch.derivative)
        return [
            Equation(f"∂{symbol}/∂z", substitute(branch.derivative_formula, a=value), derivative),
            Formula(f"δ = ∂L/∂z = ∂L/∂{symbol} × ∂{symbol}/∂z"),
            Equation("δ", substitute("g s", g=gradient, s=derivative), delta),
        ]

    def _format_label(self, element: ElementRef | None) -> str:
        """Without the layer's name for its own intermediates."""
        if element is None:
            return "initial state"
        return str(element).removeprefix(f"{element.layer}." if element.tensor else "")
