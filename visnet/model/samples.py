"""Validates raw samples against a network's inputs, and binds its symbolic sizes to them."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array, merge_windows
from visnet.errors import VisnetError, require
from visnet.model.graph import Graph
from visnet.model.network import Network
from visnet.ops import Input
from visnet.ops.tensor_spec import MAX_INTEGER


def bind_samples(network: Network, batch: ArrayLike) -> tuple[Network, Array]:
    """Return `network` bound to the size of the samples in `batch`, and those samples."""
    samples = np.asarray(batch)
    if sizes := network.graph.infer_sizes(samples.shape[1:]):
        network = network.bind(**sizes)
    graph = network.graph
    for layer in graph.inputs:
        if isinstance(layer.op, Input) and layer.op.is_integer:
            validate_integers(
                graph, layer.name, merge_windows(graph.input_packing.unpack(samples)[layer.name])
            )
    return network, samples


def order_by_names[T](values: Mapping[str, T] | Sequence[T], names: Sequence[str], kind: str) -> list[T]:
    """`values`, given by name or by position, in the order of `names`. `kind` is "inputs" or "outputs"."""
    expected = f"The network's {kind} are {', '.join(names)}"
    if isinstance(values, Mapping):
        require(set(values) == set(names), f"{expected}, but {', '.join(map(str, values))} were given.")
        return [values[name] for name in names]
    require(len(values) == len(names), f"{expected}, but {len(values)} arrays were given.")
    return list(values)


def validate_integers(graph: Graph, name: str, values: Array) -> None:
    index_count = graph.get_index_count(name)
    low, high = (0, min(index_count - 1, MAX_INTEGER)) if index_count else (-MAX_INTEGER, MAX_INTEGER)
    is_valid = (values >= low) & (values <= high)
    if values.dtype.kind == "f":
        is_valid &= values == np.floor(values)
    if not is_valid.all():
        raise VisnetError(
            f"Layer {name} takes integers from {low:,} to {high:,}, not {values[~is_valid][0]:.10g}."
        )
