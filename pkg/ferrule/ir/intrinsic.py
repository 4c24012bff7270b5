"""Declaring a function of scalars, which then applies to vectors and tensors as well."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ferrule.core import structural_equal
from ferrule.errors import DTypeError, IRError, MisfitError
from ferrule.ir.attributes import ADJOINT, ELEMENTWISE, EVALUATE, LIBM, TYPE_RULE, VECTORIZABLE
from ferrule.ir.dtypes import Array, DType, Kind
from ferrule.ir.expr import Call, Expr, ExprLike, as_operands
from ferrule.ir.printer import show
from ferrule.ir.registry import Op
from ferrule.ir.types import INDEX, Dim, ScalarType, Shape, TensorType, Type


class Intrinsic(Op):
    """An elementwise operator whose operands share a dtype. Calling it builds a call.

    Args:
        name: Its name in the registry.
        arity: The number of operands.
        accepts: The dtypes that it is defined for.
        evaluate: The function on NumPy arrays.
        result: The dtype of the result, if not that of the operands.
        vectorizable: The dtypes for which it may be given vectors.
        libm: The function of <math.h> that computes it on doubles.
        adjoint: Takes the result's gradient, the result and the operands, and gives the gradient
            of the only operand, or a tuple with one for each.
    """

    def __init__(
        self,
        name: str,
        arity: int,
        accepts: Kind,
        evaluate: Callable[..., Array] | None = None,
        *,
        result: DType | None = None,
        vectorizable: Kind | None = None,
        libm: str | None = None,
        adjoint: Callable[..., Expr | tuple[Expr | None, ...] | None] | None = None,
    ) -> None:
        super().__init__(name)
        self._arity, self._accepts, self._result = arity, accepts, result
        self._kinds = frozenset(accepts)
        self._scalar_results: dict[tuple[DType, int], Type] = {}
        self.set(TYPE_RULE, self._infer)
        self.set(ELEMENTWISE, True)
        if evaluate is not None:
            self.set(EVALUATE, lambda call, args: np.asarray(evaluate(*args), call.dtype.numpy))
        if vectorizable is not None:
            self.set(VECTORIZABLE, lambda dtype: dtype.kind in vectorizable)
        if libm is not None:
            self.set(LIBM, libm)
        if adjoint is not None:
            self.set(ADJOINT, lambda call, grad: _several(adjoint(grad, call, *call.args)))

    def __call__(self, *operands: ExprLike) -> Call:
        """Builds a call."""
        return Call(self, as_operands(*operands))

    def _infer(self, call: Call) -> Type:
        args = call.args
        # Most calls are of two operands of one scalar type, which has been met before.
        if len(args) == self._arity == 2:
            first, second = args[0].type, args[1].type
            if (
                type(first) is ScalarType
                and type(second) is ScalarType
                and first.dtype is second.dtype
                and first.lanes == second.lanes
            ):
                if (key := (first.dtype, first.lanes)) not in self._scalar_results:
                    self._scalar_results[key] = self._checked_type(args)
                return self._scalar_results[key]
        return self._checked_type(args)

    def _checked_type(self, args: Sequence[Expr]) -> Type:
        check_arity(args, self._arity)
        dtype = common_dtype(args)
        if dtype.kind not in self._kinds:
            kinds = " or ".join(str(kind.name).lower() for kind in self._accepts)
            raise DTypeError(f"expected a {kinds} dtype, got {dtype}", dtype.name)
        return broadcast_type(args, self._result or dtype)


def _several(gradients: Expr | tuple[Expr | None, ...] | None) -> tuple[Expr | None, ...]:
    return gradients if isinstance(gradients, tuple) else (gradients,)


def check_arity(args: Sequence[object], expected: int) -> None:
    """Raises unless there are `expected` arguments."""
    if len(args) != expected:
        noun = "argument" if expected == 1 else "arguments"
        raise IRError(f"expected {expected} {noun}, got {len(args)}")


def common_dtype(args: Sequence[Expr]) -> DType:
    """The dtype that all of `args` must have."""
    dtype = args[0].dtype
    for arg in args:
        if arg.dtype is not dtype:
            message = f"expected operands of one dtype, got {dtype} and {arg.dtype}"
            raise DTypeError(message, dtype.name, arg.dtype.name)
    return dtype


@functools.cache
def _scalar_type(dtype: DType, lanes: int) -> ScalarType:
    return INDEX if dtype is INDEX.dtype and lanes == 1 else ScalarType(dtype, lanes)


def broadcast_type(args: Sequence[Expr], dtype: DType) -> Type:
    """The type of an elementwise result. Scalars mix with vectors or with tensors."""
    lanes, shapes = 1, []
    for arg in args:
        type_ = arg.type
        if isinstance(type_, TensorType):
            shapes.append(type_.shape)
        elif not isinstance(type_, ScalarType):
            raise IRError(f"expected a scalar, vector or tensor, got {show(type_)}")
        elif type_.lanes != 1:
            if lanes not in (1, type_.lanes):
                raise IRError(f"got vectors of {lanes} and of {type_.lanes} lanes")
            lanes = type_.lanes
    if not shapes:
        return _scalar_type(dtype, lanes)
    if lanes != 1:
        raise IRError("got both a vector and a tensor")
    return TensorType(dtype, broadcast_shapes(*shapes))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting, where only a size that is known to be 1 stretches."""
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and not structural_equal(size, result[axis]):
                message = f"cannot broadcast {' with '.join(map(show, shapes))}"
                if show(size) == show(result[axis]):
                    message += (
                        f": the two sizes {show(size)} are different symbols of one name. "
                        "Make one `Symbol`, and use it in both shapes"
                    )
                raise MisfitError(message)
    return tuple(result)
