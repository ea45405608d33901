"""How each op appears in the diagram: its captions, weight panels, edges and receptive field.

`get_op_view` is the table. An op without an entry has the view of its nearest base class.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from functools import singledispatch
from typing import ClassVar

import numpy as np

from visnet.arrays import Indices, Shape
from visnet.formatting import format_count
from visnet.layout.label_text import LabelVariants, format_dimensions, format_shape_list
from visnet.model.graph import Graph, Layer
from visnet.ops import (
    LINEAR,
    Attention,
    Conv,
    ConvTranspose,
    Dense,
    Dropout,
    Embedding,
    Features,
    Flatten,
    Function,
    GroupNorm,
    Identity,
    Input,
    LearnedPositions,
    LocalResponseNorm,
    Noise,
    Op,
    PReLU,
    Quantize,
    Reduce,
    Resize,
    RotaryPositions,
    SinusoidalPositions,
    TokenTypes,
    Unembedding,
    Unsupported,
)
from visnet.ops.elementwise import ElementwiseOp
from visnet.ops.layer_norm import RowNorm
from visnet.ops.movement import MovementOp
from visnet.ops.pool import SlidingPool
from visnet.ops.recurrent import Recurrent
from visnet.ops.window import SlidingWindow, WindowAxis, WindowOp

ArrayRegion = tuple[range, ...]
"""The bounding region of a set of elements: one range per axis."""

_TENSOR_SYMBOLS = {"weight": "γ", "bias": "β", "mean": "μ", "variance": "σ²"}


class WeightStyle(Enum):
    """The panels that display a layer's tensors."""

    KERNELS = auto()
    MATRIX = auto()
    RECURRENT = auto()
    """The input's matrix and the recurrent one, each above its bias."""
    TABLE = auto()
    """A row for each token or position."""
    PER_CHANNEL = auto()
    VECTORS = auto()
    """Each tensor flattened and wrapped."""


@dataclass(frozen=True)
class OpView[T: Op]:
    op: T

    weight_style: ClassVar[WeightStyle] = WeightStyle.VECTORS
    has_edge_bundle: ClassVar[bool] = False
    """Whether its neurons are connected one by one to those of the previous column."""
    has_window: ClassVar[bool] = False
    shows_pre_activation: ClassVar[bool] = True

    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        return _join_prefixes(self.op.keyword * (self.op.keyword != layer.name), _format_activation(layer))

    def format_kind(self, layer: Layer) -> LabelVariants:
        """One or two words for a layer drawn as a block."""
        return _join_prefixes(self.op.keyword, _format_activation(layer))

    def format_weight_heading(self, tensors: Collection[str]) -> LabelVariants:
        """The heading of the panels in `WeightStyle.PER_CHANNEL`."""
        symbols = [_TENSOR_SYMBOLS.get(tensor, tensor) for tensor in tensors]
        return " ".join(symbols), "".join(symbols)

    def list_unit_names(self, graph: Graph, layer: Layer) -> tuple[str, ...]:
        """The labels above its neurons, if each has a fixed meaning."""
        return ()

    def build_padding_window(self, image_shape: Shape) -> SlidingWindow | None:
        """The window whose zero padding is drawn around a small input image, if any."""
        return None

    def compute_input_regions(self, inputs: list[Shape], region: ArrayRegion) -> list[ArrayRegion]:
        """The region of each input that the output `region` depends on."""
        if not self.op.is_elementwise:
            return [tuple(map(range, shape)) for shape in inputs]
        return [
            tuple(
                range(1) if size == 1 else part
                for size, part in zip(shape, region[-len(shape) :], strict=True)
            )
            for shape in inputs
        ]


@singledispatch
def get_op_view(op: Op) -> OpView[Op]:
    return OpView(op)


@get_op_view.register(Input)
class _InputView(OpView[Input]):
    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        spec = graph.get_spec(layer.name)
        if spec.is_sequence:
            return ("token ids" if spec.is_integer else "sequence",)
        if spec.is_image:
            return ("image",) * (min(spec.shape[:2]) > 1)
        return ("features",) * (len(spec.dims) == 1)

    def format_kind(self, layer: Layer) -> LabelVariants:
        return ()


@get_op_view.register(Unsupported)
class _UnsupportedView(OpView[Unsupported]):
    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        return f"{self.op.kind}: cannot run", self.op.kind

    def format_kind(self, layer: Layer) -> LabelVariants:
        return _join_prefixes(self.op.kind, _format_activation(layer))


@get_op_view.register(Dense)
class _DenseView(OpView[Dense]):
    weight_style = WeightStyle.MATRIX
    has_edge_bundle = True

    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        return _join_prefixes(f"{self.op.units:,} unit{'s' * (self.op.units > 1)}", _format_activation(layer))


@get_op_view.register(Recurrent)
class _RecurrentView(OpView[Recurrent]):
    weight_style = WeightStyle.RECURRENT

    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        op = self.op
        units = f"{op.keyword.upper()}, {op.units:,} unit{'s' * (op.units > 1)}"
        return (*_join_prefixes(units, "reverse" * op.reverse, "last step" * op.last), op.keyword.upper())

    def format_kind(self, layer: Layer) -> LabelVariants:
        return _join_prefixes(self.op.keyword.upper(), "reverse" * self.op.reverse)


@get_op_view.register(WindowOp)
class _WindowView[T: WindowOp](OpView[T]):
    has_window = True

    def compute_input_regions(self, inputs: list[Shape], region: ArrayRegion) -> list[ArrayRegion]:
        window = self.op.build_window(inputs[0])
        rows, columns = region[:2] if len(region) == 3 else (range(1), range(1))
        channels = self.op.find_input_channels(window.channels, region[-1])
        return [
            (_compute_input_range(window.rows, rows), _compute_input_range(window.columns, columns), channels)
        ]


@get_op_view.register(Conv)
class _ConvView(_WindowView[Conv]):
    weight_style = WeightStyle.KERNELS

    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        op, shape = self.op, format_shape_list(graph.weight_shapes[layer.name]["weight"])
        padding = op.padding if isinstance(op.padding, str) else "padded" * any(op.padding)
        details = _format_pair("stride", op.stride), _format_pair("dilation", op.dilation), padding
        return (*_join_prefixes(shape, *details), shape.replace(" ", ""))

    def format_kind(self, layer: Layer) -> LabelVariants:
        return _join_prefixes(f"{format_dimensions(self.op.kernel)} conv", _format_activation(layer))

    def build_padding_window(self, image_shape: Shape) -> SlidingWindow:
        return self.op.build_window(image_shape)


@get_op_view.register(ConvTranspose)
class _ConvTransposeView(OpView[ConvTranspose]):
    weight_style = WeightStyle.KERNELS

    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        shape = format_shape_list(graph.weight_shapes[layer.name]["weight"])
        return (
            *_join_prefixes(shape, "transposed", _format_pair("stride", self.op.stride)),
            shape.replace(" ", ""),
        )

    def format_kind(self, layer: Layer) -> LabelVariants:
        return _join_prefixes(f"{format_dimensions(self.op.kernel)} up-conv", _format_activation(layer))

    def compute_input_regions(self, inputs: list[Shape], region: ArrayRegion) -> list[ArrayRegion]:
        window, ranges = self.op.build_adjoint_window(inputs[0]), []
        for axis, part in zip((window.rows, window.columns), region, strict=False):
            positions = axis.compute_input_positions()
            ranges.append(_compute_bounds(np.nonzero((positions >= part.start) & (positions < part.stop))[0]))
        return [(*ranges, range(window.channels))]


@get_op_view.register(SlidingPool)
class _PoolView(_WindowView[SlidingPool]):
    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        op, kind = self.op, self.op.keyword.removesuffix("pool")
        stride = _format_pair("stride", op.stride) if op.stride and op.stride != op.kernel else ""
        return (*_join_prefixes(f"{kind} {format_dimensions(op.kernel)}", stride), kind)


@get_op_view.register(ElementwiseOp)
class _ElementwiseView[T: ElementwiseOp](OpView[T]):
    weight_style = WeightStyle.PER_CHANNEL


class _NamedView[T: Op](OpView[T]):
    """For an op whose kind says all that a subtitle would."""

    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        return self.format_kind(layer)


@get_op_view.register(Function)
class _FunctionView(_NamedView[Function]):
    has_edge_bundle = True

    def format_kind(self, layer: Layer) -> LabelVariants:
        arguments = ", ".join(f"{each:g}" for each in self.op.constants.values())
        title = f"{self.op.name} {arguments}".strip()
        return tuple(dict.fromkeys((*_join_prefixes(title, _format_activation(layer)), self.op.name)))


@get_op_view.register(Quantize)
class _QuantizeView(_NamedView[Quantize]):
    has_edge_bundle = True

    def format_kind(self, layer: Layer) -> LabelVariants:
        return _join_prefixes(f"{self.op.bit_count}-bit", _format_activation(layer))


@get_op_view.register(Reduce)
class _ReduceView(_NamedView[Reduce]):
    def format_kind(self, layer: Layer) -> LabelVariants:
        return _join_prefixes(self.op.kind, _format_activation(layer))


@get_op_view.register(Resize)
class _ResizeView(_NamedView[Resize]):
    def format_kind(self, layer: Layer) -> LabelVariants:
        return _join_prefixes(self.op.method, _format_activation(layer))

    def compute_input_regions(self, inputs: list[Shape], region: ArrayRegion) -> list[ArrayRegion]:
        pairs = zip(self.op.build_axis_maps(inputs[0]), region, strict=False)
        ranges = (_compute_bounds(each.sources[np.isin(each.targets, part)]) for each, part in pairs)
        return [(*ranges, region[-1])]


@get_op_view.register(GroupNorm)
class _GroupNormView(_NamedView[GroupNorm]):
    weight_style = WeightStyle.PER_CHANNEL

    def format_kind(self, layer: Layer) -> LabelVariants:
        kind = "group norm" if self.op.groups else "instance norm"
        return *_join_prefixes(kind, _format_activation(layer)), "norm"


@get_op_view.register(LocalResponseNorm)
class _ResponseNormView(_NamedView[LocalResponseNorm]):
    def format_kind(self, layer: Layer) -> LabelVariants:
        return *_join_prefixes("response norm", _format_activation(layer)), "LRN"

    def compute_input_regions(self, inputs: list[Shape], region: ArrayRegion) -> list[ArrayRegion]:
        window = self.op.build_axis_map(inputs[0][-1])
        return [(*region[:-1], _compute_bounds(window.sources[np.isin(window.targets, region[-1])]))]


@get_op_view.register(Noise)
class _NoiseView(OpView[Noise]):
    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        return "random in training", "random"


@get_op_view.register(Identity)
class _IdentityView(_NamedView[Identity]):
    has_edge_bundle = True
    shows_pre_activation = False

    def format_kind(self, layer: Layer) -> LabelVariants:
        return _join_prefixes(_format_activation(layer))


@get_op_view.register(Dropout)
class _DropoutView(OpView[Dropout]):
    has_edge_bundle = True

    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        rate = f"{self.op.rate:.0%}"
        variants = f"drops {rate}", rate
        return variants if self.op.unit == "unit" else (f"drops {rate} of {self.op.unit}s", *variants)


@get_op_view.register(Features)
class _FeaturesView(OpView[Features]):
    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        return _join_prefixes("fixed", _format_activation(layer))

    def list_unit_names(self, graph: Graph, layer: Layer) -> tuple[str, ...]:
        return tuple(term.format_label(graph.shapes[layer.inputs[0]][0]) for term in self.op.terms)


@get_op_view.register(PReLU)
class _PReLUView(_ElementwiseView[PReLU]):
    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        return _join_prefixes("PReLU", _format_activation(layer))

    def format_weight_heading(self, tensors: Collection[str]) -> LabelVariants:
        return "slopes", "w"


@get_op_view.register(MovementOp)
class _MovementView(OpView[MovementOp]):
    def compute_input_regions(self, inputs: list[Shape], region: ArrayRegion) -> list[ArrayRegion]:
        if tuple(map(len, region)) == self.op.infer_output_shape(inputs):
            return super().compute_input_regions(inputs, region)
        copied = self.op.build_index_map(inputs)[tuple(slice(part.start, part.stop) for part in region)]
        regions, start = [], 0
        for shape in inputs:
            size = math.prod(shape)
            indices = np.unravel_index(copied[(copied >= start) & (copied < start + size)] - start, shape)
            regions.append(tuple(map(_compute_bounds, indices)))
            start += size
        return regions


@get_op_view.register(Flatten)
class _FlattenView(_MovementView):
    has_edge_bundle = True


@get_op_view.register(Embedding)
@get_op_view.register(Unembedding)
class _TokenTableView(OpView[Embedding | Unembedding]):
    weight_style = WeightStyle.TABLE

    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        size = f"{self.op.vocabulary_size:,}"
        vocabulary = (
            f"{size} units"
            if any(isinstance(graph[tie.layer].op, Dense) for tie in layer.ties)
            else f"vocabulary {size}"
        )
        return _join_prefixes(vocabulary, "tied" * bool(layer.ties), _format_activation(layer))


@get_op_view.register(LearnedPositions)
class _LearnedPositionsView(OpView[LearnedPositions]):
    weight_style = WeightStyle.TABLE

    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        return "+ learned positions", "learned"


@get_op_view.register(TokenTypes)
class _TokenTypesView(OpView[TokenTypes]):
    weight_style = WeightStyle.TABLE

    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        return "+ token types", "types"


@get_op_view.register(SinusoidalPositions)
class _SinusoidalPositionsView(OpView[SinusoidalPositions]):
    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        return "+ sinusoidal positions", "sinusoidal"


@get_op_view.register(RotaryPositions)
class _RotaryPositionsView(OpView[RotaryPositions]):
    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        return "rotary positions", "rotary"


@get_op_view.register(RowNorm)
class _RowNormView(_NamedView[RowNorm]):
    weight_style = WeightStyle.PER_CHANNEL

    def format_kind(self, layer: Layer) -> LabelVariants:
        return (
            *_join_prefixes("layer norm" if self.op.is_centered else "RMS norm", _format_activation(layer)),
            "norm",
        )

    def compute_input_regions(self, inputs: list[Shape], region: ArrayRegion) -> list[ArrayRegion]:
        return [(*region[:-1], range(inputs[0][-1]))]


@get_op_view.register(Attention)
class _AttentionView(OpView[Attention]):
    def format_subtitle(self, graph: Graph, layer: Layer) -> LabelVariants:
        op, key_heads = self.op, self.op.count_key_heads(graph.get_input_shapes(layer))
        grouping = format_count(key_heads, "key head") * (key_heads < op.heads)
        return _join_prefixes(format_count(op.heads, "head"), "causal" * op.causal, grouping)


def _format_activation(layer: Layer) -> str:
    return "" if layer.activation == LINEAR else layer.activation.spec.title


def _format_pair(word: str, pair: tuple[int, int]) -> str:
    if pair == (1, 1):
        return ""
    return f"{word} {pair[0] if pair[0] == pair[1] else format_dimensions(pair)}"


def _join_prefixes(*parts: str) -> LabelVariants:
    nonempty = [part for part in parts if part]
    return tuple(" · ".join(nonempty[:count]) for count in range(len(nonempty), 0, -1))


def _compute_bounds(indices: Indices) -> range:
    return range(indices.min(), indices.max() + 1) if len(indices) else range(0)


def _compute_input_range(axis: WindowAxis, output_range: range) -> range:
    first, last = (
        output_index * axis.stride - axis.pad_before for output_index in (output_range[0], output_range[-1])
    )
    return range(max(first, 0), min(last + axis.span, axis.size))
