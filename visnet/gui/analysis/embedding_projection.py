"""The Embedding view: each token as a labeled point."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF
from PySide6.QtGui import QPainter, QPen

from visnet.analysis.embedding_projection import EmbeddingProjection
from visnet.analysis.view_input import ViewResult
from visnet.arrays import Array
from visnet.formatting import format_number
from visnet.gui.analysis.plotting import (
    AXIS_MARGINS,
    LEFT,
    LINE_HEIGHT,
    draw_text,
    find_nearest,
    measure_text,
    paint_axes,
    paint_dots,
    paint_ring,
    to_points,
    to_polygon,
)
from visnet.gui.analysis.sketch import center_box
from visnet.gui.text.tokens import outline_rounded
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity
from visnet.model.element import ElementRef

TOKEN_KINDS = "lowercase", "capitalized", "digits", "other"
LABEL_SIZE, LABEL_HEIGHT, MAX_LABEL_WIDTH = 12, 11, 110
DOT_DIAMETER, PLOT_PADDING = 5, 0.08
LABEL_DIRECTIONS = np.tile([(1, 0), (-1, 0), (0, -1), (0, 1), (1, -1), (-1, 1), (1, 1), (-1, -1)], (3, 1))
LABEL_DISTANCES = np.repeat([3.5, 11, 20], 8)[:, None]
"""With LABEL_DIRECTIONS, the candidate positions of a label around its point."""


def _classify_token(label: str) -> int:
    """An index of TOKEN_KINDS."""
    first = label.lstrip("␣#")[:1]
    return [first.isalpha() and not first.isupper(), first.isupper(), first.isdigit(), True].index(True)


class EmbeddingFigure:
    def __init__(self, result: ViewResult[EmbeddingProjection]) -> None:
        projection = self.projection = result.value
        self.has_axes = len(projection.basis) <= 2
        self.kinds = np.array([_classify_token(label) for label in projection.labels])
        ids = projection.token_ids.tolist()
        self.focus = next(
            (
                ids.index(each.index[0])
                for each in (result.hover, result.selection)
                if each
                and (each.layer, each.tensor) == (projection.layer, "weight")
                and each.index
                and each.index[0] in ids
            ),
            None,
        )
        low, high = projection.points.min(0), projection.points.max(0)
        margin = np.where(high > low, high - low, 1) * PLOT_PADDING
        self.low, self.high = low - margin, high + margin

    def get_export_size(self) -> QSizeF:
        return QSizeF(640, 460)

    def _get_plot(self, area: QRectF) -> QRectF:
        left, bottom = AXIS_MARGINS if self.has_axes else (0, 0)
        return area.adjusted(left, LINE_HEIGHT + 4, -1, -bottom - LINE_HEIGHT - 3)

    def _get_points(self, area: QRectF) -> Array:
        return to_points(self._get_plot(area), (self.projection.points - self.low) / (self.high - self.low))

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        plot, points = self._get_plot(area), self._get_points(area)
        draw_text(
            painter,
            QRectF(area.topLeft(), QSizeF(area.width(), LINE_HEIGHT)),
            self._format_title(),
            theme.text,
            LEFT,
            tabular=False,
        )
        if self.has_axes:
            paint_axes(
                painter,
                plot,
                self.low,
                self.high,
                ("feature 0", "feature 1" * (len(self.projection.basis) == 2)),
                theme,
            )
        else:
            outline_rounded(painter, plot, theme.line)
        neighbors = [] if self.focus is None else self.projection.list_neighbors(self.focus)
        if self.focus is not None:
            painter.setPen(QPen(apply_opacity(theme.accent, 0.55), 1.2))
            for index in neighbors:
                painter.drawLine(QPointF(*points[self.focus]), QPointF(*points[index]))
            paint_ring(painter, QPointF(*points[self.focus]), DOT_DIAMETER, theme)
        for kind in np.unique(self.kinds).tolist():
            paint_dots(
                painter, to_polygon(points[self.kinds == kind]), theme.get_class_color(kind), DOT_DIAMETER
            )
        self._paint_labels(
            painter, plot, points, [] if self.focus is None else [self.focus, *neighbors], theme
        )
        self._paint_legend(
            painter, QRectF(area.left(), area.bottom() - LINE_HEIGHT, area.width(), LINE_HEIGHT), theme
        )

    def _format_title(self) -> str:
        projection = self.projection
        count, width = len(projection.token_ids), len(projection.basis)
        tokens = (
            f"{count} of {projection.vocabulary_size:,}" if count < projection.vocabulary_size else str(count)
        )
        plane = f", {width} features. The plane has {projection.variance_fraction:.0%} of their variance"
        return f"{tokens} tokens{plane * (not self.has_axes)}"

    def _paint_labels(
        self, painter: QPainter, plot: QRectF, points: Array, focused: list[int], theme: Theme
    ) -> None:
        """Each goes to the nearest free spot around its point, or is left out. The sample's go first."""
        projection = self.projection
        in_sample = np.isin(projection.token_ids, list(projection.sample_ids))
        centers, radii = points, np.full(points.shape, DOT_DIAMETER / 2 - 0.5)
        plot_center, plot_radius = np.array(plot.center().toTuple()), np.array(plot.size().toTuple()) / 2
        for index in dict.fromkeys([*focused, *np.argsort(~in_sample, kind="stable").tolist()]):
            text = projection.labels[index]
            radius = np.array([min(measure_text(text, LABEL_SIZE), MAX_LABEL_WIDTH) + 1, LABEL_HEIGHT]) / 2
            candidates = points[index] + LABEL_DIRECTIONS * (radius + LABEL_DISTANCES)
            overlaps = (np.abs(candidates[:, None] - centers) < radius + radii).all(2).any(1)
            is_free = ~overlaps & (np.abs(candidates - plot_center) <= plot_radius - radius).all(1)
            if not is_free.any():
                continue
            center = candidates[choice := int(is_free.argmax())]
            if LABEL_DISTANCES[choice, 0] > DOT_DIAMETER:
                painter.setPen(QPen(apply_opacity(theme.muted, 0.5), 0.6))
                painter.drawLine(
                    QPointF(*points[index]), QPointF(*center - LABEL_DIRECTIONS[choice] * radius)
                )
            color = theme.accent if index in focused else theme.text if in_sample[index] else theme.muted
            box = center_box(center[0], center[1], 2 * radius[0] + 4)
            draw_text(painter, box, text, color, size=LABEL_SIZE, tabular=False)
            centers, radii = np.vstack([centers, center]), np.vstack([radii, radius])

    def _paint_legend(self, painter: QPainter, row: QRectF, theme: Theme) -> None:
        kinds = np.unique(self.kinds).tolist()
        for kind in kinds if len(kinds) > 1 else ():
            center = np.array([[row.left() + DOT_DIAMETER / 2, row.center().y()]])
            paint_dots(painter, to_polygon(center), theme.get_class_color(kind), DOT_DIAMETER)
            draw_text(painter, row.adjusted(DOT_DIAMETER + 4, 0, 0, 0), TOKEN_KINDS[kind], theme.muted, LEFT)
            row = row.adjusted(measure_text(TOKEN_KINDS[kind]) + DOT_DIAMETER + 14, 0, 0, 0)

    def find_element(self, area: QRectF, point: QPointF) -> ElementRef | None:
        index, projection = find_nearest(self._get_points(area), point, 10), self.projection
        return (
            None
            if index is None
            else ElementRef(projection.layer, (int(projection.token_ids[index]), 0), "weight")
        )

    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str:
        if (index := find_nearest(self._get_points(area), point, 10)) is None:
            return ""
        labels, cosines = self.projection.labels, self.projection.similarities[index]
        nearest = (
            f"{labels[each]} ({format_number(cosines[each], 2)})"
            for each in self.projection.list_neighbors(index)
        )
        token_id = self.projection.token_ids[index]
        return f"{labels[index]}, token {token_id}. Nearest by cosine: {', '.join(nearest)}"
