"""Products with every kind of narrow weight, for any target to be checked on."""

import numpy as np

from ferrule import ir, ops
from ferrule.ir import dtypes as d
from ferrule.ops.machinery.weights import weight_array
from support.graphs import draw, module_of

ROWS = (0, 1, 3, 4, 9, 29)
DEPTH, COLUMNS = 300, 37
"""The depth ends in part of a block, and takes two stages with tiny caches."""


def quantized(dtype, depth, columns, block=None, *, zeros=True, offsets=False, codebook=()):
    """A dequantised `[depth, columns]`, by blocks along the depth or else by column."""
    rng, shape = np.random.default_rng(dtype.bits), (-(-depth // (block or depth)), columns)

    def levels(shape):
        if dtype.is_float:
            return ir.constant(rng.standard_normal(shape) * 2, dtype)
        # The ends of the range are where a sum could saturate.
        low, high = dtype.finite_range
        return ir.constant(np.clip(rng.integers(low - 2, high + 3, shape), low, high), dtype)

    scales = rng.uniform(0.01, 0.1, shape).astype(np.float32 if zeros else np.float16)
    zero = levels(shape) if zeros else ir.constant(0 if dtype.is_float else 1, dtype)
    more = [ir.constant(draw(shape))] if offsets else []
    dequantize = ops.Dequantize(0, block or 1, codebook)
    return dequantize(levels((depth, columns)), ir.constant(scales, ir.f32), zero, *more)


def _linear_weights():
    return [
        quantized(d.u4, DEPTH, COLUMNS, 32, zeros=False),
        quantized(d.i4, DEPTH, COLUMNS, 16, offsets=True),
        quantized(d.u2, DEPTH, COLUMNS, 64),
        quantized(d.i8, DEPTH, COLUMNS),
    ]


def _products(weights, rows, **options):
    x = ir.tensor("x", ir.f32, (ir.Symbol("m") if rows is None else rows, DEPTH))
    return module_of([x], *(ops.matmul(x, weight, **options) for weight in weights))


def float_module(rows=None):
    others = [
        quantized(d.u4, DEPTH, COLUMNS, 32, zeros=False, codebook=tuple(draw((16,)).tolist())),
        quantized(d.f4e2m1, DEPTH, COLUMNS, 16, zeros=False),
        quantized(d.f8e4m3fn, DEPTH, COLUMNS, zeros=False),
        *(ir.cast(ir.constant(draw((DEPTH, 85)), half), ir.f32) for half in (d.f16, d.bf16)),
    ]
    return _products(_linear_weights() + others, rows)


def blockwise_module(rows=None):
    return _products(_linear_weights(), rows, int8_activations=True)


def blockwise_results(x):
    """What `blockwise_module` should give: the products of `x` rounded to bytes in each run."""
    for weight in _linear_weights():
        run = min(weight.attrs.block, 32) if weight.attrs.block > 1 else 32
        runs = np.pad(x, ((0, 0), (0, -DEPTH % run))).reshape(len(x), -(-DEPTH // run), run)
        peaks = np.abs(runs).max(-1, keepdims=True)
        rounded = np.rint(runs * (127 / peaks)) * (peaks.astype(float) / 127)
        rows = rounded.reshape(len(x), DEPTH + -DEPTH % run)[:, :DEPTH]
        yield (rows @ weight_array(weight)).astype(np.float32)


def bfloat16_case():
    """Float32 layers, and the same with the rounding that `precision="bfloat16"` allows."""
    x = ir.tensor("x", ir.f32, (1, 5, 9, 7))

    def layers(rounded):
        window = ops.Window.of((3, 3), strides=(2, 1), padding=1)
        return module_of(
            [x],
            ops.matmul(rounded(x), rounded(ir.constant(draw((7, 37))))),
            ops.conv(rounded(x), rounded(ir.constant(draw((19, 5, 3, 3)))), window),
        )

    return layers(lambda value: value), layers(lambda v: ir.cast(ir.cast(v, d.bf16), ir.f32))
