import pytest

from support.fuzzing import check_chain, check_seed


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 40))]
)
def test_a_random_graph(seed):
    check_seed(seed)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]
)
def test_a_random_chain_of_sizes(seed):
    check_chain(seed)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(40, 72))
def test_more_random_graphs(seed):
    check_seed(seed)


@pytest.mark.slow
def test_a_view_in_an_epilogue_that_spells_its_row_in_another_way():
    check_seed(7146)
