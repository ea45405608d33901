"""The inputs of a layout: the network's structure, without weight values, and each layer's constraints."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Self

from visnet.analysis.filters import FilterRef
from visnet.analysis.view_state import ViewOptions
from visnet.arrays import Shape
from visnet.layout.collapse import CollapsedGraph, collapse, is_collapsible
from visnet.layout.geometry import Box
from visnet.layout.label_text import LabelVariants
from visnet.layout.panels import ArrayPanel
from visnet.model.graph import Graph, Layer
from visnet.model.model import Model
from visnet.model.network import Network
from visnet.model.recording import Target
from visnet.ops import LINEAR, Flatten

MAX_NEURON_COUNT = 64
"""Per column, in a network without feature maps."""
MAX_NEURON_COUNT_WITH_MAPS = 16

MAX_DETAILED_MAP_SIDE, MAX_DETAILED_CHANNEL_COUNT = 12, 8
"""A network with larger or more feature maps has a compact overview."""

MAX_NARROW_WIDTH = 500
"""In a narrower viewport, neuron columns are packed closely instead of being scaled down."""

MIN_BOX_WIDTH, WRAPPED_BOX_WIDTH = 42.0, 110.0


class ViewMode(Enum):
    GRAPH = "graph"
    KERNELS = "kernels"
    MAPS = "maps"
    FILTER = "filter"


def is_rgb_input(graph: Graph, layer: str) -> bool:
    return graph[layer].op.is_input and graph.shapes[layer][2:] == (3,)


@dataclass(frozen=True)
class LayoutInput:
    graph: Graph
    feature_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    view: ViewMode = ViewMode.GRAPH
    unsupported_op_tensors: tuple[tuple[str, str, Shape], ...] = ()
    """(layer, name, shape) for each tensor of an unsupported op. The graph does not declare these."""
    target_size: int = 0
    """The number of values in the target, which is 1 for a class. 0 omits the loss and target nodes."""
    filter_ref: FilterRef | None = None
    """The subject of ViewMode.FILTER."""
    shows_all_inputs: bool = False
    """Whether the filter has a row for every input channel."""
    expanded_scopes: frozenset[str] = frozenset()
    scopes: tuple[str, ...] = ()
    """`graph.scopes`. It is part of a layout's cache key, because graphs compare equal without it."""
    output_classes: tuple[tuple[str, ...], ...] = ()
    """As `Encoding.output_classes`."""
    is_narrow: bool = False
    """Whether it is a node-link diagram with short titles and small gaps."""

    @classmethod
    def from_model(cls, model: Model, view: ViewMode = ViewMode.GRAPH) -> Self:
        result = cls.from_network(model.network, model.feature_names, model.class_names, view)
        return replace(result, output_classes=model.encoding.output_classes)

    @classmethod
    def from_network(
        cls,
        network: Network,
        feature_names: tuple[str, ...] = (),
        class_names: tuple[str, ...] = (),
        view: ViewMode = ViewMode.GRAPH,
    ) -> Self:
        graph = network.graph
        unsupported = tuple(
            (layer.name, name, array.shape)
            for layer in graph
            if not layer.op.is_supported
            for name, array in network.weights[layer.name].items()
        )
        features = feature_names if (len(feature_names),) == graph.shapes[graph.input.name] else ()
        if view is ViewMode.KERNELS and not any(layer.op.is_projection for layer in graph):
            view = ViewMode.GRAPH
        return cls(graph, features, class_names, view, unsupported, scopes=graph.scopes)

    def with_target(self, target: Target | None) -> Self:
        """With the loss and target nodes, unless `target` is None."""
        if target is None or self.view is not ViewMode.GRAPH:
            return self
        if len(self.graph.outputs) > 1:
            return replace(self, target_size=len(self.graph.outputs))
        return replace(self, target_size=1 if isinstance(target, int) else target.size)

    def with_width(self, width: float) -> Self:
        return replace(self, is_narrow=True) if width < MAX_NARROW_WIDTH and self.is_node_link else self

    def with_filter(self, options: ViewOptions) -> Self:
        """Apply the Filter view's `options`. Without a convolution, that view is the network."""
        if self.view is not ViewMode.FILTER:
            return self
        filter_ref = FilterRef.from_options(self.graph, options)
        view = ViewMode.FILTER if filter_ref else ViewMode.GRAPH
        return replace(self, view=view, filter_ref=filter_ref, shows_all_inputs=options.get("all") is True)

    def with_expanded(self, scopes: Iterable[str]) -> Self:
        return (
            replace(self, expanded_scopes=frozenset(scopes) - {""})
            if is_collapsible(self.graph) and not self.filter_ref
            else self
        )

    @cached_property
    def collapsed(self) -> CollapsedGraph:
        if self.filter_ref:
            return CollapsedGraph((self.graph[self.filter_ref.layer],), {}, {})
        return collapse(self.graph, self.expanded_scopes)

    def get_tensor_shapes(self, layer: str) -> dict[str, Shape]:
        unsupported = {name: shape for owner, name, shape in self.unsupported_op_tensors if owner == layer}
        return unsupported or self.graph.weight_shapes[layer]

    @cached_property
    def _has_feature_maps(self) -> bool:
        return any(
            math.prod(self.graph.shapes[layer.name][:-1]) > 1 for layer in self.graph if not layer.op.is_input
        )

    @cached_property
    def is_compact(self) -> bool:
        """Whether the overview omits pre-activations and large matrices, to make room for values."""
        shapes = [self.graph.shapes[layer.name] for layer in self.graph if layer.op.is_convolution]
        has_large_maps = any(
            max(shape[:-1]) > MAX_DETAILED_MAP_SIDE or shape[-1] > MAX_DETAILED_CHANNEL_COUNT
            for shape in shapes
        )
        return self.view is not ViewMode.KERNELS and (has_large_maps or is_collapsible(self.graph))

    def has_neurons(self, layer: Layer) -> bool:
        shape = self.graph.shapes[layer.name]
        max_count = (
            MAX_NEURON_COUNT_WITH_MAPS
            if self._has_feature_maps or isinstance(layer.op, Flatten)
            else MAX_NEURON_COUNT
        )
        return len(shape) == 1 and shape[0] <= max_count and self.view is ViewMode.GRAPH

    @cached_property
    def is_node_link(self) -> bool:
        """Whether every layer is drawn as a column of neurons."""
        return all(map(self.has_neurons, self.graph)) and not self.collapsed.groups

    def get_class_names(self, layer: Layer) -> tuple[str, ...]:
        """Those of output `layer`."""
        classes = self.output_classes
        return classes[self.graph.outputs.index(layer)] if classes else self.class_names

    def shows_probabilities(self, layer: Layer) -> bool:
        """Whether `layer` is an output that is a softmax, or the logits of named classes."""
        if layer.name not in self.graph.output_packing.shapes:
            return False
        shape, activation = self.graph.shapes[layer.name], layer.activation
        if self.is_narrow and activation.name == "softmax" and len(self.graph.layers) > 3:
            return False  # The neurons display the probabilities, and the edges get the width of the bars.
        has_logits = activation == LINEAR and len(self.get_class_names(layer)) == shape[0]
        is_classifier = len(shape) == 1 and shape[0] > 1 and (has_logits or activation.spec.across_channels)
        return is_classifier and self.view is ViewMode.GRAPH

    def get_output_names(self, layer: Layer) -> tuple[str, ...]:
        count, names = self.graph.shapes[layer.name][-1], self.get_class_names(layer)
        if count == 1 and len(names) == 2:
            return (f"P({names[1]})",)
        return names if len(names) == count else tuple(map(str, range(count)))


@dataclass(frozen=True)
class LayerConstraints:
    panel_width: float
    """The width of one feature map panel. All flexible widths are proportional to it."""
    height: float
    single_row: bool
    """Whether all layers are in a single row."""
    has_bundle: bool
    """Whether the layer's weights are drawn as an edge bundle."""
    has_headroom: bool
    """Whether its neurons reserve space above them, for biases or to align with neurons that have biases."""

    @property
    def min_width(self) -> float:
        """The minimum width of the layer box."""
        return MIN_BOX_WIDTH if self.single_row else min(self.panel_width * 1.7, WRAPPED_BOX_WIDTH)


@dataclass(frozen=True)
class PanelGroup:
    """Panels under one heading."""

    panels: tuple[ArrayPanel, ...]
    heading: LabelVariants = ()
    gap: float = 5
    """The gap to its left."""
    y_offset: float = 0
    """The offset below the vertical center of the layer box."""

    @cached_property
    def box(self) -> Box:
        return Box.from_boxes(panel.outer_box for panel in self.panels)
