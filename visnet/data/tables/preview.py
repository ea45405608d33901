"""The preview of a table: each column's role and its reason. Does not import polars."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from visnet.data.names import format_names
from visnet.data.options import DataOptions
from visnet.errors import VisnetError

ColumnRole = Literal["target", "number", "categories", "text", "time", "excluded"]


class AmbiguousTargetError(VisnetError):
    """No target was chosen, and the evidence points to each of `candidates`."""

    def __init__(self, title: str, candidates: Sequence[str]) -> None:
        self.candidates = tuple(candidates)
        *others, last = candidates
        super().__init__(
            f"The target of {title} could be {format_names(others)} or {last[:40]}. Choose one (--target)."
        )


@dataclass(frozen=True)
class ColumnPreview:
    name: str
    role: ColumnRole
    detail: str
    is_numeric: bool
    missing_count: int
    missing_text: str
    """The text displayed for a missing cell, which says how it is handled."""
    cells: list[str | None]
    """The first cells, unparsed."""


@dataclass(frozen=True)
class TablePreview:
    columns: tuple[ColumnPreview, ...]
    row_numbers: list[int]
    """The row numbers, in the file, of the previewed rows."""
    format_description: str
    has_header: bool
    sheets: tuple[str, ...]
    is_encoding_detected: bool
    target_candidates: tuple[str, ...] = ()
    """The columns to choose from, if the evidence conflicts. No column is the target then."""
    has_invalid_cells: bool = False
    """Whether a numeric column has a cell that is not a number."""

    def list_names(self, *roles: ColumnRole) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.role in roles)

    def assign_role(self, options: DataOptions, name: str, role: ColumnRole) -> DataOptions:
        """Return `options` with `role` assigned to the column `name`, and the other roles unchanged."""
        target = next(iter(self.list_names("target")), None)
        categorical = {*options.categorical} - {name} | ({name} if role == "categories" else set())
        options = replace(options, categorical=tuple(sorted(categorical)), target=target, tokenize=None)
        if role == "text":
            return replace(options, features=(name,), tokenize="words", task=None)
        if self.list_names("time"):
            options = replace(options, task="forecast")
        if role == "target":
            features = options.features and tuple(each for each in options.features if each != name)
            return replace(
                options,
                target=name,
                features=features or None,
                task=options.task if options.task == "forecast" else None,
            )
        selected = {*self.list_names("number", "categories")} - {name} | (
            set() if role == "excluded" else {name}
        )
        return replace(options, features=tuple(each.name for each in self.columns if each.name in selected))
