"""Painting a neuron's response over the input plane inside its circle."""

from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QRectF
from PySide6.QtGui import QImage, QPainter

from visnet.analysis.neuron_responses import NeuronResponses
from visnet.gui.canvas.painter import CanvasPainter
from visnet.gui.canvas.scene import Scene
from visnet.gui.theme.colors import ColorMap, create_image
from visnet.layout.geometry import Box
from visnet.layout.panels import ActivationStage, NeuronPanel

MIN_DIAMETER = 14
MAX_INTENSITY = 0.85
"""The position on the color map of a neuron's largest magnitude."""
MIN_LIMIT_FRACTION = 0.25
"""A neuron's color limit is at least this fraction of its layer's, so that a weak response is pale."""


def get_response_images(painter: CanvasPainter, scene: Scene, neurons: NeuronPanel) -> list[QImage]:
    """One image for each neuron, or none while the diagram displays a step or the gradients."""
    if (
        not scene.responses
        or scene.position
        or scene.is_backward
        or neurons.width * painter.zoom < MIN_DIAMETER
    ):
        return []
    is_logits = neurons.content is ActivationStage.PRE_ACTIVATION
    return _render_layer(scene.responses, neurons.layer, is_logits, scene.theme.activations)


def paint_response(painter: CanvasPainter, box: Box, image: QImage) -> None:
    painter.qpainter.save()
    painter.qpainter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
    painter.qpainter.drawImage(QRectF(*box), image)
    painter.qpainter.restore()


@lru_cache(maxsize=16)
def _render_layer(
    responses: NeuronResponses, layer: str, is_logits: bool, color_map: ColorMap
) -> list[QImage]:
    values = (responses.logits if is_logits else responses.activations)[layer]
    size = values.shape[1]
    mask = _build_disk_mask(size)
    values = np.where((mask >> 24 > 0) & np.isfinite(values), values, 0)
    peaks = np.abs(values).max(axis=(1, 2), keepdims=True)
    limits = np.maximum(peaks, MIN_LIMIT_FRACTION * peaks.max() or 1)
    colors = color_map.to_pixels(values / limits, 1 / MAX_INTENSITY)
    return [create_image(pixels) for pixels in colors & mask]


@cache
def _build_disk_mask(size: int) -> NDArray[np.uint32]:
    """0xAAFFFFFF, with the alpha of an antialiased disk. Unlike a clip path, it works in every export."""
    offsets = np.arange(size) - (size - 1) / 2
    coverage = (size / 2 + 0.5 - np.hypot(offsets[:, None], offsets)).clip(0, 1)
    return np.asarray((coverage * 255).astype(np.uint32) << 24 | 0xFFFFFF, np.uint32)
