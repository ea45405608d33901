"""Exports a model as ONNX. The graph takes raw samples and returns the output of `Model.predict`.

Images stay channels first from one convolution to the next.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from visnet.errors import require
from visnet.files import write_atomically
from visnet.formats.onnx import (
    feature_writer,
    function_writers,
    image_writers,
    metadata,
    transformer_writers,
)
from visnet.formats.onnx.embedded_manifest import embed_manifest
from visnet.formats.onnx.graph_builder import OnnxGraphBuilder, OnnxValue
from visnet.formats.onnx.op_writers import write_activation, write_op
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION, Network, Normalization
from visnet.ops.tensor_spec import Dims, SymbolicSize, resolve_dims

OPSET = 20


def write_onnx(model: Model, path: Path) -> None:
    graph = model.network.graph
    graph.require_runnable()
    input_names, output_names = _name_ports(graph)
    reserved_names = {*input_names.values(), *output_names.values()}
    builder = OnnxGraphBuilder(reserved_names=reserved_names, has_open_sizes=bool(graph.sizes))
    values, inputs = {}, []
    for layer, name in input_names.items():
        values[layer], value_info = _write_input(builder, model.select_input(layer), name)
        inputs.append(value_info)
    _write_layers(builder, model.network, values)
    outputs = [
        _write_output(builder, model.select_output(layer), values[layer], name)
        for layer, name in output_names.items()
    ]
    proto = helper.make_model_gen_version(
        helper.make_graph(builder.nodes, model.title or "model", inputs, outputs, builder.tensors),
        producer_name=metadata.PRODUCER,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    helper.set_model_props(proto, metadata.encode_metadata(model))
    metadata.write_training_settings(model.network.graph, proto)
    modules = feature_writer, function_writers, image_writers, transformer_writers
    decomposed_ops = tuple(module.DECOMPOSED_OPS for module in modules)
    if any(isinstance(layer.op, decomposed_ops) for layer in graph):
        embed_manifest(model, proto, builder.written_parameters)
    with write_atomically(path) as stream:
        stream.write(proto.SerializeToString())


def _name_ports(graph: Graph) -> tuple[dict[str, str], dict[str, str]]:
    """By layer, the ONNX names of the inputs and of the outputs. Several keep their layers' names."""
    inputs, outputs = (
        {name: name for name in each.shapes} for each in (graph.input_packing, graph.output_packing)
    )
    if len(inputs) == 1 and (len(outputs) == 1 or metadata.INPUT not in outputs):
        inputs = {graph.input.name: metadata.INPUT}
    if len(outputs) == 1 and metadata.OUTPUT not in inputs.values():
        outputs = {graph.output.name: metadata.OUTPUT}
    return inputs, outputs


def _write_input(builder: OnnxGraphBuilder, model: Model, name: str) -> tuple[OnnxValue, onnx.ValueInfoProto]:
    """The normalized value and the declaration of the only input of `model`."""
    spec, normalization = model.network.graph.input_spec, model.network.normalization
    x, value = OnnxValue(name, spec.shape, model.axes.input_channels_first), name
    builder.layer_name = metadata.INPUT_NORMALIZATION
    if normalization != NO_NORMALIZATION:
        mean, std = _add_normalization_constants(builder, x, normalization)
        value = builder.add_node("Div", builder.add_node("Sub", name, mean), std)
    element_type = onnx.TensorProto.INT64 if spec.is_integer else _get_element_type(normalization)
    if element_type != onnx.TensorProto.FLOAT:
        value = builder.add_node("Cast", value, to=onnx.TensorProto.FLOAT)
    return replace(x, name=value), _make_value_info(name, element_type, model.axes.to_input_order(spec.dims))


def _write_layers(builder: OnnxGraphBuilder, network: Network, values: dict[str, OnnxValue]) -> None:
    """Add every layer's value to `values`, which has those of the inputs."""
    graph = network.graph
    for layer in graph.find_required_layers():
        builder.layer_name, builder.parameter_names = layer.name, graph.parameter_names[layer.name]
        if layer.op.is_input:
            x = values[layer.name]
        else:
            inputs = [values[source] for source in layer.inputs]
            z = write_op(builder, layer.op, inputs, network.weights[layer.name], graph.shapes[layer.name])
            x = replace(z, name=write_activation(builder, layer.activation, z))
        if layer.ablated_units:
            builder.layer_name = f"{layer.name} muted"
            keep_mask = [unit not in layer.ablated_units for unit in range(x.shape[-1])]
            x = replace(
                x,
                name=builder.add_node(
                    "Mul", x.name, builder.add_floats("live", x.align_constant(np.array(keep_mask)))
                ),
            )
        values[layer.name] = x


def _write_output(
    builder: OnnxGraphBuilder, model: Model, y: OnnxValue, output_name: str
) -> onnx.ValueInfoProto:
    """Convert `y`, the only output of `model`, to what `predict` returns, and return its declaration."""
    builder.layer_name, normalization = metadata.OUTPUT, model.encoding.target_scaling
    y = builder.convert_layout(y, channels_first=model.axes.output_channels_first)
    name, shape = y.name, model.axes.output_shape
    if normalization != NO_NORMALIZATION:
        builder.layer_name = metadata.TARGET_NORMALIZATION
        mean, std = _add_normalization_constants(builder, y, normalization)
        name = builder.add_node("Cast", name, to=onnx.TensorProto.DOUBLE) if normalization.float64 else name
        name = builder.add_node("Add", builder.add_node("Mul", name, std), mean)
    dims = model.network.graph.get_spec(model.network.graph.output.name).dims
    dims = (dims[-1], *dims[:-1]) if y.channels_first else dims
    if shape is not None:
        remaining = (dim for dim, size in zip(dims, resolve_dims(dims), strict=True) if size != 1)
        is_open = dims != resolve_dims(dims)
        dims = tuple(next(remaining) if is_open and size != 1 else size for size in shape)
        sizes = [-1 if isinstance(dim, SymbolicSize) else dim for dim in dims]
        require(
            sizes.count(-1) <= 1,
            f"Output {output_name} has two open sizes and extra axes, which ONNX cannot reshape.",
        )
        name = builder.add_reshape(name, sizes)
    # An output of several may be the value of a layer that other nodes read.
    if (
        not builder.nodes
        or builder.nodes[-1].output[0] != name
        or (name == y.name and len(builder.reserved_names) > 2)
    ):
        builder.add_node("Identity", name)
    builder.nodes[-1].output[0] = output_name
    return _make_value_info(output_name, _get_element_type(normalization), dims)


def _add_normalization_constants(
    builder: OnnxGraphBuilder, value: OnnxValue, normalization: Normalization
) -> tuple[str, str]:
    """Return the names of the mean and the std. Only flat samples have a float64 normalization."""
    if normalization.float64:
        mean_name = builder.add_doubles("mean", normalization.mean)
        return mean_name, builder.add_doubles("deviation", normalization.deviation)
    # A target normalization may have one value for each element of an image-shaped output.
    mean, std = (
        value.align_constant(np.reshape(each, value.shape if len(each) == math.prod(value.shape) else -1))
        for each in (normalization.mean, normalization.deviation)
    )
    return builder.add_floats("mean", mean), builder.add_floats("deviation", std)


def _get_element_type(normalization: Normalization) -> int:
    return onnx.TensorProto.DOUBLE if normalization.float64 else onnx.TensorProto.FLOAT


def _make_value_info(name: str, element_type: int, dims: Dims) -> onnx.ValueInfoProto:
    sizes = (dim.name if isinstance(dim, SymbolicSize) else dim for dim in dims)
    return helper.make_tensor_value_info(name, element_type, ["batch", *sizes])
