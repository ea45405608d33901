"""The resize and the center crop that a pretrained model's framework applies to an image."""

from dataclasses import dataclass
from typing import Literal

from visnet.errors import require

Interpolation = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
"""In the order of Pillow's numbers for them."""
MAX_RESIZED_SIDE = 16_384


@dataclass(frozen=True)
class ImageTransform:
    """Sizes are (height, width)."""

    size: tuple[int, int]
    """After the crop."""
    resized: tuple[int, int]
    """Before the crop. If `keeps_aspect_ratio`, both values are the length of the shorter side."""
    keeps_aspect_ratio: bool
    interpolation: Interpolation
    rounds_offset: bool = False
    """Whether the crop's offset is rounded half to even, as in timm, or down, as in transformers."""

    def __post_init__(self) -> None:
        require(
            all(
                0 < crop <= side <= MAX_RESIZED_SIDE
                for crop, side in zip(self.size, self.resized, strict=True)
            )
            and not (self.keeps_aspect_ratio and self.resized[0] != self.resized[1]),
            f"An image cannot be resized to {self.resized} and cropped to {self.size}.",
        )

    def compute_resized_size(self, height: int, width: int) -> tuple[int, int]:
        if not self.keeps_aspect_ratio:
            return self.resized
        side, shorter = self.resized[0], min(height, width)
        return side * height // shorter, side * width // shorter

    def compute_offset(self, resized: tuple[int, int]) -> tuple[int, int]:
        """The crop's top and left."""
        top, left = ((side - crop) / 2 for side, crop in zip(resized, self.size, strict=True))
        return (round(top), round(left)) if self.rounds_offset else (int(top), int(left))

    def describe(self) -> str:
        (height, width), crop = self.resized, "x".join(map(str, self.size))
        resize = f"a shorter side of {height}" if self.keeps_aspect_ratio else f"{height}x{width}"
        is_cropped = self.keeps_aspect_ratio or self.resized != self.size
        return f"resized to {resize} ({self.interpolation})" + f" and center-cropped to {crop}" * is_cropped
