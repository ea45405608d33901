"""The ONNX nodes for fixed functions, quantization, reductions, trained factors and noise."""

import onnx

from visnet.formats.onnx.graph_builder import OnnxGraphBuilder
from visnet.formats.onnx.op_writers import (
    OP_WRITERS,
    WriterInputs,
    WriterWeights,
    apply_weight,
    combine_inputs,
    keep_layout,
    register_writer,
    use_channels_last,
)
from visnet.formats.onnx.ops_functions import REDUCTION_KINDS
from visnet.ops import Divide, Function, Maximum, Minimum, Noise, Power, Quantize, Reduce, Scale
from visnet.ops.functions import BinaryFunction

DECOMPOSED_OPS = Noise, Quantize, Scale
"""The ops whose nodes would be imported as constants or as other layers."""
_BINARY_OP_TYPES = {Divide: "Div", Power: "Pow", Maximum: "Max", Minimum: "Min"}
_QUANTIZED_TYPES: dict[tuple[int, ...], str] = {(-128, 127): "int8", (0, 255): "uint8"}
"""By range, the integer types of QuantizeLinear in the exported opset."""
_REDUCTION_OP_TYPES = {kind: op_type for op_type, kind in REDUCTION_KINDS.items()}


@register_writer(Function, keep_layout)
def _write_function(
    builder: OnnxGraphBuilder, op: Function, inputs: WriterInputs, weights: WriterWeights
) -> str:
    x = inputs[0].name
    match op.name:
        case "expm1":
            return builder.add_node("Sub", builder.add_node("Exp", x), builder.add_floats("one", 1))
        case "log1p":
            return builder.add_node("Log", builder.add_node("Add", x, builder.add_floats("one", 1)))
        case "rsqrt":
            return builder.add_node("Pow", x, builder.add_floats("exponent", -0.5))
        case "square":
            return builder.add_node("Pow", x, builder.add_floats("exponent", 2))
    arguments = (builder.add_floats("argument", value) for value in op.constants.values())
    return builder.add_node("Mul" if op.name == "times" else op.name.title(), x, *arguments)


def _write_binary_function(
    builder: OnnxGraphBuilder, op: BinaryFunction, inputs: WriterInputs, weights: WriterWeights
) -> str:
    return combine_inputs(builder, _BINARY_OP_TYPES[type(op)], inputs)


OP_WRITERS.update(dict.fromkeys(_BINARY_OP_TYPES, (_write_binary_function, keep_layout)))


@register_writer(Quantize, keep_layout)
def _write_quantize(
    builder: OnnxGraphBuilder, op: Quantize, inputs: WriterInputs, weights: WriterWeights
) -> str:
    x, scale = inputs[0].name, builder.add_floats("scale", op.scale)
    if dtype := _QUANTIZED_TYPES.get(op.integer_range):
        zero_point = builder.add_integers("zero_point", op.zero_point, dtype)
        integers = builder.add_node("QuantizeLinear", x, scale, zero_point)
        return builder.add_node("DequantizeLinear", integers, scale, zero_point)
    step_counts = builder.add_node("Round", builder.add_node("Div", x, scale))
    bounds = (builder.add_floats("bound", bound) for bound in op.step_range)
    return builder.add_node("Mul", builder.add_node("Clip", step_counts, *bounds), scale)


@register_writer(Scale, keep_layout)
def _write_scale(builder: OnnxGraphBuilder, op: Scale, inputs: WriterInputs, weights: WriterWeights) -> str:
    return apply_weight(builder, "Mul", inputs[0], weights, "weight").name


@register_writer(Noise, keep_layout)
def _write_noise(builder: OnnxGraphBuilder, op: Noise, inputs: WriterInputs, weights: WriterWeights) -> str:
    """The file predicts, so the noise is 0."""
    return builder.add_node("Mul", inputs[0].name, builder.add_floats("zero", 0))


@register_writer(Reduce, use_channels_last)
def _write_reduce(builder: OnnxGraphBuilder, op: Reduce, inputs: WriterInputs, weights: WriterWeights) -> str:
    (x,) = inputs
    axes, keepdims = [axis + 1 for axis in op.get_axes(len(x.shape))], int(op.keep_axes)
    if op.kind.startswith("arg"):
        op_type = "ArgMax" if op.kind == "argmax" else "ArgMin"
        indices = builder.add_node(op_type, x.name, axis=axes[0], keepdims=keepdims)
        z = builder.add_node("Cast", indices, to=onnx.TensorProto.FLOAT)
    else:
        op_type = _REDUCTION_OP_TYPES[op.kind]
        z = builder.add_node(op_type, x.name, builder.add_integers("axes", axes), keepdims=keepdims)
    return z if keepdims or len(axes) < len(x.shape) else builder.add_reshape(z, (1,))
