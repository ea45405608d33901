"""Keras regularizers and augmentation layers: as recipe settings where those are equal, else untrainable."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from visnet.formats.builder.arithmetic import mark_untrainable
from visnet.formats.builder.graph import PendingLayer
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.keras.config import LayerSpec
from visnet.formats.keras.layer_call import LayerCall
from visnet.formats.keras.ops_layers import AUGMENTATION_LAYERS, is_inference_call
from visnet.model.augmentation import AUGMENTATIONS
from visnet.model.recipe import Recipe

_WEIGHT_REGULARIZER = re.compile(
    r"(kernel|W|depthwise|pointwise|embeddings|recurrent|gamma|alpha)_regularizer"
)
_FLIPS = {"horizontal": "flip", "vertical": "vflip"}


class TranslatedCall(NamedTuple):
    kind: str
    call: LayerCall
    output: SymbolicTensor
    layers: Sequence[PendingLayer]
    """The layers that the call added."""


class _Penalty(NamedTuple):
    l1: float = 0.0
    l2: float = 0.0


def build_recipe(calls: Sequence[TranslatedCall], *, channels_first: bool) -> Recipe:
    """The recipe that trains as Keras does. What no recipe can express marks its layer as untrainable."""
    l1, l2 = _find_common_penalty(calls)
    return Recipe(l1=l1, l2=l2, augment=_find_augmentations(calls, channels_first))


def _find_common_penalty(calls: Sequence[TranslatedCall]) -> _Penalty:
    """The recipe's penalties apply to every trained `decayed` tensor alike, and to nothing else."""
    penalties: set[_Penalty | None] = set()
    penalized = []
    for kind, call, output, layers in calls:
        regularizers = {
            key: _parse_regularizer(value)
            for key, value in call.config.items()
            if key.endswith("_regularizer")
        }
        if "depthwise_regularizer" in regularizers:  # Keras 2 records an unused one for such layers.
            regularizers.pop("kernel_regularizer", None)
        is_decayed = any(map(_has_decayed_tensor, layers))
        by_weight = {key: each for key, each in regularizers.items() if _WEIGHT_REGULARIZER.fullmatch(key)}
        if is_decayed:
            penalties.update(by_weight.values() or [_Penalty()])
        for key in (key for key, each in regularizers.items() if each != _Penalty()):
            if is_decayed and key in by_weight:
                penalized.append((output, key))
            elif key == "activity_regularizer" or call.get("trainable") is not False:
                mark_untrainable(output, key)
        if kind == "ActivityRegularization" and (call.get("l1") or call.get("l2")):
            mark_untrainable(output, kind)
    if len(penalties) == 1 and (common := penalties.pop()):
        return common
    for output, key in penalized:
        mark_untrainable(output, f"a {key} that is not the same L1 or L2 in every layer")
    return _Penalty()


def _has_decayed_tensor(layer: PendingLayer) -> bool:
    specs = layer.op.declare_parameters([source.shape for source in layer.inputs])
    return any(spec.decayed and name not in layer.frozen_tensors for name, spec in specs.items())


def _parse_regularizer(description: Any) -> _Penalty | None:
    """None for any kind but L1 and L2. Keras adds l2 w² to the loss, whose gradient is 2 l2 w."""
    if not description:
        return _Penalty()
    if not isinstance(description, dict) or "class_name" not in description:
        return None
    spec = LayerSpec(description)
    l1, l2 = (spec.config.get(key, 0) for key in _Penalty._fields)
    is_valid = all(isinstance(each, int | float) and 0 <= each < 1e30 for each in (l1, l2))
    return _Penalty(float(l1), 2.0 * l2) if is_valid and spec.kind in ("L1", "L2", "L1L2") else None


def _find_augmentations(calls: Sequence[TranslatedCall], channels_first: bool) -> tuple[str, ...]:
    """The recipe augments the input itself, and interpolates it once."""
    active = [each for each in calls if each.kind in AUGMENTATION_LAYERS and not is_inference_call(each.call)]
    if not active:
        return ()
    amounts = [_parse_augmentation(each.kind, each.call) for each in active]
    names = [amount[0] for amount in amounts if amount]
    if (
        len(set(names)) == len(active)
        and len(set(names) - set(_FLIPS.values())) <= 1
        and not channels_first
        and _is_input_pipeline(calls, active[-1])
    ):
        return tuple(f"{name}={amount}" for name, amount in filter(None, amounts))
    mark_untrainable(active[0].output, ", ".join(dict.fromkeys(each.kind for each in active)))
    return ()


def _is_input_pipeline(calls: Sequence[TranslatedCall], last: TranslatedCall) -> bool:
    """Whether the whole network reads the image through a chain of augmentations that ends with `last`."""
    count = next(index for index, each in enumerate(calls, 1) if each is last)
    chain = [each for each in calls[:count] if each.kind != "InputLayer"]
    inputs = [each.call.arguments[0] for each in chain]
    later_inputs = {id(argument) for each in calls[count:] for argument in each.call.arguments}
    return (
        all(each.kind in (*AUGMENTATION_LAYERS, "Rescaling") for each in chain)
        and all(x is previous.output for previous, x in zip(chain, inputs[1:], strict=False))
        and later_inputs.isdisjoint(map(id, inputs))
        and last.output.rank == 4
    )


def _parse_augmentation(kind: str, call: LayerCall) -> tuple[str, float] | None:
    """The name and amount of the equal augmentation, if there is one."""
    defaults = {"fill_mode": "reflect", "interpolation": "bilinear", "data_format": "channels_last"}
    if any(call.get(key, value) != value for key, value in defaults.items()):
        return None
    height, width, factor = (_parse_limit(call.get(f"{key}factor")) for key in ("height_", "width_", ""))
    match kind:
        # "horizontal_and_vertical" draws once for both axes in Keras 3, and once for each in Keras 2.
        case "RandomFlip" if call.get("mode") in tuple(_FLIPS):
            name, amount = _FLIPS[call.get("mode")], 0.5
        case "RandomTranslation" if height is not None and height == width:
            name, amount = "shift", height
        case "RandomRotation" if factor is not None:
            name, amount = "rotate", 360 * factor
        case "RandomZoom" if height is not None and call.get("width_factor") is None:
            name, amount = "zoom", height
        case _:
            return None
    return (name, amount) if amount <= AUGMENTATIONS[name].maximum else None


def _parse_limit(factor: Any) -> float | None:
    """f, if `factor` stands for the range from -f to f."""
    match factor.get("config", {}).get("value") if isinstance(factor, dict) else factor:
        case int() | float() as limit:
            return abs(limit)
        case [int() | float() as low, int() | float() as high] if low == -high:
            return abs(high)
    return None
