"""A bound on the stack that a run takes, once a compiler has optimised its code."""

from __future__ import annotations

import math

from ferrule.arith import estimate
from ferrule.codegen.interface import Interface
from ferrule.codegen.linkage import Linkage
from ferrule.ir import (
    MAIN,
    Allocate,
    For,
    GlobalVar,
    Let,
    Node,
    ScalarType,
    Storage,
    Type,
    post_order,
)

_WORD = 8
_FRAME = 256
"""The bytes allowed for saved registers, alignment, and the frame of a parallel loop's task."""
_LEAVES = 512
"""The bytes allowed for the entry point, and for a function of libm or libc."""
_SPILLS = 2
"""The margin for spilled registers, since unrolling keeps several copies of a value alive."""


def stack_bytes(linkage: Linkage, interface: Interface) -> int:
    """A bound on the stack: the deepest chain of calls, with a slot for every variable."""
    needs: dict[str, int] = {}
    for name, routine in linkage.routines.items():
        function = routine.function
        nodes = post_order(function.body)
        own = _WORD * len(function.symbols + function.params) + sum(map(_defined_bytes, nodes))
        callees = (needs[node.name] for node in nodes if isinstance(node, GlobalVar))
        frames = 1 + (routine.parts.depth if routine.parts else 0)
        needs[name] = frames * _FRAME + _SPILLS * own + max(callees, default=0)
    # A typed function gathers sizes and tensors in arrays, and a step also holds a plan.
    arrays = len(interface.symbols + interface.spares)
    arrays += len(interface.inputs) + sum(2 + len(port.shape) for port in interface.outputs)
    return needs[MAIN] + _WORD * arrays + _LEAVES


def _defined_bytes(node: Node) -> int:
    match node:
        case Let(var) | For(var):
            return _bytes(var.type)
        case Allocate(buffer, Storage.STACK):
            return _bytes(buffer.type.element) * math.prod(map(estimate, buffer.shape))
    return 0


def _bytes(type_: Type) -> int:
    return type_.lanes * max(type_.dtype.bytes, 4) if isinstance(type_, ScalarType) else _WORD
