"""Where `visnet train` saves a run, so that neither the run nor an earlier file is lost."""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from visnet.cli.common import print_notes, require_distinct_paths
from visnet.cli.data_options import DATA_PATH_ARGUMENTS, build_data_options
from visnet.errors import VisnetError
from visnet.shell import format_command

if TYPE_CHECKING:
    from visnet.model.model import Model

SUFFIX = ".visnet"
LAST_RUN_NAME = f"last-run{SUFFIX}"


def check_output_paths(arguments: Namespace) -> None:
    """Raise before training any error that saving would raise after it."""
    from visnet.files import require_writable
    from visnet.formats.save import get_output_format
    from visnet.formats.visnet.archive import is_visnet

    for path in filter(None, (arguments.out, arguments.metrics)):
        require_writable(path)
    require_distinct_paths(arguments, "metrics", "model", "out", *DATA_PATH_ARGUMENTS)
    require_distinct_paths(arguments, "out", *DATA_PATH_ARGUMENTS)
    if arguments.out:
        get_output_format(arguments.out)
        if not is_visnet(arguments.out):  # Only a .visnet file is written back with all that it held.
            require_distinct_paths(arguments, "out", "model")


def save_finished_run(model: Model, arguments: Namespace) -> None:
    """Save to --out or, if that is omitted or fails, to the state directory."""
    from visnet.formats.save import save_model
    from visnet.training.metrics import write_csv

    if arguments.out:
        try:
            save_model(model, arguments.out)
        except VisnetError:
            _save_last_run(model)
            raise
        print_notes(f"Saved {arguments.out}.")
    else:
        _save_last_run(model)
    if arguments.metrics:
        write_csv(model.curves, arguments.metrics)


def _save_last_run(model: Model) -> None:
    from visnet.formats.save import save_model

    try:
        save_model(model, path := _create_runs_directory() / LAST_RUN_NAME)
    except VisnetError as error:
        print_notes(f"The weights are not saved. {error}")
    else:
        print_notes(f"Saved {path}", f"The next run without --out FILE{SUFFIX} replaces that file.")


def save_unfinished_run(model: Model, out: Path | None) -> Path:
    """Save as a resumable .visnet file, never overwriting an existing one. Return its path."""
    from visnet.files import find_unused_path
    from visnet.formats.save import save_model

    name = f"{out.stem if out else 'unfinished'}-step-{model.state.step}{SUFFIX}"
    if out is None or out.exists() or out.suffix.lower() != SUFFIX:
        out = find_unused_path(out.with_name(name) if out else Path(name))
    try:
        save_model(model, out)
    except VisnetError:
        save_model(model, out := find_unused_path(_create_runs_directory() / name))
    return out


def _create_runs_directory() -> Path:
    from visnet.files import get_state_directory

    directory = get_state_directory() / "runs"
    with suppress(OSError):  # Saving into it reports the error.
        directory.mkdir(parents=True, exist_ok=True)
    return directory


def format_resume_command(saved: Path, arguments: Namespace) -> str:
    from visnet.data.options import DEFAULT_OPTIONS

    # With "=", argparse does not take a negative number's minus sign for an option.
    sample = [f"--input={arguments.input}", f"--label={arguments.label}"]
    source = sample if arguments.data is None else ["--data", arguments.data]
    argv = ["visnet", "train", str(saved), *source, "--out", str(arguments.out or saved)]
    for option in ("threads", "metrics"):
        if (value := getattr(arguments, option)) is not None:
            argv += [f"--{option}", str(value)]
    options = "" if build_data_options(arguments) == DEFAULT_OPTIONS else ", add the same data options to"
    return f"To resume{options}:\n  {format_command(argv)}"
