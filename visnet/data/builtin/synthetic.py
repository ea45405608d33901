"""Synthetic datasets of 2D points in [-1, 1], with two classes or one continuous target."""

from collections.abc import Callable

import numpy as np

from visnet.arrays import Array
from visnet.data.dataset import Dataset, Samples
from visnet.data.options import DEFAULT_OPTIONS, DEFAULT_SAMPLE_COUNT, DataOptions
from visnet.data.splits.assignment import split_by_index
from visnet.model.provenance import BuiltInSplit

SYNTHETIC_CLASS_NAMES = ("A", "B")
MAX_NOISE_STD = 0.2
"""The standard deviation of the Gaussian noise at `noise` = 1."""


def _from_polar(radius: Array, angle: Array) -> Array:
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def _generate_circle(classes: Array, random: np.random.Generator) -> Array:
    inner, outer = 0.45 * np.sqrt(random.random(len(classes))), random.uniform(0.65, 0.9, len(classes))
    return _from_polar(np.where(classes, outer, inner), random.uniform(0, 2 * np.pi, len(classes)))


def _generate_xor(classes: Array, random: np.random.Generator) -> Array:
    sign = random.choice([-1, 1], len(classes))
    x, y = random.uniform(0.07, 0.9, (2, len(classes)))
    return np.column_stack([sign * x, np.where(classes, -sign, sign) * y])


def _generate_spiral(classes: Array, random: np.random.Generator) -> Array:
    t = random.random(len(classes)) ** 0.75
    return _from_polar(0.08 + 0.82 * t, 3.5 * np.pi * t + np.pi * classes)


def _generate_blobs(classes: Array, random: np.random.Generator) -> Array:
    return np.where(classes[:, None], 0.42, -0.42) + random.normal(0, 0.16, (len(classes), 2))


def _generate_square(classes: Array, random: np.random.Generator) -> Array:
    return random.uniform(-0.9, 0.9, (len(classes), 2))


def _compute_plane(points: Array) -> Array:
    return np.asarray(points.sum(axis=1) / 2)


def _compute_gaussians(points: Array) -> Array:
    """Six bells of standard deviation 0.2 on a 3×2 grid, whose heights alternate between 1 and -1."""
    centers = np.array([(x, y) for y in (0.42, -0.42) for x in (-0.6, 0, 0.6)])
    squared_distances = np.square(points[:, None] - centers).sum(axis=2)
    return np.asarray(np.exp(-squared_distances / (2 * 0.2**2)) @ np.tile([1, -1], 3))


SYNTHETIC_DATASETS: dict[str, tuple[str, Callable[[Array, np.random.Generator], Array]]] = {
    "circle": ("Circle", _generate_circle),
    "xor": ("XOR", _generate_xor),
    "spiral": ("Spiral", _generate_spiral),
    "blobs": ("Blobs", _generate_blobs),
    "plane": ("Plane", _generate_square),
    "gaussians": ("Gaussians", _generate_square),
}
REGRESSION_TARGETS = {"plane": _compute_plane, "gaussians": _compute_gaussians}
"""The target of each regression set, as a function of the points before the noise displaces them."""


def generate_dataset(name: str, options: DataOptions = DEFAULT_OPTIONS) -> Dataset:
    """For a fixed seed and sample count, `options.noise` scales the displacement of the same points."""
    (title, generate_points), count = SYNTHETIC_DATASETS[name], options.sample_count
    # Another count splits differently, so it must not repeat points that a model may have been trained on.
    random = np.random.default_rng(options.seed if count == DEFAULT_SAMPLE_COUNT else (options.seed, count))
    classes = np.arange(count, dtype=np.int32) % 2
    points = generate_points(classes, random)
    inputs = (points + random.normal(0, MAX_NOISE_STD, (count, 2)) * options.noise).astype(np.float32)
    class_names: tuple[str, ...] = ()
    if compute_targets := REGRESSION_TARGETS.get(name):
        targets = compute_targets(points).astype(np.float32)[:, None]
        train, test = split_by_index(Samples(inputs, targets), options)
    else:
        train, test = split_by_index(Samples(inputs, classes), options)
        added, class_names = np.array(options.points, np.float32).reshape(-1, 3), SYNTHETIC_CLASS_NAMES
        train = Samples(np.vstack([train.inputs, added[:, :2]]), np.append(train.targets, added[:, 2] > 0))
    split = BuiltInSplit(name, options.seed, options.get_test_fraction())
    return Dataset(title, train, test, ("x", "y"), class_names, name=name, built_in_split=split)


def get_synthetic_options(dataset: Dataset | None) -> DataOptions | None:
    """None unless `dataset` is synthetic."""
    return dataset.origin[1] if dataset and dataset.origin and dataset.name in SYNTHETIC_DATASETS else None
