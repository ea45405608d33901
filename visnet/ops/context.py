"""The context in which an op emits its forward and backward passes into a plan."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from visnet.arrays import Array, Floats, Shape
from visnet.kernels.elementwise import VectorFunction, add, map_elementwise, reduce_axes
from visnet.kernels.memory import allocate, copy_aligned
from visnet.kernels.optimizers import SparseGradient
from visnet.kernels.plan import PartialSums, Plan

Backward = Callable[[Floats], Sequence[Floats]]
"""Emits the backward pass: from ∂L/∂output, which it does not modify, to ∂L/∂input for each input.

Unless the context has `needs_input_gradient`, the result may be empty.
"""

ForwardResult = tuple[Floats, Backward]
"""An op's output buffer and its backward function."""


ArrayIndex = tuple[int | slice, ...]


class WeightLayout:
    """The memory layout of a tensor and its moments during training. The default is the stored layout."""

    def pack(self, tensor: Floats) -> Floats:
        return copy_aligned(tensor)

    def unpack(self, array: Floats, shape: Shape) -> Floats:
        return copy_aligned(array)


class GradientSink(Protocol):
    """Receives the gradient of one tensor, to update the tensor or to record the gradient."""

    def get_partial_sums(self, plan: Plan) -> PartialSums:
        """The accumulator for the full gradient, which is consumed after the backward pass."""

    def consume_gradient(self, plan: Plan, index: ArrayIndex, gradient: Floats | SparseGradient) -> None:
        """Consume the gradient of the packed tensor's matrix at `index`, which the pass no longer reads."""


class SequenceCache:
    """What the plans of an incremental prediction keep of the earlier positions: their keys and values."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = allocate((1,), np.int64)
        """The number of earlier positions. With those of a run, it must not exceed `capacity`."""
        self._buffers: dict[Hashable, Floats] = {}

    def get_buffer(self, key: Hashable, shape: Shape) -> Floats:
        """The array [sample, capacity, features] for a run's values of `shape`, [sample, time, features]."""
        if key not in self._buffers:
            self._buffers[key] = allocate((shape[0], self.capacity, shape[2]))
        return self._buffers[key]


@dataclass
class OpContext:
    """Every buffer has the batch as its first axis."""

    plan: Plan
    inputs: Sequence[Floats]
    output_shape: Shape
    """Without the batch axis."""
    weights: Mapping[str, Floats]
    gradient_sinks: Mapping[str, GradientSink] = field(default_factory=dict)
    """By name, for the tensors that require gradients."""
    needs_input_gradient: bool = False
    training: bool = False
    """Whether the layer may use batch statistics and update its running statistics."""
    use_direct_algorithm: bool = False
    """Whether each output must be summed from exactly the products that an explanation lists."""
    followed_by_relu: bool = False
    """If so, many of the output's gradients are zero."""
    rng_state: Array | None = None
    """The seed and step that dropout draws from. None disables dropout."""
    layer_index: int = 0
    packed_weights: dict[Hashable, Floats] = field(default_factory=dict)
    """The results of `get_packed_buffer`, which the plans of one session share."""
    sequence_cache: SequenceCache | None = None
    """If set, the inputs continue the sequence that it holds."""
    dropout: Floats | None = None
    """Set by a dropout layer, or by attention for its weights: the scaled mask."""
    intermediates: dict[str, Floats] = field(default_factory=dict)
    """With `use_direct_algorithm`, the op sets a buffer for each name in `Op.declare_intermediates`."""
    intermediate_gradients: dict[str, Floats] = field(default_factory=dict)
    """Likewise set by the backward pass: ∂L/∂intermediate."""

    @property
    def input_shapes(self) -> list[Shape]:
        return [buffer.shape[1:] for buffer in self.inputs]

    @property
    def first_position(self) -> Array:
        """Its one element is the position of the first time step, which kernels read at run time."""
        return self.sequence_cache.length if self.sequence_cache else allocate((1,), np.int64)

    @property
    def position_count(self) -> int:
        """The bound of the positions of all time steps."""
        return self.sequence_cache.capacity if self.sequence_cache else self.output_shape[0]

    @property
    def trains_weight(self) -> bool:
        """False where `weight` is frozen, even if the gradient of `bias` is required."""
        return "weight" in self.gradient_sinks

    def get_packed_buffer(self, layout: Hashable, shape: Shape) -> Floats:
        """The array for the layer's weights in `layout`, for `plan.setup` to fill. It is initially zero."""
        key = self.layer_index, layout, shape
        if key not in self.packed_weights:
            self.packed_weights[key] = allocate(shape)
        return self.packed_weights[key]

    def emit_bias_gradient(self, gradient: Floats) -> None:
        """∂L/∂bias is one micro-batch's output `gradient`, summed over all but the last axis."""
        if "bias" in self.gradient_sinks:
            reduce_axes(
                self.plan,
                add,
                *self.gradient_sinks["bias"].get_partial_sums(self.plan).get_accumulator(),
                gradient,
            )


def to_rows(array: Floats) -> Floats:
    return array.reshape(-1, array.shape[-1])


def expand_rank(buffer: Floats, ndim: int) -> Floats:
    """Insert axes of length 1 after the batch axis, up to `ndim`, so that samples broadcast."""
    return buffer.reshape(len(buffer), *[1] * (ndim - buffer.ndim), *buffer.shape[1:])


def apply_elementwise(
    plan: Plan, formula: VectorFunction, buffers: Sequence[Floats], *shared: Floats | float
) -> Floats:
    """A new buffer of formula(*buffers, *shared), where `shared` is the same for every sample."""
    ndim = max(buffer.ndim for buffer in buffers)
    buffers = [expand_rank(buffer, ndim) for buffer in buffers]
    out = plan.allocate_buffer(tuple(map(max, zip(*(buffer.shape[1:] for buffer in buffers), strict=True))))
    for samples in plan.iter_micro_batches():
        map_elementwise(plan, formula, out[samples], *(buffer[samples] for buffer in buffers), *shared)
    return out
