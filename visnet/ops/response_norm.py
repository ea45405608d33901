"""Local response normalization, as in AlexNet."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Array, Floats, Shape
from visnet.errors import require
from visnet.kernels import feature_norms
from visnet.kernels.functions import square
from visnet.kernels.resample import AxisMap, resample
from visnet.ops.base import Dependencies, DependencyRole, Op, OpInputs
from visnet.ops.context import ForwardResult, OpContext, apply_elementwise
from visnet.ops.settings import COUNT, NUMBER, declare_setting

MAX_WINDOW_SIZE = 255


@dataclass(frozen=True)
class LocalResponseNorm(Op):
    """z = x / (offset + r)^beta, where the response r is alpha / size × Σ x² over `size` adjacent channels.

    As in PyTorch, an even window has its extra channel before x.
    """

    keyword = "responsenorm"
    default_name_prefix = "norm"

    size: int = declare_setting(COUNT)
    alpha: float = declare_setting(NUMBER, 1e-4, keyword="alpha")
    beta: float = declare_setting(NUMBER, 0.75, keyword="beta")
    offset: float = declare_setting(NUMBER, 1.0, keyword="offset")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        require(self.size <= MAX_WINDOW_SIZE, f"its size must be at most {MAX_WINDOW_SIZE}.")
        require(min(self.alpha, self.offset) > 0, "its alpha and its offset must be positive.")
        return inputs[0]

    def build_axis_map(self, channels: int) -> AxisMap:
        """From each channel's x² to each channel's response."""
        sources = np.arange(channels)[:, None] + np.arange(self.size) - self.size // 2
        return AxisMap.from_taps(sources, ((sources >= 0) & (sources < channels)) * self.alpha / self.size)

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (x,), settings = context.plan, context.inputs, (self.offset, self.beta)
        axis, channels = x.ndim - 2, x.shape[-1]
        window = self.build_axis_map(channels)
        response = resample(plan, apply_elementwise(plan, square, [x]), axis, window, channels)
        z = apply_elementwise(plan, feature_norms.divide_by_response, [x, response], *settings)

        def backward(g: Floats) -> list[Floats]:
            by_response = apply_elementwise(
                plan, feature_norms.compute_response_gradient, [g, z, response], *settings
            )
            operands = [g, x, response, resample(plan, by_response, axis, window.transpose(), channels)]
            return [apply_elementwise(plan, feature_norms.response_norm_backward, operands, *settings)]

        return z, backward

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        window, channel = self.build_axis_map(inputs[0][-1]), index % inputs[0][-1]
        terms = (window.targets if role is DependencyRole.TARGET else window.sources) == channel
        return Dependencies.from_indices(
            index - channel + window.sources[terms], index - channel + window.targets[terms]
        )

    def compute_response(self, x: Array, index: int) -> float:
        sources = self.find_dependencies([x.shape], DependencyRole.TARGET, index).source
        return float(self.alpha / self.size * np.square(x.flat[sources], dtype=np.float64).sum())

    def compute_partials(self, op_inputs: OpInputs, dependencies: Dependencies) -> Floats:
        x, sources, targets = op_inputs.inputs[0], dependencies.source, dependencies.target
        base = self.offset + np.array([self.compute_response(x, target) for target in targets])
        indirect = 2 * self.alpha * self.beta / self.size * x.flat[sources] * x.flat[targets] / base
        return np.asarray(((sources == targets) - indirect) * base**-self.beta, np.float32)
