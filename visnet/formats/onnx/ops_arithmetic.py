"""Translators for dense layers, activations, normalization and arithmetic."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from onnx import TensorProto

from visnet.formats.builder import arithmetic
from visnet.formats.builder.arithmetic import Operand, apply_activation, rescale
from visnet.formats.builder.attention import multiply_matrices
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.masks import convert_to_mask
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.onnx.node import OnnxNode, Translator
from visnet.ops import Input

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
_SELU_DEFAULTS = {"alpha": 1.6732632, "gamma": 1.050701}


def _translate_matmul(node: OnnxNode, transpose_a: bool = False, transpose_b: bool = False) -> SymbolicTensor:
    """The first input times the second. Either may be the weights."""
    if isinstance(node.data, SymbolicTensor) and isinstance(other := node.values[1], SymbolicTensor):
        left = node.data.move_axis(-1, -2) if transpose_a else node.data
        return multiply_matrices(left, other.move_axis(-1, -2) if transpose_b else other)
    if not isinstance(node.data, SymbolicTensor) and isinstance(columns := node.values[1], SymbolicTensor):
        weight = node.get_constant(0)
        if weight.ndim != 2:
            raise UnsupportedOpError("with a batch of matrices")
        if columns.rank == 1:
            return arithmetic.apply_dense(columns, weight.T)
        rows = columns if transpose_b else columns.move_axis(-1, -2)
        return arithmetic.apply_dense(rows, weight if transpose_a else weight.T).move_axis(-1, -2)
    x, weight = node.x.move_axis(-1, -2) if transpose_a else node.x, node.get_constant(1)
    if weight.ndim == 1:
        return arithmetic.apply_dense(x, weight[:, None]).reshape(x.shape[:-1])
    if weight.ndim != 2:
        raise UnsupportedOpError("with a batch of matrices")
    return arithmetic.apply_dense(x, weight.T if transpose_b else weight)


def _translate_gemm(node: OnnxNode) -> SymbolicTensor:
    product = _translate_matmul(node, node.get_attribute("transA", 0), node.get_attribute("transB", 0))
    product, beta = rescale(product, node.get_attribute("alpha", 1.0), 0), node.get_attribute("beta", 1.0)
    if not node.has_input(2):
        return product
    return rescale(product, 1, node.get_constant(2) if beta == 1 else node.get_constant(2) * beta)


def _create_float_translator(combine: Callable[[Sequence[Operand]], SymbolicTensor]) -> Translator:
    def translate(node: OnnxNode) -> SymbolicTensor:
        if any(not isinstance(value, SymbolicTensor) and value.dtype.kind != "f" for value in node.values):
            raise UnsupportedOpError("of integers")
        return combine(node.values)

    return translate


def _translate_clip(node: OnnxNode) -> SymbolicTensor:
    (low,), (high,) = node.get_numbers("min", 1, -math.inf), node.get_numbers("max", 2, math.inf)
    # Exporters encode an absent bound as the largest float.
    return arithmetic.clip(
        node.x, *(limit if abs(limit) < 1e38 else limit * math.inf for limit in (low, high))
    )


def _translate_selu(node: OnnxNode) -> SymbolicTensor:
    attributes = {name: node.get_attribute(name, default) for name, default in _SELU_DEFAULTS.items()}
    if all(math.isclose(attributes[name], _SELU_DEFAULTS[name], rel_tol=1e-6) for name in _SELU_DEFAULTS):
        return apply_activation(node.x, "selu")
    return rescale(apply_activation(node.x, "elu", attributes["alpha"]), attributes["gamma"], 0)


def _translate_hard_sigmoid(node: OnnxNode) -> SymbolicTensor:
    alpha, beta = node.get_attribute("alpha", 0.2), node.get_attribute("beta", 0.5)
    if beta == 0.5 and alpha > 0:
        return apply_activation(node.x, "hardsigmoid", alpha)
    return arithmetic.clip(rescale(node.x, alpha, beta), 0, 1)


def _translate_gelu(node: OnnxNode) -> SymbolicTensor:
    return apply_activation(
        node.x, "gelu" if node.get_choice("approximate", "none", "tanh") == "none" else "gelutanh"
    )


def _translate_swish(node: OnnxNode) -> SymbolicTensor:
    node.get_choice("alpha", 1.0)
    return apply_activation(node.x, "silu")


def _translate_softmax(node: OnnxNode, name: str) -> SymbolicTensor:
    if node.opset >= 13:
        return arithmetic.apply_softmax(node.x, node.get_attribute("axis", -1), name)
    # Before opset 13, all axes from `axis` on count as one.
    x, axis = node.x, node.x.normalize_sample_axis(node.get_attribute("axis", 1))
    return arithmetic.apply_softmax(x.reshape((*x.shape[:axis], -1)), -1, name).reshape(x.shape)


def _translate_batch_norm(node: OnnxNode) -> SymbolicTensor:
    node.get_choice("spatial", 1)
    node.get_choice("training_mode", 0)
    node.get_attribute("is_test", 1)
    if any(node.proto.output[1:]):
        raise UnsupportedOpError("in training mode")
    tensors = [node.get_constant(index) for index in range(1, 5)]
    epsilon, momentum = node.get_attribute("epsilon", 1e-5), node.get_attribute("momentum", 0.9)
    return arithmetic.apply_batch_norm(node.x, 1, tensors, epsilon, 1 - momentum)


def _translate_dropout(node: OnnxNode) -> SymbolicTensor:
    node.get_attribute("seed", 0)
    node.get_attribute("is_test", 1)
    if node.get_constant(2, False):
        raise UnsupportedOpError("in training mode")
    return arithmetic.apply_dropout(node.x, *node.get_numbers("ratio", 1, 0.5))


def _translate_cast(node: OnnxNode) -> SymbolicTensor:
    node.get_attribute("saturate", 1)
    if node.get_attribute("to") == TensorProto.BOOL:
        return convert_to_mask(node.x)
    is_integer = node.x.is_boolean or (isinstance(node.x.layer.op, Input) and node.x.layer.op.is_integer)
    if node.get_attribute("to") not in (*FLOAT_TYPES, *(TensorProto.INT32, TensorProto.INT64) * is_integer):
        raise UnsupportedOpError(f"to {TensorProto.DataType.Name(node.get_attribute('to')).lower()}")
    return node.x


def _translate_cast_like(node: OnnxNode) -> SymbolicTensor | np.ndarray:
    node.get_attribute("saturate", 1)
    like = node.values[1]
    if not isinstance(like, SymbolicTensor) and like.dtype not in (np.float32, np.float64):
        raise UnsupportedOpError(f"to {like.dtype}")
    return node.data if isinstance(node.data, SymbolicTensor) else node.data.astype(np.float32)


def _translate_scaler(node: OnnxNode) -> SymbolicTensor:
    scale, offset = np.array(node.get_attribute("scale", 1.0)), np.array(node.get_attribute("offset", 0.0))
    return arithmetic.standardize(node.x, offset, scale)


def _create_activation_translator(name: str, default_alpha: float | None = None) -> Translator:
    return lambda node: apply_activation(
        node.x, name, default_alpha and node.get_attribute("alpha", default_alpha)
    )


PLAIN_ACTIVATIONS = {
    "Relu": "relu",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "HardSwish": "hardswish",
    "Mish": "mish",
}
"""The op types that map to a visnet activation and have no attributes."""

TRANSLATORS: dict[str, Translator] = {
    kind: _create_activation_translator(name) for kind, name in PLAIN_ACTIVATIONS.items()
} | {
    "MatMul": _translate_matmul,
    "Gemm": _translate_gemm,
    "Add": _create_float_translator(arithmetic.add),
    "Sum": _create_float_translator(arithmetic.add),
    "Mean": _create_float_translator(lambda values: arithmetic.divide(arithmetic.add(values), len(values))),
    "Sub": _create_float_translator(lambda values: arithmetic.subtract(*values)),
    "Mul": _create_float_translator(arithmetic.multiply),
    "Div": _create_float_translator(lambda values: arithmetic.divide(*values)),
    "Neg": lambda node: rescale(node.x, -1, 0),
    "Clip": _translate_clip,
    "LeakyRelu": _create_activation_translator("leakyrelu", 0.01),
    "PRelu": lambda node: arithmetic.apply_prelu(node.x, node.get_constant(1)),
    "Elu": _create_activation_translator("elu", 1.0),
    "Selu": _translate_selu,
    "HardSigmoid": _translate_hard_sigmoid,
    "Gelu": _translate_gelu,
    "Swish": _translate_swish,
    "Softmax": partial(_translate_softmax, name="softmax"),
    "LogSoftmax": partial(_translate_softmax, name="logsoftmax"),
    "BatchNormalization": _translate_batch_norm,
    "Dropout": _translate_dropout,
    "Cast": _translate_cast,
    "CastLike": _translate_cast_like,
    "Scaler": _translate_scaler,
}
