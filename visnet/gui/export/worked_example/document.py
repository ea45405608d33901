"""The content of a worked example: the given values, then every step's arithmetic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from visnet.explanation.document import (
    Equation,
    ExplanationBlock,
    Formula,
    Grids,
    Matrices,
    Note,
    Number,
    NumberGrid,
    Sum,
    Table,
    TableRow,
    to_table,
)
from visnet.explanation.steps import Phase, Step
from visnet.explanation.update import OPTIMIZER_TITLES
from visnet.formatting import format_number
from visnet.gui.export.snapshot import ExportSnapshot
from visnet.gui.export.worked_example.exercise_mask import ExerciseMask
from visnet.gui.export.worked_example.tex_math import (
    BLANK,
    format_formula_tex,
    format_matrix_tex,
    format_number_tex,
)
from visnet.gui.export.worked_example.writer import DocumentWriter, TableLine, TexMath
from visnet.model.architecture_text import format_architecture
from visnet.model.element import ElementRef
from visnet.model.schedules import compute_next_rate
from visnet.model.textbook_names import TextbookNames
from visnet.progress import Progress
from visnet.workspace.targets import format_target

MAX_LISTED_SIZE = 8
"""The most rows or columns of an array that is listed among the given values."""
MAX_GRIDS_WIDTH = 90
"""In characters. Wider grids are stacked vertically."""


def format_given_values(snapshot: ExportSnapshot, writer: DocumentWriter) -> Iterator[str]:
    model, target = snapshot.model, snapshot.page.target
    network, example_writer = model.network, ExampleWriter(writer, snapshot.decimals)
    yield writer.format_paragraph(f"The network is: {format_architecture(network.graph)}")
    if target is not None:
        losses = " plus ".join(each.loss_function for each in snapshot.recording.output_scores.values())
        losses = losses.replace("d-e", "d e")
        names = dict(enumerate(model.class_names))
        rate = compute_next_rate(model.recipe, model.state)
        name = names.get(target, str(target)) if isinstance(target, int) else None
        yield writer.format_paragraph(
            f"The target is {format_target(target, model) if name is None else f'class {name}'}, and the "
            f"loss is {losses}. The optimizer is "
            f"{OPTIMIZER_TITLES[model.recipe.optimizer]}, with learning rate {rate:g}."
        )
    features = (
        f" ({', '.join(model.feature_names)})" if 0 < len(model.feature_names) <= MAX_LISTED_SIZE else ""
    )
    inputs = network.graph.input_packing.unpack(snapshot.page.values)
    arrays = [(f"{name}{features}", values) for name, values in inputs.items()]
    arrays += [(f"{layer}.{name}", array) for layer, name, array in network.iter_tensors()]
    for name, array in arrays:
        matrix = np.atleast_2d(array if array.ndim <= 2 else array.squeeze())
        if matrix.ndim == 2 and max(matrix.shape) <= MAX_LISTED_SIZE:
            hint = ", with a row for each input" if array.ndim == 2 and name.endswith(".weight") else ""
            yield writer.format_heading(4, name + hint)
            yield writer.format_equation(
                format_matrix_tex(example_writer.format_grid(NumberGrid("", "weight", matrix)))
            )
            if snapshot.view_state.textbook_names and name in model.weights:
                yield from map(writer.format_paragraph, _list_textbook_names(snapshot, name))


def _list_textbook_names(snapshot: ExportSnapshot, tensor_name: str) -> Iterator[str]:
    """One line for each row of the tensor's matrix, if its elements have such names."""
    graph = snapshot.model.network.graph
    tensor, names = ElementRef.parse(tensor_name, graph), TextbookNames(graph)
    shape = tensor.get_array_shape(graph)
    for row in np.ndindex(shape[:-1]):
        row_names = [
            names.get_name(replace(tensor, index=(*row, column))) or "" for column in range(shape[-1])
        ]
        if all(row_names):
            yield f"{f'Row {row[0] + 1} is' if row else 'These are'} {', '.join(row_names)}."


def format_steps(
    snapshot: ExportSnapshot,
    writer: DocumentWriter,
    steps: Sequence[Step],
    progress: Progress,
    *,
    blanks: bool,
) -> Iterator[str]:
    asked_layers = frozenset((step.phase, step.layer) for step in steps)
    for phase, group in groupby(enumerate(steps), lambda each: each[1].phase):
        yield writer.format_heading(2, phase.value)
        for index, step in group:
            progress("Computing steps", index / len(steps))
            explanation = snapshot.build_explanation(step)
            if phase is not Phase.LOSS:
                yield writer.format_heading(3, f"{explanation.title} · {explanation.subtitle}")
            example_writer = ExampleWriter(
                writer,
                snapshot.decimals,
                ExerciseMask(snapshot.recording, step, asked_layers) if blanks else None,
            )
            for section in explanation.sections:
                if section.heading and section.heading != phase.value:
                    yield writer.format_heading(4, section.heading)
                for block in section.blocks:
                    yield from example_writer.format_block(block)


@dataclass(frozen=True)
class ExampleWriter:
    writer: DocumentWriter
    decimals: int
    mask: ExerciseMask | None = None
    """Set only for an exercise."""

    def format_block(self, block: ExplanationBlock) -> Iterator[str]:
        match block:
            case Formula(text):
                yield self.writer.format_equation(format_formula_tex([text], self._format_number))
            case Note(text) if not self.mask:  # A note may reveal an answer.
                yield self.writer.format_paragraph(text)
            case Equation(symbol, parts, result):
                # A result that equals another element's value, as in max pooling, must still be blank.
                result = result if result.cell and result.cell.tensor else replace(result, cell=None)
                middle = [*parts, " = "] if parts else []
                yield self.writer.format_equation(
                    format_formula_tex([symbol, " = ", *middle, result], self._format_number)
                )
            case Sum():
                yield self._format_table(to_table(block))
            case Table():
                yield self._format_table(block)
            case Grids() | Matrices():
                yield from self._format_grids(block)

    def format_grid(self, grid: NumberGrid) -> list[list[str]]:
        decimals = 0 if (grid.values == grid.values.round()).all() else self.decimals

        def format_entry(row: int, column: int, value: float) -> str:
            number = Number(value, grid.role, grid.get_element(row, column))
            if self._is_blank(number) and not grid.is_padding(row, column):
                return BLANK if decimals else BLANK.replace(".000", "")
            return format_number_tex(format_number(value, decimals))

        return [
            [format_entry(y, x, value) for x, value in enumerate(row)]
            for y, row in enumerate(grid.values.tolist())
        ]

    def _is_blank(self, number: Number) -> bool:
        return self.mask is not None and not self.mask.is_given(number)

    def _format_number(self, number: Number) -> str:
        return BLANK if self._is_blank(number) else format_number_tex(number.format(self.decimals))

    def _format_table(self, table: Table) -> str:
        several_channels = sum(row.channel is not None for row in table.rows) > 1

        def format_row(row: TableRow) -> TableLine:
            # A row that summarizes omitted terms cannot be derived, so it is always given.
            is_given = row.style == "aside" or (several_channels and row.channel is not None)
            example_writer = ExampleWriter(self.writer, self.decimals) if is_given else self
            is_symbol = row.style == "total" and (len(row.label) == 1 or "∂" in row.label)
            displayed = row.numbers
            if len(displayed) == 1 and displayed[0] and not displayed[0].cell:
                displayed = (replace(displayed[0], cell=row.cell),)
            numbers = (
                TexMath(example_writer._format_number(number) if number else "") for number in displayed
            )
            return [self._format_symbol(row.label) if is_symbol else row.label, *numbers]

        header: TableLine = ["", *map(self._format_symbol, table.columns)]
        return self.writer.format_table(
            header, list(map(format_row, table.rows)), table.rows[-1].style == "total"
        )

    def _format_symbol(self, text: str) -> TexMath:
        return TexMath(format_formula_tex([text], self._format_number, stacked=False))

    def _format_grids(self, block: Grids | Matrices) -> Iterator[str]:
        entries = [self.format_grid(grid) for grid in block.grids]
        signs = ["", *({"×": r"\odot", "·": r"\cdot"}.get(sign, sign) for sign in block.signs)]
        titles = [
            rf"\text{{{grid.title}}}" if isinstance(block, Grids) else self._format_symbol(grid.title).tex
            for grid in block.grids
        ]
        terms = [
            rf"{sign} \underset{{{title}}}{{{format_matrix_tex(rows)}}}".strip()
            for sign, title, rows in zip(signs, titles, entries, strict=False)
        ]
        width = sum(
            len(rows[0]) * (2 + min(8, max(len(text) for row in rows for text in row))) for rows in entries
        )
        yield from map(self.writer.format_equation, terms if width > MAX_GRIDS_WIDTH else [" ".join(terms)])
