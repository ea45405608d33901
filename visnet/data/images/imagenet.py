"""What a model of photos can take from the bundled files: an example, and ImageNet's class names."""

from dataclasses import replace
from functools import cache

from visnet.data.images.decode import open_image
from visnet.data.images.preprocess import get_image_shape, preprocess_image, to_raw_sample
from visnet.data.normalization import IMAGENET_CLASS_COUNT
from visnet.errors import require
from visnet.files import get_resource_path
from visnet.model.model import Model

EXAMPLE_PHOTO = "data/coffee.jpg"
MIN_PHOTO_SIDE = 96


@cache
def read_imagenet_names() -> tuple[str, ...]:
    """The ILSVRC 2012 classes, in the order of their WordNet ids."""
    return tuple(get_resource_path("data/imagenet-classes.txt").read_text(encoding="utf-8").splitlines())


def has_imagenet_output(model: Model) -> bool:
    graph = model.network.graph
    sizes = [size for size in graph.output_shape if size != 1]
    return len(graph.outputs) == 1 and sizes == [IMAGENET_CLASS_COUNT] and graph.output_shape[-1] > 1


def with_imagenet_names(model: Model) -> Model:
    require(
        has_imagenet_output(model),
        f"ImageNet's names need one output of {IMAGENET_CLASS_COUNT:,} values, which {model.title} lacks.",
    )
    return replace(model, class_names=read_imagenet_names())


def takes_photos(model: Model) -> bool:
    """Whether its input is a color image that is large enough for a photo to be recognizable."""
    shape = get_image_shape(model)
    return shape is not None and shape[2] == 3 and min(shape[:2]) >= MIN_PHOTO_SIDE


def with_example_photo(model: Model) -> Model:
    """`model` with the bundled photo as its example, if it takes an image."""
    if get_image_shape(model) is None:
        return model
    pixels = preprocess_image(open_image(get_resource_path(EXAMPLE_PHOTO), model), model).pixels
    example = to_raw_sample(pixels, model)
    return replace(model.bind_sample(example), example=example)
