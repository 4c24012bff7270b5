"""Parsing a model from a stream, one weight at a time.

Parsed whole, a model is in memory three times over: as bytes, as messages and as arrays. Protobuf's
wire format lets the graph's initializers be cut out and parsed alone, which keeps one copy.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError, Message

_VARINT, _DELIMITED = 0, 2
_FIXED_LENGTHS = {1: 8, 5: 4}
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER << 3 | _DELIMITED
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER << 3 | _DELIMITED
_MAY_BE_LARGE = (onnx.ModelProto, onnx.GraphProto, onnx.TensorProto)


def pieces_of(model: onnx.ModelProto) -> Iterator[bytes]:
    """Bytes that identify a model, which may be past the 2 GB that protobuf will serialise."""
    pending: list[Message] = [model]
    while pending:
        message = pending.pop()
        if not isinstance(message, _MAY_BE_LARGE):
            data = message.SerializeToString()
            yield from (b"%d:" % len(data), data)
            continue
        fields = message.ListFields()
        yield b"%d:" % len(fields)
        for field, value in fields:
            if field.message_type is not None:
                parts = [value] if isinstance(value, Message) else list(value)
                pending += parts
                yield b"%d,%d:" % (field.number, len(parts))
            else:
                is_raw = isinstance(value, bytes)
                data = value if is_raw else type(message)(**{field.name: value}).SerializeToString()
                yield from (b"%d,%d:" % (field.number, len(data)), data)


def _mended(text: str | bytes) -> str:
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text


def _mend_text(root: Message) -> None:
    """Escapes text that is not UTF-8, which protobuf would hand out as bytes."""
    pending = [root]
    while pending:
        message = pending.pop()
        for field, value in message.ListFields():
            if field.message_type is not None:
                pending += [value] if isinstance(value, Message) else value
            elif field.type != field.TYPE_STRING or isinstance(value, str):
                continue
            elif isinstance(value, bytes):
                setattr(message, field.name, _mended(value))
            elif any(isinstance(text, bytes) for text in value):
                value[:] = list(map(_mended, value))


class ModelReader:
    """Reads a model of `size` bytes, and hashes what it reads."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream, self._size, self._position = stream, size, 0
        self._field = bytearray()
        self.digest = hashlib.sha256()

    def read(self, strip: Callable[[onnx.TensorProto], None]) -> onnx.ModelProto:
        """The model. `strip` may take the data out of each initializer before it is added."""
        model = onnx.ModelProto()
        for key, length in self._fields(self._size):
            if key != _GRAPH:
                model.MergeFromString(self._whole_field(length))
                continue
            model.graph.SetInParent()
            for inner_key, inner_length in self._fields(self._position + length):
                if inner_key == _INITIALIZER:
                    tensor = onnx.TensorProto.FromString(self._take(inner_length))
                    tensor.name = _mended(tensor.name)
                    strip(tensor)
                    model.graph.initializer.append(tensor)
                else:
                    model.graph.MergeFromString(self._whole_field(inner_length))
        _mend_text(model)
        return model

    def _fields(self, end: int) -> Iterator[tuple[int, int]]:
        """The key of each field up to `end`, and how many of its bytes the caller must take."""
        while self._position < end:
            self._field.clear()
            key = self._varint()
            if key & 7 == _DELIMITED:
                yield key, self._varint()
            elif key & 7 == _VARINT:
                self._varint()
                yield key, 0
            elif key & 7 in _FIXED_LENGTHS:
                yield key, _FIXED_LENGTHS[key & 7]
            else:
                raise DecodeError
        if self._position > end:
            raise DecodeError

    def _whole_field(self, length: int) -> bytes:
        return bytes(self._field) + self._take(length)

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            (byte,) = self._take(1)
            self._field.append(byte)
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise DecodeError

    def _take(self, length: int) -> bytes:
        data = self._stream.read(min(length, self._size - self._position))
        if len(data) < length:
            raise DecodeError
        self._position += length
        self.digest.update(data)
        return data
