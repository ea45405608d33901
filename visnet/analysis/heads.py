"""A transformer's attention heads: their names, their features and their ablation."""

import re
from dataclasses import replace
from typing import NamedTuple, Self

from visnet.analysis.transformer_location import get_attention
from visnet.analysis.transformer_structure import find_blocks
from visnet.errors import VisnetError
from visnet.model.element import ElementRef
from visnet.model.graph import Graph
from visnet.model.network import Network


class Head(NamedTuple):
    """It prints as BLOCK.HEAD, both from 0."""

    block: int
    number: int

    def __str__(self) -> str:
        return f"{self.block}.{self.number}"

    @classmethod
    def parse(cls, text: str, graph: Graph) -> Self:
        heads, match = list_heads(graph), re.fullmatch(r"(\d{1,9})\.(\d{1,9})", text.strip())
        if match and (head := cls(int(match[1]), int(match[2]))) in heads:
            return head
        expected = f"They go from {heads[0]} to {heads[-1]}" if heads else "The network has no attention"
        raise VisnetError(f"There is no head '{text}'. {expected}.")

    def get_layer(self, graph: Graph) -> str:
        return find_blocks(graph)[self.block].attention

    def get_units(self, graph: Graph) -> range:
        """The indices of its features in the attention layer's output."""
        block = find_blocks(graph)[self.block]
        width = graph.shapes[block.attention][-1] // get_attention(graph, block).heads
        return range(self.number * width, (self.number + 1) * width)

    def is_ablated(self, graph: Graph) -> bool:
        return graph[self.get_layer(graph)].ablated_units.issuperset(self.get_units(graph))


def count_heads(graph: Graph) -> list[int]:
    """Of each block."""
    return [get_attention(graph, block).heads for block in find_blocks(graph)]


def list_heads(graph: Graph) -> list[Head]:
    return [Head(block, number) for block, count in enumerate(count_heads(graph)) for number in range(count)]


def list_ablated_heads(graph: Graph) -> list[Head]:
    has_ablations = any(layer.ablated_units for layer in graph)
    return [head for head in list_heads(graph) if head.is_ablated(graph)] if has_ablations else []


def find_head(graph: Graph, element: ElementRef | None) -> Head | None:
    """The head that computes `element`, if that is an output or an intermediate of an attention layer."""
    if element is None or not element.index:
        return None
    for index, block in enumerate(find_blocks(graph)):
        if block.attention == element.layer:
            width = len(Head(index, 0).get_units(graph))
            return Head(index, element.index[0] if element.tensor else element.index[-1] // width)
    return None


def set_head_ablation(network: Network, head: Head, *, is_ablated: bool) -> Network:
    graph = network.graph
    layer, units = graph[head.get_layer(graph)], frozenset(head.get_units(graph))
    ablated_units = layer.ablated_units | units if is_ablated else layer.ablated_units - units
    return replace(network, graph=graph.with_layer(layer.name, ablated_units=ablated_units))


def remove_ablations(network: Network) -> Network:
    layers = tuple(replace(layer, ablated_units=frozenset()) for layer in network.graph)
    return replace(network, graph=replace(network.graph, layers=layers))
