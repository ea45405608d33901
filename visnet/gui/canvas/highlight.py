"""Highlighting the selection, the hovered element and the current step."""

import numpy as np

from visnet.explanation.dependencies import find_incoming, find_outgoing
from visnet.explanation.steps import Granularity, Phase, Step
from visnet.explanation.timeline import PlaybackPosition
from visnet.gui.canvas.animation import paint_edge_animation, paint_pulses
from visnet.gui.canvas.dependency_overlay import paint_dependencies, paint_weight_endpoints
from visnet.gui.canvas.edge_highlight import highlight_edges
from visnet.gui.canvas.hover import locate_element
from visnet.gui.canvas.layers import CORNER_RADIUS, compute_screen_frame, paint_layer_edge
from visnet.gui.canvas.op_overlays import MAX_CONNECTION_LINES, get_op_overlay
from visnet.gui.canvas.outlines import outline_element
from visnet.gui.canvas.painter import CanvasPainter
from visnet.gui.canvas.scene import Scene
from visnet.gui.theme.colors import apply_opacity
from visnet.layout.geometry import Box
from visnet.layout.label_text import LabelVariants
from visnet.layout.panels import BiasPanel, NeuronPanel
from visnet.model.element import ElementRef

QUESTION_MARK_RADIUS = 12


def paint_highlights(painter: CanvasPainter, scene: Scene) -> LabelVariants:
    """Highlight the dependencies of one element: the hovered, else the step's, else the selected one.

    Returns the legend's note for it.
    """
    hover, selection, position = scene.hover, scene.selection, scene.position
    explained = selection if position is None else None
    if hover and hover.index and not (explained and _is_term_of(scene, hover, explained)):
        explained = hover
    current = position and position.element
    if explained and current and (explained == current or _is_term_of(scene, explained, current)):
        explained = None
    if position and position.progress < 1 and explained and explained.layer != position.step.layer:
        explained = None
    note: LabelVariants = ()
    if position and position.step.phase is not Phase.LOSS:
        outline_layer(painter, scene, position.step.layer, 1)
    if explained and explained.index and not scene.shows_blocks(painter.zoom):
        note = paint_dependencies(painter, scene, explained)
    elif position and not _would_fade_question(scene):
        note = paint_step(painter, scene, position)
    if hover and hover.index and (neuron := explained or current) and _is_term_of(scene, hover, neuron):
        _outline_other_factor(painter, scene, hover, neuron)
    for element, opacity in ((selection, 1.0), (hover, 0.7)):
        if element and (not element.index or scene.shows_blocks(painter.zoom)):
            outline_array(painter, scene, element, opacity)
        elif element:
            _highlight_element(painter, scene, element, opacity)
    if (asked := scene.asked_element) and asked.exists_in(scene.graph):
        _paint_question_mark(painter, scene, asked)
    return note


def _would_fade_question(scene: Scene) -> bool:
    """A step fades the other edges, whose weights the reader needs for the answer."""
    asked = scene.asked_element
    return asked is not None and not asked.tensor and scene.diagram.layout_input.is_node_link


def _paint_question_mark(painter: CanvasPainter, scene: Scene, element: ElementRef) -> None:
    """It fills an element that is still blank, and stands above one that displays a value or a weight."""
    if (center := locate_element(scene, painter.camera, element)) is None:
        return
    x, y = center
    position, panels = scene.position, scene.diagram.list_panels(element.layer)
    neurons = next((panel for panel in panels if isinstance(panel, NeuronPanel)), None)
    # Of a softmax neuron, `locate_element` finds the probability, which follows the logit.
    is_pending = position and not position.get_pre_activation_mask(element.layer).is_complete
    if neurons and is_pending and not element.tensor:
        x, y = painter.camera.map_points(neurons.compute_centers(np.array(element.index)))[0]
    if scene.phase is not Phase.FORWARD:
        box = None if scene.diagram.find_bundle(element) else scene.diagram.find_box(element)
        y -= (box.height if box else 2 * QUESTION_MARK_RADIUS) * painter.zoom / 2 + QUESTION_MARK_RADIUS
    badge = Box.from_center(x, y, 2 * QUESTION_MARK_RADIUS, 2 * QUESTION_MARK_RADIUS)
    painter.draw_box(badge, scene.theme.accent, radius=QUESTION_MARK_RADIUS)
    painter.draw_text(x, y, "?", 17, scene.theme.canvas, bold=True)


def _is_term_of(scene: Scene, operand: ElementRef, neuron: ElementRef) -> bool:
    """Whether `operand` is an input or weight in the sum of `neuron`, as hovered in the inspector."""
    if neuron.tensor or not neuron.index:
        return False
    if operand.is_intermediate(scene.graph) or scene.graph[neuron.layer].op.is_recurrent:
        return False
    if operand.tensor:
        return operand.layer == neuron.layer and operand.index[-1:] == neuron.index[-1:]
    layer = scene.graph[neuron.layer]
    if operand.layer not in layer.inputs or layer.op.is_fully_connected:
        return False
    return operand.to_flat_index(scene.graph) in find_incoming(scene.graph, neuron).dependencies.source


def _outline_other_factor(
    painter: CanvasPainter, scene: Scene, factor: ElementRef, neuron: ElementRef
) -> None:
    """Outline the other factor of a term of `neuron`: the input for a weight, or the weight for an input."""
    if factor.tensor not in (None, "weight") or scene.shows_blocks(painter.zoom):
        return
    group = find_incoming(scene.graph, neuron)
    factors = group.dependencies.weight if factor.tensor else group.dependencies.source
    for term in np.flatnonzero(factors == factor.to_flat_index(scene.graph))[:1].tolist():
        connection = group.get_connection(scene.graph, term)
        if other := connection.source if factor.tensor else connection.weight:
            outline_element(painter, scene, other, 0.7)


def _highlight_element(painter: CanvasPainter, scene: Scene, element: ElementRef, opacity: float) -> None:
    if bundle := scene.diagram.find_bundle(element):
        highlight_edges(painter, scene, bundle, np.array([element.to_flat_index(scene.graph)]))
    else:
        outline_element(painter, scene, element, opacity)


def paint_step(painter: CanvasPainter, scene: Scene, position: PlaybackPosition) -> LabelVariants:
    step, element, layer = position.step, position.element, scene.graph[position.step.layer]
    if step.phase is Phase.LOSS:
        return "The loss measures how far the output is from the target", "The loss"
    paint_pulses(painter, scene, position)
    note: LabelVariants = ()
    overlay = get_op_overlay(layer.op)
    if step.phase is Phase.FORWARD:
        note = overlay.describe_forward(scene, layer.name)
    elif step.phase is Phase.BACKWARD:
        note = (
            ("Gradients of the loss replace the weights", "Gradients of the loss")
            if step.element.is_parameter(scene.graph)
            else ("δ is the gradient of the loss by a neuron's pre-activation", "δ = ∂L/∂z")
        )
    elif step.phase is Phase.UPDATE:
        note = "Updated weights replace their gradients", "Updated weights"
    if step.stage.tensor and step.granularity > Granularity.NODE:
        outline_array(painter, scene, step.element, 1)
    if element is None or scene.shows_blocks(painter.zoom):
        overlay.paint_marks(painter, scene, ElementRef(layer.name))
        return note
    if not (step.stage.normalizes or paint_edge_animation(painter, scene, position, element)):
        note = _paint_connections(painter, scene, step, element) or note
    if not scene.diagram.find_bundle(element):
        outline_element(painter, scene, element, 1)
    if connection := position.timeline.get_connection(step):
        for operand in (connection.source, connection.weight, connection.target):
            if operand and not scene.diagram.find_bundle(operand):
                outline_element(painter, scene, operand, 1)
    return note


def _paint_connections(
    painter: CanvasPainter, scene: Scene, step: Step, element: ElementRef
) -> LabelVariants:
    """Draw the dependencies of an element that has no edge bundle. A coarse step draws fewer."""
    detailed = step.granularity <= Granularity.NODE
    if step.phase is Phase.FORWARD:
        if detailed or get_op_overlay(scene.graph[step.layer].op).shows_coarse_inputs:
            return paint_dependencies(painter, scene, element, detailed=detailed)
    elif not element.tensor:
        _paint_gradient_paths(painter, scene, element, detailed)
    elif detailed:
        paint_weight_endpoints(painter, scene, element)
    return ()


def _paint_gradient_paths(painter: CanvasPainter, scene: Scene, element: ElementRef, detailed: bool) -> None:
    """Draw the paths of a heatmap element's gradient. Through max pooling, only the argmax has one."""
    for group in find_outgoing(scene.graph, element):
        overlay = get_op_overlay(group.layer.op)
        if not (detailed or overlay.shows_coarse_gradient_paths):
            continue
        for term in range(
            len(group.dependencies) if len(group.dependencies) <= 4 * MAX_CONNECTION_LINES else 0
        ):
            target = group.get_connection(scene.graph, term).target
            overlay.paint_gradient_path(painter, scene, element, target)


def outline_array(painter: CanvasPainter, scene: Scene, element: ElementRef, opacity: float) -> None:
    box = scene.diagram.find_box(ElementRef(element.layer, (), element.tensor)) if element.tensor else None
    if isinstance(biases := scene.diagram.find_panel(element), BiasPanel):  # A box would cross the neurons.
        for neuron in range(biases.count):
            outline_element(painter, scene, ElementRef(element.layer, (neuron,), element.tensor), opacity)
    elif box and scene.is_backward and scene.diagram.find_bundle(element):  # An outline would cross labels.
        fill = apply_opacity(scene.theme.accent, 0.07 * opacity)
        painter.draw_box(painter.camera.map_box(box), fill, radius=2 * CORNER_RADIUS)
    elif box and not scene.shows_blocks(painter.zoom):
        painter.draw_box(
            painter.camera.map_box(box).expand(3), None, apply_opacity(scene.theme.accent, opacity), 1.5, 4
        )
    else:
        outline_layer(painter, scene, element.layer, opacity, always=True)
        get_op_overlay(scene.graph[element.layer].op).paint_marks(painter, scene, ElementRef(element.layer))


def outline_layer(
    painter: CanvasPainter, scene: Scene, layer: str, opacity: float, always: bool = False
) -> None:
    layer_box = scene.diagram.find_layer_box(layer)
    if layer_box is None or not (layer_box.has_frame or always):
        return
    if layer_box.has_frame:
        painter.draw_box(
            compute_screen_frame(painter, scene, layer_box),
            None,
            apply_opacity(scene.theme.accent, opacity),
            1.5,
            CORNER_RADIUS,
        )
    else:  # An outline would cross the labels around a frameless column.
        band = (
            painter.camera.map_box(layer_box.box).expand(4).clip_to(painter.screen.expand(3 * CORNER_RADIUS))
        )
        painter.draw_box(band, apply_opacity(scene.theme.accent, 0.09 * opacity), radius=2 * CORNER_RADIUS)
    for layer_edge in scene.diagram.layer_edges:
        if layer_edge.target == layer:
            paint_layer_edge(painter, scene, layer_edge, highlighted=True)
