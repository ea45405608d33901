"""One sample's pass through a network: its recording, explanation and attribution."""

import logging
import os
from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from visnet.analysis.attribution import Attribution, compute_attribution
from visnet.api.models import AnyModel, AnyPath, load
from visnet.api.recording_batch import RecordingBatch
from visnet.arrays import Array, Floats
from visnet.data.axis_order import to_output_order
from visnet.data.dataset import Dataset
from visnet.data.text.prompts import encode_text_input
from visnet.data.unlabeled import is_sample_collection
from visnet.errors import VisnetError, require
from visnet.explanation.document import Explanation, ExplanationOptions
from visnet.explanation.explainer import Explainer
from visnet.explanation.renaming import apply_textbook_names
from visnet.explanation.text_format import format_explanation, format_gradients
from visnet.explanation.timeline import Timeline
from visnet.explanation.update import compute_weight_update
from visnet.model import engine
from visnet.model.element import ElementRef
from visnet.model.model import Model
from visnet.model.precision import copy_as_float
from visnet.model.recipe import Loss, OptimizerName
from visnet.model.recording import Recording, Target
from visnet.model.samples import order_by_names
from visnet.model.textbook_names import parse_element
from visnet.workspace.preparation import read_model_input
from visnet.workspace.targets import pack_targets, parse_target

AnyInput = ArrayLike | AnyPath | Mapping[str, Any]
"""An array, a dict or tuple of them, or a value of the command line's --input."""
Label = str | ArrayLike | Mapping[str, Any]
"""A class index or name, or the target outputs. For several outputs, a dict or tuple of those."""


@dataclass(frozen=True)
class Working:
    """Worked arithmetic, which prints as text."""

    explanations: tuple[Explanation, ...]
    recording: Recording
    updated: Recording | None = None
    """The same sample after one update of the weights."""
    node: ElementRef | None = None
    """The explained element. None for the whole pass."""

    def text(self, decimals: int = 4) -> str:
        parts = [format_explanation(each, decimals) for each in self.explanations]
        if self.recording.gradients and self.node is None:
            parts.append(format_gradients(self.recording.gradients.weights, decimals))
        return "\n\n".join(parts)

    def __repr__(self) -> str:
        return self.text()


def record(
    model: AnyModel,
    sample: AnyInput | Dataset | None = None,
    *,
    label: Label | None = None,
    loss: Loss | None = None,
    dropout_seed: int | None = None,
) -> Recording | RecordingBatch:
    """Record every layer's values and, with `label`, the loss and all gradients. Channels come last.

    Without `sample`, the model's example is used. With `dropout_seed`, dropout is applied as in training.
    Several samples, a table file, a directory or a dataset give a RecordingBatch, and take a label each.
    """
    loaded = load(model)
    record_one = partial(record_sample, loss=loss, dropout_seed=dropout_seed)
    if sample is None:
        return record_one(loaded, label=label)
    is_text = isinstance(sample, str) and loaded.tokenizer is not None
    if isinstance(sample, Dataset) or (
        isinstance(sample, str | os.PathLike) and not is_text and is_sample_collection(os.fspath(sample))
    ):
        loaded, batch = Model.read_samples(loaded, sample)
    else:
        loaded, batch = _bind_batch(loaded, sample)
        if len(batch) == 1:
            return record_one(replace(loaded, example=copy_as_float(batch[0])), label=label)
    labels: Any = [None] * len(batch) if label is None else label
    require(
        isinstance(labels, Sized) and not isinstance(labels, str | Mapping) and len(labels) == len(batch),
        f"The input holds {len(batch):,} samples. Give one, or a label for each.",
    )
    labels = list(labels)
    return RecordingBatch(
        loaded.network,
        batch,
        lambda index: record_one(replace(loaded, example=copy_as_float(batch[index])), label=labels[index]),
    )


def record_sample(
    model: AnyModel,
    sample: AnyInput | None = None,
    *,
    label: Label | None = None,
    loss: Loss | None = None,
    dropout_seed: int | None = None,
) -> Recording:
    """`record`, for exactly one sample."""
    loaded, values = bind_single_sample(load(model), sample)
    return engine.record(
        loaded.network,
        values,
        target=parse_label(loaded, label),
        loss=loss or loaded.recipe.loss,
        dropout_seed=dropout_seed,
    )


def explain(
    model: AnyModel,
    sample: AnyInput | None = None,
    node: str | None = None,
    *,
    label: Label | None = None,
    loss: Loss | None = None,
    optimizer: OptimizerName | None = None,
    learning_rate: float | None = None,
    terms: int = 8,
    textbook_names: bool = False,
) -> Working:
    """Explain the whole pass, or one neuron or weight given as `node`, such as "hidden.weight[2, 1]".

    `label` adds the loss and the gradients. `optimizer`, or `learning_rate` alone for SGD, adds one update.
    `terms` is the number of terms shown of a long sum. `textbook_names` writes x1, h1 and w5.
    """
    has_update = optimizer is not None or learning_rate is not None
    require(terms >= 1, "terms must be at least 1.")
    require(label is not None or not (has_update or loss), "A loss or an update needs a target. Add a label.")
    loaded, values = bind_single_sample(load(model), sample)
    recipe = replace(loaded.recipe, loss=loss or loaded.recipe.loss, optimizer=optimizer or "sgd")
    if learning_rate is not None:
        recipe = replace(recipe, learning_rate=learning_rate, schedule="constant", warmup=0)
    loaded = replace(loaded, recipe=recipe)
    graph = loaded.network.graph
    element = _parse_runnable_element(loaded, node) if node else None
    recording = record_sample(replace(loaded, example=values), label=label)
    update = compute_weight_update(recording, recipe, loaded.state) if has_update else None
    explainer = Explainer(loaded, recording, update, ExplanationOptions(terms))
    timeline = Timeline(graph, recording.gradients is not None)
    explanations = (
        [explainer.explain_element(element)] if element else list(explainer.explain_timeline(timeline))
    )
    if not element or recording.loss is not None:
        explanations.append(explainer.explain_output())
    if textbook_names:
        explanations = [apply_textbook_names(each, graph) for each in explanations]
    return Working(tuple(explanations), recording, update.after if update else None, element)


def attribute(model: AnyModel, sample: AnyInput | None = None, node: str | None = None) -> Attribution:
    """Compute the saliency map and Grad-CAM of the neuron `node`. The default is the largest output."""
    loaded, values = bind_single_sample(load(model), sample)
    graph = loaded.network.graph
    element = _parse_runnable_element(loaded, node or graph.outputs[0].name)
    require(element.tensor is None, f"{element} is a weight. Name a neuron, such as {graph.output.name}[0].")
    recording = record_sample(replace(loaded, example=values))
    if not element.index:
        element = ElementRef.from_flat_index(
            graph, element.layer, int(recording.after[element.layer].argmax())
        )
    return compute_attribution(recording, element)


def read_single_sample(model: Model, sample: AnyInput | None) -> Floats:
    """Return `sample` before normalization, in the shape of the network's input."""
    return bind_single_sample(model, sample)[1]


def bind_single_sample(model: Model, sample: AnyInput | None) -> tuple[Model, Floats]:
    """Return `model` bound to the sizes of `sample`, and `read_single_sample` of it."""
    if sample is None:
        if model.example is None:
            raise VisnetError(f"{model.title} has no example of its own. Give it an input.")
        return model.bind_sample(model.example), model.example
    model, batch = _bind_batch(model, sample)
    require(len(batch) == 1, f"The input holds {len(batch):,} samples. Give one.")
    return model.bind_sample(batch[0]), copy_as_float(batch[0])


def _bind_batch(model: Model, sample: AnyInput) -> tuple[Model, Array]:
    if isinstance(sample, str) and model.tokenizer:
        batch = encode_text_input(model, sample, logging.getLogger(__name__).warning)[None]
    elif isinstance(sample, str | os.PathLike):
        model, batch = read_model_input(
            sample if isinstance(sample, str) else Path(sample), model, logging.getLogger(__name__).warning
        )
    else:
        model, batch = model.bind_inputs(sample)
    require(len(batch) > 0, "The input holds no samples.")
    return model.bind_sample(batch[0]), batch


def parse_label(model: Model, label: Label | None) -> Target | None:
    if label is None:
        return None
    packing = model.network.graph.output_packing
    if isinstance(label, Mapping) or (isinstance(label, tuple) and packing.is_packed):
        names = list(packing.shapes)
        labels = zip(names, order_by_names(label, names, "outputs"), strict=True)
        return pack_targets(
            model, [_parse_one_label(model.select_output(name), each) for name, each in labels]
        )
    return _parse_one_label(model, label)


def _parse_one_label(model: Model, label: Any) -> Target:
    if isinstance(label, int | np.integer) and 0 <= label < len(model.class_names):
        return int(label)  # An integer is an index, even if the classes are named 1, 2, 3.
    if not isinstance(label, str):
        label = "; ".join(map(str, to_output_order(model, np.asarray(label)).ravel()))
    return parse_target(label, model)


def _parse_runnable_element(model: Model, name: str) -> ElementRef:
    element = parse_element(name, model.network.graph)
    model.network.graph.require_runnable(element.layer)
    return element
