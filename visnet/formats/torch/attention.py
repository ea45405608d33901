"""Translators for attention, norms, matrix products and masks, with PyTorch's parameter names."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from visnet.arrays import Array
from visnet.formats.builder import arithmetic, masks, movement, spatial
from visnet.formats.builder.arithmetic import Operand
from visnet.formats.builder.attention import (
    Projection,
    apply_attention,
    apply_multi_head_attention,
    multiply_matrices,
    require_computed,
)
from visnet.formats.builder.einsum import apply_einsum
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.norms import apply_norm
from visnet.formats.builder.tensor import ACROSS_SAMPLES, SymbolicTensor, is_boolean
from visnet.formats.builder.verification import FLOAT32_EPSILON

type _Tensor = SymbolicTensor | Array


def _translate_matmul(input: _Tensor, other: _Tensor) -> SymbolicTensor:
    if not isinstance(other, SymbolicTensor):
        assert isinstance(input, SymbolicTensor)
        return arithmetic.apply_dense(input, other)
    if not isinstance(input, SymbolicTensor):
        return apply_einsum("ij,...jk->...ik", [input, other])
    return multiply_matrices(input, other)


def _translate_addmm(input: _Tensor, mat1: _Tensor, mat2: _Tensor) -> SymbolicTensor:
    if isinstance(mat1, SymbolicTensor) and isinstance(mat2, np.ndarray) and isinstance(input, np.ndarray):
        return arithmetic.apply_dense(mat1, mat2, input)
    raise UnsupportedOpError("other than as a dense layer")


def _translate_einsum(equation: str, *operands: Any) -> SymbolicTensor:
    return apply_einsum(equation, operands[0] if isinstance(operands[0], list | tuple) else operands)


def _translate_dot_product_attention(
    query: SymbolicTensor,
    key: SymbolicTensor,
    value: SymbolicTensor,
    attn_mask: _Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> SymbolicTensor:
    """`enable_gqa` only permits fewer key heads, which their shape shows."""
    require_computed(query, key, value)
    biases: list[Operand] = []
    allowed: list[Operand] = [np.tri(query.shape[-2], key.shape[-2])] * is_causal
    if attn_mask is not None:
        (allowed if is_boolean(attn_mask) else biases).append(attn_mask)
    return apply_attention(
        query, key, value, scale=scale, biases=biases, allowed=allowed, dropout=dropout_p
    ).output


def _translate_multi_head_attention(
    query: SymbolicTensor,
    key: SymbolicTensor,
    value: SymbolicTensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Array,
    in_proj_bias: Array | None,
    bias_k: Array | None,
    bias_v: Array | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Array,
    out_proj_bias: Array | None,
    training: bool,
    key_padding_mask: _Tensor | None,
    need_weights: bool,
    attn_mask: _Tensor | None,
    use_separate_proj_weight: bool,
    q_proj_weight: Array,
    k_proj_weight: Array,
    v_proj_weight: Array,
    static_k: Array | None,
    static_v: Array | None,
    average_attn_weights: bool,
    is_causal: bool,
) -> list[SymbolicTensor]:
    """The tensors are [time, batch, features] or [time, features]. `is_causal` describes `attn_mask`."""
    require_computed(query, key, value)
    refused = {"add_bias_kv": bias_k, "add_zero_attn": add_zero_attn or None}
    for name, setting in (refused | {"static_k": static_k, "static_v": static_v}).items():
        if setting is not None:
            raise UnsupportedOpError(f"with {name}")
    inputs = [x.move_axis(1, 0) if x.rank == 3 else x.reshape((1, *x.shape)) for x in (query, key, value)]
    if not all(x.is_batched for x in inputs):
        raise UnsupportedOpError(ACROSS_SAMPLES)
    weights: Sequence[Array] = (
        (q_proj_weight, k_proj_weight, v_proj_weight)
        if use_separate_proj_weight
        else np.split(in_proj_weight, 3)
    )
    biases = [None] * 3 if in_proj_bias is None else np.split(in_proj_bias, 3)
    pairs = zip((*weights, out_proj_weight), (*biases, out_proj_bias), strict=True)
    score_masks = [] if attn_mask is None else [attn_mask]
    score_masks += [] if key_padding_mask is None else [key_padding_mask.reshape((1, 1, 1, -1))]
    output, attention_weights = apply_multi_head_attention(
        inputs,
        [Projection(weight.T, bias) for weight, bias in pairs],
        [num_heads] * 3,
        partial(
            apply_attention,
            biases=[each for each in score_masks if not is_boolean(each)],
            allowed=[_invert_mask(each) for each in score_masks if is_boolean(each)],
            dropout=dropout_p * training,
        ),
    )
    results = [output.restore_order([1, 0, 2]) if query.rank == 3 else output.reshape(query.shape)]
    if need_weights:
        query.builder.label = ""
        if average_attn_weights:
            attention_weights = spatial.reduce_axes(attention_weights, [1], is_max=False, keepdims=False)
        results.append(attention_weights.reshape(attention_weights.shape[query.rank == 2 :]))
    return results


def _invert_mask(mask: _Tensor) -> _Tensor:
    return masks.negate(mask) if isinstance(mask, SymbolicTensor) else ~mask


def _translate_layer_norm(
    input: SymbolicTensor,
    normalized_shape: Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> SymbolicTensor:
    return apply_norm(input, range(-np.size(normalized_shape), 0), weight, bias, eps)


def _translate_rms_norm(
    input: SymbolicTensor,
    normalized_shape: Sequence[int],
    weight: Array | None = None,
    eps: float | None = None,
) -> SymbolicTensor:
    epsilon = FLOAT32_EPSILON if eps is None else eps
    return apply_norm(input, range(-np.size(normalized_shape), 0), weight, None, epsilon, is_centered=False)


def _translate_repeat(input: SymbolicTensor, *repeats: Any) -> SymbolicTensor:
    counts = np.ravel(repeats).tolist()
    return movement.tile(input.reshape((1,) * (len(counts) - input.rank) + input.shape), counts)


def _translate_unbind(input: SymbolicTensor, dim: int = 0) -> list[SymbolicTensor]:
    leading = [slice(None)] * input.normalize_axis(dim)
    return [movement.get_item(input, (*leading, index)) for index in range(input.shape[dim])]


def _convert_operands(function: Callable[..., SymbolicTensor]) -> Callable[..., SymbolicTensor]:
    """Logical functions take any nonzero number as true."""
    return lambda *operands: function(
        *(
            masks.convert_to_mask(each) if isinstance(each, SymbolicTensor) else np.not_equal(each, 0)
            for each in operands
        )
    )


MASK_TRANSLATORS: dict[str, Callable[..., Any]] = {
    "eq": lambda input, other: masks.compare_equal(input, other),
    "ne": lambda input, other: masks.compare_unequal(input, other),
    "gt": lambda input, other: masks.compare_greater(input, other),
    "lt": lambda input, other: masks.compare_greater(other, input),
    "ge": lambda input, other: masks.negate(masks.compare_greater(other, input)),
    "le": lambda input, other: masks.negate(masks.compare_greater(input, other)),
    **dict.fromkeys(("invert", "logical_not"), _convert_operands(masks.negate)),
    **dict.fromkeys(("and", "logical_and"), _convert_operands(masks.intersect)),
    **dict.fromkeys(("or", "logical_or"), _convert_operands(masks.unite)),
    "bool": masks.convert_to_mask,
}
"""The functions that are translated only if their result is boolean."""

MODE_DEPENDENT_ATTENTION = {"multi_head_attention_forward": _translate_multi_head_attention}

ATTENTION_TRANSLATORS: dict[str, Callable[..., Any]] = {
    **MASK_TRANSLATORS,
    **dict.fromkeys(("matmul", "mm", "bmm"), _translate_matmul),
    "addmm": _translate_addmm,
    "einsum": _translate_einsum,
    "scaled_dot_product_attention": _translate_dot_product_attention,
    "layer_norm": _translate_layer_norm,
    "rms_norm": _translate_rms_norm,
    "masked_fill": lambda input, mask, value: masks.select(mask, value, input),
    "where": lambda condition, input, other: masks.select(condition, input, other),
    "repeat": _translate_repeat,
    "repeat_interleave": lambda input, repeats, dim: movement.repeat(input, repeats, dim),
    "unbind": _translate_unbind,
    "mT": lambda input: input.move_axis(-1, -2),
}
