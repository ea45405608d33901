"""Painting a heatmap: as a sampled image, then with more zoom as cells or neurons, then with its values."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QImage, QPainter

from visnet.arrays import Indices
from visnet.gui.canvas.painter import (
    LEFT,
    MIN_FONT_SIZE,
    CanvasPainter,
    count_fitting_characters,
    fit_font_size,
    format_short_number,
    measure_text,
)
from visnet.gui.canvas.scene import ColorMappedArray, PartialArray, Scene, to_levels
from visnet.gui.canvas.terms import get_displayed_terms
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity, blend_colors, get_contrast_color
from visnet.layout.geometry import Box, Camera, Coordinates
from visnet.layout.inputs import is_rgb_input
from visnet.layout.panels import ActivationStage, Heatmap, TermPanel
from visnet.ops import NO_INDEX

MIN_LABELED_CELL_SIZE, MIN_DENSE_LABELED_CELL_SIZE, MIN_INTEGER_CELL_SIZE = 23, 40, 15
DENSE_CELL_COUNT = 700
MAX_VECTOR_CELLS, MIN_VECTOR_CELL_SIZE = 900, 5
"""Limits for writing cells to SVG and PDF as shapes. More or smaller cells become an image."""
MAX_CIRCLE_COUNT = 250
MIN_OUTLINED_TILE_SIZE = 20
RGB_CHANNEL_NAMES = "red", "green", "blue"

MIN_GAPPED_CELL_SIZE = 9
"""From this size in pixels, cells are separated by gaps."""
MAX_CACHED_PIXELS = 120_000
IMAGE_CACHE_SIZE = 256

ZeroedMask = NDArray[np.bool_] | None
ImageFactory = Callable[[bytes, int, int], QImage]

_image_factories: WeakKeyDictionary[QPainter, ImageFactory] = WeakKeyDictionary()


def paint_heatmap(painter: CanvasPainter, scene: Scene, heatmap: Heatmap) -> None:
    if not painter.is_visible(heatmap.outer_box):
        return
    if isinstance(heatmap, TermPanel):
        partial_array = get_displayed_terms(scene, heatmap)
    else:
        partial_array = scene.get_displayed_array(heatmap.layer, heatmap.content)
    cell_size = heatmap.cell_size * painter.zoom
    if any(heatmap.padding):
        paint_padding(painter, scene, compute_padding_boxes(heatmap, 0, heatmap.padding))
    is_vector = heatmap.tensor is None and len(scene.graph.shapes[heatmap.layer]) == 1
    as_circles = is_vector and cell_size >= (
        MIN_LABELED_CELL_SIZE if heatmap.count <= MAX_CIRCLE_COUNT else MIN_DENSE_LABELED_CELL_SIZE * 1.5
    )
    zeroed = (
        scene.compute_zeroed_mask(heatmap.layer) if heatmap.content is ActivationStage.ACTIVATION else None
    )
    fits_vector_limits = heatmap.count <= MAX_VECTOR_CELLS and cell_size >= MIN_VECTOR_CELL_SIZE
    if as_circles or (painter.is_vector and fits_vector_limits and not heatmap.color_stride):
        _paint_shapes(painter, scene, heatmap, partial_array, zeroed, as_circles)
    else:
        paint_image(painter, scene, heatmap, partial_array, zeroed)
    if heatmap.tensor is None and len(heatmap.axes) == 2 and cell_size < MIN_INTEGER_CELL_SIZE:
        _paint_tile_borders(painter, scene, heatmap)
    if heatmap.is_labeled:
        _paint_tile_labels(painter, scene, heatmap)
    if not heatmap.color_stride and shows_numbers(heatmap, painter.zoom, partial_array.new):
        indices = heatmap.find_indices(painter.camera.unmap_box(painter.screen))
        if zeroed is not None:
            for box in map(
                Box._make, painter.camera.map_boxes(heatmap.compute_boxes(indices[zeroed[indices]])).tolist()
            ):
                painter.draw_caption(box, ("off",), min(max(cell_size * 0.3, 9), 16), scene.theme.text)
            indices = indices[~zeroed[indices]]
        for mapped_array, part in partial_array.split_indices(indices):
            if mapped_array:
                _paint_numbers(painter, scene, heatmap, mapped_array, part, 0.86 if as_circles else 0.92)


def _paint_tile_borders(painter: CanvasPainter, scene: Scene, heatmap: Heatmap) -> None:
    """Outline each feature map, whose zeros are near the background color."""
    boxes = painter.camera.map_boxes(heatmap.tile_boxes)
    if boxes[0, 2] >= MIN_OUTLINED_TILE_SIZE:
        painter.draw_hairline_boxes(boxes, scene.theme.line)


def _paint_tile_labels(painter: CanvasPainter, scene: Scene, heatmap: Heatmap) -> None:
    boxes, is_rgb = (
        painter.camera.map_boxes(heatmap.tile_boxes),
        is_rgb_input(scene.graph, heatmap.layer),
    )
    gap = min(heatmap.axes[0].dy * painter.zoom - boxes[0, 3], 16)
    size = min(12 if boxes[0, 2] > 90 else 10, int(gap))
    if size < MIN_FONT_SIZE:
        return
    for channel, (x, y, width, _) in zip(heatmap.axes[0].displayed_indices, boxes.tolist(), strict=True):
        text = RGB_CHANNEL_NAMES[channel] if is_rgb else f"#{channel}"
        if measure_text(text, size) <= width:
            painter.draw_text(x, y - gap / 2, text, size, scene.theme.muted, LEFT)


def shows_numbers(heatmap: Heatmap, zoom: float, mapped_array: ColorMappedArray | None) -> bool:
    if heatmap.count > DENSE_CELL_COUNT:
        return heatmap.cell_size * zoom >= MIN_DENSE_LABELED_CELL_SIZE
    return heatmap.cell_size * zoom >= (
        MIN_INTEGER_CELL_SIZE if mapped_array and mapped_array.is_integer else MIN_LABELED_CELL_SIZE
    )


def _paint_shapes(
    painter: CanvasPainter,
    scene: Scene,
    heatmap: Heatmap,
    partial_array: PartialArray,
    zeroed: ZeroedMask,
    as_circles: bool,
) -> None:
    indices = heatmap.find_indices(painter.camera.unmap_box(painter.screen))
    colors = compute_cell_colors(scene, partial_array, indices, zeroed)
    cell_size = heatmap.cell_size * painter.zoom
    inset = cell_size * 0.04 if as_circles else 0.5 if cell_size >= MIN_GAPPED_CELL_SIZE else -0.05
    painter.set_pen(scene.theme.line if as_circles else None)
    draw = painter.qpainter.drawEllipse if as_circles else painter.qpainter.drawRect
    for box, color in zip(
        painter.camera.map_boxes(heatmap.compute_boxes(indices)).tolist(), colors.tolist(), strict=True
    ):
        painter.set_brush(QColor.fromRgba(color))
        draw(QRectF(*Box(*box).expand(-inset)))


def _paint_numbers(
    painter: CanvasPainter,
    scene: Scene,
    heatmap: Heatmap,
    mapped_array: ColorMappedArray,
    indices: Indices,
    fraction: float,
) -> None:
    cell_size, decimals = heatmap.cell_size * painter.zoom, mapped_array.choose_decimals(scene.decimals)
    fitted_length = 3 if mapped_array.has_short_integers else max(decimals + 3, 4)
    size = fit_font_size(cell_size * fraction - 1, fitted_length, 9, 18)
    character_count = count_fitting_characters(cell_size * fraction - 1, size)
    boxes = painter.camera.map_boxes(heatmap.compute_boxes(indices))
    centers = boxes[:, :2] + boxes[:, 2:] / 2
    colors = mapped_array.get_colors(indices).tolist()
    text_colors = {color: get_contrast_color(QColor.fromRgb(color)) for color in set(colors)}
    for (x, y), value, color in zip(
        centers.tolist(), mapped_array.get_values(indices).tolist(), colors, strict=True
    ):
        painter.draw_text(
            x,
            y,
            format_short_number(value, decimals, character_count) if value else "0",
            size,
            text_colors[color],
        )


def compute_padding_boxes(heatmap: Heatmap, channel: int, padding: tuple[int, int, int, int]) -> Coordinates:
    """The boxes of the padding cells around one feature map."""
    (top, bottom, left, right), inner = padding, heatmap.axes[-1]
    ys, xs = np.mgrid[-top : inner.rows + bottom, -left : inner.columns + right]
    outside = (ys < 0) | (ys >= inner.rows) | (xs < 0) | (xs >= inner.columns)
    boxes = heatmap.compute_boxes(np.full(outside.sum(), channel))
    boxes[:, :2] += np.stack([xs[outside], ys[outside]], axis=1) * heatmap.cell_size
    return boxes


def paint_padding(painter: CanvasPainter, scene: Scene, boxes: Coordinates, text: str = "0") -> None:
    """Padding is not part of the array, so it is dashed and uncolored."""
    boxes = painter.camera.map_boxes(boxes)
    boxes = boxes[painter.compute_visibility(boxes)]
    if not len(boxes):
        return
    cell_size = boxes[0, 2]
    painter.set_pen(None)
    painter.set_brush(
        scene.theme.canvas if cell_size >= MIN_GAPPED_CELL_SIZE else apply_opacity(scene.theme.muted, 0.22)
    )
    painter.qpainter.drawRects([QRectF(*box) for box in boxes.tolist()])
    if cell_size >= MIN_GAPPED_CELL_SIZE:
        painter.draw_outlines(
            boxes + np.array([1.5, 1.5, -3, -3]), apply_opacity(scene.theme.muted, 0.5), dashed=True
        )
    if cell_size >= MIN_INTEGER_CELL_SIZE and text:
        for x, y in (boxes[:, :2] + cell_size / 2).tolist():
            painter.draw_text(x, y, text, int(np.clip(cell_size * 0.36, 9, 14)), scene.theme.muted)


def compute_cell_colors(
    scene: Scene, partial_array: PartialArray, indices: Indices, zeroed: ZeroedMask
) -> NDArray[np.uint32]:
    """Elements not yet computed are near the background color. Ablated and dropped ones are gray."""
    pending, gray = _get_blank_colors(scene.theme)
    colors = partial_array.get_colors(indices, pending)
    if zeroed is not None:
        colors[zeroed[indices]] = gray
    return colors


@cache
def _get_blank_colors(theme: Theme) -> tuple[int, int]:
    faint, strong = blend_colors(theme.canvas, theme.line, 0.3), blend_colors(theme.canvas, theme.muted, 0.5)
    return faint.rgb(), strong.rgb()


def _sample_pixels(
    heatmap: Heatmap, camera: Camera, pixel_ratio: float, x_range: range, y_range: range
) -> tuple[Indices, Indices, Indices]:
    """The element indices at each pixel center, in the format of `Heatmap.sample_indices`."""
    xs, ys = ((np.arange(each.start, each.stop) + 0.5) / pixel_ratio for each in (x_range, y_range))
    return heatmap.sample_indices((xs - camera.x) / camera.zoom, (ys - camera.y) / camera.zoom)


# While training or stepping, values change but their positions do not.
_sample_pixels_cached = lru_cache(maxsize=48)(_sample_pixels)


def paint_image(
    painter: CanvasPainter, scene: Scene, heatmap: Heatmap, partial_array: PartialArray, zeroed: ZeroedMask
) -> None:
    """Sample the array at each visible pixel, so that the cost is independent of the array's size."""
    area, pixel_ratio = painter.camera.map_box(heatmap.box).clip_to(painter.screen), painter.pixel_ratio
    left, top = math.floor(area.x * pixel_ratio), math.floor(area.y * pixel_ratio)
    x_range = range(left, math.ceil(area.right * pixel_ratio))
    y_range = range(top, math.ceil(area.bottom * pixel_ratio))
    if not (x_range and y_range):
        return
    sample = _sample_pixels_cached if len(x_range) * len(y_range) <= MAX_CACHED_PIXELS else _sample_pixels
    indices, rows, columns = sample(heatmap, painter.camera, pixel_ratio, x_range, y_range)
    if heatmap.color_stride and partial_array.new:
        colors = compute_rgb_colors(
            partial_array.new, indices, heatmap.color_stride, centered=heatmap.tensor is not None
        )
    else:
        colors = compute_cell_colors(scene, partial_array, indices, zeroed)
    colors[indices == NO_INDEX] = 0
    pixels = colors.take(columns, axis=1).take(rows, axis=0)
    if heatmap.cell_size * painter.zoom >= MIN_GAPPED_CELL_SIZE:
        gap = max(round(pixel_ratio), 1)
        pixels[gap:][rows[gap:] != rows[:-gap]] = 0
        pixels[:, gap:][:, columns[gap:] != columns[:-gap]] = 0
    height, width = pixels.shape
    if painter.is_vector:  # PDF viewers blend the color of transparent pixels into their neighbors.
        pixels[pixels == 0] = scene.theme.canvas.rgb() & 0xFFFFFF
        image = _get_image_factory(painter.qpainter)(pixels.tobytes(), width, height)
        painter.qpainter.drawImage(
            QRectF(left / pixel_ratio, top / pixel_ratio, width / pixel_ratio, height / pixel_ratio), image
        )
    else:
        image = QImage(pixels.data, width, height, QImage.Format.Format_ARGB32_Premultiplied)
        image.setDevicePixelRatio(pixel_ratio)
        painter.qpainter.drawImage(QPointF(left / pixel_ratio, top / pixel_ratio), image)


def _get_image_factory(painter: QPainter) -> ImageFactory:
    """The factory returns one QImage for equal pixels, which a PDF then stores once for all pages."""

    @lru_cache(maxsize=IMAGE_CACHE_SIZE)
    def create_image(pixels: bytes, width: int, height: int) -> QImage:
        return QImage(pixels, width, height, QImage.Format.Format_ARGB32)

    return _image_factories.setdefault(painter, create_image)


def compute_rgb_colors(
    mapped_array: ColorMappedArray, indices: Indices, stride: int, centered: bool
) -> NDArray[np.uint32]:
    """Read RGB from elements `stride` apart. `centered` maps zero to gray, else the minimum to black."""
    array = mapped_array.array
    low, high = (
        (-mapped_array.limit, mapped_array.limit)
        if centered
        else (min(array.min().item(), 0), array.max().item())
    )
    colors = np.full(indices.shape, 0xFF000000, np.uint32)
    for channel in range(3):
        values = mapped_array.get_values(np.maximum(indices, 0) + channel * stride)
        colors |= to_levels(values, low, high).astype(np.uint32) << 16 - 8 * channel
    return colors
