"""Predicting many samples, identically for the window, command line and API."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from visnet.analysis.class_probabilities import convert_rows_to_probabilities, get_class_label, is_classifier
from visnet.analysis.predictions import Predictions
from visnet.arrays import Array
from visnet.data.dataset import Dataset
from visnet.data.options import DEFAULT_OPTIONS, DataOptions
from visnet.data.splits.holdout import merge_splits
from visnet.data.unlabeled import (
    UnlabeledSamples,
    is_sample_collection,
    read_unlabeled_images,
    read_unlabeled_table,
)
from visnet.errors import VisnetError, require
from visnet.formats.inference.normalization import infer_normalization
from visnet.formatting import format_count
from visnet.model import engine
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION
from visnet.progress import Progress, ignore_progress
from visnet.workspace.preparation import normalize_input, prepare_model_and_data, read_model_input

CHUNK_VALUES = 20_000_000
"""Summed over all layers. Progress is reported, and a job can be cancelled, between chunks."""
MAX_RESULT_VALUES = 1_000_000_000

Warn = Callable[[str], None]


def open_samples(
    model: Model,
    source: str | Path | Dataset,
    warn: Warn,
    options: DataOptions = DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
) -> tuple[Model, UnlabeledSamples]:
    """The raw samples of a dataset or of any value of --input, and `model` as it must run them."""
    if isinstance(source, Dataset):
        # An untrained model would be reinitialized, and take the dataset's normalization.
        model, dataset = prepare_model_and_data(replace(model, initial_network=None), source)
        return model, number_samples(merge_splits(dataset).inputs)
    if not is_sample_collection(source):
        model, batch = read_model_input(source, model, warn)
        return model, number_samples(batch)
    path = Path(source).expanduser()
    try:
        if path.is_dir():
            samples = read_unlabeled_images(path, model, warn, progress)
        else:
            samples = read_unlabeled_table(path, model, options, warn, progress)
    except OSError as error:
        raise VisnetError(f"Could not read {path}: {error.strerror or error}.") from error

    def iter_raw_batches() -> Iterator[Array]:
        pixel_model = None
        for batch in samples.batches:
            if batch.dtype == np.uint8 and pixel_model is None:  # Inferred once, since it is slow.
                pixel_model, message = infer_normalization(model, None, progress)
                if message:
                    warn(message)
            yield normalize_input(batch, pixel_model or model, warn)

    return model, replace(samples, batches=iter_raw_batches())


def number_samples(batch: Array) -> UnlabeledSamples:
    return UnlabeledSamples({"row": np.arange(1, len(batch) + 1)}, iter([batch]))


def concatenate_samples(samples: UnlabeledSamples) -> Array:
    """One batch of all `samples`, for callers that have no way to mark an unreadable one."""
    batches = list(samples.batches)
    for index, reason in samples.errors.items():
        raise VisnetError(f"Could not read {samples.identifiers['file'][index]}: {reason}.")
    return _concatenate(batches, "the input")


def score_source(
    model: Model,
    source: str | Path | Dataset,
    *,
    layers: Sequence[str] = (),
    top: int | None = None,
    options: DataOptions = DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
) -> Predictions:
    """`score_samples` of `open_samples`, with each of the reader's notes once."""
    notes: dict[str, None] = {}
    model, samples = open_samples(model, source, notes.setdefault, options, progress)
    predictions = score_samples(model, samples, layers=layers, top=top, progress=progress)
    location = (source.origin and source.origin[0]) if isinstance(source, Dataset) else source
    path = Path(location).expanduser().absolute() if location else None
    return replace(predictions, notes=(*notes, *predictions.notes), source=path)


def score_samples(
    model: Model,
    samples: UnlabeledSamples,
    *,
    layers: Sequence[str] = (),
    top: int | None = None,
    progress: Progress = ignore_progress,
) -> Predictions:
    """The identifiers, each output's prediction, and the activations of `layers`, with channels last.

    With `top`, only that many classes are listed for each sample, the most probable first.
    """
    require(top is None or top >= 1, "top must be at least 1.")
    graph = model.network.graph
    layers = [graph[name].name for name in dict.fromkeys(layers)]
    outputs, activations = _run_samples(model, samples, layers, progress)
    results: dict[str, Array] = {}
    labels: dict[str, tuple[str, ...]] = {}
    for name, values in outputs.items():
        single, prefix = model.select_output(name), f"{name}." * (len(outputs) > 1)
        arrays, class_names = _decode_output(single, values, top, is_only_output=len(outputs) == 1)
        results |= {prefix + key: array for key, array in arrays.items()}
        if class_names:
            labels[f"{prefix}probability"] = class_names
    results |= {f"{name}.activation": values for name, values in activations.items()}
    notes: tuple[str, ...] = ()
    if errors := samples.errors:
        results = {name: _insert_empty_rows(array, sorted(errors)) for name, array in results.items()}
        results["error"] = np.array([errors.get(index, "") for index in range(len(samples))])
        notes = (f"{format_count(len(errors), 'image')} could not be read: see the column error.",)
    identifiers = {
        f"input {name}" if name in results else name: each for name, each in samples.identifiers.items()
    }
    return Predictions(identifiers | results, labels, notes)


def _run_samples(
    model: Model, samples: UnlabeledSamples, layers: Sequence[str], progress: Progress
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Each output, as `Model.predict_outputs` gives it, and the activations of each of `layers`."""
    outputs: dict[str, list[Array]] = {}
    activations: dict[str, list[Array]] = {name: [] for name in layers}
    done_count = 0
    for batch in samples.batches:
        bound = model.bind_sample(batch[0])
        graph = bound.network.graph
        sizes = {name: math.prod(shape) for name, shape in graph.shapes.items()}
        value_count = len(samples) * sum(sizes[name] for name in (*graph.output_packing.shapes, *layers))
        require(
            value_count <= MAX_RESULT_VALUES,
            f"The result would have {value_count:,} values, and the limit is {MAX_RESULT_VALUES:,}. "
            "Choose a smaller layer, or fewer samples.",
        )
        for start in range(0, len(batch), chunk_size := max(1, CHUNK_VALUES // sum(sizes.values()))):
            progress("Predicting", done_count / len(samples))
            chunk = batch[start : start + chunk_size]
            for name, values in bound.predict_outputs(chunk).items():
                outputs.setdefault(name, []).append(values)
            for name, chunks in activations.items():
                chunks.append(engine.predict(bound.network, chunk, layer=name))
            done_count += len(chunk)
    require(done_count > 0, f"No image could be read: {next(iter(samples.errors.values()), '')}.")
    return (
        {name: _concatenate(chunks, name) for name, chunks in outputs.items()},
        {name: _concatenate(chunks, name) for name, chunks in activations.items()},
    )


def _concatenate(chunks: Sequence[Array], name: str) -> Array:
    require(
        len({chunk.shape[1:] for chunk in chunks}) == 1,
        f"The images differ in size, and so does {name}. Resize them to one size.",
    )
    return np.concatenate(chunks)


def _decode_output(
    model: Model, outputs: Array, top: int | None, *, is_only_output: bool
) -> tuple[dict[str, Array], tuple[str, ...]]:
    """The arrays of a single-output `model`, and the class names of its probabilities if all are listed."""
    may_be_logits = (
        outputs[0].size == model.network.graph.output_shape[-1] > 1
        and model.encoding.target_scaling == NO_NORMALIZATION
    )
    has_classes = is_classifier(model) or (top and is_only_output and may_be_logits)
    scores = outputs.reshape(len(outputs), -1)
    probabilities = convert_rows_to_probabilities(model, scores) if has_classes else None
    if probabilities is None:
        require(not (top and is_only_output), "top needs outputs that are class probabilities or logits.")
        if not has_classes:
            return {"prediction": outputs}, ()
        # Outputs that were fitted by squared error rank the classes, but are not probabilities.
        indices = scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0.5).astype(int)
        return {"prediction": np.array(model.class_names)[indices], "output": outputs}, ()
    names = np.array([get_class_label(model, index) for index in range(probabilities.shape[1])])
    is_finite = np.isfinite(probabilities).all(axis=1)
    arrays = {"prediction": np.where(is_finite, names[probabilities.argmax(axis=1)], "")}
    if top is None:
        return arrays | {"probability": probabilities.astype(np.float32)}, tuple(names.tolist())
    order = np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
    top_probabilities = np.take_along_axis(probabilities, order, axis=1).astype(np.float32)
    return arrays | {"top_class": names[order], "top_probability": top_probabilities}, ()


def _insert_empty_rows(array: Array, indices: Sequence[int]) -> Array:
    """`indices` are sorted, and are those of the empty rows in the result."""
    positions = np.array(indices) - np.arange(len(indices))
    return np.insert(array, positions, "" if array.dtype.kind == "U" else np.nan, axis=0)
