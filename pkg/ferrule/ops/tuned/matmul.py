"""Matrix products on packed panels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule.arith import estimate, size_of
from ferrule.ir import (
    Array,
    Call,
    Constant,
    Dim,
    DType,
    Expr,
    Shape,
    TensorType,
    cast,
    constant,
    f32,
    i32,
    show,
)
from ferrule.ir.dtypes import bf16, i8
from ferrule.ir.intrinsic import broadcast_shapes, common_dtype
from ferrule.kernels.contractions.contraction import Contraction
from ferrule.kernels.contractions.loaders import MatrixRows
from ferrule.kernels.contractions.saturation import Excess, with_excess
from ferrule.kernels.contractions.streaming import (
    FEW_ROWS,
    by_row_count,
    stream_floats,
    streaming_width,
)
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.products import (
    BOUNDED_PRODUCTS,
    DOT_BF16,
    DOT_I8,
    DOT_I16,
    DOT_U8,
    FMA,
    Product,
    activation_bytes,
)
from ferrule.kernels.tiling import Tile, choose_tile
from ferrule.ops.joining import pad
from ferrule.ops.machinery.attributes import ACCESS, IMPLEMENT, Access
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.machinery.narrow import KEEPS_NARROW
from ferrule.ops.machinery.weights import is_narrow_weight, weight_array
from ferrule.ops.products import Matmul
from ferrule.ops.reductions import Reducer, reduce
from ferrule.ops.tuned.byte_convolution import byte_matmul
from ferrule.ops.tuned.encoded import encoded_product, halves_under
from ferrule.ops.tuned.integer import Centered, integer_layer, less_product
from ferrule.ops.tuned.integer_steps import Steps, fed_steps, known_steps
from ferrule.ops.tuned.panels import Panels, joined_panels
from ferrule.ops.tuned.vectors import is_better_transposed, outer_products, vector_product
from ferrule.ops.views import broadcast_to, reshape, static, transpose
from ferrule.rewrite import PassContext
from ferrule.target import Target
from ferrule.target.embedded import is_microcontroller


@operator("packed_matmul")
class PackedMatmul(Operator):
    """A product whose right operand, of `columns` columns, is in panels as wide as `tile`.

    Both operands are as the tile's instruction takes them, and the depth is of whole steps. Any
    further arguments are the tables of an `Excess`.
    """

    tile: Tile
    columns: Dim

    def infer(self, a: Expr, packed: Expr, *excess: Expr) -> TensorType:
        fits = packed.rank == a.rank + 1 and packed.shape[-1] == self.tile.columns
        expect(fits, f"cannot multiply {show(a.shape)} by panels of {show(packed.shape)}")
        return TensorType(
            product_dtype(self.tile, a, packed, excess), (*a.shape[:-1], self.columns)
        )

    def flops(self, y: Expr, a: Expr, *weights: Expr) -> Dim:
        return size_of((2, *y.shape, a.shape[-1]))

    def label(self) -> str:
        return "matmul"

    def evaluate(self, a: Array, packed: Array, *excess: Array) -> Array:
        b = unpacked(upgraded(self.tile, DType.of(a.dtype)), packed, self.columns, excess)
        return np.asarray(a.astype(b.dtype) @ b)

    def emit(
        self, b: KernelBuilder, result: Result, a: Operand, packed: Operand, *excess: Operand
    ) -> None:
        tile = upgraded(self.tile, a.dtype)
        rows = MatrixRows(a if tile.product.group == 1 else a.words(), tile.product.words)

        def by_tiles() -> None:
            Contraction(b, result, rows, packed, tile, Excess(*excess) if excess else None).emit()

        def streamed() -> None:
            stream_floats(b, result, a, packed, tile)

        if _may_stream(b.target, a.dtype, packed.shape) and len(a.shape) == 2:
            by_row_count(b, a.shape[0], streamed, by_tiles)
        else:
            by_tiles()


def _may_stream(target: Target, left: DType, weights: Shape) -> bool:
    """Whether a product with few rows would be bound by memory, and has a kernel for that."""
    size = size_of(weights)
    is_large = isinstance(size, int) and size * left.bytes > target.l2_bytes // 2
    return is_large and left is f32 and target.vector_bytes > 0 and not is_microcontroller(target)


def _access(call: Call, _: int) -> Access:
    return Access.STRIDED if call.args[0].dtype is call.dtype else Access.STORED


PackedMatmul.op.set(ACCESS, _access)
PackedMatmul.op.set(KEEPS_NARROW, True)


def upgraded(tile: Tile, left: DType) -> Tile:
    """A tile that was saved before tiles named their instruction has its left operand's."""
    unnamed = {product.left: product for product in (DOT_I16, DOT_U8, DOT_I8)}
    is_old = tile.product is FMA and left in unnamed
    return tile.replace(instruction=unnamed[left].name) if is_old else tile


def unpacked(tile: Tile, packed: Array, columns: Dim, excess: Sequence[Array]) -> Array:
    """The matrices that panels and any tables of `Excess` stand for."""
    matrices = tile.product.unpack(joined_panels(packed, static((columns,))[0]))
    return with_excess(matrices, Excess(*excess)) if excess else matrices


def product_dtype(tile: Tile, x: Expr, packed: Expr, excess: Sequence[Expr]) -> DType:
    """In a type rule: the dtype of a product, whose operands must suit the tile's instruction."""
    product = upgraded(tile, x.dtype).product
    ranks = (packed.rank - 2, 1, 2) if excess and product in BOUNDED_PRODUCTS else ()
    expect(tuple(table.rank for table in excess) == ranks, f"too many operands for {product.name}")
    if product is FMA:
        return common_dtype((x, packed))
    fits = x.dtype is product.left and packed.dtype.bytes == product.group * product.right.bytes
    expect(fits, f"{product.name} cannot multiply {x.dtype} by panels of {packed.dtype}")
    return product.sums


def packed_product(
    target: Target, a: Expr, b: Expr, product: Product = FMA, excess: Sequence[Expr] = ()
) -> Expr:
    """`a @ b`, where `b` has been through `product.pack` unless it is of floats."""
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if product.group > 1:
        zeros = [0] * a.rank
        a = pad(a, zeros, [*zeros[1:], b.shape[-2] * product.group - a.shape[-1]])
    if size_of(b.shape[:-2]) == 1:
        a, b = reshape(a, (size_of(a.shape[:-1]), a.shape[-1])), reshape(b, b.shape[-2:])
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    is_thin = not batch and estimate(a.shape[-2]) <= FEW_ROWS
    widest = streaming_width(target) if is_thin and _may_stream(target, a.dtype, b.shape) else None
    tile = choose_tile(target, b.dtype, a.shape[-2], b.shape[-1], product=product, widest=widest)
    packed = Panels(tile.columns)(b)
    result = PackedMatmul(tile, b.shape[-1])(
        broadcast_to(a, batch + a.shape[-2:]),
        broadcast_to(packed, batch + packed.shape[-3:]),
        *excess,
    )
    return reshape(result, shape)


def multiplies_bfloat16(target: Target, x: Expr) -> bool:
    """Whether a product of `x` and constant weights is to round both to bfloat16."""
    is_allowed = PassContext.current().precision == "bfloat16"
    return is_allowed and x.dtype is f32 and DOT_BF16.is_offered(target)


def _implement(call: Call, target: Target) -> Expr | None:
    (a, b), attrs = call.args, call.attrs
    assert isinstance(attrs, Matmul)
    if not a.dtype.is_float:
        return _on_bytes(target, a, b)
    is_floats = isinstance(b, Constant) or halves_under(b) is not None
    if is_floats and multiplies_bfloat16(target, a) and 0 not in b.shape:
        pairs = constant(DOT_BF16.pack(weight_array(b)), copy=False)
        return packed_product(target, cast(a, bf16), pairs, DOT_BF16)
    narrow = encoded_product(target, a, b, int8_activations=attrs.int8_activations)
    if narrow is not None:
        return narrow
    if (thin := vector_product(target, a, b)) is not None:
        return thin
    if (shallow := outer_products(target, a, b)) is not None:
        return shallow
    if is_better_transposed(target, a, b):
        left, right = (transpose(x, (1, 0)) for x in (b, a))
        return transpose(packed_product(target, left, right), (1, 0))
    return packed_product(target, a, b)


def _on_bytes(target: Target, a: Expr, b: Expr) -> Expr | None:
    given = Centered.match_over(a, [-1])
    if given is None or 0 in b.shape:
        return None
    x = given.stored_as(activation_bytes(target))

    def layer(steps: Steps) -> Expr:
        data = cast(x.data, steps.product.left)
        return packed_product(target, data, steps.words, steps.product, steps.excess)

    if b.rank == 2 and (isinstance(b, Constant) or is_narrow_weight(b)):
        if is_microcontroller(target) and not given.zero.shape:
            return byte_matmul(target, given, weight_array(b))
        return integer_layer(
            x, weight_array(b), 1, lambda signed: layer(known_steps(target, signed, len(signed)))
        )
    if (right := Centered.match_over(b, [-2])) is None:
        return None
    w = right.stored_as(i8)
    total = less_product(layer(fed_steps(target, w.data)), lambda: _sums(w.data, -2), x.zero)
    return less_product(total, lambda: _sums(a, -1), w.zero)


def _sums(x: Expr, axis: int) -> Expr:
    return reduce(cast(x, i32), Reducer.SUM, [axis], keep=True)


Matmul.op.set(IMPLEMENT, _implement)
