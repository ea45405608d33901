"""Learning rate schedules, equal to PyTorch's LinearLR, StepLR, CosineAnnealingLR and OneCycleLR."""

import math

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array
from visnet.model.recipe import Recipe, TrainingState

DEFAULT_DECAY_STAGES = 3
ONE_CYCLE_RISE_FRACTION, ONE_CYCLE_START_DIVISOR, ONE_CYCLE_END_DIVISOR = 0.3, 25, 25 * 10_000


def compute_learning_rates(recipe: Recipe, elapsed: ArrayLike) -> Array:
    """The rate of the update that follows `elapsed` steps of a run. A schedule repeats after `steps`."""
    t, peak = get_schedule_position(recipe, elapsed), recipe.learning_rate
    if recipe.schedule == "one-cycle":
        rise = get_warmup_length(recipe)
        rising = _interpolate_cosine(peak / ONE_CYCLE_START_DIVISOR, peak, t / max(rise, 1e-9))
        fraction = (t - rise) / max(recipe.steps - 1 - rise, 1e-9)
        return np.where(t < rise, rising, _interpolate_cosine(peak, get_final_rate(recipe), fraction))
    decaying = np.maximum(t - recipe.warmup, 0)
    match recipe.schedule:
        case "constant":
            rates = np.full(t.shape, peak)
        case "step":
            rates = peak * recipe.decay_factor ** (decaying // get_decay_interval(recipe))
        case "cosine":
            fraction = decaying / max(recipe.steps - recipe.warmup, 1)
            rates = _interpolate_cosine(peak, get_final_rate(recipe), fraction)
    return np.where(t < recipe.warmup, peak * (t + 1) / (recipe.warmup + 1), rates)


def compute_next_rate(recipe: Recipe, state: TrainingState) -> float:
    return float(compute_learning_rates(recipe, state.step - state.run_start))


def get_schedule_position(recipe: Recipe, elapsed: ArrayLike) -> Array:
    """The number of steps since the schedule last started. A constant rate warms up only once."""
    steps = np.asarray(elapsed)
    return steps if recipe.schedule == "constant" else steps % max(recipe.steps, 1)


def get_warmup_length(recipe: Recipe) -> float:
    """The position at which the rate reaches `learning_rate`."""
    if recipe.schedule == "one-cycle" and not recipe.warmup:
        return max(ONE_CYCLE_RISE_FRACTION * recipe.steps - 1, 0)
    return recipe.warmup


def get_decay_interval(recipe: Recipe) -> int:
    return recipe.decay_every or max(1, math.ceil((recipe.steps - recipe.warmup) / DEFAULT_DECAY_STAGES))


def get_final_rate(recipe: Recipe) -> float:
    if recipe.final_rate is not None:
        return recipe.final_rate
    return recipe.learning_rate / ONE_CYCLE_END_DIVISOR if recipe.schedule == "one-cycle" else 0.0


def _interpolate_cosine(start: float, end: float, fraction: Array) -> Array:
    return np.asarray(end + (start - end) * (1 + np.cos(np.pi * fraction)) / 2)
