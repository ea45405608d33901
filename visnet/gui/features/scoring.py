"""File > Predict: writes the predictions for a table or a directory of images to a file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from visnet.data.images.preprocess import get_image_shape
from visnet.data.open import TABLE_SUFFIXES
from visnet.data.unlabeled import reads_table_rows
from visnet.formatting import format_count
from visnet.gui.actions import Action
from visnet.gui.dialogs import prompt_directory, prompt_open_file, prompt_save_file
from visnet.gui.main_window import MainWindow
from visnet.model.model import Model
from visnet.progress import Progress

if TYPE_CHECKING:
    from visnet.analysis.predictions import Predictions

JOB = "predict"
TABLE_FILTER = f"Tables ({' '.join(f'*{suffix}' for suffix in TABLE_SUFFIXES)} *.txt)"


def install(window: MainWindow) -> None:
    workspace = window.workspace

    def applies_if(condition: Callable[[Model], object]) -> Callable[[], bool]:
        return lambda: workspace.network.graph.is_runnable and bool(condition(workspace.model.value))

    on_selected = partial(_prompt_options, window)
    window.add_actions(
        "File/Predict",
        25,
        Action(
            "Rows of a Table…",
            lambda: prompt_open_file(window, "Predict the Rows of a Table", [TABLE_FILTER], on_selected),
            "Write a prediction for each row. The table needs no labels.",
            is_enabled=applies_if(reads_table_rows),
        ),
        Action(
            "Directory of Images…",
            lambda: prompt_directory(window, "Predict a Directory of Images", on_selected),
            "Write a prediction for each image in a directory and below it",
            is_enabled=applies_if(get_image_shape),
        ),
    )


def _prompt_options(window: MainWindow, source: Path) -> None:
    from visnet.analysis.predictions import FILE_TYPES
    from visnet.gui.scoring_dialog import ScoringDialog

    model = window.workspace.model.value

    def prompt_output(layers: list[str]) -> None:
        write = partial(_write_predictions, window, model, source, layers)
        prompt_save_file(window, "Save the Predictions", f"{source.stem} - predictions", FILE_TYPES, write)

    ScoringDialog(window, model, source, prompt_output).open()


def _write_predictions(window: MainWindow, model: Model, source: Path, layers: list[str], path: Path) -> None:
    workspace, model_path = window.workspace, window.workspace.source.value

    def write(progress: Progress) -> Predictions:
        from visnet.analysis.predictions import validate_output_path
        from visnet.workspace.scoring import score_source

        validate_output_path(path, source, model_path)
        predictions = score_source(model, source, layers=layers, progress=progress)
        predictions.save(path, progress)
        return predictions

    def show_result(predictions: Predictions) -> None:
        summary = f"Saved {format_count(len(predictions), 'row')} to {path.name}."
        workspace.show_info(" ".join([summary, *predictions.notes]))

    workspace.jobs.submit(f"{JOB} {path}", write, show_result, activity="Predicting")
