"""TensorBoard's file format: TFRecords of `Event` protocol buffers, of which we need three."""

import struct
import time
from collections.abc import Mapping

from ruda_jax.data.records import frame


def opening(first_step: int) -> bytes:
    """Starts a file. TensorBoard then drops what earlier files hold from this step on."""
    return _event(0, _field(3, b"brain.Event:2")) + _event(first_step, _field(7, b"\x08\x01"))


def scalars(step: int, values: Mapping[str, float]) -> bytes:
    tagged = (_field(1, tag.encode()) + struct.pack("<Bf", 0x15, x) for tag, x in values.items())
    return _event(step, _field(5, b"".join(_field(1, value) for value in tagged)))


def _event(step: int, content: bytes) -> bytes:
    return frame(struct.pack("<BdB", 0x09, time.time(), 0x10) + _varint(step) + content)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
