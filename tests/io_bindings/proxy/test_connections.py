"""Disconnects, slow peers, and the hosts that a request can reach."""

import anyio
import httpx
import pytest

from io_bindings import Ledger
from io_bindings._cli.proxy_protocol import has_unsent_bytes
from io_bindings.proxy import Proxy
from io_bindings.testing import Provider
from sse_machine import Timeouts
from sse_machine.testing import Answer, Turn
from tests.io_bindings.proxy.support import (
    STREAM_HEAD,
    build_model_request,
    encode_http_chunk,
    get_root_url,
    read_to_end,
    read_until,
    send_raw,
    send_raw_request,
    wait_until,
    write_until_blocked,
)
from tests.support import ANSWER, text

MIB = 1024 * 1024
PATHS = pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/files"])
EVENTS = ANSWER.events()
HEALTH = b"GET /_sse_machine/health HTTP/1.1\r\nhost: x\r\n\r\n"
CLOSE = b"connection: close\r\n\r\n"


@PATHS
@pytest.mark.parametrize(
    "sent",
    [
        b"",
        STREAM_HEAD,
        *(STREAM_HEAD + encode_http_chunk(b"".join(EVENTS[:count])) for count in (2, -1)),
    ],
    ids=["no head", "silent", "in text", "call buffered"],
)
def test_a_disconnect_closes_the_upstream_connection(serve, upstream, path, sent):
    with send_raw_request(serve(upstream.url, unjudged="pass"), path=path) as client:
        sock, _ = upstream.accept(b"}")
        sock.sendall(sent)
        if b"On it" in sent:
            read_until(client, b"On it")
    assert read_to_end(sock) == b""


def test_a_client_that_offers_h2c_as_javas_does_is_served_like_any_other(serve, upstream):
    offer = b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAEAAEAA\r\n"
    with send_raw_request(serve(upstream.url), offer) as client:
        sock, request = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD + encode_http_chunk(b"".join(EVENTS[:-1])))
        assert b"remove" not in read_until(client, b"On it")
    assert b"h2c" not in request and read_to_end(sock) == b""


def test_a_disconnect_is_recorded_as_cancelled(serve, upstream, tmp_path):
    with Ledger(tmp_path / "calls.db") as ledger:
        with send_raw_request(serve(upstream.url, ledger=ledger)):
            upstream.accept(b"}")
        wait_until(lambda: [record.state for record in ledger.records()] == ["cancelled"])


def test_a_partial_model_call_is_never_sent(serve, host, other_host):
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: 99\r\n\r\n"
    with send_raw(serve(other_host.url), head + b'{"model": "m"}'):
        wait_until(lambda: host.in_flight)


def test_a_partial_upload_is_not_terminated_by_the_proxy(serve, upstream):
    head = b"PUT /file HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n"
    with send_raw(serve(upstream.url), head + encode_http_chunk(b"half")):
        sock, _ = upstream.accept(b"half\r\n")
    assert read_to_end(sock) == b""


@PATHS
@pytest.mark.parametrize("is_complete", [True, False])
def test_on_http_1_0_only_a_complete_response_ends_with_a_clean_close(
    serve, upstream, path, is_complete
):
    """In observe mode, a truncated model response is aborted like any other response."""
    body = b'{"model": "m", "messages": [], "stream": true}'
    head = b"POST %b HTTP/1.0\r\ncontent-length: %d\r\n\r\n" % (path.encode(), len(body))
    with send_raw(serve(upstream.url, observe=True), head + body) as client:
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD + encode_http_chunk(EVENTS[0]))
        read_until(client, EVENTS[0])
        rest = text("x" * 60_000)
        sock.sendall(encode_http_chunk(rest) + encode_http_chunk(b"") * is_complete)
        sock.close()
        with client.makefile("rb") as response:
            if is_complete:
                assert response.read() == rest
            else:
                with pytest.raises(ConnectionResetError):
                    response.read()


@PATHS
def test_a_slow_client_slows_the_upstream(serve, upstream, path):
    with send_raw_request(serve(upstream.url, unjudged="pass"), path=path):
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD)
        sent_bytes = write_until_blocked(sock, encode_http_chunk(text("x" * 60_000)), 60 * MIB)
    assert sent_bytes < 40 * MIB  # the kernel's buffers, on two connections


def test_a_slow_upstream_slows_an_upload(serve, upstream):
    head = b"PUT /file HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % (100 * MIB)
    with send_raw(serve(upstream.url), head + b"x") as client:
        sock, _ = upstream.accept()
        assert write_until_blocked(client, b"x" * 60_000, 60 * MIB) < 40 * MIB
        sock.close()


def test_upstream_connections_are_reused(serve, http):
    """In one write, since a connection whose last chunk is late is not kept."""
    with Provider(Turn(ANSWER.stream(), framing="length")) as provider:
        url = serve(provider)
        for _ in range(5):
            http.post(**build_model_request(url))
            http.post(f"{url}/v1/embeddings", content=b"x")
    assert (len(provider.requests), provider.connection_count) == (10, 2)


@pytest.mark.parametrize(
    "line",
    [
        "GET //{other}/x",
        "GET /@{other}/x",
        "GET /\\{other}/x",
        "GET /..//{other}/x",
        "GET /x?//{other}/",
        "GET /http://{other}/x",
        "POST //{other}/v1/chat/completions",
    ],
)
def test_a_path_or_a_header_cannot_name_another_host(serve, upstream, other_host, line):
    other = other_host.url.removeprefix("http://")
    line = line.format(other=other)
    names = ("host", "x-forwarded-host", "forwarded", "x-original-url")
    headers = "".join(f"{name}: {other}\r\n" for name in names)
    request = f'{line} HTTP/1.1\r\n{headers}content-length: 13\r\n\r\n{{"model":"m"}}'
    with send_raw(serve(upstream.url), request.encode()):
        _, received = upstream.accept()
    own = upstream.url.removeprefix("http://")
    assert received.startswith(f"{line} HTTP/1.1\r\nhost: {own}\r\n".encode())


@pytest.mark.parametrize(
    "line", ["GET http://{0}/x", "CONNECT {0}", "CONNECT /x", "GET @{0}/x", "OPTIONS *", "GET /a#b"]
)
def test_a_target_that_is_no_path_is_refused(serve, upstream, other_host, line):
    line = line.format(other_host.url.removeprefix("http://"))
    with send_raw(serve(upstream.url), f"{line} HTTP/1.1\r\nhost: x\r\n\r\n".encode()) as client:
        assert read_until(client, b"bad_target").startswith(b"HTTP/1.1 400")
    assert not upstream.was_reached()


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_model_call_is_not_redirected_to_another_host(serve, http, other_host, status):
    location = {"location": f"{other_host.url}/v1/chat/completions"}
    with Provider(Turn(status=status, headers=location)) as provider:
        response = http.post(**build_model_request(serve(provider)), follow_redirects=True)
    assert (response.status_code, response.json()["error"]["code"]) == (502, "redirect")
    assert "location" not in response.headers


def test_a_redirect_on_the_upstream_is_followed_and_validated(serve, http):
    moved = Turn(status=307, headers={"location": "/v2/chat/completions"})
    with Provider(moved, Turn(Answer(tool_calls=[("a", {})]), marker=False)) as provider:
        response = http.post(**build_model_request(serve(provider)))
    assert provider.requests[1].target == "/v2/chat/completions"
    assert response.json()["error"]["code"] == "missing_end_marker"


@pytest.mark.parametrize(
    ("name", "location", "expected"),
    [
        ("a", "{own}/base/new?q=1", "/a/new?q=1"),
        ("a", "/base/new", "/a/new"),
        ("a", "new", "/a/new"),
        ("", "{own}/base", "/"),
        ("a", "/basement", None),
        ("", "/base//127.0.0.1:1/x", None),
        ("a", "{other}/base/new", None),
        ("a", "mailto:x", None),
    ],
)
def test_other_redirects_go_to_the_client(
    serve, http, upstream, other_host, name, location, expected
):
    location = location.format(own=upstream.url, other=other_host.url)
    upstream.respond_with(f"HTTP/1.1 302 Found\r\nlocation: {location}\r\n\r\n".encode())
    base = f"{upstream.url}/base/"
    url = f"{serve({name: base})}/{name}" if name else serve(base)
    with send_raw(
        url, b"GET %b/old HTTP/1.1\r\nhost: x\r\n\r\n" % (b"/a" if name else b"")
    ) as sock:
        assert f"location: {expected or location}\r\n".encode() in read_until(sock, b"\r\n\r\n")


def test_each_upstream_is_served_under_its_name(serve, http):
    with Provider(ANSWER) as one, Provider(ANSWER) as two:
        url = serve({"a": get_root_url(one), "ab": two.base_url + "/"})
        http.post(**build_model_request(f"{url}/a"))
        http.post(f"{url}/ab/chat/completions", json={"model": "m", "stream": True})
        unknown = http.post(**build_model_request(f"{url}/abc", "messages"))
    assert [each.target for each in one.requests + two.requests] == ["/v1/chat/completions"] * 2
    assert (unknown.status_code, unknown.json()["type"]) == (404, "error")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/files"])
def test_both_kinds_of_request_are_sent_through_a_forward_proxy(serve, upstream, other_host, path):
    with send_raw_request(serve(other_host.url, proxy=upstream.url, unjudged="pass"), path=path):
        _, received = upstream.accept()
    assert received.startswith(f"POST {other_host.url}{path} ".encode())


def write_until_closed(sock):
    """Write until the proxy closes the connection, and return the number of bytes written."""
    data, size = encode_http_chunk(text("x" * 60_000) * 16), 0
    with pytest.raises(ConnectionError):
        while size < 400 * MIB:
            sock.sendall(data)
            size += len(data)
    return size


@PATHS
def test_a_disconnect_is_seen_though_the_upstream_always_has_more(serve, upstream, path):
    with send_raw_request(serve(upstream.url, unjudged="pass"), path=path):
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD)
        write_until_blocked(sock, encode_http_chunk(text("x" * 60_000)), 60 * MIB)
    sock.settimeout(30)
    assert write_until_closed(sock) < 20 * MIB


@pytest.mark.parametrize("size", [0, 3 * MIB])
def test_a_disconnect_behind_a_pipelined_request_is_seen(serve, upstream, size):
    with send_raw_request(serve(upstream.url)) as client:
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD + encode_http_chunk(text("Hi")))
        read_until(client, b"Hi")
        client.sendall(b"PUT /x HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % size)
        client.sendall(b"x" * size)
        sock.sendall(encode_http_chunk(text("There")))
        read_until(client, b"There")
    assert read_to_end(sock) == b""


def test_pipelined_requests_are_all_served(serve):
    with send_raw(serve("http://127.0.0.1:1"), HEALTH * 2 + HEALTH[:-2] + CLOSE) as client:
        assert read_to_end(client).count(b"200 OK") == 3


@pytest.mark.parametrize(
    ("path", "timeouts"),
    [
        ("/v1/chat/completions", Timeouts(idle=0.3)),
        ("/v1/chat/completions", Timeouts(total=0.3)),
        ("/v1/files", Timeouts(idle=0.3)),
    ],
)
def test_a_client_that_stops_reading_is_disconnected(serve, host, upstream, path, timeouts):
    with send_raw_request(serve(upstream.url, unjudged="pass", timeouts=timeouts), path=path):
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD)
        write_until_closed(sock)
        wait_until(lambda: not (host.in_flight or has_unsent_bytes()))


@pytest.mark.parametrize("timeouts", [Timeouts(idle=0.05), Timeouts(total=0.05)])
def test_a_client_that_stops_in_its_body_gets_a_408(serve, other_host, timeouts):
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: 99\r\n\r\n{"
    with send_raw(serve(other_host.url, timeouts=timeouts), head) as client:
        assert read_to_end(client).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("sent", [b"", b"GET / HT", HEALTH + b"GET / HT"])
def test_a_client_that_never_finishes_a_head_is_dropped(serve, host, monkeypatch, sent):
    monkeypatch.setattr(host.config, "timeout_keep_alive", 0.1)
    with send_raw(serve("http://127.0.0.1:1"), sent) as client:
        assert read_to_end(client).count(b"200 OK") == sent.count(HEALTH)


def test_a_call_may_outlast_the_keep_alive_timeout(serve, host, http, monkeypatch):
    monkeypatch.setattr(host.config, "timeout_keep_alive", 0.1)
    with Provider(Turn(ANSWER, delay=0.4)) as provider:
        assert b"remove" in http.post(**build_model_request(serve(provider))).content


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_idle_upstream_connections_are_reaped(monkeypatch, backend):
    monkeypatch.setattr("io_bindings.proxy._REAP_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr("sse_machine._transport.commands._MAX_IDLE_SECONDS", 0.05)

    async def main():
        app, messages = Proxy(get_root_url(provider)), iter(["startup", "shutdown"])

        async def receive():
            if next(messages) == "shutdown":
                async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
                    await client.post(**build_model_request("http://proxy"))
                await anyio.to_thread.run_sync(wait_until, lambda: not provider.open_connections)

        await app({"type": "lifespan"}, receive, lambda _: anyio.lowlevel.checkpoint())

    with Provider(ANSWER) as provider:
        anyio.run(main, backend=backend)
    assert provider.connection_count == 1
