"""The middle level: one block on its residual stream. Also the layers before and after the blocks."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QPainter, QPainterPath, QPen

from visnet.analysis.transformer import (
    MAX_TOKEN_COUNT,
    TransformerFrame,
    select_window,
)
from visnet.analysis.transformer_bands import Band, list_bands, select_band
from visnet.analysis.transformer_location import (
    BLOCK,
    get_attention,
)
from visnet.gui.analysis.plotting import CENTER, LINE_HEIGHT
from visnet.gui.analysis.sketch import center_box, get_text_color
from visnet.gui.theme import Theme
from visnet.gui.transformer.level import (
    MAX_LABEL_WIDTH,
    MIN_LABEL_PITCH,
    NUMBER_CELL,
    TITLE_HEIGHT,
    format_token_window,
)
from visnet.gui.transformer.tensors import CAPTION_HEIGHT, WEIGHT_ROW_HEIGHT, TensorLayout
from visnet.layout.geometry import Point
from visnet.model.element import ElementRef

ARROW_GAP, SIBLING_GAP, PANEL_PADDING, NAME_WIDTH = 16, 3, 5, 14
LANE_HEIGHT, STREAM_WIDTH, SUM_RADIUS = 28, 19, 8
STREAM_TENSOR_WIDTH, MAX_TENSOR_WIDTH, MAX_ROW_PITCH = 44, 250, 24
PATTERNS_WIDTH, MIN_BAND_HEIGHT = 92, 115
MAX_NUMBER_OVERFLOW = 1.3
"""The figure shrinks by up to this factor, if every cell then shows its number."""


class BlockLayout(TensorLayout):
    """The bands go upward. The stream rises through their first tensors, and passes over the last band."""

    MIN_SIZE = QSizeF(340, 200)

    def __init__(self, frame: TransformerFrame, available: QSizeF) -> None:
        super().__init__(frame, available)
        self.is_residual = self.location.level == BLOCK and bool(self.block.branches[0].stream_layers)
        self.bands, self.band_note = list_bands(frame), ""
        if len(self.bands) > 1 and self.body.height() < len(self.bands) * MIN_BAND_HEIGHT:
            self.bands = [select_band(frame, self.bands)]
            self.band_note = f"Only the {self.bands[0].name} branch fits. "
        footer_height = self._measure_weights() or (MAX_LABEL_WIDTH - CAPTION_HEIGHT) * bool(
            self.vocabulary_layer
        )
        self.band_margin = LANE_HEIGHT * self.is_residual + TITLE_HEIGHT + CAPTION_HEIGHT + 4 + footer_height
        min_height = 3 * NUMBER_CELL.height() if self._measure_weights() else 4 * MIN_LABEL_PITCH
        self.body.setHeight(max(self.body.height(), len(self.bands) * (self.band_margin + min_height)))
        height = self.body.height() / len(self.bands) - self.band_margin
        count = MAX_TOKEN_COUNT if frame.shows_all_tokens else int(height / MIN_LABEL_PITCH)
        self.window = select_window(range(len(self.labels)), count, self.location.token)
        self.pitch = min(height / len(self.window), MAX_ROW_PITCH)
        width = max(self._measure_band(band, self._measure_numbers) for band in self.bands)
        self.has_numbers = self.pitch >= LINE_HEIGHT - 2 and width <= self.body.width() * MAX_NUMBER_OVERFLOW
        if self.has_numbers:
            self.body.setWidth(max(self.body.width(), width))

    def _measure_weights(self) -> float:
        rows = max(
            self.count_weight_rows(each) for band in self.bands for column in band.columns for each in column
        )
        return rows * WEIGHT_ROW_HEIGHT + TITLE_HEIGHT + 6 if rows else 0

    def _measure_numbers(self, array_ref: ElementRef) -> float:
        return self.graph.shapes[array_ref.layer][-1] * (NUMBER_CELL.width() + 2)

    def _measure_band(self, band: Band, measure: Callable[[ElementRef], float]) -> float:
        """Its width, if each tensor has the width that `measure` gives."""
        stream = [(ElementRef(name),) for name in band.stream + band.result]
        width = self.label_width + 3 + (NAME_WIDTH + 2 * PANEL_PADDING) * bool(band.name) - ARROW_GAP
        for column in (*stream, *band.columns):
            width += ARROW_GAP + SIBLING_GAP * (len(column) - 1)
            width += sum(self._patterns_width if each.tensor else measure(each) for each in column)
        return width + 2 * SUM_RADIUS * bool(band.result)

    @property
    def _patterns_width(self) -> float:
        heads = get_attention(self.graph, self.block).heads
        return min(PATTERNS_WIDTH / (1 + (heads == 1) / 2), self.pitch * len(self.window))

    def _fit_tensors(self, band: Band) -> Callable[[ElementRef], float]:
        """The branch's tensors share the free width by the square roots of their feature counts."""
        if self.has_numbers:
            free = self.body.width() / max(
                self._measure_band(each, self._measure_numbers) for each in self.bands
            )
            return lambda array_ref: self._measure_numbers(array_ref) * min(free, 1.35)

        def measure(array_ref: ElementRef, unit: float) -> float:
            if array_ref.layer in band.stream + band.result:
                return STREAM_TENSOR_WIDTH
            return unit * math.sqrt(min(self.graph.shapes[array_ref.layer][-1], 4096))

        fixed, total = (self._measure_band(band, partial(measure, unit=unit)) for unit in (0, 1))
        unit = max((self.body.width() - fixed) / (total - fixed), 1)
        self.body.setWidth(max(self.body.width(), fixed + unit * (total - fixed)))
        return lambda array_ref: min(measure(array_ref, unit), MAX_TENSOR_WIDTH)

    def add_body(self) -> str:
        measures = [self._fit_tensors(band) for band in self.bands]
        width = max(map(self._measure_band, self.bands, measures, strict=True))
        height = self.pitch * len(self.window) + self.band_margin
        bottom = self.body.center().y() + height * len(self.bands) / 2
        for index, (band, measure) in enumerate(zip(self.bands, measures, strict=True)):
            top = bottom - (index + 1) * height
            self._add_band(band, measure, QRectF((self.body.width() - width) / 2, top, width, height))
        note = format_token_window(self.window, len(self.labels)) or "A row for each token."
        notes_omission = self.omits_features and not self.band_note
        return self.band_note + note + " Wide tensors show some of their features." * notes_omission

    def _add_band(self, band: Band, measure: Callable[[ElementRef], float], area: QRectF) -> None:
        top = area.top() + LANE_HEIGHT * self.is_residual + TITLE_HEIGHT + 2
        height, x = self.pitch * len(self.window), area.left() + self.label_width + 3
        columns = [*((ElementRef(name),) for name in band.stream), *band.columns]
        result_start = len(columns)
        columns += [(ElementRef(name),) for name in band.result]
        boxes: list[list[QRectF]] = []
        for index, column in enumerate(columns):
            x += (NAME_WIDTH + PANEL_PADDING) * (index == len(band.stream) and bool(band.name))
            x += (PANEL_PADDING + 2 * SUM_RADIUS) * (index == result_start)
            boxes.append([])
            for array_ref in column:
                boxes[-1].append(
                    QRectF(x, top, self._patterns_width if array_ref.tensor else measure(array_ref), height)
                )
                x += boxes[-1][-1].width() + SIBLING_GAP
            x += ARROW_GAP - SIBLING_GAP
        spans = [each[0].united(each[-1]) for each in boxes]
        start, y = len(band.stream), top + height / 2
        panel = spans[start].united(spans[result_start - 1])
        if band.name:
            panel.adjust(-NAME_WIDTH - PANEL_PADDING, -TITLE_HEIGHT - 2, PANEL_PADDING, 0)
            panel.setBottom(area.bottom())
            self.sketch.add_box(panel, lambda theme: theme.panel, None, 7)
            self.sketch.add_rotated_label(
                QRectF(panel.left() + 2, top, NAME_WIDTH, height), band.name, get_text_color, align=CENTER
            )
        if self.is_residual:
            self._add_stream(band, area, spans, panel)
        for index, (left, right) in enumerate(pairwise(spans), 1):
            if index != result_start:
                end = panel.left() + 1 if index == start else right.left() - 2
                self.add_wire((left.right() + 2, y), (end, y))
        if self.get_rows(columns[0][0].layer) == self.window:
            self.add_row_labels(spans[0], self.labels, self.window, self.label_width)
        for column, column_boxes in zip(columns, boxes, strict=True):
            for array_ref, box in zip(column, column_boxes, strict=True):
                if array_ref.tensor:
                    self.add_patterns(box, array_ref)
                else:
                    self.add_tensor(box, array_ref)

    def _add_stream(self, band: Band, area: QRectF, spans: Sequence[QRectF], panel: QRectF) -> None:
        """The skip connection as a wide ribbon, and the wire that adds the branch's result to it."""
        source, last = spans[len(band.stream) - 1], spans[len(band.stream) + len(band.columns) - 1]
        x, y, lane = source.center().x(), source.center().y(), area.top() + LANE_HEIGHT / 2
        self._add_ribbon((spans[0].center().x(), area.bottom()), (spans[0].center().x(), y))
        if band.result:
            result = spans[-len(band.result)].center()
            center = (panel.right() + spans[-len(band.result)].left()) / 2 - 1, lane
            self._add_ribbon((x, y), (x, lane), (result.x(), lane), (result.x(), y))
            self.add_wire((last.right() + 2, y), (center[0], y), (center[0], lane + SUM_RADIUS))
            self.sketch.add_label(
                center_box((x + center[0]) / 2, lane, 120), "residual stream", get_text_color
            )
        else:
            center = spans[0].center().x(), lane
            self._add_ribbon((x, y), (x, lane), center, (center[0], area.top()))
            corner = last.center().x()
            self.add_wire((corner, panel.top()), (corner, lane), (center[0] + SUM_RADIUS, lane))
        circle = center_box(*center, 2 * SUM_RADIUS, 2 * SUM_RADIUS)
        self.sketch.add_box(circle, lambda theme: theme.canvas, get_text_color, SUM_RADIUS)
        self.sketch.add_label(circle.translated(0, -0.7), "+", get_text_color, size=14)

    def _add_ribbon(self, *points: Point) -> None:
        path = QPainterPath(QPointF(*points[0]))
        for point in points[1:]:
            path.lineTo(*point)

        def paint(painter: QPainter, theme: Theme) -> None:
            pen = QPen(theme.line, STREAM_WIDTH, c=Qt.PenCapStyle.FlatCap, j=Qt.PenJoinStyle.RoundJoin)
            painter.strokePath(path, pen)

        self.sketch.add_item(paint)
