"""Converters of signal processing."""

from __future__ import annotations

from ferrule import ops
from ferrule.arith import larger
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.run_time import count_in
from ferrule.frontend.onnx.building.symbolic import axes_in
from ferrule.frontend.onnx.building.tensors import number, positions, scalar, unsqueezed
from ferrule.frontend.onnx.converters.standard.fourier import transform
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.ir import Expr, cast, f64, i64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ops.checks import Checked
from ferrule.ops.machinery.declaration import normal_axis


@converter("DFT", since=17, widened=True)
def dft_17(
    x: Expr, length: Expr | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Expr:
    if normal_axis(axis, x.rank) == x.rank - 1:
        raise ModelError("the last axis holds the parts of each value, and cannot be transformed")
    size = None if length is None else count_in(length, "length", low=1)
    y = transform(ops.move_axis(x, axis, -2), size, inverse=bool(inverse), onesided=bool(onesided))
    return ops.move_axis(y, -2, axis)


@converter("DFT", since=20, widened=True)
def dft(
    x: Expr,
    length: Expr | None = None,
    axis: Expr | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Expr:
    chosen = -2 if axis is None else axes_in(scalar(axis), "axis")[0]
    return dft_17(x, length, axis=chosen, inverse=inverse, onesided=onesided)


@converter("STFT", widened=True)
def stft(
    x: Expr,
    step: Expr,
    window: Expr | None = None,
    length: Expr | None = None,
    *,
    onesided: int = 1,
) -> Expr:
    x = unsqueezed(x, 2) if x.rank == 2 else x
    hop = count_in(step, "frame step", low=1)
    if x.rank != 3 or (window is not None and window.rank != 1):
        raise ModelError(f"expected a batch of signals and one window, got {show(x.shape)}")
    size = x.shape[1] if window is None else window.shape[0]
    if length is not None and window is None:
        size = count_in(length, "frame length", low=1)
    elif length is not None and window is not None:
        fits = ew.equal(cast(length, i64), number(size))
        window = Checked("its window is not as long as its frames")(window, fits)
    starts = positions(larger((x.shape[1] - size) // hop + 1, 0), 0, 2) * number(hop)
    frames = ops.gather(x, starts + positions(size), 1)
    frames = frames if window is None else frames * ops.reshape(window, (size, 1))
    return transform(frames, None, inverse=False, onesided=bool(onesided))


@converter("MelWeightMatrix")
def mel_weight_matrix(
    bands: Expr, length: Expr, rate: Expr, lowest: Expr, highest: Expr, *, output_datatype: int = 1
) -> Expr:
    count, size = count_in(bands, "number of bins"), count_in(length, "length")
    # The mel scale's constant factor cancels between the two directions.
    low, high = (ew.log1p(cast(scalar(hertz), f64) / 700) for hertz in (lowest, highest))
    mels = low + positions(count + 2, dtype=f64) * (high - low) / number(count + 2, f64)
    edges = ew.floor(number(size + 1, f64) * 700 * ew.expm1(mels) / cast(scalar(rate), f64))
    left, peak, right = (ops.slice_axis(edges, 0, first, count) for first in range(3))
    bins = positions(size // 2 + 1, 0, 2, f64)
    slope = where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = where(ew.equal(bins, peak), 1, where((bins > left) & (bins < right), slope, 0))
    return cast(weights, dtype_of(output_datatype))
