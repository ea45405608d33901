"""Position encodings of a sequence [time, features]: learned, sinusoidal and rotary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Array, Floats, Indices, Shape
from visnet.errors import require
from visnet.kernels.lookup import number_positions
from visnet.kernels.memory import copy_aligned
from visnet.kernels.rotary import rotate_pairs
from visnet.ops.base import NO_INDEX, Dependencies, DependencyRole, Op, OpInputs
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.embedding import LookupOp, declare_table, emit_lookup
from visnet.ops.padding import get_padding_mask, validate_padding_input, validate_sequence
from visnet.ops.parameters import ParameterSpec
from visnet.ops.settings import COUNT, INTEGER, NUMBER, NUMBERS, declare_flag, declare_setting

DEFAULT_THETA = 10_000.0


def compute_angles(positions: Array, width: int, theta: float) -> Array:
    """[position, pair] = position / theta^(2 pair / width), in float64, so that late positions stay exact."""
    return np.multiply.outer(positions, theta ** (-np.arange(0, width, 2) / width))


class AdditivePositions(LookupOp):
    """z = x + the vector of its position. Padding is not counted, and gets no vector."""

    default_name_prefix = "positions"
    optional_input_count = 1
    reads_sequence = True

    padding: int | None
    """See ops/padding.py. A subclass declares it after its other settings."""

    @property
    def is_incremental(self) -> bool:
        return self.padding is None

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        validate_sequence(inputs[0])
        validate_padding_input(self.padding, inputs[1:], inputs[0][0])
        return inputs[0]

    def find_table_rows(self, inputs: Sequence[Floats]) -> Array:
        if self.padding is None:
            return np.arange(len(inputs[0]))
        is_token = inputs[-1] != self.padding
        return np.where(is_token, is_token.cumsum() - 1, NO_INDEX)

    def _emit_addition(self, context: OpContext, table: Floats) -> ForwardResult:
        plan, positions = context.plan, context.plan.allocate_buffer(context.output_shape[:1])
        mask, padding_value = get_padding_mask(self.padding, context)
        for samples in plan.iter_micro_batches():
            number_positions(plan, positions[samples], context.first_position, mask[samples], padding_value)
        return emit_lookup(context, table, positions, context.inputs[0])


@dataclass(frozen=True)
class LearnedPositions(AdditivePositions):
    """z[t] = x[t] + weight[t]"""

    keyword = "positions"

    max_length: int = declare_setting(COUNT)
    padding: int | None = declare_setting(INTEGER, None, keyword="padding")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        length, width = super().infer_output_shape(inputs)
        require(
            length <= self.max_length, f"it has {self.max_length:,} positions, but its input has {length:,}."
        )
        return length, width

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        return declare_table(self.max_length, inputs[0][-1])

    def forward(self, context: OpContext) -> ForwardResult:
        return self._emit_addition(context, context.weights["weight"])


@dataclass(frozen=True)
class SinusoidalPositions(AdditivePositions):
    """z[t, 2k] = x[t, 2k] + sin(angle) and z[t, 2k + 1] = x[t, 2k + 1] + cos(angle): see `compute_angles`."""

    keyword = "sinusoidal"

    theta: float = declare_setting(NUMBER, DEFAULT_THETA, keyword="theta")
    halves: bool = declare_flag("halves")
    """Whether all sines precede all cosines, instead of alternating with them."""
    padding: int | None = declare_setting(INTEGER, None, keyword="padding")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        _validate_theta(self.theta)
        return super().infer_output_shape(inputs)

    def map_features(self, width: int) -> tuple[Indices, Indices]:
        """For each feature: its pair, and 0 for a sine or 1 for a cosine."""
        features = np.arange(width)
        return np.divmod(features, (width + 1) // 2)[::-1] if self.halves else np.divmod(features, 2)

    def build_table(self, length: int, width: int) -> Array:
        pairs, is_cosine = self.map_features(width)
        angles = compute_angles(np.arange(length), width, self.theta)[:, pairs]
        return np.where(is_cosine, np.cos(angles), np.sin(angles))

    def forward(self, context: OpContext) -> ForwardResult:
        table = self.build_table(context.position_count, context.output_shape[-1])
        return self._emit_addition(context, copy_aligned(table))


@dataclass(frozen=True)
class RotaryPositions(Op):
    """Rotates each pair of a head's features by the position times its frequency: see `compute_frequencies`.

    Feature k of a head pairs with k + head_width / 2, as in Hugging Face's Llama, or if `interleaved` with
    its neighbor, as in RoFormer. Scores depend only on distances, so padding at either end has no effect.
    """

    keyword = "rotary"
    default_name_prefix = "rotary"
    is_incremental = True
    reads_sequence = True

    head_width: int = declare_setting(COUNT)
    theta: float = declare_setting(NUMBER, DEFAULT_THETA, keyword="theta")
    interleaved: bool = declare_flag("interleaved")
    factor: float = declare_setting(NUMBER, 1.0, keyword="factor")
    """Divides the frequencies, to stretch the positions over a longer context."""
    wavelengths: tuple[float, ...] | None = declare_setting(NUMBERS, None, keyword="wavelengths")
    """Llama 3's band, in positions: `factor` has no effect below it, and its full effect above it."""

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        validate_sequence(inputs[0])
        _validate_theta(self.theta)
        require(
            self.head_width % 2 == 0 and inputs[0][-1] % self.head_width == 0,
            f"its head width, {self.head_width}, must be even and divide the {inputs[0][-1]} input features.",
        )
        require(self.factor >= 1, f"its factor is {self.factor:g}, but must be at least 1.")
        band = self.wavelengths
        require(
            band is None or (len(band) == 2 and 0 < band[0] < band[1]),
            "its wavelengths must be two positive numbers in ascending order, such as 2048,8192.",
        )
        return inputs[0]

    def compute_frequencies(self) -> Array:
        """[pair], in radians per position. Within `wavelengths`, the scale is linear in the frequency."""
        frequencies = compute_angles(np.asarray(1), self.head_width, self.theta)
        if self.wavelengths is None:
            return frequencies / self.factor
        band = 2 * np.pi / np.array(self.wavelengths[::-1])
        scaled: Array = frequencies * np.interp(frequencies, band, (1 / self.factor, 1))
        return scaled

    def map_features(self, features: Indices) -> tuple[Indices, Indices, Indices]:
        """For each feature or flat index: its pair, its partner, and -1 if it comes first, else 1."""
        gap = 1 if self.interleaved else self.head_width // 2
        signs = features // gap % 2 * 2 - 1
        pairs = features % self.head_width // 2 if self.interleaved else features % gap
        return pairs, features - signs * gap, signs

    def find_angles(self, flat_indices: Indices, width: int) -> Array:
        return flat_indices // width * self.compute_frequencies()[self.map_features(flat_indices)[0]]

    def forward(self, context: OpContext) -> ForwardResult:
        plan = context.plan

        def rotate(x: Floats, direction: int) -> Floats:
            key = ("rotation", self, direction, context.position_count)
            if key not in context.packed_weights:
                angles = direction * np.outer(np.arange(context.position_count), self.compute_frequencies())
                context.packed_weights[key] = copy_aligned(np.stack([np.cos(angles), np.sin(angles)], 1))
            out, table = plan.allocate_buffer(context.output_shape), context.packed_weights[key]
            for samples in plan.iter_micro_batches():
                rotate_pairs(plan, out[samples], x[samples], table, context.first_position, self.interleaved)
            return out

        return rotate(context.inputs[0], 1), lambda gradient: [rotate(gradient, -1)]

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        pair = [index, int(self.map_features(np.asarray(index))[1])]
        return Dependencies.from_indices(*((pair, index) if role is DependencyRole.TARGET else (index, pair)))

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        targets = dependencies.target
        angles, signs = (
            self.find_angles(targets, op_inputs.inputs[0].shape[-1]),
            self.map_features(targets)[2],
        )
        return np.where(dependencies.source == targets, np.cos(angles), signs * np.sin(angles)).astype(
            np.float32
        )


def _validate_theta(theta: float) -> None:
    require(theta >= 1, f"its theta is {theta:g}, but must be at least 1.")
