"""`visnet convert`: write a model in another format."""

import argparse
from pathlib import Path

from visnet.cli.common import (
    add_class_names_option,
    add_model_arguments,
    apply_class_names,
    load_model_argument,
    print_notes,
    require_distinct_paths,
    show_progress_bar,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, json=False)
    add_class_names_option(parser)
    parser.add_argument(
        "--out",
        metavar="FILE",
        type=Path,
        required=True,
        help="the file to write: .visnet, .onnx, .safetensors, .npz or .txt",
    )
    parser.add_argument(
        "--like",
        metavar="SOURCE",
        help="write a .safetensors state dict with the names and axes of this Hugging Face or timm model",
    )


def run(arguments: argparse.Namespace) -> None:
    from visnet.formats.save import get_output_format, save_model
    from visnet.model.architecture_text import format_architecture

    out = arguments.out
    output_format = get_output_format(out)
    require_distinct_paths(arguments, "out", "model")
    model = apply_class_names(load_model_argument(arguments), arguments.class_names)
    if arguments.like:
        from visnet.formats.state_dict import write_state_dict

        with show_progress_bar() as progress:
            write_state_dict(model, arguments.like, out, progress)
    else:
        save_model(model, out)
    print(f"Wrote {out}")
    if not (output_format.has_architecture or arguments.like):
        architecture = format_architecture(model.network.graph)
        print_notes(f"Other programs will find only weights in it. Its architecture is: {architecture}")
