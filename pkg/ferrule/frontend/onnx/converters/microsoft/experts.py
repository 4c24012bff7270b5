"""Converters of mixtures of experts.

Tokens are sorted by expert, and each expert is ordinary products on its own tokens. So its weights
are packed like any others, and are not read at all in a run that gives it none.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ferrule import ops
from ferrule.arith import simplify
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.registry import one_of
from ferrule.frontend.onnx.building.symbolic import MOST_SYMBOLIC, evaluated, sizes_in
from ferrule.frontend.onnx.building.tensors import (
    clamp,
    fixed,
    item,
    positions,
    swapped,
    unsqueezed,
)
from ferrule.frontend.onnx.converters.microsoft.quantization import (
    bit_fields,
    check_bits,
    middle_level,
)
from ferrule.frontend.onnx.converters.microsoft.transformers import fused
from ferrule.ir import Dim, Expr, cast, i64, show
from ferrule.ir import elementwise as ew
from ferrule.ops import Reducer
from ferrule.ops.indexing import Gather, GatherElements
from ferrule.ops.ordering import ranking
from ferrule.ops.quantization import dequantize

_Layer = Callable[[Expr, int], Expr]
"""Applies one expert's matrix and bias to rows."""

_INT8_ACCURACY = 4
_ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "relu": ops.relu,
    "relu2": lambda x: ops.relu(x) * ops.relu(x),
    "gelu": ops.gelu_tanh,
    "silu": lambda x: x * ops.sigmoid(x),
    "identity": lambda x: x,
}


@dataclass(frozen=True)
class _Experts:
    """Each expert is `down(activation(first(x), up(x)))`. Without `up`, `first` may give both."""

    first: _Layer
    down: _Layer
    up: _Layer | None
    activation: str
    fusion: int
    alpha: float
    beta: float
    limit: float
    limits_last: bool

    def __call__(self, x: Expr, expert: int) -> Expr:
        gate = self.first(x, expert)
        up = None if self.up is None else self.up(x, expert)
        kind = one_of("activation_type", self.activation, *_ACTIVATIONS, "swiglu", "geglu")
        if kind in _ACTIVATIONS:
            gate = _ACTIVATIONS[kind](gate)
            return self.down(gate if up is None else gate * up, expert)
        if up is None:
            half = gate.shape[1] // 2
            second, step = (half, 1) if self.fusion == 2 else (1, 2)
            gate, up = (ops.slice_axis(gate, 1, start, half, step) for start in (0, second))
        return self.down(
            ops.gelu_tanh(gate) * up if kind == "geglu" else self._swiglu(gate, up), expert
        )

    def _swiglu(self, gate: Expr, up: Expr) -> Expr:
        gate = gate if self.limits_last else ew.minimum(gate, self.limit)
        gate *= ops.sigmoid(gate * self.alpha)
        gate = ew.minimum(gate, self.limit) if self.limits_last else gate
        return gate * (clamp(up, -self.limit, self.limit) + self.beta)


def _layer(
    matrix: Callable[[int, Dim], Expr], bias: Expr | None, *, rounds: bool = False
) -> _Layer:
    """`matrix` gives an expert's `[columns, depth]`."""

    def apply(x: Expr, expert: int) -> Expr:
        y = ops.matmul(x, swapped(matrix(expert, x.shape[1])), int8_activations=rounds)
        return y if bias is None else y + item(bias, 0, expert)

    return apply


def _chosen(x: Expr, logits: Expr, k: int, weights: Sequence[Expr | None], sparse: int) -> Expr:
    """The `k` experts of each token, once the inputs are known to be valid."""
    if sparse:
        raise UnsupportedError("the sparse mixer is not supported")
    if x.rank not in (2, 3) or logits.rank != 2:
        raise ModelError(f"cannot route {show(x.shape)} by {show(logits.shape)}")
    count = fixed(logits.shape[1], "the number of experts")
    if not 1 <= k <= count or any(
        w is not None and (w.rank != 3 or w.shape[0] != count) for w in weights
    ):
        raise ModelError(f"expected a matrix for each of {count} experts, and a k of at most that")
    return ranking(logits, 1, k, descending=True)


def _mixed(x: Expr, experts: _Experts, count: int, chosen: Expr, shares: Expr) -> Expr:
    """The sum of each token's `chosen` experts' results, weighted by `shares`."""
    (tokens, k), width = chosen.shape, x.shape[-1]
    slots = simplify(tokens * k)
    flat = ops.reshape(chosen, (slots,))
    order = ranking(flat, 0, slots)
    rows = evaluated(Gather(0)(ops.reshape(x, (tokens, width)), order // fixed(k, "k")))
    results = []
    for first in range(0, count, MOST_SYMBOLIC):
        ids = positions(min(count - first, MOST_SYMBOLIC), 0, 2) + first
        starts, lengths = (
            sizes_in(ops.reduce(cast(test, i64), Reducer.SUM, [1]), role, low=0, high=slots)
            for role, test in (("first token", flat < ids), ("tokens", ew.equal(flat, ids)))
        )
        for expert, own in enumerate(zip(starts, lengths, strict=True), first):
            results.append(experts(ops.slice_axis(rows, 0, *own), expert))
    places = ops.reshape(ranking(order, 0, slots), chosen.shape)
    weighted = Gather(0)(ops.concat(results, 0), places) * unsqueezed(shares, 2)
    return ops.reshape(ops.reduce(weighted, Reducer.SUM, [1]), x.shape)


def _normalized(shares: Expr) -> Expr:
    return shares / ops.reduce(shares, Reducer.SUM, [1], keep=True)


@fused("MoE")
def moe(
    x: Expr,
    logits: Expr,
    first: Expr,
    first_bias: Expr | None = None,
    down: Expr | None = None,
    down_bias: Expr | None = None,
    up: Expr | None = None,
    up_bias: Expr | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Expr:
    if down is None:
        raise ModelError("the experts' second weights are missing")
    chosen = _chosen(x, logits, k, (first, down, up), use_sparse_mixer)

    def layer(weights: Expr, bias: Expr | None) -> _Layer:
        return _layer(lambda expert, _: item(weights, 0, expert), bias)

    experts = _Experts(
        layer(first, first_bias),
        layer(down, down_bias),
        None if up is None else layer(up, up_bias),
        activation_type,
        swiglu_fusion,
        activation_alpha,
        activation_beta,
        swiglu_limit,
        bool(swiglu_limit_after_activation),
    )
    shares: Expr = GatherElements(1)(ops.softmax(logits), chosen)
    shares = _normalized(shares) if normalize_routing_weights else shares
    return _mixed(x, experts, fixed(logits.shape[1], "the number of experts"), chosen, shares)


def _dequantized(packed: Expr, scales: Expr, zeros: Expr | None, bits: int, depth: Dim) -> Expr:
    """One expert's `[columns, depth]`, with a scale for each column or for each block of one."""
    columns, by_block = packed.shape[0], scales.rank == 2
    blocks = fixed(scales.shape[1], "the number of blocks") if by_block else 1
    if blocks < 1 or fixed(depth, "the width of an expert") % blocks:
        raise ModelError(f"cannot cut rows of {show(depth)} weights into {blocks} blocks")
    if zeros is None:
        zeros = middle_level(bits)
    else:
        zeros = ops.reshape(
            bit_fields(zeros, bits, blocks if by_block else columns), (columns, blocks)
        )
    block = fixed(depth, "the width of an expert") // blocks if by_block else 1
    levels = bit_fields(packed, bits, depth)
    return dequantize(levels, ops.reshape(scales, (columns, blocks)), zeros, axis=1, block=block)


@fused("QMoE")
def quantized_moe(
    x: Expr,
    logits: Expr,
    first: Expr,
    first_scales: Expr | None = None,
    first_bias: Expr | None = None,
    down: Expr | None = None,
    down_scales: Expr | None = None,
    down_bias: Expr | None = None,
    up: Expr | None = None,
    up_scales: Expr | None = None,
    up_bias: Expr | None = None,
    first_zeros: Expr | None = None,
    down_zeros: Expr | None = None,
    up_zeros: Expr | None = None,
    router_weights: Expr | None = None,
    *float_scales: Expr | None,
    accuracy_level: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    weights_prepacked: int = -1,
) -> Expr:
    """As in ONNX Runtime on a CPU, the softmax is over the chosen experts alone.

    The scales' shape says what `block_size` is.
    """
    if quant_type != "int" or float_scales or weights_prepacked == 1:
        raise UnsupportedError("experts must have integer weights that were not packed for a GPU")
    chosen = _chosen(x, logits, k, (first, down, up), use_sparse_mixer)

    def layer(own_bits: int, *parts: Expr | None) -> _Layer:
        (packed, scales, zeros, bias), bits = parts, own_bits or expert_weight_bits
        check_bits(bits)
        if packed is None or scales is None:
            raise ModelError("some of the experts' weights or scales are missing")

        def matrix(expert: int, depth: Dim) -> Expr:
            own = None if zeros is None else item(zeros, 0, expert)
            return _dequantized(item(packed, 0, expert), item(scales, 0, expert), own, bits, depth)

        return _layer(matrix, bias, rounds=accuracy_level == _INT8_ACCURACY)

    experts = _Experts(
        layer(fc1_expert_weight_bits, first, first_scales, first_zeros, first_bias),
        layer(fc2_expert_weight_bits, down, down_scales, down_zeros, down_bias),
        None if up is None else layer(fc3_expert_weight_bits, up, up_scales, up_zeros, up_bias),
        activation_type,
        swiglu_fusion,
        activation_alpha,
        activation_beta,
        swiglu_limit,
        bool(swiglu_limit_after_activation),
    )
    if router_weights is None:
        shares = ops.softmax(GatherElements(1)(logits, chosen))
    else:
        shares = GatherElements(1)(ops.reshape(router_weights, logits.shape), chosen)
        shares = _normalized(shares) if normalize_routing_weights else shares
    return _mixed(x, experts, fixed(logits.shape[1], "the number of experts"), chosen, shares)
