"""The units of a timeline. A stage computes one array; a step is a layer, channel, neuron or term of it."""

import math
from dataclasses import dataclass
from enum import Enum, IntEnum

import numpy as np
from numpy.typing import NDArray

from visnet.arrays import Indices, Shape
from visnet.model.element import ElementRef

FIRST_CHANNEL_TIME_FRACTION = 0.7
"""The first channel's fraction of a layer's duration, so that its sliding window is easy to follow."""


class Phase(Enum):
    FORWARD = "Forward pass"
    LOSS = "Loss"
    BACKWARD = "Backward pass"
    UPDATE = "Weight update"


class Granularity(IntEnum):
    TERM = 0
    NODE = 1
    CHANNEL = 2
    LAYER = 3


@dataclass(frozen=True, eq=False)
class Stage:
    """The computation of one array, channel by channel (its last axis) and row-major within a channel.

    An element's *order index* is its position in that order. A vector counts as a single channel.
    """

    phase: Phase
    layer: str
    tensor: str | None = None
    normalizes: bool = False
    """True for the second forward stage of a layer whose activation, such as softmax, needs all logits."""
    shape: Shape = (1,)
    granularity: Granularity = Granularity.LAYER
    """The default granularity of its steps."""

    def __eq__(self, other: object) -> bool:
        """By what they compute, whatever their shapes, granularities and classes."""
        return isinstance(other, Stage) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[object, ...]:
        return self.phase, self.layer, self.tensor, self.normalizes

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channel_count(self) -> int:
        return self.shape[-1] if len(self.shape) > 1 else 1

    @property
    def channel_size(self) -> int:
        return self.size // self.channel_count

    def get_step_size(self, granularity: Granularity) -> int:
        return {Granularity.LAYER: self.size, Granularity.CHANNEL: self.channel_size}.get(granularity, 1)

    def get_element(self, order_index: int) -> ElementRef:
        channel, position = divmod(order_index, self.channel_size)
        index = np.unravel_index(position * self.channel_count + channel, self.shape)
        return ElementRef(self.layer, tuple(map(int, index)), self.tensor)

    def to_order_index(self, index: tuple[int, ...]) -> int:
        return int(self.to_order_indices(np.asarray(np.ravel_multi_index(index, self.shape))))

    def to_order_indices(self, flat_indices: Indices) -> Indices:
        position, channel = np.divmod(flat_indices, self.channel_count)
        return np.asarray(channel * self.channel_size + position)

    def find_order_index(self, element: ElementRef) -> int | None:
        """None if `element` is a whole array, or is not computed by this stage."""
        is_inside = element.index and (element.layer, element.tensor) == (self.layer, self.tensor)
        return self.to_order_index(element.index) if is_inside else None

    def to_time_fraction(self, element_count: float) -> float:
        """The elapsed fraction of the stage's duration when `element_count` elements are computed."""
        return float(np.interp(element_count, *self._get_time_breakpoints()))

    def to_element_count(self, fraction: float) -> float:
        element_counts, fractions = self._get_time_breakpoints()
        return float(np.interp(fraction, fractions, element_counts))

    def _get_time_breakpoints(self) -> tuple[list[float], list[float]]:
        if self.granularity is Granularity.LAYER and self.channel_count > 1 and len(self.shape) == 3:
            return [0, self.channel_size, self.size], [0, FIRST_CHANNEL_TIME_FRACTION, 1]
        return [0, self.size], [0, 1]


@dataclass(frozen=True, eq=False)
class TokenStage(Stage):
    """An array of [time, feature] or [head, query, key] in row-major order: a channel is one token's row."""

    @property
    def channel_count(self) -> int:
        return math.prod(self.shape[:-1])

    def get_element(self, order_index: int) -> ElementRef:
        return ElementRef(self.layer, tuple(map(int, np.unravel_index(order_index, self.shape))), self.tensor)

    def to_order_indices(self, flat_indices: Indices) -> Indices:
        return flat_indices


@dataclass(frozen=True, eq=False, kw_only=True)
class RecurrentStage(Stage):
    """All intermediates of a recurrent layer, interleaved: a channel is one of them at one time step.

    `tensor` and `shape` are the hidden state's: [time, unit].
    """

    intermediates: tuple[str, ...]
    """In the order in which one time step computes them."""
    times: range
    """The time indices in order of computation."""

    @property
    def size(self) -> int:
        return self.channel_count * self.shape[-1]

    @property
    def channel_count(self) -> int:
        return len(self.times) * len(self.intermediates)

    def get_element(self, order_index: int) -> ElementRef:
        channel, unit = divmod(order_index, self.channel_size)
        step, position = divmod(channel, len(self.intermediates))
        return ElementRef(self.layer, (self.times[step], unit), self.intermediates[position])

    def to_order_index(self, index: tuple[int, ...], intermediate: str | None = None) -> int:
        position = self.intermediates.index(intermediate or str(self.tensor))
        return (self.times.index(index[0]) * len(self.intermediates) + position) * self.channel_size + index[
            1
        ]

    def find_order_index(self, element: ElementRef) -> int | None:
        is_inside = element.index and element.layer == self.layer and element.tensor in self.intermediates
        return self.to_order_index(element.index, element.tensor) if is_inside else None


@dataclass(frozen=True)
class Step:
    stage: Stage
    granularity: Granularity
    order_index: int = 0
    """The order index of its first element."""
    term: int = 0
    """At term granularity, the term's index. One past the last term is the step that completes the neuron."""

    @property
    def phase(self) -> Phase:
        return self.stage.phase

    @property
    def layer(self) -> str:
        return self.stage.layer

    @property
    def element_count(self) -> int:
        return self.stage.get_step_size(self.granularity)

    @property
    def element(self) -> ElementRef:
        """The neuron or weight that it computes; for a coarser step, the whole layer or tensor."""
        if self.granularity is Granularity.LAYER:
            return ElementRef(self.layer, (), self.stage.tensor)
        first = self.stage.get_element(self.order_index)
        return first if self.granularity <= Granularity.NODE else ElementRef(self.layer, (), first.tensor)

    @property
    def first_element(self) -> ElementRef | None:
        """The first neuron or weight that it computes. None for a layer step."""
        return None if self.granularity is Granularity.LAYER else self.stage.get_element(self.order_index)

    @property
    def row_index(self) -> tuple[int, ...] | None:
        """For part of a stage that goes token by token: its (time,), or for attention its (head, query)."""
        if self.granularity is Granularity.LAYER or not isinstance(self.stage, RecurrentStage | TokenStage):
            return None
        return self.stage.get_element(self.order_index).index[:-1]

    @property
    def time_index(self) -> int | None:
        return self.row_index[-1] if self.row_index else None

    def computes(self, element: ElementRef) -> bool:
        """Whether it computes `element`, alone or as part of a channel or layer."""
        if self.phase is Phase.LOSS:
            return False
        if (order_index := self.stage.find_order_index(element)) is None:
            return element == self.element
        return 0 <= order_index - self.order_index < self.element_count

    @property
    def channel(self) -> int | None:
        """Its index on the last axis. None for a layer step, a vector or a time step."""
        if self.granularity is Granularity.LAYER or len(self.stage.shape) == 1 or self.time_index is not None:
            return None
        return self.order_index // self.stage.channel_size


@dataclass(frozen=True)
class ComputedMask:
    """The computed elements of an array: the first `count` in the order of `stage`."""

    stage: Stage
    count: int

    @property
    def is_complete(self) -> bool:
        return self.count >= self.stage.size

    @property
    def is_empty(self) -> bool:
        return self.count == 0

    def contains(self, index: tuple[int, ...]) -> bool:
        return self.stage.to_order_index(index) < self.count

    def to_array(self) -> NDArray[np.bool_]:
        return (self.stage.to_order_indices(np.arange(self.stage.size)) < self.count).reshape(
            self.stage.shape
        )
