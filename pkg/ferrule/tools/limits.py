"""The most arithmetic and memory traffic that this machine can do, measured by generated code."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule import compiler, ir, ops
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import splat
from ferrule.runtime import KernelProfile, Model
from ferrule.target import Target
from ferrule.toolchain import resolve_target

_STEPS = 1_000_000
_ROWS, _COLUMNS = 64, 1 << 20
"""Floats that together are larger than any last cache."""
_TRIALS = 7
_FAR, _NOTABLE_PART = 0.25, 0.05
_SHORTEST_JUDGED = 5e-6
"""The time of a shorter call is largely that of starting and timing it."""


@dataclass(frozen=True)
class Limits:
    """A second's worth of each, for some number of threads."""

    flops: float
    bytes: float

    def share(self, kernel: KernelProfile) -> float:
        """How near a kernel is to whichever limit binds it.

        Data in cache, bytes in place of floats, and Winograd's algorithm can each take it past 1.
        """
        least = max(kernel.flops / self.flops, kernel.bytes / self.bytes)
        return least / kernel.seconds if kernel.seconds else 0.0

    def stragglers(self, kernels: Sequence[KernelProfile]) -> list[KernelProfile]:
        """The kernels that take a real part of a run while far from both limits, slowest first."""
        least = _NOTABLE_PART * sum(kernel.seconds for kernel in kernels)
        found = [
            kernel
            for kernel in kernels
            if kernel.seconds > max(least, _SHORTEST_JUDGED * kernel.calls)
            and self.share(kernel) < _FAR
        ]
        return sorted(found, key=lambda kernel: -kernel.seconds)


def measure_limits(threads: int) -> Limits:
    """Measures this machine's limits, which takes about a second."""
    target = resolve_target("native")
    module, flops = _multiply_adds(target, threads)
    arithmetic = _seconds(compiler.compile(module, threads=threads), np.full(1, 2**-30, np.float32))

    rows = ir.tensor("rows", ir.f32, (_ROWS, _COLUMNS))
    sums = ir.Module.of(ir.function([rows], ops.reduce(rows, ops.Reducer.SUM, [1])))
    data = np.ones((_ROWS, _COLUMNS), np.float32)
    reading = _seconds(compiler.compile(sums, threads=threads), data)
    return Limits(flops / arithmetic, data.nbytes / reading)


def _multiply_adds(target: Target, threads: int) -> tuple[ir.Module, int]:
    """Chains of multiply-adds that fill the registers and touch no memory, and their count."""
    lanes, chains = target.lanes(ir.f32.bits), target.vector_registers * 3 // 4
    x = ir.buffer("x", ir.f32, (1,))
    y = ir.buffer("y", ir.f32, (threads, chains, lanes), writable=True)
    b = ir.Builder()
    with b.parallel("thread", threads) as thread:
        factor = b.let("factor", splat(x[0], lanes))
        sums = b.local("sums", ir.ScalarType(ir.f32, lanes), chains)
        with b.unrolled("chain", chains) as chain:
            b.store(sums, chain, ir.cast(chain + 1, ir.f32))
        with b.loop("step", _STEPS), b.unrolled("chain", chains) as chain:
            b.store(sums, chain, ew.fma(sums[chain], factor, sums[chain]))
        with b.unrolled("chain", chains) as chain:
            b.store(y, (thread, chain, 0), sums[chain])
    function = ir.LoopFunction((), (x, y), b.finish())
    return ir.Module.of(function), 2 * threads * _STEPS * chains * lanes


def _seconds(model: Model, x: ir.Array) -> float:
    def trial() -> float:
        start = time.perf_counter()
        model(x)
        return time.perf_counter() - start

    return min(trial() for _ in range(_TRIALS))
