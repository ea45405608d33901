"""Outlines around elements and regions, and curves that connect them."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from PySide6.QtCore import QPointF
from PySide6.QtGui import QPainterPath

from visnet.arrays import Shape
from visnet.explanation.steps import Phase
from visnet.gui.canvas.columns import compute_probabilities, list_displayed_classes
from visnet.gui.canvas.heatmaps import MIN_LABELED_CELL_SIZE
from visnet.gui.canvas.painter import CanvasPainter
from visnet.gui.canvas.scene import Scene
from visnet.gui.canvas.terms import list_term_locations
from visnet.gui.theme.colors import apply_opacity
from visnet.layout.geometry import Box, Coordinates
from visnet.layout.op_views import ArrayRegion
from visnet.layout.panels import (
    ActivationStage,
    ArrayPanel,
    BiasPanel,
    Heatmap,
    NeuronPanel,
    ProbabilityPanel,
)
from visnet.model.element import ElementRef

MIN_OUTLINE_SIZE = 6.0
"""In pixels, so that a cell smaller than a pixel is still visible."""


def outline_element(painter: CanvasPainter, scene: Scene, element: ElementRef, opacity: float) -> None:
    """Outline `element` in every panel that displays it."""
    layer_box, flat_index = scene.diagram.layer_boxes.get(element.layer), element.to_flat_index(scene.graph)
    locations = [(panel, flat_index) for panel in scene.diagram.list_panels(element.layer, element.tensor)]
    locations += list_term_locations(scene, element)
    for bars in layer_box.panels if layer_box and not element.tensor else ():
        if isinstance(bars, ProbabilityPanel) and bars.is_top_k:
            rows = np.flatnonzero(
                list_displayed_classes(bars, compute_probabilities(scene, bars)) == flat_index
            )
            locations += [(bars, int(row)) for row in rows]
    for panel, index in locations:
        if (found := panel.find_box(index)) is None or (
            isinstance(panel, ProbabilityPanel) and _is_softmax_pending(scene, panel)
        ):
            continue
        if isinstance(panel, Heatmap) and panel.shows_summary(painter.zoom):
            tiles = map(Box._make, panel.tile_boxes.tolist() if len(panel.axes) > 1 else ())
            found = next((tile for tile in tiles if tile.intersects(found)), found)
        box = painter.camera.map_box(found)
        box = box.expand(
            max(
                (MIN_OUTLINE_SIZE - box.width) / 2,
                3 if isinstance(panel, NeuronPanel | ProbabilityPanel) else 0.5,
            )
        )
        radius = (
            math.inf
            if isinstance(panel, NeuronPanel | BiasPanel)
            else 4
            if isinstance(panel, ProbabilityPanel)
            else 1
        )
        if isinstance(panel, Heatmap):  # A halo, for contrast with cells of any color.
            painter.draw_box(box, None, scene.theme.canvas, 5 if box.width > 20 else 3.4, radius)
        painter.draw_box(
            box, None, apply_opacity(scene.theme.accent, opacity), 2.5 if box.width > 20 else 1.6, radius
        )


def _is_softmax_pending(scene: Scene, bars: ProbabilityPanel) -> bool:
    """Whether the current step computes the logits. The probabilities follow one step later."""
    step = scene.position.step if scene.position else None
    return bool(
        step and step.phase is Phase.FORWARD and step.layer == bars.layer and not step.stage.normalizes
    )


def compute_region_boxes(panel: ArrayPanel, shape: Shape, region: ArrayRegion) -> Coordinates:
    """The bounding box of `region` in each displayed channel of a tiled array."""
    channels = np.arange(region[-1].start, region[-1].stop)
    corners = [[part[end] for part in region[:-1]] for end in (0, -1)]
    first, last = (
        panel.compute_boxes(np.ravel_multi_index((*corner, 0), shape) + channels) for corner in corners
    )
    first[:, 2:] += last[:, :2] - first[:, :2]
    shown: Coordinates = first[~np.isnan(first[:, 0])]
    return shown


def outline_region(
    painter: CanvasPainter,
    scene: Scene,
    panel: ArrayPanel,
    shape: Shape,
    region: ArrayRegion,
    opacity: float = 0.8,
) -> None:
    boxes = painter.camera.map_boxes(compute_region_boxes(panel, shape, region))
    is_large = len(boxes) and boxes[0, 2] > 40
    painter.draw_outlines(boxes, apply_opacity(scene.theme.accent, opacity), 2 if is_large else 1)


def connect_elements(painter: CanvasPainter, scene: Scene, elements: Sequence[ElementRef]) -> None:
    """Draw a curve between consecutive elements, from the first one's activation to pre-activations."""
    boxes, has_numbers = [], False
    for index, element in enumerate(elements):
        panel = scene.diagram.find_panel(
            element, ActivationStage.PRE_ACTIVATION if index else ActivationStage.ACTIVATION
        )
        if panel and (box := panel.find_box(element.to_flat_index(scene.graph))):
            boxes.append(painter.camera.map_box(box))
            is_wide = panel.box.width * painter.zoom > painter.screen.width / 3
            has_numbers |= (
                is_wide
                and isinstance(panel, Heatmap)
                and panel.cell_size * painter.zoom >= MIN_LABELED_CELL_SIZE
            )
            outline_element(painter, scene, element, 0.7)
    if not has_numbers:  # Curves would cross the cells' labels.
        paint_curves(painter, scene, list(pairwise(boxes)))


def paint_curves(
    painter: CanvasPainter, scene: Scene, pairs: Sequence[tuple[Box, Box]], opacity: float = 0.75
) -> None:
    """Draw a curve from the right side of each first box to the left side of its second."""
    path = QPainterPath()
    for start, end in pairs:
        (x0, y0), (x1, y1) = (start.right, start.center[1]), (end.x, end.center[1])
        path.moveTo(x0, y0)
        path.cubicTo(QPointF((x0 + x1) / 2, y0), QPointF((x0 + x1) / 2, y1), QPointF(x1, y1))
    painter.set_pen(apply_opacity(scene.theme.accent, opacity), 1.4 if len(pairs) <= 3 else 1)
    painter.set_brush(None)
    painter.qpainter.drawPath(path)
