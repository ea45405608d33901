"""Emits the gathering of a training batch, with the recipe's augmentations."""

import math
from typing import NamedTuple

import numpy as np

from visnet.arrays import Array, Floats, format_shape
from visnet.errors import require
from visnet.kernels.augmentation import TRANSFORM_SIZE, Transform, add_noise, draw_transforms, gather_warped
from visnet.kernels.gather import gather_rows
from visnet.kernels.memory import allocate, copy_aligned
from visnet.kernels.plan import Plan
from visnet.kernels.random import create_rng_state
from visnet.model.augmentation import AUGMENTATIONS, parse_augmentations
from visnet.model.graph import Graph
from visnet.model.recipe import Recipe

MAX_DEVIATION_VALUES = 1_000_000
"""The standard deviation that scales the noise is estimated from about this many values."""


class Augmenter:
    """`inputs` are the raw training samples: contiguous, and uint8 or float32."""

    def __init__(self, recipe: Recipe, inputs: Array, batch_size: int) -> None:
        amounts, self._inputs = parse_augmentations(recipe.augment), inputs
        self.transforms = allocate((batch_size, TRANSFORM_SIZE))
        """The values that were drawn for the last batch."""
        self._limits, self._deviations = None, None
        if warps := [name for name in amounts if AUGMENTATIONS[name].needs_image]:
            require(
                inputs.ndim == 4,
                f"The augmentation {warps[0]} needs images of height x width x channels, "
                f"but the network's input is {format_shape(inputs.shape[1:])}.",
            )
            shift, flip, vflip, degrees, zoom = (
                float(amounts.get(name, 0)) for name in ("shift", "flip", "vflip", "rotate", "zoom")
            )
            _, height, width, _ = inputs.shape
            self._limits = Transform(shift * width, shift * height, flip, vflip, math.radians(degrees), zoom)
        if "noise" in amounts:
            probe = inputs[:: min(math.ceil(inputs.size / MAX_DEVIATION_VALUES), math.ceil(len(inputs) / 2))]
            by_channel = probe.reshape(-1, inputs.shape[-1]).std(axis=0, dtype=np.float64)
            self._deviations = copy_aligned(np.broadcast_to(amounts["noise"] * by_channel, inputs.shape[1:]))

    def emit_gather(self, plan: Plan, out: Floats, rows: Array, samples: slice, rng_state: Array) -> None:
        """out[samples] = the augmented inputs[rows[samples]]"""
        if self._limits:
            draw_transforms(plan, self.transforms[samples], samples.start, self._limits, rng_state)
            gather_warped(plan, out[samples], self._inputs, rows[samples], self.transforms[samples])
        else:
            gather_rows(plan, out[samples], self._inputs, rows[samples])
        if self._deviations is not None:
            add_noise(plan, out[samples], samples.start, self._deviations, rng_state)


def validate_augmentation(recipe: Recipe, graph: Graph, targets: Array) -> None:
    names = parse_augmentations(recipe.augment)
    require(
        not (names and graph.input_spec.is_integer), "Token ids cannot be augmented. Turn augmentation off."
    )
    require(
        not names or len(graph.inputs) == len(graph.outputs) == 1,
        "Augmentation needs a network with one input and one output. Turn it off.",
    )
    for name in names:
        require(
            not AUGMENTATIONS[name].needs_image or targets.ndim < 3,
            f"The augmentation {name} would move each image but not its target image. Use only noise.",
        )


class AugmentedBatch(NamedTuple):
    samples: Floats
    transforms: Floats
    """[sample, field of `Transform`]"""


def augment_rows(recipe: Recipe, inputs: Array, rows: Array, step: int = 0) -> AugmentedBatch:
    """inputs[rows], as training augments a batch of those rows after `step` steps."""
    inputs = np.ascontiguousarray(inputs, np.uint8 if inputs.dtype == np.uint8 else np.float32)
    rows = np.arange(len(inputs), dtype=np.int64)[rows]
    plan, augmenter = Plan(len(rows)), Augmenter(recipe, inputs, len(rows))
    out = allocate((len(rows), *inputs.shape[1:]))
    augmenter.emit_gather(plan, out, rows, slice(0, len(rows)), create_rng_state(recipe.seed, step))
    plan.compile().run()
    return AugmentedBatch(out, augmenter.transforms)
