"""Detecting a model file's format from its content, since extensions are unreliable."""

import re
import zipfile
from enum import Enum, auto
from pathlib import Path

from visnet.data.readers import file_types
from visnet.data.readers.file_types import ZIP_SIGNATURES, is_text, require_model_file
from visnet.data.readers.idx import is_idx_name
from visnet.errors import VisnetError, require
from visnet.formats.checkpoints.checkpoint import get_natural_sort_key
from visnet.formats.checkpoints.text import list_matrix_files
from visnet.formats.visnet.archive import is_visnet

HEADER_BYTES = 512
_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_CHECKPOINT_PART = re.compile(r"\.(meta|data-\d{5}-of-\d{5})$")
_MODEL_SUFFIXES = (
    ".visnet",
    ".onnx",
    ".keras",
    ".h5",
    ".hdf5",
    ".pt",
    ".pth",
    ".ckpt",
    ".safetensors",
    ".npz",
    ".joblib",
    ".tflite",
    ".pt2",
)


class ModelFormat(Enum):
    VISNET = auto()
    ONNX = auto()
    KERAS = auto()
    HDF5 = auto()
    """From Keras, with or without its graph."""
    PYTORCH = auto()
    PYTORCH_LEGACY = auto()
    SAFETENSORS = auto()
    NPZ = auto()
    NPY = auto()
    CHECKPOINT = auto()
    MATRICES = auto()
    NUMBERS = auto()
    PICKLE = auto()
    JSON = auto()
    MATLAB = auto()
    TFLITE = auto()
    TENSORFLOW_JS = auto()
    SAVED_MODEL = auto()
    FROZEN_GRAPH = auto()
    TORCH_EXPORT = auto()


_FORMATS_BY_FILE_TYPE = {
    file_types.SCIKIT_LEARN: ModelFormat.PICKLE,
    file_types.PICKLE: ModelFormat.PICKLE,
    file_types.JSON: ModelFormat.JSON,
    file_types.MATLAB: ModelFormat.MATLAB,
    file_types.TFLITE: ModelFormat.TFLITE,
    file_types.TENSORFLOW_JS: ModelFormat.TENSORFLOW_JS,
    file_types.SAVED_MODEL: ModelFormat.SAVED_MODEL,
    file_types.FROZEN_GRAPH: ModelFormat.FROZEN_GRAPH,
    file_types.TORCH_EXPORT: ModelFormat.TORCH_EXPORT,
}


def detect_format(path: Path) -> tuple[ModelFormat, Path]:
    """Return the format, and the file or directory to pass to its reader."""
    if index := find_checkpoint_index(path):
        return ModelFormat.CHECKPOINT, index
    if manifest := file_types.find_tensorflow_js_manifest(path):
        return ModelFormat.TENSORFLOW_JS, _require_inside(manifest, path) if path.is_dir() else manifest
    if graph := _find_saved_model(path):
        return ModelFormat.SAVED_MODEL, _require_inside(graph, path) if path.is_dir() else graph
    if path.is_dir():
        return _detect_directory_format(path)
    require(path.is_file(), f"{path} is not a file.")
    with path.open("rb") as stream:
        header = stream.read(HEADER_BYTES)
        stream.seek(max(0, path.stat().st_size - len(_TABLE_MAGIC)))
        is_table = stream.read() == _TABLE_MAGIC
    require(bool(header), f"{path.name} is empty. Save the model again.")
    require(
        not header.startswith(b"version https://git-lfs"),
        f"{path.name} is only a Git LFS pointer. Fetch the file itself with: git lfs pull",
    )
    require(
        not re.match(rb"\s*<(!doctype|html)", header, re.IGNORECASE),
        f"{path.name} is a web page. Download the file that the page offers.",
    )
    return ModelFormat.CHECKPOINT if is_table else _detect_file_format(path, header), path


def find_checkpoint_index(path: Path) -> Path | None:
    """The index of the TensorFlow checkpoint that `path` is a part of, or the prefix of."""
    index = path.parent / f"{_CHECKPOINT_PART.sub('', path.name)}.index"
    is_named = _CHECKPOINT_PART.search(path.name) or not path.exists()
    return index if is_named and index.is_file() else None


def _find_saved_model(path: Path) -> Path | None:
    """The saved_model.pb of the directory `path`, or of the directory whose metadata file `path` is."""
    graph = (path.parent if path.name in file_types.SAVED_MODEL_FILES else path) / "saved_model.pb"
    return graph if graph.is_file() else None


def _detect_file_format(path: Path, header: bytes) -> ModelFormat:
    require_model_file(path)
    if (file_type := file_types.detect_file_type(path)) in _FORMATS_BY_FILE_TYPE:
        return _FORMATS_BY_FILE_TYPE[file_type]
    if header.startswith(ZIP_SIGNATURES):
        return _detect_archive_format(path)
    if header.startswith(b"\x89HDF"):
        return ModelFormat.HDF5
    if header.startswith(b"\x93NUMPY"):
        return ModelFormat.NPY
    if header[4:9] == b"\0\0\0\0{":
        return ModelFormat.SAFETENSORS
    if re.match(b"\x80[\x02-\x05]", header):
        return ModelFormat.PYTORCH_LEGACY
    if header.startswith(b"\x08"):
        return ModelFormat.ONNX
    if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', header):
        return ModelFormat.KERAS
    if is_text(header):
        return ModelFormat.NUMBERS
    if path.suffix.lower() == ".onnx":
        return ModelFormat.ONNX
    if is_visnet(path):
        return ModelFormat.VISNET
    require(not _CHECKPOINT_PART.search(path.name), f"{path.name} needs its .index file beside it.")
    raise VisnetError(
        f"{path.name} is in no format that visnet recognizes. It opens .visnet, ONNX, Keras, PyTorch, "
        "TensorFlow, TFLite and scikit-learn files, and weights in safetensors, .npz, .mat, JSON or text."
    )


def _detect_archive_format(path: Path) -> ModelFormat:
    if is_visnet(path):
        return ModelFormat.VISNET
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if any(name.endswith("/data.pkl") for name in names):
        return ModelFormat.PYTORCH
    if "config.json" in names:
        return ModelFormat.KERAS
    require(
        all(name.endswith(".npy") for name in names),
        f"{path.name} is a zip file that is not itself a model. Unpack it, and open the model inside.",
    )
    return ModelFormat.NPZ


def _detect_directory_format(directory: Path) -> tuple[ModelFormat, Path]:
    indexes = [*directory.glob("*.index"), *directory.glob("variables/variables.index")]
    models = sorted(
        path for path in directory.iterdir() if path.suffix.lower() in _MODEL_SUFFIXES and path.is_file()
    )
    if indexes:
        model_path = max(indexes, key=lambda path: get_natural_sort_key(path.name))
    elif (directory / "config.json").is_file() and (directory / "model.weights.h5").is_file():
        return ModelFormat.KERAS, directory
    elif models:
        names = ", ".join(path.name for path in models[:5])
        require(len(models) == 1, f"{directory} holds several models ({names}). Open one of them.")
        model_path = models[0]
    else:
        _require_matrices(directory)
        return ModelFormat.MATRICES, directory
    require(_require_inside(model_path, directory).is_file(), f"{model_path} is not a file.")
    return detect_format(model_path)


def _require_inside(path: Path, directory: Path) -> Path:
    require(
        path.resolve().is_relative_to(directory.resolve()),
        f"{path.name} is a link that points outside its directory.",
    )
    return path


def _require_matrices(directory: Path) -> None:
    """Raise VisnetError, with what `directory` holds instead, unless it has matrices as text."""
    from visnet.data.images.directory_layout import has_image_classes

    require_model_file(directory / "data_batch_1.bin")
    if list_matrix_files(directory):
        return
    require(
        not (any(map(is_idx_name, directory.iterdir())) or has_image_classes(directory)),
        f"{directory} holds a data set, not a model. Give it as the data (--data).",
    )
    raise VisnetError(f"{directory} holds no model and no matrices as .txt or .csv files.")
