"""Proposes sequential architectures: shapes determine the layer order, and options supply the rest."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise

from visnet.arrays import Shape, format_shape
from visnet.errors import VisnetError, require
from visnet.formats.checkpoints.checkpoint import Convention, infer_rgb_side
from visnet.formats.inference.directives import TRANSPOSED
from visnet.formats.inference.geometry import ConvGeometry, ConvStep, find_geometries
from visnet.formats.inference.grouping import ParameterGroup
from visnet.formats.inference.proposal import (
    ArchitectureOptions,
    ArchitectureProposal,
    Token,
    TokenLine,
    build_line,
)

MAX_STAGE_COUNT = 200
MAX_ORDER_ATTEMPTS = 20_000

MAX_CONVS_WITHOUT_SHORTCUT_GUESS = 4
_LATENT_HEAD_NAMES = re.compile(r"(?<![a-z])(mu|mean)(?![a-z])\S* \S*(var|sigma|std)", re.IGNORECASE)
_STATISTICS_TOPIC = "the use of its mean and std"
_NORM_POSITION_TOPIC = "the positions of batch norms"


@dataclass(frozen=True)
class SequentialStage:
    parameters: ParameterGroup
    groups: int = 1
    has_norm: bool = False


def build_stages(parameter_groups: Sequence[ParameterGroup]) -> tuple[list[SequentialStage], bool]:
    """Return the stages in execution order, and whether a batch norm precedes them."""
    stages = _find_execution_order([each for each in parameter_groups if each.kind != "batchnorm"])
    has_input_norm = parameter_groups[0].kind == "batchnorm" and _is_input_norm(parameter_groups[0], stages)
    return _attach_norms(stages, parameter_groups[has_input_norm:]), has_input_norm


def _find_execution_order(parameter_groups: list[ParameterGroup]) -> list[SequentialStage]:
    """The order closest to the checkpoint's in which each layer's input matches the previous output."""
    for parameters in parameter_groups:
        require(
            parameters.kind in ("conv", "dense"),
            f"{parameters.summary} belongs to no convolution, batch norm or dense layer.",
        )
    require(
        0 < len(parameter_groups) <= MAX_STAGE_COUNT,
        f"it needs from 1 to {MAX_STAGE_COUNT} kernels and matrices.",
    )
    for first, second in pairwise(parameter_groups):
        require(
            not _are_parallel_heads(first, second),
            f"{first.summary} and {second.summary} look like parallel branches, as in a VAE.",
        )
    attempts = count()

    def extend_order(
        stages: list[SequentialStage], remaining: list[ParameterGroup], allow_groups: bool
    ) -> list[SequentialStage] | None:
        if not remaining:
            return stages
        kind = "conv" if any(parameters.kind == "conv" for parameters in remaining) else "dense"
        seen = set()
        for parameters in remaining:
            groups = (
                _count_conv_groups(stages[-1].parameters if stages else None, parameters)
                if parameters.kind == kind
                else 0
            )
            if groups and (allow_groups or groups == 1) and parameters.shape not in seen:
                seen.add(parameters.shape)
                others = [each for each in remaining if each is not parameters]
                if found := next(attempts) < MAX_ORDER_ATTEMPTS and extend_order(
                    [*stages, SequentialStage(parameters, groups)], others, allow_groups
                ):
                    return found
        return None

    if stages := extend_order([], parameter_groups, allow_groups=False) or extend_order(
        [], parameter_groups, allow_groups=True
    ):
        return stages
    raise VisnetError("its layers' shapes match in no sequential order, so the network must have branches.")


def _are_parallel_heads(first: ParameterGroup, second: ParameterGroup) -> bool:
    """Neighbors of one shape cannot follow each other unless they are square. Then only names tell."""
    if first.kind != "dense" or first.shape != second.shape:
        return False
    names = (f"{first.name} {second.name}", f"{second.name} {first.name}")
    return not first.is_square or any(map(_LATENT_HEAD_NAMES.search, names))


def _count_conv_groups(previous: ParameterGroup | None, parameters: ParameterGroup) -> int:
    """The group count with which `parameters` can consume the output of `previous`, or 0 if none."""
    if previous is None:
        return 1
    if parameters.kind == "dense":
        return (
            parameters.input_size % previous.output_size == 0
            if previous.kind == "conv"
            else parameters.input_size == previous.output_size
        )
    groups, remainder = divmod(previous.output_size, parameters.input_size)
    return 0 if remainder or parameters.output_size % groups else groups


def _is_input_norm(norm: ParameterGroup, stages: list[SequentialStage]) -> bool:
    return norm.output_size == stages[0].parameters.input_size and all(
        each.parameters.output_size != norm.output_size for each in stages
    )


def _attach_norms(
    stages: list[SequentialStage], parameter_groups: Sequence[ParameterGroup]
) -> list[SequentialStage]:
    """Attach each batch norm to a layer of its width: its predecessor in the file, or else the first."""
    for index, norm in enumerate(parameter_groups):
        if norm.kind == "batchnorm":
            candidates = [
                each
                for each in stages
                if not each.has_norm and each.parameters.output_size == norm.output_size
            ]
            require(bool(candidates), f"no layer is as wide as the batch norm {norm.summary}.")
            stage = next(
                (each for each in candidates if each.parameters is parameter_groups[index - 1]), candidates[0]
            )
            stages[stages.index(stage)] = replace(stage, has_norm=True)
    return stages


class SequentialTemplate:
    """A network without branches: convolutions, then dense layers."""

    def __init__(
        self, groups: Sequence[ParameterGroup], convention: Convention, input_shape: Shape | None
    ) -> None:
        """`input_shape` is the sample shape of the data, if any."""
        self._convention = convention
        stages, has_input_norm = build_stages([group for group in groups if not group.is_statistics])
        self._input_lines = [
            build_line(Token("rescale", _STATISTICS_TOPIC)) for group in groups if group.is_statistics
        ]
        self._input_lines += [build_line(Token("batchnorm", _NORM_POSITION_TOPIC))] * has_input_norm
        self._convs = [stage for stage in stages if stage.parameters.kind == "conv"]
        self._denses = stages[len(self._convs) :]
        # Numbered names define an order. Other names give only alphabetical or creation order.
        kinds = {
            (stage.parameters.shape, re.sub(r"\d+", "", stage.parameters.name).strip("_")) for stage in stages
        }
        self._has_ambiguous_order = len(kinds) > len({shape for shape, _ in kinds})
        self._image_shape = _infer_image_shape(input_shape, stages[0].parameters)
        self._size_guess_topic = "" if self._image_shape and input_shape else "the input's size"
        self.geometries: list[ConvGeometry] = []
        if self._convs:
            width = self._denses[0].parameters.input_size if self._denses else None
            self.geometries = find_geometries(
                [stage.parameters for stage in self._convs],
                width,
                self._image_shape,
                _infer_pools_from_indices(self._convs),
            )
            require(bool(self.geometries), "no common padding or pooling leads to its first dense layer.")

    def build_proposal(self, options: ArchitectureOptions) -> ArchitectureProposal:
        first, *others = self._build_image_lines(options)
        lines = [first, *self._input_lines, *others, *self._build_dense_lines(options)]
        implicit_guesses = ["activations", *["pooling"] * bool(self._convs)]
        if len(self._convs) > MAX_CONVS_WITHOUT_SHORTCUT_GUESS:
            implicit_guesses.append("shortcuts")
        if self._has_ambiguous_order:
            implicit_guesses.append("the order of layers that have the same shape")
        if any(stage.parameters.is_square for stage in self._denses):
            implicit_guesses.append("the orientation of square matrices")
            lines += [build_line(Token(TRANSPOSED, implicit_guesses[-1]))] * options.transposed
        return ArchitectureProposal(tuple(lines), tuple(implicit_guesses))

    def _build_image_lines(self, options: ArchitectureOptions) -> Iterator[TokenLine]:
        if not self._convs:
            if self._image_shape:
                yield from (
                    build_line("input", Token(format_shape(self._image_shape), self._size_guess_topic)),
                    self._build_flatten_line(options),
                )
            else:
                yield build_line("input", format_shape((self._denses[0].parameters.input_size,)))
            return
        geometry = options.geometry or self.geometries[0]
        shape = format_shape((*geometry.size, self._convs[0].parameters.input_size))
        yield build_line("input", Token(shape, self._size_guess_topic))
        for stage, step in zip(self._convs, geometry.steps, strict=True):
            yield from self._build_stage_lines(
                stage, _build_conv_line(stage, step), options.activation, options
            )
            if step.pool > 1:
                window = f"1x{step.pool}" if geometry.size[0] == 1 else step.pool
                yield build_line(Token(f"{options.pool} {window}", "pooling"))
        if geometry.pools_globally:
            yield build_line(Token("globalavgpool", "pooling"))
        elif self._denses:
            yield self._build_flatten_line(options)

    def _build_flatten_line(self, options: ArchitectureOptions) -> TokenLine:
        swapped = (
            f"reshape {self._denses[0].parameters.input_size}"
            if self._convention.flattens_by_channel
            else "flatten chw"
        )
        return build_line(
            Token(swapped if options.swaps_flatten_order else "flatten", "the order of flattening")
        )

    def _build_dense_lines(self, options: ArchitectureOptions) -> Iterator[TokenLine]:
        for stage in self._denses:
            activation = options.dense_activation or options.activation
            if stage is self._denses[-1]:
                activation = _guess_output_activation(stage.parameters, self._convention) * options.classifies
            tokens = build_line(
                "dense", str(stage.parameters.output_size), format_bias_flag(stage.parameters)
            )
            yield from self._build_stage_lines(stage, tokens, activation, options)

    def _build_stage_lines(
        self, stage: SequentialStage, tokens: TokenLine, activation: str, options: ArchitectureOptions
    ) -> Iterator[TokenLine]:
        function, norm = Token(activation, "activations"), Token("batchnorm", _NORM_POSITION_TOPIC)
        if not stage.has_norm:
            yield build_line(*tokens, function)
        elif options.norm_follows_activation and [stage] != self._denses[-1:]:
            yield from (build_line(*tokens, function), build_line(norm))
        else:
            yield from (tokens, build_line(norm, function))


def format_bias_flag(group: ParameterGroup) -> str:
    return "" if "bias" in group.tensors else "nobias"


def _build_conv_line(stage: SequentialStage, step: ConvStep) -> TokenLine:
    kernel = stage.parameters.shape[:2]
    return build_line(
        f"conv {stage.parameters.output_size} {format_shape(kernel)}",
        Token(step.padding * (kernel != (1, 1)), "padding"),
        Token(f"stride {step.stride}" * (step.stride > 1), "strides"),
        f"groups {stage.groups}" * (stage.groups > 1),
        format_bias_flag(stage.parameters),
    )


def _infer_pools_from_indices(convs: Sequence[SequentialStage]) -> list[bool | None]:
    """Whether a pool follows each convolution, from gaps in nn.Sequential indices. None if unknown."""
    matches = [re.fullmatch(r"(.*\.|)(\d{1,4})", stage.parameters.name) for stage in convs]
    has_pool: list[bool | None] = []
    for stage, (match, next_match) in zip(convs, pairwise([*matches, None]), strict=True):
        skipped = (
            int(next_match[2]) - int(match[2]) - 1
            if match and next_match and match[1] == next_match[1]
            else 0
        )
        has_pool.append(skipped - stage.has_norm > 1 if skipped > stage.has_norm else None)
    return has_pool


def _guess_output_activation(group: ParameterGroup, convention: Convention) -> str:
    """PyTorch networks output logits, because their loss applies the softmax."""
    return "" if convention.channels_first or group.output_size == 1 else "softmax"


def _infer_image_shape(input_shape: Shape | None, first: ParameterGroup) -> Shape | None:
    """The input image's shape, if it can be inferred and affects the result."""
    if input_shape is None:
        side = infer_rgb_side(first.input_size) if first.kind == "dense" else None
        return (side, side, 3) if side else None
    if first.kind == "dense":
        return (
            input_shape
            if len(input_shape) == 3 and input_shape[2] > 1 and math.prod(input_shape) == first.input_size
            else None
        )
    if len(input_shape) == 3:
        return input_shape
    side = math.isqrt(math.prod(input_shape) // first.input_size)
    return (
        (side, side, first.input_size) if side * side * first.input_size == math.prod(input_shape) else None
    )
