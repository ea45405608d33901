"""The fields that visnet reads of TensorFlow's protobuf messages. Their classes ship only with TensorFlow."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

DATA_TYPES = (
    *(
        "INVALID",
        "FLOAT",
        "DOUBLE",
        "INT32",
        "UINT8",
        "INT16",
        "INT8",
        "STRING",
        "COMPLEX64",
        "INT64",
        "BOOL",
    ),
    *("QINT8", "QUINT8", "QINT32", "BFLOAT16", "QINT16", "QUINT16", "UINT16", "COMPLEX128", "HALF"),
    *("RESOURCE", "VARIANT", "UINT32", "UINT64"),
)
"""The members of the enum DataType, in the order of their numbers and without the prefix `DT_`."""
NUMPY_TYPES = {1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64"}
NUMPY_TYPES |= {10: "bool", 14: "bfloat16", 19: "float16"}

# Each field is `number name type`. `[type]` is repeated, and `{type}` is a map with string keys.
_MESSAGES = {
    "SavedModel": "2 meta_graphs [MetaGraphDef]",
    "MetaGraphDef": "1 meta_info_def MetaInfoDef, 2 graph_def GraphDef, 3 saver_def SaverDef, "
    "5 signature_def {SignatureDef}",
    "MetaInfoDef": "4 tags [string]",
    "SaverDef": "3 restore_op_name string",
    "SignatureDef": "1 inputs {TensorInfo}, 2 outputs {TensorInfo}",
    "TensorInfo": "1 name string",
    "GraphDef": "1 node [NodeDef], 2 library FunctionDefLibrary",
    "FunctionDefLibrary": "1 function [FunctionDef]",
    "FunctionDef": "1 signature OpDef, 3 node_def [NodeDef], 4 ret {string}",
    "OpDef": "1 name string, 2 input_arg [ArgDef], 3 output_arg [ArgDef]",
    "ArgDef": "1 name string",
    "NodeDef": "1 name string, 2 op string, 3 input [string], 5 attr {AttrValue}",
    "AttrValue": "1 list ListValue, 2 s bytes, 3 i int64, 4 f float, 5 b bool, 6 type DataType, "
    "7 shape TensorShapeProto, 8 tensor TensorProto, 10 func NameAttrList",
    "ListValue": "2 s [bytes], 3 i [int64], 4 f [float], 7 shape [TensorShapeProto]",
    "NameAttrList": "1 name string",
    "TensorShapeProto": "2 dim [Dim]",
    "Dim": "1 size int64",
    "TensorProto": "1 dtype DataType, 2 tensor_shape TensorShapeProto, 4 tensor_content bytes, "
    "5 float_val [float], 6 double_val [double], 7 int_val [int32], 8 string_val [bytes], "
    "10 int64_val [int64], 11 bool_val [bool], 13 half_val [int32]",
    "TrackableObjectGraph": "1 nodes [TrackableObject]",
    "TrackableObject": "1 children [ObjectReference], 2 attributes [SerializedTensor]",
    "ObjectReference": "1 node_id int32, 2 local_name string",
    "SerializedTensor": "1 name string, 2 full_name string, 3 checkpoint_key string",
}


def create_message(name: str) -> Any:
    return message_factory.GetMessageClass(_build_pool().FindMessageTypeByName(name))()


def parse_message(name: str, data: bytes) -> Any:
    try:
        return create_message(name).FromString(data)
    except DecodeError:
        raise EOFError(f"its {name} message cannot be parsed") from None


@cache
def _build_pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="tensorflow.proto", syntax="proto3")
    enum = file.enum_type.add(name="DataType")
    for number, name in enumerate(DATA_TYPES):
        enum.value.add(name=f"DT_{name}", number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for tag, field_name, kind in map(str.split, fields.split(",")):
            _add_field(message, int(tag), field_name, kind)
        if name == "AttrValue":
            message.oneof_decl.add(name="value")
            for field in message.field:
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _add_field(message: Any, number: int, name: str, kind: str) -> None:
    field = message.field.add(name=name, number=number)
    field.label = field.LABEL_REPEATED if kind[0] in "[{" else field.LABEL_OPTIONAL
    element = kind.strip("[]{}")
    if kind[0] == "{":
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, 1, "key", "string")
        _add_field(entry, 2, "value", element)
        element = f"{message.name}.{entry.name}"
    if element.islower():
        field.type = getattr(field, f"TYPE_{element.upper()}")
    else:
        field.type = field.TYPE_ENUM if element == "DataType" else field.TYPE_MESSAGE
        field.type_name = f".{element}"
