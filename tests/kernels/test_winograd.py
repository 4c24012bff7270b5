import itertools

import pytest

from ferrule import ir, ops
from ferrule.kernels.convolutions import winograd
from ferrule.kernels.tiling import choose_tile
from ferrule.target import NAMED_TARGETS
from support.graphs import check, module_of, weights
from support.stages import kernels
from support.targets import NARROW, NATIVE, PORTABLE, TINY_CACHES, on

pytestmark = pytest.mark.slow

SAME = ops.Window.of((3, 3), padding=1)


def layer(x, filters, window=SAME):
    return ops.relu(
        ops.conv(x, weights(filters, x.shape[1], 3, 3), window) + weights(filters, 1, 1)
    )


@pytest.mark.parametrize(
    ("patch", "target"),
    list(
        zip(
            itertools.product((2, 4), repeat=2),
            (PORTABLE, NARROW, TINY_CACHES, NATIVE),
            strict=True,
        )
    ),
)
def test_every_patch_on_ragged_sizes(patch, target, monkeypatch):
    def forced(target, dtype, output, _):
        return winograd.Choice(patch, choose_tile(target, dtype, 16, output[-1], padded=True))

    monkeypatch.setattr(winograd, "choose_patch", forced)
    few, many = ir.tensor("few", ir.f32, (1, 19, 5, 7)), ir.tensor("many", ir.f32, (2, 16, 23, 18))
    lopsided = SAME.replace(before=(0, 2), after=(3, 0))
    check(module_of([few, many], layer(few, 150), layer(many, 21, lopsided)), target=target)


@on(NATIVE)
def test_open_sizes(target):
    x = ir.tensor("x", ir.f32, (ir.Symbol("n"), 64, ir.Symbol("h"), ir.Symbol("w")))
    module = module_of([x], layer(x, 64))
    assert any("winograd_conv" in kernel for kernel in kernels(module))
    sizes = [(1, 1, 1), (2, 9, 14), (1, 33, 6), (0, 3, 3)]
    check(module, *(dict(zip("nhw", size, strict=True)) for size in sizes), target=target)


@pytest.mark.parametrize(
    ("side", "channels", "patch"),
    [(56, 64, (4, 4)), (7, 512, (2, 2)), (2, 512, None), (56, 3, None)],
)
def test_the_patch_follows_arithmetic_and_weight_traffic(side, channels, patch):
    choice = winograd.choose_patch(
        NAMED_TARGETS["x86-64-v4"], ir.f32, (1, side, side, max(channels, 32)), channels
    )
    assert (choice and choice.patch) == patch
