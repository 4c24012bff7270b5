"""Converters of matrix products and convolutions."""

from __future__ import annotations

from ferrule import ops
from ferrule.arith import ceil_div, larger, same, simplify
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.broadcasting import aligned
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.tensors import Ints, fixed, positions, swapped
from ferrule.ir import Expr, cast, f64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ops import Window
from ferrule.ops.ordering import arg_extreme

_LARGEST_DETERMINANT = 64


@converter("MatMul")
def matmul(a: Expr, b: Expr) -> Expr:
    return ops.matmul(*aligned(a, b, but_last=2))


@converter("Gemm", widened=True)
def gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    if b.rank != 2:
        raise ModelError(f"expected a matrix on the right, got {show(b.shape)}")
    product = ops.matmul(swapped(a) if transA and a.rank > 1 else a, swapped(b) if transB else b)
    # Integers that are scaled by a fraction are cut to whole numbers only at the end.
    dtype = a.dtype if a.dtype.is_float or alpha == beta == 1 else f64
    y = cast(product, dtype) if alpha == 1 else cast(product, dtype) * alpha
    if c is not None and beta != 0:
        y = y + ops.broadcast_to(
            c if beta == 1 and c.dtype is dtype else cast(c, dtype) * beta, y.shape
        )
    return cast(y, a.dtype)


def window_of(
    x: Expr, sizes: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> Window:
    """The window that a node's attributes describe."""
    rank = len(sizes)
    if x.rank != rank + 2:
        raise ModelError(
            f"a window of {list(sizes)} needs an input of rank {rank + 2}, got {show(x.shape)}"
        )
    window = Window.of(sizes, strides=strides, dilations=dilations)
    if auto_pad in ("NOTSET", ""):
        return window.replace(before=pads[:rank], after=pads[rank:]) if pads else window
    if auto_pad == "VALID":
        return window
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        raise ModelError(f"unknown auto_pad {auto_pad!r}")
    totals = [
        larger((ceil_div(size, step) - 1) * step + window.reach(axis) - size, 0)
        for axis, (size, step) in enumerate(zip(x.shape[2:], window.strides, strict=True))
    ]
    less, more = tuple(simplify(n // 2) for n in totals), tuple(ceil_div(n, 2) for n in totals)
    before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    return window.replace(before=before, after=after)


def window_sizes(weight: Expr) -> Ints:
    """The size of a convolution's window."""
    return tuple(fixed(size, "the size of its window") for size in weight.shape[2:])


@converter("Conv", widened=True)
def conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    sizes = window_sizes(weight)
    window = window_of(x, kernel_shape or sizes, strides, dilations, pads, auto_pad)
    y = ops.conv(x, weight, window, groups=group)
    return y if bias is None else y + ops.reshape(bias, (y.shape[1], *[1] * window.rank))


@converter("Det", widened=True)
def determinant(x: Expr) -> Expr:
    """Gaussian elimination with partial pivoting, unrolled."""
    if x.rank < 2 or not same(x.shape[-1], x.shape[-2]):
        raise ModelError(f"expected square matrices, got {show(x.shape)}")
    if fixed(x.shape[-1], "the size of its matrices") > _LARGEST_DETERMINANT:
        raise UnsupportedError(f"{show(x.shape)} has more than {_LARGEST_DETERMINANT} rows")
    result = ops.full(x.shape[:-2], 1, x.dtype)
    for size in range(fixed(x.shape[-1], "the size of its matrices"), 0, -1):
        chosen = arg_extreme(ew.absolute(ops.slice_axis(x, -1, 0, 1)), -2)
        row = ops.gather_elements(x, ops.broadcast_to(chosen, (*x.shape[:-2], 1, size)), -2)
        pivot = ops.slice_axis(row, -1, 0, 1)
        result = result * ops.reshape(where(chosen > 0, -pivot, pivot), result.shape)
        x = where(ew.equal(positions(size, 0, 2), chosen), ops.slice_axis(x, -2, 0, 1), x)
        factors = where(ew.equal(pivot, 0), 0, ops.slice_axis(x, -1, 0, 1) / pivot)
        x = ops.slice_axis(ops.slice_axis(x - factors * row, -2, 1, size - 1), -1, 1, size - 1)
    return result
