"""Weights in a MAT-file."""

from itertools import pairwise
from pathlib import Path

from visnet.arrays import Array
from visnet.data.names import format_names
from visnet.data.readers.matlab import load_variables
from visnet.errors import require
from visnet.formats.checkpoints.checkpoint import Checkpoint
from visnet.formats.checkpoints.nested import collect_tensors
from visnet.progress import Progress


def read_matlab_weights(path: Path, progress: Progress) -> Checkpoint:
    variables = load_variables(path, progress)
    # MATLAB stores a scalar as a 1x1 matrix.
    arrays = {name: array.reshape(()) if array.size == 1 else array for name, array in variables.items()}
    tensors = collect_tensors({name: array for name, array in arrays.items() if array.size})
    require(
        any(array.ndim > 1 for array in tensors.values()),
        f"{path.name} is a MATLAB file with no matrix among its variables ({format_names(list(variables))}). "
        "Save each weight matrix as a variable, or write a network object with exportONNXNetwork.",
    )
    return Checkpoint(path, "MATLAB file", _split_bias_columns(tensors))


def _split_bias_columns(tensors: dict[str, Array]) -> dict[str, Array]:
    """In the notation Θ⁽ˡ⁾, a matrix is [units, 1 + inputs], and its first column is the bias."""
    matrices = [tensors.get(f"Theta{ordinal}") for ordinal in range(1, len(tensors) + 1)]
    thetas = [matrix for matrix in matrices if matrix is not None and matrix.ndim == 2]
    is_chain = all(later.shape[1] == len(earlier) + 1 for earlier, later in pairwise(thetas))
    if len(thetas) < max(2, len(tensors)) or not is_chain:
        return tensors
    return {
        f"layer{ordinal}.{role}": part
        for ordinal, theta in enumerate(thetas, 1)
        for role, part in (("weight", theta[:, 1:]), ("bias", theta[:, 0]))
    }
