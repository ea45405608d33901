"""Builds the explanation of any element, any step, or the output of one recording."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from visnet.arrays import format_shape
from visnet.explanation import attention, functions, image_ops, layer_norm, sequence_ops  # noqa: F401 (They register their ops.)
from visnet.explanation.activations import explain_softmax
from visnet.explanation.backward import (
    explain_intermediate_gradient,
    explain_neuron_gradient,
    explain_weight_gradient,
)
from visnet.explanation.dependencies import list_trainable_tensors
from visnet.explanation.document import (
    Explanation,
    ExplanationOptions,
    Note,
    Number,
    Section,
    Table,
    TableRow,
)
from visnet.explanation.forward import (
    explain_forward,
    explain_intermediate,
    explain_pre_activation,
    explain_weight_usage,
)
from visnet.explanation.loss import (
    explain_loss,
    explain_prediction,
    explain_total_loss,
    get_output_label,
    get_predicted_class,
)
from visnet.explanation.matrix_form import explain_matrix_form
from visnet.explanation.steps import Granularity, Phase, Stage, Step
from visnet.explanation.terms import (
    get_array,
    get_gradient,
    get_pre_activation,
    get_symbol,
    get_value,
    has_gradient,
)
from visnet.explanation.timeline import Timeline
from visnet.explanation.update import WeightUpdate, build_update_table, explain_loss_change, explain_update
from visnet.formatting import format_count
from visnet.model.architecture_text import format_layer
from visnet.model.element import ElementRef
from visnet.model.language import is_language_model
from visnet.model.model import Model
from visnet.model.recording import Recording

MAX_LISTED_ELEMENTS = 16
"""An array up to this size is listed in full."""


@dataclass(frozen=True)
class Explainer:
    """`model` supplies feature and class names. If `update` is None, the optimizer step is omitted."""

    model: Model
    recording: Recording
    update: WeightUpdate | None = None
    options: ExplanationOptions = field(default_factory=ExplanationOptions)

    @np.errstate(all="ignore")
    def explain_output(self) -> Explanation:
        """The prediction, and the loss if there is a target."""
        recording, graph = self.recording, self.recording.network.graph
        for layer in graph.outputs:
            if layer.name not in recording.after:
                return self._explain_unsupported(ElementRef(layer.name))
        sections = self._explain_each_output(explain_prediction)
        if recording.loss is not None:
            losses = self._explain_losses()
            # The Input panel already lists a language model's next tokens.
            sections = losses + sections if is_language_model(self.model) else sections + losses
        name = get_predicted_class(self.model, recording)
        return Explanation(f"Prediction: {name}" if name else "Output", "", sections)

    def _explain_each_output(self, explain: Callable[[Model, Recording], Section]) -> tuple[Section, ...]:
        """Of several outputs, each one's heading starts with its name."""
        names = list(self.recording.network.graph.output_packing.shapes)
        sections = [
            explain(self.model.select_output(name), self.recording.select_output(name)) for name in names
        ]
        return tuple(
            replace(section, heading=f"{name} · {section.heading}") if len(names) > 1 else section
            for name, section in zip(names, sections, strict=True)
        )

    def _explain_losses(self) -> tuple[Section, ...]:
        sections = self._explain_each_output(partial(explain_loss, options=self.options))
        return (*sections, explain_total_loss(self.recording)) if len(sections) > 1 else sections

    @np.errstate(all="ignore")
    def explain_element(self, element: ElementRef, phase: Phase | None = None) -> Explanation:
        """Explain a neuron or weight in `phase`, or in all. A layer or tensor is explained by one example."""
        recording = self.recording
        if element.layer not in recording.after:
            return self._explain_unsupported(element)
        all_phases = phase is None
        if phase is Phase.LOSS or (phase is not Phase.FORWARD and not has_gradient(recording, element)):
            phase = Phase.FORWARD
        if not element.index:
            return self._explain_array(element, phase, include_description=all_phases)
        sections: list[Section] = []
        if phase in (None, Phase.FORWARD):
            sections += self._explain_forward(element)
        if phase in (None, Phase.BACKWARD) or (phase is Phase.UPDATE and not self._is_updated(element)):
            sections += self._explain_backward(element)
        if phase in (None, Phase.UPDATE) and self.update and self._is_updated(element):
            sections += [explain_update(self.update, element), explain_loss_change(self.update)]
        symbol, result = self._get_result(element, phase)
        return Explanation(
            str(element), self._format_subtitle(element), tuple(sections), result, element, symbol
        )

    @np.errstate(all="ignore")
    def explain_step(self, step: Step, example: ElementRef | None = None) -> Explanation:
        """`example` selects the element that illustrates a layer or channel step."""
        recording, layer = self.recording, self.recording.network.graph[step.layer]
        if step.phase is Phase.LOSS:
            assert recording.loss is not None
            sections = self._explain_losses() + self._explain_each_output(explain_prediction)
            return Explanation(
                "Loss", "The error between the output and the target", sections, Number(recording.loss)
            )
        if step.stage.normalizes:
            element = step.element if step.element.index else example or self._find_output_example(step)
            section = explain_softmax(recording, element, self.options)
            result = get_value(recording, element) if step.element.index else None
            return Explanation(
                step.layer, self._format_subtitle(step.element), (section,), result, step.element
            )
        shows_logits = (
            step.phase is Phase.FORWARD and layer.activation.spec.across_channels and not step.stage.tensor
        )
        if step.granularity > Granularity.NODE and example is None and shows_logits:
            return self._explain_logits(step)
        if step.granularity is Granularity.CHANNEL and example is None and step.time_index is not None:
            return self._explain_time_step(step)
        if step.granularity > Granularity.NODE and example is None:
            return self._explain_array(step.element, step.phase, step.channel)
        element = example if example and step.granularity > Granularity.NODE else step.element
        options = replace(self.options, last_term=step.term if step.granularity is Granularity.TERM else None)
        explanation = replace(self, options=options).explain_element(element, step.phase)
        if shows_logits:
            logit_section = explain_pre_activation(layer.op, recording, element, options)
            explanation = replace(
                explanation,
                sections=(logit_section,),
                result=get_pre_activation(recording, element),
                symbol="z",
            )
        return replace(explanation, result=None) if explanation.sections[-1].is_partial else explanation

    def explain_selection(
        self, element: ElementRef | None, step: Step | None, *, is_backward: bool
    ) -> Explanation:
        """Explain `element` in the phase of `step` or, without one, in the displayed direction."""
        is_backward = is_backward and self.recording.gradients is not None
        if element is None:
            loss = Stage(Phase.LOSS, self.recording.network.graph.output.name)
            return self.explain_step(Step(loss, Granularity.LAYER)) if is_backward else self.explain_output()
        # A single weight shows its gradient and its update in either direction.
        shows_gradient = is_backward and not (element.tensor and element.index)
        return self.explain_element(
            element, step.phase if step else Phase.BACKWARD if shows_gradient else None
        )

    def explain_timeline(self, timeline: Timeline) -> Iterator[Explanation]:
        """Explain each step at its default granularity, in order. Update steps require `update`."""
        steps = timeline.iterate_steps(timeline.first_step)
        return (self.explain_step(step) for step in steps if self.update or step.phase is not Phase.UPDATE)

    def _get_result(self, element: ElementRef, phase: Phase | None) -> tuple[str, Number]:
        if element.is_intermediate(self.recording.network.graph):
            is_gradient = phase in (Phase.BACKWARD, Phase.UPDATE)
            return "δ" * is_gradient, (get_gradient if is_gradient else get_value)(self.recording, element)
        symbol = get_symbol(self.recording.network.graph, element)
        if phase is Phase.UPDATE and self.update and self._is_updated(element):
            return f"{symbol}′", get_value(self.update.after, element)
        if phase in (Phase.BACKWARD, Phase.UPDATE):
            return f"∂L/∂{symbol}" if element.tensor else "δ", get_gradient(self.recording, element)
        return "", get_value(self.recording, element)

    def _explain_forward(self, element: ElementRef) -> list[Section]:
        graph = self.recording.network.graph
        if element.is_intermediate(graph):
            return [explain_intermediate(graph[element.layer].op, self.recording, element, self.options)]
        if element.tensor:
            return [explain_weight_usage(self.recording, element)]
        return explain_forward(self.recording, element, self.options)

    def _explain_backward(self, element: ElementRef) -> list[Section]:
        graph = self.recording.network.graph
        if element.is_intermediate(graph):
            op = graph[element.layer].op
            return [explain_intermediate_gradient(op, self.recording, element, self.options)]
        if element.tensor:
            return [explain_weight_gradient(self.recording, element, self.options)]
        return explain_neuron_gradient(self.recording, element, self.options)

    def _is_updated(self, element: ElementRef) -> bool:
        graph = self.recording.network.graph
        return self.update is not None and element.tensor in list_trainable_tensors(
            graph, graph[element.layer]
        )

    def _explain_array(
        self,
        array_ref: ElementRef,
        phase: Phase | None,
        channel: int | None = None,
        include_description: bool = False,
    ) -> Explanation:
        elements = self._list_elements(array_ref, channel)
        example = _find_largest_element(self.recording, array_ref, phase, channel)
        first, *others = self.explain_element(
            example, phase if array_ref.tensor else phase or Phase.FORWARD
        ).sections
        sections = [_append_example_name(first, example), *others]
        if phase is Phase.UPDATE and self.update and self._is_updated(array_ref):
            sections.insert(0, build_update_table(self.update, elements or [example], example))
        elif elements and self.recording.network.graph[array_ref.layer].op.is_input:
            sections = [
                self._build_listing("Values", get_value, elements),
                *sections[: first.heading != "Input"],
            ]
        elif elements and phase is Phase.BACKWARD:
            sections.insert(0, self._build_listing("Gradients", get_gradient, elements, example))
        elif elements:
            sections.insert(0, self._build_listing("Values", get_value, elements, example))
        sections[:0] = explain_matrix_form(self.recording, array_ref, phase)
        if include_description:
            sections.insert(0, self._describe_layer(array_ref))
        return self._build_explanation(array_ref, channel, sections)

    def _explain_time_step(self, step: Step) -> Explanation:
        """Explain one token's row, or one gate or state at one time step, by its largest element."""
        is_backward, example = step.phase is Phase.BACKWARD, _find_row_example(self.recording, step)
        first, *others = self.explain_element(example, step.phase).sections
        sections = [_append_example_name(first, example), *others]
        if elements := _list_row(step):
            heading, get_number = ("Gradients", get_gradient) if is_backward else ("Values", get_value)
            sections.insert(0, self._build_listing(heading, get_number, elements, example))
        explanation = self._build_explanation(step.element, None, sections)
        return replace(explanation, title=_format_row_title(step))

    def _explain_logits(self, step: Step) -> Explanation:
        """Explain a layer's logits only, because its softmax is a later step."""
        elements = _list_row(step) if step.row_index else self._list_elements(step.element, step.channel)
        example = self._find_output_example(step)
        op = self.recording.network.graph[step.layer].op
        listing = [self._build_listing("Logits", get_pre_activation, elements, example)] if elements else []
        section = _append_example_name(
            explain_pre_activation(op, self.recording, example, self.options), example
        )
        matrix_form = explain_matrix_form(self.recording, step.element, step.phase)
        explanation = self._build_explanation(step.element, step.channel, [*matrix_form, *listing, section])
        return replace(explanation, title=_format_row_title(step)) if step.row_index else explanation

    def _find_output_example(self, step: Step) -> ElementRef:
        """The largest activation of the row, channel or layer that `step` computes."""
        if not step.row_index:
            return _find_largest_element(self.recording, step.element, None, step.channel)
        row = get_array(self.recording, step.element)[step.row_index]
        return step.stage.get_element(step.order_index + int(row.argmax()))

    def _list_elements(self, array_ref: ElementRef, channel: int | None) -> list[ElementRef]:
        """The elements of an array or of one channel. Empty if there are more than MAX_LISTED_ELEMENTS."""
        graph = self.recording.network.graph
        shape = array_ref.get_array_shape(graph)
        flat_indices = range(math.prod(shape))[
            slice(None) if channel is None else slice(channel, None, shape[-1])
        ]
        if len(flat_indices) > MAX_LISTED_ELEMENTS:
            return []
        return [
            ElementRef.from_flat_index(graph, array_ref.layer, flat_index, array_ref.tensor)
            for flat_index in flat_indices
        ]

    def _build_explanation(
        self, array_ref: ElementRef, channel: int | None, sections: list[Section]
    ) -> Explanation:
        title = str(array_ref) if channel is None else f"{array_ref}[…, {channel}]"
        return Explanation(title, self._format_subtitle(array_ref), tuple(sections), cell=array_ref)

    def _build_listing(
        self,
        heading: str,
        get_number: Callable[[Recording, ElementRef], Number],
        elements: list[ElementRef],
        marked: ElementRef | None = None,
    ) -> Section:
        rows = (
            TableRow(
                self._get_label(element) or str(element),
                (get_number(self.recording, element),),
                element,
                "marked" if element == marked else "plain",
            )
            for element in elements
        )
        return Section(heading, (Table(("",), tuple(rows)),))

    def _describe_layer(self, array_ref: ElementRef) -> Section:
        graph = self.recording.network.graph
        layer = graph[array_ref.layer]
        sources = " and ".join(f"{source} ({format_shape(graph.shapes[source])})" for source in layer.inputs)
        lines = [f"The layer reads {sources}."] if sources else []
        if layer.op.is_convolution:
            kernel = list(graph.weight_shapes[layer.name]["weight"])
            lines.append(f"Its kernel is {kernel}: [height, width, depth, filters].")
        values = format_count(math.prod(graph.shapes[layer.name]), "value")
        parameters = self.recording.network.count_parameters(layer.name)
        lines.append(
            f"It has {values}" + f" and {format_count(parameters, 'parameter')}" * bool(parameters) + "."
        )
        return Section("", (Note(" ".join(lines)),))

    def _get_label(self, element: ElementRef) -> str:
        """The feature name of an input, or the class name of an output."""
        graph, features = self.recording.network.graph, self.model.feature_names
        if element.tensor or len(element.index) != 1:
            return ""
        if graph[element.layer].op.is_input and len(features) == graph.input_shape[0]:
            return features[graph.input_packing.slices[element.layer]][element.index[0]]
        is_output = element.layer in graph.output_packing.shapes
        label = get_output_label(self.model.select_output(element.layer), element) if is_output else ""
        return "" if label == str(element) else label

    def _format_subtitle(self, element: ElementRef) -> str:
        graph = self.recording.network.graph
        shape = "" if element.index else format_shape(element.get_array_shape(graph))
        text = format_layer(graph[element.layer])
        text += " · frozen" * bool(element.tensor and graph.is_frozen(element.layer, element.tensor))
        return " · ".join(
            filter(None, (self._get_label(element), text, "" if shape in text.split() else shape))
        )

    def _explain_unsupported(self, element: ElementRef) -> Explanation:
        graph = self.recording.network.graph
        unsupported_layer = next(
            layer for layer in graph.find_required_layers(element.layer) if not layer.op.is_supported
        )
        note = Note(
            f"visnet cannot run {unsupported_layer.name}, so this has no value. "
            "The layers before it still run."
        )
        return Explanation(
            str(element), self._format_subtitle(element), (Section("Not computed", (note,)),), cell=element
        )


def _list_row(step: Step) -> list[ElementRef]:
    """The elements of a time step. Empty if there are more than MAX_LISTED_ELEMENTS."""
    if step.element_count > MAX_LISTED_ELEMENTS:
        return []
    return [step.stage.get_element(step.order_index + offset) for offset in range(step.element_count)]


def _format_row_title(step: Step) -> str:
    return f"{step.element}[{', '.join(map(str, step.row_index or ()))}, …]"


def _append_example_name(section: Section, example: ElementRef) -> Section:
    return replace(section, heading=f"{section.heading} · {example}")


def find_step_example(recording: Recording, step: Step, selection: ElementRef | None) -> ElementRef | None:
    """The element that illustrates `step` of a recurrent or attention layer. None if it is not recorded."""
    if step.layer not in recording.after or not step.element.exists_in(recording.network.graph):
        return None
    if step.phase is not Phase.FORWARD and not has_gradient(recording, step.element):
        return None
    if step.granularity <= Granularity.NODE:
        return step.element
    if selection and selection.index and step.computes(selection):
        return selection
    if step.row_index:
        return _find_row_example(recording, step)
    return _find_largest_element(recording, step.element, step.phase, step.channel)


def _find_row_example(recording: Recording, step: Step) -> ElementRef:
    row = get_array(recording, step.element, gradient=step.phase is Phase.BACKWARD)[step.row_index or ()]
    magnitudes = np.where(np.isneginf(row), -1, np.abs(row))  # A masked score is a poor example.
    return step.stage.get_element(step.order_index + int(magnitudes.argmax()))


def _find_largest_element(
    recording: Recording, array_ref: ElementRef, phase: Phase | None, channel: int | None = None
) -> ElementRef:
    array = get_array(recording, array_ref, gradient=phase in (Phase.BACKWARD, Phase.UPDATE))
    array = array if channel is None else array[..., channel]
    high, low = int(array.argmax()), int(array.argmin())
    is_value = not array_ref.is_parameter(recording.network.graph) and phase in (None, Phase.FORWARD)
    flat_index = high if is_value or array.flat[high] >= -array.flat[low] else low
    index = (
        *map(int, np.unravel_index(flat_index, array.shape)),
        *([] if channel is None else [channel]),
    )
    return replace(array_ref, index=index)
