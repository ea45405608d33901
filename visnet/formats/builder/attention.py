"""Products of two symbolic tensors. One that completes softmax(scale q kᵀ + mask) v becomes an Attention.

A framework's own attention function is translated to the same primitives as one that is written by hand,
so both are fused by one test, and both still run if an Attention layer cannot represent them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from visnet.arrays import Array
from visnet.formats.builder import arithmetic, masks, movement
from visnet.formats.builder.arithmetic import Operand
from visnet.formats.builder.evaluation import (
    Region,
    can_evaluate,
    collect_region,
    create_probe,
    evaluate_region,
    get_constant_factor,
    is_close,
    is_copy,
)
from visnet.formats.builder.graph import GraphBuilder, PendingLayer, UnsupportedOpError
from visnet.formats.builder.tensor import ACROSS_SAMPLES, SymbolicTensor
from visnet.model.probabilities import softmax
from visnet.ops import LINEAR, Attention, Dropout, Function, Input, MatMul, Maximum, Minimum

_WEIGHT_TOLERANCE = 1e-6


class AttentionResult(NamedTuple):
    output: SymbolicTensor
    weights: SymbolicTensor
    """[..., query, key], from unfused layers that are pruned unless the source uses them."""


class Projection(NamedTuple):
    weight: Array
    """[inputs, units]"""
    bias: Array | None


def multiply_matrices(a: SymbolicTensor, b: SymbolicTensor) -> SymbolicTensor:
    """a @ b, with NumPy's broadcasting of the leading axes."""
    if min(a.rank, b.rank) < 2 or any(each.rank == 2 and each.is_batched for each in (a, b)):
        raise UnsupportedOpError(ACROSS_SAMPLES)
    leading = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*leading, a.shape[-2], b.shape[-1])
    a, b = (_stack_matrices(movement.expand(each, (*leading, 1, 1))) for each in (a, b))
    if fused := _fuse_attention(a, b):
        return fused.reshape(shape)
    is_transposed = b.is_last_axis(2)
    operands = (a, b.move_axis(2, 3) if is_transposed else b)
    left, right = (each.reshape(np.delete(each.shape, 1)) if a.shape[1] == 1 else each for each in operands)
    z = left.apply_op(MatMul(is_transposed), None, right)
    a.builder.matrix_factors[z.layer] = a, b.move_axis(2, 3)
    return z.reshape(shape)


def _stack_matrices(x: SymbolicTensor) -> SymbolicTensor:
    """As [batch, matrix, row, column]."""
    if math.prod(x.shape[:-2]) % x.builder.batch_size:
        raise UnsupportedOpError(ACROSS_SAMPLES)
    return x.reshape((x.builder.batch_size, -1, *x.shape[-2:]))


def require_computed(*operands: SymbolicTensor | Array) -> list[SymbolicTensor]:
    tensors = [each for each in operands if isinstance(each, SymbolicTensor)]
    if len(tensors) < len(operands):
        raise UnsupportedOpError("with a stored query, key or value")
    return tensors


def apply_attention(
    query: SymbolicTensor,
    key: SymbolicTensor,
    value: SymbolicTensor,
    *,
    scale: float | None = None,
    biases: Sequence[Operand] = (),
    allowed: Sequence[Operand] = (),
    dropout: float = 0,
) -> AttentionResult:
    """The tensors are [..., head, time, features]. `biases` are added to the scaled scores.

    A query attends to the keys where every mask in `allowed` is 1, and gets zeros if there are none.
    """
    if query.rank > 3 and key.shape[-3] < query.shape[-3]:
        key, value = (movement.repeat(each, query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    builder, label = query.builder, query.builder.label
    builder.label = ""
    scores = multiply_matrices(query, key.move_axis(-1, -2))
    scores = arithmetic.rescale(scores, 1 / math.sqrt(query.shape[-1]) if scale is None else scale, 0)
    for bias in biases:
        scores = arithmetic.add([scores, bias])
    for mask in allowed:
        scores = masks.select(mask, scores, -math.inf)
    weights = arithmetic.apply_softmax(scores, -1)
    for mask in allowed:
        if isinstance(mask, SymbolicTensor) or not np.any(mask, -1).all():
            weights = masks.select(mask, weights, 0)
    weights = arithmetic.apply_dropout(weights, dropout)
    builder.label = label
    return AttentionResult(multiply_matrices(weights, value), weights)


def apply_multi_head_attention(
    inputs: Sequence[SymbolicTensor],
    projections: Sequence[Projection],
    head_counts: Sequence[int],
    attend: Callable[[SymbolicTensor, SymbolicTensor, SymbolicTensor], AttentionResult],
) -> AttentionResult:
    """Project the [batch, time, features] `inputs` to queries, keys and values, `attend`, and project back.

    The layers are named as in a `transformer` block.
    """
    builder, heads = inputs[0].builder, []
    for name, x, projection, count in zip(
        ("query", "key", "value"), inputs, projections[:3], head_counts, strict=True
    ):
        with _enter_sublayer(builder, name):
            heads.append(split_heads(arithmetic.apply_dense(x, *projection), count))
    with _enter_sublayer(builder, "heads"):
        output, weights = attend(*heads)
    with _enter_sublayer(builder, "output"):
        return AttentionResult(arithmetic.apply_dense(merge_heads(output), *projections[3]), weights)


@contextmanager
def _enter_sublayer(builder: GraphBuilder, name: str) -> Iterator[None]:
    label, path = builder.label, builder.module_path
    builder.label, builder.module_path = (f"{each}.{name}" if each else name for each in (label, path))
    try:
        yield
    finally:
        builder.label, builder.module_path = label, path


def split_heads(x: SymbolicTensor, head_count: int) -> SymbolicTensor:
    """[batch, time, features] as [batch, head, time, features of the head]."""
    return x.reshape((*x.shape[:2], head_count, -1)).move_axis(2, 1)


def merge_heads(x: SymbolicTensor) -> SymbolicTensor:
    return x.move_axis(1, 2).reshape((x.shape[0], x.shape[2], -1))


def _fuse_attention(weights: SymbolicTensor, value: SymbolicTensor) -> SymbolicTensor | None:
    """`weights` @ `value` as an Attention layer, if `weights` are that layer's."""
    region, factors = collect_region(weights.layer, can_evaluate), weights.builder.matrix_factors
    products = [source for source in region.sources if source in factors]
    mask_sources = [source for source in region.sources if source not in factors]
    if len(products) != 1 or [each.shape for each in mask_sources] not in ([], [weights.shape[-1:]]):
        return None
    if (dropout := _find_dropout_rate(region, products[0])) is None:
        return None
    left, right = factors[products[0]]
    scores = create_probe((*left.shape[1:3], right.shape[2]))
    for query, key, is_swapped in ((left, right, False), (right, left, True)):
        probe = _WeightProbe(weights, region, products[0], scores, is_swapped, *mask_sources)
        if (op := probe.match_op()) and op.scale:
            (query, query_factor), (key, key_factor) = _remove_factor(query), _remove_factor(key)
            scale = arithmetic.round_to_float32(op.scale * query_factor * key_factor)
            is_default = math.isclose(scale, query.shape[-1] ** -0.5, rel_tol=1e-6)
            op = replace(op, scale=None if is_default else scale, dropout=dropout)
            query, key, value = map(merge_heads, (query, *_remove_repeated_heads(key, value)))
            padding = [SymbolicTensor.from_layer(query.builder, each) for each in mask_sources]
            z = query.apply_op(op, None, key, value, *padding)
            z.layer.fused_layers = [*region.layers, *products, left.layer, right.layer]
            return split_heads(z, op.heads)
    return None


def _find_dropout_rate(region: Region, scores: PendingLayer) -> float | None:
    """None unless the only nonlinearity after `scores` is a softmax, with at most one dropout after it.

    A probe would not reveal dropout, or a bound that only large scores reach.
    """
    descendants = {scores}
    steps: list[object] = []
    for layer in region.layers:
        if layer.has_learned_constants:
            return None
        if descendants.intersection(layer.inputs):
            descendants.add(layer)
            steps += [layer.op] if isinstance(layer.op, Dropout | Function | Maximum | Minimum) else []
            steps += [layer.activation.name] if layer.activation != LINEAR else []
    match steps:
        case ["softmax" | Function("exp")]:
            return 0.0
        case ["softmax" | Function("exp"), Dropout(rate, whole_channels=False, whole_samples=False)]:
            return rate
    return None


class _WeightProbe(NamedTuple):
    """Finds the settings with which an Attention layer turns `scores` into the weights that `region` does."""

    weights: SymbolicTensor
    region: Region
    score_layer: PendingLayer
    scores: Array
    is_swapped: bool
    """Whether `scores` are [head, key, query]."""
    mask_source: PendingLayer | None = None

    def match_op(self) -> Attention | None:
        scores = self.scores.mT if self.is_swapped else self.scores
        heads, query_count, key_count = scores.shape
        if scores.shape != self.weights.shape[1:]:
            return None
        for padding in self._list_padding_values():
            samples = self._list_mask_samples(padding)
            scale = self._measure_scale(scores, samples[0]) if key_count > 1 else 1.0
            if not math.isfinite(scale) or scale <= 0:
                continue
            for is_causal in (False, True)[: 1 + (key_count >= query_count)]:
                op = Attention(heads, is_causal, scale, padding=padding)
                if all(self._matches_sample(op, scores, sample) for sample in samples):
                    return op if self._matches_left_padding(op, samples[0]) else None
        return None

    def _matches_left_padding(self, op: Attention, unpadded: Array) -> bool:
        """Left padding masks all keys of a causal query. `op` gives it zeros, and a finite fill does not."""
        if not op.causal or op.padding is None or not masks.has_finite_fill(self.region.layers):
            return True
        sample = np.where(np.arange(len(unpadded)) < len(unpadded) - 1, op.padding, unpadded)
        return not np.any(self._evaluate(1, sample)[:, 0] > _WEIGHT_TOLERANCE)

    def _list_padding_values(self) -> list[int | None]:
        if self.mask_source is None:
            return [None]
        compared = masks.find_compared_values(self.region.layers)
        return [*sorted({0, 1, *(int(each) for each in compared if each % 1 == 0)}, key=abs)]

    def _list_mask_samples(self, padding: int | None) -> list[Array]:
        """Values of `mask_source`. The first has no padding, and none has any at position 0."""
        positions = np.arange(self.weights.shape[-1])
        if padding is None or self.mask_source is None:
            return [positions]
        consumers = (each for each in self.weights.builder.layers if self.mask_source in each.inputs)
        index_count = max(each.op.get_index_count() or 0 for each in consumers)
        compared = masks.find_compared_values(self.region.layers)
        if index_count:
            others = {0, 1, padding - 1, padding + 1, index_count - 1, *compared}
            others = {each for each in others if 0 <= each < index_count}
        else:
            is_integer = isinstance(self.mask_source.op, Input) and self.mask_source.op.is_integer
            others = {0, 1, *map(abs, compared)} if is_integer else {0, 1, 0.5, 2, -1, *compared}
        patterns = (positions < 0, positions % 2 == 1, positions > 1)
        pairs = product(patterns, sorted(others - {padding}) or [padding + 1])
        return [np.where(is_padding, padding, float(other)) for is_padding, other in pairs]

    def _evaluate(self, factor: float, sample: Array) -> Array:
        values = {self.score_layer: factor * self.scores.reshape(self.score_layer.shape)}
        values |= {self.mask_source: sample} if self.mask_source else {}
        return self.weights.arrange_sample(evaluate_region(self.region, values))

    def _measure_scale(self, scores: Array, sample: Array) -> float:
        """From the last query, which a causal mask leaves every key. Small scores avoid underflow."""
        factor, row = 1e-3, scores[0, -1]
        with np.errstate(all="ignore"):
            logits = np.log(self._evaluate(factor, sample)[0, -1])
            return float((logits[row.argmax()] - logits[row.argmin()]) / (factor * np.ptp(row)))

    def _matches_sample(self, op: Attention, scores: Array, sample: Array) -> bool:
        is_masked = op.build_mask([scores[0], scores[0].T, sample])
        expected = softmax(np.where(is_masked, -np.inf, scores))
        return is_close(self._evaluate(1 / (op.scale or 1), sample), expected, _WEIGHT_TOLERANCE)


def _remove_factor(x: SymbolicTensor) -> tuple[SymbolicTensor, float]:
    """`x` before it was multiplied by a constant number, and that number."""
    total = 1.0
    while (factor := get_constant_factor(x.layer)) is not None:
        x, total = replace(x, layer=x.layer.inputs[0]), total * factor
    return x, total


def _remove_repeated_heads(*tensors: SymbolicTensor) -> list[SymbolicTensor]:
    """Keep one head of each group of adjacent heads that are copies of each other in all `tensors`."""
    probes = []
    for x in tensors:
        region, rng = collect_region(x.layer, is_copy), np.random.default_rng(0)
        values = evaluate_region(region, {source: rng.random(source.shape) for source in region.sources})
        probes.append(x.arrange_sample(values))
    head_count = len(probes[0])
    group_size = max(
        size
        for size in range(1, head_count + 1)
        if head_count % size == 0
        and all(np.array_equal(each, each[::size].repeat(size, 0)) for each in probes)
    )
    return [movement.slice_axes(x, {1: slice(None, None, group_size)}) for x in tensors]
