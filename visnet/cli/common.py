"""Shared by the commands: the MODEL argument, progress bars, tables and JSON."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visnet.errors import VisnetError, require
from visnet.progress import Progress

if TYPE_CHECKING:
    from visnet.arrays import Array
    from visnet.model.model import Model

MODEL_HELP = (
    "a file or directory, hf:OWNER/NAME, a gallery name such as iris or mnist-cnn, or architecture text"
)
ARCH_HELP = "the architecture of a weights-only file, as architecture text, or auto for the proposed one"
NORMALIZE_HELP = (
    "the input normalization: unit (x / 255), symmetric (-1 to 1), centered, inverted, none, mnist, "
    "fashion-mnist, cifar-10, imagenet, or numbers such as 0.1307,0.3081"
)
INPUT_HELP = (
    "comma-separated numbers, a .npy file or an image; for several inputs, an .npz file or 'a=X; b=Y'"
)
MAX_CONVERTED_VALUES = 100_000
"""A larger float32 array becomes JSON row by row, because its strings take 128 bytes per value."""


def add_model_arguments(parser: argparse.ArgumentParser, *, json: bool = True) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_model_options(parser)
    if json:
        parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", metavar="TEXT", help=ARCH_HELP)
    parser.add_argument("--normalize", metavar="NAME|MEAN,STD", help=NORMALIZE_HELP)


def add_class_names_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--class-names",
        metavar="imagenet|FILE",
        help="name the outputs: ImageNet's 1,000, or one name a line",
    )


def apply_class_names(model: Model, source: str | None) -> Model:
    """`source` is the value of --class-names."""
    if source is None:
        return model
    from visnet.data.images.imagenet import with_imagenet_names
    from visnet.data.readers.text_file import read_class_names

    if source.lower() == "imagenet":
        return with_imagenet_names(model)
    path = Path(source).expanduser()
    require(path.is_file(), f"--class-names takes imagenet or a text file, and there is no file {source}.")
    return model.with_names(classes=read_class_names(path, max(2, model.network.graph.output_shape[-1])))


def add_input_arguments(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    group = parser.add_mutually_exclusive_group(required=required)
    group.add_argument("--input", metavar="X", help=INPUT_HELP + " (default: the example)" * (not required))
    group.add_argument("--text", metavar="TEXT", help="text, for a model with a tokenizer")


def read_input_argument(arguments: argparse.Namespace, model: Model) -> tuple[Model, Array]:
    """The batch that --input or --text gives, and `model` bound to its sizes."""
    from visnet.data.text.prompts import encode_text_input
    from visnet.workspace.preparation import read_model_input

    if arguments.text is None:
        return read_model_input(arguments.input, model, print_notes)
    ids = encode_text_input(model, arguments.text, print_notes)
    return model.bind_sample(ids), ids[None]


def load_model_argument(arguments: argparse.Namespace) -> Model:
    from visnet.formats.open import open_model_with_notes

    with show_progress_bar() as progress:
        model, notes = open_model_with_notes(arguments.model, arguments.arch, progress)
    print_notes(*notes)
    if arguments.normalize is None:
        return model
    from visnet.workspace.preparation import apply_normalization

    return apply_normalization(model, arguments.normalize)


def require_distinct_paths(arguments: argparse.Namespace, output: str, *others: str) -> None:
    """Raise VisnetError if the argument `output` names the same file as any argument in `others`."""
    output_path = getattr(arguments, output)
    input_paths = filter(None, (getattr(arguments, other) for other in others))
    if output_path and any(
        _is_same_file(output_path, path) or _is_same_model(output_path, path) for path in input_paths
    ):
        raise VisnetError(f"{output_path} is named twice, and would be lost. Give --{output} another name.")


def _is_same_model(first: str | Path, second: str | Path) -> bool:
    """Whether both name one model directory, by itself or by one of its files."""
    from visnet.formats.huggingface.directory import find_model_directory

    one, other = (find_model_directory(Path(os.path.expanduser(path))) for path in (first, second))  # noqa: PTH111
    return one is not None and other is not None and one.samefile(other)


def _is_same_file(first: str | Path, second: str | Path) -> bool:
    """Resolve links, and ignore case where the file system does. Neither path has to exist."""
    first, second = (os.path.realpath(os.path.expanduser(path)) for path in (first, second))  # noqa: PTH111
    try:
        return Path(first).samefile(second)
    except OSError, ValueError:
        return first == second


@contextmanager
def show_progress_bar() -> Iterator[Progress]:
    """Show a bar on standard error, if that is a terminal and the work takes over 0.5 s."""
    from tqdm import tqdm

    bar_format = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(total=1.0, bar_format=bar_format, delay=0.5, leave=False, disable=None, miniters=0) as bar:

        def report(activity: str, fraction: float | None) -> None:
            bar.set_description_str(activity, refresh=False)
            bar.update((fraction or 0) - bar.n)

        yield report


def print_notes(*texts: str) -> None:
    """Print messages to standard error. A closed terminal must not end the command."""
    with suppress(OSError):
        for text in texts:
            print(text, file=sys.stderr)


def print_json(result: dict[str, Any]) -> None:
    """Arrays become lists, and values that are not finite become null."""
    import msgspec

    def to_list(array: Any) -> Any:
        """Through its shortest decimal, a float32 0.4 prints as 0.4 instead of 0.4000000059604645."""
        if array.dtype == "float32" and array.ndim > 1 and array.size > MAX_CONVERTED_VALUES:
            return list(array)
        return (array.astype(str).astype(float) if array.dtype == "float32" else array).tolist()

    print(msgspec.json.encode(result, enc_hook=to_list).decode())


def print_table(rows: Sequence[Sequence[str]], alignment: str) -> None:
    """`alignment` has a < or a > for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(
                f"{cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths, strict=True)
            ).rstrip()
        )
