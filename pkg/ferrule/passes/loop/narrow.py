"""Turning the dtypes that C lacks into unsigned integers that hold their bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule.core import map_children
from ferrule.ir import (
    MAIN,
    Address,
    AllocateConst,
    Buffer,
    Call,
    Expr,
    Literal,
    LoopFunction,
    Module,
    Node,
    ScalarType,
    as_expr,
    cast,
    literal,
    located_at,
    post_order,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import LANE_MAX, LANE_SUM
from ferrule.kernels.functions.narrow import decode, encode
from ferrule.ops.machinery.narrow import computes_narrow, is_narrow

_NAME_A_DTYPE = (ScalarType, ew.To)


def store_narrow_as_bits(module: Module) -> Module:
    """Leaves no narrow scalar or vector. Arithmetic decodes its operands and encodes its result.

    The buffers that a user can see, which are `main`'s and the constants, keep their declared
    dtype. All that reads or writes them goes through a view of their storage.
    """
    return module.with_functions(
        {
            name: _lower(function, is_main=name == MAIN)
            if isinstance(function, LoopFunction)
            else function
            for name, function in module.definitions
        }
    )


def _lower(function: LoopFunction, *, is_main: bool) -> LoopFunction:
    nodes = post_order(function)
    if not any(isinstance(node, _NAME_A_DTYPE) and node.dtype.is_narrow for node in nodes):
        return function
    visible = {node.buffer for node in nodes if isinstance(node, AllocateConst)}
    visible.update(param for param in function.params if is_main and isinstance(param, Buffer))
    # Not by `transform`, which would rebuild, and so reject, a float's call over integers.
    done: dict[Node, Any] = {}
    for node in nodes:
        match node:
            case ScalarType(dtype) if dtype.is_narrow:
                done[node] = node.replace(dtype=dtype.storage)
            case Literal(value) if node.dtype.is_narrow:
                storage = node.dtype.storage
                code = np.array(value, node.dtype.numpy).view(storage.numpy)
                done[node] = literal(code.item(), storage)
            case Buffer() if node in visible and node.dtype.is_narrow:
                done[node] = Address(node, as_expr(0), done[node.type])
            case AllocateConst():
                done[node] = node.replace(body=done[node.body])
            case LoopFunction() if is_main:
                done[node] = node.replace(body=done[node.body])
            case Call() if _reads_or_makes_values(node):
                with located_at(node.span):
                    done[node] = _on_codes(node, tuple(done[arg] for arg in node.args))
            case _:
                done[node] = map_children(node, done.__getitem__)
    lowered: LoopFunction = done[function]
    return lowered


def _reads_or_makes_values(call: Call) -> bool:
    """Whether the call involves a narrow dtype, and can't just pass its codes along."""
    if call.op in (ew.convert, ew.reinterpret, LANE_SUM, LANE_MAX):
        return is_narrow(call) or is_narrow(call.args[0])
    return computes_narrow(call)


def _on_codes(call: Call, args: tuple[Expr, ...]) -> Expr:
    if call.op is ew.reinterpret:
        return ew.bitcast(args[0], call.dtype.storage)
    values = tuple(
        decode(new, old.dtype) if is_narrow(old) else new
        for old, new in zip(call.args, args, strict=True)
    )
    result = values[0] if call.op is ew.convert else call.replace(args=values)
    return encode(result, call.dtype) if is_narrow(call) else cast(result, call.dtype)
