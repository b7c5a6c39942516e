"""TFRecord framing and `tf.Example` payloads."""

import struct
from collections.abc import Iterable
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

# The part of tf.Example that we use. Importing TFDS's copy would cost every command a second.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes"
  field { name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: "Floats"
  field { name: "value" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED } }
message_type { name: "Feature"
  field { name: "bytes_list" number: 1 type_name: "Bytes" }
  field { name: "float_list" number: 2 type_name: "Floats" } }
message_type { name: "Features"
  field { name: "feature" number: 1 type_name: "FeatureEntry" label: LABEL_REPEATED }
  nested_type { name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Feature" } } }
message_type { name: "Example"
  field { name: "features" number: 1 type_name: "Features" } }
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
_Example: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Example"))

_HEADER_BYTES, _FOOTER_BYTES = 12, 4


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC32C."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _header(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + _checksum(length)


def encode(strings: dict[str, bytes], floats: dict[str, Iterable[float]]) -> bytes:
    """One whole record. The same features always give the same bytes."""
    example = _Example()
    for name, string in strings.items():
        example.features.feature[name].bytes_list.value.append(string)
    for name, values in floats.items():
        example.features.feature[name].float_list.value.extend(values)
    return frame(example.SerializeToString(deterministic=True))


def frame(payload: bytes) -> bytes:
    return b"".join([_header(payload), payload, _checksum(payload)])


def decode(record: bytes) -> Any:
    """The record's map from names to `Feature` messages, or None if a checksum fails."""
    payload = record[_HEADER_BYTES:-_FOOTER_BYTES]
    if record[:_HEADER_BYTES] != _header(payload) or record[-_FOOTER_BYTES:] != _checksum(payload):
        return None
    return _Example.FromString(payload).features.feature
