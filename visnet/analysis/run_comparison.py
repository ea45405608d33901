"""Training runs side by side: the settings in which they differ, their final scores and their boundaries."""

from dataclasses import dataclass

from visnet.analysis.decision_boundary import DecisionSurface, evaluate_grid, has_decision_surface
from visnet.analysis.view_input import RunSummary, ViewInput
from visnet.arrays import Array
from visnet.progress import Progress
from visnet.training import metrics

SPLITS = ("training", metrics.VALIDATION, metrics.UNVERIFIED_VALIDATION, metrics.TEST, metrics.UNVERIFIED)


@dataclass(frozen=True, eq=False)
class ComparedRun:
    summary: RunSummary
    curves: dict[str, Array]
    """The losses and accuracies by name. Those of the training batches are smoothed."""
    surface: DecisionSurface | None

    @property
    def step_count(self) -> int:
        return int(max((curve[-1, 0] for curve in self.curves.values()), default=0))

    def get_final_score(self, name: str) -> float | None:
        return float(self.curves[name][-1, 1]) if name in self.curves else None


@dataclass(frozen=True, eq=False)
class RunComparison:
    runs: tuple[ComparedRun, ...]

    def list_differences(self) -> list[str]:
        """The titles of the settings that are not the same in all runs."""
        settings = [run.summary.settings for run in self.runs]
        titles = dict.fromkeys(title for each in settings for title in each)
        return [title for title in titles if len({each.get(title) for each in settings}) > 1]

    def list_score_names(self) -> list[str]:
        """Those that any run has. The training accuracy is left out where another was measured."""
        names = [f"{split} {metric}" for metric in ("loss", "accuracy") for split in SPLITS]
        names = [name for name in names if any(name in run.curves for run in self.runs)]
        return [name for name in names if name != metrics.TRAINING_ACCURACY or name == names[-1]]


def compare_runs(view_input: ViewInput, progress: Progress) -> RunComparison:
    previous = (
        {run.summary.model: run for run in view_input.previous_value.runs}
        if view_input.previous_value
        else {}
    )
    runs = []
    for summary in view_input.runs:
        model, dataset, cached = summary.model, summary.dataset, previous.get(summary.model)
        surface = None
        if cached and cached.summary.dataset is dataset:
            surface = cached.surface
        elif model and dataset and has_decision_surface(dataset) and dataset.shape == (2,):
            graph = model.network.graph
            is_planar = graph.input_shape == (2,) and len(graph.inputs) == len(graph.outputs) == 1
            surface = evaluate_grid(model, dataset) if is_planar else None
        runs.append(ComparedRun(summary, _select_curves(summary.curves), surface))
    return RunComparison(tuple(runs))


def _select_curves(curves: metrics.MetricCurves) -> dict[str, Array]:
    return {
        name: metrics.smooth_curve(curve) if name in metrics.AVERAGED else curve
        for name, curve in metrics.filter_valid_curves(curves).items()
        if name.rpartition(" ")[0] in SPLITS and not name.endswith("samples") and len(curve)
    }
