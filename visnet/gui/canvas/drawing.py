"""A diagram for the screen and every export. It needs a QGuiApplication, but no widget or workspace."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from PySide6.QtCore import QRectF, QSizeF
from PySide6.QtGui import QImage, QPaintEngine, QPainter

from visnet.analysis.filters import FILTER_VIEW
from visnet.analysis.neuron_responses import NeuronResponses
from visnet.analysis.view_state import ViewState
from visnet.explanation.timeline import PlaybackPosition
from visnet.gui.canvas import legend
from visnet.gui.canvas.highlight import paint_highlights
from visnet.gui.canvas.legend import describe_omissions
from visnet.gui.canvas.painter import CanvasPainter
from visnet.gui.canvas.scene import Scene, build_scene
from visnet.gui.canvas.static_layer import paint_static_layer
from visnet.gui.theme import LIGHT, Theme
from visnet.layout.arrange import compute_layout
from visnet.layout.collapse import get_layer_scope
from visnet.layout.geometry import Box, Camera
from visnet.layout.inputs import LayoutInput, ViewMode
from visnet.model.model import Model
from visnet.model.network import Network
from visnet.model.recording import Recording

VECTOR_PIXEL_RATIO = 4.0
"""Image pixels per SVG or PDF unit."""
MIN_WIDTH = 560.0
"""The width that the legend requires."""


@dataclass(frozen=True, eq=False)
class Drawing:
    model: Model
    recording: Recording | None = None
    """If None, only the architecture and the weights are drawn."""
    position: PlaybackPosition | None = None
    view_state: ViewState = field(default_factory=ViewState)
    """Its region is ignored: a drawing shows the whole diagram."""
    theme: Theme = LIGHT
    available_size: tuple[float, float] = (960, 540)
    """The target (width, height) of the layout. A large network exceeds it."""
    updated_network: Network | None = None
    """The network after the optimizer step, for a position in the update phase."""
    start_network: Network | None = None
    """The network that the Kernels view's change mode subtracts."""
    responses: NeuronResponses | None = None

    @cached_property
    def scene(self) -> Scene:
        network = self.recording.network if self.recording else self.model.network
        layout_input = LayoutInput.from_model(
            replace(self.model, network=network), ViewMode(self.view_state.view)
        )
        layout_input = layout_input.with_filter(self.view_state.options.get(FILTER_VIEW, {}))
        selection = self.view_state.selection
        selected_scopes = (
            [get_layer_scope(network.graph, selection.layer)]
            if selection and (selection.index or selection.tensor)
            else []
        )
        layout_input = layout_input.with_expanded([*self.view_state.expanded_scopes, *selected_scopes])
        if self.recording and (self.position or self.view_state.is_backward):
            layout_input = layout_input.with_target(self.recording.target)
        width, height = (length / self.view_state.font_scale for length in self.available_size)
        overview = compute_layout(layout_input.with_width(width), width, height - legend.HEIGHT)
        return build_scene(
            overview,
            network,
            self.recording,
            self.view_state,
            self.theme,
            self.position,
            updated_network=self.updated_network,
            start_network=self.start_network,
            responses=self.responses,
        )

    @property
    def size(self) -> QSizeF:
        """The unscaled size, which is the same at every playback position."""
        box = self.scene.diagram.box
        return QSizeF(max(box.width, MIN_WIDTH), box.height + legend.HEIGHT) * self.view_state.font_scale

    def paint(self, painter: QPainter) -> None:
        """Paint into `size` from the origin, with no background. Scale the painter for any other size."""
        size, box = self.size / self.view_state.font_scale, self.scene.diagram.box
        page = Box(0, 0, size.width(), size.height())
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.scale(self.view_state.font_scale, self.view_state.font_scale)
        is_vector = painter.paintEngine().type() != QPaintEngine.Type.Raster
        pixel_ratio = VECTOR_PIXEL_RATIO if is_vector else painter.deviceTransform().m11()
        canvas_painter = CanvasPainter(
            painter, Camera(1, (page.width - box.width) / 2 - box.x, -box.y), page, pixel_ratio, is_vector
        )
        paint_static_layer(canvas_painter, self.scene)
        note = paint_highlights(canvas_painter, self.scene) or describe_omissions(
            self.scene, 1, interactive=False
        )
        legend.paint_legend(canvas_painter, self.scene, Box(0, box.height, page.width, legend.HEIGHT), note)
        painter.restore()

    def to_image(self, scale: float = 1.0) -> QImage:
        """Render on the theme's background."""
        image = QImage((self.size * scale).toSize(), QImage.Format.Format_RGB32)
        with QPainter(image) as painter:
            painter.fillRect(QRectF(image.rect()), self.theme.canvas)
            painter.scale(scale, scale)
            self.paint(painter)
        return image
