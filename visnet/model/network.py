"""An immutable graph with its weights. An edit creates a new one that shares the unchanged tensors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Floats, format_shape
from visnet.errors import require
from visnet.kernels.jit.arguments import get_address
from visnet.kernels.memory import CACHE_LINE_BYTES, copy_aligned
from visnet.kernels.relocation import is_readable_in_place
from visnet.model.graph import Graph, ParameterName

Weights = Mapping[str, Mapping[str, Floats]]
"""Layer name → tensor name → array."""

MAX_COPIED_SIZE = 16_384
"""The engine copies a tensor with at most this many elements, and reads a larger one in place."""


@dataclass(frozen=True)
class Normalization:
    """(raw - mean) / deviation. Each field holds one value, or one per channel."""

    mean: tuple[float, ...] = (0.0,)
    deviation: tuple[float, ...] = (1.0,)
    float64: bool = False
    """Whether raw values are float64 until the mean is subtracted: see precision.py."""
    parts: tuple[Normalization, ...] = ()
    """For a network with several inputs, that of each. The other fields then keep their defaults."""

    def __post_init__(self) -> None:
        finite = bool(np.isfinite([*self.mean, *self.deviation]).all())
        require(
            finite and 0 not in self.deviation, "Normalization needs finite values and a nonzero deviation."
        )

    def matches_channels(self, channels: int) -> bool:
        return {len(self.mean), len(self.deviation)} <= {1, channels}


NO_NORMALIZATION = Normalization()
PIXEL_NORMALIZATION = Normalization(deviation=(255.0,))


def combine_normalizations(parts: Sequence[Normalization]) -> Normalization:
    """The normalization of a network whose inputs have `parts`."""
    if len(parts) == 1 or set(parts) == {NO_NORMALIZATION}:
        return parts[0]
    return Normalization(parts=tuple(replace(part, float64=False) for part in parts))


@dataclass(frozen=True, eq=False)
class Network:
    """It takes ownership of the arrays in `weights` and makes them read-only. Every layer has an entry."""

    graph: Graph
    weights: Weights
    """A view of `parameters` by layer. The constructor ignores the entries of tied tensors."""
    normalization: Normalization = NO_NORMALIZATION
    parameters: Mapping[ParameterName, Floats] = field(init=False, repr=False)
    """The parameter store: each array once, in topological order, each weight before its bias."""

    def __post_init__(self) -> None:
        parameters: dict[ParameterName, Floats] = {}
        weights: dict[str, dict[str, Floats]] = {}
        for layer in self.graph:
            given, names = self.weights.get(layer.name, {}), self.graph.parameter_names[layer.name]
            tensors = weights[layer.name] = {}
            for tensor in dict.fromkeys([*names, *given]):
                name = names.get(tensor) or ParameterName(layer.name, tensor)
                if name.layer == layer.name and tensor in given:
                    parameters[name] = _make_read_only(given[tensor])
                if name in parameters:
                    tensors[tensor] = parameters[name]
            actual = {name: array.shape for name, array in weights[layer.name].items()}
            expected = self.graph.weight_shapes[layer.name]
            require(
                actual == expected or not layer.op.is_supported,
                f"Layer {layer.name} needs {_format_shapes(expected)}, "
                f"but was given {_format_shapes(actual)}.",
            )
        if self.normalization != NO_NORMALIZATION:
            self._validate_normalization()
        object.__setattr__(self, "weights", weights)
        object.__setattr__(self, "parameters", parameters)

    def _validate_normalization(self) -> None:
        count = len(self.graph.inputs)
        require(
            len(self.normalization.parts) == (count if count > 1 else 0),
            f"The network has {count} inputs, and needs a normalization for each.",
        )
        for name, shape in self.graph.input_packing.shapes.items():
            normalization = self.get_normalization(name)
            require(
                normalization.matches_channels(shape[-1]),
                f"The input normalization must have 1 or {shape[-1]} values.",
            )
            require(
                normalization == NO_NORMALIZATION or not self.graph.get_spec(name).is_integer,
                f"Layer {name} is an integer input, which cannot be normalized.",
            )

    def get_normalization(self, name: str) -> Normalization:
        """That of input `name`."""
        parts = self.normalization.parts
        return parts[self.graph.inputs.index(self.graph[name])] if parts else self.normalization

    def select_input(self, name: str) -> Self:
        """See `Graph.select_input`."""
        graph = self.graph.select_input(name)
        return self if graph is self.graph else type(self)(graph, {}, self.get_normalization(name))

    def select_output(self, name: str) -> Self:
        """See `Graph.select_output`."""
        graph = self.graph.select_output(name)
        return self if graph is self.graph else replace(self, graph=graph)

    def bind(self, /, **sizes: int) -> Self:
        """The same parameter arrays in `graph.bind(**sizes)`."""
        graph = self.graph.bind(**sizes)
        return self if graph is self.graph else replace(self, graph=graph)

    def iter_tensors(self) -> Iterator[tuple[str, str, Floats]]:
        """Yield (layer name, tensor name, array) in topological order, and a tied array once per user."""
        for layer, tensors in self.weights.items():
            for name, array in tensors.items():
                yield layer, name, array

    def count_parameters(self, name: str | None = None) -> int:
        """As `Graph.count_parameters`, but including the tensors of unsupported layers."""
        arrays = self.parameters.values() if name is None else self.weights[name].values()
        return sum(array.size for array in arrays)

    def with_tensor(self, layer: str, name: str, array: ArrayLike) -> Self:
        """Replace tensor `name` of `layer`, in every layer that uses it."""
        owner = self.graph.get_users(layer, name)[0]
        tensors = {**self.weights[owner], name: copy_aligned(array)}
        return replace(self, weights={**self.weights, owner: tensors})


def _make_read_only(array: ArrayLike) -> Floats:
    """Convert to float32. A large array is copied if kernels cannot read it in place at full speed."""
    result = np.asarray(array)
    if result.size <= MAX_COPIED_SIZE:
        result = np.asarray(result, np.float32, order="C")
    elif (
        result.dtype != np.float32
        or get_address(result) % CACHE_LINE_BYTES
        or not is_readable_in_place(result)
    ):
        result = copy_aligned(result)
    result.flags.writeable = False
    return result


def _format_shapes(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return " and ".join(f"{name} {format_shape(shape)}" for name, shape in shapes.items()) or "no weights"
