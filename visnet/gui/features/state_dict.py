"""File > Export State Dict: the weights under the names and axes of the directory that they came from."""

from functools import partial
from pathlib import Path

from visnet.gui.actions import Action
from visnet.gui.dialogs import prompt_directory, prompt_save_file
from visnet.gui.main_window import MainWindow
from visnet.model.model import Model
from visnet.progress import Progress


def install(window: MainWindow) -> None:
    def prompt_source() -> None:
        on_selected = partial(_prompt_output, window, window.workspace.model.value)
        prompt_directory(window, "Choose the Model's Hugging Face or timm Directory", on_selected)

    window.add_actions(
        "File",
        41,
        Action(
            "Export State Dict…",
            prompt_source,
            "Save a pretrained model's weights under its source's names and axes, for load_state_dict",
            is_enabled=lambda: _has_pretrained_preprocessing(window.workspace.model.value),
        ),
    )


def _has_pretrained_preprocessing(model: Model) -> bool:
    """Only a model directory gives an image transform, or a tokenizer that visnet did not fit."""
    return bool(model.encoding.image_transform or (model.tokenizer and model.tokenizer.unit is None))


def _prompt_output(window: MainWindow, model: Model, source: Path) -> None:
    workspace = window.workspace

    def save(path: Path) -> None:
        def write(progress: Progress) -> None:
            from visnet.formats.state_dict import write_state_dict

            write_state_dict(model, source, path, progress)

        workspace.jobs.submit(
            f"save {path}", write, lambda _: workspace.show_info(f"Saved {path.name}."), activity="Exporting"
        )

    prompt_save_file(window, "Export State Dict", model.title, {"safetensors": "State dict"}, save)
