import itertools

from hypothesis import given
from hypothesis import strategies as st

from ferrule import ir, ops
from ferrule.arith import substitute_sizes
from ferrule.passes.loop.packing import Request, pack
from support.graphs import module_of, weights
from support.stages import after

n = ir.Symbol("n")
sizes = st.one_of(st.integers(0, 9), st.integers(1, 9).map(lambda c: n * c), st.just(n * n))
requests = st.builds(
    lambda size, first, life: Request(size, first, first + life),
    sizes,
    st.integers(0, 8),
    st.integers(0, 4),
)


@given(st.lists(requests, max_size=12), st.sampled_from([0, 1, 5, 1000]))
def test_blocks_that_are_live_together_never_overlap(blocks, value):
    def at(size):
        return substitute_sizes(ir.TensorType(ir.f32, (size,)), {n: value}).shape[0]

    places, total = pack(blocks)
    offsets = {block: place.in_bytes for block, place in places.items()}
    spans = {block: range(at(offsets[block]), at(offsets[block] + block.size)) for block in blocks}
    assert all(span.stop <= at(total) for span in spans.values())
    for a, b in itertools.combinations(blocks, 2):
        if set(a.steps) & set(b.steps) and spans[a] and spans[b]:
            assert spans[a].stop <= spans[b].start or spans[b].stop <= spans[a].start


def test_a_chain_takes_turns_in_two_buffers():
    value = x = ir.tensor("x", ir.f32, (16, 64))
    for seed in range(8):
        value = ops.relu(ops.matmul(value, weights(64, 64, seed=seed)))
    assert after("plan_memory", module_of([x], value))["main"].params[-1].shape == (
        2 * 16 * 64 * 4,
    )


def test_a_family_uses_the_idle_part_of_the_largest():
    m = ir.Symbol("m")
    _, total = pack([Request(m, 0, 1), Request(n * 8, 1, 2), Request(n * 64, 3, 4)])
    assert substitute_sizes(ir.TensorType(ir.f32, (total,)), {n: 10, m: 50}).shape == (640,)


def test_a_plan_grows_linearly_with_its_open_sizes():
    def nodes(count):
        symbols = [ir.Symbol(f"n{i}") for i in range(count)]
        # Half are live together, and the others take turns.
        blocks = [
            Request(s * 4, 0 if i % 2 else i, count if i % 2 else i) for i, s in enumerate(symbols)
        ]
        places, total = pack(blocks)
        needed = ir.TensorType(ir.f32, (total,))
        assert substitute_sizes(needed, dict.fromkeys(symbols, 1)).shape == (4 * (count // 2 + 1),)
        return len(ir.post_order((total, *(place.in_bytes for place in places.values()))))

    assert nodes(120) < 3.5 * nodes(40)
