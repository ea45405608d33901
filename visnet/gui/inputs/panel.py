"""The sample browser, the editor for the network's kind of input, and the prediction."""

from typing import TYPE_CHECKING

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QScrollArea, QVBoxLayout, QWidget

from visnet.analysis.token_predictions import predicts_tokens
from visnet.analysis.view_state import ViewState
from visnet.data.builtin.synthetic import get_synthetic_options
from visnet.gui.inputs.editors import InputEditor, create_editor
from visnet.gui.inputs.prediction import CARD_HEIGHT, PredictionCard
from visnet.gui.inputs.sample_browser import SampleBrowser
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.fonts import BODY_SIZE
from visnet.gui.widgets import replace_content
from visnet.model.language import is_language_model
from visnet.workspace.images import ImageInputController
from visnet.workspace.view_state import ViewStateController

if TYPE_CHECKING:
    from visnet.gui.inputs.playground import PlaygroundControls

MAX_CARD_COUNT = 3
"""The Inspector lists the outputs that have no card."""
MIN_WIDTH, MIN_EDITOR_HEIGHT, MAX_EDITOR_HEIGHT = 250, 110, 196


class InputPanel(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, self._workspace = window, window.workspace
        images = self._workspace.get_controller(ImageInputController)
        self.browser = SampleBrowser(window)
        self.predictions = [PredictionCard(window, index) for index in range(MAX_CARD_COUNT)]
        self.prediction = self.predictions[0]
        self.prediction.height_changed.connect(self._schedule_fit)
        self.editor: InputEditor | None = None
        self.playground: PlaygroundControls | None = None
        """Created for the first toy set."""
        self._editor_key: object = None
        self._scroll_area = QScrollArea(widgetResizable=True)
        self._scroll_area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        column = self._column = QVBoxLayout(self)
        column.setContentsMargins(12, 4, 12, 8)
        column.setSpacing(6)
        for widget in (self.browser, self._scroll_area, *self.predictions):
            column.addWidget(widget, widget is self._scroll_area)
        column.addStretch()
        for state in (self._workspace.sample, self._workspace.dataset, images.is_centering):
            state.changed.connect(self._refresh)
        self._workspace.model.changed.connect(self._on_model_changed)
        self._workspace.opened.connect(self._refresh)
        self._view_controller = self._workspace.get_controller(ViewStateController)
        self._view_controller.changed.connect(self._on_view_state_changed)
        self.setMinimumWidth(MIN_WIDTH)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._schedule_fit()

    def _schedule_fit(self) -> None:
        QTimer.singleShot(0, self, self._fit_dock)

    def _on_view_state_changed(self, previous: ViewState, state: ViewState) -> None:
        if (state.font_scale, state.textbook_names) != (previous.font_scale, previous.textbook_names):
            self.setMinimumWidth(round(MIN_WIDTH * state.font_scale))
            self._editor_key = None
            self._refresh()

    def _scale_editor(self, editor: QWidget, scale: float) -> None:
        """Enlarge the editor's font, and each of its controls that has a fixed size."""
        editor.setStyleSheet(f"font-size: {round(BODY_SIZE * scale)}px")
        for child in editor.findChildren(QWidget):
            if child.minimumSize() == child.maximumSize():
                child.setFixedSize(child.minimumSize() * scale)

    def _refresh_playground(self) -> None:
        is_toy_set = get_synthetic_options(self._workspace.dataset.value) is not None
        if is_toy_set and self.playground is None:
            from visnet.gui.inputs.playground import PlaygroundControls  # Lazy, to keep the launch fast.

            self.playground = PlaygroundControls(self._window)
            self._column.insertWidget(self._column.count() - 1, self.playground)
        if self.playground:
            self.playground.refresh()
            self.playground.set_font_scale(self._view_controller.state.font_scale)
            if self.playground.isHidden() == is_toy_set:
                self.playground.setVisible(is_toy_set)
                self._schedule_fit()

    def _on_model_changed(self) -> None:
        self._refresh_playground()
        if self._get_editor_key() != self._editor_key:
            self._refresh()

    def _get_editor_key(self) -> object:
        """Return everything that the editor depends on. Unlike the model, it is constant during training."""
        model = self._workspace.model.value
        network = model.network
        if model.tokenizer:  # The input's length changes with each typed character.
            return model.tokenizer, is_language_model(model), predicts_tokens(model)
        shapes = network.graph.input_packing.shapes, len(network.graph.outputs)
        return shapes, network.graph.input_spec, network.normalization, model.feature_names, model.encoding

    def _refresh(self) -> None:
        self.browser.refresh()
        self._refresh_playground()
        if self.editor and self._get_editor_key() == self._editor_key:
            self.editor.refresh()
            return
        self._editor_key = self._get_editor_key()
        self.editor = create_editor(self._window)
        if (scale := self._view_controller.state.font_scale) != 1:
            self._scale_editor(self.editor, scale)
        replace_content(self._scroll_area, self.editor)
        # The text editor's distribution replaces the prediction.
        model = self._workspace.model.value
        has_distribution = is_language_model(model) or predicts_tokens(model)
        graph = self._workspace.network.graph
        for index, card in enumerate(self.predictions):
            card.setHidden(has_distribution or index >= len(graph.outputs))
        is_tall = has_distribution or len(graph.inputs) > 1
        max_height = round((MAX_EDITOR_HEIGHT + is_tall * CARD_HEIGHT) * scale)
        height = min(max_height, self.editor.sizeHint().height())
        self._scroll_area.setMaximumHeight(height)
        self._scroll_area.setMinimumHeight(min(height, MIN_EDITOR_HEIGHT))
        self._schedule_fit()

    def _fit_dock(self) -> None:
        """Resize the dock to its preferred height, and give the remainder to the Layers panel."""
        docks = [self._window.panels[title] for title in ("Input", "Layers") if title in self._window.panels]
        extra_height = self._scroll_area.maximumHeight() - self._scroll_area.minimumHeight()
        preferred_height = docks[0].minimumSizeHint().height() + extra_height
        heights = [preferred_height, max(1, sum(dock.height() for dock in docks) - preferred_height)]
        self._window.resizeDocks(docks, heights[: len(docks)], Qt.Orientation.Vertical)
