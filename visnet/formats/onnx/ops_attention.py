"""Translators for attention, rotary embeddings, layer norm and RMS norm."""

from dataclasses import replace
from functools import partial

import numpy as np

from visnet.formats.builder import arithmetic, masks, movement
from visnet.formats.builder.arithmetic import Operand
from visnet.formats.builder.attention import apply_attention, merge_heads, require_computed, split_heads
from visnet.formats.builder.einsum import apply_einsum
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.norms import apply_norm
from visnet.formats.builder.tensor import SymbolicTensor, is_boolean
from visnet.formats.onnx.node import OnnxNode, Translator
from visnet.ops import Add, Affine


def _translate_attention(node: OnnxNode) -> SymbolicTensor:
    if any(map(node.has_input, (4, 5, 6))):
        raise UnsupportedOpError("with a key-value cache")
    node.get_choice("softcap", 0)
    node.get_choice("left_window_size", -1)
    node.get_choice("right_window_size", -1)
    node.read_attributes.update(("softmax_precision", "qk_matmul_output_mode"))
    query, key, value = require_computed(*node.values[:3])
    query_heads, key_heads = node.get_attribute("q_num_heads", 0), node.get_attribute("kv_num_heads", 0)
    if has_merged_heads := query.rank == 3:
        query, key, value = map(
            split_heads, (query, key, value), (query_heads, key_heads, key_heads), strict=True
        )
    biases: list[Operand] = []
    allowed: list[Operand] = (
        [np.tri(query.shape[2], key.shape[2])] if node.get_attribute("is_causal", 0) else []
    )
    for mask in node.values[3:]:
        if mask.shape[-1] != key.shape[2]:
            raise UnsupportedOpError("with a mask that is shorter than its keys")
        (allowed if is_boolean(mask) else biases).append(mask)
    output, _ = apply_attention(
        query, key, value, scale=node.get_attribute("scale", None), biases=biases, allowed=allowed
    )
    return merge_heads(output) if has_merged_heads else output


def _translate_rotary_embedding(node: OnnxNode) -> SymbolicTensor:
    """As arithmetic, which `build_model` fuses if the caches hold the usual angles."""
    head_count = node.get_attribute("num_heads", 0)
    x = split_heads(node.x, head_count) if node.x.rank == 3 else node.x
    width = node.get_attribute("rotary_embedding_dim", 0) or x.shape[-1]
    positions = node.get_constant(3, ...)
    cos, sin = (node.get_constant(index)[positions][:, None] for index in (1, 2))
    is_interleaved = node.get_attribute("interleaved", 0)
    parts = (
        (slice(0, width, 2), slice(1, width, 2))
        if is_interleaved
        else (slice(width // 2), slice(width // 2, width))
    )
    first, second = (movement.slice_axes(x, {-1: part}) for part in parts)
    rotated = [
        arithmetic.add([arithmetic.multiply([first, a]), arithmetic.multiply([second, b])])
        for a, b in ((cos, -sin), (sin, cos))
    ]
    z = movement.stack(rotated, -1 if is_interleaved else -2).reshape((*x.shape[:-1], width))
    if width < x.shape[-1]:
        z = movement.concatenate([z, movement.slice_axes(x, {-1: slice(width, None)})], -1)
    return merge_heads(z) if node.x.rank == 3 else z


def _translate_norm(node: OnnxNode, *, is_centered: bool) -> SymbolicTensor:
    node.get_attribute("stash_type", 1)
    axes = range(node.x.normalize_axis(node.get_attribute("axis", -1)), node.x.rank)
    weight, bias, epsilon = (
        node.get_constant(1),
        node.get_constant(2, None),
        node.get_attribute("epsilon", 1e-5),
    )
    return apply_norm(node.x, axes, weight, bias, epsilon, is_centered=is_centered)


def _translate_is_nan(node: OnnxNode) -> SymbolicTensor:
    """PyTorch's exporters replace the NaN weights of a fully masked query by 0.

    visnet's masks are finite, so this marks every masked key instead. The others' weights are 0 anyway.
    """
    x = node.x
    if x.layer.activation.name != "softmax":
        raise UnsupportedOpError("of anything but a softmax")
    logits, terms = x.layer.inputs[0], [arithmetic.rescale(x, 0, 0).layer]
    if isinstance(logits.op, Affine):
        if (logits.weights["bias"] <= -masks.MAX_FILL_MAGNITUDE).all(-1).any():
            raise UnsupportedOpError("of a softmax whose stored mask hides every key of a query")
    elif isinstance(logits.op, Add):
        bias = SymbolicTensor.from_layer(x.builder, logits.inputs[-1])
        terms.append(masks.compare_greater(-masks.MAX_FILL_MAGNITUDE / 2, bias).layer)
    return replace(x, layer=x.builder.add_layer(Add(), terms) if len(terms) > 1 else terms[0])


MASK_TRANSLATORS: dict[str, Translator] = {
    "Equal": lambda node: masks.compare_equal(*node.values),
    "Greater": lambda node: masks.compare_greater(*node.values),
    "Less": lambda node: masks.compare_greater(*node.values[::-1]),
    "GreaterOrEqual": lambda node: masks.negate(masks.compare_greater(*node.values[::-1])),
    "LessOrEqual": lambda node: masks.negate(masks.compare_greater(*node.values)),
    "Not": lambda node: masks.negate(node.x),
    "And": lambda node: masks.intersect(*node.values),
    "Or": lambda node: masks.unite(*node.values),
    "IsNaN": _translate_is_nan,
}
"""The ops whose result is boolean."""

TRANSLATORS: dict[str, Translator] = MASK_TRANSLATORS | {
    "Attention": _translate_attention,
    "RotaryEmbedding": _translate_rotary_embedding,
    "LayerNormalization": partial(_translate_norm, is_centered=True),
    "RMSNormalization": partial(_translate_norm, is_centered=False),
    "Einsum": lambda node: apply_einsum(node.get_attribute("equation"), node.values),
    "Where": lambda node: masks.select(*node.values),
}
