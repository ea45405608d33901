"""Collects the nodes and constants of an exported ONNX graph."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from visnet.arrays import Array, Shape
from visnet.model.graph import ParameterName


@dataclass(frozen=True)
class OnnxValue:
    """An ONNX tensor that holds a batch of a layer's values."""

    name: str
    shape: Shape
    """The shape of one sample, in visnet's axis order."""
    channels_first: bool = False

    def align_constant(self, constant: ArrayLike) -> Array:
        """Arrange a per-channel or per-element `constant` to broadcast against this tensor."""
        array = np.asarray(constant, np.float32)
        if not self.channels_first:
            return array
        return np.moveaxis(array.reshape((1,) * (len(self.shape) - array.ndim) + array.shape), -1, 0)


@dataclass
class OnnxGraphBuilder:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    tensors: list[onnx.TensorProto] = field(default_factory=list)
    layer_name: str = ""
    """The name of the layer being written. It becomes the doc_string of its nodes."""
    reserved_names: Collection[str] = ()
    """Those of the graph's inputs and outputs."""
    has_open_sizes: bool = False
    """Whether the nodes must work for other shapes than those of their `OnnxValue`s."""
    _name_counts: Counter[str] = field(default_factory=Counter)
    parameter_names: Mapping[str, ParameterName] = field(default_factory=dict)
    """Those of the layer being written, by tensor name."""
    _initializer_names: dict[tuple[ParameterName, Shape], str] = field(default_factory=dict)
    written_parameters: dict[ParameterName, tuple[str, Array]] = field(default_factory=dict)
    """The name and the values of each parameter's initializer."""
    _transposed: dict[OnnxValue, OnnxValue] = field(default_factory=dict)

    def add_node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node and return the name of its output."""
        name = self._make_unique_name(f"{self.layer_name}/{op_type}")
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, self.layer_name, **attributes))
        return name

    def add_floats(self, role: str, values: ArrayLike) -> str:
        return self._add_constant(role, np.asarray(values, np.float32))

    def add_parameter(self, tensor: str, values: Array) -> str:
        """Add `values`, the current layer's `tensor` in ONNX's layout, unless a tied layer added it."""
        key = self.parameter_names[tensor], values.shape
        if key not in self._initializer_names:
            self._initializer_names[key] = self.add_floats(tensor, values)
            self.written_parameters[key[0]] = self._initializer_names[key], values
        return self._initializer_names[key]

    def add_doubles(self, role: str, values: ArrayLike) -> str:
        return self._add_constant(role, np.asarray(values, np.float64))

    def add_integers(self, role: str, values: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        return self._add_constant(role, np.asarray(values, dtype))

    def add_reshape(self, name: str, shape: Sequence[int]) -> str:
        """Reshape each sample to `shape`, in which one size may be -1."""
        return self.add_node("Reshape", name, self.add_integers("shape", [0 if -1 in shape else -1, *shape]))

    def convert_layout(self, value: OnnxValue, *, channels_first: bool) -> OnnxValue:
        rank = len(value.shape)
        if value.channels_first == channels_first or rank == 1:
            return value
        if value not in self._transposed:
            order = [0, rank, *range(1, rank)] if channels_first else [0, *range(2, rank + 1), 1]
            self._transposed[value] = OnnxValue(
                self.add_node("Transpose", value.name, perm=order), value.shape, channels_first
            )
        return self._transposed[value]

    def _add_constant(self, role: str, array: Array) -> str:
        self.tensors.append(
            numpy_helper.from_array(array, self._make_unique_name(f"{self.layer_name}.{role}"))
        )
        return self.tensors[-1].name

    def _make_unique_name(self, name: str) -> str:
        self._name_counts[name] += 1 + (name in self.reserved_names)
        return name if self._name_counts[name] == 1 else f"{name}_{self._name_counts[name]}"
