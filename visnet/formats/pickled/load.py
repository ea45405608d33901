"""Loads a scikit-learn MLP, or plain arrays, from a pickle or a joblib file."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

from visnet.data.names import format_names
from visnet.data.readers.compression import DECOMPRESSION_ERRORS, create_decompressor
from visnet.errors import require
from visnet.formats.checkpoints.archive import compute_max_unpacked_bytes
from visnet.formats.checkpoints.checkpoint import Checkpoint, read_file_bytes
from visnet.formats.checkpoints.nested import collect_tensors
from visnet.formats.pickled.values import PickleDecoder, SavedObject
from visnet.formats.sklearn import build_sklearn_model
from visnet.model.model import Model


def read_pickle(path: Path) -> Model | Checkpoint:
    stream = io.BytesIO(content := _read_content(path))
    decoder = PickleDecoder(stream)
    try:
        root = decoder.read_value()
    except ValueError:
        if stream.tell() < len(content):
            raise
        raise EOFError("its pickle is not terminated") from None
    if estimators := _find_estimators(root):
        require(
            len(estimators) == 1,
            f"{path.name} holds separate objects ({format_names([each.class_name for each in estimators])}), "
            "and does not record how they are combined. Save them as one Pipeline.",
        )
        estimator = estimators[0].attributes.get("best_estimator_", estimators[0])  # As in a GridSearchCV.
        return replace(build_sklearn_model(estimator), title=path.stem)
    tensors = collect_tensors(root.attributes if isinstance(root, SavedObject) else root)
    classes = format_names(list(dict.fromkeys(each.class_path for each in decoder.objects)))
    require(
        any(array.ndim > 1 for array in tensors.values()),
        f"{path.name} is a Python pickle with neither a scikit-learn MLP nor a NumPy matrix."
        + f" It holds {classes}. Save the model in its framework's own format." * bool(classes),
    )
    label_counts = {len(array) for array in tensors.values() if array.ndim == 1 and array.dtype.kind in "iu"}
    require(
        label_counts.isdisjoint(len(array) for array in tensors.values() if array.ndim > 1),
        f"{path.name} is a Python pickle of samples and labels. Save its arrays with numpy.savez.",
    )
    return Checkpoint(path, "Python pickle", tensors)


def _read_content(path: Path) -> bytes:
    content = read_file_bytes(path)
    if (decompressor := create_decompressor(content)) is None:
        return content
    max_bytes = compute_max_unpacked_bytes(len(content))
    try:
        unpacked: bytes = decompressor.decompress(content, max_bytes + 1)
    except DECOMPRESSION_ERRORS as error:
        raise EOFError(error) from None
    require(
        len(unpacked) <= max_bytes,
        f"{path.name} unpacks to more than {max_bytes:,} bytes, visnet's limit for a file of its size.",
    )
    if not decompressor.eof:
        raise EOFError("its compressed stream is not terminated")
    return unpacked


def _find_estimators(root: Any) -> list[SavedObject]:
    """The scikit-learn objects that are `root` or its direct members. A label encoder computes nothing."""
    members = root.values() if isinstance(root, dict) else root if isinstance(root, list) else [root]
    return [
        each
        for each in members
        if isinstance(each, SavedObject) and each.class_path.startswith("sklearn.")
        if each.class_name not in ("LabelEncoder", "Bunch")
    ]
