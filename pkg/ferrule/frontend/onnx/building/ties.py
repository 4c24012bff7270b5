"""Sizes that are all but sure to be equal, which are made so only where a node relies on it.

Two kinds qualify. Input axes that share a name start as different symbols, since files often
misname them. And a size that Reshape is given is nearly always itself, but copies an axis if it is
0. Once a node needs such an equality, the run checks it, and one size replaces the other.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import TypeVar

from ferrule.arith import substitute_sizes
from ferrule.core import structural_equal
from ferrule.frontend.onnx.building.ambient import Ambient
from ferrule.frontend.onnx.building.derived_sizes import named
from ferrule.frontend.onnx.building.facts import are_equal, holds
from ferrule.frontend.onnx.building.frames import Frame, frame
from ferrule.ir import Call, Check, Dim, Expr, Node, Symbol, as_expr, post_order, transform, where
from ferrule.ir import elementwise as ew
from ferrule.ir.sizes import DerivedSize
from ferrule.ops import Broadcast, Reshape, Slice
from ferrule.ops.creation import Scalars
from ferrule.ops.machinery.attributes import REQUIRES
from ferrule.ops.views import Restate, restate
from ferrule.passes.analysis.dataflow import attribute
from ferrule.runtime.inputs import UNTYING

T = TypeVar("T", bound="Node | tuple[object, ...]")

Loose = dict[Symbol | DerivedSize, Expr]
"""Sizes that could be tied, each with what it would then be."""


class Ties:
    """The equalities that one model may rely on.

    Args:
        axes: The inputs' symbols in order, each with a description of its axis.
    """

    def __init__(self, axes: Mapping[Symbol, str]) -> None:
        self._axes = axes
        self._order = {symbol: position for position, symbol in enumerate(axes)}
        self._has_namesakes = len({symbol.name for symbol in axes}) < len(axes)
        self._exceptions: dict[str, str] = {}

    def usually(self, usual: Dim, unless: Expr, then: Dim, message: str) -> Dim:
        """The size that is `usual`, unless a condition holds, and then is `then`.

        A later tie may rule the exception out. A run that meets it then fails with `message`.
        """
        size = named(where(unless, as_expr(then), as_expr(usual)))
        if isinstance(size, DerivedSize):
            self._exceptions.setdefault(size.name, message)
        return resolved((size,))[0]

    def loose(self, root: object) -> Loose:
        """The ties that could be made among the sizes in `root`."""
        if not (self._has_namesakes or self._exceptions):
            return {}
        nodes, first = post_order(root), dict[str, Symbol]()
        found = _usual_values(nodes, self._exceptions)
        symbols = (node for node in nodes if isinstance(node, Symbol) and node in self._order)
        for symbol in sorted(symbols, key=self._order.__getitem__):
            if first.setdefault(symbol.name, symbol) is not symbol:
                found[symbol] = first[symbol.name]
        return found

    def rely_on(
        self, root: T, suffices: Callable[[T], bool], among: Container[str] | None = None
    ) -> None:
        """Makes the fewest ties under which `suffices(root)` holds, if any ties would do.

        `among` has the names of the only sizes that may be tied.
        """
        loose = self.loose(root)
        if among is not None:
            loose = {size: value for size, value in loose.items() if size.name in among}
        if not loose or suffices(root) or not suffices(_replaced(root, loose)):
            return
        for size in list(loose):
            fewer = {other: value for other, value in loose.items() if other is not size}
            if fewer and suffices(_replaced(root, fewer)):
                loose = fewer
        self.make(loose)

    def equate(self, a: Dim, b: Dim) -> bool:
        """Whether two sizes are equal, once any ties that make them so have been made."""
        self.rely_on(resolved((a, b)), lambda pair: are_equal(*pair))
        return are_equal(*resolved((a, b)))

    def meet_requirements(self, calls: Sequence[Call], among: Loose) -> None:
        """Makes whichever of the ties `among` are needed to prove what `calls` require.

        A requirement on a size that is new to these calls is tried again if that is tied later.
        """
        names = {size.name for size in among}
        for call in calls:
            for given, _ in attribute(call, REQUIRES)(call):
                self.rely_on(condition := resolved(as_expr(given)), holds, names)
                for size in _usual_values(post_order(condition), self._exceptions):
                    if size.name not in names:
                        frame().waiting.setdefault(size.name, []).append((condition, names))

    def make(self, loose: Loose) -> None:
        """Ties sizes for the rest of the current function."""
        for size, value in loose.items():
            if isinstance(size, DerivedSize):
                frame().presumed.add(size.name)
                message = self._exceptions[size.name]
                frame().checks.append(Check(ew.equal(size.definition, value), message))
            else:
                assert isinstance(value, Symbol)
                self._join(size, value)
        for size in loose:
            for condition, names in frame().waiting.pop(size.name, ()):
                self.rely_on(resolved(condition), holds, names)

    def _join(self, a: Symbol, b: Symbol) -> None:
        own = frame()
        first, second = sorted(
            (own.tied.get(a, a), own.tied.get(b, b)), key=self._order.__getitem__
        )
        if first is second:
            return
        own.tied = {size: first if to is second else to for size, to in own.tied.items()}
        own.tied[second] = first
        own.raise_least(first, own.least.get(second, 0))
        places = f"{self._axes[first]} and on {self._axes[second]}"
        message = f"dimension {first.name!r} must be the same on {places}. {UNTYING}"
        own.tie_checks[second, first] = Check(ew.equal(first, second), message)


ties = Ambient[Ties]("ties")


def _usual_values(nodes: Sequence[Node], names: Container[str]) -> Loose:
    """The usual value of each derived size that `Ties.usually` made and that has one of `names`."""
    found = Loose()
    for size in (n for n in nodes if isinstance(n, DerivedSize) and n.name in names):
        match size.definition:
            case Call(ew.select, (_, _, usual)):
                found[size] = usual
    return found


def _replaced(root: T, loose: Loose) -> T:
    sizes = {size: value for size, value in loose.items() if isinstance(size, Symbol)}
    done: dict[Expr, Dim] = dict(sizes.items())
    for size, value in loose.items():
        if size not in sizes:
            done[size] = substitute_sizes(value, done)
    return substitute_sizes(root, done)


def resolved(root: T, within: Frame | None = None) -> T:
    """`root` with each size that has been tied replaced. The same object if it has none."""
    own = within or frame()
    if not (own.tied or own.presumed):
        return root
    nodes = post_order(root)
    made = _usual_values(nodes, own.presumed)
    made.update((n, own.tied[n]) for n in nodes if isinstance(n, Symbol) and n in own.tied)
    return _replaced(root, made) if made else root


def with_resolved_sizes(value: Expr) -> Expr:
    """A tensor from before some ties were made, as the nodes after them are to see it."""
    if isinstance(value, Call) and isinstance(value.attrs, Scalars):
        return resolved(value)
    shape = resolved(value.shape)
    return value if shape is value.shape else restate(value, shape)


def throughout(root: T, within: Frame) -> T:
    """Applies a finished function's ties to all of it, and drops views that then change nothing."""

    def visit(_: Expr, node: Expr) -> Expr:
        match node:
            case Call(args=(x,), attrs=Restate() | Reshape() | Broadcast()):
                return x if structural_equal(x.type, node.type) else node
            case Call(args=(x,), attrs=Slice(_, steps)) if set(steps) == {1}:
                return x if structural_equal(x.type, node.type) else node
        return node

    tied = resolved(root, within)
    return root if tied is root else transform(tied, visit, within=Expr)
