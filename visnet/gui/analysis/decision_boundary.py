"""The decision boundary, with a thumbnail of each hidden neuron's activation."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPen, QPolygonF

from visnet.analysis.decision_boundary import (
    DecisionSurface,
    PlotDomain,
    select_plotted_rows,
)
from visnet.analysis.view_input import ViewResult
from visnet.arrays import Array, Floats
from visnet.data.dataset import Dataset, Samples
from visnet.data.splits.holdout import is_held_out
from visnet.gui.analysis.charts import Chart
from visnet.gui.analysis.curves import CurvesFigure
from visnet.gui.analysis.plotting import (
    AXIS_MARGINS,
    LEFT,
    LINE_HEIGHT,
    draw_text,
    find_nearest,
    fit_square_plot,
    measure_text,
    paint_axes,
    paint_dots,
    paint_ring,
    to_points,
    to_polygon,
)
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity
from visnet.model.element import ElementRef
from visnet.training.metrics import TEST, UNVERIFIED
from visnet.workspace.sample import Split

GAP, MAX_THUMBNAIL_SIZE, MIN_THUMBNAIL_SIZE = 3, 96, 12
MIN_CHART_HEIGHT = 75
KEY_WIDTH, KEY_GAP, MAX_CLASS_LINES = 11, 8, 5
CLASS_OPACITY = 0.34
"""The class color's opacity at full confidence, low enough that the points stay visible."""
ACTIVATION_OPACITY, VALUE_LEVELS = 0.72, 15
PLOT_FRACTION = 0.72
"""The plot's largest share of the area's longer side. The thumbnails and the legend get the rest."""


@dataclass(frozen=True)
class BoundaryFigure:
    surface: DecisionSurface
    highlighted_input: Floats | None = None
    """A raw input to mark with a ring."""
    neuron: ElementRef | None = None
    """A hidden neuron whose activation is drawn instead of the predictions."""
    selection: ElementRef | None = None
    split_name: str = TEST
    """What the legend calls the test samples."""
    has_thumbnails: bool = True
    has_test_samples: bool = True
    loss_chart: Chart | None = None
    """Drawn under the legend, if the area is tall enough. It requires that there are no thumbnails."""

    def get_export_size(self) -> QSizeF:
        return QSizeF(680, 380)

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        domain, plot = self.surface.domain, self.get_plot_rect(area)
        thumbnails = self.layout_thumbnails(area)
        self.paint_plot(painter, plot, theme)
        paint_axes(painter, plot, domain.low, domain.high, domain.names, theme)
        self._paint_thumbnails(painter, self._get_side_rect(area), thumbnails, theme)
        self._paint_legend(painter, area, theme)
        if self.loss_chart and (chart_rect := self._get_chart_rect(area)).height() >= MIN_CHART_HEIGHT:
            CurvesFigure([self.loss_chart]).paint(painter, chart_rect, theme)

    def paint_plot(self, painter: QPainter, plot: QRectF, theme: Theme) -> None:
        """The surface and the samples, without axes."""
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        enlarged = self.enlarged_neuron
        painter.drawImage(
            plot, self._render_activation(enlarged, theme) if enlarged else self._render_predictions(theme)
        )
        self._paint_samples(painter, plot, theme)
        if enlarged:
            _paint_neuron_title(painter, plot, enlarged, theme)

    @property
    def enlarged_neuron(self) -> ElementRef | None:
        """The hidden neuron under the pointer, or else the selected one."""
        hidden = self.surface.hidden
        for each in (self.neuron, self.selection):
            is_neuron = each and each.index and each.tensor is None and each.layer in hidden
            if each and is_neuron and each.index[0] < hidden[each.layer].shape[2]:
                return each
        return None

    def get_plot_rect(self, area: QRectF) -> QRectF:
        if not self._hidden_counts:
            plot = fit_square_plot(
                area.adjusted(0, 0, 0, -LINE_HEIGHT * self._count_legend_lines(area)), area.width() - 8
            )
            return plot.translated((area.right() - 8 - plot.right()) / 2, 0)
        if area.height() > area.width():
            return fit_square_plot(area, min(area.width() - 8, area.height() * PLOT_FRACTION))
        return fit_square_plot(area, area.width() * PLOT_FRACTION)

    def map_to_input(self, area: QRectF, point: QPointF) -> Floats | None:
        plot = self.get_plot_rect(area)
        if not plot.contains(point):
            return None
        position = (point.x() - plot.left()) / plot.width(), (plot.bottom() - point.y()) / plot.height()
        inputs: Floats = self.surface.domain.to_inputs(np.array([position]))[0]
        return inputs

    def find_row(self, area: QRectF, point: QPointF) -> tuple[Split, int] | None:
        splits: dict[Split, Samples] = {"train": self.surface.dataset.train}
        if self.has_test_samples:
            splits["test"] = self.surface.dataset.test
        for split, samples in splits.items():
            rows = select_plotted_rows(samples)
            positions = self.surface.domain.to_positions(samples.inputs[rows])
            if (
                index := find_nearest(to_points(self.get_plot_rect(area), positions), point, max_distance=3)
            ) is not None:
                return split, int(rows[index])
        return None

    def layout_thumbnails(self, area: QRectF) -> dict[ElementRef, QRectF]:
        """Each layer gets a title line and rows of thumbnails, at the largest size that fits."""
        side, counts = self._get_side_rect(area), self._hidden_counts
        height = side.height() - LINE_HEIGHT * (len(counts) + self._count_legend_lines(area)) - GAP
        for pitch in range(MAX_THUMBNAIL_SIZE, MIN_THUMBNAIL_SIZE - 1, -1):
            columns = max(1, int((side.width() + GAP) // pitch))
            if pitch * sum(math.ceil(count / columns) for count in counts.values()) <= height:
                break
        boxes, top, bottom = {}, side.top(), side.bottom() - LINE_HEIGHT * self._count_legend_lines(area)
        for layer, count in counts.items():
            rows = math.ceil(count / columns)
            for unit in range(count):
                row, column = divmod(unit, math.ceil(count / rows))
                box = QRectF(
                    side.left() + column * pitch, top + LINE_HEIGHT + row * pitch, pitch - GAP, pitch - GAP
                )
                if box.bottom() <= bottom:
                    boxes[ElementRef(layer, (unit,))] = box
            top += LINE_HEIGHT + rows * pitch
        return boxes

    @property
    def _hidden_counts(self) -> dict[str, int]:
        """The number of thumbnails of each layer."""
        return {name: each.shape[2] for name, each in self.surface.hidden.items() if self.has_thumbnails}

    def _wrap_legend(self, area: QRectF) -> tuple[list[list[int]], list[str]]:
        """Return the class indices on each line, and the lines of the note."""
        # Without thumbnails the legend's width depends on its height, but exceeds half the area's.
        width = self._get_side_rect(area).width() if self._hidden_counts else area.width() / 2
        lines, right = list[list[int]]([[]]), 0.0
        for index, name in enumerate(self._class_names):
            if lines[-1] and right + KEY_WIDTH + measure_text(name) > width and len(lines) < MAX_CLASS_LINES:
                lines, right = [*lines, []], 0.0
            lines[-1].append(index)
            right += KEY_WIDTH + measure_text(name) + KEY_GAP
        note = ["Other inputs are", "at their means"] * (len(self.surface.domain.mean_sample) > 2)
        return lines, [" ".join(note)] if note and measure_text(" ".join(note)) <= width else note

    @property
    def _class_names(self) -> tuple[str, ...]:
        return self.surface.dataset.class_names or ("low", "high")

    def _count_legend_lines(self, area: QRectF) -> int:
        class_lines, note = self._wrap_legend(area)
        return len(class_lines) + self.has_test_samples + len(note)

    def _get_chart_rect(self, area: QRectF) -> QRectF:
        return QRectF(QPointF(area.left(), self._get_side_rect(area).bottom() + GAP), area.bottomRight())

    def _get_side_rect(self, area: QRectF) -> QRectF:
        plot = self.get_plot_rect(area)
        if not self._hidden_counts:
            height = LINE_HEIGHT * self._count_legend_lines(area)
            return QRectF(plot.left(), plot.bottom() + AXIS_MARGINS[1], area.right() - plot.left(), height)
        if area.height() > area.width():
            return QRectF(QPointF(area.left() + 4, plot.bottom() + AXIS_MARGINS[1]), area.bottomRight())
        return QRectF(
            QPointF(plot.right() + 12, area.top()), QPointF(area.right() - 2, plot.bottom() + AXIS_MARGINS[1])
        )

    def _render_predictions(self, theme: Theme) -> QImage:
        predictions, dataset = np.nan_to_num(self.surface.predictions).clip(-1e9, 1e9), self.surface.dataset
        if dataset.class_names:
            runner_up, best = np.moveaxis(np.sort(predictions, axis=2)[..., -2:], 2, 0)
            colors = _to_rgb_array(theme.classes)[predictions.argmax(axis=2) % len(theme.classes)]
            opacity = CLASS_OPACITY * np.sqrt((best - runner_up).clip(0, 1))[..., None]
        else:
            middle, limit = _compute_target_range(dataset)
            packed = theme.activations.to_pixels(predictions[..., 0] - middle, limit)
            colors, opacity = packed[..., None] >> np.array([16, 8, 0]) & 255, np.array(0.7)
        mixed = (_to_rgb_array((theme.canvas,)) * (1 - opacity) + colors * opacity).astype(np.uint8)
        height, width, _ = mixed.shape
        return QImage(mixed.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()

    def _render_activation(self, neuron: ElementRef, theme: Theme) -> QImage:
        values = self.surface.hidden[neuron.layer][..., neuron.index[0]]
        return theme.activations.to_image(values, max(1, float(np.abs(values).max())) / ACTIVATION_OPACITY)

    def _paint_samples(self, painter: QPainter, plot: QRectF, theme: Theme) -> None:
        # In a good regression fit, a point has the color of the surface under it, so it needs an outline.
        outline = (
            apply_opacity(theme.canvas, 0.8)
            if self.surface.dataset.class_names
            else apply_opacity(theme.muted, 0.6)
        )
        diameter = min(9, 2.4 + plot.width() / 75, plot.width() / 42)
        painter.save()
        painter.setClipRect(plot)
        for is_test, color, group_points in _group_points(
            self.surface.dataset, self.surface.domain, plot.getRect(), theme
        ):
            if is_test and not self.has_test_samples:
                continue
            paint_dots(
                painter, group_points, theme.text if is_test else outline, diameter + min(1.3, diameter / 3)
            )
            paint_dots(painter, group_points, color, diameter - 0.2 * is_test)
        if self.highlighted_input is not None:
            center = QPointF(
                *to_points(plot, self.surface.domain.to_positions(self.highlighted_input[None]))[0]
            )
            paint_ring(painter, center, diameter + 1.5, theme)
        painter.restore()

    def _paint_thumbnails(
        self, painter: QPainter, side: QRectF, boxes: dict[ElementRef, QRectF], theme: Theme
    ) -> None:
        layers = [element.layer for element in boxes]
        for element, box in boxes.items():
            if element.index == (0,):
                displayed, width = layers.count(element.layer), self.surface.widths[element.layer]
                title = element.layer + (f": first {displayed} of {width:,}" if displayed < width else "")
                if element.layer == layers[-1] and (
                    omitted_count := len(self.surface.widths) - len(set(layers))
                ):
                    title += f" (and {omitted_count} more)"
                draw_text(
                    painter,
                    QRectF(box.left(), box.top() - LINE_HEIGHT, side.width(), LINE_HEIGHT),
                    title,
                    theme.muted,
                    LEFT,
                )
            painter.drawImage(box, self._render_activation(element, theme))
            painter.setPen(
                QPen(theme.accent, 2) if element in (self.neuron, self.selection) else QPen(theme.line)
            )
            painter.setBrush(Qt.BrushStyle.NoBrush)
            painter.drawRect(box)

    def _paint_legend(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        side, (class_lines, note) = self._get_side_rect(area), self._wrap_legend(area)
        colors = [theme.get_class_color(index) for index in range(len(self.surface.dataset.class_names))] or [
            theme.activations.to_color(value) for value in (-1, 1)
        ]
        lines = [[(self._class_names[i], colors[i], theme.canvas) for i in line] for line in class_lines]
        if self.has_test_samples:
            gray = theme.splits["training"]
            lines.append([("training", gray, theme.canvas), (self.split_name, gray, theme.text)])
        box = QRectF(
            side.left(), side.bottom() - LINE_HEIGHT * (len(lines) + len(note)), side.width(), LINE_HEIGHT
        )
        for entries in lines:
            left = box.left()
            for name, color, outline in entries:
                if left + 30 < box.right():
                    center = QPolygonF([QPointF(left + 4, box.center().y())])
                    paint_dots(painter, center, outline, 8)
                    paint_dots(painter, center, color, 6.5)
                    draw_text(
                        painter, box.adjusted(left + KEY_WIDTH - box.left(), 0, 0, 0), name, theme.muted, LEFT
                    )
                    left += KEY_WIDTH + measure_text(name) + KEY_GAP
            box.translate(0, LINE_HEIGHT)
        for index, text in enumerate(note):
            draw_text(painter, box.translated(0, index * LINE_HEIGHT), text, theme.muted, LEFT)


def build_boundary_figure(result: ViewResult[DecisionSurface]) -> BoundaryFigure:
    split_name = TEST if is_held_out(result.input.model, result.value.dataset) else UNVERIFIED
    options = result.input.options
    return BoundaryFigure(
        result.value,
        selection=result.selection,
        split_name=split_name,
        has_thumbnails=bool(options["neurons"]),
        has_test_samples=bool(options["test"]),
    )


def _paint_neuron_title(painter: QPainter, plot: QRectF, neuron: ElementRef, theme: Theme) -> None:
    title = f"Activation of {neuron}"
    box = QRectF(plot.left(), plot.top(), min(measure_text(title) + 12, plot.width()), LINE_HEIGHT + 2)
    painter.fillRect(box, apply_opacity(theme.canvas, 0.9))
    draw_text(painter, box, title, theme.accent)


def _to_rgb_array(colors: tuple[QColor, ...]) -> Array:
    return np.array([(color.red(), color.green(), color.blue()) for color in colors])


@lru_cache(6)
def _compute_target_range(dataset: Dataset) -> tuple[float, float]:
    """Return the midpoint and half-width of the first target's range from the 2nd to the 98th percentile."""
    first = dataset.train.targets[select_plotted_rows(dataset.train)].reshape(-1, dataset.outputs)[:, 0]
    low, high = np.quantile(first, [0.02, 0.98])
    return float(low + high) / 2, float(high - low) / 2


@lru_cache(6)
def _group_points(
    dataset: Dataset, domain: PlotDomain, plot: tuple[float, float, float, float], theme: Theme
) -> list[tuple[bool, QColor, QPolygonF]]:
    """Group the samples by split and color. Cached, since they do not move during training."""
    groups = []
    for is_test, samples in ((False, dataset.train), (True, dataset.test)):
        displayed = samples.take(select_plotted_rows(samples))
        points, levels = to_points(QRectF(*plot), domain.to_positions(displayed.inputs)), displayed.targets
        if not dataset.class_names:
            middle, limit = _compute_target_range(dataset)
            offsets = (levels.reshape(-1, dataset.outputs)[:, 0] - middle) / (limit or 1)
            levels = np.round(offsets.clip(-1, 1) * VALUE_LEVELS)
        for level in np.unique(levels):
            value_color = theme.activations.to_color(level, VALUE_LEVELS)
            color = theme.get_class_color(int(level)) if dataset.class_names else value_color
            groups.append((is_test, color, to_polygon(points[levels == level])))
    return groups
