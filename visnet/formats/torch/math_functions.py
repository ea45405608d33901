"""Translators for torch's fixed functions and reductions, with the parameter names of those functions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from visnet.formats.builder import arithmetic, functions, movement
from visnet.formats.builder.arithmetic import Operand, apply_activation, apply_function, rescale
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor, add_placeholder
from visnet.ops.functions import FUNCTION_SPECS

type Axes = int | Sequence[int] | None

_REDUCTION_KINDS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min", "prod": "product"}
_REDUCTION_KINDS |= {"logsumexp": "logsumexp"}


def _list_axes(x: SymbolicTensor, dim: Axes) -> list[int]:
    return ([] if dim is None else np.ravel(dim).tolist()) or list(range(x.rank))


def _translate_function(name: str, input: SymbolicTensor) -> SymbolicTensor:
    return apply_function(input, name)


def _translate_reduce(
    kind: str, input: SymbolicTensor, dim: Axes = None, keepdim: bool = False
) -> SymbolicTensor:
    return functions.reduce(input, kind, _list_axes(input, dim), keepdims=keepdim)


def _translate_extreme(
    kind: str, input: SymbolicTensor, dim: Any = None, keepdim: bool = False, *, other: Any = None
) -> SymbolicTensor | list[SymbolicTensor]:
    """The second argument of torch.max and torch.min is an axis or a tensor."""
    if other is not None or isinstance(dim, SymbolicTensor | np.ndarray):
        return functions.select_extreme([input, dim if other is None else other], is_max=kind == "max")
    values = _translate_reduce(kind, input, dim, keepdim)
    return [values, add_placeholder(input.builder, f"the indices of {kind}", [input], values.shape, {})]


def _translate_variance(
    input: SymbolicTensor,
    dim: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> SymbolicTensor:
    correction = unbiased if correction is None else correction
    return functions.compute_variance(input, _list_axes(input, dim), keepdims=keepdim, correction=correction)


def _translate_std(
    input: SymbolicTensor,
    dim: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> SymbolicTensor:
    return apply_function(_translate_variance(input, dim, unbiased, keepdim, correction=correction), "sqrt")


def _translate_norm(
    input: SymbolicTensor,
    p: float | str | None = "fro",
    dim: Axes = None,
    keepdim: bool = False,
    out: None = None,
    dtype: None = None,
) -> SymbolicTensor:
    order = 2 if p is None or p == "fro" else float(p)
    return functions.compute_norm(input, order, _list_axes(input, dim), keepdims=keepdim)


def _translate_linalg_norm(
    input: SymbolicTensor, ord: float | str | None = None, dim: Axes = None, keepdim: bool = False
) -> SymbolicTensor:
    if len(_list_axes(input, dim)) > 1 and ord not in (None, "fro"):
        raise UnsupportedOpError("of a matrix")
    return _translate_norm(input, ord, dim, keepdim)


def _translate_normalize(
    input: SymbolicTensor, p: float = 2, dim: Axes = 1, eps: float = 1e-12, out: None = None
) -> SymbolicTensor:
    return functions.normalize(input, p, _list_axes(input, dim), eps)


def _translate_glu(input: SymbolicTensor, dim: int = -1) -> SymbolicTensor:
    values, gates = movement.split(input, dim, [input.shape[dim] // 2] * 2)
    return arithmetic.multiply([values, apply_activation(gates, "sigmoid")])


def _translate_broadcast(*tensors: Operand) -> list[SymbolicTensor]:
    computed = [each for each in tensors if isinstance(each, SymbolicTensor)]
    if len(computed) < len(tensors):
        raise UnsupportedOpError("with a constant")
    return [movement.expand(x, np.broadcast_shapes(*(each.shape for each in computed))) for x in computed]


def _translate_power(input: Operand, exponent: Operand) -> SymbolicTensor:
    return functions.power(input, exponent)


TRANSLATORS: dict[str, Callable[..., Any]] = {
    **{
        name: partial(_translate_function, name)
        for name, spec in FUNCTION_SPECS.items()
        if not spec.argument_names
    },
    **{name: partial(_translate_reduce, kind) for name, kind in _REDUCTION_KINDS.items()},
    **{kind: partial(_translate_extreme, kind) for kind in ("max", "min")},
    **dict.fromkeys(("pow", "ipow"), _translate_power),
    **dict.fromkeys(("rdiv", "rtruediv"), lambda input, other: arithmetic.divide(other, input)),
    "rpow": lambda input, other: functions.power(other, input),
    "maximum": lambda input, other: functions.select_extreme([input, other], is_max=True),
    "minimum": lambda input, other: functions.select_extreme([input, other], is_max=False),
    "clamp_min": lambda input, min: functions.select_extreme([input, min], is_max=True),
    "clamp_max": lambda input, max: functions.select_extreme([input, max], is_max=False),
    "log2": lambda input: rescale(apply_function(input, "log"), 1 / math.log(2), 0),
    "log10": lambda input: rescale(apply_function(input, "log"), 1 / math.log(10), 0),
    "var": _translate_variance,
    "std": _translate_std,
    "norm": _translate_norm,
    "linalg_norm": _translate_linalg_norm,
    "linalg_vector_norm": lambda input, ord=2, dim=None, keepdim=False: _translate_norm(
        input, ord, dim, keepdim
    ),
    "normalize": _translate_normalize,
    "log_sigmoid": lambda input: functions.apply_log_sigmoid(input),
    "celu": lambda input, alpha=1.0: functions.apply_celu(input, alpha),
    "broadcast_tensors": _translate_broadcast,
    "addcmul": lambda input, tensor1, tensor2, value=1: arithmetic.add(
        [input, arithmetic.multiply([tensor1, tensor2, value])]
    ),
    "glu": _translate_glu,
}
