"""Padding for ONNX's recurrent nodes, which can skip it only at the end of a sequence.

The export moves the other steps to the front, and their states back afterwards. It tags those nodes, so that
visnet's reader can bypass them and restore the layer.
"""

from dataclasses import dataclass

import msgspec
import onnx
from onnx import TensorProto

from visnet.formats.onnx.graph_builder import OnnxGraphBuilder, OnnxValue
from visnet.formats.onnx.metadata import is_visnet_export
from visnet.ops.recurrent import Recurrent

_BYPASS_KEY, _SETTINGS_KEY = "visnet_bypass", "visnet_padding"


@dataclass(frozen=True)
class PaddingSettings:
    padding_value: float
    zero_padded: bool


class PaddingWriter:
    def __init__(self, builder: OnnxGraphBuilder, op: Recurrent, source: OnnxValue) -> None:
        assert op.padding_value is not None
        self._builder, self._op, self._source = builder, op, source
        self._settings = PaddingSettings(op.padding_value, op.zero_padded)
        values = builder.add_node("Cast", source.name, to=TensorProto.FLOAT)
        rows = builder.add_node("Reshape", values, builder.add_integers("shape", [0, 0, -1]))
        differs = builder.add_node(
            "Not", builder.add_node("Equal", rows, builder.add_floats("padding", op.padding_value))
        )
        flags, last_axis = (
            builder.add_node("Cast", differs, to=TensorProto.INT64),
            builder.add_integers("axes", [2]),
        )
        self._is_step = builder.add_node("ReduceMax", flags, last_axis)
        """[batch, time, 1]: 0 at padding, else 1."""

    def write_compaction(self, x: str) -> str:
        """Of equal values, TopK puts the one with the lower index first."""
        builder = self._builder
        order = builder.add_node("TopK", self._is_step, builder.add_node("Shape", x, start=1, end=2), axis=1)
        builder.nodes[-1].output.insert(0, f"{order} values")
        return self._tag_bypass(builder.add_node("GatherND", x, order, batch_dims=1), x)

    def write_lengths(self) -> str:
        builder = self._builder
        counts = builder.add_node(
            "ReduceSum", self._is_step, builder.add_integers("axes", [1, 2]), keepdims=0
        )
        return self._tag_bypass(builder.add_node("Cast", counts, to=TensorProto.INT32), self._source.name)

    def tag_recurrent_node(self, node: onnx.NodeProto) -> None:
        node.metadata_props.add(key=_SETTINGS_KEY, value=msgspec.json.encode(self._settings).decode())

    def write_expansion(self, states: str) -> str:
        """A padding step takes the state of the step computed before it, or the initial zeros."""
        builder, reverse = self._builder, int(self._op.reverse)
        padded = builder.add_node(
            "Pad", states, builder.add_integers("pads", [0, 1 - reverse, 0, 0, reverse, 0])
        )
        indices = builder.add_node(
            "CumSum", self._is_step, builder.add_integers("axis", 1), exclusive=reverse
        )
        result = builder.add_node("GatherND", padded, indices, batch_dims=1)
        if self._op.zero_padded:
            result = builder.add_node(
                "Mul", result, builder.add_node("Cast", self._is_step, to=TensorProto.FLOAT)
            )
        return self._tag_bypass(result, states)

    def _tag_bypass(self, result: str, replacement: str) -> str:
        self._builder.nodes[-1].metadata_props.add(key=_BYPASS_KEY, value=replacement)
        return result


def bypass_padding_nodes(proto: onnx.ModelProto) -> None:
    """Afterwards a tagged recurrent node has the source of its padding in place of its sequence lengths."""
    for node in proto.graph.node if is_visnet_export(proto) else ():
        for entry in (each for each in node.metadata_props if each.key == _BYPASS_KEY):
            node.op_type, node.input[:] = "Identity", [entry.value]
            node.ClearField("attribute")


def read_padding_settings(node: onnx.NodeProto) -> PaddingSettings | None:
    texts = (entry.value for entry in node.metadata_props if entry.key == _SETTINGS_KEY)
    return next((msgspec.json.decode(text, type=PaddingSettings) for text in texts), None)
