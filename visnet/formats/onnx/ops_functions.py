"""Translators for fixed functions and reductions."""

from functools import partial

import numpy as np

from visnet.formats.builder import arithmetic, functions, masks, movement
from visnet.formats.builder.arithmetic import apply_function, rescale
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.onnx.node import OnnxNode, Translator

REDUCTION_KINDS = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceProd": "product",
    "ReduceL2": "norm",
    "ReduceLogSumExp": "logsumexp",
}
_FUNCTIONS = (
    *("Exp", "Expm1", "Log", "Log1p", "Sqrt", "Reciprocal", "Abs", "Erf", "Sign", "Floor", "Ceil", "Round"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"),
)
_TINY = float(np.finfo(np.float32).tiny)


def _translate_function(name: str, node: OnnxNode) -> SymbolicTensor:
    return apply_function(node.x, name)


def _translate_reduce(kind: str, node: OnnxNode, before: str = "", after: str = "") -> SymbolicTensor:
    """`before` and `after` name functions of the input and of the result."""
    x = apply_function(node.x, before) if before else node.x
    axes, keepdims = node.get_numbers("axes", 1, ()), bool(node.get_attribute("keepdims", 1))
    if not node.get_attribute("noop_with_empty_axes", 0) or axes:
        x = functions.reduce(x, kind, axes or range(x.rank), keepdims=keepdims)
    elif kind == "norm":
        x = apply_function(x, "abs")
    return apply_function(x, after) if after else x


def _translate_arg_extreme(kind: str, node: OnnxNode) -> SymbolicTensor:
    x, axis, keepdims = node.x, node.get_attribute("axis", 0), bool(node.get_attribute("keepdims", 1))
    if not node.get_attribute("select_last_index", 0):
        return functions.reduce(x, kind, [axis], keepdims=keepdims)
    flipped = movement.slice_axes(x, {axis: slice(None, None, -1)})
    return rescale(functions.reduce(flipped, kind, [axis], keepdims=keepdims), -1, x.shape[axis] - 1)


def _translate_hardmax(node: OnnxNode) -> SymbolicTensor:
    """1 - |sign(argmax - index)|"""
    if node.opset < 13:
        raise UnsupportedOpError("before opset 13")
    x, axis = node.x, node.get_attribute("axis", -1)
    argmax = movement.expand(functions.reduce(x, "argmax", [axis], keepdims=True), x.shape)
    offsets = rescale(argmax, 1, -np.indices(x.shape, sparse=True)[axis])
    return rescale(apply_function(apply_function(offsets, "sign"), "abs"), -1, 1)


def _translate_variance_normalization(node: OnnxNode) -> SymbolicTensor:
    x, axes = node.x, node.get_attribute("axes", [0, 2, 3])
    deviation = apply_function(functions.compute_variance(x, axes, keepdims=True), "sqrt")
    centered = arithmetic.subtract(x, functions.reduce(x, "mean", axes, keepdims=True))
    return arithmetic.divide(centered, rescale(deviation, 1, 1e-9))


TRANSLATORS: dict[str, Translator] = {
    **{op_type: partial(_translate_function, op_type.lower()) for op_type in _FUNCTIONS},
    **{op_type: partial(_translate_reduce, kind) for op_type, kind in REDUCTION_KINDS.items()},
    # Not in the standard, but tf2onnx writes it for TensorFlow's GELU.
    "Erfc": lambda node: rescale(apply_function(node.x, "erf"), -1, 1),
    "ReduceL1": partial(_translate_reduce, "sum", before="abs"),
    "ReduceSumSquare": partial(_translate_reduce, "sum", before="square"),
    "ReduceLogSum": partial(_translate_reduce, "sum", after="log"),
    "ArgMax": partial(_translate_arg_extreme, "argmax"),
    "ArgMin": partial(_translate_arg_extreme, "argmin"),
    "Hardmax": _translate_hardmax,
    "Pow": lambda node: functions.power(*node.values),
    "Max": lambda node: functions.select_extreme(node.values, is_max=True),
    "Min": lambda node: functions.select_extreme(node.values, is_max=False),
    "Celu": lambda node: functions.apply_celu(node.x, node.get_attribute("alpha", 1.0)),
    "ThresholdedRelu": lambda node: arithmetic.multiply(
        [node.x, masks.compare_greater(node.x, node.get_attribute("alpha", 1.0))]
    ),
    "LpNormalization": lambda node: functions.normalize(
        node.x, node.get_attribute("p", 2), [node.get_attribute("axis", -1)], _TINY
    ),
    "MeanVarianceNormalization": _translate_variance_normalization,
}
