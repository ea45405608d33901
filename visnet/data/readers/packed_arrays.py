"""Builds a dataset from several named arrays of inputs or of targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from visnet.arrays import Array, Shape
from visnet.data.dataset import Dataset
from visnet.data.options import DataOptions
from visnet.data.readers.arrays import build_array_dataset, encode_targets, validate_split
from visnet.errors import VisnetError, require
from visnet.model.packing import Packing

type ArrayGroup = Array | Mapping[str, Array] | tuple[Array, ...]
"""One array, or several by name or by position."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PackedDataset(Dataset):
    """Until it is matched to a model, its arrays are packed in the order and the shapes of the source.

    A packing is None for a single array. Arrays that were given by position are named "0", "1" and so on.
    Targets that are classes are one-hot, and `encoding.output_classes` has their names.
    """

    input_packing: Packing | None
    target_packing: Packing | None
    source_target_shapes: Mapping[str, Shape]

    def to_plain_dataset(self) -> Dataset:
        return Dataset(**{each.name: getattr(self, each.name) for each in fields(Dataset)})


def build_packed_dataset(
    title: str, splits: Sequence[tuple[ArrayGroup, ArrayGroup]], options: DataOptions
) -> Dataset:
    """Like `build_array_dataset`, which it equals if there is one array of inputs and one of targets."""
    inputs, targets = ([_name_arrays(split[side]) for split in splits] for side in (0, 1))
    for group in (inputs, targets):
        require(bool(group[0]), f"{title} needs at least one array of inputs and one of targets.")
        require(group[-1].keys() == group[0].keys(), "The test data must have the training data's arrays.")
    if len(inputs[0]) == len(targets[0]) == 1:
        pairs = [(*x.values(), *y.values()) for x, y in zip(inputs, targets, strict=True)]
        return build_array_dataset(title, [(x, y) for x, y in pairs], options)
    for x, y in zip(inputs, targets, strict=True):
        for input_name, target_name in ((a, b) for a in x for b in y):
            train_split = inputs[0][input_name], targets[0][target_name]
            validate_split(
                f"{title} ({input_name}, {target_name})", x[input_name], y[target_name], train_split
            )
    source_target_shapes = {name: array.shape[1:] for name, array in targets[0].items()}
    class_names: list[tuple[str, ...]] = []
    if len(targets[0]) > 1:
        class_names = [_encode_in_place(title, targets, name, options) for name in targets[0]]
        options = replace(options, task="regression")
    input_packing, target_packing = (
        Packing({name: array.shape[1:] for name, array in group[0].items()}) for group in (inputs, targets)
    )
    packed = [
        (input_packing.pack(x.values()), target_packing.pack(y.values()))
        for x, y in zip(inputs, targets, strict=True)
    ]
    dataset = build_array_dataset(title, packed, options)
    dataset = replace(dataset, encoding=replace(dataset.encoding, output_classes=tuple(class_names)))
    if input_packing.is_packed:
        dataset = dataset.with_inputs(lambda values: values.astype(np.float32, copy=False))
    return PackedDataset(
        **{each.name: getattr(dataset, each.name) for each in fields(Dataset)},
        input_packing=input_packing if input_packing.is_packed else None,
        target_packing=target_packing if target_packing.is_packed else None,
        source_target_shapes=source_target_shapes,
    )


def _name_arrays(group: Any) -> dict[str, Array]:
    """Names are sorted, so that the split does not depend on the order of a dict."""
    if isinstance(group, Mapping):
        return {str(name): _to_array(group[name]) for name in sorted(group, key=str)}
    is_several = isinstance(group, tuple) and all(getattr(each, "ndim", 0) for each in group)
    return {str(index): _to_array(each) for index, each in enumerate(group if is_several else [group])}


def _to_array(values: Any) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        raise VisnetError(
            "The samples differ in shape. Pad them, or give several inputs or targets as a tuple."
        ) from None
    return array.astype(str) if array.dtype == object else array


def _encode_in_place(
    title: str, splits: Sequence[dict[str, Array]], name: str, options: DataOptions
) -> tuple[str, ...]:
    """Replace the targets `name` of each split by rows of floats, and return their class names."""
    values, class_names = encode_targets(title, np.concatenate([each[name] for each in splits]), options.task)
    if class_names:
        values = values[:, None] == np.arange(len(class_names))
    for split, rows in zip(splits, np.split(values, [len(splits[0][name])]), strict=False):
        split[name] = rows
    return class_names
