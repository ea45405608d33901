"""The augmentations that a recipe can name, and their text form: `shift=0.1,flip`."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from visnet.errors import VisnetError, require


class AugmentationKind(NamedTuple):
    description: str
    default: float
    maximum: float
    needs_image: bool = True


AUGMENTATIONS = {
    "shift": AugmentationKind("Moves the image by up to this fraction of its width and height", 0.1, 1),
    "flip": AugmentationKind("Mirrors left and right, with this probability", 0.5, 1),
    "vflip": AugmentationKind("Mirrors top and bottom, with this probability", 0.5, 1),
    "rotate": AugmentationKind("Rotates the image by up to this many degrees", 15, 180),
    "zoom": AugmentationKind("Widens or narrows the field of view by up to this fraction", 0.1, 1),
    "noise": AugmentationKind(
        "Adds Gaussian noise of this many standard deviations of the data", 0.1, 100, needs_image=False
    ),
}


def parse_augmentations(items: str | Iterable[str]) -> dict[str, float]:
    """Name → amount, from items such as "flip" and "rotate=10", or one text of them with commas."""
    amounts = {}
    for item in items.split(",") if isinstance(items, str) else items:
        name, separator, text = (part.strip() for part in item.lower().partition("="))
        if name in ("", "none") and not separator:
            continue
        if not (kind := AUGMENTATIONS.get(name)):
            raise VisnetError(
                f"There is no augmentation '{name[:40]}'. There are: {', '.join(AUGMENTATIONS)}."
            )
        try:
            amounts[name] = float(text) if separator else kind.default
        except ValueError:
            amounts[name] = math.nan
        require(
            0 <= amounts[name] <= kind.maximum,
            f"The amount of {name} must be from 0 to {kind.maximum:g}, as in {name}={kind.default:g}.",
        )
    return {name: amounts[name] for name in AUGMENTATIONS if amounts.get(name)}


def format_augmentations(amounts: dict[str, float]) -> tuple[str, ...]:
    """The inverse of `parse_augmentations`. A default amount is omitted."""
    return tuple(
        name if amount == AUGMENTATIONS[name].default else f"{name}={amount:.9g}"
        for name, amount in amounts.items()
    )
