"""The Transformer view's figure, which draws the level of its location, and its widget."""

import math
from dataclasses import replace

from PySide6.QtCore import QSizeF

from visnet.analysis.transformer import TransformerFrame, TransformerValues
from visnet.analysis.transformer_location import BLOCK, HEAD, MODEL
from visnet.analysis.view_input import ViewInput, ViewResult
from visnet.analysis.view_state import ViewOptions
from visnet.gui.analysis.sketch import Sketch, SketchFigure
from visnet.gui.analysis.view_widget import FigureWidget
from visnet.gui.main_window import MainWindow
from visnet.gui.transformer.block import BlockLayout
from visnet.gui.transformer.head import HeadLayout
from visnet.gui.transformer.overview import OverviewLayout
from visnet.workspace.transformer import TransformerNavigator
from visnet.workspace.view_definition import View

EXPORT_SIZE, EXPORT_SCALE = QSizeF(700, 440), 1.5
MAX_SPARSE_TOKEN_COUNT, SPARSE_SCALE = 4, 1.3


class TransformerFigure(SketchFigure[TransformerFrame]):
    MAX_SCALE = math.inf

    def __init__(self, result: ViewResult[TransformerValues]) -> None:
        super().__init__(TransformerFrame(result))

    def get_export_size(self) -> QSizeF:
        return self.build_sketch(EXPORT_SIZE).size.expandedTo(EXPORT_SIZE) * EXPORT_SCALE

    def build_sketch(self, available: QSizeF) -> Sketch[TransformerFrame]:
        """An area above EXPORT_SIZE enlarges the figure instead of adding to it. So do few values."""
        frame = self.frame
        is_sparse = (
            frame.location.level not in (BLOCK, HEAD)
            and len(frame.blocks) == 1
            and len(frame.list_stream_labels()) <= MAX_SPARSE_TOKEN_COUNT
        )
        excess = min(available.width() / EXPORT_SIZE.width(), available.height() / EXPORT_SIZE.height())
        layout = {MODEL: OverviewLayout, HEAD: HeadLayout}.get(self.frame.location.level, BlockLayout)
        return layout(
            self.frame, available / max(excess, 1) / (SPARSE_SCALE if is_sparse else 1)
        ).build_sketch()


class TransformerWidget(FigureWidget):
    """It displays the navigator's location at once, without waiting for the view to be recomputed."""

    def __init__(self, window: MainWindow, registered_view: View) -> None:
        super().__init__(window, registered_view)
        self._navigator = self.workspace.get_controller(TransformerNavigator)
        self._selection = self.workspace.selection.value

    def refresh(self) -> None:
        """Go to a value that was selected elsewhere, unless it is in view or a step is being followed."""
        super().refresh()
        figure, selection, graph = (
            self.view.figure,
            self.workspace.selection.value,
            self.workspace.network.graph,
        )
        if not isinstance(figure, TransformerFigure) or selection == self._selection:
            return
        self._selection = selection
        if (
            selection is None
            or figure.frame.step
            or not selection.exists_in(graph)
            or selection.is_parameter(graph)
        ):
            return
        if selection.exists_in(figure.frame.graph) and not figure.contains_element(self.view.area, selection):
            self._navigator.reveal_element(selection)

    def set_options(self, changes: ViewOptions) -> None:
        self._navigator.navigate(changes)

    def get_dependencies(self) -> tuple[object, ...]:
        return *super().get_dependencies(), self.result and self._navigator.resolve_options()

    def build_figure(self, result: ViewResult[TransformerValues]) -> TransformerFigure:
        view_input = replace(result.input, options=self._navigator.resolve_options())
        return TransformerFigure(replace(result, input=view_input))

    def build_control_input(self) -> ViewInput:
        return replace(super().build_control_input(), options=self._navigator.resolve_options())
