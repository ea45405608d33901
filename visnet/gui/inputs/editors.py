"""Chooses the editor for each input of the network."""

import math

from PySide6.QtWidgets import QVBoxLayout, QWidget

from visnet.data.images.preprocess import get_image_shape
from visnet.gui.inputs.fields import FeatureFields, get_input_columns
from visnet.gui.inputs.grid import InputGrid
from visnet.gui.inputs.image_editor import ImageEditor
from visnet.gui.inputs.text_editor import TextEditor
from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import ElidedLabel, set_role
from visnet.model.network import PIXEL_NORMALIZATION
from visnet.workspace.view_state import ViewStateController

MAX_FIELD_COUNT = 100
MAX_GRID_ELEMENTS = 49
"""Per channel. An image this small is shown as a table, unless its normalization is that of pixels."""
MAX_PART_HEIGHT = 126
"""For an image or a table that is one of several inputs."""

type InputEditor = FeatureFields | InputGrid | ImageEditor | TextEditor | EditorList


class EditorList(QWidget):
    """One editor for each of several inputs, under the input's name."""

    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        names = window.workspace.network.graph.input_packing.shapes
        self.editors = {name: _create_input_editor(window, name) for name in names}
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(3)
        for name, editor in self.editors.items():
            # A field's own label has the input's name.
            if not isinstance(editor, FeatureFields):
                heading = ElidedLabel(name)
                set_role(heading, "muted")
                column.addWidget(heading)
                editor.setFixedHeight(min(MAX_PART_HEIGHT, editor.sizeHint().height()))
            column.addWidget(editor)

    def refresh(self) -> None:
        for editor in self.editors.values():
            editor.refresh()


def create_editor(window: MainWindow) -> InputEditor:
    model = window.workspace.model.value
    if model.network.graph.input_packing.is_packed:
        return EditorList(window)
    return (
        TextEditor(window)
        if model.tokenizer
        else _create_input_editor(window, model.network.graph.input.name)
    )


def _create_input_editor(window: MainWindow, name: str) -> FeatureFields | InputGrid | ImageEditor:
    model = window.workspace.model.value.select_input(name)
    shape, image_shape = model.network.graph.input_shape, get_image_shape(model)
    if image_shape and (
        math.prod(image_shape[:2]) > MAX_GRID_ELEMENTS or model.network.normalization == PIXEL_NORMALIZATION
    ):
        return ImageEditor(window, name, image_shape)
    if len(shape) == 1 and 0 < (len(model.encoding.columns) or shape[0]) <= MAX_FIELD_COUNT:
        textbook_names = window.workspace.get_controller(ViewStateController).state.textbook_names
        columns = get_input_columns(window.workspace.model.value, name, textbook_names)
        return FeatureFields(window.workspace, name, columns)
    return InputGrid(window, name)
