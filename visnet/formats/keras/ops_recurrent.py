"""Translators for Keras's recurrent layers, their wrappers, and Embedding."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from visnet.formats.builder import arithmetic, movement
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.recurrent import (
    apply_embedding,
    apply_recurrent,
    convert_keras_gru_tensors,
)
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.keras import ops_layers
from visnet.formats.keras.config import LayerSpec
from visnet.formats.keras.layer_call import LayerCall, MultiOutputTranslator
from visnet.ops import GRU, LSTM, RNN
from visnet.ops.recurrent import STATE_ACTIVATIONS, Recurrent

_OP_TYPES: dict[str, type[Recurrent]] = {"SimpleRNN": RNN, "LSTM": LSTM, "GRU": GRU}
_TIME_DISTRIBUTED_KINDS = ("Dense", "Activation", "ReLU", "LeakyReLU", "ELU", "Dropout")
"""They act on the last axis, so the wrapper changes nothing."""
_MERGES: dict[str, Callable[[list[SymbolicTensor]], SymbolicTensor]] = {
    "concat": partial(movement.concatenate, axis=-1),
    "sum": arithmetic.add,
    "mul": arithmetic.multiply,
    "ave": lambda tensors: arithmetic.divide(arithmetic.add(tensors), len(tensors)),
}


def _read_op(kind: str, call: LayerCall) -> Recurrent:
    call.read_keys.update(("unroll", "implementation", "unit_forget_bias", "use_cudnn"))
    settings: dict[str, Any] = {
        "activation": call.get_choice("activation", *STATE_ACTIVATIONS),
        "reverse": bool(call.get("go_backwards")),
        "bias": call.get("use_bias", True),
    }
    if (
        kind != "SimpleRNN"
        and call.get_choice("recurrent_activation", "sigmoid", "hard_sigmoid") != "sigmoid"
    ):
        settings["gate_slope"] = 0.2 if call.version.major < 3 else 1 / 6
    if kind == "GRU":
        settings["reset_before"] = not call.get("reset_after")
        settings["recurrent_bias"] = settings["bias"] and not settings["reset_before"]
    zeroes_padding = bool(call.get("zero_output_for_mask"))
    if call.mask:
        if zeroes_padding and (call.get("return_state") or not call.get("return_sequences")):
            raise UnsupportedOpError("with zero_output_for_mask and a final state")
        settings |= {"padding_value": float(call.mask.value), "zero_padded": zeroes_padding}
    return _OP_TYPES[kind](call.get_required("units"), **settings)


def _translate_direction(kind: str, call: LayerCall) -> list[SymbolicTensor]:
    """The output, in the input's order of time, and with `return_state` the final states."""
    if len(call.arguments) > 1:
        raise UnsupportedOpError("with an initial state")
    op, builder, label = _read_op(kind, call), call.x.builder, call.x.builder.label
    tensors = zip(
        ("weight", "recurrent_weight", "bias"), call.unpack_weights(True, True, op.bias), strict=True
    )
    weights = {name: array for name, array in tensors if array is not None}
    is_training, builder.label = not ops_layers.is_inference_call(call), ""
    # One dropout mask serves every time step.
    x = arithmetic.apply_dropout(call.x, call.get("dropout", 0) * is_training, (1, call.x.shape[-1]))
    builder.label = label
    sources = [call.mask.source] if call.mask and call.mask.source.layer is not x.layer else []
    result = apply_recurrent(
        x, op, convert_keras_gru_tensors(weights) if kind == "GRU" else weights, *sources
    )
    if call.get("recurrent_dropout") and is_training:
        result.sequence.layer.untrainable = "recurrent_dropout"
    output = result.sequence if call.get("return_sequences") else result.final_states[0]
    return [output, *(result.final_states if call.get("return_state") else ())]


def _translate_recurrent(kind: str, call: LayerCall) -> list[SymbolicTensor]:
    output, *states = _translate_direction(kind, call)
    if call.get("go_backwards") and call.get("return_sequences"):
        if call.mask:  # Keras passes on the mask without reversing it.
            raise UnsupportedOpError("with go_backwards, return_sequences and a mask")
        output.builder.label = ""
        output = movement.slice_axes(output, {1: slice(None, None, -1)})
    return [output, *states]


def _translate_bidirectional(call: LayerCall) -> list[SymbolicTensor]:
    forward = LayerSpec(call.get_required("layer"))
    reversed_config = forward.config | {"go_backwards": not forward.config.get("go_backwards")}
    backward = LayerSpec(call.get("backward_layer") or forward.json | {"config": reversed_config})
    if forward.config.get("go_backwards"):
        raise UnsupportedOpError("of a layer with go_backwards")
    builder, results = call.arguments[0].builder, []
    label, middle = builder.label, len(call.tensors) // 2
    for spec, suffix, tensors in (
        (forward, "", call.tensors[:middle]),
        (backward, "_reverse", call.tensors[middle:]),
    ):
        if spec.kind not in _OP_TYPES:
            raise UnsupportedOpError(f"of {spec.kind}")
        builder.label = label + suffix
        config = spec.config | {"zero_output_for_mask": spec.config.get("return_sequences")}
        results.append(call.translate_wrapped(partial(_translate_direction, spec.kind), config, tensors))
    builder.label = ""
    outputs, states = [each[0] for each in results], [state for each in results for state in each[1:]]
    if call.config.get("merge_mode", "concat") is None:
        return [*outputs, *states]
    return [_MERGES[call.get_choice("merge_mode", *_MERGES)](outputs), *states]


def _translate_time_distributed(call: LayerCall) -> SymbolicTensor:
    spec = LayerSpec(call.get_required("layer"))
    if spec.kind not in _TIME_DISTRIBUTED_KINDS or spec.config.get("noise_shape"):
        raise UnsupportedOpError(f"of {spec.kind}")
    return call.translate_wrapped(ops_layers.TRANSLATORS[spec.kind], spec.config, call.tensors)


def _translate_embedding(call: LayerCall) -> SymbolicTensor:
    call.get("mask_zero")
    return apply_embedding(call.x, *call.unpack_weights(True))


def _translate_masking(call: LayerCall) -> SymbolicTensor:
    if np.ndim(call.get("mask_value", 0)) or call.x.rank != 3:
        raise UnsupportedOpError("of anything but a sequence, by one value")
    return call.x


TRANSLATORS: dict[str, MultiOutputTranslator] = {
    **{kind: partial(_translate_recurrent, kind) for kind in _OP_TYPES},
    "Bidirectional": _translate_bidirectional,
    "TimeDistributed": _translate_time_distributed,
    "Embedding": _translate_embedding,
    "Masking": _translate_masking,
}
