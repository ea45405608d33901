"""Data movement ops. Each is defined by its effect on an array of flat indices."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from visnet.arrays import Floats, Indices, Shape, format_shape
from visnet.errors import require
from visnet.kernels.gather import IndexCopy
from visnet.ops.base import NO_INDEX, Dependencies, DependencyRole, Op
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.settings import (
    INTEGER,
    INTEGERS,
    OPEN_SHAPE,
    PAIR,
    create_choice_codec,
    declare_flag,
    declare_setting,
)
from visnet.ops.tensor_spec import AxisRoles
from visnet.ops.window import Pair


@dataclass(frozen=True)
class MovementOp(Op):
    is_data_movement = True
    is_passthrough = True

    @abstractmethod
    def rearrange(self, indices: Sequence[Indices]) -> Indices:
        """Apply the op to each input's `indices`. Padding elements hold NO_INDEX and read as zero."""

    def build_index_map(self, inputs: Sequence[Shape]) -> Indices:
        """For each output element, its source's index in the concatenation of the flattened inputs."""
        starts = _compute_input_offsets(inputs)
        return self.rearrange(
            [np.arange(*starts[i : i + 2]).reshape(shape) for i, shape in enumerate(inputs)]
        )

    def forward(self, context: OpContext) -> ForwardResult:
        plan, shapes = context.plan, context.input_shapes
        starts, index_map = _compute_input_offsets(shapes), self.build_index_map(shapes).ravel()
        if len(shapes) == 1 and np.array_equal(index_map, np.arange(starts[1])):
            out = context.inputs[0].reshape(-1, *context.output_shape)
            return out, lambda gradient: [gradient.reshape(-1, *shapes[0])]
        target_indices = [
            np.flatnonzero((start <= index_map) & (index_map < end)) for start, end in pairwise(starts)
        ]
        index_copies = [
            IndexCopy(index_map[indices] - starts[input_index], indices)
            for input_index, indices in enumerate(target_indices)
        ]
        out = plan.allocate_buffer(context.output_shape, fill=0.0 if NO_INDEX in index_map else None)
        for samples in plan.iter_micro_batches():
            for index_copy, source in zip(index_copies, context.inputs, strict=True):
                index_copy.forward(plan, out[samples], source[samples])

        def backward(gradient: Floats) -> list[Floats]:
            results = [plan.allocate_buffer(shape) for shape in shapes]
            for samples in plan.iter_micro_batches():
                for index_copy, result in zip(index_copies, results, strict=True):
                    index_copy.backward(plan, result[samples], gradient[samples])
            return results

        return out, backward

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        starts, index_map = _compute_input_offsets(inputs), self.build_index_map(inputs)
        if role is DependencyRole.SOURCE:
            return Dependencies.from_indices(
                index, np.flatnonzero(index_map == starts[input_index] + index), input_index=input_index
            )
        copied = index_map.flat[index]
        input_index = max(0, int(np.searchsorted(starts, copied, side="right")) - 1)
        return Dependencies.from_indices(copied - starts[input_index], index, input_index=input_index)


def _compute_input_offsets(inputs: Sequence[Shape]) -> Indices:
    return np.cumsum([0, *map(math.prod, inputs)])


@dataclass(frozen=True)
class Flatten(MovementOp):
    """Flattens in height-width-channel order, or with `channels_first` in PyTorch's order."""

    keyword = "flatten"
    default_name_prefix = "flatten"

    channels_first: bool = declare_flag("chw")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return (math.prod(inputs[0]),)

    def rearrange(self, indices: Sequence[Indices]) -> Indices:
        return (np.moveaxis(indices[0], -1, 0) if self.channels_first else indices[0]).ravel()


@dataclass(frozen=True)
class Reshape(MovementOp):
    keyword = "reshape"
    default_name_prefix = "reshape"

    shape: Shape = declare_setting(OPEN_SHAPE)

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        actual = math.prod(inputs[0])
        shape = tuple(max(1, actual // -math.prod(self.shape)) if size == -1 else size for size in self.shape)
        expected = math.prod(shape)
        require(
            expected == actual,
            f"{format_shape(shape)} holds {expected:,} values, but its input has {actual:,}.",
        )
        return shape

    def rearrange(self, indices: Sequence[Indices]) -> Indices:
        return indices[0].reshape(self.shape)


@dataclass(frozen=True)
class Transpose(MovementOp):
    keyword = "transpose"
    default_name_prefix = "transpose"

    axes: tuple[int, ...] = declare_setting(INTEGERS)

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        rank = len(inputs[0])
        require(sorted(self.axes) == list(range(rank)), f"it must name each axis from 0 to {rank - 1} once.")
        return tuple(inputs[0][axis] for axis in self.axes)

    def infer_axis_roles(self, inputs: Sequence[AxisRoles], rank: int) -> AxisRoles:
        return tuple(inputs[0][axis] for axis in self.axes)

    def rearrange(self, indices: Sequence[Indices]) -> Indices:
        return indices[0].transpose(self.axes)


@dataclass(frozen=True)
class Slice(MovementOp):
    """Python's start:stop:step on each axis."""

    keyword = "slice"
    default_name_prefix = "slice"

    starts: tuple[int, ...] = declare_setting(INTEGERS)
    stops: tuple[int, ...] = declare_setting(INTEGERS)
    steps: tuple[int, ...] | None = declare_setting(INTEGERS, None, keyword="step")

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.starts, self.stops, self.steps or (1,) * len(self.starts), strict=True))

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        rank = len(inputs[0])
        require(
            len(self.starts) == len(self.stops) == len(self.steps or self.starts) == rank,
            f"it needs a start, a stop and a step for each of its input's {rank} axes.",
        )
        require(0 not in (self.steps or ()), "a step cannot be 0.")
        return tuple(len(range(size)[part]) for size, part in zip(inputs[0], self.slices, strict=True))

    def rearrange(self, indices: Sequence[Indices]) -> Indices:
        return indices[0][self.slices]


@dataclass(frozen=True)
class Pad(MovementOp):
    """Adds elements before and after those of each axis: zeros, or copies as in NumPy's `pad`."""

    keyword = "pad"
    default_name_prefix = "pad"

    before: tuple[int, ...] = declare_setting(INTEGERS)
    after: tuple[int, ...] = declare_setting(INTEGERS)
    mode: str = declare_setting(create_choice_codec("zeros", "reflect", "edge", "wrap"), "zeros")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        rank = len(inputs[0])
        require(
            len(self.before) == len(self.after) == rank and min(*self.before, *self.after) >= 0,
            f"it needs a count of 0 or more before and after each of its input's {rank} axes.",
        )
        return tuple(map(sum, zip(self.before, inputs[0], self.after, strict=True)))

    def rearrange(self, indices: Sequence[Indices]) -> Indices:
        widths = list(zip(self.before, self.after, strict=True))
        if self.mode == "zeros":
            return np.pad(indices[0], widths, constant_values=NO_INDEX)
        return np.pad(indices[0], widths, self.mode)  # type: ignore[call-overload,no-any-return]


@dataclass(frozen=True)
class Gather(MovementOp):
    """The elements at `indices` along `axis`, in any order and with any repeats."""

    keyword = "gather"
    default_name_prefix = "gather"

    indices: tuple[int, ...] = declare_setting(INTEGERS)
    axis: int = declare_setting(INTEGER, -1, keyword="axis")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        shape = list(inputs[0])
        require(-len(shape) <= self.axis < len(shape), f"its input has no axis {self.axis}.")
        size, shape[self.axis] = shape[self.axis], len(self.indices)
        require(
            0 <= min(self.indices) <= max(self.indices) < size, f"its indices must be from 0 to {size - 1}."
        )
        return tuple(shape)

    def rearrange(self, indices: Sequence[Indices]) -> Indices:
        return indices[0].take(self.indices, self.axis)


@dataclass(frozen=True)
class Upsample(MovementOp):
    """Repeats each row and each column of an image."""

    keyword = "upsample"
    default_name_prefix = "upsample"

    factor: Pair = declare_setting(PAIR)

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        require(len(inputs[0]) == 3, f"it needs an image, but its input is {format_shape(inputs[0])}.")
        height, width, channels = inputs[0]
        return height * self.factor[0], width * self.factor[1], channels

    def rearrange(self, indices: Sequence[Indices]) -> Indices:
        return indices[0].repeat(self.factor[0], 0).repeat(self.factor[1], 1)


@dataclass(frozen=True)
class Concatenate(MovementOp):
    keyword = "concat"
    default_name_prefix = "concat"
    arity = None
    is_passthrough = False

    axis: int = declare_setting(INTEGER, -1, keyword="axis")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        first = inputs[0]
        require(-len(first) <= self.axis < len(first), f"its inputs have no axis {self.axis}.")
        axis = self.axis % len(first)
        require(
            len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in inputs}) == 1,
            f"its inputs may differ only along axis {axis}: {' and '.join(map(format_shape, inputs))}.",
        )
        return (*first[:axis], sum(shape[axis] for shape in inputs), *first[axis + 1 :])

    def rearrange(self, indices: Sequence[Indices]) -> Indices:
        return np.concatenate(indices, self.axis)
