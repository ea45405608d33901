"""`transformer`: architecture text's abbreviation for a stack of blocks. A graph holds only their layers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from visnet.arrays import Shape
from visnet.errors import VisnetError, require
from visnet.model.graph import MAX_LAYER_COUNT, Layer, LayerError
from visnet.ops import (
    LINEAR,
    Activation,
    Add,
    Attention,
    Dense,
    Dropout,
    LayerNorm,
    Multiply,
    Op,
    RMSNorm,
    RotaryPositions,
)
from visnet.ops.layer_norm import DEFAULT_EPSILON, RowNorm
from visnet.ops.parameters import LayerInitializer
from visnet.ops.placeholder import PlaceholderOp
from visnet.ops.positions import DEFAULT_THETA
from visnet.ops.settings import COUNT, INTEGER, NUMBER, declare_flag, declare_setting

MLP_WIDTH_FACTOR = 4
_FIRST_LAYER_SUFFIXES = ".0.norm1", ".0.attention.query"


@dataclass(frozen=True)
class TransformerBlocks(PlaceholderOp):
    """Each block is x + attention(norm(x)), then x + mlp(norm(x)). The layer's activation is the MLP's."""

    keyword = "transformer"
    default_name_prefix = "block"
    is_abbreviation = True

    width: int = declare_setting(COUNT)
    heads: int = declare_setting(COUNT, keyword="heads")
    key_heads: int | None = declare_setting(COUNT, None, keyword="keyheads")
    causal: bool = declare_flag("causal")
    padding: int | None = declare_setting(INTEGER, None, keyword="padding")
    """The mask is the layer's second input, or else the network's first."""
    rotary: bool = declare_flag("rotary")
    theta: float = declare_setting(NUMBER, DEFAULT_THETA, keyword="theta")
    interleaved: bool = declare_flag("interleaved")
    mlp_width: int | None = declare_setting(COUNT, None, keyword="mlp")
    gated: bool = declare_flag("gated")
    post_norm: bool = declare_flag("postnorm")
    rms: bool = declare_flag("rms")
    epsilon: float = declare_setting(NUMBER, DEFAULT_EPSILON, keyword="epsilon")
    bias: bool = declare_flag("nobias", default=True)
    dropout: float = declare_setting(NUMBER, 0.0, keyword="dropout")
    """Of the attention weights, and of each branch's output."""
    block_count: int = declare_setting(COUNT, 1, keyword="repeat")

    @property
    def default_activation(self) -> Activation:
        return Activation("silu" if self.gated else "gelu")

    def infer_output_shape(self, inputs: Sequence[Shape]) -> Shape:
        raise TypeError("A graph holds the result of expand_blocks, not a transformer layer.")


class _BlockWriter:
    """Appends the layers of `stack`, whose name and inputs are complete."""

    def __init__(self, stack: Layer, op: TransformerBlocks) -> None:
        self.layers: list[Layer] = []
        self._op, self._prefix, self._mask = op, "", stack.inputs[1:]
        self._activation = op.default_activation if stack.activation == LINEAR else stack.activation
        x = stack.inputs[0]
        for index in range(op.block_count):
            self._prefix = f"{stack.name}.{index}."
            x = self._add_branch(x, 1, "attention")
            x = self._add_branch(x, 2, "mlp")
            require(
                len(self.layers) < MAX_LAYER_COUNT, f"it exceeds the limit of {MAX_LAYER_COUNT:,} layers."
            )

    def _add(self, name: str, op: Op, *inputs: str, **fields: Any) -> str:
        name = self._prefix + name
        self.layers.append(Layer(name, op, inputs, scope=name.rpartition(".")[0], **fields))
        return name

    def _add_branch(self, x: str, number: int, scope: str) -> str:
        op = self._op
        norm = RMSNorm(op.epsilon) if op.rms else LayerNorm(op.epsilon, op.bias)
        y = x if op.post_norm else self._add(f"norm{number}", norm, x)
        y = self._add_attention(y) if scope == "attention" else self._add_mlp(y)
        # As in GPT-2, so that the initial variance of the residual stream does not grow with depth.
        initializer = LayerInitializer(scale=round((2 * op.block_count) ** -0.5, 4))
        y = self._add(f"{scope}.output", Dense(op.width, op.bias), y, initializer=initializer)
        y = self._add(f"{scope}.dropout", Dropout(op.dropout), y) if op.dropout else y
        total = self._add(f"add{number}", Add(), x, y)
        return self._add(f"norm{number}", norm, total) if op.post_norm else total

    def _add_attention(self, x: str) -> str:
        op, head_width = self._op, self._op.width // self._op.heads
        q = self._add("attention.query", Dense(op.width, op.bias), x)
        k, v = (
            self._add(f"attention.{name}", Dense(head_width * (op.key_heads or op.heads), op.bias), x)
            for name in ("key", "value")
        )
        if op.rotary:
            rotation = RotaryPositions(head_width, op.theta, op.interleaved)
            q, k = (
                self._add("attention.rotated_query", rotation, q),
                self._add("attention.rotated_key", rotation, k),
            )
        attention = Attention(op.heads, op.causal, dropout=op.dropout, padding=op.padding)
        return self._add("attention.heads", attention, q, k, v, *self._mask)

    def _add_mlp(self, x: str) -> str:
        dense = Dense(self._op.mlp_width or MLP_WIDTH_FACTOR * self._op.width, self._op.bias)
        if not self._op.gated:
            return self._add("mlp.hidden", dense, x, activation=self._activation)
        gate = self._add("mlp.gate", dense, x, activation=self._activation)
        return self._add("mlp.product", Multiply(), gate, self._add("mlp.hidden", dense, x))


def _expand_stack(stack: Layer, previous: Sequence[Layer]) -> list[Layer]:
    op = stack.op
    assert isinstance(op, TransformerBlocks)
    require(bool(previous), "it needs a layer before it.")
    require(op.width % op.heads == 0, f"its {op.heads} heads must divide its width, {op.width}.")
    require(
        op.heads % (op.key_heads or 1) == 0, f"its {op.key_heads} key heads must divide its {op.heads} heads."
    )
    require(
        op.rotary or (op.theta == DEFAULT_THETA and not op.interleaved),
        "'theta' and 'interleaved' need 'rotary'.",
    )
    require(
        stack == Layer(stack.name, op, stack.inputs, stack.activation),
        "it takes only its settings, an activation and 'from'. Freeze, tie or mute its layers one by one.",
    )
    defaults = [previous[-1].name, previous[0].name][: 1 + (op.padding is not None)]
    require(len(stack.inputs) <= len(defaults), "it takes one input, and a mask if it has 'padding'.")
    return _BlockWriter(replace(stack, inputs=(*stack.inputs, *defaults[len(stack.inputs) :])), op).layers


def _rename_inputs(layer: Layer, names: dict[str, str]) -> Layer:
    if names.keys().isdisjoint(layer.inputs):
        return layer
    return replace(layer, inputs=tuple(names.get(source, source) for source in layer.inputs))


def expand_blocks(layers: Sequence[Layer]) -> list[Layer]:
    """Replace each stack among the named `layers`. As an input, its name stands for its last layer."""
    expanded: list[Layer] = []
    last_names: dict[str, str] = {}
    for index, layer in enumerate(_rename_inputs(each, last_names) for each in layers):
        if not isinstance(layer.op, TransformerBlocks):
            expanded.append(layer)
            continue
        try:
            require(len(expanded) < MAX_LAYER_COUNT, f"it exceeds the limit of {MAX_LAYER_COUNT:,} layers.")
            require(sum(each.name == layer.name for each in layers) == 1, "each layer needs a unique name.")
            expanded += _expand_stack(layer, expanded)
        except VisnetError as error:
            raise LayerError(index, layer.name, str(error)) from None
        last_names[layer.name] = expanded[-1].name
    return expanded


def collapse_blocks(layers: Sequence[Layer]) -> list[Layer]:
    """The inverse of `expand_blocks`, for each stack whose layers are exactly those that it expands to."""
    collapsed: list[Layer] = []
    stack_names: dict[str, str] = {}
    index = 0
    while index < len(layers):
        layer, count = _match_stack(layers, index) or (layers[index], 1)
        collapsed.append(_rename_inputs(layer, stack_names))
        index += count
        if count > 1:
            stack_names[layers[index - 1].name] = layer.name
    return collapsed


def _match_stack(layers: Sequence[Layer], start: int) -> tuple[Layer, int] | None:
    """The stack whose first layer is `layers[start]`, and its number of layers."""
    suffix = next((each for each in _FIRST_LAYER_SUFFIXES if layers[start].name.endswith(each)), None)
    if not start or suffix is None:
        return None
    linked = [
        layer if layer.inputs else replace(layer, inputs=(previous.name,))
        for previous, layer in pairwise(layers[start - 1 :])
    ]
    name = layers[start].name.removesuffix(suffix)
    if not name or any(layer.name == name for layer in layers):
        return None
    try:
        stack = _infer_stack(name, linked, layers[0].name)
        expected = _expand_stack(stack, layers[:start])
    except KeyError, AttributeError, ZeroDivisionError, VisnetError:
        return None
    actual = linked[: len(expected)]
    is_match = actual == expected and [each.scope for each in actual] == [each.scope for each in expected]
    return (stack, len(expected)) if is_match else None


def _infer_stack(name: str, layers: Sequence[Layer], input_name: str) -> Layer:
    """The stack that the first block of `layers` suggests. A missing layer or setting raises."""
    by_name = {
        layer.name.removeprefix(f"{name}."): layer for layer in layers if layer.name.startswith(f"{name}.")
    }
    ops: dict[str, Any] = {key: layer.op for key, layer in by_name.items()}
    query, attention, rotation = (
        ops["0.attention.query"],
        ops["0.attention.heads"],
        ops.get("0.attention.rotated_key"),
    )
    key_heads, mlp_width = (
        ops["0.attention.key"].units * attention.heads // query.units,
        ops["0.mlp.hidden"].units,
    )
    op = TransformerBlocks(
        query.units,
        attention.heads,
        key_heads=None if key_heads == attention.heads else key_heads,
        causal=attention.causal,
        padding=attention.padding,
        rotary=rotation is not None,
        theta=rotation.theta if rotation else DEFAULT_THETA,
        interleaved=rotation.interleaved if rotation else False,
        mlp_width=None if mlp_width == MLP_WIDTH_FACTOR * query.units else mlp_width,
        gated="0.mlp.gate" in ops,
        post_norm=not isinstance(layers[0].op, RowNorm),
        rms=isinstance(ops["0.norm1"], RMSNorm),
        epsilon=ops["0.norm1"].epsilon,
        bias=query.bias,
        dropout=attention.dropout,
        block_count=sum(key.endswith(".add2") for key in ops),
    )
    activation = by_name["0.mlp.gate" if op.gated else "0.mlp.hidden"].activation
    masks = tuple(mask for mask in by_name["0.attention.heads"].inputs[3:] if mask != input_name)
    return Layer(
        name,
        op,
        (*layers[0].inputs[:1], *masks),
        LINEAR if activation == op.default_activation else activation,
    )
