"""Expresses TensorFlow Lite's operators as TensorFlow ops."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tflite
from onnx import helper

from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.tensorflow.lowering import LoweredGraph

_PLAIN_OPS = {
    name: name.title().replace("_", "")
    for names in (
        "ADD SUB MUL DIV POW NEG ABS SQRT RSQRT SQUARE SQUARED_DIFFERENCE",
        "EXP LOG SIN COS FLOOR CEIL ROUND SIGN",
        "MAXIMUM MINIMUM FLOOR_DIV FLOOR_MOD ADD_N LESS GREATER EQUAL SELECT_V2 ARG_MAX",
        "RELU RELU6 PRELU ELU TANH HARD_SWISH LOG_SOFTMAX",
        "SHAPE EXPAND_DIMS TRANSPOSE SLICE TILE FILL RANGE BROADCAST_TO PAD",
    )
    for name in names.split()
} | {
    "LOGISTIC": "Sigmoid",
    "PADV2": "PadV2",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND",
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
}
"""The operators whose only option, if any, is a fused activation."""
_RESIZE_OPTIONS = ("align_corners", "half_pixel_centers")
_OPS_WITH_OPTIONS = {
    "MEAN": ("Mean", "keep_dims"),
    "SUM": ("Sum", "keep_dims"),
    "REDUCE_MAX": ("Max", "keep_dims"),
    "REDUCE_MIN": ("Min", "keep_dims"),
    "REDUCE_PROD": ("Prod", "keep_dims"),
    "LEAKY_RELU": ("LeakyRelu", "alpha"),
    "PACK": ("Pack", "axis"),
    "BATCH_MATMUL": ("BatchMatMulV2", "adj_x", "adj_y"),
    "DEPTH_TO_SPACE": ("DepthToSpace", "block_size"),
    "RESIZE_BILINEAR": ("ResizeBilinear", *_RESIZE_OPTIONS),
    "RESIZE_NEAREST_NEIGHBOR": ("ResizeNearestNeighbor", *_RESIZE_OPTIONS),
    "STRIDED_SLICE": (
        "StridedSlice",
        "begin_mask",
        "end_mask",
        "ellipsis_mask",
        "new_axis_mask",
        "shrink_axis_mask",
    ),
}
"""The TensorFlow op, and the options that are its attributes of the same names."""
_CLIPS = {"RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
SELECTING_OPS = (
    *(
        "RESHAPE",
        "SQUEEZE",
        "EXPAND_DIMS",
        "TRANSPOSE",
        "SLICE",
        "STRIDED_SLICE",
        "SPLIT",
        "SPLIT_V",
        "UNPACK",
    ),
    *(
        "CONCATENATION",
        "PACK",
        "TILE",
        "BROADCAST_TO",
        "GATHER",
        "PAD",
        "PADV2",
        "MIRROR_PAD",
        "DEPTH_TO_SPACE",
    ),
    *("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "RESIZE_NEAREST_NEIGHBOR"),
    *("MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", "MAXIMUM", "MINIMUM"),
)
"""The operators whose every output element is an input element or 0."""


def _get_member_name(enum: type, value: int) -> str:
    return next((name for name, each in vars(enum).items() if name[0] != "_" and each == value), str(value))


def get_type_name(tensor_type: int) -> str:
    return _get_member_name(tflite.TensorType, tensor_type).lower()


@dataclass
class LiteOperator:
    name: str
    table: Any
    inputs: list[str]
    """Empty for an omitted one."""
    output_count: int
    label: str
    output_type: str

    @cached_property
    def options(self) -> Any:
        kind, stored = (
            _get_member_name(tflite.BuiltinOptions, self.table.BuiltinOptionsType()),
            self.table.BuiltinOptions(),
        )
        if stored is None or not hasattr(tflite, kind):
            return None
        options = getattr(tflite, kind)()
        options.Init(stored.Bytes, stored.Pos)
        return options

    def get_option(self, name: str) -> Any:
        """The option `name`, which is in snake case. Without an options table, it is 0."""
        accessor = getattr(self.options, name.title().replace("_", ""), None)
        return accessor() if accessor else 0

    def get_window_options(self) -> dict[str, Any]:
        strides = [1, self.get_option("stride_h"), self.get_option("stride_w"), 1]
        return {"strides": strides, "padding": _get_member_name(tflite.Padding, self.get_option("padding"))}


def lower_operator(graph: LoweredGraph, operator: LiteOperator) -> list[str]:
    """Add the ops that compute `operator`, and return its outputs."""
    try:
        if operator.name in ("SPLIT", "SPLIT_V", "UNPACK"):
            attributes = (
                {"num_split": operator.output_count}
                if "SPLIT" in operator.name
                else {"axis": operator.get_option("axis")}
            )
            return graph.add_node(
                operator.name.title().replace("_", ""), operator.inputs, attributes, operator.output_count, ""
            )
        return [_apply_fused_activation(graph, operator, _lower_function(graph, operator))]
    except UnsupportedOpError as error:
        return graph.append_node(
            "tflite", f"{operator.name} {error}".strip(), operator.inputs, {}, operator.output_count
        )


def _apply_fused_activation(graph: LoweredGraph, operator: LiteOperator, z: str) -> str:
    name = _get_member_name(tflite.ActivationFunctionType, operator.get_option("fused_activation_function"))
    if name in _CLIPS:
        return graph.add_clip(z, *_CLIPS[name])
    if name in ("RELU", "RELU6", "TANH"):
        return graph.add_op(name.title(), z)
    if name != "NONE":
        raise UnsupportedOpError(f"with the activation {name}")
    return z


def _lower_function(graph: LoweredGraph, operator: LiteOperator) -> str:
    """The operator's output before its fused activation."""
    name, inputs, get_option = operator.name, operator.inputs, operator.get_option
    if name in _PLAIN_OPS:
        return graph.add_op(_PLAIN_OPS[name], *inputs)
    if name in _OPS_WITH_OPTIONS:
        op, *options = _OPS_WITH_OPTIONS[name]
        if get_option("offset"):
            raise UnsupportedOpError("with the option offset")
        return graph.add_op(op, *inputs, **{option: get_option(option) for option in options})
    match name:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "TRANSPOSE_CONV" | "FULLY_CONNECTED":
            bias = "".join(inputs[2 + (name == "TRANSPOSE_CONV") :])
            z = _lower_weighted_op(graph, operator)
            return graph.add_op("BiasAdd", z, bias) if bias else z
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            ksize = [1, get_option("filter_height"), get_option("filter_width"), 1]
            op = "MaxPool" if name == "MAX_POOL_2D" else "AvgPool"
            return graph.add_op(op, *inputs, ksize=ksize, **operator.get_window_options())
        case "QUANTIZE" | "DEQUANTIZE":
            return inputs[0]
        case _ if name in _CLIPS:
            return graph.add_clip(inputs[0], *_CLIPS[name])
        case "SOFTMAX":
            beta = float(get_option("beta"))
            return graph.add_op(
                "Softmax",
                inputs[0] if beta == 1 else graph.add_op("Mul", inputs[0], graph.add_constant(beta)),
            )
        case "GELU":
            return graph.add_op("Gelu", *inputs, approximate="tanh" if get_option("approximate") else "none")
        case "CAST" if operator.output_type in np.sctypeDict:
            return graph.add_op(
                "Cast", *inputs, to=helper.np_dtype_to_tensor_dtype(np.dtype(operator.output_type))
            )
        case "RESHAPE":
            shape = "".join(inputs[1:]) or graph.add_constant(operator.options.NewShapeAsNumpy())
            return graph.add_op("Reshape", inputs[0], shape)
        case "SQUEEZE":
            axes = operator.options.SqueezeDimsAsNumpy().tolist() if get_option("squeeze_dims_length") else []
            return graph.add_op("Squeeze", *inputs, squeeze_dims=axes)
        case "CONCATENATION":
            return graph.add_op("ConcatV2", *inputs, graph.add_constant(get_option("axis")))
        case "MIRROR_PAD":
            return graph.add_op(
                "MirrorPad", *inputs, mode=_get_member_name(tflite.MirrorPadMode, get_option("mode"))
            )
        case "GATHER":
            axis = graph.add_constant(get_option("axis"))
            return graph.add_op(
                "GatherV2", *inputs, axis, label=operator.label, batch_dims=get_option("batch_dims")
            )
        case "EMBEDDING_LOOKUP":
            return graph.add_op("Gather", *inputs[::-1], label=operator.label)
    raise UnsupportedOpError


def _lower_weighted_op(graph: LoweredGraph, operator: LiteOperator) -> str:
    """A kernel is [filters, height, width, depth], and a depthwise one [1, height, width, filters]."""
    first, weight, *others = operator.inputs
    if operator.name == "FULLY_CONNECTED":
        if operator.get_option("weights_format"):
            raise UnsupportedOpError("with shuffled weights")
        return graph.add_op(
            "FullyConnected",
            first,
            weight,
            label=operator.label,
            keep_num_dims=operator.get_option("keep_num_dims"),
        )
    order = [1, 2, 3, 0] if operator.name == "CONV_2D" else [1, 2, 0, 3]
    kernel, options = (
        graph.add_op("Transpose", weight, graph.add_constant(order)),
        operator.get_window_options(),
    )
    if operator.name == "TRANSPOSE_CONV":
        return graph.add_op("Conv2DBackpropInput", first, kernel, others[0], label=operator.label, **options)
    dilations = [1, operator.get_option("dilation_h_factor"), operator.get_option("dilation_w_factor"), 1]
    return graph.add_op("Conv2D", first, kernel, label=operator.label, dilations=dilations, **options)
