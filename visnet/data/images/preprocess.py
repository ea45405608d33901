"""Preprocesses an image for a model: channels, polarity, size and normalization."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image

from visnet.arrays import Array, Floats, format_shape
from visnet.data.images.decode import (
    IMAGE_MODES,
    ImageShape,
    convert_channels,
    get_image_notes,
    get_image_transform,
    infer_square_shape,
    resize_and_crop,
)
from visnet.data.images.digits import DigitStages, center_digit, is_dark_on_light, remove_background
from visnet.data.normalization import denormalize, get_pixel_normalization, get_read_normalization, normalize
from visnet.data.readers.arrays import MIN_PIXEL_COUNT
from visnet.errors import VisnetError
from visnet.model.model import Model
from visnet.model.network import PIXEL_NORMALIZATION, Normalization

MNIST_SHAPE = (28, 28, 1)
MAX_DRAWING_SIDE = 560
MAX_OPEN_SIDE = 512
"""A larger image is scaled down even for a network that takes any size."""


@dataclass(frozen=True, eq=False)
class PreprocessedImage:
    pixels: Array
    """[height, width, channels] uint8."""
    inverted: bool
    stages: DigitStages | None
    """Present if it was centered as a digit."""
    notes: tuple[str, ...]


def get_image_shape(model: Model) -> ImageShape | None:
    """The image shape of the model's input, flattened or not. None if the input is not an image."""
    spec = model.network.graph.input_spec
    if spec.is_integer or spec.is_sequence or model.network.graph.input_packing.is_packed:
        return None
    match spec.shape:
        case (height, width, channels) if channels in IMAGE_MODES:
            return height, width, channels
        case (height, width) if spec.is_image:
            return height, width, 1
        case (count,) if count >= MIN_PIXEL_COUNT and (
            not model.feature_names or model.network.normalization == PIXEL_NORMALIZATION
        ):
            return infer_square_shape(count)
    return None


def expects_digits(model: Model) -> bool:
    """Whether the metadata or the shapes of `model` indicate that it was trained on MNIST."""
    if model.data_name:
        return model.data_name.startswith("mnist")
    has_digit_classes = model.network.graph.output_shape[-1] == 10 and all(
        name.isdigit() for name in model.class_names
    )
    return get_image_shape(model) == MNIST_SHAPE and has_digit_classes and expects_light_on_dark(model)


def expects_light_on_dark(model: Model) -> bool:
    """If `model` records no polarity, light on dark is assumed for MNIST's input shape."""
    shape, recorded = get_image_shape(model), model.encoding.light_on_dark
    return shape is not None and shape[2] == 1 and (shape == MNIST_SHAPE if recorded is None else recorded)


def is_pixel_batch(batch: Array, model: Model) -> bool:
    """Whether `batch` contains uint8 images for `model`, as opposed to raw input values."""
    return batch.dtype == np.uint8 and get_image_shape(model) is not None


def get_effective_normalization(model: Model) -> Normalization:
    """The normalization to show: if pixels are normalized as they are read, the whole map."""
    is_read_normalized = not model.scaling_known or model.encoding.pixel_scaling is not None
    is_composed = is_read_normalized and get_image_shape(model) is not None
    return get_pixel_normalization(model) if is_composed else model.network.normalization


def to_input_shape(pixels: Array, model: Model) -> Array:
    """Reshape a preprocessed image to a sample of `model`."""
    graph = model.network.graph
    return pixels.reshape(
        pixels.shape[: len(graph.input_shape)] if _has_open_size(model) else graph.input_shape
    )


def _has_open_size(model: Model) -> bool:
    spec = model.network.graph.input_spec
    return spec.is_image and spec.dims != spec.shape


def _choose_image_shape(image: Image.Image, model: Model, shape: ImageShape) -> ImageShape:
    """The image's own size, up to MAX_OPEN_SIDE, if `model` follows it and can run it. Otherwise `shape`."""
    if (transform := model.encoding.image_transform) and _has_open_size(model):
        return *transform.size, shape[2]
    if not (model.encoding.follows_image_size and _has_open_size(model)):
        return shape
    scale, graph = min(1, MAX_OPEN_SIDE / max(image.size)), model.network.graph
    height, width = (max(1, round(side * scale)) for side in (image.height, image.width))
    with suppress(VisnetError):
        graph.bind(**graph.infer_sizes((height, width, *graph.input_shape[2:])))
        return height, width, shape[2]
    return shape


def to_raw_sample(pixels: Array, model: Model) -> Floats:
    """uint8 pixels in the shape and the range of the model's own raw input."""
    return normalize(to_input_shape(pixels, model), get_read_normalization(model))


def to_pixels(values: Floats, model: Model) -> Array:
    """Convert a raw sample to uint8 pixels: the inverse of `to_raw_sample`."""
    levels = np.rint(np.nan_to_num(denormalize(values, get_read_normalization(model))))
    return levels.clip(0, 255).astype(np.uint8).reshape(get_image_shape(model) or ())


def preprocess_image(
    image: Image.Image, model: Model, invert: bool | None = None, center: bool | None = None
) -> PreprocessedImage:
    """If `invert` or `center` is None, it is inferred from the model's training data."""
    shape = get_image_shape(model)
    if shape is None:
        expected = format_shape(model.network.graph.input_shape)
        raise VisnetError(f"This network takes {expected} values, not an image. Give numbers or a .npy file.")
    height, width, channels = shape = _choose_image_shape(image, model, shape)
    notes = list(get_image_notes(image))
    needs_resize = image.size != (width, height)
    image = convert_channels(image, channels)
    if invert is None:
        invert = expects_light_on_dark(model) and is_dark_on_light(np.asarray(image))
    if center is None:
        center = expects_digits(model) and needs_resize
    if invert:
        image = image.point(lambda level: 255 - level)
        notes.append("The image was inverted, as the network expects light on dark.")
    if center and channels == 1:
        image.thumbnail((MAX_DRAWING_SIDE, MAX_DRAWING_SIDE))
        stages = center_digit(remove_background(np.asarray(image)), height, width)
        notes.append("The image was cropped, scaled and centered as MNIST's digits are.")
        return PreprocessedImage(stages.centered[..., None], invert, stages, tuple(notes))
    if transform := get_image_transform(model, shape):
        notes.append(f"The image was {transform.describe()}, as the model specifies.")
    elif needs_resize:
        notes.append(f"The image was center-cropped and scaled to {height}x{width}.")
    return PreprocessedImage(resize_and_crop(image, shape, transform), invert, None, tuple(notes))
