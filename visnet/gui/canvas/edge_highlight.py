"""Highlighting one neuron's edges: those in its bundle, or the top contributors in a large dense layer."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QPointF, QRectF

from visnet.arrays import Indices
from visnet.explanation.dependencies import find_incoming
from visnet.gui.canvas.columns import paint_biases, paint_neurons
from visnet.gui.canvas.edges import compute_max_edge_width, paint_edges, paint_labels
from visnet.gui.canvas.heatmaps import MIN_LABELED_CELL_SIZE
from visnet.gui.canvas.painter import CanvasPainter
from visnet.gui.canvas.scene import Scene
from visnet.gui.theme.colors import apply_opacity
from visnet.layout.edge_labels import EdgeLabels
from visnet.layout.edges import LABEL_HEIGHT, MIN_LABEL_ZOOM, EdgeBundle
from visnet.layout.geometry import Box
from visnet.layout.label_text import LabelVariants
from visnet.layout.panels import ActivationStage
from visnet.model.element import ElementRef

TOP_EDGE_COUNT = 24
MAX_CROWDED_LABELS = 8
"""If a neuron's edges are too close to label all, this many of the largest are labeled."""
LIGHT_DIM_OPACITY, DIM_OPACITY = 0.6, 0.9
"""Overlay opacities for the other edges: when their labels cause no overlap, and when they do."""


def place_highlight_labels(
    painter: CanvasPainter, scene: Scene, bundle: EdgeBundle, edges: Indices
) -> tuple[EdgeLabels, bool]:
    """Labels for `edges`, and whether they reuse the positions of the whole bundle's labels."""
    bundle_labels = bundle.place_all_labels(painter.zoom, scene.label_length)
    if bundle_labels and bundle_labels.placed[edges].all():
        return EdgeLabels(bundle_labels.fractions[edges], bundle_labels.width, bundle_labels.height), True
    return bundle.place_subset_labels(edges, max(painter.zoom, MIN_LABEL_ZOOM / 4), scene.label_length), False


def highlight_edges(
    painter: CanvasPainter,
    scene: Scene,
    bundle: EdgeBundle,
    edges: Indices,
    covered: Sequence[Box] = (),
    extra_dimming: float = 0,
) -> LabelVariants:
    """Highlight `edges` and dim the others, more so with `extra_dimming`. No label overlaps `covered`.

    Returns a note if only some of the edges are labeled.
    """
    if not painter.is_visible(bundle.box) or scene.shows_blocks(painter.zoom):
        return ()
    segments, count = painter.camera.map_points(scene.orient_edges(bundle.edges)), len(edges)
    if not bundle.weighted:
        painter.draw_lines(segments[edges], scene.theme.accent, 2)
        return ()
    labels, reuses_labels = place_highlight_labels(painter, scene, bundle, edges)
    partial_array = scene.get_displayed_array(bundle.layer, "weight")
    max_width = compute_max_edge_width(painter, bundle)
    bundle_labels = bundle.place_all_labels(painter.zoom, scene.label_length)
    if bundle_labels and not reuses_labels:
        _dim_bundle(painter, scene, bundle, DIM_OPACITY)
    elif extra_dimming or count > 1:
        base_opacity = 0 if count == 1 else LIGHT_DIM_OPACITY if reuses_labels else 0.8
        _dim_bundle(painter, scene, bundle, base_opacity + (DIM_OPACITY - base_opacity) * extra_dimming)
    if count > MAX_CROWDED_LABELS and not labels.placed.all() and partial_array.new:
        paint_edges(painter, partial_array.new, edges, segments[edges], hairlines=True)
        edges = np.sort(
            edges[
                np.argsort(-np.abs(partial_array.new.get_values(edges)), kind="stable")[:MAX_CROWDED_LABELS]
            ]
        )
        labels = place_highlight_labels(painter, scene, bundle, edges)[0]
    if count == 1:
        painter.draw_lines(segments[edges], apply_opacity(scene.theme.accent, 0.3), max_width + 5)
    for mapped_array, part in partial_array.split_indices(edges):
        assert mapped_array
        paint_edges(painter, mapped_array, part, segments[part], max_width, arrows=count <= 5)
    if count == 1 and reuses_labels and bundle_labels and not extra_dimming:
        paint_labels(
            painter,
            scene,
            bundle,
            partial_array,
            np.arange(len(bundle.edges)),
            bundle_labels.filter_crossed(bundle.edges, edges),
        )
    uncovered_labels = labels.exclude_overlapping(
        bundle.edges[edges], [painter.camera.unmap_box(box) for box in covered]
    )
    paint_labels(painter, scene, bundle, partial_array, edges, uncovered_labels, highlighted=True)
    labeled_count = int(labels.placed.sum())
    return () if labeled_count == count else (f"{labeled_count} of its {count} weights are labeled",)


def _dim_bundle(painter: CanvasPainter, scene: Scene, bundle: EdgeBundle, opacity: float) -> None:
    left, right = bundle.sources.box.center[0], bundle.targets.box.center[0]
    span = Box.from_points(bundle.edges[[0, -1]].reshape(-1, 2).tolist()).expand(LABEL_HEIGHT)
    area = painter.camera.map_box(Box(left, span.y, right - left, span.height).clip_to(bundle.box)).clip_to(
        painter.screen
    )
    painter.qpainter.fillRect(QRectF(*area).toRect(), apply_opacity(scene.theme.canvas, opacity))
    for neurons in (bundle.sources, bundle.targets):
        paint_neurons(painter, scene, neurons)
    for biases in bundle.adjacent_biases:
        paint_biases(painter, scene, biases)


def paint_top_edges(painter: CanvasPainter, scene: Scene, element: ElementRef) -> LabelVariants:
    """Draw edges into a dense neuron from the inputs with the largest |value × weight|, or |weight|."""
    graph, group = scene.graph, find_incoming(scene.graph, element)
    dependencies, name = group.dependencies, group.layer.inputs[0]
    weights = scene.get_weights(element.layer, "weight")
    magnitudes = np.abs(weights.get_values(dependencies.weight))
    if scene.recording and name in scene.recording.after:
        magnitudes = magnitudes * np.abs(scene.recording.after[name].ravel()[dependencies.source])
    selected = np.argsort(-magnitudes, kind="stable")[:TOP_EDGE_COUNT]
    selected = selected[magnitudes[selected] > 0]
    source = scene.diagram.find_value_panel(name)
    target = scene.diagram.find_value_panel(element.layer, ActivationStage.PRE_ACTIVATION)
    if not (source and target and (end := target.find_box(element.to_flat_index(graph)))):
        return ()
    if panel := scene.diagram.find_panel(ElementRef(element.layer, (), "weight")):
        column = panel.compute_boxes(dependencies.weight)
        if not np.isnan(column[0, 0]):
            corner = column[:, :2].min(axis=0)
            box = Box(*corner, *((column[:, :2] + column[:, 2:]).max(axis=0) - corner))
            painter.draw_box(
                painter.camera.map_box(box).expand(1), None, apply_opacity(scene.theme.accent, 0.8), 1.2
            )
    starts = painter.camera.map_boxes(source.compute_boxes(dependencies.source[selected]))
    starts, tip = starts[:, :2] + starts[:, 2:] / 2, painter.camera.map_box(end)
    segments = np.stack([starts, np.broadcast_to((tip.x, tip.center[1]), starts.shape)], axis=1)
    segments, shown = segments[~np.isnan(starts[:, 0])], selected[~np.isnan(starts[:, 0])]
    painter.draw_lines(segments, apply_opacity(scene.theme.canvas, 0.7), 3)
    paint_edges(painter, weights, dependencies.weight[shown], segments, 2.2)
    painter.set_pen(scene.theme.canvas)
    painter.set_brush(scene.theme.accent)
    for x, y in (
        segments[:, 0].tolist()
        if source.compute_boxes([0])[0, 2] * painter.zoom < MIN_LABELED_CELL_SIZE
        else ()
    ):
        painter.qpainter.drawEllipse(QPointF(x, y), 2.5, 2.5)
    if len(selected) == len(dependencies):
        return ()
    text = f"Top {len(selected)} of {len(dependencies):,} inputs"
    return f"{text}, by value × weight", text
