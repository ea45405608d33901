"""Text measurement, and the drawing primitives of the diagram, which take screen coordinates."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QFont, QFontMetricsF, QPainter, QPen

from visnet.formatting import MINUS, format_number
from visnet.gui.theme.fonts import create_font
from visnet.layout.geometry import Box, Camera, Coordinates

MIN_FONT_SIZE = 8
DIGIT_WIDTH = 0.65
"""In ems."""
MAX_TEXT_LENGTH = 300
_DIGITS_AS_ZERO = str.maketrans("123456789", "0" * 9)
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")

CAP_HEIGHT = 0.727
LEFT, CENTER, RIGHT = 0.0, 0.5, 1.0
_NO_PEN, _NO_BRUSH = QPen(Qt.PenStyle.NoPen), QBrush()


@cache
def _create_font(size: int, bold: bool, tabular: bool) -> QFont:
    return create_font(size, bold=bold, tabular=tabular)


def get_font(text: str, size: int, bold: bool) -> QFont:
    return _create_font(size, bold, _is_number(text))


@cache
def _get_metrics(size: int, bold: bool, tabular: bool) -> QFontMetricsF:
    return QFontMetricsF(_create_font(size, bold, tabular))


def _is_number(text: str) -> bool:
    return not text.strip(f"0123456789.e%{MINUS}")


def measure_text(text: str, size: int, bold: bool = False) -> float:
    """Digits are tabular, so numbers with the same pattern share one cached measurement."""
    return _measure_cached(text.translate(_DIGITS_AS_ZERO) if _is_number(text) else text, size, bold)


@lru_cache(maxsize=4096)
def _measure_cached(text: str, size: int, bold: bool) -> float:
    return _get_metrics(size, bold, _is_number(text)).horizontalAdvance(text)


@lru_cache(maxsize=4096)
def fit_text(
    variants: tuple[str, ...], width: float, max_size: int, bold: bool, elide: bool
) -> tuple[str, int]:
    variants = tuple(map(to_single_line, variants))
    min_size = max(MIN_FONT_SIZE, min(max_size - 1, round(max_size * 0.8)))
    for floor in (max(max_size - 1, min_size), min_size):
        for text in variants:
            for size in range(max_size, floor - 1, -1):
                if measure_text(text, size, bold) <= width:
                    return text, size
    metrics = _get_metrics(min_size, bold, False)
    return metrics.elidedText(variants[-1], Qt.TextElideMode.ElideMiddle, width) if elide else "", min_size


def to_single_line(text: str) -> str:
    """Truncate `text` and replace control characters. Names come from files, and may contain anything."""
    half = MAX_TEXT_LENGTH // 2
    return _CONTROL.sub(" ", text if len(text) <= MAX_TEXT_LENGTH else f"{text[:half]}…{text[-half:]}")


def fit_font_size(width: float, character_count: int, min_size: int, max_size: int) -> int:
    """The font size at which a number of `character_count` characters fills `width`."""
    return min(max(int(width / ((character_count - 0.55) * DIGIT_WIDTH)), min_size), max_size)


def count_fitting_characters(width: float, size: float) -> float:
    """How many characters of a number fit in `width`, given that the decimal point is narrow."""
    return width / (size * DIGIT_WIDTH) + 0.55


def format_short_number(value: float, decimals: int, character_count: float) -> str:
    """Format `value` with as many of `decimals` as fit. It is rounded, never truncated."""
    if value == 0 and character_count < decimals + 2:
        return "0"
    for text in _generate_shorter_forms(value, decimals):
        if len(text) + ("." not in text) * 0.55 <= character_count:  # The count assumes a narrow point.
            return text
    return "…"


def _generate_shorter_forms(value: float, decimals: int) -> Iterator[str]:
    for digit_count in range(decimals, -1, -1):
        yield format_number(value, digit_count)
        yield format_number(round(value, digit_count), digit_count)  # 0.00 if the exponent does not fit.
    yield f"{value:.0e}".replace("e+0", "e").replace("e+", "e").replace("-", MINUS)


@dataclass(frozen=True)
class CanvasPainter:
    qpainter: QPainter
    camera: Camera
    screen: Box
    """The clip rectangle: painting outside it is skipped."""
    pixel_ratio: float = 1.0
    """Device pixels per logical pixel."""
    is_vector: bool = False
    """Whether the paint device is SVG or PDF."""

    @property
    def zoom(self) -> float:
        return self.camera.zoom

    def is_visible(self, box: Box, margin: float = 2) -> bool:
        """Whether `box`, in diagram coordinates, intersects the screen."""
        return self.camera.map_box(box).expand(margin).intersects(self.screen)

    def set_pen(self, color: QColor | None, width: float = 1, dashed: bool = False) -> None:
        self.qpainter.setPen(_NO_PEN if color is None else _get_pen(color.rgba(), width, dashed))

    def set_brush(self, color: QColor | None) -> None:
        self.qpainter.setBrush(_NO_BRUSH if color is None else _get_brush(color.rgba()))

    def draw_box(
        self, box: Box, fill: QColor | None, border: QColor | None = None, width: float = 1, radius: float = 0
    ) -> None:
        """Draw a rectangle with corners rounded by up to `radius`."""
        self.set_pen(border, width)
        self.set_brush(fill)
        radius = min(radius, box.width / 2, box.height / 2)
        self.qpainter.drawRoundedRect(QRectF(*box), radius, radius)

    def draw_outlines(
        self, boxes: Coordinates, color: QColor, width: float = 1, dashed: bool = False
    ) -> None:
        self.set_pen(color, width, dashed)
        self.set_brush(None)
        rects = [QRectF(*box) for box in boxes[self.compute_visibility(boxes)].tolist()]
        self.qpainter.drawRects(rects)

    def draw_hairline_boxes(self, boxes: Coordinates, color: QColor, fill: QColor | None = None) -> None:
        """Draw a one-pixel border just outside each box. Without antialiasing, Qt is several times faster."""
        self.set_pen(color)
        self.set_brush(fill)
        self.qpainter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        borders = boxes[self.compute_visibility(boxes)] + (-0.5, -0.5, 1, 1)
        self.qpainter.drawRects([QRectF(*box) for box in borders.tolist()])
        self.qpainter.setRenderHint(QPainter.RenderHint.Antialiasing)

    def compute_visibility(self, boxes: Coordinates) -> NDArray[np.bool_]:
        """A mask of the boxes that intersect the screen. False for the NaN box of an omitted element."""
        x, y, width, height = boxes.T
        screen = self.screen.expand(4)
        visible: NDArray[np.bool_] = (
            (x < screen.right) & (x + width > screen.x) & (y < screen.bottom) & (y + height > screen.y)
        )
        return visible

    def draw_lines(self, segments: Coordinates, color: QColor, width: float = 1) -> None:
        self.set_pen(color, width)
        self.qpainter.drawLines([QLineF(*line) for line in segments.reshape(-1, 4).tolist()])

    def draw_arrows(self, segments: Coordinates, color: QColor, width: float, head_size: float) -> None:
        """Each shaft ends inside its arrowhead, so that the tip is sharp."""
        shafts = []
        for x0, y0, x, y in segments.reshape(-1, 4).tolist():
            inset = 0.8 * head_size / (math.hypot(x - x0, y - y0) or 1)
            shafts.append(QLineF(x0, y0, x - inset * (x - x0), y - inset * (y - y0)))
        self.set_pen(color, width)
        self.qpainter.drawLines(shafts)
        self.draw_arrowheads(segments, color, head_size)

    def draw_arrowheads(self, segments: Coordinates, color: QColor, size: float) -> None:
        self.set_pen(None)
        self.set_brush(color)
        screen = self.screen.expand(size)
        for x0, y0, x, y in segments.reshape(-1, 4).tolist():
            if screen.contains_point(x, y):
                scale = size / (math.hypot(x - x0, y - y0) or 1)
                dx, dy = (x - x0) * scale, (y - y0) * scale
                corners = [QPointF(x - dx - side * dy, y - dy + side * dx) for side in (-0.42, 0.42)]
                self.qpainter.drawConvexPolygon([QPointF(x, y), *corners])

    def draw_text(
        self,
        x: float,
        y: float,
        text: str,
        size: int,
        color: QColor,
        align: float = CENTER,
        bold: bool = False,
    ) -> None:
        """Draw one line of text, centered vertically on `y`."""
        self.qpainter.setFont(get_font(text, size, bold))
        self.set_pen(color)
        self.qpainter.drawText(
            QPointF(x - align * measure_text(text, size, bold), y + size * CAP_HEIGHT / 2), text
        )

    def draw_caption(
        self,
        box: Box,
        variants: Sequence[str],
        size: float,
        color: QColor,
        align: float = CENTER,
        bold: bool = False,
        elide: bool = False,
    ) -> None:
        """Draw the longest of `variants` that fits `box`, reducing the font size slightly if necessary."""
        max_size = min(round(size), int(box.height))
        if max_size >= MIN_FONT_SIZE and variants and box.intersects(self.screen):
            text, size = fit_text(tuple(variants), round(box.width, 1), max_size, bold, elide)
            self.draw_text(box.x + align * box.width, box.center[1], text, size, color, align, bold)


# Constructing a QPen or QBrush takes longer than most draw calls.
@lru_cache(maxsize=1024)
def _get_pen(rgba: int, width: float, dashed: bool) -> QPen:
    style = Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine
    return QPen(_get_brush(rgba), width, style, Qt.PenCapStyle.FlatCap)


@lru_cache(maxsize=1024)
def _get_brush(rgba: int) -> QBrush:
    return QBrush(QColor.fromRgba(rgba))
