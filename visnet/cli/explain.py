"""`visnet explain`: the inspector's worked arithmetic, as text or JSON."""

import argparse
from typing import TYPE_CHECKING, Any

from visnet.cli.common import (
    add_input_arguments,
    add_model_arguments,
    load_model_argument,
    print_json,
    print_notes,
    read_input_argument,
)

if TYPE_CHECKING:
    from visnet.api.explanation import Working
    from visnet.model.model import Model

LOSSES = ("cross-entropy", "binary-cross-entropy", "squared-error")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser)
    parser.add_argument(
        "--node", metavar="NAME", help="one neuron or weight, as in 'hidden[0]' or 'hidden.weight[2, 1]'"
    )
    parser.add_argument(
        "--label",
        metavar="K",
        help="a class index or name, or the target outputs: adds the loss and gradients",
    )
    parser.add_argument(
        "--loss", choices=LOSSES, help="default: the model's own, or inferred from its output"
    )
    parser.add_argument(
        "--optimizer",
        choices=("sgd", "momentum", "rmsprop", "adam", "adamw"),
        help="with --label, adds one update",
    )
    parser.add_argument(
        "--lr", type=float, metavar="F", help="the update's learning rate; alone, it means SGD"
    )
    parser.add_argument("--terms", type=int, default=8, metavar="N", help="terms to show of a long sum")
    parser.add_argument("--textbook-names", action="store_true", help="write x1, h1, o1 and w5")
    parser.add_argument("--decimals", type=int, default=4, choices=range(9), metavar="N")


def run(arguments: argparse.Namespace) -> None:
    from dataclasses import replace

    from visnet.api.explanation import explain
    from visnet.explanation.text_format import to_json_value
    from visnet.model.precision import copy_as_float

    model, batch = read_input_argument(arguments, load_model_argument(arguments))
    if len(batch) > 1:
        print_notes(f"The input holds {len(batch):,} samples. This is the first.")
    result = explain(
        replace(model, example=copy_as_float(batch[0])),
        node=arguments.node,
        label=arguments.label,
        loss=arguments.loss,
        optimizer=arguments.optimizer,
        learning_rate=arguments.lr,
        terms=arguments.terms,
        textbook_names=arguments.textbook_names,
    )
    if arguments.json:
        print_json(_build_json_fields(model, result) | {"explanations": to_json_value(result.explanations)})
    else:
        print(result.text(arguments.decimals))


def _build_json_fields(model: Model, result: Working) -> dict[str, Any]:
    """The output and, with a label, the loss and every weight's gradient."""
    recording, updated = result.recording, result.updated
    outputs = {
        name: model.select_output(name).encoding.decode_outputs(recording.after[name])
        if name in recording.after
        else None
        for name in model.network.graph.output_packing.shapes
    }
    fields: dict[str, Any] = {"outputs": outputs} if len(outputs) > 1 else {"output": outputs.popitem()[1]}
    if recording.gradients:
        tensors = recording.gradients.weights.items()
        gradients = {f"{layer}.{name}": array for layer, arrays in tensors for name, array in arrays.items()}
        fields |= {"loss_function": recording.loss_function, "loss": recording.loss, "gradients": gradients}
    if updated:
        weights = {f"{layer}.{name}": array for layer, name, array in updated.network.iter_tensors()}
        fields |= {"loss_after": updated.loss, "weights_after": weights}
    return fields
