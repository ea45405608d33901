"""`visnet train`"""

import argparse
import threading
import time
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visnet.cli import INTERRUPTED
from visnet.cli.common import (
    INPUT_HELP,
    add_model_arguments,
    load_model_argument,
    print_json,
    print_notes,
    show_progress_bar,
)
from visnet.cli.data_options import add_data_options
from visnet.cli.evaluate import load_model_and_data, validate_thread_count
from visnet.cli.run_saving import (
    check_output_paths,
    format_resume_command,
    save_finished_run,
    save_unfinished_run,
)
from visnet.cli.scores import build_score_fields, print_scores
from visnet.errors import require
from visnet.formatting import format_count
from visnet.termination import handle_termination

if TYPE_CHECKING:
    from visnet.data.dataset import Dataset
    from visnet.model.model import Model
    from visnet.training.run import Run

LOG_INTERVAL_SECONDS = 10
"""The interval between progress lines when standard error is not a terminal."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With auto as MODEL, visnet proposes a network. Omitted settings are the model's own."
    add_model_arguments(parser)
    add_data_options(parser)
    add = parser.add_argument_group("one sample, instead of --data").add_argument
    add("--input", metavar="X", help=INPUT_HELP)
    add("--label", metavar="K", help="its class index or name, or its target outputs")
    add = parser.add_argument
    add("--fresh", action="store_true", help="reinitialize the weights")
    add("--fine-tune", action="store_true", help="freeze the model, and train a new head for the classes")
    add("--out", type=Path, metavar="FILE", help="save the model; a .visnet file can be resumed exactly")
    add("--metrics", type=Path, metavar="FILE", help="save the curves as CSV")
    add("--threads", type=int, metavar="N", help="how many cores to use (default: all)")
    add = parser.add_argument_group("settings").add_argument
    add("--steps", type=int, metavar="N", dest="more_steps", help="the number of optimizer steps")
    add("--epochs", type=int, metavar="N", help="the number of passes over the data, instead of --steps")
    add("--batch", type=int, metavar="N", help="the batch size")
    add("--optimizer", type=str.lower, choices=("sgd", "momentum", "rmsprop", "adam", "adamw"))
    add("--lr", type=float, metavar="F", dest="learning_rate", help="the learning rate")
    add("--momentum", type=float, metavar="F", help="for the momentum optimizer")
    add("--betas", type=_parse_numbers, metavar="F,F", help="for adam and adamw (default: 0.9,0.999)")
    add("--rms-decay", type=float, metavar="F", help="for rmsprop (default: 0.99)")
    add("--clip", type=float, metavar="F", help="the maximum norm of all gradients together")
    add("--seed", type=int, metavar="N", help="for initialization, shuffling and dropout")
    add("--loss", type=str.lower, choices=("cross-entropy", "binary-cross-entropy", "squared-error"))
    add(
        "--initializer",
        "--initialiser",
        dest="initialiser",
        type=str.lower,
        choices=("auto", "glorot", "he", "normal", "gaussian", "zero"),
        help="the weight initializer",
    )
    add("--init-scale", type=float, metavar="F", help="a factor for the initial weights")
    add("--l1", type=float, metavar="F", help="the L1 penalty")
    add("--l2", type=float, metavar="F", help="the L2 penalty")
    add("--weight-decay", type=float, metavar="F", help="decoupled for adamw (default: 0.01), otherwise L2")
    add(
        "--class-weights",
        type=lambda text: "balanced" if text.lower() == "balanced" else _parse_numbers(text),
        metavar="balanced|F,F",
        help="each class's weight in the loss",
    )
    add(
        "--augment",
        metavar="A,B",
        help="any of shift, flip, vflip, rotate, zoom and noise, with optional amounts: shift,rotate=10",
    )
    add(
        "--freeze",
        nargs="+",
        default=(),
        metavar="NAME",
        help="layers, or tensors such as hidden.bias, not to train",
    )
    add = parser.add_argument_group("learning rate schedule").add_argument
    add("--schedule", type=str.lower, choices=("constant", "step", "cosine", "one-cycle"))
    add("--warmup", type=int, metavar="N", help="the steps over which the rate rises to --lr")
    add("--final-lr", type=float, metavar="F", dest="final_rate", help="where cosine and one-cycle end")
    add("--decay-every", type=int, metavar="N", help="for step: the interval (default: a third of the run)")
    add("--decay-factor", type=float, metavar="F", help="for step: the factor (default: 0.1)")
    add = parser.add_argument_group("early stopping").add_argument
    add("--stop-loss", type=float, metavar="F", help="once the training loss is down to F")
    add("--stop-accuracy", type=float, metavar="F", help="once the validation accuracy is up to F (0 to 1)")
    add("--patience", type=int, metavar="N", help="once the validation loss has not improved for N steps")
    add(
        "--validation-fraction",
        type=float,
        metavar="F",
        help="the fraction of training rows to validate on (default: with --stop-accuracy or --patience, "
        "0.2 up to 1,000 rows)",
    )


def _parse_numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers separated by commas, not {text!r}") from None


def run(arguments: argparse.Namespace) -> int:
    from visnet.data.splits.holdout import find_overlap
    from visnet.training.divergence import DivergenceError
    from visnet.training.run import Run
    from visnet.training.run_length import plan_run

    check_output_paths(arguments)
    model, dataset = _load_model_and_samples(arguments)
    model = plan_run(model, dataset, arguments.more_steps, arguments.epochs)
    print_notes(*dataset.notes, *filter(None, [find_overlap(dataset)]))
    try:
        with show_progress_bar() as progress:
            steps, threads = arguments.more_steps, arguments.threads
            training = Run(model, dataset, steps=steps, threads=threads, progress=progress)
        interrupt = threading.Event()  # The run ends between two steps, so that it can be resumed exactly.
        with handle_termination(lambda _: interrupt.set()):
            _run_training_loop(training, interrupt)
            if not training.finished:
                saved = save_unfinished_run(training.snapshot(), arguments.out)
                print_notes(f"Interrupted at step {training.step:,}, and saved {saved}.")
                print_notes(format_resume_command(saved, arguments))
                return INTERRUPTED
            save_finished_run(model := training.finish(), arguments)
    except DivergenceError as diverged:
        if arguments.out:
            print_notes(
                f"Saved the last finite weights as {save_unfinished_run(diverged.model, arguments.out)}."
            )
        raise
    if training.stop_reason:
        print_notes(f"Stopped at step {training.step:,}: {training.stop_reason}.")
    _print_result(training, model, dataset, as_json=arguments.json)
    return 0


def _load_model_and_samples(arguments: argparse.Namespace) -> tuple[Model, Dataset]:
    from visnet.api.explanation import bind_single_sample
    from visnet.training.single_sample import build_sample_dataset, require_sample_training
    from visnet.workspace.targets import parse_target

    given = [name for name in ("data", "input", "label") if getattr(arguments, name) is not None]
    require(
        given in (["data"], ["input", "label"]), "Give either --data, or one sample as --input and --label."
    )
    if given == ["data"]:
        configure = partial(_with_settings, arguments)
        return load_model_and_data(
            arguments, fresh=arguments.fresh, fine_tune=arguments.fine_tune, configure=configure
        )
    validate_thread_count(arguments)
    require(not arguments.fine_tune, "--fine-tune needs --data, which has the new classes.")
    require(not arguments.fresh, "--fresh needs --data. One sample is trained from the model's own weights.")
    model, values = bind_single_sample(
        _with_settings(arguments, load_model_argument(arguments)), arguments.input
    )
    require_sample_training(model.network.graph)
    return model, build_sample_dataset(model, values, parse_target(arguments.label, model))


def _print_result(training: Run, model: Model, dataset: Dataset, *, as_json: bool) -> None:
    from visnet.training.metrics import TRAINING_LOSS, VALIDATION

    step_count, loss, validation = (
        training.step - training.first_step,
        training.latest(TRAINING_LOSS),
        training.validation,
    )
    if as_json:
        result: dict[str, Any] = {
            "steps": step_count,
            "total_steps": training.step,
            "seconds": training.seconds,
        }
        result |= {"loss": loss, **build_score_fields(model, dataset, training.evaluation)}
        result["train_samples"] = len(training.train_samples)
        if validation:
            result |= {
                "validation_accuracy": validation.accuracy,
                "validation_loss": validation.loss,
                "validation_samples": len(validation.samples),
                "validation_held_out": training.validation_name == VALIDATION,
                "weights_step": validation.step,
            }
        print_json(result)
        return
    loss_text = "" if loss is None else f", to a training loss of {loss:.4g}"
    print(f"Trained for {step_count:,} steps in {training.seconds:.3g} s{loss_text}.")
    if validation:
        if validation.step != training.step:
            print(f"Kept the best weights, from step {validation.step:,}.")
        accuracy = "" if validation.accuracy is None else f"accuracy {validation.accuracy:.2%}, "
        samples = format_count(len(validation.samples), "sample")
        print(f"{training.validation_name.capitalize()} {accuracy}loss {validation.loss:.4g}, on {samples}.")
    if training.evaluation:
        print_scores(model, dataset, training.evaluation)


def _with_settings(arguments: argparse.Namespace, model: Model) -> Model:
    from visnet.training.run_length import change_recipe

    settings = {field.name: getattr(arguments, field.name, None) for field in fields(model.recipe)}
    changes = {name: value for name, value in settings.items() if value is not None}
    if arguments.validation_fraction == 0:  # The model's own stop conditions may need validation.
        changes = {"patience": None, "stop_accuracy": None} | changes
    return change_recipe(model, changes).with_frozen(*arguments.freeze)


def _run_training_loop(training: Run, interrupt: threading.Event) -> None:
    from tqdm import tqdm

    total, done = training.last_step, training.step
    with tqdm(total=total, initial=done, unit="step", delay=0.3, leave=False, disable=None) as bar:
        next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS
        while not training.finished and not interrupt.is_set():
            training.advance()
            if not bar.disable:
                bar.set_postfix_str(_format_progress(training), refresh=False)
                bar.update(training.step - bar.n)
            elif time.monotonic() >= next_log_time:
                print_notes(f"Step {training.step:,} of {total:,}: {_format_progress(training)}")
                next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS


def _format_progress(training: Run) -> str:
    from visnet.training.metrics import TRAINING_LOSS

    parts = [f"loss {training.latest(TRAINING_LOSS):.4g}"]
    if (scores := training.validation or training.evaluation) and scores.classifies:
        name = training.validation_name if training.validation else scores.split_name
        parts.append(f"{name} {scores.accuracy:.1%} at step {scores.step:,}")
    return ", ".join(parts)
