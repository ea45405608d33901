"""A display list of boxes, arrows, labels and number grids, which scales to fit and answers hit tests."""

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QPaintEngine, QPainter, QPainterPath, QPen, QTransform

from visnet.analysis.step_frame import StepFrame
from visnet.analysis.view_state import ViewOptions
from visnet.arrays import Array, Indices
from visnet.explanation.steps import Phase, RecurrentStage
from visnet.formatting import format_number
from visnet.gui.analysis.plotting import (
    CENTER,
    FONT_SIZE,
    LEFT,
    LINE_HEIGHT,
    RIGHT,
    draw_text,
    draw_vertical_text,
    measure_text,
)
from visnet.gui.canvas.painter import count_fitting_characters, format_short_number
from visnet.gui.canvas.scene import compute_color_limit
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity, create_image, get_contrast_color
from visnet.layout.geometry import Point
from visnet.model.element import ElementRef
from visnet.ops import NO_INDEX

NUMBER_SIZE = QSizeF(45, 20)
"""Of a cell that shows its number."""
MIN_NUMBER_WIDTH, MAX_DECIMALS = 30, 3
MIN_FRACTION_WIDTH = 18
"""Of a cell in a grid of numbers from 0 to 1, which need neither a sign nor a leading zero."""
ARROWHEAD_LENGTH, WIRE_RADIUS = 6.0, 7.0
STRIP_HEIGHT, RAMP_WIDTH, VECTOR_PIXEL_RATIO = 12, 54, 3

ColorSelector = Callable[[Theme], QColor]


def get_text_color(theme: Theme) -> QColor:
    return theme.text


def get_muted_color(theme: Theme) -> QColor:
    return theme.muted


def get_accent_color(theme: Theme) -> QColor:
    return theme.accent


def get_line_color(theme: Theme) -> QColor:
    return theme.line


def get_gradient_color(theme: Theme) -> QColor:
    return theme.gradients.to_color(0.85)


@dataclass(frozen=True)
class GridColors:
    """A limit that is None is computed from the whole array."""

    limit: float | None = None
    gradient_limit: float | None = None
    shades: Array | None = None
    """[row, column]: what the colors show in place of the values."""


@dataclass(frozen=True)
class _Grid:
    box: QRectF
    array_ref: ElementRef
    indices: Indices
    """[row, column]: flat indices into the array, or NO_INDEX for an empty cell."""
    is_drawn: bool
    colors: GridColors

    def find_bounds(self, mask: NDArray[np.bool_]) -> QRectF | None:
        """The bounding box of the cells in `mask`, [row, column]."""
        cells = np.argwhere(mask)
        return self.get_cell(*cells.min(0)).united(self.get_cell(*cells.max(0))) if len(cells) else None

    def get_cell(self, row: int, column: int) -> QRectF:
        size = QSizeF(self.box.width() / self.indices.shape[1], self.box.height() / len(self.indices))
        return QRectF(self.box.topLeft() + QPointF(column * size.width(), row * size.height()), size)

    def find_index(self, point: QPointF) -> int:
        rows, columns = self.indices.shape
        row = (point.y() - self.box.top()) * rows // self.box.height()
        column = (point.x() - self.box.left()) * columns // self.box.width()
        return (
            int(self.indices[int(row), int(column)])
            if 0 <= row < rows and 0 <= column < columns
            else NO_INDEX
        )


@dataclass(frozen=True)
class _Link:
    box: QRectF
    options: ViewOptions
    tooltip: str
    element: ElementRef | None


@dataclass
class Sketch[FrameT: StepFrame]:
    """Items are painted in the order in which they were added, and the grids last."""

    frame: FrameT
    size: QSizeF = field(default_factory=QSizeF)
    _items: list[Callable[[QPainter, Theme], None]] = field(default_factory=list)
    _grids: list[_Grid] = field(default_factory=list)
    _links: list[_Link] = field(default_factory=list)
    _outlined: list[tuple[ElementRef, Indices]] = field(default_factory=list)
    _color_limits: dict[int, float] = field(default_factory=dict)
    """By the id of an array that `frame` holds."""

    def add_item(self, paint: Callable[[QPainter, Theme], None]) -> None:
        self._items.append(paint)

    def clear_items(self) -> None:
        self._items.clear()

    def add_link(
        self, box: QRectF, options: ViewOptions, tooltip: str, element: ElementRef | None = None
    ) -> None:
        """A click in `box` sets the view's `options`, and selects `element` instead of the one under it."""
        self._links.append(_Link(box, options, tooltip, element))

    def add_outline(self, array_ref: ElementRef, indices: Indices) -> None:
        """Frame the elements at flat `indices`, wherever a grid displays them."""
        self._outlined.append((array_ref, indices))

    def add_label(
        self,
        box: QRectF,
        text: str,
        color: ColorSelector = get_muted_color,
        align: Qt.AlignmentFlag = CENTER,
        size: int = FONT_SIZE,
    ) -> None:
        self._items.append(
            lambda painter, theme: draw_text(
                painter, box, text, color(theme), align, size=size, tabular=False
            )
        )

    def add_rotated_label(
        self,
        box: QRectF,
        text: str,
        color: ColorSelector,
        size: int = FONT_SIZE,
        align: Qt.AlignmentFlag = LEFT,
    ) -> None:
        self._items.append(
            lambda painter, theme: draw_vertical_text(
                painter, box, text, color(theme), align, size=size, tabular=False
            )
        )

    def add_ramp(self, row: QRectF, low: str, high: str, values: Array) -> QRectF:
        """A color ramp of `values` from -1 to 1 at the right of `row`. Returns the rest of `row`."""
        ramp = QRectF(row.right() - measure_label(high) - RAMP_WIDTH, row.top() + 4, RAMP_WIDTH, 7)
        self.add_label(row, high, align=RIGHT)
        self.add_label(row.adjusted(0, 0, ramp.left() - row.right() - 4, 0), low, align=RIGHT)
        is_backward = self.frame.is_backward

        def paint(painter: QPainter, theme: Theme) -> None:
            color_map = theme.gradients if is_backward else theme.activations
            painter.drawImage(ramp, color_map.to_image(values[None], 1))

        self._items.append(paint)
        return row.adjusted(0, 0, ramp.left() - measure_label(low) - 10 - row.right(), 0)

    def add_box(
        self, box: QRectF, fill: ColorSelector | None, border: ColorSelector | None, radius: float
    ) -> None:
        def paint(painter: QPainter, theme: Theme) -> None:
            painter.setPen(QPen(border(theme), 1.1) if border else QPen(Qt.PenStyle.NoPen))
            painter.setBrush(fill(theme) if fill else Qt.BrushStyle.NoBrush)
            painter.drawRoundedRect(box, radius, radius)

        self._items.append(paint)

    def add_wire(
        self,
        *points: Point,
        color: ColorSelector = get_muted_color,
        width: float = 1.2,
        has_head: bool = True,
    ) -> None:
        """A polyline with rounded corners, and an arrowhead at its end."""
        vertices = [complex(*point) for point in points]
        tip, direction = vertices[-1], (vertices[-1] - vertices[-2]) / abs(vertices[-1] - vertices[-2])
        head_length = ARROWHEAD_LENGTH + width * 1.2
        vertices[-1] -= direction * head_length * 0.8 * has_head
        path = QPainterPath(_to_point(vertices[0]))
        for (before, corner), (_, after) in pairwise(pairwise(vertices)):
            start, end = (
                corner + WIRE_RADIUS * (each - corner) / abs(each - corner) for each in (before, after)
            )
            path.lineTo(_to_point(start))
            path.quadTo(_to_point(corner), _to_point(end))
        path.lineTo(_to_point(vertices[-1]))
        head = [_to_point(tip - direction * head_length * each) for each in (0, 1 + 0.42j, 1 - 0.42j)]

        def paint(painter: QPainter, theme: Theme) -> None:
            painter.strokePath(path, QPen(color(theme), width, c=Qt.PenCapStyle.FlatCap))
            if has_head:
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(color(theme))
                painter.drawConvexPolygon(head)

        self._items.append(paint)

    def add_grid(
        self,
        box: QRectF,
        array_ref: ElementRef,
        indices: Indices,
        *,
        is_drawn: bool = True,
        colors: GridColors | None = None,
    ) -> None:
        """The elements at flat `indices`, [row, column]. A grid that is not drawn is only clickable."""
        self._grids.append(_Grid(box, array_ref, indices, is_drawn, colors or GridColors()))

    def add_vector(self, box: QRectF, array_ref: ElementRef, start: int, count: int) -> None:
        """One row if the numbers fit. Otherwise it wraps into nearly square cells."""
        rows = max(1, round(math.sqrt(count * box.height() / box.width())))
        indices = np.arange(rows * math.ceil(count / rows)).reshape(rows, -1)
        self.add_grid(box, array_ref, np.where(indices < count, start + indices, NO_INDEX))

    def add_picker(self, box: QRectF, array_ref: ElementRef, indices: Indices, marked: range) -> None:
        """A strip with a segment for each of `indices`, in which a click selects that element."""
        pitch = box.width() / len(indices)
        self.add_box(box, lambda theme: theme.panel, get_line_color, 3)
        for position in range(1, len(indices) if pitch >= 5 else 0):
            x = box.left() + position * pitch
            self.add_wire((x, box.top()), (x, box.bottom()), color=get_line_color, width=1, has_head=False)
        window = QRectF(
            box.left() + marked.start * pitch, box.top(), max(len(marked) * pitch, 3), box.height()
        )
        self.add_box(window, lambda theme: apply_opacity(theme.accent, 0.25), get_accent_color, 3)
        self.add_grid(box, array_ref, indices[None], is_drawn=False)

    @staticmethod
    def shows_numbers(box: QRectF, indices: Indices) -> bool:
        rows, columns = map(int, indices.shape)
        return box.width() / columns >= MIN_NUMBER_WIDTH and box.height() / rows >= FONT_SIZE + 1

    def contains_element(self, element: ElementRef) -> bool:
        """Whether a grid displays `element` or, if that is a whole array, a part of it."""
        grids = (
            each for each in self._grids if each.array_ref == ElementRef(element.layer, (), element.tensor)
        )
        return any(
            not element.index or element.to_flat_index(self.frame.graph) in each.indices for each in grids
        )

    def find_link(self, point: QPointF) -> _Link | None:
        return next((link for link in self._links if link.box.contains(point)), None)

    def find_element(self, point: QPointF) -> ElementRef | None:
        if link := self.find_link(point):
            return link.element
        for grid in self._grids:
            if (index := grid.find_index(point)) != NO_INDEX:
                return self._get_element(grid, index)
        return None

    def paint(self, painter: QPainter, theme: Theme) -> None:
        for item in self._items:
            item(painter, theme)
        grids = [grid for grid in self._grids if grid.is_drawn]
        for grid in grids:
            self._paint_grid(painter, grid, theme)
        painter.setBrush(Qt.BrushStyle.NoBrush)
        frame = self.frame
        marked = [(each, 0.75) for each in (*frame.list_operands(), frame.hover) if each]
        marked += [(frame.selection, 1.0)] if frame.selection else []
        for grid in grids:
            for array_ref, indices in self._outlined:
                if array_ref == grid.array_ref and (box := grid.find_bounds(np.isin(grid.indices, indices))):
                    painter.setPen(QPen(theme.text, 1.2, j=Qt.PenJoinStyle.MiterJoin))
                    painter.drawRect(box)
            self._outline_step(painter, grid, theme)
            for element, opacity in marked:
                self._outline_element(painter, grid, element, theme, opacity)

    def _get_element(self, grid: _Grid, index: int) -> ElementRef:
        graph = self.frame.graph
        return ElementRef.from_flat_index(graph, grid.array_ref.layer, index, grid.array_ref.tensor)

    def _get_color_limit(self, values: np.ndarray) -> float:
        if id(values) not in self._color_limits:
            self._color_limits[id(values)] = compute_color_limit(values)
        return self._color_limits[id(values)]

    def _compute_cells(self, grid: _Grid, theme: Theme) -> tuple[NDArray[np.uint32], np.ma.MaskedArray]:
        """Each cell's color and number. A number that the step has not reached is masked."""
        array, scale = self.frame.get_array(grid.array_ref), grid.colors
        value_map = theme.weights if grid.array_ref.is_parameter(self.frame.graph) else theme.activations
        colors = np.full(grid.indices.shape, theme.canvas.rgb(), np.uint32)
        numbers = np.ma.masked_all(grid.indices.shape)
        for color_map, values, is_known, limit, shades in (
            (value_map, array.values, array.has_value, scale.limit, scale.shades),
            (theme.gradients, array.gradients, array.has_gradient, scale.gradient_limit, None),
        ):
            if (mask := is_known.flat[grid.indices] & (grid.indices != NO_INDEX)).any():
                numbers[mask] = values.flat[grid.indices[mask]]
                colored = (numbers.data if shades is None else shades)[mask]
                colors[mask] = color_map.to_pixels(colored, limit or self._get_color_limit(values))
        colors[numbers.filled(0) == -np.inf] = theme.line.rgb()  # A masked score has no magnitude.
        return colors, numbers

    def _paint_grid(self, painter: QPainter, grid: _Grid, theme: Theme) -> None:
        colors, numbers = self._compute_cells(grid, theme)
        if not self.shows_numbers(grid.box, grid.indices):
            _paint_heatmap(painter, grid, colors, numbers.filled(0), theme)
            return
        for row, column in np.argwhere(grid.indices != NO_INDEX).tolist():
            box, fill = grid.get_cell(row, column), QColor.fromRgb(int(colors[row, column]))
            painter.setPen(QPen(theme.line, 0.8))
            painter.setBrush(fill)
            painter.drawRect(box)
            if (number := numbers[row, column]) is not np.ma.masked:
                character_count = count_fitting_characters(box.width() - 2, FONT_SIZE)
                text = format_short_number(float(number), _count_decimals(number), character_count)
                draw_text(painter, box.adjusted(-3, 0, 3, 0), text, get_contrast_color(fill))

    def _outline_step(self, painter: QPainter, grid: _Grid, theme: Theme) -> None:
        """A step computes one element, a token's row, or one or more whole grids."""
        position = self.frame.position
        if position is None or position.step.layer != grid.array_ref.layer:
            return
        step = position.step
        if step.element.index:
            self._outline_element(painter, grid, step.element, theme)
        elif step.element == grid.array_ref and not isinstance(step.stage, RecurrentStage):
            offsets = step.stage.to_order_indices(grid.indices) - step.order_index
            if step.phase is not Phase.LOSS and (
                box := grid.find_bounds((offsets >= 0) & (offsets < step.element_count))
            ):
                _paint_outline(painter, box, theme)
        elif step.time_index is not None and self.frame.is_current(
            self._get_element(grid, grid.indices[0, 0])
        ):
            _paint_outline(painter, grid.box, theme)

    def _outline_element(
        self, painter: QPainter, grid: _Grid, element: ElementRef, theme: Theme, opacity: float = 1
    ) -> None:
        if ElementRef(element.layer, (), element.tensor) == grid.array_ref:
            for row, column in np.argwhere(grid.indices == element.to_flat_index(self.frame.graph)):
                _paint_outline(painter, grid.get_cell(row, column), theme, opacity)


def draw_pixels(painter: QPainter, box: QRectF, colors: Array) -> None:
    """Fill `box` with [row, column] `colors`, each 0xAARRGGBB."""
    (rows, columns), image = colors.shape, create_image(colors)
    if painter.paintEngine().type() != QPaintEngine.Type.Raster:
        # Viewers of vector files blur an enlarged image.
        sides = box.width() / columns, box.height() / rows
        width, height = (math.ceil(side * VECTOR_PIXEL_RATIO) for side in sides)
        image = image.scaled(columns * width, rows * height)
    painter.drawImage(box, image)


def _paint_heatmap(
    painter: QPainter, grid: _Grid, colors: NDArray[np.uint32], numbers: Array, theme: Theme
) -> None:
    """For cells that are too small for numbers other than fractions."""
    cell = grid.get_cell(0, 0)
    draw_pixels(painter, grid.box, colors)
    painter.setPen(QPen(theme.line, 0.8))
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.drawRect(grid.box)
    if min(cell.width(), cell.height()) >= MIN_FRACTION_WIDTH and ((numbers >= 0) & (numbers <= 1)).all():
        for row, column in np.argwhere(numbers >= 0.005).tolist():
            text = f"{numbers[row, column]:.2f}".removeprefix("0").replace("1.00", "1")
            color = get_contrast_color(QColor.fromRgb(int(colors[row, column])))
            draw_text(painter, grid.get_cell(row, column), text, color, size=FONT_SIZE - 1)


def _paint_outline(painter: QPainter, box: QRectF, theme: Theme, opacity: float = 1) -> None:
    """With a halo, for contrast with cells of any color."""
    for color, width in ((theme.canvas, 4.2), (apply_opacity(theme.accent, opacity), 2)):
        painter.setPen(QPen(color, width, j=Qt.PenJoinStyle.MiterJoin))
        painter.drawRect(box)


def _count_decimals(number: float) -> int:
    """As few as give the float32 `number` exactly, and at most MAX_DECIMALS."""
    exact = (count for count in range(MAX_DECIMALS) if np.float32(round(number, count)) == np.float32(number))
    return next(exact, MAX_DECIMALS)


def _to_point(point: complex) -> QPointF:
    return QPointF(point.real, point.imag)


def center_box(x: float, y: float, width: float, height: float = LINE_HEIGHT) -> QRectF:
    return QRectF(x - width / 2, y - height / 2, width, height)


def measure_label(text: str, size: int = FONT_SIZE) -> float:
    return measure_text(text, size) + 4


def format_element_tooltip(frame: StepFrame, element: ElementRef | None) -> str:
    if element is None:
        return ""
    array = frame.get_array(ElementRef(element.layer, (), element.tensor))
    text = f"{element} = {format_number(array.values[element.index])}"
    has_gradient = array.has_gradient[element.index]
    return f"{text}, gradient {format_number(array.gradients[element.index])}" if has_gradient else text


class SketchFigure[FrameT: StepFrame](ABC):
    """A figure whose sketch is centered in its area, and scaled to fit by at most MAX_SCALE."""

    MAX_SCALE = 1.3

    def __init__(self, frame: FrameT) -> None:
        self.frame = frame
        self._fitted: tuple[QRectF, Sketch[FrameT], QTransform] | None = None

    @abstractmethod
    def build_sketch(self, available: QSizeF) -> Sketch[FrameT]: ...

    def get_export_size(self) -> QSizeF:
        return self.build_sketch(QSizeF(1100, 1000)).size * self.MAX_SCALE

    def paint(self, painter: QPainter, area: QRectF, theme: Theme) -> None:
        sketch, transform = self._fit_sketch(area)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, False)
        painter.setTransform(transform, combine=True)
        sketch.paint(painter, theme)
        painter.restore()

    def find_element(self, area: QRectF, point: QPointF) -> ElementRef | None:
        sketch, transform = self._fit_sketch(area)
        return sketch.find_element(transform.inverted()[0].map(point))

    def contains_element(self, area: QRectF, element: ElementRef) -> bool:
        return self._fit_sketch(area)[0].contains_element(element)

    def find_options(self, area: QRectF, point: QPointF) -> ViewOptions | None:
        link = self._find_link(area, point)
        return link.options if link else None

    def format_tooltip_at(self, area: QRectF, point: QPointF) -> str:
        if link := self._find_link(area, point):
            return link.tooltip
        return format_element_tooltip(self.frame, self.find_element(area, point))

    def _find_link(self, area: QRectF, point: QPointF) -> _Link | None:
        sketch, transform = self._fit_sketch(area)
        return sketch.find_link(transform.inverted()[0].map(point))

    def _fit_sketch(self, area: QRectF) -> tuple[Sketch[FrameT], QTransform]:
        if self._fitted is None or self._fitted[0] != area:
            sketch = self.build_sketch(area.size())
            # An item may refer to its sketch, and the cycle would keep a large recording alive.
            weakref.finalize(self, sketch.clear_items)
            width, height = sketch.size.width(), sketch.size.height()
            scale = max(min(area.width() / width, area.height() / height, self.MAX_SCALE), 0.01)
            origin = area.center() - QPointF(width, height) * scale / 2
            self._fitted = area, sketch, QTransform(scale, 0, 0, scale, origin.x(), origin.y())
        return self._fitted[1:]
