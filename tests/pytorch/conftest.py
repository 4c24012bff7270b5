import pytest


@pytest.fixture(scope="session")
def torch():
    """Imported only by a test that runs, as it takes seconds and is no part of the test group."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch
