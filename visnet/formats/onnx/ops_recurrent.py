"""ONNX's RNN, LSTM and GRU nodes, read and written. They are time-major, with their own order of gates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from visnet.arrays import Array, Floats
from visnet.errors import require
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.movement import concatenate, slice_axes
from visnet.formats.builder.recurrent import apply_recurrent, permute_gates, require_zero_state, stack_states
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.onnx.graph_builder import OnnxGraphBuilder, OnnxValue
from visnet.formats.onnx.node import NodeValue, OnnxNode, Translator
from visnet.formats.onnx.padded_sequences import PaddingWriter, read_padding_settings
from visnet.ops import GRU, LSTM, RNN
from visnet.ops.recurrent import GatedRecurrent, Recurrent
from visnet.ops.recurrent.cell import HIDDEN

_OP_TYPES: dict[str, type[Recurrent]] = {"RNN": RNN, "LSTM": LSTM, "GRU": GRU}
_GATE_ORDERS = {"RNN": (0,), "LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}
"""For each of ONNX's gates, its index in visnet."""
_ACTIVATION_NAMES = {"tanh": "Tanh", "relu": "Relu", "sigmoid": "Sigmoid", "linear": "Affine"}
_DEFAULT_COEFFICIENTS = {"hardsigmoid": (0.2, 0.5), "affine": (1.0, 0.0)}
"""α and β of the supported activations that have them."""


def _translate_recurrent(node: OnnxNode) -> list[NodeValue]:
    kind, batch_first = node.proto.op_type, node.get_choice("layout", 0, 1)
    direction = node.get_choice("direction", "forward", "reverse", "bidirectional")
    require(node.x.rank == 3, "its input must have three axes")
    x = node.x if batch_first else node.x.transpose([1, 0, 2])
    _check_optional_inputs(node)
    weights, recurrent_weights, biases = (
        node.get_constant(1),
        node.get_constant(2),
        node.get_constant(3, None),
    )
    op = _OP_TYPES[kind](
        node.get_attribute("hidden_size", recurrent_weights.shape[-1]), bias=biases is not None
    )
    if kind == "GRU":
        op = replace(op, reset_before=not node.get_attribute("linear_before_reset", 0))  # type: ignore[call-arg]
    sources = []
    if (padding := read_padding_settings(node.proto)) and isinstance(
        source := node.inputs[4], SymbolicTensor
    ):
        op = replace(op, padding_value=padding.padding_value, zero_padded=padding.zero_padded)
        sources = [source] * (source.layer is not x.layer)
    elif np.any(node.get_constant(4, x.shape[1]) != x.shape[1]):
        raise UnsupportedOpError("with sequence lengths")
    reversals = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    results, label = [], x.builder.label
    for index, settings in enumerate(_read_activations(node, len(reversals))):
        tensors = {"weight": weights[index].T, "recurrent_weight": recurrent_weights[index].T}
        if biases is not None:
            tensors["bias"], recurrent_bias = np.split(biases[index], 2)
            # An exporter fills the second bias of a layer that has only one with zeros.
            tensors |= {"recurrent_bias": recurrent_bias} if recurrent_bias.any() else {}
        directed = replace(
            op, reverse=reversals[index], recurrent_bias="recurrent_bias" in tensors, **settings
        )
        x.builder.label = label + "_reverse" * bool(label and index)
        results.append(
            apply_recurrent(x, directed, permute_gates(tensors, np.argsort(_GATE_ORDERS[kind])), *sources)
        )
    x.builder.label = ""
    (batch_size, step_count, _), units = x.shape, op.units
    y = concatenate([each.sequence for each in results], -1).reshape((batch_size, step_count, -1, units))
    if batch_first:
        return [y, *(each.transpose([1, 0, 2]) for each in stack_states(results))]
    return [y.restore_order([2, 0, 1, 3]), *stack_states(results)]


def _check_optional_inputs(node: OnnxNode) -> None:
    for index in (5, 6):
        require_zero_state(node.inputs[index] if node.has_input(index) else None)
    if np.any(node.get_constant(7, 0)):
        raise UnsupportedOpError("with peepholes")
    node.get_choice("input_forget", 0)
    node.get_attribute("output_sequence", 0)


def _read_activations(node: OnnxNode, direction_count: int) -> list[dict[str, Any]]:
    """The op's settings for each direction."""
    defaults = {"RNN": [b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}
    default = defaults[node.proto.op_type]
    names = [name.decode().lower() for name in node.get_attribute("activations", default * direction_count)]
    alphas, betas = (iter(node.get_attribute(f"activation_{name}", [])) for name in ("alpha", "beta"))
    functions = [
        (
            name,
            *(
                next(*pair)
                for pair in zip((alphas, betas), _DEFAULT_COEFFICIENTS.get(name, ()), strict=False)
            ),
        )
        for name in names
    ]
    require(len(functions) >= direction_count * len(default), "it has too few activations")
    settings: list[dict[str, Any]] = []
    for start in range(0, direction_count * len(default), len(default)):
        *others, state = functions[start : start + len(default)]
        match state, others:
            case _, [_, candidate] if candidate != state:
                raise UnsupportedOpError(f"with both {candidate[0]} and {state[0]}")
            case ("tanh" | "relu" | "sigmoid",) | ("affine", 1.0, 0.0), _:
                settings.append({"activation": str(state[0]).replace("affine", "linear")})
            case _:
                raise UnsupportedOpError(f"with the activation {state[0]}")
        match others[:1]:
            case [("hardsigmoid", slope, 0.5)]:
                settings[-1]["gate_slope"] = float(str(np.float32(slope)))
            case [(name, *_)] if name != "sigmoid":
                raise UnsupportedOpError(f"with {name} gates")
    return settings


def _translate_reverse_sequence(node: OnnxNode) -> NodeValue:
    time_axis = node.get_choice("time_axis", 0, 1)
    node.get_attribute("batch_axis", 1)
    if np.any(node.get_constant(1) != node.x.shape[time_axis]):
        raise UnsupportedOpError("with sequence lengths")
    return slice_axes(node.x, {time_axis: slice(None, None, -1)})


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(_OP_TYPES, _translate_recurrent),
    "ReverseSequence": _translate_reverse_sequence,
}


def write_recurrent(
    builder: OnnxGraphBuilder, op: Recurrent, inputs: Sequence[OnnxValue], weights: Mapping[str, Floats]
) -> str:
    kind = type(op).__name__
    tensors: dict[str, Array] = permute_gates(weights, _GATE_ORDERS[kind])
    operands = [builder.add_parameter(name, tensors[name].T[None]) for name in ("weight", "recurrent_weight")]
    if op.bias:
        biases = tensors["bias"], tensors.get("recurrent_bias", np.zeros_like(tensors["bias"]))
        operands.append(builder.add_floats("bias", np.concatenate(biases)[None]))
    x, padding = inputs[0].name, None if op.padding_value is None else PaddingWriter(builder, op, inputs[-1])
    if padding:
        x = padding.write_compaction(x)
        operands += [*[""] * (not op.bias), padding.write_lengths()]
    x = builder.add_node("Transpose", x, perm=[1, 0, 2])
    attributes = _get_activation_attributes(op) | {"direction": "reverse" if op.reverse else "forward"}
    if isinstance(op, GRU):
        attributes["linear_before_reset"] = int(not op.reset_before)
    y = builder.add_node(kind, x, *operands, hidden_size=op.units, **attributes)
    if padding:
        padding.tag_recurrent_node(builder.nodes[-1])
    if op.last:
        builder.nodes[-1].output[:] = ["", y] if op.output_state == HIDDEN else ["", "", y]
        return builder.add_node("Squeeze", y, builder.add_integers("axes", [0]))
    sequence = builder.add_node("Squeeze", y, builder.add_integers("axes", [1]))
    sequence = builder.add_node("Transpose", sequence, perm=[1, 0, 2])
    return padding.write_expansion(sequence) if padding else sequence


def _get_activation_attributes(op: Recurrent) -> dict[str, Any]:
    names = [_ACTIVATION_NAMES[op.activation]] * (1 + isinstance(op, LSTM))
    coefficients = [(1.0, 0.0)] * names.count("Affine")
    if isinstance(op, GatedRecurrent):
        names.insert(0, "Sigmoid" if op.gate_slope is None else "HardSigmoid")
        coefficients[:0] = [] if op.gate_slope is None else [(float(op.gate_slope), 0.5)]
    columns = zip(("activation_alpha", "activation_beta"), zip(*coefficients, strict=True), strict=False)
    return {"activations": names, **dict(columns)}
