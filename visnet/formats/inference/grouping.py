"""Groups a checkpoint's tensors by layer, using their names or else their shapes, in visnet's axis order."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from visnet.arrays import Array, Shape, format_shape
from visnet.errors import require
from visnet.formats.builder.recurrent import convert_keras_gru_tensors
from visnet.formats.checkpoints.checkpoint import (
    PYTORCH,
    TENSORFLOW,
    Checkpoint,
    Convention,
    get_natural_sort_key,
)
from visnet.model.graph import MAX_LAYER_COUNT
from visnet.ops.elementwise import MAX_FOLDED_SHIFT

GroupKind = Literal["conv", "dense", "batchnorm", "rescale", "rnn", "gru", "lstm", "unknown"]

_ROLES = {
    "weight": "weights?|kernels?|w|gamma|scale|coefs?|theta",
    "bias": "bias(?:es)?|b|beta|offset|intercepts?",
    "mean": "(?:running_|moving_)?mean",
    "deviation": "std(?:ev|dev)?",
    "variance": "(?:running_|moving_)?var(?:iance)?",
}
_ROLE = re.compile(
    "(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{})(?![a-z])".format(
        "|".join(f"(?P<{role}>{words})" for role, words in _ROLES.items())
    )
)
_PYTORCH_RECURRENT_NAME = re.compile(r"(?:(.*)\.)?(weight|bias)_(ih|hh)(_l\d+)?(_reverse)?")
_RECURRENT_NAME = re.compile(r"(.*)[./]recurrent_(kernel|weight|bias)")
_KERAS_CELL_NAME = re.compile(r"(.*)/cell/([012])")
_RECURRENT_KINDS: dict[int, GroupKind] = {1: "rnn", 3: "gru", 4: "lstm"}
"""By the number of gates."""
_METADATA_NAME = re.compile(r"num_batches|loss|acc|epoch|step|class|label|histor|seed|^lr$", re.IGNORECASE)
_LOSS_NAME = re.compile(r"(^|[./])(criterion|(\w+_)?loss(_?(fn|func|function|module))?)\.")
_TARGET_NAME = re.compile(r"(^|[._])(y|out|target|label)", re.IGNORECASE)
_UNPAIRED_STATISTICS = ({"mean"}, {"variance"}, {"deviation"})
_NORM_ROLES = ("weight", "bias", "mean", "variance")


@dataclass(eq=False)
class ParameterGroup:
    """The checkpoint tensors of one layer."""

    name: str
    tensors: dict[str, Array] = field(default_factory=dict)
    """Keyed by visnet's tensor names, and in visnet's axis order."""
    sources: list[str] = field(default_factory=list)
    """Their names in the file."""
    is_statistics: bool = False
    """Whether the checkpoint stores a mean and a std, so that the layer computes (x − mean) / std."""
    frozen: set[str] = field(default_factory=set)
    """The keys of `tensors` that the file marks as not trainable, or that its layer does not have."""
    is_transposed: bool = False
    """Whether `weight` is the transpose of the file's matrix."""

    @property
    def stored_weight(self) -> Array:
        """An embedding table is [token, feature] in every framework."""
        return self.tensors["weight"].T if self.is_transposed else self.tensors["weight"]

    @property
    def is_recurrent(self) -> bool:
        return "weight" in self.tensors and np.ndim(self.tensors.get("recurrent_weight", 0)) == 2

    @property
    def has_keras_names(self) -> bool:
        return any("recurrent_kernel" in name or _KERAS_CELL_NAME.fullmatch(name) for name in self.sources)

    @property
    def units(self) -> int:
        """Of a recurrent layer."""
        return len(self.tensors["recurrent_weight"])

    @property
    def kind(self) -> GroupKind:
        if {"mean", "variance"} <= set(self.tensors):
            return "batchnorm"
        if self.is_recurrent:
            return _RECURRENT_KINDS.get(self.output_size // self.units, "unknown")
        kinds: dict[int, GroupKind] = {1: "rescale", 2: "dense", 4: "conv"}
        return kinds.get(self.tensors["weight"].ndim, "unknown") if "weight" in self.tensors else "unknown"

    @property
    def shape(self) -> Shape:
        return tuple(self.tensors.get("weight", next(iter(self.tensors.values()))).shape)

    @property
    def input_size(self) -> int:
        return self.shape[-2]

    @property
    def output_size(self) -> int:
        return self.shape[-1]

    @property
    def is_square(self) -> bool:
        return self.kind == "dense" and self.input_size == self.output_size > 1

    def broadcast_statistics(self, channels: int) -> None:
        """Broadcast a scalar mean and std to all of the input's `channels`."""
        if self.is_statistics and self.shape == (1,):
            self.tensors = {role: each.repeat(channels) for role, each in self.tensors.items()}

    @property
    def summary(self) -> str:
        return f"{self.sources[0]} ({describe_weight_shape(self.shape)})"


def describe_weight_shape(shape: Shape) -> str:
    """Describe a weight's shape independently of any framework's axis order."""
    match shape:
        case (inputs, units):
            return f"{inputs:,} inputs to {units:,} units"
        case (_, _, _, filters):
            return f"{filters:,} filters of {format_shape(shape[:3])}"
    return f"{format_shape(shape)} values"


@dataclass(frozen=True)
class _ParsedTensor:
    name: str
    stem: str
    role: str | None
    array: Array


def group_tensors(checkpoint: Checkpoint) -> tuple[list[ParameterGroup], Convention]:
    """In the checkpoint's order if it is `ordered`, and otherwise in natural name order."""
    require(
        len(checkpoint.tensors) <= 5 * MAX_LAYER_COUNT,
        f"visnet supports networks of up to {MAX_LAYER_COUNT:,} layers.",
    )
    tensors = [_parse_tensor_name(name, array, checkpoint) for name, array in checkpoint.tensors.items()]
    weight_stems = {each.stem for each in tensors if each.array.ndim > 1}
    tensors = [each for each in tensors if each.array.size and not _is_training_metadata(each, weight_stems)]
    if not checkpoint.ordered:
        tensors.sort(key=lambda each: (get_natural_sort_key(each.stem), each.role != "weight"))
    groups = _group_by_stem(_flatten_biases(tensors), checkpoint.frozen)
    groups = [group for group in groups if set(group.tensors) not in _UNPAIRED_STATISTICS]
    convention = infer_convention(checkpoint, groups)
    for group in groups:
        canonicalize_group(group, convention)
    return groups, convention


def _is_training_metadata(tensor: _ParsedTensor, weight_stems: set[str]) -> bool:
    """A scalar is a counter or a setting, unless it is the bias of a weight with the same stem."""
    if _LOSS_NAME.search(tensor.name):
        return True
    if tensor.role == "deviation":
        return bool(_METADATA_NAME.search(tensor.name) or _TARGET_NAME.search(tensor.name))
    if tensor.array.ndim == 0:
        return tensor.role != "bias" or tensor.stem not in weight_stems
    return tensor.array.ndim == 1 and tensor.role is None and bool(_METADATA_NAME.search(tensor.name))


def _parse_tensor_name(name: str, array: Array, checkpoint: Checkpoint) -> _ParsedTensor:
    """`fc1.bias`, `b_fc1` and `fc1/biases:0` all have the stem `fc1` and the role `bias`."""
    base_name = name.removesuffix(":0")
    if match := _PYTORCH_RECURRENT_NAME.fullmatch(base_name):
        module, role, source, *suffixes = match.groups("")
        stem = (module or "rnn") + "".join(suffixes)
        return _ParsedTensor(name, stem, "recurrent_" * (source == "hh") + role, array.T)
    if match := _RECURRENT_NAME.fullmatch(base_name):
        return _ParsedTensor(name, match[1], f"recurrent_{match[2].replace('kernel', 'weight')}", array)
    if match := _KERAS_CELL_NAME.fullmatch(base_name):
        return _ParsedTensor(name, match[1], ("weight", "recurrent_weight", "bias")[int(match[2])], array)
    if matches := list(_ROLE.finditer(base_name)):
        last = matches[-1]
        stem = (base_name[: last.start()].rstrip("._/") + base_name[last.end() :]).strip("._/")
        if last.lastgroup in ("weight", "bias"):
            return _ParsedTensor(name, stem, last.lastgroup, array)
        if array.size == max(array.shape, default=1):
            return _ParsedTensor(name, stem or "statistics", last.lastgroup, array.ravel())
    suffix = base_name[1:]
    if any(f"{w}{suffix}" in checkpoint.tensors for w in "wW") and any(
        f"{b}{suffix}" in checkpoint.tensors for b in "bB"
    ):
        return _ParsedTensor(name, suffix, "bias" if base_name[0] in "bB" else "weight", array)
    return _ParsedTensor(name, base_name, None, array)


def _flatten_biases(tensors: list[_ParsedTensor]) -> list[_ParsedTensor]:
    """Flatten row and column biases. An unnamed one must follow a matrix with an axis of its length."""
    has_vectors = any(each.array.ndim == 1 for each in tensors)
    flat: list[_ParsedTensor] = []
    without_bias: list[Shape] = []
    for tensor in tensors:
        array = tensor.array
        owner = next((shape for shape in without_bias if array.size in shape), None)
        follows_matrix = tensor.role is None and not has_vectors and owner is not None
        if array.size == max(array.shape, default=1) and (tensor.role == "bias" or follows_matrix):
            flat.append(replace(tensor, array=array.ravel()))
            if owner is not None:
                without_bias.remove(owner)
        else:
            flat.append(tensor)
            without_bias += [array.shape] * (array.ndim > 1)
    return flat


def _group_by_stem(tensors: list[_ParsedTensor], frozen: frozenset[str]) -> list[ParameterGroup]:
    """Group the tensors by stem. An unmatched vector is attached to a matrix by length and order."""
    groups: list[ParameterGroup] = []
    by_stem: dict[str, ParameterGroup] = {}
    for tensor in tensors:
        role = tensor.role or ("weight" if tensor.array.ndim > 1 else "bias")
        group = by_stem.get(tensor.stem)
        if group is None or role in group.tensors:
            group = by_stem[tensor.stem] = ParameterGroup(tensor.stem or tensor.name)
            groups.append(group)
        group.tensors[role] = tensor.array
        group.frozen |= {role} if tensor.name in frozen else set()
        group.sources.insert(0 if role == "weight" else len(group.sources), tensor.name)
    unattached_indices = [index for index, group in enumerate(groups) if set(group.tensors) == {"bias"}]
    interleaved = bool(unattached_indices) and any(
        "weight" in group.tensors for group in groups[unattached_indices[0] :]
    )
    for index in unattached_indices:
        if groups[index].tensors and not _merge_batch_norm_vectors(groups, index):
            _attach_bias(groups, index, interleaved)
    return [group for group in groups if group.tensors]


def _merge_batch_norm_vectors(groups: list[ParameterGroup], index: int) -> bool:
    """Merge the four unnamed vectors that Keras's get_weights() lists for a batch norm, if present."""
    width = groups[index].shape
    is_matching = [
        set(each.tensors) == {"bias"} and each.shape == width for each in groups[index : index + 5]
    ]
    vectors = groups[index : index + 4]
    is_last_of_file = index + 4 >= len(groups)
    if (
        is_matching[:4] != [True] * 4
        or any(is_matching[4:])
        or is_last_of_file
        or (vectors[3].tensors["bias"] < 0).any()
    ):
        return False
    vectors[0].tensors = {
        role: each.tensors.pop("bias") for role, each in zip(_NORM_ROLES, vectors, strict=True)
    }
    vectors[0].sources = [each.sources[0] for each in vectors]
    return True


def _attach_bias(groups: list[ParameterGroup], index: int, interleaved: bool) -> None:
    """Attach a bias to the nearest preceding matrix or, if all matrices come first, to the first match."""
    bias_group = groups[index]
    for owner in [*reversed(groups[:index]), *groups[index:]] if interleaved else groups:
        if set(owner.tensors) == {"weight"} and len(owner.shape) > 1:
            depthwise = owner.shape[-2] * owner.shape[-1] if "depthwise" in owner.sources[0] else None
            if bias_group.output_size in (owner.shape[0], owner.shape[-1], depthwise):
                owner.tensors["bias"] = bias_group.tensors.pop("bias")
                owner.sources += bias_group.sources
                owner.frozen |= bias_group.frozen
                return


def infer_convention(checkpoint: Checkpoint, groups: list[ParameterGroup]) -> Convention:
    """The checkpoint's convention, or else the majority among the weights of known orientation."""
    votes = Counter[tuple[int, bool]]()
    matrices = [group for group in groups if group.kind == "dense"]
    for group in groups:
        outputs_first = _infer_outputs_first(group)
        if outputs_first is not None:
            votes[min(3, len(group.shape)), outputs_first] += 1
    if not votes[2, True] and not votes[2, False]:
        for earlier, later in pairwise(matrices):
            votes[2, True] += earlier.shape[0] == later.shape[1]
            votes[2, False] += earlier.shape[1] == later.shape[0]
    kernel_votes, dense_votes = (votes[rank, True] - votes[rank, False] for rank in (3, 2))
    has_pytorch_names = any(name.endswith(".weight") for name in checkpoint.tensors)
    convention = checkpoint.convention or (
        PYTORCH if (kernel_votes or dense_votes or has_pytorch_names) > 0 else TENSORFLOW
    )
    return replace(convention, outputs_first=dense_votes > 0) if dense_votes else convention


def _infer_outputs_first(group: ParameterGroup) -> bool | None:
    if "weight" not in group.tensors or len(group.shape) < 2 or group.is_recurrent:
        return None
    shape, length = group.shape, np.size(group.tensors.get("bias", ()))
    if (shape[0] == length) != (shape[-1] == length):
        return shape[0] == length
    if len(shape) == 4 and (shape[2] == shape[3]) != (shape[0] == shape[1]):
        return shape[2] == shape[3]
    return None


def canonicalize_group(group: ParameterGroup, convention: Convention) -> None:
    """Transpose the group's weight to visnet's axis order, and add the tensors that its layer requires."""
    if group.kind == "batchnorm":
        width = group.tensors["mean"].shape
        group.frozen |= {"weight", "bias"}.difference(group.tensors)
        group.tensors = {"weight": np.ones(width), "bias": np.zeros(width)} | group.tensors
    if (
        set(group.tensors) == {"mean", "deviation"}
        and len({each.size for each in group.tensors.values()}) == 1
    ):
        mean, std = (group.tensors[role].astype(float) for role in ("mean", "deviation"))
        with np.errstate(all="ignore"):
            group.tensors, group.is_statistics = {"weight": 1 / std, "bias": -mean / std}, True
        if np.any(np.abs(group.tensors["bias"]) > MAX_FOLDED_SHIFT):
            group.tensors |= {"bias": np.zeros_like(mean), "mean": mean}
    if group.kind == "gru" and group.has_keras_names:
        group.tensors = convert_keras_gru_tensors(group.tensors)
    weight = group.tensors.get("weight")
    if weight is None or weight.ndim not in (2, 3, 4) or group.is_recurrent:
        return
    if weight.ndim == 2:
        outputs_first = _infer_outputs_first(group)
        group.is_transposed = convention.outputs_first if outputs_first is None else outputs_first
        weight = weight.T if group.is_transposed else weight
    else:
        weight = np.moveaxis(weight, (0, 1), (-1, -2)) if convention.channels_first else weight
        # A one-dimensional convolution runs over an image of one row.
        weight = weight[None] if weight.ndim == 3 else weight
        if "depthwise" in group.sources[0] and not convention.channels_first:
            weight = weight.reshape(*weight.shape[:2], 1, -1)
    group.tensors["weight"] = weight
