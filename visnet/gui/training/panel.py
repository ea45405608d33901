"""The training row: the data, a few settings, the run's progress, and its scores."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QFrame, QHBoxLayout, QToolButton, QWidget

from visnet.data.dataset import Dataset
from visnet.gui.analysis.charts import TRAINING, get_displayed_scores
from visnet.gui.analysis.plotting import format_short
from visnet.gui.frame_timer import ensure_frame_timer
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.fonts import create_font
from visnet.gui.training.progress import ProgressView
from visnet.gui.training.settings import SettingsForm
from visnet.gui.widgets import ElidedLabel, create_column_layout, create_label, format_tooltip, set_role
from visnet.training.evaluation import compute_stride
from visnet.training.run import MAX_INTERIM_SAMPLES
from visnet.training.stopping import count_validation_samples
from visnet.workspace.evaluation import EvaluationController
from visnet.workspace.view_results import ViewResultController

DATA_WIDTH, SCORE_WIDTH, SCORE_FONT_SIZE = 210, 76, 22
UNVERIFIED_NOTE = "Unverified: these weights may have been trained on the samples that they are scored on."


class ScoreLabel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.title, self.value = create_label(role="heading"), create_label()
        self.value.setFont(create_font(SCORE_FONT_SIZE, bold=True))
        self.value.setMinimumWidth(SCORE_WIDTH)
        column = create_column_layout(self)
        column.addWidget(self.title)
        column.addWidget(self.value)


class TrainingPanel(QFrame):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        set_role(self, "footer")
        self._window, self._workspace = window, window.workspace
        self._evaluator = window.workspace.get_controller(EvaluationController)
        self._displayed_views = window.workspace.get_controller(ViewResultController).displayed_views
        self.data_title, self.data_counts = ElidedLabel(), ElidedLabel(role="muted")
        self.settings, self.progress = SettingsForm(window), ProgressView(window)
        self.scores = {"accuracy": ScoreLabel(), "loss": ScoreLabel()}
        self.buttons = {title: QToolButton() for title in ("Train", "Pause", "Reset")}
        """For presentations, which hide the toolbar."""
        for title, button in self.buttons.items():
            button.setDefaultAction(window.bound_actions[title])
            button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
            button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        data = QWidget()
        data.setMaximumWidth(DATA_WIDTH)
        column = create_column_layout(data)
        column.addWidget(self.data_title)
        column.addWidget(self.data_counts)
        row = QHBoxLayout(self)
        row.setContentsMargins(12, 4, 12, 4)
        row.setSpacing(16)
        for widget in (data, self.settings, *self.buttons.values(), self.progress, *self.scores.values()):
            row.addWidget(widget, widget is self.progress)
        ensure_frame_timer(window).frame_due.connect(self.refresh)

    def refresh(self) -> None:
        if self.isVisible():
            self._show_data(self._workspace.dataset.value)
            self._show_scores(self._workspace.dataset.value)
            self.settings.refresh()
            self.progress.refresh()
            for button in self.buttons.values():
                button.setVisible(self._window.toolbar.isHidden() and button.isEnabled())

    def showEvent(self, event: QShowEvent) -> None:
        self._evaluator.set_requested(self, is_requested=True)
        self.refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        self._evaluator.set_requested(self, is_requested=False)

    def _show_scores(self, dataset: Dataset | None) -> None:
        """Display the scores on the test samples, if there are any. The curves view has its own."""
        scores, evaluation = get_displayed_scores(self._workspace), self._evaluator.evaluation.value
        test_name = evaluation.split_name if evaluation else self._evaluator.split_name.value
        split_name = test_name if dataset and len(dataset.test) else TRAINING
        has_curves = any(view.id == "curves" for view in self._displayed_views.value)
        for metric, label in self.scores.items():
            value = scores.get(f"{split_name} {metric}")
            is_loss = metric == "loss"
            label.setHidden(has_curves or dataset is None or not (is_loss or dataset.classifies))
            label.title.setText(f"{split_name} {metric}".capitalize())
            label.value.setText("" if value is None else format_short(value) if is_loss else f"{value:.1%}")

    def _show_data(self, dataset: Dataset | None) -> None:
        self.data_title.setText(dataset.title if dataset else "No data")
        counts, notes = "", []
        if dataset:
            test_count, notes, evaluation = (
                len(dataset.test),
                [*dataset.notes],
                self._evaluator.evaluation.value,
            )
            validation_count = count_validation_samples(
                self._workspace.model.value.recipe, len(dataset.train)
            )
            train_count, name = (
                len(dataset.train) - validation_count,
                evaluation.split_name if evaluation else self._evaluator.split_name.value,
            )
            if validation_count:
                counts = f"{train_count:,} train, {validation_count:,} val, {test_count:,} {name}"
            else:
                counts = f"{train_count:,} training, {test_count:,} {name}"
            if evaluation and not evaluation.held_out:
                notes.insert(0, UNVERIFIED_NOTE)
            if (stride := compute_stride(test_count, MAX_INTERIM_SAMPLES)) > 1:
                notes.append(f"While training, one test sample in {stride} is tested, and at the end all.")
        self.data_counts.setText(counts)
        self.data_counts.setToolTip(format_tooltip("\n".join(notes)) if notes else "")
