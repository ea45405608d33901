"""What replaces a tensor whose cells are too small to see: one slice of each kernel, or a histogram."""

import math
from dataclasses import replace

import numpy as np
from PySide6.QtCore import QRectF

from visnet.arrays import Indices
from visnet.gui.canvas.heatmaps import paint_image
from visnet.gui.canvas.painter import CanvasPainter
from visnet.gui.canvas.scene import ColorMappedArray, PartialArray, Scene, sample_array
from visnet.gui.theme.colors import apply_opacity
from visnet.layout.geometry import Box
from visnet.layout.panels import Heatmap, SummaryKind

STACK_OFFSET = 0.07
"""The offset between the stacked slices of a kernel, as a fraction of its tile."""
BIN_COUNT = 21
MAX_HISTOGRAM_ASPECT = 2.5


def paint_summary(painter: CanvasPainter, scene: Scene, heatmap: Heatmap) -> None:
    partial_array = scene.get_displayed_array(heatmap.layer, heatmap.content)
    mapped_array = partial_array.old or partial_array.new
    if mapped_array is None or heatmap.color_stride or not painter.is_visible(heatmap.box):
        return
    if heatmap.summary is SummaryKind.HISTOGRAM:
        _paint_histogram(painter, scene, painter.camera.map_box(heatmap.box), mapped_array)
        return
    slices, flat_indices = build_front_slices(scene, heatmap)
    if heatmap.summary is SummaryKind.LARGEST_SLICE:
        boxes, offset = slices.tile_boxes, heatmap.tile_size[0] * STACK_OFFSET
        boxes = painter.camera.map_boxes(boxes)
        stack = [boxes + np.array([1, -1, 0, 0]) * level * offset * painter.zoom for level in (2, 1, 0)]
        painter.draw_hairline_boxes(
            np.concatenate(stack), apply_opacity(scene.theme.muted, 0.6), scene.theme.panel
        )
    values = replace(mapped_array, array=mapped_array.get_values(flat_indices))
    paint_image(painter, scene, slices, PartialArray(values), None)


def build_front_slices(scene: Scene, kernels: Heatmap) -> tuple[Heatmap, Indices]:
    """A heatmap with one slice per displayed filter, and each of its elements' flat index in the weight.

    The indices are [cell, filter, channel]: the slice of largest norm, or all three for an RGB composite.
    """
    weight = scene.network.weights[kernels.layer]["weight"]
    outer, _, inner = kernels.axes
    depth, filter_count = weight.shape[2:]
    filters, is_rgb = np.array(outer.displayed_indices), kernels.summary is SummaryKind.RGB
    if is_rgb:
        channels = np.arange(depth)[None]
    else:
        displayed = weight[..., filters] if len(filters) < filter_count else weight
        channels = np.einsum("yxcf,yxcf->fc", displayed, displayed).argmax(axis=1)[:, None]
    flat_indices = (np.arange(inner.size)[:, None, None] * depth + channels) * filter_count + filters[:, None]
    width, height = kernels.tile_size
    margin = 0 if is_rgb else 2 * STACK_OFFSET * width
    cell_size = min((width - margin) / inner.columns, max(height - margin, height / 2) / inner.rows)
    axes = (
        outer._replace(size=len(filters), stride=channels.shape[1], order=()),
        inner._replace(stride=flat_indices[0].size, dx=cell_size, dy=cell_size),
    )
    slices = replace(kernels, axes=axes, color_stride=int(is_rgb), summary=None)
    return slices.translate(0, height - cell_size * inner.rows), flat_indices


def _paint_histogram(painter: CanvasPainter, scene: Scene, box: Box, mapped_array: ColorMappedArray) -> None:
    """The distribution of the elements between the color limits, with each bar in the color of its values."""
    painter.draw_box(box.clip_to(painter.screen.expand(8)), scene.theme.panel, scene.theme.line, radius=2)
    width = min(box.width, box.height * MAX_HISTOGRAM_ASPECT) * 0.86
    plot = Box.from_center(*box.center, width, min(box.height * 0.8, width))
    values = sample_array(mapped_array.array)
    edges = np.linspace(-mapped_array.limit, mapped_array.limit, BIN_COUNT + 1)
    counts = np.histogram(values[np.isfinite(values)].clip(edges[0], edges[-1]), edges)[0]
    for index, fraction in enumerate((counts / counts.max(initial=1)).tolist()):
        sign = index - BIN_COUNT // 2
        color = mapped_array.color_map.to_color(math.copysign(0.45 + abs(sign) / BIN_COUNT, sign))
        x, height = plot.x + index * plot.width / BIN_COUNT, fraction * plot.height
        painter.qpainter.fillRect(
            QRectF(x, plot.bottom - height, plot.width / BIN_COUNT + 0.3, height),
            color if sign else scene.theme.muted,
        )
