"""Builds a dataset from arrays of inputs and targets, as read from IDX, .npz and CTF files."""

from collections.abc import Sequence

import numpy as np

from visnet.arrays import Array, format_shape
from visnet.data.dataset import Dataset, Samples, make_numbered_names
from visnet.data.options import DataOptions, Task
from visnet.data.splits.assignment import split_samples
from visnet.errors import VisnetError, require
from visnet.model.precision import exceeds_float32_precision

MAX_CLASS_COUNT = 10_000
MIN_PIXEL_COUNT = 64
"""A sample with fewer integer values is treated as measurements, even if they are in [0, 255]."""
MIN_BRIGHT_FRACTION = 0.05
MAX_SMALL_CLASS_COUNT = 20
CHANNELS_FIRST_NOTE = "The images were read as channels x height x width."


def build_array_dataset(title: str, splits: Sequence[tuple[Array, Array]], options: DataOptions) -> Dataset:
    """`splits` has (inputs, targets) pairs: one to be split, or a training pair and a test pair."""
    for inputs, targets in splits:
        validate_split(title, inputs, targets, splits[0])
    targets, class_names = encode_targets(title, np.concatenate([split[1] for split in splits]), options.task)
    is_pixels = all(is_pixel_data(inputs) for inputs, _ in splits)
    is_float64 = splits[0][0].ndim <= 2 and exceeds_float32_precision(splits[0][0])
    dtype = np.uint8 if is_pixels else np.float64 if is_float64 else np.float32
    samples = [
        Samples(np.ascontiguousarray(to_channels_last(inputs), dtype), split_targets)
        for (inputs, _), split_targets in zip(splits, np.split(targets, [len(splits[0][0])]), strict=False)
    ]
    # Row hashes are those of float32 values, whatever precision the samples keep.
    rounded = [Samples(round_to_float32(split.inputs), round_to_float32(split.targets)) for split in samples]
    train, test, assignment = split_samples(rounded, options)
    if is_float64 or targets.dtype == np.float64:
        all_samples = samples[0]
        train, test = (
            samples
            if len(samples) == 2
            else (all_samples.take(~assignment.is_test), all_samples.take(assignment.is_test))
        )
    return Dataset(
        title,
        train,
        test,
        class_names=class_names,
        notes=(CHANNELS_FIRST_NOTE,) * _is_channels_first(splits[0][0]),
        split_assignment=assignment,
        source_input_shape=splits[0][0].shape[1:],
        source_target_shape=splits[0][1].shape[1:],
    )


def round_to_float32(values: Array) -> Array:
    return values.astype(np.float32) if values.dtype == np.float64 else values


def is_pixel_data(inputs: Array) -> bool:
    """Whether each sample has at least MIN_PIXEL_COUNT integer values that span [0, 255]."""
    if inputs.dtype == np.uint8 and inputs.ndim > 2:
        return True
    if inputs[0].size < MIN_PIXEL_COUNT or inputs.min() < 0 or inputs.max() > 255:
        return False
    # In tabular data, only a few columns, such as height or weight, exceed 127.
    return bool(
        np.mean(inputs.max(axis=0) > 127) > MIN_BRIGHT_FRACTION and (inputs == inputs.astype(np.uint8)).all()
    )


def are_class_labels(values: Array) -> bool:
    """Whether `values` are repeated integers, and either few or consecutive from 0 or 1."""
    if (values != np.rint(values)).any():
        return False
    labels = np.unique(values)
    is_consecutive = labels[0] in (0, 1) and labels[-1] - labels[0] == len(labels) - 1
    if len(labels) <= MAX_SMALL_CLASS_COUNT:
        return len(labels) == 2 or len(values) >= (2 if is_consecutive else 5) * len(labels)
    return bool(is_consecutive and len(values) >= 20 * len(labels))


def validate_split(title: str, inputs: Array, targets: Array, train_split: tuple[Array, Array]) -> None:
    require(inputs.ndim > 0 and inputs.size > 0 and targets.ndim > 0, f"{title} contains no samples.")
    require(inputs.dtype.kind in "buif", f"The inputs of {title} are not numbers.")
    require(
        targets.dtype.kind in "buifUS" and targets.size > 0 and targets.dtype.itemsize > 0,
        f"The targets of {title} are neither numbers nor names.",
    )
    require(
        len(inputs) == len(targets),
        f"{title} has {len(inputs):,} samples but {len(targets):,} targets. It needs one for each.",
    )
    for kind, actual, expected in zip(("inputs", "targets"), (inputs, targets), train_split, strict=True):
        require(
            actual.shape[1:] == expected.shape[1:]
            and (actual.dtype.kind in "US") == (expected.dtype.kind in "US"),
            f"The test {kind} ({format_shape(actual.shape)}) do not match the training {kind} "
            f"({format_shape(expected.shape)}). Choose test data of the same kind.",
        )
        if actual.dtype.kind == "f":
            with np.errstate(all="ignore"):
                is_finite = np.isfinite(actual.astype(np.float32, copy=False)).reshape(len(actual), -1)
            if not is_finite.all():
                row, column = np.argwhere(~is_finite)[0] + 1
                raise VisnetError(
                    f"{title}, sample {row}: value {column} of its {kind} is missing or not finite. "
                    "Replace it, or save the data as CSV to have it imputed."
                )


def _is_channels_first(inputs: Array) -> bool:
    return inputs.ndim == 4 and inputs.shape[1] in (1, 3) and inputs.shape[-1] > 4


def to_channels_last(inputs: Array) -> Array:
    if _is_channels_first(inputs):
        return np.moveaxis(inputs, 1, -1)
    return inputs[..., None] if inputs.ndim in (1, 3) else inputs


def _are_images(targets: Array) -> bool:
    return targets.ndim > 2 and targets[0].size > max(targets.shape[1:])


def flatten_targets(targets: Array) -> Array:
    return (to_channels_last(targets) if _are_images(targets) else targets).reshape(len(targets), -1)


def encode_targets(title: str, targets: Array, task: Task | None) -> tuple[Array, tuple[str, ...]]:
    rows = flatten_targets(targets)
    if rows.dtype.kind in "US":
        require(task != "regression" and rows.shape[1] == 1, f"Each target of {title} must be one name.")
        labels = np.char.decode(rows[:, 0], "utf-8", "replace") if rows.dtype.kind == "S" else rows[:, 0]
        return _encode_classes(title, labels)
    rows = rows.astype(np.float64)
    is_one_hot = (
        not _are_images(targets)
        and rows.shape[1] > 1
        and ((rows == 0) | (rows == 1)).all()
        and (rows.sum(axis=1) == 1).all()
    )
    if task != "regression" and is_one_hot:
        return rows.argmax(axis=1).astype(np.int32), make_numbered_names(rows.shape[1])
    if task == "classification" or (task is None and rows.shape[1] == 1 and are_class_labels(rows)):
        require(rows.shape[1] == 1, f"The targets of {title} are neither labels nor one-hot rows.")
        return _encode_classes(title, rows[:, 0])
    return rows if exceeds_float32_precision(rows) else rows.astype(np.float32), ()


def _encode_classes(title: str, labels: Array) -> tuple[Array, tuple[str, ...]]:
    names, indices = np.unique(labels, return_inverse=True)
    require(
        len(names) <= MAX_CLASS_COUNT,
        f"{title} has {len(names):,} classes. The limit is {MAX_CLASS_COUNT:,}.",
    )
    return indices.astype(np.int32), tuple(map(format_label, names.tolist()))


def format_label(label: float | str) -> str:
    return label if isinstance(label, str) else f"{label + 0:.15g}"
