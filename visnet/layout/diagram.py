"""A laid-out network, with lookup and hit testing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from visnet.layout.edges import ChannelEdges, EdgeBundle, build_channel_edges
from visnet.layout.geometry import Box
from visnet.layout.group_boxes import ScopeBracket
from visnet.layout.inputs import LayoutInput, ViewMode
from visnet.layout.layer_boxes import LayerBox
from visnet.layout.loss_nodes import LossNodes
from visnet.layout.panels import (
    ActivationStage,
    ArrayPanel,
    Heatmap,
    NamePanel,
    ProbabilityPanel,
    TermPanel,
    ThumbnailPanel,
)
from visnet.layout.routing import LayerEdge
from visnet.model.element import ElementRef

MARGIN = 8.0


@dataclass(frozen=True, eq=False)
class Diagram:
    layout_input: LayoutInput
    layer_boxes: Mapping[str, LayerBox]
    bundles: Mapping[str, EdgeBundle]
    """Keyed by target layer."""
    layer_edges: tuple[LayerEdge, ...]
    is_linear: bool
    """Whether all layers form one row. They then have no frames, and channel edges connect neighbors."""
    untruncated: Diagram | None = None
    """If this diagram omits channels or panels: the same layer boxes at the same positions, with all."""
    brackets: tuple[ScopeBracket, ...] = ()
    connectors: ChannelEdges | None = None
    """Lines and arrows that are not edges between layers."""
    is_placeholder: bool = False
    """Whether it has only the input, while the layout is computed in the background."""

    @cached_property
    def box(self) -> Box:
        layer_boxes = [layer_box.outer_box for layer_box in self.layer_boxes.values()]
        layer_boxes += [bracket.box for bracket in self.brackets]
        layer_boxes += [self.loss_nodes.box] if self.loss_nodes else []
        return Box.from_boxes([*layer_boxes, *(layer_edge.box for layer_edge in self.layer_edges)]).expand(
            MARGIN
        )

    @cached_property
    def loss_nodes(self) -> LossNodes | None:
        if not (size := self.layout_input.target_size):
            return None
        return LossNodes.from_outputs(
            [self.layer_boxes[each.name] for each in self.layout_input.graph.outputs], size
        )

    @cached_property
    def min_cell_size(self) -> float:
        layer_boxes = (self.untruncated or self).layer_boxes.values()
        return min(
            float(panel.compute_boxes([0])[0, 3]) for layer_box in layer_boxes for panel in layer_box.panels
        )

    @cached_property
    def channel_edges(self) -> dict[LayerEdge, ChannelEdges]:
        """In a linear diagram, the channel edges that replace each edge between adjacent layers."""
        layer_edges = [
            layer_edge for layer_edge in self.layer_edges if self.is_linear and not layer_edge.is_skip
        ]
        return {
            layer_edge: build_channel_edges(
                self.layer_boxes[layer_edge.source], self.layer_boxes[layer_edge.target]
            )
            for layer_edge in layer_edges
        }

    @cached_property
    def truncated_counts(self) -> dict[str, int]:
        """The number of displayed feature maps of each layer that has more."""
        return {
            panel.layer: panel.axes[0].displayed_count
            for layer_box in self.layer_boxes.values()
            for panel in layer_box.panels
            if isinstance(panel, Heatmap) and panel.is_truncated and panel.tensor is None
            if self.layout_input.view is ViewMode.GRAPH
        }

    def with_channels(self, orders: Mapping[str, tuple[int, ...]]) -> Diagram:
        """Display the channels in `orders`, which has the keys and lengths of `truncated_counts`."""

        def reorder_panel(panel: ArrayPanel) -> ArrayPanel:
            if isinstance(panel, Heatmap) and panel.is_truncated and panel.layer in orders:
                continues_rows = self.is_linear and self.layout_input.graph[panel.layer].op.is_pooling
                is_labeled = panel.tensor is None and not continues_rows
                return replace(panel.with_order(orders[panel.layer]), is_labeled=is_labeled)
            return panel

        return self.map_panels(reorder_panel) if orders else self

    def map_panels(self, function: Callable[[ArrayPanel], ArrayPanel]) -> Diagram:
        layer_boxes = {
            name: replace(layer_box, panels=tuple(map(function, layer_box.panels)))
            for name, layer_box in self.layer_boxes.items()
        }
        return replace(self, layer_boxes=layer_boxes)

    def find_layer_box(self, layer: str) -> LayerBox | None:
        """The box of `layer`, or of the collapsed group that contains it."""
        return self.layer_boxes.get(self.layout_input.collapsed.node_names.get(layer, layer))

    def list_panels(self, layer: str, tensor: str | None = None) -> list[ArrayPanel]:
        """The panels that have one cell per element of a layer's values, or of `tensor`."""
        layer_box = self.layer_boxes.get(layer)
        return (
            [panel for panel in layer_box.panels if panel.tensor == tensor and _has_elements(panel)]
            if layer_box
            else []
        )

    def find_value_panel(
        self, layer: str, stage: ActivationStage = ActivationStage.ACTIVATION
    ) -> ArrayPanel | None:
        """The panel that shows `stage` of `layer`, or else its first value panel."""
        panels = self.list_panels(layer)
        return next((panel for panel in panels if panel.content is stage), panels[0] if panels else None)

    def find_panel(
        self, element: ElementRef, stage: ActivationStage = ActivationStage.ACTIVATION
    ) -> ArrayPanel | None:
        if element.tensor is None:
            return self.find_value_panel(element.layer, stage)
        return next(iter(self.list_panels(element.layer, element.tensor)), None)

    def find_bundle(self, element: ElementRef) -> EdgeBundle | None:
        """The bundle in which the weight `element` is an edge."""
        return self.bundles.get(element.layer) if element.tensor == "weight" else None

    def find_box(self, element: ElementRef) -> Box | None:
        """The bounds of an element, tensor or layer. None if it is not displayed."""
        bundle, panel = self.find_bundle(element), self.find_panel(element)
        if not element.index:
            container = bundle or (panel if element.tensor else self.find_layer_box(element.layer))
            return container.box if container else None
        flat_index = element.to_flat_index(self.layout_input.graph)
        if bundle:
            return Box.from_points(bundle.edges[flat_index].tolist())
        return panel.find_box(flat_index) if panel else None

    def select_variant(self, *elements: ElementRef | None, all_channels: bool = False) -> Diagram:
        """This diagram, or `untruncated` if `all_channels` is set or one of `elements` is omitted."""
        if (untruncated := self.untruncated) is None:
            return self
        omitted = (each and not self.find_box(each) and untruncated.find_box(each) for each in elements)
        return untruncated if all_channels or any(omitted) else self

    def hit_test_layer(self, x: float, y: float) -> LayerBox | None:
        return next(
            (layer_box for layer_box in self.layer_boxes.values() if layer_box.box.contains_point(x, y)), None
        )

    def hit_test_panel(self, x: float, y: float) -> tuple[ArrayPanel, int] | None:
        """The panel at (x, y), and the flat index of its element there."""
        layer_boxes = (each for each in self.layer_boxes.values() if each.box.contains_point(x, y))
        for panel in (panel for layer_box in layer_boxes for panel in layer_box.panels):
            if (flat_index := panel.hit_test(x, y)) is not None:
                return panel, flat_index
        return None


def _has_elements(panel: ArrayPanel) -> bool:
    is_rgb = isinstance(panel, Heatmap) and panel.color_stride
    return not (
        is_rgb
        or isinstance(panel, NamePanel | TermPanel | ThumbnailPanel)
        or (isinstance(panel, ProbabilityPanel) and panel.is_top_k)
    )
