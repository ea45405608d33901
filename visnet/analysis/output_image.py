"""An output that is an image, or a segmentation mask of the input image."""

import math
from dataclasses import dataclass

import numpy as np

from visnet.analysis.view_input import ViewInput
from visnet.arrays import Array, Indices, Shape
from visnet.model.element import ElementRef
from visnet.model.graph import Graph
from visnet.model.recording import Recording
from visnet.progress import Progress

OUTPUT_IMAGE_VIEW, IMAGE, MASK = "output", "image", "mask"
_PIXEL_RANGES = (0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)
_RANGE_MARGIN = 0.15
"""The fraction of a range by which an unbounded output may overshoot it."""


@dataclass(frozen=True, eq=False)
class OutputImage:
    layer: str
    layer_shape: Shape
    values: Array
    """[row, column, channel]"""
    input_image: Array | None
    limits: tuple[float, float]
    """The values that are drawn as black and as white."""
    classes: Indices | None
    """For a mask, [row, column]."""
    threshold: float
    """A mask of one channel has class 1 above it."""

    def get_element(self, row: int, column: int) -> ElementRef:
        """The channel with the largest value at a pixel."""
        index = np.ravel_multi_index((row, column, self.values[row, column].argmax()), self.values.shape)
        return ElementRef(self.layer, tuple(map(int, np.unravel_index(index, self.layer_shape))))

    def find_pixel(self, element: ElementRef | None) -> tuple[int, int] | None:
        if element is None or element.layer != self.layer or element.tensor or not element.index:
            return None
        row, column, _ = np.unravel_index(
            np.ravel_multi_index(element.index, self.layer_shape), self.values.shape
        )
        return int(row), int(column)

    def list_class_fractions(self) -> list[tuple[int, float]]:
        """Each class of the mask that occurs, with its fraction of the pixels. The largest is first."""
        assert self.classes is not None
        counts = np.bincount(self.classes.ravel())
        return [
            (int(i), counts[i] / self.classes.size) for i in np.argsort(-counts, kind="stable") if counts[i]
        ]


def _is_image(graph: Graph, name: str) -> bool:
    return graph.get_spec(name).is_image and min(graph.shapes[name][:2]) > 1


def _find_input_image(graph: Graph) -> str | None:
    return next((layer.name for layer in graph.inputs if _is_image(graph, layer.name)), None)


def _get_image_shape(graph: Graph, name: str) -> Shape | None:
    """A flat output with as many values as the input image is its reconstruction."""
    shape, source = graph.shapes[name], _find_input_image(graph)
    if _is_image(graph, name):
        return shape
    is_reconstruction = source and shape == (math.prod(graph.shapes[source]),)
    return graph.shapes[source] if source and is_reconstruction and graph.shapes[source][2] == 1 else None


def list_image_outputs(view_input: ViewInput) -> list[str]:
    graph = view_input.model.network.graph
    return [each.name for each in graph.outputs if graph.is_runnable and _list_styles(graph, each.name)]


def _list_styles(graph: Graph, name: str) -> list[str]:
    """The likelier first. A mask must cover the input, and an image has one or three channels."""
    shape, source = _get_image_shape(graph, name), _find_input_image(graph)
    if shape is None:
        return []
    styles = [IMAGE] * (shape[2] in (1, 3))
    if source is None or len(graph.shapes[name]) == 1:
        return styles
    height, width, channels = graph.shapes[source]
    has_scores = graph[name].activation.spec.across_channels or shape[2] < channels
    if not (shape[:2] == (height, width) or (has_scores and shape[0] * width == shape[1] * height)):
        return styles
    return [MASK, *styles] if has_scores else [*styles, MASK]


def is_image_generator(graph: Graph) -> bool:
    """Whether it enlarges something into an image or a mask, unlike a stack of filters."""
    sizes = {
        name: math.prod(shape[:2]) if len(shape) == 3 else shape[-1] for name, shape in graph.shapes.items()
    }
    return graph.is_runnable and any(
        _list_styles(graph, output.name)
        and any(sizes[layer.name] < sizes[output.name] for layer in graph.find_required_layers(output.name))
        for output in graph.outputs
    )


def list_styles(view_input: ViewInput) -> list[str]:
    return _list_styles(view_input.model.network.graph, str(view_input.options["output"]))


def choose_limits(values: Array) -> tuple[float, float]:
    """The usual range of pixels that `values` fill, or else their own."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
    for start, stop in _PIXEL_RANGES:
        margin = _RANGE_MARGIN * (stop - start)
        if start - margin <= low and high <= stop + margin and (stop == 1 or high > stop / 8):
            return start, stop
    return low, max(high, low + 1e-6)


def _get_input_image(recording: Recording) -> Array | None:
    name = _find_input_image(recording.network.graph)
    return None if name is None else recording.before[name]


def compute_output_image(view_input: ViewInput, progress: Progress) -> OutputImage:
    recording, name = view_input.recording, str(view_input.options["output"])
    assert recording
    graph, output = recording.network.graph, recording.after[name]
    values, classes = output.reshape(_get_image_shape(graph, name) or ()), None
    threshold = 0.5 if graph[name].activation.name in ("sigmoid", "hardsigmoid") else 0.0
    if view_input.options["style"] == MASK:
        classes = values.argmax(-1) if values.shape[2] > 1 else (values[..., 0] > threshold).astype(np.intp)
    limits = choose_limits(values)
    return OutputImage(name, output.shape, values, _get_input_image(recording), limits, classes, threshold)
