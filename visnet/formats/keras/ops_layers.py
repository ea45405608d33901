"""Translators for Keras's dense, activation, normalization, merging and reshaping layers."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from visnet.formats.builder import arithmetic, movement
from visnet.formats.builder.arithmetic import Operand, apply_activation, rescale
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.keras.config import LayerSpec
from visnet.formats.keras.layer_call import LayerCall, Translator

_SAME_NAME_ACTIVATIONS = (
    "linear",
    "relu",
    "relu6",
    "tanh",
    "sigmoid",
    "softmax",
    "softplus",
    "softsign",
    "elu",
    "selu",
)
_ACTIVATIONS = {name: name for name in (*_SAME_NAME_ACTIVATIONS, "gelu", "silu", "mish")} | {
    "swish": "silu",
    "hard_swish": "hardswish",
    "hard_silu": "hardswish",
    "log_softmax": "logsoftmax",
    "softmax_v2": "softmax",
    "log_softmax_v2": "logsoftmax",
}
AUGMENTATION_LAYERS = (
    *("RandomFlip", "RandomRotation", "RandomZoom"),
    *("RandomTranslation", "RandomContrast", "RandomBrightness"),
)
_NOISE_SETTINGS = {
    "GaussianNoise": ("stddev", "sigma"),
    "GaussianDropout": ("rate",),
    "AlphaDropout": ("rate",),
}
_MIN_STD = 1e-7


def apply_configured_activation(call: LayerCall, z: SymbolicTensor) -> SymbolicTensor:
    """Apply the function that the layer's `activation` setting names."""
    match call.get("activation", "linear"):
        case "hard_sigmoid":
            return apply_activation(z, "hardsigmoid", 0.2 if call.version.major < 3 else None)
        case "leaky_relu":
            return apply_activation(z, "leakyrelu", 0.2)
        case str(name) if name in _ACTIVATIONS:
            return apply_activation(z, _ACTIVATIONS[name])
        case {"config": dict()} as description:
            spec = LayerSpec(description)
            if spec.kind not in ("ReLU", "LeakyReLU", "ELU", "Softmax"):
                raise UnsupportedOpError(f"with the activation {spec.kind}")
            inner = LayerCall(spec.config, [z], [], call.version)
            a = TRANSLATORS[spec.kind](inner)
            inner.check_settings()
            return a
        case {"config": name}:
            raise UnsupportedOpError(f"with the activation custom {name}")
        case other:
            raise UnsupportedOpError(f"with the activation {other}")


def pass_through(call: LayerCall, x: SymbolicTensor | None = None) -> SymbolicTensor:
    """For a layer that is the identity whatever its settings. `x` defaults to the layer's input."""
    call.read_keys.update(call.config)
    return call.x if x is None else x


def _translate_dense(call: LayerCall) -> SymbolicTensor:
    return apply_configured_activation(
        call, arithmetic.apply_dense(call.x, *call.unpack_weights(True, call.get("use_bias", True)))
    )


def _translate_relu(call: LayerCall) -> SymbolicTensor:
    call.get_choice("threshold", 0)
    slope, max_value = call.get("negative_slope", 0), call.get("max_value", math.inf)
    if slope:
        return arithmetic.clip(apply_activation(call.x, "leakyrelu", slope), -math.inf, max_value)
    return arithmetic.clip(call.x, 0, max_value)


def _translate_softmax(call: LayerCall) -> SymbolicTensor:
    call.get_choice("mask", None)
    return arithmetic.apply_softmax(call.x, _get_single_axis(call))


def _get_single_axis(call: LayerCall) -> int:
    axes = np.ravel(call.get_required("axis") if "axis" in call.config else -1)
    if len(axes) != 1 or axes[0] is None:
        raise UnsupportedOpError("over several axes")
    return int(axes[0])


def _translate_batch_norm(call: LayerCall) -> SymbolicTensor:
    call.get_choice("mode", 0)
    weight, bias, mean, variance = call.unpack_weights(
        call.get("scale", True), call.get("center", True), True, True
    )
    tensors = [
        np.ones_like(mean) if weight is None else weight,
        np.zeros_like(mean) if bias is None else bias,
    ]
    settings = call.get("epsilon", 1e-3), 1 - call.get("momentum", 0.99)
    # Of the versions before 3, only tf.keras without its fused kernel stores the biased variance.
    is_biased = call.version.major >= 3
    tensors += [mean, variance]
    z = arithmetic.apply_batch_norm(
        call.x, _get_single_axis(call), tensors, *settings, biased_variance=is_biased
    )
    z.layer.frozen_tensors |= {name for name, each in (("weight", weight), ("bias", bias)) if each is None}
    if is_inference_call(call):
        z.layer.frozen_tensors |= {"mean", "variance"}
    return z


def is_inference_call(call: LayerCall) -> bool:
    """Whether the layer stays in inference mode while the model trains."""
    return call.get("training") is False


def _translate_dropout(call: LayerCall) -> SymbolicTensor:
    x, rate, noise_shape = call.x, call.get_required("rate"), call.get("noise_shape")
    if is_inference_call(call):
        return x
    if noise_shape is None:
        return arithmetic.apply_dropout(x, rate)
    batch_size, *lengths = [1] * (x.rank - len(noise_shape)) + list(noise_shape)
    if batch_size == 1 and rate:
        return arithmetic.mark_untrainable(x, "Dropout with one mask for the whole batch")
    mask_shape = tuple(length or full for length, full in zip(lengths, x.shape[1:], strict=True))
    return arithmetic.apply_dropout(x, rate, mask_shape)


def _translate_spatial_dropout(call: LayerCall) -> SymbolicTensor:
    x, rate = call.x, call.get_required("rate")
    call.get("noise_shape")  # Keras 2 records the one that follows from data_format.
    channel_axis = 1 if call.get("data_format") == "channels_first" else x.rank - 1
    mask_shape = tuple(x.shape[axis] if axis == channel_axis else 1 for axis in range(1, x.rank))
    return x if is_inference_call(call) else arithmetic.apply_dropout(x, rate, mask_shape)


def _translate_noise(kind: str, call: LayerCall) -> SymbolicTensor:
    x = pass_through(call)
    is_active = any(map(call.get, _NOISE_SETTINGS[kind])) and not is_inference_call(call)
    return arithmetic.mark_untrainable(x, kind) if is_active else x


def _translate_normalization(call: LayerCall) -> SymbolicTensor:
    x, axes = call.x, np.ravel(call.get("axis", [])).tolist()
    statistics = (
        call.tensors[:2]
        if call.get("mean") is None
        else [call.get_required("mean"), call.get_required("variance")]
    )
    shape = [length if axis in axes or axis - x.rank in axes else 1 for axis, length in enumerate(x.shape)]
    mean, variance = (
        np.reshape(each, shape if np.size(each) > 1 else ()).astype(float) for each in statistics
    )
    std = np.maximum(np.sqrt(variance), _MIN_STD)
    return rescale(x, std, mean) if call.get("invert") else arithmetic.standardize(x, mean, 1 / std)


def _translate_rescaling(call: LayerCall) -> SymbolicTensor:
    return rescale(call.x, call.get_required("scale"), call.get("offset", 0))


def _translate_flatten(call: LayerCall) -> SymbolicTensor:
    x = call.x.move_axis(1, -1) if call.get("data_format") == "channels_first" else call.x
    return x.reshape((1, -1))


def create_merge_translator(combine: Callable[[Sequence[Operand]], SymbolicTensor]) -> Translator:
    def translate(call: LayerCall) -> SymbolicTensor:
        rank = max(each.rank for each in call.arguments if isinstance(each, SymbolicTensor))
        # Keras inserts the missing axes of a lower-rank input after the batch axis.
        return combine(
            [
                each.reshape((1,) * (rank - each.rank) + each.shape)
                if isinstance(each, SymbolicTensor)
                else each
                for each in call.arguments
            ]
        )

    return translate


_translate_add, _translate_multiply = (
    create_merge_translator(arithmetic.add),
    create_merge_translator(arithmetic.multiply),
)
_translate_subtract = create_merge_translator(lambda operands: arithmetic.subtract(*operands))
_translate_divide = create_merge_translator(lambda operands: arithmetic.divide(*operands))
_translate_average = create_merge_translator(
    lambda operands: arithmetic.divide(arithmetic.add(operands), len(operands))
)


def _require_tensor_arguments(call: LayerCall) -> list[SymbolicTensor]:
    if not all(isinstance(each, SymbolicTensor) for each in call.arguments):
        raise UnsupportedOpError("with a constant part")
    return call.arguments


def _translate_concatenate(call: LayerCall) -> SymbolicTensor:
    return movement.concatenate(
        _require_tensor_arguments(call), call.get("concat_axis") or _get_single_axis(call)
    )


def _translate_get_item(call: LayerCall) -> SymbolicTensor:
    def decode_index(part: Any) -> Any:
        match part:
            case {"class_name": "__ellipsis__"}:
                return ...
            case {"class_name": "__slice__", "config": bounds}:
                return slice(bounds["start"], bounds["stop"], bounds["step"])
        return part

    match call.arguments:
        case [SymbolicTensor() as x, key]:
            return movement.get_item(
                x, tuple(map(decode_index, key)) if isinstance(key, list) else decode_index(key)
            )
    raise UnsupportedOpError("by a list or a mask")


def _translate_stack(call: LayerCall) -> SymbolicTensor:
    return movement.stack(_require_tensor_arguments(call), call.get("axis", 0))


def _dispatch_on_setting(key: str, translators: dict[str, Translator], call: LayerCall) -> SymbolicTensor:
    return translators[call.get_choice(key, *translators)](call)


def _create_activation_translator(name: str) -> Translator:
    return lambda call: apply_activation(call.x, name)


_KERAS_1_MERGES = {
    "sum": _translate_add,
    "mul": _translate_multiply,
    "ave": _translate_average,
    "concat": _translate_concatenate,
}
_TENSORFLOW_FUNCTIONS = {
    "__operators__.add": _translate_add,
    "math.add": _translate_add,
    "math.multiply": _translate_multiply,
    "math.subtract": _translate_subtract,
    "math.truediv": _translate_divide,
    "nn.relu": _create_activation_translator("relu"),
    "nn.relu6": _create_activation_translator("relu6"),
    "nn.silu": _create_activation_translator("silu"),
    "math.tanh": _create_activation_translator("tanh"),
    "math.sigmoid": _create_activation_translator("sigmoid"),
    "concat": _translate_concatenate,
}

OPERATIONS: dict[str, Translator] = {
    **{
        name.title(): _create_activation_translator(name)
        for name in ("relu", "relu6", "silu", "sigmoid", "tanh")
    },
    "Softmax": _translate_softmax,
    "Add": _translate_add,
    "Multiply": _translate_multiply,
    "Subtract": _translate_subtract,
    "TrueDivide": _translate_divide,
    "Divide": _translate_divide,
    "Concatenate": _translate_concatenate,
    "Stack": _translate_stack,
    "GetItem": _translate_get_item,
}
"""From `keras.ops`. Some others, such as Average, share a layer's name but not its meaning."""

TRANSLATORS: dict[str, Translator] = {
    "Dense": _translate_dense,
    "Activation": lambda call: apply_configured_activation(call, call.x),
    "ReLU": _translate_relu,
    "LeakyReLU": lambda call: apply_activation(
        call.x, "leakyrelu", call.get("negative_slope", call.get("alpha", 0.3))
    ),
    "PReLU": lambda call: arithmetic.apply_prelu(call.x, *call.unpack_weights(True)),
    "ELU": lambda call: apply_activation(call.x, "elu", call.get("alpha", 1.0)),
    "Softmax": _translate_softmax,
    "BatchNormalization": _translate_batch_norm,
    "BatchNormalizationV1": _translate_batch_norm,
    "Normalization": _translate_normalization,
    "Rescaling": _translate_rescaling,
    "Flatten": _translate_flatten,
    "Reshape": lambda call: call.x.reshape((1, *call.get_required("target_shape"))),
    "Permute": lambda call: call.x.transpose((0, *call.get_required("dims"))),
    "RepeatVector": lambda call: movement.tile(call.x.reshape((1, 1, -1)), (1, call.get_required("n"), 1)),
    "Add": _translate_add,
    "Multiply": _translate_multiply,
    "Subtract": _translate_subtract,
    "Average": _translate_average,
    "Concatenate": _translate_concatenate,
    "Merge": lambda call: pass_through(call, _dispatch_on_setting("mode", _KERAS_1_MERGES, call)),
    "TFOpLambda": partial(_dispatch_on_setting, "function", _TENSORFLOW_FUNCTIONS),
    "Identity": lambda call: call.x,
    "Dropout": _translate_dropout,
    **dict.fromkeys(("SpatialDropout1D", "SpatialDropout2D"), _translate_spatial_dropout),
    **dict.fromkeys(("InputLayer", "ActivityRegularization"), pass_through),
    # A copy, so that `training_settings` can tell which layers read the augmented image.
    **dict.fromkeys(AUGMENTATION_LAYERS, lambda call: copy(pass_through(call))),
    **{kind: partial(_translate_noise, kind) for kind in _NOISE_SETTINGS},
}
