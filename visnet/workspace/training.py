"""The Train, Pause, Stop and Reset actions.

The displayed model is the source of truth. Pausing cancels the worker and keeps that model, and after any
edit a new worker continues from it.
"""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from visnet.data.dataset import Dataset
from visnet.errors import Cancelled, VisnetError
from visnet.formats.gallery import GALLERY
from visnet.model.model import Model
from visnet.model.network import Weights
from visnet.progress import Progress
from visnet.training.divergence import DivergenceError
from visnet.training.interactive import AUTO_STEP_RATE, InteractiveRun, TrainingReport
from visnet.training.run import reinitialize_model, require_trainable
from visnet.training.run_length import compute_last_step, resolve_epochs
from visnet.training.single_sample import build_sample_dataset, require_sample_training
from visnet.workspace.changes import ChangeReason, ModelChanged
from visnet.workspace.observable import Observable
from visnet.workspace.runs import RunHistory
from visnet.workspace.workspace import Notification, Workspace

TrainingStatus = Literal["idle", "preparing", "running", "paused"]
JOB = "train"


class TrainingController:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._runs = workspace.get_controller(RunHistory)
        self.status: Observable[TrainingStatus] = workspace.create_observable("idle")
        self.step_rate = workspace.create_observable(AUTO_STEP_RATE)
        self.report: Observable[TrainingReport | None] = workspace.create_observable(None)
        """The latest report, while its model and dataset are the displayed ones."""
        self._run: InteractiveRun | None = None
        self._single_step = False
        self._sample_dataset: Dataset | None = None
        """Set while a run repeats one sample, and while that run is paused."""
        self._has_undo_entry = False
        """Whether the run has an entry in the undo stack. It is pushed with the first report."""
        self._pretrained_weights = _find_pretrained_weights(workspace)
        workspace.model_changed.connect(self._on_model_changed)

    @property
    def active(self) -> bool:
        return self._run is not None

    @property
    def has_pretrained_weights(self) -> bool:
        """Whether the weights are a gallery model's unmodified pretrained ones."""
        return self._workspace.document_model.network.weights is self._pretrained_weights

    @property
    def _dataset(self) -> Dataset | None:
        return self._sample_dataset or self._workspace.dataset.value

    @property
    def last_step(self) -> int:
        model = resolve_epochs(self._workspace.model.value, self._dataset)
        return model.state.step + 1 if self._single_step else compute_last_step(model)

    def train(self, *, single_step: bool = False, from_pretrained: bool = False) -> None:
        """Start a run. A pretrained gallery model is reinitialized first, unless `from_pretrained`."""
        workspace = self._workspace
        if self.active:
            return
        require_trainable(workspace.model.value)
        if self._dataset is None and workspace.sample.value.target is not None:
            self.train_on_sample(single_step=single_step)
            return
        if self._dataset is None:
            raise VisnetError("Training needs data. Press Ctrl+D to open a table, images or a toy set.")
        workspace.notification.set(None)
        if self.has_pretrained_weights and not (from_pretrained or single_step or self._sample_dataset):
            pretrained = workspace.document_model
            workspace.edit("Training", reinitialize_model(workspace.model.value))
            workspace.show_info(
                "This network is pretrained, so its weights were reinitialized for you to watch it learn.",
                ("Use the Trained Weights", partial(self._train_from_pretrained, pretrained)),
            )
            self._has_undo_entry = True
        self._single_step = single_step
        self.status.set("preparing")
        self._start_run()

    def train_on_sample(self, *, single_step: bool = False) -> None:
        """Start a run from the displayed weights that repeats the current input and target."""
        model, sample = self._workspace.model.value, self._workspace.sample.value
        require_trainable(model)
        if sample.target is None:
            raise VisnetError("Training on one sample needs a target. Press B, then click Target.")
        require_sample_training(model.network.graph)
        self.stop()
        self._sample_dataset = build_sample_dataset(model, sample.values, sample.target)
        self.train(single_step=single_step)
        self._workspace.show_info("Training repeats this one input and target.")

    def pause(self) -> None:
        if self.active:
            self._cancel_run("paused")

    def stop(self) -> None:
        self._has_undo_entry, self._sample_dataset = False, None
        self._cancel_run("idle")

    def reset(self) -> None:
        """Reinitialize the weights from the recipe's seed, or from the next seed if that changes nothing."""
        self.stop()
        current = self._workspace.document_model
        reinitialized = reinitialize_model(current)
        pairs = zip(current.network.iter_tensors(), reinitialized.network.iter_tensors(), strict=True)
        if all(np.array_equal(old, new) for (*_, old), (*_, new) in pairs):
            reinitialized = reinitialize_model(
                replace(current, recipe=replace(current.recipe, seed=(current.recipe.seed + 1) % 2**32))
            )
        self._workspace.notification.set(None)
        self._workspace.edit("Reset", reinitialized)

    def rewind(self, index: int) -> None:
        if last := len(self._runs.checkpoints.value[1:]):
            self.stop()
            self._runs.rewind(min(max(0, index), last))

    def change_settings(self, **changes: Any) -> None:
        """Replace fields of the recipe. An active run continues with the new values."""
        model = self._workspace.model.value
        if changes.get("steps", model.recipe.steps) != model.recipe.steps:
            changes = {"epochs": None} | changes
        if (recipe := replace(model.recipe, **changes)) != model.recipe:
            changed = resolve_epochs(replace(model, recipe=recipe), self._workspace.dataset.value)
            self._workspace.edit("Change of Settings", changed)

    def set_frozen(self, layer: str, frozen: bool) -> None:
        network = self._workspace.network
        graph = network.graph.with_frozen_layer(layer, frozen=frozen)
        self._workspace.edit_network(f"Freezing of {layer}", replace(network, graph=graph))

    def _train_from_pretrained(self, pretrained: Model) -> None:
        self.stop()
        self._workspace.edit("Return to the Trained Weights", pretrained)
        self.train(from_pretrained=True)

    def _start_run(self) -> None:
        workspace, jobs = self._workspace, self._workspace.jobs
        assert self._dataset is not None
        run = self._run = InteractiveRun(
            workspace.model.value,
            self._dataset,
            self.last_step,
            lambda: self.step_rate.value,
            lambda sender, report: jobs.post(partial(self._on_report, sender, report)),
        )

        def execute_run(progress: Progress) -> TrainingReport:
            try:
                return run.execute(progress)
            except Cancelled:  # The status bar cancels jobs without notifying this controller.
                jobs.post(partial(self._on_cancelled, run))
                raise

        jobs.submit(
            JOB, execute_run, self._on_finished, activity="Preparing to train", on_error=self._on_error
        )

    def _cancel_run(self, status: TrainingStatus) -> None:
        self._workspace.jobs.cancel(JOB)
        self._run, self._single_step = None, False
        self.status.set(status)

    def _on_cancelled(self, run: InteractiveRun) -> None:
        if run is self._run:
            self.stop()

    def _on_report(self, sender: InteractiveRun, report: TrainingReport) -> None:
        if sender is self._run:
            self.status.set("running")
            self._apply_report(report)
            sender.acknowledge()

    def _apply_report(self, report: TrainingReport) -> None:
        if self.report.value is None:
            self._runs.continue_from(self._workspace.model.value)
        for checkpoint in (*report.checkpoints, report.model):
            self._runs.add_checkpoint(checkpoint)
        with self.report.changed.paused():
            self.report.set(report)
            if self._has_undo_entry:
                self._workspace.set_model_without_undo(report.model, ChangeReason.TRAINING)
            else:
                self._has_undo_entry = True
                self._workspace.edit("Training", report.model, reason=ChangeReason.TRAINING)

    def _on_finished(self, report: TrainingReport) -> None:
        self._apply_report(report)
        self.stop()
        if report.stop_reason:
            self._workspace.show_info(f"Stopped at step {report.model.state.step:,}: {report.stop_reason}.")

    def _on_error(self, error: VisnetError) -> None:
        if not isinstance(error, DivergenceError):
            self.stop()
            self._workspace.show_error(error)
            return
        self._apply_report(TrainingReport(error.model, None, 0, None))
        self._cancel_run("paused")
        action = f"Start Again at {error.suggested_rate:g}", partial(self._restart, error.suggested_rate)
        self._workspace.notification.set(Notification(str(error), is_error=True, action=action))

    def _restart(self, learning_rate: float) -> None:
        self.reset()
        self.change_settings(learning_rate=learning_rate)
        self.train()

    def _on_model_changed(self, change: ModelChanged) -> None:
        """Stop the run, or restart it from the displayed model, after any change that it did not make."""
        reason = change.reason
        if reason is ChangeReason.TRAINING:
            return
        self.report.set(None)
        if reason.is_opening:
            self._pretrained_weights = _find_pretrained_weights(self._workspace)
        previous, graph = change.previous_model.network.graph, self._workspace.network.graph
        is_sample_stale = self._sample_dataset and (
            reason is ChangeReason.DATASET or previous.shapes != graph.shapes
        )
        if reason.is_opening or reason.is_undo_or_redo or self._dataset is None or is_sample_stale:
            self.stop()
        elif self.active:
            self._start_run()


def _find_pretrained_weights(workspace: Workspace) -> Weights | None:
    """Return the weights of the model that was just opened, if it is a pretrained gallery model."""
    model = workspace.model.value
    titles = {each.title for each in GALLERY.values() if each.weights or each.has_weight_file}
    is_pretrained = model.title in titles and not model.state.step and workspace.source.value is None
    return model.network.weights if is_pretrained else None
