"""The inputs of a source model, and the layers that they become."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from visnet.arrays import Shape
from visnet.formats.builder.graph import GraphBuilder
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.ops import Input
from visnet.ops.tensor_spec import Dims, SymbolicSize, bind_dims, resolve_dims


@dataclass(frozen=True)
class SourceInput:
    name: str
    dims: Dims
    """Of one sample, in the framework's axis order. Empty for a scalar."""
    channels_first: bool = False
    is_integer: bool = False

    @property
    def shape(self) -> Shape:
        return resolve_dims(self.dims)

    def bind(self, sizes: Mapping[str, int]) -> Self:
        return replace(self, dims=bind_dims(self.dims, sizes))

    def create_op(self) -> Input:
        dims = (*self.dims[1:], self.dims[0]) if self.channels_first else self.dims
        return Input(dims or (1,), self.is_integer)


def name_open_sizes(
    declared: Sequence[int | None], shape: Shape, earlier: Sequence[SourceInput], *, channels_first: bool
) -> Dims:
    """`shape`, with the symbolic size H, W or T for each axis of space or time that `declared` omits.

    A name gets a suffix if one of the `earlier` inputs has it with another value.
    """
    names = {1: ["T"], 2: ["T", ""], 3: ["H", "W", ""]}.get(len(shape), [""] * len(shape))
    if list(declared) == [None, None]:
        names = ["H", "W"]
    elif channels_first:
        names.insert(0, names.pop())
    used = dict(dim for each in earlier for dim in each.dims if isinstance(dim, SymbolicSize))
    return tuple(
        SymbolicSize(name if used.get(name, size) == size else f"{name}{len(earlier) + 1}", size)
        if name and length is None
        else size
        for name, length, size in zip(names, declared, shape, strict=True)
    )


def list_candidate_sizes(declared: Sequence[int | None]) -> tuple[int, ...]:
    """Lengths to try, until the weights match, for the open (None) axes of a sample."""
    if None not in declared:
        return (1,)
    sizes = (224, 32, 28, 64, 96, 128, 256, 299, 48, 8)
    return (8, *sizes[:-1]) if declared.count(None) == 1 and len(declared) <= 2 else sizes


def is_likely_channels_first(shape: Shape) -> bool:
    """For an image that is only flattened, both orders give the same output, so this affects only display."""
    return len(shape) == 3 and shape[0] in (1, 3) and min(shape[1:]) > 3


def add_inputs(builder: GraphBuilder, inputs: Sequence[SourceInput]) -> list[SymbolicTensor]:
    """Add the input layers, channels last, and return a batch of each input. An only input is unnamed."""
    tensors = []
    for source in inputs:
        layer = builder.add_layer(source.create_op(), [])
        layer.public_name = source.name if len(inputs) > 1 else ""
        builder.channels_first_inputs.append(source.channels_first)
        builder.has_open_sizes |= source.dims != source.shape
        tensor = SymbolicTensor.from_layer(builder, layer)
        tensor = tensor.move_axis(-1, 1) if source.channels_first else tensor
        tensors.append(tensor.reshape((builder.batch_size, *source.shape)))
    return tensors
