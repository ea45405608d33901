"""Translates each node of an ONNX graph to layers, a constant, or a placeholder layer."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from visnet.arrays import Array, Shape
from visnet.errors import VisnetError, require
from visnet.formats.builder.errors import MALFORMED_FILE_ERRORS, describe_error
from visnet.formats.builder.graph import GraphBuilder, TooLargeError, UnsupportedOpError
from visnet.formats.builder.inputs import add_inputs
from visnet.formats.builder.tensor import SymbolicTensor, add_placeholder, is_boolean
from visnet.formats.builder.ties import record_copied_constants
from visnet.formats.onnx import (
    ops_arithmetic,
    ops_attention,
    ops_functions,
    ops_recurrent,
    ops_shapes,
    ops_windows,
)
from visnet.formats.onnx.constants import CONSTANT_EVALUATORS
from visnet.formats.onnx.file import ConstantStore
from visnet.formats.onnx.inputs import OnnxInputLayout, get_declared_shape
from visnet.formats.onnx.loops import unroll_loop
from visnet.formats.onnx.metadata import is_visnet_export
from visnet.formats.onnx.node import NodeValue, OnnxNode, Translator, get_op_kind
from visnet.formats.onnx.quantization import skip_probability_rounding, translate_quantization_pair
from visnet.progress import Progress

TRANSLATORS = {
    **ops_arithmetic.TRANSLATORS,
    **ops_attention.TRANSLATORS,
    **ops_functions.TRANSLATORS,
    **ops_recurrent.TRANSLATORS,
    **ops_shapes.TRANSLATORS,
    **ops_windows.TRANSLATORS,
}
_MAX_SETTING_SIZE = 64
_NON_PARAMETER_INPUTS = {"RNN": (5,), "GRU": (5,), "LSTM": (5, 6), "Resize": (1, 2), "Upsample": (1,)}
"""By op type, the indices of initial states and scale factors."""

_NAME_SCOPES_KEY = "pkg.torch.onnx.name_scopes"
"""A Python list of the paths of a node's enclosing modules, outermost first, and then the node's name."""
_WEIGHTED_OPS: tuple[str, ...] = (
    "Conv",
    "ConvTranspose",
    "Gemm",
    "MatMul",
    "BatchNormalization",
    "RNN",
    "LSTM",
    "GRU",
)
_WEIGHTED_OPS += ("LayerNormalization", "RMSNormalization")
_TENSOR_NAME = re.compile(r"(.+?)[./_](?:weight|kernel|gamma|w|W|scale)(?:_0|:0)?")
_TENSORFLOW_NAME = re.compile(r"([^/]+)/(?:MatMul|Conv2D|depthwise|FusedBatchNorm\w*)(?:[/:_]|$)")


def find_translator(node: OnnxNode) -> Translator:
    """Raises UnsupportedOpError if the op has none for these inputs."""
    kind = get_op_kind(node.proto)
    is_constant = not any(isinstance(value, SymbolicTensor) for value in node.values)
    translator = CONSTANT_EVALUATORS.get(kind) if is_constant else None
    if is_constant and kind not in CONSTANT_EVALUATORS and kind not in ops_shapes.TRANSLATORS:
        # A subgraph, as of a Loop, may read tensors that are not among the node's inputs.
        has_subgraph = any(each.HasField("g") for each in node.proto.attribute)
        raise UnsupportedOpError("of constants" if node.values and not has_subgraph else "")
    translator = translator or TRANSLATORS.get(kind)
    if translator is None:
        raise UnsupportedOpError
    return translator


class OnnxGraphTranslator:
    def __init__(
        self,
        model: onnx.ModelProto,
        constants: Mapping[str, Array],
        store: ConstantStore,
        extensions: Mapping[str, Translator],
    ) -> None:
        """`extensions` translate the ops of a graph that was lowered from another format, by op kind."""
        self._extensions = extensions
        self._has_labels = bool(extensions) or is_visnet_export(model)
        self._model = model
        self._store = store
        self._values: dict[str, NodeValue] = dict(constants)
        self._opsets = {each.domain: each.version for each in model.opset_import}
        self._opsets.setdefault("", self._opsets.get("ai.onnx", 1))
        self._declared = {each.name: each for each in (*model.graph.value_info, *model.graph.output)}
        self._builder = GraphBuilder(merges_equal_tensors=not is_visnet_export(model))
        self._builder.stored_tensors = {name: each for name, each in constants.items() if each.ndim > 1}
        self._origins: dict[str, list[Array]] = {}
        """For each constant that a node computed as a copy, the stored tensors that it depends on."""
        self._quantizers: dict[str, OnnxNode] = {}
        """The QuantizeLinear nodes, by output."""

    def translate_graph(
        self, inputs: Sequence[onnx.ValueInfoProto], layout: OnnxInputLayout, progress: Progress
    ) -> dict[str, SymbolicTensor]:
        """The graph's outputs that depend on its input."""
        builder, graph = self._builder, self._model.graph
        builder.batch_size = layout.batch_size or 1
        mask_names = {
            each.name for each in inputs if each.type.tensor_type.elem_type == onnx.TensorProto.BOOL
        }
        for source, x in zip(layout.inputs, add_inputs(builder, layout.inputs), strict=True):
            x = replace(x, is_boolean=source.name in mask_names)
            self._values[source.name] = x if layout.batch_size else x.reshape(source.shape)
        for other in (each for each in inputs if each.name not in self._values):
            builder.label, shape = other.name, tuple(length or 1 for length in get_declared_shape(other))
            self._values[other.name] = add_placeholder(builder, "input without a batch axis", [], shape, {})
        for index, proto in enumerate(graph.node):
            if index % 50 == 0:
                progress("Reading the graph", index / len(graph.node))
            self._add_node(proto)
        builder.has_16_bit_floats = self._store.has_16_bit_floats
        outputs = {output.name: self._get_value(output.name) for output in graph.output}
        return {
            name: skip_probability_rounding(value)
            for name, value in outputs.items()
            if isinstance(value, SymbolicTensor)
        }

    def _get_value(self, name: str) -> NodeValue:
        require(name in self._values, f"no node computes {name}")
        return self._values[name]

    def _add_node(self, proto: onnx.NodeProto) -> None:
        inputs = [self._get_value(name) if name else None for name in proto.input]
        node = OnnxNode(proto, inputs, self._opsets[""], self._store)
        self._builder.label = proto.doc_string if self._has_labels else infer_label(proto)
        self._builder.module_path = None if is_visnet_export(self._model) else infer_module_path(proto)
        results: list[NodeValue] = []
        reason, first_index = "with a second output", len(self._builder.layers)
        try:
            results = self._translate_node(node)
        except UnsupportedOpError as error:
            reason = str(error)
        except TooLargeError:
            raise
        except MALFORMED_FILE_ERRORS as error:
            if all(value.layer.runnable for value in node.values if isinstance(value, SymbolicTensor)):
                raise VisnetError(
                    f"in its {proto.op_type} node {proto.name}, {describe_error(error)}"
                ) from error
            # The output shape of an unsupported input layer is an estimate, and may have caused the error.
            reason = ""
        self._record_origins(node, results, first_index)
        self._values.update(zip(proto.output, results, strict=False))
        for name in filter(None, proto.output[len(results) :]):
            self._values[name] = self._add_placeholder(node, name, reason)

    def _record_origins(self, node: OnnxNode, results: Sequence[NodeValue], first_index: int) -> None:
        """Track stored tensors into the constants and layers that `node` computed from them."""
        constants = {
            name: value
            for name, value in zip(node.proto.input, node.inputs, strict=True)
            if isinstance(value, np.ndarray) and value.size > 1 and value.dtype.kind == "f"
        }
        inherited = {id(each): each for name in constants for each in self._origins.get(name, ())}
        origins = [*inherited.values(), *constants.values()]
        record_copied_constants(self._builder.layers[first_index:], origins)
        for name, result in zip(node.proto.output, results, strict=False):
            if isinstance(result, np.ndarray):
                self._origins[name] = [each for each in origins if not np.may_share_memory(each, result)]

    def _translate_node(self, node: OnnxNode) -> list[NodeValue]:
        kind = get_op_kind(node.proto)
        if any(not isinstance(value, SymbolicTensor) and value.dtype.kind in "OSU" for value in node.values):
            raise UnsupportedOpError("of text")
        if kind == "QuantizeLinear":  # Its placeholder is pruned if only DequantizeLinear nodes read it.
            self._quantizers[node.proto.output[0]] = node
        if kind == "DequantizeLinear" and (quantizer := self._quantizers.get(node.proto.input[0])):
            return [translate_quantization_pair(quantizer, node)]
        translator = self._translate_loop if kind == "Loop" else self._extensions.get(kind)
        result = (translator or find_translator(node))(node)
        node.check_attributes()
        gives_mask = _gives_mask(node)
        return [
            replace(each, is_boolean=gives_mask) if isinstance(each, SymbolicTensor) else each
            for each in (result if isinstance(result, list) else [result])
        ]

    def _translate_loop(self, node: OnnxNode) -> list[NodeValue]:
        model_input = next(value for value in self._values.values() if isinstance(value, SymbolicTensor))
        return unroll_loop(node, self._run_subgraph, model_input)

    def _run_subgraph(self, graph: onnx.GraphProto, values: Sequence[NodeValue]) -> list[NodeValue]:
        """`values` are those of its inputs, then of its initializers."""
        names = [*(each.name for each in graph.input), *(each.name for each in graph.initializer)]
        self._values.update(zip(names, values, strict=True))
        for proto in graph.node:
            self._add_node(proto)
        return [self._get_value(each.name) for each in graph.output]

    def _add_placeholder(self, node: OnnxNode, output: str, reason: str) -> SymbolicTensor:
        tensors = [value for value in node.values if isinstance(value, SymbolicTensor)]
        operands = list(zip(node.proto.input, node.inputs, strict=True))
        # Scalars, such as an exponent, and the inputs that hold a state or a setting are not parameters.
        weights = {
            name: value
            for index, (name, value) in enumerate(operands)
            if isinstance(value, np.ndarray) and value.ndim and value.size and value.dtype.kind == "f"
            if index not in _NON_PARAMETER_INPUTS.get(node.proto.op_type, ())
        }
        shape = self._infer_shape(node, output) or (tensors[0].shape if tensors else (1,))
        kind = f"{get_op_kind(node.proto)} {reason}".strip()[:200]
        return add_placeholder(self._builder, kind, tensors, shape, weights)

    def _infer_shape(self, node: OnnxNode, output: str) -> Shape:
        """By ONNX shape inference, else from the graph's value_info. Empty if neither gives a shape."""
        candidates = [get_declared_shape(self._declared[output])] if output in self._declared else []
        types, settings = {}, {}
        for name, value in zip(node.proto.input, node.inputs, strict=True):
            if isinstance(value, SymbolicTensor):
                types[name] = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, value.shape)
            elif value is not None:
                element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
                types[name] = helper.make_tensor_type_proto(element_type, value.shape)
                if value.size <= _MAX_SETTING_SIZE:
                    settings[name] = numpy_helper.from_array(value)
        error_types = (onnx.defs.SchemaError, onnx.checker.ValidationError, shape_inference.InferenceError)
        with suppress(*error_types, RuntimeError, *MALFORMED_FILE_ERRORS):
            schema = onnx.defs.get_schema(
                node.proto.op_type, self._opsets[node.proto.domain], node.proto.domain
            )
            for name, formal in zip(node.proto.input, schema.inputs, strict=False):
                if isinstance(self._values.get(name), SymbolicTensor) and "tensor(float)" not in formal.types:
                    types[name].tensor_type.elem_type = onnx.TensorProto.INT64
            inferred = shape_inference.infer_node_outputs(schema, node.proto, types, settings)[output]
            candidates.insert(0, get_declared_shape(helper.make_value_info(output, inferred)))
        return tuple(length or 1 for length in next(filter(None, candidates), []))


def _gives_mask(node: OnnxNode) -> bool:
    """Whether the outputs of `node` are boolean."""
    match kind := node.proto.op_type:
        case "Cast":
            return bool(node.get_attribute("to") == onnx.TensorProto.BOOL)
        case "Where":
            return is_boolean(node.values[1])
    return kind in ops_attention.MASK_TRANSLATORS or (
        kind in ops_shapes.TRANSLATORS and is_boolean(node.data)
    )


def infer_label(node: onnx.NodeProto) -> str:
    """Recover the source layer's name from what the exporter wrote. Empty if the name is only generated."""
    if node.op_type == "Gather" and (match := _TENSOR_NAME.fullmatch("".join(node.input[:1])[-200:])):
        # A tied table may have the name of the output layer.
        return _read_name_scope(node) or _parse_module_path(node.name) or match[1]
    if node.op_type not in _WEIGHTED_OPS:
        return ""
    weight = "".join(node.input[1:2])[-200:]
    if match := _TENSORFLOW_NAME.search(node.name[-200:]) if node.name[:1] != "/" else None:
        return match[1]
    label = match[1] if (match := _TENSOR_NAME.fullmatch(weight)) else _parse_module_path(node.name)
    return label.removesuffix("_MatMul") or _read_name_scope(node) or ""


def _read_name_scope(node: onnx.NodeProto) -> str | None:
    for entry in node.metadata_props:
        if entry.key == _NAME_SCOPES_KEY and len(names := re.findall(r"'([^']*)'", entry.value)) > 1:
            return str(names[-2])
    return None


def infer_module_path(node: onnx.NodeProto) -> str | None:
    """The dotted path of the module that the exporter wrote `node` for, or None if it recorded none."""
    if (path := _read_name_scope(node)) is not None:
        return path
    if node.name.startswith("/"):
        return _parse_module_path(node.name)
    # TensorFlow joins the names of fused nodes with semicolons.
    return ".".join(node.name.partition(";")[0].split("/")[:-1]) or infer_label(node) or None


def _parse_module_path(name: str) -> str:
    """PyTorch writes the module layer1.0.conv1 as `/layer1/layer1.0/conv1/Conv`."""
    path: list[str] = []
    for scope in name.split("/")[1:-1] if name.startswith("/") else ():
        if path and scope.startswith(f"{path[-1]}."):
            path.pop()
        path.append(scope)
    return ".".join(path)
