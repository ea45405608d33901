"""A visnet network in PyTorch, op by op, for the tests and the benchmarks to compare against."""

import functools
import math

import numpy as np
import torch
import torch.nn.functional as F

from tests.engine.transformer_oracle import run_transformer_op
from visnet import ops

ACTIVATIONS = {
    "linear": lambda z, alpha: z,
    "tanh": lambda z, alpha: torch.tanh(z),
    "sigmoid": lambda z, alpha: torch.sigmoid(z),
    "relu": lambda z, alpha: F.relu(z),
    "leakyrelu": F.leaky_relu,
    "relu6": lambda z, alpha: F.hardtanh(z, 0, alpha),
    "elu": F.elu,
    "selu": lambda z, alpha: F.selu(z),
    "gelu": lambda z, alpha: F.gelu(z),
    "gelutanh": lambda z, alpha: F.gelu(z, approximate="tanh"),
    "silu": lambda z, alpha: F.silu(z),
    "mish": lambda z, alpha: F.mish(z),
    "hardswish": lambda z, alpha: F.hardswish(z),
    "hardsigmoid": lambda z, alpha: F.hardsigmoid(6 * alpha * z),
    "softplus": lambda z, alpha: F.softplus(z),
    "softsign": lambda z, alpha: F.softsign(z),
    "softmax": lambda z, alpha: F.softmax(z, -1),
    "logsoftmax": lambda z, alpha: F.log_softmax(z, -1),
}
REDUCTIONS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
    "product": torch.prod,
    "norm": torch.linalg.vector_norm,
    "logsumexp": torch.logsumexp,
    "argmax": lambda x, dim: x.argmax(dim) + 0 * x.sum(dim),
    "argmin": lambda x, dim: x.argmin(dim) + 0 * x.sum(dim),
}


def pad_channels_first(op, x, value=0.0):
    window = op.build_window(tuple(x.shape[1:]))
    margins = (
        window.columns.pad_before,
        window.columns.pad_after,
        window.rows.pad_before,
        window.rows.pad_after,
    )
    return F.pad(x.permute(0, 3, 1, 2), margins, value=value).clone(memory_format=torch.contiguous_format)


def expand_ranks(xs):
    rank = max(x.ndim for x in xs)
    return [x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in xs]


def run_recurrent(op, xs, w):
    """The output, and for each step in order of computation the tensors whose gradients visnet records."""
    activate = functools.partial(ACTIVATIONS[op.activation], alpha=None)
    gate = functools.partial(ACTIVATIONS[op.gate_activation.name], alpha=op.gate_activation.alpha)
    recur = functools.partial(F.linear, weight=w["recurrent_weight"].T, bias=w.get("recurrent_bias"))
    h = c = xs[0].new_zeros(len(xs[0]), op.units)
    steps, outputs = [], []
    for t in range(xs[0].shape[1])[:: op.direction]:
        x = F.linear(xs[0][:, t], w["weight"].T, w.get("bias"))
        is_padding = (
            xs[-1][:, t].reshape(len(x), -1) == (math.nan if op.padding_value is None else op.padding_value)
        ).all(1, True)
        if isinstance(op, ops.RNN):
            step = {"pre_activation": x + recur(h)}
            new = activate(step["pre_activation"])
        elif isinstance(op, ops.LSTM):
            i, f, g, o = (x + recur(h)).chunk(4, -1)
            c = torch.where(is_padding, c, gate(f) * c + gate(i) * activate(g))
            step = {"input_gate": i, "forget_gate": f, "candidate": g, "output_gate": o, "cell": c}
            new = gate(o) * activate(c)
        else:
            r, u, _ = (x + recur(h)).chunk(3, -1)
            q = recur(gate(r) * h if op.reset_before else h).chunk(3, -1)[2]
            n = x.chunk(3, -1)[2] + (q if op.reset_before else gate(r) * q)
            step, new = (
                {"reset_gate": r, "update_gate": u, "candidate": n},
                torch.lerp(activate(n), h, gate(u)),
            )
        h = torch.where(is_padding, h, new)
        steps.append(step | {"hidden": h})
        outputs.append(h * ~(is_padding & op.zero_padded))
    return steps[-1][op.output_state] if op.last else torch.stack(outputs[:: op.direction], 1), steps


def run_channels_first_op(op, x, w):
    match op:
        case ops.ConvTranspose():
            kernels = torch.cat([each.permute(2, 3, 0, 1) for each in w["weight"].chunk(op.groups, -1)])
            full = F.conv_transpose2d(x, kernels, None, op.stride, 0, 0, op.groups, op.dilation)
            top, bottom, left, right = op.compute_crops()
            return F.pad(full, (-left, -right, -top, -bottom)) + (w["bias"][:, None, None] if op.bias else 0)
        case ops.Resize():
            corners = None if op.method in ("area", "nearest") else op.alignment == "corners"
            return F.interpolate(x, op.size, op.scale, op.method, corners, antialias=op.antialias)
        case ops.GroupNorm():
            return F.group_norm(x, op.groups or x.shape[1], w["weight"], w.get("bias"), op.epsilon)
    return F.local_response_norm(x, op.size, op.alpha, op.beta, op.offset)


def run_op(op, xs, w, training, dropout):
    x = xs[0]
    match op:
        case ops.Dense():
            return F.linear(x, w["weight"].T, w.get("bias"))
        case ops.Conv():
            kernels = w["weight"].permute(3, 2, 0, 1).clone(memory_format=torch.contiguous_format)
            z = F.conv2d(
                pad_channels_first(op, x), kernels, w.get("bias"), op.stride, 0, op.dilation, op.groups
            )
            return z.permute(0, 2, 3, 1)
        case ops.MaxPool():
            return F.max_pool2d(pad_channels_first(op, x, -math.inf), op.kernel, op.stride).permute(
                0, 2, 3, 1
            )
        case ops.AvgPool():
            total, fraction = (
                F.avg_pool2d(pad_channels_first(op, v), op.kernel, op.stride) for v in (x, x * 0 + 1)
            )
            return (total if op.count_padding else total / fraction.detach()).permute(0, 2, 3, 1)
        case ops.GlobalMaxPool():
            return F.adaptive_max_pool2d(x.permute(0, 3, 1, 2), 1).flatten(1)
        case ops.GlobalAvgPool():
            return x.mean((1, 2))
        case ops.Dropout():
            return x * (1 if dropout is None else torch.tensor(dropout))
        case ops.BatchNorm():
            tensors = w["mean"], w["variance"], w["weight"], w["bias"]
            return F.batch_norm(x.movedim(-1, 1), *tensors, training, op.momentum, op.epsilon).movedim(1, -1)
        case ops.Affine():
            return (x - w.get("mean", 0)) * w["weight"] + w["bias"]
        case ops.Features():
            products = [x[:, list(term.factors)].prod(1) for term in op.terms]
            pairs = zip(op.terms, products, strict=True)
            return torch.stack([(t.frequency * p).sin() if t.frequency else p for t, p in pairs], 1)
        case ops.PReLU():
            return F.prelu(x.reshape(-1, w["weight"].numel()), w["weight"].flatten()).reshape(x.shape)
        case ops.RNN() | ops.LSTM() | ops.GRU():
            return run_recurrent(op, xs, w)[0]
        case ops.Identity():
            return x * 1
        case ops.Add():
            return sum(expand_ranks(xs))
        case ops.Multiply():
            return functools.reduce(torch.mul, expand_ranks(xs))
        case ops.Function():
            return getattr(torch, op.name.replace("times", "mul"))(x, *op.constants.values())
        case ops.Quantize():
            return torch.fake_quantize_per_tensor_affine(x, op.scale, op.zero_point, *op.integer_range)
        case ops.Divide() | ops.Power() | ops.Maximum() | ops.Minimum():
            return getattr(torch, op.keyword.replace("power", "pow"))(*expand_ranks(xs))
        case ops.Reduce():
            axes = [axis % (x.ndim - 1) + 1 for axis in op.axes]
            z = REDUCTIONS[op.kind](x.movedim(axes, [*range(-len(axes), 0)]).flatten(-len(axes)), dim=-1)
            return z.reshape(len(x), *op.infer_output_shape([tuple(x.shape[1:])]))
        case ops.Flatten():
            return (x.movedim(-1, 1) if op.channels_first else x).flatten(1) * 1
        case ops.Reshape():
            return x.reshape(len(x), *op.shape)
        case ops.Transpose():
            return x.permute(0, *(axis + 1 for axis in op.axes))
        case ops.Slice():
            for axis, part in enumerate(op.slices, 1):
                x = x.index_select(axis, torch.tensor(range(x.shape[axis])[part]))
            return x
        case ops.Pad() if op.mode != "zeros":
            mode = {"edge": "replicate", "wrap": "circular"}.get(op.mode, op.mode)
            for axis, widths in enumerate(zip(op.before, op.after, strict=True), 1):
                moved = x.movedim(axis, -1)
                padded = F.pad(moved.reshape(1, -1, x.shape[axis]), widths, mode)
                x = padded.reshape(*moved.shape[:-1], -1).movedim(-1, axis)
            return x
        case ops.Gather():
            return x.index_select(op.axis % (x.ndim - 1) + 1, torch.tensor(op.indices))
        case ops.Noise():
            return 0 * x + (0 if dropout is None else torch.tensor(dropout))
        case ops.Scale():
            return x * w["weight"]
        case ops.ConvTranspose() | ops.Resize() | ops.GroupNorm() | ops.LocalResponseNorm():
            return run_channels_first_op(op, x.movedim(-1, 1).contiguous(), w).movedim(1, -1)
        case ops.Pad():
            return F.pad(x, [n for pair in zip(op.before[::-1], op.after[::-1], strict=True) for n in pair])
        case ops.Upsample():
            return F.interpolate(x.permute(0, 3, 1, 2), scale_factor=op.factor).permute(0, 2, 3, 1)
        case ops.Concatenate():
            return torch.cat(xs, op.axis % (x.ndim - 1) + 1)
    return run_transformer_op(op, xs, w, dropout)


class Oracle:
    """Computes in float64. After a call, `pre_activations` and `activations` hold every layer's values."""

    def __init__(self, network):
        self.network = network
        self.weights = {
            layer.name: {
                name: torch.tensor(
                    tensor,
                    dtype=torch.float64,
                    requires_grad=network.graph.parameter_specs[layer.name][name].trainable,
                )
                for name, tensor in network.weights[layer.name].items()
            }
            for layer in network.graph
        }
        for layer, tensors in self.weights.items():
            for name, owner in network.graph.get_tied_tensors(layer).items():
                tensors[name] = self.weights[owner.layer][owner.tensor]

    def __call__(self, batch, training=False, dropout=None):
        self.pre_activations, self.activations, normalization = {}, {}, self.network.normalization
        for layer in self.network.graph:
            if layer.inputs:
                xs = [self.activations[name] for name in layer.inputs]
                factors = (dropout or {}).get(layer.name)
                uses_batch_statistics = training and not layer.frozen and "mean" not in layer.frozen_tensors
                z = run_op(layer.op, xs, self.weights[layer.name], uses_batch_statistics, factors)
                a = ACTIVATIONS[layer.activation.name](z, layer.activation.alpha)
            else:
                z = torch.tensor(np.asarray(batch), dtype=torch.float64, requires_grad=True)
                a = (z - torch.tensor(normalization.mean)) / torch.tensor(normalization.deviation)
            a = a * torch.tensor([unit not in layer.ablated_units for unit in range(a.shape[-1])])
            z.retain_grad()
            a.retain_grad()
            self.pre_activations[layer.name], self.activations[layer.name] = z, a
        return a

    def compute_loss(self, kind, targets):
        name, targets = self.network.graph.output.name, torch.tensor(np.asarray(targets))
        z, a = self.pre_activations[name], self.activations[name]
        if not targets.is_floating_point() and targets.ndim > 1:
            return F.cross_entropy(z.movedim(-1, 1), targets.long(), ignore_index=-1)
        if not targets.is_floating_point():
            targets = F.one_hot(targets.long(), z.shape[-1]) if z.shape[-1] > 1 else targets[:, None]
        targets = targets.double().reshape(z.shape)
        if kind == "cross-entropy":
            return F.cross_entropy(z.movedim(-1, 1), targets.movedim(-1, 1), reduction="sum") / len(z)
        if kind == "binary-cross-entropy":
            return F.binary_cross_entropy_with_logits(z, targets, reduction="sum") / len(z)
        return F.mse_loss(a, targets, reduction="sum") / 2 / len(z)
