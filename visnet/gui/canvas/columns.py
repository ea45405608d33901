"""Painting neuron columns: values, biases, names and class probability bars."""

import math

import numpy as np
from PySide6.QtCore import QRectF
from PySide6.QtGui import QColor

from visnet.arrays import Floats, Indices
from visnet.formatting import MINUS, format_number
from visnet.gui.canvas.edges import (
    LABEL_FONT_FRACTION,
    MAX_LABEL_HEIGHT,
    compute_edge_color,
    paint_value_label,
)
from visnet.gui.canvas.painter import (
    CENTER,
    LEFT,
    MIN_FONT_SIZE,
    RIGHT,
    CanvasPainter,
    count_fitting_characters,
    fit_font_size,
    format_short_number,
    measure_text,
)
from visnet.gui.canvas.responses import get_response_images, paint_response
from visnet.gui.canvas.scene import ColorMappedArray, Scene, TensorKind
from visnet.gui.theme.colors import apply_opacity, get_contrast_color
from visnet.layout.geometry import Box
from visnet.layout.panels import (
    ActivationStage,
    BiasPanel,
    NamePanel,
    NeuronPanel,
    ProbabilityPanel,
    RowPanel,
)
from visnet.model.element import ElementRef
from visnet.model.network import NO_NORMALIZATION
from visnet.model.probabilities import softmax
from visnet.ops import LINEAR

NAME_FONT_SIZE, MAX_FONT_SIZE = 13, 22
MIN_LABELED_DIAMETER, MIN_SYMBOL_DIAMETER = 23, 38
MIN_CAPTIONED_DIAMETER = 54
"""A smaller neuron displays its response without its value."""
GRADIENT_LABEL_HEIGHT = 18.0
MIN_GRADIENT_LABEL_GAP = 62.0
"""With a smaller gap between neurons, δ replaces the value inside the neuron."""

MIN_STACKED_BAR_HEIGHT = 14
"""In a row lower than this, the bar is drawn behind its text instead of below it."""


def list_visible_rows(painter: CanvasPainter, rows: RowPanel) -> list[tuple[int, Box]]:
    boxes = map(Box._make, painter.camera.map_boxes(rows.compute_boxes(np.arange(rows.count))).tolist())
    viewport = painter.screen.expand(rows.pitch * painter.zoom)
    return [(row, box) for row, box in enumerate(boxes) if box.intersects(viewport)]


def paint_neurons(painter: CanvasPainter, scene: Scene, neurons: NeuronPanel) -> None:
    assert isinstance(neurons.content, ActivationStage)
    theme, width = scene.theme, neurons.width * painter.zoom
    values = scene.get_values(neurons.layer, neurons.content)
    gradients = scene.get_gradients(neurons.layer, ActivationStage.PRE_ACTIVATION)
    zeroed = scene.compute_zeroed_mask(neurons.layer)
    is_pre_activation = neurons.content is ActivationStage.PRE_ACTIVATION
    images = get_response_images(painter, scene, neurons)
    for neuron, box in list_visible_rows(painter, neurons):
        if zeroed is not None and zeroed[neuron]:
            paint_zeroed_neuron(painter, scene, box)
            continue
        value, gradient = values.get_array(neuron), gradients.get_array(neuron)
        element = ElementRef(neurons.layer, (neuron,))
        symbol = scene.symbols.get_neuron_symbol(element, is_pre_activation=is_pre_activation)
        if gradient and gradient.kind is TensorKind.GRADIENTS:
            if fits_gradient_labels(painter, neurons):
                _paint_gradient_label(painter, scene, box, gradient, neuron)
            else:
                value, symbol = gradient, f"δ {scene.symbols.get_name(element) or ''}".strip()
        fill = value.get_color(neuron) if value else theme.canvas
        painter.set_pen(
            apply_opacity(theme.text, 0.6 if value else 0.3), 1 if width < 50 else min(width / 40, 2)
        )
        if images:
            paint_response(painter, box, images[neuron])
        painter.set_brush(None if images else fill)
        painter.qpainter.drawEllipse(QRectF(*box))
        if images:
            if value and width >= MIN_CAPTIONED_DIAMETER:
                _paint_response_caption(painter, scene, box, value, neuron, symbol)
            continue
        if symbol and width >= MIN_SYMBOL_DIAMETER:
            size = min(round(width * 0.22), MAX_FONT_SIZE)
            painter.draw_text(box.center[0], box.y + width * 0.29, symbol, size, get_contrast_color(fill))
            box = box.translate(0, width * 0.07)
        if value and width >= MIN_LABELED_DIAMETER:
            _paint_neuron_value(painter, scene, box, value, neuron, get_contrast_color(fill))


def _paint_response_caption(
    painter: CanvasPainter, scene: Scene, box: Box, value: ColorMappedArray, neuron: int, symbol: str | None
) -> None:
    """Draw the current input's value in a capsule on the neuron's lower edge, and `symbol` on the upper."""
    size, theme = min(round(box.width * 0.2), MAX_FONT_SIZE), scene.theme
    decimals = value.choose_decimals(scene.decimals)
    number = format_short_number(value.get_value(neuron), decimals, count_fitting_characters(box.width, size))
    for text, y in ((number, box.bottom - size * 0.45), (symbol, box.y + size * 0.45)):
        if text:
            capsule = Box.from_center(box.center[0], y, measure_text(text, size) + size * 0.8, size * 1.3)
            painter.draw_box(capsule, theme.canvas, theme.line, radius=size)
            painter.draw_text(*capsule.center, text, size, theme.text)


def fits_gradient_labels(painter: CanvasPainter, neurons: NeuronPanel) -> bool:
    has_gap = neurons.pitch - neurons.height >= MIN_GRADIENT_LABEL_GAP
    return has_gap and neurons.width * painter.zoom >= MIN_SYMBOL_DIAMETER


def _paint_gradient_label(
    painter: CanvasPainter, scene: Scene, neuron_box: Box, gradient: ColorMappedArray, neuron: int
) -> None:
    """Draw δ in a capsule under the neuron, which keeps showing its value."""
    height = min(GRADIENT_LABEL_HEIGHT * painter.zoom, MAX_LABEL_HEIGHT)
    box = Box.from_center(neuron_box.center[0], neuron_box.bottom + height * 0.75, height * 4.8, height)
    paint_value_label(painter, scene, box, gradient, neuron, symbol="δ")


def paint_zeroed_neuron(painter: CanvasPainter, scene: Scene, box: Box) -> None:
    """Draw a neuron that is ablated or dropped out."""
    painter.set_pen(scene.theme.muted, dashed=True)
    painter.set_brush(scene.theme.canvas)
    painter.qpainter.drawEllipse(QRectF(*box))
    if box.width >= MIN_LABELED_DIAMETER:
        painter.draw_text(
            *box.center, "off", fit_font_size(box.width, 6, 9, MAX_FONT_SIZE), scene.theme.muted
        )


def _paint_neuron_value(
    painter: CanvasPainter, scene: Scene, box: Box, mapped_array: ColorMappedArray, neuron: int, color: QColor
) -> None:
    width, decimals = (
        box.width * (0.86 if box.width >= 48 else 0.9),
        mapped_array.choose_decimals(scene.decimals),
    )
    size, value = fit_font_size(width, max(decimals + 3, 5), 9, MAX_FONT_SIZE), mapped_array.get_value(neuron)
    # Reserve the width of a sign, so that a column has the same decimals throughout.
    character_count = count_fitting_characters(width, size) - (value >= 0 and mapped_array.has_negatives)
    text = format_short_number(value, decimals, character_count)
    painter.draw_text(*box.center, text, size, color, bold=size > 10)


def paint_biases(painter: CanvasPainter, scene: Scene, biases: BiasPanel) -> None:
    """If its label would be illegible, a bias is drawn as a colored dash."""
    partial_array, height = scene.get_displayed_array(biases.layer, "bias"), biases.height * painter.zoom
    if height < 3:
        return
    length = biases.arrow_length * painter.zoom
    for neuron, box in list_visible_rows(painter, biases):
        if mapped_array := partial_array.get_array(neuron):
            x, color = box.center[0], compute_edge_color(mapped_array, mapped_array.get_value(neuron))
            arrow = scene.orient_edges(np.array([[(x, box.bottom), (x, box.bottom + length)]]))
            painter.draw_arrows(arrow, color, min(max(height / 10, 1), 2), min(length * 0.6, 9))
            if height * LABEL_FONT_FRACTION >= MIN_FONT_SIZE:
                paint_value_label(painter, scene, box, mapped_array, neuron)
                is_gradient = mapped_array.kind is TensorKind.GRADIENTS
                symbol = scene.symbols.get_symbol(biases.layer, "bias", neuron, is_gradient=is_gradient)
                beside_arrow = Box(x + 7, box.bottom, box.width, length)
                size = min(height, MAX_LABEL_HEIGHT) * LABEL_FONT_FRACTION
                painter.draw_caption(beside_arrow, (symbol,) if symbol else (), size, scene.theme.text, LEFT)
            else:
                dash = Box.from_center(x, box.bottom - height * 0.3, box.width * 0.7, height * 0.6)
                painter.draw_box(dash, color, radius=height)


def paint_names(painter: CanvasPainter, scene: Scene, names: NamePanel) -> None:
    """A normalized input's name is followed by its raw value."""
    size, align = min(NAME_FONT_SIZE * painter.zoom, MAX_FONT_SIZE), RIGHT if names.leading else LEFT
    if names.is_above:
        size, align = max(size * 1.1, MIN_FONT_SIZE), CENTER
    is_normalized = (
        names.leading
        and scene.network.normalization != NO_NORMALIZATION
        and names.height * painter.zoom >= 26
    )
    raw = scene.recording.before[names.layer] if is_normalized and scene.recording else None
    for row, box in list_visible_rows(painter, names):
        if names.is_above:  # Edges pass behind the name.
            width = min(measure_text(names.names[row], round(size)) + 4, box.width)
            backdrop = Box.from_center(*box.center, width, min(size, box.height))
            painter.draw_box(backdrop, apply_opacity(scene.theme.canvas, 0.9), radius=3)
        if raw is not None:
            box = box._replace(height=box.height / 2)
            texts = [f"raw {raw[row]:.{digits}g}".replace("-", MINUS) for digits in (6, 4, 3, 2, 1)]
            painter.draw_caption(box.translate(0, box.height), texts, size * 0.85, scene.theme.muted, align)
        painter.draw_caption(box, names.names[row : row + 1], size, scene.theme.text, align, elide=True)


def compute_probabilities(scene: Scene, bars: ProbabilityPanel) -> Floats | None:
    """The probability of each class, or None if the outputs are not yet computed."""
    partial_array = scene.get_values(bars.layer, ActivationStage.ACTIVATION)
    if partial_array.new is None:
        return None
    outputs, activation = partial_array.new.array, scene.graph[bars.layer].activation
    if activation == LINEAR and partial_array.mask:
        return None
    return outputs if activation.name == "softmax" else softmax(outputs)


def list_displayed_classes(bars: ProbabilityPanel, probabilities: Floats | None) -> Indices:
    if bars.is_top_k and probabilities is not None:
        return np.argsort(-probabilities, kind="stable")[: bars.count]
    return np.arange(bars.count)


def paint_bars(painter: CanvasPainter, scene: Scene, bars: ProbabilityPanel) -> None:
    probabilities = compute_probabilities(scene, bars)
    partial_array = scene.get_values(bars.layer, ActivationStage.ACTIVATION)
    classes = list_displayed_classes(bars, probabilities)
    target = scene.recording.target if scene.recording else None
    for row, box in list_visible_rows(painter, bars):
        index = int(classes[row])
        probability = (
            float(probabilities[index])
            if probabilities is not None and partial_array.get_array(index)
            else None
        )
        is_predicted = (
            probabilities is not None and not partial_array.mask and index == probabilities.argmax()
        )
        name = bars.names[index] + " ✓" * (isinstance(target, int) and index == target)
        _paint_bar(
            painter,
            scene,
            box,
            "" if bars.is_top_k and probability is None else name,
            probability,
            bool(is_predicted),
        )


def _paint_bar(
    painter: CanvasPainter, scene: Scene, box: Box, name: str, probability: float | None, is_predicted: bool
) -> None:
    theme, stacked = scene.theme, box.height >= MIN_STACKED_BAR_HEIGHT
    line = box._replace(height=box.height * 0.75) if stacked else box
    track = Box(box.x, line.bottom, box.width, box.height * 0.25) if stacked else box
    radius = track.height / 2 if stacked else 2
    size = min(max(12.5 * painter.zoom, MIN_FONT_SIZE), MAX_FONT_SIZE, int(line.height))
    color = theme.text if is_predicted else theme.muted
    painter.draw_box(track, apply_opacity(theme.line, 0.6 if stacked else 0.3), radius=radius)
    if probability is not None:
        if probability * track.width > 0.5:
            fill = theme.activations.to_color((0.9 if is_predicted else 0.55) if stacked else 0.4)
            painter.draw_box(track._replace(width=probability * track.width), fill, radius=radius)
        decimals = scene.decimals if scene.diagram.layout_input.is_node_link else 3
        text = f"{probability:.{max(min(decimals, scene.decimals, 6), 2)}f}"
        text = text if math.isfinite(probability) else format_number(probability)
        painter.draw_caption(line, (text,), size, color, RIGHT, bold=is_predicted)
        line = line._replace(width=line.width - measure_text(text, max(round(size), 1), is_predicted) - 3)
    painter.draw_caption(line, (name,), size, color, LEFT, bold=is_predicted, elide=True)


def paint_softmax(painter: CanvasPainter, scene: Scene, neurons: NeuronPanel, bars: ProbabilityPanel) -> None:
    """Draw arrows from the logits to the probabilities through one bus: each depends on every logit."""
    ends = painter.camera.map_points(neurons.compute_centers(np.arange(neurons.count)))
    start, end = painter.camera.map_box(neurons.box).right + 2, painter.camera.map_box(bars.box).x - 5
    if end - start < 14 or bars.is_top_k:
        return
    color = apply_opacity(scene.theme.muted, 0.6)
    middle, width = start + (end - start) * 0.4, min(1.2 * painter.zoom, 2)
    painter.draw_lines(np.array([middle, ends[0, 1], middle, ends[-1, 1]]), color, width)
    arrows = np.array([((start, y), (end, y)) for _, y in ends.tolist()])
    painter.draw_arrows(scene.orient_edges(arrows), color, width, 7)
