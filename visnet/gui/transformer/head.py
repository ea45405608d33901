"""The lowest level: one attention head. Queries enter its grids from the left, and keys from above."""

import numpy as np
from PySide6.QtCore import QRectF, QSizeF

from visnet.analysis.transformer import MAX_TOKEN_COUNT, TransformerFrame, select_window
from visnet.analysis.transformer_location import get_attention
from visnet.arrays import Indices
from visnet.gui.analysis.plotting import LINE_HEIGHT, format_short
from visnet.gui.transformer.level import (
    MIN_LABEL_PITCH,
    NUMBER_CELL,
    TITLE_HEIGHT,
    LevelLayout,
    format_token_window,
    measure_token_labels,
)
from visnet.model.element import ElementRef
from visnet.ops.attention import KEYS, QUERIES, SCALED, SCORES, VALUES, WEIGHTS

OUTPUT = 3
"""Follows the indices of the op's inputs."""
GAP, ARROW_GAP, SOFTMAX_GAP, SCALE_GAP = 7, 20, 26, 38
FEATURES_WIDTH, FEATURES_HEIGHT = 48, 32
MAX_CELL_SIZE, MAX_NUMBER_CELL = 44, QSizeF(46, 28)
MAX_NUMBER_OVERFLOW = 1.15
"""The figure shrinks by up to this factor, if every cell then shows its number."""
MIN_STACKED_HEIGHT = 250


class HeadLayout(LevelLayout):
    """The scores are above the scaled scores, or beside them in a low area. The weights get the rest."""

    MIN_SIZE = QSizeF(500, 200)

    def __init__(self, frame: TransformerFrame, available: QSizeF) -> None:
        super().__init__(frame, available)
        self.layer, self.op = self.graph[frame.block.attention], get_attention(self.graph, frame.block)
        self.shapes = self.graph.get_input_shapes(self.layer)
        self.query_labels = frame.values.labels[frame.block.source]
        self.key_labels = frame.values.labels[self.layer.inputs[KEYS]]
        query_count, key_count = self.shapes[QUERIES][0], self.shapes[KEYS][0]
        self.is_stacked = self.body.height() >= MIN_STACKED_HEIGHT
        self.label_width = measure_token_labels(self.query_labels, self.location.token)
        self.key_label_width = measure_token_labels(self.key_labels, self.location.token)
        self.queries, self.keys = range(query_count), range(key_count)
        if not self._fit_numbers():
            self._fit_heatmaps()

    def _list_features(self, operand: int) -> range:
        """The head's indices on the last axis of QUERIES, KEYS, VALUES or OUTPUT."""
        heads, head = self.op.heads, self.location.head
        count = heads if operand in (QUERIES, OUTPUT) else self.op.count_key_heads(self.shapes)
        width = self.graph.shapes[self._get_layer(operand)][1] // count
        return range((index := head * count // heads) * width, (index + 1) * width)

    def _get_layer(self, operand: int) -> str:
        return self.layer.name if operand == OUTPUT else self.layer.inputs[operand]

    @property
    def _fixed_width(self) -> float:
        return 2 * (self.label_width + 3) + GAP + SOFTMAX_GAP + ARROW_GAP + SCALE_GAP * (not self.is_stacked)

    def _get_label_height(self, pitch: float) -> float:
        if pitch < MIN_LABEL_PITCH - 1:
            return 0
        return (
            LINE_HEIGHT
            if self.key_label_width <= max(pitch + 4, 18)
            else max(self.key_label_width, LINE_HEIGHT + 1)
        )

    def _fit_numbers(self) -> bool:
        """Set the sizes so that every cell shows its number, if that fits."""
        key_width, value_width = (len(self._list_features(each)) for each in (KEYS, VALUES))
        columns = key_width + value_width + len(self.keys) * (3 - self.is_stacked)
        rows = max(key_width, value_width) + len(self.queries) * (1 + self.is_stacked)
        width = min((self.body.width() - self._fixed_width) / columns, MAX_NUMBER_CELL.width())
        width = max(width, NUMBER_CELL.width())
        fixed_height = 2 * TITLE_HEIGHT + GAP + self._get_label_height(width) + SCALE_GAP * self.is_stacked
        height = max(min((self.body.height() - fixed_height) / rows, MAX_NUMBER_CELL.height()), LINE_HEIGHT)
        size = QSizeF(self._fixed_width + columns * width, fixed_height + rows * height)
        if size.boundedTo(self.body.size() * MAX_NUMBER_OVERFLOW) != size:
            return False
        self.body.setSize(self.body.size().expandedTo(size))
        self.small = self.large = QSizeF(len(self.keys) * width, len(self.queries) * height)
        self.query_size, self.output_size = key_width * width, value_width * width
        self.key_size, self.value_size = key_width * height, value_width * height
        return True

    def _fit_heatmaps(self) -> None:
        self.query_size = self.output_size = FEATURES_WIDTH
        self.key_size = self.value_size = FEATURES_HEIGHT if self.is_stacked else FEATURES_HEIGHT / 2
        width = self.body.width() - self._fixed_width - 2 * FEATURES_WIDTH
        height = self.body.height() - 2 * TITLE_HEIGHT - GAP - self.key_size
        labeled_height = height - self._get_label_height(MIN_LABEL_PITCH)
        if self.is_stacked:
            small = min((height - LINE_HEIGHT - SCALE_GAP) / 2, width * 0.36)
            large = min(labeled_height, width - small)
        else:
            small = large = min(labeled_height, width / 3)
        count = MAX_TOKEN_COUNT if self.frame.shows_all_tokens else max(int(large / MIN_LABEL_PITCH), 4)
        focus = self.frame.focused_element
        self.queries = select_window(self.queries, count, self.location.token)
        is_key_focused = focus and focus.layer == self.layer.name and focus.tensor
        aligned_key = self.queries[-1] + len(self.key_labels) - len(self.query_labels)
        keys = select_window(self.keys, count, aligned_key)
        if focus and is_key_focused and focus.index[2] not in keys:
            keys = select_window(self.keys, count, focus.index[2])
        self.keys = keys
        count = max(len(self.queries), len(self.keys))
        if self.is_stacked and (label_height := self._get_label_height(small / count)):
            small = min(small, (height - label_height - SCALE_GAP) / 2)
        cells = QSizeF(len(self.keys), len(self.queries))
        self.small, self.large = (cells * min(side / count, MAX_CELL_SIZE) for side in (small, large))

    def add_body(self) -> str:
        small, large, body = self.small, self.large, self.body
        width = self._fixed_width + self.query_size + self.output_size + large.width()
        width += small.width() * (2 - self.is_stacked)
        left = (body.width() - width) / 2 + self.label_width + 3 + self.query_size + GAP
        stack_height = small.height() + (small.height() + SCALE_GAP) * self.is_stacked
        height = max(
            self._measure_key_header(self.key_size, small) + stack_height,
            self._measure_key_header(self.value_size, large) + large.height(),
        )
        bottom = body.center().y() + height / 2
        scores = QRectF(left, bottom - stack_height, small.width(), small.height())
        scaled = scores.translated(
            *((0, small.height() + SCALE_GAP) if self.is_stacked else (small.width() + SCALE_GAP, 0))
        )
        left = scaled.right() + SOFTMAX_GAP + self.label_width + 3
        weights = QRectF(left, bottom - large.height(), large.width(), large.height())
        queries = QRectF(
            scores.left() - GAP - self.query_size, scores.top(), self.query_size, scores.height()
        )
        output = QRectF(weights.right() + ARROW_GAP, weights.top(), self.output_size, weights.height())

        self._add_features(queries, QUERIES, "Q")
        self._add_key_features(scores, KEYS, self.key_size, "Kᵀ")
        self._add_key_features(weights, VALUES, self.value_size, "Vᵀ")
        self._add_features(output, OUTPUT, "weights·V")
        for box in (queries, weights, *[scaled] * self.is_stacked):
            self.add_row_labels(box, self.query_labels, self.queries, self.label_width)
        is_masked = self.op.causal or self.op.padding is not None
        scaling = f"× {format_short(self.op.get_scale(self.shapes))}{', masked' * is_masked}"
        self._add_grid(scores, SCORES, "scores = Q·K", self._get_label_height(small.width() / len(self.keys)))
        self._add_grid(
            scaled,
            SCALED,
            scaling,
            0 if self.is_stacked else self._get_label_height(small.width() / len(self.keys)),
        )
        self._add_grid(
            weights, WEIGHTS, "weights = softmax", self._get_label_height(large.width() / len(self.keys))
        )
        self._add_arrows(scores, scaled, weights, output)
        self._outline_operands()
        return self._format_note()

    def _measure_key_header(self, features_height: float, grid: QSizeF) -> float:
        return (
            2 * TITLE_HEIGHT + GAP + features_height + self._get_label_height(grid.width() / len(self.keys))
        )

    def _add_key_features(self, grid: QRectF, operand: int, height: float, title: str) -> None:
        """The keys or the values, with a column for each token, above the title and labels of `grid`."""
        top = grid.top() - self._measure_key_header(height, grid.size()) + TITLE_HEIGHT
        self._add_features(QRectF(grid.left(), top, grid.width(), height), operand, title)

    def _add_grid(self, box: QRectF, name: str, title: str, label_height: float) -> None:
        array_ref, indices = (
            ElementRef(self.layer.name, (), name),
            self._get_grid_indices(self.queries, self.keys),
        )
        color_range = self.add_heatmap(box, array_ref, indices)
        if name == WEIGHTS and not self.frame.is_backward:
            color_range = color_range.replace("±", "0–")
        self.add_title(box, title, box.top() - label_height - TITLE_HEIGHT - 1, 17, color_range)
        if label_height:
            self.add_column_labels(box, self.key_labels, self.keys, label_height)

    def _get_feature_indices(self, operand: int, tokens: range) -> Indices:
        width = self.graph.shapes[self._get_layer(operand)][1]
        return np.asarray(np.add.outer(np.array(tokens) * width, self._list_features(operand)))

    def _get_grid_indices(self, queries: range, keys: range) -> Indices:
        rows = self.location.head * len(self.query_labels) + np.array(queries)
        return np.asarray(np.add.outer(rows * len(self.key_labels), keys))

    def _add_features(self, box: QRectF, operand: int, title: str) -> None:
        is_key = operand in (KEYS, VALUES)
        indices = self._get_feature_indices(operand, self.keys if is_key else self.queries)
        color_range = self.add_heatmap(
            box, ElementRef(self._get_layer(operand)), indices, is_transposed=is_key
        )
        self.add_title(box, title, note=color_range)

    def _add_arrows(self, scores: QRectF, scaled: QRectF, weights: QRectF, output: QRectF) -> None:
        x, y = scores.center().x(), scaled.center().y()
        if self.is_stacked:
            self.add_wire((x, scores.bottom() + 3), (x, scaled.top() - TITLE_HEIGHT - 2))
        else:
            self.add_wire((scores.right() + 5, y), (scaled.left() - 5, y))
        self.add_wire((scaled.right() + 4, y), (scaled.right() + SOFTMAX_GAP - 2, y))
        self.add_wire((weights.right() + 3, output.center().y()), (output.left() - 3, output.center().y()))

    def _outline_operands(self) -> None:
        """Frame the rows and columns that the hovered, current or selected element is computed from."""
        element, name = self.frame.hover or self.frame.focused_element, self.layer.name
        if element is None or element.layer != name:
            return
        query = range(row := element.index[-2], row + 1)
        if element.tensor is None:
            if element.index[1] in (features := self._list_features(OUTPUT)):
                values = self._get_feature_indices(VALUES, self.keys)[:, element.index[1] - features.start]
                self.sketch.add_outline(ElementRef(self._get_layer(VALUES)), values)
                self.sketch.add_outline(
                    ElementRef(name, (), WEIGHTS), self._get_grid_indices(query, self.keys)
                )
        elif element.index[0] == self.location.head:
            key = range(column := element.index[2], column + 1)
            for operand, tokens in ((QUERIES, query), (KEYS, key)):
                self.sketch.add_outline(
                    ElementRef(self._get_layer(operand)), self._get_feature_indices(operand, tokens)
                )
            if element.tensor == WEIGHTS:
                self.sketch.add_outline(
                    ElementRef(name, (), SCALED), self._get_grid_indices(query, self.keys)
                )
            elif element.tensor == SCALED:
                self.sketch.add_outline(ElementRef(name, (), SCORES), self._get_grid_indices(query, key))

    def _format_note(self) -> str:
        note = format_token_window(self.queries, len(self.query_labels))
        if len(self.keys) == len(self.key_labels):
            return note or "A row for each query, and a column for each key."
        weights = self.frame.recording.intermediates[self.layer.name][WEIGHTS][
            self.location.head, self.queries
        ]
        omitted = weights.sum(1) - weights[:, self.keys].sum(1)
        keys = (
            "Other keys" if self.keys == self.queries else f"Keys other than {self.keys[0]}–{self.keys[-1]}"
        )
        return f"{note} {keys} get {max(omitted.mean(), 0):.0%} of the weight.".strip()
