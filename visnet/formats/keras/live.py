"""Imports a live Keras model through the JSON config that Keras would save."""

import functools
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from visnet.arrays import Array
from visnet.errors import VisnetError
from visnet.formats.builder.errors import describe_error
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.builder.verification import (
    FLOAT32_EPSILON,
    LayerValues,
    Probe,
    ReferenceModel,
    create_probes,
    pair_with_layers,
    verify_import,
)
from visnet.formats.keras.config import LayerSpec
from visnet.formats.keras.layer_call import FROZEN_TENSORS, KerasVersion
from visnet.formats.keras.translate import translate_with_outputs
from visnet.formats.keras.weights import WeightStore
from visnet.model.model import Model
from visnet.progress import ignore_progress

_TENSOR_NAMES = {"kernel": "weight", "gamma": "weight", "alpha": "weight", "bias": "bias", "beta": "bias"}
_TENSOR_NAMES |= {"recurrent_kernel": "recurrent_weight", "embeddings": "weight", "scale": "weight"}
_EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


@dataclass(frozen=True)
class _LiveWeightStore:
    layer: Any
    """None for an input or an operator, which Keras does not count among a model's layers."""
    arrays: dict[int, Array]
    """By the id of each variable that was read, so that layers that share it get the same array."""

    def read_tensors(self) -> dict[str, Array]:
        if self.layer is None:
            return {}
        pairs = enumerate(zip(self.layer.weights, self.layer.get_weights(), strict=True))
        return {
            str(index): self.arrays.setdefault(id(variable), np.array(values, np.float32))
            for index, (variable, values) in pairs
        }

    def split_by_layer(self, layers: Sequence[LayerSpec]) -> list[WeightStore]:
        by_name = {layer.name: layer for layer in self.layer.layers}
        return [_LiveWeightStore(by_name.get(layer.name), self.arrays) for layer in layers]


def import_keras_model(live: Any, example_input: Any = None) -> Model:
    keras = sys.modules["keras" if "keras" in map(_get_package, type(live).__mro__) else "tf_keras"]
    try:
        spec = LayerSpec(json.loads(live.to_json()))
        _record_frozen_variables(spec, live)
        version = KerasVersion.parse(spec.json.get("keras_version") or keras.__version__, "tensorflow")
        model, outputs = translate_with_outputs(
            spec, _LiveWeightStore(live, {}), version, live.name, ignore_progress
        )
    except UnsupportedOpError as error:
        raise VisnetError(f"visnet cannot show a Keras model {error}.") from error
    except (AttributeError, NotImplementedError, TypeError) as error:
        raise VisnetError(
            f"Keras could not describe this model: {describe_error(error)}. "
            "Give a Sequential or Functional model."
        ) from error
    # An unsupported layer may keep state or draw random numbers, so such a model is not called.
    if len(model.network.graph.runnable_layers) == len(model.network.graph.layers):
        verify_import(
            model, _create_reference(keras, live, spec, outputs), _create_probes(model, spec, example_input)
        )
    return model


def _get_package(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _record_frozen_variables(spec: LayerSpec, live: Any) -> None:
    """Add `variable.trainable = False`, which Keras does not serialize, to each layer's settings."""
    if not spec.is_model:
        frozen = (each.name for each in live.weights if not each.trainable)
        spec.config[FROZEN_TENSORS] = [_TENSOR_NAMES[name] for name in frozen if name in _TENSOR_NAMES]
        return
    by_name = {layer.name: layer for layer in live.layers}
    for layer in spec.layers:
        if layer.name in by_name:
            _record_frozen_variables(layer, by_name[layer.name])


def _create_probes(model: Model, spec: LayerSpec, example_input: Any) -> list[Probe]:
    graph, columns = model.network.graph, []
    examples: Sequence[Any] = [example_input] * len(graph.inputs)
    if example_input is not None:
        model, batch = model.bind_inputs(example_input)
        examples = list(model.network.graph.input_packing.unpack(batch).values())
    sources = zip(graph.inputs, examples, spec.list_input_layers(), spec.get_input_shapes(), strict=False)
    for seed, (layer, example, source, declared) in enumerate(sources):
        axes = model.select_input(layer.name).axes
        shape = axes.to_input_order(model.network.graph.shapes[layer.name]) if declared else ()
        is_moved = example is not None and axes.input_channels_first
        probes = create_probes(shape, np.moveaxis(example, -1, 1) if is_moved else example, seed)
        if index_count := graph.get_index_count(layer.name):
            probes = [np.rint(probe) % index_count for probe in probes]
        elif source.kind == "InputLayer" and "float" not in (
            dtype := str(source.config.get("dtype") or "float")
        ):
            probes = [np.abs(probe).clip(max=127).astype(dtype) for probe in probes]
        columns.append(probes)
    return list(zip(*columns, strict=True))


def _flatten_outputs(output: Any, order: Any) -> list[Any]:
    """In the `order` of the model's description, which is its `output_layers`."""
    if isinstance(output, dict):
        keys = list(order or output)
    elif isinstance(output, list | tuple):
        keys = list(range(len(output)))
    else:
        return [output]
    return [leaf for key in keys for leaf in _flatten_outputs(output[key], order and order[key])]


def _nest_inputs(structure: Any, order: Any, values: Iterator[Array]) -> Any:
    """Arrange `values`, which are in the `order` of `input_layers`, like the model's input `structure`."""
    if isinstance(structure, dict):
        return {key: _nest_inputs(structure[key], order[key], values) for key in order}
    if isinstance(structure, list | tuple):
        nested = (_nest_inputs(each, order and order[index], values) for index, each in enumerate(structure))
        return (list if isinstance(structure, list) else tuple)(nested)
    return next(values)


def _create_reference(
    keras: Any, live: Any, spec: LayerSpec, outputs: Sequence[tuple[str, SymbolicTensor]]
) -> ReferenceModel:
    layers = list(dict.fromkeys(_iterate_layers(live)))

    def convert_output(output: Any) -> Array:
        if not hasattr(keras, "ops"):  # Keras 2
            return np.array(output, np.float32)
        return np.array(keras.ops.convert_to_numpy(keras.ops.cast(output, "float32")))

    def compute_outputs(probe: Probe) -> list[Array]:
        inputs = _nest_inputs(getattr(live, "input", None), spec.config.get("input_layers"), iter(probe))
        outputs = _flatten_outputs(live(inputs, training=False), spec.config.get("output_layers"))
        return list(map(convert_output, outputs))

    def compute_layers(probe: Probe) -> list[LayerValues]:
        values: defaultdict[str, list[Array]] = defaultdict(list)
        with ExitStack() as stack:
            for layer in layers:
                results = values[layer.name]
                stack.enter_context(_observe_calls(layer, results, convert_output))
            compute_outputs(probe)
        # The calls of a shared layer, or of layers with the same name, cannot be distinguished.
        return pair_with_layers(
            (tensor, values[name][0]) for name, tensor in outputs if len(values[name]) == 1
        )

    epsilon = max(_EPSILONS.get(str(layer.compute_dtype), FLOAT32_EPSILON) for layer in (live, *layers))
    return ReferenceModel("Keras", compute_outputs, compute_layers, epsilon)


def _iterate_layers(model: Any) -> Iterator[Any]:
    for layer in model.layers:
        yield from _iterate_layers(layer) if hasattr(layer, "layers") else [layer]


@contextmanager
def _observe_calls(layer: Any, results: list[Array], convert: Callable[[Any], Array]) -> Iterator[None]:
    """Append each output of `layer` to `results`."""
    call, state = layer.call, dict(vars(layer))

    @functools.wraps(call)
    def record_call(*args: Any, **kwargs: Any) -> Any:
        output = call(*args, **kwargs)
        results.append(convert(output))
        return output

    vars(layer)["call"] = record_call
    try:
        yield
    finally:
        del vars(layer)["call"]
        vars(layer).update({"call": state["call"]} if "call" in state else {})
