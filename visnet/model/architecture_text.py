"""Architecture text: `input 4 | dense 2 tanh | dense 3 softmax`. Every graph round-trips through it.

A layer is `[name =] op settings [activation] [tied [tensor,tensor] to name] [frozen [tensor,tensor]]
[init name scale] [untrainable reason] [muted 1,2] [output] [loss name] [in scope] [from name ...]`.
Without `in`, its scope is its name up to the last dot.
"""

import difflib
import re
import shlex
from collections import Counter, deque
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

from visnet.errors import VisnetError, require
from visnet.model.graph import MAX_LAYER_COUNT, Graph, Layer, LayerError, OutputLoss, Tie
from visnet.model.scopes import MAX_SCOPE_LENGTH
from visnet.model.transformer_blocks import TransformerBlocks, collapse_blocks, expand_blocks
from visnet.ops import ACTIVATION_SPECS, LINEAR, OPS, Activation, Concatenate, Identity, Op
from visnet.ops.parameters import Initializer, LayerInitializer
from visnet.ops.recurrent import Recurrent
from visnet.ops.settings import INTEGERS, NUMBER, TEXT, OpSetting, SettingCodec, list_settings

MAX_TEXT_LENGTH = 400 * MAX_LAYER_COUNT
TENSOR_NAMES = ("weight", "bias", "mean", "variance", "recurrent_weight", "recurrent_bias")
_LAYER_OR_COMMENT = re.compile(r"""((?:'[^']*'|"[^"]*"|[^|;#\r\n\ufeff])+)|#.*""")


def is_architecture_text(text: str) -> bool:
    return "|" in text or re.match(r"\s*input\s+(\w+=)?\d", text, re.IGNORECASE) is not None


def parse_architecture(text: str) -> Graph:
    return link_layers(parse_layers(text))


def parse_layers(text: str) -> list[Layer]:
    """The layers as they are written, with only the names and inputs that the text gives.

    A `transformer` or a `bidirectional` layer becomes several, and then all layers are named.
    """
    require(
        len(text) <= MAX_TEXT_LENGTH, f"Architecture text may be up to {MAX_TEXT_LENGTH:,} characters long."
    )
    parsed = []
    for index, part in enumerate(filter(None, map(str.strip, _LAYER_OR_COMMENT.findall(text)))):
        try:
            parsed.append(_parse_layer(part))
        except VisnetError as error:
            raise LayerError(index, part[:60], str(error)) from None
    require(bool(parsed), "Write the layers, as in: input 4 | dense 2 tanh | dense 3 softmax")
    layers = [layer for layer, _ in parsed]
    if bidirectional := {index for index, (_, is_bidirectional) in enumerate(parsed) if is_bidirectional}:
        layers = _expand_directions(assign_names(layers), bidirectional)
    return expand_blocks(assign_names(layers)) if any(each.op.is_abbreviation for each in layers) else layers


def _expand_directions(layers: Sequence[Layer], bidirectional: Container[int]) -> list[Layer]:
    """Replace the layers at those indices by one for each direction, and a concat that keeps the name."""
    expanded: list[Layer] = []
    for index, layer in enumerate(layers):
        if index in bidirectional and isinstance(layer.op, Recurrent) and expanded:
            if layer.op.reverse or layer.ties or layer.ablated_units:
                reason = "reverse, tied and muted apply to one direction. Write each as its own layer."
                raise LayerError(index, layer.name, reason)
            names, inputs = (
                (f"{layer.name}_forward", f"{layer.name}_reverse"),
                layer.inputs or (expanded[-1].name,),
            )
            direction = replace(layer, inputs=inputs, is_output=False, loss=None)
            expanded.append(replace(direction, name=names[0]))
            expanded.append(replace(direction, name=names[1], op=replace(layer.op, reverse=True)))
            layer = Layer(
                layer.name,
                Concatenate(),
                names,
                is_output=layer.is_output,
                loss=layer.loss,
                scope=layer.scope,
            )
        expanded.append(layer)
    return expanded


def link_layers(layers: Sequence[Layer]) -> Graph:
    """Build a graph. A missing name gets its default, and missing inputs default to the previous layer."""
    linked: list[Layer] = []
    for layer in assign_names(layers):
        has_inputs = layer.inputs or layer.op.is_input or not linked
        linked.append(layer if has_inputs else replace(layer, inputs=(linked[-1].name,)))
    return Graph(tuple(linked))


def assign_names(layers: Sequence[Layer]) -> list[Layer]:
    """Give each unnamed layer its default name, with underscores appended if that is in use."""
    used_names = {layer.name for layer in layers}
    result = []
    for layer, default_name in zip(layers, generate_default_names(layers), strict=True):
        while default_name in used_names:
            default_name += "_"
        result.append(replace(layer, name=layer.name or default_name))
    return result


def generate_default_names(layers: Sequence[Layer]) -> list[str]:
    """`input`, `conv1`, `conv2`, `hidden`, `output`: numbered only where a prefix repeats."""
    prefixes = ["output" if layer.is_output else layer.op.default_name_prefix for layer in layers]
    if len(prefixes) > 1:
        prefixes[-1] = "output"
    totals, seen = Counter(prefixes), Counter[str]()
    names = []
    for prefix in prefixes:
        seen[prefix] += 1
        names.append(f"{prefix}{seen[prefix]}" if totals[prefix] > 1 else prefix)
    return names


def format_architecture(graph: Graph, separator: str = " | ") -> str:
    return format_layers(graph.layers, separator)


def format_layers(layers: Sequence[Layer], separator: str) -> str:
    parts, layers = [], collapse_blocks(layers)
    for index, (layer, default_name) in enumerate(zip(layers, generate_default_names(layers), strict=True)):
        tokens = [] if layer.name == default_name else [shlex.quote(layer.name), "="]
        tokens += [format_layer(layer), *map(format_tie, layer.ties)]
        if layer.frozen:
            tokens.append("frozen")
        if layer.frozen_tensors:
            tokens += ["frozen", _format_tensor_names(layer.frozen_tensors)]
        if layer.initializer:
            tokens += _format_initializer(layer.initializer)
        if layer.untrainable:
            tokens += ["untrainable", shlex.quote(layer.untrainable)]
        if layer.ablated_units:
            tokens += ["muted", INTEGERS.serialize(sorted(layer.ablated_units))]
        if layer.is_output:
            tokens.append("output")
        if layer.loss:
            tokens += ["loss", layer.loss]
        if layer.scope not in ("", _get_default_scope(layer.name)):
            tokens += ["in", shlex.quote(layer.scope)]
        if layer.inputs not in ((), (layers[index - 1].name,)):
            tokens += ["from", *map(shlex.quote, layer.inputs)]
        parts.append(" ".join(tokens))
    return separator.join(parts)


def _get_default_scope(name: str) -> str:
    return name.rpartition(".")[0][:MAX_SCOPE_LENGTH]


def format_tie(tie: Tie) -> str:
    tensors = [_format_tensor_names(tie.tensors)] if tie.tensors else []
    return " ".join(["tied", *tensors, "to", shlex.quote(tie.layer)])


def _format_initializer(initializer: LayerInitializer) -> list[str]:
    name, scale = initializer
    return ["init", *([name] if name else []), *([] if name and scale == 1 else [NUMBER.serialize(scale)])]


def _format_tensor_names(tensors: frozenset[str]) -> str:
    return ",".join(sorted(tensors, key=TENSOR_NAMES.index))


def format_layer(layer: Layer) -> str:
    """The op and its activation: `conv 32 5x5 same relu`."""
    tokens = [layer.op.keyword]
    for setting in list_settings(type(layer.op)):
        value = getattr(layer.op, setting.name)
        if value != setting.default:
            tokens += [setting.keyword] if setting.keyword else []
            tokens += [shlex.quote(setting.codec.serialize(value))] if setting.codec else []
    if layer.activation != LINEAR:
        tokens.append(layer.activation.name)
        if layer.activation.parameter is not None:
            tokens.append(NUMBER.serialize(layer.activation.parameter))
    return " ".join(tokens)


def _parse_layer(text: str) -> tuple[Layer, bool]:
    """The layer, and whether it is bidirectional."""
    try:
        lexer = shlex.shlex(text, posix=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        lexer.whitespace += "\N{NO-BREAK SPACE}"
        tokens = deque(lexer)
    except ValueError:
        raise VisnetError("a quotation mark is not closed.") from None
    name = ""
    if len(tokens) > 2 and tokens[1] == "=":
        name, _ = tokens.popleft(), tokens.popleft()
    op_type = _parse_keyword(tokens)
    settings = list_settings(op_type)
    values: dict[str, Any] = {}
    extras: dict[str, Any] = {"scope": _get_default_scope(name)}
    is_bidirectional = False
    while tokens:
        token = tokens.popleft()
        if _normalize_keyword(token) in ACTIVATION_SPECS and not op_type.is_recurrent:
            require("activation" not in extras, "it names two activations. Give the second its own layer.")
            extras["activation"] = _parse_activation(_normalize_keyword(token), tokens)
        elif token.lower() == "bidirectional" and op_type.is_recurrent:
            is_bidirectional = True
        elif token.lower() == "frozen":
            if tensors := _parse_tensor_names(tokens):
                extras["frozen_tensors"] = tensors.union(extras.get("frozen_tensors", ()))
            else:
                extras["frozen"] = True
        elif token.lower() == "tied":
            extras["ties"] = (*extras.get("ties", ()), _parse_tie(tokens))
        elif token.lower() == "init":
            extras["initializer"] = _parse_initializer(tokens)
        elif token.lower() == "untrainable":
            extras["untrainable"] = _parse_value(TEXT, token, tokens)
        elif token.lower() == "muted":
            extras["ablated_units"] = frozenset(_parse_value(INTEGERS, token, tokens))
        elif token.lower() == "output":
            extras["is_output"] = True
        elif token.lower() == "loss":
            extras["loss"] = tokens.popleft().lower() if tokens else ""
            losses = get_args(OutputLoss)
            require(extras["loss"] in losses, f"'loss' needs one of: {', '.join(losses)}.")
        elif token.lower() == "in":
            extras["scope"] = _parse_value(TEXT, token, tokens)[:MAX_SCOPE_LENGTH]
        elif token.lower() == "from":
            require(bool(tokens), "name its input layers after 'from'.")
            extras["inputs"] = tuple(tokens)
            break
        else:
            values |= _parse_setting([each for each in settings if each.name not in values], token, tokens)
    for missing in (each for each in settings if each.required and each.name not in values):
        raise VisnetError(f"its {missing.title} is missing. Write it like this: {_format_example(op_type)}")
    return Layer(name, op_type(**values), **extras), is_bidirectional


def _parse_tensor_names(tokens: deque[str]) -> frozenset[str]:
    """Consume the next token if it is a list such as `weight,bias`. Otherwise return an empty set."""
    if tokens and (tensors := frozenset(tokens[0].lower().split(","))) <= set(TENSOR_NAMES):
        tokens.popleft()
        return tensors
    return frozenset()


def _parse_tie(tokens: deque[str]) -> Tie:
    tensors = _parse_tensor_names(tokens)
    require(
        len(tokens) >= 2 and tokens.popleft().lower() == "to",
        "'tied' needs an earlier layer, as in: tied to hidden1, or: tied weight to hidden1",
    )
    return Tie(tokens.popleft(), tensors)


def _parse_initializer(tokens: deque[str]) -> LayerInitializer:
    names, values = get_args(Initializer), dict[str, Any]()
    if tokens and tokens[0].lower() in names:
        values["name"] = tokens.popleft().lower()
    with suppress(IndexError, ValueError):
        values["scale"] = NUMBER.parse(tokens[0])
        tokens.popleft()
    require(
        bool(values) and values.get("scale", 1) >= 0,
        f"'init' needs an initializer ({', '.join(names)}), a scale from 0 up, or both: init he 0.1",
    )
    return LayerInitializer(**values)


def _normalize_keyword(token: str) -> str:
    """Remove case, hyphens and underscores, so that `Leaky_ReLU` and `max-pool` are accepted."""
    return re.sub("[-_]", "", token.lower())


def _parse_keyword(tokens: deque[str]) -> type[Op]:
    keyword = _normalize_keyword(tokens[0])
    if keyword in ACTIVATION_SPECS:
        return Identity
    op_types = OPS | {TransformerBlocks.keyword: TransformerBlocks}
    if keyword not in op_types:
        matches = difflib.get_close_matches(keyword, [*op_types, *ACTIVATION_SPECS], n=1)
        hint = (
            f"Did you mean {matches[0]}?"
            if matches
            else f"The layer types are: {', '.join(sorted(op_types))}."
        )
        raise VisnetError(f"'{tokens[0]}' is not a layer type. {hint}")
    tokens.popleft()
    return op_types[keyword]


def _parse_activation(name: str, tokens: deque[str]) -> Activation:
    if tokens and ACTIVATION_SPECS[name].default_parameter is not None:
        with suppress(ValueError):
            parameter = NUMBER.parse(tokens[0])
            tokens.popleft()
            return Activation(name, parameter)
    return Activation(name)


def _parse_setting(unset: list[OpSetting], token: str, tokens: deque[str]) -> dict[str, Any]:
    for setting in unset:
        if setting.keyword == token.lower():
            value = _parse_value(setting.codec, token, tokens) if setting.codec else not setting.default
            return {setting.name: value}
    for setting in unset:
        if setting.codec and not setting.keyword:
            with suppress(ValueError):
                return {setting.name: setting.codec.parse(token)}
    accepted = [
        each.keyword or f"its {each.title} (such as {each.codec and each.codec.example})" for each in unset
    ]
    options = ", ".join([*accepted, "an activation (such as relu, tanh, sigmoid or softmax)"])
    raise VisnetError(f"'{token}' was not understood. Here it takes: {options}.")


def _parse_value(codec: SettingCodec, token: str, tokens: deque[str]) -> Any:
    try:
        return codec.parse(tokens.popleft())
    except IndexError, ValueError:
        raise VisnetError(f"'{token}' needs a value, as in: {token} {codec.example}") from None


def _format_example(op_type: type[Op]) -> str:
    required = [each for each in list_settings(op_type) if each.required]
    tokens = [
        token for each in required if each.codec for token in (each.keyword, each.codec.example) if token
    ]
    return " ".join([op_type.keyword, *tokens])
