"""Array type aliases that all packages share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
"""The shape of one sample, without a batch axis. Images are (height, width, channels)."""

Array = NDArray[Any]
Floats = NDArray[np.float32]
Indices = NDArray[np.intp]


def are_sliding_windows(array: Array) -> bool:
    """Whether `array` is a [window, time] int32 view of one sequence, whose rows start one element apart."""
    return array.dtype == np.int32 and array.size > 0 and array.strides == (array.itemsize, array.itemsize)


def merge_windows(array: Array) -> Array:
    """The sequence that sliding windows are a view of, to scan each element once. Other arrays stay as is."""
    return np.concatenate([array[:, 0], array[-1, 1:]]) if are_sliding_windows(array) else array


def format_shape(shape: Shape) -> str:
    """Format `shape` as architecture text does: `28x28x1`."""
    return "x".join(map(str, shape))
