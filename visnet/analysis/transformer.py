"""The values that the Transformer view displays, and the parts of them that fit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from visnet.analysis.logit_lens import LogitLens, compute_logit_lens, find_output_layers
from visnet.analysis.step_frame import StepFrame
from visnet.analysis.token_labels import list_position_labels
from visnet.analysis.transformer_location import MODEL, Location, get_attention, resolve_location
from visnet.analysis.transformer_structure import Block, find_blocks, list_stream_layers
from visnet.analysis.view_input import ViewInput, ViewResult
from visnet.arrays import Array
from visnet.errors import require
from visnet.model.element import ElementRef
from visnet.model.language import is_language_model
from visnet.model.model import Model
from visnet.model.network import Weights
from visnet.model.recording import Recording
from visnet.progress import Progress

MAX_DISPLAYED_PARAMETERS = 100
"""A network with at most this many has its weight matrices drawn too."""
MAX_TOKEN_COUNT = 128
"""Of the tokens that the "all" option displays."""
LENS_MULTIPLICATION_BUDGET = 4e9
MIN_LENS_POSITIONS, MAX_LENS_POSITIONS = 16, 64
OUTLIER_ROW_FACTOR, ROW_QUANTILE = 2.5, 0.95
UNIFORM_WEIGHT_FACTOR, SINK_WEIGHT_FRACTION = 4, 1 / 3


@dataclass(frozen=True, eq=False)
class TransformerValues:
    model: Model
    recording: Recording
    lens: LogitLens | None
    """None without a language head."""
    labels: Mapping[str, list[str]]
    """Of the positions of each block's source, output and keys: the tokens, or else the indices."""
    weight_gradients: Weights


def get_location(view_input: ViewInput) -> Location:
    return resolve_location(view_input.model.network.graph, view_input.options)


def get_last_block(view_input: ViewInput) -> int:
    return len(find_blocks(view_input.model.network.graph)) - 1


def _get_block(view_input: ViewInput) -> Block:
    return find_blocks(view_input.model.network.graph)[get_location(view_input).block]


def get_last_head(view_input: ViewInput) -> int:
    return get_attention(view_input.model.network.graph, _get_block(view_input)).heads - 1


def get_last_token(view_input: ViewInput) -> int:
    return view_input.model.network.graph.shapes[_get_block(view_input).attention][0] - 1


def select_window(indices: range, count: int, focus: int) -> range:
    """Up to `count` consecutive `indices` that include the nearest to `focus`, in pages from the end."""
    count, distance = max(count, 1), max(0, indices[-1] - max(focus, indices[0]))
    start = max(0, len(indices) - (distance // count + 1) * count)
    return indices[start : start + count]


def compute_row_color_limit(values: Array) -> float:
    """A color limit for [row, column] `values` that neither a few rows nor a few columns determine."""
    magnitudes = np.where(np.isfinite(values), np.abs(values), 0)
    peaks = np.quantile(magnitudes, ROW_QUANTILE, axis=1, method="higher")
    peaks = np.sort(peaks[peaks > 0])
    if not len(peaks):
        return float(magnitudes.max()) or 1.0
    return float(min(peaks[-1], OUTLIER_ROW_FACTOR * peaks[(len(peaks) - 1) // 2]))


def compute_attention_color_limit(weights: Array, key_count: int) -> float:
    """For [query, key] `weights`. It ignores an attention sink, and keeps uniform weights pale."""
    finite = np.nan_to_num(weights)
    totals, peaks = finite.sum(0), finite.max(0)
    if totals.max() > SINK_WEIGHT_FRACTION * len(weights):
        peaks[totals.argmax()] = 0
    return min(max(float(peaks.max()), UNIFORM_WEIGHT_FACTOR / key_count), 1)


def compute_transformer_values(view_input: ViewInput, progress: Progress) -> TransformerValues:
    recording, model = view_input.recording, view_input.model
    assert recording
    graph = recording.network.graph
    blocks = find_blocks(graph)
    require(
        bool(blocks) and all(block.attention in recording.intermediates for block in blocks),
        "The attention layers have no recorded values yet.",
    )
    names = {name for each in blocks for name in (each.source, each.output, graph[each.attention].inputs[1])}
    labels = {name: list_position_labels(model, recording, name) for name in names}
    has_weights = recording.gradients and graph.count_parameters() <= MAX_DISPLAYED_PARAMETERS
    weights = recording.gradients.weights if recording.gradients and has_weights else {}
    gradients = {name: dict(tensors) for name, tensors in weights.items()}
    return TransformerValues(
        model, recording, _compute_lens(view_input, recording, progress), labels, gradients
    )


def _compute_lens(view_input: ViewInput, recording: Recording, progress: Progress) -> LogitLens | None:
    """For a page of positions around the chosen token. Only the top level waits for another page."""
    graph, model, previous = recording.network.graph, view_input.model, view_input.previous_value
    layers, class_count = find_output_layers(graph), graph.output_shape[-1]
    predicts_tokens = is_language_model(model) or graph.get_index_count(graph.input.name) == class_count
    if not layers or not (predicts_tokens or len(model.class_names) == class_count):
        return None
    cost = len(find_blocks(graph)) * sum(graph.count_parameters(layer.name) for layer in layers)
    count = min(max(int(LENS_MULTIPLICATION_BUDGET / max(cost, 1)), MIN_LENS_POSITIONS), MAX_LENS_POSITIONS)
    location = resolve_location(graph, view_input.options)
    positions = select_window(range(graph.output_shape[0]), count, location.token)
    lens = previous.lens if isinstance(previous, TransformerValues) else None
    if lens and previous.recording is recording and (lens.positions == positions or location.level != MODEL):
        return lens
    return compute_logit_lens(recording, positions, progress, lens)


class TransformerFrame(StepFrame):
    def __init__(self, result: ViewResult[TransformerValues]) -> None:
        super().__init__(result, result.value.recording, result.value.weight_gradients)
        self.values, self.blocks = result.value, find_blocks(self.graph)
        self.location = resolve_location(
            self.graph, result.input.options, self.step, self.recording, self.selection
        )
        self.block = self.blocks[self.location.block]
        self.shows_all_tokens = bool(result.input.options.get("all"))

    @property
    def focused_element(self) -> ElementRef | None:
        """The element that the step computes, or else the selected one."""
        return self.step.element if self.step and self.step.element.index else self.selection

    def list_stream_labels(self) -> list[str]:
        """The indices, unless all blocks read the same tokens."""
        first, *others = (self.values.labels[name] for name in list_stream_layers(self.blocks))
        length = max(map(len, (first, *others)))
        return first if all(each == first for each in others) else list(map(str, range(length)))

    def compute_row_norms(self, layer: str, positions: range) -> Array:
        """The Euclidean norm of the values or gradients at each position, or NaN until it is computed."""
        array = self.get_array(ElementRef(layer))
        rows = [position for position in positions if position < len(array.values)]
        values, is_known = (
            (array.gradients, array.has_gradient) if self.is_backward else (array.values, array.has_value)
        )
        norms = np.full(len(positions), np.nan)
        computed = np.linalg.norm(values[rows].astype(np.float64), axis=1)
        norms[: len(rows)] = np.where(is_known[rows].all(axis=1), computed, np.nan)
        return norms
