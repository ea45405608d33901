"""What the Heads, Contributions, Patching and Attention map views share: a table, a legend and a widget."""

import math
import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PySide6.QtCore import QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from visnet.analysis.head_scores import HeadGallery
from visnet.analysis.heads import Head, find_head
from visnet.analysis.step_frame import StepFrame
from visnet.analysis.transformer_location import HEAD
from visnet.analysis.view_input import ViewResult
from visnet.analysis.view_state import ViewOptions
from visnet.formatting import MINUS
from visnet.gui.analysis.plotting import FONT_SIZE, LEFT, LINE_HEIGHT, RIGHT
from visnet.gui.analysis.sketch import (
    ColorSelector,
    Sketch,
    SketchFigure,
    get_accent_color,
    get_muted_color,
    get_text_color,
    measure_label,
)
from visnet.gui.analysis.view_widget import FigureWidget
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import get_contrast_color
from visnet.gui.transformer.level import HEADER_FONT_SIZE
from visnet.model.recording import Recording
from visnet.workspace.sample import InputSample
from visnet.workspace.transformer import TransformerNavigator
from visnet.workspace.what_if import WhatIfController

TITLE_HEIGHT, FOOTER_HEIGHT, MIN_FONT_SIZE = 22, 18, 8
MIN_SIDE_PANEL_WIDTH = 470
"""A narrower chart has no side panel."""
ABLATE = "ablate"
"""A link with this option toggles the ablation of the head that it names."""


def get_head_location(head: Head, token: int) -> ViewOptions:
    """A link with these options opens `head` in the Transformer view."""
    return {"level": HEAD, "block": head.block, "head": head.number, "token": token}


def format_fixed(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}f}".replace("-", MINUS)


def format_fraction(value: float, decimals: int = 2) -> str:
    """Without a leading zero."""
    return re.sub(r"\b0\.", ".", format_fixed(value, decimals)) if math.isfinite(value) else "–"


@dataclass(frozen=True)
class ChartGrid:
    box: QRectF
    row_count: int
    column_count: int

    def get_cell(self, row: int, column: int) -> QRectF:
        """Indices outside the table extend it."""
        width, height = self.box.width() / self.column_count, self.box.height() / self.row_count
        return QRectF(self.box.left() + column * width, self.box.top() + row * height, width, height)


class TransformerChart(SketchFigure[StepFrame]):
    """A title, a body and a footer, laid out for the available size and scaled down below `min_size`."""

    MAX_SCALE = 1.0
    EXPORT_SIZE = QSizeF(700, 460)
    min_size = QSizeF(300, 220)

    def __init__(self, result: ViewResult[Any], recording: Recording) -> None:
        super().__init__(StepFrame(result, recording, {}))
        self.graph, self.model, self.options = self.frame.graph, result.input.model, result.input.options
        self.is_interactive = result.input.quality != "export"
        self.selected_head = find_head(self.graph, self.frame.selection)
        self.sketch = Sketch(self.frame)

    @abstractmethod
    def add_body(self, body: QRectF) -> None: ...

    def get_export_size(self) -> QSizeF:
        return self.EXPORT_SIZE.expandedTo(self.min_size)

    def build_sketch(self, available: QSizeF) -> Sketch[StepFrame]:
        size = available.expandedTo(QSizeF(1, 1))
        size *= max(1, self.min_size.width() / size.width(), self.min_size.height() / size.height())
        self.sketch = Sketch(self.frame, size)
        self.add_body(QRectF(0, TITLE_HEIGHT, size.width(), size.height() - TITLE_HEIGHT - FOOTER_HEIGHT))
        return self.sketch

    def add_title(self, text: str, note: str = "") -> None:
        box = QRectF(0, 0, self.sketch.size.width(), TITLE_HEIGHT - 4)
        self.add_text(box, text, get_text_color, LEFT, HEADER_FONT_SIZE)
        box = box.adjusted(measure_label(text, HEADER_FONT_SIZE) + 6, 1, 0, 0)
        if measure_label(note) <= box.width():
            self.sketch.add_label(box, note, align=LEFT)

    def add_footer(
        self, note: str, low: str, high: str, *, is_signed: bool, color: ColorSelector = get_muted_color
    ) -> None:
        """`low` and `high` label the ends of the color ramp."""
        row = QRectF(0, self.sketch.size.height() - LINE_HEIGHT, self.sketch.size.width(), LINE_HEIGHT)
        self.add_text(self.sketch.add_ramp(row, low, high, np.linspace(-is_signed, 1, 41)), note, color, LEFT)

    def add_text(
        self,
        box: QRectF,
        text: str,
        color: ColorSelector = get_muted_color,
        align: Qt.AlignmentFlag = Qt.AlignmentFlag.AlignHCenter,
        size: int = FONT_SIZE,
    ) -> None:
        """At `size`, or as much smaller as it takes to fit."""
        fitting = min(size, int(box.height()), int(size * (box.width() + 2) / measure_label(text, size)))
        self.sketch.add_label(box, text, color, align, max(fitting, MIN_FONT_SIZE))

    def add_value_cell(self, cell: QRectF, intensity: float, text: str) -> None:
        """`intensity` is from -1 to 1. `text` is left out if it does not fit."""

        def get_fill(theme: Theme) -> QColor:
            return theme.activations.to_color(intensity)

        def get_color(theme: Theme) -> QColor:
            return theme.muted if abs(intensity) < 0.1 else get_contrast_color(get_fill(theme))

        gap = min(0.6, cell.width() / 12)
        self.sketch.add_box(cell.adjusted(gap, gap, -gap, -gap), get_fill, None, 2)
        if measure_label(text, MIN_FONT_SIZE) <= cell.width() + 2 and cell.height() >= MIN_FONT_SIZE:
            self.add_text(cell, text, get_color, size=FONT_SIZE + (cell.width() > 50))

    def add_bar(self, box: QRectF, sign: float = 1) -> None:
        self.sketch.add_box(box, lambda theme: theme.activations.to_color(0.75 * sign), None, 1.5)

    def add_outline(self, cell: QRectF) -> None:
        self.sketch.add_item(
            self._create_pen_item(get_accent_color, 2, lambda painter: painter.drawRoundedRect(cell, 2, 2))
        )

    def add_cross(self, cell: QRectF) -> None:
        """Marks an ablated head."""

        def draw(painter: QPainter) -> None:
            painter.drawLine(cell.topLeft(), cell.bottomRight())
            painter.drawLine(cell.bottomLeft(), cell.topRight())

        self.sketch.add_item(self._create_pen_item(lambda theme: theme.error, 1.4, draw))

    @staticmethod
    def _create_pen_item(
        color: ColorSelector, width: float, draw: Callable[[QPainter], None]
    ) -> Callable[[QPainter, Theme], None]:
        def paint(painter: QPainter, theme: Theme) -> None:
            painter.setPen(QPen(color(theme), width))
            painter.setBrush(Qt.BrushStyle.NoBrush)
            draw(painter)

        return paint

    def add_row_label(self, table: ChartGrid, row: int, text: str) -> None:
        cell = table.get_cell(row, 0)
        self.add_text(QRectF(0, cell.top(), cell.left() - 4, cell.height()), text, align=RIGHT)

    def add_corner_label(self, table: ChartGrid, text: str) -> None:
        """Says what the column labels count."""
        box = QRectF(0, table.box.top() - LINE_HEIGHT, table.box.left() - 4, LINE_HEIGHT)
        self.add_text(box, text, align=RIGHT)

    def add_column_label(self, table: ChartGrid, column: int, text: str) -> None:
        cell = table.get_cell(0, column)
        self.add_text(QRectF(cell.left(), cell.top() - LINE_HEIGHT, cell.width(), LINE_HEIGHT), text)


class ChartWidget(FigureWidget):
    """Follows the links that leave the view, or that edit the network."""

    def set_options(self, changes: ViewOptions) -> None:
        workspace, result = self.workspace, self.result
        if ABLATE in changes:
            head = Head.parse(str(changes[ABLATE]), workspace.network.graph)
            workspace.get_controller(WhatIfController).toggle_head_ablation(head)
        elif "level" in changes:
            if result and isinstance(result.value, HeadGallery) and result.input.options["repeated"]:
                workspace.sample.set(InputSample(result.value.recording.sample))
            workspace.get_controller(TransformerNavigator).navigate(changes)
        else:
            super().set_options(changes)
