"""Lays out a sequence of tokens in lines, and paints a distribution over tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from visnet.gui.analysis.plotting import LEFT, RIGHT, draw_text, measure_text
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity

ROW_HEIGHT, LINE_GAP, PERCENT_WIDTH = 17, 2, 42
MIN_TICK_PROBABILITY = 0.005


def flow_boxes(
    widths: Sequence[float], labels: Sequence[str], area: QRectF, line_height: float, *, breaks_lines: bool
) -> list[QRectF]:
    """A box of each width, in lines that wrap between words. The last lines may lie below `area`."""
    boxes, x, y, word_start = list[QRectF](), area.left(), area.top(), 0
    for index, (width, label) in enumerate(zip(widths, labels, strict=True)):
        if label.startswith("␣") or (index and labels[index - 1].endswith("␣")) or len(label) > 1:
            word_start = index
        if x + width > area.right() and x > area.left():
            moved = (
                boxes[word_start:] if word_start < index and boxes[word_start].left() > area.left() else []
            )
            shift = QPointF(area.left() - (moved[0].left() if moved else x), line_height)
            for box in moved:
                box.translate(shift)
            x, y, word_start = x + shift.x(), y + line_height, word_start if moved else index
        boxes.append(QRectF(x, y, min(width, area.width()), line_height - LINE_GAP))
        x += width
        if breaks_lines and label.endswith("↵"):
            x, y, word_start = area.left(), y + line_height, index + 1
    return boxes


def scroll_boxes(boxes: list[QRectF], area: QRectF, index: int) -> list[QRectF]:
    """Move `boxes` up by whole lines, until the one at `index` is inside `area`."""
    line_height = boxes[index].height() + LINE_GAP
    line_count = max(0, -int((area.bottom() - boxes[index].bottom()) // line_height))
    return [box.translated(0, -line_count * line_height) for box in boxes]


def is_in_view(box: QRectF, area: QRectF) -> bool:
    return area.top() <= box.top() + 0.5 and box.bottom() <= area.bottom() + 0.5


def fill_rounded(painter: QPainter, box: QRectF, color: QColor) -> None:
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(color)
    painter.drawRoundedRect(box, 2, 2)


def outline_rounded(painter: QPainter, box: QRectF, color: QColor, width: float = 1) -> None:
    painter.setPen(QPen(color, width))
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.drawRoundedRect(box, 2, 2)


def format_probability(probability: float) -> str:
    return "<0.1%" if 0 < probability < 0.0005 else f"{probability:.1%}".replace("100.0", "100")


@dataclass(frozen=True)
class TokenBar:
    label: str
    probability: float
    model_probability: float | None = None
    """The probability before temperature and top-k, if they change it."""
    is_highlighted: bool = False


def paint_token_bars(painter: QPainter, area: QRectF, bars: Sequence[TokenBar], theme: Theme) -> None:
    """One row of ROW_HEIGHT for each bar. The full width of the track is a probability of 1."""
    label_width = min(area.width() / 3, max(18, *(measure_text(bar.label) + 10 for bar in bars)))
    for index, bar in enumerate(bars):
        row = QRectF(area.left(), area.top() + index * ROW_HEIGHT, area.width(), ROW_HEIGHT)
        track = row.adjusted(label_width, 4, -PERCENT_WIDTH, -4)
        color = theme.text if bar.probability else theme.muted
        if bar.is_highlighted:
            fill_rounded(painter, row, apply_opacity(theme.accent, 0.14))
        label_box = QRectF(row.left() + 3, row.top(), label_width - 5, ROW_HEIGHT)
        draw_text(painter, label_box, bar.label, color, LEFT, tabular=False)
        fill_rounded(painter, track, apply_opacity(theme.line, 0.45))
        fill_rounded(painter, _scale_width(track, bar.probability), get_probability_color(theme))
        if bar.model_probability and bar.model_probability >= MIN_TICK_PROBABILITY:
            x = _scale_width(track, bar.model_probability).right()
            painter.setPen(QPen(theme.text, 1.2))
            painter.drawLine(QPointF(x, track.top() - 2), QPointF(x, track.bottom() + 2))
        text = format_probability(bar.probability) if bar.probability else "0"
        draw_text(painter, row.adjusted(0, 0, -3, 0), text, color, RIGHT)


def get_probability_color(theme: Theme) -> QColor:
    return theme.activations.to_color(0.75)


def _scale_width(box: QRectF, fraction: float) -> QRectF:
    return QRectF(box.left(), box.top(), box.width() * fraction, box.height())
