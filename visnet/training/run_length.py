"""Where a run starts and ends, given steps or epochs."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from visnet.data.dataset import Dataset, SlidingWindows
from visnet.errors import require
from visnet.model.model import Model
from visnet.model.recipe import Recipe
from visnet.training.stopping import count_validation_samples


def count_epoch_steps(recipe: Recipe, dataset: Dataset) -> int:
    """An epoch of running text has as many targets as the text has tokens, although its windows overlap."""
    train = dataset.train
    sample_count = len(train) - count_validation_samples(recipe, len(train))
    return math.ceil(
        sample_count / (train.target_overlap if isinstance(train, SlidingWindows) else 1) / recipe.batch
    )


def resolve_epochs(model: Model, dataset: Dataset | None) -> Model:
    """`model` with the `steps` that its recipe's `epochs` take on `dataset`."""
    recipe = model.recipe
    if recipe.epochs is None or dataset is None:
        return model
    steps = recipe.epochs * count_epoch_steps(recipe, dataset)
    return model if steps == recipe.steps else replace(model, recipe=replace(recipe, steps=steps))


def compute_last_step(model: Model) -> int:
    """The next multiple of `steps` after `run_start`: an unfinished run completes, a finished one repeats."""
    state, length = model.state, model.recipe.steps
    return state.step + length - (state.step - state.run_start) % length if length else state.step


def change_recipe(model: Model, changes: Mapping[str, Any]) -> Model:
    """Replace fields of the recipe before a run. A new schedule or warm-up starts at the current step."""
    old, new, state = model.recipe, replace(model.recipe, **changes), model.state
    if (new.schedule, new.warmup) != (old.schedule, old.warmup):
        state = replace(state, run_start=state.step)
    return replace(model, recipe=new, state=state)


def plan_run(model: Model, dataset: Dataset, steps: int | None, epochs: int | None) -> Model:
    """`model` set to end after `steps` or `epochs` more, also if interrupted. A schedule spans those."""
    require(steps is None or epochs is None, "Give either steps or epochs, not both.")
    require((steps or 0) >= 0, "The number of steps cannot be negative.")
    recipe, state = model.recipe, model.state
    length = steps if epochs is None else epochs * count_epoch_steps(recipe, dataset)
    if length and recipe.schedule != "constant":
        state = replace(state, run_start=state.step)
    if length:
        elapsed = state.step - state.run_start
        recipe = replace(recipe, steps=elapsed + length, epochs=None if elapsed else epochs)
    return resolve_epochs(replace(model, recipe=recipe, state=state), dataset)
