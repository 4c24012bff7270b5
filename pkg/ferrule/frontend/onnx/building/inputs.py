"""A model's inputs, under the sizes and values that the user has chosen for them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import onnx

from ferrule.errors import InputError, UnsupportedError
from ferrule.frontend.onnx.building.refusals import Refusals
from ferrule.frontend.onnx.building.strings import STRING_INDEX
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.frontend.onnx.reading.limits import check_tensor
from ferrule.ir import (
    MAIN,
    Dim,
    DType,
    Expr,
    Function,
    Module,
    Symbol,
    Tuple,
    Var,
    function,
    tensor,
    unpack,
)
from ferrule.ir.names import Namer
from ferrule.ir.sizes import Namesake
from ferrule.passes.options.specialization import (
    Dims,
    Params,
    Shapes,
    check_names,
    checked_shape,
    sizes_named,
    specialize,
)

_NO_NAMES = ("", "?", "-1", "None")


def fed_inputs(graph: onnx.GraphProto, params: Collection[str] = ()) -> list[onnx.ValueInfoProto]:
    """The inputs that need a value. One with an initializer has it, unless `params` replaces it."""
    stored = {tensor.name for tensor in graph.initializer}
    stored.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [info for info in graph.input if info.name not in stored or info.name in params]


class Inputs:
    """The values of the inputs that are fed, and their open sizes.

    Attributes:
        values: A variable for each input, a constant for one in `params`, or None if refused.
        dimensions: The names that the open axes have in the file or in `shapes`.
    """

    def __init__(
        self,
        infos: Sequence[onnx.ValueInfoProto],
        dims: Dims,
        shapes: Shapes,
        params: Params,
        refusals: Refusals,
    ) -> None:
        self.values: dict[str, Expr | None] = {info.name: None for info in infos}
        check_names("shapes", shapes, "input", self.values)
        check_names("params", params, "input", self.values)
        declared, symbols = declared_shapes(infos, shapes), dict[str, Symbol]()
        self.dimensions = open_dimensions(infos, shapes)
        variables = []
        for info in infos:
            with refusals.at(f"input {info.name}"):
                name, dtype = info.name, _dtype(info)
                if name in params and info.type.tensor_type.elem_type == onnx.TensorProto.STRING:
                    raise InputError(f"the input {name!r} is strings, which `params` cannot fix")
                if name not in declared and name not in params:
                    raise InputError(f"the model gives {name!r} no shape; pass one in `shapes`")
                shape = declared[name] if name in declared else np.shape(params[name])
                variables.append(tensor(name, dtype, sizes_named(shape, symbols)))
        # The choices apply as they would to any module, here one that only returns its inputs.
        interface = specialize(
            Module.of(main=function(variables, Tuple(tuple(variables)))),
            {name: choice for name, choice in dims.items() if name in symbols},
            {},
            {x.name: params[x.name] for x in variables if x.name in params},
        )[MAIN]
        assert isinstance(interface, Function)
        self._chosen = {n for shape in shapes.values() for n in shape if isinstance(n, str)}
        for x, value in zip(variables, unpack(interface.body), strict=True):
            check_tensor(f"input {x.name}", value.dtype, value.shape)
            self.values[x.name] = value

    @property
    def axes(self) -> dict[Symbol, str]:
        """Each symbol, with a description of the first axis that has it."""
        found: dict[Symbol, str] = {}
        for name, value in self.values.items():
            for axis, size in enumerate(() if value is None else value.shape):
                if isinstance(size, Symbol):
                    found.setdefault(size, f"axis {axis} of input {name!r}")
        return found

    def untie(self) -> None:
        """Gives each axis a symbol of its own, unless `shapes` chose its name."""
        seen = set[Symbol]()

        def own(size: Dim) -> Dim:
            if not isinstance(size, Symbol) or size.name in self._chosen:
                return size
            is_first = size not in seen
            seen.add(size)
            return size if is_first else Namesake(size.name, size.low, size.high)

        for name, value in self.values.items():
            if isinstance(value, Var):
                self.values[name] = tensor(name, value.dtype, list(map(own, value.shape)))


def _dtype(info: onnx.ValueInfoProto) -> DType:
    kind = info.type.WhichOneof("value") or "unknown"
    if kind != "tensor_type":
        raise UnsupportedError(f"{kind.removesuffix('_type')} values are not supported")
    element = info.type.tensor_type.elem_type
    return STRING_INDEX if element == onnx.TensorProto.STRING else dtype_of(element)


def open_dimensions(infos: Sequence[onnx.ValueInfoProto], shapes: Shapes) -> list[str]:
    """The names that the inputs' open axes have."""
    sizes = (size for shape in declared_shapes(infos, shapes).values() for size in shape)
    return list(dict.fromkeys(size for size in sizes if isinstance(size, str)))


def declared_shapes(infos: Sequence[onnx.ValueInfoProto], shapes: Shapes) -> Shapes:
    """The inputs' shapes as the file declares them, in numbers and names.

    An open axis with no real name gets one of its own, so that it is tied to no other.
    """
    in_file = {
        info.name: info.type.tensor_type.shape.dim
        for info in infos
        if info.type.tensor_type.HasField("shape")
    }
    namer = Namer(dim.dim_param for axes in in_file.values() for dim in axes)

    def spelled(name: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> int | str:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return namer.fresh(f"{name}_{axis}") if dim.dim_param in _NO_NAMES else dim.dim_param

    declared: dict[str, Sequence[int | str]] = {
        name: [spelled(name, *item) for item in enumerate(axes)] for name, axes in in_file.items()
    }
    for name, shape in shapes.items():
        declared[name] = checked_shape(name, shape, len(declared.get(name, shape)))
    return declared
