import pytest

from tests import programs


@pytest.fixture(scope="module")
def port():
    with programs.reserve_port() as port:
        yield port
