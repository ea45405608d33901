"""`visnet evaluate`, and what `visnet train` shares with it."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

from visnet.cli.common import (
    add_model_arguments,
    load_model_argument,
    print_json,
    print_notes,
    show_progress_bar,
)
from visnet.cli.data_options import add_data_options, open_data_argument
from visnet.cli.scores import MAX_PRINTED_CLASSES, build_score_fields, print_scores
from visnet.errors import VisnetError

if TYPE_CHECKING:
    from visnet.data.dataset import Dataset
    from visnet.model.model import Model

AUTO_MODEL = "auto"
MAX_PRINTED_MISTAKES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_data_options(parser, required=True)
    parser.add_argument("--threads", type=int, metavar="N", help="how many cores to use (default: all)")


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from visnet.data.splits.holdout import select_evaluation_rows
    from visnet.training.evaluation import evaluate

    model, dataset = load_model_and_data(arguments)
    dataset = select_evaluation_rows(model, dataset)
    print_notes(*dataset.notes)
    with show_progress_bar() as progress:
        evaluation = evaluate(model, dataset, threads=arguments.threads, progress=progress)
    fields, names = build_score_fields(model, dataset, evaluation), dataset.class_names
    if 0 < len(names) <= MAX_PRINTED_CLASSES:
        fields["confusion"] = evaluation.confusion(np.arange(len(names)))
    if names:
        fields["worst_mistakes"] = evaluation.mistakes()[:MAX_PRINTED_MISTAKES]
    if arguments.json:
        print_json(fields)
        return
    print_scores(model, dataset, evaluation, confusion=True)
    if len(worst := fields.get("worst_mistakes", ())):
        print(f"\nMost confident mistakes: samples {', '.join(map(str, worst + 1))}")


def validate_thread_count(arguments: argparse.Namespace) -> None:
    if arguments.threads is not None and arguments.threads < 1:
        raise VisnetError("--threads must be at least 1.")


def load_model_and_data(
    arguments: argparse.Namespace,
    *,
    fresh: bool = False,
    fine_tune: bool = False,
    configure: Callable[[Model], Model] = lambda model: model,
) -> tuple[Model, Dataset]:
    """Load MODEL and DATA, and match them to each other."""
    from visnet.workspace.preparation import prepare_model_and_data, select_reference_model

    validate_thread_count(arguments)
    loaded = None if arguments.model == AUTO_MODEL else load_model_argument(arguments)
    with show_progress_bar() as progress:
        reference = select_reference_model(loaded, fresh=fresh or fine_tune)
        dataset = open_data_argument(arguments, progress, reference)
        assert dataset is not None
        return prepare_model_and_data(
            loaded,
            dataset,
            fresh=fresh,
            fine_tune=fine_tune,
            configure=configure,
            normalization=arguments.normalize,
            progress=progress,
        )
