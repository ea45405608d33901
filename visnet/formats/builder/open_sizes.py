"""Decides whether an imported network can follow its input's height, width or length.

A translation bakes the input's size into reshapes, slices and constants. So the source is translated at a
second size, and the sizes stay symbolic only if one graph reproduces both translations.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from visnet.arrays import Shape
from visnet.errors import VisnetError, require
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.inputs import SourceInput
from visnet.model.graph import Graph, Layer
from visnet.model.model import Model
from visnet.ops import Op, Reshape, Slice
from visnet.ops.settings import MAX_SETTING_VALUE
from visnet.ops.tensor_spec import SymbolicSize

type Translate = Callable[[Sequence[SourceInput]], Model]


def resolve_open_sizes(model: Model, inputs: Sequence[SourceInput], translate: Translate) -> Model:
    """`model`, which `translate(inputs)` gave, with symbolic sizes that are either valid or removed."""
    graph = model.network.graph
    if not graph.sizes:
        return model
    if graph.is_runnable:
        # Inputs may have independent sizes, as an encoder's and a decoder's do, or require equal ones.
        for candidate in dict.fromkeys([_separate_sizes(inputs), tuple(inputs)]):
            base = _with_inputs(model, candidate)
            for sizes in _propose_sizes(base.network.graph):
                with suppress(VisnetError, UnsupportedOpError):
                    return _generalize_model(base, translate([each.bind(sizes) for each in candidate]))
    return _with_inputs(model, [replace(each, dims=each.shape) for each in inputs])


def _separate_sizes(inputs: Sequence[SourceInput]) -> tuple[SourceInput, ...]:
    """Rename a symbolic size that an earlier input has, such as T to T2."""
    result, used_names = [], set[str]()
    for ordinal, source in enumerate(inputs, 1):
        dims = tuple(
            SymbolicSize(f"{dim.name}{ordinal}", dim.value)
            if isinstance(dim, SymbolicSize) and dim.name in used_names
            else dim
            for dim in source.dims
        )
        used_names.update(dim.name for dim in dims if isinstance(dim, SymbolicSize))
        result.append(replace(source, dims=dims))
    return tuple(result)


def _propose_sizes(graph: Graph) -> Iterator[dict[str, int]]:
    """Distinct odd sizes, which expose padding that depends on the size. Last, multiples, for a U-Net.

    They differ from the current sizes by a factor, since integer division would hide a small difference.
    """
    has_baked_sizes = any(isinstance(layer.op, Reshape | Slice) for layer in graph)
    formulas: list[Callable[[int, int], int]] = [
        lambda value, index: (value // 2 | 1) + 2 * index,
        lambda value, index: 2 * value + 1 + 2 * index,
        lambda value, index: (2 + index) * value,
    ]
    for formula in formulas:
        sizes = {name: formula(value, index) for index, (name, value) in enumerate(graph.sizes.items())}
        if all(size > 1 and abs(size - graph.sizes[name]) > 1 for name, size in sizes.items()):
            with suppress(VisnetError):
                if not has_baked_sizes:
                    graph.bind(**sizes)  # Much cheaper than a translation that fails.
                yield sizes


def _with_inputs(model: Model, inputs: Sequence[SourceInput]) -> Model:
    graph = model.network.graph
    ops = {
        layer.name: replace(source, is_integer=graph.get_spec(layer.name).is_integer).create_op()
        for layer, source in zip(graph.inputs, inputs, strict=True)
    }
    return _with_layers(model, [replace(layer, op=ops.get(layer.name, layer.op)) for layer in graph])


def _with_layers(model: Model, layers: Sequence[Layer]) -> Model:
    return replace(model, network=replace(model.network, graph=Graph(tuple(layers))))


def _generalize_model(model: Model, other: Model) -> Model:
    """`model`, changed to equal `other` when it is bound to its sizes. Raises VisnetError if it cannot be."""
    graph, other_graph = model.network.graph, other.network.graph
    require(graph.shapes.keys() == other_graph.shapes.keys() and bool(other_graph.sizes), "")
    layers = []
    for layer in graph:
        other_layer = other_graph[layer.name]
        if layer.inputs:
            shapes = graph.shapes[layer.inputs[0]], other_graph.shapes[layer.inputs[0]]
            require(replace(other_layer, op=layer.op) == layer, "")
            layer = replace(layer, op=_generalize_op(layer.op, other_layer.op, *shapes))
        layers.append(layer)
    result = _with_layers(model, layers)
    bound = result.bind(**other_graph.sizes)
    require(bound.network.graph.shapes == other_graph.shapes and bound.axes == other.axes, "")
    parameters, other_parameters = model.network.parameters, other.network.parameters
    require(all(np.array_equal(array, other_parameters[name]) for name, array in parameters.items()), "")
    return replace(result, encoding=replace(result.encoding, follows_image_size=True))


def _generalize_op(op: Op, other: Op, shape: Shape, other_shape: Shape) -> Op:
    """The op that equals `op` on an input of `shape`, and `other` on one of `other_shape`."""
    match op, other:
        case _ if op == other:
            return op
        case Reshape(first), Reshape(second) if len(first) == len(second):
            sizes = tuple(a if a == b else -1 for a, b in zip(first, second, strict=True))
            if sizes.count(-1) == 1:
                return Reshape(sizes)
        case Slice(starts, stops, steps), Slice() as second_slice if steps == second_slice.steps:
            return Slice(
                tuple(map(_generalize_bound, starts, second_slice.starts, shape, other_shape, strict=True)),
                tuple(map(_generalize_bound, stops, second_slice.stops, shape, other_shape, strict=True)),
                steps,
            )
    raise VisnetError(f"{op} depends on the input's size.")


def _generalize_bound(bound: int, other: int, size: int, other_size: int) -> int:
    """A slice's start or stop, as a constant or as an offset from the end."""
    if bound == other:
        return bound
    if max(bound, other) < 0:  # Before the first element of a reversed slice.
        return -MAX_SETTING_VALUE
    require(bound - size == other - other_size, "")
    return bound - size or MAX_SETTING_VALUE
