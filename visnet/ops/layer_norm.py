"""Normalization by a sample's own statistics, and its forms along the last axis: layer norm and RMS norm."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array, Floats, Indices, Shape
from visnet.errors import require
from visnet.kernels.elementwise import fill_zeros
from visnet.kernels.layer_norm import RowStatistics, normalize_rows, normalize_rows_backward
from visnet.kernels.memory import allocate
from visnet.ops.base import Dependencies, OpInputs
from visnet.ops.context import ForwardResult, OpContext, to_rows
from visnet.ops.contraction import Contraction, ContractionOp, LabeledArray
from visnet.ops.parameters import ParameterSpec
from visnet.ops.settings import NUMBER, declare_flag, declare_setting

MEAN = "mean"
DEFAULT_EPSILON = 1e-5


class StatisticLayout(NamedTuple):
    """A sample as four axes. Each row and group has its own statistics, over its positions and channels."""

    rows: int
    positions: int
    groups: int
    channels: int

    @property
    def member_count(self) -> int:
        return self.positions * self.channels

    def find_statistics(self, indices: ArrayLike) -> Indices:
        """The flat index of the statistic of each of the sample's flat `indices`."""
        row, _, group, _ = np.unravel_index(np.asarray(indices), self)
        return row * self.groups + group


@dataclass(frozen=True)
class SampleNorm(ContractionOp):
    """z = weight (x - mean) / √(variance + ε) + bias. The statistics are intermediates."""

    default_name_prefix = "norm"
    is_normalization = True
    is_centered: ClassVar[bool]
    """If not, the mean is taken as 0."""
    variance_name: ClassVar[str]

    epsilon: float = declare_setting(NUMBER, DEFAULT_EPSILON, keyword="epsilon")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        require(self.epsilon > 0, "its epsilon must be positive.")
        return inputs[0]

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        bias = {"bias": ParameterSpec(inputs[0][-1:])} if getattr(self, "bias", False) else {}
        return {"weight": ParameterSpec(inputs[0][-1:], 1.0)} | bias

    @abstractmethod
    def get_layout(self, shape: Shape) -> StatisticLayout: ...

    @abstractmethod
    def get_statistic_shape(self, shape: Shape) -> Shape: ...

    def declare_intermediates(self, inputs: Sequence[Shape]) -> dict[str, Shape]:
        return dict.fromkeys(
            [*[MEAN] * self.is_centered, self.variance_name], self.get_statistic_shape(inputs[0])
        )

    def list_contractions(self, inputs: Sequence[Shape]) -> list[Contraction]:
        """The variance does not depend on the mean, because the deviations sum to zero."""
        sizes = dict(zip("rpgc", self.get_layout(inputs[0]), strict=True))
        x, z = LabeledArray(0, "rpgc"), LabeledArray(None, "rpgc")
        statistics = [LabeledArray(name, "rg") for name in self.declare_intermediates(inputs)]
        return [
            Contraction(sizes, z, x, LabeledArray("weight", "gc")),
            *(Contraction(sizes, statistic, x) for statistic in statistics),
            *(Contraction(sizes, z, statistic) for statistic in statistics),
        ]

    def _gather_terms(self, op_inputs: OpInputs, indices: Indices) -> tuple[Array, Array, Array]:
        """x - mean, √(variance + ε) and the weight, at flat `indices` of x."""
        x, statistics = op_inputs.inputs[0], op_inputs.intermediates
        rows, columns = self.get_layout(x.shape).find_statistics(indices), indices % x.shape[-1]
        mean = statistics[MEAN].ravel()[rows] if self.is_centered else 0
        deviation = np.sqrt(statistics[self.variance_name].ravel()[rows].astype(np.float64) + self.epsilon)
        return x.ravel()[indices].astype(np.float64) - mean, deviation, op_inputs.weights["weight"][columns]

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        target_name, source_name, width = (
            dependencies.target_name,
            dependencies.source_name,
            self.get_layout(op_inputs.inputs[0].shape).member_count,
        )
        centered, deviation, weight = self._gather_terms(
            op_inputs, dependencies.source if target_name else dependencies.target
        )
        if target_name:
            partials = (np.ones_like(centered) if target_name == MEAN else 2 * centered) / width
        elif source_name == self.variance_name:
            partials = -weight * centered / (2 * deviation**3)
        else:
            partials = (-weight if source_name else weight) / deviation
        return np.asarray(partials, np.float32)

    def compute_weight_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Array:
        centered, deviation, _ = self._gather_terms(op_inputs, dependencies.target)
        return np.asarray(centered / deviation)


@dataclass(frozen=True)
class RowNorm(SampleNorm):
    """The statistics are those of each vector along the last axis."""

    is_incremental = True

    def get_layout(self, shape: Shape) -> StatisticLayout:
        return StatisticLayout(math.prod(shape[:-1]), 1, 1, shape[-1])

    def get_statistic_shape(self, shape: Shape) -> Shape:
        return shape[:-1] or (1,)

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (x,), weight = context.plan, context.inputs, context.weights["weight"]
        out, statistics = (
            plan.allocate_buffer(x.shape[1:]),
            self._allocate_statistics(context, context.intermediates),
        )
        affine, settings = (
            (weight, context.weights.get("bias", allocate(weight.shape))),
            (self.epsilon, self.is_centered),
        )
        for samples in plan.iter_micro_batches():
            normalize_rows(
                plan,
                to_rows(out[samples]),
                _select_samples(statistics, samples),
                to_rows(x[samples]),
                affine,
                *settings,
            )

        def backward(gradient: Floats) -> list[Floats]:
            input_gradient = plan.allocate_buffer(x.shape[1:])
            statistic_gradients = self._allocate_statistics(context, context.intermediate_gradients)
            for samples in plan.iter_micro_batches():
                normalize_rows_backward(
                    plan,
                    input_gradient[samples],
                    _select_samples(statistic_gradients, samples),
                    _get_weight_accumulator(context),
                    gradient[samples],
                    to_rows(x[samples]),
                    _select_samples(statistics, samples),
                    weight,
                    *settings,
                )
                context.emit_bias_gradient(gradient[samples])
            return [input_gradient]

        return out, backward

    def _allocate_statistics(self, context: OpContext, recorded: dict[str, Floats]) -> RowStatistics:
        shapes = self.declare_intermediates(context.input_shapes)
        buffers = {
            name: context.plan.allocate_buffer(shapes[self.variance_name])
            for name in (MEAN, self.variance_name)
        }
        if context.use_direct_algorithm:
            recorded.update({name: buffers[name] for name in shapes})
        return RowStatistics(*buffers.values())


def _select_samples(statistics: RowStatistics, samples: slice) -> RowStatistics:
    return RowStatistics(*(each[samples].reshape(-1) for each in statistics))


def _get_weight_accumulator(context: OpContext) -> Floats:
    """The initialized sum of ∂L/∂weight, or scratch memory if the weight is not trained."""
    if not context.trains_weight:
        return context.plan.get_scratch("unused gradient", context.output_shape[-1:])
    total, previous = context.gradient_sinks["weight"].get_partial_sums(context.plan).get_accumulator()
    if previous is None:
        fill_zeros(context.plan, total)
    return total


@dataclass(frozen=True)
class LayerNorm(RowNorm):
    keyword = "layernorm"
    is_centered = True
    variance_name = "variance"

    bias: bool = declare_flag("nobias", default=True)


@dataclass(frozen=True)
class RMSNorm(RowNorm):
    keyword = "rmsnorm"
    is_centered = False
    variance_name = "mean_square"
