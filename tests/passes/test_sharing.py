"""Kernels that differ only in numbers are one, and no kernel grows with the model."""

import functools

import pytest

from ferrule import ir, ops
from ferrule.ir import elementwise as ew
from ferrule.passes import PassContext, verify
from support.graphs import check, module_of, weights
from support.stages import after, kernels, operators

n = ir.Symbol("n")


def tensors(*shapes):
    return [ir.tensor(f"x{i}", ir.f32, shape) for i, shape in enumerate(shapes)]


def mapped(function, *shapes):
    inputs = tensors(*shapes)
    return inputs, [function(x) for x in inputs]


def varied(function, shape):
    (x,) = tensors(shape)
    return [x], [function(x, i) for i in range(3)]


def column(x, i):
    return ops.slice_axis(x, 1, 2 * i, 3)


CASES = {
    "sizes": (1, mapped(ew.tanh, (2, 8), (3, 20), (7, 3))),
    "large sizes": (1, mapped(ew.exp, (3, 7001), (2, 16384))),
    "small and large": (2, mapped(ew.erf, (2, 8), (200, 300))),
    "rows under a bias": (1, mapped(lambda x: x + weights(12), (3, 5, 12), (4, 2, 12))),
    "the length of a bias": (2, mapped(lambda x: x * weights(x.shape[1]), (3, 5), (3, 6))),
    "strides of a product": (2, mapped(lambda x: ops.matmul(x, weights(4, 8)), (3, 4), (5, 4))),
    "starts": (1, varied(lambda x, i: ops.relu(column(x, i)), (n, 9))),
    "starts of a product": (
        1,
        varied(lambda x, i: ops.matmul(column(x, i), weights(3, 8)), (2, 9)),
    ),
    "scalars": (1, varied(lambda x, i: (x - (i + 0.5)) / (i + 5.0) < i, (n, 5))),
    "scalars of an epilogue": (
        1,
        varied(lambda x, i: ops.matmul(x, weights(9, 8, seed=i)) < i, (2, 9)),
    ),
    "bounds": (3, varied(lambda x, i: ew.maximum(x, i + 1.0), (4,))),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_shared(name):
    count, (inputs, results) = CASES[name]
    shared = after("share_kernels", module_of(inputs, *results))
    verify(shared)
    assert len(shared.functions) - 1 == count


def test_shared_kernels_compute_what_each_did():
    inputs = [x for _, (own, _) in CASES.values() for x in own]
    results = [y for _, (_, own) in CASES.values() for y in own]
    module = module_of([x.replace(name=f"x{i}") for i, x in enumerate(inputs)], ir.constant(0))
    renamed = dict(zip(inputs, module["main"].params, strict=True))
    with PassContext(checks=[verify]):
        check(
            module_of(renamed.values(), *ir.substitute(tuple(results), renamed)), {"n": 3}, {"n": 0}
        )


def test_a_concat_of_many_results_takes_few_kernels():
    (x,) = tensors((n, 3))
    module = module_of([x], ops.concat([x * (i + 2.0) for i in range(83)], 1))
    shared = after("share_kernels", module)
    assert len(shared.functions) <= 4
    assert max(len(operators(function)) for function in shared.functions.values()) <= 20
    check(module, {"n": 2})


@pytest.mark.parametrize("arrangement", ["chain", "tree"])
def test_a_kernel_does_not_grow_with_a_sum(arrangement):
    inputs = terms = tensors(*[(5,)] * 256)
    while arrangement == "tree" and len(terms) > 1:
        terms = [a + b for a, b in zip(terms[::2], terms[1::2], strict=True)]
    assert max(map(len, kernels(module_of(inputs, functools.reduce(ew.add, terms))))) <= 100
