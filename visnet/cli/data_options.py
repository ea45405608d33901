"""The command-line options that select the data and how it is parsed."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace, _ArgumentGroup
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visnet.progress import Progress, ignore_progress

if TYPE_CHECKING:
    from visnet.data.dataset import Dataset
    from visnet.data.options import DataOptions
    from visnet.model.model import Model

DATA_PATH_ARGUMENTS = ("data", "data_test_data")
"""The arguments that may name a file."""


def add_data_options(parser: ArgumentParser, required: bool = False) -> None:
    group = parser.add_argument_group("data")

    def add_option(flag: str, field: str, metavar: str | None, help: str, **kwargs: Any) -> None:
        group.add_argument(flag, dest=f"data_{field}", metavar=metavar, help=help, **kwargs)

    group.add_argument(
        "--data",
        required=required,
        help="a CSV, Excel, ARFF, Parquet, CTF, .mat, .npz or text file; a directory of IDX files or of "
        "images by class; or iris, mnist, mnist-sample, fashion-mnist, cifar-10, circle, xor, spiral, blobs, "
        "plane, gaussians, sort or shakespeare",
    )
    add_option("--target", "target", "COLUMN", "what to predict, by name or number (default: inferred)")
    add_option("--features", "features", "A,B", "the input columns (default: all but ids)", type=_parse_names)
    add_option(
        "--categorical", "categorical", "A,B", "columns whose numbers are categories", type=_parse_names
    )
    add_option(
        "--task",
        "task",
        None,
        "(default: by the target's values)",
        choices=["classification", "regression", "forecast", "next-token"],
    )
    add_option(
        "--missing",
        "missing",
        None,
        "use the training median, or leave the row out",
        choices=["fill", "drop"],
    )
    add_option(
        "--test-data", "test_data", "DATA", "test on this instead of a fraction of the data", type=Path
    )
    add_option(
        "--test-fraction",
        "test_fraction",
        "F",
        "the fraction to test on (default: 0.2; of text, 0.1)",
        type=float,
    )
    add_option(
        "--split-seed", "seed", "N", "the seed of the split and of a toy set's points (default: 0)", type=int
    )
    add_option("--noise", "noise", "F", "a toy set's noise level, 0 to 1 (default: 0.1)", type=float)
    add_option("--samples", "sample_count", "N", "a toy set's number of points (default: 500)", type=int)
    add_table_options(group)
    add_option(
        "--tokenize",
        "tokenize",
        None,
        "(default: a file by characters, a column by words)",
        choices=["characters", "words"],
    )
    add_option("--context", "context", "N", "the tokens, or earlier rows of a series, in a sample", type=int)
    group.add_argument(
        "--lines",
        dest="data_lines",
        help="whether each line of a text is a sample",
        action=BooleanOptionalAction,
    )


def add_table_options(group: _ArgumentGroup) -> None:
    """The options that say how a table file is parsed."""
    add = group.add_argument
    add("--sheet", dest="data_sheet", metavar="NAME", help="the worksheet (default: the largest visible one)")
    add("--header", dest="data_header", help="whether a row names the columns", action=BooleanOptionalAction)
    add(
        "--decimal",
        dest="data_decimal",
        metavar="MARK",
        help="the decimal mark, '.' or ','",
        choices=[".", ","],
    )
    add("--encoding", dest="data_text_encoding", metavar="NAME", help="the text's encoding, such as cp1251")


def _parse_names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def build_data_options(arguments: Namespace) -> DataOptions:
    from visnet.data.options import DataOptions

    values = {field.name: getattr(arguments, f"data_{field.name}", None) for field in fields(DataOptions)}
    return DataOptions(**{name: value for name, value in values.items() if value is not None})


def open_data_argument(
    arguments: Namespace, progress: Progress = ignore_progress, model: Model | None = None
) -> Dataset | None:
    """Open --data, if it was given. A table is read with the columns that `model` was trained on."""
    from visnet.data.open import open_data

    if arguments.data is None:
        return None
    return open_data(arguments.data, build_data_options(arguments), progress, model=model)
