"""Gather kernels: data set rows into a batch, and elements of each sample by index."""

import numpy as np
from numpy.typing import DTypeLike

from visnet.arrays import Array, Floats, Indices, are_sliding_windows
from visnet.kernels.elementwise import RowGroups, add, fill_zeros, identity, map_rows
from visnet.kernels.jit.dsl import Pointer, native
from visnet.kernels.plan import Plan


@native
def _gather_rows(out: Pointer, data: Pointer, rows: Pointer, row_count: int, width: int, stride: int) -> None:
    for i in range(row_count):
        target, source = out + i * width, data + rows[i] * stride
        for column in range(width):
            target[column] = source[column]


def gather_rows(plan: Plan, out: Floats, data: Array, rows: Array) -> None:
    """out = data[rows], as floats. `data` is contiguous, or sliding windows."""
    stride = 1 if are_sliding_windows(data) else out[0].size
    plan.emit_call(_gather_rows, out, data, rows, len(rows), out[0].size, stride)


def make_gatherable(data: Array, dtype: DTypeLike) -> Array:
    """`data` as `gather_rows` reads it. Sliding windows are not copied, which would repeat each element."""
    return data if are_sliding_windows(data) else np.ascontiguousarray(data, dtype)


@native
def _gather_one_hot(out: Pointer, classes: Pointer, rows: Pointer, row_count: int, width: int) -> None:
    for i in range(row_count):
        for column in range(width):
            out[i * width + column] = classes[rows[i]] == (column if width > 1 else 1)


def gather_one_hot(plan: Plan, out: Floats, classes: Array, rows: Array) -> None:
    """out = one_hot(classes[rows]). A single output is 1 for class 1."""
    plan.emit_call(_gather_one_hot, out, classes, rows, len(rows), out[0].size)


class IndexCopy:
    """Copies element `sources[i]` of each sample to `targets[i]`, in contiguous runs. Targets are unique."""

    def __init__(self, sources: Indices, targets: Indices) -> None:
        breaks = np.flatnonzero((np.diff(sources) != 1) | (np.diff(targets) != 1)) + 1
        self._run_length = max(1, int(np.gcd.reduce(breaks, initial=len(sources))))
        self._sources, self._targets = sources[:: self._run_length], targets[:: self._run_length]
        self._has_repeats = np.bincount(sources).max(initial=0) > 1
        self._tables: dict[tuple[int, int, int], Indices] = {}

    def _get_rows(self, samples: Floats, starts: Indices) -> RowGroups:
        key = id(starts), len(samples), samples[0].size
        if key not in self._tables:
            self._tables[key] = (
                np.add.outer(np.arange(len(samples)) * key[2], starts).ravel().astype(np.int32)
            )
        return RowGroups(samples, self._tables[key])

    def forward(self, plan: Plan, out: Floats, source: Floats) -> None:
        operands = self._get_rows(out, self._targets), self._get_rows(source, self._sources)
        map_rows(plan, identity, (1, self._run_length), operands)

    def backward(self, plan: Plan, out: Floats, gradient: Floats) -> None:
        """Each source receives the sum of its targets' gradients. Other elements of `out` stay zero."""
        sources, targets = self._get_rows(out, self._sources), self._get_rows(gradient, self._targets)
        if self._has_repeats:
            fill_zeros(plan, out)
            map_rows(plan, add, (1, self._run_length), (sources, sources, targets))
        else:
            map_rows(plan, identity, (1, self._run_length), (sources, targets))
