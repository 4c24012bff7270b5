"""Running a graph by its operators' NumPy evaluations, with no pass and no C involved."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.arith import substitute_sizes
from ferrule.errors import UnsupportedError
from ferrule.ir import (
    EVALUATE,
    MAIN,
    Array,
    Call,
    Dim,
    Expr,
    Function,
    GlobalVar,
    Module,
    Op,
    Symbol,
    Tuple,
    TupleItem,
    Var,
    post_order,
)
from ferrule.ops.calls import sizes_passed
from ferrule.ops.machinery import narrow
from ferrule.ops.machinery.folding import value_of


def interpret(module: Module, arrays: Sequence[Array]) -> list[Array]:
    """The results of `main`. Raises `UnsupportedError` at control flow and at loop functions."""
    sizes: dict[Var, Dim] = {
        size: actual
        for param, array in zip(module[MAIN].params, arrays, strict=False)
        for size, actual in zip(param.shape, array.shape, strict=True)
        if isinstance(size, Symbol)
    }
    with np.errstate(all="ignore"):
        result = _call(module, MAIN, sizes, arrays)
    return list(map(np.asarray, result if isinstance(result, tuple) else [result]))


def _call(module: Module, name: str, sizes: Mapping[Var, Dim], arrays: Sequence[Any]) -> Any:
    function = module[name]
    if not isinstance(function, Function):
        raise UnsupportedError(f"the loop function {name!r} cannot be interpreted")
    params, body = substitute_sizes((function.params, function.body), sizes)
    values: dict[Expr, Any] = dict(zip(params, arrays, strict=True))
    for node in post_order(body, within=Expr):
        match node:
            case Tuple(items):
                values[node] = tuple(values[item] for item in items)
            case TupleItem(source, position):
                values[node] = values[source][position]
            case Call(GlobalVar(callee), args):
                given = [values[arg] for arg in args]
                own = dict(zip(sizes_passed(node, module[callee]), map(int, given), strict=False))
                values[node] = _call(module, callee, own, given[len(own) :])
            case Call(Op() as op, args) if op[EVALUATE] is not None:
                values[node] = narrow.evaluate(node, [values[arg] for arg in args])
            case Call(op):
                raise UnsupportedError(f"{op.name} has no evaluation in NumPy")
            case _ if node not in values:
                if (array := value_of(node)) is None:
                    raise UnsupportedError("a size that depends on data cannot be interpreted")
                values[node] = array
    return values[body]
