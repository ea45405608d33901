"""Translators for torch's resizing and norms of feature maps, with those functions' parameter names."""

from collections.abc import Callable
from typing import Any

import numpy as np

from visnet.arrays import Array
from visnet.formats.builder import arithmetic, norms, spatial
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.ops import Resize

_INTERPOLATIONS = {
    "nearest": Resize(method="nearest", alignment="origin", rounding="floor"),
    "nearest-exact": Resize(method="nearest"),
    "linear": Resize(),
    "bilinear": Resize(),
    "bicubic": Resize(method="bicubic"),
    "area": Resize(method="area"),
}


def _translate_interpolate(
    input: SymbolicTensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> SymbolicTensor:
    if mode not in _INTERPOLATIONS or (antialias and align_corners):
        raise UnsupportedOpError(f"in mode {mode}" + " with antialias and align_corners" * antialias)
    op = _INTERPOLATIONS[mode]
    if align_corners:
        op = Resize(method=op.method, alignment="corners")
    elif antialias:
        op = Resize(method=op.method, cubic_coefficient=-0.5, antialias=True, exclude_outside=True)
    scale = None if scale_factor is None else np.broadcast_to(scale_factor, input.rank - 2).tolist()
    sizes = np.multiply(input.shape[2:], scale) if scale else np.broadcast_to(size, input.rank - 2)
    scale = None if recompute_scale_factor and (sizes % 1).any() else scale
    return spatial.resize(input.move_axis(1, -1), op, sizes.astype(int).tolist(), scale).move_axis(-1, 1)


def _translate_instance_norm(
    input: SymbolicTensor,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> SymbolicTensor:
    if running_mean is None or running_var is None:
        return norms.apply_group_norm(input, 1, None, weight, bias, eps)
    if use_input_stats:
        raise UnsupportedOpError("with running statistics")
    affine = (
        np.ones_like(running_mean) if weight is None else weight,
        np.zeros_like(running_mean) if bias is None else bias,
    )
    return arithmetic.apply_batch_norm(input, 1, [*affine, running_mean, running_var], eps, momentum)


TRANSLATORS: dict[str, Callable[..., Any]] = {
    "interpolate": _translate_interpolate,
    "instance_norm": _translate_instance_norm,
    "group_norm": lambda input, num_groups, weight=None, bias=None, eps=1e-5: norms.apply_group_norm(
        input, 1, num_groups, weight, bias, eps
    ),
    "local_response_norm": lambda input, size, alpha=1e-4, beta=0.75, k=1.0: norms.apply_response_norm(
        input, 1, size, alpha, beta, k
    ),
}
