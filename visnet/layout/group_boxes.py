"""The box of a collapsed group, with a thumbnail of each block's output, and the brackets of open scopes."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from visnet.formatting import format_count
from visnet.layout.collapse import LayerGroup
from visnet.layout.geometry import Box
from visnet.layout.heatmaps import TILE_LABEL_HEIGHT
from visnet.layout.inputs import LayerConstraints, LayoutInput, PanelGroup
from visnet.layout.label_text import LabelVariants, list_path_suffixes
from visnet.layout.layer_boxes import PADDING, LayerBox, assemble_layer_box
from visnet.layout.panels import ActivationStage, ThumbnailPanel

MIN_GROUP_WIDTH = 84.0
THUMBNAIL_GAP = 5.0
MAX_THUMBNAIL_COUNT = 36
BRACKET_HEIGHT = 18.0


@dataclass(frozen=True)
class ScopeBracket:
    """The label above the consecutive nodes of an open scope, within one row."""

    scope: str
    box: Box


def build_group_box(layout_input: LayoutInput, group: LayerGroup, constraints: LayerConstraints) -> LayerBox:
    blocks = group.blocks[-MAX_THUMBNAIL_COUNT:]
    height, label_height = constraints.height, TILE_LABEL_HEIGHT * (len(blocks) > 1)
    side = max(constraints.panel_width * (1.1 if len(blocks) > 1 else 1.6), MIN_GROUP_WIDTH * 0.55)
    side = min(side, height - label_height)
    rows = min(max(round(height / (side + label_height)), 1), len(blocks))
    columns = math.ceil(len(blocks) / rows)
    rows = math.ceil(len(blocks) / columns)
    side = min(side, height / rows - label_height)
    panels = tuple(
        ThumbnailPanel(
            layer=block.layers[-1].name,
            content=ActivationStage.ACTIVATION,
            x=index % columns * (side + THUMBNAIL_GAP),
            y=index // columns * (side + label_height) + label_height,
            side=side,
            label_height=label_height,
            scope=block.scope,
        )
        for index, block in enumerate(blocks)
    )
    heading = ("block outputs", "outputs") if len(blocks) > 1 else ("output",)
    panel_group = PanelGroup(
        panels, (f"last {len(blocks)} outputs",) if len(blocks) < len(group.blocks) else heading
    )
    width = max(panel_group.box.width + 2 * PADDING, MIN_GROUP_WIDTH)
    titles = format_group_title(group), _format_group_subtitle(group)
    return assemble_layer_box(layout_input, group.layers[-1], [panel_group], width, height, titles)


def format_group_title(group: LayerGroup) -> LabelVariants:
    """The scope or, for a repetition, a range such as `block.0–11`."""
    if not group.is_repetition:
        return list_path_suffixes(group.scope)
    last = re.sub(r"^\D+(?=\d+$)", "", group.blocks[-1].scope.rpartition(".")[2])
    return tuple(f"{suffix}–{last}" for suffix in list_path_suffixes(group.scope))


def _format_group_subtitle(group: LayerGroup) -> LabelVariants:
    layers, count = format_count(len(group.layers), "layer"), len(group.blocks)
    if group.is_repetition:
        block_layers = format_count(len(group.blocks[0].layers), "layer")
        return f"{count} blocks of {block_layers} each", f"{count} × {block_layers}", f"× {count}"
    return (f"{count} blocks · {layers}", f"{count} blocks") if count > 1 else (layers,)


def build_brackets(
    columns: Sequence[Sequence[LayerBox]], open_scopes: Mapping[str, str], y: float
) -> Iterator[ScopeBracket]:
    """The brackets above one row of `columns`. The top box of each column determines its scope."""
    for scope, run in groupby(columns, lambda column: open_scopes.get(column[0].layer.name)):
        if scope:
            bounds = Box.from_boxes(layer_box.box for column in run for layer_box in column)
            yield ScopeBracket(scope, Box(bounds.x, y, bounds.width, BRACKET_HEIGHT))
