"""The forward and backward passes of a recurrent layer.

Only the products with `recurrent_weight` are sequential. The product with `weight`, the input's gradient and
the tensors' gradients are each one product over all time steps.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from visnet.arrays import Floats
from visnet.kernels.cells import CELL_ACTIVATIONS
from visnet.kernels.elementwise import add, broadcast_zeros, identity, map_elementwise, reduce_axes
from visnet.kernels.matmul import batched_matmul
from visnet.kernels.memory import CACHE_LINE_FLOATS, allocate
from visnet.kernels.scan import (
    Nonlinearity,
    SlotRef,
    StepProduct,
    allocate_slots,
    mark_padding,
    pack_step_product,
    scan,
    zero_where_padded,
)
from visnet.kernels.transpose import transpose
from visnet.ops.context import OpContext
from visnet.ops.recurrent.cell import GateGroup

if TYPE_CHECKING:
    from visnet.ops.recurrent import Recurrent


class RecurrentPasses:
    """Its arrays are [step, sample, ...], with the steps in order of computation."""

    def __init__(self, op: Recurrent, context: OpContext) -> None:
        self.op, self.context, self.plan, self.cell = op, context, context.plan, op.cell
        self.x = self._to_steps(context.inputs[0])
        step_count, sample_count = self.x.shape[:2]
        self.values = allocate_slots(step_count, sample_count, len(self.cell.slots), op.units)
        self.padded = allocate(self.values.shape[:2])
        gate, state = (
            Nonlinearity.from_formulas(CELL_ACTIVATIONS[each.name], each.alpha)
            for each in (op.gate_activation, op.state_activation)
        )
        self.nonlinearities = gate, state

    def forward(self) -> Floats:
        plan, weights = self.plan, self.context.weights
        if self.op.padding_value is not None:
            mark_padding(
                plan, self.padded[1:-1], self._to_steps(self.context.inputs[-1]), self.op.padding_value
            )
        gates = self._get_gates(self.values)
        batched_matmul(plan, gates[None], weights.get("bias"), self.x[None], weights["weight"][None])
        products = [self._pack_forward(phase) for phase in self.cell.phases]
        scan(plan, products, self.nonlinearities, self.padded, self.values)
        self._record(self.context.intermediates, self.values)
        out = plan.allocate_buffer(self.context.output_shape)
        states = self._get_slot(self.values, self.op.output_state)
        if self.op.last:
            map_elementwise(plan, identity, out, states[-1])
        else:
            self._copy_steps(self._to_steps(out), states)
        return out

    def backward(self, gradient: Floats) -> list[Floats]:
        plan, context, gradients = self.plan, self.context, allocate(self.values.shape)
        self._seed_state_gradients(gradients, gradient)
        transposed = self._transpose_weight("recurrent_weight")
        products = [self._pack_backward(phase, transposed) for phase in self.cell.phases]
        scan(plan, products, self.nonlinearities, self.padded, self.values, gradients)
        self._record(context.intermediate_gradients, gradients)
        deltas = self._get_gates(gradients)
        self._emit_tensor_gradients("", self.x, {range(self.cell.gate_count): deltas})
        for phase in self.cell.phases:
            _, source = self.cell.find_recurrent_term(phase.gates[0])
            targets = {
                range(gate, gate + 1): self._get_slot(gradients, self.cell.find_recurrent_term(gate)[0].name)
                for gate in phase.gates
            }
            sources = self._get_slot(self.values, source.name, previous=source.previous)
            self._emit_tensor_gradients("recurrent_", sources, targets)
        if not context.needs_input_gradient:
            return []
        out = plan.allocate_buffer(context.input_shapes[0])
        weight = self._transpose_weight("weight")
        batched_matmul(plan, self._to_steps(out)[None], None, deltas[None], weight[None])
        return [out]

    def _seed_state_gradients(self, gradients: Floats, output_gradient: Floats) -> None:
        """Set each state's gradient to its part from the layer's output, to which the scan adds the rest."""
        for name in (slot.name for slot in self.cell.slots if slot.is_state):
            if self.op.last or name != self.op.output_state:
                seeds = self._get_slot(gradients, name)
                map_elementwise(self.plan, identity, seeds, broadcast_zeros(seeds))
        seeds = self._get_slot(gradients, self.op.output_state)
        if self.op.last:
            map_elementwise(self.plan, identity, seeds[-1], output_gradient)
        else:
            self._copy_steps(seeds, self._to_steps(output_gradient))

    def _emit_tensor_gradients(self, prefix: str, source: Floats, deltas: Mapping[range, Floats]) -> None:
        """∂L/∂weight = sourceᵀ δ and ∂L/∂bias = Σ δ, over all steps and samples. `deltas` is by gates."""
        plan, sinks = self.plan, self.context.gradient_sinks
        if sink := sinks.get(f"{prefix}weight"):
            total, _ = sink.get_partial_sums(plan).get_accumulator()
            # Read in place, the rows of sourceᵀ would evict each other from the cache.
            step_count, sample_count, width = source.shape
            row_length = step_count * sample_count
            rows = plan.get_scratch("transposed source", (width, row_length + CACHE_LINE_FLOATS))
            transposed = rows[:, :row_length].reshape(width, step_count, sample_count, copy=False)
            transpose(plan, transposed.swapaxes(0, 1), source)
            for gates, delta in deltas.items():
                batched_matmul(
                    plan, total[None, :, self._get_columns(gates)], None, transposed[None], delta[None]
                )
        if sink := sinks.get(f"{prefix}bias"):
            total, _ = sink.get_partial_sums(plan).get_accumulator()
            for gates, delta in deltas.items():
                reduce_axes(plan, add, total[self._get_columns(gates)], None, delta)

    def _pack_forward(self, phase: GateGroup) -> StepProduct:
        _, source = self.cell.find_recurrent_term(phase.gates[0])
        columns, shape = self._get_columns(phase.gates), (len(phase.gates), self.op.units)
        weight, bias = self.context.weights["recurrent_weight"], self.context.weights.get("recurrent_bias")
        return pack_step_product(
            self.plan.setup,
            phase.forward,
            self.values,
            [SlotRef(self.cell.get_index(source.name), -source.previous)],
            weight[:, columns].reshape(-1, *shape, copy=False),
            None if bias is None else bias[columns].reshape(shape, copy=False),
        )

    def _pack_backward(self, phase: GateGroup, transposed: Floats) -> StepProduct:
        """The gradient of a term's source comes from the step that read it."""
        terms = map(self.cell.find_recurrent_term, phase.gates)
        sources = [SlotRef(self.cell.get_index(target.name), source.previous) for target, source in terms]
        matrices = transposed[self._get_columns(phase.gates), None]
        return pack_step_product(self.plan.setup, phase.backward, self.values, sources, matrices)

    def _transpose_weight(self, name: str) -> Floats:
        weight = self.context.weights[name]
        transposed = allocate(weight.T.shape)
        transpose(self.plan.setup, transposed, weight)
        return transposed

    def _copy_steps(self, out: Floats, source: Floats) -> None:
        if self.op.zero_padded:
            map_elementwise(self.plan, zero_where_padded, out, source, self.padded[1:-1, :, None])
        else:
            map_elementwise(self.plan, identity, out, source)

    def _record(self, buffers: dict[str, Floats], slots: Floats) -> None:
        if self.context.use_direct_algorithm:
            for slot in self.cell.ordered_slots:
                buffers[slot.name] = self._get_slot(slots, slot.name)[:: self.op.direction].swapaxes(0, 1)

    def _to_steps(self, buffer: Floats) -> Floats:
        return buffer.swapaxes(0, 1)[:: self.op.direction]

    def _get_slot(self, slots: Floats, name: str, *, previous: bool = False) -> Floats:
        return (slots[:-2] if previous else slots[1:-1])[:, :, self.cell.get_index(name)]

    def _get_gates(self, slots: Floats) -> Floats:
        """[step, sample, gate × unit]"""
        return slots[1:-1, :, : self.cell.gate_count].reshape(*self.x.shape[:2], -1, copy=False)

    def _get_columns(self, gates: range) -> slice:
        return slice(gates.start * self.op.units, gates.stop * self.op.units)
