"""The top level: a column for each token, and a row for the residual stream after each block."""

import math

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen

from visnet.analysis.token_labels import get_output_label
from visnet.analysis.transformer import TransformerFrame, compute_row_color_limit, select_window
from visnet.analysis.transformer_location import BLOCK, EMBEDDING, OUTPUT
from visnet.analysis.transformer_structure import list_stream_layers
from visnet.analysis.view_state import ViewOptions
from visnet.gui.analysis.plotting import LEFT, RIGHT, format_short
from visnet.gui.analysis.sketch import (
    ColorSelector,
    get_accent_color,
    get_line_color,
    get_muted_color,
    get_text_color,
    measure_label,
)
from visnet.gui.text.tokens import format_probability
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity, get_contrast_color
from visnet.gui.transformer.level import SMALL_FONT_SIZE, LevelLayout, format_token_window
from visnet.model.element import ElementRef
from visnet.ops.attention import WEIGHTS

ROW_LABEL_WIDTH, TOKEN_ROW_HEIGHT = 66, 22
MIN_COLUMN_WIDTH, NUMBER_COLUMN_WIDTH, MAX_COLUMN_WIDTH = 27, 42, 76
MIN_ROW_PITCH, MAX_CELL_HEIGHT, MAX_ROW_GAP, MIN_CURVE_GAP = 11, 36, 60, 9
MIN_CURVE_WEIGHT = 0.02


class OverviewLayout(LevelLayout):
    MIN_SIZE = QSizeF(300, 170)

    def __init__(self, frame: TransformerFrame, available: QSizeF) -> None:
        super().__init__(frame, available)
        self.layers, self.labels = list_stream_layers(frame.blocks), frame.list_stream_labels()
        self.lens = None if frame.is_backward else frame.values.lens
        positions = self.lens.positions if self.lens else range(len(self.labels))
        required = max(
            self._measure_column(position) for position in select_window(positions, 64, self.location.token)
        )
        width = self.body.width() - ROW_LABEL_WIDTH
        self.window = select_window(positions, int(width // required), self.location.token)
        self.column_width = min(width / len(self.window), MAX_COLUMN_WIDTH)
        self.left = (width - self.column_width * len(self.window)) / 2 + ROW_LABEL_WIDTH
        self.norms = np.stack([frame.compute_row_norms(name, self.window) for name in self.layers])
        self.norm_limit = compute_row_color_limit(self.norms.T)
        count = len(self.layers)
        self.body.setHeight(max(self.body.height(), count * MIN_ROW_PITCH + 2 * TOKEN_ROW_HEIGHT))
        height = self.body.height() - 2 * TOKEN_ROW_HEIGHT
        pitch = height / count
        self.cell_height = min(pitch * 0.6, MAX_CELL_HEIGHT) if pitch > 23 else pitch - 1
        self.gap = min((height - count * self.cell_height) / (count - 1), MAX_ROW_GAP)
        unused = height - count * self.cell_height - (count - 1) * self.gap
        self.bottom = self.body.bottom() - TOKEN_ROW_HEIGHT - unused / 2

    def _measure_column(self, position: int) -> float:
        """Long predictions are elided, so that a few do not widen every column."""
        min_width = MIN_COLUMN_WIDTH if self.lens else NUMBER_COLUMN_WIDTH
        is_word = len(self.labels[position]) > 2
        return min(
            max(measure_label(self.labels[position]) + 2, min_width, NUMBER_COLUMN_WIDTH * is_word), 54
        )

    def get_legend(self) -> tuple[str, str, range]:
        if self.lens:
            return f"rank of the final answer: #{self.graph.output_shape[-1]:,}", "#1", range(11)
        return (
            f"norm of the {'gradient' if self.frame.is_backward else 'residual'}: 0",
            format_short(self.norm_limit, 2),
            range(11),
        )

    def _get_cell(self, row: int, position: int) -> QRectF:
        x = self.left + (position - self.window.start) * self.column_width
        top = self.bottom - self.cell_height - row * (self.cell_height + self.gap)
        return QRectF(x + 0.75, top, self.column_width - 1.5, self.cell_height)

    def add_body(self) -> str:
        self._add_token_row()
        for row in range(len(self.layers)):
            options: ViewOptions = {"level": BLOCK, "block": row - 1} if row else {"level": EMBEDDING}
            self._add_row_title(
                self._get_cell(row, self.window.start), f"block {row - 1}" if row else "embedding", options
            )
            if row and self.gap >= MIN_CURVE_GAP:
                self._add_attention_curves(row)
            for position, norm in zip(self.window, self.norms[row].tolist(), strict=True):
                tooltip = self._add_cell(row, position, norm)
                self.sketch.add_link(self._get_cell(row, position), {**options, "token": position}, tooltip)
        self._add_output_row()
        if self.location.token in self.window:
            chosen = self._get_cell(self.location.block + 1, self.location.token)
            self.sketch.add_box(chosen.adjusted(-1, -1, 1, 1), None, get_accent_color, 4)
        hint = "What each block would predict." if self.lens else "Click a block to open it."
        return format_token_window(self.window, len(self.labels)) or hint

    def _add_row_title(self, first_cell: QRectF, title: str, options: ViewOptions) -> None:
        box = QRectF(self.left - ROW_LABEL_WIDTH, first_cell.top(), ROW_LABEL_WIDTH - 5, first_cell.height())
        size = min(11, int(box.height()))
        is_chosen = options.get("block") == self.location.block
        self.sketch.add_label(box, title, get_accent_color if is_chosen else get_muted_color, RIGHT, size)
        if options:
            self.sketch.add_link(box, options, f"Open {title}")

    def _add_token_row(self) -> None:
        for position in self.window:
            cell = self._get_cell(0, position)
            box = QRectF(cell.left(), cell.bottom() + 4, cell.width(), TOKEN_ROW_HEIGHT - 4)
            is_chosen = position == self.location.token
            top = self._get_cell(len(self.layers) - 1, position).top()
            stream = QRectF(cell.center().x() - 1.5, top, 3, box.top() - top)
            self.sketch.add_box(stream, lambda theme: apply_opacity(theme.line, 0.55), None, 0)
            self.sketch.add_box(box, get_accent_color if is_chosen else lambda theme: theme.panel, None, 3)
            color: ColorSelector = (lambda theme: theme.canvas) if is_chosen else get_text_color
            self._add_fitted_label(box, self.labels[position], color, 12)
            self.sketch.add_link(box, {"token": position}, f"Token {position}: {self.labels[position]}")
            if position == self.window.start:
                self._add_row_title(box, "input", {})

    def _add_fitted_label(self, box: QRectF, text: str, color: ColorSelector, size: int) -> None:
        size = min(size, int(box.height()))
        fitting = int(size * (box.width() + 2) / measure_label(text, size))
        self.sketch.add_label(box, text, color, size=min(size, max(fitting, SMALL_FONT_SIZE - 1)))

    def _add_cell(self, row: int, position: int, norm: float) -> str:
        """Returns its tooltip."""
        box, lens, frame = self._get_cell(row, position), self.lens, self.frame
        name = f"{self.layers[row]}[{position}]"
        if math.isnan(norm):
            self.sketch.add_box(box, lambda theme: theme.canvas, get_line_color, 3)
            return name
        text, subtext, intensity = format_short(norm, 2 + (norm >= 1)), "", norm / self.norm_limit
        tooltip = f"{name}: {'its gradient has ' * frame.is_backward}norm {format_short(norm, 4)}"
        if lens:
            column, model = position - lens.positions.start, frame.values.model
            rank = int(lens.answer_ranks[row, column])
            text, answer = (get_output_label(model, int(lens.top_ids[each, column])) for each in (row, -1))
            subtext = f"#{rank}" * (rank > 1)
            intensity = (
                1.0
                if rank == 1
                else 0.6 * (1 - math.log(rank - 1) / math.log(self.graph.output_shape[-1])) ** 2
            )
            top, final = (
                format_probability(each[row, column])
                for each in (lens.top_probabilities, lens.answer_probabilities)
            )
            tooltip += (
                f". It predicts {text} ({top}). The final answer, {answer}, has rank {rank:,} ({final})"
            )

        def get_fill(theme: Theme) -> QColor:
            return (theme.gradients if frame.is_backward else theme.activations).to_color(
                0.9 * min(intensity, 1)
            )

        def get_color(theme: Theme) -> QColor:
            return get_contrast_color(get_fill(theme))

        self.sketch.add_box(box, get_fill, None, 3)
        if subtext and box.height() >= 27:
            self._add_fitted_label(box.adjusted(0, box.height() - 14, 0, -1), subtext, get_color, 9)
            box = box.adjusted(0, 0, 0, -11)
        self._add_fitted_label(box, text, get_color, 12)
        return tooltip

    def _add_output_row(self) -> None:
        top, lens = self._get_cell(len(self.layers) - 1, self.window.start), self.lens
        row = QRectF(top.left(), top.top() - TOKEN_ROW_HEIGHT + 2, top.width(), TOKEN_ROW_HEIGHT - 4)
        if (
            self.graph.output.name == self.layers[-1]
            or self.graph.output.name not in self.frame.recording.after
        ):
            return
        self._add_row_title(row, "output", {"level": OUTPUT})
        if not lens:
            row.setWidth(self.column_width * len(self.window))
            self.sketch.add_label(row, "Open ›", get_accent_color, LEFT)
            self.sketch.add_link(row, {"level": OUTPUT}, "Open output")
            return
        is_computed = self.frame.get_array(ElementRef(self.graph.output.name)).has_value
        for offset, position in enumerate(self.window):
            box, probability = (
                row.translated(offset * self.column_width, 0),
                lens.top_probabilities[-1, position - lens.positions.start],
            )
            if is_computed[position, -1] and math.isfinite(probability):
                self._add_fitted_label(
                    box.adjusted(-1, 0, 1, 0), f"{probability:.0%}", get_muted_color, SMALL_FONT_SIZE
                )
            self.sketch.add_link(
                box, {"level": OUTPUT, "token": position}, "The probability of the final answer"
            )

    def _add_attention_curves(self, row: int) -> None:
        """From each key to the chosen token, as strong as the mean of the heads' weights."""
        token, block = self.location.token, self.frame.blocks[row - 1]
        array = self.frame.get_array(ElementRef(block.attention, (), WEIGHTS))
        labels = self.frame.values.labels[self.graph[block.attention].inputs[1]]
        is_chained = block.source == self.layers[row - 1] and labels == self.labels
        if not is_chained or token not in self.window or array.values.shape[1:] != (len(labels),) * 2:
            return
        if not array.has_value[-1, token, -1]:
            return
        weights, target, curves = array.values[:, token].mean(0), self._get_cell(row, token), []
        end = QPointF(target.center().x(), target.bottom())
        for position in self.window:
            if weights[position] >= MIN_CURVE_WEIGHT:
                start, bend = (
                    QPointF(self._get_cell(row, position).center().x(), end.y() + self.gap),
                    QPointF(0, self.gap * 0.7),
                )
                path = QPainterPath(start)
                path.cubicTo(start - bend, end + bend, end)
                curves.append((path, math.sqrt(weights[position])))

        def paint(painter: QPainter, theme: Theme) -> None:
            for path, strength in curves:
                color = apply_opacity(theme.accent, min(1.3 * strength, 1))
                painter.strokePath(path, QPen(color, 0.4 + 3.2 * strength, c=Qt.PenCapStyle.FlatCap))

        self.sketch.add_item(paint)
