"""The part of the diagram that hover and animation do not change, and its incrementally repainted cache."""

from dataclasses import replace

from PySide6.QtCore import QRectF, QSize
from PySide6.QtGui import QPainter, QPixmap

from visnet.gui.canvas.columns import paint_bars, paint_biases, paint_names, paint_neurons, paint_softmax
from visnet.gui.canvas.edges import paint_bundle
from visnet.gui.canvas.groups import paint_block_output, paint_bracket
from visnet.gui.canvas.heatmaps import paint_heatmap
from visnet.gui.canvas.layers import (
    paint_block,
    paint_captions,
    paint_connectors,
    paint_frame,
    paint_layer_edge,
)
from visnet.gui.canvas.legend import paint_color_bar
from visnet.gui.canvas.loss_nodes import paint_loss_nodes
from visnet.gui.canvas.painter import CanvasPainter
from visnet.gui.canvas.scene import Scene
from visnet.gui.canvas.tensor_summaries import paint_summary
from visnet.gui.canvas.terms import get_displayed_terms
from visnet.layout.geometry import Box, Camera
from visnet.layout.layer_boxes import LayerBox
from visnet.layout.panels import (
    BiasPanel,
    Heatmap,
    NamePanel,
    NeuronPanel,
    ProbabilityPanel,
    TermPanel,
    ThumbnailPanel,
)

PENDING_OPACITY = 0.38
"""The opacity of layers that the forward pass has not reached."""


def paint_static_layer(painter: CanvasPainter, scene: Scene) -> None:
    diagram, shows_blocks = scene.diagram, scene.shows_blocks(painter.zoom)
    opacity = painter.qpainter.opacity()

    def set_layer_opacity(layer: str) -> None:
        painter.qpainter.setOpacity(opacity * (PENDING_OPACITY if scene.is_pending(layer) else 1))

    if diagram.connectors:
        paint_connectors(painter, scene, diagram.connectors, scene.theme.muted, 1.4)
    for bracket in diagram.brackets:
        paint_bracket(painter, scene, bracket)
    for layer_edge in diagram.layer_edges:
        set_layer_opacity(layer_edge.target)
        paint_layer_edge(painter, scene, layer_edge)
    for bundle in diagram.bundles.values():
        set_layer_opacity(bundle.layer)
        paint_bundle(painter, scene, bundle)
    for name, layer_box in diagram.layer_boxes.items():
        if painter.is_visible(layer_box.outer_box):
            set_layer_opacity(name)
            (paint_block if shows_blocks else _paint_layer_box)(painter, scene, layer_box)
    if diagram.loss_nodes:
        painter.qpainter.setOpacity(opacity * (1 if scene.is_backward else PENDING_OPACITY))
        paint_loss_nodes(painter, scene, diagram.loss_nodes)
    painter.qpainter.setOpacity(opacity)


def _paint_layer_box(painter: CanvasPainter, scene: Scene, layer_box: LayerBox) -> None:
    if layer_box.has_frame:
        paint_frame(painter, scene, layer_box)
    paint_captions(painter, scene, layer_box)
    for panel in layer_box.panels:
        if not painter.is_visible(panel.outer_box.expand(40)):
            continue
        match panel:
            case Heatmap() if panel.shows_summary(painter.zoom):
                paint_summary(painter, scene, panel)
            case TermPanel(color_bar_box=Box() as box):
                paint_heatmap(painter, scene, panel)
                if terms := get_displayed_terms(scene, panel).new:
                    paint_color_bar(
                        painter, scene.theme, painter.camera.map_box(box), terms, min(10 * painter.zoom, 15)
                    )
            case Heatmap():
                paint_heatmap(painter, scene, panel)
            case ThumbnailPanel():
                paint_block_output(painter, scene, panel)
            case NeuronPanel():
                paint_neurons(painter, scene, panel)
            case BiasPanel():
                paint_biases(painter, scene, panel)
            case NamePanel():
                paint_names(painter, scene, panel)
            case ProbabilityPanel():
                paint_bars(painter, scene, panel)
                if layer_box.neurons:
                    paint_softmax(painter, scene, layer_box.neurons, panel)


class PixmapCache:
    def __init__(self) -> None:
        self._pixmap = QPixmap()
        self._scene: Scene | None = None
        self._camera = Camera()

    def render(self, scene: Scene, camera: Camera, size: QSize, pixel_ratio: float) -> QPixmap:
        """Repaint the dirty regions. The camera's offset must be an integer number of device pixels."""
        if self._pixmap.size() != size * pixel_ratio or self._pixmap.devicePixelRatio() != pixel_ratio:
            self._pixmap, self._scene = QPixmap(size * pixel_ratio), None
            self._pixmap.setDevicePixelRatio(pixel_ratio)
        screen = Box(0, 0, self._pixmap.width() / pixel_ratio, self._pixmap.height() / pixel_ratio)
        changed = (
            _find_dirty_boxes(self._scene, scene)
            if self._scene and camera.zoom == self._camera.zoom
            else None
        )
        if changed is None:
            dirty_boxes = [screen]
        else:
            dirty_boxes = self._scroll(camera, screen) + [camera.map_box(box).expand(4) for box in changed]
        self._scene, self._camera = scene, camera
        for box in dirty_boxes:
            if box.intersects(screen):
                self._paint(scene, box.clip_to(screen))
        return self._pixmap

    def _scroll(self, camera: Camera, screen: Box) -> list[Box]:
        """Scroll the pixmap by the change in camera offset, and return the exposed strips."""
        dx = camera.x - self._camera.x
        dy = camera.y - self._camera.y
        pixel_ratio = self._pixmap.devicePixelRatio()
        if not (dx or dy):
            return []
        self._pixmap.scroll(round(dx * pixel_ratio), round(dy * pixel_ratio), self._pixmap.rect())
        vertical_strip = Box(0 if dx > 0 else screen.width + dx, 0, abs(dx), screen.height)
        horizontal_strip = Box(0, 0 if dy > 0 else screen.height + dy, screen.width, abs(dy))
        return [strip for strip in (vertical_strip, horizontal_strip) if strip.width and strip.height]

    def _paint(self, scene: Scene, box: Box) -> None:
        with QPainter(self._pixmap) as painter:
            painter.setClipRect(QRectF(*box))
            painter.fillRect(QRectF(*box.expand(2)), scene.theme.canvas)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            paint_static_layer(
                CanvasPainter(painter, self._camera, box.expand(1), self._pixmap.devicePixelRatio()), scene
            )


def _find_dirty_boxes(old: Scene, new: Scene) -> list[Box] | None:
    """The diagram regions that differ between two scenes. None means that everything is dirty."""
    if vars(replace(old, position=new.position, selection=new.selection, hover=new.hover)) != vars(new):
        return None
    if old.position is None or new.position is None:
        return [] if old.position is new.position else None
    stage = new.position.step.stage
    if old.position.step.stage != stage:
        return None
    if int(old.position.computed_count) == int(new.position.computed_count):
        return []
    diagram = new.diagram
    if stage.tensor == "weight" and stage.layer in diagram.bundles:
        return [diagram.bundles[stage.layer].box]
    layer_box = diagram.layer_boxes.get(stage.layer)
    return [layer_box.outer_box] if layer_box else []
