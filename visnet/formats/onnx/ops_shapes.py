"""Translators for shape and data movement ops. Most also apply to constants."""

import math
from collections.abc import Iterable

import numpy as np

from visnet.arrays import Array
from visnet.formats.builder import functions, movement
from visnet.formats.builder.arithmetic import rescale, round_to_float32
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.recurrent import apply_embedding
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.onnx.node import NodeValue, OnnxNode, Translator
from visnet.ops import Noise


def _reshape_data(node: OnnxNode, shape: Iterable[int]) -> NodeValue:
    if isinstance(node.data, SymbolicTensor):
        return node.data.reshape(shape)
    if not node.data.flags.c_contiguous:
        node.store.reserve(node.data.shape)
    return node.data.reshape(tuple(shape))


def _translate_reshape(node: OnnxNode) -> NodeValue:
    zero_copies = not node.get_attribute("allowzero", 0)
    lengths = enumerate(node.get_numbers("shape", 1))
    return _reshape_data(node, (node.data.shape[i] if zero_copies and n == 0 else n for i, n in lengths))


def _translate_flatten(node: OnnxNode) -> NodeValue:
    return _reshape_data(node, (math.prod(node.data.shape[: node.get_attribute("axis", 1)]), -1))


def _translate_squeeze(node: OnnxNode) -> NodeValue:
    shape, axes = node.data.shape, node.get_numbers("axes", 1, None)
    dropped = [i for i, length in enumerate(shape) if length == 1] if axes is None else axes
    dropped = [range(len(shape))[axis] for axis in dropped]
    return _reshape_data(node, (length for axis, length in enumerate(shape) if axis not in dropped))


def _translate_unsqueeze(node: OnnxNode) -> NodeValue:
    shape, axes = list(node.data.shape), node.get_numbers("axes", 1)
    for axis in sorted(range(len(shape) + len(axes))[axis] for axis in axes):
        shape.insert(axis, 1)
    return _reshape_data(node, shape)


def _translate_transpose(node: OnnxNode) -> NodeValue:
    order = node.get_attribute("perm", range(len(node.data.shape))[::-1])
    return node.data.transpose(order)


def _translate_shape(node: OnnxNode) -> Array:
    return np.array(
        node.data.shape[node.get_attribute("start", 0) : node.get_attribute("end", None)], np.int64
    )


def _translate_slice(node: OnnxNode) -> NodeValue:
    starts, ends, shape = node.get_numbers("starts", 1), node.get_numbers("ends", 2), node.data.shape
    axes, steps = (
        node.get_numbers("axes", 3, range(len(starts))),
        node.get_numbers("steps", 4, [1] * len(starts)),
    )
    slices = {
        # ONNX clamps a start before index 0 to index 0, even with a negative step.
        range(len(shape))[axis]: slice(max(start, -shape[axis]), end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    if isinstance(node.data, SymbolicTensor):
        return movement.slice_axes(node.data, slices)
    return node.data[tuple(slices.get(axis, slice(None)) for axis in range(len(shape)))]


def _translate_gather(node: OnnxNode) -> SymbolicTensor:
    if isinstance(ids := node.inputs[1], SymbolicTensor) and not isinstance(node.data, SymbolicTensor):
        node.get_choice("axis", 0)
        return apply_embedding(ids, node.data)
    return movement.gather(node.x, node.get_attribute("axis", 0), node.get_constant(1))


def _translate_split(node: OnnxNode) -> list[NodeValue]:
    axis, count = node.get_attribute("axis", 0), node.get_attribute("num_outputs", len(node.proto.output))
    equal_lengths = [math.ceil(node.data.shape[axis] / count)] * len(node.proto.output)
    lengths = node.get_numbers("split", 1, equal_lengths)
    if isinstance(node.data, SymbolicTensor):
        # tf2onnx splits off an empty part of a GRU's gates, which nothing reads.
        parts = iter(movement.split(node.data, axis, [*filter(None, lengths)]))
        return [next(parts) if length else np.empty(node.data.shape).take([], axis) for length in lengths]
    return [*np.split(node.data, np.cumsum(lengths[:-1], dtype=int), axis)]


def _translate_gather_nd(node: OnnxNode) -> SymbolicTensor:
    """PyTorch's exporter writes x[:, [-1]] as this, between two transposes."""
    node.get_choice("batch_dims", 0)
    if (indices := node.get_constant(1)).size != 1:
        raise UnsupportedOpError("with more than one index")
    return movement.get_item(node.x, int(indices.item())).reshape((*indices.shape[:-1], *node.x.shape[1:]))


def _translate_concat(node: OnnxNode) -> SymbolicTensor:
    return movement.concatenate_operands(node.values, node.get_attribute("axis"))


def _translate_pad(node: OnnxNode) -> SymbolicTensor:
    counts, axes = node.get_numbers("pads", 1), node.get_numbers("axes", 3, range(node.x.rank))
    if not any(counts):
        node.read_attributes.update(("mode", "value"))
        return node.x
    mode, (value,) = (
        node.get_choice("mode", "constant", "reflect", "edge", "wrap"),
        node.get_numbers("value", 2, 0),
    )
    pads = dict(zip(axes, zip(counts[: len(axes)], counts[len(axes) :], strict=True), strict=True))
    return (
        functions.pad_with_value(node.x, pads, value)
        if mode == "constant"
        else movement.pad(node.x, pads, mode)
    )


def _translate_depth_to_space(node: OnnxNode) -> SymbolicTensor:
    mode = node.get_choice("mode", "DCR", "CRD")
    return movement.rearrange_depth_to_space(
        node.x, node.get_attribute("blocksize"), channel_major=mode == "CRD"
    )


def _translate_space_to_depth(node: OnnxNode) -> SymbolicTensor:
    mode = node.get_choice("mode", "DCR", "CRD")
    return movement.rearrange_space_to_depth(
        node.x, node.get_attribute("blocksize"), channel_major=mode == "CRD"
    )


def _translate_noise(node: OnnxNode) -> SymbolicTensor:
    node.read_attributes.update(("seed", "dtype"))
    noise = node.x.apply_elementwise(Noise(round_to_float32(node.get_attribute("scale", 1.0))))
    return rescale(noise, 1, node.get_attribute("mean", 0.0))


def _translate_zip_map(node: OnnxNode) -> SymbolicTensor:
    """ZipMap only labels each probability with its class."""
    node.read_attributes.update(("classlabels_int64s", "classlabels_strings"))
    return node.x


TRANSLATORS: dict[str, Translator] = {
    "Identity": lambda node: node.data,
    "Reshape": _translate_reshape,
    "Flatten": _translate_flatten,
    "Squeeze": _translate_squeeze,
    "Unsqueeze": _translate_unsqueeze,
    "Transpose": _translate_transpose,
    "Shape": _translate_shape,
    "Size": lambda node: np.array(math.prod(node.data.shape), np.int64),
    "Slice": _translate_slice,
    "Gather": _translate_gather,
    "GatherND": _translate_gather_nd,
    "Split": _translate_split,
    "Concat": _translate_concat,
    "Pad": _translate_pad,
    "Expand": lambda node: movement.expand(node.x, node.get_numbers("shape", 1)),
    "Tile": lambda node: movement.tile(node.x, node.get_numbers("repeats", 1)),
    "DepthToSpace": _translate_depth_to_space,
    "SpaceToDepth": _translate_space_to_depth,
    "RandomNormalLike": _translate_noise,
    "ZipMap": _translate_zip_map,
}
