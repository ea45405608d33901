"""Two-dimensional convolution: standard, grouped, depthwise and dilated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Indices, Shape
from visnet.errors import require
from visnet.ops.base import Dependencies, DependencyRole, Op
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.conv.direct import DirectConvolution
from visnet.ops.conv.tiled import TiledConvolution, choose_tiling
from visnet.ops.parameters import ParameterSpec, declare_projection
from visnet.ops.settings import COUNT, PADDING, PAIR, SIZE, declare_flag, declare_setting
from visnet.ops.window import Padding, Pair, SlidingWindow, WindowOp, unravel_index


@dataclass(frozen=True)
class KernelOp(Op):
    """The settings and tensors that a convolution and a transposed convolution share."""

    is_projection = True

    filters: int = declare_setting(COUNT)
    kernel: Pair = declare_setting(SIZE)
    padding: Padding = declare_setting(PADDING, "valid")
    stride: Pair = declare_setting(PAIR, (1, 1), keyword="stride")
    dilation: Pair = declare_setting(PAIR, (1, 1), keyword="dilation")
    groups: int = declare_setting(COUNT, 1, keyword="groups")
    bias: bool = declare_flag("nobias", default=True)

    @property
    def is_channelwise(self) -> bool:
        return self.groups == self.filters

    def validate_groups(self, channels: int) -> None:
        require(
            self.groups >= 1 and channels % self.groups == 0 and self.filters % self.groups == 0,
            f"{self.groups} groups must divide its {channels} channels and {self.filters} filters.",
        )

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        weight = (*self.kernel, inputs[0][-1] // self.groups, self.filters)
        return declare_projection(weight, bias=self.bias)

    def locate_element(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int
    ) -> tuple[int, int, Indices, Indices]:
        """The row and column of the element in `role`, and the channels and filters that it connects."""
        depth, group_filters = inputs[0][-1] // self.groups, self.filters // self.groups
        match role:
            case DependencyRole.TARGET:
                y, x, f = unravel_index(index, self.infer_output_shape(inputs))
                channels, filters = f // group_filters * depth + np.arange(depth), np.array([f])
            case DependencyRole.SOURCE:
                y, x, c = unravel_index(index, inputs[0])
                channels, filters = np.array([c]), c // depth * group_filters + np.arange(group_filters)
            case DependencyRole.WEIGHT:
                y, x, c, f = unravel_index(index, self.declare_parameters(inputs)["weight"].shape)
                channels, filters = np.array([f // group_filters * depth + c]), np.array([f])
        return y, x, channels, filters


@dataclass(frozen=True)
class Conv(KernelOp, WindowOp):
    """z[y, x, f] = Σ window(y, x)[i, j, c] weight[i, j, c, f] + bias[f]

    The weight is [height, width, depth, filters]. With groups, a filter reads only its group's channels.
    """

    keyword = "conv"
    default_name_prefix = "conv"
    is_convolution = True

    def find_input_channels(self, depth: int, channels: range) -> range:
        filters, depth = self.filters // self.groups, depth // self.groups
        return range(channels[0] // filters * depth, (channels[-1] // filters + 1) * depth)

    def build_window(self, image_shape: Shape) -> SlidingWindow:
        return SlidingWindow.from_settings(image_shape, self.kernel, self.stride, self.padding, self.dilation)

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        window = self.build_window(inputs[0])
        self.validate_groups(window.channels)
        return window.rows.output_size, window.columns.output_size, self.filters

    def forward(self, context: OpContext) -> ForwardResult:
        window = self.build_window(context.input_shapes[0])
        tiling = choose_tiling(context, window)
        algorithm = (
            TiledConvolution(context, window, tiling)
            if tiling
            else DirectConvolution(context, window, self.groups)
        )
        return algorithm.forward(), algorithm.backward

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        y, x, channels, filters = self.locate_element(inputs, role, index)
        return self.build_window(inputs[0]).find_dependencies(
            role, y, x, channels, filters, self.filters, inputs[0][-1] // self.groups
        )
