"""Opens a dataset from a built-in name, a file or a directory."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from visnet.arrays import Array
from visnet.data.builtin.bundled import load_iris, load_mnist_sample
from visnet.data.builtin.download import DOWNLOADS, download_dataset, is_downloaded
from visnet.data.builtin.sequences import generate_sort_dataset, load_shakespeare
from visnet.data.builtin.synthetic import SYNTHETIC_DATASETS, generate_dataset
from visnet.data.dataset import Dataset
from visnet.data.options import DEFAULT_OPTIONS, DataOptions
from visnet.data.readers.arrays import build_array_dataset
from visnet.data.readers.cifar import find_cifar, read_cifar
from visnet.data.readers.file_types import MATLAB, detect_file_type, require_data_file
from visnet.data.readers.idx import find_idx_pairs, is_idx_name, read_idx
from visnet.data.text.corpus import read_corpus
from visnet.data.text.detect import is_running_text
from visnet.errors import VisnetError, require
from visnet.model.model import Model
from visnet.progress import Progress, ignore_progress

if TYPE_CHECKING:
    from visnet.data.tables.table import DataTable

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".data", ".arff", ".parquet", ".xlsx", ".xlsm", ".xls", ".ods")
TEXT_SUFFIXES = (".txt", ".text", ".md")
DataFormat = Literal["table", "ctf", "npz", "mat", "idx", "cifar", "images", "text"]
TableReader = Callable[[Path, DataOptions, Progress], "DataTable"]

BUILT_IN_TITLES = {
    "iris": "Iris",
    **{name: title for name, (title, _) in SYNTHETIC_DATASETS.items()},
    "mnist-sample": "MNIST sample",
    **{name: source.title for name, source in DOWNLOADS.items()},
    "sort": "Sorting",
    "shakespeare": "Shakespeare",
}
"""Name → title."""


def find_offline_dataset(name: str) -> str | None:
    """`name` if it is available offline, or else its bundled subset, if it has one."""
    if is_downloaded(name):
        return name
    return "mnist-sample" if name == "mnist" else None


def read_table(path: Path, options: DataOptions, progress: Progress) -> DataTable:
    from visnet.data.tables import read

    return read.read_table(path, options, progress)


def open_data(
    source: str | Path,
    options: DataOptions = DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
    table_reader: TableReader = read_table,
    *,
    model: Model | None = None,
) -> Dataset:
    """A string that names a built-in data set means that one; `./iris` or a Path means the file.

    If `model` was trained on a table, a table is read with its columns instead of the default selection.
    """
    try:
        if isinstance(source, str) and source.lower() in BUILT_IN_TITLES:
            return replace(
                _load_built_in(source.lower(), options, progress), origin=(source.lower(), options)
            )
        path = Path(source).expanduser()
        require(
            path.exists(),
            f"There is no file or directory {source}. The built-in data sets are: "
            f"{', '.join(BUILT_IN_TITLES)}.",
        )
        if options.test_data:
            options = replace(options, test_data=options.test_data.expanduser().absolute())
        dataset = _read_dataset(path, options, progress, table_reader, model)
        return replace(dataset, origin=(str(path.absolute()), options))
    except OSError as error:
        raise VisnetError(f"Could not read {error.filename or source}: {error.strerror or error}.") from error


def _load_built_in(name: str, options: DataOptions, progress: Progress) -> Dataset:
    if name in SYNTHETIC_DATASETS:
        return generate_dataset(name, options)
    if name in ("sort", "shakespeare"):
        return generate_sort_dataset() if name == "sort" else load_shakespeare(options)
    if name not in DOWNLOADS:
        return load_iris() if name == "iris" else load_mnist_sample()
    spec = DOWNLOADS[name]
    dataset = _read_dataset(download_dataset(name, progress), DEFAULT_OPTIONS, progress, read_table, None)
    return replace(dataset, title=spec.title, class_names=spec.class_names, name=name, split_assignment=None)


def is_data_file(path: Path, model: Model | None = None) -> bool:
    """Whether a file or directory is data and not a model, by its name or its first bytes."""
    try:
        data_format = detect_data_format(path)
        if data_format == "npz":
            from visnet.data.readers.npz import has_sample_arrays

            return has_sample_arrays(path, model)
        if data_format == "mat":
            from visnet.data.readers.matlab_names import has_weight_variables

            return not has_weight_variables(path)
        if data_format == "images":
            from visnet.data.images.directory_layout import has_image_classes

            return has_image_classes(path)
        if data_format == "text":
            return path.suffix.lower() in TEXT_SUFFIXES
    except OSError, VisnetError:
        return False
    return data_format != "table" or path.suffix.lower() in TABLE_SUFFIXES


def detect_data_format(path: Path, options: DataOptions = DEFAULT_OPTIONS) -> DataFormat:
    """Detect the format from the content where possible, and otherwise from the name."""
    if path.is_dir() and find_idx_pairs(path):
        return "idx"
    if find_cifar(path):
        return "cifar"
    if path.is_dir():
        return "images"
    if detect_file_type(path) is MATLAB:
        return "mat"
    with path.open("rb") as file:
        header = file.read(16_384)
    if is_idx_name(path):
        return "idx"
    if header.startswith(b"PK") and (b".npy" in header[:300] or path.suffix.lower() == ".npz"):
        return "npz"
    from visnet.data.readers.ctf import is_ctf

    if path.suffix.lower() == ".ctf" or is_ctf(header):
        return "ctf"
    return (
        "text" if path.suffix.lower() not in TABLE_SUFFIXES and is_running_text(header, options) else "table"
    )


def _read_dataset(
    path: Path, options: DataOptions, progress: Progress, table_reader: TableReader, model: Model | None
) -> Dataset:
    """Each reader is imported when it is needed, since some of their libraries are slow to load."""
    data_format = detect_data_format(path, options)
    paths = [path] if options.test_data is None else [path, options.test_data]
    if data_format != "idx":
        for each in paths:
            require_data_file(each)
    require(
        detect_data_format(paths[-1], options) == data_format,
        f"The test data, {paths[-1].name}, must have the same format as {path.name}.",
    )
    if data_format in ("idx", "cifar", "images"):
        require(options.target is None and options.features is None, f"{path.name} has no columns to choose.")
    require(
        data_format in ("table", "text") or options.task not in ("forecast", "next-token"),
        f"The task {options.task} needs {'a table' if options.task == 'forecast' else 'a text file'}, "
        f"which {path.name} is not.",
    )
    match data_format:
        case "text":
            return read_corpus(paths, options, progress)
        case "idx":
            splits = _read_idx_splits(path, progress)
            if options.test_data:
                splits = [splits[0], _read_idx_splits(paths[-1], progress)[-1]]
            return build_array_dataset(path.resolve().name, splits, options)
        case "cifar":
            return _read_cifar_dataset(paths, options, progress)
        case "mat":
            from visnet.data.readers.matlab import read_matlab

            return read_matlab(paths, options, progress, model)
        case "images":
            from visnet.data.images.directory import read_image_directory

            return read_image_directory(path, options, progress)
        case "npz":
            from visnet.data.readers.npz import read_npz

            return read_npz(paths, options, progress, model)
        case "ctf":
            from visnet.data.readers.ctf import read_ctf

            return read_ctf(paths, options, progress)
        case "table":
            from visnet.data.tables.encode import build_table_dataset

            table, *tests = (table_reader(each, options, progress) for each in paths)
            return build_table_dataset(table, tests[0] if tests else None, options, model)


def _read_cifar_dataset(paths: list[Path], options: DataOptions, progress: Progress) -> Dataset:
    sources = [find_cifar(path) or path for path in paths]
    splits, class_names = read_cifar(sources[0], progress)
    if options.test_data:
        splits = [splits[0], read_cifar(sources[-1], progress)[0][-1]]
    dataset = build_array_dataset(sources[0].resolve().name, splits, replace(options, task="classification"))
    return replace(dataset, class_names=tuple(class_names[int(label)] for label in dataset.class_names))


def _read_idx_splits(path: Path, progress: Progress) -> list[tuple[Array, Array]]:
    pairs = find_idx_pairs(path)
    files = [pairs[split] for split in ("train", "test") if split in pairs]
    return [(read_idx(images, progress), read_idx(labels, progress)) for images, labels in files]
