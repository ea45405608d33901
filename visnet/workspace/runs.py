"""The open model's training history: this run's checkpoints, and earlier runs for comparison."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from visnet.analysis.view_input import RunPath, RunSummary
from visnet.analysis.weight_diff import list_comparable_layers
from visnet.data.dataset import Dataset
from visnet.model.model import Model
from visnet.model.network import Network
from visnet.training.checkpoints import append_checkpoint
from visnet.training.metrics import MetricCurves
from visnet.workspace.changes import ChangeReason, ModelChanged
from visnet.workspace.observable import Observable
from visnet.workspace.run_settings import RunSetting, describe_data_settings, describe_model_settings
from visnet.workspace.workspace import Workspace, have_same_weights

MAX_RETAINED_RUNS = 4
MAX_RETAINED_PARAMETERS = 7_000_000
"""The total over all retained runs. Beyond it, the oldest runs keep only their curves."""
MAX_PATH_PARAMETERS = 2_000_000
"""The total over the networks of one retained run's path."""
Task = tuple[str, str | None]
"""The dataset's title, or else the model's, and the target's name. Runs are compared only within a task."""


@dataclass(frozen=True, eq=False)
class RetainedRun:
    number: int
    settings: dict[str, RunSetting]
    curves: MetricCurves
    model: Model | None
    dataset: Dataset | None
    path: tuple[Network, ...] = ()
    """The networks of some of its checkpoints, with the first and the last."""

    @property
    def network(self) -> Network | None:
        return self.model.network if self.model else None

    def summarize(self, *, is_current: bool) -> RunSummary:
        settings = {title: each.value for title, each in self.settings.items()}
        settings |= describe_data_settings(self.dataset)
        return RunSummary(self.number, settings, self.curves, self.model, self.dataset, is_current)

    def format_title(self, displayed: Model) -> str:
        """The run's number, and the settings in which it differs from `displayed`."""
        others = describe_model_settings(displayed)
        differences = ", ".join(each.phrase for title, each in self.settings.items() if each != others[title])
        return f"run {self.number}" + (f": {differences}" if differences else "")


def _count_parameters(runs: Iterable[RetainedRun]) -> int:
    return sum(run.network.graph.count_parameters() for run in runs if run.network)


class RunHistory:
    """A model belongs to the timeline whose last checkpoint has the same curves object."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.checkpoints: Observable[tuple[Model, ...]] = workspace.create_observable(())
        self.retained: Observable[tuple[RetainedRun, ...]] = workspace.create_observable(())
        self._opened_network = workspace.network
        self._previous_timeline: tuple[Model, ...] = ()
        """The timeline that was left last, for when Undo or a page turn returns to its run."""
        self._run_dataset = workspace.dataset.value
        """That of the last checkpoint. The workspace may have another by the time the run is retained."""
        self._hidden_runs: dict[Task, tuple[RetainedRun, ...]] = {}
        """The retained runs of a lesson's pages that have other data."""
        workspace.model_changed.connect(self._on_model_changed)
        workspace.branching.connect(self.continue_from)

    @property
    def checkpoint_index(self) -> int:
        """The index of the displayed checkpoint."""
        return self.find_checkpoint_index(self._workspace.model.value.state.step)

    @property
    def rewound(self) -> bool:
        return self._workspace.is_rewound

    @property
    def edited(self) -> bool:
        """Whether the displayed weights differ from those of the checkpoint at this step."""
        checkpoints = self.checkpoints.value[self.checkpoint_index :]
        return bool(checkpoints) and not have_same_weights(checkpoints[0], self._workspace.model.value)

    @property
    def overlaid(self) -> list[RetainedRun]:
        return [run for run in self.retained.value if run.curves is not self._workspace.model.value.curves]

    def find_checkpoint_index(self, step: int) -> int:
        """The index of the first checkpoint at or after `step`."""
        return bisect_left(self.checkpoints.value, step, key=lambda checkpoint: checkpoint.state.step)

    @property
    def start_network(self) -> Network:
        """The network at the start of this run or, before any run, as opened."""
        return self.checkpoints.value[0].network if self.checkpoints.value else self._opened_network

    def get_references(self) -> dict[str, Network]:
        """The networks that the displayed weights can be compared with, by title."""
        checkpoints = self.checkpoints.value
        references = {"the start of this run": checkpoints[0].network} if checkpoints else {}
        if self.rewound:
            references["the end of this run"] = checkpoints[-1].network
        references |= {
            f"run {run.number}": run.network for run in reversed(self.retained.value) if run.network
        }
        references["the weights as opened"] = self._opened_network
        return {
            title: each
            for title, each in references.items()
            if list_comparable_layers(each, self._workspace.network)
        }

    def list_paths(self) -> tuple[RunPath, ...]:
        """The current run's path, and then the retained runs', newest first."""
        model, retained = self._workspace.model.value, self.retained.value
        networks = tuple(checkpoint.network for checkpoint in self.checkpoints.value)
        paths = [RunPath("this run", retained[-1].number if retained else 0, networks)]
        paths += [
            RunPath(run.format_title(model), run.number - 1, run.path) for run in reversed(self.overlaid)
        ]
        return tuple(path for path in paths if len(path.networks) > 1)

    def list_summaries(self) -> tuple[RunSummary, ...]:
        """The retained runs, and then the current one unless it is among them or has no curves yet."""
        model, checkpoints, runs = self._workspace.document_model, self.checkpoints.value, self.retained.value
        if model.curves and all(run.curves is not model.curves for run in runs):
            runs += (self._build_run(checkpoints[-1] if _is_on_timeline(model, checkpoints) else model),)
        return tuple(run.summarize(is_current=run.curves is model.curves) for run in runs)

    def restore_run(self, run: RunSummary) -> None:
        """Make `run`'s model and data the document's, as an undoable edit. The current run is retained."""
        assert run.model is not None
        dataset = None if run.dataset is self._workspace.dataset.value else run.dataset
        self._workspace.edit(f"Restore of Run {run.number}", run.model, dataset)

    def continue_from(self, model: Model) -> None:
        """Add `model` as a run's start. If later checkpoints exist, they are retained as a separate run."""
        if self.checkpoints.value and model.state.step < self.checkpoints.value[-1].state.step:
            self._previous_timeline = self.checkpoints.value
            self._retain_run(self.checkpoints.value[-1], self.checkpoints.value)
        self.add_checkpoint(model)

    def add_checkpoint(self, model: Model) -> None:
        self._run_dataset = self._workspace.dataset.value
        self.checkpoints.set(append_checkpoint(self.checkpoints.value, model))

    def rewind(self, index: int) -> None:
        """Display the checkpoint at `index`. The last index displays the document's model."""
        if index == len(self.checkpoints.value) - 1:
            self._workspace.show_latest()
        elif index != self.checkpoint_index:
            self._workspace.show_checkpoint(self.checkpoints.value[index])

    def retain_current(self) -> None:
        self._retain_run(self._workspace.document_model, self.checkpoints.value)

    def clear_retained(self) -> None:
        self.retained.set(())

    def _build_run(self, model: Model, path: tuple[Network, ...] = ()) -> RetainedRun:
        number = self.retained.value[-1].number + 1 if self.retained.value else 1
        return RetainedRun(
            number, describe_model_settings(model), model.curves, model, self._run_dataset, path
        )

    def _retain_run(self, model: Model, timeline: tuple[Model, ...] = ()) -> None:
        retained = self.retained.value
        if any(run.curves is model.curves for run in retained):
            return
        count = min(len(timeline), MAX_PATH_PARAMETERS // max(model.network.graph.count_parameters(), 1))
        path = tuple(timeline[index].network for index in np.linspace(0, len(timeline) - 1, count, dtype=int))
        runs = [*retained, self._build_run(model, path)][-MAX_RETAINED_RUNS:]
        for index, run in enumerate(runs[:-1]):
            if _count_parameters(runs) > MAX_RETAINED_PARAMETERS:
                runs[index] = replace(run, model=None, path=())
        self.retained.set(tuple(runs))

    def _on_model_changed(self, change: ModelChanged) -> None:
        if change.reason.is_opening:
            self._on_opened(change)
            return
        previous, model = change.previous_document_model, self._workspace.document_model
        if model.curves is not previous.curves and not _is_on_timeline(model, self.checkpoints.value):
            # A reopened model has curves and no timeline. A later step of it, as on a reload, is no new run.
            if previous.curves and not self.checkpoints.value and model.state.step <= previous.state.step:
                self._retain_run(previous)
            self._switch_timeline(model)
            self._run_dataset = self._workspace.dataset.value
        if model.encoding.target_name != previous.encoding.target_name:
            self.clear_retained()  # Curves for another target cannot be compared.

    def _switch_timeline(self, model: Model | None) -> None:
        """Retain the current run, and return to the previous timeline if `model` belongs to it."""
        current, previous = self.checkpoints.value, self._previous_timeline
        self.checkpoints.set(previous if model and _is_on_timeline(model, previous) else ())
        if len(current) > 1:
            self._previous_timeline = current
            self._retain_run(current[-1], current)

    def _on_opened(self, change: ModelChanged) -> None:
        model = self._workspace.document_model
        self._switch_timeline(None)
        if change.reason is ChangeReason.PAGE_TURN:
            self._hide_retained_runs(_get_task(change.previous_document_model, change.previous_dataset))
        else:
            self._previous_timeline, self._hidden_runs = (), {}
        self._opened_network, self._run_dataset = model.network, self._workspace.dataset.value
        self._switch_timeline(model)
        self.retained.set(self._hidden_runs.pop(_get_task(model, self._workspace.dataset.value), ()))

    def _hide_retained_runs(self, task: Task) -> None:
        """Beyond MAX_RETAINED_PARAMETERS, the runs that were hidden earlier keep only their curves."""
        hidden, retained = self._hidden_runs, self.retained.value
        if _count_parameters(chain(retained, *hidden.values())) > MAX_RETAINED_PARAMETERS:
            hidden |= {key: tuple(replace(run, model=None, path=()) for run in hidden[key]) for key in hidden}
        hidden[task] = (*hidden.get(task, ()), *retained)[-MAX_RETAINED_RUNS:]


def _get_task(model: Model, dataset: Dataset | None) -> Task:
    return dataset.title if dataset else model.title, model.encoding.target_name


def _is_on_timeline(model: Model, timeline: tuple[Model, ...]) -> bool:
    return bool(timeline) and model.curves is timeline[-1].curves
