"""The product of a fixed sparse matrix with one axis of an array, for interpolation and windowed sums."""

import math
from typing import NamedTuple, Self

import numpy as np

from visnet.arrays import Array, Floats, Indices
from visnet.kernels.jit.dsl import Lanes, Pointer, native
from visnet.kernels.jit.vector import fill, load, store
from visnet.kernels.plan import Plan


class AxisMap(NamedTuple):
    """Output `targets[k]` has the term `weights[k]` × input `sources[k]`. Targets ascend."""

    targets: Indices
    sources: Indices
    weights: Array

    @classmethod
    def from_taps(cls, sources: Indices, weights: Array) -> Self:
        """Both are [output position, tap]. Zero weights are dropped, and those of one source are added."""
        size, (targets, taps) = int(sources.max()) + 1, np.nonzero(weights)
        pairs, pair_indices = np.unique(targets * size + sources[targets, taps], return_inverse=True)
        return cls(pairs // size, pairs % size, np.bincount(pair_indices, weights[targets, taps]))

    def transpose(self) -> AxisMap:
        order = np.argsort(self.sources, kind="stable")
        return AxisMap(self.sources[order], self.targets[order], self.weights[order])

    def get_weights(self, targets: Indices, sources: Indices) -> Array:
        """Each pair must be a term."""
        size = self.sources.max() + 1
        return self.weights[np.searchsorted(self.targets * size + self.sources, targets * size + sources)]

    def to_matrix(self, input_size: int) -> Array:
        """[input position, output position]"""
        matrix = np.zeros((input_size, self.targets[-1] + 1))
        matrix[self.sources, self.targets] = self.weights
        return matrix


@native
def _resample(
    lanes: int,
    size: tuple[int, int, int, int],
    out: Pointer,
    x: Pointer,
    starts: Pointer,
    sources: Pointer,
    weights: Pointer,
) -> None:
    block_count, output_size, input_size, width = size
    for block in range(block_count):
        for i in range(output_size):
            for column in range(0, width, lanes):
                total = fill(0.0, lanes)
                for k in range(starts[i], starts[i + 1]):
                    total += weights[k] * load(x + (block * input_size + sources[k]) * width + column, lanes)
                store(out + (block * output_size + i) * width + column, total, width - column)


def resample(plan: Plan, x: Floats, axis: int, axis_map: AxisMap, output_size: int) -> Floats:
    """A new buffer, in which `axis_map` has been applied along `axis` of each sample of `x`."""
    shape = x.shape[1:]
    if not (np.all(axis_map.sources < shape[axis]) and np.all(axis_map.sources >= 0)):
        raise ValueError(f"The sources of axis_map exceed axis {axis} of {shape}")
    out = plan.allocate_buffer((*shape[:axis], output_size, *shape[axis + 1 :]))
    starts = np.searchsorted(axis_map.targets, np.arange(output_size + 1)).astype(np.int32)
    tables = starts, axis_map.sources.astype(np.int32), axis_map.weights.astype(np.float32)
    width = math.prod(shape[axis + 1 :])
    for samples in plan.iter_micro_batches():
        target, source = (
            out[samples].reshape(-1, output_size, width),
            x[samples].reshape(-1, shape[axis], width),
        )
        for blocks in plan.split_range(len(target), target.size):
            size = len(target[blocks]), output_size, shape[axis], width
            plan.emit_call(_resample, Lanes.from_registers(), size, target[blocks], source[blocks], *tables)
    return out
