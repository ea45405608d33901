"""The type of one sample's tensor: its fixed and symbolic sizes, its dtype and the meaning of each axis."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast, get_args

from visnet.arrays import Shape
from visnet.ops.settings import COUNT, SettingCodec

AxisRole = Literal["features", "time", "height", "width", "channels", "other"]
AxisRoles = tuple[AxisRole, ...]
DType = Literal["float32", "int32"]

IMAGE_ROLES: AxisRoles = ("height", "width", "channels")
SEQUENCE_ROLES: AxisRoles = ("time", "features")
MAX_INTEGER = 2**24 - 1
"""Plans hold integers in float32 buffers, where no larger one is distinct from its successor."""

_DIM = re.compile(r"(?:([A-Za-z]\w*)=)?(\d+)(?:[xX×*,](?=.)|$)")


class SymbolicSize(NamedTuple):
    """An axis length that follows the sample, and the `value` to which the graph is bound."""

    name: str
    value: int

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


Dims = tuple[int | SymbolicSize, ...]


@dataclass(frozen=True)
class TensorSpec:
    dims: Dims
    dtype: DType
    axis_roles: AxisRoles

    @property
    def shape(self) -> Shape:
        return resolve_dims(self.dims)

    @property
    def is_integer(self) -> bool:
        return self.dtype == "int32"

    @property
    def is_sequence(self) -> bool:
        return "time" in self.axis_roles

    @property
    def is_image(self) -> bool:
        return self.axis_roles[:2] == IMAGE_ROLES[:2]


def resolve_dims(dims: Dims) -> Shape:
    return tuple(dim.value if isinstance(dim, SymbolicSize) else dim for dim in dims)


def bind_dims(dims: Dims, sizes: Mapping[str, int]) -> Dims:
    return tuple(
        SymbolicSize(dim.name, sizes.get(dim.name, dim.value)) if isinstance(dim, SymbolicSize) else dim
        for dim in dims
    )


def match_dims(dims: Dims, shape: Shape) -> dict[str, int] | None:
    """The symbolic sizes with which `dims` equal `shape`, or None if there are none."""
    sizes = {dim.name: size for dim, size in zip(dims, shape, strict=False) if isinstance(dim, SymbolicSize)}
    return sizes if resolve_dims(bind_dims(dims, sizes)) == shape else None


def format_dims(dims: Dims) -> str:
    """For messages, without the bound values: `HxWx3`."""
    return "x".join(dim.name if isinstance(dim, SymbolicSize) else str(dim) for dim in dims)


def get_default_roles(rank: int) -> AxisRoles:
    defaults: dict[int, AxisRoles] = {1: ("features",), 2: SEQUENCE_ROLES, 3: IMAGE_ROLES}
    other: AxisRoles = ("other",)
    return defaults.get(rank) or (*other * (rank - 1), "channels")


def _parse_dims(token: str) -> Dims:
    matches = list(_DIM.finditer(token))
    if not matches or "".join(match[0] for match in matches) != token:
        raise ValueError(token)
    return tuple(
        SymbolicSize(match[1], COUNT.parse(match[2])) if match[1] else COUNT.parse(match[2])
        for match in matches
    )


def _parse_roles(token: str) -> AxisRoles:
    roles = tuple(token.lower().split(","))
    if not set(roles) <= set(get_args(AxisRole)):
        raise ValueError(token)
    return cast(AxisRoles, roles)


DIMS = SettingCodec("28x28x1", _parse_dims, lambda dims: "x".join(map(str, dims)))
AXIS_ROLES = SettingCodec("time,features", _parse_roles, ",".join)
