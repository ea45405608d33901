"""Predicting many samples at once."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from visnet.analysis.predictions import Predictions, validate_output_path
from visnet.api.models import AnyModel, AnyPath, load
from visnet.api.settings import apply_settings
from visnet.arrays import Array
from visnet.data.dataset import Dataset
from visnet.data.options import DEFAULT_OPTIONS
from visnet.data.unlabeled import encode_unlabeled_table
from visnet.model.model import AnyInputs, Model, is_data_frame
from visnet.workspace.scoring import (
    concatenate_samples,
    number_samples,
    open_samples,
    score_samples,
    score_source,
)

_warn = logging.getLogger(__name__).warning


def predict(
    model: AnyModel,
    data: AnyInputs | Dataset,
    *,
    layers: str | Sequence[str] = (),
    top: int | None = None,
    out: AnyPath | None = None,
    **options: Any,
) -> Predictions:
    """Predict each sample of a table, an image directory, a dataset or a batch. No labels are needed.

    `layers` adds their activations, `top` lists only the most probable classes, and `out` is a .csv or .npz
    file to write. `options` say how to read a table: sheet, header, decimal and text_encoding.
    """
    if out is not None:
        paths = (Path(each).expanduser() for each in (model, data) if isinstance(each, str | os.PathLike))
        validate_output_path(Path(out).expanduser(), *paths)
    loaded, layers = load(model), [layers] if isinstance(layers, str) else layers
    data_options = apply_settings(DEFAULT_OPTIONS, options)
    if isinstance(data, str | os.PathLike | Dataset):
        predictions = score_source(loaded, _to_source(data), layers=layers, top=top, options=data_options)
    elif is_data_frame(data):
        from visnet.data.tables.frames import build_frame_table, convert_frame  # Loads polars.

        samples = encode_unlabeled_table(build_frame_table("The table", convert_frame(data)), loaded, _warn)
        predictions = score_samples(loaded, samples, layers=layers, top=top)
    else:
        loaded, batch = loaded.bind_raw_inputs(data)
        predictions = score_samples(loaded, number_samples(batch), layers=layers, top=top)
    for note in predictions.notes:
        _warn(note)
    if out is not None:
        predictions.save(Path(out))
    return predictions


def read_samples(model: Model, source: AnyPath | Dataset) -> tuple[Model, Array]:
    """All raw samples of a path or a dataset as one batch, and `model` bound to their sizes."""
    notes: dict[str, None] = {}
    model, samples = open_samples(model, _to_source(source), notes.setdefault)
    batch = concatenate_samples(samples)
    for note in notes:
        _warn(note)
    return model.bind_sample(batch[0]), batch


def _to_source(data: AnyPath | Dataset) -> str | Path | Dataset:
    return data if isinstance(data, str | Dataset) else Path(data)
