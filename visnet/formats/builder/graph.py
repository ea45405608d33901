"""The mutable graph that an importer adds layers to, with its size limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from visnet.arrays import Array, Shape, format_shape
from visnet.errors import VisnetError, require
from visnet.model.graph import MAX_AXIS_COUNT, MAX_LAYER_COUNT, MAX_PARAMETER_COUNT, MAX_SAMPLE_VALUES
from visnet.ops import LINEAR, Activation, Op

if TYPE_CHECKING:
    from visnet.formats.builder.tensor import SymbolicTensor

# Fusion removes many pending layers, so the builder may hold this many times a network's limits.
_UNFUSED_SIZE_FACTOR = 4


class UnsupportedOpError(Exception):
    """A valid operation that visnet has no layer for. The message completes its name: `with 3-D kernels`."""


class TooLargeError(VisnetError):
    """A file exceeds one of the documented limits."""


@dataclass(eq=False)
class PendingLayer:
    op: Op
    inputs: list[PendingLayer]
    shape: Shape
    weights: dict[str, Array]
    label: str
    """The layer's name in the source, if it has one."""
    activation: Activation = LINEAR
    runnable: bool = True
    frozen_tensors: set[str] = field(default_factory=set)
    """The tensors that the framework is known not to train."""
    has_learned_constants: bool = False
    """A Rescale whose values the framework trains. That is reproduced only if it is fused into a bias."""
    untrainable: str = ""
    """As `Layer.untrainable`."""
    module_path: str | None = None
    """The dotted path of the source's module that computes it, if that is known."""
    copied_constants: list[Array] = field(default_factory=list)
    """The source's tensors from which `weights` were computed, other than those that they are views of."""
    fused_layers: list[PendingLayer] = field(default_factory=list)
    """The layers that an Attention replaces. An importer may find them to be untrainable only later."""
    public_name: str = ""
    """The name by which the source takes or returns it. It has priority over every label."""
    name: str | None = None
    """Its name in the built network. None if it was pruned, or fused into a later layer."""

    def replace_op(
        self, op: Op, inputs: Sequence[PendingLayer], weights: Mapping[str, Array] | None = None
    ) -> None:
        """Compute the same values by `op`."""
        self.op, self.inputs, self.weights = op, list(inputs), dict(weights or {})
        self.activation, self.copied_constants = LINEAR, []
        self.frozen_tensors, self.has_learned_constants = set(), False


@dataclass
class GraphBuilder:
    batch_size: int = 1
    """The length of the batch axis of the source's tensors."""
    label: str = ""
    """The label of the layers that are added next."""
    module_path: str | None = None
    """The `module_path` of the layers that are added next."""
    merges_equal_tensors: bool = False
    """Whether the source's exporter may have stored independent tensors with equal values as one."""
    has_16_bit_floats: bool = False
    """Whether the source's constants, such as √2, may be rounded to that precision."""
    layers: list[PendingLayer] = field(default_factory=list)
    materialized_layers: dict[object, PendingLayer] = field(default_factory=dict)
    """The layers that `SymbolicTensor.materialize` added, cached so that branches share them."""
    matrix_factors: dict[PendingLayer, tuple[SymbolicTensor, SymbolicTensor]] = field(default_factory=dict)
    """For each MatMul, a and b of z = a bᵀ, as [batch, matrix, row, column]."""
    stored_tensors: dict[str, Array] = field(default_factory=dict)
    """The source's tensors by name, among which a table of positions is looked up."""
    channels_first_inputs: list[bool] = field(default_factory=list)
    has_open_sizes: bool = False
    """Whether an input has a symbolic size. Padding is then kept as it is declared."""
    has_size_dependent_padding: bool = False
    value_count: int = 0
    parameter_count: int = 0

    def add_layer(
        self,
        op: Op,
        inputs: Sequence[PendingLayer],
        weights: Mapping[str, Array] | None = None,
        activation: Activation = LINEAR,
    ) -> PendingLayer:
        weights, shapes = dict(weights or {}), [source.shape for source in inputs]
        shape = op.infer_output_shape(shapes)
        if min(shape) < 1:
            raise UnsupportedOpError("with an empty result")
        if len(shape) > MAX_AXIS_COUNT:
            raise UnsupportedOpError(f"with more than {MAX_AXIS_COUNT} axes")
        for name, spec in op.declare_parameters(shapes).items():
            actual, expected = weights[name].shape, spec.shape
            require(
                actual == expected,
                f"its {name} is {format_shape(actual)}, but must be {format_shape(expected)}.",
            )
        self._count_toward_limits(math.prod(shape), sum(array.size for array in weights.values()))
        runnable = op.is_supported and all(source.runnable for source in inputs)
        self.layers.append(
            PendingLayer(
                op,
                list(inputs),
                shape,
                weights,
                self.label,
                activation,
                runnable,
                module_path=self.module_path,
            )
        )
        return self.layers[-1]

    def insert_layer(self, op: Op, source: PendingLayer, successor: PendingLayer) -> PendingLayer:
        """Add an unnamed layer just before `successor`, in its module."""
        layer = self.add_layer(op, [source])
        layer.label, layer.module_path = "", successor.module_path
        self.layers.insert(self.layers.index(successor), self.layers.pop())
        return layer

    def _count_toward_limits(self, value_count: int, parameter_count: int) -> None:
        self.value_count += value_count
        self.parameter_count += parameter_count
        if len(self.layers) >= _UNFUSED_SIZE_FACTOR * MAX_LAYER_COUNT:
            raise TooLargeError(f"visnet supports networks of up to {MAX_LAYER_COUNT:,} layers.")
        if value_count > MAX_SAMPLE_VALUES or self.value_count > _UNFUSED_SIZE_FACTOR * MAX_SAMPLE_VALUES:
            raise TooLargeError(
                f"visnet supports networks that compute up to {MAX_SAMPLE_VALUES:,} values per sample."
            )
        if self.parameter_count > MAX_PARAMETER_COUNT:
            raise TooLargeError(f"visnet supports networks of up to {MAX_PARAMETER_COUNT:,} weights.")
