"""Translates a Keras model, nested models included, layer by layer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from itertools import cycle
from typing import Any

import numpy as np

from visnet.arrays import Array, Shape
from visnet.errors import VisnetError
from visnet.formats.builder.arithmetic import mark_untrainable
from visnet.formats.builder.errors import MALFORMED_FILE_ERRORS, describe_error
from visnet.formats.builder.finalize import build_model
from visnet.formats.builder.graph import GraphBuilder, PendingLayer, TooLargeError, UnsupportedOpError
from visnet.formats.builder.inputs import SourceInput, add_inputs, list_candidate_sizes, name_open_sizes
from visnet.formats.builder.open_sizes import resolve_open_sizes
from visnet.formats.builder.tensor import SymbolicTensor, add_placeholder
from visnet.formats.keras import ops_attention, ops_functions, ops_layers, ops_recurrent, ops_windows
from visnet.formats.keras.config import MASK_KEYWORDS, CallArguments, KerasTensorRef, LayerSpec
from visnet.formats.keras.layer_call import FROZEN_TENSORS, KerasVersion, LayerCall, MultiOutputTranslator
from visnet.formats.keras.masks import ATTENTION_KINDS, MaskTracker
from visnet.formats.keras.training_settings import TranslatedCall, build_recipe
from visnet.formats.keras.weights import SharedLayers, WeightStore
from visnet.model.model import Model
from visnet.ops import Affine
from visnet.progress import Progress

OPERATIONS = ops_layers.OPERATIONS | ops_functions.OPERATIONS
TRANSLATORS: dict[str, MultiOutputTranslator] = {
    **ops_attention.TRANSLATORS,
    **ops_layers.TRANSLATORS,
    **ops_functions.TRANSLATORS,
    **ops_windows.TRANSLATORS,
    **ops_recurrent.TRANSLATORS,
}
MAX_CALL_COUNT = 20_000


def translate_model(
    spec: LayerSpec, store: WeightStore, version: KerasVersion, title: str, progress: Progress
) -> Model:
    return translate_with_outputs(spec, store, version, title, progress)[0]


def translate_with_outputs(
    spec: LayerSpec, store: WeightStore, version: KerasVersion, title: str, progress: Progress
) -> tuple[Model, list[tuple[str, SymbolicTensor]]]:
    """The model, and for each call of a Keras layer its name and its output."""
    if not spec.is_model:
        raise UnsupportedOpError(f"whose layers are joined by the Python code of its class {spec.class_name}")
    calls: list[list[tuple[str, SymbolicTensor]]] = []

    def translate(inputs: Sequence[SourceInput]) -> Model:
        builder = GraphBuilder()
        translator = _KerasGraphTranslator(builder, version, SharedLayers(spec, store), progress)
        outputs = translator.translate_call(spec, store, CallArguments(add_inputs(builder, inputs), {}))
        for output in filter(translator.masks.is_masked, outputs):
            mark_untrainable(output, "a loss that skips masked time steps")
        recipe = build_recipe(translator.calls, channels_first=inputs[0].channels_first)
        calls.append(translator.layer_outputs)
        model = build_model(list(zip(cycle(spec.list_port_names("output_layers")), outputs)), title)
        return replace(model, recipe=recipe)

    errors = []
    declared = max(spec.get_input_shapes(), key=lambda shape: shape.count(None))
    resized = [layer.config["height"] for layer in spec.walk() if layer.kind == "Resizing"]
    for size in (*resized[: None in declared], *list_candidate_sizes(declared)):
        inputs = _list_source_inputs(spec, size)
        try:
            model = translate(inputs)
        except TooLargeError:
            raise
        except VisnetError as error:
            errors.append(error)
        else:
            layer_outputs = calls[-1]
            return resolve_open_sizes(model, inputs, translate), layer_outputs
    raise errors[0]


def _list_source_inputs(spec: LayerSpec, open_size: int) -> list[SourceInput]:
    """The model's inputs, with the length `open_size` for each axis that has none."""
    orders = (layer.config["data_format"] for layer in spec.walk() if layer.config.get("data_format"))
    is_channels_first = next(orders, None) == "channels_first"
    inputs: list[SourceInput] = []
    names, layers = spec.list_port_names("input_layers"), spec.list_input_layers()
    for name, layer, declared in zip(names, layers, spec.get_input_shapes(), strict=False):
        channels_first = is_channels_first and len(declared) > 1
        shape = tuple(length or open_size for length in declared)
        dims = name_open_sizes(declared, shape, inputs, channels_first=channels_first)
        inputs.append(
            SourceInput(name, dims, channels_first, layer.config.get("dtype") in ("int32", "int64"))
        )
    return inputs


@dataclass
class _KerasGraphTranslator:
    builder: GraphBuilder
    version: KerasVersion
    shared: SharedLayers
    progress: Progress
    call_count: int = 0
    layer_outputs: list[tuple[str, SymbolicTensor]] = field(default_factory=list)
    calls: list[TranslatedCall] = field(default_factory=list)
    masks: MaskTracker = field(default_factory=MaskTracker)
    _model_names: list[str] = field(default_factory=list)
    """The models that are being translated, outermost first."""
    _unsupported_weights: dict[int, dict[str, Array]] = field(default_factory=dict)
    """By the id of a layer's Spec, so that every call of a shared layer has the same arrays."""

    def translate_call(
        self, spec: LayerSpec, store: WeightStore, call: CallArguments, shape: Sequence[int | None] = ()
    ) -> list[SymbolicTensor]:
        """The outputs of a layer or model. `shape` is that of its output, if the file records it."""
        self.call_count += 1
        if self.call_count > MAX_CALL_COUNT:
            raise TooLargeError(f"visnet supports Keras models of up to {MAX_CALL_COUNT:,} layers")
        if not spec.is_model:
            outputs = self._translate_layer(spec, store, call, shape)
            self.layer_outputs.append((spec.name, outputs[0]))
            return outputs
        translate = (
            self._translate_functional if "output_layers" in spec.config else self._translate_sequential
        )
        self._model_names.append(spec.name)
        outputs = translate(spec, store.split_by_layer(spec.layers), call)
        self._model_names.pop()
        return outputs

    def _translate_sequential(
        self, spec: LayerSpec, stores: Sequence[WeightStore], call: CallArguments
    ) -> list[SymbolicTensor]:
        outputs = call.arguments
        for next_index, (layer, layer_store) in enumerate(zip(spec.layers, stores, strict=True), 1):
            built = [each.json.get("build_config") or {} for each in spec.layers[next_index : next_index + 1]]
            next_input = built[0].get("input_shape") if built else None
            outputs = self.translate_call(
                layer, layer_store, CallArguments(outputs, _get_inherited_keywords(call)), next_input or ()
            )
        return outputs

    def _translate_functional(
        self, model: LayerSpec, stores: Sequence[WeightStore], outer: CallArguments
    ) -> list[SymbolicTensor]:
        layers_by_name = {
            layer.name: (layer, store) for layer, store in zip(model.layers, stores, strict=True)
        }
        calls = {(layer.name, i): call for layer in model.layers for i, call in enumerate(layer.calls)}
        output_refs = model.list_tensor_refs("output_layers")
        sources = [*output_refs, *(source for call in calls.values() for source in call.sources)]
        # Some versions count a nested model's own construction as its call 0.
        last_calls = {
            source.layer: source.call_index
            for source in sorted(sources, key=lambda source: source.call_index)
        }

        def get_call_key(source: KerasTensorRef) -> tuple[str, int]:
            skipped = max(0, last_calls[source.layer] + 1 - len(layers_by_name[source.layer][0].calls))
            return source.layer, max(0, source.call_index - skipped)

        def resolve_argument(source: Any) -> Any:
            if not isinstance(source, KerasTensorRef):
                return source
            outputs = results[get_call_key(source)]
            # One placeholder layer represents all outputs of an unsupported layer.
            return outputs[
                source.output_index
                if outputs[0].layer.runnable
                else min(source.output_index, len(outputs) - 1)
            ]

        bound_inputs = zip(model.list_tensor_refs("input_layers"), outer.arguments, strict=True)
        results = {(source.layer, 0): [tensor] for source, tensor in bound_inputs}
        shapes = {get_call_key(source): source.shape for source in sources if source.output_index == 0}
        dependencies = {key: [get_call_key(source) for source in call.sources] for key, call in calls.items()}
        for key in TopologicalSorter(dependencies).static_order():
            if key not in results:
                call = CallArguments(
                    [resolve_argument(each) for each in calls[key].arguments],
                    _get_inherited_keywords(outer)
                    | {name: resolve_argument(each) for name, each in calls[key].keywords.items()},
                    calls[key].names,
                )
                results[key] = self.translate_call(*layers_by_name[key[0]], call, shapes.get(key, ()))
        return [resolve_argument(source) for source in output_refs]

    def _translate_layer(
        self, spec: LayerSpec, store: WeightStore, call: CallArguments, shape: Sequence[int | None]
    ) -> list[SymbolicTensor]:
        self.progress("Reading the layers", None)
        self.builder.label, tensors = spec.name, self.shared.read_tensors(spec, store)
        self.builder.module_path = ".".join([*self._model_names[1:], spec.name.replace(".", "_")])
        config = spec.config | call.keywords
        if config.get("training") is False and not self.version.keeps_inference_calls:
            del config["training"]
        config = {key: value for key, value in config.items() if key not in MASK_KEYWORDS}
        arrays = [tensors[name] for name in sorted(tensors, key=_rank_sublayer)]
        inputs = [each for each in call.arguments if isinstance(each, SymbolicTensor)]
        omits_trainable = spec.kind.startswith(("InputLayer", "SpatialDropout"))
        is_layer = self.version.major < 3 or "trainable" in spec.config or omits_trainable
        translators = TRANSLATORS if is_layer else OPERATIONS
        try:
            if spec.kind not in translators:
                raise UnsupportedOpError
            attention_inputs = {}
            if spec.kind in ATTENTION_KINDS:
                attention_inputs = self.masks.take_attention_inputs(spec, call, self.version)
                mask = attention_inputs["query"].mask
            else:
                mask = self.masks.find_input_mask(spec, call, self.version)
            layer_call = LayerCall(config, call.arguments, arrays, self.version, mask, attention_inputs)
            if layer_call.get("training") and _depends_on_mode(spec):
                raise UnsupportedOpError("in training mode")
            _check_dtype(spec)
            first_index = len(self.builder.layers)
            result = translators[spec.kind](layer_call)
            output, *states = result if isinstance(result, list) else [result]
            layer_call.check_settings()
            _copy_training_settings(layer_call, self.builder.layers[first_index:])
            output = self.masks.attach_mask(spec, call, mask, output, self.version.passes_masks_through_time)
            self.calls.append(
                TranslatedCall(spec.kind, layer_call, output, self.builder.layers[first_index:])
            )
            return [output, *states]
        except UnsupportedOpError as error:
            kind = f"{spec.kind} {error}".strip()[:200]
        except TooLargeError:
            raise
        except MALFORMED_FILE_ERRORS as error:
            if all(each.layer.runnable for each in inputs):
                raise VisnetError(f"in its layer {spec.name}, {describe_error(error)}") from error
            # The output shape of an unsupported input layer is an estimate, and may have caused the error.
            kind = spec.kind
        weights = {name: np.atleast_1d(array) for name, array in tensors.items() if array.size}
        weights = self._unsupported_weights.setdefault(id(spec), weights)
        output_shape = _estimate_output_shape(spec, inputs[0].shape, shape)
        output = add_placeholder(self.builder, kind, inputs, output_shape, weights)
        self.masks.record_condition(spec, call, output)
        return [output]


def _rank_sublayer(tensor_name: str) -> int:
    """A file lists a layer's sublayers alphabetically. This sort key restores their order of creation."""
    markers = "key_dense/", "value_dense/", "output_dense/", "/backward_"
    return next((rank for rank, marker in enumerate(markers, 1) if marker in f"/{tensor_name}"), 0)


def _get_inherited_keywords(call: CallArguments) -> dict[str, Any]:
    training = call.keywords.get("training")
    return {"training": training} if isinstance(training, bool) else {}


def _depends_on_mode(spec: LayerSpec) -> bool:
    if spec.kind.startswith("Batch"):
        return spec.config.get("trainable") is not False
    if isinstance(wrapped := spec.config.get("layer"), dict):
        return _depends_on_mode(LayerSpec(wrapped))
    is_dropout = any(map(spec.config.get, ("rate", "dropout", "recurrent_dropout")))
    return is_dropout or spec.kind.startswith(("Random", "GaussianNoise"))


def _check_dtype(spec: LayerSpec) -> None:
    """A layer that computes in integers truncates, which float32 does not reproduce."""
    dtype = spec.config.get("dtype")
    name = dtype.get("config", {}).get("name") if isinstance(dtype, dict) else dtype
    if isinstance(name, str) and "float" not in name and spec.kind != "InputLayer":
        raise UnsupportedOpError(f"with dtype {name}")


def _copy_training_settings(layer_call: LayerCall, pending_layers: Sequence[PendingLayer]) -> None:
    """Apply `trainable` and the weight constraints of one Keras layer to the layers that it became."""
    constraints = [key for key, value in layer_call.config.items() if key.endswith("_constraint") and value]
    for layer in pending_layers:
        layer.frozen_tensors.update(layer_call.get(FROZEN_TENSORS, ()))
        if layer_call.get("trainable") is False or isinstance(layer.op, Affine):
            layer.frozen_tensors |= layer.weights.keys()
        elif constraints and layer.weights:
            layer.untrainable = constraints[0]


def _estimate_output_shape(spec: LayerSpec, input_shape: Shape, recorded: Sequence[int | None]) -> Shape:
    """Estimate the output shape of an unsupported layer. It is used only for display."""
    if len(recorded) > 1 and all(isinstance(length, int) for length in recorded[1:]):
        return (1, *(length or 1 for length in recorded[1:]))
    config = LayerSpec(spec.config["layer"]).config if "layer" in spec.config else spec.config
    units = config.get("units") or config.get("filters")
    if not isinstance(units, int):
        return input_shape
    units *= 2 if spec.config.get("merge_mode") == "concat" else 1
    if spec.kind == "Embedding":
        return (*input_shape, units)
    return (*input_shape[:-1], units) if config.get("return_sequences", True) else (1, units)
