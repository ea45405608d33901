"""The center of the training row: the run's status, and the checkpoint slider."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QHBoxLayout, QSizePolicy, QVBoxLayout, QWidget

from visnet.gui.controls import JumpSlider
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.fonts import create_font
from visnet.gui.widgets import ElidedLabel, create_label, describe_widget
from visnet.training.run_length import count_epoch_steps
from visnet.workspace.evaluation import EvaluationController
from visnet.workspace.runs import RunHistory
from visnet.workspace.training import TrainingController


class ProgressView(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, self._workspace = window, window.workspace
        self._trainer, self._runs = (
            window.workspace.get_controller(TrainingController),
            window.workspace.get_controller(RunHistory),
        )
        self._evaluator = window.workspace.get_controller(EvaluationController)
        self.status_label = ElidedLabel()
        self.status_label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.status_label.setFont(create_font(12))
        self.timeline = describe_widget(
            JumpSlider(),
            "Training timeline",
            "Drag back, here or on the curves, to see the network as it was. Train from there to branch.",
        )
        self.timeline.valueChanged.connect(self._rewind_to)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(1)
        column.addWidget(self.status_label)
        row = QHBoxLayout()
        row.setSpacing(8)
        row.addWidget(create_label("Rewind", "heading"))
        row.addWidget(self.timeline, 1)
        column.addLayout(row, 1)

    def refresh(self) -> None:
        runs = self._runs
        self.status_label.setText(self._format_status())
        self.timeline.setEnabled(len(runs.checkpoints.value) > 1)
        with QSignalBlocker(self.timeline):
            self.timeline.setMaximum(max(0, len(runs.checkpoints.value) - 1))
            self.timeline.setValue(runs.checkpoint_index)

    def _format_status(self) -> str:
        model, dataset, trainer = self._workspace.model.value, self._workspace.dataset.value, self._trainer
        step, status, report = model.state.step, trainer.status.value, trainer.report.value
        if status == "preparing":
            return "Preparing… The first run of a kind of network compiles its kernels."
        if self._runs.rewound:
            return f"Rewound to step {step:,}. Train branches from here."
        if not step:
            return "Press Train to watch it learn." if dataset else "Open data to train on."
        parts = [f"Step {step:,}" if status == "idle" else f"Step {step:,}/{trainer.last_step:,}"]
        if dataset:
            epoch = step / count_epoch_steps(model.recipe, dataset)
            parts.append(f"epoch {epoch:,.{int(epoch < 100)}f}")
        if status == "paused":
            parts.append("paused")
        elif status == "running" and report:
            parts.append(f"{report.steps_per_second:,.0f} steps/s")
        if self._runs.edited:
            parts.append("weights edited since")
        if (weights_step := model.state.get_weights_step(model.network)) != step:
            parts.append(f"best weights, from step {weights_step:,}")
        if trainer.active and (evaluation := self._evaluator.evaluation.value):
            subset = f"{len(evaluation.samples):,} " if evaluation.stride > 1 else ""
            parts.append(f"{subset}scored at step {evaluation.step:,}")
        return " · ".join(parts)

    def _rewind_to(self, index: int) -> None:
        self._window.run_action(lambda: self._trainer.rewind(index))
