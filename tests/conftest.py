import os

import pytest
from hypothesis import HealthCheck, settings

from ferrule.errors import InternalError
from ferrule.ir import Op
from support.browser import browser  # noqa: F401 - a fixture

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FERRULE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="module")
def _no_earlier_extensions():
    """An operator that one file declares would turn the caches off for all the files after it."""
    Op._outside.clear()


@pytest.fixture(autouse=True)
def _invalid_c_is_no_refusal(monkeypatch):
    """Users can catch it as a `FerruleError`, but no test that expects one may pass by it."""
    monkeypatch.setattr("ferrule.toolchain.builder.GeneratedCodeError", InternalError)
