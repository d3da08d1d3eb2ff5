import json
from types import SimpleNamespace

import anyio
import pytest

from io_bindings.proxy import Proxy
from io_bindings.testing import Provider
from sse_machine import RouteContract
from sse_machine.testing import Turn
from tests import programs
from tests.sockets import build_request, extract_calls
from tests.support import ANSWER, CALLS, get_tool_calls


@pytest.fixture(scope="module")
def proxy(port):
    program = programs.find_program("tinyproxy")
    with programs.create_server_directory() as home:
        config = home / "tinyproxy.conf"
        config.write_text(f"Port {port}\nListen 127.0.0.1\nBasicAuth me pass\nLogLevel Critical\n")
        with programs.run_server([program, "-d", "-c", config], port):
            address = f"127.0.0.1:{port}"
            yield SimpleNamespace(url=f"http://me:pass@{address}", anonymous=f"http://{address}")


def test_a_call_goes_through_and_the_credentials_stop_there(driver, wire, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY" if wire.has_tls else "http_proxy", proxy.url)
    with wire.provider(ANSWER) as provider:
        assert get_tool_calls(driver.call(provider)) == CALLS
    [request] = provider.requests
    assert "proxy-authorization" not in request.headers
    assert ("via" in request.headers) is not wire.has_tls


def test_a_contract_holds_through_a_tunnel(driver, proxy):
    with Provider(Turn(ANSWER, marker=False), tls=True) as provider:
        contracts = [RouteContract.for_route("m", provider.base_url)]
        assert get_tool_calls(driver.call(provider, proxy=proxy.url, contracts=contracts)) == CALLS


@pytest.mark.parametrize("tls", [False, True])
def test_the_proxys_websocket_goes_through_a_tunnel(proxy, tls):
    async def run():
        incoming = [{"type": "websocket.receive", "text": json.dumps(build_request())}, {}]
        has_ended = anyio.Event()

        async def receive():
            if incoming:
                return incoming.pop()
            await has_ended.wait()
            return {"type": "websocket.disconnect"}

        async def send(message):
            if "text" in message:
                events.append(json.loads(message["text"]))
                if events[-1]["type"] == "response.completed":
                    has_ended.set()

        scope = {"type": "websocket", "path": "/responses", "query_string": b"", "headers": []}
        app = Proxy(provider.base_url, proxy=proxy.url, ssl_context=provider.ssl_context)
        await app(scope, receive, send)

    events = []
    with Provider(ANSWER, tls=tls) as provider:
        anyio.run(run)
    assert extract_calls(events) == CALLS
    assert "proxy-authorization" not in provider.requests[0].headers


def test_a_refused_tunnel_reaches_nobody(driver, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.anonymous)
    with Provider(ANSWER, tls=True) as provider:
        verdict = driver.call(provider)
    assert (verdict.failure, verdict.cause, provider.connection_count) == (
        "connect_error",
        "proxy",
        0,
    )
