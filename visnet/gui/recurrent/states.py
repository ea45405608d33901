"""Each unit of a recurrent layer as a line above the sequence, and the gradient's size at each time step."""

import math
from functools import cached_property

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from visnet.analysis.recurrence import Recurrence, RecurrenceFrame, compute_magnitude_limit
from visnet.analysis.view_input import ViewResult
from visnet.arrays import Array
from visnet.gui.analysis.plotting import (
    AXIS_MARGINS,
    LEFT,
    LINE_HEIGHT,
    RIGHT,
    compute_ticks,
    draw_text,
    find_nearest,
    format_short,
    format_tick,
    measure_text,
    paint_dots,
    paint_ring,
    to_polygon,
)
from visnet.gui.analysis.sketch import center_box, format_element_tooltip, get_gradient_color
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity
from visnet.model.element import ElementRef
from visnet.ops.recurrent.cell import HIDDEN

MAX_COLORED_UNITS, MAX_DRAWN_POINTS = 4, 4000
MIN_DOT_PITCH, MAX_DECADES, GRADIENT_FRACTION = 14, 20, 0.42


class StatesFigure:
    def __init__(self, result: ViewResult[Recurrence]) -> None:
        self.frame, self.recurrence = RecurrenceFrame(result), result.value
        slots = self.recurrence.op.cell.slots
        self.slot = next(
            (each for each in slots if each.title == result.input.options.get("show")), slots[-1]
        )
        self.array = self.frame.get_array(ElementRef(self.recurrence.layer, (), self.slot.name))
        self.state = self.recurrence.op.cell[self.slot.name if self.slot.is_state else HIDDEN]
        has_norms = self.frame.is_backward or self.frame.position is None
        self.norms = self.recurrence.compute_gradient_norms(self.state.name) if has_norms else None

    @cached_property
    def units(self) -> list[int]:
        """The units to draw: the selected one, and those that vary slowly (largest autocovariance)."""
        centered = np.nan_to_num(self.array.values - self.array.values.mean(axis=0))
        ranked: list[int] = np.argsort(-(centered[1:] * centered[:-1]).sum(axis=0), kind="stable").tolist()
        if len(ranked) <= MAX_COLORED_UNITS:
            return sorted(ranked)
        selection = self.frame.selection
        if self.frame.focus and selection and selection.layer == self.recurrence.layer:
            unit = self.frame.focus[1]
            ranked.insert(min(ranked.index(unit), MAX_COLORED_UNITS - 1), ranked.pop(ranked.index(unit)))
        return ranked[: max(MAX_COLORED_UNITS, MAX_DRAWN_POINTS // self.recurrence.length)]

    @cached_property
    def extent(self) -> tuple[float, float]:
        limit = max(compute_magnitude_limit(self.array.values), float(self.slot.function is not None))
        return -limit * (1.06 if (self.array.values < 0).any() else 0.04), limit * 1.06

    def get_export_size(self) -> QSizeF:
        return QSizeF(720, 260 if self.norms is None else 380)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        plot, gradient_plot = self._layout_plots(area)
        if self.frame.focus:
            pitch = plot.width() / self.recurrence.length
            band = QRectF(plot.left() + self.frame.focus[0] * pitch, plot.top(), pitch, plot.height() + 20)
            painter.fillRect(band, apply_opacity(theme.accent, 0.1))
        self._paint_lines(painter, plot, theme)
        self._paint_legend(painter, QRectF(plot.left(), area.top(), plot.width(), LINE_HEIGHT), theme)
        self._paint_time_axis(painter, plot, theme)
        if self.norms is not None:
            self._paint_gradient_sizes(painter, gradient_plot, self.norms, theme)

    def find_element(self, area: QRectF, point: QPointF) -> ElementRef | None:
        plot, gradient_plot = self._layout_plots(area)
        recurrence = self.recurrence
        time = math.floor((point.x() - plot.left()) / plot.width() * recurrence.length)
        if not 0 <= time < recurrence.length:
            return None
        if self.norms is not None and gradient_plot.contains(point) and recurrence.recording.gradients:
            gradients = recurrence.recording.gradients.intermediates[recurrence.layer][self.state.name]
            return ElementRef(
                recurrence.layer, (time, int(np.abs(gradients[time]).argmax())), self.state.name
            )
        nearest = find_nearest(self._compute_points(plot)[time, self.units], point, 24)
        return (
            None
            if nearest is None
            else ElementRef(recurrence.layer, (time, self.units[nearest]), self.slot.name)
        )

    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str:
        return format_element_tooltip(self.frame, self.find_element(area, point))

    def _layout_plots(self, area: QRectF) -> tuple[QRectF, QRectF]:
        plot = area.adjusted(AXIS_MARGINS[0], LINE_HEIGHT + 4, -4, -2)
        gradient_plot = QRectF(plot)
        gradient_plot.setTop(plot.bottom() - plot.height() * GRADIENT_FRACTION + 2 * LINE_HEIGHT)
        bottom = plot.bottom() if self.norms is None else gradient_plot.top() - 2 * LINE_HEIGHT
        plot.setBottom(max(bottom - LINE_HEIGHT - 5, plot.top() + 1))
        return plot, gradient_plot

    def _compute_points(self, plot: QRectF) -> Array:
        """[time, unit, (x, y)]"""
        (low, high), values = self.extent, np.nan_to_num(self.array.values).clip(*self.extent)
        x = plot.left() + (np.arange(len(values))[:, None] + 0.5) * plot.width() / len(values)
        return np.stack(
            np.broadcast_arrays(x, plot.bottom() - (values - low) / (high - low) * plot.height()), -1
        )

    def _paint_grid_line(self, painter: QPainter, plot: QRectF, y: float, text: str, theme: Theme) -> None:
        painter.setPen(QPen(theme.line, 0.8))
        painter.drawLine(QPointF(plot.left(), y), QPointF(plot.right(), y))
        draw_text(painter, center_box(plot.left() - 34, y, 60), text, theme.muted, RIGHT)

    def _get_unit_color(self, rank: int, theme: Theme) -> QColor:
        return theme.get_series_color(rank) if rank < MAX_COLORED_UNITS else apply_opacity(theme.muted, 0.16)

    def _paint_lines(self, painter: QPainter, plot: QRectF, theme: Theme) -> None:
        low, high = self.extent
        for value in compute_ticks(low, high, plot.height() / 36):
            y = plot.bottom() - (value - low) / (high - low) * plot.height()
            self._paint_grid_line(painter, plot, y, format_tick(value), theme)
        points = self._compute_points(plot)
        for rank, unit in reversed(list(enumerate(self.units))):
            color, line = (
                self._get_unit_color(rank, theme),
                to_polygon(points[self.array.has_value[:, unit], unit]),
            )
            is_colored = rank < MAX_COLORED_UNITS
            # A cosmetic pen of width 0 is much faster to stroke.
            painter.setPen(QPen(color, 1.7 * is_colored, j=Qt.PenJoinStyle.RoundJoin))
            painter.drawPolyline(line)
            if is_colored and plot.width() / len(points) >= MIN_DOT_PITCH:
                paint_dots(painter, line, color, 5)
        step_element = self.frame.step.element if self.frame.step else None
        for element in (step_element, self.frame.selection, self.frame.hover):
            if (
                element
                and element.index
                and (element.layer, element.tensor) == (self.recurrence.layer, self.slot.name)
            ):
                paint_ring(painter, QPointF(*points[element.index]), 5, theme)

    def _paint_legend(self, painter: QPainter, line: QRectF, theme: Theme) -> None:
        title = f"{self.slot.title.capitalize()} of {self.recurrence.layer}"
        draw_text(painter, line, title, theme.text, LEFT, bold=True, tabular=False)
        line.setLeft(line.left() + measure_text(title) + 34)
        other_count = self.recurrence.op.units - MAX_COLORED_UNITS
        entries = [f"unit {unit}" for unit in self.units[:MAX_COLORED_UNITS]]
        if (drawn_count := len(self.units) - MAX_COLORED_UNITS) > 0:
            entries.append(f"{drawn_count:,}{f' of {other_count:,}' * (drawn_count < other_count)} others")
        for rank, text in enumerate(entries):
            if line.width() < measure_text(text) + 15:
                return
            painter.setPen(QPen(self._get_unit_color(rank, theme), 2.5))
            painter.drawLine(
                QPointF(line.left(), line.center().y()), QPointF(line.left() + 11, line.center().y())
            )
            draw_text(painter, line.adjusted(15, 0, 0, 0), text, theme.muted, LEFT)
            line.setLeft(line.left() + measure_text(text) + 26)

    def _paint_time_axis(self, painter: QPainter, plot: QRectF, theme: Theme) -> None:
        """The tokens, or the time indices if there are none or they do not fit."""
        tokens, length = self.recurrence.tokens, self.recurrence.length
        pitch, y = plot.width() / length, plot.bottom() + 4 + LINE_HEIGHT / 2
        typical_width = np.median([measure_text(token) for token in tokens]) if tokens else math.inf
        if pitch >= min(typical_width, 24):
            for time, token in enumerate(tokens):
                box = center_box(plot.left() + (time + 0.5) * pitch, y, max(pitch - 2, 12))
                draw_text(
                    painter,
                    box,
                    token,
                    theme.muted if self.recurrence.padding[time] else theme.text,
                    tabular=False,
                )
            if tokens:
                return
        draw_text(painter, center_box(plot.left() - 34, y, 60), "t", theme.muted, RIGHT)
        for tick in compute_ticks(0, max(length - 1, 1), plot.width() / 30):
            if tick % 1 == 0 and tick < length:
                draw_text(
                    painter,
                    center_box(plot.left() + (tick + 0.5) * pitch, y, 50),
                    f"{tick:,.0f}",
                    theme.muted,
                )

    def _paint_gradient_sizes(self, painter: QPainter, plot: QRectF, norms: Array, theme: Theme) -> None:
        title = f"Size of the gradient ∂L/∂{self.state.symbol}"
        title_box = QRectF(plot.left(), plot.top() - LINE_HEIGHT - 7, plot.width(), LINE_HEIGHT)
        draw_text(painter, title_box, title, theme.text, LEFT, bold=True, tabular=False)
        ends = f"{format_short(norms[0], 2)} at t = 0, {format_short(norms[-1], 2)} at t = {len(norms) - 1:,}"
        summary = "log scale" + f" · {ends}" * (self.frame.step is None)
        draw_text(painter, title_box.adjusted(measure_text(title) + 18, 0, 0, 0), summary, theme.muted, RIGHT)
        exponents = np.log10(norms, out=np.full(len(norms), -np.inf), where=norms > 0)
        finite = exponents[np.isfinite(exponents)]
        high = math.ceil(finite.max()) if len(finite) else 0
        low = max(math.floor(finite.min(initial=high) - 0.3), high - MAX_DECADES)
        decade_height = plot.height() / (high - low)
        for exponent in range(high, low - 1, -math.ceil(LINE_HEIGHT * 1.2 / max(decade_height, 0.1))):
            y = plot.top() + (high - exponent) * decade_height
            self._paint_grid_line(painter, plot, y, format_tick(10.0**exponent), theme)
        state = self.frame.get_array(ElementRef(self.recurrence.layer, (), self.state.name))
        pitch, heights = plot.width() / len(norms), (exponents.clip(low, high) - low) * decade_height
        for time, height in enumerate(heights.tolist()):
            if self.frame.position is None or state.has_gradient[time].all():
                width = min(pitch * 0.72, 40) if pitch > 3 else pitch
                bar = QRectF(
                    plot.left() + (time + 0.5) * pitch - width / 2, plot.bottom() - height, width, height
                )
                painter.fillRect(bar, get_gradient_color(theme))
