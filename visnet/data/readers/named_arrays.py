"""Finds the inputs and targets among named arrays, by their conventional names."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from visnet.arrays import Array
from visnet.data.dataset import Dataset
from visnet.data.names import format_names
from visnet.data.options import DataOptions
from visnet.data.readers.arrays import build_array_dataset
from visnet.data.readers.packed_arrays import ArrayGroup
from visnet.errors import require
from visnet.model.model import Model

NamedArrays = Mapping[str, Array]

# In order of preference. MATLAB's own sets have meas and species, or irisInputs and irisTargets.
_INPUT_PATTERNS = ("x|images?|imgs|inputs?|features|data|arr0", "meas|fea|(?!train|test|val)[a-z]+inputs")
_TARGET_PATTERNS = ("y|labels?|targets?|outputs?|arr1", "t|species|gnd|(?!train|test|val)[a-z]+targets")
_TRAIN, _TEST, _VALIDATION = "train(ing)?", "test(ing)?", "val(id|idation)?"


def find_splits(files: Sequence[NamedArrays], options: DataOptions) -> list[tuple[Array, Array]]:
    """The (inputs, targets) to train on, then any to test on. Empty if a file has no such pair.

    `files` is one file, which may contain its own test arrays, or a training file and a test file.
    """
    train = _find_pair(files[0], (_TRAIN, ""), options)
    test = _find_pair(files[-1], (_TEST, "" if len(files) > 1 else _VALIDATION), options)
    if train is None or (len(files) > 1 and test is None):
        return []
    splits = [(files[0][train[0]], files[0][train[1]])]
    return [*splits, (files[-1][test[0]], files[-1][test[1]])] if test else splits


def find_array_groups(
    files: Sequence[NamedArrays], options: DataOptions, model: Model | None
) -> list[tuple[ArrayGroup, ArrayGroup]]:
    """Like `find_splits`, for several inputs or targets. Empty if there is one of each.

    `options` list the arrays in the network's order. Otherwise they have the names of its layers.
    """
    graph = model.network.graph if model else None
    layers = (
        [list(each.shapes) for each in (graph.input_packing, graph.output_packing)] if graph else [[], []]
    )
    listed = [list(options.features or ()), options.target.split(",") if options.target else []]
    if max(map(len, [*layers, *listed])) < 2:
        return []

    def find_group(arrays: NamedArrays, side: int, split: str) -> ArrayGroup | None:
        names, defaults = listed[side] or layers[side], (_INPUT_PATTERNS, _TARGET_PATTERNS)[side]
        fallback = defaults if len(names) < 2 and not listed[side] else ()
        patterns = [(_strip_punctuation(name), *fallback) for name in names] or [defaults]
        found = [_find_name(arrays, each, split) for each in patterns]
        return None if None in found else tuple(arrays[name or ""] for name in found)

    def find_groups(arrays: NamedArrays, *splits: str) -> list[tuple[ArrayGroup, ArrayGroup]]:
        pairs = ((find_group(arrays, 0, split), find_group(arrays, 1, split)) for split in splits)
        return [(inputs, targets) for inputs, targets in pairs if inputs is not None and targets is not None][
            :1
        ]

    train = find_groups(files[0], _TRAIN, "")
    test = find_groups(files[-1], _TEST, "" if len(files) > 1 else _VALIDATION)
    expected = ", ".join(name for side in (0, 1) for name in listed[side] or layers[side])
    require(
        bool(train and (test or len(files) == 1)),
        f"The data needs arrays named {expected}, but has {format_names(list(files[-bool(train)]))}. "
        "To use other names, list them in the network's order (--features and --target).",
    )
    return [*train, *test]


def has_sample_names(names: Collection[str]) -> bool:
    """Whether `names` includes the names of training inputs and targets."""
    return _find_pair(names, (_TRAIN, ""), DataOptions()) is not None


def build_dataset(
    title: str, splits: Sequence[tuple[Array, Array]], arrays: NamedArrays, options: DataOptions
) -> Dataset:
    """Build a dataset, with the feature names and class names in `arrays`, if any."""
    dataset = build_array_dataset(title, splits, options)
    features = _get_strings(arrays, "feature_names")
    if (len(features),) == dataset.shape:
        dataset = replace(dataset, feature_names=features)
    classes = _get_strings(arrays, "class_names", "target_names", "classes")
    if not (dataset.class_names and all(name.isdecimal() for name in dataset.class_names)):
        return dataset
    labels = [int(name) for name in dataset.class_names]
    first_label = int(min(labels) >= 1 and max(labels) == len(classes))
    if max(labels) - first_label >= len(classes):
        return dataset
    return replace(dataset, class_names=tuple(classes[label - first_label] for label in labels))


def _get_strings(arrays: NamedArrays, *keys: str) -> tuple[str, ...]:
    found = (arrays[key] for key in keys if key in arrays and arrays[key].dtype.kind == "U")
    return next((tuple(array.ravel().tolist()) for array in found), ())


def _find_pair(
    names: Collection[str], split_patterns: Sequence[str], options: DataOptions
) -> tuple[str, str] | None:
    """The names of the inputs and the targets of the first of `split_patterns` that has both."""
    for split in split_patterns:
        inputs = _find_name(
            names, [_strip_punctuation(options.features[0])] if options.features else _INPUT_PATTERNS, split
        )
        targets = _find_name(
            names, [_strip_punctuation(options.target)] if options.target else _TARGET_PATTERNS, split
        )
        if inputs is not None and targets is not None and inputs != targets:
            return inputs, targets
    return None


def _find_name(names: Collection[str], patterns: Sequence[str], split: str) -> str | None:
    regexes = [re.compile(f"({each}){split}|{split}({each})", re.IGNORECASE) for each in patterns]
    return next(
        (name for each in regexes for name in names if each.fullmatch(_strip_punctuation(name))), None
    )


def _strip_punctuation(name: str) -> str:
    return re.sub(r"[\W_]", "", name)
