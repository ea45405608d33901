"""What is known about the data that a model's weights were trained on. `data.splits` interprets it."""

from dataclasses import dataclass

from visnet.errors import require


@dataclass(frozen=True)
class SplitFingerprint:
    """Identifies a training set and its split, so that the model is never tested on its training rows."""

    marks: tuple[int, ...]
    """Hashes of a few training rows, modulo `modulus`: enough to recognize the rows, not to recover them."""
    modulus: int
    seed: int
    cuts: tuple[float, ...]
    """For each class, the hash threshold below which a row was held out. Empty if none was held out."""

    def __post_init__(self) -> None:
        is_valid = 0 < self.modulus < 2**63 and all(0 <= row_hash < self.modulus for row_hash in self.marks)
        require(is_valid and bool(self.marks), "its record of the training rows is damaged.")


MAX_HASH_COUNT = 6


@dataclass(frozen=True)
class BuiltInSplit:
    """A built-in data set with its train/test split. Only the synthetic sets have a seed and a fraction."""

    name: str
    seed: int = 0
    test_fraction: float = 0.0

    def is_test_disjoint_from(self, trained: BuiltInSplit) -> bool:
        """Another seed generates other points, and a smaller fraction selects a subset of the test points."""
        same_samples = (self.name, self.seed) == (trained.name, trained.seed)
        return not same_samples or self.test_fraction <= trained.test_fraction


IRIS, MNIST = BuiltInSplit("iris"), BuiltInSplit("mnist")


@dataclass(frozen=True)
class BloomFilter:
    bits: bytes
    hash_count: int

    def __post_init__(self) -> None:
        require(
            len(self.bits) > 0 and 1 <= self.hash_count <= MAX_HASH_COUNT,
            f"its test_filter needs at least one byte and a hash_count from 1 to {MAX_HASH_COUNT}.",
        )


@dataclass(frozen=True)
class Provenance:
    """The default means that the weights may have been trained on anything."""

    holdouts: tuple[SplitFingerprint, ...] = ()
    """One for each of the user's training sets, to reproduce its split."""
    built_in_splits: tuple[BuiltInSplit, ...] | None = None
    """Every training set of the weights, or None unless all of them are built in."""
    test_filter: BloomFilter | None = None
    """The inputs of the test samples that every run so far has held out."""
    is_holdout_conclusive: bool = False
    """For version 1 files, which have no `test_filter`: the only holdout describes all of the training."""
    partial_built_in_splits: tuple[BuiltInSplit, ...] = ()
    """The built-in sets that the weights were trained on, where `built_in_splits` is None."""
    validation_filter: BloomFilter | None = None
    """The inputs of the samples that the latest run set aside for validation."""
    is_validation_unseen: bool = False
    """Whether the weights are known never to have been trained on those."""

    @property
    def known_built_in_splits(self) -> tuple[BuiltInSplit, ...]:
        return self.built_in_splits or self.partial_built_in_splits

    def keep_only_holdouts(self) -> Provenance:
        """For weights that were changed elsewhere: the split is kept, but nothing is known to be unseen."""
        return Provenance(
            self.holdouts,
            partial_built_in_splits=self.known_built_in_splits,
            validation_filter=self.validation_filter,
        )


UNTRAINED = Provenance(built_in_splits=())
