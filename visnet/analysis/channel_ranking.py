"""Chooses the feature maps that an overview displays: those that contribute most to the next layer."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from visnet.arrays import Floats
from visnet.model.graph import Graph
from visnet.model.recording import Recording
from visnet.ops import Flatten

REPLACEMENT_RATIO = 1.5
"""A channel replaces a displayed one only if its score is this many times higher, which prevents flicker."""
MAX_SAMPLED_UNITS, MAX_SAMPLED_SIDE = 16, 16
"""Scores are estimated from this many of the next layer's units, and rows and columns of a feature map."""


@lru_cache(maxsize=4)
def find_channel_groups(graph: Graph) -> dict[str, str]:
    """Map each layer that has feature maps to the last layer with the same channels, such as its pool."""
    last_layers: dict[str, str] = {}
    for layer in reversed(graph.layers):
        shape = graph.shapes[layer.name]
        if len(shape) == 3:
            last_layer = last_layers.setdefault(layer.name, layer.name)
            if layer.inputs and layer.op.is_channelwise and shape[:2] != (1, 1):
                source = max(layer.inputs, key=graph.get_index)  # Of a sum: the branch, not the skip.
                if graph.shapes[source][2:] == shape[2:]:
                    last_layers.setdefault(source, last_layer)
    return last_layers


def compute_channel_scores(recording: Recording, layer: str) -> Floats:
    """For each channel of `layer`: the standard deviation of its map × the norm of the weights that read it.

    A constant map scores zero, as it acts only as a bias.
    """
    maps = recording.after[layer]
    step = math.ceil(max(maps.shape[:2]) / MAX_SAMPLED_SIDE)
    with np.errstate(over="ignore", invalid="ignore"):
        deviations = maps[::step, ::step].std(axis=(0, 1)) if maps.shape[:2] != (1, 1) else np.abs(maps[0, 0])
        scores: Floats = np.nan_to_num(deviations * _compute_outgoing_norms(recording, layer), posinf=0)
    return scores


def _compute_outgoing_norms(recording: Recording, layer: str) -> Floats | float:
    """The norm of the next projection's weights for each channel of `layer`, or 1 without one."""
    graph, channels_first = recording.network.graph, False
    channel_count = graph.shapes[layer][-1]
    while consumers := graph.find_consumers(layer):
        op, layer = consumers[0].op, consumers[0].name
        if op.is_projection:
            weight = recording.network.weights[layer]["weight"][..., :MAX_SAMPLED_UNITS]
            if weight.shape[-2] % channel_count:  # A grouped convolution.
                break
            squares = np.einsum("...u,...u->...", weight, weight)
            by_channel = (
                squares.reshape(channel_count, -1) if channels_first else squares.reshape(-1, channel_count).T
            )
            norms: Floats = np.sqrt(by_channel.sum(axis=1))
            return norms
        if isinstance(op, Flatten):
            channels_first = op.channels_first
        elif not op.is_channelwise:
            break
    return 1.0


def select_channels(scores: Floats, count: int, previous: Sequence[int] = ()) -> tuple[int, ...]:
    """The `count` channels with the highest `scores`, in descending order.

    If `previous` has `count` channels, each keeps its position unless a channel with a much higher score
    replaces it.
    """
    ranking: list[int] = np.argsort(-scores, kind="stable")[:count].tolist()
    if len(previous) != count:
        return tuple(ranking)
    channels = list(previous)
    for candidate in (channel for channel in ranking if channel not in previous):
        weakest = int(scores[channels].argmin())
        if scores[candidate] > REPLACEMENT_RATIO * scores[channels[weakest]]:
            channels[weakest] = candidate
    return tuple(channels)
