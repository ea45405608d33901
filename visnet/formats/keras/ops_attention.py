"""Translators for Keras's attention layers, Dot, LayerNormalization and RMSNormalization."""

import math
import string
from functools import partial, reduce
from typing import Any

import numpy as np

from visnet.formats.builder import arithmetic, masks, movement, spatial
from visnet.formats.builder.arithmetic import Operand
from visnet.formats.builder.attention import (
    AttentionResult,
    Projection,
    apply_attention,
    apply_multi_head_attention,
    merge_heads,
    require_computed,
    split_heads,
)
from visnet.formats.builder.einsum import apply_einsum
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.norms import apply_norm
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.keras.layer_call import FROZEN_TENSORS, LayerCall, MultiOutputTranslator
from visnet.formats.keras.masks import MULTI_HEAD_KINDS
from visnet.formats.keras.ops_layers import is_inference_call


def _read_inputs(call: LayerCall) -> list[SymbolicTensor]:
    """The queries, keys and values, as [batch, time, features]."""
    arguments = {name: each.tensor for name, each in call.attention_inputs.items()}
    for name in arguments.keys() - {"query", "value", "key", "attention_mask"}:
        raise UnsupportedOpError(f"with the argument {name}")
    inputs = require_computed(
        arguments["query"], arguments.get("key", arguments["value"]), arguments["value"]
    )
    if any(x.rank != 3 for x in inputs):
        raise UnsupportedOpError("of anything but sequences")
    return inputs


def _attend(
    call: LayerCall, *heads: SymbolicTensor, scale: float | None = None, zeroes_masked_rows: bool
) -> AttentionResult:
    """A query whose keys are all masked gets zeros, or else attends to every key equally."""
    query, key, value = heads
    inputs, builder, label = call.attention_inputs, query.builder, query.builder.label
    builder.label = ""
    allowed: list[Operand] = [
        masks.compare_unequal(mask.source, mask.value).reshape((1, 1, 1, -1))
        for mask in dict.fromkeys(inputs[name].mask for name in ("key", "value") if name in inputs)
        if mask
    ]
    if given := inputs.get("attention_mask"):
        shape = (1, *[1] * (4 - given.tensor.rank), *given.tensor.shape[1:])
        allowed.append(masks.convert_to_mask(given.tensor).reshape(shape))
    if call.get("use_causal_mask") or call.get("causal"):
        allowed.append(np.tri(query.shape[2], key.shape[2]))
    biases: list[Operand] = []
    if not zeroes_masked_rows and given:
        allowed, biases = [], [masks.select(reduce(masks.intersect, allowed), 0, -math.inf)]
    builder.label = label
    dropout = 0 if is_inference_call(call) else call.get("dropout", 0)
    output, weights = apply_attention(*heads, scale=scale, biases=biases, allowed=allowed, dropout=dropout)
    if not (query_mask := inputs["query"].mask):
        return AttentionResult(output, weights)
    builder.label, head_count = "", output.shape[1]
    is_token = arithmetic.clip(query_mask.source.reshape((1, -1, 1)).materialize(), 0, 1)
    if zeroes_masked_rows:
        output = arithmetic.multiply([merge_heads(output), is_token])
    else:
        values = merge_heads(movement.repeat(value, head_count // value.shape[1], 1))
        mean = spatial.reduce_axes(values, [1], is_max=False, keepdims=True)
        output = masks.select(is_token, merge_heads(output), mean)
    builder.label = label
    masked_weight = 0 if zeroes_masked_rows else 1 / key.shape[2]
    weights = masks.select(is_token.reshape((1, 1, -1, 1)), weights, masked_weight)
    return AttentionResult(split_heads(output, head_count), weights)


def _translate_multi_head_attention(call: LayerCall) -> list[SymbolicTensor]:
    """The kernels are [features, head, features of the head], and the output's the reverse."""
    call.read_keys.update(("num_heads", "key_dim", "value_dim", "flash_attention", "dropout"))
    call.read_keys.update(("head_dim", "num_query_heads", "num_key_value_heads"))
    call.read_keys.update(("query_shape", "key_shape", "value_shape"))
    call.get_choice("attention_axes", [1], [-2], 1, -2)
    call.get_choice("use_gate", False)
    if np.size(call.get("output_shape", 1)) > 1:
        raise UnsupportedOpError("with an output_shape of several axes")
    inputs, tensors = _read_inputs(call), call.unpack_weights(*[True, call.get("use_bias", True)] * 4)
    kernels, biases = tensors[::2], [None if bias is None else bias.reshape(-1) for bias in tensors[1::2]]
    matrices = [
        *(each.reshape(len(each), -1) for each in kernels[:3]),
        kernels[3].reshape(-1, kernels[3].shape[-1]),
    ]
    returns_scores = call.get("return_attention_scores")
    # Only these need Keras's own softmax. The backend's attention function never gives zeros.
    uses_softmax = returns_scores or call.get("dropout")
    output, weights = apply_multi_head_attention(
        inputs,
        list(map(Projection, matrices, biases, strict=True)),
        [kernel.shape[1] for kernel in kernels[:3]],
        partial(_attend, call, zeroes_masked_rows=bool(uses_softmax and call.version.is_at_least(3, 10))),
    )
    if 0 < len(call.get(FROZEN_TENSORS, ())) < len(call.tensors):
        arithmetic.mark_untrainable(output, "partly frozen attention")
    return [output, weights] if returns_scores else [output]


def _translate_attention(call: LayerCall) -> list[SymbolicTensor]:
    call.get_choice("score_mode", "dot")
    call.get("dropout")
    (scale,) = call.unpack_weights(bool(call.get("use_scale")))
    heads = (split_heads(x, 1) for x in _read_inputs(call))
    output, weights = _attend(
        call, *heads, scale=1 if scale is None else scale.item(), zeroes_masked_rows=True
    )
    if scale is not None and call.get("trainable", True):
        arithmetic.mark_untrainable(output, "use_scale")
    results = [merge_heads(output), merge_heads(weights)]
    return results if call.get("return_attention_scores") else results[:1]


def _translate_dot(call: LayerCall) -> SymbolicTensor:
    call.get_choice("normalize", False)
    x, y = require_computed(*call.arguments)
    axes: Any = np.broadcast_to(call.get_required("axes"), 2).tolist()
    left, right = ["a", *string.ascii_lowercase[1 : x.rank]], ["a", *string.ascii_uppercase[1 : y.rank]]
    left[x.normalize_sample_axis(axes[0])] = right[y.normalize_sample_axis(axes[1])] = "z"
    result = "".join(left + right[1:]).replace("z", "")
    z = apply_einsum(f"{''.join(left)},{''.join(right)}->{result}", [x, y])
    return z.reshape((1, 1)) if z.rank == 1 else z


def _translate_layer_norm(call: LayerCall) -> SymbolicTensor:
    call.get_choice("rms_scaling", False)
    weight, bias = call.unpack_weights(call.get("scale", True), call.get("center", True))
    return apply_norm(
        call.x, np.ravel(call.get("axis", -1)).tolist(), weight, bias, call.get("epsilon", 1e-3)
    )


def _translate_rms_norm(call: LayerCall) -> SymbolicTensor:
    axes, (weight,) = np.ravel(call.get("axis", -1)).tolist(), call.unpack_weights(True)
    return apply_norm(call.x, axes, weight, None, call.get("epsilon", 1e-6), is_centered=False)


TRANSLATORS: dict[str, MultiOutputTranslator] = {
    **dict.fromkeys(MULTI_HEAD_KINDS, _translate_multi_head_attention),
    "Attention": _translate_attention,
    "Dot": _translate_dot,
    "LayerNormalization": _translate_layer_norm,
    "RMSNormalization": _translate_rms_norm,
}
