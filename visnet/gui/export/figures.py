"""Builds each view as a Renderable, with the same painting code as the window."""

from dataclasses import replace
from functools import partial

from PySide6.QtCore import QMarginsF, QPointF, QRectF, QSizeF
from PySide6.QtGui import QPainter

from visnet.analysis.filters import (
    FILTER_VIEW,
    KERNELS_VIEW,
    FilterRef,
    shows_kernel_change,
    subtract_kernels,
)
from visnet.analysis.view_input import ViewInput
from visnet.analysis.view_state import ViewState
from visnet.errors import require
from visnet.explanation.document import Explanation, Grids
from visnet.explanation.steps import Step
from visnet.explanation.timeline import PlaybackPosition
from visnet.gui.analysis.plotting import Figure
from visnet.gui.canvas.drawing import Drawing
from visnet.gui.export.renderable import Renderable
from visnet.gui.export.snapshot import ExportSnapshot
from visnet.gui.typesetting.document import typeset_explanation
from visnet.model.element import ElementRef
from visnet.workspace.view_definition import Dependency, View, ViewKind

MARGIN = 14
MIN_PAGE_WIDTH, MAX_PAGE_WIDTH = 320, 1100


def build_figure(snapshot: ExportSnapshot, view: View) -> Renderable:
    if view.kind is ViewKind.ANALYSIS:
        return _frame_figure(snapshot, compute_figure(snapshot, view, snapshot.step))
    view_input = snapshot.view_input
    view.check_requirements(view_input)
    if snapshot.requested_options:
        snapshot = _store_requested_options(snapshot, view, view_input)
    renderable: Renderable = view.load_painter()(snapshot)
    return renderable


def _store_requested_options(snapshot: ExportSnapshot, view: View, view_input: ViewInput) -> ExportSnapshot:
    """A diagram reads its options from the view state."""
    view_state, requested = snapshot.view_state, snapshot.requested_options
    stored = view_state.options.get(view.id, {})
    parsed = view.apply_options(replace(view_input, options=stored), requested).options
    view_state = replace(view_state, options={view.id: {**stored, **{key: parsed[key] for key in requested}}})
    return replace(
        snapshot, page=replace(snapshot.page, state=replace(snapshot.page.state, view_state=view_state))
    )


def compute_figure(snapshot: ExportSnapshot, view: View, step: Step | None) -> Figure:
    """Compute an ANALYSIS view for the snapshot's sample, selection and options."""
    view_state = snapshot.view_state
    view_input = replace(snapshot.view_input, options=view_state.options.get(view.id, {}))
    view.check_requirements(view_input)
    if Dependency.RECORDING in view.uses:
        view_input = replace(view_input, recording=snapshot.recording)
    view_input = view.apply_options(view_input, snapshot.requested_options)
    result = replace(view.compute_result(view_input), selection=view_state.selection)
    if Dependency.STEP in view.uses:
        position = PlaybackPosition(snapshot.timeline, step) if step else None
        result = replace(result, position=position, is_backward=view_state.is_backward)
    figure: Figure = view.load_painter()(result)
    return figure


def build_drawing_figure(
    snapshot: ExportSnapshot,
    step: Step | None,
    view_state: ViewState,
    size: tuple[float, float] = Drawing.available_size,
) -> Renderable:
    position = PlaybackPosition(snapshot.timeline, step) if step else None
    drawing = snapshot.build_drawing(position, view_state, size)
    return Renderable(snapshot.model.title, drawing.size, snapshot.theme.canvas, drawing.paint)


def _build_diagram_figure(
    view: str, snapshot: ExportSnapshot, view_state: ViewState | None = None
) -> Renderable:
    return build_drawing_figure(
        snapshot, snapshot.step, replace(view_state or snapshot.view_state, view=view)
    )


build_network_figure = partial(_build_diagram_figure, "graph")
build_maps_figure = partial(_build_diagram_figure, "maps")


def build_kernels_figure(snapshot: ExportSnapshot) -> Renderable:
    if shows_kernel_change(replace(snapshot.view_state, view=KERNELS_VIEW)):
        start = snapshot.start_network
        require(
            start is not None and subtract_kernels(snapshot.model.network, start) is not None,
            "The change since the start needs the model that the run started with, which has the same "
            "convolutions. Give it with --start.",
        )
    return _build_diagram_figure(KERNELS_VIEW, snapshot)


def build_filter_figure(snapshot: ExportSnapshot) -> Renderable:
    """Unless the view's options name a filter, show that of the selected element."""
    view_state = snapshot.view_state
    selected = FilterRef.from_element(snapshot.model.network.graph, view_state.selection)
    options = view_state.options.get(FILTER_VIEW, {})
    if selected and options.keys().isdisjoint(selected.to_options()):
        view_state = replace(view_state, options={FILTER_VIEW: {**options, **selected.to_options()}})
    return _build_diagram_figure(FILTER_VIEW, snapshot, view_state)


def build_arithmetic_figure(snapshot: ExportSnapshot) -> Renderable:
    """With no selection or step, explain the first convolution's largest activation, or the first neuron."""
    graph, element, step = snapshot.model.network.graph, snapshot.view_state.selection, snapshot.step
    if not (element or step):
        layer = next((each for each in graph if each.op.is_convolution), graph.layers[1])
        values = snapshot.recording.after.get(layer.name)
        max_index = values.argmax() if values is not None and values.ndim > 1 else 0
        element = ElementRef.from_flat_index(graph, layer.name, int(max_index))
    explanation = snapshot.build_explanation(step, element)
    page = typeset_explanation(
        explanation, _compute_page_width(explanation, snapshot.decimals), snapshot.theme, snapshot.decimals
    )

    def draw(painter: QPainter) -> None:
        painter.translate(MARGIN, MARGIN / 2)
        page.paint(painter)

    size = QSizeF(page.width + 2 * MARGIN, page.height + 1.5 * MARGIN)
    return Renderable(explanation.title, size, snapshot.theme.canvas, draw)


def _compute_page_width(explanation: Explanation, decimals: int) -> float:
    """Return a width that fits a patch, its kernel and their products side by side."""
    widths = [MIN_PAGE_WIDTH]
    for block in (block for section in explanation.sections for block in section.blocks):
        if isinstance(block, Grids):
            is_integer = all((grid.values == grid.values.round()).all() for grid in block.grids)
            columns = sum(grid.values.shape[1] for grid in block.grids)
            widths.append(columns * (32 if is_integer else 9 * decimals + 32) + 40)
    return min(max(widths), MAX_PAGE_WIDTH)


def _frame_figure(snapshot: ExportSnapshot, figure: Figure) -> Renderable:
    area = QRectF(QPointF(MARGIN, MARGIN), figure.get_export_size())
    size = area.size().grownBy(QMarginsF() + MARGIN)
    return Renderable(
        snapshot.model.title,
        size,
        snapshot.theme.canvas,
        lambda painter: figure.paint(painter, area, snapshot.theme),
    )
