"""A model's inputs, under the sizes and values that the user has chosen for them."""

from __future__ import annotations

import difflib
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import onnx

from ferrule.errors import InputError, UnsupportedError
from ferrule.frontend.onnx.building.refusals import Refusals
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.frontend.onnx.reading.limits import check_tensor
from ferrule.ir import Dim, DType, Expr, Symbol, constant, show, tensor
from ferrule.ir.names import Namer

Dims: TypeAlias = Mapping[str, int | tuple[int, int]]
Shapes: TypeAlias = Mapping[str, Sequence[int | str]]
Params: TypeAlias = Mapping[str, npt.ArrayLike]

_Declared = list[int | str]


def fed_inputs(graph: onnx.GraphProto, params: Collection[str] = ()) -> list[onnx.ValueInfoProto]:
    """The inputs that need a value. One with an initializer has it, unless `params` replaces it."""
    stored = {tensor.name for tensor in graph.initializer}
    stored.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [info for info in graph.input if info.name not in stored or info.name in params]


def declare_inputs(
    infos: Sequence[onnx.ValueInfoProto],
    dims: Dims,
    shapes: Shapes,
    params: Params,
    refusals: Refusals,
) -> dict[str, Expr | None]:
    """A variable for each input, a constant for one that `params` gives, or None if refused."""
    names = [info.name for info in infos]
    _check_names("shapes", shapes, "input", names)
    _check_names("params", params, "input", names)
    declared = _declared_shapes(infos, shapes)
    sizes = {name: _size(name, dims.get(name)) for name in open_dimensions(infos, shapes)}
    values: dict[str, Expr | None] = dict.fromkeys(names)
    # Constants come first, as their shapes fix symbols that other inputs share.
    for info in sorted(infos, key=lambda info: info.name not in params):
        with refusals.at(f"input {info.name}"):
            name, dtype = info.name, _dtype(info)
            if name in params:
                values[name] = _bind(info, params[name], declared.get(name), sizes)
            elif name in declared:
                shape = [size if isinstance(size, int) else sizes[size] for size in declared[name]]
                check_tensor(f"input {name}", dtype, shape)
                values[name] = tensor(name, dtype, shape)
            else:
                raise InputError(f"the model gives {name!r} no shape; pass one in `shapes`")
    return values


def _dtype(info: onnx.ValueInfoProto) -> DType:
    kind = info.type.WhichOneof("value") or "unknown"
    if kind != "tensor_type":
        raise UnsupportedError(f"{kind.removesuffix('_type')} values are not supported")
    return dtype_of(info.type.tensor_type.elem_type)


def _check_names(option: str, given: Collection[str], kind: str, known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(str(name), known) or known
            choices = ", ".join(map(repr, near)) or "none"
            raise InputError(
                f"`{option}` names {name!r}, which is no {kind}; the model has {choices}"
            )


def open_dimensions(infos: Sequence[onnx.ValueInfoProto], shapes: Shapes) -> list[str]:
    """The names that the inputs' open axes have."""
    sizes = (size for shape in _declared_shapes(infos, shapes).values() for size in shape)
    return list(dict.fromkeys(size for size in sizes if isinstance(size, str)))


def check_dims(dims: Dims, known: Collection[str]) -> None:
    """Raises if `dims` names anything else."""
    _check_names("dims", dims, "open dimension", known)


def _declared_shapes(infos: Sequence[onnx.ValueInfoProto], shapes: Shapes) -> dict[str, _Declared]:
    """Numbers and names. An open axis with no real name gets its own, so it is tied to no other."""
    in_file = {
        info.name: info.type.tensor_type.shape.dim
        for info in infos
        if info.type.tensor_type.HasField("shape")
    }
    namer = Namer(dim.dim_param for axes in in_file.values() for dim in axes)

    def spelled(name: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> int | str:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return namer.fresh(f"{name}_{axis}") if dim.dim_param in ("", "?", "-1") else dim.dim_param

    declared = {
        name: [spelled(name, *item) for item in enumerate(axes)] for name, axes in in_file.items()
    }
    for name, shape in shapes.items():
        if name in declared and len(shape) != len(declared[name]):
            rank = len(declared[name])
            raise InputError(f"`shapes` gives {name!r} rank {len(shape)}, but it has rank {rank}")
        declared[name] = [
            n if isinstance(n, str) else _natural(f"a size of {name!r}", n) for n in shape
        ]
    return declared


def _natural(what: str, value: object) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise InputError(f"{what} must be a whole number from 0 up, got {value!r}")
    return operator.index(value)


def bounds_of(name: str, choice: int | tuple[int, int]) -> tuple[int, int]:
    """The least and the most that a value of `dims` allows."""
    if not isinstance(choice, tuple | list):
        size = _natural(f"the dimension {name!r}", choice)
        return size, size
    bounds = [_natural(f"a bound of {name!r}", bound) for bound in choice]
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise InputError(f"the bounds of {name!r} must be (low, high), got {choice!r}")
    return bounds[0], bounds[1]


def _size(name: str, choice: int | tuple[int, int] | None) -> Dim:
    if choice is None:
        return Symbol(name)
    low, high = bounds_of(name, choice)
    return low if low == high else Symbol(name, low, high)


def _bind(
    info: onnx.ValueInfoProto, data: npt.ArrayLike, shape: _Declared | None, sizes: dict[str, Dim]
) -> Expr:
    """The constant for an input. Its shape fixes the symbols that the input names."""
    value, dtype = constant(data), _dtype(info)
    if value.dtype is not dtype:
        raise InputError(
            f"`params` gives {info.name!r} {value.dtype.numpy}, expected {dtype.numpy}"
        )
    if shape is not None and len(shape) != value.rank:
        raise InputError(f"`params` gives {info.name!r} rank {value.rank}, expected {len(shape)}")
    for axis, (wanted, actual) in enumerate(zip(shape or (), value.array.shape, strict=False)):
        size = wanted if isinstance(wanted, int) else sizes[wanted]
        if isinstance(size, Symbol) and size.low <= actual <= (
            actual if size.high is None else size.high
        ):
            sizes[size.name] = actual
        elif size != actual:
            expected = f"{wanted} = {show(size)}" if wanted != size else wanted
            raise InputError(
                f"`params` gives axis {axis} of {info.name!r} size {actual}, expected {expected}"
            )
    return value
