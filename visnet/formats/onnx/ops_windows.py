"""Translators for convolution, pooling and the norms of feature maps. ONNX has channels first."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from visnet.formats.builder import functions, norms, spatial
from visnet.formats.builder.arithmetic import apply_function, rescale
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.spatial import AxisPads, WindowSpec
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.onnx import ops_resize
from visnet.formats.onnx.node import OnnxNode, Translator

_NAMED_PADDING = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _get_padding(node: OnnxNode) -> str | AxisPads:
    axes = node.x.rank - 2
    pads = node.get_attribute("pads", [0] * 2 * axes)
    mode = node.get_choice("auto_pad", "NOTSET", "", *_NAMED_PADDING)
    return _NAMED_PADDING.get(mode) or list(zip(pads[:axes], pads[axes:], strict=True))


def _build_window(node: OnnxNode, x: SymbolicTensor, kernel: Sequence[int]) -> WindowSpec:
    ones = [1] * len(kernel)
    stride, dilation = node.get_attribute("strides", ones), node.get_attribute("dilations", ones)
    return WindowSpec.from_input(x, kernel, stride, _get_padding(node), dilation)


def _translate_conv(node: OnnxNode) -> SymbolicTensor:
    x, weight = node.x.move_axis(1, -1), np.moveaxis(node.get_constant(1), (0, 1), (-1, -2))
    window = _build_window(node, x, node.get_attribute("kernel_shape", weight.shape[:-2]))
    return spatial.convolve(
        x, window, weight, node.get_constant(2, None), node.get_attribute("group", 1)
    ).move_axis(-1, 1)


def _translate_conv_transpose(node: OnnxNode) -> SymbolicTensor:
    x, groups = node.x.move_axis(1, -1), node.get_attribute("group", 1)
    weight = spatial.arrange_transposed_kernel(node.get_constant(1), groups)
    kernel = np.array(node.get_attribute("kernel_shape", weight.shape[:-2]))
    stride, dilation = (node.get_attribute(name, [1] * len(kernel)) for name in ("strides", "dilations"))
    padding, extra = _get_padding(node), np.array(node.get_attribute("output_padding", [0] * len(kernel)))
    sizes, output_size = np.array(x.shape[1:-1]), node.get_attribute("output_shape", None)
    if output_size or padding in ("same", "same_lower"):
        full_size = (sizes - 1) * stride + extra + (kernel - 1) * dilation + 1
        total = full_size - (output_size[-len(kernel) :] if output_size else sizes * stride)
        if not output_size and total.min() < 0:
            raise UnsupportedOpError("with same padding and a stride that exceeds its kernel")
        before = np.maximum(0, total // 2 if padding == "same" else total - total // 2)
        crop = np.stack([before, total - before], 1)
    else:
        crop = np.zeros((len(kernel), 2), int) if padding == "valid" else np.array(padding)
    crop[:, 1] -= extra
    bias = node.get_constant(2, None)
    return spatial.convolve_transposed(x, weight, bias, stride, crop.tolist(), dilation, groups).move_axis(
        -1, 1
    )


def _translate_pool(node: OnnxNode, *, is_max: bool) -> SymbolicTensor:
    node.get_attribute("storage_order", 0)
    x = node.x.move_axis(1, -1)
    window = _build_window(node, x, node.get_attribute("kernel_shape"))
    count_padding, ceil_mode = (
        bool(node.get_choice(name, 0, 1)) for name in ("count_include_pad", "ceil_mode")
    )
    return spatial.pool(x, window, is_max=is_max, count_padding=count_padding, ceil_mode=ceil_mode).move_axis(
        -1, 1
    )


def _translate_global_pool(node: OnnxNode, *, is_max: bool) -> SymbolicTensor:
    return functions.reduce(node.x, "max" if is_max else "mean", range(2, node.x.rank), keepdims=True)


def _translate_instance_norm(node: OnnxNode) -> SymbolicTensor:
    weight, bias = node.get_constant(1), node.get_constant(2)
    return norms.apply_group_norm(node.x, 1, None, weight, bias, node.get_attribute("epsilon", 1e-5))


def _translate_group_norm(node: OnnxNode) -> SymbolicTensor:
    """Before opset 21, the weight and the bias have one value for each group."""
    node.get_attribute("stash_type", 1)
    groups, tensors = node.get_attribute("num_groups"), (node.get_constant(1), node.get_constant(2))
    weight, bias = (each.repeat(node.x.shape[1] // groups) if node.opset < 21 else each for each in tensors)
    return norms.apply_group_norm(node.x, 1, groups, weight, bias, node.get_attribute("epsilon", 1e-5))


def _translate_response_norm(node: OnnxNode) -> SymbolicTensor:
    if (size := node.get_attribute("size")) % 2 == 0:
        raise UnsupportedOpError("with an even size")
    settings = (node.get_attribute(*each) for each in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)))
    return norms.apply_response_norm(node.x, 1, size, *settings)


def _translate_norm_pool(node: OnnxNode) -> SymbolicTensor:
    """(Σ |x|ᵖ)^(1/p) over each window."""
    order, x = node.get_attribute("p", 2), node.x.move_axis(1, -1)
    window = _build_window(node, x, node.get_attribute("kernel_shape"))
    node.get_choice("ceil_mode", 0)
    means = spatial.pool(
        functions.power(apply_function(x, "abs"), order), window, is_max=False, count_padding=True
    )
    return functions.power(rescale(means, math.prod(window.kernel), 0), 1 / order).move_axis(-1, 1)


TRANSLATORS: dict[str, Translator] = {
    "Conv": _translate_conv,
    "ConvTranspose": _translate_conv_transpose,
    "MaxPool": partial(_translate_pool, is_max=True),
    "AveragePool": partial(_translate_pool, is_max=False),
    "GlobalMaxPool": partial(_translate_global_pool, is_max=True),
    "GlobalAveragePool": partial(_translate_global_pool, is_max=False),
    "LpPool": _translate_norm_pool,
    "GlobalLpPool": lambda node: functions.compute_norm(
        node.x, node.get_attribute("p", 2), range(2, node.x.rank), keepdims=True
    ),
    "InstanceNormalization": _translate_instance_norm,
    "GroupNormalization": _translate_group_norm,
    "LRN": _translate_response_norm,
    **ops_resize.TRANSLATORS,
}
