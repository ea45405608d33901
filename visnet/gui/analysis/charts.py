"""Builds the charts of the metrics and of the layer statistics from a model's curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPen

from visnet.arrays import Array
from visnet.gui.analysis.plotting import format_short
from visnet.gui.theme import Theme
from visnet.model.model import Model
from visnet.training import metrics
from visnet.training.evaluation import Evaluation
from visnet.workspace.evaluation import EvaluationController
from visnet.workspace.runs import RetainedRun, RunHistory
from visnet.workspace.workspace import Workspace

AxisScale = Literal["plain", "percent", "log"]
Scores = dict[str, float]
TRAINING = "training"
SPLIT_STYLES = {
    TRAINING: Qt.PenStyle.SolidLine,
    metrics.VALIDATION: Qt.PenStyle.DashLine,
    metrics.UNVERIFIED_VALIDATION: Qt.PenStyle.DashDotLine,
    metrics.TEST: Qt.PenStyle.SolidLine,
    metrics.UNVERIFIED: Qt.PenStyle.DotLine,
}
MAX_DECADES, MAX_OVERSHOOT, MAX_SMALL_POINTS = 7, 20, 100
ZOOM_FLOORS, WARMUP_FRACTION, MIN_ZOOM_STEPS = (0.5, 0.8, 0.9, 0.95), 0.08, 300


@dataclass(frozen=True)
class ChartLine:
    name: str
    points: Array
    series: int | None = None
    """An index into `Theme.series`. If None, `name` is a split, which has its own color."""
    width: float = 1.6
    in_header: bool = True
    """Whether its name and value appear in the chart's header, rather than in the shared legend."""
    header_value: float | None = None
    """None where nothing was measured on the displayed weights."""

    def subsample(self) -> ChartLine:
        """Keep few enough points for a small chart that QPainter redraws in every frame."""
        count = len(self.points)
        return replace(
            self, points=self.points[np.linspace(0, count - 1, min(count, MAX_SMALL_POINTS), dtype=int)]
        )

    def get_color(self, theme: Theme) -> QColor:
        return (
            theme.splits[self.name.split()[-1]]
            if self.series is None
            else theme.get_series_color(self.series)
        )

    def create_pen(self, theme: Theme) -> QPen:
        style = SPLIT_STYLES[self.name] if self.series is None else Qt.PenStyle.SolidLine
        return QPen(self.get_color(theme), self.width, style, j=Qt.PenJoinStyle.RoundJoin)


@dataclass(frozen=True)
class Chart:
    title: str
    lines: Sequence[ChartLine]
    scale: AxisScale = "plain"
    step: int = 0
    last_step: int = 1
    is_rewound: bool = False
    """Whether the curves extend past the displayed step."""
    auto_zoom: bool = False
    """Whether a percentage axis starts above 0 when the values soon approach 100."""

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The minimum and maximum of the y axis."""
        values = np.concatenate([np.empty(0), *(line.points[:, 1] for line in self.lines)])
        values = values[np.isfinite(values) & (values > 0)]
        if self.scale == "percent":
            floor = self._floor if self.auto_zoom else 0
            return floor - 0.015 * (1 - floor), 1 + 0.015 * (1 - floor)
        if self.scale == "plain":
            top = values.max() if len(values) else 1
            return -0.015 * top, 1.05 * top
        if not len(values):
            return 0.01, 1
        return max(values.min(), values.max() / 10**MAX_DECADES) / 1.25, values.max() * 1.25

    @property
    def _floor(self) -> float:
        series_points = [line.points for line in self.lines if len(line.points)]
        late_minima = [
            points[points[:, 0] >= WARMUP_FRACTION * points[-1, 0], 1].min() for points in series_points
        ]
        lowest = min(late_minima, default=0) if self.last_step >= MIN_ZOOM_STEPS else 0
        return max([0, *(floor for floor in ZOOM_FLOORS if floor < lowest)])

    def normalize_points(self, points: Array) -> Array:
        """Map [n, 2] (step, value) points to plot coordinates from 0 to 1, clipping y at ±MAX_OVERSHOOT."""
        values = np.concatenate([self.extent, points[:, 1]])
        heights = np.log(np.maximum(values, 1e-300)) if self.scale == "log" else values
        y = (heights[2:] - heights[0]) / (heights[1] - heights[0])
        return np.column_stack([points[:, 0] / self.last_step, y.clip(-MAX_OVERSHOOT, MAX_OVERSHOOT)])

    def format_value_at(self, line: ChartLine, step: int) -> str:
        return self.format_value(_get_latest_value(line.points, step))

    def format_value(self, value: float | None) -> str:
        if value is None:
            return ""
        return f"{value:.1%}" if self.scale == "percent" else format_short(value)


def _get_latest_value(points: Array, step: int) -> float | None:
    earlier = points[points[:, 0] <= step]
    return float(earlier[-1, 1]) if len(earlier) else None


def get_header_scores(
    model: Model, evaluation: Evaluation | None = None, *, is_edited: bool = False
) -> Scores:
    """Return the header values by curve name. A recorded value counts only if it is of these weights.

    `evaluation` is the one that the other visible figures show, and replaces the recorded test values.
    """
    recorded, weights_step = (
        metrics.filter_valid_curves(model.curves),
        model.state.get_weights_step(model.network),
    )
    step, scores = evaluation.step if evaluation else weights_step, {}
    if not (is_edited or (evaluation and _contradicts_curves(evaluation, recorded))):
        for metric in ("loss", "accuracy"):
            batches = metrics.smooth_curve(recorded.get(f"{TRAINING} {metric}", metrics.EMPTY))
            scores[f"{TRAINING} {metric}"] = _get_latest_value(batches, weights_step)
            for prefix in (
                (metrics.VALIDATION, metrics.UNVERIFIED_VALIDATION)
                if evaluation
                else SPLIT_STYLES.keys() - {TRAINING}
            ):
                scores[f"{prefix} {metric}"] = metrics.get_value_at(recorded, f"{prefix} {metric}", step)
    if evaluation:
        scores[f"{evaluation.split_name} loss"] = evaluation.loss
        scores[f"{evaluation.split_name} accuracy"] = evaluation.accuracy
    return {name: value for name, value in scores.items() if value is not None}


def get_displayed_scores(workspace: Workspace) -> Scores:
    """Return the scores of the displayed weights, or none while their evaluation is pending."""
    dataset = workspace.dataset.value
    evaluation = workspace.get_controller(EvaluationController).evaluation.value
    if evaluation is None and dataset and len(dataset.test):
        return {}
    is_edited = workspace.get_controller(RunHistory).edited
    return get_header_scores(workspace.model.value, evaluation, is_edited=is_edited)


def _contradicts_curves(evaluation: Evaluation, recorded: metrics.MetricCurves) -> bool:
    """Whether the run recorded another loss for the same step and sample count: weights or data changed."""
    loss, count = (
        metrics.get_value_at(recorded, f"{evaluation.split_name} {metric}", evaluation.step)
        for metric in ("loss", "samples")
    )
    return (
        loss is not None
        and count == len(evaluation.samples)
        and not math.isclose(loss, evaluation.loss, rel_tol=1e-3)
    )


def build_metric_charts(
    model: Model,
    scores: Scores,
    retained_runs: Sequence[RetainedRun] = (),
    *,
    classifies: bool,
    last_step: int = 0,
    log_loss: bool = True,
) -> list[Chart]:
    """Build the accuracy and loss charts, headed by `scores`. Retained runs show their test curves."""
    recorded = metrics.filter_valid_curves(model.curves)

    def get_points(source: metrics.MetricCurves, prefix: str, metric: str) -> Array:
        points = source.get(f"{prefix} {metric}", metrics.EMPTY)
        return metrics.smooth_curve(points) if prefix == TRAINING else points

    def build_chart(metric: str, scale: AxisScale) -> Chart:
        lines = []
        for run in retained_runs:
            prefix = next(
                (each for each in (metrics.UNVERIFIED, metrics.TEST) if f"{each} loss" in run.curves),
                TRAINING,
            )
            points = get_points(run.curves, prefix, metric)
            lines.append(ChartLine(run.format_title(model), points, run.number - 1, 1, in_header=False))
        for prefix in SPLIT_STYLES:
            points, value = get_points(recorded, prefix, metric), scores.get(f"{prefix} {metric}")
            if prefix == TRAINING or len(points) or value is not None:
                lines.append(ChartLine(prefix, points, header_value=value))
        return Chart(metric.capitalize(), lines, scale, auto_zoom=True)

    loss = build_chart("loss", "log" if log_loss else "plain")
    return _share_step_axis(
        [build_chart("accuracy", "percent"), loss] if classifies else [loss], model, last_step
    )


def _assign_layer_series(model: Model) -> dict[str, int]:
    """Assign a color index to each layer that has recorded curves."""
    quantities = (metrics.WEIGHTS, metrics.DEAD_UNITS)
    known = {layer for quantity in quantities for layer in metrics.get_layer_curves(model.curves, quantity)}
    layers = [layer.name for layer in model.network.graph if layer.name in known]
    return {layer: index for index, layer in enumerate(layers)}


def build_layer_charts(model: Model, last_step: int = 0) -> list[Chart]:
    recorded, series = metrics.filter_valid_curves(model.curves), _assign_layer_series(model)

    def build_chart(quantity: str, scale: AxisScale) -> Chart:
        layer_curves = metrics.get_layer_curves(recorded, quantity)
        smooth = metrics.smooth_curve if quantity == metrics.GRADIENTS else np.asarray
        lines = [
            ChartLine(name, smooth(layer_curves[name]), index, 1.3, in_header=False)
            for name, index in series.items()
            if name in layer_curves
        ]
        return Chart(quantity.capitalize(), lines, scale)

    charts = [build_chart(metrics.WEIGHTS, "plain"), build_chart(metrics.GRADIENTS, "log")]
    dead = build_chart(metrics.DEAD_UNITS, "percent")
    return _share_step_axis([*charts, dead] if dead.lines else charts, model, last_step)


def _share_step_axis(charts: list[Chart], model: Model, last_step: int) -> list[Chart]:
    ends = [int(line.points[-1, 0]) for chart in charts for line in chart.lines if len(line.points)]
    step = model.state.get_weights_step(model.network)
    batches = metrics.filter_valid_curves(model.curves).get(metrics.TRAINING_LOSS, metrics.EMPTY)
    is_rewound = bool((batches[:, 0] > step).any())
    return [
        replace(chart, step=step, last_step=max([1, last_step, *ends]), is_rewound=is_rewound)
        for chart in charts
    ]
