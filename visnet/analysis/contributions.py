"""Direct logit attribution: a logit as the sum of what each head and MLP writes to the residual stream.

With each norm's standard deviation held at its recorded value, a logit is an affine function of the stream.
Its coefficients, the `direction`, are propagated from the output back to each branch.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from visnet.analysis.heads import Head, count_heads, remove_ablations
from visnet.analysis.logit_lens import POSITIONWISE_OPS
from visnet.analysis.logit_target import (
    LogitTarget,
    get_last_position,
    get_logits,
    has_logits,
    predict_logits,
    resolve_target,
)
from visnet.analysis.token_labels import list_position_labels
from visnet.analysis.transformer_location import get_attention
from visnet.analysis.transformer_structure import Block, find_blocks
from visnet.analysis.view_input import ViewInput
from visnet.arrays import Array, Floats
from visnet.errors import require
from visnet.model.element import ElementRef
from visnet.model.graph import Graph, Layer
from visnet.model.recording import Recording
from visnet.ops import LINEAR, Dense, Unembedding
from visnet.ops.attention import VALUES, WEIGHTS
from visnet.ops.layer_norm import RowNorm
from visnet.ops.movement import MovementOp
from visnet.progress import Progress

NOT_DECOMPOSABLE = "needs a transformer whose logits are a linear map of one token's residual stream."


@dataclass(frozen=True, eq=False)
class Contributions:
    """`heads`, `mlps`, `embedding` and `biases` add up to `logit`, but for float32 rounding."""

    target: LogitTarget
    position: int
    """The token whose residual stream is read."""
    logit: float
    """The target's value in the recorded output."""
    heads: Array
    """[block, head]"""
    mlps: Array
    """[block], with their own biases."""
    embedding: float
    """The stream before the first block."""
    biases: float
    """Of the attention layers' output projections, the norms on the stream, and the output layers."""
    key_values: Mapping[Head, Array]
    """[key]: what a head would contribute if it attended only to that key."""
    largest_terms: Mapping[str | Head, ElementRef]
    """For each head, and each layer that ends an MLP or the embedding: the feature that contributes most."""

    @property
    def total(self) -> float:
        return float(self.heads.sum() + self.mlps.sum()) + self.embedding + self.biases


def _find_linear_path(graph: Graph, start: str, end: str) -> list[Layer] | None:
    """The layers from `end` back to the one after `start`, if all are affine maps of a single token."""
    path, layer = [], graph[end]
    while layer.name != start:
        is_affine = isinstance(layer.op, POSITIONWISE_OPS)
        is_linear = layer.activation == LINEAR or layer is graph.output
        if not is_linear or not (is_affine or _find_copied_row(graph, layer) is not None):
            return None
        path.append(layer)
        layer = graph[layer.inputs[0]]
    return path


def _find_copied_row(graph: Graph, layer: Layer) -> int | None:
    """The row of its input that `layer` outputs, if it does just that, as in taking the class token."""
    shapes = graph.get_input_shapes(layer)
    if not isinstance(layer.op, MovementOp) or len(shapes) > 1:
        return None
    indices, width = layer.op.build_index_map(shapes).ravel(), shapes[0][-1]
    row = int(indices[0]) // width
    is_row = graph.shapes[layer.name][-1] == width and np.array_equal(indices, row * width + np.arange(width))
    return row if is_row else None


@lru_cache(maxsize=8)
def is_decomposable(graph: Graph) -> bool:
    blocks = find_blocks(graph)
    return (
        bool(blocks)
        and has_logits(graph)
        and _find_linear_path(graph, blocks[-1].output, graph.output.name) is not None
        and all(first.output == second.source for first, second in pairwise(blocks))
        and all(_is_additive(graph, block) for block in blocks)
    )


def _is_additive(graph: Graph, block: Block) -> bool:
    return _find_linear_path(graph, block.attention, block.branches[0].layers[-1]) is not None and all(
        branch.stream_layers
        and sorted(graph[branch.stream_layers[0]].inputs) == sorted((branch.source, branch.layers[-1]))
        and all(graph[name].activation == LINEAR for name in (*branch.stream_layers, block.attention))
        for branch in block.branches
    )


class _Propagator:
    """Maps a direction on a layer's output to one on its input, and sums the biases on the way."""

    def __init__(self, recording: Recording, position: int) -> None:
        self.recording, self.graph, self.position, self.biases = (
            recording,
            recording.network.graph,
            position,
            0.0,
        )

    def get_row(self, values: Floats) -> Floats:
        """The token's row. The layers after the one that extracts it have no other."""
        rows = values.reshape(-1, values.shape[-1])
        row: Floats = rows[self.position if len(rows) > 1 else 0]
        return row

    def propagate_between(self, direction: Array, start: str, end: str) -> Array:
        for layer in _find_linear_path(self.graph, start, end) or ():
            direction = self.propagate(direction, layer)
        return direction

    def apply_ablation(self, direction: Array, layer: Layer) -> Array:
        masked = direction.copy()
        masked[list(layer.ablated_units)] = 0
        return masked

    def propagate(self, direction: Array, layer: Layer) -> Array:
        recording, op = self.recording, layer.op
        weights = recording.network.weights[layer.name]
        if layer is not self.graph.output:
            direction = self.apply_ablation(direction, layer)
        if "bias" in weights:
            self.biases += float(direction @ weights["bias"])
        if isinstance(op, RowNorm):
            variance = self.get_row(recording.intermediates[layer.name][op.variance_name][..., None])
            direction = direction * weights["weight"] / np.sqrt(variance + op.epsilon)
            return np.asarray(direction - direction.mean() * op.is_centered)
        if isinstance(op, Dense | Unembedding):
            # einsum accumulates in float64 without making a float64 copy of the matrix.
            subscripts = "ij,j->i" if isinstance(op, Dense) else "ji,j->i"
            return np.asarray(np.einsum(subscripts, weights["weight"], direction))
        mask = recording.dropout.get(layer.name)
        return direction if mask is None else direction * self.get_row(mask)

    def compute_terms(self, direction: Array, layer: str) -> Array:
        return direction * self.get_row(self.recording.after[layer])

    def find_largest_term(self, terms: Array, layer: str, start: int = 0) -> ElementRef:
        return ElementRef(layer, (self.position, start + int(np.abs(terms).argmax())))


def decompose_logit(recording: Recording, target: LogitTarget, output_position: int) -> Contributions:
    graph = recording.network.graph
    require(is_decomposable(graph), f"Logit attribution {NOT_DECOMPOSABLE}")
    blocks, head_counts = find_blocks(graph), count_heads(graph)
    output_path = _find_linear_path(graph, blocks[-1].output, graph.output.name) or ()
    position = max([output_position, *(_find_copied_row(graph, layer) or 0 for layer in output_path)])
    propagator = _Propagator(recording, position)
    direction = propagator.propagate_between(
        target.build_coefficients(graph.output_shape[-1]), blocks[-1].output, graph.output.name
    )
    heads, mlps = np.zeros((len(blocks), max(head_counts))), np.zeros(len(blocks))
    key_values: dict[Head, Array] = {}
    largest_terms: dict[str | Head, ElementRef] = {}
    for index, block in reversed(list(enumerate(blocks))):
        for branch in reversed(block.branches):
            for name in reversed(branch.stream_layers):
                direction = propagator.propagate(direction, graph[name])
            if block.attention not in branch.layers:
                terms = propagator.compute_terms(direction, branch.layers[-1])
                mlps[index] += terms.sum()
                largest_terms[branch.layers[-1]] = propagator.find_largest_term(terms, branch.layers[-1])
        inner = propagator.propagate_between(direction, block.attention, block.branches[0].layers[-1])
        inner = propagator.apply_ablation(inner, graph[block.attention])
        head_terms = propagator.compute_terms(inner, block.attention).reshape(head_counts[index], -1)
        heads[index, : len(head_terms)] = head_terms.sum(1)
        for number, values in enumerate(_compute_key_values(recording, block, inner)):
            head, terms = Head(index, number), head_terms[number]
            key_values[head] = values
            largest_terms[head] = propagator.find_largest_term(terms, block.attention, number * len(terms))
    terms = propagator.compute_terms(direction, blocks[0].source)
    largest_terms[blocks[0].source] = propagator.find_largest_term(terms, blocks[0].source)
    logit = float(target.evaluate(get_logits(recording, output_position)))
    return Contributions(
        target, position, logit, heads, mlps, float(terms.sum()), propagator.biases, key_values, largest_terms
    )


def _compute_key_values(recording: Recording, block: Block, direction: Array) -> Array:
    """[head, key]: each value vector's dot product with the head's part of `direction`."""
    graph, values = recording.network.graph, recording.get_op_inputs(block.attention).inputs[VALUES]
    op = get_attention(graph, block)
    key_head_count = op.count_key_heads(graph.get_input_shapes(graph[block.attention]))
    grouped_values = values.reshape(len(values), key_head_count, -1)
    grouped_direction = direction.reshape(key_head_count, -1, grouped_values.shape[-1])
    return np.asarray(np.einsum("kgd,grd->grk", grouped_values, grouped_direction).reshape(op.heads, -1))


@dataclass(frozen=True, eq=False)
class ContributionReport:
    recording: Recording
    contributions: Contributions
    logits: Floats
    unablated_logits: Floats | None
    """None if nothing is ablated."""
    labels: Mapping[str, list[str]]
    """Of the positions of the last block's output, and of each attention layer's values."""

    def get_attention_row(self, head: Head) -> Floats:
        """[key]: the weights with which `head` sums its values for the explained token."""
        layer, index = (
            head.get_layer(self.recording.network.graph),
            (head.number, self.contributions.position),
        )
        weights: Floats = self.recording.intermediates[layer][WEIGHTS][index]
        return weights * self.recording.dropout[layer][index] if layer in self.recording.dropout else weights


def compute_contribution_report(view_input: ViewInput, progress: Progress) -> ContributionReport:
    """The default answer is that of the unablated network, so that an ablation does not change it."""
    recording, model, options = view_input.recording, view_input.model, view_input.options
    assert recording
    network, graph = recording.network, recording.network.graph
    position = min(int(options["token"]), get_last_position(graph))
    logits, unablated = get_logits(recording, position), None
    if any(layer.ablated_units for layer in graph):
        unablated = predict_logits(remove_ablations(network), recording.sample, position, progress)
    target = resolve_target(
        model,
        logits if unablated is None else unablated,
        str(options["answer"]),
        str(options["versus"]),
        is_centered=bool(options["centered"]),
    )
    blocks = find_blocks(graph)
    names = blocks[-1].output, *(graph[block.attention].inputs[VALUES] for block in blocks)
    labels = {name: list_position_labels(model, recording, name) for name in names}
    return ContributionReport(
        recording, decompose_logit(recording, target, position), logits, unablated, labels
    )
