"""One uvicorn in a thread serves all of the tests, each with a `Proxy` of its own."""

import socket
import threading

import anyio
import httpx
import pytest
import uvicorn

from io_bindings._cli.proxy_server import UVICORN_OPTIONS
from io_bindings.proxy import Proxy
from io_bindings.testing import Provider
from tests.io_bindings.proxy.support import (
    TIMEOUT_SECONDS,
    ManualUpstream,
    get_root_url,
    wait_until,
)


class Host:
    def __init__(self):
        self.app = None
        self.errors = []
        self.in_flight = 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"

    async def __call__(self, scope, receive, send):
        self.in_flight += 1
        try:
            await self.app(scope, receive, send)
        except Exception as error:
            self.errors.append(error)
            raise
        finally:
            self.in_flight -= 1


@pytest.fixture(scope="session")
def host():
    host = Host()
    host.config = uvicorn.Config(host, lifespan="off", **UVICORN_OPTIONS)
    server = uvicorn.Server(host.config)
    thread = threading.Thread(target=server.run, args=([host.listener],), daemon=True)
    thread.start()
    yield host
    server.should_exit = True
    thread.join(TIMEOUT_SECONDS)


@pytest.fixture
def serve(host):
    """Return a function that starts a proxy for a provider or a URL, and returns its URL."""
    proxies = []

    def serve(upstream, **options):
        if isinstance(upstream, Provider):
            options.setdefault("ssl_context", upstream.ssl_context)
            upstream = get_root_url(upstream)
        proxies.append(Proxy(upstream, **options))
        host.app = proxies[-1]
        return host.url

    async def do_nothing(*_):
        pass

    yield serve
    wait_until(lambda: not host.in_flight)
    for proxy in proxies:
        anyio.run(proxy, {"type": "lifespan"}, do_nothing, do_nothing)
    errors, host.errors = host.errors, []
    assert errors == []


@pytest.fixture
def http():
    with httpx.Client(trust_env=False, verify=False, timeout=TIMEOUT_SECONDS) as client:
        yield client


@pytest.fixture
def upstream():
    upstream = ManualUpstream()
    yield upstream
    upstream.close()


@pytest.fixture
def other_host(host):
    """A second server, which nothing may reach."""
    other = ManualUpstream()
    yield other
    wait_until(lambda: not host.in_flight)  # a request in flight could still connect
    was_reached = other.was_reached()
    other.close()
    assert not was_reached


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("sse_machine._call.retry._INITIAL_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def quick_keep_alive(monkeypatch):
    monkeypatch.setattr("sse_machine._downstream.keep_alive.IDLE_KEEP_ALIVE_INTERVAL_SECONDS", 0.03)
