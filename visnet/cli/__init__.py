"""The command line. A command's module is imported only when that command runs."""

import argparse
import errno
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from visnet.errors import VisnetError

COMMANDS = {
    "info": "list a model's layers, shapes and parameter counts",
    "predict": "print a model's output for an input",
    "generate": "continue a text with a language model",
    "explain": "write out the arithmetic behind a number",
    "train": "train a model on data",
    "evaluate": "measure a model on test data",
    "rank": "rank the architectures that a weights-only file may have",
    "render": "draw a figure, slides or a worked example",
    "convert": "write a model in another format",
}
USAGE_ERROR, INTERRUPTED = 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows would write a pipe or a file in a code page that has no Σ.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    argv = list(sys.argv[1:] if arguments is None else arguments)
    if argv and argv[0] in COMMANDS:
        command = argv.pop(0)
        parser = argparse.ArgumentParser(
            f"visnet {command}", description=COMMANDS[command].capitalize() + "."
        )
    else:
        command, parser = "window", _build_main_parser()
    module = importlib.import_module(f"visnet.cli.{command}")
    module.add_arguments(parser)
    try:
        with warnings.catch_warnings():
            # Pillow warns of large images and invalid metadata, and still decodes them.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            exit_code: int = module.run(parser.parse_args(argv)) or 0
        print(end="", flush=True)  # So that a closed pipe raises here.
        return exit_code
    except VisnetError as error:
        print(f"visnet: {error}", file=sys.stderr)
        return USAGE_ERROR
    except MemoryError:
        print("visnet: There is not enough memory for this operation.", file=sys.stderr)
        return USAGE_ERROR
    except OSError as error:
        if not _is_closed_pipe(error):
            raise
        # Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return INTERRUPTED


def _is_closed_pipe(error: OSError) -> bool:
    """As after `| head`. Windows reports a write to a closed pipe as EINVAL, with no file name."""
    is_windows_variant = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or is_windows_variant


def _build_main_parser() -> argparse.ArgumentParser:
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    return argparse.ArgumentParser(
        "visnet",
        usage="visnet [MODEL] [--data DATA] [options]\n       visnet COMMAND MODEL [options]",
        description="See how a neural network works. With no command, visnet opens its window.",
        epilog=f"commands (each has its own --help):\n{commands}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
