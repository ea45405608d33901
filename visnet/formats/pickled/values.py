"""Converts the records of a parsed pickle to NumPy arrays, and to inert objects with the saved attributes."""

import math
import re
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from visnet.arrays import Array
from visnet.formats.checkpoints.checkpoint import SizeBudget
from visnet.formats.torch.pickle import PickledObject, get_entries, parse_pickle

_TYPE_CODE = re.compile(r"[fiubUSO]\d+")


@dataclass(eq=False, repr=False)
class SavedObject:
    """An instance of the class at `class_path`. It has the instance's attributes, and none of its methods."""

    class_path: str
    attributes: dict[str, Any] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        if name not in self.attributes:
            raise AttributeError(f"its {self.class_name} has no attribute {name}")
        return self.attributes[name]

    @property
    def class_name(self) -> str:
        return self.class_path.rpartition(".")[2]


class PickleDecoder:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._budget = SizeBudget()
        self._decoded: dict[int, tuple[Any, Any]] = {}
        """By id, each record and its value. A record that is referenced twice is decoded once."""
        self.objects: list[SavedObject] = []
        """In the order of their first references."""

    def read_value(self) -> Any:
        return self._decode(parse_pickle(self._stream, on_build=self._read_joblib_array))

    def _read_joblib_array(self, record: PickledObject) -> None:
        """joblib writes an array's data into the stream, directly after the pickle of its wrapper."""
        if not record.name.endswith("numpy_pickle.NumpyArrayWrapper"):
            return
        dtype, shape = _decode_dtype(record.state["dtype"]), record.state["shape"]
        if dtype.hasobject:
            array = self._decode(parse_pickle(self._stream))
        else:
            if record.state.get("numpy_array_alignment_bytes") is not None:
                self._stream.read(int.from_bytes(self._stream.read(1)))
            data = self._stream.read(math.prod(map(int, shape)) * dtype.itemsize)
            array = self._create_array(data, dtype, shape, record.state["order"])
        self._decoded[id(record)] = record, array

    def _decode(self, record: Any) -> Any:
        if not isinstance(record, PickledObject | dict | list | tuple):
            return record
        if id(record) not in self._decoded:
            self._decoded[id(record)] = record, None  # A cyclic reference decodes to None.
            self._decoded[id(record)] = record, self._decode_record(record)
        return self._decoded[id(record)][1]

    def _decode_record(self, record: PickledObject | dict[str, Any] | list[Any] | tuple[Any, ...]) -> Any:
        if isinstance(record, list | tuple):
            return [self._decode(each) for each in record]
        if isinstance(record, dict) or record.name == "collections.OrderedDict":
            return {key: self._decode(each) for key, each in get_entries(record).items()}
        match record.name.split("."), record.arguments, record.state:
            case ["numpy", *_, "_reconstruct"], _, (_, shape, dtype, is_fortran, data):
                return self._create_array(data, _decode_dtype(dtype), shape, "F" if is_fortran else "C")
            case ["numpy", *_, "_frombuffer"], (data, dtype, shape, "K", axis_order), _:
                return self._create_array(data, _decode_dtype(dtype), shape, "C").transpose(axis_order)
            case ["numpy", *_, "_frombuffer"], (data, dtype, shape, order, *_), _:
                return self._create_array(data, _decode_dtype(dtype), shape, order)
            case ["numpy", *_, "scalar"], (dtype, data), _:
                return self._create_array(data, _decode_dtype(dtype), (), "C").item()
        # Protocols 0 and 1 create an instance by copyreg._reconstructor(class, base, state).
        is_reconstructed = record.name in ("copy_reg._reconstructor", "copyreg._reconstructor")
        self.objects.append(
            saved := SavedObject(record.arguments[0].name if is_reconstructed else record.name)
        )
        saved.attributes = self._decode(record.state) if isinstance(record.state, dict) else {}
        return saved

    def _create_array(self, data: Any, dtype: np.dtype[Any], shape: tuple[int, ...], order: Any) -> Any:
        if dtype.kind == "V":
            return None
        count = self._budget.reserve(shape)
        if dtype.hasobject:
            return self._decode(data)
        if isinstance(data, PickledObject):  # Before protocol 3, bytes are _codecs.encode(text, "latin1").
            data = data.arguments[0] if data.arguments else b""
        data = data.encode("latin-1") if isinstance(data, str) else data
        if len(data) != count * dtype.itemsize:
            raise EOFError("an array is shorter than its shape declares")
        array: Array = np.frombuffer(data, dtype).reshape(shape, order=order)
        return array


def _decode_dtype(record: PickledObject) -> np.dtype[Any]:
    """A structured or temporal type becomes opaque bytes of the same size."""
    code, (_, byte_order, *_) = record.arguments[0], record.state
    if code.startswith("O"):
        return np.dtype(object)
    return np.dtype(byte_order + code if _TYPE_CODE.fullmatch(code) else f"V{int(code[1:])}")
