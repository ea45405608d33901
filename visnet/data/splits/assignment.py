"""Splits samples into training, validation and test splits.

Each row is hashed from its values and the seed, and the lowest hash values of each class form the test split.
Sorting a file or appending to it therefore leaves each row's hash value unchanged.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np

from visnet.arrays import Array, Floats
from visnet.data.dataset import Samples, SlidingWindows, SplitAssignment
from visnet.data.options import DataOptions
from visnet.errors import require

DUPLICATE_GROUP_SIZE, MIN_DISTINCT_ROW_COUNT = 3, 50
"""Duplicate rows stay in one split to prevent leakage, unless few are distinct, as in a truth table."""
VALIDATION_SEED = 2**40
"""Fixed, so that a resumed run has the same validation samples whatever its seed."""
CHUNK_VALUE_COUNT = 1_000_000

_input_hashes: WeakKeyDictionary[Samples, Array] = WeakKeyDictionary()


def split_samples(
    splits: Sequence[Samples], options: DataOptions
) -> tuple[Samples, Samples, SplitAssignment]:
    """`splits` is all the samples, or the training samples and the test samples."""
    all_samples = splits[0]
    assignment = assign_split(
        _hash_rows(all_samples.inputs), all_samples.targets, options, has_separate_test=len(splits) == 2
    )
    train, test = (
        splits
        if len(splits) == 2
        else (all_samples.take(~assignment.is_test), all_samples.take(assignment.is_test))
    )
    return train, test, assignment


def assign_split(
    hashes: Array, targets: Array, options: DataOptions, *, has_separate_test: bool
) -> SplitAssignment:
    """`hashes` are those of the rows' inputs."""
    keys = _compute_row_keys(hashes, targets)
    if has_separate_test:
        return SplitAssignment(keys, np.zeros(len(keys), bool), options.seed)
    return SplitAssignment(
        keys,
        _select_lowest_fraction(
            hash_to_unit_interval(keys, options.seed), targets, options.get_test_fraction()
        ),
        options.seed,
    )


def split_by_index(samples: Samples, options: DataOptions) -> tuple[Samples, Samples]:
    """For synthetic samples, which must stay in their split when the noise level changes."""
    hash_values = np.random.default_rng(options.seed).permutation(len(samples)).argsort()
    is_test = _select_lowest_fraction(hash_values, samples.targets, options.get_test_fraction())
    return samples.take(~is_test), samples.take(is_test)


def split_validation(samples: Samples, count: int) -> tuple[Samples, Samples]:
    """The samples to train on and `count` to validate on, stratified by class and chosen by their values."""
    if not count:
        return samples, samples.take(slice(0))
    if isinstance(samples, SlidingWindows):
        return samples.split_end(count)
    hash_values = hash_to_unit_interval(
        _compute_row_keys(hash_inputs(samples), samples.targets), VALIDATION_SEED
    )
    classes = get_strata(samples.targets)
    order = np.lexsort((hash_values, classes))
    quantiles = (_index_repeats(classes[order]) + 0.5) / np.bincount(classes)[classes[order]]
    is_validation = np.zeros(len(samples), bool)
    is_validation[order[np.argsort(quantiles, kind="stable")[:count]]] = True
    return samples.take(~is_validation), samples.take(is_validation)


def hash_inputs(samples: Samples) -> Array:
    """[sample] uint64, from the input values, whatever their shape and whether uint8 or float32. Cached."""
    if (hashes := _input_hashes.get(samples)) is None:
        hashes = np.empty(len(samples), np.uint64)
        for chunk in slice_into_chunks(len(samples), math.prod(samples.inputs.shape[1:])):
            inputs = samples.inputs[chunk]
            rounded = np.add(inputs, 0, dtype=np.float32, order="C")  # Adding 0 turns -0 into 0.
            hashes[chunk] = _hash_rows(rounded)
            if inputs.dtype == np.float64:  # Such as timestamps, which float32 would merge.
                hashes[chunk] += _hash_rows((inputs - rounded).astype(np.float32, order="C"))
        _input_hashes[samples] = hashes
    return hashes


def hash_multiset(samples: Samples) -> Array:
    """`hash_inputs` in no particular order, with a different hash for each copy of a sample."""
    hashes = np.sort(hash_inputs(samples))
    return np.asarray(hashes + _index_repeats(hashes).astype(np.uint64))


def slice_into_chunks(row_count: int, row_width: int) -> list[slice]:
    """Row ranges of about CHUNK_VALUE_COUNT values each, to bound temporary arrays."""
    size = max(1, CHUNK_VALUE_COUNT // row_width)
    return [slice(start, start + size) for start in range(0, row_count, size)]


def _index_repeats(sorted_values: Array) -> Array:
    """For each value, how many equal values precede it."""
    return np.asarray(np.arange(len(sorted_values)) - np.searchsorted(sorted_values, sorted_values))


def hash_to_unit_interval(keys: Array, seed: int) -> Array:
    """Map `keys` and `seed` to values that are uniform in [0, 1]."""
    return np.asarray(mix_bits(keys ^ mix_bits(np.array([seed % 2**64], np.uint64))) / 2.0**64)


def get_strata(targets: Array) -> Array:
    """The class index of each row. Rows with any other kind of target form one stratum."""
    return targets if targets.dtype.kind == "i" and targets.ndim == 1 else np.zeros(len(targets), np.int32)


def _select_lowest_fraction(hash_values: Array, targets: Array, fraction: float) -> Array:
    """A mask of the lowest `fraction` of each class's hash values, but never of an entire class."""
    require(len(targets) >= 2, "The data needs at least two samples: one for training and one for testing.")
    classes = get_strata(targets)
    counts = np.bincount(classes)
    test_counts = np.minimum(np.rint(counts * fraction), counts - 1).astype(np.intp)
    if not (test_counts > 0).any():
        test_counts[counts.argmax()] = 1
    by_class = np.split(hash_values[np.argsort(classes, kind="stable")], np.cumsum(counts)[:-1])
    thresholds = [
        np.partition(each, count)[count] if count < len(each) else np.inf
        for each, count in zip(by_class, test_counts.clip(0), strict=True)
    ]
    return np.asarray(hash_values < np.array(thresholds)[classes])


def _compute_row_keys(hashes: Array, targets: Array) -> Array:
    classes = get_strata(targets)
    keys = hashes.copy() if classes is targets else mix_bits(hashes) + _hash_rows(targets)
    # The keys exclude the class indices, which change when a class is added.
    rows = keys + classes.astype(np.uint64)
    order = np.argsort(rows)
    first_indices = np.flatnonzero(np.append(True, np.diff(rows[order]) != 0))
    if len(first_indices) < len(rows):
        order = np.argsort(rows, kind="stable")  # Slower, and required only for duplicates.
        duplicate_indices = np.arange(len(rows)) - np.repeat(
            first_indices, np.diff(first_indices, append=len(rows))
        )
        keys[order] += (
            duplicate_indices // (DUPLICATE_GROUP_SIZE if len(first_indices) >= MIN_DISTINCT_ROW_COUNT else 1)
        ).astype(np.uint64)
    return mix_bits(keys)


def hash_columns(columns: Iterable[Floats], width: int) -> Array:
    """Equal to `_hash_rows` of the stacked `columns`, without allocating the stacked array."""
    terms = (
        column.view(np.uint32) * factor
        for column, factor in zip(columns, _compute_hash_factors(width), strict=True)
    )
    return mix_bits(reduce(operator.iadd, terms))


def _hash_rows(values: Array) -> Array:
    """Saved models rely on it, so it cannot be a library's hash that changes between versions."""
    bits = values.reshape(len(values), -1).view(f"u{values.itemsize}")
    return mix_bits(np.einsum("ij,j", bits, _compute_hash_factors(bits.shape[1])))


def _compute_hash_factors(width: int) -> Array:
    return mix_bits(np.arange(width, dtype=np.uint64)) | 1


def mix_bits(numbers: Array) -> Array:
    """SplitMix64."""
    numbers = numbers + 0x9E3779B97F4A7C15
    numbers = (numbers ^ numbers >> 30) * 0xBF58476D1CE4E5B9
    numbers = (numbers ^ numbers >> 27) * 0x94D049BB133111EB
    return np.asarray(numbers ^ numbers >> 31)
