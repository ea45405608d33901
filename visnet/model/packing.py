"""Several named arrays as one flat vector.

A network with several inputs takes its sample in this form, and one with several outputs takes its target
in it. Code that stores, splits or shuffles samples therefore handles one array for any network.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from visnet.arrays import Array, Shape


@dataclass(frozen=True, eq=False)
class Packing:
    """The concatenation of the flattened arrays, in order. A single array is its own packed form."""

    shapes: Mapping[str, Shape]

    @cached_property
    def is_packed(self) -> bool:
        return len(self.shapes) > 1

    @cached_property
    def shape(self) -> Shape:
        first, *others = self.shapes.values()
        return (sum(map(math.prod, self.shapes.values())),) if others else first

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Each array's range of the flattened packed form."""
        bounds = pairwise(accumulate(map(math.prod, self.shapes.values()), initial=0))
        return {name: slice(*each) for name, each in zip(self.shapes, bounds, strict=True)}

    def pack(self, arrays: Iterable[Array]) -> Array:
        """`arrays` are in order, and have the same leading axes, such as a batch axis or none."""
        if not self.is_packed:
            return next(iter(arrays))
        rows = [
            array.reshape(*array.shape[: array.ndim - len(shape)], math.prod(shape))
            for array, shape in zip(arrays, self.shapes.values(), strict=True)
        ]
        return np.concatenate(rows, axis=-1, dtype=np.float32)

    def unpack(self, packed: Array) -> dict[str, Array]:
        """Views of `packed`, which keep its leading axes."""
        if not self.is_packed:
            return dict.fromkeys(self.shapes, packed)
        return {
            name: packed[..., self.slices[name]].reshape(*packed.shape[:-1], *shape)
            for name, shape in self.shapes.items()
        }


def to_one_hot(classes: Array | int, width: int) -> Array:
    """Add a last axis of `width` to class indices. A single output is 1 for class 1."""
    return np.asarray(np.asarray(classes)[..., None] == (np.arange(width) if width > 1 else [1]), np.float32)
