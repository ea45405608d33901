"""Hit testing, and the readout for the hovered element."""

from dataclasses import replace

from visnet.gui.canvas.columns import compute_probabilities, list_displayed_classes
from visnet.gui.canvas.heatmaps import shows_numbers
from visnet.gui.canvas.legend import format_readout
from visnet.gui.canvas.painter import LEFT, CanvasPainter, measure_text, to_single_line
from visnet.gui.canvas.scene import Scene
from visnet.gui.canvas.tensor_summaries import build_front_slices
from visnet.gui.canvas.terms import find_output_element
from visnet.layout.geometry import Box, Camera, Point, interpolate_segments
from visnet.layout.layer_boxes import HEADER_HEIGHT
from visnet.layout.panels import Heatmap, ProbabilityPanel, SummaryKind, TermPanel, ThumbnailPanel
from visnet.model.element import ElementRef

HIT_TOLERANCE = 6.0
"""The maximum distance in pixels from the pointer to a hovered edge."""
FONT_SIZE, LINE_HEIGHT = 11, 15
MIN_SELF_LABELED_SIZE = 44.0
"""A cell this large displays its own value, and needs no readout."""


def find_element(scene: Scene, camera: Camera, point: Point) -> ElementRef | None:
    """The neuron, weight or bias at `point` or, on a layer's title or background, the whole layer."""
    diagram, graph = scene.diagram, scene.graph
    x, y = camera.unmap_point(*point)
    layer_box = diagram.hit_test_layer(x, y)
    if scene.shows_blocks(camera.zoom):
        return ElementRef(layer_box.layer.name) if layer_box else None
    for heatmap in layer_box.panels if layer_box else ():
        if (
            isinstance(heatmap, Heatmap)
            and heatmap.shows_summary(camera.zoom)
            and heatmap.box.contains_point(x, y)
        ):
            return _find_summarized_element(scene, heatmap, x, y)
    if hit := diagram.hit_test_panel(x, y):
        panel, flat_index = hit
        if isinstance(panel, TermPanel):
            return find_output_element(scene, panel, flat_index)
        if isinstance(panel, ThumbnailPanel):
            return ElementRef(panel.layer)
        if isinstance(panel, ProbabilityPanel):
            flat_index = int(list_displayed_classes(panel, compute_probabilities(scene, panel))[flat_index])
        if panel.tensor is None or panel.tensor in graph.weight_shapes[panel.layer]:
            return ElementRef.from_flat_index(graph, panel.layer, flat_index, panel.tensor)
    for bundle in diagram.bundles.values():
        if bundle.weighted and bundle.box.contains_point(x, y):
            edge = bundle.hit_test(
                x, y, HIT_TOLERANCE / camera.zoom, bundle.place_all_labels(camera.zoom, scene.label_length)
            )
            if edge is not None:
                return ElementRef.from_flat_index(graph, bundle.layer, edge, "weight")
    return (
        ElementRef(layer_box.layer.name)
        if layer_box and (layer_box.has_frame or y < layer_box.box.y + HEADER_HEIGHT)
        else None
    )


def is_thumbnail_at(scene: Scene, camera: Camera, point: Point) -> bool:
    """Whether `point` is on a heatmap whose cells are too small for their numbers."""
    x, y = camera.unmap_point(*point)
    layer_box = scene.diagram.hit_test_layer(x, y)
    return any(
        not shows_numbers(panel, camera.zoom, scene.get_displayed_array(panel.layer, panel.content).new)
        for panel in (layer_box.panels if layer_box else ())
        if isinstance(panel, Heatmap) and panel.box.contains_point(x, y)
    )


def _find_summarized_element(scene: Scene, heatmap: Heatmap, x: float, y: float) -> ElementRef:
    """The weight at (x, y) in a kernel's front slice, or else the whole tensor."""
    if heatmap.summary is not SummaryKind.HISTOGRAM:
        slices, flat_indices = build_front_slices(scene, heatmap)
        if (index := replace(slices, color_stride=0).hit_test(x, y)) is not None:
            return ElementRef.from_flat_index(scene.graph, heatmap.layer, flat_indices.item(index), "weight")
    return ElementRef(heatmap.layer, (), heatmap.tensor)


def paint_readout(painter: CanvasPainter, scene: Scene, element: ElementRef, point: Point) -> None:
    """Draw the readout beside `point`, on the side where it fits."""
    box = scene.diagram.find_box(element)
    if (
        element.index
        and box
        and not scene.diagram.find_bundle(element)
        and box.width * painter.zoom >= MIN_SELF_LABELED_SIZE
    ):
        return
    explains_kernels = scene.graph[element.layer].op.is_convolution
    if not (element.index or explains_kernels or scene.shows_blocks(painter.zoom)):
        return
    lines = [to_single_line(line) for line in format_readout(scene, element)]
    width = max(measure_text(line, FONT_SIZE, not index) for index, line in enumerate(lines)) + 14
    height = LINE_HEIGHT * len(lines) + 8
    x = point[0] + 16 if point[0] + 16 + width < painter.screen.right else max(point[0] - 12 - width, 0)
    y = point[1] + 18 if point[1] + 18 + height < painter.screen.bottom else point[1] - 12 - height
    painter.draw_box(Box(x, y, width, height), scene.theme.panel, scene.theme.muted, radius=5)
    for index, line in enumerate(lines):
        painter.draw_text(
            x + 7,
            y + 4 + LINE_HEIGHT * (index + 0.5),
            line,
            FONT_SIZE,
            scene.theme.text,
            LEFT,
            bold=not index,
        )


def locate_element(scene: Scene, camera: Camera, element: ElementRef) -> Point | None:
    """The center of `element` in screen coordinates. For an edge, the center of its label."""
    bundle, box = scene.diagram.find_bundle(element), scene.diagram.find_box(element)
    if bundle and element.index and (labels := bundle.place_all_labels(camera.zoom, scene.label_length)):
        edge = element.to_flat_index(scene.graph)
        if labels.placed[edge]:
            x, y = camera.map_points(
                interpolate_segments(bundle.edges[edge], labels.fractions[edge])
            ).tolist()
            return x, y
    return camera.map_box(box).center if box else None
