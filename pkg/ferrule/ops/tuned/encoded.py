"""Matrix products whose constant weights stay narrow, and the packing of such weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.arith import ceil_div, simplify, size_of
from ferrule.core import structural_equal
from ferrule.ir import (
    Array,
    Call,
    Constant,
    Dim,
    DType,
    Expr,
    Kind,
    TensorType,
    TupleType,
    constant,
    f32,
    i32,
    show,
    unpack,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import f4e2m1, i8, u2, u4, u8
from ferrule.kernels.contractions import blockwise, streaming
from ferrule.kernels.contractions.contraction import Contraction
from ferrule.kernels.contractions.encoding import LONGEST_RUN, SHORTEST_RUN, EncodedPanels, Encoding
from ferrule.kernels.contractions.loaders import MatrixRows
from ferrule.kernels.functions.narrow import quick_halves
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.products import choose_product
from ferrule.kernels.tiling import Tile, choose_tile
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.machinery.folding import widens
from ferrule.ops.machinery.narrow import KEEPS_NARROW
from ferrule.ops.machinery.weights import as_dequantize, is_narrow_weight, weight_array
from ferrule.ops.quantization import Dequantize
from ferrule.ops.tuned.panels import Panels
from ferrule.ops.views import reshape, static
from ferrule.target import Target

_PIECE = 1 << 14
"""How many elements are converted at once, in the cache."""
_UNSIGNED = {2: u2, 4: u4, 8: u8}


def check_encoded(encoding: Encoding, depth: Dim, codes: Expr, parameters: Sequence[Expr]) -> None:
    """In a type rule: raises unless the arrays are as `encoding` describes."""
    steps = simplify(ceil_div(depth, encoding.run) * encoding.run // encoding.fields)
    dtype, counts = (i32, (2, 3)) if encoding.block else (encoding.levels, (0,))
    fits = codes.dtype is dtype and codes.rank == 3 and codes.shape[1] == steps
    expect(
        fits and len(parameters) in counts, lambda: f"{show(codes.type)} does not fit its encoding"
    )
    if parameters:
        shape = (codes.shape[0], ceil_div(depth, encoding.block), codes.shape[2])
        fits = all(parameter.shape in ((), shape) for parameter in parameters)
        expect(fits, lambda: f"expected parameters of {show(shape)}")


class _EncodedProduct(Operator):
    """The base of products with a `[depth, columns]` matrix, in panels as wide as `tile`."""

    tile: Tile
    columns: int
    encoding: Encoding

    def _type(self, a: Expr, codes: Expr, parameters: Sequence[Expr]) -> TensorType:
        expect(a.rank == 2, lambda: f"expected a matrix on the left, got {show(a.shape)}")
        check_encoded(self.encoding, a.shape[1], codes, parameters)
        panels = (-(-self.columns // self.tile.columns), self.tile.columns)
        expect(
            codes.shape[::2] == panels, lambda: f"panels of {show(codes.shape)} do not fit the tile"
        )
        return TensorType(f32, (a.shape[0], self.columns))

    def flops(self, y: Expr, a: Expr, *weights: Expr) -> Dim:
        return size_of((2, *y.shape, a.shape[-1]))

    def label(self) -> str:
        return f"matmul_{self.encoding.levels}"


@operator("encoded_matmul")
class EncodedMatmul(_EncodedProduct):
    """Floats times narrow weights. With many rows, a panel is widened once for all of them."""

    def infer(self, a: Expr, codes: Expr, *parameters: Expr) -> TensorType:
        expect(a.dtype is f32, f"expected f32 on the left, got {a.dtype}")
        return self._type(a, codes, parameters)

    def access(self, position: int) -> Access:
        return Access.STORED if position else Access.STRIDED

    def emit(
        self, b: KernelBuilder, result: Result, a: Operand, codes: Operand, *parameters: Operand
    ) -> None:
        weights = EncodedPanels(self.encoding, codes, parameters)

        def few() -> None:
            if self.encoding.block:
                blockwise.stream_levels(b, result, a, weights, self.tile)
            else:
                streaming.stream_floats(b, result, a, codes, self.tile)

        def many() -> None:
            Contraction(b, result, MatrixRows(a, self.encoding.run), weights, self.tile).emit()

        streaming.by_row_count(b, a.shape[0], few, many)


@operator("quantize_rows", epilogue=False)
class QuantizeRows(Operator):
    """Gives each `run` of a matrix's rows as signed bytes, with their scale and scaled sum."""

    run: int

    def infer(self, x: Expr) -> TupleType:
        expect(
            x.rank == 2 and x.dtype is f32, lambda: f"expected a matrix of f32, got {show(x.type)}"
        )
        expect(self.run in (SHORTEST_RUN, LONGEST_RUN), f"cannot take runs of {self.run}")
        rows, runs = x.shape[0], ceil_div(x.shape[1], self.run)
        by_run = TensorType(f32, (rows, runs))
        return TupleType((TensorType(i8, (rows, simplify(runs * self.run))), by_run, by_run))

    def access(self, position: int) -> Access:
        return Access.ONCE

    def emit(
        self, b: KernelBuilder, codes: Result, scales: Result, sums: Result, x: Operand
    ) -> None:
        blockwise.quantize_rows(b, codes, scales, sums, x, self.run)


@operator("blockwise_matmul")
class BlockwiseMatmul(_EncodedProduct):
    """The results of `quantize_rows` times quantised weights, as integers within each run."""

    def infer(
        self, a: Expr, scales: Expr, sums: Expr, codes: Expr, *parameters: Expr
    ) -> TensorType:
        type_ = self._type(a, codes, parameters)
        by_run = (a.shape[0], ceil_div(a.shape[1], self.encoding.run))
        fits = structural_equal((scales.shape, sums.shape), (by_run, by_run))
        expect(a.dtype is i8 and fits and self.encoding.is_linear, "expected quantised rows")
        return type_

    def emit(self, b: KernelBuilder, result: Result, *operands: Operand) -> None:
        a, scales, sums, codes, *parameters = operands
        weights = EncodedPanels(self.encoding, codes, tuple(parameters))
        blockwise.stream_bytes(b, result, (a, scales, sums), weights, self.tile)


for _op in (EncodedMatmul.op, BlockwiseMatmul.op):
    _op.set(KEEPS_NARROW, True)


@dataclass(frozen=True)
class Encoded:
    """A matrix of weights that is ready to be cut into panels.

    Attributes:
        codes: `[depth, columns]` floats, or `[words, columns]` words of levels.
        parameters: Each `[blocks, columns]`, or one number.
    """

    encoding: Encoding
    codes: Array
    parameters: tuple[Array, ...] = ()

    def panels(self, width: int) -> list[Constant]:
        """The codes and the parameters, as `Encoding` describes them."""
        arrays = (self.codes, *self.parameters)
        return [constant(Panels(width).evaluate(x) if x.ndim else x, copy=False) for x in arrays]


def encode(weights: Expr, target: Target) -> Encoded | None:
    """A narrow weight of `f32[depth, columns]`, if there is an encoding for it."""
    if not is_narrow_weight(weights) or weights.dtype is not f32 or weights.rank != 2:
        return None
    if 0 in weights.shape:
        return None
    if (quantized := as_dequantize(weights)) is not None:
        return _encode_levels(quantized, quick_halves(target))
    halves = halves_under(weights)
    return None if halves is None else Encoded(Encoding(halves.dtype), weight_array(halves))


def halves_under(weights: Expr) -> Expr | None:
    """The same views of the constant in half precision that a narrow weight is a cast of."""
    if not is_narrow_weight(weights):
        return None
    views = []
    while isinstance(weights, Call) and not widens(weights):
        views.append(weights)
        weights = weights.args[0]
    if not isinstance(weights, Call) or weights.op is not ew.convert:
        return None
    halves = weights.args[0]
    for view in reversed(views):
        halves = view.replace(args=(halves,))
    return halves


def _encode_levels(call: Call, halves: Sequence[DType]) -> Encoded | None:
    attrs, (levels, *given), (depth, columns) = call.attrs, call.args, static(call.shape)
    assert isinstance(attrs, Dequantize)
    dtype, codebook, zero_dtype = levels.dtype, attrs.codebook, given[1].dtype
    if (attrs.block > 1 and attrs.axis != 0) or dtype.bits > 8:
        return None
    varies = any(p.rank and p.shape[0] != 1 for p in given)
    block = attrs.block if varies else depth + -depth % LONGEST_RUN
    is_exact = zero_dtype is dtype or (dtype.kind is not Kind.SIGNED and zero_dtype.bits <= 32)
    if block % SHORTEST_RUN or not is_exact or (zero_dtype.is_integer and zero_dtype.bits > 16):
        return None
    scale, zero, *offset = (weight_array(p).astype(np.float32) for p in given)
    codes = weight_array(levels).T.view(np.uint8)
    if dtype.kind is Kind.SIGNED:
        codes, zero = (codes ^ 2 ** (dtype.bits - 1)) & (2**dtype.bits - 1), zero - dtype.lowest
    elif dtype is f4e2m1:
        codebook = tuple(np.arange(16, dtype=np.uint8).view(dtype.numpy).astype(float).tolist())
    stored = dtype if dtype.is_float and not codebook else _UNSIGNED[dtype.bits]
    encoding, shape = Encoding(stored, block, codebook), (-(-depth // block), columns)

    def by_block(parameter: Array, dtypes: Sequence[DType]) -> Array:
        return np.broadcast_to(narrowest(np.asarray(parameter), dtypes), shape)

    is_shared = zero.min() == zero.max()
    zeros = np.asarray(zero.flat[0]) if is_shared else by_block(zero, (u8, *halves))
    parameters = (by_block(scale, halves), zeros, *(by_block(p, halves) for p in offset))
    return Encoded(encoding, _words(codes, encoding).T, parameters)


def _words(codes: Array, encoding: Encoding) -> Array:
    """`[columns, depth]` codes, a byte each, as `[columns, words]`."""
    columns, depth = codes.shape
    padded = np.pad(codes, ((0, 0), (0, -depth % encoding.run))) if depth % encoding.run else codes
    planes = np.ascontiguousarray(padded).view("<u4").reshape(columns, -1, 8 // encoding.bits)
    words = planes[..., 0]
    for plane in range(1, planes.shape[-1]):
        words = words | planes[..., plane] << np.uint32(plane * encoding.bits)
    return words.astype(np.uint32, copy=False).view(np.int32)


def narrowest(values: Array, dtypes: Sequence[DType]) -> Array:
    """`f32` values in the first of `dtypes` that keeps every bit, or else `values` itself."""
    flat = values.reshape(-1)
    for dtype in dtypes:
        narrow = np.empty(flat.shape, dtype.numpy)
        # Most tensors that do not fit show it in their first piece.
        for start in range(0, flat.size, _PIECE):
            piece = slice(start, start + _PIECE)
            with np.errstate(all="ignore"):
                narrow[piece] = flat[piece]
            if narrow[piece].astype(np.float32).tobytes() != flat[piece].tobytes():
                break
        else:
            return narrow.reshape(values.shape)
    return values


def encoded_product(target: Target, a: Expr, b: Expr, *, int8_activations: bool) -> Expr | None:
    """`a @ b`, if `b` is a narrow weight that a kernel can read as it is."""
    if (weights := encode(b, target)) is None:
        return None
    encoding, (depth, columns) = weights.encoding, static(b.shape)
    count, shape = size_of(a.shape[:-1]), (*a.shape[:-1], columns)
    rows = reshape(a, (count, depth))
    widest = streaming.streaming_width(target)
    if int8_activations and encoding.is_linear:
        product = choose_product(target, (i8,), (u4, u8, i8) if encoding.bits <= 4 else (u8, i8))
        # Beside a row of the panel, it holds the words that the row came from, and their mask.
        tile = choose_tile(target, i32, count, columns, product=product, reserved=3, widest=widest)
        quantized = unpack(QuantizeRows(encoding.run)(rows))
        multiply = BlockwiseMatmul(tile, columns, encoding)
        return reshape(multiply(*quantized, *weights.panels(tile.columns)), shape)
    tile = choose_tile(target, f32, count, columns, widest=widest)
    return reshape(
        EncodedMatmul(tile, columns, encoding)(rows, *weights.panels(tile.columns)), shape
    )
