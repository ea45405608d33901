"""Chooses and sizes the panels that display a layer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from visnet.layout import heatmaps
from visnet.layout.columns import MAX_BAR_COUNT, NeuronColumn
from visnet.layout.heatmaps import MIN_TILE_SIZE, TileAxis, TileGrid
from visnet.layout.inputs import LayerConstraints, LayoutInput, PanelGroup, ViewMode, is_rgb_input
from visnet.layout.label_text import (
    PRE_ACTIVATION_HEADING,
    LabelVariants,
    format_kernel_heading,
    format_shape_list,
)
from visnet.layout.op_views import WeightStyle, get_op_view
from visnet.layout.panels import ActivationStage, Heatmap, SummaryKind
from visnet.model.graph import Layer
from visnet.ops import LINEAR, Flatten
from visnet.ops.elementwise import ElementwiseOp

MAX_UNIT_TILES = 16
MIN_MATRIX_FRACTION = 0.3
"""As a fraction of the panel width. A thinner matrix is illegible, so it is split into a tile per unit."""
MIN_INPUT_WIDTH = 84.0
MAX_BIAS_GAP = 6.0
MAX_COMPACT_WEIGHT_COUNT = 400
"""A compact overview omits a layer's matrices if there are more."""
MAX_MATRIX_ASPECT, MAX_UNWRAPPED_COLUMNS = 12, 256
COMPACT_KERNEL_FRACTION, MAX_COMPACT_VECTOR_WIDTH = 0.62, 34.0
MIN_FLAT_IMAGE_SIZE = 64
MAX_PADDED_INPUT_SIDE = 12
"""Up to this side length, an input image is drawn with its convolution's padding."""


@dataclass(frozen=True)
class PanelGroupBuilder:
    """Builds the panel groups of one layer within `constraints`."""

    layout_input: LayoutInput
    layer: Layer
    constraints: LayerConstraints
    all_channels: bool
    """If true, no channel is omitted."""
    is_compact: bool = False
    """If true, pre-activations and large matrices are omitted."""

    def __iter__(self) -> Iterator[PanelGroup]:
        if (
            self.layout_input.view is not ViewMode.MAPS
            and not self.constraints.has_bundle
            and not self._omits_weights
        ):
            yield from self._build_weights()
        if self.layout_input.view is ViewMode.KERNELS:
            return
        if self._has_neurons:
            yield from self._column.build_neuron_groups()
        else:
            yield from self._build_input() if self.layer.op.is_input else self._build_values()
        if self.layout_input.shows_probabilities(self.layer):
            yield self._column.build_bar_group()

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.layout_input.graph.shapes[self.layer.name]

    @property
    def _omits_weights(self) -> bool:
        return (
            self.is_compact
            and get_op_view(self.layer.op).weight_style
            in (WeightStyle.MATRIX, WeightStyle.TABLE, WeightStyle.VECTORS)
            and self.layout_input.graph.count_parameters(self.layer.name) > MAX_COMPACT_WEIGHT_COUNT
        )

    @property
    def _has_neurons(self) -> bool:
        """A wrapped row is too low for a long neuron column, unless the column has feature names."""
        has_names = self.layer is self.layout_input.graph.input and bool(self.layout_input.feature_names)
        return self.layout_input.has_neurons(self.layer) and (
            self.constraints.single_row or has_names or self._shape[0] <= MAX_BAR_COUNT
        )

    @property
    def _column(self) -> NeuronColumn:
        return NeuronColumn(self.layout_input, self.layer, self.constraints)

    @property
    def _gap(self) -> float:
        """The gap between groups, which is wider than the gap between tiles."""
        return min(max(self.constraints.panel_width * (0.07 if self.is_compact else 0.13), 5), 16)

    def _fit_feature_map_grid(self) -> TileGrid:
        aspect = heatmaps.compute_aspect(heatmaps.get_image_axes(self._shape))
        if self.is_compact and not self.all_channels:
            return TileGrid.from_tile_width(
                self._shape[-1], aspect, self.constraints.panel_width, self.constraints.height
            )
        return TileGrid.from_bounds(
            self._shape[-1], aspect, self.constraints.panel_width, self.constraints.height, self.all_channels
        )

    def _build_input(self) -> Iterator[PanelGroup]:
        name = self.layer.name
        shape = self._shape
        width = max(self.constraints.panel_width * 1.3, MIN_INPUT_WIDTH)
        if self.layout_input.is_compact:
            fraction = 1 if self.layout_input.view is ViewMode.GRAPH else 0.3
            width = max(self.constraints.panel_width * fraction, MIN_INPUT_WIDTH * 0.75)
        if len(shape) == 1 and _is_flat_image(shape[0]):
            shape = (math.isqrt(shape[0]), math.isqrt(shape[0]), 1)
        if len(shape) != 3 or shape[-1] > 4:
            yield from self._build_values()
            return
        axes = [TileAxis(shape[-1], 1, 1), *heatmaps.get_image_axes(shape)]
        consumer = next((each.op for each in self.layout_input.graph.find_consumers(name)), None)
        is_small = shape[-1] == 1 and max(shape) <= MAX_PADDED_INPUT_SIDE
        if is_small and consumer and (window := get_op_view(consumer).build_padding_window(shape)):
            yield PanelGroup(
                (heatmaps.build_padded_image(name, axes, window, width * 1.1, self.constraints.height),)
            )
            return
        channels = heatmaps.build_heatmap(
            name,
            ActivationStage.ACTIVATION,
            axes,
            width,
            self.constraints.height * (0.74 if shape[-1] == 3 else 1),
        )
        if shape[-1] != 3:
            yield PanelGroup((channels,))
            return
        image = replace(channels, axes=channels.axes[1:])
        if self.layout_input.is_compact and channels.box.width < 0.7 * width:
            # The row is low, so the channels go side by side under the image.
            height, stage = self.constraints.height, ActivationStage.ACTIVATION
            image = heatmaps.build_heatmap(name, stage, axes[1:], width * 1.25, height * 0.7)
            channels = heatmaps.build_heatmap(name, stage, [TileAxis(3, 1, 3), *axes[1:]], *image.box[2:])
        image = replace(image, content=ActivationStage.PRE_ACTIVATION, color_stride=1)
        yield PanelGroup((image.translate(0, -image.box.height * 1.12), channels))

    def _build_values(self) -> Iterator[PanelGroup]:
        name, shape, activation = self.layer.name, self._shape, self.layer.activation
        panel_width, height, gap = self.constraints.panel_width, self.constraints.height, self._gap
        if len(shape) == 1:
            width = panel_width * 0.7
            if self.is_compact and self.layout_input.view is ViewMode.GRAPH:
                width = min(width, MAX_COMPACT_VECTOR_WIDTH)
            yield PanelGroup(
                (heatmaps.build_wrapped_vector(name, ActivationStage.ACTIVATION, shape[0], width, height),),
                self._activation_heading,
                gap,
            )
        elif len(shape) == 2 and shape[1] > max(MAX_MATRIX_ASPECT * shape[0], MAX_UNWRAPPED_COLUMNS):
            # With square cells it would be a line, so each row wraps into a band.
            bands = heatmaps.build_wrapped_vector(
                name, ActivationStage.ACTIVATION, math.prod(shape), panel_width, height
            )
            yield PanelGroup((bands,), self._activation_heading, gap)
        elif len(shape) == 2:
            if self.layout_input.graph.get_spec(name).is_sequence:
                matrix = heatmaps.build_sequence(name, shape, panel_width, height)
            else:
                matrix = heatmaps.build_matrix(name, ActivationStage.ACTIVATION, shape, panel_width, height)
            yield PanelGroup((matrix,), self._activation_heading, gap)
        else:
            axes, grid = heatmaps.get_image_axes(shape), self._fit_feature_map_grid()
            fraction = 1 if not self.layer.op.is_pooling else 0.8 if shape[1] > 3 else 0.55
            if (
                activation != LINEAR
                and get_op_view(self.layer.op).shows_pre_activation
                and not self.is_compact
            ):
                yield PanelGroup(
                    (heatmaps.build_tiles(name, ActivationStage.PRE_ACTIVATION, axes, grid, fraction),),
                    PRE_ACTIVATION_HEADING,
                    gap,
                )
            yield PanelGroup(
                (heatmaps.build_tiles(name, ActivationStage.ACTIVATION, axes, grid, fraction),),
                self._activation_heading,
                gap,
            )

    @property
    def _activation_heading(self) -> LabelVariants:
        title = self.layer.activation.spec.title
        if self.layer.activation == LINEAR:
            return ("linear output", "linear") if self.layer.op.is_projection else ()
        return f"after {title}", title, "after"

    def _build_weights(self) -> Iterator[PanelGroup]:
        name, tensors = self.layer.name, self.layout_input.get_tensor_shapes(self.layer.name)
        view = get_op_view(self.layer.op)
        if view.weight_style is WeightStyle.KERNELS:
            axes = heatmaps.get_kernel_axes(tensors["weight"])
            fraction = 0.9 if axes[0].size == 1 and self._shape[1] > MAX_PADDED_INPUT_SIDE else 1
            if self.is_compact:
                fraction = COMPACT_KERNEL_FRACTION
            grid = (
                self._fit_feature_map_grid()
                if self.layout_input.view is ViewMode.GRAPH
                else self._fit_weight_grid(axes)
            )
            heading = format_kernel_heading(tensors["weight"], "bias" in tensors)
            yield self._build_weight_tiles(axes, grid, fraction, heading, self._choose_kernel_summary())
        elif view.weight_style is WeightStyle.MATRIX:
            yield self._build_dense_weights()
        elif view.weight_style is WeightStyle.RECURRENT:
            yield self._build_gate_group("weight", "bias", "input weights", "W")
            yield self._build_gate_group("recurrent_weight", "recurrent_bias", "recurrent weights", "U")
        elif view.weight_style is WeightStyle.PER_CHANNEL and tensors:
            columns_per_group = 1 if self.layout_input.is_node_link else len(tensors)
            width = self.constraints.panel_width * 0.6 / columns_per_group
            columns = [self._build_per_channel(each, math.prod(tensors[each]), width) for each in tensors]
            if self.layout_input.is_node_link:  # Its columns are wide enough for a heading each.
                for tensor, heatmap in zip(tensors, columns, strict=True):
                    yield PanelGroup((heatmap,), view.format_weight_heading([tensor]))
            else:
                panels = (each.translate(each.box.width * 1.2 * i, 0) for i, each in enumerate(columns))
                yield PanelGroup(tuple(panels), view.format_weight_heading(tensors))
        else:
            for tensor, shape in tensors.items():
                if size := math.prod(shape):
                    heatmap = heatmaps.build_wrapped_vector(
                        name, tensor, size, self.constraints.panel_width, self.constraints.height
                    )
                    heatmap = (
                        self._build_matrix(tensor)
                        if len(shape) == 2 and view.weight_style is WeightStyle.TABLE
                        else heatmap
                    )
                    heatmap = replace(heatmap, summary=SummaryKind.HISTOGRAM)
                    yield PanelGroup((heatmap,), (f"{tensor} {format_shape_list(shape)}", tensor))

    def _choose_kernel_summary(self) -> SummaryKind | None:
        graph = self.layout_input.graph
        height, width, depth, _ = graph.weight_shapes[self.layer.name]["weight"]
        if depth == 3 and is_rgb_input(graph, self.layer.inputs[0]):
            return SummaryKind.RGB
        if depth == 1:
            return None
        return SummaryKind.LARGEST_SLICE if height * width > 1 else SummaryKind.HISTOGRAM

    def _build_per_channel(self, tensor: str, size: int, width: float) -> Heatmap:
        """Align each value with its feature map or neuron, if those form a single column."""
        name, grid = self.layer.name, None
        if self._has_neurons:
            grid = TileGrid.from_pitch(self._shape[0], width, self._column.pitch)
        elif len(self._shape) == 3:
            grid = replace(self._fit_feature_map_grid(), dx=width)
        if grid and grid.columns == 1 and grid.count == size:
            return heatmaps.build_tiles(name, tensor, [TileAxis(1, 1, 1)], grid)
        return heatmaps.build_wrapped_vector(name, tensor, size, width, self.constraints.height)

    def _fit_weight_grid(self, axes: list[TileAxis], fraction: float = 1) -> TileGrid:
        return TileGrid.from_bounds(
            self._shape[-1],
            heatmaps.compute_aspect(axes),
            self.constraints.panel_width * fraction,
            self.constraints.height,
            self.all_channels,
        )

    def _build_weight_tiles(
        self,
        axes: list[TileAxis],
        grid: TileGrid,
        fraction: float,
        heading: LabelVariants,
        summary: SummaryKind | None = None,
    ) -> PanelGroup:
        """A tile for each filter or unit, with its bias beside it."""
        has_bias = "bias" in self.layout_input.get_tensor_shapes(self.layer.name)
        column_count = math.prod(axis.columns for axis in axes)
        margin_fraction = min(max(1 / 0.75 / column_count, 0.16), 0.45) * has_bias
        weights = heatmaps.build_tiles(self.layer.name, "weight", axes, grid, fraction, margin_fraction)
        weights = replace(weights, summary=summary)
        panels = [weights]
        if len(axes) == 2 and axes[0].size == 3 and summary is not SummaryKind.LARGEST_SLICE:
            panels.append(heatmaps.build_rgb_tiles(weights))
        if has_bias:
            panels.append(heatmaps.build_side_cells(weights, "bias", margin_fraction))
        return PanelGroup(tuple(panels), heading)

    def _build_dense_weights(self) -> PanelGroup:
        graph, name = self.layout_input.graph, self.layer.name
        shape = self.layout_input.get_tensor_shapes(name)["weight"]
        source, channels_first = graph[self.layer.inputs[0]], False
        while isinstance(source.op, ElementwiseOp | Flatten):
            channels_first |= isinstance(source.op, Flatten) and source.op.channels_first
            source = graph[source.inputs[0]]
        source_shape = graph.shapes[source.name]
        has_bias = "bias" in self.layout_input.get_tensor_shapes(name)
        headings = ("weights and biases", "weights")[not has_bias :]
        if len(self._shape) == 1:
            axes = heatmaps.get_unit_axes(source_shape, shape[1], channels_first)
            is_image = min(source_shape[:2]) > 1 if len(source_shape) in (2, 3) else _is_flat_image(shape[0])
            if source.op.is_input and is_image:
                return self._build_weight_tiles(axes, self._fit_weight_grid(axes, 3), 1, headings)
            if self._has_neurons and shape[1] <= MAX_UNIT_TILES:
                grid = TileGrid.from_pitch(shape[1], self.constraints.panel_width, self._column.pitch)
                return self._build_weight_tiles(axes, grid, 0.9, headings, SummaryKind.HISTOGRAM)
        weights = self._build_matrix("weight")
        is_thin = (
            min(weights.box[2:]) < MIN_MATRIX_FRACTION * self.constraints.panel_width
            and weights.cell_size < MIN_TILE_SIZE
        )
        if len(self._shape) == 1 and is_thin:
            grid = TileGrid.from_bounds(
                shape[1],
                heatmaps.compute_aspect(axes),
                self.constraints.panel_width,
                self.constraints.height,
                all_channels=True,
            )
            return self._build_weight_tiles(axes, grid, 1, headings, SummaryKind.HISTOGRAM)
        return self._build_matrix_group("weight", "bias", "weights")

    def _build_matrix(self, tensor: str) -> Heatmap:
        name, constraints = self.layer.name, self.constraints
        shape = self.layout_input.get_tensor_shapes(name)[tensor]
        height_above_bias = max(constraints.height - MAX_BIAS_GAP, 1) * shape[0] / (shape[0] + 1)
        height = min(constraints.height * 0.94, height_above_bias)
        return heatmaps.build_matrix(name, tensor, shape, constraints.panel_width, height)

    def _build_gate_group(self, tensor: str, bias: str, *titles: str) -> PanelGroup:
        """A recurrent layer's matrix as one tile per gate, above one row of biases per gate."""
        name, shapes = self.layer.name, self.layout_input.get_tensor_shapes(self.layer.name)
        (rows, columns), units, height = shapes[tensor], self._shape[-1], self.constraints.height
        if columns == units:
            return self._build_matrix_group(tensor, bias, *titles)
        gate_count = columns // units
        axes = [TileAxis(gate_count, units, 1), TileAxis(rows, columns, 1), TileAxis(units, 1, units)]
        weights = heatmaps.build_heatmap(name, tensor, axes, self.constraints.panel_width, height * 0.72)
        panels = [replace(weights, summary=SummaryKind.HISTOGRAM)]
        if bias in shapes:
            biases = heatmaps.build_matrix(name, bias, (gate_count, units), weights.box.width, height / 5)
            panels.append(biases.translate(0, weights.box.height + MAX_BIAS_GAP))
        return PanelGroup(tuple(panels), (f"{titles[0]} by gate", f"{titles[1]} by gate", titles[1]))

    def _build_matrix_group(self, tensor: str, bias: str, *titles: str) -> PanelGroup:
        """A matrix, above its bias if the layer has that. `titles` are ever shorter."""
        name, shapes = self.layer.name, self.layout_input.get_tensor_shapes(self.layer.name)
        weights = replace(self._build_matrix(tensor), summary=SummaryKind.HISTOGRAM)
        heading = (f"{titles[0]} {format_shape_list(shapes[tensor])}", *titles)
        if bias not in shapes:
            return PanelGroup((weights,), heading)
        biases = heatmaps.build_matrix(name, bias, shapes[bias], weights.box.width, weights.cell_size)
        return PanelGroup(
            (weights, biases.translate(0, weights.box.height + min(2 * weights.cell_size, MAX_BIAS_GAP))),
            (f"{heading[0]} and biases", *heading),
        )


def _is_flat_image(size: int) -> bool:
    """A long vector whose length is a square, such as 784, is assumed to be a flattened image."""
    return size >= MIN_FLAT_IMAGE_SIZE and math.isqrt(size) ** 2 == size
