"""Keras's JSON model config, normalized across Keras versions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from visnet.formats.builder.graph import UnsupportedOpError

_MODEL_CLASSES = ("Sequential", "Functional", "Model")
_ACTIVATION_SETTINGS = {
    "ReLU": {"max_value"},
    "LeakyReLU": {"negative_slope", "alpha"},
    "ELU": {"alpha"},
    "Softmax": {"axis"},
}
_LEGACY_KEYS = {
    "output_dim": "units",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "pool_length": "pool_size",
    "length": "size",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "bias": "use_bias",
    "p": "rate",
    "batch_input_shape": "batch_shape",
}


class KerasTensorRef(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call_index: int
    output_index: int
    shape: tuple[int | None, ...] = ()
    """Only Keras 3 records it."""


MASK_KEYWORDS = "mask", "query_mask", "key_mask", "value_mask"


class CallArguments(NamedTuple):
    arguments: list[Any]
    """Tensor references and constants."""
    keywords: dict[str, Any]
    names: tuple[str, ...] = ()
    """The keywords by which the last of `arguments` were passed."""

    @property
    def sources(self) -> list[KerasTensorRef]:
        operands = (*self.arguments, *map(self.keywords.get, MASK_KEYWORDS))
        return [each for each in operands if isinstance(each, KerasTensorRef)]

    def bind_attention_arguments(self) -> dict[str, Any]:
        """By name. Attention takes its tensors as one list, `inputs`."""
        names = [name for name in self.names if name != "inputs"]
        positional = ("query", "value", "key", "extra")[: len(self.arguments) - len(names)]
        return dict(zip((*positional, *names), self.arguments, strict=False))


@dataclass(frozen=True)
class LayerSpec:
    """The JSON config of a layer or a model."""

    json: dict[str, Any]

    @property
    def class_name(self) -> str:
        return str(self.json["class_name"])

    @cached_property
    def kind(self) -> str:
        """The class name in current Keras. A user-defined class gets the prefix `custom`."""
        if not (self._is_built_in() or self.is_model):
            return f"custom {self.class_name}"
        return self.class_name.replace("AtrousConvolution", "Conv").replace("Convolution", "Conv")

    def _is_built_in(self) -> bool:
        """An .h5 file records no module, but a built-in activation layer always records its setting."""
        module = self.json.get("module", "keras") or "custom"
        if not re.match(r"(keras|tf_keras|tensorflow)(\.|$)", module):
            return False
        settings = _ACTIVATION_SETTINGS.get(self.class_name)
        return "module" in self.json or settings is None or not settings.isdisjoint(self.config)

    @cached_property
    def config(self) -> dict[str, Any]:
        raw = self.json["config"]
        if isinstance(raw, list):
            return {"layers": raw}
        config = {
            _LEGACY_KEYS.get(key, key): _decode_json_value(value)
            for key, value in raw.items()
            if key != "layers"
        }
        if "nb_row" in raw:
            config["kernel_size"] = [raw["nb_row"], raw["nb_col"]]
        if raw.get("dim_ordering") == "th":
            config["data_format"] = "channels_first"
        return config | ({"layers": raw["layers"]} if "layers" in raw else {})

    @property
    def name(self) -> str:
        return str(self.json.get("name") or self.config.get("name") or "")

    @property
    def is_model(self) -> bool:
        return "layers" in self.config and (
            self.class_name in _MODEL_CLASSES or "output_layers" in self.config
        )

    @cached_property
    def layers(self) -> list[LayerSpec]:
        return [LayerSpec(layer) for layer in self.config["layers"]] if self.is_model else []

    def walk(self) -> Iterator[LayerSpec]:
        yield self
        for layer in self.layers:
            yield from layer.walk()

    def list_names(self) -> list[str]:
        return [layer.name for layer in self.walk()]

    @cached_property
    def calls(self) -> list[CallArguments]:
        """Each call of the layer in a Functional model."""
        return [_parse_inbound_node(node) for node in self.json.get("inbound_nodes", ())]

    def list_tensor_refs(self, key: str) -> list[KerasTensorRef]:
        """A Functional model's `input_layers` or `output_layers`."""
        return _flatten_arguments(self.config[key])

    def list_input_layers(self) -> list[LayerSpec]:
        """A model's input layers or, if it has none, its first layer."""
        if "input_layers" not in self.config:
            return self.layers[:1]
        layers = {layer.name: layer for layer in self.layers}
        return [layers[source.layer] for source in self.list_tensor_refs("input_layers")]

    def list_port_names(self, key: str) -> list[str]:
        """For each of `input_layers` or `output_layers`: its key in a dict, or else its layer's name."""
        if key not in self.config:
            return [""]
        ports, references = self.config[key], self.list_tensor_refs(key)
        is_flat_dict = isinstance(ports, dict) and len(ports) == len(references)
        return list(ports) if is_flat_dict else [each.layer for each in references]

    def get_input_shapes(self) -> list[tuple[int | None, ...]]:
        """The shape of each input, without the batch axis."""
        if "input_layers" in self.config:
            return [layer.get_input_shapes()[0] for layer in self.list_input_layers()]
        build_shape = _decode_json_value(self.json.get("build_config") or {}).get("input_shape")
        if shape := self.config.get("batch_shape") or self.config.get("build_input_shape") or build_shape:
            return [tuple(shape[1:])]
        if not self.layers:
            raise UnsupportedOpError("that does not record the shape of its input. Build it before saving it")
        return self.layers[0].get_input_shapes()


def _decode_json_value(value: Any) -> Any:
    """Decode tuples and arrays, which Keras serializes as tagged JSON objects."""
    if isinstance(value, list):
        return [_decode_json_value(each) for each in value]
    if not isinstance(value, dict):
        return value
    match value.get("class_name"):
        case "__tuple__" | "TensorShape":
            return _decode_json_value(value["items"] if "items" in value else value["config"]["value"])
        case "__numpy__" | "__tensor__":
            return value["config"]["value"]
    return {key: _decode_json_value(each) for key, each in value.items()}


def _flatten_arguments(value: Any) -> list[Any]:
    """The tensor references in nested lists and dicts. A value that contains none is one constant."""
    match value:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": [layer, call, output]} as tensor}:
            return [KerasTensorRef(layer, call, output, tuple(tensor.get("shape") or ()))]
        case ["_CONSTANT_VALUE", -1, constant, *_]:
            return [constant]
        case [str(layer), int(call), int(output), *_]:
            return [KerasTensorRef(layer, call, output)]
        case list() | dict():
            members = value.values() if isinstance(value, dict) else value
            parts = [part for member in members for part in _flatten_arguments(member)]
            if any(isinstance(part, KerasTensorRef) for part in parts):
                return parts
    return [value]


def _parse_inbound_node(node: Any) -> CallArguments:
    node = _decode_json_value(node)
    if isinstance(node, dict):
        arguments, keywords = _flatten_arguments(node["args"]), dict(node.get("kwargs") or {})
    else:
        first = node if isinstance(node[0], str) else next(iter(node))
        arguments, keywords = (
            _flatten_arguments(node),
            dict(first[3]) if isinstance(first, list) and first[3:] else {},
        )
    names: list[str] = []
    for key, value in list(keywords.items()):
        parts = _flatten_arguments(value)
        # TensorFlow's operators name their second operand y.
        if key == "y" or (
            key not in MASK_KEYWORDS and any(isinstance(part, KerasTensorRef) for part in parts)
        ):
            arguments += parts
            names += [key] * len(parts)
            del keywords[key]
        elif key in MASK_KEYWORDS and len(parts) == 1:
            keywords[key] = parts[0]
    return CallArguments(arguments, keywords, tuple(names))
