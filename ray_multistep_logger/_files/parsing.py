"""The plain decoder: one event at a time, by protobuf.

It has its own schema, because importing tensorboardX's would import torch: 200 MiB and seconds.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

# The fields of TensorBoard's messages that we read, each as "type name number". Text stays bytes.
_MESSAGES = {
    "Event": "double wall_time 1, int64 step 2, bytes file_version 3, Summary summary 5, "
    "SessionLog session_log 7",
    "SessionLog": "bytes msg 3",
    "Summary": "Value[] value 1",
    "Value": "bytes tag 1, float simple_value 2, Image image 4, bytes histo 5, "
    "bytes node_name 7, Tensor tensor 8, Metadata metadata 9",
    "Image": "bytes encoded_image_string 4",
    "Metadata": "Plugin plugin_data 1",
    "Plugin": "bytes plugin_name 1, bytes content 2",
    "Tensor": "int32 dtype 1, Shape tensor_shape 2, bytes tensor_content 4, float[] float_val 5, "
    "double[] double_val 6, int32[] int_val 7, bytes[] string_val 8, int64[] int64_val 10, "
    "bool[] bool_val 11, int32[] half_val 13, uint32[] uint32_val 16, uint64[] uint64_val 17",
    "Shape": "Dim[] dim 2",
    "Dim": "int64 size 1",
    "HParams": "Start session_start_info 3, End session_end_info 4",
    "Start": "Entry[] hparams 1",
    "Entry": "bytes key 1, Cell value 2",
    "Cell": "double number 2, bytes text 3, bool flag 4",
    "End": "int32 status 1",
}

_HALF, _BFLOAT = 19, 14
# TensorFlow's dtype: how `tensor_content` holds it, and the field that holds it otherwise.
_TENSOR_TYPES = {
    1: ("<f4", "float_val"),
    2: ("<f8", "double_val"),
    3: ("<i4", "int_val"),
    4: ("u1", "int_val"),
    5: ("<i2", "int_val"),
    6: ("i1", "int_val"),
    9: ("<i8", "int64_val"),
    10: ("?", "bool_val"),
    17: ("<u2", "int_val"),
    22: ("<u4", "uint32_val"),
    23: ("<u8", "uint64_val"),
    _HALF: ("<u2", "half_val"),  # these two are the number's bits in both places
    _BFLOAT: ("<u2", "half_val"),
}


def _schema() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="event.proto", syntax="proto2")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for kind, name, number in map(str.split, fields.split(",")):
            field = described.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if kind.endswith("[]") else field.LABEL_OPTIONAL
            if (kind := kind.removesuffix("[]")) in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return file


_pool = descriptor_pool.DescriptorPool()
_pool.Add(_schema())
Event, Summary, HParams = (
    message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))
    for name in ("Event", "Summary", "HParams")
)


def parse(data: bytes, message: Any = Event) -> Any:
    """Give None for bytes that are no such message."""
    with suppress(DecodeError):
        return message.FromString(data)
    return None


def number_in(value: Any) -> float | None:
    """Give a summary value's scalar. Of a tag's tensors, only the first need name its plugin."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor, plugin = value.tensor, value.metadata.plugin_data.plugin_name
    if plugin not in (b"scalars", b"") or tensor.dtype not in _TENSOR_TYPES:
        return None
    dtype, field = _TENSOR_TYPES[tensor.dtype]
    numbers = getattr(tensor, field)
    if len(tensor.tensor_content) == np.dtype(dtype).itemsize:
        numbers = np.frombuffer(tensor.tensor_content, dtype)
    if len(numbers) != 1:
        return None
    if tensor.dtype == _HALF:
        return float(np.uint16(int(numbers[0]) & 0xFFFF).view(np.float16))
    if tensor.dtype == _BFLOAT:
        return float(np.uint32((int(numbers[0]) & 0xFFFF) << 16).view(np.float32))
    return float(numbers[0])


def item_in(value: Any) -> tuple[str, bytes] | None:
    """Give the kind of a text, table, image or histogram, and a summary as we would write it."""
    plugin, strings = value.metadata.plugin_data.plugin_name, value.tensor.string_val
    if plugin == b"images" and len(strings) > 2:  # TensorFlow 2's follow a width and a height
        kind, kept = "image", {"image": {"encoded_image_string": strings[2]}}
    elif value.HasField("image") or value.HasField("histo"):
        kind, kept = "image" if value.HasField("image") else "histogram", value
    elif plugin == b"text":
        kind, kept = "table" if value.node_name.startswith(b'{"table":') else "text", value
    else:
        return None
    return kind, Summary(value=[kept]).SerializeToString()


def row_values(content: bytes) -> dict[str, bool | float | int | str]:
    """Give the values that start a row of the HParams tab."""
    values: dict[str, bool | float | int | str] = {}
    for entry in (parse(content, HParams) or HParams()).session_start_info.hparams:
        for _, value in entry.value.ListFields():
            if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
                value = int(value)  # a row has only floats, and `32.0` is no batch size
            text = value.decode(errors="replace") if isinstance(value, bytes) else value
            values[entry.key.decode(errors="replace")] = text
    return dict(sorted(values.items()))


def row_status(content: bytes) -> str | None:
    """Give the status that ends a row of the HParams tab."""
    status = (parse(content, HParams) or HParams()).session_end_info.status
    return {1: "finished", 2: "failed"}.get(status)
