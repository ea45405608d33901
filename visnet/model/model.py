"""A network with its metadata: names, axis order, recipe and training state."""

import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from visnet.arrays import Array, Floats, Shape, format_shape
from visnet.errors import VisnetError, require
from visnet.model import engine
from visnet.model.architecture_text import format_architecture
from visnet.model.element import ElementRef
from visnet.model.encoding import Encoding
from visnet.model.network import NO_NORMALIZATION, Network, Normalization
from visnet.model.precision import get_raw_dtype
from visnet.model.recipe import Recipe, TrainingState
from visnet.model.samples import order_by_names
from visnet.model.tokenizer import Tokenizer
from visnet.ops.tensor_spec import Dims, bind_dims, format_dims, match_dims, resolve_dims


class DataFrame(Protocol):
    """A pandas or polars table."""

    @property
    def columns(self) -> Any: ...


type AnyInputs = ArrayLike | DataFrame | os.PathLike[str] | Mapping[str, Any] | tuple[Any, ...]
"""One input, or several by name or by position."""


@dataclass(frozen=True)
class AxisOrder:
    """The axis order of one sample in the model's source framework. Inside visnet, channels come last."""

    input_channels_first: bool = False
    output_channels_first: bool = False
    output_shape: Shape | None = None
    """The framework's output shape, where it has axes of length 1 that the network does not."""
    inputs: tuple[AxisOrder, ...] = ()
    outputs: tuple[AxisOrder, ...] = ()
    """With several inputs or outputs, the order of each. Empty if all are in visnet's."""
    time_major: bool = False
    """Whether a batch of sequences is [time, batch, ...]. Only `Model.predict` returns outputs that way."""

    @classmethod
    def combine(cls, inputs: Sequence[AxisOrder], outputs: Sequence[AxisOrder]) -> AxisOrder:
        """From the order of each input and of each output."""
        axes = outputs[0] if len(outputs) == 1 else cls(outputs=tuple(outputs))
        if len(inputs) > 1:
            return replace(axes, inputs=tuple(inputs))
        return replace(axes, input_channels_first=inputs[0].input_channels_first)

    def to_input_order[T](self, dims: tuple[T, ...]) -> tuple[T, ...]:
        """Reorder the network's input `dims` to the framework's."""
        return (dims[-1], *dims[:-1]) if self.input_channels_first else dims

    def resize_output(self, old: Shape, new: Shape) -> Self:
        """For a network whose output shape changes from `old` to `new`."""
        if self.output_shape is None or old == new:
            return self
        if self.output_channels_first:
            old, new = ((shape[-1], *shape[:-1]) for shape in (old, new))
        sizes = [size for size, previous in zip(new, old, strict=True) if previous != 1]
        if math.prod(sizes) != math.prod(new):
            return replace(self, output_shape=None)
        return replace(
            self, output_shape=tuple(size if size == 1 else sizes.pop(0) for size in self.output_shape)
        )


@dataclass(frozen=True, eq=False)
class Model:
    network: Network
    title: str = "Untitled"
    feature_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    """One for each output, or two for a single binary output. Empty where they are not known."""
    axes: AxisOrder = field(default_factory=AxisOrder)
    encoding: Encoding = field(default_factory=Encoding)
    scaling_known: bool = True
    """False if the input range that the weights expect is unknown."""
    given_architecture: str | None = None
    """The architecture text with which it was loaded from a weights-only file."""
    example: Floats | None = None
    """A raw sample to show when there is no other."""
    data_name: str | None = None
    """The built-in data set that it is meant for."""
    recipe: Recipe = field(default_factory=Recipe)
    state: TrainingState = field(default_factory=TrainingState)
    curves: Mapping[str, Array] = field(default_factory=dict)
    """The metrics of its training so far, by name."""
    initial_network: Network | None = None
    """The randomly initialized network, if the model was created from architecture text."""
    is_example_private: bool = False
    """Whether `example` is the user's own data, which is not saved."""

    draw_svg: ClassVar[Callable[[Model], str] | None] = None
    """How a notebook draws a model. The API sets it, since drawing is in a higher import layer."""
    encode_frame: ClassVar[Callable[[Model, object], Array]]
    """Turns a pandas or polars table into raw samples. The API sets it, for the same reason."""
    read_samples: ClassVar[Callable[[Model, Any], tuple[Any, Array]]]
    """Reads a path or a dataset as raw samples, with the model bound to them. The API sets it too."""

    def _repr_svg_(self) -> str | None:
        return Model.draw_svg(self) if Model.draw_svg else None

    def __repr__(self) -> str:
        return f"<visnet.Model {self.title!r}: {self.architecture}>"

    @property
    def untrained(self) -> bool:
        """Whether the weights are the initial ones, so data may set columns, classes and normalization."""
        return self.network is self.initial_network

    @property
    def architecture(self) -> str:
        return format_architecture(self.network.graph)

    @property
    def weights(self) -> dict[str, Floats]:
        """Read-only, under names such as "hidden.weight". Kernels are [height, width, depth, filters]."""
        return {f"{layer}.{name}": array for layer, name, array in self.network.iter_tensors()}

    @property
    def tokenizer(self) -> Tokenizer | None:
        return self.encoding.tokenizer

    def require_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise VisnetError(
                f"{self.title} has no tokenizer, so it takes no text. Give it numbers (--input)."
            )
        return self.tokenizer

    def tokenize(self, text: str) -> Array:
        """[time] The token ids of `text`, with any special tokens that the tokenizer adds."""
        return self.require_tokenizer().encode(text)

    def bind(self, /, **sizes: int) -> Self:
        """The same model with other values of its symbolic sizes, as in `bind(T=32)`."""
        network = self.network.bind(**sizes)
        if network is self.network:
            return self
        old, new = self.network.graph, network.graph
        outputs = tuple(
            axes.resize_output(old.shapes[layer.name], new.shapes[layer.name])
            for axes, layer in zip(self.axes.outputs, old.outputs, strict=False)
        )
        return replace(
            self,
            network=network,
            axes=replace(self.axes.resize_output(old.output_shape, new.output_shape), outputs=outputs),
            example=None if old.input_packing.is_packed else self.example,
            initial_network=network if self.untrained else self.initial_network,
        )

    def bind_sample(self, sample: Array) -> Self:
        """Bound to the sizes of one raw `sample`, which has the network's axis order."""
        return self.bind(**self.network.graph.infer_sizes(sample.shape))

    def select_input(self, name: str) -> Model:
        """Input `name` as the only input of a model, for code that reads, converts or edits one input."""
        graph, network = self.network.graph, self.network.select_input(name)
        if network is self.network:
            return self
        index, ranges = graph.inputs.index(graph[name]), self.encoding.input_pixel_ranges
        return Model(
            network,
            self.title,
            axes=self.axes.inputs[index] if self.axes.inputs else AxisOrder(),
            encoding=Encoding(pixel_range=ranges[index]) if ranges else Encoding(),
            scaling_known=self.scaling_known or network.normalization != NO_NORMALIZATION,
            initial_network=network if self.untrained else None,
        )

    def select_output(self, name: str) -> Self:
        """This model with output `name` only, for code that scores, decodes or explains one output."""
        graph, network = self.network.graph, self.network.select_output(name)
        if network is self.network:
            return self
        index, scaling = graph.outputs.index(graph[name]), self.encoding.target_scaling
        if scaling != NO_NORMALIZATION:
            span = graph.output_packing.slices[name]
            scaling = Normalization(scaling.mean[span], scaling.deviation[span])
            is_identity = set(scaling.mean) == {0} and set(scaling.deviation) == {1}
            scaling = NO_NORMALIZATION if is_identity else scaling
        axes, classes = self.axes.outputs, self.encoding.output_classes
        return replace(
            self,
            network=network,
            class_names=classes[index] if classes else (),
            axes=replace(
                axes[index] if axes else AxisOrder(),
                input_channels_first=self.axes.input_channels_first,
                inputs=self.axes.inputs,
            ),
            encoding=replace(self.encoding, target_scaling=scaling, target_name=name, output_classes=()),
            initial_network=network if self.untrained else None,
        )

    def with_example(self, inputs: AnyInputs) -> Self:
        """With the first sample of the user's `inputs` as its example, and bound to that sample's sizes."""
        model, batch = self.bind_inputs(inputs)
        example = batch[0].astype(get_raw_dtype(self.network.normalization))
        encoding = replace(model.encoding, follows_image_size=False)
        return replace(model, example=example, is_example_private=True, encoding=encoding)

    def with_weights(self, changes: Mapping[str, ArrayLike]) -> Self:
        network, known = self.network, self.weights
        for key, values in changes.items():
            require(key in known, f"There is no tensor {key}. There are: {', '.join(known)}.")
            layer, _, name = key.rpartition(".")
            array, current = _to_numeric_array(values, key), network.weights[layer][name]
            if current is known[key]:
                network = network.with_tensor(layer, name, array) if array is not current else network
            elif not np.array_equal(array, known[key]):
                # An earlier key changed this tied tensor. A key that repeats the old values changes nothing.
                require(
                    np.array_equal(current, known[key]) or np.array_equal(current, array, equal_nan=True),
                    f"{key} is tied to another of the given tensors, but their values differ.",
                )
                network = network.with_tensor(layer, name, array)
        # The new arrays may have been trained on anything.
        state = replace(self.state, provenance=self.state.provenance.keep_only_holdouts())
        return replace(self, network=network, state=state)

    def with_frozen(self, *names: str, frozen: bool = True) -> Self:
        """Freeze layers, or tensors such as "hidden.bias". With `frozen=False`, unfreeze them."""
        graph = self.network.graph
        for name in names:
            element = ElementRef.parse(name, graph)
            require(
                not element.index and not element.is_intermediate(graph),
                f"Only a layer or a whole tensor can be frozen, and {name} is neither.",
            )
            graph = (
                graph.with_frozen_tensors(element.layer, [element.tensor], frozen=frozen)
                if element.tensor
                else graph.with_frozen_layer(element.layer, frozen=frozen)
            )
        network = replace(self.network, graph=graph)
        return replace(
            self, network=network, initial_network=network if self.untrained else self.initial_network
        )

    def with_names(self, features: Sequence[str] = (), classes: Sequence[str] = ()) -> Self:
        graph = self.network.graph
        require(
            not classes or len(graph.outputs) == 1, "Several outputs take their class names from the data."
        )
        input_count, output_count = math.prod(graph.input_shape), max(2, math.prod(graph.output_shape))
        require(
            len(features) in (0, input_count), f"There are {len(features)} names for {input_count:,} inputs."
        )
        require(
            len(classes) in (0, output_count), f"There are {len(classes)} names for {output_count:,} classes."
        )
        return replace(
            self,
            feature_names=tuple(map(str, features)) or self.feature_names,
            class_names=tuple(map(str, classes)) or self.class_names,
        )

    def predict(self, inputs: AnyInputs) -> Any:
        """The output for a batch of raw samples, in and out in the axis order of the model's framework.

        Several inputs are a dict by name, or a tuple in order. Several outputs are returned as a dict.
        The path of a table, an image or an image directory is a batch too, and so is a dataset.
        """
        model, batch = self.bind_raw_inputs(inputs)
        outputs = model.predict_outputs(batch)
        if self.axes.time_major:
            outputs = {name: each.swapaxes(0, 1) if each.ndim > 2 else each for name, each in outputs.items()}
        return outputs if len(outputs) > 1 else outputs.popitem()[1]

    def bind_raw_inputs(self, inputs: AnyInputs) -> tuple[Self, Array]:
        """Like `bind_inputs`, but uint8 pixels are normalized, and paths and datasets are read."""
        if is_sample_source(inputs):
            return Model.read_samples(self, inputs)
        model, batch = self.bind_inputs(inputs)
        is_uint8 = batch.dtype == np.uint8
        if is_uint8 and not (
            self.scaling_known or self.untrained or self.network.normalization != NO_NORMALIZATION
        ):
            logging.getLogger(__name__).warning(
                "The model records no input normalization, so these uint8 values are used as given. "
                "To normalize them as pixels, open it with visnet.load(..., normalize=...)."
            )
        if is_uint8 and self.scaling_known and (scaling := self.encoding.pixel_scaling):
            batch = ((batch - np.array(scaling.mean)) / scaling.deviation).astype(np.float32)
        return model, batch

    def predict_outputs(self, batch: Array) -> dict[str, Floats]:
        """Each output by name, for a `batch` from `to_batch`."""
        graph = self.network.graph
        if not graph.output_packing.is_packed:
            return {graph.output.name: self.predict_batch(batch)}
        model = self.bind(**graph.infer_sizes(batch.shape[1:]))
        outputs = model.network.graph.output_packing.unpack(engine.predict(model.network, batch))
        return {name: model.select_output(name).convert_output(values) for name, values in outputs.items()}

    def predict_batch(self, batch: Array) -> Floats:
        """Like `predict`, for a `batch` from `to_batch`. Several outputs are packed."""
        return self.convert_output(engine.predict(self.network, batch))

    def convert_output(self, values: Floats) -> Floats:
        """A batch of the network's output, in the target's units and the framework's axis order."""
        outputs = self.encoding.decode_outputs(values)
        shape = self.axes.resize_output(self.network.graph.output_shape, outputs.shape[1:]).output_shape
        if self.axes.output_channels_first:
            outputs = np.ascontiguousarray(np.moveaxis(outputs, -1, 1))
        return outputs if shape is None else outputs.reshape(len(outputs), *shape)

    def bind_inputs(self, inputs: AnyInputs) -> tuple[Self, Array]:
        """This model bound to the symbolic sizes of `inputs`, and `inputs` as its batch."""
        graph = self.network.graph
        if not (graph.input_packing.is_packed and isinstance(inputs, Mapping | tuple | list)):
            batch = self.to_batch(inputs)
            return self.bind(**graph.infer_sizes(batch.shape[1:])) if graph.sizes else self, batch
        names, batches, sizes = list(graph.input_packing.shapes), [], dict[str, int]()
        for name, values in zip(names, order_by_names(inputs, names, "inputs"), strict=True):
            try:
                part, batch = self.select_input(name).bind_inputs(values)
                for symbol, size in part.network.graph.sizes.items():
                    previous = sizes.setdefault(symbol, size)
                    require(previous == size, f"It has {symbol}={size}, but an earlier input has {previous}.")
            except VisnetError as error:
                raise VisnetError(f"Input {name}: {error}") from None
            batches.append(batch)
        counts = [f"{name} has {len(batch):,}" for name, batch in zip(names, batches, strict=True)]
        require(len(set(map(len, batches))) == 1, f"The inputs differ in sample count: {', '.join(counts)}.")
        model = self.bind(**sizes)
        return model, model.network.graph.input_packing.pack(batches)

    def to_batch(self, inputs: AnyInputs) -> Array:
        """Convert a batch or one sample to the network's shape. Axes of length 1 and flat rows are accepted.

        A pandas or polars table is matched by column name, if the model has names for its inputs.
        """
        graph = self.network.graph
        if graph.input_packing.is_packed:
            return self._pack_inputs(inputs)
        if isinstance(inputs, Mapping):
            (inputs,) = order_by_names(inputs, [graph.input.name], "inputs")
        elif isinstance(inputs, tuple) and len(inputs) == 1 and np.ndim(inputs[0]) > len(graph.input_shape):
            (inputs,) = inputs
        if is_data_frame(inputs) or _is_named_row(inputs):
            inputs = Model.encode_frame(self, inputs)
        array = _to_numeric_array(inputs, "The input", get_raw_dtype(self.network.normalization))
        if self.axes.time_major and array.ndim > len(graph.input_shape):
            array = array.swapaxes(0, 1)
        if array.shape[1:] == graph.input_shape and not self.axes.input_channels_first:
            return array
        dims = self.axes.to_input_order(graph.input_spec.dims)
        framework_shape = _resolve_sample_shape(dims, array.shape)
        if not (array.ndim and _can_reshape(array.shape[1:], framework_shape)):
            if not _can_reshape(array.shape, framework_shape):
                raise VisnetError(
                    f"This network takes samples of {format_dims(dims)} numbers, "
                    f"but the input is {format_shape(array.shape) or 'a single number'}."
                )
            array = array[None]
        batch = array.reshape(len(array), *framework_shape)
        return np.moveaxis(batch, 1, -1) if self.axes.input_channels_first else batch

    def _pack_inputs(self, inputs: AnyInputs) -> Array:
        """An array is taken to be packed already."""
        graph = self.network.graph
        if isinstance(inputs, Mapping | tuple | list):
            model, batch = self.bind_inputs(inputs)
            sizes = ", ".join(f"{name}={size}" for name, size in model.network.graph.sizes.items())
            require(model is self, f"These inputs have other sizes than the model. Use model.bind({sizes}).")
            return batch
        array = _to_numeric_array(inputs, "The input")
        require(
            array.ndim in (1, 2) and array.shape[-1:] == graph.input_shape,
            f"The network's inputs are {', '.join(graph.input_packing.shapes)}. "
            "Give an array for each, in a dict or a tuple.",
        )
        return np.atleast_2d(array)


def is_sample_source(value: object) -> bool:
    """Return whether `value` is a path or a dataset, which is in a higher import layer."""
    return isinstance(value, str | os.PathLike) or hasattr(value, "split_assignment")


def is_data_frame(value: object) -> TypeGuard[DataFrame]:
    """Return whether `value` is a pandas or polars table, without importing either."""
    return hasattr(type(value), "columns")


def _is_named_row(value: object) -> bool:
    """Return whether `value` is a pandas Series indexed by column name, as `frame.iloc[0]` is."""
    return getattr(getattr(value, "index", None), "inferred_type", None) == "string"


def _to_numeric_array(values: object, subject: str, dtype: DTypeLike = np.float32) -> Array:
    """Convert `values` to `dtype`, except that uint8 pixels stay uint8."""
    try:
        array = np.asarray(values)
        return array if array.dtype == np.uint8 else array.astype(dtype, copy=False)
    except (TypeError, ValueError) as error:
        raise VisnetError(f"{subject} must be an array of numbers: {error}") from None


def _resolve_sample_shape(dims: Dims, array_shape: Shape) -> Shape:
    """Bind `dims` to the samples in an array: a batch or one sample, with or without axes of length 1."""
    current = resolve_dims(dims)
    if current == dims:
        return current
    # Flat rows of the current size would otherwise be read as one image without its channel axis.
    has_flat_rows = array_shape[1:] == (math.prod(current),)
    for pattern in (dims, () if has_flat_rows else tuple(dim for dim in dims if dim != 1)):
        for shape in (array_shape[1:], array_shape):
            if sizes := match_dims(pattern, shape):
                return resolve_dims(bind_dims(dims, sizes))
    return current


def _can_reshape(actual: Shape, expected: Shape) -> bool:
    """Whether reshaping `actual` to `expected` cannot mix up axes."""
    actual_axes, expected_axes = ([size for size in shape if size != 1] for shape in (actual, expected))
    one_is_flat = min(len(actual_axes), len(expected_axes)) == 1
    return actual_axes == expected_axes or (one_is_flat and math.prod(actual) == math.prod(expected))
