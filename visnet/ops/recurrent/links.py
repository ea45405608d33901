"""The element dependencies of a recurrent layer: those of one time step, repeated along the sequence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from visnet.arrays import Indices
from visnet.ops.base import NO_INDEX, ArrayKey, Dependencies, DependencyRole
from visnet.ops.recurrent.cell import Cell, CellOperand


@dataclass(frozen=True)
class Unrolling:
    """The sizes of one layer's arrays, and its direction in time."""

    cell: Cell
    length: int
    feature_count: int
    units: int
    direction: int
    output_state: str
    last: bool
    has_padding: bool

    def find_dependency_groups(self, role: DependencyRole, key: ArrayKey, index: int) -> list[Dependencies]:
        if role is DependencyRole.WEIGHT:
            return [self._find_weight_uses(str(key), index)]
        time, unit = divmod(index, self.feature_count if key == 0 else self.units)
        if role is DependencyRole.SOURCE:
            return [*self._iter_outgoing(key, time, unit)]
        if key is None:
            source = self._flatten(self.last_time if self.last else time, unit)
            return [replace(Dependencies.from_indices(source, index), source_name=self.output_state)]
        return [*self._iter_incoming(str(key), time, unit)]

    @property
    def last_time(self) -> int:
        """The time index of the step that is computed last."""
        return self.length - 1 if self.direction > 0 else 0

    def _iter_incoming(self, name: str, time: int, unit: int) -> Iterator[Dependencies]:
        slot = self.cell[name]
        if slot.gate is not None:
            yield self._link_matrix(name, None, slot.gate, time, np.arange(self.feature_count), unit)
        if slot.recurrent:
            gate, source = slot.recurrent
            yield self._link_matrix(name, source, gate, time, np.arange(self.units), unit)
        for operands in slot.products:
            yield self._link_product(name, operands, time, unit)

    def _iter_outgoing(self, key: ArrayKey, time: int, unit: int) -> Iterator[Dependencies]:
        index, units = self._flatten(time, unit), np.arange(self.units)
        if key == self.output_state and (not self.last or time == self.last_time):
            yield replace(
                Dependencies.from_indices(index, unit if self.last else index), source_name=self.output_state
            )
        for slot in self.cell.ordered_slots:
            if key == 0 and slot.gate is not None:
                yield self._link_matrix(slot.name, None, slot.gate, time, unit, units)
            if slot.recurrent:
                gate, source = slot.recurrent
                for use_time in self._list_use_times(source, key, time):
                    yield self._link_matrix(slot.name, source, gate, use_time, unit, units)
            for operands in slot.products:
                for ordered in dict.fromkeys((operands, operands[::-1])):
                    for use_time in self._list_use_times(ordered[0], key, time):
                        yield self._link_product(slot.name, ordered, use_time, unit)
            if slot.is_state and self.has_padding:
                carried = CellOperand(slot.name, previous=True)
                for use_time in self._list_use_times(carried, key, time):
                    yield self._link_product(slot.name, (carried,), use_time, unit)

    def _list_use_times(self, operand: CellOperand, key: ArrayKey, time: int) -> list[int]:
        """The time index, if any, at which `operand` reads array `key` at `time`."""
        use_time = time + self.direction * operand.previous
        return [use_time] if operand.name == key and 0 <= use_time < self.length else []

    def _find_weight_uses(self, tensor: str, index: int) -> Dependencies:
        row, column = divmod(index, self.cell.gate_count * self.units)
        (gate, unit), times = divmod(column, self.units), np.arange(self.length)
        is_recurrent = tensor.startswith("recurrent")
        slot, source = self.cell.find_recurrent_term(gate) if is_recurrent else (self.cell.slots[gate], None)
        if tensor.endswith("weight"):
            return self._link_matrix(slot.name, source, gate, times, row, unit)
        uses = Dependencies.from_indices(NO_INDEX, self._flatten(times, unit), index)
        return replace(uses, target_name=slot.name, weight_key=tensor)

    def _link_matrix(
        self,
        target: str,
        source: CellOperand | None,
        gate: int,
        time: int | Indices,
        row: int | Indices,
        unit: int | Indices,
    ) -> Dependencies:
        """Terms of `target` at `time`. A `source` of None is the layer's input."""
        sources = time * self.feature_count + row if source is None else self._locate(source, time, row)
        weights = (row * self.cell.gate_count + gate) * self.units + unit
        return replace(
            Dependencies.from_indices(sources, self._flatten(time, unit), weights),
            source_name=source.name if source else None,
            target_name=target,
            weight_key="recurrent_weight" if source else "weight",
        )

    def _link_product(
        self, target: str, operands: tuple[CellOperand, ...], time: int, unit: int
    ) -> Dependencies:
        """The first operand is the source, and the second, if any, takes the role of the weight."""
        source, *factor = (self._locate(operand, time, unit) for operand in operands)
        link = Dependencies.from_indices(source, self._flatten(time, unit), factor[0] if factor else NO_INDEX)
        return replace(link, source_name=operands[0].name, target_name=target, weight_key=operands[-1].name)

    def _locate(self, operand: CellOperand, time: int | Indices, unit: int | Indices) -> Indices:
        """The flat index that `operand` reads at `time`. NO_INDEX is the initial state."""
        source_time = np.asarray(time) - self.direction * operand.previous
        exists = (source_time >= 0) & (source_time < self.length)
        return np.where(exists, self._flatten(source_time, unit), NO_INDEX)

    def _flatten(self, time: int | Indices, unit: int | Indices) -> Indices:
        return np.asarray(time * self.units + unit)
