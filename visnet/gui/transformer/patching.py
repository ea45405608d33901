"""The Patching view: how much of the clean answer each patched activation recovers."""

import numpy as np
from PySide6.QtCore import QRectF, QSizeF

from visnet.analysis.heads import Head, count_heads
from visnet.analysis.patching import ATTENTION, HEADS, MLP, STREAM, Patching
from visnet.analysis.token_labels import list_position_labels
from visnet.analysis.view_input import ViewResult
from visnet.formatting import format_number
from visnet.gui.analysis.plotting import FONT_SIZE, LINE_HEIGHT, measure_text
from visnet.gui.analysis.sketch import get_accent_color, get_text_color
from visnet.gui.transformer.chart import ChartGrid, TransformerChart, format_fixed, format_fraction
from visnet.model.element import ElementRef

SITE_TITLES = {
    STREAM: "residual stream",
    ATTENTION: "attention output",
    MLP: "MLP output",
    HEADS: "head's output",
}
ROW_LABEL_WIDTH, MAX_LABEL_HEIGHT, MAX_CELL_SIZE, MIN_CELL_SIZE = 62, 100, QSizeF(74, 66), QSizeF(9, 9)


class PatchingFigure(TransformerChart):
    def __init__(self, result: ViewResult[Patching]) -> None:
        super().__init__(result, result.value.clean)
        patching = self.patching = result.value
        self.limit = float(np.abs(np.nan_to_num(patching.recovery)).max()) or 1.0
        rows, columns = patching.recovery.shape
        self.min_size = self.min_size.expandedTo(
            QSizeF(columns * MIN_CELL_SIZE.width() + ROW_LABEL_WIDTH, rows * MIN_CELL_SIZE.height() + 110)
        )
        self.labels, self.corrupted_labels = (
            list(map(str, range(columns)))
            if patching.site == HEADS
            else list_position_labels(self.model, recording, patching.layers[0])
            for recording in (patching.clean, patching.corrupted)
        )

    def add_body(self, body: QRectF) -> None:
        patching, (row_count, column_count) = self.patching, self.patching.recovery.shape
        name = patching.target.format_name(self.model)
        clean, corrupted = (
            format_fixed(each, 2) for each in (patching.clean_logit, patching.corrupted_logit)
        )
        self.add_title(f"L{name[1:]}: {clean} clean, {corrupted} corrupted")
        width = min((body.width() - ROW_LABEL_WIDTH) / column_count, MAX_CELL_SIZE.width())
        texts = [
            label if label == other else f"{label}→{other}"
            for label, other in zip(self.labels, self.corrupted_labels, strict=True)
        ]
        longest = max(map(measure_text, texts))
        is_rotated = longest > width
        label_height = min(longest + 6, MAX_LABEL_HEIGHT, body.height() / 3) if is_rotated else LINE_HEIGHT
        height = min(body.height() - label_height, MAX_CELL_SIZE.height() * row_count)
        table = ChartGrid(
            QRectF(ROW_LABEL_WIDTH, body.top() + label_height, width * column_count, height),
            row_count,
            column_count,
        )
        for column, text in enumerate(texts):
            box = QRectF(table.get_cell(0, column).left(), body.top(), width, label_height - 2)
            is_changed = self.labels[column] != self.corrupted_labels[column]
            color = get_accent_color if is_changed else get_text_color
            if is_rotated:
                self.sketch.add_rotated_label(box, text, color, min(FONT_SIZE, int(width)))
            else:
                self.add_text(box, text, color)
        if patching.site == HEADS:
            self.add_corner_label(table, "head")
        for row in range(row_count):
            self._add_row(table, row)
        note = (
            f"Recovery by one clean {SITE_TITLES[patching.site]} in the corrupted run: 0 is none, 1 is all."
        )
        self.add_footer(note, format_fixed(-self.limit, 2), format_fixed(self.limit, 2), is_signed=True)

    def _add_row(self, table: ChartGrid, row: int) -> None:
        patching, layer, selection = self.patching, self.patching.layers[row], self.frame.selection
        block, by_head = row - (patching.site == STREAM), patching.site == HEADS
        self.add_row_label(table, row, "embedding" if block < 0 else f"block {block}")
        differences = np.abs(patching.clean.after[layer] - patching.corrupted.after[layer])
        for column in range(count_heads(self.graph)[row] if by_head else len(differences)):
            cell, value = table.get_cell(row, column), float(patching.recovery[row, column])
            if by_head:
                units, name = Head(row, column).get_units(self.graph), f"Head {Head(row, column)}"
                token, offset = divmod(int(differences[:, units].argmax()), len(units))
                element = ElementRef(layer, (token, units[offset]))
            else:
                name = f"{layer} at token {column}, {self.labels[column]},"
                element = ElementRef(layer, (column, int(differences[column].argmax())))
            self.add_value_cell(cell, value / self.limit, format_fraction(value) * (abs(value) >= 0.005))
            tooltip = f"{name} recovers {format_number(value)}. The prompts differ most at {element}"
            self.sketch.add_link(cell, {}, tooltip, element)
            if element == selection:
                self.add_outline(cell.adjusted(1, 1, -1, -1))
