"""The loop over time of a recurrent layer, forward or backward.

A layer's values are [step, sample, slot, unit], where a slot is a gate or a state, and its gradients have
the same layout. A step of zeros precedes the first step and follows the last. Each step multiplies some slots
by a matrix, and passes each register tile of the product straight to a cell function, which writes slots.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from visnet.arrays import Floats
from visnet.kernels.activations import ActivationFormulas
from visnet.kernels.elementwise import VectorFunction, identity, map_elementwise
from visnet.kernels.jit.dsl import Lanes, Pointer, StaticInt, Vector, map_unrolled, native
from visnet.kernels.jit.target import get_processor
from visnet.kernels.jit.vector import allocate_registers, fill, load, prefetch, store, where
from visnet.kernels.memory import allocate
from visnet.kernels.plan import Plan

CellFunction = Callable[..., None]
"""cell(cursor, products, gate, state): the first registers of `products` hold one vector for each matrix."""


class Nonlinearity(NamedTuple):
    """The formulas of an activation whose derivative is a function of its output."""

    forward: VectorFunction
    backward: VectorFunction
    alpha: float

    @classmethod
    def from_formulas(cls, formulas: ActivationFormulas, alpha: float) -> Nonlinearity:
        assert formulas.backward_reads_output
        return cls(formulas.forward, formulas.backward, float(alpha))


class Cursor(NamedTuple):
    """One vector of units of one sample at one step."""

    values: Pointer
    gradients: Pointer
    slot_stride: int
    step_stride: int
    unit_count: int
    lanes: int
    padded: float
    """1 if the step is padding, else 0."""
    next_padded: float


@native
def load_value(cursor: Cursor, slot: int, step: int) -> Vector:
    """`step` is relative to the cursor's: -1, 0 or 1."""
    return load(cursor.values + step * cursor.step_stride + slot * cursor.slot_stride, cursor.lanes)


@native
def load_gradient(cursor: Cursor, slot: int, step: int) -> Vector:
    return load(cursor.gradients + step * cursor.step_stride + slot * cursor.slot_stride, cursor.lanes)


@native
def store_state(cursor: Cursor, slot: int, value: Vector) -> None:
    """A padding step keeps the previous state."""
    kept = load_value(cursor, slot, -1) if cursor.padded else value
    store(cursor.values + slot * cursor.slot_stride, kept, cursor.unit_count)


@native
def store_gate(cursor: Cursor, slot: int, value: Vector) -> None:
    """The gates of a padding step are zero."""
    kept = fill(0.0, cursor.lanes) if cursor.padded else value
    store(cursor.values + slot * cursor.slot_stride, kept, cursor.unit_count)


@native
def store_state_gradient(cursor: Cursor, slot: int, gradient: Vector) -> None:
    store(cursor.gradients + slot * cursor.slot_stride, gradient, cursor.unit_count)


@native
def store_gate_gradient(cursor: Cursor, slot: int, gradient: Vector) -> None:
    store_state_gradient(cursor, slot, fill(0.0, cursor.lanes) if cursor.padded else gradient)


class StepProduct(NamedTuple):
    """A matrix product that every step computes, and the cell function that consumes it."""

    cell: CellFunction
    tile: tuple[int, int, int]
    """The samples, the vectors of units, and the matrices in one register tile."""
    depth: int
    source_offsets: Pointer
    """Of each element of the left operand, from the sample's first slot at the current step."""
    weights: Pointer
    """[panel, 1 + depth, vector, matrix, lane]. The first row is the bias."""


class _Step(NamedTuple):
    """The first sample's data at one step."""

    source: Pointer
    values: Pointer
    gradients: Pointer
    padded: Pointer


class _Strides(NamedTuple):
    sample: int
    step: int
    padded_step: int


@native
def _compute_step(
    product: StepProduct,
    lanes: int,
    size: tuple[int, int],
    step: _Step,
    strides: _Strides,
    gate: Nonlinearity,
    state: Nonlinearity,
) -> None:
    (height, vectors, matrices), (rows, units) = product.tile, size
    width, cell, panel = vectors * matrices, product.cell, product.weights
    sums, weight_row, spilled = (
        allocate_registers(lanes),
        allocate_registers(lanes),
        allocate_registers(lanes),
    )
    products = allocate_registers(lanes)
    for left in range(0, units, vectors * lanes):
        for top in range(0, rows, height):
            # The cell's operands are too scattered for the hardware to prefetch.
            for start in range(top * strides.sample + left, (top + height) * strides.sample, units):
                prefetch(step.values + start, lanes)
                prefetch(step.gradients + start, lanes)
            for i in range(height):
                for j in range(width):
                    sums[i * width + j] = load(panel + j * lanes, lanes)
            weights = panel
            for k in range(product.depth):
                weights += width * lanes
                for j in range(width):
                    weight_row[j] = load(weights + j * lanes, lanes)
                for i in range(height):
                    # A tile that overhangs the last sample repeats it.
                    factor = (step.source + min(top + i, rows - 1) * strides.sample)[
                        product.source_offsets[k]
                    ]
                    for j in range(width):
                        sums[i * width + j] += factor * weight_row[j]
            # The loops below do not unroll, so they must not index `sums`, which would leave the registers.
            for index in range(height * width):
                spilled[index] = sums[index]
            for row in range(top, min(top + height, rows)):
                for unit in range(left, min(left + vectors * lanes, units), lanes):
                    for j in range(matrices):
                        products[j] = spilled[(row - top) * width + (unit - left) // lanes * matrices + j]
                    offset = row * strides.sample + unit
                    cursor = Cursor(
                        step.values + offset,
                        step.gradients + offset,
                        units,
                        strides.step,
                        units - unit,
                        lanes,
                        step.padded[row],
                        step.padded[row + strides.padded_step],
                    )
                    cell(cursor, products, gate, state)
        panel += (1 + product.depth) * width * lanes


@native
def _scan(
    lanes: int,
    products: tuple[StepProduct],
    steps: tuple[int, int, int],
    size: tuple[int, int],
    start: _Step,
    strides: _Strides,
    gate: Nonlinearity,
    state: Nonlinearity,
) -> None:
    first, direction, step_count = steps
    for count in range(step_count):
        index = first + direction * count
        offset = index * strides.step
        step = _Step(
            start.source + offset,
            start.values + offset,
            start.gradients + offset,
            start.padded + index * strides.padded_step,
        )
        map_unrolled(_compute_step, products, lanes, size, step, strides, gate, state)


class SlotRef(NamedTuple):
    slot: int
    step: int = 0
    """Relative to the current step: -1, 0 or 1."""


def allocate_slots(step_count: int, sample_count: int, slot_count: int, unit_count: int) -> Floats:
    """[1 + step + 1, sample, slot, unit]"""
    return allocate((step_count + 2, sample_count, slot_count, unit_count))


def pack_step_product(
    setup: Plan,
    cell: CellFunction,
    slots: Floats,
    sources: Sequence[SlotRef],
    matrices: Floats,
    bias: Floats | None = None,
) -> StepProduct:
    """bias + sources × matrices. `matrices` is [source × unit, matrix, unit] and `bias` is [matrix, unit]."""
    (depth, matrix_count, units), lanes = matrices.shape, Lanes.from_registers()
    in_bounds = all(0 <= each.slot < slots.shape[2] and abs(each.step) <= 1 for each in sources)
    if not in_bounds or (depth, units) != (len(sources) * slots.shape[3], slots.shape[3]):
        raise ValueError(f"Cannot multiply {sources} of {slots.shape} by {matrices.shape}")
    vectors = 2 if matrix_count == 1 else 1
    height, panel_count = (
        get_processor().register_count // 2 // (vectors * matrix_count),
        -(-units // (vectors * lanes)),
    )
    padded = allocate((1 + depth, matrix_count, panel_count * vectors * lanes))
    map_elementwise(setup, identity, padded[1:, :, :units], matrices)
    if bias is not None:
        map_elementwise(setup, identity, padded[0, :, :units], bias)
    panels = padded.reshape(1 + depth, matrix_count, panel_count, vectors, lanes).transpose(2, 0, 3, 1, 4)
    weights = allocate(panels.shape)
    map_elementwise(setup, identity, weights, panels)
    offsets = allocate((len(sources), units), np.int32)
    offsets[...] = np.add.outer(
        [each.step * slots[0].size + each.slot * units for each in sources], range(units)
    )
    tile = StaticInt(2 ** int(math.log2(height))), StaticInt(vectors), StaticInt(matrix_count)
    return StepProduct(cell, tile, depth, offsets, weights)


def scan(
    plan: Plan,
    products: Sequence[StepProduct],
    nonlinearities: tuple[Nonlinearity, Nonlinearity],
    padded: Floats,
    values: Floats,
    gradients: Floats | None = None,
) -> None:
    """Compute `products` of `values` from the first step or, with `gradients`, of those from the last.

    `padded` is [1 + step + 1, sample], and `nonlinearities` are the gates' and the state's.
    """
    source = values if gradients is None else gradients
    if source.shape != values.shape or padded.shape != values.shape[:2]:
        raise ValueError(f"Cannot scan {values.shape} with {source.shape} and {padded.shape}")
    step_count, sample_count, units = len(values) - 2, values.shape[1], values.shape[3]
    steps = (1, 1, step_count) if gradients is None else (step_count, -1, step_count)
    strides = _Strides(values[0, 0].size, values[0].size, sample_count)
    cycles = step_count * sample_count * sum(each.weights.size for each in products) / 32
    for samples in plan.split_range(sample_count, cycles, max(each.tile[0] for each in products)):
        start = _Step(*(each[:, samples] for each in (source, values, source, padded)))
        size = samples.stop - samples.start, units
        plan.emit_call(
            _scan, Lanes.from_registers(), (*products,), steps, size, start, strides, *nonlinearities
        )


@native
def _mark_padding(
    size: tuple[int, int], out: Pointer, source: Pointer, row_offsets: Pointer, padding_value: float
) -> None:
    row_count, feature_count = size
    for row in range(row_count):
        is_padding = True
        for feature in range(feature_count):
            is_padding &= source[row_offsets[row] + feature] == padding_value
        out[row] = is_padding


def mark_padding(plan: Plan, out: Floats, source: Floats, padding_value: float) -> None:
    """out[step, sample] = 1 if every feature of source[step, sample] equals `padding_value`, else 0."""
    if out.shape != source.shape[:2] or not (out.flags.c_contiguous and source[0, 0].flags.c_contiguous):
        raise ValueError(f"Cannot mark the padding of {source.shape} in {out.shape}")
    size = out.size, source[0, 0].size
    plan.emit_call(_mark_padding, size, out, source, plan.get_offsets(source, 0, 2), float(padding_value))


@native
def zero_where_padded(x: Vector, padded: Vector) -> Vector:
    return where(padded > 0.0, 0.0, x)
