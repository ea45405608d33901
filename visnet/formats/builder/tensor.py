"""A source framework's tensor, as a strided view of a visnet layer's output.

Reshaping and transposing only change the view. A layer that copies the elements is added only when an
operation needs another order than the base layer's. So a channels-first convolution transposes its input to
channels last and its output back, and in a chain of them no transposition is executed.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from visnet.arrays import Array, Shape, format_shape
from visnet.errors import require
from visnet.formats.builder.graph import GraphBuilder, PendingLayer, UnsupportedOpError
from visnet.formats.builder.strides import (
    StridedDim,
    StridedDims,
    coalesce_dims,
    compute_storage_order,
    get_contiguous_dims,
    split_dims_by_axis,
)
from visnet.ops import LINEAR, Activation, Flatten, Op, Reshape, Transpose, Unsupported

ACROSS_SAMPLES = "across the samples of a batch"


@dataclass(frozen=True, eq=False)
class SymbolicTensor:
    builder: GraphBuilder
    layer: PendingLayer
    shape: Shape
    """The shape in the source framework, batch axis included."""
    dims: StridedDims
    """The view's sizes and strides over one batch of the output of `layer`."""
    batch_axis: int | None = None
    """Set if it is not axis 0, as in a sequence of [time, batch, features]."""
    is_boolean: bool = False
    """Whether its type in the source is boolean. Only the importers that read it set it."""

    def __post_init__(self) -> None:
        if self.builder.batch_size > 1 or not (self.batch_axis or self.is_batched):
            object.__setattr__(self, "batch_axis", self._infer_batch_axis())

    def _infer_batch_axis(self) -> int | None:
        axes = split_dims_by_axis(self.dims, self.shape) if self.layer.runnable else None
        batch_dims = coalesce_dims([StridedDim(self.builder.batch_size, math.prod(self.layer.shape))])
        return next((axis for axis, dims in enumerate((axes or [])[:-1]) if dims == batch_dims), None)

    @classmethod
    def from_layer(cls, builder: GraphBuilder, layer: PendingLayer) -> Self:
        shape = (builder.batch_size, *layer.shape)
        return cls(builder, layer, shape, get_contiguous_dims(shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_batched(self) -> bool:
        """Whether axis 0 is exactly the batch axis."""
        return self.rank > 1 and self.shape[0] == self.builder.batch_size

    def normalize_axis(self, axis: int) -> int:
        """Validate `axis` and return it as a non-negative index."""
        require(-self.rank <= axis < self.rank, f"its input, {format_shape(self.shape)}, has no axis {axis}.")
        return axis % self.rank

    def normalize_sample_axis(self, axis: int) -> int:
        """As `normalize_axis`, for an axis that an operation works along. The batch axis is unsupported."""
        if self.normalize_axis(axis) == 0 and (self.is_batched or self.builder.batch_size > 1):
            raise UnsupportedOpError(ACROSS_SAMPLES)
        return self.normalize_axis(axis)

    def reshape(self, shape: Iterable[int]) -> Self:
        """One length may be -1."""
        target_shape, size = tuple(map(int, shape)), math.prod(self.shape)
        inferred_length = size // max(1, -math.prod(target_shape))
        sizes = tuple(inferred_length if length == -1 else length for length in target_shape)
        require(
            math.prod(sizes) == size and min(sizes, default=1) >= 1,
            f"{format_shape(self.shape)} cannot be reshaped to {format_shape(target_shape)}.",
        )
        return replace(self, shape=sizes, batch_axis=self._find_reshaped_batch_axis(sizes))

    def _find_reshaped_batch_axis(self, shape: Shape) -> int | None:
        if not self.batch_axis:
            return self.batch_axis
        outer_size = math.prod(self.shape[: self.batch_axis])
        axes = range(len(shape) - 1)[::-1]
        return next(
            (i for i in axes if (math.prod(shape[:i]), shape[i]) == (outer_size, self.builder.batch_size)),
            None,
        )

    def transpose(self, order: Sequence[int]) -> Self:
        require(sorted(order) == list(range(self.rank)), "it must name each axis of its input once.")
        axes = split_dims_by_axis(self.dims, self.shape)
        if axes is None:
            return self.materialize().transpose(order)
        dims = coalesce_dims(dim for axis in order for dim in axes[axis])
        batch_axis = None if self.batch_axis is None else list(order).index(self.batch_axis)
        return replace(
            self, shape=tuple(self.shape[axis] for axis in order), dims=dims, batch_axis=batch_axis
        )

    def get_batch_first_order(self) -> list[int]:
        """The axis permutation that moves a known batch axis to the front."""
        return sorted(range(self.rank), key=lambda axis: axis != self.batch_axis)

    def restore_order(self, order: Sequence[int]) -> Self:
        """Undo `get_batch_first_order` for a tensor that was computed in that order."""
        return replace(self, batch_axis=0).invert_transpose(order)

    def invert_transpose(self, order: Sequence[int]) -> Self:
        return self.transpose(np.argsort(order).tolist())

    def move_axis(self, axis: int, destination: int) -> Self:
        order = list(range(self.rank))
        order.insert(self.normalize_axis(destination), order.pop(self.normalize_axis(axis)))
        return self.transpose(order)

    def infer_axis_order(self) -> list[int]:
        """The axis permutation that is closest to the storage order of `layer`."""
        axes = split_dims_by_axis(self.dims, self.shape)
        if axes is None or not self.is_batched:
            return list(range(self.rank))
        order = [axis for axis in range(1, self.rank) if axes[axis]]
        order.sort(key=lambda axis: -min(dim.stride for dim in axes[axis]))
        unit_axes = [axis for axis in range(1, self.rank) if not axes[axis]]
        for index, length in enumerate(self.layer.shape):
            if length == 1 and unit_axes:
                order.insert(index, unit_axes.pop(0))
        return [0, *unit_axes, *order]

    def get_sample_layout(self) -> tuple[Shape, StridedDims]:
        """The shape and the strided dimensions of one sample of the view."""
        batch_size, first = self.builder.batch_size, (self.shape or (1,))[0]
        size = math.prod(self.layer.shape)
        parts = split_dims_by_axis(self.dims, (batch_size, size))
        if first % batch_size or parts is None or parts[0] != coalesce_dims([StridedDim(batch_size, size)]):
            raise UnsupportedOpError(ACROSS_SAMPLES)
        return self.shape[1:] if self.is_batched else (first // batch_size, *self.shape[1:]), parts[1]

    def materialize(self) -> Self:
        """The same tensor, as a contiguous view of a layer of the same shape. Adds layers if necessary."""
        shape, dims = self.get_sample_layout()
        key = (self.layer, shape, dims)
        if key not in self.builder.materialized_layers:
            layer = self.layer
            for op in _plan_movement_ops(layer.shape, shape, dims):
                layer = self.builder.add_layer(op, [layer])
                layer.label = ""
            self.builder.materialized_layers[key] = layer
        return replace(
            self, layer=self.builder.materialized_layers[key], dims=get_contiguous_dims(self.shape)
        )

    def apply_op(
        self, op: Op, weights: Mapping[str, Array] | None = None, *others: SymbolicTensor
    ) -> SymbolicTensor:
        """Add a layer that applies `op` to this tensor and `others`, in the framework's axis order."""
        layer = self.builder.add_layer(
            op, [tensor.materialize().layer for tensor in (self, *others)], weights
        )
        output = SymbolicTensor.from_layer(self.builder, layer)
        return output if self.is_batched else output.reshape((-1, *layer.shape[1:]))

    def apply_elementwise(
        self, op: Op, weights: Mapping[str, Array] | None = None, activation: Activation = LINEAR
    ) -> Self:
        """Add a layer that applies `op` to `layer` directly, and keep the view."""
        return replace(self, layer=self.builder.add_layer(op, [self.layer], weights, activation))

    def arrange_values(self, values: Array) -> Array:
        """Convert `values`, one batch of the output of `layer`, to this tensor's shape and order."""
        split, order = compute_storage_order(self.dims)
        return values.reshape(split).transpose(order).reshape(self.shape)

    def arrange_sample(self, values: Array) -> Array:
        """As `arrange_values`, for one sample, and without the batch axis."""
        shape, dims = self.get_sample_layout()
        split, order = compute_storage_order(dims)
        return values.reshape(split).transpose(order).reshape(shape)

    def apply_to_rows(self, op: Op, weights: Mapping[str, Array]) -> Self:
        """Apply `op` to each row of `layer`, which must be this tensor's last axis, and keep the view."""
        z = self.builder.add_layer(op, [self.layer], weights)
        width, units = self.shape[-1], z.shape[-1]
        outer_dims = (split_dims_by_axis(self.dims, self.shape) or [])[:-1]
        dims = [StridedDim(dim.size, dim.stride // width * units) for axis in outer_dims for dim in axis]
        return replace(
            self, layer=z, shape=(*self.shape[:-1], units), dims=coalesce_dims([*dims, StridedDim(units, 1)])
        )

    def is_last_axis(self, axis: int) -> bool:
        """Whether `axis` is the last (channel) axis of `layer`."""
        axes, channels = split_dims_by_axis(self.dims, self.shape), self.layer.shape[-1]
        return axes is not None and axes[axis] == get_contiguous_dims((channels,))


def is_boolean(x: SymbolicTensor | Array) -> bool:
    return x.is_boolean if isinstance(x, SymbolicTensor) else x.dtype == bool


def _plan_movement_ops(layer_shape: Shape, target_shape: Shape, dims: StridedDims) -> list[Op]:
    """The ops that convert a sample of `layer_shape` to the view `dims`, of `target_shape`."""
    last: Op = Flatten() if len(target_shape) == 1 else Reshape(target_shape)
    if dims == get_contiguous_dims(layer_shape):
        return [] if layer_shape == target_shape else [last]
    channels = layer_shape[-1]
    if (
        dims == (StridedDim(channels, 1), StridedDim(math.prod(layer_shape[:-1]), channels))
        and len(target_shape) == 1
    ):
        return [Flatten(channels_first=True)]
    # Splitting at the target's axes usually leaves whole axes to transpose, with no reshape around them.
    split, order = compute_storage_order(
        tuple(dim for axis in split_dims_by_axis(dims, target_shape) or [dims] for dim in axis)
    )
    ops: list[Op] = [Transpose(order)] if split == layer_shape else [Reshape(split), Transpose(order)]
    return ops if tuple(split[axis] for axis in order) == target_shape else [*ops, last]


def add_placeholder(
    builder: GraphBuilder,
    kind: str,
    inputs: Sequence[SymbolicTensor],
    shape: Shape,
    weights: Mapping[str, Array],
) -> SymbolicTensor:
    """Add a layer that is displayed but cannot run. `shape` is that of its output in the framework."""
    shape = tuple(max(1, length) for length in shape)
    batch_axis = shape.index(builder.batch_size) if builder.batch_size in shape else None
    if batch_axis is None:
        layer = builder.add_layer(Unsupported(shape or (1,), kind), [each.layer for each in inputs], weights)
        return SymbolicTensor(builder, layer, shape, get_contiguous_dims(shape))
    order = [batch_axis, *(axis for axis in range(len(shape)) if axis != batch_axis)]
    if batch_axis == 0 and inputs and inputs[0].rank == len(shape):
        order = inputs[0].infer_axis_order()
    ordered_shape = tuple(shape[axis] for axis in order)
    layer = builder.add_layer(
        Unsupported(ordered_shape[1:] or (1,), kind), [each.layer for each in inputs], weights
    )
    return SymbolicTensor.from_layer(builder, layer).reshape(ordered_shape).invert_transpose(order)
