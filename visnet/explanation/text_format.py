"""Formats an explanation as terminal text, or as JSON-compatible dictionaries and lists."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from visnet.arrays import format_shape
from visnet.explanation.document import (
    Curve,
    Equation,
    Explanation,
    ExplanationBlock,
    Formula,
    Grids,
    Matrices,
    Note,
    Number,
    NumberGrid,
    Sum,
    Table,
    to_table,
)
from visnet.formatting import format_number, shorten_float32
from visnet.model.element import ElementRef
from visnet.model.network import Weights

MAX_PRINTED_GRADIENT_SIZE = 10_000


def format_explanation(explanation: Explanation, decimals: int = 4) -> str:
    lines = [f"{explanation.title}  ({explanation.subtitle})" if explanation.subtitle else explanation.title]
    for section in explanation.sections:
        lines += [f"  {section.heading}"] * bool(section.heading)
        lines += [
            f"    {line}".rstrip() for block in section.blocks for line in _format_block(block, decimals)
        ]
    return "\n".join(lines)


def format_gradients(gradients: Weights, decimals: int = 4) -> str:
    """Format each tensor's gradient as a matrix, with one column per index of its last axis."""
    lines = ["Every gradient"]
    for layer, tensors in gradients.items():
        for name, array in tensors.items():
            lines.append(f"  {layer}.{name}  ({format_shape(array.shape)})")
            if array.size > MAX_PRINTED_GRADIENT_SIZE:
                lines.append(f"    Its {array.size:,} numbers are too many to print. --json has them all.")
                continue
            rows = (
                [
                    str(list(index)) if index else "",
                    *(format_number(g, decimals) for g in array[index].tolist()),
                ]
                for index in np.ndindex(array.shape[:-1])
            )
            lines += [f"    {line}" for line in _align_columns(list(rows), labeled=True)]
    return "\n".join(lines)


def to_json_value(item: Any) -> Any:
    """Elements become their names, each block gets a `kind` tag, and fields that are None are omitted."""
    match item:
        case ElementRef():
            return str(item)
        case float():
            return shorten_float32(item)
        case tuple() | list():
            return [to_json_value(each) for each in item]
        case np.ndarray():
            return to_json_value(item.tolist())
        case _ if is_dataclass(item):
            kind = {"kind": type(item).__name__.lower()} if isinstance(item, ExplanationBlock) else {}
            values = {field.name: getattr(item, field.name) for field in fields(item)}
            return kind | {name: to_json_value(value) for name, value in values.items() if value is not None}
    return item


def _format_block(block: ExplanationBlock, decimals: int) -> Iterator[str]:
    match block:
        case Formula(text) | Note(text):
            yield text
        case Equation(symbol, parts, result):
            middle = "".join(part.format(decimals) if isinstance(part, Number) else part for part in parts)
            yield " = ".join(filter(None, (symbol, middle, result.format(decimals))))
        case Sum():
            yield from _format_block(to_table(block), decimals)
        case Table():
            yield from _format_table(block, decimals)
        case Grids(grids, signs) | Matrices(grids, signs):
            row_count = max(len(grid.values) for grid in grids)
            columns = [_format_grid(grid, decimals, row_count) for grid in grids]
            middle_row = min(len(grid.values) for grid in grids) // 2 + 1
            for row, parts_of_row in enumerate(zip(*columns, strict=True)):
                between = [sign if row == middle_row else " " for sign in (*signs, " ")]
                yield "".join(f"{part}  {sign}  " for part, sign in zip(parts_of_row, between, strict=True))
        case Curve():
            return


def _format_table(table: Table, decimals: int) -> list[str]:
    signs = ("", *table.signs) if table.signs else ("",) * len(table.columns)
    rows = [["", *(text for column in table.columns for text in ("", column))]] * any(table.columns)
    for row in table.rows:
        texts = [number.format(decimals) if number else "" for number in row.numbers]
        shown = signs if all(texts) else ("",) * len(signs)
        rows.append([row.label, *(text for pair in zip(shown, texts, strict=True) for text in pair)])
    return _align_columns(rows, labeled=True)


def _format_grid(grid: NumberGrid, decimals: int, row_count: int) -> list[str]:
    rows = [
        ["pad" if grid.is_padding(y, x) else format_number(value, decimals) for x, value in enumerate(row)]
        for y, row in enumerate(grid.values.tolist())
    ]
    lines = [grid.title, *_align_columns(rows), *[""] * (row_count - len(rows))]
    return [line.ljust(max(map(len, lines))) for line in lines]


def _align_columns(rows: Sequence[Sequence[str]], labeled: bool = False) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = "<" * labeled + ">" * len(widths)
    return [
        " ".join(f"{text:{side}{width}}" for text, side, width in zip(row, alignments, widths, strict=False))
        for row in rows
    ]
