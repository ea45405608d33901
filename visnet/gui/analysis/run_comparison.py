"""One column for each run: its boundary, its loss curves, its settings and its final scores."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QPainter

from visnet.analysis.run_comparison import SPLITS, ComparedRun, RunComparison
from visnet.analysis.view_input import RunSummary, ViewResult
from visnet.gui.analysis.charts import Chart, ChartLine
from visnet.gui.analysis.curves import paint_legend, paint_lines
from visnet.gui.analysis.decision_boundary import BoundaryFigure
from visnet.gui.analysis.plotting import (
    CENTER,
    LEFT,
    LINE_HEIGHT,
    draw_text,
    format_short,
    measure_text,
)
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity

GAP, HEADER_HEIGHT, ROW_HEIGHT = 8, LINE_HEIGHT + 7, LINE_HEIGHT + 2
MIN_COLUMN_WIDTH, MAX_COLUMN_WIDTH, MIN_PLOT_HEIGHT, MAX_CURVE_HEIGHT = 70, 190, 44, 120
MIN_TITLE_WIDTH, MISSING = 100, "–"


class ComparisonRow(NamedTuple):
    title: str
    cells: list[str]
    best_index: int | None = None


class ColumnBoxes(NamedTuple):
    header: QRectF
    boundary: QRectF
    curves: QRectF
    table: QRectF
    """Its first row."""
    button: QRectF


@dataclass(frozen=True)
class RunsFigure:
    comparison: RunComparison
    has_buttons: bool = False

    def get_export_size(self) -> QSizeF:
        plots_height = MAX_CURVE_HEIGHT + 150 * self._has_boundaries
        height = HEADER_HEIGHT + plots_height + 2 * GAP + ROW_HEIGHT * len(self._rows)
        return QSizeF(self._title_width + 160 * len(self.comparison.runs), height)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        columns = self.layout_columns(area)
        first, last = columns[min(columns)], columns[max(columns)]
        if omitted_count := min(columns):
            box = QRectF(area.left(), area.top(), self._title_width, LINE_HEIGHT)
            draw_text(painter, box, f"{omitted_count} more if wider", theme.muted, LEFT)
        for index, row in enumerate(self._rows):
            box = QRectF(area.left(), first.table.top() + index * ROW_HEIGHT, 0, ROW_HEIGHT)
            box.setRight(last.table.right())
            if index % 2 == 0:
                painter.fillRect(box, apply_opacity(theme.line, 0.3))
            draw_text(painter, box.adjusted(3, 0, 0, 0), row.title, theme.muted, LEFT)
        self._paint_curve_legend(painter, area.left(), first, theme)
        for index, boxes in columns.items():
            self._paint_column(painter, index, boxes, theme)

    def layout_columns(self, area: QRectF) -> dict[int, ColumnBoxes]:
        """By run index. The oldest runs are left out if `area` is too narrow for all."""
        run_count, width = len(self.comparison.runs), area.width() - self._title_width
        count = min(max(int(width // MIN_COLUMN_WIDTH), 1), run_count)
        table_height = ROW_HEIGHT * len(self._rows) + (ROW_HEIGHT + 4) * self.has_buttons
        height = max(area.height() - HEADER_HEIGHT - table_height - GAP / 2, MIN_PLOT_HEIGHT)
        pitch = width / count
        is_stacked = self._has_boundaries and (height - GAP) * 0.62 > min(height, pitch / 2 - GAP)
        pitch = min(pitch, MAX_COLUMN_WIDTH * (1 if is_stacked else 1.5))
        inner_width = pitch - GAP
        if is_stacked:
            side = min(inner_width, (height - GAP) * 0.62)
            boundary = QRectF((inner_width - side) / 2, 0, side, side)
            curves = QRectF(0, side + GAP, inner_width, min(height - side - GAP, MAX_CURVE_HEIGHT))
        elif self._has_boundaries:
            side = min(height, pitch / 2 - GAP)
            boundary = QRectF(0, 0, side, side)
            curves = QRectF(side + GAP / 2, 0, inner_width - side - GAP / 2, side)
        else:
            boundary, curves = QRectF(), QRectF(0, 0, inner_width, min(height, 1.5 * MAX_CURVE_HEIGHT))
        table = QRectF(0, curves.bottom() + GAP / 2, inner_width, ROW_HEIGHT)
        button = QRectF(inner_width / 2 - 29, table.top() + ROW_HEIGHT * len(self._rows) + 3, 58, ROW_HEIGHT)
        boxes = QRectF(0, -HEADER_HEIGHT, inner_width, HEADER_HEIGHT), boundary, curves, table, button
        origin = area.topLeft() + QPointF(self._title_width + GAP, HEADER_HEIGHT)
        return {
            index: ColumnBoxes(*(box.translated(origin + QPointF(column * pitch, 0)) for box in boxes))
            for column, index in enumerate(range(run_count - count, run_count))
        }

    def find_restorable_run(self, area: QRectF, point: QPointF) -> RunSummary | None:
        """The run whose Restore button is at `point`."""
        for index, boxes in self.layout_columns(area).items():
            summary = self.comparison.runs[index].summary
            if boxes.button.contains(point) and summary.is_restorable:
                return summary
        return None

    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str:
        for index, boxes in self.layout_columns(area).items():
            if boxes.header.left() <= point.x() <= boxes.header.right():
                return "\n".join(f"{row.title}: {row.cells[index]}" for row in self._rows)
        return ""

    @cached_property
    def _rows(self) -> list[ComparisonRow]:
        runs = self.comparison.runs
        rows = [
            ComparisonRow(title, [run.summary.settings.get(title, MISSING) for run in runs])
            for title in self.comparison.list_differences()
        ]
        rows.append(ComparisonRow("Steps", [f"{run.step_count:,}" for run in runs]))
        return [*rows, *map(self._build_score_row, self.comparison.list_score_names())]

    def _build_score_row(self, name: str) -> ComparisonRow:
        """The best score is marked, if one run has it and all had the same data."""
        runs, is_loss = self.comparison.runs, name.endswith("loss")
        scores = [run.get_final_score(name) for run in runs]
        cells = [MISSING if x is None else format_short(x) if is_loss else f"{x:.1%}" for x in scores]
        finite = {index: x for index, x in enumerate(scores) if x is not None and math.isfinite(x)}
        best = (min if is_loss else max)(finite, key=finite.__getitem__, default=None)
        is_comparable = len(finite) > 1 and len({run.summary.settings["Data"] for run in runs}) == 1
        is_marked = best is not None and is_comparable and cells.count(cells[best]) == 1
        return ComparisonRow(name.capitalize(), cells, best if is_marked else None)

    @cached_property
    def _title_width(self) -> float:
        return max(MIN_TITLE_WIDTH, *(measure_text(row.title) + 4 for row in self._rows))

    @property
    def _has_boundaries(self) -> bool:
        return any(run.surface for run in self.comparison.runs)

    @cached_property
    def _chart(self) -> Chart:
        """The losses of all runs, which give every column the same axes."""
        runs = self.comparison.runs
        lines = [line for run in runs for line in _list_loss_lines(run)]
        return Chart("Loss", lines, "log", last_step=max(1, *(run.step_count for run in runs)))

    def _paint_curve_legend(self, painter: QPainter, left: float, boxes: ColumnBoxes, theme: Theme) -> None:
        low, high = (format_short(limit, 2) for limit in self._chart.extent)
        box = QRectF(left + 3, boxes.curves.top(), self._title_width + GAP / 2, LINE_HEIGHT)
        draw_text(painter, box, f"Loss {low}–{high}", theme.muted, LEFT)
        texts = {line.name: line for line in self._chart.lines}
        for index, (name, line) in enumerate(texts.items(), 1):
            if (index + 1) * LINE_HEIGHT <= boxes.curves.height() + 2:
                paint_legend(painter, box.translated(0, index * LINE_HEIGHT), {name: line}, theme)

    def _paint_column(self, painter: QPainter, index: int, boxes: ColumnBoxes, theme: Theme) -> None:
        run = self.comparison.runs[index]
        title = "This run" if run.summary.is_current else f"Run {run.summary.number}"
        draw_text(painter, boxes.header.adjusted(0, 0, 0, -6), title, theme.text, bold=True)
        rule = boxes.header.adjusted(0, HEADER_HEIGHT - 6, 0, -3.5)
        painter.fillRect(rule, theme.get_series_color(run.summary.number - 1))
        if run.surface:
            BoundaryFigure(run.surface, has_test_samples=False).paint_plot(painter, boxes.boundary, theme)
        paint_lines(painter, boxes.curves, self._chart, _list_loss_lines(run), theme)
        painter.setPen(theme.line)
        painter.setBrush(Qt.BrushStyle.NoBrush)
        painter.drawRect(boxes.curves)
        for row_index, row in enumerate(self._rows):
            cell = boxes.table.translated(0, row_index * ROW_HEIGHT)
            draw_text(painter, cell, row.cells[index], theme.text, CENTER, bold=row.best_index == index)
        if self.has_buttons and run.summary.is_restorable:
            painter.setPen(theme.accent)
            painter.drawRoundedRect(boxes.button, 4, 4)
            draw_text(painter, boxes.button, "Restore", theme.accent)


def _list_loss_lines(run: ComparedRun) -> list[ChartLine]:
    curves = {split: run.curves[name] for split in SPLITS if (name := f"{split} loss") in run.curves}
    return [ChartLine(split, curve, width=1.2).subsample() for split, curve in curves.items()]


def build_runs_figure(result: ViewResult[RunComparison]) -> RunsFigure:
    return RunsFigure(result.value, has_buttons=result.input.quality != "export")
