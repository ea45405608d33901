"""What every level of the Transformer view has: the path to it, a legend, token labels and heatmaps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from PySide6.QtCore import QRectF, QSizeF

from visnet.analysis.recurrence import compute_magnitude_limit
from visnet.analysis.transformer import (
    MAX_TOKEN_COUNT,
    TransformerFrame,
    compute_attention_color_limit,
    compute_row_color_limit,
    select_window,
)
from visnet.analysis.transformer_location import BLOCK, HEAD, MODEL, get_attention
from visnet.arrays import Array, Indices
from visnet.gui.analysis.plotting import FONT_SIZE, LEFT, LINE_HEIGHT, RIGHT, format_short
from visnet.gui.analysis.sketch import (
    ColorSelector,
    GridColors,
    Sketch,
    get_accent_color,
    get_gradient_color,
    get_muted_color,
    get_text_color,
    measure_label,
)
from visnet.layout.geometry import Point
from visnet.model.element import ElementRef
from visnet.ops.attention import WEIGHTS

HEADER_HEIGHT, FOOTER_HEIGHT, TITLE_HEIGHT = 23, 19, 15
HEADER_FONT_SIZE, SMALL_FONT_SIZE = 13, 10
MIN_LABEL_PITCH, MAX_LABEL_WIDTH = 10, 62
NUMBER_CELL = QSizeF(34, 21)
"""The least width, and the usual height, of a cell that shows its number."""


def measure_token_labels(labels: Sequence[str], focus: int) -> float:
    """The width of a column for the labels near `focus`."""
    nearby = select_window(range(len(labels)), MAX_TOKEN_COUNT, focus)
    return min(max(measure_label(labels[each]) for each in nearby) + 2, MAX_LABEL_WIDTH)


def format_token_window(window: range, length: int) -> str:
    """Empty if `window` has every token."""
    return f"Tokens {window[0]:,}–{window[-1]:,} of {length:,}." * (len(window) < length)


def _format_ordinal(index: int, count: int) -> str:
    return f"({index + 1} of {count})" * (count > 1)


class LevelLayout(ABC):
    """Fills `body`, which lies between the header and the footer. It may enlarge `body`."""

    MIN_SIZE = QSizeF(500, 300)

    def __init__(self, frame: TransformerFrame, available: QSizeF) -> None:
        self.frame, self.graph, self.location = frame, frame.graph, frame.location
        self.sketch, size = Sketch(frame), available.expandedTo(QSizeF(1, 1))
        size *= max(1, self.MIN_SIZE.width() / size.width(), self.MIN_SIZE.height() / size.height())
        self.body = QRectF(0, HEADER_HEIGHT, size.width(), size.height() - HEADER_HEIGHT - FOOTER_HEIGHT)

    @abstractmethod
    def add_body(self) -> str:
        """Returns the footer's note, which says what is left out."""

    def get_legend(self) -> tuple[str, str, range]:
        """The labels at the two ends of the color ramp, and the ramp's values in tenths of the limit."""
        return f"{'gradients' if self.frame.is_backward else 'values'} −", "+", range(-10, 11)

    def build_sketch(self) -> Sketch[TransformerFrame]:
        note = self.add_body()
        self._add_header()
        self._add_footer(note)
        self.sketch.size = QSizeF(self.body.width(), self.body.bottom() + FOOTER_HEIGHT)
        return self.sketch

    def _add_header(self) -> None:
        frame, location, x = self.frame, self.location, 0.0
        count, heads = len(frame.blocks), get_attention(self.graph, frame.block).heads
        path = [(MODEL, "Model", f"{count} block{'s' * (count > 1)}" * (location.level == MODEL))]
        if location.level in (BLOCK, HEAD):
            path.append((BLOCK, frame.block.get_title(self.graph), _format_ordinal(location.block, count)))
        if location.level == HEAD:
            path.append((HEAD, f"head {location.head}", _format_ordinal(location.head, heads)))
        elif location.level not in (MODEL, BLOCK):
            path.append((location.level, location.level, ""))
        for level, title, ordinal in path:
            is_link = level != location.level
            box = QRectF(x, 0, min(measure_label(title, HEADER_FONT_SIZE), self.body.width() / 3), 18)
            self.sketch.add_label(
                box, title, get_accent_color if is_link else get_text_color, LEFT, HEADER_FONT_SIZE
            )
            text = f"{ordinal}  ›".strip() if is_link else ordinal
            self.sketch.add_label(QRectF(box.right() + 2, 1, measure_label(text), 18), text, align=LEFT)
            if is_link:
                self.sketch.add_link(box, {"level": level}, "Go up to this level (U)")
            x = box.right() + measure_label(text) + 6

    def _add_footer(self, note: str) -> None:
        low, high, tenths = self.get_legend()
        row = QRectF(0, self.body.bottom() + FOOTER_HEIGHT - LINE_HEIGHT, self.body.width(), LINE_HEIGHT)
        box = self.sketch.add_ramp(row, low, high, np.array(tenths) / 10)
        size = FONT_SIZE if measure_label(note) <= box.width() else SMALL_FONT_SIZE - 1
        self.sketch.add_label(box, note, align=LEFT, size=size)

    def add_title(
        self, grid: QRectF, text: str, top: float | None = None, margin: float = 7, note: str = ""
    ) -> None:
        """Centered above `grid`, or at `top`. `note` follows it if there is room."""
        top = grid.top() - TITLE_HEIGHT - 1 if top is None else top
        box = QRectF(grid.left() - margin, top, grid.width() + 2 * margin, TITLE_HEIGHT)
        size = FONT_SIZE if measure_label(text) <= box.width() + 4 else SMALL_FONT_SIZE - 1
        note_width = measure_label(note, SMALL_FONT_SIZE) + 2
        if note and (spare := box.width() - measure_label(text, size) - note_width) > 0:
            box.adjust(spare / 2, 0, -spare / 2, 0)
            self.sketch.add_label(box, note, align=RIGHT, size=SMALL_FONT_SIZE)
            box = box.adjusted(0, 0, -note_width, 0)
        self.sketch.add_label(box, text, get_text_color, size=size)

    def add_wire(self, *points: Point) -> None:
        """An arrow in the direction of the displayed pass."""
        if self.frame.is_backward:
            self.sketch.add_wire(*reversed(points), color=get_gradient_color)
        else:
            self.sketch.add_wire(*points)

    def add_heatmap(
        self,
        box: QRectF,
        array_ref: ElementRef,
        indices: Indices,
        *,
        is_transposed: bool = False,
        shades: Array | None = None,
    ) -> str:
        """`indices` has a row for each token. Returns the range of its colors, unless it shows numbers."""
        array = self.frame.get_array(array_ref)
        if array_ref.tensor == WEIGHTS:
            limit = compute_attention_color_limit(array.values.flat[indices], array.values.shape[-1])
        elif shades is not None:
            limit = compute_magnitude_limit(shades)
        else:
            limit = compute_row_color_limit(array.values.flat[indices])
        gradient_limit = (
            compute_row_color_limit(array.gradients.flat[indices]) if self.frame.is_backward else 1
        )
        self.sketch.add_grid(
            box,
            array_ref,
            indices.T if is_transposed else indices,
            colors=GridColors(limit, gradient_limit, shades),
        )
        if self.sketch.shows_numbers(box, indices.T if is_transposed else indices):
            return ""
        return f"±{format_short(gradient_limit if array.has_gradient.flat[indices[-1, -1]] else limit, 2)}"

    def add_row_labels(
        self, grid: QRectF, labels: Sequence[str], window: range, width: float, *, are_tokens: bool = True
    ) -> None:
        """Left of `grid`. A click on a token chooses it."""
        pitch = grid.height() / len(window)

        def get_box(offset: int) -> QRectF:
            return QRectF(grid.left() - width - 3, grid.top() + offset * pitch, width, pitch)

        for box, position, color, size in self._list_labels(window, pitch, get_box, labels, are_tokens):
            self.sketch.add_label(box, labels[position], color, RIGHT, size)

    def add_column_labels(self, grid: QRectF, labels: Sequence[str], window: range, height: float) -> None:
        """Above `grid`. They are rotated if `height` is more than one line."""
        pitch = grid.width() / len(window)

        def get_box(offset: int) -> QRectF:
            return QRectF(grid.left() + offset * pitch, grid.top() - height - 1, pitch, height)

        for box, position, color, size in self._list_labels(window, pitch, get_box, labels, False):
            if height <= LINE_HEIGHT:
                self.sketch.add_label(box.adjusted(-4, 0, 4, 0), labels[position], color, size=size)
            else:
                self.sketch.add_rotated_label(box.adjusted(0, 0, 0, -2), labels[position], color, size)

    def _list_labels(
        self,
        window: range,
        pitch: float,
        get_box: Callable[[int], QRectF],
        labels: Sequence[str],
        are_tokens: bool,
    ) -> list[tuple[QRectF, int, ColorSelector, int]]:
        """Each label's box, position, color and font size. Empty if `pitch` is too small for text."""
        if pitch < MIN_LABEL_PITCH - 1:
            return []
        entries: list[tuple[QRectF, int, ColorSelector, int]] = []
        for offset, position in enumerate(window):
            is_chosen = are_tokens and position == self.location.token
            color = get_accent_color if is_chosen else get_text_color if are_tokens else get_muted_color
            entries.append((get_box(offset), position, color, min(FONT_SIZE, int(pitch + 0.5))))
            if are_tokens:
                self.sketch.add_link(
                    get_box(offset), {"token": position}, f"Token {position}: {labels[position]}"
                )
        return entries
