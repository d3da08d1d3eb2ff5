"""One way to write a test for the sync client and for the async one on each event loop."""

import asyncio
import time
from contextlib import asynccontextmanager

import anyio

from io_bindings import AsyncClient, Client
from io_bindings.testing import Provider
from tests.support import BODY


class _AsyncAdapter:
    """The sync client behind the async one's interface. It never yields to the loop."""

    def __init__(self, *args, **options):
        self._client = Client(*args, **options)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exc_info):
        self._client.__exit__(*exc_info)

    async def call(self, *args, **options):
        return self._client.call(*args, **options)

    @asynccontextmanager
    async def stream(self, *args, **options):
        with self._client.stream(*args, **options) as stream:
            yield _Events(stream)


class _Events:
    def __init__(self, stream):
        self._stream = stream

    def __getattr__(self, name):
        return getattr(self._stream, name)

    def __aiter__(self):
        return self

    async def __anext__(self):
        if (event := next(self._stream, None)) is None:
            raise StopAsyncIteration
        return event


class Driver:
    def __init__(self, name):
        self.name, self.is_asyncio = name, name in ("asyncio", "uvloop")

    def run(self, target, scenario, **options):
        """Give `scenario` a client for a provider or a URL."""
        if not isinstance(target, str):
            target, options = target.base_url, {"ssl_context": target.ssl_context, **options}

        async def main():
            client_class = _AsyncAdapter if self.name == "sync" else AsyncClient
            async with client_class(target, **options) as client:
                result = await scenario(client)
            assert not self.is_asyncio or asyncio.all_tasks() == {asyncio.current_task()}
            return result

        if self.is_asyncio:
            return anyio.run(main, backend_options={"use_uvloop": self.name == "uvloop"})
        return anyio.run(main, backend="trio")

    def call(self, target, body=BODY, *, call=None, **options):
        return self.run(target, lambda client: client.call(body, **call or {}), **options)


DRIVERS = {name: Driver(name) for name in ("sync", "trio", "asyncio", "uvloop")}


class Wire:
    def __init__(self, name):
        self.is_http2, self.has_tls = name.startswith("http2"), name.endswith("tls")

    def provider(self, *turns, **options):
        return Provider(*turns, tls=self.has_tls, http2=self.is_http2, **options)


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
