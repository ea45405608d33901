"""Follows Keras's masks from the layer that makes one to the layers that skip its padding."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.keras.config import CallArguments, LayerSpec

if TYPE_CHECKING:
    from visnet.formats.keras.layer_call import KerasVersion

_RECURRENT_KINDS = ("SimpleRNN", "LSTM", "GRU", "Bidirectional")
MULTI_HEAD_KINDS = ("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention")
ATTENTION_KINDS = (*MULTI_HEAD_KINDS, "Attention")
_VERSION_DEPENDENT = "with a mask that depends on the Keras version, which only .keras files record"
_PRESERVING_KINDS = (
    *(
        "InputLayer",
        "Dense",
        "TimeDistributed",
        "Activation",
        "ReLU",
        "LeakyReLU",
        "PReLU",
        "ELU",
        "Identity",
    ),
    *("Dropout", "SpatialDropout1D", "GaussianNoise", "GaussianDropout", "AlphaDropout"),
    *("LayerNormalization", "RMSNormalization"),
)
"""They compute the same with a mask, and pass it on."""
_DISCARDING_KINDS = (
    *("Conv1D", "SeparableConv1D", "DepthwiseConv1D", "MaxPooling1D", "AveragePooling1D"),
    *("GlobalMaxPooling1D", "Flatten", "Reshape", "Permute", "GetItem", "Masking", "Dot"),
)
"""They compute the same with a mask, and drop it."""


class PaddingMask(NamedTuple):
    """A time step is padding if all its features in `source` equal `value`."""

    source: SymbolicTensor
    value: float
    is_exact: bool = True
    """False after Masking with a nonzero value, whose output Keras sets to zero at padding."""
    is_certain: bool = True
    """False if the version of Keras, which is unknown, decides whether the mask gets this far."""

    @property
    def has_ids(self) -> bool:
        return self.source.rank == 2 and self.value % 1 == 0


class AttentionInput(NamedTuple):
    tensor: SymbolicTensor
    mask: PaddingMask | None


@dataclass
class MaskTracker:
    _attached: dict[SymbolicTensor, PaddingMask] = field(default_factory=dict)
    """The mask that travels with each tensor."""
    _computed: dict[SymbolicTensor, PaddingMask] = field(default_factory=dict)
    """The tensors that are masks, which Keras 3 adds to a Functional model and passes as `mask`."""

    def is_masked(self, tensor: SymbolicTensor) -> bool:
        return tensor in self._attached

    def find_input_mask(
        self, spec: LayerSpec, call: CallArguments, version: KerasVersion
    ) -> PaddingMask | None:
        """Raises UnsupportedOpError if the layer would use a mask in a way that visnet does not."""
        tensors = [each for each in call.arguments if isinstance(each, SymbolicTensor)]
        mask = next((self._attached[each] for each in tensors if each in self._attached), None)
        if isinstance(given := call.keywords.get("mask"), SymbolicTensor):
            if (mask := self._computed.get(given)) is None:
                raise UnsupportedOpError("with a mask other than that of Masking or mask_zero")
        elif given is not None and any(np.ravel(np.array(given, object))):
            raise UnsupportedOpError("with a mask")
        if mask is None:
            return None
        if spec.kind == "Add" and mask.is_exact:
            return self._merge_masks(spec, tensors, version)
        uses_mask = spec.kind in _RECURRENT_KINDS or (spec.kind == "GlobalAveragePooling1D" and mask.has_ids)
        if uses_mask and not mask.is_certain:
            raise UnsupportedOpError(_VERSION_DEPENDENT)
        if uses_mask:
            return mask
        if not mask.is_exact or spec.kind not in (*_PRESERVING_KINDS, *_DISCARDING_KINDS):
            raise UnsupportedOpError("with a mask")
        return mask if spec.kind in _PRESERVING_KINDS else None

    def _merge_masks(
        self, spec: LayerSpec, tensors: list[SymbolicTensor], version: KerasVersion
    ) -> PaddingMask | None:
        """Keras 3 drops the mask if an input has none, and so does its + operator."""
        masks = set(map(self._attached.get, tensors))
        if version.major >= 3 and (None in masks or "trainable" not in spec.config):
            return None
        if len(masks := masks - {None}) > 1:
            raise UnsupportedOpError("with different masks")
        return masks.pop()

    def take_attention_inputs(
        self, spec: LayerSpec, call: CallArguments, version: KerasVersion
    ) -> dict[str, AttentionInput]:
        """Since Keras 3.8, MultiHeadAttention removes the masks from its inputs, for later layers too."""
        if np.any(np.array(call.keywords.get("mask"), object)):
            raise UnsupportedOpError("with a mask argument")
        inputs = {}
        for name, tensor in call.bind_attention_arguments().items():
            mask = self._attached.get(tensor)
            if (given := call.keywords.get(f"{name}_mask")) is not None:
                mask = self._computed.get(given)
            if (mask or given is not None) and not (mask and mask.has_ids and mask.value == 0):
                raise UnsupportedOpError("with a mask other than that of mask_zero")
            if mask and not (mask.is_certain and version.has_minor):
                raise UnsupportedOpError(_VERSION_DEPENDENT)
            uses_masks = spec.kind == "Attention" or version.is_at_least(2, 10)
            inputs[name] = AttentionInput(tensor, mask if uses_masks else None)
        if spec.kind == "MultiHeadAttention" and version.is_at_least(3, 8):
            for tensor, _ in inputs.values():
                self._attached.pop(tensor, None)
        return inputs

    def attach_mask(
        self,
        spec: LayerSpec,
        call: CallArguments,
        mask: PaddingMask | None,
        output: SymbolicTensor,
        passes_through_time: bool | None,
    ) -> SymbolicTensor:
        """Return `output` or, if it has a mask, a copy. `mask` is the result of `find_input_mask`."""
        if spec.kind == "Embedding" and spec.config.get("mask_zero"):
            mask = PaddingMask(call.arguments[0], 0)
        elif spec.kind == "Masking":
            value = spec.config.get("mask_value") or 0
            mask = PaddingMask(call.arguments[0], value, is_exact=value == 0)
        elif mask is None or output.rank != 3:
            return output
        elif spec.kind in (*_RECURRENT_KINDS, "TimeDistributed"):
            if passes_through_time is False:
                return output
            mask = mask._replace(is_exact=True, is_certain=passes_through_time is not None)
        self._attached[output := replace(output)] = mask
        return output

    def record_condition(self, spec: LayerSpec, call: CallArguments, output: SymbolicTensor) -> None:
        """`output` is the placeholder of an unsupported operation, which may compute a mask."""
        match spec.kind, call.arguments:
            case "NotEqual", [SymbolicTensor() as x, int() | float() as value]:
                self._computed[output] = PaddingMask(x, value)
            case "LogicalOr", [x, y] if x in self._computed and self._computed[x] == self._computed.get(y):
                self._computed[output] = self._computed[x]
            case "Any", [x] if x in self._computed and spec.config.get("axis") in (-1, [-1], x.rank - 1):
                self._computed[output] = self._computed[x]
