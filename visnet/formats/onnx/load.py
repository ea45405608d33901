"""Loads an ONNX file."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from visnet.errors import VisnetError, require
from visnet.formats.builder.errors import convert_read_errors
from visnet.formats.builder.finalize import build_model
from visnet.formats.builder.graph import TooLargeError, UnsupportedOpError
from visnet.formats.builder.inputs import SourceInput
from visnet.formats.builder.open_sizes import resolve_open_sizes
from visnet.formats.builder.tensor import ACROSS_SAMPLES, SymbolicTensor
from visnet.formats.onnx import metadata
from visnet.formats.onnx.embedded_manifest import restore_from_manifest
from visnet.formats.onnx.file import ConstantStore, load_proto
from visnet.formats.onnx.inputs import OnnxInputLayout, iterate_input_layouts
from visnet.formats.onnx.metadata import restore_training_settings
from visnet.formats.onnx.node import Translator
from visnet.formats.onnx.ops_arithmetic import FLOAT_TYPES
from visnet.formats.onnx.padded_sequences import bypass_padding_nodes
from visnet.formats.onnx.tensorflow_norms import rewrite_tensorflow_norms
from visnet.formats.onnx.time_major import convert_time_major
from visnet.formats.onnx.translate import OnnxGraphTranslator
from visnet.model.model import Model
from visnet.ops import Unsupported
from visnet.progress import Progress, ignore_progress


def read_onnx(path: Path, progress: Progress = ignore_progress) -> Model:
    with convert_read_errors(path, "an ONNX model", DecodeError, onnx.checker.ValidationError, RuntimeError):
        progress(f"Reading {path.name}", None)
        proto = load_proto(path)
        if exported := restore_from_manifest(proto, ConstantStore(path.parent)):
            return exported
        normalizations = metadata.extract_normalizations(proto)
        # Models are often stored one per directory, as model.onnx.
        title = path.resolve().parent.name if path.stem == "model" else path.stem
        bypass_padding_nodes(proto)
        rewrite_tensorflow_norms(proto.graph)
        is_time_major = convert_time_major(proto.graph)
        model = translate_best_layout(proto, ConstantStore(path.parent), title, progress, {})
        model = replace(model, axes=replace(model.axes, time_major=is_time_major))
        model = restore_training_settings(model, proto)
        return metadata.restore_metadata(_with_class_names(model, proto.graph), proto, normalizations)


def translate_best_layout(
    proto: onnx.ModelProto,
    store: ConstantStore,
    title: str,
    progress: Progress,
    extensions: Mapping[str, Translator],
) -> Model:
    """The file does not record whether the input's first axis is a batch axis, so try each layout."""
    constants = {tensor.name: store.read_array(tensor) for tensor in proto.graph.initializer}
    inputs = [value for value in proto.graph.input if value.name not in constants]
    require(bool(inputs), "its graph has no input")
    fallback: Model | None = None
    errors: list[Exception] = []

    def translate(layout: OnnxInputLayout, sources: Sequence[SourceInput]) -> Model:
        translator = OnnxGraphTranslator(proto, constants, copy(store), extensions)
        outputs = translator.translate_graph(inputs, replace(layout, inputs=sources), progress)
        return build_model(_select_outputs(outputs, proto.graph), title)

    for layout in iterate_input_layouts(proto, inputs):
        try:
            model = resolve_open_sizes(
                translate(layout, layout.inputs), layout.inputs, partial(translate, layout)
            )
        except TooLargeError:
            raise
        except (VisnetError, UnsupportedOpError) as error:
            errors.append(error)
            continue
        kinds = [layer.op.kind for layer in model.network.graph if isinstance(layer.op, Unsupported)]
        if not kinds or (fallback is None and not kinds[0].endswith(ACROSS_SAMPLES)):
            return model
        fallback = fallback or model
    if fallback is None:
        raise errors[0]
    return fallback


def _select_outputs(
    outputs: dict[str, SymbolicTensor], graph: onnx.GraphProto
) -> list[tuple[str, SymbolicTensor]]:
    """The outputs in order, without the predicted labels that some exporters put beside the scores."""
    require(bool(outputs), "no output depends on its input")
    labels = {
        value.name for value in graph.output if value.type.tensor_type.elem_type not in (0, *FLOAT_TYPES)
    }
    return [each for each in outputs.items() if each[0] not in labels] or list(outputs.items())


def _with_class_names(model: Model, graph: onnx.GraphProto) -> Model:
    """scikit-learn's exporter lists the classes in a ZipMap node."""
    for attribute in (each for node in graph.node if node.op_type == "ZipMap" for each in node.attribute):
        names = (*map(str, attribute.ints), *(name.decode() for name in attribute.strings))
        if len(names) == math.prod(model.network.graph.output_shape):
            return replace(model, class_names=names)
    return model
