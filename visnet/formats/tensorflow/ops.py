"""Translators for the TensorFlow ops that have no ONNX op with the same operands and meaning."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
from onnx import helper

from visnet.formats.builder import arithmetic, movement, spatial
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.norms import apply_norm
from visnet.formats.builder.spatial import AxisPads, WindowSpec
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.onnx.node import NodeValue, OnnxNode, Translator
from visnet.formats.onnx.translate import find_translator

type _ImageTranslator = Callable[[OnnxNode, SymbolicTensor], SymbolicTensor]


def _apply_onnx_op(
    node: OnnxNode, op_type: str, *inputs: Any, output_count: int = 1, **attributes: Any
) -> Any:
    """Apply an ONNX op to `inputs`, which are symbolic tensors, None, or convertible to arrays."""
    values = [each if isinstance(each, SymbolicTensor | None) else np.asarray(each) for each in inputs]
    proto = helper.make_node(op_type, [], ["output"] * output_count, **attributes)
    delegate = OnnxNode(proto, values, node.opset, node.store)
    return find_translator(delegate)(delegate)


def _is_channels_first(node: OnnxNode) -> bool:
    return bool(node.get_choice("data_format", "NHWC", "NCHW") == "NCHW")


def _get_spatial_values(node: OnnxNode, values: Sequence[Any], neutral: Any = 1) -> list[Any]:
    """The height's and the width's entries of `values`, which has one for each axis of an image."""
    batch, *others = values
    if [batch, others.pop(0 if _is_channels_first(node) else -1)] != [neutral, neutral]:
        raise UnsupportedOpError("along the batch axis or the channels")
    return others


def _get_steps(node: OnnxNode, name: str) -> list[int]:
    return _get_spatial_values(node, node.get_attribute(name, [1] * 4))


def _get_padding(node: OnnxNode) -> str | AxisPads:
    pairs = list(batched(node.get_attribute("explicit_paddings", ()), 2, strict=True))
    mode = node.get_choice("padding", "VALID", "SAME", "EXPLICIT")
    return _get_spatial_values(node, pairs, (0, 0)) if mode == "EXPLICIT" else str(mode.lower())


def _create_image_translator(translate: _ImageTranslator) -> Translator:
    """`translate` takes and returns channels last."""
    return lambda node: (
        translate(node, node.x.move_axis(1, -1)).move_axis(-1, 1)
        if _is_channels_first(node)
        else translate(node, node.x)
    )


def _translate_conv(node: OnnxNode, x: SymbolicTensor, *, is_depthwise: bool = False) -> SymbolicTensor:
    weight, padding, dilation = node.get_constant(1), _get_padding(node), _get_steps(node, "dilations")
    if is_depthwise:  # [height, width, channels, multiplier]
        weight = weight.reshape(*weight.shape[:2], 1, -1)
    if node.has_input(2):  # The operands of a SpaceToBatchND and a BatchToSpaceND around it.
        dilation, padding = (
            node.get_constant(2).tolist(),
            (node.get_constant(3) - node.get_constant(4)).tolist(),
        )
    window = WindowSpec.from_input(x, weight.shape[:2], _get_steps(node, "strides"), padding, dilation)
    return spatial.convolve(x, window, weight, None, x.shape[-1] // weight.shape[2])


def _translate_transposed_conv(node: OnnxNode, x: SymbolicTensor) -> SymbolicTensor:
    """The gradient of a convolution with respect to its input, whose shape is the third operand."""
    weight, stride, dilation = (
        node.get_constant(1),
        _get_steps(node, "strides"),
        _get_steps(node, "dilations"),
    )
    sizes = node.get_numbers("sizes", 2)[1 + _is_channels_first(node) :][:2]
    is_same, crop = node.get_choice("padding", "VALID", "SAME") == "SAME", []
    node.get_attribute("explicit_paddings", ())
    for axis, size in enumerate(sizes):
        excess = (x.shape[axis + 1] - 1) * stride[axis] + (weight.shape[axis] - 1) * dilation[axis] + 1 - size
        before = max(excess, 0) // 2 if is_same else 0
        crop.append((before, excess - before))
    return spatial.convolve_transposed(x, weight.swapaxes(-1, -2), None, stride, crop, dilation)


def _translate_pool(node: OnnxNode, x: SymbolicTensor, *, is_max: bool) -> SymbolicTensor:
    window = WindowSpec.from_input(
        x, _get_steps(node, "ksize"), _get_steps(node, "strides"), _get_padding(node)
    )
    return spatial.pool(x, window, is_max=is_max)


def _translate_batch_norm(node: OnnxNode, x: SymbolicTensor) -> SymbolicTensor:
    node.get_attribute("exponential_avg_factor", 1)  # An inference graph does not record the momentum.
    tensors = [node.get_constant(index) for index in range(1, 5)]
    epsilon = node.get_attribute("epsilon", 1e-4)
    if not node.get_attribute("is_training", True):
        return arithmetic.apply_batch_norm(x, -1, tensors, epsilon, 0.01)
    # Keras 2 computes a layer norm as a batch norm of one image, in which each row of features is a channel.
    batch_size, feature_count, width, row_count = x.shape
    if (batch_size, width) != (1, 1) or tensors[2].size or np.any(tensors[0] != 1) or np.any(tensors[1]):
        raise UnsupportedOpError("in training mode")
    rows = x.move_axis(-1, 1).reshape((1, *[row_count] * (row_count > 1), feature_count))
    return (
        apply_norm(rows, [-1], None, None, epsilon).reshape((1, row_count, feature_count, 1)).move_axis(1, -1)
    )


def _translate_depth_to_space(node: OnnxNode, x: SymbolicTensor) -> SymbolicTensor:
    size = node.get_attribute("block_size")
    return movement.rearrange_depth_to_space(x.move_axis(-1, 1), size, channel_major=False).move_axis(1, -1)


def _translate_bias_add(node: OnnxNode) -> Any:
    bias, trailing_count = node.get_constant(1), (len(node.data.shape) - 2) * _is_channels_first(node)
    return _apply_onnx_op(node, "Add", node.data, bias.reshape(-1, *[1] * trailing_count))


def _translate_matmul(node: OnnxNode, flags: tuple[str, str]) -> Any:
    operands = []
    for operand, flag in zip(node.values, flags, strict=True):
        *leading, row, column = range(len(operand.shape))
        operands.append(
            operand.transpose([*leading, column, row]) if node.get_attribute(flag, 0) else operand
        )
    return _apply_onnx_op(node, "MatMul", *operands)


def _translate_fully_connected(node: OnnxNode) -> SymbolicTensor:
    """TFLite's dense layer. Its weight is [units, inputs]."""
    weight = node.get_constant(1)
    x = node.x if node.get_attribute("keep_num_dims") else node.x.reshape((-1, weight.shape[1]))
    return arithmetic.apply_dense(x, weight.T)


def _translate_reduce(node: OnnxNode, op_type: str) -> Any:
    keepdims, axes = node.get_attribute("keep_dims", 0), node.get_constant(1)
    return _apply_onnx_op(node, op_type, node.data, axes, keepdims=keepdims) if axes.size else node.data


def _translate_pad(node: OnnxNode) -> Any:
    mode = node.get_choice("mode", "CONSTANT", "REFLECT").lower()
    return _apply_onnx_op(
        node, "Pad", node.x, node.get_constant(1).T.ravel(), node.get_constant(2, None), mode=mode
    )


def _translate_resize(node: OnnxNode, mode: str) -> Any:
    is_aligned, is_centered = (
        node.get_attribute(name, 0) for name in ("align_corners", "half_pixel_centers")
    )
    coordinates = "align_corners" if is_aligned else "half_pixel" if is_centered else "asymmetric"
    x = node.x.move_axis(-1, 1)
    return _apply_onnx_op(
        node,
        "Resize",
        *(x, None, None, [*x.shape[:2], *node.get_numbers("size", 1)]),
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode="floor" if coordinates == "asymmetric" else "round_prefer_ceil",
    ).move_axis(1, -1)


def _get_item(x: NodeValue, key: tuple[Any, ...]) -> NodeValue:
    return movement.get_item(x, key) if isinstance(x, SymbolicTensor) else np.asarray(x[key])


def _translate_strided_slice(node: OnnxNode) -> NodeValue:
    """Bit i of each mask applies to part i of the index expression."""
    masks = [
        node.get_attribute(f"{name}_mask", 0)
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    ]
    key: list[Any] = []
    bounds = zip(*(node.get_numbers("bounds", index) for index in (1, 2, 3)), strict=True)
    for bit, (start, stop, step) in enumerate(bounds):
        omits_start, omits_stop, is_ellipsis, is_new_axis, is_index = (mask >> bit & 1 for mask in masks)
        part = slice(None if omits_start else start, None if omits_stop else stop, step)
        key.append(... if is_ellipsis else None if is_new_axis else start if is_index else part)
    return _get_item(node.data, tuple(key))


def _translate_slice(node: OnnxNode) -> NodeValue:
    pairs = zip(node.get_numbers("begin", 1), node.get_numbers("size", 2), strict=True)
    return _get_item(
        node.data, tuple(slice(start, None if size < 0 else start + size) for start, size in pairs)
    )


def _translate_pack(node: OnnxNode) -> Any:
    axis = node.get_attribute("axis", 0)
    parts = [_apply_onnx_op(node, "Unsqueeze", value, [axis]) for value in node.values]
    return _apply_onnx_op(node, "Concat", *parts, axis=axis)


def _translate_unpack(node: OnnxNode) -> list[NodeValue]:
    node.get_attribute("num", 0)
    axis = range(len(node.data.shape))[node.get_attribute("axis", 0)]
    return [_get_item(node.data, (*[slice(None)] * axis, index)) for index in range(len(node.proto.output))]


def _translate_split(node: OnnxNode) -> list[NodeValue]:
    """Split takes (axis, x), and SplitV takes (x, lengths, axis), where one length may be -1."""
    has_lengths, count = node.has_input(2), node.get_attribute("num_split")
    x, axis = node.values[not has_lengths], node.get_constant(2 * has_lengths).item()
    lengths = (
        node.get_numbers("lengths", 1)
        if has_lengths
        else [x.shape[axis] // count] * min(count, x.shape[axis])
    )
    lengths = [x.shape[axis] - sum(lengths) - 1 if length < 0 else length for length in lengths]
    return list(_apply_onnx_op(node, "Split", x, lengths, axis=axis, output_count=len(lengths)))


def _translate_gather(node: OnnxNode) -> Any:
    node.get_choice("batch_dims", 0)
    node.get_attribute("validate_indices", 1)
    return _apply_onnx_op(node, "Gather", *node.values[:2], axis=np.asarray(node.get_constant(2, 0)).item())


def _translate_floor_division(node: OnnxNode) -> NodeValue:
    dividend, divisor = node.get_constant(0), node.get_constant(1)
    node.store.reserve(np.broadcast_shapes(dividend.shape, divisor.shape))
    return np.asarray(dividend // divisor)


_IMAGE_TRANSLATORS: dict[str, _ImageTranslator] = {
    "Conv2D": _translate_conv,
    "DepthwiseConv2dNative": partial(_translate_conv, is_depthwise=True),
    "Conv2DBackpropInput": _translate_transposed_conv,
    "MaxPool": partial(_translate_pool, is_max=True),
    "AvgPool": partial(_translate_pool, is_max=False),
    "DepthToSpace": _translate_depth_to_space,
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _translate_batch_norm),
}

TRANSLATORS: dict[str, Translator] = {
    **{name: _create_image_translator(each) for name, each in _IMAGE_TRANSLATORS.items()},
    **{
        name: partial(_translate_reduce, op_type=f"Reduce{name}")
        for name in ("Mean", "Max", "Min", "Sum", "Prod")
    },
    **dict.fromkeys(("Pad", "PadV2", "MirrorPad"), _translate_pad),
    **dict.fromkeys(("Split", "SplitV"), _translate_split),
    **dict.fromkeys(("Gather", "GatherV2", "ResourceGather"), _translate_gather),
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2"), partial(_translate_matmul, flags=("adj_x", "adj_y"))),
    "MatMul": partial(_translate_matmul, flags=("transpose_a", "transpose_b")),
    "FullyConnected": _translate_fully_connected,
    "BiasAdd": _translate_bias_add,
    "ResizeNearestNeighbor": partial(_translate_resize, mode="nearest"),
    "ResizeBilinear": partial(_translate_resize, mode="linear"),
    "StridedSlice": _translate_strided_slice,
    "Slice": _translate_slice,
    "Pack": _translate_pack,
    "Unpack": _translate_unpack,
    "FloorDiv": _translate_floor_division,
    "Fill": lambda node: _apply_onnx_op(node, "Expand", node.get_constant(1), node.get_constant(0)),
    "ConcatV2": lambda node: _apply_onnx_op(
        node, "Concat", *node.values[:-1], axis=node.get_constant(len(node.values) - 1).item()
    ),
    "Squeeze": lambda node: _apply_onnx_op(
        node, "Squeeze", node.data, node.get_attribute("squeeze_dims", None) or None
    ),
    "Transpose": lambda node: node.data.transpose(node.get_numbers("perm", 1)),
    "ArgMax": lambda node: _apply_onnx_op(
        node, "ArgMax", node.x, axis=node.get_constant(1).item(), keepdims=0
    ),
}
