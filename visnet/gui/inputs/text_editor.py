"""The input of a model with a tokenizer: the text, its tokens and the predictions for them."""

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, QSignalBlocker, Qt
from PySide6.QtGui import QHelpEvent, QMouseEvent, QPainter, QPaintEvent, QTextCursor
from PySide6.QtWidgets import QPlainTextEdit, QToolTip, QWidget

from visnet.analysis.class_probabilities import RankedClass, compute_class_probabilities, rank_classes
from visnet.analysis.token_predictions import OUTSIDE_CLASS, TokenPrediction, predict_tokens
from visnet.data.text.prompts import strip_padding
from visnet.formatting import format_count
from visnet.gui.analysis.plotting import draw_text, measure_text
from visnet.gui.main_window import MainWindow
from visnet.gui.text.tokens import (
    ROW_HEIGHT,
    TokenBar,
    fill_rounded,
    flow_boxes,
    is_in_view,
    outline_rounded,
    paint_token_bars,
    scroll_boxes,
)
from visnet.gui.theme.colors import apply_opacity
from visnet.gui.widgets import (
    ElidedLabel,
    connect_weakly,
    create_column_layout,
    create_label,
    describe_widget,
    format_tooltip,
    set_role,
)
from visnet.model.element import ElementRef
from visnet.model.language import is_language_model, is_masked_word_model, is_token_classifier
from visnet.workspace.text_input import TextInputController
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.workspace import Workspace

TEXT_HEIGHT, TOKEN_LINE_COUNT, BAR_COUNT = 62, 3, 5
MAX_DISPLAYED_TOKEN_COUNT = 200


class TextEditor(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._workspace = window.workspace
        self._controller = window.workspace.get_controller(TextInputController)
        self.text = describe_widget(QPlainTextEdit(tabChangesFocus=True), "Input text", "Type any text")
        self.text.setFixedHeight(round(TEXT_HEIGHT * _get_scale(window)))
        self.text.textChanged.connect(lambda: self._controller.set_text(self.text.toPlainText()))
        self.status, self.tokens, self.next_tokens = ElidedLabel(), TokenList(window), NextTokenBars(window)
        column = create_column_layout(self)
        column.setSpacing(4)
        for widget in (self.text, self.status, self.tokens):
            column.addWidget(widget)
        model = window.workspace.model.value
        if is_language_model(model) or is_masked_word_model(model):
            caption = "Next token. Click one to add it"
            if (mask_id := model.require_tokenizer().mask_id) is not None:
                caption = f"The first {model.require_tokenizer().get_label(mask_id)}. Click to fill it"
            column.addWidget(create_label(caption, "muted"))
            column.addWidget(self.next_tokens)
        column.addStretch()
        connect_weakly(self, self._show_status, self._controller.note)
        self.refresh()

    def refresh(self) -> None:
        model, values = self._workspace.model.value, self._workspace.sample.value.values
        text = (
            self._controller.text if self._controller.is_typed else model.require_tokenizer().decode(values)
        )
        if text != self.text.toPlainText():
            with QSignalBlocker(self.text):
                self.text.setPlainText(text)
            self.text.moveCursor(QTextCursor.MoveOperation.End)
        self._show_status()
        self.tokens.update()

    def _show_status(self) -> None:
        model, values = self._workspace.model.value, self._workspace.sample.value.values
        if model.tokenizer:  # Otherwise this editor is about to be replaced.
            count, note = len(strip_padding(model, values)), self._controller.note.value
            padding = f", padded to {values.size:,}" if count < values.size else ""
            self.status.setText(note or format_count(count, "token") + padding)
            set_role(self.status, "error" if note else "muted")


class _TokenRows(QWidget):
    """Rows of ROW_HEIGHT in its own coordinates, which a presentation enlarges."""

    def __init__(self, window: MainWindow, name: str, row_count: int) -> None:
        super().__init__()
        self._theme, self._workspace, self._scale = window.theme, window.workspace, _get_scale(window)
        self.setFixedHeight(round(row_count * ROW_HEIGHT * self._scale))
        self.setAccessibleName(name)
        self.setMouseTracking(True)

    @property
    def area(self) -> QRectF:
        return QRectF(0, 0, self.width() / self._scale, self.height() / self._scale)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.scale(self._scale, self._scale)
            self._paint_rows(painter)

    def _paint_rows(self, painter: QPainter) -> None:
        raise NotImplementedError


def _get_scale(window: MainWindow) -> float:
    return window.workspace.get_controller(ViewStateController).state.font_scale


def _predict_recorded_tokens(workspace: Workspace, count: int) -> list[TokenPrediction]:
    """Empty until the current sample is recorded."""
    model, recording = workspace.model.value, workspace.recording.value
    outputs = recording.after.get(recording.network.graph.output.name) if recording else None
    if (
        not recording
        or outputs is None
        or not np.array_equal(recording.sample, workspace.sample.value.values)
    ):
        return []
    is_current = outputs.shape == model.network.graph.output_shape
    return predict_tokens(model, recording.sample, outputs, count) if is_current else []


class TokenList(_TokenRows):
    """The last tokens of the sample. Each is an element of the input layer, to hover over and select."""

    def __init__(self, window: MainWindow) -> None:
        has_classes = is_token_classifier(window.workspace.model.value)
        super().__init__(window, "Tokens", TOKEN_LINE_COUNT + has_classes * BAR_COUNT)
        self.classes: dict[int, RankedClass] = {}
        """A token classifier's most probable class, by position."""
        if has_classes:
            connect_weakly(self, self._classify_tokens, self._workspace.recording, self._workspace.sample)
            self._classify_tokens()
        connect_weakly(self, self._repaint, self._workspace.selection, self._workspace.hover)

    def list_tokens(self) -> list[tuple[ElementRef, str, QRectF]]:
        """The element, label and box of each visible token."""
        model, area = self._workspace.model.value, self.area.adjusted(0, 1, 0, 0)
        if model.tokenizer is None:
            return []
        ids = strip_padding(model, self._workspace.sample.value.values)
        start = max(0, len(ids) - MAX_DISPLAYED_TOKEN_COUNT)
        labels = [
            f"{label} · {self.classes[position].name}" if self._is_tagged(position) else label
            for position, label in enumerate(model.tokenizer.list_labels(ids[start:]), start)
        ]
        widths = [max(12, measure_text(label) + 7) for label in labels]
        boxes = scroll_boxes(flow_boxes(widths, labels, area, ROW_HEIGHT, breaks_lines=False), area, -1)
        return [
            (ElementRef(model.network.graph.input.name, (position,)), label, box.adjusted(1, 0, -1, 0))
            for position, (label, box) in enumerate(zip(labels, boxes, strict=True), start)
            if is_in_view(box, area)
        ]

    def _classify_tokens(self) -> None:
        has_classes = is_token_classifier(self._workspace.model.value)
        predictions = _predict_recorded_tokens(self._workspace, 1) if has_classes else []
        self.classes = {each.position: each.ranking[0] for each in predictions}
        self.update()

    def _is_tagged(self, position: int) -> bool:
        return position in self.classes and self.classes[position].name != OUTSIDE_CLASS

    def _paint_rows(self, painter: QPainter) -> None:
        theme, highlighted = self._theme.value, (self._workspace.selection.value, self._workspace.hover.value)
        for element, label, box in self.list_tokens():
            color, (position,) = apply_opacity(theme.line, 0.7), element.index
            if self._is_tagged(position):
                color = apply_opacity(theme.get_class_color(self.classes[position].index), 0.35)
            fill_rounded(painter, box, color)
            draw_text(painter, box, label, theme.text)
            if element in highlighted:
                outline_rounded(painter, box, theme.accent, 1.5)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._workspace.hover.set(self._find_element(event.position()))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._workspace.selection.set(self._find_element(event.position()))

    def leaveEvent(self, event: QEvent) -> None:
        self._workspace.hover.set(None)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and (element := self._find_element(QPointF(event.pos()))):
            text = f"{element} = {self._workspace.sample.value.values[element.index]:.0f}"
            if predicted := self.classes.get(element.index[0]):
                text += f"\n{predicted.probability:.1%}  {predicted.name}"
            QToolTip.showText(event.globalPos(), format_tooltip(text), self)
            return True
        return super().event(event)

    def _find_element(self, point: QPointF) -> ElementRef | None:
        point = point / self._scale
        return next((element for element, _, box in self.list_tokens() if box.contains(point)), None)

    def _repaint(self) -> None:
        self.update()


class NextTokenBars(_TokenRows):
    """The most probable next tokens, or replacements of the first mask. A click puts one into the input."""

    def __init__(self, window: MainWindow) -> None:
        super().__init__(window, "Next token", BAR_COUNT)
        self.ranking: list[RankedClass] = []
        self._mask_position: int | None = None
        self._current_row: int | None = None
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        connect_weakly(self, self._refresh, self._workspace.recording)
        self._refresh()

    def _refresh(self) -> None:
        model, recording = self._workspace.model.value, self._workspace.recording.value
        outputs = recording.after.get(recording.network.graph.output.name) if recording else None
        self.ranking, self._mask_position = [], None
        if is_masked_word_model(model):
            for first in _predict_recorded_tokens(self._workspace, BAR_COUNT)[:1]:
                self.ranking, self._mask_position = first.ranking, first.position
        elif recording and outputs is not None and model.tokenizer and is_language_model(model):
            length = len(strip_padding(model, recording.sample))
            probabilities = compute_class_probabilities(model, outputs[:length])
            if probabilities is not None and np.isfinite(probabilities).all():
                self.ranking = rank_classes(probabilities, BAR_COUNT, model.tokenizer.get_label)
        self.setAccessibleDescription(
            ", ".join(f"{each.name} {each.probability:.0%}" for each in self.ranking)
        )
        self.update()

    def _paint_rows(self, painter: QPainter) -> None:
        bars = [
            TokenBar(each.name, each.probability, is_highlighted=row == self._current_row)
            for row, each in enumerate(self.ranking)
        ]
        if bars:
            paint_token_bars(painter, self.area, bars, self._theme.value)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._current_row = self._find_row(event)
        self.update()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        row = self._find_row(event)
        if row < len(self.ranking) and event.button() == Qt.MouseButton.LeftButton:
            controller = self._workspace.get_controller(TextInputController)
            if self._mask_position is None:
                controller.append_token(self.ranking[row].index)
            else:
                controller.replace_token(self._mask_position, self.ranking[row].index)

    def leaveEvent(self, event: QEvent) -> None:
        self._current_row = None
        self.update()

    def _find_row(self, event: QMouseEvent) -> int:
        return int(event.position().y() / self._scale // ROW_HEIGHT)
