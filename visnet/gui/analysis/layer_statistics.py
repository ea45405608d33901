"""The layers' activation histograms side by side on one axis, above their statistics over the run."""

from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QPainter

from visnet.analysis.layer_distributions import LayerDistribution, LayerDistributions
from visnet.analysis.view_input import ViewResult
from visnet.gui.analysis.charts import build_layer_charts
from visnet.gui.analysis.curves import CurvesFigure
from visnet.gui.analysis.plotting import (
    FONT_SIZE,
    LEFT,
    LINE_HEIGHT,
    RIGHT,
    compute_ticks,
    draw_text,
    format_short,
    format_tick,
    measure_text,
    to_polygon,
)
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity
from visnet.gui.theme.padlock import paint_padlock
from visnet.layout.label_text import list_path_suffixes
from visnet.model.element import ElementRef
from visnet.training.metrics import WEIGHTS, get_layer_curves

LABEL_WIDTH, GAP, MAX_HISTOGRAM_WIDTH, PADLOCK_WIDTH = 54, 6, 110, 12
ROW_TITLES = ("spread", "gradient", "dead")
ZERO_BAR_HEIGHT = 3
HISTOGRAM_FRACTION = 0.58
"""Of the height, when the curves are shown too."""


@dataclass(frozen=True)
class HistogramsFigure:
    distributions: LayerDistributions

    def get_export_size(self) -> QSizeF:
        return QSizeF(720, 300)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        data, plot = self.distributions, self._get_plot(area)
        header = QRectF(area.left() + 2, area.top(), area.width(), LINE_HEIGHT)
        draw_text(painter, header, "Activations", theme.text, LEFT, bold=True)
        caption = f"histograms over {data.sample_count:,} samples"
        draw_text(
            painter, header.adjusted(measure_text("Activations") + 14, 0, 0, 0), caption, theme.muted, LEFT
        )
        for value in compute_ticks(data.low, data.high, plot.height() / 40):
            y = self._map_value(plot, value)
            painter.setPen(apply_opacity(theme.line, 0.7))
            painter.drawLine(QPointF(plot.left(), y), QPointF(plot.right(), y))
            label = QRectF(area.left(), y - LINE_HEIGHT / 2, LABEL_WIDTH - GAP, LINE_HEIGHT)
            draw_text(painter, label, format_tick(value), theme.muted, RIGHT)
        for index, title in enumerate(ROW_TITLES, 1):
            label = QRectF(area.left(), _get_row(plot, index).top(), LABEL_WIDTH - GAP, LINE_HEIGHT)
            draw_text(painter, label, title, theme.muted, RIGHT, tabular=False)
        for layer, column in zip(data.layers, self._layout_columns(area), strict=True):
            self._paint_histogram(painter, column, layer, theme)
            _paint_name(painter, _get_row(column, 0), layer, theme)
            for index, text in enumerate(_format_cells(layer), 1):
                draw_text(painter, _get_row(column, index), text, theme.text)
            if layer.problem:
                box = _get_row(column, 0).translated(0, -column.height() - LINE_HEIGHT - 2 * GAP)
                draw_text(painter, box, layer.problem, theme.error, tabular=False)

    def find_element(self, area: QRectF, point: QPointF) -> ElementRef | None:
        layer = self._find_layer(area, point)
        return ElementRef(layer.name) if layer else None

    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str:
        if not (layer := self._find_layer(area, point)):
            return ""
        spread, gradient, dead = _format_cells(layer)
        lines = {
            ", ".join(filter(None, (layer.name, layer.frozen_label))): True,
            f"Standard deviation of the activations: {spread}": True,
            f"Set to 0 by ReLU, and drawn as a line: {layer.zero_fraction:.0%}": layer.zero_fraction,
            f"Root mean square of the gradient on one batch: {gradient}": layer.gradient_size is not None,
            f"Units that barely differ between samples: {dead}": dead,
        }
        return "\n".join(line for line, applies in lines.items() if applies)

    def _find_layer(self, area: QRectF, point: QPointF) -> LayerDistribution | None:
        pairs = zip(self.distributions.layers, self._layout_columns(area), strict=True)
        hits = (layer for layer, column in pairs if column.left() <= point.x() < column.right())
        return next(hits, None) if area.contains(point) else None

    def _get_plot(self, area: QRectF) -> QRectF:
        has_problem = any(layer.problem for layer in self.distributions.layers)
        top, bottom = (1 + has_problem) * LINE_HEIGHT + 2 * GAP, (1 + len(ROW_TITLES)) * LINE_HEIGHT + GAP
        size = QSizeF(area.width() - LABEL_WIDTH, area.height() - top - bottom).expandedTo(QSizeF(1, 1))
        return QRectF(area.topLeft() + QPointF(LABEL_WIDTH, top), size)

    def _layout_columns(self, area: QRectF) -> list[QRectF]:
        plot, count = self._get_plot(area), len(self.distributions.layers)
        width = plot.width() / count
        return [
            QRectF(plot.left() + index * width, plot.top(), width, plot.height()) for index in range(count)
        ]

    def _map_value(self, plot: QRectF, value: float) -> float:
        low, high = self.distributions.low, self.distributions.high
        return plot.bottom() - (value - low) / (high - low) * plot.height()

    def _paint_histogram(
        self, painter: QPainter, column: QRectF, layer: LayerDistribution, theme: Theme
    ) -> None:
        """The bins are mirrored about the column's center, and the fullest has the full width."""
        color = theme.muted if layer.frozen_label == "frozen" else theme.activations.to_color(0.7)
        half_width, center = min(column.width() - GAP, MAX_HISTOGRAM_WIDTH) / 2, column.center().x()
        widths = (half_width * layer.density / (layer.density.max() or 1)).repeat(2)
        y = np.linspace(column.bottom(), column.top(), len(layer.density) + 1).repeat(2)[1:-1]
        outline = np.vstack(
            [np.column_stack([center + widths, y]), np.column_stack([center - widths, y])[::-1]]
        )
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(color)
        painter.drawPolygon(to_polygon(outline))
        width, top = 2 * half_width * layer.zero_fraction, self._map_value(column, 0)
        painter.fillRect(QRectF(center - width / 2, top, width, ZERO_BAR_HEIGHT), theme.text)


def _get_row(column: QRectF, index: int) -> QRectF:
    return QRectF(column.left(), column.bottom() + GAP + index * LINE_HEIGHT, column.width(), LINE_HEIGHT)


def _format_cells(layer: LayerDistribution) -> tuple[str, str, str]:
    """One text for each of ROW_TITLES."""
    gradient = layer.frozen_label if layer.gradient_size is None else format_short(layer.gradient_size, 2)
    dead = "" if layer.dead_fraction is None else f"{layer.dead_fraction:.0%}"
    return format_short(layer.deviation, 2), gradient, dead


def _paint_name(painter: QPainter, box: QRectF, layer: LayerDistribution, theme: Theme) -> None:
    box = box.adjusted(PADLOCK_WIDTH * bool(layer.frozen_label), 0, 0, 0)
    names = list_path_suffixes(layer.name)
    name = next((each for each in names if measure_text(each) < box.width()), names[-1])
    draw_text(painter, box, name, theme.text, bold=True)
    if layer.frozen_label:
        left = box.center().x() - min(measure_text(name), box.width()) / 2
        paint_padlock(
            painter, QPointF(left - 0.6 * PADLOCK_WIDTH, box.center().y()), FONT_SIZE - 2, theme.muted
        )


@dataclass(frozen=True)
class LayerStatisticsFigure:
    histograms: HistogramsFigure
    curves: CurvesFigure

    def get_export_size(self) -> QSizeF:
        return QSizeF(720, 520)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        height = area.height() * HISTOGRAM_FRACTION
        self.histograms.paint(painter, QRectF(area.topLeft(), QSizeF(area.width(), height)), theme)
        self.curves.paint(painter, area.adjusted(0, height + 2 * GAP, 0, 0), theme)


def shows_curves(result: ViewResult[LayerDistributions | None]) -> bool:
    has_curves = bool(get_layer_curves(result.input.model.curves, WEIGHTS))
    return result.value is None or (has_curves and bool(result.input.options["curves"]))


def build_layers_figure(
    result: ViewResult[LayerDistributions | None],
) -> CurvesFigure | HistogramsFigure | LayerStatisticsFigure:
    curves = CurvesFigure(build_layer_charts(result.input.model))
    if result.value is None:
        return curves
    histograms = HistogramsFigure(result.value)
    return LayerStatisticsFigure(histograms, curves) if shows_curves(result) else histograms
