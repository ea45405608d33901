"""Translates a QuantizeLinear and the DequantizeLinear that reads it to one layer.

Either alone is unsupported, as visnet has no integer arithmetic.
"""

from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper

from visnet.arrays import Array
from visnet.formats.builder.arithmetic import round_to_float32
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.onnx.constants import CONSTANT_EVALUATORS
from visnet.formats.onnx.node import NodeValue, OnnxNode
from visnet.ops import Quantize

_INTEGER_TYPES = ("int8", "uint8", "int16", "uint16")


def translate_quantization_pair(quantizer: OnnxNode, dequantizer: OnnxNode) -> NodeValue:
    scale, dtype = quantizer.get_constant(1), _get_integer_type(quantizer)
    quantizer.get_choice("block_size", 0)
    dequantizer.get_choice("block_size", 0)
    dequantizer.get_choice("output_dtype", 0, TensorProto.FLOAT)
    if scale.dtype != np.float32:
        raise UnsupportedOpError(f"with a scale of the type {scale.dtype}")
    quantizer.get_choice("precision", 0, TensorProto.FLOAT)
    if not isinstance(quantizer.data, SymbolicTensor):
        inputs = [_quantize_constant(quantizer, dtype), *dequantizer.inputs[1:]]
        return np.asarray(CONSTANT_EVALUATORS["DequantizeLinear"](replace(dequantizer, inputs=inputs)))
    if (parameters := _get_parameters(quantizer)) != _get_parameters(dequantizer):
        raise UnsupportedOpError("with another scale or zero point than its QuantizeLinear")
    op, x = Quantize(*parameters, (np.iinfo(dtype).min, np.iinfo(dtype).max)), quantizer.x
    # Converters quantize again after a reshape, or to change int8 to uint8. Neither changes a value.
    previous = x.layer.op
    if isinstance(previous, Quantize) and (previous.scale, previous.step_range) == (op.scale, op.step_range):
        return x
    z = x.apply_elementwise(op)
    z.layer.module_path = x.layer.module_path
    return z


def skip_probability_rounding(output: SymbolicTensor) -> SymbolicTensor:
    """Bypass a last Quantize that changes probabilities by at most one step.

    The loss and the views recognize a classifier by the softmax or sigmoid of its output layer.
    """
    op = output.layer.op
    if not isinstance(op, Quantize) or output.layer.inputs[0].activation.name not in ("softmax", "sigmoid"):
        return output
    has_small_steps, reaches_one = round(1 / op.scale) >= 255, op.step_range[1] + 1 >= round(1 / op.scale)
    return replace(output, layer=output.layer.inputs[0]) if has_small_steps and reaches_one else output


def _get_integer_type(quantizer: OnnxNode) -> np.dtype[np.integer]:
    declared = helper.tensor_dtype_to_np_dtype(
        quantizer.get_attribute("output_dtype", 0) or TensorProto.UINT8
    )
    dtype: np.dtype[np.integer] = quantizer.get_constant(2, np.zeros((), declared)).dtype
    if dtype.name not in _INTEGER_TYPES:
        raise UnsupportedOpError(f"of the type {dtype}")
    return dtype


def _get_parameters(node: OnnxNode) -> tuple[float, int]:
    """The scale and the zero point."""
    scale, zero_point = node.get_constant(1), np.asarray(node.get_constant(2, 0))
    if scale.size != 1:
        raise UnsupportedOpError("with a scale for each channel")
    return round_to_float32(scale.item()), int(zero_point.item())


def _quantize_constant(quantizer: OnnxNode, dtype: np.dtype[np.integer]) -> Array:
    """Quantization-aware training exports float weights, with a pair of nodes after each."""
    data, scale, zero_point = (
        quantizer.get_constant(0),
        quantizer.get_constant(1),
        quantizer.get_constant(2, 0),
    )
    quantizer.store.reserve(data.shape)
    shape = [1] * data.ndim
    if scale.size > 1:
        shape[quantizer.get_attribute("axis", 1)] = -1
    integers = np.round(data / scale.reshape(shape)) + np.reshape(zero_point, shape)
    return np.asarray(np.clip(integers, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
