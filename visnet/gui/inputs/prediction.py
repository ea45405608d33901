"""The card that displays the network's prediction."""

from dataclasses import replace

from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from visnet.analysis.class_probabilities import RankedClass, rank_classes
from visnet.analysis.view_state import ViewState
from visnet.gui.main_window import MainWindow
from visnet.gui.text.tokens import format_probability
from visnet.gui.theme.fonts import create_font
from visnet.gui.widgets import format_tooltip
from visnet.workspace.input_normalization import NormalizationController
from visnet.workspace.prediction_summary import PredictionSummary, summarize_prediction
from visnet.workspace.view_state import ViewStateController

CARD_HEIGHT, ROW_HEIGHT = 60, 16
MAX_LISTED_CLASSES = 5
MAX_DRAWN_CLASSES = 20
"""With more classes than the diagram can label, the card also lists the runners-up."""
LEFT, RIGHT = Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignRight
PENDING = PredictionSummary("Prediction", "…")
AMBIGUOUS = PredictionSummary("Prediction", "Choose a normalization")
UNANSWERED = PredictionSummary("Prediction", "Answer the question first")


class PredictionCard(QWidget):
    height_changed = Signal()

    def __init__(self, window: MainWindow, output_index: int) -> None:
        super().__init__()
        self._output_index = output_index
        self._window, self._workspace = window, window.workspace
        self.summary = PENDING
        self.runners_up: list[RankedClass] = []
        self.setFixedHeight(CARD_HEIGHT)
        self.setAccessibleName("Prediction")
        self._disagreement = window.workspace.get_controller(NormalizationController).disagreement
        for state in (self._workspace.recording, self._workspace.decimals, self._disagreement):
            state.changed.connect(self._refresh)
        self._view_controller = window.workspace.get_controller(ViewStateController)
        self._view_controller.changed.connect(self._on_view_state_changed)

    def _on_view_state_changed(self, previous: ViewState, current: ViewState) -> None:
        if previous.asked_element != current.asked_element:
            self._refresh()

    def _refresh(self) -> None:
        workspace, recording = self._workspace, self._workspace.recording.value
        summary = PENDING
        if recording and self._output_index < len(outputs := recording.network.graph.outputs):
            name = outputs[self._output_index].name
            model, decimals = workspace.model.value.select_output(name), workspace.decimals.value
            summary = summarize_prediction(model, recording.select_output(name), decimals)
            summary = replace(summary, caption=name) if len(outputs) > 1 else summary
        if self._view_controller.state.asked_element:  # The prediction may be the answer.
            summary = UNANSWERED
        summary = self.summary = AMBIGUOUS if self._disagreement.value else summary
        lines = [f"{summary.caption}: {summary.prediction}", summary.target_text]
        ranking = []
        if (probabilities := summary.probabilities) is not None:
            ranking = rank_classes(probabilities, MAX_LISTED_CLASSES, summary.class_names.__getitem__)
        lines += [f"{each.probability:.1%}  {each.name}" for each in ranking]
        self.runners_up = ranking[1:] if len(summary.class_names) > MAX_DRAWN_CLASSES else []
        height = CARD_HEIGHT + ROW_HEIGHT * len(self.runners_up)
        if summary is not PENDING and height != self.height():
            self.setFixedHeight(height)
            self.height_changed.emit()
        self.setToolTip(format_tooltip("\n".join(filter(None, lines))))
        self.setAccessibleDescription(lines[0])
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        theme, summary, probabilities = self._window.theme.value, self.summary, self.summary.probabilities
        inside = QRectF(0, 0, self.width(), CARD_HEIGHT).adjusted(10, 6, -10, -7)
        upper = QRectF(inside.x(), inside.y(), inside.width(), 15)
        lower = QRectF(inside.x(), upper.bottom(), inside.width(), 32 if probabilities is None else 25)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(theme.line, 1))
            painter.setBrush(theme.canvas)
            painter.drawRoundedRect(QRectF(self.rect()).adjusted(0.5, 0.5, -0.5, -0.5), 6, 6)
            mark = {None: "", True: "✓ ", False: "✗ "}[summary.is_correct]
            color = theme.error if summary.is_correct is False else theme.muted
            used_width = _draw_text(
                painter,
                upper.adjusted(62, 0, 0, 0),
                RIGHT,
                mark + summary.target_text,
                create_font(11),
                color,
            )
            _draw_text(
                painter,
                upper.adjusted(0, 0, -used_width, 0),
                LEFT,
                summary.caption,
                create_font(11),
                theme.muted,
            )
            probability_text = "" if probabilities is None else f"{probabilities.max():.1%}"
            used_width = _draw_text(painter, lower, RIGHT, probability_text, create_font(14), theme.text)
            large = create_font(18 if len(summary.prediction) <= 16 else 14, bold=True)
            _draw_text(
                painter, lower.adjusted(0, 0, -used_width, 0), LEFT, summary.prediction, large, theme.text
            )
            if probabilities is not None:
                track = QRectF(inside.x(), inside.bottom() - 4, inside.width(), 4)
                filled = track.adjusted(0, 0, -track.width() * (1 - float(probabilities.max())), 0)
                painter.setPen(Qt.PenStyle.NoPen)
                for bar, brush in ((track, theme.line), (filled, theme.accent)):
                    painter.setBrush(brush)
                    painter.drawRoundedRect(bar, 2, 2)
            for index, ranked in enumerate(self.runners_up):
                row, font = (
                    QRectF(inside.x(), inside.bottom() + 3 + index * ROW_HEIGHT, inside.width(), ROW_HEIGHT),
                    create_font(11),
                )
                used_width = _draw_text(
                    painter, row, RIGHT, format_probability(ranked.probability), font, theme.muted
                )
                _draw_text(painter, row.adjusted(0, 0, -used_width, 0), LEFT, ranked.name, font, theme.text)


def _draw_text(
    painter: QPainter, box: QRectF, alignment: Qt.AlignmentFlag, text: str, text_font: QFont, color: QColor
) -> float:
    """Draw `text`, elided to fit `box`, and return its width plus a gap."""
    metrics = QFontMetricsF(text_font)
    elided = metrics.elidedText(" ".join(text.split()), Qt.TextElideMode.ElideRight, box.width())
    painter.setFont(text_font)
    painter.setPen(color)
    painter.drawText(box, alignment | Qt.AlignmentFlag.AlignVCenter, elided)
    return metrics.horizontalAdvance(elided) + 8 * bool(elided)
