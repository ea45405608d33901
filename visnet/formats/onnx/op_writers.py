"""The ONNX nodes for each op and activation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from visnet.arrays import Floats, Shape
from visnet.errors import VisnetError
from visnet.formats.onnx.graph_builder import OnnxGraphBuilder, OnnxValue
from visnet.formats.onnx.ops_arithmetic import PLAIN_ACTIVATIONS
from visnet.formats.onnx.ops_recurrent import write_recurrent
from visnet.ops import (
    GRU,
    LSTM,
    RNN,
    Activation,
    Add,
    Affine,
    AvgPool,
    BatchNorm,
    Concatenate,
    Conv,
    Dense,
    Dropout,
    Flatten,
    Gather,
    GlobalAvgPool,
    GlobalMaxPool,
    Identity,
    MaxPool,
    Multiply,
    Op,
    Pad,
    PReLU,
    Reshape,
    Slice,
    Transpose,
    Upsample,
)
from visnet.ops.window import WindowOp

_PLAIN_OP_TYPES = {name: kind for kind, name in PLAIN_ACTIVATIONS.items()} | {"selu": "Selu"}
_ALPHA_OP_TYPES = {"leakyrelu": "LeakyRelu", "elu": "Elu", "hardsigmoid": "HardSigmoid"}

type WriterInputs = Sequence[OnnxValue]
type WriterWeights = Mapping[str, Floats]
type _Writer[T] = Callable[[OnnxGraphBuilder, T, WriterInputs, WriterWeights], str]
"""Adds an op's nodes, and returns the name of their output."""
type _LayoutRule[T] = Callable[[T, WriterInputs], bool]
"""Whether an op's inputs and output are channels first."""

OP_WRITERS: dict[type[Op], tuple[_Writer[Any], _LayoutRule[Any]]] = {}
"""By exact class, because a subclass computes a different function from its base."""


def write_op(
    builder: OnnxGraphBuilder, op: Op, inputs: WriterInputs, weights: WriterWeights, shape: Shape
) -> OnnxValue:
    if type(op) not in OP_WRITERS:
        raise VisnetError(
            f"A {op.keyword} layer cannot be written as ONNX. Save the model as .visnet instead."
        )
    write, layout_rule = OP_WRITERS[type(op)]
    channels_first = layout_rule(op, inputs)
    inputs = [builder.convert_layout(value, channels_first=channels_first) for value in inputs]
    return OnnxValue(write(builder, op, inputs, weights), shape, channels_first and len(shape) > 1)


def register_writer[T: Op](
    op_type: type[T], layout_rule: _LayoutRule[T]
) -> Callable[[_Writer[T]], _Writer[T]]:
    def add_writer(write: _Writer[T]) -> _Writer[T]:
        OP_WRITERS[op_type] = write, layout_rule
        return write

    return add_writer


def use_channels_first(op: Op, inputs: WriterInputs) -> bool:
    return True


def use_channels_last(op: Op, inputs: WriterInputs) -> bool:
    return False


def keep_layout(op: Op, inputs: WriterInputs) -> bool:
    """Inputs of different ranks broadcast only when they are channels last."""
    return len({len(value.shape) for value in inputs}) == 1 and inputs[0].channels_first


OP_WRITERS.update(dict.fromkeys((RNN, LSTM, GRU), (write_recurrent, use_channels_last)))


@register_writer(Identity, keep_layout)
def _write_identity(
    builder: OnnxGraphBuilder, op: Identity, inputs: WriterInputs, weights: WriterWeights
) -> str:
    return inputs[0].name


@register_writer(Dense, use_channels_last)
def _write_dense(builder: OnnxGraphBuilder, op: Dense, inputs: WriterInputs, weights: WriterWeights) -> str:
    (x,), (weight, *bias) = inputs, add_weights(builder, weights, "weight", "bias")
    if len(x.shape) == 1:
        return builder.add_node("Gemm", x.name, weight, *bias)
    product = builder.add_node("MatMul", x.name, weight)
    return builder.add_node("Add", product, *bias) if bias else product


@register_writer(Dropout, keep_layout)
def _write_dropout(
    builder: OnnxGraphBuilder, op: Dropout, inputs: WriterInputs, weights: WriterWeights
) -> str:
    return builder.add_node("Dropout", inputs[0].name, builder.add_floats("rate", op.rate))


@register_writer(PReLU, keep_layout)
def _write_prelu(builder: OnnxGraphBuilder, op: PReLU, inputs: WriterInputs, weights: WriterWeights) -> str:
    return apply_weight(builder, "PRelu", inputs[0], weights, "weight").name


@register_writer(Affine, keep_layout)
def _write_affine(builder: OnnxGraphBuilder, op: Affine, inputs: WriterInputs, weights: WriterWeights) -> str:
    x = apply_weight(builder, "Sub", inputs[0], weights, "mean") if op.centered else inputs[0]
    product = apply_weight(builder, "Mul", x, weights, "weight")
    return apply_weight(builder, "Add", product, weights, "bias").name


@register_writer(BatchNorm, use_channels_first)
def _write_batch_norm(
    builder: OnnxGraphBuilder, op: BatchNorm, inputs: WriterInputs, weights: WriterWeights
) -> str:
    tensors = add_weights(builder, weights, "weight", "bias", "mean", "variance")
    settings = {"epsilon": float(op.epsilon), "momentum": 1.0 - op.momentum}
    return builder.add_node("BatchNormalization", inputs[0].name, *tensors, **settings)


@register_writer(Add, keep_layout)
def _write_add(builder: OnnxGraphBuilder, op: Add, inputs: WriterInputs, weights: WriterWeights) -> str:
    return combine_inputs(builder, "Add", inputs)


@register_writer(Multiply, keep_layout)
def _write_multiply(
    builder: OnnxGraphBuilder, op: Multiply, inputs: WriterInputs, weights: WriterWeights
) -> str:
    return combine_inputs(builder, "Mul", inputs)


@register_writer(Conv, use_channels_first)
def _write_conv(builder: OnnxGraphBuilder, op: Conv, inputs: WriterInputs, weights: WriterWeights) -> str:
    kernel = builder.add_parameter("weight", weights["weight"].transpose(3, 2, 0, 1))
    bias, settings = add_weights(builder, weights, "bias"), _get_window_attributes(builder, op, inputs[0])
    return builder.add_node(
        "Conv", inputs[0].name, kernel, *bias, group=op.groups, dilations=op.dilation, **settings
    )


@register_writer(MaxPool, use_channels_first)
def _write_max_pool(
    builder: OnnxGraphBuilder, op: MaxPool, inputs: WriterInputs, weights: WriterWeights
) -> str:
    return builder.add_node("MaxPool", inputs[0].name, **_get_window_attributes(builder, op, inputs[0]))


@register_writer(AvgPool, use_channels_first)
def _write_average_pool(
    builder: OnnxGraphBuilder, op: AvgPool, inputs: WriterInputs, weights: WriterWeights
) -> str:
    settings = _get_window_attributes(builder, op, inputs[0])
    return builder.add_node(
        "AveragePool", inputs[0].name, count_include_pad=int(op.count_padding), **settings
    )


@register_writer(GlobalMaxPool, use_channels_first)
def _write_global_max_pool(
    builder: OnnxGraphBuilder, op: GlobalMaxPool, inputs: WriterInputs, weights: WriterWeights
) -> str:
    return builder.add_node("Flatten", builder.add_node("GlobalMaxPool", inputs[0].name))


@register_writer(GlobalAvgPool, use_channels_first)
def _write_global_average_pool(
    builder: OnnxGraphBuilder, op: GlobalAvgPool, inputs: WriterInputs, weights: WriterWeights
) -> str:
    return builder.add_node("Flatten", builder.add_node("GlobalAveragePool", inputs[0].name))


@register_writer(Upsample, use_channels_first)
def _write_upsample(
    builder: OnnxGraphBuilder, op: Upsample, inputs: WriterInputs, weights: WriterWeights
) -> str:
    return builder.add_node("Resize", inputs[0].name, "", builder.add_floats("scales", [1, 1, *op.factor]))


@register_writer(Flatten, lambda op, inputs: op.channels_first)
def _write_flatten(
    builder: OnnxGraphBuilder, op: Flatten, inputs: WriterInputs, weights: WriterWeights
) -> str:
    return builder.add_node("Flatten", inputs[0].name)


@register_writer(Reshape, use_channels_last)
def _write_reshape(
    builder: OnnxGraphBuilder, op: Reshape, inputs: WriterInputs, weights: WriterWeights
) -> str:
    return builder.add_reshape(inputs[0].name, op.shape)


@register_writer(Transpose, use_channels_last)
def _write_transpose(
    builder: OnnxGraphBuilder, op: Transpose, inputs: WriterInputs, weights: WriterWeights
) -> str:
    return builder.add_node("Transpose", inputs[0].name, perm=[0, *(axis + 1 for axis in op.axes)])


@register_writer(Pad, use_channels_last)
def _write_pad(builder: OnnxGraphBuilder, op: Pad, inputs: WriterInputs, weights: WriterWeights) -> str:
    return builder.add_node(
        "Pad",
        inputs[0].name,
        builder.add_integers("pads", [0, *op.before, 0, *op.after]),
        mode=op.mode.replace("zeros", "constant"),
    )


@register_writer(Gather, use_channels_last)
def _write_gather(builder: OnnxGraphBuilder, op: Gather, inputs: WriterInputs, weights: WriterWeights) -> str:
    axis = op.axis % len(inputs[0].shape) + 1
    return builder.add_node("Gather", inputs[0].name, builder.add_integers("indices", op.indices), axis=axis)


@register_writer(Concatenate, keep_layout)
def _write_concatenate(
    builder: OnnxGraphBuilder, op: Concatenate, inputs: WriterInputs, weights: WriterWeights
) -> str:
    axis = (op.axis + inputs[0].channels_first) % len(inputs[0].shape) + 1
    return builder.add_node("Concat", *(value.name for value in inputs), axis=axis)


@register_writer(Slice, use_channels_last)
def _write_slice(builder: OnnxGraphBuilder, op: Slice, inputs: WriterInputs, weights: WriterWeights) -> str:
    (x,) = inputs
    settings = {
        "starts": op.starts,
        "ends": op.stops,
        "axes": list(range(1, len(x.shape) + 1)),
        "steps": [each.step for each in op.slices],
    }
    return builder.add_node(
        "Slice", x.name, *(builder.add_integers(*setting) for setting in settings.items())
    )


def add_weights(builder: OnnxGraphBuilder, weights: WriterWeights, *names: str) -> list[str]:
    return [builder.add_parameter(name, weights[name]) for name in names if name in weights]


def apply_weight(
    builder: OnnxGraphBuilder, op_type: str, x: OnnxValue, weights: WriterWeights, name: str
) -> OnnxValue:
    """Add the node `op_type`(x, weights[name]), for a per-channel or per-element tensor."""
    constant = builder.add_parameter(name, x.align_constant(weights[name]))
    return replace(x, name=builder.add_node(op_type, x.name, constant))


def combine_inputs(builder: OnnxGraphBuilder, op_type: str, inputs: WriterInputs) -> str:
    rank = max(len(value.shape) for value in inputs)
    total, *others = (_expand_to_rank(builder, value, rank) for value in inputs)
    for other in others:
        total = builder.add_node(op_type, total, other)
    return total


def _expand_to_rank(builder: OnnxGraphBuilder, value: OnnxValue, rank: int) -> str:
    """Insert the missing axes after the batch axis, where broadcasting would put them before it."""
    missing = range(1, 1 + rank - len(value.shape))
    return (
        builder.add_node("Unsqueeze", value.name, builder.add_integers("axes", missing))
        if missing
        else value.name
    )


def _get_window_attributes(builder: OnnxGraphBuilder, op: WindowOp, x: OnnxValue) -> dict[str, Any]:
    window = op.build_window(x.shape)
    rows, columns = window.rows, window.columns
    attributes = {"kernel_shape": [rows.kernel, columns.kernel], "strides": [rows.stride, columns.stride]}
    if (
        builder.has_open_sizes
        and getattr(op, "padding", None) == "same"
        and max(rows.stride, columns.stride) > 1
    ):
        return attributes | {"auto_pad": "SAME_UPPER"}
    return attributes | {"pads": [rows.pad_before, columns.pad_before, rows.pad_after, columns.pad_after]}


def write_activation(builder: OnnxGraphBuilder, activation: Activation, z: OnnxValue) -> str:
    match name := activation.name:
        case "linear":
            return z.name
        case "relu6":
            return builder.add_node(
                "Clip", z.name, builder.add_floats("min", 0), builder.add_floats("max", activation.alpha)
            )
        case "gelu" | "gelutanh":
            return builder.add_node("Gelu", z.name, approximate="none" if name == "gelu" else "tanh")
        case "silu":
            return builder.add_node("Mul", z.name, builder.add_node("Sigmoid", z.name))
        case "softmax" | "logsoftmax":
            op_type = "Softmax" if name == "softmax" else "LogSoftmax"
            return builder.add_node(op_type, z.name, axis=1 if z.channels_first else -1)
    if name in _ALPHA_OP_TYPES:
        return builder.add_node(_ALPHA_OP_TYPES[name], z.name, alpha=float(activation.alpha))
    return builder.add_node(_PLAIN_OP_TYPES[name], z.name)
