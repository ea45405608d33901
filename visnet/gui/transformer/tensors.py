"""The heatmaps of a block: its tensors, the weights of a small network, and the heads' patterns."""

import math
from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF

from visnet.analysis.token_labels import get_output_label
from visnet.analysis.transformer import (
    MAX_DISPLAYED_PARAMETERS,
    TransformerFrame,
    select_window,
)
from visnet.analysis.transformer_location import (
    BLOCK,
    EMBEDDING,
    HEAD,
    OUTPUT,
)
from visnet.gui.analysis.plotting import LINE_HEIGHT, RIGHT
from visnet.gui.analysis.sketch import center_box, get_accent_color, get_muted_color
from visnet.gui.transformer.level import (
    MAX_LABEL_WIDTH,
    MIN_LABEL_PITCH,
    NUMBER_CELL,
    SMALL_FONT_SIZE,
    TITLE_HEIGHT,
    LevelLayout,
    measure_token_labels,
)
from visnet.model.element import ElementRef
from visnet.model.probabilities import softmax
from visnet.ops import LINEAR, Embedding, Unembedding

CAPTION_HEIGHT, WEIGHT_ROW_HEIGHT, MIN_FEATURE_WIDTH = 13, 19, 1.25
PATTERN_TOKEN_COUNT = 24


class TensorLayout(LevelLayout):
    """A subclass sets `window`, `pitch` and `has_numbers`, and decides where each heatmap goes."""

    def __init__(self, frame: TransformerFrame, available: QSizeF) -> None:
        super().__init__(frame, available)
        level = self.location.level
        self.block = frame.block if level == BLOCK else frame.blocks[0 if level == EMBEDDING else -1]
        self.labels = frame.values.labels[self.block.source]
        self.label_width = measure_token_labels(self.labels, self.location.token)
        self.vocabulary_layer = self.graph.output.name if level == OUTPUT and frame.values.lens else None
        """The displayed layer whose features are tokens."""
        self.window, self.pitch = range(len(self.labels)), float(MIN_LABEL_PITCH)
        self.has_numbers = self.omits_features = False

    def _find_weight_shape(self, array_ref: ElementRef) -> tuple[int, ...] | None:
        """That of the layer's matrix, if the network is small enough to display it."""
        shape = self.graph.weight_shapes[array_ref.layer].get("weight", ())
        return (
            shape if len(shape) == 2 and self.graph.count_parameters() <= MAX_DISPLAYED_PARAMETERS else None
        )

    def count_weight_rows(self, array_ref: ElementRef) -> int:
        """An unembedding's matrix is transposed, so that each weight is under its output."""
        shape = self._find_weight_shape(array_ref)
        return shape[isinstance(self.graph[array_ref.layer].op, Unembedding)] if shape else 0

    def get_rows(self, name: str) -> range:
        """The displayed tokens. A tensor of another length is whole if short, or else aligned at its end."""
        length = math.prod(self.graph.shapes[name][:-1])
        if length == len(self.labels):
            return self.window
        if length <= 2 * len(self.window):
            return range(length)
        start = max(self.window.start + length - len(self.labels), 0)
        return range(start, start + len(self.window))

    def _get_title(self, name: str) -> str:
        operands = self.graph[self.block.attention].inputs[:3]
        if operands.count(name) == 1 and self.location.level == BLOCK:
            return "QKV"[operands.index(name)]
        if self.location.level == BLOCK and name == self.block.source:
            return "input"
        *scopes, title = name.split(".")
        return f"{scopes[-1]}.{title}" if scopes and title.isdigit() else title

    def _select_features(self, name: str, width: float) -> Sequence[int]:
        """The first that fit, or those around the focus. Of a vocabulary, the most probable tokens."""
        features, focus = range(self.graph.shapes[name][-1]), self.frame.focused_element
        is_focused = focus and (focus.layer, focus.tensor) == (name, None)
        focused = [focus.index[-1]] if focus and is_focused else []
        if name != self.vocabulary_layer:
            count = int(width / MIN_FEATURE_WIDTH)
            return (
                select_window(features, count, focused[0])
                if focused and focused[0] >= count
                else features[: max(count, 1)]
            )
        if len(features) <= (count := max(int(width / (MIN_LABEL_PITCH + 1)), 1)):
            return features
        ranked = np.argsort(-self.frame.recording.before[name][self.location.token])[:count].tolist()
        return ranked if set(focused) <= set(ranked) else [*ranked[:-1], *focused]

    def _add_vocabulary_labels(self, grid: QRectF, features: Sequence[int]) -> None:
        pitch = grid.width() / len(features)
        for column, feature in enumerate(features):
            label = get_output_label(self.frame.values.model, feature)
            box = QRectF(grid.left() + column * pitch, grid.bottom() + 1, pitch, LINE_HEIGHT)
            if self.has_numbers or len(label) == 1:
                self.sketch.add_label(box.adjusted(-4, 0, 4, 0), label, size=SMALL_FONT_SIZE)
            else:
                box = box.adjusted(0, 2, 0, MAX_LABEL_WIDTH - LINE_HEIGHT)
                self.sketch.add_rotated_label(box, label, get_muted_color, SMALL_FONT_SIZE, RIGHT)

    def _format_caption(self, name: str, feature_count: int) -> str:
        """The number of displayed features and, for the keys and values of cross-attention, their source."""
        layer, width = self.graph[name], self.graph.shapes[name][-1]
        caption = f"{feature_count}/{width}" if feature_count < width else str(width) * (not self.has_numbers)
        if (rows := self.get_rows(name)) != self.window and len(rows) < math.prod(
            self.graph.shapes[name][:-1]
        ):
            caption += f", rows {rows[0]}–{rows[-1]}"
        is_external = self.location.level == BLOCK and name not in (self.block.source, *self.block.layers)
        return f"{caption} from {(*layer.inputs, name)[0]}" if is_external else caption

    def add_tensor(self, box: QRectF, array_ref: ElementRef) -> None:
        name = array_ref.layer
        rows, width = self.get_rows(name), self.graph.shapes[name][-1]
        features = self._select_features(name, box.width())
        self.omits_features |= len(features) < width
        height = min(max(self.pitch * len(rows), NUMBER_CELL.height()), box.height())
        grid = center_box(box.center().x(), box.center().y(), box.width(), height)
        indices, shades = np.add.outer(np.array(rows) * width, features), None
        if name == self.vocabulary_layer and self.graph[name].activation == LINEAR:
            # Each row of logits has an arbitrary offset, which would hide their differences.
            shades = np.stack([softmax(self.frame.recording.after[name][row])[features] for row in rows])
        self.add_heatmap(grid, array_ref, indices, shades=shades)
        has_shades = shades is not None and not self.frame.is_backward
        self.add_title(grid, self._get_title(name), note="colored by softmax" * has_shades)
        if name == self.vocabulary_layer:
            self._add_vocabulary_labels(grid, features)
        else:
            caption = QRectF(grid.left() - 7, grid.bottom() + 1, grid.width() + 14, CAPTION_HEIGHT)
            self.sketch.add_label(
                caption, self._format_caption(name, len(features)), size=SMALL_FONT_SIZE - 1
            )
        is_input = self.location.level != EMBEDDING and name in (self.block.source, self.block.output)
        if not is_input and (shape := self._find_weight_shape(array_ref)):
            self._add_weights(box, name, shape)

    def _add_weights(self, tensor: QRectF, name: str, shape: tuple[int, ...]) -> None:
        op, indices = self.graph[name].op, np.arange(math.prod(shape)).reshape(shape)
        indices = indices.T if isinstance(op, Unembedding) else indices
        top = tensor.bottom() + CAPTION_HEIGHT + TITLE_HEIGHT + 3
        box = QRectF(tensor.left(), top, tensor.width(), len(indices) * WEIGHT_ROW_HEIGHT)
        self.sketch.add_grid(box, ElementRef(name, (), "weight"), indices)
        self.add_title(box, "weights")
        if isinstance(op, Embedding) and (tokenizer := self.frame.values.model.tokenizer):
            labels = [*tokenizer.labels, *[""] * len(indices)]
            self.add_row_labels(box, labels, range(len(indices)), self.label_width + 8, are_tokens=False)

    def add_patterns(self, box: QRectF, array_ref: ElementRef) -> None:
        """Each head's attention weights. A click opens the head."""
        heads, query_count, key_count = array_ref.get_array_shape(self.graph)
        queries = select_window(range(query_count), PATTERN_TOKEN_COUNT, self.location.token)
        keys = select_window(range(key_count), PATTERN_TOKEN_COUNT, queries[-1] + key_count - query_count)
        columns = max(
            range(1, heads + 1),
            key=lambda count: min(box.width() / count, box.height() / math.ceil(heads / count)),
        )
        rows = math.ceil(heads / columns)
        pitch = min(box.width() / columns, box.height() / rows)
        origin = box.center() - QPointF(columns, rows) * pitch / 2
        self.add_title(box, "patterns" if heads > 1 else "pattern", origin.y() - TITLE_HEIGHT)
        caption = QRectF(box.left() - 7, origin.y() + rows * pitch, box.width() + 14, CAPTION_HEIGHT)
        text = (
            f"tokens {queries[0]}–{queries[-1]}"
            if len(queries) < query_count
            else f"{heads} head{'s' * (heads > 1)}"
        )
        self.sketch.add_label(caption, text, get_accent_color, size=SMALL_FONT_SIZE - 1)
        for head in range(heads):
            corner = origin + QPointF(head % columns, head // columns) * pitch
            tile = QRectF(corner, QSizeF(pitch, pitch)).adjusted(1.5, 1.5, -1.5, -1.5)
            self.add_heatmap(
                tile, array_ref, np.add.outer((head * query_count + np.array(queries)) * key_count, keys)
            )
            self.sketch.add_link(tile, {"level": HEAD, "head": head}, f"Open head {head}")
            if head == self.location.head:
                self.sketch.add_box(tile.adjusted(-1, -1, 1, 1), None, get_accent_color, 1)
