"""The op interface: shape inference, weights, forward and backward passes, and element dependencies."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array, Floats, Indices, Shape
from visnet.ops.context import ForwardResult, OpContext, WeightLayout
from visnet.ops.parameters import ParameterSpec
from visnet.ops.tensor_spec import AxisRoles, get_default_roles

NO_INDEX = -1
"""In `Dependencies`: the source is padding, or there is no weight."""

OPS: dict[str, type[Op]] = {}
"""Every subclass of `Op` that defines a `keyword`, by keyword."""

ArrayKey = int | str | None
"""One of an op's arrays: an input by its index, a tensor or an intermediate by its name, or None for z."""


class DependencyRole(Enum):
    """The role of an element in a dependency."""

    SOURCE = auto()
    WEIGHT = auto()
    TARGET = auto()


@dataclass(frozen=True)
class Dependencies:
    """The sparse Jacobian structure from input to output elements, as parallel arrays of flat indices."""

    input_index: Indices
    """Which of the op's inputs holds the source."""
    source: Indices
    target: Indices
    weight: Indices
    """The element of the op's `weight` tensor that multiplies the source."""
    source_name: str | None = None
    """The intermediate that holds the sources, instead of an input."""
    target_name: str | None = None
    """The intermediate that holds the targets, instead of z."""
    weight_key: int | str = "weight"
    """The array that `weight` indexes: a tensor, or for a product of activations an intermediate or input."""

    @classmethod
    def from_indices(
        cls, source: ArrayLike, target: ArrayLike, weight: ArrayLike = NO_INDEX, input_index: ArrayLike = 0
    ) -> Self:
        """Build from index arrays that broadcast against each other."""
        columns = np.broadcast_arrays(input_index, source, target, weight)
        input_indices, sources, targets, weights = (column.astype(np.intp).ravel() for column in columns)
        return cls(input_indices, sources, targets, weights)

    def __len__(self) -> int:
        return len(self.source)


@dataclass(frozen=True)
class OpInputs:
    """One op's inputs and weights in a recorded run of one sample."""

    inputs: Sequence[Floats]
    weights: Mapping[str, Floats]
    dropout: Floats | None = None
    """Each element's dropout factor: 0 or 1 / (1 - rate). None outside training."""
    intermediates: Mapping[str, Floats] = field(default_factory=dict)

    def get_array(self, key: int | str) -> Floats:
        """An input by its index, or an intermediate or a tensor by its name."""
        if isinstance(key, int):
            return self.inputs[key]
        return self.intermediates[key] if key in self.intermediates else self.weights[key]

    def gather_sources(self, dependencies: Dependencies) -> Floats:
        """The value at the source of each dependency. Padding reads as zero."""
        values = np.zeros(len(dependencies), np.float32)
        name = dependencies.source_name
        for input_index, array in enumerate(self.inputs if name is None else [self.intermediates[name]]):
            mask = (dependencies.input_index == input_index) & (dependencies.source != NO_INDEX)
            values[mask] = array.ravel()[dependencies.source[mask]]
        return values


@dataclass(frozen=True)
class Op(ABC):
    """A layer type, without its activation. Its fields use `declare_setting` and `declare_flag`.

    An output element is Σ partial · source over its dependencies, plus an offset. The partials are
    ∂target/∂source, so the same dependencies explain the backward pass. Only `Multiply` is not such a sum.
    """

    keyword: ClassVar[str]
    """Its keyword in architecture text."""
    default_name_prefix: ClassVar[str]
    """The prefix of the names generated for unnamed layers."""
    arity: ClassVar[int | None] = 1
    """How many inputs it takes; None for two or more."""
    optional_input_count: ClassVar[int] = 0
    """How many more inputs than `arity` it accepts."""

    # Traits. Other packages test these, or dispatch on the op's class through one table.
    is_input: ClassVar[bool] = False
    """Its values are the sample."""
    is_abbreviation: ClassVar[bool] = False
    """Architecture text expands it to other ops, so it is neither in a graph nor in OPS."""
    is_supported: ClassVar[bool] = True
    """False if it can be drawn and saved, but not run."""
    is_projection: ClassVar[bool] = False
    """It multiplies its input by a learned matrix or kernel, whose last axis is the output channel."""
    is_convolution: ClassVar[bool] = False
    """It slides learned kernels over feature maps."""
    is_fully_connected: ClassVar[bool] = False
    """Each output depends on the whole last axis of its input."""
    is_elementwise: ClassVar[bool] = False
    """Each output depends only on the element at the same index of each input, after broadcasting."""
    is_pooling: ClassVar[bool] = False
    """It reduces a window of each channel to one value."""
    is_data_movement: ClassVar[bool] = False
    """Each output is a copy of an input element, or zero padding."""
    is_stochastic: ClassVar[bool] = False
    """In training, its output depends on random numbers."""
    is_passthrough: ClassVar[bool] = False
    """It has no weights, and its output is the same features on the same scale as its input."""
    is_recurrent: ClassVar[bool] = False
    """It carries a state from one time step to the next. Its activation is a setting, not the layer's."""
    reads_sequence: ClassVar[bool] = False
    """It treats the first axis of its input as time."""
    is_normalization: ClassVar[bool] = False
    """It divides by a standard deviation or an RMS. Its weight and bias are the scale γ and the shift β."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "keyword" in vars(cls) and not cls.is_abbreviation and OPS.setdefault(cls.keyword, cls) is not cls:
            raise TypeError(f"keyword={cls.keyword!r} already belongs to {OPS[cls.keyword].__name__}.")

    @property
    def is_channelwise(self) -> bool:
        """Whether each output channel depends on a single channel of each input."""
        return self.is_elementwise or self.is_pooling

    @property
    def is_incremental(self) -> bool:
        """Whether it can compute a sequence in consecutive parts, given a `SequenceCache`."""
        return self.is_elementwise or self.is_fully_connected

    @abstractmethod
    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        """The output shape of one sample. Raises VisnetError if the settings or `inputs` are invalid."""

    def infer_axis_roles(self, inputs: Sequence[AxisRoles], rank: int) -> AxisRoles:
        """The roles of its output's `rank` axes: by default, those of the first input of that rank."""
        return next((roles for roles in inputs if len(roles) == rank), get_default_roles(rank))

    def get_axis_names(self, tensor: str) -> tuple[str, ...] | None:
        """For a parameter or an intermediate whose axes are not those of a dense or convolution layer."""
        return None

    def without_dropout(self) -> Op:
        """An op with the same tensors and predictions that drops nothing in training."""
        return self

    def get_index_count(self) -> int | None:
        """If its first input holds indices, such as token ids: how many distinct ones it accepts."""
        return None

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        """Its tensors by name, in storage order."""
        return {}

    def can_tie_to(self, other: Op) -> bool:
        """Whether its tensors have the meaning and the axis order of those of `other`."""
        return type(self) is type(other)

    def declare_intermediates(self, inputs: Sequence[Shape]) -> dict[str, Shape]:
        """The arrays that it computes before z and that a recording keeps, in order of computation."""
        return {}

    def get_training_layout(self, inputs: Sequence[Shape], shape: Shape) -> WeightLayout:
        """The memory layout of its tensor of `shape` during training."""
        return WeightLayout()

    @abstractmethod
    def forward(self, context: OpContext) -> ForwardResult:
        """Emit the kernel calls that compute z into `context.plan`."""

    @abstractmethod
    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        """Every dependency in which flat `index` has `role`. `input_index` selects a source's input."""

    def find_dependency_groups(
        self, inputs: Sequence[Shape], role: DependencyRole, key: ArrayKey, index: int
    ) -> list[Dependencies]:
        """Every dependency in which flat `index` of array `key` has `role`, grouped by their arrays."""
        if not isinstance(key, str) or key == "weight":
            return [self.find_dependencies(inputs, role, index, key if isinstance(key, int) else 0)]
        size = math.prod(self.declare_parameters(inputs)[key].shape)
        targets = np.arange(index, math.prod(self.infer_output_shape(inputs)), size)
        return [replace(Dependencies.from_indices(NO_INDEX, targets, index), weight_key=key)]

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        """∂target/∂source for each dependency."""
        if (dependencies.weight != NO_INDEX).any():
            return op_inputs.get_array(dependencies.weight_key).ravel()[dependencies.weight]
        return np.ones(len(dependencies), np.float32)

    def compute_weight_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Array:
        """∂target/∂weight for each dependency, in float64."""
        return op_inputs.gather_sources(dependencies).astype(np.float64)

    def compute_offset(self, op_inputs: OpInputs, target: int) -> float | None:
        """The constant term of output element `target`, or None if it has none."""
        bias = op_inputs.weights.get("bias")
        return None if bias is None else float(bias.ravel()[target % bias.size])


@dataclass(frozen=True)
class CompositeOp(Op):
    """An op whose dependencies join more arrays than its inputs, `weight` and z, such as intermediates."""

    @abstractmethod
    def find_dependency_groups(
        self, inputs: Sequence[Shape], role: DependencyRole, key: ArrayKey, index: int
    ) -> list[Dependencies]: ...

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        raise TypeError(f"{type(self).__name__} has its dependencies in groups: call find_dependency_groups.")
