"""Comparing builds with the oracles, on one random graph or one random chain of sizes."""

import numpy as np

import ferrule as fr
from ferrule import pipeline
from ferrule.errors import InputError, RunError
from ferrule.passes import PassContext, verify
from support.graphs import run
from support.random_onnx import RandomGraph, oracles
from support.random_sizes import random_chain, signal
from support.targets import NARROW, NATIVE, PORTABLE, TINY_CACHES

TARGETS = (NATIVE, TINY_CACHES, NATIVE, TINY_CACHES, NARROW, NATIVE, PORTABLE)
TOLERANCE = 2e-5
LENGTHS = (0, 1, 2, 3, 5, 12, 40, 97, 301)


def agrees(actual, expected, value):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    slack = 0 if value.exact else TOLERANCE * value.scale
    return bool((np.abs(actual.astype(float) - expected) <= slack).all())


def assert_right(case, results, label):
    """Each oracle has faults of its own, so a result needs to agree with only one."""
    doubted = range(len(results))
    for expected in oracles(case.graph.model(), case.graph.feeds):
        if expected is not None:
            doubted = [i for i in doubted if not agrees(results[i], expected[i], case.outputs[i])]
        if not doubted:
            return
    # Where neither runs the whole graph, each node was still computed by one of them.
    doubted = [i for i in doubted if not agrees(results[i], case.outputs[i].array, case.outputs[i])]
    assert not doubted, f"the {label} build is wrong at {case.outputs[doubted[0]].name}"


def check_seed(seed):
    case = RandomGraph(seed)
    model, feeds = case.graph.model(), list(case.graph.feeds.values())
    target = TARGETS[seed % len(TARGETS)]
    with PassContext(checks=[verify] * (seed % 4 == 0)):
        assert_right(case, run(fr.compile(model, target=target), feeds), "optimised")
    with PassContext(disabled=pipeline.OPTIONAL):
        assert_right(case, run(fr.compile(model, target=target), feeds), "unoptimised")


def check_chain(seed):
    """One build must be right at every length that both oracles accept. At others it may refuse."""
    model = random_chain(seed)
    with PassContext(checks=[verify] * (seed % 4 == 0)):
        compiled = fr.compile(model, target=TARGETS[seed % len(TARGETS)])
    for length in LENGTHS:
        answers = [found[0] for found in oracles(model, {"x0": signal(length)}) if found]
        try:
            result = compiled(signal(length))
        except (InputError, RunError):
            if len(answers) == 2 and np.array_equal(*answers):
                raise
        else:
            is_right = any(np.array_equal(result, answer) for answer in answers)
            assert is_right or not answers, f"the build is wrong at length {length}"
