"""Recognizes activations that are spelled out, such as GELU as a quotient, erf, a sum and two products.

The layers are evaluated at fixed points, and the resulting curve is compared with each activation's.
"""

from collections.abc import Sequence

import numpy as np

from visnet.arrays import Array
from visnet.explanation.activation_curves import evaluate_activation
from visnet.formats.builder.evaluation import can_evaluate, evaluate_layer, is_scalar
from visnet.formats.builder.graph import PendingLayer
from visnet.ops import Activation, Identity

MAX_ROOT_COUNT = 12
_TAIL_POINTS = np.geomspace(8, 1e30, 60)
_Z = np.concatenate([-_TAIL_POINTS, np.linspace(-8, 8, 513), _TAIL_POINTS])

_FUSED_ACTIVATIONS = (
    *map(Activation, ("relu6", "gelu", "gelutanh", "silu", "hardswish", "mish", "softplus", "hardsigmoid")),
    Activation("hardsigmoid", 0.2),
)
_REFERENCE_CURVES = {activation: evaluate_activation(activation, _Z) for activation in _FUSED_ACTIVATIONS}


def fuse_activations(layers: Sequence[PendingLayer], tolerance: float) -> None:
    """Turn the last layer of each spelled-out activation into that activation, in place."""
    # For each layer, its values where each layer of which it is an elementwise function holds `_Z`.
    curves: dict[PendingLayer, dict[PendingLayer, Array]] = {}
    for layer in layers:
        curves[layer] = {layer: _Z}
        if not _is_scalar_function(layer):
            continue
        roots = [
            root for root in curves[layer.inputs[0]] if all(root in curves[each] for each in layer.inputs)
        ]
        for root in roots[:MAX_ROOT_COUNT]:
            curves[layer][root] = evaluate_layer(layer, {each: curves[each][root] for each in layer.inputs})
        for root in roots[:MAX_ROOT_COUNT]:
            if activation := _match_curve(curves[layer][root], tolerance):
                if not (isinstance(layer.op, Identity) and layer.inputs == [root]):
                    layer.replace_op(Identity(), [root])
                    layer.activation = activation
                break


def _is_scalar_function(layer: PendingLayer) -> bool:
    """Whether `layer` applies one fixed function to each element."""
    return (
        can_evaluate(layer)
        and layer.op.is_elementwise
        and not (
            layer.op.is_stochastic or layer.activation.spec.across_channels or layer.has_learned_constants
        )
        and all(map(is_scalar, layer.weights.values()))
        and all(each.shape == layer.shape for each in layer.inputs)
    )


def _match_curve(curve: Array, tolerance: float) -> Activation | None:
    errors = {
        activation: np.max(abs(curve - reference) / (1 + abs(reference)))
        for activation, reference in _REFERENCE_CURVES.items()
    }
    nearest = min(errors, key=errors.__getitem__)
    return nearest if errors[nearest] <= tolerance else None
