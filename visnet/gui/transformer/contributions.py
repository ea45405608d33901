"""The Contributions view: a table of what each head and MLP adds to a logit, and one head's terms."""

import math

import numpy as np
from PySide6.QtCore import QRectF, QSizeF

from visnet.analysis.contributions import ContributionReport
from visnet.analysis.heads import Head, list_ablated_heads
from visnet.analysis.logit_target import compute_probability, format_prediction_change
from visnet.analysis.token_labels import get_output_label
from visnet.analysis.transformer_structure import find_blocks
from visnet.analysis.view_input import ViewResult
from visnet.formatting import format_number
from visnet.gui.analysis.plotting import LEFT, LINE_HEIGHT, RIGHT
from visnet.gui.analysis.sketch import get_accent_color, get_line_color, get_muted_color, get_text_color
from visnet.gui.text.tokens import format_probability
from visnet.gui.transformer.chart import (
    ABLATE,
    MIN_SIDE_PANEL_WIDTH,
    ChartGrid,
    TransformerChart,
    format_fixed,
    format_fraction,
    get_head_location,
)
from visnet.model.element import ElementRef
from visnet.ops.attention import VALUES, WEIGHTS

ROW_LABEL_WIDTH, SUM_WIDTH, PANEL_WIDTH, PANEL_GAP = 49, 38, 146, 14
MAX_CELL_SIZE, MIN_ROW_HEIGHT, MIN_COLUMN_WIDTH = QSizeF(74, 70), 10, 14
PANEL_ROW_HEIGHT, MAX_PANEL_ROW_COUNT = 17, 7


class ContributionsFigure(TransformerChart):
    def __init__(self, result: ViewResult[ContributionReport]) -> None:
        super().__init__(result, result.value.recording)
        self.report, self.values, self.blocks = (
            result.value,
            result.value.contributions,
            find_blocks(self.graph),
        )
        heads = self.values.heads
        self.ranking = sorted(self.values.key_values, key=lambda head: -heads[head])
        self.head, self.ablated = self.selected_head or self.ranking[0], list_ablated_heads(self.graph)
        self.limit = float(np.abs(np.nan_to_num(heads)).max()) or 1.0
        self.decimals = min(max(1 - math.floor(math.log10(self.limit)), 1), 4)
        self.min_size = self.min_size.expandedTo(
            QSizeF((heads.shape[1] + 7) * MIN_COLUMN_WIDTH, (len(heads) + 9) * MIN_ROW_HEIGHT)
        )

    def _format_value(self, value: float) -> str:
        return format_fixed(value, self.decimals + 1)

    def add_body(self, body: QRectF) -> None:
        values, report = self.values, self.report
        name, answer = (
            values.target.format_name(self.model),
            get_output_label(self.model, values.target.answer),
        )
        probability = compute_probability(self.model, report.logits, values.target.answer)
        note = "" if probability is None else f"{answer} has {format_probability(probability)}"
        if note and len(self.graph.output_shape) == 2:
            note += f" after {report.labels[self.blocks[-1].output][values.position]}"
        self.add_title(f"L{name[1:]} = {self._format_value(values.logit)}", note)
        if body.width() >= MIN_SIDE_PANEL_WIDTH:
            body = body.adjusted(0, 0, -PANEL_WIDTH - PANEL_GAP, 0)
            self._add_side_panel(QRectF(body.right() + PANEL_GAP, body.top(), PANEL_WIDTH, body.height()))
        self._add_table(body)
        note, color = "Each part's direct effect on the logit.", get_muted_color
        if (before := report.unablated_logits) is not None:
            change = format_prediction_change(self.model, before, report.logits, values.target.answer)
            names = ", ".join(map(str, self.ablated)) if 0 < len(self.ablated) <= 4 else "the ablated units"
            logits = (
                self._format_value(each) for each in (float(values.target.evaluate(before)), values.logit)
            )
            note, color = f"Without {names}: logit {' → '.join(logits)}, {change}", get_text_color
        low, high = (format_fixed(sign * self.limit, self.decimals) for sign in (-1, 1))
        is_clipped = bool(np.abs(values.mlps).max() > self.limit)
        self.add_footer(note, low, "≥" * is_clipped + high, is_signed=True, color=color)

    def _add_table(self, body: QRectF) -> None:
        """A row for each block, whose sum is in the last column. The other terms follow in that column."""
        values, (row_count, head_count) = self.values, self.values.heads.shape
        box = body.adjusted(ROW_LABEL_WIDTH, LINE_HEIGHT, -SUM_WIDTH, -3 * LINE_HEIGHT - 6)
        box.setSize(
            box.size().boundedTo(
                QSizeF(MAX_CELL_SIZE.width() * (head_count + 1), MAX_CELL_SIZE.height() * row_count)
            )
        )
        table = ChartGrid(box, row_count, head_count + 1)
        is_wide = table.get_cell(0, 0).width() > 40
        if not is_wide:
            self.add_corner_label(table, "head")
        for column, text in enumerate([*(f"{'head ' * is_wide}{each}" for each in range(head_count)), "MLP"]):
            self.add_column_label(table, column, text)
        self.add_text(
            QRectF(box.right(), box.top() - LINE_HEIGHT, SUM_WIDTH, LINE_HEIGHT), "sum", align=RIGHT
        )
        for head in self.ranking:
            self._add_term(
                table.get_cell(*head), f"Head {head}", values.heads[head], values.largest_terms[head]
            )
        for row, block in enumerate(self.blocks):
            self.add_row_label(table, row, f"block {row}")
            cell, total = table.get_cell(row, head_count), values.heads[row].sum() + values.mlps[row]
            if element := values.largest_terms.get(block.branches[-1].layers[-1]):
                self._add_term(
                    cell.adjusted(2, 0, 0, 0), f"The MLP of block {row}", values.mlps[row], element
                )
            self.add_text(
                QRectF(box.right(), cell.top(), SUM_WIDTH, cell.height()),
                self._format_value(total),
                get_text_color,
                RIGHT,
            )
        for head in self.ablated:
            self.add_cross(table.get_cell(*head).adjusted(3, 3, -3, -3))
        self.add_outline(table.get_cell(*self.head))
        self._add_remaining_terms(QRectF(box.right() - 70, box.bottom() + 2, 70 + SUM_WIDTH, LINE_HEIGHT))

    def _add_term(self, cell: QRectF, name: str, value: float, element: ElementRef) -> None:
        decimals = self.decimals + (cell.width() > 40)
        text = format_fixed(value, decimals)
        if cell.width() < 30:
            text = format_fraction(value, decimals * bool(abs(value) < 9.95))
        self.add_value_cell(cell, value / self.limit, text * bool(text.strip("0.")))
        tooltip = f"{name} adds {format_number(value)}. Its largest term is from {element}"
        self.sketch.add_link(cell, {}, tooltip, element)

    def _add_remaining_terms(self, row: QRectF) -> None:
        values = self.values
        terms = (
            ("embedding", values.embedding, "The residual stream before the first block"),
            ("biases", values.biases, "Of the attention outputs, the norms on the stream and the output"),
            ("total", values.total, f"The recorded output gives {format_number(values.logit)}"),
        )
        for name, value, tooltip in terms:
            if name == "total":
                row = row.translated(0, 3)
                line = (row.left(), row.top() - 1), (row.right(), row.top() - 1)
                self.sketch.add_wire(*line, width=0.8, has_head=False)
            self.add_text(row, name, get_text_color if name == "total" else get_muted_color, LEFT)
            self.add_text(row, self._format_value(value), get_text_color, RIGHT)
            element = values.largest_terms[self.blocks[0].source] if name == "embedding" else None
            self.sketch.add_link(row, {}, f"{format_number(value)}. {tooltip}", element)
            row = row.translated(0, LINE_HEIGHT)

    def _add_side_panel(self, area: QRectF) -> None:
        count = min(max(int(area.height() / PANEL_ROW_HEIGHT - 6) // 2, 1), MAX_PANEL_ROW_COUNT)
        row = QRectF(area.left(), area.top(), area.width(), PANEL_ROW_HEIGHT)
        self.add_text(row, "Heads that add most", get_text_color, LEFT)
        for head in self.ranking[:count]:
            row, value = row.translated(0, PANEL_ROW_HEIGHT), self.values.heads[head]
            bar = QRectF(row.left() + 34, row.top() + 4, 74 * abs(value) / self.limit, row.height() - 8)
            self.add_bar(bar, np.sign(value))
            self.add_text(row, str(head), get_accent_color if head == self.head else get_text_color, LEFT)
            self.add_text(row, self._format_value(value), get_text_color, RIGHT)
            self.sketch.add_link(row, {}, f"Select head {head}", self.values.largest_terms[head])
        row = self._add_key_terms(row.translated(0, 1.6 * PANEL_ROW_HEIGHT), count)
        if self.is_interactive:
            self._add_buttons(row.translated(0, PANEL_ROW_HEIGHT + 5).adjusted(0, 0, 0, 2))

    def _add_key_terms(self, row: QRectF, count: int) -> QRectF:
        """The head's contribution as a sum over keys of weight × value. Returns the last row."""
        head, layer = self.head, self.head.get_layer(self.graph)
        weights, key_values = self.report.get_attention_row(head), self.values.key_values[head]
        terms, labels = weights * key_values, self.report.labels[self.graph[layer].inputs[VALUES]]
        self.add_text(row, f"Head {head}", get_text_color, LEFT)
        self.add_text(row, "weight × value", align=RIGHT, size=10)
        keys = [key for key in np.lexsort((-weights, -np.abs(terms))).tolist() if weights[key]]
        listed = keys[: count - (len(keys) > count)]
        for key in listed:
            row, element = (
                row.translated(0, PANEL_ROW_HEIGHT),
                ElementRef(layer, (head.number, self.values.position, key), WEIGHTS),
            )
            color = get_accent_color if element == self.frame.selection else get_text_color
            product = f"{format_fraction(weights[key])} × {format_fixed(key_values[key], self.decimals)}"
            self.add_text(row.adjusted(0, 0, -94, 0), labels[key], color, LEFT)
            self.add_text(row.adjusted(52, 0, -36, 0), product, align=RIGHT, size=10)
            self.add_text(row, self._format_value(terms[key]), color, RIGHT)
            tooltip = f"Token {key}, {labels[key]}: its attention weight, times what its value vector adds"
            self.sketch.add_link(row, {}, tooltip, element)
        if others := keys[len(listed) :]:
            row = row.translated(0, PANEL_ROW_HEIGHT)
            self.add_text(row, f"{len(others):,} more", align=LEFT)
            self.add_text(row, self._format_value(float(terms[others].sum())), align=RIGHT)
        return row

    def _add_buttons(self, row: QRectF) -> None:
        head: Head = self.head
        ablation = (
            ("Restore", "Give it back its output")
            if head in self.ablated
            else ("Ablate", "Set its output to 0")
        )
        buttons = (
            ("Open", "Show it in the Transformer view", get_head_location(head, self.values.position)),
            (*ablation, {ABLATE: str(head)}),
        )
        for index, (title, tooltip, options) in enumerate(buttons):
            box = ChartGrid(row, 1, 2).get_cell(0, index).adjusted(3 * index, 0, 3 * index - 3, 0)
            self.sketch.add_box(box, lambda theme: theme.panel, get_line_color, 4)
            self.add_text(box, f"{title} {head}", get_accent_color)
            self.sketch.add_link(box, options, tooltip, self.values.largest_terms[head])
