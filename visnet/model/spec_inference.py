"""Infers the type of each layer's output: its symbolic dims, its dtype and the roles of its axes."""

from contextlib import suppress
from typing import TYPE_CHECKING

from visnet.errors import VisnetError
from visnet.ops import LINEAR, Input
from visnet.ops.tensor_spec import IMAGE_ROLES, AxisRoles, Dims, SymbolicSize, TensorSpec, get_default_roles

if TYPE_CHECKING:
    from visnet.model.graph import Graph

MIN_IMAGE_SIDE = 8
"""A matrix input with a shorter side is not taken for a grayscale image."""


def infer_input_specs(graph: Graph) -> dict[str, TensorSpec]:
    """Unlike the other layers', these need no second binding of the graph."""
    return {
        layer.name: TensorSpec(
            op.shape, "int32" if op.is_integer else "float32", _infer_input_roles(graph, layer.name, op)
        )
        for layer in graph.inputs
        if isinstance(op := layer.op, Input)
    }


def infer_specs(graph: Graph) -> dict[str, TensorSpec]:
    specs, alternatives = infer_input_specs(graph), _find_alternative_bindings(graph)
    for layer in (each for each in graph if not each.op.is_input):
        sources, dims = (
            [specs[source] for source in layer.inputs],
            _infer_dims(graph, layer.name, alternatives),
        )
        roles = layer.op.infer_axis_roles([each.axis_roles for each in sources], len(dims))
        is_copy = layer.op.is_data_movement and layer.activation == LINEAR
        is_integer = is_copy and all(each.is_integer for each in sources)
        specs[layer.name] = TensorSpec(dims, "int32" if is_integer else "float32", roles)
    return specs


def _infer_input_roles(graph: Graph, name: str, op: Input) -> AxisRoles:
    match op.axis_roles, op.shape:
        case None, (length,) if op.is_integer and length != 1:
            return ("time",)
        case None, (SymbolicSize(), SymbolicSize()):
            return IMAGE_ROLES[:2]
        case None, (int(height), int(width)) if min(height, width) >= MIN_IMAGE_SIDE and not (
            op.is_integer or _reaches_sequence_op(graph, name)
        ):
            return IMAGE_ROLES[:2]
    return op.axis_roles or get_default_roles(len(op.shape))


def _reaches_sequence_op(graph: Graph, name: str) -> bool:
    descendants = {name}
    for layer in graph:
        if descendants.intersection(layer.inputs):
            descendants.add(layer.name)
    return any(graph[each].op.reads_sequence for each in descendants)


def _infer_dims(graph: Graph, name: str, alternatives: dict[str, Graph]) -> Dims:
    """An axis is symbolic if another binding changes it. One that differs from its cause is renamed."""
    dims: list[int | SymbolicSize] = list(graph.shapes[name])
    for symbol, other in alternatives.items():
        for axis, sizes in enumerate(zip(graph.shapes[name], other.shapes[name], strict=True)):
            if sizes[0] != sizes[1]:
                is_equal = sizes == (graph.sizes[symbol], other.sizes[symbol])
                dims[axis] = SymbolicSize(symbol if is_equal else f"{name}_{axis}", sizes[0])
    return tuple(dims)


def _find_alternative_bindings(graph: Graph) -> dict[str, Graph]:
    """For each symbolic size, `graph` with another value of it, if a valid one is found."""
    graphs = {}
    for name, value in graph.sizes.items():
        for other in filter(None, (2 * value, value // 2, value - 1, value + 1)):
            with suppress(VisnetError):
                graphs[name] = graph.create_bound_graph({name: other})
                break
    return graphs
