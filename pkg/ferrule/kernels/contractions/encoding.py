"""Panels of narrow weights, and how a kernel widens them."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from ferrule.arith import ceil_div
from ferrule.ir import Attrs, Buffer, Dim, DType, Expr, Var, as_expr, cast, f32, i32, index
from ferrule.ir.machine import lane, vector_of
from ferrule.kernels.functions.narrow import decode
from ferrule.kernels.instructions import shuffle
from ferrule.kernels.operands import KernelBuilder, Operand

LONGEST_RUN, SHORTEST_RUN = 32, 16


class Encoding(Attrs):
    """How the weights of a matrix are stored in panels, whose last axis is a panel's columns.

    Floats of 16 bits or more are just `[panels, depth, width]`. Narrower levels are fields of
    `i32` words, `[panels, words, width]`, and have parameters of `[panels, blocks, width]`: a
    scale, a zero point and perhaps an offset, as in `dequantize`. A zero point that all share has
    no axes.

    Attributes:
        levels: The dtype of a weight's code, which is unsigned if it is an integer.
        block: How many weights along the depth share their parameters, or 0 if there are none.
        codebook: The number that each level stands for, unless that is the level itself.
    """

    levels: DType
    block: int = 0
    codebook: tuple[float, ...] = ()

    @property
    def bits(self) -> int:
        """The width of a field, or of a float that has no parameters."""
        return 1 << (self.levels.bits - 1).bit_length()

    @property
    def fields(self) -> int:
        """How many weights an element of a panel holds."""
        return i32.bits // self.bits if self.block else 1

    @property
    def run(self) -> int:
        """How many weights along the depth a kernel takes at once. The depth is padded to that."""
        return math.gcd(self.block, LONGEST_RUN) if self.block else 1

    @property
    def is_linear(self) -> bool:
        """Whether a field's bits, as an integer, are its level."""
        return self.levels.is_integer and not self.codebook

    def shift(self, field: Dim) -> Dim:
        """Where a field starts in its word.

        Neighbours lie in different bytes, so one mask gives four of them as a word of bytes.
        """
        return field % 4 * 8 + field // 4 * self.bits


def as_word(value: Dim) -> Expr:
    """An index as an `i32`."""
    return as_expr(value, i32) if isinstance(value, int) else cast(value, i32)


@dataclass(frozen=True)
class EncodedPanels:
    """The arrays that `Encoding` describes, as a kernel reads them."""

    encoding: Encoding
    codes: Operand
    parameters: tuple[Operand, ...] = ()

    def parameters_at(self, panel: Dim, k: Dim, column: Dim, lanes: int) -> list[Expr]:
        """The parameters, as floats, of the weights at one depth from `column` on."""
        block = k // self.encoding.block

        def read(p: Operand) -> Expr:
            if not p.shape:
                return cast(p[()], f32)
            return vector_of(lambda i: cast(p[panel, block, column + i], f32), lanes)

        return list(map(read, self.parameters))

    def level(self, words: Expr, field: Dim, codebook: Buffer | None) -> Expr:
        """One field of each word, as the float that it stands for before its parameters."""
        encoding = self.encoding
        code = (words >> as_word(encoding.shift(field))) & (2**encoding.bits - 1)
        if codebook is not None:
            return _look_up(codebook, code)
        return decode(code, encoding.levels) if encoding.levels.is_float else cast(code, f32)

    def widen(
        self, b: KernelBuilder, into: Buffer, panel: Dim, first: Dim, count: Dim, lanes: int
    ) -> None:
        """Fills `into` with `count` steps of a panel's depth, or up to the end of their run."""
        encoding, width = self.encoding, self.codes.shape[-1]
        assert isinstance(width, int)
        if not encoding.block:
            with b.loop("k", count) as k, across(b, "v", width // lanes, lanes) as v:
                at = (panel, first + k)
                value = vector_of(lambda i: cast(self.codes[(*at, v * lanes + i)], f32), lanes)
                b.store(into, (k, v * lanes), value)
            return
        words = encoding.run // encoding.fields
        with (
            codebook_of(b, encoding) as codebook,
            b.loop("run", ceil_div(count, encoding.run)) as run,
            across(b, "v", width // lanes, lanes) as v,
        ):
            start = first + run * encoding.run
            found = self.parameters_at(panel, start, v * lanes, lanes)
            parameters = [b.let(n, p) for n, p in zip(PARAMETER_NAMES, found, strict=False)]
            with b.loop("word", words) as word:
                source = (panel, start // encoding.fields + word, v * lanes)
                codes = b.let("codes", self.codes.vector(source, lanes))
                with b.unrolled("field", encoding.fields) as field:
                    step = run * encoding.run + word * encoding.fields + field
                    value = scaled(self.level(codes, field, codebook), *parameters)
                    b.store(into, (step, v * lanes), value)

    def weight(self, k: Dim, column: Dim, codebook: Buffer | None) -> Expr:
        """One weight of the matrix."""
        width, fields = self.codes.shape[-1], self.encoding.fields
        panel, place = column // width, column % width
        code = self.codes[panel, k // fields, place]
        if not self.encoding.block:
            return cast(code, f32)
        level = self.level(code, k % fields, codebook)
        return scaled(level, *self.parameters_at(panel, k, place, 1))


PARAMETER_NAMES = ("scale", "zero", "offset")


def scaled(level: Expr, scale: Expr, zero: Expr, offset: Expr | None = None) -> Expr:
    """The weight that a level stands for, with the very bits that `dequantize` gives."""
    weight = (level - zero) * scale
    return weight if offset is None else weight + offset


def across(b: KernelBuilder, name: str, count: int, lanes: int) -> AbstractContextManager[Var]:
    """A short loop that is unrolled in vector code, and left to the C compiler in scalar code."""
    return b.unrolled(name, count) if lanes > 1 else b.loop(name, count)


def codebook_of(b: KernelBuilder, encoding: Encoding) -> AbstractContextManager[Buffer | None]:
    """The codebook as a constant of the kernel, padded to two of the widest vectors."""
    if not encoding.codebook:
        return nullcontext()
    spare = max(2 * b.vector(f32).lanes - len(encoding.codebook), 0)
    return b.constant("codebook", np.array([*encoding.codebook, *[0] * spare], np.float32))


def _look_up(codebook: Buffer, code: Expr) -> Expr:
    lanes, table = code.lanes, Operand.of(codebook)
    if lanes == 1:
        return codebook[cast(code, index)]
    if codebook.shape == (2 * lanes,):
        return shuffle(table.vector((0,), lanes), table.vector((lanes,), lanes), code)
    return vector_of(lambda i: codebook[cast(lane(code, i), index)], lanes)
