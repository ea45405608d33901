"""Keeps a model's test split disjoint from its training split, and verifies that it is held out.

Samples count as held out only on positive evidence. Data that is not recognized may be an edited copy of the
training data.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from visnet.arrays import Array
from visnet.data.dataset import Dataset, Samples, SplitAssignment
from visnet.data.splits.assignment import get_strata, hash_inputs, hash_multiset, hash_to_unit_interval
from visnet.data.splits.bloom import build_filter, contains_all
from visnet.data.splits.overlap import describe_overlap
from visnet.data.text.corpus import merge_running_text
from visnet.model.model import Model
from visnet.model.provenance import MNIST, BuiltInSplit, Provenance, SplitFingerprint

FINGERPRINT_HASH_COUNT, MIN_MATCH_FRACTION = 32, 0.2
HASH_SPACE_FACTOR = 64
"""An unrelated dataset of the same size matches about one row hash in this many by chance."""
MNIST_TRAIN_DIGESTS = {60_000: 0x919EDA05DB8B2F7B, 4_000: 0x784ACCD19EC712CA}
MNIST_TEST_DIGESTS = {10_000: 0xEEA76233A5E7C67E, 1_000: 0xB78D9FD42B5F0AFC}
"""Sample count → sum of `hash_inputs`, for the full set and the bundled sample in any file format."""

_overlaps: WeakKeyDictionary[Dataset, str | None] = WeakKeyDictionary()


def is_held_out(model: Model, dataset: Dataset) -> bool:
    """Whether the weights are known not to have been trained on any test sample of the matched `dataset`."""
    provenance = model.state.provenance
    if (trained_splits := provenance.built_in_splits) is not None:
        split = _identify_test_split(dataset)
        if all(split and split.is_test_disjoint_from(trained) for trained in trained_splits):
            return True
    if provenance.is_holdout_conclusive:
        return provenance.holdouts == (_build_fingerprint(dataset),) and find_overlap(dataset) is None
    return bool(provenance.test_filter and contains_all(provenance.test_filter, hash_multiset(dataset.test)))


def record_training(model: Model, dataset: Dataset) -> Provenance:
    """The provenance of `model` once it has been trained on the matched `dataset`."""
    previous, split = model.state.provenance, identify_train_split(dataset)
    splits = None
    if split and previous.built_in_splits is not None:
        splits = tuple(dict.fromkeys((*previous.built_in_splits, split)))
    stays_held_out = len(dataset.test) and is_held_out(model, dataset) and find_overlap(dataset) is None
    test_filter = build_filter(hash_multiset(dataset.test)) if stays_held_out else None
    partial = () if splits else tuple(dict.fromkeys(filter(None, (*previous.known_built_in_splits, split))))
    return Provenance(
        _update_fingerprints(model, dataset), splits, test_filter, partial_built_in_splits=partial
    )


def is_training_data(model: Model, dataset: Dataset) -> bool:
    """Whether `dataset` is recognized as one that the weights were trained on, wholly or in part."""
    split, trained = identify_train_split(dataset), model.state.provenance.known_built_in_splits
    if split and any((each.name, each.seed) == (split.name, split.seed) for each in trained):
        return True
    return bool((assignment := _get_assignment(dataset)) and _find_fingerprint(model, assignment))


def _get_assignment(dataset: Dataset) -> SplitAssignment | None:
    """The rows by which `dataset` is recognized. Those of running text are its training passages."""
    if (keys := dataset.passage_keys) is None or dataset.name:
        return dataset.split_assignment
    return SplitAssignment(keys, np.zeros(len(keys), bool), 0)


def find_overlap(dataset: Dataset) -> str | None:
    """Describes how separately supplied test samples repeat the training samples, if they do. Cached."""
    if dataset not in _overlaps:
        split = _identify_test_split(dataset)
        is_disjoint = not dataset.has_separate_test or (split and split == identify_train_split(dataset))
        _overlaps[dataset] = None if is_disjoint else describe_overlap(dataset.train, dataset.test)
    return _overlaps[dataset]


def identify_train_split(dataset: Dataset) -> BuiltInSplit | None:
    return _get_built_in_split(dataset) or _identify_mnist(dataset.train, MNIST_TRAIN_DIGESTS)


def _identify_test_split(dataset: Dataset) -> BuiltInSplit | None:
    return _get_built_in_split(dataset) or _identify_mnist(dataset.test, MNIST_TEST_DIGESTS)


def _get_built_in_split(dataset: Dataset) -> BuiltInSplit | None:
    return dataset.built_in_split or (BuiltInSplit(dataset.name) if dataset.name else None)


def _identify_mnist(samples: Samples, digests: dict[int, int]) -> BuiltInSplit | None:
    digest = digests.get(len(samples))
    return MNIST if digest and digest == int(hash_inputs(samples).sum()) else None


def _update_fingerprints(model: Model, dataset: Dataset) -> tuple[SplitFingerprint, ...]:
    fingerprints = model.state.provenance.holdouts
    matched = (assignment := _get_assignment(dataset)) and _find_fingerprint(model, assignment)
    if (matched and not dataset.has_separate_test) or not (fingerprint := _build_fingerprint(dataset)):
        return fingerprints
    return (*(each for each in fingerprints if each is not matched), fingerprint)


def _build_fingerprint(dataset: Dataset) -> SplitFingerprint | None:
    if (assignment := _get_assignment(dataset)) is None:
        return None
    keys = assignment.keys[~assignment.is_test]
    modulus = HASH_SPACE_FACTOR * len(keys)
    row_hashes = np.sort(keys)[:FINGERPRINT_HASH_COUNT] % modulus
    thresholds = (
        ()
        if dataset.has_separate_test or dataset.is_split_in_order
        else _compute_thresholds(hash_to_unit_interval(keys, assignment.seed), dataset)
    )
    return SplitFingerprint(tuple(row_hashes.tolist()), modulus, assignment.seed, thresholds)


def restore_training_split(model: Model, dataset: Dataset) -> Dataset:
    """Restore the split that `model` was trained with. The class indices must be those of `model`."""
    assignment = dataset.split_assignment
    if (
        assignment is None
        or dataset.has_separate_test
        or not (matched := _find_fingerprint(model, assignment))
    ):
        return dataset
    if len(matched.cuts) == max(1, len(dataset.class_names)):
        thresholds = np.array(matched.cuts)[
            get_strata(_merge_in_file_order(dataset.train.targets, dataset.test.targets, assignment))
        ]
        is_test = hash_to_unit_interval(assignment.keys, matched.seed) < thresholds
        if np.array_equal(is_test, assignment.is_test):
            return dataset
        if is_test.any() and not is_test.all():
            rows = merge_splits(dataset)
            return replace(
                dataset,
                train=rows.take(~is_test),
                test=rows.take(is_test),
                split_assignment=SplitAssignment(assignment.keys, is_test, matched.seed),
            ).with_note("The rows are split as they were when this network was trained.")
    return dataset.with_note(
        "This network was trained on these rows, so the score overestimates its performance. "
        "Test it on other data (--test-data)."
    )


def select_evaluation_rows(model: Model, dataset: Dataset) -> Dataset:
    """Make every row a test row, if `model` has split fingerprints and none matches `dataset`."""
    if dataset.passage_keys is not None:
        return _select_evaluation_text(model, dataset)
    assignment, fingerprints = dataset.split_assignment, model.state.provenance.holdouts
    if (
        assignment is None
        or dataset.has_separate_test
        or not fingerprints
        or _find_fingerprint(model, assignment)
    ):
        return dataset
    row_count = len(assignment.keys)
    note = f"This is not recognized as the network's training data, so all {row_count:,} rows are scored."
    no_samples = dataset.train.take(slice(0))
    return replace(dataset, train=no_samples, test=merge_splits(dataset), split_assignment=None).with_note(
        note
    )


def _select_evaluation_text(model: Model, dataset: Dataset) -> Dataset:
    """All of a text file, unless `model` was trained on it or a test fraction was requested."""
    has_fraction = dataset.origin is not None and dataset.origin[1].test_fraction is not None
    if dataset.name or dataset.has_separate_test or has_fraction or is_training_data(model, dataset):
        return dataset
    no_samples = dataset.train.take(slice(0))
    return replace(dataset, train=no_samples, test=merge_running_text(dataset)).with_note(
        "This is not recognized as the network's training data, so all of the text is scored."
    )


def _find_fingerprint(model: Model, assignment: SplitAssignment) -> SplitFingerprint | None:
    for fingerprint in model.state.provenance.holdouts:
        is_present = np.isin(fingerprint.marks, (assignment.keys % fingerprint.modulus).astype(np.int64))
        if is_present.mean() >= MIN_MATCH_FRACTION:
            return fingerprint
    return None


def _compute_thresholds(hash_values: Array, dataset: Dataset) -> tuple[float, ...]:
    """The lowest hash value among each class's training rows. A class without rows gets the mean."""
    thresholds = np.full(max(1, len(dataset.class_names)), np.nan)
    np.fmin.at(thresholds, get_strata(dataset.train.targets), hash_values)
    return tuple(np.nan_to_num(thresholds, nan=np.nanmean(thresholds)).tolist())


def merge_splits(dataset: Dataset) -> Samples:
    """All samples: in file order if visnet split one file, and otherwise the training samples first."""
    train, test, assignment = dataset.train, dataset.test, dataset.split_assignment
    if assignment is None or not assignment.is_test.any():
        return Samples(
            np.concatenate([train.inputs, test.inputs]), np.concatenate([train.targets, test.targets])
        )
    return Samples(
        _merge_in_file_order(train.inputs, test.inputs, assignment),
        _merge_in_file_order(train.targets, test.targets, assignment),
    )


def _merge_in_file_order(train: Array, test: Array, assignment: SplitAssignment) -> Array:
    merged = np.empty((len(assignment.keys), *train.shape[1:]), train.dtype)
    merged[~assignment.is_test], merged[assignment.is_test] = train, test
    return merged
