"""Translators for torch functions. Each has the parameter names of the function that it translates."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from visnet.arrays import Array
from visnet.formats.builder import arithmetic, functions, movement, spatial
from visnet.formats.builder.arithmetic import Operand, apply_activation, rescale
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.spatial import WindowSpec
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.torch import image_functions, math_functions
from visnet.formats.torch.attention import ATTENTION_TRANSLATORS, MODE_DEPENDENT_ATTENTION
from visnet.formats.torch.recurrent import (
    CELL_TRANSLATORS,
    RECURRENT_TRANSLATORS,
    translate_embedding,
    translate_one_hot,
)
from visnet.formats.torch.sequential import SOFTPLUS_THRESHOLD

Sizes = int | Sequence[int]

_PADDING_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"}
"""These are fully described by the shape of their result."""


def _require_constants(*arrays: Any) -> None:
    if any(isinstance(array, SymbolicTensor) for array in arrays):
        raise UnsupportedOpError("with computed weights")


def _translate_linear(input: SymbolicTensor, weight: Array, bias: Array | None = None) -> SymbolicTensor:
    _require_constants(weight, bias)
    return arithmetic.apply_dense(input, weight.T, bias)


def _broadcast_per_axis(x: SymbolicTensor, sizes: Sizes) -> list[int]:
    return [int(size) for size in np.broadcast_to(sizes, x.rank - 2)]


def _build_window(
    x: SymbolicTensor, kernel: Sizes, stride: Sizes, padding: Sizes | str, dilation: Sizes
) -> WindowSpec:
    pads = (
        padding
        if isinstance(padding, str)
        else [(amount, amount) for amount in _broadcast_per_axis(x, padding)]
    )
    return WindowSpec.from_input(
        x,
        _broadcast_per_axis(x, kernel),
        _broadcast_per_axis(x, stride),
        pads,
        _broadcast_per_axis(x, dilation),
    )


def _translate_conv(
    input: SymbolicTensor,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> SymbolicTensor:
    _require_constants(weight, bias)
    x, kernel = input.move_axis(1, -1), np.moveaxis(weight, (0, 1), (-1, -2))
    window = _build_window(x, weight.shape[2:], stride, padding, dilation)
    return spatial.convolve(x, window, kernel, bias, groups).move_axis(-1, 1)


def _translate_conv_transpose(
    input: SymbolicTensor,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> SymbolicTensor:
    _require_constants(weight, bias)
    x, kernel = input.move_axis(1, -1), spatial.arrange_transposed_kernel(weight, groups)
    pads = zip(_broadcast_per_axis(x, padding), _broadcast_per_axis(x, output_padding), strict=True)
    crop = [(amount, amount - extra) for amount, extra in pads]
    y = spatial.convolve_transposed(
        x, kernel, bias, _broadcast_per_axis(x, stride), crop, _broadcast_per_axis(x, dilation), groups
    )
    return y.move_axis(-1, 1)


def _translate_max_pool(
    input: SymbolicTensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> SymbolicTensor:
    x = input.move_axis(1, -1)
    window = _build_window(x, kernel_size, stride or kernel_size, padding, dilation)
    return spatial.pool(x, window, is_max=True, ceil_mode=ceil_mode).move_axis(-1, 1)


def _translate_avg_pool(
    input: SymbolicTensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> SymbolicTensor:
    if divisor_override:
        raise UnsupportedOpError("with divisor_override")
    x = input.move_axis(1, -1)
    window = _build_window(x, kernel_size, stride or kernel_size, padding, 1)
    return spatial.pool(
        x, window, is_max=False, count_padding=count_include_pad, ceil_mode=ceil_mode
    ).move_axis(-1, 1)


def _translate_adaptive_pool(
    input: SymbolicTensor, output_size: Sizes, return_indices: bool = False, *, is_max: bool
) -> SymbolicTensor:
    sizes = zip(np.broadcast_to(output_size, input.rank - 2), input.shape[2:], strict=True)
    target_size = [int(size or old_size) for size, old_size in sizes]
    if max(target_size) == 1:
        return spatial.reduce_axes(input, range(2, input.rank), is_max=is_max, keepdims=True)
    return spatial.pool_adaptively(input.move_axis(1, -1), target_size, is_max=is_max).move_axis(-1, 1)


def _translate_batch_norm(
    input: SymbolicTensor,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> SymbolicTensor:
    _require_constants(running_mean, running_var, weight, bias)
    if running_mean is None or running_var is None:
        raise UnsupportedOpError("with no running statistics")
    weight = np.ones_like(running_mean) if weight is None else weight
    bias = np.zeros_like(running_mean) if bias is None else bias
    z = arithmetic.apply_batch_norm(input, 1, [weight, bias, running_mean, running_var], eps, momentum)
    z.layer.frozen_tensors |= set() if training else {"mean", "variance"}
    return z


def _translate_dropout(input: SymbolicTensor, p: float = 0.5, training: bool = True) -> SymbolicTensor:
    return arithmetic.apply_dropout(input, p if training else 0)


def _translate_channel_dropout(
    input: SymbolicTensor, p: float = 0.5, training: bool = True, *, spatial_rank: int
) -> SymbolicTensor:
    if spatial_rank == 1 and input.rank == 2:  # PyTorch treats the batch axis as the channel axis.
        return arithmetic.apply_dropout(input, p if training else 0, (1,))
    return arithmetic.apply_dropout(input, p if training else 0, (input.shape[1], *[1] * (input.rank - 2)))


def _translate_alpha_dropout(input: SymbolicTensor, p: float = 0.5, training: bool = False) -> SymbolicTensor:
    return arithmetic.mark_untrainable(input, "AlphaDropout") if training and p else input


def _translate_rrelu(
    input: SymbolicTensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> SymbolicTensor:
    a = apply_activation(input, "leakyrelu", (lower + upper) / 2)
    return arithmetic.mark_untrainable(a, "RReLU") if training and lower != upper else a


def _translate_softmax(
    name: str, input: SymbolicTensor, dim: int | None = None, dtype: Any = None, _stacklevel: int = 3
) -> SymbolicTensor:
    default_dim = 0 if input.rank in (1, 3) else 1
    return arithmetic.apply_softmax(input, default_dim if dim is None else dim, name)


def _translate_clamp(
    input: SymbolicTensor, min: float | None = None, max: float | None = None
) -> SymbolicTensor:
    return arithmetic.clip(input, -math.inf if min is None else min, math.inf if max is None else max)


def _translate_softplus(input: SymbolicTensor, beta: float = 1, threshold: float = 20) -> SymbolicTensor:
    if threshold < SOFTPLUS_THRESHOLD:
        raise UnsupportedOpError(f"with threshold {threshold:g}")
    return rescale(apply_activation(rescale(input, beta, 0), "softplus"), 1 / beta, 0)


def _translate_pad(
    input: SymbolicTensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> SymbolicTensor:
    pads = {-1 - axis: pad[2 * axis : 2 * axis + 2] for axis in range(len(pad) // 2)}
    if mode == "constant":
        return functions.pad_with_value(input, pads, value or 0)
    return movement.pad(input, pads, _PADDING_MODES[mode])


def _translate_transpose(input: SymbolicTensor, dim0: int, dim1: int) -> SymbolicTensor:
    order = list(range(input.rank))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return input.transpose(order)


def _translate_permute(input: SymbolicTensor, *axes: Sizes, dims: Sizes = ()) -> SymbolicTensor:
    return input.transpose([input.normalize_axis(axis) for axis in np.ravel(axes or dims).tolist()])


def _translate_split(tensor: SymbolicTensor, size: Sizes, dim: int = 0) -> list[SymbolicTensor]:
    lengths = [size] * math.ceil(tensor.shape[dim] / size) if isinstance(size, int) else size
    return movement.split(tensor, dim, lengths)


def _create_activation_translator(name: str) -> Callable[[SymbolicTensor], SymbolicTensor]:
    return lambda input: apply_activation(input, name)


def _translate_add(input: Operand, other: Operand) -> SymbolicTensor:
    return arithmetic.add([input, other])


_PLAIN_ACTIVATIONS = (
    "relu",
    "relu6",
    "tanh",
    "sigmoid",
    "selu",
    "silu",
    "mish",
    "softsign",
    "hardswish",
    "hardsigmoid",
)
_IDENTITY_FUNCTIONS = ("contiguous", "clone", "detach", "data", "float", "cpu", "to", "type_as")
_TRANSLATORS_BY_RANK: dict[str, Callable[..., Any]] = {
    "conv{}d": _translate_conv,
    "conv_transpose{}d": _translate_conv_transpose,
    "max_pool{}d": _translate_max_pool,
    "avg_pool{}d": _translate_avg_pool,
    "adaptive_max_pool{}d": partial(_translate_adaptive_pool, is_max=True),
    "adaptive_avg_pool{}d": partial(_translate_adaptive_pool, is_max=False),
}

MODE_DEPENDENT: dict[str, Callable[..., Any]] = {
    "batch_norm": _translate_batch_norm,
    "dropout": _translate_dropout,
    **{f"dropout{rank}d": partial(_translate_channel_dropout, spatial_rank=rank) for rank in (1, 2)},
    **dict.fromkeys(("alpha_dropout", "feature_alpha_dropout"), _translate_alpha_dropout),
    "rrelu": _translate_rrelu,
    **RECURRENT_TRANSLATORS,
    **MODE_DEPENDENT_ATTENTION,
}
"""The functions that take a `training` argument."""

TRANSLATORS: dict[str, Callable[..., Any]] = {
    **MODE_DEPENDENT,
    **CELL_TRANSLATORS,
    "one_hot": translate_one_hot,
    **ATTENTION_TRANSLATORS,
    **image_functions.TRANSLATORS,
    **math_functions.TRANSLATORS,
    **{name: _create_activation_translator(name) for name in _PLAIN_ACTIVATIONS},
    **{name.format(axes): each for name, each in _TRANSLATORS_BY_RANK.items() for axes in (1, 2)},
    **dict.fromkeys(_IDENTITY_FUNCTIONS, lambda x, *_, **__: x),
    **dict.fromkeys(("cat", "concat"), lambda tensors, dim=0: movement.concatenate_operands(tensors, dim)),
    **dict.fromkeys(("add", "radd", "iadd"), _translate_add),
    **dict.fromkeys(("mul", "rmul", "imul"), lambda input, other: arithmetic.multiply([input, other])),
    **dict.fromkeys(("sub", "isub"), arithmetic.subtract),
    **dict.fromkeys(("div", "truediv", "itruediv"), arithmetic.divide),
    **dict.fromkeys(("clamp", "clip"), _translate_clamp),
    "rsub": lambda input, other: arithmetic.subtract(other, input),
    "neg": lambda input: rescale(input, -1, 0),
    "linear": _translate_linear,
    "embedding": translate_embedding,
    "leaky_relu": lambda input, negative_slope=0.01: apply_activation(input, "leakyrelu", negative_slope),
    "prelu": lambda input, weight: arithmetic.apply_prelu(input, weight.reshape(-1, *[1] * (input.rank - 2))),
    "elu": lambda input, alpha=1.0: apply_activation(input, "elu", alpha),
    "gelu": lambda input, approximate="none": apply_activation(
        input, "gelu" if approximate == "none" else "gelutanh"
    ),
    "hardtanh": lambda input, min_val=-1.0, max_val=1.0: arithmetic.clip(input, min_val, max_val),
    "softplus": _translate_softplus,
    "softmax": partial(_translate_softmax, "softmax"),
    "log_softmax": partial(_translate_softmax, "logsoftmax"),
    "pad": _translate_pad,
    "transpose": _translate_transpose,
    "permute": _translate_permute,
    "split": _translate_split,
    "chunk": lambda input, chunks, dim=0: _translate_split(input, math.ceil(input.shape[dim] / chunks), dim),
    "stack": lambda tensors, dim=0: movement.stack(tensors, dim),
    "getitem": movement.get_item,
    "pixel_unshuffle": partial(movement.rearrange_space_to_depth, channel_major=True),
    "pixel_shuffle": partial(movement.rearrange_depth_to_space, channel_major=True),
    "expand": lambda x, *sizes: movement.expand(x, np.abs(np.ravel(sizes)).tolist()),
    "expand_as": lambda x, other: movement.expand(x, other.shape),
}
