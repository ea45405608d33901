"""Maps the ATen operators of an exported program onto the translators of torch functions."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from visnet.formats.builder import arithmetic, movement
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.torch.functions import RESHAPES, TRANSLATORS

ATEN_RESHAPES = RESHAPES | {"unsafe_view"}
IDENTITIES = {"alias", "clone", "contiguous", "detach", "to", "to_copy", "type_as", "lift_fresh_copy"}
VIEWS = (
    ATEN_RESHAPES | (IDENTITIES - {"clone", "to_copy"}) | {"permute", "transpose", "t", "expand", "dropout"}
)
VIEWS |= {"slice", "select", "narrow", "split", "split_with_sizes", "chunk", "unbind", "feature_dropout"}
"""The operators whose result may share the memory of their first argument."""
_BACKEND_ARGUMENTS = ("cudnn_enabled", "cudnn_enable", "half_to_float", "implicit")


def apply_operator(name: str, arguments: dict[str, Any]) -> Any:
    """`arguments` are in the order of the operator's schema, by whose names they are bound if possible."""
    translator = _ADAPTERS.get(name) or TRANSLATORS.get(name)
    if translator is None:
        raise UnsupportedOpError
    if arguments.get("train") or arguments.get("training"):
        raise UnsupportedOpError("in training mode")
    (_, first), *others = (item for item in arguments.items() if item[0] not in _BACKEND_ARGUMENTS)
    # An exported program is in eval mode. Its dropouts and batch norms become active when visnet trains it.
    keywords = dict(
        ("training", True) if key in ("train", "training") else (key, each) for key, each in others
    )
    try:
        inspect.signature(translator).bind(first, **keywords)
    except TypeError:
        if len(keywords) != 1 or name not in _BINARY_OPERATORS:
            raise UnsupportedOpError("with these arguments") from None
        return translator(first, *keywords.values())
    return translator(first, **keywords)


def _get_item(x: Any, dim: int, part: int | slice) -> Any:
    key = (*[slice(None)] * range(len(x.shape))[dim], part)
    return movement.get_item(x, key) if isinstance(x, SymbolicTensor) else x[key]


def _translate_convolution(
    input: SymbolicTensor, transposed: bool, output_padding: Any, **settings: Any
) -> Any:
    if transposed:
        return TRANSLATORS["conv_transpose2d"](input, output_padding=output_padding, **settings)
    return TRANSLATORS["conv2d"](input, **settings)


def _translate_recurrent(name: str) -> Callable[..., Any]:
    return lambda input, dropout, **settings: TRANSLATORS[name](input, p=dropout, **settings)


def _translate_embedding(weight: Any, indices: Any, padding_idx: int = -1, **settings: Any) -> Any:
    return TRANSLATORS["embedding"](indices, weight, None if padding_idx < 0 else padding_idx, **settings)


def _translate_upsample(mode: str) -> Callable[..., Any]:
    return lambda input, output_size, scale_factors, align_corners=None: TRANSLATORS["interpolate"](
        input, output_size, scale_factors, mode, align_corners
    )


_SELECTIONS: dict[str, Callable[..., Any]] = {
    "slice": lambda x, dim=0, start=None, end=None, step=1: _get_item(x, dim, slice(start, end, step)),
    "narrow": lambda x, dim, start, length: _get_item(x, dim, slice(start, start + length or None)),
    "select": lambda x, dim, index: _get_item(x, dim, index),
    "t": lambda x: x.transpose(range(len(x.shape))[::-1]),
}
"""These apply to constants too."""
_BINARY_OPERATORS = (
    "sub",
    "div",
    "expand",
    "repeat",
    "matmul",
    "mm",
    "bmm",
    "pow",
    "pixel_shuffle",
    "expand_as",
)
_ADAPTERS: dict[str, Callable[..., Any]] = {
    **_SELECTIONS,
    **{name: _translate_recurrent(name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")},
    "convolution": _translate_convolution,
    "embedding": _translate_embedding,
    "addmm": lambda bias, mat1, mat2: arithmetic.add([TRANSLATORS["matmul"](mat1, mat2), bias]),
    "einsum": lambda equation, tensors: TRANSLATORS["einsum"](equation, *tensors),
    "native_batch_norm_legit_no_training": lambda input, **settings: TRANSLATORS["batch_norm"](
        input, training=True, **settings
    ),
    "native_layer_norm": TRANSLATORS["layer_norm"],
    "feature_dropout": TRANSLATORS["dropout2d"],
    "max_pool2d_with_indices": TRANSLATORS["max_pool2d"],
    "constant_pad_nd": TRANSLATORS["pad"],
    "split": lambda x, split_size, dim=0: TRANSLATORS["split"](x, split_size, dim),
    "split_with_sizes": lambda x, split_sizes, dim=0: TRANSLATORS["split"](x, split_sizes, dim),
    "upsample_nearest1d": _translate_upsample("nearest"),
    "upsample_nearest2d": _translate_upsample("nearest"),
    "upsample_bilinear2d": _translate_upsample("bilinear"),
}

_FILL_VALUES = {"zeros": 0, "new_zeros": 0, "zeros_like": 0, "ones": 1, "new_ones": 1, "ones_like": 1}
_CONSTANT_EVALUATORS: dict[str, Callable[..., Any]] = {
    **_SELECTIONS,
    "permute": np.transpose,
    "transpose": np.swapaxes,
    "chunk": lambda x, count, dim=0: np.split(x, count, dim),
    "split_with_sizes": lambda x, sizes, dim=0: np.split(x, np.cumsum(sizes)[:-1], dim),
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "eq": lambda a, b: a == b,
    "triu": np.triu,
    "tril": np.tril,
    "embedding": lambda weight, indices, *_: weight[indices],
}


def evaluate_constant(name: str, arguments: dict[str, Any], shape: tuple[int, ...]) -> Any:
    """The result, of `shape`, of an operator that does not depend on the input's values, or else None."""
    values = list(arguments.values())
    if name in _FILL_VALUES or name in ("full", "full_like", "new_full"):
        return np.broadcast_to(arguments.get("fill_value", _FILL_VALUES.get(name, 0)), shape)
    if name == "arange":
        return arguments.get("start", 0) + arguments.get("step", 1) * np.arange(*shape)
    if name == "expand":
        return np.broadcast_to(values[0], shape) if isinstance(values[0], np.ndarray) else None
    if name in _CONSTANT_EVALUATORS and not any(isinstance(each, SymbolicTensor) for each in values):
        with suppress(TypeError):
            return _CONSTANT_EVALUATORS[name](*values)
    return None
