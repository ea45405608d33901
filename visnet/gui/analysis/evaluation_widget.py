"""The confusion matrix, or predicted against actual values for regression, with a list of the errors."""

from functools import partial

import numpy as np
from PySide6.QtCore import QPointF
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QBoxLayout, QHBoxLayout, QSizePolicy, QVBoxLayout, QWidget

from visnet.arrays import Floats
from visnet.formatting import format_count
from visnet.gui.analysis.confusion import ConfusionFigure
from visnet.gui.analysis.figure_view import FigureView
from visnet.gui.analysis.plotting import format_compact, format_short
from visnet.gui.analysis.regression import RegressionFigure
from visnet.gui.analysis.sample_list import MAX_LISTED_SAMPLES, SampleList
from visnet.gui.analysis.view_widget import ViewWidget
from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import ElidedLabel, create_icon_button, format_tooltip
from visnet.training.evaluation import Evaluation
from visnet.workspace.view_definition import View

EvaluationFigure = ConfusionFigure | RegressionFigure
FIGURE_STRETCH, LIST_STRETCH = 5, 2


class EvaluationWidget(ViewWidget):
    """The figure, with the samples of the selected cell or else those with the worst predictions."""

    def __init__(self, window: MainWindow, registered_view: View) -> None:
        super().__init__(window, registered_view)
        self._selected_cell: tuple[int, int] | None = None
        self.view = FigureView[EvaluationFigure](window, registered_view.title)
        self.view.on_press, self.view.get_tooltip = self._on_press, self._get_tooltip
        self.heading, self.samples = ElidedLabel(), SampleList(window)
        self.back = create_icon_button("x", "Back to all mistakes", lambda: self._select_cell(None))
        self.back.setFixedSize(22, 22)
        top = QWidget()
        top.setFixedHeight(22)
        row = QHBoxLayout(top)
        row.setContentsMargins(3, 0, 0, 0)
        row.addWidget(self.heading, 1)
        row.addWidget(self.back)
        self.baseline = ElidedLabel(role="muted")
        self.baseline.setIndent(3)
        side = QWidget()
        side.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        column = QVBoxLayout(side)
        column.setSpacing(3)
        for widget in (top, self.baseline, self.samples):
            column.addWidget(widget)
        self._box = QBoxLayout(QBoxLayout.Direction.LeftToRight, self)
        self._box.setContentsMargins(0, 0, 0, 0)
        self._box.setSpacing(0)
        self._box.addWidget(self.view, FIGURE_STRETCH)
        self._box.addWidget(side, LIST_STRETCH)
        self.workspace.dataset.changed.connect(self._clear_selection)

    def get_dependencies(self) -> tuple[object, ...]:
        return self.result, self.workspace.sample.value.row

    def refresh(self) -> None:
        view_input = self.result.input if self.result else None
        self.back.setVisible(self._selected_cell is not None)
        self.baseline.setText("")
        if not (view_input and view_input.evaluation and view_input.dataset):
            self.view.show_figure(None, "Evaluating…")
            self.heading.setText("")
            self.samples.clear()
        elif view_input.dataset.class_names:
            self._show_confusion(view_input.evaluation, view_input.dataset.class_names)
        else:
            self._show_regression(view_input.evaluation)

    def resizeEvent(self, event: QResizeEvent) -> None:
        directions = QBoxLayout.Direction
        self._box.setDirection(
            directions.LeftToRight if self.width() > self.height() else directions.TopToBottom
        )

    def _show_regression(self, evaluation: Evaluation) -> None:
        encoding = self.workspace.model.value.encoding
        split, displayed_row = self.workspace.sample.value.row or (None, None)
        self.view.show_figure(
            RegressionFigure(evaluation, encoding, displayed_row if split == "test" else None)
        )
        captions = partial(_format_value_captions, *evaluation.decode_regression(encoding), evaluation.stride)
        self.samples.show_rows(evaluation.mistakes(), captions)
        self.heading.setText("Largest errors")

    def _show_confusion(self, evaluation: Evaluation, names: tuple[str, ...]) -> None:
        cell = self._selected_cell
        rows = evaluation.find_confusion_rows(*cell) if cell else evaluation.mistakes()
        self.view.show_figure(ConfusionFigure(evaluation, names, cell))
        self.samples.show_rows(rows, partial(_format_class_captions, evaluation, names))
        mistakes = f"{format_count(len(rows), 'mistake')} in {len(evaluation.samples):,}"
        heading = _describe_cell(names, cell, len(rows)) if cell else mistakes
        self.heading.setText(heading)
        self.baseline.setText(f"Majority baseline {evaluation.majority_baseline:.1%}")
        majority_class = names[evaluation.class_counts.argmax()]
        self.baseline.setToolTip(format_tooltip(f"The accuracy of always predicting {majority_class}"))
        listed = (
            f"the {MAX_LISTED_SAMPLES} most confident"
            if len(rows) > MAX_LISTED_SAMPLES
            else "the most confident first"
        )
        self.heading.setToolTip(format_tooltip(f"{heading}: {listed}"))

    def _on_press(self, figure: EvaluationFigure, point: QPointF) -> None:
        if self.result is None:  # The figure is cleared one frame after the dataset changes.
            return
        if isinstance(figure, ConfusionFigure):
            self._open_cell(figure, point)
        elif row := figure.find_row(self.view.area, point):
            self.workspace.show_row(*row)

    def _open_cell(self, figure: ConfusionFigure, point: QPointF) -> None:
        """A repeated click on a cell advances to its next sample."""
        cell = figure.find_cell(self.view.area, point)
        rows = figure.evaluation.find_confusion_rows(*cell).tolist() if cell else []
        if rows:
            split, displayed_row = self.workspace.sample.value.row or (None, -1)
            is_repeat = cell == self._selected_cell and split == "test" and displayed_row in rows
            self.workspace.show_row(
                "test", rows[(rows.index(displayed_row) + 1) % len(rows) if is_repeat else 0]
            )
        self._select_cell(cell if rows else None)

    def _select_cell(self, cell: tuple[int, int] | None) -> None:
        self._selected_cell = cell
        self.refresh()

    def _clear_selection(self) -> None:
        self._selected_cell = None

    def _get_tooltip(self, figure: EvaluationFigure, point: QPointF) -> str:
        if isinstance(figure, RegressionFigure):
            return figure.format_tooltip_at(self.view.area, point)
        cell = figure.find_cell(self.view.area, point)
        if cell is None:
            return ""
        text = _describe_cell(figure.class_names, cell, len(figure.evaluation.find_confusion_rows(*cell)))
        recall = figure.evaluation.format_recall(cell[0])
        return f"{text}. Recall of {figure.class_names[cell[0]]}: {recall}"


def _describe_cell(names: tuple[str, ...], cell: tuple[int, int], count: int) -> str:
    actual, predicted = cell
    outcome = "classified correctly" if actual == predicted else f"predicted as {names[predicted]}"
    return f"{names[actual]} {outcome}, {'once' if count == 1 else f'{count:,} times'}"


def _format_class_captions(evaluation: Evaluation, names: tuple[str, ...], row: int) -> tuple[str, str, str]:
    sample = row // evaluation.stride
    actual, predicted = names[evaluation.samples.targets[sample]], names[evaluation.predicted[sample]]
    caption = actual if actual == predicted else f"{actual} → {predicted}"
    return caption, f"{evaluation.answers[sample].max():.0%}", evaluation.describe_prediction(row, names)


def _format_value_captions(
    targets: Floats, predictions: Floats, stride: int, row: int
) -> tuple[str, str, str]:
    """Describe the output with the largest absolute error."""
    target, prediction = targets[row // stride], predictions[row // stride]
    worst = np.abs(prediction - target).argmax()
    actual, predicted, error = target[worst], prediction[worst], prediction[worst] - target[worst]
    return (
        f"{format_compact(actual)} → {format_compact(predicted)}",
        "+" * bool(error > 0) + format_compact(error, 3),
        f"{format_short(predicted, 4)} predicted for {format_short(actual, 4)}",
    )
