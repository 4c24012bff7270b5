"""Turning the two converted branches of an If into one call, or into the one that must be taken."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.arith import larger
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.containers.layouts import Layout, laid_out, rebuilt
from ferrule.frontend.onnx.building.containers.values import Value, mapped
from ferrule.frontend.onnx.building.frames import frame
from ferrule.frontend.onnx.building.late_sizes import late_sizes
from ferrule.frontend.onnx.building.outlining import Trace, outliner
from ferrule.frontend.onnx.building.refusals import Interruption
from ferrule.frontend.onnx.building.symbolic import evaluated
from ferrule.frontend.onnx.building.ties import resolved, ties
from ferrule.ir import (
    Call,
    Check,
    Dim,
    Expr,
    Symbol,
    TensorType,
    TupleType,
    as_expr,
    boolean,
    unpack,
)
from ferrule.ops.checks import Checked
from ferrule.ops.control import Branches, branch
from ferrule.ops.creation import Scalars


class UnevenRanksError(Interruption):
    """An If has no results yet, as its branches give different ranks. See `forks`."""

    def __init__(self, condition: Expr, *branches: Trace) -> None:
        self.condition, self.branches = condition, branches


def results_of(call: Call, defines: Sequence[Symbol]) -> list[Expr]:
    """The results of a branch or a loop, which gives values to `defines`."""
    if defines:
        frame().definitions.append(call)
    return list(unpack(call))


def either(condition: Expr, then: Trace, otherwise: Trace) -> list[Value]:
    """The results of whichever branch a run takes. Tensors must have the same ranks."""
    check_dtypes(then, otherwise)
    layouts = [
        Layout.of(a, then.is_inner).joined(Layout.of(b, otherwise.is_inner))
        for a, b in zip(then.values, otherwise.values, strict=True)
    ]
    defines: list[Symbol] = []

    def as_tensors(traced: Trace) -> list[Expr]:
        with traced.continued():
            tensors = list(map(evaluated, laid_out(layouts, traced.values)))
        traced.values = [*tensors]
        return tensors

    def joined(a: Dim, b: Dim) -> Dim:
        for size in (*resolved((a,), then.frame), *resolved((b,), otherwise.frame)):
            is_outer = not (then.is_inner(size) or otherwise.is_inner(size))
            if is_outer and then.are_equal(a, size) and otherwise.are_equal(b, size):
                return size
        defines.append(late_sizes().symbol("size", high=larger(a, b)))
        return defines[-1]

    types = tuple(
        TensorType(a.dtype, tuple(map(joined, a.shape, b.shape)))
        for a, b in zip(as_tensors(then), as_tensors(otherwise), strict=True)
    )
    (first, second), sizes, captures = outliner().outline({"then": then, "otherwise": otherwise})
    attrs = Branches(tuple(defines), first, second, TupleType(types))
    return rebuilt(
        layouts, results_of(Call(branch, (*sizes, condition, *captures), attrs), defines)
    )


def check_dtypes(then: Trace, otherwise: Trace) -> None:
    """Raises unless the two branches give results of the same dtypes."""
    if [y.dtype for y in then.values] != [y.dtype for y in otherwise.values]:
        raise ModelError("its branches must give the same number of outputs, of the same dtypes")


def on_sizes(condition: Expr) -> Expr | None:
    """The condition as a scalar expression, if it follows from open sizes alone."""
    match evaluated(condition):
        case Call(attrs=Scalars((value,))):
            return as_expr(value, boolean)
    return None


def assuming(condition: Expr, taken: Trace, message: str) -> list[Value]:
    """The results of a branch, as part of the current function. A run checks `condition`."""
    own, inner, results = frame(), taken.frame, list(taken.values)
    if (holds := on_sizes(condition)) is None:
        results = [mapped(y, lambda x: Checked(message)(x, condition)) for y in results]
    else:
        own.checks.append(Check(holds, message))
    own.definitions += inner.definitions
    own.checks += inner.checks
    own.read |= inner.read
    own.presumed |= inner.presumed
    for key, low in inner.least.items():
        own.raise_least(key, low)
    for second, first in inner.tie_checks:
        ties().make({second: first})
    return results
