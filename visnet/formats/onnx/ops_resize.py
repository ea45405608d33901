"""The translator for Resize and its predecessor, Upsample."""

import math

import numpy as np

from visnet.formats.builder import spatial
from visnet.formats.builder.arithmetic import round_to_float32
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.onnx.node import OnnxNode, Translator
from visnet.ops import Resize

METHODS = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
ALIGNMENTS = {
    "half_pixel": "centers",
    "pytorch_half_pixel": "centers",
    "half_pixel_symmetric": "centers",
    "tf_half_pixel_for_nn": "centers",
    "align_corners": "corners",
    "asymmetric": "origin",
}
ROUNDINGS = {"round_prefer_floor": "down", "round_prefer_ceil": "up", "floor": "floor", "ceil": "ceil"}


def _read_geometry(node: OnnxNode) -> tuple[list[float], list[int]]:
    """The scale and the output size of every axis."""
    x = node.x
    axes = [x.normalize_axis(axis) for axis in node.get_attribute("axes", range(x.rank))]
    policy = node.get_choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if node.has_input(3):
        scales = [size / x.shape[axis] for size, axis in zip(node.get_numbers("sizes", 3), axes, strict=True)]
        if policy != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
    else:
        scales = node.get_numbers("scales", 2 if node.opset >= 11 else 1)
    by_axis = dict(zip(axes, scales, strict=True))
    factors, rounding = [by_axis.get(axis, 1) for axis in range(x.rank)], 0.5 * node.has_input(3)
    return factors, [
        math.floor(np.float32(size * factor) + rounding)
        for size, factor in zip(x.shape, factors, strict=True)
    ]


def _translate_resize(node: OnnxNode) -> SymbolicTensor:
    x, method, (factors, sizes) = node.x, METHODS[node.get_choice("mode", *METHODS)], _read_geometry(node)
    node.get_attribute("extrapolation_value", 0)
    coordinates = (
        node.get_choice("coordinate_transformation_mode", *ALIGNMENTS) if node.opset >= 11 else "asymmetric"
    )
    rounding = ROUNDINGS[node.get_choice("nearest_mode", *ROUNDINGS)] if node.opset >= 11 else "floor"
    channel_axis = next((axis for axis in (1, x.rank - 1) if factors[axis] == 1), None)
    if factors[0] != 1 or channel_axis is None:
        raise UnsupportedOpError("other than of height and width")
    axes = [axis for axis in range(1, x.rank) if axis != channel_axis]
    size, scale = [sizes[axis] for axis in axes], [factors[axis] for axis in axes]
    is_exact = np.allclose(size, [x.shape[axis] * factors[axis] for axis in axes], 1e-6, 0)
    if (
        (coordinates == "pytorch_half_pixel" and any(sizes[axis] == 1 < x.shape[axis] for axis in axes))
        or (coordinates == "half_pixel_symmetric" and not is_exact)
        or (coordinates == "tf_half_pixel_for_nn" and (method, rounding) != ("nearest", "floor"))
        or (node.opset < 11 and method == "nearest" and min(scale) < 1)
    ):
        raise UnsupportedOpError(f"with {coordinates} coordinates at this scale")
    op = Resize(
        method=method,
        alignment=ALIGNMENTS[coordinates],
        rounding="up" if coordinates == "tf_half_pixel_for_nn" or method != "nearest" else rounding,
        cubic_coefficient=round_to_float32(node.get_attribute("cubic_coeff_a", -0.75)),
        antialias=bool(node.get_attribute("antialias", 0)),
        exclude_outside=bool(node.get_attribute("exclude_outside", 0)),
    )
    resized = spatial.resize(
        x.move_axis(channel_axis, -1), op, size, None if node.has_input(3) and is_exact else scale
    )
    return resized.move_axis(-1, channel_axis)


TRANSLATORS: dict[str, Translator] = dict.fromkeys(("Resize", "Upsample"), _translate_resize)
