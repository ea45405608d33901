"""Painting collapsed groups and the brackets of open scopes, and finding the scope at a point."""

from visnet.gui.canvas.layers import CORNER_RADIUS, paint_thumbnail
from visnet.gui.canvas.painter import LEFT, CanvasPainter
from visnet.gui.canvas.scene import Scene
from visnet.gui.theme.colors import apply_opacity
from visnet.layout.diagram import Diagram
from visnet.layout.geometry import Box
from visnet.layout.group_boxes import ScopeBracket
from visnet.layout.label_text import list_path_suffixes
from visnet.layout.panels import ThumbnailPanel

LABEL_FONT_SIZE = 11


def paint_block_output(painter: CanvasPainter, scene: Scene, panel: ThumbnailPanel) -> None:
    box = painter.camera.map_box(panel.box)
    paint_thumbnail(painter, scene, panel.layer, box)
    label_box = box._replace(
        y=box.y - panel.label_height * painter.zoom, height=panel.label_height * painter.zoom
    )
    variants = (*list_path_suffixes(panel.scope)[-1:], panel.scope.rpartition(".")[2])
    painter.draw_caption(label_box, variants, max(10 * painter.zoom, 9), scene.theme.muted, LEFT)


def paint_bracket(painter: CanvasPainter, scene: Scene, bracket: ScopeBracket) -> None:
    box, accent = painter.camera.map_box(bracket.box.expand(-1)), scene.theme.accent
    if not box.intersects(painter.screen):
        return
    painter.draw_box(box.clip_to(painter.screen.expand(CORNER_RADIUS)), apply_opacity(accent, 0.13), radius=4)
    variants = tuple(f"− {suffix}" for suffix in list_path_suffixes(bracket.scope))
    label_box = Box(box.x + 5, box.y, box.width - 7, box.height)
    painter.draw_caption(
        label_box, variants, max(LABEL_FONT_SIZE * painter.zoom, 9), accent, LEFT, bold=True, elide=True
    )


def find_collapsed_scope(diagram: Diagram, x: float, y: float) -> str | None:
    """The scope of the thumbnail at (x, y), or else that of the group there."""
    layer_box = diagram.hit_test_layer(x, y)
    group = diagram.layout_input.collapsed.groups.get(layer_box.layer.name) if layer_box else None
    if group is None:
        return None
    hit = diagram.hit_test_panel(x, y)
    return hit[0].scope if hit and isinstance(hit[0], ThumbnailPanel) else group.scope


def find_open_scope(diagram: Diagram, x: float, y: float) -> str | None:
    """The scope of the bracket at (x, y)."""
    return next((bracket.scope for bracket in diagram.brackets if bracket.box.contains_point(x, y)), None)
