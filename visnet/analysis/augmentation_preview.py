"""A few training images, each with several of its augmented variants."""

import numpy as np

from visnet.arrays import Array
from visnet.model.engine.augmenter import augment_rows
from visnet.model.recipe import Recipe

SAMPLE_COUNT, VARIANT_COUNT = 3, 5


def compute_augmentation_preview(recipe: Recipe, images: Array) -> Array:
    """[sample, 1 + variant, height, width, channel] uint8, scaled by the range of the originals."""
    rows = np.unique(np.linspace(0, len(images) - 1, SAMPLE_COUNT).astype(np.intp))
    originals = images[rows, None].astype(np.float32)
    variants = augment_rows(recipe, images, rows.repeat(VARIANT_COUNT)).samples
    tiles = np.concatenate([originals, variants.reshape(len(rows), -1, *images.shape[1:])], axis=1)
    low, high = (0, 255) if images.dtype == np.uint8 else (originals.min(), originals.max())
    return np.asarray(np.rint((tiles - low) * (255 / ((high - low) or 1))).clip(0, 255), np.uint8)
