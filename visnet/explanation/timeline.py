"""One reversible timeline over the forward pass, the loss, the backward pass and the weight update.

It depends only on the graph. Steps are computed on demand, never stored. Time is in seconds of playback
at normal speed and each stage's default granularity.
"""

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from visnet.arrays import Shape
from visnet.explanation.dependencies import (
    Connection,
    LayerDependencies,
    find_connection,
    find_gradient_terms,
    find_incoming_groups,
    list_trainable_tensors,
)
from visnet.explanation.steps import ComputedMask, Granularity, Phase, RecurrentStage, Stage, Step, TokenStage
from visnet.model.element import ElementRef, get_intermediate_shapes
from visnet.model.graph import Graph, Layer
from visnet.model.textbook_names import TextbookNames
from visnet.ops.recurrent import Recurrent
from visnet.ops.tensor_spec import SEQUENCE_ROLES

MAX_NEURON_STEPS = 16
MAX_WINDOW_STEPS = 36
MAX_CHANNEL_STEPS = 8
MAX_GATE_STEPS = 96
MAX_TOKEN_STEPS = 16

TERM_SECONDS = 0.7
NEURON_SECONDS = 1.4
SLIDE_SECONDS = 0.04
"""Per window position."""
MAX_SLIDE_SECONDS = 6.0


def generate_stages(graph: Graph, with_gradients: bool) -> Iterator[Stage]:
    has_tokens = any(layer.op.reads_sequence or layer.op.get_index_count() for layer in graph)
    for layer in sorted(graph.runnable_layers, key=lambda layer: not layer.op.is_input):
        shape = graph.shapes[layer.name]
        yield from _list_intermediate_stages(graph, layer, Phase.FORWARD)
        yield (stage := _create_layer_stage(graph, layer, Phase.FORWARD, has_tokens))
        if layer.activation.spec.across_channels:
            yield type(stage)(Phase.FORWARD, layer.name, normalizes=True, shape=shape)
    if not with_gradients:
        return
    yield Stage(Phase.LOSS, graph.output.name)
    backward_layers = [layer for layer in reversed(graph.find_required_layers()) if not layer.op.is_input]
    for layer in backward_layers:
        yield _create_layer_stage(graph, layer, Phase.BACKWARD, has_tokens)
        yield from reversed(_list_intermediate_stages(graph, layer, Phase.BACKWARD))
        for tensor in list_trainable_tensors(graph, layer):
            shape = graph.weight_shapes[layer.name][tensor]
            granularity = Granularity.NODE if math.prod(shape) <= MAX_NEURON_STEPS else Granularity.LAYER
            yield Stage(Phase.BACKWARD, layer.name, tensor, shape=shape, granularity=granularity)
    for layer in backward_layers:
        for tensor in list_trainable_tensors(graph, layer):
            yield Stage(Phase.UPDATE, layer.name, tensor, shape=graph.weight_shapes[layer.name][tensor])


def _create_layer_stage(graph: Graph, layer: Layer, phase: Phase, has_tokens: bool) -> Stage:
    shape = graph.shapes[layer.name]
    if has_tokens and layer.inputs and graph.get_spec(layer.name).axis_roles == SEQUENCE_ROLES:
        stage = _create_token_stage(phase, layer.name, None, shape)
        return replace(stage, granularity=Granularity.LAYER) if _is_single_step(layer) else stage
    return Stage(phase, layer.name, shape=shape, granularity=_choose_granularity(layer, shape))


def _create_token_stage(phase: Phase, layer: str, intermediate: str | None, shape: Shape) -> TokenStage:
    row_count = math.prod(shape[:-1])
    has_rows = 1 < row_count <= MAX_TOKEN_STEPS and shape[-1] > 1
    return TokenStage(
        phase,
        layer,
        intermediate,
        shape=shape,
        granularity=Granularity.CHANNEL if has_rows else Granularity.LAYER,
    )


def _list_intermediate_stages(graph: Graph, layer: Layer, phase: Phase) -> list[Stage]:
    if isinstance(layer.op, Recurrent):
        return [_create_recurrent_stage(graph, layer.name, layer.op, phase)]
    return [
        _create_token_stage(phase, layer.name, name, shape)
        if layer.op.reads_sequence
        else Stage(phase, layer.name, name, shape=shape)
        for name, shape in get_intermediate_shapes(graph, layer.name).items()
    ]


def _create_recurrent_stage(graph: Graph, layer: str, op: Recurrent, phase: Phase) -> RecurrentStage:
    shapes, order = get_intermediate_shapes(graph, layer), 1 if phase is Phase.FORWARD else -1
    hidden, (length, units) = next(reversed(shapes.items()))
    gate_count = length * len(shapes)
    if gate_count > MAX_GATE_STEPS:
        granularity = Granularity.LAYER
    else:
        is_small = units == 1 or gate_count * units <= MAX_WINDOW_STEPS
        granularity = Granularity.NODE if is_small else Granularity.CHANNEL
    return RecurrentStage(
        phase,
        layer,
        hidden,
        shape=(length, units),
        granularity=granularity,
        intermediates=(*shapes,)[::order],
        times=range(length)[:: order * op.direction],
    )


def _is_single_step(layer: Layer) -> bool:
    only_copies = layer.op.is_data_movement or layer.op.is_recurrent  # Its z is a copy of its hidden state.
    return layer.op.is_input or only_copies or (layer.op.is_elementwise and layer.op.arity == 1)


def _choose_granularity(layer: Layer, shape: Shape) -> Granularity:
    if _is_single_step(layer):
        return Granularity.LAYER
    is_feature_map = len(shape) > 1
    if math.prod(shape) <= (MAX_WINDOW_STEPS if is_feature_map else MAX_NEURON_STEPS):
        return Granularity.NODE
    return Granularity.CHANNEL if is_feature_map and 1 < shape[-1] <= MAX_CHANNEL_STEPS else Granularity.LAYER


class Timeline:
    """A `granularity` argument overrides the stage's default."""

    def __init__(self, graph: Graph, with_gradients: bool = False) -> None:
        self.graph = graph
        self.with_gradients = with_gradients
        self.stages = tuple(generate_stages(graph, with_gradients))
        self._stage_indices = {stage: stage_index for stage_index, stage in enumerate(self.stages)}
        self._stage_indices |= {
            Stage(stage.phase, stage.layer, name): stage_index
            for stage_index, stage in enumerate(self.stages)
            if isinstance(stage, RecurrentStage)
            for name in stage.intermediates
        }
        durations = (
            self.get_step_duration(Step(stage, stage.granularity))
            * (stage.size // stage.get_step_size(stage.granularity))
            for stage in self.stages
        )
        self._start_times = [0.0, *accumulate(durations)]

    @property
    def duration(self) -> float:
        return self._start_times[-1]

    @property
    def first_step(self) -> Step:
        """The step at which only the input is known."""
        return Step(self.stages[0], Granularity.LAYER)

    def get_last_step(self, granularity: Granularity | None = None) -> Step:
        return self._get_final_step(self.stages[-1], granularity)

    def compute_phase_spans(self) -> dict[Phase, tuple[float, float]]:
        """The start and end time of each phase."""
        spans: dict[Phase, tuple[float, float]] = {}
        for stage in self.stages:
            start, end = self.get_span(stage)
            spans[stage.phase] = spans.get(stage.phase, (start,))[0], end
        return spans

    def get_span(self, stage: Stage) -> tuple[float, float]:
        stage_index = self._stage_indices[stage]
        return self._start_times[stage_index], self._start_times[stage_index + 1]

    def get_step_duration(self, step: Step) -> float:
        """The playback duration of `step` in seconds."""
        if step.granularity is Granularity.TERM:
            return TERM_SECONDS
        stage = step.stage
        slides = stage.phase is Phase.FORWARD and hasattr(self.graph[stage.layer].op, "build_window")
        if slides and step.element_count > MAX_NEURON_STEPS:
            return min(NEURON_SECONDS + SLIDE_SECONDS * stage.channel_size, MAX_SLIDE_SECONDS)
        return NEURON_SECONDS

    def get_next_step(self, step: Step, granularity: Granularity | None = None) -> Step | None:
        """The next step of the same granularity, or the first step of the next stage."""
        if step.granularity is Granularity.TERM and step.term < self.count_terms(step):
            return replace(step, term=step.term + 1)
        if step.order_index + step.element_count < step.stage.size:
            return Step(step.stage, step.granularity, step.order_index + step.element_count)
        stage_index = self._stage_indices[step.stage] + 1
        return (
            self.get_step(self.stages[stage_index], 0, granularity)
            if stage_index < len(self.stages)
            else None
        )

    def iterate_steps(self, step: Step | None, granularity: Granularity | None = None) -> Iterator[Step]:
        """Yield `step` and every step after it."""
        while step:
            yield step
            step = self.get_next_step(step, granularity)

    def get_previous_step(self, step: Step, granularity: Granularity | None = None) -> Step | None:
        if step.term:
            return replace(step, term=step.term - 1)
        if step.order_index:
            return self._skip_to_final_term(
                Step(step.stage, step.granularity, step.order_index - step.element_count)
            )
        stage_index = self._stage_indices[step.stage]
        return self._get_final_step(self.stages[stage_index - 1], granularity) if stage_index else None

    def get_finer_step(self, step: Step, element: ElementRef | None = None) -> Step | None:
        """The first step of the next finer granularity inside `step`, or the one that contains `element`."""
        finer = [each for each in self.list_granularities(step.stage) if each < step.granularity]
        order_index = step.stage.find_order_index(element) if element else None
        order_index = step.order_index if order_index is None else order_index
        return self.get_step(step.stage, order_index, finer[-1]) if finer else None

    def get_coarser_step(self, step: Step) -> Step | None:
        """The step of the next coarser granularity that contains `step`."""
        coarser = [each for each in self.list_granularities(step.stage) if each > step.granularity]
        return self.get_step(step.stage, step.order_index, coarser[0]) if coarser else None

    def find_step(self, element: ElementRef, phase: Phase = Phase.FORWARD) -> Step | None:
        """The step of `phase` that computes a neuron, a weight's gradient or its update."""
        if (stage := self.find_stage(element, phase)) is None:
            return None
        order_index = stage.find_order_index(element)
        return (
            Step(stage, Granularity.LAYER)
            if order_index is None
            else Step(stage, Granularity.NODE, order_index)
        )

    def find_stage(self, element: ElementRef, phase: Phase) -> Stage | None:
        stage_index = self._stage_indices.get(Stage(phase, element.layer, element.tensor))
        return None if stage_index is None else self.stages[stage_index]

    def get_step(self, stage: Stage, order_index: int, granularity: Granularity | None = None) -> Step:
        """The step that contains `order_index`, at the nearest granularity that `stage` supports."""
        requested = stage.granularity if granularity is None else granularity
        granularity = min(each for each in self.list_granularities(stage) if each >= requested)
        return Step(stage, granularity, order_index - order_index % stage.get_step_size(granularity))

    def convert_step(self, step: Step) -> Step | None:
        """The equivalent on this timeline of another timeline's `step`, or None."""
        stage_index = self._stage_indices.get(step.stage)
        if stage_index is None or self.stages[stage_index].shape != step.stage.shape:
            return None
        step = replace(step, stage=self.stages[stage_index])
        return replace(step, term=min(step.term, self.count_terms(step))) if step.term else step

    def list_granularities(self, stage: Stage) -> list[Granularity]:
        """The granularities that `stage` supports, finest first."""
        if stage.phase is Phase.LOSS or self.graph[stage.layer].op.is_input:
            return [Granularity.LAYER]
        has_terms = stage.phase is not Phase.UPDATE and not stage.normalizes
        has_channels = stage.channel_count > 1 and stage.channel_size > 1
        return [
            *[Granularity.TERM] * has_terms,
            Granularity.NODE,
            *[Granularity.CHANNEL] * has_channels,
            Granularity.LAYER,
        ]

    def count_terms(self, step: Step) -> int:
        """The number of terms in the sum of a neuron step or term step."""
        return sum(len(group.dependencies) for group in self._find_dependencies(step))

    def get_connection(self, step: Step) -> Connection | None:
        """The connection of a term step. None for every other step."""
        if step.granularity is not Granularity.TERM:
            return None
        return find_connection(self.graph, self._find_dependencies(step), step.term)

    def find_position(self, time: float, granularity: Granularity | None = None) -> PlaybackPosition:
        """The playback position at `time`. A time on the boundary of two steps is the end of the earlier."""
        stage = self.stages[min(max(bisect.bisect_left(self._start_times, time), 1), len(self.stages)) - 1]
        start, end = self.get_span(stage)
        element_count = round(stage.to_element_count((time - start) / (end - start)), 6)
        step = self.get_step(stage, max(math.ceil(element_count) - 1, 0), granularity)
        if step.granularity is Granularity.TERM:
            terms = (element_count - step.order_index) * (self.count_terms(step) + 1)
            term = max(math.ceil(round(terms, 3)) - 1, 0)
            return PlaybackPosition(self, replace(step, term=term), min(terms - term, 1))
        low = stage.to_time_fraction(step.order_index)
        high = stage.to_time_fraction(step.order_index + step.element_count)
        return PlaybackPosition(self, step, (stage.to_time_fraction(element_count) - low) / (high - low))

    def compute_mask(self, stage: Stage, position: PlaybackPosition) -> ComputedMask | None:
        stage_index, current_index = self._stage_indices.get(stage), self._stage_indices[position.step.stage]
        if stage_index is None:
            return None
        stage = self.stages[stage_index]
        return ComputedMask(
            stage,
            int(position.computed_count)
            if stage_index == current_index
            else stage.size * (stage_index < current_index),
        )

    def _find_dependencies(self, step: Step) -> list[LayerDependencies]:
        if step.phase is Phase.FORWARD:
            return find_incoming_groups(self.graph, step.element)
        return find_gradient_terms(self.graph, step.element)

    def _get_final_step(self, stage: Stage, granularity: Granularity | None) -> Step:
        return self._skip_to_final_term(self.get_step(stage, stage.size - 1, granularity))

    def _skip_to_final_term(self, step: Step) -> Step:
        return replace(step, term=self.count_terms(step)) if step.granularity is Granularity.TERM else step


@dataclass(frozen=True)
class PlaybackPosition:
    """A point on a timeline: a step, and the progress of its animation from 0 to 1."""

    timeline: Timeline
    step: Step
    progress: float = 1.0

    @cached_property
    def computed_count(self) -> float:
        """The computed element count of the stage. The fractional part is the current element's progress."""
        step, stage = self.step, self.step.stage
        if step.granularity is Granularity.TERM:
            return step.order_index + (step.term + self.progress) / (self.timeline.count_terms(step) + 1)
        if self.progress >= 1:
            return step.order_index + step.element_count
        low = stage.to_time_fraction(step.order_index)
        high = stage.to_time_fraction(step.order_index + step.element_count)
        return max(stage.to_element_count(low + self.progress * (high - low)), step.order_index)

    @property
    def time(self) -> float:
        start, end = self.timeline.get_span(self.step.stage)
        return start + self.step.stage.to_time_fraction(self.computed_count) * (end - start)

    @property
    def element(self) -> ElementRef | None:
        """The neuron or weight being computed. None once a layer or channel step has finished."""
        step = self.step
        if step.granularity <= Granularity.NODE:
            return step.element
        if self.progress >= 1 or step.phase is Phase.LOSS:
            return None
        return step.stage.get_element(
            min(int(self.computed_count), step.order_index + step.element_count - 1)
        )

    def get_pre_activation_mask(self, layer: str) -> ComputedMask:
        """Which of the layer's pre-activations are computed."""
        return self._get_mask(Stage(Phase.FORWARD, layer))

    def get_activation_mask(self, layer: str) -> ComputedMask:
        """Which of the layer's activations are computed. The input's always are."""
        if (graph := self.timeline.graph)[layer].op.is_input:
            stage = self.timeline.stages[graph.inputs.index(graph[layer])]
            return ComputedMask(stage, stage.size)
        softmax_stage = Stage(Phase.FORWARD, layer, normalizes=True)
        return self.timeline.compute_mask(softmax_stage, self) or self.get_pre_activation_mask(layer)

    def get_gradient_mask(self, layer: str, tensor: str | None = None) -> ComputedMask:
        """Which gradients of the layer's neurons, or of `tensor`, are computed."""
        return self._get_mask(Stage(Phase.BACKWARD, layer, tensor))

    def get_update_mask(self, layer: str, tensor: str) -> ComputedMask:
        return self._get_mask(Stage(Phase.UPDATE, layer, tensor))

    def _get_mask(self, stage: Stage) -> ComputedMask:
        shape = ElementRef(stage.layer, (), stage.tensor).get_array_shape(self.timeline.graph)
        return self.timeline.compute_mask(stage, self) or ComputedMask(replace(stage, shape=shape), 0)


def format_step_caption(timeline: Timeline, step: Step, textbook_names: bool = False) -> str:
    stage = step.stage
    if step.phase is Phase.LOSS:
        return "Loss · the output against the target"
    if timeline.graph[step.layer].op.is_input:
        return f"{step.phase.value} · input" + f" {step.layer}" * (len(timeline.graph.inputs) > 1)
    name = (textbook_names and TextbookNames(timeline.graph).get_name(step.element)) or str(step.element)
    subject = f"gradient of {name}" if step.phase is Phase.BACKWARD else name
    if stage.normalizes:
        subject = f"{timeline.graph[step.layer].activation.spec.title} of {subject}"
    parts = [step.phase.value, subject]
    match step.granularity:
        case Granularity.TERM:
            term_count = timeline.count_terms(step)
            parts.append(
                f"term {step.term + 1:,} of {term_count:,}"
                if step.term < term_count
                else "all terms together"
            )
        case Granularity.NODE:
            parts.append(f"{step.order_index + 1:,} of {stage.size:,}")
        case Granularity.CHANNEL if step.row_index and len(step.row_index) == 2:
            parts.append("head {}, query {}".format(*step.row_index))
        case Granularity.CHANNEL if step.time_index is not None:
            parts.append(f"t = {step.time_index}")
        case Granularity.LAYER if isinstance(stage, RecurrentStage):
            parts.append(f"all {len(stage.times):,} time steps")
        case Granularity.CHANNEL:
            parts.append(f"channel {step.channel}")
        case Granularity.LAYER if stage.size > 1 and not stage.normalizes:
            parts.append(f"all {stage.size:,}")
    return " · ".join(parts)
