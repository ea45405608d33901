"""Scaled dot-product attention, forward and backward, one tile of queries at a time.

A tile's scores are stored transposed, [key, query], with a query in each lane. The softmax over keys then
needs no reduction across lanes. A causal tile skips the keys after its last query.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from visnet.arrays import Array, Floats
from visnet.kernels.jit.dsl import Lanes, Pointer, native
from visnet.kernels.jit.vector import fill, load, store, where
from visnet.kernels.matrices import StridedMatrix
from visnet.kernels.memory import allocate, copy_aligned, round_up
from visnet.kernels.plan import Plan
from visnet.kernels.small_matmul import (
    RegisterTile,
    choose_register_tile,
    multiply_small,
    multiply_transposed,
)
from visnet.kernels.vector_math import exp

LOWEST_FLOAT = float(np.finfo(np.float32).min)
"""The softmax's initial maximum. With -inf, a fully masked query would compute -inf - -inf = NaN."""


class HeadMatrices(NamedTuple):
    """One matrix for each head of each sample. `stride` is that of its rows."""

    data: Pointer
    sample_stride: int
    head_stride: int
    stride: int

    @classmethod
    def from_view(cls, view: Floats) -> Self:
        """`view` is [sample, head, row, column]."""
        return cls(view, *(stride // 4 for stride in view.strides[:3]))


class AttentionSize(NamedTuple):
    sample_count: int
    key_head_count: int
    group_size: int
    """The query heads that share one head of keys and values."""
    query_count: int
    key_count: int
    key_width: int
    value_width: int


class AttentionMask(NamedTuple):
    is_causal: bool
    """If so, the last query is aligned with the last key, and no query attends to a later key."""
    keys: StridedMatrix
    """[sample, key]: a key is padding where this equals `padding_value`, which is NaN for no padding."""
    padding_value: float
    cached_count: Pointer
    """The number of keys that precede the `key_count` new ones."""


class ScoreGrids(NamedTuple):
    """The [key, query] matrices of each head, or their gradients, with columns for whole tiles of queries."""

    scores: HeadMatrices
    scaled: HeadMatrices
    weights: HeadMatrices


class _Settings(NamedTuple):
    size: AttentionSize
    mask: AttentionMask
    scale: float
    dropout: HeadMatrices
    has_dropout: bool
    is_recording: bool
    """Whether all three grids are written in full. Otherwise, only the unmasked part of `weights` is."""
    lane_indices: Pointer
    transposed: Pointer
    """Scratch memory for a tile of queries or of output gradients: [feature, query]."""
    work: Pointer
    """Scratch memory for a tile of a grid: [key, query]."""


@native
def _get_matrix(heads: HeadMatrices, sample: int, head: int, row: int, column: int) -> StridedMatrix:
    offset = sample * heads.sample_stride + head * heads.head_stride + row * heads.stride + column
    return StridedMatrix(heads.data + offset, heads.stride)


@native
def _count_keys(settings: _Settings, query_stop: int) -> int:
    """The number of keys that are computed for the queries before `query_stop`."""
    key_count = settings.size.key_count + settings.mask.cached_count[0]
    if settings.mask.is_causal and not settings.is_recording:
        return int(key_count - settings.size.query_count + query_stop)
    return int(key_count)


@native
def _apply_softmax(
    span: int, settings: _Settings, grids: ScoreGrids, index: tuple[int, int, int], key_count: int
) -> None:
    """From the scores in `settings.work` to the weights. `work` gets the weights after dropout."""
    (sample, head, first), size, mask, work = index, settings.size, settings.mask, settings.work
    scores, scaled = (
        _get_matrix(grids.scores, sample, head, 0, first),
        _get_matrix(grids.scaled, sample, head, 0, first),
    )
    total_key_count = size.key_count + mask.cached_count[0]
    first_limit = first + total_key_count - size.query_count if mask.is_causal else total_key_count
    last_keys = load(settings.lane_indices, span) + first_limit
    maximum, total, scale = fill(LOWEST_FLOAT, span), fill(0.0, span), fill(settings.scale, span)
    for key in range(key_count):
        score = load(work + key * span, span)
        value = score * scale
        if key > first_limit:
            value = where(last_keys < key, -math.inf, value)
        if mask.keys.data[sample * mask.keys.stride + key] == mask.padding_value:
            value = fill(-math.inf, span)
        maximum = where(value > maximum, value, maximum)
        store(work + key * span, value, span)
        if settings.is_recording:
            store(scores.data + key * scores.stride, score, span)
            store(scaled.data + key * scaled.stride, value, span)
    for key in range(key_count):
        value = exp(load(work + key * span, span) - maximum)
        total += value
        store(work + key * span, value, span)
    reciprocal = where(total == 0.0, 0.0, 1.0 / total)
    weights, dropout = (
        _get_matrix(grids.weights, sample, head, 0, first),
        _get_matrix(settings.dropout, sample, head, 0, first),
    )
    for key in range(key_count):
        value = load(work + key * span, span) * reciprocal
        store(weights.data + key * weights.stride, value, span)
        if settings.has_dropout:
            value *= load(dropout.data + key * dropout.stride, span)
        store(work + key * span, value, span)


@native
def _attend(
    tiles: tuple[RegisterTile, RegisterTile],
    span: int,
    settings: _Settings,
    out: HeadMatrices,
    grids: ScoreGrids,
    inputs: tuple[HeadMatrices, HeadMatrices, HeadMatrices],
) -> None:
    (score_tile, feature_tile), (q, k, v), size = tiles, inputs, settings.size
    work = StridedMatrix(settings.work, score_tile[1] * score_tile[2])
    for sample in range(size.sample_count):
        for head in range(size.key_head_count * size.group_size):
            key_head = head // size.group_size
            keys, values = _get_matrix(k, sample, key_head, 0, 0), _get_matrix(v, sample, key_head, 0, 0)
            for first in range(0, size.query_count, span):
                count = min(work.stride, size.query_count - first)
                key_count, queries = (
                    _count_keys(settings, first + count),
                    _get_matrix(q, sample, head, first, 0),
                )
                multiply_transposed(
                    score_tile, (key_count, size.key_width, count), work, keys, queries, settings.transposed
                )
                _apply_softmax(span, settings, grids, (sample, head, first), key_count)
                target = _get_matrix(out, sample, head, first, 0)
                multiply_small(
                    feature_tile,
                    (count, key_count, size.value_width),
                    target,
                    False,
                    work.data,
                    (1, work.stride),
                    values,
                )


@native
def _apply_softmax_backward(
    span: int,
    settings: _Settings,
    gradients: ScoreGrids,
    weights: StridedMatrix,
    index: tuple[int, int, int],
    key_count: int,
) -> None:
    """Replace the gradients of the dropped-out weights in `settings.work` by those of the scores."""
    (sample, head, first), work, total = index, settings.work, fill(0.0, span)
    dropout = _get_matrix(settings.dropout, sample, head, 0, first)
    for key in range(key_count):
        g = load(work + key * span, span)
        if settings.has_dropout:
            g *= load(dropout.data + key * dropout.stride, span)
            store(work + key * span, g, span)
        total += g * load(weights.data + key * weights.stride, span)
    for key in range(key_count):
        g = load(work + key * span, span)
        scaled_gradient = load(weights.data + key * weights.stride, span) * (g - total)
        score_gradient = scaled_gradient * settings.scale
        store(work + key * span, score_gradient, span)
        if settings.is_recording:
            store(_get_matrix(gradients.weights, sample, head, key, first).data, g, span)
            store(_get_matrix(gradients.scaled, sample, head, key, first).data, scaled_gradient, span)
            store(_get_matrix(gradients.scores, sample, head, key, first).data, score_gradient, span)


@native
def _clear_matrix(lanes: int, matrix: StridedMatrix, row_count: int, width: int) -> None:
    for row in range(row_count):
        for i in range(0, width, lanes):
            store(matrix.data + row * matrix.stride + i, fill(0.0, lanes), width - i)


@native
def _attend_backward(
    tiles: tuple[RegisterTile, RegisterTile],
    span: int,
    settings: _Settings,
    input_gradients: tuple[HeadMatrices, HeadMatrices, HeadMatrices],
    grid_gradients: ScoreGrids,
    gradient: HeadMatrices,
    saved_weights: HeadMatrices,
    inputs: tuple[HeadMatrices, HeadMatrices, HeadMatrices],
) -> None:
    (score_tile, feature_tile), (q, k, v), (dq, dk, dv), size = tiles, inputs, input_gradients, settings.size
    work = StridedMatrix(settings.work, score_tile[1] * score_tile[2])
    for sample in range(size.sample_count):
        for head in range(size.key_head_count * size.group_size):
            key_head = head // size.group_size
            keys, values = _get_matrix(k, sample, key_head, 0, 0), _get_matrix(v, sample, key_head, 0, 0)
            key_gradients, value_gradients = (
                _get_matrix(dk, sample, key_head, 0, 0),
                _get_matrix(dv, sample, key_head, 0, 0),
            )
            if head % size.group_size == 0:
                _clear_matrix(feature_tile[2], key_gradients, size.key_count, size.key_width)
                _clear_matrix(feature_tile[2], value_gradients, size.key_count, size.value_width)
            for first in range(0, size.query_count, span):
                count = min(work.stride, size.query_count - first)
                key_count, g = (
                    _count_keys(settings, first + count),
                    _get_matrix(gradient, sample, head, first, 0),
                )
                kept = weights = _get_matrix(saved_weights, sample, head, 0, first)
                if settings.has_dropout:
                    kept, dropout = work, _get_matrix(settings.dropout, sample, head, 0, first)
                    for key in range(key_count):
                        factors = load(dropout.data + key * dropout.stride, span)
                        store(
                            work.data + key * span,
                            load(weights.data + key * weights.stride, span) * factors,
                            span,
                        )
                multiply_small(
                    feature_tile,
                    (key_count, count, size.value_width),
                    value_gradients,
                    True,
                    kept.data,
                    (kept.stride, 1),
                    g,
                )
                multiply_transposed(
                    score_tile, (key_count, size.value_width, count), work, values, g, settings.transposed
                )
                _apply_softmax_backward(
                    span, settings, grid_gradients, weights, (sample, head, first), key_count
                )
                queries, target = (
                    _get_matrix(q, sample, head, first, 0),
                    _get_matrix(dq, sample, head, first, 0),
                )
                multiply_small(
                    feature_tile,
                    (key_count, count, size.key_width),
                    key_gradients,
                    True,
                    work.data,
                    (work.stride, 1),
                    queries,
                )
                multiply_small(
                    feature_tile,
                    (count, key_count, size.key_width),
                    target,
                    False,
                    work.data,
                    (1, work.stride),
                    keys,
                )


class AttentionEmitter:
    """Emits the calls of one attention layer. Every array is [sample, head, row, column]."""

    def __init__(
        self,
        plan: Plan,
        inputs: tuple[Floats, Floats, Floats],
        scale: float,
        *,
        is_causal: bool,
        padding: tuple[Floats, float] | None,
        cached_count: Array | None,
        is_recording: bool,
    ) -> None:
        """`padding` is ([sample, key], the value that marks padding).

        With `cached_count`, the keys and values are caches, whose new rows follow `cached_count[0]` others.
        """
        self._plan, self._inputs, self._scale = plan, inputs, float(scale)
        self._is_causal, self._is_recording = is_causal, is_recording
        (_, self._head_count, self._query_count, _), (_, key_head_count, self._capacity, _) = (
            inputs[0].shape,
            inputs[1].shape,
        )
        self._group_size = self._head_count // key_head_count
        self._key_count = self._capacity if cached_count is None else self._query_count
        self._cached_count = allocate((1,), np.int64) if cached_count is None else cached_count
        self._padding = padding or (
            np.broadcast_to(allocate((self._capacity,)), (plan.batch_size, self._capacity)),
            math.nan,
        )
        self._tiles = (
            choose_register_tile(self._query_count),
            choose_register_tile(max(each.shape[-1] for each in inputs)),
        )
        self._span = Lanes.from_registers(self._tiles[0][1])
        self._lane_indices = copy_aligned(np.arange(self._span))

    def allocate_grid(self) -> Floats:
        """A buffer of [sample, head, key, query], whose rows have room for whole tiles."""
        row_length = round_up(self._query_count, self._span)
        return self._plan.allocate_buffer((self._head_count, self._capacity, row_length))[
            ..., : self._query_count
        ]

    def emit_forward(self, samples: slice, out: Floats, grids: list[Floats], dropout: Floats | None) -> None:
        """`grids` has all three `ScoreGrids` in a recording, and otherwise the weights or nothing."""
        for key_heads, heads in self._split_heads():
            settings = self._build_settings(samples, key_heads, heads, dropout)
            operands = self._select(self._inputs, samples, key_heads, heads)
            target = HeadMatrices.from_view(out[samples, heads])
            self._plan.emit_call(
                _attend,
                self._tiles,
                self._span,
                settings,
                target,
                self._select_grids(grids, samples, heads),
                operands,
            )

    def emit_backward(
        self,
        samples: slice,
        input_gradients: tuple[Floats, Floats, Floats],
        grid_gradients: list[Floats],
        gradient: Floats,
        weights: Floats,
        dropout: Floats | None,
    ) -> None:
        """`grid_gradients` has three buffers in a recording, and otherwise none."""
        for key_heads, heads in self._split_heads():
            self._plan.emit_call(
                _attend_backward,
                self._tiles,
                self._span,
                self._build_settings(samples, key_heads, heads, dropout),
                self._select(input_gradients, samples, key_heads, heads),
                self._select_grids(grid_gradients, samples, heads),
                *(HeadMatrices.from_view(each[samples, heads]) for each in (gradient, weights)),
                self._select(self._inputs, samples, key_heads, heads),
            )

    def _split_heads(self) -> Iterator[tuple[slice, slice]]:
        """Yield each task's key heads and query heads."""
        cycles = self._inputs[0][0].size * self._capacity / 8
        for key_heads in self._plan.split_range(self._head_count // self._group_size, cycles):
            yield key_heads, slice(key_heads.start * self._group_size, key_heads.stop * self._group_size)

    @staticmethod
    def _select(
        arrays: tuple[Floats, ...], samples: slice, key_heads: slice, heads: slice
    ) -> tuple[HeadMatrices, ...]:
        parts = zip(arrays, (heads, key_heads, key_heads), strict=True)
        return tuple(HeadMatrices.from_view(array[samples, part]) for array, part in parts)

    def _select_grids(self, grids: list[Floats], samples: slice, heads: slice) -> ScoreGrids:
        """The rows of a missing grid all alias one row of scratch memory."""
        row = self._plan.get_scratch("unused scores", (round_up(self._query_count, self._span),))
        missing = [HeadMatrices(row, 0, 0, 0)] * (len(ScoreGrids._fields) - len(grids))
        return ScoreGrids(*missing, *(HeadMatrices.from_view(grid[samples, heads]) for grid in grids))

    def _build_settings(
        self, samples: slice, key_heads: slice, heads: slice, dropout: Floats | None
    ) -> _Settings:
        (_, keys, values), (mask, padding_value) = self._inputs, self._padding
        widths = keys.shape[-1], values.shape[-1]
        counts = samples.stop - samples.start, key_heads.stop - key_heads.start, self._group_size
        return _Settings(
            AttentionSize(*counts, self._query_count, self._key_count, *widths),
            AttentionMask(
                self._is_causal,
                StridedMatrix.from_view(mask[samples]),
                float(padding_value),
                self._cached_count,
            ),
            self._scale,
            HeadMatrices(self._lane_indices, 0, 0, 0)
            if dropout is None
            else HeadMatrices.from_view(dropout[samples, heads]),
            dropout is not None,
            self._is_recording,
            self._lane_indices,
            self._plan.get_scratch("transposed queries", (round_up(max(widths), self._span), self._span)),
            self._plan.get_scratch("scores", (self._capacity, self._span)),
        )


@native
def _append_rows(
    size: tuple[int, int, int, int], cache: Pointer, cached_count: Pointer, rows: Pointer
) -> None:
    sample_count, capacity, row_count, width = size
    for sample in range(sample_count):
        target, source = (
            cache + (sample * capacity + cached_count[0]) * width,
            rows + sample * row_count * width,
        )
        for i in range(row_count * width):
            target[i] = source[i]


def append_rows(plan: Plan, cache: Floats, cached_count: Array, rows: Floats) -> None:
    """Copy `rows` [sample, row, width] after the first `cached_count[0]` rows of `cache`, which has room."""
    plan.emit_call(_append_rows, (*cache.shape[:2], *rows.shape[1:]), cache, cached_count, rows)
