"""The right operand of an exact product of bytes: which instruction takes it, and in what form."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.arith import estimate, simplify
from ferrule.ir import Array, DType, Expr, Shape, TensorType, cast, constant, i32, show
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import i8, u8
from ferrule.kernels.contractions.saturation import share_of_excess, without_excess
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.products import BOUNDED_PRODUCTS, PRODUCTS, Product, byte_product
from ferrule.ops.joining import pad
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, operator, with_item
from ferrule.target import Target

_SLOTS_OF_EXCESS = 2.9
"""The cost of an extra step, in issue slots. It loads more, and is in a loop of its own."""
_SLOTS_AS_HALVES = 3.1
"""What `DOT_I16` takes for four bytes, on the scale of `Product.slots`."""


@dataclass(frozen=True)
class Steps:
    """`[*batch, steps, columns]` for `product`, and the tables of any `Excess`."""

    product: Product
    words: Expr
    excess: tuple[Expr, ...] = ()


def known_steps(target: Target, matrices: Array, run: int) -> Steps:
    """`[*batch, depth, columns]` of `i8`, for the quickest instruction that is exact on them.

    The left operand's bytes adjoin in runs of `run`, which a step cannot straddle.
    """
    plain, lanes = byte_product(target), target.lanes(i32.bits)
    offered = [product for product in BOUNDED_PRODUCTS if product.is_offered(target)]
    if offered:
        words = offered[0].pack(matrices)
        slots = {
            product: product.slots + share_of_excess(words, lanes, product.words) * _SLOTS_OF_EXCESS
            for product in offered
            if -(-run // product.group) % product.words == 0
        }
        best = min(slots, key=slots.__getitem__)
        if slots[best] < _SLOTS_AS_HALVES:
            kept, excess = without_excess(words, lanes, best.words)
            tables = () if excess is None else (excess.starts, excess.depths, excess.words)
            return Steps(best, constant(kept), tuple(map(constant, tables)))
    return Steps(plain, constant(plain.pack(matrices), copy=False))


def fed_steps(target: Target, matrices: Expr) -> Steps:
    """`[*batch, depth, columns]` of `i8` that only the run knows."""
    product, none = byte_product(target), [0] * matrices.rank
    spare = simplify(-matrices.shape[-2] % product.group)
    whole = pad(matrices, none, with_item(none, matrices.rank - 2, spare))
    return Steps(product, PackSteps(product.name)(whole))


@operator("pack_steps")
class PackSteps(Operator):
    """`Product.pack` at run time, of signed bytes whose depth is of whole steps."""

    instruction: str

    def infer(self, x: Expr) -> TensorType:
        fits = x.dtype is i8 and x.rank >= 2 and self.instruction in PRODUCTS
        expect(fits, f"cannot pack {show(x.type)} for {self.instruction}")
        (*batch, depth, columns), group = x.shape, PRODUCTS[self.instruction].group
        return TensorType(DType.named(f"i{8 * group}"), (*batch, simplify(depth // group), columns))

    def evaluate(self, x: Array) -> Array:
        return PRODUCTS[self.instruction].pack(x)

    def access(self, position: int) -> Access:
        return Access.STORED

    def emit(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        group, lanes = PRODUCTS[self.instruction].group, b.vector(i32).lanes

        def word(batch: Shape, step: Expr | int, column: Expr | int) -> Expr:
            fields = (ew.bitcast(x[(*batch, step * group + i, column)], u8) for i in range(group))
            first, *rest = (cast(field, i32) << 8 * i for i, field in enumerate(fields))
            return cast(sum(rest, first), result.dtype)

        with tasks(b, result.shape[:-1], estimate(x.shape[-1]) / 4) as (*batch, step):
            with b.vectorized("n", x.shape[-1], lanes) as n:
                result[(*batch, step, n)] = word(tuple(batch), step, n)
