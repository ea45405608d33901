"""The dataset types that every reader returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

from visnet.arrays import Array, Shape
from visnet.data.options import DataOptions, Task
from visnet.model.encoding import Encoding
from visnet.model.model import Model
from visnet.model.provenance import BuiltInSplit


@dataclass(frozen=True, eq=False)
class Samples:
    inputs: Array
    """[sample, ...] raw uint8 pixels, int32 token ids or floats. Images are height, width, channels."""
    targets: Array
    """[sample] or [sample, time] int32 class indices, or [sample, outputs] float32 values."""

    @property
    def is_per_token(self) -> bool:
        """Whether each position of a sample has its own target class, or IGNORED_TARGET."""
        return self.targets.ndim == 2 and self.targets.dtype.kind == "i"

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: Array | slice) -> Self:
        return type(self)(self.inputs[rows], self.targets[rows])


@dataclass(frozen=True, eq=False)
class SlidingWindows(Samples):
    """Overlapping windows of one sequence, in time order. The arrays may be strided views of it."""

    @property
    def target_overlap(self) -> int:
        """The number of windows that share a target."""
        return self.targets.shape[1] if self.is_per_token else 1

    def split_end(self, count: int) -> tuple[Samples, Samples]:
        """The earlier windows, and the last `count`. No target is in both, or twice in the second."""
        start, stride = len(self) - count, self.target_overlap
        return self.take(slice(max(0, start - stride + 1))), self.take(slice(start, None, stride))


@dataclass(frozen=True, eq=False)
class SplitAssignment:
    """The assignment of a file's rows to the training and test splits. The arrays are in file order."""

    keys: Array
    """[row] uint64 hashes, which depend on a row's values and not on its index."""
    is_test: Array
    """[row] bool. All false if the test samples were supplied separately."""
    seed: int


@dataclass(frozen=True, eq=False)
class Dataset:
    title: str
    """The display name, which distinguishes a subset from the full dataset."""
    train: Samples
    test: Samples
    feature_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    """Empty for regression, and for a language model, whose classes are `encoding.tokenizer`'s tokens."""
    encoding: Encoding = field(default_factory=Encoding)
    """How the input columns and the targets were encoded."""
    notes: tuple[str, ...] = ()
    """Messages for the user about the reader's decisions."""
    split_assignment: SplitAssignment | None = None
    """None for built-in data."""
    name: str | None = None
    """The name of a built-in data set."""
    origin: tuple[str, DataOptions] | None = None
    """The arguments of `open_data` that reload it: a built-in name or an absolute path, and the options."""
    reload_for_model: Callable[[Model], Dataset | None] | None = None
    """Reloads the source with a model's columns or image size. Returns None if no reload is required."""
    built_in_split: BuiltInSplit | None = None
    """Identifies the samples of a built-in data set, where `name` alone does not."""
    is_split_in_order: bool = False
    """Whether the test samples are the end of the sequence whose start is the training samples."""
    passage_keys: Array | None = None
    """For running text, uint64 hashes of the sentences and lines of its training part."""
    time_labels: tuple[str, ...] = ()
    """For a forecast, the time of each target: the training samples', then the test samples'."""
    source_input_shape: Shape = ()
    source_target_shape: Shape = ()
    """Of one sample in the source's arrays, until matching has given them a model's axis order."""

    @property
    def task(self) -> Task:
        if self.train.is_per_token:
            return "next-token"
        return "classification" if self.class_names else "forecast" if self.time_labels else "regression"

    @property
    def classifies(self) -> bool:
        """Whether the targets are classes or tokens, so that there is an accuracy."""
        return bool(self.class_names) or self.train.is_per_token

    @property
    def test_title(self) -> str:
        """The name of the test samples' source, which may be a separate file."""
        test_path = self.origin[1].test_data if self.origin and not self.name else None
        return test_path.name if test_path else self.title

    @property
    def has_separate_test(self) -> bool:
        """Whether the test samples were supplied separately, instead of being split off."""
        assignment = self.split_assignment
        return not (self.is_split_in_order or (assignment is not None and assignment.is_test.any()))

    @property
    def shape(self) -> Shape:
        return tuple(self.train.inputs.shape[1:])

    @property
    def outputs(self) -> int:
        """The number of classes, of tokens to predict, or of values in a regression target."""
        if self.train.is_per_token and self.encoding.tokenizer:
            return self.encoding.tokenizer.vocabulary_size
        return len(self.class_names) or int(self.train.targets[0].size)

    def with_inputs(self, transform: Callable[[Array], Array]) -> Self:
        train, test = (replace(split, inputs=transform(split.inputs)) for split in (self.train, self.test))
        return replace(self, train=train, test=test)

    def with_targets(self, transform: Callable[[Array], Array]) -> Self:
        train, test = (replace(split, targets=transform(split.targets)) for split in (self.train, self.test))
        return replace(self, train=train, test=test)

    def with_note(self, note: str) -> Self:
        return self if note in self.notes else replace(self, notes=(*self.notes, note))


def make_numbered_names(count: int) -> tuple[str, ...]:
    """The names "0" to `count` - 1, for unnamed classes."""
    return tuple(map(str, range(count)))
