"""Requests that are not validated, and the paths that are the proxy's own."""

import gzip
import socket
import struct

import anyio
import httpx
import pytest

from io_bindings.proxy import Proxy
from io_bindings.testing import Provider
from sse_machine import Timeouts
from sse_machine.testing import Turn
from tests.io_bindings.proxy.support import (
    STREAM_HEAD,
    build_model_request,
    encode_http_chunk,
    get_root_url,
    read_to_end,
    read_until,
    send_raw,
)
from tests.support import ANSWER, BODY, REFUSING_URL, SECRET

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"
GET = b"GET /v1/models HTTP/1.1\r\nhost: x\r\n\r\n"
UPLOAD = b"POST /v1/files HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n"


@pytest.mark.parametrize("method", ["GET", "DELETE", "OPTIONS", "PATCH", "PUT", "POST"])
@pytest.mark.parametrize("body", [b"", b"\x00\xff and more."])
def test_any_method_is_forwarded_unchanged(serve, upstream, method, body):
    start = f"{method} /v1/a%2Fb/./c//d?x=%20&x=2 HTTP/1.1\r\nhost: ".encode()
    rest = b"\r\nx-a: 1\r\naccept-encoding: br\r\nx-a: caf\xe9\r\n"
    end = b"content-length: %d\r\n\r\n%b" % (len(body), body) if body else b"\r\n"
    forwarded = rest + b"via: 1.1 sse-machine\r\n" + end
    headers = b"date: Tue, 01 Sep 2026 08:00:00 GMT\r\nset-cookie: a\r\nset-cookie: b\r\n"
    headers += b"content-encoding: br\r\ncontent-length: 2\r\n"
    received = upstream.respond_with(
        b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 404 Not Found\r\nkeep-alive: timeout=5\r\n"
        b"x-bad: \x01\r\n%b\r\nno" % headers,
        until=forwarded,
    )
    with send_raw(serve(upstream.url), start + b"x" + rest + end) as client:
        assert read_until(client, b"\r\n\r\nno") == b"HTTP/1.1 404 Not Found\r\n%b\r\nno" % headers
    assert received == [start + upstream.url.removeprefix("http://").encode() + forwarded]


@pytest.mark.parametrize(
    ("method", "response", "content"),
    [
        ("HEAD", b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n", b""),
        ("GET", b"HTTP/1.1 204 No Content\r\n\r\n", b""),
        ("GET", b"HTTP/1.1 304 Not Modified\r\ncontent-length: 9\r\n\r\n", b""),
        ("GET", b"HTTP/1.0 200 OK\r\n\r\nto the close", b"to the close"),
    ],
)
def test_each_framing_of_a_response_is_forwarded(serve, http, upstream, method, response, content):
    upstream.respond_with(response)
    forwarded = http.request(method, serve(upstream.url))
    assert (forwarded.status_code, forwarded.content) == (int(response[9:12]), content)


def test_a_request_is_forwarded_over_tls(serve, http):
    content = bytes(range(256)) * 8000
    with Provider(Turn(content, headers={"content-type": "a/b"}), tls=True) as provider:
        assert http.put(serve(provider) + "/file", content=content).content == content
    assert provider.requests[0].content == content


@pytest.mark.parametrize("first", [b"--boundary", b'{"line": 1}'])
def test_an_upload_and_its_response_are_forwarded_chunk_by_chunk(serve, upstream, first):
    with send_raw(serve(upstream.url), UPLOAD + encode_http_chunk(first)) as client:
        sock, _ = upstream.accept(first)
        sock.sendall(STREAM_HEAD + encode_http_chunk(b"early"))
        read_until(client, b"early")
        client.sendall(encode_http_chunk(b"second"))
        read_until(sock, b"second")
        client.sendall(encode_http_chunk(b""))
        read_until(sock, b"0\r\n\r\n")
        sock.sendall(encode_http_chunk(b"late") + encode_http_chunk(b""))
        assert b"late" in read_until(client, b"0\r\n\r\n")


def test_a_refusal_arrives_before_the_upload_is_over(serve, upstream):
    upstream.respond_with(OK.replace(b"200 OK", b"401 No"), until=b"first")
    with send_raw(serve(upstream.url), UPLOAD + encode_http_chunk(b"first")) as client:
        assert read_until(client, b"\r\n\r\nok").startswith(b"HTTP/1.1 401")


@pytest.mark.parametrize("response", [OK[:-1], STREAM_HEAD + encode_http_chunk(b"half")])
def test_an_aborted_response_is_aborted_for_the_client(serve, http, upstream, response):
    upstream.respond_with(response)
    with pytest.raises(httpx.RemoteProtocolError):
        http.get(serve(upstream.url))


def test_a_reset_is_no_end_of_a_body(serve, upstream):
    with send_raw(serve(upstream.url), GET) as client:
        sock, _ = upstream.accept()
        sock.sendall(b"HTTP/1.1 200 OK\r\n\r\nhalf")
        read_until(client, b"half\r\n")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sock.close()
        assert read_to_end(client) == b""


@pytest.mark.parametrize("response", [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 999 Odd\r\n\r\n"])
def test_an_upstream_that_gives_no_response_is_a_502(serve, http, upstream, response):
    upstream.respond_with(response)
    assert http.get(serve(upstream.url)).json()["error"]["code"] == "read_error"


def test_an_upstream_that_is_down_or_silent_is_a_502(serve, http, upstream):
    down = http.get(serve(REFUSING_URL))
    silent = http.get(serve(upstream.url, timeouts=Timeouts(idle=0.05)))
    assert (down.status_code, down.json()["error"]["code"]) == (502, "connect_error")
    assert (silent.status_code, silent.json()["error"]["code"]) == (502, "timeout")


JSON_TURN = Turn(b"{}", whole=True)
COMPRESSED = {
    "content": gzip.compress(b'{"stream": true}'),
    "headers": {"content-encoding": "gzip"},
}
UNJUDGED = {
    "tools on an unknown path": ("/v9/generate", {"json": BODY}, JSON_TURN, 0),
    "in chunks": ("/v9/generate", {"content": [b" ", b'{"stream"', b": true}"]}, JSON_TURN, 0),
    "another content type": (
        "/v9/generate",
        {"json": BODY, "headers": {"content-type": "application/x-amz-json-1.1"}},
        JSON_TURN,
        0,
    ),
    "compressed": ("/v9/generate", COMPRESSED, JSON_TURN, 0),
    "shown only by the response": ("/v9/generate", {"json": {}}, Turn(ANSWER.stream()), 1),
    **{
        f"unreadable {coding}": (
            "/v1/chat/completions",
            {"content": b"not what it says", "headers": {"content-encoding": coding}},
            JSON_TURN,
            0,
        )
        for coding in ("br", "gzip", "zstd")
    },
}


def get_warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.name == "sse_machine"]


@pytest.mark.parametrize(("path", "arguments", "turn", "sent"), UNJUDGED.values(), ids=UNJUDGED)
def test_what_cannot_be_validated_is_never_forwarded_silently(
    serve, http, caplog, path, arguments, turn, sent
):
    with Provider(turn) as provider:
        refused = http.post(serve(provider, unjudged="refuse") + path, **arguments)
        assert (refused.status_code, refused.json()["error"]["code"]) == (400, "unjudged")
        assert len(provider.requests) == sent
        assert f"{get_root_url(provider)}{path} was refused" in get_warnings(caplog).pop()
        caplog.clear()
        assert http.post(serve(provider, unjudged="pass") + path, **arguments).content == turn.body
        assert get_warnings(caplog) == []
        url = serve(provider, unjudged="warn") + path
        assert [http.post(url, **arguments).content for _ in "12"] == [turn.body] * 2
    (warning,) = get_warnings(caplog)
    assert f"passing unguarded to {get_root_url(provider)}{path}:" in warning


def test_by_default_tools_are_refused_and_the_rest_is_warned_of_for_each_host(serve, http, caplog):
    tools = b'{"messages": [], "tools": [{}]}'
    with Provider(JSON_TURN) as one, Provider(JSON_TURN) as two:
        url = serve({"a": get_root_url(one), "b": get_root_url(two)})
        for name in "abab":
            assert http.post(f"{url}/{name}/run?key={SECRET}", json={"stream": True}).is_success
        assert [get_root_url(one) + "/run:" in each for each in get_warnings(caplog)] == [
            True,
            False,
        ]
        for content in tools, [tools[:9], tools[9:]]:
            refused = http.post(f"{url}/a/run", content=content)
            assert refused.json()["error"]["code"] == "unjudged" and "127.0" not in refused.text
    assert len(one.requests) == 2 and SECRET not in caplog.text


def test_a_batch_is_never_buffered(serve, upstream):
    head = UPLOAD.replace(b"/v1/files", b"/v1/messages/batches")
    with send_raw(
        serve(upstream.url, unjudged="refuse"), head + encode_http_chunk(b'{"requests": [')
    ):
        upstream.accept(b'{"requests": [')


@pytest.mark.parametrize("unjudged", ["auto", "warn", "refuse"])
@pytest.mark.parametrize(
    ("path", "arguments", "turn"),
    [
        ("/v1/embeddings", {"json": {"model": "m", "input": "a"}}, JSON_TURN),
        ("/v1/threads/1/messages", {"json": {"role": "user"}}, JSON_TURN),
        ("/v1/files", {"files": {"file": b'{"stream": true}'}}, JSON_TURN),
        ("/mcp", {"json": {"jsonrpc": "2.0"}}, Turn(b"data: {}\n\n")),
    ],
)
def test_a_non_model_request_is_forwarded_without_a_warning(
    serve, http, caplog, unjudged, path, arguments, turn
):
    with Provider(turn) as provider:
        assert (
            http.post(serve(provider, unjudged=unjudged) + path, **arguments).content == turn.body
        )
    assert get_warnings(caplog) == []


@pytest.mark.parametrize("framing", ["chunked", "length"])
def test_a_web_apps_own_chat_route_is_not_taken_for_ollama(serve, http, framing):
    turn = Turn(b"Hello", headers={"content-type": "text/plain"}, framing=framing, gzip=True)
    with Provider(turn) as provider:
        response = http.post(serve(provider, retries=1) + "/api/chat", json={"messages": []})
    assert (response.status_code, response.text, len(provider.requests)) == (200, "Hello", 1)


@pytest.mark.parametrize("stream", [True, False])
def test_a_non_model_response_is_forwarded_immediately_and_unchanged(
    serve, http, monkeypatch, stream
):
    monkeypatch.setattr(
        "sse_machine._downstream.keep_alive.IDLE_KEEP_ALIVE_INTERVAL_SECONDS", 0.001
    )
    turns = (
        Turn([b"Hel", b"lo"], pace=0.02),
        Turn(b"Hel", ending="stall"),
        Turn(b"H", ending="dirty"),
    )
    with Provider(*turns) as provider:
        url, body = serve(provider) + "/chats/7/messages", {"messages": [], "stream": stream}
        assert http.post(url, json=body).text == "Hello"
        with http.stream("POST", url, json=body) as response:
            assert next(response.iter_bytes()) == b"Hel"
        with pytest.raises(httpx.TransportError):
            http.post(url, json=body)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_body_too_large_to_inspect_is_forwarded_with_a_warning(
    serve, http, monkeypatch, caplog, compress
):
    monkeypatch.setattr("sse_machine._http.decompression.MAX_REQUEST_BYTES", 1000)
    content = compress(b"{".ljust(500_000) + b"}")
    headers = {} if compress is bytes else {"content-encoding": "gzip"}
    sent = [content[:9], content[9:2000], content[2000:]]
    with Provider(JSON_TURN) as provider:
        http.post(serve(provider) + "/v1/batch", content=sent, headers=headers)
    assert provider.requests[0].content == content
    warning = get_warnings(caplog).pop()
    assert "/v1/batch: " in warning and "too large to inspect" in warning


def test_a_signed_request_is_explained_once(serve, http, caplog):
    signed = {"authorization": f"AWS4-HMAC-SHA256 Credential={SECRET}"}
    with Provider(Turn(status=403)) as provider:
        arguments = build_model_request(serve(provider))
        assert [http.post(**arguments, headers=signed).status_code for _ in "12"] == [403, 403]
    (warning,) = get_warnings(caplog)
    assert "SigV4" in warning and SECRET not in warning


def test_the_proxys_own_responses_never_reach_the_upstream(serve, http, other_host):
    url = serve(other_host.url)
    assert http.get(f"{url}/_sse_machine/health").json() == {"status": "ok"}
    assert http.post(f"{url}/_sse_machine/health").status_code == 404


@pytest.mark.parametrize(
    ("extensions", "first"),
    [
        ({"websocket.http.response": {}}, {"type": "websocket.http.response.start", "status": 426}),
        (None, {"type": "websocket.close"}),
    ],
)
def test_any_websocket_but_responses_is_refused(other_host, extensions, first):
    sent = []

    async def receive():
        return {"type": "websocket.connect"}

    async def send(message):
        sent.append(message)

    scope = {"type": "websocket", "path": "/v1/realtime", "query_string": b"", "headers": []}
    anyio.run(Proxy(other_host.url), scope | {"extensions": extensions}, receive, send)
    assert first.items() <= sent[0].items()


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_it_runs_mounted_in_any_asgi_host(backend):
    async def main(proxy):
        transport = httpx.ASGITransport(proxy, root_path="/llm")
        async with httpx.AsyncClient(transport=transport) as client:
            response = await client.post(**build_model_request("http://127.0.0.1/llm"))
            moved = await client.put("http://127.0.0.1/llm/old", content=b"x")
        return response.content, moved.headers["location"]

    with Provider(ANSWER, Turn(status=308, headers={"location": "/new"})) as provider:
        proxy = Proxy(get_root_url(provider))
        assert anyio.run(main, proxy, backend=backend) == (ANSWER.stream(), "/llm/new")
    assert [each.target for each in provider.requests] == ["/v1/chat/completions", "/old"]


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/files"])
def test_a_server_may_report_a_disconnect_by_raising(path):
    messages = [{"type": "http.request", "body": b'{"model": "m", "stream": true}'}]

    async def receive():
        return messages.pop() if messages else await anyio.sleep_forever()

    async def send(message):
        raise ConnectionResetError

    scope = {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": []}
    with Provider(Turn(ANSWER.events()[:2], ending="stall")) as provider:
        anyio.run(Proxy(get_root_url(provider)), scope, receive, send)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("upstream", "options", "expected_message"),
    [
        ("127.0.0.1:1", {}, "must start with http"),
        (f"http://{SECRET}@127.0.0.1", {}, "holds no key"),
        (f"http://127.0.0.1/?key={SECRET}", {}, "holds no key"),
        ({}, {}, "at least one"),
        (["http://127.0.0.1"], {}, "a mapping"),
        ({"_sse_machine": "http://127.0.0.1"}, {}, "name must"),
        ({"a/b": "http://127.0.0.1"}, {}, "name must"),
        ("http://127.0.0.1", {"retries": -1}, "retries must"),
        ("http://127.0.0.1", {"hold": "opening"}, "hold must"),
        ("http://127.0.0.1", {"unjudged": "block"}, "unjudged must"),
        ("http://127.0.0.1", {"ledger": "calls.db"}, "ledger must"),
        ("http://127.0.0.1", {"proxy": "socks5://127.0.0.1"}, "proxy"),
    ],
)
def test_an_invalid_option_is_named_immediately(upstream, options, expected_message):
    with pytest.raises((ValueError, TypeError), match=expected_message) as raised:
        Proxy(upstream, **options)
    assert SECRET not in str(raised.value)
