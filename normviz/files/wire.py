"""Take large weights out of a serialized model, and put them back, without parsing or copying them.

A *skeleton* is a ModelProto whose large inline tensors hold, in place of their data, the position of
those bytes in the file. Both directions walk the protobuf wire format and rewrite only the length
prefixes on the way to a tensor, so fields that this version of onnx does not know pass through.
"""

from collections.abc import Callable, Iterator
from mmap import mmap
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

LARGE = 1024
"""The size in bytes from which a tensor stays on disk. Smaller ones, such as shapes and axes, stay in the skeleton."""

PROTOBUF_LIMIT = 2**31 - 1

_MAX_DEPTH = 100  # protobuf's own limit
KEY_PREFIX = "normviz:"
"""The start of the keys by which a skeleton's tensors say where their bytes are. No saved model has such a key."""
_INLINE_KEY = f"{KEY_PREFIX}inline"
# The fields that hold a tensor's elements as they lie in memory, and the type that each is for.
_VERBATIM: dict[int, int | None] = {
    onnx.TensorProto.RAW_DATA_FIELD_NUMBER: None,
    onnx.TensorProto.FLOAT_DATA_FIELD_NUMBER: onnx.TensorProto.FLOAT,
    onnx.TensorProto.DOUBLE_DATA_FIELD_NUMBER: onnx.TensorProto.DOUBLE,
}
_LENGTH_DELIMITED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}
# For each message, the numbers of the fields that can lead to a tensor.
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}


class Span(NamedTuple):
    """A range of bytes in a file."""

    offset: int
    length: int


class _Field(NamedTuple):
    """A length-delimited protobuf field: its number, and the offsets of its tag, of its content and of its end."""

    number: int
    start: int  # of the tag
    body: int
    end: int


class WeightSlot(NamedTuple):
    """The place in a serialized model where the bytes of one tensor of its skeleton belong."""

    tensor: onnx.TensorProto
    length: int


Segment = bytes | WeightSlot
_Buffer = bytes | mmap


def skim(data: _Buffer) -> onnx.ModelProto:
    """Parse a serialized model into its skeleton. Raises DecodeError if `data` is not protobuf."""

    def hollow(start: int, end: int) -> list[Segment]:
        held = next((field for field in _fields(data, start, end) if field.number in _VERBATIM), None)
        if held is None or held.end - held.body < LARGE:
            return [data[start:end]]
        tensor = onnx.TensorProto.FromString(data[start : held.start] + data[held.end : end])
        is_in_parts = any(field.number in _VERBATIM for field, _ in tensor.ListFields())
        if is_in_parts or _VERBATIM[held.number] not in (None, tensor.data_type):
            return [data[start:end]]
        mark_inline(tensor, Span(held.body, held.end - held.body), held.number)
        return [tensor.SerializeToString()]

    pieces = _rewrite(data, "model", 0, len(data), lambda field: field.end - field.body >= LARGE, hollow)
    return onnx.ModelProto.FromString(b"".join(piece for piece in pieces if isinstance(piece, bytes)))


def flesh_out(skeleton: onnx.ModelProto) -> list[Segment]:
    """The serialized model, as bytes to write and the places between them that tensors' bytes must fill."""
    data, key = skeleton.SerializeToString(), _INLINE_KEY.encode()

    def fill(start: int, end: int) -> list[Segment]:
        tensor = onnx.TensorProto.FromString(data[start:end])
        if (span := inline_span(tensor)) is None:
            return [data[start:end]]
        header = _unmark(tensor)
        return [
            tensor.SerializeToString() + header,
            WeightSlot(onnx.TensorProto.FromString(data[start:end]), span.length),
        ]

    return _rewrite(data, "model", 0, len(data), lambda field: data.find(key, field.body, field.end) >= 0, fill)


def mark_inline(tensor: onnx.TensorProto, span: Span, field: int = onnx.TensorProto.RAW_DATA_FIELD_NUMBER) -> None:
    """Record on a tensor without data that its bytes belong in its own `field`, and that they lie at `span`."""
    tensor.external_data.add(key=_INLINE_KEY, value=f"{field},{span.offset},{span.length}")


def inline_span(tensor: onnx.TensorProto) -> Span | None:
    """Where the bytes of a tensor lie in the model file, if `skim` has taken them out, and otherwise None."""
    if not tensor.external_data or tensor.external_data[-1].key != _INLINE_KEY:
        return None
    return Span(*_mark(tensor)[1:])


def refill(tensor: onnx.TensorProto, content: bytes) -> None:
    """Put the bytes back into a tensor that `skim` has emptied, in the field where it had them."""
    tensor.MergeFromString(_unmark(tensor) + content)


def size_of(pieces: list[Segment]) -> int:
    return sum(piece.length if isinstance(piece, WeightSlot) else len(piece) for piece in pieces)


def _mark(tensor: onnx.TensorProto) -> list[int]:
    """The field number, offset and length that `mark_inline` recorded on the tensor."""
    return list(map(int, tensor.external_data[-1].value.split(",")))


def _unmark(tensor: onnx.TensorProto) -> bytes:
    """Remove normviz's own keys from an emptied tensor, and return the protobuf header that its bytes need."""
    number, _, length = _mark(tensor)
    while tensor.external_data and tensor.external_data[-1].key.startswith(KEY_PREFIX):
        del tensor.external_data[-1]
    return _header(number, length)


def _rewrite(
    data: _Buffer,
    message: str,
    start: int,
    end: int,
    worth_entering: Callable[[_Field], bool],
    rewrite_tensor: Callable[[int, int], list[Segment]],
    depth: int = 0,
) -> list[Segment]:
    if message == "tensor":
        return rewrite_tensor(start, end)
    if depth > _MAX_DEPTH:
        raise DecodeError("graphs are nested too deeply")
    pieces: list[Segment] = []
    for field in _fields(data, start, end):
        if (child := _ROUTES[message].get(field.number)) and worth_entering(field):
            inner = _rewrite(data, child, field.body, field.end, worth_entering, rewrite_tensor, depth + 1)
            pieces += [data[start : field.start] + _header(field.number, size_of(inner)), *inner]
            start = field.end
    return [*pieces, data[start:end]]


def _fields(data: _Buffer, position: int, end: int) -> Iterator[_Field]:
    """The length-delimited fields of one message."""
    while position < end:
        start = position
        tag, body = _read_varint(data, position, end)
        wire_type = tag & 7
        if wire_type == _LENGTH_DELIMITED:
            length, body = _read_varint(data, body, end)
            position = body + length
        elif wire_type in _FIXED_WIDTHS:
            position = body + _FIXED_WIDTHS[wire_type]
        elif wire_type == 0 and tag:
            position = _read_varint(data, body, end)[1]
        else:
            raise DecodeError(f"byte {start} does not begin a field")
        if position > end:
            raise DecodeError(f"the field at byte {start} runs past the end")
        if wire_type == _LENGTH_DELIMITED:
            yield _Field(tag >> 3, start, body, position)


def _read_varint(data: _Buffer, start: int, end: int) -> tuple[int, int]:
    value = 0
    for position in range(start, min(start + 10, end)):
        value |= (data[position] & 0x7F) << 7 * (position - start)
        if data[position] < 0x80:
            return value, position + 1
    raise DecodeError(f"the number at byte {start} does not end")


def _header(number: int, length: int) -> bytes:
    header = bytearray()
    for value in (number << 3 | _LENGTH_DELIMITED, length):
        while value >= 0x80:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)
