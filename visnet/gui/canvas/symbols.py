"""The symbols that say what each number on the canvas is: w5, a, δ or ∂L/∂w."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from visnet.layout.diagram import Diagram
from visnet.layout.edges import LABEL_HEIGHT
from visnet.model.element import ElementRef
from visnet.model.textbook_names import TextbookNames

LONG_GRADIENT_PREFIX, SHORT_GRADIENT_PREFIX = "∂L/∂", "∂"


@dataclass(frozen=True)
class Symbols:
    diagram: Diagram
    number_length: int
    """The character count of a number on an edge."""
    is_backward: bool
    """Whether values and gradients are displayed together, so that each needs its symbol."""
    uses_textbook_names: bool

    @cached_property
    def names(self) -> TextbookNames:
        return TextbookNames(self.diagram.layout_input.graph)

    @cached_property
    def gradient_prefix(self) -> str:
        """The long form, if every edge's label fits with it at full size."""
        length = self._count_characters(LONG_GRADIENT_PREFIX)
        labels = (each.place_all_labels(1, length) for each in self.diagram.bundles.values() if each.weighted)
        fits = all(each and each.placed.all() and each.height >= LABEL_HEIGHT for each in labels)
        return LONG_GRADIENT_PREFIX if fits else SHORT_GRADIENT_PREFIX

    @cached_property
    def label_length(self) -> int:
        """The character count of an edge's label, with its symbol."""
        if self.is_backward:
            return self._count_characters(self.gradient_prefix)
        return self._count_characters("") if self.uses_textbook_names else self.number_length

    def get_symbol(self, layer: str, tensor: str, flat_index: int, *, is_gradient: bool) -> str:
        """For an element of `tensor`. Empty where only weights are displayed, without names."""
        if not (self.is_backward or self.uses_textbook_names):
            return ""
        element = ElementRef.from_flat_index(self.diagram.layout_input.graph, layer, flat_index, tensor)
        return (self.gradient_prefix if is_gradient else "") + (self.get_name(element) or tensor[0])

    def get_neuron_symbol(self, element: ElementRef, *, is_pre_activation: bool) -> str:
        name = self.get_name(element)
        if is_pre_activation:
            return f"z of {name}" if name else "z" * self.is_backward
        is_input = self.diagram.layout_input.graph[element.layer].op.is_input
        return name or ("x" if is_input else "a") * self.is_backward

    def get_name(self, element: ElementRef) -> str | None:
        return self.names.get_name(element) if self.uses_textbook_names else None

    def _count_characters(self, prefix: str) -> int:
        edge_count = sum(len(bundle.edges) for bundle in self.diagram.bundles.values() if bundle.weighted)
        return len(prefix) + 2 + len(str(edge_count)) * self.uses_textbook_names + self.number_length


get_symbols = lru_cache(maxsize=4)(Symbols)
"""Consecutive frames share an instance, and so its cached properties."""
