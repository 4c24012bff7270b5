"""Converters of recurrent layers: one product for all the inputs, and then a loop over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.loops import loop_of
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.symbolic import evaluated
from ferrule.frontend.onnx.building.tensors import (
    along,
    clamp,
    fixed,
    flipped,
    item,
    number,
    stack,
    swapped,
)
from ferrule.ir import Expr, cast, i64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ops.checks import Checked
from ferrule.ops.indexing import Gather

Floats: TypeAlias = tuple[float, ...]
Activation: TypeAlias = Callable[[Expr], Expr]
Inputs: TypeAlias = tuple[Expr, Expr, Expr, Expr | None, Expr | None]
"""The sequence, its weights, those of the hidden state, the biases and the lengths."""
Multiply: TypeAlias = Callable[[Expr, Expr, int], Expr]
"""Takes rows, one direction's weights and the number of that direction, and gives the product."""

_ACTIVATIONS: dict[str, tuple[Floats, Callable[..., Expr]]] = {
    "relu": ((), ops.relu),
    "tanh": ((), ew.tanh),
    "sigmoid": ((), ops.sigmoid),
    "softsign": ((), lambda x: x / (1 + ew.absolute(x))),
    "softplus": ((), lambda x: ew.maximum(x, 0) + ew.log1p(ew.exp(-ew.absolute(x)))),
    "leakyrelu": ((0.01,), lambda x, alpha: where(x < 0, x * alpha, x)),
    "thresholdedrelu": ((1,), lambda x, alpha: where(x > alpha, x, 0)),
    "elu": ((1,), lambda x, alpha: where(x < 0, ew.expm1(x) * alpha, x)),
    "affine": ((1, 0), lambda x, alpha, beta: x * alpha + beta),
    "scaledtanh": ((1, 1), lambda x, alpha, beta: ew.tanh(x * beta) * alpha),
    "hardsigmoid": ((0.2, 0.5), lambda x, alpha, beta: clamp(x * alpha + beta, 0, 1)),
}
"""Each with the defaults of the coefficients that it takes."""


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[Activation]:
    coefficients = iter(alphas), iter(betas)

    def bound(name: str) -> Activation:
        defaults, function = _ACTIVATIONS[one_of("an activation", name.lower(), *_ACTIVATIONS)]
        own = [next(given, default) for given, default in zip(coefficients, defaults, strict=False)]
        return lambda x: function(x, *own)

    return list(map(bound, names))


def _multiply(x: Expr, weight: Expr, _: int) -> Expr:
    return ops.matmul(x, weight)


@dataclass(frozen=True)
class _Direction:
    """What one direction's cell computes with."""

    number: int
    hidden: int
    recurrence: Expr
    bias: Expr
    activations: Sequence[Activation]
    clip: float | None

    def gate(self, gates: Expr, first: int, count: int = 1) -> Expr:
        """Some of the gates that lie side by side on the last axis."""
        return ops.slice_axis(gates, -1, first * self.hidden, count * self.hidden)

    def activate(self, which: int, x: Expr) -> Expr:
        return self.activations[which](x if self.clip is None else clamp(x, -self.clip, self.clip))


Cell: TypeAlias = Callable[..., Sequence[Expr]]
"""Takes a `_Direction`, the input's share of the gates and the states, and gives the next."""


@dataclass(frozen=True)
class Layer:
    """The attributes that all three layers have, and their products of the input and the state."""

    activations: Sequence[str]
    alphas: Floats
    betas: Floats
    clip: float | None
    direction: str
    hidden: int | None
    layout: int
    products: tuple[Multiply, Multiply] = (_multiply, _multiply)

    def run(
        self,
        cell: Cell,
        kind: tuple[int, Sequence[str]],
        inputs: Inputs,
        initial: Sequence[Expr | None],
    ) -> list[Expr]:
        """All the hidden states, and then the last of each state."""
        (gates, defaults), (x, w, r, bias, lengths) = kind, inputs
        one_of("direction", self.direction, "forward", "reverse", "bidirectional")
        one_of("layout", self.layout, 0, 1)
        count = 2 if self.direction == "bidirectional" else 1
        if (x.rank, w.rank, r.rank) != (3, 3, 3):
            raise ModelError("its input and its weights must have rank 3")
        hidden = self.hidden or fixed(r.shape[2], "its hidden size")
        if r.shape != (count, gates * hidden, hidden) or w.shape[:2] != r.shape[:2]:
            raise ModelError(f"{show(w.shape)} and {show(r.shape)} are not weights of this layer")
        functions = _activations(self.activations or [*defaults] * count, self.alphas, self.betas)
        if len(functions) < count * len(defaults):
            raise ModelError(f"expected {count * len(defaults)} activations, got {len(functions)}")
        x = ops.move_axis(x, self.layout, 0)
        given = [None if s is None else ops.move_axis(s, self.layout, 0) for s in initial]
        shape = (count, x.shape[1], hidden)
        states = [
            ops.full(shape, 0, x.dtype) if s is None else ops.reshape(s, shape) for s in given
        ]
        sizes = (count, 2, gates * hidden)
        biases = ops.full(sizes, 0, x.dtype) if bias is None else ops.reshape(bias, sizes)
        results = []
        for d in range(count):
            outer, inner = (item(item(biases, 0, d), 0, half) for half in range(2))
            own = functions[d * len(defaults) :]
            direction = _Direction(d, hidden, swapped(item(r, 0, d)), inner, own, self.clip)
            shares = self.products[0](x, swapped(item(w, 0, d)), d) + outer
            first, backward = [item(s, 0, d) for s in states], d == 1 or self.direction == "reverse"
            results.append(_sweep(cell, direction, shares, first, lengths, backward=backward))
        outputs, *finals = zip(*results, strict=True)
        y = stack(outputs, 1)
        return [
            ops.move_axis(y, 2, 0) if self.layout else y,
            *(stack(s, self.layout) for s in finals),
        ]


def _sweep(
    cell: Cell,
    direction: _Direction,
    shares: Expr,
    states: Sequence[Expr],
    lengths: Expr | None,
    *,
    backward: bool,
) -> list[Expr]:
    """Runs a cell over every step in one direction.

    Past a sequence's length, its states stand still and its outputs are zeros.
    """
    steps, batch, _ = shares.shape
    if lengths is not None:
        lengths = ops.reshape(cast(lengths, i64), (batch,))
        fits = (lengths >= 0) & (lengths <= number(steps))
        lengths = evaluated(along(Checked("a length is out of range")(lengths, fits), 0, 2))
    shares = evaluated(shares)

    def step(taken: Expr, *old: Expr) -> list[Expr]:
        time = number(steps - 1) - taken if backward else taken
        new = cell(direction, Gather(0)(shares, time), *old)
        if lengths is None:
            return [*new, new[0]]
        inside = time < lengths
        return [
            *(where(inside, *pair) for pair in zip(new, old, strict=True)),
            where(inside, new[0], 0),
        ]

    *finals, outputs = loop_of(step, states, steps)
    finals = finals if lengths is None else [where(lengths > 0, s, 0) for s in finals]
    return [flipped(outputs, 0) if backward else outputs, *finals]


@converter("RNN", since=7, widened=True)
def rnn(
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    initial_h: Expr | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Expr]:
    def cell(d: _Direction, share: Expr, h: Expr) -> list[Expr]:
        return [d.activate(0, ops.matmul(h, d.recurrence) + d.bias + share)]

    layer = Layer(
        activations, activation_alpha, activation_beta, clip, direction, hidden_size, layout
    )
    return layer.run(cell, (1, ["tanh"]), (x, w, r, bias, lengths), [initial_h])


@converter("GRU", since=7, widened=True)
def gru(
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    initial_h: Expr | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Expr]:
    def cell(d: _Direction, share: Expr, h: Expr) -> list[Expr]:
        count = 3 if linear_before_reset else 2
        own = ops.matmul(h, d.gate(d.recurrence, 0, count)) + d.gate(d.bias, 0, count)
        update, reset = (d.activate(0, d.gate(share, g) + d.gate(own, g)) for g in range(2))
        if linear_before_reset:
            recalled = reset * d.gate(own, 2)
        else:
            recalled = ops.matmul(reset * h, d.gate(d.recurrence, 2)) + d.gate(d.bias, 2)
        return [(1 - update) * d.activate(1, d.gate(share, 2) + recalled) + update * h]

    layer = Layer(
        activations, activation_alpha, activation_beta, clip, direction, hidden_size, layout
    )
    return layer.run(cell, (3, ["sigmoid", "tanh"]), (x, w, r, bias, lengths), [initial_h])


@converter("LSTM", since=7, widened=True)
def lstm(
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    initial_h: Expr | None = None,
    initial_c: Expr | None = None,
    peepholes: Expr | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Expr]:
    layer = Layer(
        activations, activation_alpha, activation_beta, clip, direction, hidden_size, layout
    )
    inputs = (x, w, r, bias, lengths)
    return run_lstm(layer, inputs, [initial_h, initial_c], peepholes, input_forget)


def run_lstm(
    layer: Layer,
    inputs: Inputs,
    initial: Sequence[Expr | None],
    peepholes: Expr | None,
    input_forget: int,
) -> list[Expr]:
    """The outputs of an LSTM, from its `initial` hidden and cell states."""
    if peepholes is not None and peepholes.rank != 2:
        raise ModelError(f"its peepholes must have 2 axes, got {peepholes.rank}")

    def cell(d: _Direction, share: Expr, h: Expr, c: Expr) -> list[Expr]:
        gates = layer.products[1](h, d.recurrence, d.number) + d.bias + share

        def opened(gate: int, seen: Expr) -> Expr:
            total = d.gate(gates, gate)
            if peepholes is not None:
                total = total + d.gate(item(peepholes, 0, d.number), gate) * seen
            return d.activate(0, total)

        admitted = opened(0, c)
        kept = 1 - admitted if input_forget else opened(2, c)
        c = kept * c + admitted * d.activate(1, d.gate(gates, 3))
        return [opened(1, c) * d.activations[2](c), c]

    return layer.run(cell, (4, ["sigmoid", "tanh", "tanh"]), inputs, initial)
