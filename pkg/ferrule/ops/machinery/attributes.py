"""The operator attributes that say how a call is checked, laid out, fused and lowered."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence

from ferrule.ir import Attribute, Call, Dim, Expr, Shape, Symbol
from ferrule.ir import elementwise as ew
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.target import Target


class Access(enum.Enum):
    """What a kernel needs of an operand, and so what may be fused into it."""

    STORED = enum.auto()
    """A dense buffer."""
    STRIDED = enum.auto()
    """Elements at regular addresses: a buffer, or a view of one."""
    ONCE = enum.auto()
    """Anything, even a computed value, since each element is read exactly once."""


REQUIRES: Attribute[Callable[[Call], Iterable[tuple[Expr | bool, str]]]] = Attribute(
    "requirement", lambda _: ()
)
"""Conditions on open sizes that only a run can check, each with the message for its failure."""

FLOPS: Attribute[Callable[[Call], Dim] | None] = Attribute("arithmetic count", None)
"""The additions and multiplications in the call's definition, if more than one an element."""

LABEL: Attribute[Callable[[Call], str]] = Attribute("label", lambda call: call.op.name)
"""What a kernel's name says of the call."""

ROLES: Attribute[Mapping[int, str]] = Attribute("roles of constants", {})
"""By position, what the C calls a constant argument that is not a weight."""

DEFINES: Attribute[Callable[[Call], tuple[Symbol, ...]]] = Attribute("defined sizes", lambda _: ())
"""The symbols that have a value only once the call has run."""

CONTROL: Attribute[bool] = Attribute("control flag", default=False)
"""Whether the call directs a graph's run, and so is never part of a kernel."""

DECOMPOSE: Attribute[Callable[[Call], Expr | None] | None] = Attribute("decomposition", None)
"""The call in simpler operators. A composite stays whole until backends have seen it."""

SPELL_OUT: Attribute[Callable[[Call], Expr] | None] = Attribute("arithmetic form", None)
"""Like `DECOMPOSE`, for a call that stays whole until kernels have been selected."""

WIDENS: Attribute[Callable[[Call], bool]] = Attribute("widening test", lambda _: False)
"""Whether the result is its first argument's values in more bits, and so is better not stored."""

READS_NARROW: Attribute[int | None] = Attribute("narrow operand", None)
"""The position of the argument that a kernel can read as a narrow weight, and widen by itself."""

PREFERS_LAYOUT: Attribute[Callable[[Call], tuple[int, ...] | None]] = Attribute(
    "preferred layout", lambda _: None
)
"""The transposition under which the call would be faster."""

TRANSPOSED: Attribute[Callable[[Call, tuple[int, ...]], Expr | None] | None] = Attribute(
    "transposed form", None
)
"""`transpose(call, perm)`, with the transposition moved onto the arguments."""

IMPLEMENT: Attribute[Callable[[Call, Target], Expr | None] | None] = Attribute(
    "implementation", None
)
"""The call in operators that have tuned kernels on a target, or None to use its own lowering."""

ELEMENT: Attribute[Callable[[Call, Shape, Sequence[Operand]], Expr] | None] = Attribute(
    "index expression", None
)
"""The result's element at a position. Such a call fuses into the kernel that reads it."""

VIEW: Attribute[bool] = Attribute("view flag", default=False)
"""Whether the index expression only picks an element of the first argument, by position alone."""

REPEATS_ROWS: Attribute[Callable[[Call], bool]] = Attribute("enlarging test", lambda _: False)
"""Whether the call enlarges its first argument by repeating whole rows, as a nearest Resize does.

Reading through it is then as quick as reading a stored copy.
"""

SAME_BYTES: Attribute[bool] = Attribute("aliasing flag", default=False)
"""Whether the result has the first argument's bytes in order, and so can share its buffer."""

MOVES_TO: Attribute[Callable[[Call], Callable[[Shape], Shape] | None]] = Attribute(
    "scatter rule", lambda _: None
)
"""For a view that keeps every element and every row whole: where each element goes.

Such a call can be part of an epilogue.
"""

KERNEL: Attribute[
    Callable[[Call, KernelBuilder, Sequence[Result], Sequence[Operand]], None] | None
] = Attribute("kernel", None)
"""Emits the loops that write each result."""

ACCESS: Attribute[Callable[[Call, int], Access]] = Attribute("access", lambda *_: Access.STORED)
"""How the kernel reads the argument at a position."""

EPILOGUE: Attribute[bool] = Attribute("epilogue flag", default=True)
"""Whether elementwise work on the kernel's result is best done as the kernel writes it."""

LOWERING: Attribute[Callable[[Call, Target], Expr | None] | None] = Attribute("lowering", None)
"""A scalar or vector call in terms of ones that C can spell, or None if it is one already."""

for _op in (ew.add, ew.subtract):
    _op.set(ROLES, {0: "bias", 1: "bias"})
ew.multiply.set(ROLES, {0: "scale", 1: "scale"})
ew.divide.set(ROLES, {1: "scale"})
ew.fma.set(ROLES, {1: "scale", 2: "bias"})
