"""The metrics of a run. A curve is a [point, 2] array of step and value, of bounded length."""

import codecs
import csv
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array
from visnet.files import write_atomically

MetricCurves = Mapping[str, Array]

TRAINING_LOSS, TRAINING_ACCURACY = "training loss", "training accuracy"
TEST, UNVERIFIED, VALIDATION = "test", "unverified", "validation"
"""Prefixes of measured curves. Test samples that are not known to be held out are called unverified."""
UNVERIFIED_VALIDATION = "unverified validation"
"""For weights from elsewhere, whose training data is unknown."""
WEIGHTS, GRADIENTS, DEAD_UNITS = "weight size", "gradient size", "dead units"
"""Per-layer metrics. A size is a root mean square; dead units are a fraction of the layer's units."""

AVERAGED = (TRAINING_LOSS, TRAINING_ACCURACY)
"""Each of their points is the mean over the batches since the point before."""

_MEASURED = [
    f"{prefix} {metric}"
    for prefix in (VALIDATION, UNVERIFIED_VALIDATION, TEST, UNVERIFIED)
    for metric in ("loss", "accuracy", "samples")
]
"""A "samples" curve holds the sample count of each measurement."""
_METRICS = (*AVERAGED, *_MEASURED, WEIGHTS, GRADIENTS, DEAD_UNITS)

MAX_CURVE_POINTS = 1024
EMPTY = np.zeros((0, 2))


def format_curve_name(metric: str, layer: str) -> str:
    # The fixed prefix also keeps a spreadsheet from reading a layer's name as a formula.
    return f"{metric} of {layer}"


def get_layer_curves(curves: MetricCurves, metric: str) -> dict[str, Array]:
    prefix = format_curve_name(metric, "")
    return {name.removeprefix(prefix): curve for name, curve in curves.items() if name.startswith(prefix)}


def append_points(curves: MetricCurves, steps: ArrayLike, values: Mapping[str, ArrayLike]) -> MetricCurves:
    """Return `curves` with `values` appended at `steps`, replacing any points from the first step on."""
    result = dict(curves)
    for name, column in values.items():
        new = np.column_stack([steps, column]).astype(np.float64)
        old = curves.get(name, EMPTY)
        curve = np.concatenate([old[old[:, 0] < new[0, 0]], new])
        # An averaged curve has a uniform bin width, or its newest part would look the noisiest.
        length = curve[-1, 0] - curve[0, 0] if name in AVERAGED else len(curve)
        result[name] = _downsample_curve(curve, name in AVERAGED) if length >= MAX_CURVE_POINTS else curve
    return result


def replace_points(curves: MetricCurves, step: int, values: Mapping[str, float]) -> MetricCurves:
    """Set the point at `step` in each named curve. Unlike `append_points`, this keeps the later points."""
    changed = dict(curves)
    for name, value in values.items():
        curve = curves.get(name, EMPTY)
        changed[name] = np.vstack([curve[curve[:, 0] < step], (step, value), curve[curve[:, 0] > step]])
    return changed


def filter_valid_curves(curves: MetricCurves) -> MetricCurves:
    """Drop unknown names and malformed arrays, since a file may contain any."""
    return {
        name: curve.astype(np.float64, copy=False)
        for name, curve in curves.items()
        if name.startswith(_METRICS)
        and curve.ndim == 2
        and curve.shape[1] == 2
        and np.isfinite(curve[:, 0]).all()
        and (np.diff(curve[:, 0]) >= 1).all()
    }


def truncate_curves(curves: MetricCurves, step: int) -> MetricCurves:
    return {name: curve[curve[:, 0] <= step] for name, curve in curves.items()}


def get_latest_value(curves: MetricCurves, name: str) -> float | None:
    curve = curves.get(name, EMPTY)
    if not len(curve):
        return None
    return float((smooth_curve(curve) if name in AVERAGED else curve)[-1, 1])


def get_value_at(curves: MetricCurves, name: str, step: int) -> float | None:
    """The value that was measured at exactly `step`, if any was."""
    curve = curves.get(name, EMPTY)
    values = curve[curve[:, 0] == step, 1]
    return float(values[0]) if len(values) else None


def smooth_curve(curve: Array) -> Array:
    """A moving average whose radius is 1/20 of the elapsed steps, or more for the first 400 steps.

    The window is centered, since a trailing average would lag behind the test curve.
    """
    steps, spans = curve[:, 0], _compute_step_spans(curve)
    elapsed = steps - steps[:1]
    radius = np.maximum(elapsed / 20, np.minimum(elapsed / 3, 20))
    first, end = np.searchsorted(steps, steps - radius), np.searchsorted(steps, steps + radius, "right")
    totals, lengths = (np.concatenate([[0], np.cumsum(each)]) for each in (curve[:, 1] * spans, spans))
    return np.column_stack([steps, (totals[end] - totals[first]) / (lengths[end] - lengths[first])])


def _compute_step_spans(curve: Array) -> Array:
    """The number of steps that each point covers. The first always covers one."""
    return np.diff(curve[:, 0], prepend=curve[:1, 0] - 1)


def _downsample_curve(curve: Array, averaged: bool) -> Array:
    """Reduce `curve` to one point per bin of steps. Bin widths are powers of two, so bins nest."""
    offsets = curve[:, 0] - curve[0, 0]
    width = 2 ** np.ceil(np.log2(offsets[-1] / (MAX_CURVE_POINTS - 1)))
    starts = np.flatnonzero(np.diff(np.ceil(offsets / width), prepend=-1))
    ends: Array = curve[np.append(starts[1:], len(curve)) - 1]
    if averaged:
        spans = _compute_step_spans(curve)
        ends[:, 1] = np.add.reduceat(curve[:, 1] * spans, starts) / np.add.reduceat(spans, starts)
    return ends


def _get_column_order(name: str) -> int:
    return next((place for place, each in enumerate(_METRICS) if name.startswith(each)), len(_METRICS))


def write_csv(curves: MetricCurves, path: Path) -> None:
    """Write a row for each step that has a point, and a column for each curve."""
    rows: dict[int, dict[str, str]] = {}
    for name, curve in curves.items():
        for step, value in curve:
            rows.setdefault(int(step), {})[name] = f"{value:.7g}"
    with write_atomically(path) as stream:
        writer = csv.DictWriter(
            codecs.getwriter("utf-8")(stream), ["step", *sorted(curves, key=_get_column_order)]
        )
        writer.writeheader()
        writer.writerows({"step": step, **rows[step]} for step in sorted(rows))
