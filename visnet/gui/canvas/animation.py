"""Step animations. Each frame depends only on the playback position, so scrubbing works both ways."""

import numpy as np
from PySide6.QtCore import QPointF
from PySide6.QtGui import QColor

from visnet.arrays import Floats, Indices
from visnet.explanation.steps import Granularity, Phase
from visnet.explanation.timeline import PlaybackPosition
from visnet.gui.canvas.edge_highlight import highlight_edges, place_highlight_labels
from visnet.gui.canvas.edges import compute_edge_color
from visnet.gui.canvas.layers import build_edge_path
from visnet.gui.canvas.outlines import outline_element
from visnet.gui.canvas.painter import DIGIT_WIDTH, CanvasPainter, format_short_number
from visnet.gui.canvas.scene import ColorMappedArray, Scene
from visnet.gui.theme.colors import get_contrast_color
from visnet.layout.edges import EdgeBundle
from visnet.layout.geometry import Box, interpolate_segments
from visnet.layout.panels import ActivationStage
from visnet.model.element import ElementRef

ARRIVAL_PROGRESS = 0.92
"""The step progress at which the tokens arrive and the neuron shows its result."""
MAX_LABELED_TOKENS = 12
PULSE_COUNT = 3


def paint_edge_animation(
    painter: CanvasPainter, scene: Scene, position: PlaybackPosition, element: ElementRef
) -> bool:
    """Animate values along the edges into `element`, or gradients back. False if it has no edge bundle."""
    step, bundles = position.step, scene.diagram.bundles
    if step.phase is Phase.FORWARD:
        bundle = bundles.get(element.layer)
        edges = bundle.find_incoming_edges(element.index[0]) if bundle else None
    elif element.tensor:
        bundle = scene.diagram.find_bundle(element)
        edges = np.array([element.to_flat_index(scene.graph)])
    else:
        bundle = next((bundle for bundle in bundles.values() if bundle.sources.layer == element.layer), None)
        edges = bundle.find_outgoing_edges(element.index[0]) if bundle else None
    if bundle is None or edges is None:
        return False
    if step.granularity is Granularity.TERM and not element.tensor:
        edges = edges[step.term : step.term + 1]
    is_animated = step.granularity <= Granularity.NODE and step.phase is not Phase.UPDATE and bundle.weighted
    if step.granularity > Granularity.NODE and not bundle.place_all_labels(painter.zoom, scene.label_length):
        painter.draw_lines(
            painter.camera.map_points(bundle.edges[edges]), scene.theme.accent, 1 if len(edges) > 1 else 3
        )
    elif len(edges) and (position.progress >= ARRIVAL_PROGRESS or scene.recording is None or not is_animated):
        highlight_edges(painter, scene, bundle, edges)
    elif len(edges):
        _paint_tokens(painter, scene, bundle, edges, position)
    if (
        step.phase is Phase.FORWARD
        and bundle.biases
        and (step.granularity is not Granularity.TERM or not len(edges))
    ):
        outline_element(painter, scene, ElementRef(element.layer, element.index, "bias"), 0.8)
    return True


def _paint_tokens(
    painter: CanvasPainter, scene: Scene, bundle: EdgeBundle, edges: Indices, position: PlaybackPosition
) -> None:
    """A token starts with its neuron's value, and shows the product after it passes the edge's label."""
    forward, (sources, targets) = position.step.phase is Phase.FORWARD, bundle.endpoints
    values = scene.get_values(bundle.sources.layer, ActivationStage.ACTIVATION).new
    mapped_array = (
        values if forward else scene.get_gradients(bundle.layer, ActivationStage.PRE_ACTIVATION).new
    )
    if mapped_array is None or values is None:
        return
    initial_values = mapped_array.get_values((sources if forward else targets)[edges])
    is_weight_gradient = position.step.stage.tensor is not None
    factors = (
        values.get_values(sources[edges])
        if is_weight_gradient
        else scene.get_weights(bundle.layer, "weight").get_values(edges)
    )
    time = position.progress / ARRIVAL_PROGRESS
    eased = time * time * (3 - 2 * time)
    labels, _ = place_highlight_labels(painter, scene, bundle, edges)
    label_fractions = np.where(labels.placed, labels.fractions, 0.5)
    segments = painter.camera.map_points(bundle.edges[edges])
    size = round(min(max(11 * painter.zoom, 10), 16))
    width = (scene.symbols.number_length - 0.5) * size * DIGIT_WIDTH + 8
    margin = np.minimum(width / 2 / np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1), 0.3)
    start, end = 1 - margin, label_fractions if is_weight_gradient else margin
    fractions = end + (start - end) * eased if forward else start + (end - start) * eased
    passed = fractions >= label_fractions if forward else fractions <= label_fractions
    numbers = np.where(
        passed | (is_weight_gradient and eased > 0.5), initial_values * factors, initial_values
    )
    boxes = [
        Box.from_center(x, y, width, size * 1.7)
        for x, y in interpolate_segments(segments, fractions).tolist()
    ]
    labeled = _select_labeled_tokens(boxes, numbers)
    highlight_edges(
        painter, scene, bundle, edges, [boxes[each] for each in labeled], min(1, 8 * time, 8 * (1 - time))
    )
    for token in sorted(range(len(boxes)), key=labeled.__contains__):
        _paint_token(
            painter, scene, mapped_array, boxes[token], float(numbers[token]), size * (token in labeled)
        )


def _select_labeled_tokens(boxes: list[Box], numbers: Floats) -> list[int]:
    """Where tokens overlap, only those of largest magnitude keep their labels."""
    selected: list[int] = []
    for token in (
        np.argsort(-np.abs(numbers), kind="stable").tolist() if len(boxes) <= MAX_LABELED_TOKENS else ()
    ):
        if not any(boxes[token].expand(1).intersects(boxes[other]) for other in selected):
            selected.append(token)
    return selected


def _paint_token(
    painter: CanvasPainter, scene: Scene, mapped_array: ColorMappedArray, box: Box, number: float, size: int
) -> None:
    """With a font `size` of 0, draw an unlabeled dot."""
    fill = compute_edge_color(mapped_array, number)
    if size:
        painter.draw_box(box, fill, scene.theme.canvas, 1.5, box.height)
        text = format_short_number(number, scene.decimals * (not number.is_integer()), scene.label_length)
        painter.draw_text(*box.center, text, size, get_contrast_color(fill), bold=True)
    else:
        _paint_dot(painter, scene, QPointF(*box.center), fill)


def paint_pulses(painter: CanvasPainter, scene: Scene, position: PlaybackPosition) -> None:
    """Animate dots on the layer edges that carry the current layer's inputs or gradients."""
    step = position.step
    if position.progress >= 1 or step.stage.tensor or step.stage.normalizes:
        return
    forward = step.phase is Phase.FORWARD
    color = (scene.theme.activations if forward else scene.theme.gradients).to_color(0.85)
    fraction = position.progress * (PULSE_COUNT if step.granularity > Granularity.NODE else 1) % 1
    for layer_edge in scene.diagram.layer_edges:
        layer = layer_edge.target if forward else layer_edge.source
        if layer == step.layer and painter.is_visible(layer_edge.box):
            center = build_edge_path(painter, layer_edge).pointAtPercent(
                fraction if forward else 1 - fraction
            )
            _paint_dot(painter, scene, center, color)


def _paint_dot(painter: CanvasPainter, scene: Scene, center: QPointF, color: QColor) -> None:
    painter.set_pen(scene.theme.canvas)
    painter.set_brush(color)
    painter.qpainter.drawEllipse(center, 4, 4)
