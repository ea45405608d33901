"""Rewrites Keras 2's LayerNormalization, which tf2onnx writes as a batch norm with a channel per row."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

_MAX_CONSTANT_BYTES = 1_000_000


def rewrite_tensorflow_norms(graph: onnx.GraphProto) -> None:
    """Replace each by arithmetic on its rows, which `build_model` fuses with the weight and bias after it."""
    if not any(node.op_type == "ReduceSumSquare" for node in graph.node):
        return
    producers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "BatchNormalization" and _normalizes_rows(node, producers, constants):
            replacements = list(_spell_out_norm(node))
            del graph.node[index]
            for replacement in reversed(replacements):
                graph.node.insert(index, replacement)


def _normalizes_rows(
    node: onnx.NodeProto, producers: Mapping[str, onnx.NodeProto], constants: Mapping[str, onnx.TensorProto]
) -> bool:
    """Whether its input is [1, row, feature, 1], with its own statistics, a scale of 1 and no bias."""

    def find_operand(name: str, *op_types: str) -> str:
        """Follow first inputs back through nodes of `op_types`. Empty if there are others."""
        for op_type in op_types:
            producer = producers.get(name)
            name = producer.input[0] if producer and producer.op_type == op_type and producer.input else ""
        return name

    def read_constant(name: str) -> np.ndarray:
        tensor = constants.get(find_operand(name, "Expand") or name)
        if tensor is None or tensor.external_data or tensor.ByteSize() > _MAX_CONSTANT_BYTES:
            return np.array([np.nan])
        return numpy_helper.to_array(tensor).ravel()

    x, scale, bias, mean, variance = node.input
    return (
        bool(find_operand(x, "Reshape"))
        and read_constant(producers[x].input[-1])[::3].tolist() == [1, 1]
        and find_operand(mean, "Squeeze", "ReduceMean") == x
        and find_operand(variance, "Div", "ReduceSumSquare", "Sub") == x
        and bool((read_constant(scale) == 1).all() and (read_constant(bias) == 0).all())
    )


def _spell_out_norm(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    epsilon = next((each.f for each in node.attribute if each.name == "epsilon"), 1e-5)
    names = {"x": node.input[0], "y": node.output[0]}
    steps: list[tuple[str, str, str, dict[str, object]]] = [
        ("rows", "Flatten", "x", {"axis": 2}),
        ("mean", "ReduceMean", "rows", {"axes": [-1]}),
        ("centered", "Sub", "rows mean", {}),
        ("squares", "Mul", "centered centered", {}),
        ("variance", "ReduceMean", "squares", {"axes": [-1]}),
        ("epsilon", "Constant", "", {"value_float": epsilon}),
        ("sum", "Add", "variance epsilon", {}),
        ("deviation", "Sqrt", "sum", {}),
        ("normalized", "Div", "centered deviation", {}),
        ("shape", "Shape", "x", {}),
        ("y", "Reshape", "normalized shape", {}),
    ]
    for output, op_type, inputs, attributes in steps:
        names.setdefault(output, f"{node.output[0]} ({output})")
        operands = [names[each] for each in inputs.split()]
        yield helper.make_node(op_type, operands, [names[output]], node.name, **attributes)  # type: ignore[arg-type]
