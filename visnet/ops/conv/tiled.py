"""Tiled Winograd and Fourier convolution, and the cost model that chooses the algorithm.

These take a third to a tenth of the multiplications. With V = data(x) for each tile and U = kernel(weight),
z = outputᵀ(M) where M = V U at each element. The backward pass is the transpose of each of those steps, in
reverse order.

With stride s, the s² phases of the image (its pixels at each remainder of row and column by s) count as
channels. That leaves a convolution of stride 1, whose kernel is 1/s as large on each axis.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from visnet.arrays import Floats
from visnet.kernels.conv_transforms import (
    FOURIER_TILE_SIZE,
    WINOGRAD_TILE_SIZES,
    Basis,
    TransformPair,
    build_fourier_basis,
    build_winograd_basis,
    get_transformed_shape,
    transform_tiles,
    transform_tiles_transposed,
)
from visnet.kernels.elementwise import fill_zeros, identity, map_elementwise
from visnet.kernels.jit.dsl import Lanes
from visnet.kernels.matmul import batched_matmul, estimate_matmul_cycles
from visnet.kernels.memory import CACHE_LINE_FLOATS, allocate, round_up
from visnet.kernels.plan import PartialSums, Plan, split_by_size
from visnet.kernels.transpose import transpose
from visnet.ops.context import OpContext
from visnet.ops.conv.direct import OutputFolding
from visnet.ops.window import PaddedImages, SlidingWindow, StridedAxis, WindowAxis, to_strided_axes

# Costs in cycles per vector, fitted to timings of random layers.
L2_TRANSFORM_CYCLES = {4: 3.5, 6: 4.5, 8: 5.5, FOURIER_TILE_SIZE: 5.0}
"""One transform, by tile size, if its data stays in the L2 cache."""
L3_TRANSFORM_CYCLES, DRAM_TRANSFORM_CYCLES = 12.0, 20.0
"""The same if it stays in the L3 cache, and if it does not."""
KERNEL_FETCH_CYCLES, KERNEL_UPDATE_CYCLES = 4, 14
"""Reading U from beyond the L2 cache; and in training, computing U and consuming its gradient."""
L2_CACHE_VALUES = 100_000
"""The L2 cache should hold this much of U, and as much of V and M together."""
L3_CACHE_VALUES = 4_000_000
MIN_CHUNK_TILES = 16
"""With fewer, each value of U is reused too little."""


class Tiling(NamedTuple):
    basis: Basis
    input_size: int
    """The side of an input tile."""
    output_size: int
    """The side of an output tile."""
    full_batch: bool
    """Whether all tiles of the batch are multiplied by U at once, or one chunk at a time."""

    def compute_chunk_size(self, depth: int, filters: int) -> int:
        """In tiles."""
        elements, components = self.basis.element_count, self.basis.component_count
        return max(
            MIN_CHUNK_TILES, L2_CACHE_VALUES // (elements * components * (components * depth + filters))
        )

    def compute_grid(self, window: SlidingWindow) -> tuple[int, int]:
        height, width = window.rows.output_size, window.columns.output_size
        return math.ceil(height / self.output_size), math.ceil(width / self.output_size)


def compute_polyphase_shape(window: SlidingWindow) -> tuple[int, int]:
    """The kernel size and depth of the equivalent stride-1 convolution, with phases as channels."""
    return math.ceil(window.rows.kernel / window.rows.stride), window.rows.stride**2 * window.channels


def _can_wrap_onto_padding(axis: WindowAxis) -> bool:
    """Whether one Fourier tile holds the entire axis, with its leading zeros as trailing padding too."""
    extent = axis.size + max(axis.pad_before, axis.pad_after)
    return extent <= FOURIER_TILE_SIZE * axis.stride and axis.output_size <= FOURIER_TILE_SIZE


def iter_tilings(window: SlidingWindow) -> Iterator[Tiling]:
    kernel_size, _ = compute_polyphase_shape(window)
    candidates = [
        (build_winograd_basis(tile_size, kernel_size), tile_size, tile_size - kernel_size + 1)
        for tile_size in WINOGRAD_TILE_SIZES
        if tile_size > kernel_size
    ]
    if kernel_size < FOURIER_TILE_SIZE:
        fits_one_tile = _can_wrap_onto_padding(window.rows) and _can_wrap_onto_padding(window.columns)
        output_size = (
            max(window.rows.output_size, window.columns.output_size)
            if fits_one_tile
            else FOURIER_TILE_SIZE - kernel_size + 1
        )
        candidates.append((build_fourier_basis(output_size, kernel_size), FOURIER_TILE_SIZE, output_size))
    return (Tiling(*candidate, full_batch) for candidate in candidates for full_batch in (False, True))


def _estimate_cycles(context: OpContext, window: SlidingWindow, tiling: Tiling | None) -> float:
    """For one sample."""
    plan, (_, depth), filters = context.plan, compute_polyphase_shape(window), context.output_shape[-1]
    if tiling is None:
        vertical, horizontal = to_strided_axes(window)
        return OutputFolding.choose(horizontal, filters).estimate_cycles(vertical, window.channels, filters)
    tiles = math.prod(tiling.compute_grid(window))
    elements = tiling.basis.element_count
    components = tiling.basis.component_count
    depth_vectors, filter_vectors = (math.ceil(size / Lanes.from_registers()) for size in (depth, filters))
    u_vectors = elements * components * depth_vectors * Lanes.from_registers() * filter_vectors
    tile_vectors = elements * components * (components * depth_vectors + filter_vectors)
    if tiling.full_batch:
        chunk, copies = tiles * plan.batch_size, 1
        fits_l3 = chunk * tile_vectors * Lanes.from_registers() <= L3_CACHE_VALUES
        transform_cycles = L3_TRANSFORM_CYCLES if fits_l3 else DRAM_TRANSFORM_CYCLES
    else:
        chunk = min(tiles * plan.micro_batch_size, tiling.compute_chunk_size(depth, filters))
        copies = plan.shard_count
        fits_l2 = chunk * tile_vectors * Lanes.from_registers() <= 2 * L2_CACHE_VALUES
        transform_cycles = L2_TRANSFORM_CYCLES[tiling.input_size] if fits_l2 else L3_TRANSFORM_CYCLES
    fetch_cycles = (
        KERNEL_FETCH_CYCLES * u_vectors if u_vectors * Lanes.from_registers() > L2_CACHE_VALUES else 0
    )
    matmul_cycles = elements * estimate_matmul_cycles(chunk * components, components * depth, filters)
    update_cycles = KERNEL_UPDATE_CYCLES * u_vectors * copies if context.trains_weight else 0
    return (
        tiles * (transform_cycles * tile_vectors + (fetch_cycles + matmul_cycles) / chunk)
        + update_cycles / plan.batch_size
    )


def choose_tiling(context: OpContext, window: SlidingWindow) -> Tiling | None:
    """None where direct convolution is required or faster."""
    rows, columns = window.rows, window.columns
    is_square = (rows.kernel, rows.stride) == (columns.kernel, columns.stride)
    is_standard = (
        rows.dilation == columns.dilation == 1 and context.weights["weight"].shape[2] == window.channels
    )
    if context.use_direct_algorithm or not is_square or not is_standard or rows.kernel <= rows.stride:
        return None
    return min([None, *iter_tilings(window)], key=partial(_estimate_cycles, context, window))


U_CHUNK_VALUES = 16_384
"""The number of values of a large U that are processed at a time."""
ALL = slice(None)

Chunk = tuple[slice, slice]
"""A slice of samples, and a slice of their tile rows."""
ChunkEmitter = Callable[[Chunk], None]


def _round_up_to_lanes(channels: int) -> int:
    return round_up(channels, Lanes.from_registers())


class TransformBuffer:
    """Storage for V or M, and later for its gradient: for the full batch, or for one chunk at a time."""

    def __init__(
        self, plan: Plan, name: str, pair: TransformPair, shape: tuple[int, ...], full_batch: bool
    ) -> None:
        self._plan, self._name, (*self._grid, self._channels) = plan, name, shape
        self._tile = *get_transformed_shape(pair), _round_up_to_lanes(self._channels)
        # An extra cache line after each tile keeps the rows of a matrix from evicting each other.
        self._size = math.prod(self._tile) + CACHE_LINE_FLOATS
        self._batch_storage = (
            plan.allocate_temporary((plan.batch_size, *self._grid, self._size)) if full_batch else None
        )

    def _get_storage(self, chunk: Chunk) -> Floats:
        shape = *(part.stop - part.start for part in chunk), self._grid[1], self._size
        storage = (
            self._plan.get_scratch(self._name, shape)
            if self._batch_storage is None
            else self._batch_storage[chunk]
        )
        return storage[..., :-CACHE_LINE_FLOATS]

    def get_tiles(self, chunk: Chunk) -> Floats:
        """[sample, tile row, tile column, *lines, channel]"""
        storage = self._get_storage(chunk)
        return storage.reshape(*storage.shape[:3], *self._tile)[..., : self._channels]

    def get_matrices(self, chunk: Chunk, element_count: int, *component_counts: int) -> Floats:
        """[element, sample, tile row, tile column, *components, channel], with channels padded to lanes."""
        storage = self._get_storage(chunk)
        return np.moveaxis(storage.reshape(*storage.shape[:3], element_count, *component_counts, -1), 3, 0)


class TiledConvolution:
    """A small U stays in the cache while chunks of tiles are processed, and the backward pass recomputes V.

    A large U is read once, for the V of the full batch.
    """

    def __init__(self, context: OpContext, window: SlidingWindow, tiling: Tiling) -> None:
        self.context, self.plan, self.basis = context, context.plan, tiling.basis
        self.weight, self.grid = context.weights["weight"], tiling.compute_grid(window)
        self.stride, self.full_batch = window.rows.stride, tiling.full_batch
        self.kernel_size, self.depth, self.filters = *compute_polyphase_shape(window), self.weight.shape[-1]
        self.chunk_size = tiling.compute_chunk_size(self.depth, self.filters)
        (row_count, column_count), output_size = self.grid, tiling.output_size
        top, left, step = -window.rows.pad_before, -window.columns.pad_before, output_size * self.stride
        tile_size = tiling.input_size * self.stride
        self.input_axes = (
            StridedAxis(top, row_count, step, tile_size, 1),
            StridedAxis(left, column_count, step, tile_size, 1),
        )
        self.output_axes = (
            StridedAxis(0, row_count, output_size, output_size, 1),
            StridedAxis(0, column_count, output_size, output_size, 1),
        )
        matrix = _round_up_to_lanes(self.depth), _round_up_to_lanes(self.filters)
        self.u = context.get_packed_buffer(
            (tiling.input_size, output_size), (self.basis.element_count, self.basis.component_count, *matrix)
        )
        self.v = TransformBuffer(self.plan, "V", self.basis.data, (*self.grid, self.depth), self.full_batch)
        self.m = TransformBuffer(
            self.plan, "M", self.basis.output, (*self.grid, self.filters), self.full_batch
        )

    def forward(self) -> Floats:
        plan, bias = self.plan, self.context.weights.get("bias")
        self._emit_u()
        z = PaddedImages(plan, plan.allocate_buffer(self.context.output_shape), self.output_axes, fill=None)
        z_tiles = z.get_windows(*self.output_axes)

        def emit_product(chunk: Chunk) -> None:
            batched_matmul(
                plan, self._get_m(chunk), None, self._get_v(chunk), self._trim_padding(self.u), self.u
            )

        def emit_z(chunk: Chunk) -> None:
            transform_tiles_transposed(plan, self.basis.output, z_tiles[chunk], bias, self.m.get_tiles(chunk))

        emit_v = self._create_v_emitter()
        if self.full_batch:
            for step in (emit_v, emit_product, emit_z):
                for samples in plan.iter_micro_batches(full_batch=step is emit_product):
                    step((samples, slice(0, self.grid[0])))
        else:
            for samples in plan.iter_micro_batches():
                for chunk, step in itertools.product(
                    self._iter_chunks(samples), (emit_v, emit_product, emit_z)
                ):
                    step(chunk)
        for samples in plan.iter_micro_batches():
            z.copy_out(samples)
        return z.images

    def backward(self, gradient: Floats) -> list[Floats]:
        dz = PaddedImages(self.plan, gradient, self.output_axes)
        for samples in self.plan.iter_micro_batches():
            dz.copy_in(samples)
            self.context.emit_bias_gradient(gradient[samples])
        dx = PaddedImages(self.plan, self.plan.allocate_buffer(self.context.input_shapes[0]), self.input_axes)
        dz_tiles, dx_tiles = dz.get_windows(*self.output_axes), self._split_tile_phases(dx)

        def emit_dm(chunk: Chunk) -> None:
            transform_tiles(self.plan, self.basis.output, self.m.get_tiles(chunk), dz_tiles[chunk])

        def emit_dx(chunk: Chunk) -> None:
            tiles, overlapping = dx_tiles[chunk], self.grid != (1, 1)
            if overlapping and chunk[1].start == 0:
                fill_zeros(self.plan, dx.buffer[chunk[0]])
            start = tiles if overlapping else None
            transform_tiles_transposed(self.plan, self.basis.data, tiles, start, self._get_v_tiles(chunk))

        (self._backward_full_batch if self.full_batch else self._backward_in_chunks)(emit_dm, emit_dx)
        for samples in self.plan.iter_micro_batches() if self.context.needs_input_gradient else ():
            dx.copy_out(samples)
        return [dx.images]

    def _backward_in_chunks(self, emit_dm: ChunkEmitter, emit_dx: ChunkEmitter) -> None:
        plan, context = self.plan, self.context
        sums, u_transposed = PartialSums(plan, self.u.shape), allocate(self._get_u_matrices().mT.shape)
        emit_v = self._create_v_emitter() if context.trains_weight else None
        if context.needs_input_gradient:
            transpose(plan.setup, u_transposed, self._get_u_matrices())
        for samples in plan.iter_micro_batches():
            du, start = sums.get_accumulator()
            for chunk in self._iter_chunks(samples):
                emit_dm(chunk)
                if emit_v:
                    emit_v(chunk)
                    self._emit_du(du, start, chunk)
                    start = du
                if context.needs_input_gradient:
                    self._emit_dv(u_transposed, chunk)
                    emit_dx(chunk)
            if context.trains_weight and plan.micro_batch.is_last:
                self._emit_weight_gradient(du)

    def _backward_full_batch(self, emit_dm: ChunkEmitter, emit_dx: ChunkEmitter) -> None:
        """For each element, ∂U overwrites U, which every step recomputes, and ∂V overwrites V."""
        plan, context, rows = self.plan, self.context, slice(0, self.grid[0])
        batch = slice(0, plan.batch_size), rows
        for samples in plan.iter_micro_batches():
            emit_dm((samples, rows))
        for partition in plan.split_range(len(self.u), math.inf):
            for elements in split_by_size(partition, max(1, U_CHUNK_VALUES // self.u[0].size)):
                u = self._get_u_matrices()[elements]
                u_transposed = plan.get_scratch("transposed", u.mT.shape)
                if context.needs_input_gradient:
                    transpose(plan, u_transposed, u)
                if context.trains_weight:
                    self._emit_du(self.u[elements], None, batch, elements)
                if context.needs_input_gradient:
                    self._emit_dv(u_transposed, batch, elements)
        if context.trains_weight:
            self._emit_weight_gradient(self.u)
        for samples in plan.iter_micro_batches() if context.needs_input_gradient else ():
            emit_dx((samples, rows))

    def _emit_du(self, du: Floats, start: Floats | None, chunk: Chunk, elements: slice = ALL) -> None:
        v, total = np.moveaxis(self._get_v(chunk)[elements], (-2, -1), (1, 2)), self._trim_padding(du)
        batched_matmul(
            self.plan, total, None if start is None else total, v, self._get_m(chunk)[elements], du
        )

    def _emit_dv(self, u_transposed: Floats, chunk: Chunk, elements: slice = ALL) -> None:
        dv = self.v.get_matrices(chunk, self.basis.element_count, self.basis.component_count)[elements]
        batched_matmul(self.plan, dv, None, self._get_m(chunk)[elements], u_transposed, u_transposed)

    def _emit_u(self) -> None:
        kernels, phases = self._split_kernel_phases(self.weight)
        for phase, elements in phases:
            map_elementwise(self.plan.setup, identity, phase, elements)
        transform_tiles(self.plan.setup, self.basis.kernel, self._get_kernel_tiles(self.u), kernels)

    def _emit_weight_gradient(self, du: Floats) -> None:
        kernels, phases = self._split_kernel_phases(
            self.context.gradient_sinks["weight"].get_partial_sums(self.plan).get_accumulator()[0]
        )
        transform_tiles_transposed(self.plan, self.basis.kernel, kernels, None, self._get_kernel_tiles(du))
        for phase, elements in phases:
            map_elementwise(self.plan, identity, elements, phase)

    def _split_kernel_phases(self, weight: Floats) -> tuple[Floats, list[tuple[Floats, Floats]]]:
        """Return stride-1 kernels, and the pairs of views to copy between them and `weight`.

        The kernels are [depth, row, column, filter]. Positions past the edge of `weight` stay zero.
        """
        if (stride := self.stride) == 1:
            return np.moveaxis(weight, 2, 0), []
        kernels, pairs = allocate((self.kernel_size, self.kernel_size, stride, stride, *weight.shape[2:])), []
        for row, column in np.ndindex(stride, stride):
            elements = weight[row::stride, column::stride]
            pairs.append((kernels[: len(elements), : elements.shape[1], row, column], elements))
        return np.moveaxis(kernels.reshape(self.kernel_size, self.kernel_size, self.depth, -1), 2, 0), pairs

    def _get_u_matrices(self) -> Floats:
        """[element, component and channel, filter]"""
        return self.u.reshape(len(self.u), -1, self.u.shape[-1])[..., : self.filters]

    def _iter_chunks(self, samples: slice) -> Iterator[Chunk]:
        sample_slices = split_by_size(samples, max(1, self.chunk_size // math.prod(self.grid)))
        row_slices = split_by_size(slice(0, self.grid[0]), math.ceil(self.chunk_size / self.grid[1]))
        return itertools.product(sample_slices, row_slices)

    def _create_v_emitter(self) -> ChunkEmitter:
        """Each pass pads the input again, since a cache-resident copy is faster than a retained one."""
        x = PaddedImages(self.plan, self.context.inputs[0], self.input_axes)
        for samples in self.plan.iter_micro_batches():
            x.copy_in(samples)
        tiles = self._split_tile_phases(x)
        return lambda chunk: transform_tiles(
            self.plan, self.basis.data, self._get_v_tiles(chunk), tiles[chunk]
        )

    def _split_tile_phases(self, images: PaddedImages) -> Floats:
        """[sample, tile row, tile column, row phase, row, column, column phase and channel]"""
        tiles = images.get_windows(*self.input_axes)
        tile_size = tiles.shape[3] // self.stride
        return tiles.reshape(*tiles.shape[:3], tile_size, self.stride, tile_size, -1).swapaxes(3, 4)

    def _get_v_tiles(self, chunk: Chunk) -> Floats:
        """V, with the axes of `_split_tile_phases`."""
        tiles = self.v.get_tiles(chunk)
        return tiles.reshape(*tiles.shape[:-1], self.stride, -1).transpose(0, 1, 2, 5, 3, 4, 6)

    def _get_v(self, chunk: Chunk) -> Floats:
        return self.v.get_matrices(
            chunk, self.basis.element_count, self.basis.component_count, self.basis.component_count
        )[..., : self.depth]

    def _get_m(self, chunk: Chunk) -> Floats:
        return self.m.get_matrices(chunk, self.basis.element_count, self.basis.component_count)[
            ..., : self.filters
        ]

    def _trim_padding(self, u: Floats) -> Floats:
        return u[..., : self.depth, : self.filters]

    def _get_kernel_tiles(self, u: Floats) -> Floats:
        return np.moveaxis(
            self._trim_padding(u.reshape(*get_transformed_shape(self.basis.kernel), *u.shape[2:])), 2, 0
        )
