"""The canvas widget: paints the scene, and maps mouse and keyboard events to workspace actions."""

from PySide6.QtCore import QEvent, QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import (
    QContextMenuEvent,
    QKeyEvent,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QApplication, QWidget

from visnet.analysis.filters import FILTER_VIEW, FilterRef
from visnet.analysis.view_state import NETWORK_VIEW
from visnet.gui.canvas import legend
from visnet.gui.canvas.controller import SceneController
from visnet.gui.canvas.editor import ENTER_KEYS, ElementEditor, is_editable
from visnet.gui.canvas.groups import find_collapsed_scope, find_open_scope
from visnet.gui.canvas.highlight import paint_highlights
from visnet.gui.canvas.hover import find_element, is_thumbnail_at, locate_element, paint_readout
from visnet.gui.canvas.legend import describe_omissions, describe_viewport
from visnet.gui.canvas.painter import CanvasPainter
from visnet.gui.canvas.static_layer import PixmapCache
from visnet.gui.canvas.target_editor import TargetEditor
from visnet.gui.theme import Theme
from visnet.layout.geometry import Box, Camera, Point
from visnet.model.element import ElementRef
from visnet.workspace.filters import FilterController
from visnet.workspace.observable import Observable
from visnet.workspace.scopes import ScopeController
from visnet.workspace.workspace import Workspace

WHEEL_ZOOM_FACTOR = 1.25
KEY_PAN_PIXELS = 80
_PAN_KEYS: dict[int, Point] = {
    Qt.Key.Key_Left: (1, 0),
    Qt.Key.Key_Right: (-1, 0),
    Qt.Key.Key_Up: (0, 1),
    Qt.Key.Key_Down: (0, -1),
}


class Canvas(QWidget):
    menu_requested = Signal(object)
    """Emitted with the global position, after the clicked element is selected."""

    def __init__(self, workspace: Workspace, theme: Observable[Theme], view_id: str = NETWORK_VIEW) -> None:
        super().__init__(mouseTracking=True, focusPolicy=Qt.FocusPolicy.StrongFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setAccessibleName("Network")
        self.setMinimumSize(160, 100)
        self.controller = SceneController(workspace, theme, view_id, self)
        self.editor = ElementEditor(workspace, self)
        self.target_editor = TargetEditor(workspace, self)
        self.note: tuple[str, ...] = ()
        """The variants of the legend's note in the last frame."""
        self.note_indent = 0
        self.footer_height = 0
        """The height under the legend that is reserved for controls."""
        self._view_id, self._filter_controller = view_id, workspace.get_controller(FilterController)
        self._workspace, self._pixmap_cache = workspace, PixmapCache()
        self._pointer: Point | None = None
        self._press_position: QPointF | None = None
        self._dragging = False
        self.controller.changed.connect(self.update)
        self.controller.camera_controller.moved.connect(self.editor.commit)
        self.editor.advanced.connect(self.edit_element)

    @property
    def camera(self) -> Camera:
        """Snapped to device pixels, so that panning only scrolls the cached pixmap."""
        camera, pixel_ratio = self.controller.camera, self.devicePixelRatioF()
        return Camera(
            camera.zoom,
            round(camera.x * pixel_ratio) / pixel_ratio,
            round(camera.y * pixel_ratio) / pixel_ratio,
        )

    @property
    def viewport(self) -> Box:
        return Box(0, 0, self.width(), self.height() - legend.HEIGHT - self.footer_height)

    def find_element(self, point: QPointF) -> ElementRef | None:
        scene = self.controller.scene
        return (
            find_element(scene, self.camera, (point.x(), point.y()))
            if self.viewport.contains_point(point.x(), point.y())
            else None
        )

    def locate_element(self, element: ElementRef) -> QPointF | None:
        """The position of `element` in widget coordinates."""
        point = locate_element(self.controller.scene, self.camera, element)
        return QPointF(*point) if point else None

    def edit_element(self, element: ElementRef | None) -> None:
        if element and is_editable(self._workspace, element):
            point = self.locate_element(element)
            self.editor.open(
                element, (point.x(), point.y()) if point else self.viewport.center, self.viewport
            )

    def find_target_node(self, point: QPointF) -> Box | None:
        """The target node in widget coordinates, if it contains `point`."""
        nodes = self.controller.diagram.loss_nodes
        box = self.camera.map_box(nodes.target) if nodes else None
        return box if box and box.contains_point(point.x(), point.y()) else None

    def sizeHint(self) -> QSize:
        return QSize(800, 600)

    def paintEvent(self, event: QPaintEvent) -> None:
        scene = self.controller.scene
        camera, viewport, pixel_ratio = self.camera, self.viewport, self.devicePixelRatioF()
        static_layer = self._pixmap_cache.render(
            scene, camera, QRectF(*viewport).size().toSize(), pixel_ratio
        )
        with QPainter(self) as painter:
            # At a scale such as 150%, the widget can have one more row of pixels than the pixmap.
            painter.fillRect(self.rect().adjusted(-1, -1, 1, 1), scene.theme.canvas)
            painter.drawPixmap(0, 0, static_layer)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            canvas_painter = CanvasPainter(painter, camera, viewport, pixel_ratio)
            note = paint_highlights(canvas_painter, scene) or describe_viewport(
                scene, camera.unmap_box(viewport)
            )
            self.note = note or describe_omissions(scene, camera.zoom)
            if scene.hover and self._pointer and not self.editor.isVisible():
                paint_readout(canvas_painter, scene, scene.hover, self._pointer)
            strip = Box(0, viewport.bottom, viewport.width, legend.HEIGHT)
            painter.fillRect(QRectF(*strip), scene.theme.canvas)
            strip = strip._replace(x=self.note_indent, width=strip.width - self.note_indent)
            legend.paint_legend(CanvasPainter(painter, camera, strip, pixel_ratio), scene, strip, self.note)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.controller.resize(self.viewport)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QNativeGestureEvent):
            if event.gestureType() is Qt.NativeGestureType.ZoomNativeGesture:
                self.controller.zoom_by(1 + event.value(), (event.position().x(), event.position().y()))
            return True
        return super().event(event)

    def wheelEvent(self, event: QWheelEvent) -> None:
        """A wheel zooms. Touchpad scrolling pans, or zooms with Ctrl, which is how some report a pinch."""
        is_touchpad = event.phase() is not Qt.ScrollPhase.NoScrollPhase and not event.pixelDelta().isNull()
        if is_touchpad and not event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.controller.camera_controller.pan(event.pixelDelta().x(), event.pixelDelta().y())
        elif notches := event.angleDelta().y() / 120:
            self.controller.zoom_by(WHEEL_ZOOM_FACTOR**notches, (event.position().x(), event.position().y()))
        else:
            self.controller.camera_controller.pan(event.angleDelta().x() / 2, 0)
        self._set_hover(event.position())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() is not Qt.MouseButton.RightButton:
            self._press_position = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._press_position is None:
            self._set_hover(event.position())
            return
        delta = event.position() - self._press_position
        if self._dragging or delta.manhattanLength() >= QApplication.startDragDistance() / 2:
            self._dragging, self._press_position = True, event.position()
            self._set_hover(None)
            self.setCursor(Qt.CursorShape.ClosedHandCursor)
            self.controller.camera_controller.pan(delta.x(), delta.y())

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if (
            self._press_position is not None
            and not self._dragging
            and event.button() is Qt.MouseButton.LeftButton
        ):
            self._workspace.selection.set(element := self.find_element(event.position()))
            opens_on_click = element and (element.tensor == "weight" or self._view_id != NETWORK_VIEW)
            if node := self.find_target_node(event.position()):
                self.target_editor.open(node)
            elif opens_on_click and self._can_open_filter(event.position()):
                self._filter_controller.open_selected_filter(self._view_id)
        self._press_position, self._dragging = None, False
        self._set_hover(event.position())

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if event.button() is not Qt.MouseButton.LeftButton:
            return
        element = self.find_element(event.position())
        diagram, scopes = self.controller.scene.diagram, self._workspace.get_controller(ScopeController)
        point = self.camera.unmap_point(event.position().x(), event.position().y())
        if scope := find_collapsed_scope(diagram, *point):
            scopes.expand_scope(scope)
        elif scope := find_open_scope(diagram, *point):
            scopes.collapse_scope(scope)
        elif self._can_open_filter(event.position()):
            self._workspace.selection.set(element)
            self._filter_controller.open_selected_filter(self._view_id)
        elif is_editable(self._workspace, element):
            self.edit_element(element)
        elif element:
            self.controller.reveal(element, close_up=True)
        else:
            self.controller.fit()

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if event.reason() is QContextMenuEvent.Reason.Mouse:
            self._workspace.selection.set(self.find_element(QPointF(event.pos())))
        self.menu_requested.emit(event.globalPos())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """As in a spreadsheet, typing a number replaces the selected value."""
        key, selected = event.key(), self._workspace.selection.value
        starts_number = event.text() in tuple("0123456789.-")
        if key in _PAN_KEYS and event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.controller.camera_controller.pan(*(KEY_PAN_PIXELS * delta for delta in _PAN_KEYS[key]))
        elif key == Qt.Key.Key_Escape:
            self._workspace.selection.set(None)
            if self._view_id == FILTER_VIEW:
                self._filter_controller.close_filter()
        elif is_editable(self._workspace, selected) and (starts_number or key in ENTER_KEYS):
            self.edit_element(selected)
            if starts_number:
                self.editor.insert(event.text())
        else:
            super().keyPressEvent(event)

    def leaveEvent(self, event: QEvent) -> None:
        self._set_hover(None)

    def _can_open_filter(self, point: QPointF) -> bool:
        """Whether `point` is on a convolution's kernel or feature map, drawn too small for its numbers."""
        scene = self.controller.scene
        is_filter = self._view_id != FILTER_VIEW and FilterRef.from_element(
            scene.graph, self.find_element(point)
        )
        return bool(is_filter) and is_thumbnail_at(scene, self.camera, (point.x(), point.y()))

    def _set_hover(self, point: QPointF | None) -> None:
        element = None if point is None else self.find_element(point)
        self._pointer = (point.x(), point.y()) if point is not None and element else None
        is_clickable = (element and element.index) or (point is not None and self.find_target_node(point))
        self.setCursor(Qt.CursorShape.PointingHandCursor if is_clickable else Qt.CursorShape.ArrowCursor)
        self._workspace.hover.set(element)
        if element:
            self.update()
