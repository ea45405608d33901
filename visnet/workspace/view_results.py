"""The views that apply to the workspace, and the results of those that are displayed."""

from dataclasses import replace
from functools import partial
from typing import Any

from psygnal import Signal

from visnet.analysis.view_input import ViewInput, ViewResult
from visnet.data.builtin.synthetic import SYNTHETIC_DATASETS
from visnet.data.dataset import Dataset
from visnet.errors import Cancelled, VisnetError
from visnet.model.model import Model
from visnet.progress import Progress
from visnet.workspace.evaluation import EvaluationController
from visnet.workspace.observable import Observable
from visnet.workspace.runs import RunHistory
from visnet.workspace.training import TrainingController
from visnet.workspace.view_definition import Dependency, View, ViewKind
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.views import list_main_area_views, select_views
from visnet.workspace.workspace import Workspace


class ViewResultController:
    """A view keeps its result until the next one is ready, unless the structure or the dataset changes."""

    changed = Signal()
    """A view's result or error changed."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._dataset = workspace, workspace.dataset.value
        self._trainer = workspace.get_controller(TrainingController)
        self._runs = workspace.get_controller(RunHistory)
        self._evaluator = workspace.get_controller(EvaluationController)
        self._view_controller = workspace.get_controller(ViewStateController)
        self.available_views: dict[str, View] = {}
        """The views that apply to the model and the dataset, by id."""
        self.displayed_views: Observable[tuple[View, ...]] = Observable(())
        """The one or two views of the view state, without those that do not apply."""
        self._outcomes: dict[View, ViewResult[Any] | VisnetError | None] = {}
        self._input_keys: dict[View, tuple[object, ...]] = {}
        self._previous_values: dict[View, object] = {}
        self._unbound_models: dict[View, Model] = {}
        """The model of each view's last computation."""
        for source in (
            workspace.model,
            workspace.sample,
            self._trainer.status,
            self._runs.retained,
            self._view_controller,
        ):
            source.changed.connect(self._refresh_views)
        for dependency in (
            workspace.recording,
            workspace.selection,
            self._evaluator.evaluation,
        ):
            dependency.changed.connect(self._refresh_results)
        workspace.dataset.changed.connect(self._on_dataset_changed)
        workspace.structure_changed.connect(self._clear_outcomes)
        self._refresh_views()

    def get_result(self, view: View) -> ViewResult[Any] | None:
        outcome = self._outcomes.get(view)
        return outcome if isinstance(outcome, ViewResult) else None

    def get_error(self, view: View) -> VisnetError | None:
        outcome = self._outcomes.get(view)
        return outcome if isinstance(outcome, VisnetError) else None

    def is_computing(self, view: View) -> bool:
        return self._workspace.jobs.is_busy(_get_job_key(view))

    def build_input(self, view: View | None = None) -> ViewInput:
        """Return the current input of `view`. Without a view, it serves for requirements and titles."""
        workspace, uses = self._workspace, view.uses if view else Dependency.NONE
        view_input = ViewInput(
            workspace.model.value,
            workspace.dataset.value,
            quality="draft" if self._trainer.active else "screen",
            evaluation=self._evaluator.evaluation.value if Dependency.EVALUATION in uses else None,
            recording=workspace.recording.value if Dependency.RECORDING in uses else None,
            selection=workspace.selection.value if Dependency.SELECTION in uses else None,
            checkpoints=self._runs.checkpoints.value,
            references=self._runs.get_references(),
            values=workspace.sample.value.values,
            target=workspace.sample.value.target,
            run_paths=self._runs.list_paths() if view else (),
            runs=self._runs.list_summaries(),
            textbook_names=self._view_controller.state.textbook_names,
        )
        if view is None:
            return view_input
        options = self._view_controller.state.options.get(view.id, {})
        return replace(view_input, options=options, previous_value=self._previous_values.get(view))

    def _refresh_views(self) -> None:
        if self._dataset is not self._workspace.dataset.value:
            return  # `_on_dataset_changed` follows, and first clears the results of the previous dataset.
        self.available_views = list_main_area_views(self.build_input())
        views = select_views(self._view_controller.state.view_ids, self.available_views)
        for view in set(self.displayed_views.value).difference(views):
            self._discard_outcome(view)
            if Dependency.RECORDING in view.uses:
                self._previous_values.pop(view, None)  # It holds a recording.
        self.displayed_views.set(views)
        uses_evaluation = any(Dependency.EVALUATION in view.uses for view in views)
        self._evaluator.set_requested(self, is_requested=uses_evaluation)
        self._refresh_results()

    def _refresh_results(self) -> None:
        if self._dataset is self._workspace.dataset.value:
            for view in self.displayed_views.value:
                if view.kind is ViewKind.ANALYSIS:
                    self._refresh_result(view)

    def _refresh_result(self, view: View) -> None:
        view_input, sample = self.build_input(view), self._workspace.sample.value
        key = (
            view_input.recording if Dependency.RECORDING in view.uses else view_input.model,
            sample if Dependency.SAMPLE in view.uses else None,
            view_input.dataset,
            view_input.quality,
            view_input.evaluation,
            view_input.selection,
            view_input.options,
            view_input.textbook_names,
            self._runs.retained.value,
        )
        if key == self._input_keys.get(view):
            return
        is_pending = (Dependency.EVALUATION in view.uses and view_input.evaluation is None) or (
            Dependency.RECORDING in view.uses and view_input.recording is None
        )
        if is_pending and self._is_only_resized(view):
            return
        if is_pending or not view.applies_to(view_input):
            self._discard_outcome(view)
            return
        self._input_keys[view], set_outcome = key, partial(self._set_outcome, view)
        self._unbound_models[view] = self._workspace.unbound_model
        if view.compute is None:
            set_outcome(view.compute_result(view_input))
        else:
            compute, jobs = partial(self._compute_result, view, view_input), self._workspace.jobs
            restarts = view.is_slow and view_input.quality != "draft"
            jobs.submit(
                _get_job_key(view), compute, set_outcome, on_error=set_outcome, cancel_running=restarts
            )
            if restarts:
                set_outcome(None)

    def _compute_result(self, view: View, view_input: ViewInput, progress: Progress) -> ViewResult[Any]:
        try:
            return view.compute_result(view_input, progress)
        except Cancelled:
            self._workspace.jobs.post(self.changed.emit)  # `is_computing` changes, and no outcome follows.
            raise

    def _is_only_resized(self, view: View) -> bool:
        """A result has its own recording, so it can stay while typing changes the sample's length."""
        return (
            Dependency.RECORDING in view.uses
            and self._unbound_models.get(view) is self._workspace.unbound_model
        )

    def _set_outcome(self, view: View, outcome: ViewResult[Any] | VisnetError | None) -> None:
        if isinstance(outcome, ViewResult):
            self._previous_values[view] = outcome.value
        if outcome is not self._outcomes.get(view):
            self._outcomes[view] = outcome
            self.changed.emit()

    def _discard_outcome(self, view: View) -> None:
        self._workspace.jobs.cancel(_get_job_key(view))
        self._input_keys.pop(view, None)
        self._unbound_models.pop(view, None)
        self._set_outcome(view, None)

    def _clear_outcomes(self) -> None:
        for view in self.displayed_views.value:
            if not self._is_only_resized(view):
                self._discard_outcome(view)

    def _on_dataset_changed(self, dataset: Dataset | None) -> None:
        previous, self._dataset = self._dataset, dataset
        if previous and dataset and dataset.name == previous.name and dataset.name in SYNTHETIC_DATASETS:
            # An edit of a synthetic dataset. The results stay until recomputed, so that they do not flicker.
            for view in self.displayed_views.value:
                self._workspace.jobs.cancel(_get_job_key(view))
        else:
            self._previous_values, self._unbound_models = {}, {}
            self._clear_outcomes()
        self._refresh_views()


def _get_job_key(view: View) -> str:
    return f"view {view.id}"
