"""The template of a sequence model: an embedding, recurrent layers and dense layers, in that order."""

import re
import shlex
from collections.abc import Iterator, Sequence

from visnet.arrays import Shape
from visnet.errors import require
from visnet.formats.inference.geometry import ConvGeometry
from visnet.formats.inference.grouping import ParameterGroup
from visnet.formats.inference.proposal import (
    ArchitectureOptions,
    ArchitectureProposal,
    Token,
    TokenLine,
    build_line,
)

DEFAULT_LENGTH = 16
_EMBEDDING_NAME = re.compile(r"emb|wte|lookup", re.IGNORECASE)
_REVERSE_NAME = re.compile(r"_reverse$|(^|/)backward_")


def find_embedding(groups: Sequence[ParameterGroup]) -> ParameterGroup | None:
    """A matrix without a bias, which its name or its position before a recurrent layer identifies."""
    matrices = [each for each in groups if each.kind == "dense" and "bias" not in each.tensors]
    named = next((each for each in matrices if _EMBEDDING_NAME.search(each.name)), None)
    if named or len(groups) < 2 or groups[0] not in matrices or not groups[1].is_recurrent:
        return named
    return groups[0] if groups[0].stored_weight.shape[1] == groups[1].input_size else None


def is_sequence_model(groups: Sequence[ParameterGroup]) -> bool:
    return find_embedding(groups) is not None or any(each.is_recurrent for each in groups)


class SequenceTemplate:
    geometries: Sequence[ConvGeometry] = ()

    def __init__(self, groups: Sequence[ParameterGroup], input_shape: Shape | None) -> None:
        self._embedding, self._length = find_embedding(groups), input_shape[0] if input_shape else None
        recurrent = [each for each in groups if each.is_recurrent]
        self._dense = [each for each in groups if not each.is_recurrent and each is not self._embedding]
        require(
            all(each.kind == "dense" for each in self._dense),
            "it has layers other than dense ones beside its embedding or recurrent layers.",
        )
        forward = [each for each in recurrent if not _REVERSE_NAME.search(each.name)]
        reverse = {_remove_direction(each.name): each for each in recurrent if each not in forward}
        self._levels = [
            [each, *filter(None, [reverse.get(_remove_direction(each.name))])] for each in forward
        ]

    def build_proposal(self, options: ArchitectureOptions) -> ArchitectureProposal:
        lines = (
            *self._build_input_lines(),
            *self._build_recurrent_lines(),
            *self._build_dense_lines(options),
        )
        return ArchitectureProposal(lines, ("how the layers are connected",))

    @property
    def _table_shape(self) -> Shape:
        return self._embedding.stored_weight.shape if self._embedding else ()

    @property
    def _flattened_length(self) -> int:
        """The number of time steps whose values the first dense layer reads side by side."""
        width = sum(each.units for each in self._levels[-1]) if self._levels else self._table_shape[1]
        return max(self._dense[0].input_size // width, 1) if self._dense else 1

    @property
    def _reads_every_step(self) -> bool:
        predicts_tokens = bool(self._dense) and self._table_shape[:1] == (self._dense[-1].output_size,)
        return not self._dense or predicts_tokens or self._flattened_length > 1

    def _build_input_lines(self) -> Iterator[TokenLine]:
        is_fixed = self._flattened_length > 1
        length = str(self._flattened_length) if is_fixed else f"T={self._length or DEFAULT_LENGTH}"
        if self._embedding is None:
            yield build_line("input", f"{length}x{self._levels[0][0].input_size}")
            return
        yield build_line("input", length, "int")
        yield build_line(shlex.quote(self._embedding.name), "=", "embedding", *map(str, self._table_shape))

    def _build_recurrent_lines(self) -> Iterator[TokenLine]:
        source = shlex.quote(self._embedding.name) if self._embedding else "input"
        for level in self._levels:
            names = [shlex.quote(each.name) for each in level]
            is_last = level is self._levels[-1] and not self._reads_every_step
            for index, group in enumerate(level):
                yield build_line(
                    *(names[index], "=", group.kind, str(group.units)),
                    Token("tanh" * (group.kind == "rnn"), "activations"),
                    Token("last" * is_last, "which time steps are read"),
                    f"reverse from {source}" * index,
                )
            source = names[0] if len(level) == 1 else shlex.quote(f"{level[0].name}_both")
            if len(level) > 1:
                yield build_line(source, "=", "concat from", *names)

    def _build_dense_lines(self, options: ArchitectureOptions) -> Iterator[TokenLine]:
        if self._flattened_length > 1:
            yield build_line("flatten")
        elif not (self._levels or self._reads_every_step):
            yield build_line(Token("timemean", "pooling"))
        for group in self._dense:
            final = "softmax" * (group.output_size > 1 and options.classifies)
            activation = final if group is self._dense[-1] else options.activation
            name, units = shlex.quote(group.name), str(group.output_size)
            yield build_line(name, "=", "dense", units, Token(activation, "activations"))


def _remove_direction(name: str) -> str:
    return re.sub("_reverse$|forward_|backward_", "", name)
