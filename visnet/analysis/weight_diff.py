"""The difference between two networks' weights, per layer."""

from dataclasses import dataclass

import numpy as np

from visnet.analysis.view_input import ViewInput
from visnet.arrays import Floats, Indices
from visnet.model.element import ElementRef
from visnet.model.network import Network
from visnet.progress import Progress
from visnet.training.evaluation import compute_stride
from visnet.training.layer_statistics import compute_rms, select_monitored_layers

MAX_DIFF_SIDE_LENGTH = 64


@dataclass(frozen=True, eq=False)
class WeightDiff:
    """The change in one layer's `weight` tensor, with its leading axes flattened into rows."""

    layer: str
    before: Floats
    after: Floats
    """[row, column], subsampled to at most MAX_DIFF_SIDE_LENGTH along each axis."""
    flat_indices: Indices
    """[row, column] The flat index of each sampled element in the tensor."""
    shape: tuple[int, ...]
    rms: float
    """The root mean square of the change over the whole tensor."""

    def get_element(self, row: int, column: int) -> ElementRef:
        index = np.unravel_index(self.flat_indices[row, column], self.shape)
        return ElementRef(self.layer, tuple(map(int, index)), "weight")


def list_comparable_layers(one: Network, other: Network) -> list[str]:
    return [
        layer
        for layer, shapes in one.graph.weight_shapes.items()
        if "weight" in shapes and shapes == other.graph.weight_shapes.get(layer)
    ]


def compare_with_reference(view_input: ViewInput, progress: Progress) -> list[WeightDiff]:
    """The option "reference" is a key of `view_input.references`."""
    references = view_input.references
    reference = references.get(str(view_input.options.get("reference")))
    return compute_weight_diffs(reference, view_input.model.network) if reference else []


def compute_weight_diffs(before: Network, after: Network) -> list[WeightDiff]:
    result = []
    for layer in select_monitored_layers(list_comparable_layers(before, after)):
        old, new = (network.weights[layer]["weight"] for network in (before, after))
        counts = old.size // old.shape[-1], old.shape[-1]
        rows, columns = (np.arange(0, count, compute_stride(count, MAX_DIFF_SIDE_LENGTH)) for count in counts)
        flat_indices = rows[:, None] * counts[1] + columns
        result.append(
            WeightDiff(
                layer,
                old.ravel()[flat_indices],
                new.ravel()[flat_indices],
                flat_indices,
                old.shape,
                compute_rms(new - old),
            )
        )
    return result
