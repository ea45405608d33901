"""The Heads view: every head's attention as a thumbnail, with its scores."""

from collections.abc import Iterable

import numpy as np
from PySide6.QtCore import QRectF, QSizeF
from PySide6.QtGui import QPaintEngine, QPainter

from visnet.analysis.head_scores import (
    DUPLICATE,
    FIRST,
    INDUCTION,
    PREVIOUS,
    HeadGallery,
    list_patterns,
    shrink_thumbnail,
)
from visnet.analysis.heads import Head, count_heads, list_ablated_heads
from visnet.analysis.view_input import ViewResult
from visnet.arrays import Array
from visnet.formatting import format_count
from visnet.gui.analysis.plotting import LEFT, LINE_HEIGHT, RIGHT
from visnet.gui.analysis.sketch import draw_pixels, get_accent_color, get_muted_color, get_text_color
from visnet.gui.theme import Theme
from visnet.gui.transformer.chart import (
    MIN_SIDE_PANEL_WIDTH,
    ChartGrid,
    TransformerChart,
    format_fraction,
    get_head_location,
)

PATTERN_TITLES = {
    PREVIOUS: "Previous token",
    INDUCTION: "Induction",
    DUPLICATE: "Duplicate token",
    FIRST: "First token",
}
PATTERN_NOTES = {
    PREVIOUS: "mean weight on the token before",
    INDUCTION: "mean weight on the token that followed the same token earlier",
    DUPLICATE: "mean weight on earlier copies of the token",
    FIRST: "mean weight on the first token",
}
RANKING_WIDTH, RANKING_ROW_HEIGHT, MAX_RANKED_COUNT = 92, 13, 6
ROW_LABEL_WIDTH, SCORE_WIDTH, MIN_CELL_SIZE, MAX_CELL_SIDE = 49, 18, QSizeF(22, 18), 190
HIGH_SCORE, MIN_CORNER_SIDE = 0.4, 28


class HeadGalleryFigure(TransformerChart):
    def __init__(self, result: ViewResult[HeadGallery]) -> None:
        super().__init__(result, result.value.recording)
        self.gallery, self.pattern = result.value, str(self.options["score"])
        self.patterns = [each for each in PATTERN_TITLES if each in list_patterns(result.input)]
        counts = count_heads(self.graph)
        self.is_transposed = len(counts) > 2 * max(counts) and len(counts) > 6
        """Whether the blocks go across, which suits a deep network."""
        self.shape = (max(counts), len(counts)) if self.is_transposed else (len(counts), max(counts))
        self.min_size = self.min_size.expandedTo(
            QSizeF(self.shape[1] * MIN_CELL_SIZE.width(), self.shape[0] * MIN_CELL_SIZE.height())
        )

    def add_body(self, body: QRectF) -> None:
        has_scores = np.isfinite(self.gallery.scores[self.pattern]).any()
        missing = "No token repeats" if self.pattern in (INDUCTION, DUPLICATE) else "No query has such a key"
        self.add_title(PATTERN_TITLES[self.pattern], PATTERN_NOTES[self.pattern] if has_scores else missing)
        pattern_count, has_side_panel = (
            len(self.patterns),
            body.width() >= MIN_SIDE_PANEL_WIDTH and not self.is_transposed,
        )
        if has_side_panel:
            body = body.adjusted(0, 0, -RANKING_WIDTH - 10, 0)
            panel = ChartGrid(
                QRectF(body.right() + 10, body.top(), RANKING_WIDTH, body.height()), len(PATTERN_TITLES), 1
            )
            self._add_rankings(panel.get_cell(index, 0) for index in range(pattern_count))
        rows, columns = self.shape
        box = body.adjusted(ROW_LABEL_WIDTH, LINE_HEIGHT, 0, 0)
        width = min(box.width() / columns, MAX_CELL_SIDE + SCORE_WIDTH)
        box.setSize(
            QSizeF(width * columns, min(box.height(), min(width + LINE_HEIGHT, MAX_CELL_SIDE) * rows))
        )
        table = ChartGrid(box, rows, columns)
        if not has_side_panel and body.width() >= ROW_LABEL_WIDTH + pattern_count * (RANKING_WIDTH + 8):
            panel = ChartGrid(
                body.adjusted(ROW_LABEL_WIDTH, box.bottom() + 8 - body.top(), 0, 0), 1, pattern_count
            )
            self._add_rankings(panel.get_cell(0, index) for index in range(pattern_count))
        row_name, column_name = ("head", "block") if self.is_transposed else ("block", "head")
        if width <= 44:
            self.add_corner_label(table, column_name)
        for row in range(rows):
            self.add_row_label(table, row, f"{row_name} {row}")
        for column in range(columns):
            self.add_column_label(table, column, f"{column_name} {column}" if width > 44 else str(column))
        ablated = list_ablated_heads(self.graph)
        for head in self.gallery.thumbnails:
            cell = table.get_cell(*(reversed(head) if self.is_transposed else head))
            self._add_head(head, cell.adjusted(1, 1, -1, -1), is_ablated=head in ablated)
        count = self.graph.shapes[Head(0, 0).get_layer(self.graph)][0]
        tokens = format_count(count, "repeated random token" if self.options["repeated"] else "token")
        note = f"{tokens}. Queries down, keys across." + " Click a head to open it." * self.is_interactive
        self.add_footer(note, "0", "head's largest", is_signed=False)

    def _add_head(self, head: Head, cell: QRectF, *, is_ablated: bool) -> None:
        """The score fills the masked corner of a causal head. Otherwise it goes beside or below."""
        thumbnail, score = self.gallery.thumbnails[head], self.gallery.scores[self.pattern][head]
        is_causal = np.isnan(thumbnail[0, -1]) and not np.isnan(thumbnail[-1, -1])
        side = min(cell.width(), cell.height())
        label = QRectF(cell.left(), cell.top(), min(cell.width(), side + SCORE_WIDTH), min(side / 2.6, 18))
        if cell.height() - side >= 8 and not (is_causal and side >= MIN_CORNER_SIDE):
            label = QRectF(cell.left(), cell.top() + side, side, min(cell.height() - side, LINE_HEIGHT))
        elif not is_causal:
            side = min(side, cell.width() - SCORE_WIDTH + 2)
            label = QRectF(cell.left() + side, cell.top(), min(cell.width() - side, 26), label.height())
        else:
            label.setWidth(min(cell.width() - 2, max(side, 34)))
        box = QRectF(cell.topLeft(), QSizeF(side, side))
        self.sketch.add_item(lambda painter, theme: _paint_thumbnail(painter, box, thumbnail, theme))
        if score >= HIGH_SCORE:
            self.sketch.add_box(cell, None, get_text_color, 2)
        if np.isfinite(score):
            color = get_text_color if score >= HIGH_SCORE / 4 else get_muted_color
            self.add_text(label, format_fraction(score), color, RIGHT, 13)
        if is_ablated:
            self.add_cross(box)
        if head == self.selected_head and not self.options["repeated"]:
            self.add_outline(cell)
        self._add_head_link(cell, head)

    def _add_head_link(self, box: QRectF, head: Head) -> None:
        peak, scores = self.gallery.peaks[head], self.gallery.scores
        texts = (
            f"{PATTERN_TITLES[each].lower()} {format_fraction(scores[each][head])}" for each in self.patterns
        )
        self.sketch.add_link(
            box, get_head_location(head, peak.index[1]), f"Head {head}: {', '.join(texts)}", peak
        )

    def _add_rankings(self, boxes: Iterable[QRectF]) -> None:
        """The heads with the highest scores for each pattern, as many as fit its box."""
        for pattern, box in zip(self.patterns, boxes, strict=True):
            count = min(MAX_RANKED_COUNT, int((box.height() - LINE_HEIGHT - 3) // RANKING_ROW_HEIGHT))
            if count > 0:
                self._add_ranking(QRectF(box.left(), box.top(), RANKING_WIDTH, LINE_HEIGHT), pattern, count)

    def _add_ranking(self, title: QRectF, pattern: str, count: int) -> None:
        scores, color = (
            self.gallery.scores[pattern],
            get_accent_color if pattern == self.pattern else get_text_color,
        )
        self.add_text(title, PATTERN_TITLES[pattern], color, LEFT)
        self.sketch.add_link(title, {"score": pattern}, f"Print each head's {PATTERN_NOTES[pattern]}")
        heads = [head for head in self.gallery.thumbnails if np.isfinite(scores[head])]
        row = QRectF(title.left(), title.bottom(), title.width(), RANKING_ROW_HEIGHT)
        if not heads:
            self.add_text(row, "not in this input", align=LEFT, size=10)
        for head in sorted(heads, key=lambda each: -scores[each])[:count]:
            self.add_bar(QRectF(row.left() + 31, row.top() + 3, 38 * scores[head], row.height() - 6))
            self.add_text(row, str(head), get_text_color, LEFT)
            self.add_text(row, format_fraction(scores[head]), align=RIGHT)
            self._add_head_link(row, head)
            row = row.translated(0, RANKING_ROW_HEIGHT)


def _paint_thumbnail(painter: QPainter, box: QRectF, thumbnail: Array, theme: Theme) -> None:
    """Colors follow the square root, from a floor that sets the unmasked cells off from the canvas."""
    if painter.paintEngine().type() == QPaintEngine.Type.Raster:
        thumbnail = shrink_thumbnail(thumbnail, max(1, int(painter.deviceTransform().mapRect(box).width())))
    color_map = theme.activations
    colors = color_map.to_pixels(0.06 + 0.94 * np.sqrt(thumbnail), 1)
    draw_pixels(painter, box, np.where(np.isnan(thumbnail), 0, colors))
