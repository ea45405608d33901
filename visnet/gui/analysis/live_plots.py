"""The live charts: pyqtgraph draws the lines over the figure's frame. Importing it is slow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QHelpEvent, QMouseEvent, QPainter
from PySide6.QtWidgets import QToolTip

import pyqtgraph as pg  # isort: skip  # After PySide6, so that it selects that binding.

from visnet.arrays import Array
from visnet.gui.analysis.charts import Chart
from visnet.gui.analysis.curves import CurvesFigure
from visnet.gui.analysis.figure_view import get_content_rect, get_scale
from visnet.gui.theme import LIGHT, Theme
from visnet.gui.widgets import format_tooltip

MAX_LINE_POINTS = 256
"""The cost of an antialiased line grows with its point count."""


def _subsample_points(points: Array) -> Array:
    return points[np.linspace(0, len(points) - 1, min(len(points), MAX_LINE_POINTS)).round().astype(np.intp)]


class LivePlots(pg.GraphicsView):  # type: ignore[misc]
    scrubbed = Signal(int)
    """Emits the step under the pointer while the left button is down."""

    def __init__(self, name: str) -> None:
        self.figure: CurvesFigure | None = None
        super().__init__()
        self._theme = LIGHT
        self._plots: list[Any] = []
        self.setAccessibleName(name)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setCacheMode(self.CacheModeFlag.CacheNone)
        self.sigDeviceRangeChanged.connect(self._layout_plots)

    def show_charts(self, charts: Sequence[Chart], theme: Theme) -> None:
        self.figure, self._theme = CurvesFigure(charts), theme
        self._plots += [self._create_plot() for _ in charts[len(self._plots) :]]
        self._layout_plots()

    def _update_lines(self, plot: Any, chart: Chart) -> None:
        for _ in chart.lines[len(plot.items) :]:
            plot.addItem(pg.PlotCurveItem(), ignoreBounds=True)
        for index, curve in enumerate(plot.items):
            curve.setVisible(index < len(chart.lines))
        for line, curve in zip(chart.lines, plot.items, strict=False):
            x, y = chart.normalize_points(_subsample_points(line.points)).T
            (pen := line.create_pen(self._theme)).setCosmetic(True)
            pen.setWidthF(line.width * get_scale(self))
            # Segments are much faster than a path for lines over 1 pixel wide, but restart a dash pattern.
            curve.setSegmentedLineMode("on" if pen.style() is Qt.PenStyle.SolidLine else "off")
            curve.setData(x, y, pen=pen, antialias=True, connect="finite")

    def drawBackground(self, painter: QPainter, exposed: QRectF) -> None:
        painter.fillRect(exposed, self._theme.canvas)
        if self.figure:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.save()
            painter.scale(get_scale(self), get_scale(self))
            self.figure.paint_frame(painter, get_content_rect(self), self._theme)
            painter.restore()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.figure and event.buttons() & Qt.MouseButton.LeftButton:
            point = event.position() / get_scale(self)
            self.scrubbed.emit(self.figure.map_to_step(get_content_rect(self), point))

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and self.figure:
            text = self.figure.format_tooltip_at(
                get_content_rect(self), QPointF(event.pos()) / get_scale(self)
            )
            QToolTip.showText(event.globalPos(), text and format_tooltip(text), self)
            return True
        return bool(super().viewportEvent(event))

    def _create_plot(self) -> Any:
        plot = pg.PlotItem(enableMenu=False)
        plot.layout.setContentsMargins(0, 0, 0, 0)
        plot.showAxes(False)
        plot.hideButtons()
        plot.setMouseEnabled(False, False)
        plot.setRange(xRange=(0, 1), yRange=(0, 1), padding=0)
        self.scene().addItem(plot)
        return plot

    def _layout_plots(self) -> None:
        if self.figure is None:
            return
        boxes, scale = self.figure.layout_plots(get_content_rect(self)), get_scale(self)
        for index, plot in enumerate(self._plots):
            plot.setVisible(index < len(boxes))
        for plot, box, chart in zip(self._plots, boxes, self.figure.charts, strict=False):
            if plot.geometry() != (geometry := QRectF(box.topLeft() * scale, box.size() * scale)):
                plot.setGeometry(geometry)
            self._update_lines(plot, chart)
        self.viewport().update()
