"""Gathering what a function needs of its open sizes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ferrule.arith import Analyzer, simplify
from ferrule.core import StructuralKey, structural_equal
from ferrule.ir import (
    INDEX,
    Call,
    Check,
    Dim,
    Expr,
    Function,
    Module,
    as_expr,
    show,
    unpack,
)
from ferrule.ir import elementwise as ew
from ferrule.ops.machinery.attributes import REQUIRES
from ferrule.passes.analysis.dataflow import attribute, tensor_calls
from ferrule.passes.graph.size_limits import size_limits


def collect_requirements(module: Module) -> Module:
    """Records each condition that an operator puts on open sizes, and that can't be proved.

    A run checks them before anything else, so later passes may assume them, and may drop the
    calls that they came from. The first keep sizes small enough for the others not to overflow.
    """

    def collect(function: Function) -> Function:
        analyzer, calls = Analyzer(), tensor_calls(function.body)

        def unproved(needs: Iterable[tuple[Expr | bool, str]], call: Call) -> Iterator[Check]:
            for needed, message in needs:
                if not analyzer.can_prove(condition := analyzer.simplify(as_expr(needed))):
                    yield Check(condition, message, span=call.span)

        needs = [c for call in calls for c in unproved(attribute(call, REQUIRES)(call), call)]
        signs = [check for call in calls for check in unproved(_signs(call), call)]
        # Where a condition comes twice, an operator's message says the most.
        checks = _by_condition(size_limits(function, calls)) | _by_condition(function.requires)
        checks |= _by_condition(needs)
        requires = tuple(_by_condition((*checks.values(), *signs)).values())
        unchanged = structural_equal(requires, function.requires)
        return function if unchanged else function.replace(requires=requires)

    return module.map(Function, collect)


def _by_condition(checks: Iterable[Check]) -> dict[StructuralKey, Check]:
    """The first check of each condition."""
    first: dict[StructuralKey, Check] = {}
    for check in checks:
        first.setdefault(StructuralKey(_normal_form(check.condition)), check)
    return first


def _normal_form(condition: Expr) -> Dim:
    """The same value for `2 <= n` and `0 <= n - 2`."""
    match condition:
        case Call(ew.less_equal, (low, high)) if low.type is INDEX:
            return simplify(high - low)
    return condition


def _signs(call: Call) -> Iterator[tuple[Expr, str]]:
    for size in (size for result in unpack(call) for size in result.shape):
        if isinstance(size, Expr):
            yield size >= 0, f"the size {show(size)} is negative"
