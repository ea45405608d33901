"""Common pixel normalizations, and the one that a model uses while its file records none.

Such a model initially takes the same tensors as in its framework, so pixels are normalized as they are read
(`Encoding.pixel_scaling`). Once it is matched to a dataset of pixels, that normalization moves into the
network (`Network.normalization`), so that the dataset can stay uint8.
"""

from dataclasses import dataclass, replace

import numpy as np

from visnet.arrays import Array, Floats
from visnet.data.readers.arrays import is_pixel_data
from visnet.errors import VisnetError, require
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION, PIXEL_NORMALIZATION, Normalization

IMAGENET_CLASS_COUNT = 1000


@dataclass(frozen=True)
class NamedNormalization:
    name: str
    normalization: Normalization
    prior_penalty: float = 0
    """Higher for less common normalizations. At 1 or more, it is not a default candidate."""


def convert_unit_statistics(mean: tuple[float, ...], std: tuple[float, ...]) -> Normalization:
    """Convert statistics of pixels in [0, 1], as torchvision's Normalize takes, to pixels in [0, 255]."""
    mean, std = (tuple(round(255 * each, 4) for each in part) for part in (mean, std))
    return Normalization(mean, std)


def _define_published(title: str, mean: tuple[float, ...], std: tuple[float, ...]) -> NamedNormalization:
    return NamedNormalization(f"standardized as {title}", convert_unit_statistics(mean, std), 0.5)


RANGE_NORMALIZATIONS = {
    "unit": NamedNormalization("0 to 1", PIXEL_NORMALIZATION),
    "symmetric": NamedNormalization("−1 to 1", Normalization((127.5,), (127.5,)), 0.5),
    "none": NamedNormalization("unscaled", NO_NORMALIZATION, 0.5),
    "centered": NamedNormalization("−0.5 to 0.5", Normalization((127.5,), (255.0,)), 1),
    "inverted": NamedNormalization("inverted, 1 to 0", Normalization((255.0,), (-255.0,)), 1.5),
}
PUBLISHED_NORMALIZATIONS = {
    "mnist": _define_published("MNIST", (0.1307,), (0.3081,)),
    "fashion-mnist": _define_published("Fashion-MNIST", (0.2860,), (0.3530,)),
    "cifar-10": _define_published("CIFAR-10", (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    "imagenet": _define_published("ImageNet", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
NAMED_NORMALIZATIONS = RANGE_NORMALIZATIONS | PUBLISHED_NORMALIZATIONS
"""Keyed by the values of --normalize."""
IMAGENET = PUBLISHED_NORMALIZATIONS["imagenet"].normalization


def list_named_normalizations(channel_count: int) -> dict[str, NamedNormalization]:
    """The named normalizations that apply to images with `channel_count` channels."""
    published = PUBLISHED_NORMALIZATIONS.items()
    return RANGE_NORMALIZATIONS | {
        key: each for key, each in published if len(each.normalization.mean) == channel_count
    }


def parse_normalization(text: str, *, is_image: bool) -> Normalization:
    """Parse a key of NAMED_NORMALIZATIONS, or comma-separated means followed by standard deviations.

    For an image, values that are all within ±1 describe pixels in [0, 1].
    """
    if named := NAMED_NORMALIZATIONS.get(text.strip().lower()):
        return named.normalization
    try:
        numbers = [float(word) for word in text.replace("−", "-").replace(",", " ").split()]
    except ValueError:
        numbers = []
    if not numbers or len(numbers) % 2:
        raise VisnetError(
            f"The normalization '{text[:60]}' is neither MEAN,STD nor one of: "
            f"{', '.join(NAMED_NORMALIZATIONS)}."
        )
    mean, std = tuple(numbers[: len(numbers) // 2]), tuple(numbers[len(numbers) // 2 :])
    require(0 not in std, f"The normalization '{text[:60]}' has a standard deviation of 0.")
    return (
        convert_unit_statistics(mean, std)
        if is_image and max(map(abs, numbers)) <= 1
        else Normalization(mean, std)
    )


def format_normalization(normalization: Normalization) -> str:
    """The formula applied to a raw input x: `(x − 33.33) / 78.57`."""
    if max(len(normalization.mean), len(normalization.deviation)) > 1:
        return "(x − mean) / std"
    (mean,), (std,) = normalization.mean, normalization.deviation
    shifted = f"x {'+' if mean < 0 else '−'} {abs(mean):.4g}" if mean else "x"
    return shifted if std == 1 else f"{f'({shifted})' if mean else shifted} / {std:.4g}".replace("-", "−")


def describe_normalization(normalization: Normalization) -> str:
    """The formula and, if there is one, the name: `x / 255 (0 to 1)`."""
    names = (
        f" ({each.name})" for each in NAMED_NORMALIZATIONS.values() if each.normalization == normalization
    )
    return format_normalization(normalization) + next(names, "")


def format_normalization_label(normalization: Normalization) -> str:
    """A short label: the formula or, where that cannot show the values, the name."""
    names = (each.name for each in NAMED_NORMALIZATIONS.values() if each.normalization == normalization)
    formula = format_normalization(normalization)
    return (
        next(names, formula) if normalization == NO_NORMALIZATION or len(normalization.mean) > 1 else formula
    )


def normalize(values: Array, normalization: Normalization) -> Floats:
    normalized: Array = (values - np.array(normalization.mean)) / normalization.deviation
    return normalized.astype(np.float32)


def denormalize(values: Array, normalization: Normalization) -> Floats:
    restored: Array = values * np.array(normalization.deviation) + normalization.mean
    return restored.astype(np.float32)


def with_normalization(model: Model, normalization: Normalization) -> Model:
    """`model` with a normalization that is known, and that no later data changes."""
    network, encoding = (
        replace(model.network, normalization=normalization),
        replace(model.encoding, pixel_scaling=None),
    )
    example = model.example
    if example is not None and model.encoding.pixel_scaling:  # The raw input becomes pixels.
        example = denormalize(example, model.encoding.pixel_scaling)
    return replace(model, network=network, encoding=encoding, scaling_known=True, example=example)


def has_unknown_normalization(model: Model) -> bool:
    """Whether `model` is trained, and its pixel normalization is neither recorded nor inferred."""
    return not (model.scaling_known or model.untrained) and model.encoding.pixel_scaling is None


def uses_imagenet_convention(model: Model) -> bool:
    """PyTorch's model zoos agree on ImageNet's normalization. Keras's, whose channels come last, do not."""
    graph = model.network.graph
    sizes = graph.input_shape[-1], graph.output_shape[-1]
    return model.axes.input_channels_first and sizes == (3, IMAGENET_CLASS_COUNT)


def get_read_normalization(model: Model) -> Normalization:
    """The map from pixels in [0, 255] to the model's raw input, before the network's normalization."""
    if model.encoding.pixel_scaling:
        return model.encoding.pixel_scaling
    if not model.scaling_known and model.network.normalization == NO_NORMALIZATION:
        return IMAGENET if uses_imagenet_convention(model) else PIXEL_NORMALIZATION
    black, white = model.encoding.pixel_range
    step = 255 / (white - black or 1)
    return Normalization((-black * step,), (step,))


def get_pixel_normalization(model: Model) -> Normalization:
    """The composed map from pixels in [0, 255] to the first layer's input."""
    first, second = get_read_normalization(model), model.network.normalization
    if NO_NORMALIZATION in (first, second):
        return second if first == NO_NORMALIZATION else first
    mean = np.add(first.mean, np.multiply(second.mean, first.deviation))
    return Normalization(tuple(mean.tolist()), tuple(np.multiply(first.deviation, second.deviation).tolist()))


def with_inferred_normalization(model: Model, normalization: Normalization) -> Model:
    """`model` with an inferred pixel normalization. Its raw input stays pixels, or stays tensors."""
    if (
        get_read_normalization(model) != NO_NORMALIZATION
        or model.network.normalization == normalization == NO_NORMALIZATION
    ):
        return replace(model, encoding=replace(model.encoding, pixel_scaling=normalization))
    return _with_network_normalization(
        replace(model, encoding=replace(model.encoding, pixel_scaling=NO_NORMALIZATION)), normalization
    )


def clear_inferred_normalization(model: Model) -> Model:
    """`model` as loaded from its file, without an inferred normalization."""
    return _with_network_normalization(
        replace(model, encoding=replace(model.encoding, pixel_scaling=None)), NO_NORMALIZATION
    )


def with_pixel_input(model: Model) -> Model:
    """`model` with its normalization of pixels moved into the network, so that its raw input is pixels."""
    encoding = replace(model.encoding, pixel_scaling=model.encoding.pixel_scaling and NO_NORMALIZATION)
    return _with_network_normalization(replace(model, encoding=encoding), get_pixel_normalization(model))


def finalize_normalization(model: Model, inputs: Array) -> Model:
    """`model` after training on `inputs`: it records the normalization that it was trained with.

    Float images do not determine the original pixel range, so an unknown normalization stays unknown.
    """
    packing = model.network.graph.input_packing
    has_float_images = any(
        each.ndim > 2 and not (is_pixel_data(each) if packing.is_packed else each.dtype == np.uint8)
        for each in packing.unpack(inputs).values()
    )
    if model.scaling_known or (has_float_images and has_unknown_normalization(model)):
        return model
    return (
        with_normalization(model, model.network.normalization)
        if inputs.dtype == np.uint8
        else replace(model, scaling_known=True)
    )


def _with_network_normalization(model: Model, normalization: Normalization) -> Model:
    """The example changes so that the first layer receives the same values for it."""
    previous, example = model.network.normalization, model.example
    if normalization == previous:
        return model
    example = None if example is None else denormalize(normalize(example, previous), normalization)
    return replace(model, network=replace(model.network, normalization=normalization), example=example)
