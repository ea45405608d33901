"""Constant folding: nodes whose inputs are all constant are evaluated while the file is read."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import helper

from visnet.arrays import Array
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.onnx.node import OnnxNode, Translator


def _divide(a: Array, b: Array) -> Any:
    """Integer division truncates toward zero."""
    return np.sign(a) * np.sign(b) * (abs(a) // abs(b)) if a.dtype.kind in "iu" else a / b


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": _divide,
    "Pow": lambda a, b: (a**b).astype(a.dtype),
    "Min": lambda *values: reduce(np.minimum, values),
    "Max": lambda *values: reduce(np.maximum, values),
    "Equal": lambda a, b: a == b,
    "Less": lambda a, b: a < b,
    "Greater": lambda a, b: a > b,
    "LessOrEqual": lambda a, b: a <= b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Sin": np.sin,
    "Cos": np.cos,
    "Where": np.where,
    "Not": np.logical_not,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Log": np.log,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Tanh": np.tanh,
    "Reciprocal": lambda a: 1 / a,
    "Relu": lambda a: np.maximum(a, 0),
    "Sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "Softplus": lambda a: np.logaddexp(a, 0),
}
"""The elementwise op types that have no attributes."""


def _fold_elementwise(node: OnnxNode) -> Array:
    node.store.reserve(np.broadcast_shapes(*(value.shape for value in node.values)))
    return np.asarray(ELEMENTWISE[node.proto.op_type](*node.values))


def _fold_constant(node: OnnxNode) -> Array:
    (name,) = (attribute.name for attribute in node.proto.attribute)
    if name == "sparse_value":
        raise UnsupportedOpError("with a sparse value")
    value = node.get_attribute(name)
    return (
        node.store.read_array(value)
        if name == "value"
        else np.array(value, "f4" if "float" in name else None)
    )


def _fold_constant_of_shape(node: OnnxNode) -> Array:
    value = node.get_attribute("value", None)
    fill_value = np.float32(0) if value is None else node.store.read_array(value).reshape(())
    return _broadcast_constant(node, fill_value, node.get_numbers("shape", 0))


def _broadcast_constant(node: OnnxNode, array: Any, shape: list[int]) -> Array:
    full_shape = np.broadcast_shapes(array.shape, tuple(shape))
    node.store.reserve(full_shape)
    return np.broadcast_to(array, full_shape)


def _fold_cast(node: OnnxNode) -> Array:
    node.get_attribute("saturate", 1)
    node.store.reserve(node.data.shape)
    dtype = (
        node.get_constant(1).dtype
        if node.has_input(1)
        else helper.tensor_dtype_to_np_dtype(node.get_attribute("to"))
    )
    if dtype.kind == "O" or ("float" in dtype.name and dtype.itemsize == 1):
        raise UnsupportedOpError(f"to {dtype.name}")
    return node.store.upcast_floats(node.get_constant(0).astype(dtype))


def _fold_range(node: OnnxNode) -> Array:
    start, stop, step = (node.get_constant(index).item() for index in range(3))
    node.store.reserve([math.ceil((stop - start) / step)])
    return np.arange(start, stop, step, dtype=node.get_constant(0).dtype)


def _fold_gather(node: OnnxNode) -> Any:
    data, indices, axis = node.get_constant(0), node.get_constant(1), node.get_attribute("axis", 0)
    node.store.reserve([data.size // data.shape[axis], indices.size])
    return np.asarray(data.take(indices, axis))


def _fold_concat(node: OnnxNode) -> Array:
    arrays = [node.get_constant(index) for index in range(len(node.inputs))]
    node.store.reserve([sum(array.size for array in arrays)])
    return np.concatenate(arrays, node.get_attribute("axis"))


def _fold_triangle(node: OnnxNode) -> Array:
    node.store.reserve(node.data.shape)
    function = np.triu if node.get_attribute("upper", 1) else np.tril
    return np.asarray(function(node.get_constant(0), np.asarray(node.get_constant(1, 0)).item()))


def _fold_cumulative_sum(node: OnnxNode) -> Array:
    node.get_choice("reverse", 0)
    node.store.reserve(node.data.shape)
    data = node.get_constant(0)
    sums = data.cumsum(node.get_constant(1).item(), data.dtype)
    return np.asarray(sums - data if node.get_attribute("exclusive", 0) else sums)


def _fold_tile(node: OnnxNode) -> Array:
    repeats = node.get_numbers("repeats", 1)
    node.store.reserve([*node.data.shape, *repeats])
    return np.tile(node.get_constant(0), repeats)


def _fold_outer_product(node: OnnxNode) -> Array:
    """As of positions and frequencies. Other products could take too long."""
    a, b = node.get_constant(0), node.get_constant(1)
    if min(a.ndim, b.ndim) < 2 or (a.shape[-1], b.shape[-2]) != (1, 1):
        raise UnsupportedOpError("of constants")
    node.store.reserve(np.broadcast_shapes(a.shape, b.shape))
    return np.asarray(a * b)


def _fold_reduce_prod(node: OnnxNode) -> Array:
    node.get_choice("noop_with_empty_axes", 0)
    axes = tuple(node.get_numbers("axes", 1, ())) or None
    return np.asarray(node.get_constant(0).prod(axes, keepdims=bool(node.get_attribute("keepdims", 1))))


def _fold_mod(node: OnnxNode) -> Array:
    node.store.reserve(np.broadcast_shapes(*(value.shape for value in node.values)))
    return np.asarray(
        (np.fmod if node.get_attribute("fmod", 0) else np.mod)(node.get_constant(0), node.get_constant(1))
    )


def _fold_dequantize(node: OnnxNode) -> Any:
    node.get_choice("block_size", 0)
    data, axis = node.get_constant(0), node.get_attribute("axis", 1)
    node.store.reserve(data.shape)
    scale, zero_point = (
        np.asarray(each, np.float32) for each in (node.get_constant(1), node.get_constant(2, 0))
    )
    if scale.size == 1:
        return np.asarray((data.astype(np.float32) - zero_point.item()) * scale.item())
    return np.moveaxis(
        (np.moveaxis(data, axis, -1).astype(np.float32) - zero_point.ravel()) * scale.ravel(), -1, axis
    )


CONSTANT_EVALUATORS: dict[str, Translator] = dict.fromkeys(ELEMENTWISE, _fold_elementwise) | {
    "Constant": _fold_constant,
    "ConstantOfShape": _fold_constant_of_shape,
    "Expand": lambda node: _broadcast_constant(node, node.get_constant(0), node.get_numbers("shape", 1)),
    "Cast": _fold_cast,
    "CastLike": _fold_cast,
    "Range": _fold_range,
    "Gather": _fold_gather,
    "Concat": _fold_concat,
    "Trilu": _fold_triangle,
    "CumSum": _fold_cumulative_sum,
    "Tile": _fold_tile,
    "MatMul": _fold_outer_product,
    "ReduceProd": _fold_reduce_prod,
    "Mod": _fold_mod,
    "DequantizeLinear": _fold_dequantize,
}
