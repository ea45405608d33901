"""Turns an ONNX model of [time, batch, ...] sequences, PyTorch's default, into one of [batch, time, ...]."""

import onnx
from onnx import helper

from visnet.formats.onnx.inputs import get_declared_shape

_RECURRENT_OPS = ("RNN", "LSTM", "GRU")
_ORDER_PRESERVING_OPS = ("Cast", "Identity", "Dropout", "Add", "Mul", "MatMul", "Relu", "Tanh")


def convert_time_major(graph: onnx.GraphProto) -> bool:
    """If a time-major node reads the only input in its own axis order, transpose the input and outputs."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    if (
        len(inputs) != 1
        or len(get_declared_shape(inputs[0])) < 2
        or not _is_time_major(graph, inputs[0].name)
    ):
        return False
    if any(len(get_declared_shape(each)) > 3 for each in graph.output):  # A node's own Y has the batch third.
        return False
    inner_name = _swap_axes(graph, inputs[0])
    graph.node.insert(0, _make_transpose(inputs[0], inputs[0].name, inner_name))
    for value in (each for each in graph.output if len(get_declared_shape(each)) == 3):
        graph.node.append(_make_transpose(value, _swap_axes(graph, value), value.name))
    return True


def _is_time_major(graph: onnx.GraphProto, name: str) -> bool:
    in_same_order = {name}
    for node in graph.node:
        if node.op_type in _RECURRENT_OPS and in_same_order.intersection(node.input[:1]):
            return not any(each.name == "layout" and each.i for each in node.attribute)
        operands = node.input[1:] if node.op_type == "Gather" else node.input
        if node.op_type in ("Gather", *_ORDER_PRESERVING_OPS) and in_same_order.intersection(operands):
            in_same_order.update(node.output)
    return False


def _swap_axes(graph: onnx.GraphProto, value: onnx.ValueInfoProto) -> str:
    """Swap the first two declared axes of `value`, and return the new name by which the nodes refer to it."""
    dims, inner_name = value.type.tensor_type.shape.dim, f"{value.name} (time major)"
    dims.insert(0, dims.pop(1))
    for names in (each for node in graph.node for each in (node.input, node.output)):
        names[:] = [inner_name if name == value.name else name for name in names]
    return inner_name


def _make_transpose(value: onnx.ValueInfoProto, source: str, target: str) -> onnx.NodeProto:
    return helper.make_node(
        "Transpose", [source], [target], perm=[1, 0, *range(2, len(get_declared_shape(value)))]
    )
