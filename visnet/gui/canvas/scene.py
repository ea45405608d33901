"""The state that determines one frame, and each array's values and color limits in that frame."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PySide6.QtGui import QColor

from visnet.analysis.filters import shows_kernel_change, subtract_kernels
from visnet.analysis.neuron_responses import NeuronResponses
from visnet.analysis.view_state import Direction, ViewState
from visnet.arrays import Array, Floats, Indices
from visnet.explanation.steps import ComputedMask, Phase
from visnet.explanation.timeline import PlaybackPosition
from visnet.gui.canvas.channel_selection import ChannelSelection, FilterSelection, update_selection
from visnet.gui.canvas.symbols import Symbols, get_symbols
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import ColorMap
from visnet.layout.diagram import Diagram
from visnet.layout.geometry import Coordinates
from visnet.layout.inputs import is_rgb_input
from visnet.layout.panels import ActivationStage
from visnet.model.element import ElementRef
from visnet.model.graph import Graph, Layer
from visnet.model.network import Network
from visnet.model.recording import Recording
from visnet.ops import LINEAR

MAX_INTEGER_ARRAY_SIZE = 1400
MAX_INTEGER_MAGNITUDE = 99

MAX_EXACT_SIZE, MAX_EXACT_KERNEL_SIZE = 2048, 128
SAMPLE_SIZE = 4096
OUTLIER_FRACTION = 0.01
"""The fraction of a large array that may saturate the color map, so that the rest keeps its contrast."""
FEATURE_MAP_OUTLIER_FRACTION = 0.02
PRE_ACTIVATION_FRACTION = 0.3
"""The weight of large pre-activation arrays in the color limit.

They are often very negative, and covering their full range would leave the maps after ReLU pale.
"""

BLOCK_ZOOM = 0.62
"""Below this zoom, layers are drawn as blocks."""


_PRIMARIES = np.array([(255, 48, 48), (40, 220, 80), (64, 120, 255)])
"""Slightly desaturated, because pure blue is too dark to see against black."""
_PRIMARY_LUTS = (
    0xFF000000 + (_PRIMARIES[:, None] * np.arange(256)[:, None] // 255) @ (65536, 256, 1)
).astype(np.uint32)
"""[channel, level] → 0xAARRGGBB"""


class TensorKind(Enum):
    WEIGHTS = "weights"
    ACTIVATIONS = "values"
    GRADIENTS = "gradients"

    def get_color_map(self, theme: Theme) -> ColorMap:
        color_map: ColorMap = getattr(theme, self.name.lower())
        return color_map


@dataclass(frozen=True)
class ColorMappedArray:
    """An array with its color map, which spans -limit to limit."""

    array: Floats
    kind: TensorKind
    color_map: ColorMap
    limit: float

    @cached_property
    def is_integer(self) -> bool:
        """Whether it is a small array of small integers, as in exercises, which is shown without decimals."""
        array = self.array
        return array.size <= MAX_INTEGER_ARRAY_SIZE and bool(
            (array == array.round().clip(-MAX_INTEGER_MAGNITUDE, MAX_INTEGER_MAGNITUDE)).all()
        )

    @cached_property
    def has_short_integers(self) -> bool:
        """Whether every value is an integer of at most 2 characters, from -9 to 99."""
        return self.is_integer and bool(((self.array > -10) & (self.array < 100)).all())

    @cached_property
    def has_negatives(self) -> bool:
        return bool((self.array < 0).any())

    def choose_decimals(self, default: int) -> int:
        return 0 if self.is_integer else default

    def get_value(self, flat_index: int) -> float:
        return float(self.array.item(flat_index))

    def get_values(self, indices: Indices) -> Floats:
        return np.asarray(self.array.ravel()[indices])

    def get_color(self, flat_index: int) -> QColor:
        return self.color_map.to_color(self.get_value(flat_index), self.limit)

    def get_colors(self, indices: Indices) -> NDArray[np.uint32]:
        return self.color_map.lut.take(self.color_map.to_lut_indices(self.get_values(indices), self.limit))


@dataclass(frozen=True)
class RgbImageArray(ColorMappedArray):
    """A [height, width, 3] image, with each channel from black to its primary color."""

    @cached_property
    def _range(self) -> tuple[float, float]:
        values = sample_array(self.array)
        return min(float(values.min()), 0), float(values.max())

    def get_color(self, flat_index: int) -> QColor:
        return QColor.fromRgb(int(self.get_colors(np.array([flat_index]))[0]))

    def get_colors(self, indices: Indices) -> NDArray[np.uint32]:
        colors: NDArray[np.uint32] = _PRIMARY_LUTS[
            indices % 3, to_levels(self.get_values(indices), *self._range)
        ]
        return colors


@dataclass(frozen=True)
class PartialArray:
    """An array that a step is computing: `new` where `mask` is set, and `old` elsewhere. None is blank."""

    new: ColorMappedArray | None
    old: ColorMappedArray | None = None
    mask: ComputedMask | None = None

    @classmethod
    def from_mask(
        cls, new: ColorMappedArray | None, old: ColorMappedArray | None, mask: ComputedMask
    ) -> PartialArray:
        if new is None or mask.is_empty:
            return cls(old)
        return cls(new) if mask.is_complete else cls(new, old, mask)

    def is_new(self, indices: Indices | int) -> Array:
        if self.mask is None:
            return np.ones(np.shape(indices), bool)
        return np.asarray(self.mask.stage.to_order_indices(np.asarray(indices)) < self.mask.count)

    def get_array(self, flat_index: int) -> ColorMappedArray | None:
        return self.new if self.mask is None or self.is_new(flat_index) else self.old

    def split_indices(self, indices: Indices) -> list[tuple[ColorMappedArray | None, Indices]]:
        """Partition `indices` by the array that each one displays."""
        new = self.is_new(indices)
        return [
            (mapped_array, indices[selected])
            for mapped_array, selected in ((self.new, new), (self.old, ~new))
            if selected.any()
        ]

    def get_colors(self, indices: Indices, blank: int) -> NDArray[np.uint32]:
        new = self.new.get_colors(indices) if self.new else np.full(indices.shape, blank, np.uint32)
        if self.mask is None:
            return new
        return np.where(
            self.is_new(indices), new, self.old.get_colors(indices) if self.old else np.uint32(blank)
        )


def to_levels(values: Floats, low: float, high: float) -> NDArray[np.uint8]:
    """Map `low` to 0 and `high` to 255, clipping outside them. NaN maps to 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.nan_to_num((values - low) / (high - low or 1)).clip(0, 1) * 255, np.uint8)


def sample_array(array: Floats) -> Floats:
    """About SAMPLE_SIZE evenly spaced elements, or all of a smaller array."""
    step = max(array.size // SAMPLE_SIZE, 1)
    while math.gcd(step, array.size) > 1:  # A coprime step samples every channel.
        step += 1
    return array.ravel()[::step]


def compute_color_limit(array: Floats) -> float:
    """The largest finite magnitude of a small array, or a high percentile of a sample of a large one."""
    magnitudes = np.abs(sample_array(array))
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    if array.size <= (MAX_EXACT_KERNEL_SIZE if array.ndim == 4 else MAX_EXACT_SIZE) or not magnitudes.size:
        return float(magnitudes.max(initial=0))
    index = int(
        magnitudes.size * (1 - (FEATURE_MAP_OUTLIER_FRACTION if array.ndim == 3 else OUTLIER_FRACTION))
    )
    return float(np.partition(magnitudes, index)[index])


def find_block_heads(graph: Graph) -> dict[str, str]:
    """Map each layer to the head of its block: a layer with the pools, ReLUs and reshapes that follow it."""
    heads: dict[str, str] = {}
    for layer in graph:
        heads[layer.name] = (
            heads[layer.inputs[0]] if layer.op.is_passthrough and _preserves_scale(layer) else layer.name
        )
    return heads


def _preserves_scale(layer: Layer) -> bool:
    return layer.activation == LINEAR or layer.activation.spec.is_rectifier


class ColorLimits:
    """The color limits for one network and recording, computed lazily."""

    def __init__(self, channel_selection: ChannelSelection, network: Network) -> None:
        self._channel_selection, self._network = channel_selection, network
        self._diagram, self._recording = channel_selection.overview, channel_selection.recording
        self._map_limits: dict[str, float] = {}
        self._limit_cache: dict[int, float] = {}

    def is_for(self, diagram: Diagram, network: Network, recording: Recording | None) -> bool:
        return (self._diagram, self._network, self._recording) == (diagram, network, recording)

    @cached_property
    def heads(self) -> dict[str, str]:
        return find_block_heads(self._network.graph)

    def get_value_limit(self, layer: str, stage: ActivationStage) -> float:
        assert self._recording
        head, pre_activations, activations = self.heads[layer], self._recording.before, self._recording.after
        graph = self._network.graph
        filter_ref = self._diagram.layout_input.filter_ref
        if (
            filter_ref
            and layer == filter_ref.layer
            and (stage is ActivationStage.PRE_ACTIVATION or _preserves_scale(graph[layer]))
        ):
            return self._filter_limit
        if graph[head].op.is_input or not _preserves_scale(graph[head]):
            is_pre_activation = stage is ActivationStage.PRE_ACTIVATION and head == layer
            return self._get_max_limit([(pre_activations if is_pre_activation else activations)[head]])
        pre_activation_panels = [
            panel
            for panel in self._diagram.list_panels(head)
            if panel.content is ActivationStage.PRE_ACTIVATION
        ]
        limit = self._get_map_limit(head)
        if pre_activation_panels:
            fraction = 1 if pre_activations[head].size <= MAX_EXACT_SIZE else PRE_ACTIVATION_FRACTION
            limit = max(limit, fraction * self._get_limit(pre_activations[head]))
        return limit or 1.0

    def get_weight_limit(self, layer: str, tensor: str) -> float:
        """All edges share one limit, so that their widths are comparable. A bias uses its weights' limit."""
        return self._get_max_limit(
            self._network.weights[name][each] for name, each in self._list_shared_tensors(layer, tensor)
        )

    def get_weight_gradient_limit(self, layer: str, tensor: str) -> float:
        assert self._recording and self._recording.gradients
        gradients = self._recording.gradients.weights
        shared_tensors = self._list_shared_tensors(layer, tensor)
        return self._get_max_limit(
            gradients[name][each] for name, each in shared_tensors if each in gradients.get(name, ())
        )

    def get_gradient_limit(self, layer: str) -> float:
        assert self._recording and self._recording.gradients
        gradients = self._recording.gradients.before, self._recording.gradients.after
        return self._get_max_limit(arrays[layer] for arrays in gradients if layer in arrays)

    @cached_property
    def term_limit(self) -> float:
        """The limit of the terms in the rows of the Filter view."""
        selection = self._channel_selection
        assert isinstance(selection, FilterSelection) and selection.terms is not None
        (channels,) = selection.channels.values()
        return compute_color_limit(selection.terms.take(channels, axis=-1)) or 1.0

    @cached_property
    def _filter_limit(self) -> float:
        """The limit of a filter's sum and pre-activation. It covers the terms, which may share it."""
        filter_ref = self._diagram.layout_input.filter_ref
        assert self._recording and filter_ref
        pre_activations = self._recording.before[filter_ref.layer][..., filter_ref.channel, None]
        return max(compute_color_limit(pre_activations), self.term_limit)

    def _get_map_limit(self, layer: str) -> float:
        """If the overview selects channels, the limit is theirs, as they would saturate that of the layer."""
        assert self._recording
        activations, channels = self._recording.after[layer], self._channel_selection.get_channels(layer)
        if channels and layer not in self._map_limits:
            self._map_limits[layer] = compute_color_limit(activations.take(channels, axis=-1))
        return self._map_limits[layer] if channels else self._get_limit(activations)

    def _list_shared_tensors(self, layer: str, tensor: str) -> list[tuple[str, str]]:
        weights = self._network.weights
        if layer in self._diagram.bundles:
            return [(name, each) for name in self._diagram.bundles for each in weights[name]]
        return [(layer, "weight" if tensor == "bias" and "weight" in weights[layer] else tensor)]

    def _get_max_limit(self, arrays: Iterable[Floats]) -> float:
        return max(map(self._get_limit, arrays), default=0) or 1.0

    def _get_limit(self, array: Floats) -> float:
        if id(array) not in self._limit_cache:
            self._limit_cache[id(array)] = compute_color_limit(array)
        return self._limit_cache[id(array)]


@dataclass(frozen=True, eq=False)
class Scene:
    """It omits the visible region of the ViewState, so that panning does not invalidate cached layers."""

    diagram: Diagram
    network: Network
    recording: Recording | None
    color_limits: ColorLimits
    channel_selection: ChannelSelection
    theme: Theme
    decimals: int = 4
    position: PlaybackPosition | None = None
    selection: ElementRef | None = None
    hover: ElementRef | None = None
    updated_network: Network | None = None
    """The network after the optimizer step."""
    direction: Direction = "forward"
    """It applies while `position` is None."""
    textbook_names: bool = False
    shows_change: bool = False
    """Whether the convolutions of `network` hold their change since the start, instead of their weights."""
    responses: NeuronResponses | None = None
    asked_element: ElementRef | None = None

    @property
    def graph(self) -> Graph:
        return self.diagram.layout_input.graph

    @property
    def symbols(self) -> Symbols:
        return get_symbols(self.diagram, min(self.decimals, 6) + 3, self.is_backward, self.textbook_names)

    @property
    def label_length(self) -> int:
        """The character count of an edge label."""
        return self.symbols.label_length

    @property
    def shows_all_gradients(self) -> bool:
        has_gradients = self.recording is not None and self.recording.gradients is not None
        return has_gradients and self.position is None and self.direction == "backward"

    @property
    def is_backward(self) -> bool:
        return self.shows_all_gradients or self.phase not in (None, Phase.FORWARD)

    @property
    def has_reversed_edges(self) -> bool:
        return self.shows_all_gradients or self.phase is Phase.BACKWARD

    def orient_edges(self, segments: Coordinates) -> Coordinates:
        """Reverse `segments`, of shape [edge, 2, 2], while gradients flow along them."""
        return segments[:, ::-1] if self.has_reversed_edges else segments

    @property
    def phase(self) -> Phase | None:
        return self.position.step.phase if self.position else None

    def shows_blocks(self, zoom: float) -> bool:
        layout_input = self.diagram.layout_input
        return zoom < BLOCK_ZOOM and not (layout_input.is_node_link or layout_input.filter_ref)

    def is_pending(self, layer: str) -> bool:
        """Whether the forward pass has yet to reach `layer`."""
        if self.position is None or self.phase is not Phase.FORWARD:
            return False
        if self.asked_element and self.asked_element.layer == layer:  # The reader needs its weights.
            return False
        return self.graph.get_index(layer) > self.graph.get_index(self.position.step.layer)

    def compute_zeroed_mask(self, layer: str) -> NDArray[np.bool_] | None:
        """A flat mask of the elements zeroed by ablation or dropout. None if neither applies to `layer`."""
        shape, ablated_units = self.graph.shapes[layer], self.graph[layer].ablated_units
        factors = self.recording.dropout.get(layer) if self.recording and not self.is_pending(layer) else None
        factors = factors if self.graph[layer].op.is_elementwise else None  # Attention drops its weights.
        if factors is None and not ablated_units:
            return None
        zeroed = np.zeros(shape, bool) if factors is None else factors == 0
        zeroed[..., sorted(ablated_units)] = True
        return np.ravel(zeroed)

    def get_displayed_array(self, layer: str, content: ActivationStage | str) -> PartialArray:
        if isinstance(content, str):
            return self._get_tensor(layer, content)
        gradient = self.get_gradients(layer, content)
        return self.get_values(layer, content) if gradient.new is None else gradient

    def get_values(self, layer: str, stage: ActivationStage) -> PartialArray:
        """The layer's pre-activations or activations, in any phase."""
        mapped_array = self._map_values(layer, stage)
        if self.position is None or self.graph[layer].op.is_input:
            return PartialArray(mapped_array)
        mask = (
            self.position.get_pre_activation_mask(layer)
            if stage is ActivationStage.PRE_ACTIVATION
            else self.position.get_activation_mask(layer)
        )
        return PartialArray.from_mask(mapped_array, None, mask)

    def get_gradients(self, layer: str, stage: ActivationStage) -> PartialArray:
        """Blank until the backward pass reaches `layer`."""
        gradients = self.recording and self.recording.gradients
        mask = self.position.get_gradient_mask(layer) if self.position else None
        is_reached = (
            not mask.is_empty if mask else self.shows_all_gradients and bool(self.graph[layer].inputs)
        )
        if not gradients or not is_reached:
            return PartialArray(None)
        array = (gradients.before if stage is ActivationStage.PRE_ACTIVATION else gradients.after).get(layer)
        if array is None:
            return PartialArray(None)
        mapped_array = self._map_array(
            array, TensorKind.GRADIENTS, self.color_limits.get_gradient_limit(layer)
        )
        if mask is None:
            return PartialArray(mapped_array)
        return PartialArray.from_mask(mapped_array, self._map_values(layer, stage), mask)

    def get_weights(self, layer: str, tensor: str, network: Network | None = None) -> ColorMappedArray:
        array = (network or self.network).weights[layer][tensor]
        return self._map_array(array, TensorKind.WEIGHTS, self.color_limits.get_weight_limit(layer, tensor))

    def _get_tensor(self, layer: str, tensor: str) -> PartialArray:
        weights, gradients = self.get_weights(layer, tensor), self.recording and self.recording.gradients
        array = gradients.weights.get(layer, {}).get(tensor) if gradients else None
        if array is None or not (self.has_reversed_edges or self.phase is Phase.UPDATE):
            return PartialArray(weights)
        stage = self.position.step.stage if self.position else None
        if tensor == "weight" and stage and not stage.tensor and stage.layer in self.graph[layer].inputs:
            return PartialArray(weights)  # The current gradient backpropagates through them.
        gradient = self._map_array(
            array, TensorKind.GRADIENTS, self.color_limits.get_weight_gradient_limit(layer, tensor)
        )
        if self.position is None:
            return PartialArray(gradient if self.graph.is_trainable(layer, tensor) else weights)
        if self.updated_network and not (mask := self.position.get_update_mask(layer, tensor)).is_empty:
            return PartialArray.from_mask(
                self.get_weights(layer, tensor, self.updated_network), gradient, mask
            )
        return PartialArray.from_mask(gradient, weights, self.position.get_gradient_mask(layer, tensor))

    def _map_values(self, layer: str, stage: ActivationStage) -> ColorMappedArray | None:
        if self.recording is None or layer not in self.recording.after:
            return None
        arrays = self.recording.before if stage is ActivationStage.PRE_ACTIVATION else self.recording.after
        limit = self.color_limits.get_value_limit(layer, stage)
        if is_rgb_input(self.graph, layer):
            return RgbImageArray(arrays[layer], TensorKind.ACTIVATIONS, self.theme.activations, limit)
        return self._map_array(arrays[layer], TensorKind.ACTIVATIONS, limit)

    def _map_array(self, array: Floats, kind: TensorKind, limit: float) -> ColorMappedArray:
        return ColorMappedArray(array, kind, kind.get_color_map(self.theme), limit)


def build_scene(
    overview: Diagram,
    network: Network,
    recording: Recording | None,
    view_state: ViewState,
    theme: Theme,
    position: PlaybackPosition | None = None,
    *,
    hover: ElementRef | None = None,
    updated_network: Network | None = None,
    start_network: Network | None = None,
    responses: NeuronResponses | None = None,
    previous: Scene | None = None,
) -> Scene:
    """Build a frame of the window or of an export.

    The network of `recording` replaces `network`, so that the weights and the values always agree.
    The `previous` frame provides cached color limits, and the channels that stay on display.
    The Kernels view's change mode subtracts `start_network`, and is off without one.
    """
    network = recording.network if recording else network
    change = (
        subtract_kernels(network, start_network)
        if start_network and shows_kernel_change(view_state)
        else None
    )
    if change:
        network, recording, position = change, None, None
    channel_selection = update_selection(
        overview, recording, previous.channel_selection if previous else None
    )
    if previous and previous.color_limits.is_for(overview, network, recording):
        color_limits = previous.color_limits
    else:
        color_limits = ColorLimits(channel_selection, network)
    step = position.step if position else None
    diagram = channel_selection.build_diagram((view_state.selection, step.first_element if step else None))
    step_element = step.element if step and step.element.index else None
    diagram = diagram.select_variant(view_state.selection, step_element, all_channels=view_state.all_channels)
    return Scene(
        diagram,
        network,
        recording,
        color_limits,
        channel_selection,
        theme,
        view_state.decimals,
        position,
        view_state.selection,
        hover,
        updated_network,
        view_state.direction,
        view_state.textbook_names,
        shows_change=change is not None,
        responses=responses,
        asked_element=view_state.asked_element,
    )
