"""The weights along training runs: recorded ones, and previews that train a copy of the model."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from visnet.analysis.view_input import RunPath, ViewInput
from visnet.data.dataset import Dataset
from visnet.explanation.update import OPTIMIZER_TITLES
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.model.recipe import MAX_SMALL_PARAMETER_COUNT, OptimizerName, TrainingState
from visnet.progress import Progress
from visnet.training.divergence import DivergenceError
from visnet.training.run import Run
from visnet.training.single_sample import find_batch_dependent_layer

RECORDED, PREVIEW, OPTIMIZERS, NO_PATH = "runs", "preview", "optimizers", "none"
COMPARED_OPTIMIZERS: tuple[OptimizerName, ...] = ("sgd", "momentum", "rmsprop", "adam")
MAX_PREVIEW_STEPS, MAX_PREVIEW_POINTS = 2000, 100


def list_path_sources(view_input: ViewInput) -> list[str]:
    graph = view_input.model.network.graph
    can_train = view_input.dataset is not None or find_batch_dependent_layer(graph) is None
    can_preview = can_train and graph.count_parameters() <= MAX_SMALL_PARAMETER_COUNT
    return [
        *[RECORDED] * bool(_list_recorded_paths(view_input)),
        *[PREVIEW, OPTIMIZERS] * can_preview,
        NO_PATH,
    ]


def compute_paths(view_input: ViewInput, dataset: Dataset, progress: Progress) -> list[RunPath]:
    model, source = view_input.model, view_input.options["paths"]
    if source == PREVIEW:
        path = _preview_run(model, dataset, 0, progress)
        return [replace(path, title=f"preview: {path.title}")]
    if source == OPTIMIZERS:
        models = (
            replace(model, recipe=replace(model.recipe, optimizer=name), state=TrainingState(), curves={})
            for name in COMPARED_OPTIMIZERS
        )
        return [_preview_run(each, dataset, series, progress) for series, each in enumerate(models)]
    return _list_recorded_paths(view_input) if source == RECORDED else []


def _list_recorded_paths(view_input: ViewInput) -> list[RunPath]:
    """Only a network with the same layers has the same loss surface. A symbolic size may differ."""

    def describe_layers(graph: Graph) -> list[object]:
        return [
            (layer.name, layer.op, layer.inputs, layer.activation, graph.weight_shapes[layer.name])
            for layer in graph
            if not layer.op.is_input
        ]

    layers = describe_layers(view_input.model.network.graph)
    return [path for path in view_input.run_paths if describe_layers(path.networks[-1].graph) == layers]


def _preview_run(model: Model, dataset: Dataset, series: int, progress: Progress) -> RunPath:
    """The points are uniform in the square root of the step, since weights change fastest at first."""
    recipe, networks = model.recipe, [model.network]
    step_count = min(recipe.steps, MAX_PREVIEW_STEPS)
    quadratic = np.linspace(0, 1, MAX_PREVIEW_POINTS + 1)[1:] ** 2 * step_count
    offsets = np.maximum(quadratic.round(), np.arange(1, MAX_PREVIEW_POINTS + 1))[:step_count]
    run = Run(model, replace(dataset, test=dataset.test.take(slice(0))), steps=step_count, progress=progress)
    outcome = "diverges"
    with suppress(DivergenceError):
        for offset in offsets.astype(int).tolist():
            while not run.finished and (remaining := run.first_step + offset - run.step):
                progress("", None)
                run.advance(remaining)
            networks.append(run.snapshot().network)
        outcome = f"{run.step - run.first_step:,} steps"
    title = f"{OPTIMIZER_TITLES[recipe.optimizer]} at {recipe.learning_rate:g}, {outcome}"
    return RunPath(title, series, tuple(networks))
