"""MATLAB's .mat files: inputs and targets in either orientation, or one matrix as a table."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from visnet.arrays import Array, format_shape
from visnet.data.dataset import Dataset
from visnet.data.names import format_names
from visnet.data.options import DataOptions
from visnet.data.readers import matlab_v5
from visnet.data.readers.arrays import are_class_labels
from visnet.data.readers.idx import MAX_ARRAY_BYTES
from visnet.data.readers.matlab_names import is_version_73
from visnet.data.readers.named_arrays import build_dataset, find_splits
from visnet.data.readers.npz import load_npz_arrays
from visnet.errors import VisnetError, require
from visnet.model.model import Model
from visnet.progress import Progress

if TYPE_CHECKING:
    import polars

Variables = dict[str, Array]
"""In MATLAB's own shapes. A variable that is not an array of numbers or strings is empty."""

POLL_SECONDS = 0.1


def read_matlab(
    paths: Sequence[Path], options: DataOptions, progress: Progress, model: Model | None = None
) -> Dataset:
    """`paths` is one file, which may contain its own test variables, or a training file and a test file."""
    files = [load_variables(path, progress) for path in paths]
    arrays = [{name: array for name, array in each.items() if array.size > 1} for each in files]
    if splits := find_splits(arrays, options):
        parts = [_move_samples_first(paths[0].name, *split) for split in splits]
        dataset = build_dataset(paths[0].name, parts, arrays[0], options)
        if dataset.class_names == tuple(str(label) for label in range(1, 11)):
            return dataset.with_note(
                "The labels run from 1 to 10. In sets of digits, 10 usually stands for 0."
            )
        return dataset
    frames = [_build_frame(path, variables) for path, variables in zip(paths, files, strict=True)]
    from visnet.data.tables.frame_datasets import read_frame_dataset

    return read_frame_dataset(paths[0].name, frames, options, model)


def _move_samples_first(title: str, inputs: Array, targets: Array) -> tuple[Array, Array]:
    """Samples are rows or columns of a matrix, and the first or last axis of a stack of images."""
    first, last = inputs.shape[0], inputs.shape[-1]
    if targets.size == max(targets.shape):
        # If both axes fit, a row of targets goes with columns of inputs, and MATLAB stacks images last.
        is_last = last == targets.size and (first != last or inputs.ndim > 2 or targets.shape[0] == 1)
        return np.moveaxis(inputs, -1, 0) if is_last else inputs, targets.ravel()
    # The longest shared axis: in X [3, 150] and T [3, 150], there are 150 samples.
    pairs = [(a, b) for a in (0, -1) for b in (0, -1) if inputs.shape[a] == targets.shape[b]]
    require(
        bool(pairs),
        f"In {title}, the inputs ({format_shape(inputs.shape)}) and the targets "
        f"({format_shape(targets.shape)}) differ in their number of samples.",
    )
    input_axis, target_axis = max(pairs, key=lambda pair: inputs.shape[pair[0]])
    return np.moveaxis(inputs, input_axis, 0), np.moveaxis(targets, target_axis, 0)


def _build_frame(path: Path, variables: Variables) -> polars.DataFrame:
    """A polars table from one matrix, or from vectors of one length."""
    import polars

    arrays = {
        name: array for name, array in variables.items() if array.size > 1 and array.dtype.kind in "buifU"
    }
    lengths = {array.size if array.size == max(array.shape) else None for array in arrays.values()}
    if len(arrays) > 1 and len(lengths) == 1 and None not in lengths:
        columns = {
            name: array.ravel().astype(array.dtype.newbyteorder("=")) for name, array in arrays.items()
        }
        return polars.DataFrame(columns, nan_to_null=True)
    matrices = [array for array in arrays.values() if array.dtype.kind != "U"]
    if len(matrices) == 1 and matrices[0].ndim == 2 and min(matrices[0].shape) > 1:
        matrix = matrices[0].astype(matrices[0].dtype.newbyteorder("="), copy=False)
        is_transposed = len(matrix) < matrix.shape[1] and _has_label_column(matrix.T) > _has_label_column(
            matrix
        )
        return polars.DataFrame(matrix.T if is_transposed else matrix, orient="row", nan_to_null=True)
    contents = [
        f"{name} ({format_shape(array.shape) if array.size else 'empty or unsupported'})"
        for name, array in variables.items()
    ]
    raise VisnetError(
        f"{path.name} contains {format_names(contents) or 'no variables'}. As data, "
        "it needs arrays named X and y, or one matrix; or specify their names (--features and --target). "
        "Export a MATLAB table with writetable, and weights with numpy.savez."
    )


def _has_label_column(matrix: Array) -> bool:
    """Whether the first or the last column has two or more classes."""
    return any(
        np.ptp(column) > 0 and are_class_labels(column) for column in matrix[:, [0, -1]].T.astype(float)
    )


def load_variables(path: Path, progress: Progress) -> Variables:
    progress(f"Reading {path.name}", None)
    is_hdf5 = is_version_73(path)
    try:
        if is_hdf5:
            from visnet.data.readers.matlab_v73 import load_v73_variables

            variables = load_v73_variables(path, progress)
        else:
            variables = _load_v5_variables(path, progress)
    except MemoryError:
        raise VisnetError(
            f"The variables of {path.name} exceed the limit of 4 GB, or the available memory. Save fewer."
        ) from None
    except (VisnetError, OSError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = str(error)[:200].strip().rstrip(".")
        raise VisnetError(f"Could not read {path.name} as a MATLAB file: {cause}.") from None
    # `save('file', 'dataset')` of one struct is equivalent to saving its fields.
    roots = {"".join(name.partition(".")[:2]) for name in variables}
    prefix = roots.pop() if len(roots) == 1 and all("." in name for name in variables) else ""
    return {name.removeprefix(prefix): array for name, array in variables.items()}


def _load_v5_variables(path: Path, progress: Progress) -> Variables:
    with tempfile.TemporaryDirectory() as directory:
        converted = Path(directory, path.name)
        command = [sys.executable, "-P", matlab_v5.__file__, str(path), str(converted), str(MAX_ARRAY_BYTES)]
        # A BLAS thread pool would count against the child's memory limit.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        ) as child:
            try:
                output = None
                while output is None:
                    progress(f"Reading {path.name}", None)
                    with suppress(subprocess.TimeoutExpired):
                        output, _ = child.communicate(timeout=POLL_SECONDS)
            finally:
                child.kill()
        if child.returncode == matlab_v5.LIMIT_EXIT_CODE:
            raise MemoryError
        require(
            child.returncode == 0, output.decode() or f"SciPy's reader ended with status {child.returncode}"
        )
        return load_npz_arrays(converted, progress)
