"""Painting the edges between neuron columns, and their weight labels."""

import math
from collections.abc import Iterator

import numpy as np
from PySide6.QtGui import QColor

from visnet.arrays import Indices
from visnet.gui.canvas.painter import (
    LEFT,
    MIN_FONT_SIZE,
    CanvasPainter,
    count_fitting_characters,
    format_short_number,
    measure_text,
)
from visnet.gui.canvas.scene import ColorMappedArray, PartialArray, Scene, TensorKind
from visnet.gui.theme.colors import apply_opacity
from visnet.layout.edge_labels import EdgeLabels
from visnet.layout.edges import EdgeBundle
from visnet.layout.geometry import Box, Coordinates, interpolate_segments

MAX_EDGE_COUNT = 900
"""Per diagram. Above it, each bundle draws only its edges of largest magnitude."""
MAX_WIDE_EDGES = 56
"""Wide strokes are many times slower than hairlines, so only the largest weights get them."""
MAX_OPAQUE_HAIRLINES = 120
"""Above this count, hairlines become more transparent so that they stay distinguishable."""
MAX_ARROWHEADS = 48
MAGNITUDE_LEVELS = 12
"""Edges are quantized by magnitude and painted in one batch per level."""
MAX_LABEL_HEIGHT = 26.0
LABEL_FONT_FRACTION = 0.74
"""Font size as a fraction of the label height."""
GRADIENT_TINT_OPACITY = 0.16
ZERO_WEIGHT_COLOR = "#9aa0ab"
"""For a weight of exactly zero, in either theme."""


def compute_edge_color(mapped_array: ColorMappedArray, value: float) -> QColor:
    """Use only the outer half of the color map, because thin lines in its palest colors are invisible."""
    magnitude = min(abs(value) / mapped_array.limit, 1) if math.isfinite(value) else 1
    return (
        mapped_array.color_map.to_color(math.copysign(0.5 + 0.5 * magnitude, value))
        if value
        else QColor(ZERO_WEIGHT_COLOR)
    )


def compute_drawn_fraction(scene: Scene) -> float:
    """The fraction of each bundle's edges that is drawn."""
    return min(
        MAX_EDGE_COUNT / max(sum(len(bundle.edges) for bundle in scene.diagram.bundles.values()), 1), 1
    )


def paint_bundle(painter: CanvasPainter, scene: Scene, bundle: EdgeBundle) -> None:
    if not painter.is_visible(bundle.box):
        return
    segments = painter.camera.map_points(scene.orient_edges(bundle.edges))
    if not bundle.weighted:
        painter.draw_lines(segments, apply_opacity(scene.theme.muted, 0.6))
        return
    partial_array, fraction = scene.get_displayed_array(bundle.layer, "weight"), compute_drawn_fraction(scene)
    wide_fraction = min(MAX_WIDE_EDGES / sum(len(each.edges) for each in scene.diagram.bundles.values()), 0.4)
    for mapped_array, edges in partial_array.split_indices(np.arange(len(segments))):
        assert mapped_array
        order = edges[np.argsort(np.abs(mapped_array.get_values(edges)), kind="stable")]
        drawn = order[-max(math.ceil(len(order) * fraction), min(len(order), 64)) :]
        wide_count = len(drawn) if len(segments) <= MAX_ARROWHEADS else math.ceil(len(order) * wide_fraction)
        thin_count = max(len(drawn) - wide_count, 0)
        paint_edges(painter, mapped_array, drawn[:thin_count], segments[drawn[:thin_count]], hairlines=True)
        paint_edges(
            painter,
            mapped_array,
            drawn[thin_count:],
            segments[drawn[thin_count:]],
            compute_max_edge_width(painter, bundle),
            _has_arrowheads(painter, bundle),
        )
    if labels := bundle.place_all_labels(painter.zoom, scene.label_length):
        paint_labels(painter, scene, bundle, partial_array, np.arange(len(segments)), labels)


def compute_max_edge_width(painter: CanvasPainter, bundle: EdgeBundle) -> float:
    """The line width for the weight of largest magnitude."""
    radius = min(bundle.sources.radius, bundle.targets.radius) * painter.zoom
    return min(max(radius / 6, 1.8), 6) * (1 if len(bundle.edges) <= MAX_ARROWHEADS else 0.8)


def _has_arrowheads(painter: CanvasPainter, bundle: EdgeBundle) -> bool:
    return (
        len(bundle.edges) <= MAX_ARROWHEADS
        and bundle.targets.radius * painter.zoom >= 2.6 * bundle.sources.count
    )


def paint_edges(
    painter: CanvasPainter,
    mapped_array: ColorMappedArray,
    indices: Indices,
    segments: Coordinates,
    max_width: float = 3,
    arrows: bool = False,
    hairlines: bool = False,
) -> None:
    """Draw each segment with the color and width of its element, the largest magnitude on top."""
    if not len(indices):
        return
    corners = segments.min(axis=1)
    visible = painter.compute_visibility(np.hstack([corners - 8, segments.max(axis=1) - corners + 16]))
    opacity = min(math.sqrt(MAX_OPAQUE_HAIRLINES / len(indices)), 1)
    for level, part in _group_by_magnitude(mapped_array, indices[visible], segments[visible]):
        color = compute_edge_color(mapped_array, level * mapped_array.limit)
        width = 1 + (max_width - 1) * abs(level)
        if hairlines:  # Qt's fast path ends at a width of one device pixel.
            width = 0.7 if painter.is_vector else 1 / painter.pixel_ratio
            color = apply_opacity(color, min((0.16 + 0.7 * abs(level)) * opacity / width, 1))
        if arrows:
            painter.draw_arrows(part, color, width, 6.5 + 1.3 * width)
        else:
            painter.draw_lines(part, color, width)


def _group_by_magnitude(
    mapped_array: ColorMappedArray, indices: Indices, segments: Coordinates
) -> Iterator[tuple[float, Coordinates]]:
    """Yield (level, segments) for signed levels in [-1, 1], in order of increasing magnitude."""
    values = mapped_array.get_values(indices)
    normalized = mapped_array.color_map.to_lut_indices(values, mapped_array.limit) / 127 - 1
    signs = (values > 0).astype(int) - (values < 0)
    levels = signs * np.maximum(np.ceil(np.abs(normalized) * MAGNITUDE_LEVELS), 1)
    for level in sorted(set(levels.tolist()), key=lambda level: (abs(level), level)):
        yield level / MAGNITUDE_LEVELS, segments[levels == level]


def paint_labels(
    painter: CanvasPainter,
    scene: Scene,
    bundle: EdgeBundle,
    partial_array: PartialArray,
    edges: Indices,
    labels: EdgeLabels,
    highlighted: bool = False,
) -> None:
    """`labels` has one entry per index in `edges`."""
    edges, fractions = edges[labels.placed], labels.fractions[labels.placed]
    segments = painter.camera.map_points(bundle.edges[edges])
    dx, dy = (segments[:, 1] - segments[:, 0]).T
    box = Box.from_center(0, 0, labels.width * painter.zoom, labels.height * painter.zoom)
    placements = zip(
        edges.tolist(),
        interpolate_segments(segments, fractions).tolist(),
        np.degrees(np.arctan2(dy, dx)),
        strict=True,
    )
    screen, qpainter = painter.screen.expand(box.width), painter.qpainter
    transform = qpainter.transform()
    for edge, (x, y), angle in placements:
        if screen.contains_point(x, y) and (mapped_array := partial_array.get_array(edge)):
            qpainter.translate(x, y)
            qpainter.rotate(angle)
            is_gradient = mapped_array.kind is TensorKind.GRADIENTS
            symbol = scene.symbols.get_symbol(bundle.layer, "weight", edge, is_gradient=is_gradient)
            paint_value_label(painter, scene, box, mapped_array, edge, highlighted, symbol)
            qpainter.setTransform(transform)


def paint_value_label(
    painter: CanvasPainter,
    scene: Scene,
    box: Box,
    mapped_array: ColorMappedArray,
    flat_index: int,
    highlighted: bool = False,
    symbol: str = "",
) -> None:
    """Draw one element's value in a capsule, after `symbol`. A gradient's capsule is tinted."""
    value, opacity = mapped_array.get_value(flat_index), painter.qpainter.opacity()
    border = scene.theme.accent if highlighted else compute_edge_color(mapped_array, value)
    size = max(int(min(box.height, MAX_LABEL_HEIGHT) * LABEL_FONT_FRACTION), MIN_FONT_SIZE)
    symbol_width = measure_text(f"{symbol} ", size) if symbol else 0
    character_count = count_fitting_characters(box.width - 3 - symbol_width, size)
    text = format_short_number(value, mapped_array.choose_decimals(scene.decimals), character_count)
    if symbol:
        width = symbol_width + measure_text(text, size) + box.height * 0.7
        box = Box.from_center(*box.center, min(box.width, width), box.height)
    elif mapped_array.is_integer:
        box = Box.from_center(*box.center, min(box.width, box.height * 2.1), box.height)
    painter.qpainter.setOpacity(1)  # A dimmed label still occludes the edges behind it.
    painter.draw_box(box, scene.theme.canvas, apply_opacity(border, opacity), radius=box.height)
    painter.qpainter.setOpacity(opacity)
    if mapped_array.kind is TensorKind.GRADIENTS:
        tint = apply_opacity(compute_edge_color(mapped_array, value), GRADIENT_TINT_OPACITY)
        painter.draw_box(box, tint, radius=box.height)
    x, y = box.center
    if symbol:
        left = x - (symbol_width + measure_text(text, size)) / 2
        painter.draw_text(left, y, symbol, size, apply_opacity(scene.theme.text, 0.75), LEFT)
    painter.draw_text(x + symbol_width / 2, y, text, size, scene.theme.text)
