"""The pytest plugin, which gives the fixture `scripted_provider`.

pytest loads this in every run wherever sse-machine is installed. So it is outside both
packages, imports them only when a test asks for the fixture, and adds no hook, option or marker.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from io_bindings.testing import Provider


@pytest.fixture
def scripted_provider(monkeypatch: Any) -> Iterator[Callable[..., Provider]]:
    """A function that starts a `Provider` with its arguments, and points the usual SDKs at it.

    The providers are closed after the test, which fails if one of their turns raised an error.
    """
    from io_bindings.testing import Provider
    from io_bindings.testing._environment import build_environment

    with ExitStack() as providers:

        def start(*turns: Any, **options: Any) -> Provider:
            provider = providers.enter_context(Provider(*turns, **options))
            for name, value in build_environment(provider.base_url, os.environ).items():
                monkeypatch.setenv(name, value)
            return provider

        yield start
