"""Layers whose values visnet does not compute: the input, and ops that it can only show."""

from collections.abc import Sequence
from dataclasses import dataclass

from visnet.arrays import Shape
from visnet.errors import require
from visnet.ops.base import Dependencies, DependencyRole, Op
from visnet.ops.context import ForwardResult, OpContext
from visnet.ops.settings import SHAPE, TEXT, declare_flag, declare_setting
from visnet.ops.tensor_spec import AXIS_ROLES, DIMS, AxisRoles, Dims, resolve_dims


@dataclass(frozen=True)
class PlaceholderOp(Op):
    def forward(self, context: OpContext) -> ForwardResult:
        raise TypeError(f"An {self.keyword} layer's values are not computed.")

    def find_dependencies(
        self, inputs: Sequence[Shape], role: DependencyRole, index: int, input_index: int = 0
    ) -> Dependencies:
        return Dependencies.from_indices([], [])


@dataclass(frozen=True)
class Input(PlaceholderOp):
    """Its pre-activation is the raw sample, and its activation is the normalized sample."""

    keyword = "input"
    default_name_prefix = "input"
    arity = 0
    is_input = True

    shape: Dims = declare_setting(DIMS)
    is_integer: bool = declare_flag("int")
    """Integers, such as token ids, are validated instead of normalized, and have no gradient."""
    axis_roles: AxisRoles | None = declare_setting(AXIS_ROLES, None, keyword="axes")
    """If None, `Graph.get_spec` infers them."""

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        rank = len(self.shape)
        require(
            self.axis_roles is None or len(self.axis_roles) == rank,
            f"'axes' must name one role for each of its {rank} axes.",
        )
        return resolve_dims(self.shape)


@dataclass(frozen=True)
class Unsupported(PlaceholderOp):
    """A placeholder for an imported op that visnet cannot run. It may hold any inputs and tensors."""

    keyword = "unsupported"
    default_name_prefix = "unsupported"
    is_supported = False

    shape: Shape = declare_setting(SHAPE)
    kind: str = declare_setting(TEXT, keyword="op")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return self.shape
