"""A layer's box: its panels side by side, below a title and above its output shape."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from typing import Self

from visnet.layout import label_text
from visnet.layout.geometry import Box
from visnet.layout.inputs import LayerConstraints, LayoutInput, PanelGroup, ViewMode
from visnet.layout.op_views import get_op_view
from visnet.layout.panel_groups import PanelGroupBuilder
from visnet.layout.panels import ArrayPanel, Heatmap, NamePanel, NeuronPanel, ProbabilityPanel, RowPanel
from visnet.model.graph import Layer

TITLE_HEIGHT, LINE_HEIGHT = 20.0, 15.0
PADDING = 4.0
FRAME_TOP = TITLE_HEIGHT + LINE_HEIGHT + 2
HEADER_HEIGHT = FRAME_TOP + LINE_HEIGHT + 2
FOOTER_HEIGHT = PADDING + 2 * LINE_HEIGHT + 1
CAPTION_OVERHANG = 3.0
"""How far captions may extend into the gap between layer boxes."""
NODE_LINK_OVERHANG, NARROW_OVERHANG = 38.0, 12.0
PANEL_WIDTH_SCALES = (1, 0.7, 0.48, 0.34, 0.24)


class CaptionRole(Enum):
    TITLE = auto()
    SUBTITLE = auto()
    HEADING = auto()
    FOOTER = auto()
    LABEL = auto()
    OPERATOR = auto()


@dataclass(frozen=True)
class Caption:
    """The longest of `variants` that fits `box` is drawn. Caption boxes never overlap."""

    box: Box
    variants: label_text.LabelVariants
    role: CaptionRole


@dataclass(frozen=True)
class LayerBox:
    layer: Layer
    box: Box
    panels: tuple[ArrayPanel, ...]
    captions: tuple[Caption, ...]
    has_frame: bool
    """False for a plain neuron column, which has no frame and no footer."""

    @property
    def port_y(self) -> float:
        """The y at which layer edges attach."""
        return self.box.y + (self.box.height + HEADER_HEIGHT - FOOTER_HEIGHT * self.has_frame) / 2

    @property
    def frame(self) -> Box:
        """The box around the panels and their headings."""
        bottom = self.box.bottom - (FOOTER_HEIGHT - PADDING) * self.has_frame
        return self.box._replace(y=self.box.y + FRAME_TOP, height=bottom - self.box.y - FRAME_TOP)

    @property
    def unused_height(self) -> float:
        """The height that the panels leave empty."""
        content_box = Box.from_boxes(panel.outer_box for panel in self.panels) if self.panels else self.frame
        return 2 * min(
            content_box.y - self.box.y - HEADER_HEIGHT,
            self.box.bottom - FOOTER_HEIGHT * self.has_frame - content_box.bottom,
        )

    @cached_property
    def outer_box(self) -> Box:
        """`box`, extended by the captions that overhang it."""
        return Box.from_boxes([self.box, *(caption.box for caption in self.captions)])

    @property
    def neurons(self) -> NeuronPanel | None:
        return next((panel for panel in self.panels if isinstance(panel, NeuronPanel)), None)

    @property
    def color_bar_box(self) -> Box:
        """The position of the layer's color bar."""
        return Box(self.box.x, self.box.bottom - LINE_HEIGHT, self.box.width, LINE_HEIGHT)

    def get_caption_variants(self, role: CaptionRole) -> label_text.LabelVariants:
        return next((caption.variants for caption in self.captions if caption.role is role), ())

    def translate(self, dx: float, dy: float) -> Self:
        return replace(
            self,
            box=self.box.translate(dx, dy),
            panels=tuple(panel.translate(dx, dy) for panel in self.panels),
            captions=tuple(replace(caption, box=caption.box.translate(dx, dy)) for caption in self.captions),
        )

    def reduce_height(self, amount: float) -> Self:
        return replace(
            self,
            box=self.box._replace(height=self.box.height - amount),
            panels=tuple(panel.translate(0, -amount / 2) for panel in self.panels),
            captions=tuple(
                replace(caption, box=caption.box.translate(0, -amount * (caption.role is CaptionRole.FOOTER)))
                for caption in self.captions
            ),
        )


def build_layer_boxes(
    layout_input: LayoutInput, layer: Layer, constraints: LayerConstraints, overview_only: bool = False
) -> tuple[LayerBox, LayerBox]:
    """The layer's overview and its variant that omits nothing. Both have the same bounds, at the origin."""
    is_tiled = layout_input.view is not ViewMode.GRAPH
    builder = PanelGroupBuilder(layout_input, layer, constraints, is_tiled, layout_input.is_compact)
    overview = full = list(builder)
    is_truncated = (
        _count_displayed_channels(layout_input, layer, overview) < layout_input.graph.shapes[layer.name][-1]
    )
    if not overview_only and (is_truncated or (layout_input.is_compact and not is_tiled)):
        max_width = max(_compute_content_width(overview), constraints.min_width - 2 * PADDING)
        full = _fit_groups(replace(builder, all_channels=True, is_compact=False), max_width)
    width = max(
        *(_compute_content_width(each) + 2 * PADDING for each in (overview, full)), constraints.min_width
    )
    titles = (
        label_text.format_title(
            layer,
            not _has_frame(layout_input, overview),
            layout_input.collapsed.open_scopes.get(layer.name, ""),
        ),
        get_op_view(layer.op).format_subtitle(layout_input.graph, layer),
    )
    if layout_input.is_narrow:
        titles = tuple(each for each in titles[0] if " layer" not in each) or titles[0], titles[1]
    layer_box = assemble_layer_box(layout_input, layer, overview, width, constraints.height, titles)
    if full == overview:
        return layer_box, layer_box
    return layer_box, assemble_layer_box(layout_input, layer, full, width, constraints.height, titles)


def get_column_overhang(layout_input: LayoutInput) -> float:
    """How far the captions of a neuron column without a frame may extend on each side."""
    return NARROW_OVERHANG if layout_input.is_narrow else NODE_LINK_OVERHANG


def _compute_content_width(groups: list[PanelGroup]) -> float:
    return sum(group.box.width + group.gap for group in groups) - groups[0].gap


def _fit_groups(builder: PanelGroupBuilder, max_width: float) -> list[PanelGroup]:
    """Reduce the builder's panel width until its groups fit `max_width`, if they can."""
    constraints = builder.constraints
    for scale in PANEL_WIDTH_SCALES:
        narrower = replace(constraints, panel_width=constraints.panel_width * scale)
        groups = list(replace(builder, constraints=narrower))
        if _compute_content_width(groups) <= max_width + 1:
            break
    return groups


def _count_displayed_channels(layout_input: LayoutInput, layer: Layer, groups: list[PanelGroup]) -> int:
    outer_axes = [panel.axes[0] for group in groups for panel in group.panels if isinstance(panel, Heatmap)]
    displayed_counts = [axis.displayed_count for axis in outer_axes if axis.displayed_count < axis.size]
    return min(displayed_counts, default=layout_input.graph.shapes[layer.name][-1])


def _has_frame(layout_input: LayoutInput, groups: list[PanelGroup]) -> bool:
    panels = (panel for group in groups for panel in group.panels)
    return not (layout_input.is_node_link and all(isinstance(panel, RowPanel) for panel in panels))


def assemble_layer_box(
    layout_input: LayoutInput,
    layer: Layer,
    groups: list[PanelGroup],
    width: float,
    height: float,
    titles: tuple[label_text.LabelVariants, label_text.LabelVariants],
) -> LayerBox:
    """Center `groups` in a box at the origin. `height` is the panels', and `titles` has the subtitle too."""
    has_frame = _has_frame(layout_input, groups)
    box = Box(0, 0, width, HEADER_HEIGHT + height + FOOTER_HEIGHT * has_frame)
    panels: list[ArrayPanel] = []
    spans = []
    x = (width - _compute_content_width(groups)) / 2 - groups[0].gap
    for group in groups:
        x, span = x + group.gap, group.box.width
        anchor_box = group.panels[0].box if isinstance(group.panels[0], RowPanel) else group.box
        dx = x + span / 2 - group.box.center[0]
        dy = HEADER_HEIGHT + height / 2 - anchor_box.center[1] + group.y_offset
        panels += [panel.translate(dx, dy) for panel in group.panels]
        spans.append((x, x + span))
        x += span
    layer_box = LayerBox(layer, box, tuple(panels), (), has_frame)
    return replace(layer_box, captions=_build_captions(layout_input, layer_box, groups, spans, titles))


def _build_captions(
    layout_input: LayoutInput,
    layer_box: LayerBox,
    groups: list[PanelGroup],
    spans: list[tuple[float, float]],
    titles: tuple[label_text.LabelVariants, label_text.LabelVariants],
) -> tuple[Caption, ...]:
    layer = layer_box.layer
    overhang = CAPTION_OVERHANG if layer_box.has_frame else get_column_overhang(layout_input)
    # Names and bars are wide enough for the captions above them.
    has_names = layer_box.panels and isinstance(layer_box.panels[0], NamePanel)
    left = 0 if has_names and not layout_input.is_narrow else -overhang
    right = layer_box.box.width + overhang * (
        layer_box.has_frame or not isinstance(layer_box.panels[-1], ProbabilityPanel)
    )
    center = (
        layer_box.neurons.box.center[0]
        if layer_box.neurons and layer.op.is_input
        else layer_box.box.center[0]
    )

    def make_line_box(center: float, left: float, right: float, y: float, height: float = LINE_HEIGHT) -> Box:
        half = min(center - left, right - center)
        return Box(center - half, y, 2 * half, height)

    captions = [
        Caption(make_line_box(center, left, right, 0, TITLE_HEIGHT), titles[0], CaptionRole.TITLE),
        Caption(make_line_box(center, left, right, TITLE_HEIGHT), titles[1], CaptionRole.SUBTITLE),
    ]
    borders = [left, *((a[1] + b[0]) / 2 for a, b in pairwise(spans)), right]
    for group, span, (start, end) in zip(groups, spans, pairwise(borders), strict=True):
        box = make_line_box(sum(span) / 2, start + 0.5, end - 0.5, FRAME_TOP + 1)
        captions.append(Caption(box, group.heading, CaptionRole.HEADING))
    if layer_box.has_frame:
        footer = label_text.format_footer(
            layout_input.graph.shapes[layer.name], _count_displayed_channels(layout_input, layer, groups)
        )
        captions.append(
            Caption(
                make_line_box(center, left, right, layer_box.frame.bottom + 1), footer, CaptionRole.FOOTER
            )
        )
    return tuple(caption for caption in captions if caption.variants)
