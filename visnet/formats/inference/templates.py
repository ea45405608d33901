"""Selects the architecture template that matches a checkpoint, and proposes its most likely instance."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from visnet.arrays import Shape
from visnet.errors import VisnetError
from visnet.formats.checkpoints.checkpoint import Checkpoint, Convention
from visnet.formats.inference.assign import assign_weights
from visnet.formats.inference.directives import (
    drop_tensors,
    format_unused_directive,
    iterate_unused_candidates,
)
from visnet.formats.inference.geometry import ConvGeometry
from visnet.formats.inference.grouping import ParameterGroup, group_tensors
from visnet.formats.inference.proposal import ArchitectureOptions, ArchitectureProposal, Token, build_line
from visnet.formats.inference.recurrent import SequenceTemplate, is_sequence_model
from visnet.formats.inference.resnet import ResNetTemplate, find_residual_blocks
from visnet.formats.inference.sequential import SequentialTemplate
from visnet.model.graph import LayerError

_COMMON_IO_SIZES = [(4, 3), (784, 10), (2, 1), (2, 2), (64, 10), (196, 10), (400, 10), (3072, 10)]
_OTHER_IO_SIZES = [(inputs, outputs) for inputs in range(1, 65) for outputs in range(1, 11)]


class ArchitectureTemplate(Protocol):
    """The part of an architecture that the tensors determine. ArchitectureOptions supplies the rest."""

    @property
    def geometries(self) -> Sequence[ConvGeometry]: ...

    def build_proposal(self, options: ArchitectureOptions) -> ArchitectureProposal: ...


def propose_architecture(
    checkpoint: Checkpoint, input_shape: Shape | None = None, output_size: int | None = None
) -> ArchitectureProposal:
    return infer_template(checkpoint, input_shape, output_size).build_proposal(ArchitectureOptions())


def infer_template(
    checkpoint: Checkpoint, input_shape: Shape | None = None, output_size: int | None = None
) -> ArchitectureTemplate:
    """`input_shape` and `output_size` are the sample shape and the class count of the data, if any."""
    if checkpoint.flat_vector is not None:
        io_sizes = (
            [(math.prod(input_shape), output_size)]
            if input_shape and output_size
            else _COMMON_IO_SIZES + _OTHER_IO_SIZES
        )
        return _FlatVectorTemplate(len(checkpoint.flat_vector), io_sizes, are_sizes_known=bool(input_shape))
    errors = []
    for unused in iterate_unused_candidates(checkpoint):
        try:
            groups, convention = group_tensors(drop_tensors(checkpoint, unused))
            network_template = _select_template(groups, convention, input_shape)
            template: ArchitectureTemplate = (
                _SubnetworkTemplate(network_template, unused) if unused else network_template
            )
            assign_weights(checkpoint, template.build_proposal(ArchitectureOptions()).to_text())
        except VisnetError as error:
            errors.append(error)
        else:
            return template
    # A LayerError would refer to architecture text that the user has not seen.
    reason = "it has layers of an unusual kind." if isinstance(errors[0], LayerError) else errors[0]
    raise VisnetError(f"visnet cannot infer an architecture: {reason} An ONNX export would record it.")


def _select_template(
    groups: list[ParameterGroup], convention: Convention, input_shape: Shape | None
) -> ArchitectureTemplate:
    if find_residual_blocks(groups):
        return ResNetTemplate(groups, input_shape)
    if is_sequence_model(groups):
        return SequenceTemplate(groups, input_shape)
    return SequentialTemplate(groups, convention, input_shape)


class _SubnetworkTemplate:
    """One of several networks in a checkpoint."""

    def __init__(self, template: ArchitectureTemplate, unused: Sequence[str]) -> None:
        self._template, self.geometries = template, template.geometries
        self._directive_line = build_line(Token(format_unused_directive(unused), "which network is meant"))

    def build_proposal(self, options: ArchitectureOptions) -> ArchitectureProposal:
        proposal = self._template.build_proposal(options)
        return replace(proposal, lines=(*proposal.lines, self._directive_line))


class _FlatVectorTemplate:
    """A flat vector of (inputs + 1) hidden + (hidden + 1) outputs values, or of one dense layer."""

    geometries: Sequence[ConvGeometry] = ()

    def __init__(self, count: int, io_sizes: list[tuple[int, int]], are_sizes_known: bool) -> None:
        self._io_guess_topic = "" if are_sizes_known else "layer sizes"
        for inputs, outputs in io_sizes:
            hidden, remainder = divmod(count - outputs, inputs + 1 + outputs)
            if count == (inputs + 1) * outputs or (hidden > 1 and not remainder):
                self._sizes = (inputs, 0 if count == (inputs + 1) * outputs else hidden, outputs)
                return
        raise VisnetError(
            f"visnet cannot infer an architecture: no small dense network has {count:,} parameters."
        )

    def build_proposal(self, options: ArchitectureOptions) -> ArchitectureProposal:
        inputs, hidden, outputs = self._sizes
        # The demo that this format comes from uses tanh, so tanh and ReLU are swapped.
        activation = {"relu": "tanh", "tanh": "relu"}.get(options.activation, options.activation)
        output_activation = Token("softmax" * (outputs > 1 and options.classifies), "activations")
        lines = (
            build_line("input", Token(str(inputs), self._io_guess_topic)),
            build_line("dense", Token(str(hidden), "layer sizes"), Token(activation, "activations")),
            build_line("dense", Token(str(outputs), self._io_guess_topic), output_activation),
        )
        return ArchitectureProposal(lines if hidden else lines[::2], ("activations",))
