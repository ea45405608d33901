"""Paints the sliding window of a convolution or pooling element, and the argmax of max pooling."""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

import numpy as np

from visnet.arrays import Indices
from visnet.explanation.dependencies import find_incoming
from visnet.gui.canvas.heatmaps import (
    MIN_GAPPED_CELL_SIZE,
    MIN_LABELED_CELL_SIZE,
    compute_padding_boxes,
    paint_padding,
)
from visnet.gui.canvas.outlines import (
    compute_region_boxes,
    paint_curves,
)
from visnet.gui.canvas.painter import CanvasPainter
from visnet.gui.canvas.scene import Scene
from visnet.gui.theme.colors import apply_opacity
from visnet.layout.diagram import Diagram
from visnet.layout.geometry import Box, Coordinates
from visnet.layout.label_text import LabelVariants, format_dimensions
from visnet.layout.panels import ActivationStage, Heatmap
from visnet.model.element import ElementRef
from visnet.model.recording import Recording
from visnet.ops import NO_INDEX
from visnet.ops.window import SlidingWindow, WindowOp

SPAN_MARGIN = 12
MAX_CURVE_COUNT = 24
MAX_PADDING_CELLS = 500
MAX_ARGMAX_RINGS = 256


def compute_feature_map_bounds(diagram: Diagram, op: WindowOp, element: ElementRef) -> Box | None:
    """The bounds of the input and output feature maps of `element`."""
    graph, layer = diagram.layout_input.graph, diagram.layout_input.graph[element.layer]
    source, output_panels = diagram.find_value_panel(layer.inputs[0]), diagram.list_panels(element.layer)
    if not isinstance(source, Heatmap):
        return None
    channel = range(element.index[-1], element.index[-1] + 1)
    input_channels = op.find_input_channels(graph.shapes[layer.inputs[0]][-1], channel)
    boxes: list[Box] = []
    for panel, channels in [(source, input_channels), *((each, channel) for each in output_panels)]:
        shape = graph.shapes[panel.layer]
        boxes += map(
            Box._make, compute_region_boxes(panel, shape, (*map(range, shape[:-1]), channels)).tolist()
        )
    return Box.from_boxes(boxes).expand(SPAN_MARGIN) if boxes else None


def paint_window(
    painter: CanvasPainter,
    scene: Scene,
    op: WindowOp,
    element: ElementRef,
    paint_marks: Callable[[CanvasPainter, Scene, ElementRef], None],
) -> LabelVariants:
    """Draw the window of `element` in each input channel, connected to it through the kernel.

    `paint_marks` draws above the window and below the connecting curves.
    """
    graph, diagram, layer = scene.graph, scene.diagram, scene.graph[element.layer]
    if diagram.layout_input.filter_ref not in (None, (element.layer, element.index[-1])):
        return ()
    window, channel = op.build_window(graph.shapes[layer.inputs[0]]), element.index[-1]
    source = diagram.find_value_panel(layer.inputs[0])
    target = diagram.find_value_panel(element.layer, ActivationStage.PRE_ACTIVATION)
    if not isinstance(source, Heatmap):
        return ()
    channels = np.array(op.find_input_channels(window.channels, range(channel, channel + 1)))
    channels = channels[~np.isnan(source.compute_boxes(channels)[:, 0])]
    y, x = element.index[:2] if len(element.index) == 3 else (0, 0)
    has_adjacent_rows = diagram.layout_input.filter_ref and len(channels) > 1
    if not (any(source.padding) or has_adjacent_rows):
        _paint_window_padding(painter, scene, source, window, channels.tolist(), "" if op.is_pooling else "0")
    boxes = _compute_window_boxes(painter, source, window, channels, y, x)
    _paint_window_frames(
        painter, scene, boxes, window, source.cell_size * painter.zoom, x + 1 < window.columns.output_size
    )
    paint_marks(painter, scene, element)
    if diagram.layout_input.filter_ref:  # Its rows already pair each window with a kernel slice.
        return _describe_window(window)

    waypoints = [[Box(*box) for box in boxes[:MAX_CURVE_COUNT].tolist()]]
    if kernels := diagram.find_panel(ElementRef(element.layer, (), "weight")):
        shape = graph.weight_shapes[element.layer]["weight"]
        slices = compute_region_boxes(
            kernels, shape, (range(shape[0]), range(shape[1]), range(1), range(channel, channel + 1))
        )
        if len(slices) and isinstance(kernels, Heatmap):
            tile = painter.camera.map_box(Box(slices[0, 0], slices[0, 1], *kernels.tile_size)).expand(1)
            painter.draw_box(tile, None, scene.theme.accent, 2 if tile.width > 40 else 1.4)
            waypoints.append([tile])
    if target and (box := target.find_box(element.to_flat_index(graph))):
        waypoints.append([painter.camera.map_box(box)])
    if source.cell_size * painter.zoom < MIN_LABELED_CELL_SIZE:  # Curves would cross the cells' labels.
        for starts, ends in pairwise(waypoints):
            paint_curves(
                painter, scene, [(start, ends[0]) for start in starts], 0.7 if len(starts) < 4 else 0.45
            )
    return _describe_window(window)


def _compute_window_boxes(
    painter: CanvasPainter, source: Heatmap, window: SlidingWindow, channels: np.ndarray, y: int, x: int
) -> Coordinates:
    rows, columns = window.rows, window.columns
    boxes = source.compute_boxes(channels)
    boxes[:, :2] += (
        np.array([x * columns.stride - columns.pad_before, y * rows.stride - rows.pad_before])
        * source.cell_size
    )
    boxes[:, 2:] *= (columns.span, rows.span)
    return painter.camera.map_boxes(boxes)


def _paint_window_padding(
    painter: CanvasPainter,
    scene: Scene,
    source: Heatmap,
    window: SlidingWindow,
    channels: list[int],
    text: str,
) -> None:
    padding = (
        window.rows.pad_before,
        window.rows.pad_after,
        window.columns.pad_before,
        window.columns.pad_after,
    )
    if not any(padding) or not channels:
        return
    count = window.rows.padded_size * window.columns.padded_size - window.rows.size * window.columns.size
    if source.cell_size * painter.zoom >= 3 and count <= MAX_PADDING_CELLS and len(channels) == 1:
        paint_padding(painter, scene, compute_padding_boxes(source, channels[0], padding), text)
    elif len(channels) <= 4:
        boxes = source.compute_boxes(channels)
        boxes[:, :2] -= np.array([padding[2], padding[0]]) * source.cell_size
        boxes[:, 2:] *= (window.columns.padded_size, window.rows.padded_size)
        painter.draw_outlines(painter.camera.map_boxes(boxes), scene.theme.muted, dashed=True)


def _paint_window_frames(
    painter: CanvasPainter,
    scene: Scene,
    boxes: Coordinates,
    window: SlidingWindow,
    cell_size: float,
    has_next_position: bool,
) -> None:
    """At high zoom, also draw the next window position and the sampled cells of a dilated window."""
    accent = scene.theme.accent
    if cell_size >= MIN_GAPPED_CELL_SIZE:
        if has_next_position:
            painter.draw_outlines(
                boxes + np.array([window.columns.stride * cell_size, 0, 0, 0]),
                apply_opacity(accent, 0.55),
                dashed=True,
            )
        if max(window.rows.dilation, window.columns.dilation) > 1:
            ys, xs = np.mgrid[
                : window.rows.span : window.rows.dilation, : window.columns.span : window.columns.dilation
            ]
            corners = (boxes[:, None, :2] + np.stack([xs.ravel(), ys.ravel()], axis=1) * cell_size).reshape(
                -1, 2
            )
            painter.draw_outlines(np.hstack([corners, np.full_like(corners, cell_size)]), accent)
        painter.draw_outlines(boxes, scene.theme.canvas, 5)
    painter.draw_outlines(
        boxes,
        accent,
        2.5 if cell_size >= MIN_GAPPED_CELL_SIZE else 1.4 if len(boxes) <= MAX_CURVE_COUNT else 1,
    )


def _describe_window(window: SlidingWindow) -> LabelVariants:
    rows, columns = window.rows, window.columns
    stride = (
        rows.stride if rows.stride == columns.stride else format_dimensions((rows.stride, columns.stride))
    )
    pads = {rows.pad_before, rows.pad_after, columns.pad_before, columns.pad_after}
    padding = (
        "no padding" if pads == {0} else f"padding {' to '.join(map(str, sorted({min(pads), max(pads)})))}"
    )
    text = f"{format_dimensions((rows.kernel, columns.kernel))} window, stride {stride}"
    return f"{text}, {padding}", text


def paint_argmax_rings(painter: CanvasPainter, scene: Scene, focus: ElementRef) -> None:
    """Ring the argmax of a max pooling element and, at high zoom, of its feature map; or of a whole layer."""
    layer, recording = scene.graph[focus.layer], scene.recording
    if recording is None or layer.name not in recording.after:
        return
    source, shape = scene.diagram.find_value_panel(layer.inputs[0]), scene.graph.shapes[layer.name]
    if source is None or not painter.is_visible(source.box):
        return

    def paint_rings(argmax_indices: Indices, opacity: float) -> None:
        boxes = painter.camera.map_boxes(source.compute_boxes(argmax_indices[argmax_indices != NO_INDEX]))
        for box in map(Box._make, boxes[painter.compute_visibility(boxes)].tolist()):
            box, is_large = box.expand(-box.width * 0.06), box.width >= 2 * MIN_GAPPED_CELL_SIZE
            if is_large:
                painter.draw_box(box, None, apply_opacity(scene.theme.canvas, opacity), 3.6, box.width)
            painter.draw_box(
                box, None, apply_opacity(scene.theme.accent, opacity), 1.8 if is_large else 1, box.width
            )

    size, pooled = math.prod(shape), scene.get_values(layer.name, ActivationStage.ACTIVATION)
    others = range(focus.index[-1], size, shape[-1]) if focus.index else range(size)
    if (
        pooled.new
        and len(others) <= MAX_ARGMAX_RINGS
        and source.compute_boxes([0])[0, 2] * painter.zoom >= MIN_GAPPED_CELL_SIZE
    ):
        computed = pooled.is_new(np.array(others))
        paint_rings(
            _compute_argmax_indices(recording, layer.name, others)[computed], 0.5 if focus.index else 1
        )
    if focus.index:
        flat_index = focus.to_flat_index(scene.graph)
        paint_rings(_compute_argmax_indices(recording, layer.name, range(flat_index, flat_index + 1)), 1)


@lru_cache(maxsize=2)
def _compute_argmax_indices(recording: Recording, layer: str, indices: range) -> Indices:
    """For each flat output index in `indices`, the flat input index of its window's maximum."""
    graph, op_inputs, argmax_indices = recording.network.graph, recording.get_op_inputs(layer), []
    for flat_index in indices:
        group = find_incoming(graph, ElementRef.from_flat_index(graph, layer, flat_index))
        argmax_indices.append(
            group.dependencies.source[group.layer.op.compute_partials(op_inputs, group.dependencies).argmax()]
        )
    return np.array(argmax_indices)
