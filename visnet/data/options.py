"""User options for reading data. None selects automatic detection."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from visnet.errors import require
from visnet.model.tokenizer import TokenUnit

Task = Literal["classification", "regression", "forecast", "next-token"]
DEFAULT_TEST_FRACTION = 0.2
MAX_CONTEXT_LENGTH = 65_536
DEFAULT_SAMPLE_COUNT, MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 500, 20, 100_000


@dataclass(frozen=True)
class DataOptions:
    target: str | None = None
    """A column's name, or its number counted from 1; in CTF a stream; in .npz an array."""
    features: tuple[str, ...] | None = None
    """The input columns. By default all others, except those that tables/exclusions.py excludes."""
    categorical: tuple[str, ...] = ()
    """Columns to read as categories although they are numeric."""
    task: Task | None = None
    missing: Literal["fill", "drop"] = "fill"
    """Whether a missing number is imputed with the training median, or its row is dropped."""
    test_data: Path | None = None
    test_fraction: float | None = None
    seed: int = 0
    """Seeds the split, and the points of a synthetic dataset."""
    noise: float = 0.1
    """The noise level of a synthetic dataset, from 0 to 1."""
    points: tuple[tuple[float, float, int], ...] = ()
    """User-added training points of a synthetic dataset: x, y and class index."""
    sheet: str | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    text_encoding: str | None = None
    tokenize: TokenUnit | None = None
    """By default, a text file is read by characters and a column of text by words."""
    context: int | None = None
    """The number of tokens, or of a series' earlier rows, in one sample."""
    lines: bool | None = None
    """Whether each line of a text file is a separate sample."""
    reader_version: int = 2
    """1 applies the table rules of format version 1, for the models that were saved in it."""
    sample_count: int = DEFAULT_SAMPLE_COUNT
    """The number of points in a synthetic dataset, in both splits together."""

    def __post_init__(self) -> None:
        require(0 < self.get_test_fraction() < 1, "The test fraction must be above 0 and below 1.")
        require(0 <= self.noise <= 1, "The noise must be from 0 to 1.")
        require(
            MIN_SAMPLE_COUNT <= self.sample_count <= MAX_SAMPLE_COUNT,
            f"The sample count must be from {MIN_SAMPLE_COUNT} to {MAX_SAMPLE_COUNT:,}, "
            f"not {self.sample_count:,}.",
        )
        require(self.seed >= 0, "The seed of the split cannot be negative.")
        require(
            self.context is None or 1 <= self.context <= MAX_CONTEXT_LENGTH,
            f"The context must be from 1 to {MAX_CONTEXT_LENGTH:,}, not {self.context}.",
        )

    def get_test_fraction(self, default: float = DEFAULT_TEST_FRACTION) -> float:
        return default if self.test_fraction is None else self.test_fraction


DEFAULT_OPTIONS = DataOptions()
