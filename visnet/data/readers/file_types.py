"""Identifies file types, to explain a file that is unsupported or was passed to the wrong reader."""

import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from visnet.data.readers.compression import DECOMPRESSION_ERRORS, MAX_BLOCK_BYTES, create_decompressor
from visnet.errors import VisnetError

HEADER_BYTES = 65_536
ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
GZIP_SIGNATURE = b"\x1f\x8b"
SAVED_MODEL_FILES = ("saved_model.pb", "fingerprint.pb", "keras_metadata.pb")
PYTORCH_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
"""The first object that torch.save pickles in its format from before zip archives."""

_USE_AS_DATA = "Give it as the data (--data), with a model or with auto."
_USE_AS_MODEL = "Give it as the model."
_CONVERT_TO_ONNX = "Convert it to ONNX"
_SAVE_ARRAYS = "Save its arrays with numpy.savez."
_EXTRACT = "Unpack it first."


@dataclass(frozen=True)
class FileType:
    """Each advice is the remedy for a file passed in that role, or None if a reader may accept it."""

    description: str
    model_advice: str | None
    data_advice: str | None


def _describe_model(description: str, advice: str | None = None) -> FileType:
    if advice is None:
        return FileType(description, None, f"It is not a data set. {_USE_AS_MODEL}")
    return FileType(description, f"visnet cannot open that format. {advice}", "It is not a data set.")


def _describe_data(description: str) -> FileType:
    return FileType(description, f"It is not a model. {_USE_AS_DATA}", None)


def _describe_other(description: str, advice: str) -> FileType:
    return FileType(description, advice, advice)


_VISNET = _describe_model("a visnet model")
_PYTORCH = _describe_model("a PyTorch file")
TORCH_EXPORT = _describe_model("a torch.export program")
_KERAS = _describe_model("a Keras model")
_ONNX = _describe_model("an ONNX model")
_SAFETENSORS = _describe_model("a safetensors file")
SAVED_MODEL = _describe_model("part of a TensorFlow SavedModel")
FROZEN_GRAPH = _describe_model("a TensorFlow graph")
TFLITE = _describe_model("a TensorFlow Lite model")
TENSORFLOW_JS = _describe_model("part of a TensorFlow.js model")
_SKOPS = _describe_model(
    "a scikit-learn model saved with skops", "Load it in Python, and save it with joblib.dump."
)
SCIKIT_LEARN = _describe_model("a scikit-learn model saved with pickle or joblib")
PICKLE = FileType("a Python pickle or a joblib file", None, _SAVE_ARRAYS)
JSON = FileType("a JSON file", None, "Save its records as CSV.")
_WORKBOOK = _describe_data("a workbook")
_IMAGE = FileType(
    "an image",
    "It is not a model. Give it as the input (--input).",
    "Give it as the input (--input). A data set of images is a directory with a subdirectory for each class.",
)
_TAR = _describe_other("a tar archive", _EXTRACT)
CIFAR = _describe_data("CIFAR-10 data")
_CIFAR_PICKLES = _describe_other(
    "CIFAR-10's Python version, which is pickled",
    "Use its binary version, or the built-in data set cifar-10.",
)
MATLAB = FileType("a MATLAB file", None, None)

_PICKLE_START = rb"\x80[\x02-\x05]|\([dl]p\d+\n|c(copy_reg|numpy[\w.]*)\n"
_BY_SIGNATURE = {
    rb"MATLAB \d\.\d MAT-file": MATLAB,
    rb"# Created by Octave": FileType("an Octave text file", None, "Save it again with: save -v7"),
    rb"\x89HDF": FileType(
        "an HDF5 file", None, f"If it is a Keras model, give it as the model. Otherwise: {_SAVE_ARRAYS}"
    ),
    rb"\x93NUMPY": FileType(
        "a single NumPy array", None, "Save inputs and targets together: numpy.savez(path, x=x, y=y)."
    ),
    rb"..\0\0TFL3": TFLITE,
    rb"..\0\0ORTM": _describe_model("an ONNX Runtime .ort model", "Open the ONNX file that it came from."),
    rb"..\0\0ET\d\d": _describe_model("an ExecuTorch program", "Export the module with torch.onnx.export."),
    rb"GGUF.\0": _describe_model("a GGUF model", "Open the safetensors file that it came from."),
    # SavedModel: schema version 1, then a MetaGraphDef that starts with its field 1.
    rb"\x08\x01\x12[\x80-\xff]+[\0-\x7f]\n": SAVED_MODEL,
    rb"PAR1\x15": _describe_data("a Parquet table"),
    rb"\xd0\xcf\x11\xe0": _describe_data("a Microsoft Office file, such as a workbook"),
    rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]\0": _describe_data("an IDX file"),
    rb"(?i:(\s|%[^\n]*+)*+@relation\s)": _describe_data("an ARFF table"),
    rb"%PDF-": _describe_other("a PDF document", "It is neither a model nor a data set."),
    rb"SQLite format 3\0": _describe_other("an SQLite database", "Export its table as CSV."),
    rb"BZh\d1AY&SY": _describe_other("compressed with bzip2", _EXTRACT),
    rb"\xfd7zXZ\0|\x5d\0\0": _describe_other("compressed with xz or LZMA", _EXTRACT),
    rb"\x28\xb5\x2f\xfd": _describe_other("compressed with Zstandard", _EXTRACT),
    rb"\x04\x22\x4d\x18": _describe_other("compressed with LZ4", _EXTRACT),
    rb"7z\xbc\xaf|Rar!\x1a": _describe_other("a 7-Zip or RAR archive", _EXTRACT),
}
_BY_SUFFIX = {
    ".pb": FROZEN_GRAPH,
    ".mlmodel": _describe_model("a Core ML model", "Open the model that it was converted from."),
    ".caffemodel": _describe_model("a Caffe model", f"{_CONVERT_TO_ONNX}."),
    ".cntk": _describe_model("a CNTK model", "Save it from CNTK in ONNX format."),
    ".onnx": _ONNX,
    ".mat": MATLAB,  # Version 4 has no signature.
}
"""For binary formats that have no signature."""
_BY_ZIP_MEMBER = {
    r"visnet\.json": _VISNET,
    r".*/archive_format": TORCH_EXPORT,
    r"(.*/)?serialized_exported_program\.json": TORCH_EXPORT,
    r".*/data\.pkl": _PYTORCH,
    r"config\.json": _KERAS,
    r"schema\.json": _SKOPS,
    r"xl/workbook\.(xml|bin)|content\.xml": _WORKBOOK,
    r"(?i:[^/]+/.+\.(png|jpe?g|bmp|tiff?|webp|gif))": _describe_other("a zip archive of images", _EXTRACT),
}
_CIFAR_BATCH = re.compile(r"(data_batch_\d+|test_batch)\.bin")


def require_model_file(path: Path) -> None:
    """Raise VisnetError if `path` is known to be of a type that no model reader accepts."""
    if (file_type := detect_file_type(path)) and file_type.model_advice:
        raise VisnetError(f"{path.name} is {file_type.description}. {file_type.model_advice}")


def require_data_file(path: Path) -> None:
    """Raise VisnetError if `path` is known to be of a type that no data reader accepts."""
    if (file_type := detect_file_type(path)) and file_type.data_advice:
        raise VisnetError(f"{path.name} is {file_type.description}. {file_type.data_advice}")


def is_cifar_batch_name(name: str) -> bool:
    return _CIFAR_BATCH.fullmatch(name) is not None


def is_text(header: bytes) -> bool:
    """Whether `header` has a UTF-16 byte order mark, or none of the control bytes that cannot be text."""
    return header.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(b"[\0-\x08\x0e-\x19]", header)


def detect_file_type(path: Path) -> FileType | None:
    """None for plain text, and for a binary file or a directory of no known type."""
    if not path.is_file():
        return _detect_directory_type(path)
    if is_cifar_batch_name(path.name):
        return CIFAR
    header = _read_header(path)
    if find_tensorflow_js_manifest(path):
        return TENSORFLOW_JS
    # Safetensors starts with its header's length, which can equal another signature.
    if header[4:9] == b"\0\0\0\0{":
        return _SAFETENSORS
    if header.startswith(ZIP_SIGNATURES):
        return _detect_zip_type(path)
    content = _decompress_header(path, header) or header
    if content[257:262] == b"ustar":
        if b"cifar-10-batches-py" in content:
            return _CIFAR_PICKLES
        return CIFAR if re.search(rb"cifar-10-batches-bin|_batch(_\d+)?\.bin\0", content) else _TAR
    if re.match(_PICKLE_START, content):
        return _detect_pickle_type(content, is_compressed=content is not header)
    if header.startswith(GZIP_SIGNATURE):
        return FileType("compressed with gzip", _EXTRACT, None)
    if re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', header) or (
        path.suffix.lower() == ".json" and re.match(rb"\s*\[\s*\[", header)
    ):
        return _detect_json_type(header)
    for signature, file_type in _BY_SIGNATURE.items():
        if re.match(signature, header, re.DOTALL):
            # A truncated bzip2 stream yields no content to identify it by.
            is_pickle = path.suffix.lower() in (".joblib", ".pkl") and create_decompressor(header)
            return PICKLE if is_pickle else file_type
    return None if is_text(header) else _detect_unsigned_type(path, header)


def find_tensorflow_js_manifest(path: Path) -> Path | None:
    """The model.json of the directory `path`, or the one beside `path` if that is named as its shards are."""
    is_shard = path.suffix.lower() == ".bin" or re.fullmatch(r"group\d+-shard\d+of\d+", path.name)
    if not (path.is_dir() or is_shard):
        return None
    manifest = (path if path.is_dir() else path.parent) / "model.json"
    if not manifest.is_file() or _detect_json_type(_read_header(manifest)) is not TENSORFLOW_JS:
        return None
    return manifest if path.is_dir() or f'{path.name}"'.encode() in manifest.read_bytes() else None


def _detect_directory_type(directory: Path) -> FileType | None:
    if (directory / "saved_model.pb").is_file():
        return _describe_model("a TensorFlow SavedModel")
    return _CIFAR_PICKLES if (directory / "batches.meta").is_file() else None


def _read_header(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(HEADER_BYTES)


def _decompress_header(path: Path, header: bytes) -> bytes | None:
    """The first decompressed bytes of the file. None if it is not a valid compressed stream."""
    if decompressor := create_decompressor(header):
        with path.open("rb") as stream, suppress(*DECOMPRESSION_ERRORS):
            return bytes(decompressor.decompress(stream.read(MAX_BLOCK_BYTES), HEADER_BYTES))
    return None


def _detect_zip_type(path: Path) -> FileType | None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile, NotImplementedError, ValueError, OSError:
        return None  # The archive's reader reports the cause.
    for pattern, file_type in _BY_ZIP_MEMBER.items():
        if any(map(re.compile(pattern).fullmatch, names)):
            return file_type
    return None


def _detect_pickle_type(content: bytes, is_compressed: bool) -> FileType | None:
    if PYTORCH_LEGACY_MAGIC.to_bytes(10, "little") in content[:32]:
        return _describe_other("a compressed PyTorch file", _EXTRACT) if is_compressed else _PYTORCH
    if b"sklearn." in content and b"Bunch" not in content[:64]:
        return SCIKIT_LEARN
    return PICKLE


def _detect_json_type(header: bytes) -> FileType:
    if re.search(rb'"(modelTopology|weightsManifest)"\s*:', header):
        return TENSORFLOW_JS
    return _KERAS if re.search(rb'"class_name"\s*:', header) else JSON


def _detect_unsigned_type(path: Path, header: bytes) -> FileType | None:
    """A binary file with none of the signatures above: by its neighbors, its suffix, or as an image."""
    from visnet.data.images.decode import has_image_suffix

    suffix = path.suffix.lower()
    if path.name in SAVED_MODEL_FILES and path.with_name("saved_model.pb").is_file():
        return SAVED_MODEL
    # ONNX starts with field 1, its IR version. So does Core ML.
    if re.match(b"\x08[\x01-\x1f]", header) and suffix != ".mlmodel":
        return _ONNX
    return _IMAGE if has_image_suffix(path) else _BY_SUFFIX.get(suffix)
