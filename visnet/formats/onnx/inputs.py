"""Infers the layout of an ONNX model's input: its batch axis and its channel axis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx

from visnet.arrays import Shape
from visnet.errors import require
from visnet.formats.builder.inputs import (
    SourceInput,
    is_likely_channels_first,
    list_candidate_sizes,
    name_open_sizes,
)
from visnet.formats.onnx.metadata import read_channels_first
from visnet.formats.onnx.node import get_op_kind

_CHANNELS_FIRST_OPS = {
    "Conv",
    "ConvTranspose",
    "MaxPool",
    "AveragePool",
    "GlobalMaxPool",
    "GlobalAveragePool",
}
_CHANNELS_FIRST_OPS |= {"BatchNormalization", "InstanceNormalization", "Resize", "Upsample"}
_RESHAPE_OPS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Shape"}


@dataclass(frozen=True)
class OnnxInputLayout:
    inputs: Sequence[SourceInput]
    """The graph's inputs that hold a value for each sample."""
    batch_size: int | None
    """None if the only input has no batch axis."""


def get_declared_shape(value: onnx.ValueInfoProto) -> list[int | None]:
    """The declared lengths, with None for a dynamic axis."""
    return [axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim]


def iterate_input_layouts(
    model: onnx.ModelProto, values: Sequence[onnx.ValueInfoProto]
) -> Iterator[OnnxInputLayout]:
    """The candidate layouts of the inputs `values`, most likely first. A dynamic batch size becomes 1."""
    first = get_declared_shape(values[0])
    require(bool(first), f"it does not give the shape of its input, {values[0].name}")
    batch_size = first[0] or 1
    batched = [each for each in values if get_declared_shape(each)[:1] in ([None], [batch_size])]
    most_open = max((get_declared_shape(each)[1:] for each in batched), key=lambda shape: shape.count(None))
    for size in list_candidate_sizes(most_open):
        if len(first) > 1 or batch_size == 1 or len(batched) > 1:
            inputs: list[SourceInput] = []
            for value in batched:
                inputs.append(_describe_input(model, value, size, inputs))
            yield OnnxInputLayout(inputs, batch_size)
        if batch_size > 1:
            shape = tuple(length or size for length in first)
            source = SourceInput(
                values[0].name, shape, is_likely_channels_first(shape), _is_integer(values[0])
            )
            yield OnnxInputLayout([source], None)


def _describe_input(
    model: onnx.ModelProto, value: onnx.ValueInfoProto, open_size: int, earlier: Sequence[SourceInput]
) -> SourceInput:
    declared = get_declared_shape(value)[1:]
    shape, channels_first = (
        tuple(length or open_size for length in declared),
        read_channels_first(model, value.name),
    )
    if channels_first is None:
        channels_first = _infer_channels_first(model.graph, value.name, shape)
    dims = name_open_sizes(declared, shape, earlier, channels_first=channels_first)
    return SourceInput(
        value.name, dims, channels_first, _is_integer(value) or _holds_ids(model.graph, value.name)
    )


def _holds_ids(graph: onnx.GraphProto, name: str) -> bool:
    """Whether `name` is only cast to the indices of lookups, as Keras's float32 token ids are.

    `mask_zero` also compares them with 0.
    """
    consumers = [node for node in graph.node if name in node.input and node.op_type != "Equal"]
    casts = {node.output[0] for node in consumers if node.op_type == "Cast"}
    users = [node for node in graph.node if casts.intersection(node.input)]
    are_lookups = all(node.op_type == "Gather" and node.input[0] not in casts for node in users)
    return len(casts) == len(consumers) and bool(users) and are_lookups


def _is_integer(value: onnx.ValueInfoProto) -> bool:
    """uint8 is not counted, since it holds pixels."""
    return value.type.tensor_type.elem_type in (
        onnx.TensorProto.INT32,
        onnx.TensorProto.INT64,
        onnx.TensorProto.BOOL,
    )


def _infer_channels_first(graph: onnx.GraphProto, name: str, shape: Shape) -> bool:
    """Decided by the first node that depends on the order of the input's axes."""
    if len(shape) < 2:
        return False
    in_same_order = {name}
    # tf2onnx writes a layer norm's mean over the last axis as a global pool.
    subtracted = {each for node in graph.node if node.op_type == "Sub" for each in node.input[1:]}
    for node in graph.node:
        if in_same_order.intersection(node.input) and node.op_type not in _RESHAPE_OPS:
            if get_op_kind(node) in _CHANNELS_FIRST_OPS:
                return len(shape) > 2 or subtracted.isdisjoint(node.output)
            if node.op_type in ("Transpose", "MatMul", "Conv2D", "LayerNormalization", "RMSNormalization"):
                return any(attribute.ints == [0, 2, 3, 1] for attribute in node.attribute)
            in_same_order.update(node.output)
    return is_likely_channels_first(shape)
