"""Reads the example inputs of a PyTorch module, and infers the layout of each."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from visnet.errors import VisnetError, require
from visnet.formats.builder.errors import describe_error
from visnet.formats.builder.inputs import SourceInput, is_likely_channels_first, name_open_sizes
from visnet.formats.builder.verification import MAX_EXAMPLE_COUNT
from visnet.formats.torch.isolation import isolate_module

_CONVOLUTIONS = torch.nn.Conv1d | torch.nn.Conv2d | torch.nn.ConvTranspose1d | torch.nn.ConvTranspose2d


@dataclass(frozen=True)
class ModuleExamples:
    inputs: Sequence[SourceInput]
    tensors: Sequence[torch.Tensor]
    """For each input, a small batch on the device of the module's first weights."""
    are_keywords: bool
    """Whether the module takes them by name."""
    are_time_major: Sequence[bool]
    """Whether it takes each as [time, batch, ...]. `tensors` have the batch first."""


def read_examples(module: torch.nn.Module, example_input: Any) -> ModuleExamples:
    """`example_input` is one array, a tuple of arrays for `forward`, or a dict of its keyword arguments."""
    first_layer = next((each for each in module.modules() if list(each.parameters(recurse=False))), None)
    if example_input is None:
        if not isinstance(first_layer, torch.nn.Linear):
            raise VisnetError(
                "A PyTorch module does not record the size of its input. Give an example, as in: "
                "visnet.show(module, torch.zeros(1, 1, 28, 28))"
            )
        example_input = torch.zeros(1, first_layer.in_features)
    arguments = _name_arguments(module, example_input)
    require(bool(arguments), "The example input is empty. Give an array for each argument of the module.")
    tensors = [_convert_example(each, module, first_layer, len(arguments) > 1) for each in arguments.values()]
    are_keywords, converted = isinstance(example_input, Mapping), dict(zip(arguments, tensors, strict=True))
    are_time_major = _find_time_major_inputs(module, converted, are_keywords=are_keywords)
    tensors = swap_time_axes(tensors, are_time_major)
    if len(tensors) == 1:
        is_single = tensors[0].ndim <= (3 if isinstance(first_layer, torch.nn.Conv2d) else 1)
    else:
        # Vectors of equal length are a batch if one holds ids, as a recommender's users and items do.
        are_features = all(x.ndim <= 1 and x.is_floating_point() for x in tensors)
        is_single = are_features or len({x.shape[:1] for x in tensors}) > 1 or not tensors[0].ndim
    tensors = [x.reshape(1, *x.shape or (1,)) if is_single else x[:MAX_EXAMPLE_COUNT] for x in tensors]
    inputs: list[SourceInput] = []
    for name, x in zip(arguments, tensors, strict=True):
        inputs.append(
            _describe_input(name, x, _is_channels_first(x, module, first_layer, len(tensors) > 1), inputs)
        )
    return ModuleExamples(inputs, tensors, are_keywords, are_time_major)


def swap_time_axes(tensors: Sequence[torch.Tensor], are_time_major: Sequence[bool]) -> list[torch.Tensor]:
    return [x.transpose(0, 1) if swaps else x for x, swaps in zip(tensors, are_time_major, strict=True)]


def _find_time_major_inputs(
    module: torch.nn.Module, arguments: Mapping[str, torch.Tensor], *, are_keywords: bool
) -> list[bool]:
    """For each input, whether a recurrent or attention layer takes its first axis as time."""
    layer_types = torch.nn.RNNBase, torch.nn.MultiheadAttention
    layers = [each for each in module.modules() if isinstance(each, layer_types)]
    # A padding mask has the batch first in either layout.
    sequences = {name: x for name, x in arguments.items() if x.ndim > 1 and x.dtype != torch.bool}
    if not sequences or all(each.batch_first for each in layers):
        return [False] * len(arguments)
    # With equal lengths, the two axes could not be told apart.
    if any(x.shape[0] == x.shape[1] > 1 for x in sequences.values()):
        sequences = {name: x[:, :-1] for name, x in sequences.items()}
    is_time_major: dict[tuple[int, ...], bool] = {}

    def observe(layer: Any, operands: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        for x in (*operands[:2], keywords.get("query"), keywords.get("key")):
            if isinstance(x, torch.Tensor) and x.ndim == 3:
                is_time_major.setdefault(x.shape[:2], not layer.batch_first)
                is_time_major.setdefault(x.shape[1::-1], False)

    # If the module fails, the trace reports why.
    with ExitStack() as stack, isolate_module(module, training=False), suppress(Exception):
        for layer in layers:
            stack.enter_context(layer.register_forward_pre_hook(observe, with_kwargs=True))
        copies = {name: x.clone() for name, x in {**arguments, **sequences}.items()}
        module(**copies) if are_keywords else module(*copies.values())
    return [name in sequences and is_time_major.get(sequences[name].shape[:2], False) for name in arguments]


def _name_arguments(module: torch.nn.Module, example_input: Any) -> dict[str, Any]:
    if isinstance(example_input, Mapping):
        return dict(example_input)
    is_tuple = isinstance(example_input, tuple) and all(getattr(each, "ndim", 0) for each in example_input)
    values = example_input if is_tuple else (example_input,)
    parameters = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    names += [f"input{index + 1}" for index in range(len(names), len(values))]
    return dict(zip(names, values, strict=False))


def _convert_example(
    example: Any, module: torch.nn.Module, first_layer: torch.nn.Module | None, has_others: bool
) -> torch.Tensor:
    """Integers stay integers if the module may use them as indices. Others get the type of the weights."""
    try:
        x = example.detach() if isinstance(example, torch.Tensor) else torch.tensor(np.array(example))
    except (TypeError, ValueError) as error:
        raise VisnetError(
            f"The example input must be an array of numbers, or a tuple of arrays: {describe_error(error)}."
        ) from error
    like = torch.zeros(()) if first_layer is None else next(first_layer.parameters())
    has_embedding = any(isinstance(each, torch.nn.Embedding) for each in module.modules())
    is_recurrent = any(isinstance(each, torch.nn.RNNBase) for each in module.modules())
    may_use_one_hot = is_recurrent and x.ndim == 2 and x.dtype == torch.int64
    is_index = (has_embedding or may_use_one_hot) and not x.is_floating_point() and x.dtype != torch.uint8
    return x.to(like.device, x.dtype if is_index or (has_others and x.dtype == torch.bool) else like.dtype)


def _is_channels_first(
    x: torch.Tensor, module: torch.nn.Module, first_layer: torch.nn.Module | None, has_others: bool
) -> bool:
    if is_likely_channels_first(x.shape[1:]):
        return True
    if x.ndim == 4 and x.shape[-1] == getattr(first_layer, "in_channels", 0):
        return x.shape[1] == x.shape[-1]
    convolutions = [each for each in module.modules() if isinstance(each, _CONVOLUTIONS)]
    if has_others:
        convolutions = [each for each in convolutions if x.ndim == len(each.kernel_size) + 2]
    if has_others and x.ndim == 3:  # Another input may be the one that the 1D convolutions read.
        return any(x.shape[1] == each.in_channels for each in convolutions)
    return x.ndim > 2 and bool(convolutions)


def _describe_input(
    name: str, x: torch.Tensor, channels_first: bool, earlier: Sequence[SourceInput]
) -> SourceInput:
    """A module declares no sizes, so each height, width or length is a candidate for a symbolic size."""
    shape, is_integer = tuple(x.shape[1:]), not x.is_floating_point()
    channel_axis = None if is_integer and len(shape) == 1 else 0 if channels_first else len(shape) - 1
    declared = [size if axis == channel_axis or size == 1 else None for axis, size in enumerate(shape)]
    return SourceInput(
        name,
        name_open_sizes(declared, shape, earlier, channels_first=channels_first),
        channels_first,
        is_integer,
    )
