"""The structure of a network: named layers in a directed acyclic graph."""

import difflib
import math
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from visnet.arrays import Shape, format_shape
from visnet.errors import VisnetError, require
from visnet.model.packing import Packing
from visnet.model.spec_inference import infer_input_specs, infer_specs
from visnet.ops import LINEAR, Activation, Identity, Input, Op, ParameterSpec, Unsupported
from visnet.ops.parameters import LayerInitializer
from visnet.ops.tensor_spec import (
    DIMS,
    SymbolicSize,
    TensorSpec,
    bind_dims,
    format_dims,
    match_dims,
)

MAX_LAYER_COUNT = 5_000
MAX_AXIS_COUNT = 6
MAX_SAMPLE_VALUES = 250_000_000
"""Summed over all layers. ResNet-50 has under 40 million."""
MAX_PARAMETER_COUNT = 500_000_000
MAX_CACHED_BINDING_COUNT = 8

OutputLoss = Literal["cross-entropy", "binary-cross-entropy", "squared-error"]


class LayerError(VisnetError):
    """An error in one layer, with its index so that an editor can highlight it."""

    def __init__(self, layer_index: int, label: str, reason: str) -> None:
        super().__init__(f"Layer {layer_index + 1} ({label}): {reason}")
        self.layer_index = layer_index
        self.reason = reason


class ParameterName(NamedTuple):
    """The key of an array in a network's parameter store: its first user, and that layer's name for it."""

    layer: str
    tensor: str

    def __str__(self) -> str:
        return f"{self.layer}.{self.tensor}"


class Tie(NamedTuple):
    """Declares that a layer uses the tensors of an earlier layer instead of its own."""

    layer: str
    tensors: frozenset[str] = frozenset()
    """Empty for all of the declaring layer's tensors."""


@dataclass(frozen=True)
class Layer:
    """An op and its activation: z = op(inputs), then a = activation(z)."""

    name: str
    op: Op
    inputs: tuple[str, ...] = ()
    activation: Activation = LINEAR
    frozen: bool = False
    """Whether training leaves all of its tensors unchanged."""
    ablated_units: frozenset[int] = frozenset()
    """The ablated neurons or filters, as indices of the last axis: their a is 0."""
    frozen_tensors: frozenset[str] = frozenset()
    """Training does not update these. With `mean` and `variance`, a batch norm uses running statistics."""
    untrainable: str = ""
    """What its source framework does in training that visnet does not implement, such as GaussianNoise."""
    ties: tuple[Tie, ...] = ()
    initializer: LayerInitializer | None = None
    scope: str = field(default="", compare=False)
    """The dotted path of the module that contains it. It affects no value."""
    is_output: bool = False
    """The last layer is an output even without this."""
    loss: OutputLoss | None = None
    """Of an output, for a recipe that names no loss. If None, it is inferred from the targets."""

    def is_frozen(self, tensor: str) -> bool:
        """Whether this layer freezes `tensor`. `Graph.is_frozen` also considers the layers tied to it."""
        return self.frozen or tensor in self.frozen_tensors

    @property
    def frozen_label(self) -> str:
        """Such as "frozen" or "bias frozen". Empty if this layer freezes nothing."""
        if self.frozen or not self.frozen_tensors:
            return "frozen" * self.frozen
        return f"{', '.join(sorted(self.frozen_tensors))} frozen"

    def freeze_tensors(self, names: Iterable[str], all_names: Iterable[str]) -> Self:
        """With `names` frozen as well. If that covers `all_names`, the layer as a whole is frozen."""
        existing = frozenset(all_names)
        frozen = self.frozen_tensors.union(names) & existing
        if frozen and frozen == existing:
            return replace(self, frozen=True, frozen_tensors=frozenset())
        return replace(self, frozen_tensors=frozen)


@dataclass(frozen=True)
class Graph:
    """Layers in topological order, from the inputs to the outputs. The constructor validates it.

    Every shape is static. A symbolic size has the value that the graph is bound to, which `bind` changes.
    With several inputs or outputs, `input_shape` and `output_shape` are those of their `Packing`.
    """

    layers: tuple[Layer, ...]
    shapes: dict[str, Shape] = field(init=False, repr=False, compare=False, default_factory=dict)
    """Each layer's output shape."""
    weight_shapes: dict[str, dict[str, Shape]] = field(
        init=False, repr=False, compare=False, default_factory=dict
    )

    parameter_specs: dict[str, dict[str, ParameterSpec]] = field(
        init=False, repr=False, compare=False, default_factory=dict
    )
    """Layer name → tensor name → the declaration of the layer's op."""
    parameter_names: dict[str, dict[str, ParameterName]] = field(
        init=False, repr=False, compare=False, default_factory=dict
    )
    """Layer name → tensor name → the parameter that the tensor refers to."""
    parameter_users: dict[ParameterName, list[str]] = field(
        init=False, repr=False, compare=False, default_factory=dict
    )
    """The names of the layers that use each parameter, in topological order."""

    sizes: dict[str, int] = field(init=False, repr=False, compare=False, default_factory=dict)
    """The value of each symbolic size."""

    def __post_init__(self) -> None:
        require(len(self.layers) >= 2, "A network needs an input and a layer, as in: input 4 | dense 3")
        require(
            len(self.layers) <= MAX_LAYER_COUNT, f"visnet takes networks of up to {MAX_LAYER_COUNT:,} layers."
        )
        value_count = parameter_count = 0
        for index, layer in enumerate(self.layers):
            try:
                self._validate_inputs(index, layer)
                self._add_shapes(layer)
                self._add_parameters(layer)
                value_count += math.prod(self.shapes[layer.name])
                parameter_count += self.count_owned_parameters(layer.name)
                require(
                    value_count <= MAX_SAMPLE_VALUES,
                    f"it exceeds the limit of {MAX_SAMPLE_VALUES:,} values per sample.",
                )
                require(
                    parameter_count <= MAX_PARAMETER_COUNT,
                    f"with it, the network exceeds the limit of {MAX_PARAMETER_COUNT:,} weights.",
                )
            except VisnetError as error:
                raise LayerError(index, layer.name, str(error)) from None

    def _validate_inputs(self, index: int, layer: Layer) -> None:
        require(layer.op.is_input or index > 0, "a network starts with an input, as in: input 4")
        is_output = layer.is_output or index == len(self.layers) - 1
        require(not (layer.op.is_input and is_output), "an input cannot be an output, or the last layer.")
        require(is_output or not layer.loss, "only an output has a loss.")
        require(bool(layer.name) and layer.name not in self.shapes, "each layer needs a unique name.")
        for source in layer.inputs:
            require(source in self.shapes, f"no earlier layer is named {source}.")
            require(
                not self[source].is_output,
                f"its input, {source}, is an output. Name another input with 'from', "
                f"or make a copy the output: linear output from {source}",
            )
        if isinstance(layer.op, Input):
            require(layer.activation == LINEAR and not layer.inputs, "the input takes only its shape.")
            for name, value in (dim for dim in layer.op.shape if isinstance(dim, SymbolicSize)):
                require(
                    self.sizes.setdefault(name, value) == value,
                    f"{name} is both {self.sizes[name]} and {value}.",
                )
        elif not layer.op.is_supported:
            return
        elif layer.op.arity is None:
            require(
                len(layer.inputs) >= 2, f"it needs two or more inputs, as in: {layer.op.keyword} from a b"
            )
        else:
            counts = range(layer.op.arity, layer.op.arity + layer.op.optional_input_count + 1)
            expected = "one input" if counts[-1] == 1 else f"{' or '.join(map(str, counts))} inputs"
            require(len(layer.inputs) in counts, f"it takes {expected}, not {len(layer.inputs)}.")
        require(
            not layer.op.is_recurrent or layer.activation == LINEAR,
            "an activation of its output needs its own layer.",
        )

    def _add_shapes(self, layer: Layer) -> None:
        inputs = self.get_input_shapes(layer)
        shape = layer.op.infer_output_shape(inputs)
        require(1 <= len(shape) <= MAX_AXIS_COUNT, f"its output must have 1 to {MAX_AXIS_COUNT} axes.")
        require(min(shape) >= 1, f"its output, {format_shape(shape)}, is empty.")
        require(
            all(0 <= unit < shape[-1] for unit in layer.ablated_units),
            f"it has only {shape[-1]} units to ablate.",
        )
        if layer.op.get_index_count() and isinstance(source := self[layer.inputs[0]].op, Input):
            example = f"input {DIMS.serialize(source.shape)} int"
            require(source.is_integer, f"it looks up ids, so its input must be integers, as in: {example}")
        self.shapes[layer.name] = shape
        tensors = self.parameter_specs[layer.name] = layer.op.declare_parameters(inputs)
        self.weight_shapes[layer.name] = {name: spec.shape for name, spec in tensors.items()}
        missing = ", ".join(sorted(layer.frozen_tensors.difference(tensors)))
        require(not missing, f"it has no {missing} to freeze.")
        require(
            "variance" not in tensors or layer.is_frozen("mean") == layer.is_frozen("variance"),
            "its mean and variance can only be frozen together.",
        )

    def _add_parameters(self, layer: Layer) -> None:
        shapes = self.weight_shapes[layer.name]
        names = {tensor: ParameterName(layer.name, tensor) for tensor in shapes}
        for tie in layer.ties:
            require(tie.layer in self.parameter_names, f"no earlier layer is named {tie.layer}.")
            require(bool(shapes), "it has no tensors to tie.")
            for tensor in sorted(tie.tensors) or shapes:
                require(tensor in shapes, f"it has no {tensor} to tie.")
                require(names[tensor].layer == layer.name, f"its {tensor} is tied twice.")
                self._validate_tie(layer, self[tie.layer], tensor)
                names[tensor] = self.parameter_names[tie.layer][tensor]
        require(
            "variance" not in names or names["mean"].layer == names["variance"].layer,
            "its mean and variance can only be tied together.",
        )
        self.parameter_names[layer.name] = names
        for name in names.values():
            self.parameter_users.setdefault(name, []).append(layer.name)

    def _validate_tie(self, layer: Layer, source: Layer, tensor: str) -> None:
        require(
            layer.op.can_tie_to(source.op),
            f"it can only be tied to another {layer.op.keyword} layer, and {source.name} is not one.",
        )
        require(tensor in self.weight_shapes[source.name], f"{source.name} has no {tensor} to tie to.")
        shape, source_shape = (self.weight_shapes[each.name][tensor] for each in (layer, source))
        require(
            shape == source_shape,
            f"its {tensor} is {format_shape(shape)}, but is tied to that of {source.name}, "
            f"which is {format_shape(source_shape)}.",
        )

    def __hash__(self) -> int:
        """In constant time, since graphs are the keys of caches that every frame reads."""
        return hash((len(self.layers), self.input, self.output))

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __getitem__(self, name: str) -> Layer:
        return self.layers[self.get_index(name)]

    def __contains__(self, name: str) -> bool:
        return name in self.shapes

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {layer.name: index for index, layer in enumerate(self.layers)}

    def get_index(self, name: str) -> int:
        if name not in self:
            nearest = difflib.get_close_matches(name, self.shapes, n=6, cutoff=0)
            raise VisnetError(f"No layer is named {name}. The nearest names are: {', '.join(nearest)}.")
        return self._indices[name]

    @cached_property
    def inputs(self) -> tuple[Layer, ...]:
        return tuple(layer for layer in self if layer.op.is_input)

    @cached_property
    def outputs(self) -> tuple[Layer, ...]:
        """No layer consumes an output."""
        return (*(layer for layer in self.layers[:-1] if layer.is_output), self.layers[-1])

    @cached_property
    def input_packing(self) -> Packing:
        return Packing({layer.name: self.shapes[layer.name] for layer in self.inputs})

    @cached_property
    def output_packing(self) -> Packing:
        return Packing({layer.name: self.shapes[layer.name] for layer in self.outputs})

    @property
    def input(self) -> Layer:
        return self.layers[0]

    @property
    def output(self) -> Layer:
        return self.layers[-1]

    @property
    def input_shape(self) -> Shape:
        return self.input_packing.shape

    @cached_property
    def input_spec(self) -> TensorSpec:
        """The type of a whole sample."""
        if self.input_packing.is_packed:
            return TensorSpec(self.input_shape, "float32", ("other",))
        return self.get_spec(self.input.name)

    @property
    def output_shape(self) -> Shape:
        return self.output_packing.shape

    def get_input_shapes(self, layer: Layer) -> list[Shape]:
        return [self.shapes[source] for source in layer.inputs]

    def get_spec(self, name: str) -> TensorSpec:
        """The type of the output of layer `name`."""
        return (self._input_specs if self[name].op.is_input else self._specs)[name]

    @cached_property
    def _input_specs(self) -> dict[str, TensorSpec]:
        return infer_input_specs(self)

    @cached_property
    def _specs(self) -> dict[str, TensorSpec]:
        return infer_specs(self)

    def get_index_count(self, name: str) -> int | None:
        """The number of valid indices in layer `name`, if a layer such as an embedding looks them up."""
        counts = (
            self.get_index_count(each.name) if self._is_permutation(each) else each.op.get_index_count()
            for each in self.find_consumers(name)
            if each.inputs[0] == name
        )
        return min(filter(None, counts), default=None)

    def _is_permutation(self, layer: Layer) -> bool:
        """Whether `layer` copies every element of its first input."""
        source_size = math.prod(self.shapes[layer.inputs[0]])
        return layer.op.is_data_movement and math.prod(self.shapes[layer.name]) == source_size

    def bind(self, /, **sizes: int) -> Self:
        """This graph with other values of its symbolic sizes. The most recent results are cached."""
        if not sizes:
            return self
        for name in sizes.keys() - self.sizes.keys():
            raise VisnetError(f"The network has no symbolic size {name}.")
        if (key := tuple((self.sizes | sizes).values())) == tuple(self.sizes.values()):
            return self
        graph = self._bound_graphs.get(key) or self.create_bound_graph(sizes)
        if len(self._bound_graphs) >= MAX_CACHED_BINDING_COUNT:
            self._bound_graphs.clear()
        self._bound_graphs[key] = graph
        return graph

    @cached_property
    def _bound_graphs(self) -> dict[tuple[int, ...], Self]:
        return {}

    def create_bound_graph(self, sizes: dict[str, int]) -> Self:
        """Like `bind`, without its cache."""
        layers = (
            replace(layer, op=replace(layer.op, shape=bind_dims(layer.op.shape, sizes)))
            if isinstance(layer.op, Input)
            else layer
            for layer in self
        )
        prefix = f"The network cannot run with {', '.join(f'{name}={size}' for name, size in sizes.items())}."
        try:
            graph = type(self)(tuple(layers))
        except LayerError as error:
            raise VisnetError(f"{prefix} {error}") from None
        for name, shapes in graph.weight_shapes.items():
            require(shapes == self.weight_shapes[name], f"{prefix} Layer {name} would need other weights.")
        return graph

    def infer_sizes(self, shape: Shape) -> dict[str, int]:
        """The symbolic sizes of a sample of `shape`. Raises VisnetError if the input cannot have it."""
        if shape == self.input_shape:
            return {}
        dims = self.input_spec.dims
        if (sizes := match_dims(dims, shape)) is None:
            raise VisnetError(
                f"This network takes samples of {format_dims(dims)} numbers, "
                f"but these are {format_shape(shape) or 'single numbers'}."
            )
        return sizes

    def find_consumers(self, name: str) -> list[Layer]:
        """The layers that take `name` as an input."""
        return [layer for layer in self if name in layer.inputs]

    def find_required_layers(self, name: str | None = None) -> list[Layer]:
        """`name`, by default all outputs, and every layer that it depends on, in topological order."""
        required = {self[name].name} if name else set(self.output_packing.shapes)
        for layer in reversed(self.layers):
            if layer.name in required:
                required.update(layer.inputs)
        return [layer for layer in self if layer.name in required]

    @cached_property
    def runnable_layers(self) -> tuple[Layer, ...]:
        """The layers that neither are nor follow an unsupported op."""
        blocked: set[str] = set()
        for layer in self:
            if not layer.op.is_supported or blocked.intersection(layer.inputs):
                blocked.add(layer.name)
        return tuple(layer for layer in self if layer.name not in blocked)

    @cached_property
    def is_runnable(self) -> bool:
        """Whether every output can be computed."""
        return all(layer in self.runnable_layers for layer in self.outputs)

    def require_runnable(self, name: str | None = None) -> None:
        """Raise unless a layer, by default every output, can be computed."""
        if name is None and self.is_runnable:
            return
        for layer in self.find_required_layers(name):
            if isinstance(layer.op, Unsupported):
                raise VisnetError(
                    f"visnet cannot run {layer.op.kind} (layer {layer.name}). The layers before it still run."
                )

    def require_trainable(self) -> None:
        """Raise unless training would compute what the network's source framework computes."""
        self.require_runnable()
        for layer in self.find_required_layers():
            require(
                not layer.untrainable,
                f"visnet cannot train {layer.untrainable} (layer {layer.name}). To train without it, delete "
                f"this from the architecture text: untrainable {shlex.quote(layer.untrainable)}",
            )

    def get_users(self, layer: str, tensor: str) -> list[str]:
        """The names of all layers that use `tensor` of `layer`, including `layer`."""
        name = self.parameter_names[layer].get(tensor)
        return self.parameter_users[name] if name else [layer]

    def is_frozen(self, layer: str, tensor: str) -> bool:
        """A tied tensor is frozen if any of its users freezes it."""
        return any(self[user].is_frozen(tensor) for user in self.get_users(layer, tensor))

    def is_trainable(self, layer: str, tensor: str) -> bool:
        """Whether the optimizer updates `tensor` of `layer`."""
        return self.parameter_specs[layer][tensor].trainable and not self.is_frozen(layer, tensor)

    def get_tied_tensors(self, layer: str) -> dict[str, ParameterName]:
        """The tensors of `layer` that refer to a parameter of an earlier layer."""
        return {tensor: name for tensor, name in self.parameter_names[layer].items() if name.layer != layer}

    def count_owned_parameters(self, layer: str) -> int:
        """The element count of the tensors of `layer` that are not tied to an earlier layer."""
        tied = self.get_tied_tensors(layer)
        return sum(math.prod(shape) for name, shape in self.weight_shapes[layer].items() if name not in tied)

    def count_parameters(self, name: str | None = None) -> int:
        """Of all layers, with tied tensors counted once, or of every tensor that layer `name` uses.

        Only `Network.count_parameters` includes the tensors of unsupported ops.
        """
        if name is None:
            return self._parameter_count
        return sum(map(math.prod, self.weight_shapes[name].values()))

    @cached_property
    def _parameter_count(self) -> int:
        return sum(map(self.count_owned_parameters, self.weight_shapes))

    def select_input(self, name: str) -> Self:
        """A graph with input `name` only, which it copies to its output."""
        if not self.input_packing.is_packed:
            return self
        spec = self.get_spec(name)
        op = Input(spec.dims, spec.is_integer, spec.axis_roles)
        return type(self)((Layer(name, op), Layer(f"{name} copy", Identity(), (name,))))

    def select_output(self, name: str) -> Self:
        """A graph with the same inputs, and with output `name` only."""
        return self._single_output_graphs[name] if self.output_packing.is_packed else self

    @cached_property
    def _single_output_graphs(self) -> dict[str, Self]:
        graphs = {}
        for output in self.outputs:
            index = self.get_index(output.name)
            layers = (*self.layers[:index], *(each for each in self.layers[index:] if each.op.is_input))
            hidden = (
                replace(each, is_output=False, loss=None) if each.is_output else each for each in layers
            )
            graphs[output.name] = type(self)((*hidden, output))
        return graphs

    def with_layer(self, name: str, /, **changes: Any) -> Self:
        changed = replace(self[name], **changes)
        return type(self)(tuple(changed if layer.name == name else layer for layer in self))

    @property
    def scopes(self) -> tuple[str, ...]:
        return tuple(layer.scope for layer in self)

    def with_scopes(self, scopes: Sequence[str]) -> Self:
        """`scopes` has one entry for each layer."""
        if tuple(scopes) == self.scopes:
            return self
        require(
            len(scopes) == len(self.layers), f"it has {len(scopes)} scopes for {len(self.layers)} layers."
        )
        return type(self)(
            tuple(replace(layer, scope=scope) for layer, scope in zip(self, scopes, strict=True))
        )

    def with_frozen_layer(self, name: str, *, frozen: bool) -> Self:
        """Freeze or unfreeze every tensor of layer `name`, in every layer that uses it."""
        graph = self.with_frozen_tensors(name, self.parameter_names[name], frozen=frozen)
        return graph.with_layer(name, frozen=frozen, frozen_tensors=frozenset())

    def with_frozen_tensors(self, name: str, tensor_names: Iterable[str], *, frozen: bool) -> Self:
        """Freeze or unfreeze tensors of layer `name` in all users. A mean goes with its variance."""
        layers, selected = {layer.name: layer for layer in self}, set(tensor_names)
        statistics = {"mean", "variance"}.intersection(self.weight_shapes[name])
        for tensor in selected | statistics if selected & statistics else selected:
            for user in self.get_users(name, tensor):
                layer, tensors = layers[user], self.weight_shapes[user]
                names = [each for each in tensors if (frozen if each == tensor else layer.is_frozen(each))]
                unfrozen = replace(layer, frozen=False, frozen_tensors=frozenset())
                layers[user] = unfrozen.freeze_tensors(names, tensors)
        return type(self)(tuple(layers.values()))
