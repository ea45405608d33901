"""Ranks layers into columns and fits them to a size: in one row if that is legible, otherwise wrapped."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise

from visnet.layout import loss_nodes
from visnet.layout.collapse import CollapsedGraph
from visnet.layout.diagram import MARGIN, Diagram
from visnet.layout.edges import EdgeBundle
from visnet.layout.filter_diagram import compute_filter_layout
from visnet.layout.group_boxes import BRACKET_HEIGHT, ScopeBracket, build_brackets, build_group_box
from visnet.layout.inputs import LayerConstraints, LayoutInput, ViewMode
from visnet.layout.layer_boxes import (
    FOOTER_HEIGHT,
    HEADER_HEIGHT,
    LayerBox,
    build_layer_boxes,
    get_column_overhang,
)
from visnet.layout.op_views import WeightStyle, get_op_view
from visnet.layout.panels import BiasPanel
from visnet.layout.routing import EdgeRouter, LayerPosition
from visnet.model.graph import Layer

MIN_BODY_HEIGHT = 140.0
GAP, WIDE_GAP, STACK_GAP = 13.0, 20.0, 8.0
ROW_GAP = 24.0
"""The approximate height that edges need between two rows."""
MIN_BUNDLE_WIDTH, MAX_BUNDLE_WIDTH, NARROW_BUNDLE_WIDTH = 84.0, 320.0, 34.0

MIN_PANEL_WIDTH, WRAPPED_PANEL_WIDTH = 36.0, 46.0
TILED_VIEW_PANEL_WIDTHS = (520.0, 420.0, 340.0, 275.0, 220.0, 180.0, 145.0, 118.0, 95.0, 76.0)
MIN_SINGLE_ROW_ZOOM = 0.75
"""A single row that would need a smaller zoom to fit is wrapped into several rows."""
MAX_OVERFLOW = 1.02
"""The factor by which a fitted row may exceed the available width."""
MAX_SINGLE_ROW_RANKS = 24
MAX_FITTED_ROWS = 5
"""With more rows than this, panel sizes are not fitted to the available size."""
SIZE_QUANTUM = 48
"""Wrapped layouts are slow, so their size is rounded down to a multiple of this and cached."""


def compute_ranks(graph: CollapsedGraph) -> list[list[Layer]]:
    """Group layers into columns by longest path from the input. Skip branches go on top, near the gutter."""
    rank: dict[str, int] = {}
    for name, sources in graph.inputs.items():
        rank[name] = 1 + max((rank[source] for source in sources), default=-1)
    latest = dict.fromkeys(rank, max(rank.values()))
    for name, sources in reversed(graph.inputs.items()):
        for source in sources:
            latest[source] = min(latest[source], latest[name] - 1)
    columns: list[list[Layer]] = [[] for _ in range(max(rank.values()) + 1)]
    for layer in graph.layers:
        columns[rank[layer.name]].append(layer)
    order: dict[str, int] = {}
    for column in columns:
        column.sort(
            key=lambda layer: (-latest[layer.name], [order[each] for each in graph.inputs[layer.name]])
        )
        order |= {layer.name: index for index, layer in enumerate(column)}
    return columns


def count_crossings(graph: CollapsedGraph, columns: Sequence[Sequence[Layer]]) -> list[int]:
    """For each column, the number of layer outputs that cross the gap after it."""
    rank = {layer.name: index for index, column in enumerate(columns) for layer in column}
    last_read = {
        source: index for name, index in rank.items() for source in graph.inputs[name] if source in rank
    }
    changes = [0] * len(columns)
    for source, end in last_read.items():
        changes[rank[source]] += 1
        changes[end] -= 1
    return list(accumulate(changes))


def break_rows(widths: Sequence[float], crossing_counts: Sequence[int], max_width: float) -> list[range]:
    """Wrap at `max_width`, breaking where the fewest edges cross once a row is at least 60% full."""
    rows, start = [], 0
    while start < len(widths):
        end, used_width = start + 1, widths[start]
        break_points = [end]
        while end < len(widths) and used_width + widths[end] <= max_width:
            used_width += widths[end]
            end += 1
            break_points = [*break_points, end] if used_width - widths[end - 1] >= 0.6 * max_width else [end]
        end = min(reversed(break_points), key=lambda break_point: crossing_counts[break_point - 1])
        rows.append(range(start, end))
        start = end
    return rows


@dataclass(frozen=True)
class LayoutCandidate:
    """Layer boxes at one trial size, not yet positioned."""

    layout_input: LayoutInput
    columns: Sequence[Sequence[Layer]]
    panel_width: float
    body_height: float
    single_row: bool = False
    trimmed_height: float = 0
    """Unused height that is removed from every layer box."""
    is_trial: bool = False
    """Whether it only serves to measure the overview, and so omits the slower untruncated boxes."""

    @cached_property
    def bundled_layers(self) -> set[str]:
        """The layers that an edge bundle connects to the previous column, neuron by neuron."""
        single_layers = [column[0] if len(column) == 1 else None for column in self.columns]
        return {
            layer.name
            for source, layer in pairwise(single_layers)
            if self.single_row and source and layer and layer.inputs == (source.name,)
            if get_op_view(layer.op).has_edge_bundle
            if self.layout_input.has_neurons(source) and self.layout_input.has_neurons(layer)
        }

    @cached_property
    def layer_boxes(self) -> dict[str, tuple[LayerBox, LayerBox]]:
        layer_boxes: dict[str, tuple[LayerBox, LayerBox]] = {}
        with_headroom: set[str] = set()
        for column in self.columns:
            shared_height = (
                (self.body_height + HEADER_HEIGHT + FOOTER_HEIGHT + STACK_GAP) / len(column)
                - HEADER_HEIGHT
                - FOOTER_HEIGHT
                - STACK_GAP
            )
            for layer in column:
                has_bundle = layer.name in self.bundled_layers
                is_aligned = not layer.op.is_fully_connected and with_headroom.intersection(layer.inputs)
                if has_bundle and (is_aligned or "bias" in self.layout_input.get_tensor_shapes(layer.name)):
                    with_headroom.add(layer.name)
                height = max(shared_height, MIN_BODY_HEIGHT * 0.66)
                constraints = LayerConstraints(
                    self.panel_width, height, self.single_row, has_bundle, layer.name in with_headroom
                )
                if group := self.layout_input.collapsed.groups.get(layer.name):
                    truncated = full = build_group_box(self.layout_input, group, constraints)
                else:
                    truncated, full = build_layer_boxes(self.layout_input, layer, constraints, self.is_trial)
                trimmed = truncated.reduce_height(self.trimmed_height) if self.trimmed_height else truncated
                layer_boxes[layer.name] = (
                    trimmed,
                    trimmed if full is truncated else full.reduce_height(self.trimmed_height),
                )
        return layer_boxes

    @cached_property
    def gaps(self) -> list[float]:
        """The gap before each column, and after the last."""
        default_gap = min(max(GAP, self.panel_width * 0.24), 30) if self.single_row else 18
        default_gap = max(
            GAP if self.single_row and self.layout_input.is_compact else default_gap,
            (2 * get_column_overhang(self.layout_input) + 2) * self.layout_input.is_node_link,
            WIDE_GAP * (max(count_crossings(self.layout_input.collapsed, self.columns)) > 1),
        )
        bundle_gap = min(max(2.2 * self.panel_width, MIN_BUNDLE_WIDTH), MAX_BUNDLE_WIDTH)
        if self.layout_input.is_narrow:
            default_gap = 2 * get_column_overhang(self.layout_input) + 1
            bundle_gap = min(NARROW_BUNDLE_WIDTH + 3 * (self.panel_width - MIN_PANEL_WIDTH), MAX_BUNDLE_WIDTH)
        weighted = [
            column[0].name in self.bundled_layers and column[0].op.is_fully_connected
            for column in self.columns
        ]
        return [*(bundle_gap if each else default_gap for each in weighted), default_gap]

    @cached_property
    def widths(self) -> list[float]:
        return [max(self.layer_boxes[layer.name][0].box.width for layer in column) for column in self.columns]

    @cached_property
    def heights(self) -> list[float]:
        return [
            sum(self.layer_boxes[layer.name][0].box.height + STACK_GAP for layer in column) - STACK_GAP
            for column in self.columns
        ]

    def compute_width(self, rows: Sequence[range]) -> float:
        max_width = max(
            sum(self.widths[rank] + self.gaps[rank] for rank in row) - self.gaps[row[0]] for row in rows
        )
        first, last = (self.layer_boxes[self.columns[end][0].name][0] for end in (0, -1))
        loss_width = loss_nodes.WIDTH * bool(self.layout_input.target_size)
        overhang = max(last.outer_box.right - last.box.right, loss_width) - first.outer_box.x
        return max_width + overhang + WIDE_GAP * (len(rows) > 1)

    def compute_height(self, rows: Sequence[range]) -> float:
        row_heights = (
            max(self.heights[rank] for rank in row) + self._get_bracket_height(row) for row in rows
        )
        return sum(row_heights) + ROW_GAP * (len(rows) - 0.5)

    def _get_bracket_height(self, row: range) -> float:
        open_scopes = self.layout_input.collapsed.open_scopes
        return BRACKET_HEIGHT * any(open_scopes.get(self.columns[rank][0].name) for rank in row)

    def compute_zoom(self, rows: Sequence[range], width: float, height: float) -> float:
        return min(width / self.compute_width(rows), height / self.compute_height(rows))

    def trim_height(self) -> LayoutCandidate:
        """Remove the height that no layer box uses."""
        unused_height = min(
            layer_box.unused_height for pair in self.layer_boxes.values() for layer_box in pair
        )
        return replace(self, trimmed_height=unused_height - 12) if unused_height > 24 else self

    def build_diagram(self, rows: Sequence[range]) -> Diagram:
        positions: dict[str, LayerPosition] = {}
        for row_index, row in enumerate(rows):
            x = 0.0
            for rank in row:
                right = x + self.widths[rank]
                position = LayerPosition(
                    row_index, rank, x - self.gaps[rank] / 2, right + self.gaps[rank + 1] / 2
                )
                positions |= {layer.name: position for layer in self.columns[rank]}
                x = right + self.gaps[rank + 1]
        collapsed = self.layout_input.collapsed
        layer_pairs = [
            (source, name)
            for name, sources in collapsed.inputs.items()
            if name not in self.bundled_layers
            for source in sources
        ]
        brackets: list[ScopeBracket] = []
        router = EdgeRouter(positions, layer_pairs if self.layout_input.view is ViewMode.GRAPH else [])
        overview, untruncated, tops, y = {}, {}, [], 0.0
        for row_index, row in enumerate(rows):
            y += max(router.get_gutter_height(row_index), STACK_GAP * bool(row_index))
            tops.append(y)
            y += self._get_bracket_height(row)
            max_height = max(self.heights[rank] for rank in row)
            for rank in row:
                top = y + (max_height - self.heights[rank]) / 2 * (len(set(self.heights)) > 1)
                for layer in self.columns[rank]:
                    truncated, full = self.layer_boxes[layer.name]
                    x = (
                        positions[layer.name].left
                        + (self.gaps[rank] + self.widths[rank] - truncated.box.width) / 2
                    )
                    overview[layer.name] = truncated.translate(x, top)
                    untruncated[layer.name] = (
                        overview[layer.name] if full is truncated else full.translate(x, top)
                    )
                    top += truncated.box.height + STACK_GAP
            y += max_height
            columns = [[overview[layer.name] for layer in self.columns[rank]] for rank in row]
            brackets += build_brackets(columns, collapsed.open_scopes, tops[-1])
        is_linear = self.single_row and len(self.columns) == len(overview)
        layer_edges = router.route_edges(overview, tops)

        def assemble_diagram(layer_boxes: Mapping[str, LayerBox], untruncated: Diagram | None) -> Diagram:
            bundles = {
                name: _build_bundle(layer_boxes, name) for name in layer_boxes if name in self.bundled_layers
            }
            return Diagram(
                self.layout_input, layer_boxes, bundles, layer_edges, is_linear, untruncated, tuple(brackets)
            )

        is_truncated = any(truncated is not full for truncated, full in self.layer_boxes.values())
        return assemble_diagram(overview, assemble_diagram(untruncated, None) if is_truncated else None)


def _build_bundle(layer_boxes: Mapping[str, LayerBox], name: str) -> EdgeBundle:
    target = layer_boxes[name]
    source = layer_boxes[target.layer.inputs[0]]
    assert source.neurons and target.neurons
    biases = tuple(panel for panel in (*source.panels, *target.panels) if isinstance(panel, BiasPanel))
    target_biases = next((panel for panel in biases if panel.layer == name), None)
    return EdgeBundle(
        source.neurons, target.neurons, target_biases, target.layer.op.is_fully_connected, biases
    )


@lru_cache(maxsize=8)
def compute_layout(layout_input: LayoutInput, width: float, height: float) -> Diagram:
    """`width` and `height` are the target size. The diagram exceeds them if the network needs more."""
    width, height = width - 2 * MARGIN - 4, height - 2 * MARGIN
    if layout_input.filter_ref:
        return compute_filter_layout(layout_input, width, height)
    if layout_input.view is not ViewMode.GRAPH:
        return _compute_tiled_layout(layout_input, width, height)
    collapsed = layout_input.collapsed
    columns = compute_ranks(collapsed)
    if len(columns) <= MAX_SINGLE_ROW_RANKS and not collapsed.groups:
        has_branches = max(count_crossings(collapsed, columns)) > 1
        body_height = max(
            height - HEADER_HEIGHT - FOOTER_HEIGHT * (not layout_input.is_node_link) - 30 * has_branches,
            MIN_BODY_HEIGHT,
        )
        candidate = LayoutCandidate(
            layout_input, columns, MIN_PANEL_WIDTH, body_height, single_row=True, is_trial=True
        )
        rows = [range(len(columns))]
        zoom = width / candidate.compute_width(rows)
        if zoom >= 1:
            return _fit_width(candidate, rows, width).trim_height().build_diagram(rows)
        if layout_input.is_node_link or zoom >= MIN_SINGLE_ROW_ZOOM:
            return (
                replace(candidate, body_height=body_height + height / zoom - height, is_trial=False)
                .trim_height()
                .build_diagram(rows)
            )
    return _compute_wrapped_layout(
        layout_input, *(max(length // SIZE_QUANTUM, 1) * SIZE_QUANTUM for length in (width, height))
    )


def build_placeholder(layout_input: LayoutInput) -> Diagram:
    layout_input, layer = (
        replace(layout_input, view=ViewMode.GRAPH, target_size=0),
        layout_input.graph.layers[0],
    )
    constraints = LayerConstraints(MIN_BODY_HEIGHT, MIN_BODY_HEIGHT, False, False, False)
    layer_box, _ = build_layer_boxes(layout_input, layer, constraints)
    return Diagram(layout_input, {layer.name: layer_box}, {}, (), is_linear=False, is_placeholder=True)


def _fit_width(candidate: LayoutCandidate, rows: Sequence[range], width: float) -> LayoutCandidate:
    """Find the largest `panel_width` that fits `width`."""

    def bisect_width(high: float, step_count: int, is_trial: bool) -> LayoutCandidate:
        best = candidate
        for _ in range(step_count):
            wider = replace(candidate, panel_width=(best.panel_width + high) / 2, is_trial=is_trial)
            if wider.compute_width(rows) <= width:
                best = wider
            else:
                high = wider.panel_width
        return replace(best, is_trial=False) if best.is_trial else best

    if not candidate.single_row:
        return bisect_width(2 * candidate.panel_width, 3, is_trial=True)
    fitted = bisect_width(max(candidate.body_height * 0.6, 150), 7, is_trial=True)
    # A trial omits the untruncated boxes, which can be wider than the overview's.
    if fitted.compute_width(rows) > MAX_OVERFLOW * width:
        return bisect_width(fitted.panel_width, 3, is_trial=False)
    return fitted


@lru_cache(maxsize=8)
def _compute_wrapped_layout(layout_input: LayoutInput, width: float, height: float) -> Diagram:
    candidate = LayoutCandidate(
        layout_input, compute_ranks(layout_input.collapsed), WRAPPED_PANEL_WIDTH, MIN_BODY_HEIGHT
    )
    rows = _choose_rows(candidate, width, height)
    if len(rows) > MAX_FITTED_ROWS:
        return candidate.build_diagram(rows)
    zoom = min(candidate.compute_zoom(rows, width, height), 1)
    return _fit_width(_fit_height(candidate, rows, height / zoom), rows, width / zoom).build_diagram(rows)


def _fit_height(candidate: LayoutCandidate, rows: Sequence[range], height: float) -> LayoutCandidate:
    extra_height = (height - candidate.compute_height(rows)) / len(rows)
    return (
        replace(candidate, body_height=candidate.body_height + extra_height)
        if extra_height > 1
        else candidate
    )


def _choose_rows(candidate: LayoutCandidate, width: float, height: float) -> list[range]:
    widths = [each + gap for each, gap in zip(candidate.widths, candidate.gaps, strict=False)]
    crossing_counts = (
        count_crossings(candidate.layout_input.collapsed, candidate.columns)
        if candidate.layout_input.view is ViewMode.GRAPH
        else [0] * len(widths)
    )
    ideal = math.sqrt(sum(widths) * (max(candidate.heights) + ROW_GAP) * width / height)
    choices = (break_rows(widths, crossing_counts, ideal * 1.04**step) for step in range(-10, 14))
    return max(choices, key=lambda rows: candidate.compute_zoom(rows, width, height))


def _compute_tiled_layout(layout_input: LayoutInput, width: float, height: float) -> Diagram:
    """Lay out the kernels-only or feature-maps-only view, with every channel."""
    graph, nodes, groups = layout_input.graph, layout_input.collapsed.layers, layout_input.collapsed.groups
    if layout_input.view is ViewMode.KERNELS:
        kernel_layers = {
            layer.name for layer in graph if get_op_view(layer.op).weight_style is WeightStyle.KERNELS
        }
        names = kernel_layers or {layer.name for layer in graph if layer.op.is_projection}
        node_names = {layout_input.collapsed.node_names[name] for name in names}
        layers = [layer for layer in nodes if layer.name in node_names]
    else:
        runnable_names = {layer.name for layer in graph.runnable_layers}
        runnable_nodes = [layer for layer in nodes if layer.name in runnable_names]
        layers = [layer for layer in runnable_nodes if len(graph.shapes[layer.name]) > 1]
        if layout_input.is_compact:
            layers = [layer for layer in layers if layer.name in groups or not layer.op.is_pooling]
        if not any(get_op_view(layer.op).has_window for layer in graph.runnable_layers):
            layers = runnable_nodes
    if any(layer.name not in groups and not layer.op.is_input for layer in layers):
        layers = [layer for layer in layers if layer.name not in groups]
    columns = [[layer] for layer in layers or nodes]
    for panel_width in (
        TILED_VIEW_PANEL_WIDTHS if len(columns) <= MAX_SINGLE_ROW_RANKS else TILED_VIEW_PANEL_WIDTHS[-2:-1]
    ):
        candidate = LayoutCandidate(
            layout_input,
            columns,
            panel_width,
            min(panel_width * 1.1, height - HEADER_HEIGHT - FOOTER_HEIGHT - ROW_GAP),
        )
        rows = _choose_rows(candidate, width, height)
        if candidate.compute_zoom(rows, width, height) >= 1:
            break
    return _fit_width(_fit_height(candidate, rows, height), rows, width).trim_height().build_diagram(rows)
