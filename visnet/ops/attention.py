"""Multi-head scaled dot-product attention. Its projections are separate dense layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from visnet.arrays import Floats, Shape
from visnet.errors import require
from visnet.kernels.attention import AttentionEmitter, append_rows
from visnet.kernels.random import draw_dropout_mask
from visnet.ops.base import Dependencies, OpInputs
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.contraction import Contraction, ContractionOp, LabeledArray
from visnet.ops.padding import validate_padding_input, validate_sequence
from visnet.ops.settings import COUNT, INTEGER, NUMBER, declare_flag, declare_setting

QUERIES, KEYS, VALUES = range(3)
"""The indices of the op's inputs."""
SCORES, SCALED, WEIGHTS = INTERMEDIATES = "scores", "scaled", "weights"
"""Each is [head, query, key]: q · k; that times the scale, or -inf where masked; and its softmax."""

ATTENTION_AXES = "head", "query", "key"


@dataclass(frozen=True)
class Attention(ContractionOp):
    """z = softmax(scale q kᵀ + mask) v for each head, whose features are adjacent in q, k, v and z.

    Keys narrower than the queries have fewer heads, each shared by a group of adjacent query heads.
    A query whose keys are all masked gets zeros.
    """

    keyword = "attention"
    default_name_prefix = "attention"
    arity = 3
    optional_input_count = 1
    reads_sequence = True

    heads: int = declare_setting(COUNT)
    causal: bool = declare_flag("causal")
    """No query attends to a later key. With more keys than queries, the last ones are aligned."""
    scale: float | None = declare_setting(NUMBER, None, keyword="scale")
    """None means 1 / √(head width)."""
    dropout: float = declare_setting(NUMBER, 0.0, keyword="dropout")
    """The probability that training drops an attention weight."""
    padding: int | None = declare_setting(INTEGER, None, keyword="padding")
    """See ops/padding.py. No query attends to a key that is padding."""

    @property
    def is_incremental(self) -> bool:
        return self.causal and self.padding is None

    def get_head_width(self, inputs: Sequence[Shape]) -> int:
        return inputs[QUERIES][-1] // self.heads

    def count_key_heads(self, inputs: Sequence[Shape]) -> int:
        return inputs[KEYS][-1] // self.get_head_width(inputs)

    def get_scale(self, inputs: Sequence[Shape]) -> float:
        return 1 / math.sqrt(self.get_head_width(inputs)) if self.scale is None else self.scale

    def build_mask(self, inputs: Sequence[Floats]) -> NDArray[np.bool_]:
        """[query, key]: whether the key is masked, for one sample's `inputs`."""
        query_count, key_count = len(inputs[QUERIES]), len(inputs[KEYS])
        mask = ~np.tri(query_count, key_count, key_count - query_count * self.causal, bool)
        return mask if self.padding is None else mask | (inputs[-1] == self.padding)

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        for shape, role in zip(inputs, ("queries", "keys", "values"), strict=False):
            validate_sequence(shape, role)
        (query_count, query_width), (key_count, key_width), (value_count, value_width) = inputs[:3]
        require(
            query_width % self.heads == 0,
            f"its {self.heads} heads must divide the {query_width} features of its queries.",
        )
        head_width, key_heads = self.get_head_width(inputs), self.count_key_heads(inputs)
        require(
            key_width % head_width == 0 and self.heads % key_heads == 0,
            f"its keys have {key_width} features, but need {head_width} for each of {self.heads} heads, "
            f"or for a divisor of {self.heads}.",
        )
        require(
            value_width % key_heads == 0,
            f"its {key_heads} key heads must divide the {value_width} features of its values.",
        )
        require(key_count == value_count, f"it has {key_count} keys but {value_count} values.")
        require(
            not self.causal or key_count >= query_count,
            f"causal attention needs a key for each of its {query_count} queries, but has {key_count}.",
        )
        require(0 <= self.dropout < 1, "its dropout is a probability, so it must be at least 0 and below 1.")
        validate_padding_input(self.padding, inputs[3:], key_count)
        return query_count, value_width // key_heads * self.heads

    def get_axis_names(self, tensor: str) -> tuple[str, ...] | None:
        return ATTENTION_AXES

    def declare_intermediates(self, inputs: Sequence[Shape]) -> dict[str, Shape]:
        return dict.fromkeys(INTERMEDIATES, (self.heads, inputs[QUERIES][0], inputs[KEYS][0]))

    def without_dropout(self) -> Self:
        return replace(self, dropout=0.0)

    def forward(self, context: OpContext) -> ForwardResult:
        plan, shapes, is_recording = context.plan, context.input_shapes, context.use_direct_algorithm
        head_counts = self.heads, *[self.count_key_heads(shapes)] * 2
        q, k, v = map(
            _split_heads, (context.inputs[QUERIES], *_emit_cache_update(context)), head_counts, strict=True
        )
        emitter = AttentionEmitter(
            plan,
            (q, k, v),
            self.get_scale(shapes),
            is_causal=self.causal,
            padding=None if self.padding is None else (context.inputs[-1], self.padding),
            cached_count=context.sequence_cache.length if context.sequence_cache else None,
            is_recording=is_recording,
        )
        out, dropout = plan.allocate_buffer(context.output_shape), self._emit_dropout_mask(context)
        grids = [emitter.allocate_grid() for _ in range(3 if is_recording else context.needs_input_gradient)]
        for samples in plan.iter_micro_batches():
            emitter.emit_forward(samples, _split_heads(out, self.heads), grids, dropout)
        if is_recording:
            context.intermediates.update(zip(INTERMEDIATES, (grid.mT for grid in grids), strict=True))

        def backward(gradient: Floats) -> list[Floats]:
            gradients = [plan.allocate_buffer(shape) for shape in shapes[:3]]
            dq, dk, dv = map(_split_heads, gradients, head_counts, strict=True)
            grid_gradients = [emitter.allocate_grid() for _ in range(3 * is_recording)]
            context.intermediate_gradients.update(
                zip(INTERMEDIATES, (each.mT for each in grid_gradients), strict=False)
            )
            by_head = _split_heads(gradient, self.heads)
            for samples in plan.iter_micro_batches():
                emitter.emit_backward(samples, (dq, dk, dv), grid_gradients, by_head, grids[-1], dropout)
            return gradients

        return out, backward

    def _emit_dropout_mask(self, context: OpContext) -> Floats | None:
        """[sample, head, key, query]: each weight's dropout factor."""
        if context.rng_state is None or not self.dropout:
            return None
        plan, (heads, query_count, key_count) = (
            context.plan,
            self.declare_intermediates(context.input_shapes)[WEIGHTS],
        )
        factors = plan.allocate_buffer((heads, key_count, query_count))
        for samples in plan.iter_micro_batches():
            first_index = samples.start * factors[0].size
            draw_dropout_mask(
                plan, factors[samples], first_index, self.dropout, context.layer_index, context.rng_state
            )
        context.dropout = factors.mT
        return factors

    def list_contractions(self, inputs: Sequence[Shape]) -> list[Contraction]:
        """Query head (g, r) uses key head g. i is a query, j and m are keys, and d and e are features."""
        key_heads, key_count = self.count_key_heads(inputs), inputs[KEYS][0]
        sizes = {"g": key_heads, "r": self.heads // key_heads, "i": inputs[QUERIES][0], "j": key_count}
        sizes |= {"m": key_count, "d": self.get_head_width(inputs), "e": inputs[VALUES][-1] // key_heads}
        scores, scaled, weights = (LabeledArray(name, "grij") for name in INTERMEDIATES)
        return [
            Contraction(sizes, scores, LabeledArray(QUERIES, "igrd"), LabeledArray(KEYS, "jgd")),
            Contraction(sizes, scaled, scores),
            Contraction(sizes, weights, LabeledArray(SCALED, "grim")),
            Contraction(sizes, LabeledArray(None, "igre"), LabeledArray(VALUES, "jge"), weights),
        ]

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        source, target = dependencies.source, dependencies.target
        if dependencies.target_name == SCALED:
            mask, scale = (
                self.build_mask(op_inputs.inputs),
                self.get_scale([x.shape for x in op_inputs.inputs]),
            )
            return np.where(mask.ravel()[target % mask.size], np.float32(0), np.float32(scale))
        if dependencies.target_name == WEIGHTS:
            weights = op_inputs.intermediates[WEIGHTS].ravel()
            return np.asarray(weights[target] * ((source == target) - weights[source]), np.float32)
        partials = super().compute_partials(op_inputs, dependencies)
        if dependencies.target_name is None and op_inputs.dropout is not None:
            weight_indices = source if dependencies.source_name == WEIGHTS else dependencies.weight
            partials *= op_inputs.dropout.ravel()[weight_indices]
        return partials


def _split_heads(buffer: Floats, head_count: int) -> Floats:
    """[sample, time, features] as a view of [sample, head, time, feature of the head]."""
    return buffer.reshape(*buffer.shape[:2], head_count, -1).swapaxes(1, 2)


def _emit_cache_update(context: OpContext) -> Sequence[Floats]:
    """The keys and values: the inputs, or with a sequence cache, the caches that they are appended to."""
    inputs, cache = context.inputs[KEYS : VALUES + 1], context.sequence_cache
    if cache is None:
        return inputs
    buffers = [cache.get_buffer((context.layer_index, i), rows.shape) for i, rows in enumerate(inputs)]
    for samples in context.plan.iter_micro_batches():
        for buffer, rows in zip(buffers, inputs, strict=True):
            append_rows(context.plan, buffer[samples], cache.length, rows[samples])
    return buffers
