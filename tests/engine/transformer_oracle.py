"""The transformer ops in PyTorch."""

import math

import torch
import torch.nn.functional as F

from visnet import ops


def find_tokens(op, xs, length):
    """[sample, time]: false at padding."""
    return torch.ones(len(xs[0]), length, dtype=torch.bool) if op.padding is None else xs[-1] != op.padding


def compute_angles(length, width, theta):
    frequencies = torch.exp(-math.log(theta) * torch.arange(0, width, 2, dtype=torch.float64) / width)
    return torch.outer(torch.arange(length), frequencies)


def add_positions(op, xs, table):
    is_token = find_tokens(op, xs, xs[0].shape[1])
    return xs[0] + table[is_token.cumsum(1) - 1] * is_token[..., None]


def split_attention_inputs(op, xs):
    """q, k and v as [sample, head, time, feature], and where keys are visible."""
    key_heads = xs[1].shape[-1] * op.heads // xs[0].shape[-1]
    q, k, v = (
        x.unflatten(-1, (n, -1)).transpose(1, 2)
        for x, n in zip(xs, (op.heads, key_heads, key_heads), strict=False)
    )
    is_visible = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool)
    is_visible = is_visible.tril(k.shape[2] - q.shape[2]) if op.causal else is_visible
    return q, k, v, is_visible & find_tokens(op, xs, k.shape[2])[:, None, None]


def spell_out_attention(op, xs, dropout):
    """The output and the intermediates."""
    q, k, v, is_visible = split_attention_inputs(op, xs)
    k, v = (each.repeat_interleave(op.heads // k.shape[1], 1) for each in (k, v))
    scores = q @ k.mT
    scaled = (scores * (op.scale or q.shape[-1] ** -0.5)).masked_fill(~is_visible, -math.inf)
    is_empty = ~is_visible.any(-1, True)
    weights = scaled.masked_fill(is_empty, 0).softmax(-1) * ~is_empty
    z = (weights * (1 if dropout is None else torch.tensor(dropout))) @ v
    return z.transpose(1, 2).flatten(2), {"scores": scores, "scaled": scaled, "weights": weights}


def run_transformer_op(op, xs, w, dropout):
    x = xs[0]
    match op:
        case ops.Embedding():
            return F.embedding(x.long(), w["weight"], op.padding_index)
        case ops.Unembedding():
            return F.linear(x, w["weight"], w.get("bias"))
        case ops.LayerNorm():
            return F.layer_norm(x, x.shape[-1:], w["weight"], w.get("bias"), op.epsilon)
        case ops.RMSNorm():
            return F.rms_norm(x, x.shape[-1:], w["weight"], op.epsilon)
        case ops.MatMul():
            return x @ (xs[1].mT if op.transposed else xs[1])
        case ops.LearnedPositions():
            return add_positions(op, xs, w["weight"])
        case ops.TokenTypes():
            is_separator = (xs[1] == op.separator).long()
            earlier_count = is_separator.cumsum(1) - is_separator
            is_second = (earlier_count > 0) & (earlier_count < is_separator.sum(1, keepdim=True))
            return x + F.embedding(is_second.long(), w["weight"])
        case ops.SinusoidalPositions():
            angles = compute_angles(*x.shape[1:], op.theta)
            table = torch.stack([angles.sin(), angles.cos()], 1 if op.halves else 2).flatten(1)
            return add_positions(op, xs, table[:, : x.shape[2]])
        case ops.RotaryPositions():
            angles = compute_angles(x.shape[1], op.head_width, op.theta) / op.factor
            rotations = torch.exp(1j * angles)[:, None]
            axis, shape = (-1, (op.head_width // 2, 2)) if op.interleaved else (-2, (2, op.head_width // 2))
            rotated = torch.complex(*x.unflatten(-1, (-1, *shape)).unbind(axis)) * rotations
            return torch.stack([rotated.real, rotated.imag], axis).flatten(2)
        case ops.TimeMean():
            is_token = find_tokens(op, xs, x.shape[1])[..., None]
            return (x * is_token).sum(1) / is_token.sum(1).clamp(min=1)
        case ops.LastToken():
            indices = (find_tokens(op, xs, x.shape[1]) * torch.arange(x.shape[1])).argmax(-1)
            return x[torch.arange(len(x)), indices]
        case ops.ClassToken():
            return torch.cat([w["weight"].expand(len(x), 1, -1), x], 1)
        case ops.Attention() if dropout is not None:
            return spell_out_attention(op, xs, dropout)[0]
        case ops.Attention():
            z = F.scaled_dot_product_attention(
                *split_attention_inputs(op, xs), scale=op.scale, enable_gqa=True
            )
            return z.transpose(1, 2).flatten(2)
    raise NotImplementedError(f"The oracle does not implement {op}")
