"""`visnet rank`: rank candidate architectures and input normalizations on labeled data."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visnet.cli.common import (
    add_model_arguments,
    load_model_argument,
    print_json,
    print_notes,
    print_table,
    require_distinct_paths,
    show_progress_bar,
)
from visnet.cli.data_options import DATA_PATH_ARGUMENTS, add_data_options, open_data_argument

if TYPE_CHECKING:
    from visnet.formats.inference.rank import Ranking, ScoredCandidate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_data_options(parser, required=True)
    parser.add_argument("--out", type=Path, metavar="FILE", help="save the best, with its normalization")


def run(arguments: argparse.Namespace) -> None:
    require_distinct_paths(arguments, "out", "model", *DATA_PATH_ARGUMENTS)
    ranking = _compute_ranking(arguments)
    if arguments.out:
        from visnet.formats.save import save_model

        save_model(ranking.best.model, arguments.out)
    if arguments.json:
        rows = [_build_json_fields(candidate) for candidate in ranking.candidates]
        held_out = ranking.best.evaluation.held_out
        class_order = None if ranking.data_order_score is None else ranking.best.model.class_names
        counts = {"tied": ranking.tied_count, "tried": ranking.tried_count}
        print_json({"ranking": rows, **counts, "held_out": held_out, "guessed_class_order": class_order})
    else:
        _print_ranking(ranking)
    print_notes(f"Wrote {arguments.out}." if arguments.out else "To keep the best, add: --out best.visnet")


def _compute_ranking(arguments: argparse.Namespace) -> Ranking:
    """For a model whose architecture is known, rank only the normalizations."""
    from visnet.data.compatibility import match_model_and_data
    from visnet.formats.inference.normalization import rank_normalizations
    from visnet.formats.inference.search import rank_architectures
    from visnet.formats.open import MissingArchitectureError

    with show_progress_bar() as progress:
        dataset = open_data_argument(arguments, progress)
    assert dataset is not None
    try:
        model = load_model_argument(arguments)
    except MissingArchitectureError as error:
        with show_progress_bar() as progress:
            return rank_architectures(error.checkpoint, dataset, progress)
    with show_progress_bar() as progress:
        return rank_normalizations(*match_model_and_data(model, dataset), progress)


def _build_json_fields(candidate: ScoredCandidate) -> dict[str, Any]:
    normalization, evaluation = candidate.model.network.normalization, candidate.evaluation
    return {
        "arch": candidate.arch,
        "scaling": {
            "name": candidate.normalization_name,
            "mean": normalization.mean,
            "deviation": normalization.deviation,
        },
        "accuracy" if evaluation.classifies else "r2": candidate.score,
        "loss": evaluation.loss,
        "samples": len(evaluation.samples),
    }


def _print_ranking(ranking: Ranking) -> None:
    from visnet.data.normalization import format_normalization

    rows = [
        [
            "",
            ranking.best.score_title,
            "loss",
            "normalization",
            "input",
            "architecture" * bool(ranking.best.arch),
        ]
    ]
    for rank, candidate in enumerate(ranking.candidates, 1):
        columns = [str(rank), candidate.score_text, f"{candidate.evaluation.loss:.3f}"]
        rows.append(
            [
                *columns,
                candidate.normalization_name,
                format_normalization(candidate.model.network.normalization),
                ranking.describe_difference(candidate),
            ]
        )
    print_table(rows, ">>><<<")
    print(f"\n{ranking.summary}")
    if ranking.best.arch:
        print(f'\n  --arch "{ranking.best.arch}"')
    if ranking.data_order_score is not None:
        print("\n--arch does not set the order of the classes. A file that --out writes has it.")
