"""How a directory's framework resizes, crops and normalizes an image."""

import math
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec

from visnet.data.normalization import IMAGENET, convert_unit_statistics
from visnet.formats.huggingface.config import Config, Count
from visnet.formats.huggingface.directory import read_json
from visnet.model.image_transform import ImageTransform, Interpolation
from visnet.model.network import Normalization

PREPROCESSOR_NAME = "preprocessor_config.json"
_PILLOW_FILTERS: dict[int, Interpolation] = dict(enumerate(get_args(Interpolation)))
_CONVNEXT_SQUASH_SIDE = 384
"""From this size on, ConvNextImageProcessor resizes to a square without cropping."""
_Fraction = Annotated[float, msgspec.Meta(ge=0.01, le=1)]

ImagePreprocessing = tuple[ImageTransform | None, Normalization]


def read_timm_preprocessing(config: Config) -> ImagePreprocessing:
    """What timm's `resolve_data_config` and `create_transform` give for evaluation."""
    settings = config.get_section("pretrained_cfg")
    settings.require_defaults(crop_border_pixels=0, label_offset=0)
    _, height, width = settings.get("input_size", (3, 224, 224), tuple[Count, Count, Count])
    fraction = settings.get("crop_pct", 0.875, _Fraction)
    transform = ImageTransform(
        (height, width),
        (math.floor(height / fraction), math.floor(width / fraction)),
        settings.get_choice("crop_mode", "center", {"center": True, "squash": False}),
        settings.get_choice("interpolation", "bicubic", {name: name for name in _PILLOW_FILTERS.values()}),
        rounds_offset=True,
    )
    if transform.keeps_aspect_ratio and height != width:
        settings.refuse("input_size", "With crop_mode=center it must be square.")
    mean, std = (
        _read_statistic(settings, key, tuple(each / 255 for each in default))
        for key, default in (("mean", IMAGENET.mean), ("std", IMAGENET.deviation))
    )
    return transform, convert_unit_statistics(mean, std)


def read_image_processor(directory: Path, model_type: str) -> ImagePreprocessing | None:
    """None if the directory does not record it."""
    settings = Config(read_json(directory, PREPROCESSOR_NAME), PREPROCESSOR_NAME)
    if not settings.values:
        return None
    key = "image_processor_type" if settings.values.get("image_processor_type") else "feature_extractor_type"
    name = settings.get(key, "ConvNext" if model_type == "resnet" else "ViT")
    for suffix in ("Fast", "Pil", "ImageProcessor", "FeatureExtractor"):
        name = name.removesuffix(suffix)
    if name not in ("ViT", "DeiT", "ConvNext"):
        settings.refuse(key, "It implements the image processors of ViT, DeiT and ConvNext.")
    settings.require_defaults(do_pad=False)
    transform = _read_transform(settings, name) if settings.get("do_resize", True) else None
    if transform is None:
        settings.require_defaults(do_center_crop=False)
    return transform, _read_normalization(settings)


def _read_transform(settings: Config, processor: str) -> ImageTransform:
    default_side = {"ViT": 224, "DeiT": 256, "ConvNext": 384}[processor]
    resized, keeps_aspect_ratio = _read_size(settings, "size", default_side)
    size = resized
    if processor == "ConvNext":
        keeps_aspect_ratio = size[0] < _CONVNEXT_SQUASH_SIDE
        side = int(size[0] / settings.get("crop_pct", 224 / 256, _Fraction))
        resized = (side, side) if keeps_aspect_ratio else size
        settings.require_defaults(do_center_crop=False)
    elif settings.get("do_center_crop", processor == "DeiT"):
        size, _ = _read_size(settings, "crop_size", 224)
        if size[0] > resized[0] or size[1] > resized[1]:
            settings.refuse("crop_size", "It exceeds the size, and visnet does not pad.")
    elif keeps_aspect_ratio:
        settings.refuse("size", "Without do_center_crop it needs a height and a width.")
    interpolation = settings.get_choice("resample", 2 if processor == "ViT" else 3, _PILLOW_FILTERS)
    return ImageTransform(size, resized, keeps_aspect_ratio, interpolation)


def _read_size(settings: Config, key: str, default: int) -> tuple[tuple[int, int], bool]:
    """The height and the width, and whether they stand for the shortest edge."""
    if not isinstance(settings.values.get(key), dict):
        return settings.get_pair(key, default), False
    section = settings.get_section(key)
    keys = {name for name, value in section.values.items() if value is not None}
    if keys == {"shortest_edge"}:
        return section.get_pair("shortest_edge", default), True
    if keys != {"height", "width"}:
        settings.refuse(key)
    return (section.get_count("height", default), section.get_count("width", default)), False


def _read_normalization(settings: Config) -> Normalization:
    """(pixel * rescale_factor - image_mean) / image_std, as statistics of the pixel itself."""
    factor_type: Any = Annotated[float, msgspec.Meta(gt=0)]
    factor = settings.get("rescale_factor", 1 / 255, factor_type) if settings.get("do_rescale", True) else 1.0
    statistics: list[tuple[float, ...]] = [(0.0,), (1.0,)]
    if settings.get("do_normalize", True):
        statistics = [_read_statistic(settings, key, (0.5,)) for key in ("image_mean", "image_std")]
    return convert_unit_statistics(*(tuple(each / factor / 255 for each in part) for part in statistics))


def _read_statistic(settings: Config, key: str, default: tuple[float, ...]) -> tuple[float, ...]:
    """One value for each channel, or one for all if they are equal."""
    value: float | tuple[float, ...] = settings.get(key, default, float | tuple[float, ...])
    values = value if isinstance(value, tuple) else (value,)
    return values[:1] if len(set(values)) == 1 else values
