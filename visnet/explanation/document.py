"""Explanations as plain data, which the inspector, the terminal and exports each render.

Formulas are Unicode text, as in `∂L/∂wᵢ = xᵢ δ`; `visnet.explanation.notation` parses them for typesetting.
The field names, and the class names of blocks, are the keys and tags of `visnet explain --json`.
"""

from dataclasses import dataclass
from typing import Literal

from visnet.arrays import Array, Indices
from visnet.formatting import format_count, format_number
from visnet.model.element import ElementRef
from visnet.ops import Activation

NumberRole = Literal["value", "weight", "gradient", "constant", "small", "plain"]
"""How a number is colored and formatted. A "constant" has no trailing zeros. A "small" number, such as an
optimizer's moment, has as many significant digits as other numbers have decimals."""


@dataclass(frozen=True)
class Number:
    value: float
    role: NumberRole = "plain"
    cell: ElementRef | None = None
    """The element that the value is read from."""

    def format(self, decimals: int) -> str:
        if self.role in ("constant", "small"):
            digits = max(decimals, 2) if self.role == "small" else 9 if self.value % 1 == 0 else 6
            return f"{self.value:.{digits}g}".replace("e-0", "e-").replace("-", "−")
        return format_number(self.value, decimals)


@dataclass(frozen=True)
class Term:
    label: str
    cell: ElementRef | None
    """The neuron at the other end of the term's connection."""
    factors: tuple[Number, ...]
    value: float
    channel: int | None = None
    """Set if the term is one input channel's contribution to a convolution."""
    marked: bool = False


@dataclass(frozen=True)
class OmittedTerms:
    """The count and exact sum of the terms that a long sum does not list."""

    count: int
    value: float


@dataclass(frozen=True)
class Sum:
    """terms + rest + bias = total"""

    symbol: str
    columns: tuple[str, ...]
    """Symbols for each factor, then for their product."""
    terms: tuple[Term, ...]
    total: Number
    rest: OmittedTerms | None = None
    bias: Number | None = None
    unfinished: bool = False
    """Whether it is a partial sum: `rest` holds the earlier terms, and `total` is the running total."""
    multiplies: bool = True
    """Whether each term is the product of its factors. Otherwise the last column gives its formula."""


@dataclass(frozen=True)
class Equation:
    """symbol = parts = result"""

    symbol: str
    parts: tuple[str | Number, ...]
    result: Number


@dataclass(frozen=True)
class TableRow:
    label: str
    numbers: tuple[Number | None, ...]
    cell: ElementRef | None = None
    style: Literal["plain", "marked", "aside", "total"] = "plain"
    channel: int | None = None


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]
    rows: tuple[TableRow, ...]
    signs: tuple[str, ...] = ()
    """The operators between adjacent columns."""
    bars: bool = False
    """Whether the last column holds probabilities."""
    unfinished: bool = False
    """Whether it shows a partial result that later steps complete."""


@dataclass(frozen=True, eq=False)
class NumberGrid:
    """A matrix, or the values under a sliding window."""

    title: str
    role: NumberRole
    values: Array
    """[row, column]"""
    origin: ElementRef | None = None
    """The layer or tensor that `values` are read from."""
    indices: Array | None = None
    """[row, column, axis]: each value's index in `origin`."""
    padding: Array | None = None
    """[row, column]: true where the window covers padding."""
    marked: tuple[int, int] | None = None

    def get_element(self, row: int, column: int) -> ElementRef | None:
        if self.origin is None or self.indices is None or self.is_padding(row, column):
            return None
        index: Indices = self.indices[row, column]
        return ElementRef(self.origin.layer, tuple(map(int, index)), self.origin.tensor)

    def is_padding(self, row: int, column: int) -> bool:
        return self.padding is not None and bool(self.padding[row, column])


@dataclass(frozen=True)
class Grids:
    """A pooling window alone, or patch × kernel = products for one input channel."""

    grids: tuple[NumberGrid, ...]
    signs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Matrices:
    """An equation between matrices. Each title is a formula, and the sign "·" is the matrix product."""

    grids: tuple[NumberGrid, ...]
    signs: tuple[str, ...]


@dataclass(frozen=True)
class Curve:
    """A point on an activation's curve, and in the backward pass its tangent."""

    activation: Activation
    z: float
    a: float
    slope: float | None = None


@dataclass(frozen=True)
class Formula:
    text: str


@dataclass(frozen=True)
class Note:
    text: str


ExplanationBlock = Formula | Sum | Equation | Table | Grids | Matrices | Curve | Note


@dataclass(frozen=True)
class Section:
    heading: str
    blocks: tuple[ExplanationBlock, ...]

    @property
    def is_partial(self) -> bool:
        return any(isinstance(block, Sum | Table) and block.unfinished for block in self.blocks)


@dataclass(frozen=True)
class Explanation:
    title: str
    subtitle: str
    sections: tuple[Section, ...]
    result: Number | None = None
    """The final value."""
    cell: ElementRef | None = None
    symbol: str = ""
    """The symbol for `result` in the formulas."""


@dataclass(frozen=True)
class ExplanationOptions:
    """How much of a sum to list."""

    max_terms: int = 8
    last_term: int | None = None
    """Stop after this term."""
    channel: int | None = None
    """The convolution input channel to show as grids. None selects the largest contribution."""
    max_channels: int = 3
    """A convolution with at most this many input channels shows the grids of all of them."""


def to_table(block: Sum) -> Table:
    """Lay out a sum as a table with one row per term."""
    blanks = (None,) * (len(block.columns) - 1)
    rows = [
        TableRow(
            term.label,
            (*(term.factors or blanks), Number(term.value)),
            term.cell,
            "marked" if term.marked or (block.unfinished and term is block.terms[-1]) else "plain",
            term.channel,
        )
        for term in block.terms
    ]
    if block.rest:
        noun = "channel" if block.terms[0].channel is not None else "term"
        qualifier = "earlier" if block.unfinished else "remaining"
        label = f"{qualifier} {format_count(block.rest.count, noun)}"
        rest = TableRow(label, (*blanks, Number(block.rest.value)), style="aside")
        rows.insert(0 if block.unfinished else len(rows), rest)
    if block.bias:
        rows.append(TableRow("bias", (*blanks, block.bias), block.bias.cell))
    rows.append(
        TableRow("sum so far" if block.unfinished else block.symbol, (*blanks, block.total), style="total")
    )
    signs = (*"×" * (len(blanks) - 1), "=") if blanks and block.multiplies else ()
    return Table(block.columns, tuple(rows), signs)
