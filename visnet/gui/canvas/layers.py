"""Painting layer boxes (frames, captions and zoomed-out blocks) and the edges between them."""

import math
from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QImage, QPainterPath

from visnet.gui.canvas.columns import compute_probabilities, fits_gradient_labels
from visnet.gui.canvas.heatmaps import compute_rgb_colors
from visnet.gui.canvas.legend import paint_color_bar
from visnet.gui.canvas.painter import MIN_FONT_SIZE, CanvasPainter, fit_text, measure_text
from visnet.gui.canvas.scene import ColorMappedArray, RgbImageArray, Scene, TensorKind, compute_color_limit
from visnet.gui.theme.colors import apply_opacity, create_image
from visnet.gui.theme.padlock import paint_padlock
from visnet.layout import label_text
from visnet.layout.edges import ChannelEdges
from visnet.layout.geometry import Box
from visnet.layout.heatmaps import count_square_columns
from visnet.layout.inputs import ViewMode
from visnet.layout.layer_boxes import CaptionRole, LayerBox
from visnet.layout.op_views import get_op_view
from visnet.layout.panels import ActivationStage, Heatmap, ProbabilityPanel
from visnet.layout.routing import LayerEdge

CORNER_RADIUS = 6.0
STACK_OFFSET = 2.5
CAPTION_FONT_SIZES = {
    CaptionRole.TITLE: 13.0,
    CaptionRole.SUBTITLE: 11.0,
    CaptionRole.HEADING: 10.0,
    CaptionRole.FOOTER: 10.5,
}
NODE_LINK_FONT_SIZES = {
    CaptionRole.TITLE: 16.0,
    CaptionRole.SUBTITLE: 12.0,
    CaptionRole.HEADING: 11.0,
    CaptionRole.LABEL: 13.0,
    CaptionRole.OPERATOR: 24.0,
}
MAX_CAPTION_SCALE = 1.7

MIN_UNROTATED_WIDTH = 26
BLOCK_LINE_HEIGHT = 12
MAX_THUMBNAIL_SIDE = 96
"""In cells per side."""

MAX_ARROWHEAD_SIZE = 9.0
_ASTERISK = np.array([[(0, 1), (0, -1)], [(0.87, 0.5), (-0.87, -0.5)], [(0.87, -0.5), (-0.87, 0.5)]])


def paint_frame(painter: CanvasPainter, scene: Scene, layer_box: LayerBox) -> None:
    """A block is filled. In a linear diagram, the frame is only a rule under the title."""
    theme, shows_blocks = scene.theme, scene.shows_blocks(painter.zoom)
    box, radius = compute_screen_frame(painter, scene, layer_box), CORNER_RADIUS * min(painter.zoom * 1.4, 1)
    if not layer_box.layer.op.is_supported:
        painter.draw_box(box, apply_opacity(theme.error, 0.1), theme.error, radius=radius)
    elif layer_box.layer.name in scene.diagram.layout_input.collapsed.groups:
        for offset in (2 * STACK_OFFSET * painter.zoom, STACK_OFFSET * painter.zoom, 0):  # A stack of frames.
            frame = box.expand(-offset).translate(2 * offset, 0)
            painter.draw_box(frame, theme.panel, apply_opacity(theme.muted, 0.6), radius=radius)
    elif shows_blocks or not scene.diagram.is_linear:
        painter.draw_box(box, theme.panel if shows_blocks else None, theme.line, radius=radius)
    else:
        painter.draw_lines(np.array([box.x, box.y, box.right, box.y]), theme.line)


def compute_screen_frame(painter: CanvasPainter, scene: Scene, layer_box: LayerBox) -> Box:
    """The frame clipped to the screen, because Qt is slow to fill a much larger path."""
    box = layer_box.box if scene.shows_blocks(painter.zoom) else layer_box.frame
    return painter.camera.map_box(box).clip_to(painter.screen.expand(3 * CORNER_RADIUS))


def paint_captions(painter: CanvasPainter, scene: Scene, layer_box: LayerBox) -> None:
    theme, sizes = scene.theme, CAPTION_FONT_SIZES if layer_box.has_frame else NODE_LINK_FONT_SIZES
    detail_color = theme.muted if layer_box.layer.op.is_supported else theme.error
    for caption in layer_box.captions:
        is_title = caption.role is CaptionRole.TITLE
        size = sizes[caption.role] * min(painter.zoom, MAX_CAPTION_SCALE)
        box = painter.camera.map_box(caption.box)
        size = max(size, 9 if is_title else 8)
        if caption.role is CaptionRole.SUBTITLE and _shows_only_gradients(painter, scene, layer_box):
            painter.draw_caption(box, ("gradients", "∂L"), size, theme.gradients.to_color(0.9), bold=True)
        elif is_title:
            _paint_title(painter, scene, layer_box, box, size, caption.variants)
        elif caption.variants == (label_text.CONVOLUTION_SIGN,):  # The bundled font lacks it.
            painter.draw_lines(
                box.center + _ASTERISK * min(size, box.height) * 0.3, theme.text, max(size / 14, 1)
            )
        else:
            is_detail = caption.role not in (CaptionRole.LABEL, CaptionRole.OPERATOR)
            painter.draw_caption(box, caption.variants, size, detail_color if is_detail else theme.text)
    if layer_box.has_frame:
        _paint_layer_color_bar(painter, scene, layer_box)


def _paint_title(
    painter: CanvasPainter, scene: Scene, layer_box: LayerBox, box: Box, size: float, variants: Sequence[str]
) -> None:
    """A padlock precedes the title of a layer or group with frozen tensors."""
    group = scene.diagram.layout_input.collapsed.groups.get(layer_box.layer.name)
    if (
        any(layer.frozen_label for layer in (group.layers if group else [layer_box.layer]))
        and box.height >= MIN_FONT_SIZE
    ):
        box = Box(box.x + size, box.y, box.width - size, box.height)
        text, fitted_size = fit_text(tuple(variants), round(box.width, 1), round(size), True, True)
        left = box.center[0] - measure_text(text, fitted_size, True) / 2
        paint_padlock(
            painter.qpainter, QPointF(left - 0.6 * size, box.center[1]), 0.8 * size, scene.theme.muted
        )
    painter.draw_caption(box, variants, size, scene.theme.text, bold=True, elide=True)


def _shows_only_gradients(painter: CanvasPainter, scene: Scene, layer_box: LayerBox) -> bool:
    if layer_box.neurons and fits_gradient_labels(painter, layer_box.neurons):
        return False
    return scene.get_gradients(layer_box.layer.name, ActivationStage.PRE_ACTIVATION).new is not None


def _paint_layer_color_bar(painter: CanvasPainter, scene: Scene, layer_box: LayerBox) -> None:
    """Draw the color bar of a block of layers under its first layer."""
    name, box = layer_box.layer.name, painter.camera.map_box(layer_box.color_bar_box)
    tensor = "weight" if scene.diagram.layout_input.view is ViewMode.KERNELS else None
    panels = [panel for panel in scene.diagram.list_panels(name, tensor) if isinstance(panel, Heatmap)]
    size = min(10 * painter.zoom, 15)
    if scene.recording and name not in scene.recording.after:
        painter.draw_caption(box, ("no values", "none"), size, scene.theme.muted)
    elif panels and box.intersects(painter.screen):
        mapped_array = scene.get_displayed_array(name, panels[-1].content).new
        if (
            mapped_array
            and not isinstance(mapped_array, RgbImageArray)
            and (scene.color_limits.heads[name] == name or mapped_array.kind is TensorKind.GRADIENTS)
        ):
            paint_color_bar(
                painter,
                scene.theme,
                Box.from_center(*box.center, min(box.width, size * 15), box.height),
                mapped_array,
                size,
            )


def paint_block(painter: CanvasPainter, scene: Scene, layer_box: LayerBox) -> None:
    theme, layer, box = scene.theme, layer_box.layer, painter.camera.map_box(layer_box.box)
    paint_frame(painter, scene, layer_box)
    title, subtitle = (
        layer_box.get_caption_variants(role) for role in (CaptionRole.TITLE, CaptionRole.SUBTITLE)
    )
    is_group = layer.name in scene.diagram.layout_input.collapsed.groups
    if box.width < MIN_UNROTATED_WIDTH:
        painter.qpainter.save()
        painter.qpainter.translate(*box.center)
        painter.qpainter.rotate(-90)
        rotated_box = Box.from_center(0, 0, box.height - 6, box.width - 1)
        rotated_painter = CanvasPainter(painter.qpainter, painter.camera, rotated_box)
        _paint_title(rotated_painter, scene, layer_box, rotated_box, 10, title)
        painter.qpainter.restore()
        return
    line = Box(box.x + 2, box.y + 3, box.width - 4, BLOCK_LINE_HEIGHT)
    _paint_title(painter, scene, layer_box, line, 10 if box.width > 80 else 9, title)
    if box.height >= 30:
        painter.draw_caption(
            line.translate(0, box.height - 17), _format_block_footer(scene, layer_box), 9, theme.muted
        )
    if box.height >= 42:
        color = theme.muted if layer.op.is_supported else theme.error
        painter.draw_caption(
            line.translate(0, BLOCK_LINE_HEIGHT),
            subtitle if is_group else get_op_view(layer.op).format_kind(layer),
            9,
            color,
        )
    thumbnail_area = Box(
        box.x + 4, box.y + 2 * BLOCK_LINE_HEIGHT + 5, box.width - 8, box.height - 3 * BLOCK_LINE_HEIGHT - 8
    )
    if thumbnail_area.height >= 10:
        paint_thumbnail(painter, scene, layer.name, thumbnail_area)


def paint_thumbnail(painter: CanvasPainter, scene: Scene, layer: str, area: Box) -> None:
    """An image keeps its aspect ratio. A [time, features] matrix is stretched to fill `area`."""
    if mapped_array := scene.get_displayed_array(layer, ActivationStage.ACTIVATION).new:
        image = _render_thumbnail(mapped_array, is_rgb=isinstance(mapped_array, RgbImageArray))
        if mapped_array.array.ndim != 2:
            scale = min(area.width / image.width(), area.height / image.height())
            area = Box.from_center(*area.center, image.width() * scale, image.height() * scale)
        painter.qpainter.drawImage(QRectF(*area), image)
    painter.draw_box(area, None, scene.theme.line)


def _format_block_footer(scene: Scene, layer_box: LayerBox) -> label_text.LabelVariants:
    """The output shape or, for a classifier's output layer, the predicted class."""
    bars = next((panel for panel in layer_box.panels if isinstance(panel, ProbabilityPanel)), None)
    if bars and (probabilities := compute_probabilities(scene, bars)) is not None:
        name = bars.names[int(probabilities.argmax())]
        return f"{name}: {probabilities.max():.0%}", name, f"{probabilities.max():.0%}"
    return (label_text.format_dimensions(scene.graph.shapes[layer_box.layer.name]),)


def _render_thumbnail(mapped_array: ColorMappedArray, is_rgb: bool) -> QImage:
    """An RGB image, a vector wrapped into a square, or the feature map that varies most.

    Each is normalized to its own range.
    """
    array = mapped_array.array
    if array.ndim == 1:
        columns = count_square_columns(array.size)
        array = np.pad(array, (0, -array.size % columns)).reshape(-1, columns)
    array = array.reshape(-1, *array.shape[-2:]) if array.ndim > 2 else array[..., None]
    row_step, column_step = (math.ceil(size / MAX_THUMBNAIL_SIDE) for size in array.shape[:2])
    if is_rgb:
        indices = np.arange(0, array.size, 3).reshape(array.shape[:2])[::row_step, ::column_step]
        pixels = compute_rgb_colors(mapped_array, indices, 1, centered=False)
        return create_image(pixels, QImage.Format.Format_RGB32)
    # Padding makes the first row and column atypical, and the root keeps a single outlier from deciding.
    sample = array[tuple(slice(size // 8, None, math.ceil(size / 8)) for size in array.shape[:2])]
    scores = np.sqrt(np.abs(np.nan_to_num(sample))).std(axis=(0, 1), dtype=float)
    channel = array[::row_step, ::column_step, scores.argmax()]
    return mapped_array.color_map.to_image(channel, compute_color_limit(channel))


def paint_connectors(
    painter: CanvasPainter, scene: Scene, edges: ChannelEdges, color: QColor, width: float = 1
) -> None:
    painter.draw_lines(painter.camera.map_points(edges.lines), color, width)
    head_size = min((3 + 2 * painter.zoom) * width, MAX_ARROWHEAD_SIZE)
    painter.draw_arrows(painter.camera.map_points(scene.orient_edges(edges.arrows)), color, width, head_size)


def paint_layer_edge(
    painter: CanvasPainter, scene: Scene, layer_edge: LayerEdge, highlighted: bool = False
) -> None:
    theme, channel_edges = scene.theme, scene.diagram.channel_edges.get(layer_edge)
    if channel_edges and not scene.shows_blocks(painter.zoom):
        if painter.is_visible(channel_edges.box, MAX_ARROWHEAD_SIZE):
            color = theme.accent if highlighted else apply_opacity(theme.muted, 0.6)
            paint_connectors(painter, scene, channel_edges, color)
    elif painter.is_visible(layer_edge.box):
        color = theme.accent if highlighted else theme.text if layer_edge.is_skip else theme.muted
        painter.set_pen(color, 2 if highlighted else 1 if painter.zoom < 0.8 else 1.3)
        painter.set_brush(None)
        painter.qpainter.drawPath(build_edge_path(painter, layer_edge))
        points = layer_edge.points[1::-1] if scene.has_reversed_edges else layer_edge.points[-2:]
        last = painter.camera.map_points(np.array(points))
        painter.draw_arrowheads(last, color, min(4 + 2.5 * painter.zoom, MAX_ARROWHEAD_SIZE))


def build_edge_path(painter: CanvasPainter, layer_edge: LayerEdge) -> QPainterPath:
    """A polyline through the edge's points, with rounded corners."""
    points = [QPointF(*point) for point in painter.camera.map_points(np.array(layer_edge.points)).tolist()]
    path = QPainterPath(points[0])
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        path.lineTo(_move_toward(corner, before, 9 * painter.zoom))
        path.quadTo(corner, _move_toward(corner, after, 9 * painter.zoom))
    path.lineTo(_move_toward(points[-1], points[-2], 3))
    return path


def _move_toward(corner: QPointF, target: QPointF, distance: float) -> QPointF:
    direction = target - corner
    return corner + direction * min(distance / (math.hypot(direction.x(), direction.y()) or 1), 0.5)
