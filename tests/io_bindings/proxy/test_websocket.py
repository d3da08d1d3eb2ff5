"""Responses over WebSocket through the proxy."""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress

import pytest
import trio
from hypercorn.config import Config
from hypercorn.trio import serve as serve_on_trio
from starlette.applications import Starlette
from starlette.routing import Mount
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.server import ServerProtocol
from websockets.sync.client import connect
from websockets.sync.server import serve as serve_websockets

from io_bindings import Ledger
from io_bindings._proxy import socket_relay
from io_bindings.proxy import Proxy
from io_bindings.testing import Provider
from sse_machine import Limits, Timeouts
from sse_machine.testing import Answer, Turn
from tests.io_bindings.proxy.support import (
    TIMEOUT_SECONDS,
    get_root_url,
    wait_until,
    write_until_blocked,
)
from tests.sockets import (
    ANSWER,
    build_events,
    build_request,
    extract_calls,
    has_call_bytes,
    read_response,
)
from tests.support import CALLS, REFUSING_URL, SECRET

REQUEST = json.dumps(build_request())
TRUNCATED = Turn(Answer(tool_calls=CALLS, hit_token_limit=True))
STALLED = Turn(ANSWER, marker=False, ending="stall")


def open_socket(url, path="/v1/responses", **options):
    return connect(url.replace("http", "ws") + path, proxy=None, **options)


def get_refusal(url, **options):
    with pytest.raises(InvalidStatus) as caught, open_socket(url, **options):
        pass
    return caught.value.response


def exchange(client, request=REQUEST):
    client.send(request)
    return read_response(client)


@contextmanager
def serve_upstream(handler, **options):
    with serve_websockets(handler, "127.0.0.1", 0, **options) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}"


def answer_upgrade(upstream, reply=None):
    """Answer the next handshake in a thread. Return a list that then gets the connection."""

    def answer():
        sock, request = upstream.accept()
        protocol = ServerProtocol()
        protocol.receive_data(request)
        sock.sendall(reply or protocol.accept(protocol.events_received()[0]).serialize())
        accepted.append(sock)

    accepted = []
    threading.Thread(target=answer).start()
    return accepted


def encode_frame(event):
    data = json.dumps(event).encode()
    return b"\x81\x7e" + len(data).to_bytes(2) + data


@pytest.mark.parametrize("tls", [False, True])
def test_a_rejection_leaves_the_socket_usable_and_is_counted(serve, http, tls):
    headers = {"authorization": f"Bearer {SECRET}"}
    with Provider(TRUNCATED, ANSWER, tls=tls) as provider:
        url = serve(provider)
        with open_socket(url, "/v1/responses?v=1", additional_headers=headers) as client:
            events = exchange(client)
            assert events[-1]["status"] == 400 and not has_call_bytes(events)
            large_request = json.dumps(build_request(input="x" * 20_000_000))
            assert exchange(client, large_request) == build_events()
        metrics = http.get(f"{url}/_sse_machine/metrics").text
    request = provider.requests[1]
    assert (request.target, request.content) == ("/v1/responses?v=1", large_request.encode())
    assert headers.items() <= request.headers.items()
    assert "truncated_by_provider" in metrics and "released" in metrics


def test_it_is_served_when_mounted_on_trio():
    async def run():
        config, stop = Config(), trio.Event()
        config.bind = [f"fd://{listener.detach()}"]
        app = Starlette(routes=[Mount("/llm", Proxy(get_root_url(provider)))])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: serve_on_trio(app, config, shutdown_trigger=stop.wait))
            await trio.to_thread.run_sync(use)
            stop.set()

    def use():
        with open_socket(url, "/llm/v1/responses") as client:
            assert exchange(client)[-1]["type"] == "error"
            assert exchange(client) == build_events()

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with Provider(TRUNCATED, ANSWER) as provider:
        trio.run(run)


@pytest.mark.parametrize(
    ("options", "is_served"),
    [
        ({"websocket": False}, False),
        ({"retries": 1}, False),
        ({"retries": 1, "websocket": True}, True),
        ({"retries": 1, "observe": True}, True),
    ],
)
def test_with_retries_a_client_is_sent_to_http_by_default(serve, options, is_served):
    with Provider(ANSWER) as provider:
        url = serve(provider, **options)
        if is_served:
            with open_socket(url) as client:
                assert extract_calls(exchange(client)) == CALLS
        else:
            assert get_refusal(url).status_code == 426 and not provider.connection_count


def test_websocket_must_be_a_bool():
    with pytest.raises(TypeError, match="websocket must be True, False or None, got 'no'"):
        Proxy(REFUSING_URL, websocket="no")


def test_the_handshakes_headers_fragments_and_close_code_are_forwarded(serve):
    def run_response(server):
        server.recv()
        for event in build_events():
            server.send(iter([(text := json.dumps(event))[:9], text[9:]]))
        server.ping().wait(TIMEOUT_SECONDS)
        server.close(4001, "expired")

    def add_header(connection, request, response):
        response.headers["x-codex-turn-state"] = "state"

    with (
        serve_upstream(
            run_response, process_response=add_header, subprotocols=["b"]
        ) as upstream_url,
        open_socket(serve(upstream_url), subprotocols=["a", "b"]) as client,
    ):
        assert (client.response.headers["x-codex-turn-state"], client.subprotocol) == ("state", "b")
        assert exchange(client) == build_events()
        with pytest.raises(ConnectionClosed):
            client.recv(TIMEOUT_SECONDS)
        assert (client.close_code, client.close_reason) == (4001, "expired")


def test_an_upstreams_refusal_is_forwarded_unchanged(serve, upstream):
    answer_upgrade(upstream, b"HTTP/1.1 429 Slow\r\nretry-after: 7\r\ncontent-length: 2\r\n\r\n{}")
    response = get_refusal(serve(upstream.url))
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")
    assert response.body == b"{}"


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n",
        b"HTTP/1.1 307 Moved\r\nlocation: ws://127.0.0.1:1/responses\r\ncontent-length: 0\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 400 Long\r\n\r\n" + b"x" * 1_100_000,
        b"no HTTP\r\n\r\n",
    ],
    ids=["unproven", "redirect", "too long", "no HTTP"],
)
def test_any_other_handshake_is_a_502(serve, upstream, reply):
    answer_upgrade(upstream, reply)
    assert get_refusal(serve(upstream.url)).status_code == 502


def test_an_unreachable_upstream_and_a_bad_run_id_are_refused(serve):
    url, headers = serve(REFUSING_URL), {"x-sse-machine-run-id": ""}
    assert b"connect_error" in get_refusal(url).body
    assert b"bad_run_id" in get_refusal(url, additional_headers=headers).body


@pytest.mark.parametrize(
    ("ending", "failure", "close_code"),
    [
        ("clean", "missing_end_marker", 1000),
        ("reset", "read_error", 1011),
        ("stall", "timeout", 1011),
    ],
)
def test_the_rejection_comes_before_the_end_of_the_socket(
    serve, monkeypatch, ending, failure, close_code
):
    monkeypatch.setattr(socket_relay, "PING_INTERVAL_SECONDS", 0.05)  # a pong is no progress
    with (
        Provider(Turn(ANSWER, marker=False, ending=ending)) as provider,
        open_socket(serve(provider, timeouts=Timeouts(idle=1))) as client,
    ):
        events = exchange(client)
        assert failure in json.dumps(events[-1]) and not has_call_bytes(events)
        with pytest.raises(ConnectionClosed):
            client.recv(TIMEOUT_SECONDS)
        assert client.close_code == close_code


def test_an_oversize_message_is_not_read(serve):
    with (
        Provider(Answer("x" * 5000, piece_size=5000)) as provider,
        open_socket(serve(provider, limits=Limits(event_bytes=2000))) as client,
    ):
        assert "limit_exceeded" in json.dumps(exchange(client)[-1])


def test_a_refused_request_gets_an_error_in_its_lane(serve, tmp_path):
    with Ledger(tmp_path / "ledger.db") as ledger, Provider(STALLED, TRUNCATED) as provider:
        url = serve(provider, max_calls=1, ledger=ledger)
        with open_socket(url) as client:
            client.send(REQUEST)
            wait_until(lambda: provider.requests)
            error = exchange(client, json.dumps(build_request("a")))[-1]
            assert (error["stream_id"], error["status"]) == ("a", 503)
            multi_agent = json.dumps(build_request("a", multi_agent={"enabled": True}))
            assert "unjudged" in json.dumps(exchange(client, multi_agent)[-1])
        wait_until(lambda: not provider.open_connections)
        with open_socket(url, additional_headers={"x-sse-machine-run-id": "job"}) as client:
            assert "truncated_by_provider" in json.dumps(exchange(client)[-1])
            assert "run_stopped" in json.dumps(exchange(client))
    assert len(provider.requests) == 2


def test_a_slow_client_slows_the_upstream_and_is_dropped_in_the_end(serve, host, upstream):
    accepted, events = answer_upgrade(upstream), build_events()
    url = serve(upstream.url, timeouts=Timeouts(idle=3))
    with open_socket(url, max_queue=1, close_timeout=0) as client:
        client.send(REQUEST)
        wait_until(lambda: accepted)
        accepted[0].sendall(b"".join(map(encode_frame, events[:3])))
        frame = encode_frame({**events[3], "obfuscation": "x" * 60_000})
        assert write_until_blocked(accepted[0], frame, 200_000_000) < 50_000_000
        wait_until(lambda: not host.in_flight)


def test_a_slow_upstream_slows_the_client(serve, host, upstream):
    answer_upgrade(upstream)
    message, sent_count = json.dumps({"type": "other", "data": "x" * 1_000_000}), 0
    url = serve(upstream.url, timeouts=Timeouts(idle=1))
    with open_socket(url) as client, suppress(ConnectionClosed):
        while host.in_flight and sent_count < 200:
            client.send(message)
            sent_count += 1
    assert sent_count < 50


def test_a_drain_lets_open_responses_finish_and_then_closes(serve, host):
    async def drain(scope, receive, send):
        await proxy.drain()

    with Provider(Turn(ANSWER, pace=0.05)) as provider:
        url = serve(provider)
        with open_socket(url) as busy, open_socket(url) as idle:
            busy.send(REQUEST)
            wait_until(lambda: provider.requests)
            proxy, host.app = host.app, drain
            threading.Thread(target=get_refusal, args=[url]).start()
            with pytest.raises(ConnectionClosed):
                idle.recv(TIMEOUT_SECONDS)
            host.app = proxy
            assert get_refusal(url).status_code == 503
            assert exchange(busy, json.dumps(build_request("a")))[-1]["status"] == 503
            assert extract_calls(read_response(busy)) == CALLS
            with pytest.raises(ConnectionClosed):
                busy.recv(TIMEOUT_SECONDS)
            assert busy.close_code == idle.close_code == 1012


def test_a_socket_outlives_the_servers_keep_alive_timeout(serve, host, monkeypatch):
    monkeypatch.setattr(host.config, "timeout_keep_alive", 0.1)
    with Provider(ANSWER) as provider, open_socket(serve(provider)) as client:
        time.sleep(0.4)
        assert exchange(client) == build_events()
