"""Generated text, beside the distribution from which its last token was drawn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QPainter, QPen

from visnet.analysis.generation import Sampling
from visnet.analysis.text_sample import TextSample
from visnet.analysis.view_input import ViewResult
from visnet.analysis.view_state import ViewOptions
from visnet.gui.analysis.plotting import LEFT, LINE_HEIGHT, RIGHT, draw_text, measure_text
from visnet.gui.text.tokens import (
    ROW_HEIGHT,
    TokenBar,
    fill_rounded,
    flow_boxes,
    format_probability,
    get_probability_color,
    is_in_view,
    paint_token_bars,
    scroll_boxes,
)
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity

TEXT_SIZE, TEXT_LINE_HEIGHT, GAP, MAX_BAR_COUNT = 13, 21, 18, 20
MAX_SHADE_OPACITY = 0.32
UNCHANGED = Sampling()


@dataclass(frozen=True)
class TextSampleFigure:
    sample: TextSample
    step_index: int
    """The last generated token that is shown."""

    def get_export_size(self) -> QSizeF:
        return QSizeF(680, 280)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        text_area, bar_area = _split_area(area)
        step_count = self.sample.model.state.step
        title = f"Generated at training step {step_count:,}" if step_count else "Generated text"
        _paint_captions(painter, text_area, title, "Gray: the prompt. Shade: a token's probability", theme)
        self._paint_text(painter, _get_body(text_area), theme)
        legend = "" if self._is_unchanged else "Tick: before temperature and top-k"
        _paint_captions(painter, bar_area, f"Token {self.step_index + 1} was drawn from", legend, theme)
        self._paint_distribution(painter, _get_body(bar_area), theme)

    def find_options(self, area: QRectF, point: QPointF) -> ViewOptions | None:
        index = self._find_step(area, point)
        return None if index is None else {"token": index + 1}

    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str:
        if (index := self._find_step(area, point)) is None:
            return ""
        label, probability = self._labels[self._prompt_length + index], self._probabilities[index]
        return f"Token {index + 1}: {label}\nThe model gave it {format_probability(probability)}."

    @property
    def _prompt_length(self) -> int:
        return len(self.sample.prompt_ids)

    @property
    def _is_unchanged(self) -> bool:
        return (self.sample.sampling.temperature, self.sample.sampling.top_k) == (1, None)

    @cached_property
    def _labels(self) -> list[str]:
        tokenizer = self.sample.model.require_tokenizer()
        return tokenizer.list_labels(
            [*self.sample.prompt_ids, *(step.token_id for step in self.sample.steps)]
        )

    @cached_property
    def _probabilities(self) -> list[float]:
        return [UNCHANGED.compute_probabilities(step.logits)[step.token_id] for step in self.sample.steps]

    def _layout_text(self, area: QRectF) -> list[QRectF]:
        unit = self.sample.model.require_tokenizer().unit
        padding = {"characters": 0, "words": 4, None: 1}[unit]
        widths = [measure_text(_to_display_text(label), TEXT_SIZE) + padding for label in self._labels]
        boxes = flow_boxes(widths, self._labels, area, TEXT_LINE_HEIGHT, breaks_lines=True)
        return scroll_boxes(boxes, area, self._prompt_length + self.step_index)

    def _find_step(self, area: QRectF, point: QPointF) -> int | None:
        body = _get_body(_split_area(area)[0])
        boxes = self._layout_text(body)[self._prompt_length :] if body.contains(point) else []
        return next((index for index, box in enumerate(boxes) if box.contains(point)), None)

    def _paint_text(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        boxes, tokenizer = self._layout_text(area), self.sample.model.require_tokenizer()
        special_labels = {"↵", *map(tokenizer.get_label, tokenizer.special_ids)}
        for index, (box, label) in enumerate(zip(boxes, self._labels, strict=True), -self._prompt_length):
            if not is_in_view(box, area):
                continue
            color = theme.muted if index < 0 or label in special_labels else theme.text
            if index > self.step_index:
                color = apply_opacity(theme.muted, 0.3)
            elif index >= 0:
                shade = apply_opacity(
                    get_probability_color(theme), MAX_SHADE_OPACITY * self._probabilities[index]
                )
                painter.fillRect(box, shade)
            draw_text(painter, box, _to_display_text(label), color, size=TEXT_SIZE)
        current = boxes[self._prompt_length + self.step_index]
        fill_rounded(
            painter, QRectF(current.left() - 1, current.bottom() - 1.5, current.width() + 2, 3), theme.accent
        )

    def _paint_distribution(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        step, sampling = self.sample.steps[self.step_index], self.sample.sampling
        before, after = (each.compute_probabilities(step.logits) for each in (UNCHANGED, sampling))
        count = int(np.clip(area.height() // ROW_HEIGHT - 1, 1, MAX_BAR_COUNT))
        ids = np.argsort(-step.logits, kind="stable")[:count].tolist()
        if step.token_id not in ids:
            ids[-1] = step.token_id
        get_label = self.sample.model.require_tokenizer().get_label
        bars = [
            TokenBar(get_label(i), after[i], None if self._is_unchanged else before[i], i == step.token_id)
            for i in ids
        ]
        paint_token_bars(painter, area, bars, theme)
        if sampling.temperature and sampling.top_k and sampling.top_k < len(ids):
            y = area.top() + sampling.top_k * ROW_HEIGHT
            painter.setPen(QPen(theme.muted, 1, Qt.PenStyle.DashLine))
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
        if other_count := len(after) - len(ids):
            row = QRectF(area.left() + 3, area.top() + len(ids) * ROW_HEIGHT, area.width() - 6, ROW_HEIGHT)
            remainder = float(np.delete(after, ids).sum())
            draw_text(painter, row, f"{other_count:,} more", theme.muted, LEFT)
            draw_text(painter, row, format_probability(remainder) if remainder else "0", theme.muted, RIGHT)


def build_text_sample_figure(result: ViewResult[TextSample]) -> TextSampleFigure:
    return TextSampleFigure(
        result.value, min(int(result.input.options["token"]), len(result.value.steps)) - 1
    )


def _to_display_text(label: str) -> str:
    return label.replace("␣", "\N{NO-BREAK SPACE}")


def _split_area(area: QRectF) -> tuple[QRectF, QRectF]:
    """The text beside the distribution or, in a narrow area, above it."""
    if area.width() > 1.2 * area.height():
        width = max(200, 0.34 * area.width())
        return area.adjusted(0, 0, -width - GAP, 0), area.adjusted(area.width() - width, 0, 0, 0)
    height = 0.45 * area.height()
    return area.adjusted(0, 0, 0, -height - GAP / 2), area.adjusted(0, area.height() - height, 0, 0)


def _get_body(area: QRectF) -> QRectF:
    return area.adjusted(2, LINE_HEIGHT + 6, -2, -LINE_HEIGHT - 2)


def _paint_captions(painter: QPainter, area: QRectF, title: str, legend: str, theme: Theme) -> None:
    line = QRectF(area.left() + 2, area.top(), area.width(), LINE_HEIGHT)
    draw_text(painter, line, title, theme.text, LEFT, bold=True)
    draw_text(
        painter, line.translated(0, area.height() - LINE_HEIGHT), legend, theme.muted, LEFT, tabular=False
    )
