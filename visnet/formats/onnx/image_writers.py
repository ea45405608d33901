"""The ONNX nodes for transposed convolution, resizing, and the norms of feature maps."""

import numpy as np
import onnx

from visnet.errors import VisnetError
from visnet.formats.onnx.graph_builder import OnnxGraphBuilder, OnnxValue
from visnet.formats.onnx.op_writers import (
    WriterInputs,
    WriterWeights,
    add_weights,
    apply_weight,
    register_writer,
    use_channels_first,
)
from visnet.formats.onnx.ops_resize import ALIGNMENTS, METHODS, ROUNDINGS
from visnet.ops import ConvTranspose, GroupNorm, LocalResponseNorm, Resize

DECOMPOSED_OPS = GroupNorm, LocalResponseNorm, Resize
"""The ops that may take several nodes, which an import does not recognize as one layer."""


@register_writer(ConvTranspose, use_channels_first)
def _write_conv_transpose(
    builder: OnnxGraphBuilder, op: ConvTranspose, inputs: WriterInputs, weights: WriterWeights
) -> str:
    weight, (top, bottom, left, right) = weights["weight"], op.compute_crops()
    grouped = weight.reshape(*weight.shape[:3], op.groups, -1).transpose(3, 2, 4, 0, 1)
    return builder.add_node(
        "ConvTranspose",
        inputs[0].name,
        builder.add_parameter("weight", grouped.reshape(-1, *grouped.shape[2:])),
        *add_weights(builder, weights, "bias"),
        group=op.groups,
        strides=op.stride,
        dilations=op.dilation,
        pads=[top, left, max(bottom, 0), max(right, 0)],
        output_padding=[max(-bottom, 0), max(-right, 0)],
    )


def _find_key(table: dict[str, str], value: str) -> str:
    return next(key for key, each in table.items() if each == value)


@register_writer(Resize, use_channels_first)
def _write_resize(builder: OnnxGraphBuilder, op: Resize, inputs: WriterInputs, weights: WriterWeights) -> str:
    (x,) = inputs
    if op.method == "area":
        resized = builder.add_node("MatMul", x.name, _write_window_matrix(builder, op, x, 1))
        rows = builder.add_node("Transpose", _write_window_matrix(builder, op, x, 0))
        return builder.add_node("MatMul", rows, resized)
    if op.scale and (op.alignment != "corners" or builder.has_open_sizes):
        target = [builder.add_floats("scales", [op.scale[0], op.scale[-1]])]
    else:
        target = ["", builder.add_integers("sizes", op.infer_output_shape([x.shape])[:2])]
    return builder.add_node(
        "Resize",
        x.name,
        "",
        *target,
        axes=[2, 3],
        mode=_find_key(METHODS, op.method),
        coordinate_transformation_mode=_find_key(ALIGNMENTS, op.alignment),
        nearest_mode=_find_key(ROUNDINGS, op.rounding),
        cubic_coeff_a=float(op.cubic_coefficient),
        exclude_outside=int(op.exclude_outside and (op.antialias or op.method == "bicubic")),
        antialias=int(op.antialias and op.method != "nearest"),
    )


def _write_window_matrix(builder: OnnxGraphBuilder, op: Resize, x: OnnxValue, axis: int) -> str:
    """[input j of n, output i of m]: the mean over the j for which i n < (j + 1) m and j m < (i + 1) n."""
    if not builder.has_open_sizes:
        return builder.add_floats("windows", op.build_axis_maps(x.shape)[axis].to_matrix(x.shape[axis]))
    if op.size is None:
        raise VisnetError(f"To write {builder.layer_name} as ONNX, give it a size, or fix the input's size.")
    add, m, one = builder.add_node, op.size[axis], builder.add_integers("one", 1)
    n = add("Squeeze", add("Shape", x.name, start=axis + 2, end=axis + 3))
    j = builder.add_node(
        "Unsqueeze", add("Range", builder.add_integers("zero", 0), n, one), builder.add_integers("axes", [1])
    )
    step = builder.add_integers("size", m)
    distance = add("Sub", add("Mul", j, step), add("Mul", builder.add_integers("outputs", np.arange(m)), n))
    is_inside = add("And", add("Less", add("Neg", step), distance), add("Less", distance, n))
    windows = add("Cast", is_inside, to=onnx.TensorProto.FLOAT)
    return add("Div", windows, add("ReduceSum", windows, builder.add_integers("axes", [0])))


@register_writer(GroupNorm, use_channels_first)
def _write_group_norm(
    builder: OnnxGraphBuilder, op: GroupNorm, inputs: WriterInputs, weights: WriterWeights
) -> str:
    (x,), groups = inputs, op.get_layout(inputs[0].shape).groups
    identity = builder.add_floats("ones", np.ones(groups)), builder.add_floats("zeros", np.zeros(groups))
    rows = builder.add_reshape(x.name, (groups, -1))
    normalized = builder.add_node("InstanceNormalization", rows, *identity, epsilon=float(op.epsilon))
    restored = builder.add_node("Reshape", normalized, builder.add_node("Shape", x.name))
    z = apply_weight(builder, "Mul", OnnxValue(restored, x.shape, x.channels_first), weights, "weight")
    return (apply_weight(builder, "Add", z, weights, "bias") if op.bias else z).name


def _has_response_node(op: LocalResponseNorm, inputs: WriterInputs) -> bool:
    """Runtimes implement LRN only for an odd window over an image."""
    return op.size % 2 == 1 and len(inputs[0].shape) == 3 and op.beta > 0


@register_writer(LocalResponseNorm, _has_response_node)
def _write_response_norm(
    builder: OnnxGraphBuilder, op: LocalResponseNorm, inputs: WriterInputs, weights: WriterWeights
) -> str:
    x, channels = inputs[0].name, inputs[0].shape[-1]
    if _has_response_node(op, inputs):
        return builder.add_node(
            "LRN", x, size=op.size, alpha=float(op.alpha), beta=float(op.beta), bias=float(op.offset)
        )
    window = builder.add_floats("window", op.build_axis_map(channels).to_matrix(channels))
    response = builder.add_node("MatMul", builder.add_node("Mul", x, x), window)
    base = builder.add_node("Add", response, builder.add_floats("offset", op.offset))
    return builder.add_node("Div", x, builder.add_node("Pow", base, builder.add_floats("beta", op.beta)))
