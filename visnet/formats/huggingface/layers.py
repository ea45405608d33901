"""Collects an adapter's layers, and then reads the tensors that they name."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from visnet.arrays import Array, Floats, Shape, format_shape
from visnet.errors import VisnetError, require
from visnet.formats.huggingface.tensors import TensorReader
from visnet.formatting import format_count
from visnet.free_memory import measure_free_memory
from visnet.kernels.memory import copy_aligned
from visnet.model.graph import MAX_LAYER_COUNT, Graph, Layer, Tie
from visnet.model.network import Network
from visnet.model.tokenizer import Tokenizer
from visnet.ops import (
    LINEAR,
    Activation,
    Add,
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    Input,
    LastToken,
    LayerNorm,
    Op,
    Reshape,
    Slice,
    Unembedding,
)
from visnet.ops.tensor_spec import SymbolicSize
from visnet.progress import Progress

INPUT_IDS, PIXEL_VALUES = "input_ids", "pixel_values"
MEMORY_PER_PARAMETER = 6
"""In bytes: a float32, and half as much again for conversion and for the recorded values."""
_BUFFERS = r".*\.(position_ids|inv_freq|num_batches_tracked|attn\.bias|attn\.masked_bias)"
"""Saved tensors that the framework recomputes, or that affect no output."""


class TensorSource(NamedTuple):
    """A tensor of the checkpoint, and its conversion to visnet's layout."""

    name: str
    convert: Callable[[Array], Array] = np.asarray


class LayerBuilder:
    """Each `add_` method returns the new layer's name. Without inputs, a layer reads the previous one."""

    def __init__(
        self, readers: Mapping[str, TensorReader] | None, tokenizer: Tokenizer | None = None
    ) -> None:
        """Without `readers`, it can only build the graph, and takes every tensor to exist."""
        self.tokenizer = tokenizer
        self.padding_id = tokenizer.padding_id if tokenizer else None
        """The token that attention and pooling mask. The tokenizer's, if it has one."""
        self._readers, self._has_checkpoint = dict(readers or {}), readers is not None
        self._layers: list[Layer] = []
        self._sources: dict[str, Mapping[str, TensorSource]] = {}
        self._ignored_patterns = [_BUFFERS]

    @property
    def last_name(self) -> str:
        return self._layers[-1].name

    def has_tensor(self, name: str) -> bool:
        return name in self._readers or not self._has_checkpoint

    def include_tensors(self, scope: str, readers: Mapping[str, TensorReader]) -> None:
        """Add those of another checkpoint, as `scope.NAME`."""
        self._readers |= {f"{scope}.{name}": reader for name, reader in readers.items()}

    def ignore_tensors(self, pattern: str) -> None:
        """Accept unused tensors that match `pattern`, such as those of a pretraining head."""
        self._ignored_patterns.append(pattern)

    def add_layer(
        self,
        name: str,
        op: Op,
        *inputs: str,
        sources: Mapping[str, TensorSource] | None = None,
        **fields: Any,
    ) -> str:
        require(
            len(self._layers) < MAX_LAYER_COUNT,
            f"config.json exceeds the limit of {MAX_LAYER_COUNT:,} layers.",
        )
        self._sources[name] = sources or {}
        for source in self._sources[name].values():
            require(
                self.has_tensor(source.name),
                f"config.json needs the tensor {source.name}, which the checkpoint lacks.",
            )
        inputs = inputs or (() if op.is_input else (self.last_name,))
        self._layers.append(Layer(name, op, inputs, scope=name.rpartition(".")[0], **fields))
        return name

    def add_module(
        self,
        name: str,
        op: Op,
        *inputs: str,
        bias: bool = False,
        convert: Callable[[Array], Array] = np.asarray,
        activation: Activation = LINEAR,
    ) -> str:
        """A layer with the tensors `name.weight`, which goes through `convert`, and `name.bias`."""
        sources = {"weight": TensorSource(f"{name}.weight", convert)}
        sources |= {"bias": TensorSource(f"{name}.bias")} if bias else {}
        return self.add_layer(name, op, *inputs, sources=sources, activation=activation)

    def add_token_input(self) -> str:
        return self.add_layer(INPUT_IDS, Input((SymbolicSize("T", 1),), is_integer=True))

    def add_linear(
        self, name: str, units: int, *inputs: str, bias: bool = True, activation: Activation = LINEAR
    ) -> str:
        op = Dense(units, bias)
        return self.add_module(name, op, *inputs, bias=bias, convert=np.transpose, activation=activation)

    def add_conv(self, name: str, op: Conv, *inputs: str) -> str:
        return self.add_module(
            name, op, *inputs, bias=op.bias, convert=lambda array: array.transpose(2, 3, 1, 0)
        )

    def add_layer_norm(self, name: str, epsilon: float) -> str:
        return self.add_module(name, LayerNorm(epsilon), bias=True)

    def add_batch_norm(self, name: str, activation: Activation = LINEAR) -> str:
        names = {"weight": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}
        sources = {tensor: TensorSource(f"{name}.{source}") for tensor, source in names.items()}
        return self.add_layer(name, BatchNorm(), sources=sources, activation=activation)

    def add_dropout(self, name: str, rate: float) -> str:
        return self.add_layer(name, Dropout(rate)) if rate else self.last_name

    def add_residual(self, name: str, skipped: str) -> str:
        return self.add_layer(name, Add(), skipped, self.last_name)

    def add_first_token(self, name: str, width: int) -> str:
        """[time, width] → [width]"""
        self.add_layer(f"{name}.first_token", Slice((0, 0), (1, width)))
        return self.add_layer(f"{name}.squeeze", Reshape((width,)))

    def add_last_token_classifier(self, class_count: int, padding_id: int) -> str:
        """The head of a decoder. A negative `padding_id` means that no token is padding."""
        op, mask = (LastToken(padding_id), [INPUT_IDS]) if padding_id >= 0 else (LastToken(), [])
        self.add_layer("last_token", op, self.last_name, *mask)
        return self.add_linear("score", class_count, bias=False)

    def add_embedding(self, name: str, op: Op, tied_name: str | None = None) -> str:
        """A checkpoint may hold the table only under the name of the layer that is tied to it."""
        module = tied_name if tied_name and not self.has_tensor(f"{name}.weight") else name
        module = module if self.has_tensor(f"{module}.weight") else name
        return self.add_layer(name, op, sources={"weight": TensorSource(f"{module}.weight")})

    def add_unembedding(self, name: str, size: int, tied_to: str | None, bias_name: str | None = None) -> str:
        """As in transformers, two stored tables that differ stay separate, whatever the config says."""
        own = f"{name}.weight"
        sources = {"bias": TensorSource(bias_name)} if bias_name else {}
        op = Unembedding(size, bias=bool(bias_name))
        if tied_to and self._is_absent_or_equal(own, self._sources[tied_to]["weight"].name):
            self.ignore_tensors(re.escape(own))
            tie = Tie(tied_to, frozenset({"weight"} if bias_name else ()))
            return self.add_layer(name, op, sources=sources, ties=(tie,))
        return self.add_layer(name, op, sources={"weight": TensorSource(own), **sources})

    def _is_absent_or_equal(self, name: str, other: str) -> bool:
        readers = self._readers
        return name not in readers or name == other or np.array_equal(readers[name](), readers[other]())

    def build_graph(self) -> Graph:
        """Raises VisnetError if the network exceeds a limit, or the free memory."""
        graph = Graph(tuple(self._layers))
        _require_memory(graph.count_parameters())
        return graph

    def build_network(self, progress: Progress) -> Network:
        graph = self.build_graph()
        self._require_all_used()
        weights: dict[str, dict[str, Floats]] = {}
        read_count = 0
        for name, sources in self._sources.items():
            progress("Reading the weights", read_count / graph.count_parameters())
            shapes = graph.weight_shapes[name]
            weights[name] = {
                tensor: self._read_tensor(each, shapes[tensor]) for tensor, each in sources.items()
            }
            read_count += graph.count_owned_parameters(name)
        return Network(graph, weights)

    def _require_all_used(self) -> None:
        used = {source.name for sources in self._sources.values() for source in sources.values()}
        ignored = re.compile("|".join(self._ignored_patterns))
        if unused := sorted(name for name in self._readers.keys() - used if not ignored.fullmatch(name)):
            count = format_count(len(unused), "tensor")
            raise VisnetError(f"config.json describes no layer for {count}, such as {unused[0]}.")

    def _read_tensor(self, source: TensorSource, shape: Shape) -> Floats:
        stored = self._readers[source.name]()
        try:
            array = source.convert(stored)
        except ValueError, IndexError:
            array = None
        if array is None or array.shape != shape:
            raise VisnetError(
                f"The tensor {source.name} is {format_shape(stored.shape)}, which does not fit config.json."
            )
        return copy_aligned(array)


def _require_memory(parameter_count: int) -> None:
    required, available = MEMORY_PER_PARAMETER * parameter_count, measure_free_memory()
    require(
        required <= available,
        f"This model's {parameter_count:,} weights need {required / 2**30:,.1f} GB of memory, and "
        f"{available / 2**30:,.1f} GB is free. Close other programs, or open a smaller model.",
    )
