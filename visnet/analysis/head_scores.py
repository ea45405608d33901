"""How closely each head's attention follows four known patterns, and a thumbnail of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from visnet.analysis.heads import Head, count_heads, list_heads
from visnet.analysis.token_labels import find_token_ids
from visnet.analysis.transformer_location import get_attention
from visnet.analysis.transformer_structure import find_blocks
from visnet.analysis.view_input import ViewInput
from visnet.arrays import Array, Floats
from visnet.errors import require
from visnet.model import engine
from visnet.model.element import ElementRef
from visnet.model.graph import Graph
from visnet.model.language import get_context_length
from visnet.model.model import Model
from visnet.model.recording import Recording
from visnet.ops.attention import WEIGHTS
from visnet.progress import Progress

PREVIOUS, INDUCTION, DUPLICATE, FIRST = PATTERNS = "previous", "induction", "duplicate", "first"
REPEAT_LENGTH, MAX_THUMBNAIL_SIDE = 17, 128


@dataclass(frozen=True, eq=False)
class HeadGallery:
    recording: Recording
    scores: Mapping[str, Array]
    """See `score_heads`."""
    thumbnails: Mapping[Head, Array]
    """[query, key], divided by its maximum. Masked keys are NaN."""
    peaks: Mapping[Head, ElementRef]
    """Each head's largest displayed weight for the last query."""


def score_heads(recording: Recording) -> dict[str, Array]:
    """For each of PATTERNS, [block, head]: the weight on its keys, averaged over the queries that have any.

    A score is NaN if no query has such a key.
    """
    graph = recording.network.graph
    blocks, head_counts = find_blocks(graph), count_heads(graph)
    scores = {pattern: np.full((len(blocks), max(head_counts)), np.nan) for pattern in PATTERNS}
    for index, block in enumerate(blocks):
        weights, op = recording.intermediates[block.attention][WEIGHTS], get_attention(graph, block)
        if weights.shape[1] != weights.shape[2]:
            continue
        is_padding = np.zeros(weights.shape[1], bool)
        if op.padding is not None:
            is_padding = recording.get_op_inputs(block.attention).inputs[-1] == op.padding
        for pattern, mask in _build_pattern_masks(is_padding, find_token_ids(recording, block.attention)):
            if query_count := mask.any(1).sum():
                scores[pattern][index, : op.heads] = weights[:, mask].sum(1, np.float64) / query_count
    return scores


def _build_pattern_masks(
    is_padding: NDArray[np.bool_], ids: Floats | None
) -> list[tuple[str, NDArray[np.bool_]]]:
    """Each is [query, key]. Induction attends to the token after an earlier copy of the query's."""
    length = len(is_padding)
    is_earlier = np.tri(length, k=-1, dtype=bool) & ~is_padding & ~is_padding[:, None]
    masks = [
        (PREVIOUS, is_earlier & np.eye(length, k=-1, dtype=bool)),
        (FIRST, is_earlier & (np.arange(length) == is_padding.argmin())),
    ]
    if ids is not None:
        is_duplicate = is_earlier & (ids[:, None] == ids)
        masks += (DUPLICATE, is_duplicate), (INDUCTION, np.roll(is_duplicate, 1, axis=1))
    return masks


def reads_token_ids(graph: Graph) -> bool:
    return len(graph.input_shape) == len(graph.inputs) == 1 and bool(graph.get_index_count(graph.input.name))


def create_repeated_tokens(model: Model, seed: int = 0) -> Floats:
    """One start token, then random tokens twice over. They are distinct if the vocabulary has enough."""
    graph, tokenizer = model.network.graph, model.tokenizer
    require(reads_token_ids(graph), "Repeated random tokens need a network whose one input is token ids.")
    length = min(get_context_length(model), 2 * REPEAT_LENGTH + 1) if graph.sizes else graph.input_shape[0]
    count = min(
        graph.get_index_count(graph.input.name) or 1, tokenizer.vocabulary_size if tokenizer else math.inf
    )
    excluded = {get_attention(graph, block).padding for block in find_blocks(graph)} - {None}
    candidates = np.setdiff1d(np.arange(count), [*excluded, *(tokenizer.special_ids if tokenizer else ())])
    start, *ids = np.resize(np.random.default_rng(seed).permutation(candidates), 1 + length // 2)
    if tokenizer:
        start = next(iter(tokenizer.encode("")), start if tokenizer.end_id is None else tokenizer.end_id)
    return np.array([start, *ids, *ids][:length], np.float32)


def list_patterns(view_input: ViewInput) -> list[str]:
    """The first is the default."""
    if not any(spec.op.get_index_count() for spec in view_input.model.network.graph):
        return [FIRST, PREVIOUS]
    return list(dict.fromkeys([INDUCTION, *PATTERNS] if view_input.options.get("repeated") else PATTERNS))


def compute_head_gallery(view_input: ViewInput, progress: Progress) -> HeadGallery:
    recording = view_input.recording
    assert recording
    if view_input.options["repeated"]:
        sample = create_repeated_tokens(view_input.model)
        recording = engine.record(recording.network, sample, progress=progress)
    graph, thumbnails, peaks = recording.network.graph, {}, {}
    for head in list_heads(graph):
        block = find_blocks(graph)[head.block]
        weights = recording.intermediates[block.attention][WEIGHTS][head.number]
        mask = get_attention(graph, block).build_mask(recording.get_op_inputs(block.attention).inputs)
        start = int(bool(view_input.options["hide-first"]) and min(weights.shape) > 1)
        thumbnails[head] = _create_thumbnail(np.where(mask, np.nan, weights)[start:, start:])
        index = head.number, len(weights) - 1, start + int(weights[-1, start:].argmax())
        peaks[head] = ElementRef(block.attention, index, WEIGHTS)
    return HeadGallery(recording, score_heads(recording), thumbnails, peaks)


def shrink_thumbnail(weights: Array, max_side: int) -> Array:
    """Max pooling keeps a line that is one key wide."""
    for axis, size in enumerate(weights.shape):
        if size > max_side:
            weights = np.fmax.reduceat(weights, np.arange(max_side) * size // max_side, axis)
    return weights


def _create_thumbnail(weights: Array) -> Array:
    weights = shrink_thumbnail(weights, MAX_THUMBNAIL_SIDE)
    return np.asarray(weights / np.fmax.reduce(weights, None, initial=np.finfo(np.float32).tiny))
