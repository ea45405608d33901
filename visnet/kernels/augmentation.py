"""Random image transforms and noise, as pure functions of the seed, the step and the index in the batch."""

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from visnet.arrays import Array, Floats
from visnet.kernels.jit.dsl import Pointer, native
from visnet.kernels.plan import Plan
from visnet.kernels.random import SEED, STEP, _hash

TRANSFORM_STREAM, NOISE_STREAM = 2**30, 2**30 + 1
"""Distinct from the streams of shuffling and dropout, which count up from 0."""
QUANTILE_BITS = 12


class Transform(NamedTuple):
    """The limits of the random transforms, in the order in which `draw_transforms` writes their values."""

    shift_x: float
    """In pixels."""
    shift_y: float
    flip_x: float
    """A probability. The drawn value is -1 for a flip, and otherwise 1."""
    flip_y: float
    angle: float
    """In radians."""
    zoom: float
    """The drawn value is a factor around 1."""


TRANSFORM_SIZE = len(Transform._fields)


@native
def _draw_signed(key: int, index: int) -> float:
    """Uniform in [-1, 1)."""
    return _hash(key, index) / 2.0**31 - 1


@native
def _draw_transforms(
    out: Pointer, first_index: int, count: int, limits: Transform, rng_state: Pointer
) -> None:
    step_key = _hash(_hash(rng_state[SEED], TRANSFORM_STREAM), rng_state[STEP])
    for i in range(count):
        key, values = _hash(step_key, first_index + i), out + i * TRANSFORM_SIZE
        values[0] = limits.shift_x * _draw_signed(key, 1)
        values[1] = limits.shift_y * _draw_signed(key, 2)
        values[2] = -1.0 if _draw_signed(key, 3) < 2 * limits.flip_x - 1 else 1.0
        values[3] = -1.0 if _draw_signed(key, 4) < 2 * limits.flip_y - 1 else 1.0
        values[4] = limits.angle * _draw_signed(key, 5)
        values[5] = 1 + limits.zoom * _draw_signed(key, 6)


def draw_transforms(plan: Plan, out: Floats, first_index: int, limits: Transform, rng_state: Array) -> None:
    """Fill `out` [sample, TRANSFORM_SIZE] for the batch's samples from `first_index`."""
    plan.emit_call(_draw_transforms, out, first_index, len(out), limits, rng_state)


@native
def _reflect(index: int, size: int) -> int:
    """Map any index into range(size), continuing the image as c b a | a b c | c b a."""
    if 0 <= index < size:
        return index
    index %= 2 * size
    return index if index < size else 2 * size - 1 - index


@native
def _gather_warped(
    out: Pointer, data: Pointer, rows: Pointer, transforms: Pointer, shape: tuple[int, int, int, int]
) -> None:
    count, height, width, depth = shape
    center_x, center_y = (width - 1) / 2, (height - 1) / 2
    for i in range(count):
        image, values = data + rows[i] * height * width * depth, transforms + i * TRANSFORM_SIZE
        cosine, sine = values[5] * math.cos(values[4]), values[5] * math.sin(values[4])
        for row in range(height):
            dy = row - center_y - values[1]
            for column in range(width):
                dx = column - center_x - values[0]
                x = center_x + values[2] * (cosine * dx - sine * dy)
                y = center_y + values[3] * (sine * dx + cosine * dy)
                left, top = math.floor(x), math.floor(y)
                x0, x1 = _reflect(left, width) * depth, _reflect(left + 1, width) * depth
                upper = image + _reflect(top, height) * width * depth
                lower = image + _reflect(top + 1, height) * width * depth
                target, u, v = out + ((i * height + row) * width + column) * depth, x - left, y - top
                for channel in range(depth):
                    above = (1 - u) * upper[x0 + channel] + u * upper[x1 + channel]
                    below = (1 - u) * lower[x0 + channel] + u * lower[x1 + channel]
                    target[channel] = (1 - v) * above + v * below


def gather_warped(plan: Plan, out: Floats, images: Array, rows: Array, transforms: Floats) -> None:
    """out = images[rows], each flipped, zoomed, rotated and shifted with one bilinear interpolation."""
    if out.shape != (len(rows), *images.shape[1:]) or len(transforms) != len(rows):
        raise ValueError(f"Cannot warp {len(rows)} of {images.shape} into {out.shape}")
    plan.emit_call(_gather_warped, out, images, rows, transforms, out.shape)


@cache
def _get_normal_quantiles() -> Floats:
    """Indexing this table is several times faster than the Box-Muller transform."""
    count, normal = 2**QUANTILE_BITS, NormalDist()
    return np.array([normal.inv_cdf((i + 0.5) / count) for i in range(count)], np.float32)


@native
def _add_noise(
    out: Pointer,
    first_index: int,
    size: tuple[int, int],
    deviations: Pointer,
    quantiles: Pointer,
    stream: int,
    rng_state: Pointer,
) -> None:
    step_key, (count, width) = _hash(_hash(rng_state[SEED], stream), rng_state[STEP]), size
    for i in range(count):
        key = _hash(step_key, first_index + i)
        for j in range(width):
            out[i * width + j] += deviations[j] * quantiles[_hash(key, j) >> 32 - QUANTILE_BITS]


def add_noise(
    plan: Plan,
    out: Floats,
    first_index: int,
    deviations: Floats,
    rng_state: Array,
    stream: int = NOISE_STREAM,
) -> None:
    """Add Gaussian noise to the batch's samples from `first_index`. `deviations` has a sample's shape."""
    if deviations.shape != out.shape[1:]:
        raise ValueError(f"Cannot add noise of shape {deviations.shape} to {out.shape}")
    size = len(out), deviations.size
    plan.emit_call(_add_noise, out, first_index, size, deviations, _get_normal_quantiles(), stream, rng_state)
