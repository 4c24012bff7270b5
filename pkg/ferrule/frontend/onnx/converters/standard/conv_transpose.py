"""The converter of ConvTranspose.

Outputs that are a whole number of strides apart form a phase, and use the same taps. So each phase
is an ordinary convolution, and no product is spent on zeros between the inputs. Where all phases
have equally many taps, they are the filters of a single convolution.
"""

from __future__ import annotations

import itertools
import math
import operator

from ferrule import ops
from ferrule.arith import ceil_div, estimate, larger, simplify, smaller
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.tensors import Ints, along, fixed, flipped
from ferrule.frontend.onnx.converters.standard.layers import window_of, window_sizes
from ferrule.ir import Dim, Expr, Shape, show
from ferrule.ops import Window
from ferrule.ops.machinery.windows import channels_last

_SHORTEST_MERGED = 32
"""The shortest axis on which phases that start at different inputs are merged.

Merging them computes one place in vain.
"""


def _phase(x: Expr, weight: Expr, window: Window, groups: int, shifts: Ints, counts: Shape) -> Expr:
    """The outputs at `shifts` and every stride after, before any are cut off as padding."""
    firsts, gaps, after = [], [], []
    for axis, (stride, dilation) in enumerate(zip(window.strides, window.dilations, strict=True)):
        reached = (divmod(shifts[axis] - t * dilation, stride) for t in range(window.sizes[axis]))
        offsets = {tap: offset for tap, (offset, rest) in enumerate(reached) if rest == 0}
        if not offsets:
            return ops.full((x.shape[0], weight.shape[0], *counts), 0, x.dtype)
        common = math.gcd(stride, dilation)
        weight = ops.slice_axis(weight, 2 + axis, max(offsets), len(offsets), -stride // common)
        firsts.append(min(offsets.values()))
        gaps.append(dilation // common)
        after.append(larger(counts[axis] + max(offsets.values()) - x.shape[2 + axis], 0))
    plain = Window.of(window_sizes(weight), dilations=tuple(gaps))
    padded = plain.replace(before=tuple(max(-first, 0) for first in firsts), after=tuple(after))
    y = ops.conv(x, weight, padded, groups=groups)
    return _cropped(y, tuple(max(first, 0) for first in firsts), counts)


def _can_merge(x: Expr, window: Window, cuts: Ints) -> bool:
    axes = zip(x.shape[2:], window.sizes, window.strides, cuts, strict=True)
    return set(window.dilations) == {1} and all(
        taps % stride == 0 and (cut % stride == 0 or estimate(size) >= _SHORTEST_MERGED)
        for size, taps, stride, cut in axes
    )


def _all_phases(x: Expr, weight: Expr, strides: Ints, counts: Shape) -> Expr:
    """The first `counts` outputs of every phase, side by side on the axis of channels."""
    (filters, channels, *_), rank = weight.shape, len(strides)
    taps = tuple(size // stride for size, stride in zip(window_sizes(weight), strides, strict=True))
    split = ops.reshape(
        weight, (filters, channels, *itertools.chain(*zip(taps, strides, strict=True)))
    )
    by_phase = ops.transpose(split, (*range(3, split.rank, 2), 0, 1, *range(2, split.rank, 2)))
    weight = ops.reshape(by_phase, (math.prod(strides) * filters, channels, *taps))
    for axis in range(rank):
        weight = flipped(weight, 2 + axis)
    after = tuple(larger(count - size, 0) for count, size in zip(counts, x.shape[2:], strict=True))
    window = Window.of(taps).replace(before=tuple(n - 1 for n in taps), after=after)
    return _cropped(ops.conv(x, weight, window), (0,) * rank, counts)


def _cropped(y: Expr, starts: Ints, sizes: Shape) -> Expr:
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), 2):
        y = ops.slice_axis(y, axis, start, size)
    return y


def _interleaved(phases: Expr, strides: Ints) -> Expr:
    """Interleaves the phases' outputs into one image.

    It works with channels last, where convolutions leave their results and whole pixels move.
    """
    (n, joint, *counts), rank = phases.shape, len(strides)
    joined, channels = ops.transpose(phases, channels_last(rank + 2)), joint // math.prod(strides)
    pairs = (axis for a in range(1, rank + 1) for axis in (a, rank + a))
    cells = ops.transpose(
        ops.reshape(joined, (n, *counts, *strides, channels)), (0, *pairs, 2 * rank + 1)
    )
    sizes = (count * stride for count, stride in zip(counts, strides, strict=True))
    return ops.move_axis(ops.reshape(cells, (n, *sizes, channels)), -1, 1)


def _by_phases(
    x: Expr, weight: Expr, bias: Expr | None, window: Window, groups: int, crop: tuple[Ints, Shape]
) -> Expr:
    """The part of the whole result that `crop` gives the starts and sizes of."""
    (cuts, sizes), strides = crop, window.strides
    if groups == 1 and _can_merge(x, window, cuts):
        counts = tuple(map(ceil_div, map(operator.add, cuts, sizes), strides))
        y = _all_phases(x, weight, strides, counts)
        if bias is not None:
            repeated = ops.broadcast_to(bias, (math.prod(strides), weight.shape[0]))
            y = y + along(ops.reshape(repeated, y.shape[1:2]), 1, x.rank)
        return _cropped(_interleaved(y, strides), cuts, sizes)
    counts = tuple(map(ceil_div, sizes, strides))
    starts = (range(cut, cut + stride) for cut, stride in zip(cuts, strides, strict=True))
    phases = [_phase(x, weight, window, groups, at, counts) for at in itertools.product(*starts)]
    y = ops.concat([p if bias is None else p + along(bias, 1, x.rank) for p in phases], 1)
    return _cropped(_interleaved(y, strides), (0,) * window.rank, sizes)


@converter("ConvTranspose", widened=True)
def conv_transpose(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    taps = window_sizes(weight)
    window = window_of(x, taps, strides, dilations, pads, "NOTSET")
    extra, wanted = output_padding or (0,) * window.rank, output_shape[-window.rank :]
    if (
        kernel_shape not in ((), taps)
        or group < 1
        or {len(extra), len(wanted or extra)} != {window.rank}
    ):
        raise ModelError(f"its attributes do not fit weights of {show(weight.shape)}")
    is_same = "SAME" in one_of(
        "auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"
    )
    cuts: list[int] = []
    sizes: list[Dim] = []
    for axis, (size, stride) in enumerate(zip(x.shape[2:], window.strides, strict=True)):
        whole = (size - 1) * stride + window.reach(axis) + extra[axis]
        if wanted or is_same:
            sizes.append(wanted[axis] if wanted else smaller(size * stride, whole))
            excess = fixed(larger(whole - sizes[-1], 0), "its padding")
            cuts.append(excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2)
        else:
            sizes.append(simplify(whole - window.before[axis] - window.after[axis]))
            cuts.append(fixed(window.before[axis], "its padding"))
    inputs, outputs = weight.shape[0] // group, weight.shape[1]
    filters = ops.move_axis(ops.reshape(weight, (group, inputs, outputs, *taps)), 1, 2)
    filters = ops.reshape(filters, (group * outputs, inputs, *taps))
    return _by_phases(x, filters, bias, window, group, (tuple(cuts), tuple(sizes)))
