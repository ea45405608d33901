"""Shortens the chains of reshapes, transposes and slices that splitting a sequence into heads leaves."""

import math
from collections.abc import Sequence

import numpy as np

from visnet.formats.builder.evaluation import collect_region, evaluate_region, is_copy
from visnet.formats.builder.graph import PendingLayer
from visnet.ops import Reshape, Slice


def simplify_copies(layers: Sequence[PendingLayer]) -> None:
    """Rewrite in place each chain that amounts to nothing, to a reshape, or to a range of features."""
    for layer in layers:
        if not is_copy(layer):
            layer.inputs = list(map(_simplify_chain, layer.inputs))


def _simplify_chain(end: PendingLayer) -> PendingLayer:
    """The layer that replaces `end`."""
    region = collect_region(end, is_copy)
    if len(region.layers) < 2 or len(region.sources) > 1:
        return end
    (source,) = region.sources
    # From 1, since padding evaluates to 0.
    numbers = np.arange(1, math.prod(source.shape) + 1).reshape(source.shape)
    copied = evaluate_region(region, {source: numbers})
    start = int(copied.flat[0]) - 1
    stop = start + end.shape[-1]
    if np.array_equal(copied, numbers):
        return source
    if np.array_equal(copied.ravel(), numbers.ravel()):
        end.op, end.inputs = Reshape(end.shape), [source]
    elif len(end.shape) == 2 and np.array_equal(copied, numbers[..., start:stop]):
        end.op, end.inputs = Slice((0, start), (end.shape[0], stop)), [source]
    return end
