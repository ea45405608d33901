"""Lays out one filter: each input channel ∗ its kernel slice, their sum, the bias and the activation."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from visnet.analysis.filters import FilterRef
from visnet.arrays import Shape
from visnet.formatting import format_count
from visnet.layout.diagram import Diagram
from visnet.layout.edges import ChannelEdges
from visnet.layout.geometry import Box, Point
from visnet.layout.heatmaps import MAX_CELL_SIZE
from visnet.layout.inputs import LayoutInput
from visnet.layout.label_text import CONVOLUTION_SIGN, LabelVariants, describe_kernel_shape, format_shape_list
from visnet.layout.layer_boxes import Caption, CaptionRole, LayerBox
from visnet.layout.panels import ActivationStage, ArrayPanel, GridAxis, Heatmap, TermKind, TermPanel
from visnet.ops import LINEAR

MAX_ROW_COUNT, MIN_ROW_HEIGHT = 4, 84.0
"""A deeper filter has a row for each of its largest terms, and one for the sum of the others."""
TITLE_HEIGHT, LABEL_HEIGHT = 22.0, 18.0
TOP = TITLE_HEIGHT + 2 * LABEL_HEIGHT + 4
OPERATOR_FRACTION, KERNEL_FRACTION = 0.34, 0.8
"""Widths as fractions of the side of a feature map."""
ROW_FRACTION = 2 + 2 * OPERATOR_FRACTION + KERNEL_FRACTION
"""The width of `input ∗ kernel = term`."""
BUS_WIDTH, STEP_HEIGHT, BIAS_SIDE, BIAS_STEP_WIDTH = 64.0, 44.0, 36.0, 92.0
MIN_LABELED_SIDE, COLOR_BAR_WIDTH = 26.0, 140.0


class RowGrid(NamedTuple):
    """The positions of the rows `input ∗ kernel = term`, in one or more columns."""

    side: float
    columns: int
    dx: float
    dy: float

    @classmethod
    def from_bounds(cls, count: int, width: float, height: float) -> RowGrid:
        def fit_columns(columns: int) -> RowGrid:
            dy = height / math.ceil(count / columns)
            fraction = ROW_FRACTION + 0.4 * (columns > 1)
            side = min(width / columns / fraction, max(dy - LABEL_HEIGHT, dy * 0.72))
            return cls(side, columns, side * fraction, min(dy, side * 1.1 + LABEL_HEIGHT))

        return max(map(fit_columns, range(1, math.isqrt(count) + 1) if count > MAX_ROW_COUNT else [1]))

    def get_box(self, row: int, offset: float, fraction: float = 1) -> Box:
        """The part of `row` that starts at `offset` and is `fraction` wide, both in units of `side`."""
        y, x = divmod(row, self.columns)
        top = TOP + y * self.dy + min(self.dy - self.side, LABEL_HEIGHT)
        return Box(x * self.dx + offset * self.side, top, fraction * self.side, self.side)


def compute_filter_layout(layout_input: LayoutInput, width: float, height: float) -> Diagram:
    assert layout_input.filter_ref
    return _FilterLayout(layout_input, layout_input.filter_ref).build_diagram(
        width, height - TOP - LABEL_HEIGHT
    )


def with_input_channels(diagram: Diagram, channels: tuple[int, ...]) -> Diagram:
    """Display `channels` in the rows. They index the filter's depth, which for a group has an offset."""
    filter_ref = diagram.layout_input.filter_ref
    assert filter_ref
    offset = filter_ref.find_input_channels(diagram.layout_input.graph).start

    def reorder_panel(panel: ArrayPanel) -> ArrayPanel:
        if not isinstance(panel, Heatmap):
            return panel
        if panel.layer != filter_ref.layer:
            return panel.with_order(tuple(offset + channel for channel in channels))
        has_rows = panel.tensor == "weight" or (
            isinstance(panel, TermPanel) and panel.kind is TermKind.CHANNELS
        )
        return panel.with_order(channels) if has_rows else panel

    return diagram.map_panels(reorder_panel)


class _FilterLayout:
    def __init__(self, layout_input: LayoutInput, filter_ref: FilterRef) -> None:
        self._layout_input, self._filter_ref = layout_input, filter_ref
        graph = self._graph = layout_input.graph
        self._layer = graph[filter_ref.layer]
        self._source = graph[self._layer.inputs[0]]
        self._weight_shape = graph.weight_shapes[filter_ref.layer]["weight"]
        self._depth = self._weight_shape[2]
        self._has_bias = "bias" in graph.weight_shapes[filter_ref.layer]
        self._panels: list[ArrayPanel] = []
        self._captions: list[Caption] = []
        self._lines: list[tuple[Point, Point]] = []
        self._arrows: list[tuple[Point, Point]] = []

    def build_diagram(self, width: float, height: float) -> Diagram:
        bounds = (
            self._add_single_channel(width, height) if self._depth == 1 else self._add_channels(width, height)
        )
        self._add_titles(
            Box.from_center(bounds.center[0], TITLE_HEIGHT / 2, max(bounds.width, width * 0.8), TITLE_HEIGHT)
        )
        layer_boxes = {
            layer.name: LayerBox(
                layer,
                bounds,
                tuple(panel for panel in self._panels if panel.layer == layer.name),
                tuple(self._captions) if layer is self._layer else (),
                has_frame=False,
            )
            for layer in (self._layer, self._source)
        }
        connectors = ChannelEdges(*(np.reshape(each, (-1, 2, 2)) for each in (self._lines, self._arrows)))
        return Diagram(self._layout_input, layer_boxes, {}, (), is_linear=False, connectors=connectors)

    def _add_single_channel(self, width: float, height: float) -> Box:
        """Two lines: input ∗ kernel = sum, and then + bias = pre-activation → activation."""
        grid = RowGrid.from_bounds(1, width, (height - LABEL_HEIGHT) / 2 - 4)
        side = grid.side
        self._add_rows(grid, 1)
        box = grid.get_box(0, ROW_FRACTION - 2 - OPERATOR_FRACTION).translate(0, side + 2 * LABEL_HEIGHT)
        gap = side * OPERATOR_FRACTION
        last_box = self._add_result_row(box, min(MAX_CELL_SIZE * 1.3, side * 0.45), gap, gap)
        return Box(0, 0, last_box.right, last_box.bottom + LABEL_HEIGHT)

    def _add_channels(self, width: float, height: float) -> Box:
        """A row for each channel, joined by a bus into the sum, pre-activation and activation."""
        max_rows = min(max(int(height / MIN_ROW_HEIGHT), 3), MAX_ROW_COUNT)
        has_others = self._depth > max_rows and not self._layout_input.shows_all_inputs
        row_count = max_rows if has_others else self._depth
        side = min((height - 2 * (STEP_HEIGHT + LABEL_HEIGHT) - LABEL_HEIGHT) / 3, width * 0.22)
        side = max(side, BIAS_SIDE)
        grid = RowGrid.from_bounds(row_count, width - BUS_WIDTH - side - 24, height)
        self._add_rows(grid, row_count - has_others)
        term_boxes = [grid.get_box(row, ROW_FRACTION - 1) for row in range(row_count)]
        if has_others:
            count, box = self._depth - row_count + 1, term_boxes[-1]
            self._add_terms(TermKind.OTHERS, box, (self._depth,))
            text = f"the other {format_count(count, 'channel')}"
            self._add_caption(
                box._replace(x=0, width=box.x - 8), (f"{text}, summed", text, f"{count} others")
            )
        bus_x = max(box.right for box in term_boxes) + BUS_WIDTH * 0.3
        sum_box = Box(bus_x + BUS_WIDTH * 0.7, TOP + LABEL_HEIGHT, side, side)
        row_side = min((width - sum_box.x - 12 - BIAS_STEP_WIDTH - STEP_HEIGHT) / 3, height * 0.5)
        if is_wide := row_side > side:
            middle = (term_boxes[0].y + term_boxes[-1].bottom) / 2
            sum_box = Box(sum_box.x, middle - row_side / 2, row_side, row_side)
        ys = sorted({box.center[1] for box in term_boxes})
        self._lines += [((bus_x - BUS_WIDTH * 0.22, y), (bus_x, y)) for y in ys]
        arrow_y = min(ys[0], sum_box.bottom - 8) if grid.columns == 1 and not is_wide else sum_box.center[1]
        self._lines.append(((bus_x, min(ys[0], arrow_y)), (bus_x, max(ys[-1], arrow_y))))
        self._arrows.append(((bus_x, arrow_y), (sum_box.x - 4, arrow_y)))
        self._add_operator(Box(bus_x, arrow_y - 32, sum_box.x - bus_x - 4, 28), "Σ")
        self._add_label(sum_box, (f"sum of {self._depth} channels", "sum"))
        self._add_terms(TermKind.SUM, sum_box, (self._depth + 1,))
        if is_wide:
            box = sum_box.translate(sum_box.width + BIAS_STEP_WIDTH, 0)
            last_box = self._add_result_row(box, BIAS_SIDE, (BIAS_STEP_WIDTH - BIAS_SIDE) / 2, STEP_HEIGHT)
        else:
            last_box = self._add_result_column(sum_box)
        return Box(0, 0, last_box.right + 12, max(last_box.bottom, term_boxes[-1].bottom) + LABEL_HEIGHT)

    def _add_result_row(self, box: Box, bias_side: float, operator_width: float, arrow_length: float) -> Box:
        """Add `+ bias = pre-activation → activation`, with the second in `box`. Return the last box."""
        equals_box = box._replace(x=box.x - operator_width, width=operator_width)
        if self._has_bias:
            bias_box = Box.from_center(equals_box.x - bias_side / 2, box.center[1], bias_side, bias_side)
            self._add_bias(bias_box)
            self._add_label(bias_box, ("bias",))
            self._add_operator(equals_box.translate(-bias_side - operator_width, 0), "+")
        self._add_operator(equals_box, "=")
        self._add_label(box, ("pre-activation", "z"))
        self._add_output(box, ActivationStage.PRE_ACTIVATION)
        y = box.center[1]
        self._arrows.append(((box.right + arrow_length * 0.2, y), (box.right + arrow_length * 0.8, y)))
        return self._add_activation(box.translate(box.width + arrow_length, 0))

    def _add_result_column(self, sum_box: Box) -> Box:
        """Add the same steps under `sum_box`. Return the last box."""
        pitch, x = sum_box.height + STEP_HEIGHT + LABEL_HEIGHT, sum_box.center[0]
        box = sum_box.translate(0, pitch)
        if self._has_bias:
            bias_box = Box.from_center(x + 30, sum_box.bottom + STEP_HEIGHT / 2 + 2, BIAS_SIDE, BIAS_SIDE)
            self._add_bias(bias_box)
            self._add_caption(bias_box._replace(x=bias_box.x - 56, width=52), ("+ bias",))
        self._add_label(box, ("= pre-activation", "= z"))
        self._add_output(box, ActivationStage.PRE_ACTIVATION)
        self._arrows.append(((x, box.bottom + 8), (x, box.bottom + STEP_HEIGHT - 4)))
        return self._add_activation(box.translate(0, pitch))

    def _add_activation(self, box: Box) -> Box:
        title = self._layer.activation.spec.title
        self._add_label(box, ("output",) if self._layer.activation == LINEAR else (f"after {title}", title))
        self._add_output(box, ActivationStage.ACTIVATION)
        return box

    def _add_titles(self, box: Box) -> None:
        name, channel = self._filter_ref
        shape = self._weight_shape
        self._captions += [
            Caption(box, (f"{name}, filter {channel}", f"filter {channel}"), CaptionRole.TITLE),
            Caption(
                box._replace(y=TITLE_HEIGHT, height=LABEL_HEIGHT),
                (describe_kernel_shape(shape), format_shape_list(shape)),
                CaptionRole.SUBTITLE,
            ),
        ]

    def _add_rows(self, grid: RowGrid, count: int) -> None:
        height, width, depth, filter_count = self._weight_shape
        source_shape, channels = self._graph.shapes[self._source.name], tuple(range(count))
        input_box, term_box = grid.get_box(0, 0), grid.get_box(0, ROW_FRACTION - 1)
        kernel_box = grid.get_box(0, 1 + OPERATOR_FRACTION, KERNEL_FRACTION)
        first_channel = self._filter_ref.find_input_channels(self._graph).start

        def make_row_axis(size: int, stride: int, offset: int = 0) -> GridAxis:
            order = tuple(offset + channel for channel in channels)
            return GridAxis(size, stride, min(grid.columns, count), grid.dx, grid.dy, count, order)

        inputs = _build_maps(self._source.name, ActivationStage.ACTIVATION, source_shape, input_box)
        row_axis = make_row_axis(source_shape[-1], 1, first_channel)
        self._panels.append(replace(inputs, axes=(row_axis, inputs.axes[1]), is_labeled=source_shape[-1] > 1))
        slices = _build_maps(self._layer.name, "weight", (height, width, depth * filter_count), kernel_box)
        filter_axis = slices.axes[0]._replace(size=filter_count, order=(self._filter_ref.channel,))
        self._panels.append(
            replace(slices, axes=(make_row_axis(depth, filter_count), filter_axis, slices.axes[1]))
        )
        color_bar_box = term_box._replace(y=term_box.y - LABEL_HEIGHT + 2, height=LABEL_HEIGHT - 2)
        if grid.columns > 1:
            color_bar_box = Box(0, grid.get_box(count - 1, 0).bottom + 2, COLOR_BAR_WIDTH, LABEL_HEIGHT - 2)
        has_own_range = depth > MAX_ROW_COUNT
        self._add_terms(
            TermKind.CHANNELS, term_box, make_row_axis(depth + 2, 1), color_bar_box if has_own_range else None
        )
        for row in range(count) if grid.side >= MIN_LABELED_SIDE else ():
            self._add_operator(grid.get_box(row, 1, OPERATOR_FRACTION), CONVOLUTION_SIGN)
            self._add_operator(
                grid.get_box(row, ROW_FRACTION - 1 - OPERATOR_FRACTION, OPERATOR_FRACTION), "="
            )
        shift = LABEL_HEIGHT * (source_shape[-1] > 1)
        if grid.columns > 1:
            headings = Box(0, TOP - LABEL_HEIGHT, grid.columns * grid.dx, LABEL_HEIGHT)
            self._add_caption(headings, ("each input channel, its kernel slice and their sum of products",))
            return
        source = self._source.name
        self._add_label(
            input_box.translate(0, -shift), (f"{source} channel" if depth > 1 else source, source, "input")
        )
        self._add_label(kernel_box.translate(0, -shift), ("kernel slice", "kernel")[depth == 1 :])
        self._add_label(term_box.translate(0, -shift), ("sum of products", "products"))

    def _add_terms(
        self, kind: TermKind, box: Box, rows: GridAxis | tuple[int], color_bar_box: Box | None = None
    ) -> None:
        """`rows` is the axis of several terms, or the index of a single one."""
        shape = (*self._graph.shapes[self._layer.name][:2], self._depth + 2)
        maps = _build_maps(self._layer.name, ActivationStage.PRE_ACTIVATION, shape, box)
        outer = rows if isinstance(rows, GridAxis) else maps.axes[0]._replace(order=rows)
        self._panels.append(
            TermPanel(
                layer=maps.layer,
                content=maps.content,
                x=maps.x,
                y=maps.y,
                axes=(outer, maps.axes[1]),
                kind=kind,
                color_bar_box=color_bar_box,
            )
        )

    def _add_output(self, box: Box, stage: ActivationStage) -> None:
        maps = _build_maps(self._layer.name, stage, self._graph.shapes[self._layer.name], box)
        self._panels.append(maps.with_order((self._filter_ref.channel,)))

    def _add_bias(self, box: Box) -> None:
        bias = _build_maps(self._layer.name, "bias", (1, 1, self._weight_shape[-1]), box)
        self._panels.append(bias.with_order((self._filter_ref.channel,)))

    def _add_caption(self, box: Box, variants: LabelVariants) -> None:
        self._captions.append(Caption(box, variants, CaptionRole.LABEL))

    def _add_label(self, box: Box, variants: LabelVariants) -> None:
        """Add a caption above `box`."""
        margin = min(10, box.width * OPERATOR_FRACTION / 2)
        self._add_caption(
            Box(box.x - margin, box.y - LABEL_HEIGHT, box.width + 2 * margin, LABEL_HEIGHT), variants
        )

    def _add_operator(self, box: Box, symbol: str) -> None:
        self._captions.append(
            Caption(
                box._replace(y=box.center[1] - box.width * 0.4, height=box.width * 0.8),
                (symbol,),
                CaptionRole.OPERATOR,
            )
        )


def _build_maps(layer: str, content: ActivationStage | str, shape: Shape, box: Box) -> Heatmap:
    """The first channel of a [height, width, channels] array, centered in `box`."""
    rows, columns, channel_count = shape
    cell_size = min(box.width / columns, box.height / rows)
    x, y, width, height = Box.from_center(*box.center, columns * cell_size, rows * cell_size)
    axes = (
        GridAxis(channel_count, 1, 1, width, height, 1),
        GridAxis(rows * columns, channel_count, columns, cell_size, cell_size, rows * columns),
    )
    return Heatmap(layer=layer, content=content, x=x, y=y, axes=axes)
