"""Events as the reader needs them.

It has schemas of its own, because importing tensorboardX's would import torch: 200 MiB and seconds.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

# The fields of TensorBoard's `Event` that scalars, notes and HParams rows use. Text stays bytes.
_EVENT = """
name: "event.proto" syntax: "proto2"
message_type {
  name: "Plugin"
  field { name: "plugin_name" number: 1 type: TYPE_BYTES }
  field { name: "content" number: 2 type: TYPE_BYTES }
}
message_type {
  name: "Metadata"
  field { name: "plugin_data" number: 1 type: TYPE_MESSAGE type_name: ".Plugin" }
}
message_type {
  name: "Tensor"
  field { name: "dtype" number: 1 type: TYPE_INT32 }
  field { name: "tensor_content" number: 4 type: TYPE_BYTES }
  field { name: "float_val" number: 5 label: LABEL_REPEATED type: TYPE_FLOAT }
  field { name: "double_val" number: 6 label: LABEL_REPEATED type: TYPE_DOUBLE }
  field { name: "int_val" number: 7 label: LABEL_REPEATED type: TYPE_INT32 }
  field { name: "int64_val" number: 10 label: LABEL_REPEATED type: TYPE_INT64 }
}
message_type {
  name: "Value"
  field { name: "tag" number: 1 type: TYPE_BYTES }
  field { name: "simple_value" number: 2 type: TYPE_FLOAT }
  field { name: "tensor" number: 8 type: TYPE_MESSAGE type_name: ".Tensor" }
  field { name: "metadata" number: 9 type: TYPE_MESSAGE type_name: ".Metadata" }
}
message_type {
  name: "Summary"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".Value" }
}
message_type {
  name: "SessionLog"
  field { name: "msg" number: 3 type: TYPE_BYTES }
}
message_type {
  name: "Event"
  field { name: "wall_time" number: 1 type: TYPE_DOUBLE }
  field { name: "step" number: 2 type: TYPE_INT64 }
  field { name: "file_version" number: 3 type: TYPE_BYTES }
  field { name: "summary" number: 5 type: TYPE_MESSAGE type_name: ".Summary" }
  field { name: "session_log" number: 7 type: TYPE_MESSAGE type_name: ".SessionLog" }
}
"""

# Protobuf parses messages laid end to end as one, and appends to its repeated fields. So with a
# schema in which an event's fields are all repeated, a block of events comes out as columns.
_MERGED = """
name: "merged.proto" syntax: "proto3"
message_type {
  name: "Values"
  field { name: "tags" number: 1 label: LABEL_REPEATED type: TYPE_STRING }
  field { name: "numbers" number: 2 label: LABEL_REPEATED type: TYPE_FLOAT }
}
message_type {
  name: "Summaries"
  field { name: "values" number: 1 type: TYPE_MESSAGE type_name: ".Values" }
}
message_type {
  name: "Events"
  field { name: "times" number: 1 label: LABEL_REPEATED type: TYPE_DOUBLE }
  field { name: "steps" number: 2 label: LABEL_REPEATED type: TYPE_INT64 }
  field { name: "summaries" number: 5 label: LABEL_REPEATED type: TYPE_BYTES }
}
"""

_pool = descriptor_pool.DescriptorPool()
for _schema in (_EVENT, _MERGED):
    _pool.Add(text_format.Parse(_schema, descriptor_pb2.FileDescriptorProto()))
Event: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Event"))
_Events: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Events"))
_Summaries: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Summaries"))


def parse_plain_scalars(
    events: list[bytes],
) -> tuple[list[str], list[int], list[float], list[float]] | None:
    """Give tags, steps, values and times, or None unless each event has just one of each."""
    try:
        merged = _Events.FromString(b"".join(events))
        summaries = list(merged.summaries)
        values = _Summaries.FromString(b"".join(summaries)).values
    except DecodeError:
        return None
    columns = values.tags, merged.steps, values.numbers, merged.times
    # With no summary empty, equal counts cannot hide an event that has two values.
    if not all(summaries) or any(len(column) != len(events) for column in (summaries, *columns)):
        return None
    return values.tags[:], merged.steps[:], values.numbers[:], merged.times[:]
