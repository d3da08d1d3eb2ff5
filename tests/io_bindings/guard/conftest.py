import pytest

from benchmarks.agents.bench import only_loopback


@pytest.fixture(autouse=True)
def loopback_only():
    with only_loopback():
        yield
