"""One unit of a recurrent cell at one time step, as a circuit with its numbers on the wires."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QRectF, QSizeF

from visnet.analysis.recurrence import Recurrence, RecurrenceFrame
from visnet.analysis.view_input import ViewResult
from visnet.explanation.recurrent import format_equation, format_function_name, format_operand
from visnet.gui.analysis.plotting import LEFT, LINE_HEIGHT, RIGHT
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
)
from visnet.layout.geometry import Point
from visnet.model.element import ElementRef
from visnet.ops.recurrent.cell import (
    GRU_RESET_AFTER_CELL,
    GRU_RESET_BEFORE_CELL,
    HIDDEN,
    LSTM_CELL,
    RNN_CELL,
    CellOperand,
)

WIDTH, BODY = 600, QRectF(78, 22, 444, 196)
BEFORE_X, AFTER_X, INPUT_X = 30, 570, 108
STATE_Y, HIDDEN_BUS_Y, INPUT_BUS_Y, INPUT_Y = 46, 188, 203, 246
FUNCTION_SIZE, OPERATOR_DIAMETER, TAP_OFFSET = QSizeF(40, 20), 18, 7
GATE, ACTIVATION = "gate", "activation"


class Node(NamedTuple):
    """An intermediate's name, GATE or ACTIVATION for that function, or an operator's sign."""

    kind: str
    x: float
    y: float


@dataclass(frozen=True)
class Circuit:
    nodes: dict[str, Node]
    """The previous and the new states are the nodes at BEFORE_X and AFTER_X."""
    wires: tuple[tuple[str | Point, ...], ...]
    """Each runs from a node or a junction, around its corners, to a node."""
    hidden_taps: tuple[str, ...] = ()
    """The nodes that read the bus of the previous hidden state."""
    input_taps: tuple[str, ...] = ()
    labels: tuple[tuple[str, float, float], ...] = (("U", 124, HIDDEN_BUS_Y - 9), ("W", 124, INPUT_BUS_Y + 9))


def _build_gate(symbol: str, name: str, x: float, function: str = GATE) -> dict[str, Node]:
    return {f"σ{symbol}": Node(function, x, 160), symbol: Node(name, x, 122)}


def _build_gru(nodes: dict[str, Node], wires: tuple[tuple[str, ...], ...], hidden_tap: str) -> Circuit:
    return Circuit(
        {
            "h0": Node(HIDDEN, BEFORE_X, STATE_Y),
            **_build_gate("u", "update_gate", 150),
            **_build_gate("r", "reset_gate", 225),
            "keep": Node("×", 150, STATE_Y),
            "complement": Node("1−", 300, 82),
            "σn": Node(ACTIVATION, 412, 122),
            "n": Node("candidate", 485, 122),
            "write": Node("×", 485, 82),
            "sum": Node("+", 485, STATE_Y),
            "h": Node(HIDDEN, AFTER_X, STATE_Y),
            **nodes,
        },
        (
            *[("h0", "keep"), ("keep", "sum"), ("sum", "h"), ("σu", "u"), ("u", "keep"), ("σr", "r")],
            ((150, 82), "complement"),
            *[("complement", "write"), ("σn", "n"), ("n", "write")],
            *[("write", "sum"), ("r", "reset"), *wires],
        ),
        ("σu", "σr", hidden_tap),
        ("σu", "σr", "σn"),
    )


CIRCUITS = {
    RNN_CELL: Circuit(
        {
            "h0": Node(HIDDEN, BEFORE_X, 122),
            "sum": Node("+", 200, 122),
            "z": Node("pre_activation", 300, 122),
            "σ": Node(ACTIVATION, 420, 122),
            "h": Node(HIDDEN, AFTER_X, 122),
        },
        (("h0", "sum"), ("sum", "z"), ("z", "σ"), ("σ", "h")),
        input_taps=("sum",),
        labels=(("U", 140, 112), ("W", 212, 166), ("b", 200, 103)),
    ),
    LSTM_CELL: Circuit(
        {
            "c0": Node("cell", BEFORE_X, STATE_Y),
            "h0": Node(HIDDEN, BEFORE_X, HIDDEN_BUS_Y),
            **_build_gate("f", "forget_gate", 160),
            **_build_gate("i", "input_gate", 240),
            **_build_gate("g", "candidate", 320, ACTIVATION),
            **_build_gate("o", "output_gate", 400),
            "keep": Node("×", 160, STATE_Y),
            "write": Node("×", 320, 82),
            "sum": Node("+", 320, STATE_Y),
            "σc": Node(ACTIVATION, 475, 82),
            "read": Node("×", 475, 122),
            "c": Node("cell", AFTER_X, STATE_Y),
            "h": Node(HIDDEN, AFTER_X, HIDDEN_BUS_Y),
        },
        (
            *[(f"σ{symbol}", symbol) for symbol in "figo"],
            *[("c0", "keep"), ("f", "keep"), ("keep", "sum"), ("g", "write")],
            ("i", (240, 82), "write"),
            ((475, STATE_Y), "σc"),
            *[("write", "sum"), ("sum", "c"), ("σc", "read"), ("o", "read")],
            ("read", (475, HIDDEN_BUS_Y), "h"),
        ),
        ("σf", "σi", "σg", "σo"),
        ("σf", "σi", "σg", "σo"),
    ),
    GRU_RESET_AFTER_CELL: _build_gru(
        {"q": Node("recurrent_sum", 315, 160), "reset": Node("×", 315, 122)},
        (("q", "reset"), ("reset", "σn")),
        "q",
    ),
    GRU_RESET_BEFORE_CELL: _build_gru(
        {"reset": Node("×", 282, 122), "q": Node("reset_state", 342, 122)},
        (("reset", "q"), ("q", "σn")),
        "reset",
    ),
}


class CellFigure(SketchFigure[RecurrenceFrame]):
    def __init__(self, result: ViewResult[Recurrence]) -> None:
        super().__init__(RecurrenceFrame(result))

    def build_sketch(self, available: QSizeF) -> Sketch[RecurrenceFrame]:
        recurrence, frame = self.frame.recurrence, self.frame
        # The first step has no previous state to show, and gradients are largest at the last.
        default_time = -1 if frame.is_backward else min(1, recurrence.length - 1)
        time, unit = frame.focus or (range(recurrence.length)[:: recurrence.op.direction][default_time], 0)
        layout = _CellLayout(Sketch(frame), CIRCUITS[recurrence.op.cell], time, unit)
        layout.add_circuit()
        layout.sketch.size = QSizeF(WIDTH, layout.add_pickers(layout.add_equations()))
        return layout.sketch


@dataclass(frozen=True)
class _CellLayout:
    sketch: Sketch[RecurrenceFrame]
    circuit: Circuit
    time: int
    unit: int

    def add_circuit(self) -> None:
        sketch, recurrence = self.sketch, self.sketch.frame.recurrence
        token = f" · {recurrence.tokens[self.time]}" if recurrence.tokens else ""
        notes = " · padding, so the state is kept" * bool(recurrence.padding[self.time])
        notes += " · gradients" * sketch.frame.is_backward
        title = f"{recurrence.layer} · unit {self.unit} · t = {self.time}{token}{notes}"
        sketch.add_label(QRectF(BODY.left(), 0, BODY.width(), 18), title, get_text_color, size=12)
        sketch.add_box(BODY, lambda theme: theme.panel, get_line_color, 14)
        for wire in self.circuit.wires:
            self._add_wire(*wire)
        self._add_buses()
        for text, x, y in self.circuit.labels:
            sketch.add_label(center_box(x, y, 30), text, size=12)
        if recurrence.op.cell.gate_count > 1:
            note_box = center_box(BODY.right() - 150, INPUT_Y - 14, 300)
            sketch.add_label(note_box, "Each gate has its own columns of W, U and b", align=RIGHT)
        for name in self.circuit.nodes:
            self._add_node(name)
        source = recurrence.graph[recurrence.layer].inputs[0]
        count = recurrence.graph.shapes[source][-1]
        box = center_box(INPUT_X, INPUT_Y, NUMBER_SIZE.width() * min(count, 3), NUMBER_SIZE.height())
        sketch.add_vector(box, ElementRef(source), self.time * count, count)
        sketch.add_label(
            QRectF(box.left() - 34, box.top(), 30, box.height()), "xₜ", get_text_color, RIGHT, size=13
        )

    def _get_box(self, name: str) -> QRectF:
        kind, x, y = self.circuit.nodes[name]
        if not kind[0].isalpha():
            return center_box(x, y, OPERATOR_DIAMETER + 8 * (len(kind) - 1), OPERATOR_DIAMETER)
        size = FUNCTION_SIZE if kind in (GATE, ACTIVATION) else NUMBER_SIZE + QSizeF(4, 0)
        return center_box(x, y, size.width(), size.height())

    def _add_wire(self, *waypoints: str | Point) -> None:
        """A wire ends at the edges of its nodes. One that starts at a junction gets a dot there."""
        points = [self.circuit.nodes[each][1:] if isinstance(each, str) else each for each in waypoints]
        for end, neighbor in ((0, 1), (-1, -2)):
            if isinstance(name := waypoints[end], str):
                box, (x, y) = self._get_box(name), points[neighbor]
                points[end] = min(max(x, box.left()), box.right()), min(max(y, box.top()), box.bottom())
            else:
                self._add_junction(points[end])
        if self.sketch.frame.is_backward:
            self.sketch.add_wire(
                *points[::-1], color=get_gradient_color, has_head=isinstance(waypoints[0], str)
            )
        else:
            self.sketch.add_wire(*points)

    def _add_junction(self, point: Point) -> None:
        self.sketch.add_box(center_box(*point, 4.4, 4.4), get_muted_color, None, 2.2)

    def _add_buses(self) -> None:
        """The taps of the previous hidden state multiply it by U, and those of the input by W."""
        circuit, previous = self.circuit, self._get_box("h0")
        hidden_start: list[Point] = [(previous.right(), previous.center().y())]
        if circuit.hidden_taps and previous.center().y() != HIDDEN_BUS_Y:
            hidden_start = [(96, previous.center().y()), (96, HIDDEN_BUS_Y)]
            self._add_junction(hidden_start[0])
        input_start: list[Point] = [(INPUT_X, INPUT_Y - NUMBER_SIZE.height() / 2), (INPUT_X, INPUT_BUS_Y)]
        buses = (
            (circuit.hidden_taps, hidden_start, HIDDEN_BUS_Y, -TAP_OFFSET),
            (circuit.input_taps, input_start, INPUT_BUS_Y, TAP_OFFSET),
        )
        for taps, start, y, offset in buses:
            for name in taps:
                is_shared = name in circuit.hidden_taps and name in circuit.input_taps
                x = circuit.nodes[name].x + offset * is_shared
                end = x, self._get_box(name).bottom()
                if name == taps[-1]:
                    self.sketch.add_wire(*start, (x, y), end)
                else:
                    self._add_junction((x, y))
                    self.sketch.add_wire((x, y), end)

    def _add_node(self, name: str) -> None:
        sketch, (kind, x, _), box = self.sketch, self.circuit.nodes[name], self._get_box(name)
        recurrence, op = sketch.frame.recurrence, sketch.frame.recurrence.op
        if not kind[0].isalpha():
            sketch.add_box(box, lambda theme: theme.canvas, get_muted_color, OPERATOR_DIAMETER / 2)
            sketch.add_label(box.translated(0, -0.5), kind, get_text_color, size=13)
            return
        if kind in (GATE, ACTIVATION):
            function = format_function_name(op.gate_activation if kind == GATE else op.state_activation)
            sketch.add_box(box, lambda theme: theme.canvas, get_text_color, 5)
            sketch.add_label(
                box, function.replace("hardsigmoid", "hard σ") or "linear", get_text_color, size=12
            )
            return
        operand = CellOperand(kind, previous=x == BEFORE_X)
        time = self.time - op.direction * operand.previous
        if x in (BEFORE_X, AFTER_X):
            sketch.add_label(box.translated(0, -19), format_operand(op, operand), get_text_color, size=13)
        else:
            label_box = QRectF(box.left() - 4, box.top() - 17, box.width() / 2 - 1, LINE_HEIGHT)
            sketch.add_label(label_box, format_operand(op, operand), get_text_color, RIGHT, size=13)
        if 0 <= time < recurrence.length:
            sketch.add_grid(
                box, ElementRef(recurrence.layer, (), kind), np.array([[time * op.units + self.unit]])
            )
        else:
            sketch.add_box(box, None, get_line_color, 0)
            sketch.add_label(box, "0", get_text_color)

    def add_equations(self) -> float:
        """In two columns, with the current step's in the accent color. Return their bottom."""
        frame, top = self.sketch.frame, INPUT_Y + 22
        op, layer = frame.recurrence.op, frame.recurrence.layer
        row_count = (len(op.cell.slots) + 1) // 2
        for index, slot in enumerate(op.cell.ordered_slots):
            column, row = divmod(index, row_count)
            box = QRectF(column * WIDTH / 2, top + row * 17, WIDTH / 2, 17)
            is_current = frame.is_current(ElementRef(layer, (self.time, self.unit), slot.name))
            self.sketch.add_label(box.adjusted(0, 0, 78 - box.width(), 0), slot.title, align=RIGHT)
            color = get_accent_color if is_current else get_text_color
            self.sketch.add_label(box.adjusted(88, 0, 10, 0), format_equation(op, slot), color, LEFT, size=12)
        return top + row_count * 17

    def add_pickers(self, top: float) -> float:
        recurrence = self.sketch.frame.recurrence
        units, hidden = recurrence.op.units, ElementRef(recurrence.layer, (), HIDDEN)
        pickers = {
            "time step": (np.arange(recurrence.length) * units + self.unit, self.time),
            "unit": (self.time * units + np.arange(units), self.unit),
        }
        for column, (title, (indices, current)) in enumerate(pickers.items()):
            box = QRectF(
                column * WIDTH / 2 + 88, top + 10, min(WIDTH / 2 - 100, 24 * len(indices)), STRIP_HEIGHT
            )
            self.sketch.add_label(QRectF(box.left() - 88, box.top(), 78, STRIP_HEIGHT), title, align=RIGHT)
            self.sketch.add_picker(box, hidden, indices, range(current, current + 1))
        return top + 12 + STRIP_HEIGHT
