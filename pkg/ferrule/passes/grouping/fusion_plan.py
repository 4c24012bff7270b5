"""Deciding which values of a graph are stored. Each of those is one kernel's result.

All else is computed inside the kernels that need it:

- An epilogue is the elementwise work that a kernel does on a result while that is in a register.
- A producer that is read once, at one place, is computed there.
- A view costs nothing to repeat, so every reader that can take it gets a copy.
- On a microcontroller, so does each reader of widened integers, which are stored narrow.
- Layers that would pass an image too large for the cache run together, a row at a time.
"""

from __future__ import annotations

import heapq
from collections import Counter
from dataclasses import dataclass

from ferrule.arith import Analyzer, estimate, size_of
from ferrule.core import StructuralKey, structural_equal
from ferrule.ir import (
    ELEMENTWISE,
    INDEX,
    Call,
    Effect,
    Expr,
    Literal,
    TensorType,
    Var,
    buffer,
    post_order,
)
from ferrule.ir import elementwise as ew
from ferrule.kernels.convolutions.rows import RowKernel, ring_rows, shortest_band
from ferrule.kernels.operands import Operand
from ferrule.ops.machinery.attributes import (
    ACCESS,
    ELEMENT,
    EPILOGUE,
    KERNEL,
    MOVES_TO,
    REPEATS_ROWS,
    SAME_BYTES,
    VIEW,
    WIDENS,
    Access,
)
from ferrule.ops.tuned.rows import ROW_KERNEL
from ferrule.passes.analysis.dataflow import attribute, tensor_calls, uses_of
from ferrule.passes.grouping.row_chains import Step, passed_by_row
from ferrule.rewrite import PassContext
from ferrule.target.embedded import is_microcontroller

# These bound the size of a kernel's C, and the depth to which lowering it recurses.
_LONGEST_EPILOGUE = 32
_DEEPEST_PRODUCER = 24
_MOST_COPIES = 8
_MOST_PRODUCERS = 96


def has_kernel(value: Expr) -> bool:
    """Whether `value` brings its own loops."""
    return attribute(value, KERNEL) is not None


def row_kernel(value: Expr) -> RowKernel | None:
    """How to compute `value` a row at a time, if it can be."""
    return attribute(value, ROW_KERNEL)(value) if isinstance(value, Call) else None


def _is_better_passed_by_row(value: Expr, layers: tuple[Call, Call]) -> bool:
    """Whether the image between two layers should pass a row at a time.

    It must be too large for the cache, and larger than the weights that each row would reread.
    """
    image = estimate(size_of(value.shape[1:])) * value.dtype.bytes
    weights = sum(
        estimate(size_of(w.shape)) * w.dtype.bytes for layer in layers for w in layer.args[1:]
    )
    return image > max(PassContext.current().target.l2_bytes // 2, weights)


def _is_worth_bands(layer: Call, sliding: RowKernel) -> bool:
    """Whether a sliding window may have its input computed in bands of rows, which overlap.

    The image must be tall enough for the overlap to cost little, or far too large for the cache.
    """
    x = layer.args[0]
    image = estimate(size_of(x.shape[1:])) * x.dtype.bytes
    is_tall = estimate(layer.shape[1]) >= shortest_band(sliding.window)
    return is_tall or image > PassContext.current().target.l2_bytes


def _is_widened_by_each_reader(value: Expr) -> bool:
    """Whether `value` is narrow integers in more bits, on a target that lacks memory for that."""
    widens = isinstance(value, Call) and attribute(value, WIDENS)(value)
    return widens and not value.dtype.is_float and is_microcontroller(PassContext.current().target)


def is_pointwise(value: Expr) -> bool:
    """Whether any one element of `value` can be computed by an expression."""
    has_expression = attribute(value, ELEMENTWISE) or attribute(value, ELEMENT) is not None
    return has_expression and not has_kernel(value)


def stored_values(body: Expr) -> list[Call]:
    """The calls of a function's `body` whose results go to memory, in the order to run them."""
    return _Planner(body).plan()


@dataclass(frozen=True)
class _Site:
    """A place where a value is read. Reads at equal sites are of the same element.

    Attributes:
        path: The stored value, then each (call, argument) on the way that changes the position.
        repeated: Whether an element may be read several times.
        views: If the reader needs strides, the views between it and here.
    """

    path: tuple[object, ...]
    repeated: bool = False
    views: tuple[Call, ...] | None = None


class _Planner:
    def __init__(self, body: Expr) -> None:
        self._body = body
        self._calls = tensor_calls(body)
        self._order: dict[Expr, int] = {call: i for i, call in enumerate(self._calls)}
        self._uses = uses_of(body)
        self._sites: dict[Expr, list[_Site]] = {}
        self._depth: dict[Expr, int] = {}
        self._inlined: set[Expr] = set()
        self._producers = Counter[object]()
        """For each kernel, how many producers have been fused into it so far."""
        self._strided: dict[StructuralKey, bool] = {}
        """Whether each chain of views has strides. Every layer of a model asks about the same."""
        self._roots: dict[Expr, Expr] = {}
        """Maps a kernel to the last call of its epilogue, with the latest kernel first.

        A kernel whose epilogue moves elements, as a transpose does, is left out.
        """

    def plan(self) -> list[Call]:
        # Last first, so that a sum of two kernels' results goes to the one that runs second.
        for call in reversed(self._calls):
            if has_kernel(call) and attribute(call, EPILOGUE) and isinstance(call.type, TensorType):
                self._claim_epilogue(call)
        for call in reversed(self._calls):
            if call not in self._sites:
                sites = self._inline_sites(call) if is_pointwise(call) else None
                self._sites[call] = sites or [_Site((call,))]
                if sites:
                    self._inlined.add(call)
                    self._producers.update(site.path[0] for site in sites)
                    self._depth[call] = 1 + max(self._depth.get(u, 0) for u, _ in self._uses[call])
        if is_microcontroller(PassContext.current().target):
            self._chain_for_memory()
        else:
            self._chain_rows()
        return [call for call in self._calls if call not in self._inlined]

    def _chain_rows(self) -> None:
        """Joins a sliding window to the layers around it, where what they pass is too large."""
        joined: set[Expr] = set()
        for kernel, root in reversed(self._roots.items()):
            ((user, position), *others) = self._uses[root] or [(root, -1)]
            producer, consumer = row_kernel(kernel), row_kernel(user)
            if others or position != 0 or not producer or not consumer or kernel in joined:
                continue
            assert isinstance(kernel, Call)
            assert isinstance(user, Call)
            if user not in self._roots or not _is_better_passed_by_row(root, (kernel, user)):
                continue
            if producer.slides and consumer.window.is_pointwise and not consumer.slides:
                joined.add(user)
                self._inlined.add(root)
            elif consumer.slides and not producer.slides and _is_worth_bands(user, consumer):
                self._inlined.add(root)

    def _chain_for_memory(self) -> None:
        """Joins any layers that can go by rows, where the images between them set the peak."""
        stored = [call for call in self._calls if call not in self._inlined]
        position: dict[Expr, int] = {call: step for step, call in enumerate(stored)}
        last: dict[Expr, int] = {}
        for call in reversed(self._calls):
            users = (user for user, _ in self._uses[call])
            readers = (
                last[u] if u in self._inlined or attribute(u, SAME_BYTES) else position.get(u, 0)
                for u in users
            )
            last[call] = max([position.get(call, 0), *readers])
        kernels = {root: kernel for kernel, root in self._roots.items()}

        def step(root: Call) -> Step:
            if not isinstance(root.type, TensorType) or attribute(root, SAME_BYTES):
                return Step(0, last[root], None)
            size = 0 if root is self._body else estimate(size_of(root.shape)) * root.dtype.bytes
            match self._uses[root]:
                case [(user, 0)] if root in kernels and row_kernel(kernels[root]):
                    reader = row_kernel(user)
                    is_next = position.get(self._roots.get(user, root)) == position[root] + 1
                    if is_next and reader and (reader.slides or reader.window.is_pointwise):
                        row = estimate(size_of(root.shape[2:])) * root.dtype.bytes
                        return Step(size, last[root], row * ring_rows(reader.window))
            return Step(size, last[root], None)

        self._inlined.update(stored[i] for i in passed_by_row(list(map(step, stored))))

    def _claim_epilogue(self, kernel: Call) -> None:
        """Chooses the calls that `kernel` does on each element before it stores it.

        It follows the users in order, and stops at the last point where only one value is live. In
        `t = conv(x); t * sigmoid(t)`, it can stop after `conv` or the product, but not between.
        """
        frames: dict[Expr, Expr] = {kernel: kernel}
        pending: list[int] = []
        ends, newest = [kernel], kernel
        while len(frames) < _LONGEST_EPILOGUE and newest is not self._body:
            for user, _ in self._uses[newest]:
                heapq.heappush(pending, self._order.get(user, -1))
            if pending[0] < 0 or (frame := self._frame(self._calls[pending[0]], frames)) is None:
                break
            newest = self._calls[pending[0]]
            while pending and self._calls[pending[0]] is newest:
                heapq.heappop(pending)
            frames[newest] = frame
            ends += [] if pending else [newest]
        # A reader that can widen a value for itself may as well get the narrowest.
        narrowest = min(reversed(ends), key=lambda value: value.dtype.bytes)
        is_left_to_readers = self._is_read_once(ends[-1]) or _is_widened_by_each_reader(ends[-1])
        root = narrowest if is_left_to_readers else ends[-1]
        *inner, _ = members = list(frames)[: list(frames).index(root) + 1]
        self._inlined.update(inner)
        if all(frames[member] is kernel for member in members):
            self._roots[kernel] = root
        for member in members:
            self._sites[member] = [_Site((root, frames[member]))]

    def _is_read_once(self, value: Expr) -> bool:
        match self._uses[value]:
            case [(Call() as user, position)] if has_kernel(user):
                return attribute(user, ACCESS)(user, position) is Access.ONCE
            case [(Call() as user, _)] if attribute(user, ELEMENTWISE):
                return not value.dtype.is_float and structural_equal(user.shape, value.shape)
        return False

    def _frame(self, call: Call, frames: dict[Expr, Expr]) -> Expr | None:
        """The member of an epilogue whose positions `call` would share, or None if it cannot join.

        That is the kernel, or the latest view before `call`. A view that joins is its own frame.
        """
        if call in self._sites or not is_pointwise(call):
            return None
        if not attribute(call, ELEMENTWISE):
            return call if attribute(call, MOVES_TO)(call) else None
        first, *rest = inside = [arg for arg in call.args if arg in frames]
        aligned = all(structural_equal(arg.shape, call.shape) for arg in inside)
        return frames[first] if aligned and all(frames[a] is frames[first] for a in rest) else None

    def _inline_sites(self, call: Call) -> list[_Site] | None:
        sites: dict[_Site, None] = {}
        for user, position in self._uses[call]:
            found = self._sites_through(user, position, call)
            if found is None or self._depth.get(user, 0) >= _DEEPEST_PRODUCER:
                return None
            sites.update(dict.fromkeys(found))
        if any(self._producers[site.path[0]] >= _MOST_PRODUCERS for site in sites):
            return None
        is_view = attribute(call, VIEW)
        if any(
            s.views is not None and not (is_view and self._is_strided(call, s.views)) for s in sites
        ):
            return None
        from_nothing = not any(arg.shape for arg in call.args) and not attribute(call, ELEMENTWISE)
        is_free = is_view or from_nothing or _is_widened_by_each_reader(call)
        if is_free and call.effect is Effect.PURE:
            return list(sites) if len(sites) <= _MOST_COPIES else None
        if len(sites) != 1:
            return None
        (site,) = sites
        return [site] if not site.repeated or attribute(call, REPEATS_ROWS)(call) else None

    def _sites_through(self, user: Expr, position: int, value: Expr) -> list[_Site] | None:
        if has_kernel(user):
            assert isinstance(user, Call)
            access = attribute(user, ACCESS)(user, position)
            views = () if access is Access.STRIDED else None
            return None if access is Access.STORED else [_Site((user, position), views=views)]
        if not is_pointwise(user):
            return None
        assert isinstance(user, Call)
        if attribute(user, SAME_BYTES) and _is_divided_along_rows(value, user):
            return None
        stretched = estimate(size_of(user.shape)) > estimate(size_of(value.shape))
        aligned = attribute(user, ELEMENTWISE) and structural_equal(user.shape, value.shape)
        return [
            _Site(
                site.path if aligned else (*site.path, user, position),
                site.repeated or stretched,
                None if site.views is None else (user, *site.views),
            )
            for site in self._sites[user]
        ]

    def _is_strided(self, first: Call, later: tuple[Call, ...]) -> bool:
        views = (first, *later)
        key = StructuralKey((first.args[0].type, *((view.op, view.attrs) for view in views)))
        if key not in self._strided:
            self._strided[key] = _read_through(*views).strides is not None
        return self._strided[key]


def _is_divided_along_rows(view: Expr, reshape: Call) -> bool:
    """Whether each element of a reshaped view would take a division by an open size to find.

    `x[:, 1:].reshape(-1)` is an example. It is far quicker to copy the view by rows, since a
    reshape of what is stored is free.
    """
    if not (isinstance(view, Call) and attribute(view, VIEW) and view.shape and reshape.shape):
        return False
    old, new = view.shape[-1], reshape.shape[-1]
    if structural_equal(old, new) or (isinstance(old, int) and isinstance(new, int)):
        return False
    analyzer, at = Analyzer(), tuple(Var("i", INDEX) for _ in reshape.shape)
    for position, size in zip(at, reshape.shape, strict=True):
        analyzer.bind(position, 0, size - 1)
    for node in post_order(analyzer.simplify(_read_through(view, reshape)[at]), within=Expr):
        match node:
            case Call(ew.floor_divide | ew.modulo, (offset, divisor)):
                if not isinstance(divisor, Literal) and at[-1] in post_order(offset, within=Expr):
                    return True
    return False


def _read_through(first: Call, *later: Call) -> Operand:
    """The result of a chain of views, if the source of the first is stored."""
    source = first.args[0]
    operand = Operand.of(buffer("source", source.dtype, source.shape))
    for view in (first, *later):
        operand = indexed(view, [operand])
    return operand


def indexed(call: Call, operands: list[Operand]) -> Operand:
    """The result of a call that has an index expression."""
    element = attribute(call, ELEMENT)
    assert element is not None
    return Operand(TensorType(call.dtype, call.shape), lambda at: element(call, at, operands))
