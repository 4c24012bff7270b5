"""Reading ONNX files and the tensors in them."""

from __future__ import annotations

import hashlib
import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, numpy_helper

from ferrule.errors import IRError, ModelError, UnsupportedError
from ferrule.frontend.onnx.reading.external import LFS_POINTER, lfs_advice, read_external
from ferrule.frontend.onnx.reading.limits import LimitError, check_tensor
from ferrule.frontend.onnx.reading.pytorch import Program, torch_model
from ferrule.frontend.onnx.reading.wire import ModelReader, pieces_of
from ferrule.ir import Array, DType
from ferrule.ops.machinery.folding import LARGEST_GROWN


@dataclass(frozen=True)
class OnnxFile:
    """A parsed model.

    Attributes:
        model: The model, less the data that is in `weights`.
        name: What to call it.
        path: Its absolute path, beside which its external data is.
        digest: The SHA-256 of its bytes.
        weights: The raw data of the main graph's initializers, where it was taken out of `model`.
    """

    model: onnx.ModelProto
    name: str
    path: Path | None
    digest: str
    weights: dict[str, bytes] = field(default_factory=dict, repr=False)

    @staticmethod
    def read(source: OnnxSource) -> OnnxFile:
        """Parses a path or bytes, or wraps a model, which may be one of PyTorch's programs."""
        if isinstance(source, OnnxFile):
            return source
        if (exported := torch_model(source)) is not None:
            source = exported
        if isinstance(source, onnx.ModelProto):
            digest = hashlib.sha256()
            for piece in pieces_of(source):
                digest.update(piece)
            return OnnxFile(source, source.graph.name, None, digest.hexdigest())
        if isinstance(source, bytes):
            return _parse(io.BytesIO(source), None)
        if not isinstance(source, str | os.PathLike):
            kind = type(source).__name__
            raise ModelError(f"expected a path, bytes, an onnx.ModelProto or a Module, got {kind}")
        path = Path(source)
        try:
            with path.open("rb") as stream:
                return _parse(stream if stream.seekable() else io.BytesIO(stream.read()), path)
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from None

    def whole(self) -> onnx.ModelProto:
        """A copy of the model that holds all its data."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for tensor in model.graph.initializer:
            if tensor.name in self.weights:
                tensor.raw_data = self.weights[tensor.name]
        for tensor in external_data_helper._get_all_tensors(model):
            if external_data_helper.uses_external_data(tensor):
                with _reading(tensor):
                    tensor.raw_data = self._external(tensor)
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
        return model

    def initializer(self, tensor: onnx.TensorProto) -> Array:
        """The data of one of the main graph's initializers."""
        if tensor.name not in self.weights:
            return self.array(tensor)
        with _reading(tensor):
            return _from_raw(tensor, self.weights[tensor.name])

    def array(self, tensor: onnx.TensorProto) -> Array:
        """The data of any other tensor. Strings are an array of objects."""
        if tensor.data_type == onnx.TensorProto.STRING:
            with _reading(tensor):
                strings = np.array(list(map(decoded, tensor.string_data)), object)
                return strings.reshape(tuple(tensor.dims))
        dtype_of(tensor.data_type)
        with _reading(tensor):
            if external_data_helper.uses_external_data(tensor):
                return _from_raw(tensor, self._external(tensor))
            return numpy_helper.to_array(tensor)

    def dense(self, sparse: onnx.SparseTensorProto) -> Array:
        """The data of a sparse tensor."""
        dtype_of(sparse.values.data_type)
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        check_tensor(f"the tensor {sparse.values.name!r}", DType.of(values.dtype), sparse.dims)
        if math.prod(sparse.dims) * values.itemsize > LARGEST_GROWN:
            raise LimitError(
                f"the sparse tensor {sparse.values.name!r} is past the limit of "
                f"{LARGEST_GROWN >> 20} MiB once it is dense"
            )
        with _reading(sparse.values):
            result = np.zeros(tuple(sparse.dims), values.dtype)
            at = np.unravel_index(indices, result.shape) if indices.ndim == 1 else tuple(indices.T)
            result[at] = values
        return result

    def digests(self) -> Iterator[str]:
        """Digests that together cover the model and its external data."""
        yield self.digest
        for tensor in external_data_helper._get_all_tensors(self.model):
            if external_data_helper.uses_external_data(tensor):
                with _reading(tensor):
                    yield hashlib.sha256(self._external(tensor)).hexdigest()

    def _external(self, tensor: onnx.TensorProto) -> bytes:
        if self.path is None:
            raise ValueError("it is in an external file, so the model must be given by its path")
        entries = {entry.key: entry.value for entry in tensor.external_data}
        return read_external(self.path, entries, _raw_bytes(tensor))


OnnxSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto | Program | OnnxFile


@contextmanager
def _reading(tensor: onnx.TensorProto) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, IndexError) as error:
        raise ModelError(f"cannot read the tensor {tensor.name!r}: {error}") from None


def _is_packed(dtype: DType) -> bool:
    return dtype.is_narrow and dtype.bits < 8


def _raw_bytes(tensor: onnx.TensorProto) -> int:
    dtype, count = dtype_of(tensor.data_type), math.prod(tensor.dims)
    return -(-count * dtype.bits // 8) if _is_packed(dtype) else count * dtype.bytes


def _from_raw(tensor: onnx.TensorProto, data: bytes) -> Array:
    """An array that shares `data`, unless its elements are packed into less than a byte each."""
    dtype, shape, needed = dtype_of(tensor.data_type), tuple(tensor.dims), _raw_bytes(tensor)
    if len(data) < needed or (len(data) > needed and not _is_packed(dtype)):
        places = [repr(entry.value) for entry in tensor.external_data if entry.key == "location"]
        place = places[-1] if places else "the model"
        raise ValueError(f"it needs {needed} bytes, but {place} holds {len(data)} for it")
    if not _is_packed(dtype):
        return np.frombuffer(data, dtype.numpy).reshape(shape)
    packed = onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=data)
    return numpy_helper.to_array(packed)


def _parse(stream: BinaryIO, path: Path | None) -> OnnxFile:
    name, weights = str(path or "the given data"), {}
    if stream.read(len(LFS_POINTER)) == LFS_POINTER:
        raise ModelError(lfs_advice(name))

    def strip(tensor: onnx.TensorProto) -> None:
        if tensor.HasField("raw_data") and not external_data_helper.uses_external_data(tensor):
            weights[tensor.name] = tensor.raw_data
            tensor.ClearField("raw_data")

    reader = ModelReader(stream, stream.seek(0, os.SEEK_END))
    stream.seek(0)
    try:
        model = reader.read(strip)
    except DecodeError:
        raise ModelError(f"{name} is not an ONNX model, or is cut short") from None
    if not model.HasField("graph"):
        raise ModelError(f"{name} is not an ONNX model: it has no graph")
    digest = reader.digest.hexdigest()
    if path is None:
        return OnnxFile(model, model.graph.name, None, digest, weights)
    return OnnxFile(model, path.stem, path.parent.resolve() / path.name, digest, weights)


def decoded(text: bytes) -> str:
    """A string of a model's file."""
    return text.decode(errors="replace")


def dtype_of(element_type: int) -> DType:
    """The dtype for one of ONNX's element types."""
    try:
        return DType.of(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except (KeyError, IRError):
        known = element_type in onnx.TensorProto.DataType.values()
        name = onnx.TensorProto.DataType.Name(element_type).lower() if known else element_type
        raise UnsupportedError(f"tensors of {name} are not supported") from None
