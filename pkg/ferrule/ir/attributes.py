"""The operator attributes that mean the same at both levels."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from ferrule.ir.dtypes import Array, DType
from ferrule.ir.registry import Attribute
from ferrule.ir.types import Type

if TYPE_CHECKING:
    from ferrule.ir.expr import Call, Expr


class Effect(enum.IntEnum):
    """What a call may do besides computing its result, from least to most."""

    PURE = 0
    """May be dropped, merged with an equal call, or evaluated at compile time."""
    READS_STATE = 1
    """May be dropped when its result is unused, but not merged."""
    WRITES_STATE = 2
    """Is neither dropped nor merged."""
    OPAQUE = 3
    """May do anything."""


TypeRule: TypeAlias = "Callable[[Call], Type]"
Evaluation: TypeAlias = "Callable[[Call, Sequence[Array]], Array | tuple[Array, ...]]"
Adjoint: TypeAlias = "Callable[[Call, Expr], Sequence[Expr | None]]"

TYPE_RULE: Attribute[TypeRule | None] = Attribute("type rule", None)
"""The type of a call's result. Raises `IRError` for arguments that the operator doesn't take."""

EFFECT: Attribute[Effect] = Attribute("effect", Effect.PURE)
"""What a call may do besides computing its result, and so whether it can be dropped or merged."""

EVALUATE: Attribute[Evaluation | None] = Attribute("evaluation", None)
"""The result in NumPy, given the call and its arguments' values. Constants are folded with it."""

ELEMENTWISE: Attribute[bool] = Attribute("elementwise flag", default=False)
"""Whether the operator is a function of scalars, and so applies to vectors and tensors too."""

VECTORIZABLE: Attribute[Callable[[DType], bool]] = Attribute("vectorizable flag", lambda _: False)
"""Whether the call may be given vectors of a dtype. If not, it is run lane by lane."""

LIBM: Attribute[str | None] = Attribute("libm function", None)
"""The function of <math.h> that computes the operator on doubles."""

ADJOINT: Attribute[Adjoint | None] = Attribute("adjoint", None)
"""The gradient for each argument, or None where there is none, given that of the result.

A gradient may have the shape that its argument was broadcast to.
"""
