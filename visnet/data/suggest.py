"""Suggests an architecture and hyperparameters for a dataset."""

import math
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from visnet.arrays import Array, Shape, format_shape
from visnet.data.dataset import Dataset, Samples
from visnet.data.readers.arrays import to_channels_last
from visnet.data.readers.packed_arrays import PackedDataset
from visnet.data.suggest_sequences import suggest_sequence_layers
from visnet.model.architecture_text import parse_architecture
from visnet.model.initializers import initialize_network
from visnet.model.model import Model
from visnet.model.provenance import UNTRAINED
from visnet.model.recipe import Recipe, TrainingState

MAX_PROBE_ROW_COUNT = 400
"""The ridge regression that estimates the noise uses at most this many rows."""
_RIDGE_PENALTIES = 10.0 ** np.arange(-4, 2)


def suggest_model(dataset: Dataset) -> Model:
    """An untrained model, small enough to inspect and large enough to fit `dataset`. Not yet matched."""
    layers = [f"input {format_shape(dataset.shape)}"]
    if isinstance(dataset, PackedDataset):
        layers, recipe = _suggest_branches(dataset), Recipe(learning_rate=0.002, steps=3000)
    elif dataset.encoding.context_length:
        layers, recipe = suggest_sequence_layers(dataset)
    elif len(dataset.shape) == 3 and min(dataset.shape[:2]) >= 8:
        layers += _suggest_conv_layers(dataset.shape)
        recipe = Recipe(learning_rate=0.002, batch=32, steps=2000)
    else:
        hidden, recipe = _suggest_dense_layers(dataset)
        layers += ["flatten"] * (len(dataset.shape) > 1) + hidden
    graph = parse_architecture(" | ".join([*layers, *_suggest_outputs(dataset)]))
    network = initialize_network(graph)
    return Model(
        network,
        f"Network for {Path(dataset.title).stem}",
        recipe=recipe,
        state=TrainingState(provenance=UNTRAINED),
        initial_network=network,
    )


def _suggest_outputs(dataset: Dataset) -> list[str]:
    def format_output(size: int, classifies: bool) -> str:
        return f"dense {max(2, size)} softmax" if classifies else f"dense {size}"

    if not (isinstance(dataset, PackedDataset) and dataset.target_packing):
        return [format_output(dataset.outputs, dataset.classifies)]
    parts = zip(dataset.target_packing.shapes.items(), dataset.encoding.output_classes, strict=True)
    return [
        f"{_format_name(name)} {format_output(shape[0], bool(classes))} output from 'shared features'"
        for (name, shape), classes in parts
    ]


def _suggest_branches(dataset: PackedDataset) -> list[str]:
    """A branch for each input, and one hidden layer on all of them."""
    shapes = dataset.input_packing.shapes if dataset.input_packing else {"0": dataset.shape}
    layers, branches = [], [f"'branch {ordinal}'" for ordinal in range(1, len(shapes) + 1)]
    for (name, source_shape), branch in zip(shapes.items(), branches, strict=True):
        shape = to_channels_last(np.empty((0, *source_shape))).shape[1:]
        is_image = len(shape) == 3 and min(shape[:2]) >= 8
        hidden = _suggest_conv_layers(shape)[:-1] if is_image else ["flatten"] * (len(shape) > 1)
        layers += [f"{_format_name(name)} input {format_shape(shape)}", *hidden, f"{branch} = dense 16 relu"]
    layers += [f"concat from {' '.join(branches)}"] * (len(branches) > 1)
    return [*layers, "'shared features' = dense 32 relu"]


def _format_name(array_name: str) -> str:
    """The start of a layer's text. An array that was given by position leaves the default name."""
    return "" if array_name.isdecimal() else f"{shlex.quote(array_name)} ="


def _suggest_conv_layers(shape: Shape) -> list[str]:
    """Each block halves the feature map, until its side is below 8."""
    block_count = int(math.log2(min(shape[:2]) / 4))
    layers = [f"conv {min(64, 16 << block)} 3x3 same relu | maxpool 2" for block in range(block_count)]
    return [*layers, "flatten", "dense 64 relu"]


def _suggest_dense_layers(dataset: Dataset) -> tuple[list[str], Recipe]:
    input_count, row_count = math.prod(dataset.shape), len(dataset.train)
    if dataset.train.inputs.dtype == np.uint8:
        return ["dense 128 relu"], Recipe(batch=64, steps=3000)
    if input_count <= 2 and dataset.class_names:
        return ["dense 12 tanh", "dense 8 tanh"], Recipe(learning_rate=0.02, batch=64, steps=5000)
    if row_count > 5000:
        return ["dense 32 relu", "dense 16 relu"], Recipe(learning_rate=0.002, batch=128, steps=10_000)
    if not dataset.class_names:
        return _suggest_regression_layers(dataset)
    # Small datasets overfit quickly, so the weight decay is inversely proportional to the row count.
    unit_count = min(128, max(8, 4 * (dataset.outputs - 2)))
    recipe = Recipe(learning_rate=0.003, steps=3000, l2=_compute_weight_decay(2, row_count))
    return [f"dense {unit_count} tanh"], recipe


def _suggest_regression_layers(dataset: Dataset) -> tuple[list[str], Recipe]:
    """On a small table, a nonlinear network overfits the noise and scores below linear regression."""
    residual, row_count = estimate_residual_variance(dataset.train), len(dataset.train)
    recipe = Recipe(learning_rate=0.003, batch=min(row_count, 256), steps=5000)
    if residual.linear <= residual.nonlinear and row_count <= 2 * MAX_PROBE_ROW_COUNT:
        return [], recipe
    if residual.linear > 2 * residual.nonlinear:
        weight_decay = _compute_weight_decay(2 * residual.nonlinear, row_count)
        return ["dense 16 tanh"], replace(recipe, learning_rate=0.01, l2=weight_decay)
    return ["dense 8 tanh"], replace(recipe, l2=_compute_weight_decay(25 * residual.nonlinear, row_count))


def _compute_weight_decay(strength: float, row_count: int) -> float:
    return float(f"{min(0.05, strength / row_count):.2g}")


@dataclass(frozen=True)
class ResidualVariance:
    """Fractions of the target's variance, left by a linear and by a nonlinear fit."""

    linear: float
    nonlinear: float


def estimate_residual_variance(train: Samples) -> ResidualVariance:
    """The leave-one-out errors of ridge regression, with a linear kernel and with Gaussian ones added."""
    subset = train.take(np.random.default_rng(0).permutation(len(train))[:MAX_PROBE_ROW_COUNT])
    inputs, targets = (_standardize(each) for each in (subset.inputs, subset.targets))
    linear = inputs @ inputs.T / inputs.shape[1]
    distances = np.diag(linear)[:, None] + np.diag(linear) - 2 * linear
    nonlinear_errors = (
        _compute_min_leave_one_out_error(linear + np.exp(-gamma * distances), targets) for gamma in (0.25, 2)
    )
    return ResidualVariance(_compute_min_leave_one_out_error(linear, targets), min(nonlinear_errors))


def _standardize(values: Array) -> Array:
    rows = values.reshape(len(values), -1).astype(np.float64)
    return np.asarray((rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-30))


def _compute_min_leave_one_out_error(kernel: Array, targets: Array) -> float:
    """With A = (K + λI)⁻¹, the leave-one-out error of row i is (A y)ᵢ / Aᵢᵢ. Adding 1 gives an intercept."""
    values, vectors = np.linalg.eigh(kernel + 1)
    inverses = (vectors / (values + penalty) @ vectors.T for penalty in _RIDGE_PENALTIES)
    return min(float(np.mean(np.square(each @ targets / np.diag(each)[:, None]))) for each in inverses)
