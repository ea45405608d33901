"""`visnet render`: a figure, slides, an animation or a worked example, with no display."""

import argparse
import os
import sys
from pathlib import Path

from visnet.cli.common import (
    add_input_arguments,
    add_model_arguments,
    print_notes,
    read_input_argument,
    require_distinct_paths,
    show_progress_bar,
)
from visnet.cli.data_options import add_data_options, build_data_options
from visnet.workspace.views import FILE_TYPES, get_exportable_views


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, json=False)
    add, view_ids = parser.add_argument, list(get_exportable_views())
    add("--out", metavar="FILE", type=Path, required=True, help=f"its name ends in {', '.join(FILE_TYPES)}")
    add(
        "--view",
        choices=view_ids,
        metavar="NAME",
        help=f"{', '.join(view_ids)} (default: graph, or as FILE implies)",
    )
    add_input_arguments(parser, required=False)
    add("--label", metavar="K", help="a class index or name, or the target outputs: adds the backward pass")
    add("--node", metavar="NAME", help="the neuron or weight to highlight or explain, as in 'conv[1, 2, 0]'")
    add("--step", type=int, metavar="N", help="draw the network as it is on slide N of the steps")
    add("--by", choices=("term", "node", "channel", "layer"), help="the step granularity (default: by layer)")
    add("--page", type=int, metavar="N", help="the page of a lesson to start from (default: 1)")
    add("--decimals", type=int, metavar="N", help="default: 4")
    add("--all-channels", action="store_true", help="draw every feature map and kernel, however small")
    add("--backward", action="store_true", help="with --label, draw the loss and every gradient")
    add("--textbook-names", action="store_true", help="write x1, h1, o1 and w5")
    add("--start", metavar="MODEL", help="the model before training, for --view kernels --option change=true")
    add("--dark", action="store_true", help="light on dark, for a projector")
    add("--scale", type=float, metavar="F", help="pixels for each unit (default: 2 for PNG, 0.75 for GIF)")
    add(
        "--option",
        dest="options",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="sets one of the view's own controls, as in log=false; may be repeated",
    )
    add_data_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from visnet.api.rendering import RenderOptions, render
    from visnet.workspace.loading import load_document

    require_distinct_paths(arguments, "out", "input")
    if sys.platform == "linux":  # DISPLAY may be set but unreachable.
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    options = {name: getattr(arguments, name) for name in RenderOptions.__annotations__}
    options["options"] = dict(each.partition("=")[::2] for each in arguments.options)
    with show_progress_bar() as progress:
        loaded = load_document(
            arguments.model,
            arguments.data,
            arch=arguments.arch,
            options=build_data_options(arguments),
            normalization=arguments.normalize,
            infer=True,
            progress=progress,
        )
        print_notes(*loaded.notes)
        sample = arguments.input
        # To `render`, a string is text if the model has a tokenizer.
        if arguments.text is not None or (sample is not None and loaded.model.tokenizer):
            _, sample = read_input_argument(arguments, loaded.model)
        render(loaded, arguments.out, sample, progress=progress, **options)
