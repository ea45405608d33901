"""Builds the scene from the workspace's state, and keeps the camera on the selection or current step."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QObject, Signal

from visnet.analysis.filters import FILTER_VIEW
from visnet.analysis.view_state import NETWORK_VIEW, ViewState
from visnet.gui.canvas.camera import CameraController
from visnet.gui.canvas.dependency_overlay import compute_window_bounds
from visnet.gui.canvas.scene import BLOCK_ZOOM, Scene, build_scene
from visnet.gui.theme import Theme
from visnet.layout.arrange import build_placeholder, compute_layout
from visnet.layout.collapse import get_layer_scope, get_scopes
from visnet.layout.diagram import Diagram
from visnet.layout.geometry import Box, Camera, Point
from visnet.layout.group_boxes import BRACKET_HEIGHT
from visnet.layout.inputs import LayoutInput, ViewMode
from visnet.layout.panels import BiasPanel, Heatmap
from visnet.model.element import ElementRef
from visnet.model.scopes import list_scope_path
from visnet.workspace.observable import Observable
from visnet.workspace.responses import ResponseController
from visnet.workspace.runs import RunHistory
from visnet.workspace.scopes import ScopeController
from visnet.workspace.stepper import Stepper
from visnet.workspace.view_definition import ViewKind
from visnet.workspace.view_results import ViewResultController
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.what_if import WhatIfController
from visnet.workspace.workspace import Workspace

DEFAULT_LAYOUT_SIZE = (900, 600)
"""On a larger viewport, fonts scale up with the diagram."""
TINY_LAYOUT_SIZE = (730, 370)
"""Replaces it for a network of at most 2-2-2 neurons, which would leave most of the viewport empty."""
MAX_SCREEN_SCALE = 1.4
MIN_LAYOUT_SIZE, MIN_NARROW_LAYOUT_SIZE = (520, 280), (300, 280)
MAX_FOREGROUND_NODE_COUNT = 30
"""A diagram with more boxes is laid out on a worker thread."""
ALL_CHANNELS_ZOOM = 2.5
"""A multiple of the fitted zoom, or of 1 if that is larger."""
MIN_READABLE_ZOOM = 0.8
"""If a diagram fits only below this zoom, the camera moves to the scope that was expanded."""
READABLE_CELL_SIZE, MAX_ZOOMED_CELL_SIZE = 56.0, 160.0


class SceneController(QObject):
    changed = Signal()

    def __init__(self, workspace: Workspace, theme: Observable[Theme], view_id: str, parent: QObject) -> None:
        super().__init__(parent)
        self.camera_controller = CameraController(self)
        self._workspace, self._theme, self._view_id = workspace, theme, view_id
        self._displayed_views = workspace.get_controller(ViewResultController).displayed_views
        self._stepper = workspace.get_controller(Stepper)
        self._view_controller = workspace.get_controller(ViewStateController)
        self._scope_controller = workspace.get_controller(ScopeController)
        self._update = workspace.get_controller(WhatIfController).update
        self._response_controller = workspace.get_controller(ResponseController)
        self._screen = Box(0, 0, *DEFAULT_LAYOUT_SIZE)
        self._diagram: Diagram | None = None
        self._layout_input: LayoutInput | None = None
        """The input of the last requested layout, which `_diagram` lags behind while a job computes it."""
        self._deferred_move: Callable[[], None] | None = None
        self._job_key = f"layout {view_id}"
        self._scene: Scene | None = None
        self._connect_signals()

    @property
    def diagram(self) -> Diagram:
        """The overview. It is computed lazily, so consecutive changes cost one layout."""
        return self._diagram or self._update_layout()

    @property
    def camera(self) -> Camera:
        if self._diagram is None:
            self._update_layout()
        return self.camera_controller.camera

    @property
    def scene(self) -> Scene:
        self._scene = self._build_scene(self.camera.zoom)
        return self._scene

    def _build_scene(self, zoom: float) -> Scene:
        workspace, overview = self._workspace, self.diagram
        recording, update = workspace.recording.value, self._update.value
        return build_scene(
            overview,
            workspace.network,
            recording,
            self._get_zoomed_state(zoom),
            self._theme.value,
            self._stepper.position,
            hover=workspace.hover.value,
            updated_network=update.after.network if update and update.before is recording else None,
            start_network=workspace.get_controller(RunHistory).start_network,
            responses=self._response_controller.responses.value,
            previous=self._scene,
        )

    @property
    def focused_element(self) -> ElementRef | None:
        """The selection, or else the element of the current step."""
        step = self._stepper.step
        return self._workspace.selection.value or (step.element if step else None)

    def resize(self, screen: Box) -> None:
        """Recompute the layout if the camera is fitted. After a pan or zoom, keep it."""
        self._screen = self.camera_controller.screen = screen
        if self.camera_controller.is_fitted:
            self._discard_layout()

    def fit(self) -> None:
        before = self.diagram
        self._discard_layout()
        self.camera_controller.fit(animate=self.diagram is before)

    def zoom_by(self, factor: float, anchor: Point) -> None:
        """If zooming switches to the untruncated diagram, keep the same element under `anchor`."""
        camera_controller, before = self.camera_controller, self.scene.diagram
        hit = before.hit_test_panel(*camera_controller.camera.unmap_point(*anchor))
        camera_controller.zoom_by(factor, anchor)
        after = self.scene.diagram
        if hit and after is not before and after is self.diagram.untruncated:
            panel, flat_index = hit
            panels = after.list_panels(panel.layer, panel.tensor)
            counterpart = next(
                (each for each in panels if (type(each), each.content) == (type(panel), panel.content)), panel
            )
            if counterpart != panel and (box := counterpart.find_box(flat_index)):
                x, y = camera_controller.camera.map_box(box).center
                camera_controller.pan(anchor[0] - x, anchor[1] - y)

    def zoom_to_selection(self) -> None:
        """Without a selection, zoom to the current step, with a sliding window's input and output maps."""
        element, camera_controller = self.focused_element, self.camera_controller
        if (
            element
            and not self._workspace.selection.value
            and (box := compute_window_bounds(self.scene.diagram, element))
        ):
            zoom = Camera.from_box(box, camera_controller.screen, math.inf).zoom
            box = compute_window_bounds(self._build_scene(zoom).diagram, element) or box
            camera_controller.show_box(
                box, min(zoom, Camera.from_box(box, camera_controller.screen, math.inf).zoom)
            )
        elif element:
            self.reveal(element, close_up=True)

    def reveal(self, element: ElementRef, close_up: bool = False) -> None:
        """Zoom until an element is legible, or a layer or tensor is visible. `close_up` zooms further."""
        if self._defer_until_layout(partial(self.reveal, element, close_up)):
            return
        if (self.diagram.untruncated or self.diagram).find_box(replace(element, index=())) is None:
            self._replace_with_network()
            return
        diagram, camera_controller = self.diagram.untruncated or self.diagram, self.camera_controller
        box = diagram.find_box(element) or diagram.find_box(ElementRef(element.layer))
        if box is None:
            return
        zoom = camera_controller.target.zoom
        fill_zoom = Camera.from_box(box.expand(8), camera_controller.screen, math.inf).zoom
        panel = diagram.find_panel(element) if element.index else None
        if panel:
            side = (
                READABLE_CELL_SIZE
                if isinstance(panel, Heatmap)
                else 26
                if isinstance(panel, BiasPanel)
                else 24
            )
            readable = isinstance(panel, Heatmap) and panel.cell_size * zoom >= 23 and not close_up
            target_zoom = zoom if readable else max(zoom, side * (1 + close_up / 2) / box.width, BLOCK_ZOOM)
        else:
            target_zoom = (
                fill_zoom
                if close_up
                else min(max(zoom, 1 if self.scene.shows_blocks(zoom) else 0), fill_zoom)
            )
        camera_controller.show_box(
            self._build_scene(target_zoom).diagram.find_box(element) or box, target_zoom
        )

    def _zoom_to_scope(self, scope: str) -> None:
        if all(view.id != self._view_id for view in self._displayed_views.value):
            return
        if self._diagram is None:  # Consecutive expansions cost one layout.
            self._deferred_move = partial(self._zoom_to_scope, scope)
            return
        if self._defer_until_layout(partial(self._zoom_to_scope, scope)):
            return
        graph, camera_controller = self._workspace.network.graph, self.camera_controller
        boxes = [
            layer_box.box
            for layer, layer_scope in zip(graph, get_scopes(graph), strict=True)
            if scope in list_scope_path(layer_scope)
            and (layer_box := self.diagram.layer_boxes.get(layer.name))
        ]
        fitted_zoom = camera_controller.fitted_camera.zoom
        if boxes and fitted_zoom < MIN_READABLE_ZOOM:
            box = Box.from_boxes(boxes).expand(BRACKET_HEIGHT)
            if (zoom := Camera.from_box(box, self._screen, self._scale).zoom) > fitted_zoom:
                camera_controller.show_box(box, zoom)

    def _connect_signals(self) -> None:
        workspace = self._workspace
        for state in (
            self._response_controller.responses,
            workspace.selection,
            workspace.hover,
            workspace.decimals,
            self._theme,
            self._update,
        ):
            state.changed.connect(self._emit_changed)
        workspace.recording.changed.connect(self._on_recording_changed)
        workspace.model.changed.connect(self._on_model_changed)
        workspace.structure_changed.connect(self._reset_view)
        self._view_controller.changed.connect(self._on_view_state_changed)
        self._scope_controller.expanded.connect(self._zoom_to_scope, max_args=1)
        workspace.revealed.connect(self.reveal, max_args=1)
        for signal in (self._stepper.stepped, self._view_controller.changed, workspace.sample.changed):
            signal.connect(self._discard_stale_layout)
        self._stepper.position_changed.connect(self._on_step_changed)
        self.camera_controller.moved.connect(self._publish_region)
        self._displayed_views.changed.connect(self._publish_region)

    @property
    def _owns_region(self) -> bool:
        """The view state has one region, which is that of the first diagram in the main area."""
        diagram_ids = (view.id for view in self._displayed_views.value if view.kind is ViewKind.DIAGRAM)
        return next(diagram_ids, NETWORK_VIEW) == self._view_id

    def _replace_with_network(self) -> None:
        view_ids = [view.id for view in self._displayed_views.value]
        if self._view_id in view_ids and NETWORK_VIEW not in view_ids:
            view_ids[view_ids.index(self._view_id)] = NETWORK_VIEW
            self._view_controller.choose_views(view_ids)

    def _update_layout(self) -> Diagram:
        """A large layout is computed by a job. Meanwhile, display the last diagram or a placeholder."""
        layout_input = self._layout_input = self._build_layout_input()
        min_size = MIN_NARROW_LAYOUT_SIZE if layout_input.is_narrow else MIN_LAYOUT_SIZE
        layout_size = [
            max(size / self._scale // 4 * 4, minimum)
            for size, minimum in zip(self._screen[2:], min_size, strict=True)
        ]
        jobs, previous = self._workspace.jobs, self._scene.channel_selection.overview if self._scene else None
        if len(layout_input.collapsed.layers) <= MAX_FOREGROUND_NODE_COUNT:
            jobs.cancel(self._job_key)
            diagram = self._set_diagram(compute_layout(layout_input, *layout_size))
            self._run_deferred_move()
            return diagram
        jobs.submit(self._job_key, lambda _: compute_layout(layout_input, *layout_size), self._on_layout_done)
        if previous is None or previous.layout_input.graph != layout_input.graph:
            previous = build_placeholder(layout_input)
        return self._set_diagram(previous)

    @property
    def _scale(self) -> float:
        graph, (width, height) = self._workspace.network.graph, DEFAULT_LAYOUT_SIZE
        if len(graph.layers) <= 3 and all(shape in ((1,), (2,)) for shape in graph.shapes.values()):
            width, height = TINY_LAYOUT_SIZE
        screen_scale = min(self._screen.width / width, self._screen.height / height)
        return min(max(screen_scale, 1), MAX_SCREEN_SCALE) * self._view_controller.state.font_scale

    def _set_diagram(self, diagram: Diagram) -> Diagram:
        self._diagram = diagram
        max_zoom = max(MAX_ZOOMED_CELL_SIZE / diagram.min_cell_size, 12)
        self.camera_controller.set_bounds(diagram.box, self._screen, self._scale, max_zoom)
        return diagram

    def _on_layout_done(self, diagram: Diagram) -> None:
        if self._diagram is None:  # It was discarded while the job ran.
            return
        self._set_diagram(diagram)
        self._run_deferred_move()
        self.changed.emit()

    def _run_deferred_move(self) -> None:
        move_camera, self._deferred_move = self._deferred_move, None
        if move_camera:
            move_camera()

    def _defer_until_layout(self, move_camera: Callable[[], None]) -> bool:
        """Return whether a job is computing the layout, after which `move_camera` is then called."""
        is_pending = self.diagram.is_placeholder or self.diagram.layout_input != self._layout_input
        self._deferred_move = move_camera if is_pending else None
        return is_pending

    def _build_layout_input(self) -> LayoutInput:
        """The scope of the current step is expanded only while the step is inside it."""
        model, step = self._workspace.model.value, self._stepper.step
        graph, scopes = model.network.graph, list(self._scope_controller.expanded_scopes)
        if step and step.layer in graph:
            scopes.append(get_layer_scope(graph, step.layer))
        layout_input = LayoutInput.from_model(model, ViewMode(self._view_id))
        layout_input = layout_input.with_width(self._screen.width / self._scale)
        target = self._workspace.sample.value.target if self._stepper.is_backward else None
        layout_input = layout_input.with_filter(self._view_controller.state.options.get(FILTER_VIEW, {}))
        return layout_input.with_target(target).with_expanded(scopes)

    def _get_zoomed_state(self, zoom: float) -> ViewState:
        """The view state, with all channels if `zoom` is high enough."""
        state = replace(self._view_controller.state, view=self._view_id)
        close_up = zoom >= ALL_CHANNELS_ZOOM * max(self.camera_controller.fitted_camera.zoom, 1)
        return replace(state, all_channels=True) if close_up else state

    def _emit_changed(self) -> None:
        self.changed.emit()

    def _discard_layout(self) -> None:
        self._diagram = None
        self.changed.emit()

    def _reset_view(self) -> None:
        self.camera_controller.is_fitted = True
        self._discard_layout()

    def _discard_stale_layout(self) -> None:
        if self._diagram and self._layout_input != self._build_layout_input():
            self.camera_controller.is_fitted |= self._view_id == FILTER_VIEW
            self._discard_layout()

    def _on_recording_changed(self) -> None:
        """If new responses follow, their frame displays the recording too."""
        if not (self._response_controller.is_pending and self._response_controller.responses.value):
            self.changed.emit()

    def _on_model_changed(self) -> None:
        self._discard_stale_layout()
        if self._workspace.recording.value is None:
            self._scene = None  # While the canvas is hidden, nothing else releases the old recording.
            self.changed.emit()

    def _on_step_changed(self) -> None:
        """Keep the current element on screen, and its whole layer if that fits."""
        position = self._stepper.position
        camera_controller = self.camera_controller
        if (
            position
            and self._view_controller.auto_pan.value
            and not (camera_controller.is_fitted or camera_controller.is_animating)
        ):
            diagram, element = self.scene.diagram, position.element or position.step.element
            visible_box = camera_controller.camera.unmap_box(camera_controller.screen)
            boxes = _list_context_boxes(diagram, element)
            fitting = [
                box
                for box in boxes
                if box.width <= visible_box.width + 1 and box.height <= visible_box.height + 1
            ]
            if fitting:
                camera_controller.show_box(fitting[0])
            elif (box := diagram.find_box(element)) and (element.index or not box.intersects(visible_box)):
                camera_controller.show_box(
                    box.clip_to(Box.from_center(*box.center, visible_box.width / 2, visible_box.height / 2))
                )
        self.changed.emit()

    def _publish_region(self) -> None:
        if self._owns_region:
            self._view_controller.record_region(self.camera_controller.region)
        self.changed.emit()

    def _on_view_state_changed(self, previous: ViewState, state: ViewState) -> None:
        has_new_region = self._owns_region and state.region != previous.region
        has_new_layout = (state.font_scale, state.expanded_scopes) != (
            previous.font_scale,
            previous.expanded_scopes,
        )
        if has_new_layout or (has_new_region and state.region is None):
            self._reset_view()
        if has_new_region and state.region:
            show_region = partial(self.camera_controller.show_region, Box(*state.region))
            if not self._defer_until_layout(show_region):
                show_region()
        self.changed.emit()


def _list_context_boxes(diagram: Diagram, element: ElementRef) -> list[Box]:
    """Candidate regions to show around `element`, largest first."""
    if (layer_box := diagram.layer_boxes.get(element.layer)) is None:
        return []
    sources = [
        diagram.layer_boxes[name].box for name in layer_box.layer.inputs if name in diagram.layer_boxes
    ]
    return [
        box
        for box in (
            Box.from_boxes([layer_box.box, *sources]),
            compute_window_bounds(diagram, element),
            layer_box.box,
        )
        if box
    ]
