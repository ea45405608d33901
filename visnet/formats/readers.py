"""Dispatching a model file to its reader, which is imported lazily: onnx and h5py are slow to import."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from visnet.errors import Cancelled, VisnetError
from visnet.formats.checkpoints import named_arrays, nested, text
from visnet.formats.checkpoints.checkpoint import Checkpoint
from visnet.formats.checkpoints.shards import ShardSet, find_shards, merge_shards
from visnet.formats.detect import ModelFormat, detect_format
from visnet.formats.torch import load
from visnet.formats.torch.parametrizations import resolve_parametrizations
from visnet.formats.visnet.archive import read_visnet
from visnet.model.model import Model
from visnet.progress import Progress, ignore_progress


def read_model_file(path: Path, progress: Progress = ignore_progress) -> Model | Checkpoint:
    """Return a model if the file holds a graph, and otherwise its tensors."""
    progress(f"Opening {path.name}", None)
    with translate_read_errors(path):
        shards = find_shards(path)
        content = _read_shards(shards, progress) if shards else _read_format(*detect_format(path), progress)
        if isinstance(content, Model) or content.manifest:
            return content
        return replace(content, tensors=resolve_parametrizations(content.tensors))


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise a VisnetError that names `path` for whatever a malformed file makes a reader raise."""
    try:
        yield
    except VisnetError, Cancelled, ImportError:
        raise
    except MemoryError:
        raise VisnetError(f"There is not enough memory to open {path.name}.") from None
    except Exception as error:  # zipfile, zlib, NumPy and malformed pickles raise many types.
        if isinstance(error, OSError) and error.filename:
            raise VisnetError(f"Could not read {error.filename}: {error.strerror}.") from None
        cause = str(error)[:200].rstrip(".") or type(error).__name__
        # These report a failed checksum, an invalid compressed stream, or fewer bytes than were declared.
        if isinstance(error, zipfile.BadZipFile | zlib.error | EOFError):
            raise VisnetError(
                f"{path.name} is damaged or incomplete ({cause}). Copy or save it again."
            ) from error
        raise VisnetError(
            f"Could not read {path.name}: {cause}. Save it again from its framework, or export it to ONNX."
        ) from error


def _read_shards(shards: ShardSet, progress: Progress) -> Model | Checkpoint:
    if shards.is_keras:
        from visnet.formats.keras import read_keras

        return read_keras(shards.path, progress, shards)
    parts = []
    for index, file in enumerate(shards.files):
        progress(f"Reading {file.name}", index / len(shards.files))
        with translate_read_errors(file):
            part = _read_format(*detect_format(file), progress)
        if isinstance(part, Model):
            raise VisnetError(f"{shards.path.name} lists {file.name} as a shard, but that is a whole model.")
        parts.append(part)
    return merge_shards(shards, parts)


def _read_format(model_format: ModelFormat, path: Path, progress: Progress) -> Model | Checkpoint:
    match model_format:
        case ModelFormat.VISNET:
            return read_visnet(path)
        case ModelFormat.ONNX:
            from visnet.formats.onnx import read_onnx

            return read_onnx(path, progress)
        case ModelFormat.KERAS | ModelFormat.HDF5:
            from visnet.formats.keras import read_keras

            return read_keras(path, progress)
        case ModelFormat.CHECKPOINT:
            from visnet.formats.checkpoints.tensorflow import read_tensorflow_checkpoint

            return read_tensorflow_checkpoint(path)
        case ModelFormat.PYTORCH:
            return load.read_pytorch_zip(path)
        case ModelFormat.PYTORCH_LEGACY:
            return load.read_pytorch_legacy(path)
        case ModelFormat.SAFETENSORS:
            return named_arrays.read_safetensors(path)
        case ModelFormat.NPZ:
            return named_arrays.read_npz(path)
        case ModelFormat.NPY:
            return named_arrays.read_npy(path)
        case ModelFormat.PICKLE:
            from visnet.formats.pickled.load import read_pickle

            return read_pickle(path)
        case ModelFormat.JSON:
            return nested.read_json_weights(path)
        case ModelFormat.MATLAB:
            from visnet.formats.checkpoints.matlab import read_matlab_weights

            return read_matlab_weights(path, progress)
        case ModelFormat.TFLITE:
            from visnet.formats.tensorflow.lite import read_tflite

            return read_tflite(path, progress)
        case ModelFormat.TENSORFLOW_JS:
            from visnet.formats.tensorflow.js import read_tensorflow_js

            return read_tensorflow_js(path, progress)
        case ModelFormat.SAVED_MODEL:
            from visnet.formats.tensorflow.saved_model import read_saved_model

            return read_saved_model(path, progress)
        case ModelFormat.FROZEN_GRAPH:
            from visnet.formats.tensorflow.saved_model import read_frozen_graph

            return read_frozen_graph(path, progress)
        case ModelFormat.TORCH_EXPORT:
            from visnet.formats.torch.exported import read_exported_program

            return read_exported_program(path, progress)
        case ModelFormat.MATRICES:
            return text.read_matrices(path)
        case ModelFormat.NUMBERS:
            return text.read_number_list(path)
