"""Dependencies in einsum notation, for ops that join several arrays."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from visnet.arrays import Indices, Shape
from visnet.ops.base import NO_INDEX, ArrayKey, CompositeOp, Dependencies, DependencyRole, Op


class LabeledArray(NamedTuple):
    key: ArrayKey
    labels: str
    """One letter for each axis, in row-major order. It may stand for part of an axis, or for several."""


@dataclass(frozen=True)
class Contraction:
    """For every value of every label, `target` has one term with `source` and `factor`."""

    sizes: Mapping[str, int]
    target: LabeledArray
    source: LabeledArray
    factor: LabeledArray | None = None

    def find_dependencies(self, role: DependencyRole, key: ArrayKey, index: int) -> Dependencies | None:
        """None if array `key` does not have `role`. A factor that is an activation is a source too."""
        if role is DependencyRole.SOURCE and self.factor and self.factor.key == key:
            return replace(self, source=self.factor, factor=self.source)._enumerate(self.factor, index)
        operands = {
            DependencyRole.TARGET: self.target,
            DependencyRole.SOURCE: self.source,
            DependencyRole.WEIGHT: self.factor,
        }
        operand = operands[role]
        return self._enumerate(operand, index) if operand and operand.key == key else None

    def _enumerate(self, fixed: LabeledArray, index: int) -> Dependencies:
        """The terms that involve flat `index` of `fixed`."""
        labels = dict.fromkeys(
            "".join(each.labels for each in (self.target, self.source, self.factor) if each)
        )
        free = [label for label in labels if label not in fixed.labels]
        values = dict(zip(free, np.indices([self.sizes[label] for label in free], sparse=True), strict=True))
        for label in reversed(fixed.labels):
            index, remainder = divmod(index, self.sizes[label])
            values[label] = np.asarray(remainder)

        def flatten(operand: LabeledArray) -> Indices:
            flat_indices: Indices = np.zeros((), np.intp)
            for label in operand.labels:
                flat_indices = flat_indices * self.sizes[label] + values[label]
            return flat_indices

        source_key, target_key, factor_key = self.source.key, self.target.key, self.factor and self.factor.key
        dependencies = Dependencies.from_indices(
            flatten(self.source),
            flatten(self.target),
            flatten(self.factor) if self.factor else NO_INDEX,
            source_key if isinstance(source_key, int) else 0,
        )
        return replace(
            dependencies,
            source_name=source_key if isinstance(source_key, str) else None,
            target_name=target_key if isinstance(target_key, str) else None,
            weight_key=factor_key if isinstance(factor_key, int | str) else dependencies.weight_key,
        )


@dataclass(frozen=True)
class ContractionOp(CompositeOp):
    """An op that declares its dependencies as contractions. A `bias` is added along the last axis of z."""

    @abstractmethod
    def list_contractions(self, inputs: Sequence[Shape]) -> list[Contraction]: ...

    def find_dependency_groups(
        self, inputs: Sequence[Shape], role: DependencyRole, key: ArrayKey, index: int
    ) -> list[Dependencies]:
        if key == "bias":
            return Op.find_dependency_groups(self, inputs, role, key, index)
        groups = (each.find_dependencies(role, key, index) for each in self.list_contractions(inputs))
        return [group for group in groups if group is not None]
