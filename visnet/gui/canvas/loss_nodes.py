"""Painting the loss and target nodes, and the edges between them and the output."""

import numpy as np

from visnet.explanation.steps import Phase
from visnet.formatting import format_count, format_number
from visnet.gui.canvas.painter import CanvasPainter
from visnet.gui.canvas.scene import Scene
from visnet.gui.theme.colors import apply_opacity
from visnet.layout.geometry import Box
from visnet.layout.loss_nodes import LINE_HEIGHT, MAX_LISTED_VALUES, LossNodes
from visnet.model.engine.loss import IGNORED_TARGET
from visnet.model.recording import Target

MAX_FONT_SCALE = 1.7


def paint_loss_nodes(painter: CanvasPainter, scene: Scene, nodes: LossNodes) -> None:
    theme, recording = scene.theme, scene.recording
    if recording is None or recording.loss is None:
        return
    scale = min(painter.zoom, MAX_FONT_SCALE)
    loss, target = painter.camera.map_box(nodes.loss), painter.camera.map_box(nodes.target)
    color = theme.gradients.to_color(0.85) if scene.has_reversed_edges else theme.muted
    edges = painter.camera.map_points(scene.orient_edges(nodes.edges))
    painter.draw_arrows(edges, color, (2 if scene.has_reversed_edges else 1.3) * scale, 9 * scale)
    x = loss.center[0]
    painter.draw_arrows(np.array([x, target.bottom, x, loss.y]), theme.muted, 1.3 * scale, 9 * scale)

    painter.draw_box(target, theme.panel, theme.muted, radius=7 * scale)
    _paint_lines(painter, scene, target, "Target t", _format_target(scene), 14 * scale)
    is_current = scene.phase is Phase.LOSS
    border = theme.accent if is_current else theme.gradients.to_color(0.85)
    fill = apply_opacity(border, 0.1)
    painter.draw_box(loss, fill, border, (3 if is_current else 1.6) * scale, 12 * scale)
    value = "" if scene.phase is Phase.FORWARD else format_number(recording.loss, scene.decimals)
    _paint_lines(painter, scene, loss, "Loss L", [value], 17 * scale)


def _format_target(scene: Scene) -> list[str]:
    """A class name, or one line for each value, in the units of the output neurons."""
    assert scene.recording and scene.recording.target is not None
    scores, layout_input = scene.recording.output_scores, scene.diagram.layout_input
    if len(scores) == 1:
        return _format_values(scene, scene.recording.target, layout_input.class_names)
    if len(scores) > MAX_LISTED_VALUES:
        return [format_count(len(scores), "target")]
    return [
        ", ".join(_format_values(scene, score.target, layout_input.get_class_names(layout_input.graph[name])))
        for name, score in scores.items()
    ]


def _format_values(scene: Scene, target: Target, class_names: tuple[str, ...]) -> list[str]:
    if isinstance(target, int):
        return [class_names[target] if target < len(class_names) else f"class {target}"]
    if target.dtype.kind == "i":
        return [format_count(int((target != IGNORED_TARGET).sum()), "label")]
    if target.size > MAX_LISTED_VALUES:
        return [format_count(target.size, "value")]
    return [format_number(value, scene.decimals) for value in target.ravel().tolist()]


def _paint_lines(
    painter: CanvasPainter, scene: Scene, box: Box, title: str, lines: list[str], size: float
) -> None:
    height = LINE_HEIGHT * painter.zoom
    line = Box(box.x + 3, box.center[1] - height * (len(lines) + 1) / 2, box.width - 6, height)
    title_size = 12 * min(painter.zoom, MAX_FONT_SCALE)
    painter.draw_caption(line, (title,), title_size, scene.theme.muted)
    for index, text in enumerate(lines, 1):
        painter.draw_caption(
            line.translate(0, index * height), (text,), size, scene.theme.text, bold=True, elide=True
        )
