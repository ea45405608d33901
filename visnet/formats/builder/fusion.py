"""Recovers the layers that a source spelled out as arithmetic. Each pass rewrites pending layers in place."""

from collections.abc import Callable, Iterable

import numpy as np

from visnet.arrays import Array
from visnet.formats.builder.activations import fuse_activations
from visnet.formats.builder.arithmetic import round_to_float32
from visnet.formats.builder.copies import simplify_copies
from visnet.formats.builder.evaluation import get_constant_factor, has_no_shift, is_copy, is_scalar
from visnet.formats.builder.graph import GraphBuilder, PendingLayer
from visnet.formats.builder.norms import fuse_norms
from visnet.formats.builder.positions import fuse_added_positions, fuse_rotations
from visnet.ops import Attention, Dense, Embedding, Function, Scale


def fuse_expressions(builder: GraphBuilder, list_used_layers: Callable[[], list[PendingLayer]]) -> None:
    """The layers that a pass bypasses become unused."""
    fuse_activations(list_used_layers(), tolerance=2e-3 if builder.has_16_bit_floats else 1e-6)
    fuse_norms(list_used_layers())
    layers = list_used_layers()
    fuse_added_positions(layers, builder.stored_tensors)
    for layer in layers:
        _convert_trained_factor(layer, builder.stored_tensors.values())
    if any(isinstance(layer.op, Attention) for layer in layers):
        fuse_rotations(builder, layers)
        simplify_copies(list_used_layers())
        for layer in layers:
            _convert_embedding_factor(layer)
            if isinstance(layer.op, Attention):
                _name_attention_layers(layer)
                reasons = (each.untrainable for each in (layer, *layer.fused_layers))
                layer.untrainable = next(filter(None, reasons), "")


def _name_attention_layers(attention: PendingLayer) -> None:
    """Name it, and the slices of a joint projection that it reads, as in a `transformer` block."""
    if path := attention.module_path:
        if attention.label in ("", path):
            attention.label = path if path.endswith(".heads") else f"{path}.heads"
        for source, role in zip(attention.inputs, ("query", "key", "value"), strict=False):
            if is_copy(source) and not source.label:
                source.label = f"{attention.label.removesuffix('.heads')}.{role}"


def _convert_embedding_factor(layer: PendingLayer) -> None:
    """A transformer's factor of √width becomes a function, since an Affine's tensors count as parameters."""
    factor = get_constant_factor(layer)
    if factor is not None and isinstance(layer.inputs[0].op, Embedding | Dense):
        layer.replace_op(Function("times", (round_to_float32(factor),)), layer.inputs)


def _convert_trained_factor(layer: PendingLayer, stored_tensors: Iterable[Array]) -> None:
    """A product with one of the source's trained tensors, with a value for each channel, becomes a Scale."""
    if layer.has_learned_constants and has_no_shift(layer):
        weight = layer.weights["weight"]
        is_stored = any(np.may_share_memory(weight, each) for each in stored_tensors)
        if is_stored and weight.ndim == 1 and not is_scalar(weight):
            layer.replace_op(Scale(), layer.inputs, {"weight": weight})
