"""`visnet generate`: a language model's continuation of a text."""

import argparse

from visnet.cli.common import (
    add_model_arguments,
    load_model_argument,
    print_json,
    print_notes,
    show_progress_bar,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("--text", metavar="PROMPT", default="", help="the text to continue")
    add("--tokens", type=int, metavar="N", help="how many tokens to add, at most (default: 200)")
    add("--temperature", type=float, default=1.0, metavar="F", help="0 is greedy (default: 1)")
    add("--top-k", type=int, metavar="K", help="draw only among the K most probable tokens")
    add("--seed", type=int, default=0, metavar="N", help="for the random draws (default: 0)")


def run(arguments: argparse.Namespace) -> None:
    from visnet.analysis.generation import Sampling, generate_text

    sampling = Sampling(arguments.temperature, arguments.top_k, arguments.seed)
    model = load_model_argument(arguments)
    with show_progress_bar() as progress:
        text = generate_text(model, arguments.text, arguments.tokens, sampling, print_notes, progress)
    if arguments.json:
        print_json({"text": str(text), "token_ids": text.token_ids})
    else:
        print(text)
