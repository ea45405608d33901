"""The logit lens: the network's last layers, applied to the residual stream after each block."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from visnet.analysis.transformer_structure import find_blocks, list_stream_layers
from visnet.arrays import Array, Floats, Indices
from visnet.model import engine
from visnet.model.graph import Graph, Layer
from visnet.model.network import Network
from visnet.model.recording import Recording
from visnet.ops import Dense, Dropout, Identity, Input, Unembedding
from visnet.ops.layer_norm import RowNorm
from visnet.progress import Progress, ignore_progress

POSITIONWISE_OPS = Dense, Unembedding, RowNorm, Dropout, Identity
"""Each is an affine map of one position's vector, once a norm's statistics are fixed."""


@dataclass(frozen=True, eq=False)
class LogitLens:
    """The arrays are [stream layer, position]. The answer is a position's most probable final output."""

    positions: range
    network: Network
    columns: Mapping[bytes, tuple[Array, ...]]
    """Each position's part of the arrays below, by its residuals."""
    top_ids: Indices
    top_probabilities: Array
    answer_ranks: Indices
    """From 1."""
    answer_probabilities: Array


def find_output_layers(graph: Graph) -> list[Layer]:
    """The layers from the last block to the output, if they score each position separately. Else empty."""
    blocks = find_blocks(graph)
    if not blocks or graph.output_packing.is_packed:
        return []
    if len({graph.shapes[name] for name in list_stream_layers(blocks)}) > 1:
        return []
    layers, layer = list[Layer](), graph.output
    while layer.name != blocks[-1].output:
        if not isinstance(layer.op, POSITIONWISE_OPS):
            return []
        layers.insert(0, layer)
        layer = graph[layer.inputs[0]]
    return layers


def compute_lens_logits(network: Network, residuals: Floats, progress: Progress = ignore_progress) -> Floats:
    """Map `residuals` [..., width] to logits [..., vocabulary]. A final norm computes its statistics anew."""
    layers, width = find_output_layers(network.graph), residuals.shape[-1]
    graph = Graph(
        (Layer(layers[0].inputs[0], Input((1, width))), *(replace(each, ties=()) for each in layers))
    )
    output_network = Network(graph, {layer.name: network.weights[layer.name] for layer in layers})
    logits = engine.predict(
        output_network, residuals.reshape(-1, 1, width), pre_activation=True, progress=progress
    )
    return logits.reshape(*residuals.shape[:-1], -1)


def compute_logit_lens(
    recording: Recording,
    positions: range,
    progress: Progress = ignore_progress,
    previous: LogitLens | None = None,
) -> LogitLens:
    """For the layers of `list_stream_layers`. The graph must have `find_output_layers`.

    Columns of `previous` are reused where the residuals are the same, as they are before a typed token.
    """
    network, layers = recording.network, list_stream_layers(find_blocks(recording.network.graph))
    residuals = np.stack([recording.after[name][positions] for name in layers], 1)
    keys = [each.tobytes() for each in residuals]
    is_reusable = previous and _have_same_output_layers(previous.network, network)
    columns = dict(previous.columns) if previous and is_reusable else {}
    if missing := [index for index, key in enumerate(keys) if key not in columns]:
        inner_logits = compute_lens_logits(network, residuals[missing, :-1], progress)
        for index, logits in zip(missing, inner_logits, strict=True):
            final_logits = recording.before[network.graph.output.name][positions[index]]
            columns[keys[index]] = _summarize_column(np.vstack([logits, final_logits]))
    arrays = (np.stack(each, 1) for each in zip(*map(columns.__getitem__, keys), strict=True))
    return LogitLens(positions, network, {key: columns[key] for key in keys}, *arrays)


def _have_same_output_layers(one: Network, other: Network) -> bool:
    layers = find_output_layers(one.graph)
    return layers == find_output_layers(other.graph) and all(
        tensor is other.weights[layer.name][name]
        for layer in layers
        for name, tensor in one.weights[layer.name].items()
    )


def _summarize_column(logits: Floats) -> tuple[Array, ...]:
    """One position's column of each array of LogitLens, from its `logits` [stream layer, class]."""
    answer_logits, peaks = logits[:, logits[-1].argmax(), None], logits.max(-1, keepdims=True)
    with np.errstate(invalid="ignore"):  # Training can diverge.
        top_probabilities = 1 / np.exp(logits - peaks).sum(-1)
        answer_probabilities = np.exp(answer_logits - peaks)[:, 0] * top_probabilities
    return logits.argmax(-1), top_probabilities, 1 + (logits > answer_logits).sum(-1), answer_probabilities
