"""The images of a page's notes. They are stored in the lesson's file, and named after their content."""

import hashlib
import io
import re
from collections.abc import Mapping
from pathlib import Path

from PIL import Image, ImageOps

from visnet.errors import VisnetError, require

MAX_IMAGE_SIDE, MAX_IMAGE_BYTES, MAX_PAGE_IMAGE_COUNT = 1200, 6_000_000, 4
STORED_FORMATS = ("PNG", "JPEG")
IMPORTED_FORMATS = (*STORED_FORMATS, "GIF", "BMP", "TIFF", "WEBP")
IMAGE_REFERENCE = re.compile(r"!\[[^\[\]\n]*\]\((?P<image>image-[0-9a-f]{12})\)")

NoteImages = Mapping[str, bytes]
"""Name → the content of a PNG or JPEG file."""


def compute_image_name(content: bytes) -> str:
    return f"image-{hashlib.sha256(content).hexdigest()[:12]}"


def import_image(path: Path) -> bytes:
    """Return the image upright, within MAX_IMAGE_SIDE, and without metadata such as a photo's location."""
    try:
        with Image.open(path, formats=IMPORTED_FORMATS) as source:
            is_photo = source.format in ("JPEG", "MPO")
            image = ImageOps.exif_transpose(source)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        formats = ", ".join(IMPORTED_FORMATS)
        raise VisnetError(f"Could not read {path.name} as an image. The formats are {formats}.") from error
    if image.mode.startswith("I;16"):  # `convert` would clip it at 255.
        image = image.convert("I").point(lambda level: level / 257)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    image.info.clear()
    stream = io.BytesIO()
    image.save(stream, "JPEG" if is_photo else "PNG", quality=90)
    return stream.getvalue()


def select_referenced_images(notes: str, images: NoteImages) -> dict[str, bytes]:
    return {name: images[name] for name in IMAGE_REFERENCE.findall(notes) if name in images}


def require_valid_images(images: NoteImages) -> None:
    """Only the headers are decoded."""
    require(len(images) <= MAX_PAGE_IMAGE_COUNT, f"A page holds up to {MAX_PAGE_IMAGE_COUNT} images.")
    for content in images.values():
        with Image.open(io.BytesIO(content), formats=STORED_FORMATS) as image:
            require(
                max(image.size) <= MAX_IMAGE_SIDE and len(content) <= MAX_IMAGE_BYTES,
                f"An image has up to {MAX_IMAGE_SIDE:,} pixels a side and {MAX_IMAGE_BYTES:,} bytes.",
            )
