"""Decodes image files, and converts images to a network's input shape."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from visnet.arrays import Array
from visnet.data.images.bit_depth import (
    NO_BIT_DEPTHS,
    BitDepths,
    get_declared_bit_depth,
    has_16_bit_color,
    reduce_to_8_bits,
    select_low_bytes,
)
from visnet.errors import VisnetError
from visnet.model.image_transform import ImageTransform
from visnet.model.model import Model

ImageShape = tuple[int, int, int]
"""Height, width and channels."""

IMAGE_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
"""By the number of channels."""
MIN_INPUT_SIDE = 640
"""A single input image is decoded at no less than this, which its preview and digit centering need."""
MAX_ASPECT_RATIO = 32
"""A thinner image loses its ends before its shorter side is scaled up, which bounds the memory."""
_EXCLUDED_FORMATS = {"EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF"}
"""Pillow decodes EPS by running Ghostscript. It identifies the others, but has no portable decoder."""
_NOTES_KEY = "visnet.notes"


class UnreadableImageError(VisnetError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path.name} could not be read as an image: {reason}. Try a PNG or JPEG copy.")
        self.reason = reason


@dataclass(frozen=True, eq=False)
class DecodedImage:
    image: Image.Image
    """Upright, in mode L, RGB or RGBA."""
    bit_depths: BitDepths = NO_BIT_DEPTHS
    """The original bit depths, if the samples had more than 8 bits."""


@cache
def list_image_formats() -> tuple[str, ...]:
    """Pillow's names. Formats without a signature come last, since they can mistake other files."""
    Image.init()
    formats = (name for name in Image.ID if name not in _EXCLUDED_FORMATS)
    return tuple(sorted(formats, key=lambda name: Image.OPEN[name][1] is None))


@cache
def list_image_suffixes() -> tuple[str, ...]:
    formats = (*list_image_formats(), "MPO")  # The JPEG reader opens MPO files.
    return tuple(sorted(suffix for suffix, name in Image.registered_extensions().items() if name in formats))


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in list_image_suffixes()


def has_image_header(path: Path) -> bool:
    """Whether Pillow identifies the content of `path`, whatever its suffix."""
    try:
        with path.open("rb") as stream:
            _parse_header(stream)
    except Exception:  # See decode_image.
        return False
    return True


def open_image(path: Path, model: Model | None = None) -> Image.Image:
    """One input image, decoded at the size and the bit depth that `model` needs. See `get_image_notes`."""
    min_side: int | None = MIN_INPUT_SIDE
    min_depths = NO_BIT_DEPTHS
    if model is not None:
        shape = model.network.graph.input_shape
        min_side = max(MIN_INPUT_SIDE, 2 * (max(shape) if len(shape) > 1 else math.isqrt(shape[0])))
        min_side = None if model.encoding.image_transform else min_side
        min_depths = get_model_bit_depths(model)
    decoded = decode_image(path, min_side, min_depths)
    decoded.image.info[_NOTES_KEY] = decoded.bit_depths.format_notes()
    return decoded.image


def get_image_notes(image: Image.Image) -> tuple[str, ...]:
    """What `open_image` inferred about the file that `image` came from."""
    return tuple(image.info.get(_NOTES_KEY, ()))


def get_model_bit_depths(model: Model) -> BitDepths:
    """The bit depths of `model`'s training images, so that a dark input's depth is not underestimated."""
    return BitDepths(integer=min(32, model.encoding.image_bit_depth or 0))


def decode_image(path: Path, min_side: int | None, min_depths: BitDepths = NO_BIT_DEPTHS) -> DecodedImage:
    """A JPEG is decoded at 1/2, 1/4 or 1/8 scale if both sides keep `min_side` pixels.

    None decodes it at full size, as the frameworks do.
    """
    try:
        with path.open("rb") as stream:
            return _decode_stream(stream, min_side, min_depths)
    except UnidentifiedImageError:
        reason = "it is in no image format that visnet recognizes" if path.stat().st_size else "it is empty"
    except Image.DecompressionBombError as error:
        reason = str(error).partition(",")[0].lower()
    except MemoryError:
        reason = "there is not enough memory to decode it"
    except Exception as error:  # Pillow's decoders share no exception class.
        reason = getattr(error, "strerror", None) or str(error)[:200].rstrip(".") or type(error).__name__
    raise UnreadableImageError(path, reason)


def _parse_header(stream: BinaryIO) -> ImageFile.ImageFile:
    """Parse the header only."""
    return Image.open(stream, formats=list_image_formats())


def _decode_stream(stream: BinaryIO, min_side: int | None, min_depths: BitDepths) -> DecodedImage:
    image_file = _parse_header(stream)
    if min_side:
        image_file.draft(None, (min_side, min_side))
    min_depths |= BitDepths(integer=get_declared_bit_depth(image_file))
    is_16_bit_color = has_16_bit_color(image_file)
    ImageOps.exif_transpose(image_file, in_place=True)
    if is_16_bit_color:
        # Pillow's high bytes are already the result for 16 significant bits.
        color_maximum = np.asarray(image_file)[..., :3].max()
        if min_depths.integer >= 16 or color_maximum >= 2 ** (14 - 8):
            return DecodedImage(_convert_mode(image_file), BitDepths(integer=max(16, min_depths.integer)))
        low_bytes = _parse_header(stream)
        select_low_bytes(low_bytes)
        ImageOps.exif_transpose(low_bytes, in_place=True)
        samples = np.asarray(image_file, np.uint16) << 8 | np.asarray(low_bytes)
        return DecodedImage(*reduce_to_8_bits(samples, min_depths))
    if image_file.mode.startswith("I") or image_file.mode == "F":
        return DecodedImage(*reduce_to_8_bits(np.asarray(image_file), min_depths))
    return DecodedImage(_convert_mode(image_file))


def _convert_mode(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def convert_channels(image: Image.Image, channels: int) -> Image.Image:
    """Composite transparent pixels on white, or on black if the opaque pixels are light."""
    if image.mode == "RGBA" and channels != 4:
        gray, alpha = np.asarray(image.convert("L")), np.asarray(image.getchannel("A"))
        is_light = alpha.any() and np.average(gray, weights=alpha) > 200
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black" if is_light else "white"), image)
    return image.convert(IMAGE_MODES[channels])


def resize_and_crop(image: Image.Image, shape: ImageShape, transform: ImageTransform | None = None) -> Array:
    """uint8 pixels of `shape`. Without a `transform`, the largest central region of that aspect ratio."""
    height, width, channels = shape
    image = convert_channels(image, channels)
    if transform is None:
        return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)).reshape(shape)
    if transform.keeps_aspect_ratio and max(image.size) > (limit := MAX_ASPECT_RATIO * min(image.size)):
        image = ImageOps.fit(image, (min(image.width, limit), min(image.height, limit)))
    resized = transform.compute_resized_size(image.height, image.width)
    top, left = transform.compute_offset(resized)
    scaled = image.resize(resized[::-1], Image.Resampling[transform.interpolation.upper()])
    return np.asarray(scaled.crop((left, top, left + width, top + height))).reshape(shape)


def get_image_transform(model: Model, shape: ImageShape) -> ImageTransform | None:
    """The model's own, unless it is for another size than `shape`."""
    transform = model.encoding.image_transform
    return transform if transform and transform.size == shape[:2] else None


def infer_square_shape(count: int) -> ImageShape | None:
    """The shape of the square gray or color image that has `count` values, if there is one."""
    for channels in (1, 3):
        side = math.isqrt(count // channels)
        if side * side * channels == count:
            return side, side, channels
    return None
