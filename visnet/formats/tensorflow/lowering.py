"""Lowers TensorFlow ops to an ONNX graph in memory, so that one translator folds, matches and builds both.

An op with an ONNX counterpart becomes that. Any other keeps its name and attributes, in the domain `tf`.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from visnet.arrays import Array
from visnet.formats.builder.graph import TooLargeError
from visnet.formats.onnx.file import MAX_NODE_COUNT, ConstantStore
from visnet.formats.onnx.load import translate_best_layout
from visnet.formats.tensorflow.ops import TRANSLATORS
from visnet.model.model import Model
from visnet.progress import Progress

_DOMAIN, _OPSET = "tf", 20
_ONNX_OP_TYPES = {
    **{name: name for name in ("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Reciprocal", "Sqrt", "Exp")},
    **{
        name: name
        for name in ("Log", "Erf", "Floor", "Ceil", "Round", "Sign", "Sin", "Cos", "Tanh", "Sigmoid")
    },
    **{
        name: name
        for name in ("Relu", "Elu", "Selu", "Softplus", "Softsign", "Softmax", "LogSoftmax", "Cast")
    },
    **{name: name for name in ("Less", "Greater", "Equal", "Shape", "Size", "Reshape", "Tile", "Range")},
    "AddV2": "Add",
    "AddN": "Sum",
    "RealDiv": "Div",
    "Maximum": "Max",
    "Minimum": "Min",
    "FloorMod": "Mod",
    "SelectV2": "Where",
    "ExpandDims": "Unsqueeze",
    "BroadcastTo": "Expand",
    "ClipByValue": "Clip",
    "Identity": "Identity",
    "Einsum": "Einsum",
    "Prelu": "PRelu",
    "Gelu": "Gelu",
    "HardSwish": "HardSwish",
}
_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_LAYER_SCOPE = re.compile(
    r"([^/;]+)/(?:Tensordot/|separable_conv2d/(?=depthwise))?"
    r"(?:MatMul|Conv[12]D|convolution|depthwise|separable_conv2d|conv(?:2d)?_transpose|FusedBatchNormV"
    r"|GatherV2|embedding_lookup|Tensordot|BiasAdd)[_\d]*(?:;|$|/Read)"
)


def infer_layer_name(*names: str) -> str:
    """The Keras layer in the first of the op or tensor `names` that has one: `dense` in `dense/MatMul`."""
    return next((match[1] for name in names if (match := _LAYER_SCOPE.search(name[:1_000]))), "")


class LoweredGraph:
    """Nodes must be added in topological order."""

    def __init__(self) -> None:
        self.node_name = ""
        """The name of the nodes that are added next. Its directories are their scopes."""
        self._proto = helper.make_model(
            onnx.GraphProto(),
            opset_imports=[helper.make_opsetid("", _OPSET), helper.make_opsetid(_DOMAIN, 1)],
        )
        self._producers: dict[str, onnx.NodeProto] = {}
        self._constants: dict[str, Array] = {}

    def add_input(self, name: str, dtype: str, shape: Sequence[int]) -> None:
        """A negative length is open."""
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        dims = [None if length < 0 else length for length in shape]
        self._proto.graph.input.append(helper.make_tensor_value_info(name, element_type, dims))

    def add_constant(self, value: Any) -> str:
        name = f"constant {len(self._constants)}"
        self._constants[name] = np.asarray(value)
        return name

    def declare_shape(self, name: str, shape: Sequence[int]) -> None:
        """Record the shape with which the tensor is drawn if its op is unsupported."""
        dims = [None if length < 0 else length for length in shape]
        self._proto.graph.value_info.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims))

    def add_op(self, op: str, *inputs: str, label: str = "", **attributes: Any) -> str:
        """Add a TensorFlow op with one output, and return that."""
        return self.add_node(op, inputs, attributes, 1, label)[0]

    def add_node(
        self, op: str, inputs: Sequence[str], attributes: Mapping[str, Any], output_count: int, label: str
    ) -> list[str]:
        if output_count == 1 and (output := self._rewrite_op(op, inputs, attributes, label)):
            return [output]
        domain, op_type = ("", _ONNX_OP_TYPES[op]) if op in _ONNX_OP_TYPES else (_DOMAIN, op)
        return self.append_node(domain, op_type, inputs, attributes, output_count, label)

    def append_node(
        self,
        domain: str,
        op_type: str,
        inputs: Sequence[str],
        attributes: Mapping[str, Any],
        output_count: int = 1,
        label: str = "",
    ) -> list[str]:
        """Add a node as it is. An op of an unknown `domain` becomes an unsupported layer."""
        if len(self._producers) + output_count > MAX_NODE_COUNT:
            raise TooLargeError(f"visnet supports TensorFlow graphs of up to {MAX_NODE_COUNT:,} tensors")
        outputs = [f"tensor {len(self._producers) + index}" for index in range(output_count)]
        attributes = {name: value for name, value in attributes.items() if value != []}
        proto = helper.make_node(op_type, inputs, outputs, self.node_name, label, domain, **attributes)
        self._proto.graph.node.append(proto)
        self._producers |= dict.fromkeys(outputs, proto)
        return outputs

    def _rewrite_op(
        self, op: str, inputs: Sequence[str], attributes: Mapping[str, Any], label: str
    ) -> str | None:
        """Add other ops that compute `op`, and return their output. None if it needs no rewriting."""
        match op, inputs:
            case "Rsqrt", [x]:
                return self.add_op("Reciprocal", self.add_op("Sqrt", x))
            case "Square", [x]:
                return self.add_op("Mul", x, x)
            case "SquaredDifference", [x, y]:
                return self.add_op("Square", self.add_op("Sub", x, y))
            case "Erfc", [x]:
                return self.add_op("Sub", self.add_constant(1.0), self.add_op("Erf", x))
            case "Relu6", [x]:
                return self.add_clip(x, 0.0, 6.0)
            case "LeakyRelu", [_]:
                return self.append_node("", op, inputs, {"alpha": 0.2, **attributes})[0]
            case "Conv2DBackpropInput", [sizes, weight, x]:
                return self.append_node(_DOMAIN, op, [x, weight, sizes], attributes, label=label)[0]
            case "BatchToSpaceND", [x, _, crops]:
                return self._rewrite_dilated_conv(x, crops)
            case "GatherV2" | "Gather" | "ResourceGather", [table, indices, *axis]:
                operands = [table, self._skip_index_wrapping(indices), *axis]
                return self.append_node(_DOMAIN, op, operands, attributes, label=label)[0]
        return None

    def add_clip(self, x: str, low: float, high: float) -> str:
        return self.add_op("ClipByValue", x, self.add_constant(low), self.add_constant(high))

    def add_quantization(self, x: str, scale: str, zero_point: str) -> str:
        """Round and saturate `x` to the integer type of the constant `zero_point`."""
        (integers,) = self.append_node("", "QuantizeLinear", [x, scale, zero_point], {})
        return self.append_node("", "DequantizeLinear", [integers, scale, zero_point], {})[0]

    def _get_operands(self, tensor: str, *op_types: str) -> list[str]:
        """The inputs of the node that computes `tensor`. Empty unless it has one of `op_types`."""
        producer = self._producers.get(tensor)
        return list(producer.input) if producer and producer.op_type in op_types else []

    def _rewrite_dilated_conv(self, output: str, crops: str) -> str | None:
        """TensorFlow dilates a convolution by putting it between SpaceToBatchND and BatchToSpaceND."""
        if operands := self._get_operands(output, "DequantizeLinear"):
            x, scale, zero_point = self._get_operands(operands[0], "QuantizeLinear")
            z = self._rewrite_dilated_conv(x, crops)
            return z and self.add_quantization(z, scale, zero_point)
        if operands := self._get_operands(output, "BiasAdd"):  # TFLite's convolution includes its bias.
            z = self._rewrite_dilated_conv(operands[0], crops)
            return z and self.add_op("BiasAdd", z, operands[1])
        match self._get_operands(output, *_CONVOLUTIONS):
            case [blocks, weight] if operands := self._get_operands(blocks, "SpaceToBatchND"):
                conv, (x, dilation, paddings) = self._producers[output], operands
                attributes = {each.name: helper.get_attribute_value(each) for each in conv.attribute}
                steps = {*attributes["strides"], *attributes.get("dilations", ())}
                if (attributes.get("padding"), attributes.get("data_format", b"NHWC"), steps) == (
                    b"VALID",
                    b"NHWC",
                    {1},
                ):
                    inputs = [x, weight, dilation, paddings, crops]
                    return self.append_node(_DOMAIN, conv.op_type, inputs, attributes, label=conv.doc_string)[
                        0
                    ]
        return None

    def _skip_index_wrapping(self, indices: str) -> str:
        """Keras 3 looks up where(ids < 0, ids + count, ids). visnet refuses a negative id instead."""
        match self._get_operands(indices, "Where"):
            case [condition, _, ids]:
                match self._get_operands(condition, "Less"):
                    case [compared, bound] if compared == ids and np.all(self._constants.get(bound) == 0):
                        return ids
        return indices

    def build_model(self, outputs: Mapping[str, str], title: str, progress: Progress) -> Model:
        """`outputs` maps the name of each of the model's outputs to its tensor."""
        graph, self.node_name = self._proto.graph, ""
        roots = {node.name.partition("/")[0] for node in graph.node if node.doc_string and "/" in node.name}
        for node in graph.node if len(roots) == 1 else ():  # The scope of the whole model.
            node.name = node.name.removeprefix(f"{min(roots)}/")
        input_names = {each.name for each in graph.input}
        for name, tensor in outputs.items():
            public_name = f"{name}_output" if name in input_names else name
            graph.node.append(helper.make_node("Identity", [tensor], [public_name]))
            graph.output.add(name=public_name)
        for name, array in self._constants.items():
            graph.initializer.append(numpy_helper.from_array(array, name))
        extensions = {f"{_DOMAIN}.{op}": translator for op, translator in TRANSLATORS.items()}
        return translate_best_layout(self._proto, ConstantStore(Path()), title, progress, extensions)
