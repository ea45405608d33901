"""The Input panel, and the actions that load an input or class names."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication, QImage
from PySide6.QtWidgets import QHBoxLayout, QWidget

from visnet.data.images.decode import has_image_suffix, list_image_suffixes
from visnet.data.images.imagenet import EXAMPLE_PHOTO, has_imagenet_output, read_imagenet_names, takes_photos
from visnet.data.images.preprocess import get_effective_normalization, get_image_shape
from visnet.data.inputs import parse_input_text
from visnet.data.normalization import format_normalization_label, has_unknown_normalization
from visnet.errors import VisnetError, require
from visnet.files import get_resource_path
from visnet.gui.actions import Action
from visnet.gui.dialogs import prompt_open_file
from visnet.gui.inputs.panel import InputPanel
from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import create_link
from visnet.progress import Progress
from visnet.workspace.documents import DocumentController
from visnet.workspace.images import ImageInputController
from visnet.workspace.loading import LoadedDocument
from visnet.workspace.sample import InputSample
from visnet.workspace.text_input import TextInputController
from visnet.workspace.workspace import Workspace

IMAGENET_ACTION = "Use ImageNet Class Names"


def install(window: MainWindow) -> None:
    workspace = window.workspace
    images = workspace.get_controller(ImageInputController)

    def has_data() -> bool:
        return workspace.dataset.value is not None

    def handle_drop(path: Path, _is_data: bool) -> bool:
        if is_input := has_image_suffix(path) or path.suffix.lower() == ".npy":
            images.open_file(path)
        return is_input

    def prompt_image() -> None:
        # Listing the suffixes imports every Pillow plugin, so it is kept out of the launch.
        patterns = " ".join(f"*{suffix}" for suffix in (*list_image_suffixes(), ".npy"))
        prompt_open_file(window, "Open an Image", [f"Images and arrays ({patterns})"], images.open_file)

    window.drop_handlers.append(handle_drop)
    window.add_actions(
        "Input",
        20,
        Action(
            "Open Image…",
            prompt_image,
            "Use an image or a .npy file as the input",
            icon="image",
        ),
        Action(
            "Paste Input",
            partial(_paste_input, workspace),
            "Use a copied image, or a copied row of a spreadsheet, as the input",
            ("Ctrl+V",),
            "clipboard",
        ),
    )
    window.add_actions(
        "Network",
        10,
        Action(
            "Load Class Names…",
            partial(
                prompt_open_file,
                window,
                "Load Class Names",
                ["Text (*.txt *.names *.csv)"],
                partial(_load_class_names, workspace),
            ),
            "Name the outputs from a text file, one name a line",
        ),
        Action(
            IMAGENET_ACTION,
            partial(_use_imagenet_names, workspace),
            "Name 1,000 outputs after ImageNet's classes, in their standard order",
            is_enabled=lambda: has_imagenet_output(workspace.model.value),
        ),
    )
    documents = workspace.get_controller(DocumentController)
    documents.document_replaced.connect(lambda loaded: _complete_image_model(workspace, loaded))
    panel = InputPanel(window)
    browser = panel.browser
    window.add_actions(
        "Input",
        10,
        Action("Previous Sample", browser.show_previous, shortcuts=("Alt+Left",), is_enabled=has_data),
        Action("Next Sample", browser.show_next, shortcuts=("Alt+Right",), is_enabled=has_data),
        Action("Random Sample", browser.show_random, shortcuts=("Alt+R",), is_enabled=has_data),
    )
    _add_normalization_link(window, window.add_panel("Input", panel, "left").titleBarWidget())


def _add_normalization_link(window: MainWindow, heading: QWidget) -> None:
    normalization_link = create_link(
        "Input normalization",
        "What the network receives for a raw value x. Click to change it.",
        lambda: window.bound_actions["Input Normalization…"].trigger(),
    )
    row = QHBoxLayout(heading)
    row.setContentsMargins(0, 0, 0, 0)
    row.addWidget(normalization_link, alignment=Qt.AlignmentFlag.AlignRight)

    def refresh() -> None:
        model = window.workspace.model.value
        normalization_link.setHidden(
            model.network.graph.input_spec.is_integer or len(model.network.graph.inputs) > 1
        )
        is_assumed = has_unknown_normalization(model) and get_image_shape(model) is not None
        normalization_link.setText(
            format_normalization_label(get_effective_normalization(model)) + ", assumed" * is_assumed
        )

    window.workspace.model.changed.connect(refresh)
    refresh()


def _paste_input(workspace: Workspace) -> None:
    copied, images = QGuiApplication.clipboard().mimeData(), workspace.get_controller(ImageInputController)
    if copied and (files := [url.toLocalFile() for url in copied.urls() if url.isLocalFile()]):
        images.open_file(Path(files[0]))
    elif copied and copied.hasImage() and not _is_row(copied.text()):
        image = QGuiApplication.clipboard().image().convertToFormat(QImage.Format.Format_RGBA8888)
        if image.isNull():
            raise VisnetError("The copied image could not be read. Save it as a file, and open that.")
        images.set_image(Image.frombytes("RGBA", (image.width(), image.height()), bytes(image.constBits())))
    elif copied and copied.text() and workspace.model.value.tokenizer:
        workspace.get_controller(TextInputController).set_text(copied.text())
    elif copied and copied.text().strip():
        batch = parse_input_text(copied.text(), workspace.model.value, workspace.show_info)
        workspace.model.value.bind_sample(batch[0])  # Refuses a length that the network cannot run.
        workspace.sample.set(InputSample(batch[0].astype(np.float32)))
    else:
        raise VisnetError("There is nothing to paste. Copy an image or a row of values first.")


def _is_row(text: str) -> bool:
    """Spreadsheets put an image of the copied cells on the clipboard, beside their text."""
    return "\t" in text


def _complete_image_model(workspace: Workspace, loaded: LoadedDocument) -> None:
    """Give a model of photos an input if it has none, and offer it ImageNet's names."""
    model = loaded.model
    if loaded.dataset or loaded.lesson or not takes_photos(model):
        return
    if model.example is None:
        workspace.get_controller(ImageInputController).set_image(get_resource_path(EXAMPLE_PHOTO))
    if has_imagenet_output(model) and model.class_names[:1] in ((), ("0",), ("LABEL_0",)):
        action = IMAGENET_ACTION, partial(_use_imagenet_names, workspace)
        workspace.show_info("Its 1,000 outputs have no names. They may be ImageNet's classes.", action)


def _use_imagenet_names(workspace: Workspace) -> None:
    def apply_names(names: tuple[str, ...]) -> None:
        if has_imagenet_output(workspace.model.value):
            _set_class_names(workspace, names)

    workspace.jobs.submit("class names", lambda _: read_imagenet_names(), apply_names)


def _set_class_names(workspace: Workspace, names: tuple[str, ...]) -> None:
    workspace.edit("Class Names", replace(workspace.model.value, class_names=names))


def _load_class_names(workspace: Workspace, path: Path) -> None:
    require(
        len(workspace.network.graph.outputs) == 1, "Several outputs take their class names from the data."
    )
    class_count = max(2, workspace.network.graph.output_shape[-1])

    def read_names(progress: Progress) -> tuple[str, ...]:
        from visnet.data.readers.text_file import read_class_names

        return read_class_names(path, class_count)

    workspace.jobs.submit("open", read_names, partial(_set_class_names, workspace))
