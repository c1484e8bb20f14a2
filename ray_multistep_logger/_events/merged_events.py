"""Many scalar events in one call to protobuf.

Protobuf parses messages laid end to end as one, and appends to its repeated fields. So with a
schema in which an event's fields are all repeated, a block of events comes out as columns.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

_SCHEMA = """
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
_pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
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
