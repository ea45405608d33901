"""The tab order of a network's editable values, which is the order in which textbooks list them."""

import math

import numpy as np

from visnet.model.element import ElementRef
from visnet.model.graph import Graph


def get_next_editable_element(graph: Graph, element: ElementRef, direction: int) -> ElementRef | None:
    """The order is the input, then each layer's weights by neuron and its biases. `direction` is ±1."""
    arrays = [ElementRef(layer.name) for layer in graph.inputs]
    arrays += [
        ElementRef(layer.name, (), tensor) for layer in graph for tensor in graph.weight_shapes[layer.name]
    ]
    array = ElementRef(element.layer, (), element.tensor)
    axes, sizes = _get_axis_order(graph, array)
    flat_index = int(np.ravel_multi_index([element.index[axis] for axis in axes], sizes)) + direction
    if not 0 <= flat_index < math.prod(sizes):
        array_index = arrays.index(array) + direction
        if not 0 <= array_index < len(arrays):
            return None
        array = arrays[array_index]
        axes, sizes = _get_axis_order(graph, array)
        flat_index = 0 if direction > 0 else math.prod(sizes) - 1
    indices = np.unravel_index(flat_index, sizes)
    return ElementRef(array.layer, tuple(int(indices[i]) for i in np.argsort(axes)), array.tensor)


def _get_axis_order(graph: Graph, array: ElementRef) -> tuple[list[int], list[int]]:
    """The axes and their sizes, slowest first. Images and kernels go by channel, then by row."""
    shape = array.get_array_shape(graph)
    axes = list(range(len(shape)))
    axes = axes[::-1] if array.tensor and len(axes) == 2 else axes[:1:-1] + axes[:2]
    return axes, [shape[axis] for axis in axes]
