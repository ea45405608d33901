"""Matching a model to its dataset or input, identically for the window, command line and API."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from visnet.arrays import Array
from visnet.data.compatibility import has_frozen_tensors, is_preprocessed, match_model_and_data
from visnet.data.dataset import Dataset
from visnet.data.images.preprocess import get_image_shape, is_pixel_batch
from visnet.data.inputs import read_input, read_named_inputs, split_named_values
from visnet.data.normalization import (
    NAMED_NORMALIZATIONS,
    describe_normalization,
    get_pixel_normalization,
    get_read_normalization,
    has_unknown_normalization,
    normalize,
    parse_normalization,
    with_normalization,
)
from visnet.data.suggest import suggest_model
from visnet.data.text.matching import adopt_vocabulary
from visnet.errors import VisnetError, require
from visnet.formats.inference.normalization import UNRECORDED_MESSAGE, find_disagreement, infer_normalization
from visnet.model.encoding import Encoding
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION, combine_normalizations
from visnet.progress import Progress, ignore_progress
from visnet.training.fine_tuning import replace_head
from visnet.training.run import reinitialize_model


def prepare_model_and_data(
    model: Model | None,
    dataset: Dataset,
    *,
    fresh: bool = False,
    fine_tune: bool = False,
    configure: Callable[[Model], Model] = lambda model: model,
    normalization: str | None = None,
    infer: bool = True,
    progress: Progress = ignore_progress,
) -> tuple[Model, Dataset]:
    """Match `model` and `dataset`, adding messages to the dataset's notes. None suggests a model.

    `configure` changes the settings before weights are reinitialized. `normalization` overrides the model's
    and the dataset's. `infer` infers the normalization of a model that records none, which is slow.
    `fine_tune` freezes the model, and gives it a new head for the dataset's classes.
    """
    if fine_tune:
        if model is None or fresh:
            raise VisnetError("Fine-tuning keeps a trained model's weights. Name one, and omit --fresh.")
        model, note = _settle_normalization(apply_normalization(model, normalization), progress)
        model, dataset = match_model_and_data(configure(replace_head(model, dataset)), dataset)
        return model, dataset.with_note(note) if note and not is_preprocessed(dataset) else dataset
    model = model or suggest_model(dataset)
    fresh, model, message = fresh or model.untrained, configure(model), ""
    if fresh and infer and has_frozen_tensors(model):
        model, message = infer_normalization(
            model, None, progress
        )  # Before the other layers are reinitialized.
    if fresh:
        model = reinitialize_model(model if has_frozen_tensors(model) else adopt_vocabulary(model, dataset))
    model, dataset = match_model_and_data(model, dataset, fresh=fresh)
    if normalization is not None:
        model = apply_normalization(model, normalization)
    elif infer and not fresh:
        model, message = infer_normalization(model, dataset, progress)
    return model, dataset.with_note(message) if message else dataset


def _settle_normalization(model: Model, progress: Progress) -> tuple[Model, str]:
    """Infer it while the model still has its own head, and say so if it remains a guess."""
    model, message = infer_normalization(model, None, progress)
    if get_image_shape(model) and has_unknown_normalization(model):
        assumed = describe_normalization(get_pixel_normalization(model))
        message = f"{UNRECORDED_MESSAGE}, so {assumed} is assumed (--normalize)."
    return model, message


def select_reference_model(model: Model | None, *, fresh: bool) -> Model | None:
    """The model whose names say what to read from a file. New weights accept any columns of a table."""
    graph = model.network.graph if model else None
    return model if not fresh or (graph and len(graph.inputs) + len(graph.outputs) > 2) else None


def apply_normalization(model: Model, text: str | None) -> Model:
    """`model` with the normalization that `--normalize` gives as `text`. An image's raw input is 0 to 255."""
    if text is None:
        return model
    if model.network.graph.input_packing.is_packed:
        return _normalize_image_inputs(model, text)
    normalization = parse_normalization(text, is_image=get_image_shape(model) is not None)
    channel_count = model.network.graph.input_shape[-1]
    require(
        normalization.matches_channels(channel_count),
        f"The normalization '{text[:60]}' is for {len(normalization.mean)} channels, "
        f"but the input's last axis has {channel_count}.",
    )
    encoding = replace(model.encoding, pixel_range=Encoding().pixel_range)
    normalization = replace(normalization, float64=model.network.normalization.float64)
    return with_normalization(replace(model, encoding=encoding), normalization)


def _normalize_image_inputs(model: Model, text: str) -> Model:
    parts = [model.select_input(layer.name) for layer in model.network.graph.inputs]
    require(
        any(map(get_image_shape, parts)),
        "Of several inputs, a normalization applies to the images, and this network takes none.",
    )
    parts = [apply_normalization(part, text) if get_image_shape(part) else part for part in parts]
    normalization = combine_normalizations([part.network.normalization for part in parts])
    encoding = replace(model.encoding, input_pixel_ranges=())
    return replace(model, network=replace(model.network, normalization=normalization), encoding=encoding)


def read_model_input(source: str | Path, model: Model, warn: Callable[[str], None]) -> tuple[Model, Array]:
    """Like `read_raw_input`, with `model` bound to the input's sizes. It accepts several inputs too."""
    names = list(model.network.graph.input_packing.shapes)
    if len(names) == 1:
        batch = read_raw_input(source, model, warn)
        return model.bind_sample(batch[0]), batch
    if Path(source).suffix.lower() == ".npz" and not str(source).startswith(
        tuple(f"{name}=" for name in names)
    ):
        return model.bind_inputs(read_named_inputs(Path(source), names))
    inputs = {}
    for name, text in split_named_values(str(source), names, "inputs").items():
        part = model.select_input(name)
        batch = read_input(text, part, warn)
        if is_pixel_batch(batch, part):
            if has_unknown_normalization(part):
                assumed = describe_normalization(get_pixel_normalization(part))
                warn(f"The model records no normalization of {name}. The numbers are for {assumed}.")
            batch = normalize(batch, get_read_normalization(part))
        inputs[name] = np.moveaxis(batch, -1, 1) if part.axes.input_channels_first else batch
    return model.bind_inputs(inputs)


def read_raw_input(source: str | Path, model: Model, warn: Callable[[str], None]) -> Array:
    """Read a batch of raw input. Pixels are normalized as the model expects, and other numbers are not.

    If its normalization is unknown, this raises unless all common ones give the same prediction.
    """
    return normalize_input(read_input(source, model, warn), model, warn)


def normalize_input(batch: Array, model: Model, warn: Callable[[str], None]) -> Array:
    """Convert a `batch` from a file to raw input, as `read_raw_input` describes."""
    if not is_pixel_batch(batch, model):
        if get_image_shape(model) and not (model.scaling_known or model.untrained):
            warn(
                f"{UNRECORDED_MESSAGE}, and these are not uint8 pixels, "
                f"so it receives {_describe_array_input(model)}."
            )
        return batch
    model, message = infer_normalization(model, None)
    if has_unknown_normalization(model):
        _require_agreement(model, batch)
        message = (
            f"{UNRECORDED_MESSAGE}. The common ones all give this prediction, "
            f"and the numbers are for {describe_normalization(get_pixel_normalization(model))}."
        )
    if message:
        warn(message)
    return normalize(batch, get_read_normalization(model))


def _describe_array_input(model: Model) -> str:
    normalization = model.network.normalization
    return "them as given" if normalization == NO_NORMALIZATION else describe_normalization(normalization)


def _require_agreement(model: Model, pixels: Array) -> None:
    if predictions := find_disagreement(model, pixels):
        lines = (
            f"  --normalize {key:<15}{prediction:<14} "
            f"{describe_normalization(NAMED_NORMALIZATIONS[key].normalization)}"
            for key, prediction in predictions.items()
        )
        raise VisnetError(
            f"{UNRECORDED_MESSAGE}, and the common ones give different predictions for this input:\n\n"
            + "\n".join(lines)
            + "\n\nChoose one, or give --normalize MEAN,STD (in Python: visnet.load(..., normalize=...)).\n"
            "To find it from labeled data, run: visnet rank MODEL --data DATA --out best.visnet"
        )
