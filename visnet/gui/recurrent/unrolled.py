"""A recurrent layer unrolled over time: a column for each step, above the weights that all steps share."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PySide6.QtCore import QRectF, QSizeF

from visnet.analysis.recurrence import Recurrence, RecurrenceFrame, compute_magnitude_limit
from visnet.analysis.view_input import ViewResult
from visnet.explanation.recurrent import format_equation
from visnet.gui.analysis.plotting import LEFT, LINE_HEIGHT, RIGHT, format_short
from visnet.gui.analysis.sketch import (
    NUMBER_SIZE,
    STRIP_HEIGHT,
    Sketch,
    SketchFigure,
    center_box,
    get_accent_color,
    get_gradient_color,
    get_line_color,
    get_muted_color,
    get_text_color,
    measure_label,
)
from visnet.layout.geometry import Point
from visnet.model.element import ElementRef
from visnet.ops.recurrent.cell import HIDDEN, Slot

MAX_NUMBERED_WIDTH = 3
"""The longest vector that is shown as numbers."""
MAX_NUMBERED_WEIGHT_SHAPE = 4, 8
HEATMAP_WIDTH, WEIGHT_HEATMAP_SIZE = 48.0, QSizeF(110, 40)
ROW_HEIGHT, ROW_GAP, CELL_PADDING = NUMBER_SIZE.height(), 3.0, 6.0
STEP_GAP, ARROW_HEIGHT, SECTION_GAP = 26.0, 24.0, 10.0
MIN_STEP_COUNT, MIN_SCALE = 3, 0.85
"""More than MIN_STEP_COUNT steps are shown only while the sketch need not shrink below MIN_SCALE."""
MAX_ARROW_WIDTH = 4.5
WEIGHT_SYMBOLS = {"weight": "W", "recurrent_weight": "U", "bias": "b", "recurrent_bias": "b′"}


class UnrolledFigure(SketchFigure[RecurrenceFrame]):
    def __init__(self, result: ViewResult[Recurrence]) -> None:
        super().__init__(RecurrenceFrame(result))

    def build_sketch(self, available: QSizeF) -> Sketch[RecurrenceFrame]:
        return _UnrolledLayout(self.frame, available).build_sketch()


@dataclass(frozen=True)
class _UnrolledLayout:
    """From the top: the network's output, the cell, its input, the time axis, and the weights."""

    frame: RecurrenceFrame
    available: QSizeF

    @property
    def recurrence(self) -> Recurrence:
        return self.frame.recurrence

    @cached_property
    def sketch(self) -> Sketch[RecurrenceFrame]:
        return Sketch(self.frame)

    @cached_property
    def source(self) -> str:
        return self.recurrence.graph[self.recurrence.layer].inputs[0]

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        """From the top, so that a step computes them upward."""
        return self.recurrence.op.cell.ordered_slots[::-1]

    @cached_property
    def vector_width(self) -> float:
        units = self.recurrence.op.units
        if units > MAX_NUMBERED_WIDTH:
            return HEATMAP_WIDTH
        features = self.recurrence.graph.shapes[self.source][-1]
        return NUMBER_SIZE.width() * max(units, features * (features <= MAX_NUMBERED_WIDTH))

    @cached_property
    def left(self) -> float:
        """The width of the row titles."""
        return max(measure_label(self._format_row_title(slot)) for slot in self.slots) + 4

    @property
    def pitch(self) -> float:
        return self.vector_width + 2 * CELL_PADDING + STEP_GAP

    @cached_property
    def cell_box(self) -> QRectF:
        """Of the step whose column is centered on x = 0."""
        height = len(self.slots) * (ROW_HEIGHT + ROW_GAP) - ROW_GAP + 2 * CELL_PADDING
        width = self.pitch - STEP_GAP
        return QRectF(-width / 2, ROW_HEIGHT + ARROW_HEIGHT, width, height)

    @property
    def input_y(self) -> float:
        return self.cell_box.bottom() + ARROW_HEIGHT + ROW_HEIGHT / 2

    @cached_property
    def times(self) -> range:
        """The page of time indices that contains the focus."""
        recurrence, frame = self.recurrence, self.frame
        height = self.input_y + 150
        width = self.available.width() / min(max(self.available.height() / height, MIN_SCALE / 2), MIN_SCALE)
        count = int((width - self.left - 2 * STEP_GAP) / self.pitch)
        if count + 1 >= recurrence.length:  # A single remaining step does not get a second page.
            return range(recurrence.length)
        count = min(max(count, MIN_STEP_COUNT), recurrence.length)
        default = recurrence.length - 1 if frame.is_backward != recurrence.op.reverse else 0
        start = min((frame.focus[0] if frame.focus else default) // count * count, recurrence.length - count)
        return range(start, start + count)

    @property
    def columns_width(self) -> float:
        return len(self.times) * self.pitch + STEP_GAP + 12

    def get_column_x(self, time: int) -> float:
        return self.left + 12 + STEP_GAP / 2 + (time - self.times.start + 0.5) * self.pitch

    def get_slot_y(self, slot: Slot) -> float:
        return (
            self.cell_box.top()
            + CELL_PADDING
            + self.slots.index(slot) * (ROW_HEIGHT + ROW_GAP)
            + ROW_HEIGHT / 2
        )

    def build_sketch(self) -> Sketch[RecurrenceFrame]:
        self._add_row_titles()
        for time in self.times:
            self._add_cell(time)
            self._add_input(time)
            self._add_output(time)
        for time in range(self.times.start, self.times.stop + 1):
            self._add_state_arrows(time)
        y = self._add_time_axis(self.input_y + ROW_HEIGHT / 2 + 3)
        y = self._add_gradient_sizes(y)
        right, bottom = self._add_weights(y + SECTION_GAP)
        self.sketch.size = QSizeF(max(right, self.left + self.columns_width + 12), bottom + 2)
        return self.sketch

    def _format_row_title(self, slot: Slot) -> str:
        return f"{slot.title}  {slot.symbol}"

    def _add_row_title(self, y: float, title: str) -> None:
        self.sketch.add_label(QRectF(0, y - LINE_HEIGHT / 2, self.left - 4, LINE_HEIGHT), title, align=RIGHT)

    def _add_row_titles(self) -> None:
        for slot in self.slots:
            self._add_row_title(self.get_slot_y(slot), self._format_row_title(slot))
        self._add_row_title(self.input_y, f"{self.source}  x")
        graph, layer = self.recurrence.graph, self.recurrence.layer
        consumers = [each.name for each in graph.find_consumers(layer)]
        shows_output = any(map(self._find_output_rows, range(self.recurrence.length)))
        self._add_row_title(
            ROW_HEIGHT / 2, graph.output.name if shows_output else f"to {', '.join(consumers)}"
        )

    def _add_arrow(self, start: Point, end: Point, has_gradient: bool, width: float = 1.2) -> None:
        """A gradient flows against the arrow."""
        if has_gradient:
            self.sketch.add_wire(end, start, color=get_gradient_color, width=width)
        else:
            self.sketch.add_wire(start, end)

    def _has_gradient(self, name: str, time: int) -> bool:
        array = self.frame.get_array(ElementRef(self.recurrence.layer, (), name))
        return bool(array.has_gradient[time].any())

    def _add_vector(self, time: int, y: float, array_ref: ElementRef, row: int) -> None:
        count = array_ref.get_array_shape(self.recurrence.graph)[-1]
        width = min(self.vector_width, max(count * NUMBER_SIZE.width(), HEATMAP_WIDTH * (count > 1)))
        self.sketch.add_vector(
            center_box(self.get_column_x(time), y, width, ROW_HEIGHT), array_ref, row * count, count
        )

    def _add_cell(self, time: int) -> None:
        step = self.frame.step
        is_current = step is not None and (step.layer, step.time_index) == (self.recurrence.layer, time)
        box = self.cell_box.translated(self.get_column_x(time), 0)
        self.sketch.add_box(
            box, lambda theme: theme.panel, get_accent_color if is_current else get_muted_color, 7
        )
        for slot in self.slots:
            self._add_vector(
                time, self.get_slot_y(slot), ElementRef(self.recurrence.layer, (), slot.name), time
            )

    def _add_input(self, time: int) -> None:
        x, bottom = self.get_column_x(time), self.cell_box.bottom()
        self._add_vector(time, self.input_y, ElementRef(self.source), time)
        if self.recurrence.padding[time]:
            self.sketch.add_label(center_box(x, bottom + ARROW_HEIGHT / 2, self.pitch), "padding")
            return
        has_gradient = self.frame.get_array(ElementRef(self.source)).has_gradient[time].any()
        self._add_arrow((x, bottom + ARROW_HEIGHT - 2), (x, bottom + 1), has_gradient)
        self.sketch.add_label(center_box(x + 13, bottom + ARROW_HEIGHT / 2 + 1, 16), "W")

    def _feeds_output(self, time: int) -> bool:
        op = self.recurrence.op
        return not op.last or time == (0 if op.reverse else self.recurrence.length - 1)

    def _find_output_rows(self, time: int) -> range:
        """The rows of the network's output that belong to `time`: one or none."""
        recurrence = self.recurrence
        name = recurrence.graph.output.name
        shape, is_computed = recurrence.graph.shapes[name], name in recurrence.recording.after
        if not (is_computed and self._feeds_output(time)):
            return range(0)
        if recurrence.op.last:
            return range(len(shape) == 1)
        return range(time, time + (shape[:-1] == (recurrence.length,)))

    def _add_output(self, time: int) -> None:
        if not self._feeds_output(time):
            return
        recurrence, x = self.recurrence, self.get_column_x(time)
        has_gradient = bool(self.frame.get_array(ElementRef(recurrence.layer)).has_gradient.any())
        self._add_arrow((x, self.cell_box.top() - 1), (x, ROW_HEIGHT + 2), has_gradient)
        output = ElementRef(recurrence.graph.output.name)
        for row in self._find_output_rows(time):
            if output.layer != recurrence.layer:
                is_direct = recurrence.graph.output.inputs == (recurrence.layer,)
                label_box = QRectF(x + 6, ROW_HEIGHT + 5, self.pitch / 2 + 10, LINE_HEIGHT)
                self.sketch.add_label(
                    label_box, recurrence.graph.output.op.keyword if is_direct else "…", align=LEFT
                )
            array = self.frame.get_array(output)
            count = array.values.shape[-1]
            if count <= MAX_NUMBERED_WIDTH or not recurrence.graph.output.activation.spec.across_channels:
                self._add_vector(time, ROW_HEIGHT / 2, output, row)
                continue
            predicted = int(array.values.reshape(-1, count)[row].argmax())
            box = center_box(x, ROW_HEIGHT / 2, self.pitch - 4, ROW_HEIGHT)
            self.sketch.add_grid(box, output, np.array([[row * count + predicted]]), is_drawn=False)
            if array.has_value.flat[row * count + predicted]:
                self.sketch.add_label(box, recurrence.get_class_name(predicted), get_text_color, size=12)

    def _add_state_arrows(self, boundary: int) -> None:
        """The arrows in the gap before time index `boundary`."""
        recurrence, x = self.recurrence, self.get_column_x(boundary) - self.pitch / 2
        direction, exists = recurrence.op.direction, range(recurrence.length)
        source, target = (boundary - 1, boundary)[::direction]
        if target not in exists:
            return
        for slot in (each for each in self.slots if each.is_state):
            y, half = self.get_slot_y(slot), direction * (STEP_GAP / 2 - 1)
            has_gradient = source in exists and self._has_gradient(slot.name, source)
            width = 1.2
            if has_gradient and (norms := recurrence.compute_gradient_norms(slot.name)) is not None:
                fraction = np.nan_to_num(norms[source] / compute_magnitude_limit(norms), nan=1, posinf=1)
                width = 0.5 + (MAX_ARROW_WIDTH - 0.5) * fraction
            self._add_arrow((x - half, y), (x + half, y), has_gradient, width)
            if source not in self.times or target not in self.times:
                side = -1 if boundary == self.times.start else 1
                label_box = center_box(x + side * (STEP_GAP / 2 + 6), y, 14)
                self.sketch.add_label(label_box, "…" if source in exists else "0", get_text_color)
            if slot.name == HIDDEN:
                self.sketch.add_label(center_box(x, y - 13, 16), "U")

    def _add_time_axis(self, top: float) -> float:
        recurrence, sketch = self.recurrence, self.sketch
        for time in self.times:
            box = center_box(self.get_column_x(time), top + LINE_HEIGHT / 2, self.pitch - 4)
            if recurrence.tokens:
                sketch.add_label(box.translated(0, 1), recurrence.tokens[time], get_text_color, size=13)
            sketch.add_label(box.translated(0, (LINE_HEIGHT + 2) * bool(recurrence.tokens)), f"t = {time}")
        top += LINE_HEIGHT + (LINE_HEIGHT + 2) * bool(recurrence.tokens)
        if len(self.times) == recurrence.length:
            return top
        unit = self.frame.focus[1] if self.frame.focus else 0
        strip = QRectF(
            self.left + 12 + STEP_GAP, top + 5, self.columns_width - 12 - 2 * STEP_GAP, STRIP_HEIGHT
        )
        indices = np.arange(recurrence.length) * recurrence.op.units + unit
        sketch.add_picker(strip, ElementRef(recurrence.layer, (), HIDDEN), indices, self.times)
        self._add_row_title(strip.center().y(), f"{recurrence.length:,} steps")
        return strip.bottom()

    def _add_gradient_sizes(self, top: float) -> float:
        if not self.frame.is_backward or (norms := self.recurrence.compute_gradient_norms()) is None:
            return top
        y, width = top + 6 + LINE_HEIGHT / 2, self.cell_box.width()
        self._add_row_title(y, "size of ∂L/∂h")
        for time in self.times:
            if self.frame.get_array(ElementRef(self.recurrence.layer, (), HIDDEN)).has_gradient[time].all():
                box = center_box(self.get_column_x(time), y, width)
                self.sketch.add_label(box, format_short(norms[time]), get_text_color)
                bar = QRectF(box.left(), box.bottom() + 1, width, 5)
                self.sketch.add_box(bar, get_line_color, None, 2)
                fraction = np.nan_to_num(norms[time] / compute_magnitude_limit(norms), nan=1, posinf=1)
                self.sketch.add_box(
                    bar.adjusted(0, 0, (fraction - 1) * width, 0), get_gradient_color, None, 2
                )
        return y + LINE_HEIGHT / 2 + 6

    def _add_gate_headings(self, box: QRectF) -> None:
        """Above a tensor, the gate that each block of its columns belongs to."""
        cell = self.recurrence.op.cell
        width = box.width() / cell.gate_count
        for gate in range(cell.gate_count if cell.gate_count > 1 else 0):
            heading = QRectF(box.left() + gate * width, box.top() - LINE_HEIGHT - 1, width, LINE_HEIGHT)
            self.sketch.add_label(heading, cell.slots[gate].symbol)
            ends = (heading.left() + 2, heading.bottom() - 1), (heading.right() - 2, heading.bottom() - 1)
            self.sketch.add_wire(*ends, width=0.6, has_head=False)

    def _format_equations(self) -> str:
        """Of a gated cell, only the current step's equation, or else those of its states."""
        op, step = self.recurrence.op, self.frame.step
        slots = list(op.cell.ordered_slots)
        if op.cell.gate_count > 1:
            current = [each for each in slots if step and step.element.tensor == each.name]
            slots = current or [each for each in slots if each.is_state]
        return ",   ".join(format_equation(op, each) for each in slots)

    def _list_tensors(self) -> dict[str, ElementRef]:
        """By label: the layer's tensors and, if they are few, those of a dense output that reads it."""
        graph, layer = self.recurrence.graph, self.recurrence.layer
        names = (name for name in WEIGHT_SYMBOLS if name in graph.weight_shapes[layer])
        tensors = {WEIGHT_SYMBOLS[name]: ElementRef(layer, (), name) for name in names}
        output = graph.output
        if output.inputs == (layer,) and output.op.is_projection and self._has_numbered_weights(output.name):
            labels = {"weight": f"{output.op.keyword} W", "bias": f"{output.op.keyword} b"}
            tensors |= {
                labels[name]: ElementRef(output.name, (), name) for name in graph.weight_shapes[output.name]
            }
        return tensors

    def _has_numbered_weights(self, layer: str) -> bool:
        shapes = [shape for shape in self.recurrence.graph.weight_shapes[layer].values() if len(shape) == 2]
        return bool((np.array(shapes) <= MAX_NUMBERED_WEIGHT_SHAPE).all())

    def _add_weights(self, top: float) -> Point:
        """Return the bottom right corner."""
        recurrence, sketch, left = self.recurrence, self.sketch, self.left + 12
        right, equations = self.left + self.columns_width, self._format_equations()
        sketch.add_wire((0, top), (right, top), color=get_line_color, width=1, has_head=False)
        sketch.add_label(QRectF(left, top + 5, 600, 18), equations, get_text_color, LEFT, size=12)
        self._add_row_title(top + 14, "every step")
        top = bottom = first_top = top + 30 + (LINE_HEIGHT - 4) * (recurrence.op.cell.gate_count > 1)
        has_gradients = self.frame.get_array(ElementRef(recurrence.layer, (), "weight")).has_gradient.any()
        self._add_row_title(top + ROW_HEIGHT / 2, "gradients of" if has_gradients else "shared weights")
        x, right = left, max(right, left + measure_label(equations, 12))
        for label, tensor in self._list_tensors().items():
            shape, label_width = tensor.get_array_shape(recurrence.graph), measure_label(label, 12) + 2
            indices = np.arange(math.prod(shape)).reshape(-1, shape[-1])
            if self._has_numbered_weights(tensor.layer):
                size = QSizeF(shape[-1] * NUMBER_SIZE.width(), len(indices) * ROW_HEIGHT)
            else:
                size = WEIGHT_HEATMAP_SIZE.boundedTo(QSizeF(shape[-1], len(indices)) * ROW_HEIGHT / 2)
                indices = indices[:: math.ceil(len(indices) / 128), :: math.ceil(shape[-1] / 256)]
            starts_layer = tensor.tensor == "weight"
            if x > left and (starts_layer or x + label_width + size.width() > right):
                x, top = left, bottom + 7
            label_box = QRectF(x, top, label_width, min(ROW_HEIGHT, size.height()))
            sketch.add_label(label_box, label, get_text_color, LEFT, size=12)
            box = QRectF(x + max(label_width, 18), top, size.width(), size.height())
            sketch.add_grid(box, tensor, indices)
            if top == first_top:
                self._add_gate_headings(box)
            x, bottom, right = box.right() + 20, max(bottom, box.bottom()), max(right, box.right() + 2)
        return right, max(bottom, top + ROW_HEIGHT)
