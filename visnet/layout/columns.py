"""A short vector as a column of neurons, with biases above and names or probabilities beside them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from visnet.layout.inputs import LayerConstraints, LayoutInput, PanelGroup
from visnet.layout.op_views import get_op_view
from visnet.layout.panels import (
    ActivationStage,
    ArrayPanel,
    BiasPanel,
    NamePanel,
    NeuronPanel,
    ProbabilityPanel,
)
from visnet.model.graph import Layer
from visnet.ops import LINEAR

NEURON_RADIUS, NARROW_NEURON_RADIUS = 30.0, 22.0
NAME_HEIGHT = 20.0
MAX_PITCH = 150.0
BIAS_LABEL_HEIGHT, BIAS_LABEL_ASPECT = 15.0, 3.4
MIN_ARROW_LENGTH, MAX_ARROW_LENGTH, ROW_GAP = 9.0, 22.0, 4.0
FULL_LABEL_PITCH, LEGIBLE_LABEL_PITCH, NARROW_LABEL_PITCH = 64.0, 48.0, 84.0
MAX_BAR_COUNT = 20
TOP_K_BAR_COUNT = 5
CHARACTER_WIDTH = 6.8
"""The approximate width of one character of a name."""


class RowHeights(NamedTuple):
    """The heights of the parts of one row, from the top."""

    label: float
    arrow: float
    neuron: float


@dataclass(frozen=True)
class NeuronColumn:
    layout_input: LayoutInput
    layer: Layer
    constraints: LayerConstraints

    @property
    def count(self) -> int:
        return self.layout_input.graph.shapes[self.layer.name][0]

    @property
    def pitch(self) -> float:
        return min(self.constraints.height / self.count, MAX_PITCH)

    @cached_property
    def _unit_names(self) -> tuple[str, ...]:
        return get_op_view(self.layer.op).list_unit_names(self.layout_input.graph, self.layer)

    @cached_property
    def _row_heights(self) -> RowHeights:
        pitch = self.pitch
        max_diameter = 2 * (
            NEURON_RADIUS
            if self.layout_input.is_node_link
            else min(
                NEURON_RADIUS, self.constraints.panel_width * (0.3 if self.layout_input.is_compact else 0.5)
            )
        )
        if self.layout_input.is_narrow:
            max_diameter = 2 * NARROW_NEURON_RADIUS
        if self._unit_names:
            label = min(NAME_HEIGHT, pitch * 0.3)
            return RowHeights(label, 0, min(max_diameter, pitch * 0.96 - label))
        if not self.constraints.has_headroom:
            return RowHeights(0, 0, min(max_diameter, pitch * 0.88))
        min_pitch = LEGIBLE_LABEL_PITCH if self.layout_input.is_node_link else FULL_LABEL_PITCH
        if self.layout_input.is_narrow and pitch < NARROW_LABEL_PITCH:
            return RowHeights(pitch * 0.1, pitch * 0.08, min(max_diameter, pitch * 0.76))
        if pitch < min_pitch:
            # Bias labels appear only on zoom, so the neurons get the height.
            return RowHeights(pitch * 0.12, pitch * 0.11, min(max_diameter, pitch * 0.7))
        scale = min(pitch / FULL_LABEL_PITCH, 1)
        free = pitch - (BIAS_LABEL_HEIGHT + ROW_GAP) * scale
        neuron = min(max_diameter, free - MIN_ARROW_LENGTH * scale)
        return RowHeights(BIAS_LABEL_HEIGHT * scale, min(free - neuron, MAX_ARROW_LENGTH), neuron)

    @property
    def y_offset(self) -> float:
        """The downward shift of the neurons that keeps the first bias label inside its row."""
        label_height, arrow, neuron = self._row_heights
        return max(label_height + arrow + neuron / 2 - self.pitch / 2, 0)

    def build_neuron_groups(self) -> Iterator[PanelGroup]:
        layout_input, name, count, pitch = self.layout_input, self.layer.name, self.count, self.pitch
        label_height, arrow, size = self._row_heights
        is_output = name in layout_input.graph.output_packing.shapes
        shows_logits = layout_input.shows_probabilities(self.layer) and self.layer.activation != LINEAR
        content = ActivationStage.PRE_ACTIVATION if shows_logits else ActivationStage.ACTIVATION
        panels: list[ArrayPanel] = [
            NeuronPanel(layer=name, content=content, count=count, pitch=pitch, width=size, height=size)
        ]
        if self.constraints.has_bundle and "bias" in layout_input.get_tensor_shapes(name):
            width = label_height * BIAS_LABEL_ASPECT
            biases = BiasPanel(
                layer=name,
                content="bias",
                count=count,
                pitch=pitch,
                width=width,
                height=label_height,
                arrow_length=arrow,
            )
            panels.append(biases.translate((size - width) / 2, -arrow - (size + label_height) / 2))
        if self._unit_names:
            names = NamePanel(
                layer=name,
                content=content,
                count=count,
                pitch=pitch,
                width=max(size, NAME_HEIGHT / 2 * max(map(len, self._unit_names))),
                height=label_height,
                names=self._unit_names,
                leading=False,
                is_above=True,
            )
            panels.append(names.translate((size - names.width) / 2, -(size + label_height) / 2))
        if self.layer.op.is_input and layout_input.feature_names:
            yield self._build_name_group(layout_input.feature_names, leading=True)
        yield PanelGroup(tuple(panels), ("logits",) if shows_logits else (), 7, self.y_offset)
        if (
            is_output
            and not layout_input.shows_probabilities(self.layer)
            and (layout_input.get_class_names(self.layer) or not layout_input.is_node_link)
        ):
            yield self._build_name_group(layout_input.get_output_names(self.layer), leading=False)

    def build_bar_group(self) -> PanelGroup:
        """One bar per class beside its neuron, or else the top TOP_K_BAR_COUNT classes."""
        names, is_node_link = self.layout_input.get_output_names(self.layer), self.layout_input.is_node_link
        aligned = self.layout_input.has_neurons(self.layer) and len(names) <= MAX_BAR_COUNT
        count = len(names) if aligned else min(TOP_K_BAR_COUNT, len(names) - 1)
        pitch, y_offset = (
            (self.pitch, self.y_offset) if aligned else (min(self.constraints.height / count, 44), 0)
        )
        width = min(CHARACTER_WIDTH * max(map(len, names)), 86) + (66 if is_node_link else 54)
        bars = ProbabilityPanel(
            layer=self.layer.name,
            content=ActivationStage.ACTIVATION,
            count=count,
            pitch=pitch,
            width=max(width, 104 if is_node_link else 72),
            height=min(pitch * 0.86, pitch - 2 * y_offset, 34 if is_node_link else 28),
            names=names,
        )
        is_softmax = self.layer.activation.name == "softmax"
        heading = ("after softmax", "softmax") if is_softmax else ("probability",)
        return PanelGroup(
            (bars,), heading if aligned else (f"top {count}",), 30 if is_node_link else 9, y_offset
        )

    def _build_name_group(self, names: tuple[str, ...], leading: bool) -> PanelGroup:
        # A leading name has the raw value under it, for which a narrow layout has no room.
        min_length = 8 if leading and not self.layout_input.is_narrow else 1
        rows = NamePanel(
            layer=self.layer.name,
            content=ActivationStage.ACTIVATION,
            count=len(names),
            pitch=self.pitch,
            width=min(CHARACTER_WIDTH * max(*map(len, names), min_length) + 6, 116),
            height=min(self.pitch - 2 * self.y_offset, 34),
            names=names,
            leading=leading,
        )
        return PanelGroup((rows,), y_offset=self.y_offset)
