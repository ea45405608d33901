"""The input as an image that is drawn, opened or pasted, and its preprocessing."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from visnet.arrays import Array, Floats, format_shape
from visnet.data.images.decode import open_image
from visnet.data.images.preprocess import (
    PreprocessedImage,
    expects_digits,
    get_image_shape,
    is_pixel_batch,
    preprocess_image,
    to_raw_sample,
)
from visnet.data.inputs import read_input
from visnet.data.normalization import get_read_normalization
from visnet.errors import require
from visnet.model.model import Model
from visnet.model.precision import copy_as_float
from visnet.progress import Progress
from visnet.workspace.changes import ModelChanged
from visnet.workspace.observable import Observable
from visnet.workspace.sample import InputSample
from visnet.workspace.workspace import Workspace

JOB = "input"
PREVIEW_PIXELS = 640


@dataclass(frozen=True, eq=False)
class InputImage:
    image: Image.Image
    preview: Image.Image
    """A thumbnail of at most PREVIEW_PIXELS a side."""
    preprocessed: PreprocessedImage
    is_drawn: bool


class ImageInputController:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.input_image: Observable[InputImage | None] = workspace.create_observable(None)
        """None unless the current sample comes from an image."""
        self.is_centering = workspace.create_observable(False)
        """Whether images are cropped, scaled and centered like MNIST's digits."""
        self._values: Floats | None = None
        self._active_input = ""
        workspace.opened.connect(self._reset)
        workspace.structure_changed.connect(self._reset)
        workspace.sample.changed.connect(self._on_sample_changed)
        workspace.model_changed.connect(self._on_model_changed)

    @property
    def input_name(self) -> str:
        """The input that receives images: the activated one, or else the first that is an image."""
        model = self._workspace.model.value
        names = list(model.network.graph.input_packing.shapes)
        if self._active_input in names:
            return self._active_input
        return next((name for name in names if get_image_shape(model.select_input(name))), names[0])

    @property
    def _model(self) -> Model:
        return self._workspace.model.value.select_input(self.input_name)

    def activate_input(self, name: str) -> None:
        if name != self.input_name:
            self._active_input = name
            self.input_image.set(None)

    def set_drawing(self, drawing: Image.Image) -> None:
        """Preprocess `drawing` synchronously: it is small, and a job would add latency to each stroke."""
        preprocessed = preprocess_image(drawing, self._model, invert=False, center=self.is_centering.value)
        self._show_image(InputImage(drawing, drawing, preprocessed, is_drawn=True))

    def open_file(self, path: Path) -> None:
        """Use an image file, or the first sample of a .npy file, as the input."""
        if path.suffix.lower() != ".npy":
            self.set_image(path)
            return
        model = self._model

        def show_array(batch: Array) -> None:
            if (shape := get_image_shape(model.bind_sample(batch[0]))) and is_pixel_batch(batch, model):
                self.set_image(
                    Image.fromarray(batch[0].reshape(shape if shape[2] > 1 else shape[:2])),
                    invert=False,
                    center=False,
                )
            else:
                self._set_values(copy_as_float(batch[0]))

        self._workspace.jobs.submit(JOB, lambda _: read_input(path, model), show_array)

    def set_image(
        self, source: Path | Image.Image, invert: bool | None = None, center: bool | None = None
    ) -> None:
        """None infers `invert` or `center` as on the command line. Centering requires `is_centering`."""
        model = self._model
        center = center if self.is_centering.value else False

        def load_image(progress: Progress) -> InputImage:
            image = open_image(source, model) if isinstance(source, Path) else source
            preview = image.copy()
            preview.thumbnail((PREVIEW_PIXELS, PREVIEW_PIXELS))
            return InputImage(image, preview, preprocess_image(image, model, invert, center), is_drawn=False)

        self._workspace.jobs.submit(JOB, load_image, self._show_image, activity="Reading the image")

    def set_centering(self, center: bool) -> None:
        self.is_centering.set(center)
        if (input_image := self.input_image.value) and input_image.is_drawn:
            self.set_drawing(input_image.image)
        elif input_image:
            self.set_image(input_image.image, input_image.preprocessed.inverted, center)

    def set_inversion(self, invert: bool) -> None:
        if input_image := self.input_image.value:
            self.set_image(input_image.image, invert, input_image.preprocessed.stages is not None)

    def _show_image(self, input_image: InputImage) -> None:
        self._set_values(to_raw_sample(input_image.preprocessed.pixels, self._model), input_image)

    def _set_values(self, values: Floats, input_image: InputImage | None = None) -> None:
        """Another size is refused before anything changes, if the network cannot run it."""
        workspace, graph = self._workspace, self._workspace.network.graph
        is_resized = values.shape != graph.shapes[self.input_name]
        require(
            not (is_resized and graph.input_packing.is_packed),
            f"Input {self.input_name} is {format_shape(graph.shapes[self.input_name])}. "
            "To give one of several inputs another size, change it in the architecture.",
        )
        values = workspace.replace_input(self.input_name, values)
        workspace.model.value.bind_sample(values)
        self._values = values
        self.input_image.set(input_image)
        workspace.sample.set(InputSample(values))

    def _on_sample_changed(self, sample: InputSample) -> None:
        if sample.values is not self._values:
            self._workspace.jobs.cancel(JOB)
            self.input_image.set(None)

    def _on_model_changed(self, change: ModelChanged) -> None:
        previous, current = map(get_read_normalization, (change.previous_model, self._workspace.model.value))
        is_displayed = self._workspace.sample.value.values is self._values
        if previous != current and is_displayed and (input_image := self.input_image.value):
            self._show_image(input_image)

    def _reset(self) -> None:
        self._workspace.jobs.cancel(JOB)
        if self._workspace.sample.value.values is not self._values:
            self.is_centering.set(expects_digits(self._model))
