"""Diverging color maps centered on zero."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PySide6.QtGui import QColor, QImage

from visnet.arrays import Array

LUT_SIZE = 255
"""Odd, so that zero has its own lookup table entry."""


@dataclass(frozen=True)
class ColorMap:
    """Interpolates `stops` from the most negative value, through zero, to the most positive."""

    stops: tuple[str, ...]

    @cached_property
    def lut(self) -> NDArray[np.uint32]:
        """The lookup table, with each color as 0xAARRGGBB."""
        stop_positions = np.linspace(0, LUT_SIZE - 1, len(self.stops))
        channels = np.array([QColor(stop).toTuple() for stop in self.stops]).T[:3]
        red, green, blue = (np.interp(np.arange(LUT_SIZE), stop_positions, each).round() for each in channels)
        return np.asarray(0xFF000000 + red * 65536 + green * 256 + blue, np.uint32)

    def to_lut_indices(self, values: ArrayLike, limit: float) -> NDArray[np.uint8]:
        """Map `values` to indices into `lut`, clipping at ±`limit`."""
        limit = limit or 1
        scaled = np.minimum(np.maximum(np.asarray(values, np.float32), -limit), limit) / limit
        scaled = np.where(np.isnan(scaled), 0, scaled)
        return np.asarray((scaled + 1) * (LUT_SIZE // 2) + 0.5, np.uint8)

    def to_color(self, value: float, limit: float = 1) -> QColor:
        """The scalar form of `to_lut_indices`. It avoids numpy, which is slow for one number."""
        scaled = 0 if math.isnan(value) else min(max(float(value) / (limit or 1), -1), 1)
        return QColor.fromRgb(int(self.lut[int((scaled + 1) * (LUT_SIZE // 2) + 0.5)]))

    def to_pixels(self, values: ArrayLike, limit: float) -> NDArray[np.uint32]:
        """The color of each of `values`, as 0xAARRGGBB."""
        return self.lut[self.to_lut_indices(values, limit)]

    def to_image(self, values: Array, limit: float) -> QImage:
        """Render a [row, column] array with one pixel per element."""
        return create_image(self.to_pixels(values, limit), QImage.Format.Format_RGB32)


def create_image(pixels: Array, image_format: QImage.Format = QImage.Format.Format_ARGB32) -> QImage:
    """Copy [row, column] `pixels`, each 0xAARRGGBB, into an image."""
    (height, width), rows = pixels.shape, np.ascontiguousarray(pixels, np.uint32)
    return QImage(rows.data, width, height, 4 * width, image_format).copy()


def get_contrast_color(background: QColor) -> QColor:
    """Return near-black or white, whichever contrasts more with `background`."""
    brightness = 0.299 * background.redF() + 0.587 * background.greenF() + 0.114 * background.blueF()
    return QColor("#14181f" if brightness > 0.55 else "#ffffff")


def blend_colors(background: QColor, tint: QColor, fraction: float) -> QColor:
    """The opaque color that lies `fraction` of the way from `background` to `tint`."""
    pairs = zip(background.getRgb(), tint.getRgb(), strict=True)  # type: ignore[call-overload]
    return QColor(*(round(low + (high - low) * fraction) for low, high in pairs))


def apply_opacity(color: QColor, opacity: float) -> QColor:
    return QColor.fromRgbF(color.redF(), color.greenF(), color.blueF(), color.alphaF() * opacity)
