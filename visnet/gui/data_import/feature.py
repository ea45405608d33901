"""Opening data, by dialog or by dropping it on the window."""

from pathlib import Path

from visnet.data.open import BUILT_IN_TITLES
from visnet.data.options import DataOptions
from visnet.gui.actions import Action
from visnet.gui.inputs.sample_browser import FULL_MNIST
from visnet.gui.main_window import MainWindow
from visnet.workspace.data_import import DataImportController, DatasetLocation
from visnet.workspace.training import TrainingController


def install(window: MainWindow) -> None:
    workspace = window.workspace

    def open_dialog() -> None:
        """Preselect the open dataset, so that its options can be changed."""
        dataset = workspace.dataset.value
        if dataset and dataset.origin:
            source, options = dataset.origin
            show_data_dialog(window, source if source in BUILT_IN_TITLES else Path(source), options)
        else:
            show_data_dialog(window, None)

    def handle_drop(path: Path, is_data: bool) -> bool:
        if is_data:
            show_data_dialog(window, path)
        return is_data

    def uses_sample() -> bool:
        return workspace.dataset.value is not None and workspace.dataset.value.name == "mnist-sample"

    window.drop_handlers.append(handle_drop)
    open_action, _ = window.add_actions(
        "File",
        20,
        Action(
            "Open Data…",
            open_dialog,
            "Open a spreadsheet, an image directory or a built-in dataset",
            ("Ctrl+D",),
            "table",
        ),
        Action(
            FULL_MNIST,
            lambda: workspace.get_controller(DataImportController).load_full_dataset("mnist"),
            "Use all 70,000 digits in place of the sample. They are downloaded once (12 MB).",
            is_enabled=uses_sample,
        ),
    )
    open_action.setIconText("Data")
    window.add_tools(10, open_action, show_text=True)


def show_data_dialog(
    window: MainWindow, source: DatasetLocation | None, options: DataOptions | None = None
) -> None:
    from visnet.gui.data_import.dialog import DataDialog

    window.workspace.get_controller(TrainingController).pause()
    if source is not None:
        window.workspace.get_controller(DataImportController).set_source(source, options)
    DataDialog(window).open()
