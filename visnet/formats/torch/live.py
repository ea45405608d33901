"""Imports a live PyTorch module: traced in inference mode, verified, and traced again in training mode."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from visnet.arrays import Array
from visnet.errors import VisnetError, require
from visnet.formats.builder.errors import describe_error
from visnet.formats.builder.finalize import build_model
from visnet.formats.builder.inputs import SourceInput
from visnet.formats.builder.open_sizes import resolve_open_sizes
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.builder.verification import (
    FLOAT32_EPSILON,
    LayerValues,
    Probe,
    ReferenceModel,
    create_probes,
    find_difference,
    pair_with_layers,
    verify_import,
)
from visnet.formats.torch.examples import ModuleExamples, read_examples, swap_time_axes
from visnet.formats.torch.isolation import isolate_module
from visnet.formats.torch.tracer import Tracer, convert_to_array, iterate_tensors
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.ops import LINEAR, Unsupported

_OUTPUT_ACTIVATIONS = ("softmax", "logsoftmax", "sigmoid")
"""Modules often apply these only in inference mode, because their loss takes logits. So does visnet's."""


def import_torch_module(module: torch.nn.Module, example_input: Any) -> Model:
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)  # What torch.compile wraps.
    require(
        not any(isinstance(submodule, torch.jit.ScriptModule) for submodule in module.modules()),
        "visnet cannot trace TorchScript. Give it the original module, or export this one to ONNX.",
    )
    tensors = (*module.parameters(), *module.buffers())
    require(
        not any(map(torch.nn.parameter.is_lazy, tensors)),
        "The module has lazy parameters with no values yet. Call it once on an input first.",
    )
    require(
        not any(each.is_meta for each in tensors),
        "The module has tensors on the meta device, which hold no values. Load its weights first.",
    )
    examples = read_examples(module, example_input)
    model = _ModuleImporter(module, examples).import_model()
    if example_input is not None:
        model = model.with_example(tuple(convert_to_array(each[:1]) for each in examples.tensors))
    pairs = zip(model.axes.inputs, examples.are_time_major, strict=False)
    input_axes = tuple(replace(axes, time_major=is_time_major) for axes, is_time_major in pairs)
    return replace(
        model, axes=replace(model.axes, inputs=input_axes, time_major=any(examples.are_time_major))
    )


@dataclass(frozen=True)
class _ModuleImporter:
    module: torch.nn.Module
    examples: ModuleExamples

    def import_model(self) -> Model:
        inputs = self.examples.inputs
        with self._run_isolated(inputs, training=False):
            tracer = Tracer(self.module, training=False)
            outputs = self._trace(tracer, inputs)
            model = self._build_model(outputs)
            reference, probes = self._create_reference(tracer), self._create_probes()
            verify_import(model, reference, probes)
            runnable_probes = probes if model.network.graph.is_runnable else ()
            expected = {id(probe): reference.compute_outputs(probe) for probe in runnable_probes}
        training = None
        if expected:
            cached = replace(
                reference, compute_outputs=lambda probe: expected[id(probe)], compute_layers=lambda _: ()
            )
            training = self._import_training_mode(model, len(outputs), cached, probes)
        is_trainable = isinstance(training, Model)

        def translate(inputs: Sequence[SourceInput]) -> Model:
            if is_trainable:
                return self._translate_training_mode(inputs, model, len(outputs))
            with self._run_isolated(inputs, training=False):
                return self._build_model(self._trace(Tracer(self.module, training=False), inputs))

        result = resolve_open_sizes(training if isinstance(training, Model) else model, inputs, translate)
        if isinstance(training, str):
            return _change_layer(result, result.network.graph.output.name, untrainable=training)
        return result

    def _import_training_mode(
        self, inference: Model, output_count: int, reference: ReferenceModel, probes: Sequence[Probe]
    ) -> Model | str:
        """The network that the module trains, which must predict what the module predicts.

        If there is none, the reason why `inference` cannot be trained.
        """
        reason = "other operations in training mode"
        try:
            model = self._translate_training_mode(self.examples.inputs, inference, output_count)
        except VisnetError:
            return reason
        graph = model.network.graph
        if kind := _find_unsupported_kind(graph):
            return f"{kind} in training mode"
        has_same_outputs = len(graph.outputs) == len(inference.network.graph.outputs)
        return model if has_same_outputs and not find_difference(model, reference, probes) else reason

    def _translate_training_mode(
        self, inputs: Sequence[SourceInput], inference: Model, output_count: int
    ) -> Model:
        with self._run_isolated(inputs, training=True):
            model = self._build_model(self._trace(Tracer(self.module, training=True), inputs)[:output_count])
        for layer, other in zip(model.network.graph.outputs, inference.network.graph.outputs, strict=False):
            if layer.activation == LINEAR and other.activation.name in _OUTPUT_ACTIVATIONS:
                model = _change_layer(model, layer.name, activation=other.activation)
        return model

    @contextmanager
    def _run_isolated(self, inputs: Sequence[SourceInput], *, training: bool) -> Iterator[None]:
        try:
            with isolate_module(self.module, training=training):
                yield
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError) as error:
            shapes = " and ".join(str((1, *each.shape)) for each in inputs)
            raise VisnetError(
                f"The module failed on an input of shape {shapes}: {describe_error(error)}."
            ) from error

    def _call_module(self, *tensors: torch.Tensor) -> Any:
        """The inputs and outputs have the batch first."""
        if not any(self.examples.are_time_major):
            return self._call_forward(*tensors)
        outputs = iterate_tensors(self._call_forward(*swap_time_axes(tensors, self.examples.are_time_major)))
        return [each.transpose(0, 1) if each.ndim > 2 else each for each in outputs]

    def _call_forward(self, *tensors: torch.Tensor) -> Any:
        if self.examples.are_keywords:
            return self.module(
                **{each.name: x for each, x in zip(self.examples.inputs, tensors, strict=True)}
            )
        return self.module(*tensors)

    def _trace(self, tracer: Tracer, inputs: Sequence[SourceInput]) -> list[tuple[str, SymbolicTensor]]:
        """Trace the first example, repeated or cropped to the shapes of `inputs`."""
        samples = (
            np.resize(convert_to_array(example[:1]), (1, *each.shape))
            for example, each in zip(self.examples.tensors, inputs, strict=True)
        )
        return tracer.trace(inputs, self._convert_probe(tuple(samples)), self._call_module)

    def _build_model(self, outputs: Sequence[tuple[str, SymbolicTensor]]) -> Model:
        return build_model(outputs, type(self.module).__name__)

    def _create_probes(self) -> list[Probe]:
        columns = []
        for seed, tensor in enumerate(self.examples.tensors):
            examples = convert_to_array(tensor)
            probes = create_probes(examples.shape[1:], examples, seed)
            # Random values are not valid token ids or masks.
            columns.append(probes if tensor.is_floating_point() else [probes[0]] * len(probes))
        has_floats = any(each.is_floating_point() for each in self.examples.tensors)
        return list(zip(*columns, strict=True))[: None if has_floats else 1]

    def _convert_probe(self, probe: Probe) -> list[torch.Tensor]:
        return [torch.tensor(x).to(example) for x, example in zip(probe, self.examples.tensors, strict=True)]

    def _create_reference(self, traced: Tracer) -> ReferenceModel:
        def compute_outputs(probe: Probe) -> list[Array]:
            outputs = list(iterate_tensors(self._call_module(*self._convert_probe(probe))))
            return [convert_to_array(outputs[index]) for index in traced.output_indices]

        def compute_layers(probe: Probe) -> list[LayerValues]:
            tracer = Tracer(self.module, training=False, keep_values=True)
            tracer.trace(self.examples.inputs, self._convert_probe(probe), self._call_module)
            return pair_with_layers(zip(traced.results, tracer.values, strict=False))

        # GPUs round the operands of float32 convolutions to TF32, which has the precision of float16.
        is_cpu = self.examples.tensors[0].is_cpu
        device_epsilon = FLOAT32_EPSILON if is_cpu else torch.finfo(torch.float16).eps
        return ReferenceModel("PyTorch", compute_outputs, compute_layers, max(traced.epsilon, device_epsilon))


def _find_unsupported_kind(graph: Graph) -> str | None:
    ops = (layer.op for layer in graph.find_required_layers())
    return next((op.kind for op in ops if isinstance(op, Unsupported)), None)


def _change_layer(model: Model, name: str, **changes: Any) -> Model:
    return replace(
        model, network=replace(model.network, graph=model.network.graph.with_layer(name, **changes))
    )
