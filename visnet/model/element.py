"""A reference to one tensor element: `hidden[0]`, `conv1[3, 4, 7]` or `hidden.weight[2, 1]`."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from visnet.arrays import Shape, format_shape
from visnet.errors import VisnetError
from visnet.model.graph import Graph


@dataclass(frozen=True)
class ElementRef:
    """A neuron of `layer` or, with `tensor`, a parameter or an intermediate. No `index` means the array."""

    layer: str
    index: tuple[int, ...] = ()
    tensor: str | None = None

    def __str__(self) -> str:
        name = f"{self.layer}.{self.tensor}" if self.tensor else self.layer
        return f"{name}[{', '.join(map(str, self.index))}]" if self.index else name

    @classmethod
    def from_flat_index(cls, graph: Graph, layer: str, flat_index: int, tensor: str | None = None) -> Self:
        shape = cls(layer, (), tensor).get_array_shape(graph)
        return cls(layer, tuple(int(i) for i in np.unravel_index(flat_index, shape)), tensor)

    @classmethod
    def parse(cls, text: str, graph: Graph) -> Self:
        name, index = text.strip(), ""
        if name not in graph and (match := re.fullmatch(r"(.+?)\s*\[([\d\s,]{1,80})\]", name)):
            name, index = match.groups()
        layer, _, tensor = name.rpartition(".")
        indices = tuple(map(int, re.findall(r"\d+", index)))
        is_tensor = name not in graph and layer in graph and tensor in _get_named_shapes(graph, layer)
        element = cls(layer, indices, tensor) if is_tensor else cls(graph[name].name, indices)
        if not element.exists_in(graph):
            shape = format_shape(element.get_array_shape(graph))
            raise VisnetError(f"There is no {element}: {name} has shape {shape}, indexed from 0.")
        return element

    def get_array_shape(self, graph: Graph) -> Shape:
        """The shape of the array that holds the element."""
        return _get_named_shapes(graph, self.layer)[self.tensor] if self.tensor else graph.shapes[self.layer]

    def is_parameter(self, graph: Graph) -> bool:
        return self.tensor is not None and not self.is_intermediate(graph)

    def is_intermediate(self, graph: Graph) -> bool:
        """Whether it is one of the values that an op computes before z, such as an attention score."""
        return self.tensor is not None and self.tensor in get_intermediate_shapes(graph, self.layer)

    def to_flat_index(self, graph: Graph) -> int:
        return int(np.ravel_multi_index(self.index, self.get_array_shape(graph)))

    def exists_in(self, graph: Graph) -> bool:
        if self.layer not in graph or (
            self.tensor and self.tensor not in _get_named_shapes(graph, self.layer)
        ):
            return False
        shape = self.get_array_shape(graph)
        in_bounds = all(0 <= i < size for i, size in zip(self.index, shape, strict=False))
        return in_bounds and len(self.index) in (0, len(shape))


def get_intermediate_shapes(graph: Graph, layer: str) -> dict[str, Shape]:
    return graph[layer].op.declare_intermediates(graph.get_input_shapes(graph[layer]))


def _get_named_shapes(graph: Graph, layer: str) -> dict[str, Shape]:
    return graph.weight_shapes[layer] | get_intermediate_shapes(graph, layer)
