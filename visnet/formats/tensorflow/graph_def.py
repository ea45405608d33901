"""Lowers a GraphDef: inlines its function calls, and keeps the nodes that its outputs depend on."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from visnet.arrays import Array
from visnet.errors import require
from visnet.formats.builder.graph import TooLargeError, UnsupportedOpError
from visnet.formats.checkpoints.checkpoint import SizeBudget, decode_array
from visnet.formats.tensorflow.lowering import LoweredGraph, infer_layer_name
from visnet.formats.tensorflow.schema import DATA_TYPES, NUMPY_TYPES
from visnet.model.model import Model
from visnet.progress import Progress

MAX_INLINED_NODE_COUNT = 500_000
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_IDENTITIES = {"Identity", "IdentityN", "ReadVariableOp", "StopGradient", "PreventGradient", "Snapshot"}
_IDENTITIES |= {"PlaceholderWithDefault", "EnsureShape", "CheckNumerics"}
_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_WEIGHTED_OP = re.compile(r"Conv2D|Depthwise|MatMul|BatchNorm|Gather")
_DECOMPOSED_BATCH_NORM = re.compile(r"([^/]+)/batchnorm/mul")
_FUSED_OPS = {
    "_FusedConv2D": "Conv2D",
    "_FusedMatMul": "MatMul",
    "FusedDepthwiseConv2dNative": "DepthwiseConv2dNative",
}
_IRRELEVANT_ATTRIBUTE = re.compile(
    r"_.*|N|Truncate|use_cudnn_on_gpu|grad_[abxy]|incompatible_shape_error|num_(host_)?args|filter_format"
)
_VALUE_FIELDS = {
    1: "float_val",
    2: "double_val",
    9: "int64_val",
    10: "bool_val",
    14: "half_val",
    19: "half_val",
}


class TensorRef(NamedTuple):
    node: str
    output_index: int


@dataclass(frozen=True)
class InlinedNode:
    proto: Any
    op: str
    inputs: list[TensorRef]


def parse_tensor_ref(name: str, prefix: str = "") -> TensorRef:
    """`node` or `node:1` in a graph, and `node:argument:1` in a function."""
    match name.split(":"):
        case [node, argument, index]:
            # Of the supported ops, only FusedBatchNorm has several output arguments.
            return TensorRef(prefix + node, int(index) + argument.startswith(("batch_", "reserve_space")))
        case [node, index]:
            return TensorRef(prefix + node, int(index))
    return TensorRef(prefix + name, 0)


class InlinedGraph:
    """The nodes of a GraphDef. Those of a called function are named `call|node`."""

    def __init__(self, graph_def: Any) -> None:
        self.nodes: dict[str, InlinedNode] = {}
        self._functions = {each.signature.name: each for each in graph_def.library.function}
        self._add_nodes(graph_def.node, "")

    def _add_nodes(self, protos: Iterable[Any], prefix: str) -> None:
        for proto in protos:
            name = prefix + proto.name
            if len(self.nodes) > MAX_INLINED_NODE_COUNT:
                raise TooLargeError(f"visnet supports graphs of up to {MAX_INLINED_NODE_COUNT:,} nodes")
            require(name not in self.nodes, f"it has two nodes named {proto.name}")
            inputs = [parse_tensor_ref(each, prefix) for each in proto.input if not each.startswith("^")]
            function = self._functions.get(proto.attr["f"].func.name if proto.op in _CALLS else proto.op)
            if function is None:
                self.nodes[name] = InlinedNode(proto, proto.op, inputs)
                continue
            for argument, source in zip(function.signature.input_arg, inputs, strict=True):
                self.nodes[f"{name}|{argument.name}"] = InlinedNode(proto, "Identity", [source])
            self._add_nodes(function.node_def, f"{name}|")
            results = [
                parse_tensor_ref(function.ret[each.name], f"{name}|")
                for each in function.signature.output_arg
            ]
            self.nodes[name] = InlinedNode(proto, "IdentityN", results)

    def resolve(self, tensor: TensorRef) -> TensorRef:
        """The tensor that `tensor` is a copy of."""
        for _ in self.nodes:
            if self.nodes[tensor.node].op not in _IDENTITIES:
                return tensor
            tensor = self.nodes[tensor.node].inputs[tensor.output_index]
        raise ValueError("its graph has a cycle")

    def list_sinks(self) -> list[str]:
        """The nodes that compute something that no other node reads: the outputs of a frozen graph."""
        consumed = {source.node for node in self.nodes.values() for source in node.inputs}
        return [
            name
            for name, node in self.nodes.items()
            if node.inputs and name not in consumed and "|" not in name and node.op != "Assert"
        ]

    def sort_ancestors(self, outputs: Iterable[TensorRef]) -> Iterator[tuple[str, list[TensorRef]]]:
        """In topological order, each node that `outputs` depend on, with its resolved inputs."""
        inputs: dict[str, list[TensorRef]] = {}
        pending = [self.resolve(each).node for each in outputs]
        while pending:
            if (name := pending.pop()) not in inputs:
                inputs[name] = [self.resolve(each) for each in self.nodes[name].inputs]
                pending += [each.node for each in inputs[name]]
        sorter = TopologicalSorter(
            {name: [each.node for each in sources] for name, sources in inputs.items()}
        )
        try:
            return ((name, inputs[name]) for name in list(sorter.static_order()))
        except CycleError:
            raise UnsupportedOpError("with a TensorFlow 1 loop (NextIteration)") from None


def translate_graph(
    graph: InlinedGraph,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    stored: Mapping[str, Array],
    title: str,
    progress: Progress,
) -> Model:
    """`inputs` and `outputs` map public names to tensors. `stored` has the values of variables, by node."""
    results = {name: graph.resolve(parse_tensor_ref(tensor)) for name, tensor in outputs.items()}
    ancestors = list(graph.sort_ancestors(results.values()))
    _require_stateless(graph, [name for name, _ in ancestors])
    output_counts = dict.fromkeys((name for name, _ in ancestors), 1)
    for source in (*results.values(), *(each for _, sources in ancestors for each in sources)):
        output_counts[source.node] = max(output_counts[source.node], source.output_index + 1)
    lowered, budget = LoweredGraph(), SizeBudget()
    public_names = {parse_tensor_ref(tensor).node: name for name, tensor in inputs.items()}
    tensors: dict[str, list[str]] = {}
    for name, node in graph.nodes.items():
        if node.op == "Placeholder" and name in output_counts:
            tensors[name] = [public_names.get(name, name)]
            dtype = _get_numpy_type(node.proto.attr["dtype"].type, "whose input")
            lowered.add_input(tensors[name][0], dtype, _get_shape(node.proto.attr["shape"].shape))
    for name, sources in ancestors:
        node = graph.nodes[name]
        if name in stored:
            tensors[name] = [lowered.add_constant(stored[name])]
        elif node.op == "Const":
            tensors[name] = [
                lowered.add_constant(decode_tensor(node.proto.attr["value"].tensor, budget.reserve))
            ]
        elif node.op != "Placeholder":
            require(node.op not in _VARIABLES, f"it has no saved value for the variable {node.proto.name}")
            operands = [tensors[each.node][each.output_index] for each in sources]
            tensors[name] = _lower_node(
                lowered, node, operands, output_counts[name], _infer_label(graph, node)
            )
    named = {name: tensors[each.node][each.output_index] for name, each in results.items()}
    return lowered.build_model(named, title, progress)


def _require_stateless(graph: InlinedGraph, names: Sequence[str]) -> None:
    """A function that assigns a variable computes something else at each call."""
    calls = {name.partition("|")[0] for name in names if "|" in name}
    for name, node in graph.nodes.items():
        if node.op.startswith(("Assign", "ResourceScatter")) and name.partition("|")[0] in calls:
            raise UnsupportedOpError(f"that changes its variables as it predicts ({node.op})")


def _infer_label(graph: InlinedGraph, node: InlinedNode) -> str:
    """The layer that owns the node's variable, as in `dense/kernel`, or else the node's scope."""
    if match := _DECOMPOSED_BATCH_NORM.search(node.proto.name[-200:]):
        return match[1]
    if not _WEIGHTED_OP.search(node.op):
        return ""
    for source in node.inputs:
        variable = graph.nodes[graph.resolve(source).node]
        if variable.op in ("ExpandDims", "Cast"):
            variable = graph.nodes[graph.resolve(variable.inputs[0]).node]
        if variable.op in _VARIABLES and "/" in variable.proto.name:
            return str(variable.proto.name.split("/")[-2])
    # A fused node has the name of its last op, but its weight has that of the first.
    return infer_layer_name(node.proto.name, *(source.node for source in node.inputs[1:]))


def _lower_node(
    lowered: LoweredGraph, node: InlinedNode, operands: list[str], output_count: int, label: str
) -> list[str]:
    # In a frozen graph, a node's name starts with the calls that it was inlined from.
    lowered.node_name = "/".join(scope for scope in node.proto.name.split("/") if scope not in _CALLS)
    attributes = dict(_convert_attributes(node.proto.attr))
    if node.op == "Cast":
        if (source := node.proto.attr["SrcT"].type) == (target := node.proto.attr["DstT"].type):
            return operands
        if target not in NUMPY_TYPES or source not in NUMPY_TYPES:
            return lowered.append_node("tf", "Cast", operands, {})
        attributes["to"] = helper.np_dtype_to_tensor_dtype(np.dtype(NUMPY_TYPES[target]))
    if node.op in _FUSED_OPS:
        outputs = [_lower_fused_op(lowered, _FUSED_OPS[node.op], operands, attributes, label)]
    else:
        outputs = lowered.add_node(node.op, operands, attributes, output_count, label)
    for output, shape in zip(outputs, node.proto.attr["_output_shapes"].list.shape, strict=False):
        lowered.declare_shape(output, _get_shape(shape))
    return outputs


def _lower_fused_op(
    lowered: LoweredGraph, op: str, operands: list[str], attributes: dict[str, Any], label: str
) -> str:
    """TensorFlow.js's converter fuses a bias and an activation, whose operands follow the op's own two."""
    steps, alpha = attributes.pop("fused_ops", ()), attributes.pop("leakyrelu_alpha", 0.2)
    attributes.pop("epsilon", None)
    output, remaining = lowered.add_op(op, *operands[:2], label=label, **attributes), operands[2:]
    for step in map(bytes.decode, steps):
        extra = [remaining.pop(0)] if step in ("BiasAdd", "Prelu", "Add") else []
        settings = {
            "BiasAdd": {"data_format": attributes.get("data_format", "NHWC")},
            "LeakyRelu": {"alpha": alpha},
        }
        output = lowered.add_op(step, output, *extra, **settings.get(step, {}))
    return output


def _convert_attributes(attributes: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The numbers and strings among `attributes`. Types are omitted, since visnet computes in float32."""
    for name, value in attributes.items():
        if _IRRELEVANT_ATTRIBUTE.fullmatch(name):
            continue
        kind = value.WhichOneof("value")
        if kind == "list":
            yield name, [*value.list.i, *value.list.f, *value.list.s]
        elif kind in ("s", "i", "f", "b"):
            yield name, getattr(value, kind)


def _get_shape(shape: Any) -> list[int]:
    return [dim.size for dim in shape.dim]


def _get_numpy_type(data_type: int, subject: str) -> str:
    if data_type not in NUMPY_TYPES:
        name = DATA_TYPES[data_type].lower() if 0 <= data_type < len(DATA_TYPES) else data_type
        raise UnsupportedOpError(f"{subject} has the type {name}")
    return NUMPY_TYPES[data_type]


def decode_tensor(tensor: Any, reserve: Callable[[Sequence[int]], object]) -> Array:
    """Decode a TensorProto, after passing its shape to `reserve`. A short list repeats its last value."""
    if tensor.dtype == DATA_TYPES.index("STRING"):
        return np.array([each.decode(errors="replace") for each in tensor.string_val], object)
    dtype, shape = _get_numpy_type(tensor.dtype, "with a constant that"), _get_shape(tensor.tensor_shape)
    reserve(shape)
    if tensor.tensor_content:
        return decode_array(tensor.tensor_content, dtype).reshape(shape)
    field = _VALUE_FIELDS.get(tensor.dtype, "int_val")
    listed = list(getattr(tensor, field)) or [0]
    values = (
        decode_array(np.array(listed, "<u2").tobytes(), dtype)
        if field == "half_val"
        else np.array(listed, dtype)
    )
    count = math.prod(shape)
    return np.pad(values, (0, max(0, count - len(values))), "edge")[:count].reshape(shape)
