"""`visnet info`: layers, shapes and parameter counts."""

import argparse
import textwrap
from collections import Counter
from collections.abc import Sequence

from visnet.arrays import format_shape
from visnet.cli.common import add_model_arguments, load_model_argument, print_json, print_notes, print_table
from visnet.errors import VisnetError
from visnet.formatting import format_count
from visnet.model.architecture_text import format_architecture, format_layer, format_tie
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION, Normalization

MAX_LAYER_WIDTH = 40
"""A longer description wraps, so that one layer does not widen every row."""
MAX_CLASS_COUNT = 30
"""--json lists them all."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    model = load_model_argument(arguments)
    if arguments.json:
        print_json(_build_json_fields(model))
    else:
        _print_summary(model)
    try:
        model.network.graph.require_runnable()
    except VisnetError as error:
        print_notes(str(error))


def _count_parameters_by_layer(model: Model) -> Counter[str]:
    """A tied tensor counts for its first user only, so that the counts add up to the total."""
    counts = Counter[str]()
    for name, array in model.network.parameters.items():
        counts[name.layer] += array.size
    return counts


def _build_json_fields(model: Model) -> dict[str, object]:
    graph, counts = model.network.graph, _count_parameters_by_layer(model)
    layers = [
        {
            "name": layer.name,
            "layer": format_layer(layer),
            "inputs": layer.inputs,
            "shape": graph.shapes[layer.name],
            "weights": {name: array.shape for name, array in model.network.weights[layer.name].items()},
            "parameters": counts[layer.name],
        }
        for layer in graph
    ]
    return {
        "title": model.title,
        "architecture": format_architecture(graph),
        "parameters": model.network.count_parameters(),
        "inputs": list(graph.input_packing.shapes),
        "outputs": list(graph.output_packing.shapes),
        "layers": layers,
        "scaling": model.network.normalization,
        "features": model.feature_names,
        "classes": model.class_names,
    }


def _format_normalization(normalization: Normalization) -> str:
    mean, std = (
        ", ".join(f"{x:.6g}" for x in part) for part in (normalization.mean, normalization.deviation)
    )
    return "" if normalization == NO_NORMALIZATION else f"subtract {mean}; divide by {std}"


def _describe_image_preprocessing(model: Model) -> str:
    transform, scaling = model.encoding.image_transform, model.encoding.pixel_scaling
    steps = (transform.describe(), _format_normalization(scaling or NO_NORMALIZATION)) if transform else ()
    return "; ".join(filter(None, steps))


def _shorten_name(name: str, reader_name: str) -> str:
    """`name` as `.query`, if it lies in the same scope as the layer that reads it."""
    scope = reader_name.rpartition(".")[0]
    return name.removeprefix(scope) if scope and name.startswith(f"{scope}.") else name


def _format_class_names(names: Sequence[str]) -> str:
    omitted = f", … ({len(names):,} in all)" * (len(names) > MAX_CLASS_COUNT)
    return ", ".join(names[:MAX_CLASS_COUNT]) + omitted


def _print_summary(model: Model) -> None:
    graph = model.network.graph
    print(f"{model.title}: {format_count(model.network.count_parameters(), 'parameter')}\n")
    rows = [("Name", "Layer", "Output", "Parameters")]
    counts = _count_parameters_by_layer(model)
    for previous, layer in zip((None, *graph), graph, strict=False):
        has_other_inputs = previous and layer.inputs not in ((), (previous.name,))
        text = " ".join([format_layer(layer), *map(format_tie, layer.ties)])
        input_names = (_shorten_name(name, layer.name) for name in layer.inputs)
        text += f" from {' '.join(input_names)}" if has_other_inputs else ""
        count = counts[layer.name]
        first, *rest = textwrap.wrap(
            text, MAX_LAYER_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        rows.append(
            (layer.name, first, format_shape(graph.shapes[layer.name]), f"{count:,}" if count else "")
        )
        rows += [("", line, "", "") for line in rest]
    print_table(rows, "<<>>")
    inputs, outputs, tokenizer = graph.input_packing, graph.output_packing, model.tokenizer
    details = {
        "Inputs": ", ".join(inputs.shapes) * inputs.is_packed,
        "Outputs": ", ".join(outputs.shapes) * outputs.is_packed,
        **{
            "Normalization" + f" of {name}" * inputs.is_packed: _format_normalization(
                model.network.get_normalization(name)
            )
            for name in inputs.shapes
        },
        "Images": _describe_image_preprocessing(model),
        "Features": ", ".join(model.feature_names or model.encoding.sequence_columns),
        "Vocabulary": f"{tokenizer.vocabulary_size:,} {tokenizer.unit or 'tokens'}" if tokenizer else "",
        **{
            "Classes" + f" of {name}" * outputs.is_packed: _format_class_names(
                model.select_output(name).class_names or model.encoding.token_classes
            )
            for name in outputs.shapes
        },
    }
    if lines := [f"{title}: {text}" for title, text in details.items() if text]:
        print("", *lines, sep="\n")
