"""Translators for the fixed functions and reductions of `keras.ops`, and for related layers."""

import math
import re
from functools import partial

import numpy as np

from visnet.formats.builder import arithmetic, functions, norms
from visnet.formats.builder.arithmetic import apply_function, rescale
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.keras.layer_call import LayerCall, Translator
from visnet.formats.keras.ops_layers import create_merge_translator
from visnet.ops.functions import FUNCTION_SPECS

_FUNCTION_NAMES = {
    re.sub("^a(?=sin|cos|tan)", "arc", name).capitalize(): name
    for name, spec in FUNCTION_SPECS.items()
    if not spec.argument_names
} | {"Absolute": "abs"}
_REDUCTION_KINDS = {name.capitalize(): name for name in ("sum", "mean", "max", "min", "logsumexp")}
_REDUCTION_KINDS |= {"Amax": "max", "Amin": "min", "Prod": "product"}


def _get_axes(call: LayerCall) -> list[int]:
    axes: list[int] = np.ravel(call.get("axis", range(call.x.rank))).tolist()
    return axes


def _translate_function(name: str, call: LayerCall) -> SymbolicTensor:
    return apply_function(call.x, name)


def _translate_reduce(kind: str, call: LayerCall) -> SymbolicTensor:
    call.get_choice("initial", None)
    return functions.reduce(call.x, kind, _get_axes(call), keepdims=call.get("keepdims", False))


def _translate_variance(call: LayerCall) -> SymbolicTensor:
    return functions.compute_variance(call.x, _get_axes(call), keepdims=call.get("keepdims", False))


def _translate_norm(call: LayerCall) -> SymbolicTensor:
    axes, order = _get_axes(call), call.get("ord")
    if len(axes) > 1 and order not in (None, "fro"):
        raise UnsupportedOpError("of a matrix")
    order = 2 if order in (None, "fro") else float(order)
    return functions.compute_norm(call.x, order, axes, keepdims=call.get("keepdims", False))


def _translate_unit_normalization(call: LayerCall) -> SymbolicTensor:
    """Keras 2 bounds the squared norm by 1e-12, and Keras 3 the norm."""
    return functions.normalize(call.x, 2, _get_axes(call), 1e-12 if call.version.major >= 3 else 1e-6)


def _translate_group_norm(call: LayerCall) -> SymbolicTensor:
    weight, bias = call.unpack_weights(call.get("scale", True), call.get("center", True))
    groups, epsilon = call.get("groups", 32), call.get("epsilon", 1e-3)
    return norms.apply_group_norm(
        call.x, call.get("axis", -1), None if groups == -1 else groups, weight, bias, epsilon
    )


TRANSLATORS: dict[str, Translator] = {
    "GroupNormalization": _translate_group_norm,
    "Maximum": create_merge_translator(partial(functions.select_extreme, is_max=True)),
    "Minimum": create_merge_translator(partial(functions.select_extreme, is_max=False)),
    "UnitNormalization": _translate_unit_normalization,
}

OPERATIONS: dict[str, Translator] = {
    **{kind: partial(_translate_function, name) for kind, name in _FUNCTION_NAMES.items()},
    **{name: partial(_translate_reduce, kind) for name, kind in _REDUCTION_KINDS.items()},
    "Maximum": lambda call: functions.select_extreme(call.arguments, is_max=True),
    "Minimum": lambda call: functions.select_extreme(call.arguments, is_max=False),
    "Negative": lambda call: rescale(call.x, -1, 0),
    "Power": lambda call: functions.power(*call.arguments),
    "Clip": lambda call: arithmetic.clip(call.x, call.get("x_min", -math.inf), call.get("x_max", math.inf)),
    "Var": _translate_variance,
    "Std": lambda call: apply_function(_translate_variance(call), "sqrt"),
    "Norm": _translate_norm,
    "Normalize": lambda call: functions.normalize(
        call.x, call.get("order", 2), _get_axes(call), call.get("epsilon", 1e-7)
    ),
}
