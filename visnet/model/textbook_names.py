"""The names that exercises give to neurons and parameters: x1, h1, o1, w5, b2."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

from visnet.model.element import ElementRef
from visnet.model.graph import Graph, Layer

_TENSOR_LETTERS = {"weight": "w", "bias": "b"}


@dataclass(frozen=True)
class TextbookNames:
    """Each letter is numbered from 1 through all layers. A neuron's incoming weights are consecutive.

    Only vectors, and the tensors of dense layers that read a vector, have such names.
    """

    graph: Graph

    @cached_property
    def _first_names(self) -> dict[ElementRef, tuple[str, int]]:
        """Layer or tensor → its letter, and the number of its first element."""
        graph, counts = self.graph, dict.fromkeys("xhowb", 0)
        first_names: dict[ElementRef, tuple[str, int]] = {}
        for layer in graph:
            if len(graph.shapes[layer.name]) > 1:
                continue
            letters: dict[str | None, str] = {None: self._get_neuron_letter(layer)}
            if layer.op.is_fully_connected:
                letters |= {name: _TENSOR_LETTERS[name] for name in graph.weight_shapes[layer.name]}
            for tensor, letter in letters.items():
                array = ElementRef(layer.name, (), tensor)
                if tensor and (owner := graph.parameter_names[layer.name][tensor].layer) != layer.name:
                    if first_name := first_names.get(ElementRef(owner, (), tensor)):
                        first_names[array] = first_name
                else:
                    first_names[array] = letter, counts[letter] + 1
                    counts[letter] += math.prod(array.get_array_shape(graph))
        return first_names

    def get_name(self, element: ElementRef) -> str | None:
        first_name = self._first_names.get(ElementRef(element.layer, (), element.tensor))
        if first_name is None or not element.index:
            return None
        letter, number = first_name
        row, column = (*element.index, 0)[:2]
        return f"{letter}{number + column * element.get_array_shape(self.graph)[0] + row}"

    def find_element(self, name: str) -> ElementRef | None:
        match = re.fullmatch(r"([xhowb])([0-9]{1,9})", name.strip())
        for array, (letter, number) in self._first_names.items():
            shape = array.get_array_shape(self.graph)
            if match and letter == match[1] and 0 <= (offset := int(match[2]) - number) < math.prod(shape):
                column, row = divmod(offset, shape[0])
                return ElementRef(array.layer, (row, column)[: len(shape)], array.tensor)
        return None

    def _get_neuron_letter(self, layer: Layer) -> str:
        return "x" if layer.op.is_input else "h" if self.graph.find_consumers(layer.name) else "o"


def parse_element(text: str, graph: Graph) -> ElementRef:
    """Accept `hidden.weight[0, 1]` or `w3`. A layer's own name takes precedence."""
    element = None if text.strip() in graph else TextbookNames(graph).find_element(text)
    return element or ElementRef.parse(text, graph)
