"""Loading data, training and evaluation."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from visnet.api.explanation import AnyInput, Label, bind_single_sample, parse_label
from visnet.api.models import AnyModel, AnyPath, load
from visnet.api.settings import apply_settings
from visnet.data.dataset import Dataset
from visnet.data.open import open_data
from visnet.data.options import DEFAULT_OPTIONS
from visnet.data.readers.packed_arrays import build_packed_dataset
from visnet.data.splits.holdout import select_evaluation_rows
from visnet.errors import require
from visnet.model.model import DataFrame, Model, is_data_frame
from visnet.model.recipe import Recipe
from visnet.training import evaluation, run
from visnet.training.evaluation import Evaluation
from visnet.training.run import Run
from visnet.training.run_length import change_recipe, plan_run
from visnet.training.single_sample import build_sample_dataset, require_sample_training
from visnet.workspace.preparation import prepare_model_and_data, select_reference_model

ArrayGroup = ArrayLike | Mapping[str, ArrayLike] | tuple[ArrayLike, ...]
Arrays = tuple[ArrayGroup, ArrayGroup]
"""Inputs and their targets. Several of either are a dict by layer name, or a tuple in the network's order."""
AnyData = Dataset | AnyPath | Arrays | DataFrame


def load_data(source: AnyData, test: AnyPath | Arrays | DataFrame | None = None, **options: Any) -> Dataset:
    """Open a file, a directory, a built-in name, a pandas or polars table, or (inputs, targets).

    Without `test`, a seeded fraction is held out. `options` are those of the command line, such as target.
    """
    return _read_data(source, test, options, None)


def read_in_memory_data(data: AnyData | None, model: object) -> Dataset | AnyPath | None:
    """Convert arrays and tables to a dataset for `model`. A path is returned for the caller to open."""
    if data is None or isinstance(data, str | os.PathLike):
        return data
    return _read_data(data, None, {}, model if isinstance(model, Model) else None)


def _read_data(source: AnyData, test: object, options: dict[str, Any], model: Model | None) -> Dataset:
    """A table is read by the columns that `model` was trained on, if it has any."""
    if isinstance(source, Dataset):
        require(test is None and not options, "This data has been read already, so it takes no options.")
        return source
    data_options = apply_settings(DEFAULT_OPTIONS, options)
    if isinstance(source, str | os.PathLike):
        require(isinstance(test, str | os.PathLike | None), "The test data for a file must be a file too.")
        if isinstance(test, str | os.PathLike):
            data_options = replace(data_options, test_data=Path(test))
        return open_data(source if isinstance(source, str) else Path(source), data_options, model=model)
    parts = [part for part in (source, test) if part is not None]
    if is_data_frame(source[0] if isinstance(source, tuple) and source else source):
        from visnet.data.tables.frame_datasets import load_frames  # Loads polars.

        return load_frames(parts, data_options, model)
    return build_packed_dataset("the given arrays", [_to_arrays(part, model) for part in parts], data_options)


def train(
    model: AnyModel | None,
    data: AnyData,
    *,
    steps: int | None = None,
    fresh: bool = False,
    fine_tune: bool = False,
    callback: Callable[[Run], object] | None = None,
    every: int | None = None,
    threads: int | None = None,
    **settings: Any,
) -> Model:
    """Return a trained copy of `model` or, for None, of a network suggested for `data`.

    `settings` are the fields of Recipe, such as optimizer, learning_rate, batch and epochs. `fresh`
    reinitializes the weights. `fine_tune` freezes them, and trains a new head for the classes of `data`.
    `callback` receives the Run after each `every` steps, and may call its stop().
    """
    loaded, epochs = None if model is None else load(model), settings.get("epochs")
    apply_settings(Recipe(), settings)  # Rejects unknown names and choices.
    initial_model, dataset = prepare_model_and_data(
        loaded,
        _read_data(data, None, {}, select_reference_model(loaded, fresh=fresh or fine_tune)),
        fresh=fresh,
        fine_tune=fine_tune,
        configure=lambda model: change_recipe(model, settings),
    )
    initial_model = _plan_length(initial_model, dataset, steps, epochs)
    return run.train(
        initial_model, _log_notes(dataset), steps=steps, callback=callback, every=every, threads=threads
    )


def train_on_sample(
    model: AnyModel, sample: AnyInput, label: Label, *, steps: int | None = None, **settings: Any
) -> Model:
    """Return a copy of `model` after `steps` updates on one sample. Its `curves` hold the loss before each.

    The weights are not reinitialized, and nothing is rescaled. `settings` are those of `train`.
    """
    apply_settings(Recipe(), settings)  # Rejects unknown names and choices.
    loaded, values = bind_single_sample(change_recipe(load(model), settings), sample)
    target = parse_label(loaded, label)
    assert target is not None
    require_sample_training(loaded.network.graph)
    dataset = build_sample_dataset(loaded, values, target)
    return run.train(_plan_length(loaded, dataset, steps, settings.get("epochs")), dataset, steps=steps)


def evaluate(model: AnyModel, data: AnyData, *, threads: int | None = None) -> Evaluation:
    """Score `model` on the test rows of `data`, or on all of (inputs, targets)."""
    loaded = load(model)
    matched_model, dataset = prepare_model_and_data(
        loaded, _read_data(data, data if isinstance(data, tuple) else None, {}, loaded)
    )
    return evaluation.evaluate(
        matched_model, _log_notes(select_evaluation_rows(matched_model, dataset)), threads=threads
    )


def _plan_length(model: Model, dataset: Dataset, steps: int | None, epochs: int | None) -> Model:
    needs_plan = epochs or model.recipe.epochs or model.recipe.has_schedule
    return plan_run(model, dataset, steps, epochs) if needs_plan else model


def _log_notes(dataset: Dataset) -> Dataset:
    for note in dataset.notes:
        logging.getLogger(__name__).warning(note)
    return dataset


def _to_arrays(part: object, model: Model | None) -> tuple[Any, Any]:
    """A list with an array for each of several inputs or outputs, as Keras takes, becomes a tuple."""
    require(
        isinstance(part, tuple) and len(part) == 2,
        "Give data as a file, a name, a table or (inputs, targets).",
    )
    assert isinstance(part, tuple)
    if model is None:
        return part
    graph = model.network.graph
    inputs, targets = (
        tuple(group) if isinstance(group, list) and len(group) == len(layers) > 1 else group
        for group, layers in zip(part, (graph.inputs, graph.outputs), strict=True)
    )
    return inputs, targets
