"""The ONNX nodes of the transformer ops. Sequence lengths are read at run time, so they may be symbolic."""

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from visnet.arrays import Array
from visnet.formats.onnx.graph_builder import OnnxGraphBuilder, OnnxValue
from visnet.formats.onnx.op_writers import WriterInputs, WriterWeights, register_writer, use_channels_last
from visnet.ops import (
    Attention,
    ClassToken,
    Embedding,
    LastToken,
    LayerNorm,
    LearnedPositions,
    MatMul,
    RMSNorm,
    RotaryPositions,
    SinusoidalPositions,
    TimeMean,
    TokenTypes,
    Unembedding,
)
from visnet.ops.contraction import ContractionOp
from visnet.ops.positions import AdditivePositions, compute_angles

DECOMPOSED_OPS = ContractionOp, AdditivePositions, RotaryPositions, ClassToken, TokenTypes
"""Their nodes do not show all their settings, so an export with any of them embeds its manifest."""


def _cast(builder: OnnxGraphBuilder, name: str, element_type: int = TensorProto.FLOAT) -> str:
    return builder.add_node("Cast", name, to=element_type)


def _unsqueeze(builder: OnnxGraphBuilder, name: str, *axes: int) -> str:
    return builder.add_node("Unsqueeze", name, builder.add_integers("axes", axes))


def _write_length(builder: OnnxGraphBuilder, x: OnnxValue) -> str:
    return builder.add_node("Gather", builder.add_node("Shape", x.name), builder.add_integers("axis", 1))


def _write_positions(builder: OnnxGraphBuilder, x: OnnxValue) -> str:
    """[time]: 0, 1, 2, ..."""
    return builder.add_node(
        "Range", builder.add_integers("start", 0), _write_length(builder, x), builder.add_integers("step", 1)
    )


def _write_token_mask(builder: OnnxGraphBuilder, mask: OnnxValue, padding: int) -> str:
    """[batch, time]: true where the position is not padding."""
    return builder.add_node(
        "Not", builder.add_node("Equal", _cast(builder, mask.name), builder.add_floats("padding", padding))
    )


def _write_angles(builder: OnnxGraphBuilder, positions: str, frequencies: Array) -> str:
    """[..., time, feature]. They are reduced to one turn in float64, so that late positions stay exact."""
    column = _unsqueeze(builder, _cast(builder, positions, TensorProto.DOUBLE), -1)
    angles = builder.add_node("Mul", column, builder.add_doubles("frequencies", frequencies))
    return _cast(builder, builder.add_node("Mod", angles, builder.add_doubles("turn", math.tau), fmod=1))


@register_writer(Embedding, use_channels_last)
def _write_embedding(
    builder: OnnxGraphBuilder, op: Embedding, inputs: WriterInputs, weights: WriterWeights
) -> str:
    table = builder.add_parameter("weight", weights["weight"])
    return builder.add_node("Gather", table, _cast(builder, inputs[0].name, TensorProto.INT64))


@register_writer(Unembedding, use_channels_last)
def _write_unembedding(
    builder: OnnxGraphBuilder, op: Unembedding, inputs: WriterInputs, weights: WriterWeights
) -> str:
    matrix = builder.add_node("Transpose", builder.add_parameter("weight", weights["weight"]), perm=[1, 0])
    product = builder.add_node("MatMul", inputs[0].name, matrix)
    return (
        builder.add_node("Add", product, builder.add_parameter("bias", weights["bias"]))
        if op.bias
        else product
    )


def _write_position_addition(
    builder: OnnxGraphBuilder,
    op: AdditivePositions,
    inputs: WriterInputs,
    write_vectors: Callable[[str], str],
) -> str:
    if op.padding is None:
        return builder.add_node("Add", inputs[0].name, write_vectors(_write_positions(builder, inputs[0])))
    is_token = _write_token_mask(builder, inputs[-1], op.padding)
    counts, axis = _cast(builder, is_token, TensorProto.INT64), builder.add_integers("axis", 1)
    vectors = write_vectors(builder.add_node("CumSum", counts, axis, exclusive=1))
    return builder.add_node(
        "Add",
        inputs[0].name,
        builder.add_node("Mul", vectors, _unsqueeze(builder, _cast(builder, is_token), -1)),
    )


@register_writer(LearnedPositions, use_channels_last)
def _write_learned_positions(
    builder: OnnxGraphBuilder, op: LearnedPositions, inputs: WriterInputs, weights: WriterWeights
) -> str:
    table = builder.add_parameter("weight", weights["weight"])
    return _write_position_addition(
        builder, op, inputs, lambda positions: builder.add_node("Gather", table, positions)
    )


@register_writer(SinusoidalPositions, use_channels_last)
def _write_sinusoidal_positions(
    builder: OnnxGraphBuilder, op: SinusoidalPositions, inputs: WriterInputs, weights: WriterWeights
) -> str:
    width = inputs[0].shape[-1]
    pairs, is_cosine = op.map_features(width)

    def write_vectors(positions: str) -> str:
        angles = _write_angles(builder, positions, compute_angles(np.asarray(1), width, op.theta)[pairs])
        return builder.add_node(
            "Sin", builder.add_node("Add", angles, builder.add_floats("phases", is_cosine * math.pi / 2))
        )

    return _write_position_addition(builder, op, inputs, write_vectors)


@register_writer(TokenTypes, use_channels_last)
def _write_token_types(
    builder: OnnxGraphBuilder, op: TokenTypes, inputs: WriterInputs, weights: WriterWeights
) -> str:
    """A token has type 1 if a separator precedes it, and another is at or after it."""
    is_separator = builder.add_node("Not", _write_token_mask(builder, inputs[1], op.separator))
    flags, axis = _cast(builder, is_separator, TensorProto.INT64), builder.add_integers("axis", 1)
    before = builder.add_node("CumSum", flags, axis, exclusive=1)
    after = builder.add_node("CumSum", flags, axis, reverse=1)
    types = builder.add_node("Sign", builder.add_node("Mul", before, after))
    vectors = builder.add_node("Gather", builder.add_parameter("weight", weights["weight"]), types)
    return builder.add_node("Add", inputs[0].name, vectors)


@register_writer(RotaryPositions, use_channels_last)
def _write_rotary_positions(
    builder: OnnxGraphBuilder, op: RotaryPositions, inputs: WriterInputs, weights: WriterWeights
) -> str:
    (x,) = inputs
    pairs, partners, signs = op.map_features(np.arange(x.shape[-1]))
    frequencies = signs * op.compute_frequencies()[pairs]
    angles = _write_angles(builder, _write_positions(builder, x), frequencies)
    swapped = builder.add_node("Gather", x.name, builder.add_integers("partners", partners), axis=-1)
    terms = (
        builder.add_node("Mul", value, builder.add_node(function, angles))
        for value, function in ((x.name, "Cos"), (swapped, "Sin"))
    )
    return builder.add_node("Add", *terms)


@register_writer(LayerNorm, use_channels_last)
def _write_layer_norm(
    builder: OnnxGraphBuilder, op: LayerNorm, inputs: WriterInputs, weights: WriterWeights
) -> str:
    tensors = (builder.add_parameter(name, weights[name]) for name in weights)
    return builder.add_node("LayerNormalization", inputs[0].name, *tensors, epsilon=float(op.epsilon))


@register_writer(RMSNorm, use_channels_last)
def _write_rms_norm(
    builder: OnnxGraphBuilder, op: RMSNorm, inputs: WriterInputs, weights: WriterWeights
) -> str:
    x = inputs[0].name
    mean_square = builder.add_node(
        "ReduceMean", builder.add_node("Mul", x, x), builder.add_integers("axes", [-1])
    )
    root = builder.add_node(
        "Sqrt", builder.add_node("Add", mean_square, builder.add_floats("epsilon", op.epsilon))
    )
    return builder.add_node(
        "Mul", builder.add_node("Div", x, root), builder.add_parameter("weight", weights["weight"])
    )


@register_writer(MatMul, use_channels_last)
def _write_matmul(builder: OnnxGraphBuilder, op: MatMul, inputs: WriterInputs, weights: WriterWeights) -> str:
    (a, b), rank = inputs, len(inputs[1].shape)
    right = (
        builder.add_node("Transpose", b.name, perm=[*range(rank - 1), rank, rank - 1])
        if op.transposed
        else b.name
    )
    return builder.add_node("MatMul", a.name, right)


@register_writer(TimeMean, use_channels_last)
def _write_time_mean(
    builder: OnnxGraphBuilder, op: TimeMean, inputs: WriterInputs, weights: WriterWeights
) -> str:
    axes = builder.add_integers("axes", [1])
    if op.padding is None:
        return builder.add_node("ReduceMean", inputs[0].name, axes, keepdims=0)
    is_token = _unsqueeze(builder, _cast(builder, _write_token_mask(builder, inputs[-1], op.padding)), -1)
    total, count = (
        builder.add_node("ReduceSum", each, axes, keepdims=0)
        for each in (builder.add_node("Mul", inputs[0].name, is_token), is_token)
    )
    return builder.add_node("Div", total, builder.add_node("Max", count, builder.add_floats("min", 1)))


@register_writer(LastToken, use_channels_last)
def _write_last_token(
    builder: OnnxGraphBuilder, op: LastToken, inputs: WriterInputs, weights: WriterWeights
) -> str:
    if op.padding is None:
        return builder.add_node("Gather", inputs[0].name, builder.add_integers("last", -1), axis=1)
    is_token = _cast(builder, _write_token_mask(builder, inputs[-1], op.padding))
    # The running count first reaches its maximum at the last token.
    counts = builder.add_node("CumSum", is_token, builder.add_integers("axis", 1))
    indices = builder.add_node("ArgMax", counts, axis=1)
    return builder.add_node("GatherND", inputs[0].name, indices, batch_dims=1)


@register_writer(ClassToken, use_channels_last)
def _write_class_token(
    builder: OnnxGraphBuilder, op: ClassToken, inputs: WriterInputs, weights: WriterWeights
) -> str:
    batch_size = builder.add_node("Shape", inputs[0].name, end=1)
    shape = builder.add_node("Concat", batch_size, builder.add_integers("shape", [1, 1]), axis=0)
    tokens = builder.add_node("Expand", builder.add_parameter("weight", weights["weight"]), shape)
    return builder.add_node("Concat", tokens, inputs[0].name, axis=1)


@register_writer(Attention, use_channels_last)
def _write_attention(
    builder: OnnxGraphBuilder, op: Attention, inputs: WriterInputs, weights: WriterWeights
) -> str:
    shapes = [each.shape for each in inputs]

    def split_heads(x: OnnxValue, head_count: int, order: list[int]) -> str:
        heads = builder.add_node("Reshape", x.name, builder.add_integers("shape", [0, 0, head_count, -1]))
        if head_count < op.heads:
            groups = builder.add_integers("groups", np.arange(op.heads) * head_count // op.heads)
            heads = builder.add_node("Gather", heads, groups, axis=2)
        return builder.add_node("Transpose", heads, perm=order)

    queries = split_heads(inputs[0], op.heads, [0, 2, 1, 3])
    keys = split_heads(inputs[1], op.count_key_heads(shapes), [0, 2, 3, 1])
    values = split_heads(inputs[2], op.count_key_heads(shapes), [0, 2, 1, 3])
    scores = builder.add_node(
        "Mul", builder.add_node("MatMul", queries, keys), builder.add_floats("scale", op.get_scale(shapes))
    )
    if is_visible := _write_attention_mask(builder, op, inputs):
        scores = builder.add_node("Where", is_visible, scores, builder.add_floats("masked", -math.inf))
    probabilities = builder.add_node("Softmax", scores, axis=-1)
    if is_visible and op.padding is not None:  # The softmax of a fully masked query is NaN.
        probabilities = builder.add_node("Where", is_visible, probabilities, builder.add_floats("zero", 0))
    if op.dropout:
        probabilities = builder.add_node("Dropout", probabilities, builder.add_floats("rate", op.dropout))
    mixed = builder.add_node(
        "Transpose", builder.add_node("MatMul", probabilities, values), perm=[0, 2, 1, 3]
    )
    return builder.add_node("Reshape", mixed, builder.add_integers("shape", [0, 0, -1]))


def _write_attention_mask(builder: OnnxGraphBuilder, op: Attention, inputs: WriterInputs) -> str | None:
    """True where a key is not masked. It broadcasts to [batch, head, query, key]."""
    masks = []
    if op.causal:
        query_offsets, key_offsets = (
            builder.add_node("Sub", _write_positions(builder, each), _write_length(builder, each))
            for each in inputs[:2]
        )
        masks.append(builder.add_node("LessOrEqual", key_offsets, _unsqueeze(builder, query_offsets, -1)))
    if op.padding is not None:
        masks.append(_unsqueeze(builder, _write_token_mask(builder, inputs[-1], op.padding), 1, 2))
    return builder.add_node("And", *masks) if len(masks) == 2 else next(iter(masks), None)
