"""Loads a TensorFlow Lite model. A quantized one is simulated in float32."""

import math
import struct
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tflite

from visnet.arrays import Array
from visnet.errors import require
from visnet.formats.builder.errors import convert_read_errors
from visnet.formats.builder.graph import TooLargeError, UnsupportedOpError
from visnet.formats.checkpoints.checkpoint import SizeBudget, decode_array, get_item_size, read_file_bytes
from visnet.formats.onnx.file import MAX_NODE_COUNT
from visnet.formats.tensorflow.lite_ops import SELECTING_OPS, LiteOperator, get_type_name, lower_operator
from visnet.formats.tensorflow.lowering import LoweredGraph, infer_layer_name
from visnet.model.model import Model
from visnet.progress import Progress

MAX_LABEL_FILE_BYTES = 2**22
_ARRAY_TYPES = (
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
)


class _Quantization(NamedTuple):
    scale: float
    zero_point: int
    dtype: str


def read_tflite(path: Path, progress: Progress) -> Model:
    data = read_file_bytes(path)
    with convert_read_errors(path, "a TensorFlow Lite model"):
        try:
            reader = _LiteReader(data)
            outputs = reader.lower_graph()
        except struct.error:
            raise EOFError("an offset lies beyond its end") from None
        model = reader.lowered.build_model(outputs, path.stem + reader.title_suffix, progress)
    return replace(model, class_names=_read_labels(path, math.prod(model.network.graph.output_shape)))


def _read_labels(path: Path, class_count: int) -> tuple[str, ...]:
    """A model with metadata ends in a zip archive of its associated files, one of which lists the classes."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if "label" in member.filename.lower() and member.compress_type == zipfile.ZIP_STORED:
                with archive.open(member) as stream:
                    labels = stream.read(MAX_LABEL_FILE_BYTES).decode(errors="replace").splitlines()
                if len(labels) == len(set(labels)) == class_count:
                    return tuple(labels)
    return ()


class _LiteReader:
    def __init__(self, data: bytes) -> None:
        self._data, self._model = data, tflite.Model.GetRootAs(data)
        signature = self._model.SignatureDefs(0) if self._model.SignatureDefsLength() else None
        self._graph = self._model.Subgraphs(signature.SubgraphIndex() if signature else 0)
        self._signature = signature
        self._tensors: dict[int, str] = {}
        """By index in the file, each tensor's name in `lowered`."""
        self._budget = SizeBudget()
        self.lowered = LoweredGraph()
        self.title_suffix = ""

    def lower_graph(self) -> dict[str, str]:
        """Lower the first signature's subgraph, and return its outputs by name."""
        graph = self._graph
        if max(graph.OperatorsLength(), graph.InputsLength(), graph.OutputsLength()) > MAX_NODE_COUNT:
            raise TooLargeError(
                f"visnet supports TensorFlow Lite graphs of up to {MAX_NODE_COUNT:,} operators"
            )
        for index, name in self._name_ports("Inputs").items():
            tensor = graph.Tensors(index)
            shape = _to_list(tensor.ShapeSignatureAsNumpy()) or _to_list(tensor.ShapeAsNumpy())
            self.lowered.add_input(name, "float32" if _get_scales(tensor).size else _get_dtype(tensor), shape)
            self._tensors[index] = self._quantize(name, index)
        for index in range(graph.OperatorsLength()):
            self._lower_operator(graph.Operators(index))
        return {name: self._get_tensor(index) for index, name in self._name_ports("Outputs").items()}

    def _name_ports(self, kind: str) -> dict[int, str]:
        """By tensor index, the names of the `Inputs` or `Outputs`: the signature's, or else their own."""
        indices = _to_list(getattr(self._graph, f"{kind}AsNumpy")())
        names = {index: self._get_name(index) or f"{kind.lower()}{index}" for index in indices}
        for position in range(len(indices) if self._signature else 0):
            port = getattr(self._signature, kind)(position)
            names[port.TensorIndex()] = port.Name().decode()
        return names

    def _get_name(self, index: int) -> str:
        return str((self._graph.Tensors(index).Name() or b"").decode(errors="replace"))

    def _lower_operator(self, operator: Any) -> None:
        code = self._model.OperatorCodes(operator.OpcodeIndex())
        name = tflite.BUILTIN_OPCODE2NAME.get(code.BuiltinCode(), f"operator {code.BuiltinCode()}")
        name = code.CustomCode().decode(errors="replace") if name == "CUSTOM" else name
        inputs, outputs = _to_list(operator.InputsAsNumpy()), _to_list(operator.OutputsAsNumpy())
        if not outputs:
            raise UnsupportedOpError(f"that keeps state between calls ({name})")
        operands = [self._get_tensor(index) if index >= 0 else "" for index in inputs]
        output = self._graph.Tensors(outputs[0])
        names = [self._get_name(index) for index in (outputs[0], *inputs[1:]) if index >= 0]
        self.lowered.node_name = names[0]
        call = LiteOperator(
            name,
            operator,
            operands,
            len(outputs),
            infer_layer_name(*names),
            get_type_name(output.Type()),
        )
        input_quantizations = {self._get_quantization(index) for index in inputs if index >= 0} - {None}
        for index, result in zip(outputs, lower_operator(self.lowered, call), strict=True):
            is_exact = name in SELECTING_OPS and input_quantizations == {self._get_quantization(index)}
            self._tensors[index] = result if is_exact else self._quantize(result, index)
            self.lowered.declare_shape(result, _to_list(self._graph.Tensors(index).ShapeAsNumpy()))

    def _get_quantization(self, index: int) -> _Quantization | None:
        """None unless the tensor holds integers with one scale."""
        tensor = self._graph.Tensors(index)
        scales, dtype = _get_scales(tensor), get_type_name(tensor.Type())
        if scales.size != 1 or "int" not in dtype or not scales[0]:
            return None
        (zero_point,) = _to_list(tensor.Quantization().ZeroPointAsNumpy()) or [0]
        return _Quantization(float(scales[0]), zero_point, _get_dtype(tensor))

    def _quantize(self, value: str, index: int) -> str:
        """Round and saturate `value` as the tensor `index` stores it."""
        if (quantization := self._get_quantization(index)) is None:
            return value
        self.title_suffix = " (quantized)"
        scale = self.lowered.add_constant(np.float32(quantization.scale))
        zero_point = self.lowered.add_constant(np.array(quantization.zero_point, quantization.dtype))
        return self.lowered.add_quantization(value, scale, zero_point)

    def _get_tensor(self, index: int) -> str:
        if index not in self._tensors:
            require(0 <= index < self._graph.TensorsLength(), f"it has no tensor {index}")
            self._tensors[index] = self.lowered.add_constant(self._read_constant(index))
        return self._tensors[index]

    def _read_constant(self, index: int) -> Array:
        tensor = self._graph.Tensors(index)
        if tensor.Sparsity():
            raise UnsupportedOpError("with sparse weights")
        dtype, shape = _get_dtype(tensor), _to_list(tensor.ShapeAsNumpy())
        byte_count = self._budget.reserve(shape) * get_item_size(dtype)
        if tensor.IsVariable():  # The initial state of a recurrent operator.
            return np.zeros((), np.float32)
        buffer = self._model.Buffers(tensor.Buffer())
        if buffer.Offset() > 1:  # The data follows the FlatBuffer, which cannot exceed 2 GB.
            data = memoryview(self._data)[buffer.Offset() :][: buffer.Size()]
        else:
            data = memoryview(buffer.DataAsNumpy() if buffer.DataLength() else b"")
        if len(data) != byte_count:
            raise EOFError(
                f"the tensor {self._get_name(index)[:80]} has {len(data):,} of its {byte_count:,} bytes"
            )
        array, scales = decode_array(data, dtype).reshape(shape), _get_scales(tensor)
        if not scales.size or array.dtype.kind == "f":
            return array
        self.title_suffix, quantization = self.title_suffix or " (dequantized)", tensor.Quantization()
        if quantization.DetailsType():
            raise UnsupportedOpError("with custom or blockwise quantization")
        # Old converters record a kernel's axis for its bias too.
        trailing_count = max(0, array.ndim - 1 - quantization.QuantizedDimension())
        channel_shape = (-1, *[1] * trailing_count) if scales.size > 1 else ()
        zero_points = np.array(_to_list(quantization.ZeroPointAsNumpy()) or 0, np.float64)
        centered = array - zero_points.reshape(channel_shape if zero_points.size > 1 else ())
        return np.asarray(centered * scales.reshape(channel_shape), np.float32)


def _to_list(vector: Any) -> list[Any]:
    """FlatBuffers returns 0 for an absent vector."""
    return vector.tolist() if isinstance(vector, np.ndarray) else []


def _get_dtype(tensor: Any) -> str:
    if (name := get_type_name(tensor.Type())) not in _ARRAY_TYPES:
        raise UnsupportedOpError(f"with tensors of the type {name}")
    return name


def _get_scales(tensor: Any) -> Array:
    """Empty if `tensor` is not quantized."""
    quantization = tensor.Quantization()
    return np.array(_to_list(quantization.ScaleAsNumpy()) if quantization else [])
